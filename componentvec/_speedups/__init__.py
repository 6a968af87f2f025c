"""The accelerator: the plain NumPy cases of the commonest operations, compiled.

Python says what is right, and the accelerator only makes it fast. It gives the same result or
declines, and it makes no error message. `speedups.h` is the way into its source.
"""

from __future__ import annotations

import os
from contextlib import suppress
from importlib import import_module
from typing import Any

from .._axis.layout import Tracing

_native: Any = None
if os.environ.get("COMPONENTVEC_NO_EXTENSIONS", "0") in ("", "0"):
    with suppress(ImportError):  # it was installed without a compiler
        _native = import_module("._native", __name__)

accelerated = _native is not None
"""Whether the compiled accelerator is on. ``COMPONENTVEC_NO_EXTENSIONS=1`` turns it off."""


def attempt(operation: str, *args: Any) -> Any:
    """Call one of the functions that `module.c` lists. None means that it declined."""
    if Tracing.active() or not accelerated:
        return None
    return getattr(_native, operation)(*args)
