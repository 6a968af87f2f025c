"""`compile_ivp`, and the stepper that it builds."""

import os
import pickle
import platform
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from ensemble_models import START, YEARS, blowing_up, column, predation, rates, release
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, linalg, special

import componentvec as cv
from benchmarks import pollu
from componentvec import ComponentVector
from componentvec._ode import builds
from componentvec._ode.compiled import compiler
from componentvec._tracing import operations

pytestmark = pytest.mark.slow
METHODS = ["RK45", "DOP853", "Rosenbrock"]


def end(fun, start, last, args=(), **options):
    solve = cv.compile_ivp(fun, (0, last), start, t_eval=[last], args=args, **options)
    return solve(start, *args)[0]


@pytest.fixture
def compiler_is(monkeypatch):
    def choose(command):
        if not shutil.which(command.split()[0]):
            pytest.skip(f"no {command.split()[0]} here")
        monkeypatch.setenv("CC", command)
        builds._slot.cache_clear()

    yield choose
    builds._slot.cache_clear()


@pytest.mark.parametrize(("method", "order"), [("RK45", 5), ("DOP853", 8), ("Rosenbrock", 5)])
def test_each_method_has_its_order(method, order):
    def error(count):
        solve = cv.compile_ivp(
            lambda t, u: {"x": np.cos(t) * u.x**2}, (0, 4), {"x": 0.2}, method=method,
            t_eval=np.linspace(0, 4, count + 1), rtol=1, atol=1e9, max_step=np.inf,
        )  # fmt: skip
        return abs(solve({"x": 0.2}).x - 1 / (5 - np.sin(np.linspace(0, 4, count + 1)))).max()

    count = 5 if order == 8 else 32
    assert np.log2(error(count) / error(2 * count)) == pytest.approx(order, abs=0.6)


def robertson(t, u):
    back, on = 1e4 * u.B * u.C, 3e7 * u.B**2
    return {"A": back - 0.04 * u.A, "B": 0.04 * u.A - back - on, "C": on}


def hires(t, u):
    y, bound = u.y, 280 * u.y[5] * u.y[7]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        bound - 1.81 * y[6],
        1.81 * y[6] - bound,
    ]


def van_der_pol(t, u):
    return {"x": u.v, "v": ((1 - u.x**2) * u.v - u.x) / 1e-6}


# From the Test Set for IVP Solvers, University of Bari.
PUBLISHED = {
    robertson: ({"A": 1, "B": 0, "C": 0}, 1e11, [2.0833401497e-8, 8.3333607703e-14, 0.99999997917]),
    hires: (
        {"y": [1, 0, 0, 0, 0, 0, 0, 0.0057]}, 321.8122,
        [7.371312573e-4, 1.442485726e-4, 5.888729741e-5, 1.175651343e-3, 2.386356199e-3,
         6.238968253e-3, 2.849998395e-3, 2.850001605e-3],
    ),
    van_der_pol: ({"x": 2, "v": 0}, 2, [1.706167732170483, -0.8928097010247975]),
}  # fmt: skip


@pytest.mark.parametrize("method", [None, "Rosenbrock"])
@pytest.mark.parametrize("model", PUBLISHED)
def test_published_stiff_problems(model, method):
    start, last, values = PUBLISHED[model]
    assert_allclose(end(model, start, last, method=method).data, values, rtol=1e-5)


def test_pollu():
    found = end(pollu.kinetics, pollu.START, 60, (pollu.RATES,), inplace=True)
    assert_allclose(found.y1, pollu.PUBLISHED_Y1, rtol=1e-8)


def network(t, u, p):
    """Any of five species turns into any other, and those steps saturate or need a partner."""
    flows = p.k * (u.y / (1 + p.full * u.y))[:, None] * (1 + p.helps * u.y)
    return {"y": flows.sum(0) - flows.sum(1) + p.feed * (1 + np.sin(t))}


