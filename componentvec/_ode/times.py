"""The times that a solve reports, and which of them count as the time of a jump."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._backends import NUMPY, Array, backend_of
from .._callbacks.bridge import to_host
from .._dtypes import KINDS, Kind, epsilon
from .engines.interpolant import SAME_TIME

_OP = "solve_ivp"


def read_times(t_eval: Any, first: float, last: float) -> tuple[Any, bool]:
    """Return `t_eval` as a new host array, or None, and whether a time repeats."""
    if math.isnan(first - last):
        raise ValueError(f"{_OP}: t_span must be two times, got ({first}, {last})")
    if t_eval is None:
        return None, False
    times = np.array(t_eval) if backend_of(t_eval) in (None, NUMPY) else to_host(t_eval)
    if times.ndim != 1:
        raise ValueError(f"{_OP}: `t_eval` must be 1-dimensional, got shape {times.shape}")
    low, high, rising = (first, last, times) if first < last else (last, first, times[::-1])
    rises = np.count_nonzero(rising[1:] > rising[:-1])
    if rises == len(times) - 1 and low <= rising[0] and rising[-1] <= high:
        return times, False
    if not (inside := (low <= times) & (times <= high)).all():
        raise ValueError(f"{_OP}: values in `t_eval` are not within `t_span`: {times[~inside][0]}")
    if (rising[1:] < rising[:-1]).any():
        raise ValueError(f"{_OP}: values in `t_eval` are not properly sorted")
    return times, len(times) > 0


def distinct(times: Array) -> tuple[Array, Array]:
    """Return each of the sorted times once, and the index that brings back the repeats."""
    is_new = np.ones(len(times), bool)
    is_new[1:] = times[1:] != times[:-1]
    return times[is_new], is_new.cumsum() - 1


def with_samples(
    times: Array, rows: Array, shares: Array, first: float, last: float
) -> tuple[Array, Array]:
    """Add the times at some shares of the span, and return where the `rows` then are."""
    way = 1.0 if last >= first else -1.0
    samples = np.append(way * first + shares[shares < 1] * abs(last - first), way * last)
    joined = np.union1d(way * times.astype(float), samples)
    return way * joined, joined.searchsorted(way * times.astype(float))[rows]


def longest_step(first: float, last: float) -> float:
    """No step of this length passes over an input that lasts a hundredth of the span."""
    length = abs(last - first) / 101
    return length if length > SAME_TIME * max(abs(first), abs(last)) else math.inf


def onto_jumps(times: Array, jumps: list[float], first: float, t_eval: Any) -> Array:
    """Move each time that is a rounding short of a jump onto it. `jumps` is sorted."""
    backend = backend_of(t_eval)
    dtype = backend.dtype_of(t_eval) if backend else "float64"
    rounding = max(SAME_TIME, epsilon(dtype) if KINDS.get(dtype) == Kind.FLOAT else 0)
    times, starts = times.astype(float), np.array([first, *jumps])
    latest = starts.searchsorted(times + rounding * np.maximum(abs(times), abs(first)), "right") - 1
    return np.maximum(times, starts[latest])
