"""Handing a solver's flat array to a callback under its names."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from .._axis import Axis
from .._backends import NUMPY, Array, Backend, backend_of
from .._dtypes import KINDS, Kind
from .._named import RESERVED, Named, check_buffer, wrap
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


class ReadAhead:
    """Wraps read-only NumPy buffers, with their groups and scalars already in place.

    A scalar is never cached in an ordinary vector, because the buffer may change. A callback's
    input cannot, and a cached scalar is read in a tenth of the time.
    """

    def __init__(self, axis: Axis) -> None:
        self.axis = axis
        # The owner's number, the name, the span, the axis, the class, and each scalar's position.
        self.groups: list[tuple[int, str, slice | None, Axis, Any, list[tuple[str, int]]]] = []
        queue: deque[tuple[int, str, int, Axis]] = deque([(0, "", 0, axis)])
        budget = _READ_AHEAD
        while queue:
            owner, name, offset, node = queue.popleft()
            scalars: list[tuple[str, int]] = []
            span = slice(offset, offset + node.size) if name else None
            self.groups.append((owner, name, span, node, node._cls or ComponentVector, scalars))
            if len(node._names) > budget:
                continue
            budget -= len(node._names)
            for name, (start, _, inner) in node._entries.items():
                if name in RESERVED or name[0] == "_":
                    continue
                if inner == ():
                    scalars.append((name, offset + start))
                elif isinstance(inner, Axis) and not inner._numbered:
                    queue.append((len(self.groups) - 1, name, offset + start, inner))

    def wrap(self, data: Array, caches: list[dict[str, Any]]) -> Any:
        """Return the vector, and append the cache of each group to `caches`."""
        for owner, name, span, axis, cls, scalars in self.groups:
            x = Named()
            if span is None:
                root, x._buffer = x, data
            else:
                caches[owner][name], x._buffer = x, data[span]
            cache = x.__dict__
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
            for scalar in group[-1]
        ]
        # Through a memoryview, zeroing a few values takes a third of the time of `fill`.
        self.bytes, self.zeros = self.output.view(np.uint8).data, bytes(self.output.nbytes)


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view
