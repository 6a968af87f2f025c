"""`profile`: confidence intervals that follow the shape of the cost."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from scipy import optimize, special
from scipy.optimize import OptimizeWarning

from .._axis.layout import Axis
from .._axis.paths import listing
from .._axis.regions import label_at
from .._backends import Array
from .._callbacks.bridge import to_host
from .._callbacks.progress import bar
from .._containers.text import table_html, table_text
from .._containers.vector import ComponentVector
from .._derivatives.differences import FINEST
from .._derivatives.prober import REACH
from .._public import public
from .._warn import warn_caller
from .masks import read_mask
from .refits import Refitter
from .results import Result

_V = TypeVar("_V", bound=ComponentVector)
_OP = "profile"
#: A side aims to reach its end in this many steps, which also gives the points of its curve. A step
#: is at most this many times the last.
POINTS = 4
#: After this many steps, a value is as good as infinite.
STEPS = 40
#: Likewise after this change of its logarithm. The first such change is at most `LOG_STEP`.
LOG_RANGE, LOG_STEP = 100, 0.5
#: A refit within this many standard errors of the end is close enough to interpolate from.
CLOSE = 1e-3
#: A refit that lowers chi-squared by this much is a better fit. The check leaves 100 times less.
BETTER = 0.01


@public
class Profile(Generic[_V]):
    """Profile intervals. `lower` and `upper` are NaN where a value was not profiled."""

    x: _V
    lower: _V
    upper: _V
    level: float
    #: The rise of the cost, in units of chi-squared, that ends an interval.
    _threshold: float
    #: By position: the values tried, and the rise at each.
    _curves: dict[int, Array]

    def _columns(self) -> dict[str, Array]:
        vectors = {"value": self.x, "lower": self.lower, "upper": self.upper}
        return {name: to_host(vector._data) for name, vector in vectors.items()}

    def _table(self) -> tuple[Any, ...]:
        heading = [f"{100 * self.level:g}% profile intervals"]
        return heading, self.x._axis, self._columns(), list(self._curves)

    def __repr__(self) -> str:
        return table_text(*self._table())

    def _repr_html_(self) -> str:
        return table_html(*self._table())


@public
def profile(
    fun: Callable[..., Any],
    fit: Result[_V],
    paths: str | Iterable[str] | None = None,
    *,
    level: float = 0.95,
    executor: Executor | None = None,
    progress: bool = False,
    **options: Any,
) -> Profile[_V]:
    """Find confidence intervals by holding each value in turn, and fitting the others again.

    An interval ends where the best cost has risen to a threshold. That is Student's t if the
    fit estimated the variance, as in R's ``confint``, and otherwise chi-squared.

    Parameters
    ----------
    fun : callable
        The function that was fitted.
    fit : result of `least_squares`, or of `minimize` with ``cov=True``
        Its bounds, fixed values, scales and `jac_sparsity` hold here too. It must not have a
        robust loss.
    paths : str or list of str, optional
        The values to profile. The default is every free one.
    level : float
        The confidence level, between 0 and 1.
    executor : concurrent.futures.Executor, optional
        Runs the two sides of each interval in parallel.
    progress : bool
        Show a progress bar.
    **options
        For the optimizer. Give ``args`` again here, if the fit had them.

    Returns
    -------
    Profile
        With the vectors ``lower`` and ``upper``. They hold the bound, or infinity, where the data
        set no limit, and NaN where a value was not profiled. `to_frame` and `plot` take it.

    Examples
    --------
    >>> t, y = np.arange(5.0), np.array([1.0, 0.62, 0.35, 0.24, 0.12])
    >>> def residual(p):
    ...     return np.exp(-t / p.tau) - y
    >>> found = cv.profile(residual, cv.least_squares(residual, {"tau": 1.0}))
    >>> print(f"{found.lower.tau:.2f} to {found.upper.tau:.2f}")
    1.86 to 2.14
    """
    recipe = fit._recipe if isinstance(fit, Result) else None
    if recipe is None or fit["stderr"] is None:
        raise ValueError(
            f"{_OP}: expected a fit with a covariance, from least_squares or minimize(cov=True)"
        )
    if recipe.is_robust or options.get("loss", "linear") != "linear":
        raise ValueError(f"{_OP}: a robust loss is no likelihood, so it gives no interval")
    if not 0 < level < 1:
        raise ValueError(f"{_OP}: level must lie between 0 and 1, such as 0.95, got {level!r}")
    if taken := options.keys() & {"bounds", "fixed", "log", "scale", "constraints", "cov"}:
        raise TypeError(f"{_OP}: {min(taken)} comes from the fit, and cannot be given here")
    dof = recipe.dof
    if dof == 0:
        raise ValueError(f"{_OP}: the fit has no residuals to spare for estimating their variance")

    search = fit["space"]._search
    chosen = read_mask(True if paths is None else paths, search.axis, _OP)[search.free]
    if not chosen.any():
        raise ValueError(f"{_OP}: every value chosen is fixed")
    tail = (1 + level) / 2
    limit = float(special.ndtri(tail) if dof is None else special.stdtrit(dof, tail))
    profiler = partial(_follow, Refitter(fun, fit, recipe, options), limit)
    tasks = [(int(i), sign) for i in np.flatnonzero(chosen) for sign in (-1, 1)]
    if executor is None:
        pending: Iterable[_Side] = itertools.starmap(profiler, tasks)
    else:
        pending = (job.result() for job in [executor.submit(profiler, *task) for task in tasks])
    sides = list(bar(_OP, iterable=pending, total=len(tasks)) if progress else pending)

    result: Profile[_V] = Profile()
    ends = np.full((2, search.axis.size), np.nan)
    result._curves = {}
    for i, below, above in zip(search.free[chosen], sides[::2], sides[1::2], strict=True):
        ends[:, i] = below.end, above.end
        result._curves[int(i)] = np.array(sorted({*below.points, *above.points}))
    result.x, result.level, result._threshold = fit["x"], level, limit**2
    result.lower, result.upper = map(search.bridge.vector, ends)
    _warn(result, search.axis, is_exact=recipe.is_exact and dof is not None)
    if unsound := [i for (i, _), side in zip(tasks, sides, strict=True) if not side.is_sound]:
        warn_caller(
            f"{_OP}: a refit did not converge where the interval of "
            f"{listing(map(search.label, sorted(set(unsound))))} ends, so that may be too narrow",
            OptimizeWarning,
        )
    return result


def _warn(result: Profile[Any], axis: Axis, *, is_exact: bool) -> None:
    curves = result._curves
    i = min(curves, key=lambda i: curves[i][:, 1].min())
    value, rise = curves[i][curves[i][:, 1].argmin()]
    if rise < -BETTER and not is_exact:  # there, the variance is only what the solver left
        warn_caller(
            f"{_OP}: there is a better fit with {label_at(axis, i)!r} at {value:.6g}, so these "
            "intervals are not to be trusted; fit again from there",
            OptimizeWarning,
        )
    columns = result._columns()
    if lost := [
        label_at(axis, i)
        for i in curves
        if np.isnan([columns["lower"][i], columns["upper"][i]]).any()
    ]:
        warn_caller(
            f"{_OP}: the model fails before the interval of {listing(lost)} ends, so that end is "
            "NaN; give the fit bounds within which the model works",
            OptimizeWarning,
        )


class _Side(NamedTuple):
    end: float
    #: Each value that was held, with the rise of the cost there.
    points: list[tuple[float, float]]
    is_sound: bool


def _follow(refitter: Refitter, limit: float, i: int, sign: int) -> _Side:
    path = _Path(refitter, limit, i)
    end = path.end(sign) if refitter.variance > 0 else path.natural(path.origin)
    points = [(path.natural(held), rise) for held, (rise, _) in path.solved.items()]
    return _Side(end, points, path.is_sound)


class _Path:
    """The best fits as one value moves away from its estimate."""

    def __init__(self, refitter: Refitter, limit: float, i: int) -> None:
        self.refitter, self.search, self.limit, self.i = refitter, refitter.search, limit, i
        self.origin = float(refitter.best[i])
        #: For each value held: the rise of chi-squared, and the best point.
        self.solved = {self.origin: (0.0, refitter.best)}
        #: Whether the last refit converged.
        self.is_sound = True

    def natural(self, held: float) -> float:
        point = self.refitter.best.copy()
        point[self.i] = held
        return float(self.search.expand(point)[self.search.free[self.i]])

    def excess(self, held: float) -> float:
        """Return the root of the rise, which is nearly straight, less its limit."""
        refitter = self.refitter
        if held not in self.solved:
            cost, point, self.is_sound = refitter(self._starts(held), self.i)
            if not math.isfinite(cost):
                return math.nan
            self.solved[held] = 2 * (cost - refitter.cost) / refitter.variance, point
        return math.sqrt(max(self.solved[held][0], 0)) - self.limit

    def _starts(self, held: float) -> list[Array]:
        """Return where the path so far leads, and its nearest point."""
        nearest, *others = sorted(self.solved, key=lambda other: abs(other - held))
        near, trend = self.solved[nearest][1], self.refitter.trend(self.i)
        if others:
            trend = (self.solved[others[0]][1] - near) / (others[0] - nearest)
        ahead = np.clip(near + trend * (held - nearest), self.search.lower, self.search.upper)
        starts = [ahead, near.copy()]
        for start in starts:
            start[self.i] = held
        return starts

    def end(self, sign: int) -> float:
        search, i, limit = self.search, self.i, self.limit
        here, step, failures = self.origin, self.refitter.errors[i] * limit / POINTS, 0
        # A value that is barely determined may still have a limit close by on one side.
        if search.logged[i]:
            step = min(step, LOG_STEP)
        elif step > max(abs(here), 1):
            step = min(
                step,
                (abs(here) or 1) / POINTS if step == np.inf else REACH * max(abs(here), 1) / POINTS,
            )
        # The errors of an exact fit are smaller than the rounding of its values.
        step = max(step, FINEST * np.spacing(max(abs(here), float(search.logged[i]))))
        for _ in range(STEPS):
            there = float(np.clip(here + sign * step, search.lower[i], search.upper[i]))
            if there == here or (search.logged[i] and abs(there - self.origin) > LOG_RANGE):
                break
            if math.isnan(over := self.excess(there)):
                step, failures = abs(there - here) / POINTS, failures + 1
            elif over >= 0:
                return self.natural(self._crossing(here, there))
            else:
                gained = max(over - self.excess(here), limit / POINTS**2)
                here, step = there, step * max(limit / POINTS / gained, 1 / 2)
        bound = (search.lower if sign < 0 else search.upper)[i]
        if failures >= POINTS - 1 and here != bound:
            return math.nan
        return float(
            search.natural_bounds[sign > 0][i] if np.isfinite(bound) else self.natural(bound)
        )

    def _crossing(self, inside: float, outside: float) -> float:
        """Find where the excess is zero. Each refit is dear, so the last step is interpolated."""

        def snapped(share: float) -> float:
            held = {0: inside, 1: outside}.get(share, inside + share * (outside - inside))  # type: ignore[call-overload]
            excess = float(np.nan_to_num(self.excess(held), nan=1))
            return 0 if abs(excess) <= CLOSE else excess

        share = optimize.brentq(snapped, 0, 1, xtol=CLOSE**2)
        found = inside + share * (outside - inside)
        a, b = sorted(self.solved, key=lambda held: abs(held - found))[:2]
        if abs(self.excess(a)) > CLOSE or self.excess(a) == self.excess(b):  # the cost jumps here
            return float(found)
        return a - self.excess(a) * (b - a) / (self.excess(b) - self.excess(a))
