"""Derivatives through traced solves, against closed forms."""

import functools
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np
import pytest
from scipy.optimize import OptimizeWarning
from scipy.special import expit

import componentvec as cv
from benchmarks import pollu
from componentvec import ComponentVector
from componentvec._derivatives import sensitivities
from componentvec._ode.compiled import sensitive
from componentvec._ode.engines.casadi import differentiable
from examples import lynx_hare

pytest.importorskip("casadi")
T = np.array([0.5, 1, 2, 4])
WAYS = {
    "RK45": {},
    "Rosenbrock": {"method": "Rosenbrock"},
    "compiled": pytest.param({"compile": True}, marks=pytest.mark.slow),
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def solve(fun, start, t=T, first=0, **options):
    options = {"rtol": 1e-9, "atol": 1e-11, "engine": "casadi", "method": "RK45"} | options
    return cv.solve_ivp(fun, (first, t[-1]), start, t_eval=t, **options).u


def decay(k, start=1.0, t=T, **options):
    return solve(lambda t, u: -k * u, {"x": start}, t, **options).x


@pytest.fixture
def followed(monkeypatch):
    """Lists how many sensitivities are found at a time, after a 0."""
    counts = [0]

    def counting(follow):
        def counted(self, rows, directions):
            slopes = follow(self, rows, directions)
            counts.append(int(np.isfinite(slopes).all((1, 2)).sum()))
            return slopes

        return counted

    for cls in (differentiable.Differentiable, sensitive._Batch):
        monkeypatch.setattr(cls, "follow", counting(cls.follow))
    return counts


def agree(model, exact, p, tolerance=2e-8):
    """Compare two Jacobians, each column as a whole."""
    p = ComponentVector(p)
    found, expected = cv.jacobian(model, p).data, cv.jacobian(exact, p).data
    assert (abs(found - expected).max(0) <= tolerance * abs(expected).max(0)).all()


@each_way
def test_by_a_rate_and_the_start(way, followed):
    agree(lambda p: decay(p.k, p.a, **way), lambda p: p.a * np.exp(-p.k * T), {"k": 0.7, "a": 3})
    assert sum(followed) == 2


@each_way
@pytest.mark.parametrize("size", [1, 1e-12, 0])
def test_from_a_steady_state(way, size):
    def model(p):
        return solve(lambda t, u: {"x": 50 * (1 + p.a - u.x)}, {"x": 1 + size}, **way).x

    found = cv.jacobian(model, ComponentVector(a=size)).data[:, 0]
    np.testing.assert_allclose(found, 1 - np.exp(-50 * T), rtol=1e-6)


@each_way
@pytest.mark.parametrize("source", [1e-10, 1e-14, 1e-30])
def test_a_sensitivity_far_below_atol_has_its_digits(source, way):
    def model(p):
        return solve(lambda t, u: {"x": 1 - u.x, "y": p.a - 20 * u.y}, {"x": 1, "y": 0}, **way).y

    agree(model, lambda p: p.a * (1 - np.exp(-20 * T)) / 20, {"a": source}, 1e-6)


@each_way
def test_by_the_size_of_doses(way, followed):
    def model(p):
        doses = {0: {"x": p.first}, 0.7: {"x": p.later}, 2: lambda t, u: {"x": p.later * u.x}}
        return decay(p.k, 0.0, jumps=doses, **way)

    def exact(p):
        doses = p.first + p.later * np.exp(0.7 * p.k) * (T > 0.7)
        return doses * np.exp(-p.k * T) * (1 + p.later * (T >= 2))

    agree(model, exact, {"first": 4, "later": 0.5, "k": 0.3})
    assert any(followed)


@each_way
def test_through_two_chained_solves(way, followed):
    def model(p):
        grown = solve(lambda t, u: p.r * u * (1 - u), {"x": 0.1}, [3], **way).x[0]
        return np.median([decay(p.k * grown, grown**2, **way), 0 * T, 9 + T], axis=0)

    def exact(p):
        grown = 1 / (1 + 9 * np.exp(-3 * p.r))
        return grown**2 * np.exp(-p.k * grown * T)

    agree(model, exact, {"r": 0.9, "k": 0.4})
    assert any(followed)


@each_way
def test_over_conditions_whose_rates_are_computed(way, followed):
    def rates(p):
        return p.k * np.exp(-p.energy * np.array([0, 0.5, 2])) / (1 + p.block**2)

    agree(
        lambda p: np.concatenate([decay(k, **way) for k in rates(p)]),
        lambda p: np.exp(-np.outer(rates(p), T)).ravel(),
        {"k": 2, "energy": 0.8, "block": 0.5},
    )
    assert any(followed)


def test_backward_in_time_and_in_any_units():
    t = -1e-9 * T
    agree(
        lambda p: decay(p.k, p.a, t, atol=1e9),
        lambda p: p.a * np.exp(-p.k * t),
        {"k": 7e8, "a": 3e20},
    )


def test_many_inputs_are_followed_one_value_at_a_time(followed):
    x = np.linspace(0.1, 1, 40)
    agree(
        lambda p: solve(lambda t, u: -np.exp(p.k * x) * u.v, {"v": x**p.a}).v.ravel(),
        lambda p: (x**p.a * np.exp(-np.outer(T, np.exp(p.k * x)))).ravel(),
        {"k": 0.7, "a": 2},
    )
    assert max(followed) == 1


@each_way
def test_kinks_and_tables_are_no_switches(way, followed):
    def model(p):
        def rates(t, u):
            fed = np.interp(t, [0, p.end], [1, 0])
            return {"x": -p.k * np.maximum(abs(u.x), 0.5), "y": fed}

        return solve(rates, {"x": 1, "y": 0}, **way).data.T.ravel()

    def exact(p):
        late, t = T - np.log(2) / p.k, np.minimum(T, p.end)
        x = np.where(late < 0, np.exp(-p.k * T), 0.5 - 0.5 * p.k * late)
        return np.r_[x, t - t**2 / (2 * p.end)]

    agree(model, exact, {"k": 0.3, "end": 1.5}, 1e-6)
    assert any(followed)


@each_way
@pytest.mark.parametrize("n", [1.0, 1.5, 3.0])
def test_a_power_of_a_state_that_starts_at_zero(way, n, followed):
    agree(
        lambda p: solve(lambda t, u: {"x": p.k, "y": u.x**p.n}, {"x": 0, "y": 0}, **way).y,
        lambda p: p.k**p.n * T ** (p.n + 1) / (p.n + 1),
        {"k": 0.7, "n": n},
        1e-7,
    )
    assert any(followed)


@pytest.mark.parametrize(
    "kept",
    [
        lambda x: np.maximum(x, 0),
        lambda x: np.maximum(0, x),
        lambda x: np.minimum(0, x),
        abs,
    ],
)
def test_a_state_at_its_limit_has_the_slope_of_the_side_where_it_is_free(kept):
    agree(
        lambda p: solve(lambda t, u: {"x": -kept(u.x)}, {"x": p.a}).x,
        lambda p: p.a * np.exp(-T),
        {"a": 0},
    )


@each_way
def test_two_kinks_that_make_a_straight_line(way):
    def model(p):
        rates = lambda t, u: {"x": -np.maximum(u.x, 0) - np.minimum(u.x, 0)}  # noqa: E731
        return solve(rates, {"x": p.a}, **way).x

    agree(model, lambda p: p.a * np.exp(-T), {"a": 0}, 1e-5)


def test_code_that_is_straight_in_the_solves_takes_two_probes_for_each_value():
    calls = []
    cv.jacobian(lambda p: calls.append(1) or 2 * decay(p.k, p.a) - 1, ComponentVector(k=0.7, a=3))
    assert len(calls) == 4 + 2 * 2
    # A bend within the wider probe, or in tiny units, is not taken for a slope.
    for plain, p in [
        (lambda p: max(p.a - 100, 0), {"k": 0.7, "a": 99.9}),
        (lambda p: np.sin(1e9 * p.a), {"k": 0.7, "a": 1e-9}),
    ]:
        agree(lambda p, f=plain: decay(p.k) + f(p), lambda p, f=plain: np.exp(-p.k * T) + f(p), p)


def test_a_fit_scouts_again_only_if_its_directions_no_longer_serve(followed):
    def residual(p):  # at the start, both rates are multiples of `a`
        rates = np.array([p.a, p.a * max(p.b, 1)])
        return solve(lambda t, u: -rates * u.v, {"v": [1, 1]}).v - np.exp(-np.outer(T, [1, 3]))

    fit = cv.least_squares(lambda p: np.r_[residual(p).ravel(), p.b - 3], {"a": 0.7, "b": 0.5})
    np.testing.assert_allclose(fit.x.data, [1, 3], rtol=1e-7)
    assert [count for count in followed if count][-1] == 2


def test_a_sensitivity_that_is_all_rounding_is_not_pursued():
    def model(p):
        return solve(lambda t, u: {"x": p.k * (1 / 3 - 0.7 * u.x * u.x)}, {"x": (1 / 2.1) ** 0.5}).x

    assert abs(cv.jacobian(model, ComponentVector(k=40)).data).max() < 1e-10


def lagged(p):
    return solve(lambda t, u: {"x": np.where(t > p.lag, -p.k * u.x, 0)}, {"x": 1}, rtol=1e-12).x


FALLING_BACK = {
    "a switch in time": (lagged, lambda p: np.exp(-p.k * np.maximum(T - p.lag, 0))),
    "a jump": (
        lambda p: decay(p.k, jumps={p.lag: {"x": 2}}),
        lambda p: np.exp(-p.k * T) + 2 * np.exp(-p.k * (T - p.lag)) * (p.lag < T),
    ),
    "an output time": (lambda p: decay(p.k, t=T + p.lag), lambda p: np.exp(-p.k * (T + p.lag))),
    "the first time": (lambda p: decay(p.k, first=-p.lag), lambda p: np.exp(-p.k * (T + p.lag))),
    "a sensitivity that is not finite": (
        lambda p: solve(lambda t, u: {"x": -p.k * u.x + (0 * t) ** p.lag}, {"x": p.lag}).x,
        lambda p: p.lag * np.exp(-p.k * T),
    ),
}


@pytest.mark.parametrize("name", FALLING_BACK)
def test_one_value_falls_back_to_real_solves(name, followed):
    model, exact = FALLING_BACK[name]
    p = ComponentVector(k=0.4, lag=0.8)
    found, expected = cv.jacobian(model, p).data, cv.jacobian(exact, p).data
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-9)
    np.testing.assert_allclose(found[:, 0], expected[:, 0], rtol=2e-8, atol=1e-10)
    assert max(followed) > 0
    fit = cv.least_squares(lambda q: model(q) - exact(p), {"k": 0.6, "lag": 0.65})
    np.testing.assert_allclose(fit.x.data, p.data, rtol=1e-6)


