"""A solve with no options is right: in any units, stiff or not, and with short inputs."""

import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, special

import componentvec as cv
from componentvec import ComponentVector

CALLING = ["scipy", "odeint", "cyrk"]
TRACED = ["casadi", pytest.param("compiled", marks=pytest.mark.slow)]


def over(names):
    return pytest.mark.parametrize("engine", names, indirect=True)


@pytest.fixture(params=[*CALLING, *TRACED])
def engine(request):
    name = request.param.replace("compiled", "casadi")
    pytest.importorskip({"cyrk": "CyRK", "casadi": "casadi"}.get(name, "scipy"))
    return {"engine": name, "compile": request.param == "compiled"}


@pytest.fixture
def solve(engine):
    def solve(fun, start, t, first=0, **options):
        return cv.solve_ivp(fun, (first, t[-1]), start, t_eval=t, **engine, **options)

    return solve


def near(found, expected, peaks=None):
    """Each value is within 1e-5 of its peak."""
    found, expected = np.asarray(found), np.asarray(expected)
    peaks = abs(expected).max(0) if peaks is None else peaks
    assert (abs(found - expected) <= 1e-5 * peaks).all(), (abs(found - expected) / peaks).max()


def reference(fun, start, t, method="DOP853", atol=1e-18):
    return integrate.solve_ivp(fun, (0, t[-1]), start, method, t, rtol=1e-12, atol=atol).y.T


def chain(t, y, k):
    return [-k[0] * y[0], k[0] * y[0] - k[1] * y[1], k[1] * y[1] - k[2] * y[2]]


def forced(t, y, k):
    return [y[1], np.sin(k[0] * t) - k[1] * y[0] - 0.1 * y[1], k[2] * (y[0] ** 2 - y[2])]


def enzyme(t, y, k):
    bound = 1e3 * (k[0] * y[0] * (0.1 - y[1]) - k[1] * y[1])
    return [-bound, bound - 10 * k[2] * y[1], 10 * k[2] * y[1]]


def hunting(t, y, k):
    return [k[0] * y[0] * (1 - y[1]), k[1] * y[1] * (y[0] - 1), k[2] * y[1]]


MODELS = {chain: [1, 0, 0], forced: [0, 0, 0], enzyme: [1, 0, 0], hunting: [3, 0.5, 0]}


@pytest.mark.parametrize("model", MODELS)
def test_random_models_in_random_units(solve, model):
    random, t = np.random.default_rng(1), np.linspace(0, 20, 13)
    for case in range(6):
        k, units, second = (
            random.uniform(0.3, 3, 3),
            *np.split(10 ** random.uniform(-12, 12, 4), [3]),
        )

        def fun(t, u, k=k, units=units, second=second[0]):
            rates = model(t / second, [u.data[i] / units[i] for i in range(3)], k)
            return [rates[i] * (units[i] / second) for i in range(3)]

        start = units * MODELS[model]
        sol = solve(
            fun, {"y": start} if case % 2 else dict(zip("abc", start, strict=True)), t * second
        )
        method = "LSODA" if model is enzyme else "DOP853"
        near(sol.u.data / units, reference(partial(model, k=k), MODELS[model], t, method))


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_fit_in_any_units(solve, unit):
    t = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24])

    def exact(p):
        return unit * p.ka / p.V / (p.ka - p.ke) * (np.exp(-p.ke * t) - np.exp(-p.ka * t))

    def solved(p):
        def body(t, u):
            return {"gut": -p.ka * u.gut, "c": p.ka * u.gut / p.V - p.ke * u.c}

        return solve(body, {"gut": unit, "c": 0}, t).u.c

    truth, sigma = ComponentVector(ka=1.5, ke=0.2, V=4e4), 2e-7 * unit
    seen = exact(truth) + np.random.default_rng(2).normal(0, sigma, len(t))
    residuals = [lambda p, f=f: (f(p) - seen) / sigma for f in (exact, solved)]
    right, fit = (cv.least_squares(residual, 1.3 * truth) for residual in residuals)
    assert fit.success
    assert (abs(fit.x - right.x) < 0.05 * right.stderr).data.all()
    assert_allclose(fit.stderr, right.stderr, rtol=0.01)
    assert_allclose(cv.propagate(solved, fit)[1], cv.propagate(exact, right)[1], rtol=0.01)
    ends = [cv.profile(f, x, "ke").upper.ke for f, x in zip(residuals, (right, fit), strict=True)]
    assert abs(ends[0] - ends[1]) < 0.05 * right.stderr.ke


