"""The back ends. Each is loaded when its first array arrives, or when it is asked for by name."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

import numpy as np

from .._dtypes import NUMBERS
from .._extras import require
from .._public import public
from .base import Array, Backend, Device
from .numpy import BACKEND as NUMPY

__all__ = [
    "ARRAY_TYPES",
    "NUMPY",
    "Array",
    "Backend",
    "Device",
    "backend_of",
    "get_backend",
    "is_available",
]

# name: (the library's array class, the extras that install it)
_LIBRARIES = {
    "torch": ("Tensor", ["torch"]),
    "cupy": ("ndarray", ["cuda12", "cuda13"]),
    "jax": ("Array", ["jax"]),
}
_by_name: dict[str, Backend] = {"numpy": NUMPY}
#: The common array classes of the back ends that are loaded, found without `isinstance`.
ARRAY_TYPES: dict[type, Backend] = dict.fromkeys(NUMPY.array_types, NUMPY)


def get_backend(name: str) -> Backend:
    if not isinstance(name, str) or (name not in _by_name and name not in _LIBRARIES):
        raise TypeError(f"backend must be 'numpy', 'torch', 'cupy' or 'jax', got {name!r}")
    if name not in _by_name:
        require(name, *_LIBRARIES[name][1])
        backend = import_module(f"{__name__}.{name}").BACKEND
        ARRAY_TYPES.update(dict.fromkeys(backend.array_types, backend))
        _by_name[name] = backend
    return _by_name[name]


def backend_of(value: object) -> Backend | None:
    """Return the back end of an array, or None for anything else."""
    cls = type(value)
    if cls in ARRAY_TYPES:
        return ARRAY_TYPES[cls]
    if cls in NUMBERS:
        return None
    if isinstance(value, np.ndarray):
        return NUMPY
    for name, (base, _) in _LIBRARIES.items():
        # A library that has not been imported cannot have made the value.
        array_type = getattr(sys.modules.get(name), base, None)
        if array_type is not None and isinstance(value, array_type):
            return get_backend(name)
    return None


@public
def is_available(backend: str, device: Any = None) -> bool:
    """Tell whether a back end can be used here.

    The answer is False, and never an exception, where there is no library, driver or GPU.

    Parameters
    ----------
    backend : {"numpy", "torch", "cupy", "jax"}
        The library.
    device : str, optional
        One of its devices, such as ``"cuda"``.

    Examples
    --------
    >>> cv.is_available("numpy"), cv.is_available("numpy", "cuda")
    (True, False)
    """
    try:
        found = get_backend(backend)
        zero = found.zeros((1,), "float32", None if device is None else found.device(device))
        found.call(zero, zero.__add__, zero)  # CuPy can allocate and yet have no compiler
    except Exception:  # a broken installation or driver can raise anything
        return False
    return True
