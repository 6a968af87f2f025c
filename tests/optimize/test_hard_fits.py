"""Fits that are hard to judge: badly scaled, singular, noisy, or wrongly described."""

import pickle
import warnings
import zlib

import numpy as np
import pytest
from scipy import integrate, optimize, sparse
from scipy.optimize import OptimizeWarning

import componentvec as cv

METHODS = ["trf", "dogbox", "lm"]
T = np.linspace(0.25, 10, 20)
SCATTER = np.random.default_rng(0).normal(size=len(T))
square = pytest.mark.filterwarnings("ignore:.*cannot be estimated")


class Recorded:
    def __init__(self, fun):
        self.fun, self.points = fun, []

    def __call__(self, p):
        self.points.append(np.array(getattr(p, "x", p)))
        return self.fun(self.points[-1])


def noise(x, count):
    return np.random.default_rng(zlib.crc32(np.asarray(x).tobytes())).normal(size=count)


@square
@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize("loss", ["linear", "huber", "soft_l1"])
def test_a_badly_scaled_fit_with_hardly_a_residual_to_spare(loss, method):
    def brown(p):
        return [p.a - 1e6, p.b - 2e-6, p.a * p.b - 2]

    fit = cv.least_squares(brown, {"a": 1, "b": 1}, loss=loss, f_scale=0.1, method=method)
    assert (fit.success, fit.x.data) == (True, pytest.approx([1e6, 2e-6]))


@square
@pytest.mark.parametrize("method", METHODS)
def test_a_singular_solution_at_zero_is_a_success(method):
    def powell(x):
        a, b, c, d = x
        return [a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2]

    model = Recorded(powell)
    fit = cv.least_squares(model, {"x": [3, -1, 0, 1]}, method=method)
    assert fit.success
    assert fit.cost < 1e-20
    assert len(model.points) < 1000


def chain(x, solver="RK45", rtol=1e-8):
    """a' = -k a and b' = k a - m b, of which only a is returned."""
    k, m = x

    def rates(t, u):
        return [-k * u[0], k * u[0] - m * u[1]]

    return integrate.solve_ivp(rates, (0, 10), [1, 0], solver, T, rtol=rtol, atol=rtol / 100).y[0]


@pytest.mark.parametrize(("solver", "rtol"), [("RK45", 1e-6), ("LSODA", 1e-8)])
def test_a_rate_that_is_not_observed_stays_near(solver, rtol):
    y = np.exp(-0.7 * T) + 0.01 * SCATTER
    model = Recorded(lambda x: chain(x, solver, rtol) - y)
    with pytest.warns(OptimizeWarning, match=r"of 'x\[1\]' cannot be .* do not determine"):
        fit = cv.least_squares(model, {"x": [0.5, 0.5]})
    exact = cv.least_squares(lambda p: np.exp(-p.k * T) - y, {"k": 0.5})
    assert fit.x.x[0] == pytest.approx(exact.x.k, rel=1e-3)
    assert fit.stderr.x[0] == pytest.approx(exact.stderr.k, rel=0.01)
    assert np.abs(model.points).max() <= 1000
    assert np.min(model.points) > -100
    assert len(model.points) < 200
    # Once b overflows, an older SciPy's LSODA never returns.
    _, band = cv.propagate(lambda p: chain(np.maximum(p.x, -20), solver, rtol), fit)
    expected = cv.propagate(lambda p: np.exp(-p.k * T), exact)[1]
    np.testing.assert_allclose(band, expected, rtol=0.02)


