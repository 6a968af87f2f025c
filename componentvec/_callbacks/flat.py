"""`flat_function` and `flat_rhs`: named callbacks for any solver."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .. import _speedups
from .._axis.layout import Axis
from .._backends import NUMPY, Array, Backend
from .._containers.constructors import check_axis
from .._containers.matrix import ComponentMatrix
from .._packing.trees import is_record
from .._public import public
from .._speedups import report_absence
from .inputs import as_flat, snapshot
from .order import in_order
from .outputs import Layout
from .rhs import RightHandSide


@public
def flat_function(f: Callable[..., Any], axis: Axis) -> Callable[..., Any]:
    """Turn a function of a vector into a function of a flat array, for any optimizer.

    Parameters
    ----------
    f : callable
        ``f(x, *args)``. A named result is flattened: in the order of `axis` if it has the same
        paths, and otherwise in the order of the first call. So is each part of a tuple, such as
        ``(value, gradient)``.
    axis : Axis
        The layout of ``x``.

    Returns
    -------
    callable
        ``g(flat, *args)``, where ``flat`` has the shape ``(..., axis.size)``. One vector may also
        come as a column, as it does from a ``LinearOperator``, and then gives a column.

    Examples
    --------
    >>> g = cv.flat_function(lambda x: {"b": x.a, "a": x.b}, cv.Axis(a=(), b=()))
    >>> g([1.0, 2.0])
    array([2., 1.])
    """
    check_axis(axis, "flat_function")
    return FlatFunction(f, axis)


@public
def flat_rhs(fun: Callable[..., Any], axis: Axis, inplace: bool = False) -> Callable[..., Any]:
    """Turn a named right-hand side into one of a flat array, for any ODE solver.

    Parameters
    ----------
    fun : callable
        ``fun(t, u, *args)``, which returns the derivative.
    axis : Axis
        The layout of ``u``.
    inplace : bool
        Whether `fun` is ``fun(t, u, du, *args)``. Then ``du`` starts at zero, and both vectors are
        valid during the call only.

    Returns
    -------
    callable
        ``g(t, flat, *args)``, where ``flat`` has the shape ``(..., axis.size)``.

    Examples
    --------
    >>> def decay(t, u, du):
    ...     du.a = -u.a
    >>> cv.flat_rhs(decay, cv.Axis(a=(), b=()), inplace=True)(0.0, [1.0, 2.0])
    array([-1.,  0.])
    """
    return right_hand_side(fun, axis, inplace, "flat_rhs")


def right_hand_side(fun: Any, axis: Axis, inplace: bool, op: str) -> Callable[..., Any]:
    check_axis(axis, op)
    report_absence()
    # Another thread may be halfway through importing Numba. Then it has compiled nothing yet.
    is_jitted = getattr(sys.modules.get("numba.core.extending"), "is_jitted", None)
    if is_jitted is not None and is_jitted(fun):
        if not inplace:
            raise TypeError(f"{op}: a Numba function must be fun(t, u, du), with inplace=True")
        from .numba import CompiledRhs

        return CompiledRhs(fun, axis, True, op)
    return RightHandSide(fun, axis, bool(inplace), op)


class FlatFunction:
    def __init__(self, f: Callable[..., Any], axis: Axis) -> None:
        self.f, self.axis = f, axis
        #: For each part of a tuple that is returned, and at -1 for any other result.
        self.layouts: dict[int, Layout] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        settled = {position: layout.axis for position, layout in self.layouts.items()}
        return flat_function, (self.f, self.axis), settled

    def __setstate__(self, settled: dict[int, Axis | None]) -> None:
        self.layouts = {i: Layout(self.axis, "flat_function", axis) for i, axis in settled.items()}

    def __call__(self, flat: Any, *args: Any, **kwargs: Any) -> Any:
        axis = self.axis
        data = flat
        backend: Backend = NUMPY
        if (x := _speedups.attempt("snapshot", flat, axis)) is None:
            # SciPy's linear operators pass one vector as a column, and want a column back.
            if axis.size != 1 and getattr(flat, "shape", None) == (axis.size, 1):
                result = self(flat[:, 0], *args, **kwargs)
                return result[:, None] if getattr(result, "ndim", 0) == 1 else result
            data, backend = as_flat(flat, axis, "flat_function")
            x = snapshot(data, axis, backend)
        if isinstance(result := self.f(x, *args, **kwargs), float):
            return result
        if isinstance(result, tuple) and not is_record(result):
            return tuple(self._flatten(part, i, data, backend) for i, part in enumerate(result))
        return self._flatten(result, -1, data, backend)

    def _flatten(self, result: Any, position: int, data: Array, backend: Backend) -> Any:
        if isinstance(result, ComponentMatrix):
            return result._backend.copy(in_order(result, self.axis))
        if result is None or isinstance(result, str):
            return result
        if position not in self.layouts:
            self.layouts.setdefault(position, Layout(self.axis, "flat_function"))
        return self.layouts[position].flatten(result, data, backend)
