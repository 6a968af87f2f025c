"""A recording computes what the function does, and so does CasADi's replay of it."""

import importlib.util
import numbers
import random
from collections import namedtuple

import numpy as np
import pytest
from scipy import special

import componentvec as cv
from componentvec import ComponentMatrix, ComponentVector
from componentvec._callbacks.rhs import RightHandSide
from componentvec._ode.engines.casadi.replay import library, replay
from componentvec._tracing import operations
from componentvec._tracing.recorder import record_rhs

U0 = ComponentVector(x=0.3, y=-1.2, v=[0.5, -0.7, 1.1, 2.0])
P = ComponentVector(k=0.7, w=[1, -2, 0.5, 3], A=np.arange(16).reshape(4, 4) / 9 - 1)
MASK = np.array([True, False, True, False])
OWN = {"where": np.where, "reached": np.greater_equal, "erf": special.erf}


def record(fun, u=U0, args=(), inplace=False):
    rhs = RightHandSide(fun, u.axis, inplace, "solve_ivp")
    return record_rhs(rhs, args, lambda: rhs(0.0, u.data, *args))


def by_numpy(recording, t, state):
    (nodes, outputs, _), unread = recording.graph, iter(recording.inputs)
    values = [t, *state]
    for name, *operands in nodes[len(values) :]:
        if name == "integer_power":
            found = np.float64(values[operands[0]]) ** operands[1]
        elif name == "input":
            found = next(unread)
        else:
            found = (OWN.get(name) or getattr(np, name))(*[values[i] for i in operands])
        values.append(float(found))
    return [values[i] for i in outputs]


def check(fun, u=U0, args=(), inplace=False, points=None):
    recording, rhs = record(fun, u, args, inplace), cv.flat_rhs(fun, u.axis, inplace)
    ways = [lambda t, state: by_numpy(recording, t, state)]
    if importlib.util.find_spec("casadi"):
        ca, (nodes, outputs, _) = library(), recording.graph
        given, inputs = ca.SX.sym("y", 1 + u.size), ca.SX.sym("p", len(recording.inputs))
        f = ca.Function("f", [given, inputs], [replay(nodes, ca.vertsplit(given), inputs, outputs)])
        ways.append(lambda t, state: f([t, *state], recording.inputs).full().ravel())
    rng = np.random.default_rng(0)
    for t, *state in rng.normal(size=(5, 1 + u.size)) * 1.5 if points is None else points:
        with np.errstate(all="ignore"):
            expected = rhs(t, np.array(state), *args)
            for way in ways:
                np.testing.assert_allclose(way(t, state), expected, rtol=1e-9, atol=1e-11)


def in_steps(a, b):
    out = np.zeros_like(a)
    out[1:] += b[:-1]
    out[MASK] -= 2 * a[MASK]
    out[[1, 3]] *= b[0]
    np.add.at(out, [0, 0, 2], b[:3])
    np.multiply(out, 3, out=out, where=MASK)
    return out


