"""The table that tells the stepper what to do: its settings, and the legs between the jumps.

`c/work.h` mirrors it. A pickled solver holds one, so a change of its layout needs a migration.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph

from ..._axis.layout import Axis
from ..._backends import Array
from ..._tracing.tape import Graph, descendants, operands_of
from ..builds import MAX_BUILDS
from ..engines.problem import FINEST, ROUNDING, interior
from ..jumps import Jump
from ..sizes import FIELD
from ..tolerances import RESERVE, Tolerances, atol_share, leaves_of

#: The places of some settings in the table.
RTOL, MAX_CALLS, IS_SINGLE = 0, 3, 5


def tolerances(count: int) -> list[int]:
    """Return the places of `rtol`, its share and each `atol`, for this many values."""
    return [0, 1, *range(8, 8 + count)]


class Settings(NamedTuple):
    tolerances: Tolerances
    max_step: float
    max_calls: float
    #: The rows of a member's result.
    rows: int

    def table(self, graph: Graph, shared: Array, legs: list[float]) -> Array:
        given, (groups, has_fields) = self.tolerances, _groups(graph, self.tolerances.axis)
        rtol, atol = max(float(given.rtol), FINEST), np.empty(graph.size)
        atol[:] = math.nan if given.atol is None else given.atol
        share = atol_share(rtol, math.ulp(1)) if given.follows else RESERVE * rtol
        return np.concatenate(
            [[rtol, share, *self[1:], False, given.follows, has_fields], atol, groups, shared, legs]
        )


def one_leg(
    span: tuple[float, float], inside: tuple[float, float], times: Sequence[float]
) -> list[float]:
    """The model sees no time beyond `inside`."""
    return [*span, max(inside[0], min(span)), min(inside[1], max(span)), 0, len(times), 1, *times]


def legs(
    span: tuple[float, float],
    times: Array,
    jumps: Mapping[float, list[Jump]],
    number_of: Callable[[Jump], int],
) -> list[float]:
    """Cut the span as `jumps.pieces` does. `number_of` finds a jump among the recorded ones."""
    if not jumps:
        return one_leg(span, (-math.inf, math.inf), times.tolist())
    starts, table = sorted({span[0], *jumps}), list[Any]()
    pieces = zip(
        starts, [*starts[1:], span[1]], np.split(times, times.searchsorted(starts[1:])), strict=True
    )
    for first, last, some in pieces:
        inside, taken = interior(first, last, span[0]), jumps.get(first, [])
        if math.isclose(first, last, rel_tol=ROUNDING):
            last, some = first, np.full(len(some), first)
        table += first, last, *inside, len(taken), len(some), first == starts[-1]
        for jump in taken:
            table += [number_of(jump), jump.time] if jump.added is None else [-1, *jump.added]
        table += some.tolist()
    return table


@lru_cache(MAX_BUILDS)
def _groups(graph: Graph, axis: Axis) -> tuple[Array, bool]:
    """Return a value that stands for each value's leaf, and then one for its field, or itself.

    A field is many values of one leaf that act on each other, by however long a way.
    """
    lengths, count = leaves_of(axis)[0], graph.size
    leaves, fields = (lengths.cumsum() - lengths).repeat(lengths), np.arange(count)
    if lengths.max() > FIELD:
        varying = descendants(graph.nodes, range(1, 1 + count))
        links = [(i, j) for i in varying for j in operands_of(graph.nodes[i]) if j in varying]
        links += [(i, j if j in varying else i) for i, j in enumerate(graph.outputs, 1)]
        matrix = coo_array((np.ones(len(links)), np.transpose(links)), 2 * (len(graph.nodes),))
        parts = csgraph.connected_components(matrix, directed=False)[1][1 : 1 + count]
        keys = list(zip(leaves.tolist(), parts.tolist(), strict=True))
        counts, firsts = Counter(keys), dict[Any, int]()
        fields[:] = [
            firsts.setdefault(k, i) if counts[k] > FIELD else i for i, k in enumerate(keys)
        ]
    return np.concatenate([leaves, fields]).astype(float), bool((fields != np.arange(count)).any())
