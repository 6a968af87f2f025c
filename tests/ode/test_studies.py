"""Members that have their own times and doses."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ensemble_models import START, predation, rates, release
from numpy.testing import assert_allclose, assert_array_equal

import componentvec as cv

TIMES = [[1, 2, 2, 7], [0.5, 9], [], [0, 3, 3.5], [0]]
DOSES = [
    {0: {"hare": 5}, 2: {"lynx": 1}, 8: {"hare": np.nan}, 99: {}},
    {},
    {1: {"hare": 1}},
    {3: release, 3.5: {"hare": 2}},
    {0: {"lynx": 1}},
]
COMPILED = {"engine": "casadi", "compile": True}


@pytest.fixture(
    params=["scipy", "odeint", "cyrk", "casadi", pytest.param("compiled", marks=pytest.mark.slow)]
)
def engine(request):
    pytest.importorskip({"cyrk": "CyRK", "casadi": "casadi"}.get(request.param, "scipy"))
    return COMPILED if request.param == "compiled" else {"engine": request.param}


def by_a_loop(times, doses, **options):
    found = np.full((len(times), max(map(len, times)), 2), np.nan)
    for rows, t, jumps, p in zip(found, times, doses, rates(len(times)), strict=True):
        if len(t):
            jumps = {time: jump for time, jump in jumps.items() if time <= t[-1]}
            sol = cv.solve_ivp(
                predation, (0, t[-1]), START, None, t, args=(p,), jumps=jumps, **options
            )
            rows[: len(t)] = sol.u.data
    return found


def study(times=TIMES, doses=DOSES, **options):
    options = {"t_eval": times, "jumps": doses, "args": (rates(5),)} | options
    return cv.solve_ensemble(predation, (0, 10), START, **options)


@pytest.mark.parametrize("threads", [False, True])
def test_members_equal_a_loop(engine, threads):
    with ThreadPoolExecutor(2) as pool:
        found = study(executor=pool if threads else None, **engine)
    assert_array_equal(found.u.data, by_a_loop(TIMES, DOSES, **engine))
    assert_array_equal(found.t, [[*t, *[np.nan] * (4 - len(t))] for t in TIMES])
    assert found.success.all()
    assert_array_equal(study(found.t, **engine).u.data, found.u.data)


def test_own_times_or_own_doses_alone(engine):
    shared = {2: {"lynx": 1}}
    assert_array_equal(
        study(doses=shared, **engine).u.data, by_a_loop(TIMES, [shared] * 5, **engine)
    )
    found = study([3, 10], [{}, *DOSES[1:]], **engine)
    assert_array_equal(found.u.data, by_a_loop([[3, 10]] * 5, [{}, *DOSES[1:]], **engine))
    assert_array_equal(found.t, [3, 10])


def test_the_lists_make_the_batch():
    assert study(args=(rates(),)).u.shape == (5, 4, 2)


@pytest.mark.slow
def test_a_compiled_solver():
    solve = cv.compile_ivp(predation, (0, 10), START, t_eval=TIMES, jumps=DOSES, args=(rates(),))
    assert_array_equal(solve(START, rates(5)).data, by_a_loop(TIMES, DOSES, **COMPILED))
    assert solve(START, rates()).shape == (5, 4, 2)
    with pytest.raises(ValueError, match="t_eval is for 5 members, but the batch has 4"):
        solve(START, rates(4))


@pytest.mark.slow
@pytest.mark.parametrize("needs_its_time", [False, True])
def test_many_doses_that_are_functions(needs_its_time):
    def dose(t, u, p):
        return {"x": p.k * (float(t) if needs_its_time else t)}

    times, p = np.arange(1, 61).reshape(20, 3) / 10, cv.ComponentVector(k=2)
    jumps = [dict.fromkeys(some, dose) for some in times]
    solve = cv.compile_ivp(
        lambda t, u, p: 0 * u, (0, 6), {"x": 0}, t_eval=times, jumps=jumps, args=(p,)
    )
    assert_allclose(solve({"x": 0}, p).x, 2 * times.cumsum(1))


def test_a_last_time_that_is_a_rounding_before_a_dose_has_it(engine):
    times, doses = [np.array([0.7], "float32"), [0.3]], [{0.7: {"x": 1}}, {3 * 0.1: {"x": 1}}]
    found = cv.solve_ensemble(
        lambda t, u: 0 * u, (0, 1), {"x": 0}, t_eval=times, jumps=doses, **engine
    )
    assert_array_equal(found.u.x, [[1], [1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": TIMES[:4]}, "t_eval is for 4 members, but jumps for 5"),
        ({"times": [1], "doses": DOSES[:2]}, "jumps is for 2 members, but the batch has 5"),
        ({"args": (rates(5, 1),)}, r"5 members, but the batch has the dimensions \(5, 1\)"),
        ({"times": [[1], [2, 1], [], [], []]}, "member 1: .*sorted"),
        ({"times": [[1], [np.nan, 1], [], [], []]}, "member 1: .*not within"),
        ({"times": [[1], [1], [11], [], []]}, "member 2: .*not within"),
        ({"doses": [{}, {}, {}, 4, {}]}, "member 3: .*mapping of times"),
        ({"times": {"a": [1]}}, "not a mapping"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        study(**options)


def test_tables_and_plots_leave_the_padding_out():
    pytest.importorskip("xarray")
    pyplot, found = pytest.importorskip("matplotlib.pyplot"), study()
    frame = cv.to_frame(found)
    assert list(frame.index) == [(i, t) for i, times in enumerate(TIMES) for t in times]
    assert frame.lynx[1, 9.0] == found.u.lynx[1, 1]
    assert_array_equal(cv.to_xarray(found).t, found.t)
    assert_array_equal([line.get_xdata() for line in cv.plot(found, "hare").lines], found.t)
    pyplot.close("all")
    with pytest.raises(ValueError, match="times of their own"):
        cv.reduce_batch(np.mean, found)


def test_times_from_a_table():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"id": [7, 7, 3], "t": [1, 2, 5]})
    for times in [rows.t for _, rows in table.groupby("id")], table.groupby("id").t.apply(list):
        found = study(times, None, args=(rates(2),))
        assert_array_equal(found.t, [[5, np.nan], [1, 2]])
    wide, doses = (
        pandas.DataFrame([[5, None], [1, 2]], dtype="Int64"),
        pandas.Series([{}, {}], [3, 7]),
    )
    assert_array_equal(study(wide, doses, args=(rates(2),)).u.data, found.u.data)
    with pytest.raises(TypeError, match="must be numbers"):
        study([pandas.to_timedelta(table.t, "h")] * 5)
