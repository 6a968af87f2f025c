"""Putting a parameter into a shared buffer so that it still looks like a tensor of its own."""

from __future__ import annotations

from bisect import bisect_left
from types import NoneType
from typing import Any

from torch import Tensor, nn
from torch.autograd.graph import increment_version
from torch.utils import dlpack

from .._axis.paths import join_path
from .._backends.torch import private
from .._backends.torch.graph import address
from .._public import public

_ALIGNMENT = 16  # bytes


def _alias(view: Tensor) -> Tensor:
    """Return the same memory as the whole of a new storage."""
    return dlpack.from_dlpack(dlpack.to_dlpack(view))  # type: ignore[attr-defined]


def lodge(parameter: nn.Parameter, flat: Tensor, start: int) -> None:
    """Move a parameter's values to `start` in a detached buffer.

    It gets a storage of its own, since a plain view would pickle the whole buffer. The compiler
    judges alignment by the offset in that storage, so the storage starts at an aligned address.
    """
    lead = start % max(_ALIGNMENT // flat.element_size(), 1) if parameter.numel() else 0
    view = _alias(flat[start - lead : start + parameter.numel()])[lead:].view(parameter.shape)
    view.copy_(parameter.detach())
    parameter.data = view


@public
def whole_storages(module: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    """A `state_dict` hook. safetensors refuses a tensor that is only a part of its storage."""
    for name, _ in module.named_parameters(recurse=False, remove_duplicate=False):
        tensor = state.get(prefix + name)
        if type(tensor) is Tensor and tensor.storage_offset() and tensor.is_contiguous():
            state[prefix + name] = _alias(tensor)


def refuse_aliases(model: nn.Module, parameters: dict[str, nn.Parameter]) -> None:
    """Refuse another tensor of the model in a parameter's memory, which would be left behind."""
    others = {id(p): (name, p) for name, p in [*model.named_buffers(), *model.named_parameters()]}
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            parts = value.values() if type(value) is dict else value
            for part in parts if type(value) in (list, tuple, dict) else [value]:
                if isinstance(part, Tensor):
                    others.setdefault(id(part), (join_path(prefix, name), part))
    spans = sorted((p.data_ptr(), name) for name, p in parameters.items() if p.numel())
    for name, other in others.values():
        at = other.numel() and (address(other) or 0)
        end = bisect_left(spans, (at + 1,))
        for start, owner in spans[max(end - 2, 0) : end]:
            own = parameters[owner]
            if own is not other and at < start + (own.nbytes if own.is_contiguous() else 1):
                raise ValueError(
                    f"bind: {name!r} is a view of {owner!r}, and would keep the old memory; "
                    "compute it in forward() instead"
                )


class Versions:
    """Autograd counts the changes of the vector and of each parameter apart. This joins them, so
    that it raises as usual for a weight that has changed between a forward and its backward.
    """

    def __init__(self, flat: Tensor, parameters: list[nn.Parameter]) -> None:
        self.flat, self.parameters = flat, parameters
        self.seen = private.version_of(flat)

    def share(self, *gradient: Any) -> None:
        if self.seen != (version := private.version_of(self.flat)):
            increment_version(self.parameters)
            self.seen = version

    def share_before_backward(self, output: Any) -> None:
        if isinstance(output, Tensor) and output.grad_fn is not None:
            output.grad_fn.register_prehook(self.share)
        elif isinstance(output, tuple | list | dict):
            for part in output.values() if isinstance(output, dict) else output:
                self.share_before_backward(part)

    def after_step(self, stepped: set[int]) -> None:
        if id(self.flat) in stepped and self.flat.grad is not None:
            increment_version([p for p in self.parameters if p.grad is not None])
        elif stepped.isdisjoint(map(id, self.parameters)):
            return
        else:
            self.share()
        increment_version(self.flat)
        self.seen = private.version_of(self.flat)


def adapt(model: nn.Module) -> None:
    """Keep the modules of a model from refusing or leaving the buffer."""
    for module in model.modules():
        own = [p for p in module.parameters(recurse=False) if p.requires_grad]
        if any(p.storage_offset() for p in own):
            private.add_state_dict_hook(module, whole_storages)
        if isinstance(module, nn.RNNBase) and own:
            # cuDNN would move the weights to a buffer of its own. This does nothing, and pickles.
            vars(module)["flatten_parameters"] = NoneType


def restore(model: nn.Module) -> None:
    """Undo `adapt`."""
    for module in model.modules():
        hooks = private.state_dict_hooks(module)
        for key in [key for key, hook in hooks.items() if hook is whole_storages]:
            del hooks[key]
            for parameter in module.parameters(recurse=False):
                if parameter.storage_offset():
                    parameter.data = parameter.detach().clone()
        if vars(module).get("flatten_parameters") is NoneType:
            del module.flatten_parameters
