"""`differential_evolution` with names."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import numpy as np
from scipy import optimize

from .._axis.regions import refuse_first
from .._callbacks.bridge import as_vector
from .._callbacks.progress import bar
from .._containers.vector import ComponentVector
from .._public import public
from .constraints import carry_constraints
from .coordinates import Coordinates, spread
from .masks import read_mask
from .naming import relay, wants_result
from .results import Result
from .searched import SearchedFunction
from .watching import watching

_V = TypeVar("_V", bound=ComponentVector)
_OP = "differential_evolution"


@public
def differential_evolution(
    func: Callable[..., Any],
    bounds: Any,
    args: Any = (),
    *,
    x0: _V | Mapping[str, Any],
    fixed: Any = None,
    log: Any = None,
    scale: Any = None,
    progress: bool = False,
    **options: Any,
) -> Result[_V]:
    """Search for a global minimum with `scipy.optimize.differential_evolution`.

    Parameters
    ----------
    func : callable
        ``func(p, *args)``, which returns one number. If vectorized, it always gets a batch.
    bounds : mapping, pair of vectors, or SciPy's forms
        Every free value needs finite ones.
    args : tuple
        More arguments for `func`.
    x0 : ComponentVector or mapping
        Gives the names, and joins the first population.
    fixed, log, scale, progress : optional
        As in `least_squares`.
    **options
        SciPy's options.

    Returns
    -------
    Result
        The fields of SciPy's result, named, with ``space``.

    Examples
    --------
    >>> res = cv.differential_evolution(lambda p: (p.k - 2) ** 2, {"k": (0, 5)}, x0={"k": 1})
    >>> print(res.x.k.round(4))
    2.0
    """
    if scale is not None and options.get("integrality") is not None:
        raise ValueError(f"{_OP}: give scale or integrality, but not both")
    start = x0 if options.get("integrality") is None else as_vector(x0, _OP)  # it may have flags
    space = Coordinates(start, _OP, bounds, fixed, log, scale)
    space.require_bounds(_OP)

    batched = bool(options.get("vectorized"))
    options["constraints"] = carry_constraints(
        options.get("constraints"), space, order=0 if batched else 2, batched=batched
    )
    if "init" in options:
        options["init"] = space.points(options["init"], "init")
    if options.get("integrality") is not None:
        options["integrality"] = _integrality(options["integrality"], space)

    with watching(func, space, False, args) as watch, ExitStack() as stack:
        function = SearchedFunction(watch.fun, space, _OP, tuple(args), batched=batched)
        callback = relay(options.pop("callback", None), function.named, space.vector)
        if progress:  # of generations, since other processes may do the evaluations
            shown = bar(_OP, total=options.get("maxiter", 1000), unit=" generations")
            callback = _counting(callback, stack.enter_context(shown))
        try:
            found = optimize.differential_evolution(
                partial(_cost, function),
                space.bounds,
                x0=_strictly_inside(space),
                callback=callback,
                **options,
            )
        except RuntimeError as error:
            # SciPy blames `workers` for any TypeError or ValueError that the function raises.
            if error.__cause__ is None or "map-like callable" not in str(error):
                raise
            failure = error.__cause__
        else:
            elsewhere = options.get("workers", 1) != 1
            result: Result[_V] = watch.result(function, found, elsewhere=elsewhere)
            return result
        raise failure


def _cost(function: SearchedFunction, z: Any) -> Any:
    """No trial ever beats a member whose cost is NaN, so a failure counts as infinite."""
    cost = function(z)
    return np.where(np.isnan(cost), np.inf, cost)[()]


def _strictly_inside(space: Coordinates) -> Any:
    """SciPy rescales the start, and refuses one that rounding then moves past its bound."""
    margin = 4 * np.finfo(float).eps * np.maximum(abs(space.lower), abs(space.upper))
    return np.clip(space.start, space.lower + margin, space.upper - margin)


def _integrality(given: Any, space: Coordinates) -> Any:
    if isinstance(given, list | tuple) and not any(isinstance(item, str) for item in given):
        given = np.array(given, bool)
    whole = read_mask(given, space.axis, f"{_OP}: integrality")
    both = whole & spread(space.logged, space, False)
    refuse_first(both, space.axis, _OP + ": {} cannot be both an integer and on a log scale")
    return whole[space.free]


def _counting(callback: Any, shown: Any) -> Any:
    def counted(intermediate_result: Any) -> Any:
        shown.set_postfix(best=intermediate_result.fun, refresh=False)
        shown.update()
        if callback is None:
            return None
        if wants_result(callback):
            return callback(intermediate_result)
        return callback(intermediate_result.x, intermediate_result.convergence)

    return counted
