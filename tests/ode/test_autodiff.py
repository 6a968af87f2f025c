"""PyTorch and JAX differentiate through `compile_ivp`'s solver."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import componentvec as cv
from componentvec import ComponentVector

# PyTorch's forward mode uses `torch.jit.script` itself.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.torch.jit.script. is deprecated"),
]
U0, P = ComponentVector(x=1.5, y=0.5), ComponentVector(a=0.8, b=1.3)


def hunting(t, u, p):
    return {"x": u.x * (p.a - u.y), "y": u.y * (u.x - p.b)}


MODELS = {
    "plain": (hunting, {}),
    "jumps": (hunting, {"jumps": {0.7: {"x": 1}, 1: lambda t, u, p: {"y": p.a * u.x}}}),
    "a steady start": (lambda t, u, p: {"x": 50 * (p.a + 0.7 - u.x), "y": 1.5 - u.x}, {}),
    "stiff": (lambda t, u, p: {"x": 1e6 * (p.a * u.y - u.x), "y": -p.b * u.x * u.y}, {}),
    "a switch in time": (lambda t, u, p: {"x": np.where(t > p.a, -p.b, 1) * u.x, "y": u.x}, {}),
    "a switch on the state": (
        lambda t, u, p: {"x": np.where(u.x > p.a, -3, -1) * u.x, "y": u.x},
        {},
    ),
    "a narrow ramp": (lambda t, u, p: {"x": np.clip(1e4 * (u.y - p.a), 0, 1), "y": p.b}, {}),
}


@cache
def solver(name):
    fun, options = MODELS[name]
    solve = cv.compile_ivp(fun, (0, 2), U0, t_eval=[0.5, 1, 2], args=(P,), rtol=1e-11, **options)
    return lambda u0, p: solve(ComponentVector(u0, U0.axis), ComponentVector(p, P.axis)).data


def chained(solve):
    return lambda u0, p: solve(solve(u0, p)[..., 0, :], p * p)


BATCH = np.array([[1], [1.1], [0.9]])
CALLS = {
    **{name: (name, lambda solve: solve, U0.data, P.data) for name in MODELS},
    "batches": ("plain", lambda solve: solve, U0.data * BATCH[:2, None], P.data * BATCH),
    "chained": ("plain", chained, U0.data, P.data),
}


@pytest.mark.parametrize("name", CALLS)
def test_gradcheck(name):
    torch, (model, around, *inputs) = pytest.importorskip("torch"), CALLS[name]
    assert torch.autograd.gradcheck(
        around(solver(model)), [torch.tensor(x, requires_grad=True) for x in inputs], eps=1e-5,
        atol=1e-5, rtol=1e-5, check_forward_ad=True, check_batched_grad=False,
    )  # fmt: skip


@pytest.mark.parametrize("name", CALLS)
def test_check_grads(name):
    jax, (model, around, *inputs) = pytest.importorskip("jax"), CALLS[name]
    from jax.test_util import check_grads

    check_grads(jax.jit(around(solver(model))), inputs, order=1, eps=1e-5, atol=1e-4, rtol=1e-4)


def transforms(library):
    return library.module.func if library.name == "torch" else library.module


def by_differences(solve, p):
    steps = 1e-5 * np.eye(2)
    return np.stack([solve(U0.data, p + h) - solve(U0.data, p - h) for h in steps], -1) / 2e-5


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("mode", ["jacfwd", "jacrev"])
def test_transforms_compose(autodiff, mode, dtype):
    func, solve = transforms(autodiff), solver("jumps")
    found = func.vmap(getattr(func, mode)(lambda p: solve(U0.data, p)))(
        autodiff.array(P.data * BATCH, dtype)
    )
    expected = [by_differences(solve, p) for p in P.data * BATCH]
    autodiff.check(found, expected, rtol=1e-4, atol=1e-5)
    assert autodiff.host(found).dtype == dtype


def test_a_late_failure_leaves_earlier_gradients_whole(autodiff):
    p = ComponentVector(k=1)
    solve = cv.compile_ivp(lambda t, u, p: p.k * u**2, (0, 2), {"x": 1}, t_eval=[0.5, 2], args=(p,))
    func, k = transforms(autodiff), autodiff.array([1])

    def states(k):
        return solve({"x": 1}, ComponentVector(k, p.axis)).x

    autodiff.check(func.grad(lambda k: states(k)[0])(k), [2], rtol=1e-6)
    for mode in func.jacfwd, func.jacrev:
        autodiff.check(mode(states)(k), [[2], [np.nan]], rtol=1e-6)


def test_padding_has_no_gradient(autodiff):
    p = ComponentVector(k=1)
    solve = cv.compile_ivp(
        lambda t, u, p: -p.k * u, (0, 2), {"x": 1}, t_eval=[[1, 2], [1]], args=(p,)
    )

    def loss(k):
        squares = solve({"x": 1}, ComponentVector(k, p.axis)).x ** 2
        return (autodiff.module if autodiff.name == "torch" else autodiff.module.numpy).nansum(
            squares
        )

    found = transforms(autodiff).grad(loss)(autodiff.array([1]))
    autodiff.check(found, [-4 * np.exp(-2) - 4 * np.exp(-4)], rtol=1e-6)


def test_a_second_derivative_raises(autodiff):
    def total(p):
        return (solver("plain")(U0.data, p) ** 2).sum()

    ways = [transforms(autodiff).hessian(total)]
    ways.append(lambda p: cv.hessian(lambda x: total(x.data), ComponentVector(p, P.axis)))
    if autodiff.name == "torch":
        ways.append(lambda p: autodiff.module.autograd.functional.hessian(total, p))
    for way in ways:
        with pytest.raises(NotImplementedError, match="no second derivatives"):
            way(autodiff.array(P.data))


def test_switches_that_coincide_and_move_apart_raise(autodiff):
    def fun(t, u, p):
        return {"x": 1 * (t > p.a) + 2 * (t > p.b)}

    solve = cv.compile_ivp(fun, (0, 2), {"x": 0}, t_eval=[2], args=(P,))
    slope = transforms(autodiff).grad(lambda p: solve({"x": 0}, ComponentVector(p, P.axis)).x[0])
    autodiff.check(slope(autodiff.array([0, 1])), [-1, -2], rtol=1e-6)
    with pytest.raises(Exception, match="coincide"):
        autodiff.host(slope(autodiff.array([1, 1])))
    found = cv.jacobian(lambda p: solve({"x": 0}, p).x[0], ComponentVector(a=1, b=1))
    assert_allclose(found.data, [-1, -2], rtol=1e-5)


@pytest.mark.parametrize("way", ["closure", "args", "times", "dose"])
def test_what_autodiff_follows_by_another_way_is_refused(autodiff, way):
    def end(k):
        options = {"fun": lambda t, u, *_: -u, "t_eval": [1]} | {
            "closure": {"fun": lambda t, u: {"x": -k * u.x}},
            "args": {"fun": lambda t, u, k: {"x": -u.x * k}, "args": (k,)},
            "times": {"t_eval": k[None]},
            "dose": {"jumps": {0.5: {"x": k}}},
        }[way]
        return k * cv.compile_ivp(t_span=(0, 1), u0={"x": 1}, **options)({"x": 1}).x[0]

    with pytest.raises(TypeError, match="(?s)compile_ivp.*vector"):
        transforms(autodiff).grad(end)(autodiff.array(1))


def test_solve_ivp_points_here(tensors):
    with pytest.raises(TypeError, match="compile_ivp"):
        cv.solve_ivp(lambda t, u: -u, (0, 1), {"x": tensors.array(1).requires_grad_()})


def test_a_fit_and_its_errors(autodiff):
    solve = solver("plain")
    seen = solve(U0.data, P.data) + np.random.default_rng(0).normal(0, 0.01, (3, 2))
    plain = cv.least_squares(lambda p: (solve(U0.data, p.data) - seen).ravel(), 1.2 * P)
    there = autodiff.array(seen)
    fit = cv.least_squares(
        lambda p: (solve(U0.data, p.data) - there).ravel(), autodiff.vector(1.2 * P)
    )
    autodiff.check(fit.x, plain.x.data, rtol=1e-6)
    autodiff.check(fit.stderr, plain.stderr.data, rtol=1e-5)


def lagged_root(t, u, p):
    return {"x": 1.0 * (t > p.a), "y": u.x**p.b}


#: Each has its span, its parameters, and the slopes of the last `y` by them. It starts at zero.
SLOPES = {
    "backward in time": (lambda t, u, p: {"x": 0, "y": 2 * (t < p.a)}, (5, 0), [3, 0], [-2, 0]),
    "backward, on the state": (
        lambda t, u, p: {"x": 1, "y": 2 * (u.x < -p.a)},
        (5, 0),
        [3, 0],
        [2, 0],
    ),
    "a root after a lag": (lagged_root, (0, 2), [1, 0.5], [-1, -1 / 1.5**2]),
    "stiff, after a late lag": (
        lambda t, u, p: {"x": p.b * ((t > p.a) - u.x), "y": u.x},
        (0, 2e3),
        [1e3, 1e8],
        [-1, 0],
    ),
    "equal lags": (
        lambda t, u, p: {"x": 1 * (t > p.a), "y": u.x + (t > p.b)},
        (0, 3),
        [1, 1],
        [-2, -1],
    ),
    "a steep curve": (
        lambda t, u, p: {"x": 1, "y": np.tanh((u.x - p.a) / 1e-6)},
        (0, 10),
        [3.3, 0],
        [-2, 0],
    ),
    "a narrow window": (
        lambda t, u, p: {"x": 1 + u.x, "y": 1 * ((u.x > p.a) & (u.x < p.b))},
        (0, 3),
        [1, 1.001],
        [-0.5, 1 / 2.001],
    ),
}


@pytest.mark.parametrize("name", SLOPES)
def test_across_switches(name):
    torch, (fun, span, values, slopes) = pytest.importorskip("torch"), SLOPES[name]
    p = torch.tensor(values, dtype=torch.float64, requires_grad=True)
    solve = cv.compile_ivp(fun, span, U0, t_eval=span[1:], args=(P,))
    solve(0 * U0, ComponentVector(p, P.axis)).y[0].backward()
    assert_allclose(p.grad, slopes, atol=1e-5)
