"""What NumPy's and PyTorch's functions do with containers: which keep names, and how."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .._axis.compare import merge
from .._axis.layout import Axis
from .._backends import Array, Backend, backend_of
from .._dtypes import KINDS, number_kind
from .._packing.places import place_of
from .._public import public
from .container import Container

Axes = tuple[Axis | None, ...]


@public
class Operand:
    """A container whose last dimensions have names: a vector has one, a matrix two."""

    __slots__ = ()

    _buffer: Array
    _backend: Backend

    @property
    def _data(self) -> Array:
        return self._buffer

    @property
    def _axes(self) -> Axes:
        raise NotImplementedError

    def _like(self, data: Array, axes: Axes) -> Self:
        """Return a container of this kind, on this back end."""
        raise NotImplementedError


class Call:
    """One call of a function, some of whose arguments are containers."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        library: str | None = None,
    ) -> None:
        self.name, self.function, self.args, self.kwargs = name, function, args, kwargs
        #: Whose function it is. None is an operator, which every library has.
        self.library = library
        self.containers: list[Operand] = []
        #: The data of the containers, and the plain arrays, each with its back end.
        self.arrays: list[tuple[Array, Backend]] = []
        self.plain_args = self._unwrap(args)
        self.plain_kwargs = {key: self._unwrap(value) for key, value in kwargs.items()}
        for _, backend in self.arrays:
            if backend.symbolic and self.containers:  # the result belongs to the recording
                first: Any = self.containers[0]
                self.containers[0] = first._rebuild(first._data, first._axes, backend)

    def _unwrap(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)([self._unwrap(item) for item in value])
        if isinstance(value, Operand):
            self.containers.append(value)
            value = value._data
        if (backend := backend_of(value)) is not None:
            self.arrays.append((value, backend))
        return value

    def run(self) -> Any:
        """Call the function on the buffers."""
        first = self.containers[0]
        function = first._backend.equivalent(self.function)
        return first._backend.compute(
            first._buffer, function, *self.plain_args, **self.plain_kwargs
        )

    def check_places(self) -> None:
        """Insist that the function and every array belong where the first container is."""
        first = self.containers[0]
        place = place_of(first._buffer, first._backend)
        if self.library is not None and self.library != place.backend.functions:
            raise TypeError(
                f"{self.name}: this is a {self.library} function, but the data is "
                f"{place.where()}; use that library's own, or move the data with to()"
            )
        for data, backend in self.arrays:
            other = place_of(data, backend)
            if not place.holds(other):
                raise TypeError(
                    f"{self.name}: one operand is {place.where()} and another {other.where()}"
                )
            if other.dtype not in KINDS:
                raise TypeError(f"{self.name}: expected a plain numeric array, got {other.dtype}")

    def axes(self) -> Axes:
        """Return the names that all the containers share."""
        axes = self.containers[0]._axes
        for value in self.containers[1:]:
            if len(value._axes) != len(axes):
                raise TypeError(
                    f"{self.name}: elementwise arithmetic between a matrix and a vector could "
                    "mean rows or columns; use x.data for columns, or x.data[:, None] for rows"
                )
            axes = tuple(shared(a, b, self.name) for a, b in zip(axes, value._axes, strict=True))
        return axes


def shared(first: Axis | None, second: Axis | None, op: str) -> Axis | None:
    """Merge the names of two dimensions, either of which may have none."""
    if first is None or second is None:
        return second if first is None else first
    return merge(first, second, op)


def is_operand(value: Any) -> bool:
    return (
        isinstance(value, Operand)
        or number_kind(value) is not None
        or backend_of(value) is not None
    )


def check_operand(value: Any, op: str) -> None:
    """Refuse all but a number, an array and a container."""
    if not is_operand(value):
        raise TypeError(
            f"{op}: the other operand must be a number, an array or a vector with an equal axis, "
            f"got {type(value).__name__}"
        )


