"""What NumPy's ufuncs and functions record. Importing this tells the symbols."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from .symbols import (
    FUNCTIONS,
    UFUNCS,
    Condition,
    Symbol,
    are_conditions,
    as_objects,
    factors,
    is_condition,
    record,
    refuse,
)

#: The ufuncs that go on a tape under their own names. All others are spelt with these.
NUMERIC = """add subtract multiply divide power negative absolute sqrt exp expm1 log log2 log10
    log1p sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh hypot
    maximum minimum fmax fmin sign floor ceil remainder""".split()
LOGICAL = """less less_equal greater greater_equal equal not_equal logical_and logical_or
    logical_not""".split()
_MAX_EXPONENT = 2**31  # beyond it, an integer is an input like any other number


def _add(a: Any, b: Any) -> Any:
    if is_condition(a) and is_condition(b):
        refuse([a, b], "sum of conditions")
    return record("add", a, b)


def _keeping_conditions(name: str, *values: Any) -> Any:
    return record(name, *values, cls=Condition if all(map(is_condition, values)) else Symbol)


def _power(a: Any, b: Any) -> Any:
    """An integer exponent is part of the graph, since a product is faster and defined at zero."""
    if isinstance(b, int | np.integer) and abs(int(b)) < _MAX_EXPONENT:
        return Symbol(a.tape, a.tape.push(("integer_power", a.node, int(b))))
    return record("power", a, b)


def _bitwise(logical: np.ufunc) -> Callable[..., Any]:
    def rule(*values: Any) -> Any:
        if not all(map(is_condition, values)):
            refuse(values, "logic")
        return logical(*values)

    return rule


def _truth(value: Any) -> Any:
    """Return a value as a condition. For any other number, that takes a comparison."""
    return value if is_condition(value) else value != 0


def _logical(name: str, *values: Any) -> Any:
    return record(name, *map(_truth, values), cls=Condition)


def _choose(condition: Any, a: Any, b: Any) -> Any:
    if not isinstance(condition, Symbol):
        return a if condition else b
    is_logical = is_condition(a) and is_condition(b)
    return record("where", _truth(condition), a, b, cls=Condition if is_logical else Symbol)


def _logaddexp(a: Any, b: Any) -> Any:
    high = np.maximum(a, b)
    return high + np.log1p(np.exp(a + b - 2 * high))


def _expit(a: Any) -> Any:
    """Neither this nor its derivative overflows, and it keeps its precision in both tails."""
    low = np.minimum(a, 0)
    return np.exp(low) / (1 + np.exp(2 * low - a))


def _rint(a: Any) -> Any:
    low = np.floor(a)
    return low + ((a - low > 0.5) | ((a - low == 0.5) & (low % 2 == 1)))  # a half goes to even


def _cbrt(a: Any) -> Any:
    return _choose(record("reached", a, 0, cls=Condition), a ** (1 / 3), -((-a) ** (1 / 3)))


UFUNCS |= {getattr(np, name): partial(record, name) for name in NUMERIC}
UFUNCS |= {
    getattr(np, name): partial(_keeping_conditions, name)
    for name in "multiply absolute maximum minimum fmax fmin".split()
}
UFUNCS |= {getattr(np, name): partial(record, name, cls=Condition) for name in LOGICAL}
UFUNCS |= {getattr(np, name): partial(_logical, name) for name in LOGICAL if "logical" in name}
UFUNCS |= {
    np.add: _add,
    np.power: _power,
    np.float_power: _power,
    np.fabs: abs,
    np.positive: lambda a: a,
    np.conjugate: lambda a: a,
    np.square: lambda a: a**2,
    np.reciprocal: lambda a: a**-1,
    np.exp2: lambda a: 2.0**a,
    np.logaddexp: _logaddexp,
    np.deg2rad: lambda a: a * (math.pi / 180),
    np.radians: lambda a: a * (math.pi / 180),
    np.rad2deg: lambda a: a * (180 / math.pi),
    np.degrees: lambda a: a * (180 / math.pi),
    np.floor_divide: lambda a, b: np.floor((a - a % b) / b + 0.5),
    np.rint: _rint,
    np.cbrt: _cbrt,
    np.trunc: lambda a: np.sign(a) * np.floor(abs(a)),
    np.heaviside: lambda a, at_zero: _choose(a == 0, at_zero, (np.sign(a) + 1) / 2),
    np.isnan: lambda a: np.logical_not(a <= math.inf),
    np.isfinite: lambda a: abs(a) < math.inf,
    np.logical_xor: lambda a, b: _truth(a) != _truth(b),
    np.bitwise_and: _bitwise(np.logical_and),
    np.bitwise_or: _bitwise(np.logical_or),
    np.bitwise_xor: _bitwise(np.logical_xor),
    np.invert: _bitwise(np.logical_not),
    special.erf: partial(record, "erf"),
    special.expit: _expit,
}

_chosen = np.frompyfunc(_choose, 3, 1)


def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) != 2:
        refuse([condition], "index")
    return _chosen(*map(as_objects, (condition, *choices)))


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(condition, choice, default)
    return default


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for bound, ufunc in (
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ):
        a = a if bound is None else ufunc(a, bound)
    return a


def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """Record the line of each interval, and a choice among them."""
    knots, values = list(as_objects(xp)), list(as_objects(fp))
    if period is not None or any(isinstance(knot, Symbol) for knot in knots):
        refuse([x, *knots, *values], "function", "np.interp with a period, or with xp that varies,")
    if not knots or len(knots) != len(values) or (np.diff(knots) < 0).any():
        raise ValueError("interp: xp must be in order, not empty, and as long as fp")

    def line(x: Any, i: int) -> Any:
        if math.isinf(knots[i]) or math.isinf(knots[i + 1]):  # it stays level with its finite end
            return values[i + 1] if math.isinf(knots[i]) else values[i]
        slope = (values[i + 1] - values[i]) / (knots[i + 1] - knots[i])
        return values[i] + slope * (x - knots[i])

    def one(x: Any) -> Any:
        found = values[0] + 0 * x  # so that NaN stays NaN
        for i, knot in enumerate(knots):
            is_last = i == len(knots) - 1
            if is_last or knot != knots[i + 1]:
                is_step = i > 0 and knot == knots[i - 1]
                is_plain = is_step or not isinstance(x, Symbol)
                reached = x >= knot if is_plain else record("reached", x, knot, cls=Condition)
                found = _choose(reached, values[i] if is_last else line(x, i), found)
        found = found if left is None else _choose(x < knots[0], left, found)
        return found if right is None else _choose(x > knots[-1], right, found)

    return np.frompyfunc(one, 1, 1)(as_objects(x))


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    if dtype is None and np.size(a) and are_conditions(a):
        dtype = bool
    if np.dtype(dtype).kind not in "fO":
        return np.full(np.shape(a) if shape is None else shape, fill_value, dtype)
    return np.broadcast_to(as_objects(fill_value), np.shape(a) if shape is None else shape).copy()


def _filled(number: float) -> Callable[..., Any]:
    return lambda a, dtype=None, **options: _full_like(a, number, dtype, **options)


def _dot(a: Any, b: Any) -> Any:
    return np.dot(*factors(a, b))


def _diff(a: Any, n: int = 1, axis: int = -1, *ends: Any, **named: Any) -> Any:
    if are_conditions(a, *ends, *named.values()) and np.size(a):
        refuse([a, *ends, *named.values()], "logical arrays", "a difference")
    named = {name: as_objects(end) for name, end in named.items()}
    return np.diff(as_objects(a), n, axis, *map(as_objects, ends), **named)


def _einsum(subscripts: Any, *operands: Any, **options: Any) -> Any:
    if not isinstance(subscripts, str):
        refuse([subscripts, *operands], "function", "np.einsum without a string of subscripts")
    if are_conditions(*operands):
        refuse(operands, "logical arrays", "an einsum")
    return np.einsum(subscripts, *map(as_objects, operands), **options)


def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    if np.shape(weights) != np.shape(a):
        refuse([a, weights], "function", "np.average with weights of another shape")
    return np.sum(np.multiply(a, weights), axis) / np.sum(weights, axis)


def _round(a: Any, decimals: int = 0) -> Any:
    return np.rint(a * 10.0**decimals) / 10.0**decimals


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_of_vectors = np.ndim(x) == 1 or isinstance(axis, int)
    if ord is None or (ord == 2 and is_of_vectors):
        return np.sqrt(np.sum(x * x, axis, keepdims=keepdims))
    if ord not in (1, math.inf) or not is_of_vectors:
        refuse([x], "function", f"this norm, of order {ord},")
    return (np.sum if ord == 1 else np.max)(abs(x), axis, keepdims=keepdims)


# These only move values about, or compute with the ufuncs above. Many others run on objects too,
# but not all of them rightly: `nan_to_num` would do nothing.
FUNCTIONS |= dict.fromkeys(
    getattr(np, name)
    for name in """sum prod mean max min amax amin any all ptp var std cumsum cumprod trace
    trapezoid outer inner tensordot kron cross convolve polyval concatenate stack hstack
    vstack column_stack append insert delete split array_split roll flip fliplr flipud pad tile
    repeat take reshape ravel squeeze expand_dims transpose swapaxes moveaxis atleast_1d atleast_2d
    broadcast_to broadcast_arrays diag diagonal tril triu copy copyto fill_diagonal shape ndim size
    may_share_memory gradient""".split()
)
FUNCTIONS |= {
    np.where: _where,
    np.select: _select,
    np.clip: _clip,
    np.interp: _interp,
    np.dot: _dot,
    np.diff: _diff,
    np.einsum: _einsum,
    np.average: _average,
    np.round: _round,
    np.around: _round,
    np.linalg.norm: _norm,
    np.full_like: _full_like,
    np.zeros_like: _filled(0.0),
    np.empty_like: _filled(0.0),
    np.ones_like: _filled(1.0),
}
