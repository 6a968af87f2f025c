"""The way between SciPy's double-precision host arrays and the start vector's place."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._axis.layout import Axis
from .._backends import NUMPY, Array, backend_of
from .._backends.base import on_host
from .._containers.constructors import full, vector_view
from .._containers.container import Container, wrap
from .._containers.matrix import ComponentMatrix
from .._dtypes import KINDS, Kind, epsilon, host_dtype
from .._errors import reported_as
from .._packing.copying import pack_at, pack_new
from .._packing.labelled import by_label, is_series
from .._packing.places import Place, complex_place
from .._packing.reading import infer, match
from .._packing.tables import read_table
from .._packing.trees import is_record
from .._speedups import report_absence
from .inputs import snapshot


class Bridge:
    def __init__(self, start: Any, op: str) -> None:
        report_absence()
        start = as_vector(start, op)
        data, backend = start._data, start._backend
        if data.ndim != 1:
            hint = "; solve_ensemble solves each of its members" if op == "solve_ivp" else ""
            raise ValueError(
                f"{op}: the start must be one vector, got a batch {tuple(data.shape)}{hint}"
            )
        given = backend.dtype_of(data)
        floating = given if KINDS[given] >= Kind.FLOAT else backend.default_float()
        self.op = op
        self.axis: Axis = start._axis
        self.settle(Place(backend, backend.device_of(data), backend.solver_dtype(floating)))
        self.given_slack = epsilon(floating) if is_coarse(epsilon(floating)) else 0
        self.start = to_host(data)

    def settle(self, place: Place) -> None:
        """Say where callbacks run and results go."""
        self.place, self.backend, self.epsilon = place, place.backend, epsilon(place.dtype)

    def to_device(self, array: Array) -> Array:
        return to_device(array, self.place, self.op)

    def result(self, array: Array) -> Array:
        """Send over a result, which may be complex where the start is not."""
        return to_device(
            array, complex_place(self.place) if np.iscomplexobj(array) else self.place, self.op
        )

    def argument(self, array: Array) -> Any:
        """Return a callback's named input."""
        if self.backend is NUMPY:
            return snapshot(array, self.axis, NUMPY)
        return wrap(self.to_device(array), self.axis, self.backend)

    def vector(self, array: Array, axis: Axis | None = None) -> Any:
        """Return a named result."""
        return wrap(self.result(array), axis or self.axis, self.backend)

    def matrix(self, array: Array, rows: Axis | None) -> ComponentMatrix:
        return ComponentMatrix(self.result(array), rows, self.axis)

    def per_value(self, given: Any, default: float, option: str) -> Any:
        """Flatten an option that is named: a whole vector, or a mapping of some paths."""
        return per_value(given, self.axis, default, f"{self.op}: {option}")


def as_vector(start: Any, op: str) -> Any:
    """Return a solver's start, which may be any tree, a list or a Series, as a vector."""
    if not isinstance(start, Container):
        if is_series(start):
            return wrap(*read_table(start, None, op), NUMPY)
        if is_record(start):
            leaves = infer(start, op)
            data, backend = pack_new(leaves, op)
            return wrap(data, leaves.axis, backend)
    return vector_view(start, op)


def per_value(given: Any, axis: Axis, default: float, op: str, dtype: str = "float64") -> Any:
    if isinstance(given, float):
        return given
    if (cells := by_label(given, axis, op)) is not None:
        given = {text: default if cell != cell else cell for text, cell in cells.items()}  # blanks
    if not is_record(given):
        return given
    if isinstance(given, Container):
        host = Place(NUMPY, "cpu", dtype)
        return pack_at(match(given, axis, op), host, tuple(given._data.shape[:-1]), op)
    with reported_as(op, "full", KeyError, TypeError, ValueError):
        return full(axis, default, given, backend="numpy", dtype=dtype)._data


def to_device(array: Array, place: Place, op: str) -> Array:
    """Send a host array over in one transfer. The result shares no memory with it."""
    backend, device, dtype = place
    if backend is NUMPY:
        return np.array(array)
    if np.iscomplexobj(array) and KINDS[dtype] != Kind.COMPLEX:
        raise TypeError(f"{op}: complex steps need a NumPy start vector")
    carrier = np.array(array, host_dtype(dtype), order="C")
    return backend.cast(backend.from_host(carrier, device), dtype)


def to_host(value: Any) -> Array:
    """Return a number or an array as a new double-precision NumPy array."""
    backend = backend_of(value)
    if backend is not None and backend is not NUMPY:
        value = on_host(value, backend)
    is_complex = np.iscomplexobj(value) if backend is None else value.dtype.kind == "c"
    return np.array(value, complex if is_complex else float)


def is_coarse(eps: float) -> bool:
    """Tell whether a precision is too low for SciPy's own finite differences."""
    return eps > epsilon("float64")


def one_each(given: Any, default: float, axis: Axis, op: str) -> Array:
    """Like `per_value`, but the result is always an array with a number for each value."""
    values = to_host(default if given is None else per_value(given, axis, default, op))
    if values.shape not in ((), (1,), axis._shape):
        raise ValueError(f"{op}: expected {axis.size} values, got shape {values.shape}")
    return np.broadcast_to(values, axis._shape).copy()
