"""What is particular to the traced engine: its builds, its compiler, and CasADi's traps."""

import contextlib
import math
import shutil
import signal
import subprocess
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import componentvec as cv
from componentvec import ComponentVector
from componentvec._callbacks.rhs import RightHandSide
from componentvec._ode import builds
from componentvec._ode.compiled import solver
from componentvec._ode.engines.casadi import march
from componentvec._ode.engines.casadi.replay import hearing_interrupts
from componentvec._tracing.folding import fold
from componentvec._tracing.recorder import Varying, record_rhs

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


AWKWARD = {
    "a steep switch": (lambda t, u: {"y": 1 / (1 + np.exp(-500 * (t - 2))) - u.y}, {"y": 1}),
    "drag from rest": (
        lambda t, u: {"v": np.array([0, -9.8]) - 0.1 * np.linalg.norm(u.v) * u.v}, {"v": [0, 0]},
    ),
    "a root of zero": (lambda t, u: {"x": 1 - u.x, "y": u.x**0.7 - u.y}, {"x": 0, "y": 0}),
    "a hub": (
        lambda t, u: {"hub": u.v.sum() - 99 * u.hub, "v": u.hub - u.v + u.v.mean() ** 2},
        {"hub": 1, "v": np.linspace(0, 0.1, 99)},
    ),
}  # fmt: skip


@either
@pytest.mark.parametrize("name", AWKWARD)
def test_rosenbrock_takes_an_awkward_jacobian(compile, name):
    fun, start = AWKWARD[name]
    with np.errstate(over="ignore"):
        right = cv.solve_ivp(fun, (0, 3), start, "DOP853", [3], rtol=1e-11).u.data
    close(solve(fun, (0, 3), start, "Rosenbrock", [3], compile=compile).u.data, right, rtol=1e-6)


@either
@pytest.mark.parametrize("last", [1e12, 1e20, 1e100])
@pytest.mark.parametrize("rates", [(0.3, 0.6), (0.1, 0.7)])
def test_an_exchange_over_a_huge_span_is_right_or_fails(compile, last, rates):
    def exchange(t, u, on, off):
        return {"A": off * u.B - on * u.A, "B": on * u.A - off * u.B}

    sol = cv.solve_ivp(
        exchange, (0, last), {"A": 1, "B": 0}, "Rosenbrock", [last], args=rates, engine="casadi",
        compile=compile, on_failure="nan",
    )  # fmt: skip
    assert sol.success or last > 1e12
    assert not abs(sol.u.A[0] - rates[1] / sum(rates)) > 1e-6


@either
def test_a_whole_logarithm_is_exact(compile):
    def digits(t, u, p):
        return {"n": 0, "own": np.floor(np.log10(p.k)), "state": np.floor(np.log10(u.n))}

    p = cv.pack({"k": [5, 1e3, 1e15]}, cv.Axis(k=()))
    options = {"t_eval": [1], "args": (p,), "engine": "casadi", "compile": compile}
    found = cv.solve_ensemble(digits, (0, 1), {"n": 1000, "own": 0, "state": 0}, **options)
    close(found.u.data[:, 0, 1:], [[0, 3], [3, 3], [15, 3]])


def test_a_ctrl_c_that_casadi_swallows_is_heard():
    def build():
        with hearing_interrupts(), contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            build()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)


def test_an_ensemble_keeps_no_intermediates_of_its_parameters():
    def averaging(t, u, p):
        return -np.mean(np.sin(p.k * weights)) * u

    weights, p = np.linspace(0, 1, 5000), cv.pack({"k": np.linspace(1, 2, 32)}, cv.Axis(k=()))
    recording = record_rhs(
        RightHandSide(averaging, p.axis, False, "test"), (Varying(p.axis, ComponentVector),), None
    )
    tracemalloc.start()
    _, inputs = fold(recording, [p.k.repeat(64)], 2048)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(inputs[0], [-np.sin(weights).mean()])
    assert peak < 2048 * 5000 * 8 / 10
