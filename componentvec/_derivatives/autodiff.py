"""Noticing where autodiff would lose a part of a derivative without a word."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .._backends import Array, backend_of
from .._callbacks.gradients import NO_AUTODIFF

# While a derivative is taken: the parameters that the input has been copied into.
_differentiating: ContextVar[list[Array] | None] = ContextVar("differentiating", default=None)


@contextmanager
def explaining_tracers() -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        is_traced = type(error).__name__ in (
            "TracerArrayConversionError",
            "ConcretizationTypeError",
        )
        if not is_traced or hasattr(error, "__notes__"):
            raise
        raise TypeError(f"solve_ivp: {NO_AUTODIFF}") from error


def differentiated(evaluate: Callable[[], Any], op: str) -> Any:
    """Make a call whose derivative is wanted, so that no part can drop out of that unseen."""
    copies: list[Array] = []
    token = _differentiating.set(copies)
    try:
        result = evaluate()
    finally:
        _differentiating.reset(token)
    backend = backend_of(result) if copies else None
    if backend and not {*map(id, copies)}.isdisjoint(map(id, backend.leaves(result))):
        raise TypeError(
            f"{op}: to_module copies the values, so autodiff cannot follow them through the "
            "model. Run it with componentvec.torch.call(model, p, ...), or pass jac='2-point'"
        )
    return result


def note_copies(parameters: Iterable[Array]) -> None:
    if (copies := _differentiating.get()) is not None:
        copies.extend(parameters)
