"""Every use of PyTorch's private API, which any release of it may rename.

A name that has gone never stops the import. What depends on it is then slower, or says so:

- keeping one split of a tensor: each leaf is a slice, so backward is slower;
- `bind`, which raises;
- `call`'s check for checkpointing, the check of a gradient for a group's data, and telling
  ``x += tensor`` from ``tensor + x`` inside `torch.compile`, which raise;
- sizing the batches of a Jacobian, which then come from a guess;
- new axes inside `torch.compile`, which break the graph.
"""

from __future__ import annotations

import math
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm


class _Needs:
    """Looks up the names that one feature needs, and lists those that this PyTorch lacks."""

    def __init__(self) -> None:
        self.missing: list[str] = []

    def __call__(self, name: str) -> Any:
        try:
            return resolve_name(name)
        except (AttributeError, ImportError):
            self.missing.append(name.replace(":", "."))
            return None

    def check(self, otherwise: str) -> None:
        if self.missing:
            lacks = f"PyTorch {torch.__version__} lacks {self.missing[0]}"
            raise RuntimeError(f"{lacks}, so {otherwise}. Upgrade componentvec")


# Conveniences, each with a public way to do without it

#: The class whose methods `__torch_function__` is told of, as in ``tensor + x``.
TENSOR_BASE = torch.Tensor.__mro__[1]


def base_of(tensor: Tensor) -> Tensor | None:
    """Return the tensor that this is a view of."""
    return getattr(tensor, "_base", None)


def assume_constant(function: Any) -> None:
    """Do what `torch.compiler.assume_constant_result` does, without its import of some seconds."""
    function._dynamo_marked_constant = True


def let_compiler_dispatch(functions: list[Any]) -> None:
    """Have the compiler offer these functions to `__torch_function__`, as eager mode does.

    It goes by a cached table that omits them. Without this, they break the graph.
    """
    torch.overrides.get_overridable_functions()[torch] += functions
    compiler = sys.modules.get("torch._dynamo.variables.torch")
    if hasattr(compiler, "get_overridable_functions"):  # it may have made its own copy already
        compiler.get_overridable_functions().update(functions)  # type: ignore[union-attr]


def zero_all(tensors: list[Tensor]) -> None:
    if hasattr(torch, "_foreach_zero_"):
        torch._foreach_zero_(tensors)
    else:
        for tensor in tensors:
            tensor.zero_()


def swap_parametrization_cache(cache: dict[Any, Any]) -> dict[Any, Any]:
    """Put another table in place of what `parametrize.cached()` has stored, and return the old."""
    if not getattr(parametrize, "_cache_enabled", False):
        return cache
    old, parametrize._cache = parametrize._cache, cache
    return old


def stored_by_hooks(module: nn.Module) -> list[str]:
    """Name the attributes that pruning and the old weight and spectral norms set in a forward."""
    return [
        getattr(hook, "_tensor_name", "weight")
        if isinstance(hook, BasePruningMethod)
        else hook.name
        for hook in getattr(module, "_forward_pre_hooks", {}).values()
        if isinstance(hook, (BasePruningMethod, SpectralNorm, WeightNorm))
    ]


def gradient_size(node: Any) -> int:
    """Return how many values flow into a node of the graph during backward, or 0 if unknown."""
    return sum([math.prod(given.shape) for given in getattr(node, "_input_metadata", ())])


# Which operator the compiler is tracing


def swapped_operator() -> str | None:
    """Return the method that was written, if the compiler has swapped an operator's operands.

    It offers ``x += tensor`` to `__torch_function__` as ``tensor.add(x)``, and ``x @ tensor`` as
    ``tensor.matmul(x)``. This runs while it traces, and only its own frame knows the difference.
    """
    needs = _Needs()
    code = needs("torch._dynamo.variables:BuiltinVariable._handle_insert_op_in_graph.__code__")
    if code is not None and "tmp" not in code.co_varnames:  # it holds an operand during the swap
        needs.missing.append("the known way of compiling an operator")
    needs.check("a compiled `x += tensor` or `x @ tensor` may be wrong; write x.data there")
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is code:
            name = frame.f_locals["self"].fn.__name__.rstrip("_")
            return f"__{name}__" if "tmp" in frame.f_locals else None
    return None


assume_constant(swapped_operator)


# Keeping one split of a tensor

_splitting = _Needs()
is_jit_tracing = _splitting("torch._C:_is_tracing")
is_in_dispatch_mode = _splitting("torch.utils._python_dispatch:is_in_torch_dispatch_mode")
dispatch_modes = _splitting("torch.utils._python_dispatch:_get_current_dispatch_mode_stack")
is_transformed = _splitting("torch._C:_functorch.is_functorch_wrapped_tensor")
_level_of = _splitting("torch._C:_functorch.maybe_get_level")
_current_level = _splitting("torch._C:_functorch.maybe_current_level")
_no_transformations = _splitting("torch._C:_DisableFuncTorch")
_splitting("torch:Tensor._version")
_splitting("torch:Tensor._backward_hooks")
CAN_KEEP_SPLITS = not _splitting.missing


def version_of(tensor: Tensor) -> int:
    """Return the count of a tensor's changes in place."""
    return tensor._version


def has_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks)


def is_of_current_transformation(tensor: Tensor) -> bool:
    return bool(_level_of(tensor) == _current_level())


