"""One style for every figure. Matplotlib's global settings are left alone."""

import dataclasses
import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import InputError
from .tables import text

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which colour-blind readers can tell apart; dashes serve in grey print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_DASHES = ("-", "--", "-.", ":")
_MAX_ENTRIES = 6
_MAX_NAMES_INSIDE = 4  # a longer legend would cover the lines


@dataclasses.dataclass(frozen=True)
class Curve:
    """Values along a panel's x axis. Further axes give one line per entry."""

    name: str
    values: Any
    spread: Any = None
    """Half the width of a band around the values."""
    faint: bool = False
    """Draw every entry as a thin line of one colour, as for sample paths."""
    stems: bool = False
    """Draw a stem at each point instead of a line, as for probabilities."""
    top: Any = None
    """Fill from the values up to these and draw no line, as in a fan chart."""
    observed: Any = None
    """Data to draw as dots in the line's colour."""


@dataclasses.dataclass(frozen=True)
class Panel:
    x_label: str
    x: Any
    """None for a bar chart, in which each curve is one number."""
    curves: Sequence[Curve]


def label(name: str) -> str:
    """A name as an axis label, in which a dollar sign is only text."""
    return name.replace("$", r"\$")


def draw(panels: Mapping[str, Panel], ax: "Axes | None") -> "Axes":
    """Draw each panel under its y label, on `ax` or on a new figure."""
    if not panels or (ax is not None and len(panels) > 1):
        raise InputError(f"Name one output to draw on one axes, not {len(panels)}.")
    grid = [ax] if ax is not None else _new_axes(len(panels))
    legends = set()
    for axes, (y_label, panel) in zip(grid, panels.items(), strict=True):
        _draw_panel(axes, panel)
        axes.set(xlabel=panel.x_label, ylabel=y_label)
        names = tuple(axes.get_legend_handles_labels()[1])
        if names and names not in legends:
            beside: Any = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
            crowded = len(names) > _MAX_NAMES_INSIDE or any(c.top is not None for c in panel.curves)
            axes.legend(frameon=False, **(beside if crowded else {}))
            legends.add(names)
    return grid[0]


def plot(swept: "xarray.DataArray | xarray.Dataset", ax: "Axes | None" = None) -> "Axes":
    """Draw what `jl.sweep` gave: a line, a few lines, or a heat map over two parameters.

    A Dataset over one parameter gets a line for each output. Values that are spaced by a constant
    ratio get a log scale.
    """
    import xarray

    if isinstance(swept, xarray.Dataset):
        swept = swept.to_dataarray("output", name=" and ".join(map(str, swept)))
    if not isinstance(swept, xarray.DataArray):
        raise InputError("jl.plot draws a sweep. Other results have their own method plot().")
    values = swept.squeeze() if swept.ndim > 2 else swept
    if values.ndim not in (1, 2):
        raise InputError(
            f"jl.plot can show one or two axes, not {dict(values.sizes)}. Pick an output by name, "
            "and a value of the other parameters with .sel()."
        )
    name = label(str(values.name or "value"))

    def is_listed(axis: Hashable) -> int:
        """Words, and after them short axes, go in the legend."""
        return 2 * (values[axis].dtype.kind not in "fiu") + (values.sizes[axis] <= _MAX_ENTRIES)

    values = values.transpose(*sorted(values.dims, key=is_listed))
    first, *others = map(str, values.dims)
    x = values[first].values
    if others and not is_listed(others[0]):
        ax, y = ax or _new_axes(1)[0], values[others[0]].values
        ax.set(xlabel=label(first), ylabel=label(others[0]), xscale=_scale(x), yscale=_scale(y))
        (x_edges, columns), (y_edges, rows) = _cells(x), _cells(y)
        cells = values.values[np.ix_(columns, rows)].T
        mesh = ax.pcolormesh(x_edges, y_edges, cells, cmap="viridis", rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label=name)
        return ax
    curves = [Curve("", values)]
    if others:
        labels = values[others[0]].values.tolist()
        names = (at if isinstance(at, str) else f"{others[0]} = {text(at)}" for at in labels)
        curves = list(map(Curve, names, values.values.T))
    ax = draw({name: Panel(label(first), x, curves)}, ax)
    if _scale(x) == "log":
        ax.set_xscale("log")
    return ax


def _scale(x: np.ndarray) -> str:
    if x.dtype.kind not in "fi" or len(x) < 3 or not ((x > 0) & (x < np.inf)).all():
        return "linear"
    steps = np.diff(np.log(x))
    return "log" if np.allclose(steps, steps[0]) and x.max() > 10 * x.min() else "linear"


def _cells(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges of a heat map's cells, and the place of each cell's value; infinities have none."""
    order = np.argsort(x)
    order, logged = order[np.isfinite(x[order])], _scale(x) == "log"
    centres = np.pad(np.log(x[order]) if logged else x[order], 1, "reflect", reflect_type="odd")
    edges = (centres[1:] + centres[:-1]) / 2
    return np.exp(edges) if logged else edges, order


def _new_axes(count: int) -> "list[Axes]":
    from matplotlib import pyplot

    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    size = (3.6 * columns, 2.8 * rows) if count > 1 else (5.4, 3.6)
    figure = pyplot.figure(figsize=size, layout="constrained")
    grid = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
    return grid


def _draw_panel(axes: "Axes", panel: Panel) -> None:
    from matplotlib.ticker import MaxNLocator

    if panel.x is None:
        names, heights = zip(*((label(c.name), float(c.values)) for c in panel.curves), strict=True)
        axes.bar_label(axes.bar(names, heights, width=0.6, color=_COLOURS), fmt="%.4g")
        axes.margins(y=0.1)
        return
    x = np.asarray(panel.x)
    styles = zip(itertools.cycle(_COLOURS), itertools.cycle(_DASHES))
    marker = "o" if len(x) <= 12 and all(c.observed is None for c in panel.curves) else None
    for place, (curve, symbol) in enumerate(zip(panel.curves, itertools.cycle("os^v"))):
        lines = np.asarray(curve.values, float).reshape(len(x), -1)
        if curve.faint:
            axes.plot(x, lines, color="0.55", linewidth=0.5, alpha=0.6, marker=marker, markersize=2)
            continue
        if curve.top is not None:
            tops = np.reshape(curve.top, lines.shape)
            shade = 0.15 + 0.1 * sum(other.top is not None for other in panel.curves[:place])
            options: Any = {"color": _COLOURS[0], "alpha": min(shade, 0.5), "linewidth": 0}
            axes.fill_between(x, lines[:, 0], tops[:, 0], label=curve.name, **options)
            continue
        for entry, line in enumerate(lines.T[:_MAX_ENTRIES]):
            colour, dashes = next(styles)
            name = label(curve.name if lines.shape[1] == 1 else f"{curve.name} [{entry}]")
            if curve.stems:
                seen = line > 1e-4
                axes.vlines(x[seen], 0, line[seen], color=colour, linestyle=dashes, linewidth=1)
                axes.plot(x[seen], line[seen], symbol, color=colour, fillstyle="none", label=name)
                continue
            axes.plot(x, line, color=colour, linestyle=dashes, marker=marker, label=name)
            if curve.observed is not None:
                axes.plot(x, curve.observed, ".", color=colour, markersize=4, alpha=0.7)
            if curve.spread is not None:
                half = np.reshape(curve.spread, lines.shape)[:, entry]
                axes.fill_between(x, line - half, line + half, color=colour, alpha=0.2, linewidth=0)
    if x.dtype.kind == "i":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 2.5, 5, 10]))
