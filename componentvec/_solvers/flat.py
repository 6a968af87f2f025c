"""`flat_function` and `flat_rhs`: named callbacks for any solver."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._axis import Axis
from .._backends import NUMPY, Array
from .._create import check_axis
from .._dtypes import KINDS, NUMPY_NAMES, Kind
from .._matrix import ComponentMatrix
from .._named import wrap
from .._pack import pack_on_host
from .._place import Place, place_of
from .._tree import is_record
from .inputs import ReadAhead, Workspace, as_flat, read_only
from .order import in_order
from .outputs import Layout, flatten_like

_ndarray = np.ndarray
_FLOATING = {
    dtype: Place(NUMPY, "cpu", name)
    for dtype, name in NUMPY_NAMES.items()
    if KINDS[name] >= Kind.FLOAT
}

# Copying this many values in and out of a workspace costs about as much as making one view.
_VALUES_PER_VIEW = 2048


def flat_function(f: Callable[..., Any], axis: Axis) -> Callable[..., Any]:
    """Turn ``f(x, *args)`` of a vector into ``g(flat, *args)`` of an array of shape ``(..., n)``.

    A named result is flattened: in the order of `axis` if it has the same paths, and otherwise
    in the order of the first call. So is each part of a tuple, such as ``(value, gradient)``.

    >>> g = flat_function(lambda x: {"b": x.a, "a": x.b}, Axis(a=(), b=()))
    >>> g([1.0, 2.0])
    array([2., 1.])
    """
    check_axis(axis, "flat_function")
    return _Function(f, axis)


def flat_rhs(fun: Callable[..., Any], axis: Axis, inplace: bool = False) -> Callable[..., Any]:
    """Turn a named right-hand side into ``g(t, flat, *args)``.

    `fun` is ``fun(t, u, *args)`` and returns the derivative. With `inplace` it is
    ``fun(t, u, du, *args)``: `du` starts at zero, and both are valid during the call only.

    >>> def decay(t, u, du):
    ...     du.a = -u.a
    >>> flat_rhs(decay, Axis(a=(), b=()), inplace=True)(0.0, [1.0, 2.0])
    array([-1.,  0.])
    """
    return right_hand_side(fun, axis, inplace, "flat_rhs")


def right_hand_side(fun: Any, axis: Axis, inplace: bool, op: str) -> Callable[..., Any]:
    check_axis(axis, op)
    numba = sys.modules.get("numba")
    if numba is not None and numba.extending.is_jitted(fun):
        if not inplace:
            raise TypeError(f"{op}: a Numba function must be fun(t, u, du), with inplace=True")
        from .compiled import CompiledRhs

        return CompiledRhs(fun, axis, op).__call__
    # A bound method is called faster than an instance is, and pickles as well.
    return (_InPlaceRhs if inplace else _Rhs)(fun, axis, op).__call__


class _Function:
    def __init__(self, f: Callable[..., Any], axis: Axis) -> None:
        self.f, self.axis, self.reader = f, axis, ReadAhead(axis)
        self.layouts: dict[int, Layout] = {}

    def __call__(self, flat: Any, *args: Any, **kwargs: Any) -> Any:
        data, backend = as_flat(flat, self.axis, "flat_function")

        def flatten(result: Any, position: int) -> Any:
            if isinstance(result, ComponentMatrix):
                return result._backend.copy(in_order(result, self.axis))
            if result is None or isinstance(result, str):
                return result
            layout = self.layouts.setdefault(position, Layout(self.axis, "flat_function"))
            return layout.flatten(result, data, backend)

        result = self.f(self.reader.snapshot(data, backend), *args, **kwargs)
        if isinstance(result, tuple) and not is_record(result):
            return tuple(flatten(part, i) for i, part in enumerate(result))
        return flatten(result, -1)


class _Rhs:
    def __init__(self, fun: Callable[..., Any], axis: Axis, op: str) -> None:
        self.fun, self.axis, self.op, self.reader = fun, axis, op, ReadAhead(axis)

    def __call__(self, t: Any, flat: Any, *args: Any) -> Array:
        axis, op = self.axis, self.op
        if type(flat) is _ndarray and flat.shape == axis._shape:
            place = _FLOATING.get(flat.dtype)
            if place is not None:
                fun, u = self.fun, self.reader.wrap(NUMPY.snapshot(flat), [])
                result = fun(t, u, *args) if args else fun(t, u)
                if type(result) is dict:
                    return pack_on_host(result, axis, place, op)
                return flatten_like(result, axis, place, (), op)
        data, backend = as_flat(flat, axis, op)
        result = self.fun(t, self.reader.snapshot(data, backend), *args)
        return flatten_like(result, axis, place_of(data, backend), tuple(data.shape[:-1]), op)


class _InPlaceRhs:
    def __init__(self, fun: Callable[..., Any], axis: Axis, op: str) -> None:
        self.fun, self.axis, self.op, self.reader = fun, axis, op, ReadAhead(axis)
        # A call takes a workspace out of its pool, so threads and nested solves never share one.
        small = axis.size <= _VALUES_PER_VIEW * axis._count and axis.size <= 2**16
        self.pools: dict[Any, list[Workspace]] = {dtype: [] for dtype in _FLOATING if small}

    def __reduce__(self) -> tuple[Any, ...]:
        return _InPlaceRhs, (self.fun, self.axis, self.op)

    def __call__(self, t: Any, flat: Any, *args: Any) -> Array:
        if (
            type(flat) is not _ndarray
            or flat.shape != self.axis._shape
            or (pool := self.pools.get(flat.dtype)) is None
        ):
            return self._without_workspace(t, flat, args)
        try:
            space = pool.pop()
        except IndexError:
            space = Workspace(self.reader, flat.dtype)
        space.state[...] = flat
        for cache, name, position in space.scalars:
            cache[name] = flat[position]
        space.bytes[:] = space.zeros
        fun = self.fun
        result = fun(t, space.u, space.du, *args) if args else fun(t, space.u, space.du)
        if result is not None:
            self._check_result(result, space.du)
        output = space.output.copy()
        pool.append(space)
        return output

    def _without_workspace(self, t: Any, flat: Any, args: tuple[Any, ...]) -> Array:
        data, backend = as_flat(flat, self.axis, self.op)
        if not backend.mutable:
            raise TypeError(f"{self.op}: {backend.name} arrays are immutable, so return du instead")
        output = backend.zeros_like(data)
        u = wrap(read_only(data) if backend is NUMPY else backend.copy(data), self.axis, backend)
        du = wrap(output, self.axis, backend)
        vars(du)["_accumulates"] = True
        self._check_result(self.fun(t, u, du, *args), du)
        return output

    def _check_result(self, result: Any, du: Any) -> None:
        if result is not None and result is not du:
            raise TypeError(
                f"{self.op}: with inplace=True the function must write into du and return "
                f"nothing, but it returned a {type(result).__name__}"
            )