STEPS = {
    "a ramp": lambda x: np.clip(20 * x + 0.5, 0, 1),
    "a narrow ramp": lambda x: np.clip(1e8 * x + 0.5, 0, 1),
    "a logistic curve": lambda x: expit(1000 * x),
    "a quotient": lambda x: (1 + abs(x) / x) / 2,
    "a comparison": lambda x: x > 0,
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("rtol", [1e-3, 1e-8])
@each_way
def test_a_narrow_feature_is_not_stepped_over(name, rtol, way):
    def model(p):
        rates = lambda t, u: {"x": p.r * STEPS[name](t - p.lag)}  # noqa: E731
        return solve(rates, {"x": 0}, [4], rtol=rtol, atol=rtol / 1000, **way).x

    found = cv.jacobian(model, ComponentVector(lag=0.73, r=2)).data[0]
    assert found[0] == pytest.approx(-2, rel=1e-3)
    assert found[1] == pytest.approx(3.27, rel=max(30 * rtol, 1e-5))


@each_way
def test_a_step_in_the_state_without_a_comparison(way):
    def model(p):
        return solve(lambda t, u: {"x": -p.r * (1.5 + 0.5 * u.x / abs(u.x))}, {"x": p.a}, **way).x

    def exact(p):
        return np.maximum(p.a - 2 * p.r * T, p.a / 2 - p.r * T)

    agree(model, exact, {"r": 0.6, "a": 1}, 1e-4)


@each_way
@pytest.mark.parametrize("rtol", [1e-3, 1e-6, 1e-10])
def test_a_smooth_model_that_is_no_polynomial_keeps_its_sensitivities(way, rtol, followed):
    def model(p):
        rates = lambda t, u: {"x": np.sin(p.w * t) ** 2 - p.v * u.x / (p.half + u.x)}  # noqa: E731
        return solve(rates, {"x": p.a}, rtol=rtol, atol=rtol / 1000, **way).x

    cv.jacobian(model, ComponentVector(w=3, v=2, half=0.4, a=3))
    assert sum(followed) == 4


@each_way
def test_by_the_onset_of_a_steep_logistic_curve(way):
    def curve(p):
        def rates(t, u):
            return {"y": 1 / (1 + np.exp(-100 * (t - p.onset))) - 0.3 * u.y}

        return solve(rates, {"y": 1}, [15, 20], rtol=None, atol=None, **way).y[0]

    assert cv.jacobian(curve, ComponentVector(onset=12.8)).onset == pytest.approx(
        -np.exp(-0.66), 1e-4
    )


@each_way
def test_by_the_lag_of_a_ramp_on_a_baseline(way):
    def end(p):
        rates = lambda t, u: {"x": np.clip(1000 * (t - p.lag), 0, 1)}  # noqa: E731
        return solve(rates, {"x": 1000}, [2], **way).x[0]

    assert cv.jacobian(end, ComponentVector(lag=0.7)).lag == pytest.approx(-1, 1e-6)


@each_way
@pytest.mark.parametrize("amplitude", [0, 1e-12])
def test_by_an_amplitude_that_the_steps_of_the_state_do_not_feel(way, amplitude):
    def model(p):
        rates = lambda t, u: {"x": 1 - 0.1 * u.x + p.a * np.sin(200 * t)}  # noqa: E731
        return solve(rates, {"x": 1}, rtol=1e-6, atol=1e-8, **way).x

    exact = (0.1 * np.sin(200 * T) - 200 * (np.cos(200 * T) - np.exp(-0.1 * T))) / 40000.01
    found = cv.jacobian(model, ComponentVector(a=amplitude)).data[:, 0]
    np.testing.assert_allclose(found, exact, atol=1e-3 * abs(exact).max())


@each_way
def test_twice_through_a_minimum(way):
    def end(p):
        rates = lambda t, u: {"c": 1.0, "x": np.minimum(u.c, p.a)}  # noqa: E731
        return solve(rates, {"c": 0, "x": 0}, [2], rtol=None, atol=None, **way).x[0]

    found = [cv.hessian(end, ComponentVector(a=a)).data.item() for a in np.linspace(0.2, 1.8, 9)]
    np.testing.assert_allclose(found, -1, rtol=0.01)


@each_way
def test_by_the_knots_of_a_table(way):
    knots = np.linspace(0, 4, 20)

    def area(p):
        return solve(lambda t, u: {"x": np.interp(t, knots, p.v)}, {"x": 0}, [4], **way).x[0]

    found = cv.jacobian(area, ComponentVector(v=np.cos(knots))).v
    np.testing.assert_allclose(found, np.trapezoid(np.eye(20), knots), rtol=1e-6)


@each_way
def test_a_switch_on_the_state(way, followed):
    def model(p):
        rates = lambda t, u: {"x": np.where(u.x > 0.5, -p.k, -0.1) * u.x}  # noqa: E731
        return solve(rates, {"x": p.a}, rtol=1e-12, atol=1e-12, **way).x

    def exact(p):
        late = T - np.log(2 * p.a) / p.k
        return np.where(late < 0, p.a * np.exp(-p.k * T), 0.5 * np.exp(-0.1 * late))

    agree(model, exact, {"k": 0.9, "a": 1}, 1e-7 if "compile" in way else 1e-4)
    assert any(followed) == ("compile" in way)


def test_solves_that_differ_from_call_to_call_fall_back(followed):
    turns, remembered = itertools.count(), functools.cache(decay)

    def shuffled(p):
        rates = [p.k, 3 * p.k][:: (-1) ** next(turns)]
        return sum(map(decay, rates))

    for model in shuffled, lambda p: remembered(p.k) + remembered(3 * p.k):
        agree(model, lambda p: np.exp(-p.k * T) + np.exp(-3 * p.k * T), {"k": 0.7}, 1e-5)
    assert max(followed) == 0


def test_solves_that_change_with_a_value_fall_back():
    def exact(p):
        return np.exp(-p.a * T) + np.exp(-3 * p.b * T)

    def in_order(p):
        return sum(decay(k * n) for k, n in sorted([(p.a, 1), (p.b, 3)]))

    def one_more(p):
        return (0 * decay(9.0) if p.a != 1 else 0) + decay(p.a) + decay(3 * p.b)

    def one_less(p):
        return decay(p.a) + decay(3 * p.b) + (0 * decay(9.0) if p.a == 1 else 0)

    for model in in_order, one_more, one_less:
        agree(model, exact, {"a": 1, "b": 1}, 1e-5)


def test_other_threads_and_engines_are_differenced():
    def model(p):
        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(copy_context().run, decay, p.k).result()
        return decay(p.k) * other * decay(p.k, engine="odeint", method=None, rtol=1e-12)

    agree(model, lambda p: np.exp(-3 * p.k * T), {"k": 0.3}, 1e-5)


def test_two_threads_take_derivatives_at_once():
    together = threading.Barrier(2)

    def slope(k):
        together.wait()
        return cv.jacobian(lambda p: decay(p.k), ComponentVector(k=k)).data[:, 0]

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(slope, [0.3, 0.9]))
    np.testing.assert_allclose(found, -T * np.exp(-np.outer([0.3, 0.9], T)), rtol=2e-8)


