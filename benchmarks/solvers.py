"""Right-hand sides, whole solves and fits, beside hand-indexed NumPy and SciPy."""

from functools import partial
from typing import Any

import numpy as np
from scipy import integrate, optimize

import componentvec as cv
from componentvec import ComponentVector

from .measure import compare, optional, start_comparisons

ONES = np.ones((4, 3))
BLOCKS = ComponentVector(left={"x": ONES, "v": 2 * ONES}, right={"x": 3 * ONES, "v": ONES})
SCALARS = ComponentVector(lorenz={"x": 1, "y": 2, "z": 3}, lotka={"prey": 2, "predator": 1})
FIELD = ComponentVector(u=np.linspace(0, 1, 500_000), v=np.ones(500_000))


def blocks_by_hand(t: float, y: np.ndarray) -> np.ndarray:
    x1, v1 = y[0:12].reshape(4, 3), y[12:24].reshape(4, 3)
    x2, v2 = y[24:36].reshape(4, 3), y[36:48].reshape(4, 3)
    dy = np.empty(48)
    dy[0:12] = v1.ravel()
    dy[12:24] = (x2 - x1 - 0.1 * v1).ravel()
    dy[24:36] = v2.ravel()
    dy[36:48] = (x1 - x2 - 0.1 * v2).ravel()
    return dy


def blocks(t: float, u: Any, du: Any) -> None:
    du.left.x = u.left.v
    du.left.v = u.right.x - u.left.x - 0.1 * u.left.v
    du.right.x = u.right.v
    du.right.v = u.left.x - u.right.x - 0.1 * u.right.v


def scalars_by_hand(t: float, y: np.ndarray) -> np.ndarray:
    dy = np.empty(5)
    dy[0] = 10.0 * (y[1] - y[0])
    dy[1] = y[0] * (28.0 - y[2]) - y[1]
    dy[2] = y[0] * y[1] - 2.5 * y[2]
    dy[3] = y[3] * (1.5 - y[4])
    dy[4] = y[4] * (y[3] - 3.0)
    return dy


def scalars(t: float, u: Any, du: Any) -> None:
    du.lorenz.x = 10.0 * (u.lorenz.y - u.lorenz.x)
    du.lorenz.y = u.lorenz.x * (28.0 - u.lorenz.z) - u.lorenz.y
    du.lorenz.z = u.lorenz.x * u.lorenz.y - 2.5 * u.lorenz.z
    du.lotka.prey = u.lotka.prey * (1.5 - u.lotka.predator)
    du.lotka.predator = u.lotka.predator * (u.lotka.prey - 3.0)


def scalars_returning(t: float, u: Any) -> dict:
    return {
        "lorenz": {
            "x": 10.0 * (u.lorenz.y - u.lorenz.x),
            "y": u.lorenz.x * (28.0 - u.lorenz.z) - u.lorenz.y,
            "z": u.lorenz.x * u.lorenz.y - 2.5 * u.lorenz.z,
        },
        "lotka": {
            "prey": u.lotka.prey * (1.5 - u.lotka.predator),
            "predator": u.lotka.predator * (u.lotka.prey - 3.0),
        },
    }


