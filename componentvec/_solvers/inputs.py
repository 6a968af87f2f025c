"""Handing a solver's flat array to a callback under its names."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from .._axis import Axis
from .._backends import NUMPY, Array, Backend, backend_of
from .._dtypes import KINDS, Kind
from .._named import RESERVED, Named, check_buffer, class_of, wrap
from .._names import join
from .._vector import ComponentVector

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


class _Group(NamedTuple):
    owner: int  # the number of the group that holds it
    name: str
    path: str
    span: slice | None  # None for the root
    axis: Axis
    cls: Any
    scalars: list[tuple[str, int]]  # each with its position in the whole buffer


class ReadAhead:
    """Wraps read-only NumPy buffers, with their groups and scalars already in place.

    A scalar is never cached in an ordinary vector, because the buffer may change. A callback's
    input cannot, and a cached scalar is read in a tenth of the time.
    """

    def __init__(self, axis: Axis) -> None:
        self.axis = axis
        self.groups: list[_Group] = []
        queue = deque([_Group(0, "", "", None, axis, axis._cls or ComponentVector, [])])
        budget = _READ_AHEAD
        while queue:
            group = queue.popleft()
            self.groups.append(group)
            if len(group.axis._names) > budget:
                continue
            budget -= len(group.axis._names)
            offset = 0 if group.span is None else group.span.start
            for name, (start, stop, inner) in group.axis._entries.items():
                if name in RESERVED or name[0] == "_":
                    continue
                if inner == ():
                    group.scalars.append((name, offset + start))
                elif isinstance(inner, Axis) and not inner._numbered:
                    owner, span = len(self.groups) - 1, slice(offset + start, offset + stop)
                    path = join(group.path, name)
                    queue.append(_Group(owner, name, path, span, inner, class_of(inner), []))
        self._plain = [tuple(group) for group in self.groups]  # these unpack faster

    def wrap(self, data: Array, caches: list[dict[str, Any]]) -> Any:
        """Return the vector, and append the cache of each group to `caches`."""
        group: Any
        for group in self._plain:
            owner, name, path, span, axis, cls, scalars = group
            x = Named()
            cache = x.__dict__
            if span is None:
                root, x._buffer = x, data
            else:
                caches[owner][name], cache["_path"], x._buffer = x, path, data[span]
            x._axis, x.__class__ = axis, cls
            for name, position in scalars:
                cache[name] = data[position]
            caches.append(cache)
        return root

    def snapshot(self, data: Array, backend: Backend) -> Any:
        """Return a named copy that a callback may keep. Solvers overwrite what they pass in."""
        data = backend.snapshot(data)
        if backend is NUMPY and data.ndim == 1:
            return self.wrap(data, [])
        return wrap(data, self.axis, backend)


class Workspace:
    """The `u` and `du` of an in-place right-hand side, kept with their views between calls."""

    __slots__ = ("bytes", "du", "output", "scalars", "state", "u", "zeros")

    def __init__(self, reader: ReadAhead, dtype: Any) -> None:
        self.state = np.zeros(reader.axis.size, dtype)
        self.output = np.empty_like(self.state)
        caches: list[dict[str, Any]] = []
        self.u = reader.wrap(read_only(self.state), caches)
        self.du = wrap(self.output, reader.axis, NUMPY)
        self.scalars = [
            (cache, *scalar)
            for cache, group in zip(caches, reader.groups, strict=True)
            for scalar in group.scalars
        ]
        # Through a memoryview, zeroing a few values takes a third of the time of `fill`.
        self.bytes, self.zeros = self.output.view(np.uint8).data, bytes(self.output.nbytes)


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view