def test_a_function_may_write_to_its_solution_and_raise():
    def model(p):
        x = decay(p.k)
        x *= x
        return x

    agree(model, lambda p: np.exp(-2 * p.k * T), {"k": 0.3})
    with pytest.raises(ZeroDivisionError):
        cv.jacobian(lambda p: decay(p.k) + 1 // 0, ComponentVector(k=1))
    assert not sensitivities.is_wanted()


def test_second_derivatives():
    p = ComponentVector(k=0.7, a=3, idle=1)
    found = cv.hessian(lambda p: decay(p.k, p.a)[2], p).data
    expected = np.exp(-1.4) * np.array([[12, -2, 0], [-2, 0, 0], [0, 0, 0]])
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


def test_second_derivatives_where_one_value_falls_back():
    model, exact = FALLING_BACK["a jump"]
    p = ComponentVector(k=0.4, lag=0.8)
    found, expected = (cv.hessian(lambda p, f=f: f(p)[2], p).data for f in (model, exact))
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_a_derivative_inside_a_derivative():
    def slope(p):
        return cv.jacobian(lambda q: decay(q.k), p).data[:, 0] * decay(p.k)

    agree(slope, lambda p: -T * np.exp(-2 * p.k * T), {"k": 0.7}, 1e-5)


TIMES = np.linspace(0.3, 4, 12)
DATA = 3 * np.exp(-0.7 * TIMES) + np.random.default_rng(0).normal(0, 0.05, len(TIMES))
GUESS = {"k": 1, "a": 2}


def curve(p, **options):
    return decay(p.k, p.a, TIMES, **options)


def formula(p):
    return p.a * np.exp(-p.k * TIMES)


def by_squares(model, **options):
    def residual(p):
        return model(p) - DATA

    return residual, cv.least_squares(residual, GUESS, **options)


def by_likelihood(model, **options):
    def cost(p):
        return np.sum((model(p) - DATA) ** 2) / (2 * 0.05**2)

    return cost, cv.minimize(cost, GUESS, cov=True, **options)


@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (by_squares, {}),
        (by_squares, {"method": "lm", "log": True}),
        (by_squares, {"bounds": {"k": (0.1, 1)}, "loss": "soft_l1"}),
        (by_squares, {"jac_sparsity": np.ones((12, 2))}),
        (by_likelihood, {}),
        (by_likelihood, {"method": "Nelder-Mead", "tol": 1e-9, "log": True}),
    ],
)
def test_fits_intervals_and_bands(fit, options, followed):
    (function, found), (plain, expected) = fit(curve, **options), fit(formula, **options)
    assert found.success
    np.testing.assert_allclose(found.x.data, expected.x.data, rtol=1e-5)
    np.testing.assert_allclose(found.stderr.data, expected.stderr.data, rtol=1e-5)
    assert max(followed) == 2
    del followed[1:]
    np.testing.assert_allclose(cv.propagate(curve, expected), cv.propagate(formula, expected), 2e-8)
    assert sum(followed) == 2
    if "loss" not in options:
        ends = [cv.profile(*pair, "k").upper.k for pair in [(function, found), (plain, expected)]]
        np.testing.assert_allclose(*ends, rtol=1e-5)
        assert sum(followed) > 2


