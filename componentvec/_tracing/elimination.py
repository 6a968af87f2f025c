"""An order in which to eliminate the unknowns of a sparse matrix, and the entries that fill in."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Elimination(NamedTuple):
    order: list[int]
    #: For each row, the columns of its factors that are eliminated before it, in order, and after.
    lower: list[list[int]]
    upper: list[list[int]]


def eliminate(pattern: Sequence[Iterable[int]]) -> Elimination:
    """Take next the diagonal entry that fills in least (Markowitz, Manag. Sci. 3 (1957), 255)."""
    rows = [set(row) - {i} for i, row in enumerate(pattern)]
    columns: list[set[int]] = [set() for _ in rows]
    for i, row in enumerate(rows):
        for j in row:
            columns[j].add(i)

    def cost(i: int) -> tuple[int, int]:
        return len(rows[i]) * len(columns[i]), i

    order: dict[int, None] = {}
    lower: list[list[int]] = [[] for _ in rows]
    waiting = sorted(map(cost, range(len(rows))))
    while waiting:
        _, pivot = first = heapq.heappop(waiting)
        if pivot in order or first != cost(pivot):
            continue
        order[pivot], row, column = None, rows[pivot], columns[pivot]
        for i in column:
            lower[i].append(pivot)
        for some, lines, added in ((column, rows, row), (row, columns, column)):
            for i in some:
                lines[i] |= added
                lines[i] -= {i, pivot}
        for i in row | column:
            heapq.heappush(waiting, cost(i))
    return Elimination(list(order), lower, [sorted(row) for row in rows])
