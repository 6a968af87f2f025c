"""CasADi's integrator for one interval, in a form that serves for any times and any `atol`.

An integrator bakes in its times and tolerances, and fails backward or on a very short span. So
this one always runs from 0 to 1, on the state divided by a scale, with an absolute tolerance of 1.
Its parameters are the `HEADER`, then the scale of each value, then the model's inputs.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...._backends import Array
from ..problem import FINEST, Problem
from .replay import Model, library

METHODS = {"RK45": "erk", "Rosenbrock": "rosenbrock"}
#: The first time that the model sees, how far that moves, and the interval's length. The last two
#: differ by the margin that keeps the model off the time of a jump.
HEADER = 3
#: The steps in one call, which Ctrl-C must wait for. An interval that needs more is split.
MAX_STEPS = 2000
#: A smaller `atol` counts as this one, so that the scaled state and its square cannot overflow.
LEAST_SCALE = 1e-100


class Stepping(NamedTuple):
    method: str
    rtol: float
    #: What stands for each value's `atol`.
    scale: Array

    @classmethod
    def of(cls, problem: Problem) -> Stepping:
        method, options = problem.method or "RK45", problem.options
        scale = scale_for(options["atol"], len(problem.start))
        return cls(getattr(method, "__name__", method), max(float(options["rtol"]), FINEST), scale)


def integrator(
    model: Model, method: str, rtol: float, atol: float | None = None, **options: Any
) -> Any:
    """Return the function `step`. Of its arguments, 0 is the scaled state and 2 the parameters.

    With an `atol`, it ignores the scale, which must be 1.
    """
    ca, size = library(), model.state.numel()
    s, scaled = ca.SX.sym("s"), ca.SX.sym("z", size)
    header, scale = ca.SX.sym("h", HEADER), ca.SX.sym("w", size)
    units = scale if atol is None else 1
    first, reach, length = ca.vertsplit(header)
    derivative = ca.Function("model", [model.t, model.state, model.inputs], [model.derivative])
    # This is just the length. Compiled code has no counters, but can count calls of `remainder`.
    rate = ca.remainder(length, np.inf)
    problem = {
        "t": s,
        "x": scaled,
        "p": ca.vertcat(header, scale, model.inputs),
        "ode": derivative(first + s * reach, scaled * units, model.inputs) * rate / units,
    }
    settings = {
        "reltol": rtol,
        "abstol": atol or 1,
        "max_num_steps": MAX_STEPS,
        "show_eval_warnings": False,
    }
    return ca.integrator("step", METHODS[method], problem, 0, 1, settings | options)


def scale_for(atol: Any, size: int) -> Array:
    """Round each `atol` down to a power of two, by which a value divides exactly."""
    if isinstance(atol, float):
        return np.array([math.ldexp(0.5, math.frexp(max(atol, LEAST_SCALE))[1])]).repeat(size)
    return np.ldexp(np.full(size, 0.5), np.frexp(np.maximum(atol, LEAST_SCALE))[1])
