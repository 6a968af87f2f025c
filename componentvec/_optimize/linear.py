"""The Gauss-Newton step of a dense, sparse or implicit Jacobian."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.sparse.linalg import lsmr

from .._backends import Array
from .._derivatives.columns import column_norms, scale_columns
from .covariance import decompose, noise_floors

#: Up to this many values, a decomposition of the Jacobian costs little beside the fit.
SMALL = 300


class Linear(NamedTuple):
    """The model ``value + matrix @ step``. The rest is known only if the matrix is small."""

    matrix: Any
    value: Array
    #: Those of empty columns are 1.
    norms: Array
    errors: Array
    #: The singular values and vectors of the columns at unit length, the weakest last.
    singular: Any = None
    basis: Any = None
    #: The value along each left singular vector.
    parts: Any = None
    #: The singular values that the columns' errors could feign.
    floors: Any = None

    @classmethod
    def of(cls, matrix: Any, value: Array, errors: Array) -> Linear:
        norms = column_norms(matrix)
        norms = np.where(norms > 0, norms, 1)
        count, size = matrix.shape
        if not isinstance(matrix, np.ndarray) or size > SMALL:
            return cls(matrix, value, norms, errors)
        left, singular, basis = decompose(matrix / norms)
        floors = noise_floors(column_norms((basis * errors).T), count)
        return cls(matrix, value, norms, errors, singular, basis, value @ left, floors)

    @property
    def rank(self) -> int:
        """The directions that stand out of the noise. For a large matrix, the columns."""
        if self.singular is None:
            return int(np.count_nonzero(column_norms(self.matrix)))
        return int(np.count_nonzero(self.singular > self.floors))

    def step(self, lower: Array, upper: Array) -> Array:
        """Return the best step within limits. Directions that only noise determines stay put."""
        if self.singular is None:
            return self._iterated(lower, upper)
        squares = self.singular**2 + self.floors**2 * (self.singular <= self.floors)
        step = -(self.parts * self.singular / squares) @ self.basis / self.norms
        if ((lower <= step) & (step <= upper)).all():
            return step
        units = np.linalg.norm(self.value) / self.norms
        system = np.sqrt(squares)[:, None] * self.basis
        limits = lower / units, np.maximum(upper / units, np.nextafter(lower / units, np.inf))
        found = optimize.lsq_linear(system, system @ (step / units), limits, "bvls", tol=1e-14)
        return np.where(
            found.active_mask, np.where(found.active_mask < 0, lower, upper), units * found.x
        )

    def _iterated(self, lower: Array, upper: Array) -> Array:
        """Hold the values that a step takes past their limits, and solve again for the others."""
        step, is_held = np.zeros(len(lower)), np.zeros(len(lower), bool)
        damping = np.median(noise_floors(self.errors, len(self.value)))
        pulls = self.matrix.T @ self.value
        best = np.clip(-pulls / self.norms**2, lower, upper)
        is_held = best * self.norms**2 / -pulls < 0.5
        step[is_held] = best[is_held]
        change = self.matrix @ best
        best *= np.nan_to_num(-(change @ self.value) / (change @ change)).clip(0, 1)
        for _ in range(3):
            units = ~is_held / self.norms
            target = -self.value - self.matrix @ (step * is_held)
            # One that ends early only promises less.
            found = lsmr(scale_columns(self.matrix, units), target, damping, 1e-10, 1e-10, 0, 200)
            whole = np.where(is_held, step, found[0] * units)
            step = whole.clip(lower, upper)
            best = max(best, step, key=self.promise)
            if (step == whole).all():
                break
            is_held |= step != whole
        return best

    def promise(self, step: Array) -> float:
        change = self.matrix @ step
        return float(-change @ (self.value + change / 2))
