"""SciPy's `odeint`, which runs a whole solve in compiled LSODA."""

from __future__ import annotations

import math
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import scipy
from scipy import integrate

from ..._backends import Array
from .budget import calls_left
from .problem import (
    CRAWL,
    FINEST,
    NOT_FINITE,
    ROUNDING,
    STALL,
    Problem,
    all_finite,
    outcome,
    standing_still,
)

_OP = "solve_ivp: engine='odeint'"
_OPTIONS = frozenset("rtol atol first_step max_step min_step jac lband uband".split())
#: LSODA says that it has arrived when it is 100 roundings short of the end. This is 450.
_ARRIVED = 1e-13
_running = threading.local()
# Before SciPy 1.17, LSODA keeps its state in globals.
KEEPS_GLOBALS = np.lib.NumpyVersion(scipy.__version__) < "1.17.0"
_one_at_a_time = threading.Lock()
# As on free-threaded Python. There, `warnings.filters` does not show which ones are in force.
_FILTERS_BY_CONTEXT = getattr(sys.flags, "context_aware_warnings", False)


def solve(problem: Problem) -> Any:
    problem.check(_OP, _OPTIONS)
    if problem.method not in (None, "LSODA", integrate.LSODA):
        raise ValueError(f"{_OP} has only the method 'LSODA', got {problem.method!r}")
    if problem.t_eval is None:
        raise ValueError(f"{_OP} does not report its steps, so give the times in t_eval")
    if problem.is_instant:
        return standing_still(problem)

    # Time always runs forward there, since only then does LSODA stop at the end of the span.
    (start, stop), (times, rows) = problem.span, problem.grid()
    left = calls_left(problem.budget)
    states, message, nfev, njev = _integrate(problem, times if stop > start else -times)
    if not all_finite(states[-1]):  # once it is not finite, it stays so
        states, message = states[: np.isfinite(states).all(axis=1).argmin()], NOT_FINITE
    states = states[rows]
    t = problem.t_eval[: len(states)] if message else problem.t_eval
    return outcome(t, states.T, -1 if message else 0, message, min(nfev, left), njev, njev)


def _integrate(problem: Problem, times: Array) -> tuple[Array, str, int, int]:
    """Return the states at the times reached, what stopped it if anything, and the counts."""
    state, parts, nfev, njev, message = problem.start, [], 0, 0, ""
    own = 0  # the row where results begin: after a pause, the first time is none of the user's
    while True:
        # LSODA refuses to begin with a step of a rounding, so such times get the start.
        now, end = times.item(0), times.item(-1)
        if len(times) == 1 or times.item(1) <= now + ROUNDING * abs(now):
            near = times.searchsorted(now + ROUNDING * abs(now), "right")
            parts.append(np.tile(state, (near - own, 1)))
            times, own = np.append(now, times[near:]), 1
            if len(times) == 1:
                break
        states, report = _call(problem, state, times)
        reached, said = report["tcur"], report["message"]
        if "successful" in said and reached.item(-1) >= end - _ARRIVED * max(abs(now), abs(end)):
            nfev, njev = nfev + report["nfe"].item(-1), njev + report["nje"].item(-1)
            return np.vstack([*parts, states[own:]]) if parts else states, "", nfev, njev
        # Past the first time that it did not reach, everything is uninitialized memory.
        with np.errstate(all="ignore"):
            done = (report["nst"] > 0) & (reached >= times[1:] - _ARRIVED * abs(times[1:]))
        count = int(np.append(done[:-1], False).argmin())
        parts.append(states[own : count + 1])
        nfev, njev = nfev + report["nfe"].item(count), njev + report["nje"].item(count)
        # The limit on steps only gives a chance to notice a stall. Otherwise it goes on.
        is_moving = reached[count] - times[count] > CRAWL * abs(reached[count])
        if not (said.startswith("Excess work") and is_moving and all_finite(states[count + 1])):
            message = _reason(problem, said)
            break
        state, times, own = states[count + 1], np.append(reached[count], times[count + 1 :]), 1
    return np.vstack(parts), message, nfev, njev


def _reason(problem: Problem, said: str) -> str:
    """Put a failure in the other engines' words. LSODA blames itself or the input for a blow-up."""
    if said.startswith("Illegal") and np.any(
        (problem.start == 0) & np.equal(problem.options["atol"], 0)
    ):
        return "A value of the start is zero, and so is its atol."
    if said.startswith(("Excess accuracy", "Repeated convergence", "Error weight")):
        return said
    return str(integrate.OdeSolver.TOO_SMALL_STEP)


def _call(problem: Problem, state: Array, times: Array) -> Any:
    if getattr(_running, "now", False):
        raise RuntimeError(f"{_OP} cannot run inside another such solve; give one another engine")
    fun, option = problem.limited, problem.options.get
    jac, rtol, max_step = option("jac"), problem.options["rtol"], option("max_step")
    if problem.span[1] < problem.span[0]:
        fun, jac = _backward(fun), jac and _backward(jac)
    if not _FILTERS_BY_CONTEXT:
        _silence_failures()
    _running.now = True
    try:
        return (_guarded_odeint if KEEPS_GLOBALS or _FILTERS_BY_CONTEXT else integrate.odeint)(
            fun, state, times, problem.args, jac, ml=option("lband"), mu=option("uband"),
            tcrit=times[-1:], tfirst=True, full_output=True, mxstep=10 * STALL,
            rtol=max(rtol, FINEST) if isinstance(rtol, float) else np.maximum(rtol, FINEST),
            atol=option("atol"), h0=option("first_step") or 0, hmin=option("min_step") or 0,
            hmax=0 if max_step in (None, math.inf) else max_step,
        )  # fmt: skip
    finally:
        _running.now = False


def _backward(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda t, *rest: -function(-t, *rest)


def _silence_failures() -> None:
    """Hide `odeint`'s warning in this module, since the result reports a failure.

    The filter stays, since `catch_warnings` is unsafe where threads share their filters. Adding
    it anew would make other warnings repeat.
    """
    first = warnings.filters[0] if warnings.filters else ("", None, None)
    if first[0] != "ignore" or first[2] is not integrate.ODEintWarning:
        warnings.filterwarnings("ignore", category=integrate.ODEintWarning, module=__name__)


def _guarded_odeint(*args: Any, **options: Any) -> Any:
    with ExitStack() as stack:
        if KEEPS_GLOBALS:
            stack.enter_context(_one_at_a_time)
        if _FILTERS_BY_CONTEXT:
            quiet = warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning)
            stack.enter_context(quiet)
        return integrate.odeint(*args, **options)
