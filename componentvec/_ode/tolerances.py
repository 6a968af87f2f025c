"""The tolerances of a solve: the user's, the defaults, and their weight for each leaf."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._axis.layout import Axis, leaf_shapes
from .._backends import Array
from .._callbacks.bridge import Bridge
from .engines.problem import FINEST

#: The default `rtol`. At 1e-6 a fit is already right, but a slope through a switch is not.
RTOL = 1e-8
#: A default `rtol` is at least this many roundings of the function, or 1e-5 in single precision.
ROUNDINGS = 84
#: The default `atol` is this share of `rtol` times a value's size. So a size that was guessed may
#: be ten thousand times too large before the solve must be repeated.
RESERVE = 1e-4
#: It is at least this many roundings of that size, or no solve could come to rest.
FLOOR = 10
#: A leaf that has at least one in this many of the values weighs enough in a common norm.
FAIR_SHARE = 4


class Tolerances(NamedTuple):
    rtol: Any
    #: The user's. It is None, or NaN for some values, where it follows their sizes.
    atol: Any
    follows: bool
    #: The precision of the function.
    eps: float
    axis: Axis

    @classmethod
    def read(cls, options: dict[str, Any], bridge: Bridge) -> Tolerances:
        rtol, atol, default = options.get("rtol"), options.get("atol"), default_rtol(bridge.epsilon)
        rtol = default if rtol is None else bridge.per_value(rtol, default, "rtol")
        read: Any = atol if atol is None else bridge.per_value(atol, math.nan, "atol")
        follows = atol is None or (read is not atol and bool(np.isnan(read).any()))
        return cls(rtol, read, follows, bridge.epsilon, bridge.axis)

    @property
    def is_followed(self) -> Any:
        """Whether `atol` follows the size, for all values or for each."""
        return self.follows and (self.atol is None or np.isnan(self.atol))

    def filled(self, atol: Any) -> Any:
        """Return the user's `atol`, with this one for the values that have none."""
        if self.follows and self.atol is not None:
            return np.where(self.is_followed, atol, self.atol)
        return atol if self.follows else self.atol

    @property
    def share(self) -> Any:
        return atol_share(self.rtol, self.eps)

    def weighted(self, atol: Any, engine: str, method: Any) -> dict[str, Any]:
        """Return both options, so that each leaf is about as accurate as it would be alone.

        All methods but LSODA judge a step by one root mean square over the state, in which a
        small leaf would drown. With these weights, that is the sum of each leaf's own mean.
        """
        rtol, (sizes, weights) = self.rtol, leaves_of(self.axis)
        if weights is None or engine == "odeint" or getattr(method, "__name__", method) == "LSODA":
            return {"rtol": rtol, "atol": atol}
        if {np.shape(rtol), np.shape(atol)[-1:]} <= {(), self.axis._shape}:  # or an engine refuses
            each = weights.repeat(sizes)
            finer = rtol * (weights.min() if engine == "casadi" else each)
            rtol, atol = np.maximum(finer, np.minimum(rtol, FINEST)), atol * each
        return {"rtol": rtol, "atol": atol}


def atol_share(rtol: Any, eps: float) -> Any:
    """Return the default `atol`, as a share of a value's size."""
    return np.maximum(RESERVE * np.asarray(rtol), np.minimum(FLOOR * eps, np.maximum(rtol, eps)))


def default_rtol(eps: float) -> float:
    """In half precision, the roundings would leave no digit."""
    return max(RTOL, min(ROUNDINGS * eps, math.sqrt(eps)))


@lru_cache(32)
def leaves_of(axis: Axis) -> tuple[Array, Array | None]:
    """Return the number of values in each leaf that has any, and the weights unless all are 1."""
    sizes = np.array([size for shape in leaf_shapes(axis) if (size := math.prod(shape))], int)
    weights = np.sqrt(np.minimum(FAIR_SHARE * sizes / max(axis.size, 1), 1))
    return sizes, weights if (weights < 1).any() else None
