"""The source of a solver: the model's sizes, tables and functions, and the stepper in `c/`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import resources
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate

from ..._tracing import corners
from ..._tracing.derivatives import System
from ..._tracing.elimination import eliminate
from ..._tracing.tape import INPUT, Graph
from .. import passes, sizes, tolerances, watch
from ..engines.interpolant import SAME_TIME
from ..engines.problem import CRAWL
from .functions import Functions, literal

#: The method that begins each leg with DOP853, and goes on with Rosenbrock if that proves stiff.
BOTH = "both"
#: The host gets a turn after about this many operations of the model, so that Ctrl-C is heard.
_OPERATIONS_AT_A_TIME = 3e7
#: The most arrays of the state's size that `Work` and the kernel hold.
_ARRAYS = 39

_STEPPER = "work.h methods.h watch.h switches.h sizes.h course.h steps.h".split()
_NUMBERS = {
    "SAME_TIME": SAME_TIME, "CRAWL": CRAWL, "CHATTER": float(watch.CHATTER),
    "HOPELESS": watch.HOPELESS,
    "MAX_PASSES": passes.MAX_PASSES, "MAX_CORNERS": corners.MAX_CORNERS,
    "RTOL": tolerances.RTOL, "RESERVE": tolerances.RESERVE, "SLIP": sizes.SLIP,
    "TROUGH": sizes.TROUGH, "DEEP": sizes.DEEP,
    "FIELD_FLOOR": sizes.FIELD_FLOOR, "SPACING": sizes.SPREAD.item(0),
}  # fmt: skip


class Model(NamedTuple):
    graph: Graph
    #: How many of the first inputs each member has of its own. The rest are shared.
    own: int
    #: None is DOP853, in a build that gives up when it meets stiffness.
    method: str | None


class Source(NamedTuple):
    text: str
    #: The bytes that one lane holds, apart from what the compiler spills.
    frame: int


def source(
    model: Model, entry: str, *, is_wide: bool = False, is_sensitive: bool = False
) -> Source:
    """`entry` is the last file. A sensitive solver reports its sensitivities along one direction.

    Its numbers are the start, the whole direction, and then the model's own inputs.
    """
    graph, own, method = model
    x = System(graph, (tuple(range(own)),) if is_sensitive else ())
    is_polynomial, timing = graph.is_polynomial(), corners.timing_of(graph)
    wanted: dict[str, tuple[Any, int]] = {"rates": (dict(enumerate(x.outputs)), 0)}
    wanted |= {f"jump_{k}": (dict(enumerate(some)), 0) for k, some in enumerate(x.jumps)}
    if timing.has_corners:
        wanted["next_corner"] = {0: corners.next_corner(x)}, 1
    if (sides := corners.sides(x)) != x.zero:
        wanted["sides"] = {0: sides}, 0
    if is_sensitive and not is_polynomial:
        wanted["shifts"] = dict(enumerate(corners.shifts(x))), 2
    macros: dict[str, Any] = {
        "WIDE": is_wide, "SENSITIVE": is_sensitive, "POLYNOMIAL": is_polynomial,
        "TIMED": 0 in x.model, "HAS_CORNERS": timing.has_corners,
        "HAS_SIDES": "sides" in wanted,
        "EXPLICIT": method != "Rosenbrock", "IMPLICIT": method in ("Rosenbrock", BOTH),
        "MAY_SWITCH": method in (None, BOTH), "STATES": x.states, "SIZE": x.size,
        "UNKNOWNS": x.size, "ENTRIES": 0, "OWN": own * (1 + is_sensitive),
        "SHARED": graph.nodes.count(INPUT) - own,
    }  # fmt: skip
    tables = _tableau("RK45" if method == "RK45" else "DOP853")
    if macros["IMPLICIT"]:
        entries, counts, pattern = _matrix(x, macros["TIMED"])
        wanted["entries"], macros, tables = (entries, 0), macros | counts, tables + pattern

    functions = Functions(x.nodes, x.size)
    text = "".join(functions.write(name, *rest) for name, rest in wanted.items())
    text += functions.prepare(macros["OWN"]) + _increments(len(x.jumps))
    macros |= {
        "CONSTANTS": len(functions.constants), "SCRATCH": functions.scratch,
        "TURNS": 1 + int(_OPERATIONS_AT_A_TIME / 12 / (len(x.nodes) + macros["ENTRIES"])),
    }  # fmt: skip
    held = sum(macros[name] for name in ("UNKNOWNS", "ENTRIES", "OWN", "CONSTANTS", "SCRATCH"))
    head = "".join(f"#define {name} {value + 0}\n" for name, value in (macros | _NUMBERS).items())
    parts = [head, _file("numbers.h"), tables, text, *map(_file, [*_STEPPER, entry])]
    return Source("\n".join(parts), 8 * (_ARRAYS * x.size + held + 64))


@cache
def _file(name: str) -> str:
    return (resources.files(__package__) / "c" / name).read_text(encoding="ascii")


def _table(declaration: str, values: Sequence[Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, list):
            return "{" + ", ".join(map(text, value)) + "}"
        return str(value) if isinstance(value, int) else literal(value)

    return f"TABLE {declaration} = {text(list(values))};\n"


@cache
def _tableau(name: str) -> str:
    method = getattr(integrate, name)
    count, errors = method.n_stages, [method.E5, method.E3] if name == "DOP853" else [method.E]
    weights = np.zeros((count + 1, count))
    weights[:count, : method.A.shape[1]], weights[count] = method.A, method.B
    return (
        f"#define STAGES {count}\n#define ORDER {method.order}\n"
        + _table("double A[][STAGES]", weights.tolist())
        + _table("double C[]", [*method.C.tolist(), 1.0])
        + _table("double E[2][STAGES + 1]", np.array(errors).tolist())
    )


def _matrix(x: System, is_timed: bool) -> tuple[dict[int, int], dict[str, int], str]:
    """Return the nodes of the negated Jacobian by their places, its counts, and its tables."""
    rows, in_time = x.linear()
    order, lower, upper = eliminate(rows)
    cells = [(i, i) for i in range(len(rows))] + [(i, j) for i in order for j in lower[i]]
    ranges = {}
    for i in reversed(order):
        ranges[i] = [len(cells), len(cells) + len(upper[i])]
        cells += [(i, j) for j in upper[i]]
    entries = {k: x.negative(rows[i][j]) for k, (i, j) in enumerate(cells) if j in rows[i]}
    entries |= dict.fromkeys(range(x.size, len(rows)), x.one)
    entries |= dict(enumerate(in_time, len(cells))) if is_timed else {}
    tables: dict[str, list[Any]] = {
        "ROW[]": [i for i, _ in cells],
        "COLUMN[]": [j for _, j in cells],
        "ORDER_OF_ROWS[]": order,
        "LOWER[]": [*accumulate([len(lower[i]) for i in order], initial=len(rows))],
        "UPPER[][2]": [ranges[i] for i in range(len(rows))],
    }
    text = "".join(_table(f"int {name}", values) for name, values in tables.items())
    return entries, {"UNKNOWNS": len(rows), "ENTRIES": len(cells)}, text


def _increments(count: int) -> str:
    calls = "".join(f"    if (k == {k}) jump_{k}(t, y, c, w, out);\n" for k in range(count))
    parameters = "int k, real t, const real *y, const real *c, real *w, real *out"
    return f"INLINE void increments({parameters}) {{\n{calls}}}\n"
