"""What all the members of a batch share, and recording that once for the compiled solver."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array
from .._callbacks.bridge import Bridge
from .._callbacks.rhs import RightHandSide
from .._errors import reported_as
from .._tracing.corners import timing_of
from .._tracing.recorder import JumpAt
from .._tracing.tape import Recording
from .compiled import plan
from .compiled.solver import Solver
from .compiled.source import Model
from .jumps import Jump, read_jumps
from .posing import Posed, pose
from .recording import record
from .times import longest_step, onto_jumps, read_times
from .timetable import Entry, Timetable

#: Up to this many jumps that are functions are each recorded at their own time. Beyond that, each
#: function is recorded once, with a symbol for the time, if it allows that.
FEW_JUMPS = 32


class Task(NamedTuple):
    op: str
    fun: Callable[..., Any]
    timetable: Timetable
    method: Any
    inplace: bool
    engine: str
    options: dict[str, Any]

    def pose(self, start: Any, args: tuple[Any, ...], entry: Entry | None = None) -> Posed:
        """With no entry, it has no times and no jumps."""
        span, times, jumps = entry or (self.timetable.span, (), None)
        with reported_as(self.op, "solve_ivp", KeyError, TypeError, ValueError):
            return pose(
                self.fun, span, start, self.method, times, args, self.inplace, self.engine, jumps,
                **self.options,
            )  # fmt: skip

    def record(self, posed: Posed, args: tuple[Any, ...], jumps: Any = ()) -> Recording:
        """Some of the `args` may be `Varying`. The others need not be those that were posed."""
        rhs = RightHandSide(self.fun, posed.bridge.axis, self.inplace, self.op)
        return record(posed.problem, rhs, args, jumps)


class Prepared:
    """A task, recorded with its jumps, and the legs of its members."""

    def __init__(self, task: Task, posed: Posed, args: tuple[Any, ...]) -> None:
        self.task, self.posed = task, posed
        entries = [self._read(i, posed.bridge) for i in range(len(task.timetable.entries))]
        functions = [
            jump for _, _, jumps in entries for some in jumps.values() for jump in some
            if jump.added is None
        ]  # fmt: skip
        try:
            self._record(functions, args, is_timed=len(functions) <= FEW_JUMPS)
        except TypeError:
            if len(functions) <= FEW_JUMPS:
                raise
            self._record(functions, args, is_timed=True)
        legs = [plan.legs(*entry, self._number_of) for entry in entries]
        self.legs = [number for some in legs for number in some]
        self.offsets = np.cumsum([0, *map(len, legs)])[:-1] if task.timetable.listed else None

    def solver(self, recording: Recording, own: int) -> Solver:
        """The recording is its own, or follows from that. The inputs after the first are shared."""
        (graph, inputs), problem, rows = recording, self.posed.problem, self.task.timetable.rows
        usual = (
            longest_step(*self.task.timetable.span) if timing_of(graph).is_continuous else math.inf
        )
        max_step = problem.options.get("max_step", usual)
        settings = plan.Settings(self.posed.defaults.tolerances, max_step, self.limit, rows)
        model = Model(graph, own, getattr(problem.method, "__name__", problem.method))
        return Solver(model, settings.table(graph, inputs[own:], self.legs), self.offsets, rows)

    @property
    def limit(self) -> float:
        return math.inf if (budget := self.posed.problem.budget) is None else budget.limit

    def _read(self, i: int, bridge: Bridge) -> tuple[Any, Array, dict[float, list[Jump]]]:
        (first, last), given, jumps = self.task.timetable.of(i)
        op = f"{self.task.op}: member {i}" if self.task.timetable.listed else self.task.op
        with reported_as(op, "solve_ivp", KeyError, TypeError, ValueError):
            times, _ = read_times(given, first, last)
            read = {} if jumps is None else read_jumps(jumps, (first, last), times, bridge)
        times = onto_jumps(times, [*read], first, given) if read else times.astype(float)
        if math.isinf(last):
            last = (
                math.copysign(1, last)
                * (math.copysign(1, last) * np.r_[first, times, [*read]]).max()
            )
        return (first, last), times, read

    def _record(self, functions: list[Jump], args: tuple[Any, ...], *, is_timed: bool) -> None:
        self._is_timed = is_timed
        found: dict[Any, JumpAt] = {
            self._key(jump): (jump.given, jump.time if is_timed else None) for jump in functions
        }
        self._numbers = {key: number for number, key in enumerate(found)}
        self.recording = self.task.record(self.posed, args, [*found.values()])

    def _key(self, jump: Jump) -> Any:
        return id(jump.given), self._is_timed and jump.time

    def _number_of(self, jump: Jump) -> int:
        return self._numbers[self._key(jump)]
