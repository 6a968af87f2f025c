"""CasADi's integrator for one interval, in a form that serves for any times and any `atol`.

An integrator bakes in its times and tolerances, and fails backward or on a very short span. So
this one always runs from 0 to 1, on the state divided by a scale, with an absolute tolerance of 1.
Its parameters are the `HEADER`, then the scale of each value, then the model's inputs.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ...._backends import Array
from ...._tracing.derivatives import Linear, Pattern, System
from ...._tracing.elimination import eliminate
from ...._tracing.tape import INPUT, Graph
from ..problem import FINEST, Problem
from .replay import hearing_interrupts, library, replay

METHODS = {"RK45": "erk", "Rosenbrock": "rosenbrock"}
#: The first time that the model sees, how far that moves, and the interval's length. The last two
#: differ by the margin that keeps the model off the time of a jump.
HEADER = 3
#: The steps in one call, which Ctrl-C must wait for. An interval that needs more is split.
MAX_STEPS = 2000
#: A smaller `atol` counts as this one, so that the scaled state and its square cannot overflow.
LEAST_SCALE = 1e-100
#: A pivot that is this many times smaller than the entry that it came from has no digit left.
LOST = 1e15


class Stepping(NamedTuple):
    method: str
    rtol: float
    #: What stands for each value's `atol`.
    scale: Array

    @classmethod
    def of(cls, problem: Problem) -> Stepping:
        method, options = problem.method or "RK45", problem.options
        scale = scale_for(options["atol"], len(problem.start))
        return cls(getattr(method, "__name__", method), max(float(options["rtol"]), FINEST), scale)


class Limits(NamedTuple):
    #: The model sees no time outside of these two.
    low: float
    high: float
    #: An interval that is longer is not tried.
    longest: float
    #: No interval is begun after this many calls of the model.
    calls: float


class Integrator:
    """Threads may share it. With an `atol`, it ignores the scale, which must be 1."""

    def __init__(
        self, graph: Graph, pattern: Pattern, method: str, rtol: float, atol: float | None
    ) -> None:
        x = System(graph, pattern)
        self.jacobian: Any = None
        linear = x.linear(math.inf) if method == "Rosenbrock" else None
        #: CasADi eliminates the states as they come, so it gets them in an order that fills in little.
        self.order = np.arange(x.size) if linear is None else np.array(eliminate(linear.rows).order)
        settings = {
            "reltol": rtol, "abstol": atol or 1, "max_num_steps": MAX_STEPS,
            "show_eval_warnings": False,
        }  # fmt: skip
        with hearing_interrupts():
            problem, options = self._problem(x, linear, is_scaled=atol is None)
            self.step = library().integrator(
                "step", METHODS[method], problem, 0, 1, settings | options
            )

    def _problem(self, x: System, linear: Linear | None, *, is_scaled: bool) -> tuple[Any, Any]:
        ca, size, order = library(), x.size, self.order.tolist()
        places = np.argsort(order).tolist()
        s, scaled, header = ca.SX.sym("s"), ca.SX.sym("z", size), ca.SX.sym("h", HEADER)
        scale, inputs = ca.SX.sym("w", size), ca.SX.sym("p", x.nodes.count(INPUT))
        (first, reach, length), units = (
            ca.vertsplit(header),
            scale if is_scaled else ca.SX.ones(size),
        )
        given = [first + s * reach, *ca.vertsplit(scaled[places] * units)]
        none, factors = ca.SX(0, 1), length / units
        arguments = {
            "t": s,
            "x": scaled,
            "z": none,
            "p": ca.vertcat(header, scale, inputs),
            "u": none,
        }
        rates = (replay(x.nodes, given, inputs, x.outputs) * factors)[order]
        problem = ca.Function(
            "model", [*arguments.values()], [rates, none, none, none], ca.dyn_in(), ca.dyn_out()
        )
        if linear is None:
            return problem, {}

        cells = [(i, j) for i, row in enumerate(linear.rows) for j in row]
        cells.sort(key=lambda cell: (places[cell[1]], places[cell[0]]))
        rows, columns = ([cell[k] for cell in cells] for k in (0, 1))
        found = replay(
            x.nodes, given, inputs, [linear.rows[i][j] for i, j in cells] + linear.in_time
        )
        shape = ca.Sparsity.triplet(
            size, size, *[[places[i] for i in some] for some in (rows, columns)]
        )
        entries = found[: len(cells), 0] * factors[rows, 0] * units[columns, 0]
        blocks = {
            f"jac_{part}_{by}": ca.SX(size * (part == "ode"), width)
            for by, width in (("x", size), ("z", 0), ("t", 1))
            for part in ("ode", "alg", "quad")
        }
        blocks["jac_ode_x"] = ca.SX(shape, entries)
        blocks["jac_ode_t"] = (found[len(cells) :, 0] * factors * reach)[order]
        jacobian = ca.Function(
            "jacF", [*arguments.values()], [*blocks.values()], [*arguments], [*blocks]
        )
        self.jacobian = ca.Function("J", [scaled, arguments["p"]], [ca.substitute(blocks["jac_ode_x"], s, 0)])
        return problem, {"cache": {"jacF": jacobian}}

    def is_singular(self, t: float, length: float, state: Array, parameters: Array) -> bool:
        """Tell whether a step of this length would lose the identity in Rosenbrock's matrix.

        Where the model conserves a total, nothing else keeps the matrix from being singular. CasADi
        would not notice, and would return any total.
        """
        if self.jacobian is None:
            return False
        (buffer, run), entries = self.jacobian.buffer(), np.empty(self.jacobian.nnz_out(0))
        parameters[:HEADER] = t, 0, length
        buffer.set_arg(0, memoryview(state))
        buffer.set_arg(1, memoryview(parameters))
        buffer.set_res(0, memoryview(entries))
        run()
        if not LOST < abs(entries).max(initial=0) < math.inf:
            return False
        shape = self.jacobian.sparsity_out(0)
        matrix = sparse.csc_array((entries, shape.row(), shape.colind()), shape.shape)
        matrix = sparse.eye_array(len(state), format="csc") - matrix
        try:
            factors = splu(matrix, "NATURAL", diag_pivot_thresh=0)
        except RuntimeError:
            return True
        return bool((LOST * abs(factors.U.diagonal()) < abs(matrix.diagonal())).any())

    def advance(
        self, times: Array, states: Array, parameters: Array, limits: Limits
    ) -> tuple[int, int, bool]:
        """Fill in the scaled states after the first, one for each time, as far as it can.

        They are in the integrator's `order`. The header of `parameters` is overwritten. Return the
        intervals crossed, the calls of the model, and whether the next failed or is too long.
        """
        (buffer, run), ends, calls = self.step.buffer(), times.tolist(), 0
        buffer.set_arg(2, memoryview(parameters))
        for i in range(len(ends) - 1):
            length = ends[i + 1] - ends[i]
            if calls > limits.calls or abs(length) > limits.longest:
                return i, calls, calls <= limits.calls
            first, last = (min(max(t, limits.low), limits.high) for t in ends[i : i + 2])
            parameters[:3] = first, last - first, length
            buffer.set_arg(0, memoryview(states[i]))
            buffer.set_res(0, memoryview(states[i + 1]))
            try:
                run()
            except RuntimeError as error:
                if "KeyboardInterrupt" in str(error):
                    raise KeyboardInterrupt from None
                raise
            counts = buffer.stats()
            calls += counts["n_rhs"] + counts["n_jac"]
            if buffer.ret():
                return i, calls, True
        return len(ends) - 1, calls, False


def scale_for(atol: Any, size: int) -> Array:
    """Round each `atol` down to a power of two, by which a value divides exactly."""
    if isinstance(atol, float):
        return np.array([math.ldexp(0.5, math.frexp(max(atol, LEAST_SCALE))[1])]).repeat(size)
    return np.ldexp(np.full(size, 0.5), np.frexp(np.maximum(atol, LEAST_SCALE))[1])
