"""The plot of a problem in two variables: contours, the feasible region and the normals at the optimum."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from dualbench.analysis.plots.plane import Plane
from dualbench.rendering.plots.figures import BLUE, COLOURS, GREY, RED, HeadlessFigure
from dualbench.solvers.records import Array

# The length of the longest arrow, as a fraction of the window's width.
_ARROW_LENGTH = 0.3


def draw_plane(plane: Plane) -> HeadlessFigure:
    figure, (axes,) = HeadlessFigure.create_panels(plane.title, height=6.4)
    xs, ys, objective = plane.xs, plane.ys, plane.objective
    if np.ptp(objective) != 0:
        lines = axes.contour(xs, ys, objective, 10, linewidths=0.5, colors=GREY, linestyles="solid")
        axes.clabel(lines, fontsize=7)
    if plane.value is not None and objective.min() < plane.value < objective.max():
        axes.contour(xs, ys, objective, [plane.value], linewidths=1.4, colors=GREY, linestyles="solid")
    if plane.inequalities:
        violation = np.concatenate(list(plane.inequalities.values()), axis=-1).max(axis=-1, initial=-1e300)
        if violation.min() < 0:
            axes.contourf(xs, ys, violation, [violation.min() - 1, 0], colors=[BLUE], alpha=0.13)
            label = "inequalities hold" if plane.equalities else "feasible"
            axes.fill([], [], color=BLUE, alpha=0.2, label=label)
    families = {**plane.inequalities, **plane.equalities}
    colours = dict(zip(families, cycle(colour for colour in COLOURS if colour != RED), strict=False))
    for name, family in families.items():
        crossing = [g for g in np.moveaxis(family, -1, 0) if g.min() < 0 < g.max()]
        for g in crossing:
            axes.contour(xs, ys, g, [0], colors=colours[name], linewidths=1.3)
        if crossing and len(colours) <= 12:
            axes.plot([], [], color=colours[name], label=name)
    if plane.point is not None:
        axes.plot(*plane.point, "o", color="black", zorder=5, label=plane.point_label)
        _draw_normals(axes, plane, plane.point, colours)
    axes.set(xlabel=plane.names[0], ylabel=plane.names[1], aspect="equal", xlim=xs[[0, -1]], ylim=ys[[0, -1]])
    return figure.add_legend()


def _draw_normals(axes: Axes, plane: Plane, point: Array, colours: Mapping[str, str]) -> None:
    arrows = [(name, v, colours.get(name.partition("[")[0], GREY)) for name, v in plane.normals.items()]
    arrows += [(*plane.descent, RED)] if plane.descent else []
    max_length = max((np.hypot(*vector) for _, vector, _ in arrows), default=0)
    for name, vector, colour in (arrow for arrow in arrows if np.hypot(*arrow[1]) > 1e-6 * max_length):
        step, is_total = vector * _ARROW_LENGTH * np.ptp(plane.xs) / max_length, colour == RED
        style = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", point + step, tuple(point), arrowprops={**style, "lw": 1.3 if is_total else 3})
        label = name if is_total else f"{name} × normal"
        anchor, offset = (point + step, (5, 5)) if is_total else (point + step / 2, (8, -8))
        axes.annotate(label, anchor, offset, textcoords="offset points", color=colour, fontsize=9)
