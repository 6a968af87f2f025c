"""Taking many members through the same times in compiled code, with no Python between them.

It gives just what `March` would, or leaves a member to that: one that fails, that needs an interval
split, that has corners of its own, or that takes long.
"""

from __future__ import annotations

import math

import numpy as np

from ...._backends import Array
from ..problem import Problem
from .builds import stepper_for
from .course import corners_within, course
from .integrator import HEADER, Stepping, scale_for
from .steppers import Compiled, Limits

#: Python gets a turn after about this many calls of the model, so that Ctrl-C is heard.
_CALLS_AT_A_TIME = 200_000


class Together:
    def __init__(self, problem: Problem, atol: Array, limit: float) -> None:
        """The problem's recording has a row of inputs for each member, and `atol` has one too.

        A member that takes more calls than `limit` is left behind.
        """
        assert problem.traced is not None
        (graph, self.inputs), self.timing, _ = problem.traced
        method, rtol, _ = Stepping.of(problem)
        stepper = stepper_for(graph, method, rtol, True)
        assert isinstance(stepper, Compiled)
        self.stepper, self.problem, self.limit = stepper, problem, limit
        self.scale, count = scale_for(atol, graph.size), len(self.inputs)
        self.parameters = np.hstack([np.zeros((count, HEADER)), self.scale, self.inputs])
        self.calls = np.zeros(count)

    @property
    def left(self) -> Array:
        """Which members have been left behind. Their states mean nothing."""
        return ~(self.calls <= self.limit)

    def through(self, times: Array, starts: Array, inside: tuple[float, float]) -> Array:
        """Return each member's state at each of the times. The first is the start."""
        bends, max_step = None, self.problem.options.get("max_step", math.inf)
        if self.timing.rounds:  # those whose corners are not the first one's go alone
            each = corners_within(self.problem, self.inputs, times)
            self.calls[((each != each[0]) & ~(np.isnan(each) & np.isnan(each[0]))).any(1)] = np.nan
            bends = each[0][~np.isnan(each[0])]
        stretches, rows = course(times, bends, inside, max_step)
        with np.errstate(over="ignore"):
            parts = [(starts / self.scale)[:, None]]
            for some, within in stretches:
                part = np.zeros((len(starts), len(some), starts.shape[1]))
                part[:, 0] = parts[-1][:, -1]
                limits = Limits(*within, max_step, min(self.limit, _CALLS_AT_A_TIME))
                self.stepper.advance_each(some, part, self.parameters, limits, self.calls)
                parts.append(part[:, 1:])
            states = np.concatenate(parts, 1)[:, rows] * self.scale[:, None]
        self.calls[self.left | ~np.isfinite(states).all((1, 2))] = np.nan
        return states
