"""The one loop of `least_squares`, `minimize` and `root`.

SciPy takes the steps. Its tolerances and differences suit numbers of about 1, and elsewhere it can
stop anywhere and report success. So each round goes like this:

1. **Measure** the slopes, with a step that suits each value.
2. **Choose units** in which the values, and the cost or the rows, are all about 1.
3. **Run** SciPy in those units, and measure again where it stops.
4. **Judge** that point. The slopes and curvatures promise a gain for one more step, and that step
   is tried. So is any direction in which the cost curves downward. If nothing that matters is left,
   the point is sound, and that alone makes a success.
5. **Go again** from the best point so far, while that pays. A step that kept its promise is
   simply repeated, since Newton's method is then working.

If the rounds end with no sound point, or with one at which a value has lost its effect, a long step
may have thrown the search. It then starts over once, with short steps, and the better end is kept.

No step depends on the user's units, but for one thing: a value goes no further than `REACH` times
the largest size that has lowered the cost, or than `REACH` itself.

A `Search` does steps 1 to 4 for one kind of problem: see squares.py, costs.py and equations.py.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._derivatives.prober import REACH, Prober
from .._derivatives.slopes import Differentiator

#: The most rounds from one start. Each mends units that are wrong by a factor of 100 or more.
ROUNDS = 16
#: The search from one start ends when this many runs have reached SciPy's own limit on steps.
LONG_RUNS = 4
#: A search that starts over takes steps that are this much shorter at first.
CAUTION = 0.03


class Point(NamedTuple):
    z: Array
    value: Array
    #: Infinite where the function fails.
    cost: float
    #: They may be from a point nearby.
    slopes: Any = None


class Verdict(NamedTuple):
    #: The best point that was tried.
    point: Point
    #: Why it is not sound, or nothing if it is.
    fault: str = ""
    #: It counts as sound if going on gains nothing.
    is_near: bool = False
    #: The step that led to it kept its promise.
    is_straight: bool = False
    #: The least gain that is worth another round.
    worthwhile: float = 0.0
    #: The user's limit or callback ended the search.
    is_stopped: bool = False


class Stopped(Exception):
    """The user's limit or callback ends the search. It has the reason."""


class Search(ABC):
    """One problem, which counts the calls of its function and keeps them within reach."""

    #: The user's limit on `calls`.
    limit: float = math.inf

    def __init__(self, differentiator: Differentiator) -> None:
        self.differentiator, self.prober = differentiator, differentiator.prober
        self.reach = self.prober.horizon(self.prober.start)
        #: The latest points that have lowered the cost. They widen the reach when that is needed.
        self._reached: deque[Array] = deque(maxlen=8)
        #: The calls that were not for slopes, from the first one on.
        self.trials = 1
        self.long_runs = 0
        #: One run was not enough, so the next ones get central differences.
        self.is_hard = False
        #: Where SciPy last stood.
        self.latest: Point

    @property
    def calls(self) -> int:
        return self.trials

    @abstractmethod
    def cost(self, value: Array) -> float: ...

    @abstractmethod
    def measure(self, point: Point) -> Point:
        """Return the point with slopes of its own."""

    def glance(self, point: Point) -> Point:
        """Like `measure`, for the start, which is never judged."""
        return self.measure(point)

    @abstractmethod
    def run(self, point: Point, boldness: float) -> Point:
        """Choose units, and run SciPy. `boldness` is about the length of its first step in them."""

    @abstractmethod
    def judge(self, point: Point) -> Verdict: ...

    @abstractmethod
    def has_lost_effect(self, start: Point, end: Point) -> bool: ...

    def gain(self, before: Point, after: Point) -> float:
        return before.cost - after.cost

    def at_zero(self, point: Point, first_sizes: Array) -> Point:
        """Try zero for the values that have all but vanished. No search would ever get there."""
        has_shrunk = (abs(point.z) < first_sizes / REACH) & ~self.prober.logged
        z = np.where(has_shrunk, 0, point.z).clip(self.prober.lower, self.prober.upper)
        return point if np.array_equal(z, point.z) else self.evaluate(z, point)

    def evaluate(self, z: Array, near: Point, *, is_probe: bool = True) -> Point:
        """Call the function. Only a probe may raise without ending the search."""
        prober, (lower, upper) = self.prober, self.reach
        if np.count_nonzero((lower <= z) & (z <= upper)) != len(z):
            for reached in self._reached:
                low, high = prober.horizon(reached)
                lower, upper = self.reach = np.minimum(lower, low), np.maximum(upper, high)
            self._reached.clear()
            if not ((lower <= z) & (z <= upper)).all():
                return Point(z, np.full_like(near.value, np.nan), math.inf, near.slopes)
        if self.calls >= self.limit:
            raise Stopped("The maximum number of function evaluations is exceeded.")
        self.trials += 1
        value = prober.attempt(z, near.value) if is_probe else prober(z)
        cost = self.cost(value)
        if cost < near.cost:
            self._reached.append(z)
        return Point(z, value, math.inf if math.isnan(cost) else cost, near.slopes)


def settle(search: Search, first: Point) -> Verdict:
    """Return the best point. It has no fault only if it was shown to be a minimum or a root."""
    with np.errstate(all="ignore"):
        search.latest, best = first, None
        try:
            start = search.latest = search.glance(first)
            best = _rounds(search, start, 1)
            if best.fault or search.has_lost_effect(start, best.point):
                other = _rounds(search, start, CAUTION)
                margin = (
                    best.worthwhile if bool(best.fault) <= bool(other.fault) else -best.worthwhile
                )
                if search.gain(best.point, other.point) > margin:
                    best = other
        except Stopped as stop:
            if best is None or (best.fault and search.gain(best.point, search.latest) > 0):
                return Verdict(search.latest, str(stop), is_stopped=True)
    return best


def _rounds(search: Search, point: Point, boldness: float) -> Verdict:
    search.long_runs, search.is_hard, needs_run = 0, False, True
    for count in range(ROUNDS):
        before = point
        if needs_run:
            point = search.latest = search.measure(search.run(point, boldness))
        verdict = search.judge(point)
        if not verdict.fault:
            return verdict
        has_paid = not search.gain(before, verdict.point) <= verdict.worthwhile
        if count and needs_run and not has_paid:
            return verdict._replace(fault="") if verdict.is_near else verdict
        if search.long_runs >= LONG_RUNS:
            break
        is_same = verdict.point.z is point.z
        point = search.latest = verdict.point if is_same else search.measure(verdict.point)
        needs_run, search.is_hard = not verdict.is_straight, True
    return verdict


class Frame:
    """The units of one run. In them its start is 1, since SciPy sizes its first steps by that."""

    def __init__(self, prober: Prober, origin: Array, units: Array) -> None:
        self.prober, self.origin = prober, origin
        units = np.where((units > 0) & (units < np.inf), units, 1)
        self.units = np.minimum(units, prober.upper - prober.lower)
        self.start = np.ones(len(origin))

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self.inward(self.prober.lower), self.inward(self.prober.upper)

    def inward(self, z: Array) -> Array:
        return (z - self.origin) / self.units + 1

    def outward(self, w: Array) -> Array:
        return self.origin + (w - 1) * self.units

    def within(self, w: Array) -> Array:
        """Like `outward`, whose rounding may cross a bound."""
        return self.prober.within(self.outward(w))
