"""What a solver needs in order to work where its start lies: on NumPy, PyTorch or CuPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._axis.layout import Axis
from .._backends import Array, backend_of
from .._containers.container import Container, wrap
from .._dtypes import KINDS, Kind, epsilon
from .._packing.copying import pack_into
from .._packing.places import Place
from .._packing.reading import match
from .._packing.trees import is_record
from .bridge import as_vector
from .outputs import flatten_like


class Resident:
    def __init__(self, start: Any, op: str) -> None:
        start = as_vector(start, op)
        data, backend = start._data, start._backend
        self.op, self.backend, self.xp = op, backend, backend.xp
        self.axis: Axis = start._axis
        given = backend.dtype_of(data)
        dtype = given if KINDS[given] >= Kind.FLOAT else backend.default_float()
        if not backend.mutable:
            raise TypeError(f"{op} takes NumPy, PyTorch or CuPy, got {backend.name}")
        if data.ndim != 1 or not self.axis.size:
            raise ValueError(f"{op}: the start must be one vector, got shape {tuple(data.shape)}")
        if (eps := epsilon(dtype)) > epsilon("float32"):
            raise TypeError(f"{op}: {dtype} is too coarse to take steps in; use float32")
        self.place, self.eps = Place(backend, backend.device_of(data), dtype), eps
        self.start = self.zeros()
        backend.call(data, self.start.__setitem__, ..., data.detach() if backend.autodiff else data)

    def zeros(self, *rows: int) -> Array:
        return self.backend.zeros((*rows, self.axis.size), self.place.dtype, self.place.device)

    def upload(self, values: Any, *, is_real: bool = False) -> Array:
        dtype = self.backend.dtype_of(self.start.real) if is_real else self.place.dtype
        return self.backend.from_host(np.array(values, dtype), self.place.device)

    def fetch(self, array: Array) -> Array:
        return np.asarray(self.backend.to_host(array), float)

    def vector(self, data: Array) -> Any:
        return wrap(data, self.axis, self.backend)

    def flatten_into(self, result: Any, out: Array, op: str) -> None:
        """Write a callback's result, which has the start's layout, with as few copies as may be."""
        if isinstance(result, Container) and result._axis == self.axis:
            result = result._data
        if is_record(result):
            pack_into(match(result, self.axis, op), out, self.backend, op, move=True, cast=False)
        elif backend_of(result) is self.backend and (result.shape, result.dtype) == (
            out.shape,
            out.dtype,
        ):
            out[...] = result
        else:
            out[...] = flatten_like(result, self.axis, self.place, (), op)
