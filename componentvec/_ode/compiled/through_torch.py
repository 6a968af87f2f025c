"""PyTorch's autograd and `torch.func` through a compiled solver, by its forward sensitivities."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch

from ..._axis.nodes import Shape
from ..._backends import Array, get_backend
from ..._backends.base import on_host
from ..._callbacks.bridge import to_device
from ..._packing.places import Place
from .arrays import SECOND_ORDER, OnArrays


def solve(
    solver: OnArrays, states: Callable[..., Array], arrays: list[Array], batch: Shape, place: Place
) -> Array:
    """`states` solves for plain tensors."""
    wide = place._replace(dtype="float64") if place.location != "mps" else place
    tensors = [a if torch.is_tensor(a) else to_device(a, wide, "compile_ivp") for a in arrays]
    if batch:
        tensors = [tensor.expand(*batch, -1) for tensor in tensors]
    return _Solve.apply(solver, states, *tensors)  # type: ignore[no-untyped-call]


class _Batched(torch.autograd.Function):
    """After two plain arguments it takes tensors, whose batch dimensions are alike."""

    @classmethod
    def vmap(cls, info: Any, in_dims: Sequence[int | None], *inputs: Any) -> tuple[Array, int]:
        tensors = [
            tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(inputs[2:], in_dims[2:], strict=True)
        ]
        return cls.apply(*inputs[:2], *tensors), 0  # type: ignore[no-untyped-call]


class _Slopes(_Batched):
    """It is a function of its own, so that a second derivative raises, and is not just zero."""

    @staticmethod
    def forward(slopes: Callable[..., Array], dtype: torch.dtype, *tensors: Array) -> Array:
        found = slopes([on_host(tensor, get_backend("torch")) for tensor in tensors])
        return torch.from_numpy(found).to(dtype).to(tensors[0].device)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *unused: Any) -> NoReturn:
        raise NotImplementedError(SECOND_ORDER)

    jvp = backward


class _Solve(_Batched):
    @staticmethod
    def forward(solver: OnArrays, states: Callable[..., Array], *tensors: Array) -> Array:
        return states(tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        ctx.solver, ctx.dtype = inputs[0], output.dtype
        ctx.save_for_backward(*inputs[2:])
        ctx.save_for_forward(*inputs[2:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, pull: Array) -> tuple[Array, ...]:
        wanted, tensors = ctx.needs_input_grad[2:], ctx.saved_tensors
        if pull is None:
            return (None,) * (2 + len(wanted))
        if ctx.solver.is_padding.any():
            pull = pull.masked_fill(torch.from_numpy(ctx.solver.is_padding).to(pull.device), 0)
        total = _times(_slopes(ctx, wanted), pull.unsqueeze(-3)).sum((-2, -1))
        sizes = [x.shape[-1] * is_wanted for x, is_wanted in zip(tensors, wanted, strict=True)]
        parts = zip(total.split(sizes, -1), wanted, strict=True)
        return None, None, *[part if is_wanted else None for part, is_wanted in parts]

    @staticmethod
    def jvp(ctx: Any, *moves: Array) -> Array:
        slopes = _slopes(ctx, [move is not None for move in moves[2:]])
        move = torch.cat([move for move in moves[2:] if move is not None], -1)
        return _times(slopes, move[..., None, None]).sum(-3).to(ctx.dtype)


def _slopes(ctx: Any, wanted: Sequence[bool]) -> Array:
    dtype = torch.promote_types(ctx.dtype, torch.float32)
    return _Slopes.apply(partial(ctx.solver.slopes, wanted=wanted), dtype, *ctx.saved_tensors)  # type: ignore[no-untyped-call]


def _times(slopes: Array, weights: Array) -> Array:
    """What is not asked for has no effect, though it is NaN, as the rows after a failure are."""
    return torch.where(slopes.isnan() & (weights == 0), 0, slopes) * weights
