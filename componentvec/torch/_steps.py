"""What `odeint` tells torchdiffeq about its steps: their error, their length and where they end."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._axis.layout import Axis, leaf_shapes
from .._ode.times import longest_step
from .._ode.tolerances import FLOOR, atol_share, leaves_of

_ADAPTIVE = (None, "dopri8", "dopri5", "bosh3", "fehlberg2", "adaptive_heun")
_FIXED = ("euler", "midpoint", "heun2", "heun3", "rk4")
_ADAPTIVE_OPTIONS = frozenset(
    """norm min_step max_step first_step step_t jump_t safety ifactor dfactor max_num_steps
    dtype""".split()
)
_FIXED_OPTIONS = frozenset("norm step_size grid_constructor interp perturb".split())
#: A leaf that is all zero has no size. The step in which it first moves may take this share of
#: `rtol` times the span, which is too short for its error to matter.
_ONSET = 0.01
#: With no `method`, a solve is judged after this many steps, and at each doubling. It ends if it
#: has so many left that they would take minutes.
_FIRST_LOOK, _ENDLESS = 2000, 200_000
#: A value that has changed by this share of itself has an error of its own to control the steps.
_MOVED = 1e-3
#: A step of this length over a rate follows that rate to about 1e-7.
_RESOLVED = 0.25


def is_adaptive(method: Any) -> bool:
    return method in _ADAPTIVE


def check_options(method: Any, options: dict[str, Any], tolerances: Sequence[str]) -> None:
    """Refuse what the method would ignore."""
    if is_adaptive(method):
        ignored = sorted(options.keys() - _ADAPTIVE_OPTIONS)
    else:
        ignored = (
            [*tolerances, *sorted(options.keys() - _FIXED_OPTIONS)] if method in _FIXED else []
        )
    if ignored:
        raise ValueError(f"odeint: the method {method or 'dopri5'!r} has no option {ignored[0]}")


def bounded(options: dict[str, Any], ends: list[float], reads_time: bool) -> dict[str, Any]:
    """Add that the last step lands on the last time, and that none passes over an input."""
    options = ({"max_step": longest_step(*ends)} if reads_time else {}) | options
    stops, jumps = (
        torch.as_tensor(() if options.get(name) is None else options[name], dtype=torch.float64)
        for name in ("step_t", "jump_t")
    )
    if not ((stops == ends[1]).any() or (jumps == ends[1]).any()):
        options["step_t"] = torch.cat([stops, stops.new_tensor(ends[1:])])
    return options


def within(t: Tensor, ends: list[float]) -> Tensor:
    """The trial for the first step may still look past the span. The gradient is kept."""
    return t.detach().clamp(min(ends), max(ends)) + (t - t.detach())


class Patience:
    """A `callback_step` that ends a solve which would crawl."""

    def __init__(self, ends: list[float]) -> None:
        self.then, self.last, self.steps, self.next_look = *ends, 0, _FIRST_LOOK

    def __call__(self, t: Tensor, y: Any, dt: Tensor) -> None:
        self.steps += 1
        if self.steps < self.next_look:
            return
        now, late = float(t.detach()), max(self.steps // 2, _FIRST_LOOK)
        if late * abs(self.last - now) > _ENDLESS * abs(now - self.then):
            raise RuntimeError(
                f"odeint: at t = {now:g}, more than {_ENDLESS:,} steps are left. If the problem is "
                "stiff, use componentvec.solve_ivp, which has method='BDF'. If a leaf holds only "
                "rounding errors, give an atol. To wait for it, pass method='dopri5'"
            )
        self.then, self.next_look = now, 2 * self.steps


class AtRest:
    """Keeps the steps short beside the rates of values that have not yet moved.

    Those have no error, so nothing else would. Yet a gradient is a small push to them, which long
    steps blow up. It is a `callback_step`, and `excess` is one more error for the norm.
    """

    def __init__(self, rhs: Callable[[Tensor, Tensor], Tensor], ends: list[float]) -> None:
        self.rhs, self.span = rhs, abs(ends[1] - ends[0])
        self.start: Tensor | None = None
        self.resting: Tensor | None = None
        self.steps, self.rate, self.dt = 0, 0.0, 0.0

    def __call__(self, t: Tensor, y: Tensor, dt: Tensor) -> None:
        t, self.steps = t.detach().to(y.real.dtype), self.steps + 1
        if self.start is None:
            self.start, slopes = y.detach(), self.rhs(t, y)
            if slopes.requires_grad or y.requires_grad:
                self.resting = slopes.detach().abs() * self.span <= _MOVED * self.start.abs()
        if self.resting is None:
            return
        self.dt = abs(float(dt.detach()))
        if self.steps.bit_count() == 1:  # the rate is found anew at each doubling
            self.resting &= (y.detach() - self.start).abs() <= _MOVED * self.start.abs()
            self.rate = self._fastest_rate(t, y.detach(), self.resting) if self.resting.any() else 0
            self.resting = self.resting if self.rate else None

    def excess(self, error: Tensor) -> Tensor:
        return error.clamp(min=min(self.dt * self.rate / _RESOLVED, 1e3) ** 5)

    @torch.no_grad()
    def _fastest_rate(self, t: Tensor, y: Tensor, resting: Tensor) -> float:
        """Estimate the largest eigenvalue of their Jacobian by the power method."""
        sizes = y.abs()
        units = torch.where(sizes > 0, sizes, torch.where(sizes > 0, sizes, 1).min())
        units = units * torch.finfo(y.dtype).eps ** 0.5
        move = torch.arange(1, y.numel() + 1, device=y.device).cos().reshape(y.shape) * resting
        here, growths = self.rhs(t, y), []
        for _ in range(6):
            move = ((self.rhs(t, y + move * units) - here) / units * resting).nan_to_num(0, 0, 0)
            if not (growth := float(move.abs().max())):
                return 0
            move = move / growth
            growths.append(growth)
        return math.prod(growth**0.25 for growth in growths[2:])


class Following:
    """Tolerances that follow the size of each value, for a state of one or more parts.

    torchdiffeq gets ``rtol=0, atol=1``, so that its norm sees the errors themselves, and `scaled`
    divides them. The parts from `pooled` on are gradients. Some of those are zero but for rounding,
    so none counts as smaller than the rounding of the largest.
    """

    def __init__(self, axes: list[Axis | None], rtol: Any, ends: list[float], pooled: int) -> None:
        self.axes, self.rtol, self.pooled = axes, rtol, pooled
        self.onset = _ONSET * rtol * abs(ends[1] - ends[0])
        self.values: list[Tensor] = []
        self.dt: Tensor | None = None

    def begin(self, t: Tensor | None, parts: Sequence[Tensor], dt: Tensor | None) -> None:
        """Note the state at the start of a step."""
        values = [_magnitude(part) for part in parts]
        if not self.values:
            self.eps = [torch.finfo(part.dtype).eps for part in parts]
            self.peaks, self.rates = values, [torch.zeros_like(part) for part in values]
            self.leaves = [*map(_leaf_of_each, self.axes, values)]
        self.values, self.dt = values, None if dt is None else dt.detach()
        self.peaks = [*map(torch.maximum, self.peaks, values)]

    def scaled(self, parts: Sequence[Tensor]) -> list[Tensor]:
        errors, dt, self.dt = [_magnitude(part) for part in parts], self.dt, None
        if not self.values:
            self.begin(None, parts, None)
        if dt is None:  # the first step is being chosen, from the state and then its derivatives
            self.rates = [*map(torch.maximum, self.rates, errors)]
        largest = [*map(_largest, self.peaks, self.leaves)]
        if pool := [part.max() for part in largest[self.pooled :] if part.numel()]:
            largest[self.pooled :] = [torch.stack(pool).max()] * len(largest[self.pooled :])
        found = []
        for i, error in enumerate(errors):
            peak, size, eps = self.peaks[i], self.values[i], self.eps[i]
            if dt is not None:  # a value that leaves zero has the size that the step gives it
                size = torch.where(peak > 0, size, self.rates[i] * dt)
            share = float(atol_share(self.rtol, eps))
            floor = min(share, FLOOR * eps)
            atol = torch.maximum(share * peak, floor * largest[i])
            tolerance = self.rtol * size + atol
            unsized = 0 if dt is None else (error > 0) * (dt / self.onset).clamp(max=1e9) ** 2
            found.append(torch.where(tolerance > 0, error / tolerance, unsized))
        return found


def _magnitude(part: Tensor) -> Tensor:
    return part.detach().abs().to(torch.promote_types(part.real.dtype, torch.float32))


def _leaf_of_each(axis: Axis | None, like: Tensor) -> Tensor | None:
    """Number the values by their leaves, unless there is only one."""
    if axis is None or len(sizes := leaves_of(axis)[0]) == 1:
        return None
    return torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)).to(like.device)


def _largest(values: Tensor, leaves: Tensor | None) -> Tensor:
    """Give each value the largest of its leaf, in its own member of a batch."""
    if leaves is None:
        return values.amax(-1, keepdim=True) if values.numel() else values
    index = leaves.expand_as(values)
    return torch.zeros_like(values).scatter_reduce(-1, index, values, "amax").gather(-1, index)


def leaf_norm(axis: Axis, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Return a function that gives the largest root mean square of any leaf."""
    # Scattered sums are not deterministic on a GPU. So leaves of like size, within a factor of two,
    # are gathered into the rows of one matrix, and filled out with a zero from beyond the end.
    classes: dict[int, list[tuple[int, int]]] = {}
    start = 0
    for shape in leaf_shapes(axis):
        if size := math.prod(shape):
            classes.setdefault(size.bit_length(), []).append((start, size))
        start += size
    tables = []
    for members in classes.values():
        starts, sizes = torch.tensor(members, device=device).T
        steps = torch.arange(max([size for _, size in members]), device=device)
        tables.append((torch.where(steps < sizes[:, None], starts[:, None] + steps, -1), sizes))

    def norm(y: Tensor) -> Tensor:
        squares = y.detach().abs().to(torch.promote_types(y.real.dtype, torch.float32)).square()
        padded = nn.functional.pad(squares.reshape(-1, axis.size).mean(0), (0, 1))
        return torch.cat([padded[rows].sum(1) / sizes for rows, sizes in tables]).max().sqrt()

    return norm


def rms(tensor: Tensor) -> Tensor:
    return tensor.abs().square().mean().sqrt()
