"""Dense output that is made of pieces, and pickles."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.interpolate import BPoly

from ..._backends import Array
from ..._public import public

#: Times whose relative gap is this small are one time that was computed in two ways, such as
#: ``3 * 0.1`` and ``0.3``. It is 45 roundings, which covers a sum of some hundred intervals.
SAME_TIME = 1e-14


@public
class Interpolant:
    """Gives the flat state at any time in the span, as SciPy's `OdeSolution` does.

    Piece ``i`` holds from ``ts[i]`` on, so that a join belongs to the later piece. A piece is a
    function, or the coefficients and breaks of a `BPoly`, whose own pickles vary with SciPy.
    The pieces count time in multiples of `unit`.
    """

    unit = 1.0  # for pickles that lack it
    #: The end of a span that the solve failed to reach. Up to there, the state is NaN.
    unreached: float | None = None

    def __init__(self, ts: list[float], pieces: list[Any], unit: float = 1.0) -> None:
        self.ts, self.pieces, self.unit = np.array(ts), pieces, unit
        self.t_min, self.t_max = min(ts), max(ts)

    def __call__(self, t: Any) -> Array:
        times = np.asarray(t, float).ravel()
        inside = np.clip(times, self.t_min, self.t_max)
        outside = lost = ~(abs(times - inside) <= 1e-12 * (self.t_max - self.t_min))
        if self.unreached is not None:
            outside = lost & (times != np.clip(times, *np.sort([self.ts[0], self.unreached])))
        if outside.any():
            raise ValueError(
                f"solve_ivp: the time {times[outside][0]} is outside the solution, which runs "
                f"from {self.ts[0]} to {self.ts[-1]}"
            )
        slack = SAME_TIME * np.maximum(abs(inside), abs(self.ts[0]))
        which = np.searchsorted(self.ts[1:-1], inside + slack, side="right")
        if len(self.pieces) > 1:  # then time runs forward
            inside = np.maximum(inside, self.ts[which])
        order = np.argsort(which, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(which[order])) + 1) if len(times) else []
        parts = [self._piece(which[group[0]], inside[group]) for group in groups]
        grouped = np.hstack(parts) if parts else self._piece(0, self.ts[:1])[:, :0]
        states = np.empty_like(grouped)
        states[:, order] = grouped
        states[:, lost] = np.nan
        return states.reshape(len(states), *np.shape(t))

    def _piece(self, i: int, times: Array) -> Array:
        piece = self.pieces[i]
        return (piece if callable(piece) else BPoly(*piece, axis=1))(times / self.unit)


def constant(state: Array, start: float, stop: float) -> Interpolant:
    return Interpolant([start, stop], [(state[:, None, None], [start, start + abs(start) + 1])])


def resampled(function: Callable[[Array], Array], ts: Array, degree: int) -> Interpolant:
    """Copy a function that is a polynomial of this degree between each two times."""
    powers = np.arange(degree + 1)
    nodes = (1 - np.cos(np.pi * (powers[:, None] + 0.5) / (degree + 1))) / 2
    basis = [math.comb(degree, k) for k in powers] * nodes**powers * (1 - nodes) ** powers[::-1]
    samples = function((ts[:-1] + nodes * np.diff(ts)).ravel()).reshape(-1, degree + 1, len(ts) - 1)
    return Interpolant([ts[0], ts[-1]], [(np.linalg.inv(basis) @ samples, ts)])
