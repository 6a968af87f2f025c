"""Whole solves and fits on each engine, beside hand-indexed code and the fastest peers."""

import time
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate, optimize

import componentvec as cv
from componentvec import ComponentVector
from examples.lynx_hare import GUESS, PELTS, predation

from .measure import compare, heading, optional, race, ratio, row, spell, start_comparisons
from .solvers import rates_by_hand

YEARS = np.arange(21.0)
TIGHT = {"rtol": 1e-8, "atol": 1e-8}
STIFF = {"rtol": 1e-8, "atol": 1e-14}
COARSE = {"rtol": 1e-3, "atol": 1e-6}
LATE = np.array([0, 1e2, 1e5, 1e11])


def robertson(t: float, u: Any, du: Any, k: Any) -> None:
    slow, medium, fast = k.slow * u.A, k.medium * u.B * u.C, k.fast * u.B * u.B
    du.A = medium - slow
    du.B = slow - medium - fast
    du.C = fast


def robertson_by_hand(t: float, y: np.ndarray, k: np.ndarray) -> np.ndarray:
    slow, medium, fast = k[0] * y[0], k[1] * y[1] * y[2], k[2] * y[1] * y[1]
    dy = np.empty(3)
    dy[0], dy[1], dy[2] = medium - slow, slow - medium - fast, fast
    return dy


def named(engine: str, method: Any, fun: Any, u: Any, p: Any, t: Any, tolerances: dict) -> Any:
    span = (0, t[-1])
    options = {"args": (p,), "inplace": True, "engine": engine, **tolerances}
    return cv.solve_ivp(fun, span, u, method, t, **options).u


def by_hand(engine: str, method: str, fun: Any, y: Any, p: Any, t: Any, tolerances: dict) -> Any:
    if engine == "odeint":
        return integrate.odeint(fun, y, t, (p,), tfirst=True, mxstep=10**6, **tolerances)
    solve = integrate.solve_ivp if engine == "scipy" else optional("CyRK").pysolve_ivp
    return solve(fun, (0, t[-1]), np.array(y), method, t_eval=t, args=(p,), **tolerances).y.T


def run() -> None:
    cyrk, numba = optional("CyRK"), optional("numba")
    lynx = GUESS.start, GUESS[["hare", "lynx"]], YEARS, TIGHT
    rates = ComponentVector(slow=0.04, medium=1e4, fast=3e7)
    stiff = ComponentVector(A=1, B=0, C=0), rates, LATE, STIFF
    heading(
        "problem", "engine", "time", "error", "to hand-indexed SciPy", "SciPy's error",
        "to hand-indexed, same engine", "with Numba, to SciPy",
    )  # fmt: skip
    for title, fun, hand, (u, p, t, tolerances), choices in [
        ("lynx and hare", predation, rates_by_hand, lynx,
         "scipy-DOP853 odeint-LSODA cyrk-DOP853 cyrk-BDF"),
        ("Robertson", robertson, robertson_by_hand, stiff, "scipy-LSODA odeint-LSODA cyrk-BDF"),
    ]:  # fmt: skip
        flat = hand, u.data, p.data, t
        truth = by_hand("scipy", "LSODA", *flat, {"rtol": 1e-13, "atol": 1e-22})
        compiled = numba.njit(fun) if numba else fun
        for engine, method in (choice.split("-") for choice in choices.split()):
            if engine == "cyrk" and not cyrk:
                continue
            works = [
                *(partial(named, engine, method, f, u, p, t, tolerances) for f in (fun, compiled)),
                *(partial(by_hand, e, method, *flat, tolerances) for e in ("scipy", engine)),
            ]
            ours, theirs = (
                f"{np.max(abs(np.asarray(works[i]()) - truth) / truth.max(0)):.0e}" for i in (0, 2)
            )
            plain, jitted, scipy, same = race(*works, rounds=21)
            row(
                title, f"{engine}, {method}", spell(plain), ours, f"{ratio(plain, scipy):.2f}×",
                theirs, f"{ratio(plain, same):.2f}×",
                f"{ratio(jitted, scipy):.2f}×" if numba else "",
            )  # fmt: skip
    _defaults(lynx, stiff)
    _fixed_costs(cyrk)
    _fits(cyrk, lynx, stiff)


def _defaults(lynx: tuple, stiff: tuple) -> None:
    """Time a solve with no options, against SciPy's defaults and against well chosen options."""
    heading(
        "problem", "time", "error", "to SciPy's defaults", "their error", "to chosen options",
        "coarse, to SciPy's defaults",
    )  # fmt: skip
    for title, fun, hand, (u, p, t, tolerances), usual, method in [
        ("lynx and hare", predation, rates_by_hand, lynx, "RK45", "RK45"),
        ("Robertson", robertson, robertson_by_hand, stiff, "BDF", "LSODA"),
    ]:
        flat = hand, u.data, p.data, t
        truth = by_hand("scipy", "LSODA", *flat, {"rtol": 1e-13, "atol": 1e-22})
        works = [
            partial(named, "scipy", None, fun, u, p, t, {}),
            partial(by_hand, "scipy", usual, *flat, {}),
            partial(named, "scipy", method, fun, u, p, t, tolerances),
            partial(named, "scipy", usual, fun, u, p, t, COARSE),
        ]
        errors = [np.max(abs(np.asarray(work()) - truth) / truth.max(0)) for work in works[:2]]
        ours, theirs, chosen, coarse = race(*works, rounds=21)
        row(
            title, spell(ours), f"{errors[0]:.0e}", f"{ratio(ours, theirs):.1f}×",
            f"{errors[1]:.0e}", f"{ratio(ours, chosen):.2f}×", f"{ratio(coarse, theirs):.2f}×",
        )  # fmt: skip


