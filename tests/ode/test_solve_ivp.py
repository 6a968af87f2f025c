import pickle

import numpy as np
import pytest
from scipy import integrate, sparse

import componentvec as cv
from componentvec import Axis, ComponentMatrix, ComponentVector

METHODS = ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"]
U0 = ComponentVector(pos={"x": 2}, v=0)
MU = 5.0
COARSE = {"rtol": 1e-3, "atol": 1e-6, "max_step": np.inf}


def by_hand(t, y, mu):
    return np.array([y[1], mu * (1 - y[0] * y[0]) * y[1] - y[0]])


def jac_by_hand(t, y, mu):
    return np.array([[0, 1], [-2 * mu * y[0] * y[1] - 1, mu * (1 - y[0] * y[0])]])


def returning(t, u, mu):
    return {"v": mu * (1 - u.pos.x * u.pos.x) * u.v - u.pos.x, "pos": {"x": u.v}}


def in_place(t, u, du, mu):
    du.update(returning(t, u, mu))


def reusing(t, u, mu, buffer=cv.zeros_like(U0)):  # noqa: B008
    return cv.pack(returning(t, u, mu), out=buffer)


def reusing_flat(t, u, mu):
    return reusing(t, u, mu).data


def same_steps(sol, expected):
    assert (sol.nfev, sol.njev, sol.nlu) == (expected.nfev, expected.njev, expected.nlu)
    np.testing.assert_array_equal(sol.y, expected.y)
    np.testing.assert_array_equal(sol.u.v, expected.y[1])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fun", [returning, in_place, reusing, reusing_flat])
def test_the_same_steps_as_hand_indexed_scipy(method, fun):
    sol = cv.solve_ivp(fun, (0, 5), U0, method, args=(MU,), inplace=fun is in_place, **COARSE)
    same_steps(sol, integrate.solve_ivp(by_hand, (0, 5), [2, 0], method, args=(MU,)))
    assert U0.data.tolist() == [2, 0]


@pytest.mark.parametrize("method", ["RK45", "Radau", "BDF"])
@pytest.mark.parametrize("inplace", [False, True])
def test_vectorized_input_is_always_a_batch(method, inplace):
    def fun(t, u, *rest):
        assert u.ndim == 2
        return (in_place if inplace else returning)(t, u, *rest)

    options = {"args": (MU,), "vectorized": True, **COARSE}
    sol = cv.solve_ivp(fun, (0, 5), U0, method, inplace=inplace, **options)
    same_steps(sol, integrate.solve_ivp(by_hand, (0, 5), [2, 0], method, **options))


def shuffled_jacobian(t, u, mu):
    other = Axis(v=(), pos={"x": ()})
    return ComponentMatrix(jac_by_hand(t, u.data, mu)[::-1, ::-1], other, other)


def block_jacobian(t, u, mu):
    J = jac_by_hand(t, u.data, mu)
    return {("v", None): J[1:], ("pos.x", "v"): 1}


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
@pytest.mark.parametrize(
    "jac",
    [
        shuffled_jacobian,
        block_jacobian,
        lambda t, u, mu: sparse.csc_array(jac_by_hand(t, u.data, mu)),
    ],
)
def test_named_jacobians(method, jac):
    options = {"args": (100.0,), "rtol": 1e-6, "atol": 1e-6}
    sol = cv.solve_ivp(returning, (0, 20), U0, method, jac=jac, **options)
    expected = integrate.solve_ivp(by_hand, (0, 20), [2, 0], method, jac=jac_by_hand, **options)
    assert (sol.nfev, sol.njev) == (expected.nfev, expected.njev)
    assert sol.njev > 0
    np.testing.assert_allclose(sol.y[:, -1], expected.y[:, -1], rtol=1e-8)


@pytest.mark.parametrize("method", ["BDF", "LSODA"])
def test_a_constant_jacobian(method):
    u0 = ComponentVector(a=1, b=1)
    jac = {("a", "a"): -1000, ("b", "b"): -1}
    sol = cv.solve_ivp(
        lambda t, u: u * np.array([-1000, -1]), (0, 1), u0, method, jac=jac, rtol=1e-6
    )
    assert sol.u[-1].b == pytest.approx(np.exp(-1), rel=1e-4)


@pytest.mark.parametrize(
    ("jac", "error", "message"),
    [
        ({("v", "vv"): 1}, KeyError, "'vv'"),
        ({("v", "pos"): np.ones((2, 2))}, ValueError, r"\('v', 'pos'\) must have shape"),
        ({("v", "pos"): 1, ("v", "pos.x"): 1}, ValueError, "overlap"),
        (ComponentMatrix(np.eye(2), U0.axis, Axis(v=(), y=())), ValueError, "'pos' is only in"),
        (np.eye(3), ValueError, r"shape \(2, 2\)"),
    ],
)
def test_a_wrong_jacobian(jac, error, message):
    with pytest.raises(error, match=message):
        cv.solve_ivp(returning, (0, 1), U0, "BDF", args=(MU,), jac=jac)


def test_a_large_sparse_problem_needs_no_dense_matrix():
    n = 100_000  # dense, the Jacobian would take 320 GB
    u0, eye = ComponentVector(a=np.ones(n), b=np.zeros(n)), sparse.eye_array(n)
    jac = {("a", "a"): -eye, ("b", "a"): eye}
    sol = cv.solve_ivp(
        lambda t, u: {"a": -u.a, "b": u.a}, (0, 1), u0, "BDF", [1], jac=jac, **COARSE
    )
    np.testing.assert_allclose(sol.u[0].b, 1 - np.exp(-1), rtol=1e-2)


