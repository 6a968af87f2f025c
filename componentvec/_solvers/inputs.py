"""Handing a solver's flat array to a callback under its names."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from .._axis import Axis
from .._backends import NUMPY, Array, Backend, backend_of
from .._dtypes import KINDS, Kind
from .._named import RESERVED, check_buffer, wrap

# Names read ahead of the callback, at most. The rest are read when it asks for them.
_READ_AHEAD = 64


def as_flat(flat: Any, axis: Axis, op: str) -> tuple[Array, Backend]:
    """Check a solver's input, and return it as a floating array."""
    if backend_of(flat) is None:
        flat = np.asarray(flat)
    backend = check_buffer(flat, op)
    if flat.ndim == 0 or flat.shape[-1] != axis.size:
        raise ValueError(
            f"{op}: the input must have shape (..., {axis.size}), got {tuple(flat.shape)}"
        )
    if KINDS[backend.dtype_of(flat)] < Kind.FLOAT:
        flat = backend.cast(flat, backend.default_float())
    return flat, backend


class ReadAhead:
    """Wraps read-only NumPy buffers, with their groups and scalars already in place.

    A scalar is never cached in an ordinary vector, because the buffer may change. A callback's
    input cannot, and a cached scalar is read in a twentieth of the time.
    """

    def __init__(self, axis: Axis) -> None:
        self.axis = axis
        self.scalars: list[tuple[int, str, int]] = []  # owner, name, position
        self.groups: list[tuple[int, str, slice, Axis]] = []  # owner, name, span, axis
        queue, budget = deque([(0, 0, axis)]), _READ_AHEAD
        while queue:
            owner, offset, node = queue.popleft()
            if len(node._names) > budget:
                continue
            budget -= len(node._names)
            for name, (start, stop, inner) in node._entries.items():
                if name in RESERVED or name[0] == "_":
                    continue
                if inner == ():
                    self.scalars.append((owner, name, offset + start))
                elif isinstance(inner, Axis) and not inner._numbered:
                    self.groups.append((owner, name, slice(offset + start, offset + stop), inner))
                    queue.append((len(self.groups), offset + start, inner))

    def __call__(self, data: Array) -> Any:
        x, caches = self.wrap_groups(data)
        for owner, name, position in self.scalars:
            caches[owner][name] = data[position]
        return x

    def wrap_groups(self, data: Array) -> tuple[Any, list[dict[str, Any]]]:
        """Return the vector, and the cache of each group by its number."""
        x = wrap(data, self.axis, NUMPY)
        caches = [x.__dict__]
        for owner, name, span, axis in self.groups:
            caches[owner][name] = inner = wrap(data[span], axis, NUMPY)
            caches.append(inner.__dict__)
        return x, caches

    def snapshot(self, data: Array, backend: Backend) -> Any:
        """Return a named copy that a callback may keep. Solvers overwrite what they pass in."""
        data = backend.snapshot(data)
        if backend is NUMPY and data.ndim == 1:
            return self(data)
        return wrap(data, self.axis, backend)


class Workspace:
    """The `u` and `du` of an in-place right-hand side, kept with their views between calls."""

    __slots__ = ("du", "output", "scalars", "state", "u")

    def __init__(self, reader: ReadAhead, dtype: Any) -> None:
        self.state = np.empty(reader.axis.size, dtype)
        self.output = np.empty_like(self.state)
        self.u, caches = reader.wrap_groups(read_only(self.state))
        self.du = wrap(self.output, reader.axis, NUMPY)
        self.scalars = [(caches[owner], name, at) for owner, name, at in reader.scalars]


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view
