"""SciPy's constraints, in dict and object form, carried into the search space."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import BFGS, Bounds, LinearConstraint, NonlinearConstraint

from .._backends import Array
from .._callbacks.bridge import per_value, to_host
from .._callbacks.matrices import dense, read_matrix
from .._packing.labelled import is_labelled
from .._packing.trees import is_record
from .bounds import read_bounds
from .coordinates import Coordinates
from .searched import SearchedFunction


def carry_constraints(
    constraints: Any, space: Coordinates, *, order: int, batched: bool = False
) -> list[Any]:
    """Return the constraints in `z`. `order` is the highest derivative that the method uses."""
    if constraints is None:
        return []
    if isinstance(constraints, Mapping | LinearConstraint | NonlinearConstraint | Bounds):
        constraints = [constraints]
    carried = []
    for number, given in enumerate(constraints):
        op = f"{space.op}: constraint {number}"
        if isinstance(given, Mapping):
            carried.append(_from_dict(given, space, op, order > 0))
        elif isinstance(given, NonlinearConstraint):
            carried.append(_nonlinear(given, space, op, order > 0, batched))
        elif isinstance(given, LinearConstraint):
            carried.append(_linear(given, space, op, order))
        elif isinstance(given, Bounds):
            lower, upper = read_bounds(given, space.axis, op, pairs=False)
            size = space.axis.size
            identity = np.eye(size) if size <= 1000 else sparse.eye_array(size, format="csr")
            limits = LinearConstraint(identity, lower, upper)
            carried.append(given if space.is_identity else _linear(limits, space, op, order))
        else:
            raise TypeError(f"{op}: expected a dict or a constraint, got {type(given).__name__}")
    return carried


def _from_dict(given: Mapping[str, Any], space: Coordinates, op: str, derivatives: bool) -> Any:
    if "fun" not in given:
        raise KeyError(f"{op}: a constraint needs 'fun'")
    args = tuple(given.get("args", ()))
    function = SearchedFunction(given["fun"], space, op, args, jac=given.get("jac"))
    function.probe()
    carried = {key: value for key, value in given.items() if key not in ("args", "jac")}
    carried["fun"] = function
    if derivatives:
        carried["jac"] = lambda z: dense(function.derivative(z))
    return carried


def _nonlinear(given: Any, space: Coordinates, op: str, derivatives: bool, batched: bool) -> Any:
    # SciPy fills in "2-point" when no `jac` is given, so that cannot be told from a choice.
    jac = None if given.jac == "2-point" else given.jac
    function = SearchedFunction(given.fun, space, op, jac=jac, batched=batched)
    if batched:
        function(space.start)
    else:
        function.probe()

    def limit(value: Any, default: float) -> Any:
        if not is_record(value) and not (is_labelled(value) and function.rows is not None):
            return to_host(value)
        if function.rows is None:
            raise TypeError(f"{op}: named limits need a function with a named result")
        return to_host(per_value(value, function.rows, default, op))

    def hess(z: Array, weights: Array) -> Any:
        bridge, rows = space.bridge, function.rows
        named = bridge.to_device(weights) if rows is None else bridge.vector(weights, rows)
        matrix = function.call(given.hess, z, named)
        return function.hessian(matrix, z, lambda: function.derivative(z).T @ weights)

    pattern = given.finite_diff_jac_sparsity
    has_steps = pattern is not None or given.finite_diff_rel_step is not None
    own = derivatives and (function.is_exact or not has_steps)
    if pattern is not None:
        pattern = read_matrix(pattern, function.rows, space.axis, function.size, op, pattern=True)
        pattern = space.jacobian(pattern, np.zeros_like(space.start))
    return NonlinearConstraint(
        function,
        limit(given.lb, -np.inf),
        limit(given.ub, np.inf),
        function.derivative if own else "2-point" if callable(given.jac) else given.jac,
        hess if callable(given.hess) else given.hess,
        given.keep_feasible,
        space.per_value(given.finite_diff_rel_step, np.nan, "finite_diff_rel_step"),
        pattern,
    )


def _linear(given: Any, space: Coordinates, op: str, order: int) -> Any:
    matrix = read_matrix(given.A, None, space.axis, None, op)
    if space.is_identity:
        return given
    if not space.curved:
        held = space.whole.copy()
        held[space.free] = 0
        shift = matrix @ held
        inner = space.jacobian(matrix, space.start)
        return LinearConstraint(inner, given.lb - shift, given.ub - shift, given.keep_feasible)

    def value(z: Array) -> Array:
        return matrix @ space.expand(z.T).T

    def hess(z: Array, weights: Array) -> Array:
        bend = space.logged * (space.jacobian(matrix, z).T @ weights)
        return sparse.diags_array(bend, format="csr") if sparse.issparse(matrix) else np.diag(bend)

    def jac(z: Array) -> Array:
        return space.jacobian(matrix, z)

    second = hess if order > 1 else BFGS()  # SciPy warns of any other that it does not use
    return NonlinearConstraint(value, given.lb, given.ub, jac, second, given.keep_feasible)
