"""Nested, named parameters in one flat array, on NumPy, PyTorch, CuPy or JAX."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import _legacy  # noqa: F401 (it makes older pickles load)
from ._axis.layout import Axis
from ._backends import is_available
from ._containers import accelerate as _accelerate  # noqa: F401 (it installs the accelerator)
from ._containers import linalg as _linalg  # noqa: F401 (it registers itself)
from ._containers.constructors import full, getaxis, getdata, pack, replace, zeros, zeros_like
from ._containers.lists import ComponentList
from ._containers.matrix import ComponentMatrix
from ._containers.struct import Struct
from ._containers.summaries import map_leaves, reduce_batch
from ._containers.vector import ComponentVector
from ._speedups import accelerated

__version__ = "0.2.0"

__all__ = [
    "Axis",
    "ComponentList",
    "ComponentMatrix",
    "ComponentVector",
    "Space",
    "Struct",
    "accelerated",
    "compile_ivp",
    "differential_evolution",
    "flat_function",
    "flat_rhs",
    "from_frame",
    "from_pytree",
    "full",
    "getaxis",
    "getdata",
    "hessian",
    "is_available",
    "jacobian",
    "least_squares",
    "load",
    "map_leaves",
    "minimize",
    "pack",
    "plot",
    "profile",
    "propagate",
    "reduce_batch",
    "replace",
    "root",
    "save",
    "solve_ensemble",
    "solve_ivp",
    "sparse_matrix",
    "steady_state",
    "to_frame",
    "to_pytree",
    "to_xarray",
    "zeros",
    "zeros_like",
]

if _TYPE_CHECKING:
    from ._callbacks.flat import flat_function, flat_rhs
    from ._callbacks.matrices import sparse_matrix
    from ._derivatives.named import hessian, jacobian
    from ._io.frames import from_frame, to_frame, to_xarray
    from ._io.load import load
    from ._io.plots import plot
    from ._io.pytrees import from_pytree, to_pytree
    from ._io.save import save
    from ._ode.ensembles.solve import solve_ensemble
    from ._ode.ivp import solve_ivp
    from ._ode.prebuilt import compile_ivp
    from ._ode.steady import steady_state
    from ._optimize.evolution import differential_evolution
    from ._optimize.least_squares import least_squares
    from ._optimize.minimize import minimize
    from ._optimize.profile import profile
    from ._optimize.propagate import propagate
    from ._optimize.root import root
    from ._optimize.space import Space
else:
    # These load on first use, so that importing the package loads only NumPy.
    _MODULES = {
        "load": "._io.load",
        "save": "._io.save",
        "from_frame": "._io.frames",
        "from_pytree": "._io.pytrees",
        "to_pytree": "._io.pytrees",
        "to_frame": "._io.frames",
        "to_xarray": "._io.frames",
        "plot": "._io.plots",
        "differential_evolution": "._optimize.evolution",
        "flat_function": "._callbacks.flat",
        "flat_rhs": "._callbacks.flat",
        "sparse_matrix": "._callbacks.matrices",
        "solve_ivp": "._ode.ivp",
        "compile_ivp": "._ode.prebuilt",
        "solve_ensemble": "._ode.ensembles.solve",
        "steady_state": "._ode.steady",
        "least_squares": "._optimize.least_squares",
        "minimize": "._optimize.minimize",
        "root": "._optimize.root",
        "profile": "._optimize.profile",
        "propagate": "._optimize.propagate",
        "hessian": "._derivatives.named",
        "jacobian": "._derivatives.named",
        "Space": "._optimize.space",
    }
    # Pickles name these classes here. They are not for making or importing.
    _STORED = {
        "CompiledSolver": "._ode.prebuilt",
        "Ensemble": "._ode.ensembles.solve",
        "Field": "._containers.struct",
        "Fit": "._optimize.results",
        "Interpolant": "._ode.engines.interpolant",
        "InverseHessian": "._optimize.results",
        "Profile": "._optimize.profile",
        "Result": "._optimize.results",
        "Solution": "._ode.solution",
    }

    def __getattr__(name: str) -> object:
        if name == "torch":
            return _import_module(".torch", __name__)
        if name in _STORED:
            return getattr(_import_module(_STORED[name], __name__), name)
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(_import_module(_MODULES[name], __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
