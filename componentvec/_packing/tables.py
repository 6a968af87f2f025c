"""Reading a pandas table into one array, with the axis that its labels spell."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from .._axis.compare import reorder
from .._axis.layout import Axis, group
from .._axis.nodes import Shape
from .._axis.paths import MAX_DEPTH, as_path, label, listing, split_label
from .._errors import reported_as
from .cells import is_blank, read_cell, read_column
from .labelled import entries, is_frame, is_series, no_rows, refuse_renamed, refuse_repeats

_SEPARATORS = ";\t|"
_UNNAMED = "Unnamed: "


def read_table(table: Any, axis: Axis | None, op: str) -> tuple[Any, Axis]:
    """Return the values of a Series or a DataFrame as one host array, and their axis."""
    if not (is_series(table) or is_frame(table)):
        raise TypeError(f"{op}: expected a Series or a DataFrame, got {type(table).__name__}")
    _check_separator(table if is_frame(table) else table.iloc[:1].to_frame(), op)
    if is_frame(table):
        table = _without_margins(table, op)
    found = entries(table, op, axis)
    if is_series(table) and not found and (axis is None or axis.size):
        raise no_rows(op)
    every = [text for text, _ in found]
    if axis is not None:
        wanted = set(axis.labels())
        found = [entry for entry in found if entry[0] in wanted]
    refuse_repeats(found, op)
    cells = dict(found)
    if axis is not None:
        refuse_renamed(every, cells, op)
    elif is_frame(table):
        _check_header(every, op)
    axis = _axis_of(every, op) if axis is None else axis
    labels = axis.labels()
    for text in labels:
        if text not in cells:
            kind = "rows" if is_series(table) else "columns"
            raise ValueError(
                f"{op}: the label {text!r} is missing from the table, whose {kind} are "
                f"{listing(every)}"
            )
    if is_series(table):
        values = [read_cell(cells[text], text, op) for text in labels]
        numeric = isinstance(table.dtype, np.dtype) and table.dtype.kind in "biufc"
        return np.array(values, table.dtype if numeric else None), axis
    columns = [read_column(cells[text], text, op) for text in labels]
    return np.stack(columns, -1) if columns else np.empty((len(table), 0)), axis


def _check_separator(frame: Any, op: str) -> None:
    """Refuse a file that pandas did not cut into columns. With decimal commas it has numbers."""
    header = [str(name) for name in (*frame.index.names, *frame.columns) if name is not None]
    first_row = [*frame.index[:1], *frame.iloc[:1].to_numpy().ravel()]
    for separator in _SEPARATORS:
        if any(separator in name for name in header) and any(
            separator in str(cell) for cell in first_row
        ):
            raise ValueError(
                f"{op}: the columns found are {listing(header)}; read the file with "
                f"sep={separator!r}"
            )


def _without_margins(frame: Any, op: str) -> Any:
    """Drop the unnamed empty columns and the last empty rows that a spreadsheet leaves."""
    is_margin = [
        str(name).startswith(_UNNAMED) and all(map(is_blank, cells))
        for name, cells in frame.items()
    ]
    if any(is_margin):
        frame = frame.loc[:, ~np.array(is_margin)]
    # A row with a time or a name is a member of the batch, even if it has no values.
    is_numbered = frame.index.name is None and type(frame.index).__name__ == "RangeIndex"
    length = len(frame)
    while length and len(frame.columns):
        key = frame.index[length - 1]
        is_named = not (is_numbered or all(map(is_blank, key if type(key) is tuple else [key])))
        if is_named or not all(map(is_blank, frame.iloc[length - 1])):
            break
        length -= 1
    # An empty batch has numeric columns, and a bare header does not.
    if not length and (len(frame) or any(dtype.kind == "O" for dtype in frame.dtypes)):
        raise no_rows(op)
    return frame.iloc[:length]


def _check_header(labels: list[str], op: str) -> None:
    """pandas renames a repeated column, as in "k.1", and names one that has no name."""
    known = set(labels)
    for text in labels:
        first, _, count = text.rpartition(".")
        if (count.isdigit() and first in known) or text.startswith(_UNNAMED):
            raise ValueError(
                f"{op}: the column {text!r} had no name, or a repeated one, in its file. If it is "
                "a saved index, read the file with index_col=0; if there is a title above the "
                "header, use skiprows="
            )


def _axis_of(labels: list[str], op: str) -> Axis:
    indices: dict[str, set[tuple[int, ...]]] = {}
    for text in labels:
        path, index = split_label(as_path(text, op))
        indices.setdefault(path, set()).add(index)
    shapes = []
    for path, found in indices.items():
        names = path.split(".")
        for outer in (".".join(names[:length]) for length in range(1, min(len(names), MAX_DEPTH))):
            if outer in indices:
                raise ValueError(
                    f"{op}: {outer!r} has a value, so it cannot also be the group that holds "
                    f"{path!r}; a dot nests names, so rename one of them, or pass an axis"
                )
        if len(set(map(len, found))) > 1:
            raise ValueError(f"{op}: the labels of {path!r} differ in their number of indices")
        shape = tuple(max(column) + 1 for column in zip(*found, strict=True))
        if len(found) < math.prod(shape):
            raise ValueError(
                f"{op}: the label {label(path, _first_gap(found, shape))!r} is missing; the "
                f"others give {path!r} the shape {shape}, and indices start at 0"
            )
        shapes.append((path, shape))
    with reported_as(op, "Axis", ValueError):
        axis = Axis(dict(shapes))
    return axis if axis.labels() == labels else _tidied(axis)


def _first_gap(found: set[tuple[int, ...]], shape: Shape) -> tuple[int, ...]:
    near = itertools.product(*[range(min(length, len(found) + 1)) for length in shape])
    return next(index for index in near if index not in found)


def _tidied(axis: Axis) -> Axis:
    """Undo what shuffled rows do to columns: put lists in order, and like groups in one order."""
    names = tuple(map(str, range(len(axis._names)))) if axis._numbered else axis._names
    models: dict[frozenset[str], Axis] = {}
    nodes = []
    for name in names:
        node = axis._entries[name][2]
        if isinstance(node, Axis):
            node = _tidied(node)
            node = reorder(node, models.setdefault(frozenset(node._names), node)) or node
        nodes.append(node)
    return group(names, tuple(nodes))
