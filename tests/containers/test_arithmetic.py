import operator as op
import operator as operators

import numpy as np
import pytest
from scipy import sparse

import componentvec as cv
from componentvec import ComponentVector

REAL = [op.add, op.sub, op.mul, op.truediv, op.floordiv, op.mod, op.pow]
REAL += [op.eq, op.ne, op.lt, op.le, op.gt, op.ge]
BITWISE = [op.and_, op.or_, op.xor, op.lshift, op.rshift]
HOST = np.array([1, 2, 3])


@pytest.fixture
def x(lib):
    return lib.vector(a=[1, 2], g={"b": 3})


@pytest.mark.parametrize("operator", REAL + BITWISE)
def test_operators_on_both_sides(lib, operator):
    dtype = "int64" if operator in BITWISE else "float64"
    x = lib.vector({"a": [1, 2], "g": {"b": 3}}, dtype)
    batch = [[3, 2, 1], [1, 1, 2]]
    for other, host in [
        (2, 2),
        (np.dtype(dtype).type(2), 2),
        (lib.array(2, dtype), 2),
        (x, HOST),
        (lib.array(batch, dtype), np.array(batch)),
        (lib.array([[1], [2]], dtype), np.array([[1], [2]])),
    ]:
        for result, expected in [
            (operator(x, other), operator(HOST, host)),
            (operator(other, x), operator(host, HOST)),
        ]:
            assert result.axis == x.axis
            lib.check(result, expected)


def test_unary_operators_and_divmod(lib, x):
    for result, expected in [(-x, -HOST), (+x, HOST), (abs(-x), HOST), (~(x > 1), HOST <= 1)]:
        assert result.axis == x.axis
        lib.check(result, expected)
    lib.check(divmod(x, 2)[0].a, [0, 1])
    lib.check(divmod(np.float64(5), x)[1].a, [0, 1])


def test_dtype_is_that_of_the_operation_on_the_data(working):
    x = working.vector({"a": [1, 2]}, "float32")
    for other in (2, 2.5, 1j, np.float64(2), working.array([1, 2]), working.array(2)):
        assert (x * other).dtype == (x.data * other).dtype


def test_in_place(lib, x):
    before, data = x, x.data
    x += x
    x *= 2
    lib.check(x, [4, 8, 12])
    assert (x is before and x.data is data) == lib.mutable


def test_in_place_keeps_the_shape_and_the_kind(mutable):
    x = mutable.vector({"n": [1, 2]}, "int32")
    for other, error in [(0.5, TypeError), (x * 0.5, TypeError), (np.stack([x, x]), ValueError)]:
        with pytest.raises(error):
            x += other
    mutable.check(x, [1, 2])


@pytest.mark.parametrize("other", ["2", None, [1, 2, 3], (1, 2, 3), {"a": 1}, object()])
@pytest.mark.parametrize(
    ("operator", "name"), [(op.add, "add"), (op.mul, "multiply"), (op.eq, "equal")]
)
def test_anything_else_is_a_type_error_that_names_the_operation(x, other, operator, name):
    with pytest.raises(TypeError, match=f"{name}.*got {type(other).__name__}"):
        operator(x, other)
    with pytest.raises(TypeError):
        operator(other, x)


def test_axes_must_be_equal(lib, x):
    for other, message in [
        (lib.vector(g={"b": 3}, a=[1, 2]), "another order"),
        (lib.vector(a=[1, 2], g={"c": 3}), "'g.b' is only in the first"),
        (lib.vector(a=[[1, 2]], g={"b": 3}), r"'a' is of shape \(2,\) in the first"),
    ]:
        for operator in (op.add, op.iadd, op.matmul, lambda a, b: np.stack([a, b])):
            with pytest.raises(ValueError, match=message):
                operator(x, other)
    lib.check(x, HOST)


def test_arrays_never_stretch_the_named_dimension(lib, x):
    for vector, other in [(x, [1, 2]), (lib.vector(k=1), [1, 2, 3])]:
        for pair in ((vector, lib.array(other)), (lib.array(other), vector)):
            with pytest.raises(ValueError, match="shapes"):
                op.add(*pair)


