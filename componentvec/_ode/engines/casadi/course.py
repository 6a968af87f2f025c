"""The times that a traced solve stops at: its outputs, its corners, and enough for `max_step`."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from ...._backends import Array
from ...._tracing.corners import corners
from ..problem import Problem, interior

#: No more times than this are added for `max_step`. `March` splits what is still too long.
_MOST_ADDED = 4096

#: Some times, and the first and the last that the model may see on the way through them.
Stretch = tuple[Array, tuple[float, float]]


def corners_within(problem: Problem, inputs: Array, times: Array) -> Array:
    """Return a row of corners for each row of inputs."""
    assert problem.traced is not None
    (graph, _), timing, _ = problem.traced
    return corners(graph, timing, inputs, *sorted([times.item(0), times.item(-1)]))


def course(
    times: Array, bends: Array | None, inside: tuple[float, float], max_step: float
) -> tuple[list[Stretch], Array | slice]:
    """Cut the way through `times` at its corners. Each stretch begins where the last one ends.

    Also return where the `times` are among all those of the stretches, each counted once.
    """
    has_corners = bends is not None and len(bends) > 0
    if not (has_corners or max_step < math.inf) or times.item(0) == times.item(-1):
        return [(times, inside)], slice(None)
    way = 1 if times.item(-1) > times.item(0) else -1
    cuts = np.union1d(way * times[[0, -1]], way * bends if bends is not None else [])
    stops = np.union1d(way * times, cuts)
    parts = (np.diff(stops) / max_step * 1.001 + 1).clip(max=2 * _MOST_ADDED).astype(int)
    if 0 < parts.sum() - len(parts) <= _MOST_ADDED:
        stops = np.interp(np.arange(parts.sum() + 1), np.append(0, parts.cumsum()), stops)
    stretches = []
    for first, last in pairwise(stops.searchsorted(cuts).tolist()):
        some, (low, high) = way * stops[first : last + 1], inside
        if has_corners:
            within = interior(some.min().item(), some.max().item(), times.item(0))
            low, high = (min(max(t, low), high) for t in within)
        stretches.append((some, (low, high)))
    return stretches, stops.searchsorted(way * times)
