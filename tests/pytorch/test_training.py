"""Real work with PyTorch models, each against the same work without the library."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import componentvec as cv

torch = pytest.importorskip("torch")
import componentvec.torch as cvt  # noqa: E402

nn, close = torch.nn, torch.testing.assert_close
X = torch.linspace(-1, 2, 24).reshape(8, 3)
COUNT = "1.num_batches_tracked"


def network(seed=0, norm=nn.LayerNorm):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 3), norm(3), nn.Tanh(), nn.Linear(3, 1))


def test_modules_and_plain_values_in_one_leaf(tensors):
    net = network().to(tensors.device, torch.float64)
    p = cvt.parameters({"nets": [net, nn.Linear(1, 1).to(net[0].weight)]}, k=2)
    assert (p.data.is_leaf, p.dtype, list(p.keys())) == (True, torch.float64, ["nets", "k"])
    inputs = X.to(p.data)
    (p.k * cvt.call(net, p.nets[0], inputs).sum()).backward()
    (2 * net(inputs).sum()).backward()
    close(cvt.grad(p).nets[0]["0.weight"], net[0].weight.grad)
    assert cvt.parameters(net).axis == cvt.from_module(net).axis
    assert cvt.parameters(n=torch.arange(2)).data.requires_grad
    with pytest.raises(ValueError, match="'a.0.weight' and 'b.weight' are tied"):
        cvt.parameters(a=net, b=net[0])


@pytest.mark.parametrize("bound", [False, True])
def test_fine_tuning_with_groups(bound):
    model, plain = network(), network()
    for net in (model, plain):
        net[0].bias.requires_grad_(False)
    if bound:
        cvt.bind(model)
    rules = {"**.bias": {"weight_decay": 0}, "1": {"weight_decay": 0}, "3": {"lr": 0.1}}
    by_hand = [
        {"params": [plain[0].weight]},
        {"params": plain[1].parameters(), "weight_decay": 0},
        {"params": [plain[3].weight], "lr": 0.1},
        {"params": [plain[3].bias], "lr": 0.1, "weight_decay": 0},
    ]
    for net, groups in ((model, cvt.param_groups(model, rules)), (plain, by_hand)):
        optimizer = torch.optim.AdamW(groups, lr=0.01, weight_decay=0.5)
        assert len(groups) == 4
        for _ in range(5):
            optimizer.zero_grad()
            net(X).square().mean().backward()
            optimizer.step()
    close(model.state_dict(), plain.state_dict())


def test_what_groups_refuse():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    model[1].weight = model[0].weight
    assert cvt.param_groups(model, {"1.weight": {"lr": 1}})[0]["params"][0] is model[0].weight
    for rules, problem, message in [
        ({"**.bais": {"lr": 1}}, KeyError, "matches nothing"),
        ({"0": 0.1}, TypeError, "mapping of options"),
        ({"**.bias": {"lr": 1}, "**.b*": {"lr": 2}}, ValueError, "different values"),
        ({"0": {"lr": 1}, "1": {"lr": 2}}, ValueError, "tied, but differ in lr"),
    ]:
        with pytest.raises(problem, match=message):
            cvt.param_groups(model, rules)


def test_a_pattern_that_misses_deeper_names_is_refused():
    block = nn.ModuleDict({"norm1": nn.LayerNorm(2), "out": nn.Linear(2, 2)})
    model = nn.ModuleDict({"block": block, "norm": nn.LayerNorm(2)})
    for pattern in ("*norm*", "norm*", "*norm*.weight"):
        with pytest.raises(ValueError, match=r"leaves out 'block.norm1.*write '\*\*\."):
            cvt.param_groups(model, {pattern: {"weight_decay": 0}})
    groups = cvt.param_groups(model, {"**.*norm*": {"weight_decay": 0}, "bl*": {}, "*.bias": {}})
    assert [len(group["params"]) for group in groups] == [4, 2]
    with pytest.raises(TypeError, match="A rate of its own for physical values"):
        cvt.param_groups(cvt.parameters(net=block, k=1), {"k": {"lr": 1}})


@pytest.mark.parametrize("set_to_none", [True, False])
def test_the_models_own_parameters_train_as_if_unbound(set_to_none):
    model, plain = network(), network()
    cvt.bind(model)
    for net in (model, plain):
        optimizer = torch.optim.AdamW(net.parameters(), lr=0.1, weight_decay=0.5)
        for step in range(6):
            net[0].requires_grad_(step < 2)
            optimizer.zero_grad(set_to_none)
            torch.autograd.grad(net(X).sum(), net[3].bias)  # this gives no parameter a gradient
            (net if step == 3 else net[:3])(X)[:, 0].square().mean().backward()
            optimizer.step()
    close(model.state_dict(), plain.state_dict())


def test_a_part_that_is_cleared_leaves_the_vectors_gradient():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1), nn.Embedding(2, 1, sparse=True))
    theta, one = cvt.bind(model), torch.ones(1)
    (model[0](one) + model[1](one) + model[2](one.long())[0]).backward()
    assert theta.data.grad.tolist() == [1, 1, 1, 1, 0, 1]
    model[1].zero_grad()
    model[0](one).backward()
    assert theta.data.grad.tolist() == [2, 2, 0, 0, 0, 1]
    model.zero_grad()
    model[0](one).backward()
    theta.data.grad += 1  # as a reduction over processes writes to what this one did not use
    model[1](one).backward()
    assert cvt.grad(theta).data.tolist() == [2, 2, 2, 2, 1, 1]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_with_a_penalty(reentrant):
    from torch.utils.checkpoint import checkpoint

    model, plain = network(), network()
    theta = cvt.bind(model)
    output = checkpoint(model, X.clone().requires_grad_(), use_reentrant=reentrant)
    (output.sum() + theta.data.sum()).backward()
    plain(X).sum().backward()
    close(theta.data.grad, 1 + nn.utils.parameters_to_vector(p.grad for p in plain.parameters()))


def test_a_gradient_that_would_lack_the_models_part_is_refused():
    model = network()
    theta = cvt.bind(model)
    loss, prior = model[0](X).sum(), theta.data.sum()
    with pytest.raises(RuntimeError, match="not in the model's graph"):
        torch.autograd.grad(loss + prior, theta.data, retain_graph=True)
    with pytest.raises(RuntimeError, match="not in the model's graph"):
        (loss + prior).backward(inputs=[theta.data], retain_graph=True)
    edge = torch.autograd.graph.get_gradient_edge(theta.data)
    for inputs in (iter([theta.data]), (p for p in [theta.data]), [edge]):
        with pytest.raises(RuntimeError, match="not in the model's graph"):
            (loss + prior).backward(inputs=inputs, retain_graph=True)
    assert (torch.autograd.grad(prior, theta.data)[0] == 1).all()
    assert torch.autograd.grad(cvt.call(model, theta, X).sum(), theta.data)[0][-1] == 8
    assert theta.data.grad is None


def test_a_fit_through_to_module_is_refused():
    model = nn.Linear(3, 1).double()

    def objective(p, run):
        cvt.to_module(p, model)
        return (run(p) - 1).square().mean() + 1e-3 * p.data.square().sum()

    start = cvt.from_module(model)
    with pytest.raises(TypeError, match="to_module copies"):
        cv.minimize(objective, start, (lambda p: model(X.double()),))
    assert cv.minimize(objective, start, (lambda p: cvt.call(model, p, X.double()),)).fun < 1e-2


FITS = {
    "minimize": lambda f, x: cv.minimize(lambda p: f(p).square().sum(), x),
    "Powell": lambda f, x: cv.minimize(lambda p: f(p).square().sum(), x, method="Powell"),
    "least_squares": cv.least_squares,
    "differences": lambda f, x: cv.least_squares(f, x, jac="2-point"),
    "root": lambda f, x: cv.root(lambda p: f(p)[:2], x),
    "evolution": lambda f, x: cv.differential_evolution(lambda p: f(p).sum(), [(-9, 9)] * 2, x0=x),
    "jacobian": cv.jacobian,
    "hessian": lambda f, x: cv.hessian(lambda p: f(p).square().sum(), x),
}


STARTS = {
    "bound": cvt.bind,
    "copied": lambda model: cvt.from_module(model) + 1,
    "nested": lambda model: cvt.parameters(net=model),
}


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("name", FITS)
def test_a_fit_cannot_ignore_the_model(name, start):
    model, x = nn.Linear(1, 1).double(), X[:, :1].double()
    theta = STARTS[start](model)
    for run in (model, torch.no_grad()(model), lambda x: x @ model.weight):
        with pytest.raises(TypeError, match="weight', so the model would be ignored"):
            FITS[name](lambda p, run=run: run(x)[:, 0] + p.data.square().sum(), theta)


def test_a_model_may_stay_constant_in_a_fit():
    model, x = nn.Linear(1, 1).double(), X[:, :1].double()
    start, y = cvt.parameters(net=model, k=0), model(x).detach() + 2 * x**2
    fit = cv.least_squares(lambda p: model(x) + p.k * x**2 - y, start, fixed="net")
    assert fit.x.k.item() == pytest.approx(2)
    slopes = cv.jacobian(lambda p: (cvt.call(model, p.net, x) - model(x)).sum(), start)
    assert slopes.net.bias.item() == len(x)


def test_another_thread_may_run_the_model_during_a_fit():
    model, runs = nn.Linear(3, 1), []

    def objective(p):
        runs.append(pool.submit(torch.no_grad()(model), X).result())
        return (cvt.call(model, p, X) - 1).square().sum()

    with ThreadPoolExecutor(1) as pool:
        assert cv.minimize(objective, cvt.bind(model)).fun < 1e-6
    close(runs[-1], runs[0])


def test_fits_from_a_bound_vector_that_do_reach_the_model():
    model, x = nn.Sequential(nn.Linear(1, 1)).double(), X[:, :1].double()
    theta, y = cvt.bind(model), 2 * x + 1 + 1e-6 * x.sin()

    def written(p):
        cvt.to_module(p, model)
        return (model(x) - y)[:, 0]

    for fit in (
        cv.least_squares(lambda p: (cvt.call(model, p, x) - y)[:, 0], theta),
        cv.least_squares(written, theta, jac="2-point"),
    ):
        assert fit.x.data.tolist() == pytest.approx([2, 1], abs=1e-4)
    with pytest.raises(TypeError, match="the model would be ignored"):
        cv.jacobian(lambda p: model[0](x).sum() + p.data.sum(), theta)


def test_a_vector_is_no_list_of_parameters():
    p = cvt.parameters(net=nn.Sequential(nn.Linear(3, 1)), head=nn.Linear(1, 1))
    loss = 10 * p.data.sum()
    loss.backward()
    for attempt in (
        lambda: nn.utils.clip_grad_norm_(p, 1.0),
        lambda: nn.utils.clip_grad_norm_(p.net, 1.0),
        lambda: nn.utils.clip_grad_value_(p.head, 1.0),
        lambda: torch.optim.SGD(p, lr=1),
        lambda: p.data.sum().backward(inputs=p),
    ):
        with pytest.raises(TypeError, match=r"\[p.data\]"):
            attempt()
    nn.utils.clip_grad_norm_([p.data], 1.0)
    assert cvt.grad(p).data.norm().item() == pytest.approx(1)
    assert len([*p]) == 6


def test_a_gradient_for_a_groups_data_lacks_none_of_its_leaves():
    p = cvt.parameters(k=1, net={"w": [2, 3], "b": 4}, rows=[{"a": 5}, {"a": 6}])
    for group, other in [
        (p.net, lambda: p.net.w.sum()),
        (p.net, lambda: p.net.data.sum()),
        (p.rows, lambda: p.rows[1].a),
        (p.rows, lambda: p.rows.a.sum()),
    ]:
        data = cv.getdata(group)
        with pytest.raises(RuntimeError, match="would lack the other reads"):
            torch.autograd.grad(data.square().sum() + other(), data)
    data = p.net.data
    data.retain_grad()
    with pytest.raises(RuntimeError, match="'net' would lack"):
        (data.sum() + p.net.b).backward()

    data = p.net.data
    inner = cv.ComponentVector(data, p.net.axis)
    assert torch.autograd.grad(inner.b * (p.k + p.rows[0].a), data)[0].tolist() == [0, 0, 6]
    (p.net.data.sum() + p.net.b).backward()
    assert cvt.grad(p.net).data.tolist() == [1, 1, 2]
    close(pickle.loads(pickle.dumps(data)), data)


def test_a_frozen_copy_of_a_bound_model_runs():
    model = network()
    cvt.bind(model)
    close(copy.deepcopy(model).requires_grad_(False)(X), model(X))


def test_a_sharded_model_is_refused(python, tmp_path, loopback):
    code = f"""
        import torch, componentvec.torch as cvt
        from torch.distributed.fsdp import fully_shard
        torch.distributed.init_process_group("gloo", "file://{tmp_path}/s", rank=0, world_size=1)
        mesh = torch.distributed.init_device_mesh("cpu", (1,))
        fully_shard(model := torch.nn.Linear(2, 2), mesh=mesh)
        for function in (cvt.bind, cvt.from_module):
            try:
                function(model)
            except TypeError as error:
                print(error)
    """
    assert python(code).count("'weight' is a DTensor") == 2


def test_a_tensors_methods_point_the_way():
    theta = cvt.from_module(network())
    for name, advice in {"detach": "torch.detach", "grad": "torch.grad", "clone": "x.copy",
                         "norm": "x.data.norm"}.items():  # fmt: skip
        with pytest.raises(AttributeError, match=advice):
            getattr(theta, name)


def test_a_last_layer_laplace_approximation():
    model = network()
    head = cvt.from_module(model[3])
    used = []
    model[0].register_forward_pre_hook(lambda module, _: used.append(module.weight))
    curvature = cv.hessian(lambda p: cvt.call(model, {"3": p}, X).square().sum() / 2, head)
    features = nn.functional.pad(model[:3](X), (0, 1), value=1)
    close(curvature.data, features.T @ features)
    assert all(weight is model[0].weight for weight in used)
    close(cvt.call(model, {"3.weight": torch.zeros(1, 3)}, X), model[3].bias.expand(8, 1))
    with pytest.raises(KeyError, match="'0.gain'"):
        cvt.call(model, {"0": {"gain": X}}, X)


def test_an_average_of_two_checkpoints():
    models = [network(seed, nn.BatchNorm1d) for seed in range(3)]
    for model in models:
        model[0].requires_grad_(False)
        model(X)
    first, second = (cvt.from_module(model, frozen=True, buffers=True) for model in models[:2])
    assert COUNT not in first
    soup, (a, b) = (first + second) / 2, (model.state_dict() for model in models[:2])
    before = soup.copy()
    cvt.call(models[2], soup, X).sum().backward()  # in training mode
    close(soup.data, before.data)
    output = cvt.call(models[2].eval(), soup, X)
    cvt.to_module(soup, models[2])
    close(models[2].state_dict(), {k: (a[k] + b[k]) / 2 for k in a} | {COUNT: torch.tensor(2)})
    close(output, models[2](X))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_no_bound_parameter_claims_an_alignment_that_it_lacks(dtype, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    model = nn.Sequential(nn.Linear(8, 3), nn.Linear(3, 1), nn.Linear(1, 1)).to(dtype)
    theta = cvt.bind(model)
    for net in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        for p in net.parameters():
            assert p.data_ptr() % 16 == p.storage_offset() * p.element_size() % 16
        safetensors.save_model(net, tmp_path / "whole")
        safetensors.save_model(net[1], tmp_path / "part")
        close(safetensors.load_file(tmp_path / "whole"), theta.to_dict(flat=True))
    model.state_dict()["1.weight"].fill_(5)
    assert (theta["1.weight"] == 5).all()
    cvt.unbind(model)
    assert b"componentvec" not in pickle.dumps(model)


@pytest.mark.filterwarnings("ignore:RNN module weights are not part of single")
@pytest.mark.parametrize("how", ["bind", "call"])
def test_an_rnn_whose_weights_are_moved_still_trains(tensors, how, monkeypatch):
    def flatten_parameters(self):  # as under cuDNN
        for weight in self._flat_weights:
            weight.data = weight.detach().clone()

    class Net(nn.LSTM):
        def forward(self, inputs):
            self.flatten_parameters()
            return super().forward(inputs)[0].square().sum()

    if tensors.device == "cpu":
        monkeypatch.setattr(nn.RNNBase, "flatten_parameters", flatten_parameters)
    model, inputs = Net(3, 2).to(tensors.device), X.to(tensors.device)
    plain = copy.deepcopy(model)
    theta = cvt.bind(model) if how == "bind" else cvt.from_module(model)
    run = model if how == "bind" else lambda inputs: cvt.call(model, theta, inputs)
    for net, trained in ((run, [theta.data]), (plain, plain.parameters())):
        optimizer = torch.optim.Adam(trained, lr=0.1, fused=True)
        for _ in range(3):
            optimizer.zero_grad()
            net(inputs).backward()
            optimizer.step()
    close(theta.data, cvt.from_module(plain).data)
