"""Having jobs done here, or by an executor."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from itertools import islice
from queue import SimpleQueue
from typing import Any

#: An executor holds at most this many jobs at a time. That many workers can be kept busy.
_IN_FLIGHT = 1024

#: The members that it is for; and a function and its arguments.
Job = tuple[range, tuple[Any, ...]]


def spread(
    jobs: Iterator[Job], executor: Executor | None, gather: Callable[[range, Any], Any]
) -> None:
    if executor is None:
        for span, (function, *args) in jobs:
            gather(span, function(*args))
        return
    pending: dict[Future[Any], range] = {}
    finished: SimpleQueue[Future[Any]] = SimpleQueue()
    try:
        while True:
            for span, job in islice(jobs, _IN_FLIGHT - len(pending)):
                pending[future := executor.submit(*job)] = span
                future.add_done_callback(finished.put)
            if not pending:
                return
            future = finished.get()
            gather(pending.pop(future), future.result())
    except BrokenExecutor:
        # It is failing the rest. To cancel one now kills its thread, and Python never exits.
        pending.clear()
        raise
    finally:  # after an exception or Ctrl-C, leave nothing running
        wait([future for future in pending if not future.cancel()])