def test_a_hessian(solve):
    def end(p):
        return 1e9 * solve(lambda t, u: -p.k * u, {"c": 1e-9}, [2]).u.c[0]

    assert_allclose(cv.hessian(end, ComponentVector(k=0.7)).data, 4 * np.exp(-1.4), rtol=0.01)


def test_a_slope_through_a_switch(solve):
    def end(p):
        return solve(lambda t, u: {"x": np.where(u.x > p.at, -3, -1) * u.x}, {"x": 1}, [2]).u.x[0]

    exact = 2 / 3 * 0.4 ** (-1 / 3) * np.exp(-2)
    assert cv.jacobian(end, ComponentVector(at=0.4)).at == pytest.approx(exact, rel=0.01)


def test_a_named_atol_leaves_the_others_to_their_sizes(solve):
    sol = solve(lambda t, u: {"a": 0, "c": 1e-15 - 5 * u.c}, {"a": 1, "c": 0}, [9], atol={"a": 1})
    near(sol.u.c, [2e-16])


@pytest.mark.parametrize("depth", [10, 30, 90])
def test_a_population_recovers_from_nearly_nothing(solve, depth):
    def fun(t, u):
        return {"n": depth * (2 * u.clock - 2) * u.n, "clock": 1}

    near(solve(fun, {"n": 1e6, "clock": 0}, [2]).u.n, [1e6], 10 * 1e6)


def test_growth_from_a_faint_source(solve):
    sol = solve(lambda t, u: {"a": 0, "m": 1e-20 * u.a + u.m}, {"a": 1, "m": 0}, [46])
    near(sol.u.m, [1e-20 * np.expm1(46)])


def test_an_array_of_independent_values_keeps_their_sizes(solve):
    start, rates = np.geomspace(1e12, 1e-12, 200), np.geomspace(0.01, 3, 200)
    t = np.array([0, 1, 4])
    near(solve(lambda t, u: -rates * u, {"c": start}, t).u.c, start * np.exp(-np.outer(t, rates)))


@pytest.mark.parametrize("count", [9, 65])
def test_the_nodes_of_a_wave_hold_nothing_but_rounding(solve, count):
    x = np.linspace(0, 2 * np.pi, count + 2)[1:-1]

    def wave(t, u):
        return {"x": u.v, "v": np.diff(np.pad(u.x, 1), 2) / x[0] ** 2}

    sol = solve(wave, {"x": np.sin(x), "v": 0 * x}, [5], max_nfev=10**6)
    near(sol.u.x, [np.sin(x) * np.cos(10 * np.sin(x[0] / 2) / x[0])], 1)


def test_a_value_that_is_only_rounding(solve):
    def fun(t, u):
        return {"x": u.v, "v": -u.x, "slip": (u.x + u.v) * 3 - 3 * u.x - 3 * u.v}

    sol = solve(fun, {"x": 1, "v": 0, "slip": 0}, [20], max_nfev=400_000)
    near([*sol.u.x, *sol.u.slip], [np.cos(20), 0], 1)


def test_coming_to_rest_far_from_zero(solve):
    def spring(t, u):
        return {"x": u.v, "v": 1e8 - u.x - 0.5 * u.v}

    sol = solve(spring, {"x": 1e8 + 1, "v": 0}, [300], max_nfev=400_000)
    near(sol.u.data, [[1e8, 0]], np.array([1e8, 1]))


def robertson(t, u):
    back, on = 1e4 * u.B * u.C, 3e7 * u.B**2
    return {"A": back - 0.04 * u.A, "B": 0.04 * u.A - back - on, "C": on}


def test_a_stiff_problem(solve):
    """The values are from the Test Set for IVP Solvers, University of Bari."""
    sol = solve(robertson, {"A": 1, "B": 0, "C": 0}, [1e11], max_nfev=200_000)
    assert_allclose(sol.u.data, [[2.0833401497e-8, 8.3333607703e-14, 0.99999997917]], rtol=1e-3)


def test_stiffness_that_comes_late(solve):
    def fun(t, u):
        return {"x": -(1 + 1e7 * special.expit(10 * (t - 50))) * (u.x - np.cos(t)) - np.sin(t)}

    near(solve(fun, {"x": 1}, [60], max_nfev=400_000).u.x, [np.cos(60)], 1)


