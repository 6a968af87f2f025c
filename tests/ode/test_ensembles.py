"""`solve_ensemble` on the host: a member is what `solve_ivp` gives."""

import math
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ensemble_models import START, YEARS, blowing_up, column, predation, rates, release
from numpy.testing import assert_allclose, assert_array_equal

import componentvec as cv

COMPILED = {"engine": "casadi", "compile": True}
ENGINES = {
    "scipy": {},
    "odeint": {"engine": "odeint"},
    "cyrk": {"engine": "cyrk"},
    "casadi": {"engine": "casadi"},
    "compiled": pytest.param(COMPILED, marks=pytest.mark.slow),
}


@pytest.fixture(params=ENGINES.values(), ids=ENGINES)
def engine(request):
    name = request.param.get("engine")
    pytest.importorskip({"cyrk": "CyRK", "casadi": "casadi"}.get(name, "scipy"))
    return request.param


def one_by_one(fun, span, starts, p, **options):
    return np.stack(
        [
            cv.solve_ivp(fun, span, start, args=(row,), on_failure="nan", **options).u.data
            for start, row in zip(starts, p, strict=True)
        ]
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"atol": {"lynx": 1e-9}, "max_step": 0.3},
        {"jumps": {0: {"hare": 1}, 4: {"lynx": 2}, 4.5: {}, 10: {"hare": 3}}},
        {"jumps": {2: release, 3 * 0.1: {"lynx": 1}, 0.3: {"lynx": 1}}, "t_eval": [0.3, 2, 2, 7]},
        {"t_span": (10, 0), "t_eval": [9, 9, 1]},
        {"t_eval": []},
    ],
    ids=["plain", "options", "doses", "functions", "backward", "no times"],
)
def test_a_member_is_exactly_what_solve_ivp_gives(engine, options):
    p, options = rates(5), {"t_eval": YEARS, **engine, **options}
    span = options.pop("t_span", (0, 10))
    found = cv.solve_ensemble(predation, span, START, args=(p,), **options)
    assert_array_equal(found.u.data, one_by_one(predation, span, [START] * 5, p, **options))
    assert_array_equal(found.t, options["t_eval"])
    assert found.success.tolist() == [True] * 5


def test_the_batches_broadcast_and_all_else_is_shared(engine):
    def decay(t, u, du, p, shared, factor, table):
        du.x = -p.k * shared.m * factor * table[1] * u.x

    starts, k = column("x", [[1], [2]]), column("k", [1, 2, 3])
    args = (k, cv.ComponentVector(m=0.5), 2, np.array([9, 0.1, 9]))
    options = {"inplace": True, "rtol": 1e-9, "atol": 1e-12, **engine}
    found = cv.solve_ensemble(decay, (0, 2), starts, t_eval=[1, 2], args=args, **options)
    assert (found.u.shape, found.success.shape) == ((2, 3, 2, 1), (2, 3))
    assert_allclose(found.u.x, starts.x[..., None] * np.exp(-0.1 * np.outer(k.k, [1, 2])), 1e-7)


@pytest.mark.parametrize("batch", [(), (0,), (2, 0), (1,)])
def test_no_batch_and_an_empty_one(engine, batch):
    found = cv.solve_ensemble(
        predation, (0, 10), START, t_eval=YEARS, args=[rates(*batch)], **engine
    )
    assert (found.u.shape, found.success.shape) == ((*batch, 6, 2), batch)
    assert found.success.dtype == bool
    assert np.isfinite(found.u.data).all()


class Drug(cv.Struct):
    clearance: float
    log_volume: float
    order: float

    @property
    def rate(self):
        return self.clearance / np.exp(self.log_volume)


