"""`minimize` where the start lies: run L-BFGS, measure each leaf's curvature, and go again."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._axis.paths import listing
from .._axis.regions import label_at
from .._backends import Array
from .._callbacks.resident import Resident
from .._derivatives.function import UserFunction
from .._derivatives.prober import REACH
from .coordinates import Coordinates, spread
from .lbfgs import Descent, Place, is_free
from .loop import ROUNDS, Stopped
from .naming import wants_result
from .results import Result
from .space import space_of
from .squares import DIRECTIONS
from .survey import ROUNDINGS, SMOOTH, STRIDE
from .units import by_leaf, leaf_sizes, usual_units

OP = "minimize: engine='device'"
#: SciPy's, but for `gtol`. `ftol` is a share of the cost, or of the gain so far if that is less.
_OPTIONS = {"maxiter": 15000, "maxfun": 15000, "maxcor": 10, "ftol": 1e-10, "gtol": 0.0}
#: The values that never had a slope are moved along this many random directions.
SADDLE_TRIES = 3


class OnDevice:
    """It searches a whole vector, in which each fixed value has two equal bounds."""

    def __init__(
        self,
        fun: Callable[..., Any],
        x0: Any,
        args: Any,
        jac: Any,
        space: Coordinates,
        callback: Any,
        options: dict[str, Any],
    ) -> None:
        if unknown := options.keys() - _OPTIONS.keys():
            raise ValueError(f"{OP} has no option {min(unknown)}; it takes {listing(_OPTIONS)}")
        self.options, self.space, self.jac, self.callback = _OPTIONS | options, space, jac, callback
        if not self.options["maxcor"] >= 1:
            raise ValueError(f"{OP}: maxcor must be at least 1, got {options['maxcor']}")
        self.resident = resident = Resident(x0, OP)
        if not (jac is True or callable(jac) or (jac is None and resident.backend.autodiff)):
            raise ValueError(f"{OP} takes no finite differences; give jac, or start on PyTorch")
        args = args if isinstance(args, tuple) else (args,)
        self.function = UserFunction(fun, space.axis, resident.backend, "minimize", args)
        self.function.free, self.function.way_out = space.free, "jac"
        self.nfev = self.nit = 0

    def run(self) -> Result[Any]:
        with np.errstate(all="ignore"):
            found: Result[Any] = self.resident.backend.call(self.resident.start, self._run)
        return found

    def _run(self) -> Result[Any]:
        resident, space = self.resident, self.space
        z = self._prepare()
        sizes = np.where(space.logged, 1, abs(space.start) / 1) * space.units
        sizes = leaf_sizes(sizes, space) if len(sizes) > DIRECTIONS else sizes
        units = np.where(space.units != 1, space.units, usual_units(sizes))
        self.units = self._each(spread(units, space, 1))
        self.here = self.first = self._evaluate(z)
        message, status = "No step lowers the function by enough to matter.", 0
        try:
            if not math.isfinite(self.here.cost):
                message, status = f"The function is {self.here.cost} at the start.", 2
            elif fault := self._rounds():
                message, status = fault, 2
        except Stopped as stop:
            message, status = stop.args
        gradient = self.here.gradient
        if self.logged is not None:
            gradient = resident.xp.where(
                self.logged, gradient / self._natural(self.here.z), gradient
            )
        if self.is_free is not None:
            gradient = resident.xp.where(self.is_free, gradient, math.nan)
        return Result(
            self._so_far(), jac=resident.vector(gradient), njev=self.nfev, success=not status,
            status=status, message=message, space=space_of(space),
        )  # fmt: skip

    def _each(self, values: Array) -> Any:
        """Return values that are all alike as one number, which is quicker to compute with."""
        return float(values[0]) if (values == values[0]).all() else self.resident.upload(values)

    def _prepare(self) -> Array:
        """Send over the bounds and the masks. Return the start, with its logarithms taken."""
        space, upload = self.space, self.resident.upload
        logged, start = spread(space.logged, space, False), space.whole.copy()
        is_whole = len(space.free) == len(start)
        ends = [start.copy(), start.copy()]
        for whole, searched in zip(
            [start, *ends], (space.start, space.lower, space.upper), strict=True
        ):
            whole[space.free] = searched * space.units
        self.logged = upload(logged) > 0 if space.curved else None
        self.is_free = None if is_whole else upload(spread(np.ones(len(space.free)), space, 0)) > 0
        self.bounds = self.limits = None
        if np.isfinite(ends).any():
            self.bounds = self._pair(ends)
            self.limits = (
                self._pair(
                    [
                        np.where(logged, limit, end)
                        for limit, end in zip(space.limits, (-np.inf, np.inf), strict=True)
                    ]
                )
                if space.curved
                else None
            )
        # The leaves are judged in so many groups at most, and a few values each on its own.
        leaves = np.arange(len(space.free)) if len(space.free) <= DIRECTIONS else by_leaf(space)
        groups = leaves * min(DIRECTIONS, leaves[-1] + 1) // (leaves[-1] + 1)
        starts = space.free[np.flatnonzero(np.diff(groups, prepend=-1))].tolist()
        self.groups = [*map(slice, starts, [*starts[1:], len(start)])]
        return upload(start)

    def _pair(self, ends: list[Array]) -> tuple[Any, Any]:
        lower, upper = map(self._each, ends)
        is_alike = isinstance(lower, float) == isinstance(upper, float)  # PyTorch insists on that
        return (lower, upper) if is_alike else (*map(self.resident.upload, ends),)

    def _natural(self, z: Array) -> Array:
        if self.logged is None:
            return z + 0  # the function may keep it
        xp = self.resident.xp
        x = xp.where(self.logged, xp.exp(z), z)
        return x if self.limits is None else xp.clip(x, *self.limits)

    def _evaluate(self, z: Array) -> Place:
        resident, function, x = self.resident, self.function, self._natural(z)
        if self.nfev >= max(self.options["maxfun"], 1):
            raise Stopped("The maximum number of function evaluations is exceeded.", 1)
        self.nfev += 1
        if self.jac is None:
            cost, gradient = resident.backend.differentiate(
                lambda data: self._one(function.on_device(data)), x
            )
            gradient = function.connected(gradient)
        else:
            cost = function.result(resident.vector(x))
            if self.jac is not True:
                given = self.jac(resident.vector(self._natural(z)), *function.args)
            elif isinstance(cost, tuple | list) and len(cost) == 2:
                cost, given = cost
            else:
                raise TypeError("minimize: with jac=True, return a pair (value, derivative)")
            resident.flatten_into(given, gradient := resident.zeros(), "minimize: jac")
        if resident.backend.autodiff:
            gradient, cost = gradient.detach(), getattr(cost, "detach", lambda: cost)()
        if self.logged is not None:
            gradient = resident.xp.where(self.logged, gradient * self._natural(z), gradient)
        if self.is_free is not None:
            gradient = resident.xp.where(self.is_free, gradient, 0)
        return Place(z, float(self._one(cost)), gradient)

    def _one(self, value: Any) -> Any:
        if math.prod(shape := tuple(getattr(value, "shape", ()))) != 1:
            raise ValueError(f"minimize: return one number, got shape {shape}")
        return value.reshape(()) if shape else value

    def _so_far(self) -> Result[Any]:
        x = self.resident.vector(self._natural(self.here.z))
        return Result(x=x, fun=self.here.cost, nit=self.nit, nfev=self.nfev)

    def _floor(self) -> float:
        """Return the least gain that matters. It does not depend on the cost's unit or offset."""
        cost, gained, eps = self.here.cost, self.first.cost - self.here.cost, self.resident.eps
        return max(self.options["ftol"] * min(abs(cost), gained), eps * SMOOTH * abs(cost))

    def _rounds(self) -> str:
        """Return why no minimum was found, or nothing."""
        for _ in range(ROUNDS):
            before = self.here.cost
            if self._descend():
                return ""
            promises, is_short = self._measure()
            if not math.isfinite(self.here.cost + promises.sum()):
                return "The function or its gradient is not finite here, or falls without end."
            least = ROUNDINGS * max(self._floor(), self.resident.eps * abs(self.here.cost))
            if is_short or promises.sum() <= least:
                if not self._escape(least):
                    return ""
            elif _ and before - self.here.cost <= self._floor():
                break
        name = label_at(self.space.axis, self.groups[int(promises.argmax())].start)
        return f"The function still falls along {name!r}, or is not smooth, or jac is wrong."

    def _descend(self) -> bool:
        """Run while the steps gain. Return whether the user's `gtol` was met."""
        resident, options = self.resident, self.options
        run = Descent(
            resident, self._evaluate, self.bounds, self.here, self.units, int(options["maxcor"])
        )
        if not self.nit:
            self.steepest = math.sqrt(run.gram[0, 0])
        is_first, idle = not self.nit, 0
        while idle < 3:
            if self.nit >= options["maxiter"]:
                raise Stopped("The maximum number of iterations is exceeded.", 1)
            if (promised := run.step()) is None:
                break
            gain, self.here, self.nit = self.here.cost - run.here.cost, run.here, self.nit + 1
            if self.callback is not None:
                try:
                    step = self._so_far()
                    self.callback(intermediate_result=step) if wants_result(
                        self.callback
                    ) else self.callback(step.x)
                except StopIteration:
                    raise Stopped("The callback has ended the search.", 99) from None
            slope = math.sqrt(run.gram[0, 0])
            if is_first and options["gtol"] > 0 and slope <= options["gtol"] * self.steepest:
                return True
            # A cost that tends to zero gains a large share of itself to the end.
            is_done = max(gain, promised) <= self._floor() or slope <= resident.eps**0.75
            idle = idle + 1 if is_done else 0
        return False

    def _pulls(self) -> Array:
        """Return the gradient, less what only presses on a bound."""
        return self.here.gradient * (1 if self.bounds is None else is_free(self.here, self.bounds))

    def _escape(self, least: float) -> bool:
        """Move to a point that is lower by more than `least`, if long steps find one.

        Slopes and curvatures show none on a plateau, far down a logarithm, or on a saddle.
        """
        resident, z, units = self.resident, self.here.z, self.units
        # No search would ever get to a minimum at zero.
        has_vanished = abs(z) < math.sqrt(resident.eps) * (abs(self.first.z) + units)
        if resident.fetch((has_vanished & (z != 0)).any()):
            there = self._within_bounds(z * ~has_vanished)
            self.here = there if there.cost <= self.here.cost else self.here
        z, downhill = self.here.z, -self._pulls() * units
        for group in self.groups:
            way = 0 * z
            way[group] = downhill[group]
            if self._stride(way, least):
                return True
        is_idle = (self.here.gradient == 0) & (self.first.gradient == 0)
        if not resident.fetch(is_idle.any()):
            return False
        random = np.random.default_rng(0)  # a fixed draw, so that a search repeats
        ways = (is_idle * resident.upload(random.normal(size=len(z))) for _ in range(SADDLE_TRIES))
        return any(self._stride(way, least) or self._stride(-way, least) for way in ways)

    def _stride(self, way: Array, least: float) -> bool:
        """Take ever longer steps until the cost rises. `way` is in the units of the values."""
        xp, (z, cost, _), best = self.resident.xp, self.here, self.here
        tops = xp.stack([xp.amax(abs(way)), xp.amax(abs(z / self.units) * (way != 0))])
        steepest, size = self.resident.fetch(tops)
        length = self.resident.eps ** (1 / 3) * (size or 1)
        while steepest > 0 and length <= REACH * max(size, 1):
            there = self._within_bounds(z + way / steepest * self.units * length)
            if not there.cost <= best.cost + least:
                break
            best, length = there if there.cost < best.cost else best, STRIDE * length
        self.here = best if best.cost < cost - least else self.here
        return self.here.cost < cost

    def _within_bounds(self, z: Array) -> Place:
        return self._evaluate(z if self.bounds is None else self.resident.xp.clip(z, *self.bounds))

    def _measure(self) -> tuple[Array, bool]:
        """Find each group's curvature along its gradient, and take new units from them.

        Return what a step along each would gain, and whether all are too short to count.
        """
        resident, xp, (z, _, gradient) = self.resident, self.resident.xp, self.here
        units, eps, pulls = abs(z) * 0 + self.units, resident.eps, self._pulls()
        promises, bends, is_short = np.zeros(len(self.groups)), np.zeros(len(self.groups)), True
        for i, group in enumerate(self.groups):
            way = -pulls[group] * units[group]
            sizes = xp.stack(
                [
                    xp.amax(abs(part))
                    for part in (way, z[group] / units[group], self.first.z[group] / units[group])
                ]
            )
            steepest, size, first_size = resident.fetch(sizes)
            if not steepest > 0:
                promises[i] = steepest
                continue
            length, slope, bend, square = eps ** (1 / 3) * (size or 1), math.nan, 0.0, 1.0
            for _ in range(6):
                point = z + 0
                point[group] += way / steepest * length * units[group]
                there = self._within_bounds(point)
                move = (there.z - z)[group]
                parts = (
                    gradient[group] @ move,
                    (there.gradient - gradient)[group] @ move,
                    ((move / units[group]) ** 2).sum(),
                )
                found = resident.fetch(xp.stack(parts))
                if is_finite := math.isfinite(there.cost + found.sum()):
                    slope, bend, square = found
                    if abs(bend) > SMOOTH * -slope or not square:
                        break
                length *= REACH if is_finite else 1 / REACH
            if square and slope:
                bends[i] = abs(bend) / square
                promises[i] = slope * (slope / abs(bend)) / 2 if bend else -slope
                allowed = max(
                    eps ** (1 / 2) * size, eps * max(first_size, 1), ROUNDINGS * eps * size
                )
                is_short &= bool(bend > 0 and length * -slope / bend <= allowed)
        if (known := bends > 0).any():
            factors = np.where(known, np.sqrt(np.median(bends[known]) / bends), 1)
            for group, factor in zip(self.groups, factors.tolist(), strict=True):
                units[group] *= factor
            self.units = units
        return promises, is_short
