"""From a named problem to a flat one, and handing that to an engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from .._axis.paths import listing
from .._backends import NUMPY, Array
from .._callbacks.bridge import Bridge, to_host
from .._callbacks.flat import right_hand_side
from .._callbacks.gradients import Results, refuse_gradients
from .._callbacks.limits import refuse_dense
from .._callbacks.unread import ignores_first_argument
from .._derivatives import sensitivities
from .engines import ENGINES, compiled, scipy
from .engines.budget import Budget
from .engines.problem import NOT_FINITE, Problem, all_finite, standing_still
from .implicit import jacobian_options, stiff_method
from .jumps import Jump, least_added, read_jumps, solve_between
from .passes import Defaults, Passes
from .recording import check_traced, seeing_inputs
from .sizes import SAMPLES
from .times import distinct, onto_jumps, read_times, with_samples
from .tolerances import Tolerances

_OP = "solve_ivp"


class Posed(NamedTuple):
    problem: Problem
    defaults: Defaults
    bridge: Bridge
    jumps: dict[float, list[Jump]]
    #: The times as the user gave them, and where each is among the problem's, if those differ.
    times: Array | None
    rows: Array | None
    #: Whether the compiled solver takes the steps, and settles the defaults.
    is_compiled: bool

    def solve(self, problem: Problem, *, takes_any_start: bool) -> Any:
        """Solve the problem, or one with other numbers. The outcome has the user's times."""
        if not all_finite(problem.start):
            if not (takes_any_start or self.jumps):
                raise ValueError(f"{_OP}: every value of the start must be finite")
            found = standing_still(problem, NOT_FINITE)
        elif self.is_compiled or not self.defaults.are_open or not len(problem.start):
            found = self._run(problem)
        elif problem.traced is not None and sensitivities.is_wanted():
            found = self._run_for_sensitivities(problem)
        else:
            found = Passes(self._run, problem, self.defaults).solve()
        if (budget := problem.budget) is not None and budget.is_exceeded:
            found.update(status=-1, message=budget.message, success=False)
        if self.times is not None and self.rows is not None:
            rows = self.rows[self.rows < len(found["t"])]
            found.update(t=self.times[: len(rows)], y=found["y"][:, rows])
        return found

    def _run(self, problem: Problem) -> Any:
        engine = compiled.solve if self.is_compiled else ENGINES[self.defaults.engine]
        return solve_between(engine, problem, self.jumps) if self.jumps else engine(problem)

    def _run_for_sensitivities(self, problem: Problem) -> Any:
        """Let the listener hear one pass. The others run only if it has no answer."""
        passes, outcomes = Passes(self._run, problem, self.defaults), []

        @cache
        def settled() -> Problem:
            outcomes.append(sensitivities.unheard(passes.solve))
            return passes.posed._replace(budget=Budget(passes.allowance(outcomes[0])))

        found = self._run(problem._replace(settled=settled))
        return outcomes[0] if outcomes and not (outcomes[0].success and found.success) else found


