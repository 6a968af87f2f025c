"""`least_squares` with names, and the covariance of what it finds."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import optimize, sparse

from .._backends import Array
from .._public import public
from .._vector.vector import ComponentVector
from .callbacks.bridge import is_coarse
from .callbacks.jacobians import dense, read_matrix
from .callbacks.progress import counting
from .search.function import UserFunction
from .search.report import name_callback, name_result, spread
from .search.results import Fit
from .search.space import Space

_V = TypeVar("_V", bound=ComponentVector)
_OP = "least_squares"

# The covariance is dense, and takes cubic time. Past this many values it is left out.
_COVARIANCE_LIMIT = 4000


@public
def least_squares(
    fun: Callable[..., Any],
    x0: _V,
    jac: Any = None,
    bounds: Any = None,
    method: str = "trf",
    *,
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    fixed: Any = None,
    log: Any = None,
    progress: bool = False,
    **options: Any,
) -> Fit[_V]:
    """Minimize a sum of squared residuals with `scipy.optimize.least_squares`.

    `bounds`, `fixed` and `log` are as in `minimize`. The result adds `cov` and `stderr`, which are
    computed as in `scipy.optimize.curve_fit`.

    >>> t, y = np.arange(4.0), np.array([1.0, 3.1, 4.9, 7.0])
    >>> fit = least_squares(lambda p: p.slope * t + p.start - y, ComponentVector(slope=1, start=0))
    >>> print(f"{fit.x.slope:.2f} +- {fit.stderr.slope:.2f}")
    1.98 +- 0.04
    """
    space = Space(x0, _OP, bounds, fixed, log, pairs=False)
    with counting(fun, progress, _OP) as fun:
        residual = UserFunction(fun, space, _OP, tuple(args), kwargs, jac)
        residual.probe()
        pattern = options.pop("jac_sparsity", None)
        if pattern is not None:
            op = f"{_OP}: jac_sparsity"
            pattern = read_matrix(
                pattern, residual.rows, space.axis, residual.size, op, pattern=True
            )
            options["jac_sparsity"] = space.jacobian(pattern, np.zeros_like(space.start))
            # Grouped differences are what the pattern asks for, where the precision allows them.
            residual.autodiff &= is_coarse(residual.epsilon)
        _carry_options(options, space, residual)

        scheme: Any
        if callable(jac) or residual.autodiff:
            scheme, noise = residual.derivative, residual.epsilon
        elif residual.has_own_derivative:
            scheme, noise = residual.derivative, residual.epsilon ** (2 / 3)
        else:
            scheme = jac or "2-point"
            noise = residual.epsilon ** {"2-point": 1 / 2, "3-point": 2 / 3}.get(scheme, 1)
        if method == "lm" and callable(scheme):
            scheme = lambda z: dense(residual.derivative(z))  # noqa: E731

        found = optimize.least_squares(
            residual, space.start.copy(), scheme, (space.lower, space.upper), method, **options
        )

    fit: Fit[_V] = Fit(name_result(found, space, residual.rows))
    fit["cov"] = fit["stderr"] = None
    if space.axis.size <= _COVARIANCE_LIMIT:
        scale = space.scale(found.x)
        inner = _covariance(found.jac, found.cost, noise) * np.outer(scale, scale)
        whole = spread(spread(inner, space, 0).T, space, 0)
        fit["cov"] = space.bridge.matrix(whole, space.axis)
        fit["stderr"] = space.bridge.vector(np.sqrt(np.diag(whole)))
    return fit


def _carry_options(options: dict[str, Any], space: Space, residual: UserFunction) -> None:
    if "callback" in options:
        options["callback"] = name_callback(options["callback"], space, residual.rows)
    if "diff_step" in options:
        options["diff_step"] = space.per_value(options["diff_step"], 2**-26, "diff_step")
    if "x_scale" in options:
        scale = space.per_value(options["x_scale"], 1, "x_scale")
        per_value = isinstance(scale, np.ndarray)
        options["x_scale"] = np.where(space.logged, 1, scale) if per_value else scale


def _covariance(jacobian: Any, cost: float, noise: float) -> Array:
    """Return inv(J'J) times the residual variance. `noise` is the relative error of J."""
    count, free = jacobian.shape
    if count > free:
        if isinstance(jacobian, np.ndarray):
            # Unit columns, so that the units of the values do not pass for a low rank.
            norms = np.linalg.norm(jacobian, axis=0)
            _, singular, basis = np.linalg.svd(jacobian / np.where(norms, norms, 1), False)
        else:
            gram = jacobian.T @ jacobian
            gram = gram.toarray() if sparse.issparse(gram) else dense(gram)
            norms = np.sqrt(np.diag(gram))
            unit = np.where(norms, norms, 1)
            _, squares, basis = np.linalg.svd(gram / np.outer(unit, unit), hermitian=True)
            singular, noise = np.sqrt(squares), max(noise, 2**-26)
        if singular[-1] > singular[0] * max(4 * noise, count * np.finfo(float).eps):
            root = basis / singular[:, None] / norms
            return root.T @ root * (2 * cost / (count - free))
        reason = "the residuals do not determine every free value"
    else:
        reason = f"there are {count} residuals for {free} free values"
    message = f"{_OP}: the covariance cannot be estimated, because {reason}"
    warnings.warn(message, optimize.OptimizeWarning, stacklevel=3)
    return np.full((free, free), np.inf)