def test_a_stiff_problem_backward_in_time_and_with_doses(solve):
    sol = solve(lambda t, u: {"x": 1e7 * (u.x - 2)}, {"x": 1}, [-9], max_nfev=200_000)
    near(sol.u.x, [2])
    sol = solve(
        lambda t, u: {"a": -1e7 * u.a, "b": 1e7 * u.a - u.b}, {"a": 0, "b": 0}, [3],
        jumps={1: {"a": 1e-9}, 2: {"a": 1e-9}}, max_nfev=200_000,
    )  # fmt: skip
    near(sol.u.b, [1e-9 * (np.exp(-2) + np.exp(-1))])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_stiff_problem_on_each_back_end(working, dtype):
    sol = cv.solve_ivp(robertson, (0, 40), working.vector({"A": 1, "B": 0, "C": 0}, dtype))
    working.check(sol.u[-1], [0.71582707, 9.1855348e-6, 0.28416375], rtol=1e-3)
    assert sol.nfev < 5000


def test_a_stiff_complex_state():
    sol = cv.solve_ivp(lambda t, u: {"z": -1e7 * (u.z - np.exp(1j * t))}, (0, 2), {"z": 0j})
    near(sol.u[-1].z, np.exp(2j), 1)


@over(["scipy", "cyrk"])
def test_a_large_stiff_problem_names_the_method(solve):
    def heat(t, u):
        return {"T": 1e8 * np.diff(u.T, 2, prepend=0, append=0)}

    with pytest.warns(RuntimeWarning, match="stiff.*method='BDF' and a jac_sparsity"):
        sol = solve(heat, {"T": np.ones(5000)}, [1])
    assert (sol.success, np.isnan(sol.u.T).all(), sol.nfev < 5000) == (False, True, True)


def test_a_jacobian_chooses_a_method_that_takes_it():
    sol = cv.solve_ivp(lambda t, u: -u, (0, 1), {"x": 1}, jac={("x", "x"): -1})
    assert sol.nlu > 0
    near(sol.u[-1].x, np.exp(-1), 1)


def test_a_chattering_switch_soon_fails(solve):
    def thermostat(t, u):
        return {"T": np.where(u.T < 20, 5, 0) - 0.1 * u.T}

    sol = solve(thermostat, {"T": 10}, [1, 2400], on_failure="nan", max_nfev=10**7)
    assert (sol.success, "max_nfev" in sol.message) == (False, False)
    assert_allclose(sol.u.T, [50 - 40 * np.exp(-0.1), np.nan], rtol=1e-5)


def test_many_switches_are_no_chatter(solve):
    sol = solve(lambda t, u: {"x": u.v, "v": -np.sign(u.x)}, {"x": 0.5, "v": 0}, [400])
    assert sol.u.x == pytest.approx([0.5], abs=0.01)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("origin", [0, 45_000])
def test_an_input_of_a_hundredth_of_the_span(solve, unit, origin):
    for begin in origin + np.array([0, 8, 33.3, 71.9, 99]):

        def infusion(t, u, begin=begin):
            return {"c": unit * ((begin < t) & (t < begin + 1)) - 0.01 * u.c}

        end = origin + 100
        expected = -100 * unit * np.expm1(-0.01) * np.exp(-0.01 * (end - begin - 1))
        near(solve(infusion, {"c": 0}, [end], origin).u.c, [expected])


def test_a_smooth_pulse(solve):
    sol = solve(lambda t, u: {"c": np.exp(-(((t - 61.3) / 0.3) ** 2))}, {"c": 0}, [100])
    near(sol.u.c, [0.3 * np.sqrt(np.pi)])


def test_an_overflow_into_an_empty_tank(solve):
    def tanks(t, u):
        return {"level": 1e-9, "spilt": np.where(u.level > 7e-9, 1e9, 0)}

    near(solve(tanks, {"level": 1e-9, "spilt": 0}, [10]).u.spilt, [4e9])


WINDOWS = {
    "comparisons": (lambda t: (t > 30) & (t <= 30 + 1e-6), 1e-6),
    "a line": (lambda t: abs((t - 4) / 60 - 1) < 1e-7, 1.2e-5),
    "each day": (lambda t: t % 24 < 1e-5, 5e-5),
    "each hour": (lambda t: t - np.floor(t) > 1 - 1e-5, 1e-3),
    "a table": (lambda t: np.interp(t, [40, 40.0001, 40.0002], [0, 1, 0]), 1e-4),
    "a tent": (lambda t: np.maximum(0, 1 - 1e5 * abs(t - 77)), 1e-5),
    "ramps": (lambda t: np.clip(1e5 * (t - 9), 0, 1) - np.clip(1e5 * (t - 9.001), 0, 1), 1e-3),
    "signs": (lambda t: np.sign(t - 5) - np.sign(t - 5.00001), 2e-5),
}


