"""`propagate`: the standard error of what follows from a fit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._axis.paths import listing
from .._backends import Array
from .._callbacks.bridge import to_host
from .._containers.container import wrap
from .._containers.matrix import ComponentMatrix
from .._containers.vector import ComponentVector
from .._derivatives.differences import GOOD, Differences
from .._derivatives.ladder import ROUGH
from .._derivatives.prober import Prober
from .._packing.labelled import is_frame, is_series
from .._public import public
from .._warn import warn_caller
from .covariance import CLEAR
from .recipe import Directions
from .results import Result
from .searched import SearchedFunction

_OP = "propagate"
#: A slope may be that of a solver's own error if, over a value's size, it changes the results by
#: less than this share of the largest.
FAINT = 1e-3


@public
def propagate(f: Callable[..., Any], fit: Result[Any], /, *args: Any) -> tuple[Any, Any]:
    """Return a function of the fitted values, and its standard error to first order.

    Parameters
    ----------
    f : callable
        ``f(p, *args)``, which returns a real number, an array, a mapping or a vector. It is
        differentiated as in `jacobian`, within the fit's bounds.
    fit : result of `least_squares`, or of `minimize` with ``cov=True``
        Its fixed values have no error.
    *args
        Passed on to `f`.

    Returns
    -------
    value, stderr
        Both have the names and the shape of ``f(fit.x, *args)``. A mapping becomes a vector. An
        error is infinite if that result depends on a direction that the data do not determine.
        One that could not be measured is NaN, and warns.

    Examples
    --------
    >>> t, y = np.arange(5.0), np.array([1.0, 0.62, 0.35, 0.24, 0.12])
    >>> fit = cv.least_squares(lambda p: np.exp(-p.k * t) - y, {"k": 1.0})
    >>> half_life, error = cv.propagate(lambda p: np.log(2) / p.k, fit)
    >>> print(f"{half_life:.2f} +- {error:.2f}")
    1.38 +- 0.03
    """
    if not isinstance(fit, Result) or fit.get("stderr") is None or "space" not in fit:
        raise ValueError(
            f"{_OP}: expected a fit with a covariance, from least_squares or minimize(cov=True)"
        )
    space = fit["space"]._search
    kept = (fit._recipe and fit._recipe.directions) or _from_covariance(fit)
    function = SearchedFunction(lambda *given: _plain(f(*given)), space, _OP, args)
    result = function.first_call(lambda: f(space.bridge.argument(to_host(fit["x"]._data)), *args))
    flat = function.layout.flatten(_plain(result), fit["x"]._data, function.backend)
    whole = to_host(flat)
    if np.iscomplexobj(whole):
        raise TypeError(f"{_OP}: the result is complex; return its two parts, or its magnitude")
    function.learn(flat)
    z = space.contract(np.clip(to_host(fit["x"]._data), *space.limits))
    is_unknown = np.isnan(to_host(fit["stderr"]._data)[space.free])
    with np.errstate(all="ignore"):
        stderr = _errors(function, z, whole.ravel(), kept, is_unknown).reshape(whole.shape)
    return _like(result, whole, function), _like(result, stderr, function)


def _plain(result: Any) -> Any:
    """Strip the names that `_like` puts back, so that a batch or a table keeps its shape."""
    if isinstance(result, ComponentVector | ComponentMatrix):
        return result._data
    return result.to_numpy() if is_series(result) or is_frame(result) else result


def _like(result: Any, array: Array, function: SearchedFunction) -> Any:
    if is_series(result) or is_frame(result):
        return type(result)(array, *result.axes)
    data = function.bridge.result(array)
    if isinstance(result, ComponentMatrix):
        return ComponentMatrix(data, result.rows, result.cols)
    axis = result._axis if isinstance(result, ComponentVector) else function.rows
    return data[()] if axis is None else wrap(data, axis, function.backend)


def _errors(
    function: SearchedFunction, z: Array, value: Array, kept: Directions, is_unknown: Array
) -> Array:
    root, null, norms, tilt = kept
    loose, spreads = np.linalg.norm(null, axis=0) > tilt, np.linalg.norm(root, axis=0)
    prober = function.prober(lambda point: np.ravel(function(point)), start=z)
    slopes, errors, doubtful = _slopes(function, prober, z, value, loose)
    stderr = np.linalg.norm(slopes @ root.T, axis=1)
    # Where values are closely correlated their slopes cancel, so the difference is measured itself.
    if (is_vague := np.linalg.norm(errors @ abs(root.T), axis=1) > ROUGH**2 * stderr).any():
        along = type(prober)(partial(_within, prober, z, root), prober.eps, np.zeros(len(root)))
        turned, doubts, *_ = Differences(along).entries(along.start, value)
        is_better = np.linalg.norm(doubts, axis=1) <= ROUGH * np.linalg.norm(turned, axis=1)
        stderr = np.where(is_vague & is_better, np.linalg.norm(turned, axis=1), stderr)
    doubtful &= ~(errors * np.where(loose, np.inf, spreads) <= ROUGH * stderr[:, None])

    # A result that is flat here, as a rounded one is, may still change within the errors.
    least = np.maximum(stderr / CLEAR, GOOD * abs(value))
    for i in np.flatnonzero((slopes == 0).any(0) & ~loose & (spreads > 0)).tolist():
        reach = min(2 * spreads[i], prober.spans(z)[i] / 2)
        changes = [abs(prober.change(z, value, i, offset)) for offset in (reach, -reach)]
        noise = GOOD * np.nanmax(changes, initial=0)
        doubtful[:, i] |= (slopes[:, i] == 0) & (np.fmax(*changes) > np.maximum(least, noise))

    # A result is determined if its slopes cancel along every undetermined direction.
    shares = null[:, loose].T @ null[:, loose]
    shares[abs(shares) <= tilt**2] = 0
    pulls, slack = slopes[:, loose] / norms[loose], errors[:, loose] / norms[loose]
    allowed = (max(tilt, CLEAR * GOOD) * abs(pulls) + CLEAR * slack) @ abs(shares)
    stderr[(abs(pulls @ shares) > allowed).any(1)] = np.inf
    doubtful &= np.isfinite(value + stderr)[:, None]
    if doubtful.any():
        rows = listing(map(function.label, np.flatnonzero(doubtful.any(1)).tolist()))
        names = listing(map(function.space.label, np.flatnonzero(doubtful.any(0))))
        warn_caller(
            f"{_OP}: the function has noise or is not smooth along {names}, so the error of the "
            f"result {rows} could not be measured"
        )
    is_lost = doubtful.any(1) | slopes[:, is_unknown].any(1) | ~np.isfinite(value)
    return np.where(is_lost, np.nan, stderr)


def _slopes(
    function: SearchedFunction, prober: Prober, z: Array, value: Array, loose: Array
) -> tuple[Array, Array, Array]:
    """Return the Jacobian, its absolute errors, and the entries that could not be measured."""
    if function.autodiff:
        slopes = function.exact_derivative(z)
        return slopes, function.epsilon * abs(slopes), np.zeros(slopes.shape, bool)
    natural, x = prober.unlogged(z)
    slopes, errors, doubtful, _ = Differences(natural).entries(x, value)
    for i in np.flatnonzero(loose).tolist():
        noise = _is_noise(natural, x, value, i, slopes[:, i])
        slopes[noise, i], errors[noise, i], doubtful[noise, i] = 0, 0, False
    stretch = np.where(prober.logged, x, 1)
    return slopes * stretch, errors * stretch, doubtful


def _within(prober: Prober, z: Array, root: Array, lengths: Array) -> Array:
    point = z + lengths @ root
    if not ((prober.lower <= point) & (point <= prober.upper)).all():
        raise ValueError("outside the bounds")  # to a probe, that is a failure
    return prober.function(point)


def _is_noise(prober: Any, z: Array, value: Array, i: int, slopes: Array) -> Array:
    """Tell which results an undetermined value moves only through the error of a solver."""
    offset = prober.outward(z, i, prober.spans(z)[i])
    faint, predicted = FAINT * abs(value[np.isfinite(value)]).max(initial=0), slopes * offset
    if not ((predicted != 0) & (abs(predicted) <= faint)).any():
        return np.zeros(len(value), bool)
    # A true effect that is this faint grows steadily with the step. A solver's error does not.
    far, near = (prober.change(z, value, i, offset * share) / share for share in (1, ROUGH))
    small = np.maximum(abs(predicted), abs(far)) <= faint
    misfit = np.linalg.norm((near - predicted)[small])
    return small & (misfit > ROUGH * CLEAR * np.linalg.norm(predicted[small]))


def _from_covariance(fit: Any) -> Directions:
    """Stand in for the directions that a fit from an earlier release lacks."""
    if fit["cov"] is None:
        raise ValueError(f"{_OP}: this stored fit is too large to hold a covariance; fit again")
    space = fit["space"]._search
    z = space.contract(np.clip(to_host(fit["x"]._data), *space.limits))
    errors = to_host(fit["stderr"]._data)[space.free] / space.stretch(z)
    loose = np.isinf(errors)
    corr = np.nan_to_num(to_host(fit["corr"].data)[np.ix_(space.free, space.free)])
    values, vectors = np.linalg.eigh(corr)
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * np.where(loose, 0, errors)
    return Directions(root, np.eye(len(z))[loose], np.ones(len(z)), 0.0)
