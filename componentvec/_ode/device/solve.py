"""From the arguments of `solve_ivp` to a solution that has never left the device."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._axis.paths import listing
from ..._axis.regions import label_at
from ..._backends import Array
from ..._callbacks.bridge import one_each
from ..._callbacks.flat import right_hand_side
from ..._callbacks.gradients import Results, refuse_gradients
from ..._callbacks.resident import Resident
from ..._callbacks.rhs import RightHandSide
from ..._callbacks.unread import ignores_first_argument
from ..._containers.constructors import full
from ..._containers.container import wrap
from ..._errors import reported_as
from ..._packing.labelled import by_label
from ..._packing.trees import is_record
from .. import poles
from ..engines.budget import Budget
from ..engines.problem import FINEST, NOT_FINITE, outcome
from ..jumps import jump_times
from ..passes import MAX_PASSES, NO_ATOL
from ..sizes import SLIP, TOO_SMALL
from ..times import longest_step, onto_jumps, read_times
from ..tolerances import atol_share, default_rtol
from .march import Course, Failed, March
from .sizes import ResidentSizes, tiny
from .steppers import Chebyshev, Explicit, Rates, Stepper

OP = "solve_ivp: engine='device'"
_METHODS: dict[str, Callable[..., Stepper]] = {
    "RK45": partial(Explicit, "RK45"),
    "DOP853": partial(Explicit, "DOP853"),
    "RKC": Chebyshev,
}
_OPTIONS = "rtol", "atol", "first_step", "max_step"


class DeviceSolve:
    """`options` has all that the user gave, but for the arguments that are named here."""

    def __init__(
        self,
        fun: Callable[..., Any],
        t_span: Any,
        u0: Any,
        method: Any,
        t_eval: Any,
        args: tuple[Any, ...],
        inplace: bool,
        jumps: Any,
        max_nfev: Any,
        options: dict[str, Any],
    ) -> None:
        options = {
            k: v for k, v in options.items() if v is not None and (v is not False or k in _OPTIONS)
        }
        if unknown := [name for name in options if name not in _OPTIONS]:
            taken = listing([*_OPTIONS, "max_nfev", "jumps", "on_failure", "progress"])
            raise ValueError(f"{OP} has no {unknown[0]}; it takes {taken}")
        if method not in (None, *_METHODS):
            raise ValueError(f"{OP} has the methods {listing(_METHODS)}, got {method!r}")
        if t_eval is None:
            raise ValueError(f"{OP} needs t_eval, since a state for each step may not fit")
        for name in ("first_step", "max_step"):
            if not options.get(name, 1) > 0:
                raise ValueError(f"{OP}: {name} must be positive, got {options[name]}")
        refuse_gradients("solve_ivp", {"u0": u0, "args": args, "t_span": t_span, "t_eval": t_eval})
        first, last = map(float, t_span)
        self.span = first, last
        self.times, _ = read_times(t_eval, first, last)
        self.resident = resident = Resident(u0, OP)
        self.fun, self.args, self.inplace, self.options = fun, args, inplace, options
        self.make, self.results = (
            _METHODS[method or "RK45"],
            Results("solve_ivp", "the function's result", resident.backend),
        )
        self.budget = Budget(math.inf if max_nfev is None else max_nfev)
        self.named = right_hand_side(fun, resident.axis, inplace, "solve_ivp")
        self.window = -math.inf, math.inf
        #: Whether the function makes a graph of its own, as when it differentiates an energy.
        self.is_tracked = False

        self.added: list[tuple[float, Any]] = []
        read: dict[float, list[Any]] = {}
        rising = np.sort(self.times)
        for meant, time, given in [] if jumps is None else jump_times(jumps, self.span, rising):
            read.setdefault(meant, []).append(partial(self._jump, time, given))
            self.added += [] if callable(given) else [(time, given)]
        times = onto_jumps(self.times, [*read], first, t_eval) if read else self.times
        usual = math.inf if ignores_first_argument(fun) else longest_step(first, last)
        self.course = Course(
            self.span, times.astype(float).tolist(), read, options.get("first_step"),
            options.get("max_step", usual), method is None,
        )  # fmt: skip

    def solve(self, rates: Rates, *, takes_any_start: bool) -> tuple[Any, int]:
        """Return the outcome, which is NaN after a failure, and the number of rows before that.

        `rates` is the method of that name, which a progress bar may have wrapped.
        """
        self.watched = rates
        with np.errstate(all="ignore"):  # a step that is thrown away may overflow
            return self.resident.backend.call(self.resident.start, self._solve, takes_any_start)  # type: ignore[no-any-return]

    def _solve(self, takes_any_start: bool) -> tuple[Any, int]:
        resident, xp = self.resident, self.resident.xp
        if not (takes_any_start or resident.fetch(xp.isfinite(resident.start).all())):
            raise ValueError("solve_ivp: every value of the start must be finite")
        rtol, atol, sizes = self._tolerances()
        out, doubted = resident.zeros(len(self.times)), None
        for _ in range(MAX_PASSES):
            stepper = self.make(resident, self.watched, rtol, atol if sizes is None else sizes.atol)
            stepper.clears = self.inplace
            if sizes is not None:
                sizes.begin(self.span, resident.start)
            march = March(
                self.course, stepper, self._limit, sizes.observe if sizes else lambda *_: None
            )
            try:
                march.run(out)
                failure = self._fault(stepper, sizes)
            except Failed as failed:
                failure = str(failed)
            else:
                march.done *= not failure
            if failure or sizes is None:
                break
            has_settled = doubted is not None and resident.fetch(
                (abs(out - doubted) <= SLIP * rtol * sizes.peaks + stepper.atol).all()
            )
            if not (reason := sizes.lower(follows_troughs=not has_settled)):
                break
            doubted, stepper, march.stepper = out + 0 if reason == "trough" else None, None, None  # type: ignore[assignment]
        else:
            failure, march.done = NO_ATOL, 0
        out[march.done :] = math.nan
        found = outcome(self.times, out.T, -bool(failure), failure, self.budget.used)
        found.update(u=resident.vector(out), u_events=None)
        return found, march.done

    def _fault(self, stepper: Stepper, sizes: ResidentSizes | None) -> str:
        """Return what is wrong with a pass that has reached the end, if anything is."""
        resident, start, end = self.resident, self.resident.start, stepper.y
        if not resident.fetch(resident.xp.isfinite(end).all()):
            return NOT_FINITE
        if sizes is not None and 0 < resident.fetch(sizes.peaks.max()) < tiny(
            resident
        ) / default_rtol(resident.eps):
            return TOO_SMALL
        if (
            sizes is None
            or "complex" in resident.place.dtype
            or not 0 < self.span[1] - self.span[0] < math.inf
        ):
            return ""
        depths = resident.xp.where(start > 0, -end / (SLIP * stepper.rtol * sizes.peaks), 0)
        deepest = int(resident.fetch(depths.argmax()))

        def rates(k: int, y: Array) -> Any:
            self.rates(self.span[k], y + 0, slope := resident.zeros())
            return slope

        self.window = self.span
        if depths[deepest] > 1 and poles.crossed_zero([deepest], start, end, rates) is not None:
            return poles.MESSAGE.format(label_at(resident.axis, deepest))
        return ""

    def _tolerances(self) -> tuple[Any, Any, ResidentSizes | None]:
        resident, xp = self.resident, self.resident.xp

        def read(name: str, default: float) -> Any:
            given = self.options.get(name, default)
            if not isinstance(given, int | float):
                given = one_each(given, default, resident.axis, f"solve_ivp: {name}")
            if np.any(np.less(given, 0)) or (name == "rtol" and np.isnan(given).any()):
                raise ValueError(f"{OP}: {name} must not be negative")
            return given

        def place(values: Any) -> Any:
            return resident.upload(values, is_real=True) if np.ndim(values) else float(values)

        # Below its rounding, a step's error is noise, and a finer rtol only gives worse results.
        rtol = np.maximum(read("rtol", default_rtol(resident.eps)), max(FINEST, resident.eps))
        atol = np.maximum(read("atol", math.nan), tiny(resident))
        if not np.isnan(atol).any():
            return place(rtol), place(atol), None
        known = abs(resident.start)
        for time, tree in self.added:
            added = abs(self._increments(time, tree))
            known = xp.where(known > 0, known, added)
        share, given = place(atol_share(rtol, resident.eps)), place(atol) if np.ndim(atol) else None
        return (rtol := place(rtol)), None, ResidentSizes(resident, known, rtol, share, given)

    def _limit(self, low: float, high: float) -> None:
        self.window = low, high

    def rates(self, t: float, y: Array, out: Array, is_zero: bool = False) -> None:
        resident, budget, (low, high) = self.resident, self.budget, self.window
        if budget.used >= budget.limit:
            raise Failed(budget.message)
        budget.used += 1
        t, axis, backend = (
            low if t < low else high if t > high else t,
            resident.axis,
            resident.backend,
        )
        if self.is_tracked or budget.used == 1:
            # The plain way checks all there is to check, and copes with a graph of its own.
            result = self.results.check(self.named(t, y, *self.args))
            self.is_tracked = backend.is_tracked(result)
            out[...] = result.detach() if backend.autodiff else result
            return
        if self.inplace:
            if not is_zero:
                out[...] = 0
            result = self.fun(
                t,
                wrap(y, axis, backend),
                du := wrap(out, axis, backend, reader=backend),
                *self.args,
            )
            if result is not None and result is not du:
                RightHandSide(self.fun, axis, True, "solve_ivp").refuse(result)
        else:
            resident.flatten_into(self.fun(t, wrap(y, axis, backend), *self.args), out, "solve_ivp")
        if backend.autodiff and out.requires_grad:
            refuse_gradients("solve_ivp", {"the function's result": out})

    def _jump(self, time: float, given: Any, y: Array) -> None:
        y += self._increments(
            time, given(time, self.resident.vector(y + 0), *self.args) if callable(given) else given
        )

    def _increments(self, time: float, tree: Any) -> Array:
        axis, (backend, device, dtype) = self.resident.axis, self.resident.place
        op = f"solve_ivp: the jump at {time:g}"
        if not is_record(tree) and by_label(tree, axis, op, whole=False) is None:
            raise TypeError(
                f"{op} must give a mapping of paths to increments, got {type(tree).__name__}"
            )
        refuse_gradients("solve_ivp", {f"the jump at {time:g}": tree})
        with reported_as(op, "full", KeyError, TypeError, ValueError):
            return full(axis, 0, tree, backend=backend.name, device=device, dtype=dtype)._data
