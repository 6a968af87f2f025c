"""Making an optimizer over a bound vector do just what it would do over the model's parameters."""

from __future__ import annotations

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor, nn, optim

#: These treat every value alike, whichever tensor it lies in.
_NAMES = "ASGD Adadelta Adagrad Adam AdamW Adamax LBFGS NAdam RAdam RMSprop Rprop SGD".split()
_BY_VALUE = tuple(getattr(optim, name) for name in _NAMES)
_WAY_OUT = "give it model.parameters() or param_groups(model, ...) instead"


class _Steps(NamedTuple):
    #: For each vector, the parameters that had no gradient in the last step.
    idle: dict[int, set[str]]
    #: During a step, those parameters with their values.
    kept: dict[Tensor, Tensor]


_steps: WeakKeyDictionary[Any, _Steps] = WeakKeyDictionary()


def check_optimizer(optimizer: optim.Optimizer) -> None:
    if not isinstance(optimizer, _BY_VALUE):
        raise TypeError(
            f"{type(optimizer).__name__} may work tensor by tensor, and would take a bound vector "
            f"for one tensor; {_WAY_OUT}"
        )


def before_step(optimizer: Any, flat: Tensor, parameters: dict[str, nn.Parameter]) -> None:
    """Note the parameters that have no gradient, which weight decay or momentum would move."""
    if flat.grad is None or isinstance(optimizer, optim.LBFGS):  # that takes None for zero
        return
    steps = _steps.setdefault(optimizer, _Steps({}, {}))
    idle = {name for name, parameter in parameters.items() if parameter.grad is None}
    changed = idle ^ steps.idle.setdefault(id(flat), idle)
    if changed and any(value is not None for value in optimizer.state.get(flat, {}).values()):
        raise RuntimeError(
            f"{min(changed)!r} has a gradient in only some steps, but over a bound vector "
            f"{type(optimizer).__name__} keeps one history for all; {_WAY_OUT}"
        )
    steps.kept.update({parameters[name]: parameters[name].detach().clone() for name in idle})


def after_step(optimizer: optim.Optimizer) -> None:
    kept = _steps[optimizer].kept if optimizer in _steps else {}
    while kept:
        parameter, values = kept.popitem()
        parameter.data.copy_(values)
