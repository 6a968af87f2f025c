"""The list of operations that a model performs, and what depends on what."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from .._backends import Array
from .refusals import Refusal

#: The most nodes in a recording. CasADi takes seconds to build that many, and a compiler minutes.
MAX_NODES = 200_000

#: The name of an operation and its operands. The name is a NumPy ufunc's, unless `Graph` lists it.
Node = tuple[Any, ...]
TIME: Node = ("time",)
STATE: Node = ("state",)
INPUT: Node = ("input",)

COMPARISONS = frozenset("less less_equal greater greater_equal equal not_equal".split())
#: Operations whose result can jump. Their derivative is zero, which hides the effect of the jump.
SWITCHES = COMPARISONS | {"sign", "floor", "ceil", "remainder", "arctan2"}
#: Operations that make only polynomials, which have no narrow feature for a step to pass over.
_POLYNOMIAL = frozenset(["add", "subtract", "multiply", "negative"])


def operands_of(node: Node) -> tuple[int, ...]:
    if node[0] in ("constant", "argument"):
        return ()
    return node[1:2] if node[0] == "integer_power" else node[1:]


def ancestors(nodes: Sequence[Node], some: Iterable[int]) -> set[int]:
    """Return these nodes, and all that they depend on."""
    seen = set(some)
    waiting = list(seen)
    while waiting:
        new = set(operands_of(nodes[waiting.pop()])) - seen
        seen |= new
        waiting += new
    return seen


def descendants(nodes: Sequence[Node], some: Iterable[int]) -> set[int]:
    """Return these nodes, and all that depend on them."""
    found = set(some)
    for i, node in enumerate(nodes):
        if not found.isdisjoint(operands_of(node)):
            found.add(i)
    return found


def in_order(nodes: Sequence[Node], wanted: Sequence[int], known: Container[int]) -> list[int]:
    """Return what is needed besides the `known` nodes. The longest chain of an operation's operands
    comes first, so that few values wait to be used.
    """
    order: list[int] = []
    depths: list[int] = []
    for node in nodes:
        depths.append(1 + max([depths[j] for j in operands_of(node)], default=0))
    seen, waiting = set(), list(reversed(wanted))
    while waiting:
        if (i := waiting.pop()) < 0:
            order.append(~i)
        elif i not in seen and i not in known:
            seen.add(i)
            waiting += ~i, *sorted(operands_of(nodes[i]), key=depths.__getitem__)
    return order


class Graph(NamedTuple):
    """The form of a model, without its numbers. Equal graphs can share one build.

    Node 0 is the time, and the next `size` are the state. Each `INPUT` takes the next of the
    recording's inputs. The operands of the rest are earlier nodes. Besides ufuncs there are:

    - ``("where", condition, a, b)``, where any condition but zero is true;
    - ``("integer_power", a, n)``, whose `n` is the exponent itself, and no node;
    - ``("reached", a, b)``, which is ``a >= b`` where the result does not jump, so is no switch.

    Derivatives add some more, which `algebra` lists.
    """

    nodes: tuple[Node, ...]
    #: The node of each value's derivative.
    outputs: tuple[int, ...]
    #: For each jump that is a function, the node of each value's increment.
    jumps: tuple[tuple[int, ...], ...] = ()

    @property
    def size(self) -> int:
        return len(self.outputs)

    def switches(self) -> list[int]:
        """Return the comparisons and other jumps that reach the outputs."""
        used = ancestors(self.nodes, self.outputs)
        return [i for i in sorted(used) if self.nodes[i][0] in SWITCHES]

    def is_polynomial(self) -> bool:
        """Tell whether the outputs are polynomials in the time and the state."""
        varying = descendants(self.nodes, range(1 + self.size))
        for i in ancestors(self.nodes, self.outputs) & varying - set(range(1 + self.size)):
            name, *operands = self.nodes[i]
            if name == "integer_power":
                is_plain = operands[1] >= 0
            else:
                is_plain = name in _POLYNOMIAL or (name == "divide" and operands[1] not in varying)
            if not is_plain:
                return False
        return True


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
