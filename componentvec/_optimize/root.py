"""`root` with names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from .._axis.compare import difference
from .._backends import Array
from .._callbacks.bridge import to_host
from .._callbacks.limits import refuse_dense
from .._callbacks.matrices import dense
from .._containers.vector import ComponentVector
from .._public import public
from .coordinates import Coordinates, spread
from .equations import Equations
from .loop import Point, settle
from .naming import relay
from .results import Result
from .searched import SearchedFunction
from .watching import watching

_V = TypeVar("_V", bound=ComponentVector)
_OP = "root"


@public
def root(
    fun: Callable[..., Any],
    x0: _V | Mapping[str, Any],
    args: Any = (),
    method: str | None = None,
    jac: Any = None,
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: dict[str, Any] | None = None,
    *,
    fixed: Any = None,
    log: Any = None,
    scale: Any = None,
    progress: bool = False,
) -> Result[_V]:
    """Find a zero of a function of a vector with `scipy.optimize.root`.

    SciPy takes the steps, in units that are chosen for it. The result is a success only if its
    point is then shown to be a root.

    Parameters
    ----------
    fun : callable
        ``fun(p, *args)``, which returns an equation for each value.
    x0 : ComponentVector or mapping
        The start.
    args, method, tol, options : optional
        As in SciPy. With no `method`, it is "hybr", and then "lm" if that finds no root.
    jac, callback : optional
        As in SciPy, but each gets the whole named vector.
    fixed, log, scale, progress : optional
        As in `least_squares`. The equations of fixed values are dropped, and are NaN in the result.

    Returns
    -------
    Result
        The fields of SciPy's result, named, with ``space``.

    Examples
    --------
    >>> res = cv.root(lambda p: {"a": p.a**2 - p.b, "b": p.b - 4}, {"a": 1, "b": 1})
    >>> res.x.data.round(6)
    array([2., 4.])
    """
    space = Coordinates(x0, _OP, None, fixed, log, scale)
    name, options = method and method.lower(), dict(options or {})
    if name in (None, "hybr", "lm"):
        refuse_dense(len(space.free), len(space.free), _OP, "use method='krylov'")
    transposed = options.pop("col_deriv", False)
    if "diag" in options:
        options["diag"] = space.per_value(options["diag"], 1, "diag")

    with watching(fun, space, progress) as watch:
        residual = SearchedFunction(watch.fun, space, _OP, args, jac=jac)
        residual.probe()
        some_fixed = len(space.free) < space.axis.size
        _check_equations(residual, space, some_fixed, name)
        kept = space.free if some_fixed else slice(None)

        def value(z: Array) -> Array:
            return np.ravel(residual(z))[kept]

        def jacobian(z: Array) -> Array:
            if residual.autodiff:
                return residual.exact_derivative(z)[kept]
            given = residual.call(jac, z) if callable(jac) else residual.evaluate(z)[1]
            is_plain = transposed and not hasattr(given, "rows")
            return dense(residual.carry(to_host(given).T if is_plain else given, z))[kept]

        def name_residual(found: Array) -> Any:
            whole = spread(found, space, np.nan) if some_fixed else np.array(found)
            return whole if residual.rows is None else space.bridge.vector(whole, residual.rows)

        search = Equations(
            residual, residual.differentiator(value, jacobian), name, tol=tol, options=options,
            callback=relay(callback, residual.named, space.vector, name_residual),
        )  # fmt: skip
        first = value(space.start)
        verdict = settle(search, Point(space.start, first, search.cost(first)))
        # SciPy's factors of the Jacobian are in the units of its run, where they help nobody.
        found = {k: v for k, v in search.found.items() if k in ("nit", "method", "status")}
        if bool(verdict.fault) == bool(search.found.get("success")) or not found:
            found["status"] = 0 if verdict.fault else 1
        found |= {"x": verdict.point.z, "success": not verdict.fault, "nfev": residual.calls}
        found |= {
            "message": verdict.fault or "The equations are met.",
            "njev": search.differentiator.count,
        }
        result: Result[_V] = watch.result(residual, found)
    result["fun"] = name_residual(verdict.point.value)
    return result


def _check_equations(
    residual: SearchedFunction, space: Coordinates, some_fixed: bool, method: str | None
) -> None:
    """Insist on an equation for each value, and if some are fixed, on knowing whose it is."""
    size, rows = space.axis.size, residual.rows
    assert residual.size is not None
    enough = residual.size == size or (residual.size > size and method == "lm" and not some_fixed)
    problem = None if rows is None else difference(space.axis, rows)
    if problem and (some_fixed or not enough):
        raise ValueError(f"{_OP}: the unknowns and the equations differ: {problem}")
    if not enough:
        raise ValueError(f"{_OP}: expected {size} equations, got {residual.size}")
