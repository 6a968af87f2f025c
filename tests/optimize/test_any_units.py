"""A fit does not depend on the units of its values, or on where near zero it starts."""

import warnings

import numpy as np
import pytest
from scipy import optimize

import componentvec as cv
from componentvec import ComponentVector

X = np.arange(1.0, 6)
METHODS = ["trf", "dogbox", "lm"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("start", [(2, 3e-9), (3, 2e-9)])
def test_nanoseconds(method, start):
    t = np.linspace(0, 8e-9, 30)
    y = 3 * np.exp(-t / 2e-9) + np.random.default_rng(0).normal(0, 0.02, len(t))
    best, cov = optimize.curve_fit(lambda t, a, tau: a * np.exp(-t / tau), t * 1e9, y, (3, 2))
    start = ComponentVector(a=start[0], tau=start[1])
    fit = cv.least_squares(lambda p: p.a * np.exp(-t / p.tau) - y, start, method=method)
    assert fit.success
    np.testing.assert_allclose(fit.x.data, best * (1, 1e-9), rtol=1e-5)
    np.testing.assert_allclose(fit.stderr.data, np.sqrt(np.diag(cov)) * (1, 1e-9), rtol=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("k", "options"),
    [(1e-9, {}), (0, {}), (-1e-300, {}), (1, {"log": "k"}), (1 + 1e-9, {"log": "k"}),
     (1, {"log": "k", "bounds": (1, 100)}), (100, {"log": "k", "bounds": (1, 100)}),
     (0, {"bounds": (0, np.inf)}), (1e-9, {"scale": "start"})],
)  # fmt: skip
def test_a_start_near_zero_or_on_a_bound(method, k, options):
    if method == "lm" and "bounds" in options:
        pytest.skip("'lm' takes no bounds")
    fit = cv.least_squares(lambda p: (p.k - 7) * X, {"k": k}, method=method, **options)
    assert (fit.success, fit.x.k) == (True, pytest.approx(7))


@pytest.mark.parametrize("method", METHODS[:2])
def test_a_start_in_the_corner(method):
    fit = cv.least_squares(
        lambda p: p.a * X + p.b - 2 * X - 1, {"a": 0, "b": 0}, bounds=(0, np.inf), method=method
    )
    assert fit.x.data == pytest.approx([2, 1])


@pytest.mark.filterwarnings("ignore:delta_grad == 0.0")
@pytest.mark.parametrize("k", [1, 1 + 1e-9, 1 - 1e-5])
@pytest.mark.parametrize(
    "method", "Nelder-Mead Powell CG BFGS L-BFGS-B TNC COBYLA SLSQP trust-constr hybr lm".split()
)
def test_one_is_nothing_special_on_a_log_scale(method, k):
    if method in ("hybr", "lm"):
        found = cv.root(lambda p: p.k - 7, {"k": k}, method=method, log="k")
    else:
        bounds = None if method in ("CG", "BFGS") else {"k": (0.01, 100)}
        found = cv.minimize(lambda p: (p.k - 7) ** 2, {"k": k}, (), method, bounds=bounds, log="k")
    assert found.x.k == pytest.approx(7, rel=1e-3)


T = np.linspace(0.2, 5, 40)
# Each has its true values, and the positions of those that may start at zero.
MODELS = [
    (lambda b: b[0] * np.exp(-b[1] * T) + b[2], [3, 1.2, 0.5], [0, 2]),
    (lambda b: b[0] * T / (b[1] + T), [2, 0.7], [0]),
    (lambda b: b[0] / (1 + np.exp(b[1] - b[2] * T)), [4, 2.5, 1.5], [0]),
    (lambda b: b[0] + b[1] * T + b[2] * T**2, [1, 2, 0.4], [0, 1, 2]),
    (lambda b: b[0] * np.exp(-(((T - b[1]) / b[2]) ** 2)) + b[3], [2, 2.5, 1, 0.6], [0, 3]),
    (lambda b: b[0] * T ** b[1], [1.5, 0.6], [0, 1]),
]


def check_random_units(seed):
    rng = np.random.default_rng(seed)
    model, truth, may_be_zero = MODELS[seed % len(MODELS)]
    method, size = rng.choice(METHODS), len(truth)
    y = model(truth) + rng.normal(0, 0.03, len(T))
    loss = "soft_l1" if method != "lm" and rng.random() < 0.25 else "linear"
    exact = optimize.least_squares(
        lambda b: model(b) - y, truth, "3-point", loss=loss, f_scale=0.05, ftol=1e-14, xtol=1e-14
    )
    errors = np.sqrt(np.diag(np.linalg.inv(exact.jac.T @ exact.jac)) * 2 * exact.cost / (40 - size))

    units, gain = 10 ** rng.uniform(-9, 9, size), 10 ** rng.choice([0, rng.uniform(-9, 9)])
    start = truth * rng.uniform(0.85, 1.15, size)
    for i in may_be_zero:
        start[i] = rng.choice([start[i], start[i], 0, 1e-9])
    dtype = "float32" if rng.random() < 0.3 else "float64"
    options = {"loss": loss, "f_scale": 0.05 * gain, "method": method}
    if method != "lm" and rng.random() < 0.4:
        options["bounds"] = (0, np.inf)
    if rng.random() < 0.3:
        options["log"] = [f"b[{i}]" for i in range(size) if i not in may_be_zero]

    def residual(p):
        with np.errstate(all="ignore"):
            return gain * (model((p.b / units).astype(dtype)).astype(dtype) - y)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=RuntimeWarning, module="scipy|numpy")
        fit = cv.least_squares(residual, ComponentVector(b=start * units), **options)
    assert fit.success
    np.testing.assert_array_less(abs(fit.x.b / units - exact.x), 0.03 * errors)
    np.testing.assert_allclose(fit.stderr.b / units, errors, rtol=0.02)


