"""CasADi's integrator for one interval."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ...._backends import Array
from ...._tracing.derivatives import Pattern, System
from ...._tracing.elimination import eliminate
from ...._tracing.tape import Graph
from ..problem import FINEST, Problem
from .replay import hearing_interrupts, library
from .scaled import HEADER, Scaled

METHODS = {"RK45": "erk", "Rosenbrock": "rosenbrock"}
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
        linear = x.linear() if method == "Rosenbrock" else None
        order = range(x.size) if linear is None else eliminate(linear.rows).order
        #: CasADi eliminates the states as they come, so they come in an order that fills in little.
        self.order = np.array([i for i in order if i < x.size])
        settings: dict[str, Any] = {
            "reltol": rtol, "abstol": atol or 1, "max_num_steps": MAX_STEPS,
            "show_eval_warnings": False,
        }  # fmt: skip
        with hearing_interrupts():
            scaled, self.matrix = Scaled(x, linear, self.order.tolist(), atol is None), None
            if linear is not None:
                jacobian, self.matrix = scaled.jacobian(linear, rtol / (atol or 1))
                settings["cache"] = {"jacF": jacobian}
            self.step = library().integrator(
                "step", METHODS[method], scaled.model(), 0, 1, settings
            )

    def is_singular(self, t: float, length: float, state: Array, parameters: Array) -> bool:
        """Tell whether a step of this length would lose the identity in Rosenbrock's matrix.

        Where the model conserves a total, nothing else keeps the matrix from being singular. CasADi
        would not notice, and would return any total.
        """
        if self.matrix is None:
            return False
        (buffer, run), entries = self.matrix.buffer(), np.empty(self.matrix.nnz_out(0))
        parameters[:HEADER] = t, 0, length
        buffer.set_arg(0, memoryview(state))
        buffer.set_arg(1, memoryview(parameters))
        buffer.set_res(0, entries.data)
        run()
        if not LOST < abs(entries).max(initial=0) < math.inf:
            return False
        shape = self.matrix.sparsity_out(0)
        matrix = sparse.csc_array((entries, shape.row(), shape.colind()), shape.shape)
        matrix = (
            sparse.diags_array(1.0 * (np.arange(shape.size1()) < len(state)), format="csc") - matrix
        )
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
