"""A compiled solver as a function of NumPy arrays, with its Jacobian, for autodiff to call."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..._axis.nodes import Shape
from ..._backends import Array
from .outcomes import UNMEASURED
from .sensitive import along, heard
from .solver import Solver

SECOND_ORDER = (
    "compile_ivp: the solver has no second derivatives. Take differences of its gradient, as "
    "cv.hessian does for a vector on NumPy"
)


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """It is NumPy's, which takes longer than a solve even if the shapes are alike."""
    others = set(shapes) - {()}
    return np.broadcast_shapes(*others) if len(others) > 1 else max(others, default=())


class OnArrays:
    """The arrays are the start and the vectors. With legs for each member, those come last."""

    def __init__(self, solver: Solver, t: Array) -> None:
        self.solver, self.shape = solver, solver.shape
        #: Where the result is only padding, in a shape that broadcasts with it.
        self.is_padding = np.isnan(t)[..., None]

    def states(self, arrays: Sequence[Array], batch: Shape) -> Array:
        numbers, members = self._rows(arrays, batch)
        states = heard(self.solver, numbers, members)
        states = self.solver.solve(numbers, members).states if states is None else states
        return states.reshape(*batch, *self.shape)

    def slopes(self, arrays: Sequence[Array], wanted: Sequence[bool]) -> Array:
        """Return the derivatives by each value of the wanted arrays, ahead of the times."""
        numbers, members = self._rows(arrays, batch := arrays[0].shape[:-1])
        columns = np.repeat(wanted, [array.shape[-1] for array in arrays]).nonzero()[0]
        directions = np.tile(columns[:, None] == np.arange(numbers.shape[1]), (len(numbers), 1))
        count = len(columns)
        found = along(self.solver, numbers.repeat(count, 0), members.repeat(count), directions)
        is_unmeasured = found.ends[:, 0] == UNMEASURED
        if is_unmeasured.any():  # where the solve itself fails, NaN says all
            rows = self.solver.solve(numbers, members).ends[:, 2].repeat(count)
            if (found.ends[:, 2] < rows)[is_unmeasured].any():
                raise ValueError(
                    "compile_ivp: the solve has no derivative here that could be measured. Two "
                    "switches that move differently coincide, or the model is too steep to tell "
                    "from a jump. Move the switches apart, or make them smooth"
                )
        return found.states.reshape(*batch, count, *self.shape)

    def _rows(self, arrays: Sequence[Array], batch: Shape) -> tuple[Array, Array]:
        numbers, start = np.empty((*batch, self.shape[1] + self.solver.model.own)), 0
        for array in arrays:
            numbers[..., start : (start := start + array.shape[-1])] = array
        members = np.arange(count := math.prod(batch))
        if self.solver.offsets is not None and count > len(self.solver.offsets):
            members %= len(self.solver.offsets)
        return numbers.reshape(count, numbers.shape[-1]), members
