"""Cutting an ensemble into chunks, having them solved on the host, and gathering the results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, wait
from itertools import islice
from queue import SimpleQueue
from typing import Any

import numpy as np

from ..._backends import Array
from ..._callbacks.failures import note_failure
from ..._derivatives import sensitivities
from ..._dtypes import host_dtype
from ..._warn import warn_caller
from ..sizes import SAMPLES
from .chunk import Solved, member_name, solve_chunk
from .members import OP, Inputs, Members
from .sharing import can_share
from .task import Task

#: The most members in a chunk, for compiled code and for the rest. An executor cannot stop a chunk
#: that has begun, so for a small model each takes a fraction of a second.
_COMPILED_CHUNK, _CHUNK = 1024, 32
#: The most values in a chunk's inputs and result, which are all the memory that a worker adds.
_CHUNK_VALUES = 2**17
#: Workers and progress bars get at least this many chunks, if there are that many members.
_PARTS = 64
#: An executor holds at most this many chunks at a time. That many workers can be kept busy.
_IN_FLIGHT = 1024


def solve_on_host(
    task: Task, inputs: Inputs, executor: Executor | None, advance: Callable[[int], Any] | None
) -> tuple[Array, Array]:
    """Return the states and the successes. `advance` is told how many more members are done."""
    members, count, size = Members.of(inputs), math.prod(inputs.shape), inputs.start._axis.size
    states = np.empty((count, len(task.t_eval), size), host_dtype(inputs.place.dtype))
    success, first_failure = np.ones(count, bool), (count, "")
    if sensitivities.is_wanted():  # it must hear the solves, in a fixed order
        executor = None
    if task.engine == "casadi" and count:
        task = task._replace(is_shared=can_share(task, members.chunk(range(1))))

    width = (len(task.t_eval) + len(SAMPLES)) * size + sum(x.axis.size for x in members.batches)
    most = min(_COMPILED_CHUNK if task.compile else _CHUNK, _CHUNK_VALUES // (width or 1))
    step = max(1, most if executor is None and advance is None else min(most, count // _PARTS))
    spans = (range(i, min(i + step, count)) for i in range(0, count, step))
    jobs = ((span, (task, members.chunk(span), span.start, inputs.shape or (1,))) for span in spans)

    def gather(span: range, solved: Solved) -> None:
        nonlocal first_failure
        states[span.start : span.stop] = solved.states
        for i, message in solved.failures.items():
            success[span[i]], first_failure = False, min(first_failure, (span[i], message))
        if advance is not None:
            advance(len(span))

    if executor is None:
        for span, job in jobs:
            gather(span, solve_chunk(*job))
    else:
        _spread(jobs, executor, gather)

    if failed := count - np.count_nonzero(success):
        position, message = first_failure
        first = member_name(position, inputs.shape or (1,))
        summary = f"{failed:,} of {count:,} members failed. The first is {first}: {message}"
        if not note_failure(summary):  # a fit tries hopeless points, and warns only of its last
            warn_caller(f"{OP}: {summary}", RuntimeWarning)
    return states.reshape(*inputs.shape, *states.shape[1:]), success.reshape(inputs.shape)


def _spread(
    jobs: Iterator[tuple[range, Any]], executor: Executor, gather: Callable[[range, Solved], None]
) -> None:
    pending: dict[Future[Solved], range] = {}
    finished: SimpleQueue[Future[Solved]] = SimpleQueue()
    try:
        while True:
            for span, job in islice(jobs, _IN_FLIGHT - len(pending)):
                pending[future := executor.submit(solve_chunk, *job)] = span
                future.add_done_callback(finished.put)
            if not pending:
                return
            future = finished.get()
            gather(pending.pop(future), future.result())
    finally:  # after an exception or Ctrl-C, leave nothing running
        wait([future for future in pending if not future.cancel()])