def pose(
    fun: Callable[..., Any],
    t_span: Any,
    u0: Any,
    method: Any,
    t_eval: Any,
    args: tuple[Any, ...],
    inplace: bool,
    engine: str,
    jumps: Any,
    *,
    compile: bool = False,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    max_nfev: int | None = None,
    **options: Any,
) -> Posed:
    """Check and flatten the arguments of `solve_ivp`."""
    if engine not in ENGINES:
        names = listing([*ENGINES, "device"])
        if engine == "device":  # only an ensemble gets here with it
            raise ValueError(
                "engine='device' solves one state; make the batch a part of its leaves"
            )
        raise ValueError(f"{_OP}: engine must be one of {names}, got {engine!r}")
    if compile and engine != "casadi":
        raise ValueError(f"{_OP}: compile=True needs engine='casadi', got {engine!r}")
    refuse_gradients(_OP, {"u0": u0, "args": args, "t_span": t_span, "t_eval": t_eval})
    first, last = map(float, t_span)
    times, repeats = read_times(t_eval, first, last)
    bridge = Bridge(u0, _OP)
    named = right_hand_side(fun, bridge.axis, inplace, _OP)
    tolerances = Tolerances.read(options, bridge)
    given = {name: value for name, value in options.items() if value is not None}
    if engine == "scipy":
        method = scipy.method_taking(given) if method is None else method
        scipy.check_options("RK45" if method is None else method, given)
    _refuse_too_large(method, engine, given, bridge.axis.size)
    jacobian = partial(jacobian_options, options, bridge, engine, named, vectorized)
    problem = Problem(
        _on_host(named, bridge, vectorized), (first, last), bridge.start, method, times,
        bool(dense_output), _events(events, bridge), bool(vectorized), args,
        given | jacobian(method), None if max_nfev is None else Budget(max_nfev),
    )  # fmt: skip
    if engine != "casadi" and not ignores_first_argument(fun):
        problem = seeing_inputs(problem)

    read = {} if jumps is None else read_jumps(jumps, problem.span, times, bridge)
    chooses = method is None and engine != "odeint"
    implicit = stiff_method(engine, bridge.start) if chooses else None
    defaults = Defaults(tolerances, engine, least_added(read), chooses, implicit, jacobian)
    problem = defaults.with_atol(problem, tolerances.filled(1.0))  # until the sizes are known
    if engine == "casadi":
        check_traced(problem, compile)
    if compile:
        problem = problem._replace(options=given | {"tolerances": tolerances})
    is_sampled = tolerances.follows and not compile and math.isfinite(last - first)
    if times is None or not (read or repeats or is_sampled):
        return Posed(problem, defaults, bridge, read, times, None, compile)
    solved, rows = distinct(onto_jumps(times, [*read], first, t_eval) if read else times)
    if is_sampled:
        solved, rows = with_samples(solved, rows, SAMPLES, first, last)
    return Posed(problem._replace(t_eval=solved), defaults, bridge, read, times, rows, compile)


def _refuse_too_large(method: Any, engine: str, options: dict[str, Any], size: int) -> None:
    name = getattr(method, "__name__", method)
    is_sparse = not options.keys().isdisjoint(["jac", "jac_sparsity", "lband", "uband"])
    if name in ("BDF", "Radau", "LSODA") or engine == "odeint":
        way_out = "give method='BDF' a jac_sparsity, or use engine='device' with method='RKC'"
        refuse_dense(size * (not is_sparse), size, f"{_OP}: {name or 'LSODA'}", way_out)


def as_tuple(args: Any, op: str) -> tuple[Any, ...]:
    if not (args is None or type(args) is tuple or np.iterable(args)):
        raise TypeError(f"{op}: args must be a tuple, as in args=(p,), got {type(args).__name__}")
    return () if args is None else tuple(args)


def _on_host(named: Callable[..., Array], bridge: Bridge, vectorized: bool) -> Callable[..., Array]:
    def moving(t: float, y: Array, *args: Any) -> Array:
        return to_host(results.check(named(t, bridge.to_device(y), *args)))

    results = Results(_OP, "the function's result", bridge.backend)
    rows = named if bridge.backend is NUMPY else moving
    return (lambda t, y, *args: rows(t, y.T, *args).T) if vectorized else rows


def _events(events: Any, bridge: Bridge) -> list[Callable[..., Any]] | None:
    if isinstance(events, Mapping) and not all(map(callable, events)):
        raise TypeError(
            f"{_OP}: events must be a function or a list of them, not a mapping; pass "
            "list(events.values()), and find each at its position in t_events and u_events"
        )
    if events is None:
        return None
    return [_event(event, bridge) for event in ([events] if callable(events) else events)]


def _event(event: Any, bridge: Bridge) -> Callable[..., Any]:
    def flat(t: float, y: Array, *args: Any) -> Any:
        value = event(t, bridge.argument(y), *args)
        refuse_gradients(_OP, {"an event's result": value})
        return to_host(value)[()]

    for name in ("terminal", "direction"):
        if hasattr(event, name):
            setattr(flat, name, getattr(event, name))
    return flat
