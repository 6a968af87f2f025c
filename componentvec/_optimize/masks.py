"""Reading an option that chooses values, such as `fixed` or `log`, into a boolean array."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._axis.choosing import positions
from .._axis.layout import Axis
from .._axis.paths import is_integer
from .._backends import Array, backend_of
from .._callbacks.bridge import one_each
from .._containers.container import Container
from .._packing.cells import as_flag, read_flag
from .._packing.labelled import (
    as_series,
    by_label,
    check_order,
    entries,
    is_frame,
    is_labelled,
    is_series,
    wrong_rows,
)
from .._packing.reading import infer
from .._packing.trees import Literal, is_record, items_of


def read_mask(chosen: Any, axis: Axis, op: str) -> Array:
    """Return which values some paths, or a boolean vector, choose."""
    mask = np.zeros(axis.size, bool)
    if chosen is None or isinstance(chosen, bool):
        return mask | bool(chosen)
    if is_frame(chosen):
        raise TypeError(
            f"{op}: give one column of a table, as in table.fixed, or one row, as in table.iloc[0]"
        )
    is_paths = is_series(chosen) and all(isinstance(v, str) and v in axis for v in chosen)
    if not is_paths and (cells := by_label(chosen, axis, op, flags=True)) is not None:
        chosen = cells
    elif not is_paths and (series := as_series(chosen)) is not None:
        chosen = _by_position(series, axis, op)
    elif is_labelled(chosen) and chosen.dtype == bool:
        chosen = chosen.to_numpy()
    if isinstance(chosen, list | tuple) and chosen and all(_dtype(v) == "bool" for v in chosen):
        chosen = np.array(chosen)
    if is_record(chosen) or (backend_of(chosen) is not None and _dtype(chosen) == "bool"):
        _check_booleans(chosen, op)
        return one_each(chosen, 0, axis, op) != 0
    for path in [chosen] if isinstance(chosen, str) else chosen:
        if is_integer(path) and path not in axis:
            raise TypeError(f"{op}: expected paths or a boolean vector, got the number {path}")
        mask[positions(axis, path, op)] = True
    return mask


def flags_in(start: Any, axis: Axis) -> Array:
    """Return which values of a start were given as booleans."""
    if isinstance(start, Container):
        return np.full(axis.size, _dtype(start) == "bool")
    mask = np.zeros(axis.size, bool)
    if is_series(start):
        for text, cell in entries(start, "", axis):
            mask[positions(axis, text, "")] = str(cell).strip().lower() in ("true", "false")
        return mask
    found, at = infer(start, ""), 0
    for value, shape in zip(found.values, found.shapes, strict=True):
        size, items = math.prod(shape), value.items if isinstance(value, Literal) else value
        items = items if isinstance(items, list | tuple) else [items]
        mask[at : at + size] = [_dtype(item) == "bool" for item in items]
        at += size
    return mask


def _by_position(series: Any, axis: Axis, op: str) -> Any:
    """Return the cells of a Series as a flag for each value, unless they are paths."""
    cells = series.tolist()
    are_flags = [as_flag(cell) is not None for cell in cells]
    are_paths = [(isinstance(cell, str) or is_integer(cell)) and cell in axis for cell in cells]
    if all(are_flags) and all(are_paths) and len(cells) == axis.size:
        raise ValueError(
            f"{op}: the numbers in the Series could be flags or names; pass .astype(bool) for "
            "flags, or .tolist() for names"
        )
    if not any(is_flag > is_path for is_flag, is_path in zip(are_flags, are_paths, strict=True)):
        return cells
    if len(cells) != axis.size:
        raise wrong_rows(series, axis, op)
    check_order(series, axis._names, op)
    return np.array([read_flag(cell, f"row {row}", op) for row, cell in series.items()])


def _dtype(value: Any) -> str:
    value = value._data if isinstance(value, Container) else value
    backend = backend_of(value)
    return type(value).__name__ if backend is None else backend.dtype_of(value)


def _check_booleans(chosen: Any, op: str) -> None:
    """Values in a mask would look as if they had been set, when they are only counted as true."""
    items = None if isinstance(chosen, Container) else items_of(chosen)
    if items is None and _dtype(chosen) != "bool":
        raise TypeError(
            f"{op}: expected paths or booleans, got {_dtype(chosen)}; values come from the start"
        )
    for _, value in items or ():
        _check_booleans(value, op)
