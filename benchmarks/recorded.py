"""Recorded models beside hand-indexed SciPy, heyoka and jitted diffrax.

Each solver gets the loosest tolerance at which it is as exact as SciPy.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import componentvec as cv
from componentvec._ode.compiled.source import BOTH, source

from . import peers
from .measure import Effort, heading, optional, race, ratio, row, spell, verdict
from .problems import AXON, LYNX, POLLU, Problem, error, fields, loosest

#: The most that the ratio to SciPy should be.
TARGETS = {
    (LYNX.title, "`compile_ivp`"): 0.003,
    (LYNX.title, "`compile_ivp`, a member"): 0.001,
    (LYNX.title, "`compile=True`"): 0.03,
    (POLLU.title, "`compile_ivp`"): 0.008,
    (POLLU.title, "`compile_ivp`, a member"): 0.002,
    (AXON.title, "`compile_ivp`, a member"): 0.002,
}


def compiled(problem: Problem, rtol: float, p: Any) -> Callable[[], Any]:
    solve = cv.compile_ivp(problem.fun, (0, problem.t[-1]), problem.start, **problem.options(rtol))
    return partial(solve, problem.start, cv.ComponentVector(p, problem.p.axis))


def traced(problem: Problem, compile: bool, rtol: float, p: Any) -> Callable[[], Any]:
    options = problem.options(rtol) | {"engine": "casadi", "compile": compile}
    return lambda: cv.solve_ivp(problem.fun, (0, problem.t[-1]), problem.start, **options).u


def run() -> None:
    has_casadi = optional("casadi")
    others = [name for name in ("heyoka", "diffrax") if optional(name)]
    heading("problem", "solver", "first call", "time", "error", "to hand-indexed SciPy", "target")
    for problem in [LYNX, POLLU] if Effort.quick else [LYNX, POLLU, AXON, *fields()]:
        is_small = problem.start.size < 100
        solvers: dict[str, Any] = {"`compile_ivp`": partial(compiled, problem)}
        for name in others if is_small and not (Effort.quick and problem.is_stiff) else ():
            if name == "diffrax" or not problem.is_stiff:
                solvers[name] = getattr(peers, name)(problem)
        batched = {f"{name}, a member": solver for name, solver in solvers.items() if is_small}
        solvers["`compile=True`"] = partial(traced, problem, True)
        if has_casadi:
            solvers["interpreted"] = partial(traced, problem, False)
        truth = problem.scipy(rtol=1e-13, atol=1e-20 if is_small else 1e-14)
        theirs = error(problem.scipy(), truth)
        row(
            problem.title,
            "SciPy",
            "",
            spell(race(problem.scipy, rounds=3)[0]),
            f"{theirs:.0e}",
            "",
            "",
        )
        for name, solver in (solvers | batched).items():
            _row(
                problem,
                name,
                solver,
                truth,
                theirs,
                _count(problem, name) if name in batched else 0,
            )
    _nvrtc()


def _count(problem: Problem, name: str) -> int:
    return 8 if Effort.quick else 64 if problem.is_stiff and "diffrax" in name else 10_000


def _row(problem: Problem, name: str, solver: Any, truth: Any, allowed: float, count: int) -> None:
    p = problem.p.data
    if count:  # the first member is the problem itself
        p = np.vstack([p, p * np.random.default_rng(0).uniform(0.8, 1.2, (count - 1, len(p)))])
    works = {}

    def own(rtol: float) -> Callable[[], Any]:
        def first_member() -> Any:
            return np.asarray(work())[0] if count else work()

        works[first_member] = work = solver(rtol, p)
        return first_member

    begun = time.perf_counter()
    own(1e-6)()
    first, checked = time.perf_counter() - begun, loosest(own, truth, allowed)
    times, base = race(works[checked], problem.scipy, rounds=5 if count else 21)
    times = [seconds / (count or 1) for seconds in times]
    found = ratio(times, base)
    row(
        problem.title, name, spell([first]), spell(times), f"{error(checked(), truth):.0e}",
        f"{found:.2g}×", verdict(found, TARGETS.get((problem.title, name))),
    )  # fmt: skip


def _nvrtc() -> None:
    """Time NVIDIA's compiler, which needs no GPU, on the kernel with both methods."""
    if not (nvrtc := optional("cupy_backends.cuda.libs.nvrtc")):
        return
    for problem in LYNX, POLLU:
        model = compiled(problem, 1e-8, problem.p.data).func._solver.model  # type: ignore[attr-defined]
        begun = time.perf_counter()
        text, _ = source(model._replace(method=BOTH), "kernel.cu")
        nvrtc.compileProgram(nvrtc.createProgram(text, "kernel.cu", [], []), ["-arch=sm_90"])
        print(f"\nNVRTC builds {problem.title} in {spell([time.perf_counter() - begun])}.")
