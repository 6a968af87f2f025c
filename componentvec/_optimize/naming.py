"""Bringing an optimizer's results back from the search space: whole, named, in natural units."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult
from scipy.sparse.linalg import LinearOperator

from .._axis.layout import Axis
from .._backends import NUMPY, Array
from .._containers.container import wrap
from .._derivatives.columns import multiply
from .coordinates import Coordinates, spread
from .results import InverseHessian, Result

Convert = Callable[[Any], Any]


def _same(value: Any) -> Any:
    return value


def name_result(found: Any, space: Coordinates, rows: Axis | None = None) -> Result[Any]:
    """Name every field that has an entry per value. `rows` is the axis of a residual."""
    result: Result[Any] = Result(found)
    z, bridge = np.asarray(found["x"]), space.bridge
    scale = space.stretch(z)

    def slope(matrix: Any) -> Any:
        if isinstance(matrix, list):  # one for each of trust-constr's constraints
            return [slope(item) for item in matrix]
        if not isinstance(matrix, np.ndarray):
            return matrix if space.is_identity else multiply(matrix, space.lift(1 / scale).T)
        whole = spread(matrix / scale, space, np.nan)
        return bridge.vector(whole) if whole.ndim == 1 else bridge.matrix(whole, rows)

    def square(matrix: Any, factors: Array, fill: float) -> Any:
        if isinstance(matrix, np.ndarray):
            whole = spread(spread(matrix * np.outer(factors, factors), space, fill).T, space, fill)
            return bridge.matrix(whole.T, space.axis)
        if space.is_identity:
            return matrix
        whole = multiply(multiply(space.lift(factors), matrix), space.lift(factors).T)
        if isinstance(whole, LinearOperator):
            return InverseHessian(whole)
        return whole

    def curvature(matrix: Any) -> Any:
        if space.curved and isinstance(matrix, np.ndarray):
            matrix = matrix - np.diag(space.logged * found["jac"])
        return square(matrix, 1 / scale, np.nan)

    fields: dict[str, Callable[[Any], Any]] = {
        "x": space.vector,
        "population": space.vector,
        "allvecs": lambda steps: [space.vector(z) for z in steps],
        "final_simplex": lambda simplex: (space.vector(simplex[0]), simplex[1]),
        "jac": slope,
        "grad": slope,
        "lagrangian_grad": slope,
        "hess": curvature,
        "hess_inv": lambda matrix: square(matrix, scale, np.nan),
        "cov_x": lambda matrix: square(matrix, scale, 0),
        "active_mask": lambda mask: wrap(spread(mask.astype(int), space, 0), space.axis, NUMPY),
    }
    for field, name in fields.items():
        if found.get(field) is not None:
            result[field] = name(found[field])
    if rows is not None and found.get("fun") is not None:
        result["fun"] = bridge.vector(found["fun"], rows)
    return result


def relay(callback: Any, on_step: Convert, on_point: Convert, on_other: Convert = _same) -> Any:
    """Wrap a progress callback, keeping the signature by which SciPy chooses what to pass.

    `on_step` converts a result so far, `on_point` the current point, and `on_other` the rest.
    """
    if callback is None:
        return None

    def convert(value: Any, otherwise: Convert) -> Any:
        return on_step(value) if isinstance(value, OptimizeResult) else otherwise(value)

    def new_style(intermediate_result: Any) -> Any:
        return callback(intermediate_result=convert(intermediate_result, on_point))

    def old_style(xk: Any, *rest: Any) -> Any:
        return callback(convert(xk, on_point), *[convert(value, on_other) for value in rest])

    return new_style if wants_result(callback) else old_style


def wants_result(callback: Any) -> bool:
    try:
        return set(inspect.signature(callback).parameters) == {"intermediate_result"}
    except ValueError:  # a built-in, such as `list.append`
        return False
