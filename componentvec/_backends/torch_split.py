"""Reading the leaves of a tensor that requires grad, with one backward pass for all of them.

The backward of a slice allocates a gradient for the whole buffer, so n slices cost n passes. The
backward of one `split` is one concatenation. So the buffer is split once, and the pieces are kept
for as long as a new split would give the same ones.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._C import _functorch
from torch.utils._python_dispatch import (
    _get_current_dispatch_mode_stack,
    is_in_torch_dispatch_mode,
)

from .._axis.layout import Axis
from .._axis.regions import Shape
from .base import Array, Reader

# A list with more items than this is one piece until an item is read, so that reading its
# neighbours, or one of its columns, does not pay for its length.
_LONG_LIST = 256

# For each axis, the size of each piece, and the start and layout of each.
_Cuts = tuple[list[int], list[tuple[int, Axis | Shape]]]
_cuts: WeakKeyDictionary[Axis, _Cuts] = WeakKeyDictionary()


def address(tensor: Array) -> int | None:
    """Return the data pointer, or None for a tensor inside `torch.func`, which has none."""
    try:
        return int(tensor.data_ptr())
    except RuntimeError:
        return None


class SplittingReader:
    """Reads the leaves of one buffer, for its vector and for all of that vector's groups."""

    def __init__(self, axis: Axis, slicer: Reader) -> None:
        self.axis, self.slicer = axis, slicer
        self.last: tuple[Any, _Split] | None = None

    def leaf(self, data: Array, start: int, stop: int, shape: Shape) -> Array:
        tracked = data.requires_grad and torch.is_grad_enabled()
        context = _context(data) if tracked and stop > start else None
        if context is None:
            return self.slicer.leaf(data, start, stop, shape)
        last = self.last
        if last is None or last[0] != context:
            last = self.last = context, _Split(data, self.axis)
        # A new view each time, so that a hook on one read does not outlive it.
        return last[1].piece(start).view(data.shape[:-1] + shape)


def _context(data: Array) -> tuple[Any, ...] | None:
    """Return all that a split of `data` depends on, or None if it must not be kept."""
    if torch.compiler.is_compiling() or torch._C._is_tracing() or torch.is_inference_mode_enabled():
        return None
    modes = _get_current_dispatch_mode_stack() if is_in_torch_dispatch_mode() else None
    if _functorch.is_functorch_wrapped_tensor(data):  # it lives as long as its transformation
        current = _functorch.maybe_get_level(data) == _functorch.maybe_current_level()
        return (data._version, data.grad_fn, modes) if current else None
    if modes == []:  # a tracer that PyTorch keeps on another stack
        return None
    return data._version, data.grad_fn, modes, None if modes else address(data)


class _Split:
    """The flat pieces of a buffer, by where each starts."""

    def __init__(self, data: Array, axis: Axis) -> None:
        if axis not in _cuts:
            nodes = list(_pieces(axis))
            sizes = [n.size if isinstance(n, Axis) else math.prod(n) for n in nodes]
            _cuts[axis] = sizes, list(zip(accumulate(sizes, initial=0), nodes, strict=False))
        sizes, layout = _cuts[axis]
        # The pieces of an ordinary tensor outlive any transformation that they are first read in.
        inside = _functorch.is_functorch_wrapped_tensor(data)
        with nullcontext() if inside else torch._C._DisableFuncTorch():
            pieces = data.split_with_sizes(sizes, -1)
        self.leaves: dict[int, Array] = {}
        self.lists: list[tuple[int, Axis, Array]] = []
        for (start, node), piece in zip(layout, pieces, strict=True):
            if isinstance(node, Axis):
                self.lists.append((start, node, piece))
            elif 0 not in node:
                self.leaves[start] = piece

    def piece(self, start: int) -> Array:
        """Return the non-empty leaf at `start`, opening the long lists that it lies in."""
        while start not in self.leaves:
            offset, axis, piece = next(
                entry for entry in self.lists if entry[0] <= start < entry[0] + entry[1].size
            )
            inner = _Split(piece, axis)
            self.leaves |= {offset + at: view for at, view in inner.leaves.items()}
            # Inner lists come first, so that they are found before the one that holds them.
            self.lists[:0] = [(offset + at, node, part) for at, node, part in inner.lists]
        return self.leaves[start]


def _pieces(axis: Axis) -> Iterator[Axis | Shape]:
    for node in axis._nodes:
        if isinstance(node, Axis) and not (node._numbered and len(node._names) > _LONG_LIST):
            yield from _pieces(node)
        else:
            yield node
