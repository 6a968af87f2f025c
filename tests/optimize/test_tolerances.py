"""Covariances and profiles, on both sides of each tolerance."""

import re
import warnings
from contextlib import nullcontext

import numpy as np
import pytest

import componentvec as cv
from componentvec._optimize.coordinates import Coordinates
from componentvec._optimize.covariance import invert_information, invert_jacobian, uncertainty

T = np.linspace(0.25, 5, 20)
SCATTER = np.random.default_rng(0).normal(size=len(T))
NORMAL = 1.959964


def space(start):
    return Coordinates({"x": np.array(start, float)}, "fit", None, None, None, None)


def said(work, *args, **options):
    """Return the text of all the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work(*args, **options)
    return " ".join(str(warning.message) for warning in caught)


def pair(singular, error):
    """Invert two columns whose difference has this singular value."""
    return invert_jacobian(np.array([[1, 1], [singular, -singular]]) / 2**0.5, np.full(2, error))


def blame(inverse, deviation=1e-12):
    return said(uncertainty, inverse, deviation, np.ones(2), space([1, 1]), "data", np.zeros(2) > 0)


@pytest.mark.parametrize(
    ("singular", "error", "expected"),
    [
        (1e-4, 1e-6, ""),
        (1e-5, 1e-6 * 2, "noise of its own"),
        (2e-6, 1e-6, "noise of its own"),
        (0, 1e-8, "because data"),
    ],
)
def test_a_weak_direction_is_kept_or_blamed_on_its_cause(singular, error, expected):
    assert re.search(expected or "^$", blame(pair(singular, error)))


@pytest.mark.parametrize(
    ("error", "expected"), [(5e-6, "because data"), (5e-4, "noise of its own")]
)
def test_a_flat_hessian_is_blamed_on_its_cause(error, expected):
    assert expected in blame(invert_information(np.ones((2, 2)), np.full((2, 2), error)))


@pytest.mark.parametrize(
    ("share", "error", "takes_part"),
    [(1e-9, 0, False), (1e-7, 0, True), (0.03, 0.01, False), (0.3, 0.01, True)],
)
def test_a_value_takes_part_in_a_direction_if_it_stands_out(share, error, takes_part):
    jacobian = np.array([[1, 1, 0], [0, share, 1], [0, 0, 0]])
    assert invert_jacobian(jacobian, np.full(3, error)).loose.tolist() == [True, True, takes_part]


@pytest.mark.parametrize(("effect", "expected"), [(0.2, "curve upward"), (2, "noise of its own")])
def test_a_value_that_moves_a_likelihood_too_little_is_undetermined(effect, expected):
    options = {"method": "Nelder-Mead", "options": {"maxiter": 1}, "cov": True}
    assert expected in said(cv.minimize, lambda p: effect * abs(p.a - 1), {"a": 1}, **options)


@pytest.mark.parametrize(("effect", "is_noise"), [(1e-5, True), (0.01, False)])
@pytest.mark.filterwarnings("ignore:.*cannot be estimated")
def test_a_faint_and_crooked_effect_of_an_undetermined_value_is_none(effect, is_noise):
    fit = cv.least_squares(lambda p: p.a - 1 + SCATTER / 99, {"a": 1, "b": 1})
    error = cv.propagate(lambda p: p.a + effect * np.sin(20 * p.b), fit)[1]
    assert np.isfinite(error) == is_noise


def mean(p):
    return p.a - SCATTER


@pytest.mark.parametrize(("rise", "is_refused"), [(0.002, False), (0.05, True)])
def test_another_cost_is_refused(rise, is_refused):
    fit = cv.least_squares(mean, {"a": 1}, absolute_sigma=True)
    with pytest.raises(ValueError, match="same function") if is_refused else nullcontext():
        cv.profile(lambda p: mean(p) * (1 + rise / fit.cost) ** 0.5, fit)


@pytest.mark.parametrize(("ulps", "is_refused"), [(10, False), (1000, True)])
def test_rounding_is_not_another_cost(ulps, is_refused):
    def likelihood(p, offset=2.0**46):
        return offset + p.a**2 / 2

    fit = cv.minimize(likelihood, {"a": 0}, method="Newton-CG", jac=lambda p: p, cov=True)
    with pytest.raises(ValueError, match="same function") if is_refused else nullcontext():
        cv.profile(lambda p: likelihood(p, 2.0**46 + ulps / 64), fit)


@pytest.mark.parametrize(("depth", "warns"), [(0.002, False), (0.05, True)])
def test_a_better_fit_is_one_that_matters(depth, warns):
    fit = cv.minimize(lambda p: p.a**2 / 2, {"a": 0}, cov=True)
    dipped = lambda p: -depth / 2 if 0.1 < p.a < 0.6 else p.a**2 / 2  # noqa: E731
    assert ("a better fit" in said(cv.profile, dipped, fit)) == warns


def test_a_refit_of_a_likelihood_goes_to_the_floor_of_a_flat_valley():
    fit = cv.minimize(lambda p: (p.a**2 + p.b**2) / 2, {"a": 0, "b": 0}, cov=True)
    found = cv.profile(lambda p: p.a**2 / 2 + (p.b - p.a**2) ** 4, fit, "a")
    assert found.upper.a == pytest.approx(NORMAL, abs=1.5e-6)


@pytest.mark.parametrize("noise", [0, 1e-6])
def test_a_curved_profile_is_precise_for_a_few_refits(noise):
    def likelihood(p, noise=noise):
        calls.append(1)
        shift = 3 * (p.b - np.sin(p.a))
        return np.expm1(p.a) ** 2 * 8 + np.expm1(shift) - shift + noise * np.sin(1e9 * p.b)

    calls = []
    fit = cv.minimize(likelihood, {"a": 0, "b": 0}, args=(0,), cov=True)
    calls.clear()
    found = cv.profile(likelihood, fit, "a")
    ends = np.log1p(np.array([-1, 1]) * NORMAL / 4)
    assert [found.lower.a, found.upper.a] == pytest.approx(ends, abs=1e-5)
    assert 8 <= len(found._curves[0]) <= 14
    assert len(calls) < 170


@pytest.mark.parametrize(
    ("end", "log", "is_found"),
    [(1e9, None, True), (1e60, None, False), (1e20, "a", True), (1e90, "a", False)],
)
def test_an_end_that_is_far_enough_is_infinite(end, log, is_found):
    def residual(p):
        assert p.a < 1e200
        return [np.tanh(p.a - 1), p.a / end]

    fit = cv.least_squares(residual, {"a": 1}, absolute_sigma=True, log=log)
    assert np.isfinite(cv.profile(residual, fit).upper.a) == is_found


def test_a_barely_determined_logarithm_is_followed_in_short_steps():
    def residual(p):
        tried.append(np.log(p.a))
        return [np.log(p.a) / 1000]

    tried = []
    fit = cv.least_squares(residual, {"a": 1}, absolute_sigma=True, log=True)
    tried.clear()
    cv.profile(residual, fit)
    assert 0.1 < min(step for step in tried if step > 0) < 2
