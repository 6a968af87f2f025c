"""Stored objects keep loading, and new pickles name nothing private."""

import copy
import io
import pickle
import pickletools
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy
import stored_samples as samples

import componentvec as cv
from componentvec import Axis, ComponentList, ComponentVector
from componentvec._legacy import MOVED

DATA = Path(samples.__file__).parent / "data"
RELEASES = ["c707419", "89b2434", "1f97615"]


def names_in(stored):
    texts = [text for _, text, _ in pickletools.genops(stored) if isinstance(text, str)]
    return [text for text in texts if text.startswith("componentvec")]


def loader(release):
    def load(name):
        for library in {"torch", "jax", "numba"} & set(name.split("-")):
            pytest.importorskip(library)
        if release == "today":
            if "CyRK" in name:
                pytest.importorskip("CyRK")
            makers = samples.SAMPLES | samples.ADDITIONS | samples.LATER_ADDITIONS
            stored = pickle.dumps(makers[name]())
        elif name == "minimum" and np.lib.NumpyVersion(scipy.__version__) >= "1.18.0":
            pytest.skip("this SciPy cannot load the linear operators that earlier ones stored")
        else:
            stored = (DATA / release / f"{name}.pickle").read_bytes()
        again = pickle.dumps(pickle.loads(stored))
        assert not [name for name in names_in(again) if "._" in name]
        return pickle.loads(again)

    return load


@pytest.fixture(params=[*RELEASES, "today"])
def load(request):
    return loader(request.param)


@pytest.fixture(params=[*RELEASES[1:], "today"])
def addition(request):
    return loader(request.param)


@pytest.fixture(params=[*RELEASES[2:], "today"])
def later(request):
    return loader(request.param)


@pytest.mark.parametrize("name", ["solution", "solution-torch", "solution-jax"])
def test_a_dense_solution(load, name):
    sol = load(name)
    assert type(sol) is type(samples.solution())
    assert type(sol(0.5).data) is type(sol.u.data)
    assert (sol(0.5).axis, sol(0.5).dtype) == (samples.AXIS, sol.u.dtype)
    np.testing.assert_allclose(sol([0.5]).g.v, np.exp(-0.5) * np.array([[1, 2]]), rtol=1e-4)


def test_a_fit(load):
    fit, fresh = load("fit"), samples.SAMPLES["fit"]()
    assert type(fit) is type(fresh)
    assert "rate" in repr(fit)
    np.testing.assert_allclose([fit.x, fit.stderr], [fresh.x, fresh.stderr], rtol=1e-4)
    assert fit.cov["rate", "rate"] == pytest.approx(fit.stderr.rate**2)


def test_a_minimum(load):
    minimum = load("minimum")
    np.testing.assert_allclose(minimum.x, samples.SAMPLES["fit"]().x, rtol=1e-4)
    assert "rate" in repr(minimum)
    assert minimum.hess_inv.todense().shape == (3, 3)


def test_a_flat_function_keeps_the_order_of_its_first_call(load):
    assert load("function")([-1.0, 2, 3]).tolist() == [5, -1]


@pytest.mark.parametrize("name", ["rhs", "rhs-in-place", "rhs-numba"])
def test_a_right_hand_side(load, name):
    if name == "rhs-numba" and sys.version_info[:2] != (3, 11):
        pytest.skip("Numba stores bytecode, which belongs to one version of Python")
    assert load(name)(0.0, np.array([1.0, 2, 3])).tolist() == [1, -2, -3]


def test_a_struct(load):
    scene = load("struct")
    assert (type(scene), type(scene.others[0])) == (samples.Scene, samples.Point)
    assert scene.data.tolist() == [1, 2, 3, 4]


def by_value(path):
    pytest.importorskip("cloudpickle")
    return pickle.loads((DATA / path).read_bytes())


@pytest.mark.parametrize("release", RELEASES[:2])
def test_a_struct_whose_class_was_stored_too(release):
    x = by_value(f"{release}/struct-by-value.pickle")
    assert (x + type(x)(a=5)).to_dict() == {"a": 6, "b": 4}


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the sample holds bytecode of 3.11")
def test_a_subclass_that_was_stored_too():
    assert (2 * by_value("89b2434/subclass-by-value.pickle")).total() == 6