@square
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("log", [None, "x"])
def test_an_unused_value_is_never_tried_far_out(method, log):
    model = Recorded(lambda x: x[0] * T - T - SCATTER)
    cv.least_squares(model, {"x": [2, 3]}, method=method, log=log)
    assert np.abs(model.points).max() <= 3000 * (1 + 1e-9)
    model = Recorded(lambda x: (x[0] - 1) ** 2)
    cv.minimize(model, {"x": [2, 3]}, cov=True, log=log)
    assert np.abs(model.points).max() <= 3000 * (1 + 1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_value_goes_far_only_as_the_cost_falls(method):
    def line(x):
        return x[0] / 1e12 * T + x[1] / 1e9 - 2 * T - 1 - 0.01 * SCATTER

    model = Recorded(line)
    fit = cv.least_squares(model, {"x": [0, 1e9]}, method=method)
    assert fit.x.x == pytest.approx([2e12, 1e9], rel=0.01)
    first, reached = np.sum(line([0, 1e9]) ** 2), 1
    for point in model.points:
        assert abs(point[0]) <= 1001 * reached
        if np.sum(line(point) ** 2) < first:
            reached = max(reached, abs(point[0]))


@pytest.mark.filterwarnings("ignore:.*not smooth")
@pytest.mark.parametrize("optimizer", ["least_squares", "minimize"])
def test_a_jump_at_the_fit_sends_no_probe_far_out(optimizer):
    model = Recorded(lambda x: (x[0] - 2) * T + (SCATTER + 5 * (x[0] > 2)) / 10)
    if optimizer == "least_squares":
        cv.least_squares(model, {"x": [2]})
    else:
        options = {"method": "Nelder-Mead", "options": {"maxiter": 1}, "cov": True}
        cv.minimize(lambda p: np.sum(model(p) ** 2), {"x": [2]}, **options)
    assert np.abs(model.points).max() <= 4


def two_lines(p):
    return {
        "first": p.a * T + p.shared - 2 * T - 1 + 0.1 * SCATTER,
        "second": p.b * T + p.shared - 3 * T - 1 - 0.1 * SCATTER[::-1],
    }


BLOCKS = [("first", "a"), ("first", "shared"), ("second", "b"), ("second", "shared")]
LINES = {"a": 1, "b": 1, "shared": 0.5}


@square
@pytest.mark.parametrize("left_out", BLOCKS)
def test_an_omitted_block_is_named(left_out):
    pattern = {block: True for block in BLOCKS if block != left_out}
    with pytest.warns(OptimizeWarning, match=r"'{}\[\d+\]' depends on '{}'".format(*left_out)):
        cv.least_squares(two_lines, LINES, jac_sparsity=pattern)


def test_an_omitted_entry_is_found_among_many_that_share_a_call():
    def coupled(p):
        return np.concatenate([p.v - 1, p.v - 2 + 0.3 * p.v[71] * (np.arange(200) == 5)])

    pattern = sparse.vstack([sparse.eye_array(200)] * 2)
    with pytest.warns(OptimizeWarning, match=r"position 205 depends on 'v\[71\]'"):
        cv.least_squares(coupled, {"v": np.ones(200)}, jac_sparsity=pattern)


def test_a_profile_keeps_the_sparsity():
    def model(x):
        return np.concatenate([x - 1, x - 2 + np.arange(40) / 40])

    pattern, recorded = sparse.vstack([sparse.eye_array(40)] * 2), Recorded(model)
    fit = cv.least_squares(recorded, {"x": np.ones(40)}, jac_sparsity=pattern)
    recorded.points.clear()
    found = cv.profile(recorded, pickle.loads(pickle.dumps(fit)), "x[3]")
    assert found.upper.x[3] - fit.x.x[3] == pytest.approx(2.021075 * fit.stderr.x[3], rel=1e-5)
    assert len(recorded.points) < 200


def blow_up(p):
    t = np.linspace(0, 1, 6)
    sol = cv.solve_ivp(
        lambda _, u: {"u": p.k * u.u**2}, (0, 1), {"u": 1.0}, t_eval=t, on_failure="nan", rtol=1e-6
    )
    return np.sum((sol.u.u - 1 / (1 - 0.9 * t)) ** 2)


def test_minimize_backs_away_from_a_failed_solve():
    assert cv.minimize(blow_up, {"k": 0.5}).x.k == pytest.approx(0.9, rel=1e-4)


@pytest.mark.parametrize("jac", [False, True, "apart"])
@pytest.mark.parametrize("failure", [np.nan, np.inf])
@pytest.mark.parametrize("method", ["BFGS", "CG", "L-BFGS-B", "TNC", "SLSQP"])
def test_every_method_backs_away(method, failure, jac):
    def cost(p):
        return (1 / (1 - p.k) - 10) ** 2 if p.k < 1 else failure

    def slope(p):
        return [2 * (1 / (1 - p.k) - 10) / (1 - p.k) ** 2 if p.k < 1 else np.nan]

    fun = (lambda p: (cost(p), slope(p))) if jac is True else cost
    found = cv.minimize(
        fun, {"k": 0.5}, method=method, jac=slope if jac == "apart" else jac or None
    )
    assert found.x.k == pytest.approx(0.9, rel=1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_searches_without_slopes_back_away():
    def cost(p):
        return (1 / (1 - p.k) - 10) ** 2 if p.k < 1 else np.nan

    for method in "Nelder-Mead", "Powell", "COBYLA":
        assert cv.minimize(cost, {"k": 0.5}, method=method).x.k == pytest.approx(0.9, rel=1e-3)
    found = cv.differential_evolution(cost, {"k": (0, 2)}, x0={"k": 0.5}, seed=0, polish=False)
    assert found.x.k == pytest.approx(0.9, rel=1e-3)


STUDENT, NORMAL = 2.100922, 1.959964  # 97.5%, the first with 18 degrees of freedom
LINE_ERRORS = np.sqrt(np.diag(np.linalg.inv(np.vander(T, 2).T @ np.vander(T, 2))))


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 1e6), (1, 1.7e9), (1e9, 1e3)])
def test_a_profile_in_any_units(unit, offset):
    y = unit * (T + offset + SCATTER)
    (slope, _), cov = np.polyfit(T, SCATTER, 1, cov=True)

    def residual(p):
        return p.slope * T + p.start - y

    def likelihood(p):
        return np.sum((residual(p) / unit) ** 2) / 2

    fit = cv.least_squares(residual, {"slope": unit, "start": unit * offset})
    found = cv.profile(residual, fit, "slope")
    ends = np.array([found.lower.slope, found.upper.slope]) / unit - 1 - slope
    np.testing.assert_allclose(ends, np.array([-1, 1]) * STUDENT * cov[0, 0] ** 0.5, rtol=1e-3)
    with pytest.raises(ValueError, match="the same function"):
        cv.profile(lambda p: residual(p) + unit * SCATTER[::-1], fit)

    other = cv.minimize(likelihood, fit.x, method="Nelder-Mead", options={"maxiter": 1}, cov=True)
    found = cv.profile(likelihood, other, "slope")
    ends = np.array([found.lower.slope, found.upper.slope]) / unit - 1 - slope
    np.testing.assert_allclose(ends, np.array([-1, 1]) * NORMAL * LINE_ERRORS[0], rtol=1e-3)
    with pytest.raises(ValueError, match="the same function"):
        cv.profile(lambda p: likelihood(p) + 0.1, other)


