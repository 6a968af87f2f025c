"""The compiled solver as an engine of `solve_ivp`. It settles the defaults by itself."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..compiled.plan import Settings, one_leg
from ..compiled.sensitive import heard
from ..compiled.solver import Solver
from ..compiled.source import Model
from .problem import Problem, outcome

_FIRST = np.zeros(1, int)


def solve(problem: Problem) -> Any:
    assert problem.traced is not None
    (graph, inputs), budget, t = problem.traced.recording, problem.budget, problem.t_eval
    (first, last), times, tolerances = problem.span, t.tolist(), problem.options["tolerances"]  # type: ignore[union-attr]
    limit = math.inf if budget is None else budget.limit
    settings = Settings(tolerances, problem.options.get("max_step", math.inf), limit, len(times))
    legs = one_leg(
        (first, [first, *times][-1] if math.isinf(last) else last), problem.inside, times
    )
    model = Model(graph, len(inputs), getattr(problem.method, "__name__", problem.method))
    solver = Solver(model, settings.table(graph, inputs[:0], legs), None, len(times))
    numbers = np.concatenate([problem.start, inputs])[None]
    if (states := heard(solver, numbers, _FIRST)) is not None:
        return outcome(t, states[0].T, 0, "", 0, None, None)
    if budget is not None and budget.used:  # earlier pieces have had their share
        table = settings._replace(max_calls=limit - budget.used).table(graph, inputs[:0], legs)
        solver = Solver(model, table, None, len(times))
    found = solver.solve(numbers)
    status, calls, rows, _ = map(int, found.ends[0].tolist())
    if budget is not None:
        budget.used += calls
    message = found.message(0, tolerances.axis, limit)
    return outcome(t[:rows], found.states[0, :rows].T, -bool(status), message, calls, None, None)  # type: ignore[index]
