"""What the pickles in data/ were made from, and the functions and classes that they name.

Each release has a folder there, named for its commit. c707419 wrote `SAMPLES`, 89b2434 those and
`ADDITIONS`, and 1f97615 `LATER_ADDITIONS` too. Never write them again.
"""

import warnings
from functools import partial

import numpy as np

import componentvec as cv
from componentvec import Axis, ComponentVector

AXIS = Axis(k=(), g={"v": 2})
TIMES = np.linspace(0, 2, 9)


class Point(cv.Struct):
    x: float
    y: float = 2


class Scene(cv.Struct):
    centre: Point
    others: list[Point]


def decay(t, u):
    return {"g": {"v": -u.g.v}, "k": 0 * u.k + 1}


def decay_in_place(t, u, du):
    du.k = 1
    du.g.v[:] = -u.g.v


def summary(x):
    """The order of its keys depends on its input, so the order of the first call matters."""
    parts = {"total": x.g.v.sum(), "k": x.k}
    return parts if x.k > 0 else dict(reversed(parts.items()))


def residual(p):
    return p.height * np.exp(-p.rate * TIMES) + p.floor - 3 * np.exp(-2 * TIMES) - 0.01 * TIMES


def loss(p):
    return np.sum(residual(p) ** 2)


def solution(**place):
    start = cv.pack({"k": 0, "g": {"v": [1, 2]}}, **place)
    return cv.solve_ivp(decay, (0, 1), start, dense_output=True, rtol=1e-6)


def used_function():
    g = cv.flat_function(summary, AXIS)
    g([1.0, 2, 3])
    return g


def bound_model():
    import torch

    import componentvec.torch as cvt

    model = torch.nn.Linear(2, 1)
    theta = cvt.bind(model)
    theta.update(weight=[[1, 2]], bias=3)
    return model


def compiled_rhs():
    import numba

    return cv.flat_rhs(numba.njit(decay_in_place), AXIS, inplace=True)


START = ComponentVector(height=1, rate=1, floor=0)
SAMPLES = {
    "solution": solution,
    "solution-torch": partial(solution, backend="torch"),
    "solution-jax": partial(solution, backend="jax", dtype="float32"),
    "fit": partial(cv.least_squares, residual, START, fixed="floor", log="rate"),
    "minimum": partial(cv.minimize, loss, START, method="L-BFGS-B", fixed="floor", log="rate"),
    "function": used_function,
    "rhs": partial(cv.flat_rhs, decay, AXIS),
    "rhs-in-place": partial(cv.flat_rhs, decay_in_place, AXIS, inplace=True),
    "rhs-numba": compiled_rhs,
    "struct": partial(Scene, centre={"x": 1}, others=[Point(x=3, y=4)]),
    "model-torch": bound_model,
    "public-names": lambda: {name: getattr(cv, name) for name in cv.__all__},
    "public-names-torch": lambda: {name: getattr(cv.torch, name) for name in cv.torch.__all__},
}


def profile():
    fit = cv.least_squares(residual, START, bounds={"height": (0, 9)}, fixed="floor", log="rate")
    return fit, cv.profile(residual, fit, "rate")


def dosed():
    start = cv.full(AXIS, 1)
    return cv.solve_ivp(decay, (0, 2), start, dense_output=True, jumps={1: {"k": 5}}, engine="cyrk")


def misaligned_model():
    import torch

    model = torch.nn.RNN(1, 1)
    cv.torch.bind(model).data = 2
    return model


def halfway(t, u):
    return u.g.v[0] - 0.5


def eventful():
    return cv.solve_ivp(
        decay, (0, 2), cv.full(AXIS, 1), "LSODA", dense_output=True, events=halfway,
        jumps={1: {"k": 5}}, rtol=1e-8, atol=1e-10,
    )  # fmt: skip


def parabola(p):
    return (p.a - 1) ** 2 / 2 + (p.b - 2) ** 2 / 8


def likelihood():
    found = cv.minimize(parabola, {"a": 0, "b": 1}, cov=True, scale={"b": 2})
    return found, cv.profile(parabola, found)


def overdetermined(p):
    """Only the product of `a` and `b` is determined."""
    return p.a * p.b * TIMES + p.c - 2 * TIMES - np.cos(9 * TIMES) / 10


def undetermined():
    with warnings.catch_warnings(action="ignore"):
        return cv.least_squares(overdetermined, {"a": 1, "b": 1, "c": 0})


def containers(**place):
    x = cv.pack({"k": 1, "items": [{"m": 2}, {"m": 3}]}, **place)
    return x, x.items, np.stack([x, 2 * x]), np.outer(x, x), x.axis


def space(**place):
    start = cv.pack(START, **place)
    return cv.Space(
        start, bounds={"height": (0, 9)}, fixed="floor", log="rate", scale={"height": 2}
    )


ADDITIONS = {
    "profile": profile,
    "solution-CyRK": dosed,
    "misaligned-torch": misaligned_model,
    "solution-events": eventful,
    "solution-odeint": partial(
        cv.solve_ivp, decay, (0, 2), cv.full(AXIS, 1), t_eval=TIMES, engine="odeint", rtol=1e-8
    ),
    "likelihood": likelihood,
    "undetermined": undetermined,
    "root": partial(cv.root, lambda p: {"a": p.a**2 - p.b, "b": p.b - 4}, {"a": 1, "b": 1}),
    "evolution": partial(
        cv.differential_evolution, parabola, {"*": (0, 3)}, x0={"a": 0, "b": 1}, seed=0
    ),
    "containers": containers,
    "containers-torch": partial(containers, backend="torch"),
    "containers-jax": partial(containers, backend="jax", dtype="float32"),
    "space": space,
    "space-torch": partial(space, backend="torch"),
}


def growth(t, u, p):
    return {"x": p.k * u.x**2}


def ensemble(**place):
    """The last member blows up at 0.5."""
    rates = cv.pack({"k": [-1, 0, 2]}, Axis(k=()), **place)
    with warnings.catch_warnings(action="ignore"):
        return cv.solve_ensemble(
            growth, (0, 1), {"x": 1}, t_eval=[0.25, 1], args=(rates,), rtol=1e-6, atol=1e-9
        )


def failed():
    return cv.solve_ivp(
        growth, (0, 1), {"x": 1}, dense_output=True, args=(ComponentVector(k=2),), rtol=1e-6,
        on_failure="return",
    )  # fmt: skip


LATER_ADDITIONS = {
    "ensemble": ensemble,
    "ensemble-torch": partial(ensemble, backend="torch"),
    "solution-failed": failed,
}
