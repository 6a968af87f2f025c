"""One recording for many members, in which their arguments are symbols."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from ..._backends import Array
from ..._callbacks.bridge import to_host
from ..._dtypes import KINDS, Kind
from ..._tracing.corners import timing_of
from ..._tracing.folding import evaluate, fold
from ..._tracing.recorder import Varying
from ..._tracing.tape import Recording
from ..engines.problem import Problem
from ..posing import Posed
from .members import Members, Rows
from .task import Task

#: Two recordings compute the same if they agree to this share, which allows for single precision.
SAME = 1e-5


def record_all(task: Task, posed: Posed, members: Members) -> Problem:
    """Return the problem with a recording that has a row of inputs for each member."""
    varying = tuple(Varying(x.axis, x.cls) if type(x) is Rows else x for x in members.args)
    problem = task.record(posed, posed.problem, varying)
    assert problem.traced is not None
    floats = [x.data if x.data.dtype.kind == "f" else x.data.astype(float) for x in members.batches]
    columns = [column for data in floats for column in np.ascontiguousarray(data.T)]
    recording = fold(problem.traced.recording, columns, len(members.start.data))
    traced = problem.traced._replace(recording=recording, timing=timing_of(recording.graph))
    return problem._replace(traced=traced)


def can_share(task: Task, sample: Members) -> bool:
    """Tell whether the function does with symbols what it does with the numbers of one member.

    ``if p.k > 0`` and ``math.exp(p.k)`` raise, but ``isinstance(p.k, float)`` goes another way.
    """
    if any(KINDS[x.dtype] == Kind.COMPLEX for x in sample.batches):
        return False
    posed = task.pose(sample.start.vector(to_host(sample.start.data[0])), sample.args_of(0))
    with suppress(TypeError, ValueError):  # a member's own recording raises these again, if true
        traced: Any = record_all(task, posed, sample).traced
        graph, inputs = traced.recording
        return not sample.batches or agrees(task, posed, Recording(graph, inputs[0]))
    return False


def agrees(task: Task, posed: Posed, shared: Recording) -> bool:
    """Compare with the problem's own recording, away from the zeros that a start often has."""
    with np.errstate(all="ignore"):
        own: Any = task.record(posed, posed.problem).traced
        first, last = posed.problem.span
        t = first + (0.37 * (last - first) if np.isfinite(last) else 1)
        state: Array = np.nan_to_num(posed.problem.start) + np.linspace(0.3, 0.7, shared.graph.size)
        found, expected = (evaluate(r, t, state) for r in (shared, own.recording))
    return bool(np.allclose(found, expected, SAME, 0, equal_nan=True))
