"""SciPy's result classes, with the types of the named fields and a table to print."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

import numpy as np
from scipy.optimize import OptimizeResult
from scipy.sparse.linalg import LinearOperator

from .._backends import Array
from .._callbacks.bridge import to_host
from .._containers.container import Container
from .._containers.matrix import ComponentMatrix
from .._containers.text import table_html, table_text
from .._containers.vector import ComponentVector
from .._public import public
from .recipe import Recipe
from .space import Space

_V = TypeVar("_V", bound=ComponentVector)


@public
class Result(OptimizeResult, Generic[_V]):  # type: ignore[misc]
    """What an optimizer found. Every field of SciPy's result is here."""

    x: _V
    space: Space[_V]
    cov: ComponentMatrix
    corr: ComponentMatrix
    stderr: _V
    #: It is an attribute, and not a field.
    _recipe: Recipe | None = None

    def __getstate__(self) -> dict[str, Any] | None:
        return None if self._recipe is None else {"_recipe": self._recipe.stored()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_recipe" in state:
            self._keep(Recipe.read(state["_recipe"]))

    def _keep(self, recipe: Recipe) -> None:
        object.__setattr__(self, "_recipe", recipe)

    def _columns(self) -> dict[str, Array]:
        """Return the table that has a row for each value."""
        value = to_host(self["x"]._data)
        known = self.get("stderr") is not None
        stderr = to_host(self["stderr"]._data) if known else np.full_like(value, np.nan)
        if "space" not in self:  # a step on the way, or a result from before spaces
            return {"value": value, "stderr": stderr}
        search = self["space"]._search
        settings, (lower, upper) = search.settings(), search.limits
        # A search may only approach a bound, so what counts as on it is a matter of scale.
        at_bound = np.minimum(value - lower, upper - value) <= 1e-6 * abs(value)
        is_plain = ~settings["log"]  # for these, a bound at zero is within reach
        at_bound |= is_plain & (
            np.minimum(value - lower, upper - value) <= 1e-8 * abs(value - search.whole)
        )
        if self.get("active_mask") is not None:
            at_bound |= self["active_mask"]._data != 0
        return {
            "value": value, "stderr": stderr, "lower": lower, "upper": upper,
            "fixed": settings["fixed"], "log": settings["log"],
            "at_bound": at_bound & ~settings["fixed"],
        }  # fmt: skip

    def _summary(self) -> list[str]:
        facts = [f"success: {self.get('success')}"]
        if "cost" in self:
            facts.append(f"sum of squares: {np.nansum(abs(self._residuals()) ** 2):.7g}")
        elif "fun" in self:
            fun = self._residuals()
            is_root = np.ndim(fun) > 0
            facts.append(
                f"largest residual: {np.nanmax(abs(fun)):.3g}" if is_root else f"fun: {fun:.7g}"
            )
        facts += [f"{name}: {self[name]}" for name in ("nit", "nfev") if name in self]
        return [", ".join(facts), str(self.get("message", ""))]

    def _residuals(self) -> Array:
        fun = self["fun"]
        return to_host(fun._data if isinstance(fun, Container) else fun)

    def __repr__(self) -> str:
        if "space" not in self:
            return str(super().__repr__())
        return table_text(self._summary(), self["x"]._axis, self._columns())

    def _repr_html_(self) -> str | None:
        if "space" not in self:
            return None
        return table_html(self._summary(), self["x"]._axis, self._columns())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # IPython would print a dict


@public
class Fit(Result[_V]):
    """A least-squares result, with the covariance and standard errors of `x`."""


@public
class InverseHessian(LinearOperator):  # type: ignore[misc]
    """An operator with the `todense` that L-BFGS-B's `hess_inv` has."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner.dtype, inner.shape)
        self.inner = inner

    def _matvec(self, vector: Array) -> Array:
        return self.inner @ vector

    def todense(self) -> Array:
        return self.inner @ np.eye(self.shape[1])
