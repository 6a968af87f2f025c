"""Which key wins a value, where wildcards meet columns and members."""

import itertools
import random

import pytest

import componentvec as cv
from componentvec import Axis
from componentvec._axis import choosing, name_index

SUBJECT = {"ka": (), "v": 2}
NAMED = Axis(subject={"ann": SUBJECT, "bo": SUBJECT}, ka=())
LISTED = Axis(subject=[SUBJECT] * 2, ka=())
NESTED = Axis(site=[{"subject": [{"ka": ()}] * 2}] * 2)


@pytest.mark.parametrize(
    ("axis", "rules", "expected"),
    [
        (NAMED, {"**.ka": 9, "subject.*.ka": 2}, [2, 0, 0, 2, 0, 0, 9]),
        (LISTED, {"**.ka": 9, "subject.*.ka": 2}, [2, 0, 0, 2, 0, 0, 9]),
        (LISTED, {"**.ka": 9, "subject.ka": 2}, [2, 0, 0, 2, 0, 0, 9]),
        (LISTED, {"**.ka": 9, "subject": {"ka": 2}}, [2, 0, 0, 2, 0, 0, 9]),
        (LISTED, {"subject.**.ka": 9, "subject.ka": 2}, [2, 0, 0, 2, 0, 0, 0]),
        (NAMED, {"**.k*": 9, "subject.*.k*": 2}, [2, 0, 0, 2, 0, 0, 9]),
        (NAMED, {"subject.*.*": 9, "subject.*.ka": 2}, [2, 9, 9, 2, 9, 9, 0]),
        (NAMED, {"**.v": 9, "subject.*.v[1]": 2}, [0, 9, 2, 0, 9, 2, 0]),
        (NAMED, {"**.v[1]": 9, "subject.*.v[1]": 2}, [0, 0, 2, 0, 0, 2, 0]),
        (NAMED, {"subject.a*": 9, "subject.*.ka": 2}, [2, 9, 9, 2, 0, 0, 0]),
        (NAMED, {"**.ka": 9, "subject.*.ka": 2, "subject.bo": 3}, [2, 0, 0, 3, 3, 3, 9]),
        (LISTED, {"**.ka": 9, "subject.ka": 2, "subject.1.ka": 3}, [2, 0, 0, 3, 0, 0, 9]),
        (NESTED, {"**.ka": 9, "site.subject.ka": 2}, [2, 2, 2, 2]),
        (NESTED, {"**.ka": 9, "site.1.subject.ka": 2}, [9, 9, 2, 2]),
        (NESTED, {"**.ka": 9, "site.*.subject.1.ka": 2}, [9, 2, 9, 2]),
        (NESTED, {"site.*.**.ka": 9, "site.subject.ka": 2}, [2, 2, 2, 2]),
        # Here the pattern is the more specific key.
        (NAMED, {"**.v[1]": 9, "subject.*.v": 2}, [0, 2, 9, 0, 2, 9, 0]),
        (NAMED, {"**.ka": 9, "subject.*": 2}, [9, 2, 2, 9, 2, 2, 9]),
        (NAMED, {"**.ka": 9, "subject": 2}, [9, 2, 2, 9, 2, 2, 9]),
        (NAMED, {"**.bo.ka": 9, "subject.*.ka": 2}, [2, 0, 0, 9, 0, 0, 0]),
        (NAMED, {"subject.b*.ka": 9, "subject.*.ka": 2}, [2, 0, 0, 9, 0, 0, 0]),
        (NAMED, {"**.ka": 9, "**.bo.ka": 9, "subject.*.ka": 2}, [2, 0, 0, 9, 0, 0, 9]),
        (NESTED, {"site.1.**.ka": 9, "site.subject.ka": 2}, [2, 2, 9, 9]),
        # A column of other values changes nothing between a pattern and a member.
        (LISTED, {"**.ka": 9, "subject.1": 3}, [9, 0, 0, 9, 3, 3, 9]),
        (NAMED, {"**.ka": 9, "subject.bo": 3, "subject.*.v": 2}, [9, 2, 2, 9, 3, 3, 9]),
    ],
)
def test_the_more_specific_key_wins(axis, rules, expected):
    for items in itertools.permutations(rules.items()):
        x = cv.zeros(axis)
        x.update(dict(items))
        assert x.data.tolist() == cv.full(axis, 0, dict(items)).data.tolist() == expected


@pytest.mark.parametrize(("axis", "column"), [(NAMED, "subject.*.ka"), (LISTED, "subject.ka")])
def test_a_column_beats_a_wide_pattern_in_bounds(axis, column):
    bounds = {"**.ka": (0, 10), column: (0, 2), "**.v": (0, 3)}
    found = cv.minimize(lambda p: -p.data.sum(), cv.full(axis, 1), bounds=bounds)
    assert found.x.data.tolist() == [2, 3, 3, 2, 3, 3, 10]


@pytest.mark.parametrize("key", ["**.k{}_.ka", "*.k{}_.ka", "**.k{}_*.ka", "g.*k{}_.**.ka"])
def test_the_work_for_a_key_does_not_grow_with_the_axis(key, monkeypatch):
    fits, calls = choosing._fits, []
    monkeypatch.setattr(choosing, "_fits", lambda *both: calls.append(both) or fits(*both))
    counts = []
    for count in (20, 200):
        axis = Axis(g={f"k{i}_": {"ka": (), "v": 1 + i % 2} for i in range(count)})
        x = cv.full(axis, -1, {key.format(i): i for i in range(count)})
        assert x[["**.ka"]].data.tolist() == list(range(count))
        counts.append(len(calls) / count)
        calls.clear()
    assert counts[1] < 1.1 * counts[0]


