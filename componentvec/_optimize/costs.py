"""The search for the least value of a function, within bounds and constraints."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._backends import Array
from .._derivatives.differences import FINEST, Differences
from .._derivatives.ladder import RATIO, ROUGH
from .._derivatives.prober import REACH
from .._derivatives.slopes import Differentiator, Slopes
from .covariance import CLEAR, SPOILED, TILT, Inverse
from .feasible import Constraints
from .linear import SMALL
from .loop import LONG_RUNS, Frame, Point, Search, Verdict
from .methods import Method
from .objective import Objective
from .squares import DIRECTIONS, VANISHED, no_effect
from .survey import KEPT, ROUNDINGS, SMOOTH, Bowl, Finding, Line, Survey
from .units import by_leaf, leaf_sizes, usual_units

#: A minimum is found when each value is known to this share of its size.
PRECISE = 1e-6


class Costs(Search):
    def __init__(self, objective: Objective, method: Method, constraints: list[Any]) -> None:
        differentiator = objective.differentiator(
            jacobian=objective.gradient_row, **method.differences
        )
        if objective.has_tangents:  # these are exact, and only the code around them is differenced
            prober = differentiator.prober
            differences = Differences(prober)
            differentiator = Differentiator(prober, lambda z: differences.entries(z, prober(z))[0])
        super().__init__(differentiator)
        self.objective, self.method, self.limit = objective, method, method.limit
        self.has_gradient = differentiator.is_exact and method.has_slopes
        #: Up to this many values, the whole Hessian costs less than the search has.
        self.most = DIRECTIONS * (3 if method.has_slopes and not self.has_gradient else 1)
        self.constraints = Constraints(constraints, self.prober) if constraints else None
        if constraints:  # they may lead anywhere, and uphill
            self.reach = self.prober.lower - np.inf, self.prober.upper + np.inf
        #: The units of the last run and of the first.
        self.units = self.first_units = np.zeros(len(self.prober.start))
        self.first_cost = math.inf
        #: The survey along each value at the last point that had one.
        self._axes: tuple[Survey, list[Line]] | None = None
        #: The last parabola that was measured over all the values.
        self.bowl: Bowl | None = None

    @property
    def calls(self) -> int:
        return self.objective.calls

    def cost(self, value: Array) -> float:
        return float(value[0])

    def gain(self, before: Point, after: Point) -> float:
        if self.constraints is None or before.z is after.z:
            return before.cost - after.cost
        was, now = (self._excess(point) for point in (before, after))
        if max(was, now) <= PRECISE:
            return before.cost - after.cost
        return math.inf if now < was / 2 else -math.inf

    def _excess(self, point: Point) -> float:
        assert self.constraints is not None
        rows = np.concatenate(self.method.row_units or [np.ones(1)])
        return float(np.nan_to_num(self.constraints.excess(point.z) / rows, nan=np.inf).max())

    # Measuring

    def survey(self, point: Point, **more: Any) -> Survey:
        sizes = np.maximum(self.prober.sizes(point.z), self.units)
        if len(sizes) > self.most:
            sizes = leaf_sizes(self.prober.sizes(point.z), self.objective.space)
        rounding = ROUNDINGS * self.prober.eps * abs(point.cost)
        return Survey(self, point, np.where(sizes > 0, sizes, 1), rounding, **more)

    def axes(self, point: Point) -> tuple[Survey, list[Line]]:
        if self._axes is None or self._axes[0].point.z is not point.z:
            survey = self.survey(point)
            steps, places = survey.first_step * survey.sizes, np.arange(len(point.z))
            self._axes = survey, [survey.line(steps * (places == i)) for i in places]
        return self._axes

    def _along_axes(self, point: Point) -> tuple[Array, ...]:
        """Return each value's step, slope and curvature, and the relative error of the last."""
        lines = self.axes(point)[1]
        steps = np.array([line.move[i] or 1 for i, line in enumerate(lines)])
        slopes, bends, doubts = np.array([(line.slope, line.bend, line.doubt) for line in lines]).T
        return abs(steps), slopes / steps, abs(bends) / steps**2, doubts

    def glance(self, point: Point) -> Point:
        """Values of about 1, with slopes that are alike, need no survey before the first run."""
        z, sizes = point.z, self.prober.sizes(point.z)
        if self.has_gradient or not self.method.has_slopes or (usual_units(sizes) != 1).any():
            return self.measure(point)
        steps = self.method.steps(math.sqrt(self.prober.eps) * np.maximum(sizes, 1))
        slopes = Slopes.of(z, np.zeros((1, len(z))), 0, steps)
        slopes = Slopes.of(z, self.differentiator.follow(z, point.value, slopes), 0, steps)
        if not slopes.norms.min() > PRECISE * slopes.norms.max():
            return self.measure(point)
        return point._replace(slopes=slopes)

    def measure(self, point: Point) -> Point:
        z = point.z
        if not math.isfinite(point.cost):
            return point._replace(slopes=Slopes.of(z, np.full((1, len(z)), np.nan), 1))
        if self.has_gradient:
            return point._replace(slopes=self.differentiator.measure(z, point.value))
        steps, gradient, _, doubts = self._along_axes(point)
        # A forward difference is best over a shorter step, unless noise asks for a central one.
        shares = np.where((doubts < SMOOTH / RATIO) & (not self.is_hard), 2 * np.sqrt(doubts), 1)
        usual = self.survey(point).first_step * self.survey(point).sizes
        steps = np.where(doubts <= ROUGH, steps * shares, np.minimum(steps, usual))
        steps = np.maximum(steps, FINEST * self.prober.eps * abs(z))
        errors = 1.0 * ((shares == 1) & (doubts <= ROUGH))
        return point._replace(slopes=Slopes.of(z, gradient[None], errors, self.method.steps(steps)))

    def gradient_near(self, point: Point) -> Array:
        """Return the gradient at a point whose slopes are from nearby."""
        if self.bowl is None or self.has_gradient:
            return self.differentiator.follow(point.z, point.value, point.slopes)[0]
        moves, slopes, bends, _ = self.bowl
        lengths = np.linalg.solve(moves.T, point.z - point.slopes.z)
        return np.linalg.solve(moves, slopes + bends * lengths)

    # A run

    def run(self, point: Point, boldness: float) -> Point:
        self.bowl = None
        if self.is_hard:  # its steps are then wider
            point = self.measure(point)
        units, unit = self._units(point, boldness)
        self.units, self.latest = units / boldness, point
        if not self.first_units.any():
            self.first_units, self.first_cost = self.units, point.cost
        last = point

        def at(z: Array) -> Point:
            nonlocal last
            if not np.array_equal(z, last.z):
                last = self.evaluate(z, point, is_probe=False)
                is_within = ((self.prober.lower <= z) & (z <= self.prober.upper)).all()
                if last.cost < self.latest.cost and self.constraints is None and is_within:
                    self.latest = last
            return last

        def gradient(z: Array) -> Array:
            if (here := at(z)) is point:
                return point.slopes.matrix[0]
            return self.differentiator.follow(z, here.value, point.slopes, self.is_hard)[0]

        with self.objective.with_gradients(self.has_gradient):
            z = self.method.run(
                lambda z: at(z).value[0], gradient, Frame(self.prober, point.z, units),
                point.cost, unit, self.constraints,
            )  # fmt: skip
        within = z.clip(self.prober.lower, self.prober.upper)
        if self.constraints is not None or self.method.stop:
            self.latest = at(within)
        elif (within != z).any():
            at(within)
        self.method.insist_on_going()
        if self.method.ran_out:
            self.long_runs += 1 if len(z) <= self.most else LONG_RUNS
        return self.latest

    def _units(self, point: Point, boldness: float) -> tuple[Array, float]:
        """Return units for the values and the cost, in which the curvatures are about 1."""
        z, sizes = point.z, self.prober.sizes(point.z)
        if self.method.has_own_units:
            return np.ones(len(z)), 1.0
        # Curvatures may cost as much as the whole search, so sizes get the first try.
        is_first = self._axes is None and not self.is_hard
        if is_first or (self.has_gradient and len(z) > SMALL):
            sizes = leaf_sizes(sizes, self.objective.space) if len(z) > DIRECTIONS else sizes
            units = boldness * usual_units(sizes)
            steepest = np.nan_to_num(abs(point.slopes.matrix[0]) * units).max()
            return units, float(usual_units(steepest / boldness)) * boldness

        steps, slopes, bends, doubts = self._along_axes(point)
        slopes, is_flat = abs(slopes), np.array([line.is_flat for line in self.axes(point)[1]])
        # A value may move by its size, or as far as it was seen to keep to its parabola.
        seen = np.where(doubts <= ROUGH, steps / np.maximum(doubts, SMOOTH**2), 0)
        far = np.nan_to_num(np.minimum(KEPT * abs(point.cost) / slopes, REACH * steps))
        seen = np.where(is_flat, far * (slopes > 0) * (self.constraints is None), seen)
        is_zero = (steps > RATIO * self.axes(point)[0].first_step * sizes) & ~self.prober.logged
        caps = np.maximum(
            sizes / 2, seen * is_zero * (1 if self.constraints is None else sizes == 0)
        )
        caps = boldness * np.minimum(
            np.where(caps > 0, caps, 1), self.prober.upper - self.prober.lower
        )
        bends = np.where(is_flat, 0, bends)
        if self.constraints is None:
            room = np.where(
                point.slopes.matrix[0] > 0, z - self.prober.lower, self.prober.upper - z
            )
            unit = np.max(slopes * np.fmin(slopes / bends, np.minimum(caps, room)))
            # BFGS is slow to learn that a curvature is far below 1.
            unit = np.clip(np.min(bends * caps**2), SMOOTH * unit, unit)
            unit = max(unit, self.axes(point)[0].rounding / PRECISE) or np.max(bends * caps**2)
        else:  # the way to the constraints is unknown
            changes = slopes * caps + bends * caps**2
            unit = np.median(changes[changes > 0]) if changes.any() else 1
        unit = float(unit) if 0 < unit < math.inf else 1.0
        return np.fmin(caps, np.fmin(np.sqrt(unit / bends), unit / slopes / SMOOTH)), unit

    # The verdict

    def judge(self, point: Point) -> Verdict:
        prober, z, gradient = self.prober, point.z, point.slopes.matrix[0]
        if not math.isfinite(point.cost) or np.isnan(gradient).any():
            return Verdict(point, "The function or its gradient is not finite here.")
        survey, lines, moves = self.survey(point), None, None
        if self.constraints is not None:
            faces = self.constraints.faces(z, gradient, survey.sizes, SMOOTH)
            tried = [point if f.z is z else self.evaluate(f.z, point) for f in faces]
            if not faces or min(there.cost for there in tried) == math.inf:
                return Verdict(point, "The constraints are not met.")
            point, face = min(zip(tried, faces, strict=True), key=lambda pair: pair[0].cost)
            survey, moves = self.survey(point, place=face.place), face.moves
            is_free = np.ones(len(z), bool)
        else:
            # Some methods only approach the bounds that hold them back.
            ends = np.where(gradient > 0, prober.lower, prober.upper)
            is_near = (abs(ends - z) <= SMOOTH * survey.sizes) & (gradient != 0)
            if (ends != z)[is_near].any():
                there = self.evaluate(np.where(is_near, ends, z), point)
                if there.cost <= point.cost + survey.rounding:
                    return Verdict(there, "A bound was not reached.", True, True)
            is_free = ~(is_near & (ends == z))
        if len(z) > self.most and (moves is None or len(moves) > self.most):
            moves = self._few_moves(point, gradient * is_free, survey.sizes, moves)
        elif moves is None:
            moves = np.diag(survey.sizes)[is_free]
            if not self.has_gradient:
                survey, lines = self.axes(point)
                lines = [line for line, is_kept in zip(lines, is_free, strict=True) if is_kept]
        if not len(moves):
            return Verdict(point)
        moves = np.array([move * survey.first_step / survey.length(move) for move in moves])

        if self.has_gradient and self.constraints is None:
            bowl = self._by_gradients(point, moves)
            if bowl is not None and bowl.is_firm.all():
                step, promised = bowl.step()
                missed = survey.descend(step, promised) if promised else 0
                verdict = self._verdict(survey, Finding(bowl, promised, missed))
                if not verdict.fault or missed < 1 - KEPT:
                    return verdict
        return self._verdict(survey, survey.examine(moves, 0, lines))

    def _by_gradients(self, point: Point, moves: Array) -> Bowl | None:
        """Measure the curvatures by differences of the gradient, for one call each."""
        prober, z, gradient = self.prober, point.z, point.slopes.matrix[0]
        changes = np.empty_like(moves)
        with self.objective.with_gradients(True):
            for move, change in zip(moves, changes, strict=True):
                if not ((prober.lower <= z + move) & (z + move <= prober.upper)).all():
                    move *= -1
                there = self.evaluate((z + move).clip(prober.lower, prober.upper), point)
                if there.cost == math.inf:
                    return None
                change[:] = self.differentiator.follow(there.z, there.value, None)[0] - gradient
                # Over a move that is far too wide for its value, the cost is no parabola.
                bend = np.where(move, change, 0) @ move
                miss = there.cost - point.cost - np.where(move, gradient, 0) @ move - bend / 2
                if abs(miss) > KEPT * abs(bend) + math.sqrt(prober.eps) * abs(point.cost):
                    return None
        if not np.isfinite(bends := moves @ np.where(moves.any(0), changes, 0).T).all():
            return None
        sizes = np.sqrt(abs(np.diag(bends)))
        skew = np.nan_to_num(abs(bends - bends.T) / np.outer(sizes, sizes), posinf=1).max(1)
        errors = sizes**2 * np.maximum(skew, prober.eps ** (1 / 3))
        return Bowl.of(
            moves, moves @ np.where(moves.any(0), gradient, 0), (bends + bends.T) / 2, errors
        )

    def _few_moves(self, point: Point, gradient: Array, sizes: Array, face: Array | None) -> Array:
        """Return the ways down that would show values in bad units: by leaf, and by size."""
        pulls, own = gradient * sizes**2, self.prober.sizes(point.z)
        leaves = by_leaf(self.objective.space)
        weights = np.bincount(leaves, abs(gradient) * sizes)
        order = np.argsort(weights)[np.count_nonzero(weights == 0) :]
        moves = [pulls * np.isin(leaves, some) for some in np.array_split(order, DIRECTIONS // 4)]
        moves.append(np.sign(gradient) * np.where(own > 0, own, sizes))
        if not self.has_gradient or (self._axes and self._axes[0].point.z is point.z):
            bends = self._along_axes(point)[2]
            moves.append(np.nan_to_num(gradient / bends, posinf=0, neginf=0).clip(-sizes, sizes))
        found = np.array(moves) / sizes
        if face is not None:
            found = found @ (face / sizes).T @ (face / sizes)
        found = found[found.any(1)]
        if not len(found):
            return found
        _, singular, basis = np.linalg.svd(found / abs(found).max(1)[:, None], full_matrices=False)
        return np.where(found.any(0), basis[singular > SMOOTH * singular[0]], 0) * sizes

    def _verdict(self, survey: Survey, found: Finding) -> Verdict:
        lowest, bowl, is_whole = survey.lowest, found.bowl, len(survey.sizes) <= self.most
        is_firm, is_plain = bool(bowl.is_firm.all()), self.constraints is None
        self.bowl = bowl if is_plain and is_firm and len(bowl.bends) == len(lowest.z) else None
        floor = max(survey.rounding, found.noise, self.method.ftol * abs(survey.point.cost))
        # A few directions can miss a gain, so SciPy must have seen none either.
        is_sure = is_whole or self.method.found.get("success")
        is_sure = is_sure or (self.is_hard and not self.method.ran_out)
        left, allowed = found.promised, self._allowed(lowest.z, is_whole)
        if found.missed <= KEPT and is_whole and is_firm:  # Newton's step leaves about this much
            left *= (found.missed + np.max(bowl.errors / abs(bowl.bends), initial=0)) ** 2
        is_found = left <= floor or (is_firm and (bowl.spread(left) <= allowed).all())
        if (
            is_found
            and is_sure
            and not found.rough
            and survey.gain <= max(floor, 2 * found.promised)
        ):
            fault = self._blindness(survey) if found.flat and is_whole and is_plain else ""
            return Verdict(lowest, fault, worthwhile=floor)
        first = np.maximum(self.first_units, self.prober.sizes(self.prober.start))
        if is_plain and (zero := self.at_zero(lowest, first)).cost < lowest.cost:
            return Verdict(zero, "A value had not reached zero.", False, True, floor)

        # At a kink no parabola shows a minimum. One search may stop on a ridge, but a search that
        # needs no slopes would not do so twice, and along one direction there is no ridge.
        is_near = left <= floor or (bowl.spread(found.promised) <= allowed / SMOOTH).all()
        is_near = is_near and is_sure and (found.rough <= 1 or not self.method.has_slopes)
        fault = "The function is not smooth here, so no minimum could be shown."
        if survey.gain > floor or not found.rough:
            way = lowest.z - survey.point.z if survey.gain else bowl.step()[0]
            name = self.objective.space.label(np.argmax(abs(way) / survey.sizes))
            fault = f"The function still falls along {name!r}."
        if found.rough:  # rounds creep towards a kink for ever
            cost = survey.point.cost
            floor = max(floor, PRECISE * SMOOTH * min(abs(cost), self.first_cost - cost))
        is_straight = found.missed <= KEPT and is_whole and not found.rough
        return Verdict(lowest, fault, bool(is_near), is_straight, floor)

    def _allowed(self, z: Array, is_whole: bool) -> Array:
        """Return how far each value may be from the minimum."""
        own, start = self.prober.sizes(z), self.prober.start
        # A value that is mostly an offset must be known better than to a share of its size.
        sizes = np.minimum(own, np.maximum(self.first_units, abs(z - start)))
        sizes = sizes if is_whole else leaf_sizes(own, self.objective.space) * ROUNDINGS
        least = np.maximum(FINEST * self.prober.eps * own, VANISHED * self.prober.sizes(start))
        return np.maximum((self.method.share or PRECISE) * sizes, least)

    def _blindness(self, survey: Survey) -> str:
        """Return a fault if a value that shows no effect may only be too small to show one."""
        point = survey.point
        is_flat = np.array([line.is_flat for line in self.axes(point)[1]])
        is_pulled = self.has_gradient and point.slopes.matrix[0] != 0
        is_hidden = (
            is_flat & (point.z == self.prober.start) & (is_pulled | (survey.rounding > REACH))
        )
        if not (is_hidden.any() or (is_flat.all() and self.first_cost <= point.cost)):
            return ""
        return no_effect(map(self.objective.space.label, np.flatnonzero(is_flat)))

    def has_lost_effect(self, start: Point, end: Point) -> bool:
        if len(start.z) > self.most or self.bowl is not None or self.constraints is not None:
            return False
        is_flat = np.array([line.is_flat for line in self.axes(end)[1]])
        return bool((is_flat & (start.slopes.matrix[0] != 0) & (start.z != end.z)).any())


def along_valleys(objective: Objective, method: Method, z: Array) -> Inverse | None:
    """Invert a Hessian that is too ill conditioned for its entries, by measuring it turned.

    A slope and an intercept against calendar years make one. None means that this shows no bowl.
    """
    search = Costs(objective, method, [])
    search.limit, search.reach = math.inf, search.prober.horizon(z)
    if len(z) > 3 * DIRECTIONS:
        return None
    with np.errstate(all="ignore"):
        survey = search.survey(Point(z, value := objective(z), value[0]))
        *_, (bowl, _) = survey.bowls(np.diag(survey.first_step * survey.sizes))
        if len(bowl.bends) < len(z) or not (bowl.bends * SPOILED > CLEAR * bowl.errors).all():
            return None
        # A valley that bends, or leads to a bound, has no such parabola over a standard error.
        root = bowl.moves / np.sqrt(bowl.bends)[:, None]
        rises = [survey.change(KEPT * way) + survey.change(-KEPT * way) for way in root]
        if not all(0.5 < rise / KEPT**2 < 2 for rise in rises) or survey.gain > KEPT**2:
            return None
    nothing = np.zeros(len(z))
    return Inverse(root, root[:0], nothing + 1, TILT[0], nothing[:0], nothing)
