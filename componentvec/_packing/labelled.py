"""Values that carry labels of their own: pandas tables, and xarray's arrays and datasets.

Neither library is imported here. One that has not been imported cannot have made a value.
"""

from __future__ import annotations

import operator
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from .._axis.choosing import choose, everything, settle
from .._axis.layout import Axis
from .._axis.paths import label, listing, split_label
from .._axis.regions import label_at, leaves
from .cells import is_blank, read_cell, read_column, read_flag

_BRACKETED = re.compile(r"(\[[^][]*\]|\([^()]*\))")


def _is(value: Any, library: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def is_series(value: Any) -> bool:
    return _is(value, "pandas", "Series")


def is_frame(value: Any) -> bool:
    return _is(value, "pandas", "DataFrame")


def is_labelled(value: Any) -> bool:
    """Tell whether a value is a Series or a DataArray, which can stand for its array."""
    return is_series(value) or _is(value, "xarray", "DataArray")


def as_series(value: Any) -> Any:
    """Return a Series, or a DataArray of one dimension as one. Anything else gives None."""
    if _is(value, "xarray", "DataArray") and value.ndim == 1:
        return value.to_series()
    return value if is_series(value) else None


def has_default_index(series: Any, axis: Axis) -> bool:
    """Tell whether an index only counts rows. pandas makes a range of labels such as 2, 1 too."""
    index = series.index
    if not _is(index, "pandas", "RangeIndex"):
        return False
    return (index.start, index.step) == (0, 1) or not all(key in axis for key in index)


def is_dataset(value: Any) -> bool:
    return _is(value, "xarray", "Dataset")


def dimension_name(path: str, position: int) -> str:
    """Name a dimension of a leaf, as ArviZ does."""
    return f"{path}_dim_{position}"


def variables(dataset: Any) -> Iterator[tuple[Any, Any]]:
    """Yield a dataset's arrays, with their dimensions back in order if they were transposed."""
    orders: dict[frozenset[Any], list[Any]] = {}
    for name, array in dataset.items():
        dims = {str(dim).rstrip("_"): dim for dim in array.dims}
        own = [dims[d] for i in range(array.ndim) if (d := dimension_name(name, i)) in dims]
        batch = [dim for dim in array.dims if dim not in own]
        batch = orders.setdefault(frozenset(batch), batch)
        yield name, array.transpose(*batch, *own)


def entries(table: Any, op: str, axis: Axis | None = None) -> list[tuple[str, Any]]:
    """Return each label of a Series or a DataFrame, tidied, with its cell or its column."""
    pandas = sys.modules["pandas"]
    found = []
    for key, cells in table.items():
        names = list(key) if isinstance(key, tuple) else [key]
        # An empty row turns a column of whole numbers into floats.
        names = [int(n) if isinstance(n, float) and n.is_integer() else n for n in names]
        text = ".".join(str(name) for name in names if not pandas.isna(name) and name != "")
        if text := _tidy(text, axis):
            found.append((text, cells))
        elif not all(map(is_blank, np.ravel(cells))):
            before = repr(found[-1][0]) if found else "the header"
            raise ValueError(f"{op}: the entry after {before} has a value but no label")
    return found


def _tidy(text: str, axis: Axis | None) -> str:
    """Drop the spaces around a label's names, unless the axis has them or they are in brackets."""
    if axis is not None and text in axis:
        return text
    path, index = split_label(text.strip())
    pieces = _BRACKETED.split(path)  # those in brackets are at the odd places
    tidy = "".join(piece if i % 2 else _tight(piece) for i, piece in enumerate(pieces)).strip()
    if axis is not None:
        spellings = split_label(text)[0], path, tidy, _tight(path).strip()
        tidy = next((spelling for spelling in spellings if spelling in axis), tidy)
    return label(tidy, index)


def _tight(text: str) -> str:
    """Drop the spaces beside each dot."""
    first, *rest = text.split(".")
    if not rest:
        return text
    return ".".join([first.rstrip(), *[name.strip() for name in rest[:-1]], rest[-1].lstrip()])


def by_label(
    value: Any, axis: Axis, op: str, *, whole: bool = True, flags: bool = False
) -> dict[str, Any] | None:
    """Return a Series as a mapping, if its index holds the paths or labels of an axis.

    `whole` says that the Series stands for a whole vector in any case, so None makes it go by
    position. With `flags`, its cells are booleans.
    """
    if (value := as_series(value)) is None:
        return None
    found = [] if has_default_index(value, axis) else entries(value, op, axis)
    known = [entry for entry in found if _chooses(axis, entry[0])]
    matched = {text for text, _ in known}
    others = [text for text, _ in found if text not in matched]
    if known and not (others and _could_be_slips(others, matched, axis)):
        refuse_repeats(known, op)
        refuse_renamed(others, matched, op)
        return {text: (read_flag if flags else read_cell)(cell, text, op) for text, cell in known}
    if known:
        raise KeyError(f"{op}: {_mismatch(others, matched, axis)}")
    if not whole:
        return None
    if not flags:
        if value.empty and axis.size:
            raise no_rows(op)
        if len(value) == 1 < axis.size:  # NumPy would give its number to every value
            raise wrong_rows(value, axis, op)
        if value.dtype.kind == "O":  # NumPy, which reads it next, would take "1_5" for 15
            read_column(value[[isinstance(cell, str) for cell in value]], "", op)
        check_order(value, axis._names, op)
    return None


def check_order(series: Any, names: Iterable[str], op: str) -> None:
    """Refuse to go by position where the labels, which are not these names, speak against it."""
    index, names = series.index, list(names)
    # pandas reads a column of "01" and "02" as numbers.
    numbers = [int(name) for name in names if name.isdecimal()]
    is_padded = index.name is not None and set(numbers) == set(index) and numbers != list(index)
    if is_padded or any(isinstance(key, str | tuple) for key in index):
        raise KeyError(
            f"{op}: the Series has the labels {listing(index)}, but {listing(names)} are wanted; "
            "correct them, or pass .to_numpy() to go by position"
        )
    if not index.is_monotonic_increasing:
        raise ValueError(
            f"{op}: the index of the Series, {listing(index.tolist())}, shows that its rows were "
            "put in another order; index it by name, or pass .to_numpy() to go by position"
        )


def has_labels(value: Any, axis: Axis, op: str) -> bool:
    """Tell whether a Series or a DataArray has any of the paths or labels of an axis."""
    series = value if is_series(value) else value.to_series()
    if has_default_index(series, axis):
        return False
    return any(_chooses(axis, text) for text, _ in entries(series, op, axis))


def _could_be_slips(others: list[str], matched: set[str], axis: Axis) -> bool:
    """Tell whether rows that match nothing may have been meant for some value.

    They cannot if each value has a row of its own. A row for a group, a column or a pattern does
    not count, since a mistyped exception to it would be lost. So would one to a row for an array.
    """
    has_index = any(split_label(text)[1] for text in others)
    return bool(_first_without_row(matched, axis, arrays=not has_index))


def _first_without_row(rows: set[str], axis: Axis, *, arrays: bool) -> str | None:
    """Return the first label that is not among `rows`. With `arrays`, its path may be instead."""
    for path, _, shape in leaves(axis):
        if not (arrays and path in rows):
            for index in np.ndindex(shape):
                if label(path, index) not in rows:
                    return label(path, index)
    return None


def _mismatch(others: list[str], matched: set[str], axis: Axis) -> str:
    absent = _first_without_row(matched, axis, arrays=True)
    return (
        f"some labels of the Series match, but the vector lacks {listing(others)}"
        + (f", and {absent!r} has no row of its own" if absent else "")
        + "; correct or drop those rows, or pass .to_numpy() to go by position"
    )


def no_rows(op: str) -> ValueError:
    return ValueError(f"{op}: the table has no rows; does its file hold only a header?")


def wrong_rows(series: Any, axis: Axis, op: str) -> ValueError:
    return ValueError(
        f"{op}: the labels of the Series, {listing(series.index.tolist())}, are not the vector's, "
        f"so it needs a row for each of the {axis.size} values, but it has {len(series)}"
    )


def _chooses(axis: Axis, text: str) -> bool:
    path = split_label(text)[0]
    if "*" not in text and text not in axis and path not in axis:
        return False  # a refusal would spend its time looking for a near miss
    try:
        return bool(choose(everything(axis), text, ""))
    except (KeyError, ValueError):
        return False


def refuse_repeats(found: list[tuple[str, Any]], op: str) -> None:
    for text, count in Counter(text for text, _ in found).items():
        if count > 1:
            raise ValueError(f"{op}: the label {text!r} is given twice")


def refuse_renamed(ignored: list[str], wanted: Collection[str], op: str) -> None:
    """pandas renames the second "k" of a file's header to "k.1"."""
    for text in ignored:
        first, _, count = text.rpartition(".")
        if count.isdigit() and first in wanted:
            raise ValueError(
                f"{op}: {text!r} is what pandas calls a repeated {first!r}; drop one of the two"
            )


def in_axis_order(cells: dict[str, Any], axis: Axis, op: str) -> Any:
    """Return what `by_label` found as one flat array, which it must fill."""
    flat = np.zeros(axis.size, np.result_type(*{np.asarray(cell).dtype for cell in cells.values()}))
    filled = np.zeros(axis.size, bool)
    given = [(c, cell) for text, cell in cells.items() for c in choose(everything(axis), text, op)]
    for choice, cell in settle(given, op, operator.eq):
        where = choice.region.positions()
        flat[where], filled[where] = cell, True
    if not filled.all():
        raise ValueError(f"{op}: {label_at(axis, int(filled.argmin()))!r} is missing")
    return flat
