"""A scalar function, with its gradient and Hessian."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._backends import Array
from .._callbacks.bridge import to_host
from .._callbacks.matrices import dense
from .._derivatives.curvature import GOOD_BEND, Curvature
from .._derivatives.differences import Differences
from .._derivatives.from_tangents import hessian_at
from .._derivatives.sensitivities import TangentProber
from .searched import SearchedFunction

#: A log-likelihood that changes by less than this, over the size of a value, does not determine it.
#: It is what one standard error costs.
IDLE = 0.5


class Objective(SearchedFunction):
    #: Whether each call finds the gradient too, and the last one that did.
    _is_eager = False
    _last: tuple[Array, Array] | None = None

    @contextmanager
    def with_gradients(self, are_wanted: bool) -> Iterator[None]:
        """Where one evaluation can give the value and the gradient, let each call find both."""
        self._is_eager = are_wanted and self.autodiff
        try:
            yield
        finally:
            self._is_eager = False

    def __call__(self, z: Array) -> Any:
        if not (self._is_eager or self.jac is True):
            return self.evaluate(z)[0].reshape(-1)
        value, gradient = self._with_gradient(z)
        self._last = z.copy(), gradient
        return np.reshape(value, -1)

    def gradient_row(self, z: Array) -> Array:
        return self.gradient(z)[None]

    def _with_gradient(self, z: Array) -> tuple[Any, Array]:
        if self.jac is True:
            value, given = self.evaluate(z)
            return value[()], self.space.jacobian(self.like_input(given, "jac"), z)
        backend, self.calls = self.bridge.backend, self.calls + 1
        value, gradient = backend.differentiate(self._scalar, self.point(z))
        both = backend.xp.concatenate([value.reshape(1), self.connected(gradient)])
        both = to_host(both)  # one transfer
        return both[0], self.space.jacobian(both[1:], z)

    def gradient(self, z: Array) -> Array:
        if self._last is not None and np.array_equal(z, self._last[0]):
            return self._last[1]
        if self.jac is True or self.autodiff:
            return self._with_gradient(z)[1]
        if callable(self.jac):
            return self.space.jacobian(self.like_input(self.call(self.jac, z), "jac"), z)
        return Differences(prober := self.prober()).entries(z, prober(z)).matrix[0]

    def hess(self, given: Any, z: Array) -> Any:
        """Return the Hessian, from the user's callable or else from autodiff."""
        if given is not None:
            matrix = self.call(given, z)
        else:
            matrix = self.bridge.backend.jacobian(self._natural_gradient, self.point(z))
            matrix = np.zeros(2 * self.space.axis._shape) if matrix is None else matrix
        return self.hessian(matrix, z, lambda: self.gradient(z))

    def information(self, given: Any, z: Array) -> tuple[Array, Array, Array]:
        """Return the Hessian in natural units times dx/dz on both sides, and its absolute errors.

        The third array marks the values whose curvature could not be measured.
        """
        doubtful = np.zeros(len(z), bool)
        if given is not None or self.autodiff:
            matrix = dense(self.hess(given, z))
            errors = self.epsilon * abs(matrix)
            gradient = self.gradient(z)
        elif callable(self.jac) or self.jac is True:
            gradient = self.gradient(z)
            matrix, errors, unsure, _ = Differences(self.prober(self.gradient)).entries(z, gradient)
            errors = np.maximum(np.maximum(errors, errors.T), abs(matrix - matrix.T))
            matrix, doubtful = (matrix + matrix.T) / 2, np.diag(unsure)
        elif isinstance(prober := self.prober(), TangentProber):
            gradient, (matrix, errors, unsure, _) = self.gradient(z), hessian_at(prober, z)
            doubtful = np.diag(unsure)
        else:
            value = np.atleast_1d(self(z))
            matrix, errors, unsure, steps = Curvature(prober, z, value, is_cost=True).hessian()
            doubtful = np.diag(unsure).copy()
            for i in np.flatnonzero(doubtful).tolist():  # one that moves only noise is undetermined
                if abs(prober.change(z, value, i, prober.outward(z, i, prober.spans(z)[i]))) < IDLE:
                    matrix[i] = matrix[:, i] = errors[i] = errors[:, i] = doubtful[i] = 0
            room = np.maximum(prober.sizes(z), steps)  # no slope needs more than its curvature did
            prober = type(prober)(
                self,
                prober.eps,
                z,
                tuple(np.clip([z - room, z + room], prober.lower, prober.upper)),
                prober.logged,
            )
            gradient = Differences(prober).entries(z, value).matrix[0]
        # Short of its floor, a valley that bends seems to curve by the slope over the value's size.
        bends = abs(np.diag(matrix))
        with np.errstate(all="ignore"):
            seeming = abs(gradient) / np.maximum(self.prober().sizes(z), bends**-0.5)
        errors[np.diag_indices(len(z))] += np.where(seeming <= GOOD_BEND * bends, seeming, 0)
        return matrix - np.diag(np.where(self.space.logged, gradient, 0)), errors, doubtful

    def hessp(self, given: Any, z: Array, direction: Array) -> Array:
        """Return the Hessian times a direction, from the user's callable or else from autodiff."""
        space, bridge = self.space, self.bridge
        natural = np.zeros(space.axis.size)
        natural[space.free] = direction * space.stretch(z)
        if given is not None:
            product = self.like_input(self.call(given, z, bridge.argument(natural)), "hessp")
        else:
            along = bridge.to_device(natural)
            _, found = bridge.backend.differentiate(
                lambda data: (self._natural_gradient(data) * along).sum(), self.point(z)
            )
            product = np.zeros_like(natural) if found is None else to_host(found)
        product = space.jacobian(product, z)
        return product + space.logged * self.gradient(z) * direction if space.curved else product

    def _scalar(self, data: Array) -> Array:
        value = self.on_device(data)
        if any(length != 1 for length in value.shape):
            raise ValueError(f"{self.op}: return one number, got shape {tuple(value.shape)}")
        return value.reshape(())

    def _natural_gradient(self, data: Array) -> Array:
        return self.connected(self.bridge.backend.differentiate(self._scalar, data)[1])
