"""`odeint`: torchdiffeq with named state and named parameters."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from .._axis.layout import Axis
from .._axis.nodes import Shape
from .._axis.regions import label_at
from .._backends.base import Reader
from .._backends.torch import private
from .._backends.torch.graph import leaves_behind
from .._backends.torch.second_order import first_order
from .._callbacks.outputs import flatten_like
from .._callbacks.unread import ignores_first_argument
from .._containers.container import Container, wrap
from .._containers.vector import ComponentVector
from .._extras import require
from .._ode import poles
from .._ode.tolerances import default_rtol
from .._packing.places import place_of
from .._public import public
from ._binding import bound_parameters
from ._models import check_tensor_vector
from ._steps import (
    AtRest,
    Following,
    Patience,
    bounded,
    check_options,
    is_adaptive,
    leaf_norm,
    rms,
    within,
)

_V = TypeVar("_V", bound=ComponentVector)
_OP = "odeint"
_ONCE = (
    f"{_OP}: the adjoint method has no second derivative, which a Hessian, cov=True and a penalty "
    "on a gradient need. Solve with adjoint=False"
)


@public
def odeint(
    fun: Callable[..., Any],
    u0: _V,
    t: Any,
    *,
    params: Container | None = None,
    adjoint: bool = False,
    **options: Any,
) -> _V:
    """Solve an ODE on the device with torchdiffeq. The result is differentiable.

    The error of a step is that of the worst leaf, so a small part is not lost beside a large one.

    Parameters
    ----------
    fun : callable
        ``fun(t, u)``, or ``fun(t, u, params)``, which returns the derivative. Its attributes
        ``callback_step`` and so on are called as in torchdiffeq, with a named state.
    u0 : ComponentVector
        The state at the first time, or a batch of states.
    t : sequence or tensor
        The times to report. Those that require grad get a gradient.
    params : ComponentVector or ComponentList, optional
        Passed to `fun`. The adjoint method gives it a gradient.
    adjoint : bool
        Use the adjoint method, which saves memory. It has no second derivative.
    **options
        For torchdiffeq, such as ``method`` and ``rtol``. As in `solve_ivp`, ``rtol`` is 1e-8, or
        1e-5 in single precision, and ``atol`` follows the size of each value.

    Returns
    -------
    ComponentVector
        The states, with time first.

    Examples
    --------
    >>> u0 = cv.ComponentVector(x=torch.ones(2))
    >>> cvt.odeint(lambda t, u: {"x": -u.x}, u0, [0.0, 1.0])[-1].x
    tensor([0.3679, 0.3679])
    """
    try:
        # `torch.compile` follows this statement, and crashes on `importlib`.
        import torchdiffeq  # type: ignore[import-untyped]
    except ModuleNotFoundError:
        torchdiffeq = require("torchdiffeq", "odeint")
    check_tensor_vector(u0, _OP)
    if "event_fn" in options:
        raise TypeError(f"{_OP}: for events, pass flat_rhs(fun, axis) to torchdiffeq.odeint_event")
    axis, backend, start = u0._axis, u0._backend, u0._data
    place, batch = place_of(start, backend), tuple(start.shape[:-1])
    t = _as_times(t, start)
    if t.ndim != 1 or not len(t):
        raise ValueError(f"{_OP}: t must be a row of times, got shape {tuple(t.shape)}")
    ends, reads_time = t.detach()[[0, -1]].tolist(), not ignores_first_argument(fun)
    rounding = torch.finfo(start.dtype).eps * abs(ends[0])
    if reads_time and rounding > max(_default_rtol(u0), 1e-3) * abs(ends[1] - ends[0]) > 0:
        raise ValueError(
            f"{_OP}: the function gets the time as {start.dtype}, which cannot resolve the span "
            f"from {ends[0]:.12g} to {ends[1]:.12g}; count the times from its start"
        )
    extra = []
    if params is not None:
        check_tensor_vector(params, _OP)
        # One tensor for the whole solve: the adjoint differentiates with respect to this object.
        extra.append(wrap(params._data, params._axis, backend, type(params)))

    def rhs(t: Tensor, y: Tensor) -> Tensor:
        reader = None if y.requires_grad or torch.compiler.is_compiling() else _SameLeaves(backend)
        u = wrap(y, axis, backend, reader=reader)
        t = within(t, ends) if reads_time else t
        result: Tensor = flatten_like(fun(t, u, *extra), axis, place, batch, _OP)
        return result

    _forward_callbacks(fun, rhs, lambda y: wrap(y, axis, backend))
    for name in ("atol", "rtol", "adjoint_atol", "adjoint_rtol"):
        if isinstance(options.get(name), Container | dict):
            raise TypeError(f"{_OP}: {name} is one number; the error is measured leaf by leaf")
    options = {name: value for name, value in options.items() if value is not None}
    method = options.get("method")
    options["options"] = {"norm": leaf_norm(axis, start.device), **options.get("options", {})}
    check_options(method, options["options"], [n for n in ("rtol", "atol") if n in options])
    follows = is_adaptive(method) and "atol" not in options
    if adjoint:
        _prepare_adjoint(options, fun, rhs, [u0, *extra], ends, reads_time)
    if is_adaptive(method):
        options.setdefault("rtol", _default_rtol(u0))
        _prepare_steps(options, rhs, u0, ends, reads_time)
        if torch.is_grad_enabled() and not adjoint:
            rest, norm = AtRest(rhs, ends), options["options"]["norm"]
            _also_call(rhs, "callback_step", rest)
            options["options"]["norm"] = lambda error: rest.excess(norm(error))
    if adjoint:
        if torch.is_grad_enabled():
            _check_reach(rhs, t[0].to(start.real.dtype), start, options["adjoint_params"])
        field = _counting_once(rhs, options["adjoint_params"])
        states = torchdiffeq.odeint_adjoint(field, start, t, **options)
        _refuse_second_derivatives(states, (start, t, *options["adjoint_params"]))
    else:
        states = torchdiffeq.odeint(rhs, start, t, **options)
    if follows and ends[1] > ends[0]:
        _refuse_crossed_zero(rhs, t, states, axis)
    trajectory: _V = wrap(states, axis, backend)
    return trajectory


@torch.no_grad()
def _refuse_crossed_zero(rhs: Any, t: Tensor, states: Tensor, axis: Axis) -> None:
    if states.is_complex():
        return
    first, last = states[0].detach().reshape(-1), states[-1].detach().reshape(-1)
    fallen = ((first > 0) & (last < -1e-3 * first)).nonzero()[:3, 0].tolist()

    def rates(k: int, y: Tensor) -> Any:
        return rhs(t[k].to(y), y.reshape(states[0].shape)).reshape(-1)

    if (i := poles.crossed_zero(fallen, first, last, rates)) is not None:
        raise RuntimeError(f"{_OP}: {poles.MESSAGE.format(label_at(axis, i % axis.size))}")


def _as_times(t: Any, like: Tensor) -> Any:
    t = t._data if isinstance(t, Container) else t
    if isinstance(t, Tensor):
        return t
    dtype = torch.float32 if like.is_mps else torch.float64
    if isinstance(t, Sequence) and any(isinstance(time, Tensor) for time in t):
        # `torch.tensor` would take their values, and leave their graph behind.
        times = [torch.as_tensor(time, dtype=dtype, device=like.device) for time in t]
        return torch.stack([time.reshape(()) for time in times])
    return torch.tensor(t, dtype=dtype, device=like.device)


class _SameLeaves:
    """Reads a state so that ``u.z.requires_grad_()`` lasts until the function returns."""

    def __init__(self, slicer: Reader) -> None:
        self.slicer = slicer
        self.leaves: dict[tuple[int, Shape], Tensor] = {}

    def leaf(self, data: Tensor, start: int, stop: int, shape: Shape) -> Tensor:
        kept = self.leaves.get((start, shape))
        if kept is None or not kept.requires_grad:
            kept = self.leaves[start, shape] = self.slicer.leaf(data, start, stop, shape)
        return kept


def _forward_callbacks(fun: Any, rhs: Any, named: Callable[[Tensor], Any]) -> None:
    """Hand torchdiffeq the callbacks that it looks for. The adjoint's state has no names."""
    for name in ("callback_step", "callback_accept_step", "callback_reject_step"):
        if (callback := getattr(fun, name, None)) is not None:
            setattr(rhs, name, lambda t, y, dt, callback=callback: callback(t, named(y), dt))
        if (callback := getattr(fun, f"{name}_adjoint", None)) is not None:
            setattr(rhs, f"{name}_adjoint", callback)


