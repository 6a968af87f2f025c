"""Working out with NumPy what a recording computes: from its inputs alone, or all of it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from scipy import special

from .._backends import Array
from .tape import INPUT, Graph, Node, Recording

_OWN = {"where": np.where, "reached": np.greater_equal, "erf": special.erf}


def fold(recording: Recording, columns: list[Array], count: int) -> Recording:
    """Return a recording with a row of inputs for each of `count` members.

    `columns` hold the members' values of the first inputs. What depends on neither the time nor the
    state is computed here, by NumPy, just as it is when one member is recorded with its numbers.
    """
    (nodes, outputs), first = recording.graph, recording.graph.size + 1
    unread = chain(columns, recording.inputs[len(columns) :].tolist())
    known: dict[int, Any] = {}
    kept: list[Node] = list(nodes[:first])
    renamed = {i: i for i in range(first)}
    inputs = []

    def node_of(i: int) -> int:
        if i not in renamed:
            renamed[i] = len(kept)
            kept.append(INPUT)
            inputs.append(known[i])
        return renamed[i]

    for i, (name, *operands) in enumerate(nodes[first:], first):
        exponent = [operands.pop()] if name == "integer_power" else []
        if name == "input":
            known[i] = next(unread)
        elif all(j in known for j in operands):
            known[i] = compute(name, [known[j] for j in operands] + exponent)
        else:
            kept.append((name, *[*map(node_of, operands), *exponent]))
            renamed[i] = len(kept) - 1
    outputs = tuple(map(node_of, outputs))
    rows = np.empty((count, len(inputs)))
    for i, values in enumerate(inputs):
        rows[:, i] = values
    return Recording(Graph(tuple(kept), outputs), rows)


def evaluate(recording: Recording, t: float, state: Array) -> Array:
    """Return the derivative that a recording gives."""
    (nodes, outputs), first = recording.graph, recording.graph.size + 1
    values, unread = [t, *state], iter(recording.inputs)
    for name, *operands in nodes[first:]:
        exponent = [operands.pop()] if name == "integer_power" else []
        given = [values[j] for j in operands] + exponent
        values.append(next(unread) if name == "input" else compute(name, given))
    return np.array([values[i] for i in outputs], float)


def compute(name: str, operands: Sequence[Any]) -> Array:
    function = np.power if name == "integer_power" else _OWN.get(name) or getattr(np, name)
    with np.errstate(all="ignore"):  # a member with a NaN fails, and is counted then
        found = function(*operands)
    return found.astype(float) if found.dtype == bool else found
