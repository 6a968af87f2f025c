"""Probing the cost around one point: its curvatures, and whether any way leads down."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .._backends import Array
from .._derivatives.differences import DEPTH, FINEST, GOLDEN
from .._derivatives.ladder import RATIO, ROUGH
from .._derivatives.prober import REACH
from .covariance import CLEAR
from .loop import Point, Search

#: A result carries about this many roundings of its largest term.
ROUNDINGS = 10
#: The relative error of a curvature that ends the search for its step.
SMOOTH = 1e-3
#: Each try along a line is this many times longer or shorter than the last.
STRIDE = 4
#: A bowl is measured this many times at most.
TURNS = 5
#: A step has kept its promise if its gain is right to this share.
KEPT = 0.1


class Line(NamedTuple):
    """The cost changes by ``slope * t + bend * t**2 / 2`` at ``t * move``, to within `error`."""

    move: Array
    slope: float
    bend: float
    error: float
    #: The change at `move` itself.
    change: float
    #: No curvature shows beyond rounding.
    is_flat: bool = False

    @property
    def doubt(self) -> float:
        return self.error / abs(self.bend) if self.bend else math.inf


class Bowl(NamedTuple):
    """A parabola over several directions, turned so that they are independent."""

    moves: Array
    slopes: Array
    bends: Array
    errors: Array

    @classmethod
    def of(cls, moves: Array, slopes: Array, bends: Array, errors: Array) -> Bowl:
        """`bends` is a matrix here, and `errors` is for its diagonal."""
        units = np.sqrt(np.maximum(abs(np.diag(bends)), errors))
        units = 1 / np.where(units > 0, units, 1)
        values, vectors = np.linalg.eigh(bends * np.outer(units, units))
        turn = vectors.T * units
        errors = np.maximum(turn**2 @ errors, len(values) * np.finfo(float).eps)
        return cls(turn @ moves, turn @ slopes, values, errors)

    @property
    def is_firm(self) -> Array:
        return self.bends > CLEAR * self.errors

    def step(self) -> tuple[Array, float]:
        """Return Newton's step, and the gain that it promises. It never leads uphill."""
        lengths = -self.slopes / np.maximum(abs(self.bends), CLEAR * self.errors)
        return lengths @ self.moves, float(-lengths @ self.slopes / 2)

    def spread(self, gain: float) -> Array:
        """Return how far each value may be from the floor of the bowl, if this gain is left."""
        return np.sqrt(2 * gain / np.maximum(abs(self.bends), self.errors) @ self.moves**2)


