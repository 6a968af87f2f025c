"""Adding nodes to a recorded graph, to make its derivatives and whatever else follows from it.

Besides the operations of `Graph`, these nodes may be

- ``("constant", number)``;
- ``("argument", k)``, a number that is given with each call;
- ``("scaled", a, b)``, which is ``a * b``, but zero if either is zero, whatever the other is.
"""

from __future__ import annotations

from .tape import COMPARISONS, Node, operands_of

#: These give a finite result from finite operands, short of an overflow that ends any solve.
_TAME = frozenset("add subtract multiply negative absolute maximum minimum where sin cos".split())


class Algebra:
    """Its methods take nodes and return one. Asking twice for the same gives the same."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes: list[Node] = []
        self._known: dict[Node, int] = {}
        #: The nodes that may be infinite or NaN in the course of a sound solve.
        self._wild: set[int] = set()
        for node in nodes:
            self.push(node)
        self.zero, self.one, self.minus_one = map(self.constant, (0, 1, -1))

    def push(self, node: Node) -> int:
        name, operands, i = node[0], operands_of(node), len(self.nodes)
        self.nodes.append(node)
        if operands and name not in COMPARISONS:
            is_tame = name in _TAME or (name == "integer_power" and node[2] >= 0)
            if not (is_tame and self._wild.isdisjoint(operands)):
                self._wild.add(i)
        if len(node) > 1:
            self._known.setdefault(node, i)
        return i

    def __call__(self, name: str, *operands: float) -> int:
        found = self._known.get(node := (name, *operands))
        return self.push(node) if found is None else found

    def constant(self, number: float) -> int:
        return self("constant", float(number))

    def plus(self, a: int, b: int) -> int:
        if self.zero in (a, b):
            return b if a == self.zero else a
        if self.nodes[b][0] == "negative":
            return self("subtract", a, self.nodes[b][1])
        return self("add", a, b)

    def minus(self, a: int, b: int) -> int:
        return self.plus(a, self.negative(b))

    def negative(self, a: int) -> int:
        name, *rest = self.nodes[a]
        if name == "constant":
            return self.constant(0 - rest[0])
        return rest[0] if name == "negative" else self("negative", a)

    def times(self, a: int, b: int) -> int:
        """Multiply two factors of a derivative, of which a zero outweighs an infinity or a NaN.

        So what does not move has no effect, nor has an `exp` that overflows in a denominator.
        """
        for first, second in ((a, b), (b, a)):
            if first in (self.zero, self.one):
                return second if first == self.one else first
            if first == self.minus_one:
                return self.negative(second)
        is_plain = self._wild.isdisjoint((a, b)) or "constant" in (
            self.nodes[a][0],
            self.nodes[b][0],
        )
        return self("multiply" if is_plain else "scaled", min(a, b), max(a, b))

    def over(self, a: int, b: int) -> int:
        return a if b == self.one else self("divide", a, b)

    def where(self, condition: int, a: int, b: int) -> int:
        return a if a == b else self("where", condition, a, b)

    def finite(self, a: int) -> int:
        """Return `a`, or zero where that is not finite."""
        if a not in self._wild:
            return a
        is_finite = self("less", self("absolute", a), self.constant(float("inf")))
        return self.where(is_finite, a, self.zero)
