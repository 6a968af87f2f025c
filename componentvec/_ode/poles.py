"""Noticing that a step has taken a value through a zero that it can only approach."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from .._backends import Array

MESSAGE = (
    "A step has passed over a singularity, for {!r} has fallen through zero, where its derivative "
    "vanishes. If it stands for an amount, use its maximum with 0 in the model."
)


def crossed_zero(
    candidates: Iterable[int], start: Array, end: Array, rates: Callable[[int, Array], Array]
) -> int | None:
    """Return the position of such a value, among those that began above zero and ended below it.

    ``-s / (k + s)`` looks like a constant to a step that is far longer than `k`, on both sides of
    zero. `rates` gets 0 or -1 for the first or the last time, and a state. All are flat arrays.
    """
    for i in candidates:
        at_zero = end + 0
        at_zero[i] = 0
        if rates(-1, at_zero)[i] == 0 and rates(-1, end)[i] < 0 and rates(0, start)[i] < 0:
            return i
    return None
