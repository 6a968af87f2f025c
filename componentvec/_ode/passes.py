"""Solving with the defaults that only the solve itself can settle: `atol` and the method.

The engines take their tolerances and their method once, at the start. So a first pass runs with
RK45 and a guess of each value's size, and most solves end there. Another pass follows

- with a smaller `atol`, if a value stays far below its guess, or recovers from a deep trough;
- with a larger one, if rounding keeps a value from meeting it;
- with an implicit method, if the problem is stiff;
- with a `max_step`, if a value serves as a clock.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._axis.regions import label_at
from .._backends import Array
from . import poles
from .engines.budget import Budget
from .engines.problem import Problem, standing_still
from .sizes import LEAST_ATOL, SLIP, SPREAD, TOO_SMALL, Sizes, spread_rows
from .times import longest_step
from .tolerances import RTOL, Tolerances
from .watch import Noisy, Stiff, Watch

#: A pass can follow a trough twelve decades further down.
MAX_PASSES = 12
#: The calls before the first look at a solve. A look takes about 25 calls in Python.
FIRST_LOOK, FIRST_TRACED_LOOK = 1000, 20_000
#: An implicit solve costs about as much as this many explicit calls, and so many for each value.
IMPLICIT_CALLS, CALLS_PER_VALUE = 2000, 50
#: A stiff problem may crawl on for this many calls times values, which is about half a minute.
AFFORDABLE = 2e9
#: A call costs at least as much as this many values do.
CALL = 1000
#: A solve with nearly the same numbers may take this many times the calls.
REPEAT = 100
NO_ATOL = "No atol suits the values' sizes, so give one."


class Defaults(NamedTuple):
    tolerances: Tolerances
    engine: str
    #: The least that a jump adds to each value, or zero.
    added: Array | None
    #: Whether the method is ours to choose. If so, the one for stiffness, unless it would not fit.
    chooses: bool
    implicit: str | None
    #: Gives the options that a method takes its Jacobian from.
    jacobian: Callable[[Any], dict[str, Any]]

    @property
    def are_open(self) -> bool:
        return self.chooses or self.tolerances.follows

    def is_implicit(self, problem: Problem) -> bool:
        method = getattr(problem.method, "__name__", problem.method)
        return self.engine == "odeint" or method in ("LSODA", "BDF", "Radau", "Rosenbrock")

    def sizes(self, start: Array) -> Sizes:
        return Sizes(self.tolerances, start, self.added)

    def with_atol(self, problem: Problem, atol: Any) -> Problem:
        tolerances = self.tolerances.weighted(atol, self.engine, problem.method)
        return problem._replace(options=problem.options | tolerances)


class Passes:
    """One solve. Afterwards, `posed` is the problem that the last pass had."""

    def __init__(self, run: Callable[[Problem], Any], problem: Problem, defaults: Defaults) -> None:
        self.run, self.problem, self.defaults = run, problem, defaults
        self.sizes = defaults.sizes(problem.start) if defaults.tolerances.follows else None
        self.limit = math.inf if problem.budget is None else problem.budget.limit
        self.calls = 0
        count = len(problem.start)
        self.affordable = AFFORDABLE / max(count, CALL)
        self.patience = self.affordable if defaults.chooses else math.inf
        if defaults.implicit is not None:
            self.patience = IMPLICIT_CALLS + CALLS_PER_VALUE * count
        #: The explicit problem, while it could still serve if the implicit method failed.
        self.fallback: Problem | None = None
        #: A failure that a larger `atol` is meant to cure, and a solve whose troughs are in doubt.
        self.failure: Any = None
        self.doubted: Any = None
        self.has_tried_smaller = False

    def solve(self) -> Any:
        # A pass that is thrown away may overflow, and one that is kept says so itself.
        quiet: dict[str, Any] = {k: "ignore" for k, how in np.geterr().items() if how == "warn"}
        with np.errstate(**quiet):
            return self._solve()

    def _solve(self) -> Any:
        totals: dict[str, Any] = {"njev": 0, "nlu": 0}
        for _ in range(MAX_PASSES):
            watch, budget, settled = *self._prepare(), None
            try:
                found = self.run(self.posed._replace(budget=budget))
            except Stiff as stiff:
                self._switch(*stiff.args)
            except Noisy as noisy:
                assert self.sizes is not None
                self.sizes.raise_floor(*noisy.args)
            else:
                totals = {
                    k: None if found[k] is None else (n or 0) + found[k] for k, n in totals.items()
                }
                settled = self._judge(found, watch, budget)
            self.calls = budget.used + watch.calls
            if settled is not None:
                break
        else:
            settled = standing_still(self.posed, NO_ATOL)
        settled.update(totals, nfev=int(min(self.calls, self.limit)))
        return settled

    def allowance(self, found: Any) -> float:
        """Return the calls for a repeat that nothing watches, as for sensitivities."""
        calls = REPEAT * (self.calls + FIRST_LOOK) if found.success else self.calls + 1
        return min(self.limit, calls)

    def _prepare(self) -> tuple[Watch, Budget]:
        problem, (tolerances, *_) = self.problem, self.defaults
        atol = tolerances.atol if self.sizes is None else self.sizes.atol
        self.posed = self.defaults.with_atol(problem, atol)
        watch = Watch(
            problem._replace(options={"rtol": tolerances.rtol, "atol": atol}), tolerances.eps,
            tolerances.is_followed, self.patience, self.defaults.implicit is not None,
            must_move=self.failure is not None,
        )  # fmt: skip
        budget = Budget(self.limit, self.calls)
        first = FIRST_LOOK if problem.traced is None else FIRST_TRACED_LOOK
        budget.watch(watch.look, first, problem.span[0])
        return watch, budget

    def _switch(self, calls: float) -> None:
        problem, method = self.problem, self.defaults.implicit
        self.fallback, self.patience = problem if calls < self.affordable else None, math.inf
        options = problem.options | self.defaults.jacobian(method)
        self.problem = problem._replace(method=method, options=options)

    def _judge(self, found: Any, watch: Watch, budget: Budget) -> Any:
        """Return the outcome, or None after changing something for another pass."""
        sizes = self.sizes
        if budget.is_exceeded or budget.ended:
            found.update(status=-1, message=budget.ended or budget.message, success=False)
            return self.failure if budget.ended and self.failure else found
        if found["success"]:
            return found if sizes is None else self._on_success(found, sizes, watch)
        if sizes is not None and self._may_be_cured(found, sizes, watch, budget):
            return None
        if self.fallback is not None:
            self.problem, self.fallback = self.fallback, None
            return None
        return self.failure or found

    def _on_success(self, found: Any, sizes: Sizes, watch: Watch) -> Any:
        t, states = found["t"], found["y"].T
        ends = [y for y in found["y_events"] or () if len(y)]
        peaks, rtol = sizes.peaks(np.vstack([states, *ends]) if ends else states), watch.rtol
        if 0 < peaks.max() < LEAST_ATOL / RTOL:
            return standing_still(self.posed, TOO_SMALL)
        known = np.maximum(peaks, sizes.first * sizes.is_dosed)  # a dose may be gone by any sample
        if self.failure and (sizes.floor > SLIP * rtol * np.where(known, known, np.inf)).any():
            return self.failure  # it has only stepped over a singularity
        if len(t):
            with np.errstate(all="ignore"):
                sizes.check_fields(peaks, states[-1], partial(watch.rate, t[-1]))
        if sizes.lower(sizes.faint(peaks)):
            return None
        if not len(t):
            return found
        if "max_step" not in self.problem.options and self._has_clock(t, states):
            options = {"max_step": longest_step(*self.problem.span), **self.problem.options}
            self.problem = self.problem._replace(options=options)
            return None
        if (failure := self._through_zero(t, states, SLIP * rtol * peaks, watch)) is not None:
            return failure
        if self.defaults.is_implicit(self.problem) and self._hides_growth(t, states, sizes, watch):
            return None
        troughs = sizes.troughs(t, states, peaks)
        # Two passes may agree by chance, if a value grows out of noise and then levels off.
        is_settled = self._agrees(found, SLIP * rtol * peaks + watch.atol)
        if is_settled and not watch.leaves_zero(t[-1], states[-1], troughs < sizes.sizes):
            return found
        self.doubted = found
        return None if sizes.lower(troughs) else found

    def _has_clock(self, t: Array, states: Array) -> bool:
        """Tell whether a value keeps pace with the time, so that an input may be timed by it."""
        rows = spread_rows(t) if len(t) > 2 * len(SPREAD) else np.arange(len(t))
        ends = states[-1] - states[0]
        if len(t) < 3 or t[-1] == t[0]:
            return False
        line = states[0] + np.outer((t[rows] - t[0]) / (t[-1] - t[0]), ends)
        return bool(
            (abs(states[rows] - line).max(0) < self.defaults.tolerances.rtol * abs(ends)).any()
        )

    def _through_zero(self, t: Array, states: Array, margins: Array, watch: Watch) -> Any:
        """Return a failure, if a value has crossed a zero that it cannot cross."""
        problem = self.problem
        if np.iscomplexobj(states) or t[-1] < problem.span[0]:
            return None
        fallen = np.flatnonzero((problem.start > 0) & (states[-1] < -margins))[:3]
        ends = problem.span[0], t[-1]
        i = poles.crossed_zero(
            fallen, problem.start, states[-1], lambda k, y: watch.rate(ends[k], y)
        )
        if i is None:
            return None
        return standing_still(
            self.posed, poles.MESSAGE.format(label_at(self.defaults.tolerances.axis, i))
        )

    def _hides_growth(self, t: Array, states: Array, sizes: Sizes, watch: Watch) -> bool:
        """An implicit step can flatten a value below its `atol` that should recover."""
        rows, atol, length = spread_rows(t), sizes.atol, abs(t[-1] - t[0]) / len(SPREAD)
        lost = sizes.lost(states[rows])
        growth = [
            watch.growth(t[row], states[row], some * atol / watch.rtol) if some.any() else 0
            for row, some in zip(rows, lost, strict=True)
        ]
        if length * sum(growth) < math.log(SLIP):
            return False
        return sizes.lower(np.where(lost[np.array(growth) > 0].any(0), atol, np.inf))

    def _agrees(self, found: Any, allowed: Array) -> bool:
        """Tell whether following the troughs further down has changed nothing."""
        if self.doubted is None:
            return False
        rows = slice(-1, None) if self.problem.t_eval is None else slice(None)
        ours, theirs = (each["y"].T[rows] for each in (found, self.doubted))
        return ours.shape == theirs.shape and bool((abs(ours - theirs) <= allowed).all())

    def _may_be_cured(self, found: Any, sizes: Sizes, watch: Watch, budget: Budget) -> bool:
        peaks, first = sizes.peaks(found["y"].T), self.problem.span[0]
        if budget.last is not None:
            is_earlier = abs(found["t"] - first) < 0.999 * abs(budget.last[0] - first)
            usual = np.maximum(sizes.peaks(found["y"].T[is_earlier]), sizes.first)
            floor = watch.at_failure(*budget.last, usual)
            if sizes.raise_floor(floor):
                self.failure = self.failure or found
                return True
        if self.has_tried_smaller:
            return False
        # A value whose guess is far too large has no control of its error, and may run away.
        self.has_tried_smaller = True
        return sizes.lower(np.where(sizes.is_guessed, sizes.faint(peaks, zeros_too=True), np.inf))
