"""`call` and `to_module` on modules with habits of their own."""

import copy
import operator

import numpy as np
import pytest

import componentvec as cv

torch = pytest.importorskip("torch")
from torch.nn.utils import prune  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import componentvec.torch as cvt  # noqa: E402

nn, close = torch.nn, torch.testing.assert_close
X = torch.linspace(-1, 2, 8).reshape(4, 2)


def check_against_a_copy(model, inputs, run=cvt.call):
    """Run with doubled weights, and compare with a copy that has them for its own."""
    before, members = copy.deepcopy(model.state_dict()), [*model.parameters(), *model.buffers()]
    theta, other = cvt.from_module(model), copy.deepcopy(model)
    cvt.to_module(2 * theta, other)
    found, expected = run(model, 2 * theta, inputs), other(inputs)
    close(found, expected)
    (found.square().sum() + expected.square().sum()).backward()
    gradients = {name: 2 * p.grad.to_dense() for name, p in other.named_parameters()}
    close(cvt.grad(theta).to_dict(flat=True), gradients)
    assert all(map(operator.is_, members, [*model.parameters(), *model.buffers()]))
    assert all(p.grad is None for p in model.parameters())
    close(model.state_dict(), before)


class Wrapped(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.first, self.inner, self.run = nn.Linear(2, 2), nn.Linear(2, 2), run

    def forward(self, inputs):
        return self.run(self.inner, self.first(inputs))


def test_a_layer_that_is_registered_twice():
    layer = nn.Linear(2, 2)
    check_against_a_copy(nn.Sequential(layer, nn.Tanh(), layer), X)
    layer.alias, other = layer.weight, nn.Linear(2, 2)
    other.weight = layer.weight
    check_against_a_copy(nn.Sequential(nn.Sequential(layer), other, layer), X)


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize("option", [{"sparse": True}, {"max_norm": 0.5}])
def test_embeddings(kind, option):
    model = nn.Sequential(kind(5, 2, **option), nn.Linear(2, 1))
    check_against_a_copy(model, torch.tensor([[0, 3], [3, 4]]))
    assert model[0].sparse == ("sparse" in option)


def adjoint(layer, x):
    torchdiffeq = pytest.importorskip("torchdiffeq")
    t, known = torch.tensor([0, 0.1]), tuple(layer.parameters())
    return torchdiffeq.odeint_adjoint(lambda t, y: layer(y), x, t, adjoint_params=known)[-1]


RUN_AGAIN = {
    "checkpoint": lambda layer, x: checkpoint(layer, x, use_reentrant=False),
    "reentrant": lambda layer, x: checkpoint(layer, x, use_reentrant=True),
    "function": lambda layer, x: checkpoint(lambda x: x @ layer.weight, x, use_reentrant=False),
    "adjoint": adjoint,
}


@pytest.mark.skipif(torch.__version__ < (2, 13), reason="an error leaves checkpoint's hooks behind")
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("name", RUN_AGAIN)
def test_what_backward_would_run_with_the_wrong_weights_is_refused(name):
    model = Wrapped(RUN_AGAIN[name])
    theta, weight = cvt.from_module(model), model.inner.weight
    for run in (cvt.call, lambda *args: checkpoint(cvt.call, *args, use_reentrant=False)):
        with pytest.raises(RuntimeError, match="'inner.weight' under activation checkpointing"):
            run(model, theta, X)
    assert model.inner.weight is weight
    expected = model(X)
    close(cvt.call(model, {"first": theta.first}, X), expected)
    with torch.no_grad():
        close(cvt.call(model, theta, X), expected)


def test_what_only_looks_like_checkpointing_runs():
    def scaled(layer, x):
        with torch.no_grad():
            scale = layer.weight.norm()
        with torch.autograd.graph.save_on_cpu():
            return checkpoint(torch.matmul, layer(x), layer.weight, use_reentrant=False) / scale

    check_against_a_copy(Wrapped(scaled), X)
    check_against_a_copy(
        Wrapped(scaled), X, lambda *args: checkpoint(cvt.call, *args, use_reentrant=False)
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
@pytest.mark.skipif(torch.__version__ < (2, 13), reason="compiling needs PyTorch 2.13")
def test_compiling_the_call_or_the_model():
    from torch._dynamo.testing import CompileCounter

    layer = nn.Linear(2, 2)
    model = nn.Sequential(layer, nn.Tanh(), layer)
    check_against_a_copy(model, X, torch.compile(cvt.call, backend="eager", fullgraph=True))
    model, counter = Wrapped(lambda layer, x: layer(x)), CompileCounter()
    theta, expected = cvt.from_module(model), model(X)
    model.compile(backend=counter, fullgraph=True)
    for _ in range(3):
        close(cvt.call(model, theta, X), expected)
    assert counter.frame_count == 1
    assert not cvt.call(model, 0 * theta, X).any()


def test_a_list_and_what_to_dict_makes_of_it():
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 1).requires_grad_(False))
    p = cvt.parameters(net=net, k=1)
    assert type(p.net) is cv.ComponentList
    for theta in (p.net, p.to_dict()["net"]):
        close(cvt.call(net, theta, X), net(X))
    cvt.call(net, p.net, X).sum().backward()
    close(cvt.grad(p.net)[1].bias, len(X) * net[2].weight[0])
    for theta in ((2 * p).net, (3 * p).to_dict()["net"], (4 * p).to(backend="numpy").net):
        cvt.to_module(theta, net)
        close(net[1].bias, torch.as_tensor(theta[1]["bias"]))


