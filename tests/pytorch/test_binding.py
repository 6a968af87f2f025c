import copy
import gc
import io
import weakref

import pytest

import componentvec as cv

torch = pytest.importorskip("torch")
import componentvec.torch as cvt  # noqa: E402

nn, close = torch.nn, torch.testing.assert_close


class Net(nn.Module):
    """Tied, frozen and channels-last weights, buffers, and an LSTM."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3))
        self.conv.to(memory_format=torch.channels_last)
        self.lstm = nn.LSTM(4, 4, batch_first=True)
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.heads = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])
        self.heads[1].weight = self.heads[0].weight

    def forward(self, images, gain=1):
        hidden = self.lstm(self.conv(images).flatten(2))[0]
        return gain * self.heads[1](self.frozen(self.heads[0](hidden).tanh()))


pytestmark = pytest.mark.filterwarnings("ignore:RNN module weights are not part of single")


@pytest.fixture
def model(tensors):
    torch.manual_seed(0)
    return Net().to(tensors.device, torch.float64)


@pytest.fixture
def images(tensors):
    return torch.randn(5, 2, 3, 3, dtype=torch.float64, device=tensors.device)


def loss(model, images):
    return (model(images) - 1).square().mean()


def same_parameters(first, second):
    close(first.state_dict(), second.state_dict(), rtol=1e-7, atol=1e-7)


def test_from_module_call_and_to_module(model, images):
    theta = cvt.from_module(model)
    assert list(theta.axis.shapes()) == [n for n, p in model.named_parameters() if p.requires_grad]
    assert (theta.data.is_leaf, theta.data.requires_grad) == (True, True)
    close(theta.conv[0].weight, model.conv[0].weight, check_stride=False)

    other = copy.deepcopy(model)
    cvt.to_module(theta * 2, other)
    expected = other(images, gain=3)
    found = cvt.call(model, theta * 2, images, gain=3)
    close(found, expected)
    (found.sum() + expected.sum()).backward()
    close(cvt.grad(theta).heads[0].weight, 2 * other.heads[0].weight.grad)
    close(cvt.grad(theta.lstm).weight_hh_l0, 2 * other.lstm.weight_hh_l0.grad)
    assert model.lstm.weight_hh_l0.grad is None


def test_a_population_of_models_runs_in_one_call():
    model, x = nn.Linear(2, 1), torch.randn(3, 2)
    axis, population = cvt.from_module(model).axis, torch.randn(5, 3)
    found = torch.func.vmap(lambda data: cvt.call(model, cv.ComponentVector(data, axis), x))(
        population
    )
    close(found[4, :, 0], x @ population[4, :2] + population[4, 2])


def test_a_vector_that_does_not_fit_the_model():
    model = nn.Sequential(nn.Linear(2, 1))
    before, weight = copy.deepcopy(model), torch.zeros(1, 2)
    for tree, error, message in [
        ({"0.weight": weight}, ValueError, "'0.bias' is missing"),
        ({"0.weight": weight, "0.bias": [0, 0]}, ValueError, "'0.bias' has shape"),
        ({"0.weight": weight, "0.bais": [0]}, KeyError, "did you mean '0.bias'"),
    ]:
        with pytest.raises(error, match=message):
            cvt.to_module(cv.pack(tree), model)
        with pytest.raises(error, match=message):
            cvt.call(model, cv.pack(tree), weight)
    same_parameters(model, before)


@pytest.mark.parametrize("function", [cvt.from_module, cvt.bind])
@pytest.mark.parametrize("other", [torch.float64, "meta"])
def test_mixed_parameters_are_refused_by_name(function, other):
    with pytest.raises(TypeError, match="'0.weight'.*'1.weight'"):
        function(nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1).to(other)))


def test_binding_on_mps_is_refused(monkeypatch):
    model = nn.Linear(1, 1)
    monkeypatch.setattr(nn.Parameter, "is_mps", True, raising=False)
    with pytest.raises(TypeError, match="MPS.*from_module"):
        cvt.bind(model)


OPTIMIZERS = {
    "SGD": lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9),
    "Adam": lambda p: torch.optim.Adam(p, lr=0.01),
    "AdamW": lambda p: torch.optim.AdamW(p, lr=0.01, weight_decay=0.1),
    "LBFGS": lambda p: torch.optim.LBFGS(p, max_iter=3),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("owner", ["optimizer", "model"])
@pytest.mark.parametrize("set_to_none", [True, False])
def test_bound_and_unbound_training_agree_step_for_step(model, images, name, owner, set_to_none):
    plain = copy.deepcopy(model).to(memory_format=torch.contiguous_format)  # LBFGS insists
    theta = cvt.bind(model)
    runs = [
        (model, OPTIMIZERS[name]([theta.data])),
        (plain, OPTIMIZERS[name]([p for p in plain.parameters() if p.requires_grad])),
    ]
    start = theta.copy()
    for _ in range(4):
        for net, optimizer in runs:

            def closure(net=net, optimizer=optimizer):
                first = loss(net, images[:2])  # the gradients are cleared after this forward
                (optimizer if owner == "optimizer" else net).zero_grad(set_to_none=set_to_none)
                first.backward()
                second = loss(net, images[2:])
                second.backward()
                nn.utils.clip_grad_norm_(net.parameters(), 0.5)
                return first.detach() + second.detach()

            optimizer.step(closure)
        same_parameters(model, plain)
    assert not torch.allclose(theta, start)


@pytest.mark.parametrize("owner", ["optimizer", "model"])
def test_a_penalty_on_the_vector_adds_to_the_gradient(owner):
    model = nn.Linear(2, 1)
    theta = cvt.bind(model)
    optimizer = torch.optim.SGD([theta.data], lr=0)
    for order in (1, -1, 1):
        (optimizer if owner == "optimizer" else model).zero_grad()
        for term in [model(torch.ones(2)).sum(), 10 * theta.weight.sum()][::order]:
            term.backward()
        assert cvt.grad(theta).data.tolist() == [11, 11, 1]
        assert model.weight.grad.tolist() == [[11, 11]]


def test_unused_parameters_get_zeros_and_cleared_gradients_are_not_applied():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    model(torch.ones(1)).backward()
    earlier = model[1].weight.grad.clone()
    theta = cvt.bind(model)
    close(cvt.grad(theta)["1.weight"], earlier)
    model.zero_grad()
    model[0](torch.ones(1)).backward()
    assert cvt.grad(theta).data.tolist() == [1, 1, 0, 0]
    model.zero_grad()
    before = theta.copy()
    torch.optim.SGD([theta.data], lr=1).step()
    assert torch.equal(theta, before)


def test_autocast(tensors):
    model = nn.Linear(4, 4).to(tensors.device)
    plain, x = copy.deepcopy(model), torch.randn(3, 4, device=tensors.device)
    theta = cvt.bind(model)
    for net in (model, plain):
        with torch.autocast(x.device.type, torch.bfloat16):
            net(x).float().square().sum().backward()
    close(cvt.grad(theta).weight, plain.weight.grad)


BREAKS = {
    "float": lambda m: m.float(),
    "memory format": lambda m: m.to(memory_format=torch.channels_last),
    "assign": lambda m: m.load_state_dict(copy.deepcopy(m.state_dict()), assign=True),
    "new data": lambda m: setattr(m.heads[0].bias, "data", m.heads[0].bias.data.clone()),
    "new layer": lambda m: m.heads.__setitem__(1, copy.deepcopy(m.heads[1])),
    "added layer": lambda m: m.heads.append(copy.deepcopy(m.heads[1])),
}


@pytest.mark.parametrize("name", BREAKS)
def test_whatever_ends_the_sharing_raises_until_bound_again(model, images, name):
    old = cvt.bind(model)
    optimizer = torch.optim.SGD([old.data], lr=1)
    BREAKS[name](model)
    for attempt in (lambda: model(images), optimizer.step, lambda: cvt.grad(old)):
        with pytest.raises(RuntimeError, match=r"bind\(model\) again"):
            attempt()
    theta = cvt.bind(model)
    loss(model, images.to(theta.dtype)).backward()
    assert cvt.grad(theta).data.any()
    with pytest.raises(RuntimeError, match="no longer bound"):
        optimizer.step()


def test_what_a_step_would_get_wrong_raises(model, images):
    optimizer = torch.optim.SGD([cvt.bind(model).data], lr=1)
    loss(model, images).backward()
    bias = model.heads[0].bias
    bias.requires_grad_(False)
    with pytest.raises(RuntimeError, match="'heads.0.bias' has been frozen"):
        optimizer.step()
    bias.requires_grad_(True)
    bias.grad = bias.grad / 2
    with pytest.raises(RuntimeError, match="gradient of 'heads.0.bias' has been replaced"):
        optimizer.step()


def test_a_copy_of_a_bound_model_runs_but_does_not_train(model, images):
    cvt.bind(model)
    twin = copy.deepcopy(model)
    with torch.no_grad():
        close(twin(images), model(images))
    with pytest.raises(RuntimeError, match="copy of a bound"):
        twin(images)
    cvt.unbind(twin)
    close(twin(images), model(images))


def test_unbind(model, images):
    theta = cvt.bind(model)
    assert cvt.bind(model) is theta
    close(cvt.call(model, theta, images), model(images))
    loss(model, images).backward()
    expected, gradient = model(images), model.heads[0].bias.grad.clone()
    cvt.unbind(model)
    theta.data = 0
    close(model(images), expected)
    close(model.heads[0].bias.grad, gradient)
    model.float()(images.float())
    with pytest.raises(ValueError, match="not bound"):
        cvt.unbind(model)


def test_a_bound_model_is_freed_without_the_cycle_collector():
    model = nn.Linear(2, 2)
    gc.disable()
    try:
        buffer = weakref.ref(cvt.bind(model).data)
        model(torch.ones(2)).sum().backward()
        del model
        assert buffer() is None
    finally:
        gc.enable()


def test_a_bound_model_saves_and_loads(model, images, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    theta = cvt.bind(model)
    start, file = theta.copy(), io.BytesIO()
    torch.save(model.state_dict(), file)
    safetensors.save_model(model, tmp_path / "model.safetensors")
    cv.save(tmp_path / "theta.safetensors", theta)
    for restore in (
        lambda: model.load_state_dict(torch.load(io.BytesIO(file.getvalue()))),
        lambda: safetensors.load_model(model, tmp_path / "model.safetensors"),
        lambda: model.load_state_dict(safetensors.load_file(tmp_path / "theta.safetensors"), False),
    ):
        theta.data = 0
        restore()
        assert torch.equal(theta, start)
        model(images)


TWO_PROCESSES = """
import copy, sys, torch, torch.distributed as dist
import componentvec.torch as cvt

