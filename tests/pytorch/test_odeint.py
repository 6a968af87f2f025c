import math

import pytest

import componentvec as cv

torch = pytest.importorskip("torch")
torchdiffeq = pytest.importorskip("torchdiffeq")
import componentvec.torch as cvt  # noqa: E402

TIGHT = {"rtol": 1e-9, "atol": 1e-11}


def decay(t, u, p):
    return {"g": {"y": p.source}, "x": -p.rate * u.x}


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("options", [TIGHT, {"method": "rk4", "options": {"step_size": 0.01}}])
def test_values_and_gradients(tensors, adjoint, options):
    u0 = tensors.vector(x=[1, 2], g={"y": 0})
    everything = tensors.vector(other=5, p={"rate": 0.5, "source": 3})
    u0.data.requires_grad_()
    everything.data.requires_grad_()
    path = cvt.odeint(decay, u0, [0, 1, 2], params=everything.p, adjoint=adjoint, **options)
    tensors.check(path.g.y, [0, 3, 6], atol=1e-7)
    (path[-1].x.sum() + path[-1].g.y).backward()
    fall = math.exp(-1)
    tensors.check(cvt.grad(u0), [fall, fall, 1], rtol=1e-6)
    tensors.check(cvt.grad(everything), [0, -6 * fall, 2], rtol=1e-6)


def test_a_batch_of_starts(tensors):
    u0 = torch.stack([tensors.vector(x=1), tensors.vector(x=2)])
    path = cvt.odeint(lambda t, u: -u, u0, [0, 1], **TIGHT)
    tensors.check(path.x, [[1, 2], [1 / math.e, 2 / math.e]], rtol=1e-7)


def test_a_small_component_is_not_lost_beside_a_large_one(tensors):
    def fun(t, u):
        return {"field": 0 * u.field, "x": 20 * u.v, "v": -20 * u.x}

    u0, t = tensors.vector(field=[1] * 20_000, x=1, v=0), tensors.array([0, 2])
    options = {"rtol": 1e-4, "atol": 1e-6}
    ours = cvt.odeint(fun, u0, t, **options)[-1].x.item()
    flat = torchdiffeq.odeint(cv.flat_rhs(fun, u0.axis), u0.data, t, **options)[-1, -2].item()
    assert abs(ours - math.cos(40)) < abs(flat - math.cos(40)) / 20


def test_the_adjoint_skips_no_trainable_tensor():
    rate, u0 = torch.tensor(0.5, requires_grad=True), cv.ComponentVector(x=torch.tensor(1.0))

    def fun(t, u):
        return -rate * u

    with pytest.raises(ValueError, match="adjoint would skip"):
        cvt.odeint(fun, u0, [0, 1], adjoint=True)
    cvt.odeint(fun, u0, [0, 1], adjoint=True, adjoint_params=[rate])[-1].x.backward()
    assert rate.grad.item() == pytest.approx(-math.exp(-0.5), rel=1e-4)


@pytest.mark.parametrize("adjoint", [False, True])
def test_callbacks_are_called(adjoint):
    seen = {"step": [], "accept_step": [], "step_adjoint": []}

    def fun(t, u):
        return -u

    for name, states in seen.items():
        setattr(fun, f"callback_{name}", lambda t, u, dt, states=states: states.append(u))
    cvt.odeint(fun, cvt.parameters(x=1), [0, 1], adjoint=adjoint)[-1].x.backward()
    assert seen["step"][0].x == seen["accept_step"][0].x == 1
    assert bool(seen["step_adjoint"]) == adjoint


@pytest.mark.parametrize(("dtype", "first"), [("bfloat16", 300), ("float32", 1e9)])
def test_times_keep_their_precision(tensors, dtype, first):
    u0, t = tensors.vector({"x": 0}, dtype), [first, first + 0.5, first + 1]
    assert cvt.odeint(lambda t, u: {"x": 2}, u0, t, method="rk4").x.tolist() == [0, 1, 2]


def test_the_norm_of_a_large_leaf():
    from componentvec.torch._steps import leaf_norm

    norm = leaf_norm(cv.Axis(k=(), field=10**7, v=4096), "cpu")
    assert norm(torch.full((10**7 + 4097,), 1.1)).item() == pytest.approx(1.1, rel=1e-4)


