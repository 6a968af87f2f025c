"""Running one of `scipy.optimize.minimize`'s methods in other units, with the user's options."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize
from scipy.optimize import Bounds, OptimizeResult
from scipy.sparse.linalg import LinearOperator

from .._backends import Array
from .._derivatives.columns import scale_columns, scale_rows
from .feasible import Constraints
from .loop import Frame, Stopped
from .naming import relay
from .results import InverseHessian
from .squares import DIRECTIONS
from .walls import Wall

_NO_SLOPES = ("nelder-mead", "powell", "cobyla", "cobyqa")
#: The options that are lengths in the user's own units. They hold for the first run.
_LENGTHS = """initial_simplex direc rhobeg initial_tr_radius initial_trust_radius max_trust_radius
    scale offset stepmx""".split()
_TOLERANCES = "tol gtol ftol xtol xatol fatol xrtol final_tr_radius".split()


class Method:
    """`second` has the user's `hess` and `hessp`. All is in the search space."""

    def __init__(
        self,
        name: str,
        tol: float | None,
        options: dict[str, Any],
        second: dict[str, Any],
        callback: Any,
        bounds: Bounds | None,
    ) -> None:
        self.name, self.tol, self.second, self.callback, self.bounds = (
            name,
            tol,
            second,
            callback,
            bounds,
        )
        self.options = options = {k: v for k, v in options.items() if v is not None}
        self.has_slopes = name not in _NO_SLOPES
        limit = options.get("maxfev", options.get("maxfun", math.inf))
        self.limit = options.get("maxiter", limit) if name == "cobyla" else limit
        self.eps = options.pop("eps", None) if name != "newton-cg" else None
        self.differences = {"shares": options.pop("finite_diff_rel_step", None)}
        if tol is not None and name in ("bfgs", "cg", "l-bfgs-b"):
            options.setdefault("gtol", tol)
        #: The share of each value that the user's tolerances ask for, and of the cost, or 0.
        given = [value for value in (tol, *map(options.get, _TOLERANCES)) if value]
        self.share, self.ftol = 10 * min(given, default=0), options.get("ftol", 0)
        #: The last run's result, whose `nit` is a total.
        self.found: Any = OptimizeResult()
        self.row_units: list[Array] = []
        self._multiplier_units: Array = np.ones(0)
        #: Why the user's callback or limit ended it, if one did.
        self.stop = ""

    @property
    def has_own_units(self) -> bool:
        return any(name in self.options for name in _LENGTHS)

    @property
    def ran_out(self) -> bool:
        statuses = {
            "slsqp": [9],
            "tnc": [3],
            "trust-constr": [0],
            "cobyla": [2, 3],
            "cobyqa": [5, 6],
        }
        usual = [1] if self.has_slopes else [1, 2]
        return not self.found.get("success") and self.found.get("status") in statuses.get(
            self.name, usual
        )

    def steps(self, found: Array) -> Array:
        """Return the steps for differences, which are the user's if there are any."""
        return found if self.eps is None else np.broadcast_to(self.eps, found.shape)

    def insist_on_going(self) -> None:
        if self.stop:
            raise Stopped(self.stop)

    def run(
        self,
        cost: Callable[[Array], float],
        gradient: Callable[[Array], Array],
        frame: Frame,
        zero: float,
        unit: float,
        constraints: Constraints | None,
    ) -> Array:
        """Minimize ``(cost - zero) / unit`` in the frame, and return the point that SciPy does."""
        units, done = frame.units, self.found.get("nit", 0)
        if done >= self.options.get("maxiter", math.inf) and "status" in self.found:
            raise Stopped("The maximum number of iterations is exceeded.")
        framed: list[Any] = []
        if constraints is not None:
            framed, self.row_units = constraints.in_frame(frame)
            self._multiplier_units = constraints.by_multiplier(self.row_units)
        # Some methods step outside the bounds, and need the true cost there.
        outward = frame.outward if self.name in ("cobyla", "trust-constr") else frame.within
        second = dict(self.second)
        if callable(hess := second.get("hess")):
            second["hess"] = lambda w: _both_sides(hess(outward(w)), units / math.sqrt(unit))
        if callable(hessp := second.get("hessp")):
            second["hessp"] = lambda w, way: hessp(outward(w), way * units) * units / unit

        def named(found: Any) -> Any:
            return self._outward(found, frame, outward, zero, unit, done)

        wall = Wall(has_slopes=self.has_slopes, may_rise=constraints is not None)
        slopes = wall.sloped(lambda w: gradient(outward(w)) * units / unit)
        found = optimize.minimize(
            wall.around(lambda w: (cost(outward(w)) - zero) / unit),
            frame.start.copy(),
            method=self.name,
            jac=slopes if self.has_slopes else None,
            bounds=self.bounds and Bounds(*frame.bounds, self.bounds.keep_feasible),
            constraints=framed,
            tol=self.tol,
            callback=self._watched(relay(self.callback, named, outward)),
            options=self._inward(frame, unit, done),
            **second,
        )
        self.found = named(found)
        if self.ran_out and self.found.get("nit", 0) >= self.options.get("maxiter", math.inf):
            self.stop = found.message
        for name in _LENGTHS:
            self.options.pop(name, None)
        return self.found.x

    def _watched(self, callback: Any) -> Any:
        """Note whether the callback asks to stop, which each method reports in its own way."""

        def watched(*args: Any, **kwargs: Any) -> Any:
            self.stop = "The callback has ended the search."
            wish = callback(*args, **kwargs)
            if not (wish and self.name == "trust-constr"):
                self.stop = ""
            return wish

        watched.__wrapped__ = callback  # type: ignore[attr-defined]
        return callback and watched

    def _inward(self, frame: Frame, unit: float, done: int) -> dict[str, Any]:
        options, units = dict(self.options), frame.units
        if "maxiter" in options and self.name != "cobyla":
            options["maxiter"] -= done
        for name in options.keys() & {"initial_simplex", "offset"}:
            options[name] = frame.inward(np.asarray(options[name]))
        # An absolute tolerance must hold in the user's units too.
        factors = {"gtol": units.min() / unit, "xatol": 1 / units.max(), "fatol": 1 / unit}
        for name in options.keys() & factors.keys():
            options[name] *= min(factors[name], 1)
        # No Newton's step will finish so many values, and `ftol` is now a share of the whole gain.
        if self.name == "l-bfgs-b" and len(units) > DIRECTIONS and self.tol is None:
            options = {"ftol": 2e-12, "gtol": 1e-6, **options}
        return options

    def _outward(
        self, found: Any, frame: Frame, outward: Any, zero: float, unit: float, done: int
    ) -> Any:
        """Return a result, or a step on the way, in the search space."""
        units = frame.units
        rows = [*self.row_units, units]  # trust-constr takes the bounds for one more constraint

        def cost(value: Any) -> Any:
            return zero + unit * value

        def slope(value: Any) -> Any:
            if isinstance(value, list):
                return [scale_rows(scale_columns(m, 1 / units), r) for m, r in zip(value, rows)]  # noqa: B905
            return value * unit / units

        def inverse(matrix: Any) -> Any:
            matrix = _both_sides(matrix, units / math.sqrt(unit))
            return InverseHessian(matrix) if isinstance(matrix, LinearOperator) else matrix

        def constr(values: list[Array]) -> list[Array]:
            known = [value * row for value, row in zip(values, self.row_units)]  # noqa: B905
            return known + [frame.outward(value) for value in values[len(known) :]]

        fields: dict[str, Callable[[Any], Any]] = {
            "x": outward,
            "fun": cost,
            "nit": lambda count: done + count,
            "allvecs": lambda steps: [*self.found.get("allvecs", ()), *map(outward, steps)],
            "final_simplex": lambda simplex: (outward(simplex[0]), cost(simplex[1])),
            "direc": lambda ways: ways * units,
            "hess": lambda matrix: _both_sides(matrix, math.sqrt(unit) / units),
            "hess_inv": inverse,
            "constr": constr,
            "multipliers": lambda values: values * unit / self._multiplier_units,
            "v": lambda values: [v * unit / row for v, row in zip(values, rows)],  # noqa: B905
            **dict.fromkeys(("jac", "grad", "lagrangian_grad"), slope),
        }
        changed = {
            name: f(found[name]) for name, f in fields.items() if found.get(name) is not None
        }
        return OptimizeResult(found, **changed)


def _both_sides(matrix: Any, factors: Array) -> Any:
    return scale_rows(scale_columns(matrix, factors), factors)
