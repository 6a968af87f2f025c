"""Dtypes by name, so that one set of rules serves every back end."""

from __future__ import annotations

import math
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np


class Kind(IntEnum):
    """Families of dtypes. A value can be stored in its own kind or in any later one."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


_CODES = {"?": Kind.BOOL}
_CODES |= dict.fromkeys(np.typecodes["AllInteger"], Kind.INTEGER)
_CODES |= dict.fromkeys(np.typecodes["Float"], Kind.FLOAT)
_CODES |= dict.fromkeys(np.typecodes["Complex"], Kind.COMPLEX)

#: Every dtype that a buffer may have.
KINDS: dict[str, Kind] = {np.dtype(code).name: kind for code, kind in _CODES.items()}
KINDS["bfloat16"] = Kind.FLOAT

#: NumPy's own dtypes among them. `dtype.name` takes microseconds, so it is looked up here.
NUMPY_NAMES: dict[Any, str] = {np.dtype(code): np.dtype(code).name for code in _CODES}

#: The types that count as numbers. They carry a kind, but no place and no precision.
NUMBERS: dict[type, Kind] = {np.dtype(code).type: kind for code, kind in _CODES.items()}
NUMBERS |= {bool: Kind.BOOL, int: Kind.INTEGER, float: Kind.FLOAT, complex: Kind.COMPLEX}

_INTEGER_RANGES = {
    name: (int(np.iinfo(name).min), int(np.iinfo(name).max))
    for name, kind in KINDS.items()
    if kind == Kind.INTEGER
}
# The largest finite value, and the smallest that rounds to infinity.
_FLOAT_RANGES = {
    name: (float(2**top - 2 ** (top - digits)), 2**top - 2 ** (top - digits - 1))
    for names, top, digits in [
        ("float16", 16, 11),
        ("bfloat16", 128, 8),
        ("float32 complex64", 128, 24),
        ("float64 complex128", 1024, 53),
    ]
    for name in names.split()
}


def number_kind(value: object) -> Kind | None:
    """Return the kind of a number, or None for anything else."""
    kind = NUMBERS.get(type(value))
    if kind is not None:
        return kind
    if isinstance(value, np.generic):
        return KINDS.get(value.dtype.name)
    for base in (int, float, complex):
        if isinstance(value, base):
            return NUMBERS[base]
    return None


def dtype_name(dtype: Any, op: str) -> str:
    """Return the name of a dtype given as a string or as any back end's own."""
    name = str(dtype).removeprefix("torch.")
    if name not in KINDS:
        try:
            name = np.dtype(dtype).name
        except TypeError:
            raise TypeError(f"{op}: {dtype!r} is not a dtype") from None
    if name not in KINDS:
        raise TypeError(f"{op}: expected a bool, integer, float or complex dtype, got {name}")
    return name


@cache
def epsilon(name: str) -> float:
    """Return the gap between 1 and the next value of a floating or complex dtype."""
    return 2.0**-7 if name == "bfloat16" else float(np.finfo(name).eps)


def holds_exactly(integers: Any, name: str) -> bool:
    """Tell whether the dtype `name` can store every value of a NumPy integer array."""
    if not integers.size:
        return True
    low, high = int(integers.min()), int(integers.max())
    if KINDS[name] == Kind.INTEGER:
        return bool(np.iinfo(name).min <= low and high <= np.iinfo(name).max)
    digits = 2 / epsilon(name)
    if max(-low, high) <= digits:
        return True
    if name == "float16" and max(-low, high) > np.finfo(name).max.item():
        return False
    # A larger value fits if what is left after its trailing zero bits does.
    sizes = np.abs(np.atleast_1d(integers)).astype(f"u{integers.itemsize}")
    return int((sizes // np.maximum(sizes & (~sizes + 1), 1)).max()) <= digits


def is_rounded(integer: Any, name: str) -> bool:
    """Tell whether a dtype would round an integer. One past 64 bits, as 10**23 is, is no count."""
    size = abs(int(integer)) if KINDS[name] >= Kind.FLOAT else 0
    return 256 < size < 2**64 and size // (size & -size) > 2 / epsilon(name)


def within_range(number: Any, name: str) -> Any:
    """Return a number fit to store in a dtype, or None if it would wrap around or overflow."""
    value = number.item() if isinstance(number, np.generic) else number
    if KINDS[name] == Kind.INTEGER:
        low, high = _INTEGER_RANGES[name]
        return number if low <= value <= high else None
    if isinstance(value, complex | np.complexfloating):
        real, imaginary = within_range(value.real, name), within_range(value.imag, name)
        if real is None or imaginary is None:
            return None
        return complex(real, imaginary) if isinstance(value, complex) else number
    if name not in _FLOAT_RANGES and not isinstance(value, int):
        return number
    largest, overflow = _FLOAT_RANGES.get(name, _FLOAT_RANGES["float64"])
    size = abs(value)
    if not largest < size < math.inf:
        huge = isinstance(value, int) and size >= 2**63  # PyTorch takes no such integer
        return float(value) if huge and name in _FLOAT_RANGES else number
    # Just past the largest value, a number rounds down to it. PyTorch would refuse that one.
    return math.copysign(largest, value) if size < overflow else None


def host_dtype(name: str) -> str:
    """Return the dtype of NumPy's own in which values wait to be sent to a device."""
    return "float32" if name == "bfloat16" else name
