"""Copying a model's parameters into a vector and back, and running a model on a vector."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from .._axis.paths import unknown
from .._axis.regions import leaves
from .._backends import get_backend
from .._public import public
from .._vector.constructors import check_vector, pack
from .._vector.vector import ComponentVector
from .._views.export import leaf_views


def trainable(model: nn.Module, op: str) -> dict[str, nn.Parameter]:
    """Return the parameters that require grad, tied ones once, if one buffer can hold them."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"{op}: expected a torch.nn.Module, got {type(model).__name__}")
    found = {name: p for name, p in model.named_parameters() if p.requires_grad}
    if not found:
        raise ValueError(f"{op}: the model has no trainable parameters")
    first, model_parameter = next(iter(found.items()))
    for name, p in found.items():
        if nn.parameter.is_lazy(p):
            raise ValueError(f"{op}: {name!r} has no shape yet; run the model once first")
        if (p.dtype, p.device) != (model_parameter.dtype, model_parameter.device):
            raise TypeError(
                f"{op}: one buffer cannot hold {first!r} ({model_parameter.dtype} on "
                f"{model_parameter.device}) and {name!r} ({p.dtype} on {p.device})"
            )
    return found


def check_tensor_vector(theta: Any, op: str) -> None:
    check_vector(theta, op)
    if theta._backend is not get_backend("torch"):
        raise TypeError(
            f"{op}: the vector is {theta._backend.name}; convert it with to(backend='torch')"
        )


@public
def from_module(model: nn.Module) -> ComponentVector:
    """Return a copy of the trainable parameters, as a leaf that requires grad.

    They keep their own names. Tied ones appear once, and buffers are left out.

    >>> from_module(nn.Linear(3, 2)).axis
    Axis({'weight': (2, 3), 'bias': (2,)})
    """
    with torch.no_grad():
        theta = pack(trainable(model, "from_module"))
    theta._data.requires_grad_()
    return theta


@public
def call(model: nn.Module, theta: ComponentVector, /, *args: Any, **kwargs: Any) -> Any:
    """Run the model with `theta` for its parameters. The result is differentiable in `theta`."""
    check_tensor_vector(theta, "call")
    _match(theta, model, "call")
    return torch.func.functional_call(model, dict(leaf_views(theta)), args, kwargs)


@public
def to_module(theta: ComponentVector, model: nn.Module) -> None:
    """Write `theta` into the model's parameters, which keep their dtype and device."""
    check_vector(theta, "to_module")
    parameters = _match(theta, model, "to_module")
    with torch.no_grad():
        views = dict(leaf_views(ComponentVector.to(theta, backend="torch")))
        for path, view in views.items():
            if view.is_complex() and not parameters[path].is_complex():
                raise TypeError(f"to_module: {path!r} is real in the model, but complex in theta")
        for path, view in views.items():
            parameters[path].copy_(view)


def _match(theta: ComponentVector, model: nn.Module, op: str) -> dict[str, nn.Parameter]:
    """Check that `theta` has every trainable parameter once, and return the model's by path."""
    if theta._data.ndim != 1:
        raise ValueError(f"{op}: expected one vector, got a batch; use torch.func.vmap over those")
    parameters = dict(model.named_parameters(remove_duplicate=False))
    given: dict[int, str] = {}
    for path, _, shape in leaves(theta._axis):
        if path not in parameters:
            raise KeyError(f"{op}: the model has {unknown(path, parameters)}")
        parameter = parameters[path]
        if parameter.shape != shape:
            raise ValueError(
                f"{op}: {path!r} has shape {tuple(parameter.shape)} in the model, got {shape}"
            )
        if (twin := given.setdefault(id(parameter), path)) != path:
            raise ValueError(f"{op}: {twin!r} and {path!r} are tied, so give only one of them")
    for path, parameter in parameters.items():
        if parameter.requires_grad and id(parameter) not in given:
            raise ValueError(f"{op}: the trainable parameter {path!r} is missing")
    return parameters
