"""Working out with NumPy what a recording computes: from its inputs alone, or all of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from scipy import special

from .._backends import Array
from .tape import INPUT, Graph, Node, Recording, descendants, in_order, operands_of

_OWN: dict[str, Any] = {
    "where": np.where, "reached": np.greater_equal, "erf": special.erf, "integer_power": np.power,
}  # fmt: skip


def fold(recording: Recording, columns: list[Array], count: int) -> Recording:
    """Return a recording with a row of inputs for each of `count` members.

    `columns` hold the members' values of the first inputs. What depends on neither the time nor the
    state is computed here, by NumPy, just as it is when one member is recorded with its numbers.
    """
    (nodes, outputs, jumps), first = recording.graph, recording.graph.size + 1
    unread = chain(columns, recording.inputs[len(columns) :].tolist())
    values = {i: next(unread) for i, node in enumerate(nodes) if node == INPUT}
    varying = descendants(nodes, range(first))
    kept: list[Node] = list(nodes[:first])
    renamed = {i: i for i in range(first)}
    folded = []

    def node_of(i: int) -> int:
        if i not in renamed:
            renamed[i] = len(kept)
            kept.append(INPUT)
            folded.append(i)
        return renamed[i]

    for i in sorted(varying)[first:]:
        operands = operands_of(nodes[i])
        kept.append((nodes[i][0], *[*map(node_of, operands), *nodes[i][1 + len(operands) :]]))
        renamed[i] = len(kept) - 1
    outputs, *jumped = (tuple(map(node_of, some)) for some in (outputs, *jumps))
    rows = np.empty((count, len(folded)))
    for i, column in enumerate(_computed(nodes, values, folded)):
        rows[:, i] = column
    return Recording(Graph(tuple(kept), outputs, tuple(jumped)), rows)


def evaluate(recording: Recording, t: float, state: Array) -> Array:
    """Return the derivative that a recording gives."""
    (nodes, outputs, _), unread = recording.graph, iter(recording.inputs)
    values = {i: next(unread) for i, node in enumerate(nodes) if node == INPUT}
    return np.array(_computed(nodes, values | dict(enumerate([t, *state])), outputs), float)


def _computed(nodes: Sequence[Node], values: dict[int, Any], wanted: Sequence[int]) -> list[Any]:
    """Each value on the way is made just before its first use, and dropped after its last."""
    order = in_order(nodes, wanted, values)
    uses = Counter(chain(wanted, *[operands_of(nodes[i]) for i in order]))
    with np.errstate(all="ignore"):  # a member with a NaN fails, and is counted then
        for i in order:
            (name, *rest), operands = nodes[i], operands_of(nodes[i])
            function = _OWN.get(name) or getattr(np, name)
            found = function(*[values[j] for j in operands], *rest[len(operands) :])
            values[i] = found.astype(float) if found.dtype == bool else found
            for j in operands:
                uses[j] -= 1
                if not uses[j]:
                    del values[j]
    return [values[i] for i in wanted]
