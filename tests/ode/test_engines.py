"""One suite over the engines of `solve_ivp`, with jumps and failures."""

import contextvars
import cProfile
import importlib.util
import multiprocessing
import pickle
import re
import signal
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from scipy import integrate, sparse

import componentvec as cv
from benchmarks import pollu
from componentvec import ComponentVector

METHODS = {
    "scipy": "RK45 DOP853 BDF Radau LSODA",
    "odeint": "LSODA",
    "cyrk": "RK23 RK45 DOP853 BDF Radau LSODA Tsit5 Vern7 Vern8",
}
#: The engines that call the function at every step, and then those that record it.
CALLING = [f"{engine}-{name}" for engine, names in METHODS.items() for name in names.split()]
ALL = [*CALLING, "casadi-RK45", "casadi-Rosenbrock", "compiled-RK45", "compiled-Rosenbrock"]
STIFF = [name for name in ALL if name.endswith(("BDF", "Radau", "LSODA", "Rosenbrock"))]
U0, TIMES = ComponentVector(a=1, g={"b": 2}), np.linspace(0, 2, 5)


def cases(names):
    return [pytest.param(n, marks=[pytest.mark.slow] * n.startswith("compiled")) for n in names]


def over(names):
    return pytest.mark.parametrize("solve", cases(names), indirect=True)


@pytest.fixture(params=cases(ALL))
def solve(request):
    engine, method = request.param.split("-")
    options = {"engine": "casadi", "compile": True} if engine == "compiled" else {"engine": engine}
    library = {"cyrk": "CyRK", "casadi": "casadi"}.get(options["engine"], "scipy")
    if not importlib.util.find_spec(library):
        pytest.skip(f"no {library} here")
    return partial(cv.solve_ivp, method=method, rtol=1e-8, atol=1e-10, **options)


def is_traced(solve):
    return solve.keywords["engine"] == "casadi"


calling, stiff = over(CALLING), over(STIFF)
with_events = over([name for name in CALLING if "odeint" not in name])
FIRSTS = ["scipy-RK45", "odeint-LSODA", "cyrk-RK45", "casadi-RK45", "compiled-RK45"]
each_engine, each_calling_engine = over(FIRSTS), over(FIRSTS[:3])
close = partial(np.testing.assert_allclose, rtol=2e-5, atol=1e-8)


def decay(t, u, k=1):
    return {"a": -k * u.a, "g": {"b": -k * u.g.b}}


def exact(t):
    return np.exp(-np.asarray(t))[..., None] * U0.data


@stiff
def test_robertson(solve):
    def kinetics(t, u, du):
        du.A = -0.04 * u.A + 1e4 * u.B * u.C
        du.C = 3e7 * u.B**2
        du.B = -du.A - du.C

    sol = solve(
        kinetics, (0, 1e11), {"A": 1, "B": 0, "C": 0}, t_eval=[1e11], inplace=True,
        atol={"A": 1e-14, "B": 1e-20, "C": 1e-12},
    )  # fmt: skip
    # From the Test Set for IVP Solvers (University of Bari).
    published = [2.083340149701255e-8, 8.333360770334713e-14, 0.9999999791665050]
    np.testing.assert_allclose(sol.u[0].data, published, rtol=1e-4)


@stiff
def test_pollu(solve):
    sol = solve(
        pollu.kinetics, (0, 60), pollu.START, t_eval=[60], args=(pollu.RATES,), inplace=True
    )
    close(sol.u[0].y1, pollu.PUBLISHED_Y1, rtol=1e-6)


def test_the_same_fields_and_pickling(solve):
    calls = []
    sol = solve(lambda *a: calls.append(1) or decay(*a), (0, 2), U0, t_eval=TIMES, args=(1,))
    assert list(sol) == list(cv.solve_ivp(decay, (0, 2), U0))
    assert (sol.success, sol.status, sol.sol, sol.t_events) == (True, 0, None, None)
    assert (
        len(calls) == 2 < sol.nfev if is_traced(solve) else len(calls) / 2 < sol.nfev <= len(calls)
    )
    close(pickle.loads(pickle.dumps(sol)).u.data, exact(TIMES))
    close(sol.y.T, exact(sol.t))


