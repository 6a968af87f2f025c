"""A derivative is right in each entry, or a warning names the entry."""

import warnings
import zlib

import numpy as np
import pytest

import componentvec as cv
from componentvec import ComponentVector


def noise(x):
    """A number between -1 and 1 that depends on every bit of its argument."""
    return np.random.default_rng(zlib.crc32(np.asarray(x, float).tobytes())).uniform(-1, 1)


def slopes(f, x):
    return cv.jacobian(lambda p: np.atleast_1d(f(p.x)), ComponentVector(x=x)).data[:, 0]


def bend(f, x):
    return cv.hessian(lambda p: f(p.x), ComponentVector(x=x)).data[0, 0]


def only_at(point):
    def f(x):
        if x != point:
            raise RuntimeError("no solution")
        return x

    return f


SLOPES = {
    "before a hinge": (lambda x: max(x - 100, 0), 99.9, 0),
    "just before a hinge": (lambda x: max(x - 100, 0), 99.999, 0),
    "after a hinge": (lambda x: max(x - 100, 0), 100.1, 1),
    "a raised hinge": (lambda x: 1e6 + max(x - 0.1, 0), 0.05, 0),
    "a dead zone": (lambda x: x - np.clip(x, 99.9, 100.1), 100, 0),
    "a tread": (np.floor, 2.5, 0),
    "a narrow minimum": (lambda x: np.hypot(1, x - 1000), 1000, 0),
    "a narrow bend": (lambda x: np.hypot(1, x - 1e9), 1e9 + 0.75, 0.6),
    "a peak in time": (lambda x: np.exp(-((x - 1.7e9) ** 2)), 1.7e9 + 1, -2 / np.e),
    "a minimum": (lambda x: (x - 3) ** 2 + 5, 3, 0),
    "near a minimum": (lambda x: (x - 3) ** 2 + 5, 3 + 2**-14, 2**-13),
    "a flat minimum": (lambda x: (x - 3) ** 4 + 5, 3, 0),
    "a saddle": (lambda x: (x - 3) ** 3, 3, 0),
    "at zero": (lambda x: [x**2, x**3, np.cos(x), np.sin(x), 7], 0, [0, 0, 0, 1, 0]),
    "rows in other units": (lambda x: [1e12 * x, 1 + x], 1e-12, [1e12, 1]),
    "rows with offsets": (lambda x: [x, 1e9 + x, 1 + 1e-9 * x], 1, [1, 1, 1e-9]),
    "rows on other scales": (lambda x: [np.sin(1e7 * x), np.exp(x / 1e4)], 0, [1e7, 1e-4]),
    "cancellation": (lambda x: np.exp(x) - 1, 1e-20, 1),
    "next to nothing": (lambda x: 1 + x, 1e-250, 1),
    "a domain that ends": (lambda x: np.sqrt(1 - x) ** 2 + x**2, 1, 1),
    "a domain that starts": (lambda x: np.sqrt(x) ** 2, 0, 1),
    "a huge offset": (lambda x: 1e16 + x, 1, 1),
}


@pytest.mark.parametrize(("f", "x", "expected"), SLOPES.values(), ids=SLOPES)
def test_slopes_are_right_and_quiet(f, x, expected):
    np.testing.assert_allclose(slopes(f, x), expected, rtol=1e-5)


def test_tails_and_conserved_sums_are_quiet():
    t = np.linspace(0, 60, 200)
    found = slopes(lambda k: np.exp(-k * t) + 1, 1)
    np.testing.assert_allclose(found, -t * np.exp(-t), rtol=1e-5, atol=1e-10)
    found = slopes(lambda k: [0.3 * k, 0.1 * k + 0.2 * k - 0.3 * k], 1.1)
    np.testing.assert_allclose(found, [0.3, 0], atol=1e-14)


def test_single_precision_inside_is_no_flat_stretch():
    for x in np.linspace(0.1, 2, 20):
        found = slopes(lambda x: float(np.float32(50) + np.float32(np.sin(x))), x)
        assert found == pytest.approx(np.cos(x), rel=0.01, abs=1e-3)


@pytest.mark.parametrize("level", [1e-10, 1e-7, 1e-5])
def test_wider_steps_overcome_noise(level):
    for x in np.linspace(0.6, 1.2, 7):

        def f(x):
            return np.sin(x) + level * noise(x)

        assert slopes(f, x) == pytest.approx(np.cos(x), rel=10 * level ** (2 / 3))
        if level < 1e-6:
            assert bend(f, x) == pytest.approx(-np.sin(x), rel=30 * level**0.5)


@pytest.mark.parametrize("level", [1e-4, 1e-3, 0.1])
def test_much_noise_is_never_silently_wrong(level, recwarn):
    warnings.simplefilter("always")
    for x in np.linspace(0.6, 1.2, 7):
        for derivative, expected in (slopes, np.cos(x)), (bend, -np.sin(x)):
            recwarn.clear()
            found = derivative(lambda x: np.sin(x) + level * noise(x), x)
            assert len(recwarn) or found == pytest.approx(expected, rel=0.05)