@over(TRACED[:1])
@pytest.mark.parametrize("window", WINDOWS)
def test_a_traced_model_stops_at_any_window(solve, window):
    rate, area = WINDOWS[window]

    def fun(t, u):
        return {"c": 1.0 * rate(t)}

    near(solve(fun, {"c": 0}, [100]).u.c, [area])
    near(solve(fun, {"c": 0}, [0], first=100).u.c, [-area])
    near(solve(fun, {"c": 0}, [100], jumps={50: {"c": area}}).u.c, [2 * area])


@over(TRACED[:1])
def test_too_many_switches_are_refused(solve):
    with pytest.raises(ValueError, match="more than 1,000,000 times"):
        solve(lambda t, u: {"c": t % 1e-9}, {"c": 0}, [1])


def test_each_member_has_its_own_input_and_size(engine):
    people = cv.pack({"begin": [1, 4, 4, 7], "rate": [1e-9, 1, 2, 1e9]}, cv.Axis(begin=(), rate=()))

    def infusion(t, u, p):
        return {"c": p.rate * ((t > p.begin) & (t < p.begin + 0.25)) - 0.1 * u.c}

    for batch in (people, people[1:3]):
        options = {"t_eval": [12, 24], **engine}
        found = cv.solve_ensemble(infusion, (0, 24), {"c": 0}, args=(batch,), **options)
        expected = -10 * batch.rate * np.expm1(-0.025) * np.exp(-0.1 * (11.75 - batch.begin))
        assert_allclose(found.u.c[:, 0], expected, rtol=1e-5)
        for member, p in zip(found.u.data, batch.data, strict=True):
            alone = cv.solve_ivp(
                infusion, (0, 24), {"c": 0}, args=(ComponentVector(p, batch.axis),), **options
            )
            np.testing.assert_array_equal(member, alone.u.data)


class Still:
    def __call__(self, t, u):
        return 0 * u

    def nested(self, t, u):
        return (lambda: 0 * t * u)()


@pytest.mark.parametrize(
    ("fun", "reads"),
    [
        (lambda t, u: 0 * u, False),
        (Still(), False),
        (partial(lambda k, t, u: k * u, 0), False),
        (partial(lambda k, t, u: k * t * u, 0), True),
        (Still().nested, True),
        (lambda *both: 0 * both[1], True),
        (lambda t, u: 0 * locals()["t"] * u, True),
    ],
)
def test_only_a_model_that_reads_the_time_has_short_steps(fun, reads):
    assert (len(cv.solve_ivp(fun, (0, 1), {"x": 1}).t) > 100) == reads
    assert len(cv.solve_ivp(fun, (0, 1), {"x": 1}, max_step=np.inf).t) < 20


@over(["scipy", "cyrk", "casadi"])
@pytest.mark.parametrize("tolerances", [{}, {"rtol": 1e-4, "atol": 1e-7}], ids=["default", "given"])
def test_a_small_leaf_beside_a_field(solve, tolerances):
    def fun(t, u):
        return {"field": -0.01 * u.field, "x": u.v, "v": -u.x}

    alone, beside = (
        abs(
            solve(fun, {"field": np.ones(n), "x": 1, "v": 0}, [30], **tolerances).y[-2:, 0]
            - [np.cos(30), -np.sin(30)]
        ).max()
        for n in (1, 10_000)
    )
    assert beside < 3 * alone


def blowing_up(t, u, k=1):
    return {"x": k * u.x**2, "sum": u.x}


def test_a_failure_is_nan_and_warns_once(solve):
    with pytest.warns(RuntimeWarning, match="the integration failed after t = 0.5") as caught:
        sol = solve(blowing_up, {"x": 1, "sum": 0}, [0.5, 1.5, 2])
    assert (sol.success, len(caught), caught[0].filename) == (False, 1, __file__)
    assert_allclose(sol.u.x, [2, np.nan, np.nan], rtol=1e-5)