@pytest.mark.parametrize(
    ("method", "decades"), [(None, 1), (None, 7), ("RK45", 1), ("Rosenbrock", 7)]
)
def test_random_models_agree_with_scipy(method, decades):
    random, t, count = np.random.default_rng(decades), np.linspace(0, 5, 6), 8
    draw = partial(random.uniform, 0, 1)
    parts = {"full": draw((count, 5)), "helps": draw((count, 5)), "feed": draw((count, 5))}
    parts["k"] = 10 ** (decades * draw((count, 5, 5)) - 1) * (draw((count, 5, 5)) < 0.4)
    p = cv.pack(parts, cv.Axis(full=5, helps=5, feed=5, k=(5, 5)))
    starts = cv.pack({"y": draw((count, 5)) * (draw((count, 5)) < 0.6)}, cv.Axis(y=5))
    found = cv.compile_ivp(network, (0, 5), starts, t_eval=t, args=(p,), method=method)(starts, p)
    for states, start, own in zip(found.y, starts, p, strict=True):
        options = {"args": (own,), "rtol": 1e-10, "atol": 1e-13}
        right = integrate.solve_ivp(
            cv.flat_rhs(network, start.axis), (0, 5), start.data, "LSODA", t, **options
        )
        assert (abs(states - right.y.T) <= 1e-6 * abs(right.y).max(1)).all()


def test_matrices_that_need_pivoting_are_solved_or_fail():
    random, start, solved = np.random.default_rng(0), {"y": [1, 2, 3, 4]}, 0
    solve = cv.compile_ivp(
        lambda t, u, p: p.A @ u.y + 1, (0, 1), start, t_eval=[1], method="Rosenbrock",
        args=(ComponentVector(A=np.eye(4)),), max_nfev=10**6,
    )  # fmt: skip
    for _ in range(40):
        # A companion matrix has zeros on its diagonal, and a turned one has entries of either sign.
        roots, turn = -(10 ** random.uniform(-1, 3, 4)), random.normal(size=(4, 4))
        for matrix in linalg.companion(np.poly(roots)), turn * roots * 1e3 @ np.linalg.inv(turn):
            whole = np.block([[matrix, np.ones((4, 1))], [np.zeros(5)]])
            right = (linalg.expm(whole) @ [1, 2, 3, 4, 1])[:4]
            found = solve(start, ComponentVector(A=matrix)).y[0]
            solved += np.isfinite(found).all()
            assert not (abs(found - right) > 1e-5 * max(abs(right).max(), 4)).any()
    assert solved > 70


@pytest.mark.parametrize("name", [*operations.NUMERIC, *operations.LOGICAL, "erf"])
def test_each_operation_is_numpys(name, table_of_operations):
    values, found = table_of_operations
    ufunc = getattr(special if name == "erf" else np, name)
    with np.errstate(all="ignore"):
        expected = 1.0 * ufunc(*[values.a, values.b][: ufunc.nin])
    assert_allclose(
        found[name], np.where(np.isfinite(expected), expected, -7), rtol=1e-14, atol=1e-300
    )


@pytest.fixture(scope="module")
def table_of_operations():
    def jump(t, u, p):
        ufuncs = {name: getattr(special if name == "erf" else np, name) for name in names}
        found = {name: 1.0 * f(*[p.a, p.b][: f.nin]) for name, f in ufuncs.items()}
        return {name: np.where(np.isfinite(x), x, -7) for name, x in found.items()}

    names = [*operations.NUMERIC, *operations.LOGICAL, "erf"]
    some = [-745, -700.3, -2, -0.5, 0, 1e-20, 0.5, 1, 2, 33.3, 709.7, 1000, np.inf, -np.inf, np.nan]
    values = ComponentVector(np.reshape(np.meshgrid(some, some), (2, -1)).T, cv.Axis(a=(), b=()))
    start = ComponentVector(dict.fromkeys(names, 0))
    options = {"t_eval": [0], "args": (values,), "jumps": {0: jump}}
    return values, cv.compile_ivp(lambda t, u, p: 0 * u, (0, 0), start, **options)(start, values)[
        :, 0
    ]


def varied(t, u, p):
    """By its rate, a member is mild, stiff, or needs a second pass. A negative one fails."""
    fed = np.exp(-u.x) * (t % 2 < 0.5) + np.maximum(u.x - 1.2, 0)
    return {"x": p.k * (np.cos(t) - u.x) + fed, "faint": u.x**2 / p.k**3 - u.faint}


def varied_members(method):
    p, start = column("k", [1, 1e6, -1e3, 0.3, 30, 1e4, 2, 1e5, 5, 0.1, 7]), {"x": 1, "faint": 0}
    options = {"t_eval": [1, 3, 3, 7], "jumps": {3: {"x": 1}}, "args": (p,), "max_nfev": 10**5}
    solve = cv.compile_ivp(varied, (0, 7), start, method=method, **options)
    alone = np.stack([solve(start, member).data for member in p])
    assert np.isnan(alone[:, -1, 0]).tolist() == [False, False, True, *[False] * 8]
    for order in np.arange(11), np.arange(11)[::-1], [5, 0, 5]:
        assert_array_equal(solve(start, p[order]).data, alone[order])
    return alone


