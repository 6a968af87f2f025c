"""What has been built from recordings. Each build is found by the graph that it was built from."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, TypeVar

_T = TypeVar("_T")

#: How many builds are kept. The one that was used longest ago goes first.
MAX_BUILDS = 32
_building = threading.Lock()


def built(make: Callable[..., _T], *key: Hashable) -> _T:
    """Return ``make(*key)``, which is called only if that is not among the builds."""
    slot: list[_T] = _slot(make, *key)
    if not slot:
        with _building:  # threads that want the same one wait for it
            if not slot:
                slot.append(make(*key))
    return slot[0]


@lru_cache(MAX_BUILDS)
def _slot(*key: Any) -> list[Any]:
    return []


def _renew_lock() -> None:
    """A child would wait for ever for a build that another thread of its parent had begun."""
    global _building
    _building = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
