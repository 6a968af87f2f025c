import dataclasses
import tracemalloc
from collections import OrderedDict, defaultdict, namedtuple

import numpy as np
import pytest

import componentvec as cv
from componentvec import Axis, ComponentVector


def dtype_of(x):
    return str(x.dtype).removeprefix("torch.")


def test_arrays_are_packed_where_they_are(lib):
    x = ComponentVector(a=lib.array(np.ones((2, 3))), b=lib.array(np.full((4, 5), 2)), k=3)
    lib.check(x, [1] * 6 + [2] * 20 + [3])
    assert x.axis == Axis(a=(2, 3), b=(4, 5), k=())


def test_wrapping_copies_nothing(lib):
    data = lib.array(np.arange(8))
    x = ComponentVector(data, Axis(a=(2, 3), b=2))
    assert x.data is data
    lib.check(x.b, [6, 7])


def test_packing_copies(mutable):
    leaf = mutable.array([1, 2])
    for source in ({"a": leaf}, ComponentVector(leaf, Axis(a=2))):
        ComponentVector(source).a = 0
    mutable.check(leaf, [1, 2])


def test_strided_leaves_are_read_in_c_order(lib):
    grid = np.arange(12.0).reshape(3, 4)
    x = ComponentVector(a=lib.array(grid).T, b=lib.array(grid)[::2, 1::2])
    lib.check(x, [*grid.T.ravel(), *grid[::2, 1::2].ravel()])


def test_kinds_of_tree():
    Pair = namedtuple("Pair", "a b")
    Record = dataclasses.make_dataclass("Record", ["a", "b"])
    expected = ComponentVector(a=1, b=[2, 3])
    for tree in (Pair(1, (2, 3)), Record(1, [2, 3]), OrderedDict(a=1, b=[2, 3]), expected):
        for x in (ComponentVector(tree), cv.pack(tree, expected.axis), ComponentVector(g=tree).g):
            assert x.axis == expected.axis
            assert x.data.tolist() == [1, 2, 3]


def test_lists_of_numbers_are_arrays_and_others_are_lists(lib):
    one = lib.array(1)
    x = ComponentVector(
        even=[[one, 2], (3, 4)], empty=[], ragged=[[1], [2, 3]], arrays=[lib.array([5, 6])], none={}
    )
    assert x.axis == Axis(even=(2, 2), empty=0, ragged=[(1,), (2,)], arrays=[(2,)], none={})
    lib.check(x, [1, 2, 3, 4, 1, 2, 3, 5, 6])
    lib.check(x.empty, [])
    lib.check(x.none, [])


def test_appending(lib):
    x = lib.vector(a=1, g={"b": 2})
    longer = ComponentVector(x, c=[3, 4], **{"g.d": 5})
    assert list(longer.axis.shapes()) == ["a", "g.b", "g.d", "c"]
    lib.check(longer, [1, 2, 5, 3, 4])
    for path in ("a", "g", "g.b"):
        with pytest.raises(ValueError, match=f"'{path}' is given twice"):
            ComponentVector(x, **{path: 0})


def test_a_vector_that_is_taken_apart_keeps_its_dtype_and_batch():
    x = cv.zeros(Axis(a=(), b=()), dtype="float32")
    assert ComponentVector(x, c=1).dtype == cv.pack(x, Axis(b=(), a=())).dtype == np.float32
    merged = ComponentVector({"g": np.stack([x, x, x]), "g.c": 1})
    assert (merged.shape, merged.g.axis) == ((3, 3), Axis(a=(), b=(), c=()))


def test_every_keyword_is_a_component():
    names = ["tree", "axis", "data", "dtype", "device", "backend", "cls", "self", "out"]
    assert list(cv.getaxis(ComponentVector(**dict.fromkeys(names, 1)))) == names


