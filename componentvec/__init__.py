"""Nested, named parameters in one flat array, on NumPy, PyTorch, CuPy or JAX."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import _legacy  # noqa: F401 (it makes older pickles load)
from ._axis.layout import Axis
from ._backends import is_available
from ._matrix import linalg as _linalg  # noqa: F401 (it registers itself)
from ._matrix.matrix import ComponentMatrix
from ._speedups import accelerated
from ._vector import accelerate as _accelerate  # noqa: F401 (it connects the accelerator)
from ._vector.constructors import (
    from_frame,
    full,
    getaxis,
    getdata,
    pack,
    replace,
    zeros,
    zeros_like,
)
from ._vector.lists import ComponentList
from ._vector.pytrees import from_pytree, to_pytree
from ._vector.struct import Struct
from ._vector.summaries import map_leaves, reduce_batch
from ._vector.vector import ComponentVector

__version__ = "0.1.0"

__all__ = [
    "Axis",
    "ComponentList",
    "ComponentMatrix",
    "ComponentVector",
    "Space",
    "Struct",
    "accelerated",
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
    "reduce_batch",
    "replace",
    "root",
    "save",
    "solve_ivp",
    "sparse_matrix",
    "to_frame",
    "to_pytree",
    "to_xarray",
    "zeros",
    "zeros_like",
]

if _TYPE_CHECKING:
    from ._display.frames import to_frame, to_xarray
    from ._display.plots import plot
    from ._files import load, save
    from ._solvers.callbacks.flat import flat_function, flat_rhs
    from ._solvers.callbacks.jacobians import sparse_matrix
    from ._solvers.derivatives import hessian, jacobian
    from ._solvers.evolution import differential_evolution
    from ._solvers.ivp import solve_ivp
    from ._solvers.least_squares import least_squares
    from ._solvers.minimize import minimize
    from ._solvers.profile import profile
    from ._solvers.root import root
    from ._solvers.space import Space
else:
    # These load on first use, so that importing the package loads only NumPy.
    _MODULES = {
        "load": "._files",
        "save": "._files",
        "to_frame": "._display.frames",
        "to_xarray": "._display.frames",
        "plot": "._display.plots",
        "differential_evolution": "._solvers.evolution",
        "flat_function": "._solvers.callbacks.flat",
        "flat_rhs": "._solvers.callbacks.flat",
        "sparse_matrix": "._solvers.callbacks.jacobians",
        "solve_ivp": "._solvers.ivp",
        "least_squares": "._solvers.least_squares",
        "minimize": "._solvers.minimize",
        "root": "._solvers.root",
        "profile": "._solvers.profile",
        "hessian": "._solvers.derivatives",
        "jacobian": "._solvers.derivatives",
        "Space": "._solvers.space",
    }
    # Pickles name the classes of results here. They are not for making or importing.
    _STORED = {
        "Fit": "._solvers.search.results",
        "Interpolant": "._solvers.engines.interpolant",
        "InverseHessian": "._solvers.search.results",
        "Profile": "._solvers.profile",
        "Result": "._solvers.search.results",
        "Solution": "._solvers.solution",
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
