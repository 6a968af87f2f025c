"""The search for a least sum of squares."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import optimize
from scipy.optimize import OptimizeResult

from .._axis.paths import listing
from .._backends import Array
from .._callbacks.matrices import dense
from .._derivatives.columns import scale_columns, scale_rows, without
from .._derivatives.differences import GOLDEN, magnitude
from .._derivatives.ladder import RATIO
from .._derivatives.prober import REACH
from .._derivatives.slopes import ENOUGH, Differentiator, Slopes, is_straight
from .linear import SMALL, Linear
from .loop import Frame, Point, Search, Stopped, Verdict
from .loss import weigh
from .naming import relay
from .survey import KEPT, ROUNDINGS, SMOOTH, Survey

#: A gain matters if it is this share of what one standard error costs. The estimates then move by
#: 1% of their errors. With noise in the model, a gain must be the root of this to be worth a run.
MATTERS = 1e-4
#: With fewer spare residuals than this, a standard error is a large share of the cost. A model
#: without noise is then fitted as closely as if it had this many.
FEW = 100
#: With exact data, a step that moves no value by more than this share of its size is the last.
TINY = 1e-7
#: A value that has shrunk to this share of its size at the start is zero.
VANISHED = 1e-15
#: A value is weak if a move by its own size changes the residuals by less than this share of them.
WEAK = 0.01
#: A run's first step moves the values by about this share of their units. Longer ones lose a value
#: more often, and shorter ones cost a Jacobian for each halving.
FIRST_STEP = 0.2
#: SciPy's default for `ftol`, `xtol` and `gtol`. A larger one is the user's wish to stop early.
USUAL_TOLERANCE = 1e-8
#: Curvatures are measured over at most this many directions at once, for a call for each pair.
DIRECTIONS = 20

NOT_SMOOTH = (
    "The model is not smooth here. If it solves a differential equation, give that a smaller rtol."
)


def no_effect(names: Iterable[str]) -> str:
    return (
        f"No change of {listing(names)} that was tried had any effect; if a value is far larger "
        "than its start, give its typical size with scale="
    )


class _Leave(Exception):
    """MINPACK has asked for a point outside the bounds, or for one too many."""


class Squares(Search):
    """`options` are SciPy's, in the search space. `label` names a value."""

    def __init__(
        self,
        differentiator: Differentiator,
        method: str | None,
        options: dict[str, Any],
        label: Callable[[Any], str],
    ) -> None:
        super().__init__(differentiator)
        self.method, self.label = method, label
        self.options = {name: value for name, value in options.items() if value is not None}
        self.options |= {name: None for name in ("ftol", "xtol") if options.get(name, 1) is None}
        self.limit = self.options.pop("max_nfev", math.inf)
        self.is_robust = self.options.get("loss", "linear") != "linear"
        #: Why SciPy's last run ended, as its status.
        self.status = 2
        self.first_sizes: Array | None = None
        #: Whether the last point that was judged leaves no cost but rounding.
        self.is_exact = False
        self._noise: tuple[Slopes, tuple[float, bool]] | None = None
        self._linear: tuple[Slopes, Linear] | None = None

    def cost(self, value: Array) -> float:
        return weigh(value, self.options).cost if self.is_robust else float(value @ value) / 2

    def weights(self, point: Point) -> Array | None:
        """Return what makes a plain sum of squares have the cost's gradient, unless that is 1."""
        return weigh(point.value, self.options).weights if self.is_robust else None

    def glance(self, point: Point) -> Point:
        """If each value's size suits its effect, any differences will do for the first run."""
        z, value, near = point.z, point.value, point.slopes
        sizes = self.prober.sizes(z)
        if self.differentiator.is_exact or self.method == "lm" or np.count_nonzero(sizes) < len(z):
            return self.measure(point)
        steps = self.differentiator.first_steps(z) if near is None else near.steps
        matrix = self.differentiator.follow(z, value, near)
        slopes = Slopes.of(z, matrix, 0 if near is None else near.errors, steps)
        effects = sizes * slopes.norms / math.sqrt(value @ value)
        is_usual = np.count_nonzero((effects > WEAK) & (effects < 1 / SMOOTH)) == len(z)
        return (
            point._replace(slopes=slopes) if is_usual or near is not None else self.measure(point)
        )

    def measure(self, point: Point) -> Point:
        slopes = self.differentiator.measure(point.z, point.value, point.slopes)
        if not isinstance(slopes.matrix, np.ndarray) and self.method == "lm":
            slopes = slopes._replace(matrix=dense(slopes.matrix))
        return point._replace(slopes=slopes)

    def linear(self, point: Point) -> Linear:
        slopes = point.slopes
        if self._linear is None or self._linear[0] is not slopes:
            matrix, value = without(slopes.matrix, ~np.isfinite(slopes.norms)), point.value
            if (weights := self.weights(point)) is not None:
                matrix, value = scale_rows(matrix, weights), value * weights
            self._linear = slopes, Linear.of(matrix, value, slopes.errors)
        return self._linear[1]

    def wish(self, name: str) -> float:
        """A run stops when its last step is within a tolerance, so the next may be larger."""
        given = self.options.get(name) or 0
        return 10 * given if given > USUAL_TOLERANCE else 0

    # Units

    def units(self, point: Point, matrix: Any, norms: Array, value: Array) -> tuple[Array, Array]:
        """Return each value's size, unless that says little of how far it may have to go.

        A weak value may be as good as zero. Or it may be starved by one that is, as a rate is by
        its amplitude, and then steps would only throw it away. Only the first kind moves straight.
        The second array marks the starved ones.
        """
        sizes, slopes = self.prober.sizes(point.z), point.slopes
        reach = math.sqrt(value @ value) / norms  # the move that would account for the residuals
        units = np.fmin(sizes, np.maximum(reach / SMOOTH, TINY * sizes))  # an offset is no size
        weak, is_zero = (sizes < WEAK * reach) & (reach < np.inf), np.zeros(len(sizes), bool)
        if np.count_nonzero(weak) > DIRECTIONS:
            usual = np.median(reach[weak])
            return np.where(
                weak & (sizes < WEAK * usual) & ~self.prober.logged, usual, units
            ), is_zero
        for i in (weak & ~slopes.doubtful & ~self.prober.logged).nonzero()[0]:
            way = -math.copysign(1, (matrix.T @ value)[i])
            units[i] = self._straight_for(point, i, way * KEPT * reach[i])
            is_zero[i] = units[i] >= KEPT * reach[i] and sizes[i] < SMOOTH * reach[i]
        return units, ~is_zero & (units < SMOOTH * reach) & bool(np.count_nonzero(is_zero))

    def _straight_for(self, point: Point, i: int, wanted: float) -> float:
        """Return how much of a long move along one value follows its slope."""
        z, slopes, prober = point.z, point.slopes, self.prober
        size = abs(z[i])
        room = prober.upper[i] - z[i] if wanted > 0 else z[i] - prober.lower[i]
        if room <= size:
            wanted = prober.outward(z, i, abs(wanted))
        straight, step = size, min(max(size, slopes.steps[i]) or 1, abs(wanted))
        finest = VANISHED * step
        while True:
            there = z.copy()
            there[i] = np.clip(z[i] + math.copysign(step, wanted), prober.lower[i], prober.upper[i])
            change = self.evaluate(there, point).value - point.value
            if not is_straight(change, slopes.matrix @ (there - z)):
                if straight or step < finest:
                    return float(straight)
                wanted = math.copysign(step := step / math.sqrt(REACH), wanted)
            elif step >= abs(wanted):
                return float(step)
            else:
                straight, step = step, min(step * math.sqrt(REACH), abs(wanted))

    # A run

    def run(self, point: Point, boldness: float) -> Point:
        slopes = point.slopes
        if not (0 < point.cost < math.inf and slopes.norms.any()):
            return point
        (units, is_starved), given = (
            self.units(point, slopes.matrix, slopes.norms, point.value),
            self.options,
        )
        if np.count_nonzero(is_starved) and not self.is_hard:  # they wait for the next run
            slopes = slopes._replace(inert=slopes.inert | is_starved)
        if self.first_sizes is None:
            if not isinstance(scale := given.get("x_scale", "jac"), str):
                units = np.broadcast_to(scale, units.shape)
            self.first_sizes = np.maximum(self.prober.sizes(point.z), units)
        frame = Frame(self.prober, point.z, units * boldness * FIRST_STEP)
        size = math.sqrt(point.value @ point.value)
        self.latest = last = point
        at, factors = frame.start.tobytes(), frame.units / size * ~slopes.inert
        first = scale_columns(without(slopes.matrix, ~np.isfinite(slopes.norms)), factors)

        def visit(w: Array) -> Point:
            nonlocal last, at
            if at != (at := w.tobytes()):
                last = self.evaluate(frame.within(w), point, is_probe=False)
                if last.cost < self.latest.cost:
                    self.latest = last
            return last

        def residual(w: Array) -> Array:
            if visit(w).cost == math.inf and is_minpack:  # it does not back away from NaN
                return np.full_like(last.value, REACH)
            return last.value / size

        def jacobian(w: Array) -> Any:
            if visit(w) is point:
                return first.copy() if isinstance(first, np.ndarray) else first
            matrix = self.differentiator.follow(last.z, last.value, slopes, self.is_hard)
            if isinstance(matrix, np.ndarray) and self.differentiator.is_exact:
                matrix = np.nan_to_num(matrix, posinf=0, neginf=0)
            return scale_columns(matrix, factors)

        options = {name: given[name] for name in given.keys() - {"callback", "x_scale"}}
        # Noise makes a fine ftol unreachable, and each try at it costs a Jacobian.
        share = math.sqrt(MATTERS) if self.noise(point)[1] else MATTERS * KEPT
        if not self.is_robust:
            options.setdefault("ftol", share / max(len(point.value) - len(units), FEW))
        is_plain = isinstance(slopes.matrix, np.ndarray) and len(point.value) >= len(units)
        is_plain = is_plain and given.keys() <= {"ftol", "xtol", "gtol"}
        is_minpack = True
        if self.method is None and is_plain and self._minpack(residual, jacobian, frame, options):
            return self.latest

        if isinstance(given.get("x_scale"), str):
            options["x_scale"] = given["x_scale"]
        if "callback" in given:

            def outward(step: Any) -> Any:
                fields = {"x": frame.within(step.x), "fun": step.fun * size, "nfev": self.calls}
                return OptimizeResult(step, cost=step.cost * size**2, **fields)

            options["callback"] = relay(given["callback"], outward, frame.within)
        options = {"gtol": 1e-15, "x_scale": 1.0, **options}
        options["f_scale"] = given.get("f_scale", 1) / size
        # Beside many bounds "trf" may creep, where the verdict's own step goes straight there.
        if is_brief := self.method is None and is_plain and not self.is_hard:
            options["max_nfev"] = 2 * DIRECTIONS
        start = frame.start if self.latest is point else frame.inward(self.latest.z)
        is_minpack = self.method == "lm"
        found = optimize.least_squares(
            residual,
            start,
            (lambda w: dense(jacobian(w))) if is_minpack else jacobian,
            frame.bounds,
            self.method or "trf",
            **options,
        )
        self.status = found.status or 2 * is_brief
        self.long_runs += not self.status
        if found.status < 0:
            raise Stopped(found.message)
        return self.latest

    def _minpack(self, residual: Any, jacobian: Any, frame: Frame, options: dict[str, Any]) -> bool:
        """Run the fastest method, which knows no bounds. Tell whether it stayed within them."""
        (lower, upper), left = frame.bounds, 100 * len(frame.start)  # SciPy's limit on steps

        def bounded(w: Array) -> Array:
            nonlocal left
            left -= 1
            if left < 0 or (self.prober.is_bounded and np.count_nonzero((w < lower) | (w > upper))):
                raise _Leave
            return residual(w)

        # Below the rounding, `leastsq` would warn.
        wanted = {"xtol": USUAL_TOLERANCE, "gtol": 0} | options
        tolerances = {name: max(value or 0, 1e-15) for name, value in wanted.items()}
        with suppress(_Leave):  # it bears a longer first step than the others
            _, code = optimize.leastsq(
                bounded, frame.start, Dfun=jacobian, maxfev=2 * left, factor=3,
                diag=frame.start, **tolerances,
            )  # fmt: skip
            self.status = {1: 2, 2: 3, 3: 4, 4: 1}[code]
            return True
        if left < 0:
            self.status, self.long_runs = 0, self.long_runs + 1
        return left < 0

    # The verdict

    def noise(self, point: Point) -> tuple[float, bool]:
        """Return the length of the residuals' own error, and whether that is more than rounding."""
        if self._noise is None or self._noise[0] is not point.slopes:
            self._noise = point.slopes, self._measure_noise(point)
        return self._noise[1]

    def _measure_noise(self, point: Point) -> tuple[float, bool]:
        slopes = point.slopes
        terms = magnitude(point.value, self.prober.sizes(point.z), slopes.norms)
        rounding = ROUNDINGS * self.prober.eps * terms
        if not (slopes.errors > ENOUGH / RATIO**2).any():
            return rounding, False
        noise = np.median(np.where(slopes.doubtful, 0, slopes.errors * slopes.norms * slopes.steps))
        # An error is that of the finer of two steps, which makes rounding look larger.
        is_noisy = np.median(slopes.errors) > ENOUGH / RATIO**2 and noise > RATIO * rounding
        return (float(noise), True) if is_noisy else (rounding, False)

    def refined(self, point: Point) -> Point:
        """Measure the slopes with all care, if their errors could hide or feign a direction."""
        linear, live = self.linear(point), int(np.count_nonzero(point.slopes.norms))
        if linear.singular is None:
            return point
        if np.count_nonzero(linear.singular > 3 * linear.floors) >= min(live, len(point.value)):
            return point
        return point._replace(slopes=self.differentiator.refine(point.value, point.slopes))

    def judge(self, point: Point) -> Verdict:
        if not np.isfinite(point.cost + point.slopes.norms.sum()):
            return Verdict(point, "The residuals or their slopes are not finite here.")
        point, prober = self.refined(point), self.prober
        z, cost, linear = point.z, point.cost, self.linear(point)
        self.is_exact = not cost
        if not cost or (self.status == 1 and self.wish("gtol")):
            return Verdict(point)
        (noise, is_noisy), weights = self.noise(point), self.weights(point)
        noise *= 1 if weights is None else weights.max()
        length = math.sqrt(linear.value @ linear.value)
        error_cost = cost / max(len(point.value) - len(z), 2 if is_noisy else FEW)
        worthwhile = max(MATTERS * error_cost, self.wish("ftol") * cost, noise**2 / 2)
        own = prober.sizes(z)
        first = prober.sizes(prober.start) if self.first_sizes is None else self.first_sizes
        sizes = np.maximum(np.where(own, own, 1), np.minimum(first, KEPT * length / linear.norms))
        survey = Survey(self, point, sizes, noise * length / math.sqrt(len(point.value)))

        step = linear.step(prober.lower - z, prober.upper - z)
        promised, share = linear.promise(step), max(TINY, self.wish("xtol"))
        is_tiny = bool((abs(step) <= np.maximum(share * own, VANISHED * first)).all())
        self.is_exact = cost <= worthwhile or (is_tiny and cost - promised <= TINY * cost)
        is_settled = promised <= worthwhile or self.is_exact or (is_tiny and share > TINY)
        if is_settled and not self.is_exact:
            # Beside residuals so large that they round by whole units, a small value cannot show.
            idle = len(z) - np.count_nonzero(point.slopes.norms)
            is_settled = not self._finds_way_down(survey, linear, worthwhile + promised)
            if is_settled and (idle == len(z) or (idle and noise > 1 and not is_noisy)):
                return Verdict(
                    point, no_effect(map(self.label, np.flatnonzero(point.slopes.norms == 0)))
                )
        if is_settled:
            survey.lowest = point
            if promised > ROUNDINGS * survey.rounding and survey.length(step) <= SMOOTH:
                survey.change(step, may_clip=True)  # so short a step leaves the slopes as they are
            return Verdict(survey.lowest, worthwhile=worthwhile)

        missed, slight = survey.descend(step, promised), math.sqrt(MATTERS) * error_cost
        is_close = survey.length(step) <= SMOOTH and promised * missed**2 <= worthwhile
        if promised <= slight and (is_noisy or (is_close and missed <= KEPT)):
            return Verdict(survey.lowest, worthwhile=worthwhile)
        if (zero := self.at_zero(point, first)).cost == 0:
            return self.judge(self.measure(zero))
        fault = f"The cost still falls along {self.label(np.argmax(abs(step) * linear.norms))!r}."
        # Values that tend to zero are measured by their start.
        is_near = is_tiny or (missed < 1 and bool((abs(step) <= TINY * first).all()))
        if survey.gain > worthwhile + KEPT * promised:
            return Verdict(survey.lowest, fault, is_near, missed <= WEAK, worthwhile)

        # The slopes promise what no step gives: by noise, a kink, or a valley that bends.
        if self.status == 0:  # a whole run along that valley shows what is still to be had
            return Verdict(survey.lowest, fault, not self.is_robust, False, slight)
        is_near |= promised <= error_cost
        if survey.gain <= worthwhile and promised <= error_cost:
            return Verdict(point, worthwhile=worthwhile)
        if not is_near:
            found = survey.examine(self._short(survey, self._free_moves(survey, step)), worthwhile)
            if survey.gain <= worthwhile and not found.rough and found.promised <= slight:
                return Verdict(point, worthwhile=worthwhile)
            fault = NOT_SMOOTH if survey.gain <= worthwhile else fault
        return Verdict(survey.lowest, fault, is_near, False, worthwhile)

    def _free_moves(self, survey: Survey, step: Array) -> Array:
        """Return the directions that no bound blocks, or of many, the most telling ones."""
        (z, _, _, slopes), prober, sizes = survey.point, self.prober, survey.sizes
        linear = self.linear(survey.point)
        pulls = linear.matrix.T @ linear.value
        room = np.where(pulls > 0, z - prober.lower, prober.upper - z)
        is_free = (room > TINY * sizes) & ~slopes.inert
        if len(z) <= DIRECTIONS:
            return np.eye(len(z))[is_free]
        return np.array([step, pulls / linear.norms**2, pulls * sizes**2]) * is_free

    def _finds_way_down(self, survey: Survey, linear: Linear, least: float) -> bool:
        """Look for a saddle, along the directions in which the slopes hold the fit least."""
        if not self._may_be_saddle(survey, linear):
            return False
        weakest = linear.basis[-max(len(linear.basis) - linear.rank + 1, 3) :][-DIRECTIONS:]
        survey.examine(self._short(survey, weakest / linear.norms), least)
        return survey.gain > least

    def _short(self, survey: Survey, moves: Array) -> Array:
        lengths = np.max(abs(moves) / survey.sizes, axis=1, keepdims=True)
        return (moves * survey.first_step**0.5 / lengths)[lengths[:, 0] > 0]

    def _may_be_saddle(self, survey: Survey, linear: Linear) -> bool:
        """Tell whether the cost curves unlike the Jacobian's model, by two probes.

        One goes along the weakest direction, and one along all of them together.
        """
        if linear.singular is None:
            return False
        if linear.rank < (count := len(linear.singular)):
            return True
        moves = linear.basis / linear.singular[:, None] / linear.norms
        mixed = (1 - 2 * (np.arange(count) * GOLDEN % 1 > 0.5)) @ moves
        for move, share in [(moves[-1], 2), (mixed, 2 * count)][: min(count, 2)]:
            length = KEPT * math.sqrt(linear.value @ linear.value) / math.sqrt(len(linear.value))
            move = move * min(length, WEAK / survey.length(move))
            if (change := survey.change(move)) == math.inf:
                change = survey.change(move := -move)
            curved = np.sum((linear.matrix @ move) ** 2) / 2
            if change + linear.promise(move) < -curved / share - survey.rounding:
                return True
        return False

    def has_lost_effect(self, start: Point, end: Point) -> bool:
        size = len(end.z)
        if size > SMALL or self.long_runs or end.cost <= self.noise(end)[0] ** 2:
            return False
        if (left := self.linear(end).rank) == min(size, len(end.value)):
            return False
        # A value that was starved at the start shows no effect there either.
        was_starved = ((start.slopes.norms == 0) & (end.slopes.norms > 0)).any()
        return bool(was_starved) or left < self.linear(self.refined(self.measure(start))).rank
