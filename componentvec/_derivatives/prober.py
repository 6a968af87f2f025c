"""Calling a model at points that nobody asked for: how far out, how often, and if it fails."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property

import numpy as np

from .._backends import Array
from .._callbacks.failures import noting_failures

#: A value is tried out to this many times its size, or this far if its size is below 1. That finds
#: the effect of a value that starts at zero, yet seldom makes a model too stiff to solve.
REACH = 1000.0


class Prober:
    """Calls a function of a flat array, within its bounds, and counts the calls.

    `eps` is the precision of the function. A `logged` value is a logarithm, so its magnitude says
    nothing about its size.
    """

    #: No derivative that is found through `changes` is better than this, relative to its size.
    least_error = 0.0
    #: Whether the changes from `changes` are often exactly straight, which two calls can show.
    may_be_straight = False

    def __init__(
        self,
        function: Callable[[Array], Array],
        eps: float,
        start: Array,
        bounds: tuple[Array, Array] | None = None,
        logged: Array | None = None,
    ) -> None:
        self.function, self.eps, self.start = function, eps, start
        endless = np.full(len(start), np.inf)
        self.lower: Array = -endless if bounds is None else bounds[0]
        self.upper: Array = endless if bounds is None else bounds[1]
        self.logged = np.zeros(len(start), bool) if logged is None else logged
        self.is_bounded = bool(np.count_nonzero(np.isfinite(self.lower) | np.isfinite(self.upper)))
        self.has_logs = bool(np.count_nonzero(self.logged))
        self.calls = 0

    def unlogged(self, z: Array) -> tuple[Prober, Array]:
        """Return a prober of the values themselves, and the point there.

        One that has nearly vanished shows no slope along its logarithm, but may have one.
        """
        logged = self.logged

        def natural(at: Array) -> Array:
            return np.where(logged, np.exp(np.where(logged, at, 0)).clip(min=1e-300), at)

        def function(x: Array) -> Array:
            at = np.where(logged, np.log(np.where(logged, x, 1)), x)
            return self.function(at.clip(self.lower, self.upper))

        bounds = natural(self.lower), natural(self.upper)
        return type(self)(function, self.eps, natural(z), bounds), natural(z)

    def within(self, z: Array) -> Array:
        return np.minimum(np.maximum(z, self.lower), self.upper) if self.is_bounded else z

    def sizes(self, z: Array) -> Array:
        return np.where(self.logged, 1, abs(z)) if self.has_logs else abs(z)

    def spans(self, z: Array) -> Array:
        """Return a step that is wide for each value, yet leaves it near. Zero has no size."""
        return np.maximum(self.sizes(z), 1)

    def horizon(self, z: Array) -> tuple[Array, Array]:
        """Return how far down and up each value may go from a point that is the best so far."""
        far = REACH * np.maximum(abs(z), 1)
        if not self.has_logs:
            return -far, far
        upper = np.where(self.logged, np.maximum(z, 0) + math.log(REACH), far)
        return np.where(self.logged, -np.inf, -far), upper

    def limits(self, z: Array, *, is_straight: bool = False) -> tuple[Array, Array]:
        """Return the box for probes around `z`.

        A value without effect drifts while the others are fitted, which must not widen its box.
        Nor does that reach far past zero, where a rate would make its model blow up, except
        for probes that go on only while the model is straight.
        """
        (lower, upper), (low, high) = self.horizon(z), self.horizon(self.start)
        signs = np.where(self.logged | is_straight, 0, np.sign(self.start))
        low, high = np.where(signs > 0, 0, low), np.where(signs < 0, 0, high)
        spans = self.spans(z)
        lower = np.minimum(np.maximum(lower, low), z - spans)
        upper = np.maximum(np.minimum(upper, high), z + spans)
        return np.maximum(lower, self.lower), np.minimum(upper, self.upper)

    def __call__(self, z: Array) -> Array:
        """Call the function at a point that a solver asks for. Its errors are the user's to see."""
        self.calls += 1
        found = self.function(z)
        return found if type(found) is np.ndarray and found.ndim else np.atleast_1d(found)

    def attempt(self, z: Array, like: Array) -> Array:
        """Probe the function. An exception, a newly failed solve or another shape is NaN."""
        return self.attempts([z], like)[0]

    def attempts(self, points: Iterable[Array], like: Array) -> list[Array]:
        results = []
        with np.errstate(all="ignore"), noting_failures() as failures:
            for z in points:
                try:
                    found = self(self.within(z))
                except Exception:
                    found = None
                if failures and found is not None and np.isfinite(found).all():
                    found = found if self._fails_anyway else None
                failures.clear()
                is_sound = found is not None and found.shape == like.shape
                results.append(found if is_sound else np.full(like.shape, np.nan))
        return results

    @cached_property
    def _fails_anyway(self) -> bool:
        """Whether a solve fails at the start too, as a member of an ensemble that is unused may."""
        with noting_failures() as failures, suppress(Exception):
            self(self.start)
        return bool(failures)

    def changes(self, z: Array, value: Array, points: Iterable[Array]) -> Array:
        """Return the result's change from `z` to each point, as rows, for a first derivative."""
        return np.array(self.attempts(points, value)) - value

    def change(self, z: Array, value: Array, i: int, offset: float) -> Array:
        """Probe how the result, which is `value` at `z`, changes when one value moves."""
        point = z.copy()
        point[i] += offset
        return self.attempt(point, value) - value

    def outward(self, z: Array, i: int, step: float) -> float:
        """Return an offset of up to `step` that fits the bounds.

        Models often end at zero, so it leads away from zero if there is room.
        """
        sign = -1 if z[i] < 0 and not self.logged[i] else 1
        ahead, behind = (self.upper[i] - z[i], z[i] - self.lower[i])[::sign]
        if ahead < min(step, behind):
            sign, ahead = -sign, behind
        return float(sign * min(step, ahead))

    def outwards(self, z: Array, steps: Array) -> Array:
        """Like `outward`, for every value at once."""
        is_down = (z < 0) & ~self.logged
        if not self.is_bounded:
            return np.where(is_down, -steps, steps)
        up, down = self.upper - z, z - self.lower
        is_down ^= np.where(is_down, down < np.minimum(steps, up), up < np.minimum(steps, down))
        return np.where(is_down, -np.minimum(steps, down), np.minimum(steps, up))
