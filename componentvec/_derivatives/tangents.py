"""One traced solve, as a straight line in its numbers."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from .._backends import Array
from .differences import ULPS

#: Numbers whose relative moves agree to this share are taken to be multiples of one value.
#: Rounding makes such moves differ by a hundredth of that.
TOGETHER = 1e-7
#: Numbers have moved along a direction if each is within this share of its move, and rounding.
ALONG = 1e-9
#: A solve takes up to this many directions for each value at once. One by one, each direction
#: costs two solves for every probe.
SPARE = 4
#: A number leaps if it moves by this share of itself, or of 1. The solve is then another one.
LEAP = 0.1
#: Real solves that test a slope, or stand in for one, have at most this `rtol`. Across a ramp or a
#: switch, a coarser solve is a staircase in its numbers, with treads that are wide and flat.
FINE = 1e-8
#: An error may be this many times its tolerance, as it is beyond a kink.
SLACK = 30
#: A slope that real solves miss by less than this share stands, however fine its tolerance.
MISS = 1e-3

_EPS = np.finfo(float).eps


class Solve(Protocol):
    """A solve that is about to run. Its states have a row for each time."""

    graph: Any
    #: Solves with equal forms differ only in their numbers.
    form: Any
    #: The start, and then the inputs of the graph.
    numbers: Array
    rtol: float

    @property
    def scale(self) -> Array:
        """About the `atol` of each state."""

    @property
    def is_smooth(self) -> bool:
        """Whether no switch depends on the state."""

    @property
    def switching(self) -> list[int]:
        """The positions of the numbers that move a switch in time."""

    @property
    def may_be_steep(self) -> bool:
        """Whether the model may have a ramp or a kink, which a step could pass over unseen."""

    @property
    def most_directions(self) -> int:
        """How many directions `follow` can take at once."""

    def finer(self, rtol: float) -> Solve:
        """Return this solve with its tolerances tightened to `rtol`, if they are looser."""

    def run(self, move: Array | None = None) -> Array | None:
        """Return the states, with `move` added to the numbers, or None if it fails."""

    def follow(self, directions: Array) -> tuple[Array, Array] | None:
        """Return the states, and their derivatives along each row, or None if that fails."""


class Tangent:
    """Gives the states of a solve whose numbers have moved, to first order.

    The `directions`, of which no two move the same number, are integrated together. They then share
    their steps, so that columns which depend on each other still do. Any other direction is
    integrated when it comes. Numbers that move a switch, or whose sensitivities real solves do
    not bear out, are answered by real solves.
    """

    def __init__(self, solve: Solve, directions: Array) -> None:
        self.solve, self.error = solve, solve.rtol
        #: The positions of the numbers that need real solves.
        self.real = list(solve.switching)
        self.rounding = 2 * ULPS * _EPS * abs(solve.numbers)
        self.leap = LEAP * np.maximum(abs(solve.numbers), 1)
        #: Whether the directions have been all that was needed.
        self.has_served = True
        found = solve.follow(directions) if len(directions) and solve.is_smooth else None
        self.directions = directions = directions[:0] if found is None else directions
        self.leaders = abs(directions).argmax(1)
        self.lengths = directions[np.arange(len(directions)), self.leaders]
        self.states = solve.run() if found is None else found[0]
        if self.states is not None:
            self.slopes = np.zeros((*self.states.shape, 0)) if found is None else found[1]
        if found is not None:
            self.real += self._refuted(directions, *found)

    def at(self, solve: Solve, is_short: bool) -> Array | None:
        """Return the states of a nearby solve, or None if the tangent would be wrong for it."""
        if self.states is None or solve.form != self.solve.form:
            return None
        move = solve.numbers - self.solve.numbers
        size = abs(move)
        if is_short and np.count_nonzero(size > self.leap):
            return None
        if self.real and move[self.real].any():
            return self._by_real_solves(move)
        shares = move[self.leaders] / self.lengths
        is_along = abs(move - shares @ self.directions) <= ALONG * size + self.rounding
        if np.count_nonzero(is_along) == len(move):
            return self.states + self.slopes @ shares
        self.has_served = False
        return self._along(move)

    def directions_for(self, solve: Solve) -> Array:
        """Return directions in which the same numbers of another solve move in proportion."""
        is_zero = (solve.numbers == 0) | (self.solve.numbers == 0)
        return np.where(is_zero | (self.directions == 0), self.directions, solve.numbers)

    def _along(self, move: Array) -> Array | None:
        assert self.states is not None
        sizes = abs(self.solve.numbers)
        share = np.max(abs(move) / np.where(sizes, sizes, 1))
        if not np.isfinite(share) or (found := self.solve.follow(move[None] / share)) is None:
            return None
        # It took other steps than the rest, and the states show what difference that makes.
        states, slopes = found
        if self._refuted(move[None] / share, states, slopes):
            return self._by_real_solves(move)
        if largest := abs(states).max():
            self.error = max(self.error, abs(states - self.states).max() / largest)
        return self.states + slopes[..., 0] * share

    @cached_property
    def _fine(self) -> Solve:
        return self.solve.finer(FINE)

    @cached_property
    def _fine_states(self) -> Array | None:
        return self._fine.run()

    def _by_real_solves(self, move: Array) -> Array | None:
        if self._fine_states is None or (there := self._fine.run(move)) is None:
            return None
        return self.states + (there - self._fine_states)

    def _refuted(self, directions: Array, states: Array, slopes: Array) -> list[int]:
        """Return the numbers of each direction along which real solves change otherwise.

        A narrow ramp is a step in a state's derivative, which error control finds. In that of a
        sensitivity it is a spike, on which no step need land.
        """
        if not self.solve.may_be_steep:
            return []
        solve, fine = self.solve, self._fine
        heights, widest = abs(states).max(0), np.cbrt(fine.rtol)
        noise = widest**2 * heights + SLACK * (fine.scale + widest * solve.scale)
        # No state that has a size changes by a larger share than the numbers do.
        rates = abs(slopes).max(0) / np.where(heights > noise, heights, np.inf)[:, None]
        steps = widest / np.maximum(rates.max(0), 1)

        def agrees(shares: Array, middle: Array | None = None) -> bool:
            ahead, behind = fine.run(shares @ directions), fine.run(-shares @ directions)
            if ahead is None or behind is None:
                return False
            change = (ahead - behind) / 2
            allowed = noise + max(MISS, SLACK * solve.rtol) * abs(change).max(0)
            if middle is not None:  # on a kink, the slope of either side will do
                allowed += abs(behind + change - middle).max(0)
            return bool((abs(change - slopes @ shares) <= allowed).all())

        # Unequal shares, so that the effects of two directions do not cancel.
        if agrees(steps * np.geomspace(1, 0.6, len(steps))):
            return []
        wrong = [not agrees(shares, self._fine_states) for shares in np.diag(steps)]
        return np.flatnonzero(directions[wrong].any(0)).tolist()


def suggested(solve: Solve, moves: Array, count: int) -> Array:
    """Return directions for numbers that move like this when all of `count` values do."""
    numbers, groups = solve.numbers, _groups(solve.numbers, moves, solve.switching)
    if len(groups) > min(SPARE * count, solve.most_directions):
        groups = []
    directions = np.zeros((len(groups), len(numbers)))
    for direction, group in zip(directions, groups, strict=True):
        direction[group] = (numbers if numbers[group[0]] else moves)[group]
    return directions


def _groups(numbers: Array, moves: Array, left_out: list[int]) -> list[list[int]]:
    """Sort the numbers that move into groups that move in proportion. Zeros must move equally."""
    moving = set(np.flatnonzero(np.isfinite(moves) & (moves != 0)).tolist()) - set(left_out)
    sizes, steps = numbers.tolist(), moves.tolist()
    groups: list[list[int]] = []
    last = (False, 0.0)
    for is_zero, rate, i in sorted((not sizes[i], steps[i] / (sizes[i] or 1), i) for i in moving):
        if not groups or is_zero != last[0] or abs(rate - last[1]) > TOGETHER * abs(rate):
            groups.append([])
        groups[-1].append(i)
        last = is_zero, rate
    return sorted(map(sorted, groups))
