import numpy as np
import pytest
from scipy import optimize
from scipy.optimize import LinearConstraint, NonlinearConstraint, rosen, rosen_der, rosen_hess

import componentvec as cv
from componentvec import Axis, ComponentMatrix, ComponentVector

X0 = ComponentVector(a=0.8, g={"v": [1.2, 0.7], "b": 1.1})
OTHER = Axis(g={"b": (), "v": 2}, a=())
FIRST_ORDER = ["CG", "BFGS", "L-BFGS-B", "TNC", "SLSQP"]
SECOND_ORDER = ["Newton-CG", "dogleg", "trust-ncg", "trust-krylov", "trust-exact", "trust-constr"]
NO_GRADIENT = ["Nelder-Mead", "Powell", "COBYLA", "COBYQA"]
BOUNDED = ["Nelder-Mead", "Powell", "L-BFGS-B", "TNC", "SLSQP", "trust-constr", "COBYLA", "COBYQA"]

pytestmark = pytest.mark.filterwarnings("ignore:delta_grad == 0.0")


def needs(method):
    if method == "COBYQA" and not hasattr(optimize, "_cobyqa_py"):
        pytest.skip("this SciPy has no COBYQA")


def loss(x):
    return rosen(x.data)


def gradient(x):
    return cv.pack(ComponentVector(rosen_der(x.data), x.axis), OTHER).to_dict()


def hessian(x):
    order = np.array([3, 1, 2, 0])
    return ComponentMatrix(rosen_hess(x.data)[np.ix_(order, order)], OTHER, OTHER)


def hessp(x, p):
    return ComponentVector(rosen_hess(x.data) @ p.data, p.axis)


def bowl(x):
    return (x.a - 2) ** 2 + ((x.g.v - 3) ** 2).sum() + (x.g.b - x.a) ** 2


def as_good(found, expected):
    assert (found.success, found.x.axis) == (True, X0.axis)
    assert found.fun == pytest.approx(expected.fun, abs=1e-9)
    np.testing.assert_allclose(found.x.data, expected.x, rtol=1e-5)


BEST = optimize.OptimizeResult(x=np.ones(4), fun=0)


@pytest.mark.parametrize("method", [None, *NO_GRADIENT, *FIRST_ORDER, "trust-constr"])
def test_every_method_finds_the_minimum(method):
    needs(method)
    kept, seen = [], []
    found = cv.minimize(
        lambda x: kept.append(x) or seen.append(x.copy()) or loss(x), X0, (), method
    )
    as_good(found, BEST)
    assert found.nfev == len(seen)
    np.testing.assert_array_equal(np.stack(kept).data, np.stack(seen).data)
    assert isinstance(found, optimize.OptimizeResult)
    assert X0.data.tolist() == [0.8, 1.2, 0.7, 1.1]


@pytest.mark.parametrize("method", FIRST_ORDER + SECOND_ORDER)
@pytest.mark.parametrize("together", [False, True])
def test_the_minimum_with_derivatives(method, together):
    start = cv.full(X0.axis, 1.05)
    named = {"hess": hessian} if method in SECOND_ORDER else {}
    if together:
        found = cv.minimize(lambda x: (loss(x), gradient(x)), start, (), method, True, **named)
    else:
        found = cv.minimize(loss, start, (), method, gradient, **named)
    as_good(found, BEST)
    assert found.get("grad", found.jac).axis == X0.axis


@pytest.mark.parametrize("method", ["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"])
def test_the_minimum_with_hessian_products(method):
    named = lambda x, p: optimize.rosen_hess_prod(x.data, p.data)  # noqa: E731
    as_good(cv.minimize(loss, X0, (), method, gradient, None, named), BEST)


