"""Making `minimize` back away from points where the function fails.

Line searches do not back away from NaN, and L-BFGS-B reports success when it meets infinity. They
all back away from a finite cost that is above the one they started from.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends import Array


class Wall:
    """Replaces a cost that is NaN. For a method that follows slopes, infinity is replaced too.

    With constraints the cost may have to rise, so the wall is then above every cost so far.
    """

    def __init__(self, *, has_slopes: bool, may_rise: bool) -> None:
        self.has_slopes, self.may_rise = has_slopes, may_rise
        self.lowest, self.top = math.inf, -math.inf
        self.best: Array = np.empty(0)
        #: The last point at which the wall was met, and its slope there.
        self.met: Array | None = None
        self.slope: Array = np.empty(0)

    def around(self, function: Callable[[Array], Any]) -> Callable[[Array], Any]:
        def walled(z: Array) -> Any:
            height = self._height(z, cost := function(z))
            return cost if height is None else height

        return walled

    def sloped(self, gradient: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """Return a gradient that is the wall's own on the wall."""

        def walled(z: Array) -> Array:
            is_on = self.met is not None and np.array_equal(z, self.met)
            return self.slope if is_on else gradient(z)

        return walled

    def _height(self, z: Array, cost: float) -> float | None:
        if math.isfinite(cost):
            if cost < self.lowest:
                self.lowest, self.best = cost, z.copy()
            if self.may_rise or self.top == -math.inf:
                self.top = max(self.top, cost)
            return None
        if self.top == -math.inf or not (math.isnan(cost) or (self.has_slopes and cost > 0)):
            return None
        # A high wall would make the next step far too short. It rises with the distance, though,
        # so that a search which has gone far past it comes back in a few steps.
        rise = max(self.top - self.lowest, abs(self.top)) or 1
        spans = np.maximum(abs(self.best), 1)
        away = (z - self.best) / spans
        self.met, self.slope = z.copy(), 2 * rise * away / spans
        return float(self.top + rise * (1 + away @ away))
