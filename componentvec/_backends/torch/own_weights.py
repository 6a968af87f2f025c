"""Noticing a function that runs a model with its own weights, and ignores those that it is given.

A solver or a derivative tries its values in copies of the start, which no model sees. A function
that calls ``net(x)`` would make the network a constant, and the other values wrong.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from ..._axis.layout import Axis
from ..._axis.regions import leaves
from .graph import address

# The names under which each parameter has gone into a vector.
_names: Any = WeakTensorKeyDictionary()
# Asking a tensor for one of these is no use of its values.
_FACTS = (int, str, torch.Size, torch.dtype, torch.device, torch.layout, type(None))


def note_weights(parameters: Mapping[str, Tensor]) -> None:
    if not torch.compiler.is_compiling():
        for name, parameter in parameters.items():
            _names.setdefault(parameter, set()).add(name)


def ignored_part(call: Callable[[], Any], data: Tensor, axis: Axis, free: Any) -> tuple[Any, str]:
    """Make the call. Return its result, and the path of a leaf that it ignored, if there is one.

    That is a leaf of `data` that the call did not use, though it used the weights for which the
    leaf stands. Those have the leaf's shape, and a name that ends its path. Only the positions in
    `free` count, unless that is None.
    """
    if torch.compiler.is_compiling() or not _names or not (first := address(data)):
        return call(), ""
    with _Uses() as uses:
        result = call()
    own = {(name, p.shape) for p in uses.weights.values() for name in _names.get(p, ())}
    for path, start, shape in leaves(axis) if own else ():
        names, stop = path.split("."), start + math.prod(shape)
        stands = any((".".join(names[i:]), shape) in own for i in range(len(names)))
        if stands and (first + start * data.stride(-1) * data.itemsize, shape) not in uses.all:
            is_free = stop > start if free is None else ((start <= free) & (free < stop)).any()
            if is_free:
                return result, path
    return result, ""


class _Uses(TorchFunctionMode):
    """Notes the tensors that this thread computes with. That needs no graph."""

    def __init__(self) -> None:
        self.weights: dict[int, Tensor] = {}
        self.all: set[tuple[int | None, tuple[int, ...]]] = set()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        if not torch.compiler.is_compiling() and not isinstance(result, _FACTS):
            self._note([*args, *(kwargs or {}).values()])
        return result

    def _note(self, values: Any) -> None:
        for value in values:
            if type(value) in (list, tuple):
                self._note(value)
            elif isinstance(value, nn.Parameter):
                self.weights[id(value)] = value
            elif type(value) is Tensor and not value.is_nested:
                self.all.add((address(value), tuple(value.shape)))
