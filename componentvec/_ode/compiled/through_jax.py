"""JAX's transformations through a compiled solver, by a callback and its forward sensitivities."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ..._axis.nodes import Shape
from ..._backends import Array
from ..._packing.places import Place
from .arrays import SECOND_ORDER, OnArrays


def solve(
    solver: OnArrays, states: Callable[..., Array], arrays: list[Array], batch: Shape, place: Place
) -> Array:
    """`states` solves for arrays that have values."""
    if not any(isinstance(array, jax.core.Tracer) for array in arrays):
        return states(arrays)
    arrays = [jnp.broadcast_to(array, (*batch, array.shape[-1])) for array in arrays]
    return _solve(solver, place.backend.dtype(place.dtype), *arrays)


def _on_host(solver: OnArrays, dtype: Any, wanted: Sequence[bool], *arrays: Array) -> Array:
    """Return the states and then the wanted slopes, in one array, since a callback is dear."""

    def call(*arrays: Array) -> Array:
        host = [np.asarray(array) for array in arrays]
        parts = [solver.states(host, host[0].shape[:-1])[..., None, :, :]]
        parts += [solver.slopes(host, wanted)] if count else []
        return np.concatenate(parts, -3).astype(dtype)

    count = sum(a.shape[-1] for a, is_wanted in zip(arrays, wanted, strict=True) if is_wanted)
    shape = jax.ShapeDtypeStruct((*arrays[0].shape[:-1], 1 + count, *solver.shape), dtype)
    return jax.pure_callback(call, shape, *arrays, vmap_method="broadcast_all")


_with_slopes = jax.custom_jvp(_on_host, nondiff_argnums=(0, 1, 2))


@_with_slopes.defjvp
def _refuse(*unused: Any) -> NoReturn:
    raise NotImplementedError(SECOND_ORDER)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _solve(solver: OnArrays, dtype: Any, *arrays: Array) -> Array:
    return _on_host(solver, dtype, [False] * len(arrays), *arrays)[..., 0, :, :]


@partial(_solve.defjvp, symbolic_zeros=True)
def _push(solver: OnArrays, dtype: Any, arrays: Any, moves: Any) -> tuple[Array, Array]:
    wanted = tuple(not isinstance(move, SymbolicZero) for move in moves)
    found = _with_slopes(solver, dtype, wanted, *arrays)
    states, slopes = found[..., 0, :, :], found[..., 1:, :, :]
    move = jnp.concatenate([move for move in moves if not isinstance(move, SymbolicZero)], -1)
    has_failed = jnp.isnan(states)
    change = (jnp.where(has_failed[..., None, :, :], 0, slopes) * move[..., None, None]).sum(-3)
    # After a failure the derivative is NaN, but backward only if it is asked for. A linear solve
    # is the one operation that takes such a rule for each way.
    change = jax.lax.custom_linear_solve(
        lambda x: x,
        change.astype(dtype),
        lambda _, x: jnp.where(has_failed, jnp.nan, x),
        lambda _, x: jnp.where(solver.is_padding, 0, jnp.where(has_failed & (x != 0), jnp.nan, x)),
    )
    return states, change
