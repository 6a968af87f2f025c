"""Keeping a model's parameters in one buffer.

PyTorch ends such sharing quietly, as `model.to()` does. So a hook on the model checks it before
each forward, and a hook on every optimizer checks it before each step.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Collection
from functools import cache, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.weak import WeakTensorKeyDictionary

from .._axis.layout import Axis
from .._axis.regions import leaves
from .._backends import get_backend
from .._backends.torch import private
from .._containers.container import Container, at_path, wrap
from .._containers.vector import ComponentVector
from .._public import public
from ._gradients import Gradients
from ._memory import Versions, adapt, lodge, refuse_aliases, restore
from ._models import check_tensor_vector, tensors_of
from ._optimizers import after_step, before_step, check_optimizer

_V = TypeVar("_V", bound=Container)
_AGAIN = "call bind(model) again, and make a new optimizer for the vector that it returns"

# Each buffer that has been bound, and a weak reference to its binding, which the model owns.
_buffers: Any = WeakTensorKeyDictionary()


@public
def bind(model: nn.Module) -> ComponentVector:
    """Move a model's trainable parameters into one buffer, and return it as a vector.

    The model runs as before, and ``torch.optim.Adam([theta.data])`` trains it.

    Parameters
    ----------
    model : torch.nn.Module
        If it is still bound, the same vector is returned.

    Examples
    --------
    >>> model = nn.Linear(3, 2)
    >>> theta = cvt.bind(model)
    >>> theta.bias = 1
    >>> model.bias.tolist()
    [1.0, 1.0]
    """
    private.check_can_bind("bind")
    parameters = tensors_of(model, "bind")
    for path, module in model.named_modules():
        for hook in private.forward_hooks(module)[0].values():
            if isinstance(hook, _Binding) and hook.problem(module, frozen=True) is None:
                if module is model:
                    return hook.theta
                raise ValueError(f"bind: {path!r} is bound on its own; unbind it first")
    if next(iter(parameters.values())).is_meta:
        raise TypeError("bind: parameters on the meta device have no memory to share")
    if next(iter(parameters.values())).is_mps:
        # Sharing goes through DLPack, which on MPS treats offsets differently in each release.
        raise TypeError(
            "bind: parameters on MPS cannot be shared safely; use from_module(model) with "
            "call(model, theta, ...)"
        )
    refuse_aliases(model, parameters)
    for module in model.modules():
        _release(module)
    _watch_optimizers()
    return _Binding(model, parameters).theta


@public
def unbind(model: nn.Module) -> None:
    """Give each parameter and gradient its own memory again. The vector keeps its last values.

    Parameters
    ----------
    model : torch.nn.Module
        A bound model, or a copy of one.

    Examples
    --------
    >>> model = nn.Linear(3, 2)
    >>> theta = cvt.bind(model)
    >>> cvt.unbind(model)
    >>> theta.bias = 9
    >>> 9 in model.bias
    False
    """
    private.check_can_bind("unbind")
    if not _release(model):
        raise ValueError("unbind: the model is not bound")


@public
def grad(theta: _V) -> _V:
    """Return the gradient of a vector, with names. It is a view of ``theta.data.grad``.

    Parameters
    ----------
    theta : ComponentVector or ComponentList
        A vector whose data requires grad, or one of its groups or lists, after ``backward()``.

    Examples
    --------
    >>> p = cvt.parameters(k=2, v=[1, 2])
    >>> (p.k * p.v.sum()).backward()
    >>> cvt.grad(p).v
    tensor([2., 2.])
    """
    check_tensor_vector(theta, "grad")
    flat, offset = theta._buffer, theta._offset
    if flat in _buffers and (binding := _buffers[flat]()) is not None:
        binding.settle()
    if not (flat.is_leaf or flat.retains_grad) or flat.grad is None:
        raise ValueError("grad: there is no gradient; call backward() on a leaf's result first")
    span = flat.grad if offset is None else flat.grad[..., offset : offset + theta._axis.size]
    named: _V = wrap(span, theta._axis, theta._backend, type(theta))
    return named


def _release(model: nn.Module) -> bool:
    ours = set()
    for table in private.forward_hooks(model):
        for key in [key for key, hook in table.items() if isinstance(hook, _Binding | UnboundCopy)]:
            ours.add(table.pop(key))
    for hook in ours:
        if isinstance(hook, _Binding):
            hook.release()
    if ours:
        restore(model)
    return bool(ours)


@public
class UnboundCopy:
    """What a copy of a bound model has in place of the binding, whose memory it does not share."""

    def __call__(self, model: nn.Module, args: Any, *output: Any) -> None:
        trains = (isinstance(p, nn.Parameter) and p.requires_grad for p in model.parameters())
        if torch.is_grad_enabled() and any(trains):
            raise RuntimeError(
                "this model is a copy of a bound one, and shares no vector. To train it, call "
                "bind(model) again, or unbind(model); frozen or under no_grad(), it runs as it is"
            )


class _Binding:
    """The link between a model and its vector. It is the model's hook around a forward."""

    def __init__(self, model: nn.Module, parameters: dict[str, nn.Parameter]) -> None:
        self.model, self.parameters = weakref.ref(model), parameters
        axis = Axis({name: tuple(p.shape) for name, p in parameters.items()})
        first = next(iter(parameters.values()))
        self.flat = nn.Parameter(torch.empty(axis.size, dtype=first.dtype, device=first.device))
        self.theta: ComponentVector = wrap(self.flat, axis, get_backend("torch"))
        for path, start, _ in leaves(axis):
            lodge(parameters[path], self.flat.detach(), start)
        adapt(model)
        self.address = self.flat.data_ptr()
        self.expected = [
            (name, p, p.data_ptr(), p.requires_grad)
            for name, p in model.named_parameters(remove_duplicate=False)
        ]
        self.tables = [table for m in model.modules() for table in private.member_tables(m)]
        self.members = self._members()

        self.gradients = Gradients(self.flat, parameters, partial(_cut, axis, list(parameters)))
        self.versions = Versions(self.flat, list(parameters.values()))
        _buffers[self.flat] = weakref.ref(self)
        model.register_forward_pre_hook(self)
        model.register_forward_hook(self)

    def _members(self) -> list[Any]:
        return [member for table in self.tables for member in table.values()]

    def __reduce__(self) -> tuple[Any, ...]:
        return UnboundCopy, ()

    def __call__(self, model: nn.Module, args: Any, *output: Any) -> None:
        # The compiler cannot trace pointers. The optimizer's hook still checks them.
        if torch.compiler.is_compiling():
            return
        if output:
            self.versions.share_before_backward(output)
            return
        if problem := self.problem(model, frozen=False):
            raise RuntimeError(f"{problem}; {_AGAIN}")
        self.gradients.note_forward(self._has_own_parameters)
        self.versions.share()

    def _has_own_parameters(self) -> bool:
        return _identical(self._members(), self.members)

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

    def settle(self) -> None:
        """Check the sharing, and make the vector's gradient say what the model's gradients say."""
        model = self.model()
        if model is not None and (problem := self.problem(model, frozen=True)):
            raise RuntimeError(f"{problem}; {_AGAIN}")
        self.gradients.settle()

    def release(self) -> None:
        self.gradients.release()
        addresses = {id(p): address for _, p, address, _ in self.expected}
        for parameter in self.parameters.values():
            if parameter.data_ptr() == addresses[id(parameter)]:
                parameter.data = parameter.detach().clone()
        _buffers[self.flat] = lambda: None


