"""pandas tables as vectors, and as the options of a fit."""

import io
import itertools

import numpy as np
import pytest

import componentvec as cv
from componentvec import Axis, ComponentVector

pd = pytest.importorskip("pandas")

AX = Axis(k=(), g={"v": 2}, held=())
ROWS = ["k,0.5,0,1,False", "g.v[0],1,-inf,inf,False", "g.v[1],1,0,9,False", "held,2,-inf,inf,True"]


def read(rows):
    return pd.read_csv(io.StringIO("\n".join(["name,value,lower,upper,fixed", *rows])), index_col=0)


def fit(table, solver="minimize", axis=AX):
    start, options = cv.from_frame(table.value, axis), {"fixed": table.fixed}
    options["bounds"] = table.lower, table.upper
    if solver == "minimize":
        return cv.minimize(lambda p: np.sum((p.data - 5) ** 2), start, **options).x
    return cv.least_squares(lambda p: p - 5, start, method="dogbox", **options).x


@pytest.mark.parametrize("solver", ["minimize", "least_squares"])
@pytest.mark.parametrize("axis", [AX, None])
def test_a_parameter_table_in_any_row_order(solver, axis):
    for rows in itertools.permutations(ROWS):
        np.testing.assert_allclose(cv.pack(fit(read(rows), solver, axis), AX), [1, 5, 5, 2], 1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {"-inf,inf": ","},
        {"False": "0", "True": "1"},
        {"False": "FALSE", "True": "TRUE"},
        {"False": "", "True": "yes"},
        {"held": ",,,,\nheld"},
        {"held": " , , , , \nheld", "False": "0", "True": "1"},
        {"k,": " k ,", "g.v[1]": "g. v [ 1 ]\xa0"},
        {",": ", "},
        {"0.5": "\xa00.5", ",9,": ",9e0\xa0,"},
    ],
)
@pytest.mark.parametrize("axis", [AX, None])
def test_the_table_as_people_type_it(changes, axis):
    text = "\n".join(ROWS)
    for old, new in changes.items():
        text = text.replace(old, new)
    found = fit(read([text]), axis=axis)
    assert found.axis == AX
    np.testing.assert_allclose(found, [1, 5, 5, 2], 1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5", '"0,5"', "'k' has '0,5'.*decimal"),
        (",9,", ",nine,", r"bounds: 'g.v\[1\]' has 'nine'"),
        ("True", "2", "'held' must be true or false"),
        ("0.5", "", "start of 'k' is nan"),
        ("held", "", r"after 'g.v\[1\]' has a value but no label"),
        ("held", "k", "'k' is given twice"),
        ("v[0]", "v[2]", r"'g.v\[0\]' is missing"),
        ("v[0]", "v[99999999999999]", r"'g.v\[0\]' is missing"),
        ("v[0]", "v", "differ in their number of indices"),
        ("held", "g", "'g' has a value, so it cannot also be the group that holds 'g.v'"),
    ],
)
def test_a_wrong_table_names_the_cause(old, new, message):
    with pytest.raises(ValueError, match=message):
        fit(read(["\n".join(ROWS).replace(old, new)]), axis=None)


def test_a_batch_goes_to_csv_and_back(lib):
    axis = Axis(k=(), W=(2, 2), items=[{"m": ()}] * 2, g={"b": {"y": (), "x": ()}, "a": {"x": 1}})
    # Sixteenths, since `read_csv` may get the last digit of a longer number wrong.
    host = np.random.default_rng(0).integers(-999, 999, (3, axis.size)) / 16
    text = cv.to_frame(ComponentVector(lib.array(host), axis)).to_csv()
    table = pd.read_csv(io.StringIO(text), index_col=0)
    back = cv.from_frame(table, **lib.options)
    assert back.axis == axis
    lib.check(back, host)
    lib.check(cv.from_frame(table.iloc[:, ::-1].assign(note="a"), axis, **lib.options), host)
    assert cv.from_frame(table.iloc[0, ::-1]).items.m.tolist() == host[0, 5:7].tolist()
    with pytest.raises(ValueError, match="index_col=0"):
        cv.from_frame(pd.read_csv(io.StringIO(text)))
    with pytest.raises(ValueError, match="'k' is missing"):
        cv.from_frame(table.drop(columns="k"), axis)


def test_shuffled_rows_still_make_columns():
    p = cv.from_frame(pd.Series({"s.a.ka": 1.0, "s.b.v": 2, "s.a.v": 3, "s.b.ka": 4}))
    assert p["s.*.ka"].tolist() == [1, 4]


def test_dtypes_are_kept_and_nothing_is_shared():
    table = pd.DataFrame({"a": np.ones(2, "float32")})
    x = cv.from_frame(table)
    x.a = 2
    assert (x.dtype, table.a.tolist(), cv.from_frame(table.iloc[0]).dtype) == (
        "float32",
        [1, 1],
        "float32",
    )
    assert np.isnan(cv.from_frame(pd.Series({"a": None, "b": 1}, dtype="Int64")).a)


def test_a_series_is_an_array_where_one_is_meant():
    y = pd.Series([1.0, 2, 3])
    assert cv.least_squares(lambda p: p.m - y, {"m": 0}).x.m == pytest.approx(2)
    assert cv.least_squares(lambda p: {"r": p.m - y}, pd.Series({"m": 0})).fun.r[
        0
    ] == pytest.approx(1)
    x = ComponentVector(v=y)
    x.v = 2 * y
    assert x.data.tolist() == [2, 4, 6]
    with pytest.raises(TypeError, match="got Series"):
        x + y


def test_a_data_array_is_too():
    y = pytest.importorskip("xarray").DataArray([1.0, 2, 3])
    assert cv.least_squares(lambda p: p.m - y, {"m": 0}).x.m == pytest.approx(2)
    assert ComponentVector(v=y).v.tolist() == [1, 2, 3]


def test_a_series_is_matched_by_name_where_a_whole_vector_is_meant():
    start, backwards = ComponentVector(a=1, b=1), lambda b, a: pd.Series({"b": b, "a": a})
    loss = lambda p: (p.a - 5) ** 2 + (p.b - 6) ** 2  # noqa: E731
    for bounds in [(backwards(0, 0), backwards(9, 2)), backwards((0, 9), (0, 2))]:
        found = cv.minimize(
            loss, start, jac=lambda p: backwards(2 * p.b - 12, 2 * p.a - 10), bounds=bounds
        )
        assert found.x.data == pytest.approx([2, 6])
    sol = cv.solve_ivp(lambda t, u: backwards(2, 1), (0, 1), start, atol=backwards(1e-9, 1e-3))
    assert sol.u[-1].data == pytest.approx([2, 3])
    assert cv.root(lambda p: backwards(p.b - 3, p.a - 2), start, fixed="a").x.b == pytest.approx(3)
    start.data = backwards(4, 3)
    assert start.data.tolist() == [3, 4]
    with pytest.raises(ValueError, match="'a' is missing"):
        start.data = pd.Series({"b": 1})


def test_any_other_series_goes_by_position():
    def solve(upper):
        return cv.minimize(lambda p: -p.a - p.b - p.c, dict.fromkeys("abc", 0), bounds=({}, upper))

    assert solve(pd.Series([1, 2, 3])).x.data.tolist() == [1, 2, 3]
    assert solve(pd.Series([1, 2, 3], [0, 4, 7])).x.data.tolist() == [1, 2, 3]  # as after a filter
    assert cv.minimize(lambda p: p.a**2 + p.b**2, {"a": 1, "b": 1}, fixed=pd.Series(["b"])).x.b == 1
