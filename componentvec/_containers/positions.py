"""Indexing a vector by position, as its buffer is indexed."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._axis.choosing import everything
from .._axis.compare import merge
from .._axis.paths import is_integer
from .._backends import Array, Backend, backend_of
from .._packing.labelled import by_label, in_axis_order
from .._packing.trees import as_leaf, is_record, is_scalar, not_a_leaf
from .assignment import apply, check_writable, resolve, store
from .container import Container, wrap


def _plain(x: Container, index: Any, op: str) -> Any:
    """Replace a vector in an index, such as the mask ``x > 0``, with its buffer."""
    if isinstance(index, tuple):
        return tuple([_plain(x, part, op) for part in index])
    if isinstance(index, str):
        raise TypeError(f"{op}: a name cannot be one of several indices; use x[{index!r}][...]")
    if isinstance(index, Container):
        merge(x._axis, index._axis, op)
        return index._data
    return index


def refuse_names(x: Container, index: Any) -> None:
    """With subjects keyed 1, 2 and 3, ``p.subject[1]`` could be a position or a subject."""
    entries, library = x._axis._entries, backend_of(index)
    if is_integer(index):
        numbers = [index] if str(index) in entries else []
    elif type(index) is list:
        numbers = index
    elif library and any(map(str.isdigit, entries)) and library.has_values(index):
        numbers = [] if _is_mask(index) else library.to_host(index).ravel().tolist()
    else:
        return
    if not numbers or not all(is_integer(n) and str(n) in entries for n in numbers):
        return
    # An integer is the usual way to take one vector from a batch.
    is_batch = x._buffer.ndim > 1
    if x._path if is_batch else any(entries[str(n)] != (n, n + 1, ()) for n in numbers):
        name, n = x._path or "x", numbers[0]
        raise ValueError(
            f"index: {name}[{n}] could mean position {n} of the data, or the component '{n}'. "
            f'Write {name}["{n}"] for the component, or {name}[{n}, ...] for the position'
        )


def _keeps_names(index: Any, ndim: int) -> bool:
    """Tell whether an index touches only the batch dimensions."""
    if not isinstance(index, tuple):
        return _dimensions(index) < ndim
    return not any(part is ... for part in index[:-1]) and sum(map(_dimensions, index)) < ndim


def _dimensions(part: Any) -> int:
    """Count the dimensions that one part of an index uses up."""
    if type(part) in (int, slice):
        return 1
    if part is None or part is ... or isinstance(part, bool | np.bool_):
        return 0
    if isinstance(part, list):
        part = np.asarray(part)
    return int(part.ndim) if _is_mask(part) else 1


def _is_mask(part: Any) -> bool:
    backend = backend_of(part)
    return backend is not None and backend.dtype_of(part) == "bool"


def _takes_any_number(part: Any) -> bool:
    return part is ... or isinstance(part, slice) or (type(part) is not int and _is_mask(part))


def _check_range(index: Any, data: Array, backend: Backend, op: str) -> None:
    """Refuse an integer out of range, where the library would wrap it around or clamp it."""
    if backend.checks_indices or backend_of(data) is None:
        return
    if type(index) is slice or (type(index) is int and -len(data) <= index < len(data)):
        return
    parts = index if isinstance(index, tuple) else (index,)
    dimension, used = 0, [_dimensions(part) for part in parts]
    for part, count in zip(parts, used, strict=True):
        library = backend_of(part)
        known = library.has_values(part) if library else isinstance(part, list) or is_integer(part)
        if known and not _is_mask(part) and 0 <= dimension < data.ndim:
            found = np.asarray(part) if library is None else library.to_host(part)
            length = data.shape[dimension]
            if found.dtype.kind in "iu" and (wrong := (found < -length) | (found >= length)).any():
                raise IndexError(f"{op}: {found[wrong][0]} is out of range for {length} values")
        dimension += data.ndim - sum(used) if part is ... else count


def read_at(x: Container, index: Any) -> Any:
    index, data, backend = _plain(x, index, "index"), x._data, x._backend
    _check_range(index, data, backend, "index")
    found = backend.call(data, data.__getitem__, index)
    return wrap(found, x._axis, backend) if _keeps_names(index, data.ndim) else found


def write_at(x: Container, index: Any, value: Any) -> None:
    op = "assignment"
    index, data, backend = _plain(x, index, op), x._data, x._backend
    check_writable(data, backend, None, op, "")
    _check_range(index, data, backend, op)
    parts = index if isinstance(index, tuple) else (index,)
    if all(map(_takes_any_number, parts)) and is_scalar(value):
        # It fits anywhere, and counting a mask would wait for the device.
        store(data, backend, data, index, value, (), x._path or "data")
        return
    target = backend.call(data, data.__getitem__, index)
    whole = (isinstance(index, slice) and index == slice(None)) or _keeps_names(index, data.ndim)
    if whole and isinstance(value, Container) and value._axis is x._axis:
        value = value._data
    elif whole and (cells := by_label(value, x._axis, op)) is not None:
        value = in_axis_order(cells, x._axis, op)
    if is_record(value):
        if not whole:
            raise TypeError(f"{op}: this index has no names, so it takes a number or an array")
        changes = resolve(everything(x._axis, x._path), value, op, complete=True)
        value = apply(backend.zeros_like(target), backend, changes, op, fresh=True)
    elif (leaf := as_leaf(value)) is None:
        raise not_a_leaf(op, x._path or "data", value)
    else:
        value = leaf
    store(data, backend, data, index, value, tuple(target.shape), x._path or "data")
