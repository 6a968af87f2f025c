"""A user's function of named values, and its derivatives, as SciPy sees them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends import NUMPY, Array
from .._callbacks.bridge import is_coarse, to_host
from .._callbacks.matrices import read_matrix
from .._callbacks.outputs import flatten_like
from .._derivatives.fixed_steps import central_differences
from .._derivatives.from_tangents import jacobian_at
from .._derivatives.function import UserFunction
from .._derivatives.prober import Prober
from .._derivatives.sensitivities import TangentProber, try_out
from .._packing.places import place_of
from .coordinates import Coordinates
from .naming import name_result

_HOST = place_of(np.empty(0), NUMPY)


class SearchedFunction(UserFunction):
    """Calls ``fun(x, *args)`` at points of the search space.

    `jac` is what the user gave: a callable, True if `fun` returns the derivative as well, the
    name of a finite-difference scheme, or None.
    """

    way_out = "jac='2-point'"

    def __init__(
        self,
        fun: Callable[..., Any],
        space: Coordinates,
        op: str,
        args: Any = (),
        kwargs: Any = None,
        jac: Any = None,
        *,
        batched: bool = False,
    ) -> None:
        args = args if isinstance(args, tuple) else (args,)
        super().__init__(fun, space.axis, space.bridge.backend, op, args, kwargs)
        self.space, self.bridge, self.jac, self.batched = space, space.bridge, jac, batched
        self.epsilon, self.free = self.bridge.epsilon, space.free
        self.autodiff = jac is None and self.bridge.backend.autodiff
        self.size: int | None = None  # of the result
        self.first: tuple[Array, Any] | None = None
        self.may_be_complex = False
        #: Whether traced solves in the function give their sensitivities. None until it is known.
        self.has_tangents: bool | None = None if jac is None and not self.autodiff else False

    def call(self, callback: Callable[..., Any], z: Array, *between: Any) -> Any:
        x = self.bridge.argument(self.space.expand(z))
        return callback(x, *between, *self.args, **self.kwargs)

    def first_call(self, call: Callable[[], Any]) -> Any:
        """Return the result of a call of the function, and settle `has_tangents` by it."""
        if self.has_tangents is not None:
            return call()
        result, self.has_tangents = try_out(call)
        return result

    def probe(self) -> None:
        """Learn the result's layout and precision. The solver's first call gets the same value."""
        start = self.space.start
        self.first = start, self.first_call(lambda: self.evaluate(start))

    def evaluate(self, z: Array) -> tuple[Array, Any]:
        """Return the value on the host, and with ``jac=True`` the derivative as it came."""
        if self.first is not None:
            (start, found), self.first = self.first, None
            if np.array_equal(z, start):
                return found  # type: ignore[no-any-return]
        x = self.bridge.argument(self.space.expand(z))
        result, derivative = self.result(x), None
        if self.jac is True:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(f"{self.op}: with jac=True, return a pair (value, derivative)")
            result, derivative = result
        flat = self.layout.flatten(result, x._data, self.bridge.backend)
        if self.size is None:
            self.learn(flat)
        value = to_host(flat)
        if value.dtype.kind == "c" and np.isrealobj(z) and not self.may_be_complex:
            raise TypeError(f"{self.op}: the callback must return real values, got complex ones")
        return value, derivative

    def learn(self, flat: Any) -> None:
        """Note the size and the precision of a result."""
        self.size = int(np.prod(getattr(flat, "shape", ())))
        self.epsilon = max(self.epsilon, self.precision_of(flat))

    def __call__(self, z: Array) -> Any:
        if not self.batched:
            return self.evaluate(z)[0][()]
        # SciPy sends columns, and sometimes one plain point; the callback always gets a batch.
        points = z.T if z.ndim == 2 else z[None]
        value = self.evaluate(points)[0]
        if value.shape[:1] != points.shape[:1]:
            raise ValueError(
                f"{self.op}: with vectorized=True, return one result for each of the "
                f"{len(points)} vectors in the batch, got shape {value.shape}"
            )
        return value.T if z.ndim == 2 else value[0]

    @property
    def has_own_derivative(self) -> bool:
        """Whether `derivative` should be given to SciPy in place of its finite differences."""
        if callable(self.jac) or self.jac is True or self.autodiff or self.has_tangents:
            return True
        return is_coarse(self.epsilon) and self.jac != "cs"

    def derivative(self, z: Array) -> Any:
        """Return the Jacobian in the search space. A scalar function's has one row."""
        if callable(self.jac):
            return self.carry(self.call(self.jac, z), z)
        if self.jac is True:
            return self.carry(self.evaluate(z)[1], z)
        if self.autodiff:
            found = self.backend.jacobian(self.real_parts, self.point(z))
            return self.space.jacobian(to_host(self.connected(found)), z)
        if isinstance(prober := self.prober(), TangentProber):
            return jacobian_at(prober, z).matrix
        bounds = self.space.lower, self.space.upper
        return np.atleast_2d(central_differences(self, z, self.epsilon, self.space.start, bounds))

    def prober(self, function: Any = None, *, start: Any = None, budget: float = np.inf) -> Prober:
        """Return what probes this function, or another of the search space."""
        space = self.space
        start, bounds = space.start if start is None else start, (space.lower, space.upper)
        cls = TangentProber if self.has_tangents else Prober
        return cls(function or self, self.epsilon, start, bounds, space.logged, budget)

    def named(self, found: Any) -> Any:
        """Return SciPy's result, or a step on the way, whole and in natural units."""
        return name_result(found, self.space)

    def carry(self, jacobian: Any, z: Array) -> Any:
        matrix = read_matrix(jacobian, self.rows, self.space.axis, self.size, f"{self.op}: jac")
        return self.space.jacobian(matrix, z)

    def hessian(self, given: Any, z: Array, gradient: Callable[[], Array]) -> Any:
        """Carry the user's Hessian into the search space."""
        axis = self.space.axis
        matrix = read_matrix(given, axis, axis, axis.size, f"{self.op}: hess")
        return self.space.hessian(matrix, z, gradient() if self.space.curved else None)

    def like_input(self, result: Any, what: str) -> Array:
        """Flatten a gradient, or anything else with the input's layout, on the host."""
        place = _HOST if self.bridge.backend is NUMPY else self.bridge.place
        return to_host(flatten_like(result, self.space.axis, place, (), f"{self.op}: {what}"))

    def point(self, z: Array) -> Array:
        """Return the whole vector where the start lives, which is where autodiff runs."""
        return self.bridge.to_device(self.space.expand(z))
