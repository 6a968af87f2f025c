"""Refusing what autodiff follows, where a solve on the host would drop its gradient."""

from __future__ import annotations

import sys
from typing import Any

from .._backends import Array, Backend, backend_of
from .._packing.trees import Packed, items_of

NO_AUTODIFF = (
    "this solver runs outside autodiff and jit, which cannot follow it. For a gradient, solve with "
    "cv.compile_ivp, componentvec.torch.odeint or diffrax. In a fit, pass jac='2-point' for finite "
    "differences. "
    "If no gradient is wanted, detach it or solve under torch.no_grad()"
)
#: How far into nested arguments the search goes. They may contain themselves.
_DEPTH = 8


def refuse_gradients(op: str, inputs: dict[str, Any]) -> None:
    """Raise if there is a tensor that autodiff follows in any of these trees."""
    if "torch" in sys.modules:  # JAX's tracers refuse the host by themselves
        for name, tree in inputs.items():
            if tree is not None and _is_tracked(tree, _DEPTH):
                raise _refusal(op, name)


def _refusal(op: str, name: str) -> TypeError:
    return TypeError(f"{op}: {name} requires a gradient, but {NO_AUTODIFF}")


def _is_tracked(tree: Any, depth: int) -> bool:
    tree = tree._data if isinstance(tree, Packed) else tree
    if (backend := backend_of(tree)) is not None:
        return backend.is_tracked(tree)
    if not depth or (type(tree) in (list, tuple) and {*map(type, tree)} <= {int, float}):
        return False
    return any(_is_tracked(part, depth - 1) for _, part in items_of(tree) or ())


class Results:
    """Checks each result of one callback, which is how a tensor in its closure shows.

    A function may make leaves of its own, as when it differentiates an energy. Those are new on
    each call, and nobody can ask for their gradients.
    """

    def __init__(self, op: str, name: str, backend: Backend) -> None:
        self.op, self.name, self.backend = op, name, backend
        self.seen: dict[int, Array] = {}

    def check(self, result: Array) -> Array:
        if self.backend.is_tracked(result):
            leaves = {id(leaf): leaf for leaf in self.backend.leaves(result)}
            if not leaves or leaves.keys() & self.seen.keys():
                raise _refusal(self.op, self.name)
            self.seen = leaves
        return result
