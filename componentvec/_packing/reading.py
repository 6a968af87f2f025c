"""Reading a tree into a flat list of leaves, by an axis or to make one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .. import _speedups
from .._axis.layout import Axis, Node, group, leaf_shapes
from .._axis.nodes import Shape
from .._axis.paths import MAX_DEPTH, Branch, describe, join_path, nest, too_deep, unknown
from .._backends import ARRAY_TYPES
from .trees import Packed, as_leaf, group_items, is_record, items_of, not_a_leaf, shape_of


class Declared(dict[str, Any]):
    """A group of a declared class. Arrays given for its `scalars` are batches."""

    cls: Any
    scalars: frozenset[str] = frozenset()
    batch: Shape = ()


class Leaves(NamedTuple):
    """The values of a tree in buffer order, and the shape that each has in the axis.

    A vector inside the tree is one value, its whole buffer. `whole` holds its axis by index.
    """

    axis: Axis
    values: list[Any]
    shapes: list[Shape]
    whole: dict[int, Axis]

    def path(self, index: int) -> str:
        """Return the path of a value. Only messages need it, so it is not kept."""
        return list(_spans(self.axis, self.whole, "", [0]))[index][0]


def _spans(
    node: Node, whole: dict[int, Axis], path: str, count: list[int]
) -> Iterator[tuple[str, Shape]]:
    if isinstance(node, Axis) and whole.get(count[0]) != node:
        for name, inner in zip(node._names, node._nodes, strict=True):
            yield from _spans(inner, whole, join_path(path, name), count)
    else:
        count[0] += 1
        yield path, node._shape if isinstance(node, Axis) else node


def check_names(parts: Mapping[str, Any], axis: Axis, op: str, path: str) -> None:
    """Insist that `parts` has just the names of `axis`."""
    for name in parts:
        if name not in axis._entries:
            raise KeyError(f"{op}: {unknown(name, axis._names, path)}")
    for name in axis._names:
        node = axis._entries[name][2]
        if name not in parts and (isinstance(node, tuple) or node._count):
            raise ValueError(f"{op}: {join_path(path, name)!r} is missing")


def infer(tree: Any, op: str, batch: Shape | None = None) -> Leaves:
    """Read a tree, and make the axis that it implies.

    Every array leads with the dimensions `batch`. By default those are the ones of the batched
    vectors in the tree, if there are any.
    """
    if not is_record(tree):
        raise TypeError(
            f"{op}: expected a mapping, namedtuple, dataclass or vector, got {type(tree).__name__}"
            "; to put names on an array, use ComponentVector(data, axis)"
        )
    if not batch and (found := _speedups.attempt("infer", tree, ARRAY_TYPES, group)):
        return Leaves(found[0], found[1], found[2], {})
    reader = _Inference(op, batch)
    axis = reader.node(tree, "", 0)
    if reader.found_batch:
        return infer(tree, op, reader.found_batch)
    assert isinstance(axis, Axis)
    return Leaves(axis, reader.values, reader.shapes, reader.whole)


class _Inference:
    def __init__(self, op: str, batch: Shape | None) -> None:
        self.op, self.batch = op, batch
        self.found_batch: Shape = ()
        self.values: list[Any] = []
        self.shapes: list[Shape] = []
        self.whole: dict[int, Axis] = {}

    def node(self, value: Any, path: str, depth: int) -> Node:
        if isinstance(value, Packed):
            return self.vector(value, path, depth)
        if (leaf := as_leaf(value)) is not None:
            return self.leaf(leaf, path)
        if isinstance(value, Branch | Declared):
            self.expect_batch(value.batch, path)
        if isinstance(value, Declared):
            for name in value.scalars:
                self.expect_batch(shape_of(as_leaf(value[name])), join_path(path, name))
            return self.group(value, path, depth, value.cls)
        if items_of(value) is None:
            raise not_a_leaf(self.op, path, value, "a number, an array, a mapping or a list")
        return self.group(_parts(value, self.op, path), path, depth)

    def group(self, parts: dict[str, Any], path: str, depth: int, cls: Any = None) -> Axis:
        if depth >= MAX_DEPTH:
            raise too_deep(self.op, path)
        nodes = [
            self.node(value, join_path(path, name), depth + 1) for name, value in parts.items()
        ]
        return group(tuple(parts), tuple(nodes), cls)

    def leaf(self, leaf: Any, path: str) -> Shape:
        shape = shape_of(leaf)
        if self.batch and shape:
            self.expect_batch(shape[: len(self.batch)], path)
            shape = shape[len(self.batch) :]
        self.values.append(leaf)
        self.shapes.append(shape)
        return shape

    def vector(self, x: Packed, path: str, depth: int) -> Axis:
        axis, batch = x._axis, tuple(x._data.shape[:-1])
        if self.batch is not None and len(batch) > len(self.batch):
            # A trajectory in a result: its own batch dimensions belong to its leaves.
            return self.group(dict(x._children()), path, depth)
        if depth + axis._depth > MAX_DEPTH:
            raise too_deep(self.op, path)
        self.expect_batch(batch, path)
        self.whole[len(self.values)] = axis
        self.values.append(x._data)
        self.shapes.append(axis._shape)
        return axis

    def expect_batch(self, batch: Shape, path: str) -> None:
        if self.batch is None:
            self.found_batch = self.found_batch or batch
        elif batch and batch != self.batch:
            raise ValueError(
                f"{self.op}: {describe(path)} must lead with the batch dimensions "
                f"{self.batch} that other parts have, got {batch}"
            )


def match(tree: Any, axis: Axis, op: str) -> Leaves:
    """Read a tree by the names of an axis. Its leaves are checked when they are packed."""
    whole: dict[int, Axis] = {}
    values = _speedups.attempt("gather", tree, axis)
    if values is None:
        values = []
        _gather(tree, axis, values, whole, op, "")
    shapes = [s for _, s in _spans(axis, whole, "", [0])] if whole else leaf_shapes(axis)
    return Leaves(axis, values, shapes, whole)


def _gather(
    tree: Any, axis: Axis, values: list[Any], whole: dict[int, Axis], op: str, path: str
) -> None:
    if isinstance(tree, Packed) and tree._axis == axis:
        whole[len(values)] = axis
        values.append(tree._data)
        return
    if type(tree) is dict and tree.keys() == axis._entries.keys():
        parts = tree
    elif is_record(tree) or (path and axis._numbered and isinstance(tree, list | tuple)):
        parts = _parts(tree, op, path)
        check_names(parts, axis, op, path)
    else:
        problem = TypeError if as_leaf(tree) is None else ValueError
        hint = "; from_frame reads a table" if hasattr(tree, "iloc") else ""
        got = type(tree).__name__ + hint
        raise problem(f"{op}: {describe(path)} must be a group with named parts, got {got}")
    for name, node in zip(axis._names, axis._nodes, strict=True):
        if isinstance(node, Axis):
            _gather(parts.get(name, {}), node, values, whole, op, join_path(path, name))
        else:
            values.append(parts[name])


def _parts(tree: Any, op: str, path: str) -> dict[str, Any]:
    """Return the parts of a record or a sequence under their names."""
    return nest(items_of(tree) or (), op, path, group_items)
