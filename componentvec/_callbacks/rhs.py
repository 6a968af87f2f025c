"""A named right-hand side, as a function of a flat array."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from .. import _speedups
from .._axis.layout import Axis
from .._backends import NUMPY, Array, backend_of
from .._containers.container import wrap
from .._packing.places import place_of
from .gradients import refuse_gradients
from .inputs import as_flat, read_only, snapshot
from .outputs import flatten_like


class RightHandSide:
    # The accelerator's `Rhs` mirrors these, in this order. The first three are its own.
    __slots__ = (
        "__weakref__",
        "_kept_du",
        "_kept_kernel",
        "_kept_u",
        "axis",
        "fun",
        "inplace",
        "op",
    )

    def __init__(self, fun: Callable[..., Any], axis: Axis, inplace: bool, op: str) -> None:
        self.fun, self.axis, self.inplace, self.op = fun, axis, inplace, op

    def __reduce__(self) -> tuple[Any, ...]:
        return sys.modules["componentvec"].flat_rhs, (self.fun, self.axis, self.inplace)

    @property
    def __name__(self) -> str:
        """Some solvers print the name of their function."""
        return getattr(self.fun, "__name__", self.op)

    def __call__(self, t: Any, flat: Any, *args: Any) -> Array:
        axis = self.axis
        data, backend = as_flat(flat, axis, self.op)
        if not self.inplace:
            return self.flatten(self.fun(t, snapshot(data, axis, backend), *args), data)
        if not backend.mutable:
            raise TypeError(f"{self.op}: {backend.name} arrays are immutable, so return du instead")
        output = backend.zeros_like(data)
        u = wrap(read_only(data) if backend is NUMPY else backend.copy(data), axis, backend)
        # Plain slices, since autograd refuses `du.a += 1` through the pieces of a split.
        du = wrap(output, axis, backend, reader=backend)
        result = self.fun(t, u, du, *args)
        if result is not None and result is not du:
            self.refuse(result)
        return output

    def flatten(self, result: Any, data: Array) -> Array:
        place = place_of(data, backend_of(data) or NUMPY)
        if self.op != "flat_rhs" and not place.backend.autodiff:  # the move would detach it
            refuse_gradients(self.op, {"the function's result": result})
        return flatten_like(result, self.axis, place, tuple(data.shape[:-1]), self.op)

    def refuse(self, result: Any) -> NoReturn:
        raise TypeError(
            f"{self.op}: with inplace=True the function must write into du and return "
            f"nothing, but it returned a {type(result).__name__}"
        )


_speedups.adopt(RightHandSide)
