"""Numbers and arrays that write what is done with them on a tape."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from .._backends import NUMPY, backend_of
from .._callbacks.bridge import to_host
from .._containers.container import Container
from .._containers.dispatch import Operand
from .._dtypes import NUMBERS, Kind, number_kind
from .refusals import Refusal
from .tape import INPUT, Tape

_REALS = frozenset(cls for cls, kind in NUMBERS.items() if kind != Kind.COMPLEX)
_SHARING = frozenset([np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum])
_new = object.__new__

#: How to do each ufunc on single values, of which one or more is a symbol.
UFUNCS: dict[Any, Callable[..., Any]] = {}
#: What stands in for each of NumPy's functions. None means that its own code works on symbols.
FUNCTIONS: dict[Any, Callable[..., Any] | None] = {}


def node_of(value: Any, tape: Tape) -> int:
    """Return the node of a single value. A number gets a new one."""
    if isinstance(value, Symbol):
        return value.node if value.tape is tape else tape.refuse("kept")
    if type(value) not in _REALS and number_kind(value) in (None, Kind.COMPLEX):
        if getattr(value, "shape", None) == () and backend_of(value):
            return node_of(as_objects(value)[()], tape)
        tape.refuse("operand", f"a {type(value).__name__}")
    return tape.input(float(value))


def record(name: str, *values: Any, cls: type[Symbol] | None = None) -> Symbol:
    """Write down one operation on single values, of which one or more is a symbol."""
    tape = next(value.tape for value in values if isinstance(value, Symbol))
    return (cls or Symbol)(tape, tape.push((name, *[node_of(value, tape) for value in values])))


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Symbol, other: Any) -> Any:
        pair = (other, self) if reflected else (self, other)
        if isinstance(other, Symbol) or type(other) in _REALS:
            return UFUNCS[ufunc](*pair)
        return _call_ufunc(self, ufunc, "__call__", *pair)

    return method


def _arithmetic(ufunc: np.ufunc, reflected: bool = False) -> Callable[[Any, Any], Any]:
    """Like `_operator`, with no detour for the plain cases, which are most of any model."""
    name, general = ufunc.__name__, _operator(ufunc, reflected)

    def method(self: Symbol, other: Any) -> Any:
        tape = self.tape
        nodes = tape.nodes
        if type(other) is Symbol and other.tape is tape:
            node = other.node
        elif type(other) in _REALS:
            node = len(nodes)
            tape.inputs.append(float(other))
            nodes.append(INPUT)
        else:
            return general(self, other)
        result = _new(Symbol)
        result.tape, result.node = tape, len(nodes)
        if result.node >= tape.limit:
            tape.refuse("size")
        nodes.append((name, node, self.node) if reflected else (name, self.node, node))
        return result

    return method


def _call_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if method == "__call__" and not options and ufunc in UFUNCS:
        if type(inputs[0]) is np.float64 and type(self) is Symbol and ufunc in _REFLECTED:
            return _REFLECTED[ufunc](self, inputs[0])  # as in `p.k * u.x`
        for value in inputs:
            if not (isinstance(value, Symbol) or type(value) in _REALS):
                break
        else:
            return UFUNCS[ufunc](*inputs)
    (out, *_), mask = options.pop("out", (None,)), options.pop("where", True)
    if any(isinstance(value, Container | Operand) for value in (*inputs, out)):
        return NotImplemented
    if ufunc not in UFUNCS and ufunc is not np.matmul:
        refuse(inputs, "function", ufunc.__name__)
    if mask is not True and method != "__call__":
        refuse(inputs, "function", f"{ufunc.__name__}.{method} with where=")
    if any(np.asarray(array).dtype != object for array in _written(out, method, inputs)):
        refuse(inputs, "number")
    if np.dtype(options.pop("dtype", None)).kind in "iu":
        refuse(inputs, "index")
    if method in ("at", "reduceat"):  # the second input is an index
        arrays = [inputs[1] if i == 1 else as_objects(value) for i, value in enumerate(inputs)]
    else:
        arrays = [as_objects(value) for value in inputs]
    if ufunc is np.matmul:
        arrays = factors(*arrays)
    elif ufunc in _SHARING and method == "__call__":
        arrays = [_shared(*arrays), _shared(*arrays[::-1])]
    elif ufunc is np.add and method in ("reduce", "accumulate", "reduceat"):
        arrays[0] = np.asarray(_counted(arrays[0]), object)
    found = getattr(ufunc if ufunc is np.matmul else _on_objects(ufunc), method)(*arrays, **options)
    if out is None:
        return _as_result(found)
    out[...] = found if mask is True else np.where(mask, found, out)
    return out


def _shared(value: Any, other: Any) -> Any:
    """Give a number that is broadcast over symbols one input, and not one for each of them."""
    if value.ndim or isinstance(value[()], Symbol) or set(map(type, other.flat)) != {Symbol}:
        return value
    tape = other.item(0).tape
    return as_objects(Symbol(tape, node_of(value[()], tape)))


def _written(out: Any, method: str, inputs: tuple[Any, ...]) -> list[Any]:
    return [inputs[0]] if method == "at" else [] if out is None else [out]


def _call_function(self: Any, function: Any, types: Any, args: Any, options: Any) -> Any:
    if not all(issubclass(cls, Symbol | np.ndarray) for cls in types):
        return NotImplemented
    if function not in FUNCTIONS:
        refuse([self], "function", f"{function.__module__}.{function.__name__}")
    if (stand_in := FUNCTIONS[function]) is not None:
        return _as_result(stand_in(*args, **options))
    args, options = _as_arrays(args), {name: _as_arrays(v) for name, v in options.items()}
    return _as_result(np.empty(0).__array_function__(function, (np.ndarray,), args, options))


def _as_result(value: Any) -> Any:
    found = as_symbols(value)
    is_logical = type(found) is Symbols and found.size and are_conditions(found)
    return found.view(Conditions) if is_logical else found


def _as_arrays(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_arrays, value))
    return as_symbols(as_objects(value)) if isinstance(value, Symbol) else value


class Symbol:
    """One real number of a recording. To a container, it is an array with no dimensions."""

    __slots__ = ("node", "tape")
    shape, ndim, size, dtype = (), 0, 1, np.dtype(object)

    def __init__(self, tape: Tape, node: int) -> None:
        self.tape, self.node = tape, node

    __add__, __radd__ = _arithmetic(np.add), _arithmetic(np.add, True)
    __sub__, __rsub__ = _arithmetic(np.subtract), _arithmetic(np.subtract, True)
    __mul__, __rmul__ = _arithmetic(np.multiply), _arithmetic(np.multiply, True)
    __truediv__, __rtruediv__ = _arithmetic(np.divide), _arithmetic(np.divide, True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, True)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __and__ = __rand__ = _operator(np.bitwise_and)
    __or__ = __ror__ = _operator(np.bitwise_or)
    __xor__ = __rxor__ = _operator(np.bitwise_xor)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __array_ufunc__, __array_function__ = _call_ufunc, _call_function
    __iter__ = None
    # `isinstance` asks this too, so a function takes the branch that it would take on numbers.
    __class__ = property(lambda _: np.float64)

    def __neg__(self) -> Symbol:
        return Symbol(self.tape, self.tape.push(("negative", self.node)))

    def __pos__(self) -> Symbol:
        return self

    def __abs__(self) -> Symbol:
        return record("absolute", self)

    def __invert__(self) -> Any:
        return UFUNCS[np.invert](self)

    def __bool__(self) -> NoReturn:
        self.tape.refuse("branch")

    def __float__(self) -> NoReturn:
        self.tape.refuse("number")

    def __index__(self, *digits: Any) -> NoReturn:
        self.tape.refuse("index")

    __complex__ = __float__
    __int__ = __round__ = __hash__ = __index__

    def __getitem__(self, index: Any) -> Any:
        return as_symbols(as_objects(self)[index])

    def __deepcopy__(self, memo: Any) -> Symbol:
        return self

    def __repr__(self) -> str:
        return f"<symbol {self.node}>"


def _add_attributes() -> None:
    """Give a symbol those of a NumPy scalar. A `__getattr__` would slow all of its others."""

    def of_array(name: str, symbol: Symbol) -> Any:
        return getattr(as_symbols(as_objects(symbol)), name)

    for name in dir(np.generic):
        if name[0] != "_" and not hasattr(Symbol, name):
            setattr(Symbol, name, property(partial(of_array, name)))
    # For a plain array of objects, `np.exp` calls each one's method `exp`.
    for name, ufunc in vars(np).items():
        if isinstance(ufunc, np.ufunc):
            setattr(Symbol, name, property(partial(partial, ufunc)))


_add_attributes()
_REFLECTED = {
    np.add: Symbol.__radd__, np.subtract: Symbol.__rsub__,
    np.multiply: Symbol.__rmul__, np.divide: Symbol.__rtruediv__,
}  # fmt: skip


class Condition(Symbol):
    """The result of a comparison, which is 0 or 1."""

    __slots__ = ()
    __class__ = property(lambda _: np.bool_)
    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)

    def __abs__(self) -> Symbol:
        return self


def is_condition(value: Any) -> bool:
    return isinstance(value, Condition | bool | np.bool_)


def are_conditions(*arrays: Any) -> bool:
    """Tell whether these would all be boolean arrays, on which NumPy's arithmetic is logic."""
    return all(is_condition(value) for array in arrays for value in as_objects(array).flat)


