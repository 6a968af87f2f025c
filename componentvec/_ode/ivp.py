"""`solve_ivp` with names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import numpy as np

from .._callbacks.failures import report_failure
from .._callbacks.progress import timing
from .._callbacks.rhs import RightHandSide
from .._callbacks.slips import explaining_args
from .._containers.vector import ComponentVector
from .._derivatives.autodiff import explaining_tracers
from .._public import public
from .device.solve import DeviceSolve
from .engines.interpolant import Interpolant
from .posing import Posed, as_tuple, pose
from .recording import record, with_recording
from .solution import Solution, name_solution

_V = TypeVar("_V", bound=ComponentVector)
_OP = "solve_ivp"


@public
def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    u0: _V | Mapping[str, Any],
    method: Any = None,
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    *,
    inplace: bool = False,
    engine: Literal["scipy", "odeint", "cyrk", "casadi", "device"] = "scipy",
    compile: bool = False,
    jumps: Mapping[Any, Any] | None = None,
    on_failure: Literal["nan", "raise", "return"] | None = None,
    max_nfev: int | None = None,
    progress: bool = False,
    **options: Any,
) -> Solution[_V]:
    """Solve an initial value problem whose state has names.

    Parameters
    ----------
    fun : callable
        ``fun(t, u, *args)``, which returns the derivative as a mapping, a vector or a flat array.
    t_span : pair of floats
        The first and the last time.
    u0 : ComponentVector or mapping
        The state at the first time.
    method : str, optional
        As in SciPy. By default it is ``"RK45"``, and an implicit method if the problem proves
        stiff. ``"odeint"`` has ``"LSODA"``, and ``"casadi"`` ``"RK45"`` and ``"Rosenbrock"``.
        Compiled, it also has ``"DOP853"``, which is then the default.
        ``"device"`` has ``"RK45"``, ``"DOP853"`` and, for diffusion, ``"RKC"``.
    t_eval : array, optional
        The times to report, in order. A time may repeat.
    dense_output : bool
        Whether the solution can be called at any time, as ``sol(t)``.
    events : callable or list of callables, optional
        Each is ``event(t, u, *args)``, and may have SciPy's ``terminal`` and ``direction``.
    vectorized : bool
        Whether `fun` takes a batch of states. It then always gets one.
    args : tuple, optional
        More arguments for every callback.
    inplace : bool
        Whether `fun` is ``fun(t, u, du, *args)`` and fills in ``du``. This is the fastest form.
    engine : {"scipy", "odeint", "cyrk", "casadi", "device"}
        What takes the steps. All but the first refuse some options. ``"casadi"`` records what `fun`
        does with symbols, and then runs no Python during the steps. ``"device"`` takes the steps
        with the state's own library, so that the state never leaves its GPU.
    compile : bool
        With ``engine="casadi"``, build the model with the C compiler, as `compile_ivp` does.
        That needs no CasADi.
    jumps : mapping, optional
        For each time, the increments to add to the state, as in ``{12: {"gut": 4}}``, or a
        function ``jump(t, u, *args)`` that returns them.
    on_failure : {"nan", "raise", "return"}, optional
        A solve that fails is NaN from there on, and warns. Instead it can be NaN without the
        warning, raise `RuntimeError`, or return only the states that it reached.
    max_nfev : int, optional
        Fail once `fun` has been called about this many times. There is no limit by default.
    progress : bool
        Show a progress bar.
    **options
        SciPy's options. ``atol``, ``rtol``, ``jac`` and ``jac_sparsity`` may be given by name.
        ``rtol`` is 1e-8, and ``atol`` follows the size of each value. An option that the method
        would ignore is refused.

    Returns
    -------
    Solution
        The fields of `scipy.integrate.solve_ivp`, with ``u``, the named states with time first,
        and ``u_events``.

    Examples
    --------
    >>> sol = cv.solve_ivp(lambda t, u: {"x": u.v, "v": 0}, (0, 2), {"x": 0, "v": 3})
    >>> print(sol.u[-1].x.round(6))
    6.0
    """
    if progress and engine == "casadi":
        raise ValueError(f"{_OP}: engine='casadi' has no progress, since it runs no Python")
    if on_failure not in (None, "nan", "raise", "return"):
        raise ValueError(
            f"{_OP}: on_failure must be 'nan', 'raise' or 'return', got {on_failure!r}"
        )

    try:
        if engine == "device":
            others = {"dense_output": dense_output, "events": events, "vectorized": vectorized}
            solve = DeviceSolve(
                fun, t_span, u0, method, t_eval, as_tuple(args, _OP), inplace, jumps, max_nfev,
                {**others, "compile": compile, **options},
            )  # fmt: skip
            return _on_device(solve, on_failure, progress)
        posed = pose(
            fun, t_span, u0, method, t_eval, as_tuple(args, _OP), inplace, engine, jumps,
            compile=compile, dense_output=dense_output, events=events, vectorized=vectorized,
            max_nfev=max_nfev, **options,
        )  # fmt: skip
        problem, takes_any_start = posed.problem, on_failure in ("nan", "raise")
        if engine == "casadi":
            rhs = RightHandSide(fun, posed.bridge.axis, inplace, _OP)
            problem = with_recording(problem, record(problem, rhs))
        if progress:
            with timing(problem.fun, True, problem.span) as timed:
                found = posed.solve(problem._replace(fun=timed), takes_any_start=takes_any_start)
        else:
            found = posed.solve(problem, takes_any_start=takes_any_start)
    except Exception:
        # Entered only now, since they would take a tenth of a short solve's time.
        with explaining_args(args, _OP), explaining_tracers():
            raise

    if not found["success"]:
        _settle_failure(found, on_failure, posed)
    return name_solution(found, posed.bridge)


def _on_device(solve: DeviceSolve, on_failure: str | None, progress: bool) -> Solution[Any]:
    with timing(solve.rates, progress, solve.span) as rates:
        found, done = solve.solve(rates, takes_any_start=on_failure in ("nan", "raise"))
    if not found.success:
        _report_failure(found, found.t[:done], solve.span, on_failure)
        if on_failure == "return":
            found.update(t=found.t[:done], y=found.y[:, :done], u=found.u[:done])
    return Solution(found)


def _report_failure(found: Any, reached: Any, span: Any, on_failure: str | None) -> None:
    after = f" after t = {reached[-1]:.12g}" if len(reached) else ""
    if abs(span[0]) > 1000 * abs(span[1] - span[0]):
        found.message += " The times are large beside the span, so count them from its start."
    report_failure(f"{_OP}: the integration failed{after}.", found.message, on_failure)


def _settle_failure(found: Any, on_failure: str | None, posed: Posed) -> None:
    _report_failure(found, found.t, posed.problem.span, on_failure)
    if on_failure == "return":
        return
    end = posed.problem.span[1]
    times = np.append(found.t[found.t != end], end) if posed.times is None else posed.times
    kept = len(times) - 1 if posed.times is None else len(found.t)
    missing = np.full((len(found.y), len(times) - kept), np.nan)
    found.update(t=times, y=np.hstack([found.y[:, :kept], missing]))
    if isinstance(found.sol, Interpolant):
        found.sol.unreached = end
