"""Vectors to and from pandas' tables and xarray's datasets."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._axis.layout import Axis
from .._backends import NUMPY, Array
from .._backends.base import on_host
from .._containers.constructors import check_axis
from .._containers.container import Container, wrap
from .._containers.dicts import leaf_views
from .._containers.matrix import ComponentMatrix
from .._containers.summaries import is_solution
from .._containers.vector import ComponentVector
from .._extras import require
from .._packing.labelled import dimension_name
from .._packing.places import convert
from .._packing.tables import read_table
from .._public import public


@public
def to_frame(x: Any) -> Any:
    """Return a copy of the values as a `pandas.DataFrame`.

    Parameters
    ----------
    x : vector, solution, ensemble, matrix, fit or profile
        A vector has a column for each label, and a row for each member of its batch. A solution is
        indexed by time, and an ensemble by member and time. A matrix has labels on both sides. A
        fit or a profile has a row for each label.

    Examples
    --------
    >>> cv.to_frame(cv.ComponentVector(k=1, v=[2, 3]))
         k  v[0]  v[1]
    0  1.0   2.0   3.0
    """
    pandas = require("pandas", "pandas")
    if isinstance(x, ComponentMatrix):
        if x.ndim != 2:
            raise ValueError(f"to_frame: expected one matrix, got a batch of shape {x.shape}")
        rows, cols = (None if axis is None else axis.labels() for axis in (x.rows, x.cols))
        return pandas.DataFrame(on_host(x._data, x._backend), index=rows, columns=cols, copy=True)

    if hasattr(type(x), "_columns"):  # a fit or a profile
        return pandas.DataFrame(x._columns(), index=x.x._axis.labels(), copy=True)

    times, vector = trajectory(x, "to_frame")
    labels = vector._axis.labels()
    values = on_host(vector._data, vector._backend)
    batch = values.shape[:-1]
    index = None
    if times is not None and len(batch) > 1:
        *members, _ = np.indices(batch)
        every = np.broadcast_to(times, batch)
        is_real = ~np.isnan(every)  # members with times of their own are padded
        levels = [level[is_real] for level in (*members, every)]
        index = pandas.MultiIndex.from_arrays(levels, names=[*_batch_names(len(batch) - 1), "t"])
        return pandas.DataFrame(values[is_real], index=index, columns=labels)
    elif times is not None:
        index = pandas.Index(times, name="t")
    elif len(batch) > 1:
        index = pandas.MultiIndex.from_product([range(length) for length in batch])
    values = values.reshape(math.prod(batch), vector._axis.size)
    if index is None and values.size and np.isnan(values[-1]).all():
        # Under pandas' own numbering, `from_frame` would take this member for an empty row.
        index = pandas.Index(np.arange(len(values)))
    return pandas.DataFrame(values, index=index, columns=labels, copy=True)


def _batch_names(count: int) -> list[str]:
    return ["batch" if count == 1 else f"batch_{i}" for i in range(count)]


def trajectory(x: Any, op: str) -> tuple[Array | None, Container]:
    """Return the times and states of a solution or an ensemble, or no times and a vector."""
    if isinstance(x, Container):
        return None, x
    if is_solution(x):
        return x["t"], x["u"]
    raise TypeError(f"{op}: expected a vector, a matrix or a solution, got {type(x).__name__}")


@public
def to_xarray(x: Any) -> Any:
    """Return a copy of the values as an `xarray.Dataset`, with a variable for each leaf.

    Parameters
    ----------
    x : ComponentVector, solution or ensemble
        A solution or an ensemble has a time coordinate. ``pack(dataset, axis)`` goes back. If the
        members have times of their own, it has a row for each, and keeps its padding.

    Examples
    --------
    >>> import xarray
    >>> cv.to_xarray(cv.zeros(cv.Axis(v=2), batch=5)).v.shape
    (5, 2)
    """
    xarray = require("xarray", "xarray")
    times, vector = trajectory(x, "to_xarray")
    host = wrap(np.array(on_host(vector._data, vector._backend)), vector._axis, NUMPY)
    arrays = dict(leaf_views(host))

    def unused(name: str) -> str:
        return unused(f"{name}_") if name in arrays else name

    count = host._data.ndim - 1
    are_own = times is not None and times.ndim == 2
    last = "sample" if are_own else "t"
    names = _batch_names(count) if times is None else [*_batch_names(count - 1), last]
    batch = list(map(unused, names))
    own = {
        p: [unused(dimension_name(p, i)) for i in range(a.ndim - count)] for p, a in arrays.items()
    }
    coordinates: dict[str, Any] = dict(zip(batch, map(np.arange, host._data.shape), strict=False))
    if are_own:
        coordinates[unused("t")] = batch, np.array(times)
    elif times is not None:
        coordinates[batch[-1]] = np.array(times)
    return xarray.Dataset({p: ([*batch, *own[p]], a) for p, a in arrays.items()}, coordinates)


@public
def from_frame(
    table: Any,
    axis: Axis | None = None,
    *,
    backend: str | None = None,
    device: Any = None,
    dtype: Any = None,
) -> ComponentVector:
    """Read a pandas Series as one vector, or a DataFrame as a batch.

    Parameters
    ----------
    table : pandas.Series or pandas.DataFrame
        The Series' index, or the DataFrame's columns, hold labels such as ``"W[0,1]"``. An
        empty cell is NaN. Empty rows at the end are ignored, unless the index names them.
    axis : Axis, optional
        The layout of the result. Other labels are then ignored. By default the labels give it.
    backend, device, dtype : optional
        Where the result goes, as in `pack`.

    Examples
    --------
    >>> import pandas
    >>> cv.from_frame(pandas.Series({"k": 0.5, "v[0]": 2, "v[1]": 3})).v
    array([2., 3.])
    """
    op = "from_frame"
    if axis is not None:
        check_axis(axis, op)
    values, axis = read_table(table, axis, op)
    data, library = convert(values, NUMPY, op, backend, device, dtype)
    x: ComponentVector = wrap(data, axis, library)
    return x
