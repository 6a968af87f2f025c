"""Dtypes by name, so that one set of rules serves every back end."""

from __future__ import annotations

from enum import IntEnum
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