@pytest.mark.parametrize("command", ["gcc", "clang", "gcc -march=x86-64", "clang -march=x86-64"])
@pytest.mark.parametrize("method", [None, "Rosenbrock"])
def test_a_member_has_the_bits_of_a_single_solve(command, method, compiler_is):
    if "x86" in command and platform.machine() != "x86_64":
        pytest.skip("no x86-64 here")
    compiler_is(command)
    varied_members(method)


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("gcc"), reason="no GCC on Linux here"
)
def test_the_c_is_clean_under_the_sanitizers(python, monkeypatch):
    found = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if not os.path.isabs(found):
        pytest.skip("no AddressSanitizer here")
    monkeypatch.setenv("CC", "gcc -O0 -fsanitize=address,undefined -fno-sanitize-recover=all")
    monkeypatch.setenv("LD_PRELOAD", found)
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")
    monkeypatch.setenv("PYTHONMALLOC", "malloc")
    python(f"""
        import sys; sys.path[:0] = {sys.path!r}
        from ode.test_compiled import sanitized
        sanitized()
    """)


def sanitized():
    varied_members(None)
    start, p = ComponentVector(v=np.linspace(0, 1, 40)), ComponentVector(k=1e4, at=0.3)

    def field(t, u, p):
        return p.k * (u.v.mean() - u.v) + (t > p.at) - (u.v > 0.9)

    options = {"t_eval": [0.5], "args": (p,), "jumps": {0.1: lambda t, u, p: {"v[0]": p.at}}}
    solve = cv.compile_ivp(field, (0, 0.5), start, **options)
    assert cv.jacobian(lambda p: solve(start, p).v.mean(), p).at == pytest.approx(1 / 40 - 1)


def test_inputs_are_matched_by_name_and_broadcast():
    solve = cv.compile_ivp(predation, (0, 10), START, t_eval=YEARS, args=(rates(),))
    starts = cv.pack({"lynx": [[4], [9]], "hare": 35}, cv.Axis(lynx=(), hare=()))
    found = solve(starts, rates(3))
    assert (found.shape, solve(START, rates(0)).shape) == ((2, 3, 6, 2), (0, 6, 2))
    alone = cv.solve_ivp(
        predation, (0, 10), {"hare": 35, "lynx": 9}, None, YEARS, args=(rates(3)[2],)
    )
    assert_allclose(found[1, 2].data, alone.u.data, rtol=1e-5)
    assert_array_equal(solve(START, rates().to_dict()).data, solve(cv.pack(START), rates()).data)


def test_the_result_is_where_the_inputs_are(working):
    solve = cv.compile_ivp(predation, (0, 10), working.vector(START), t_eval=YEARS, args=(rates(),))
    expected = solve(START, rates(3)).data
    working.check(solve(START, rates(3).to(**working.options)), expected, rtol=1e-7)
    single = solve(working.vector(START, "float32"), rates(3))
    assert working.host(single).dtype == ("float64" if working.name == "numpy" else "float32")


def test_all_else_is_read_once():
    def decay(t, u, factor, p, table):
        return -factor * p.k * table[0] * held[0] * u

    held, table, p = [1], np.array([0.5]), ComponentVector(k=1)
    solve = cv.compile_ivp(decay, (0, 1), {"x": 1}, t_eval=[1], args=(2, p, table))
    held[0] = table[0] = 9
    for args in (3 * p,), (2, 3 * p, table):
        assert_allclose(solve({"x": 1}, *args).x, np.exp(-3), rtol=1e-7)
    with pytest.raises(ValueError, match=r"args\[0\] is no vector"):
        solve({"x": 1}, 3, p, table)


def test_refusals():
    build = partial(cv.compile_ivp, t_span=(0, 1), u0=START, t_eval=[1], args=(rates(),))
    with pytest.raises(TypeError, match=r"compile_ivp: cannot record.*np\.where"):
        build(lambda t, u, p: u if p.hare.birth > 0 else -u)
    for name, value in {"events": len, "method": "BDF", "t_eval": None, "atol": -1}.items():
        with pytest.raises((TypeError, ValueError), match=f"compile_ivp.*{name}"):
            build(predation, **{name: value})
    solve = build(predation)
    for args, message in [
        ((START,), "a start and 1 more"),
        (({"hare": 1}, rates()), "the start.*lynx"),
        ((START, START), "vector 1.*hare"),
        ((cv.pack(START) * 1j, rates()), "complex"),
        ((np.stack([cv.pack(START)] * 2), rates(3)), r"\(2,\) and \(3,\) do not broadcast"),
    ]:
        with pytest.raises((TypeError, ValueError, KeyError), match=message):
            solve(*args)


