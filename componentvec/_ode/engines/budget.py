"""Counting the calls of the right-hand side over all pieces of a solve, and ending it early."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._backends import Array
from ..._dtypes import Kind, number_kind

#: From the time, the state, the time gained for each call and the calls so far: a reason to end.
Look = Callable[[float, Array, float, int], str]


class Budget:
    def __init__(self, limit: Any, used: int = 0) -> None:
        """`limit` is the user's `max_nfev`."""
        if number_kind(limit) not in (Kind.INTEGER, Kind.FLOAT):
            raise TypeError(f"solve_ivp: max_nfev must be a number of calls, got {limit!r}")
        if not limit >= 1:
            raise ValueError(f"solve_ivp: max_nfev must be at least 1, got {limit}")
        self.limit: float = limit
        self.used = self._before = used
        self.next_look, self.ended = math.inf, ""
        #: The time and the state at which a watched solve last was, and any step that it failed at.
        self.last: tuple[float, Array, float] | None = None

    def watch(self, look: Look, calls: int, t: float) -> None:
        """Have a solve that begins at `t` looked at after so many calls, and at each doubling."""
        self._look, self._seen, self.next_look = look, (t, self.used), self.used + calls

    def look(self, t: float, y: Array, pace: float | None = None) -> None:
        (then, earlier), own = self._seen, self.used - self._before
        pace = abs(t - then) / (self.used - earlier) if pace is None else pace
        self._seen, self.next_look = (t, self.used), self.used + own
        self.ended = self._look(t, y, pace, own)

    @property
    def is_exceeded(self) -> bool:
        return self.used > self.limit

    @property
    def message(self) -> str:
        return f"The function was called as often as max_nfev={self.limit:g} allows."

    def limiting(self, fun: Callable[..., Array], unit: float) -> Callable[..., Array]:
        """Give NaN once it has ended. Unlike an exception, that leaves the engine its results."""
        is_watched = self.next_look < math.inf

        def limited(t: float, y: Array, *args: Any) -> Array:
            if self.ended or self.used > self.limit:
                return np.full_like(y, np.nan)
            self.used += 1
            if is_watched:
                self.last = t * unit, y.copy() if y.ndim == 1 else y[:, 0].copy(), 0
                if self.used >= self.next_look:
                    self.look(*self.last[:2])
            return fun(t, y, *args) if self.used <= self.limit else np.full_like(y, np.nan)

        return limited


def calls_left(budget: Budget | None) -> Any:
    """Return the most that an engine's `nfev` can be. Its own count has the refused calls too."""
    if budget is None or math.isinf(budget.limit):
        return math.inf
    return max(int(budget.limit) - budget.used, 0)
