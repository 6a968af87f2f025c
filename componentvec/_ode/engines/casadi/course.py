"""The times that a traced solve stops at: its outputs, its corners, and enough for `max_step`."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import numpy as np

from ...._backends import Array
from ...._tracing.corners import MAX_CORNERS, TOO_MANY, next_corner
from ...._tracing.derivatives import System
from ...._tracing.tape import INPUT, Graph
from ...builds import built
from ..interpolant import SAME_TIME
from ..problem import interior
from .replay import hearing_interrupts, library, replay

#: So many periodic corners show how many there will be in all.
_SAMPLE = 1000
#: No more times than this are added for `max_step`. `March` splits what is still too long.
_MOST_ADDED = 4096

#: Some times, and the first and the last that the model may see on the way through them.
Stretch = tuple[Array, tuple[float, float]]


def corners_within(graph: Graph, inputs: Array, times: Array) -> Array:
    """Return the corners between the first and the last time."""
    (first, last), found = (times.item(0), times.item(-1)), list[float]()
    way, t, distance = 1 if last > first else -1, first, np.empty(1)
    buffer, run = built(_next_corner, graph, way).buffer()
    buffer.set_arg(0, (given := np.append(first, inputs)).data)
    buffer.set_res(0, distance.data)
    while True:
        reach = SAME_TIME * (max(abs(t), abs(first)) or min(abs(last - first), 1))
        while True:  # the model's own rounding may put this corner a little further on
            given[0] = t + way * reach
            run()
            if not distance[0] <= reach < abs(last - t):
                break
            reach *= 4
        t += way * (reach + distance.item())
        if not way * t < way * last:
            return np.array(found)
        found.append(t)
        periodic = len(found) - len(graph.nodes)
        if periodic > _SAMPLE and periodic * abs(last - first) > MAX_CORNERS * abs(t - first):
            raise ValueError(f"solve_ivp: {TOO_MANY}")


def _next_corner(graph: Graph, way: int) -> Any:
    ca, x = library(), System(graph)
    wanted = next_corner(x)
    nodes = [("constant", way) if node[0] == "argument" else node for node in x.nodes]
    with hearing_interrupts():
        t, inputs = ca.SX.sym("t"), ca.SX.sym("p", nodes.count(INPUT))
        return ca.Function("next", [ca.vertcat(t, inputs)], [replay(nodes, [t], inputs, [wanted])])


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
