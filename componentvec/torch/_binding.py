"""Keeping a model's parameters, and their gradients, in one buffer each.

PyTorch ends such sharing quietly: `zero_grad()` drops gradients, and `model.to()` moves
parameters. Three hooks keep watch. One on each tensor reattaches the gradients before backward
adds to them, one on the model checks the parameters before a forward, and one on every optimizer
checks both before a step.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Collection
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils import dlpack
from torch.utils.weak import WeakTensorKeyDictionary

from .._axis.layout import Axis
from .._backends import get_backend
from .._public import public
from .._vector.vector import ComponentVector
from .._views.container import at_path, wrap
from ._module import check_tensor_vector, trainable

_AGAIN = "call bind(model) again, and make a new optimizer for the vector that it returns"

# Each buffer that has been bound, and a weak reference to its binding, which the model owns.
_buffers: Any = WeakTensorKeyDictionary()


@public
def bind(model: nn.Module) -> ComponentVector:
    """Move the trainable parameters into one buffer, and return it as a vector.

    The model is otherwise unchanged, and ``torch.optim.Adam([theta.data])`` trains it. Binding a
    model that is still bound returns the same vector.

    >>> model = nn.Linear(3, 2)
    >>> theta = bind(model)
    >>> theta.bias = 1
    >>> model.bias.tolist()
    [1.0, 1.0]
    """
    parameters = trainable(model, "bind")
    for path, module in model.named_modules():
        for hook in _hooks_of(module).values():
            if isinstance(hook, _Binding) and hook.problem(module, frozen=True) is None:
                if module is model:
                    return hook.theta
                raise ValueError(f"bind: {path!r} is bound on its own; unbind it first")
    if next(iter(parameters.values())).is_meta:
        raise TypeError("bind: parameters on the meta device have no memory to share")
    for module in model.modules():
        _release(module)
    _watch_optimizers()
    return _Binding(model, parameters).theta


@public
def unbind(model: nn.Module) -> None:
    """Give each parameter and gradient its own memory again. The vector keeps its last values."""
    if not _release(model):
        raise ValueError("unbind: the model is not bound")


@public
def grad(theta: ComponentVector) -> ComponentVector:
    """Return ``theta.data.grad`` with names. It is a view, so writing to it changes the step."""
    check_tensor_vector(theta, "grad")
    flat, offset = theta._buffer, theta._offset
    if flat in _buffers and (binding := _buffers[flat]()) is not None:
        binding.settle()
    if not (flat.is_leaf or flat.retains_grad) or flat.grad is None:
        raise ValueError("grad: there is no gradient; call backward() on a leaf's result first")
    span = flat.grad if offset is None else flat.grad[..., offset : offset + theta._axis.size]
    named: ComponentVector = wrap(span, theta._axis, theta._backend)
    return named


def _hooks_of(model: nn.Module) -> dict[int, Any]:
    return {
        k: h for k, h in model._forward_pre_hooks.items() if isinstance(h, _Binding | UnboundCopy)
    }


def _release(model: nn.Module) -> bool:
    hooks = _hooks_of(model)
    for key, hook in hooks.items():
        del model._forward_pre_hooks[key]
        if isinstance(hook, _Binding):
            hook.release()
    return bool(hooks)


@public
class UnboundCopy:
    """What a copy of a bound model has in place of the binding, whose memory it does not share."""

    def __call__(self, model: nn.Module, args: Any) -> None:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "this model is a copy of a bound one, and shares no vector. To train it, call "
                "bind(model) again, or unbind(model); under no_grad() it runs as it is"
            )


class _Binding:
    """The link between a model and its vector. It is the model's forward pre-hook."""

    def __init__(self, model: nn.Module, parameters: dict[str, nn.Parameter]) -> None:
        self.model, self.parameters = weakref.ref(model), parameters
        axis = Axis({name: tuple(p.shape) for name, p in parameters.items()})
        first = next(iter(parameters.values()))
        self.flat = nn.Parameter(torch.empty(axis.size, dtype=first.dtype, device=first.device))
        self.theta: ComponentVector = wrap(self.flat, axis, get_backend("torch"))
        for parameter, view in zip(parameters.values(), self._cut(self.flat), strict=True):
            view.copy_(parameter.detach())
            # Through DLPack, each parameter is the whole of a storage of its own. Plain views
            # would be refused by safetensors, and each would pickle the entire buffer.
            parameter.data = dlpack.from_dlpack(dlpack.to_dlpack(view))  # type: ignore[attr-defined]
        self.address = self.flat.data_ptr()
        self.expected = [
            (name, p, p.data_ptr(), p.requires_grad)
            for name, p in model.named_parameters(remove_duplicate=False)
        ]
        self.tables = [table for m in model.modules() for table in (m._parameters, m._modules)]
        self.members = self._members()

        # The gradient buffer comes later, so that binding needs only one extra copy.
        self.gradient: Tensor | None = None
        self.views: list[Tensor] = []
        earlier = {name: p.grad for name, p in parameters.items() if p.grad is not None}
        if earlier:
            self._attach()
            for (name, _), view in zip(parameters.items(), self.views, strict=True):
                if name in earlier:
                    view.add_(earlier.pop(name).detach())

        me = weakref.ref(self)
        self.handles = [
            tensor.register_hook(partial(_before_accumulation, me, i))
            for i, tensor in enumerate([*parameters.values(), self.flat])
        ]
        self.tensors = [*parameters.values(), self.flat]
        _buffers[self.flat] = me
        model.register_forward_pre_hook(self)

    def _cut(self, flat: Tensor) -> list[Tensor]:
        named = wrap(flat.detach(), self.theta._axis, self.theta._backend)
        return [at_path(named, name) for name in self.parameters]

    def _members(self) -> list[Any]:
        return [member for table in self.tables for member in table.values()]

    def __reduce__(self) -> tuple[Any, ...]:
        return UnboundCopy, ()

    def __call__(self, model: nn.Module, args: Any) -> None:
        # The compiler cannot trace pointers. The optimizer's hook still checks them.
        if not torch.compiler.is_compiling() and (problem := self.problem(model, frozen=False)):
            raise RuntimeError(f"{problem}; {_AGAIN}")

    def problem(self, model: nn.Module, *, frozen: bool) -> str | None:
        """Say how the sharing has ended, if it has. `frozen` also checks what is trainable."""
        if self.flat.data_ptr() != self.address:
            return "the vector's data has been replaced"
        # Walking the model by name takes a twentieth of a step, so it waits until something moved.
        if _identical(self._members(), self.members) and all(
            p.data_ptr() == at and p.requires_grad == on for _, p, at, on in self.expected
        ):
            return None
        current = dict(model.named_parameters(remove_duplicate=False))
        for name, parameter, address, trains in self.expected:
            found = current.pop(name, None)
            if found is not None and not isinstance(found, nn.Parameter):
                continue  # a functional call has swapped it for the moment
            if trains and (found is not parameter or parameter.data_ptr() != address):
                return f"the parameter {name!r} no longer shares memory with the bound vector"
            if frozen and found is not None and found.requires_grad != trains:
                return f"{name!r} has been {'frozen' if trains else 'unfrozen'} since binding"
        for name, parameter in current.items():
            if parameter.requires_grad and isinstance(parameter, nn.Parameter):
                return f"the parameter {name!r} has been added since binding"
        return None

    def _attach(self) -> None:
        """Point every gradient into the buffer. What was set to None starts again from zero."""
        flat = self.flat
        if self.gradient is None:
            self.gradient = torch.zeros_like(flat, requires_grad=False)
            self.views = self._cut(self.gradient)
        shared = flat.grad is self.gradient
        if flat.grad is None:
            self.gradient.zero_()
        elif not shared:
            self.gradient.copy_(flat.grad.detach())
        flat.grad = self.gradient
        for (name, parameter), view in zip(self.parameters.items(), self.views, strict=True):
            if shared and parameter.grad is None:
                view.zero_()
            elif shared and parameter.grad is not view:
                raise _replaced(name)
            parameter.grad = view

    def settle(self) -> None:
        """Check the sharing, and make the vector's gradient say what the model's gradients say."""
        model = self.model()
        if model is not None and (problem := self.problem(model, frozen=True)):
            raise RuntimeError(f"{problem}; {_AGAIN}")
        given = {name: g for name, p in self.parameters.items() if (g := p.grad) is not None}
        if self.flat.grad is None:
            views = {id(view) for view in self.views}
            for name, gradient in given.items():
                if id(gradient) not in views:
                    raise _replaced(name)
        elif not given and self.flat.grad is self.gradient:
            self.flat.grad = None
        elif self.flat.grad is not self.gradient or not _identical(given.values(), self.views):
            self._attach()

    def release(self) -> None:
        for handle in self.handles:
            handle.remove()
        addresses = {id(p): address for _, p, address, _ in self.expected}
        for parameter in self.parameters.values():
            if parameter.data_ptr() == addresses[id(parameter)]:
                parameter.data = parameter.detach().clone()
            if parameter.grad is not None:
                cleared = self.flat.grad is None and any(parameter.grad is v for v in self.views)
                parameter.grad = None if cleared else parameter.grad.clone()
        self.flat.grad = None
        _buffers[self.flat] = lambda: None


def _identical(first: Collection[Any], second: Collection[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _replaced(name: str) -> RuntimeError:
    return RuntimeError(
        f"the gradient of {name!r} has been replaced, so the bound vector cannot see it. Write "
        "into grad(theta) instead, and avoid create_graph=True and gradient_as_bucket_view=True"
    )


def _before_accumulation(reference: weakref.ref[_Binding], index: int, _: Tensor) -> None:
    binding = reference()
    if binding is None:
        return
    attached = binding.gradient is not None and binding.flat.grad is binding.gradient
    # The vector's own gradient, which comes last, survives the model's `zero_grad()`.
    if not attached or binding.tensors[index].grad is None or index == len(binding.parameters):
        binding._attach()


def _before_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if torch.compiler.is_compiling() or not _buffers:
        return
    for group in optimizer.param_groups:
        for flat in group["params"]:
            if flat not in _buffers:
                continue
            binding = _buffers[flat]()
            if binding is not None:
                binding.settle()
            elif flat.grad is None:
                raise RuntimeError(f"this optimizer's vector is no longer bound; {_AGAIN}")


@cache
def _watch_optimizers() -> None:
    """Hook every optimizer's step, once. A program that binds nothing never pays for it."""
    register_optimizer_step_pre_hook(_before_step)
