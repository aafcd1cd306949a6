"""Refine a backend's iterate to a certified optimum by identifying the active set."""

import time

import numpy as np

from dualbench.solvers.active_set import ActiveSystem
from dualbench.solvers.certificate import prove_optimal
from dualbench.solvers.factorization import Factorizer
from dualbench.solvers.operators import ROUNDING, Operators, find_max
from dualbench.solvers.records import Array, SolverResult
from dualbench.solvers.scaling import Scaling

# Both are relative to the balanced scaling, in which the problem's entries are near 1.
_REGULARIZATION = 1e-7
_PENALTIES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-8, 1e-8, 1e-8)
# Iterative refinement stops at this residual relative to the point, or relative to the previous residual.
_MIN_RESIDUAL, _MAX_RESIDUAL_RATIO = 2e-16, 0.5
_MAX_CORRECTIONS = 12
_INITIAL_SWAP_ITERATIONS = 8
_LATER_SWAP_ITERATIONS = 2
# With fewer swaps the active set is nearly correct, so the iteration continues even if their count stalls.
_MIN_STALLED_SWAP_COUNT = 4
_MAX_BALANCE_FACTOR = 1e3
_NEGLIGIBLE_FRACTION = 1e-7


class Refiner:
    """Refines the iterates of one QP, reusing its factorizer and skipping active sets that have failed."""

    def __init__(self, ops: Operators, scaling: Scaling, tol: float, deadline: float) -> None:
        self.ops, self.factorizer, self.tol, self.deadline = ops, Factorizer(ops, scaling), tol, deadline
        self._rejected: set[bytes] = set()

    def refine_point(self, x: Array, y: Array, max_steps: int, sides: Array | None) -> SolverResult | None:
        """Return the certified optimum near (`x`, `y`), or None after about `max_steps` Newton steps.

        `sides` is the active set at (`x`, `y`), if the backend reports it.
        """
        result = self._iterate_active_set(self._balance_scaling(x, y), x, y, _INITIAL_SWAP_ITERATIONS, sides)
        for penalty in _PENALTIES:
            if result or max_steps <= 0 or time.monotonic() > self.deadline:
                break
            scaling = self._balance_scaling(x, y)
            x, y, step_count = self._take_proximal_step(x, y, penalty / scaling.stacked**2, max_steps)
            max_steps -= step_count
            result = self._iterate_active_set(scaling, x, y, _LATER_SWAP_ITERATIONS)
        return result

    def _balance_scaling(self, x: Array, y: Array) -> Scaling:
        """Return the equilibration, adjusted so that `x` and `y` have the same typical magnitude."""
        qp, scaling = self.ops.qp, self.factorizer.scaling
        min_activities = np.maximum(np.maximum(qp.l, -qp.u), 0)
        primal = _compute_typical_magnitude(x / scaling.column, min_activities * scaling.row)
        dual = _compute_typical_magnitude(y / scaling.row, qp.q * scaling.column)
        factor = (dual / primal) ** 0.5 if primal and dual else 1.0
        factor = min(max(factor, 1 / _MAX_BALANCE_FACTOR), _MAX_BALANCE_FACTOR)
        return Scaling(scaling.column / factor, scaling.row * factor)

    def _iterate_active_set(
        self, scaling: Scaling, x: Array, y: Array, max_iterations: int, sides: Array | None = None
    ) -> SolverResult | None:
        """Run the primal-dual active-set method: solve, and swap violating rows while their count falls."""
        ops, has_entries = self.ops, self.ops.row_entry_counts > 0
        if sides is None:
            # Initially a row is active if its multiplier outweighs its slack.
            shifted_Ax = ops.A @ x + y / scaling.row**2
            sides = (shifted_Ax > ops.qp.u) - 1.0 * (shifted_Ax < ops.qp.l)
        sides = np.where(ops.is_equality, 1.0, sides) * has_entries
        start, previous_count = np.concatenate((x, y)), np.inf
        for _ in range(max_iterations):
            system = ActiveSystem(self.factorizer, scaling, sides, _REGULARIZATION)
            point, noise = _solve_iteratively(system, start * system.node_mask)
            entering = system.find_entering_rows(ops.A @ point[: ops.n], noise / scaling.row) * has_entries
            leaving = (point[ops.n :] * sides < -noise * scaling.row) & ~ops.is_equality
            swap_count = int(np.count_nonzero(entering) + np.count_nonzero(leaving))
            if swap_count == 0:
                if (key := sides.astype(np.int8).tobytes()) in self._rejected:
                    break
                self._rejected.add(key)
                return prove_optimal(system, point, self.tol, self.deadline)
            if swap_count >= max(previous_count, _MIN_STALLED_SWAP_COUNT) or time.monotonic() > self.deadline:
                break
            sides, previous_count = np.where(leaving, 0.0, sides + entering), swap_count
        return None

    def _take_proximal_step(
        self, x0: Array, y0: Array, regularization: Array, max_steps: int
    ) -> tuple[Array, Array, int]:
        """Minimize f(x) + ½σ(x − x0)² + dist(Ax + δy0, [l, u])² / 2δ by Newton steps with exact line search.

        `regularization` is σ and δ, stacked. Each step decreases a convex function, so unlike
        `_iterate_active_set` this cannot cycle. Return the point, its multipliers and the number of steps.
        """
        ops, qp, factorizer = self.ops, self.ops.qp, self.factorizer
        sigma, delta = ops.split_point(regularization)
        x, Ax, step_count = x0, ops.A @ x0, 0
        # The multiplier that each row would have at its upper bound, and at its lower bound.
        upper, lower = y0 + (Ax - qp.u) / delta, y0 + (Ax - qp.l) / delta
        y = np.maximum(upper, 0) + np.minimum(lower, 0)
        while step_count < max_steps:
            step_count += 1
            is_active = (y != 0) | ops.is_equality
            gradient = ops.P @ x + qp.q + sigma * (x - x0) + ops.At @ y
            solve = factorizer.factorize_regularized(*factorizer.build_diagonal(is_active, regularization))
            dx, dy = ops.split_point(solve(np.concatenate((-gradient, np.zeros(len(y))))))
            dy = np.where(is_active, dy, ops.A @ dx / delta)
            curvature = float(dx @ (ops.P @ dx + sigma * dx))
            length = _find_step_length(float(gradient @ dx), curvature, upper, lower, dy, delta)
            x, upper, lower = x + length * dx, upper + length * dy, lower + length * dy
            signs, y = np.sign(y), np.maximum(upper, 0) + np.minimum(lower, 0)
            if ((np.sign(y) == signs) | ops.is_equality).all() or time.monotonic() > self.deadline:
                break
        return x, y, step_count


