"""Steps that are a few operations on whole arrays, however many leaves the state has.

The explicit pairs are Dormand and Prince's, as in Hairer, Nørsett and Wanner, "Solving Ordinary
Differential Equations I" (1993), with SciPy's tableaux. RKC is from Sommeijer, Shampine and Verwer,
"RKC: An explicit solver for parabolic PDEs", J. Comput. Appl. Math. 88 (1998), 315-326.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from ..._backends import Array
from ..._callbacks.resident import Resident

#: Writes the derivative at a time and a state into its third argument. It may keep the state. A
#: fourth argument says that the third is zero already.
Rates = Callable[..., None]
#: RKC finds the fastest rate again after this many steps, as in its paper.
REFRESH = 25


class Stepper:
    """`y` is the state and `slope` its derivative. Both are changed in place."""

    #: The power of the step that its estimate of the error grows with.
    power: int
    #: Whether the function works in place, so that clearing all stages at once saves launches.
    clears = False
    y: Array
    slope: Array

    def __init__(self, resident: Resident, rates: Rates, rtol: Any, atol: Any) -> None:
        self.resident, self.xp, self.rates = resident, resident.xp, rates
        self.rtol, self.atol = rtol, atol
        #: In single precision, what rounding has dropped from the sum of the steps (Kahan's sum).
        self.carry = resident.zeros() if resident.eps > np.finfo(float).eps else None
        #: The magnitudes at the end of the last step that was tried.
        self.heights: Any = None
        self._way: Any = None

    def restart(self, t: float) -> None:
        self.rates(t, self.y + 0, self.slope)

    def attempt(self, t: float, h: float) -> float:
        """Try a step. Return its largest error, in tolerances."""
        raise NotImplementedError

    def accept(self) -> None:
        raise NotImplementedError

    def longest(self, t: float) -> float:
        """Return the longest step that the method is known to bear."""
        return math.inf

    def _errors(self, end: Array, errors: Array) -> Array:
        """Return the largest of each row of errors, in tolerances. This is a step's one wait."""
        self.heights = abs(end)
        tolerance = self.heights * self.rtol
        tolerance += self.atol
        errors = abs(errors)
        errors /= tolerance
        return self.resident.fetch(self.xp.amax(errors, -1))

    def _advance(self, change: Array) -> None:
        if self.carry is None:
            self.y += change
            return
        change += self.carry
        self.carry[...] = self.y
        self.y += change
        self.carry -= self.y
        self.carry += change

    def fastest_rate(self, t: float) -> float:
        """Estimate the spectral radius of the Jacobian by the power method, with one wait."""
        xp, resident = self.xp, self.resident
        sizes = (abs(self.y) + self.atol / self.rtol) * math.sqrt(resident.eps)
        rounds, way = 4, self._way
        if way is None:  # every wavelength is in it, in a fixed mix
            places = np.arange(len(sizes), dtype=float)
            rounds, way = 16, resident.upload(np.cos(places**2))
        change, tiny = resident.zeros(), resident.eps**4
        for _ in range(rounds):
            self.rates(t, self.y + way * sizes, change)
            change = (change - self.slope) / sizes
            growth = (abs(change) ** 2).mean() ** 0.5 / (abs(way) ** 2).mean() ** 0.5
            way, change = change / xp.amax(abs(change)).clip(min=tiny), change
        rate = float(resident.fetch(growth))
        self._way = way if 0 < rate < math.inf else None
        return rate if rate < math.inf else 0.0