def rates_by_hand(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    dy = np.empty(2)
    dy[0] = y[0] * (p[0] - p[1] * y[1])
    dy[1] = y[1] * (p[3] * y[0] - p[2])
    return dy


def rates(t: float, u: Any, du: Any, p: Any) -> None:
    du.hare = u.hare * (p.hare.birth - p.hare.eaten * u.lynx)
    du.lynx = u.lynx * (p.lynx.fed * u.hare - p.lynx.death)


def field_by_hand(t: float, y: np.ndarray, new: Any = np.empty) -> np.ndarray:
    u, v, dy = y[:500_000], y[500_000:], new(1_000_000)
    reaction = u * u * v - 3 * u
    dy[:500_000] = 1 - u + reaction
    dy[500_000:] = -reaction
    return dy


def field(t: float, s: Any, ds: Any) -> None:
    reaction = s.u * s.u * s.v - 3 * s.u
    ds.u = 1 - s.u + reaction
    ds.v = -reaction


def _calls(
    work: str, ours: Any, against: str, hand: Any, u: Any, target: Any = None, p: Any = None
) -> None:
    names = {"ours": ours, "hand": hand, "y": u.data, "p": p, "q": getattr(p, "data", None)}
    calls = (
        ("ours(0.0, y)", "hand(0.0, y)") if p is None else ("ours(0.0, y, p)", "hand(0.0, y, q)")
    )
    extra = () if p is None else (p,)
    np.testing.assert_allclose(
        ours(0.0, u.data, *extra), hand(0.0, u.data, *[v.data for v in extra])
    )
    compare(work, calls[0], against, calls[1], target, names=names)


def run() -> None:
    numba = optional("numba")
    start_comparisons()
    u, p = (
        ComponentVector(hare=30, lynx=4),
        ComponentVector(hare={"birth": 0.5, "eaten": 0.025}, lynx={"death": 0.8, "fed": 0.025}),
    )
    for work, fun, hand, start, target, parameters in [
        ("in place, four 4 × 3 blocks", blocks, blocks_by_hand, BLOCKS, 0.8, None),
        ("in place, five scalars", scalars, scalars_by_hand, SCALARS, 1, None),
        (
            "returning a mapping, five scalars",
            scalars_returning,
            scalars_by_hand,
            SCALARS,
            1.6,
            None,
        ),
        ("in place, two scalars and four parameters", rates, rates_by_hand, u, None, p),
        ("in place, a field of a million values", field, field_by_hand, FIELD, None, None),
    ]:
        g = cv.flat_rhs(fun, start.axis, inplace=fun is not scalars_returning)
        _calls(work, g, "hand-indexed NumPy", hand, start, target, parameters)
    zeroing = partial(field_by_hand, new=np.zeros)
    g = cv.flat_rhs(field, FIELD.axis, inplace=True)
    _calls("the same", g, "by hand, into `np.zeros`", zeroing, FIELD)
    if numba:
        for work, fun, hand, start, parameters in [
            ("Numba, five scalars", scalars, scalars_by_hand, SCALARS, None),
            ("Numba, nested, with a list and parameters", swarm, swarm_by_hand, SWARM, FORCES),
        ]:
            g = cv.flat_rhs(numba.njit(fun), start.axis, inplace=True)
            _calls(work, g, "hand-indexed NumPy", hand, start, 0.6, parameters)
            _calls("the same", g, "hand-indexed Numba", numba.njit(hand), start, None, parameters)
    _whole_problems()


SWARM = ComponentVector(
    centre={"x": [0, 1, 2], "heat": 1}, balls=[{"x": [1, 2, 3], "v": [0, 1, 0]}] * 3
)
FORCES = ComponentVector(spring={"k": 2, "damping": 0.1}, cooling=0.5)


def swarm_by_hand(t: float, y: np.ndarray, p: np.ndarray) -> np.ndarray:
    dy = np.empty(22)
    dy[0:3] = -y[0:3]
    dy[3] = -p[2] * y[3]
    for i in range(4, 22, 6):
        dy[i : i + 3] = y[i + 3 : i + 6]
        dy[i + 3 : i + 6] = p[0] * (y[0:3] - y[i : i + 3]) - p[1] * y[i + 3 : i + 6]
    return dy


def swarm(t: float, u: Any, du: Any, p: Any) -> None:
    du.centre.x[:] = -u.centre.x
    du.centre.heat = -p.cooling * u.centre.heat
    for i in range(3):
        ball = u.balls[i]
        du.balls[i].x[:] = ball.v
        du.balls[i].v[:] = p.spring.k * (u.centre.x - ball.x) - p.spring.damping * ball.v


def _whole_problems() -> None:
    same: dict[str, Any] = {"method": "RK45", "rtol": 1e-3, "atol": 1e-6, "max_step": np.inf}
    for form, fun in (("in place", scalars), ("returning", scalars_returning)):
        compare(
            f"`solve_ivp`, five scalars, {form}",
            lambda fun=fun: cv.solve_ivp(fun, (0, 5), SCALARS, inplace=fun is scalars, **same),
            "hand-indexed SciPy",
            lambda: integrate.solve_ivp(scalars_by_hand, (0, 5), SCALARS.data, **same),
            rounds=15,
        )
    t = np.linspace(0, 4, 200)
    data = 2.5 * np.exp(-1.3 * t) + 0.5 + 0.01 * np.sin(40 * t)
    start = ComponentVector(decay={"height": 1, "rate": 1}, floor=0)

    def named(p: Any) -> np.ndarray:
        return p.decay.height * np.exp(-p.decay.rate * t) + p.floor - data

    def indexed(p: np.ndarray) -> np.ndarray:
        return p[0] * np.exp(-p[1] * t) + p[2] - data

    compare(
        "`least_squares`, 200 points",
        lambda: cv.least_squares(named, start),
        "hand-indexed SciPy",
        lambda: optimize.least_squares(indexed, start.data),
        rounds=15,
    )
    compare(
        "`minimize`, the same fit",
        lambda: cv.minimize(lambda p: np.sum(named(p) ** 2), start),
        "hand-indexed SciPy",
        lambda: optimize.minimize(lambda p: np.sum(indexed(p) ** 2), start.data),
        rounds=15,
    )