@pytest.mark.parametrize("span", [(0, 2), (2, 0), (-1, -3)])
def test_either_direction_stays_within_the_span(solve, span):
    def checked(t, u):
        is_inside = (min(span) - 1e-12 <= t) & (t <= max(span) + 1e-12)
        assert is_traced(solve) or is_inside
        return {"a": np.where(is_inside, t, np.nan), "g.b": -u.g.b}

    t = np.linspace(*span, 5)
    sol = solve(checked, span, U0, t_eval=t)
    close(sol.u.a, 1 + (t**2 - t[0] ** 2) / 2, atol=1e-5)
    close(sol.u.g.b, 2 * np.exp(t[0] - t))


@pytest.mark.parametrize(
    "t", [[], [1], [1, 1, 2, 2], [1, 1 + 2e-16, 1.5, 1.5 + 2e-16, 2 - 2e-16, 2], [1.5, 1.5]]
)
def test_times_may_repeat_or_nearly(solve, t):
    sol = solve(decay, (1, 2), U0, t_eval=t)
    assert (sol.success, list(sol.t)) == (True, t)
    close(sol.u.data, exact(np.subtract(t, 1)))
    assert 0 < sol.nfev < 10**4


@each_engine
def test_bad_input_is_refused(solve):
    for t, message in [([1, 0.5], "sorted"), ([3], "within"), ([np.nan], "within"), ([[1]], "1-d")]:
        with pytest.raises(ValueError, match=message):
            solve(decay, (0, 2), U0, t_eval=t)
    with pytest.raises(ValueError, match="atol"):
        solve(decay, (0, 2), U0, t_eval=TIMES, atol=-1)
    with pytest.raises(ValueError, match="finite"):
        solve(decay, (0, 2), U0 * np.nan, t_eval=TIMES)


@over(["odeint-LSODA", "cyrk-BDF", "casadi-RK45"])
def test_what_an_engine_lacks_is_refused_by_name(solve):
    lacking = {"vectorized": True, "jac_sparsity": np.eye(2), "mxstep": 5, "method": "Euler"}
    engine = solve.keywords["engine"]
    if engine != "cyrk":
        lacking |= {"events": lambda t, u: u.a, "dense_output": True, "t_eval": None}
    if engine != "odeint":
        lacking |= {"jac": np.eye(2), "lband": 1}
    if engine == "casadi":
        lacking |= {"first_step": 0.1, "progress": True, "rtol": {"a": 1e-5}, "atol": {"a": 0}}
    else:
        lacking |= {"compile": True}
    for name, value in lacking.items():
        with pytest.raises(ValueError, match=name):
            solve(decay, (0, 2), U0, **{"t_eval": TIMES, name: value})
    for start in (U0 * 1j, ComponentVector()):
        with pytest.raises(ValueError, match="complex or empty"):
            solve(decay, (0, 2), start, t_eval=TIMES)
    close(solve(decay, (1, 1), U0, t_eval=[1]).u.data, [U0.data])


@pytest.mark.parametrize("name", ["atol", "rtol"])
def test_a_named_tolerance_holds_for_its_own_value(solve, name):
    if name == "rtol" and is_traced(solve):
        pytest.skip("it takes one rtol")

    def error(tight):
        other = {"rtol": 1e-13} if name == "atol" else {"atol": 1e-13}
        named = {name: {"a": 1e-2, "g": 1e-2, tight: 1e-9}}
        sol = solve(lambda t, u: {"a": 0, "g.b": -u.g.b}, (0, 9), U0, t_eval=[9], **other, **named)
        return abs(sol.u[0].g.b - 2 * np.exp(-9))

    assert error("g") < min(1e-7, error("a") / 30)


