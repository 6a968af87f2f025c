"""`steady_state`: solving over ever longer spans, until the end of one is at rest.

Its end is at rest if

- each value's rate is small beside the terms that make it up, which a slow decay's is not;
- no value has moved in the last two thirds of the span, or creeps on at a steady pace; and
- the span is so long that a slow process which hides among fast ones would have shown.

Over such a span, the noise in a value that has vanished could turn negative and blow up. So once
nothing else moves, those values are set to zero, and the solves begin from there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from .._backends import Array
from .._callbacks.failures import report_failure
from .._callbacks.rhs import RightHandSide
from .._callbacks.slips import explaining_args
from .._callbacks.unread import ignores_first_argument
from .._containers.vector import ComponentVector
from .._derivatives import sensitivities
from .._derivatives.tangents import Solve
from .._errors import reported_as
from .._public import public
from .._tracing.tape import ancestors
from .engines.problem import all_finite
from .posing import Posed, as_tuple, pose
from .recording import record, with_recording
from .sizes import SLIP
from .tolerances import RESERVE

_V = TypeVar("_V", bound=ComponentVector)
OP = "steady_state"

#: A span must be this many times the fastest time scale. A process that has not shown by then is
#: within a thousand roundings of that rate.
HORIZON = 1e7
#: Over a long span, rounding moves a conserved total. No more than this share is put down to that.
DRIFT = 1e-4
#: Each span is from 3 to 1,000 times the last, so that it takes about this many calls. There are at
#: most this many spans.
CALLS, SPANS = 20_000, 40
#: A solve that takes this many times those calls, and swings as widely as before, is in a cycle.
CYCLE = 3
#: The calls that one solve may take, for an engine that runs Python, for CasADi and when compiled.
MAX_CALLS = 500_000, 10**7, 10**8
#: The shares of a span at which it is sampled. They are uneven, so no period fits between them.
_TIMES = np.append(np.geomspace(1e-12, 0.1, 12), np.linspace(1 / 9, 1, 25) ** 1.01)
_LATE, _LAST = _TIMES > 1 / 3, _TIMES > 2 / 3

#: A falling value has vanished below this many `rtol` of its peak. A trace of it is this share.
VANISHED, _TRACE = 10, 1e-20
#: So many of those values are tried for whether they would grow again, at a call for each.
MOST_VANISHED = 500

_MOVING = "The state does not come to rest. It may cycle, or grow for ever."
_ENDLESS = "Check that the model does not cycle, or grow for ever."
_REVIVED = "A value has all but vanished, and would then grow again. Solve for its logarithm."


@public
def steady_state(
    fun: Callable[..., Any],
    u0: _V | Mapping[str, Any],
    *,
    args: Any = (),
    method: Any = None,
    inplace: bool = False,
    engine: Literal["scipy", "odeint", "cyrk", "casadi"] = "scipy",
    on_failure: Literal["nan", "raise"] | None = None,
    **options: Any,
) -> _V:
    """Return the state that a model settles to from a start.

    It follows the model in time, so the totals that the model conserves are kept, and of several
    stable states it finds the one that the start leads to.

    Parameters
    ----------
    fun : callable
        The right-hand side, as in `solve_ivp`. It must not depend on the time.
    u0 : ComponentVector or mapping
        The start.
    args, method, inplace, engine : optional
        As in `solve_ivp`. With ``engine="casadi"``, a fit gets the state's sensitivities.
    on_failure : {"nan", "raise"}, optional
        If the model cycles or grows for ever, the result is NaN, with a warning. Instead it can be
        NaN without the warning, or raise `RuntimeError`.
    **options
        The engine's, as in `solve_ivp`, such as ``rtol``, ``compile`` and ``max_nfev``.

    Examples
    --------
    >>> def exchange(t, u):
    ...     return {"A": u.B - 2 * u.A, "B": 2 * u.A - u.B}
    >>> cv.steady_state(exchange, {"A": 1, "B": 0}).data.round(4)
    array([0.3333, 0.6667])
    """
    if on_failure not in (None, "nan", "raise"):
        raise ValueError(f"{OP}: on_failure must be 'nan' or 'raise', got {on_failure!r}")
    for name in ("t_span", "t_eval", "jumps", "events", "dense_output", "vectorized", "progress"):
        if name in options:
            raise TypeError(f"{OP} has no {name}")
    if engine not in ("scipy", "odeint", "cyrk", "casadi"):
        raise ValueError(
            f"{OP} has the engines 'scipy', 'odeint', 'cyrk' and 'casadi', got {engine!r}"
        )
    if options.get("max_nfev") is None:
        options["max_nfev"] = MAX_CALLS[(engine == "casadi") + bool(options.get("compile"))]

    if any(isinstance(x, ComponentVector) and x.ndim > 1 for x in (u0, *as_tuple(args, OP))):
        raise ValueError(f"{OP} takes no batch; call it for each member")

    def posed(span: float) -> Posed:
        with reported_as(OP, "solve_ivp", KeyError, TypeError, ValueError):
            return pose(
                fun, (0, span), u0, method, span * _TIMES, as_tuple(args, OP), inplace, engine,
                None, **options,
            )  # fmt: skip

    with explaining_args(args, OP):
        search = _Search(posed, fun, inplace)
        is_heard = engine == "casadi" and sensitivities.is_wanted() and all_finite(search.start)
        heard = sensitivities.answer(_Settling(search)) if is_heard else None
        state, message = search.outcome[1:] if heard is None else (heard[0, 0], "")
    if message:
        report_failure(f"{OP}: none was found.", message, on_failure)
    found: _V = search.first.bridge.vector(state)
    return found


class _Search:
    def __init__(self, posed: Callable[[float], Posed], fun: Any, inplace: bool) -> None:
        self.posed, self.first, self.recording = posed, posed(1.0), None
        self.start, self.tolerances = self.first.problem.start, self.first.defaults.tolerances
        #: The fastest rate at the end of the latest span.
        self.fastest = 0.0
        if self.first.defaults.engine == "casadi":
            rhs = RightHandSide(fun, self.first.bridge.axis, inplace, OP)
            graph, _ = self.recording = record(self.first.problem, rhs)
            is_timed = 0 in ancestors(graph.nodes, graph.outputs)
        else:
            is_timed = not ignores_first_argument(fun) and self._needs_the_time()
        if is_timed:
            raise ValueError(
                f"{OP}: the function depends on the time, so it could leave any rest. Solve "
                "through the input with solve_ivp, and go on from there without the time"
            )

    def _needs_the_time(self) -> bool:
        """A function may only pass the time on to another, which ignores it."""
        problem = self.first.problem
        problem.fun(0.0, self.start.copy(), *problem.args)  # its own faults are the user's to see
        try:
            problem.fun(object(), self.start.copy(), *problem.args)
        except Exception:
            return True
        return False

    def solve(self, span: float, start: Array) -> Any:
        posed = self.posed(span)
        problem = posed.problem._replace(start=start)
        if self.recording is not None:
            problem = with_recording(problem, self.recording)
        return posed.solve(problem, takes_any_start=True)

    @cached_property
    def outcome(self) -> tuple[float, Array, str]:
        """A span over which it has settled, and the rest. That is NaN if there is a reason why."""
        with np.errstate(all="ignore"):
            span, state, message = sensitivities.unheard(self._search)
        return span, np.full_like(self.start, np.nan) if message else state, message

    def _search(self) -> tuple[float, Array, str]:
        start, (rtol, *_, eps, _) = self.start, self.tolerances
        peaks, known = abs(start), abs(start)[start != 0]
        sizes = np.where(start != 0, peaks, known.min() if len(known) else 1)
        rates, terms = self._balance(start, sizes)
        fastest = np.max((terms + abs(rates) * (start != 0)) / sizes, initial=0)
        span, calls = 1 / fastest if 0 < fastest < math.inf else 1.0, 0
        settled, sound, failing = 0.0, 0.0, math.inf
        for _ in range(SPANS):
            found = self.solve(span, start)
            if not found.success:  # it may have come to rest long before
                if not span > 9 * sound > 0 or "max_nfev" in found.message:
                    return span, start, f"{found.message} {_ENDLESS}"
                failing, span = span, math.sqrt(sound) * math.sqrt(span)
                continue
            states, sound = found.y.T, span
            end, peaks = states[-1], np.maximum(peaks, abs(states).max(0))
            sizes, swings = abs(end) + RESERVE * peaks, abs(states[_LATE] - end).max(0)
            rates, terms = self._balance(end, sizes)
            self.fastest = np.max(terms / sizes, where=abs(end) > rtol * peaks, initial=0)
            allowed = self.drift(span) + rtol * np.where(_keeps_going(states), RESERVE, SLIP)
            is_still, length = swings <= allowed * sizes, span * self.fastest
            # A value that has not had the time to settle must be exactly in balance.
            balance = SLIP * np.where(span * terms > SLIP * sizes, rtol, eps)
            is_quiet = is_still.all() and (abs(rates) <= balance * terms).all()
            if start is self.start or (abs(end - start) > DRIFT * sizes).any():
                settled = max(settled, span)
            is_tiny = abs(end) < VANISHED * rtol * peaks
            if is_quiet and not 0 < length < HORIZON:
                return settled, end, _REVIVED * self._grow(end, is_tiny * peaks * rtol / SLIP)
            if found.nfev > max(CYCLE * CALLS, 2 * calls) and _keeps_swinging(states, ~is_still):
                break

            # Once a longer span costs hardly more, it may be far longer.
            growth = max(CALLS / (1 + found.nfev), 30 * (found.nfev < 1.5 * calls))
            calls, is_gone = found.nfev, is_tiny & (swings > abs(end) / 3)
            if (is_gone | (swings <= SLIP * rtol * sizes)).all():
                without = np.where(is_gone, 0, end)
                if is_gone.any() and not self._grow(without, is_gone * peaks * _TRACE):
                    start, failing, calls = without, math.inf, 0
                growth = 2 * HORIZON / length if 0 < length < HORIZON else 10
            span = min(span * min(max(growth, 3), 1000), math.sqrt(span) * math.sqrt(failing))
            span = failing if span < 2 * sound else span
        return span, start, _MOVING

    def _grow(self, y: Array, moves: Array) -> bool:
        """Tell whether the values that may move would grow by themselves, as an epidemic does."""
        some, here = moves.nonzero()[0][:MOST_VANISHED], self._rates(y)
        changes = [
            self._rates(y + moves * (np.arange(len(y)) == i))[some] - here[some] for i in some
        ]
        block = np.nan_to_num(np.reshape(changes, (len(some),) * 2) / moves[some, None])
        rates = np.linalg.eigvals(block)
        return bool((rates.real > DRIFT * abs(rates).max(initial=0)).any())

    def _rates(self, y: Array) -> Array:
        return self.first.problem.fun(0.0, y, *self.first.problem.args)

    def drift(self, span: float) -> float:
        """Return the share of a value by which rounding may move it."""
        return float(min(self.tolerances.eps * span * self.fastest, DRIFT))

    def _balance(self, y: Array, sizes: Array) -> tuple[Array, Array]:
        """Return the rates, and about how much they change when each value does by its size."""
        share = np.cbrt(self.tolerances.eps)
        # A fixed draw, so that a search repeats. A value at zero moves only upward.
        moves = np.random.default_rng(0).uniform(-1, 1, (4, len(y))) * share * sizes
        moves = np.where(abs(moves) < abs(y), moves, abs(moves))
        rates, *others = (self._rates(y + move) for move in (0, *moves))
        return rates, np.nan_to_num(abs(others - rates)).max(0) / share


def _keeps_going(states: Array) -> Array:
    """Tell which values move about as far in the last third as in the one before."""
    first, middle, end = states[[_LATE.argmax(), _LAST.argmax(), -1]].real
    return np.nan_to_num((end - middle) / (middle - first)) > 0.5


def _keeps_swinging(states: Array, is_moving: Array) -> bool:
    """Tell whether a value goes up and down in the last third at least as widely as before."""
    last, before = states[_LAST].real, states[_LATE & ~_LAST].real
    turns = np.count_nonzero(np.diff(np.sign(np.diff(states[_LATE].real, axis=0)), axis=0), axis=0)
    is_wide = np.ptp(last, axis=0) >= 0.9 * np.ptp(before, axis=0)
    return bool(is_moving.any() and (is_wide & (turns > 1))[is_moving].mean() > 0.5)


class _Settling:
    """The `Solve` of `_derivatives.tangents`, whose only time is the end."""

    def __init__(self, search: _Search) -> None:
        self.search, solve = search, self._over(search, 1.0)
        self.form, self.numbers, self.rtol = (OP, solve.form), solve.numbers, solve.rtol
        self.is_smooth = solve.is_smooth

    @staticmethod
    def _over(search: _Search, span: float) -> Solve:
        return sensitivities.intercepted(lambda: search.solve(span, search.start))

    def run(self) -> Array | None:
        _, state, message = self.search.outcome
        return None if message else state[None, None]

    def run_finely(self, numbers: Array) -> Array | None:
        return None  # other numbers need a search of their own

    def follow(self, rows: Array, directions: Array) -> Array:
        """A state that began at rest has shown nothing of how slowly its sensitivities settle."""
        span = self.search.outcome[0]
        found = np.full((len(directions), 1, len(self.search.start)), np.nan)
        waiting = np.arange(len(directions))
        for _ in range(SPANS // 4):
            slopes = self._over(self.search, span).follow(rows[waiting], directions[waiting])
            late, end = slopes[:, -_LAST.sum() :], slopes[:, -1:]
            swings, peaks = abs(late - end).max(1), abs(slopes).max(1)
            is_still = (
                swings <= (SLIP * self.rtol + self.search.drift(span)) * self._sizes(peaks)
            ).all(1)
            found[waiting[is_still]] = end[is_still]
            waiting, span = waiting[~is_still & np.isfinite(end).all((1, 2))], 10 * span
            if not len(waiting):
                break
        return found

    def _sizes(self, peaks: Array) -> Array:
        """The largest sensitivity of a direction leaves some of its error in the others."""
        sizes = np.maximum(abs(self.search.start), abs(self.search.outcome[1]))
        shares = np.divide(peaks, sizes, out=np.zeros_like(peaks), where=sizes > 0)
        return peaks + RESERVE * shares.max(1, keepdims=True) * sizes