def if_alike(x: Any, operands: Any) -> list[Any] | None:
    """Return the operands with each vector's data in its place, if they leave nothing to check.

    So each must be a real number, or have the axis, shape, dtype and place of the vector `x`.
    """
    if not isinstance(x, Container):
        return None
    axis, backend, data, found = x._axis, x._backend, x._data, []
    shape = getattr(data, "shape", ())
    if shape[-1:] != axis._shape or not backend.is_alike(data, data):
        return None
    for value in operands:
        if value is x:
            value = data
        elif type(value) not in (float, int):
            if isinstance(value, Operand) and isinstance(value, Container) and value._axis is axis:
                value = value._data
            if not backend.is_alike(value, data) or value.shape not in (shape, ()):
                return None
        found.append(value)
    return found


def _check_shapes(call: Call, axes: Axes) -> None:
    """Insist that the arrays broadcast, and never by stretching a named dimension."""
    arrays = [array for array, _ in call.arrays]
    for back in range(1, max([0, *[array.ndim for array in arrays]]) + 1):
        axis = axes[-back] if back <= len(axes) else None
        size = 1 if axis is None else axis.size
        for array in arrays:
            length = array.shape[-back] if back <= array.ndim else 1
            if size == 1 and axis is None:
                size = length
            elif length != size and length != 1:
                shapes = " and ".join([str(tuple(array.shape)) for array in arrays])
                raise ValueError(
                    f"{call.name}: the shapes {shapes} do not match: "
                    f"dimension {-back} must be {size} or 1, got {length}"
                )


def _pointwise(call: Call) -> Any:
    for value in (*call.args, *[v for k, v in call.kwargs.items() if k not in ("out", "shape")]):
        if isinstance(value, list | tuple | dict | Container):
            check_operand(value, call.name)
    call.check_places()
    axes = call.axes()
    _check_shapes(call, axes)
    return _named(
        call.name, call.containers[0], call.run(), axes, call.args, call.kwargs.get("out")
    )


def _named(op: str, first: Operand, result: Any, axes: Axes, args: Any, out: Any = None) -> Any:
    """Return what a pointwise function gives the user, from what it gave for the buffers."""
    if (op.endswith("_") and not op.endswith("__")) or op.startswith("__i"):  # it works in place
        return args[0]
    if isinstance(result, tuple):
        return tuple(
            _name(op, first, data, axes) if given is None else given
            for data, given in zip(result, out or [None] * len(result), strict=True)
        )
    if out is not None:
        return out[0] if isinstance(out, tuple) else out
    return _name(op, first, result, axes)


def _name(op: str, first: Operand, data: Any, axes: Axes) -> Operand:
    if backend_of(data) is not first._backend or first._backend.dtype_of(data) not in KINDS:
        raise TypeError(f"{op}: the result is not a numeric {first._backend.name} array")
    for back, axis in enumerate(axes[::-1], 1):
        if back > data.ndim or (axis is not None and data.shape[-back] != axis.size):
            raise ValueError(f"{op}: the result's shape {data.shape} does not fit the axis")
    return first._like(data, axes)


def _where(call: Call) -> Any:
    return _pointwise(call) if len(call.args) + len(call.kwargs) > 1 else call.run()


def _stack(call: Call) -> Any:
    call.library = None
    call.check_places()
    axes, first = call.axes(), call.containers[0]
    options = dict(call.kwargs)
    args = call.args or (options.pop("arrays", None) or options.pop("tensors"),)
    position = options.pop("axis", options.pop("dim", (*args, 0)[1]))
    ndim = first._data.ndim + 1
    if ndim - len(axes) <= position < ndim or -len(axes) <= position < 0:
        raise ValueError(
            f"{call.name}: the new dimension must come before the named ones, got {position}"
        )
    arguments = (args[0], position, *args[2:])
    result = Call(call.name, first._backend.xp.stack, arguments, options).run()
    out = options.get("out")
    return _name(call.name, first, result, axes) if out is None else out