def test_mixing_places_names_both(lib, x):
    if lib.name == "numpy":
        pytest.skip("needs a place other than NumPy's")
    for other in (np.ones(3), np.array(1.0), x.to(backend="numpy")):
        for pair in ((x, other), (other, x)):
            with pytest.raises(TypeError, match=f"(?=.*{lib.name})(?=.*numpy)"):
                op.add(*pair)


def test_functions_that_keep_names(lib, x):
    xp = lib.functions
    if xp is None:
        pytest.skip("jnp functions go through jax.tree.map")
    for result, expected in [
        (xp.exp(x), np.exp(HOST)),
        (xp.maximum(x, 4 - x), [3, 2, 3]),
        (xp.where(x > 1, x, 0), [0, 2, 3]),
        (xp.clip(x, None, 2), [1, 2, 2]),
        (xp.clip(x, 4 - x, x + 9), [3, 2, 3]),
        (xp.zeros_like(x), [0, 0, 0]),
        (xp.full_like(x, 7), [7, 7, 7]),
        (xp.frexp(x)[0], np.frexp(HOST)[0]),
        (xp.stack([x, x]), [HOST, HOST]),
    ]:
        assert result.axis == x.axis
        lib.check(result, expected)
    out = cv.zeros_like(x)
    assert xp.add(x, x, out=out) is out
    lib.check(out, 2 * HOST)
    with pytest.raises(ValueError, match="axes differ"):
        xp.add(x, x, out=lib.vector(z=[0, 0, 0]))
    with pytest.raises(TypeError, match="list"):
        xp.where(x > 1, x, [1, 2, 3])


def test_other_functions_give_plain_results(lib, x):
    lib.check(x @ x, 14)
    if xp := lib.functions:
        lib.check(xp.linalg.norm(x), 14**0.5)
        lib.check(xp.concatenate([x, x]), [*HOST, *HOST])
        assert lib.owns(xp.cumsum(x, 0))
        with pytest.raises(ValueError, match="another order"):
            xp.allclose(x, x[["g", "a"]])


def test_numpy_functions_never_pull_other_data_to_the_host(lib, x):
    if lib.functions is np:
        pytest.skip("NumPy's functions serve this back end")
    for function in (np.exp, np.zeros_like):
        with pytest.raises(TypeError, match=f"numpy function.*{lib.name}"):
            function(x)


def test_a_result_that_cannot_keep_its_names_raises():
    x = ComponentVector(a=[1, 2])
    with pytest.raises(ValueError, match="does not fit"):
        np.zeros_like(x, shape=5)
    with pytest.raises(TypeError, match="numeric"):
        np.zeros_like(x, dtype=object)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(x == x)


def test_an_unknown_operand_may_try_its_own_method():
    class Willing:
        def __rpow__(self, other):
            return "taken", other

        __rmatmul__ = __rdivmod__ = __gt__ = __rpow__

        def __radd__(self, other):
            return NotImplemented

    class ArrayLike(Willing):
        def __len__(self):
            return 2

    x = cv.ComponentVector(a=1, b=2)
    for function in (operators.pow, operators.ipow, operators.matmul, divmod):
        assert function(x, Willing())[1] is x
    for function, other in [
        (operators.add, Willing()), (operators.lt, Willing()), (operators.pow, ArrayLike()),
        (operators.mul, [1, 2]), (operators.matmul, sparse.eye_array(2)), (operators.or_, int),
    ]:  # fmt: skip
        with pytest.raises(TypeError, match="the other operand must be"):
            function(x, other)


def _written(write):
    def work(xp, x, y):
        write(xp, x, y)
        return cv.getdata(x) if isinstance(x, cv.ComponentVector) else x

    return work


