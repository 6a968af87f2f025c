"""The NumPy back end."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from .. import _speedups
from .._axis.nodes import Shape
from .._dtypes import KINDS, NUMPY_NAMES, Kind
from .._warn import warn_caller
from .base import Array, Backend, Device, split_device

_ROLES: dict[Any, str] = {np.stack: "stack", np.where: "where", np.clip: "pointwise"}
_ROLES |= dict.fromkeys([np.zeros_like, np.ones_like, np.empty_like, np.full_like], "pointwise")
_ROLES |= dict.fromkeys([np.vdot, np.inner, np.allclose, np.isclose, np.array_equal], "paired")
_ROLES |= {
    np.vecdot: "paired",
    np.linalg.vecdot: "paired",
    np.matmul: "matmul",
    np.dot: "matmul",
    np.outer: "outer",
}
_ROLES |= {np.linalg.solve: "solve", np.linalg.inv: "inv"}
_ROLES |= {np.einsum: "einsum", np.tensordot: "tensordot", np.linalg.cross: "aligned"}
# These pair their arrays by position, counting those given as `out`, `where` and `weights`.
_ALIGNED = """
    all amax amin any around array_equiv average bincount broadcast_arrays choose
    compress copyto corrcoef cov cross cumprod cumsum cumulative_prod cumulative_sum extract
    fix geomspace lexsort linspace logspace max mean median min nan_to_num nancumprod nancumsum
    nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar
    percentile piecewise place polyfit prod ptp putmask quantile round select std sum trapezoid var
""".split()
_ROLES |= {getattr(np, name): "aligned" for name in _ALIGNED if hasattr(np, name)}
_JOINS = "append column_stack concatenate dstack hstack insert vstack".split()
_ROLES |= {getattr(np, name): "join" for name in _JOINS}


_DOUBLE = np.dtype(float)


class _CallerLog:
    def write(self, line: str) -> None:
        warn_caller(line.removeprefix("Warning: ").rstrip(), RuntimeWarning)


@cache
def _warning_the_caller(**modes: str) -> dict[str, Any]:
    """Return the error state in which NumPy's warnings name the user's line, and not ours."""
    if {"call", "log"} & set(modes.values()):  # the user has a handler, and there can be just one
        return {}
    return {"call": _CallerLog(), **{k: "log" for k, mode in modes.items() if mode == "warn"}}


class NumPy(Backend):
    name = "numpy"
    xp = np
    array_types = frozenset([np.ndarray])
    kind_of = attrgetter("dtype")

    def dtype_of(self, array: Array) -> str:
        # A mask would be lost, and a matrix cannot have one dimension.
        if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray | np.matrix):
            return type(array).__name__
        return NUMPY_NAMES.get(array.dtype) or str(array.dtype.name)

    def solver_dtype(self, name: str) -> str:
        return "complex128" if KINDS[name] == Kind.COMPLEX else "float64"

    def device_of(self, array: Array) -> Device:
        return "cpu"

    def device(self, spec: Any) -> str:
        if spec is not None and split_device(spec)[0] != "cpu":
            raise TypeError(f"NumPy arrays live on the 'cpu', not on {spec!r}")
        return "cpu"

    def counterpart(self, device: Any) -> str:
        is_gpu = "cuda" in str(device).lower() or split_device(device)[0] == "cuda"
        return "cupy" if is_gpu else self.name

    def from_host(self, array: Array, device: Device) -> Array:
        return array

    def compute(self, near: Array, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        with np.errstate(**_warning_the_caller(**np.geterr())):
            return function(*args, **kwargs)

    def is_alike(self, value: Any, data: Array) -> bool:
        if type(value) is float:
            return bool(data.dtype == _DOUBLE)
        is_plain = type(value) is np.ndarray or type(value) is data.dtype.type
        return is_plain and type(data) is np.ndarray and bool(value.dtype == data.dtype)

    def zeros(self, shape: Shape, dtype: str, device: Device) -> Array:
        return np.zeros(shape, self.dtype(dtype))

    def zeros_like(self, array: Array) -> Array:
        return np.zeros(array.shape, array.dtype)  # `np.zeros_like` writes every page

    def pack_alike(
        self, values: Sequence[Any], shapes: list[Shape], dtype: str | None
    ) -> Array | None:
        if (packed := _speedups.attempt("pack", values, shapes, dtype)) is not None:
            return packed
        arrays = [np.array(v) if type(v) in (float, np.float64) else v for v in values]
        flat = self.flattened(arrays, shapes, dtype)
        return None if flat is None else np.concatenate(flat, dtype=self.dtype_of(flat[0]))

    def pack_alike_into(self, out: Array, values: Sequence[Any], shapes: list[Shape]) -> bool:
        return _speedups.attempt("pack_into", out, values, shapes) is not None

    def snapshot(self, array: Array) -> Array:
        copy = array.copy()
        copy.setflags(False)
        return copy

    def check_write(self, data: Array, value: Any) -> str | None:
        if data.flags.writeable:
            return None
        return "the buffer is read-only, as a solver callback's input is; write to a copy()"

    def write(self, data: Array, target: Array, index: Any, value: Any) -> None:
        if type(value) is np.ndarray and value.dtype != target.dtype:  # the cast may warn
            self.compute(data, target.__setitem__, index, value)
        else:
            target[index] = value

    def overlaps(self, first: Array, second: Array) -> bool:
        return np.may_share_memory(first, second)

    def is_same_view(self, first: Array, second: Array) -> bool:
        return bool(first.__array_interface__ == second.__array_interface__)

    def role(self, function: Any) -> str:
        return _ROLES.get(function, "other")


BACKEND = NumPy()
