"""Where a recorded model switches or bends.

Each operation that does so has a *gap*, which is zero there: for ``t > lag`` it is ``t - lag``. A
node is *straight* if it depends on no state and is a line in the time between corners, as
``np.clip(2 * (t - lag), 0, 1)`` and ``t % 24`` are. A *corner* is a zero of a straight gap, so the
next one is known without solving.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from typing import NamedTuple

from .derivatives import LEVEL, System
from .tape import COMPARISONS, Graph, Node, ancestors, descendants, operands_of

#: The most corners in one solve. Each starts the stepper again.
MAX_CORNERS = 1_000_000
TOO_MANY = (
    f"the model switches in time more than {MAX_CORNERS:,} times; solve it over shorter spans"
)

#: These bend where their operands meet, where the first is zero, and where it is a whole number.
_MEETING = COMPARISONS | {"reached", "maximum", "minimum", "fmax", "fmin"}
_AT_ZERO = frozenset(["sign", "absolute", "arctan2"])
_PERIODIC = frozenset(["floor", "ceil", "remainder"])
_BENDING = _MEETING | _AT_ZERO | _PERIODIC


class Timing(NamedTuple):
    """How a graph depends on the time."""

    #: Whether it changes between its corners too, with the time or with a state that is a clock.
    is_continuous: bool
    has_corners: bool


@lru_cache(32)
def timing_of(graph: Graph) -> Timing:
    nodes, used = graph.nodes, ancestors(graph.nodes, graph.outputs)
    corners, moving = _straight(nodes, sorted(used)) if 0 in used else ([], set())
    varying = descendants(nodes, range(1 + graph.size))
    has_clock = any(i in used and rate not in varying for i, rate in enumerate(graph.outputs, 1))
    is_continuous = not moving.isdisjoint(graph.outputs)
    return Timing(is_continuous or (has_clock and not graph.is_polynomial()), bool(corners))


def next_corner(x: System) -> int:
    """Return how far ahead the next corner is. Argument 0 is the direction of time, 1 or -1."""
    distances, never, slopes = [], x.constant(math.inf), x.along({0: x("argument", 0)}, x.model)
    for i in _straight(x.nodes, x.model)[0]:
        gap, slope = _gap(x, i), _gap_move(x, i, slopes)
        if x.nodes[i][0] in _PERIODIC:  # the nearest whole number may lie behind
            is_behind = x("greater", x.times(gap, slope), x.zero)
            gap = x.where(is_behind, x.minus(gap, x("sign", gap)), gap)
        distance = x.over(x.negative(gap), slope)
        distances.append(x.where(x("greater_equal", distance, x.zero), distance, never))
    return reduce(partial(x, "fmin"), distances, never)


def sides(x: System) -> int:
    """Return a number that changes when any switch or kink is crossed, other than a corner."""
    corners, total = set(_straight(x.nodes, x.model)[0]), x.zero
    for i in x.model:
        name, *operands = x.nodes[i]
        if name in _BENDING and i in x.varying and i not in corners:
            if name in _PERIODIC:
                side = x("floor", x.over(*operands) if name == "remainder" else operands[0])
            else:
                side = x("greater", _gap(x, i), x.zero)
            total = x.plus(total, x.times(x.constant(math.sqrt(i + 0.3)), side))
    return total


def shifts(x: System) -> list[int]:
    """Return the delays, along the first direction, of the nearby switches that each rate feels.

    First comes the least delay for each rate, and then the most. If there is no such switch, the
    least is above the most. Arguments 0 and 1 are the times that count as nearby, for corners and
    for all other switches.
    """
    corners, none = (
        set(_straight(x.nodes, x.model)[0]),
        (x.constant(math.inf), x.constant(-math.inf)),
    )
    flow = x.along({0: x.one} | dict(enumerate(x.outputs[: x.states], 1)), x.model)
    ranges: dict[int, tuple[int, ...]] = {}
    for i in x.model:
        felt = list({ranges[j]: None for j in operands_of(x.nodes[i]) if j in ranges})
        if x.nodes[i][0] in _BENDING and (slope := _gap_move(x, i, flow)) != x.zero:
            reach = x("multiply", x("argument", int(i not in corners)), x("absolute", slope))
            is_near = x("less", x("absolute", _gap(x, i)), reach)
            shift = x.over(x.negative(_gap_move(x, i, x.tangents[0])), slope)
            felt.append(tuple(x.where(is_near, shift, end) for end in none))
        if felt:
            lows, highs = zip(*felt, strict=True)
            ranges[i] = reduce(partial(x, "minimum"), lows), reduce(partial(x, "maximum"), highs)
    return [ranges.get(i, none)[end] for end in (0, 1) for i in x.outputs[: x.states]]


def _gap(x: System, i: int) -> int:
    name, a, *rest = x.nodes[i]
    if name not in _PERIODIC:
        return x.minus(a, rest[0]) if name in _MEETING else a
    a = x.over(a, rest[0]) if rest else a
    return x.minus(a, x("floor", x.plus(a, x.constant(0.5))))


def _gap_move(x: System, i: int, moves: dict[int, int]) -> int:
    name, *operands = x.nodes[i]
    a, b, *_ = [*[moves.get(j, x.zero) for j in operands], x.zero]
    if name == "remainder" and (a, b) != (x.zero, x.zero):
        return x.over(x.minus(a, x.times(x.over(*operands), b)), operands[1])
    return x.minus(a, b) if name in _MEETING else a


def _straight(nodes: Sequence[Node], order: list[int]) -> tuple[list[int], set[int]]:
    """Return the nodes that make corners, and those that change with the time between corners."""
    corners, straight, moving = [], {0}, {0}
    for i in order:
        name, operands = nodes[i][0], operands_of(nodes[i])
        moves = [j in moving for j in operands]
        if name != "state" and straight.issuperset(operands) and _stays_straight(name, moves):
            straight.add(i)
            corners += [i] * (any(moves) and name in _BENDING)
        if any(moves) and not (i in straight and name in LEVEL):
            moving.add(i)
    return corners, moving


def _stays_straight(name: str, moves: list[bool]) -> bool:
    if not any(moves) or name == "multiply":
        return not (moves and all(moves))
    if name in ("divide", "remainder"):
        return not moves[1]
    if name == "where":
        return not moves[0]
    return name in _BENDING - {"arctan2"} or name in ("add", "subtract", "negative")
