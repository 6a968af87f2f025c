"""Noticing that a model's integration failed inside a fit.

A failed solve returns the rows that it has, and those may broadcast over the data without a word.
"""

from __future__ import annotations

from contextvars import ContextVar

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
