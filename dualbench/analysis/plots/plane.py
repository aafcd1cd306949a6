"""A problem in two variables, sampled on a grid around its optimum."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from dualbench.analysis.labels import VectorLabels
from dualbench.expressions.indices import ONE, IndexExpression, Range
from dualbench.expressions.syntax_tree import Expr, Name, make_subscript, make_sum, map_children, negate_expr
from dualbench.lowering.evaluation import evaluate_expression
from dualbench.lowering.infinite_bounds import get_mask_name, zero_infinite_entries
from dualbench.lowering.instance import Instance
from dualbench.model.problem import Problem
from dualbench.model.program import Program
from dualbench.rendering.numbers import format_number
from dualbench.solvers.records import Array, SolverResult, Status

_GRID_SIZE = 161
_GRID_RANGE = Range("'grid", ONE, IndexExpression.from_value(_GRID_SIZE**2))
_MAX_ROWS = 400
_MAX_VERTEX_ROWS = 40
# A vertex this many times further from the optimum than the nearest one is outside the window.
_MAX_DISTANCE_RATIO = 12


@dataclass(frozen=True)
class Plane:
    """Arrays over the grid `ys` × `xs`. Each constraint has a last axis with g for each of its entries.

    `normals` are the active normals times their multipliers, and sum to `descent`.
    """

    title: str
    names: tuple[str, ...]
    xs: Array
    ys: Array
    objective: Array
    inequalities: Mapping[str, Array]
    equalities: Mapping[str, Array]
    point: Array | None
    point_label: str = "a feasible point"
    value: float | None = None
    descent: tuple[str, Array] | None = None
    normals: Mapping[str, Array] = field(default_factory=dict)


def sample_plane(problem: Problem, instance: Instance, outcome: SolverResult) -> Plane | None:
    """Return None unless `problem` has exactly two scalar variables. `instance` is in floats."""
    blocks, title = instance.plan.variables.blocks, str(outcome.status).capitalize()
    if problem.kernel or sum(blocks[v.name].stop - blocks[v.name].start for v in problem.variables) != 2:
        return None
    if len(instance.qp.l) > _MAX_ROWS:
        return None
    # The declared variables come first.
    labels = VectorLabels(instance.plan.variables, problem.notation, instance.values.sizes)
    names = labels.format_label(0), labels.format_label(1)
    x = None if outcome.x is None else np.asarray(outcome.x[:2], float)
    xs, ys = _choose_window(instance, x)
    grid = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    inequalities, equalities = dict[str, Array](), dict[str, Array]()
    for row in problem.simple_constraints:
        smaller, larger = row.relation.sides[:: -1 if row.relation.operator == ">=" else 1]
        g = _evaluate_on_grid(make_sum([smaller, negate_expr(larger)]), row.relation.ranges, instance, grid)
        is_present = np.ravel(instance.values.get(get_mask_name(row.name), 1)) != 0
        families = equalities if row.relation.operator == "==" else inequalities
        families[row.name] = np.where(is_present, g, -1)
    objective = _evaluate_on_grid(problem.objective, (), instance, grid)[..., 0]
    plane = Plane(title, names, xs, ys, objective, inequalities, equalities, x)
    if outcome.status == Status.UNBOUNDED and outcome.ray is not None:
        return replace(plane, descent=("improves for ever", np.asarray(outcome.ray[:2], float)))
    if x is None or outcome.y is None or outcome.objective is None:
        return plane
    value = instance.program.sign * float(outcome.objective)
    title += f", with value {format_number(value)}"
    label = f"({format_number(x[0], 4)}, {format_number(x[1], 4)})"
    normals = _compute_weighted_normals(problem, instance, np.asarray(outcome.y, float))
    descent = "−∇f" if instance.program.sign > 0 else "∇f", sum(normals.values(), np.zeros(2))
    return replace(plane, title=title, point_label=label, value=value, descent=descent, normals=normals)


def _evaluate_on_grid(expr: Expr, ranges: tuple[Range, ...], instance: Instance, grid: Array) -> Array:
    """Evaluate `expr` at each row of `grid`, by giving every variable a leading axis over the rows."""
    program, arrays = instance.program, {}
    for name, (start, extents, stop) in instance.plan.variables.blocks.items():
        if name not in program.auxiliaries:
            arrays[name] = grid[:, start:stop].reshape(len(grid), *extents)

    def add_grid_axis(node: Expr) -> Expr:
        if isinstance(node, Name) and node.name in arrays:
            return make_subscript(node, [_GRID_RANGE.subscript])
        return map_children(node, add_grid_axis)

    shapes = {name: (_GRID_RANGE.upper, *program.symbols.shapes[name]) for name in arrays}
    program = replace(program, symbols=program.symbols.declare_arrays(shapes))
    values = zero_infinite_entries(instance.values).merge_arrays(arrays)
    samples = evaluate_expression(add_grid_axis(expr), (_GRID_RANGE, *ranges), program, values)
    return samples.reshape(_GRID_SIZE, _GRID_SIZE, -1)


def _choose_window(instance: Instance, point: Array | None) -> tuple[Array, Array]:
    """Return the axes of a square around `point`, the nearest vertices and the unconstrained minimum."""
    qp = instance.qp
    A, P = qp.A.toarray(), qp.P.toarray()
    rows = np.flatnonzero(~A[:, 2:].any(axis=1) & A[:, :2].any(axis=1))
    normals, bounds = A[rows, :2], qp.u[rows]
    centre = np.zeros(2) if point is None else point
    distances = (bounds - normals @ centre) / np.hypot(*normals.T)
    nearest = np.argsort(np.abs(distances))[:_MAX_VERTEX_ROWS]
    pairs = [pair for pair in map(list, combinations(nearest, 2)) if np.linalg.cond(normals[pair]) < 1e8]
    points = [np.linalg.solve(normals[pair], bounds[pair]) for pair in pairs]
    if point is not None:
        points = [p for p in points if (normals @ p <= bounds + 1e-9 * (1 + np.abs(bounds))).all()]
    points = points or [centre + distances[k] * normals[k] / np.hypot(*normals[k]) for k in nearest]
    if len(P) == 2 and np.linalg.cond(P) < 1e8:
        points.append(np.linalg.solve(P, -qp.q))
    candidates = np.array([centre, *points])
    radii = np.hypot(*(candidates - centre).T)
    min_radius = min(radii[radii > 1e-9 * (1 + np.hypot(*centre))], default=0)
    visible = candidates[radii <= _MAX_DISTANCE_RATIO * min_radius]
    half_width = 0.8 * np.ptp(visible, axis=0).max() if min_radius else max(2.0, 1.5 * np.hypot(*centre))
    middle = (visible.min(axis=0) + visible.max(axis=0)) / 2
    xs, ys = np.linspace(middle - half_width, middle + half_width, _GRID_SIZE, axis=1)
    return xs, ys


def _compute_weighted_normals(problem: Problem, instance: Instance, y: Array) -> dict[str, Array]:
    """Return multiplier · normal for each active entry. An atom's rows count for the enclosing constraint."""
    labels = VectorLabels(instance.plan.rows, problem.notation, instance.values.sizes)
    normals, weighted = instance.qp.A[:, :2].toarray(), dict[str, Array]()
    for offset in np.flatnonzero(y).tolist():
        name, _ = labels.locate_entry(offset)
        if enclosing := _find_enclosing_constraint(name, instance.program):
            label = labels.format_label(offset) if enclosing == name else enclosing
            weighted[label] = weighted.get(label, 0) + y[offset] * normals[offset]
    return weighted


def _find_enclosing_constraint(name: str, program: Program) -> str:
    """Return the declared constraint that row `name` comes from, or "" for the objective."""
    for auxiliary in program.auxiliaries.values():
        if name in (defining := {row.name for row in auxiliary.constraints}):
            others = (row for row in program.constraints if row.name not in defining)
            user = next((row for row in others if auxiliary.name in row.g.symbol_names), None)
            return _find_enclosing_constraint(user.name, program) if user else ""
    return name
