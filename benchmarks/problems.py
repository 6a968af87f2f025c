"""The models that the recorded solvers are timed on, each with its hand-indexed twin."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, sparse

from componentvec import ComponentVector
from examples.lynx_hare import GUESS, predation

from . import pollu
from .solvers import rates_by_hand

CELLS = 250


def brusselator(t: float, state: Any, change: Any, p: Any) -> None:
    u, v = state.u, state.v
    reaction = u * u * v - p.b * u
    change.u = p.a - u + reaction + p.diffusion * np.diff(u, 2, prepend=1, append=1)
    change.v = p.diffusion * np.diff(v, 2, prepend=3, append=3) - reaction


def brusselator_by_hand(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    u, v, dy = y[:CELLS], y[CELLS:], np.empty(2 * CELLS)
    reaction = u * u * v - p[1] * u
    dy[:CELLS] = p[0] - u + reaction + p[2] * np.diff(u, 2, prepend=1, append=1)
    dy[CELLS:] = p[2] * np.diff(v, 2, prepend=3, append=3) - reaction
    return dy


def front(t: float, state: Any, change: Any, p: Any) -> None:
    u = state.u
    change.u = p.growth * u * (1 - u) + p.diffusion * np.diff(u, 2, prepend=1, append=0)


def front_by_hand(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    return p[0] * y * (1 - y) + p[1] * np.diff(y, 2, prepend=1, append=0)


def _axon(v: Any, m: Any, h: Any, n: Any, p: Any, exp: Any) -> list[Any]:
    """Hodgkin and Huxley's squid axon, J. Physiol. 117 (1952), 500."""
    return [
        p[0] - p[1] * m**3 * h * (v - 50) - p[2] * n**4 * (v + 77) - 0.3 * (v + 54.4),
        0.1 * (v + 40) / (1 - exp(-(v + 40) / 10)) * (1 - m) - 4 * exp(-(v + 65) / 18) * m,
        0.07 * exp(-(v + 65) / 20) * (1 - h) - h / (1 + exp(-(v + 35) / 10)),
        0.01 * (v + 55) / (1 - exp(-(v + 55) / 10)) * (1 - n) - 0.125 * exp(-(v + 65) / 80) * n,
    ]


def axon(t: float, u: Any, du: Any, p: Any) -> None:
    du.v, du.m, du.h, du.n = _axon(u.v, u.m, u.h, u.n, (p.current, p.sodium, p.potassium), np.exp)


def axon_by_hand(t: float, y: Any, p: Any, exp: Any = np.exp) -> list[Any]:
    return _axon(y[0], y[1], y[2], y[3], p, exp)


def robertson(t: float, u: Any, du: Any, p: Any) -> None:
    du.A, du.B, du.C = robertson_by_hand(t, (u.A, u.B, u.C), p.k)


def robertson_by_hand(t: float, y: Any, k: Any) -> list[Any]:
    slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [back - slow, slow - back - fast, fast]


class Problem(NamedTuple):
    title: str
    fun: Callable[..., None]
    start: Any
    p: Any
    t: np.ndarray
    by_hand: Callable[..., Any]
    #: SciPy's options, which give an error of about 1e-8.
    theirs: dict[str, Any]

    @property
    def is_stiff(self) -> bool:
        return bool(self.theirs["method"] != "DOP853")

    def scipy(self, **options: Any) -> np.ndarray:
        return integrate.solve_ivp(
            self.by_hand, (0, self.t[-1]), self.start.data, t_eval=self.t, args=(self.p.data,),
            **self.theirs | options,
        ).y.T  # fmt: skip

    def options(self, rtol: float) -> dict[str, Any]:
        """Return ours, with `atol` in the same proportion to `rtol` as SciPy's."""
        return {
            "t_eval": self.t, "args": (self.p,), "inplace": True, "rtol": rtol,
            "atol": rtol * self.theirs["atol"] / self.theirs["rtol"],
            "method": "Rosenbrock" if self.is_stiff else None,
        }  # fmt: skip


LYNX = Problem(
    "lynx and hare", predation, GUESS.start, GUESS[["hare", "lynx"]], np.arange(21.0),
    rates_by_hand, {"method": "DOP853", "rtol": 1e-8, "atol": 1e-8},
)  # fmt: skip
POLLU = Problem(
    "POLLU", pollu.kinetics, pollu.START, pollu.RATES, np.linspace(0, 60, 7), pollu.by_hand,
    {"method": "LSODA", "rtol": 1e-8, "atol": 1e-12},
)  # fmt: skip
AXON = Problem(
    "Hodgkin and Huxley", axon, ComponentVector(v=-65, m=0.05, h=0.6, n=0.32),
    ComponentVector(current=10, sodium=120, potassium=36), np.linspace(0, 50, 11), axon_by_hand,
    {"method": "DOP853", "rtol": 1e-8, "atol": 1e-8},
)  # fmt: skip
ROBERTSON = Problem(
    "Robertson", robertson, ComponentVector(A=1, B=0, C=0), ComponentVector(k=[0.04, 3e7, 1e4]),
    np.geomspace(1e-2, 1e5, 8), robertson_by_hand, {"method": "LSODA", "rtol": 1e-8, "atol": 1e-12},
)  # fmt: skip


def fields() -> list[Problem]:
    x, same = np.linspace(0, 1, CELLS + 2)[1:-1], sparse.eye_array(CELLS)
    near = same + sparse.eye_array(CELLS, k=1) + sparse.eye_array(CELLS, k=-1)
    band = sum(sparse.eye_array(2 * CELLS, k=k) for k in (-1, 0, 1))
    bdf, t = {"method": "BDF", "rtol": 2e-10, "atol": 2e-10}, np.linspace(0, 10, 6)
    return [
        Problem(
            "Brusselator, 500 states", brusselator,
            ComponentVector(u=1 + np.sin(2 * np.pi * x), v=np.full(CELLS, 3.0)),
            ComponentVector(a=1, b=3, diffusion=0.02 * (CELLS + 1) ** 2), t, brusselator_by_hand,
            bdf | {"jac_sparsity": sparse.block_array([[near, same], [same, near]])},
        ),
        Problem(
            "Fisher's front, 500 states", front,
            ComponentVector(u=1 / (1 + np.exp(np.linspace(-10, 40, 2 * CELLS)))),
            ComponentVector(growth=1, diffusion=100), t, front_by_hand,
            bdf | {"jac_sparsity": band},
        ),
    ]  # fmt: skip


def error(found: Any, truth: np.ndarray) -> float:
    """Compare with the largest value that each state takes, or that a field takes at all."""
    sizes = abs(truth).max(0 if truth.shape[1] < CELLS else None)
    return float(np.max(abs(np.asarray(found) - truth) / sizes))


def loosest(solver: Callable[[float], Callable[[], Any]], truth: Any, allowed: float) -> Any:
    """Return the work at the loosest tolerance that is as exact as this, by thirds of a decade."""
    for rtol in 10 ** np.arange(-6, -12, -1 / 3):
        if error((work := solver(float(rtol)))(), truth) <= allowed:
            break
    return work