def test_a_root_and_a_constraint(followed):
    def equations(p):
        return curve(p)[[0, -1]] - 3 * np.exp(-0.7 * TIMES[[0, -1]])

    np.testing.assert_allclose(cv.root(equations, GUESS).x.data, [0.7, 3], rtol=1e-7)
    assert max(followed) == 2
    del followed[1:]
    left = {"type": "ineq", "fun": lambda p: 0.1 - decay(p.k)[-1]}
    found = cv.minimize(lambda p: p.k, {"k": 1}, constraints=left, tol=1e-10)
    assert (found.x.k, max(followed)) == (pytest.approx(np.log(10) / 4), 1)


def test_missing_data_and_a_solve_that_fails_at_some_steps():
    t = np.linspace(0, 1, 6)
    data = np.where(t == 0.4, np.nan, 1 / (1 - 0.95 * t))

    def residual(p):
        return solve(lambda _, u: p.k * u**2, {"x": 1}, t, on_failure="nan").x - data

    assert cv.least_squares(residual, {"k": 0.7}, nan_policy="omit").x.k == pytest.approx(0.95)


@pytest.mark.parametrize("options", [{"jac": "2-point"}, {"jac": "3-point"}, {"diff_step": 1e-5}])
def test_the_users_scheme_is_followed(options, followed):
    function, fit = by_squares(curve, **options)
    cv.profile(function, fit, "k")
    if "jac" in options:
        by_likelihood(curve, **options)
    assert max(followed) == 0


