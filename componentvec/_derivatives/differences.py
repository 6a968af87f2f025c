"""Jacobians by finite differences, with a step that is found for each value."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from functools import cached_property, reduce
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from .._backends import Array
from .columns import column_norms
from .ladder import PATIENCE, RATIO, ROUGH, TREND, Estimate, Ladder, Range, Rung, Search, norm
from .prober import Prober

_T = TypeVar("_T")

#: The relative error that ends the search for an entry. A smooth function then does far better.
GOOD = 1e-6
#: A change of up to this many roundings of the result is no change.
ULPS = 4
#: A step is at least this many roundings of its value, or it would not be the step intended.
FINEST = 64
#: Rounding inside a model, even in single precision, hides no more than this share of its terms.
#: A wider stretch without change is flat, as the tread of a staircase is.
HIDDEN = 1e-4
#: To a fit, treads that are lower than this share of its residuals are noise on a slope.
TREAD = 0.1
#: An entry that rounding spoils needs no warning if it is this small beside its row or column.
NEGLIGIBLE = 1e-6
#: A step that has changed a fit's residuals by this many times themselves is past any noise. No
#: step then exceeds its value's size, since a model may take very long to solve out there.
PLAIN = 3
#: At zero, a function may vary on any scale. The search ends this far below its first step.
DEPTH = 1e-24
#: The two steps that show a function to be straight, as shares of a value's span.
LINE = (1e-6, 1e-2)
#: Rounding leaves a forward difference of a straight line right to about this share.
FORWARD = 2e-7

GOLDEN = (math.sqrt(5) - 1) / 2  # no rounding treats two offsets in this ratio alike


class Derivative(NamedTuple):
    """A dense or sparse matrix. The other arrays are for each entry, or for each column."""

    matrix: Any
    #: Absolute. For a column, the norm of its error.
    errors: Array
    #: No step gave an estimate that another confirmed.
    doubtful: Array
    steps: Array


class Differences:
    """Differentiates the function of a prober. `pattern` marks the entries that may be nonzero."""

    def __init__(self, prober: Prober, pattern: Any = None) -> None:
        self.prober = prober
        self.pattern = None if pattern is None else sparse.csc_array(pattern != 0)
        # A little under the best step of a central difference, for models that bend sharply.
        self.relative_step = math.cbrt(prober.eps) / 6

    def entries(self, z: Array, value: Array) -> Derivative:
        """Return a dense Jacobian in which each entry has its own step and its own error."""
        steps, limits = self.first_steps(self.prober.sizes(z)), self.prober.limits(z)

        def search(i: int) -> Search[Estimate]:
            return _Column(self.prober, z, i, value, limits, abs).search(steps[i], GOOD)

        found = self._run(search, z, value)
        matrix, errors, doubtful, used, unnoticed = (
            np.stack(part, axis=-1) for part in zip(*found, strict=True)
        )
        slopes, spans = np.where(doubtful, 0, abs(matrix)), self.prober.spans(z)
        terms = (slopes * self.prober.sizes(z)).max(1, keepdims=True)
        largest = np.fmax(terms, abs(value)[:, None])
        flat = self._is_flat(unnoticed, abs(matrix), largest, spans) & ~doubtful
        steepest, rounding = slopes.max(0, initial=0), FINEST * self.prober.eps
        minor = (errors <= NEGLIGIBLE * steepest) | (errors * spans <= NEGLIGIBLE * terms)
        is_rounding = errors * spans <= self.prober.eps ** (2 / 3) * largest
        doubtful &= ~(minor & is_rounding) & ~(errors <= rounding * steepest)
        errors = np.maximum(errors, self.prober.least_error * slopes)
        return Derivative(np.where(flat, 0, matrix), errors, doubtful, used)

    def columns(self, z: Array, value: Array, good: float, steps: Array) -> Derivative:
        """Return the Jacobian of a residual, with one step and one error for each column.

        A search starts from `steps`, and ends at a relative error of `good`. A value whose step
        is 0 is left out.
        """
        limits = self.prober.limits(z)

        def search(i: int) -> Search[Estimate]:
            column = _Column(self.prober, z, i, value[self._rows(i)], limits, norm)
            if not (len(column.value) and steps[i]):
                nothing = np.zeros(1)
                return Estimate(np.zeros_like(column.value), nothing, nothing, nothing, nothing)
            return (yield from column.search(steps[i], good))

        found = self._run(search, z, value)
        columns = [estimate.value for estimate in found]
        errors, doubtful, used, unnoticed = np.array([estimate[1:] for estimate in found])[..., 0].T
        if unnoticed.any():
            norms = np.array([np.linalg.norm(column) for column in columns])
            terms = magnitude(value, self.prober.sizes(z), norms * (doubtful == 0))
            flat = self._is_flat(unnoticed, norms, terms, self.prober.spans(z))
            flat &= unnoticed * norms > TREAD * np.linalg.norm(value)
            for i in np.flatnonzero(flat & (doubtful == 0)):
                columns[i], errors[i] = np.zeros_like(columns[i]), 0
        matrix = self._assemble(columns)
        if least := self.prober.least_error:
            errors = np.maximum(errors, least * column_norms(matrix))
        return Derivative(matrix, errors, doubtful > 0, used)

    def first_steps(self, sizes: Array) -> Array:
        return self.relative_step * usable(sizes, 1)

    def _is_flat(self, unnoticed: Array, slopes: Array, terms: Any, spans: Array) -> Array:
        """Tell where a step went unnoticed that was too wide for rounding to hide."""
        eps = self.prober.eps
        hidden = max(HIDDEN, ULPS * eps) * terms
        # In exp(x) - 1, a tiny x meets a term of 1 that shows nowhere in the result.
        return (unnoticed * slopes > hidden) & (unnoticed > FINEST * eps * spans)

    def _assemble(self, columns: list[Array]) -> Any:
        if self.pattern is None:
            return np.stack(columns, axis=-1)
        layout = np.concatenate(columns), self.pattern.indices, self.pattern.indptr
        return sparse.csc_array(layout, self.pattern.shape).tocsr()

    def _rows(self, i: int) -> Any:
        if self.pattern is None:
            return slice(None)
        return self.pattern.indices[self.pattern.indptr[i] : self.pattern.indptr[i + 1]]

    @cached_property
    def groups(self) -> Array:
        """The group of each column. Those of one group share no row."""
        groups = np.arange(len(self.prober.start))
        used = [] if self.pattern is None else [0] * self.pattern.shape[0]
        for i in range(len(groups)) if used else ():
            rows = self._rows(i).tolist()
            taken = reduce(operator.or_, [used[row] for row in rows], 0)  # a bit for each group
            bit = ~taken & (taken + 1)
            groups[i] = bit.bit_length() - 1
            for row in rows:
                used[row] |= bit
        return groups

    def _run(self, search: Callable[[int], Search[_T]], z: Array, value: Array) -> list[_T]:
        """Run the search of every column. All the probes of a Jacobian are made here."""
        found = {}
        with np.errstate(all="ignore"):
            for _, group in groupby(np.argsort(self.groups).tolist(), self.groups.item):
                searches = {i: search(i) for i in group}
                change: Any = None
                while searches:
                    point = z.copy()
                    for i, running in list(searches.items()):
                        try:
                            point[i] += running.send(
                                change if change is None else change[self._rows(i)]
                            )
                        except StopIteration as done:
                            found[i] = done.value
                            del searches[i]
                    if searches:
                        change = self.prober.changes(z, value, [point])[0]
        return [found[i] for i in range(len(z))]


class _Column:
    """The search along value `i`. With `norm` for `size`, the function is a fit's residual."""

    def __init__(
        self, prober: Prober, z: Array, i: int, value: Array, limits: Any, size: Any
    ) -> None:
        self.prober, self.z, self.i, self.value = prober, z, i, value
        self.limits, self.size = limits, size
        self.changes: dict[float, Array] = {}
        self.downhill = 0.0  # the side on which the cost falls, once a step has reached the limit

    def search(self, first: float, good: float) -> Search[Estimate]:
        self.steps = steps = step_range(self.prober, self.z, self.i, first, self.limits)
        if self.prober.may_be_straight and (line := (yield from self._line())):
            return line
        if good or self.prober.least_error:  # only along a straight line can a step do better
            good = max(good, RATIO * self.prober.eps ** (2 / 3))
        good = max(good, FINEST * self.prober.eps)
        found = yield from Ladder(self._rung, steps, 1, self.size, good).settle()

        # A step changed nothing, yet a wider one found a slope. Either rounding hid the slope, or
        # the function is flat here and not there. If so, it resolves a finer step there.
        rounding = ULPS * self.prober.eps * self.size(self.value)
        suspect = ~found.doubtful & (found.unnoticed * self.size(found.value) > RATIO * rounding)
        if suspect.any():
            there = self.prober.outward(self.z, self.i, found.step[suspect].max())
            fine = -np.sign(there) * found.unnoticed[suspect].min() / RATIO
            base = yield from self._change(there)
            first_change = (yield from self._change(there + fine)) - base
            second_change = (yield from self._change(there + GOLDEN * fine)) - base
            gap = self.size(first_change - second_change / GOLDEN)
            flat = suspect & (gap < ROUGH * self.size(first_change))
            found = found._replace(
                value=np.where(flat, 0, found.value), error=np.where(flat, 0, found.error)
            )
        return found

    def _line(self) -> Search[Estimate | None]:
        """Take the slope from a wide step, if a fine one agrees to rounding."""
        prober, span = self.prober, self.prober.spans(self.z)[self.i]
        fine, wide = (self._exact(prober.outward(self.z, self.i, span * share)) for share in LINE)
        if prober.logged[self.i] or fine == wide or self.size is norm:
            return None
        slope = (yield from self._change(wide)) / wide
        change = yield from self._change(fine)
        rounding = ULPS * prober.eps * (abs(self.value) + abs(slope) * span) / abs(fine)
        gap = abs(change / fine - slope)
        if not (change.any() and (gap <= rounding).all()):
            return None
        return Estimate(slope, gap, np.zeros(len(gap), bool), np.full_like(gap, abs(wide)), 0 * gap)

    def _exact(self, offset: float) -> float:
        """Return the offset that the value really moves by."""
        return float((self.z[self.i] + offset) - self.z[self.i])

    def _change(self, offset: float) -> Search[Array]:
        if (offset := self._exact(offset)) not in self.changes:
            self.changes[offset] = yield offset
        return self.changes[offset]

    def _offsets(self, step: float) -> Search[tuple[float, float] | None]:
        """Choose two offsets: on both sides if there is room and the function works there."""
        prober, z, i = self.prober, self.z, self.i
        if self.size is norm and step > max(prober.sizes(z)[i], self.steps.first * RATIO):
            shorter = [norm(seen) for at, seen in self.changes.items() if abs(at) < step / 2]
            if max(shorter, default=0) > PLAIN * norm(self.value) > 0:
                return None
        ahead = prober.outward(z, i, step)
        if step > self.steps.far:
            ahead = self.downhill * step or ahead
            if abs(ahead) < step or not prober.lower[i] <= z[i] + ahead <= prober.upper[i]:
                return None
        elif not self.limits[0][i] <= z[i] + ahead <= self.limits[1][i]:
            ahead = float(np.clip(z[i] + ahead, self.limits[0][i], self.limits[1][i]) - z[i])
        behind = -GOLDEN * ahead
        fits = prober.lower[i] <= z[i] + behind <= prober.upper[i]
        at_zero = (
            self.size is abs and z[i] == 0 and step <= self.steps.first * RATIO ** (PATIENCE + 2)
        )
        both = fits and (prober.logged[i] or step < abs(z[i]) / 2 or at_zero)
        failed = _failures((yield from self._change(ahead)), self.value)
        if both or (failed and fits and step <= self.steps.near):
            failed_behind = _failures((yield from self._change(behind)), self.value)
            if failed > failed_behind:
                return behind, (1 - GOLDEN) * behind
            if failed == failed_behind:
                return ahead, behind
        return ahead, (1 - GOLDEN) * ahead

    def _rung(self, step: float) -> Search[Rung | None]:
        """Lay a parabola through the point and two others."""
        if (offsets := (yield from self._offsets(step))) is None:
            return None
        a, b = (np.float64(self._exact(offset)) for offset in offsets)
        size = self.size
        at_a = yield from self._change(a)
        at_b = (yield from self._change(b)) if at_a.any() or a * b < 0 else at_a
        first, second, change = at_a / a, at_b / b, np.maximum(size(at_a), size(at_b))
        slope, spread = (first * b - second * a) / (b - a), size(first - second)
        rounding = self.prober.eps * (size(self.value) + change)
        still = (change <= ULPS * rounding) & np.isfinite(change)
        leads_on = step >= self.steps.far and bool((~still & (spread <= TREND * size(first))).any())
        if leads_on and size is norm:  # a fit goes on only where its cost falls
            self.downhill = self.downhill or -float(np.sign(self.value @ first))
            end = self.z[self.i] + self.downhill * step
            if step == self.steps.far:
                end = np.clip(end, self.limits[0][self.i], self.limits[1][self.i])
            there = yield from self._change(end - self.z[self.i])
            leads_on = bool(there @ (2 * self.value + there) < 0)
        rounding /= abs(b)
        bend = (first - second) / (a - b)
        spread = np.maximum(spread, rounding)
        return Rung(slope, bend, step, spread, ULPS * rounding, still, change / abs(a), leads_on)


