"""Copy against view: four ways to make a vector, over sizes, leaf counts and back ends."""

import statistics
import sys
from collections.abc import Callable
from typing import Any

import componentvec as cv
from componentvec import ComponentVector

from .measure import (
    Effort,
    finished,
    heading,
    optional,
    race,
    ratio,
    resident_peak,
    row,
    spell,
    traced_peak,
)

PLACES = [(name, "cpu") for name in ("numpy", "torch", "jax")]
PLACES += [(name, "cuda") for name in ("cupy", "torch", "jax")]
WAYS = ["by hand", "from leaves", "known axis", "into `out`", "wrap"]


def run(picture: str) -> None:
    sizes = [10**2, 10**4] if Effort.quick else [10**2, 10**4, 10**6, 10**8]
    print("float32. Each cell has the time, its ratio to hand concatenation, and the peak memory")
    print("in buffers. Memory is left out where it is too small for the process's size to show it.")
    results = {}
    for backend, device in PLACES:
        if not cv.is_available(backend, device):
            print(f"\nNo {backend} on {device} here.")
            continue
        heading(f"{backend} on {device}: values", "leaves", *WAYS)
        for count in (2, 100) if Effort.quick else (2, 100, 10_000):
            for size in [size for size in sizes if size >= count]:
                results[f"{backend} on {device}", count, size] = _measure(
                    backend, device, size, count
                )
    if pyplot := optional("matplotlib.pyplot"):
        _draw(pyplot, results, picture)


def _measure(backend: str, device: str, size: int, count: int) -> dict[str, float]:
    out = (
        cv.zeros(
            cv.Axis({f"w{i}": (1, size // count) for i in range(count)}),
            backend=backend,
            device=device,
            dtype="float32",
        )
        + 1
    )
    axis, data, library = out.axis, out.data, sys.modules[backend]
    tree = {name: out[name] + 0 for name in axis}
    xp = library.numpy if backend == "jax" else library
    works: dict[str, Callable[[], Any]] = dict(
        zip(
            WAYS,
            [
                lambda: xp.concatenate([leaf.ravel() for leaf in tree.values()]),
                lambda: ComponentVector(tree).data,
                lambda: cv.pack(tree, axis).data,
                lambda: cv.pack(tree, out=out).data,
                lambda: ComponentVector(data, axis).data,
            ],
            strict=True,
        )
    )
    if backend == "jax":
        del works["into `out`"]
    works = {way: finished(work, backend, device) for way, work in works.items()}
    times = dict(zip(works, race(*works.values(), rounds=7), strict=True))

    cells = dict.fromkeys(WAYS, "")
    for way, work in works.items():
        peak = _peak(work, backend, device, 4 * size)
        memory = "" if peak is None else f", {peak / (4 * size):.2f}"
        cells[way] = f"{spell(times[way])}, {ratio(times[way], times['by hand']):.2g}×{memory}"
    row(f"{size:,}", f"{count:,}", *cells.values())
    return {way: statistics.median(seconds) for way, seconds in times.items()}


def _peak(work: Callable[[], Any], backend: str, device: str, size: int) -> int | None:
    library = sys.modules[backend]
    if backend == "numpy":
        return traced_peak(work)
    if device == "cpu":
        return resident_peak(work) if size >= 10**8 else None
    if backend == "torch":
        library.cuda.reset_peak_memory_stats()
        before = library.cuda.memory_allocated()
        work()
        return library.cuda.max_memory_allocated() - before
    if backend == "cupy":
        pool = library.cuda.MemoryPool()  # it keeps whatever it has once handed out
        with library.cuda.using_allocator(pool.malloc):
            work()
        return pool.total_bytes()
    return None  # JAX cannot reset its peak


def _draw(pyplot: Any, results: dict, picture: str) -> None:
    places, counts = (list(dict.fromkeys(key[i] for key in results)) for i in (0, 1))
    figure, grid = pyplot.subplots(
        len(places),
        len(counts),
        sharex=True,
        sharey=True,
        squeeze=False,
        layout="constrained",
        figsize=(3 * len(counts), 2.3 * len(places)),
    )
    for place, axes in zip(places, grid, strict=True):
        for count, ax in zip(counts, axes, strict=True):
            found = {key[2]: times for key, times in results.items() if key[:2] == (place, count)}
            for i, way in enumerate(WAYS):
                points = [(size, times[way]) for size, times in found.items() if way in times]
                if points:
                    ax.loglog(*zip(*points, strict=True), f"C{i}.-", label=way.replace("`", ""))
            ax.set_title(f"{place}, {count:,} leaves", fontsize=10)
    figure.supxlabel("values")
    figure.supylabel("seconds")
    grid[0, 0].legend(fontsize=8)
    figure.savefig(picture, dpi=100)
    print(f"\nThe plot is in {picture}.")
