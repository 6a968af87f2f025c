"""Handing a solver's flat array to a callback under its names."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _speedups
from .._axis.layout import Axis
from .._backends import NUMPY, Array, Backend, backend_of
from .._containers.container import check_buffer, wrap
from .._dtypes import KINDS, Kind
from .._packing.labelled import by_label, in_axis_order


def as_flat(flat: Any, axis: Axis, op: str) -> tuple[Array, Backend]:
    """Check a solver's input, and return it as a floating array."""
    if (backend := backend_of(flat)) is None:
        cells = by_label(flat, axis, op)
        flat, backend = np.asarray(flat if cells is None else in_axis_order(cells, axis, op)), NUMPY
    if (kind := KINDS.get(backend.dtype_of(flat))) is None:
        check_buffer(flat, op)  # it raises
    if flat.ndim == 0 or flat.shape[-1] != axis.size:
        raise ValueError(
            f"{op}: the input must have shape (..., {axis.size}), got {tuple(flat.shape)}"
        )
    if kind in (Kind.BOOL, Kind.INTEGER):
        flat = backend.cast(flat, backend.default_float())
    return flat, backend


def read_only(array: Array) -> Array:
    # A compiled solver lends memory that nothing keeps alive, and the callback may keep its input.
    owner = array if array.base is None else array.base
    view = array.view() if isinstance(owner, np.ndarray) and owner.flags.owndata else array.copy()
    view.setflags(write=False)
    return view


def snapshot(data: Array, axis: Axis, backend: Backend) -> Any:
    """Return a named copy that a callback may keep. Solvers overwrite what they pass in."""
    x = _speedups.attempt("snapshot", data, axis)
    return wrap(backend.snapshot(data), axis, backend) if x is None else x
