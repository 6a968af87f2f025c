"""Running the stepper on a CUDA device, as one launch with a thread for each member."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._axis.nodes import Shape
from ..._backends import NUMPY, Array, Backend, get_backend
from ..._packing.places import Place, convert
from ..builds import built
from . import plan
from .solver import Solver
from .source import BOTH, Model, source

#: Ctrl-C cannot stop a launch, so without `max_nfev` a member fails after this many calls.
MAX_CALLS = 2_000_000
#: The most bytes that CUDA gives a thread, and the factor that allows for what the compiler spills.
MAX_FRAME, SPILLS = 512 * 1024, 1.25
_BLOCK = 64


def is_on_gpu(place: Place) -> bool:
    return place.backend.name in ("cupy", "torch") and place.location.startswith("cuda")


def launch(
    solver: Solver, vectors: Sequence[tuple[Array, Backend]], batch: Shape, place: Place, op: str
) -> tuple[Array, Array]:
    """Return the states and the successes in that place, without waiting for them.

    The vectors are the start and then the model's own inputs. Each lies there or on NumPy.
    """
    backend, count = get_backend("cupy"), math.prod(batch)
    dtype, settings = "float32" if place.dtype == "float32" else "float64", solver.table.copy()
    settings[plan.IS_SINGLE] = dtype == "float32"
    if math.isinf(settings[plan.MAX_CALLS]):
        settings[plan.MAX_CALLS] = MAX_CALLS
    offsets = [0] if solver.offsets is None else solver.offsets.tolist()
    arrays = [_readable(*x, op) for x in vectors]
    head, tail = [len(batch), len(arrays), len(offsets), *batch], [settings]
    end = 8 * (len(head) + len(arrays) * (4 + len(batch)) + len(offsets) + len(settings))
    for (_, library), array in zip(vectors, arrays, strict=True):
        strides = [s if n > 1 else 0 for n, s in zip(array.shape, array.strides, strict=True)]
        where = (end, 0) if library is NUMPY else (array.data.ptr, array.dtype.itemsize)
        head += [*where, array.shape[-1], *[0] * (len(batch) + 1 - array.ndim), *strides]
        if library is NUMPY:
            tail.append(array.ravel())
            end += array.nbytes
    table = np.concatenate([np.array(head + offsets, np.int64).view(float), *tail])

    cupy, sent = backend.xp, backend.numbers(table, "float64", backend.device(place.location))
    with sent.device:
        states, success = cupy.empty((*batch, *solver.shape), dtype), cupy.empty(batch, bool)
        if count:
            model = solver.model._replace(method=solver.model.method or BOTH)
            kernel = built(_kernel, cupy, sent.device.id, model, op)
            kernel((-(-count // _BLOCK),), (_BLOCK,), (np.int64(count), sent, states, success))
    name = place.backend.name
    states, _ = convert(states, backend, op, name, None, place.dtype)
    return states, convert(success, backend, op, name, None, None)[0]


def _readable(data: Array, backend: Backend, op: str) -> Array:
    """Return the data in a dtype that the kernel reads. It is shared where it can be."""
    data = backend.detach(data)
    if backend is NUMPY:
        return np.ascontiguousarray(data, float)
    if backend.dtype_of(data) not in ("float32", "float64"):
        data = backend.cast(data, "float64")
    return convert(data, backend, op, "cupy", None, None)[0]


def _kernel(cupy: Any, index: int, model: Model, op: str) -> Any:
    """The driver reserves the frame for each thread that the card can hold, whatever the launch."""
    (text, frame), card = source(model, "kernel.cu"), cupy.cuda.Device(index)
    threads = (
        card.attributes["MultiProcessorCount"] * card.attributes["MaxThreadsPerMultiProcessor"]
    )
    room = min(MAX_FRAME, card.mem_info[0] // max(threads, 1))
    if SPILLS * frame > room:
        raise ValueError(
            f"{op}: a member of this model needs {SPILLS * frame / 1024:,.0f} KiB on the GPU, "
            f"and this card has room for {room / 1024:,.0f} KiB in each of its threads. Bring the "
            "batch to the host with to('cpu')"
            + (", or try method='RK45', which needs less" if model.method != "RK45" else "")
        )
    return cupy.RawKernel(text, "solve")
