"""What the traced engine and the compiled solver share: their options, and recording a problem."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._callbacks.rhs import RightHandSide
from .._derivatives import sensitivities
from .._tracing.corners import timing_of
from .._tracing.recorder import record_rhs
from .._tracing.tape import Recording
from .engines.problem import Problem, Traced
from .times import longest_step

_OP = "solve_ivp: engine='casadi'"
_OPTIONS = frozenset(["rtol", "atol", "max_step"])


def check_traced(problem: Problem, compile: bool) -> None:
    problem.check(_OP, _OPTIONS)
    method = getattr(problem.method, "__name__", problem.method)
    if method not in (None, "RK45", "Rosenbrock") and not (compile and method == "DOP853"):
        raise ValueError(
            f"{_OP} has no method {problem.method!r}, only 'RK45', 'Rosenbrock' and, if compiled, "
            "'DOP853'"
        )
    if problem.t_eval is None:
        raise ValueError(f"{_OP} does not report its steps, so give the times in t_eval")
    rtol, atol = problem.options["rtol"], problem.options["atol"]
    if not isinstance(rtol, float) and np.ndim(rtol):
        raise ValueError(f"{_OP} takes one rtol for all values; atol may differ between them")
    if not (0 < atol < math.inf if isinstance(atol, float) else _are_positive(atol)):
        raise ValueError(f"{_OP}: every atol must be positive and finite")


def _are_positive(atol: Any) -> bool:
    return bool(np.all(np.greater(atol, 0) & np.isfinite(atol)))


def record(problem: Problem, rhs: RightHandSide, varying: Any = None, jumps: Any = ()) -> Recording:
    """`varying` stands for the problem's `args`, with some of them as `Varying`."""
    first, start, args = problem.span[0], problem.start, problem.args
    return record_rhs(
        rhs,
        args if varying is None else varying,
        lambda: problem.fun(first, start.copy(), *args),
        jumps=jumps,
        once=sensitivities.is_repeating(),
    )


def with_recording(problem: Problem, recording: Recording) -> Problem:
    traced = Traced(recording, timing_of(recording.graph))
    problem = problem._replace(traced=traced)
    return seeing_inputs(problem) if traced.timing.is_continuous else problem


def seeing_inputs(problem: Problem) -> Problem:
    """Limit the steps of a model that depends on the time, unless the user has."""
    return problem._replace(options={"max_step": longest_step(*problem.span)} | problem.options)
