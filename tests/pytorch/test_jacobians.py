"""Jacobians in batches, and the functions that cannot be batched."""

import numpy as np
import pytest

import componentvec as cv

torch = pytest.importorskip("torch")
from torch.utils.checkpoint import checkpoint  # noqa: E402

import componentvec.torch as cvt  # noqa: E402
from componentvec._backends.torch import jacobians  # noqa: E402


class NumpySine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = np.cos(x.detach().numpy())
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        return torch.as_tensor(gradient.numpy() * ctx.slope)


class OnceSine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].cos()


class Sine(OnceSine):
    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0].cos()


class Reversed(OnceSine):
    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def adjoint_decay(x):
    solve = pytest.importorskip("torchdiffeq").odeint_adjoint
    times = torch.tensor([0, 0.5], dtype=x.dtype)
    return solve(lambda t, u: -x * u, torch.ones_like(x), times, adjoint_params=[x], method="rk4")[
        -1
    ]


def inner_derivative(x):
    shift = torch.zeros_like(x).requires_grad_()
    return torch.autograd.grad(-(x + shift).cos().sum(), shift, create_graph=True)[0]


SINES = {
    "plain": torch.sin,
    "branch": lambda x: x.sin() if x.sum().item() != 0 else x,
    "numpy": NumpySine.apply,
    "inner derivative": inner_derivative,
    "checkpoint": lambda x: checkpoint(torch.sin, x, use_reentrant=False),
    "random": lambda x: x.sin() + 0 * torch.randn_like(x),
}


@pytest.mark.parametrize("name", SINES)
@pytest.mark.parametrize("rows", [1, 7, 400])
@pytest.mark.parametrize("budget", [2**25, 300])
def test_every_way_gives_the_same_jacobian(name, rows, budget, monkeypatch):
    monkeypatch.setattr(jacobians, "_BUDGET", budget)
    matrix = torch.linspace(-1, 2, 3 * rows, dtype=torch.float64).reshape(rows, 3)
    p = cv.pack({"v": [0.1, 0.2, 0.4]}, backend="torch", dtype="float64")
    found = cv.jacobian(lambda p: SINES[name](matrix @ p.v), p)
    torch.testing.assert_close(found.data, (matrix @ p.v).cos()[:, None] * matrix)


def test_a_batch_of_rows_is_one_pass_within_the_budget(monkeypatch):
    passes = []

    def function(p):
        wide = p.v.repeat(100)
        wide.register_hook(lambda _: passes.append(1))
        return wide.reshape(100, 50).sum(0)

    p = cv.ComponentVector(v=torch.ones(50))
    torch.testing.assert_close(cv.jacobian(function, p).data, 100 * torch.eye(50))
    assert len(passes) == 1
    monkeypatch.setattr(jacobians, "_BUDGET", 10 * 5000)  # ten copies of the widest step
    torch.testing.assert_close(cv.jacobian(function, p).data, 100 * torch.eye(50))
    assert 5 <= len(passes) - 1 < 50


def test_a_tall_jacobian_goes_by_columns_in_one_run():
    runs, passes, t = [], [], torch.linspace(0, 1, 20_000)

    def function(p):
        runs.append(1)
        line = p.a * t + p.b
        line.register_hook(lambda gradient: passes.append(1))
        return line

    found = cv.jacobian(function, cv.pack({"a": 1.0, "b": 2.0}, backend="torch", dtype="float32"))
    torch.testing.assert_close(found.data, torch.stack([t, torch.ones_like(t)], 1))
    assert (len(runs), len(passes)) == (1, 2)


@pytest.mark.parametrize("rows", [2, 2000])
def test_a_result_that_depends_only_on_something_else_is_refused(rows):
    other = torch.ones(rows, requires_grad=True)
    with pytest.raises(TypeError, match="autodiff cannot reach"):
        cv.jacobian(lambda p: p.a.detach() * other, cv.ComponentVector(a=torch.tensor(1.0)))


def hooked(hook):
    def function(x):
        y = x.sin()
        y.register_hook(hook)
        return y

    return function


def normalized(x):
    with torch.no_grad():
        norm = x.norm()
    return x / norm


UNLIKE_FORWARD_MODE = {
    "no_grad": normalized,
    "scaling hook": hooked(lambda g: 3 * g),
    "clipping hook": hooked(lambda g: g.clamp(-0.1, 0.1)),
    "one-sided hook": hooked(lambda g: g.clamp(min=0)),
    "detaching hook": hooked(torch.detach),
    "once": OnceSine.apply,
    "reversed": Reversed.apply,
    "adjoint": adjoint_decay,
    "small adjoint": lambda x: 1e-9 * adjoint_decay(x),
}


