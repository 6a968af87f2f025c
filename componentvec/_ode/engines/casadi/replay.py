"""Turning a recorded graph into CasADi's expressions."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from ...._extras import require
from ...._tracing.tape import INPUT, Node, ancestors

# The operations that mean the same there, by CasADi's names.
_UNARY = {name: name for name in "sqrt exp expm1 log log1p sin cos tan sinh cosh tanh".split()}
_UNARY |= {name: name for name in "sign floor ceil erf".split()}
_UNARY |= {f"arc{name}": f"a{name}" for name in "sin cos tan sinh cosh tanh".split()}
_UNARY |= {"negative": "neg", "absolute": "fabs", "logical_not": "not"}
_BINARY = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "power": "pow",
    "arctan2": "atan2", "hypot": "hypot", "fmax": "fmax", "fmin": "fmin", "less": "lt",
    "less_equal": "le", "equal": "eq", "not_equal": "ne", "logical_and": "and", "logical_or": "or",
}  # fmt: skip


def library() -> Any:
    return require("casadi", "casadi")


def replay(nodes: Sequence[Node], given: Sequence[Any], inputs: Any, wanted: Sequence[int]) -> Any:
    """Return the wanted nodes as a column. `given` has the time and then each state."""
    ca, rules, values = library(), _rules(), dict(enumerate(given))
    values.update(
        zip([i for i, n in enumerate(nodes) if n == INPUT], ca.vertsplit(inputs), strict=True)
    )
    for i in sorted(ancestors(nodes, wanted) - values.keys()):
        name, *operands = nodes[i]
        if name == "constant":
            values[i] = ca.SX(operands[0])
        elif name == "integer_power":
            values[i] = values[operands[0]] ** operands[1]
        else:
            values[i] = rules[name](*[values[j] for j in operands])
    return ca.vertcat(ca.SX(0, 1), *[values[i] for i in wanted])


@contextmanager
def hearing_interrupts() -> Iterator[None]:
    """CasADi tries each argument as one type after another, and swallows a Ctrl-C meanwhile."""
    handler, raised = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def noting(*args: Any) -> None:
        try:
            handler(*args)
        except BaseException as error:
            raised.append(error)
            raise

    signal.signal(signal.SIGINT, noting)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if raised:
            raise raised[0] from None


@cache
def _rules() -> dict[str, Callable[..., Any]]:
    ca = library()
    # These calls take an eighth of the time of the operators, which try many types in turn.
    rules: dict[str, Callable[..., Any]] = {
        name: partial(apply, getattr(ca, f"OP_{code.upper()}"))
        for apply, codes in ((ca.SX.unary, _UNARY), (ca.SX.binary, _BINARY))
        for name, code in codes.items()
    }
    add, less, at_most = rules["add"], rules["less"], rules["less_equal"]
    only_if = partial(ca.SX.binary, ca.OP_IF_ELSE_ZERO)

    def where(condition: Any, a: Any, b: Any) -> Any:
        return add(only_if(condition, a), only_if(rules["logical_not"](condition), b))

    def keeping_nan(a_wins: Any, a: Any, b: Any) -> Any:
        """Choose as NumPy does. C's `fmax` would hide a NaN, and with it a failure."""
        return where(rules["logical_or"](a_wins, rules["logical_not"](at_most(a, infinity))), a, b)

    def remainder(a: Any, b: Any) -> Any:
        """Python's has the sign of `b`, and C's that of `a`."""
        rest = ca.fmod(a, b)
        return rest + only_if(rest * ca.sign(b) < 0, b)

    def logarithm(base: float, a: Any) -> Any:
        """It is exact for a whole power of the base."""
        whole = ca.floor((rough := ca.log(a) / math.log(base)) + 0.5)
        return where(base**whole == a, whole, rough)

    infinity = ca.SX(float("inf"))
    return rules | {
        "greater": lambda a, b: less(b, a),
        "greater_equal": lambda a, b: at_most(b, a),
        "reached": lambda a, b: at_most(b, a),
        "where": where,
        "maximum": lambda a, b: keeping_nan(at_most(b, a), a, b),
        "minimum": lambda a, b: keeping_nan(at_most(a, b), a, b),
        "remainder": remainder,
        "log2": partial(logarithm, 2),
        "log10": partial(logarithm, 10),
        "scaled": lambda a, b: only_if(rules["logical_and"](a, b), rules["multiply"](a, b)),
    }
