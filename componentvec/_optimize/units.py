"""Guessing units from sizes alone, where there are too many values to measure each."""

from __future__ import annotations

import numpy as np

from .._axis.regions import leaves
from .._backends import Array
from .coordinates import Coordinates

#: A size within this factor of 1 may be chance, and says no more than that the user's unit suits.
USUAL = 30


def by_leaf(space: Coordinates) -> Array:
    """Return the number of each free value's leaf."""
    starts = [start for _, start, _ in leaves(space.axis)]
    return np.unique(np.searchsorted(starts, space.free, "right"), return_inverse=True)[1]


def leaf_sizes(sizes: Array, space: Coordinates) -> Array:
    """Give each value the root mean square of its leaf, since an array seldom mixes units."""
    numbers = by_leaf(space)
    sizes = np.sqrt(np.bincount(numbers, sizes**2) / np.bincount(numbers))[numbers]
    return np.where(sizes > 0, sizes, 1)


def usual_units(sizes: Array) -> Array:
    return np.where((sizes == 0) | ((sizes > 1 / USUAL) & (sizes < USUAL)), 1, sizes)