def factors(a: Any, b: Any) -> list[Any]:
    """Return the operands of a matrix product as numbers."""
    if are_conditions(a, b) and np.size(a):
        refuse([a, b], "logical arrays", "a matrix product")
    return [np.asarray(_counted(as_objects(array)), object) for array in (a, b)]


class Symbols(np.ndarray[Any, Any]):
    """An array of objects, each of which is a symbol or a plain number."""

    __array_ufunc__, __array_function__ = _call_ufunc, _call_function  # type: ignore[assignment]

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if np.dtype(dtype).kind not in "fO":
            return np.not_equal(self, 0) if np.dtype(dtype).kind == "b" else np.trunc(self)
        return as_symbols(np.asarray(_counted(as_objects(self)), object))

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)

    @property  # type: ignore[misc]
    def real(self) -> Any:
        return self  # from NumPy 2.5, its own would call a private ufunc

    def clip(self, min: Any = None, max: Any = None) -> Any:  # type: ignore[override]
        return np.clip(self, min, max)


class Conditions(Symbols):
    """What would be a boolean array, and would turn any number that is stored in it into 0 or 1."""

    def __setitem__(self, index: Any, value: Any) -> None:
        for item in as_objects(value).flat:
            if not is_condition(item) and (isinstance(item, Symbol) or item not in (0, 1)):
                refuse([self, value], "store")
        super().__setitem__(index, value)

    def fill(self, value: Any) -> None:
        self[...] = value


