import copy
import pickle

import pytest

import componentvec as cv
from componentvec import Axis, ComponentMatrix, ComponentVector

torch = pytest.importorskip("torch")
import componentvec.torch as cvt  # noqa: E402

AX = Axis(k=(), layer={"W": (2, 3), "b": 2})


def leaf_vector(lib, axis=AX):
    return ComponentVector(lib.array(range(1, axis.size + 1)).requires_grad_(), axis)


def graph(tensor):
    nodes, stack = set(), [tensor.grad_fn]
    while stack:
        if (node := stack.pop()) is not None and node not in nodes:
            nodes.add(node)
            stack += [following for following, _ in node.next_functions]
    return [node.name() for node in nodes]


def test_gradients_through_packing_views_reshapes_and_cat(tensors):
    def loss(k, W, b, c):
        joined = torch.cat([W.reshape(6), b.reshape(2), b.reshape(b.shape), c])
        return k * (joined**3).sum() + (W.reshape(3, 2) @ b).sum()

    k, W, b, c = (
        tensors.array(v).requires_grad_() for v in (2, [[1, 2], [3, 4], [5, 6]], [7, 8], 9)
    )
    expected = torch.autograd.grad(loss(k, W.T, b, torch.stack([c, c * 0 + 1])), [k, W, b, c])
    x = ComponentVector(k=k, g={"W": W.T, "b": b, "n": 5}, c=[c, 1])
    ways = [
        x,
        cv.pack(x.to_dict(), x.axis),
        cv.pack(x, out=cv.zeros_like(x)),
        cv.replace(x, k=k),
        x.copy(),
    ]
    for y in ways:
        found = torch.autograd.grad(loss(y.k, y.g.W, y.g.b, y.c), [k, W, b, c], retain_graph=True)
        torch.testing.assert_close(found, expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # PyTorch's own use of TorchScript
def test_a_tangent_follows_a_leaf_into_out(tensors):
    forward, ones = torch.autograd.forward_ad, tensors.array([1, 1])
    out = tensors.vector(a=[0, 0], b=[0, 0])
    with forward.dual_level():
        cv.pack({"a": forward.make_dual(ones, 3 * ones), "b": ones}, out=out)
        tensors.check(forward.unpack_dual(out.data).tangent, [3, 3, 0, 0])


@pytest.mark.parametrize(("count", "splits"), [(100, 1), (300, 2)])
def test_backward_is_one_pass_for_any_number_of_leaves(tensors, count, splits):
    x = leaf_vector(tensors, Axis(k=(), items=[{"W": (1, 2), "s": ()}] * count))
    loss = x.k + sum(item.W.sum() + item.s for item in x.items)
    names = graph(loss)
    assert sum("Split" in name for name in names) == splits
    assert not any("Slice" in name or "Select" in name for name in names)
    loss.backward()
    assert x.data.grad.eq(1).all()


def test_long_lists_inside_long_lists_and_empty_leaves(tensors):
    x = leaf_vector(tensors, Axis(none=0, grid=[[{"e": 0, "m": ()}] * 300] * 300, k=()))
    (x.grid[299][298].m + x.grid[0][0].m + x.none.sum() + x.grid[1][1].e.sum() + x.k).backward()
    assert x.data.grad.nonzero().ravel().tolist() == [0, 89_998, 90_000]


def test_views_follow_steps_grad_modes_and_new_storage(tensors):
    x = leaf_vector(tensors)
    with torch.no_grad():
        layer = x.layer
        assert not layer.W.grad_fn
    optimizer = torch.optim.SGD([x.data], lr=0.25)
    for _ in range(2):
        optimizer.zero_grad()
        (layer.b**2).sum().backward()
        (layer * 0).data.sum().backward()
        optimizer.step()
    tensors.check(layer.b, [2, 2.25])
    x.data.data = torch.zeros_like(x.data)
    tensors.check(layer.b, [0, 0])


def test_requiring_grad_later(tensors):
    x = tensors.vector(g={"v": [1, 2]})
    g = x.g
    assert not g.v.requires_grad
    x.data.requires_grad_()
    g.v.sum().backward()
    tensors.check(x.data.grad, [1, 1])


def test_assignment_is_differentiable(tensors):
    source = tensors.array([1, 2]).requires_grad_()
    x = cv.zeros(AX, dtype="float64", **tensors.options)
    layer = x.layer
    layer.b = 3 * source
    x.k = layer.b.sum()
    x.update({"layer.W": x.k})
    (x.layer.W.sum() + x.k).backward()
    tensors.check(source.grad, [21, 21])


def test_writing_to_a_leaf_that_requires_grad(tensors):
    x = leaf_vector(tensors)
    _ = x.layer.b
    x.layer.b = 0
    assert x.data.is_leaf
    with pytest.raises(ValueError, match="'k'.*autograd leaf"):
        x.update({"layer.b": 1, "k": 2 * x.k})
    tensors.check(x.layer.b, [0, 0])


def test_copies_of_a_vector_in_a_graph(tensors):
    x = leaf_vector(tensors) * 2
    for twin in (copy.deepcopy(x.layer), pickle.loads(pickle.dumps(x.layer))):
        twin.b.sum().backward()
        tensors.check(twin.data.grad[-3:], [0, 1, 1])


def test_torch_func(tensors):
    def energy(data):
        x = ComponentVector(data, AX)
        y = cv.replace(2 * x, k=x.k)
        return y.k * (x.layer.W**2).sum() + cv.pack({"b": x.layer.b, "c": 1}).b.prod()

    def by_hand(data):
        return data[0] * (data[1:7] ** 2).sum() + data[7:].prod()

    func, data = torch.func, tensors.array(range(9))
    population = torch.stack([data, -data])
    for transform, given in [
        (func.grad, data), (func.vmap, population), (lambda f: func.vmap(func.grad(f)), population),
        (lambda f: func.jacrev(func.grad(f)), data),
    ]:  # fmt: skip
        torch.testing.assert_close(transform(energy)(given), transform(by_hand)(given))
    H = ComponentMatrix(func.jacrev(func.grad(energy))(data), AX, AX)
    tensors.check(H["k", "layer.W"], [[2, 4, 6], [8, 10, 12]])


def test_every_listed_function_keeps_names():
    from componentvec._backends.torch.functions import POINTWISE

    x = ComponentVector(a=torch.tensor([0.25, 0.5]))
    homes = (torch, torch.special, torch.nn.functional)
    integers = x.to(dtype="int64") + 1
    special = {
        "imag": [x * 1j],
        "randint_like": [x, 3],
        "full_like": [x, 3],
        "clamp": [x, x],
        "clip": [x, x],
    }
    for name in POINTWISE:
        function = next(getattr(home, name) for home in homes if hasattr(home, name))
        operand = integers if name.startswith("bitwise") else x
        for arguments in [special[name]] if name in special else [[operand] * n for n in (1, 2, 3)]:
            try:
                function(*[getattr(a, "data", a) for a in arguments])
            except TypeError:
                continue
            result = function(*arguments)
            assert (result[0] if name == "frexp" else result).axis == x.axis, name
            break
        else:
            pytest.fail(f"no way to call {name}")


def test_numpy_and_torch_share_memory():
    x = ComponentVector(v=[1, 2])
    x.to(backend="torch").to(backend="numpy").v = 5
    assert x.v.tolist() == [5, 5]
    assert torch.from_dlpack(x).data_ptr() == x.data.ctypes.data


def test_the_meta_device_needs_no_trip_to_the_host():
    W = torch.ones(2, 3, device="meta", requires_grad=True)
    counts = torch.ones(2, dtype=torch.int64, device="meta")
    x = ComponentVector(layer={"W": W.T, "b": [1, 2]}, k=3, n=counts, items=[{"m": 1}] * 2)
    y = cv.replace(torch.tanh(2 * x + x), {"layer.b": 0, "items.m": [1, 2]})
    y.k = x.k
    z = cv.pack(y.to_dict(), out=cv.zeros_like(y)) + cv.full(
        x.axis, 1, {"k": 2}, backend="torch", device="meta"
    )
    (torch.stack([z, z]).layer.W.sum() + z[["k"]].k).backward()
    assert (z.device.type, W.grad.shape) == ("meta", (2, 3))
    assert "meta" in repr(z)
    for attempt in (lambda: x + torch.ones(()), lambda: x.update(k=torch.ones(()))):
        with pytest.raises(TypeError, match="(?=.*meta)(?=.*cpu)"):
            attempt()
    with pytest.raises(TypeError, match="'a' is torch on meta but 'b' is torch on cpu"):
        ComponentVector(a=W, b=torch.ones(1))


def read_in_grad_under_no_grad(x):
    with torch.no_grad():
        torch.func.grad(lambda s: (s * x.layer.b).sum())(x.data.new_ones(()))


def read_in_export(x):
    class Reads(torch.nn.Module):
        def forward(self, s):
            return s * x.layer.b

    torch.export.export(Reads(), (x.data.new_ones(()),), strict=False)


def read_in_make_fx(x):
    from torch.fx.experimental.proxy_tensor import make_fx

    make_fx(lambda s: s * x.layer.b)(x.data.new_ones(()))


def read_in_fake_mode(x):
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        _ = x.layer.b


def read_in_inference_mode(x):
    with torch.inference_mode(), torch.enable_grad():
        _ = x.layer.b


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "first",
    [
        read_in_grad_under_no_grad,
        read_in_export,
        read_in_make_fx,
        read_in_fake_mode,
        read_in_inference_mode,
        lambda x: torch.func.vmap(lambda s: s * x.layer.b)(x.data.new_ones(3)),
        lambda x: x.layer.b.register_hook(lambda gradient: 0 * gradient),
        lambda x: x.layer.b.retain_grad(),
        lambda x: setattr(x.layer.b, "data", x.data.new_zeros(2)),
    ],
)
def test_a_read_leaves_nothing_behind(tensors, first):
    x = leaf_vector(tensors)
    first(x)
    assert type(x.layer.b) is torch.Tensor
    (x.k + (x.layer.b**2).sum()).backward()
    tensors.check(x.data.grad, [1, *[0] * 6, 16, 18])