def test_named_sparsity_and_tolerances():
    pattern = ComponentMatrix(np.ones((2, 2), bool), U0.axis, U0.axis)
    pattern["pos", "pos"] = False
    blocks = {("v", None): True, (None, "v"): True}
    expected = integrate.solve_ivp(
        by_hand, (0, 5), [2, 0], "BDF", args=(MU,), atol=[1e-6, 1e-9], jac_sparsity=pattern.data
    )
    for sparsity, atol in [
        (pattern, {"v": 1e-9, "pos": 1e-6}),
        (blocks, ComponentVector(v=1e-9, pos={"x": 1e-6})),
    ]:
        options = {"args": (MU,), "rtol": 1e-3, "atol": atol, "jac_sparsity": sparsity}
        same_steps(cv.solve_ivp(returning, (0, 5), U0, "BDF", **options), expected)
    with pytest.raises(KeyError, match="solve_ivp: atol.*'w'"):
        cv.solve_ivp(returning, (0, 5), U0, args=(MU,), atol={"w": 1})


def test_events_and_dense_output():
    def landed(t, u, g):
        return u.height

    landed.terminal, landed.direction = True, -1
    sol = cv.solve_ivp(
        lambda t, u, g: {"height": u.speed, "speed": -g},
        (0, 9),
        ComponentVector(height=0, speed=10),
        events=[landed, lambda t, u, g: 1],
        dense_output=True,
        args=(10,),
    )
    assert sol.t_events[0] == pytest.approx([2])
    assert sol.u_events[0].speed == pytest.approx([-10])
    assert sol.u_events[1].shape == (0, 2)
    for found in (sol, pickle.loads(pickle.dumps(sol))):
        assert found(1).height == pytest.approx(5)
        assert found([0.5, 1]).speed == pytest.approx([5, 0])
    assert isinstance(sol.sol(1), np.ndarray)
    assert "height" in repr(sol)
    with pytest.raises(ValueError, match="dense_output"):
        cv.solve_ivp(returning, (0, 1), U0, args=(MU,))(0.5)


def test_complex_state():
    sol = cv.solve_ivp(
        lambda t, u: {"z": 1j * u.z}, (0, np.pi), ComponentVector(z=1 + 0j), rtol=1e-8
    )
    assert sol.u[-1].z == pytest.approx(-1, abs=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_kept_input_is_never_overwritten(method):
    kept = []

    def fun(t, u):
        kept.append((u, u.data.copy()))
        return returning(t, u, MU)

    cv.solve_ivp(fun, (0, 2), U0, method)
    assert all(np.array_equal(u.data, copy) and u.v == copy[1] for u, copy in kept)


def test_robertson_matches_the_published_values():
    # From the Test Set for IVP Solvers, University of Bari.
    def kinetics(t, u, du):
        du.A = -0.04 * u.A + 1e4 * u.B * u.C
        du.C = 3e7 * u.B**2
        du.B = -du.A - du.C

    u0 = ComponentVector(A=1, B=0, C=0)
    atol = cv.full(u0.axis, 1e-18, {"B": 1e-24})
    end = cv.solve_ivp(kinetics, (0, 1e11), u0, "Radau", inplace=True, rtol=1e-10, atol=atol).u[-1]
    expected = [2.083340149701255e-8, 8.333360770334713e-14, 0.9999999791665050]
    np.testing.assert_allclose(end.data, expected, rtol=1e-7)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_callbacks_run_where_the_start_is(working, method, dtype):
    u0 = working.vector({"fast": [1, 2], "slow": 1}, dtype)

    def fun(t, u):
        assert working.owns(u.data) or "Tracer" in type(u.data).__name__
        assert working.name == "numpy" or u.dtype == u0.dtype
        return {"fast": -50 * u.fast, "slow": -u.slow}

    sol = cv.solve_ivp(fun, (0, 1), u0, method, rtol=1e-5, atol=1e-6, dense_output=True, max_step=1)
    working.check(sol(1), [0, 0, np.exp(-1)], atol=1e-4)
    working.check(sol.u.slow, np.exp(-sol.t), atol=1e-4)
    assert sol.nfev < 400


def test_autograd_follows_a_derivative_that_is_accumulated(tensors):
    def fun(t, u, du):
        du.g.v -= 50 * u.g.v
        du.g.v += 49 * u.g.v

    sol = cv.solve_ivp(fun, (0, 1), tensors.vector(g={"v": [1]}), "BDF", inplace=True, rtol=1e-6)
    tensors.check(sol.u[-1], [np.exp(-1)], rtol=1e-4)


def test_one_transfer_each_way_per_evaluation(stand_in):
    u0 = stand_in.vector(a=[1, 2], g={"b": 3})
    stand_in.module.transfers.clear()
    sol = cv.solve_ivp(lambda t, u: {"g": -u.g, "a": u.a}, (0, 1), u0)
    counts = stand_in.module.transfers
    assert counts["to host"] == counts["to device"] == sol.nfev + 1  # and the start, and the result


def test_a_solve_inside_a_right_hand_side():
    def outer(t, u, du):
        if t < 0:
            du.x = -u.x
        else:
            du.x = cv.solve_ivp(outer, (-2, -1), u.copy(), inplace=True, rtol=1e-8).u[-1].x - u.x

    sol = cv.solve_ivp(outer, (0, 1), ComponentVector(x=1), inplace=True, rtol=1e-7)
    assert sol.u[-1].x == pytest.approx(np.exp(np.exp(-1) - 1), rel=1e-5)


def test_bad_starts():
    with pytest.raises(TypeError, match="ComponentVector"):
        cv.solve_ivp(returning, (0, 1), [2, 0])
    with pytest.raises(ValueError, match="batch"):
        cv.solve_ivp(returning, (0, 1), np.stack([U0, U0]))
