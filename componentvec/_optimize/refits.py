"""Fitting the other values again while one is held, as a profile does."""

from __future__ import annotations

import copy
import math
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.optimize import Bounds

from .._backends import Array
from .._callbacks.bridge import to_host
from .._callbacks.failures import noting_failures
from .._callbacks.matrices import dense
from .._containers.matrix import ComponentMatrix
from .._derivatives.columns import column_norms
from .._derivatives.differences import magnitude
from .._derivatives.fixed_steps import differences_over
from .coordinates import Coordinates
from .least_squares import fit_squares, read_pattern
from .minimize import minimize
from .objective import Objective
from .recipe import Recipe
from .residuals import Residual
from .results import Fit
from .survey import ROUNDINGS
from .walls import Wall

_OP = "profile"
#: The function that was fitted gives the fit's cost again, to this share of the variance. A larger
#: difference would move the end of an interval by more than 0.3%.
SAME_COST = 0.01
#: A likelihood is differenced over this share of a standard error. It is nearly a parabola there,
#: and its change stands far out of rounding.
STEP = 0.01
#: A refit of a likelihood ends when a step gains less than this. The end of an interval is then
#: right to about a millionth of a standard error.
SETTLED = 1e-7


class Refit(NamedTuple):
    #: NaN if the model fails.
    cost: float
    z: Array
    is_sound: bool = True