def test_backward_is_one_pass_for_repeated_reads_and_inside_vmap(tensors):
    x = leaf_vector(tensors)
    inside = torch.func.vmap(lambda s: s * x.k + x.layer.b.sum())(x.data.new_ones(3))
    names = graph(inside.sum() + x.k + x.k)
    assert [name for name in names if "Split" in name or "Slice" in name] == [
        "SplitWithSizesBackward0"
    ]


def test_a_leaf_that_requires_grad_takes_a_mapping_in_every_spelling(tensors):
    x = leaf_vector(tensors, Axis(weight=2, bias=()))
    x.data = {"weight": 1.0, "bias": 2.0}
    tensors.check(x, [1, 1, 2])
    x[:] = {"weight": 3.0, "bias": 4.0}
    x[["bias"]] = 5.0
    x[["weight"]] = {"weight": [6, 7]}
    tensors.check(x, [6, 7, 5])
    assert x.data.is_leaf


def test_a_hook_serves_one_read_and_a_gradient_can_be_asked_of_a_name(tensors):
    x, seen = leaf_vector(tensors), []
    for _ in range(3):
        b = x.layer.b
        b.register_hook(seen.append)
        b.sum().backward()
    assert len(seen) == 3
    tensors.check(torch.autograd.grad((x.layer.b**2).sum(), x.layer.b)[0], [16, 18])


