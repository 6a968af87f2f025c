"""Cutting an ensemble into chunks, having them solved on the host, and gathering the results."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

import numpy as np

from ..._backends import Array
from ..._callbacks.bridge import to_host
from ..._callbacks.failures import report_failure
from ..._derivatives import sensitivities
from ..._dtypes import host_dtype
from ..._tracing.tape import Recording
from ..compiled.outcomes import Outcomes
from ..compiled.sensitive import heard
from ..compiled.solver import Solver
from ..sizes import SAMPLES
from ..task import Task
from .chunk import Solved, member_name, one_by_one, together
from .members import OP, Inputs, Members
from .sharing import SAME, for_each, share
from .spreading import Job, spread

#: The most members in a chunk, for compiled code and for the rest. An executor cannot stop a chunk
#: that has begun, so for a small model each takes a fraction of a second.
_COMPILED_CHUNK, _CHUNK = 2048, 32
#: The most values in a chunk's inputs and result, which are all the memory that a worker adds.
_CHUNK_VALUES = 2**17
#: Workers and progress bars get at least this many chunks, if there are that many members.
_PARTS = 64
#: So many members are solved here too, one for each `_CHUNK`, to check another process's results.
_WITNESSES = 3


class OnHost:
    def __init__(self, task: Task, inputs: Inputs, executor: Executor | None) -> None:
        self.task, self.inputs, self.executor = task, inputs, executor
        self.members, self.count = Members.of(inputs), math.prod(inputs.shape)
        self.shape, self.axis = inputs.shape or (1,), inputs.start._axis
        is_traced = task.engine == "casadi" and self.count
        sample = self.members.chunk(range(1)) if is_traced else None
        self.shared, self.prepared = (None, None) if sample is None else share(task, sample)

    def solve(self, advance: Callable[[int], object] | None) -> tuple[Array, Array]:
        """Return the states and the successes. `advance` is told how many more members are done."""
        states, failures = None, dict[int, str]()
        if sensitivities.is_wanted() and self.prepared is not None:
            states = heard(*self._compiled(range(self.count)), partial(_on, self.executor))
        elif sensitivities.is_wanted():  # it must hear each solve, in a fixed order
            self.executor = None
        if states is None:
            states = self._in_chunks(advance, failures)
        success = np.ones(self.count, bool)
        if failures:
            success[[*failures]], first = False, min(failures)
            count = f"{len(failures):,} of {self.count:,} members failed."
            why = f"{count} The first is {member_name(first, self.shape)}: {failures[first]}"
            report_failure(f"{OP}:", why, None)
        batch = self.inputs.shape
        return states.reshape(*batch, *states.shape[1:]), success.reshape(batch)

    def _in_chunks(
        self, advance: Callable[[int], object] | None, failures: dict[int, str]
    ) -> Array:
        count, rows, executor = self.count, self.task.timetable.rows, self.executor
        states = np.empty((count, rows, self.axis.size), host_dtype(self.inputs.place.dtype))
        width = (rows + len(SAMPLES)) * self.axis.size + sum(
            x.axis.size for x in self.members.batches
        )
        if self.shared is not None and count > _CHUNK:
            width += for_each(self.shared, self.members.chunk(range(1))).inputs.size
        most = min(_COMPILED_CHUNK if self.prepared else _CHUNK, _CHUNK_VALUES // (width or 1))
        least = _COMPILED_CHUNK // 4 if self.prepared else 1
        step = max(
            1,
            most
            if executor is None and advance is None
            else min(most, max(count // _PARTS, least)),
        )

        def gather(span: range, solved: Solved) -> None:
            states[span.start : span.stop] = solved.states
            failures.update({span[i]: message for i, message in solved.failures.items()})
            if advance is not None:
                advance(len(span))

        spans = (range(i, min(i + step, count)) for i in range(0, count, step))
        spread(map(self._job, spans), executor, gather)
        if not (executor is None or isinstance(executor, ThreadPoolExecutor) or self.shared):
            self._check_workers(states)
        return states

    def _job(self, span: range) -> Job:
        if self.prepared is not None:
            return span, (together, *self._compiled(span), self.axis, self.prepared.limit)
        task = self.task._replace(timetable=self.task.timetable.chunk(span))
        return span, (
            one_by_one,
            task,
            self.members.chunk(span),
            self.shared,
            span.start,
            self.shape,
        )

    def _compiled(self, span: range) -> tuple[Solver, Array, Array]:
        assert self.prepared is not None
        members = self.members.chunk(span)
        graph, inputs = for_each(self.prepared.recording, members)
        solver = self.prepared.solver(Recording(graph, inputs[0]), inputs.shape[1])
        numbers = np.concatenate([to_host(members.start.data), inputs], 1)
        return solver, numbers, np.arange(span.start, span.stop)

    def _check_workers(self, states: Array) -> None:
        """A process that was not forked just now runs the function with globals of its own."""
        witnesses = min(-(-self.count // _CHUNK), _WITNESSES)
        for i in np.linspace(self.count - 1, 0, witnesses).astype(int).tolist():
            _, (_, *args) = self._job(range(i, i + 1))
            here = one_by_one(*args).states[0]
            if _differ(here, states[i]) and not _differ(here, one_by_one(*args).states[0]):
                raise RuntimeError(
                    f"{OP}: a worker's result for {member_name(i, self.shape)} is not what this "
                    "process gives. The function probably reads a global that the workers lack, "
                    "such as one that is set under `if __name__ == '__main__'`. Pass it in args"
                )


def _differ(first: Array, second: Array) -> bool:
    """A worker may have another CPU, and take other steps."""
    peaks = np.nan_to_num(abs(first)).max(0, initial=0)
    share = max(SAME, 10 * float(np.finfo(second.dtype).eps))
    is_same = (abs(first - second) <= share * peaks) | (np.isnan(first) & np.isnan(second))
    return not is_same.all()


def _on(
    executor: Executor | None, solver: Solver, numbers: Array, members: Array, kind: str = "plain"
) -> Outcomes:
    """Do what `Solver.solve` does, on an executor."""
    count = len(numbers)
    if executor is None:
        return solver.solve(numbers, members, kind)
    found = Outcomes(np.empty((count, *solver.shape)), np.empty((count, 4)))
    step = min(max(count // _PARTS, _CHUNK), _COMPILED_CHUNK)

    def job(i: int) -> Job:
        some = slice(i, i + step)
        return range(count)[some], (Solver.solve, solver, numbers[some], members[some], kind)

    def gather(span: range, part: Outcomes) -> None:
        found.states[span.start : span.stop], found.ends[span.start : span.stop] = part

    spread(map(job, range(0, count, step)), executor, gather)
    return found