def test_the_refits_of_a_likelihood_keep_their_bounds():
    def likelihood(p):
        assert p.b >= -0.5
        return (p.a**2 + 1.6 * p.a * p.b + p.b**2) / 2

    fit = cv.minimize(likelihood, {"a": 1, "b": 1}, bounds={"b": (-0.5, 9)}, cov=True, tol=1e-12)
    found = cv.profile(likelihood, fit, "a")
    upper = 0.4 + np.sqrt(0.16 - 0.25 + NORMAL**2)
    assert (found.lower.a, found.upper.a) == pytest.approx((-NORMAL / 0.6, upper), rel=1e-4)


def test_an_exact_fit_has_a_profile_of_no_width():
    def exact(p):
        return p.a * np.exp(-p.k * T) - 3 * np.exp(-0.7 * T)

    found = cv.profile(exact, cv.least_squares(exact, {"a": 1, "k": 1}, log=True))
    np.testing.assert_allclose([found.lower.data, found.upper.data], [[3, 0.7]] * 2, rtol=1e-7)


def decays(x):
    return x[0] * np.exp(-x[1] * T) + x[2] * np.exp(-x[3] * T)


DECAYS = np.array([2, 1, 1, 0.25])


@pytest.mark.parametrize("optimizer", ["least_squares", "minimize"])
@pytest.mark.parametrize("level", [1e-10, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2])
def test_errors_are_right_or_the_noise_is_blamed(level, optimizer):
    y = decays(DECAYS) + 0.01 * SCATTER

    def run(level, start):
        def residual(p):
            return (decays(p.x) + level * noise(p.x, len(T)) - y) / 0.01

        if optimizer == "least_squares":
            return cv.least_squares(residual, start, absolute_sigma=True)
        options = {"method": "Nelder-Mead", "options": {"maxiter": 1}, "cov": True}
        return cv.minimize(lambda p: np.sum(residual(p) ** 2) / 2, start, **options)

    best = cv.least_squares(lambda p: decays(p.x) - y, {"x": DECAYS}).x
    exact = run(0, best)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = run(level, {"x": DECAYS} if optimizer == "least_squares" else best)
    messages = [str(warning.message) for warning in caught]
    assert all("smaller" in message for message in messages), messages
    if level <= (1e-6 if optimizer == "least_squares" else 1e-10):
        assert not messages
    if not messages:
        np.testing.assert_allclose(fit.stderr.x, exact.stderr.x, rtol=0.1)
        assert (abs(fit.x.x - exact.x.x) < 0.3 * exact.stderr.x).all()