def test_looking_names_up_finds_what_a_search_does(monkeypatch):
    def tree(depth):
        if depth and rng.random() < 0.2:
            return [tree(depth - 1)] * 2
        names = rng.sample(["a", "ab", "ba", "aba", "c"], rng.randint(1, 4))
        return {n: tree(depth - 1) if depth and rng.random() < 0.6 else () for n in names}

    def chosen(axis, pattern, few):
        monkeypatch.setattr(name_index, "_FEW", few)
        try:
            return axis.indices(pattern).tolist()
        except KeyError:
            return None

    rng, matches = random.Random(0), 0
    for _ in range(1000):
        axis, pieces = Axis(a=tree(2), c=tree(2)), ["*", "**", "**", "a", "c", "1", "a*", "*b*a"]
        pattern = ".".join(rng.choices(pieces, k=rng.randint(1, 4)))
        expected = chosen(axis, pattern, 100)
        assert chosen(axis, pattern, 0) == expected
        matches += expected is not None
    assert matches > 300


@pytest.mark.slow
def test_a_compiled_pattern_is_not_compiled_again():
    torch, graphs = pytest.importorskip("torch"), []

    def wide(count):
        return cv.full(Axis({f"k{i}": SUBJECT for i in range(count)}), 1, backend="torch")

    @torch.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    def total(x):
        return cv.replace(x, {"**.v": 0}).data.sum()

    x = wide(10)
    for count in (11, 12, 13):
        assert total(x) == 10
        assert wide(count)[["**.ka"]].axis.size == count
    assert len(graphs) == 1


def subjects(**bo):
    return Axis(subject={"ann": {"ka": (), "V": ()}, "bo": bo}, ka=())


LAYOUTS = [subjects(ka=(), V=()), subjects(V=(), ka=()), subjects(ka=(), V=(), lag=2)]


def winners(axis, rules):
    try:
        x = cv.full(axis, 0, rules)
    except ValueError as error:
        return "write that path out" in str(error) and "refused"
    return [x[f"subject.{path}"] for path in ("ann.ka", "ann.V", "bo.ka", "bo.V")]


@pytest.mark.parametrize("axis", LAYOUTS)
@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"subject.bo": 2, "subject.*.ka": 3}, [3, 0, 2, 2]),
        ({"**.ka": 10, "subject.*.ka": 2}, [2, 0, 2, 0]),
        ({"subject.bo.*": 2, "subject.*.ka": 3}, [3, 0, 2, 2]),
        ({"subject.bo.*": 2, "**.ka": 10}, "refused"),
        ({"subject.*.k*": 2, "**.ka": 10}, "refused"),
        ({"subject.bo.*": 2, "**.ka": 2}, [2, 0, 2, 2]),
        ({"subject.bo.*": 2, "**.ka": 10, "subject.bo.ka": 3}, [10, 0, 3, 2]),
        ({"subject.*.k*": 2, "**.ka": 10, "subject.*.ka": 3}, [3, 0, 3, 0]),
        ({"subject.*.k*": 2, "**.bo.ka": 10}, [2, 0, 10, 0]),
    ],
)
def test_the_winner_on_any_layout(axis, rules, expected):
    for items in itertools.permutations(rules.items()):
        assert winners(axis, dict(items)) == expected


def test_no_two_keys_depend_on_the_layout():
    names = [["subject", "*", "s*"], ["bo", "*", "b*"], ["ka", "*", "k*"]]
    keys = [".".join(key) for n in (1, 2, 3) for key in itertools.product(*names[:n])]
    keys += ["**", "**.ka", "**.k*", "**.bo", "**.bo.ka", "**.bo.*", "subject.**.ka"]
    for first, second in itertools.combinations(keys, 2):
        even, *others = (winners(axis, {first: 1, second: 2}) for axis in LAYOUTS)
        assert others == [even, even], (first, second)


def test_a_value_need_not_fit_a_member_that_has_its_own():
    axis = Axis(net={"a": {"w": 2}, "b": {"w": 3}})
    found = cv.full(axis, 0, {"net.*.w": [1, 2], "net.b.w": [3, 4, 5]})
    assert found.data.tolist() == [1, 2, 3, 4, 5]


def test_a_star_over_unrelated_members_is_a_pattern():
    axis = Axis(encoder={"layer": {"w": ()}}, head={"w": (), "bias": ()})
    assert cv.full(axis, 0, {"head": 1, "*.bias": 2}).data.tolist() == [0, 1, 2]


@pytest.mark.parametrize("key", ["net.norm.*", "*.norm.*", "net.*.*", "head.*"])
def test_two_patterns_of_one_length_must_agree(key):
    axis = Axis(net={"norm": {"weight": (), "bias": ()}}, head={"weight": (), "bias": ()})
    with pytest.raises(ValueError, match=r"'\*\*.bias' and .* different values; write that path"):
        cv.full(axis, 0, {key: 1, "**.bias": 2})
