"""Finding out why a solve takes short steps, from a few calls of its function near one state."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._backends import Array
from .engines.problem import STUCK, Problem

#: Probes move each value by this share of itself. Single precision resolves that, and over so short
#: a way the fourth difference of a smooth function is below the rounding of double precision.
NUDGE = 1e-5
#: The calls in a step of RK45.
STAGES = 6
#: An explicit method is held back by stiffness if a step times the fastest rate exceeds this. At
#: the default `rtol`, accuracy alone asks for about 0.1, and RK45 is unstable beyond 3.3.
STIFF = 1.0
#: A switch chatters if an average step across it moves a value by fewer tolerances than this.
CHATTER = 1000
#: A solve that has more calls than this still to come is not allowed to chatter.
ENDLESS = 1e6
#: Nobody waits for this many calls.
HOPELESS = 1e14
#: No step is shorter than about this many roundings of the time.
TICKS = 100
#: A value that grows to this many times its size just before a failure may be its cause.
OUTGROWN = 1e3
#: The growth of at most this many values is measured, at a call for each.
MOST_LOST = 50

CHATTERS = (
    "A switch on the state flips at every step, so the solve would hardly move. Make the switch "
    "smooth, as np.tanh does for np.sign, or end the solve there with an event."
)
_TOO_LARGE = (
    "The problem is stiff, and RK45 would need about {:.0e} more calls. With {:,} values, pass "
    "method='BDF' and a jac_sparsity on engine='scipy', or method='RK45' to wait for it."
)


class Stiff(Exception):
    """It has the calls that the explicit method would still need."""


class Noisy(Exception):
    """It has the least `atol` that rounding allows each value."""


class Watch:
    """It looks at one solve now and then, and says when going on as it is would be a waste."""

    def __init__(
        self,
        problem: Problem,
        eps: float,
        follows: Any,
        patience: float,
        can_switch: bool,
        *,
        must_move: bool,
    ) -> None:
        """`follows` tells where `atol` may rise. Stiffness may cost `patience` more calls.

        `must_move` says that a larger `atol` is meant to get it past an earlier failure.
        """
        self.must_move, self.remaining = must_move, math.inf
        self.problem, self.eps, self.follows = problem, eps, follows
        self.patience, self.can_switch = patience, can_switch
        self.rtol, self.atol = problem.options["rtol"], problem.options["atol"]
        self.was_on_a_switch = False
        self.calls = 0

    def look(self, t: float, y: Array, pace: float, used: int) -> str:
        """Return why the solve must fail, if it must. Raise if it should begin again otherwise.

        `pace` is the time that it has gained for each call, of late.
        """
        remaining = abs(self.problem.span[1] - t) / pace if pace else 0
        if remaining < used or not np.isfinite(y).all():
            return ""
        before, self.remaining = self.remaining, remaining
        if self.must_move and 2 * remaining > before > ENDLESS**1.5:
            return CHATTERS
        # If it is not speeding up, only an event could end it.
        if (
            used > ENDLESS
            and math.inf > 2 * remaining > before > HOPELESS
            and not self.problem.events
        ):
            return STUCK
        with np.errstate(all="ignore"):
            return self._judge(t, y, STAGES * pace, remaining)

    def at_failure(self, t: float, y: Array, step: float, sizes: Array) -> Array:
        """Return the least `atol` with which each value can cross a jump in its derivative.

        A value that has far outgrown its size may be blowing up, so it is held to that size.
        """
        first, last = self.problem.span
        tick = math.copysign(max(TICKS * math.ulp(max(abs(t), abs(first))), step), last - first)
        with np.errstate(all="ignore"):
            y = np.where(abs(y) > OUTGROWN * sizes, y / abs(y) * sizes, y)
            here = self.rate(t, y)
            ahead = self.rate(sorted([first, t + tick, last])[1], y + tick * here)
            floor = abs(tick) * np.maximum(abs(here), abs(ahead))
            return np.where(floor > self._tolerance(y), floor, 0)

    def growth(self, t: float, y: Array, moves: Array) -> float:
        """Return how fast the values that may move would grow by themselves, if they do."""
        (first, last), some = self.problem.span, moves.nonzero()[0][-MOST_LOST:]
        with np.errstate(all="ignore"):
            here = self.rate(t, y)
            changes = [self.rate(t, y + moves * (np.arange(len(y)) == i)) - here for i in some]
            block = np.nan_to_num(np.array(changes)[:, some] / moves[some], posinf=0, neginf=0)
        return float((np.linalg.eigvals(block).real * np.sign(last - first)).max(initial=0))

    def leaves_zero(self, t: float, y: Array, which: Array) -> bool:
        """Tell whether zero is an unstable rest for any of these values."""
        way = self.problem.span[1] - self.problem.span[0]
        for i in which.nonzero()[0][:MOST_LOST]:
            at, near = (
                self.rate(t, np.where(np.arange(len(y)) == i, x, y))[i] for x in (0, self.atol)
            )
            if at == 0 and way * near.real > 0:
                return True
        return False

    def rate(self, t: float, y: Array) -> Array:
        """Call the function at a state that no solver asked for, where it may well fail."""
        problem = self.problem
        self.calls += 1
        try:
            if problem.vectorized:
                return problem.fun(t, y[:, None].copy(), *problem.args)[:, 0]
            return problem.fun(t, y.copy(), *problem.args)
        except Exception:
            return np.full_like(y, np.nan)

    def _tolerance(self, y: Array) -> Array:
        return self.atol + self.rtol * abs(y)

    def _judge(self, t: float, y: Array, step: float, remaining: float) -> str:
        here = self.rate(t, y)
        # A fixed draw, so that a solve repeats.
        shares = np.random.default_rng(0).choice([-1, -0.7, 0.6, 0.9], len(y))
        noise = self._noise(t, y, here, NUDGE * shares * abs(y))
        if (is_noisy := self.follows & (step * noise > self._tolerance(y))).any():
            # The finer the precision, the further a value that holds only rounding has to go.
            floor = np.where(is_noisy, self.eps**-0.2 * step * noise, 0)
            effect = step * abs(self.rate(t, y + shares * floor) - here)
            # An implicit step forgets the noise in a value that settles much faster.
            is_forgotten = is_noisy & ~(effect < 5 * STAGES * floor)
            if not is_forgotten.any():  # the values that it drives are no more exact
                raise Noisy(np.fmax(floor, effect))
            if (is_noisy & ~is_forgotten).any():
                raise Noisy(np.where(is_forgotten, 0, floor))

        was, self.was_on_a_switch = self.was_on_a_switch, self._chatters(t, y, shares, noise, step)
        if self.was_on_a_switch:
            return CHATTERS if was and remaining > ENDLESS else ""

        # A value that has come to rest at zero must move by more than the others' rounding.
        least = NUDGE * self.atol / self.rtol * (y != 0)
        nudge = shares * (max(NUDGE, math.sqrt(self.eps)) * abs(y) + least)
        if remaining <= self.patience or step * self._fastest_rate(t, y, here, nudge) < STIFF:
            return ""
        if self.can_switch:
            raise Stiff(remaining)
        return _TOO_LARGE.format(remaining, len(y))

    def _noise(self, t: float, y: Array, here: Array, nudge: Array) -> Array:
        """Measure the rounding in the function by differences, after Moré and Wild (2011).

        A switch would pass for noise, but lies on only one side.
        """
        sides = [
            [here, *[self.rate(t, y + way * k * nudge) for k in range(1, 7)]] for way in (1, -1)
        ]
        return abs(np.diff(sides, 4, axis=1)).max(1).min(0) / 8

    def _chatters(self, t: float, y: Array, shares: Array, noise: Array, step: float) -> bool:
        """Tell whether the state lies on a switch, and each step is as short as one across it."""
        tolerance = CHATTER * self._tolerance(y)
        a, b, c, d = (self.rate(t, y + k * shares * tolerance) for k in (-2, -1, 1, 2))
        is_switch = abs(c - b) > 10 * (abs(b - a) + abs(d - c)) + 100 * noise
        moves = step * abs(c - b) / tolerance
        return bool((is_switch & (moves > CHATTER**-2) & (moves < 1)).any())

    def _fastest_rate(self, t: float, y: Array, here: Array, nudge: Array) -> float:
        """Estimate the Jacobian's largest eigenvalue by the power method, in units of the nudge.

        One that is plain growth, as in a blow-up, counts as none. No method can step over that.
        """
        (first, last), units, move, growths = self.problem.span, abs(nudge), nudge, []
        for _ in range(8):
            change = np.nan_to_num(self.rate(t, y + move) - here) * (units > 0)
            growths.append(np.nan_to_num(abs(change) / units).max())
            if not 0 < growths[-1] < np.inf:
                return 0
            move, before = change / growths[-1], move
        if (abs(move - math.copysign(1, last - first) * before) <= units / 10).all():
            return 0
        return float(np.exp(np.log(growths[4:]).mean()))
