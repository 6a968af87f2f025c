"""A solve that can also give its sensitivities, for a function that is being differenced."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache

import numpy as np

from ...._backends import Array
from ...._tracing.tape import Graph, Source
from ..budget import Budget
from ..problem import FINEST, Problem
from .builds import MAX_BUILDS
from .integrator import Stepping, scale_for
from .march import integrate

#: Directions are integrated together while their count times the graph's nodes is at most this.
#: A compiler then takes up to about ten seconds.
MAX_WORK = 20_000
#: While the directions times the inputs are at most this many, every input may move along every
#: direction. That is a little slower, but one build serves whichever values a fit holds fixed.
ANY_INPUT = 100
#: A sensitivity is faint if its `atol` leaves it less than half the digits of the states. It is
#: then enlarged and integrated again, at most this many times.
REPEATS = 3
#: A state is at rest if it moves by less than this many times its tolerance.
JITTER = 10
#: What was faint may have been mostly error, so it is enlarged until it has this share of its aim.
NEARLY = 0.01
#: A repeat may take this many times the calls so far, beyond `FEW_CALLS`. If it needs more, what
#: was enlarged is rounding.
EFFORT, FEW_CALLS = 10, 100_000


class Differentiable:
    """The `Solve` of `_derivatives.tangents`."""

    def __init__(self, problem: Problem, times: Array) -> None:
        assert problem.traced is not None
        self.graph, self.inputs = problem.traced.recording
        self.problem, self.times = problem, times
        self.form = self.graph, times.tobytes(), problem.inside
        self.numbers = np.concatenate([problem.start, self.inputs])
        self.rtol = max(float(problem.options["rtol"]), FINEST)

    @cached_property
    def stepping(self) -> Stepping:
        return Stepping.of(self.problem.in_the_end())

    @cached_property
    def limit(self) -> float:
        budget = self.problem.in_the_end().budget
        return math.inf if budget is None else budget.limit

    @property
    def scale(self) -> Array:
        return self.stepping.scale

    @property
    def is_smooth(self) -> bool:
        return _switches(self.graph)[0]

    @property
    def switching(self) -> list[int]:
        return _switches(self.graph)[1]

    @property
    def may_be_steep(self) -> bool:
        return not _is_polynomial(self.graph)

    @property
    def most_directions(self) -> int:
        return MAX_WORK // len(self.graph.nodes)

    def finer(self, rtol: float) -> Differentiable:
        if rtol >= self.rtol:
            return self
        found = Differentiable(self.problem, self.times)
        scale = scale_for(self.scale * (rtol / self.rtol), self.graph.size)
        found.rtol, found.stepping = rtol, Stepping(self.stepping.method, rtol, scale)
        found.limit = self.limit * (self.rtol / rtol) ** (1 / 3)  # as steps grow at low order
        return found

    def run(self, move: Array | None = None) -> Array | None:
        numbers = self.numbers if move is None else self.numbers + move
        start, inputs = numbers[: self.graph.size], numbers[self.graph.size :]
        budget = Budget(self.limit)
        found = integrate(self.problem, self.stepping, (), self.times, start, inputs, budget)
        return self._whole(found[0])

    def follow(self, directions: Array) -> tuple[Array, Array] | None:
        """Each sensitivity has its state's tolerances, so a direction's length sets its digits."""
        size, full = self.graph.size, 1 / self.rtol
        starts = abs(directions[:, :size] / self.scale).max(1)
        factors = np.maximum(np.divide(full, starts, out=np.ones_like(starts), where=starts > 0), 1)
        found, limit, enlarged = None, self.limit, np.zeros(len(directions), bool)
        for _ in range(1 + REPEATS):
            states, calls = self._integrate(directions * factors[:, None], limit)
            if states is None:
                break
            found = states[:, 0], states[:, 1:].transpose(0, 2, 1) / factors
            scaled = states / self.scale
            heights = abs(scaled).max(0)
            peaks, wanted = heights[1:].max(1), min(heights[0].max(), full) or full
            faint = (peaks > 0) & (peaks < np.where(enlarged, NEARLY * wanted, math.sqrt(wanted)))
            if faint.any():  # a state that moves gets steps that suit its sensitivities too
                is_at_rest = np.ptp(scaled[:, 0], axis=0) < JITTER * (1 + self.rtol * heights[0])
                # An explicit method is also unstable at the steps that only other states ask for.
                is_explicit = self.stepping.method == "RK45"
                faint &= is_at_rest[heights[1:].argmax(1)] if is_explicit else is_at_rest.all()
            if not faint.any():
                break
            enlarged |= faint
            with np.errstate(over="ignore"):
                factors[faint] *= wanted / peaks[faint]
            limit = min(limit, EFFORT * calls + FEW_CALLS)
        return found

    def _integrate(self, directions: Array, limit: float) -> tuple[Array | None, int]:
        """Return the states and then each sensitivity, for each time, and the calls."""
        count, size = len(directions), self.graph.size
        moves = directions[:, size:]
        may_move = (
            np.ones(moves.shape, bool) if count == 1 or moves.size <= ANY_INPUT else moves != 0
        )
        states, calls = integrate(
            self.problem,
            self.stepping._replace(scale=np.tile(self.scale, 1 + count)),
            tuple(tuple(row.nonzero()[0].tolist()) for row in may_move),
            self.times,
            np.concatenate([self.problem.start, directions[:, :size].ravel()]),
            np.concatenate([self.inputs, moves[may_move]]),
            Budget(limit),
        )
        return self._whole(states.reshape(len(states), 1 + count, size)), calls

    def _whole(self, states: Array) -> Array | None:
        return states if len(states) == len(self.times) and np.isfinite(states).all() else None


_is_polynomial = lru_cache(MAX_BUILDS)(Graph.is_polynomial)


@lru_cache(MAX_BUILDS)
def _switches(graph: Graph) -> tuple[bool, list[int]]:
    switches = graph.switches()
    inputs = {graph.size + i for switch in switches for i in switch.inputs}
    return not any(Source.STATE in switch.source for switch in switches), sorted(inputs)
