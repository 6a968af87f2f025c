"""A Numba right-hand side, behind a wrapper that is compiled too."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numba
import numpy as np

from .._axis import Axis
from .._backends import NUMPY, Array
from .._named import Named
from .inputs import as_flat

_ndarray = np.ndarray


class CompiledRhs:
    def __init__(self, fun: Any, axis: Axis, op: str) -> None:
        self.fun, self.axis, self.op = fun, axis, op
        self.last: tuple[Any, Any] = ([], None)  # the last call's signature, and its wrapper

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledRhs, (self.fun, self.axis, self.op)

    def __call__(self, t: Any, flat: Any, *args: Any) -> Array:
        if type(flat) is not _ndarray or flat.shape != self.axis._shape:
            return self._convert_and_call(t, flat, args)
        # Numba is slower to return an array than to take one.
        output = np.zeros(len(flat), flat.dtype)
        signature, wrapper = self.last
        if not args and len(signature) == 1 and signature[0] is flat.dtype:
            wrapper(t, flat, output)
            return output
        signature, values = [flat.dtype], []
        for arg in args:
            if isinstance(arg, Named):
                axis, arg = arg._axis, arg._buffer
                if type(arg) is not _ndarray or arg.shape != axis._shape:
                    raise TypeError(f"{self.op}: Numba takes only unbatched NumPy vectors in args")
                signature.append((axis, arg.dtype))
            else:
                signature.append(None)
            values.append(arg)
        known, wrapper = self.last
        if signature != known:
            if flat.dtype.kind not in "fc":
                return self._convert_and_call(t, flat, args)
            wrapper = _compile(self.fun, self.axis, *signature)
            self.last = signature, wrapper
        wrapper(t, flat, output, *values)
        return output

    def _convert_and_call(self, t: Any, flat: Any, args: tuple[Any, ...]) -> Array:
        data, backend = as_flat(flat, self.axis, self.op)
        if backend is not NUMPY:
            raise TypeError(f"{self.op}: Numba takes NumPy data, got {backend.name}")
        rows = [self(t, row, *args) for row in np.asarray(data).reshape(-1, self.axis.size)]
        return np.array(rows, data.dtype).reshape(data.shape)


# A record does not keep its array alive. So each array is made in one function and viewed as a
# record in the next, for the whole of whose call the first still owns it.


@lru_cache(maxsize=64)
def _compile(fun: Any, axis: Axis, dtype: Any, *vectors: tuple[Axis, Any] | None) -> Any:
    record = axis.record_dtype(dtype)

    @numba.njit  # type: ignore[untyped-decorator]
    def as_records(t: Any, state: Any, output: Any, *args: Any) -> None:
        fun(t, state.view(record)[0], output.view(record)[0], *args)

    inner = as_records
    for vector in reversed(vectors):
        inner = _rotate(inner, None if vector is None else vector[0].record_dtype(vector[1]))

    @numba.njit  # type: ignore[untyped-decorator]
    def wrapper(t: Any, flat: Any, output: Any, *args: Any) -> None:
        inner(t, flat.copy(), output, *args)  # the copy is contiguous, and safe to write to

    return wrapper


def _rotate(inner: Any, record: Any) -> Any:
    """Convert the first extra argument and move it to the end.

    After one turn for each, they are back in order, and no source code has been generated.
    """

    def unchanged(t: Any, state: Any, output: Any, first: Any, *rest: Any) -> None:
        inner(t, state, output, *(rest + (first,)))  # noqa: RUF005 (Numba cannot unpack twice)

    @numba.njit  # type: ignore[untyped-decorator]
    def as_record(t: Any, state: Any, output: Any, first: Any, *rest: Any) -> None:
        inner(t, state, output, *(rest + (first.view(record)[0],)))  # noqa: RUF005

    def contiguous(t: Any, state: Any, output: Any, first: Any, *rest: Any) -> None:
        as_record(t, state, output, np.ascontiguousarray(first), *rest)

    return numba.njit(unchanged if record is None else contiguous)
