"""Generic charts: multipliers against slacks, values, a solution path, a heat map."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from dualbench.rendering.plots.figures import BLUE, COLOURS, MAX_VECTOR_MARKERS, HeadlessFigure
from dualbench.solvers.records import Array

_MAX_SERIES = 9
_MAX_CURVES = 30
_MAX_TICKS = 25
_MAX_POINTS = 50_000


def draw_slackness(families: Mapping[str, tuple[Array, Array]]) -> HeadlessFigure:
    """Plot `families`, which maps each name to its slacks and its multipliers."""
    figure, (axes,) = HeadlessFigure.create_panels("Complementary slackness: every point lies on an axis")
    if len(families) > _MAX_SERIES:
        slacks, multipliers = (np.concatenate(part) for part in zip(*families.values(), strict=True))
        families = {"constraints": (slacks, multipliers)}
    for (name, (x, y)), colour, marker in zip(families.items(), cycle(COLOURS), cycle("os^Dv"), strict=False):
        step, is_dense = len(x) // _MAX_POINTS + 1, len(x) > MAX_VECTOR_MARKERS
        x, y = x[::step], y[::step]
        axes.scatter(x, y, color=colour, marker=marker, alpha=0.6, label=name, rasterized=is_dense)
    axes.axhline(0, color="black", linewidth=0.6, zorder=0)
    axes.axvline(0, color="black", linewidth=0.6, zorder=0)
    axes.set(xlabel="slack", ylabel="multiplier")
    return figure.add_legend()


def draw_values(title: str, arrays: Mapping[str, Array]) -> HeadlessFigure:
    """Plot the entries of `arrays` consecutively."""
    figure, (axes,) = HeadlessFigure.create_panels(title)
    start = 1
    for k, ((name, array), colour) in enumerate(zip(arrays.items(), cycle(COLOURS), strict=False)):
        x, style = start + np.arange(array.size), ".-" if array.size > 100 else "o"
        label, is_dense = name if k < _MAX_SERIES else None, array.size > MAX_VECTOR_MARKERS
        axes.plot(x, array.ravel(), style, color=colour, label=label, rasterized=is_dense)
        start += array.size
    axes.axhline(0, color="black", linewidth=0.6, zorder=0)
    axes.set(xlabel="entry", ylabel="value")
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return figure.add_legend()


def draw_path(
    name: str, values: Array, objectives: Array, paths: Mapping[str, Array], active: Mapping[str, Array]
) -> HeadlessFigure:
    """`paths` and `active` have an entry per value. `active` has the active fraction of each family."""
    title = f"The solution along {name}"
    figure, (top, middle, *bottom) = HeadlessFigure.create_panels(title, 2 + bool(active), height=7.5)
    top.plot(values, objectives, ".-", color="black")
    for (label, path), colour in zip(list(paths.items())[:_MAX_SERIES], cycle(COLOURS), strict=False):
        for line in middle.plot(values, path[:, :_MAX_CURVES], color=colour, linewidth=1)[:1]:
            line.set_label(label)
    top.set_ylabel("optimal value")
    middle.set_ylabel("variables")
    is_logarithmic = values.min() > 0 and values.max() >= 50 * values.min()
    for axes in bottom:
        order = np.argsort(values)
        fractions = np.array(list(active.values()))[:, order]
        colormap = LinearSegmentedColormap.from_list("fraction", ["white", BLUE])
        edges = _compute_cell_edges(np.log(values[order]) if is_logarithmic else values[order])
        edges = np.exp(edges) if is_logarithmic else edges
        axes.pcolormesh(edges, np.arange(len(active) + 1), fractions, cmap=colormap, vmin=0, vmax=1)
        ticks = list(active)[: _MAX_TICKS * (len(active) <= _MAX_TICKS)]
        axes.set_yticks(np.arange(len(ticks)) + 0.5, ticks, fontsize=7)
        axes.set(ylabel="active", ylim=(len(active), 0))
    figure.axes[-1].set(xlabel=name, xscale="log" if is_logarithmic else "linear")
    return figure.add_legend()


def _compute_cell_edges(centres: Array) -> Array:
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    return np.concatenate([centres[:1], (centres[1:] + centres[:-1]) / 2, centres[-1:]])


def draw_heat_map(
    title: str, scores: Array, rows: tuple[str, Sequence[str]], columns: tuple[str, Sequence[str]]
) -> HeadlessFigure:
    """Plot `scores`. `rows` and `columns` each have an axis label and the tick labels."""
    figure, (axes,) = HeadlessFigure.create_panels(title)
    image = axes.imshow(scores, "viridis", origin="lower", aspect="auto")
    figure.colorbar(image)
    for (row, column), score in np.ndenumerate(scores) if scores.size <= 100 else ():
        colour = "black" if np.isnan(score) or np.asarray(image.norm(score)) > 0.55 else "white"
        axes.text(column, row, f"{score:.3g}", ha="center", va="center", color=colour, fontsize=9)
    axes.set_yticks(range(len(rows[1])), rows[1])
    axes.set_xticks(range(len(columns[1])), columns[1])
    axes.set(ylabel=rows[0], xlabel=columns[0])
    return figure