@pytest.mark.parametrize("span", [(0, 1), (1, 0)])
@pytest.mark.parametrize("banded", [False, True])
def test_odeint_takes_a_jacobian(span, banded):
    k, calls = 1e5 * (span[1] - span[0]), []

    def jac(t, u):
        calls.append(t)
        return np.array([[-k, 0], [k, 0]]) if banded else {("a", "a"): -k, ("g.b", "a"): k}

    sol = cv.solve_ivp(
        lambda t, u: {"a": k * (np.cos(t) - u.a), "g.b": k * (u.a - np.cos(t))}, span, U0,
        t_eval=span[1:], engine="odeint", jac=jac, **({"lband": 1, "uband": 0} if banded else {}),
    )  # fmt: skip
    close(sol.u.data, [[np.cos(span[1]), 3 - np.cos(span[1])]], rtol=1e-2)
    assert (sol.njev, sol.nfev < 1000, min(calls) >= 0) == (len(calls), True, True)


@with_events
@pytest.mark.parametrize("t_eval", [None, TIMES])
def test_events_and_dense_output(solve, t_eval):
    def half(t, u, k):
        return u.a - 0.5

    def stop(t, u, k):
        return u.g.b - 0.5

    stop.terminal, stop.direction = True, -0.5
    events = [half, stop, lambda t, u, k: 1]
    sol = solve(decay, (0, 2), U0, t_eval=t_eval, events=events, dense_output=True, args=(1,))
    sol = pickle.loads(pickle.dumps(sol))
    assert (sol.success, sol.status) == (True, 1)
    close(np.concatenate(sol.t_events), np.log([2, 4]))
    close(sol.u_events[0].data, [[0.5, 1]])
    assert sol.u_events[2].shape == (0, 2)
    close(sol.t[-1], np.log(4) if t_eval is None else 1)
    close(sol.u.data, exact(sol.t))
    for t in (0, 0.3, [1.3, 0.01, 0.7]):
        close(sol(t).data, exact(t))


@over([name for name in ALL if "cyrk" in name])
@pytest.mark.parametrize("span", [(0, 6), (6, 0)])
def test_cyrks_dense_output_is_copied_exactly(solve, span):
    import CyRK

    t, method = np.linspace(0, 6, 101), solve.keywords["method"]
    sol = solve(decay, span, U0, dense_output=True)
    own = CyRK.pysolve_ivp(
        lambda t, y: -y, span, U0.data, method, dense_output=True, rtol=1e-8, atol=1e-10
    )
    np.testing.assert_allclose(sol.sol(t), own(t), rtol=1e-11)
    with pytest.raises(ValueError, match="7.0 is outside"):
        sol(7)


@pytest.mark.parametrize("problem", [ValueError("mine"), KeyboardInterrupt()])
@calling
def test_an_exception_arrives_and_the_input_outlives_the_solver(solve, problem):
    kept = []

    def broken(t, u, du):
        du.data = -u
        if t > 1:
            kept.extend([u, u.copy()])
            raise problem

    with pytest.raises(type(problem)) as caught:
        solve(broken, (0, 2), U0, t_eval=TIMES, inplace=True)
    assert caught.value is problem
    close(solve(decay, (0, 2), U0, t_eval=TIMES).u.data, exact(TIMES))
    if solve.keywords["engine"] != "scipy":
        np.testing.assert_array_equal(kept[0].data, kept[1].data)


@each_engine
def test_threads(solve):
    def end(k):
        return solve(decay, (0, 2), U0, t_eval=[2], args=(k,), max_step=0.02).u[0].a

    rates = np.linspace(0.1, 3, 12)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(end, rates)) == list(map(end, rates))


def end_of_decay(solve, k):
    return solve(decay, (0, 2), U0, t_eval=[2], args=(k,))