UNDETERMINED = {
    "a product": ("'a', 'b'", lambda p, **o: solve(lambda t, u: -p.a * u * p.b, {"x": p.c}, **o).x),
    "a gain": ("'a', 'b'", lambda p, **o: p.a * solve(lambda t, u: -p.c * u, {"x": p.b}, **o).x),
    "what is not observed": (
        "'b'",
        lambda p, **o: (
            solve(
                lambda t, u: {"y": 90 * u.x - p.b * u.y, "x": -p.a * u.x}, {"y": 1, "x": p.c}, **o
            ).x
        ),
    ),
}


@pytest.mark.parametrize("name", UNDETERMINED)
@pytest.mark.parametrize("method", ["RK45", "Rosenbrock"])
@pytest.mark.parametrize("rtol", [1e-5, 1e-9])
def test_undetermined_values_are_found(name, method, rtol):
    names, model = UNDETERMINED[name]
    with pytest.warns(OptimizeWarning, match=f"the errors of {names} cannot be estimated"):
        fit = cv.least_squares(
            lambda p: model(p, t=TIMES, method=method, rtol=rtol) - DATA,
            {"a": 1, "b": 1.5, "c": 2},
        )
    expected = by_squares(formula)[1].stderr["k" if name == "a gain" else "a"]
    assert fit.stderr.c == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", UNDETERMINED)
