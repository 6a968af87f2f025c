"""Saying at once that a problem is too large for a method, before it fills the memory."""

from __future__ import annotations

#: A dense matrix of this many doubles takes 4 GB, and a solver holds several.
DENSE_ENTRIES = 2**29


def refuse_dense(rows: int, columns: int, op: str, way_out: str) -> None:
    """A matrix with few columns is no larger than some copies of the result, so it may be."""
    if rows * columns > DENSE_ENTRIES and columns > 1000:
        raise ValueError(
            f"{op} would need a dense matrix of {rows:,} by {columns:,}, which takes "
            f"{rows * columns * 8 / 1e9:,.0f} GB; {way_out}"
        )