class Explicit(Stepper):
    """The state and all the stages are rows of one buffer, so each stage is one product."""

    def __init__(self, method: str, resident: Resident, *more: Any) -> None:
        super().__init__(resident, *more)
        pair = getattr(integrate, method)
        count, self.power = pair.n_stages, pair.error_estimator_order + 1
        # RK45's estimate needs the slope at the end. DOP853 finds that only once a step is kept.
        errors = [pair.E] if method == "RK45" else [pair.E5[:count], pair.E3[:count]]
        self.times = [*pair.C[1:], 1.0][: len(errors[0]) - 1]
        table = np.zeros((count + 1 + len(errors), len(errors[0])))
        table[: count - 1, : pair.A.shape[1]] = pair.A[1:]
        table[count - 1 : count + 1, :count], table[count + 1 :] = pair.B, errors
        self.count, self.table = count, resident.upload(table)
        self.weights = resident.upload(np.c_[np.ones(len(table)), table])
        self.rows = resident.zeros(1 + table.shape[1])
        self.y, self.slope = self.rows[0], self.rows[1]
        self.y[...] = resident.start
        self.sums: Any = None
        self._stages = [
            (self.weights[i : i + 1, : i + 2], self.rows[: i + 2], self.rows[i + 2])
            for i in range(len(self.times))
        ]

    def attempt(self, t: float, h: float) -> float:
        self.xp.multiply(self.table, h, out=self.weights[:, 1:])
        self.end, self.heights, self.sums = t + h, None, None
        if self.clears:
            self.rows[2:] = 0
        for share, (weights, rows, slope) in zip(self.times, self._stages, strict=True):
            self.rates(t + share * h, (weights @ rows)[0], slope, self.clears)
        self.sums = self.weights[self.count :, 1:] @ self.rows[1:]
        found = self._errors(self.y + self.sums[0], self.sums[1:]).tolist()
        if len(found) == 1 or not found[0]:
            return float(found[0])
        return float(found[0] * (found[0] / math.hypot(found[0], found[1] / 10)))

    def accept(self) -> None:
        self._advance(self.sums[0])
        if len(self.rows) > 1 + self.count:
            self.slope[...] = self.rows[-1]
        else:
            self.restart(self.end)


class Chebyshev(Stepper):
    """Of second order, with as many stages as the fastest rate needs. They hold changes only."""

    power = 3

    def __init__(self, resident: Resident, rates: Rates, rtol: Any, atol: Any) -> None:
        super().__init__(resident, rates, rtol, atol)
        self.y, self.slope, self.last = resident.start + 0, resident.zeros(), resident.zeros()
        self.rate, self.age = 0.0, REFRESH
        # Rounding grows as the square of the number of stages.
        finest = rtol if isinstance(rtol, float) else float(resident.fetch(rtol.min()))
        self.most = int(min(max(math.sqrt(finest / resident.eps), 3), 1000))

    def restart(self, t: float) -> None:
        super().restart(t)
        self.age = REFRESH

    def longest(self, t: float) -> float:
        if self.age >= REFRESH:
            self.rate, self.age = 1.2 * self.fastest_rate(t), 0
        return (self.most**2 - 1) / (1.54 * self.rate) if self.rate else math.inf

    def attempt(self, t: float, h: float) -> float:
        count = max(1 + int(math.sqrt(1 + 1.54 * abs(h) * self.rate)), 2)
        w0 = 1 + 2 / (13 * count**2)
        # Chebyshev's polynomials at w0, with their first and second derivatives.
        p, dp, ddp = [1.0, w0], [0.0, 1.0], [0.0, 0.0]
        for _ in range(count - 1):
            ddp.append(2 * w0 * ddp[-1] - ddp[-2] + 4 * dp[-1])
            dp.append(2 * w0 * dp[-1] - dp[-2] + 2 * p[-1])
            p.append(2 * w0 * p[-1] - p[-2])
        w1 = dp[-1] / ddp[-1]
        b = [ddp[max(j, 2)] / dp[max(j, 2)] ** 2 for j in range(count + 1)]

        stage, share = self.last, b[1] * w1
        before, change = self.slope * 0, self.slope * (h * share)
        for j in range(2, count + 1):
            self.rates(t + h * share, self.y + change, stage)
            factor = 2 * h * w1 * b[j] / b[j - 1]
            before *= -b[j] / b[j - 2]
            stage *= factor
            before += stage
            before += self.xp.multiply(change, 2 * w0 * b[j] / b[j - 1], out=stage)
            before += self.xp.multiply(self.slope, factor * (b[j - 1] * p[j - 1] - 1), out=stage)
            before, change, share = change, before, w1 * ddp[j] / dp[j]
        self.change = change
        self.rates(t + h, self.y + change, self.last)
        error = float(
            self._errors(self.y + change, (self.slope + self.last) * (0.4 * h) - 0.8 * change)
        )
        # A step may have failed because the rate has grown since it was found.
        self.age = self.age + 1 if error <= 1 else REFRESH * (self.age > 0)
        return error

    def accept(self) -> None:
        self._advance(self.change)
        self.slope, self.last = self.last, self.slope