@pytest.mark.parametrize("method", BOUNDED)
def test_the_minimum_with_bounds(method):
    needs(method)
    pairs = [(0, 0.9), (0, None), (0, None), (None, 2)]
    expected = optimize.minimize(rosen, X0.data, jac=rosen_der, bounds=pairs, tol=1e-15)
    lower = ComponentVector(g={"b": -np.inf, "v": [0, 0]}, a=0)
    for bounds in (
        {"g.b": (None, 2), "g": (0, None), "a": (0, 0.9)},
        {"a": [0, 0.9], "g": {"v": (0, None), "v[1]": (0, np.inf), "b": (None, 2)}},
        (lower, {"a": 0.9, "g.b": 2}),
        pairs,
        optimize.Bounds([0, 0, 0, -np.inf], [0.9, np.inf, np.inf, 2]),
    ):
        as_good(cv.minimize(loss, X0, method=method, bounds=bounds), expected)
        if method in ("COBYLA", "COBYQA", "trust-constr"):
            break  # they are slow


def probe(found):
    """A custom method that records what SciPy is given, and takes no step."""

    def method(fun, x0, **given):
        found.update(given, fun=fun, x0=x0)
        return optimize.OptimizeResult(x=x0)

    return method


def slope(function, z):
    return np.array([(function(z + h) - function(z - h)) / 2e-6 for h in 1e-6 * np.eye(len(z))]).T


def test_derivatives_are_carried_through_fixed_and_log():
    def constraint_jacobian(x):
        J = ComponentMatrix(np.zeros((2, 4)), Axis(q=(), p=()), x.axis)
        J["p", "a"], J["p", "g.b"], J["q", "g.v"] = x.g.b, x.a, 2 * x.g.v
        return J

    def constraint_hessian(x, weights):
        return {
            ("a", "g.b"): weights.p,
            ("g.b", "a"): weights.p,
            ("g.v", "g.v"): 2 * weights.q * np.eye(2),
        }

    constraints = [
        NonlinearConstraint(
            lambda x: {"p": x.a * x.g.b, "q": x.g.v @ x.g.v},
            {"q": 1},
            9,
            constraint_jacobian,
            constraint_hessian,
        ),
        LinearConstraint([[1, 2, 3, 4], [0, 1, 0, 1]], 0, 20),
    ]
    given = {}
    cv.minimize(
        loss,
        X0,
        (),
        probe(given),
        gradient,
        hessian,
        hessp,
        constraints=constraints,
        fixed="g.v[0]",
        log=["a", "g.v"],
    )
    z, direction, weights = given["x0"], np.array([1.0, -2, 3]), np.array([2.0, -3])
    close = lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-6)  # noqa: E731
    close(z, [np.log(0.8), np.log(0.7), 1.1])
    close(given["jac"](z), slope(given["fun"], z))
    close(given["hess"](z), slope(given["jac"], z))
    close(given["hessp"](z, direction), slope(given["jac"], z) @ direction)
    for c in given["constraints"]:
        close(c.jac(z), slope(c.fun, z))
        close(c.hess(z, weights) @ np.eye(3), slope(lambda z, c=c: weights @ c.jac(z), z))
    assert given["constraints"][0].lb.tolist() == [-np.inf, 1]


def test_results_are_whole_and_in_natural_units():
    options = {"jac": gradient, "fixed": ["g.b"], "log": ["a", "g"]}
    found = cv.minimize(
        loss, X0, method="trust-exact", hess=hessian, options={"maxiter": 1}, **options
    )
    assert found.x.g.b == 1.1
    np.testing.assert_allclose(found.jac.data, [*rosen_der(found.x.data)[:3], np.nan])
    np.testing.assert_allclose(found.hess.data[:3, :3], rosen_hess(found.x.data)[:3, :3], atol=1e-9)
    assert np.isnan(found.hess["g.b", :].data).all()
    found = cv.minimize(loss, X0, method="BFGS", **options)
    expected = np.linalg.inv(rosen_hess(found.x.data)[:3, :3])
    np.testing.assert_allclose(found.hess_inv.data[:3, :3], expected, rtol=0.1)


def test_lbfgsb_offers_no_covariance():
    found = cv.minimize(loss, X0, method="L-BFGS-B", fixed="a")
    assert not {"cov", "stderr"} & found.keys()
    assert found.hess_inv.todense().shape == (4, 4)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr", "COBYLA"])
