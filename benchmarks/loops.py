"""The spellings that people write inside loops, on every back end here, beside the same by hand.

The arrays are small, so on a GPU these are the host's times, and nothing waits for the device.
"""

import subprocess
import sys
import time
from importlib import import_module
from os import environ
from pathlib import Path
from typing import Any

import numpy as np

import componentvec as cv

from .measure import Effort, compare, ratio, row, spell, start_comparisons

AXIS = cv.Axis(k=(), pos=12, vel=12, heat=12)
PLACES = [("numpy", "cpu"), ("torch", "cpu"), ("torch", "cuda"), ("cupy", "cuda"), ("jax", "cpu")]

# The work, the same by hand, and the targets on NumPy and on PyTorch.
READING = [
    ("x.vel", "a[13:25]", None, 1.6),
    ("u[3]", "rows[3]", 2, 2.5),
    ("x[0]", "a[0]", 2, None),
    ("x + y", "a + b", None, 3),
    ("2 * x", "2 * a", None, 3),
    ("x @ y", "a @ b", 5, None),
]
WRITING = [
    ("x.k = 1.0", "a[0] = 1.0", None, 1.6),
    ("x.vel = v", "a[13:25] = v", None, 2.5),
    ("x.vel += v", "a[13:25] += v", 1.5, 3),
    ("z = x; z += y", "z = a; z += b", None, 3),
    ("exp(y)", "exp(b)", None, 3),
    ("x[0] = 1.0", "a[0] = 1.0", 3, 3),
    ("u[3] = x", "rows[3] = a", 5, 3),
    ("x[:] = y", "a[:] = b", 5, 3),
    ("x.update(k=1.0, vel=v)", "a[0] = 1.0; a[13:25] = v", None, 3),
]
NUMPY = [
    ("cv.replace(x, k=1.0)", "c = a.copy(); c[0] = 1.0", None, None),
    ("x.vel = numbers", "a[13:25] = numbers", 5, None),
    ("x.vel = integers", "a[13:25] = integers", 5, None),
    ("np.add(x, y, out=x)", "np.add(a, b, out=a)", 5, None),
    ("np.asarray(x)", "np.asarray(a)", None, None),
    ("np.linalg.norm(x)", "np.linalg.norm(a)", None, None),
    ("cv.zeros(axis)", "np.zeros(37)", None, None),
    ("cv.zeros_like(x)", "np.zeros_like(a)", None, None),
    ("x.copy()", "a.copy()", 4, None),
    ("flat(a)", "function(a)", 4, None),
]


def run() -> None:
    for backend, device in PLACES:
        if cv.is_available(backend, device):
            print(f"\n### {backend} on {device}")
            start_comparisons()
            _spellings(backend, device)
            if backend != "jax":
                _right_hand_sides(backend, device)
    if cv.accelerated and not Effort.quick:
        _main_example()


def _spellings(backend: str, device: str) -> None:
    x, y = (cv.zeros(AXIS, backend=backend, device=device) for _ in range(2))
    u = cv.zeros(AXIS, batch=8, backend=backend, device=device)
    names = {
        **{"x": x, "y": y, "u": u, "a": x.data, "b": y.data, "rows": u.data, "v": y.vel * 1},
        **{"cv": cv, "np": np, "axis": AXIS, "numbers": (1.0,) * 12, "integers": np.arange(12)},
        "exp": import_module("torch" if backend == "torch" else "numpy").exp,
        "flat": cv.flat_function(lambda p: p.k * p.vel[0], AXIS),
        "function": lambda a: a[0] * a[13:25][0],
    }
    cases = READING + WRITING * (backend != "jax") + NUMPY * (backend == "numpy")
    for ours, by_hand, *targets in cases:
        target = dict(zip(("numpy", "torch"), targets, strict=True)).get(backend)
        work, against = (
            f"`{text.removeprefix('z = x; ').removeprefix('z = a; ')}`" for text in (ours, by_hand)
        )
        compare(work, ours, against, by_hand, target if cv.accelerated else None, names=names)


def _right_hand_sides(backend: str, device: str) -> None:
    xp, axis = import_module(backend), cv.Axis(pos=12, vel=12, heat=12)

    def in_place(t: float, u: Any, du: Any) -> None:
        du.pos = u.vel
        du.vel = -u.pos - u.heat
        du.heat = 0.1 * u.vel

    def returning(t: float, u: Any) -> Any:
        return {"pos": u.vel, "vel": -u.pos - u.heat, "heat": 0.1 * u.vel}

    def in_place_by_hand(t: float, y: Any) -> Any:
        dy, pos, vel, heat = xp.empty_like(y), y[:12], y[12:24], y[24:]
        dy[:12] = vel
        dy[12:24] = -pos - heat
        dy[24:] = 0.1 * vel
        return dy

    def returning_by_hand(t: float, y: Any) -> Any:
        pos, vel, heat = y[:12], y[12:24], y[24:]
        return xp.concatenate([vel, -pos - heat, 0.1 * vel])

    target = {("torch", True): 3.5, ("numpy", False): 8}.get((backend, cv.accelerated))
    y = cv.zeros(axis, backend=backend, device=device).data
    for work, ours, by_hand in [
        ("three blocks, in place", cv.flat_rhs(in_place, axis, inplace=True), in_place_by_hand),
        ("three blocks, returning a mapping", cv.flat_rhs(returning, axis), returning_by_hand),
    ]:
        names = {"ours": ours, "by_hand": by_hand, "y": y}
        compare(work, "ours(0.0, y)", "by hand", "by_hand(0.0, y)", target, names=names)
    if backend == "numpy":
        names = {
            "ours": cv.flat_rhs(lambda t, u: [u.v, -u.x], cv.Axis(x=(), v=())),
            "by_hand": lambda t, y: np.array([y[1], -y[0]]),
            "y": np.ones(2),
        }
        work, target = "two scalars, returning a list", 2 if cv.accelerated else None
        compare(work, "ours(0.0, y)", "by hand", "by_hand(0.0, y)", target, names=names)


def _main_example() -> None:
    """Time the fit of lynx and hare in new interpreters, from start to finish."""
    script = Path(__file__).parents[1] / "examples/lynx_hare.py"

    def seconds(off: str) -> float:
        start, settings = time.perf_counter(), {**environ, "COMPONENTVEC_NO_EXTENSIONS": off}
        subprocess.run([sys.executable, script], check=True, capture_output=True, env=settings)
        return time.perf_counter() - start

    plain, fast = zip(*[(seconds("1"), seconds("0")) for _ in range(5)], strict=True)
    print("\n### the main example")
    start_comparisons()
    found = f"{ratio(list(plain), list(fast)):.2f}×"
    row("with no accelerator", "with it", spell(list(plain)), spell(list(fast)), found, "8×")