# Each takes two arrays of 4 values, of which the second may be constant, and a scalar.
SPELLINGS = """
    a + b; b - a; s * a; a / (1 + b * b); -a; +a; abs(a); a**2; a**3 / 9; 2**np.tanh(a)
    (1 + a * a) ** -1; (1 + a * a) ** P.k; (1 + abs(a)) ** np.sin(b); a % 0.7; a % -0.7
    a // 0.7; P.A @ a; a @ P.A; (a @ b) * a; np.dot(P.A, a); a.dot(b) + a; np.outer(a, b).sum(0)
    P.k * a; np.exp(-a * a); np.log1p(a * a); np.sqrt(1 + a * a); np.hypot(a, s)
    np.arctan2(a, 2 + b * b); np.maximum(a, b); np.minimum(s, a); np.clip(a, -0.5, abs(s))
    a.clip(0); np.sign(a) * b; np.clip(s, -1, 1) * a; np.clip(a, None, b); np.where(a > b, a, s)
    np.where(MASK, a, b); np.where(s < 0.1, a, 1); np.where((a > 0) & ~(a > 1) | (s < -1), b, a)
    (a > 0) * b; (s <= 0) + a; np.select([a < -1, a < 1], [b, a], s)
    (a > 0).astype(float) + (a > 1); np.sum(a > 0) * a; np.any(a > 1) * a; (a > -2).all() + a
    a - a.mean(); a * np.sum(b); a + sum(a); np.prod(a) + a; a - np.max(a); a.min() + a
    np.std(a) + a; np.cumsum(a); a.cumprod(); np.linalg.norm(a) + a; np.linalg.norm(a, 1) + a
    a[::-1]; a[[0, 0, 3, 1]]; np.roll(a, 1); np.flip(a); np.tile(a[:2], 2)
    np.diff(a, prepend=s); np.diff(a, 2, prepend=1.5, append=s)
    np.concatenate([a[MASK], b[:2]]); np.concatenate([[s], a[:2], [0]]); np.hstack([s, a[1:]])
    np.stack([s, a[0], b[1], 2 * s]); np.r_[s, a[:2], 0]; np.append(a[1:], s)
    np.pad(a, 1, "edge")[2:]; np.pad(a, 1)[:4]; np.convolve(a, [1, -2, 1], "same")
    np.einsum("ij,j", P.A, a); a.reshape(2, 2).T.ravel(); np.interp(a, [-1, 0, 2], [3, -1, 4])
    np.interp(a, [-1, 0, 0, 2], b, left=s, right=7); np.interp(s, [0, 1], [2, 3]) + a
    np.polyval([0.1, s, 2], a); in_steps(a, b); np.ones_like(a) * a; np.full_like(a, s) + a
    a + np.array([s, a[0], 1, b[2]]); np.sin(np.array([s, a[0], a[1], s])) + a; a + [1, s, 2, 3]
    s[..., None] * a; np.trapezoid(a) + a; special.expit(a); np.logaddexp(a, b)
    np.add.outer(a, b).mean(axis=1); np.heaviside(a, 0.5); np.trunc(a); np.log10(1 + a * a)
    np.log2(1 + a * a); np.exp2(np.cos(a)); np.square(a); np.isfinite(a) + a; np.isnan(a) + a
    np.logical_xor(a > 0, s > 0) + a; np.where(np.floor(a), a, b)
    np.where(np.array([s, 1, 0, s]) * a > 0, a, b); np.round(a); np.around(s, 1) + a; np.cbrt(a)
    np.rint(np.floor(4 * a) / 2); np.average(a) + a; np.average(a, weights=1 + b * b) + a
    np.gradient(a); np.gradient(a, 0.3, edge_order=2); np.gradient(a, [0, 1, 1.5, 4])
    np.interp(a, [-np.inf, 0, 1, np.inf], [5, 1, 3, 9]); np.diff(a > 0, prepend=0)
    np.dot(a > 0, b) + a; (a > 0) @ P.A; np.where(~((a > 0) * (b > 0)), a, s)
    (np.ones_like(a > 0) & (a > 1)) * a; a * np.isscalar(s)
"""
SPELLINGS = [part.strip() for part in SPELLINGS.strip().replace("\n", ";").split(";")]


def spelt(text):
    return eval(f"lambda a, b, s: {text}")


@pytest.mark.parametrize("text", SPELLINGS)
def test_each_spelling(text):
    f = spelt(text)
    check(lambda t, u: {"x": f(u.v, P.w, t)[1], "y": 0, "v": f(u.v, u.v[::-1] * u.y, u.x)})


@pytest.mark.parametrize("seed", range(40))
def test_random_models(seed):
    rng = random.Random(seed)
    steps = [(spelt(rng.choice(SPELLINGS)), rng.randbytes(3)) for _ in range(6)]

    def model(t, u, du, p):
        arrays, scalars = [u.v], [t, u.x, u.y]
        for f, (i, j, k) in steps:
            b = [*arrays, p.w][j % (len(arrays) + 1)]
            arrays.append(2 * np.sin(1 * f(arrays[i % len(arrays)], b, scalars[k % len(scalars)])))
            scalars.append(arrays[-1][k % 4])
            du.v += p.k * arrays[-1]
        du.x, du.y = scalars[-1], sum(scalars)

    check(model, args=(P,), inplace=True)


@pytest.mark.parametrize("name", [*operations.NUMERIC, *operations.LOGICAL, "erf"])
def test_each_ufunc_at_awkward_values(name):
    ufunc = OWN.get(name) or getattr(np, name)
    values = [-2.0, -0.5, 0.0, 0.5, 2.0, np.nan]
    check(
        lambda t, u: [1.0 * ufunc(*[u.x, t][: ufunc.nin])], ComponentVector(x=0),
        points=[(a, b) for a in values for b in values],
    )  # fmt: skip


class Ball(cv.Struct):
    pos: np.ndarray
    mass: float

    def weight(self):
        return 9.8 * self.mass


class World(cv.Struct):
    balls: list[Ball]
    heat: float


WORLD = World(balls=[Ball(pos=[0, 1], mass=2), Ball(pos=[3, 4], mass=5)], heat=1)


def test_structs_lists_and_columns():
    def model(t, u, du):
        assert (type(u), type(u.balls[0])) == (World, Ball)
        du.balls.pos = u.balls.pos[::-1] * u.balls.mass[:, None]
        du.balls[0].pos += [u.heat, t]
        du.balls[1].mass = sum(ball.weight() for ball in u.balls)
        du["balls.0.mass"] -= 1
        du.update(heat=np.sum(u * u))

    check(model, WORLD, inplace=True)
    check(lambda t, u: World(balls=[-u.balls[1], Ball(pos=[t, 1], mass=0)], heat=u.heat), WORLD)


def filled(t, u):
    du = cv.zeros_like(u)
    du.v[MASK], du.x = t, 2
    du += u
    du *= 3
    return du


