"""Finding the step of a finite difference, by comparing estimates from a ladder of steps.

No fixed step suits every unit, a value near zero, and a model with noise. Two neighbouring rungs
disagree if noise spoils the finer or if the function bends within the coarser, so the search moves
along the ladder until they agree. Each entry of the result ends on its own rung.

A search is a generator: it yields an offset, and is sent the function's change. That lets the
values of a sparse Jacobian that share no row take their turns in the same calls.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from .._backends import Array

_T = TypeVar("_T")
Search: TypeAlias = Generator[Any, Array, _T]

#: From one step to the next. It is irrational, so that no rounding treats two rungs alike.
RATIO = math.e**2
#: Estimates that differ by more than this share are guesses.
ROUGH = 0.03
#: Noise in an estimate falls by `RATIO` with each rung up, and the effect of a kink stays as it
#: is. A disagreement that falls by less than this has stalled.
PROGRESS = 1.5
#: Noise is irregular, so a search that has found nothing yet stalls this often before it ends.
PATIENCE = 3
#: Two noisy rungs may agree by chance. A pair is not believed to be more than this many times
#: better than the noise of a finer pair allows.
LUCK = 2
#: An estimate that shrinks with its step to this share of what wider steps gave is zero.
SHRUNK = 1e-3
#: An estimate with an error below this share shows a trend, which wider steps may make precise.
TREND = 0.6
#: A column that wide steps agree on to this share is a slope for a fit to follow, even if fine
#: steps change nothing, as in a model whose results are rounded.
SLOPED = 0.2


class Rung(NamedTuple):
    """What one step gave. Each array but the first two has a number for each thing judged."""

    value: Array
    #: How a one-sided slope changes with the step. A kink makes that differ between rungs.
    bend: Array
    step: float
    #: A bound on the error from this rung alone, or infinity.
    spread: Array
    #: The error that the rounding of the function's result causes.
    rounding: Array
    #: The step had no effect beyond rounding.
    still: Array
    #: An error is compared with this, where the value is smaller: at a minimum, a slope is zero.
    scale: Array
    #: The function invites a wider step, even past the usual limit.
    leads_on: bool


class Estimate(NamedTuple):
    value: Array
    error: Array
    doubtful: Array
    step: Array
    #: The widest step up to which nothing had changed, or 0.
    unnoticed: Array


class Range(NamedTuple):
    """The steps of a ladder. Past `near` it goes only for a reason, and past `far` if invited."""

    first: float
    finest: float
    near: float
    far: float


def norm(values: Array) -> Array:
    """Judge a column as a whole, where ``abs`` would judge each entry."""
    return np.linalg.norm(values, axis=0, keepdims=True)


class _Best:
    """The best estimate of each entry so far. `score` is its relative error."""

    def __init__(self, rung: Rung) -> None:
        self.value = rung.value
        self.error = self.score = np.full(rung.still.shape, np.inf)
        self.step = np.full(rung.still.shape, rung.step)

    def take(self, where: Array, value: Array, error: Array, score: Array, step: Any) -> None:
        self.value = np.where(where, value, self.value)
        self.error = np.where(where, error, self.error)
        self.score = np.where(where, score, self.score)
        self.step = np.where(where, step, self.step)

    def doubt(self, least: Array) -> None:
        """Raise the errors to at least this."""
        worse = least > self.error
        self.score = np.where(worse, self.score * least / self.error, self.score)
        self.error = np.where(worse, least, self.error)

    @property
    def trusted(self) -> Array:
        return self.score <= ROUGH


class Ladder:
    """One search. `measure` gives the rung of a step, or None if the bounds leave no room.

    `order` is that of the derivative, `size` is ``abs`` or `norm`, and a relative error of `good`
    ends the search.
    """

    def __init__(
        self,
        measure: Callable[[float], Search[Rung | None]],
        steps: Range,
        order: int,
        size: Callable[[Array], Array],
        good: float,
    ) -> None:
        self.measure, self.order, self.size, self.good = measure, order, size, good
        self.first, self.far = min(steps.first, steps.far / RATIO), steps.far
        self.top = max(round(self._position(steps.far)), 1)
        self.near = min(math.floor(self._position(steps.near)), self.top)
        self.bottom = min(math.ceil(self._position(steps.finest)), 0)
        self.rungs: dict[int, Rung | None] = {}
        self.gaps: dict[int, Array] = {}  # between each rung and the next

    def settle(self) -> Search[Estimate]:
        first = yield from self._rung(0)
        assert first is not None
        best = _Best(first)
        score = self._score(first.spread, first, first)
        best.take(score <= self.good, first.value, first.spread, score, first.step)
        self.unnoticed, self.hidden = np.zeros((2, *score.shape))
        self.moved = ~first.still

        yield from self._climb(best)
        unsettled = ~first.still & (~best.trusted | (best.step <= self._step(1)))
        unsettled &= best.score > self.good
        if self.size is abs and 0 in self.gaps:  # what looks like noise may be a narrow feature
            unsettled |= ~first.still & (self._pair(0)[1] > ROUGH)
        if unsettled.any():
            self._merge(best, (yield from self._descend(first, unsettled, best)))

        is_sloped = best.score <= (SLOPED if self.size is norm else ROUGH)
        zero = ~self.moved | (~is_sloped & self._vanishes())
        error = np.where(zero, self.hidden, self._sharpened(best))
        is_lost = best.trusted & (self.size(best.value) <= LUCK * best.error)  # beside its scale
        value = np.where(zero | is_lost, 0, best.value)
        return Estimate(value, error, ~(zero | best.trusted), best.step, self.unnoticed)

    def _position(self, step: float) -> float:
        return (math.log(step) - math.log(self.first)) / math.log(RATIO)

    def _step(self, k: int) -> float:
        if k >= self.top:
            return float(self.far * RATIO ** (k - self.top))
        return math.exp(math.log(self.first) + k * math.log(RATIO)) if k else self.first

    def _rung(self, k: int) -> Search[Rung | None]:
        if k not in self.rungs:
            if k > self.top and not ((below := (yield from self._rung(k - 1))) and below.leads_on):
                return None
            self.rungs[k] = yield from self.measure(self._step(k))
        return self.rungs[k]

    def _score(self, error: Array, fine: Rung, coarse: Rung) -> Array:
        score = error / np.maximum(self.size(coarse.value), fine.scale)
        return np.where(np.isnan(score) | fine.still, np.inf, score)

    def _pair(self, k: int) -> tuple[Array, Array]:
        """Return the absolute and the relative disagreement of a rung with the next."""
        fine, coarse = self.rungs[k], self.rungs[k + 1]
        assert fine is not None
        assert coarse is not None
        gap = self.size(fine.value - coarse.value) + self.size(fine.bend - coarse.bend) * fine.step
        gap = np.maximum(gap, fine.rounding)
        if k - 1 in self.gaps:
            gap = np.maximum(gap, self._noise(k - 1, coarse.step))
        self.gaps[k] = gap = np.where(np.isnan(gap), np.inf, gap)
        return gap, self._score(gap, fine, coarse)

    def _noise(self, k: int, step: Any) -> Array:
        """Return the least gap that the noise seen in pair `k` leaves to a pair up to `step`."""
        gap = np.nan_to_num(self.gaps[k], posinf=0)
        return gap * (self._step(k + 1) / step) ** self.order / LUCK

    def _climb(self, best: _Best) -> Search[None]:
        active = best.score > self.good
        k, last, stalls = 0, np.full(active.shape, np.inf), np.zeros(active.shape, int)
        while active.any() and (fine := (yield from self._rung(k))):
            self.moved |= active & ~fine.still
            self._note_still(active & ~self.moved, fine)
            if not (judged := active & self.moved).any():
                if (ahead := (yield from self._first_moving(k, active))) is None:
                    return
                k = ahead
                continue
            if (coarse := (yield from self._rung(k + 1))) is None:
                score = self._score(fine.spread, fine, fine)
                best.take(judged & np.isinf(best.score), fine.value, fine.spread, score, fine.step)
                return
            gap, score = self._pair(k)
            best.take(judged & (score < best.score), coarse.value, gap, score, coarse.step)
            stalls = np.where(judged & ~(gap < last / PROGRESS), stalls + 1, 0)
            bends = best.trusted & (gap > RATIO * last) & ((stalls > 1) | (best.score <= ROUGH**2))
            last = np.where(judged, gap, np.inf)
            active &= (best.score > self.good) & (stalls < PATIENCE) & ~bends
            k += 1
            if k >= self.near and best.trusted.any():
                active &= score <= TREND

    def _note_still(self, where: Array, rung: Rung) -> None:
        self.unnoticed = np.where(where, rung.step, self.unnoticed)
        self.hidden = np.where(where, rung.rounding, self.hidden)

    def _first_moving(self, low: int, entries: Array) -> Search[int | None]:
        """Find the lowest rung above `low` at which one of these entries changes, by bisection."""
        high = self.near
        while True:
            if high > low:
                if (rung := (yield from self._rung(high))) is None:
                    return None
                if (entries & ~rung.still).any():
                    break
                self._note_still(entries, rung)
                low = high
            if self.moved.any():  # other entries show that the steps were of the right size
                return None
            high = max(self.top, low + 1)
        while high - low > 1:
            rung = yield from self._rung(middle := (low + high) // 2)
            if rung is None or (entries & ~rung.still).any():
                high = middle
            else:
                self._note_still(entries, rung)
                low = middle
        return high

    def _descend(self, first: Rung, active: Array, above: _Best) -> Search[_Best]:
        best, coarse = _Best(first), first
        if 0 in self.gaps and (second := self.rungs[1]):
            best.take(active, second.value, *self._pair(0), second.step)
        for k in range(-1, self.bottom - 1, -1):
            if not active.any() or (fine := (yield from self._rung(k))) is None:
                break
            gap, score = self._pair(k)
            for other in best, above:
                other.doubt(self._noise(k, other.step))
            better = active & (score < best.score) & ((k > self.bottom) | (score <= self.good))
            active = active & ~fine.still & (better | ~best.trusted) & (score > self.good)
            best.take(better, coarse.value, gap, score, coarse.step)
            coarse = fine
        return best

    def _merge(self, best: _Best, fine: _Best) -> None:
        """Take the finer estimates that are better. Where two sound ones differ, trust neither."""
        gap = self.size(best.value - fine.value)
        differ = best.trusted & fine.trusted & (gap > RATIO * (best.error + fine.error))
        clash = differ & (best.step <= self._step(self.near))
        better = ~clash & (differ | (fine.score < best.score))
        best.take(better, fine.value, fine.error, fine.score, fine.step)
        best.take(clash, best.value, gap, np.full_like(gap, np.inf), best.step)

    def _vanishes(self) -> Array:
        """Tell where the estimates shrink away with the step, as the slope of x**3 does at 0."""
        steepest, found = np.zeros(self.moved.shape), np.zeros(self.moved.shape, bool)
        least, regrown = np.full(found.shape, np.inf), found.copy()
        for k, rung in sorted(self.rungs.items(), reverse=True):
            if rung is None:
                continue
            if k <= self.near or k - 1 in self.gaps:
                steepest = np.fmax(steepest, np.nan_to_num(self.size(rung.value), posinf=0))
            if k in self.gaps:
                left = self.gaps[k] + self.size(rung.value)
                vanished = ~rung.still & (left <= SHRUNK * steepest)
                least = np.where(vanished, np.minimum(left, least), least)
                found |= vanished
            # If finer steps make them grow again, they had only sunk into the function's noise.
            regrown |= found & (self.size(rung.value) > np.maximum(least, rung.rounding / SHRUNK))
        return (found & ~regrown) | ((self.unnoticed > 0) & (self.hidden <= SHRUNK * steepest))

    def _sharpened(self, best: _Best) -> Array:
        """Return the error of the coarser rung of each pair, where the next pair bounds it.

        Its noise is less than that of the finer rung, and its bending less than that of the next.
        """
        error = best.error
        for k, above in self.gaps.items():
            if rung := self.rungs[k]:
                sharp = np.maximum(best.error / RATIO**self.order, above / RATIO**2)
                error = np.where(
                    best.trusted & (best.step == rung.step), np.fmin(sharp, error), error
                )
        return error