@pytest.mark.parametrize("name", UNLIKE_FORWARD_MODE)
@pytest.mark.parametrize("rows", [4, 600])
def test_a_row_is_what_backward_gives_however_many_there_are(name, rows):
    t = torch.linspace(-1, 1, rows, dtype=torch.float64)[:, None]

    def function(v):
        return (t * UNLIKE_FORWARD_MODE[name](v) + v).sin().sum(1)

    p = cv.pack({"v": [0.5, 1, 2]}, backend="torch", dtype="float64")
    found = cv.jacobian(lambda p: function(p.v), p).data
    for i in (0, rows // 2, -1):
        v = p.v.clone().requires_grad_()
        function(v)[i].backward()
        torch.testing.assert_close(found[i], v.grad, rtol=0, atol=1e-13)


@pytest.mark.parametrize("rows", [3, 100, 2000])
def test_a_masked_nan_stays_out(rows):
    t = torch.linspace(0, 1, rows)
    p = cv.ComponentVector(D=torch.tensor(4.0))
    found = cv.jacobian(lambda p: torch.where(t > 0, (p.D * t).sqrt(), 0), p)
    torch.testing.assert_close(found.data[:, 0], t.sqrt() / 4)


@pytest.mark.parametrize("rows", [1, 3, 2000])
@pytest.mark.parametrize("sine", [torch.sin, Sine.apply])
def test_a_jacobian_can_keep_its_graph(rows, sine):
    p, scale = cvt.parameters(k=2.0), torch.full((rows,), 3.0, requires_grad=True)
    cv.jacobian(lambda q: scale * sine(q.k), p).data.mean().backward()
    assert cvt.grad(p).k.item() == pytest.approx(-3 * np.sin(2), rel=1e-4)
    assert scale.grad.sum().item() == pytest.approx(np.cos(2), rel=1e-4)


def test_a_hessian_can_keep_its_graph():
    p = cvt.parameters(a=2.0, b=3.0)
    cv.hessian(lambda q: q.a**3 * q.b, p)["a", "a"].backward()
    assert cvt.grad(p).data.tolist() == [18, 12]


def test_a_derivative_is_plain_on_request_or_if_nothing_requires_grad():
    p, weight = cvt.parameters(g={"k": 2.0}, other=1.0), torch.tensor(3.0, requires_grad=True)
    for x in (p.g, p.copy().g, cvt.parameters(k=2.0), torch.detach(p).g):
        assert cv.jacobian(lambda q: weight * q.k**2, x, create_graph=False).data.numpy() == 12
        assert cv.hessian(lambda q: weight * q.k**2, x, create_graph=False).data.numpy() == 6
    assert cv.jacobian(lambda q: q.k**2, torch.detach(p).g).data.numpy() == 4
    assert cv.hessian(lambda q: q.k**2, torch.detach(p).g).data.numpy() == 2
    with torch.no_grad():
        assert cv.jacobian(lambda q: q.k**2, p.g).data.numpy() == 4


def test_a_penalty_on_a_slope_reaches_the_weights_in_a_closure():
    weight, x = torch.tensor(3.0, requires_grad=True), cv.ComponentVector(k=torch.tensor(2.0))
    (cv.jacobian(lambda q: weight * q.k**2, x).k ** 2).backward()
    assert weight.grad == 96


def test_derivatives_nest():
    def slope(p):  # 3 k^3 + k: the closure's p is a constant to the inner derivative
        return cv.jacobian(lambda q: p.k * q.k**3, p).k + p.k

    p = cv.ComponentVector(k=torch.tensor(2.0))
    assert (cv.jacobian(slope, p).k, cv.hessian(slope, p)["k", "k"]) == (37, 36)
    assert torch.func.grad(lambda data: slope(cv.ComponentVector(data, p.axis)))(p.data) == 37
    fit = cv.least_squares(lambda q: cv.jacobian(lambda x: q.k * x.k**2, p).data.repeat(2) - 12, p)
    assert fit.x.k.item() == pytest.approx(3)


@pytest.mark.parametrize("step", [OnceSine.apply, NumpySine.apply, adjoint_decay])
def test_a_missing_second_derivative_raises(step):
    def cost(p):
        return step(p.k) + p.k**2

    p = cvt.parameters(k=1.0)
    slope = cv.jacobian(cost, p, create_graph=True).k
    torch.testing.assert_close(slope, cv.jacobian(cost, p).k)
    for second in (
        slope.backward,
        lambda: cv.hessian(cost, p),
        lambda: cv.minimize(cost, p, method="Newton-CG"),
    ):
        with pytest.raises(RuntimeError, match="no second derivative"):
            second()


def test_a_custom_backward_with_a_graph_has_a_second_derivative():
    p = cv.ComponentVector(k=torch.tensor(1.0))
    found = cv.hessian(lambda p: Sine.apply(p.k) + Reversed.apply(p.k), p)
    assert found["k", "k"].item() == pytest.approx(-np.sin(1))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_follows_a_jacobian():
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.tensor([2.0]), torch.ones(1))
        slope = cv.jacobian(lambda p: p.k**3, cv.ComponentVector(dual, cv.Axis(k=())))
        assert torch.autograd.forward_ad.unpack_dual(slope.data).tangent == 12
