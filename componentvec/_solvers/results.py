"""SciPy's result classes, with the types of the named fields."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from scipy.optimize import OptimizeResult

from .._matrix import ComponentMatrix
from .._vector import ComponentVector

_V = TypeVar("_V", bound=ComponentVector)


class Result(OptimizeResult, Generic[_V]):  # type: ignore[misc]
    """What an optimizer found. Every field of SciPy's result is here."""

    x: _V


class Fit(Result[_V]):
    """A least-squares result, with the covariance and standard errors of `x`."""

    cov: ComponentMatrix
    stderr: _V


class Solution(OptimizeResult, Generic[_V]):  # type: ignore[misc]
    """The solution of an initial value problem. Every field of SciPy's result is here."""

    u: _V
    u_events: list[_V]
    _name: Callable[[Any], _V]

    def __call__(self, t: Any) -> _V:
        """Interpolate the state at one time, or a batch of states at several."""
        if self["sol"] is None:
            raise ValueError("solve_ivp: sol(t) needs dense_output=True")
        return self._name(self["sol"](t).T)
