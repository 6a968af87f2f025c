"""Choosing a buffer's back end, device and dtype, and bringing values there."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._axis.paths import describe
from .._backends import NUMPY, Array, Backend, Device, backend_of, get_backend
from .._dtypes import (
    KINDS,
    Kind,
    dtype_name,
    epsilon,
    holds_exactly,
    host_dtype,
    is_rounded,
    number_kind,
    within_range,
)
from .trees import Literal

_BYTES = {name: 2 if name == "bfloat16" else np.dtype(name).itemsize for name in KINDS}


class Place(NamedTuple):
    backend: Backend
    device: Device
    dtype: str

    def holds(self, other: Place) -> bool:
        """Tell whether an array at `other` can be used here without moving it."""
        if other.backend is not self.backend:
            return self.backend.symbolic and other.backend is NUMPY
        return self.device is None or other.device is None or self.device == other.device

    @property
    def location(self) -> str:
        """The device, or for arrays that may go anywhere, the one that they are made on."""
        return self.device or self.backend.home()

    def where(self) -> str:
        return f"{self.backend.name} on {self.device}" if self.device else self.backend.name


def place_of(array: Array, backend: Backend) -> Place:
    return Place(backend, backend.device_of(array), backend.dtype_of(array))


def complex_place(place: Place) -> Place:
    return place._replace(dtype=place.backend.promote([place.dtype, "complex64"]))


def survey(values: list[Any]) -> tuple[dict[Place, int], set[Kind]]:
    """Return the first index of each place among the arrays, and the kinds of the numbers."""
    places: dict[Place, int] = {}
    kinds: set[Kind] = set()
    for index, value in enumerate(values):
        for item in _samples(value):
            if (backend := backend_of(item)) is not None:
                places.setdefault(place_of(item, backend), index)
            elif (kind := number_kind(item)) is not None:
                kinds.add(kind)
    return places, kinds


def _samples(value: Any) -> Iterator[Any]:
    """Yield a value; or of a literal, its arrays and one number of each type."""
    if not isinstance(value, Literal):
        yield value
        return
    for item in {type(item): item for item in value.items}.values():
        if backend_of(item) is None:
            yield item
        else:
            yield from (other for other in value.items if type(other) is type(item))


def choose_place(
    places: dict[Place, int],
    kinds: set[Kind],
    op: str,
    path: Callable[[int], str],
    backend: str | None = None,
    device: Any = None,
    dtype: Any = None,
) -> Place:
    """Decide where the buffer goes and what it holds, from a `survey` and the caller's options."""
    for place, index in places.items():
        if place.dtype not in KINDS:
            raise TypeError(
                f"{op}: {describe(path(index))} must be a plain numeric array, got {place.dtype}"
            )

    def agreed(candidates: list[Place], same: Callable[[Place, Place], bool]) -> Place:
        first = next((p for p in candidates if p.device is not None), candidates[0])
        for other in candidates:
            if not same(first, other):
                first, other = sorted((first, other), key=places.__getitem__)
                raise TypeError(
                    f"{op}: {describe(path(places[first]))} is {first.where()} but "
                    f"{describe(path(places[other]))} is {other.where()}; "
                    "say where the vector goes with pack(tree, backend=..., device=...)"
                )
        return first

    if backend is not None:
        target = get_backend(backend)
    elif device is None:
        symbols_first = sorted(places, key=lambda place: not place.backend.symbolic)
        target = agreed(symbols_first, Place.holds).backend if places else NUMPY
    else:
        others = [place for place in places if place.backend is not NUMPY]
        source = agreed(others, lambda a, b: a.backend is b.backend).backend if others else NUMPY
        target = get_backend(source.counterpart(device))

    if device is not None:
        where: Device = target.device(device)
    elif native := [place for place in places if place.backend is target]:
        where = agreed(native, Place.holds).device
    else:
        gpus = {place.location for place in places if place.location.startswith("cuda")}
        stays = len(gpus) == 1 and target is not NUMPY
        where = target.device(gpus.pop()) if stays else target.default_device()

    if dtype is None:
        name = _common_dtype(target, sorted({place.dtype for place in places}), kinds)
    else:
        name = dtype_name(dtype, op)
    target.dtype(name)
    return Place(target, where, name)


def _common_dtype(backend: Backend, arrays: list[str], numbers: set[Kind]) -> str:
    inexact = [name for name in arrays if KINDS[name] >= Kind.FLOAT]
    if not inexact:
        kinds = numbers | {KINDS[name] for name in arrays}
        if kinds == {Kind.BOOL}:
            return "bool"
        if any(KINDS[name] == Kind.INTEGER for name in arrays) and max(kinds) == Kind.INTEGER:
            return backend.promote(arrays)
        inexact = [backend.default_float()]
    if Kind.COMPLEX in numbers:
        inexact.append("complex64")
    return backend.promote(inexact)


