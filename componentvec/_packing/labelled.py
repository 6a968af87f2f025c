"""Values that carry labels of their own: pandas tables, and xarray's arrays and datasets.

Neither library is imported here. One that has not been imported cannot have made a value.
"""

from __future__ import annotations

import math
import numbers
import operator
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from .._axis.choosing import choose, everything, settle
from .._axis.layout import Axis
from .._axis.paths import label, split_label
from .._axis.regions import label_at
from .._dtypes import number_kind
from .._warn import warn_caller

_WORDS = {"true": True, "false": False, "yes": True, "no": False, "": math.nan}


def _is(value: Any, library: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def is_series(value: Any) -> bool:
    return _is(value, "pandas", "Series")


def is_frame(value: Any) -> bool:
    return _is(value, "pandas", "DataFrame")


def is_labelled(value: Any) -> bool:
    """Tell whether a value is a Series or a DataArray, which can stand for its array."""
    return is_series(value) or _is(value, "xarray", "DataArray")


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
        path, index = split_label(text)
        if axis is None or not (text in axis or path in axis):
            path, index = split_label(text.strip())
            text = label(".".join(name.strip() for name in path.split(".")), index)
        elif text not in axis:
            text = label(path, index)
        if text:
            found.append((text, cells))
        elif not all(pandas.isna(cell) or not str(cell).strip() for cell in np.ravel(cells)):
            before = repr(found[-1][0]) if found else "the header"
            raise ValueError(f"{op}: the entry after {before} has a value but no label")
    return found


def read_cells(cells: Any, text: str, op: str) -> Any:
    """Return a cell as a number, or a column as an array. Text is read, and a blank is NaN."""
    if is_series(cells):
        array = cells.to_numpy()
        if array.dtype.kind in "biufc":
            return array
        return np.array([read_cells(cell, text, op) for cell in cells])
    if isinstance(cells, numbers.Number | np.bool_) and not isinstance(cells, np.timedelta64):
        return cells if number_kind(cells) is not None else float(cells)  # type: ignore[arg-type]
    if cells is None or cells is sys.modules["pandas"].NA:
        return math.nan
    if isinstance(cells, str):
        if (word := cells.strip().casefold()) in _WORDS:
            return _WORDS[word]
        for read in (float, complex):
            with suppress(ValueError):
                return read(word)
    hint = (
        "; read the file with decimal=','" if re.fullmatch(r"[-+ ]*\d+,\d+ *", str(cells)) else ""
    )
    raise ValueError(f"{op}: {text!r} has {cells!r}, which is not a number{hint}")


def by_label(value: Any, axis: Axis, op: str, *, warn: bool = True) -> dict[str, Any] | None:
    """Return a Series as a mapping, if its index holds the paths or labels of an axis."""
    if _is(value, "xarray", "DataArray") and value.ndim == 1:
        value = value.to_series()
    if not is_series(value) or _is(value.index, "pandas", "RangeIndex"):
        return None
    found = entries(value, op, axis)
    strangers = [text for text, _ in found if not _chooses(axis, text)]
    if found and not strangers:
        refuse_repeats(found, op)
        return {text: read_cells(cell, text, op) for text, cell in found}
    if warn and strangers and any(isinstance(key, str | tuple) for key in value.index):
        problem = f"{op}: the Series has the label {strangers[0]!r}, which the vector lacks"
        if len(strangers) < len(found) and len(value) != axis.size:
            raise KeyError(problem)
        warn_caller(f"{problem}, so it is read by position; pass .to_numpy() if that is meant")
    return None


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