RESULTS = {
    "a list": lambda t, u: [u.y, 1, *u.v],
    "a tuple": lambda t, u: (u.y, 1, *u.v),
    "an array of objects": lambda t, u: np.array([u.y, 1, *u.v]),
    "a flat array": lambda t, u: u.data[::-1],
    "constants": lambda t, u: np.arange(6),
    "a constant vector": lambda t, u: U0,
    "a mapping": lambda t, u: {"v": [t, u.x, 0, 1], "y": 2, "x": u.v[0]},
    "a mapping of arrays": lambda t, u: {"v": np.array([t, u.x, 0, 1]), "y": np.array(2), "x": t},
    "a mapping with a bool": lambda t, u: {"v": [True, t, 0, 1], "y": True, "x": t},
    "a replaced bool": lambda t, u: cv.replace(u * True, x=True),
    "a mapping with a constant": lambda t, u: {"v": P.w, "y": [t][0], "x": u.x > 0},
    "a namedtuple": lambda t, u: namedtuple("D", "y x v")(u.x, t, -u.v),
    "a new vector": lambda t, u: ComponentVector(x=1, y=u.x, v=u.v * t),
    "a vector of objects": lambda t, u: ComponentVector(v=np.array([t, 0, 1, u.x]), x=1, y=u.x),
    "a packed one": lambda t, u: cv.pack({"x": t, "y": 2, "v": u.v}, u.axis),
    "a replaced one": lambda t, u: cv.replace(u, x=t),
    "a filled one": filled,
    "arithmetic": lambda t, u: np.tanh(t * u - u / 2) * u.x + P.k * u**2,
    "a choice": lambda t, u: np.where(u > 0, u, np.clip(-u, 0, 1)),
    "a selection": lambda t, u: u * u[["x", "y"]].data.sum(),
}
MIXED = {
    "times an array": lambda t, u: u * np.arange(6) + np.arange(6.0) * u,
    "times a vector": lambda t, u: u * U0 - U0 * u,
    "a vector times a symbol": lambda t, u: U0 * t + u.x * U0,
    "a new vector with an array": lambda t, u: ComponentVector(v=P.w, x=t, y=u.x),
    "a constant written": lambda t, u: cv.replace(u, v=P.w[:1]),
    "a matrix": lambda t, u: ComponentMatrix(np.tri(6), u.axis, u.axis) @ u,
    "a plain matrix": lambda t, u: np.tri(6) @ u,
}


@pytest.mark.parametrize("name", [*RESULTS, *MIXED])
def test_each_kind_of_result(name):
    check((RESULTS | MIXED)[name])


def test_arguments_stay_numbers(working):
    def model(t, u, p, order, label):
        rate = float(p.k) if p.k > 0 and label == "fast" else 0
        return {"x": rate * u.x**order, "y": u.y * p.k, "v": u.v * p.w}

    found = record(model, args=(working.vector(k=0.5, w=[1, 2, 3, 4]), 2, "fast"))
    np.testing.assert_allclose(by_numpy(found, 0, U0.data), [0.045, -0.6, 0.5, -1.4, 3.3, 8])


def test_a_symbol_is_a_real_number():
    check(lambda t, u: u * isinstance(u.x, numbers.Real) * np.isscalar(t))
    check(lambda t, u: u * isinstance(u.x, float) * isinstance(u.x > 0, np.bool_))


def test_a_comparison_stores_only_conditions():
    def storing(t, u, value):
        on = u.v > 0
        on[1:][0] = value
        return {"x": 0, "y": 0, "v": u.v * on}

    check(storing, args=(True,))
    with pytest.raises(TypeError, match="holds only true and false"):
        record(storing, args=(0.5,))


def test_the_graph_does_not_depend_on_the_numbers():
    def model(t, u, p):
        return {"x": p[0] * u.x ** p[1], "y": p[2], "v": np.interp(t, p.cumsum(), p) * u.v}

    graphs = {record(model, args=(np.array(p),)).graph for p in ([0.0, 1, 1], [2.0, 2, 7.5])}
    assert len(graphs) == 1


def test_a_graph_knows_its_switches():
    def model(t, u):
        unused, smooth = u.y > 0, np.maximum(abs(u.v), np.interp(t, [0, 1], [2, 3]))  # noqa: F841
        return {"x": np.where(t > 7.5, 1, u.x**2), "y": np.floor(u.x), "v": smooth}

    graph, _ = record(model)
    assert [graph.nodes[i][0] for i in graph.switches()] == ["greater", "floor"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s * a**2 - b / 3", True), ("np.exp(P.k) * -a", True), ("1 / a", False), ("a**-2", False),
        ("a**2.5", False), ("abs(a)", False), ("a * np.tanh(s)", False),
    ],
)  # fmt: skip
def test_a_graph_knows_if_it_is_a_polynomial(text, expected):
    graph, _ = record(lambda t, u: {"x": 0, "y": 1, "v": spelt(text)(u.v, u.x, t)})
    assert graph.is_polynomial() is expected
