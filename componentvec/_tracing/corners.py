"""The times at which a recorded model switches or bends, found without solving it.

A node is *straight* if it depends on no state and is a line in the time between corners, as
``np.clip(2 * (t - lag), 0, 1)`` and ``t % 24`` are. Each operation that compares straight nodes
adds the corners at which they meet. Those of its operands are found first.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .folding import compute
from .tape import INPUT, Graph

#: The most corners in one solve. Each starts the stepper again.
MAX_CORNERS = 1_000_000

_COMPARISONS = frozenset("less less_equal greater greater_equal equal not_equal reached".split())
_CHOICES = frozenset(["maximum", "minimum", "fmax", "fmin"])
_PERIODIC = frozenset(["floor", "ceil", "remainder"])
#: These are constant between their corners.
_LEVEL = _COMPARISONS | {"sign", "floor", "ceil"}
_BENDING = _LEVEL | _CHOICES | _PERIODIC | {"absolute"}

#: The value at time zero and the slope, for each member and each interval between corners.
_Line = tuple[Any, Any]


class Timing(NamedTuple):
    """How a graph depends on the time."""

    #: Whether it changes with the time between its corners too.
    is_continuous: bool
    #: In each round, the nodes that make corners, and all the nodes that they need.
    rounds: tuple[tuple[list[int], list[int]], ...]
    #: For each input that a corner depends on, its node and its position among the inputs.
    inputs: dict[int, int]


@lru_cache(32)
def timing_of(graph: Graph) -> Timing:
    nodes, used = graph.nodes, graph.ancestors(graph.outputs)
    if 0 not in used:
        return Timing(False, (), {})
    # For each straight node, the rounds that it must wait for.
    depth, moving, rounds = {0: 0}, {0}, dict[int, list[int]]()
    for i in sorted(i for i in used if i > graph.size):
        name, *operands = nodes[i]
        operands = operands[:1] if name == "integer_power" else operands
        moves = [j in moving for j in operands]
        if all(j in depth for j in operands) and _stays_straight(name, moves):
            depth[i] = max((depth[j] for j in operands), default=0)
            if any(moves) and name in _BENDING:
                rounds.setdefault(depth[i], []).append(i)
                depth[i] += 1
        if any(moves) and not (i in depth and name in _LEVEL):
            moving.add(i)
    plan = tuple((some, sorted(graph.ancestors(some))) for _, some in sorted(rounds.items()))
    needed = {i for _, some in plan for i in some}
    inputs = enumerate(i for i, node in enumerate(nodes) if node == INPUT)
    is_continuous = not moving.isdisjoint(graph.outputs)
    return Timing(is_continuous, plan, {i: k for k, i in inputs if i in needed})


def _stays_straight(name: str, moves: list[bool]) -> bool:
    if name == "multiply":
        return not all(moves)
    if name in ("divide", "remainder"):
        return not moves[1]
    if name == "where":
        return not moves[0]
    return not any(moves) or name in _BENDING or name in ("add", "subtract", "negative")


def corners(graph: Graph, timing: Timing, inputs: Array, low: float, high: float) -> Array:
    """Return the corners from `low` to `high` in order, in a row for each row of inputs.

    A row that has fewer than another ends in NaN.
    """
    count = len(inputs)
    found = np.empty((count, 0))
    with np.errstate(all="ignore"):
        for bending, needed in timing.rounds:
            begins = np.hstack([np.full((count, 1), low), np.fmin(found, high)])
            ends = np.hstack([begins[:, 1:], np.full((count, 1), high)])
            middles = begins / 2 + ends / 2
            lines: dict[int, _Line] = {0: (0.0, 1.0)}
            for i in needed[1:]:
                if i in timing.inputs:
                    lines[i] = inputs[:, timing.inputs[i], None], 0.0
                else:
                    lines[i] = _line(graph.nodes[i], lines, middles)
            new = [_meetings(graph.nodes[i], lines, begins, ends) for i in bending]
            found = np.sort(np.hstack([found, *new]))
            found[:, 1:][found[:, 1:] == found[:, :-1]] = np.nan
            found.sort()
            found = found[:, ~np.isnan(found).all(0)]
    return found


def _line(node: Any, lines: dict[int, _Line], middles: Array) -> _Line:
    name, *operands = node
    if name == "integer_power":
        return compute(name, [lines[operands[0]][0], operands[1]]), 0.0
    starts, slopes = zip(*[lines[j] for j in operands], strict=True)
    if name in ("add", "subtract", "negative"):
        return compute(name, starts), compute(name, slopes)
    if name == "multiply":
        return starts[0] * starts[1], starts[0] * slopes[1] + slopes[0] * starts[1]
    if name == "divide":
        return starts[0] / starts[1], slopes[0] / starts[1]
    values = [start + slope * middles for start, slope in zip(starts, slopes, strict=True)]
    if name == "remainder":
        return starts[0] - values[1] * np.floor(values[0] / values[1]), slopes[0]
    if name == "absolute":
        return np.sign(values[0]) * starts[0], np.sign(values[0]) * slopes[0]
    if name == "where" or name in _CHOICES:
        is_first = values[0] != 0 if name == "where" else compute(name, values) == values[0]
        return np.where(is_first, *starts[-2:]), np.where(is_first, *slopes[-2:])
    return compute(name, values), 0.0


def _meetings(node: Any, lines: dict[int, _Line], begins: Array, ends: Array) -> Array:
    """Return the corners of one operation within each interval, among NaN."""
    name, *operands = node
    start, slope = lines[operands[0]]
    other, its_slope = lines[operands[1]] if len(operands) > 1 else (float(name in _PERIODIC), 0.0)
    if name in _PERIODIC:  # it meets each multiple of the other
        first, last = ((start + slope * t) / other for t in (begins, ends))
        most = np.nan_to_num(abs(last - first), posinf=0).max() + 2
        if most * begins.shape[1] > MAX_CORNERS:
            raise ValueError(
                f"solve_ivp: the model switches in time more than {MAX_CORNERS:,} times; solve it "
                "over shorter spans"
            )
        other = other * (np.floor(np.minimum(first, last)) + np.arange(most)[:, None, None])
    else:
        slope = slope - its_slope
    times = np.divide(other - start, slope) + np.zeros((1, *begins.shape))
    times[~((begins <= times) & (times <= ends))] = np.nan
    return np.hstack(list(times[~np.isnan(times).all((1, 2))]) or [begins[:, :0]])
