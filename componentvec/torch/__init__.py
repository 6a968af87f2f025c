"""PyTorch models as one vector."""

from importlib import import_module as _import_module

from .._extras import require as _require

_require("torch", "torch")

from ._binding import bind, grad, unbind  # noqa: E402
from ._module import call, from_module, to_module  # noqa: E402
from ._odeint import odeint  # noqa: E402

__all__ = ["bind", "call", "from_module", "grad", "odeint", "to_module", "unbind"]


def __getattr__(name: str) -> object:
    if name == "UnboundCopy":  # a pickle of a bound model names it
        return _import_module("._binding", __name__).UnboundCopy
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
