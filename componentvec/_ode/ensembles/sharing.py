"""One recording for many members, in which their arguments are symbols."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from ..._backends import Array
from ..._callbacks.bridge import to_host
from ..._derivatives import sensitivities
from ..._dtypes import KINDS, Kind
from ..._tracing.folding import evaluate, fold
from ..._tracing.recorder import Varying
from ..._tracing.tape import Recording
from ..posing import Posed
from ..task import Prepared, Task
from .members import Members, Rows

#: Two recordings compute the same if they agree to this share, which allows for single precision.
SAME = 1e-5


def pose_first(task: Task, members: Members) -> Posed:
    return task.pose(members.start.vector(to_host(members.start.data[0])), members.args_of(0))


def as_symbols(members: Members) -> tuple[Any, ...]:
    return tuple(Varying(x.axis, x.cls) if type(x) is Rows else x for x in members.args)


def for_each(shared: Recording, members: Members) -> Recording:
    """Return a recording that has a row of inputs for each member."""
    floats = [x.data if x.data.dtype.kind == "f" else x.data.astype(float) for x in members.batches]
    columns = [column for data in floats for column in np.ascontiguousarray(data.T)]
    return fold(shared, columns, len(members.start.data))


def share(task: Task, sample: Members) -> tuple[Recording | None, Prepared | None]:
    """Return a recording for all members, and with `compile` one that has their jumps too.

    Each is None unless the functions do with symbols what they do with the numbers of one member.
    ``if p.k > 0`` and ``math.exp(p.k)`` raise, but ``type(p.k) is np.float64`` goes another way.
    """
    if any(KINDS[x.dtype] == Kind.COMPLEX for x in sample.batches):
        return None, None
    posed, args, prepared = pose_first(task, sample), as_symbols(sample), None
    # A member's own solve raises these errors again, if they are true.
    with suppress(TypeError, ValueError):
        prepared = Prepared(task, posed, args) if posed.is_compiled else None
    with suppress(TypeError, ValueError):
        shared = task.record(posed, args) if prepared is None else prepared.recording
        if not sample.batches or sensitivities.is_repeating():
            return shared, prepared
        graph, inputs = for_each(shared, sample)
        if agrees(task, posed, Recording(graph, inputs[0])):
            return shared, prepared
    return None, None


def agrees(task: Task, posed: Posed, shared: Recording) -> bool:
    """Compare with the problem's own recording, away from the zeros that a start often has."""
    with np.errstate(all="ignore"):
        own = task.record(posed, posed.problem.args)
        first, last = posed.problem.span
        t = first + (0.37 * (last - first) if np.isfinite(last) else 1)
        state: Array = np.nan_to_num(posed.problem.start) + np.linspace(0.3, 0.7, shared.graph.size)
        found, expected = (evaluate(recording, t, state) for recording in (shared, own))
    return bool(np.allclose(found, expected, SAME, 0, equal_nan=True))
