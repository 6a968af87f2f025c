"""What is particular to the traced engine: its builds, its compiler, and CasADi's traps."""

import math
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import componentvec as cv
from componentvec import ComponentVector
from componentvec._ode import builds
from componentvec._ode.compiled import solver
from componentvec._ode.engines.casadi import march

pytest.importorskip("casadi")
solve = partial(cv.solve_ivp, engine="casadi", rtol=1e-9, atol=1e-12)
close = partial(np.testing.assert_allclose, rtol=1e-7)
either = pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.slow)])
RATE = 1.0


def decay(t, u, k=1.0):
    return -k * u


@pytest.fixture
def built(monkeypatch):
    """Starts with no builds, and lists those that are made."""
    made = []
    for module, name in (march, "Integrator"), (solver, "_Build"):
        make = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, make=make: made.append(a) or make(*a))
    builds._slot.cache_clear()
    return made


@either
def test_what_changes_takes_effect_with_no_new_build(compile, built, monkeypatch):
    held, run = [1.0], partial(solve, compile=compile)

    def model(t, u, p):
        return {"x": -RATE * u.x * held[0] * p.k}

    for rate, held[0], k, start, times in [
        (1.0, 1.0, 1.0, 1.0, [1]),
        (2.0, 1.0, 1.0, 1.0, [1]),
        (2.0, 0.25, 1.0, 1.0, [1]),
        (2.0, 0.25, 0.0, 7.0, [0.5, 2, 3]),
        (1.0, 1.0, 3.0, 1e-4, [-1, -2]),
    ]:
        monkeypatch.setitem(globals(), "RATE", rate)
        p = ComponentVector(k=k)
        sol = run(model, (0, times[-1]), {"x": start}, t_eval=times, args=(p,), atol=1e-12 * start)
        close(sol.u.x, start * np.exp(-rate * held[0] * k * np.array(times)))
    assert len(built) == 1


@either
def test_no_result_depends_on_earlier_solves(compile, built):
    def end(k):
        return solve(decay, (0, 1), {"x": 1}, t_eval=[1], args=(k,), compile=compile).y

    first = end(0.7)
    builds._slot.cache_clear()
    end(0.0), end(300.0)
    np.testing.assert_array_equal(end(0.7), first)


def test_the_builds_are_bounded(built):
    def run(power):
        return solve(lambda t, u: -(u**power), (0, 0.1), {"x": 0.5}, t_eval=[0.1])

    for power in range(builds.MAX_BUILDS + 1):
        run(power)
    assert builds._slot.cache_info().currsize == builds.MAX_BUILDS == len(built) - 1 == 32
    run(1), run(0)  # only the oldest has gone
    assert len(built) == builds.MAX_BUILDS + 2


def test_threads_share_one_build(built):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: solve(decay, (0, 1), {"x": 1}, t_eval=[1], args=(k,)), range(8)))
    assert len(built) == 1


@either
@pytest.mark.parametrize("method", ["RK45", "Rosenbrock"])
def test_time_runs_either_way_in_any_units(compile, method):
    for first, unit in [(0, 1e-15), (0, -1e-200), (0, 1e30), (1.7e9, -1e3)]:
        times = first + unit * np.array([0.5, 2])
        sol = solve(
            lambda t, u, a, b: -2 * ((t - a) / b) * u / b, (first, times[-1]), {"x": 1}, method,
            times, args=(first, unit), compile=compile,
        )  # fmt: skip
        close(sol.u.x, np.exp([-0.25, -4]))


def test_a_large_model_without_its_scale_gives_the_same(monkeypatch):
    start = {"v": np.linspace(0, 1, march.MANY)}
    run = partial(solve, lambda t, u: np.diff(u.v, 2, prepend=1, append=0), (0, 1), start)
    unscaled = [run(method, [1], atol=3e-7).y for method in ("RK45", "Rosenbrock")]
    monkeypatch.setattr(march, "MANY", math.inf)
    scaled = [run(method, [1], atol=3e-7).y for method in ("RK45", "Rosenbrock")]
    np.testing.assert_allclose(unscaled, scaled, rtol=1e-13)


@pytest.mark.slow
def test_no_text_of_the_users_reaches_the_compiler_and_no_file_stays(built, monkeypatch, tmp_path):
    seen, run = [], subprocess.run

    def spy(command, **options):
        source = next(part for part in command if str(part).endswith(".c"))
        seen.append(" ".join(map(str, command)) + Path(source).read_text())
        return run(command, **options)

    def zebra_model(t, u, p):
        return {name: -p["zebra_rate"] * u[name] * 0.123456}

    name = 'zebra"); exit(1); /* $(zebra)'
    monkeypatch.setattr(subprocess, "run", spy)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = cv.jacobian(
        lambda p: solve(zebra_model, (0, 1), {name: 1}, t_eval=[1], args=(p,), compile=True).y[0],
        ComponentVector(zebra_rate=2),
    )
    close(found.data, [[-0.123456 * np.exp(-2 * 0.123456)]])
    assert len(seen) == 2
    assert not [text for text in seen if "zebra" in text or "123456" in text]
    assert not list(tmp_path.iterdir())


def test_compiling_needs_a_compiler_that_works(built, monkeypatch, tmp_path):
    run = partial(solve, decay, (0, 1), {"x": 1}, t_eval=[1])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(RuntimeError, match="needs a C compiler.*compile=False"):
        run(compile=True)
    if shutil.which("false"):
        monkeypatch.setenv("CC", "false")
        with pytest.raises(RuntimeError, match="the C compiler 'false' failed"):
            run(compile=True)
    assert not list(tmp_path.iterdir())
    close(run().u.x, [np.exp(-1)])


def test_the_counts_that_it_lacks_are_none():
    sol = solve(decay, (0, 1), {"x": 1}, "Rosenbrock", [1], jumps={0.5: {}})
    assert (sol.nfev > 0, sol.njev, sol.nlu) == (True, None, None)


def test_a_refusal_reaches_the_caller_of_a_fit():
    def residual(p):
        return solve(lambda t, u: {"x": math.exp(-p.k * u.x)}, (0, 1), {"x": 1}, t_eval=[1]).u.x

    with pytest.raises(TypeError, match=r"cannot record line \d+ of .*test_traced.*np\.exp"):
        cv.least_squares(residual, {"k": 1})


def test_a_batch_of_residuals_is_read_name_by_name_each_time():
    def residual(p):
        times = [1, 2] if p.k < 5 else [1]
        return solve(decay, (0, 2), {"x": 1, "v": [2, 3]}, t_eval=times, args=(p.k,)).u - 0.3

    fit = cv.least_squares(residual, {"k": 1})
    for name in "x", "v":
        np.testing.assert_array_equal(fit.fun[name], residual(fit.x)[name])
    with pytest.raises(ValueError, match="shape"):
        cv.least_squares(lambda p: residual(p) * 0 + (p.k - 9), {"k": 1})