def test_a_mapping_writes_just_its_paths():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1), nn.BatchNorm1d(1)).double()
    before = copy.deepcopy(model.state_dict())
    changes = {"0": {"bias": [0.1]}, "1.bias": np.array([2.0]), "2.num_batches_tracked": 3}
    cvt.to_module(changes, model)
    cvt.to_module({"0.weight": model[1].weight, "1.weight": model[0].weight}, model)
    found = {path: value.item() for path, value in model.state_dict().items()}
    assert found == {path: value.item() for path, value in before.items()} | {
        "0.bias": 0.1, "1.bias": 2, "2.num_batches_tracked": 3,
        "0.weight": before["1.weight"].item(), "1.weight": before["0.weight"].item(),
    }  # fmt: skip
    with pytest.raises(KeyError, match="'1.bais'"):
        cvt.to_module({"0.bias": [5], "1.bais": [5]}, model)
    assert model[0].bias.item() == 0.1


def test_the_state_dict_of_a_tied_model():
    model, other = (nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)) for _ in range(2))
    for net in (model, other):
        net[1].weight = net[0].weight
    state = other.state_dict()
    for theta in (state, cv.pack(state)):
        cvt.to_module(0 * cvt.from_module(model), model)
        close(cvt.call(model, theta, X), other(X))
        cvt.to_module(theta, model)
        close(model.state_dict(), state)
    with pytest.raises(ValueError, match="'0.weight' and '1.weight' are tied"):
        cvt.to_module(state | {"1.weight": torch.zeros(2, 2)}, model)
    with pytest.raises(ValueError, match="are tied"):  # one of them would get no gradient
        cvt.call(model, cvt.parameters(state), X)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "change",
    [
        lambda m: prune.l1_unstructured(m, "weight", 0.3),
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
    ],
)
def test_a_weight_that_a_hook_computes_is_put_back(change):
    model = change(nn.Linear(3, 3)).eval()
    weight = model.weight
    cvt.call(model, 2 * cvt.from_module(model), torch.ones(3))
    assert model.weight is weight


class Aliasing(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.tensor(1.0))
        self.listed, self.nested = [self.w], {"name": "w", "pair": (2, self.w)}

    def forward(self):
        return self.w * self.listed[0] * self.nested["pair"][1]


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_weight_in_a_plain_list_is_replaced(compiled):
    if compiled and torch.__version__ < (2, 13):
        pytest.skip("compiling needs PyTorch 2.13")
    model, p = Aliasing(), cvt.parameters(w=2.0)
    listed = model.listed

    def run(p):
        return cvt.call(model, p)

    result = torch.compile(run, fullgraph=True, backend="eager")(p) if compiled else run(p)
    result.backward()
    assert (result, cvt.grad(p).w, model.w.grad, model()) == (8, 12, None, 1)
    assert model.listed is listed


def test_cached_parametrizations_are_neither_used_nor_spoilt():
    model, x = nn.utils.parametrizations.weight_norm(nn.Linear(3, 3)), torch.ones(3)
    own, doubled = model(x), 2 * cvt.from_module(model)
    with nn.utils.parametrize.cached():
        for _ in range(2):
            torch.testing.assert_close(cvt.call(model, doubled, x), 2 * own)
            torch.testing.assert_close(model(x), own)
