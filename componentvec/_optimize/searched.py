"""A user's function of named values, and its derivatives, as SciPy sees them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._backends import NUMPY, Array
from .._callbacks.bridge import to_host
from .._callbacks.matrices import read_matrix
from .._callbacks.outputs import flatten_like
from .._derivatives.function import UserFunction
from .._derivatives.prober import Prober
from .._derivatives.sensitivities import TangentProber, try_out
from .._derivatives.slopes import Differencer, Differentiator, Slopes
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
        #: The calls of `fun` so far.
        self.calls = 0
        self._measured: tuple[Differentiator, Slopes] | None = None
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
        self.calls += 1
        result, derivative = self.result(x), None
        if self.jac is True:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(f"{self.op}: with jac=True, return a pair (value, derivative)")
            result, derivative = result
        if type(result) is np.ndarray and result.dtype == float and self.size is not None:
            return result.copy(), derivative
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
    def is_exact(self) -> bool:
        """Whether its derivatives come from the user or from autodiff."""
        return callable(self.jac) or self.jac is True or self.autodiff

    def differentiator(
        self, function: Any = None, jacobian: Any = None, **options: Any
    ) -> Differentiator:
        """Choose how to differentiate this function, or a part of it that has this `jacobian`."""
        prober = self.prober(function)
        if self.is_exact:
            return Differentiator(prober, jacobian or self.exact_derivative)
        return Differencer(prober, self.jac or None, **options)

    def exact_derivative(self, z: Array) -> Any:
        """Return the Jacobian in the search space. A scalar function's has one row."""
        if callable(self.jac):
            return self.carry(self.call(self.jac, z), z)
        if self.jac is True:
            return self.carry(self.evaluate(z)[1], z)
        found = self.backend.jacobian(self.real_parts, self.point(z))
        return self.space.jacobian(to_host(self.connected(found)), z)

    def derivative(self, z: Array) -> Any:
        """Like `exact_derivative`, or else by differences, with steps that suit the first point."""
        if self.is_exact:
            return self.exact_derivative(z)
        value = np.atleast_1d(self(z))
        with np.errstate(all="ignore"):
            if self._measured is None:
                differentiator = self.differentiator()
                self._measured = differentiator, differentiator.measure_rows(z, value)
            differentiator, slopes = self._measured
            return differentiator.follow(z, value, slopes, is_central=True)

    def prober(self, function: Any = None, *, start: Any = None) -> Prober:
        """Return what probes this function, or another of the search space."""
        space = self.space
        start, bounds = space.start if start is None else start, (space.lower, space.upper)
        cls = TangentProber if self.has_tangents else Prober
        return cls(function or self, self.epsilon, start, bounds, space.logged)

    def named(self, found: Any) -> Any:
        """Return SciPy's result, or a step on the way, whole and in natural units."""
        return name_result(found, self.space)

    def carry(self, jacobian: Any, z: Array) -> Any:
        return self.space.jacobian(self.read_rows(jacobian, "jac"), z)

    def read_rows(self, given: Any, what: str, *, pattern: bool = False) -> Any:
        """Read a matrix that has a row for each entry of the result."""
        op, is_named = f"{self.op}: {what}", getattr(given, "rows", None) is not None
        is_named |= isinstance(given, Mapping) and all(isinstance(key, tuple) for key in given)
        if self.layout.mixes_batch and not is_named:
            raise ValueError(
                f"{op}: the result is a batch of vectors, so plain rows could go by member or by "
                "name. Return the result's .data, whose order is plain, or give blocks by name"
            )
        return read_matrix(given, self.rows, self.space.axis, self.size, op, pattern=pattern)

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
