"""A model with its plan, and running that on the host."""

from __future__ import annotations

import ctypes
from ctypes import addressof, c_char
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ..._backends import Array
from ..builds import MAX_BUILDS, built
from . import plan
from .compiler import load
from .outcomes import Outcomes
from .source import BOTH, Model, source

#: A batch of this many members takes the lanes, unless its graph has more nodes than this. They
#: need a build of their own.
FEWEST_IN_LANES, MOST_NODES_IN_LANES = 3, 20_000
#: A coarser solve could pass over a ramp that matters to a sensitivity.
COARSEST_SENSITIVE = 1e-6
#: A sensitivity may take this many times the calls that `max_nfev` allows a solve.
SENSITIVE_CALLS = 10

_UNFINISHED, _WANTS_IMPLICIT = 1, 2  # as in `c/host.c`
_view = c_char.from_buffer  # it finds an array's address in a third of the time of `ctypes.data`


class _Build:
    def __init__(self, model: Model, is_wide: bool, is_sensitive: bool) -> None:
        text, _ = source(model, "host.c", is_wide=is_wide, is_sensitive=is_sensitive)
        self.library = load(text)
        self.library.cv_work_size.restype = ctypes.c_longlong
        self.memory = c_char * self.library.cv_work_size()
        self.solve = self.library.cv_solve
        self.solve.argtypes = [*[ctypes.c_void_p] * 4, ctypes.c_longlong, *[ctypes.c_void_p] * 2]


@lru_cache(MAX_BUILDS)
def _first_try(model: Model) -> list[Model]:
    """Once a model has proved stiff, the build with both methods goes first. No bit changes."""
    return [model]


class Solver:
    """Threads may share it. `offsets` has the place of each member's legs, if it has its own."""

    def __init__(self, model: Model, table: Array, offsets: Array | None, rows: int) -> None:
        self.model, self.table, self.offsets = model, table, offsets
        self.shape, self.rtol = (rows, model.graph.size), table.item(plan.RTOL)
        self._settings = table.tobytes()
        self._builds: dict[tuple[bool, bool], _Build] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Solver, (self.model, self.table, self.offsets, self.shape[0])

    @property
    def form(self) -> Any:
        """Solvers with equal forms do the same with the same numbers."""
        return self.model, self._settings

    def takes_lanes(self, count: int) -> bool:
        return count >= FEWEST_IN_LANES and len(self.model.graph.nodes) <= MOST_NODES_IN_LANES

    def build(self, is_wide: bool, is_sensitive: bool = False) -> _Build:
        if (key := (is_wide, is_sensitive)) not in self._builds:
            self._builds[key] = built(_Build, _first_try(self.model)[0], *key)
        return self._builds[key]

    def solve_one(self, numbers: bytes) -> Array:
        """The numbers are the start and the own inputs, as doubles."""
        states = np.empty(self.shape)
        self._run((False, False), self._settings, numbers, states, 1, None, None)
        return states

    def solve(self, numbers: Array, members: Array | None = None, kind: str = "plain") -> Outcomes:
        """Solve for each row of numbers. `members` tells whose legs each follows.

        A ``"sensitive"`` solve takes the numbers that `source` describes.
        """
        count, is_sensitive = len(numbers), kind == "sensitive"
        is_wide = self.takes_lanes(count)
        found = Outcomes(np.empty((count, *self.shape)), np.empty((count, 4)))
        offsets = None if self.offsets is None else self.offsets[members].tobytes()
        if count:
            settings = self._for_sensitivities if is_sensitive else self._settings
            data, ends = np.asarray(numbers, float).tobytes(), addressof(_view(found.ends))
            self._run((is_wide, is_sensitive), settings, data, found.states, count, offsets, ends)
        return found

    def finer(self, rtol: float) -> Solver:
        """Return this solver with an `rtol` of at most this."""
        if rtol >= self.rtol:
            return self
        table = self.table.copy()
        table[plan.tolerances(self.shape[1])] *= rtol / self.rtol
        table[plan.MAX_CALLS] *= (self.rtol / rtol) ** (1 / 3)  # as steps grow at low order
        return Solver(self.model, table, self.offsets, self.shape[0])

    @cached_property
    def _for_sensitivities(self) -> bytes:
        is_smooth = self.model.graph.is_polynomial()
        table = (self if is_smooth else self.finer(COARSEST_SENSITIVE)).table.copy()
        table[plan.MAX_CALLS] *= SENSITIVE_CALLS
        return bytes(table.data)

    def _run(
        self, key: tuple[bool, bool], settings: bytes, numbers: bytes, states: Array, *rest: Any
    ) -> None:
        build = self._builds.get(key) or self.build(*key)
        work, out = build.memory(), addressof(_view(states)) if states.size else None
        while (status := build.solve(work, settings, numbers, out, *rest)) == _UNFINISHED:
            pass
        if status == _WANTS_IMPLICIT:
            _first_try(self.model)[0] = both = self.model._replace(method=BOTH)
            self._builds[key] = built(_Build, both, *key)
            self._run(key, settings, numbers, states, *rest)
