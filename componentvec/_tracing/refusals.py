"""What cannot be recorded, with the user's line and the way to write it."""

from __future__ import annotations

import linecache
import os
import traceback
from collections.abc import Iterable
from types import FrameType

import numpy as np

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INSTALLED = (os.path.dirname(os.path.dirname(np.__file__)) + os.sep, os.path.dirname(os.__file__))

REASONS = {
    "branch": (
        "Python needs a true or false here, and that changes with the time or the state. Write "
        "np.where(condition, a, b) for `if`, np.maximum and np.minimum for max() and min(), and "
        "&, | and ~ for `and`, `or`, `not` and a < x < b. To compare several values at once, join "
        "them with np.hstack, not in a list or np.array"
    ),
    "number": (
        "Python needs a plain number here, and this one changes with the time or the state. Write "
        "np.exp and its kin for math.exp, leave out float(), and store results in a list or in "
        "np.zeros_like(u.data), not in np.zeros(n)"
    ),
    "index": (
        "an index, a mask or an integer cannot depend on the time or the state. Choose with "
        "np.where, round with np.floor, and look up a table with np.interp"
    ),
    "function": (
        "{what} is not among the operations that can be recorded. Write it with operators, "
        "np.where and the common ufuncs"
    ),
    "operand": "only real numbers can be recorded, and this is {what}. Use real NumPy arrays",
    "gradient": (
        "autodiff follows this value, and would lose it here. For its gradient, put it in a vector "
        "in the args of compile_ivp. Otherwise detach it, or in a fit pass jac='2-point'"
    ),
    "sum of conditions": (
        "+ between conditions means `or` in NumPy and a count in Python. Write a | b, or 1 * a + b"
    ),
    "logical arrays": (
        "NumPy takes {what} of conditions as logic. Write that with &, | and !=, or make them "
        "numbers with 1 * a"
    ),
    "logic": "&, |, ^ and ~ take conditions. Put each comparison in brackets: (a < x) & (x < b)",
    "store": (
        "the result of a comparison holds only true and false. To store numbers, begin with "
        "1.0 * (a > b)"
    ),
    "kept": (
        "this value was kept from an earlier call. The function must depend on its arguments "
        "alone, so make what it remembers a part of the state"
    ),
    "random": (
        "two calls in a row differ here, as with a random number or a counter. Draw the numbers "
        "before the solve and pass them in args, with np.interp if they vary in time"
    ),
    "other": (
        "it works on numbers, but on symbols it fails with {what}. Write it with operators, "
        "np.where and the common ufuncs, and join values with np.hstack, not np.array"
    ),
}


class Refusal(TypeError):
    def __init__(self, reason: str, what: str = "") -> None:
        super().__init__(reason)
        self.reason, self.what = reason, what
        self.line = users_line(traceback.walk_stack(None))


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Quote the innermost line outside the libraries, or else the line of the function itself."""
    found = ""
    for frame, number in frames:
        file = frame.f_code.co_filename
        if frame.f_globals.get("__name__") == f"{__package__}.recorder":
            break
        if not file.startswith(_OURS):
            found = quote(file, number)
            if not file.startswith(_INSTALLED):
                break
    return found


def quote(file: str, number: int) -> str:
    text = linecache.getline(file, number).strip()
    return f"line {number} of {file}" + (f", `{text}`" if text else "")