def _also_call(rhs: Any, name: str, ours: Callable[..., object]) -> None:
    theirs = getattr(rhs, name, lambda *step: None)
    setattr(rhs, name, lambda *step: (ours(*step), theirs(*step)))


def _prepare_steps(
    options: dict[str, Any], rhs: Any, u0: Container, ends: list[float], reads_time: bool
) -> None:
    """Put the defaults of an adaptive method into the options."""
    norm = options["options"]["norm"]
    options["options"] = bounded(options["options"], ends, reads_time)
    if options.get("method") is None:
        _also_call(rhs, "callback_step", Patience(ends))
    if "atol" not in options:
        sizes = Following([u0._axis], options["rtol"], ends, 1)
        _also_call(rhs, "callback_step", lambda t, y, dt: sizes.begin(t, [y], dt))
        options.update(rtol=0, atol=1)
        options["options"]["norm"] = lambda error: norm(*sizes.scaled([error]))


def _prepare_adjoint(
    options: dict[str, Any],
    fun: Any,
    rhs: Any,
    vectors: list[Any],
    ends: list[float],
    reads_time: bool,
) -> None:
    """`vectors` are the start and any parameters. The options are still the user's."""
    u0, *extra = vectors
    tensors = [params._data for params in extra]
    tensors += fun.parameters() if isinstance(fun, nn.Module) else ()
    tensors += [getattr(p, "_data", p) for p in options.get("adjoint_params") or ()]
    tensors += [p for flat in tensors for p in bound_parameters(flat)]
    options["adjoint_params"] = tuple({id(p): p for p in tensors if p.requires_grad}.values())

    state_norm = options["options"]["norm"]
    norms = {id(p._data): leaf_norm(p._axis, p._data.device) for p in extra}
    parameter_norms = [norms.get(id(p), rms) for p in options["adjoint_params"]]

    def norm(parts: Sequence[Tensor]) -> Tensor:
        time, state, costate, *gradients = parts
        each = [f(gradient) for f, gradient in zip(parameter_norms, gradients, strict=True)]
        return max(time.abs(), state_norm(state), state_norm(costate), *each)

    method = options.get("adjoint_method", options.get("method"))
    is_same = method == options.get("method")
    inherited = {k: v for k, v in options["options"].items() if k != "norm" and is_same}
    own = options["adjoint_options"] = {"norm": norm, **options.get("adjoint_options", inherited)}
    check_options(method, own, [name for name in options if name.endswith(("_rtol", "_atol"))])
    if not is_adaptive(method):
        return
    chosen = own["norm"]
    if chosen == "seminorm":

        def chosen(parts: Sequence[Tensor]) -> Tensor:
            return max(parts[0].abs(), state_norm(parts[1]), state_norm(parts[2]))

    own = options["adjoint_options"] = bounded(own, ends[::-1], reads_time)
    rtol = options.setdefault("adjoint_rtol", options.get("rtol", _default_rtol(u0)))
    if "adjoint_atol" in options or "atol" in options:
        options.setdefault("adjoint_atol", options.get("atol"))
        return
    # The gradient by the time goes last, to be pooled with the others.
    sizes = Following([u0._axis] * 2 + [None] * (len(parameter_norms) + 1), rtol, ends, 2)

    def following(parts: Sequence[Tensor]) -> Tensor:
        *rest, time = sizes.scaled([*parts[1:], parts[0]])
        norm: Tensor = chosen((time, *rest))
        return norm

    _also_call(rhs, "callback_step_adjoint", lambda t, y, dt: sizes.begin(t, [*y[1:], y[0]], dt))
    options.update(adjoint_rtol=0, adjoint_atol=1)
    own["norm"] = following


