"""Choosing by path, column, label and pattern."""

import fnmatch
import itertools
import random

import numpy as np
import pytest

import componentvec as cv
from componentvec import Axis, ComponentMatrix, ComponentVector

SUBJECT = {"ka": (), "v": 2}
AX = Axis(
    subject={"ann": SUBJECT, "bo": SUBJECT},
    net={"l1": {"W": (1, 2), "bias": 1}, "norm": {"bias": 2}},
    bias=(),
)
LISTED = Axis(b=[{"p": 2, "m": ()}] * 2)


def counting(lib, axis=AX):
    return ComponentVector(lib.array(np.arange(axis.size)), axis)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("**.bias", [8, 9, 10, 11]),
        ("net.*.bias", [8, 9, 10]),
        ("*.n*", [9, 10]),
        ("subject.*.ka", [0, 3]),
        ("subject.*.*", range(6)),
        ("subject.*.v[1]", [2, 5]),
        ("**.W[0, 1]", [7]),
        ("net.**", range(6, 11)),
        ("**", range(12)),
        ("**.**.s*b*t", range(6)),
    ],
)
def test_every_caller_chooses_the_same_values(lib, key, expected):
    x, expected = counting(lib), list(expected)
    mask = np.isin(np.arange(12), expected)
    assert AX.indices(key).tolist() == AX.indices([key]).tolist() == expected
    lib.check(x[[key]], expected)
    assert x[[key]].axis == AX[[key]]
    lib.check(cv.full(AX, 0.0, {key: 1}, dtype="float64", **lib.options), mask)
    lib.check(cv.replace(x, {key: -1}), np.where(mask, -1, np.arange(12)))
    if lib.mutable:
        x[[key]] = -2
        lib.check(x, np.where(mask, -2, np.arange(12)))


@pytest.mark.parametrize("key", ["**.bias", "subject.*.v[1]"])
def test_solver_options_take_patterns(key):
    start, mask = cv.full(AX, 1), np.isin(np.arange(12), AX.indices(key))
    for options, value in [({"fixed": key}, 1), ({"bounds": {key: (0, 2)}, "log": [key]}, 2)]:
        found = cv.minimize(lambda p: np.sum((p.data - 3) ** 2), start, **options)
        np.testing.assert_allclose(found.x.data, np.where(mask, value, 3), rtol=1e-4)
    solve = lambda atol: cv.solve_ivp(lambda t, u: -u, (0, 9), start, atol=atol).y  # noqa: E731
    named = cv.full(AX, 1e-6, {key: 1e-12})
    np.testing.assert_array_equal(solve(named), solve(np.where(mask, 1e-12, 1e-6)))
    np.testing.assert_allclose(solve({key: 1e-12})[:, -1], np.exp(-9), rtol=1e-6)


def test_patterns_agree_with_a_naive_matcher():
    def matches(names, pattern):
        if not pattern:
            return not names
        if pattern[0] == "**":
            return any(matches(names[i:], pattern[1:]) for i in range(len(names) + 1))
        return (
            bool(names)
            and fnmatch.fnmatchcase(names[0], pattern[0])
            and matches(names[1:], pattern[1:])
        )

    def tree(depth):
        names = rng.sample(["a", "ab", "ba", "aba"], rng.randint(1, 3))
        return {n: tree(depth - 1) if depth and rng.random() < 0.6 else () for n in names}

    rng = random.Random(0)
    for _ in range(2000):
        axis = Axis(tree(3))
        pattern = rng.choices(["*", "**", "a", "a*", "*a", "a*a", "*b*"], k=rng.randint(1, 4))
        paths = [path.split(".") for path in axis.labels()]
        expected = [
            i for i, p in enumerate(paths) if any(matches(p[:n], pattern) for n in range(6))
        ]
        if expected:
            assert axis.indices(".".join(pattern)).tolist() == expected
        else:
            with pytest.raises(KeyError):
                axis.indices(".".join(pattern))


@pytest.mark.parametrize(
    ("axis", "rules", "expected"),
    [
        (AX, {"net": 1, "**.bias": 2, "net.norm.bias": 3}, [0] * 6 + [1, 1, 2, 3, 3, 2]),
        (AX, {"**.bias": 2, "b*": 2.0, "net.*": 1}, [0] * 6 + [1, 1, 2, 2, 2, 2]),
        (AX, {"**.bias": 2, "b*": 1, "bias": 3}, [0] * 8 + [2, 2, 2, 3]),
        (AX, {"subject.*.ka": [1, 2], "subject": 5}, [1, 5, 5, 2, 5, 5] + [0] * 6),
        (AX, {"subject.*.ka": 1, "subject.bo": 2}, [1, 0, 0, 2, 2, 2] + [0] * 6),
        (AX, {"subject": {"*": {"v": [1, 2]}}, "**.v[0]": 3}, [0, 3, 2, 0, 3, 2] + [0] * 6),
        (LISTED, {"b.0.p[0]": 2, "b.p[0]": 9, "b.p": 1}, [2, 1, 0, 9, 1, 0]),
        (LISTED, {"b.*.m": 1, "b.m": 2, "b.1": 3}, [0, 0, 2, 3, 3, 3]),
        (Axis({"a*": (), "ab": ()}), {"a*": 1}, [1, 0]),
        (Axis({"*": (), "b": ()}), {"*": 1}, [1, 0]),
    ],
)
def test_precedence_ignores_the_order_of_keys(lib, axis, rules, expected):
    for items in itertools.permutations(rules.items()):
        lib.check(cv.replace(counting(lib, axis) * 0, dict(items)), expected)