PAIRING = {
    "einsum": lambda xp, x, y: xp.einsum("i,i", x, y),
    "einsum of batches": lambda xp, x, y: xp.einsum("...i, ...i -> ...", x, y),
    "einsum by lists": lambda xp, x, y: xp.einsum(x, [0], y, [0]),
    "tensordot": lambda xp, x, y: xp.tensordot(x, y, 1),
    "vstack": lambda xp, x, y: xp.vstack([x, y]),
    "cumsum": lambda xp, x, y: xp.cumsum(x, 0, out=y),
}
PAIRING_IN_NUMPY = {
    "copyto": _written(lambda xp, x, y: xp.copyto(x, y)),
    "putmask": _written(lambda xp, x, y: xp.putmask(x, x > 1, y)),
    "average": lambda xp, x, y: xp.average(x, weights=y),
    "linspace": lambda xp, x, y: xp.linspace(x, y, 3),
    "where": lambda xp, x, y: xp.sum(x, where=y > 3),
    "accumulate": lambda xp, x, y: xp.add.accumulate(x, out=y),
}


@pytest.mark.parametrize(
    ("library", "work"),
    [pytest.param("numpy", w, id=n) for n, w in (PAIRING | PAIRING_IN_NUMPY).items()]
    + [pytest.param("torch", w, id=f"torch {n}") for n, w in PAIRING.items()],
)
def test_functions_that_pair_values_check_the_axes(library, work):
    xp = pytest.importorskip(library)
    x, y, swapped = (
        cv.pack(tree, backend=library)
        for tree in ({"a": 1, "b": 2}, {"a": 3, "b": 4}, {"b": 4, "a": 3})
    )
    with pytest.raises(ValueError, match="the axes differ"):
        work(xp, x, swapped)
    assert (x.data.tolist(), swapped.data.tolist()) == ([1, 2], [4, 3])
    expected = work(xp, x.copy().data, y.copy().data)
    assert work(xp, x, y).tolist() == expected.tolist()


def test_functions_that_pair_nothing_take_any_axes():
    x, y = cv.ComponentVector(a=1, b=2), cv.ComponentVector(c=3, d=4)
    for outer in (np.einsum("i,j", x, y), np.tensordot(x, y, 0), np.multiply.outer(x, y)):
        assert outer.tolist() == [[3, 4], [6, 8]]
    assert np.concatenate([x, y]).tolist() == [1, 2, 3, 4]
    assert np.average(np.stack([x, x, 4 * x]), 0, cv.ComponentVector(w=[1, 1, 1])).tolist() == [
        2,
        4,
    ]
    with pytest.raises(ValueError, match="the axes differ"):
        np.einsum("ij,j", np.outer(x, y), x)


def test_a_product_in_place():
    x = before = cv.ComponentVector(a=1, b=2)
    x @= np.array([[0.0, 1], [1, 0]])
    assert x is before
    assert (x.a, x.b) == (2, 1)
    x @= np.outer(x, cv.ComponentVector(c=1, d=2))  # other names cannot go into the same vector
    assert (x.to_dict(), before.to_dict()) == ({"c": 5, "d": 10}, {"a": 2, "b": 1})


def test_joining_batches_checks_and_keeps_the_names(lib):
    if lib.name == "jax":
        pytest.skip("JAX's functions take no vectors")
    xp = pytest.importorskip("torch") if lib.name == "torch" else np
    x, y = (xp.stack([lib.vector(tree)]) for tree in ({"a": 1, "b": 10}, {"b": 10, "a": 1}))
    joins = [xp.concatenate, xp.concat, xp.vstack, lambda both: xp.concatenate(both, -2)]
    joins += [lambda both: xp.hstack([each[None] for each in both])[0]]
    if lib.name == "torch":
        joins += [xp.cat, xp.row_stack, lambda both: xp.cat(tensors=both, dim=0)]
    elif lib.name == "numpy":
        joins += [lambda both: np.append(*both, axis=0), lambda b: np.insert(b[0], 0, b[1], 0)]
    for join in joins:
        lib.check(join([x, 1 * x]).b, [10, 10])
        with pytest.raises(ValueError, match="order"):
            join([x, y])
    lib.check(xp.concatenate([x, y], -1), [[1, 10, 10, 1]])
    lib.check(xp.concatenate([x[0], y[0]]), [1, 10, 10, 1])
