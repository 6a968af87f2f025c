"""Covariances, which are infinite where a fit leaves a value open, and NaN where noise hides it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.optimize import OptimizeWarning

from .._axis.paths import listing
from .._backends import Array
from .._callbacks.matrices import dense
from .._derivatives.columns import column_norms, without
from .._dtypes import epsilon
from .._warn import warn_caller
from .coordinates import Coordinates, spread
from .recipe import Directions

#: A covariance is dense, and takes cubic time. Past this many values it is left out.
COVARIANCE_LIMIT = 4000
#: A direction counts if it stands this many times above the estimate of its noise.
CLEAR = 4
#: Slopes and curvatures with these relative errors come from a model with noise of its own. For an
#: exact one, finite differences do a thousand times better.
NOISY, NOISY_CURVATURE = 1e-7, 5e-5
#: A standard error is NaN if the model's noise may have changed it by this share.
SPOILED = 0.1
#: A value takes part in an undetermined direction if its share is above the noise, which is taken
#: to lie between these limits.
TILT = (1e-8, 0.1)

_EPS = epsilon("float64")


class Inverse(NamedTuple):
    """The pseudo-inverse of the information, in units that give that a diagonal of ones."""

    #: The inverse is ``root.T @ root``. It is right for the values that are not `loose`.
    root: Array
    #: The undetermined directions, as orthonormal rows.
    null: Array
    #: A move of 1 in these units is one of ``1 / norms`` in the search space.
    norms: Array
    #: How far noise may have tilted the directions.
    tilt: float
    #: The errors along each of `null` are at least 1 over this. It is 0 unless noise is the cause.
    hidden: Array
    #: The relative error of each standard error, from the noise.
    doubts: Array

    @property
    def loose(self) -> Array:
        return column_norms(self.null) > self.tilt


def noise_floors(noise: Any, count: float) -> Array:
    """Return the singular values that noise alone could give to `count` rows of unit columns."""
    return np.maximum(CLEAR * noise, count * _EPS)


def invert_jacobian(jacobian: Any, errors: Array) -> Inverse:
    """Invert J'J. `errors` holds the relative error of each column of J."""
    count = jacobian.shape[0]
    if not isinstance(jacobian, np.ndarray):
        information = dense(jacobian.T @ jacobian)
        noise = CLEAR * np.diag(information) * np.maximum(errors**2, _EPS)
        return invert_information(information, noise)
    # Unit columns, so that the units of the values do not pass for a low rank.
    norms = column_norms(jacobian)
    usable = (norms > 0) & (norms < np.inf)
    norms = np.where(usable, norms, 1)
    _, singular, basis = decompose(without(jacobian, ~usable) / norms)
    noise = column_norms((basis * errors).T)
    inverse = _split(
        singular,
        basis,
        norms,
        noise_floors(noise, count * max(singular[0], 1)),
        noise > NOISY,
        power=1,
    )
    cov = inverse.root.T @ inverse.root
    spreads = column_norms(inverse.root)
    return inverse._replace(doubts=column_norms((cov * errors).T) / np.where(spreads, spreads, 1))