@pytest.mark.parametrize("first", range(0, 300, 30))
def test_random_units(first):
    for seed in range(first, first + 30):
        check_random_units(seed)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("which", range(len(MODELS)))
def test_an_easy_fit_takes_few_more_calls_than_scipy(which, method):
    model, truth, _ = MODELS[which]
    y, calls = model(truth) + np.random.default_rng(1).normal(0, 0.03, len(T)), []

    def residual(b):
        calls.append(1)
        return model(b) - y

    for factor in (1, 1.15):
        start = np.multiply(truth, factor)
        calls.clear()
        plain, count = optimize.least_squares(residual, start, method=method), len(calls)
        fit = cv.least_squares(lambda p: residual(p.b), {"b": start}, method=method)
        np.testing.assert_allclose(fit.x.b, plain.x, rtol=1e-4)
        assert len(calls) - count <= 1.5 * count + 4 * len(truth) + 4


def test_the_users_limits_and_steps_are_respected():
    seen = []

    def residual(p):
        seen.append(p.k)
        return (p.k - 7) * X

    fit = cv.least_squares(lambda p: np.exp(p.k * X) - 3, {"k": 2}, max_nfev=3)
    assert (fit.success, fit.nfev) == (False, 3)
    assert cv.least_squares(residual, {"k": 1e-9}, bounds=(0, 5)).x.k == pytest.approx(5)
    assert 0 <= min(seen) <= max(seen) <= 5
    staircase = cv.least_squares(lambda p: (np.round(p.k, 2) - 7) * X, {"k": 3}, diff_step=0.1)
    assert staircase.x.k == pytest.approx(7, abs=0.01)


def test_a_right_answer_of_any_size_gives_no_warning():
    assert abs(cv.minimize(lambda p: p.a**2 + (p.b - 1) ** 2, {"a": 1, "b": 1}).x.a) < 1e-6
    assert cv.minimize(lambda p: (p.a - 1e5) ** 2, {"a": 9e4}, method="Powell").success
    assert cv.root(lambda p: p.c * 1e9 - 2, {"c": 3e-9}).x.c == pytest.approx(2e-9)


def test_scale_is_refused_where_it_means_nothing():
    fun, start = (lambda p: p.k - X), {"k": 1}
    for scale in (0, -1, {"k": np.nan}, "auto"):
        with pytest.raises(ValueError, match="scale"):
            cv.least_squares(fun, start, scale=scale)
    with pytest.raises(ValueError, match="scale or x_scale"):
        cv.least_squares(fun, start, scale=2, x_scale=2)
    with pytest.raises(ValueError, match="scale or integrality"):
        cv.differential_evolution(fun, {"k": (0, 3)}, x0=start, scale=2, integrality="k")


@pytest.mark.parametrize("optimizer", ["least_squares", "minimize"])
def test_a_failed_integration_is_reported(optimizer):
    t = np.linspace(0, 1, 6)

    def residual(p):
        sol = cv.solve_ivp(lambda _, u: {"u": p.k * u.u**2}, (0, 1), {"u": 1.0}, t_eval=t)
        misfit = sol.u.u - 1 / (1 - 0.5 * t)
        return misfit if optimizer == "least_squares" else np.sum(misfit**2)

    if optimizer == "least_squares":
        with pytest.raises(ValueError, match="nan at the start"):
            cv.least_squares(residual, {"k": 10})
    else:
        with pytest.warns(optimize.OptimizeWarning, match="the integration failed"):
            assert not cv.minimize(residual, {"k": 10}).success
    assert getattr(cv, optimizer)(residual, {"k": 0.45}, bounds={"k": (0, 0.9)}).x.k > 0.49


def test_a_fit_goes_up_to_a_jump():
    def residual(p):
        return (p.k - 7) * X - 40 * (p.k > 5.5) + (-1) ** X

    assert cv.least_squares(residual, {"k": 5}, cov=False).x.k == pytest.approx(5.5)