def at_level_of(tensor: Tensor) -> AbstractContextManager[Any]:
    """Work on an ordinary tensor as if no `torch.func` transformation were running."""
    return nullcontext() if is_transformed(tensor) else _no_transformations()


# What a backward pass was asked for. A hook is not told, so it is read from the call itself.

_requests = _Needs()
# Both `backward` and `grad` end here, with their generators and dicts already made into tuples.
_run_backward = _requests("torch.autograd.graph:_engine_run_backward.__code__")
if _run_backward is not None and _run_backward.co_varnames[:2] != ("t_outputs", "args"):
    _requests.missing.append("the known arguments of torch.autograd.graph._engine_run_backward")
_requests("torch._C:_functions.SliceBackward0._saved_start")
_requests("torch._C:_functions.SplitWithSizesBackward0._saved_split_sizes")


def backward_requests() -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """Yield the outputs and the inputs of each backward pass in progress.

    All threads are searched, since on a GPU the call waits in another than the hook's.
    """
    _requests.check("a gradient that lacks a part of the model would go unnoticed")
    for top in sys._current_frames().values():
        for frame, _ in traceback.walk_stack(top):
            if frame.f_code is _run_backward:
                yield frame.f_locals["t_outputs"], frame.f_locals["args"][3]


def span_of(node: Any, output: int) -> range | None:
    """Return the positions that one output of a slice's or a split's node was cut from."""
    if (sizes := getattr(node, "_saved_split_sizes", None)) is not None:
        return range(sum(sizes[:output]), sum(sizes[: output + 1]))
    if hasattr(node, "_saved_start") and hasattr(node, "_saved_end"):
        return range(
            node._saved_start or 0, sys.maxsize if node._saved_end is None else node._saved_end
        )
    return None


# Noticing code that will run again during backward

_rerunning = _Needs()
_saving_hooks = _rerunning("torch._C:_autograd._top_saved_tensors_default_hooks")
_is_forward_mode_enabled = _rerunning("torch._C:_is_fwd_grad_enabled")
_rerunning("torch.utils.checkpoint:_checkpoint_hook")


def _rerun_region() -> object:
    """Return what identifies the innermost code that backward will run again, or None."""
    # An autograd Function's forward turns off both modes of autodiff, and `no_grad` only one.
    if not (_is_forward_mode_enabled() or torch.is_inference_mode_enabled()):
        return torch.autograd.Function
    pack, _ = _saving_hooks(False) or (None, None)
    return pack if getattr(pack, "__qualname__", "").startswith("_checkpoint_hook.") else None


class _WatchedTable(dict[str, Any]):
    """Stands in for a module's table of parameters or buffers, and reports each read."""

    __slots__ = ("on_read", "table")
    on_read: Callable[[Any], None]
    table: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        value = dict.__getitem__(self, name)
        if not torch.compiler.is_compiling():
            self.on_read(value)
        return value

    def items(self) -> Any:
        for name in self:
            self[name]
        return dict.items(self)

    def __setitem__(self, name: str, value: Any) -> None:
        dict.__setitem__(self, name, value)
        self.table[name] = value

    def __delitem__(self, name: str) -> None:
        dict.__delitem__(self, name)
        del self.table[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.table,)


@contextmanager
def watching_reruns(modules: Iterable[nn.Module], report: Callable[[Any], None]) -> Iterator[None]:
    """Report each tensor that is read from the modules by code that backward will run again.

    Such code is a checkpoint, or an autograd Function such as an adjoint solver.
    """
    _rerunning.check("call cannot notice checkpointing, whose gradient would be wrong")
    outer = _rerun_region()

    def on_read(value: Any) -> None:
        if (region := _rerun_region()) is not None and region is not outer:
            report(value)

    places = [(vars(m), key) for m in modules for key in ("_parameters", "_buffers")]
    tables = [(place, key, place[key]) for place, key in places if place.get(key)]
    try:
        for place, key, table in tables:
            watched = place[key] = _WatchedTable(table)
            watched.table, watched.on_read = table, on_read
        yield
    finally:
        for place, key, table in tables:
            place[key] = table


# Binding a model

_binding = _Needs()
#: Returns a number for the backward pass in progress, or -1.
current_backward: Callable[[], int] = _binding("torch._C:_current_graph_task_id")
#: Takes a function to call when that pass ends.
after_backward = _binding("torch.autograd:Variable._execution_engine.queue_callback")
add_state_dict_hook = _binding("torch.nn:Module._register_state_dict_hook")
_binding("torch:Tensor._version")


def check_can_bind(op: str) -> None:
    tables = "_parameters _modules _forward_pre_hooks _forward_hooks _state_dict_hooks".split()
    missing = [f"torch.nn.Module.{name}" for name in tables if not hasattr(nn.Module(), name)]
    if missing := missing or _binding.missing:
        raise RuntimeError(
            f"{op}: this needs {missing[0]}, which PyTorch {torch.__version__} lacks. Upgrade "
            "componentvec, or use from_module(model) with call(model, theta, ...)"
        )


def member_tables(module: nn.Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a module's own live tables of parameters and of submodules."""
    return module._parameters, module._modules


def forward_hooks(module: nn.Module) -> tuple[dict[int, Any], dict[int, Any]]:
    """Return the hooks that run before a forward, and those that run after it."""
    return module._forward_pre_hooks, module._forward_hooks


def state_dict_hooks(module: nn.Module) -> dict[int, Any]:
    return module._state_dict_hooks
