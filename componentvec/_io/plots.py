"""`plot`: solutions and profiles as lines, and matrices as heat maps."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any
from weakref import WeakSet

import numpy as np

from .._axis.choosing import choose, everything
from .._axis.layout import Axis
from .._axis.regions import label_at, leaves
from .._backends.base import on_host
from .._containers.matrix import ComponentMatrix
from .._extras import require
from .._public import public
from .frames import trajectory

_LEGEND = 12  # entries, at most
_LINES = 2000  # more than this many take minutes to draw, and show nothing
_PANELS = 36
_TICKS = 24

_named_lines: WeakSet[Any] = WeakSet()


@public
def plot(x: Any, paths: str | Iterable[str] | None = None, *, ax: Any = None) -> Any:
    """Draw a solution, a batch, a matrix or a profile with Matplotlib.

    Parameters
    ----------
    x : solution, ensemble, ComponentVector, ComponentMatrix or profile
        A solution is drawn against time, and a batch against its index. An ensemble has a faint
        line for each member, or for an even sample if that makes over 2,000 lines. A matrix is a
        heat map. A profile has a panel for each value.
    paths : str or list of str, optional
        The paths, columns, labels or patterns to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. A profile needs as many axes as it has panels.

    Returns
    -------
    matplotlib.axes.Axes
        For a profile of several values, an array of them.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> sol = cv.solve_ivp(lambda t, u: -u, (0, 1), {"a": 1, "b": 2})
    >>> cv.plot(sol, "a").get_xlabel()
    't'
    >>> plt.close()
    """
    pyplot = require("matplotlib.pyplot", "plot")
    if hasattr(type(x), "_table"):
        return _profile(x, paths, ax, pyplot)
    draw = _heat_map(x, paths) if isinstance(x, ComponentMatrix) else _lines(x, paths)
    if ax is None:
        _, ax = pyplot.subplots(layout="constrained")
    draw(ax)
    return ax


def _lines(x: Any, paths: str | Iterable[str] | None) -> Any:
    times, vector = trajectory(x, "plot")
    axis, values = vector._axis, _real(on_host(vector._data, vector._backend))
    if values.ndim != 2 and times is None:
        raise ValueError(f"plot: expected one batch dimension, got data of shape {values.shape}")
    members = values.reshape(math.prod(values.shape[:-2]), *values.shape[-2:])
    chosen = axis._names if paths is None else [paths] if isinstance(paths, str) else paths
    parts = [part for key in chosen for part in choose(everything(axis), key, "plot")]
    series = {part.path: part.region.positions().ravel() for part in parts}
    count = sum(map(len, series.values()))
    if count > _LINES:
        raise ValueError(
            f"plot: that is {count:,} lines, and the limit is {_LINES:,}; choose paths"
        )
    if count <= _LEGEND:  # otherwise each path has one colour and one entry
        series = {label_at(axis, int(i)): np.array([i]) for at in series.values() for i in at}
    total = len(members)
    across = np.broadcast_to(np.arange(len(values)) if times is None else times, members.shape[:2])
    if total * count > _LINES:
        shown = np.linspace(0, total - 1, _LINES // count).round().astype(int)
        members, across = members[shown], across[shown]
    faint = {"alpha": min(1, 2 / math.sqrt(len(members)))} if len(members) > 1 else {}

    def draw(ax: Any) -> None:
        for name, positions in series.items():
            if len(positions) and total:
                lines, at = np.hstack(members[..., positions]), across.repeat(len(positions), 0).T
                style: dict[str, Any] = faint | ({"linewidth": 0.7} if lines.shape[1] > 1 else {})
                # Times of their own are samples, of which a member may have only one.
                style |= {"marker": "."} if times is not None and times.ndim == 2 else {}
                (line,) = ax.plot(at[:, 0], lines[:, 0], label=name, **style)
                ax.plot(at[:, 1:], lines[:, 1:], color=line.get_color(), **style)
                _named_lines.add(line)
        ax.set_xlabel("index" if times is None else "t")
        if len(members) < total:
            ax.set_title(f"{len(members):,} of {total:,} members")
        _legend(ax)

    return draw


def _legend(ax: Any) -> None:
    """Show names as they are. Matplotlib would drop "_a", and typeset "$a$"."""
    others = [line for line in ax.get_legend_handles_labels()[0] if line not in _named_lines]
    ours = [line for line in ax.lines if line in _named_lines]
    shown, more = [*others, *ours[:_LEGEND]], len(ours) - _LEGEND
    legend = ax.legend(shown, ["-"] * len(shown), title=f"{more} more" if more > 0 else None)
    for text, line in zip(legend.get_texts(), shown, strict=True):
        text.set(text=line.get_label(), parse_math=line in others)
    for handle in legend.legend_handles[len(others) :]:
        handle.set_alpha(1)


def _profile(found: Any, paths: str | Iterable[str] | None, axes: Any, pyplot: Any) -> Any:
    axis, columns = found.x._axis, found._columns()
    keys = [paths] if isinstance(paths, str) else paths
    wanted = found._curves if keys is None else [i for key in keys for i in axis.indices(key)]
    shown = [int(i) for i in wanted if i in found._curves]
    if not 0 < len(shown) <= _PANELS:
        raise ValueError(f"plot: choose from 1 to {_PANELS} profiled values, got {len(shown)}")
    if axes is None:
        across = min(len(shown), 3)
        down = -(-len(shown) // across)
        figure = pyplot.figure(figsize=(3 * across + 0.5, 2.6 * down), layout="constrained")
        panels = [figure.add_subplot(down, across, k + 1) for k in range(len(shown))]
        axes = panels[0] if len(panels) == 1 else np.array(panels)
    if np.size(axes) != len(shown):
        raise ValueError(f"plot: {len(shown)} profiles need as many axes, got {np.size(axes)}")
    for i, ax in zip(shown, np.ravel(axes), strict=True):
        values, rises = found._curves[i].T
        ax.plot(values, rises, ".-")
        ax.axhline(found._threshold, color="0.4", linestyle="--", linewidth=0.8)
        for end in (columns["lower"][i], columns["upper"][i]):
            if values[0] <= end <= values[-1]:
                ax.axvline(end, color="0.4", linestyle=":", linewidth=0.8)
        if values[0] > 0 and values[-1] > 100 * values[0]:
            ax.set_xscale("log")
        ax.set_xlabel(label_at(axis, i), parse_math=False)
        ax.set(ylabel="rise in chi-squared", ylim=(min(rises.min(), 0), 1.5 * found._threshold))
    return axes


def _heat_map(matrix: ComponentMatrix, paths: Any) -> Any:
    if paths is not None or matrix.ndim != 2:
        raise ValueError("plot: expected one whole matrix; index it first, as in J['a', :]")
    values = _real(on_host(matrix._data, matrix._backend)).astype(float)
    limit = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1.0

    def draw(ax: Any) -> None:
        image = ax.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
        ax.set_facecolor("0.8")  # shows through where a value is NaN
        ax.figure.colorbar(image, ax=ax)
        for axis, ticks, rule, style in (
            (matrix.rows, ax.set_yticks, ax.axhline, {}),
            (matrix.cols, ax.set_xticks, ax.axvline, {"rotation": 45, "ha": "right"}),
        ):
            if axis is None:
                continue
            blocks = _blocks(axis)
            named = blocks[:: -(-len(blocks) // _TICKS) or 1]
            centres = [(start + stop - 1) / 2 for _, start, stop in named]
            ticks(centres, [name for name, _, _ in named], parse_math=False, **style)
            for _, start, _ in blocks[1:] if len(blocks) <= _TICKS else ():
                rule(start - 0.5, color="0.3", linewidth=0.6)

    return draw


def _blocks(axis: Axis) -> list[tuple[str, int, int]]:
    """Return the leaves if there are few, and otherwise the top-level components."""
    if axis._count <= _TICKS:
        spans = [(path, start, start + int(np.prod(shape))) for path, start, shape in leaves(axis)]
    else:
        spans = [(name, start, stop) for name, (start, stop, _) in axis._entries.items()]
    return [(name, start, stop) for name, start, stop in spans if stop > start]


def _real(values: Any) -> Any:
    if np.iscomplexobj(values):
        raise TypeError("plot: the values are complex; plot their abs() or their real part")
    return values
