"""Timing and memory, side by side in one process."""

import re
import statistics
import sys
import timeit
import tracemalloc
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

Work = str | Callable[[], object]


class Effort:
    quick = False


def optional(name: str) -> Any:
    """Import a peer, or return None and leave its rows out."""
    try:
        return import_module(name)
    except ImportError:
        print(f"({name} is not installed, so its rows are left out)")
        return None


def finished(work: Callable[[], Any], backend: str, device: str) -> Callable[[], Any]:
    """Make the work wait for its device, so that all of it is timed."""
    library = sys.modules[backend]
    if backend == "jax":
        return lambda: work().block_until_ready()
    if device == "cpu":
        return work
    wait = library.cuda.synchronize if backend == "torch" else library.cuda.Device().synchronize
    return lambda: (work(), wait())


def race(*works: Work, names: dict[str, Any] | None = None, rounds: int = 41) -> list[list[float]]:
    """Time each work in turn, again and again, and return the seconds per call of each round.

    Work given as a statement runs in `names`, with no function call around it.
    """
    timers = [timeit.Timer(work, globals=names) for work in works]
    counts = []
    for timer in timers:
        timer.timeit(1)  # compile, and fill caches
        counts.append(max(1, min(int(0.004 / timer.timeit(1)), 10_000)))
    rounds = 1 if Effort.quick else rounds
    turns = [[t.timeit(n) / n for t, n in zip(timers, counts, strict=True)] for _ in range(rounds)]
    return [list(times) for times in zip(*turns, strict=True)]


def ratio(times: list[float], baseline: list[float]) -> float:
    """Take the median over rounds, so that a slow spell of the machine cancels."""
    return statistics.median(a / b for a, b in zip(times, baseline, strict=True))


def spell(times: list[float]) -> str:
    seconds = statistics.median(times)
    unit, scale = next(
        u for u in (("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3), ("s", 1)) if seconds < 999.5 * u[1]
    )
    return f"{seconds / scale:.3g} {unit}"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def start_comparisons() -> None:
    heading("work", "baseline", "time", "baseline's", "ratio", "target")


def compare(
    work: str, ours: Work, against: str, baseline: Work, target: float | None = None, **options: Any
) -> None:
    times, base = race(ours, baseline, **options)
    found = ratio(times, base)
    shown = f"{found:.2f}×" if found > 0.1 else f"{found:.2g}×"
    row(work, against, spell(times), spell(base), shown, verdict(found, target))


def verdict(found: float, target: float | None) -> str:
    return "" if target is None else f"{target:g}×" + ", **missed**" * (found > target)


def traced_peak(work: Callable[[], object]) -> int:
    """Return the most bytes that Python and NumPy held at once during the work."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def resident_peak(work: Callable[[], object]) -> int | None:
    """Return how far the process grew during the work. Only Linux tells, and only in pages."""

    def read(field: str) -> int:
        return 1024 * int(
            re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        )

    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        return None
    before = read("VmRSS")
    work()
    return read("VmHWM") - before
