"""PyTorch models as one vector."""

from .._extras import require as _require

_require("torch", "torch")

from ._bind import bind, grad, unbind  # noqa: E402
from ._module import call, from_module, to_module  # noqa: E402
from ._odeint import odeint  # noqa: E402

__all__ = ["bind", "call", "from_module", "grad", "odeint", "to_module", "unbind"]