def step_range(prober: Prober, z: Array, i: int, first: float, limits: Any) -> Range:
    """Return the steps that a search along one value may take."""
    at, logged = float(z[i]), prober.logged[i]
    span = 1.0 if logged else max(abs(at), 1.0)
    ahead = prober.outward(z, i, math.inf if not logged else span)
    far = max(limits[1][i] - at, at - limits[0][i])
    if abs(ahead) == math.inf or logged:  # only the side away from zero is used
        far = min(abs(ahead), limits[1][i] - at if ahead > 0 else at - limits[0][i])
    finest = max(FINEST * prober.eps * (max(abs(at), 1) if logged else abs(at)), first * DEPTH)
    return Range(min(first, far / RATIO), finest, min(span, far), far)


def usable(sizes: Array, order: int) -> Array:
    """Take a value for zero, which has the size 1, if differences of this order would underflow."""
    return np.where(sizes > sys.float_info.min ** (1 / order) / DEPTH, sizes, 1)


def _failures(change: Array, value: Array) -> int:
    return int((np.isfinite(value) & ~np.isfinite(change)).sum())


def magnitude(value: Array, sizes: Array, norms: Array) -> float:
    """Guess the size of the terms that make up a result, which is what rounding acts on."""
    terms = [term for term in (sizes * norms).tolist() if term < math.inf]
    return max([math.sqrt(np.vdot(value, value).real), *terms])