@pytest.mark.parametrize(
    ("leaves", "expected"),
    [
        (["float32", 1.0, np.float64(2), [0.5]], "float32"),
        (["float32", "float64"], "float64"),
        (["float16", "int64"], "float16"),
        (["float32", 1j], "complex64"),
        (["float64", "complex64"], "complex128"),
        (["int32", 1, [2]], "int32"),
        (["int8", "int32"], "int32"),
        (["bool", True], "bool"),
        (["bool", 1], "default"),
        (["int32", 1.5], "default"),
    ],
)
def test_one_dtype(lib, leaves, expected):
    tree = {f"v{i}": lib.array([1], v) if isinstance(v, str) else v for i, v in enumerate(leaves)}
    default = "float32" if lib.name == "torch" else "float64"
    assert dtype_of(ComponentVector(tree)) == (default if expected == "default" else expected)


def test_numbers_alone():
    assert ComponentVector(x=1, y=0, v=[1, 2]).dtype == np.float64
    assert ComponentVector(x=np.float32(1)).dtype == np.float64
    assert ComponentVector(x=True, y=[False]).dtype == bool
    assert ComponentVector(x=1j).dtype == np.complex128
    assert ComponentVector().shape == (0,)


def test_integers_that_would_change_are_refused():
    single = np.ones(1, "float32")
    assert ComponentVector(a=single, n=np.array([2**24, -(2**40)])).n.tolist() == [2**24, -(2**40)]
    with pytest.raises(ValueError, match="'g.n'.*exactly"):
        ComponentVector(a=single, g={"n": np.array([2**24 + 1])})
    with pytest.raises(ValueError, match="'n'.*exactly"):
        ComponentVector(a=1.0, n=np.array([2**63 - 1]))
    for tree in ({"a": np.ones(1, "int8"), "n": 300}, {"n": 10**400}, {"n": [0] * 99 + [10**400]}):
        with pytest.raises(ValueError, match="'n'.*range"):
            ComponentVector(tree)
    assert cv.pack({"n": np.array([2**24 + 1])}, dtype="float32").n[0] == 2**24


def test_dtype_casts_and_takes_any_spelling(lib):
    for dtype in ("float32", np.float32, np.dtype("f4"), lib.array([], "float32").dtype):
        assert dtype_of(cv.pack({"a": lib.array([1.5]), "b": 2}, dtype=dtype)) == "float32"
    lib.check(cv.pack({"a": lib.array([1.5]), "b": 2.5}, dtype="int32"), [1, 2])
    with pytest.raises(TypeError, match="'a' is complex128"):
        cv.pack({"a": lib.array([1j], "complex128")}, dtype="float64")
    for dtype in ("floaty", str, object):
        with pytest.raises(TypeError, match="dtype"):
            cv.pack({"a": 1}, dtype=dtype)


def test_two_places_are_refused_unless_told(lib):
    if lib.name == "numpy":
        pytest.skip("needs a place other than NumPy's")
    tree = {"here": lib.array([1]), "g": {"there": np.array([2.0])}}
    with pytest.raises(TypeError, match=f"'here' is {lib.name}.*'g.there' is numpy"):
        ComponentVector(tree)
    lib.check(cv.pack(tree, backend=lib.name), [1, 2])
    lib.check(cv.pack(tree, device=lib.device), [1, 2])
    assert cv.pack(tree, backend="numpy").data.tolist() == [1, 2]


def test_a_known_axis_matches_by_name(lib):
    axis = Axis(a=2, g={"b": (), "c": ()}, items=[(), ()])
    tree = {"items": [5, 6], "g.c": 4, "a": lib.array([1, 2]), "g": {"b": 3}}
    lib.check(cv.pack(tree, axis), [1, 2, 3, 4, 5, 6])
    shuffled = lib.vector({"g": {"c": 4, "b": 3}, "items": {0: 5, 1: 6}, "a": [1, 2]})
    lib.check(cv.pack(shuffled, axis), [1, 2, 3, 4, 5, 6])


