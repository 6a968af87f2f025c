"""Taking a stepper through the output times, and splitting the intervals that it cannot cross."""

from __future__ import annotations

import math

import numpy as np

from ...._backends import Array
from ...._tracing.derivatives import Pattern
from ...builds import built
from ..budget import Budget
from ..interpolant import SAME_TIME
from ..problem import CRAWL, Problem
from .course import corners_within, course
from .integrator import Integrator, Limits, Stepping
from .scaled import HEADER

#: An interval that fails is split in this many. That gives the stepper more steps, and finer ones.
PARTS = 16
#: After this many splits, the stepper has failed at steps of 1e-26 of the interval.
MAX_DEPTH = 10
#: A solve is stuck if this many calls have hardly moved the time.
STALLED = 200_000
#: An interval that is longer than `max_step` is split in at most this many at a time.
_MAX_PARTS = 4096
#: The integrator comes back after this many calls of the model, so that it can be looked at.
_CALLS_AT_A_TIME = 10_000
#: From this many states on, the model takes longer than the clock that CasADi reads at each call.
MANY = 100


def march(problem: Problem, times: Array) -> tuple[Array, int]:
    """Return the states at the times that are reached, and the calls of the model."""
    assert problem.traced is not None
    inputs, settled = problem.traced.recording.inputs, problem.in_the_end()
    return integrate(
        problem, Stepping.of(settled), (), times, problem.start, inputs, settled.budget
    )


def integrate(
    problem: Problem,
    stepping: Stepping,
    pattern: Pattern,
    times: Array,
    start: Array,
    inputs: Array,
    budget: Budget | None,
) -> tuple[Array, int]:
    """Do that with other numbers, and with the sensitivities of a pattern."""
    assert problem.traced is not None
    ((graph, _), timing), (method, rtol, scale) = problem.traced, stepping
    # Scaling takes the virtual machine a fifth of its time, and building for one `atol` is quick.
    atol = None if len(scale) < MANY or np.ptp(scale) else scale.item(0)
    scale = scale if atol is None else np.ones_like(scale)
    max_step = problem.options.get("max_step", math.inf)
    stepper = built(Integrator, graph, pattern, method, rtol, atol)
    own = inputs[sum(map(len, pattern)) :]
    march = March(stepper, scale, inputs, max_step, budget)
    bends = corners_within(graph, own, times) if timing.has_corners else None
    stretches, rows = course(times, bends, problem.inside, max_step)
    parts = [(start / scale)[None, stepper.order]]
    for some, inside in stretches:
        march.inside = inside
        parts.append(march.through(some, parts[-1][-1])[1:])
        if len(parts[-1]) < len(some) - 1:
            break
    states = np.concatenate(parts)
    states = states[rows if isinstance(rows, slice) else rows[rows < len(states)]]
    return march.unscaled(states), march.calls


class March:
    """One solve. It holds all that changes, so that threads can share the stepper."""

    def __init__(
        self,
        stepper: Integrator,
        scale: Array,
        inputs: Array,
        max_step: float,
        budget: Budget | None,
    ) -> None:
        self.stepper, self.scale, self.budget = stepper, scale, budget
        self.parameters = np.concatenate([[0.0] * HEADER, scale, inputs])
        self.inside, self.max_step, self.calls = (-math.inf, math.inf), max_step, 0
        #: A time that it has hardly left, and the calls up to then.
        self.since = math.nan, 0

    def unscaled(self, states: Array) -> Array:
        found = np.empty_like(states)
        found[..., self.stepper.order] = states
        return found * self.scale

    def through(self, times: Array, start: Array, depth: int = 0) -> Array:
        """Return the scaled state at each of the times that is reached. The first is the start."""
        states, done, budget = np.empty((len(times), len(start))), 0, self.budget
        states[0] = start
        while done < len(times) - 1:
            left = math.inf if budget is None else budget.limit - budget.used
            limits = Limits(*self.inside, self.max_step, min(left, _CALLS_AT_A_TIME))
            crossed, calls, is_stuck = self.stepper.advance(
                times[done:], states[done:], self.parameters, limits
            )
            tried = np.diff(times[done : done + crossed + 2])
            longest = min(abs(tried).max(), self.max_step) * np.sign(tried[0])
            reached = done + crossed
            if self.stepper.is_singular(times[reached], longest, states[reached], self.parameters):
                return states[: done + 1]
            done, self.calls = reached, self.calls + calls
            if budget is not None:
                budget.used += calls
                if budget.is_exceeded:  # the interval in which that happened does not count
                    return states[: done + is_stuck]
                if budget.used >= budget.next_look and crossed:
                    pace = abs(times[done] - times[done - crossed]) / max(calls, 1)
                    budget.look(times.item(done), self.unscaled(states[done]), pace)
                    if budget.ended:
                        return states[: done + 1]
            if is_stuck:
                end = self._in_parts(times[done], times[done + 1], states[done], depth)
                if end is None:
                    return states[: done + 1]
                done += 1
                states[done] = end
        return states

    def _in_parts(self, first: float, last: float, start: Array, depth: int) -> Array | None:
        """Return the state at the end of an interval, or None if there is no way there."""
        length = abs(last - first)
        if self.budget is not None:
            self.budget.last = float(first), self.unscaled(start), length
        if not abs(first - self.since[0]) <= CRAWL * abs(first):
            self.since = first, self.calls
        # A step may be too short to move a value, which then never gets across its switch.
        has_stalled = self.calls - self.since[1] > STALLED
        if has_stalled or length <= SAME_TIME * max(abs(first), abs(last)):
            return None
        if length > self.max_step:
            parts = int(min(length / self.max_step + 1.5, _MAX_PARTS))
        elif depth < MAX_DEPTH:
            parts, depth = PARTS, depth + 1
        else:
            return None
        states = self.through(np.linspace(first, last, parts + 1), start, depth)
        return states[-1] if len(states) > parts else None
