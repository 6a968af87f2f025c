"""The engines at their edges: rounded times, extreme spans, and failures in the midst of a step."""

import pickle
from functools import partial

import numpy as np
import pytest
import scipy

import componentvec as cv
from componentvec._ode.engines.spans import FAR

METHODS = "RK45 DOP853 BDF Radau LSODA".split()
DENSE = [f"{engine}-{name}" for engine in ("scipy", "cyrk") for name in METHODS]
COARSE = {"rtol": 1e-3, "atol": 1e-6, "on_failure": "return"}
close = partial(np.testing.assert_allclose, rtol=1e-6)
pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::scipy.linalg.LinAlgWarning"
)
EVENT_AT_A_STEP = pytest.mark.xfail(
    np.lib.NumpyVersion(scipy.__version__) < "1.17.0",
    reason="an older SciPy's dense output raises if a terminal event falls at the start of a step",
    raises=ValueError,
    strict=False,
)


def over(*names):
    return pytest.mark.parametrize("solve", names, indirect=True)


@pytest.fixture(params=[*DENSE, "odeint-LSODA", "casadi-RK45", "casadi-Rosenbrock"])
def solve(request):
    engine, method = request.param.split("-")
    pytest.importorskip({"cyrk": "CyRK", "casadi": "casadi"}.get(engine, "scipy"))
    return partial(cv.solve_ivp, method=method, engine=engine)


def decay(t, u):
    return {"c": -u.c}


def level(value, terminal=False):
    def event(t, u):
        return u.c - value

    event.terminal = terminal
    return event


@pytest.mark.parametrize(
    ("cast", "clock"), [(np.float32, 0), (float, 45_000), (float, 1.7e9)], ids=str
)
@pytest.mark.parametrize(("begin", "length"), [(5, 0.1), (48, 0.5)])
@pytest.mark.parametrize("tolerance", [1e-4, 1e-9])
def test_an_infusion_survives_the_users_rounding(solve, cast, clock, begin, length, tolerance):
    a, b = cast(begin), cast(begin + length)

    def infusion(t, u):
        return {"c": ((clock + a < clock + t) & (clock + t < clock + b)) / length}

    options = {"rtol": tolerance, "atol": tolerance / 100}
    sol = solve(infusion, (0, 72), {"c": 0}, t_eval=[72], jumps={a: {}, b: {}}, **options)
    close(sol.u.c, [1], rtol=max(30 * tolerance, 1e-5))


@over("scipy-BDF", "scipy-LSODA", "odeint-LSODA", "cyrk-LSODA")
def test_a_long_first_step_does_not_pass_over_an_infusion(solve):
    sol = solve(
        lambda t, u: {"c": 10 * (45_005 < 45_000 + t < 45_005.1)}, (0, 9), {"c": 0}, t_eval=[9],
        jumps={5: {}, 5.1: {}}, first_step=1,
    )  # fmt: skip
    close(sol.u.c, [1], rtol=0.01)


@over("scipy-RK45", "odeint-LSODA", "cyrk-RK45", "casadi-RK45")
@pytest.mark.parametrize("times", [np.arange(1, 11) / 10, np.arange(7, 12) / 10, [0.1, 0.2, 0.3]])
def test_doses_at_float32_times(solve, times):
    count = np.arange(1, len(times) + 1)
    for doses in (np.float32(times), np.float32(np.round(np.multiply(times, 10))) * 0.1):
        jumps = {time: {"c": 1} for time in doses}
        for t in (times, np.float32(times), doses.astype(float)):
            span = float(t[0]), float(t[-1])
            close(solve(lambda t, u: 0 * u, span, {"c": 0}, t_eval=t, jumps=jumps).u.c, count)


def test_dense_output_at_float32_doses():
    jumps = {np.float32(time): {"c": 1} for time in (0.1, 0.7, 12)}
    run = partial(cv.solve_ivp, lambda t, u: 0 * u, (0, 13), {"c": 0}, jumps=jumps)
    close(run(dense_output=True)([0.0999, 0.1, 0.7, 12 - 1e-9, 12]).c, [0, 1, 2, 2, 3])
    close(run(t_eval=[0.0999, 12 - 1e-9]).u.c, [0, 2])


EXTRA_CALLS = over("scipy-DOP853", "cyrk-DOP853", "cyrk-Vern7", "cyrk-Vern8")


@EXTRA_CALLS
@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("t_eval", [None, [0, 0.1, 1, 3]])
@EVENT_AT_A_STEP
def test_max_nfev_may_run_out_at_any_call(solve, terminal, dense, t_eval):
    run = partial(
        solve, decay, (0, 3), {"c": 1}, events=level(0.5, terminal), dense_output=dense,
        t_eval=t_eval, **COARSE,
    )  # fmt: skip
    needed = run().nfev
    for limit in range(1, needed + 1):
        sol = run(max_nfev=limit)
        assert sol.success == (limit == needed)
        assert sol.t_events[0].size or (not sol.success and sol.t[-1] < np.log(2))
        close(sol.t_events[0], np.log(2), rtol=2e-3)
        close(sol.u_events[0].c, 0.5)
        close(sol.u.c, np.exp(-sol.t), rtol=5e-3)
        if dense:
            t = np.linspace(0, sol.sol.t_max, 9)
            close(sol(t).c, np.exp(-t), rtol=5e-3)


