"""Telling from a function's code that it ignores its first argument."""

from __future__ import annotations

import dis
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

#: These can reach a local variable without naming it.
_INDIRECT = frozenset(["locals", "vars", "eval", "exec", "f_locals"])


def ignores_first_argument(function: Any) -> bool:
    """Return True only where that is certain."""
    position = 0
    while type(function) is not FunctionType:
        if isinstance(function, partial):
            function, position = function.func, position + len(function.args)
        elif isinstance(function, MethodType):
            function, position = function.__func__, position + 1
        elif hasattr(function, "py_func"):  # Numba's
            function = function.py_func
        elif getattr(function, "_forward_pre_hooks", None) == {}:  # a module of PyTorch's
            function = function.forward
        elif callable(function) and type(function.__call__) is MethodType:
            function = function.__call__
        else:
            return False
    return _never_reads(function.__code__, position)


@lru_cache(256)
def _never_reads(code: CodeType, position: int) -> bool:
    if position >= code.co_argcount or not _INDIRECT.isdisjoint(code.co_names):
        return False
    name = code.co_varnames[position]
    for step in dis.get_instructions(code):
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opcode in dis.haslocal and step.opname != "DELETE_FAST" and name in names:
            return False
    return name not in code.co_cellvars
