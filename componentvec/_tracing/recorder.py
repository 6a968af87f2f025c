"""Running a right-hand side on symbols."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._axis.layout import Axis
from .._backends import NUMPY, Array, backend_of
from .._backends.base import on_host
from .._callbacks.rhs import RightHandSide
from .._containers.constructors import replace
from .._containers.container import Container, wrap
from .._packing.trees import is_record
from . import operations  # noqa: F401
from .backend import BACKEND
from .refusals import REASONS, Refusal, quote, users_line
from .symbols import Symbol, Symbols, node_of
from .tape import INPUT, MAX_NODES, Graph, Recording, Tape

#: A jump that is a function, and the time that it gets. None stands for a symbol.
JumpAt = tuple[Callable[..., Any], float | None]


class Varying(NamedTuple):
    """An argument that is recorded as symbols, so that one recording serves for any of its values.

    The first inputs of the recording are the values of these arguments, in order.
    """

    axis: Axis
    cls: type[Container]

    def on(self, tape: Tape) -> Any:
        symbols = [Symbol(tape, tape.input(0.0)) for _ in range(self.axis.size)]
        data: Array = np.fromiter(symbols, object, len(symbols)).view(Symbols)
        data.setflags(False)
        return wrap(data, self.axis, BACKEND, self.cls)


def record_rhs(
    rhs: RightHandSide,
    args: tuple[Any, ...],
    on_numbers: Callable[[], Any],
    *,
    jumps: Sequence[JumpAt] = (),
    once: bool = False,
) -> Recording:
    """Record the derivative, or raise an error that says which line cannot be recorded and why.

    `on_numbers` calls the function with real values, to tell its own faults from the recorder's.
    `once` is for a function that has been seen to repeat itself.
    """
    if rhs.axis.size >= MAX_NODES:
        raise _error(rhs, Refusal("size"))
    args = tuple(map(_on_host, args))
    first = _run(rhs, args, jumps, on_numbers)
    if once:
        return first
    second = _run(rhs, args, jumps, on_numbers)  # nothing else shows a random number
    if first.graph != second.graph or first.inputs.tobytes() != second.inputs.tobytes():
        try:  # a tape that ends at the difference stops the function on that line
            _call(rhs, args, jumps, tape := Tape(rhs.axis.size, _first_difference(first, second)))
        except Exception:
            if tape.refusal is None:
                raise
        refusal = tape.refusal or Refusal("random")
        refusal.reason = "random"
        raise _error(rhs, refusal)
    return first


def _on_host(value: Any) -> Any:
    """Bring an argument from another library to NumPy, whose arrays mix with symbols."""
    if isinstance(value, Container) and value._backend is NUMPY:
        return value
    data = value._data if isinstance(value, Container) else value
    backend = backend_of(data)
    if backend in (None, NUMPY, BACKEND) or backend.is_tracked(data):
        return value
    host = on_host(data, backend)
    return host if data is value else wrap(host, value._axis, NUMPY, type(value))


def _run(
    rhs: RightHandSide,
    args: tuple[Any, ...],
    jumps: Sequence[JumpAt],
    on_numbers: Callable[[], Any],
) -> Recording:
    tape = Tape(rhs.axis.size)
    try:
        outputs, *jumped = _call(rhs, args, jumps, tape)
    except Exception as error:
        refusal = tape.refusal or (error if isinstance(error, Refusal) else None)
        if refusal is not None:
            raise _error(rhs, refusal) from None
        failure = error
    else:
        if tape.refusal is not None:  # the function caught it, and went on some other way
            raise _error(rhs, tape.refusal)
        return Recording(Graph(tuple(tape.nodes), outputs, (*jumped,)), np.array(tape.inputs))
    on_numbers()
    is_mask = isinstance(failure, IndexError) and "ind" in str(failure)
    refusal = Refusal("index" if is_mask else "other", repr(failure))
    refusal.line = users_line(reversed(list(traceback.walk_tb(failure.__traceback__))))
    raise _error(rhs, refusal) from failure


def _call(
    rhs: RightHandSide, args: tuple[Any, ...], jumps: Sequence[JumpAt], tape: Tape
) -> list[tuple[int, ...]]:
    """Call each function once. Return the nodes of the derivative, and of each jump."""
    axis, fun = rhs.axis, getattr(rhs.fun, "py_func", rhs.fun)  # Numba keeps the Python there
    t, *values = [Symbol(tape, node) for node in range(axis.size + 1)]
    state: Array = np.fromiter(values, object, axis.size).view(Symbols)
    state.setflags(False)
    u = wrap(state, axis, BACKEND)
    args = tuple([arg.on(tape) if type(arg) is Varying else arg for arg in args])
    if rhs.inplace:
        derivative = BACKEND.zeros_like(state)
        du = wrap(derivative, axis, BACKEND)
        if (result := fun(t, u, du, *args)) is not None and result is not du:
            rhs.refuse(result)
    else:
        derivative = rhs.flatten(fun(t, u, *args), state)
    results = [derivative]
    for jump, time in jumps:
        tree = jump(t if time is None else time, u, *args)
        if not is_record(tree):
            got = type(tree).__name__
            raise TypeError(f"a jump must give a mapping of paths to increments, got {got}")
        results.append(replace(wrap(BACKEND.zeros_like(state), axis, BACKEND), tree)._data)
    return [tuple([node_of(value, tape) for value in result.tolist()]) for result in results]


def _first_difference(first: Recording, second: Recording) -> int:
    numbers = zip(first.inputs.view(np.int64), second.inputs.view(np.int64), strict=False)
    for i, (a, b) in enumerate(zip(first.graph.nodes, second.graph.nodes, strict=False)):
        if a != b or (a == INPUT and np.not_equal(*next(numbers))):
            return i
    return min(len(first.graph.nodes), len(second.graph.nodes))


def _error(rhs: RightHandSide, refusal: Refusal) -> Exception:
    if refusal.reason == "size":
        return ValueError(
            f"{rhs.op}: the function is too large to record, at more than {MAX_NODES:,} operations "
            "and numbers. Each value of an array counts, so use another engine"
        )
    code = getattr(rhs.fun, "__code__", None)
    whole = f"the function at {quote(code.co_filename, code.co_firstlineno)}" if code else ""
    reason = REASONS[refusal.reason].replace("{what}", refusal.what)
    return TypeError(
        f"{rhs.op}: cannot record {refusal.line or whole or 'the function'}: {reason}. "
        "The other engines need no recording"
    )