def _join(call: Call) -> Any:
    """Joining along a batch keeps the names. Along named values it gives a plain array."""
    name, named = call.name, [(x._data.ndim, x._axes) for x in call.containers]
    ndim, axes = named[0]
    position: int | None
    if name.endswith("stack"):
        position = {"hstack": 1, "column_stack": 1, "dstack": 2}.get(name, 0)
    else:
        place, default = {"append": (2, None), "insert": (3, None)}.get(name, (1, 0))
        given = call.kwargs.get("axis", call.kwargs.get("dim", default))
        position = call.args[place] if len(call.args) > place else given
    if position is None or not -ndim <= position < ndim or ndim == 1:
        # All that stack, but for `hstack`, give single vectors a new dimension and so pair them.
        return _aligned(call) if name.endswith("stack") and name != "hstack" else call.run()
    if (back := position % ndim - ndim) < -len(axes):
        axes, result, first = call.axes(), call.run(), call.containers[0]
        if (out := call.kwargs.get("out")) is not None:
            return out
        return _name(name, first, result, axes) if backend_of(result) is first._backend else result
    others = [(-i, own[-i]) for _, own in named for i in range(1, len(own) + 1) if -i != back]
    _check_labels(call, others)
    return call.run()


def paired(call: Call) -> Any:
    """A plain result, from a function that pairs the values of its operands by position."""
    if len(call.containers) > 1:
        call.library = None
        call.check_places()
        if len({len(value._axes) for value in call.containers}) == 1:
            call.axes()
    return call.run()


def _aligned(call: Call) -> Any:
    """Like `paired`, for a function where a vector of another length has another part to play."""
    vectors = [value for value in call.containers if isinstance(value, Container)]
    _check_labels(call, [(x._axis.size, x._axis) for x in vectors])
    return call.run()


def _tensordot(call: Call) -> Any:
    summed = call.kwargs.get("axes", call.kwargs.get("dims", (*call.args[2:], 2)[0]))
    return _aligned(call) if summed == 1 else call.run()


def _einsum(call: Call) -> Any:
    """A plain result. Dimensions with the same subscript must have the same names."""
    first, *rest = call.args
    if isinstance(first, str):
        inputs, _, output = first.replace(" ", "").replace("...", ".").partition("->")
        operands = rest[0] if len(rest) == 1 and isinstance(rest[0], list | tuple) else rest
        terms = [*zip(operands, inputs.split(","), strict=False), (call.kwargs.get("out"), output)]
    else:
        terms = [*zip(call.args[::2], call.args[1::2], strict=False)]
    labels = [
        pair
        for value, subscripts in terms
        if isinstance(value, Operand)
        for pair in zip(subscripts[::-1], value._axes[::-1], strict=False)
    ]
    _check_labels(call, labels)
    return call.run()


def _check_labels(call: Call, labelled: list[tuple[Any, Axis | None]]) -> None:
    found: dict[Any, Axis | None] = {}
    for label, axis in labelled:
        found[label] = shared(found.get(label), axis, call.name)


#: What to do for each role that a back end gives a function. The matrix adds its own.
HANDLERS: dict[str, Callable[[Call], Any]] = {
    "pointwise": _pointwise,
    "where": _where,
    "stack": _stack,
    "join": _join,
    "paired": paired,
    "aligned": _aligned,
    "tensordot": _tensordot,
    "einsum": _einsum,
}


def dispatch(role: str, call: Call) -> Any:
    if not call.containers:  # the container is inside something that cannot be rebuilt
        raise TypeError(f"{call.name}: pass vectors directly, or in a list or tuple")
    return HANDLERS[role](call) if role in HANDLERS else call.run()


def call_function(
    x: Any, role: str, name: str, function: Any, args: Any, kwargs: dict[str, Any], library: str
) -> Any:
    """Call one of a library's functions. `x` is an argument that is likely to be a container."""
    is_plain = role == "pointwise" and not kwargs and isinstance(x, Operand)
    if is_plain and x._backend.functions == library and (plain := if_alike(x, args)) is not None:
        return _named(name, x, x._backend.compute(x._buffer, function, *plain), x._axes, args)
    return dispatch(role, Call(name, function, args, kwargs, library))


def ufunc_role(ufunc: np.ufunc, method: str, backend: Backend) -> str:
    if method != "__call__":
        return "aligned" if method in ("reduce", "accumulate") else "other"
    return "pointwise" if ufunc.signature is None else backend.role(ufunc)
