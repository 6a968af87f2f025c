"""How the members of a compiled solve have ended."""

from __future__ import annotations

from typing import NamedTuple

from ..._axis.layout import Axis
from ..._axis.regions import label_at
from ..._backends import Array
from ..._tracing.corners import TOO_MANY
from .. import passes, poles, sizes, watch
from ..engines.budget import Budget
from ..engines.problem import NOT_FINITE, STUCK

#: By the stepper's own numbers, which `c/work.h` has.
_MESSAGES = [
    "", STUCK, NOT_FINITE, "", watch.CHATTERS, passes.NO_ATOL, poles.MESSAGE,
    TOO_MANY.capitalize() + ".", sizes.TOO_SMALL,
]  # fmt: skip
OUT_OF_CALLS, UNMEASURED = 3, 9


class Outcomes(NamedTuple):
    #: For each member, a row for each time.
    states: Array
    #: For each member: how it ended, which is 0 if well; its calls; its rows; and a value to blame.
    ends: Array

    def message(self, member: int, axis: Axis, limit: float) -> str:
        status, _, _, culprit = map(int, self.ends[member].tolist())
        if status == OUT_OF_CALLS:
            return Budget(limit).message
        return _MESSAGES[status].format(label_at(axis, culprit)) if status else ""