def test_undetermined_values_in_a_likelihood_and_a_band(name):
    names, model = UNDETERMINED[name]
    model = functools.partial(model, t=TIMES)
    with pytest.warns(OptimizeWarning, match=f"the errors of {names} cannot be estimated, because"):
        fit = cv.minimize(
            lambda p: np.sum((model(p) - DATA) ** 2) / (2 * 0.05**2),
            {"a": 1, "b": 1.5, "c": 2},
            cov=True,
        )
    expected = cv.propagate(formula, by_likelihood(formula)[1])
    np.testing.assert_allclose(cv.propagate(model, fit), expected, rtol=1e-4)


@pytest.mark.parametrize("rtol", [1e-3, 1e-6, 1e-10])
def test_exact_data_need_no_warning(rtol):
    fit = cv.least_squares(lambda p: curve(p, rtol=rtol) - 3 * np.exp(-0.7 * TIMES), GUESS)
    assert fit.success
    np.testing.assert_allclose(fit.x.data, [0.7, 3], rtol=max(rtol, 1e-8))


def test_lynx_and_hare():
    def residual(p):
        return solve(
            lynx_hare.predation, p.start, lynx_hare.YEARS, 1900, args=(p,), inplace=True
        ) - lynx_hare.PELTS  # fmt: skip

    fit = cv.least_squares(residual, lynx_hare.GUESS)
    assert 2 * fit.cost == pytest.approx(594.7446)
    expected = [0.03509, 0.001638, 0.07311, 0.002093, 1.577, 0.5891]
    np.testing.assert_allclose(fit.stderr.data, expected, rtol=2e-4)


