"""Noticing that a model's integration failed inside a fit.

A failed solve returns the rows that it has, and those may broadcast over the data without a word.
"""

from __future__ import annotations

from contextvars import ContextVar

from .._warn import warn_caller

_noted: ContextVar[list[str] | None] = ContextVar("failures", default=None)


def note_failure(message: str) -> bool:
    """Return whether anyone is listening."""
    if (noted := _noted.get()) is not None:
        noted[:] = [message]
    return noted is not None


class noting_failures:
    """Gives a list that holds the message of the last failed integration, if there was one."""

    def __enter__(self) -> list[str]:
        noted: list[str] = []
        self.token = _noted.set(noted)
        return noted

    def __exit__(self, *error: object) -> None:
        _noted.reset(self.token)


def report_failure(what: str, why: str, on_failure: str | None) -> None:
    """Raise or warn, as `on_failure` asks. A fit warns only of the point that it returns."""
    is_heard = note_failure(why)
    if on_failure == "raise":
        raise RuntimeError(f"{what} {why}")
    if on_failure is None and not is_heard:
        warn_caller(f"{what} {why}", RuntimeWarning)
