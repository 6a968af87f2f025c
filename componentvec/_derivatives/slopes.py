"""The one way in which a fit differentiates its function: exactly, or by differences."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._backends import Array
from .columns import column_norms, scale_columns, without
from .differences import FORWARD, GOLDEN, Differences, magnitude
from .ladder import RATIO, TREND
from .prober import Prober

#: The relative error that is enough for the columns of a well-determined fit.
ENOUGH = 3e-4
#: A value has no effect if a move by its size changes the results by less than this share of one
#: standard deviation, and crookedly. Its slope is then that of a solver's error.
INERT = 0.01


class Slopes(NamedTuple):
    """A Jacobian, with some facts about each column."""

    z: Array
    matrix: Any
    norms: Array
    #: Relative.
    errors: Array
    #: The step that suits it, or 0 if it is exact.
    steps: Array
    #: The function's noise, or its failures, kept it from being measured.
    doubtful: Array
    #: The value changes nothing but that noise, so the column was emptied.
    inert: Array

    @classmethod
    def of(cls, z: Array, matrix: Any, errors: Any, steps: Any = 0.0) -> Slopes:
        zeros, none = np.zeros(len(z)), np.zeros(len(z), bool)
        return cls(z, matrix, column_norms(matrix), zeros + errors, zeros + steps, none, none)


class Differentiator:
    """Takes the Jacobians that `jacobian` gives as exact."""

    is_exact = True

    def __init__(self, prober: Prober, jacobian: Callable[[Array], Any]) -> None:
        self.prober, self.jacobian = prober, jacobian
        self.count = 0
        self._last: tuple[bytes, Any] | None = None

    def follow(self, z: Array, value: Array, near: Slopes | None, is_central: bool = False) -> Any:
        """Return a Jacobian that is good enough to take a step by. `near` is one from nearby."""
        if self._last is None or z.tobytes() != self._last[0]:
            self.count += 1
            self._last = z.tobytes(), self._follow(z, value, near, is_central)
        return self._last[1]

    def first_steps(self, z: Array) -> Array:
        return 0 * z

    def _follow(self, z: Array, value: Array, near: Any, is_central: bool) -> Any:
        return self.jacobian(z)

    def measure(self, z: Array, value: Array, near: Slopes | None = None) -> Slopes:
        """Return a Jacobian with its errors, which is good enough for a covariance."""
        return Slopes.of(z, self.follow(z, value, near), self.prober.eps)

    def refine(self, value: Array, slopes: Slopes) -> Slopes:
        """Measure again, as well as can be done."""
        return slopes

    def revive(self, value: Array, slopes: Slopes) -> Slopes:
        """Find the slopes of logarithms whose values are too near zero to show them."""
        return slopes

    def measure_rows(self, z: Array, value: Array, near: Slopes | None = None) -> Slopes:
        """Like `measure`, for a result whose entries may be in different units."""
        return self.measure(z, value, near)


class Differencer(Differentiator):
    """Takes differences, with a step that is found for each value.

    `scheme` is one of SciPy's, for the Jacobians that are followed. `shares` are the user's own
    relative steps, which are kept. `workers` is like `map`.
    """

    is_exact = False

    def __init__(
        self,
        prober: Prober,
        scheme: str | None = None,
        pattern: Any = None,
        shares: Any = None,
        workers: Any = None,
    ) -> None:
        if scheme not in (None, "2-point", "3-point", "cs"):
            raise ValueError(f"jac must be '2-point', '3-point', 'cs' or callable, got {scheme!r}")
        self.prober, self.scheme, self.shares, self.workers = prober, scheme, shares, workers
        self.differences = Differences(prober, pattern)
        self.count, self._last = 0, None
        self._rule: tuple[Any, ...] = (None,)

    def first_steps(self, z: Array) -> Array:
        return self.differences.first_steps(self.prober.sizes(z))

    def _follow(self, z: Array, value: Array, near: Slopes | None, is_central: bool) -> Any:
        steps, is_noisy = self._steps(z, near)
        if self.scheme == "cs":
            return self._quotients(z, value, 1j * self.prober.eps * steps)
        ahead = (z + self.prober.outwards(z, steps)) - z
        matrix = self._quotients(z, value, ahead)
        is_rough = is_central or self.scheme == "3-point" or is_noisy
        if is_rough is False and math.isfinite(matrix.sum()):
            return matrix
        failed = ~np.isfinite(column_norms(matrix))
        if (twice := (failed | is_rough) & (steps > 0)).any():
            behind = self._behind(z, ahead)
            other = self._quotients(z, value, behind * twice)
            shares = np.divide(ahead, ahead - behind, out=np.zeros(len(z)), where=twice)
            shares[failed] = 1
            matrix = scale_columns(without(matrix, failed), 1 - shares)
            matrix = matrix + scale_columns(other, shares)
            matrix = without(matrix, ~np.isfinite(column_norms(matrix)))
        return matrix

    def measure(self, z: Array, value: Array, near: Slopes | None = None) -> Slopes:
        prober = self.prober
        if self.shares is not None:
            return Slopes.of(z, self.follow(z, value, near), FORWARD, self._steps(z, near)[0])
        # Two calls settle a column if they agree. The others get a search for their step.
        self.count += 1
        sizes = prober.sizes(z)
        steps = usual = self.differences.first_steps(sizes)
        if near is not None:
            steps = self._steps(z, near)[0]
            steps = np.where(
                ~near.inert & (near.steps < self.first_steps(near.z)),
                steps,
                np.maximum(steps, usual),
            )
        is_wide = steps > RATIO * usual
        a = (z + prober.outwards(z, steps * ~is_wide)) - z
        b = self._behind(z, a)
        first, second = self._quotients(z, value, a), self._quotients(z, value, b)
        gap = second - first
        matrix = first + scale_columns(gap, a / np.where(a == b, 1, a - b))
        slopes = Slopes.of(z, matrix, 0, steps)
        rounding = prober.eps * magnitude(value, sizes, slopes.norms) / abs(b)
        errors = np.maximum(column_norms(gap), rounding) / slopes.norms
        slopes = slopes._replace(errors=np.maximum(errors, prober.least_error))
        if (unsure := ~(errors <= max(ENOUGH, RATIO**2 * self.differences.relative_step))).any():
            found = self._searched(
                z, value, ENOUGH, np.where(is_wide, steps / RATIO, usual) * unsure
            )
            slopes = self._without_inert(value, _merged(slopes, unsure, found))
        return slopes

    def refine(self, value: Array, slopes: Slopes) -> Slopes:
        if self.shares is not None:
            return slopes
        chosen = (slopes.norms > 0) & ~slopes.doubtful
        found = self._searched(slopes.z, value, 0, slopes.steps * chosen)
        chosen &= ~found.doubtful & (found.norms > 0)
        # A wide step suits a straight line, but the next point may have none.
        return _merged(slopes, chosen, found._replace(steps=slopes.steps))

    def revive(self, value: Array, slopes: Slopes) -> Slopes:
        if not self.prober.has_logs or self.shares is not None:
            return slopes
        is_lost = (slopes.norms == 0) | slopes.doubtful | (slopes.errors > ENOUGH)
        if not (is_lost := is_lost & self.prober.logged).any():
            return slopes
        prober, x = self.prober.unlogged(slopes.z)
        found = Differencer(prober, pattern=self.differences.pattern).measure(x, value)
        is_lost &= (found.norms > 0) & ~found.doubtful
        matrix = scale_columns(found.matrix, x)
        found = found._replace(matrix=matrix, norms=found.norms * x, steps=slopes.steps)
        return _merged(slopes, is_lost, found)

    def measure_rows(self, z: Array, value: Array, near: Slopes | None = None) -> Slopes:
        self.count += 1
        matrix, errors, doubtful, steps = self.differences.entries(z, value)
        matrix, errors = np.nan_to_num(matrix, posinf=0, neginf=0), np.nan_to_num(errors, posinf=0)
        terms = np.maximum(abs(value), abs(matrix) @ self.prober.sizes(z))[:, None]
        shares, doubts = (np.nan_to_num(abs(part) / terms, posinf=0) for part in (matrix, errors))
        relative = np.nan_to_num(column_norms(doubts) / column_norms(shares), posinf=0)
        chief = shares.argmax(0), np.arange(len(z))  # the entry that each value counts most in
        usual = self.first_steps(z)
        steps = np.where(matrix[chief] != 0, steps[chief], usual)
        return Slopes.of(z, matrix, relative.clip(max=1), steps)._replace(doubtful=doubtful[chief])

    def _steps(self, z: Array, near: Slopes | None) -> tuple[Array, Any]:
        """Return the steps that were found nearby, and which are noisy, or False if none is.

        Those of the usual width follow their values.
        """
        sizes = self.prober.sizes(z)
        if self.shares is not None:
            return np.where(z, abs(self.shares * z), math.sqrt(self.prober.eps)), False
        if near is None:
            return self.differences.first_steps(sizes), False
        if self._rule[0] is not near:
            before, steps = self.prober.sizes(near.z), near.steps * ~near.inert
            is_wide = steps > RATIO * self.differences.relative_step * before
            shares = np.where(
                is_wide, math.sqrt(self.prober.eps), steps / np.where(before, before, 1)
            )
            is_noisy = near.errors > ENOUGH / RATIO
            self._rule = (
                near,
                np.where(is_wide, steps, steps / RATIO**2),
                shares,
                is_noisy if is_noisy.any() else False,
            )
        _, least, shares, is_noisy = self._rule
        return np.maximum(least, shares * sizes), is_noisy

    def _behind(self, z: Array, ahead: Array) -> Array:
        """Return second offsets. They cross no bound, nor zero, where models often end."""
        prober, there = self.prober, z - GOLDEN * ahead
        fits = (prober.lower <= there) & (there <= prober.upper) & (prober.logged | (z * there > 0))
        return np.where(fits, there, z + (1 - GOLDEN) * ahead) - z

    def _quotients(self, z: Array, value: Array, offsets: Array) -> Any:
        """Return one-sided differences. A value whose offset is 0 is left out."""
        groups, pattern = self.differences.groups, self.differences.pattern
        if pattern is None:
            used = offsets.nonzero()[0]
            points = _each_moved(z, used, offsets)
        else:
            used = np.unique(groups[offsets != 0])
            points = (z + offsets * (groups == group) for group in used.tolist())
        found: Any = []
        if offsets.dtype.kind == "c":
            found, offsets = [self.prober(point).imag for point in points], offsets.imag
        elif self.workers is not None:
            found = [there - value for there in self.workers(self.prober.function, list(points))]
        elif len(used):
            found = self.prober.changes(z, value, points)
        if pattern is None and len(used) == len(z):
            return np.asarray(found).T / offsets
        changes = np.zeros((groups.max() + 1, len(value)))
        changes[used] = np.reshape(found, (len(used), len(value)))
        inverse = 1 / np.where(offsets, offsets, np.inf)
        if pattern is None:
            return changes.T * inverse
        columns = np.repeat(np.arange(len(z)), np.diff(pattern.indptr))
        entries = changes[groups[columns], pattern.indices] * inverse[columns]
        return sparse.csc_array((entries, pattern.indices, pattern.indptr), pattern.shape).tocsr()

    def _searched(self, z: Array, value: Array, good: float, steps: Array) -> Slopes:
        found = self.differences.columns(z, value, good, steps)
        failed = ~np.isfinite(column_norms(found.matrix))
        slopes = Slopes.of(z, without(found.matrix, failed), 0, found.steps)
        errors = np.nan_to_num(found.errors / slopes.norms, nan=1)
        errors = np.where(slopes.norms > 0, errors.clip(RATIO * self.prober.eps, 1), 0)
        usual = self.first_steps(z)
        doubtful = found.doubtful | failed
        steps = np.where((slopes.norms > 0) & ~doubtful, found.steps, usual)
        return slopes._replace(errors=errors, steps=steps, doubtful=doubtful)

    def _without_inert(self, value: Array, slopes: Slopes) -> Slopes:
        prober, z, norms = self.prober, slopes.z, slopes.norms
        spans = prober.spans(z)
        deviation = np.linalg.norm(value) / math.sqrt(max(len(value) - len(z), 1))
        faint = INERT * min(deviation, (norms * spans).max())  # a poor fit has a huge deviation
        weak = (norms > 0) & (slopes.steps < spans) & (norms * spans <= faint)
        inert = np.zeros(len(z), bool)
        for i in np.flatnonzero(
            (weak | slopes.doubtful) & (self.differences.pattern is None)
        ).tolist():
            offset = prober.outward(z, i, spans[i])
            change = prober.change(z, value, i, offset)
            if slopes.doubtful[i]:
                inert[i] = np.linalg.norm(change) <= deviation
            elif np.linalg.norm(change) <= faint:
                inert[i] = not is_straight(change, slopes.matrix[:, i] * offset)
        empty = Slopes.of(z, 0 * slopes.matrix, 0, self.first_steps(z))
        return _merged(slopes, inert, empty)._replace(inert=inert)


def _each_moved(z: Array, positions: Array, offsets: Array) -> Iterator[Array]:
    there = z + offsets
    z = z.astype(there.dtype, copy=False)
    for i in positions.tolist():
        point = z.copy()
        point[i] = there[i]
        yield point


def is_straight(change: Array, predicted: Array) -> bool:
    return bool(np.linalg.norm(change - predicted) < TREND * np.linalg.norm(predicted))


def _merged(slopes: Slopes, columns: Array, other: Slopes) -> Slopes:
    """Take these columns from another Jacobian."""
    matrix = without(slopes.matrix, columns) + without(other.matrix, ~columns)
    pairs = zip(other[2:], slopes[2:], strict=True)
    return Slopes(slopes.z, matrix, *(np.where(columns, new, old) for new, old in pairs))
