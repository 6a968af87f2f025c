"""The Jacobian that an implicit method of `solve_ivp` gets: the user's, or one derived for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends import Array
from .._callbacks.bridge import Bridge, is_coarse, to_host
from .._callbacks.matrices import dense, read_matrix
from .._derivatives.fixed_steps import differences_over
from .engines.odeint import KEEPS_GLOBALS

_OP = "solve_ivp"
#: The most values for which an implicit method is chosen unasked, if its Jacobian is dense.
MAX_DENSE = 2000


def stiff_method(engine: str, start: Array) -> str | None:
    if engine == "casadi":
        return "Rosenbrock"
    if len(start) > MAX_DENSE:
        return None
    is_barred = engine == "scipy" and (KEEPS_GLOBALS or start.dtype.kind == "c")
    return "BDF" if is_barred else "LSODA"


def jacobian_options(
    options: dict[str, Any],
    bridge: Bridge,
    engine: str,
    named: Callable[..., Array],
    vectorized: bool,
    method: Any,
) -> dict[str, Any]:
    """Return `jac` and `jac_sparsity` in the form that the method takes."""
    is_plain = not bridge.backend.autodiff and not is_coarse(bridge.epsilon)
    if engine in ("cyrk", "casadi") or (
        is_plain and "jac" not in options and "jac_sparsity" not in options
    ):
        return {}  # it takes none, or its own differences serve
    method = "LSODA" if engine == "odeint" else getattr(method, "__name__", method)
    axis, jac = bridge.axis, options.get("jac")
    banded = options.get("lband") is not None or options.get("uband") is not None

    def read(value: Any) -> Any:
        if banded:  # LSODA's packed form has no names
            return to_host(value)
        matrix = read_matrix(value, axis, axis, axis.size, f"{_OP}: jac")
        return dense(matrix) if method == "LSODA" else matrix

    def given(t: float, y: Array, *args: Any) -> Any:
        return read(jac(t, bridge.argument(y), *args) if callable(jac) else jac)

    def rhs(t: float, data: Array, *args: Any) -> Array:
        return named(t, data[None], *args)[0] if vectorized else named(t, data, *args)

    def derived(t: float, y: Array, *args: Any) -> Array:
        if autodiff:
            try:
                exact = bridge.backend.jacobian(
                    lambda data: rhs(t, data, *args), bridge.to_device(y)
                )
            except TypeError as error:
                error.add_note(f"{_OP} was taking the Jacobian; jac=None uses finite differences")
                raise
            if exact is not None:
                return to_host(exact)
        sizes = np.maximum(abs(y), abs(bridge.start) / 100)
        steps = np.cbrt(bridge.epsilon) * np.where(sizes, sizes, sizes.max() or 1)
        return differences_over(
            lambda y: to_host(rhs(t, bridge.to_device(y), *args)), y, steps, None
        )

    found: dict[str, Any] = {}
    implicit = method in ("Radau", "BDF", "LSODA")
    autodiff = bridge.backend.autodiff and "jac" not in options and np.isrealobj(bridge.start)
    if (pattern := options.get("jac_sparsity")) is not None:
        op = f"{_OP}: jac_sparsity"
        found["jac_sparsity"] = read_matrix(pattern, axis, axis, axis.size, op, pattern=True)
    if jac is not None:
        found["jac"] = given if callable(jac) or method == "LSODA" else read(jac)
    elif implicit and pattern is None and not banded and (autodiff or is_coarse(bridge.epsilon)):
        found["jac"] = derived
    return found
