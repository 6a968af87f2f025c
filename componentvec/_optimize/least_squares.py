"""`least_squares` with names, and the covariance of what it finds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from multiprocessing import Pool
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from scipy.optimize import OptimizeResult, OptimizeWarning

from .._backends import Array
from .._callbacks.bridge import is_coarse
from .._callbacks.limits import refuse_dense
from .._containers.vector import ComponentVector
from .._derivatives.columns import scale_rows
from .._derivatives.slopes import ENOUGH, Slopes
from .._public import public
from .._warn import warn_caller
from .coordinates import Coordinates
from .covariance import COVARIANCE_LIMIT, invert_jacobian, uncertainty
from .loop import Point, Verdict, settle
from .loss import weigh
from .naming import relay
from .recipe import Recipe
from .residuals import Residual
from .results import Fit
from .sparsity import omitted_entry
from .squares import Squares, no_effect
from .survey import SMOOTH
from .watching import watching

_V = TypeVar("_V", bound=ComponentVector)
_OP = "least_squares"
_STEP = 2**-26  # SciPy's default for `diff_step`


@public
def least_squares(
    fun: Callable[..., Any],
    x0: _V | Mapping[str, Any],
    jac: Any = None,
    bounds: Any = None,
    method: str | None = None,
    *,
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    fixed: Any = None,
    log: Any = None,
    scale: Any = None,
    absolute_sigma: bool = False,
    nan_policy: str = "raise",
    cov: bool = True,
    progress: bool = False,
    **options: Any,
) -> Fit[_V]:
    """Minimize a sum of squared residuals, and estimate the errors of the result.

    SciPy takes the steps, in units that are chosen for it. The fit is a success only if its point
    is then shown to be a minimum.

    Parameters
    ----------
    fun : callable
        ``fun(p, *args, **kwargs)``, which returns the residuals as an array, a mapping or a vector.
    x0 : ComponentVector or mapping
        The start.
    jac : callable or str, optional
        The Jacobian, or one of SciPy's schemes. The default is autodiff on PyTorch and JAX, and
        otherwise finite differences.
    bounds : mapping or pair, optional
        A tuple ``(lower, upper)`` for each of some paths, or one such pair for the whole vector.
    method : {"trf", "dogbox", "lm"}, optional
        As in SciPy. The default is Levenberg-Marquardt, or "trf" if the bounds or options need it.
    args, kwargs : optional
        More arguments for `fun` and `jac`.
    fixed : str, list of str or boolean vector, optional
        The values that keep their start.
    log : str, list of str or boolean vector, optional
        The values that are searched on a log scale. They must start positive.
    scale : number, vector, mapping or "start", optional
        The typical size of each value.
    absolute_sigma : bool
        Whether the residuals are in standard deviations already. If not, that is estimated.
    nan_policy : {"raise", "omit"}
        What to do about residuals that are NaN at the start.
    cov : bool
        Whether to compute the covariance.
    progress : bool
        Show a progress bar.
    **options
        SciPy's options, such as ``loss`` and ``max_nfev``.

    Returns
    -------
    Fit
        The fields of SciPy's result, named, with ``stderr``, ``cov``, ``corr`` and ``space``.
        Printing it gives a table.

    Examples
    --------
    >>> t, y = np.arange(4.0), np.array([1.0, 3.1, 4.9, 7.0])
    >>> fit = cv.least_squares(lambda p: p.slope * t + p.start - y, {"slope": 1, "start": 0})
    >>> print(f"{fit.x.slope:.2f} +- {fit.stderr.slope:.2f}")
    1.98 +- 0.04
    """
    if scale is not None and options.get("x_scale") is not None:
        raise ValueError(f"{_OP}: give scale or x_scale, but not both")
    space = Coordinates(x0, _OP, bounds, fixed, log, scale, pairs=False)
    with watching(fun, space, progress, args) as watch:
        residual = Residual(watch.fun, space, _OP, tuple(args), kwargs, jac)
        residual.prepare(nan_policy)
        shared: dict[str, Any] = {"method": method, "nan_policy": nan_policy}
        if isinstance(jac, str):
            shared["jac"] = jac
        if options.get("diff_step") is not None:
            shared["diff_step"] = space.bridge.per_value(options["diff_step"], _STEP, "diff_step")
        if options.get("jac_sparsity") is not None:
            pattern = read_pattern(options["jac_sparsity"], residual)
            options["jac_sparsity"] = shared["jac_sparsity"] = pattern
        search, verdict = fit_squares(residual, method, options)
        if omission := _omission(search, verdict.point, residual):
            warn_caller(f"{_OP}: {omission}, so the fit does without jac_sparsity", OptimizeWarning)
            del options["jac_sparsity"], shared["jac_sparsity"]
            spent, (search, verdict) = search, fit_squares(residual, method, options, after=search)
            search.differentiator.count += spent.differentiator.count
        point = verdict.point
        with np.errstate(all="ignore"):
            slopes = search.differentiator.revive(point.value, point.slopes)
            found = _fields(search, verdict._replace(point=point._replace(slopes=slopes)))
        fit: Fit[_V] = Fit(watch.result(residual, found), cov=None, stderr=None, corr=None)
    if verdict.fault and not verdict.is_stopped:
        warn_caller(f"{_OP}: the fit has not converged. {verdict.fault}", OptimizeWarning)

    noise, is_noisy = search.noise(point)
    recipe = Recipe(
        shared, None, search.is_robust, search.is_exact, slopes.steps if is_noisy else None
    )
    idle = _idle(slopes, space) if found.cost > noise**2 else ""
    if cov and len(space.free) <= COVARIANCE_LIMIT:
        inverse = invert_jacobian(found.jac, slopes.errors)
        reason, variance = "the residuals do not determine them", 1.0
        if idle:
            reason += f". {idle}"
        if not absolute_sigma:
            count, free = found.jac.shape
            recipe = recipe._replace(dof=(dof := count - len(inverse.root)))
            variance = 2 * found.cost / max(dof, 1)
            if not dof:
                reason = f"there are {count} residuals for {free} free values"
                inverse = inverse._replace(null=np.eye(free), hidden=np.zeros(free))
        fields, directions = uncertainty(
            inverse, np.sqrt(variance), found.x, space, reason, slopes.doubtful
        )
        fit.update(fields)
        recipe = recipe._replace(directions=directions)
    elif idle:
        warn_caller(f"{_OP}: some values were not fitted. {idle}", OptimizeWarning)
    fit._keep(recipe)
    return fit


def fit_squares(
    residual: Residual,
    method: str | None,
    options: dict[str, Any],
    *,
    steps: Array | None = None,
    after: Squares | None = None,
) -> tuple[Squares, Verdict]:
    """Fit, without a warning. `steps` suit the differences, and `after` has used some calls."""
    space, options = residual.space, dict(options)
    pattern, shares, workers = (
        options.pop(k, None) for k in ("jac_sparsity", "diff_step", "workers")
    )
    if pattern is not None:
        pattern = residual.narrow_pattern(pattern[:, space.free])
        # Grouped differences are what the pattern asks for, where the precision allows them.
        residual.autodiff &= is_coarse(residual.epsilon)
    if residual.autodiff or (pattern is None and not callable(residual.jac)):
        way_out = "give a sparse jac or a jac_sparsity, or use minimize with engine='device'"
        refuse_dense(len(residual.at_start), len(space.free), residual.op, way_out)
    if shares is not None:  # the user's own steps are followed as given
        shares, residual.has_tangents = space.per_value(shares, _STEP, "diff_step"), False
    options["callback"] = relay(options.get("callback"), residual.named, space.vector)
    if options.get("x_scale") is not None:
        scale = space.per_value(options["x_scale"], 1, "x_scale")
        options["x_scale"] = scale if isinstance(scale, str) else np.where(space.logged, 1, scale)
    with ExitStack() as stack:
        if isinstance(workers, int):
            workers = (
                None if workers == 1 else stack.enter_context(Pool(max(workers, 0) or None)).map
            )
        differentiator = residual.differentiator(pattern=pattern, shares=shares, workers=workers)
        search = Squares(differentiator, method, options, space.label)
        search.trials += after.trials if after else 0
        z, value = space.start, residual.at_start
        near = None if steps is None else Slopes.of(z, np.zeros((0, len(z))), ENOUGH, steps)
        verdict = settle(search, Point(z, value, search.cost(value), near))
        if verdict.fault and verdict.point.slopes.z is not verdict.point.z:
            with np.errstate(all="ignore"):
                verdict = verdict._replace(point=search.measure(verdict.point))
    return search, verdict


def _fields(search: Squares, verdict: Verdict) -> Any:
    """Return the result as SciPy would give it."""
    (z, value, cost, slopes), prober = verdict.point, search.prober
    jacobian, pulls = slopes.matrix, value
    if search.is_robust:
        _, bends, weights = weigh(value, search.options)
        jacobian, pulls = scale_rows(jacobian, bends), value * weights**2
    gradient = slopes.matrix.T @ pulls
    active = np.zeros(len(z), int)
    if prober.is_bounded:  # one is active if it holds the value back, and the way there is short
        room = np.where(gradient > 0, z - prober.lower, prober.upper - z).clip(max=1e300)
        sizes = np.maximum(prober.sizes(z), abs(z - prober.start) * ~prober.logged)
        is_held = (room * slopes.norms**2 < abs(gradient)) & (room <= SMOOTH * sizes)
        ends = 1 * (z == prober.upper) - (z == prober.lower)
        active = np.where(is_held, -np.sign(gradient), ends)
    is_callback = verdict.is_stopped and search.status < 0
    return OptimizeResult(
        message=verdict.fault or "No step lowers the cost by enough to matter.",
        success=not verdict.fault,
        status=search.status if is_callback else 0 if verdict.fault else search.status or 2,
        fun=value, x=z, cost=cost, jac=jacobian, grad=gradient,
        optimality=(abs(gradient) * (active == 0)).max(), active_mask=active,
        nfev=search.calls, njev=search.differentiator.count,
    )  # fmt: skip


def _omission(search: Squares, point: Point, residual: Residual) -> str:
    if (entry := omitted_entry(search.differentiator, point)) is None:
        return ""
    row, column = entry
    if residual.kept is not None:
        row = int(residual.kept[row]) % len(residual.dropped)
    return (
        f"the residual {residual.label(row)} depends on {residual.space.label(column)!r}, but "
        "jac_sparsity leaves that entry out"
    )


def _idle(slopes: Slopes, space: Coordinates) -> str:
    """Name the values that no step within reach showed to matter."""
    if np.count_nonzero(slopes.norms) == len(slopes.z):
        return ""
    idle = (slopes.norms == 0) & (slopes.steps > 0) & ~slopes.inert & ~slopes.doubtful
    if not (idle := idle & (abs(slopes.z - space.start) <= np.maximum(abs(space.start), 1))).any():
        return ""
    return no_effect(map(space.label, np.flatnonzero(idle)))


def read_pattern(given: Any, residual: Residual) -> Any:
    """Return `jac_sparsity` as a sparse matrix with a column for every value, fixed or free."""
    pattern = residual.read_rows(given, "jac_sparsity", pattern=True)
    return sparse.csr_array(pattern != 0, dtype=float)
