"""A projected L-BFGS whose vectors stay on the device.

The direction is that of Nocedal and Wright, "Numerical Optimization" (2006), algorithm 7.4, over
the values that no bound holds, and each trial is projected onto the bounds (Bertsekas, SIAM J.
Control Optim. 20 (1982), 221-246). The history is one buffer. Its two loops run on the host, on
that buffer's Gram matrix, after Chen, Wang and Zhou, "Large-scale L-BFGS using MapReduce" (2014).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._callbacks.resident import Resident
from .survey import ROUNDINGS, STRIDE

#: A step must gain this share of what its slope promises (Armijo's rule).
SUFFICIENT = 1e-4
#: A step is too short if the slope at its end is still this share of that at its start (Wolfe's).
STEEP = 0.9
#: A search along a line ends after this many tries.
LINE_TRIES = 40


class Place(NamedTuple):
    z: Array
    cost: float
    gradient: Array


def is_free(place: Place, bounds: tuple[Any, Any]) -> Array:
    """Return which values the gradient does not press against a bound."""
    z, _, gradient = place
    return ((z > bounds[0]) | (gradient < 0)) & ((z < bounds[1]) | (gradient > 0))


class Descent:
    """One run. `units` is a number or an array, in which the curvatures should be about alike."""

    def __init__(
        self,
        resident: Resident,
        evaluate: Callable[[Array], Place],
        bounds: tuple[Any, Any] | None,
        here: Place,
        units: Any,
        memory: int,
    ) -> None:
        self.resident, self.xp, self.evaluate, self.bounds = resident, resident.xp, evaluate, bounds
        self.here, self.units, self.memory = here, units, memory
        # Row 0 is the gradient. Then each step is followed by its change of the gradient.
        self.rows, self.gram = resident.zeros(1 + 2 * memory), np.zeros((1 + 2 * memory,) * 2)
        self.order: list[int] = []  # the rows of the steps, the oldest first
        #: The gradient's own unit, so that no product overflows in single precision.
        self.unit = float(resident.fetch(self.xp.amax(abs(self._pulls() * units)))) or 1.0
        self._note_gradient(None)

    def _pulls(self) -> Array:
        """Return the gradient, less what only presses on a bound."""
        if self.bounds is None:
            return self.here.gradient
        self.is_free = is_free(self.here, self.bounds)
        return self.here.gradient * self.is_free

    def _note_gradient(self, new: int | None) -> None:
        """Put the gradient in its row. Fetch its products, and those of the new pair, at once."""
        xp, rows = self.xp, self.rows
        xp.multiply(self._pulls(), self.units / self.unit, out=rows[0])
        used = rows[: 1 + max([*self.order, new or -1]) + 1]
        changed = [0] if new is None else [0, new, new + 1]
        products = self.resident.fetch(xp.stack([used @ rows[i] for i in changed]))
        self.gram[changed, : len(used)], self.gram[: len(used), changed] = products, products.T
        if new is not None:
            (ss, sy), (_, yy) = self.gram[new : new + 2, new : new + 2]
            self.order += [new] if sy > self.resident.eps * math.sqrt(ss * yy) else []

    def _direction(self) -> tuple[Array, float]:
        """Return the way down, and the cost's slope along it."""
        gram, weights, shares = self.gram, np.zeros(len(self.gram)), []
        weights[0] = -1
        for i in reversed(self.order):
            shares.append(gram[i] @ weights / gram[i, i + 1])
            weights[i + 1] -= shares[-1]
        if self.order:
            weights *= gram[(i := self.order[-1]), i + 1] / gram[i + 1, i + 1]
        else:  # no value moves by more than a tenth of its unit
            weights *= 0.1 / float(self.resident.fetch(self.xp.amax(abs(self.rows[0]))))
        for i, share in zip(self.order, reversed(shares), strict=True):
            weights[i] += share - gram[i + 1] @ weights / gram[i, i + 1]
        count = 2 + max(self.order, default=-1)
        way = self.resident.upload(weights[:count]) @ self.rows[:count]
        way *= self.units
        if self.bounds is not None:
            way *= self.is_free
        return way, float(gram[0] @ weights) * self.unit

    def step(self) -> float | None:
        """Take a step. Return what it promised to gain, or None if no way down was found."""
        while self.gram[0, 0] > 0:
            way, slope = self._direction()
            if slope < 0 and (there := self._search(way, slope)) is not None:
                self._remember(there)
                return -slope / 2
            if not self.order:
                break
            self.order = []
        return None

    def _search(self, way: Array, slope: float) -> Place | None:
        xp, (z, cost, gradient), length, best = self.xp, self.here, 1.0, None
        rounding, may_grow = ROUNDINGS * self.resident.eps * abs(cost), True
        for _ in range(LINE_TRIES):
            point = z + (way if length == 1 else length * way)
            if self.bounds is not None:
                point = xp.clip(point, *self.bounds)
            there, move = self.evaluate(point), point - z
            first, last = self.resident.fetch(xp.stack([gradient @ move, there.gradient @ move]))
            change = there.cost - cost
            if abs(change) <= rounding:  # the slopes still tell what the cost no longer can
                change = (first + last) / 2
            if not first or (best is not None and not there.cost < best.cost + rounding):
                break
            if first < 0 and change <= SUFFICIENT * first and math.isfinite(last):
                best = there
                if not (may_grow and last < STEEP * first and first < length * slope / 2):
                    break
                length *= STRIDE
            elif best is not None:
                break
            else:
                parabola = first / (2 * (first - change)) if first < min(change, 0) else 0
                length, may_grow = length * min(max(parabola, 0.1), 0.5), False
        return best

    def _remember(self, there: Place) -> None:
        xp, here = self.xp, self.here
        free = sorted(set(range(1, 2 * self.memory, 2)) - set(self.order))
        new = free[0] if free else self.order.pop(0)
        step, change = self.rows[new], self.rows[new + 1]
        xp.subtract(there.z, here.z, out=step)
        xp.subtract(there.gradient, here.gradient, out=change)
        step /= self.units
        change *= self.units / self.unit
        if self.bounds is not None:  # the curvature towards a value that stood still is not wanted
            change *= step != 0
        self.here = there
        self._note_gradient(new)
