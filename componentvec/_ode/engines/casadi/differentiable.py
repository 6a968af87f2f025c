"""An interpreted solve that can also give its sensitivities, for a function that is differenced.

CasADi's own forward mode controls only the error of the states, so from a steady state it returns
nonsense. Here the sensitivities are more states. Its steps are out of our reach, though. So their
sizes are known only after a first pass, and real solves must show that no step passed over a ramp.
"""

from __future__ import annotations

import math
from functools import cached_property, lru_cache

import numpy as np

from ...._backends import Array
from ...._derivatives.tangents import FINE
from ...._tracing.tape import INPUT, Graph, ancestors
from ...builds import MAX_BUILDS
from ..budget import Budget
from ..problem import FINEST, Problem
from .integrator import Stepping, scale_for
from .march import integrate

#: Directions are integrated together while their count times the graph's nodes is at most this.
MAX_WORK = 200_000
#: A sensitivity whose `atol` is this many times what its size asks for is integrated again, at most
#: this many times.
FAINT, REPEATS = 100, 3
#: A repeat may take this many times the calls so far, beyond `FEW_CALLS`. If it needs more, the
#: sensitivity is only rounding.
EFFORT, FEW_CALLS = 10, 100_000
#: An error may be this many times its tolerance, as it is beyond a kink.
SLACK = 30
#: A slope that real solves miss by less than this share stands, however fine its tolerance.
MISS = 1e-3


class Differentiable:
    """The `Solve` of `_derivatives.tangents`, with one member."""

    def __init__(self, problem: Problem, times: Array) -> None:
        assert problem.traced is not None
        self.graph, inputs = problem.traced.recording
        self.problem, self.times = problem, times
        self.form = self.graph, times.tobytes(), problem.inside
        self.numbers = np.concatenate([problem.start, inputs])[None]
        self.rtol = max(float(problem.options["rtol"]), FINEST)

    @cached_property
    def stepping(self) -> Stepping:
        return Stepping.of(self.problem.in_the_end())

    @cached_property
    def fine(self) -> Stepping:
        method, rtol, scale = self.stepping
        share = min(FINE / rtol, 1)
        return Stepping(method, min(rtol, FINE), scale_for(scale * share, self.graph.size))

    @cached_property
    def limit(self) -> float:
        budget = self.problem.in_the_end().budget
        return math.inf if budget is None else budget.limit

    @property
    def is_smooth(self) -> bool:
        return _switches(self.graph)[0]

    def run(self) -> Array | None:
        return self._states

    def run_finely(self, numbers: Array) -> Array | None:
        return self._run(self.fine, numbers)

    def follow(self, rows: Array, directions: Array) -> Array:
        slopes = np.full((len(directions), len(self.times), self.graph.size), np.nan)
        usable = np.flatnonzero(~directions[:, _switches(self.graph)[1]].any(1))
        # Each is first made about as long as the numbers that it moves.
        sizes = abs(self.numbers[0])
        sizes[: self.graph.size] += self.stepping.scale / self.rtol
        lengths = 1 / (abs(directions) / np.where(sizes, sizes, 1)).max(1)
        count = max(MAX_WORK // len(self.graph.nodes), 1)
        for some in (usable[i : i + count] for i in range(0, len(usable), count)):
            moves = directions[some] * lengths[some, None]
            if (found := self._at_their_own_size(moves)) is not None:
                found[self._are_refuted(moves, found)] = np.nan
                slopes[some] = found / lengths[some, None, None]
        return slopes

    @cached_property
    def _states(self) -> Array | None:
        return self._run(self.stepping, self.numbers)

    def _run(self, stepping: Stepping, numbers: Array) -> Array | None:
        start, inputs = np.split(numbers[0], [self.graph.size])
        budget = Budget(self.limit * (self.rtol / stepping.rtol) ** (1 / 3))  # as at low order
        states, _ = integrate(self.problem, stepping, (), self.times, start, inputs, budget)
        return states[None] if self._is_whole(states) else None

    def _is_whole(self, states: Array) -> bool:
        return len(states) == len(self.times) and bool(np.isfinite(states).all())

    def _at_their_own_size(self, directions: Array) -> Array | None:
        size, found, limit = self.graph.size, None, self.limit
        (start, inputs), moves = np.split(self.numbers[0], [size]), directions[:, size:]
        pattern = tuple(tuple(row.nonzero()[0].tolist()) for row in moves)
        start, inputs = np.append(start, directions[:, :size]), np.append(moves[moves != 0], inputs)
        scales = np.tile(self.stepping.scale, (1 + len(directions), 1))
        for _ in range(1 + REPEATS):
            stepping = self.stepping._replace(scale=scale_for(scales.ravel(), scales.size))
            states, calls = integrate(
                self.problem, stepping, pattern, self.times, start, inputs, Budget(limit)
            )
            if not self._is_whole(states):
                break
            found = states.reshape(len(states), -1, size)[:, 1:].transpose(1, 0, 2)
            shares = self.rtol * (abs(found).max(1) / scales[1:]).max(1)
            if not (is_faint := (shares > 0) & (FAINT * shares < 1)).any():
                break
            scales[1:][is_faint] *= shares[is_faint, None] / FAINT
            limit = min(limit, EFFORT * calls + FEW_CALLS)
        return found

    def _are_refuted(self, directions: Array, slopes: Array) -> Array:
        """Tell along which directions real solves change otherwise.

        A narrow ramp is a step in a state's rate, which error control finds. In that of a
        sensitivity it is a spike, on which no step need land.
        """
        if _is_polynomial(self.graph) or self._states is None:
            return np.zeros(len(directions), bool)
        heights, widest = abs(self._states[0]).max(0), np.cbrt(self.fine.rtol)
        noise = widest**2 * heights + SLACK * (self.fine.scale + widest * self.stepping.scale)
        # No number changes by more than a small share of itself, nor does a state that has a size.
        rates = abs(slopes).max(1) / np.where(heights > noise, heights, np.inf)
        steps = widest / np.maximum(rates.max(1), 1)

        def agrees(shares: Array, middle: Array | None = None) -> bool:
            move = shares @ directions
            ahead, behind = (self.run_finely(self.numbers + way * move) for way in (1, -1))
            if ahead is None or behind is None:
                return False
            change = (ahead - behind)[0] / 2
            allowed = noise + max(MISS, SLACK * self.rtol) * abs(change).max(0)
            if middle is not None:  # on a kink, the slope of either side will do
                allowed += abs(behind + change - middle)[0].max(0)
            return bool((abs(change - np.tensordot(shares, slopes, 1)) <= allowed).all())

        # Unequal shares, so that the effects of two directions do not cancel.
        if agrees(steps * np.geomspace(1, 0.6, len(steps))):
            return np.zeros(len(directions), bool)
        middle = self.run_finely(self.numbers)
        return np.array([not agrees(shares, middle) for shares in np.diag(steps)])


_is_polynomial = lru_cache(MAX_BUILDS)(Graph.is_polynomial)


@lru_cache(MAX_BUILDS)
def _switches(graph: Graph) -> tuple[bool, list[int]]:
    """Return whether no switch depends on the state, and the numbers that move one."""
    behind = ancestors(graph.nodes, graph.switches())
    inputs = enumerate((i for i, node in enumerate(graph.nodes) if node == INPUT), graph.size)
    return behind.isdisjoint(range(1, 1 + graph.size)), [k for k, i in inputs if i in behind]
