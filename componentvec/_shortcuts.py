"""A faster way to what cannot be cached, such as a scalar or a tensor's view, on Python 3.11.

Each read of one goes to `__getattr__`. Python 3.11 builds an `AttributeError` before it calls
that, which takes most of the time; later versions do not. So a name that is read with the dot gets
a descriptor that skips the exception. It holds only the name, and means what `__getattr__` would.
"""

from __future__ import annotations

import sys
from abc import ABCMeta
from typing import Any

from ._axis import Tracing
from ._named import component

_LIMIT = 1024 if sys.version_info < (3, 12) else 0


class _Unlisted(ABCMeta):
    """Keeps them out of `dir`. It is an `ABCMeta`, so that a vector class can also be an ABC."""

    def __dir__(cls) -> list[str]:
        shortcuts = vars(Shortcuts)
        return [name for name in super().__dir__() if name not in shortcuts or hasattr(cls, name)]


class Shortcuts(metaclass=_Unlisted):
    """The last base class of a vector, which holds the descriptors."""

    __slots__ = ()


class _Shortcut:
    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, x: Any, cls: type) -> Any:
        if x is None:
            raise AttributeError(f"type object {cls.__name__!r} has no attribute {self.name!r}")
        if scalar := x._scalars.get(self.name):
            return scalar[0][scalar[1]]
        if self.name in x._axis._entries:
            return component(x, self.name)
        return x.__getattr__(self.name)


def remember(name: str) -> None:
    if (
        _LIMIT
        and not Tracing.active()
        and name not in vars(Shortcuts)
        and len(vars(Shortcuts)) < _LIMIT
    ):
        setattr(Shortcuts, name, _Shortcut(name))
