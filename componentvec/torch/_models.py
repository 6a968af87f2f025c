"""Copying a model's parameters into a vector and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._axis.paths import MAX_DEPTH, Branch, as_path, given_twice, join_path, too_deep, unknown
from .._backends import get_backend
from .._backends.torch.graph import address, is_traced
from .._backends.torch.own_weights import note_weights
from .._containers.constructors import check_vector, pack, vector_view
from .._containers.container import Container
from .._containers.dicts import leaf_views
from .._containers.vector import ComponentVector
from .._derivatives.autodiff import note_copies
from .._packing.trees import Packed, group_items, is_record, items_of, literal, same_values
from .._public import public


def check_module(model: Any, op: str) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{op}: expected a torch.nn.Module, got {type(model).__name__}")


def tensors_of(
    model: nn.Module, op: str, *, frozen: bool = False, buffers: bool = False
) -> dict[str, Any]:
    """Return the trainable parameters and what else is asked for, if one buffer can hold them."""
    check_module(model, op)
    found: dict[str, Tensor] = {
        name: p for name, p in model.named_parameters() if p.requires_grad or frozen
    }
    if buffers:
        found |= {n: b for n, b in model.named_buffers() if b.is_floating_point() or b.is_complex()}
    if not found:
        raise ValueError(f"{op}: the model has no trainable parameters")
    _check_alike(found, op)
    note_weights(found)
    return found


def _check_alike(tensors: dict[str, Tensor], op: str) -> None:
    first, like = next(iter(tensors.items()))
    for name, p in tensors.items():
        if nn.parameter.is_lazy(p):
            raise ValueError(f"{op}: {name!r} has no shape yet; run the model once first")
        if hasattr(p, "device_mesh"):
            raise TypeError(
                f"{op}: {name!r} is a DTensor, as FSDP makes, and one buffer cannot hold its "
                "shards. Use the model's own parameters, or DistributedDataParallel"
            )
        if (p.dtype, p.device) != (like.dtype, like.device):
            raise TypeError(
                f"{op}: one buffer cannot hold {first!r} ({like.dtype} on {like.device}) and "
                f"{name!r} ({p.dtype} on {p.device})"
            )


def check_tensor_vector(theta: Any, op: str) -> None:
    check_vector(theta, op)
    if theta._backend is not get_backend("torch"):
        raise TypeError(
            f"{op}: the vector is {theta._backend.name}; convert it with to(backend='torch')"
        )


@public
def from_module(
    model: nn.Module, *, frozen: bool = False, buffers: bool = False
) -> ComponentVector:
    """Copy a model's trainable parameters into a vector that requires grad.

    Parameters
    ----------
    model : torch.nn.Module
        Its parameters keep their own names, and tied ones appear once.
    frozen : bool
        Take the parameters that do not require grad too.
    buffers : bool
        Take the floating buffers too, such as the statistics of a BatchNorm.

    Examples
    --------
    >>> cvt.from_module(nn.Linear(3, 2)).axis
    Axis({'weight': (2, 3), 'bias': (2,)})
    """
    with torch.no_grad():
        theta = pack(tensors_of(model, "from_module", frozen=frozen, buffers=buffers))
    theta._data.requires_grad_()
    return theta


@public
def parameters(tree: Any = None, /, **named: Any) -> ComponentVector:
    """Copy modules and plain values into one vector that requires grad.

    Parameters
    ----------
    tree : mapping or torch.nn.Module, optional
        Parts, nested as for `ComponentVector`. A module stands for its trainable parameters.
    **named
        More parts. Plain values take the dtype and the device of the modules.

    Examples
    --------
    >>> net = nn.Linear(3, 2)
    >>> p = cvt.parameters(net=net, alpha=1.0)
    >>> (p.alpha * cvt.call(net, p.net, torch.ones(3))).sum().backward()
    >>> cvt.grad(p).net.bias
    tensor([1., 1.])
    """
    op = "parameters"
    found: dict[str, Tensor] = {}

    def expand(value: Any, path: str, depth: int) -> Any:
        if isinstance(value, nn.Module):
            own = tensors_of(value, f"{op}: {path or 'the model'}")
            found.update({join_path(path, name): p for name, p in own.items()})
            return Branch(own.items())
        if isinstance(value, Packed) or (items := group_items(value)) is None:
            return value
        if depth > MAX_DEPTH:
            raise too_deep(op, path)
        return Branch((k, expand(v, join_path(path, str(k)), depth + 1)) for k, v in items)

    if not (tree is None or is_record(tree) or isinstance(tree, nn.Module)):
        raise TypeError(f"{op}: expected a mapping or a module, got {type(tree).__name__}")
    given = expand({} if tree is None else tree, "", 0)
    parts = Branch([*(items_of(given) or ()), *expand(named, "", 0)]) if named else given
    _refuse_ties(found, op)
    with torch.no_grad():
        if found:
            _check_alike(found, op)
            like = next(iter(found.values()))
            theta = pack(parts, backend="torch", device=like.device, dtype=like.dtype)
        else:
            theta = pack(parts, backend="torch")
    data = theta._data
    if not (data.is_floating_point() or data.is_complex()):
        theta = ComponentVector.to(theta, dtype=torch.get_default_dtype())
    theta._data.requires_grad_()
    return theta


@public
def to_module(theta: Container | Mapping[str, Any] | Sequence[Any], model: nn.Module) -> None:
    """Write a vector into a model, whose tensors keep their dtype and device.

    Parameters
    ----------
    theta : ComponentVector, ComponentList or mapping
        A vector must have every trainable parameter, and may have frozen ones and buffers. A
        mapping, such as a ``state_dict``, writes just its paths. Either may be on any back end.
        Tied tensors need one of their names, or the same values under each.
    model : torch.nn.Module

    Examples
    --------
    >>> model = nn.Linear(1, 1)
    >>> cvt.to_module(cv.ComponentVector(weight=[[2]], bias=[3]), model)
    >>> model.bias.tolist()
    [3.0]
    """
    op = "to_module"
    if not is_partial(theta):
        check_vector(theta, op)
    with torch.no_grad():
        views = gather(theta, op, convert=True)
        own = match(views, model, op, complete=not is_partial(theta))
        for path, view in views.items():
            if view.is_complex() and not own[path].is_complex():
                raise TypeError(f"{op}: {path!r} is real in the model, but complex in theta")
        # A value may be another of the model's own tensors, which is about to be overwritten.
        values = dict(views)
        if not torch.compiler.is_compiling():
            written = {*map(address, own.values())}
            for path, view in views.items():
                if address(view) in written and address(view) != address(own[path]):
                    values[path] = view.clone()
        for path, value in values.items():
            own[path].copy_(value)
    if not torch.compiler.is_compiling():
        note_copies(own[path] for path, view in views.items() if view.requires_grad)


def is_partial(theta: Any) -> bool:
    """Tell whether `theta` gives just some paths. `to_dict` makes lists as well as dicts."""
    return isinstance(theta, Mapping | list | tuple)


def gather(tree: Any, op: str, *, convert: bool = False) -> dict[str, Tensor]:
    """Collect the tensors of a tree by their paths. With `convert`, any leaf becomes a tensor."""
    views: dict[str, Tensor] = {}

    def add(path: str, view: Any) -> None:
        if not isinstance(view, Tensor) and convert:
            view = ComponentVector.to(pack({path: view}), backend="torch")[path]
        if not isinstance(view, Tensor):
            raise TypeError(f"{op}: {path!r} must be a tensor, got {type(view).__name__}")
        if path in views:
            raise given_twice(op, path)
        views[path] = view

    def visit(value: Any, path: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise too_deep(op, path)
        if isinstance(value, Container):
            if value._buffer.ndim != 1:
                raise ValueError(
                    f"{op}: expected one vector, got a batch; use torch.func.vmap over those"
                )
            if convert:
                value = ComponentVector.to(vector_view(value, op), backend="torch")
            for inner, view in leaf_views(value, path):
                add(inner, view)
        elif is_partial(value) and not (convert and path and value and literal(value)):
            for key, part in items_of(value) or ():
                visit(part, join_path(path, as_path(key, op, path)), depth + 1)
        else:
            add(path, value)

    visit(tree, "", 0)
    return views


def match(
    views: dict[str, Tensor], model: nn.Module, op: str, *, complete: bool
) -> dict[str, Tensor]:
    """Check that the tensors fit the model, and return the model's own under all their names.

    Its buffers are among them only if any is given.
    """
    check_module(model, op)
    own: dict[str, Tensor] = dict(model.named_parameters(remove_duplicate=False))
    trainable = {path: p for path, p in own.items() if p.requires_grad and complete}
    if not views.keys() <= own.keys():
        own |= dict(model.named_buffers(remove_duplicate=False))
    for path, view in views.items():
        if path not in own:
            raise KeyError(f"{op}: the model has {unknown(path, own)}")
        if own[path].shape != view.shape:
            raise ValueError(
                f"{op}: {path!r} has shape {tuple(own[path].shape)} in the model, "
                f"got {tuple(view.shape)}"
            )
    given: dict[int, str] = {}
    for path in views:
        twin = given.setdefault(id(own[path]), path)
        if twin != path and not _interchangeable(views[twin], views[path]):
            raise _tied(op, twin, path)
    for path, parameter in trainable.items():
        if id(parameter) not in given:
            raise ValueError(f"{op}: the trainable parameter {path!r} is missing")
    return own


def _interchangeable(first: Tensor, second: Tensor) -> bool:
    """Tell whether one tensor can stand for another: in value, and with no gradient to lose."""
    if first is second:
        return True
    return not (is_traced(first) or is_traced(second)) and same_values(first, second)


def _refuse_ties(tensors: dict[str, Tensor], op: str) -> None:
    paths: dict[int, str] = {}
    for path, tensor in tensors.items():
        if (twin := paths.setdefault(id(tensor), path)) != path:
            raise _tied(op, twin, path)


def _tied(op: str, first: str, second: str) -> ValueError:
    return ValueError(f"{op}: {first!r} and {second!r} are tied, so give only one of them")
