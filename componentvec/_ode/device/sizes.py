"""The default `atol`, by the rules of `_ode.sizes`, with every array left on the device."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._backends import Array
from ..._callbacks.resident import Resident
from ..sizes import FIELD, FIELD_FLOOR, SPREAD, TROUGH
from ..tolerances import RESERVE, leaves_of


class ResidentSizes:
    """`share` is that of `atol` in a size. `given` is the user's `atol`, and NaN where none is."""

    def __init__(self, resident: Resident, known: Array, rtol: Any, share: Any, given: Any) -> None:
        """`known` has the magnitudes of the start, or where that is zero, of a jump."""
        self.resident, self.rtol, self.share, self.given = resident, rtol, share, given
        xp, lengths = resident.xp, leaves_of(resident.axis)[0]
        ends = lengths.cumsum()
        self.fields = [
            slice(*pair) for pair in np.c_[ends - lengths, ends][lengths > FIELD].tolist()
        ]
        # A leaf at zero takes the least size that is known.
        tops = self._heights(known, 1)
        least = xp.amin(xp.where(tops > 0, tops, math.inf))
        guess = xp.where(least < math.inf, least, 1)
        self.sizes = xp.where(tops > 0, self._heights(known), guess)
        self.is_small = len(known) <= 100_000  # troughs are followed, for eight more copies

    @property
    def atol(self) -> Array:
        atol = (self.share * self.sizes).clip(min=tiny(self.resident))
        return (
            atol
            if self.given is None
            else self.resident.xp.where(self.given >= 0, self.given, atol)
        )

    def begin(self, span: tuple[float, float], start: Array) -> None:
        self.peaks = abs(start)
        self.seen: list[Array] = []
        self.samples = [span[0] + share * (span[1] - span[0]) for share in SPREAD[::-1]]
        self.way = span[1] - span[0]

    def observe(self, t: float, heights: Array) -> None:
        xp = self.resident.xp
        xp.maximum(self.peaks, heights, out=self.peaks)
        if self.is_small and self.samples and (t - self.samples[-1]) * self.way >= 0:
            self.samples = [later for later in self.samples if (t - later) * self.way < 0]
            self.seen.append(heights)

    def lower(self, *, follows_troughs: bool) -> str:
        """Lower the sizes that were too large. Return why, if that is worth another pass."""
        xp, atol, peaks = self.resident.xp, self.atol, self._heights(self.peaks)
        is_faint = (peaks > 0) & (atol > self.rtol * peaks)
        lowered, low = xp.where(is_faint, peaks, self.sizes), None
        # An error that is made in a trough grows with the value that recovers from it.
        for heights in map(self._heights, self.seen if follows_troughs else ()):
            if low is not None:
                matters = heights * (atol / low) > TROUGH * self.rtol * peaks
                lowered = xp.where(matters, xp.minimum(lowered, RESERVE * low), lowered)
            now = xp.where(heights > 0, xp.maximum(heights, atol), math.inf)
            low = now if low is None else xp.minimum(low, now)
        self.sizes = xp.minimum(self.sizes, lowered)
        has_fallen = 10 * self.atol < atol
        counts = [(has_fallen & is_faint).sum(), has_fallen.sum()]
        faint, fallen = self.resident.fetch(xp.stack(counts))
        return "faint" if faint else "trough" if fallen else ""

    def _heights(self, values: Array, floor: float = FIELD_FLOOR) -> Array:
        values = values + 0
        for field in self.fields:
            self.resident.xp.maximum(values[field], floor * values[field].max(), out=values[field])
        return values


def tiny(resident: Resident) -> float:
    """Return the least `atol`, by which a derivative can still be divided."""
    return 1e-130 if resident.eps < 1e-10 else 1e-36