def _fixed_costs(cyrk: Any) -> None:
    """Time a solve of a few steps, against the engine's own call with the same function."""
    u, p, t = GUESS.start, GUESS[["hare", "lynx"]], YEARS * 1e-6
    flat = cv.flat_rhs(predation, u.axis, inplace=True)
    heading("engine", "a very short solve", "the engine's own call", "fixed cost of `solve_ivp`")
    for choice in [("odeint", "LSODA"), ("scipy", "RK45"), *[("cyrk", "RK45")] * bool(cyrk)]:
        ours, own = race(
            partial(named, *choice, predation, u, p, t, TIGHT),
            partial(by_hand, *choice, flat, u.data, p, t, TIGHT),
        )
        row(choice[0], spell(ours), spell(own), spell(list(np.subtract(ours, own))))


def _fit(engine: str, method: str) -> float:
    def residual(p: Any) -> Any:
        return named(engine, method, predation, p.start, p, YEARS, TIGHT) - PELTS

    return 2 * cv.least_squares(residual, GUESS).cost


def _residual_by_hand(engine: str, method: str, p: np.ndarray) -> np.ndarray:
    return (by_hand(engine, method, rates_by_hand, p[4:], p, YEARS, TIGHT) - PELTS.data).ravel()


def _fit_by_hand(engine: str, method: str) -> float:
    return 2 * optimize.least_squares(partial(_residual_by_hand, engine, method), GUESS.data).cost


def _fits(cyrk: Any, lynx: tuple, stiff: tuple) -> None:
    fast = ("odeint", "LSODA")
    pairs = [(fast, "hand-indexed SciPy, LSODA", partial(_fit_by_hand, "scipy", "LSODA"))]
    for choice in [fast, *[("cyrk", "DOP853")] * bool(cyrk)]:
        pairs.append((choice, "hand-indexed, same engine", partial(_fit_by_hand, *choice)))
    if lmfit := optional("lmfit"):
        start = lmfit.create_params(**dict(zip("abcdHL", GUESS.data, strict=True)))

        def residual(p: Any) -> np.ndarray:
            return _residual_by_hand(*fast, np.array(list(p.valuesdict().values())))

        pairs.append((fast, "lmfit with `odeint`", lambda: lmfit.minimize(residual, start).chisqr))
    start_comparisons()
    for choice, against, peer in pairs:
        np.testing.assert_allclose([_fit(*choice), peer()], 594.7446, rtol=1e-5)
        compare(f"lynx and hare fit, {choice[0]}", partial(_fit, *choice), against, peer, rounds=7)
    if optional("diffrax"):
        _diffrax(lynx, stiff)


def _diffrax(lynx: tuple, stiff: tuple) -> None:
    import diffrax
    import jax
    import jax.numpy as jnp

    def pelts(t: Any, y: Any, p: Any) -> Any:
        return jnp.stack([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[3] * y[0] - p[2])])

    def kinetics(t: Any, y: Any, k: Any) -> Any:
        slow, medium, fast = k[0] * y[0], k[1] * y[1] * y[2], k[2] * y[1] * y[1]
        return jnp.stack([medium - slow, slow - medium - fast, fast])

    def solve(fun: Any, solver: Any, t: Any, tolerances: dict, y: Any, p: Any) -> Any:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(fun), solver, 0, t[-1], None, y, p, saveat=diffrax.SaveAt(ts=t),
            stepsize_controller=diffrax.PIDController(**tolerances), max_steps=10**5,
            adjoint=diffrax.ForwardMode(),
        ).ys  # fmt: skip

    def against(work: str, ours: Any, peer: Any) -> None:
        start = time.perf_counter()
        found = peer()
        label = f"jitted diffrax, after compiling for {time.perf_counter() - start:.1f} s"
        np.testing.assert_allclose(np.asarray(ours()), found, rtol=1e-4)
        compare(work, ours, label, peer, rounds=7)

    with jax.enable_x64():
        for title, ours, fun, solver, (u, p, t, tolerances) in [
            ("lynx and hare", predation, pelts, diffrax.Dopri8(), lynx),
            ("Robertson", robertson, kinetics, diffrax.Kvaerno5(), stiff),
        ]:
            jitted = partial(jax.jit(partial(solve, fun, solver, t, tolerances)), u.data, p.data)
            work = partial(named, "odeint", "LSODA", ours, u, p, t, tolerances)
            against(f"{title}, one solve, odeint", work, lambda jitted=jitted: np.asarray(jitted()))

        def residual(p: Any) -> Any:
            return (solve(pelts, diffrax.Dopri8(), YEARS, TIGHT, p[4:], p) - PELTS.data).ravel()

        value, slopes = jax.jit(residual), jax.jit(jax.jacfwd(residual))
        against(
            "lynx and hare fit, odeint",
            partial(_fit, "odeint", "LSODA"),
            lambda: 2 * optimize.least_squares(value, GUESS.data, slopes).cost,
        )
