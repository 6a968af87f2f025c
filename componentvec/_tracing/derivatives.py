"""The derivatives of a recorded model, as more nodes. Every traced solver takes them from here."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .algebra import Algebra
from .tape import COMPARISONS, INPUT, STATE, TIME, Graph, ancestors, descendants, operands_of

#: For each direction, the positions of the inputs that may move along it.
Pattern = tuple[tuple[int, ...], ...]

#: A node that depends on more states than this is an unknown of its own in the Jacobian.
WIDEST = 32
#: These are constant wherever they are smooth.
LEVEL = COMPARISONS | set("reached sign floor ceil logical_and logical_or logical_not".split())


def _from_square(x: Algebra, offset: int, sign: int, a: int) -> int:
    return x.plus(x.constant(offset), x.times(x.constant(sign), x("multiply", a, a)))


def _arctan2(x: Algebra, r: int, a: int, b: int) -> list[int]:
    inverse = x.over(x.one, x("hypot", a, b))
    return [x.times(x.times(side, inverse), inverse) for side in (b, x.negative(a))]


#: From the result and the operands, the derivative by each operand. Each uses the result where
#: that keeps it from overflowing sooner than the operation does.
_PARTIALS: dict[str, Callable[..., list[int]]] = {
    "add": lambda x, r, a, b: [x.one, x.one],
    "subtract": lambda x, r, a, b: [x.one, x.minus_one],
    "negative": lambda x, r, a: [x.minus_one],
    "multiply": lambda x, r, a, b: [b, a],
    "scaled": lambda x, r, a, b: [b, a],
    "divide": lambda x, r, a, b: [i := x.over(x.one, b), x.negative(x.times(r, i))],
    "power": lambda x, r, a, b: [
        x.times(b, x("power", a, x.minus(b, x.one))),
        x.times(r, x("log", a)),
    ],
    "integer_power": lambda x, r, a, n: [
        x.times(x.constant(n), {1: x.one, 2: a}.get(n) or x("integer_power", a, n - 1))
    ],
    "remainder": lambda x, r, a, b: [x.one, x.over(x.minus(r, a), b)],
    "sqrt": lambda x, r, a: [x.over(x.constant(0.5), r)],
    "hypot": lambda x, r, a, b: [x.times(side, x.over(x.one, r)) for side in (a, b)],
    "exp": lambda x, r, a: [r],
    "expm1": lambda x, r, a: [x("exp", a)],
    "log": lambda x, r, a: [x.over(x.one, a)],
    "log2": lambda x, r, a: [x.over(x.constant(1 / math.log(2)), a)],
    "log10": lambda x, r, a: [x.over(x.constant(1 / math.log(10)), a)],
    "log1p": lambda x, r, a: [x.over(x.one, x.plus(x.one, a))],
    "sin": lambda x, r, a: [x("cos", a)],
    "cos": lambda x, r, a: [x.negative(x("sin", a))],
    "tan": lambda x, r, a: [_from_square(x, 1, 1, r)],
    "sinh": lambda x, r, a: [x("cosh", a)],
    "cosh": lambda x, r, a: [x("sinh", a)],
    "tanh": lambda x, r, a: [x("integer_power", x("cosh", a), -2)],
    "arcsin": lambda x, r, a: [x.over(x.one, x("sqrt", _from_square(x, 1, -1, a)))],
    "arccos": lambda x, r, a: [x.over(x.minus_one, x("sqrt", _from_square(x, 1, -1, a)))],
    "arctan": lambda x, r, a: [x.over(x.one, _from_square(x, 1, 1, a))],
    "arcsinh": lambda x, r, a: [x.over(x.one, x("hypot", x.one, a))],
    "arccosh": lambda x, r, a: [x.over(x.one, x("sqrt", _from_square(x, -1, 1, a)))],
    "arctanh": lambda x, r, a: [x.over(x.one, _from_square(x, 1, -1, a))],
    "arctan2": _arctan2,
    "erf": lambda x, r, a: [
        x.times(x.constant(2 / math.sqrt(math.pi)), x("exp", _from_square(x, 0, -1, a)))
    ],
    # At zero it has the slope of the positive side.
    "absolute": lambda x, r, a: [x.where(x("less", a, x.zero), x.minus_one, x.one)],
}


class Linear(NamedTuple):
    """A sparse Jacobian, whose entries are nodes.

    A node that depends on very many states, as their mean does, would make every row that uses it
    dense. So it is an unknown of its own after the states, whose row gives its derivative.
    """

    rows: list[dict[int, int]]
    #: The derivative of each state's rate by the time.
    in_time: list[int]


class System(Algebra):
    """A model, with a copy of its state for the sensitivities along each direction of a pattern.

    Its first inputs are the entries of those directions. The model's own follow.
    """

    def __init__(self, graph: Graph, pattern: Pattern = ()) -> None:
        count, entries = graph.size, sum(map(len, pattern))
        self.states, self.size = count, count * (1 + len(pattern))
        super().__init__([TIME, *[STATE] * self.size, *[INPUT] * entries])
        renamed = list(range(1 + count))
        for node in graph.nodes[1 + count :]:
            operands = operands_of(node)
            rest = node[1 + len(operands) :]
            renamed.append(self.push((node[0], *[renamed[j] for j in operands], *rest)))
        own = [[renamed[i] for i in some] for some in (graph.outputs, *graph.jumps)]
        #: The nodes that the model's own rates need, in order.
        self.model = sorted(ancestors(self.nodes, own[0]))
        self.varying = descendants(self.nodes, range(1 + count))
        self._raised = {j for node in self.nodes if "max" in node[0] for j in node[1:]}
        self._weights: dict[int, list[int]] = {}

        inputs = [new for new, node in zip(renamed, graph.nodes, strict=True) if node == INPUT]
        needed = sorted(ancestors(self.nodes, [i for some in own for i in some]))
        moves = iter(range(1 + self.size, 1 + self.size + entries))
        #: For each direction, the derivative of each node that moves along it.
        self.tangents = [
            self.along(
                {i: i + count * k for i in range(1, 1 + count)}
                | {inputs[position]: next(moves) for position in positions},
                needed,
            )
            for k, positions in enumerate(pattern, 1)
        ]
        self.outputs, *self.jumps = [
            some + [tangent.get(i, self.zero) for tangent in self.tangents for i in some]
            for some in own
        ]

    def along(self, seeds: dict[int, int], order: Sequence[int]) -> dict[int, int]:
        """Return the derivative of each of these nodes that moves when the seeds do."""
        found = dict(seeds)
        for i in order:
            moves = [found.get(j, self.zero) for j in operands_of(self.nodes[i])]
            if (move := self._chain(i, moves)) != self.zero:
                found[i] = move
        return found

    def linear(self) -> Linear:
        """An entry that is not finite, as for a root of zero, is zero. The steps then shorten."""
        order = sorted(ancestors(self.nodes, self.outputs))
        uses = Counter(j for i in order for j in operands_of(self.nodes[i])) + Counter(self.outputs)
        gradients = {i: {i - 1: self.one} for i in range(1, 1 + self.size)}
        extra: list[dict[int, int]] = []
        for i in order[sum(i <= self.size for i in order) :]:
            operands = operands_of(self.nodes[i])
            parts = [gradients.get(j, {}) for j in operands]
            gradient, columns = {}, parts
            if self.nodes[i][0] in ("add", "subtract"):  # a long sum changes few entries at a time
                gradient, columns = dict(parts[0]), parts[1:]
            for k in {k: None for part in columns for k in part}:
                gradient[k] = self._chain(i, [part.get(k, self.zero) for part in parts])
            if self.nodes[i][0] in LEVEL:
                gradient = {}
            elif len(gradient) > WIDEST:
                extra.append(gradient)
                gradient = {self.size + len(extra) - 1: self.one}
            gradients[i] = gradient
            for j in operands:
                uses[j] -= 1
                if not uses[j]:
                    gradients.pop(j, None)
        rows = [
            {k: self.finite(entry) for k, entry in row.items() if entry != self.zero}
            for row in [*[gradients.get(i, {}) for i in self.outputs], *extra]
        ]
        in_time = self.along({0: self.one}, order)
        return Linear(rows, [self.finite(in_time.get(i, self.zero)) for i in self.outputs])

    def _chain(self, i: int, moves: list[int]) -> int:
        """Return how a node moves, from how its operands do."""
        name, *operands = self.nodes[i]
        if name in LEVEL or moves.count(self.zero) == len(moves):
            return self.zero
        if name == "where":
            return self.where(operands[0], *moves[1:])
        if name in ("maximum", "minimum", "fmax", "fmin"):
            return self._chosen(i, moves)
        if i not in self._weights:
            self._weights[i] = _PARTIALS[name](self, i, *operands)
        total = self.zero
        for weight, move in zip(self._weights[i], moves, strict=True):
            total = self.plus(total, self.times(weight, move))
        return total

    def _chosen(self, i: int, moves: list[int]) -> int:
        """At a tie, a state that sits on its limit has the slope of the side where it is free.

        If it has a limit on either side, both must take the same side, which is the upper one.
        """
        name, *operands = self.nodes[i]
        first = int(operands[0] not in self.varying)
        first ^= "min" in name and operands[first] in self._raised
        return self.where(self("equal", i, operands[first]), moves[first], moves[1 - first])
