"""The constraints of `minimize`: in the units of a run, and as a surface to search along."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from .._backends import Array
from .._callbacks.matrices import dense
from .._derivatives.columns import column_norms, scale_columns, scale_rows
from .._derivatives.differences import FINEST
from .._derivatives.prober import Prober
from .loop import Frame
from .searched import SearchedFunction


class _Rows(NamedTuple):
    given: Any
    value: Callable[[Array], Array]
    jacobian: Callable[[Array], Any]
    lower: Array
    upper: Array


class Face(NamedTuple):
    """The points at which some constraints and bounds are met exactly."""

    z: Array | None
    #: It returns the nearby point of the face, or None if another constraint forbids that.
    place: Callable[[Array], Array | None]
    #: The moves along it, as rows.
    moves: Array


class Constraints:
    """`carried` is from `carry_constraints`."""

    def __init__(self, carried: list[Any], prober: Prober) -> None:
        self.prober, self.parts = prober, [_rows(given, prober.start) for given in carried]
        self.lower = np.concatenate([part.lower for part in self.parts])
        self.upper = np.concatenate([part.upper for part in self.parts])

    def values(self, z: Array) -> Array:
        return np.concatenate([np.atleast_1d(part.value(z)) for part in self.parts])

    def excess(self, z: Array) -> Array:
        values = self.values(z)
        return abs(values - values.clip(self.lower, self.upper))

    def in_frame(self, frame: Frame) -> tuple[list[Any], list[Array]]:
        """Return the constraints for SciPy, each row with a slope of 1, and the rows' units."""
        units = [
            column_norms(scale_columns(p.jacobian(frame.origin), frame.units).T) for p in self.parts
        ]
        units = [np.where((rows > 0) & (rows < np.inf), rows, 1) for rows in units]
        return [_framed(p, frame, rows) for p, rows in zip(self.parts, units, strict=True)], units

    def by_multiplier(self, units: list[Array]) -> Array:
        """Put something of each row in the order of SLSQP's multipliers, with equalities first."""
        equal: list[Array] = []
        firsts: list[Array] = []
        others: list[Array] = []
        for (*_, lower, upper), rows in zip(self.parts, units, strict=True):
            equal.append(rows[lower == upper])
            sides = [rows[(lower < upper) & np.isfinite(end)] for end in (lower, upper)]
            (others if len(equal[-1]) else firsts).append(np.concatenate(sides))
        return np.concatenate(equal + firsts + others)

    def faces(self, z: Array, gradient: Array, sizes: Array, near: float) -> list[Face]:
        """Return the faces that the cost presses on: those that it touches, and those `near` too.

        There are none if no point nearby meets the constraints.
        """
        prober, count = self.prober, len(self.lower)
        matrix = np.vstack([dense(part.jacobian(z)) for part in self.parts]) * sizes
        lengths = column_norms(matrix.T)
        # Each bound is one more row.
        units = np.concatenate([np.where(lengths > 0, lengths, 1), sizes])
        matrix = np.vstack([np.nan_to_num(matrix / units[:count, None]), np.eye(len(z))])
        lower = np.concatenate([self.lower, prober.lower]) / units
        upper = np.concatenate([self.upper, prober.upper]) / units
        rounding = FINEST * prober.eps * (1 + abs(matrix) @ (abs(z) / sizes))
        allowed = rounding + prober.eps**0.75

        def rows(at: Array) -> Array:
            return np.concatenate([self.values(at), at]) / units

        def face(held: Array, targets: Array, at: Array) -> Face:
            inverse = np.linalg.pinv(matrix[held], rcond=prober.eps**0.5)

            def place(point: Array, *, checks_all: bool = True) -> Array | None:
                last = np.inf
                while True:
                    values = rows(point)
                    misses = (values - targets)[held]
                    if not (miss := abs(misses).max(initial=0)) < last / 2 or miss < prober.eps:
                        break
                    point = (point - sizes * (inverse @ misses)).clip(prober.lower, prober.upper)
                    last = miss
                is_met = (lower - allowed <= values) & (values <= upper + allowed)
                return point if not checks_all or is_met.all() else None

            moves = (
                linalg.null_space(matrix[held], prober.eps**0.5).T if held.any() else matrix[count:]
            )
            moves = np.where(held[count:], 0, moves) * sizes
            return Face(place(at, checks_all=held is not violated), place, moves)

        violated, targets = lower == upper, np.zeros(len(units))
        for _ in range(3):  # meeting some may break others
            values = rows(z)
            is_new = (values < lower - allowed) | (values > upper + allowed)
            if not is_new.any():
                break
            targets = np.where(violated & (lower < upper), targets, values.clip(lower, upper))
            violated = (
                violated | is_new | (values == targets) & ((values == lower) | (values == upper))
            )
            z = face(violated, targets, z).z
        else:
            return []

        found, seen = [], None
        for limit in (allowed, near):
            is_low, is_high = values - lower <= limit, upper - values <= limit
            sides = np.vstack([matrix[is_low], -matrix[is_high]])
            pushes = np.zeros(len(sides))
            if len(sides) and gradient.any():
                pushes = optimize.nnls(
                    sides.T, gradient * sizes / abs(gradient * sizes).max(), maxiter=30 * len(sides)
                )[0]
            is_low[is_low], is_high[is_high] = np.split(pushes > 0, [np.count_nonzero(is_low)])
            held = is_low | is_high | (lower == upper)
            if not np.array_equal(held, seen):  # type: ignore[arg-type]
                found.append(face(seen := held, np.where(is_high, upper, lower), z))
        return [face for face in found if face.z is not None]


def _rows(given: Any, z: Array) -> _Rows:
    value: Any
    jacobian: Any
    if isinstance(given, Mapping):
        value, lower, upper = given["fun"], 0, 0 if given["type"].lower() == "eq" else np.inf
        jacobian = value.derivative
    elif isinstance(given, NonlinearConstraint):
        value, lower, upper = given.fun, given.lb, given.ub
        jacobian = value.derivative if isinstance(value, SearchedFunction) else given.jac
    else:
        matrix = np.eye(len(z)) if isinstance(given, Bounds) else given.A
        value, jacobian, lower, upper = matrix.__matmul__, lambda _: matrix, given.lb, given.ub
    zeros = np.zeros(np.size(value(z)))
    return _Rows(given, value, jacobian, zeros + lower, zeros + upper)


def _framed(part: _Rows, frame: Frame, units: Array) -> Any:
    given = part.given

    def value(w: Array) -> Array:
        return part.value(frame.outward(w)) / units

    def jacobian(w: Array) -> Any:
        return scale_rows(scale_columns(part.jacobian(frame.outward(w)), frame.units), 1 / units)

    def hess(w: Array, weights: Array) -> Any:
        matrix = given.hess(frame.outward(w), weights / units)
        return scale_rows(scale_columns(matrix, frame.units), frame.units)

    if isinstance(given, Mapping):
        slopes = {"jac": lambda w: dense(jacobian(w))} if "jac" in given else {}
        return {**given, "fun": value, **slopes}
    lower, upper = part.lower / units, part.upper / units
    if isinstance(given, NonlinearConstraint):
        return NonlinearConstraint(
            value, lower, upper, jacobian if callable(given.jac) else given.jac,
            hess if callable(given.hess) else given.hess, given.keep_feasible,
            given.finite_diff_rel_step, given.finite_diff_jac_sparsity,
        )  # fmt: skip
    matrix = jacobian(frame.start)
    shift = matrix @ frame.start - value(frame.start)
    return LinearConstraint(matrix, lower + shift, upper + shift, given.keep_feasible)
