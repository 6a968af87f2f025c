"""Spans that SciPy's steppers and CyRK's mishandle: empty ones, endless ones and tiny ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

import numpy as np

from .interpolant import Interpolant
from .problem import Problem

Engine: TypeAlias = Callable[[Problem], Any]

#: An endless span ends here. A step that has grown infinite would be halved for ever.
FAR = 1e300
#: Both libraries place an event to within 1e-15, in any units. That is 1e-9 of this time.
TINY = 1e-6


def on_any_span(solve: Engine) -> Engine:
    @wraps(solve)
    def solve_any(problem: Problem) -> Any:
        (first, last), t_eval = problem.span, problem.t_eval
        if math.isinf(last):
            t_eval = None if t_eval is None else t_eval.astype(float).clip(-FAR, FAR)
            problem = problem._replace(span=(first, math.copysign(FAR, last)), t_eval=t_eval)
        found = _with_events(solve, problem) if problem.events else solve(problem)
        # The start is known without a step, though both libraries interpolate it from the first.
        if t_eval is not None and len(t_eval) and t_eval.item(0) == first:
            if len(found["t"]):
                found["y"][:, 0] = problem.start
            else:
                found.update(t=t_eval[:1], y=problem.start[:, None].copy())
        return found

    return solve_any


def _with_events(solve: Engine, problem: Problem) -> Any:
    """Solve in a smaller unit of time if the span, or the part before a terminal event, is tiny."""
    extent, budget = max(map(abs, problem.span)), problem.budget
    if not 0 < extent < TINY:
        used = 0 if budget is None else budget.used
        found = solve(problem)
        if found.status != 1:
            return found
        extent = abs(np.concatenate([problem.span[:1], *found.t_events])).max()
        if not 0 < extent < TINY:
            return found
        if budget is not None:
            budget.used = used
    unit = 2.0 ** math.frexp(extent)[1]  # a power of two, so that no time is rounded
    found = solve(_in_units_of(unit, problem))
    found.update(t=found.t * unit, t_events=[times * unit for times in found.t_events])
    if found.sol is not None:
        ends = [found.sol.ts[0] * unit, found.sol.ts[-1] * unit]
        found.sol = Interpolant(ends, [found.sol], unit)
    return found


def _in_units_of(unit: float, problem: Problem) -> Problem:
    def rate(function: Any) -> Callable[..., Any]:
        return lambda t, *rest: unit * function(t * unit, *rest)

    def event(function: Any) -> Callable[..., Any]:
        def scaled(t: float, *rest: Any) -> Any:
            return function(t * unit, *rest)

        vars(scaled).update(vars(function))
        return scaled

    options = dict(problem.options)
    for name in ("first_step", "max_step", "min_step"):
        if options.get(name) is not None:
            options[name] = options[name] / unit
    if (jac := options.get("jac")) is not None:
        options["jac"] = rate(jac) if callable(jac) else unit * jac
    first, last = (min(max(end / unit, -FAR), FAR) for end in problem.span)
    return problem._replace(
        fun=rate(problem.fun), span=(first, last), options=options, unit=unit,
        t_eval=None if problem.t_eval is None else problem.t_eval.astype(float) / unit,
        events=[event(function) for function in problem.events or ()],
    )  # fmt: skip