def test_a_pole_in_the_input_is_a_failure(solve):
    with np.errstate(all="ignore"):
        sol = solve(lambda t, u: {"x": np.divide(1, 1.03 - t)}, {"x": 0}, [2], on_failure="nan")
    assert (sol.success, np.isnan(sol.u.x).all()) == (False, True)


@over(["scipy", "cyrk"])
def test_without_times_a_failure_ends_in_a_row_of_nan(engine):
    sol = cv.solve_ivp(blowing_up, (0, 2), {"x": 1, "sum": 0}, on_failure="nan", **engine)
    assert (sol.t[-1], np.isnan(sol.u.data).any(1).sum(), np.isnan(sol.u[-1].x)) == (2, 1, True)


def test_no_derivative_or_fit_comes_from_a_failed_solve(solve):
    t = np.array([0, 1.5, 2])

    def residual(p):
        return solve(blowing_up, {"x": 1, "sum": 0}, t, args=(p.k,)).u.x - 1 / (1 - 0.2 * t)

    with warnings.catch_warnings(action="ignore"):
        for call in (
            partial(cv.jacobian, lambda p: residual(p)[-1]),
            partial(cv.least_squares, residual),
        ):
            with pytest.raises(ValueError, match="finite|(?i:nan)"):
                call(ComponentVector(k=1))
    assert cv.least_squares(residual, {"k": -3}).x.k == pytest.approx(0.2, rel=1e-5)


@pytest.mark.parametrize(
    ("method", "options"),
    [(None, {"mass": 1}), ("Radau", {"mass": 1}), ("RK45", {"jac": [[1]]}), ("BDF", {"lband": 0}),
     ("BDF", {"jac": [[1]], "jac_sparsity": [[1]]})],
)  # fmt: skip
def test_an_option_that_would_be_ignored_is_refused(method, options):
    with pytest.raises(ValueError, match=[*options][-1]):
        cv.solve_ivp(lambda t, u: -u, (0, 1), {"x": 1}, method, **options)


def test_no_engine_points_to_another_for_a_mass(solve):
    with pytest.raises(ValueError, match="mass") as caught:
        solve(lambda t, u: -u, {"x": 1}, [1], mass=np.eye(1))
    assert "engine='scipy'" not in str(caught.value)


def test_a_method_of_the_users_own_gets_only_what_it_names():
    class Exponential(integrate.OdeSolver):
        def __init__(self, fun, t0, y0, t_bound, vectorized, matrix):
            super().__init__(fun, t0, y0, t_bound, vectorized)
            self.matrix = matrix

        def _step_impl(self):
            self.t, self.y = self.t_bound, linalg.expm(self.matrix * self.t_bound) @ self.y
            return True, None

    sol = cv.solve_ivp(lambda t, u: t * u, (0, 1), {"x": 1}, Exponential, matrix=-np.eye(1))
    assert sol.u[-1].x == pytest.approx(np.exp(-1))


@pytest.mark.parametrize("on_numpy", [False, True])
@pytest.mark.parametrize(
    "way", ["args", "start", "closure", "late", "span", "times", "dose", "dosing", "when", "event"]
)
def test_a_gradient_is_never_dropped(way, on_numpy):
    torch = pytest.importorskip("torch")
    k = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    options = {
        "fun": lambda t, u, *_: -u,
        "t_span": (0, 1),
        "u0": {"x": 1 if on_numpy else k.detach()},
    }
    options |= {
        "args": {"args": ({"deep": [k]},)},
        "start": {"u0": {"x": k}},
        "closure": {"fun": lambda t, u: {"x": -k * u.x}},
        "late": {"fun": lambda t, u: {"x": -(k if t > 0.5 else 1) * u.x}},
        "span": {"t_span": (0, k)},
        "times": {"t_eval": k[None]},
        "dose": {"jumps": {0.5: {"x": 0 * k}}},
        "dosing": {"jumps": {0.5: lambda t, u: {"x": 0 * k}}},
        "when": {"jumps": {k: {}}},
        "event": {"events": lambda t, u: k},
    }[way]
    with pytest.raises(TypeError, match=r"requires a gradient.*odeint.*no_grad"):
        cv.solve_ivp(**options)
    if way not in ("when", "dose"):
        with torch.no_grad():
            assert float(cv.solve_ivp(**options).u[-1].x) == pytest.approx(np.exp(-1))


