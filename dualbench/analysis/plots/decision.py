"""Plots of a fitted function with its training points: a boundary in 2-D, or a tube in 1-D."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from dualbench.analysis.svm_model import ModelKind, SvmModel
from dualbench.lowering.values import to_dense
from dualbench.rendering.numbers import format_number
from dualbench.rendering.plots.figures import BLUE, GREY, MAX_VECTOR_MARKERS, ORANGE, RED, HeadlessFigure
from dualbench.solvers.records import Array

_GRID_SIZE = 220
_MAX_SLACK_LABELS = 15
_FEATURE_COUNTS = {ModelKind.CLASSIFIER: 2, ModelKind.ONE_CLASS: 2, ModelKind.REGRESSOR: 1}


def draw_svm_model(model: SvmModel) -> HeadlessFigure | None:
    """Return None unless the points have as many features as the plot for `model.kind` shows."""
    kernel = model.kernel
    if model.points.shape[1] != _FEATURE_COUNTS.get(model.kind) or (kernel and kernel.is_precomputed):
        return None
    points, factors = np.asarray(to_dense(model.points), float), model.factors.astype(float)
    with np.errstate(all="ignore"):
        bounds = np.nan_to_num(-model.levels.astype(float) / factors, posinf=0, neginf=0)
    slacks = (np.sign(factors) * (np.asarray(model.fitted, float) - bounds)).max(axis=0)
    slacks[slacks <= 1e-6 * model.scale] = 0
    if model.kind == ModelKind.REGRESSOR:
        return _draw_tube(model, points[:, 0], bounds, slacks)
    return _draw_boundary(model, points, -np.sign(factors[0]), slacks)


def _draw_boundary(model: SvmModel, points: Array, labels: Array, slacks: Array) -> HeadlessFigure:
    title, level = "The region that holds the points", 0.0
    if model.kind == ModelKind.CLASSIFIER:
        title = f"Classifier, with margin {format_number(float(model.margin), 4)}"
        level = float(model.margin_level)
    figure, (axes,) = HeadlessFigure.create_panels(title, height=6.4)
    xs, ys = (_make_padded_axis(column, 0.5 if len(column) < 30 else 0.1) for column in points.T)
    grid = np.stack(np.meshgrid(xs, ys), axis=-1)
    values = model.evaluate_decision(grid.reshape(-1, 2)).reshape(_GRID_SIZE, _GRID_SIZE)
    limit = 3 * level or np.abs(values).max() or 1.0
    colormap = LinearSegmentedColormap.from_list("sides", [ORANGE, "white", BLUE])
    extent = xs[0], xs[-1], ys[0], ys[-1]
    image = axes.imshow(values, colormap, extent=extent, origin="lower", aspect="auto")
    image.set(clim=(-limit, limit), alpha=0.3, interpolation="bilinear")
    curves = [([0.0], "solid", "D(x) = 0")]
    if level:
        curves.append(([-level, level], "dashed", f"margins, D(x) = ±{level:.3g}"))
    for heights, style, label in curves:
        if crossed := [height for height in heights if values.min() < height < values.max()]:
            axes.contour(xs, ys, values, crossed, colors="black", linestyles=style, linewidths=1.2)
            axes.plot([], [], color="black", linestyle=style, label=label)
    has_two_classes = len(np.unique(labels)) > 1
    for sign, colour, marker in ((1, BLUE, "o"), (-1, ORANGE, "s")):
        in_class, name = labels * sign > 0, f"y = {sign:+}" if has_two_classes else "points"
        _draw_points(axes, points[in_class], name, color=colour, marker=marker)
        label, support = "support vectors" + f", {name}" * has_two_classes, points[in_class & model.support]
        _draw_points(axes, support, label, 4, facecolors="none", edgecolors=colour, marker=marker)
    violators = np.flatnonzero(slacks > 0)
    _draw_points(axes, points[violators], "slack > 0", color="black", marker="x", linewidths=0.8)
    for k in violators if len(violators) <= _MAX_SLACK_LABELS else ():
        axes.annotate(f"{slacks[k]:.2g}", points[k], (9, 6), textcoords="offset points", fontsize=8)
    axes.set(xlabel="x₁", ylabel="x₂", aspect="equal" if 1 / 3 < np.ptp(xs) / np.ptp(ys) < 3 else "auto")
    return figure.add_legend()


def _draw_tube(model: SvmModel, feature: Array, bounds: Array, slacks: Array) -> HeadlessFigure:
    """The two rows of `bounds` have the targets plus and minus ε."""
    figure, (axes,) = HeadlessFigure.create_panels("Regression")
    xs, points = _make_padded_axis(feature, 0.05), np.column_stack([feature, bounds.mean(axis=0)])
    curve = model.evaluate_decision(xs[:, None])
    axes.plot(xs, curve, color="black", label="D(x)")
    if epsilon := float(np.median(np.ptp(bounds, axis=0))) / 2:
        label = f"tube, ε = {epsilon:.3g}"
        axes.fill_between(xs, curve - epsilon, curve + epsilon, color=BLUE, alpha=0.15, label=label)
    if (outside := slacks > 0).any():
        x, y = points[outside].T
        edge = y - np.sign(y - model.evaluate_decision(x[:, None])) * slacks[outside]
        is_dense = len(x) > MAX_VECTOR_MARKERS
        axes.vlines(x, edge, y, color=RED, linewidth=0.9, label="slack", rasterized=is_dense)
    _draw_points(axes, points, "points", color=GREY)
    _draw_points(axes, points[model.support], "support vectors", 4, facecolors="none", edgecolors=BLUE)
    axes.set(xlabel="x", ylabel="y")
    return figure.add_legend()


def _make_padded_axis(values: Array, fraction: float) -> Array:
    padding = fraction * (np.ptp(values) or 2.0)
    return np.linspace(values.min() - padding, values.max() + padding, _GRID_SIZE)


def _draw_points(axes: Axes, points: Array, label: str, area_factor: float = 1, **style: Any) -> None:
    if count := len(points):
        x, y = points.T
        area = area_factor * (30 if count < 100 else 12 if count < MAX_VECTOR_MARKERS else 2)
        axes.scatter(x, y, area, label=label, zorder=3, rasterized=count > MAX_VECTOR_MARKERS, **style)
