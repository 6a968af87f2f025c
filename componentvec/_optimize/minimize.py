"""`minimize` with names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
from scipy import optimize
from scipy.optimize import OptimizeResult

from .._callbacks.limits import refuse_dense
from .._containers.vector import ComponentVector
from .._public import public
from .constraints import carry_constraints
from .coordinates import Coordinates
from .costs import Costs, along_valleys
from .covariance import COVARIANCE_LIMIT, invert_information, uncertainty
from .loop import Point, settle
from .methods import Method
from .naming import relay
from .objective import Objective
from .on_device import OnDevice
from .recipe import Recipe
from .results import Result
from .survey import SMOOTH
from .watching import watching

_V = TypeVar("_V", bound=ComponentVector)
_OP = "minimize"

#: The most values that are differenced unasked. On a GPU, where each call waits, it is a tenth.
_DIFFERENCED = 10_000
_DENSE = "bfgs slsqp nelder-mead powell cobyla cobyqa dogleg trust-exact".split()
_NEEDS_HESS = ("dogleg", "trust-exact")
_NEEDS_HESSP = ("newton-cg", "trust-ncg", "trust-krylov")


@public
def minimize(
    fun: Callable[..., Any],
    x0: _V | Mapping[str, Any],
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: dict[str, Any] | None = None,
    *,
    fixed: Any = None,
    log: Any = None,
    scale: Any = None,
    cov: bool = False,
    progress: bool = False,
    engine: Literal["scipy", "device"] = "scipy",
) -> Result[_V]:
    """Minimize a function of a vector with `scipy.optimize.minimize`.

    SciPy takes the steps, in units that are chosen for it. The result is a success only if its
    point is then shown to be a minimum.

    Parameters
    ----------
    fun : callable
        ``fun(p, *args)``, which returns one number.
    x0 : ComponentVector or mapping
        The start.
    args, method, tol, options : optional
        As in SciPy.
    jac, hess, hessp, constraints, callback : optional
        As in SciPy, but each gets the whole named vector. On PyTorch and JAX, derivatives that are
        not given come from autodiff.
    bounds : mapping, pair of vectors, or SciPy's forms, optional
        A mapping has a tuple ``(lower, upper)`` for each of some paths.
    fixed, log, scale, progress : optional
        As in `least_squares`.
    cov : bool
        Take `fun` for a negative log-likelihood, and add ``cov``, ``corr`` and ``stderr``.
    engine : {"scipy", "device"}
        ``"device"`` runs L-BFGS with the start's own library, so that no step leaves its GPU. It
        needs a gradient and takes no constraints.

    Returns
    -------
    Result
        The fields of SciPy's result, named, with ``space``.

    Examples
    --------
    >>> res = cv.minimize(lambda p: (p.a - 3) ** 2 + p.b**2, {"a": 0, "b": 1}, fixed="b")
    >>> res.x.data.round(5)
    array([3., 1.])
    """
    space = Coordinates(x0, _OP, bounds, fixed, log, scale)
    if engine == "device":
        others = {
            "hess": hess,
            "hessp": hessp,
            "constraints": constraints or None,
            "cov": cov or None,
        }
        others["method"] = None if str(method).lower() in ("none", "l-bfgs-b") else method
        if refused := [name for name, given in others.items() if given is not None]:
            raise ValueError(f"{_OP}: engine='device' has no {refused[0]}; engine='scipy' has")
        options = ({} if tol is None else {"ftol": tol}) | (options or {})
        with watching(fun, space, progress) as watch:
            return OnDevice(watch.fun, x0, args, jac, space, callback, options).run()
    if engine != "scipy":
        raise ValueError(f"{_OP}: engine must be 'scipy' or 'device', got {engine!r}")
    if cov and constraints:
        raise ValueError(f"{_OP}: cov=True does not take constraints, which the Hessian ignores")
    if cov and len(space.free) > COVARIANCE_LIMIT:
        raise ValueError(f"{_OP}: cov=True takes at most {COVARIANCE_LIMIT:,} free values")
    usual = "slsqp" if constraints else "l-bfgs-b" if space.bounded else "bfgs"
    name = "" if callable(method) else (method or usual).lower()
    options = _carry_options(options, space)

    with watching(fun, space, progress) as watch:
        objective = Objective(watch.fun, space, _OP, args, jac=jac)
        second = {"hess": hess, "hessp": hessp}
        is_automatic = objective.autodiff and hess is None and hessp is None
        if callable(hess) or (is_automatic and name in _NEEDS_HESS):
            second["hess"] = partial(objective.hess, hess)
        if callable(hessp) or (is_automatic and name in _NEEDS_HESSP):
            second["hessp"] = partial(objective.hessp, hessp)
        callback = relay(callback, objective.named, space.vector)
        chosen = Method(name, tol, options, second, callback, space.bounds)
        _refuse_too_large(objective, chosen)
        order = 0 if not chosen.has_slopes else 1 if name == "slsqp" else 2
        constraints = carry_constraints(constraints, space, order=order)
        if callable(method):  # it is the user's own, so it gets the problem as it stands
            found = optimize.minimize(
                lambda z: objective(z)[0], space.start.copy(), method=method,
                jac=objective.gradient if objective.is_exact else jac, bounds=space.bounds,
                constraints=constraints, tol=tol, callback=callback, options=options, **second,
            )  # fmt: skip
        else:
            found = _search(objective, chosen, constraints)
        result: Result[_V] = watch.result(objective, found)
        if cov:
            z = np.asarray(found["x"])
            matrix, errors, doubtful = objective.information(hess if callable(hess) else None, z)
            reason = "the function does not curve upward along them"
            inverse = invert_information(matrix, errors)
            if len(inverse.null) or (inverse.doubts > SMOOTH).any():
                turned = along_valleys(objective, chosen, z)
                inverse, doubtful = (
                    (inverse, doubtful) if turned is None else (turned, doubtful & False)
                )
            fields, directions = uncertainty(inverse, 1.0, z, space, reason, doubtful)
            result.update(fields)
            shared = {"method": name if method and name else None}
            shared |= {"jac": jac} if isinstance(jac, str) or jac is True else {}
            result._keep(Recipe(shared, directions=directions))
    return result


def _refuse_too_large(objective: Objective, method: Method) -> None:
    count, device = len(objective.space.free), objective.bridge.place.device
    way_out = "use engine='device' or method='L-BFGS-B', with a gradient"
    if method.name in _DENSE:
        refuse_dense(count, count, f"{_OP}: {method.name.upper()}", way_out)
    most = _DIFFERENCED if str(device) == "cpu" else _DIFFERENCED // 10
    if (
        count > most
        and method.has_slopes
        and method.name
        and objective.jac is None
        and not objective.autodiff
    ):
        raise ValueError(
            f"{_OP}: each gradient would take {count:,} calls of the function. Give jac, or start "
            "on PyTorch for autodiff, and use engine='device'. To wait for it, pass jac='2-point'"
        )


def _search(objective: Objective, method: Method, constraints: list[Any]) -> Any:
    """Return the result as SciPy would give it, in the search space."""
    start = objective.space.start
    with objective.with_gradients(method.has_slopes):
        value = objective.first_call(lambda: objective(start))
    if len(value) != 1:
        raise ValueError(f"{_OP}: return one number, got {len(value)}")
    if not np.isfinite(value[0]):
        message = f"The function is {value[0]} at the start."
        return OptimizeResult(
            x=start, fun=value[0], success=False, status=-1, message=message, nfev=1, nit=0
        )
    if method.name == "newton-cg":
        method.options.setdefault("eps", np.sqrt(objective.epsilon))

    search = Costs(objective, method, constraints)
    verdict = settle(search, Point(start, value, value[0]))
    found, (z, value, _, slopes) = method.found, verdict.point
    if bool(verdict.fault) == bool(found.get("success", True)) or not found:
        found["status"] = -1 if verdict.fault else 0
    message = verdict.fault or "No step lowers the function by enough to matter."
    found.update(x=z, fun=value[0], success=not verdict.fault, message=message)
    if method.has_slopes and slopes is not None:
        gradient = slopes.matrix[0]
        if slopes.z is not z:
            with np.errstate(all="ignore"):
                gradient = search.gradient_near(verdict.point)
        found["grad" if method.name == "trust-constr" else "jac"] = gradient
        found["njev"] = search.differentiator.count
    if search.bowl is not None and isinstance(found.get("hess_inv"), np.ndarray):
        found["hess_inv"] = search.bowl.moves.T / search.bowl.bends @ search.bowl.moves
    if search.constraints is not None:
        for field in found.keys() & {"maxcv", "constr_violation"}:
            found[field] = search.constraints.excess(z).max()
    found["nfev"] = objective.calls
    return found


def _carry_options(given: dict[str, Any] | None, space: Coordinates) -> dict[str, Any]:
    options = dict(given or {})
    for name in ("eps", "finite_diff_rel_step", "scale", "offset", "direc"):
        if name in options:
            options[name] = space.per_value(options[name], np.nan, name)
    if "initial_simplex" in options:
        options["initial_simplex"] = space.points(options["initial_simplex"], "initial_simplex")
    return options
