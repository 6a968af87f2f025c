"""`propagate`."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import componentvec as cv
from componentvec import ComponentVector

T = np.linspace(0, 4, 30)
Y = 2.5 * np.exp(-1.3 * T) + 0.5 + np.random.default_rng(0).normal(0, 0.05, len(T))
START = {"height": 1.0, "rate": 1.0, "floor": 0.5}
undetermined = pytest.mark.filterwarnings("ignore:.*cannot be estimated")


def curve(p, t=T):
    return p.height * np.e ** (-p.rate * t) + p.floor


def residual(p):
    return curve(p) - Y


@pytest.mark.parametrize("options", [{}, {"log": True}, {"scale": 1e3}, {"fixed": "floor"}])
def test_a_half_life_and_a_band(options):
    fit = pickle.loads(pickle.dumps(cv.least_squares(residual, START, **options)))
    value, stderr = cv.propagate(lambda p: np.log(2) / p.rate, fit)
    assert (np.shape(value), value) == ((), np.log(2) / fit.x.rate)
    assert stderr == pytest.approx(value * fit.stderr.rate / fit.x.rate)

    t = np.linspace(0, 5, 6).reshape(2, 3)
    value, stderr = cv.propagate(curve, fit, t)
    fall = np.exp(-fit.x.rate * t)
    slopes = np.stack([fall, -fit.x.height * t * fall, 1 + 0 * t], axis=-1)
    np.testing.assert_array_equal(value, curve(fit.x, t))
    np.testing.assert_allclose(stderr**2, ((slopes @ fit.cov.data) * slopes).sum(-1), rtol=1e-6)


def test_results_keep_their_names_and_shape():
    fit = cv.least_squares(residual, START)
    value, stderr = cv.propagate(lambda p: {"g": {"twice": 2 * p.data}, "one": 1}, fit)
    assert (value.axis, value.one, stderr.one) == (stderr.axis, 1, 0)
    np.testing.assert_allclose(stderr.g.twice, 2 * fit.stderr.data)
    value, stderr = cv.propagate(lambda p: np.stack([p, 3 * p]), fit)
    assert (type(stderr), stderr.axis, stderr.shape) == (ComponentVector, fit.x.axis, (2, 3))
    np.testing.assert_allclose(stderr.rate, np.array([1, 3]) * fit.stderr.rate)
    assert np.isnan(cv.propagate(lambda p: [p.rate, np.nan], fit)[1]).tolist() == [False, True]
    pandas = pytest.importorskip("pandas")
    stderr = cv.propagate(lambda p: pandas.Series({"k": p.rate, "h": p.height}), fit)[1]
    assert stderr["k"] == pytest.approx(fit.stderr.rate)


def test_on_every_back_end(working):
    t, y = working.array(T), working.array(Y)
    fit = cv.least_squares(lambda p: curve(p, t) - y, working.vector(START), log="rate")
    value, stderr = cv.propagate(lambda p: {"band": curve(p, t), "k": p.rate}, fit)
    plain = cv.least_squares(residual, START)
    expected = cv.propagate(lambda p: {"band": curve(p), "k": p.rate}, plain)
    working.check(value, expected[0].data, rtol=1e-4)
    working.check(stderr, expected[1].data, rtol=1e-4)


@undetermined
@pytest.mark.parametrize("unit", [1, 1e-9])
@pytest.mark.parametrize("optimizer", ["least_squares", "log", "minimize"])
def test_only_what_the_data_leave_open_is_infinite(optimizer, unit):
    def model(p):
        return p.a * p.b / unit * np.exp(-p.rate * T) + p.floor

    start = {"a": 2 * unit, "b": 1, "rate": 1, "floor": 0.5, "unused": 1}
    log = optimizer == "log"
    fit = cv.least_squares(lambda p: (model(p) - Y) / 0.05, start, absolute_sigma=True, log=log)
    if optimizer == "minimize":
        cost = lambda p: np.sum((model(p) - Y) ** 2) / 0.005  # noqa: E731
        fit = cv.minimize(cost, fit.x, scale="start", cov=True)
    plain = cv.least_squares(lambda p: residual(p) / 0.05, START, absolute_sigma=True)

    def derived(p):
        product = p.a * p.b / unit
        loose = [p.a, p.a / p.b, p.a * p.b**1.1, p.rate + 1e-7 * p.b / fit.x.b]
        loose.append(product + 1e-7 * p.unused)
        return {"firm": [product, p.rate, p.floor], "band": model(p), "loose": loose}

    stderr = cv.propagate(derived, pickle.loads(pickle.dumps(fit)))[1]
    np.testing.assert_allclose(stderr.firm, plain.stderr.data, rtol=0.03)
    np.testing.assert_allclose(stderr.band, cv.propagate(curve, plain)[1], rtol=0.03)
    assert np.isinf(stderr.loose).all()


def test_a_fit_from_an_earlier_release():
    stored = Path(__file__).parents[1] / "data" / "89b2434" / "undetermined.pickle"
    fit = pickle.loads(stored.read_bytes())
    stderr = cv.propagate(lambda p: [2 * p.c, p.a, p.c + p.b], fit)[1]
    assert stderr == pytest.approx([2 * fit.stderr.c, np.inf, np.inf])
    new = cv.least_squares(residual, START, log="rate", fixed="floor")
    expected = cv.propagate(curve, new)[1]
    vars(new)["_recipe"] = new._recipe._replace(directions=None)
    np.testing.assert_allclose(cv.propagate(curve, new)[1], expected)


def test_a_function_is_only_called_within_the_bounds():
    fit = cv.least_squares(residual, {**START, "floor": 0}, bounds={"floor": (0, 0.4)})

    def floor(p):
        seen.append(p.floor)
        return p.floor

    seen = []
    assert cv.propagate(floor, fit)[1] == pytest.approx(fit.stderr.floor)
    assert max(seen) <= 0.4


def test_what_propagate_refuses_or_warns_of():
    fit = cv.least_squares(residual, START)
    for bad in cv.least_squares(residual, START, cov=False), cv.minimize(lambda p: p @ p, START), 1:
        with pytest.raises(ValueError, match="a fit with a covariance"):
            cv.propagate(curve, bad)
    with pytest.raises(TypeError, match="complex"):
        cv.propagate(lambda p: 1j * p.rate, fit)
    with pytest.warns(UserWarning, match="not smooth along 'rate'.*'kink'"):
        cv.propagate(lambda p: {"kink": abs(p.rate - fit.x.rate)}, fit)


def test_a_logarithm_that_has_sunk_has_the_error_of_a_value_at_zero():
    y = 2 * T - 0.3 + np.random.default_rng(0).normal(0, 0.05, len(T))
    fit = cv.least_squares(lambda p: p.a * T + p.c - y, {"a": 1.0, "c": 1.0}, log="c")
    _, stderr = cv.propagate(lambda p: np.array([1 + p.c, 1e6 + p.c, p.a]), fit)
    plain = cv.least_squares(lambda p: p.a * T + p.c - y, {"a": 1, "c": 1}, bounds=(0, 9)).stderr
    assert stderr == pytest.approx([plain.c, plain.c, plain.a], rel=0.01)
