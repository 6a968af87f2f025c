"""Tensors as buffers."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import reduce
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from ..._axis.layout import Axis, Tracing, pin
from ..._axis.nodes import Shape
from ..._dtypes import KINDS, host_dtype
from ..base import Array, ArrayMap, Backend, Device, Handles, Reader
from ..constants import copy_during_capture, few_entries
from .functions import IN_PYTHON, NAMES, POINTWISE, ROLES
from .graph import address, has_tangent, is_parameter, is_traced, leaves_behind
from .jacobians import jacobian, value_and_gradient
from .own_weights import ignored_part
from .private import assume_constant, let_compiler_dispatch, swapped_operator
from .split import SplittingReader

_DTYPES = {name: getattr(torch, name) for name in KINDS if hasattr(torch, name)}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class Torch(Backend):
    name = "torch"
    xp = torch
    array_types = frozenset([torch.Tensor, torch.nn.Parameter])
    kind_of = staticmethod(lambda array: (array.dtype, array.device, array.layout))
    handles = Handles(
        types=array_types,
        kind_of=attrgetter("dtype", "device", "layout"),  # the compiler cannot trace this form
        is_watched=attrgetter("requires_grad"),
        address=torch.Tensor.data_ptr,
        is_contiguous=torch.Tensor.is_contiguous,
        fill=torch.Tensor.fill_,
        copy=torch.Tensor.copy_,
        context=None,
        largest={d: torch.finfo(d).max if d.is_floating_point else -1 for d in _DTYPE_NAMES},
        readers=frozenset([SplittingReader]),
        functions=frozenset(function for function, name in NAMES.items() if name in POINTWISE),
    )
    functions = "torch"
    autodiff = True
    safetensors = "torch"

    def dtype_of(self, array: Array) -> str:
        if array.layout != torch.strided:
            return str(array.layout)
        return _DTYPE_NAMES.get(array.dtype) or str(array.dtype)

    def dtype(self, name: str) -> Any:
        if name not in _DTYPES:
            raise TypeError(f"torch has no {name}; choose another with dtype=")
        return _DTYPES[name]

    def default_float(self) -> str:
        return _DTYPE_NAMES[torch.get_default_dtype()]

    def promote(self, names: Sequence[str]) -> str:
        return _DTYPE_NAMES[reduce(torch.promote_types, [self.dtype(name) for name in names])]

    def cast(self, array: Array, dtype: str) -> Array:
        return array.to(self.dtype(dtype))

    def device_of(self, array: Array) -> Device:
        return "cpu" if array.is_cpu else str(array.device)

    def device(self, spec: Any) -> str:
        try:
            spelled = spec.replace("gpu", "cuda") if isinstance(spec, str) else spec
            return str(torch.empty(0, device=spelled).device)
        except (RuntimeError, AssertionError, ImportError) as error:
            reason = str(error).partition("\n")[0]
            raise TypeError(f"PyTorch has no device {spec!r} here: {reason}") from None

    def from_host(self, array: Array, device: Device) -> Array:
        shareable = array.flags.writeable and array.dtype.isnative
        if not shareable or any(step < 0 or step % array.itemsize for step in array.strides):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        return self.move(torch.from_numpy(array), device)

    def to_host(self, array: Array) -> Array:
        return array.numpy(force=True)

    def move(self, array: Array, device: Device) -> Array:
        if device is None or (device == "cpu" and array.is_cpu):
            return array
        _check_upload(array, device)
        return array.to(device)

    def lend(self, array: Array, from_dlpack: ArrayMap) -> Array:
        with torch.cuda.device(array.device):  # PyTorch exports from the current device only
            return from_dlpack(array)

    def detach(self, array: Array) -> Array:
        return array.detach().resolve_conj().resolve_neg()

    def has_values(self, array: Array) -> bool:
        return not (torch.compiler.is_compiling() or array.is_meta or address(array) is None)

    def is_tracked(self, array: Array) -> bool:
        return is_traced(array) or has_tangent(array)

    def leaves(self, result: Array) -> list[Array]:
        return list(leaves_behind([result]))

    def export(self, array: Array) -> Array:
        return self.detach(array).cpu().contiguous()

    def numbers(self, values: Any, dtype: str, device: Device) -> Array:
        if isinstance(values, list):
            values = [self.operand(value) for value in values]
        values, device = self.operand(values), device or self.device(None)
        if device != "cpu" and not torch.compiler.is_compiling():
            values = np.asarray(values, host_dtype(dtype))
            if (entries := few_entries(values)) is not None:
                flat = self.zeros((values.size,), dtype, device)
                for i, number in entries:
                    flat[i].fill_(number)
                return flat.view(values.shape)
        host = torch.tensor(values, dtype=self.dtype(dtype), device="cpu")
        _check_upload(host, device)
        # CUDA stages pageable memory before the call returns, so there is no need to wait.
        return host.to(device, non_blocking=device.startswith("cuda"))

    def operand(self, number: Any) -> Any:
        return number.item() if isinstance(number, np.generic) else number

    def zeros(self, shape: Shape, dtype: str, device: Device) -> Array:
        return torch.zeros(shape, dtype=self.dtype(dtype), device=device)

    def pack_alike_into(self, out: Array, values: Sequence[Any], shapes: list[Shape]) -> bool:
        flat = self.flattened([out, *values], [out.shape, *shapes], None)
        if flat is None or any(map(self.is_tracked, flat)):
            return False
        parts, start, size = flat[1:], out.data_ptr(), out.nbytes
        if any(-part.nbytes < part.data_ptr() - start < size for part in parts):
            return False
        torch.cat(parts, out=out)
        return True

    def concatenate(
        self, parts: list[Array], shapes: list[Shape], batch: Shape, dtype: str, device: Device
    ) -> Array:
        native = self.dtype(dtype)
        # `cat` is few launches and one backward pass. But it needs flat inputs of one dtype, and
        # making those can copy, so it is used only where that is free or autograd calls for it.
        free = all(part.is_contiguous() and part.dtype == native for part in parts)
        if not parts or not (free or any(is_traced(part) for part in parts)):
            return super().concatenate(parts, shapes, batch, dtype, device)
        flat = []
        for part, shape in zip(parts, shapes, strict=True):
            lead = part.shape[: part.ndim - len(shape)]
            flat.append(part.reshape(*lead, math.prod(shape)).to(native).expand(*batch, -1))
        return torch.cat(flat, dim=-1)

    def fill(self, out: Array, parts: list[Array], shapes: list[Shape]) -> None:
        if any(is_traced(part) for part in parts):
            # Each write into a view would cost backward a pass over the whole buffer.
            dtype, device = self.dtype_of(out), self.device_of(out)
            self.write(
                out, out, ..., self.concatenate(parts, shapes, out.shape[:-1], dtype, device)
            )
        else:
            super().fill(out, parts, shapes)

    def join(self, arrays: list[Array], axis: int, out: Array = None) -> Array:
        if out is None:
            return torch.cat(arrays, axis)
        if not out.is_contiguous() or any(self.is_tracked(array) for array in (out, *arrays)):
            self.write(out, out, ..., torch.cat(arrays, axis))
            return out
        return torch.cat(arrays, axis, out=out)

    def zeros_like(self, array: Array) -> Array:
        return torch.zeros_like(array)

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.is_contiguous())

    def copy(self, array: Array) -> Array:
        return array.clone(memory_format=torch.contiguous_format)

    def duplicate(self, array: Array, memo: dict[int, Any]) -> Array:
        # PyTorch's own deep copy refuses a tensor with history, and copies all of a view's base.
        if id(array) in memo or isinstance(array, torch.nn.Parameter) or _stands_alone(array):
            return copy.deepcopy(array, memo)
        super().duplicate(array, memo)
        memo[id(array)] = memo[id(array)].detach().requires_grad_(array.requires_grad)
        return memo[id(array)]

    def compact(self, array: Array) -> Array:
        return array if _stands_alone(array) else self.duplicate(array, {})

    def reader(self, axis: Axis) -> Reader:
        return SplittingReader(axis, self)

    def split(self, data: Array, sizes: list[int]) -> Sequence[Array] | None:
        return data.split_with_sizes(sizes, -1) if data.requires_grad else None

    def check_write(self, data: Array, value: Any) -> str | None:
        if getattr(value, "requires_grad", False) and is_parameter(data):
            return (
                "the buffer is an autograd leaf, so a value that requires grad cannot be written "
                "into it; use replace() to keep the gradient, or torch.no_grad() to drop it"
            )
        return None

    def write(self, data: Array, target: Array, index: Any, value: Any) -> None:
        # Writing to a leaf sets its value, as initializing a parameter does.
        target = target.detach() if is_parameter(data) else target
        if index is not ...:
            parts = index if isinstance(index, tuple) else (index,)
            if not all(p is None or p is ... or type(p) in (int, slice) for p in parts):
                target[index] = value
                return
            target = target[index]
        if isinstance(value, torch.Tensor):
            target.copy_(value)
        else:
            target.fill_(value)  # assigning a number would wait for the device

    def overlaps(self, first: Array, second: Array) -> bool:
        if torch.compiler.is_compiling():
            return True
        a, b = address(first), address(second)
        if a is None or b is None:
            return True
        is_apart = a >= b + _extent(second) or b >= a + _extent(first)
        return not is_apart and bool(first.device == second.device)

    def is_same_view(self, first: Array, second: Array) -> bool:
        if self.is_tracked(first) or self.is_tracked(second):  # equal values may differ in history
            return False
        if first.data_ptr() == first.storage_offset() * first.element_size():
            return False  # a stand-in with no memory, as under `functionalize`: all start at zero
        a, b = (
            (t.data_ptr(), t.dtype, t.shape, t.stride(), t.is_conj(), t.is_neg())
            for t in (first, second)
        )
        return a == b

    def role(self, function: Any) -> str:
        return ROLES.get(self.name_of(function), "other")

    def name_of(self, function: Any) -> str:
        if torch.compiler.is_dynamo_compiling():
            for method, name in IN_PYTHON:
                if function is method:
                    return name
        return NAMES.get(function, "torch")

    def swapped_operator(self) -> str | None:
        return swapped_operator() if torch.compiler.is_dynamo_compiling() else None

    def ignored_part(self, call: Any, data: Array, axis: Axis, free: Any) -> tuple[Any, str]:
        return ignored_part(call, data, axis, free)

    def differentiate(self, function: ArrayMap, x: Array) -> tuple[Array, Array]:
        return value_and_gradient(function, x)

    def jacobian(self, function: ArrayMap, x: Array, create_graph: bool = False) -> Array | None:
        return jacobian(function, x, create_graph)


def _stands_alone(array: Array) -> bool:
    """Tell whether a tensor has no history, and is all of its storage."""
    return bool(array.is_leaf and array.untyped_storage().nbytes() == array.nbytes)


def _check_upload(array: Array, device: str) -> None:
    if not (device.startswith("cuda") and array.is_cpu) or torch.compiler.is_compiling():
        return
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise copy_during_capture()


def _extent(array: Array) -> int:
    if array.is_contiguous():
        return int(array.nbytes)
    last = sum((n - 1) * step for n, step in zip(array.shape, array.stride(), strict=True))
    return int((last + 1) * array.element_size()) if array.numel() else 0


BACKEND = Torch()
Tracing.active = torch.compiler.is_dynamo_compiling
assume_constant(pin)
let_compiler_dispatch([torch.rand_like, torch.randn_like, torch.randint_like])
