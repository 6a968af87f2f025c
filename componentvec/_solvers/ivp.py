"""`solve_ivp` with names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import integrate

from .._backends import NUMPY, Array
from .._public import public
from .._vector.vector import ComponentVector
from .._views.container import wrap
from .callbacks.bridge import Bridge, differences, is_coarse, to_host
from .callbacks.failures import note_failure
from .callbacks.flat import right_hand_side
from .callbacks.jacobians import dense, read_matrix
from .callbacks.progress import timing
from .solution import Solution

_V = TypeVar("_V", bound=ComponentVector)
_OP = "solve_ivp"


@public
def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    u0: _V,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    *,
    inplace: bool = False,
    progress: bool = False,
    **options: Any,
) -> Solution[_V]:
    """Solve an initial value problem with `scipy.integrate.solve_ivp`.

    `fun` is ``fun(t, u, *args)``, or with `inplace`, ``fun(t, u, du, *args)``. `atol`, `rtol`,
    `jac` and `jac_sparsity` may be named. The result adds `u`, the trajectory with time first,
    and `u_events`; with `dense_output`, calling it interpolates.

    >>> sol = solve_ivp(lambda t, u: {"x": u.v, "v": 0}, (0, 2), ComponentVector(x=0, v=3))
    >>> print(sol.u[-1].x.round(6))
    6.0
    """
    bridge = Bridge(u0, _OP)
    named = right_hand_side(fun, bridge.axis, inplace, _OP)

    def on_host(t: float, y: Array, *args: Any) -> Array:
        return to_host(named(t, bridge.to_device(y), *args))

    rows = named if bridge.backend is NUMPY else on_host

    def columns(t: float, y: Array, *args: Any) -> Array:
        return rows(t, y.T, *args).T

    def single(t: float, data: Array, *args: Any) -> Array:
        return named(t, data[None], *args)[0] if vectorized else named(t, data, *args)

    for name, default in (("atol", 1e-6), ("rtol", 1e-3)):
        if name in options:
            options[name] = bridge.per_value(options[name], default, name)
    _name_jacobians(options, bridge, getattr(method, "__name__", method), single)
    if events is not None:
        events = [_event(event, bridge) for event in ([events] if callable(events) else events)]

    with timing(columns if vectorized else rows, progress, t_span) as flat:
        found = integrate.solve_ivp(
            flat, t_span, bridge.start, method, t_eval, dense_output, events, vectorized, args,
            **options,
        )  # fmt: skip

    if not found.success:
        note_failure(found.message)
    solution: Solution[_V] = Solution(found)
    size = bridge.axis.size
    states = np.reshape(found.y, (size, len(found.t))).T
    shared = bridge.backend is NUMPY
    solution["u"] = wrap(states, bridge.axis, NUMPY) if shared else bridge.vector(states)
    solution["u_events"] = found.y_events and [
        bridge.vector(np.reshape(y, (len(y), size))) for y in found.y_events
    ]
    backend, device, dtype = bridge.place
    object.__setattr__(solution, "_place", (bridge.axis, backend.name, device, dtype))
    return solution


def _event(event: Any, bridge: Bridge) -> Callable[..., Any]:
    def flat(t: float, y: Array, *args: Any) -> Any:
        return to_host(event(t, bridge.argument(y), *args))[()]

    for name in ("terminal", "direction"):
        if hasattr(event, name):
            setattr(flat, name, getattr(event, name))
    return flat


def _name_jacobians(
    options: dict[str, Any], bridge: Bridge, method: str, rhs: Callable[..., Array]
) -> None:
    axis, jac = bridge.axis, options.get("jac")
    banded = options.get("lband") is not None or options.get("uband") is not None

    def read(value: Any) -> Any:
        if banded:  # LSODA's packed form has no names
            return to_host(value)
        matrix = read_matrix(value, axis, axis, axis.size, f"{_OP}: jac")
        return dense(matrix) if method == "LSODA" else matrix

    def given(t: float, y: Array, *args: Any) -> Any:
        return read(jac(t, bridge.argument(y), *args) if callable(jac) else jac)

    def derived(t: float, y: Array, *args: Any) -> Array:
        if autodiff:
            found = bridge.backend.jacobian(lambda data: rhs(t, data, *args), bridge.to_device(y))
            if found is not None:
                return to_host(found)
        return differences(
            lambda y: to_host(rhs(t, bridge.to_device(y), *args)), y, bridge.epsilon, bridge.start
        )

    implicit = method in ("Radau", "BDF", "LSODA")
    autodiff = bridge.backend.autodiff and "jac" not in options and np.isrealobj(bridge.start)
    if (pattern := options.get("jac_sparsity")) is not None:
        op = f"{_OP}: jac_sparsity"
        options["jac_sparsity"] = read_matrix(pattern, axis, axis, axis.size, op, pattern=True)
    if jac is not None:
        options["jac"] = given if callable(jac) or method == "LSODA" else read(jac)
    elif implicit and pattern is None and not banded and (autodiff or is_coarse(bridge.epsilon)):
        options["jac"] = derived
