"""The times and the jumps of a batch, which its members share or have of their own."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._axis.nodes import Shape
from .._backends import NUMPY, Array, backend_of
from .._backends.base import on_host
from .._callbacks.gradients import refuse_gradients
from .._errors import reported_as
from .jumps import jump_times
from .times import onto_jumps, read_times


class Entry(NamedTuple):
    """What `solve_ivp` would get for one member."""

    span: tuple[float, float]
    times: Array
    jumps: Any


class Timetable(NamedTuple):
    span: tuple[float, float]
    entries: list[Entry]
    #: The name of the list that gave each member an entry, or nothing if they share one.
    listed: str
    #: The times, with a row for each member if they have their own, padded with NaN.
    t: Array

    @classmethod
    def read(cls, t_span: Any, t_eval: Any, jumps: Any, op: str) -> Timetable:
        if t_eval is None:
            raise ValueError(f"{op}: the members take different steps, so give the times in t_eval")
        refuse_gradients(op, {"t_span": t_span, "t_eval": t_eval})
        first, last = map(float, t_span)
        span = first, last
        times, has_own_times = _rows(t_eval)
        has_own_jumps = isinstance(jumps, list | tuple) or getattr(jumps, "ndim", 0) == 1
        jumps = list(jumps) if has_own_jumps else jumps  # a Series goes by position
        if not (has_own_times or has_own_jumps):
            return cls(span, [Entry(span, times[0], jumps)], "", times[0].astype(float))
        count = len(times) if has_own_times else len(jumps)
        if has_own_jumps and len(jumps) != count:
            raise ValueError(f"{op}: t_eval is for {count} members, but jumps for {len(jumps)}")
        entries = []
        for i in range(count):
            entry = Entry(span, times[i * has_own_times], jumps[i] if has_own_jumps else jumps)
            with reported_as(f"{op}: member {i}", "solve_ivp", TypeError, ValueError):
                entries.append(_shortened(entry) if has_own_times else entry)
        if not has_own_times:
            return cls(span, entries, "jumps", times[0].astype(float))
        t = np.full((count, max(map(len, times), default=0)), np.nan)
        for row, some in zip(t, times, strict=True):
            row[: len(some)] = some
        return cls(span, entries, "t_eval", t)

    @property
    def rows(self) -> int:
        return int(self.t.shape[-1])

    def of(self, member: int) -> Entry:
        return self.entries[member if self.listed else 0]

    def batch(self, shape: Shape, op: str) -> Shape:
        """Return the batch of inputs with this shape."""
        if self.listed and shape not in ((), (len(self.entries),)):
            got = f"{shape[0]} members" if len(shape) == 1 else f"the dimensions {shape}"
            raise ValueError(
                f"{op}: {self.listed} is for {len(self.entries)} members, but the batch has {got}"
            )
        return (len(self.entries),) if self.listed else shape

    def chunk(self, span: range) -> Timetable:
        """Keep only the entries of these members, and the number of rows."""
        if not self.listed:
            return self
        return self._replace(entries=self.entries[span.start : span.stop], t=np.empty(self.rows))


def _rows(t_eval: Any) -> tuple[list[Array], bool]:
    """Return the times of each member or else of all, and whether they are each one's own."""
    is_ragged = getattr(t_eval, "dtype", None) == np.dtype(object) or isinstance(
        t_eval, list | tuple
    )
    if is_ragged and np.ndim(next(iter(t_eval), 0)):
        return [_on_host(row) for row in t_eval], True
    times = _on_host(t_eval)
    return (list(times), True) if times.ndim == 2 else ([times], False)


def _on_host(times: Any) -> Array:
    if isinstance(times, np.ma.MaskedArray):
        return np.ma.filled(times * 1.0, np.nan)
    if isinstance(times, Mapping):
        raise TypeError(
            "t_eval must be times, or a list with the times of each member, not a mapping"
        )
    backend = backend_of(times)
    found = np.array(times if backend in (None, NUMPY) else on_host(times, backend))
    if found.dtype.kind == "O" and hasattr(times, "to_numpy"):  # pandas' NA
        found = times.astype(float).to_numpy()
    if found.dtype.kind in "mMSU":
        raise TypeError(f"t_eval must be numbers, got {found.dtype}; count the times in one unit")
    return found


def _unpadded(times: Array) -> Array:
    return times[: np.flatnonzero(times == times).max(initial=-1) + 1] if times.ndim == 1 else times


def _shortened(entry: Entry) -> Entry:
    """A member ends at its last time, and its later jumps do not matter."""
    (first, last), given, jumps = entry
    times, _ = read_times(_unpadded(given), first, last)
    span = first, math.inf if last >= first else last
    timed = [] if jumps is None else list(jump_times(jumps, span, times))
    moved = onto_jumps(times, [meant for meant, _, _ in timed], first, given) if timed else times
    end = float(moved[-1]) if len(times) else first
    kept = {time for meant, time, _ in timed if meant <= end and len(times)}
    return Entry(
        (first, end), times, {t: jump for t, jump in (jumps or {}).items() if float(t) in kept}
    )
