"""The search for a root. It is one for a least sum of squares, with a unit for each equation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import optimize
from scipy.optimize import OptimizeResult

from .._backends import Array
from .._callbacks.matrices import dense
from .._derivatives.differences import FINEST
from .._derivatives.prober import REACH
from .._derivatives.slopes import Differentiator, Slopes
from .linear import SMALL
from .loop import Frame, Point, Stopped, Verdict
from .naming import relay
from .searched import SearchedFunction
from .squares import DIRECTIONS, TINY, VANISHED, WEAK, Squares
from .survey import KEPT, ROUNDINGS, SMOOTH, Survey
from .units import by_leaf, leaf_sizes

_MINPACK = (None, "hybr", "lm")
_TOLERANCES = "xtol ftol fatol xatol".split()


class Equations(Squares):
    """`given` holds SciPy's `tol`, `callback` and `options`, in the search space."""

    def __init__(
        self, function: SearchedFunction, differentiator: Differentiator, method: Any, **given: Any
    ) -> None:
        super().__init__(differentiator, method, {}, function.space.label)
        self.function, self.given, self.own = function, given, given.pop("options")
        self.limit = self.own.get("maxfev") or math.inf
        if method == "lm":
            self.limit = self.own.get("maxiter") or math.inf
        wishes = [value for value in (given["tol"], *map(self.own.get, _TOLERANCES)) if value]
        self.share = max(10 * min(wishes, default=0), TINY)
        #: The methods that need no Jacobian are for systems too large to have one.
        self.has_jacobian = method in _MINPACK or len(self.prober.start) <= SMALL
        #: One over the size of the terms in each equation.
        self.rows: Any = 1.0
        #: The last run's result, whose `nit` is a total.
        self.found: Any = OptimizeResult()

    @property
    def calls(self) -> int:
        return self.function.calls

    def cost(self, value: Array) -> float:
        return float(np.sum((value * self.rows) ** 2)) / 2

    def gain(self, before: Point, after: Point) -> float:
        return self.cost(before.value) - self.cost(after.value)

    def weights(self, point: Point) -> Array:
        return self.rows

    def glance(self, point: Point) -> Point:
        return self.measure(point)

    def measure(self, point: Point) -> Point:
        z, value, differentiator = point.z, point.value, self.differentiator
        if not self.has_jacobian:
            self.rows = 1 / self._probed_terms(point)
            return point._replace(cost=self.cost(value))
        measure = differentiator.measure_rows if len(z) <= DIRECTIONS else differentiator.measure
        slopes = measure(z, value, point.slopes)
        matrix = np.nan_to_num(dense(slopes.matrix), posinf=0, neginf=0)
        terms = np.maximum(abs(matrix) @ self.prober.sizes(z), abs(value))
        terms = np.where(terms > 0, terms, abs(matrix) @ self.prober.spans(z))
        self.rows = 1 / np.where((terms > 0) & (terms < np.inf), terms, 1)
        exact = Slopes.of(z, matrix, 0)
        return Point(z, value, self.cost(value), slopes._replace(matrix=matrix, norms=exact.norms))

    def _probed_terms(self, point: Point) -> Array:
        """Estimate the terms of the equations of each leaf, from one call with all values moved."""
        space, step = self.function.space, math.sqrt(self.prober.eps) * 100
        units = leaf_sizes(self.prober.sizes(point.z), space)
        move = step * units * np.random.default_rng(0).choice([-1, 1], len(units))
        changes = (self.evaluate(point.z + move, point).value - point.value) / step
        leaves = by_leaf(space)
        terms = np.sqrt(np.bincount(leaves, changes**2) / np.bincount(leaves))[leaves]
        return np.where((terms > 0) & (terms < np.inf), terms, 1)

    def run(self, point: Point, boldness: float) -> Point:
        z, slopes, rows, options = point.z, point.slopes, self.rows, dict(self.own)
        point = self.latest = last = point._replace(cost=self.cost(point.value))
        # MINPACK's other method comes second, since it gets further where the Jacobian is singular.
        method = self.method or (
            "hybr" if not self.found or self.own or self.given["callback"] else "lm"
        )
        if self.has_jacobian:
            linear = self.linear(point)
            units, _ = self.units(
                point, linear.matrix, linear.norms * (slopes.norms > 0), linear.value
            )
            units = np.where(units > 0, units, 1)
        else:
            units = leaf_sizes(self.prober.sizes(z), self.function.space)
        if self.first_sizes is None:
            self.first_sizes = np.maximum(self.prober.sizes(z), units)
        if options.keys() & {"diag", "jac_options", "sigma_0"}:  # they are in the user's own units
            units, rows = np.ones(len(z)), np.ones(len(rows))
        elif method not in _MINPACK and self.has_jacobian:  # these pair each row with its value
            diagonal = abs(np.diag(slopes.matrix)) * units
            rows = np.where(diagonal * rows > WEAK, 1 / diagonal, rows)
        if method in _MINPACK:  # any root will do, so a new start is bolder, to leave a false dip
            options = {"diag": np.ones(len(z)), "factor": 1 / boldness, **options}
        elif self.given["tol"] is None:
            options.setdefault("fatol", math.sqrt(self.prober.eps) * WEAK)
        if "fatol" in self.own:  # an absolute tolerance must hold in the user's units too
            options["fatol"] *= min(rows.min(), 1)
        if method == "krylov":
            step = {"rdiff": math.sqrt(self.prober.eps)}
            options["jac_options"] = step | (options.get("jac_options") or {})
        done = self.found.get("nit", 0)
        if options.get("maxiter") and method != "lm":
            if done >= options["maxiter"]:
                raise Stopped("The maximum number of iterations is exceeded.")
            options["maxiter"] -= done
        frame = Frame(self.prober, z, units)

        def value(w: Array) -> Array:
            nonlocal last
            if not np.array_equal(there := frame.outward(w), last.z):
                last = self.evaluate(there, point, is_probe=False)
                if last.cost < self.latest.cost:
                    self.latest = last
            # No method backs away from NaN. Each equation starts at 1 or less.
            return last.value * rows if last.cost < math.inf else np.full(len(rows), REACH)

        def jacobian(w: Array) -> Array:
            value(w)
            matrix = slopes.matrix
            if last is not point:
                matrix = dense(self.differentiator.follow(last.z, last.value, slopes, self.is_hard))
            return np.nan_to_num(matrix * rows[:, None] * units, posinf=0, neginf=0)

        has_steps = not self.differentiator.is_exact and bool(options.keys() & {"band", "eps"})
        callback = relay(self.given["callback"], None, frame.outward, lambda found: found / rows)  # type: ignore[arg-type]
        found = optimize.root(
            value, frame.start.copy(), method=method, tol=self.given["tol"],
            jac=jacobian if method in _MINPACK and not has_steps else None,
            callback=callback, options=options,
        )  # fmt: skip
        self.found = OptimizeResult(found, **{"nit": done + found.nit} if "nit" in found else {})
        self.long_runs += found.get("status", 1 + (not found.success)) == (
            5 if method == "lm" else 2
        )
        return self.latest

    def judge(self, point: Point) -> Verdict:
        z, value, own = point.z, point.value, self.prober.sizes(point.z)
        if not value.any():
            return Verdict(point)
        worst = self.function.label(
            int(np.argmax(np.nan_to_num(abs(value) * self.rows, nan=np.inf)))
        )
        fault = f"No root was found. The equation {worst} is the furthest from zero."
        if not math.isfinite(point.cost):
            return Verdict(point, fault)
        if not self.has_jacobian:
            largest = (abs(value) * self.rows).max()
            is_sound = largest <= max(self.share * WEAK, FINEST * self.prober.eps)
            return Verdict(
                point, "" if is_sound else fault, largest <= self.share, False, point.cost / 2
            )

        assert self.first_sizes is not None
        linear, matrix = self.linear(point), abs(point.slopes.matrix)
        rounding = FINEST * self.prober.eps * (matrix @ own)
        step = linear.step(self.prober.lower - z, self.prober.upper - z)
        promised = linear.promise(step)
        sizes = np.maximum(
            np.where(own > 0, own, self.first_sizes), np.minimum(self.first_sizes, 1 / linear.norms)
        )
        survey = Survey(self, point, sizes, ROUNDINGS * self.prober.eps * point.cost)
        missed = survey.descend(step, promised)
        if (abs(value) <= rounding).all():
            return Verdict(survey.lowest)
        is_short = abs(step) <= np.maximum(self.share * sizes, VANISHED * self.first_sizes)
        if is_short.all() and survey.lowest.cost <= SMOOTH**2 * point.cost:
            return Verdict(survey.lowest)
        allowed = matrix @ (self.share * own + VANISHED / SMOOTH * self.first_sizes) + rounding
        if (abs(value) <= matrix @ (VANISHED * self.first_sizes) + rounding).all():
            return Verdict(survey.lowest)
        if (zero := self.at_zero(point, self.first_sizes)).cost == 0:
            return Verdict(zero)
        if linear.rank < len(z) and survey.gain < KEPT * point.cost:  # as for x**2 - 4 at zero
            weakest = linear.basis[linear.rank :][-DIRECTIONS:] / linear.norms
            survey.examine(self._short(survey, weakest), 0)
        is_straight = missed <= WEAK and promised > point.cost / 2
        return Verdict(
            survey.lowest,
            fault,
            bool((abs(value) <= allowed).all()),
            is_straight,
            KEPT * point.cost,
        )

    def has_lost_effect(self, start: Point, end: Point) -> bool:
        return False  # any root will do