def test_leaves_may_add_batch_dimensions(lib):
    x = cv.pack({"k": 9, "v": lib.array([[1, 2], [3, 4], [5, 6]])}, Axis(v=2, k=()))
    lib.check(x, [[1, 2, 9], [3, 4, 9], [5, 6, 9]])
    lib.check(ComponentVector(x, e=lib.array([7, 8, 9]))[0], [1, 2, 9, 7])
    with pytest.raises(ValueError, match="'e' must lead with the batch"):
        ComponentVector(x, e=lib.array([7, 8]))
    with pytest.raises(ValueError, match=r"'k' must have shape.*\(2,\).*from 'v'"):
        cv.pack({"k": lib.array([1, 2]), "v": x.v}, x.axis)


@pytest.mark.parametrize(
    ("group", "error", "message"),
    [
        ({"W": np.ones((3, 2)), "b": 0}, ValueError, r"'g.W'.*\(2, 3\).*\(3, 2\)"),
        ({"W": np.ones(6), "b": 0}, ValueError, "'g.W'"),
        ({"W": 0, "b": 0}, ValueError, "'g.W'"),
        ({"W": np.ones((2, 3))}, ValueError, "'g.b' is missing"),
        (defaultdict(float, W=np.ones((2, 3))), ValueError, "'g.b' is missing"),
        ({"W": np.ones((2, 3)), "bb": 0}, KeyError, "'g.bb'; did you mean 'g.b'"),
        ({"W": np.ones((2, 3)), "b": "1"}, TypeError, "'g.b'.*str"),
        ({"W": np.ones((2, 3)), "b": None}, TypeError, "'g.b'.*NoneType"),
        ({"W": np.ones((2, 3)), "b": {"c": 1}}, ValueError, "'g.b'.*group"),
        ({"W": np.ones((2, 3)), "b": 1j}, TypeError, "'g.b'.*complex"),
        (np.ones(7), ValueError, "'g' must be a group"),
    ],
)
def test_a_refusal_names_the_path_and_leaves_out_alone(mutable, group, error, message):
    out = cv.zeros(Axis(a=(), g={"W": (2, 3), "b": ()}), dtype="float64", **mutable.options)
    with pytest.raises(error, match=message):
        cv.pack({"a": 1, "g": group}, out=out, **mutable.options)
    mutable.check(out, np.zeros(8))


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("scalar", ["number", "array"])
def test_out_takes_leaves_by_name_whatever_its_strides(mutable, step, scalar):
    whole = mutable.array(np.zeros(5 * step))
    out = ComponentVector(whole[::step], Axis(W=(2, 2), none=0, k=()))
    k = 5 if scalar == "number" else mutable.array(5)
    cv.pack({"k": k, "none": mutable.array([]), "W": mutable.array([[1, 2], [3, 4]])}, out=out)
    expected = np.zeros(5 * step)
    expected[::step] = [1, 2, 3, 4, 5]
    mutable.check(whole, expected)


def test_out_is_left_alone_when_a_late_number_overflows():
    out = ComponentVector(a=[1, 2], b=3)
    with pytest.raises((OverflowError, ValueError), match="'b'"):
        cv.pack({"a": np.zeros(2), "b": 10**400}, out=out)
    assert out.data.tolist() == [1, 2, 3]


def test_out_is_filled_in_place_even_from_its_own_views(mutable):
    x = mutable.vector(a=[1, 2], b=[3, 4])
    data = x.data
    assert cv.pack({"a": x.b, "b": x.a}, out=x) is x
    mutable.check(data, [3, 4, 1, 2])
    with pytest.raises(TypeError, match="`out` is float64"):
        cv.pack(x, out=x, dtype="float32")
    with pytest.raises(ValueError, match="not the axis of `out`"):
        cv.pack(x, Axis(b=2, a=2), out=x)


@pytest.mark.parametrize(
    "leaf", ["text", b"1", None, object(), {1.0}, np.array(["a"]), np.array([None]), np.ma.ones(2)]
)
def test_what_is_no_leaf(leaf):
    with pytest.raises(TypeError, match="'g.items.1'"):
        ComponentVector(g={"items": [np.ones(2), leaf]})