def test_a_bound_model(load):
    model, torch = load("model-torch"), pytest.importorskip("torch")
    with pytest.raises(RuntimeError, match="copy of a bound"):
        model(torch.ones(2))
    assert cv.torch.bind(model).data.tolist() == [1, 2, 3]
    assert model(torch.ones(2)).item() == 6


@pytest.mark.parametrize("name", ["public-names", "public-names-torch"])
def test_public_functions_and_classes(load, name):
    stored = load(name)
    stored.pop("accelerated", None)  # a value, which was true where the sample was made
    assert stored == {key: getattr(cv.torch if "torch" in name else cv, key) for key in stored}


def test_torch_loads_containers_under_their_public_names():
    torch = pytest.importorskip("torch")
    x = samples.SAMPLES["struct"]().to(backend="torch")
    file = io.BytesIO()
    torch.save([x, x.others, torch.outer(x, x)], file)
    allowed = [ComponentVector, ComponentList, cv.ComponentMatrix, Axis]
    with torch.serialization.safe_globals([*allowed, samples.Scene, samples.Point]):
        y, items, matrix = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert (type(y.centre), items.y.tolist(), matrix.rows) == (samples.Point, [4], x.axis)


def test_a_struct_from_a_script_leaves_the_globals_behind(python):
    pytest.importorskip("cloudpickle")
    python("""
        from __future__ import annotations
        import cloudpickle, threading, componentvec as cv
        lock = threading.Lock()  # it cannot be pickled
        class Outer(cv.Struct):
            inner: Inner
            other: OnlyForTypeCheckers = 3
        class Inner(cv.Struct):
            k: float = 2
        open("class.pickle", "wb").write(cloudpickle.dumps(Outer))
    """)
    code = "import pickle; print(pickle.load(open('class.pickle', 'rb'))(inner={}).data)"
    assert python(code).strip() == "[2. 3.]"


@pytest.mark.parametrize("order", [1, -1])
def test_a_deep_copy_keeps_a_vector_over_its_array(mutable, order):
    x = mutable.vector(k=1, g={"v": [2, 3]})
    data, y, z = copy.deepcopy([x.data, x, ComponentVector(x.data, x.axis)][::order])[::order]
    assert y.data is z.data is data is not x.data


def test_a_deep_copy_keeps_a_module_and_its_vector_together():
    torch = pytest.importorskip("torch")
    model = torch.nn.Module()
    model.flat = torch.nn.Parameter(torch.ones(3))
    model.theta = ComponentVector(model.flat, Axis(k=(), g={"v": 2}))
    model.part = model.theta.g
    for theta, twin in (
        copy.deepcopy((model.theta, model)),
        copy.deepcopy((model, model.theta))[::-1],
    ):
        assert theta.data is twin.flat is not model.flat
        (theta.k + 2 * twin.part.v.sum()).backward()
        assert twin.flat.grad.tolist() == [1, 2, 2]


def test_a_space_profile_and_solution_with_jumps(addition):
    (fit, found), (fresh, expected) = addition("profile"), samples.profile()
    assert fit.space.labels() == ["height", "rate"]
    np.testing.assert_allclose(fit.space.decode(fresh.space.encode(fresh.x)), fresh.x)
    for profile in (found, cv.profile(samples.residual, fit, "rate")):
        assert profile.upper.rate == pytest.approx(expected.upper.rate)
    assert addition("solution-CyRK")([0.5, 1]).k == pytest.approx([1.5, 7])


def test_a_model_with_parameters_at_odd_offsets(addition):
    model = addition("misaligned-torch")
    assert [tensor.item() for tensor in model.state_dict().values()] == [2] * 4
    assert cv.torch.bind(model).data.tolist() == [2] * 4


def test_solutions_with_events_and_from_odeint(addition):
    sol = addition("solution-events")
    assert sol.t_events[0] == pytest.approx([np.log(2)])
    assert sol.u_events[0].k == pytest.approx([1 + np.log(2)])
    assert sol([0.5, 1]).k == pytest.approx([1.5, 7])
    assert addition("solution-odeint").u.k == pytest.approx(1 + samples.TIMES)


