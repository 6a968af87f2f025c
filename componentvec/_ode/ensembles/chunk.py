"""Solving some of an ensemble's members on the host. This is what an executor's worker runs."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..._axis.nodes import Shape
from ..._backends import Array
from ..._callbacks.bridge import to_host
from ..._derivatives import sensitivities
from ..._tracing.tape import Recording
from ..engines.budget import Budget
from ..engines.casadi.together import Together
from ..engines.problem import Problem
from ..passes import FIRST_TRACED_LOOK
from ..posing import Posed
from .members import OP, Members
from .sharing import record_all
from .task import Task, legs


class Solved(NamedTuple):
    #: For each member, a row for each time.
    states: Array
    #: The message of each member that failed, by its position in the chunk.
    failures: dict[int, str]


def solve_chunk(task: Task, members: Members, first: int, shape: Shape) -> Solved:
    """`first` is the position of the chunk in a batch of this shape, for messages."""
    starts, failures = to_host(members.start.data), {}
    posed = task.pose(members.start.vector(starts[0]), members.args_of(0))
    assert posed.times is not None
    states = np.full((len(starts), len(posed.times), starts.shape[1]), np.nan, starts.dtype)
    shared = record_all(task, posed, members) if task.is_shared else None
    left = np.ones(len(starts), bool)
    if shared is not None and task.compile and not sensitivities.is_wanted():
        together, left = _solve_together(task, posed, members, starts, shared)
        states[~left] = (together if posed.rows is None else together[:, posed.rows])[~left]
    for i in np.flatnonzero(left).tolist():
        try:
            problem = _problem_of(i, task, posed, starts[i], members.args_of(i), shared)
            found = posed.solve(problem, takes_any_start=True)
        except Exception as error:
            error.add_note(f"{OP}: this came from {member_name(first + i, shape)}")
            raise
        states[i, : len(found["t"])] = found["y"].T
        if not found["success"]:
            failures[i] = found["message"]
    return Solved(states, failures)


def member_name(position: int, shape: Shape) -> str:
    index = tuple(map(int, np.unravel_index(position, shape)))
    return f"member {index if len(index) > 1 else position}"


def _problem_of(
    i: int, task: Task, posed: Posed, start: Array, args: tuple[Any, ...], shared: Problem | None
) -> Problem:
    budget = posed.problem.budget and Budget(posed.problem.budget.limit)
    problem = (shared or posed.problem)._replace(start=start, args=args, budget=budget)
    if problem.traced is None:
        return task.record(posed, problem) if task.engine == "casadi" else problem
    graph, inputs = problem.traced.recording
    return problem._replace(traced=problem.traced._replace(recording=Recording(graph, inputs[i])))


def _solve_together(
    task: Task, posed: Posed, members: Members, state: Array, problem: Problem
) -> tuple[Array, Array]:
    """Return the states at the distinct times, and which members must still be solved alone.

    This is the first of `Passes`. A member that would be looked at, or get another, goes alone.
    """
    defaults, atol = posed.defaults, problem.options["atol"]
    limit = math.inf if problem.budget is None else problem.budget.limit
    sizes = defaults.sizes(np.nan_to_num(state)) if defaults.tolerances.follows else None
    if sizes is not None:
        atol = defaults.with_atol(problem, sizes.atol).options["atol"]
    limit = min(limit, FIRST_TRACED_LOOK - 1) if defaults.are_open else limit
    together, shown = Together(problem, np.broadcast_to(atol, state.shape), limit), []
    for leg in legs(posed):
        for jump in leg.jumps:
            if task.has_jump_functions:
                state = state.copy()
                for i in np.flatnonzero(~together.left).tolist():
                    state[i] = jump(state[i], members.args_of(i))
            else:
                state = jump(state, ())
        states = together.through(leg.times, state, leg.inside)
        shown.append(states[:, leg.shown])
        state = states[:, -1]
    states = np.concatenate(shown, 1)
    if sizes is None or not states.shape[1]:
        return states, together.left
    with np.errstate(all="ignore"):
        doubtful = sizes.are_doubtful(problem.t_eval, states, defaults.is_implicit(problem))
    return states, together.left | doubtful