def test_a_failure_is_nan_from_there_on_with_no_warning():
    p = column("k", [1, 0.1, np.nan])
    solve = cv.compile_ivp(blowing_up, (0, 2), {"x": 1}, t_eval=[0, 0.5, 2], args=(p,))
    assert_allclose(
        solve({"x": 1}, p).x, [[1, 2, np.nan], [1, 1 / 0.95, 1.25], [1, np.nan, np.nan]]
    )
    assert np.isnan(solve({"x": np.inf}, p).x).all()


def test_jumps_backward_time_and_limits():
    options = {"t_eval": YEARS, "args": (rates(),), "jumps": {2: release, 4: {"lynx": 1}}}
    right = cv.solve_ivp(predation, (0, 10), START, rtol=1e-11, **options).u.data
    solve = partial(cv.compile_ivp, predation, (0, 10), START, **options)
    assert_allclose(solve()(START, rates()).data, right, rtol=1e-7)
    assert (
        np.isnan(solve(max_step=0.01, max_nfev=5000)(START, rates()).hare).tolist()
        == [0] * 3 + [1] * 3
    )
    assert_allclose(end(lambda t, u: t * u, {"x": 1}, -2).x, np.exp(2), rtol=1e-7)
    endless = cv.compile_ivp(lambda t, u: -u, (0, np.inf), {"x": 1}, t_eval=[1, 2])
    assert_allclose(endless({"x": 1}).x, np.exp([-1, -2]), rtol=1e-7)


def test_threads_share_it_and_it_pickles_without_its_function():
    solve = cv.compile_ivp(lambda *a: predation(*a), (0, 10), START, t_eval=YEARS, args=(rates(),))
    expected = solve(START, rates(64)).data
    builds._slot.cache_clear()
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(partial(pickle.loads(pickle.dumps(solve)), START), rates(64))
        assert_array_equal([u.data for u in found], expected)


def test_a_stored_solver_still_solves():
    """It is ``-p.k * u``, for two members with their own times, and a dose of 1 or of ``p.k``."""
    stored = (Path(__file__).parents[1] / "data/solver1.pickle").read_bytes()
    solve = pickle.loads(stored)
    assert b"componentvec._" not in stored + pickle.dumps(solve)
    expected = [[np.exp(-2), np.exp(-6) + np.exp(-2)], [np.exp(-4) + 2 * np.exp(-2), np.nan]]
    assert_allclose(solve({"x": 1}, {"k": 2}).x, expected, rtol=1e-6)


def test_ctrl_c():
    start = {"x": 1, "v": 0}
    solve = cv.compile_ivp(lambda t, u: {"x": u.v, "v": -u.x}, (0, 1e9), start, t_eval=[1e9])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            solve(start)
    finally:
        signal.signal(signal.SIGINT, before)


def test_it_needs_no_casadi(python):
    python("""
        import sys; sys.modules["casadi"] = None
        import componentvec as cv
        decay, start = lambda t, u: -u, {"x": 1}
        assert 0.36 < cv.compile_ivp(decay, (0, 1), start, t_eval=[1])(start).x < 0.37
        assert cv.solve_ivp(decay, (0, 1), start, None, [1], engine="casadi", compile=True).success
    """)


def test_a_path_on_windows_keeps_its_backslashes(monkeypatch):
    monkeypatch.setenv("CC", r'"C:\Program Files\gcc.exe" -IC:\include')
    with monkeypatch.context() as windows:
        windows.setattr(shutil, "which", str)
        windows.setattr(os, "name", "nt")
        found = compiler.command()
    assert (found[0], found[-1]) == (r"C:\Program Files\gcc.exe", r"-IC:\include")


def test_a_folder_that_runs_no_programs_is_named(monkeypatch):
    def refuse(path):
        raise OSError("failed to map segment from shared object")

    monkeypatch.setattr(compiler.ctypes, "CDLL", refuse)
    with pytest.raises(RuntimeError, match="noexec.*TMPDIR"):
        compiler.load("int nothing;")
