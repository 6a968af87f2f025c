"""What all the members of an ensemble share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._backends import Array
from ..._callbacks.rhs import RightHandSide
from ..._errors import reported_as
from ..engines.problem import Problem
from ..jumps import Jump, pieces
from ..posing import Posed, pose
from .members import OP


class Task(NamedTuple):
    fun: Callable[..., Any]
    t_span: Any
    t_eval: Any
    method: Any
    inplace: bool
    engine: str
    jumps: Any
    options: dict[str, Any]
    #: Whether one recording serves for many members.
    is_shared: bool = False

    @property
    def compile(self) -> bool:
        return bool(self.options.get("compile"))

    @property
    def has_jump_functions(self) -> bool:
        return self.jumps is not None and any(map(callable, self.jumps.values()))

    def pose(self, start: Any, args: tuple[Any, ...]) -> Posed:
        with reported_as(OP, "solve_ivp", KeyError, TypeError, ValueError):
            return pose(
                self.fun, self.t_span, start, self.method, self.t_eval, args, self.inplace,
                self.engine, self.jumps, **self.options,
            )  # fmt: skip

    def record(self, posed: Posed, problem: Problem, varying: Any = None) -> Problem:
        rhs = RightHandSide(self.fun, posed.bridge.axis, self.inplace, OP)
        return posed.record(problem, rhs, self.compile, varying)


class Leg(NamedTuple):
    """The way from one jump to the next, for code that takes all the members along it."""

    #: Those at its start.
    jumps: list[Jump]
    times: Array
    #: The part of the times whose states are reported.
    shown: slice
    #: The first and the last time that the function may see.
    inside: tuple[float, float]


def legs(posed: Posed) -> Iterator[Leg]:
    problem, jumps = posed.problem, posed.jumps
    for piece, is_last in pieces(problem, jumps) if jumps else [(problem, True)]:
        times, rows = piece.grid()
        if jumps and piece.is_instant:
            times = np.full_like(times, times[0])
        shown = rows if is_last else slice(rows.start, rows.stop - 1)
        yield Leg(jumps.get(piece.span[0], []), times, shown, piece.inside)
