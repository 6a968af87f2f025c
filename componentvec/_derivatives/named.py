"""`jacobian` and `hessian`: derivatives by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._axis.layout import Axis
from .._axis.regions import label_at, refuse_first
from .._backends import Array
from .._callbacks.bridge import as_vector, to_device, to_host
from .._callbacks.inputs import as_flat
from .._containers.container import wrap
from .._containers.matrix import ComponentMatrix
from .._containers.vector import ComponentVector
from .._dtypes import KINDS, Kind, epsilon
from .._packing.places import complex_place, place_of
from .._packing.trees import shape_of
from .._public import public
from .._warn import warn_caller
from .curvature import Curvature
from .differences import Derivative, Differences
from .from_tangents import hessian_at
from .function import UserFunction
from .prober import Prober
from .sensitivities import TangentProber, try_out

_SHOWN = 8  # entries in a warning


@public
def jacobian(
    f: Callable[..., Any], x: ComponentVector, /, *args: Any, create_graph: bool = True
) -> Any:
    """Return the derivatives of a function with respect to every value of a vector.

    PyTorch and JAX use autodiff. NumPy and CuPy use finite differences, with a step that is found
    for each entry, so units do not matter. An entry that could not be measured is NaN, and warns.

    Parameters
    ----------
    f : callable
        ``f(x, *args)``, which returns a number, an array, a mapping or a vector.
    x : ComponentVector
        The point. It must be real, and not a batch.
    *args
        Passed on to `f`.
    create_graph : bool
        On PyTorch, the result stays in the graph of whatever requires grad, so that you can train
        through it. False detaches it.

    Returns
    -------
    ComponentMatrix or ComponentVector
        A row for each value of the result, with its names if it has any. For a function that
        returns one number, the gradient as a vector.

    Examples
    --------
    >>> J = cv.jacobian(lambda p: {"area": p.w * p.h}, cv.ComponentVector(w=2, h=3))
    >>> print(J["area", "w"].round(6))
    3.0
    """
    function = _AtPoint(f, x, args, "jacobian")
    backend, axis = function.backend, function.axis
    if backend.autodiff:
        found = backend.jacobian(function.real_parts, function.data, create_graph)
        matrix = function.connected(found)
        if function.is_complex:
            matrix = matrix[: len(matrix) // 2] + 1j * matrix[len(matrix) // 2 :]
    else:
        prober, z, value = function.prober()
        matrix = function.reported(Differences(prober).entries(z, value), function.rows)
    if function.is_scalar:
        return wrap(matrix[0], axis, backend)
    return ComponentMatrix(matrix, function.layout.axis, axis)


@public
def hessian(
    f: Callable[..., Any], x: ComponentVector, /, *args: Any, create_graph: bool = True
) -> ComponentMatrix:
    """Return the second derivatives of a function that gives one real number.

    They are found as in `jacobian`.

    Parameters
    ----------
    f : callable
        ``f(x, *args)``.
    x : ComponentVector
        The point. It must be real, and not a batch.
    *args
        Passed on to `f`.
    create_graph : bool
        As in `jacobian`.

    Returns
    -------
    ComponentMatrix
        With the axis of `x` on both sides.

    Examples
    --------
    >>> H = cv.hessian(lambda p: p.w**2 * p.h, cv.ComponentVector(w=2, h=3))
    >>> print(H["w", "h"].round(5))
    4.0
    """
    function = _AtPoint(f, x, args, "hessian")
    backend, axis = function.backend, function.axis

    def one_number(value: Array) -> Array:
        if len(value) != 1 or function.is_complex:
            raise ValueError("hessian: the function must return one real number")
        return value[0]

    def gradient(data: Array) -> Array:
        _, found = backend.differentiate(lambda at: one_number(function.real_parts(at)), data)
        return function.connected(found)

    if backend.autodiff:
        matrix = backend.jacobian(gradient, function.data, create_graph)
        if matrix is None:  # the gradient is constant
            matrix = function.to_device(np.zeros(2 * axis._shape))
    else:
        prober, z, value = function.prober()
        one_number(value)
        if isinstance(prober, TangentProber):
            found = hessian_at(prober, z)
        else:
            found = Curvature(prober, z, value, is_cost=False).hessian()
        matrix = function.reported(found, axis)
    return ComponentMatrix(matrix, axis, axis)


class _AtPoint(UserFunction):
    """The user's function, with the vector at which it is differentiated."""

    def __init__(self, f: Callable[..., Any], x: Any, args: tuple[Any, ...], op: str) -> None:
        x = as_vector(x, op)
        self.data, backend = as_flat(x._data, x._axis, op)
        super().__init__(f, x._axis, backend, op, args)
        place = place_of(self.data, backend)
        if self.data.ndim != 1 or not x._axis.size or KINDS[place.dtype] == Kind.COMPLEX:
            got = f"{place.dtype} of shape {tuple(self.data.shape)}"
            raise ValueError(f"{op}: expected one real vector, got {got}")
        self.place = place._replace(dtype=backend.solver_dtype(place.dtype))

    def to_device(self, array: Array) -> Array:
        place = complex_place(self.place) if np.iscomplexobj(array) else self.place
        return to_device(array, place, self.op)

    def prober(self) -> tuple[Prober, Array, Array]:
        """Return what calls the function for differences, the point, and the result there."""
        z = to_host(self.data)
        refuse_first(~np.isfinite(z), self.axis, self.op + ": {} is {}", z)
        flat, has_tangents = try_out(lambda: self.flat(self.to_device(z)))
        value = to_host(flat).ravel()
        self.is_scalar, self.is_complex = not shape_of(flat), np.iscomplexobj(value)
        if not np.isfinite(value).all():
            i = int(np.isfinite(value).argmin())
            where = self.label(i).removeprefix("at ")
            raise ValueError(f"{self.op}: the result is {value[i]} at {where}")
        eps = max(epsilon(self.place.dtype), self.precision_of(flat))
        cls = TangentProber if has_tangents else Prober
        return cls(lambda at: to_host(self.flat(self.to_device(at))).ravel(), eps, z), z, value

    def reported(self, found: Derivative, rows: Axis | None) -> Array:
        """Return the matrix where the vector lives, with NaN for what could not be measured."""
        if len(entries := np.argwhere(found.doubtful)):
            is_gradient = self.is_scalar and rows is None

            def name(i: int, j: int) -> Any:
                row = i if rows is None else label_at(rows, i)
                return label_at(self.axis, j) if is_gradient else (row, label_at(self.axis, j))

            shown = ", ".join(repr(name(*entry)) for entry in entries[:_SHOWN].tolist())
            more = f" and {len(entries) - _SHOWN} more" if len(entries) > _SHOWN else ""
            warn_caller(
                f"{self.op}: the function is not smooth, has noise or fails nearby, so the "
                f"{'entry' if len(entries) == 1 else 'entries'} {shown}{more} could not be measured"
            )
        return self.to_device(np.where(found.doubtful, np.nan, found.matrix))
