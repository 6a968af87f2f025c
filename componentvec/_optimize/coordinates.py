"""The search space: the values that are not fixed, each on a log scale or in its own unit.

Every optimizer goes through this one map. `x` is a whole vector in natural units, and `z` is a
point of the search space.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from .._axis.regions import label_at, refuse_first
from .._backends import NUMPY, Array, Backend
from .._callbacks.bridge import Bridge, to_device, to_host
from .._derivatives.columns import multiply
from .._packing.places import place_of
from .._packing.trees import is_record
from .bounds import read_bounds
from .masks import flags_in, read_mask
from .scales import read_scale


class Coordinates:
    def __init__(
        self, x0: Any, op: str, bounds: Any, fixed: Any, log: Any, scale: Any, *, pairs: bool = True
    ) -> None:
        self.op = op
        self.bridge = bridge = Bridge(x0, op)
        self.axis = axis = bridge.axis
        start = bridge.start
        if np.iscomplexobj(start):
            raise TypeError(f"{op}: the start must be real, got {bridge.place.dtype}")
        refuse_first(~np.isfinite(start), axis, op + ": the start of {} is {}", start)
        is_free = ~read_mask(fixed, axis, f"{op}: fixed")
        lower, upper = np.full(axis.size, -np.inf), np.full(axis.size, np.inf)
        if bounds is not None:
            lower, upper = read_bounds(bounds, axis, op, pairs=pairs)
            message = op + ": a bound of {} is NaN, as an empty cell is; no bound is -inf or inf"
            refuse_first(np.isnan(lower) | np.isnan(upper), axis, message)
            message = op + ": the lower bound of {}, {}, is above {}"
            refuse_first(lower > upper, axis, message, lower, upper)
            # A single-precision start that sits on a bound may have been rounded past it. A fixed
            # value is never searched, so its bounds do not bind.
            slack = abs(start) * bridge.given_slack
            outside = ((start < lower - slack) | (start > upper + slack)) & is_free
            message = op + ": the start of {}, {}, is outside its bounds ({}, {})"
            refuse_first(outside, axis, message, start, lower, upper)
            start = np.where(is_free, np.minimum(np.maximum(start, lower), upper), start)
            is_free &= lower < upper  # equal bounds do not hold a value still in SciPy
        self.whole, self.free = start, is_free.nonzero()[0]
        if not len(self.free):
            names = ", ".join(map(repr, axis._names[:8]))
            raise ValueError(f"{op}: nothing is left to search, since all of {names} is fixed")
        message = op + ": {} is true or false, which cannot be fitted; fix it, or give a number"
        refuse_first(flags_in(x0, axis) & is_free, axis, message)
        is_logged = read_mask(log, axis, f"{op}: log") & is_free
        message = op + ": {} is on a log scale, so its start must be positive, got {}"
        refuse_first(is_logged & (start <= 0), axis, message, start)

        self.logged, self.units = is_logged[is_free], np.ones(len(self.free))
        self.rescaled = self.curved = bool(np.count_nonzero(is_logged))
        if scale is not None:
            self.units = np.where(is_logged, 1, read_scale(scale, start, axis, op))[is_free]
            self.rescaled |= bool((self.units != 1).any())
        self.is_identity = len(self.free) == axis.size and not self.rescaled
        self.limits = lower, upper  # of every value, in natural units
        self.bounded, self._keep = bounds is not None, getattr(bounds, "keep_feasible", False)
        self._source, self._is_free = np.maximum(is_free.cumsum() - 1, 0), is_free
        self.natural_bounds = lower, upper = lower[is_free], upper[is_free]
        self.start = self._inward(start[is_free])
        self.lower = self._inward(np.where(self.logged, np.maximum(lower, 0), lower))
        self.upper = self._inward(upper)

    @property
    def bounds(self) -> Any:
        keep = np.broadcast_to(self._keep, self.axis._shape)[self.free]
        return Bounds(self.lower, self.upper, keep) if self.bounded else None

    def label(self, index: Any) -> str:
        """Return the label of one free value."""
        return label_at(self.axis, int(self.free[index]))

    def settings(self) -> dict[str, Any]:
        """Return the options that make this space, as flat arrays."""
        fixed, log = np.ones(self.axis.size, bool), np.zeros(self.axis.size, bool)
        scale = np.ones(self.axis.size)
        fixed[self.free], log[self.free], scale[self.free] = False, self.logged, self.units
        return {"bounds": self.limits, "fixed": fixed, "log": log, "scale": scale}

    def require_bounds(self, op: str) -> None:
        if (endless := ~np.isfinite(self.upper - self.lower)).any():
            name = self.label(endless.argmax())
            raise ValueError(
                f"{op}: {name!r} needs finite bounds, and on a log scale positive ones"
            )

    # The map itself, on any back end, where autodiff can follow it

    def contract(self, x: Array, backend: Backend = NUMPY) -> Array:
        """Return the point of the search space for a whole vector, or the points for a batch."""
        return self._inward(x[..., self.free], backend)

    def _inward(self, values: Array, backend: Backend = NUMPY) -> Array:
        if not self.rescaled:
            return values
        xp = backend.xp
        logged, units = self._beside(values, backend, self.logged, self.units)
        with np.errstate(divide="ignore"):
            return xp.where(logged, xp.log(xp.where(logged, values, 1)), values / units)

    def expand(self, z: Array, backend: Backend = NUMPY) -> Array:
        """Return the whole vector at a point of the search space. It may be `z` itself."""
        if self.is_identity:
            return z
        xp, values = backend.xp, z
        logged, units, is_free, held = self._beside(
            z, backend, self.logged, self.units, self._is_free, self.whole
        )
        if self.rescaled:
            with np.errstate(over="ignore"):
                values = xp.where(logged, xp.exp(xp.where(logged, z, 0)), z * units)
            # exp(log(b)) can exceed b. On other back ends, a clip would cut the gradient at b.
            if backend is NUMPY and np.isrealobj(z):
                inside = (self.lower <= z) & (z <= self.upper)
                values = np.where(inside, np.clip(values, *self.natural_bounds), values)
        return xp.where(is_free, values[..., self._source], held)

    def _beside(self, array: Array, backend: Backend, *constants: Array) -> Sequence[Array]:
        if backend is NUMPY:
            return constants
        moved = [to_device(c.astype(float), place_of(array, backend), self.op) for c in constants]
        return [m > 0 if c.dtype == bool else m for m, c in zip(moved, constants, strict=True)]

    def vector(self, z: Array) -> Any:
        """Return the named vector at a point, where the start lives."""
        return self.bridge.vector(self.expand(np.asarray(z)))

    def stretch(self, z: Array) -> Array:
        """Return dx/dz of each free value."""
        if not self.curved:
            return self.units
        with np.errstate(over="ignore"):
            return np.exp(np.where(self.logged, z, 0)) * self.units

    def lift(self, factors: Array) -> Any:
        """Return the sparse (n, free) matrix with these factors at the free values."""
        columns = np.arange(len(self.free))
        return sparse.csr_array((factors, (self.free, columns)), (self.axis.size, len(columns)))

    # Derivatives, from natural units into the search space

    def jacobian(self, matrix: Any, z: Array) -> Any:
        """Carry a gradient or a Jacobian through the map."""
        if self.is_identity:
            return matrix
        if isinstance(matrix, np.ndarray):
            return matrix[..., self.free] * self.stretch(z)
        return multiply(matrix, self.lift(self.stretch(z)))

    def hessian(self, matrix: Any, z: Array, gradient: Array | None) -> Any:
        """Carry a Hessian through the map. Where it is curved, that takes the gradient in `z`."""
        if self.is_identity:
            return matrix
        scale = self.stretch(z)
        if isinstance(matrix, np.ndarray):
            inner = matrix[np.ix_(self.free, self.free)] * np.outer(scale, scale)
        else:
            inner = multiply(multiply(self.lift(scale).T, matrix), self.lift(scale))
        if gradient is None:
            return inner
        bend = sparse.diags_array(np.where(self.logged, gradient, 0))
        return inner + (aslinearoperator(bend) if isinstance(inner, LinearOperator) else bend)

    # Options that have one entry per value

    def per_value(self, given: Any, default: float, option: str) -> Any:
        """Return the entries of the free values. Numbers and strings pass through.

        A mapping may leave paths at `default`, unless that is NaN.
        """
        if not is_record(given) and (isinstance(given, str) or np.ndim(given) == 0):
            return given
        values = self._whole(given, default, option)[..., self.free]
        if np.isnan(values).any():
            raise ValueError(f"{self.op}: {option} needs a number for every free value")
        return values

    def points(self, given: Any, option: str) -> Any:
        """Bring a batch of whole vectors, such as a first population, into the search space."""
        if given is None or isinstance(given, str):
            return given
        if isinstance(given, list | tuple):
            return np.array([self.points(point, option) for point in given])
        x = self._whole(given, np.nan, option)
        if not (x[..., self.free] > np.where(self.logged, 0, -np.inf)).all():
            raise ValueError(f"{self.op}: {option} must be complete, and positive on a log scale")
        return self.contract(x)

    def _whole(self, given: Any, default: float, option: str) -> Array:
        values = to_host(self.bridge.per_value(given, default, option))
        if values.shape[-1:] != self.axis._shape:
            raise ValueError(
                f"{self.op}: {option} must have {self.axis.size} values, got shape {values.shape}"
            )
        return values


def spread(values: Array, space: Coordinates, fill: float) -> Array:
    """Widen the last dimension from the free values to all of them."""
    if len(space.free) == space.axis.size:
        return values
    whole = np.full((*values.shape[:-1], space.axis.size), fill, values.dtype)
    whole[..., space.free] = values
    return whole
