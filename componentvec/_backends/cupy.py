"""The CuPy back end.

CuPy puts a result on the current device, whatever device its inputs are on. So everything that
launches or allocates goes through `call`, or enters a device itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from .._axis.regions import Shape
from .._dtypes import NUMPY_NAMES
from .base import Array, Backend, Device, split_device


class CuPy(Backend):
    name = "cupy"
    xp = cupy
    array_types = frozenset([cupy.ndarray])

    def dtype(self, name: str) -> Any:
        dtype = super().dtype(name)
        if dtype.char in "gG":
            raise TypeError(f"cupy has no {name}; choose another with dtype=")
        return dtype

    def promote(self, names: Sequence[str]) -> str:
        return np.result_type(*names).name

    def device_of(self, array: Array) -> Device:
        return f"cuda:{array.device.id}"

    def device(self, spec: Any) -> str:
        if isinstance(spec, cupy.cuda.Device):
            spec = spec.id
        platform, index = ("cuda", spec) if isinstance(spec, int) else split_device(spec or "cuda")
        if platform != "cuda":
            raise TypeError(f"CuPy arrays live on a 'cuda' device, not on {spec!r}")
        count = cupy.cuda.runtime.getDeviceCount() if cupy.cuda.is_available() else 0
        if not 0 <= (index or 0) < count:
            raise TypeError(f"there is no device 'cuda:{index or 0}': CuPy finds {count} GPUs")
        return f"cuda:{cupy.cuda.Device().id if index is None else index}"

    def counterpart(self, device: Any) -> str:
        return "numpy" if str(device) == "cpu" else self.name

    def _on(self, device: Device) -> Any:
        return cupy.cuda.Device(split_device(device or self.device(None))[1])

    def from_host(self, array: Array, device: Device) -> Array:
        with self._on(device):
            return cupy.asarray(array, blocking=True)  # the caller may write to `array` next

    def numbers(self, values: Any, dtype: str, device: Device) -> Array:
        with self._on(device):
            return cupy.asarray(np.array(values, self.dtype(dtype)))

    def to_host(self, array: Array) -> Array:
        return self.call(array, array.get)

    def move(self, array: Array, device: Device) -> Array:
        if device is None or device == self.device_of(array):
            return array
        with self._on(device):
            return array.copy()  # it lands on the current device, wherever `array` is

    def call(self, near: Array, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with cupy.cuda.Device(near.device.id):
            return function(*args, **kwargs)

    def zeros(self, shape: Shape, dtype: str, device: Device) -> Array:
        with self._on(device):
            return cupy.zeros(shape, self.dtype(dtype))

    def pack_alike(
        self, values: Sequence[Any], shapes: list[Shape], dtype: str | None
    ) -> Array | None:
        if set(map(type, values)) != self.array_types:
            return None
        found = [value.shape for value in values]
        if shapes != found:
            return None
        kinds = {(value.dtype, value.device.id) for value in values}
        name = NUMPY_NAMES.get(values[0].dtype)
        if len(kinds) > 1 or name is None or dtype not in (None, name):
            return None
        return self.concatenate(list(values), found, (), name, self.device_of(values[0]))

    def concatenate(
        self, parts: list[Array], shapes: list[Shape], batch: Shape, dtype: str, device: Device
    ) -> Array:
        # CuPy joins many small arrays in one launch, but flattening a strided one would copy it.
        native = self.dtype(dtype)
        if batch or not parts or not all(p.flags.c_contiguous and p.dtype == native for p in parts):
            return super().concatenate(parts, shapes, batch, dtype, device)
        flat = [part.reshape(math.prod(part.shape)) for part in parts]
        return self.call(flat[0], cupy.concatenate, flat)

    def overlaps(self, first: Array, second: Array) -> bool:
        return bool(cupy.may_share_memory(first, second))


BACKEND = CuPy()
