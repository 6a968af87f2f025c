"""The generated stepper as a CUDA kernel, in which each thread solves one member of a batch.

The source follows from the graph and `rtol` alone. All else, even the inputs' dtypes and strides,
comes in a table, since NVRTC takes many seconds.
"""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...._axis.nodes import Shape
from ...._backends import Array, get_backend
from ...._tracing.tape import INPUT, Graph
from ..interpolant import SAME_TIME
from ..problem import Problem
from .builds import MAX_BUILDS
from .integrator import HEADER, LEAST_SCALE, Stepping, integrator
from .march import MAX_DEPTH, PARTS
from .replay import replay
from .steppers import generated

#: The most nodes in a graph. A thread keeps all of its member in its own small memory.
MAX_NODES = 5000
_BLOCK = 64
#: An interval may take this many calls to follow a value down, and this many tries to find a size.
_FEW_CALLS, _TRIES = 50_000, 4


class Stop(NamedTuple):
    """A time that each member goes to, and what it does there. The kernel's mirrors this."""

    time: float
    #: On the way there, the model sees no time outside of these two.
    low: float
    high: float
    #: How many increments it then adds, and after that how many rows it reports.
    jumps: int
    rows: int


# NVRTC has no headers. Without the C version, CasADi would write an `fmax` that mistakes a NaN.
_BEFORE = f"""
#ifndef INFINITY
#define INFINITY __longlong_as_double(0x7ff0000000000000LL)
#define NAN __longlong_as_double(0x7ff8000000000000LL)
#endif
#ifndef DBL_EPSILON
#define DBL_EPSILON {np.finfo(float).eps}
#endif
#define __STDC_VERSION__ 199901L
#define casadi_int int
#define CASADI_SYMBOL_EXPORT
__shared__ double calls[{_BLOCK}];
#define remainder(length, infinity) (++calls[threadIdx.x], (length))
"""
_AFTER = """
struct Stop { double time, low, high, jumps, rows; };
struct Plan { double max_step, max_calls, stops, rows, dims, sources, is_single, corners, own; };

/* Take the scaled state `y` from `t` to a stop, in shorter intervals where a longer one fails. */
bool cross(double t, const Stop &stop, const Plan &plan, double max_calls, double *y, double *p) {
    const double *arg[SZ_ARG] = {0};
    double *res[SZ_RES] = {0}, w[SZ_W + 1], next[SIZE], length = fabs(stop.time - t);
    const double shortest = length * SHORTEST;
    int iw[SZ_IW + 1];
    while (t != stop.time) {
        length = fmin(length, plan.max_step);
        double left = stop.time - t;
        double end = fabs(left) <= length ? stop.time : t + copysign(length, left);
        p[0] = fmin(fmax(t, stop.low), stop.high);
        p[1] = fmin(fmax(end, stop.low), stop.high) - p[0];
        p[2] = end - t;
        arg[0] = y, arg[2] = p, res[0] = next;
        bool has_failed = end == t || step(arg, res, iw, w, 0);
        if (calls[threadIdx.x] > max_calls) return false;
        if (has_failed) {
            length = fabs(p[2]);
            if (length <= fmax(shortest, SAME_TIME * fmax(fabs(t), fabs(end)))) return false;
            length /= PARTS;
        } else {
            for (int i = 0; i < SIZE; i++) y[i] = next[i];
            t = end, length *= 2;
        }
    }
    return true;
}

/* A member's own state. `peak` is negative once the value has changed its sign. */
struct Member { double y[SIZE], peak[SIZE]; bool is_coarse; };

/* Cross with the `atol` that is given, or else with `share` of each value's size. That follows a
   value down while it keeps its sign, unless rounding makes that too slow. */
bool follow(double t, const Stop &stop, const Plan &plan, const double *given, const double *share,
            Member &m, double *p) {
    double z[SIZE], guess[SIZE], *scale = p + HEADER, least = INFINITY;
    bool follows = false;
    for (int i = 0; i < SIZE; i++) {
        m.peak[i] = copysign(fmax(fabs(m.peak[i]), fabs(m.y[i])), m.peak[i]);
        if (m.peak[i] != 0) least = fmin(least, fabs(m.peak[i]));
        follows = follows || share[i] > 0;
    }
    for (int i = 0; i < SIZE; i++) guess[i] = least < INFINITY ? least : 1;
    for (int tries = 1;; tries++) {
        for (int i = 0; i < SIZE; i++) {
            double size = m.is_coarse || m.peak[i] < 0 || m.y[i] == 0 ? m.peak[i] : m.y[i];
            size = size != 0 ? fabs(size) : guess[i];
            scale[i] = share[i] > 0 ? fmax(share[i] * size, LEAST_SCALE) : given[i];
            z[i] = m.y[i] / scale[i];
        }
        const bool may_give_way = follows && !m.is_coarse;
        const double most =
            fmin(plan.max_calls, may_give_way ? calls[threadIdx.x] + FEW : INFINITY);
        if (!cross(t, stop, plan, most, z, p)) {
            if (!may_give_way || calls[threadIdx.x] > plan.max_calls) return false;
            m.is_coarse = true;
            continue;
        }
        bool is_faint = false;
        for (int i = 0; i < SIZE; i++) {
            if (share[i] > 0 && m.peak[i] == 0 && z[i] != 0 && fabs(z[i]) * RTOL < 1) {
                guess[i] = fmax(fabs(z[i]), 1.0) * scale[i], is_faint = true;
            }
        }
        if (!is_faint || tries >= TRIES) break;
    }
    for (int i = 0; i < SIZE; i++) {
        if (z[i] * m.y[i] < 0) m.peak[i] = -fabs(m.peak[i]);
        m.y[i] = z[i] * scale[i];
    }
    return true;
}

/* Go to a stop by way of the corners. They are in the order of the solve, and then NaN. */
bool reach(double t, const Stop &stop, const Plan &plan, const double *given, const double *share,
           const double *corners, int &passed, Member &m, double *p) {
    const double way = stop.time < t ? -1 : 1;
    while (t != stop.time) {
        while (passed < plan.corners && way * corners[passed] <= way * t) passed++;
        const double behind = passed ? corners[passed - 1] : NAN;
        const double ahead = passed < plan.corners ? corners[passed] : NAN;
        const double low = way > 0 ? behind : ahead, high = way > 0 ? ahead : behind;
        Stop part = stop;
        if (way * ahead < way * stop.time) part.time = ahead;
        part.low = fmax(stop.low, low + SAME_TIME * fmax(fabs(low), fabs(part.time - t)));
        part.high = fmin(stop.high, high - SAME_TIME * fmax(fabs(high), fabs(part.time - t)));
        if (!follow(t, part, plan, given, share, m, p)) return false;
        t = part.time;
    }
    return true;
}

/* Copy a member's values. `source` has an address, an item size, a count, and the strides. */
double *gather(double *to, const long long *source, const long long *shape, int dims, long long m) {
    const char *from = (const char *)source[0];
    for (int d = dims - 1; d >= 0; m /= shape[d--]) from += m % shape[d] * source[3 + d];
    for (int i = 0; i < source[2]; i++, from += source[3 + dims]) {
        *to++ = source[1] == 4 ? *(const float *)from : *(const double *)from;
    }
    return to;
}

extern "C"
__global__ void ensemble(long long members, const double *table, void *out, bool *success) {
    const long long member = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (member >= members) return;
    const Plan plan = *(const Plan *)table;
    const double *shared = (const double *)((const Plan *)table + 1), *given = shared + HEADER;
    const double *share = shared + SZ_P + SIZE, *corners = share + SIZE;
    const long long width = plan.corners;
    const Stop *stops = (const Stop *)(corners + width * (plan.own ? members : 1));
    corners += plan.own ? width * member : 0;
    const int dims = plan.dims;
    const long long *shape = (const long long *)(stops + (long long)plan.stops);
    const long long *source = shape + dims;

    Member m = {};
    double *y = m.y, p[SZ_P], *unfilled = p + HEADER + SIZE;
    for (int i = 0; i < SZ_P; i++) p[i] = shared[i];
    for (int i = 0; i < SIZE; i++) y[i] = shared[SZ_P + i];
    gather(y, source, shape, dims, member);
    for (int k = 1; k < plan.sources; k++) {
        unfilled = gather(unfilled, source += 4 + dims, shape, dims, member);
    }

    const double *increment = (const double *)(source + 4 + dims);
    long long at = member * (long long)plan.rows * SIZE;
    bool is_well = true;
    int passed = 0;
    calls[threadIdx.x] = 0;
    for (long long k = 0; k < plan.stops; k++) {
        if (is_well && k > 0) {
            is_well = reach(stops[k - 1].time, stops[k], plan, given, share, corners, passed, m, p);
        }
        for (int j = 0; j < stops[k].jumps; j++) {
            for (int i = 0; i < SIZE; i++) y[i] += *increment++;
        }
        for (int i = 0; i < SIZE; i++) is_well = is_well && y[i] - y[i] == 0;
        for (int j = 0; j < stops[k].rows; j++) {
            for (int i = 0; i < SIZE; i++, at++) {
                double value = is_well ? y[i] : NAN;
                if (plan.is_single) ((float *)out)[at] = value;
                else ((double *)out)[at] = value;
            }
        }
    }
    success[member] = is_well;
}
"""


