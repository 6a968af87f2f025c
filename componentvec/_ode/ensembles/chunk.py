"""Solving some of an ensemble's members on the host. This is what an executor's worker runs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..._axis.layout import Axis
from ..._axis.nodes import Shape
from ..._backends import Array
from ..._callbacks.bridge import to_host
from ..._tracing.tape import Recording
from ..compiled.solver import Solver
from ..engines.budget import Budget
from ..recording import with_recording
from ..task import Task
from .members import OP, Members
from .sharing import for_each


class Solved(NamedTuple):
    #: For each member, a row for each time.
    states: Array
    #: The message of each member that failed, by its position in the chunk.
    failures: dict[int, str]


def one_by_one(
    task: Task, members: Members, shared: Recording | None, first: int, shape: Shape
) -> Solved:
    """`first` is the position of the chunk in a batch of this shape, for messages."""
    starts, failures, timetable = to_host(members.start.data), {}, task.timetable
    states = np.full((len(starts), timetable.rows, starts.shape[1]), np.nan, starts.dtype)
    each = None if shared is None else for_each(shared, members)
    for i, start in enumerate(starts):
        args = members.args_of(i)
        try:
            if timetable.listed or not i:
                posed = task.pose(members.start.vector(start), args, timetable.of(i))
            budget = posed.problem.budget and Budget(posed.problem.budget.limit)
            problem = posed.problem._replace(start=start, args=args, budget=budget)
            if each is not None:
                problem = with_recording(problem, Recording(each.graph, each.inputs[i]))
            elif task.engine == "casadi":
                problem = with_recording(
                    problem, task.record(posed._replace(problem=problem), args)
                )
            found = posed.solve(problem, takes_any_start=True)
        except Exception as error:
            error.add_note(f"{OP}: this came from {member_name(first + i, shape)}")
            raise
        states[i, : len(found["t"])] = found["y"].T
        if not found["success"]:
            failures[i] = found["message"]
    return Solved(states, failures)


def together(solver: Solver, numbers: Array, members: Array, axis: Axis, limit: float) -> Solved:
    found = solver.solve(numbers, members)
    failed = np.flatnonzero(found.ends[:, 0]).tolist()
    return Solved(found.states, {i: found.message(i, axis, limit) for i in failed})


def member_name(position: int, shape: Shape) -> str:
    index = tuple(map(int, np.unravel_index(position, shape)))
    return f"member {index if len(index) > 1 else position}"
