"""The NumPy back end."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from .._dtypes import KINDS, NUMBERS, NUMPY_NAMES, Kind
from .base import Array, Backend, Device, split_device

if TYPE_CHECKING:
    from .._axis import Shape

_ARRAYS = frozenset([np.ndarray])
_REALS = frozenset(cls for cls, kind in NUMBERS.items() if Kind.BOOL < kind <= Kind.FLOAT)
_INEXACT: dict[str | None, Any] = {
    name: dtype for dtype, name in NUMPY_NAMES.items() if KINDS[name] >= Kind.FLOAT
}
_INEXACT[None] = _INEXACT["float64"]
# From this many bytes on, NumPy asks for huge pages, and its own allocation is the faster.
_HUGE_PAGES = 2**22

_ROLES: dict[Any, str] = {np.stack: "stack", np.where: "where", np.clip: "pointwise"}
_ROLES |= dict.fromkeys([np.zeros_like, np.ones_like, np.empty_like, np.full_like], "pointwise")
_ROLES |= dict.fromkeys([np.vdot, np.inner, np.allclose, np.isclose, np.array_equal], "paired")
_ROLES |= {np.vecdot: "paired", np.matmul: "matmul", np.dot: "matmul", np.outer: "outer"}
_ROLES |= {np.linalg.solve: "solve", np.linalg.inv: "inv"}


class NumPy(Backend):
    name = "numpy"
    xp = np
    array_types = _ARRAYS

    def dtype_of(self, array: Array) -> str:
        # A mask would be lost, and a matrix cannot have one dimension.
        if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray | np.matrix):
            return type(array).__name__
        return super().dtype_of(array)

    def solver_dtype(self, name: str) -> str:
        return "complex128" if KINDS[name] == Kind.COMPLEX else "float64"

    def device_of(self, array: Array) -> Device:
        return "cpu"

    def device(self, spec: Any) -> str:
        if split_device(spec or "cpu")[0] != "cpu":
            raise TypeError(f"NumPy arrays live on the 'cpu', not on {spec!r}")
        return "cpu"

    def counterpart(self, device: Any) -> str:
        return "cupy" if "cuda" in str(device).lower() else self.name

    def from_host(self, array: Array, device: Device) -> Array:
        return array

    def zeros(self, shape: Shape, dtype: str, device: Device) -> Array:
        return np.zeros(shape, self.dtype(dtype))

    def zeros_like(self, array: Array) -> Array:
        return np.zeros(array.shape, array.dtype)  # `np.zeros_like` writes every page

    def join(
        self, values: Sequence[Any], shapes: list[Shape] | None, size: int, dtype: str | None
    ) -> Array | None:
        if _REALS.issuperset(map(type, values)):
            if (shapes and any(shapes)) or dtype not in _INEXACT:
                return None
            return np.array(values, _INEXACT[dtype])
        types = set(map(type, values))
        mixed = types != _ARRAYS
        if mixed and types - _REALS != _ARRAYS:
            return None

        arrays = [value for value in values if type(value) is np.ndarray] if mixed else values
        dtypes = {array.dtype for array in arrays}
        name = NUMPY_NAMES.get(dtypes.pop())
        if dtypes or name is None or dtype not in (None, name):
            return None
        if mixed:
            fits = shapes is None or [getattr(value, "shape", ()) for value in values] == shapes
            if not fits or name not in _INEXACT:
                return None
        elif shapes is not None and [value.shape for value in values] != shapes:
            return None
        elif 0 < size * values[0].itemsize < _HUGE_PAGES:
            try:  # On small arrays, this takes a third of the time that `concatenate` does.
                return np.frombuffer(bytearray().join(values), name)
            except TypeError:  # one of them is not contiguous
                pass
        return np.concatenate(values, axis=None, dtype=name)

    def join_into(self, out: Array, values: Sequence[Any], shapes: list[Shape]) -> bool:
        types, dtype = set(map(type, values)), out.dtype
        if types != _ARRAYS:
            if types - _REALS - _ARRAYS or NUMPY_NAMES.get(dtype) not in _INEXACT:
                return False
            values = [v if type(v) is np.ndarray else np.array(v, dtype) for v in values]
        if (
            not out.flags.writeable
            or {value.dtype for value in values} != {dtype}
            or [value.shape for value in values] != shapes
            or any(map(np.may_share_memory, values, repeat(out)))
        ):
            return False
        np.concatenate(values, axis=None, out=out)
        return True

    def snapshot(self, array: Array) -> Array:
        copy = array.copy()
        copy.setflags(False)
        return copy

    def check_write(self, data: Array, value: Any) -> str | None:
        if data.flags.writeable:
            return None
        return "the buffer is read-only, as a solver callback's input is; write to a copy()"

    def write(self, data: Array, target: Array, index: Any, value: Any) -> None:
        target[index] = value

    def overlaps(self, first: Array, second: Array) -> bool:
        return np.may_share_memory(first, second)

    def role(self, function: Any) -> str:
        return _ROLES.get(function, "other")


BACKEND = NumPy()
