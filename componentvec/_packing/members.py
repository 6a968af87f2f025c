"""A Series that is given for a column or a pattern, and has the members' names for its labels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._axis.choosing import Choice
from .._axis.layout import Axis
from .._axis.paths import listing
from .cells import is_blank, read_cell
from .labelled import check_order, entries, has_default_index, refuse_repeats


def by_member(series: Any, choices: list[Choice[Axis]], op: str) -> Iterator[Any]:
    """Yield the value for each of a key's choices. It is the Series itself if no label matches."""
    rows: dict[Axis, dict[str, Any]] = {}
    for choice in choices:
        value, columns = series, len(choice.region.columns)
        for group, name, wildcard in choice.steps:
            columns -= name is None
            if not (name is None or wildcard) or not isinstance(choice.region.node, tuple):
                continue
            if group not in rows:
                rows[group] = _rows_for(group, series, op)
            if not (cells := rows[group]):
                continue
            if value is not series:
                raise ValueError(
                    f"{op}: the labels of the Series match more than one group in {choice.path!r}; "
                    "write a key for each member, or pass .to_numpy() to go by position"
                )
            if name is None:  # each member's number fills its own part of the column
                value = np.array([_cell(cells, own, choice, op) for own in group._names])
                value = value.reshape(-1, *[1] * (columns + len(choice.region.node)))
            else:
                value = _cell(cells, name, choice, op)
        counts = choice.region.shape[: len(choice.region.columns)]
        if value is series and len(series) in counts:
            check_order(series, [name for group in rows for name in group._names], op)
        yield value


def _rows_for(group: Axis, series: Any, op: str) -> dict[str, Any]:
    """Return the cells by label, if any label is the name of a member."""
    if has_default_index(series, group):
        return {}
    named = series[~np.array([is_blank(key) for key in series.index], bool)]
    found = [row for row in entries(named, op, group) if row[0] in group._entries]
    # A filter leaves such numbers in the default index of a table.
    if group._numbered and series.index.dtype.kind in "iu" and len(found) < len(series):
        return {}
    refuse_repeats(found, op)
    return dict(found)


def _cell(cells: dict[str, Any], name: str, choice: Choice[Axis], op: str) -> Any:
    if name not in cells:
        raise KeyError(
            f"{op}: the Series for {choice.pattern or choice.path!r} has a row for "
            f"{listing(cells)} but none for {name!r}; pass .to_numpy() to go by position"
        )
    return read_cell(cells[name], name, op)
