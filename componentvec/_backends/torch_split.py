"""Reading the leaves of a tensor that requires grad, with one backward pass for all of them.

The backward of a slice allocates a gradient for the whole buffer, so n slices cost n passes. The
backward of one `split` is one concatenation. So the buffer is split once, and the pieces are kept
for as long as autograd would accept them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import accumulate
from weakref import WeakKeyDictionary

from .._axis import Axis, Shape
from .base import Array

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


class Split:
    """The views of all the leaves, by where each starts.

    Making them in one go costs a third less than making each between the layers of a model.
    """

    def __init__(self, data: Array, axis: Axis) -> None:
        if axis not in _cuts:
            nodes = list(_pieces(axis))
            sizes = [n.size if isinstance(n, Axis) else math.prod(n) for n in nodes]
            _cuts[axis] = sizes, list(zip(accumulate(sizes, initial=0), nodes, strict=False))
        sizes, layout = _cuts[axis]
        self.version, self.address = data._version, address(data)
        self.leaves: dict[int, Array] = {}
        self.lists: list[tuple[int, Axis, Array]] = []
        batch = tuple(data.shape[:-1])
        for (start, node), piece in zip(layout, data.split_with_sizes(sizes, -1), strict=True):
            if isinstance(node, Axis):
                self.lists.append((start, node, piece))
            elif 0 not in node:
                self.leaves[start] = piece if len(node) == 1 else piece.view(batch + node)

    def is_current(self, data: Array) -> bool:
        moved = self.address is not None and self.address != data.data_ptr()
        return self.version == data._version and not moved

    def leaf(self, start: int) -> Array:
        """Return the non-empty leaf at `start`, opening the long lists that it lies in."""
        while start not in self.leaves:
            offset, axis, piece = next(
                entry for entry in self.lists if entry[0] <= start < entry[0] + entry[1].size
            )
            inner = Split(piece, axis)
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