def bound_parameters(flat: Tensor) -> list[nn.Parameter]:
    """Return the parameters that lie in a buffer, if it is bound."""
    binding = _buffers[flat]() if flat in _buffers else None
    return [] if binding is None else list(binding.parameters.values())


def _cut(axis: Axis, paths: list[str], flat: Tensor) -> list[Tensor]:
    named = wrap(flat, axis, get_backend("torch"))
    return [at_path(named, path) for path in paths]


def _identical(first: Collection[Any], second: Collection[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _bindings_of(optimizer: torch.optim.Optimizer) -> list[_Binding]:
    """Return the bindings whose vectors an optimizer steps."""
    found, stepped = [], {id(p) for group in optimizer.param_groups for p in group["params"]}
    for flat, reference in list(_buffers.items()):
        if id(flat) in stepped and (binding := reference()) is not None:
            found.append(binding)
        elif id(flat) in stepped and flat.grad is None:
            raise RuntimeError(f"this optimizer's vector is no longer bound; {_AGAIN}")
    return found


def _before_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> Any:
    if torch.compiler.is_compiling() or not (bindings := _bindings_of(optimizer)):
        return None
    check_optimizer(optimizer)
    closure = (*args[1:], kwargs.get("closure"))[0]

    def prepare() -> Any:
        loss = None if closure is None else closure()
        for binding in bindings:
            binding.settle()
            before_step(optimizer, binding.flat, binding.parameters)
        return loss

    if closure is None:
        return prepare()
    return args[:1], kwargs | {"closure": prepare}  # only the closure finds the gradients


def _after_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if torch.compiler.is_compiling() or not _buffers:
        return
    after_step(optimizer)
    stepped = {id(p) for group in optimizer.param_groups for p in group["params"]}
    for reference in list(_buffers.values()):
        if (binding := reference()) is not None:
            binding.versions.after_step(stepped)


@cache
def _watch_optimizers() -> None:
    """Hook every optimizer's step, once. A program that binds nothing never pays for it."""
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
