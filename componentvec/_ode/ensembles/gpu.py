"""Solving an ensemble where its inputs lie on a CUDA device, with a thread for each member."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._axis.nodes import Shape
from ..._backends import NUMPY, Array, get_backend
from ..._callbacks.bridge import to_host
from ..._containers.container import Container, wrap
from ..._dtypes import KINDS, Kind
from ..._packing.places import Place, convert, place_of
from ..._tracing.recorder import Varying
from ..._tracing.tape import Recording
from ..engines.budget import Budget
from ..engines.casadi import kernel
from ..engines.casadi.course import corners_within
from ..engines.casadi.integrator import Stepping
from ..engines.problem import Problem
from ..posing import Posed
from .members import OP, Inputs
from .sharing import agrees
from .task import Task, legs

_OP = f"{OP} on a GPU"
_INSTEAD = "bring the batch to the host with to('cpu')"
#: Each value of the member that stands for the real ones, which must not be fetched.
_STAND_IN = 0.8
#: Nothing can watch a thread, so one that is left to the defaults fails after this many calls.
MAX_CALLS = 2_000_000
_AS_SYMBOLS = (
    f"{_OP} records the vectors in args as symbols, like the state. If the function needs their "
    f"numbers, {_INSTEAD}"
)


def is_on_gpu(place: Place) -> bool:
    return place.backend.name in ("cupy", "torch") and place.location.startswith("cuda")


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

    posed = task.pose(start if start._backend is NUMPY else _stand_in(start), on_host(_stand_in))
    if task.has_jump_functions:
        raise TypeError(
            f"{_OP} cannot call a jump that is a function; give its increments, or {_INSTEAD}"
        )
    try:
        problem = task.record(posed, posed.problem, on_host(lambda x: Varying(x._axis, type(x))))
    except TypeError as error:
        error.add_note(_AS_SYMBOLS)
        raise
    assert problem.traced is not None
    if Stepping.of(problem).method != "RK45":
        raise ValueError(f"{_OP} has only the method 'RK45'; for a stiff model, {_INSTEAD}")
    if len(problem.traced.recording.graph.nodes) > kernel.MAX_NODES:
        raise ValueError(
            f"{_OP} takes a model of at most {kernel.MAX_NODES:,} operations and numbers, since "
            f"each member is one thread; {_INSTEAD}"
        )
    graph, numbers = problem.traced.recording
    varying = np.arange(len(numbers)) < sum(x._axis.size for x in vectors[1:])
    if not agrees(task, posed, Recording(graph, np.where(varying, _STAND_IN, numbers))):
        raise TypeError(_AS_SYMBOLS)

    cupy = get_backend("cupy")
    device = cupy.device(place.location)
    arrays = [None if x._backend is NUMPY else _on_cupy(x) for x in vectors]
    dtype = "float32" if place.dtype == "float32" else "float64"
    if posed.defaults.are_open and problem.budget is None:
        problem = problem._replace(budget=Budget(MAX_CALLS))
    stops, increments = _stops(posed)
    corners = _corners(problem, vectors[1:], shape, stops)
    states, success = kernel.launch(
        problem, _shares(posed), corners, stops, increments, arrays, shape, device, dtype
    )
    if advance is not None:
        cupy.call(states, lambda: cupy.xp.cuda.get_current_stream().synchronize())
        advance(math.prod(shape))
    states, _ = convert(states, cupy, OP, place.backend.name, None, place.dtype)
    return states, convert(success, cupy, OP, place.backend.name, None, None)[0]


def _stand_in(x: Container) -> Any:
    return wrap(np.full(x._axis.size, _STAND_IN), x._axis, NUMPY, type(x))


def _on_cupy(x: Container) -> Array:
    """Return the data in a dtype that the kernel reads. It is shared where it can be."""
    data, backend = x._data, x._backend
    if backend.dtype_of(data) not in ("float32", "float64"):
        data = backend.cast(data, "float64")
    return convert(data, backend, OP, "cupy", None, None)[0]


def _shares(posed: Posed) -> Array:
    """Return the share of each value's size that is its `atol`, or zero where that is given."""
    tolerances = posed.defaults.tolerances
    shares = np.where(tolerances.is_followed, tolerances.share, np.zeros(tolerances.axis.size))
    return posed.defaults.with_atol(posed.problem, shares).options["atol"]


def _corners(problem: Problem, vectors: list[Any], shape: Shape, stops: list[kernel.Stop]) -> Array:
    """If they depend on the members' values, those are fetched, which waits for the device."""
    assert problem.traced is not None
    numbers, width = problem.traced.recording.inputs, sum(x._axis.size for x in vectors)
    inputs = numbers[None]
    if min(problem.traced.timing.inputs.values(), default=width) < width and math.prod(shape):
        parts = [*[to_host(x._data) for x in vectors], numbers[width:]]
        inputs = np.concatenate([np.broadcast_to(x, (*shape, x.shape[-1])) for x in parts], -1)
    ends = np.array([stops[0].time, stops[-1].time])
    found = corners_within(problem, inputs.reshape(math.prod(inputs.shape[:-1]), -1), ends)
    return found if ends[0] <= ends[1] else -np.sort(-found)


def _stops(posed: Posed) -> tuple[list[kernel.Stop], list[Array]]:
    """Return each time at which a member stops, and the increments of the jumps."""
    problem, stops, increments = posed.problem, [], []
    assert problem.t_eval is not None
    rows = np.arange(len(problem.t_eval)) if posed.rows is None else posed.rows
    repeats = iter(np.bincount(rows).tolist())
    for leg in legs(posed):
        shown = range(len(leg.times))[leg.shown]
        for i, time in enumerate(leg.times.tolist()):
            jumps = leg.jumps if i == 0 else []
            increments += [jump(np.zeros_like(problem.start), ()) for jump in jumps]
            stops.append(
                kernel.Stop(time, *leg.inside, len(jumps), next(repeats) if i in shown else 0)
            )
    return stops, increments