def decompose(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the singular vectors and values, with one for each column even if rows are few."""
    count, size = matrix.shape
    if count < size:
        matrix = np.vstack([matrix, np.zeros((size - count, size))])
    left, singular, basis, failed = linalg.lapack.dgesdd(matrix, full_matrices=False)
    if failed:
        left, singular, basis = linalg.svd(matrix, False, lapack_driver="gesvd")
    return left[:count], singular, basis


def invert_information(matrix: Array, errors: Array) -> Inverse:
    """Invert a Hessian. A direction in which it does not curve upward is undetermined.

    `errors` holds the absolute error of each entry, or of those on the diagonal.
    """
    size = len(matrix)
    matrix = np.where(np.isfinite(matrix), matrix, 0)
    norms = np.sqrt(np.where(np.diag(matrix) != 0, abs(np.diag(matrix)), 1))
    matrix /= norms
    matrix /= norms[:, None]
    errors = errors / norms / (norms[:, None] if errors.ndim == 2 else norms)
    squares = np.minimum(np.nan_to_num(errors, nan=1), 1) ** 2
    if squares.ndim == 2:  # an entry that is all noise must not pass for a saddle
        matrix[(squares == 1) & (abs(matrix) < CLEAR * errors)] = 0

    def noise_along(vectors: Array) -> Array:
        weights = vectors**2
        if squares.ndim == 1:
            return weights @ np.sqrt(squares)
        return np.sqrt(((weights @ squares) * weights).sum(1))

    worst = noise_floors(np.sqrt(squares.max()), size)
    factor, failed = linalg.lapack.dpotrf(matrix)  # ten times faster, where it is enough
    rcond = 0 if failed else linalg.lapack.dpocon(factor, np.linalg.norm(matrix, 1))[0]
    if rcond * SPOILED > worst:
        root = linalg.lapack.dtrtri(factor, overwrite_c=True)[0].T
        return Inverse(root, np.zeros((0, size)), norms, TILT[0], np.zeros(0), np.zeros(size))
    values, vectors = np.linalg.eigh(matrix)
    noise = noise_along(vectors.T)
    floors = np.maximum(noise_floors(noise, size), size * _EPS * values.max())
    by_noise = (noise > NOISY_CURVATURE) & (values > -floors)
    inverse = _split(values, vectors.T, norms, floors, by_noise, power=0.5)
    cov = inverse.root.T @ inverse.root
    with np.errstate(invalid="ignore"):
        # The errors of wide steps all lean one way, so they add up to more than noise would.
        return inverse._replace(doubts=CLEAR * noise_along(cov) / np.diag(cov) / 2)


def _split(
    values: Array, basis: Array, norms: Array, floors: Array, by_noise: Array, power: float
) -> Inverse:
    firm = values > floors
    if np.count_nonzero(firm) == len(firm):
        return Inverse(
            basis / values[:, None] ** power, basis[:0], norms, TILT[0], norms[:0], 0 * norms
        )
    root = basis[firm] / values[firm, None] ** power
    # Noise tilts the undetermined directions a little towards the weakest of the others.
    tilt = CLEAR**2 * floors[~firm].max(initial=0) / values[firm].min(initial=np.inf)
    hidden = np.where(by_noise, floors**power, 0)[~firm]
    return Inverse(root, basis[~firm], norms, float(np.clip(tilt, *TILT)), hidden, 0 * norms)


def uncertainty(
    inverse: Inverse, deviation: float, z: Array, space: Coordinates, reason: str, doubtful: Array
) -> tuple[dict[str, Any], Directions]:
    """Return the fields of a result, and what `propagate` needs. Warn of errors that are missing.

    `deviation` is that of a residual, `reason` says why a value may be undetermined, and
    `doubtful` marks the values whose derivatives could not be measured.
    """
    loose, units = inverse.loose, deviation / inverse.norms
    unknown = _unknown(inverse, np.where(space.logged, 1, abs(z)), units, doubtful)
    _warn(loose & ~unknown, unknown, space, reason)
    kept = Directions(inverse.root * units, inverse.null, inverse.norms, inverse.tilt)
    spreads, factors = column_norms(inverse.root), units * space.stretch(z)
    stderr = spread(np.where(unknown, np.nan, np.where(loose, np.inf, spreads * factors)), space, 0)
    fields = {"cov": None, "stderr": space.bridge.vector(stderr), "corr": None}
    if space.axis.size > COVARIANCE_LIMIT:
        return fields, kept
    inner = inverse.root.T @ inverse.root

    def named(units: Array, fill: float, undetermined: float) -> Any:
        block = inner * units
        block *= units[:, None]
        if np.count_nonzero(missing := loose | unknown):
            block[missing] = block[:, missing] = np.nan
            block[np.ix_(loose & ~unknown, loose & ~unknown)] = undetermined
        if len(block) < space.axis.size:
            block = spread(spread(block, space, fill).T, space, fill)
        return space.bridge.matrix(block, space.axis)

    fields["cov"] = named(factors, 0, np.inf)
    fields["corr"] = named(1 / np.where(spreads > 0, spreads, 1), np.nan, np.nan)
    return fields, kept


def _unknown(inverse: Inverse, sizes: Array, units: Array, doubtful: Array) -> Array:
    """Return the values whose errors the model's noise has hidden or spoiled."""
    unknown = doubtful | (~inverse.loose & (inverse.doubts > SPOILED))
    if not (len(inverse.null) or unknown.any()):
        return unknown
    # Noise is to blame where it may hide an error that is smaller than the value itself.
    shares = abs(inverse.null)
    parts = shares > inverse.tilt
    is_hidden = (parts & (doubtful | (shares * units < inverse.hidden[:, None] * sizes))).any(1)
    if doubtful.any():  # an unknown slope may be like that of any other value
        return np.ones(len(sizes), bool)
    # What hides in such a direction adds to the error of every value that has any share in it.
    unknown |= (shares[is_hidden] > TILT[0]).any(0)
    is_faint = (shares[inverse.hidden > 0] > inverse.tilt / CLEAR**2).any(0)
    return unknown | (is_faint & ~inverse.loose)


def _warn(undetermined: Array, unknown: Array, space: Coordinates, reason: str) -> None:
    noise = (
        "the model has noise of its own, or is not smooth here. If it solves a differential "
        "equation, give that a smaller tolerance (rtol and atol)"
    )
    for chosen, why in (undetermined, reason), (unknown, noise):
        if chosen.any():
            names = listing(map(space.label, np.flatnonzero(chosen)))
            message = f"{space.op}: the errors of {names} cannot be estimated, because {why}"
            warn_caller(message, OptimizeWarning)
