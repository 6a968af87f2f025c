"""The list of operations that a model performs, and what depends on what."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntFlag
from typing import NamedTuple, NoReturn

from .._backends import Array
from .refusals import Refusal

#: The most nodes in a recording. CasADi takes seconds to build that many, and a compiler minutes.
MAX_NODES = 200_000

#: The name of an operation and its operands. The name is a NumPy ufunc's, unless `Graph` lists it.
Node = tuple[str, *tuple[int, ...]]
TIME: Node = ("time",)
STATE: Node = ("state",)
INPUT: Node = ("input",)

#: Operations whose result can jump. Their derivative is zero, which hides the effect of the jump.
SWITCHES = frozenset(
    """less less_equal greater greater_equal equal not_equal sign floor ceil remainder
    arctan2""".split()
)
#: Operations that make only polynomials, which have no narrow feature for a step to pass over.
_POLYNOMIAL = frozenset(["add", "subtract", "multiply", "negative"])


class Source(IntFlag):
    """What a node depends on."""

    TIME = 1
    STATE = 2
    INPUT = 4


class Switch(NamedTuple):
    node: int
    source: Source
    #: The positions, among the inputs, of those that it depends on.
    inputs: frozenset[int]


class Graph(NamedTuple):
    """The form of a model, without its numbers. Equal graphs can share one build.

    Node 0 is the time, and the next `size` are the state. Each `INPUT` takes the next of the
    recording's inputs. The operands of the rest are earlier nodes. Besides ufuncs there are:

    - ``("where", condition, a, b)``, where any condition but zero is true;
    - ``("integer_power", a, n)``, whose `n` is the exponent itself, and no node;
    - ``("reached", a, b)``, which is ``a >= b`` where the result does not jump, so is no switch.
    """

    nodes: tuple[Node, ...]
    #: The node of each value's derivative.
    outputs: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.outputs)

    def switches(self) -> list[Switch]:
        """Return the comparisons and other jumps that reach the outputs."""
        positions = {i: k for k, i in enumerate(i for i, n in enumerate(self.nodes) if n == INPUT)}
        found = []
        for i in sorted(self.ancestors(self.outputs)):
            if self.nodes[i][0] in SWITCHES:
                behind = self.ancestors((i,))
                inputs = frozenset(positions[j] for j in behind if j in positions)
                source = Source.INPUT if inputs else Source(0)
                source |= Source.TIME if 0 in behind else 0
                source |= Source.STATE if any(0 < j <= self.size for j in behind) else 0
                found.append(Switch(i, source, inputs))
        return found

    def is_polynomial(self) -> bool:
        """Tell whether the outputs are polynomials in the time and the state."""
        varying = set(range(1 + self.size))
        for i in sorted(self.ancestors(self.outputs)):
            name, *operands = self.nodes[i]
            if name == "integer_power":
                is_plain = operands.pop() >= 0
            else:
                is_plain = name in _POLYNOMIAL or (name == "divide" and operands[1] not in varying)
            if not varying.isdisjoint(operands):
                if not is_plain:
                    return False
                varying.add(i)
        return True

    def ancestors(self, nodes: Sequence[int]) -> set[int]:
        seen, waiting = set(nodes), list(nodes)
        while waiting:
            name, *operands = self.nodes[waiting.pop()]
            new = set(operands[:1] if name == "integer_power" else operands) - seen
            seen |= new
            waiting += new
        return seen


class Recording(NamedTuple):
    graph: Graph
    #: Every number that met a symbol, in order: parameters, constants, and what came of them.
    inputs: Array


class Tape:
    """A recording in progress."""

    __slots__ = ("inputs", "limit", "nodes", "refusal")

    def __init__(self, size: int, limit: int = MAX_NODES) -> None:
        self.nodes: list[Node] = [TIME, *[STATE] * size]
        self.inputs: list[float] = []
        self.limit = limit
        #: It is kept here, since NumPy or the model may catch the exception or replace it.
        self.refusal: Refusal | None = None

    def push(self, node: Node) -> int:
        index = len(self.nodes)
        if index >= self.limit:
            self.refuse("size")
        self.nodes.append(node)
        return index

    def input(self, number: float) -> int:
        """Add a number. Equal ones are not merged, or the graph would depend on their values."""
        self.inputs.append(number)
        return self.push(INPUT)

    def refuse(self, reason: str, what: str = "") -> NoReturn:
        self.refusal = self.refusal or Refusal(reason, what)
        raise self.refusal
