"""What an operation does depends neither on its spelling nor on what came before."""

import functools
import weakref
from contextlib import nullcontext

import numpy as np
import pytest

import componentvec as cv
from componentvec import Axis, ComponentVector

SPELLINGS = {
    "dot": lambda x, v: setattr(x.g, "k", v),
    "path": lambda x, v: x.__setitem__("g.k", v),
    "group": lambda x, v: setattr(x, "g", {"k": v, "v": x.g.v * 1}),
    "update": lambda x, v: x.update({"g.k": v}),
    "position": lambda x, v: x.__setitem__(0, v),
    "selection": lambda x, v: x.__setitem__(["g.k"], v),
    "out": lambda x, v: cv.pack({"g": {"k": v, "v": x.g.v * 1}}, out=x),
    "pack": lambda x, v: x.update(cv.pack({"g": {"k": v, "v": x.g.v}}, x.axis)),
    "constructor": lambda x, v: x.update(ComponentVector(g={"k": v, "v": x.g.v})),
    "list": lambda x, v: x.update(g={"k": ComponentVector(a=[v] * 20, v=x.g.v).a[0]}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    ("dtype", "largest", "beyond"),
    [
        ("float32", 3.4028235e38, 1e40),
        ("float32", -3.4028235e38, np.float64(-1e40)),
        ("float16", 65519.0, 70000),
        ("complex64", 3e38 + 3e38j, 1e40j),
        ("float64", 10**308, 10**309),
        ("int8", -128, np.int64(128)),
        ("uint8", 255, -1),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_number_out_of_range_is_refused_in_every_spelling(
    mutable, spelling, dtype, largest, beyond
):
    with mutable.array(0).device if mutable.name == "cupy" else nullcontext():
        x = mutable.vector({"g": {"k": 0, "v": [1, 2]}}, dtype)
        for _ in range(2):
            SPELLINGS[spelling](x, largest)
            with pytest.raises(ValueError, match="out of the range"):
                SPELLINGS[spelling](x, beyond)
            assert mutable.host(x).tolist() == np.array([largest, 1, 2], dtype).tolist()


def test_freezing_the_buffer_stops_every_write():
    x = ComponentVector(k=0, W=np.ones((2, 2)), g={"v": [1, 2]})
    group, _ = x.g, (x.W, x.g.v)
    x.k, x.W, x.g.v = 1.0, np.ones((2, 2)), 1.0
    x.data.flags.writeable = False
    for owner, name in [(x, "k"), (x, "W"), (x.g, "v"), (group, "v"), (x, "g")]:
        with pytest.raises(ValueError, match="read-only"):
            setattr(owner, name, 2.0)
    assert not x.W.flags.writeable
    x.data.flags.writeable = True
    x.W[0] = 3
    assert x.data.tolist() == [1, 3, 3, 1, 1, 1, 1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "change",
    [
        lambda w: setattr(w, "shape", (4,)),
        lambda w: setattr(w, "dtype", np.int64),
        lambda w: setattr(w, "strides", (8, 16)),
        lambda w: w.setflags(write=False),
        lambda w: w.__setstate__(np.zeros((2, 2)).__reduce__()[2]),
    ],
)
def test_changing_one_view_leaves_the_next_alone(change):
    x = ComponentVector(W=[[1, 2], [3, 4]])
    change(x.W)
    assert (x.W.tolist(), x.W.flags.writeable) == ([[1, 2], [3, 4]], True)


def test_each_read_is_an_object_of_its_own():
    x = ComponentVector(W=[1, 2], g={"k": 3})
    assert x.W is not x.W
    assert x.g is not x.g
    scalars = []
    for value in range(20):
        x.g.k = value
        scalars.append(x.g.k)
    assert scalars == list(range(20))


def test_a_name_read_on_one_vector_hides_nothing_on_another():
    class Scaled:
        scale = 10

    class Model(cv.Struct, Scaled):
        k: float

    assert ComponentVector(scale=2).scale == 2
    assert (Model(k=1).scale, Model.scale) == (10, 10)


def test_a_class_may_change_after_its_first_read():
    class Custom(ComponentVector):
        pass

    x = Custom(k=1)
    assert x.k == 1
    Custom.k = "hidden"
    assert (x.k, x["k"]) == ("hidden", 1)
    Custom.__getattr__ = lambda self, name: name
    assert x.other == "other"


class Decaying(cv.Struct):
    u: float

    @functools.cached_property
    def slope(self):
        return -self.u


class Holder(cv.Struct):
    inner: Decaying


@pytest.mark.parametrize("inplace", [True, False])
@pytest.mark.parametrize("start", [Decaying(u=1), Holder(inner={"u": 1})])
def test_a_cached_property_lasts_for_one_call(inplace, start):
    def fun(t, u, du=None):
        slope = getattr(u, "inner", u).slope
        if du is None:
            return [slope]
        getattr(du, "inner", du).u = slope

    sol = cv.solve_ivp(fun, (0, 1), start, inplace=inplace, rtol=1e-8)
    assert sol.y[0, -1] == pytest.approx(np.exp(-1), rel=1e-5)


@pytest.mark.parametrize("keep", [lambda u: u, lambda u: u.g, lambda u: u.g.v, lambda u: u.data])
def test_whatever_a_callback_keeps_stays_as_it_was(keep):
    kept = []
    g = cv.flat_rhs(lambda t, u: kept.append(keep(u)) or u, Axis(g={"v": 2}))
    for value in range(3):
        g(0, np.full(2, float(value)))
    assert [np.asarray(part).tolist() for part in kept] == [[0, 0], [1, 1], [2, 2]]


def test_a_right_hand_side_holds_no_array_between_calls():
    g = cv.flat_rhs(lambda t, u, du: du.g.v.fill(u.g.v[0]), Axis(g={"v": 2}), inplace=True)
    flat = np.ones(2)
    arrays = [weakref.ref(g(0, flat)), weakref.ref(flat)]
    del flat
    assert [array() for array in arrays] == [None, None]


def test_sibling_structs_with_one_layout_keep_their_own_classes():
    class Prey(cv.Struct):
        n: float

    class Predator(cv.Struct):
        n: float

    class World(cv.Struct):
        a: Prey
        b: Predator

    for x in (World(a={"n": 1}, b={"n": 2}), ComponentVector(a=Prey(n=1), b=Predator(n=2))):
        assert (type(x.a), type(x.b), type((x + x).b)) == (Prey, Predator, Predator)


@pytest.mark.parametrize("name", ["_backend", "_buffer", "_axis", "_kept", "data"])
def test_a_callback_works_on_a_component_with_a_name_of_ours(name):
    def in_place(t, u, du):
        du[name] = -u[name]

    axis = Axis({name: ()})
    for g in (cv.flat_rhs(in_place, axis, True), cv.flat_rhs(lambda t, u: {name: -u[name]}, axis)):
        assert [g(0, np.array([k])).item() for k in (1.0, 2.0)] == [-1, -2]
    assert cv.flat_function(lambda x: x[name], axis)(np.array([3.0])) == 3


def test_dotted_keys_at_every_level_are_read_once():
    tree = {"w.b": 1.0}
    for _ in range(50):
        tree = {"next": tree, "w.b": 1.0}
    assert cv.pack(tree, ComponentVector(tree).axis).size == 51