def _compute_typical_magnitude(*vectors: Array) -> float:
    """Return the geometric mean of the magnitudes in `vectors` that are not negligible."""
    magnitudes = np.abs(np.concatenate(vectors))
    significant = magnitudes[magnitudes > _NEGLIGIBLE_FRACTION * find_max(magnitudes)]
    return float(np.exp(np.log(significant).sum() / len(significant))) if len(significant) else 0.0


def _solve_iteratively(system: ActiveSystem, point: Array) -> tuple[Array, float]:
    """Return the solution of `system` nearest to `point`, by iterative refinement, and its rounding error."""
    scaling, previous_error = system.scaling, np.inf
    residual = system.compute_residual(point)
    for _ in range(_MAX_CORRECTIONS):
        point = point + system.solve(residual)
        residual = system.compute_residual(point)
        error, scale = find_max(np.abs(residual * scaling.stacked)), scaling.compute_norm(point)
        if not _MIN_RESIDUAL * scale < error < _MAX_RESIDUAL_RATIO * previous_error:
            break
        previous_error = error
    return point, ROUNDING * scale


def _find_step_length(
    derivative: float, curvature: float, upper: Array, lower: Array, dy: Array, delta: Array
) -> float:
    """Return the root of the directional derivative, which is piecewise linear and starts at `derivative`."""
    if not derivative < 0:
        return 0.0
    # A bound adds δ dy² to the curvature while level + t rate > 0.
    level, rate = np.concatenate((upper, -lower)), np.concatenate((dy, -dy))
    penalty_curvature = np.tile(delta * dy * dy, 2)
    is_penalized = level > 0
    curvature += float(penalty_curvature @ is_penalized)
    breakpoints = -level / rate
    crossing = ((is_penalized != (rate > 0)) & (breakpoints < np.inf) & (breakpoints >= 0)).nonzero()[0]
    crossing = crossing[breakpoints[crossing].argsort()]
    breakpoints = np.concatenate(([0.0], breakpoints[crossing]))
    curvatures = np.concatenate(([curvature], penalty_curvature[crossing] * np.sign(rate[crossing]))).cumsum()
    derivatives = np.concatenate(([derivative], curvatures[:-1] * np.diff(breakpoints))).cumsum()
    is_rising = derivatives >= 0
    piece = is_rising.argmax() - 1 if is_rising.any() else len(breakpoints) - 1
    curvature = curvatures[piece]
    return float(breakpoints[piece] - derivatives[piece] / curvature) if curvature > 0 else 1.0