def test_a_likelihood_can_be_profiled_again(addition):
    found, stored = addition("likelihood")
    assert found.stderr.data == pytest.approx([1, 2], rel=1e-4)
    for profile in (stored, cv.profile(samples.parabola, found)):
        assert profile.upper.data == pytest.approx([1 + 1.96, 2 + 2 * 1.96], rel=1e-4)


def test_the_other_results(addition):
    assert np.isinf(addition("undetermined").stderr.data).tolist() == [True, True, False]
    assert addition("root").x.data == pytest.approx([2, 4])
    assert addition("evolution").x.data == pytest.approx([1, 2], abs=1e-4)


@pytest.mark.parametrize("name", ["containers", "containers-torch", "containers-jax"])
def test_containers(addition, name):
    x, items, batch, matrix, axis = addition(name)
    assert x.axis == batch.axis == matrix.rows == axis
    assert type(x.data) is type(cv.getdata(items)) is type(matrix.data)
    assert (items.m.tolist(), batch.k.tolist()) == ([2, 3], [1, 2])
    assert matrix["items.0.m", "items.1.m"] == 6


@pytest.mark.parametrize("name", ["space", "space-torch"])
def test_a_space(addition, name):
    space = addition(name)
    assert space.decode([1.0, 0]).to_dict() == {"height": 2, "rate": 1, "floor": 0}
    assert space.bounds[1].tolist() == [4.5, np.inf]


@pytest.mark.parametrize("name", ["ensemble", "ensemble-torch"])
def test_an_ensemble(later, name):
    found = later(name)
    assert (type(found), found.success.tolist()) == (cv.Ensemble, [True, True, False])
    assert found.t.tolist() == [0.25, 1]
    np.testing.assert_allclose(found.u.x, [[0.8, 0.5], [1, 1], [2, np.nan]], rtol=1e-4)


def test_a_failed_solution(later):
    sol = later("solution-failed")
    assert not sol.success
    assert sol(0.25).x == pytest.approx(2, rel=1e-4)


def test_a_fit_keeps_its_undetermined_directions(later):
    """The product has the error of a line's slope, though each factor has none."""
    _, error = cv.propagate(lambda p: {"product": p.a * p.b, "a": p.a}, later("undetermined"))
    _, cov = np.polyfit(samples.TIMES, np.cos(9 * samples.TIMES) / 10, 1, cov=True)
    assert error.product == pytest.approx(np.sqrt(cov[0, 0]), rel=0.1)
    assert np.isinf(error.a)


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_files_of_the_second_release(suffix):
    if suffix == "safetensors":
        pytest.importorskip("safetensors")
    x = cv.load(DATA / f"89b2434/vector.{suffix}")
    assert (x.data.tolist(), x.items.m.tolist()) == ([1, 2, 3, 4, 5], [4, 5])


def test_no_stand_in_hides_a_real_module():
    package = Path(cv.__file__).parent
    paths = [package.joinpath(*old.split(".")) for old in MOVED]
    assert [p.name for p in paths if any(p.glob("*.py")) or p.with_suffix(".py").exists()] == [
        "_axis"
    ]


@pytest.mark.parametrize(
    "name", ["_solvers.ivp solve_ivp", "_files.reading load", "_vector.struct Field"]
)
def test_an_old_name_may_be_the_first_thing_imported(python, name):
    stored = "ccomponentvec.{}\n{}\n.".format(*name.split()).encode()
    assert (
        python(f"import pickle; print(pickle.loads({stored}).__name__)").split() == name.split()[1:]
    )


def test_the_cupy_back_end_is_where_the_first_release_had_it(stand_in):
    assert pickle.loads(b"ccomponentvec._backends.cupy\nBACKEND\n.").name == "cupy"


def test_a_struct_stored_with_its_class_names_nothing_private():
    class Local(cv.Struct):
        a: float

    assert set(names_in(pytest.importorskip("cloudpickle").dumps(Local(a=1)))) == {"componentvec"}
