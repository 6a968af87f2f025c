"""Hessians by finite differences, with steps that are found for each entry."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from .._backends import Array
from .differences import DEPTH, HIDDEN, PLAIN, ULPS, Derivative, step_range, usable
from .ladder import RATIO, ROUGH, SHRUNK, Estimate, Ladder, Range, Rung, Search
from .prober import Prober

#: The relative error that ends a search. Double precision allows about a hundred times less.
GOOD_BEND = 1e-5
#: A second derivative that changes the slope by less than this share, over the size of its
#: values, is as good as zero. Its error is judged against that, so that a plane needs no warning.
STRAIGHT = 1e-4
#: Likewise for an entry that is this share of what its two diagonal entries would allow.
UNCOUPLED = 0.01
#: A function that has changed by less than this share of itself has not yet shown its curvature.
UNSEEN = 0.01

# Multiples of the step, with their weights, on both sides and on one. Each is of second order.
_SLOPE = ({1: 0.5, -1: -0.5}, {0: -1.5, 1: 2.0, 2: -0.5})
_BEND = ({1: 1.0, 0: -2.0, -1: 1.0}, {0: 2.0, 1: -5.0, 2: 4.0, 3: -1.0})
_WIDEST = 3  # of those multiples


class Curvature:
    """Differentiates a function with one result twice. A cost is never probed past the limits."""

    def __init__(self, prober: Prober, z: Array, value: Array, *, is_cost: bool) -> None:
        self.prober, self.z, self.value, self.is_cost = prober, z, value, is_cost
        self.good = max(
            GOOD_BEND, RATIO**2 * math.sqrt(prober.eps)
        )  # no step does better than that
        self.sides: dict[int, float] = {}  # for the values whose other side fails
        firsts, limits = prober.eps**0.25 * usable(prober.sizes(z), 2), prober.limits(z)
        self.ranges = []
        for i in range(len(z)):
            first, finest, near, far = step_range(prober, z, i, firsts[i], limits)
            self.ranges.append(Range(first, finest, near / _WIDEST, far / _WIDEST))

    def hessian(self) -> Derivative:
        count = len(self.z)
        parts = np.zeros((3, count, count))
        with np.errstate(all="ignore"):
            steps = np.zeros(count)
            for i, steps_of_i in enumerate(self.ranges):
                found = self._settle({i: 1.0}, steps_of_i, 0.0)
                parts[:, i, i] = np.concatenate(found[:3])
                # Along a straight line any step is right, and a wide one is precise.
                curved = found.value[0] and not found.doubtful[0]
                steps[i] = found.step[0] if curved else steps_of_i.near / RATIO**2
            bends = np.sqrt(abs(np.nan_to_num(np.diag(parts[0]))))
            for i, j in itertools.combinations(range(count), 2):
                near = max(min(self.ranges[k].near / steps[k] for k in (i, j)), 1)
                finest = max(DEPTH, *(self.ranges[k].finest / steps[k] for k in (i, j)))
                scaled = Range(1 / RATIO, finest, near, near)
                found = self._settle(
                    {i: steps[i], j: steps[j]}, scaled, UNCOUPLED * bends[i] * bends[j]
                )
                parts[:, i, j] = parts[:, j, i] = np.concatenate(found[:3])
        return Derivative(parts[0], parts[1], parts[2] > 0, steps)

    def _settle(self, units: dict[int, float], steps: Range, scale: float) -> Estimate:
        """Find one entry. Each of its values moves by its unit times the ladder's step."""
        self.plain = math.inf  # the shortest step whose change was past any noise
        self.seen: list[tuple[Rung, Array]] = []  # with the changes at its corners
        ladder = Ladder(lambda step: self._rung(units, step, scale), steps, 2, abs, self.good)
        search, change = ladder.settle(), None
        try:
            while True:
                change = self.prober.attempt(search.send(change), self.value) - self.value
        except StopIteration as done:
            found: Estimate = done.value
        # Wider steps found a curvature that finer ones should have felt, so it lies elsewhere.
        area, eps = math.prod(units.values()) * found.unnoticed[0] ** 2, self.prober.eps
        spans = math.prod(self.prober.spans(self.z)[list(units)]) ** (2 / len(units))
        is_felt = area * abs(found.value[0]) > max(HIDDEN, RATIO**3 * eps) * abs(self.value[0])
        if self.is_cost:
            return found
        is_elsewhere = is_felt and area > eps ** (2 / 3) * spans
        is_kink = found.doubtful[0] and len(units) == 1 and self._is_beside_kink(found)
        if not (is_elsewhere or is_kink or found.value[0] == 0):
            return found
        if self._is_rounded(units):
            return found._replace(doubtful=found.doubtful | (found.value == 0))
        if is_elsewhere or is_kink:
            doubtful = np.array([not is_kink and area <= HIDDEN * spans])
            return found._replace(value=np.zeros(1), doubtful=doubtful)
        return found

    def _is_beside_kink(self, found: Estimate) -> bool:
        """Tell whether the function is straight at the finest step, and only wider ones bend."""
        finest, changes = min(self.seen, key=lambda seen: seen[0].step)
        if not (finest.still[0] and finest.rounding[0] <= SHRUNK * abs(found.value[0])):
            return False
        # A flat stretch may be one tread of a staircase. Then wide steps change both sides.
        sides = [int((at != 0).sum()) for _, at in self.seen if len(at) == len(_BEND[0])]
        return bool(changes.any()) or (max(sides, default=0) == 1 and sides.count(1) > 1)

    def _is_rounded(self, units: dict[int, float]) -> bool:
        """Tell whether the result moves in jumps, which can make a curve look straight.

        A step shows a slope, yet a far finer one changes nothing.
        """
        sloped = [rung.step for rung, changes in self.seen if rung.still[0] and changes.any()]
        first, changes = self.seen[0]
        sloped += [first.step] if np.count_nonzero(changes) > 1 else []
        if not sloped or all(rung.still[0] for rung, _ in self.seen):
            return False
        for i, unit in units.items():
            step = self.prober.outward(self.z, i, unit * max(sloped))
            wide, fine = (self.prober.change(self.z, self.value, i, step * s) for s in (1, HIDDEN))
            if fine[0] == 0 and HIDDEN * abs(wide[0]) > ULPS * self.prober.eps * abs(self.value[0]):
                return True
        return False

    def _stencil(self, i: int, step: float, stencils: Any) -> dict[float, float]:
        """Return the offsets of one value with their weights, within its bounds."""
        prober, at = self.prober, self.z[i]
        room = min(prober.upper[i] - at, at - prober.lower[i])
        at_zero = at == 0 and step <= self.ranges[i].near
        both = step <= room and (prober.logged[i] or step < abs(at) / 2 or at_zero)
        both = both and i not in self.sides
        reach = prober.outward(self.z, i, _WIDEST * step)
        step = math.copysign(step if both else abs(reach) / _WIDEST, self.sides.get(i, reach))
        step = (at + step) - at
        order = 1 if stencils is _SLOPE else 2
        return {k * step: weight / step**order for k, weight in stencils[not both].items()}

    def _rung(self, units: dict[int, float], step: float, scale: float) -> Search[Rung | None]:
        widths = np.array([unit * step for unit in units.values()])
        own_sizes = self.prober.sizes(self.z)[list(units)]
        if self.is_cost and step > self.plain and (_WIDEST * widths > own_sizes).any():
            return None
        kind = _BEND if len(units) == 1 else _SLOPE
        stencils = [self._stencil(i, unit * step, kind) for i, unit in units.items()]
        changes, weights, offsets = [], [], []
        for corner in itertools.product(*(stencil.items() for stencil in stencils)):
            moves, factors = zip(*corner, strict=True)
            point = self.z.copy()
            point[list(units)] += moves
            changes.append((yield point)[0] if any(moves) else 0.0)
            weights.append(math.prod(factors))
            offsets.append(moves[0])
        failed = ~np.isfinite(changes)
        if (
            len(changes) == len(_BEND[0])
            and failed.sum() == 1
            and step == self.ranges[min(units)].first
        ):
            self.sides[min(units)] = -offsets[int(failed.argmax())]
            return (yield from self._rung(units, step, scale))

        value, change = np.array([np.dot(weights, changes)]), np.max(np.abs(changes))
        if change > PLAIN * max(abs(self.value[0]), 1):
            self.plain = min(self.plain, step)
        rounding = self.prober.eps * (abs(self.value) + change) * np.abs(weights).sum()
        sizes = np.maximum(own_sizes, widths)
        slope = change * (sizes / widths).min() / math.prod(sizes) ** (2 / len(units))
        faint = ULPS * self.prober.eps < change / abs(self.value[0]) < UNSEEN
        smooth = abs(value[0]) * step**2 <= ROUGH * change
        rung = Rung(
            value,
            np.zeros(1),
            step,
            np.full(1, np.inf),
            rounding,
            (abs(value) <= rounding) & np.isfinite(value),
            np.array([max(scale, STRAIGHT * slope)]),
            bool(faint and smooth and len(units) == 1 and not self.is_cost),
        )
        self.seen.append((rung, np.array(changes)))
        return rung