def test_cycles():
    mapping, sequence = {}, []
    mapping["me"] = mapping
    sequence += [sequence, sequence]
    for tree in (mapping, sequence):
        with pytest.raises(ValueError, match="'a.*contains itself"):
            ComponentVector(a=tree)


def test_bad_wrapping(lib):
    for shape in ((), (4,), (3, 2)):
        with pytest.raises(ValueError, match=r"\(\.\.\., 3\)"):
            ComponentVector(lib.array(np.ones(shape)), Axis(a=3))
    for arguments in (([1, 2, 3], Axis(a=3)), (lib.array([1]), {"a": 1}), (lib.array([1]),)):
        with pytest.raises(TypeError, match="expected"):
            ComponentVector(*arguments)
    with pytest.raises(TypeError, match="numeric"):
        ComponentVector(np.array(["a"]), Axis(a=1))


def test_zeros_and_full(lib):
    axis = Axis(t=(), layer={"W": 2, "b": ()}, balls=[{"m": (), "q": ()}] * 2)
    zeros = cv.zeros(axis, batch=(2,), dtype="float32", **lib.options)
    for x in (zeros, cv.zeros_like(zeros + 1)):
        lib.check(x, np.zeros((2, 8)))
        assert (x.axis, dtype_of(x)) == (axis, "float32")
    overrides = {"balls.1": 6, "layer.b": 3, "balls.m": 5, "layer": 2, "balls": 4}
    lib.check(cv.full(axis, 1, overrides, **lib.options), [1, 2, 2, 3, 5, 4, 6, 6])
    assert dtype_of(cv.full(axis, False, {"t": True}, **lib.options)) == "bool"
    with pytest.raises(KeyError, match="'layer.w'"):
        cv.full(axis, 0, {"layer.w": 1})


def test_replace_leaves_the_original(lib):
    x = lib.vector(a=1, items=[{"v": [2, 3]}, {"v": [4, 5]}])
    lib.check(cv.replace(x, {"items.v": lib.array([8, 9]), "items.1.v": 0}, a=7), [7, 8, 9, 0, 0])
    lib.check(x, [1, 2, 3, 4, 5])


def test_asking_for_a_device_never_raises():
    assert cv.is_available("numpy")
    for backend in ("numpy", "torch", "cupy", "jax", "fortran", None):
        assert cv.is_available(backend, "cuda") in (True, False)
        assert cv.is_available(backend, "cuda:99") is False
        assert cv.is_available(backend, "abacus") is False


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("odd", [None, "strided", "number", "dtype"])
def test_packing_allocates_only_the_buffer(dtype, odd):
    tree = {f"w{i}": np.ones((500, 500), dtype) for i in range(4)}
    extra = {None: tree["w0"], "strided": tree["w0"].T, "number": 1}
    tree["odd"] = extra[odd] if odd in extra else np.ones((500, 500), "float16")
    tracemalloc.start()
    x = ComponentVector(tree)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.data.nbytes <= peak <= 1.05 * x.data.nbytes


@pytest.mark.parametrize(("dtype", "large"), [("float32", 2**24), ("float16", 2**11)])
def test_an_integer_that_would_be_rounded_is_refused(lib, dtype, large):
    x = lib.vector({"W": [1, 2], "step": 0, "v": [0] * 20}, dtype)
    writes = [lambda n: cv.replace(x, step=n), lambda n: cv.pack({"W": x.W, "step": n})]
    writes += [lambda n: cv.replace(x, v=[n] + [2 * large] * 19)]
    writes += [lambda n: setattr(x, "step", n), lambda n: x.update(step=n)] * lib.mutable
    for write in writes:
        for number in (large + 1, np.int64(-large - 1)):
            with pytest.raises(ValueError, match=f"'(step|v)' is {number}, which {dtype} cannot"):
                write(number)
        write(large + 2), write(large + 1.0)


def test_integers_in_double_precision():
    with pytest.raises(ValueError, match="'seed' is 9007199254740993"):
        cv.ComponentVector(seed=2**53 + 1)
    assert cv.ComponentVector(avogadro=6 * 10**23).avogadro == 6e23
