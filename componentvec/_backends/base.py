"""What the containers need from an array library."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from .._axis.layout import Axis
from .._axis.nodes import Shape
from .._axis.regions import Region, cut
from .._dtypes import KINDS, NUMPY_NAMES

Array: TypeAlias = Any
#: "cpu", "cuda:0" and so on. None is a wish for the default, or an array that may go anywhere.
Device: TypeAlias = str | None
ArrayMap: TypeAlias = Callable[[Array], Array]


class Reader(Protocol):
    def leaf(self, data: Array, start: int, stop: int, shape: Shape) -> Array:
        """Return the view of one leaf of a buffer."""


class Handles(NamedTuple):
    """An array's own methods, for the accelerator. Its `Handles` mirrors these, in this order."""

    types: frozenset[type]
    #: Returns what must be equal between arrays that are alike.
    kind_of: Callable[[Array], Any]
    #: Tells whether an array must be left to Python, or is None if none must.
    is_watched: Callable[[Array], bool] | None
    address: Callable[[Array], int]
    is_contiguous: Callable[[Array], bool]
    #: These write a number, and an array of the same shape, into a view.
    fill: Callable[[Array, Any], Any]
    copy: Callable[[Array, Array], Any]
    #: Returns the context in which to compute on an array, or is None if it needs none.
    context: Callable[[Array], Any] | None
    #: The largest value of each real floating dtype, and -1 for a buffer's other dtypes.
    largest: dict[Any, float]
    #: The classes of the readers that just slice an array which is not watched.
    readers: frozenset[type] = frozenset()
    #: The pointwise functions that come to `__torch_function__`, and return a new array.
    functions: frozenset[Any] = frozenset()


