"""The traced engine's side of `solve_ivp`: its options, and its outcome."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._callbacks.rhs import RightHandSide
from ...._derivatives import sensitivities
from ...._tracing.corners import timing_of
from ...._tracing.recorder import record_rhs
from ..problem import Problem, Traced, outcome, while_finite
from .differentiable import Differentiable
from .integrator import METHODS
from .march import march
from .replay import library

_OP = "solve_ivp: engine='casadi'"
_OPTIONS = frozenset(["rtol", "atol", "max_step"])
STUCK = (
    "No step was small enough. The solution may blow up, or its derivative may not be finite. "
    "Rosenbrock needs a finite Jacobian too, which a square root lacks at zero."
)


def prepare(
    problem: Problem, rhs: RightHandSide, compile: bool, varying: tuple[Any, ...] | None = None
) -> Problem:
    """Check the options and record the function, once for all the pieces of a solve.

    `varying` stands for the problem's `args` in the recording, with some of them as `Varying`.
    """
    problem.check(_OP, _OPTIONS)
    method = "RK45" if problem.method is None else problem.method
    if getattr(method, "__name__", method) not in METHODS:
        raise ValueError(f"{_OP} has no method {method!r}, only 'RK45' and 'Rosenbrock'")
    if problem.t_eval is None:
        raise ValueError(f"{_OP} does not report its steps, so give the times in t_eval")
    rtol, atol = problem.options["rtol"], problem.options["atol"]
    if not isinstance(rtol, float) and np.ndim(rtol):
        raise ValueError(f"{_OP} takes one rtol for all values; atol may differ between them")
    if not (0 < atol < math.inf if isinstance(atol, float) else _are_positive(atol)):
        raise ValueError(f"{_OP}: every atol must be positive and finite")
    library()
    first, start, args = problem.span[0], problem.start, problem.args
    recording = record_rhs(
        rhs,
        varying or args,
        lambda: problem.fun(first, start.copy(), *args),
        once=sensitivities.is_repeating(),
    )
    return problem._replace(traced=Traced(recording, timing_of(recording.graph), compile))


def _are_positive(atol: Any) -> bool:
    return bool(np.all(np.greater(atol, 0) & np.isfinite(atol)))


def solve(problem: Problem) -> Any:
    times, rows = problem.grid()
    states, calls = None, 0
    if sensitivities.is_wanted():
        states = sensitivities.answer(Differentiable(problem, times))
    if states is None:
        states, calls = march(problem, times)
    status, y = 0 if len(states) == len(times) else -1, states[rows]
    t = problem.t_eval[: len(y)]  # type: ignore[index]
    return while_finite(outcome(t, y.T, status, STUCK if status else "", calls, None, None))
