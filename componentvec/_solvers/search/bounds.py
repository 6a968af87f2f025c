"""Reading `bounds`, `fixed`, `log` and `scale` into one flat array each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.optimize import Bounds

from ..._axis.choosing import positions
from ..._axis.layout import Axis
from ..._axis.paths import Branch, as_path, given_twice, is_integer, join_path
from ..._axis.regions import label_at
from ..._backends import Array, backend_of
from ..._packing.labelled import by_label, entries, is_frame, is_labelled, is_series
from ..._packing.trees import is_record, items_of
from ..._views.container import Container
from ..callbacks.bridge import per_value, to_host


def read_bounds(bounds: Any, axis: Axis, op: str, *, pairs: bool) -> tuple[Array, Array]:
    """Return the lower and upper bound of each value.

    `pairs` tells which of SciPy's forms the solver has: a pair per value, or (lower, upper).
    """
    op = f"{op}: bounds"
    if bounds is None:
        sides: Any = None, None
    elif isinstance(bounds, Bounds):
        sides = bounds.lb, bounds.ub
    elif isinstance(bounds, Container):
        raise TypeError(f"{op}: one vector is not enough; give a pair (lower, upper)")
    elif is_frame(bounds):
        raise TypeError(f"{op}: give the columns of a table, as in (table.lower, table.upper)")
    elif _is_series_of_pairs(bounds, axis):
        return _by_path(Branch(entries(bounds, op, axis)), axis, op)
    elif is_record(bounds) and not _is_pair(bounds):
        return _by_path(bounds, axis, op)
    elif not pairs or (len(bounds) == 2 and any(is_record(b) or _is_side(b, axis) for b in bounds)):
        sides = bounds
    else:
        if not all(_is_pair(pair) for pair in bounds):
            raise ValueError(f"{op}: expected a pair (lower, upper) for each value")
        sides = [
            [end if pair[i] is None else pair[i] for pair in bounds]
            for i, end in enumerate((-np.inf, np.inf))
        ]
    if len(sides) != 2:
        raise ValueError(f"{op}: expected a pair (lower, upper), got {len(sides)} items")
    return _side(sides[0], -np.inf, axis, op), _side(sides[1], np.inf, axis, op)


def _side(given: Any, default: float, axis: Axis, op: str) -> Array:
    values = to_host(default if given is None else per_value(given, axis, default, op))
    if values.shape not in ((), (1,), axis._shape):
        raise ValueError(f"{op}: expected {axis.size} values, got shape {values.shape}")
    return np.broadcast_to(values, axis._shape).copy()


def _is_side(value: Any, axis: Axis) -> bool:
    """Tell a Series with a bound for each value from one that is the pair of one value."""
    return is_labelled(value) and (
        len(value) != 2 or by_label(value, axis, "", warn=False) is not None
    )


def _is_series_of_pairs(bounds: Any, axis: Axis) -> bool:
    if not is_series(bounds) or not all(map(_is_pair, bounds)):
        return False
    return by_label(bounds.map(len), axis, "bounds") is not None


def _is_pair(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return len(value) == 2
    return backend_of(value) is not None and tuple(value.shape) == (2,)


def _by_path(bounds: Any, axis: Axis, op: str) -> tuple[Array, Array]:
    found: dict[str, Any] = {}
    for path, pair in _pairs(bounds, op, ""):
        if path in found:
            raise given_twice(op, path)
        found[path] = pair
    sides = []
    for i, default in enumerate((-np.inf, np.inf)):
        ends = {path: default if pair[i] is None else pair[i] for path, pair in found.items()}
        sides.append(per_value(ends, axis, default, op))
    return sides[0], sides[1]


def _pairs(bounds: Any, op: str, parent: str) -> Iterator[tuple[str, Any]]:
    for key, value in items_of(bounds) or ():
        path = join_path(parent, as_path(key, op, parent))
        # `[(0, 1), (2, 3)]` could be a pair of arrays or a pair for each value.
        if _is_pair(value) and not (isinstance(value, list) and any(map(_is_pair, value))):
            yield path, value
        elif isinstance(value, Mapping) and path.count(".") < 64:
            yield from _pairs(value, op, path)
        else:
            raise ValueError(f"{op}: {path!r} must be a tuple (lower, upper), got {value!r:.80}")


def read_mask(chosen: Any, axis: Axis, op: str) -> Array:
    """Return which values some paths, or a boolean vector, choose."""
    mask = np.zeros(axis.size, bool)
    if chosen is None or isinstance(chosen, bool):
        return mask | bool(chosen)
    is_paths = is_series(chosen) and all(isinstance(v, str) and v in axis for v in chosen)
    if not is_paths and (cells := by_label(chosen, axis, op)) is not None:
        chosen = {text: _flag(cell, text, op) for text, cell in cells.items()}
    elif is_labelled(chosen) and chosen.dtype == bool:
        chosen = chosen.to_numpy()
    if isinstance(chosen, list | tuple) and chosen and all(_dtype(v) == "bool" for v in chosen):
        chosen = np.array(chosen)
    if is_record(chosen) or (backend_of(chosen) is not None and _dtype(chosen) == "bool"):
        _check_booleans(chosen, op)
        return _side(chosen, 0, axis, op) != 0
    for path in [chosen] if isinstance(chosen, str) else chosen:
        if is_integer(path) and path not in axis:
            raise TypeError(f"{op}: expected paths or a boolean vector, got the number {path}")
        mask[positions(axis, path, op)] = True
    return mask


def read_scale(scale: Any, start: Array, axis: Axis, op: str) -> Array:
    """Return the unit of each value."""
    op = f"{op}: scale"
    if isinstance(scale, str):
        if scale != "start":
            raise ValueError(
                f"{op}: expected a number, a vector, a mapping or 'start', got {scale!r}"
            )
        return np.where(start == 0, 1, abs(start))
    units = _side(scale, 1, axis, op)
    wrong = ~(np.isfinite(units) & (units > 0))
    refuse_first(wrong, axis, op + ": {} must be positive and finite, got {}", units)
    return units


def _flag(cell: Any, text: str, op: str) -> bool:
    """Read a table's cell as a boolean. A blank is false."""
    if cell == cell and cell not in (0, 1):
        raise ValueError(f"{op}: {text!r} must be true or false, or 1 or 0, got {cell}")
    return bool(cell == 1)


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


def refuse_first(wrong: Array, axis: Axis, message: str, *values: Array) -> None:
    """If any value is wrong, raise a message that is filled in with its label and its numbers."""
    if wrong.any():
        i = int(np.argmax(wrong))
        raise ValueError(message.format(repr(label_at(axis, i)), *(f"{v[i]:g}" for v in values)))