@pytest.mark.parametrize("space", [{}, {"fixed": "g.v"}, {"fixed": "g.v", "log": "a"}])
@pytest.mark.parametrize("form", ["dict", "nonlinear", "linear"])
def test_constraints(method, space, form):
    start = cv.replace(X0, {"g.v": 3})
    constraint = {
        "dict": {
            "type": "ineq",
            "fun": lambda x, most: most - x.a - x.g.b,
            "jac": lambda x, most: {"g": {"b": -1, "v": [0, 0]}, "a": -1},
            "args": (2,),
        },
        "nonlinear": NonlinearConstraint(lambda x: x.a + x.g.b, -np.inf, 2),
        "linear": LinearConstraint([1, 1, -1, 1], -np.inf, 2),
    }[form]
    found = cv.minimize(bowl, start, method=method, constraints=constraint, tol=1e-9, **space)
    expected = [1.2, 3, 3, 0.8]
    if form == "linear" and not space:  # a + v0 - v1 + b = 4 without it
        expected = np.array([2, 3, 3, 2]) - 2 / 7 * np.array([2, 1, -1, 3])
    assert found.success
    np.testing.assert_allclose(found.x.data, expected, atol=1e-5)


@pytest.mark.parametrize("method", ["L-BFGS-B", "Nelder-Mead", "trust-constr"])
def test_both_callback_signatures(method):
    old, new = [], []

    def stop(intermediate_result):
        new.append(intermediate_result.x)
        if len(new) == 4:
            raise StopIteration

    cv.minimize(loss, X0, method=method, fixed="a", callback=lambda x, *state: old.append(x))
    cv.minimize(loss, X0, method=method, fixed="a", callback=stop)
    assert [x.a for x in new] == [0.8] * 4
    np.testing.assert_array_equal(np.stack(new).data, np.stack(old[:4]).data)


@pytest.mark.parametrize("method", ["trust-constr", "SLSQP"])
def test_equal_bounds_freeze_a_value(method):
    found = cv.minimize(
        lambda x: bowl(x) + (x.a != 0.8) * 1e9, X0, method=method, bounds={"a": (0.8, 0.8)}
    )
    assert found.x.a == 0.8
    assert found.x.g.b == pytest.approx(0.8, abs=1e-3)


def test_the_log_scale_never_oversteps_a_bound():
    for bound in [b for b in np.linspace(3, 9, 40) if np.exp(np.log(b)) > b][:3]:
        seen = []
        found = cv.minimize(
            lambda x, seen=seen: seen.append(x.k) or -x.k,
            ComponentVector(k=1),
            bounds={"k": (0, bound)},
            log="k",
        )
        assert max(seen) == found.x.k == bound


def test_columns_and_masks():
    start = ComponentVector(balls=[{"m": 1, "q": 1}] * 3)
    far = lambda x: ((x.data - 5) ** 2).sum()  # noqa: E731
    bounds = {"balls.1": (0, 4), "balls.m": (0, [2, 2, 3])}
    mask = cv.full(start.axis, False, {"balls.q": True})
    for fixed in ("balls.q", mask, {"balls.q": True}, [False, True] * 3):
        found = cv.minimize(far, start, bounds=bounds, fixed=fixed, log="balls.m")
        np.testing.assert_allclose(found.x.data, [2, 1, 4, 1, 3, 1])


