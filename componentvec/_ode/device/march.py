"""One pass from the first time to the last. It lands on each output and each jump."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._backends import Array
from ..engines.problem import NOT_FINITE, interior
from ..passes import AFFORDABLE, CALL
from ..watch import STIFF, TICKS
from .steppers import Stepper

#: A solve is looked at after this many steps, and at each doubling.
FIRST_LOOK = 200
#: One that has this many steps left, and is not speeding up, would never end.
ENDLESS = 1e8

_TOO_SHORT = "Required step size is less than spacing between numbers."
_STIFF = (
    "The problem is stiff, and RK45 would need about {:.0e} more steps. For diffusion, "
    "pass method='RKC'. Otherwise use method='BDF' on engine='scipy', or 'RK45' to wait for it."
)
_CRAWLS = (
    "The steps have become so short that the solve would hardly move. Make any switch on the state "
    "smooth, and give an atol if a value holds only rounding errors."
)


class Failed(Exception):
    """It has the reason."""


class Course(NamedTuple):
    span: tuple[float, float]
    times: list[float]
    #: For each time, functions that add to the state in place.
    jumps: dict[float, list[Callable[[Array], None]]]
    first_step: float | None
    max_step: float
    #: Whether stiffness ends the solve, since nobody asked for the method.
    is_impatient: bool


class March:
    """`limit` is told the times between which the function may be called."""

    def __init__(
        self,
        course: Course,
        stepper: Stepper,
        limit: Callable[[float, float], None],
        observe: Callable[[float, Array], None],
    ) -> None:
        self.course, self.stepper, self.limit, self.observe = course, stepper, limit, observe
        self.t, self.way = course.span[0], math.copysign(1, course.span[1] - course.span[0])
        self.h, self.steps, self.done = 0.0, 0, 0
        self.forced = -FIRST_LOOK
        self.seen, self.next_look, self.remaining = self.t, FIRST_LOOK, math.inf

    def run(self, out: Array) -> None:
        """Write a row for each time. If it raises `Failed`, the first `done` rows are written."""
        (first, last), times, jumps = self.course.span, self.course.times, self.course.jumps
        starts = sorted({first, *jumps}) if jumps else [first]
        for start, stop in zip(starts, [*starts[1:], last], strict=True):
            for jump in jumps.get(start, ()):
                jump(self.stepper.y)
            self.limit(*(interior(start, stop, first) if jumps else sorted((first, last))))
            is_last, self.h = start == starts[-1], 0
            while self.done < len(times) and (is_last or times[self.done] < stop):
                self._reach(times[self.done], stop)
                out[self.done] = self.stepper.y
                self.done += 1
            if math.isfinite(stop):
                self._reach(stop, stop)

    def _reach(self, goal: float, stop: float) -> None:
        stepper, has_failed = self.stepper, False
        while self.t != goal:
            t, room = self.t, abs(goal - self.t)
            if not self.h:
                stepper.restart(t)
                self.h = self.course.first_step or self._first_step(min(abs(stop - t), 1e300))
            tick = TICKS * math.ulp(max(abs(t), abs(self.course.span[0])))
            wanted = max(min(self.h, self.course.max_step, stepper.longest(t)), tick)
            # Two even steps are better than a long one and a sliver.
            h = room if room <= wanted else min(wanted, room / 2)
            end = goal if h == room else t + self.way * h
            error = stepper.attempt(t, end - t)
            self.steps += 1
            factor = 0.9 * error ** (-1 / stepper.power) if error > 0 else 10 * (error == 0)
            if not error <= 1:
                self.h, has_failed = h * max(factor, 0.2), True
                if h > tick:
                    continue
                # No step is short enough for a jump in the derivative of a value that is tiny. One
                # is taken anyway. A singularity needs more.
                if not error < math.inf or self.steps < self.forced + FIRST_LOOK:
                    raise Failed(_TOO_SHORT if error < math.inf else NOT_FINITE)
                self.forced = self.steps
            else:
                grown = h * min(factor, 1 if has_failed else 10)
                self.h, has_failed = max(grown, self.h if h < wanted and factor > 1 else 0), False
            stepper.accept()
            self.t = end
            self.observe(end, stepper.heights)
            if self.steps >= self.next_look:
                self._look(h)

    def _first_step(self, room: float) -> float:
        """Return a hundredth of the time in which the fastest value would change by its size."""
        stepper = self.stepper
        rates: Any = abs(stepper.slope) / (abs(stepper.y) + stepper.atol / stepper.rtol)
        rate = float(stepper.resident.fetch(stepper.xp.amax(rates)))
        if math.isnan(rate):
            raise Failed(NOT_FINITE)
        return 0.01 / min(max(rate, 10 / room), 1e300)

    def _look(self, h: float) -> None:
        pace = abs(self.t - self.seen) / (self.steps - self.steps // 2)
        end = self.course.span[1] if math.isfinite(self.course.span[1]) else self.course.times[-1]
        before, self.remaining = self.remaining, abs(end - self.t) / pace
        self.seen, self.next_look = self.t, 2 * self.steps
        affordable = AFFORDABLE / max(len(self.stepper.y), CALL) / 10
        if 2 * self.remaining < before or self.remaining < max(affordable, self.steps):
            return
        if h * self.stepper.fastest_rate(self.t) > STIFF:
            if self.course.is_impatient:
                raise Failed(_STIFF.format(self.remaining))
        elif self.remaining > ENDLESS and self.steps > 10 * FIRST_LOOK:
            raise Failed(_CRAWLS)
