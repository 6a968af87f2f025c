"""Reading the leaves of a tensor that requires grad, with one backward pass for all of them.

The backward of a slice allocates a gradient for the whole buffer, so n slices cost n passes. The
backward of one `split` is one concatenation. So the buffer is split once, and the pieces are kept
for as long as autograd would accept them.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

from .._axis import Axis, Shape
from .base import Array

# A list with more items than this is one piece until an item is read, so that reading its
# neighbours, or one of its columns, does not pay for its length.
_LONG_LIST = 256

_Cuts = tuple[list[int], list[int], dict[int, Axis]]  # sizes, starts, and long lists by piece
_cuts: WeakKeyDictionary[Axis, _Cuts] = WeakKeyDictionary()


def address(tensor: Array) -> int | None:
    """Return the data pointer, or None for a tensor inside `torch.func`, which has none."""
    try:
        return int(tensor.data_ptr())
    except RuntimeError:
        return None


def split_leaf(data: Array, axis: Axis, start: int, shape: Shape, notes: dict[str, Any]) -> Array:
    """Return the non-empty leaf at `start`, from the split that is kept in `notes`."""
    split = notes.get("_split")
    if (
        split is None
        or split.version != data._version
        or (split.address is not None and split.address != data.data_ptr())
    ):
        split = notes["_split"] = _Split(data, axis)
    return split.leaf(start, shape)


class _Split:
    def __init__(self, data: Array, axis: Axis) -> None:
        if axis not in _cuts:
            nodes = list(_pieces(axis))
            sizes = [n.size if isinstance(n, Axis) else math.prod(n) for n in nodes]
            lists = {i: node for i, node in enumerate(nodes) if isinstance(node, Axis)}
            _cuts[axis] = sizes, list(accumulate(sizes, initial=0)), lists
        sizes, self.starts, self.lists = _cuts[axis]
        self.version, self.address = data._version, address(data)
        self.batch = tuple(data.shape[:-1])
        self.pieces = data.split_with_sizes(sizes, -1)
        self.inner: dict[int, _Split] = {}

    def leaf(self, start: int, shape: Shape) -> Array:
        i = bisect_right(self.starts, start) - 1
        if i in self.lists:
            if i not in self.inner:
                self.inner[i] = _Split(self.pieces[i], self.lists[i])
            return self.inner[i].leaf(start - self.starts[i], shape)
        return self.pieces[i] if len(shape) == 1 else self.pieces[i].view(self.batch + shape)


def _pieces(axis: Axis) -> Iterator[Axis | Shape]:
    for node in axis._nodes:
        if isinstance(node, Axis) and not (node._numbered and len(node._names) > _LONG_LIST):
            yield from _pieces(node)
        else:
            yield node