def test_a_first_simplex_is_named():
    simplex = np.stack([cv.pack(X0, OTHER) + step for step in np.eye(4)[[0, 1, 2, 3]] * 0.1])
    options = {"initial_simplex": simplex, "maxiter": 1}
    found = cv.minimize(loss, X0, method="Nelder-Mead", fixed="a", log="g", options=options)
    assert sorted(found.final_simplex[0].g.b) == pytest.approx([1.1, 1.1, 1.1, 1.2])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bounds": {"g.vv": (0, 1)}}, KeyError, "bounds.*'g.vv'; did you mean 'g.v'"),
        ({"fixed": ["g.c"]}, KeyError, "fixed.*'g.c'"),
        ({"log": "aa"}, KeyError, "log.*'aa'"),
        ({"bounds": {"g.v": (1, 2)}}, ValueError, r"start of 'g.v\[1\]', 0.7, is outside"),
        ({"bounds": {"g.b": (2, 1)}}, ValueError, "lower bound of 'g.b', 2, is above 1"),
        ({"bounds": {"g.b": 1}}, ValueError, "'g.b' must be a tuple"),
        ({"bounds": {"g.v": [(0, 2), (0, 3)]}}, ValueError, "'g.v' must be a tuple"),
        ({"bounds": {"g.v": ([0, 0, 0], 2)}}, ValueError, "bounds.*'g.v'"),
        ({"bounds": [(0, 2)] * 3}, ValueError, "4 values"),
        ({"fixed": ["a", "g"]}, ValueError, "all of 'a', 'g' is fixed"),
        ({"fixed": {"a": 2.0}}, TypeError, "values come from the start"),
        ({"fixed": X0}, TypeError, "booleans"),
        ({"x0": -X0, "log": "g"}, ValueError, r"'g.v\[0\]' is on a log scale"),
        ({"x0": X0 * np.nan}, ValueError, "start of 'a' is nan"),
        ({"x0": X0 * 1j}, TypeError, "real"),
        ({"jac": lambda x: {"a": 0, "g": {"b": 0}}}, ValueError, "jac: 'g.v' is missing"),
        ({"jac": lambda x: {"a": [0, 0], "g": x.g}}, ValueError, "jac: 'a' must have shape"),
        ({"options": {"eps": {"a": 1e-6}}}, ValueError, "eps needs a number for every"),
        ({"jac": True}, TypeError, "pair"),
    ],
)
def test_clear_refusals(options, error, message):
    with pytest.raises(error, match=message):
        cv.minimize(**{"fun": loss, "x0": X0, **options})


@pytest.mark.parametrize("method", FIRST_ORDER)
def test_single_precision_converges(working, method):
    start = working.vector(X0, "float32")
    for jac in (None, "2-point"):
        found = cv.minimize(bowl, start, method=method, jac=jac, bounds=None, log="a")
        working.check(found.x, [2, 3, 3, 2], atol=5e-3)
        assert working.name == "numpy" or found.x.dtype == start.dtype


def test_a_numpy_model_that_computes_in_single_precision_converges():
    found = cv.minimize(lambda x: bowl(x.to(dtype="float32")), X0)
    np.testing.assert_allclose(found.x.data, [2, 3, 3, 2], atol=5e-3)


def test_a_single_precision_start_may_sit_on_its_bound():
    start = cv.pack({"k": 0.1}, dtype="float32")
    assert cv.minimize(lambda x: -x.k, start, bounds={"k": (0, 0.1)}).x.k == 0.1


@pytest.mark.parametrize("method", ["L-BFGS-B", *SECOND_ORDER[:5]])
def test_autodiff_takes_the_steps_of_exact_derivatives(autodiff, method):
    def valley(x):
        return (100 * (x.data[1:] - x.data[:-1] ** 2) ** 2 + (1 - x.data[:-1]) ** 2).sum()

    start, options = cv.full(X0.axis, 1.05), {"method": method, "fixed": "a", "log": "g.b"}
    second = {"hess": hessian} if method in ("dogleg", "trust-exact") else {"hessp": hessp}
    expected = cv.minimize(
        loss, start, jac=gradient, **options, **(second if method != "L-BFGS-B" else {})
    )
    found = cv.minimize(valley, autodiff.vector(start), **options)
    assert found.nit == expected.nit
    autodiff.check(found.x, expected.x.data, rtol=1e-7)


def test_autodiff_reaches_constraints(autodiff):
    constraint = {"type": "eq", "fun": lambda x: x.a + x.g.b - 2}
    found = cv.minimize(bowl, autodiff.vector(X0, "float32"), constraints=constraint)
    autodiff.check(found.x, [1.2, 3, 3, 0.8], atol=1e-3)


def test_a_detached_objective_is_not_taken_for_a_flat_one(tensors):
    for detached in (lambda x: bowl(x).detach(), lambda x: bowl(x).item()):
        with pytest.raises(TypeError, match="autodiff cannot reach"):
            cv.minimize(detached, tensors.vector(X0))
