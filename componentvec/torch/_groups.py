"""`param_groups`: an optimizer's groups, from rules by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from .._axis.choosing import Choice, choose, everything, settle
from .._axis.layout import Axis
from .._axis.paths import listing
from .._axis.regions import leaves
from .._containers.container import Container
from .._public import public
from ._models import check_module

_OP = "param_groups"


@public
def param_groups(model: nn.Module, rules: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Sort a model's trainable parameters into an optimizer's groups.

    Parameters
    ----------
    model : torch.nn.Module
        It may be bound.
    rules : mapping
        Paths or patterns, each with the optimizer's options for it. Each option is settled on its
        own, and the longest path that gives it wins. The rest keep the optimizer's defaults.

    Returns
    -------
    list of dict
        The first argument of any PyTorch optimizer.

    Examples
    --------
    >>> model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    >>> groups = cvt.param_groups(model, {"**.bias": {"weight_decay": 0}, "1": {"lr": 0.1}})
    >>> optimizer = torch.optim.AdamW(groups, lr=0.001)
    >>> [(group["lr"], group["weight_decay"]) for group in optimizer.param_groups]
    [(0.001, 0.01), (0.001, 0), (0.1, 0.01), (0.1, 0)]
    """
    if isinstance(model, Container | Tensor):
        raise TypeError(
            f"{_OP}: expected a torch.nn.Module, got {type(model).__name__}. An optimizer sees a "
            "vector as one tensor with one set of options, so keep a vector for each set: "
            "AdamW([{'params': [theta.data]}, {'params': [physics.data], 'lr': 0.1, "
            "'weight_decay': 0}]). See 'A rate of its own for physical values' in docs/pytorch.md"
        )
    check_module(model, _OP)
    if not isinstance(rules, Mapping):
        raise TypeError(
            f"{_OP}: expected a mapping of paths to options, got {type(rules).__name__}"
        )
    named = dict(model.named_parameters(remove_duplicate=False))
    axis = Axis(dict.fromkeys(named, ()))  # one position for each name
    given: dict[str, list[tuple[Choice[Axis], Any]]] = {}
    for key, options in rules.items():
        if not isinstance(options, Mapping) or "params" in options:
            raise TypeError(f"{_OP}: {key!r} needs a mapping of options, as in {{'lr': 0.1}}")
        choices = choose(everything(axis), key, _OP)
        _refuse_deeper_names(axis, key, choices)
        for option, value in options.items():
            if isinstance(value, Mapping):
                raise TypeError(f"{_OP}: rules do not nest; write the path '{key}.{option}'")
            given.setdefault(option, []).extend((choice, value) for choice in choices)

    paths = [path for path, _, _ in leaves(axis)]
    settled: dict[str, dict[str, Any]] = {path: {} for path in paths}
    for option, pairs in given.items():
        for choice, value in settle(pairs, f"{_OP}: {option}", _same):
            for position in choice.region.positions().ravel():
                settled[paths[position]][option] = value

    # A tied parameter takes the options of all its names.
    merged: dict[nn.Parameter, dict[str, Any]] = {}
    for path, parameter in named.items():
        options = merged.setdefault(parameter, {})
        for option, value in settled[path].items():
            if not _same(options.setdefault(option, value), value):
                twin = next(name for name, other in named.items() if other is parameter)
                raise ValueError(f"{_OP}: {twin!r} and {path!r} are tied, but differ in {option}")

    groups: list[dict[str, Any]] = []
    for parameter, options in merged.items():
        if parameter.requires_grad:
            alike = (g for g in groups if g.keys() - {"params"} == options.keys())
            group = next(
                (g for g in alike if all(_same(g[k], v) for k, v in options.items())), None
            )
            if group is None:
                groups.append(group := {"params": [], **options})
            group["params"].append(parameter)
    return groups


def _refuse_deeper_names(axis: Axis, key: Any, choices: list[Choice[Axis]]) -> None:
    """Other libraries match ``*norm*`` against whole paths, but here a star stops at a dot."""
    first = str(key).split(".")[0]
    if "*" not in first or first in ("*", "**"):
        return
    deep = choose(everything(axis), f"**.{key}", _OP)
    chosen = {int(i) for choice in choices for i in choice.region.positions().ravel()}
    missed = [c.path for c in deep if not chosen.issuperset(c.region.positions().ravel().tolist())]
    if missed:
        raise ValueError(
            f"{_OP}: {key!r} matches only from the top level, and so leaves out {listing(missed)}; "
            f"write '**.{key}' to match at any depth, or write out the paths that are meant"
        )


def _same(first: Any, second: Any) -> bool:
    return first is second or bool(first == second)
