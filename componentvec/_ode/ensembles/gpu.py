"""Solving an ensemble where its inputs lie on a CUDA device."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._backends import NUMPY, Array, get_backend
from ..._containers.container import Container, wrap
from ..._dtypes import KINDS, Kind
from ..._packing.places import place_of
from ..._tracing.recorder import Varying
from ..._tracing.tape import Recording
from ..compiled.kernel import launch
from ..task import Prepared, Task
from .members import OP, Inputs
from .sharing import agrees

_OP = f"{OP} on a GPU"
#: Each value of the member that stands for the real ones, which must not be fetched.
_STAND_IN = 0.8
_AS_SYMBOLS = (
    f"{_OP} records the vectors in args as symbols, like the state. If a function needs their "
    "numbers, bring the batch to the host with to('cpu')"
)


def solve_on_gpu(
    task: Task, inputs: Inputs, executor: Any, advance: Callable[[int], Any] | None
) -> tuple[Array, Array]:
    """Return the states and the successes there. Only `advance` makes it wait for them."""
    start, args, shape, place = inputs
    if executor is not None:
        raise TypeError(f"{_OP} takes no executor, since it is one launch")
    is_there = [
        isinstance(arg, Container) and place.holds(place_of(arg._data, arg._backend))
        for arg in args
    ]
    vectors = [start, *[arg for arg, there in zip(args, is_there, strict=True) if there]]
    if any(KINDS[x._backend.dtype_of(x._data)] == Kind.COMPLEX for x in vectors):
        raise TypeError(f"{_OP} takes no complex values")

    def on_host(replace: Callable[[Any], Any]) -> tuple[Any, ...]:
        return tuple(replace(a) if there else a for a, there in zip(args, is_there, strict=True))

    task = task._replace(options=task.options | {"compile": True})
    posed = task.pose(stand_in(start), on_host(stand_in))
    try:
        prepared = Prepared(task, posed, on_host(lambda x: Varying(x._axis, type(x))))
    except TypeError as error:
        error.add_note(_AS_SYMBOLS)
        raise
    (graph, numbers), own = prepared.recording, sum(x._axis.size for x in vectors[1:])
    if not agrees(task, posed, Recording(graph, np.r_[[_STAND_IN] * own, numbers[own:]])):
        raise TypeError(_AS_SYMBOLS)

    arrays = [(x._data, x._backend) for x in vectors]
    found = launch(prepared.solver(prepared.recording, own), arrays, shape, place, OP)
    if advance is not None:
        cupy = get_backend("cupy")
        with cupy.xp.cuda.Device(int(cupy.device(place.location).partition(":")[2])):
            cupy.xp.cuda.get_current_stream().synchronize()
        advance(math.prod(shape))
    return found


def stand_in(x: Container) -> Any:
    return wrap(np.full(x._axis.size, _STAND_IN), x._axis, NUMPY, type(x))
