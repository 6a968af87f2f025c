"""A Series that goes by position, and one whose labels are the members of a group."""

import numpy as np
import pytest

import componentvec as cv
from componentvec import Axis, ComponentVector

pd = pytest.importorskip("pandas")

X = ComponentVector(ka=1, CL=1, V=1)
SUBJECT = {"ka": (), "v": 2}
EVEN = Axis(subject={"ann": SUBJECT, "bo": SUBJECT})
UNEVEN = Axis(subject={"ann": SUBJECT, "bo": {"v": 2, "ka": (), "lag": ()}})
BO_FIRST = pd.Series({"bo": 50, "ann": 6})


def highest(start, bounds):
    """Return the upper bounds, with 99 for none."""
    found = cv.least_squares(lambda p: p.data - 99, start, bounds=bounds, cov=False)
    return found.x.data.round(3).tolist()


@pytest.mark.parametrize("option", ["fixed", "log"])
def test_a_whole_table_is_no_mask(option):
    table = pd.DataFrame({"V": [True], "ka": [False]})
    with pytest.raises(TypeError, match=f"{option}: give one column"):
        cv.Space(X, **{option: table})
    assert cv.Space(X, fixed=table.iloc[0]).labels() == ["ka", "CL"]


@pytest.mark.parametrize("index", [[0], [2], ["Ka"]])
def test_one_row_is_not_spread_over_every_value(index):
    row = pd.Series([2.0], index)
    for options in ({"bounds": (0, row)}, {"scale": row}, {"fixed": row > 0}):
        with pytest.raises(ValueError, match="each of the 3 values, but it has 1"):
            cv.Space(X, **options)
    for key in ("subject.*.ka", "**.ka", "subject.bo.v"):
        with pytest.raises(ValueError, match="has 2 values, but its Series has one row"):
            cv.Space(cv.full(EVEN, 1), bounds={key: (0, row)})
    assert highest({"k": 1}, (0, row.reset_index(drop=True))) == [2]


@pytest.mark.parametrize(
    "cells",
    [
        ["no", " No", "yes"],
        [0, 0, 1],
        [False, None, True],
        [np.nan, 0, 1],
        ["", "FALSE", "1"],
        pd.array([False, None, True], "boolean"),
        ["V"],
        ["V*"],
    ],
)
def test_flags_by_position(cells):
    assert cv.Space(X, fixed=pd.Series(cells)).labels() == ["ka", "CL"]


def test_flags_by_position_that_are_unclear():
    with pytest.raises(ValueError, match="'row 1' must be true or false"):
        cv.Space(X, fixed=pd.Series([0, 2, 1]))
    numbered = ComponentVector({0: 1, 1: 1, 2: 1})
    with pytest.raises(ValueError, match="flags or names"):
        cv.Space(numbered, fixed=pd.Series([0, 0, 1]))
    assert cv.Space(numbered, fixed=pd.Series([0, 1])).labels() == ["2"]


@pytest.mark.parametrize(
    "cells", [[np.nan, 5, 2], [None, "5", 2], [" ", "5", "2"], pd.array([None, 5, 2], "Int64")]
)
def test_an_empty_bound_by_position_is_none(cells):
    assert highest(X, (0, pd.Series(cells))) == [99, 5, 2]


def test_labels_that_pandas_keeps_as_a_range():
    upper = pd.Series([5, 2], pd.RangeIndex(102, 100, -1))
    assert highest({101: 1, 102: 1}, (0, upper)) == [2, 5]