@pytest.mark.parametrize(
    "rate",
    [
        lambda p: p.rate,
        lambda p: (
            np.where(p.clearance > 2, p.rate**2, -np.minimum(p.rate, 1)) + (p.order > 1) * 0.1
        ),
        lambda p: p.rate if p.clearance > 2 else 0.1,
        lambda p: math.exp(-p.rate),
        lambda p: [0.1, 0.2, 0.3][int(p.order)],
        lambda p: p.clearance if isinstance(p.clearance, np.floating) else 0,
    ],
    ids=["method", "where", "if", "math", "index", "type"],
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_whatever_a_model_does_with_its_parameters(engine, rate, dtype):
    def body(t, u, p):
        return {"c": -rate(p) * u.c**p.order}

    p = np.stack([Drug(clearance=c, log_volume=1 / c, order=c % 2 + 1) for c in (1, 2, 3, 4)])
    p, options = p.to(dtype=dtype), {"t_eval": [0.5, 1], **engine}
    found = cv.solve_ensemble(body, (0, 1), {"c": 1}, args=(p,), **options)
    expected = one_by_one(body, (0, 1), [{"c": 1}] * 4, p, **options)
    assert_allclose(found.u.data, expected, 10 * np.finfo(dtype).eps)


@pytest.mark.filterwarnings("ignore:overflow|invalid value")
def test_a_member_that_fails_affects_no_other(engine):
    starts, p = column("x", [1, 1, np.nan, 1, 1]), column("k", [0.1, 1, 0.1, 0.2, 0.4])
    options = {"t_eval": [0, 0.5, 2], "rtol": 1e-8, "atol": 1e-10, **engine}
    with pytest.warns(
        RuntimeWarning, match="3 of 5 members failed. The first is member 1: "
    ) as got:
        found = cv.solve_ensemble(blowing_up, (0, 3), starts, args=(p,), **options)
    assert [w.filename for w in got if "members" in str(w.message)] == [__file__]
    assert found.success.tolist() == [True, False, False, True, False]
    expected = 1 / (1 - np.outer(p.k, [0, 0.5, 2]))
    expected[1, 2] = expected[2] = np.nan
    assert_allclose(found.u.x, expected, 1e-5)


def test_each_member_has_its_own_max_nfev(engine):
    def spring(t, u, p):
        return {"x": u.v, "v": -p.k * u.x}

    p, start = column("k", [1, 1e6, *[1] * 20]), {"x": 1, "v": 0}
    options = {"t_eval": [1e-3, 3], "max_nfev": 2000, **engine}
    with pytest.warns(RuntimeWarning, match="1 of 22 members failed.*max_nfev=2000"):
        found = cv.solve_ensemble(spring, (0, 3), start, args=(p,), **options)
    assert_array_equal(found.u.data, one_by_one(spring, (0, 3), [start] * 22, p, **options))
    assert np.isfinite(found.u.x[1]).tolist() == [True, False]


@pytest.mark.slow
def test_compiled_members_that_take_long_or_are_stiff():
    pytest.importorskip("casadi")

    def forced(t, u, p):
        return {"x": -p.k * (u.x - np.sin(t))}

    p = column("k", [1, 3e4, 2])
    for method in ("RK45", "Rosenbrock"):
        options = {"t_eval": np.arange(21.0), "method": method, **COMPILED}
        found = cv.solve_ensemble(forced, (0, 20), {"x": 0}, args=(p,), **options)
        assert_array_equal(found.u.data, one_by_one(forced, (0, 20), [{"x": 0}] * 3, p, **options))
        assert_allclose(found.u.x[1], np.sin(found.t), atol=3e-3)


@pytest.mark.slow
def test_compiled_members_need_no_python_and_little_memory():
    pytest.importorskip("casadi")
    calls = []

    def counted(t, u, p):
        calls.append(t)
        return predation(t, u, p)

    def solve(p):
        return cv.solve_ensemble(counted, (0, 10), START, t_eval=YEARS, args=(p,), **COMPILED)

    few, p = solve(rates(3)), rates(100_000)
    tracemalloc.start()
    found = solve(p)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * found.u.data.nbytes
    assert len(calls) < 300
    assert_array_equal(found.u.data[:3], few.u.data)


def test_the_result_is_where_the_inputs_are(working):
    p = rates(3)
    expected = cv.solve_ensemble(predation, (0, 1), START, t_eval=[1], args=(p,)).u.data
    there = p.to(**working.options)
    for start in (START, cv.ComponentVector(START), working.vector(START)):
        found = cv.solve_ensemble(predation, (0, 1), start, t_eval=[1], args=(there,))
        working.check(found.u, expected)
        assert working.host(found.success).tolist() == [True] * 3
    single = (there.to(dtype="float32"),)
    found = cv.solve_ensemble(predation, (0, 1), START, t_eval=[1], args=single)
    assert working.host(found.u).dtype == ("float64" if working.name == "numpy" else "float32")


@pytest.mark.parametrize(("slip", "is_shared"), [(0, True), (1e-7, True), (1e-3, False)])
def test_one_recording_serves_only_if_it_computes_the_same(slip, is_shared):
    pytest.importorskip("casadi")
    calls = []

    def body(t, u, p):
        calls.append(t)
        return -p.k * (1 if type(p.k) is np.float64 else 1 + slip) * u

    args = (column("k", range(1, 21)),)
    cv.solve_ensemble(body, (0, 1), START, t_eval=[1], args=args, engine="casadi")
    assert (len(calls) < 20) == is_shared


def test_a_complex_state():
    found = cv.solve_ensemble(
        lambda t, u, p: 1j * p.k * u, (0, 1), {"z": 1 + 0j}, t_eval=[1], args=(column("k", [1, 2]),)
    )
    assert_allclose(found.u.z[:, 0], np.exp([1j, 2j]), atol=1e-3)


def test_a_gradient_is_refused(tensors):
    p = rates(2).to(**tensors.options)
    marked = cv.ComponentVector(p.data.clone().requires_grad_(), p.axis)
    for args, name in [((marked,), 0), ((p, {"w": marked.data}), 1)]:
        with pytest.raises(TypeError, match=rf"args\[{name}\] requires a gradient"):
            cv.solve_ensemble(predation, (0, 1), START, t_eval=[1], args=args)
    with pytest.raises(TypeError, match=r"u0 is torch on .* but args\[0\] is numpy"):
        cv.solve_ensemble(predation, (0, 1), tensors.vector(START), t_eval=[1], args=(rates(2),))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": len}, "has no events"),
        ({"dense_output": True}, "has no dense_output"),
        ({"on_failure": "nan"}, "has no on_failure"),
        ({"t_eval": None}, "give the times"),
        ({"t_eval": [[1], [1], [1]]}, "t_eval is for 3 members, but the batch has 2"),
        ({"t_eval": [2]}, "not within"),
        ({"executor": 2}, "concurrent.futures.Executor"),
        ({"args": rates(1)}, r"args=\(p,\)"),
        ({"args": (rates(2), rates(3))}, r"\(2,\) of args\[0\] and \(3,\) of args\[1\]"),
        ({"args": (rates(0),), "engine": "fast"}, "^solve_ensemble: engine must be one of"),
        ({"jumps": {0: cv.zeros(cv.Axis(hare=(), lynx=()), batch=2)}}, "make it a function"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cv.solve_ensemble(
            predation, (0, 1), START, **{"t_eval": [1], "args": (rates(2),)} | options
        )


def test_solve_ivp_points_here():
    with pytest.raises(ValueError, match="got a batch.*solve_ensemble"):
        cv.solve_ivp(lambda t, u: u, (0, 1), column("x", [1, 2]))


def test_an_exception_names_its_member():
    def picky(t, u, p):
        return u / (1 if p.k != 5 else "five")

    with pytest.raises(TypeError) as caught:
        cv.solve_ensemble(picky, (0, 1), START, t_eval=[1], args=(column("k", [[1, 2], [5, 4]]),))
    assert caught.value.__notes__ == ["solve_ensemble: this came from member (1, 0)"]


@pytest.fixture(scope="module")
def ensemble():
    return cv.solve_ensemble(predation, (0, 10), START, t_eval=YEARS, args=(rates(2, 3),))


def test_it_pickles_by_public_names(ensemble):
    stored = pickle.dumps(ensemble)
    assert b"componentvec._" not in stored
    again = pickle.loads(stored)
    assert (type(again), list(again)) == (type(ensemble), ["t", "u", "success"])
    assert_array_equal(again.u.lynx, ensemble.u.lynx)


def test_a_band_keeps_the_times(ensemble):
    band = cv.reduce_batch(np.quantile, ensemble, [0.1, 0.9])
    assert_array_equal(band.lynx, np.quantile(ensemble.u.lynx, [0.1, 0.9], axis=(0, 1)))
    with pytest.raises(ValueError, match="got one solution"):
        cv.reduce_batch(np.mean, cv.solve_ivp(lambda t, u: u, (0, 1), START))


def test_tables(ensemble):
    pytest.importorskip("xarray")
    frame, dataset = cv.to_frame(ensemble), cv.to_xarray(ensemble)
    assert tuple(frame.index.names) == dataset.lynx.dims == ("batch_0", "batch_1", "t")
    assert frame.lynx[1, 2, 4.0] == dataset.lynx[1, 2].sel(t=4) == ensemble.u.lynx[1, 2, 2]


def test_plots(ensemble):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    ax = cv.plot(ensemble)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["hare", "lynx"]
    assert_array_equal([line.get_ydata() for line in ax.lines[6:]], ensemble.u.lynx.reshape(6, 6))
    many = type(ensemble)(ensemble, u=cv.zeros(ensemble.u.axis, batch=(5000, 6)))
    assert cv.plot(many).get_title() == "1,000 of 5,000 members"
    pyplot.close("all")


TIMES = np.array([1.0, 2, 4, 8, 13, 16, 24])
DOSES = np.array([1.0, 2, 4, 3])


def blood_by_formula(p):
    k = p.clearance / p.volume[:, None]
    since = np.maximum(TIMES - np.array([0, 12])[:, None, None], 0)
    amount = p.ka / (p.ka - k) * (np.exp(-k * since) - np.exp(-p.ka * since))
    return DOSES[:, None] * amount.sum(0) / p.volume[:, None]


def blood_by_ensemble(p, **options):
    def body(t, u, p):
        return {"gut": -p.ka * u.gut, "blood": p.ka * u.gut - p.clearance / p.volume * u.blood}

    def dose(t, u, p):
        return {"gut": p.dose}

    axis = cv.Axis(ka=(), clearance=(), volume=(), dose=())
    subjects = cv.pack(p.to_dict() | {"dose": DOSES}, axis)
    start, jumps = {"gut": 0, "blood": 0}, {0: dose, 12: dose}
    found = cv.solve_ensemble(
        body, (0, 24), start, t_eval=TIMES, args=(subjects,), jumps=jumps, **options
    )
    return found.u.blood / p.volume[:, None]


@pytest.mark.parametrize(
    "name", ["odeint", "casadi", pytest.param("compiled", marks=pytest.mark.slow)]
)
def test_a_fit_of_many_subjects_matches_the_closed_form(name):
    pytest.importorskip("scipy" if name == "odeint" else "casadi")
    options = {"rtol": 1e-9, "atol": 1e-12, **(COMPILED if name == "compiled" else ENGINES[name])}
    truth = cv.ComponentVector(ka=1.2, clearance=0.3, volume=[2, 3, 2.5, 4])
    seen = blood_by_formula(truth) + np.random.default_rng(1).normal(0, 0.02, (4, 7))
    exact = cv.least_squares(lambda p: (blood_by_formula(p) - seen).ravel(), 1.2 * truth)
    fit = cv.least_squares(lambda p: {"blood": blood_by_ensemble(p, **options) - seen}, 1.2 * truth)
    assert fit.success
    assert (abs(fit.x - exact.x) < (0.05 if name == "odeint" else 1e-3) * exact.stderr).data.all()
    assert_allclose(fit.stderr.data, exact.stderr.data, 3e-2 if name == "odeint" else 1e-5)


def test_sensitivities_are_those_of_the_members():
    """Differences of these solves are off by 4e-8."""
    pytest.importorskip("casadi")
    p = cv.ComponentVector(ka=1.2, clearance=0.3, volume=[2, 3, 2.5, 4])
    with ThreadPoolExecutor(2) as pool:
        options = {"engine": "casadi", "rtol": 1e-7, "atol": 1e-10, "executor": pool}
        found = cv.jacobian(lambda p: blood_by_ensemble(p, **options).ravel(), p)
    exact = cv.jacobian(lambda p: blood_by_formula(p).ravel(), p)
    assert_allclose(found.data, exact.data, rtol=0, atol=1e-8)


def test_a_fit_warns_only_of_a_failure_at_its_end():
    def end(p):
        k = column("k", [p.k, 0.1])
        options = {"t_eval": [1], "engine": "odeint", "rtol": 1e-10, "atol": 1e-12}
        return cv.solve_ensemble(blowing_up, (0, 1), {"x": 1}, args=(k,), **options).u.x[0, 0]

    with np.errstate(all="ignore"):
        fit = cv.minimize(lambda p: (end(p) - 10) ** 2, {"k": 0.5})
    assert fit.x.k == pytest.approx(0.9, rel=1e-4)
