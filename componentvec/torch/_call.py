"""`call`: running a model with other values for its parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._backends.torch import private
from .._containers.container import Container
from .._public import public
from ._models import check_tensor_vector, gather, is_partial, match

_OP = "call"
_EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
_HOLDERS = (list, tuple, dict)
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
# Anything longer or deeper is data, such as a vocabulary, and is too slow to search on each call.
_LONGEST, _DEEPEST = 1000, 2


@public
def call(
    model: nn.Module,
    theta: Container | Mapping[str, Any] | Sequence[Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Run a model with other values for its parameters. The result is differentiable in them.

    Parameters
    ----------
    model : torch.nn.Module
        Its parameters are left as they were. In training mode its own buffers change as usual,
        such as BatchNorm's statistics and spectral norm's vectors. While gradients are recorded,
        it must not use activation checkpointing or an adjoint solver on the replaced parameters.
    theta : ComponentVector, ComponentList or mapping
        A vector must have every trainable parameter. A mapping of paths to vectors or tensors
        replaces just those. Buffers among them are read, but not updated or differentiated.
    *args, **kwargs
        Passed on to the model.

    Examples
    --------
    >>> model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    >>> head = cv.full(cvt.from_module(model[1]).axis, 0, {"bias": 7}, backend="torch")
    >>> cvt.call(model, {"1": head}, torch.ones(1)).tolist()
    [7.0]
    """
    if not is_partial(theta):
        check_tensor_vector(theta, _OP)
    views = gather(theta, _OP)
    own = match(views, model, _OP, complete=not is_partial(theta))
    given = {id(own[path]): view for path, view in views.items()}

    # Each module comes once, however often it is registered. PyTorch's own handling of ties would
    # swap such a module's weights twice, and so fail to put them back.
    modules = dict(model.named_modules())
    places: dict[str, int] = {}
    sparse = []
    for path, tensor in own.items():
        prefix, _, name = path.rpartition(".")
        if (key := id(tensor)) not in given or (module := modules.get(prefix)) is None:
            continue
        places[path] = key
        if not isinstance(tensor, nn.Parameter) and _is_buffer(module, name):
            given[key] = given[key].detach().clone()  # BatchNorm writes to its buffers
        elif _changes_its_weights(module):
            given[key] = given[key].clone()
        if isinstance(module, _EMBEDDINGS) and module.sparse and not given[key].is_leaf:
            sparse.append(module)  # a sparse gradient cannot flow back through a view
    tensors = {path: given[key] for path, key in places.items()}

    changes = [(module, "sparse", False) for module in sparse]
    for module in modules.values():
        changes += _other_holders(module, given)
    before = [(module, name, getattr(module, name)) for module, name, _ in changes]
    cached = private.swap_parametrization_cache({})
    try:
        for module, name, value in changes:
            setattr(module, name, value)
        if torch.compiler.is_compiling() or not torch.is_grad_enabled():
            return torch.func.functional_call(model, tensors, args, kwargs, tie_weights=False)
        paths = {id(tensor): path for path, tensor in tensors.items()}

        def refuse(tensor: Tensor) -> None:
            if id(tensor) in paths:
                raise _would_run_again(paths[id(tensor)])

        with private.watching_reruns(modules.values(), refuse):
            return torch.func.functional_call(model, tensors, args, kwargs, tie_weights=False)
    finally:
        private.swap_parametrization_cache(cached)
        for module, name, value in before:
            setattr(module, name, value)


def _other_holders(module: nn.Module, given: dict[int, Tensor]) -> list[tuple[Any, str, Any]]:
    """Find the plain attributes that hold weights, and the value of each during the call."""
    if isinstance(module, nn.RNNBase):  # it keeps its own list up to date
        return []
    found = [(module, name, getattr(module, name)) for name in private.stored_by_hooks(module)]
    for name, value in vars(module).items():
        if name in _OF_EVERY_MODULE:
            continue
        held = list(_tensors_in(value))
        if type(value) in _HOLDERS and any(id(tensor) in given for tensor in held):
            found.append((module, name, _replaced(value, given)))
        if any(type(tensor) is Tensor and id(private.base_of(tensor)) in given for tensor in held):
            raise ValueError(
                f"{_OP}: {name!r} is a stored view of a weight, and would keep the model's own "
                "values; compute it in forward() instead"
            )
    return found


def _tensors_in(value: Any, depth: int = 0) -> Iterator[Tensor]:
    """Yield a tensor, or those in plain lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif type(value) in _HOLDERS and len(value) <= _LONGEST and depth <= _DEEPEST:
        for part in value.values() if type(value) is dict else value:
            yield from _tensors_in(part, depth + 1)


def _replaced(value: Any, given: dict[int, Tensor], depth: int = 0) -> Any:
    if not any(id(tensor) in given for tensor in _tensors_in(value, depth)):
        return value
    if isinstance(value, Tensor):
        return given[id(value)]
    if type(value) is dict:
        return {key: _replaced(part, given, depth + 1) for key, part in value.items()}
    return type(value)([_replaced(part, given, depth + 1) for part in value])


def _is_buffer(module: nn.Module, name: str) -> bool:
    return name in dict(module.named_buffers(recurse=False, remove_duplicate=False))


def _changes_its_weights(module: nn.Module) -> bool:
    """cuDNN re-points an RNN's weights, and an embedding rescales rows to its `max_norm`."""
    if isinstance(module, _EMBEDDINGS):
        return module.max_norm is not None
    return isinstance(module, nn.RNNBase)


def _would_run_again(path: str) -> RuntimeError:
    return RuntimeError(
        f"{_OP}: the model reads {path!r} under activation checkpointing or in an adjoint solver. "
        "Backward would run that part again with the model's own weights, and the gradient would "
        "be wrong. Turn it off in the model, and put it around the call instead, as in "
        "checkpoint(call, model, theta, x, use_reentrant=False); or train the model itself, with "
        "bind(model). If no gradient is wanted, use torch.no_grad()"
    )