class Backend(ABC):
    """One array library. Dtypes and devices cross this boundary as strings.

    The defaults suit a library that behaves like NumPy.
    """

    name: str
    #: The library's namespace, for functions that all of them spell alike.
    xp: Any
    #: The classes that most of its arrays have.
    array_types: frozenset[type] = frozenset()
    #: Returns all that decides whether arrays of those classes can meet: their dtype and device.
    kind_of: Callable[[Array], Any]
    #: How the accelerator can serve those arrays, if it can. It knows NumPy's by itself.
    handles: Handles | None = None
    #: Arrays can be written in place.
    mutable = True
    #: The library whose functions act on these arrays without changing their type.
    functions = "numpy"
    #: `differentiate` and `jacobian` work.
    autodiff = False
    #: Its arrays stand for values in a recording, and mix with NumPy's, which are constants there.
    symbolic = False
    #: An index that is out of range raises.
    checks_indices = True
    #: The module of safetensors that reads and writes what `export` gives.
    safetensors = "numpy"

    def __reduce__(self) -> str:
        return "BACKEND"  # each module's one instance

    # Dtypes

    def dtype_of(self, array: Array) -> str:
        """Name an array's dtype, or whatever else makes it unfit to be a buffer."""
        return NUMPY_NAMES.get(array.dtype) or str(array.dtype.name)

    def dtype(self, name: str) -> Any:
        """Return the library's own dtype, or raise TypeError if it has none by that name."""
        try:
            return np.dtype(name)
        except TypeError:
            raise TypeError(f"{self.name} has no {name}; choose another with dtype=") from None

    def has_dtype(self, name: str) -> bool:
        try:
            self.dtype(name)
        except TypeError:
            return False
        return True

    def default_float(self) -> str:
        return "float64"

    def solver_dtype(self, name: str) -> str:
        """Return the dtype in which a solver's callbacks see a start vector of this one."""
        return name

    def promote(self, names: Sequence[str]) -> str:
        return str(self.xp.result_type(*map(self.dtype, names)).name)

    def cast(self, array: Array, dtype: str) -> Array:
        """Return `array` in another dtype, or itself if it has that one."""
        return self.compute(array, array.astype, self.dtype(dtype), copy=False)

    # Places

    @abstractmethod
    def device_of(self, array: Array) -> Device: ...

    def location(self, array: Array) -> Device:
        """Return where an array's memory is, even if it may go anywhere. None if it has none."""
        return self.device_of(array)

    @abstractmethod
    def device(self, spec: Any) -> str:
        """Spell a device the way `device_of` does, or raise if it does not exist."""

    def default_device(self) -> Device:
        return self.device(None)

    def home(self) -> str:
        """Return where new arrays are, if no device is named."""
        return self.device(None)

    def counterpart(self, device: Any) -> str:
        """Name the back end that takes over when these arrays are sent to `device`."""
        return self.name

    @abstractmethod
    def from_host(self, array: Array, device: Device) -> Array:
        """Adopt a NumPy array, sharing its memory where possible."""

    def to_host(self, array: Array) -> Array:
        """Return a NumPy array, sharing memory where possible."""
        return np.asarray(array)

    def move(self, array: Array, device: Device) -> Array:
        return array

    def lend(self, array: Array, from_dlpack: ArrayMap) -> Array:
        """Hand GPU memory to another library, with the array's own device current."""
        return self.call(array, from_dlpack, array)

    def detach(self, array: Array) -> Array:
        """Return the same memory with no autodiff history."""
        return array

    def has_values(self, array: Array) -> bool:
        """Tell a real array from one that only stands for a shape and a dtype."""
        return True

    def is_tracked(self, array: Array) -> bool:
        """Tell whether autodiff follows an array, and would lose it unnoticed on the host."""
        return False

    def leaves(self, result: Array) -> list[Array]:
        """Return the arrays that a backward pass from a result would give a gradient."""
        return []

    def export(self, array: Array) -> Array:
        """Return a host array that safetensors can write: it must be C-contiguous."""
        return np.asarray(self.to_host(array), order="C")

    def call(self, near: Array, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function so that its result lands on the device of `near`."""
        return function(*args, **kwargs)

    def compute(self, near: Array, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Like `call`, for one of the library's functions that works on the values."""
        return function(*args, **kwargs)

    def is_alike(self, value: Any, data: Array) -> bool:
        """Tell whether a value has a buffer's dtype and place, so that neither needs checking."""
        types, kind_of = self.array_types, self.kind_of
        if type(value) not in types or type(data) not in types:
            return False
        return value is data or bool(kind_of(value) == kind_of(data))

    # Making buffers

    def numbers(self, values: Any, dtype: str, device: Device) -> Array:
        """Turn a number, or evenly nested lists of numbers, into an array."""
        return self.from_host(np.array(values, self.dtype(dtype)), device)

    def operand(self, number: Any) -> Any:
        """Return a number in a form that the library's operators take."""
        return number

    def equivalent(self, function: Any) -> Any:
        """Return a function, or what stands in for it where the library has no such one."""
        return function

    def solve(self, matrix: Array, right: Array) -> Array:
        """Solve linear systems. Their batch dimensions broadcast."""
        return self.call(matrix, self.xp.linalg.solve, matrix, right)

    @abstractmethod
    def zeros(self, shape: Shape, dtype: str, device: Device) -> Array: ...

    def zeros_like(self, array: Array) -> Array:
        return self.call(array, self.xp.zeros_like, array)

    def pack_alike(
        self, values: Sequence[Any], shapes: list[Shape], dtype: str | None
    ) -> Array | None:
        """Pack in bulk if that needs no decision: one place, one dtype, and exactly these shapes.

        Otherwise return None, and the caller goes through the values one by one.
        """
        flat = self.flattened(values, shapes, dtype)
        return None if flat is None else self.join(flat, 0)

    def pack_alike_into(self, out: Array, values: Sequence[Any], shapes: list[Shape]) -> bool:
        """Like `pack_alike`, into a buffer with no batch. If it returns False, it wrote nothing."""
        return False

    def flattened(
        self, values: Sequence[Any], shapes: list[Shape], dtype: str | None
    ) -> list[Array] | None:
        """Return flat views, if the values are contiguous arrays of one kind and these shapes."""
        if not set(map(type, values)) <= self.array_types:
            return None
        name = self.dtype_of(values[0])
        if (
            len(set(map(self.kind_of, values))) > 1
            or name not in KINDS
            or dtype not in (None, name)
        ):
            return None
        if [value.shape for value in values] != shapes or not all(map(self.is_contiguous, values)):
            return None
        return [value if value.ndim == 1 else value.ravel() for value in values]

    def concatenate(
        self, parts: list[Array], shapes: list[Shape], batch: Shape, dtype: str, device: Device
    ) -> Array:
        """Copy each part, of shape ``shape`` or ``batch + shape``, once into a new buffer."""
        out = self.zeros((*batch, sum(map(math.prod, shapes))), dtype, device)
        self.fill(out, parts, shapes)
        return out

    def fill(self, out: Array, parts: list[Array], shapes: list[Shape]) -> None:
        """Like `concatenate`, into a buffer that the parts do not overlap."""
        start = 0
        for part, shape in zip(parts, shapes, strict=True):
            stop = start + math.prod(shape)
            self.write(out, cut(out, start, stop, shape), ..., part)
            start = stop

    def join(self, arrays: list[Array], axis: int, out: Array = None) -> Array:
        """Concatenate arrays of one dtype and one place, in as few launches as the library can."""
        options = {} if out is None else {"out": out}
        return self.call(arrays[0], self.xp.concatenate, arrays, axis, **options)

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous)

    def copy(self, array: Array) -> Array:
        return self.call(array, array.copy)

    def duplicate(self, array: Array, memo: dict[int, Any]) -> Array:
        """Copy for `deepcopy`, so that whatever else holds `array` gets the same copy."""
        if id(array) not in memo:
            memo[id(array)] = self.copy(array)
            memo.setdefault(id(memo), []).append(array)  # its id must not be used again
        return memo[id(array)]

    def compact(self, array: Array) -> Array:
        """Return an array that can be pickled without the rest of its base."""
        return array

    def snapshot(self, array: Array) -> Array:
        """Return a copy for a callback to keep, read-only if the library can say so."""
        return self.copy(array)

    # Reading and writing

    def reader(self, axis: Axis) -> Reader:
        """Return what cuts the leaves out of one buffer with this axis."""
        return self

    def leaf(self, data: Array, start: int, stop: int, shape: Shape) -> Array:
        return cut(data, start, stop, shape) if shape or data.ndim != 1 else data[start]

    def split(self, data: Array, sizes: list[int]) -> Sequence[Array] | None:
        """Cut all the items of a list at once, if a compiled backward would gain from that."""
        return None

    def check_write(self, data: Array, value: Any) -> str | None:
        """Say why `value` cannot be written into `data` in place, if it cannot."""
        return None

    def write(self, data: Array, target: Array, index: Any, value: Any) -> None:
        """Do ``target[index] = value``, where `target` is a view of the buffer `data`."""
        self.call(data, target.__setitem__, index, value)

    def assign(self, data: Array, regions: list[Region[Axis]], values: list[Any]) -> Array:
        """Return `data` with each value put in its region: the same array, if it is mutable."""
        for region, value in zip(regions, values, strict=True):
            self.write(data, region.view(data), ..., value)
        return data

    def overlaps(self, first: Array, second: Array) -> bool:
        """Tell whether two arrays might share memory, from their addresses alone."""
        return False

    def is_same_view(self, first: Array, second: Array) -> bool:
        """Tell whether copying one array into the other is certain to change nothing."""
        return False

    # Dispatch and derivatives

    def role(self, function: Any) -> str:
        """Classify one of the library's functions for the dispatcher."""
        return "other"

    def name_of(self, function: Any) -> str:
        return str(function.__name__)

    def swapped_operator(self) -> str | None:
        """Return the operator's method, if a compiler is passing its operands in reverse."""
        return None

    def ignored_part(self, call: Any, data: Array, axis: Axis, free: Any) -> tuple[Any, str]:
        """Make a call, and name a part of `data` in whose place it used a model's own weights."""
        return call(), ""

    def differentiate(self, function: ArrayMap, x: Array) -> tuple[Array, Array]:
        """Return a scalar function's value and gradient. Calls may nest."""
        raise NotImplementedError

    def jacobian(self, function: ArrayMap, x: Array, create_graph: bool = False) -> Array | None:
        """Return a 1-D function's Jacobian, or None if no derivative reaches `x`."""
        raise NotImplementedError


def split_device(spec: Any) -> tuple[str, int | None]:
    """Read "cuda", "gpu:1" or 1 as a platform and an index."""
    if isinstance(spec, int | np.integer):
        return "cuda", int(spec)
    platform, _, index = str(spec).partition(":")
    if index and not index.isdecimal():
        raise TypeError(f"{spec!r} is not a device")
    return "cuda" if platform == "gpu" else platform, int(index) if index else None


def on_host(array: Array, backend: Backend) -> Array:
    """Return a NumPy array in one of NumPy's own dtypes, sharing memory where possible."""
    if backend.dtype_of(array) == "bfloat16":
        array = backend.cast(array, "float32")
    return backend.to_host(array)
