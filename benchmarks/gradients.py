"""Derivatives through `compile_ivp`, beside torchdiffeq, jitted diffrax and lmfit."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import integrate

import componentvec as cv
from examples.lynx_hare import GUESS, PELTS

from . import peers
from .measure import Effort, compare, optional, race, start_comparisons
from .problems import LYNX, POLLU, ROBERTSON, Problem


def run() -> None:
    start_comparisons()
    if optional("torchdiffeq"):
        _from_torch(LYNX)
    if optional("diffrax"):
        for problem, target in [(LYNX, 0.7), (ROBERTSON, 0.05)][: 1 if Effort.quick else 2]:
            _from_jax(problem, target)
    if lmfit := optional("lmfit"):
        _fit(LYNX, lmfit)
    _likelihood(POLLU)
    if optional("casadi"):
        _table()
    if not Effort.quick and optional("numpyro") and optional("diffrax"):
        _sampling()


def _solver(problem: Problem) -> Callable[[Any], Any]:
    solve = cv.compile_ivp(problem.fun, (0, problem.t[-1]), problem.start, **problem.options(1e-8))
    return lambda p: solve(problem.start, cv.ComponentVector(p, problem.p.axis)).data


def _from_torch(problem: Problem) -> None:
    import torch
    import torchdiffeq

    def theirs(p: Any) -> Any:
        def rates(t: Any, y: Any) -> Any:
            return torch.stack([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])])

        start, t = torch.tensor(problem.start.data), torch.tensor(problem.t)
        return torchdiffeq.odeint(rates, start, t, rtol=1e-8, atol=1e-8)

    def gradient(solve: Any) -> Any:
        p = torch.tensor(problem.p.data, requires_grad=True)
        return torch.autograd.grad(solve(p).square().sum(), p)[0]

    ours, theirs = partial(gradient, _solver(problem)), partial(gradient, theirs)
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-4)
    title = f"{problem.title}, value and gradient, from PyTorch"
    compare(title, ours, "torchdiffeq", theirs, 0.01, rounds=9)


def _from_jax(problem: Problem, target: float) -> None:
    import diffrax
    import jax

    def gradient(solve: Any, mode: Any) -> Callable[[], Any]:
        def loss(p: Any) -> Any:
            return 2 * ((solve(p) ** 2).sum(),)

        jitted, p = jax.jit(mode(loss, has_aux=True)), jax.numpy.asarray(problem.p.data)
        return lambda: np.asarray(jitted(p)[0])

    with jax.enable_x64():
        ours = gradient(_solver(problem), jax.grad)
        modes = [(None, jax.grad), (diffrax.ForwardMode(), jax.jacfwd)]
        works = [
            gradient(partial(peers.on_jax(problem, way), rtol=1e-8), mode) for way, mode in modes
        ]
        theirs = works[np.median(race(*works, rounds=3), 1).argmin()]
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-4)
        title = f"{problem.title}, value and gradient, from JAX"
        compare(title, ours, "jitted diffrax, its faster mode", theirs, target, rounds=15)


def _fit(problem: Problem, lmfit: Any) -> None:
    options = problem.options(1e-8) | {"args": (GUESS,)}
    solve = cv.compile_ivp(problem.fun, (0, 20), problem.start, **options)
    start = lmfit.create_params(**dict(zip("abcdHL", GUESS.data, strict=True)))

    def ours() -> float:
        return 2 * cv.least_squares(lambda p: solve(p.start, p) - PELTS, GUESS).cost

    def residual(p: Any) -> np.ndarray:
        values = np.array(list(p.valuesdict().values()))
        options = {"tfirst": True, "rtol": 1e-8, "atol": 1e-8}
        found = integrate.odeint(problem.by_hand, values[4:], problem.t, (values,), **options)
        return (found - PELTS.data).ravel()

    def theirs() -> float:
        return lmfit.minimize(residual, start).chisqr

    np.testing.assert_allclose([ours(), theirs()], 594.7446, rtol=1e-5)
    compare("the whole fit of lynx and hare", ours, "lmfit with `odeint`", theirs, 0.2, rounds=11)


def _likelihood(problem: Problem) -> None:
    """Twenty rates are free, on a log scale. Four starts are solved, with no tolerances."""
    starts = problem.start * np.array([[1], [0.5], [2], [3]])
    options = problem.options(1e-8) | {"rtol": None, "atol": None}
    solve = cv.compile_ivp(problem.fun, (0, problem.t[-1]), starts, **options)
    seen = 1.01 * solve(starts, problem.p).data[..., :4]

    def cost(p: Any) -> float:
        rates = cv.ComponentVector(k=np.r_[np.exp(p.logs), problem.p.k[20:]])
        return float(np.sum((solve(starts, rates).data[..., :4] - seen) ** 2))

    p = cv.ComponentVector(logs=np.log(problem.p.k[:20]))
    title = "the gradient by 20 of POLLU's rates, over four conditions"
    compare(title, partial(cv.jacobian, cost, p), "one value", partial(cost, p), 40, rounds=5)


def _table() -> None:
    knots = np.linspace(0, 10, 20 if Effort.quick else 100)

    def path(engine: dict[str, Any], p: Any) -> Any:
        def fed(t: float, u: Any) -> Any:
            return np.interp(t, knots, p.v) - u

        return cv.solve_ivp(fed, (0, 10), {"x": 0}, t_eval=np.arange(1, 11), **engine).u.x

    def differences() -> Any:
        steps, at = 1e-4 * np.eye(len(knots)), partial(path, {"engine": "casadi"})
        return [at(p + step) for step in [0, *steps]]

    p = cv.ComponentVector(v=1 + np.sin(knots))
    for compile in False, True:
        ours = partial(cv.jacobian, partial(path, {"engine": "casadi", "compile": compile}), p)
        title = f"a Jacobian by {len(knots)} knots of `np.interp`, `compile={compile}`"
        compare(title, ours, "forward differences, interpreted", differences, rounds=3)


def _sampling() -> None:
    """The whole of the example, with JAX's compiling, which each run repeats."""
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    import nuts

    def theirs(start: Any, p: Any) -> Any:
        found = peers.on_jax(LYNX._replace(start=start))
        return cv.ComponentVector(found(p.data[:4], 1e-8), start.axis)

    works = nuts.sample, "jitted diffrax", partial(nuts.sample, theirs)
    compare("800 draws of NUTS for lynx and hare", *works, rounds=1)
