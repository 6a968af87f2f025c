"""The sensitivities of compiled solves. Each direction is a member of one more batch."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..._backends import Array
from ..._derivatives import sensitivities
from ..._derivatives.tangents import FINE
from .outcomes import Outcomes
from .solver import Solver

#: It does what `Solver.solve` does, perhaps elsewhere.
Run = Callable[..., Outcomes]


def along(
    solver: Solver, numbers: Array, members: Array, directions: Array, run: Run = Solver.solve
) -> Outcomes:
    """Return the derivatives of the states for each row of numbers, along its row of directions."""
    count = solver.shape[1]
    parts = numbers[:, :count], directions, numbers[:, count:]
    return run(solver, np.concatenate(parts, 1), members, "sensitive")


def heard(solver: Solver, numbers: Array, members: Array, run: Run = Solver.solve) -> Array | None:
    """Return the states that stand for a batch while it is differenced, or None if it must run."""
    if not sensitivities.is_wanted():
        return None
    return sensitivities.answer(_Batch(solver, numbers, members, run))


class _Batch:
    """The `Solve` of `_derivatives.tangents`."""

    is_smooth = True

    def __init__(self, solver: Solver, numbers: Array, members: Array, run: Run) -> None:
        self.solver, self.numbers, self.members, self._run = solver, numbers, members, run
        self.form, self.rtol = (solver.form, numbers.shape), solver.rtol

    def run(self) -> Array | None:
        return self._whole(self.solver, self.numbers)

    def run_finely(self, numbers: Array) -> Array | None:
        return self._whole(self.solver.finer(FINE), numbers)

    def follow(self, rows: Array, directions: Array) -> Array:
        numbers, members = self.numbers[rows], self.members[rows]
        return along(self.solver, numbers, members, directions, self._run).states

    def _whole(self, solver: Solver, numbers: Array) -> Array | None:
        states, ends = self._run(solver, numbers, self.members)
        return None if ends[:, 0].any() else states
