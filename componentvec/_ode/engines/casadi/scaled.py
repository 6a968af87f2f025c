"""A model and its Jacobian for CasADi, in a form that serves for any times and any `atol`.

An integrator bakes in its times and tolerances, and fails backward or on a very short span. So this
model always runs from 0 to 1, on the state divided by a scale, with an absolute tolerance of 1. Its
parameters are the `HEADER`, then the scale of each value, then the model's inputs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._tracing.derivatives import Linear, System
from ...._tracing.tape import INPUT
from .replay import library, replay

#: The first time that the model sees, how far that moves, and the interval's length. The last two
#: differ by the margin that keeps the model off the time of a jump.
HEADER = 3
#: Up to this many states, CasADi soon finds what depends on what.
FEW = 600


class Scaled:
    """The states come in this `order`. The Jacobian's own unknowns are algebraic variables.

    Those appear only in the Jacobian. Their equations always hold, and nothing reads their values.
    """

    def __init__(self, x: System, linear: Linear | None, order: list[int], is_scaled: bool) -> None:
        ca, extra = library(), 0 if linear is None else len(linear.rows) - x.size
        self.x, self.order, self.places = x, order, np.argsort(order).tolist()
        s, state, header = ca.SX.sym("s"), ca.SX.sym("y", x.size), ca.SX.sym("h", HEADER)
        scale, self.inputs = ca.SX.sym("w", x.size), ca.SX.sym("p", x.nodes.count(INPUT))
        first, self.reach, self.length = ca.vertsplit(header)
        self.units, self.state = scale if is_scaled else ca.SX.ones(x.size), state[self.places]
        self.given = [first + s * self.reach, *ca.vertsplit(self.state * self.units)]
        parameters = ca.vertcat(header, scale, self.inputs)
        self.arguments = [s, state, ca.SX.sym("z", extra), parameters, ca.SX(0, 1)]

    def model(self) -> Any:
        ca, rates = library(), self._rates(self.x.outputs)
        if self.x.size <= FEW:
            arguments = self.arguments
        else:  # CasADi would find what depends on what, which takes time and memory by the square
            hidden = {"is_diff_in": [False] * 5, "never_inline": True}
            inner = ca.Function("rates", self.arguments, [rates], hidden)
            rates = inner(*(arguments := inner.mx_in()))
        none = arguments[4]
        outputs = [rates, arguments[2] < -np.inf, type(none)(0, 1), type(none)(0, 1)]
        return ca.Function("model", arguments, outputs, ca.dyn_in(), ca.dyn_out())

    def jacobian(self, linear: Linear, rtol: float) -> tuple[Any, Any]:
        """Return the function that the integrator takes, and one that gives the whole matrix."""
        ca, size, count = library(), self.x.size, len(linear.rows)
        cells = [(i, j) for i, row in enumerate(linear.rows) for j in row]
        places = [*self.places, *range(size, count)]
        cells.sort(key=lambda cell: (places[cell[1]], places[cell[0]]))
        rows, columns = ([cell[k] for cell in cells] for k in (0, 1))
        entries = replay(
            self.x.nodes, self.given, self.inputs, [linear.rows[i][j] for i, j in cells]
        )

        # The unit of an extra unknown is its tolerance, so its error is no larger than the states'.
        units, factors = self.units, self.length / self.units
        if count > size:
            tolerances = ca.vertsplit(units * (1 + rtol * ca.fabs(self.state)))
            found = dict(zip(cells, ca.vertsplit(ca.fabs(entries)), strict=True))
            for i in range(size, count):
                tolerances.append(sum(found[i, j] * tolerances[j] for j in linear.rows[i]) + 1e-280)
            units = ca.vertcat(units, *tolerances[size:])
            factors = ca.vertcat(factors, 1 / units[size:])
        shape = ca.Sparsity.triplet(
            count, count, [places[i] for i in rows], [places[j] for j in columns]
        )
        matrix = ca.SX(shape, entries * units[columns, 0] * factors[rows, 0])
        if count > size:  # a QR factorization needs its rows to be about alike
            weight = 1 + ca.mmax(ca.fabs(ca.diag(matrix[:size, :size]).nz[:]))
            matrix = ca.vertcat(matrix[:size, :], weight * (matrix - ca.SX.eye(count))[size:, :])

        parts = {"ode": slice(size), "alg": slice(size, count), "quad": slice(0)}
        in_time = ca.vertcat(self._rates(linear.in_time) * self.reach, ca.SX(count - size, 1))
        by = {"x": matrix[:, :size], "z": matrix[:, size:], "t": in_time}
        blocks = {
            f"jac_{a}_{b}": whole[part, :] for b, whole in by.items() for a, part in parts.items()
        }
        s, state, _, parameters, _ = self.arguments
        return (
            ca.Function("jacF", self.arguments, [*blocks.values()], ca.dyn_in(), [*blocks]),
            ca.Function("matrix", [state, parameters], [ca.substitute(matrix, s, 0)]),
        )

    def _rates(self, nodes: list[int]) -> Any:
        found = replay(self.x.nodes, self.given, self.inputs, nodes)
        return (found * (self.length / self.units))[self.order]
