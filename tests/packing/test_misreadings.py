"""Tables that could be taken for something else: each gives the right value, or the cause."""

import io
import re

import numpy as np
import pytest

import componentvec as cv
from componentvec import Axis, ComponentVector

pd = pytest.importorskip("pandas")

CBA = ComponentVector(c=1, b=1, a=1)


def csv(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def highest(start, bounds):
    return cv.minimize(lambda p: -p.data.sum(), start, bounds=bounds).x.data.tolist()


@pytest.mark.parametrize(
    "cell",
    [*"(0.5) (2) (0.5j) 1_5 1e1_0 0.5J 1+2J j 1+j no yes - 5% 0x10 1d3".split(), "\uff15", "1 5"],
)
def test_text_that_is_no_number_is_refused_by_cell(cell):
    series, said = pd.Series(["1", cell, "1"], list("abc")), re.escape(f"has {cell!r}, which")
    for read in (
        cv.from_frame,
        CBA.copy().update,
        lambda s: highest(CBA, (0, s)),
        lambda s: cv.Space(CBA, scale=s),
        lambda s: cv.Space(s),
    ):
        with pytest.raises(ValueError, match=f"'b' {said}"):
            read(series)
    with pytest.raises(ValueError, match=f"in row 1, 'k' {said}"):
        cv.from_frame(pd.DataFrame({"k": ["1", cell]}))
    with pytest.raises(ValueError, match=f"in row 1, it {said}"):
        cv.Space(CBA, bounds=(0, series.reset_index(drop=True)))


@pytest.mark.parametrize(
    ("cell", "hint"),
    [
        ("(0.5)", "minus sign"),
        ("1,250", "thousands="),
        ("0,250", "with decimal="),
        ("\u22121", "'-'"),
    ],
)
def test_a_refused_cell_says_what_to_do(cell, hint):
    with pytest.raises(ValueError, match=hint):
        cv.from_frame(pd.Series({"k": cell}))


@pytest.mark.parametrize(
    "values",
    [
        [0.5, -1e-300, 1e22, np.inf, -np.inf, np.nan],
        [0.5j, -2.5j, 1 - 2j, 1e-9 + 1e22j, complex(np.nan, np.inf), 0],
        np.array([0.5j, 1 - 2j], "complex64"),
        [True, False],
    ],
)
@pytest.mark.parametrize("dtype", [None, str])
def test_what_pandas_writes_is_read(values, dtype):
    x = ComponentVector(np.array(values)[:, None], Axis(k=()))
    table = csv(cv.to_frame(x).assign(other=1).to_csv(index=False), dtype=dtype)
    np.testing.assert_array_equal(cv.from_frame(table, x.axis).data, x.data)


def test_yes_and_no_are_flags():
    fixed = pd.Series({"a": " Yes", "b": "no", "c": ""})
    assert cv.Space(CBA, fixed=fixed).labels() == ["c", "b"]
    with pytest.raises(ValueError, match="'a' must be true or false.*'maybe'"):
        cv.Space(CBA, fixed=pd.Series({"a": "maybe"}))


@pytest.mark.parametrize(
    "use",
    [
        lambda s: highest(CBA, (0, s)),
        lambda s: highest(CBA, s.map(lambda upper: (0, upper))),
        lambda s: cv.Space(CBA, fixed=s > 2),
        lambda s: cv.Space(CBA, log=s > 2),
        lambda s: cv.Space(CBA, scale=s),
        lambda s: cv.solve_ivp(lambda t, u: -u, (0, 1), CBA, atol=s),
        lambda s: cv.solve_ivp(lambda t, u: s, (0, 1), CBA),
        lambda s: setattr(CBA.copy(), "data", s),
    ],
)
def test_labels_that_partly_match_are_refused(use):
    with pytest.raises(KeyError, match="lacks 'B', and 'b' has no row"):
        use(pd.Series([2.0, 3, 4], list("aBc")))
    with pytest.raises(KeyError, match="lacks 'A', 'B'"):
        use(pd.Series([2.0, 3, 4], list("ABc")))


def test_numbers_that_partly_match_are_refused():
    with pytest.raises(KeyError, match="lacks '130', and '103' has no row"):
        highest({101: 1, 102: 1, 103: 1}, (0, pd.Series([2, 3, 4], [102, 130, 101])))


def test_a_residual_may_share_some_labels_with_the_parameters():
    fit = cv.root(lambda p: pd.Series({"a": p.a - 2, "sum": p.a + p.b}), {"a": 1, "b": 1})
    assert fit.x.data == pytest.approx([2, -2])


def test_other_rows_are_ignored_if_every_value_has_its_own():
    text = "name,value,lower,upper,fixed\nv[1],1,0,4,no\nsd,-,n.a.,?,?\nk,1,0,2,yes\n"
    table = csv(text + "v[0],1,0,3,no\nsd,1,0,9,no\nv[2],1,0,9,no\nk.sd,1,0,9,no", index_col=0)
    start = cv.from_frame(table.value, Axis(k=(), v=2))
    assert highest(start, (table.lower, table.upper)) == [2, 3, 4]
    assert cv.Space(start, fixed=table.fixed).labels() == ["v[0]", "v[1]"]
    assert highest(start, pd.Series({"x": (0, 9), "v": (0, 3), "k": (0, 2)})) == [2, 3, 3]


@pytest.mark.parametrize("rows", [["**", "kk"], ["k", "g", "g.w"], ["k", "g.v", "g.V[1]"]])
def test_a_mistyped_exception_to_a_wide_row_is_refused(rows):
    with pytest.raises(KeyError, match=re.escape(f"lacks {rows[-1]!r}")):
        highest({"k": 1, "g": {"v": [1, 1]}}, (0, pd.Series(2.0, rows)))


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ("a,-,2\nb,0,3", ValueError, "^minimize: bounds: 'a' has '-'"),
        ("a,0,2\nB,0,3", KeyError, "minimize: bounds: .*lacks 'B'"),
        ("A,0,2\nB,0,3", ValueError, "labels 'A', 'B', but the vector has 'b', 'a'"),
        ("", ValueError, "bounds: the table has no rows"),
    ],
)
def test_a_short_table_of_bounds_names_the_cause(rows, error, message):
    table = csv("name,lower,upper\n" + rows, index_col=0)
    with pytest.raises(error, match=message):
        highest({"b": 1, "a": 1}, (table.lower, table.upper))


