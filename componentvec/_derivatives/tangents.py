"""A batch of traced solves, as a straight line in its numbers."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from .._backends import Array

#: A member gets a sensitivity by each number that moves, if there are at most this many for each
#: value of the function. Otherwise it gets one along each probe.
SPARE = 4
#: A number leaps if it moves by this share of itself, or of 1. The solve is then another one.
LEAP = 0.1
#: Real solves that test a slope, or stand in for one, have at most this `rtol`. Across a ramp or a
#: switch, a coarser solve is a staircase in its numbers, with treads that are wide and flat.
FINE = 1e-8


class Solve(Protocol):
    """Members that are about to be solved. The states of each have a row for each time."""

    #: Solves with equal forms differ only in their numbers.
    form: Any
    #: A row for each member: its start, and then the inputs of its graph.
    numbers: Array
    rtol: float

    @property
    def is_smooth(self) -> bool:
        """Whether any sensitivities of it can be right."""

    def run(self) -> Array | None:
        """Return the states, or None if a member fails."""

    def run_finely(self, numbers: Array) -> Array | None:
        """Do that with other numbers, and an `rtol` of at most `FINE`."""

    def follow(self, rows: Array, directions: Array) -> Array:
        """Return the derivative of each of these members along its direction, or else NaN."""


class Tangent:
    """Gives the states of a solve whose numbers have moved, to first order.

    The numbers that are `expected` to move get their sensitivities together, and any others when
    they do move. Those that get none are answered by real solves. `count` is that of the
    function's values.
    """

    def __init__(self, solve: Solve, expected: Array, count: int) -> None:
        self.solve, self.most, self.states = solve, SPARE * count, solve.run()
        self.leap = LEAP * np.maximum(abs(solve.numbers), 1)
        #: For each number, the row of its sensitivity among the `slopes`, or -1.
        self.places = np.full(solve.numbers.shape, -1)
        self.is_real = np.zeros(0, bool)
        if self.states is not None:
            self.slopes = self.states[:0]
            self._learn(expected)

    def at(self, solve: Solve, is_short: bool) -> Array | None:
        """Return the states of a nearby solve, or None if the tangent would be wrong for it."""
        if self.states is None or solve.form != self.solve.form:
            return None
        members, _ = moved = (solve.numbers != self.solve.numbers).nonzero()
        if not len(members):
            return self.states.copy()
        lengths, places = solve.numbers[moved] - self.solve.numbers[moved], self.places[moved]
        if is_short and np.count_nonzero(abs(lengths) > self.leap[moved]):
            return None
        if np.count_nonzero(places < 0):
            if not self._learn(solve.numbers != self.solve.numbers):
                return self._along(solve.numbers, np.unique(members))
            places = self.places[moved]
        if np.count_nonzero(self.is_real[places]):
            return self._by_real_solves(solve.numbers)
        states, changes = self.states.copy(), lengths[:, None, None] * self.slopes[places]
        if members[0] == members[-1]:
            states[members[0]] += changes.sum(0)
        else:
            np.add.at(states, members, changes)
        return states

    def _learn(self, moving: Array) -> bool:
        """Find the sensitivities by these numbers, unless they are too many."""
        if (moving | (self.places >= 0)).sum(1).max(initial=0) > self.most:
            return False
        members, columns = (moving & (self.places < 0)).nonzero()
        directions = 1.0 * (columns[:, None] == np.arange(moving.shape[1]))
        if len(members):
            slopes = self.solve.follow(members, directions)
            self.places[members, columns] = len(self.slopes) + np.arange(len(slopes))
            self.is_real = np.append(self.is_real, self._are_missing(members, slopes))
            self.slopes = np.concatenate([self.slopes, slopes])
        return True

    def _are_missing(self, members: Array, slopes: Array) -> Array:
        assert self.states is not None
        return (np.isfinite(self.states[members]) & ~np.isfinite(slopes)).any((1, 2))

    def _along(self, numbers: Array, members: Array) -> Array | None:
        assert self.states is not None
        base = self.solve.numbers[members]
        moves = np.where(numbers[members] == base, 0, numbers[members] - base)
        if not np.isfinite(moves).all():
            return None
        changes = self.solve.follow(members, moves)
        if self._are_missing(members, changes).any():
            return self._by_real_solves(numbers)
        states = self.states.copy()
        states[members] += changes
        return states

    @cached_property
    def _fine_states(self) -> Array | None:
        return self.solve.run_finely(self.solve.numbers)

    def _by_real_solves(self, numbers: Array) -> Array | None:
        if self._fine_states is None or (there := self.solve.run_finely(numbers)) is None:
            return None
        return self.states + (there - self._fine_states)
