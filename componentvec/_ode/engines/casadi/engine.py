"""The traced engine's side of `solve_ivp`."""

from __future__ import annotations

from typing import Any

from ...._derivatives import sensitivities
from ..problem import STUCK, Problem, outcome, while_finite
from .differentiable import Differentiable
from .march import march


def solve(problem: Problem) -> Any:
    times, rows = problem.grid()
    heard = (
        sensitivities.answer(Differentiable(problem, times)) if sensitivities.is_wanted() else None
    )
    states, calls = march(problem, times) if heard is None else (heard[0], 0)
    status, y = 0 if len(states) == len(times) else -1, states[rows]
    t = problem.t_eval[: len(y)]  # type: ignore[index]
    return while_finite(outcome(t, y.T, status, STUCK if status else "", calls, None, None))
