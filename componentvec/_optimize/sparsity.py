"""Finding an entry that the user's `jac_sparsity` leaves out, although it is not zero.

Differences in groups credit such an entry to another value or to none, and the fit goes wrong.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backends import Array
from .._derivatives.differences import FINEST, Differences
from .._derivatives.slopes import Differencer, Differentiator
from .loop import Point

#: A change is unexplained if it is this share of what the pattern's own entries cause. The coupling
#: through an adaptive solver's steps stays below that.
UNEXPLAINED = 0.01
#: There are this many moves, since one misses an entry a few times in a hundred. As many rows are
#: followed up after each.
TRIES = 3


def omitted_entry(differentiator: Differentiator, point: Point) -> tuple[int, int] | None:
    """Return the row and the column of one. If there is none, this takes a call for each try."""
    if not isinstance(differentiator, Differencer) or differentiator.differences.pattern is None:
        return None
    differences, prober = differentiator.differences, differentiator.prober
    z, value, _, slopes = point
    usual, widest = (differences.first_steps(size(z)) for size in (prober.sizes, prober.spans))
    steps = np.maximum(slopes.steps, np.where(slopes.norms > 0, usual, widest))
    # Wider steps stand out of noise. A wrongly credited entry shows when their ratios change.
    for factors in np.random.default_rng(0).uniform(3, 30, (TRIES, len(z))):
        lengths = np.minimum(steps * factors, prober.spans(z))
        move = prober.outwards(z, lengths)
        if (entry := _unexplained(differences, z, value, slopes.matrix, move)) is not None:
            return entry
    # Values that the others drown, as a large one that is still at zero, get a try without them.
    largest = np.max(slopes.norms * lengths)
    if not (drowned := slopes.norms * lengths < largest / 10).any():
        return None
    with np.errstate(all="ignore"):
        lengths = np.where(drowned, np.minimum(largest / slopes.norms, prober.spans(z)), 0)
    move = prober.outwards(z, lengths)
    if (entry := _unexplained(differences, z, value, slopes.matrix, move)) is None:
        return None
    row, i = entry  # so faint a change may be a solver's error, but that is not straight
    whole, part = (prober.change(z, value, i, move[i] / n)[row] * n for n in (1, 10))
    return entry if abs(part - whole) < UNEXPLAINED * abs(whole) else None


def _unexplained(
    differences: Differences, z: Array, value: Array, matrix: Any, move: Array
) -> tuple[int, int] | None:
    prober, pattern = differences.prober, differences.pattern
    assert pattern is not None

    def change(columns: Array) -> Array:
        point = z.copy()
        point[columns] += move[columns]
        return prober.attempt(point, value) - value

    explained = abs(matrix) @ abs(move)
    rounding = FINEST * prober.eps * (abs(value) + abs(matrix) @ prober.sizes(z))
    allowed = UNEXPLAINED * (explained + UNEXPLAINED * np.median(explained)) + rounding
    with np.errstate(all="ignore"):
        excess = np.nan_to_num(abs(change(np.arange(len(z))) - matrix @ move) / allowed)
    for row in np.argsort(-excess)[:TRIES]:
        # The row should not feel the values that it leaves out. If it does, halve them.
        suspects = np.flatnonzero(pattern[[row]].toarray()[0] == 0)
        if excess[row] <= 1 or not len(suspects):
            continue
        whole = change(suspects)[row]
        if not abs(whole) > allowed[row]:
            continue
        while len(suspects) > 1:
            half, rest = np.array_split(suspects, 2)
            part = change(half)[row]
            suspects, whole = (half, part) if abs(part) > abs(whole) / 2 else (rest, whole - part)
        return int(row), int(suspects[0])
    return None