@pytest.mark.slow
@each_engine
def test_processes(solve):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = list(pool.map(partial(end_of_decay, solve), [1, 2]))
    assert [sol.u[0].a for sol in found] == [end_of_decay(solve, k).u[0].a for k in (1, 2)]


@each_engine
@pytest.mark.parametrize("max_step", [np.inf, 0.01])
def test_ctrl_c_ends_a_long_solve(solve, max_step):
    def run(end):
        spring, start = lambda t, u: {"x": u.v, "v": -u.x}, {"x": 1, "v": 0}
        return solve(spring, (0, end), start, t_eval=[end], max_step=max_step)

    def interrupted():
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        run(1e9)

    run(1)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupted()
    finally:
        signal.signal(signal.SIGINT, before)
    close(run(1).u.x, [np.cos(1)])


@each_calling_engine
@pytest.mark.parametrize("inner", ["scipy", "odeint"])
def test_a_nested_solve_is_right_or_refused(solve, inner):
    def outer(t, u):
        sol = cv.solve_ivp(lambda s, v: u, (0, 1), 0 * u, t_eval=[1], engine=inner)
        return -sol.u[0]

    if solve.keywords["engine"] == inner == "odeint":
        with pytest.raises(RuntimeError, match="inside another"):
            solve(outer, (0, 2), U0, t_eval=TIMES)
    else:
        close(solve(outer, (0, 2), U0, t_eval=TIMES).u.data, exact(TIMES))


@each_engine
def test_other_back_ends_and_progress(solve, working, capsys):
    pytest.importorskip("tqdm")
    sol = solve(
        decay, (0, 1), working.vector(U0), t_eval=[1], jumps={1: {"a": working.array(1)}},
        rtol=1e-5, progress=not is_traced(solve),
    )  # fmt: skip
    working.check(sol.u, exact([1]) + np.array([1, 0]), rtol=1e-3)
    assert is_traced(solve) or "solve_ivp" in capsys.readouterr().err


@each_engine
def test_numba(solve):
    @pytest.importorskip("numba").njit
    def compiled(t, u, du, p):
        du.a, du.g.b = -p.k * u.a, -p.k * u.g.b

    sol = solve(compiled, (0, 2), U0, t_eval=TIMES, inplace=True, args=(ComponentVector(k=1),))
    close(sol.u.data, exact(TIMES))


noisy = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::scipy.linalg.LinAlgWarning")
FAILING = {
    "blows up": lambda t, u: {"a": u.a**2 / 1.2, "g": {"b": 0}},
    "falls into a pole": lambda t, u: {"a": -1 / (2.4 * u.a), "g": {"b": 0}},
    "turns NaN": lambda t, u: u * np.where(t > 1.2, np.nan, 1),
    "starts NaN": lambda t, u: u * np.nan,
}


@noisy
@pytest.mark.parametrize("how", FAILING)
@pytest.mark.parametrize("jumps", [None, {0.7: {}, 1.9: {"a": 1}}])
def test_failures(solve, how, jumps):
    t = [0, 0.5, 0.5, 1.5, 2, 2]
    run = partial(solve, FAILING[how], (0, 2), U0, t_eval=t, jumps=jumps, rtol=1e-6)
    with pytest.raises(RuntimeError, match="the integration failed"):
        run(on_failure="raise")
    sol = run(on_failure="nan")
    assert (sol.success, sol.status, list(sol.t)) == (False, -1, t)
    assert np.isnan(sol.u.data[1 if how == "starts NaN" else 3 :]).all()
    if how != "starts NaN":
        half = {"blows up": 12 / 7, "turns NaN": np.exp(0.5)}.get(how, (7 / 12) ** 0.5)
        close(sol.u.a[:3], [1, half, half], rtol=1e-3)
    with pytest.warns(RuntimeWarning, match="the integration failed"):
        np.testing.assert_array_equal(run().y, sol.y)
    sol = run(on_failure="return")
    assert (sol.success, len(sol.t) <= 3, np.isfinite(sol.u.data).all()) == (False, True, True)
    assert not re.search("internal|Illegal|Excess work", sol.message)


