"""The size of each value, from which its `atol` follows: guessed first, and then checked."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._backends import Array
from .tolerances import RESERVE, Tolerances, leaves_of

#: The shares of the span at which a solve is sampled, besides the user's times. The early ones show
#: a fast transient. The others avoid round times, at which an oscillation is often zero.
EARLY = np.array([1e-6, 1e-4, 1e-3, 1e-2])
SPREAD = np.append(np.arange(1, 8) / 7.854, 1)
SAMPLES = np.append(EARLY, SPREAD)
#: A leaf with more values than this is a field, if they act on each other.
FIELD = 32
#: No value of a field counts as smaller than this share of the largest, so that its `atol` is at
#: least 50 of their roundings. Otherwise the steps would follow its nodes and its far tails.
FIELD_FLOOR = 1e-2
#: An error of this many times `rtol`, of a value's peak, is more than a solve may add up to.
SLIP = 100
#: The same for the error that is seen to grow out of a trough. Its bottom lies between samples.
TROUGH = 10
#: Below this share of its peak so far, a value that is seen between those samples is in a trough.
DEEP = 1e-5
#: A value that shows nothing at this share of its first size is taken for zero.
NOTHING = 1e-30
#: The engines square a derivative over its `atol`, which must not overflow.
LEAST_ATOL = 1e-130
TOO_SMALL = "The whole state is too near zero for any atol. Choose units in which it is larger."


class Sizes:
    """It serves one solve."""

    def __init__(self, tolerances: Tolerances, start: Array, added: Array | None) -> None:
        """`added` has the least that a jump adds to each value, or zero."""
        self.tolerances, self.start = tolerances, abs(start)
        self.lengths = leaves_of(tolerances.axis)[0]
        self.has_fields = bool(self.lengths.max(initial=0) > FIELD)
        self.is_dosed = np.zeros(start.shape[-1], bool) if added is None else added > 0
        known = self.start if added is None else np.where(self.start > 0, self.start, added)
        sizes = self._heights(known)
        self.is_guessed = sizes == 0
        if self.is_guessed.any():  # each takes the largest in its leaf, or else the least of those
            largest = self._largest(known)
            least = np.where(largest > 0, largest, np.inf).min(-1, keepdims=True)
            guess = np.where(largest > 0, largest, np.where(least < np.inf, least, 1))
            sizes = np.where(self.is_guessed, guess, sizes)
        self.first = self.sizes = sizes
        #: The least `atol` that rounding allows, where that is known.
        self.floor = np.full(start.shape[-1], LEAST_ATOL)

    @property
    def atol(self) -> Array:
        return self.tolerances.filled(np.maximum(self.tolerances.share * self.sizes, self.floor))

    def raise_floor(self, floor: Array) -> bool:
        """Return whether that changes any `atol`."""
        before, self.floor = self.atol, np.fmax(self.floor, floor)
        return bool((self.atol > before).any())

    def lower(self, sizes: Array) -> bool:
        """Return whether that changes any `atol` by enough to be worth another solve."""
        before, self.sizes = self.atol, np.minimum(self.sizes, sizes)
        return bool((10 * self.atol < before).any())

    def peaks(self, states: Array) -> Array:
        """`states` has a row for each time."""
        return np.fmax(self.start, abs(states).max(-2, initial=0))

    def faint(self, peaks: Array, *, zeros_too: bool = False) -> Array:
        """Return the true size of each value that stays far below its guess, or else infinity."""
        atol, heights = self.atol, self._heights(peaks)
        heights = np.where(heights > 0, heights, atol if zeros_too else np.inf)
        is_faint = atol > self.tolerances.rtol * heights
        return np.where(is_faint, np.maximum(heights, NOTHING * self.first), np.inf)

    def troughs(self, t: Array, states: Array, peaks: Array) -> Array:
        """Return the size of each value where it has lost digits and then grows, or else infinity.

        Its error grows with it, as in a population that recovers from nearly nothing. A dose is no
        such growth.
        """
        rows = np.append(
            np.searchsorted(abs(t - t[0]), EARLY / 2 * abs(t[-1] - t[0])), spread_rows(t)
        )
        atol, heights = self.atol, self._heights(abs(states[rows]))
        is_low = heights > 0
        is_low[: len(EARLY)] &= heights[: len(EARLY)] < DEEP * self.start
        lows = np.where(is_low, np.maximum(heights, atol), np.inf)
        later = np.maximum.accumulate(heights[::-1])[::-1]
        allowed = TROUGH * self.tolerances.rtol * self._heights(peaks)
        matters = (later * (atol / lows) > allowed) & ~self.is_dosed
        return np.where(matters, RESERVE * lows, np.inf).min(-2, initial=np.inf)

    def lost(self, states: Array) -> Array:
        """Return where a value has hardly a digit left."""
        heights = self._heights(abs(states))
        return (heights > 0) & (heights < SLIP * self.atol)

    def _hidden(self, peaks: Array) -> Array:
        """Return which values of a field are too small for its `atol`."""
        return self._in_fields & (peaks > 0) & (self.atol > SLIP * self.tolerances.rtol * peaks)

    def check_fields(self, peaks: Array, state: Array, fun: Callable[[Array], Array]) -> None:
        """Let each value have its own size, if the small ones do not feel the large ones."""
        if self.has_fields and (hidden := self._hidden(peaks)).any():
            uneven = 1 + np.cos(np.arange(len(state))) / 1000
            moved = np.where(self._in_fields & ~hidden, state * uneven, state)
            self.has_fields = not np.array_equal(fun(state)[hidden], fun(moved)[hidden])

    @property
    def _in_fields(self) -> Array:
        return (self.lengths > FIELD).repeat(self.lengths)

    def _heights(self, values: Array) -> Array:
        if not self.has_fields:
            return values
        return np.maximum(values, FIELD_FLOOR * self._in_fields * self._largest(values))

    def _largest(self, values: Array) -> Array:
        """Give each value the largest of its leaf."""
        starts = self.lengths.cumsum() - self.lengths
        return np.maximum.reduceat(values, starts, axis=-1).repeat(self.lengths, axis=-1)


def spread_rows(t: Array) -> Array:
    """Return the rows at `SPREAD` of the times reached. The margin is for their rounding."""
    return np.searchsorted(abs(t - t[0]), (SPREAD - 2 * EARLY[0]) * abs(t[-1] - t[0]))
