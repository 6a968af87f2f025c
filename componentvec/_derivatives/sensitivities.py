"""Answering the traced solves inside a function from their sensitivities, while it is differenced.

An adaptive solve takes other steps when its numbers change, so its differences are mostly noise.
Near one point, each solve is therefore replaced by its tangent there. The function is then smooth
and has the same first derivative, and what is differenced is only the plain code around the solves.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._backends import Array
from .differences import GOLDEN
from .prober import Prober
from .tangents import Solve, Tangent

_T = TypeVar("_T")

#: All values move at once by about this share of their sizes, to show which numbers they reach.
SCOUT = 1e-6
#: If no value moves by more than this share of its size, no number of a solve should leap.
SHORT = 1e-4


class _Listener(NamedTuple):
    #: It gets the position of a solve among those of the call. None means that it is left to run.
    reply: Callable[[int, Solve], Array | None] | None
    heard: list[Solve]
    #: Threads may inherit a context, and their solves come in no fixed order.
    thread: int


_listener: ContextVar[_Listener | None] = ContextVar("sensitivities", default=None)


def is_wanted() -> bool:
    """Tell whether the solves of this thread must go through `answer`, in a fixed order."""
    listener = _listener.get()
    return listener is not None and listener.thread == threading.get_ident()


def is_repeating() -> bool:
    """Tell whether a function that has been seen to repeat its solves is now being differenced."""
    listener = _listener.get()
    return listener is not None and listener.reply is not None


def answer(solve: Solve) -> Array | None:
    """Return the states that stand for a solve, or None if it must run."""
    listener = _listener.get()
    assert listener is not None
    listener.heard.append(solve)
    return None if listener.reply is None else listener.reply(len(listener.heard) - 1, solve)


def _listen(call: Callable[[], _T], reply: Any = None) -> tuple[_T, list[Solve]]:
    listener = _Listener(reply, [], threading.get_ident())
    token = _listener.set(listener)
    try:
        return call(), listener.heard
    finally:
        _listener.reset(token)


class _Intercepted(Exception):
    """It has a solve that was about to run."""


def intercepted(call: Callable[[], Any]) -> Solve:
    """Return the solve that a call would make, without running it."""

    def stop(i: int, solve: Solve) -> None:
        raise _Intercepted(solve)

    try:
        _listen(call, stop)
    except _Intercepted as stopped:
        solve: Solve = stopped.args[0]
    return solve


def unheard(call: Callable[[], _T]) -> _T:
    token = _listener.set(None)
    try:
        return call()
    finally:
        _listener.reset(token)


def try_out(call: Callable[[], _T]) -> tuple[_T, bool]:
    """Return a function's result, and whether it has solves whose sensitivities can serve.

    If there are any, it is called twice, to see that it makes the same ones.
    """
    result, first = _listen(call)
    if not first or not all(solve.is_smooth for solve in first):
        return result, False
    result, second = _listen(call)
    return result, len(first) == len(second) and all(
        a.form == b.form and a.numbers.tobytes() == b.numbers.tobytes()
        for a, b in zip(first, second, strict=True)
    )


class TangentProber(Prober):
    """The prober of a function that `try_out` has accepted."""

    may_be_straight = True
    _last: _Linearization | None = None

    @property
    def least_error(self) -> float:  # type: ignore[override]
        """It is at least that of a forward difference."""
        tangents = self._last.tangents if self._last else []
        return max(
            (max(tangent.solve.rtol, math.ulp(1) ** 0.5) for tangent in tangents), default=0.0
        )

    def changes(self, z: Array, value: Array, points: Iterable[Array]) -> Array:
        if self._last is None or not np.array_equal(z, self._last.z):
            self._last = _Linearization(self, z.copy(), self._last)
        linear = self._last

        def change(point: Array) -> Array:
            found = linear.change(point)
            return self.attempt(point, value) - value if found is None else found

        return np.array([change(point) for point in points])


class _Linearization:
    """The function, with each of its solves replaced by the tangent at `z`."""

    def __init__(self, prober: Prober, z: Array, last: _Linearization | None) -> None:
        sizes = np.where(sizes := prober.sizes(z), sizes, 1)
        self.attempt, self.z, self.short = prober.attempt, z, SHORT * sizes
        self.tangents: list[Tangent] = []
        #: The values that have needed real solves. Those get no more tries.
        self.real = np.zeros(len(z), bool)

        # The numbers that moved at the last point are likely to move here.
        scouts: list[Solve] = []
        if last is None:
            steps = SCOUT * sizes * (1 + np.arange(len(z)) * GOLDEN % 1)
            there = z + prober.outwards(z, steps)
            # Only its solves are of use, and it may fail.
            _, scouts = _listen(lambda: prober.attempt(there, np.empty(0)), lambda i, solve: None)
        earlier = [tangent.places >= 0 for tangent in last.tangents] if last else []

        def reply(i: int, solve: Solve) -> Array | None:
            expected = np.zeros(solve.numbers.shape, bool)
            if i < len(scouts) and scouts[i].numbers.shape == expected.shape:
                expected = scouts[i].numbers != solve.numbers
            elif i < len(earlier) and earlier[i].shape == expected.shape:
                expected = earlier[i]
            self.tangents.append(Tangent(solve, expected, len(z)))
            states = self.tangents[-1].states
            return None if states is None else states.copy()  # the function may write to it

        self.value, solves = _listen(lambda: prober(z), reply)
        if not all(solve.is_smooth for solve in solves):
            self.real[:], self.tangents = True, []

    def change(self, point: Array) -> Array | None:
        """Return how the result changes at a point, or None if that takes real solves."""
        moved = point != self.z
        if np.count_nonzero(moved & self.real):
            return None
        tangents, is_lost = self.tangents, False
        is_short = not np.count_nonzero(abs(point - self.z) > self.short)

        def reply(i: int, solve: Solve) -> Array | None:
            nonlocal is_lost
            found = None if is_lost or i >= len(tangents) else tangents[i].at(solve, is_short)
            is_lost = found is None
            return found

        found, solves = _listen(lambda: self.attempt(point, self.value), reply)
        if not is_lost and len(solves) == len(tangents):
            return found - self.value
        if is_short and moved.sum() == 1:
            self.real |= moved
        return None
