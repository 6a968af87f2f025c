"""`steady_state`, against closed forms."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import lambertw

import componentvec as cv
from componentvec import ComponentVector

TRACED = ["casadi", pytest.param("compiled", marks=pytest.mark.slow)]
traced = pytest.mark.parametrize("engine", TRACED, indirect=True)


@pytest.fixture(params=["scipy", "odeint", "cyrk", *TRACED])
def engine(request):
    pytest.importorskip({"cyrk": "CyRK", "casadi": "casadi"}.get(request.param, "scipy"))
    is_compiled = request.param == "compiled"
    return {"engine": "casadi" if is_compiled else request.param, "compile": is_compiled}


@pytest.fixture
def settle(engine):
    return partial(cv.steady_state, **engine)


def exchange(t, u, p):
    flow = p.on * u.A - p.off * u.B
    return {"A": -flow, "B": flow}


def switch(t, u, p):
    return {"x": -(u.x - p.low) * (u.x - 2) * (u.x - p.high)}


def leaking(t, u, p):
    """The slow process shows in no rate of its own, but for that of C."""
    flow, leak = u.A - u.B, p.slow * (p.ratio * u.B - u.C)
    return {"A": -flow, "B": flow - leak, "C": leak}


def fed(t, u, p):
    """Here it shows in none."""
    return {"A": u.B - u.A + p.slow * p.level, "B": u.A - u.B - p.slow * u.B}


@pytest.mark.parametrize("amount", [1e-12, 1e12])
@pytest.mark.parametrize("rate", [1e-12, 1e12])
def test_a_total_is_kept_in_any_units(settle, amount, rate):
    p = ComponentVector(on=2, off=1) * rate
    found = settle(exchange, {"A": amount, "B": 0}, args=(p,))
    assert_allclose(found.data, [amount / 3, 2 * amount / 3], rtol=1e-6)


@pytest.mark.parametrize("rate", [1e-12, 1, 1e12])
def test_from_nothing_and_to_nothing(settle, rate):
    assert_allclose(settle(lambda t, u: rate * (1e-9 - u), {"x": 0}).x, 1e-9, rtol=1e-6)
    assert abs(settle(lambda t, u: -rate * u, {"x": 1}).x) < 1e-9
    assert settle(lambda t, u: -rate * u, {"x": 0}).x == 0


@pytest.mark.parametrize(("start", "end"), [(0, 1), (1.999, 1), (2.001, 3), (50, 3)])
def test_either_basin(settle, start, end):
    found = settle(switch, {"x": start}, args=(ComponentVector(low=1, high=3),))
    assert_allclose(found.x, end, rtol=1e-6)


def test_rates_nine_decades_apart(settle):
    p = ComponentVector(slow=1e-9, ratio=2, level=5)
    assert_allclose(settle(leaking, {"A": 4, "B": 0, "C": 0}, args=(p,)).data, [1, 1, 2], rtol=1e-5)
    assert_allclose(settle(fed, {"A": 1, "B": 0}, args=(p,)).data, 5, rtol=1e-5)


def test_a_seed_and_a_damped_swing(settle):
    assert_allclose(settle(lambda t, u: u * (1 - u), {"x": 1e-20}).x, 1, rtol=1e-6)
    found = settle(lambda t, u: {"x": u.v, "v": 3 - u.x - 0.2 * u.v}, {"x": 0, "v": 0})
    assert_allclose(found.data, [3, 0], atol=1e-6)


RESTLESS = {
    "a cycle": lambda t, u: {"x": u.v, "v": (1 - u.x**2) * u.v - u.x},
    "a spring": lambda t, u: {"x": u.v, "v": -u.x},
    "steady growth": lambda t, u: {"x": 1, "v": -u.v},
    "fast growth": lambda t, u: {"x": u.x, "v": -u.v},
    "ever slower growth": lambda t, u: {"x": 1 / u.x, "v": -u.v},
}


@pytest.mark.parametrize("name", RESTLESS)
def test_a_model_that_never_rests_fails(settle, name):
    with pytest.warns(RuntimeWarning, match="steady_state: none was found.*cycle, or grow") as got:
        found = settle(RESTLESS[name], {"x": 1, "v": 1})
    assert (np.isnan(found.data).all(), len(got), got[0].filename) == (True, 1, __file__)


def test_on_failure_and_refusals():
    growing = partial(cv.steady_state, RESTLESS["fast growth"], {"x": 1, "v": 1}, max_nfev=500)
    assert np.isnan(growing(on_failure="nan").x)
    with pytest.raises(RuntimeError, match="max_nfev=500"):
        growing(on_failure="raise")
    for name, value in {
        "t_eval": [1],
        "engine": "device",
        "on_failure": "return",
        "mass": 1,
    }.items():
        with pytest.raises((TypeError, ValueError), match=f"steady_state.*{name}"):
            growing(**{name: value})


def test_the_result_is_where_the_start_is(working):
    found = cv.steady_state(lambda t, u: 2 - u, working.vector(x=1))
    working.check(found, [2], rtol=1e-6)


CASES = {
    "a total": (
        exchange, lambda p: {"A": p.total, "B": 0}, {"on": 2e9, "off": 1e9, "total": 3e-9},
        lambda p: p.total * np.array([p.off, p.on]) / (p.on + p.off),
    ),
    "the low basin": (
        switch, lambda p: {"x": p.x}, {"low": 1, "high": 3, "x": 1.5}, lambda p: np.array([p.low]),
    ),
    "the high basin": (
        switch, lambda p: {"x": p.x}, {"low": 1, "high": 3, "x": 2.5}, lambda p: np.array([p.high]),
    ),
    "nine decades": (
        leaking, lambda p: {"A": 4, "B": 0, "C": 0}, {"slow": 1e-9, "ratio": 2},
        lambda p: 4 * np.array([1, 1, p.ratio]) / (2 + p.ratio),
    ),
    "nine decades, from rest": (
        leaking, lambda p: {"A": 1, "B": 1, "C": 2}, {"slow": 1e-9, "ratio": 2},
        lambda p: 4 * np.array([1, 1, p.ratio]) / (2 + p.ratio),
    ),
}  # fmt: skip


@traced
@pytest.mark.parametrize("name", CASES)
def test_sensitivities(settle, name):
    fun, start, p, exact = CASES[name]
    p = ComponentVector(p)
    found = cv.jacobian(lambda p: settle(fun, start(p), args=(p,)).data, p).data
    units = p.data / exact(p)[:, None]
    assert_allclose(found * units, cv.jacobian(exact, p).data * units, atol=1e-5)


@pytest.mark.parametrize("engine", ["odeint", TRACED[1]], indirect=True)
@pytest.mark.parametrize("fun", [leaking, fed])
def test_a_start_that_is_all_but_at_rest(settle, fun):
    p = ComponentVector(slow=1e-9, ratio=2.0002, level=1.0001)
    start = {"A": 1, "B": 1} | ({"C": 2} if fun is leaking else {})
    expected = 4 / 4.0002 if fun is leaking else 1.0001
    assert_allclose(settle(fun, start, args=(p,)).A, expected, rtol=5e-6)


@traced
def test_as_the_start_of_a_solve_in_a_fit(settle, engine):
    t = np.linspace(0.1, 2, 12)

    def solved(p):
        rest = settle(exchange, {"A": p.total, "B": 0}, args=(p,))
        blocked = cv.replace(p, on=0)
        return cv.solve_ivp(exchange, (0, 2), rest, t_eval=t, args=(blocked,), **engine).u.A

    def exact(p):
        return p.total * (1 - p.on / (p.on + p.off) * np.exp(-p.off * t))

    truth = ComponentVector(on=2, off=1, total=3)
    seen = exact(truth) + np.random.default_rng(0).normal(0, 0.01, len(t))
    right, fit = (
        cv.least_squares(lambda p, f=f: f(p) - seen, 1.3 * truth) for f in (exact, solved)
    )
    assert_allclose(fit.x.data, right.x.data, rtol=1e-5)
    assert_allclose(fit.stderr.data, right.stderr.data, rtol=1e-4)


def robertson(t, u):
    back, on = 1e4 * u.B * u.C, 3e7 * u.B**2
    return {"A": back - 0.04 * u.A, "B": 0.04 * u.A - back - on, "C": on}


def epidemic(births):
    return lambda t, u: {"s": births * (1 - u.s) - 3 * u.s * u.i, "i": (3 * u.s - 1) * u.i}


VANISHING = {
    "Robertson": (robertson, {"A": 1, "B": 0, "C": 0}, [0, 0, 1]),
    "a dimer": (lambda t, u: {"a": -2 * u.a**2, "b": u.a**2}, {"a": 1, "b": 0}, [0, 0.5]),
    "a pair": (lambda t, u: u.a * u.b * np.array([-1, -1, 1]), {"a": 1, "b": 1, "c": 0}, [0, 0, 1]),
    "a power": (lambda t, u: {"s": -u.s, "x": 1 / (1 + u.s**1.5) - u.x}, {"s": 1, "x": 0}, [0, 1]),
    "a small capacity": (lambda t, u: u * (1e-9 - u), {"x": 1}, [1e-9]),
    "an epidemic": (epidemic(0), {"s": 1, "i": 1e-12}, [-lambertw(-3 * np.exp(-3)).real / 3, 0]),
    "an endemic": (epidemic(1e-2), {"s": 1, "i": 1e-4}, [1 / 3, 2e-2 / 3]),
}


@pytest.mark.parametrize("name", VANISHING)
def test_values_that_vanish_or_nearly(settle, name):
    fun, start, expected = VANISHING[name]
    assert_allclose(settle(fun, start).data, expected, rtol=2e-5, atol=1e-12)


def test_a_value_that_would_come_back_from_nothing_is_not_left_there(settle):
    found = settle(epidemic(1e-9), {"s": 1, "i": 1e-4}, on_failure="nan", max_nfev=10**5)
    assert not abs(found.s - 1 / 3) > 1e-5


def test_a_function_of_the_time_is_refused(settle):
    with pytest.raises(ValueError, match="depends on the time"):
        settle(lambda t, u: ((t > 10) & (t < 15)) - u, {"x": 0})
    assert_allclose(
        settle(lambda *both: switch(*both, cv.pack({"low": 1, "high": 3})), {"x": 0}).x, 1, 1e-6
    )
