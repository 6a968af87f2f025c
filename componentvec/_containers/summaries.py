"""Summarizing by name: leaf by leaf, or over a batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._axis.compare import difference
from .._axis.paths import join_path
from .._backends import NUMPY, backend_of
from .._packing.copying import pack_new
from .._packing.places import survey
from .._packing.reading import infer
from .._packing.trees import as_leaf, not_a_leaf
from .._public import public
from .constructors import check_vector
from .container import Container, check_buffer, component, wrap
from .vector import ComponentVector


@public
def map_leaves(f: Callable[..., Any], x: Container, /, *others: Container) -> Any:
    """Apply a function to each leaf, and return the results as a vector.

    Parameters
    ----------
    f : callable
        ``f(leaf, *other_leaves)``. Its result may have any shape.
    x : ComponentVector or ComponentList
        One vector, and no batch. A list gives a list.
    *others : ComponentVector or ComponentList
        More vectors with the same names and shapes.

    Examples
    --------
    >>> cv.map_leaves(np.linalg.norm, cv.ComponentVector(v=[3, 4], k=-2)).data
    array([5., 2.])
    """
    op = "map_leaves"
    for vector in (x, *others):
        check_vector(vector, op)
        if vector._data.ndim != 1:
            raise ValueError(f"{op}: expected one vector, got a batch; reduce_batch summarizes one")
        if problem := difference(x._axis, vector._axis):
            raise ValueError(f"{op}: the axes differ: {problem}")
    backend = x._backend

    def mapped(path: str, first: Any, *rest: Any) -> Any:
        if isinstance(first, Container):
            return {
                name: mapped(join_path(path, name), part, *[component(o, name) for o in rest])
                for name, part in first._children()
            }
        result = backend.call(x._buffer, f, first, *rest)
        if (leaf := as_leaf(result)) is None:
            raise not_a_leaf(op, path, result)
        # A NumPy scalar would count as a number, and its dtype would be lost.
        return np.asarray(leaf) if backend is NUMPY and isinstance(leaf, np.generic) else leaf

    leaves = infer(mapped("", x, *others), op)
    if survey(leaves.values)[0]:
        data, backend = pack_new(leaves, op)
    else:  # plain numbers follow the vector
        data, backend = pack_new(leaves, op, backend.name, backend.device_of(x._buffer))
    return wrap(data, x._axis if leaves.axis == x._axis else leaves.axis, backend, _kind_of(x))


@public
def reduce_batch(f: Callable[..., Any], x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Reduce a batch of vectors with a function such as `numpy.mean`, and keep the names.

    Parameters
    ----------
    f : callable
        ``f(rows, *args, axis=0, **kwargs)``, where all batch dimensions have become one.
    x : ComponentVector, ComponentList or ensemble
        A batch. An ensemble is reduced over its members at each time, whereas its ``u`` alone
        would be reduced over the times too.
    *args, **kwargs
        Passed on to `f`.

    Examples
    --------
    >>> draws = cv.ComponentVector(np.arange(6.0).reshape(3, 2), cv.Axis(a=(), b=()))
    >>> cv.reduce_batch(np.quantile, draws, [0, 0.5]).b
    array([1., 3.])
    """
    op = "reduce_batch"
    if is_solution(x) and x["t"].ndim > 1:
        raise ValueError(
            f"{op}: the members have times of their own, so there is no time to reduce them at. "
            "Solve with one t_eval for all"
        )
    x, kept = (x["u"], 2) if is_solution(x) else (x, 1)
    check_vector(x, op)
    data, axis = x._data, x._axis
    if data.ndim <= kept:
        got = "one vector; map_leaves summarizes one" if kept == 1 else "one solution"
        raise ValueError(f"{op}: expected a batch, got {got}")
    shape = (math.prod(data.shape[:-kept]), *data.shape[-kept:])
    rows = x._backend.call(data, data.reshape, shape)

    def with_names(result: Any) -> Any:
        if backend_of(result) is None or tuple(result.shape[-1:]) != axis._shape:
            got = getattr(result, "shape", type(result).__name__)
            raise ValueError(
                f"{op}: the function must give the shape (..., {axis.size}), got {got}"
            )
        return wrap(result, axis, check_buffer(result, op), _kind_of(x))

    result = x._backend.call(data, f, rows, *args, axis=0, **kwargs)
    if not isinstance(result, tuple):
        return with_names(result)
    parts = [with_names(part) for part in result]  # such as the values and indices of `torch.max`
    return getattr(type(result), "_make", type(result))(parts)


def is_solution(x: Any) -> bool:
    """Tell whether a value has times and named states, as a solution and an ensemble do."""
    return isinstance(x, Mapping) and "t" in x and isinstance(x.get("u"), Container)


def _kind_of(x: Container) -> type[Container] | None:
    """A list gives a list. A vector's class follows from the result's axis."""
    return None if isinstance(x, ComponentVector) else type(x)
