"""Jumps of the state at given times: one solve for each interval, joined into one outcome."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._callbacks.bridge import Bridge, per_value
from .._callbacks.gradients import refuse_gradients
from .._dtypes import Kind, epsilon, number_kind
from .._packing.labelled import by_label
from .._packing.trees import is_record
from .engines import odeint
from .engines.interpolant import SAME_TIME, Interpolant
from .engines.problem import NOT_FINITE, Problem, all_finite, interior, outcome, standing_still

_OP = "solve_ivp: jumps"
#: The most of a piece that one step of LSODA or BDF may cross. Any share short of all would do.
_STRIDE = 0.6


class Jump(NamedTuple):
    #: As the user gave them.
    time: float
    given: Any
    #: The increments, unless a function gives them.
    added: Array | None
    bridge: Bridge

    def __call__(self, y: Array, args: tuple[Any, ...]) -> Array:
        """Return the state after the jump."""
        if self.added is not None:
            return y + self.added
        tree = self.given(self.time, self.bridge.argument(y), *args)
        return y + _increments(self.time, tree, self.bridge)


def read_jumps(
    jumps: Any, span: tuple[float, float], t_eval: Any, bridge: Bridge
) -> dict[float, list[Jump]]:
    """Return the times in order, each with its jumps."""
    found: dict[float, list[Jump]] = {}
    for meant, time, given in jump_times(jumps, span, t_eval):
        added = None if callable(given) else _increments(time, given, bridge)
        found.setdefault(meant, []).append(Jump(time, given, added, bridge))
    return found


def jump_times(
    jumps: Any, span: tuple[float, float], t_eval: Any
) -> Iterator[tuple[float, float, Any]]:
    """Yield, in order, the time that each jump stands for, its own, and what was given for it."""
    if not isinstance(jumps, Mapping):
        raise TypeError(f"{_OP}: expected a mapping of times, as in {{12: {{'gut': 4}}}}")
    start, stop = span
    if jumps and stop < start:
        raise ValueError(f"{_OP}: time must run forward")
    refuse_gradients("solve_ivp", {"the time of a jump": list(jumps)})
    for time in jumps:
        if number_kind(time) not in (Kind.INTEGER, Kind.FLOAT) or time != time:
            raise TypeError(f"{_OP}: expected a time, got {time!r}")
    for time, given in sorted(jumps.items(), key=lambda item: item[0]):
        meant = _time_meant(time, span, t_eval)
        inside = min(max(meant, start), stop)
        if not abs(meant - inside) <= SAME_TIME * max(abs(inside), abs(start)):
            raise ValueError(f"{_OP}: the time {time} is outside the span ({start}, {stop})")
        yield inside, float(time), given


def _time_meant(time: Any, span: tuple[float, float], t_eval: Any) -> float:
    """Return a jump's time as a double. One of lower precision may stand for a time just beside it.

    That may be the number that it prints as, an end of the span, or an output time. The earliest
    is taken, so that all of them come after the jump.
    """
    exact = float(time)
    if not isinstance(time, np.float32 | np.float16):
        return exact
    if (digits := float(np.format_float_scientific(time))) == exact:  # as 12 is, unlike 0.1
        return exact
    (start, stop), rounding = span, epsilon(time.dtype.name) * abs(exact)
    if abs(exact - start) <= rounding:
        return start
    earliest = min(exact, digits, stop if exact <= stop + rounding else exact)
    if t_eval is not None:
        near = t_eval[t_eval.searchsorted(np.float64(exact - rounding)) :][:1]
        earliest = min([earliest, *near.tolist()])
    return earliest


def _increments(time: float, tree: Any, bridge: Bridge) -> Array:
    op = f"solve_ivp: the jump at {time:g}"
    if not is_record(tree) and by_label(tree, bridge.axis, op, whole=False) is None:
        got = type(tree).__name__
        raise TypeError(f"{op} must give a mapping of paths to increments, got {got}")
    refuse_gradients("solve_ivp", {f"the jump at {time:g}": tree})
    values = per_value(tree, bridge.axis, 0, op, bridge.start.dtype.name)
    if values.ndim != 1:
        raise ValueError(
            f"{op} must not be a batch; in an ensemble, make it a function of args, or give a "
            "list with the jumps of each member"
        )
    return values


def least_added(jumps: dict[float, list[Jump]]) -> Array | None:
    """Return the least that a jump adds to each value, or zero. A function's is not known."""
    fixed = [jump.added for some in jumps.values() for jump in some if jump.added is not None]
    if not fixed:
        return None
    amounts = np.abs(fixed)
    return np.nan_to_num(np.where(amounts > 0, amounts, np.inf).min(0), posinf=0)


