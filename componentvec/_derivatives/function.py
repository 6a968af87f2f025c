"""A user's function of named values, seen as a function of a flat array."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .._axis.layout import Axis
from .._axis.regions import label_at
from .._backends import NUMPY, Array, Backend, backend_of
from .._callbacks.outputs import Layout
from .._containers.container import wrap
from .._dtypes import KINDS, Kind, epsilon
from .._packing.trees import shape_of
from .autodiff import differentiated


class UserFunction:
    """Calls ``fun(x, *args, **kwargs)`` on one back end, and flattens what it returns."""

    #: What to do when autodiff cannot follow the function.
    way_out = "x.to(backend='numpy')"
    #: These describe the latest result of `real_parts`.
    is_scalar = is_complex = False
    has_run = False
    #: The positions that will change, unless all will.
    free: Array | None = None

    def __init__(
        self,
        fun: Callable[..., Any],
        axis: Axis,
        backend: Backend,
        op: str,
        args: tuple[Any, ...] = (),
        kwargs: Any = None,
    ) -> None:
        self.fun, self.axis, self.backend, self.op = fun, axis, backend, op
        self.args, self.kwargs = args, kwargs or {}
        self.layout = Layout(axis, op)

    @property
    def rows(self) -> Axis | None:
        """The names of the result, if it has any."""
        return self.layout.axis

    def label(self, row: int) -> str:
        return f"at position {row}" if self.rows is None else repr(label_at(self.rows, row))

    def flat(self, data: Array) -> Any:
        """Return the result as a number or an array."""
        result = self.result(wrap(data, self.axis, self.backend))
        return self.layout.flatten(result, data, self.backend)

    def result(self, x: Any) -> Any:
        """Call the function. The first call shows whether it ignores a model's part of `x`."""
        if self.has_run or x._data.ndim != 1:
            return self.fun(x, *self.args, **self.kwargs)
        call, self.has_run = partial(self.fun, x, *self.args, **self.kwargs), True
        result, path = self.backend.ignored_part(call, x._data, self.axis, self.free)
        if path:
            raise TypeError(
                f"{self.op}: the function uses the model's own weights in place of {path!r}, so "
                "the model would be ignored. Run it with componentvec.torch.call(model, p, ...). "
                "If it is meant to stay constant, leave it out of the vector, or fix it"
            )
        return result

    def precision_of(self, flat: Any) -> float:
        """Return the rounding of a result, which may be coarser than that of the input."""
        name = (backend_of(flat) or NUMPY).dtype_of(flat) if hasattr(flat, "dtype") else "float64"
        if name not in KINDS:
            raise TypeError(
                f"{self.op}: the callback must return a plain numeric array, got {name}"
            )
        return epsilon(name) if KINDS[name] >= Kind.FLOAT else 0.0

    def on_device(self, data: Array) -> Array:
        """Return the result for autodiff, which must be able to follow it."""
        flat = differentiated(partial(self.flat, data), self.op)
        return self.connected(flat if backend_of(flat) is self.backend else None)

    def real_parts(self, data: Array) -> Array:
        """Like `on_device`, but in one dimension, with any imaginary parts after the real ones."""
        flat = self.on_device(data)
        self.is_scalar = not shape_of(flat)
        self.is_complex = KINDS[self.backend.dtype_of(flat)] == Kind.COMPLEX
        flat = flat.reshape(-1)
        return self.backend.xp.concatenate([flat.real, flat.imag]) if self.is_complex else flat

    def connected(self, found: Any) -> Array:
        if found is None:
            raise TypeError(
                f"{self.op}: autodiff cannot reach the result from the input; keep the function in "
                f"{self.backend.name}, or pass {self.way_out} for finite differences"
            )
        return found
