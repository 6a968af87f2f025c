"""`least_squares`, `root` and `differential_evolution`, and what all the solvers share."""

import inspect
import pickle

import numpy as np
import pytest
from scipy import optimize, sparse

import componentvec as cv
from componentvec import Axis, ComponentMatrix, ComponentVector

T = np.linspace(0, 4, 100)
Y = 2.5 * np.exp(-1.3 * T) + 0.5 + np.random.default_rng(0).normal(0, 0.05, len(T))
P0 = ComponentVector(decay={"height": 1, "rate": 1}, floor=0.1)
SEED = {
    "rng" if "rng" in inspect.signature(optimize.differential_evolution).parameters else "seed": 1
}


def curve(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def residual(p):
    return curve(T, p.decay.height, p.decay.rate, p.floor) - Y


def columns(p):
    fall = np.exp(-p.decay.rate * T)
    return {"floor": 1, "decay": {"rate": -p.decay.height * T * fall, "height": fall}}


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
@pytest.mark.parametrize("jac", ["2-point", "3-point", "cs", columns])
def test_least_squares_agrees_with_scipy(method, jac):
    if method == "lm" and jac in ("3-point", "cs"):
        pytest.skip("older SciPy warns that 'lm' has only one scheme")
    buffer = np.empty(len(T), complex if jac == "cs" else float)

    def reusing(p):
        buffer[:] = residual(p)
        return buffer.real if np.isrealobj(p.data) else buffer

    plain = (
        jac
        if isinstance(jac, str)
        else lambda x: cv.pack(columns(ComponentVector(x, P0.axis)), P0.axis).data
    )
    expected = optimize.least_squares(lambda x: curve(T, *x) - Y, P0.data, plain, method=method)
    found = cv.least_squares(reusing, P0, jac, method=method)
    assert (found.success, found.cost) == (True, pytest.approx(expected.cost))
    np.testing.assert_allclose(found.x.data, expected.x, rtol=1e-5)
    np.testing.assert_allclose(found.jac.data, expected.jac, atol=1e-4)


@pytest.mark.parametrize(
    "jac", [None, columns, lambda p: sparse.csr_array(cv.pack(columns(p), p.axis).data)]
)
@pytest.mark.parametrize("log", [None, "decay"])
def test_covariance_is_that_of_curve_fit(jac, log):
    best, cov = optimize.curve_fit(curve, T, Y, P0.data)
    found = cv.least_squares(residual, P0, jac, log=log)
    np.testing.assert_allclose(found.x.data, best, rtol=1e-5)
    np.testing.assert_allclose(found.cov.data, cov, rtol=1e-3)
    assert found.stderr.decay.rate == pytest.approx(cov[1, 1] ** 0.5, rel=1e-3)
    assert pickle.loads(pickle.dumps(found)).stderr.axis == P0.axis


@pytest.mark.parametrize("how", [{"fixed": "floor"}, {"bounds": {"floor": (0.1, 0.1)}}])
def test_fixed_values_have_no_derivative_and_no_variance(how):
    _, cov = optimize.curve_fit(
        lambda t, a, k: curve(t, a, k, 0.1), T, Y, [1, 1], xtol=1e-12, ftol=1e-12
    )
    found = cv.least_squares(residual, P0, log="decay.rate", ftol=1e-12, **how)
    np.testing.assert_allclose(found.cov["decay", "decay"].data, cov, rtol=1e-3)
    assert (found.x.floor, found.stderr.floor, found.cov["floor", "decay.rate"]) == (0.1, 0, 0)
    assert np.isnan(found.jac[:, "floor"]).all()
    np.testing.assert_allclose(
        found.jac[:, "decay.rate"], columns(found.x)["decay"]["rate"], atol=1e-6
    )


def test_units_do_not_pass_for_a_low_rank():
    fun = lambda p: p.a * 1e-9 * T + p.b * 1e9 - Y  # noqa: E731
    jac = lambda p: {"a": 1e-9 * T, "b": 1e9}  # noqa: E731
    assert np.isfinite(
        cv.least_squares(fun, ComponentVector(a=1, b=0), jac, x_scale="jac").stderr.data
    ).all()


def test_named_residuals_bounds_and_sparsity():
    def parts(p):
        return {"data": residual(p), "prior": 1e-3 * (p.floor - 0.5)}

    pattern = {("data", None): True, ("prior", "floor"): True}
    options = {"jac_sparsity": pattern, "x_scale": {"floor": 0.1}, "fixed": "decay.height"}
    found = cv.least_squares(parts, P0, bounds={"floor": (0, 0.2)}, **options)
    assert found.fun.axis == Axis(data=100, prior=())
    assert (found.x.floor, found.active_mask.floor) == (pytest.approx(0.2), 1)
    assert found.jac.shape == (101, 3)
    assert cv.least_squares(parts, P0).jac["prior", "floor"] == pytest.approx(1e-3, rel=1e-4)
    for bounds in ((0, [9, 9, 0.2]), (cv.zeros_like(P0), {"floor": 0.2})):
        assert cv.least_squares(parts, P0, bounds=bounds).x.floor == pytest.approx(0.2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("jac", [None, "2-point"])
@pytest.mark.parametrize("count", [20, 100])  # either side of the switch to forward mode
def test_least_squares_on_every_back_end(working, dtype, jac, count):
    t, y = (working.array(v[:: 100 // count], dtype) for v in (T, Y))
    best, cov = optimize.curve_fit(curve, T[:: 100 // count], Y[:: 100 // count], P0.data)
    found = cv.least_squares(
        lambda p: {"r": p.decay.height * np.e ** (-p.decay.rate * t) + p.floor - y},
        working.vector(P0, dtype),
        jac,
    )
    working.check(found.x, best, rtol=1e-3)
    working.check(found.stderr, np.sqrt(np.diag(cov)), rtol=1e-2)


R0 = ComponentVector(x=1, g={"y": 1})
ROOT_METHODS = (
    "hybr lm broyden1 broyden2 anderson linearmixing diagbroyden excitingmixing krylov df-sane"
)


def equations(p):
    return {"g": {"y": 0.1 * p.x - p.g.y + 1}, "x": 2 - p.x - 0.1 * p.g.y**3}


def equations_by_hand(v):
    return np.array([2 - v[0] - 0.1 * v[1] ** 3, 0.1 * v[0] - v[1] + 1])


def slopes(p):
    other = Axis(g={"y": ()}, x=())
    return ComponentMatrix(np.array([[-1, 0.1], [-0.3 * p.g.y**2, -1]]), other, other)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("method", ROOT_METHODS.split())
def test_root_agrees_with_scipy(method):
    seen = []
    found = cv.root(lambda p: seen.append(p) or equations(p), R0, method=method)
    assert (found.success, found.nfev) == (True, len(seen))
    np.testing.assert_allclose(found.x.data, optimize.root(equations_by_hand, R0.data).x, 1e-7)
    assert found.fun.data.tolist() == equations_by_hand(found.x.data).tolist()


@pytest.mark.parametrize("method", ["hybr", "lm"])
def test_root_drops_the_equations_of_fixed_values(method):
    for fun, jac in [
        (equations, None),
        (equations, slopes),
        (lambda p: (equations(p), slopes(p)), True),
    ]:
        found = cv.root(fun, R0, (), method, jac, fixed="x", log="g")
        assert found.x.data == pytest.approx([1, 1.1])
        assert np.isnan(found.fun.x)
        assert cv.root(fun, R0, (), method, jac).x.data == pytest.approx(
            optimize.root(equations_by_hand, R0.data).x
        )


def test_root_callback_and_refusals():
    seen = []
    cv.root(equations, R0, method="broyden1", callback=lambda x, f: seen.append((x.x, f.x)))
    assert abs(seen[-1][1]) < 1e-4
    with pytest.raises(ValueError, match="'g' is only in the first"):
        cv.root(lambda p: {"x": p.x}, R0)
    with pytest.raises(ValueError, match="unknowns and the equations differ"):
        cv.root(lambda p: {"one": p.x, "two": p.g.y}, R0, fixed="x")


def test_root_on_every_back_end(working):
    found = cv.root(equations, working.vector(R0, "float32"), tol=1e-5)
    working.check(found.x, optimize.root(equations_by_hand, R0.data).x, rtol=1e-4)


BOX = {"x": (0.1, 3), "g": (0.1, 4)}


def basin(p, centre=2):
    return (p.x - centre) ** 2 + (p.g.y - 3) ** 2


def basin_by_hand(v, centre=2):
    return (v[0] - centre) ** 2 + (v[1] - 3) ** 2


@pytest.mark.parametrize(
    "options",
    [{}, {"vectorized": True, "updating": "deferred"}, {"workers": 2, "updating": "deferred"}],
)
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_differential_evolution_takes_the_same_steps(options):
    options = {**options, **SEED, "maxiter": 15}
    found = cv.differential_evolution(basin, BOX, (1,), x0=R0, **options)
    expected = optimize.differential_evolution(
        basin_by_hand, [*BOX.values()], (1,), x0=R0.data, **options
    )
    assert (found.nfev, found.fun) == (expected.nfev, expected.fun)
    np.testing.assert_array_equal(found.population.g.y, expected.population[:, 1])


@pytest.mark.filterwarnings("ignore:delta_grad == 0.0")
@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize("linear", [False, True])
def test_differential_evolution_with_constraints_in_the_search_space(vectorized, linear):
    def total(p):
        assert p.ndim == 1 + vectorized
        return {"total": p.x + p.g.y}

    constraint = optimize.NonlinearConstraint(total, -np.inf, {"total": 3})
    if linear:
        constraint = optimize.LinearConstraint([1, 1, 0], -np.inf, 3)
    found = cv.differential_evolution(
        basin, BOX, x0=ComponentVector(R0, z=7), fixed="z", log="x", constraints=constraint,
        vectorized=vectorized, updating="deferred", tol=1e-4, **SEED,
    )  # fmt: skip
    assert found.x.data == pytest.approx([1, 2, 7], abs=2e-2)


def test_differential_evolution_options_and_refusals():
    seen = []
    found = cv.differential_evolution(
        basin, BOX, (1.3,), x0=cv.replace(R0, x=3), integrality=["x"], **SEED,
        callback=lambda x, convergence: seen.append(x.x),
    )  # fmt: skip
    assert found.x.data == pytest.approx([1, 3], abs=1e-3)
    assert seen[-1] == 1
    for options in ({"bounds": {"x": (0, 3)}}, {"bounds": {**BOX, "g": (0, 4)}, "log": "g"}):
        with pytest.raises(ValueError, match="'g.y' needs finite bounds"):
            cv.differential_evolution(basin, x0=R0, **options)


SOLVERS = {
    "solve_ivp": lambda f, **o: cv.solve_ivp(lambda t, u: f(u), (0, 1), R0, **o).u[-1],
    "minimize": lambda f, **o: cv.minimize(lambda p: f(p)["x"] ** 2, R0, **o).x,
    "least_squares": lambda f, **o: cv.least_squares(lambda p: {**f(p), "z": 1}, R0, **o).x,
    "root": lambda f, **o: cv.root(f, R0, **o).x,
    "differential_evolution": lambda f, **o: (
        cv.differential_evolution(lambda p: f(p)["x"], BOX, x0=R0, maxiter=3, **SEED, **o).x
    ),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_an_exception_in_a_callback_arrives_as_it_is(name):
    for problem in (ZeroDivisionError("mine"), ValueError("mine"), TypeError("mine")):

        def broken(p, problem=problem):
            raise problem

        with pytest.raises(type(problem)) as caught:
            SOLVERS[name](broken)
        assert caught.value is problem


@pytest.mark.filterwarnings("ignore:IProgress")
@pytest.mark.parametrize("name", SOLVERS)
def test_progress_shows_a_bar_and_changes_nothing(name, capsys):
    pytest.importorskip("tqdm")
    quiet = SOLVERS[name](equations)
    assert capsys.readouterr().err == ""
    np.testing.assert_array_equal(SOLVERS[name](equations, progress=True).data, quiet.data)
    assert name in capsys.readouterr().err