@noisy
@pytest.mark.parametrize("how", FAILING)
@pytest.mark.parametrize("t", [[0.5], []])
def test_a_failure_after_the_last_output_is_one(solve, how, t):
    assert not solve(FAILING[how], (0, 2), U0, t_eval=t, rtol=1e-4).success


@noisy
@with_events
@pytest.mark.parametrize("how", ["blows up", "turns NaN", "starts NaN"])
@pytest.mark.parametrize(("sign", "jumps"), [(1, None), (-1, None), (1, {0.7: {}})])
def test_dense_output_holds_up_to_a_failure_and_no_further(solve, how, sign, jumps):
    t = sign * np.array([0, 0.5, 0.75, 2])
    sol = solve(
        lambda t, u: sign * ComponentVector(FAILING[how](sign * t, u)), (0, t[-1]), U0, t_eval=t,
        dense_output=True, on_failure="nan", jumps=jumps, rtol=1e-5, max_step=0.2,
    )  # fmt: skip
    sol = pickle.loads(pickle.dumps(sol))
    assert (sol.success, np.isnan(sol.u.a[-1]), sol(0).a) == (False, True, pytest.approx(1, 1e-3))
    if how != "starts NaN":
        expected = 1.2 / (1.2 - abs(t[:3])) if how == "blows up" else np.exp(abs(t[:3]))
        close([sol.u.a[:3], sol(t[:3]).a], [expected] * 2, rtol=5e-3)
    assert np.isnan(sol(t[-1]).data).all()
    with pytest.raises(ValueError, match="outside the solution"):
        sol(1.1 * t[-1])