@pytest.mark.parametrize("rows", [["ka", "ka.sd"], ["ka.sd", "ka"], ["ka[0]", "ka.sd.0"]])
def test_a_value_cannot_be_a_group_too(rows):
    with pytest.raises(ValueError, match="'ka' has a value.*group that holds 'ka.sd"):
        cv.from_frame(pd.Series(1.0, rows))


@pytest.mark.parametrize("text", ["name,value", "name,value\n,\n,\n"])
def test_a_table_with_only_a_header_is_refused(text):
    table = csv(text, index_col=0)
    for read in (cv.from_frame, cv.Space, lambda s: cv.from_frame(s, CBA.axis)):
        with pytest.raises(ValueError, match="no rows"):
            read(table.value)
    with pytest.raises(ValueError, match="no rows"):
        cv.from_frame(csv(text))


@pytest.mark.parametrize("axis", [None, Axis(a=(), b=())])
@pytest.mark.parametrize(
    ("text", "index_col"),
    [("a;b\n1;2", None), ("a;b\n1;2", 0), ("a;b\n1,5;2,5", None), ("a\tb\n1\t2", None)],
)
def test_a_file_with_another_separator_shows_its_columns(text, index_col, axis):
    message = f"columns found are {text[:3]!r}; read the file with sep={text[1]!r}"
    with pytest.raises(ValueError, match=re.escape(message)):
        cv.from_frame(csv(text, index_col=index_col), axis)


def test_a_separator_may_be_part_of_a_name():
    assert cv.from_frame(pd.DataFrame({"a;b": [1.0]}))["a;b"].tolist() == [1]
    with pytest.raises(ValueError, match="sep=';'"):
        cv.from_frame(csv("name;value\nk;0,5").iloc[:, 0])


def test_a_missing_or_repeated_column_is_named():
    with pytest.raises(ValueError, match="'b' is missing.*columns are 'a', 'B'"):
        cv.from_frame(csv("a,B\n1,2"), Axis(a=(), b=()))
    table = csv("a,a\n1,2")
    for read in (
        lambda: cv.from_frame(table, Axis(a=())),
        lambda: cv.from_frame(table.iloc[0], Axis(a=())),
        lambda: cv.Space({"a": 1}, bounds=(0, table.iloc[0])),
    ):
        with pytest.raises(ValueError, match="'a.1' is what pandas calls a repeated 'a'"):
            read()


@pytest.mark.parametrize("end", [",,\n,,", " , , ", ",,\n\n"])
@pytest.mark.parametrize("margin", ["", ",,"])
@pytest.mark.parametrize("index_col", [None, "t", ["t", "a"]])
def test_empty_margins_are_ignored(end, margin, index_col):
    text = "\n".join(row + margin for row in ["t,a,b", "0,1,2", "1,3,4", "2,,", *end.split("\n")])
    table = csv(text, index_col=index_col)
    np.testing.assert_array_equal(cv.from_frame(table).b, [2, 4, np.nan])
    np.testing.assert_array_equal(cv.from_frame(table, Axis(b=())).b, [2, 4, np.nan])


@pytest.mark.parametrize("values", [[[1, 2], [np.nan] * 2], [[np.nan] * 2], np.empty((0, 2))])
def test_a_batch_keeps_all_its_members_on_the_way_back(values):
    x = ComponentVector(np.array(values), Axis(a=(), b=()))
    np.testing.assert_array_equal(cv.from_frame(cv.to_frame(x)).data, x.data, strict=True)


@pytest.mark.parametrize(
    "name", ["theta[St. Paul's]", "mu(St. Paul)", "g.w[St. Paul, Mt. Hood].sd"]
)
def test_text_in_brackets_keeps_its_spaces(name):
    table = pd.Series({f" {name} ": 1.0, "k": 1})
    start = cv.from_frame(table)
    assert start.axis.labels() == [name, "k"]
    assert highest(start, (0, table * 2)) == [2, 2]
    assert cv.from_frame(table, Axis({name.replace(". ", "."): ()})).data.tolist() == [1]
