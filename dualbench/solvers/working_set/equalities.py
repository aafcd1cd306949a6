"""Feasible points and multipliers for the equalities Ex = e on a box.

Variables whose columns of E agree up to sign act on the equalities only through their signed sum. Most
duals have one to three such groups, so the linear programs here are tiny or have closed forms.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from dualbench.solvers.records import Array
from dualbench.solvers.working_set.records import BoxQP

ROUNDING = 8 * np.finfo(float).eps
# Past this relative residual, a point that cannot be repaired shows that none is feasible.
_FEASIBILITY_TOLERANCE = 1e-11
_CUTS_PER_PASS = 64


@dataclass(frozen=True)
class Equalities:
    """Ex = e with each row divided by `scale`. Column k of E is sign[k]·columns[:, group[k]].

    `inverse` takes the groups' values of columnsᵀy to y, when the nonzero columns are independent.
    """

    E: Array
    e: Array
    scale: Array
    columns: Array
    group: Array
    sign: Array
    inverse: Array | None

    def compute_residual(self, x: Array, tolerance: float = ROUNDING) -> Array:
        """Return e − Ex, with 0 for the rows that hold to `tolerance` relative to their terms."""
        residual = self.e - self.E @ x
        return np.where(np.abs(residual) > tolerance * (np.abs(self.E) @ np.abs(x)), residual, 0.0)


def group_equalities(E: Array, e: Array) -> Equalities:
    scale = np.abs(E).max(axis=1, initial=0.0)
    scale[scale == 0] = 1.0
    E = E / scale[:, None]
    # One generic combination of the rows distinguishes the columns, far faster than a lexicographic sort.
    key = np.exp(-np.arange(len(e)) / np.pi) @ E
    sign = np.where(key < 0, -1.0, 1.0)
    _, first, group = np.unique(np.abs(key), return_index=True, return_inverse=True)
    columns = E[:, first] * sign[first]
    nonzero = columns.any(axis=0)
    inverse = None
    if nonzero.sum() <= len(e):
        inverse = np.linalg.pinv(columns.T, rcond=1e-10)
        if not np.abs(columns.T @ inverse - np.diag(nonzero)).max(initial=0.0) < 1e-9:
            inverse = None
    return Equalities(E, e / scale, scale, columns, group, sign, inverse)


def find_feasible_point(problem: BoxQP, equalities: Equalities, start: Array) -> Array | None:
    """Return a feasible point that differs from `start` in few entries, or None if there is none."""
    lower, upper = problem.lower, problem.upper
    if np.any((lower > upper) | (lower == np.inf) | (upper == -np.inf)):
        return None
    x = np.clip(start, lower, upper)
    # Later passes remove what the linear program's own tolerance left.
    for _ in range(3):
        residual = equalities.compute_residual(x)
        if not residual.any():
            break
        rising = equalities.sign > 0
        slack_up = np.where(rising, upper - x, x - lower)
        slack_down = np.where(rising, x - lower, upper - x)
        moves = _compute_group_moves(equalities, residual, slack_up, slack_down)
        if moves is None:
            break
        moves = moves[equalities.group]
        slack = np.where(moves > 0, slack_up, slack_down)
        amounts = _distribute_moves(equalities.group, np.abs(moves), slack)
        direction = np.sign(moves) * equalities.sign
        filled = (amounts > 0) & (amounts >= slack)
        x = np.where(filled, np.where(direction > 0, upper, lower), x + direction * amounts)
        x = np.clip(x, lower, upper)
    return None if equalities.compute_residual(x, _FEASIBILITY_TOLERANCE).any() else x


def correct_residual(problem: BoxQP, equalities: Equalities, x: Array) -> None:
    """Distribute the rounding residual e − Ex over the free entries of `x`, in place."""
    residual = equalities.compute_residual(x)
    if residual.any():
        free = np.flatnonzero((problem.lower < x) & (x < problem.upper))
        moved = x[free] + np.linalg.lstsq(equalities.E[:, free], residual, rcond=1e-6)[0]
        x[free] = np.clip(moved, problem.lower[free], problem.upper[free])


def _compute_group_moves(
    equalities: Equalities, residual: Array, slack_up: Array, slack_down: Array
) -> Array | None:
    """Return the change in each group's signed sum that removes `residual`, or None if there is none."""
    if equalities.inverse is not None:
        return equalities.inverse.T @ residual
    unit = np.abs(residual).max()
    slack = np.concatenate([np.bincount(equalities.group, side) for side in (slack_up, slack_down)]) / unit
    parts = _solve_linear_program(
        np.ones(len(slack)),
        A_eq=np.hstack([equalities.columns, -equalities.columns]),
        b_eq=residual / unit,
        bounds=np.column_stack([np.zeros(len(slack)), slack]),
    )
    return None if parts is None else unit * np.subtract(*np.split(parts, 2))