def transfer(array: Array, source: Place, target: Place) -> Array:
    """Bring an array to another back end or device, sharing its memory where possible."""
    old, new = source.backend, target.backend
    if source.dtype != target.dtype:
        array, source = _narrowed(array, source, target)
    if old is new:
        return new.move(array, target.device)
    on_gpus = all((at or "").startswith("cuda") for at in (old.location(array), target.location))
    if source.dtype == "bfloat16" and not (on_gpus and new.has_dtype("bfloat16")):
        array = old.cast(array, "float32")  # NumPy, which carries host data, does not have it
    elif target.dtype != source.dtype and not new.has_dtype(source.dtype):
        array = old.cast(array, target.dtype)
    if not on_gpus:
        return new.from_host(old.to_host(array), target.device)
    array = old.detach(array)
    if old.mutable != new.mutable:  # an immutable array must not change under its owner
        array = old.copy(array)
    return new.move(old.lend(array, new.xp.from_dlpack), target.device)


def _narrowed(array: Array, source: Place, target: Place) -> tuple[Array, Place]:
    """Cast an array before it goes to a device, unless that makes it larger. MPS has no float64."""
    old = source.backend
    dtype = target.dtype if old is target.backend else host_dtype(target.dtype)
    if _BYTES[dtype] > _BYTES[source.dtype] or target.location in ("cpu", old.location(array)):
        return array, source
    return old.cast(array, dtype), source._replace(dtype=dtype)


def admit(
    value: Any,
    place: Place,
    op: str,
    path: Callable[[], str],
    *,
    move: bool,
    cast: bool,
    bring: bool = True,
) -> Any:
    """Check that a number, array or literal may be stored at `place`, and `bring` it there.

    `move` allows it to come from elsewhere. `cast` allows it to lose a fraction or precision.
    Arrays keep their dtype, since storing them converts them without a temporary.
    """
    backend, dtype = place.backend, place.dtype
    if isinstance(value, Literal):
        return _admit_literal(value, place, op, path, move, cast, bring)

    library = backend_of(value)
    source = None if library is None else place_of(value, library)
    kind = number_kind(value) if source is None else KINDS.get(source.dtype)
    got = type(value).__name__ if source is None else source.dtype
    if kind is None:
        raise TypeError(f"{op}: {describe(path())} must be a plain numeric array, got {got}")
    if kind > KINDS[dtype] and (not cast or kind == Kind.COMPLEX):
        raise TypeError(
            f"{op}: {describe(path())} is {got}, which {dtype} cannot hold; convert it first"
        )
    if source is None:
        if (number := within_range(value, dtype)) is None:
            raise ValueError(f"{op}: {describe(path())} is out of the range of {dtype}")
        if kind == Kind.INTEGER and not cast and is_rounded(value, dtype):
            raise ValueError(
                f"{op}: {describe(path())} is {value}, which {dtype} cannot hold exactly; write "
                "it as a float if it may be rounded"
            )
        return backend.operand(number)

    if not move and not place.holds(source):
        raise TypeError(
            f"{op}: {describe(path())} is {source.where()}, but the vector is {place.where()}"
        )
    if kind == Kind.INTEGER and got != dtype and not cast:
        known = source.backend.has_values(value) and source.backend.location(value) == "cpu"
        if known and not holds_exactly(source.backend.to_host(value), dtype):
            raise ValueError(
                f"{op}: {describe(path())} has {got} values that {dtype} cannot hold exactly"
            )
    return value if source[:2] == place[:2] or not bring else transfer(value, source, place)


def _admit_literal(
    value: Literal,
    place: Place,
    op: str,
    path: Callable[[], str],
    move: bool,
    cast: bool,
    bring: bool,
) -> Array:
    backend, device, dtype = place
    extremes = _extremes(value, dtype)
    items = [admit(item, place, op, path, move=move, cast=cast) for item in extremes]
    if all(backend_of(item) is None for item in items):
        # A long literal is checked by its extremes, and is read again only if one of them moved.
        numbers = value.items
        if items != extremes:
            numbers = [admit(item, place, op, path, move=move, cast=cast) for item in numbers]
        if not bring:
            return np.array(numbers, host_dtype(dtype)).reshape(value.shape)
        return backend.numbers(numbers, dtype, device).reshape(value.shape)
    parts = [x if backend_of(x) else backend.numbers(x, dtype, device) for x in items]
    return backend.concatenate(parts, [()] * len(parts), (), dtype, device).reshape(value.shape)


def _extremes(value: Literal, dtype: str) -> list[Any]:
    """Return the items of a literal that need checking: a long one of plain reals has few."""
    if len(value.items) > 16 and set(map(type, value.items)) <= {int, float}:
        finite = [item for item in value.items if -math.inf < item < math.inf]
        ends = [min(finite, default=0), max(finite, default=0)]
        if KINDS[dtype] >= Kind.FLOAT and max(map(abs, ends)) > 2 / epsilon(dtype):
            ends += [item for item in finite if type(item) is int and is_rounded(item, dtype)][:1]
        return [*_samples(value), *ends]
    return value.items


def convert(
    data: Array, source: Backend, op: str, backend: str | None, device: Any, dtype: Any
) -> tuple[Array, Backend]:
    """Bring a whole buffer to the place that the options name, copying only if need be."""
    if str(device).removeprefix("torch.") in KINDS:
        raise TypeError(f"{op}: the first argument is a device; write to(dtype={device!r})")
    here = place_of(data, source)
    place = choose_place({here: 0}, set(), op, lambda _: "", backend, device, dtype or here.dtype)
    data = admit(data, place, op, lambda: "data", move=True, cast=True)
    return place.backend.cast(data, place.dtype), place.backend
