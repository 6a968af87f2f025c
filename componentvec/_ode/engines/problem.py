"""What goes into an engine, and what comes out."""

from __future__ import annotations

import cmath
import math
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

from ..._backends import Array
from ..._tracing.corners import Timing
from ..._tracing.tape import Recording
from .budget import Budget
from .interpolant import SAME_TIME, constant

_MESSAGES = {
    0: "The solver successfully reached the end of the integration interval.",
    1: "A termination event occurred.",
}
_SCIPYS = frozenset(
    "events dense_output vectorized first_step min_step jac jac_sparsity lband uband".split()
)
NOT_FINITE = "The state is not finite."
STUCK = "No step was small enough. The solution may blow up, or its derivative may not be finite."
#: At a singularity, LSODA goes on with steps too short to change the time. This many end it.
STALL = 1000
#: A solve that moves the time by so small a part of it is at a singularity.
CRAWL = 1e-10
#: LSODA refuses to step between times whose relative gap is this small.
ROUNDING = 1e-15
#: SciPy and CyRK raise a smaller `rtol` to this, and so do the other engines.
FINEST = 100 * sys.float_info.epsilon


class Traced(NamedTuple):
    """What the traced engine works out once for a solve."""

    recording: Recording
    timing: Timing


class Problem(NamedTuple):
    """A flat problem on the host, with a finite start.

    `t_eval` lies within the span, in order, without repeats. An engine returns only finite states,
    and fails if it meets another, even after the last of those times.
    """

    fun: Callable[..., Array]
    span: tuple[float, float]
    start: Array
    method: Any
    t_eval: Array | None
    dense_output: bool
    events: list[Callable[..., Any]] | None
    vectorized: bool
    args: tuple[Any, ...]
    options: dict[str, Any]
    budget: Budget | None
    #: Between jumps, the first and the last time that the function may see. `fun` keeps to them.
    inside: tuple[float, float] = (-math.inf, math.inf)
    traced: Traced | None = None
    #: The user's time is this multiple of the problem's.
    unit: float = 1.0
    #: If its `atol` and method are only a first guess, this gives a problem that has the real ones.
    settled: Callable[[], Problem] | None = None

    @property
    def is_instant(self) -> bool:
        """Whether the span is too short for LSODA to take a step."""
        return math.isclose(*self.span, rel_tol=ROUNDING)

    @property
    def limited(self) -> Callable[..., Array]:
        """The function, held to the budget."""
        return self.fun if self.budget is None else self.budget.limiting(self.fun, self.unit)

    def in_the_end(self) -> Problem:
        """Return a problem that has the method, the tolerances and the budget to use."""
        return self if self.settled is None else self.settled()

    def grid(self) -> tuple[Array, slice]:
        """Return `t_eval` with the ends of the span, as new doubles, and its own place in that."""
        (start, stop), t_eval = self.span, self.t_eval
        assert t_eval is not None
        count = len(t_eval)
        before = [] if count and t_eval.item(0) == start else [start]
        after = [] if (count and t_eval.item(-1) == stop) or math.isinf(stop) else [stop]
        times = np.concatenate([before, t_eval, after]) if before or after else t_eval
        return times.astype(float), slice(len(before), len(before) + count)

    def check(self, op: str, allowed: Collection[str]) -> None:
        """Refuse what a compiled engine lacks, and what it would not check itself."""
        options = self.options
        if self.events or self.dense_output or self.vectorized:
            flags = ("events", "dense_output", "vectorized")
            options = {name: getattr(self, name) or None for name in flags} | options
        for name in options:
            if name not in allowed and options[name] is not None:
                hint = "; engine='scipy' has" if name in _SCIPYS else ""
                raise ValueError(f"{op} has no {name}{hint}")
        if self.start.dtype.kind == "c" or not self.start.size:
            raise ValueError(f"{op} takes no complex or empty state; engine='scipy' does")
        for name in ("rtol", "atol"):
            lowest = options.get(name, 0.0)
            if not isinstance(lowest, float):
                value = np.asarray(lowest, float)
                lowest = value.min() if value.shape in ((), self.start.shape) else math.nan
            if not lowest >= 0:
                raise ValueError(
                    f"{op}: {name} must be one number or {self.start.size}, and none negative"
                )
        for name in ("first_step", "max_step"):
            if options.get(name) is not None and not options[name] > 0:
                raise ValueError(f"{op}: {name} must be positive, got {options[name]}")


def interior(start: float, stop: float, origin: float) -> tuple[float, float]:
    """Return the first and last time that no rounding can confuse with the ends of a piece.

    A function that switches at an end is called between these only, so the piece sees its own
    side of the switch, whether that is written ``t < 5.1``, ``t <= 5.1`` or ``t % 5 < 0.1``.
    """
    low, high = (
        SAME_TIME * (max(abs(end), abs(origin)) or min(stop - start, 1.0)) for end in (start, stop)
    )
    if math.isinf(stop):
        return start + low, stop
    middle = (start + stop) / 2
    return min(start + low, middle), max(stop - high, middle)


def all_finite(state: Array) -> bool:
    # Python adds a few numbers in a fraction of the time that NumPy takes to begin.
    is_plainly_so = len(state) < 50 and cmath.isfinite(sum(state.tolist()))
    return is_plainly_so or bool(np.isfinite(state).all())


def outcome(
    t: Array, y: Array, status: int, message: str = "", nfev: Any = 0, njev: Any = 0, nlu: Any = 0
) -> Any:
    """Return the fields that `scipy.integrate.solve_ivp` does."""
    return OptimizeResult(
        t=t, y=y, sol=None, t_events=None, y_events=None, nfev=nfev, njev=njev, nlu=nlu,
        status=status, message=message or _MESSAGES[status], success=status >= 0,
    )  # fmt: skip


def standing_still(problem: Problem, failure: str = "") -> Any:
    """Return the outcome of taking no step."""
    span, start, times = np.array(problem.span), problem.start, problem.t_eval
    times = span[:0] if failure else np.unique(span) if times is None else times
    found = outcome(times, np.tile(start[:, None], len(times)), -1 if failure else 0, failure)
    if problem.dense_output:
        found.sol = constant(start, span[0], span[0 if failure else 1])
    if problem.events is not None:
        found.t_events, found.y_events = ([np.empty(0) for _ in problem.events] for _ in range(2))
    return found


def while_finite(found: Any) -> Any:
    """End an outcome, as a failure, at its first state that is not finite."""
    if np.count_nonzero(np.isfinite(found["y"])) < found["y"].size:  # faster than `all`
        count = np.isfinite(found.y).all(axis=0).argmin()
        found.update(t=found.t[:count], y=found.y[:, :count])
        found.update(status=-1, message=NOT_FINITE, success=False)
    return found
