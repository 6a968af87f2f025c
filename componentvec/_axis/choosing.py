"""What a key chooses: a path, a column, a label or a pattern. Every caller asks here.

In a pattern, ``*`` is any run of characters within one name, and a name ``**`` is any number of
names. A path that exists as written is never a pattern or a label.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

import numpy as np

from .name_index import holders
from .nodes import G
from .paths import ambiguous, as_path, given_twice, join_path, label, split_label
from .precedence import Names, Precedence, Steps, names_of
from .regions import Region, find, step

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The wildcard of a lone ``*`` that would take a column if the members had one layout.
_UNEVEN = ".*"


class Choice(NamedTuple, Generic[G]):
    """One part of an axis that a key has chosen."""

    path: str
    region: Region[G]
    steps: Steps = ()
    #: The pattern that chose it, if it was not written out.
    pattern: str = ""

    @property
    def names(self) -> Names:
        """What tells it from other choices, however each was spelled."""
        return names_of(self.steps)

    def child(self, name: str, wildcard: str = "") -> Choice[G] | None:
        region, node = self.region.child(name), self.region.node
        if region is None:
            return None
        steps = self.steps
        for _ in range(len(region.columns) - len(self.region.columns)):
            steps += ((node, None, ""),)
            node = node._member  # type: ignore[assignment, union-attr]
        if name != "*" or len(region.columns) == len(self.region.columns):
            steps += ((node, name, wildcard),)
        return Choice(join_path(self.path, name), region, steps, self.pattern)


def everything(axis: G, path: str = "") -> Choice[G]:
    return Choice(path, Region(0, axis.size, axis))


def choose(base: Choice[G], key: Any, op: str, *, columns: bool = True) -> list[Choice[G]]:
    """Return what a key stands for inside `base`, in the order of the axis.

    Without `columns`, a lone ``*`` gives each member under its own path.
    """
    text = as_path(key, op, base.path)
    found = _paths(base, text, columns)
    if not found:
        path, index = split_label(text)
        arrays = [c for c in _paths(base, path, columns) if isinstance(c.region.node, tuple)]
        found = [_value(array, index, op) for array in arrays]
    if not found and "*" in text:
        raise KeyError(f"{op}: the pattern {join_path(base.path, text)!r} matches nothing")
    if not found:
        region, path = base.region, base.path
        for name in text.split("."):  # one of these raises
            region, path = step(region, name, op, path), join_path(path, name)
    return found


def _paths(base: Choice[G], text: str, columns: bool) -> list[Choice[G]]:
    names = text.split(".")
    written: Choice[G] | None = base
    for name in names:
        if written is not None:
            is_wildcard = name == "*" and name not in getattr(written.region.node, "_entries", ())
            written = None if is_wildcard else written.child(name)
    if written is not None or "*" not in text:
        return [] if written is None else [written]
    found: list[Choice[G]] = []
    start = base._replace(pattern=join_path(base.path, text))
    _match(start, names, _skipping(names, {0}), columns, found)
    return found


def _skipping(names: list[str], places: set[int]) -> set[int]:
    """Add the places in a pattern that are reached by letting ``**`` stand for nothing."""
    for place, name in enumerate(names):
        if name == "**" and place in places:
            places.add(place + 1)
    return places


def _match(
    at: Choice[G], names: list[str], places: set[int], columns: bool, found: list[Choice[G]]
) -> None:
    """Walk the axis once, keeping every place in the pattern that the path so far can reach."""
    node = at.region.node
    if len(names) in places:  # only the outermost path counts
        found.append(at)
        return
    if isinstance(node, tuple):
        return
    candidates: Iterable[str] | None = None
    is_uneven = False
    if len(places) == 1:
        (place,) = places
        name = names[place]
        if name == "*" and columns and name not in node._entries:
            is_uneven = node._member is None
            candidates = None if is_uneven else [name]
        elif "*" not in name:
            # A list's column needs no star, unless the list was itself found by a wildcard.
            direct = at.path.endswith(".".join(names[:place]))
            candidates = [name] if name in node._entries or direct else []
    for candidate in holders(node, names[max(places) :]) if candidates is None else candidates:
        if fitting := [p for p in places if _fits(candidate, names[p])]:
            furthest = _UNEVEN if is_uneven else names[max(fitting)]
            if (inner := at.child(candidate, furthest if "*" in furthest else "")) is not None:
                reached = {p + (names[p] != "**") for p in fitting}
                _match(inner, names, _skipping(names, reached), columns, found)


def _fits(name: str, pattern: str) -> bool:
    first, *rest = pattern.split("*")
    if not rest or not name.startswith(first):
        return name == pattern
    at = len(first)
    for piece in rest[:-1]:
        if (at := name.find(piece, at)) < 0:
            return False
        at += len(piece)
    return name.endswith(rest[-1], at)


def _value(array: Choice[G], index: tuple[int, ...], op: str) -> Choice[G]:
    start, _, shape, columns = array.region
    assert isinstance(shape, tuple)
    path = label(array.path, index)
    if len(index) != len(shape) or any(i >= n for i, n in zip(index, shape, strict=True)):
        raise KeyError(f"{op}: no label {path!r}; {array.path!r} has shape {shape}")
    start += sum(i * math.prod(shape[k + 1 :]) for k, i in enumerate(index))
    steps = (*array.steps, (shape, label("", index), ""))
    return Choice(path, Region(start, start + 1, (), columns), steps, array.pattern)


def settle(
    given: Iterable[tuple[Choice[G], Any]], op: str, same: Callable[[Any, Any], bool]
) -> list[tuple[Choice[G], Any]]:
    """Keep one value for each choice, and sort them so that the one that wins comes last."""
    rivals: dict[tuple[Names, Names], list[tuple[Choice[G], Any]]] = {}
    related: dict[Any, bool] = {}
    for choice, value in given:
        names = ranked_as = choice.names
        if choice.pattern:
            choice = choice._replace(steps=_as_ranked(choice.steps, related))
            ranked_as = choice.names
        rivals.setdefault((names, ranked_as), []).append((choice, value))
    kept = [
        (names, ranked_as, pairs if len(pairs) == 1 else _agreeing(pairs, op, same))
        for (names, ranked_as), pairs in rivals.items()
    ]
    if len(kept) == 1:
        return kept[0][2][:1]
    order = Precedence([choice.steps for _, _, pairs in kept for choice, _ in pairs])
    kept.sort(key=lambda entry: max([order.rank(choice.steps) for choice, _ in entry[2]]))
    winners = {names: pairs for names, _, pairs in kept}
    beaten: dict[Names, tuple[Choice[G], Any]] = {}  # the columns that end in a wildcard
    for names, ranked_as, pairs in kept:
        choice, value = pairs[0]
        if winners[names] is pairs and all("**" in each.pattern for each, _ in pairs):
            for rival in filter(None, map(beaten.get, order.columns_over(choice.steps))):
                if not same(value, rival[1]):
                    raise _disagree(op, choice, rival[0])
        if None in ranked_as and (ranked_as[-1] is None or choice.steps[-1][2]):
            beaten[ranked_as] = pairs[0]
    return [pairs[0] for names, _, pairs in kept if winners[names] is pairs]


def _as_ranked(steps: Steps, related: dict[Any, bool]) -> Steps:
    """Make a column of each lone ``*`` over related members, though their layouts differ."""
    ranked = list(steps)
    for i, (group, name, wildcard) in enumerate(steps):
        if wildcard == _UNEVEN:
            if group not in related:
                related[group] = _are_related(group._nodes)
            ranked[i] = (group, None, "") if related[group] else (group, name, "*")
    return tuple(ranked)


def _are_related(members: tuple[Any, ...]) -> bool:
    """Tell whether members are all leaves, or all groups that have some name in common."""
    groups = [member for member in members if not isinstance(member, tuple)]
    if len(groups) < len(members):
        return not groups
    return any(all(name in group._entries for group in groups) for name in groups[0]._names)


def _agreeing(
    pairs: list[tuple[Choice[G], Any]], op: str, same: Callable[[Any, Any], bool]
) -> list[tuple[Choice[G], Any]]:
    """Of the keys that chose one path, return those that spell most of it. They must agree."""
    if written := [pair for pair in pairs if not pair[0].pattern]:
        if len(written) > 1:
            raise given_twice(op, written[0][0].path)
        return written
    columns = [pair for pair in pairs if _is_plain_column(pair[0])]
    (first, value), *others = pairs = columns or pairs
    for other, other_value in others:
        if not same(value, other_value):
            raise _disagree(op, first, other)
    return pairs


def _disagree(op: str, first: Choice[G], other: Choice[G]) -> ValueError:
    return ValueError(
        f"{op}: the patterns {first.pattern!r} and {other.pattern or other.path!r} give "
        f"{first.path!r} different values; write that path out to settle it"
    )


def _is_plain_column(choice: Choice[G]) -> bool:
    is_column = bool(choice.region.columns) or None in choice.names
    return is_column and not any(wildcard for _, _, wildcard in choice.steps)


def positions(axis: G, key: Any, op: str) -> NDArray[np.intp]:
    """Return the flat positions of what one key chooses."""
    text = as_path(key, op)
    path, index = split_label(text)
    array = find(axis, path) if index and find(axis, text) else None
    if array is not None and isinstance(array.node, tuple):
        with suppress(KeyError):
            _value(choose(everything(axis), path, op)[0], index, op)
            raise ambiguous(op, text)
    found = [choice.region.positions().ravel() for choice in choose(everything(axis), text, op)]
    return found[0] if len(found) == 1 else np.sort(np.concatenate(found))


def select(axis: G, keys: list[Any], op: str) -> list[Choice[G]]:
    """Return the parts of the selection ``x[keys]``, none of which lies inside another."""
    found = [c for key in keys for c in choose(everything(axis), key, op, columns=False)]
    outermost = {choice.names: choice for choice in reversed(found)}
    written: set[Names] = set()
    for choice in found:
        if not choice.pattern:
            if choice.names in written:
                raise given_twice(op, choice.path)
            written.add(choice.names)
    merged: dict[Names, Choice[G]] = {}
    for choice in found:
        names = choice.names
        around = [names[:n] for n in range(len(names) + 1) if names[:n] in outermost]
        if not choice.pattern and sum(outer in written for outer in around) > 1:
            raise given_twice(op, choice.path)
        merged.setdefault(around[0], outermost[around[0]])
    return [part for choice in merged.values() for part in _parts(choice)]


def _parts(choice: Choice[G]) -> Iterator[Choice[G]]:
    """A selection has no place for the root, and a column of groups has a column for each leaf."""
    node = choice.region.node
    if isinstance(node, tuple) or (choice.path and not choice.region.columns):
        yield choice
        return
    for name in node._names:
        inner = choice.child(name)
        assert inner is not None
        yield from _parts(inner)
