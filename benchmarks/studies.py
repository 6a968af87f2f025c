"""Fits of many subjects, beside the same fit with a closed form."""

from functools import partial
from typing import Any

import numpy as np

import componentvec as cv

from .measure import Effort, compare, optional, start_comparisons


def run() -> None:
    start_comparisons()
    _shared_values(10 if Effort.quick else 100)
    if not optional("pandas"):
        return
    from examples import study

    def solver(count: int) -> tuple[Any, ...]:
        times, doses, seen = study.read(study.make_up_a_table(count))
        options = {"t_eval": times, "jumps": doses, "args": (study.TYPICAL,)}
        return cv.compile_ivp(study.body, (0, 150), study.EMPTY, **options), times, doses, seen

    solve, times, doses, seen = solver(6 if Effort.quick else 60)
    t = np.array([np.pad(some, (0, seen.shape[1] - len(some)), "edge") for some in times])
    since = t[..., None] - np.array([[*some] for some in doses])[:, None]
    amounts = np.array([[dose["amount"] for dose in some.values()] for some in doses])[:, None]

    def by_formula(p: Any) -> Any:
        rates = (p.clearance / p.volume)[:, None, None]
        return (amounts * (since >= 0) * np.exp(-rates * np.maximum(since, 0))).sum(-1)

    def by_solver(p: Any) -> Any:
        return solve(study.EMPTY, cv.pack(p.to_dict(), study.TYPICAL.axis)).amount

    def fit(model: Any) -> Any:
        guess = {"volume": np.ones(len(seen)), "clearance": np.full(len(seen), 0.1)}
        return cv.least_squares(
            lambda p: np.log(model(p) / p.volume[:, None] / seen),
            guess,
            log=True,
            nan_policy="omit",
        )

    _compare_fits(f"{len(seen)} subjects with their own doses", fit, by_solver, by_formula, 1.5)
    counts = (20, 2) if Effort.quick else (1000, 100)
    many, few = (partial(solver(count)[0], study.EMPTY, study.TYPICAL) for count in counts)
    compare(f"one simulation of {counts[0]:,} of them", many, f"of {counts[1]}", few, 12)


def _compare_fits(title: str, fit: Any, ours: Any, formula: Any, target: float | None) -> None:
    found, right = fit(ours), fit(formula)
    np.testing.assert_array_less(abs(found.x - right.x).data, 0.02 * right.stderr.data)
    np.testing.assert_allclose(found.stderr.data, right.stderr.data, rtol=1e-3)
    works = partial(fit, ours), "the same with a closed form", partial(fit, formula)
    compare(f"a fit of {title}", *works, target, rounds=5)


def _shared_values(count: int) -> None:
    t, subject = np.array([0.5, 1, 2, 4, 8, 12]), cv.Axis(ka=(), dose=(), ke=())
    empty, options = (
        {"gut": 0, "blood": 0},
        {"t_eval": t, "jumps": {0: lambda t, u, p: {"gut": p.dose}}},
    )

    def body(t: float, u: Any, p: Any) -> Any:
        return {"gut": -p.ka * u.gut, "blood": p.ka * u.gut - p.ke * u.blood}

    def by_formula(p: Any) -> Any:
        ke = p.ke[:, None]
        return p.dose * p.ka / (p.ka - ke) * (np.exp(-ke * t) - np.exp(-p.ka * t))

    def by_ensemble(p: Any) -> Any:
        more = {"args": (cv.pack(p.to_dict(), subject),), "engine": "casadi", "compile": True}
        return cv.solve_ensemble(body, (0, 12), empty, **options, **more).u.blood

    def by_solver(p: Any) -> Any:
        return solve(empty, cv.pack(p.to_dict(), subject)).blood

    def fit(model: Any) -> Any:
        return cv.least_squares(lambda p: (model(p) - seen).ravel(), 1.3 * truth)

    random = np.random.default_rng(0)
    truth = cv.ComponentVector(ka=1.2, dose=4, ke=random.uniform(0.1, 0.3, count))
    seen = by_formula(truth) + random.normal(0, 0.05, (count, len(t)))
    solve = cv.compile_ivp(body, (0, 12), empty, args=(cv.zeros(subject),), **options)
    for name, model in ("compile_ivp", by_solver), ("solve_ensemble", by_ensemble):
        _compare_fits(
            f"{count} subjects that share two values, by `{name}`", fit, model, by_formula, None
        )