def test_the_adjoint_of_a_bound_model():
    model = torch.nn.Linear(1, 1, bias=False)
    theta, u0, t = cvt.bind(model), cv.ComponentVector(x=torch.ones(1)), torch.tensor([0.0, 1])
    theta.weight = -1
    options = {"adjoint_params": [theta.data]}
    cvt.odeint(lambda t, u: model(u.x), u0, t, adjoint=True, **options)[-1].x.backward()
    assert cvt.grad(theta).weight.item() == pytest.approx(math.exp(-1), rel=1e-4)
    with pytest.raises(RuntimeError, match="not in the model's graph"):
        torchdiffeq.odeint_adjoint(lambda t, y: model(y), u0.x, t, **options)[-1].backward()


def test_the_norm_is_that_of_the_worst_leaf():
    from componentvec.torch._steps import leaf_norm

    axis = cv.Axis(a=(), b=5, none=0, c=7, d=(2, 2), e=100)
    norm = leaf_norm(axis, "cpu")
    for name in "abcde":
        y = cv.ComponentVector(torch.rand(3, axis.size), axis)
        y[name] = y[name] + 1
        assert norm(y.data).item() == pytest.approx(y[name].square().mean().sqrt().item())


def test_the_adjoint_has_no_second_derivative():
    k = cv.pack({"k": 1.0}, backend="torch", dtype="float64")

    def end(p, adjoint=True):
        u0 = cv.ComponentVector(x=torch.ones((), dtype=torch.float64))
        return cvt.odeint(lambda t, u, p: -p.k * u, u0, [0, 1], params=p, adjoint=adjoint)[-1].x

    assert cv.hessian(end, k, False).data.item() == pytest.approx(1 / math.e, rel=1e-4)
    for attempt in (
        lambda: cv.hessian(end, k),
        lambda: cv.minimize(lambda p: (end(p) - 1 / math.e) ** 2 + (p.k - 1) ** 2, k, cov=True),
    ):
        with pytest.raises(RuntimeError, match="no second derivative.*adjoint=False"):
            attempt()
    p = cvt.parameters(k)
    (slope,) = torch.autograd.grad(end(p), p.data, create_graph=True)
    assert slope.item() == pytest.approx(-1 / math.e, rel=1e-4)
    both = cv.jacobian(lambda p: torch.stack([end(p), 2 * p.k]), k)
    assert both.data[:, 0].tolist() == pytest.approx([-1 / math.e, 2], rel=1e-4)


@pytest.mark.parametrize("detach", [False, True])
def test_a_continuous_normalizing_flow(detach):
    def field(t, u, p):
        with torch.enable_grad():
            z = (u.z.detach() if detach else u.z).requires_grad_()
            speed = p[0].rate * z
            (slope,) = torch.autograd.grad(speed.sum(), z, create_graph=True)
        return {"z": speed, "logp": -slope.sum()}

    p = cvt.parameters(layers=[{"rate": 0.5}])
    u0 = cv.ComponentVector(z=torch.ones(3), logp=0)
    end = cvt.odeint(field, u0, [0, 1], params=p.layers, adjoint=True)[-1]
    (end.logp if detach else end.logp + end.z.sum()).backward()
    expected = -3 if detach else 3 * math.exp(0.5) - 3
    assert cvt.grad(p.layers)[0].rate.item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("adjoint", [False, True])
def test_a_flow_that_reads_its_state_again(adjoint):
    def field(t, u, p):
        u.z.requires_grad_()
        with torch.enable_grad():
            speed = p.rate * u.z
            (slope,) = torch.autograd.grad(speed.sum(), u.z, create_graph=True)
        return {"z": speed, "logp": -slope.sum()}

    p, u0 = cvt.parameters(rate=0.5), cv.ComponentVector(z=torch.ones(3), logp=0)
    end = cvt.odeint(field, u0, [0, 1], params=p, adjoint=adjoint)[-1]
    (end.logp + end.z.sum()).backward()
    assert cvt.grad(p).rate.item() == pytest.approx(3 * math.exp(0.5) - 3, rel=1e-4)


@pytest.mark.slow
def test_compiling_before_torchdiffeq_is_imported(python):
    code = """
        import torch, componentvec as cv, componentvec.torch as cvt
        @torch.compile(backend="eager")
        def end(u0):
            return cvt.odeint(lambda t, u: {"x": -u.x}, u0, [0, 0.1], method="rk4").x[-1]
        print(f"{end(cv.ComponentVector(x=torch.tensor(1.0))):.4f}")
    """
    assert python(code).strip() == f"{math.exp(-0.1):.4f}"