@pytest.mark.parametrize("level", [0, 1e-10, 1e-8])
def test_a_noisy_model_of_a_dozen_rates_takes_few_calls(level):
    rates = np.linspace(0.3, 1.4, 12)

    def curves(x):
        return np.exp(-np.outer(x + 0.4 * np.roll(x, 1), T)).ravel()

    y = curves(rates) + np.random.default_rng(1).normal(0, 0.01, 12 * len(T))
    model = Recorded(lambda x: curves(x) + level * noise(x, len(y)) - y)
    fit = cv.least_squares(model, {"x": 1.3 * rates})
    # The noise follows the last bits of each point, so its count differs between machines.
    assert len(model.points) <= (800 if level else 180)
    exact = optimize.least_squares(lambda x: curves(x) - y, rates)
    assert (abs(fit.x.x - exact.x) < 0.03 * fit.stderr.x).all()
    model.points.clear()
    cv.profile(model, fit, "x[0]")
    assert len(model.points) < 2000


def test_a_fixed_value_may_lie_outside_its_bounds():
    options = {"bounds": {"start": (0, 1), "slope": (0, 9)}, "fixed": "start"}
    start = {"slope": 1, "start": -2, "bend": 0}

    def residual(p):
        assert p.start == -2
        return p.bend * T**2 + p.slope * T + p.start - T - 0.1 * SCATTER

    def cost(p):
        return np.sum(residual(p) ** 2)

    fit = pickle.loads(pickle.dumps(cv.least_squares(residual, start, **options)))
    other = cv.minimize(cost, start, cov=True, **options)
    options["bounds"]["bend"] = (-1, 1)
    space = pickle.loads(pickle.dumps(cv.Space(start, **options)))
    for x in (
        fit.x,
        other.x,
        cv.differential_evolution(cost, x0=start, maxiter=1, **options).x,
        cv.profile(residual, fit, "slope").x,
        cv.profile(cost, other, "slope").x,
        space.decode([1, 0]),
        space.sample(1)[0],
    ):
        assert x.start == -2
    assert cv.propagate(lambda p: p.start, fit) == (-2, 0)
    row = next(line for line in repr(fit).splitlines() if "start" in line)
    assert row.split() == ["start", "-2", "0", "0", "1", "True", "False", "False"]
    with pytest.raises(ValueError, match="'start', -2, is outside"):
        cv.Space(start, bounds=options["bounds"])


@pytest.mark.parametrize("start", [(1.0, 0.0), (0.0, 0.0), (1.0, 1.0)])
@pytest.mark.parametrize(
    ("epoch", "span"), [(1.7e9, 1), (1.7e9, 4), (1.7e9, 60), (1.7e12, 4000), (2.46e6, 0.005)]
)
def test_a_line_against_timestamps(epoch, span, start):
    times, y = epoch + span * T / 10, 0.8 * T + 1 + 0.05 * SCATTER
    fit = cv.least_squares(lambda p: p.a * times + p.c - y, {"a": start[0], "c": start[1]})
    (slope, _), cov = np.polyfit(times - epoch, y, 1, cov=True)
    assert fit.success
    assert fit.x.a == pytest.approx(slope, rel=1e-3)
    assert fit.stderr.a == pytest.approx(np.sqrt(cov[0, 0]), rel=0.01)


