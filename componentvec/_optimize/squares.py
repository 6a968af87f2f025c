"""The search for a least sum of squares."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import optimize
from scipy.optimize import OptimizeResult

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

NO_SLOPE = "No change of any value had an effect, so this is a plateau, or the start is far off."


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
        self._linear: tuple[Slopes, Linear] | None = None

    def cost(self, value: Array) -> float:
        return weigh(value, self.options).cost if self.is_robust else float(value @ value) / 2

    def weights(self, point: Point) -> Array | None:
        """Return what makes a plain sum of squares have the cost's gradient, unless that is 1."""
        return weigh(point.value, self.options).weights if self.is_robust else None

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

    def units(self, point: Point, matrix: Any, norms: Array, value: Array) -> Array:
        """Return each value's size, unless that says little of how far it may have to go.

        A weak value may be as good as zero. Or it may be starved by one that is, as a rate is by
        its amplitude, and then long steps would only throw it away. Only the first moves straight.
        """
        sizes, slopes = self.prober.sizes(point.z), point.slopes
        reach = np.linalg.norm(value) / norms  # the move that would account for the residuals
        units = np.fmin(sizes, np.maximum(reach / SMOOTH, TINY * sizes))  # an offset is no size
        weak = (sizes < WEAK * reach) & (reach < np.inf) & ~self.prober.logged
        if np.count_nonzero(weak) > DIRECTIONS:
            return np.where(
                weak & (sizes < WEAK * np.median(reach[weak])), np.median(reach[weak]), units
            )
        for i in np.flatnonzero(weak & ~slopes.doubtful):
            way = -math.copysign(1, (matrix.T @ value)[i])
            units[i] = self._straight_for(point, i, way * KEPT * reach[i])
        return units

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
        units, given = self.units(point, slopes.matrix, slopes.norms, point.value), self.options
        if self.first_sizes is None:
            if not isinstance(scale := given.get("x_scale", "jac"), str):
                units = np.broadcast_to(scale, units.shape)
            self.first_sizes = np.maximum(self.prober.sizes(point.z), units)
        frame = Frame(self.prober, point.z, units * boldness * FIRST_STEP)
        size = np.linalg.norm(point.value)
        self.latest = last = point
        at, factors = frame.start.tobytes(), frame.units / size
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
        self.status, self.long_runs = found.status, self.long_runs + (found.status == 0)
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
        with suppress(_Leave):
            _, code = optimize.leastsq(
                bounded, frame.start, Dfun=jacobian, maxfev=2 * left, factor=1,
                diag=frame.start, **tolerances,
            )  # fmt: skip
            self.status = {1: 2, 2: 3, 3: 4, 4: 1}[code]
            return True
        self.long_runs += left < 0
        return left < 0

    # The verdict

    def noise(self, point: Point) -> tuple[float, bool]:
        """Return the length of the residuals' own error, and whether that is more than rounding."""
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
        linear, live = self.linear(point), np.count_nonzero(point.slopes.norms)
        if linear.singular is None:
            return point
        if np.count_nonzero(linear.singular > 3 * linear.floors) >= min(live, len(point.value)):
            return point
        return point._replace(slopes=self.differentiator.refine(point.value, point.slopes))

    def judge(self, point: Point) -> Verdict:
        if not np.isfinite(point.cost + point.slopes.norms.sum()):
            return Verdict(point, "The residuals or their slopes are not finite here.")
        point, prober = self.refined(point), self.prober
        z, cost, slopes, linear = point.z, point.cost, point.slopes, self.linear(point)
        self.is_exact = not cost
        if not cost or (self.status == 1 and self.wish("gtol")):
            return Verdict(point)
        (noise, is_noisy), spare = self.noise(point), len(point.value) - len(z)
        weights = self.weights(point)
        noise *= 1 if weights is None else weights.max()
        length = math.sqrt(linear.value @ linear.value)
        share = max(MATTERS / max(spare, 2 if is_noisy else FEW), self.wish("ftol"))
        worthwhile = max(cost * share, noise**2 / 2)
        first_sizes = prober.sizes(prober.start) if self.first_sizes is None else self.first_sizes
        own = prober.sizes(z)
        sizes = np.where(own > 0, own, prober.spans(z))
        sizes = np.maximum(sizes, np.minimum(first_sizes, KEPT * length / linear.norms))
        survey = Survey(self, point, sizes, noise * length / math.sqrt(len(point.value)))

        step = linear.step(prober.lower - z, prober.upper - z)
        promised = linear.promise(step)
        is_tiny = (
            abs(step) <= np.maximum(max(TINY, self.wish("xtol")) * own, VANISHED * first_sizes)
        ).all()
        is_exact = self.is_exact = cost <= worthwhile or (
            is_tiny and cost - promised <= TINY * cost
        )
        is_settled = promised <= worthwhile or is_exact or (is_tiny and self.wish("xtol"))
        if is_settled and not is_exact and self._may_be_saddle(survey, linear):
            weakest = linear.basis[-max(len(z) - linear.rank + 1, 3) :][-DIRECTIONS:]
            survey.examine(self._short(survey, weakest / linear.norms), worthwhile)
            is_settled = survey.gain <= worthwhile + promised
        if is_settled:
            if not (is_exact or slopes.norms.any()):
                return Verdict(point, NO_SLOPE)
            survey.lowest = point
            if promised > prober.eps * cost and survey.length(step) <= SMOOTH:
                survey.change(step, may_clip=True)  # so short a step leaves the slopes as they are
            return Verdict(survey.lowest, worthwhile=worthwhile)

        missed = survey.descend(step, promised)
        error_cost = cost / max(spare, 2 if is_noisy else FEW)
        is_close = (
            missed <= KEPT and survey.length(step) <= SMOOTH and promised * missed**2 <= worthwhile
        )
        if (is_close or is_noisy) and promised <= math.sqrt(MATTERS) * error_cost:
            return Verdict(survey.lowest, worthwhile=worthwhile)
        fault = f"The cost still falls along {self.label(np.argmax(abs(step) * linear.norms))!r}."
        # Values that tend to zero are measured by their start.
        is_near = bool((abs(step) <= TINY * np.maximum(own, first_sizes)).all()) and missed < 1
        if (zero := self.at_zero(point, first_sizes)).cost == 0:
            self.is_exact = True
            return Verdict(self.measure(zero))
        if survey.gain > worthwhile + KEPT * promised:
            return Verdict(survey.lowest, fault, is_near, missed <= WEAK, worthwhile)

        # The slopes promise what no step gives. So the cost has noise, or a curvature of its own.
        is_near |= promised <= error_cost or bool(is_tiny)
        if promised <= error_cost and survey.gain <= worthwhile:
            return Verdict(point, worthwhile=worthwhile)
        if not is_near:
            pulls = linear.matrix.T @ linear.value
            is_free = (z - prober.lower > TINY * sizes) | (pulls < 0)
            is_free &= (prober.upper - z > TINY * sizes) | (pulls > 0)
            if len(z) <= DIRECTIONS:
                moves = np.eye(len(z))[is_free & ~slopes.inert]
            else:
                moves = np.array([step, pulls / linear.norms**2, pulls * sizes**2]) * is_free
            found = survey.examine(self._short(survey, moves), worthwhile)
            if survey.gain <= worthwhile:
                if not found.rough and found.promised <= worthwhile / MATTERS**0.5:
                    return Verdict(point, worthwhile=worthwhile)
                fault = (
                    "The model is not smooth here, so the fit may have stopped short. If it solves "
                    "a differential equation, give that a smaller rtol."
                )
        return Verdict(survey.lowest, fault, is_near, False, worthwhile)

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
            length = KEPT * np.linalg.norm(linear.value) / math.sqrt(len(linear.value))
            move = move * min(length, WEAK / survey.length(move))
            if (change := survey.change(move)) == math.inf:
                change = survey.change(move := -move)
            curved = np.sum((linear.matrix @ move) ** 2) / 2
            if change + linear.promise(move) < -curved / share - survey.rounding:
                return True
        return False

    def has_lost_effect(self, start: Point, end: Point) -> bool:
        size = len(end.z)
        if size > SMALL or end.cost <= self.noise(end)[0] ** 2:
            return False
        if (left := self.linear(end).rank) == min(size, len(end.value)):
            return False
        # A value that was starved at the start shows no effect there either.
        was_starved = ((start.slopes.norms == 0) & (end.slopes.norms > 0)).any()
        return bool(was_starved) or left < self.linear(self.refined(start)).rank