class Survey:
    """Keeps the lowest of its probes.

    `sizes` are moves that are long for each value, and `rounding` is that of the cost. `place`
    brings a point onto the constraints, or returns None if it cannot.
    """

    def __init__(
        self,
        search: Search,
        point: Point,
        sizes: Array,
        rounding: float,
        place: Callable[[Array], Array | None] = lambda z: z,
    ) -> None:
        self.search, self.prober, self.place = search, search.prober, place
        self.point = self.lowest = point
        self.sizes, self.rounding = sizes, rounding
        self.first_step = math.cbrt(self.prober.eps)

    @property
    def gain(self) -> float:
        return self.point.cost - self.lowest.cost

    def change(self, move: Array, *, may_clip: bool = False) -> float:
        """Return the cost's change, which is infinite if the move is not allowed or fails."""
        z = self.point.z + move
        inside = self.prober.within(z)
        if (
            not (may_clip or inside is z or (inside == z).all())
            or (placed := self.place(inside)) is None
        ):
            return math.inf
        there = self.search.evaluate(placed, self.point)
        if there.cost < self.lowest.cost:
            self.lowest = there
        return there.cost - self.point.cost

    def length(self, move: Array) -> float:
        return float((abs(move) / self.sizes).max())

    def descend(self, move: Array, promised: float) -> float:
        """Search along a move. Return by what share the gain at its end missed the promise.

        A long one is followed outward from the values' sizes, while the cost keeps to its parabola.
        """
        if not 0 < (length := self.length(move)) < math.inf:
            return math.inf
        share, last, missed = min(1, 1 / length), 0.0, math.inf
        while True:
            change, part = self.change(share * move, may_clip=True), min(share, 1)
            if share == 1 and promised:
                missed = abs(change / promised + 1)
            is_hidden = share < 1 and abs(change) <= self.rounding
            if not (change < last or is_hidden):
                break
            is_due = -change > promised * part * (2 - part) * (0.5 if share < 1 else 1 + KEPT)
            if not (is_due or is_hidden):
                return missed
            share, last = min(share * STRIDE, 1) if share < 1 else share * 2, min(change, last)
        for _ in range(8) if not last else ():
            share /= STRIDE
            if promised and promised * share <= self.rounding:
                break
            if self.change(share * move, may_clip=True) < 0:
                break
        return missed

    def line(self, move: Array) -> Line:
        """Find a step along `move` over which the cost is a parabola. The first try is `move`."""
        z, prober = self.point.z, self.prober
        move = move if (move * z / self.sizes**2 * ~prober.logged).sum() >= 0 else -move
        line = first = self._cubic(move)
        if line.doubt <= SMOOTH:
            return line
        # Wider steps get past rounding and noise. Finer ones fit a narrow feature.
        lower, upper = prober.limits(z)
        room = np.maximum(upper - z, z - lower)
        widest, tried = np.min(room / abs(move), where=move != 0, initial=np.inf), [line]
        near, share = 1 / self.length(move), 1.0
        while line.doubt > SMOOTH and share < (
            widest if line.is_flat else min(near / RATIO, widest)
        ):
            share = min(share * (REACH if line.is_flat and line.doubt > 1 else RATIO**1.5), widest)
            share = near if share > near > share / REACH and self.length(line.move) < 0.5 else share
            tried.append(line := self._cubic(share * move))
        flat = [line for line in tried if line.is_flat]
        if flat and line.doubt > SMOOTH and not line.is_flat:
            tried.append(self._cubic(np.sqrt(abs(flat[-1].move * line.move)) * np.sign(move)))
        line, finest = first, np.maximum(FINEST * prober.eps * abs(z), DEPTH * abs(move))
        is_open = min(line.doubt for line in tried) > SMOOTH
        while is_open and not line.is_flat and (abs(line.move) > RATIO**2 * finest).any():
            tried.append(line := self._cubic(np.sign(move) * abs(line.move) / RATIO**2))
            is_open = line.doubt > SMOOTH
        best = min(tried, key=lambda line: line.doubt)
        if best.doubt > ROUGH and flat and self.length(flat[-1].move) > SMOOTH:
            return flat[-1]
        if best.doubt <= ROUGH:
            return best
        # The cost may rise as a higher power, which is no kink.
        narrowing = self.length(line.move) / self.length(first.move)
        is_cup = narrowing < 1 and abs(line.change) <= first.change * narrowing**1.5 < math.inf
        return first._replace(slope=0 if is_cup else first.slope, is_flat=is_cup)

    def _cubic(self, move: Array) -> Line:
        """Lay a cubic through three probes. Its last term is the error of the parabola."""
        z = self.point.z
        move = (z + move) - z
        ahead = self.change(move)
        is_near = self.length(move) < 0.5  # further out, the other side may be past zero
        behind = self.change(-move) if is_near or ahead == math.inf else math.inf
        if ahead == math.inf:
            move, ahead, behind = -move, behind, ahead
        b, c = -1 if behind < math.inf else GOLDEN, 1 - GOLDEN
        if ahead < math.inf:
            second = (behind if b < 0 else self.change(b * move)) / b
            inner = self.change(c * move)
            upper, lower = (ahead - second) / (1 - b), (inner / c - second) / (c - b)
            cubic = (upper - lower) / (1 - c)
            if math.isfinite(cubic):
                half = upper - cubic * (1 + b)
                rounding = self.rounding + ROUNDINGS * self.prober.eps * abs(ahead)
                rounding *= 1 if b < 0 else ROUNDINGS
                is_flat = abs(half) + abs(cubic) <= ROUNDINGS * rounding
                error = abs(cubic) + rounding / ROUNDINGS
                return Line(move, ahead - half - cubic, 2 * half, error, ahead, is_flat)
        return Line(move, 0, 0, math.inf, math.inf)

    def bowl(self, lines: list[Line]) -> Bowl:
        """Measure how the lines bend together, with one call for each pair."""
        moves = np.reshape([line.move for line in lines], (len(lines), len(self.sizes)))
        slopes, bends, errors = np.reshape([line[1:4] for line in lines], (-1, 3)).T
        matrix = np.diag(bends)
        for (i, a), (j, b) in itertools.combinations(enumerate(lines), 2):
            both = self.change(a.move + b.move) - a.change - b.change
            matrix[i, j] = matrix[j, i] = both if math.isfinite(both) else 0
        return Bowl.of(moves, slopes, matrix, errors)

    def bowls(
        self, moves: Array, known: list[Line] | None = None
    ) -> Iterator[tuple[Bowl, list[Line]]]:
        """Measure a bowl over these moves, and again along its own directions until it is firm.

        Along a valley the curvature is a small difference, and each turn gains some five digits.
        """
        for turn in range(TURNS):
            lines = known if known and not turn else [self.line(move) for move in moves]
            smooth = [line for line in lines if line.doubt <= ROUGH]
            yield (bowl := self.bowl(smooth)), lines
            if (abs(bowl.bends) > bowl.errors / ROUGH).all():
                return
            width = np.median([self.length(line.move) for line in smooth])
            widths = (width / np.sqrt(np.maximum(abs(bowl.bends), bowl.errors))).clip(max=ROUGH)
            turned = [
                move * w / self.length(move) for move, w in zip(bowl.moves, widths, strict=True)
            ]
            moves = np.array(turned + [line.move for line in lines if line.doubt > ROUGH])

    def examine(self, moves: Array, floor: float, known: list[Line] | None = None) -> Finding:
        """Look for a gain above `floor` along these moves, and along any mix of them."""
        for bowl, lines in self.bowls(moves, known):
            # A step that is far too wide for its value has errors that are not the cost's own.
            errors = [(line.error, abs(line.bend)) for line in lines if line.doubt <= ROUGH]
            modest = [error for error, bend in errors if bend <= SMOOTH * abs(self.point.cost)]
            noise = max(modest, default=min(errors, default=(0,))[0])
            step, promised = bowl.step()
            missed = self.descend(step, promised) if promised > self.rounding / ROUNDINGS else 1
            for down in bowl.moves[:1][bowl.bends[:1] < 0]:
                self._explore(down / self.length(down) * SMOOTH)
            if bowl.is_firm.all() or self.gain > max(floor, noise, 2 * promised):
                break
        others = [line for line in lines if line.doubt > ROUGH]
        for line in sorted(others, key=lambda line: -abs(line.slope))[:4]:
            if abs(line.slope) > self.rounding:
                self.descend(-math.copysign(1, line.slope) * line.move, 0)
        flat = np.array([line.move / self.length(line.move) for line in others if line.is_flat])
        for sign in (1, -1) if len(flat) > 1 else ():  # as for a * b at zero
            self._explore(ROUGH * sign ** np.arange(len(flat)) @ flat)
        return Finding(bowl, promised, missed, noise, len(flat), len(others) - len(flat))

    def _explore(self, move: Array) -> None:
        self.descend(move, 0)
        self.descend(-move, 0)


class Finding(NamedTuple):
    bowl: Bowl
    #: The gain that Newton's step promised, and the share of that by which it missed.
    promised: float
    missed: float
    #: The largest error of a probe.
    noise: float = 0.0
    #: The numbers of directions that are flat, and that have a kink, a jump or only noise.
    flat: int = 0
    rough: int = 0
