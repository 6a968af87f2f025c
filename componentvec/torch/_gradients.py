"""Keeping the gradients of a bound model in one buffer.

A parameter's `grad` is None until backward reaches it, just as in an unbound model, and is then
its view of the buffer. The vector's `grad` is the whole buffer, with zeros for the others. Either
side may clear its gradients at any time without a word, so each backward starts by looking.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction

from .._backends.torch import private
from .._backends.torch.graph import leaves_behind, nodes_behind

_OUTSIDE = (
    "a bound vector shares its memory with the model, but is not in the model's graph, so this "
    "gradient would lack the model's part. Use backward() and then grad(theta), run the model "
    "with call(model, theta, ...), or differentiate with respect to model.parameters() and write "
    "any penalty on those"
)
_PENALTY = (
    "the result uses the bound vector itself, as a penalty on theta does, and a gradient for the "
    "model's parameters alone would lack that part. Call backward() without inputs, or add "
    "theta.data to them, or write the penalty on model.parameters()"
)


class Gradients:
    def __init__(
        self, flat: nn.Parameter, parameters: dict[str, nn.Parameter], cut: Callable[..., Any]
    ) -> None:
        self.flat, self.names, self.parameters = flat, list(parameters), list(parameters.values())
        self.cut = cut
        # It comes with the first gradient, so that binding needs only one extra copy.
        self.buffer: Tensor | None = None
        self.views: list[Tensor] = []
        #: The parameters whose `grad` was set to their view, and the views that count as zero.
        self.live: set[int] = set()
        self.stale = set(range(len(parameters)))
        self.published = False  # `flat.grad` was set to the buffer
        self.task = -1  # the backward that was last seen
        self.flat_task = -1  # the latest that has reached the vector
        #: What that backward has done: run the model, and reached the vector or a parameter.
        self.ran = self.reached_flat = self.reached_model = False
        for i, parameter in enumerate(self.parameters):
            if parameter.grad is not None:
                parameter.grad = parameter.grad.detach()
                self._take(i)
        self._scrub()

        def weakly(method: Callable[..., None], *args: Any) -> Callable[[Tensor], None]:
            return partial(_call_if_alive, weakref.ref(self), method, args)

        self.handles = [
            flat.register_hook(weakly(Gradients._before_flat)),
            flat.register_post_accumulate_grad_hook(weakly(Gradients._after_flat)),
        ]
        for i, parameter in enumerate(self.parameters):
            self.handles += [
                parameter.register_hook(weakly(Gradients._before_parameter)),
                parameter.register_post_accumulate_grad_hook(weakly(Gradients._take, i)),
            ]

    # During a backward

    def _begin(self) -> None:
        self.task = private.current_backward()
        self._notice_clearing()
        private.after_backward(self._end)

    def _end(self) -> None:
        self._scrub()
        lost = self.ran and self.reached_flat and not self.reached_model
        self.ran = self.reached_flat = self.reached_model = False
        if lost:  # an adjoint solver has run the model, and asked only about the vector
            raise RuntimeError(_OUTSIDE)

    def note_forward(self, has_own_parameters: Callable[[], bool]) -> None:
        if private.current_backward() == -1:
            self.ran = self.reached_flat = self.reached_model = False
        elif torch.is_grad_enabled() and has_own_parameters():
            self.ran = True

    def _before_parameter(self) -> None:
        self.reached_model = True
        if private.current_backward() != self.task:
            _refuse_partial_gradient(self.parameters, [self.flat], _PENALTY)
            self._begin()

    def _take(self, i: int) -> None:
        """Move a parameter's new gradient into the buffer."""
        parameter = self.parameters[i]
        gradient = parameter.grad
        if i in self.live or gradient is None or gradient.requires_grad:
            return
        if not self.published:
            self._publish()
        view = self.views[i]
        if i not in self.stale:
            view.add_(gradient)
        elif gradient.is_sparse:
            view.zero_().add_(gradient)
        else:
            view.copy_(gradient)
        parameter.grad = view
        self.stale.discard(i)
        self.live.add(i)

    def _before_flat(self) -> None:
        self.reached_flat = True
        _refuse_partial_gradient([self.flat], self.parameters, _OUTSIDE)
        # A pass inside this one has a later number. An adjoint's own must have reached the vector.
        task, self.flat_task = self.flat_task, max(self.flat_task, private.current_backward())
        if task <= private.current_backward() and self._has_adjoint_of_flat_alone():
            raise RuntimeError(_OUTSIDE)
        if private.current_backward() != self.task:
            self._begin()
        self._scrub()

    def _has_adjoint_of_flat_alone(self) -> bool:
        for outputs, _ in islice(private.backward_requests(), 1):  # the pass that is running
            for node in nodes_behind(outputs):
                if isinstance(node, BackwardCFunction) and "adjoint" in type(node).__name__.lower():
                    given = {id(getattr(edge, "variable", 0)) for edge, _ in node.next_functions}
                    if id(self.flat) in given and given.isdisjoint(map(id, self.parameters)):
                        return True
        return False

    def _after_flat(self) -> None:
        """The vector's own gradient, as from a penalty, belongs to every parameter."""
        if self.flat.grad is None:
            return
        if self.flat.grad is not self.buffer and not self.flat.grad.requires_grad:
            self._adopt(self.flat.grad)
        if self.flat.grad is self.buffer:
            self._attach_all()

    # The buffer

    def _publish(self) -> Tensor:
        if self.buffer is None:
            self.buffer = torch.empty_like(self.flat, requires_grad=False)
            self.views = self.cut(self.buffer)
        self.flat.grad, self.published = self.buffer, True
        return self.buffer

    def _adopt(self, gradient: Tensor) -> None:
        self._publish().copy_(gradient.detach())
        self.stale.clear()

    def _attach_all(self) -> None:
        for i, parameter in enumerate(self.parameters):
            if parameter.grad is None and parameter.requires_grad:
                parameter.grad = self.views[i]
                self.live.add(i)

    def _notice_clearing(self) -> None:
        given, everything = self.flat.grad, set(range(len(self.parameters)))
        if given is not None and given is not self.buffer:
            self._adopt(given)
            self._attach_all()
        elif given is None and self.published:
            for i in self.live:
                if self.parameters[i].grad is self.views[i]:
                    self.parameters[i].grad = None
            self.live = {i for i in self.live if self.parameters[i].grad is not None}
            self.stale, self.published = everything, False
        elif cleared := {i for i in self.live if self.parameters[i].grad is None}:
            self.live -= cleared
            self.stale = self.stale | cleared if self.live else everything

    def _scrub(self) -> None:
        if self.published and self.stale:
            private.zero_all([self.views[i] for i in self.stale])
            self.stale = set()

    def settle(self) -> None:
        """Make the vector's gradient say what the model's gradients say."""
        self._notice_clearing()
        for i, parameter in enumerate(self.parameters):
            if (gradient := parameter.grad) is not None and not (
                self.views and gradient is self.views[i]
            ):
                self._take(i)  # such as DDP gives to a parameter that only other processes used
                if parameter.grad is gradient:
                    raise RuntimeError(
                        f"the gradient of {self.names[i]!r} has been replaced, so the bound vector "
                        "cannot see it. Write into grad(theta) instead, and avoid "
                        "create_graph=True and gradient_as_bucket_view=True"
                    )
        if not self.live:
            self.flat.grad, self.published = None, False
        self._scrub()

    def release(self) -> None:
        for handle in self.handles:
            handle.remove()
        self._notice_clearing()
        for parameter in self.parameters:
            if parameter.grad is not None:
                parameter.grad = parameter.grad.clone()
        self.flat.grad = None


def _call_if_alive(
    reference: weakref.ref[Gradients], method: Callable[..., None], args: tuple[Any, ...], _: Tensor
) -> None:
    if (gradients := reference()) is not None:
        method(gradients, *args)


def _refuse_partial_gradient(side: Sequence[Tensor], other: Sequence[Tensor], why: str) -> None:
    """Raise if a backward asks about one side of the binding, and skips what the other gives."""
    for outputs, inputs in private.backward_requests():
        # An input is a tensor, or an edge of the graph that leads to one.
        asked = {id(x if isinstance(x, Tensor) else getattr(x.node, "variable", x)) for x in inputs}
        if asked and not asked.isdisjoint(map(id, side)):
            skipped = {*map(id, other)} - asked
            if skipped and not skipped.isdisjoint(map(id, leaves_behind(outputs))):
                raise RuntimeError(why)