@EXTRA_CALLS
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("options", [{"events": level(0.5)}, {"dense_output": True}], ids=list)
def test_a_nan_at_any_call_invents_no_event_and_no_state(solve, sign, options):
    def spoiled(t, u):
        calls.append(t)
        return {"c": np.nan if len(calls) == spoilt else -sign * u.c}

    outcomes = set()
    for spoilt in range(3, 60):  # noqa: B007
        calls = []
        sol = solve(spoiled, (0, 3 * sign), {"c": 1}, **options, **COARSE, max_step=3)
        outcomes.add(sol.success)
        close(sol.u.c, np.exp(-abs(sol.t)), rtol=5e-3)
        if sol.sol is None:
            close(abs(sol.t_events[0]), [np.log(2)] * int(abs(sol.t[-1]) > np.log(2)), rtol=2e-3)
        else:
            t = np.linspace(0, sol.t[-1], 50)
            close(sol(t).c, np.exp(-abs(t)), rtol=5e-3)
    assert outcomes == {True, False}


@over("cyrk-RK45")
def test_a_failed_search_is_no_event(solve):
    values = iter([1, -1])  # it changes sign over the first step, but not when asked again
    sol = solve(decay, (1, 3), {"c": 1}, events=lambda t, u: next(values, 1))
    assert (sol.success, len(sol.t_events[0]), len(sol.u_events[0])) == (False, 0, 0)


@over(*DENSE, "odeint-LSODA")
@pytest.mark.parametrize("limit", [1, 30])
def test_nfev_leaves_out_refused_calls(solve, limit):
    options = {"t_eval": [1000], "jumps": {1e-3: {}}, "rtol": 1e-9}
    assert 0 < solve(decay, (0, 1000), {"c": 1}, max_nfev=limit, **options).nfev <= limit


@over(*DENSE)
@pytest.mark.parametrize("rate", [0, 1])
def test_an_endless_span_ends(solve, rate):
    run = partial(solve, lambda t, u: {"c": rate * (1 - u.c)}, (0, np.inf), {"c": 0}, max_nfev=5000)
    sol = run(events=level(2, terminal=True), on_failure="return")
    assert sol.t[-1] == FAR if sol.success else "max_nfev" in sol.message
    close(sol.u.c[-1], rate, rtol=0.02)
    if rate:
        close(run(events=level(0.5, terminal=True)).t[-1], np.log(2), rtol=0.01)


def test_the_start_needs_no_step(solve):
    sol = solve(decay, (1, 1), {"c": 1}, t_eval=[1, 1])
    assert (sol.success, sol.u.c.tolist()) == (True, [1, 1])
    assert solve(decay, (0, 1), {"c": 1}, t_eval=[0, 1]).u.c[0] == 1

    def lost(t, u):
        return {"c": np.where(t > 1, np.nan, 0)}

    run = partial(solve, lost, u0={"c": 1}, on_failure="nan")
    close(run((0, 2), t_eval=[0, 1, 2], jumps={1: {"c": 1}}).u.c, [1, 2, np.nan])
    close(run((2, 3), t_eval=[2, 3]).u.c, [1, np.nan])


@over("scipy-RK45", "cyrk-RK45")
def test_a_terminal_event_comes_before_a_dose_at_its_time(solve):
    def end(t, u):
        return t - 24

    end.terminal = True
    doses = {12: {"c": 1}, 24: {"c": 1}}
    sol = solve(lambda t, u: 0 * u, (0, 30), {"c": 0}, t_eval=[12, 24], jumps=doses, events=end)
    close([*sol.u.c, *sol.u_events[0].c], [1, 1, 1])


@over(*DENSE)
@pytest.mark.parametrize("unit", [1e-5, 1e-15, -1e-18])
@pytest.mark.parametrize("end", [3, np.inf])
@EVENT_AT_A_STEP
def test_events_in_any_unit_of_time(solve, unit, end):
    options = {"max_step": abs(unit), "first_step": abs(unit) / 1e4, "rtol": 1e-9, "atol": 1e-12}
    if solve.keywords["engine"] == "scipy" and solve.keywords["method"] in METHODS[2:]:
        jac = np.array([[-1 / unit]])
        options["jac"] = jac if solve.keywords["method"] == "BDF" else lambda t, u: jac
    t = np.array([0, 0.5, 1, 2]) * unit
    sol = solve(
        lambda t, u: {"c": -u.c / unit}, (0, end * unit), {"c": 1}, t_eval=t, dense_output=True,
        events=[level(0.5), level(0.25, terminal=True)], **options,
    )  # fmt: skip
    sol = pickle.loads(pickle.dumps(sol))
    close(np.concatenate(sol.t_events) / unit, np.log([2, 4]))
    assert (sol.status, sol.t.tolist()) == (1, t[:3].tolist())
    close([sol.u.c, sol(t[:3]).c], [np.exp(-t[:3] / unit)] * 2)