def _default_rtol(u0: Container) -> float:
    dtype = u0._data.dtype
    return default_rtol(torch.finfo(dtype).eps)


def _check_reach(
    rhs: Callable[[Tensor, Tensor], Tensor], t: Tensor, y: Tensor, known: Sequence[Tensor]
) -> None:
    """Refuse a right-hand side with trainable inputs to which the adjoint would give nothing."""

    def unknown() -> list[Tensor]:
        return list(leaves_behind([rhs(t.detach(), y.detach())], stop=known))

    # A flow makes leaves of its own to find its divergence. Those are new on each call.
    first = {id(leaf): leaf for leaf in unknown()}
    for leaf in unknown() if first else ():
        if id(leaf) in first:
            raise ValueError(
                f"{_OP}: the function uses a tensor of shape {tuple(leaf.shape)} that requires "
                "grad, and the adjoint would skip it; pass it in params or adjoint_params"
            )


def _counting_once(rhs: Callable[..., Tensor], known: Sequence[Tensor]) -> Callable[..., Tensor]:
    """Make the adjoint's own passes stop at each known tensor, which may derive from another.

    Autograd carries its gradient on to that other one afterwards, so it would arrive there twice.
    """
    derived = [(p.grad_fn, p.output_nr) for p in known if p.grad_fn is not None]
    if not derived or len(known) == 1:
        return rhs
    latest = [-1]  # the adjoint's own pass

    @wraps(rhs)  # for its callbacks
    def field(t: Tensor, y: Tensor) -> Tensor:
        result = rhs(t, y)
        if result.requires_grad:
            result.register_hook(lambda _: latest.__setitem__(0, private.current_backward()))
        return result

    def stop(output: int, gradients: tuple[Any, ...]) -> Any:
        if private.current_backward() != latest[0]:
            return None
        return (*gradients[:output], None, *gradients[output + 1 :])

    for node, output in derived:
        weakref.finalize(field, node.register_prehook(partial(stop, output)).remove)
    return field


def _refuse_second_derivatives(states: Tensor, inputs: Sequence[Tensor]) -> None:
    """The adjoint records no graph of its own work, so its gradients would count as constants."""

    def mark(gradients: tuple[Any, ...], incoming: tuple[Any, ...]) -> Any:
        if not torch.is_grad_enabled():  # it is on only with create_graph=True
            return None
        sources = (*inputs, *incoming)
        return tuple(g if g is None else first_order(g, *sources, why=_ONCE) for g in gradients)

    if states.grad_fn is not None:
        states.grad_fn.register_hook(mark)
