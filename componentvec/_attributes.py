"""Assignment with the dot, which an in-place right-hand side does on every call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._backends import NUMPY, Array
from ._dtypes import KINDS, NUMBERS, NUMPY_NAMES, Kind
from ._named import Named, child
from ._tree import match
from ._write import assign

_ndarray = np.ndarray

# For each inexact dtype, the types of number and the dtypes of array that it takes unchecked.
_ACCEPTED = {
    dtype: (
        frozenset(cls for cls, kind in NUMBERS.items() if kind <= KINDS[name]),
        frozenset(d for d, n in NUMPY_NAMES.items() if Kind.FLOAT <= KINDS[n] <= KINDS[name]),
    )
    for dtype, name in NUMPY_NAMES.items()
    if KINDS[name] >= Kind.FLOAT
}


class Assignable(Named):
    """The usual values go straight to NumPy. The rest, and every refusal, go through `assign`."""

    #: For each leaf assigned so far: a view, an index into it, and what it accepts.
    _sinks: Mapping[str, tuple[Array, Any, frozenset[type], frozenset[Any]]] = {}

    def _check_dot(self, name: str) -> None:
        """Raise unless the dot reaches a component called `name`."""
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        if sink := self._sinks.get(name):
            view, index, numbers, dtypes = sink
            if type(value) in numbers or (type(value) is _ndarray and value.dtype in dtypes):
                try:
                    view[index] = value
                    return
                except (ValueError, OverflowError):  # nothing is written, and `assign` says why
                    pass
        self._assign(name, value)

    def _assign(self, name: str, value: Any) -> None:
        self._check_dot(name)
        data = self._buffer
        accepted = _ACCEPTED.get(data.dtype) if type(data) is _ndarray else None
        if accepted is None or name in self._sinks:
            assign(self, name, value)
        elif isinstance(view := child(self, name), Named):
            if not _fill_group(view, value):
                assign(self, name, value)
        else:
            sink: tuple[Any, ...]
            if type(view) is _ndarray:
                sink = view, ..., *accepted
            else:
                sink = data, self._axis._entries[name][0], accepted[0], frozenset()
            self.__dict__.setdefault("_sinks", {})[name] = sink
            self.__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"cannot delete {name!r}: the layout is fixed")


def _fill_group(group: Named, value: Any) -> bool:
    """Store what a subsystem returns in bulk, if it has exactly the group's names and shapes."""
    axis, data = group._axis, group._buffer
    try:
        leaves = match(value, axis, "")
        flat = NUMPY.join(leaves.values, leaves.shapes, axis.size, NUMPY_NAMES[data.dtype])
        if flat is not None:
            data[...] = flat
    except (KeyError, TypeError, ValueError, OverflowError):
        return False
    return flat is not None