def source(graph: Graph, rtol: float) -> str:
    """Return the kernel's source, for a compiler that takes plain functions for the device's."""
    stepper = re.sub(r"(?m)^#include .*", "", generated(integrator(replay(graph), "RK45", rtol)))
    constants = {
        "HEADER": HEADER, "SZ_P": HEADER + graph.size + graph.nodes.count(INPUT),
        "PARTS": PARTS, "SHORTEST": float(PARTS) ** -MAX_DEPTH, "SAME_TIME": SAME_TIME,
        "RTOL": rtol, "LEAST_SCALE": LEAST_SCALE, "FEW": _FEW_CALLS, "TRIES": _TRIES,
    }  # fmt: skip
    return _BEFORE + stepper + "".join(f"#define {n} {v}\n" for n, v in constants.items()) + _AFTER


@lru_cache(MAX_BUILDS)
def _kernel(cupy: Any, graph: Graph, rtol: float) -> Any:
    return cupy.RawKernel(source(graph, rtol), "ensemble")


def launch(
    problem: Problem,
    shares: Array,
    corners: Array,
    stops: list[Stop],
    increments: list[Array],
    arrays: list[Array | None],
    batch: Shape,
    device: str,
    dtype: str,
) -> tuple[Array, Array]:
    """Return the states and the successes, without waiting for them.

    `arrays` are CuPy's, on the device, in single or double precision: the start, and then the
    arguments whose values are the first inputs of the recording. They broadcast to `batch`. A start
    of None is the problem's own. Where `shares` is positive, that share of a value's size is its
    `atol`. `corners` has one row, or one for each member.
    """
    assert problem.traced is not None
    (graph, inputs), (_, rtol, scale) = problem.traced.recording, Stepping.of(problem)
    backend, count, rows = get_backend("cupy"), math.prod(batch), sum(stop.rows for stop in stops)
    cupy, layout = backend.xp, list(batch)
    for array in arrays:
        if array is None:
            layout += [0] * (4 + len(batch))
            continue
        strides = [s if n > 1 else 0 for n, s in zip(array.shape, array.strides, strict=True)]
        strides = [0] * (len(batch) + 1 - array.ndim) + strides
        layout += [array.data.ptr, array.dtype.itemsize, array.shape[-1], *strides]
    plan = [
        problem.options.get("max_step") or math.inf,
        math.inf if problem.budget is None else problem.budget.limit,
        len(stops), rows, len(batch), len(arrays), dtype == "float32",
        corners.shape[1], len(corners) > 1,
    ]  # fmt: skip
    numbers = [plan, [0.0] * HEADER, scale, inputs, problem.start, shares, corners, stops]
    parts = [*numbers, np.array(layout, np.int64).view(float), *increments]
    table = np.concatenate([np.ravel(part) for part in parts])
    sent = backend.numbers(table, "float64", device)
    with sent.device:
        states, success = cupy.empty((*batch, rows, graph.size), dtype), cupy.empty(batch, bool)
        if count:
            arguments = (np.int64(count), sent, states, success)
            _kernel(cupy, graph, rtol)((-(-count // _BLOCK),), (_BLOCK,), arguments)
    return states, success
