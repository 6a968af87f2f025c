"""Nodes of a graph as functions in C. No name or number of the user's can reach them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ..._tracing.tape import INPUT, Node, descendants, in_order, operands_of

#: A longer function is cut into parts, since a compiler's time grows faster than their length.
PART = 300
#: A function of at most this many operations is worth a copy at each call.
SHORT = 24
_ARRAYS = "real t, const real *__restrict y, const real *__restrict c, real *__restrict w, "


class Functions:
    """Each takes the time, the state, the member's constants, scratch memory and its result.

    Those constants are all that depends on the inputs alone, and `prepare` works them out once.
    """

    def __init__(self, nodes: Sequence[Node], size: int) -> None:
        self.nodes, self.size, self.scratch = nodes, size, 0
        arguments = [i for i, node in enumerate(nodes) if node[0] == "argument"]
        self.varying = descendants(nodes, [*range(1 + size), *arguments])
        #: The place of each constant that a function has used.
        self.constants: dict[int, int] = {}

    def write(self, name: str, outputs: Mapping[int, int], arguments: int = 0) -> str:
        """`outputs` has the node for each place in the result."""
        names = {0: "t"} | {1 + i: f"y[{i}]" for i in range(self.size)}
        known = {i for i, node in enumerate(self.nodes) if i not in self.varying or len(node) == 1}
        order = in_order(self.nodes, list(outputs.values()), known)
        used = [j for i in order for j in operands_of(self.nodes[i])]
        for i in [*used, *outputs.values()]:
            if i not in self.varying and self.nodes[i][0] != "constant":
                names[i] = f"c[{self.constants.setdefault(i, len(self.constants))}]"
        more = "".join(f", double a{k}" for k in range(arguments))
        return self._function(name, f"{_ARRAYS}real *__restrict out{more}", order, names, outputs)

    def prepare(self, own: int) -> str:
        """The first inputs are a member's `own`, and the rest are shared."""
        inputs = enumerate(i for i, node in enumerate(self.nodes) if node == INPUT)
        names = {i: f"ALL(p[{k}])" if k < own else f"ALL(q[{k - own}])" for k, i in inputs}
        order = in_order(self.nodes, list(self.constants), names)
        parameters = "const double *p, const double *q, real *w, real *out"
        return self._function("prepare", parameters, order, names, dict(enumerate(self.constants)))

    def _function(
        self,
        name: str,
        parameters: str,
        order: list[int],
        names: dict[int, str],
        outputs: Mapping[int, int],
    ) -> str:
        nodes, places = self.nodes, dict[int, list[int]]()
        order = [i for i in order if nodes[i][0] != "constant"]
        part_of = {i: k // PART for k, i in enumerate(order)}
        crossing = {j for i in order for j in operands_of(nodes[i]) if part_of.get(j) != part_of[i]}
        for place, i in outputs.items():
            places.setdefault(i, []).append(place)

        def text(i: int) -> str:
            return f"ALL({literal(nodes[i][1])})" if nodes[i][0] == "constant" else names[i]

        parts: list[list[str]] = [[] for _ in range(0, len(order), PART)]
        kept: dict[int, str] = {}
        for k, i in enumerate(order):
            lines, (operation, *rest) = parts[k // PART], nodes[i]
            names |= kept if not k % PART else {}
            operands = [*map(text, operands_of(nodes[i]))]
            operands += map(str, rest[len(operands) :])
            value = f"op_{operation}({', '.join(operands)})"
            names[i], value = f"v{i}", f"ALL(a{rest[0]})" if operation == "argument" else value
            lines.append(f"const real v{i} = {value};")
            if i in crossing:
                kept[i] = f"w[{len(kept)}]"
                lines.append(f"{kept[i]} = v{i};")
            lines += [f"out[{place}] = v{i};" for place in places.pop(i, ())]
        plain = [f"out[{place}] = {text(i)};" for i, some in places.items() for place in some]
        self.scratch = max(self.scratch, len(kept))

        def function(kind: str, name: str, lines: list[str]) -> str:
            return "\n    ".join([f"{kind} void {name}({parameters}) {{", *lines]) + "\n}\n"

        if len(order) + len(plain) <= PART:
            is_short = len(order) + len(plain) <= SHORT
            return function("INLINE" if is_short else "APART", name, [*sum(parts, []), *plain])  # noqa: RUF017
        parts += [plain[k : k + PART] for k in range(0, len(plain), PART)]
        passed = ", ".join(part.split()[-1].lstrip("*") for part in parameters.split(","))
        calls = [f"{name}_{k}({passed});" for k in range(len(parts))]
        own = [function("APART", f"{name}_{k}", lines) for k, lines in enumerate(parts)]
        return "".join(own) + function("APART", name, calls)


def literal(number: float) -> str:
    return repr(float(number)) if math.isfinite(number) else "-" * (number < 0) + "INFINITY"