@pytest.mark.parametrize("clip", ["clip_grad_norm_", "clip_grad_value_"])
def test_clipping_a_vector_of_gradients_raises(clip):
    p = cvt.parameters(net=[{"w": [1.0, 1.0]}], k=1.0)
    (p.net[0].w @ torch.tensor([3.0, 4.0])).backward()
    for gradient in (cvt.grad(p), cvt.grad(p.net)):
        with pytest.raises(TypeError, match="scale its gradient"):
            getattr(torch.nn.utils, clip)(gradient, 1.0)
    assert torch.nn.utils.get_total_norm([cvt.grad(p).data]) == 5
    g = cv.getdata(cvt.grad(p.net))
    g /= (g.norm() / 2.5).clamp(min=1)
    assert cvt.grad(p).data.tolist() == [1.5, 2, 0]


def test_writes_survive_functionalize():
    def work(data):
        x = cv.ComponentVector(data.clone(), cv.Axis(v=2, k=()))
        x.data = data**2
        x.v = 3 * x.v
        return x.data

    assert torch.func.functionalize(work)(torch.tensor([1.0, 2, 3])).tolist() == [3, 12, 9]


def test_pytorchs_functions_say_how_to_see_a_list_as_a_vector():
    items = cv.ComponentVector(items=[{"w": torch.ones(2)}]).items
    for work in (torch.exp, torch.zeros_like, lambda x: torch.stack([x, x])):
        with pytest.raises(TypeError, match="sees a ComponentList x as a vector"):
            work(items)