def test_a_warning_names_the_entry():
    x = ComponentVector(a=1, b=2)
    with pytest.warns(UserWarning, match=r"the entry \('kink', 'b'\) could not"):
        found = cv.jacobian(lambda p: {"line": p.a + p.b, "kink": p.a + abs(p.b - 2)}, x)
    np.testing.assert_allclose(found.data.ravel(), [1, 1, 1, np.nan])
    with pytest.warns(UserWarning, match=r"the entry 'a' could not"):
        cv.jacobian(lambda p: p.b + 1.1 * max(p.a, 1) + min(p.a, 1), x)
    with pytest.warns(UserWarning, match=r"the entry \('b', 'b'\) could not"):
        cv.hessian(lambda p: p.a**2 + abs(p.b - 2), x)
    with pytest.warns(UserWarning, match="not smooth"):
        slopes(abs, 0)
    with pytest.warns(UserWarning, match="not smooth"):
        slopes(lambda x: np.sin(x) + 1e-6 * np.sin(1e9 * x), 1)


@pytest.mark.parametrize("derivative", [slopes, bend])
def test_what_could_not_be_measured_is_nan(derivative):
    with pytest.warns(UserWarning, match="fails nearby"):
        assert np.isnan(derivative(only_at(1), 1))


HESSIANS = {
    "a tiny factor": (lambda a, b: np.exp(a * b), (3, 1e-12), [1e-24, 1, 9]),
    "a zero factor": (lambda a, b: np.sin(a * b), (3, 0), [0, 1, 0]),
    "next to a turning point": (lambda a, b: np.sin(a) + np.tanh(b) + 5, (1e-12, 1e-12), [0, 0, 0]),
    "a plane": (lambda a, b: 0.1 * a + 0.7 * b - 0.8, (1, 1), [0, 0, 0]),
    "a sum": (lambda a, b: np.exp(a) + np.cos(b) - 3.26, (1, 1), [np.e, 0, -np.cos(1)]),
    "a flat minimum": (lambda a, b: (a - 3) ** 4 + b**4, (3, 0), [0, 0, 0]),
    "a narrow valley": (lambda a, b: np.hypot(1, a - 1e6) * b, (1e6, 2), [2, 0, 0]),
    "a domain that ends": (lambda a, b: np.sqrt(1 - a) ** 4 * b, (1, 2), [4, 0, 0]),
    "other units": (lambda a, b: (a * 1e9) ** 2 * np.log(b / 1e9), (1e-9, 1e9), [0, 2, -1e-18]),
}


@pytest.mark.parametrize(("f", "at", "expected"), HESSIANS.values(), ids=HESSIANS)
def test_curvatures_are_right_and_quiet(f, at, expected):
    found = cv.hessian(lambda p: f(*p.x), ComponentVector(x=at)).data[[0, 0, 1], [0, 1, 1]]
    for entry, right in zip(found, expected, strict=True):
        assert entry == pytest.approx(right, rel=1e-4, abs=0 if right else 1e-7)


def test_a_smooth_function_takes_few_calls_and_an_unused_value_stays_near():
    seen = []

    def f(p):
        seen.append(p.data.copy())
        return np.exp(p.a) * np.sin(p.b)

    cv.jacobian(f, ComponentVector(a=0.5, b=1))
    assert len(seen) <= 9
    seen.clear()
    cv.hessian(f, ComponentVector(a=0.5, b=1))
    assert len(seen) <= 25
    for derivative in cv.jacobian, cv.hessian:
        derivative(f, ComponentVector(a=0.5, b=1, unused=2))
    assert max(abs(point).max() for point in seen) == pytest.approx(2000)


@pytest.mark.parametrize("x", [99.99, 100.001, 100.01])
@pytest.mark.parametrize("f", [lambda x: abs(x - 100), lambda x: max(x - 100, 0)])
def test_a_line_beside_a_kink_has_no_curvature(f, x):
    assert bend(f, x) == 0


@pytest.mark.parametrize("x", np.linspace(0.4, 2.8, 13))
def test_the_curvature_of_a_rounded_function_is_right_or_named(x):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = bend(lambda x: np.round(2 * np.exp(x / 2), 4), x)
    assert caught or found == pytest.approx(np.exp(x / 2) / 2, rel=0.1)


@pytest.mark.parametrize("x", [0.5, 1.0, 2.0, 3.0])
@pytest.mark.parametrize("order", [1, 2])
def test_steep_growth_far_away_does_not_make_a_noisy_derivative_zero(order, x):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = (slopes, bend)[order - 1](lambda x: np.exp(x / 2) + 0.005 * noise(x), x)
    assert caught or found == pytest.approx(np.exp(x / 2) / 2**order, rel=0.1)
