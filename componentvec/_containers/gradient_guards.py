"""PyTorch habits that would lose a gradient of a vector without a word."""

from __future__ import annotations

import sys

from .._axis.layout import Tracing
from .._backends import Array
from .container import Container

#: These take tensors or an iterable of them, and skip each one that has no gradient of its own.
CLIPPING = ("torch.nn.utils.clip_grad",)
TRAINING = (*CLIPPING, "torch.autograd", "torch.optim.optimizer")


def guarded_data(x: Container) -> Array:
    """Return the data for the user. A group's refuses a gradient that would lack its leaves."""
    data, start = x._data, x._offset
    if start is not None and not Tracing.active() and getattr(data, "grad_fn", None) is not None:
        from .._backends.torch.graph import refuse_partial_gradient

        refuse_partial_gradient(data, start, start + x._axis.size, x._path)
    return data


def check_iteration(x: Container, modules: tuple[str, ...]) -> None:
    """Refuse to pass for a list of parameters. Only the caller of `__iter__` shows that intent."""
    if Tracing.active() or not hasattr(x._buffer, "requires_grad"):
        return
    caller = sys._getframe(1).f_back
    if caller is None or (module := caller.f_globals.get("__name__")) not in modules:
        return
    # Clipping reads each tensor's `grad`, so it would also pass over a vector of gradients.
    if module in CLIPPING or x._buffer.requires_grad:
        raise TypeError(
            f"{module} would take a {type(x).__name__} for a list of tensors that have no "
            "gradient. Give it the whole vector's data, as in clip_grad_norm_([p.data], 1.0). To "
            "clip one group, scale its gradient: g = getdata(componentvec.torch.grad(group)); "
            "g /= (g.norm() / max_norm).clamp(min=1)"
        )