class Refitter:
    """Knows how a fit was made. It pickles, and keeps nothing from one call to the next."""

    def __init__(self, fun: Any, fit: Any, recipe: Recipe, options: dict[str, Any]) -> None:
        self.fun, self.space = fun, fit["space"]
        self.is_squares = isinstance(fit, Fit)
        self.options = recipe.options | options
        self.is_pattern_new = options.get("jac_sparsity") is not None
        self.has_options = bool(options.keys() - {"args", "jac"})
        self.steps = None if self.has_options else recipe.steps
        self.dof, self.cost = recipe.dof, float(fit["cost" if self.is_squares else "fun"])
        self.variance = 1.0 if self.dof is None else 2 * self.cost / self.dof
        search = self.search
        self.best = self._point(fit)
        self.errors = to_host(fit["stderr"]._data)[search.free] / search.stretch(self.best)
        self.corr = np.eye(len(self.best))
        if fit["corr"] is not None:
            self.corr = np.nan_to_num(to_host(fit["corr"].data)[np.ix_(search.free, search.free)])
            np.fill_diagonal(self.corr, 1)
        self._insist_on_same(fit)

    @property
    def search(self) -> Coordinates:
        search: Coordinates = self.space._search
        return search

    def trend(self, held: int) -> Array:
        """Return how each best value moves with the held one, if the model is linear."""
        with np.errstate(all="ignore"):
            trend = self.corr[held] * self.errors / self.errors[held]
        return np.where(np.isfinite(trend), trend, 0)

    def __call__(self, starts: list[Array], held: int) -> Refit:
        """Fit from the first of these points at which the model works."""
        with np.errstate(all="ignore"):
            for z in starts:
                if math.isfinite(cost := self.attempt(z)):
                    if len(z) == 1:
                        return Refit(cost, z)
                    return self._squares(z, held) if self.is_squares else self._likelihood(z, held)
        return Refit(math.nan, starts[-1])

    def attempt(self, z: Array) -> float:
        """Return the cost at a point, or NaN if the model fails there."""
        with np.errstate(all="ignore"), noting_failures() as failures:
            try:
                cost = self._evaluate(z)[0]
            except (ArithmeticError, ValueError):
                return math.nan
        return math.nan if failures else cost

    def _point(self, found: Any) -> Array:
        return self.search.contract(np.clip(to_host(found["x"]._data), *self.search.limits))

    def _objective(self) -> Objective:
        args, jac = self.options.get("args", ()), self.options.get("jac")
        return Objective(self.fun, self.search, _OP, args, jac=jac)

    def _evaluate(self, z: Array) -> tuple[float, float]:
        """Return the cost, and the precision that it was computed in."""
        if not self.is_squares:
            objective = self._objective()
            return float(objective(z)[0]), objective.epsilon
        search = copy.copy(self.search)
        search.start = z
        args, kwargs = tuple(self.options.get("args", ())), self.options.get("kwargs")
        residual = Residual(self.fun, search, _OP, args, kwargs, "2-point")
        residual.prepare(self.options["nan_policy"])
        return float(np.sum(residual.at_start**2) / 2), residual.epsilon

    def _insist_on_same(self, fit: Any) -> None:
        again, eps = self._evaluate(self.best)
        # Passing through the search space and back may add some roundings.
        rounding = ROUNDINGS**2 * eps * abs(self.cost)
        if self.is_squares:  # an exact fit has a cost that is all rounding
            jacobian, length = fit["jac"], math.sqrt(2 * self.cost)
            if isinstance(jacobian, ComponentMatrix):
                jacobian = np.nan_to_num(to_host(jacobian.data))
            elif not sparse.issparse(jacobian):
                jacobian = dense(jacobian)
            norms = column_norms(abs(jacobian))
            error = (
                ROUNDINGS**2
                * eps
                * magnitude(np.array(length), abs(to_host(fit["x"]._data)), norms)
            )
            rounding = error * (length + error)
        if not abs(again - self.cost) <= SAME_COST * self.variance + rounding:
            raise ValueError(
                f"{_OP}: the function gives the cost {again:.7g} at the fit, which had "
                f"{self.cost:.7g}; pass the same function, and the same args"
            )

    def _settings(self, held: int) -> dict[str, Any]:
        search = self.search
        settings = search.settings()
        settings["fixed"][search.free[held]] = True
        settings["bounds"] = Bounds(*search.limits) if np.isfinite(search.limits).any() else None
        if "x_scale" in self.options:
            settings["scale"] = None
        return settings

    def _squares(self, z: Array, held: int) -> Refit:
        space = Coordinates(self.search.vector(z), _OP, **self._settings(held), pairs=False)
        options = dict(self.options)
        args, kwargs = tuple(options.pop("args", ())), options.pop("kwargs", None)
        residual = Residual(self.fun, space, _OP, args, kwargs, options.pop("jac", None))
        options.pop("absolute_sigma", None)
        steps = None if self.steps is None else np.delete(self.steps, held)
        with noting_failures():
            residual.prepare(options.pop("nan_policy"))
            if self.is_pattern_new:
                options["jac_sparsity"] = read_pattern(options["jac_sparsity"], residual)
            _, (point, fault, *_) = fit_squares(
                residual, options.pop("method"), options, steps=steps
            )
        return Refit(point.cost, self._point({"x": space.vector(point.z)}), not fault)

    def _likelihood(self, z: Array, held: int) -> Refit:
        """Minimize in coordinates in which the errors are 1 and independent, whatever the units."""
        search, others = self.search, np.arange(len(z)) != held
        if self.has_options:
            z = self._point(
                minimize(self.fun, search.vector(z), **self._settings(held), **self.options)
            )
        known = np.isfinite(self.errors) & (self.errors > 0)
        units = np.where(known, self.errors, np.where(search.logged | (z == 0), 1, abs(z)))
        corr = (self.corr - np.outer(self.corr[held], self.corr[held]))[np.ix_(others, others)]
        values, vectors = np.linalg.eigh(corr)
        values = np.maximum(values, np.finfo(float).eps)
        basis = np.zeros((len(z), len(values)))
        basis[others] = units[others, None] * vectors * np.sqrt(values)
        # Each value's error if all the others were known.
        steps = STEP * units[others] / np.linalg.norm(vectors / np.sqrt(values), axis=1)
        objective, origin = self._objective(), np.zeros(len(values))
        prober, like = objective.prober(start=z), np.zeros(1)
        first = objective.first_call(lambda: prober.attempt(z, like))[0] - self.cost

        def point(w: Array) -> Array:
            return np.clip(z + basis @ w, search.lower, search.upper)

        def rise(w: Array) -> Any:
            return prober.attempt(point(w), like)[0] - self.cost

        def gradient(w: Array) -> Array:
            if objective.is_exact or objective.has_tangents:
                return objective.gradient(point(w)) @ basis
            at = point(w)

            def along(free: Array) -> Array:
                moved = at.copy()
                moved[others] = free
                return prober.attempt(moved, like)

            bounds = search.lower[others], search.upper[others]
            slopes = differences_over(along, at[others], steps, bounds)[0]
            return np.nan_to_num(slopes) @ basis[others]

        sides = np.concatenate([basis, -basis]) / np.tile(units, 2)[:, None]
        room = np.concatenate([z - search.lower, search.upper - z]) / np.tile(units, 2)
        bounded = np.isfinite(room) & np.tile(others, 2)
        limits = optimize.LinearConstraint(sides[bounded], -room[bounded]) if bounded.any() else ()
        wall = Wall(has_slopes=True, may_rise=False)
        found = optimize.minimize(
            wall.around(rise),
            origin,
            method="SLSQP",
            jac=wall.sloped(gradient),
            constraints=limits,
            tol=max(SETTLED, objective.epsilon * abs(self.cost)),
        )
        w, least = (found.x, found.fun) if found.fun <= first else (origin, first)
        return Refit(self.cost + float(least), point(w), bool(found.success))
