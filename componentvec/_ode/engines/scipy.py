"""SciPy's `solve_ivp`, which steps in Python and has every option."""

from __future__ import annotations

import inspect
import math
import re
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import integrate

from ..._axis.paths import listing
from ..._backends import Array
from .budget import calls_left
from .gaps import Gaps
from .interpolant import Interpolant, constant
from .problem import NOT_FINITE, STALL, Problem, all_finite, while_finite
from .spans import on_any_span

_METHODS = {name: getattr(integrate, name) for name in "RK23 RK45 DOP853 Radau BDF LSODA".split()}
#: Every problem has these, so a method of the user's own gets only those that it names.
_OURS = ("rtol", "atol", "max_step")


def check_options(method: Any, options: dict[str, Any]) -> None:
    """Refuse an option that one of SciPy's methods would ignore."""
    cls: Any = _METHODS.get(method) if isinstance(method, str) else method
    if cls not in _METHODS.values():
        return
    for name in options.keys() - options_of(cls):
        others = [other for other, taker in _METHODS.items() if name in options_of(taker)]
        hint = f"only {listing(others)} can take it" if others else "nor has any other of SciPy's"
        raise ValueError(f"solve_ivp: the method {cls.__name__!r} has no option {name}; {hint}")
    if "jac" in options and "jac_sparsity" in options:
        raise ValueError("solve_ivp: jac_sparsity is for finding a Jacobian, so drop it or jac")


def method_taking(options: dict[str, Any]) -> str | None:
    """Return the method that some options ask for, or None if RK45 takes them all."""
    if not options.keys().isdisjoint(["lband", "uband", "min_step"]):
        return "LSODA"
    return None if options.keys().isdisjoint(["jac", "jac_sparsity"]) else "BDF"


@lru_cache
def options_of(cls: type) -> frozenset[str]:
    parameters = [p for base in cls.__mro__ for p in inspect.signature(base).parameters.values()]
    names = {p.name for p in parameters if p.default is not p.empty}
    return frozenset(names - {"support_complex", "vectorized"})


@on_any_span
def solve(problem: Problem) -> Any:
    method, options = "RK45" if problem.method is None else problem.method, problem.options
    method = cls = _METHODS.get(method, method)
    if isinstance(cls, type) and issubclass(cls, integrate.OdeSolver):
        options = {k: v for k, v in options.items() if k in options_of(cls) or k not in _OURS}
        if issubclass(cls, (integrate.Radau, integrate.BDF)) and np.ndim(options.get("rtol", 0)):
            method = _with_rtol_per_value(cls)
        method = _guarded(method)
    gaps, left = Gaps(problem), calls_left(problem.budget)
    # Given all three, SciPy raises if a terminal event falls at the start of a step.
    t_eval = problem.t_eval
    is_sampled_later = t_eval is not None and problem.dense_output and bool(problem.events)
    found = integrate.solve_ivp(
        problem.limited, problem.span, problem.start, method, None if is_sampled_later else t_eval,
        problem.dense_output, gaps.events, problem.vectorized, problem.args or None, **options,
    )  # fmt: skip
    if not len(found["t"]):  # then SciPy gives two lists
        found.update(t=np.empty(0), y=np.empty((len(problem.start), 0), problem.start.dtype))
    found["nfev"] = min(found["nfev"], left)
    while_finite(found)
    if (sol := found["sol"]) is not None:
        if cls in (integrate.BDF, integrate.LSODA):  # as SciPy does for these, but not subclasses
            found.sol = sol = integrate.OdeSolution(sol.ts, sol.interpolants, alt_segment=True)
        steps = sol.ts
        if sol.n_segments and (gaps.times or issubclass(cls, integrate.DOP853)):
            steps = gaps.sound_steps(sol, steps)
        if gaps.times or not found.success:  # SciPy would extrapolate past the failure
            found.sol = constant(problem.start, steps[0], steps[0])
            if len(steps) > 1:
                found.sol = Interpolant([steps[0], steps[-1]], [sol])
        if is_sampled_later and t_eval is not None:
            t = t_eval[(steps.min() <= t_eval) & (t_eval <= steps.max())]
            found.update(t=t, y=found.sol(t) if len(t) else found.y[:, :0])
    gaps.cut(found)
    return found


@lru_cache
def _with_rtol_per_value(cls: Any) -> Any:
    class Method(cls):  # type: ignore[misc]
        def __init__(self, *args: Any, rtol: Any, **options: Any) -> None:
            # Only the tolerance of Newton's iteration needs one number.
            super().__init__(*args, rtol=np.min(rtol), **options)
            if np.shape(rtol) != (self.n,):
                raise ValueError(f"solve_ivp: rtol must be one number or {self.n}")
            self.rtol: Array = np.maximum(rtol, self.rtol)

    return Method


class _GaveUp(Exception):
    pass


class _Raising(dict[int, str]):
    """LSODA looks up why it failed in order to warn. The result says so, if no pass cures it."""

    def get(self, code: Any, default: Any = None) -> Any:
        raise _GaveUp(super().get(code, default))


@lru_cache
def _guarded(cls: Any) -> Any:
    """Turn NaN or a stall into a failure. SciPy's methods may loop for ever, raise, or go on."""

    class Method(cls):  # type: ignore[misc]
        status: str

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options)
            if lsoda := getattr(getattr(self, "_lsoda_solver", None), "_integrator", None):
                lsoda.messages = _Raising(lsoda.messages)

        def step(self) -> Any:
            try:
                for _ in range(STALL):
                    if math.isnan(getattr(self, "h_abs", 0)):
                        break
                    message = super().step()
                    if not all_finite(self.y):
                        break
                    if self.status != "running" or self.t != self.t_old:
                        return message
                else:
                    self.status = "failed"
                    return self.TOO_SMALL_STEP
            except _GaveUp as error:
                self.status = "failed"
                return str(error)
            except (ValueError, RuntimeError) as error:
                # These come from the dense and the sparse factorization of a Jacobian.
                if not re.search("infs or NaNs|exactly singular", str(error)):
                    raise
            self.status = "failed"
            return NOT_FINITE

    return Method