@pytest.mark.slow
def test_nine_of_pollus_rates_are_barely_determined():
    """Real differences lose most of these errors. The exact Jacobian is by complex steps."""
    from scipy import integrate

    t, seen = np.array([0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 40, 60]), [0, 1, 3]

    def model(p):
        return solve(
            pollu.kinetics, pollu.START, t, args=(p,), inplace=True, method="Rosenbrock",
            rtol=1e-8, atol=1e-12,
        ).data[:, seen].ravel()  # fmt: skip

    def column(i):
        k = pollu.RATES.k * (1 + 1e-30j * (np.arange(25) == i))

        def parts(t, y):
            change = pollu.by_hand(t, y[:20] + 1e-30j * y[20:], k)
            return np.r_[change.real, change.imag * 1e30]

        start = np.r_[pollu.START.data, np.zeros(20)]
        found = integrate.odeint(
            parts, start, [0, *t], rtol=1e-12, atol=1e-17, tfirst=True, mxstep=10**5
        )
        return found[1:, 20:][:, seen].ravel()

    data, fixed = model(pollu.RATES), np.arange(25) >= 9
    fit = cv.least_squares(
        lambda p: model(p) - data, pollu.RATES * np.where(fixed, 1, 1.05), fixed=fixed, log=True,
        absolute_sigma=True,
    )  # fmt: skip
    expected = np.linalg.norm(np.linalg.pinv(np.transpose([column(i) for i in range(9)])), axis=1)
    np.testing.assert_allclose((fit.stderr / fit.x).k[:9], expected, rtol=1e-3)
