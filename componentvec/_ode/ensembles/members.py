"""An ensemble's inputs: their common batch and place, and each member's part of them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..._axis.layout import Axis
from ..._axis.nodes import Shape
from ..._backends import NUMPY, Array, Device, get_backend
from ..._backends.base import on_host
from ..._callbacks.bridge import as_vector, to_device
from ..._callbacks.gradients import refuse_gradients
from ..._containers.container import Container, wrap
from ..._dtypes import KINDS, Kind
from ..._packing.places import Place, place_of

OP = "solve_ensemble"


class Inputs(NamedTuple):
    start: Container
    args: tuple[Any, ...]
    #: The batch dimensions that they broadcast to.
    shape: Shape
    #: Where the callbacks run, and the result goes.
    place: Place


def is_batch(value: Any) -> bool:
    return isinstance(value, Container) and value._data.ndim > 1


def read_inputs(u0: Any, args: tuple[Any, ...]) -> Inputs:
    start = as_vector(u0, OP)
    named = {"u0": start} | {f"args[{i}]": arg for i, arg in enumerate(args)}
    refuse_gradients(OP, named)
    batches = {name: value for name, value in named.items() if is_batch(value)}
    shapes = {name: tuple(value._data.shape[:-1]) for name, value in batches.items()}
    try:
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        found = " and ".join(f"{shape} of {name}" for name, shape in shapes.items())
        raise ValueError(f"{OP}: the batch dimensions {found} do not broadcast") from None

    # One start on NumPy is a few numbers, which follow the batch.
    placed = batches if batches and start._backend is NUMPY else {"u0": start} | batches
    (first, place), *others = [(name, place_of(x._data, x._backend)) for name, x in placed.items()]
    for name, other in others:
        if not place.holds(other):
            raise TypeError(
                f"{OP}: {first} is {place.where()} but {name} is {other.where()}; "
                "bring them together with to()"
            )
    backend, own = place.backend, start._backend.dtype_of(start._data)
    dtype = own if backend is NUMPY or KINDS[own] == Kind.COMPLEX else place.dtype
    if KINDS[dtype] < Kind.FLOAT or KINDS[dtype] > max(KINDS[own], Kind.FLOAT):
        dtype = backend.default_float()
    return Inputs(start, args, shape, place._replace(dtype=backend.solver_dtype(dtype)))


class Rows(NamedTuple):
    """A vector for each member, kept on the host in a form that any executor can send."""

    data: Array
    axis: Axis
    cls: type[Container]
    #: Where a callback gets them.
    backend: str
    device: Device
    dtype: str

    @classmethod
    def of(cls, x: Container, shape: Shape, place: Place | None = None) -> Rows:
        backend, device, dtype = place or place_of(x._data, x._backend)
        data = np.broadcast_to(on_host(x._data, x._backend), (*shape, x._axis.size))
        return cls(data, x._axis, type(x), backend.name, device, dtype)

    def vector(self, values: Array) -> Any:
        backend = get_backend(self.backend)
        data = to_device(values, Place(backend, self.device, self.dtype), OP)
        return wrap(data, self.axis, backend, self.cls)


class Members(NamedTuple):
    start: Rows
    #: Each is `Rows`, or else shared.
    args: tuple[Any, ...]

    @classmethod
    def of(cls, inputs: Inputs) -> Members:
        shape = inputs.shape or (1,)
        args = [Rows.of(arg, shape) if is_batch(arg) else arg for arg in inputs.args]
        return cls(Rows.of(inputs.start, shape, inputs.place), tuple(args))

    @property
    def batches(self) -> list[Rows]:
        return [x for x in self.args if type(x) is Rows]

    def chunk(self, span: range) -> Members:
        """Copy some members, in C order, into one batch dimension."""
        index = np.unravel_index(np.arange(span.start, span.stop), self.start.data.shape[:-1])
        start, *args = [
            x._replace(data=x.data[index]) if type(x) is Rows else x
            for x in (self.start, *self.args)
        ]
        return Members(start, tuple(args))

    def args_of(self, i: int) -> tuple[Any, ...]:
        return tuple([x.vector(x.data[i]) if type(x) is Rows else x for x in self.args])
