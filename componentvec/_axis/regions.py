"""Where a path lies in the buffer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

import numpy as np

from .nodes import G, Shape
from .paths import as_path, join_path, label, unknown

if TYPE_CHECKING:
    from numpy.typing import NDArray


def cut(data: Any, start: int, stop: int, shape: Shape) -> Any:
    """Return the view of a span of the last dimension. It raises if the buffer has shrunk."""
    if data.ndim == 1 and shape:
        view = data[start:stop]
    else:
        view = data[..., start:stop] if shape else data[..., start]
        shape = (*data.shape[:-1], *shape)
    return view if view.shape == shape else view.reshape(shape)


class Region(NamedTuple, Generic[G]):
    """Where a path lies in the buffer.

    Each entry of `columns` is the start, length and item size of a list that the path crosses
    without picking an item. `start` and `stop` count from the innermost such item.
    """

    start: int
    stop: int
    node: G | Shape
    columns: tuple[tuple[int, int, int], ...] = ()

    @property
    def shape(self) -> Shape:
        """The shape of this region's view of an unbatched buffer."""
        own = self.node if isinstance(self.node, tuple) else (self.stop - self.start,)
        return tuple(length for _, length, _ in self.columns) + own

    def view(self, data: Any) -> Any:
        """Return the region's view of `data`. Splitting a dimension never copies."""
        for start, length, size in self.columns:
            data = data[..., start : start + length * size]
            data = data.reshape((*data.shape[:-1], length, size))
        own = self.node if isinstance(self.node, tuple) else (self.stop - self.start,)
        return cut(data, self.start, self.stop, own)

    def positions(self) -> NDArray[np.intp]:
        """Return the flat position of each value, in the shape of the view."""
        positions = np.arange(self.start, self.stop, dtype=np.intp)
        for start, length, size in reversed(self.columns):
            positions = np.add.outer(start + size * np.arange(length), positions)
        return positions.reshape(self.shape)

    def child(self, name: str) -> Region[G] | None:
        """Step to a component, or to a column if the members of this group are alike."""
        node, start, columns = self.node, self.start, self.columns
        while not isinstance(node, tuple):
            if name in node._entries:
                low, high, inner = node._entries[name]
                return Region(start + low, start + high, inner, columns)
            if name == "*" and (member := node._member) is not None:
                size = math.prod(member) if isinstance(member, tuple) else member.size
                return Region(0, size, member, (*columns, (start, len(node._names), size)))
            item = node._item
            if item is None or name.isdigit():
                break
            columns += ((start, len(node._names), item.size),)
            node, start = item, 0
        return None


def leaves(axis: G, parent: str = "", offset: int = 0) -> Iterator[tuple[str, int, Shape]]:
    """Yield the path, start and shape of each leaf, in buffer order."""
    for name, (start, _, node) in axis._entries.items():
        if not isinstance(node, tuple):
            yield from leaves(node, join_path(parent, name), offset + start)
        else:
            yield join_path(parent, name), offset + start, node


def label_at(axis: G, position: int) -> str:
    """Return the label of one flat position, for a message."""
    for name, (start, stop, node) in axis._entries.items():
        if position < stop:
            if not isinstance(node, tuple):
                return join_path(name, label_at(node, position - start))
            index = np.unravel_index(position - start, node)
            return label(name, index)
    raise IndexError(position)


def find(axis: G, path: str) -> Region[G] | None:
    """Return the region of a path, or None if there is no such path."""
    region: Region[G] | None = Region(0, axis.size, axis)
    for name in path.split("."):
        region = None if region is None else region.child(name)
    return region


def locate(axis: G, key: Any, op: str, path: str = "") -> Region[G]:
    """Return the region of a path inside the axis, which itself lies at `path`."""
    region = Region(0, axis.size, axis)
    for name in (key if type(key) is str else as_path(key, op)).split("."):
        region, path = step(region, name, op, path), join_path(path, name)
    return region


def step(region: Region[G], name: str, op: str, path: str) -> Region[G]:
    """Return the region of `name` inside the region at `path`."""
    child = region.child(name)
    if child is None:
        raise KeyError(f"{op}: {missing(region.node, name, path)}")
    return child


def missing(node: G | Shape, name: str, path: str = "") -> str:
    """Explain why the node at `path` has no component `name`."""
    absent = f"no component {join_path(path, name)!r}"
    if isinstance(node, tuple):
        return f"{absent}; {path!r} is a leaf of shape {node}"
    if "*" in name:
        return (
            f"{absent}; a lone * is a column where all members have one layout. Other patterns "
            "go in a list, as in x[[pattern]], or in update()"
        )
    if node._item is not None and not name.isdigit():
        return missing(node._item, name, path)
    if node._numbered and any(
        not isinstance(item, tuple) and find(item, name) for item in node._nodes
    ):
        return f"{absent}; a column needs items that have one layout and lie in order"
    return unknown(name, node._names, path)


def refuse_first(wrong: NDArray[Any], axis: G, message: str, *values: NDArray[Any]) -> None:
    """If any value is wrong, raise a message that is filled in with its label and its numbers."""
    if np.count_nonzero(wrong):
        i = int(np.argmax(wrong))
        raise ValueError(message.format(repr(label_at(axis, i)), *(f"{v[i]:g}" for v in values)))
