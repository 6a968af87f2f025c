"""`solve_ensemble`, and what it returns."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from scipy.optimize import OptimizeResult

from ..._backends import NUMPY, Array
from ..._callbacks.progress import bar
from ..._containers.container import wrap
from ..._containers.vector import ComponentVector
from ..._packing.trees import is_record
from ..._public import public
from ..compiled.kernel import is_on_gpu
from ..posing import as_tuple
from ..task import Task
from ..timetable import Timetable
from .gpu import solve_on_gpu
from .host import OnHost
from .members import OP, read_inputs

_V = TypeVar("_V", bound=ComponentVector)


@public
class Ensemble(OptimizeResult, Generic[_V]):  # type: ignore[misc]
    """The solutions of one model for each member of a batch."""

    t: Array
    u: _V
    success: Array


@public
def solve_ensemble(
    fun: Callable[..., Any],
    t_span: Any,
    u0: _V | Mapping[str, Any],
    *,
    t_eval: Any,
    args: Any = (),
    method: Any = None,
    inplace: bool = False,
    engine: Literal["scipy", "odeint", "cyrk", "casadi"] = "scipy",
    jumps: Mapping[Any, Any] | Sequence[Mapping[Any, Any]] | None = None,
    executor: Executor | None = None,
    progress: bool = False,
    **options: Any,
) -> Ensemble[_V]:
    """Solve an initial value problem for each member of a batch.

    Each member takes its own steps, and has the values that `solve_ivp` would give it. With
    ``engine="casadi"``, a batch on a CUDA device is solved there, in one launch.

    Parameters
    ----------
    fun : callable
        The right-hand side of one member, as in `solve_ivp`.
    t_span : pair of floats
        The first and the last time.
    u0 : ComponentVector or mapping
        The state at the first time: one for all members, or a batch.
    t_eval : array or list of arrays
        The times to report, in order. A list, or the rows of an array that is padded with NaN,
        gives each member its own. A member then ends at its last time.
    args : tuple, optional
        More arguments for every callback. Each member gets its own row of a vector that is a
        batch, and all else is shared. The batch dimensions of these and of `u0` broadcast.
    method, inplace, engine : optional
        As in `solve_ivp`.
    jumps : mapping or list of mappings, optional
        As in `solve_ivp`. A list gives each member its own.
    executor : concurrent.futures.Executor, optional
        It gets the members in chunks. Use threads with ``compile=True``, and otherwise processes.
    progress : bool
        Show a bar that counts the members.
    **options
        The engine's, as in `solve_ivp`, such as ``rtol``, ``compile`` and ``max_nfev``.

    Returns
    -------
    Ensemble
        It has the times ``t``; the states ``u``, of shape ``(*batch, len(t), n)``; and ``success``,
        of shape ``batch``. A member that fails is NaN from there on. With times of their own,
        ``t`` has a row for each member, and it and ``u`` are padded with NaN.

    Examples
    --------
    >>> rates = cv.ComponentVector(np.array([[1.0], [2.0], [3.0]]), cv.Axis(k=()))
    >>> def decay(t, u, p):
    ...     return {"c": -p.k * u.c}
    >>> found = cv.solve_ensemble(decay, (0, 1), {"c": 1}, t_eval=[0, 1], args=(rates,))
    >>> found.u.c[:, -1].round(2)
    array([0.37, 0.14, 0.05])
    """
    for name in ("events", "dense_output", "on_failure"):
        if name in options:
            raise TypeError(f"{OP} has no {name}; call solve_ivp for each member that needs it")
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"{OP}: executor must be a concurrent.futures.Executor, such as a ProcessPoolExecutor "
            f"or a Dask client's get_executor(), got {type(executor).__name__}"
        )
    if is_record(args):
        raise TypeError(f"{OP}: args must be a tuple, as in args=(p,), got {type(args).__name__}")
    timetable = Timetable.read(t_span, t_eval, jumps, OP)
    inputs = read_inputs(u0, as_tuple(args, OP))
    inputs = inputs._replace(shape=timetable.batch(inputs.shape, OP))
    task = Task(OP, fun, timetable, method, inplace, engine, options)
    axis, (backend, device, dtype) = inputs.start._axis, inputs.place
    if not math.prod(inputs.shape):  # no member would show a bad option
        task.pose(wrap(np.ones(axis.size), axis, NUMPY), inputs.args, *timetable.entries)

    with ExitStack() as stack:
        advance = None
        if progress:
            shown = bar(OP, total=math.prod(inputs.shape), unit=" members")
            advance = stack.enter_context(shown).update
        if engine == "casadi" and is_on_gpu(inputs.place):
            states, success = solve_on_gpu(task, inputs, executor, advance)
        else:
            states, success = OnHost(task, inputs, executor).solve(advance)
            states = backend.cast(backend.from_host(states, device), dtype)
            success = backend.from_host(success, device)
    return Ensemble(t=timetable.t, u=wrap(states, axis, backend), success=success)
