"""`minimize(engine="device")`, and the sizes that the default engine refuses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import componentvec as cv


@pytest.fixture
def place(working):
    if not working.mutable:
        pytest.skip("engine='device' does not take JAX")
    if working.label == "cupy-stand-in":
        pytest.skip("the stand-in for CuPy has too few functions for a solver")
    return working


def rosenbrock(p, gain=1):
    x = p.x
    steps, gradient = x[1:] - x[:-1] ** 2, 0 * x
    gradient[:-1] = -400 * x[:-1] * steps + 2 * (x[:-1] - 1)
    gradient[1:] += 200 * steps
    return gain * (100 * steps**2 + (1 - x[:-1]) ** 2).sum(), {"x": gain * gradient}


def minimize(fun, start, *args, **options):
    return cv.minimize(fun, start, *args, **{"jac": True, "engine": "device", **options})


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("gain", [1e-12, 1, 1e12])
@pytest.mark.parametrize("size", [2, 25])
@pytest.mark.parametrize("upper", [0.8, 9])
def test_it_reaches_the_minimum_of_scipy(place, upper, size, gain, dtype):
    start = np.full(size, 0.5)
    best = optimize.minimize(
        optimize.rosen, start, jac=optimize.rosen_der, bounds=[(0.1, upper)] * size, tol=1e-15
    )
    found = minimize(
        rosenbrock, place.vector({"x": start}, dtype), gain, bounds={"x": (0.1, upper)}
    )
    assert (found.success, found.nfev < 3 * best.nfev + 20) == (True, True)
    place.check(found.x, best.x, atol=2e-3 if dtype == "float32" else 2e-5)


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_leaf_in_other_units(unit, start):
    def cost(p):
        misses = (p - target) / units
        return np.sum(np.cosh(misses.data)), np.sinh(misses) / units

    target = cv.ComponentVector(field=np.linspace(1, 2, 150), k=2 * unit)
    units = cv.full(target.axis, 1, {"k": unit})
    found = minimize(cost, units * start)
    assert found.success
    assert_allclose(found.x.data, target.data, rtol=1e-4)


def test_fixed_log_scale_and_the_fields(place):
    def cost(p):
        seen.append(float(p.k))
        return (p.k - 7) ** 2 + (p.a - p.b) ** 2

    def slopes(p):
        return {"k": 2 * (p.k - 7), "a": 2 * (p.a - p.b), "b": 2 * (p.b - p.a)}

    seen, start = [], place.vector(k=1e-3, a=0, b=3)
    found = minimize(
        cost, start, jac=slopes, log="k", fixed="b", scale={"a": 5}, bounds={"k": (0, 5)}
    )
    place.check(found.x, [5, 3, 3], rtol=1e-6)
    place.check(found.jac, [-4, 0, np.nan], atol=1e-5)
    place.check(start, [1e-3, 0, 3])
    assert (found.nfev, found.fun, max(seen) <= 5) == (len(seen), pytest.approx(4), True)
    assert "True" in repr(found).splitlines()[3]


def test_autodiff(tensors):
    found = minimize(
        lambda p: ((p.x - 2) ** 2).sum() + (p.k - p.x[0]) ** 2,
        tensors.vector(x=[0, 1], k=0),
        jac=None,
    )
    tensors.check(found.x, [2, 2, 2], rtol=1e-7)


def test_it_backs_away_from_a_failure():
    def cost(p):
        return ((1 / (1 - p.k) - 10) ** 2 if p.k < 1 else np.nan), [
            2 * (1 / (1 - p.k) - 10) / (1 - p.k) ** 2
        ]

    assert minimize(cost, {"k": 0.5}).x.k == pytest.approx(0.9)


def test_no_minimum_and_a_wrong_gradient_are_failures():
    assert not minimize(lambda p: (p.a, [1.0]), {"a": 1}).success
    assert not minimize(lambda p: (p.a**2, [-2 * p.a]), {"a": 1}).success
    assert not minimize(lambda p: (np.nan, [1.0]), {"a": 1}).success


def test_limits_and_callbacks():
    def stop(intermediate_result):
        if intermediate_result.nit == 2:
            raise StopIteration

    start, seen = {"x": [-1.2, 1]}, []
    found = minimize(rosenbrock, start, options={"maxiter": 3}, callback=seen.append)
    assert (found.success, found.nit, seen[-1].x.tolist()) == (False, 3, found.x.x.tolist())
    assert minimize(rosenbrock, start, options={"maxfun": 5}).nfev == 5
    assert minimize(rosenbrock, start, callback=stop).nit == 2
    assert minimize(rosenbrock, start, options={"gtol": 0.1}).nit < minimize(rosenbrock, start).nit


@pytest.mark.parametrize(
    ("options", "name"),
    [({"jac": None}, "jac"), ({"jac": "2-point"}, "jac"), ({"cov": True}, "cov"),
     ({"method": "BFGS"}, "method"), ({"options": {"eps": 1}}, "eps"),
     ({"engine": "gpu"}, "engine"), ({"constraints": {"type": "eq", "fun": sum}}, "constraints")],
)  # fmt: skip
def test_the_rest_is_refused_by_name(options, name):
    with pytest.raises(ValueError, match=name):
        minimize(rosenbrock, {"x": [0, 0]}, **options)


def test_the_default_engine_says_when_it_cannot_cope():
    start = {"x": np.zeros(100_000)}
    with pytest.raises(ValueError, match="80 GB.*engine='device'"):
        cv.minimize(rosenbrock, start, jac=True)
    with pytest.raises(ValueError, match="100,000 calls"):
        cv.minimize(lambda p: p @ p, start, method="L-BFGS-B")
    with pytest.raises(ValueError, match="jac_sparsity"):
        cv.least_squares(lambda p: p.x - 1, start)
    with pytest.raises(ValueError, match="krylov"):
        cv.root(lambda p: p.x - 1, start)


MISLEADING = {
    "far down a logarithm": (lambda p: (p.a - 1) ** 2, 1e-9, "float64", [1]),
    "a plateau": (lambda p: p.a.exp() - 2 * p.a, 50, "float32", [np.log(2)]),
    "a quartic from afar": (lambda p: (p.a - 1) ** 4, 1e6, "float32", [1]),
    "a quartic at zero": (lambda p: p.a**4, 1e6, "float64", [0]),
    "a saddle": (lambda p: (p.a**2 - 1) ** 2, 0, "float64", [-1, 1]),
}


@pytest.mark.parametrize("name", MISLEADING)
@pytest.mark.parametrize("engine", ["device", "scipy"])
def test_slopes_that_mislead(tensors, name, engine):
    cost, a, dtype, minima = MISLEADING[name]
    found = cv.minimize(
        lambda p: cost(p) + (p.b - 2) ** 2, tensors.vector({"a": a, "b": 1}, dtype),
        engine=engine, log=name.endswith("logarithm"),
    )  # fmt: skip
    is_right = abs(float(found.x.a) - np.array(minima)).min() < 0.03
    assert is_right or not found.success
    assert found.success or (name, engine) == ("a plateau", "scipy")