def solve_between(
    solve: Callable[[Problem], Any], problem: Problem, jumps: dict[float, list[Jump]]
) -> Any:
    state, t_eval = problem.start, problem.t_eval
    counts = [0] * len(problem.events or ())
    parts: list[Any] = []
    for piece, is_last in pieces(problem, jumps):
        start, stop = piece.span
        for jump in jumps.get(start, ()):
            state = jump(state, problem.args)
        piece = piece._replace(start=state)
        if problem.events and parts:
            events = zip(problem.events, counts, strict=True)
            piece = piece._replace(events=[_resumed(event, start, n) for event, n in events])
        if not all_finite(state):
            found = standing_still(piece, NOT_FINITE)
        else:
            found = standing_still(piece) if piece.is_instant else solve(_in_strides(piece, solve))
        parts.append(found)
        counts = [n + len(found.t_events[i]) for i, n in enumerate(counts)]
        # The state before a jump is not shown.
        if not is_last and len(found["t"]) and found["t"][-1] == stop:
            state = found["y"][:, -1].copy()
            if found["status"] == 0 or (t_eval is not None and stop not in t_eval):
                found.update(t=found["t"][:-1], y=found["y"][:, :-1])
        if found["status"] != 0:
            break
    return _joined(parts, problem)


def _in_strides(piece: Problem, solve: Callable[[Problem], Any]) -> Problem:
    """Make a method that calls the function only at the ends of its steps look inside a piece.

    The user's own rounding, as in float32 or ``45000 + t``, can put both ends of a piece on the far
    side of a switch. Once a step ends inside, the control of errors finds the switches.
    """
    method = getattr(piece.method, "__name__", piece.method)
    if solve is not odeint.solve and method not in ("LSODA", "BDF"):
        return piece
    longest, options = _STRIDE * (piece.span[1] - piece.span[0]), dict(piece.options)
    given = options.get("max_step")
    options["max_step"] = longest if given is None else min(given, longest)
    if options.get("first_step") is not None:
        options["first_step"] = min(options["first_step"], longest)
    return piece._replace(options=options)


def pieces(problem: Problem, jumps: Collection[float]) -> Iterator[tuple[Problem, bool]]:
    """Yield the problem from each jump to the next, and whether it is the last.

    The `t_eval` of each but the last gains the time at which it ends.
    """
    starts = sorted({problem.span[0], *jumps})
    for start, stop in zip(starts, [*starts[1:], problem.span[1]], strict=True):
        yield _piece(problem, (start, stop), start == starts[-1]), start == starts[-1]


def _piece(problem: Problem, span: tuple[float, float], is_last: bool) -> Problem:
    (start, stop), t_eval, options = span, problem.t_eval, dict(problem.options)
    if t_eval is not None:
        low, high = t_eval.searchsorted(span)
        t_eval = t_eval[low:] if is_last else np.append(t_eval[low:high], stop)
    if options.get("first_step") is not None:
        options["first_step"] = min(options["first_step"], stop - start)
    inner = interior(start, stop, problem.span[0])
    if callable(options.get("jac")):
        options["jac"] = _held_within(options["jac"], *inner)
    fun = _held_within(problem.fun, *inner)
    return problem._replace(fun=fun, span=span, t_eval=t_eval, options=options, inside=inner)


def _held_within(function: Callable[..., Any], low: float, high: float) -> Callable[..., Any]:
    return lambda t, *args: function(low if t < low else high if t > high else t, *args)


def _resumed(event: Any, start: float, count: int) -> Callable[..., Any]:
    """Keep an event that is zero at a restart from firing there. NaN has no sign to change."""

    def resumed(t: float, *args: Any) -> Any:
        value = event(t, *args)
        return np.nan if t == start and value == 0 else value

    terminal = getattr(event, "terminal", None)
    vars(resumed).update(vars(event), terminal=terminal and terminal - count)
    return resumed


def _joined(parts: list[Any], problem: Problem) -> Any:
    def column(name: str) -> list[Any]:
        return [part[name] for part in parts]

    counts = {
        name: None if None in column(name) else sum(column(name))
        for name in ("nfev", "njev", "nlu")
    }
    t, y = np.concatenate(column("t")), np.hstack(column("y"))
    found = outcome(t, y, parts[-1].status, parts[-1].message, **counts)
    if problem.dense_output:
        ts = [problem.span[0], *(sol.t_max for sol in column("sol"))]
        found.sol = Interpolant(ts, column("sol"))
    if problem.events is not None:
        found.t_events = [np.concatenate(times) for times in zip(*column("t_events"), strict=True)]
        found.y_events = [
            np.array([y for some in states for y in some])
            for states in zip(*column("y_events"), strict=True)
        ]
    return found