def train(model, theta, x, reduce=False):
    optimizer = torch.optim.Adam([theta.data], lr=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        if reduce:
            dist.all_reduce(cvt.grad(theta).data, dist.ReduceOp.SUM)
            cvt.grad(theta).data /= 2
        optimizer.step()
    return theta.data

def network(seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    return model, cvt.bind(model.double())

def main(rank):
    dist.init_process_group("gloo", "file://" + sys.argv[1], rank=rank, world_size=2)
    x = torch.linspace(-1, 2, 24, dtype=torch.float64).reshape(8, 3)
    alone = train(*network(0), x)
    model, theta = network(rank)
    dist.broadcast(theta.data.detach(), 0)
    torch.testing.assert_close(train(model, theta, x[rank::2], reduce=True), alone)
    model, theta = network(rank)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    torch.testing.assert_close(train(parallel, theta, x[rank::2]), alone)
    print("agreed", flush=True)
    dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
"""


def test_two_processes_agree_with_one(python, tmp_path, loopback):
    (tmp_path / "two.py").write_text(TWO_PROCESSES)
    assert python(None, "two.py", tmp_path / "store").count("agreed") == 2


def test_a_penalty_on_the_vector_is_not_lost_from_the_parameters():
    model = nn.Linear(1, 1)
    theta, own = cvt.bind(model), list(model.parameters())

    def loss():
        return model(torch.ones(1)).sum() + theta.data.sum()

    with pytest.raises(RuntimeError, match="penalty on theta"):
        loss().backward(inputs=own)
    with pytest.raises(RuntimeError, match="penalty on theta"):
        torch.autograd.grad(loss(), own)
    assert torch.autograd.grad(model(torch.ones(1)).sum(), own) == (1, 1)
    loss().backward(inputs=[*own, theta.data])
    assert cvt.grad(theta).data.tolist() == [2, 2]


def chain():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))


@pytest.mark.parametrize("how", ["step", "fused", "assignment", "by hand", "parameters"])
def test_a_change_between_forward_and_backward_raises(how):
    model = chain()
    theta = cvt.bind(model)
    model(torch.ones(1)).backward()
    run = (lambda x: model[1](model[0](x))) if how in ("step", "fused") else model
    stale = theta.data.square().sum() if how == "parameters" else run(torch.ones(1))
    if how == "assignment":
        theta["1.weight"] = 2
    elif how == "by hand":
        theta.data.detach().sub_(theta.data.grad)
    else:
        stepped = model.parameters() if how == "parameters" else [theta.data]
        torch.optim.Adam(stepped, fused=how == "fused").step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()
    model(torch.ones(1)).backward()


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("by_closure", [False, True])
def test_an_unused_part_stays_as_it_does_unbound(name, by_closure):
    model, plain = chain(), chain()
    for net, stepped in ((model, [cvt.bind(model).data]), (plain, plain.parameters())):
        optimizer = OPTIMIZERS[name](stepped)

        def closure(net=net, optimizer=optimizer):
            optimizer.zero_grad()
            (loss := net[0](torch.ones(1)).square().sum()).backward()
            return loss.detach()

        for _ in range(4):
            if by_closure or name == "LBFGS":
                optimizer.step(closure=closure)
            else:
                closure(), optimizer.step()
    close(model.state_dict(), plain.state_dict())


def test_a_part_that_is_used_in_only_some_steps():
    def train(model, stepped, kind):
        optimizer = kind(stepped, lr=0.1, weight_decay=0.5)
        for step in range(4):
            optimizer.zero_grad()
            model[step % 2](torch.ones(1)).square().sum().backward()
            optimizer.step()
        return model.state_dict()

    model, plain = chain(), chain()
    flat, sgd = cvt.bind(model).data, torch.optim.SGD
    close(train(model, [flat], sgd), train(plain, plain.parameters(), sgd))
    with pytest.raises(RuntimeError, match=r"'0.bias' has a gradient in only some.*parameters\(\)"):
        train(model, [flat], torch.optim.AdamW)
    with pytest.raises(TypeError, match=r"Adafactor may work tensor by tensor.*parameters\(\)"):
        train(model, [flat], torch.optim.Adafactor)


@pytest.mark.parametrize("kind", ["attribute", "list", "buffer", "parameter"])
def test_a_stored_view_of_a_weight_is_refused(kind):
    model = nn.Linear(2, 2)
    if kind == "buffer":
        model.register_buffer("back", model.weight.detach()[1])
    else:
        model.back = {"list": lambda w: [w], "parameter": nn.Parameter}.get(kind, lambda w: w)(
            model.weight.T
        )
    with pytest.raises(ValueError, match="is a view of"):
        cvt.bind(model)
    if kind == "attribute":
        with pytest.raises(ValueError, match="'back' is a stored view"):
            cvt.call(model, cvt.from_module(model), torch.ones(2))


@pytest.mark.parametrize("decoded", [False, True])
def test_an_adjoint_of_the_vector_through_a_submodule_is_refused(decoded):
    torchdiffeq, model = pytest.importorskip("torchdiffeq"), chain()
    theta = cvt.bind(model)

    def solve(field):
        options = {"adjoint_params": [theta.data], "method": "rk4"}
        path = torchdiffeq.odeint_adjoint(field, torch.ones(1), torch.tensor([0.0, 1]), **options)
        return (model[1](path[-1]) if decoded else path[-1]).sum()

    with pytest.raises(RuntimeError, match="not in the model's graph"):
        solve(lambda t, u: model[0](u)).backward()
    theta.data.grad = None
    solve(lambda t, u: cvt.call(model[0], theta["0"], u)).backward()
    assert cvt.grad(theta)["0.bias"] != 0
