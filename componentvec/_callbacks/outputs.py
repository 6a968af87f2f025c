"""Turning what a callback returns into a flat array of its own.

Always a copy: solvers keep what they are given, and a callback may return one buffer every time.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from .._axis.compare import reorder
from .._axis.layout import Axis
from .._axis.nodes import Shape
from .._backends import NUMPY, Array, Backend, backend_of
from .._containers.container import Container, wrap
from .._containers.dispatch import Operand
from .._dtypes import number_kind
from .._packing.copying import pack_at, pack_new
from .._packing.labelled import by_label, in_axis_order, is_series
from .._packing.places import Place, admit, complex_place, place_of
from .._packing.reading import infer, match
from .._packing.trees import Literal, as_leaf, is_record, shape_of


def flatten_like(result: Any, axis: Axis, place: Place, batch: Shape, op: str) -> Array:
    """Flatten a result that has the input's layout, such as a derivative or a gradient."""
    if isinstance(result, Container) and result._axis == axis:
        result = result._data
    elif is_record(result):
        return pack_at(match(result, axis, op), place, batch, op)
    elif (cells := by_label(result, axis, op)) is not None:
        result = in_axis_order(cells, axis, op)
    leaf, shape = _as_array(result, op, batch), (*batch, axis.size)
    # One value may come as a number, but it is never broadcast over several.
    if shape_of(leaf) != shape and not (shape == (1,) and shape_of(leaf) == ()):
        raise ValueError(f"{op}: a flat result must have shape {shape}, got {shape_of(leaf)}")
    return _copy(leaf, place, op).reshape(shape)


def _as_array(result: Any, op: str, batch: Shape) -> Any:
    leaf = as_leaf(result)
    if leaf is None and batch and isinstance(result, list | tuple):
        raise TypeError(
            f"{op}: the input is a batch of shape {batch}, so its leaves are arrays, and a list of "
            "those could mean rows or columns. Return a mapping by name, or stack them along the "
            "last dimension"
        )
    if leaf is None:
        hint = "; a right-hand side that fills in du needs inplace=True" if result is None else ""
        raise TypeError(
            f"{op}: the callback must return a vector, a mapping, an array or a number, "
            f"got {type(result).__name__}{hint}"
        )
    return leaf


def _copy(leaf: Any, place: Place, op: str) -> Array:
    backend = place.backend
    value = admit(leaf, place, op, lambda: "result", move=True, cast=False)
    if backend_of(value) is None:
        return backend.numbers(value, place.dtype, place.device)
    cast = backend.cast(value, place.dtype)
    return backend.copy(cast) if cast is value else cast


class Layout:
    """The layout of a callback's named results, which its first one settles."""

    def __init__(self, inputs: Axis, op: str, axis: Axis | None = None) -> None:
        self.inputs, self.op, self.axis = inputs, op, axis
        #: For the axis and shape of a batch that was returned, the order of its values.
        self._orders: dict[tuple[Axis, Shape], Array] = {}
        #: A batch was flattened name by name, which is not the order of its data.
        self.mixes_batch = False

    def flatten(self, result: Any, like: Array, backend: Backend) -> Any:
        """Return a number or an array. `like` is the input, whose batch the result shares."""
        is_batch = isinstance(result, Container) and result._buffer.ndim > 1
        if is_batch and like.ndim == 1 and len(result._axis._names) > 1:
            self.mixes_batch = True
        if is_batch and backend is NUMPY and like.ndim == 1 and NUMPY.is_alike(result._data, like):
            return self._from_batch(result, like)
        return self._flatten(result, like, backend)

    def _from_batch(self, result: Container, like: Array) -> Array:
        """Match the names only once. That took a twelfth of a traced fit of ``sol.u - data``."""
        data, axis = result._data, result._axis
        if (order := self._orders.get((axis, data.shape))) is None:
            places = wrap(
                np.arange(data.size).reshape(data.shape),
                axis,
                NUMPY,
                type(result),
                path=result._path,
            )
            order = self._flatten(places, like, NUMPY).astype(np.intp)
            self._orders[axis, data.shape] = order
        return data.take(order)

    def _flatten(self, result: Any, like: Array, backend: Backend) -> Any:
        if is_record(result):
            batch = tuple(like.shape[:-1])
            if self.axis is None:
                found = infer(result, self.op, batch).axis
                self.axis = reorder(found, self.inputs) or found
            leaves = match(result, self.axis, self.op)
            if backend is NUMPY and not batch:  # keep the precision that it was computed in
                return pack_new(leaves, self.op, batch=())[0]
            place = place_of(like, backend)
            if any("complex" in str(getattr(value, "dtype", "")) for value in leaves.values):
                place = complex_place(place)
            return pack_at(leaves, place, batch, self.op)
        if number_kind(result) is not None:
            return result
        if isinstance(result, Operand):
            raise TypeError(f"{self.op}: the callback returned a matrix, which cannot be flattened")
        if is_series(result) and len(result) == self.inputs.size:
            with suppress(KeyError):  # its labels may be those of something else, such as data
                cells = by_label(result, self.inputs, self.op, whole=False)
                result = result if cells is None else in_axis_order(cells, self.inputs, self.op)
        leaf = _as_array(result, self.op, tuple(like.shape[:-1]))
        if isinstance(leaf, Literal):
            return _copy(leaf, place_of(like, backend), self.op)
        return (backend_of(leaf) or NUMPY).copy(leaf)
