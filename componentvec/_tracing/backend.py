"""The back end of vectors that hold symbols, so that a model gets the real containers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._axis.nodes import Shape
from .._backends import ARRAY_TYPES, Array, Device
from .._backends.numpy import NumPy
from .._dtypes import Kind, number_kind
from .symbols import Condition, Conditions, Symbol, Symbols, as_objects, as_symbols, refuse


class Traced(NumPy):
    """Its arrays hold objects, but stand for doubles. Constants stay in them as plain numbers."""

    name = "traced"
    array_types = frozenset([Symbols, Symbol, Conditions, Condition])
    symbolic = True

    def dtype_of(self, array: Array) -> str:
        return "float64"

    def cast(self, array: Array, dtype: str) -> Array:
        return array

    def from_host(self, array: Array, device: Device) -> Array:
        return as_symbols(as_objects(array))

    def to_host(self, array: Array) -> Array:
        refuse([array], "number")

    def has_values(self, array: Array) -> bool:
        return False

    def compute(self, near: Array, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def is_alike(self, value: Any, data: Array) -> bool:
        if type(value) is np.ndarray:
            return value.dtype.kind in "biufO"
        if type(value) in self.array_types:
            return True
        if isinstance(value, np.generic):
            return number_kind(value) not in (None, Kind.COMPLEX)
        return type(value) in (float, int)

    def zeros(self, shape: Shape, dtype: str, device: Device) -> Array:
        zeros = Symbols(shape, object)
        zeros.fill(0.0)
        return zeros

    def zeros_like(self, array: Array) -> Array:
        return self.zeros(array.shape, "float64", "cpu")

    def pack_alike(
        self, values: Sequence[Any], shapes: list[Shape], dtype: str | None
    ) -> Array | None:
        items: list[Any] = []
        for value, shape in zip(values, shapes, strict=True):
            if not self.is_alike(value, None) or getattr(value, "shape", ()) != shape:
                return None
            items += value.flat if isinstance(value, np.ndarray) else [value]
        return np.fromiter(items, object, sum(map(math.prod, shapes))).view(Symbols)

    def pack_alike_into(self, out: Array, values: Sequence[Any], shapes: list[Shape]) -> bool:
        return False

    def write(self, data: Array, target: Array, index: Any, value: Any) -> None:
        is_one = index is ... and not target.ndim and type(value) is Symbol
        target[() if is_one else index] = value  # NumPy need not ask then if it is a sequence

    def copy(self, array: Array) -> Array:
        return array if isinstance(array, Symbol) else array.copy()

    def overlaps(self, first: Array, second: Array) -> bool:
        if isinstance(first, Symbol):
            return False
        return np.may_share_memory(np.asarray(first), np.asarray(second))


BACKEND = Traced()
ARRAY_TYPES.update(dict.fromkeys(BACKEND.array_types, BACKEND))
