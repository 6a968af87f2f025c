"""Central differences with steps that are known beforehand."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._backends import Array


def differences_over(
    function: Callable[[Array], Array], x: Array, steps: Array, bounds: tuple[Array, Array] | None
) -> Array:
    """Return central differences over the steps given, which the bounds may shorten."""
    below, above = x - steps, x + steps
    if bounds is not None:
        below = np.where(x >= bounds[0], np.maximum(below, bounds[0]), below)
        above = np.where(x <= bounds[1], np.minimum(above, bounds[1]), above)
    columns = []
    for i in range(len(x)):
        low, high = x.copy(), x.copy()
        low[i], high[i] = below[i], above[i]
        columns.append((function(high) - function(low)) / (above[i] - below[i]))
    return np.stack(columns, axis=-1)