def test_an_item_beats_a_column_in_bounds():
    for items in itertools.permutations({"b.0.p[0]": (0, 2), "b.p[0]": (0, 9)}.items()):
        found = cv.minimize(lambda x: -x.b.p[:, 0].sum(), cv.full(LISTED, 1), bounds=dict(items))
        assert found.x.b.p[:, 0].tolist() == [2, 9]


def test_many_matches(lib):
    axis = Axis({f"g{i}": {"k": (), "v": 1 + i % 2} for i in range(40)})
    found = cv.replace(counting(lib, axis), {"g*": 1, "**.k": 2, "g7.k": lib.array(3)})
    lib.check(found[["**.k"]], [3 if i == 7 else 2 for i in range(40)])
    lib.check(found[["**.v"]], np.ones(60))


def test_refusals_change_nothing(mutable):
    x = counting(mutable)
    with pytest.raises(ValueError, match=r"'\*\*.bias' and 'b\*' give 'bias' different"):
        x.update({"**.bias": 1, "b*": 2})
    with pytest.raises(KeyError, match="matches nothing"):
        x.update({"bias": 0, "**.bais": 1})
    for key in ("**.bias", "net.*.bias", "subject.a*"):
        with pytest.raises(KeyError, match="in a list|no component"):
            x[key]
        with pytest.raises(KeyError):
            x[key] = 0
    mutable.check(x, np.arange(12))


def test_a_lone_star_is_a_column(lib):
    x = counting(lib)
    lib.check(x["subject.*.v"], [[1, 2], [4, 5]])
    lib.check(x.subject["*"].ka, [0, 3])
    lib.check(np.stack([x, x])["subject.*.ka"], [[0, 3]] * 2)
    lib.check(lib.vector(rate={"a": 1, "b": 2})["rate.*"], [1, 2])
    if lib.mutable:
        column = x["subject.*.ka"]
        x["subject.*.ka"] = [7, 8]
        lib.check(column, [7, 8])


def test_selections_merge_and_agree(lib):
    x, keys = counting(lib), ["net.norm.bias", "subject.*.ka", "n*", "**.bias"]
    assert list(AX[keys].shapes()) == [
        *("net.l1.W", "net.l1.bias", "net.norm.bias", "subject.ann.ka", "subject.bo.ka", "bias")
    ]
    assert x[keys].axis == AX[keys]
    lib.check(x[keys], AX.indices(keys))
    grid = Axis(b=[{"g": {"p": 2, "m": ()}}] * 2, k=())
    assert counting(lib, grid)[["k", "b.g"]].axis == grid[["k", "b.g"]]
    lib.check(counting(lib, grid)[["k", "b.g"]], grid.indices(["k", "b.g"]))


def test_a_selection_of_a_matrix(lib):
    host = np.arange(144).reshape(12, 12)
    J = ComponentMatrix(lib.array(host), AX, AX)
    part = J[["**.ka"], ["bias", "net.norm"]]
    assert (part.rows, part.cols) == (AX[["**.ka"]], AX[["bias", "net.norm"]])
    lib.check(part, host[np.ix_([0, 3], [11, 9, 10])])
    lib.check(J[:, ["bias"]], host[:, [11]])
    lib.check(J["bias", ["**.ka"]].subject.bo.ka, host[11, 3])


def test_a_hostile_pattern_takes_no_time():
    tree = {"a" * 5000: ()}
    for _ in range(50):
        tree = {"a": tree}
    with pytest.raises(KeyError, match="matches nothing"):
        Axis(tree).indices("**.a." * 20 + "*a" * 30 + "b")


def test_an_integer_that_is_also_a_name_is_refused():
    p = ComponentVector(subject={i: {"ka": i, "v": 10 * i} for i in (1, 2, 3)})
    for index in (1, np.int64(1), [1, 2], np.array([1, 3, 3])):
        with pytest.raises(ValueError, match=r'subject\["1"\].*subject\[1, ...\]'):
            p.subject[index]
        with pytest.raises(ValueError, match="position 1"):
            p.subject[index] = 0
        with pytest.raises(ValueError, match="position 1"):
            np.stack([p, p]).subject[index]
    assert p.subject[[0, 1]].tolist() == [1, 10]
    assert (p.subject[1, ...], p.subject["1"].ka, p.subject[0], p[1]) == (10, 1, 1, 10)


def test_too_many_labels_are_refused():
    with pytest.raises(ValueError, match="limit is 100,000,000"):
        Axis(W=(10**5, 10**5)).labels()
    assert Axis(W=(10**10, 0)).labels() == []
