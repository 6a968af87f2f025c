"""`engine="device"`: right with no options, and with nothing but norms leaving the device."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import componentvec as cv

METHODS = pytest.mark.parametrize("method", ["RK45", "DOP853", "RKC"])


@pytest.fixture
def place(working):
    if not working.mutable:
        pytest.skip("engine='device' does not take JAX")
    if working.label == "cupy-stand-in":
        pytest.skip("the stand-in for CuPy has too few functions for a solver")
    return working


def solve(fun, span, start, t, *args, **options):
    return cv.solve_ivp(fun, span, start, *args, t_eval=t, engine="device", **options)


def spring(t, u):
    return {"x": u.v, "v": math.sin(t) - u.x - u.x**3}


def exact(times, span=(0, 3)):
    def plain(t, y):
        return [y[1], math.sin(t) - y[0] - y[0] ** 3]

    return integrate.solve_ivp(plain, span, [1, 0], "DOP853", times, rtol=1e-13, atol=1e-14).y.T


@METHODS
@pytest.mark.parametrize("span", [(0, 3), (3, 0)])
def test_it_agrees_with_scipy(place, method, span):
    times = np.linspace(*span, 4)
    sol = solve(
        spring, span, place.vector(x=1, v=0), times, method, rtol=1e-6 if method == "RKC" else None
    )
    place.check(sol.u, exact(times, span), atol=5e-4 if method == "RKC" else 1e-7)
    place.check(sol.y, place.host(sol.u).T)
    assert (sol.success, type(sol.t), sol.t.tolist()) == (True, np.ndarray, times.tolist())


@pytest.mark.parametrize(
    ("method", "order", "h"), [("RK45", 5, 0.05), ("DOP853", 8, 0.3), ("RKC", 2, 0.02)]
)
def test_each_method_has_its_order(method, order, h):
    def error(h):
        options = {"rtol": 1, "atol": 9, "first_step": h, "max_step": h}
        return abs(
            solve(spring, (0, 3), {"x": 1, "v": 0}, [3], method, **options).u.data - exact([3])
        ).max()

    assert order - 0.5 < math.log2(error(h) / error(h / 2)) < order + 1


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_any_units_and_a_value_that_starts_at_zero(place, unit):
    def chain(t, u, du):
        du.a, du.b = -u.a, 1e-9 * u.a - 2 * u.b

    sol = solve(chain, (0, 5), place.vector(a=unit, b=0), [1, 5], inplace=True)
    decay = np.exp(-sol.t)
    place.check(sol.u, unit * np.c_[decay, 1e-9 * (decay - decay**2)], rtol=1e-6)


def test_a_small_leaf_beside_a_large_field():
    start = {"field": np.ones(100_000), "x": 1, "v": 0}
    sol = solve(
        lambda t, u: {"field": 0 * u.field, "x": u.v, "v": -u.x},
        (0, 30),
        start,
        [30],
        rtol=1e-5,
        atol=1e-8,
    )
    assert sol.u[-1].x == pytest.approx(math.cos(30), abs=3e-4)


@METHODS
def test_single_precision_keeps_a_slow_drift(place, method):
    def drift(t, u):
        assert u.dtype == start.dtype
        return {"level": 0 * u.level + 1e-6}

    start = place.vector({"level": 1}, "float32")
    sol = solve(drift, (0, 10), start, [10], method, max_step=0.02)
    assert sol.u.dtype == start.dtype
    place.check(sol.u, [[1.00001]], rtol=2e-7)


def test_a_recovery_from_a_deep_trough():
    assert solve(lambda t, u: (t - 10) * u, (0, 20), {"x": 1}, [20]).u[0].x == pytest.approx(
        1, 1e-5
    )


@METHODS
def test_jumps_and_a_short_infusion(place, method):
    def dosed(t, u):
        return {"c": float(8 < t < 9) - 0.1 * u.c}

    jumps = {0: {"c": 1}, 12: lambda t, u: {"c": u.c}, 24: {"c": 5}}
    sol = solve(dosed, (0, 24), place.vector(c=0), [0, 12, 12, 24], method, jumps=jumps, rtol=1e-7)
    noon = 2 * (math.exp(-1.2) + 10 * (math.exp(-0.3) - math.exp(-0.4)))
    place.check(sol.u.c, [1, noon, noon, noon * math.exp(-1.2) + 5], rtol=1e-4)


def heat(t, u, du):
    du.T[1:-1] = (u.T[2:] - 2 * u.T[1:-1] + u.T[:-2]) * (len(u.T) - 1) ** 2


def test_diffusion_is_for_rkc(place):
    wave = np.sin(np.pi * np.linspace(0, 1, 301))
    sol = solve(heat, (0, 0.1), place.vector(T=wave), [0.1], "RKC", inplace=True, rtol=1e-5)
    place.check(sol.u.T, [wave * np.exp(-0.1 * np.pi**2)], atol=2e-4)
    assert sol.nfev < 3000  # RK45 takes 65,000


def test_a_stiff_problem_soon_names_its_method():
    with pytest.warns(RuntimeWarning, match="stiff.*'RKC'"):
        sol = solve(heat, (0, 10), {"T": np.linspace(0, 1, 2000) ** 2}, [10], inplace=True)
    assert sol.nfev < 10_000


@METHODS
@pytest.mark.parametrize("rate", [lambda u: u.x**2, lambda u: u.x**2 + 0 * (9 - u.x) ** 0.5])
def test_a_failure_is_nan_from_there_on(place, method, rate):
    def run(**options):
        return solve(
            lambda t, u: {"x": rate(u)},
            (0, 2),
            place.vector(x=1),
            [0.5, 2],
            method,
            rtol=1e-4,
            **options,
        )

    with pytest.warns(RuntimeWarning, match="failed after t = 0.5"):
        sol = run()
    place.check(sol.u.x, [2, np.nan], rtol=1e-2)
    assert (sol.success, sol.status, len(run(on_failure="return").u)) == (False, -1, 1)


@pytest.mark.parametrize(
    "rate", [lambda x: -1 / x, lambda x: -x / (1e-9 + x), lambda x: -np.sign(x)]
)
def test_a_singularity_is_right_or_a_failure(rate):
    sol = solve(lambda t, u: {"x": rate(u.x)}, (0, 2), {"x": 1}, [2], on_failure="nan")
    assert not abs(sol.u[0].x) > 1e-6
    assert sol.nfev < 100_000


def test_limits_and_interruptions():
    def interrupted(t, u):
        if t > 1:
            raise KeyboardInterrupt
        return -u

    with pytest.raises(KeyboardInterrupt):
        solve(interrupted, (0, 2), {"x": 1}, [2])
    with pytest.raises(RuntimeError, match="max_nfev=20"):
        solve(spring, (0, 3), {"x": 1, "v": 0}, [3], max_nfev=20, on_failure="raise")


def test_a_complex_state_and_tolerances_by_name():
    start = {"z": 1 + 0j, "w": 1}
    sol = solve(lambda t, u: 1j * u, (0, 3), start, [3], rtol={"z": 1e-9}, atol={"w": 1e-9})
    assert_allclose(sol.u.data, np.exp([[3j, 3j]]), rtol=1e-7)


def test_the_function_may_keep_or_change_its_state():
    def careless(t, u):
        kept.append((u, u.copy()))
        return -u

    kept = []
    solve(careless, (0, 1), {"x": 1}, [1], "DOP853")
    assert all(u.x == copy.x for u, copy in kept)


@pytest.mark.parametrize(
    "options",
    [{"events": lambda t, u: u.x}, {"dense_output": True}, {"jac": np.eye(2)}, {"method": "BDF"},
     {"t_eval": None}, {"vectorized": True}, {"atol": -1}, {"max_step": 0}],
)  # fmt: skip
def test_the_rest_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        cv.solve_ivp(
            spring, (0, 1), {"x": 1, "v": 0}, engine="device", **{"t_eval": [1], **options}
        )


def test_a_gradient_that_would_be_dropped_is_refused(tensors):
    k = tensors.array(1.0).requires_grad_()
    with pytest.raises(TypeError, match="gradient"):
        solve(lambda t, u: -k * u, (0, 1), tensors.vector(x=1), [1])


def test_a_dense_jacobian_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match="80 GB.*jac_sparsity"):
        cv.solve_ivp(lambda t, u: -u, (0, 1), {"u": np.ones(100_000)}, "BDF")


@pytest.mark.parametrize("method", ["RK45", "DOP853"])
@pytest.mark.parametrize("leaves", [1, 50])
def test_a_step_is_a_few_operations_and_one_wait(method, leaves):
    torch = pytest.importorskip("torch")

    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            names.append(function.__name__)
            return function(*args, **kwargs or {})

    def count(end):
        names.clear()
        with Counting():
            solve(
                lambda t, u, du: None,
                (0, end),
                start,
                [end],
                method,
                inplace=True,
                max_step=1,
                first_step=1,
            )
        work = [
            name
            for name in names
            if name
            not in (
                "__get__",
                "__getitem__",
                "__len__",
                "detach",
                "data_ptr",
                "numpy",
                "cpu",
                "resolve_conj",
                "resolve_neg",
            )
        ]
        return np.array([len(work), names.count("numpy")])

    names, start = [], cv.pack({f"f{i}": torch.ones(40) for i in range(leaves)})
    operations, waits = (count(60) - count(40)) / 20
    assert (operations <= 30, waits) == (True, 1)