@pytest.mark.parametrize(
    ("index", "error"),
    [(["Ke", "Vd", "Ka"], KeyError), ([1, 0, 2], ValueError), (range(2, -1, -1), ValueError)],
)
def test_an_index_that_speaks_against_the_position_is_refused(index, error):
    series, column = pd.Series([2.0, 3, 4], index), cv.zeros(Axis(g=dict.fromkeys("xyz", SUBJECT)))
    for use in (
        lambda: cv.Space(X, bounds=(0, series)),
        lambda: cv.Space(X, fixed=series > 3),
        lambda: cv.Space(X, scale=series),
        lambda: cv.solve_ivp(lambda t, u: series, (0, 1), X),
        lambda: setattr(X.copy(), "data", series),
        lambda: column.update({"g.*.ka": series}),
    ):
        with pytest.raises(error, match=r"to_numpy\(\) to go by position"):
            use()
    assert highest(X, (0, series.to_numpy())) == [2, 3, 4]


@pytest.mark.parametrize("axis", [EVEN, UNEVEN])
@pytest.mark.parametrize("key", ["subject.*.ka", "**.ka", "subject.*.v", "subject.*.v[1]"])
def test_a_series_goes_to_the_members_that_it_names(axis, key):
    series = pd.Series({"cy": "?", "bo": 50, "ann": 6})
    owners = np.where(np.arange(axis.size) < 3, 6, 50)
    expected = np.where(np.isin(np.arange(axis.size), axis.indices(key)), owners, 99).tolist()
    assert cv.replace(cv.full(axis, 99), {key: series}).data.tolist() == expected
    assert highest(cv.full(axis, 1), {key: (0, series)}) == expected
    with pytest.raises(KeyError, match="a row for 'bo' but none for 'ann'"):
        cv.full(axis, 0, {key: pd.Series({"bo": 50, "Ann": 6})})


def test_every_way_to_write_a_column_matches_members():
    for write in (
        lambda x: x.__setitem__("subject.*.ka", BO_FIRST),
        lambda x: x.subject.__setitem__("*.ka", BO_FIRST),
        lambda x: x.subject.__setitem__("*", {"ka": BO_FIRST, "v": 0}),
        lambda x: x.update(subject={"*": {"ka": BO_FIRST}}),
    ):
        x = cv.zeros(EVEN)
        write(x)
        assert x.data.tolist() == [6, 0, 0, 50, 0, 0]


def test_members_of_lists_and_of_nested_groups():
    listed = Axis(b=[{"m": ()}] * 2)
    for index, expected in [([1, 0], [6, 5]), ([0, 1], [5, 6]), ([1, 4], [5, 6])]:
        assert cv.full(listed, 0, {"b.m": pd.Series([5, 6], index)}).data.tolist() == expected
    nested = Axis(site={"x": {"ann": (), "bo": ()}, "y": {"ann": (), "bo": ()}})
    assert cv.full(nested, 0, {"site.*.*": BO_FIRST}).data.tolist() == [6, 50, 6, 50]
    by_site = pd.Series({"y": 2, "x": 1})
    assert cv.full(nested, 0, {"site.*.*": by_site}).data.tolist() == [1, 1, 2, 2]
    with pytest.raises(ValueError, match="more than one group"):
        cv.full(nested, 0, {"site.*.*": pd.concat([by_site, BO_FIRST])})


def test_a_column_takes_a_default_index_by_position():
    upper = {"subject.*.ka": (0, pd.Series([np.nan, 5]))}
    assert highest(cv.full(EVEN, 1), upper) == [99, 99, 99, 5, 99, 99]


def test_a_series_is_no_flat_point_in_another_order():
    x, series = cv.ComponentVector(b=1, a=2), pd.Series({"a": 10.0, "b": 20.0})
    assert cv.Space(x).decode(series).data.tolist() == [20, 10]
    assert cv.flat_function(lambda p: p.a, x.axis)(series) == 10


def test_padded_numbers_that_pandas_has_stripped_are_refused():
    x = cv.ComponentVector(s={name: {"k": 0} for name in ("03", "01", "02")})
    with pytest.raises(KeyError, match="but '03', '01', '02' are wanted"):
        cv.replace(x, {"s.*.k": pd.Series([1.0, 2, 3], pd.Index([1, 2, 3], name="id"))})