@pytest.mark.parametrize("cov", [True, False])
def test_a_value_that_only_matters_past_the_limit_is_named(cov):
    def line(p):
        return p.n / 6e23 * T + p.c - (3 * T + 1 + 0.01 * SCATTER)

    with pytest.warns(OptimizeWarning, match="No change of 'n' .* scale="):
        cv.least_squares(line, {"n": 1.0, "c": 1.0}, cov=cov)
    fit = cv.least_squares(line, {"n": 1.0, "c": 1.0}, cov=cov, scale={"n": 1e23})
    assert fit.x.n == pytest.approx(3 * 6e23, rel=1e-3)


@pytest.mark.parametrize("unit", [1e3, 1e6, 1e7, 1e9, 1e12])
def test_an_omitted_block_of_a_large_value_that_starts_at_zero(unit):
    def lines(p):
        rest = p.c / unit - 1 - 0.05 * SCATTER
        return {"u": (p.a - 2) * T + rest, "v": (p.b - 3) * T + rest}

    pattern = {("u", "a"): 1, ("u", "c"): 1, ("v", "b"): 1}
    with pytest.warns(OptimizeWarning, match="depends on 'c', but jac_sparsity"):
        cv.least_squares(lines, dict.fromkeys("abc", 0.0), jac_sparsity=pattern, cov=False)


def test_the_rounding_of_a_large_residual_does_not_pass_for_noise():
    def brown(p):
        return [p.a - 1e6, p.b - 2e-6, p.a * p.b - 2]

    fit = cv.least_squares(brown, {"a": 1, "b": 1}, loss="cauchy", f_scale=0.1, cov=False)
    assert not fit.success or fit.x.data == pytest.approx([1e6, 2e-6])


@pytest.mark.filterwarnings("ignore:.*members failed")
def test_a_member_that_always_fails_leaves_the_others_their_slopes():
    times = np.array([0.5, 1, 2])
    y = 1 / (1 - 0.1 * times)

    def both(p):
        rates = cv.pack({"k": [p.k, 5]}, cv.Axis(k=()))
        return cv.solve_ensemble(
            lambda t, u, q: {"c": q.k * u.c**2}, (0, 2), {"c": 1}, t_eval=times, args=(rates,),
            engine="odeint", max_nfev=300, rtol=1e-8,
        ).u.c  # fmt: skip

    slopes = cv.jacobian(lambda p: both(p)[0], cv.ComponentVector(k=0.1))
    assert slopes.data.ravel() == pytest.approx(times * y**2, rel=1e-3)
    fit = cv.least_squares(lambda p: (both(p) - y).ravel(), {"k": 0.2}, nan_policy="omit")
    assert fit.x.k == pytest.approx(0.1, rel=1e-4)


@pytest.mark.parametrize("start", [[2, 1, 0], [3, 1.2, 0.5], [2.5, 1.5, 0.3], [1, 1, 1]])
def test_a_model_that_rounds_its_results_is_fitted(start):
    def decay(q):
        return q[0] * np.exp(-q[1] * T / 2.5) + q[2]

    y = decay([3, 1.2, 0.5]) + 0.03 * SCATTER
    right = cv.least_squares(lambda p: decay(p.q) - y, {"q": start})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*the model has noise of its own")
        fit = cv.least_squares(lambda p: decay(p.q).round(3) - y, {"q": start})
    assert (abs(fit.x.q - right.x.q) < right.stderr.q / 2).all()


def test_a_search_that_is_thrown_far_onto_a_plateau_is_reported():
    def cost(p):
        return (1 / (1 - p.k) - 10) ** 2 if p.k < 1 else np.nan

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = cv.minimize(cost, {"k": 0.99}, method="SLSQP")
    is_named = any("changing 'k' alone" in str(warning.message) for warning in caught)
    assert is_named or found.x.k == pytest.approx(0.9, rel=1e-3)
