"""Many sets of lynx and hare at once, at tolerances of 1e-8. The times are for each member."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate

import componentvec as cv
from examples.lynx_hare import GUESS, predation

from .measure import Effort, finished, heading, optional, race, ratio, row, spell, traced_peak
from .solvers import rates_by_hand

YEARS, START, BEST = np.arange(21.0), GUESS.start, GUESS[["hare", "lynx"]]
OPTIONS: dict[str, Any] = {"t_eval": YEARS, "rtol": 1e-8, "atol": 1e-8}
COMPILED: dict[str, Any] = {"engine": "casadi", "compile": True}
#: The slower ways solve just the first of the members, this many.
FEW = 20

#: A function, and how many members it solves.
Work = tuple[Callable[[], Any], int]


def draw(count: int) -> Any:
    return BEST * np.random.default_rng(0).uniform(0.8, 1.2, (count, BEST.size))


def ensemble(p: Any, **options: Any) -> Work:
    def work() -> Any:
        found = cv.solve_ensemble(
            predation, (0, 20), START, args=(p,), inplace=True, **OPTIONS, **options
        )
        return found.u.data

    return work, len(p)


def loop(p: Any, **options: Any) -> Work:
    solve = partial(cv.solve_ivp, predation, (0, 20), START, inplace=True, **OPTIONS, **options)
    return lambda: [solve(args=(member,)).u.data for member in p], len(p)


def by_hand(p: Any, **options: Any) -> Work:
    solve = partial(integrate.solve_ivp, rates_by_hand, (0, 20), START.data, "DOP853")
    return lambda: [solve(args=(rates,), **OPTIONS | options).y.T for rates in p.data], len(p)


def run() -> None:
    p = draw(100 if Effort.quick else 10_000)
    few = p[: 2 if Effort.quick else FEW]
    truth = np.array(by_hand(few, rtol=1e-12, atol=1e-12)[0]())

    def compare(title: str, ours: Work, against: str, baseline: Work, target: float = 0) -> None:
        begun = time.perf_counter()
        found = ours[0]()[: len(few)]
        first = spell([time.perf_counter() - begun])
        found = found.get() if hasattr(found, "get") else np.asarray(found)
        times, base = (
            [seconds / count for seconds in rounds]
            for rounds, (_, count) in zip(
                race(ours[0], baseline[0], rounds=9), (ours, baseline), strict=True
            )
        )
        error, share = np.max(abs(found - truth) / truth.max()), ratio(times, base)
        verdict = f"{target:g}×" + ", **missed**" * (share > target) if target else ""
        row(title, first, spell(times), f"{error:.0e}", against, f"{share:.3g}×", verdict)

    heading("members", "first call", "each", "error", "baseline", "ratio", "target")
    scipy, compiled = ("hand-indexed SciPy", by_hand(few)), ensemble(p, **COMPILED)
    compare(f"{len(p):,}, casadi, compiled", compiled, *scipy, 0.001)
    with ThreadPoolExecutor(2) as pool:
        two = ensemble(p, executor=pool, **COMPILED)
        compare("the same on two threads", two, "one thread", compiled, 1 / 1.6)
    if cv.is_available("cupy"):
        work, count = ensemble(p.to("cuda"), engine="casadi")
        wait = finished(lambda: None, "cupy", "cuda")
        compare("the same on a GPU", (lambda: (work(), wait())[0], count), *scipy)
    for engine, method in [
        ("casadi", None),
        ("scipy", "DOP853"),
        ("odeint", None),
        ("cyrk", "DOP853"),
    ]:
        if optional({"cyrk": "CyRK", "casadi": "casadi"}.get(engine, "scipy")):
            options = {"engine": engine, "method": method}
            ours, baseline = ensemble(few, **options), loop(few, **options)
            compare(f"{len(few)}, {engine}", ours, "a loop of `solve_ivp`", baseline, 1)

    work, count = ensemble(draw(1000 if Effort.quick else 100_000), **COMPILED)
    share = traced_peak(work) / (count * len(YEARS) * START.data.nbytes)
    print(f"\nThe memory for {count:,} members peaks at {share:.2f} times that of the result.")