def as_objects(value: Any) -> Any:
    """Return a number, a symbol, a list or any array as a plain NumPy array of objects."""
    if not isinstance(value, np.ndarray | Symbol) and (backend := backend_of(value)) is not None:
        if backend.is_tracked(value):
            raise Refusal("gradient")
        value = to_host(value)
    elif isinstance(value, np.ndarray) and NUMPY.dtype_of(value) in ("MaskedArray", "matrix"):
        raise Refusal("operand", f"a {type(value).__name__}")
    return np.asarray(value, object)


def as_symbols(value: Any) -> Any:
    """Give plain arrays of objects the class that records."""
    if type(value) in (list, tuple):
        return type(value)(map(as_symbols, value))
    return value.view(Symbols) if type(value) is np.ndarray and value.dtype == object else value


def refuse(values: Any, reason: str, what: str = "") -> NoReturn:
    """Refuse on the tape of the first symbol among some values and arrays."""
    for value in values:
        for item in value.flat if isinstance(value, np.ndarray) else [value]:
            if isinstance(item, Symbol):
                item.tape.refuse(reason, what)
    raise Refusal(reason, what)


@cache
def _on_objects(ufunc: np.ufunc) -> Any:
    """Return a ufunc for arrays of objects, which may hold plain numbers beside the symbols."""
    if ufunc in (np.add, np.subtract, np.multiply, np.negative):
        return ufunc  # its own loop calls the operators
    rule = UFUNCS[ufunc]

    def one(*values: Any) -> Any:
        for value in values:
            if isinstance(value, Symbol):
                return rule(*values)
        return ufunc(*values)

    return np.frompyfunc(one, ufunc.nin, 1, identity=ufunc.identity)


def _count(value: Any) -> Any:
    if type(value) is Condition:
        return Symbol(value.tape, value.node)
    return int(value) if type(value) is np.bool_ else value


#: Turns conditions into the numbers 0 and 1, which a sum adds up.
_counted = np.frompyfunc(_count, 1, 1)