def _distribute_moves(group: Array, totals: Array, slack: Array) -> Array:
    """Distribute each group's entry of `totals` over its members, filling them one by one in random order."""
    scattered = np.random.default_rng(0).permutation(np.flatnonzero(totals))
    order = scattered[np.argsort(group[scattered], kind="stable")]
    amounts = np.zeros(len(group))
    for members in np.split(order, np.flatnonzero(np.diff(group[order])) + 1):
        capacity = np.minimum(slack[members], totals[members])
        remaining = totals[members] - (np.cumsum(capacity) - capacity)
        amounts[members] = np.clip(remaining, 0.0, capacity)
    return amounts


def compute_multipliers(
    equalities: Equalities, gradient: Array, can_rise: Array, can_fall: Array, guess: Array
) -> tuple[Array, float]:
    """Return the y that minimises the largest KKT violation of `gradient` + Eᵀy, and twice that violation."""
    # Optimality requires floor ≤ columnsᵀy ≤ ceiling in every group.
    level = -equalities.sign * gradient
    rising = equalities.sign > 0
    count = equalities.columns.shape[1]
    floor, ceiling = np.full(count, -np.inf), np.full(count, np.inf)
    np.maximum.at(floor, equalities.group, np.where(np.where(rising, can_rise, can_fall), level, -np.inf))
    np.minimum.at(ceiling, equalities.group, np.where(np.where(rising, can_fall, can_rise), level, np.inf))
    if equalities.inverse is not None:
        y = equalities.inverse @ _compute_midpoints(floor, ceiling)
    else:
        y = _minimize_violation(equalities.columns, floor, ceiling, guess)
    values = y @ equalities.columns
    return y, 2 * float(np.maximum(floor - values, values - ceiling).max(initial=0.0))


def fit_multipliers(equalities: Equalities, gradient: Array, free: Array, default: Array) -> Array:
    """Return the least-squares y of the `free` variables, or `default` if they are too few.

    Far from the optimum a few outliers decide the minimax y, and this one predicts the active set better.
    """
    if not 0 < 3 * len(default) < len(free):
        return default
    E = equalities.E.take(free, 1)
    root, y, singular = lapack.dposv(E @ E.T, E @ gradient[free])
    return default if singular or root.diagonal().min() < 1e-3 else -y


def _compute_midpoints(floor: Array, ceiling: Array) -> Array:
    """Return the midpoint of each interval: its finite bound if it has only one, and 0 if it has none."""
    bounds = np.array([floor, ceiling])
    finite = np.isfinite(bounds)
    return np.where(finite, bounds, 0.0).sum(axis=0) / np.maximum(finite.sum(axis=0), 1)


def _minimize_violation(columns: Array, floor: Array, ceiling: Array, y: Array) -> Array:
    """Minimise the largest violation over `y`, by linear programs on the most violated constraints only."""
    normals = np.vstack([-columns.T, columns.T])
    limits = np.concatenate([-floor, ceiling])
    relevant = np.isfinite(limits) & normals.any(axis=1)
    normals, limits = normals[relevant], limits[relevant]
    if not len(limits):
        return y
    violations = normals @ y - limits
    is_included = np.zeros(len(limits), dtype=bool)
    for _ in range(50):
        is_included[np.argsort(-violations)[:_CUTS_PER_PASS]] = True
        # Working in units of the current violation makes the program's absolute tolerance a relative one.
        max_magnitude = np.abs(violations[is_included]).max()
        unit = abs(violations.max()) or max_magnitude or 1.0
        solution = _solve_linear_program(
            np.append(np.zeros(len(y)), 1.0),
            A_ub=np.column_stack([normals[is_included], -np.ones(is_included.sum())]),
            b_ub=-violations[is_included] / unit,
            bounds=[(None, None)] * len(y) + [(-max(max_magnitude / unit, 1.0), None)],
        )
        if solution is None:
            break
        y = y + unit * solution[:-1]
        violations = normals @ y - limits
        if is_included[violations.argmax()]:
            break
    return y


def _solve_linear_program(cost: Array, **constraints: object) -> Array | None:
    # Slow to import, and needed only for unusual equalities.
    from scipy.optimize import linprog

    result = linprog(cost, options={"presolve": False}, **constraints)
    return result.x if result.success else None
