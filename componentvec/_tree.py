"""Reading a tree into an axis and a flat list of leaves."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ._axis import Axis, Node, Shape, group, leaf_shapes
from ._backends import ARRAY_TYPES, backend_of
from ._dtypes import NUMBERS, number_kind
from ._named import Named, children
from ._names import MAX_DEPTH, Branch, Items, describe, join, nest, too_deep, unknown


class Literal:
    """Evenly nested lists of numbers and 0-d arrays, which make one array."""

    def __init__(self, shape: Shape, items: list[Any]) -> None:
        self.shape, self.items = shape, items


class Declared(dict[str, Any]):
    """A group of a declared class. Arrays given for its `scalars` are batches."""

    cls: Any
    scalars: frozenset[str] = frozenset()
    batch: Shape = ()


class Leaves:
    """The values of a tree in buffer order, and the shape that each has in the axis.

    A vector inside the tree is one value, its whole buffer. `whole` holds its axis by index.
    """

    __slots__ = ("axis", "measured", "shapes", "values", "whole")

    def __init__(
        self,
        axis: Axis,
        values: list[Any],
        shapes: list[Shape],
        whole: dict[int, Axis],
        measured: bool = False,
    ) -> None:
        self.axis = axis
        self.values = values
        self.shapes = shapes
        self.whole = whole
        #: The shapes were read from the values, so there is no need to compare them.
        self.measured = measured

    def path(self, index: int) -> str:
        """Return the path of a value. Only messages need it, so it is not kept."""
        return list(_spans(self.axis, self.whole, "", [0]))[index][0]


def _spans(
    node: Node, whole: dict[int, Axis], path: str, count: list[int]
) -> Iterator[tuple[str, Shape]]:
    if isinstance(node, Axis) and whole.get(count[0]) != node:
        for name, inner in zip(node._names, node._nodes, strict=True):
            yield from _spans(inner, whole, join(path, name), count)
    else:
        count[0] += 1
        yield path, node._shape if isinstance(node, Axis) else node


def is_record(value: Any) -> bool:
    """Tell whether a value has named parts of its own."""
    return (
        isinstance(value, Mapping | Named | Branch)
        or (isinstance(value, tuple) and hasattr(value, "_fields"))
        or (dataclasses.is_dataclass(value) and not isinstance(value, type))
    )


def items_of(value: Any) -> Items | None:
    """Return the parts of a record or of a sequence, and None for anything else."""
    if isinstance(value, Branch):
        return value
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, Named):
        # A NumPy scalar would count as a number, and the vector's dtype would be lost.
        parts = Branch(
            (k, np.asarray(v) if isinstance(v, np.generic) else v) for k, v in children(value)
        )
        parts.batch = tuple(value._data.shape[:-1])
        return parts
    if not is_record(value):
        return enumerate(value) if isinstance(value, list | tuple) else None
    if isinstance(value, tuple):
        return zip(value._fields, value, strict=True)  # type: ignore[attr-defined]
    return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]


def group_items(value: Any) -> Items | None:
    """Like `items_of`, except that a sequence that makes an array is a leaf."""
    return None if literal(value) else items_of(value)


def literal(value: Any, depth: int = 0) -> Literal | None:
    """Read a list or tuple as one array, if it is one."""
    if not isinstance(value, list | tuple) or is_record(value) or depth >= MAX_DEPTH:
        return None
    if set(map(type, value)) <= NUMBERS.keys() or all(map(is_scalar, value)):
        return Literal((len(value),), list(value))
    shape, items = None, []
    for item in value:
        row = literal(item, depth + 1)
        if row is None or shape not in (None, row.shape):
            return None
        shape = row.shape
        items += row.items
    return Literal((len(value), *(shape or ())), items)


def is_scalar(value: Any) -> bool:
    return number_kind(value) is not None or (backend_of(value) is not None and value.ndim == 0)


def as_leaf(value: Any) -> Any:
    """Return a number, an array or a `Literal`, and None for anything else."""
    if backend_of(value) is not None or number_kind(value) is not None:
        return value
    return value if isinstance(value, Literal) else literal(value)


def shape_of(leaf: Any) -> Shape:
    return tuple(getattr(leaf, "shape", ()))


def not_a_leaf(op: str, path: str, value: Any, expected: str = "a number or an array") -> Exception:
    if items_of(value) is not None:
        got = "a group" if is_record(value) else "a list that is not an even nest of numbers"
        return ValueError(f"{op}: {describe(path)} must be {expected}, got {got}")
    return TypeError(f"{op}: {describe(path)} must be {expected}, got {type(value).__name__}")


def check_names(parts: Mapping[str, Any], axis: Axis, op: str, path: str) -> None:
    """Insist that `parts` has just the names of `axis`."""
    for name in parts:
        if name not in axis._entries:
            raise KeyError(f"{op}: {unknown(name, axis._names, path)}")
    for name in axis._names:
        if name not in parts:
            raise ValueError(f"{op}: {join(path, name)!r} is missing")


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
    reader = _Reader(op, batch)
    axis = reader.node(tree, "", 0)
    if reader.found_batch:
        return infer(tree, op, reader.found_batch)
    assert isinstance(axis, Axis)
    return Leaves(axis, reader.values, reader.shapes, reader.whole, measured=not batch)


class _Reader:
    def __init__(self, op: str, batch: Shape | None) -> None:
        self.op, self.batch = op, batch
        self.found_batch: Shape = ()
        self.values: list[Any] = []
        self.shapes: list[Shape] = []
        self.whole: dict[int, Axis] = {}
        self.last: Axis | None = None

    def node(self, value: Any, path: str, depth: int) -> Node:
        if isinstance(value, Named):
            return self.vector(value, path, depth)
        if (leaf := as_leaf(value)) is not None:
            return self.leaf(leaf, path)
        if isinstance(value, Branch | Declared):
            self.expect_batch(value.batch, path)
        if isinstance(value, Declared):
            for name in value.scalars:
                self.expect_batch(shape_of(as_leaf(value[name])), join(path, name))
            return self.group(value, path, depth, value.cls)
        if type(value) is dict:
            return self.group(value, path, depth)
        if items_of(value) is None:
            raise not_a_leaf(self.op, path, value, "a number, an array, a mapping or a list")
        return self.group(_parts(value, self.op, path), path, depth)

    def group(self, parts: dict[Any, Any], path: str, depth: int, cls: Any = None) -> Axis:
        if depth >= MAX_DEPTH:
            raise too_deep(self.op, path)
        for name in parts:
            if type(name) is not str or not (name.isidentifier() or name.isalnum()):
                parts = _parts(parts, self.op, path)
                break
        nodes: list[Node] = []
        for name, value in parts.items():
            # `node` does the same for these two, in three times the time.
            if type(value) in ARRAY_TYPES and not self.batch:
                self.values.append(value)
                self.shapes.append(shape := tuple(value.shape))
                nodes.append(shape)
            elif type(value) is dict:
                nodes.append(self.group(value, f"{path}.{name}" if path else name, depth + 1))
            else:
                nodes.append(self.node(value, join(path, name), depth + 1))
        # Neighbours are often alike, and comparing with the last is cheaper than looking one up.
        names, found, last = tuple(parts), tuple(nodes), self.last
        if (
            last is None
            or not last._flat
            or last._nodes != found
            or last._names != names
            or last._cls is not cls
        ):
            last = self.last = group(names, found, cls)
        return last

    def leaf(self, leaf: Any, path: str) -> Shape:
        shape = shape_of(leaf)
        if self.batch and shape:
            self.expect_batch(shape[: len(self.batch)], path)
            shape = shape[len(self.batch) :]
        self.values.append(leaf)
        self.shapes.append(shape)
        return shape

    def vector(self, x: Named, path: str, depth: int) -> Axis:
        axis, batch = x._axis, tuple(x._data.shape[:-1])
        if self.batch is not None and len(batch) > len(self.batch):
            # A trajectory in a result: its own batch dimensions belong to its leaves.
            return self.group(dict(children(x)), path, depth)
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
    values: list[Any] = []
    whole: dict[int, Axis] = {}
    gather(tree, axis, values, whole, op, ())
    shapes = [s for _, s in _spans(axis, whole, "", [0])] if whole else leaf_shapes(axis)
    return Leaves(axis, values, shapes, whole)


def gather(
    tree: Any, axis: Axis, values: list[Any], whole: dict[int, Axis], op: str, trail: Any
) -> None:
    """Append a group's values. `trail` is its path as nested pairs, which cost nothing to make."""
    if type(tree) is not dict or len(tree) != len(axis._names):
        if isinstance(tree, Named) and tree._axis == axis:
            whole[len(values)] = axis
            values.append(tree._data)
            return
        tree = _by_name(tree, axis, op, _spell(trail))
    start = len(values)
    for name, inner in axis._children:
        if name not in tree:  # a key is dotted, or a number, or wrong
            del values[start:]
            gather(_by_name(tree, axis, op, _spell(trail)), axis, values, whole, op, trail)
            return
        if inner is None:
            values.append(tree[name])
        else:
            gather(tree[name], inner, values, whole, op, (trail, name))


def _spell(trail: Any) -> str:
    return join(_spell(trail[0]), trail[1]) if trail else ""


def _by_name(tree: Any, axis: Axis, op: str, path: str) -> dict[str, Any]:
    if not (is_record(tree) or (path and axis._numbered and isinstance(tree, list | tuple))):
        problem = TypeError if as_leaf(tree) is None else ValueError
        raise problem(
            f"{op}: {describe(path)} must be a group with named parts, got {type(tree).__name__}"
        )
    parts = _parts(tree, op, path)
    check_names(parts, axis, op, path)
    return parts


def _parts(tree: Any, op: str, path: str) -> dict[str, Any]:
    """Return the parts of a record or a sequence under their names."""
    if type(tree) is list:
        return {str(i): item for i, item in enumerate(tree)}
    return nest(items_of(tree) or (), op, path, group_items)
