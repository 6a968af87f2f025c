"""Gradients and Jacobians by PyTorch's autodiff.

Row i of a Jacobian is what backward gives for value i of the result. Forward mode is not used, for
it means something else: it runs through `no_grad`, and skips hooks and a Function's backward.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

from ..base import Array, ArrayMap
from . import private
from .graph import address, has_tangent, is_traced, node_of, nodes_behind, walk
from .second_order import custom_steps, first_order, records_backward

# The values that a batch of passes may hold at a time: 256 MB in double precision.
_BUDGET = 2**25
# On the CPU, this many values for the average step hide its overhead. More only spill the cache.
_ENOUGH = 2**17
# A pass frees each gradient once it is used, so a long graph holds only about this many.
_ALIVE = 32
# A column costs several passes, so it needs this many rows for each to pay.
_TALL = 8
# Below this many values in all, the rows are done before the columns have been set up.
_CHEAP = 2**18
# A column whose terms cancel is all rounding: up to this many of the largest column's.
_ROUNDINGS = 16
# How PyTorch and other libraries refuse a tensor that is batched, or a second backward.
_UNSUPPORTED = (RuntimeError, TypeError, ValueError, AssertionError)


def value_and_gradient(function: ArrayMap, x: Array) -> tuple[Array, Array]:
    nested = is_traced(x)
    with torch.enable_grad():
        x = x if nested else x.detach().requires_grad_()
        value = function(x)
        if not value.requires_grad:
            return value, None
        records = nested and records_backward(value, x, set(nodes_behind([value], [x])))
        (gradient,) = torch.autograd.grad(
            value, x, retain_graph=nested, create_graph=records, allow_unused=True
        )
        if nested and not records and gradient is not None:
            gradient = first_order(gradient, value)
    return value, gradient


def jacobian(function: ArrayMap, point: Array, create_graph: bool) -> Array | None:
    """Return the Jacobian, or None if the result does not depend on the input."""
    keep = create_graph and torch.is_grad_enabled()
    with torch.enable_grad():
        # A copy, so that a use of the same vector through a closure counts as a constant.
        x = point.clone() if keep or has_tangent(point) else point.detach()
        y = function(x if x.requires_grad else x.requires_grad_())
        if not y.requires_grad:
            return None
        if not len(y):
            return x.new_zeros(0, len(x))
        nodes = set(walk([node_of(y)], {point.grad_fn}))
        if node_of(x) not in nodes:
            return None
        if keep and not point.requires_grad:  # only the function's other inputs can want a graph
            keep = any(getattr(node, "variable", x) is not x for node in nodes)
        if keep and not records_backward(y, x, nodes):
            return first_order(_matrix(y, x, nodes, False), y)
        return _matrix(y, x, nodes, keep)


def _matrix(y: Array, x: Array, nodes: set[Any], keep: bool) -> Array:
    """Find many rows or columns at a time. Each way that fails gives way to a slower one."""
    row = _pullback(y, x, keep)
    if len(y) == 1:
        return row(torch.ones_like(y))[None]
    sizes = [private.gradient_size(node) or max(len(x), len(y)) for node in nodes]
    width = min(sum(sizes), _ALIVE * max(sizes))  # the values that one pass holds at a time
    count = max(_BUDGET // width, 1)
    if y.is_cpu:
        count = min(count, _ENOUGH * len(sizes) // sum(sizes) + 1)

    def by_columns() -> Array | None:
        with suppress(*_UNSUPPORTED):
            if not (keep and custom_steps(nodes)) and records_backward(y, x, nodes):
                # Backward is linear in its weights, so its own backward gives the columns.
                weights = torch.ones_like(y, requires_grad=True)
                column = _pullback(_pullback(y, x, True)(weights), weights, keep)
                matrix = _stacked(column, x, count).T.contiguous()
                return matrix if _agrees(matrix, row, y) else None
        return None

    is_tall = len(y) > _TALL * len(x) and len(y) * width > _CHEAP
    if is_tall and (matrix := by_columns()) is not None:
        return matrix
    rows = _stacked(row, y, count)
    # Backward spreads a NaN to every row, even one that `where` has masked. Columns do not.
    is_spoilt = not is_tall and len(y) >= len(x) and address(rows) and rows.sum().isnan()
    return matrix if is_spoilt and (matrix := by_columns()) is not None else rows


def _pullback(y: Array, x: Array, keep: bool) -> ArrayMap:
    return lambda weights: torch.autograd.grad(
        y, x, weights, retain_graph=True, create_graph=keep, materialize_grads=True
    )[0]


def _agrees(matrix: Array, row: ArrayMap, y: Array) -> bool:
    """Check columns against one backward pass. A hook that clips, say, makes that not linear."""
    draws = torch.rand(len(y), generator=torch.Generator().manual_seed(0), device="cpu") * 2 - 1
    weights = (draws + draws.sign()).to(y)  # of both signs, and as large as a unit vector's
    matrix, expected = matrix.detach(), row(weights).detach()
    eps = max(torch.finfo(matrix.dtype).eps, torch.finfo(y.dtype).eps)
    sizes = torch.linalg.vector_norm(matrix, dim=0).nan_to_num(0, 0)
    allowed = eps**0.5 * sizes + _ROUNDINGS * eps * sizes.max()  # half of the digits
    return not ((weights.to(matrix) @ matrix - expected).abs() > allowed).any()


def _stacked(product: ArrayMap, like: Array, count: int) -> Array:
    """Stack what a map gives for each unit vector. Not every backward can be batched."""
    with suppress(*_UNSUPPORTED):
        return _in_batches(product, like, count)
    return torch.stack([product(weights) for weights in _one_by_one(like)])


def _unit_vectors(like: Array, start: int, stop: int) -> Array:
    rows = like.new_zeros(min(stop, len(like)) - start, len(like))
    rows.diagonal(start).fill_(1)
    return rows


def _one_by_one(like: Array) -> Iterator[Array]:
    return (_unit_vectors(like, i, i + 1)[0] for i in range(len(like)))


def _in_batches(product: ArrayMap, like: Array, count: int) -> Array:
    batched = torch.func.vmap(product)
    with warnings.catch_warnings():
        # For an operation with no rule of its own, `vmap` loops, which is all that we could do.
        warnings.filterwarnings("ignore", "There is a performance drop")
        first = batched(_unit_vectors(like, 0, count))
        if count >= len(like):
            return first.contiguous()
        matrix = first.new_empty(len(like), first.shape[1])
        matrix[:count] = first
        for start in range(count, len(like), count):
            matrix[start : start + count] = batched(_unit_vectors(like, start, start + count))
    return matrix
