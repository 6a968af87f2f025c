"""Public names. A pickle or a traceback calls each by the module that exports it."""

from __future__ import annotations

from types import FunctionType
from typing import TypeVar

_T = TypeVar("_T")


def public(value: _T) -> _T:
    """Mark a class or function as belonging to `componentvec` or `componentvec.torch`.

    The bases of public classes are marked too, so that `help` shows no private module.
    """
    inside_torch = value.__module__.startswith("componentvec.torch.")
    value.__module__ = "componentvec.torch" if inside_torch else "componentvec"
    if isinstance(value, type):
        for member in vars(value).values():
            method = getattr(member, "__func__", member)
            if isinstance(method, FunctionType):
                method.__module__ = value.__module__
    return value
