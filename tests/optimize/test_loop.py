"""What the three optimizers share: any units, no false success, and the user's limits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.optimize import LinearConstraint, NonlinearConstraint, OptimizeWarning

import componentvec as cv

T = np.linspace(0.25, 5, 30)
SCATTER = np.random.default_rng(0).normal(size=len(T))
Y = 3 * np.exp(-0.7 * T) + 0.05 * SCATTER
BEST = optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), T, Y, [3, 0.7], xtol=1e-14)[0]
SLOPED = [None, "CG", "L-BFGS-B", "TNC", "SLSQP", "Newton-CG", "trust-constr"]
square = pytest.mark.filterwarnings("ignore:.*cannot be estimated")
pytestmark = pytest.mark.filterwarnings("ignore:delta_grad == 0.0")


def residual(p):
    return p.a * np.exp(-p.k * T) - Y


def slopes(p):
    return np.stack([np.exp(-p.k * T), -p.a * T * np.exp(-p.k * T)], 1)


def cost(p):
    return np.sum(residual(p) ** 2)


def counted(function):
    def counting(p):
        counting.calls += 1
        return function(p)

    counting.calls = 0
    return counting


def in_units(seed):
    rng = np.random.default_rng(seed)
    return cv.ComponentVector(a=10 ** rng.uniform(-12, 12), k=10 ** rng.uniform(-12, 12)), rng


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.parametrize("method", [*SLOPED, "Nelder-Mead", "Powell"])
def test_minimize_in_any_units(method, has_gradient, seed):
    units, rng = in_units(seed)
    gain, offset = 10 ** rng.uniform(-12, 12), rng.choice([0, 1e4])

    def gradient(p):
        return 2 * gain * residual(p / units) @ slopes(p / units) / units.data

    found = cv.minimize(
        lambda p: gain * (cost(p / units) + offset), units * np.array([2, 1]), (), method,
        gradient if has_gradient else None,
    )  # fmt: skip
    assert found.success
    assert_allclose((found.x / units).data, BEST, rtol=2e-5)
    assert found.fun / gain - offset == pytest.approx(cost(found.x / units))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("method", [None, "trust-constr"])
@pytest.mark.parametrize("form", ["eq", "ineq", "nonlinear", "linear"])
def test_constraints_in_any_units(form, method, seed):
    units, rng = in_units(seed)
    gain, row = 10 ** rng.uniform(-9, 9, 2)

    def room(p):
        return row * (2 - np.sum((p / units).data ** 2))

    constraint = {
        "nonlinear": NonlinearConstraint(room, 0, np.inf),
        "linear": LinearConstraint(row / units.data, -np.inf, 2 * row),
    }.get(form, {"type": form, "fun": room})
    found = cv.minimize(
        lambda p: gain * np.sum(((p / units).data - 3) ** 2), units * np.array([0.3, 0.9]), (),
        method, constraints=constraint,
    )  # fmt: skip
    assert found.success
    assert_allclose((found.x / units).data, 1, rtol=1e-5)


def test_constraints_that_cannot_be_met_are_a_failure():
    apart = [{"type": "ineq", "fun": lambda p, s=s: s * p.a - 1e-9} for s in (1, -1)]
    assert not cv.minimize(lambda p: p.a**2, {"a": 1e-9}, constraints=apart).success


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("has_gradient", [False, True])
def test_many_values_with_a_leaf_in_other_units(unit, has_gradient):
    target = cv.ComponentVector(field=np.linspace(1, 2, 150), k=2 * unit)
    units = cv.full(target.axis, 1, {"k": unit})
    found = cv.minimize(
        lambda p: np.sum(np.cosh((p - target).data / units.data)), units, method="L-BFGS-B",
        jac=(lambda p: np.sinh((p - target) / units) / units) if has_gradient else None,
    )  # fmt: skip
    assert found.success
    assert_allclose(found.x.data, target.data, rtol=1e-3)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("method", [None, "hybr", "lm", "krylov", "broyden1", "df-sane"])
def test_root_in_any_units(method, seed):
    units, rng = in_units(seed)
    rows = 10 ** rng.uniform(-12, 12, 2)

    def equations(p):
        a, k = (p / units).data
        return rows * [a**2 + k - 5, k + 0.1 * a * k - 1.2]

    found = cv.root(equations, units * np.array([2.5, 0.7]), method=method)
    assert found.success
    assert_allclose((found.x / units).data, [2, 1], rtol=1e-8)


@pytest.mark.parametrize("unit", [1e-9, 1])
def test_a_large_system_needs_no_jacobian(unit):
    def equations(p):
        u = p.u / unit
        return (np.diff(np.pad(u, 1, "edge"), 2) - u**3 + 8) * unit**2

    found = cv.root(equations, {"u": np.linspace(1, 3, 2000) * unit}, method="krylov")
    assert (found.success, found.nfev < 2000) == (True, True)
    assert_allclose(found.x.u / unit, 2, rtol=1e-6)


@pytest.mark.parametrize("method", [None, "hybr", "lm"])
@pytest.mark.parametrize("function", [lambda x: x**2 + 1, lambda x: 1e-20 * (x**2 + 1e-3), np.cosh])
def test_a_dip_is_no_root(function, method):
    assert not cv.root(lambda p: function(p.x), {"x": 1}, method=method).success


@pytest.mark.parametrize("start", [1e-12, 1e12])
@square
def test_an_answer_far_from_its_start(start):
    assert cv.root(lambda p: p.x**2 - 4, {"x": start}).x.x == pytest.approx(2)
    assert cv.least_squares(lambda p: (p.x - 2) * T, {"x": start}).x.x == pytest.approx(2)
    assert cv.minimize(lambda p: (p.x - 2) ** 2, {"x": start}).x.x == pytest.approx(2)


@pytest.mark.parametrize("start", [[0, 0], [1e-3, -1e-3]])
@square
def test_a_saddle_is_left(start):
    def crossed(p):
        return np.array([p.x[0] * p.x[1] - 1, 0.01 * (p.x[0] - p.x[1])])

    assert cv.least_squares(crossed, {"x": start}).cost < 1e-20
    assert cv.minimize(lambda p: np.sum(crossed(p) ** 2), {"x": start}).fun < 1e-12


def test_a_function_with_no_minimum_is_a_failure():
    for function in (lambda p: p.a, lambda p: 0 * p.a + 1, lambda p: -np.log1p(p.a**2)):
        assert not cv.minimize(function, {"a": 1}).success


@pytest.mark.parametrize("method", ["Nelder-Mead", "Powell"])
def test_a_kink_is_a_minimum(method):
    found = cv.minimize(
        lambda p: abs(p.a - SCATTER[1:]).sum() + abs(p.b - 1), {"a": 1, "b": 2}, (), method
    )
    assert (found.success, found.x.data) == (True, pytest.approx([np.median(SCATTER[1:]), 1], 1e-5))


def test_a_value_that_cannot_show_is_a_failure():
    with pytest.warns(OptimizeWarning) as caught:
        fit = cv.least_squares(lambda p: (p.n - 2e22) * T + p.c * 1e22, {"n": 1, "c": 1})
    assert (fit.success, "has not converged" in str(caught[0].message)) == (False, True)


@pytest.mark.parametrize("degree", [4, 5])
def test_a_polynomial_in_years_and_its_band(degree):
    years = np.linspace(1990 if degree == 4 else 1900, 2020, len(T))
    design, y = np.vander(years, degree + 1), np.sin(T) + 0.01 * SCATTER
    basis = np.linalg.qr(np.vander(T, degree + 1))[0]
    least = np.sum((y - basis @ (basis.T @ y)) ** 2)
    fit = cv.least_squares(lambda p: design @ p.c - y, {"c": np.ones(degree + 1)})
    assert (fit.success, 2 * fit.cost) == (True, pytest.approx(least, rel=1e-4))
    band = np.sqrt(least / (len(T) - degree - 1) * (basis**2).sum(1))
    assert_allclose(cv.propagate(lambda p: design @ p.c, fit)[1], band, rtol=0.02)


def test_the_band_of_a_sloppy_fit_is_within_sigma():
    def model(p):
        return np.exp(-np.outer(T, p.k)) @ p.a

    start = cv.ComponentVector(a=[1, 1, 1, 1e-7], k=[0.5, 0.7, 1, 2])
    options = {"log": True, "bounds": (1e-8, 1e4), "absolute_sigma": True}
    with pytest.warns(OptimizeWarning, match="cannot be estimated"):
        fit = cv.least_squares(lambda p: (model(p) - Y) / 0.05, start, **options)
    assert (cv.propagate(model, fit)[1] <= 0.05).all()


def test_the_error_of_a_result_that_jumps_nearby_is_nan():
    fit = cv.least_squares(residual, {"a": 1, "k": 1})
    with pytest.warns(UserWarning, match="could not be measured"):
        stderr = cv.propagate(lambda p: [(p.k > fit.x.k + 0.005) + p.a / 99, p.a, 7], fit)[1]
    assert_allclose(stderr, [np.nan, fit.stderr.a, 0])


def test_a_weak_value_in_wide_bounds_is_not_at_one():
    options = {"bounds": (1e-6, 1e6), "log": True, "absolute_sigma": True}
    fit = cv.least_squares(
        lambda p: [p.a - 2, 1e-4 * (p.b - 1), p.c + 1], dict.fromkeys("abc", 1), **options
    )
    assert [line.split()[-1] for line in repr(fit).splitlines()[-3:]] == ["False", "False", "True"]


def test_a_residual_may_be_a_table():
    fit = cv.least_squares(lambda p: p.a - SCATTER.reshape(10, 3), {"a": 0})
    assert (fit.x.a, fit.jac.shape) == (pytest.approx(SCATTER.mean()), (30, 1))


def test_plain_rows_for_a_batch_are_refused():
    def batch(p):
        return cv.ComponentVector(residual(p).reshape(-1, 2), cv.Axis(x=(), y=()))

    for options in ({"jac": slopes}, {"jac_sparsity": np.ones((30, 2))}):
        with pytest.raises(ValueError, match="by member or by name"):
            cv.least_squares(batch, {"a": 1, "k": 1}, **options)
    assert_allclose(
        cv.least_squares(lambda p: batch(p).data, {"a": 1, "k": 1}, slopes).x.data, BEST, 1e-5
    )


@pytest.mark.parametrize("options", [{}, {"log": "k"}, {"scale": {"a": 100}}])
def test_the_fields_of_a_fit_that_a_bound_holds(options):
    fun, jac = counted(residual), counted(slopes)
    fit = cv.least_squares(fun, {"a": 1e-9, "k": 0.1}, jac, {"k": (0.01, 0.5)}, **options)
    assert (fit.nfev, fit.njev) == (fun.calls, jac.calls)
    assert (fit.x.k, fit.active_mask.data.tolist()) == (pytest.approx(0.5), [0, 1])
    assert_allclose(fit.grad.data, [0, residual(fit.x) @ slopes(fit.x)[:, 1]], atol=1e-6)
    assert_allclose(fit.fun, residual(fit.x))


@pytest.mark.parametrize("jac", [None, lambda p: 2 * residual(p) @ slopes(p)])
def test_a_log_scale_leaves_the_errors_at_a_bound_as_they_are(jac):
    options = {"jac": jac, "bounds": {"k": (0.01, 0.6)}, "cov": True}
    found = cv.minimize(cost, {"a": 1, "k": 0.1}, log=True, **options)
    expected = np.linalg.inv(cv.hessian(cost, found.x).data)
    assert_allclose(found.cov.data, expected, rtol=1e-3)
    assert_allclose(found.jac.data, 2 * residual(found.x) @ slopes(found.x), atol=1e-4)


def test_limits_cover_all_the_runs():
    start = {"a": 1e-9, "k": 1}
    for limit in (2, 5, 9):
        fit = cv.least_squares(fun := counted(residual), start, slopes, max_nfev=limit, cov=False)
        assert (fit.success, fun.calls) == (False, limit)
        found = cv.minimize(cost, start, options={"maxiter": limit // 2})
        assert (found.success, found.nit) == (False, limit // 2)
    found = cv.minimize(fun := counted(cost), start, (), "Nelder-Mead", options={"maxfev": 50})
    assert (found.success, fun.calls) == (False, 50)


def test_a_loose_tolerance_saves_calls():
    start = {"a": 1, "k": 3}
    for run, function, loose in [
        (cv.least_squares, residual, {"ftol": 0.1}),
        (cv.minimize, cost, {"tol": 0.1}),
    ]:
        found = run(function, start, **loose)
        assert (found.success, found.nfev < run(function, start).nfev) == (True, True)


def test_a_callback_sees_natural_units_and_may_stop():
    def stop(intermediate_result):
        seen.append(intermediate_result)
        raise StopIteration

    seen = []
    found = cv.minimize(lambda p: 1e9 * cost(p / 1e6), {"a": 1e6, "k": 1e6}, callback=stop)
    assert (found.success, len(seen), found.x.a) == (False, 1, seen[0].x.a)
    assert seen[0].fun == pytest.approx(1e9 * cost(found.x / 1e6))


@pytest.mark.parametrize("jac", [None, optimize.rosen_der])
@pytest.mark.parametrize("start", [[-1.2, 1], [1.3, 0.7, 0.8, 1.9, 1.2]])
def test_good_units_cost_few_more_calls(start, jac):
    found = cv.minimize(
        lambda p: optimize.rosen(p.x), {"x": start}, jac=jac and (lambda p: jac(p.x))
    )
    assert found.nfev <= 2 * optimize.minimize(optimize.rosen, start, jac=jac).nfev


@pytest.mark.parametrize(("dtype", "unit"), [("float32", 1e-7), ("float64", 1e-15)])
def test_a_tiny_value_that_starts_at_zero(autodiff, dtype, unit):
    def misfit(p):
        return (((p.a * np.e ** (-p.k * t) + p.c - y) / unit) ** 2).sum()

    t, y = autodiff.array(T, dtype), autodiff.array(unit * (3 * np.exp(-0.7 * T) + 0.5), dtype)
    found = cv.minimize(misfit, autodiff.vector({"a": unit, "k": 1, "c": 0}, dtype))
    autodiff.check(found.x, [3 * unit, 0.7, 0.5 * unit], rtol=1e-3)


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_many_small_values_that_start_at_zero(unit):
    y, bends = unit * (2 + 0.1 * SCATTER), np.diff(np.eye(30), 2, axis=0)
    matrix = np.eye(30) + 100 * bends.T @ bends
    found = cv.minimize(
        lambda p: np.sum((p.x - y) ** 2) + 100 * np.sum((bends @ p.x) ** 2), {"x": np.zeros(30)},
        jac=lambda p: 2 * (matrix @ p.x - y), bounds={"x": (0, np.inf)},
    )  # fmt: skip
    assert found.success
    assert_allclose(found.x.x, np.linalg.solve(matrix, y), rtol=1e-3)


@pytest.mark.parametrize("times", [2000 + 4 * T, 1.7e9 + 12 * T], ids=["years", "seconds"])
def test_the_errors_of_a_likelihood_against_dates(times):
    y = 20 + T / 5 + 0.1 * SCATTER
    found = cv.minimize(
        lambda p: 50 * np.sum((p.a + p.b * times - y) ** 2), {"a": 0, "b": 0}, cov=True
    )
    centred = times - times.mean()
    assert found.stderr.b == pytest.approx(0.1 / np.linalg.norm(centred), rel=0.02)
    band = 0.1 * np.sqrt(1 / len(T) + centred**2 / (centred @ centred))
    assert_allclose(cv.propagate(lambda p: p.a + p.b * times, found)[1], band, rtol=0.02)


def test_a_value_that_cannot_show_in_a_function_is_a_failure():
    found = cv.minimize(
        lambda p: np.sum((p.a * T + p.b - 1e20 * (2 * T + 1)) ** 2), {"a": 1e20, "b": 0}
    )
    assert (found.success, "'b'" in found.message) == (False, True)


@pytest.mark.parametrize("seed", range(4))
def test_many_active_bounds_take_few_steps(seed):
    rng = np.random.default_rng(seed)
    design, y = rng.normal(size=(150, 50)) * np.logspace(-3, 3, 50), rng.normal(size=150)
    fit = cv.least_squares(lambda p: design @ p.x - y, {"x": np.zeros(50)}, bounds=(0, np.inf))
    assert (2 * fit.cost, fit.nfev < 500) == (pytest.approx(optimize.nnls(design, y)[1] ** 2), True)