def _decay(t, u, p):
    return -p.k * u


def test_a_tall_jacobian_has_the_adjoints_part():
    start, p = torch.linspace(1, 2, 300), cv.ComponentVector(k=torch.tensor(1.0), c=0)
    options = {"adjoint": True, "method": "rk4", "options": {"step_size": 0.25}}

    def model(p):
        return (
            cvt.odeint(_decay, cv.ComponentVector(x=start), [0, 1], params=p, **options).x[-1] + p.c
        )

    expected = torch.stack([-start / math.e, torch.ones(300)], 1)
    torch.testing.assert_close(cv.jacobian(model, p).data, expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("times", [lambda t: [0, t.end], lambda t: (t.start, t.end), lambda t: t])
def test_a_time_gets_its_gradient(adjoint, times):
    p, u0 = (
        cvt.parameters(k=1.0, t={"start": 0.0, "end": 1.0}),
        cv.ComponentVector(x=torch.ones(())),
    )
    cvt.odeint(_decay, u0, times(p.t), params=p, adjoint=adjoint)[-1].x.backward()
    assert cvt.grad(p).t.end.item() == pytest.approx(-1 / math.e, rel=1e-3)


@pytest.mark.parametrize("derive", [lambda p, s: p.k**2 * s, lambda p, s: p.k, lambda p, s: p.v])
def test_a_tensor_derived_from_params_counts_once(derive):
    def gradients(**options):
        p, s = cvt.parameters(k=0.5, v=[0.7]), torch.tensor(2.0, requires_grad=True)
        r, u0 = derive(p, s), cv.ComponentVector(x=torch.ones(()))
        options |= {"adjoint_params": [r]} if options else {}
        path = cvt.odeint(lambda t, u, q: -r * q.k * u, u0, [0, 1], params=p, **options)
        loss = path[-1].x + r.sum()
        return torch.autograd.grad(loss, [p.data, s, r], materialize_grads=True)

    torch.testing.assert_close(gradients(adjoint=True), gradients(), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("adjoint", [False, True])
def test_a_field_may_be_a_jacobian(adjoint):
    def field(t, u, p):
        slope = cv.jacobian(lambda u: (p.k * u.x**2 + u.v**2) / 2, u)
        return {"x": slope.v, "v": -slope.x}

    p, u0 = cvt.parameters(k=1.0), cv.ComponentVector(x=torch.tensor(1.0), v=0)
    options = {"adjoint": adjoint, "method": "rk4", "options": {"step_size": 0.25}}
    cvt.odeint(field, u0, [0, 1], params=p, **options)[-1].x.backward()
    assert cvt.grad(p).k.item() == pytest.approx(-math.sin(1) / 2, rel=1e-3)


def double(value):
    return torch.tensor(value, dtype=torch.float64)


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize(("dtype", "rel"), [(torch.float64, 1e-6), (torch.float32, 1e-3)])
def test_the_defaults_are_right_in_any_units(unit, adjoint, dtype, rel):
    def body(t, u, p):
        return {"T": -0.01 * u.T, "gut": -2 * u.gut, "c": 2e-6 * u.gut - p.k * u.c}

    start = cv.pack({"T": 300, "gut": unit, "c": 0}, backend="torch", dtype=dtype)
    p = cv.ComponentVector(k=torch.tensor(1, dtype=dtype))
    p.data.requires_grad_()
    end = cvt.odeint(body, start, [0, 1, 3], params=p, adjoint=adjoint)[-1].c
    end.backward()
    fast, slow = math.exp(-6), math.exp(-3)
    assert end.item() / unit == pytest.approx(2e-6 * (slow - fast), rel=rel)
    assert cvt.grad(p).k.item() / unit == pytest.approx(2e-6 * (-2 * slow - fast), rel=10 * rel)


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("times", [[0, 1], [2, 1.5, 1]])
def test_the_function_is_called_only_within_the_span(adjoint, times):
    seen, start = [], double(1).requires_grad_()

    def slow(t, u):
        seen.append(t.item())
        return -1e-3 * u

    options = {"adjoint": adjoint, "options": {"max_step": 9}}
    cvt.odeint(slow, cv.ComponentVector(x=start), times, **options)[-1].x.backward()
    assert (min(seen), max(seen)) == (min(times), max(times))


@pytest.mark.parametrize(("adjoint", "rate"), [(False, 1e-9), (True, 1e-9), (True, 0)])
def test_a_short_input_into_an_empty_state(adjoint, rate):
    p = cv.ComponentVector(rate=double(rate))
    p.data.requires_grad_()

    def infusion(t, u, p):
        return {"c": p.rate * ((t > 8) & (t < 8.25))}

    end = cvt.odeint(infusion, cv.ComponentVector(c=double(0)), [0, 24], params=p, adjoint=adjoint)
    assert end[-1].c.item() == pytest.approx(0.25 * rate, rel=1e-5, abs=0)
    end[-1].c.backward()
    assert cvt.grad(p).rate.item() == pytest.approx(0.25, rel=1e-5)


def test_a_gradient_that_is_only_rounding_does_not_slow_the_adjoint():
    torch.manual_seed(0)
    calls, shift, weight = [], torch.zeros(1, requires_grad=True), torch.randn(4, 4)
    weight.requires_grad_()

    def field(t, u):
        calls.append(0)
        return {"z": torch.softmax(weight @ u.z + shift, 0), "extra": u.z.sum()}

    start = cv.ComponentVector(z=torch.randn(4), extra=torch.zeros(()))
    path = cvt.odeint(field, start, [0, 1], adjoint=True, adjoint_params=[shift, weight])
    path[-1].z.square().sum().backward()
    assert (abs(shift.grad) < 1e-5, len(calls) < 600) == (True, True)


def test_a_stiff_problem_soon_ends():
    with pytest.raises(RuntimeError, match="stiff.*solve_ivp"):
        cvt.odeint(lambda t, u: 1e9 * (2 - u), cv.ComponentVector(x=double(1)), [0, 1])


@pytest.mark.parametrize(
    "options", [{"method": "rk4", "rtol": 1e-9}, {"options": {"step_size": 0.1}}], ids=str
)
def test_an_option_that_would_be_ignored_is_refused(options):
    with pytest.raises(ValueError, match="has no option (rtol|step_size)"):
        cvt.odeint(lambda t, u: -u, cv.ComponentVector(x=double(1)), [0, 1], **options)


@pytest.mark.parametrize("start", [0, 1, 1 + 1e-9])
def test_a_gradient_from_rest(start):
    p = cv.ComponentVector(dose=torch.tensor(5.0 * round(start), dtype=torch.float64))
    u0 = cv.ComponentVector(x=torch.tensor(start, dtype=torch.float64), slow=1)
    p.data.requires_grad_()
    path = cvt.odeint(
        lambda t, u, p: {"x": p.dose - 5 * u.x, "slow": -u.slow / 99}, u0, [0, 10], params=p
    )
    path.x[-1].backward()
    assert cvt.grad(p).dose.item() == pytest.approx(0.2, rel=1e-5)


def test_a_gradient_of_a_spring_at_rest():
    u0 = cv.ComponentVector(x=torch.zeros((), dtype=torch.float64), v=0)
    u0.data.requires_grad_()
    cvt.odeint(lambda t, u: {"x": u.v, "v": -u.x}, u0, [0, 10]).x[-1].backward()
    assert u0.data.grad.tolist() == pytest.approx([math.cos(10), math.sin(10)], rel=1e-4)


def test_what_single_precision_cannot_follow_is_refused():
    u0 = cv.ComponentVector(s=torch.tensor(1.0))
    with pytest.raises(RuntimeError, match="'s' has fallen through zero"):
        cvt.odeint(lambda t, u: {"s": -u.s / (1e-6 + u.s)}, u0, [0, 2])
    with pytest.raises(ValueError, match="count the times from its start"):
        cvt.odeint(lambda t, u: {"s": torch.cos(t)}, u0, [1.7e9, 1.7e9 + 1000])


def test_call_refuses_a_view_of_a_weight_in_a_list():
    model = torch.nn.Linear(2, 2)
    model.views = [{"back": model.weight.T}]
    with pytest.raises(ValueError, match="'views' is a stored view"):
        cvt.call(model, cvt.from_module(model), torch.ones(2))