def test_a_function_may_differentiate_its_own_energy():
    torch = pytest.importorskip("torch")

    def fun(t, u):
        x = u.x.clone().requires_grad_()
        return {"x": -torch.autograd.grad(x**2 / 2, x, create_graph=True)[0]}

    sol = cv.solve_ivp(fun, (0, 1), {"x": torch.tensor(1.0)})
    assert sol.u[-1].x.item() == pytest.approx(np.exp(-1), rel=1e-4)


@over(CALLING)
def test_an_input_that_a_clock_in_the_state_times(engine):
    def timed(t, u):
        return {"clock": 1, "c": 1.0 * (50 < u.clock < 55)}

    sol = cv.solve_ivp(timed, (0, 100), {"clock": 0, "c": 0}, t_eval=[100], **engine)
    assert sol.u[-1].c == pytest.approx(5, rel=1e-5)


@over([*CALLING, "casadi"])
def test_an_amount_is_not_taken_through_zero(engine):
    def solve(floor):
        def depletion(t, u):
            return {"s": -np.maximum(u.s, floor) / (1e-9 + np.maximum(u.s, floor))}

        return cv.solve_ivp(depletion, (0, 2), {"s": 1}, t_eval=[2], on_failure="nan", **engine)

    assert not solve(-9).u[-1].s < -1e-6
    assert solve(0).u[-1].s == pytest.approx(0, abs=1e-6)


@over([*CALLING, "casadi"])
def test_a_solve_that_runs_into_a_pole_ends(engine):
    sol = cv.solve_ivp(
        lambda t, u: {"x": -1 / u.x}, (0, 1), {"x": 1}, t_eval=[0.25, 1], on_failure="nan", **engine
    )
    assert_allclose(sol.u.x, [0.5**0.5, np.nan], rtol=1e-6)
    assert sol.nfev < 10**6


@pytest.mark.parametrize("engine", ["scipy", "device"])
def test_a_state_that_is_too_small_for_any_atol_fails(engine):
    sol = cv.solve_ivp(
        lambda t, u: -u, (0, 30), {"x": 1e-140}, t_eval=[30], engine=engine, on_failure="nan"
    )
    assert (sol.success, "units" in sol.message) == (False, True)


def test_a_swing_that_has_died_away_is_stiff(solve):
    def spring(t, u):
        return {"x": u.v, "v": 3 - u.x - 0.2 * u.v}

    near(solve(spring, {"x": 0, "v": 0}, [1e7], max_nfev=200_000).u.data, [[3, 0]], 3)


@over(TRACED)
@pytest.mark.parametrize("level", [0, 1e3])
def test_a_switch_on_a_value_that_the_shortest_step_does_not_move(solve, level):
    def tanks(t, u):
        return {"level": 1, "spilt": np.where(u.level > level + 6, 1e18, 0)}

    near(solve(tanks, {"level": level + 1, "spilt": 0}, [10]).u.spilt, [5e18])


@pytest.mark.parametrize("rate", [0.005, 0.003, 0.002])
def test_an_early_trough_does_not_turn_a_sign(solve, engine, rate):
    def fun(t, u):
        return {"x": u.x * (2 * u.n - 1 - u.x**2), "n": rate * (1 - u.n)}

    sol = solve(fun, {"x": 1, "n": 0}, [30 / rate], on_failure="nan")
    assert not abs(sol.u.x[0] - 1) > 1e-5
    assert sol.success or not engine["compile"]


def test_a_window_on_a_falling_stone():
    def falling(t, u):
        return {"x": u.v, "v": -9.8, "inside": 1.0 * (50 < u.x < 70)}

    sol = cv.solve_ivp(falling, (0, 4.5), {"x": 100, "v": 0, "inside": 0})
    near(sol.u[-1].inside, (50 / 4.9) ** 0.5 - (30 / 4.9) ** 0.5)


@over(TRACED[1:])
@pytest.mark.parametrize("window", ["comparisons", "a table", "a tent"])
def test_a_compiled_model_stops_at_a_window_on_the_state(solve, window):
    rate = {
        "comparisons": lambda x: 1e3 * ((x > 0.5) & (x < 0.501)),
        "a table": lambda x: np.interp(x, [0.5, 0.501, 0.502], [0, 1e3, 0]),
        "a tent": lambda x: 1e3 * np.maximum(0, 1 - 1e3 * abs(x - 0.5)),
    }[window]
    near(solve(lambda t, u: {"x": -u.x, "c": u.x * rate(u.x)}, {"x": 1, "c": 0}, [3]).u.c, [1])