@noisy
@pytest.mark.parametrize("name", ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"])
@pytest.mark.parametrize("how", ["blows up", "starts NaN"])
def test_a_method_given_as_a_class_fails_as_cleanly(name, how):
    cls = getattr(integrate, name)
    for method in (cls, type("Derived", (cls,), {})):
        assert (
            cv.solve_ivp(FAILING[how], (0, 2), U0, method, dense_output=True, rtol=1e-4).status
            == -1
        )


@pytest.mark.parametrize("method", ["BDF", "LSODA"])
def test_scipys_dense_output_is_its_own(method):
    options = {"dense_output": True, "rtol": 1e-3, "atol": 1e-6}
    sol = cv.solve_ivp(decay, (0, 2), U0, method, **options)
    own = integrate.solve_ivp(lambda t, y: -y, (0, 2), U0.data, method, **options)
    np.testing.assert_array_equal(sol.sol(own.t), own.sol(own.t))


@pytest.mark.parametrize("jumps", [None, {time: {} for time in range(1, 500, 2)}])
def test_max_nfev_fails_a_long_solve(solve, jumps):
    calls, t = [], np.array([0.1, 0.5, 999])

    def spring(t, u):
        calls.append(t)
        return {"x": u.v, "v": -u.x}

    run = partial(solve, spring, (0, 1e3), {"x": 1, "v": 0}, t_eval=t, jumps=jumps, max_nfev=700)
    sol = run(on_failure="nan")
    assert (sol.success, sol.status, "max_nfev=700" in sol.message) == (False, -1, True)
    assert 700 < sol.nfev < 20_000 if is_traced(solve) else len(calls) == 700
    close(sol.u.x, [*np.cos(t[:2]), np.nan])
    assert list(run(on_failure="return").t) == [0.1, 0.5]
    with pytest.raises(RuntimeError, match="max_nfev"):
        run(on_failure="raise")


def test_max_nfev_leaves_a_short_solve_alone(solve):
    run = partial(solve, decay, (0, 2), U0, t_eval=TIMES, on_failure="nan")
    np.testing.assert_array_equal(run(max_nfev=10**5).y, run().y)
    assert not run(max_nfev=1).success
    assert not run(max_nfev=50, max_step=1e-9).success  # at once, and not after 1e9 steps of NaN
    for limit, problem in [(0, ValueError), (np.nan, ValueError), ("9", TypeError)]:
        with pytest.raises(problem, match="max_nfev"):
            run(max_nfev=limit)


@with_events
def test_max_nfev_keeps_events_and_dense_output(solve):
    sol = solve(
        decay, (0, 900), U0, dense_output=True, events=lambda t, u: u.a - 0.5, max_nfev=900,
        max_step=0.1, on_failure="return",
    )  # fmt: skip
    assert "max_nfev" in sol.message
    close(sol.t_events[0], [np.log(2)])
    close(sol([0.3, 1]).data, exact([0.3, 1]))
    close(sol.u.data, exact(sol.t))


@over(["odeint-LSODA"])
def test_odeint_explains_a_tolerance_of_zero(solve):
    assert "atol" in solve(decay, (0, 1), U0 * 0, t_eval=[1], atol=0, on_failure="nan").message


@noisy
def test_odeint_is_quiet_under_any_filters():
    def fails():
        with warnings.catch_warnings(action="error", category=integrate.ODEintWarning):
            return cv.solve_ivp(FAILING["blows up"], (0, 2), U0, t_eval=[2], engine="odeint").status

    # Where filters belong to a context, a solve in an empty one must not stand for the others.
    contextvars.Context().run(cv.solve_ivp, decay, (0, 1), U0, t_eval=[1], engine="odeint")
    assert fails() == -1


@pytest.mark.slow
@over(["cyrk-RK23"])
def test_cyrk_takes_many_steps_with_a_large_state(solve):
    sol = solve(lambda t, u: -u, (0, 1), {"v": np.ones(25_000)}, t_eval=[1], max_step=1 / 10_100)
    close(sol.u.v, np.full((1, 25_000), np.exp(-1)))


@each_engine
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_fit_backs_off_from_a_failure(solve):
    t, failed = np.linspace(0, 1, 6), []

    def residual(p):
        sol = solve(lambda _, u: p.k * u**2, (0, 1), {"u": 1.0}, t_eval=t, on_failure="nan")
        failed.append(not sol.success)
        return sol.u.u - 1 / (1 - 0.95 * t)

    assert cv.least_squares(residual, {"k": 0.7}).x.k == pytest.approx(0.95)
    assert any(failed)


DOSES = {0: 4, 3: 1, 3.25: 2, 3.25 + 5e-16: 1, 8: 5, 10: 7}


def dosed(t):
    return sum(dose * np.exp(time - t) * (t >= time) for time, dose in DOSES.items()) + np.exp(-t)


@pytest.mark.parametrize("t", [[0, 0, 1, 3, 3, 9, 10], [5], []])
def test_jumps_add_up(solve, t):
    jumps = {time: {"a": dose} for time, dose in reversed(DOSES.items())}
    first_step = {} if is_traced(solve) else {"first_step": 0.3}
    sol = solve(decay, (0, 10), U0, t_eval=t, jumps=jumps, **first_step)
    assert (sol.success, list(sol.t)) == (True, t)
    close(sol.u.a, dosed(np.array(t)))
    close(sol.u.g.b, exact(t)[:, 1])


@with_events
def test_a_jump_belongs_to_what_follows(solve):
    jumps = {time: lambda t, u, k: {"a": k * DOSES[t]} for time in DOSES}
    sol = solve(decay, (0, 10), U0, jumps=jumps, dense_output=True, args=(1,))
    assert (np.diff(sol.t) > 0).all()
    assert set(DOSES) <= set(sol.t)
    close(sol.u.a, dosed(sol.t))
    t = np.array([10, 0, 3 - 1e-9, 3, 9])
    close(pickle.loads(pickle.dumps(sol))(t).a, dosed(t))
    close(sol(8).a, dosed(8))


@with_events
def test_events_across_jumps(solve):
    def low(t, u):
        return u.a - 0.5

    low.terminal = 3
    refill = dict.fromkeys(range(1, 9), lambda t, u: {"a": 1 - u.a})
    sol = solve(decay, (0, 9), U0, jumps=refill, events=[low, lambda t, u: t - 1], t_eval=[2, 3])
    close(sol.t_events[0], np.log(2) + np.arange(3))
    close(sol.t_events[1], [1])
    assert (sol.status, list(sol.t), sol.u_events[0].shape) == (1, [2], (3, 2))


INFUSIONS = {
    "open": lambda t: (t > 5) & (t < 5.1),
    "closed": lambda t: (t >= 5) & (t <= 5.1),
    "by its length": lambda t: (t - 5 >= 0) & (t - 5 < 0.1),
    "in minutes": lambda t: (60 * t > 300) & (60 * t <= 306),
    "periodic": lambda t: (t > 1) & (t % 5 < 0.1),
}


@pytest.mark.parametrize("how", INFUSIONS)
def test_each_piece_sees_its_own_side_of_a_switch(solve, how):
    sol = solve(
        lambda t, u: {"c": 10 * INFUSIONS[how](t) - 0.1 * u.c}, (0, 10), {"c": 0},
        t_eval=[5, 10], jumps={5: {}, 5.1: {}},
    )  # fmt: skip
    assert abs(sol.u.c[0]) < 1e-13
    close(sol.u.c[1], 100 * (1 - np.exp(-0.01)) * np.exp(-0.49))


@over(["scipy-BDF", "scipy-Radau", "odeint-LSODA"])
def test_no_callback_runs_at_the_time_of_a_jump(solve):
    seen = []
    solve(
        lambda t, u: seen.append(t) or -1e5 * u, (0, 2), U0, t_eval=TIMES, jumps={0: {}, 1: {}},
        jac=lambda t, u: seen.append(t) or -1e5 * np.eye(2),
    )  # fmt: skip
    assert 0 < min(seen) < 1e-13
    assert 1e-15 < min(abs(np.array(seen) - 1)) < 1e-13


@pytest.mark.parametrize(
    ("first", "times"),
    [
        (0, [0.1, 0.2, 0.3]),
        (0, np.arange(1, 8, dtype="float32") / 10),
        (0, np.cumsum([0.1] * 30)),
        (-0.9, np.arange(-0.8, 0.45, 0.1)),
    ],
)
@each_engine
def test_an_output_a_rounding_before_a_dose_has_it(solve, first, times):
    count = np.arange(1, len(times) + 1)
    doses = {(n + round(10 * first)) * 0.1: {"a": 1} for n in count}
    sol = solve(lambda t, u: 0 * u, (first, times[-1] + 1), 0 * U0, t_eval=times, jumps=doses)
    close(sol.u.a, count)
    np.testing.assert_array_equal(sol.t, times)


@with_events
def test_a_rounding_moves_no_dose_out_of_the_span_or_the_dense_output(solve):
    doses = {n * 0.1: {"a": 1} for n in (3, 6)} | {0.6: {"a": 10}}
    sol = solve(lambda t, u: 0 * u, (0, 0.6), 0 * U0, jumps=doses, dense_output=True)
    close(sol([0.6, 0.3 - 1e-13, 0.3]).a, [12, 0, 1])
    assert sol([]).shape == (0, 2)


@over(["scipy-RK23"])
def test_the_work_is_linear_in_the_jumps(solve):
    def calls(n):
        profile, t = cProfile.Profile(), np.arange(n) + 0.5
        options = {"events": lambda t, u: 1, "dense_output": True, "first_step": 1}
        jumps = dict.fromkeys(range(n), {"a": 1})  # noqa: RUF024
        profile.runcall(lambda: solve(lambda t, u: 0 * u, (0, n), U0, jumps=jumps, **options)(t))
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(300) < 10.3 * calls(30)


def test_what_jumps_refuse():
    for span, jumps, problem, message in [
        ((0, 2), {3: {}}, ValueError, "3 is outside"),
        ((2, 0), {1: {}}, ValueError, "forward"),
        ((0, 2), {"a": {1: 4}}, TypeError, "expected a time"),
        ((0, 2), {1: {"gut": 4}}, KeyError, "jump at 1.*'gut'"),
        ((0, 2), {1: 4}, TypeError, "mapping of paths"),
        ((0, 2), {1: lambda t, u: None}, TypeError, "mapping of paths"),
        ((0, 2), [(1, {"a": 1})], TypeError, "mapping of times"),
    ]:
        with pytest.raises(problem, match=message):
            cv.solve_ivp(decay, span, U0, jumps=jumps)
    turned = cv.solve_ivp(decay, (0, 1), U0 * 1j, jumps={1: {"a": 2j}}).u[-1].a
    assert turned == pytest.approx(1j * (2 + np.exp(-1)), rel=1e-3)


def test_likely_slips_are_explained():
    def rate(t, u, p):
        return -p.k * u

    for p in (ComponentVector(k=1), ComponentVector(k=1, n=2), {"k": 1}):
        with pytest.raises(TypeError, match=r"args=\(p,\)"):
            cv.solve_ivp(rate, (0, 1), U0, args=p)
        with pytest.raises(TypeError, match=r"args=\(p,\)"):
            cv.least_squares(partial(rate, 0), U0, args=p)
    assert cv.solve_ivp(decay, (0, 1), U0, args=ComponentVector(k=1)).success
    with pytest.raises(TypeError, match="not a mapping"):
        cv.solve_ivp(decay, (0, 1), U0, events={"low": lambda t, u: u.a})


@pytest.mark.parametrize("on_device", [False, True])
def test_a_solve_inside_autodiff_is_refused(autodiff, on_device):
    def residual(p):
        start = autodiff.vector(u=1) if on_device else {"u": 1.0}
        sol = cv.solve_ivp(lambda t, u: {"u": -p.k * u.u}, (0, 1), start, t_eval=[0.5, 1])
        return p.height * sol.u.to(**autodiff.options).u - autodiff.array(np.exp([-1, -2]) * 3)

    start = autodiff.vector(k=1.8, height=2.5)
    with pytest.raises(TypeError, match="jac='2-point'"):
        cv.least_squares(residual, start)
    autodiff.check(cv.least_squares(residual, start, "2-point", cov=False).x, [2, 3], rtol=1e-2)


def test_sparse_matrices_from_blocks():
    ax = cv.Axis(k=(), c=3)
    diagonal = cv.sparse_matrix({("c", "c"): 2 * sparse.eye_array(3), ("k", None): 1}, ax, ax)
    np.testing.assert_array_equal(diagonal.toarray(), np.vstack([np.ones(4), 2 * np.eye(4)[1:]]))
    assert cv.sparse_matrix({("c", "c"): True, (None, "c"): True}, ax, ax).sum() == 12
    with pytest.raises(ValueError, match="overlap"):
        cv.sparse_matrix({("c", "k"): 1, (None, "k"): 1}, ax, ax)
    with pytest.raises(ValueError, match=r"3 × 3 block \('c', 'c'\) could mean its diagonal"):
        cv.solve_ivp(lambda t, u: -u, (0, 1), cv.full(ax, 1), "BDF", jac={("c", "c"): -1})


def test_odeint_has_no_limit_on_its_steps():
    sol = cv.solve_ivp(decay, (0, 2), U0, t_eval=TIMES, engine="odeint", max_step=2e-5, rtol=1e-8)
    close(sol.u.data, exact(TIMES))
    assert sol.nfev > 10**5
