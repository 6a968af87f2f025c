"""Which of the keys that cover one value wins it. docs/choosing.md gives the rules."""

from __future__ import annotations

from typing import Any, TypeAlias

#: The way from the root to a part: each group passed, the name taken in it, and the wildcard that
#: found that name, if one did. The name None takes a column.
Steps: TypeAlias = tuple[tuple[Any, str | None, str], ...]
Names: TypeAlias = tuple[str | None, ...]

_ANY_NAME = ("*", "**")


def names_of(way: Steps) -> Names:
    return tuple([name for _, name, _ in way])


class Precedence:
    """Ranks the ways that some keys take. A higher rank wins."""

    def __init__(self, ways: list[Steps]) -> None:
        #: The depth and the node of each group that has a column here.
        self.crossed: set[tuple[int, Any]] = set()
        #: The depths at which each way crosses groups, once for all the ways that do so alike.
        self.crossings: set[tuple[int, ...]] = set()
        #: The ways that take a column, under each run of names that they start with. Those that
        #: are spelled alike count once.
        self.columns: dict[Names, dict[Any, Steps]] = {}
        for way in ways:
            names = names_of(way)
            if depths := tuple([i for i, name in enumerate(names) if name is None]):
                self.crossings.add(depths)
                for depth in depths:
                    self.crossed.add((depth, way[depth][0]))
                spelling = tuple([step[1:] for step in way])
                for length in range(depths[0] + 1, len(way) + 1):
                    self.columns.setdefault(names[:length], {})[spelling] = way

    def rank(self, way: Steps) -> tuple[Any, ...]:
        """Rank by the members picked, then by length. At a tie, an outer member counts more."""
        unpicked = self._unpicked(way)
        # Picking a member counts in every list, and in any other group that has a column here.
        picks = [
            None
            if name is None or i in unpicked
            else getattr(node, "_numbered", False) or (i, node) in self.crossed
            for i, (node, name, _) in enumerate(way)
        ]
        named = [pick for pick in picks if pick is not None]
        return sum(named), len(named), named, [bool(pick) for pick in picks], -len(unpicked)

    def _unpicked(self, way: Steps) -> list[int]:
        """Return the depths at which a wildcard gives way to a more specific column.

        Elsewhere it counts as the name that it found, so that the longer of two paths wins.
        """
        unpicked = []
        for depths in self.crossings:
            wild = [i for i in depths if i < len(way) and way[i][2]]
            if wild and any(_is_as_specific(column, way) for column in self._crossing(way, depths)):
                unpicked += [i for i in wild if i not in unpicked]
        return unpicked

    def columns_over(self, way: Steps) -> list[Names]:
        """Return the names of the columns that would cover a way that picks no member of theirs."""
        return [
            _crossed(way, depths)
            for depths in self.crossings
            if all(way[i][2] in _ANY_NAME for i in depths if i < len(way) - 1 and way[i][1])
        ]

    def _crossing(self, way: Steps, depths: tuple[int, ...]) -> list[Steps]:
        """Return the ways that start as this one does, except for columns at these depths."""
        return list(self.columns.get(_crossed(way, depths), {}).values())


def _crossed(way: Steps, depths: tuple[int, ...]) -> Names:
    return tuple([None if i in depths else step[1] for i, step in enumerate(way)])


def _is_as_specific(column: Steps, way: Steps) -> bool:
    """Tell whether a column goes deeper than a way that it covers, or spells out as much."""
    return len(column) > len(way) or all(
        other in _ANY_NAME or (not other if name is None else own in ("", other))
        for (_, name, own), (_, _, other) in zip(column, way, strict=True)
    )
