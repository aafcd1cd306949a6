"""Solves many small box problems on one Gram matrix, vectorized so that they share each NumPy call.

An iteration selects a working set for every problem, descends on it, and updates the gradients. Variables
far from violating are removed by shrinking. A problem terminates only on a float64 gradient of them all.
"""

from typing import NamedTuple

import numpy as np

from dualbench.solvers.batched.smo import run_smo
from dualbench.solvers.records import Array
from dualbench.solvers.working_set.gap import BoxPoint, bound_relative_gap, tighten_tolerance
from dualbench.solvers.working_set.records import Gram, Limits

WORKING_SET_SIZE = 192
# Fractions of the violation that an iteration may leave, and of the tolerance that it aims at.
_REMAINING_FRACTION, _TARGET_FRACTION = 0.2, 0.7
# Variables whose cost is this fraction of the violation from moving are removed, if few enough remain.
_SHRINK_DISTANCE, _SHRINK_FRACTION = 0.8, 0.6
# Work is counted in SMO steps. A problem that exceeds its budget is left to the working-set solver, whose
# Newton steps suit an ill-conditioned one.
_ITERATION_COST, _WORK_BUDGET = 200, 10_000


class Batch(NamedTuple):
    """Row k: minimise ½cᵀKc + ½Σ diagonal·c² + qᵀc subject to lower ≤ c ≤ upper and Σc = 0.

    Its variables belong to the points in `rows[k]`. Padding variables have both bounds 0. `c` is the
    feasible iterate, and `gradient` the objective's gradient there.
    """

    rows: Array
    diagonal: Array
    q: Array
    lower: Array
    upper: Array
    c: Array
    gradient: Array

    def select_entries(self, index: Array | tuple[Array | slice, ...]) -> Batch:
        return Batch(*(array[index] for array in self))

    def compute_multipliers(self) -> tuple[Array, Array]:
        """Return each multiplier of Σc = 0 that minimises the largest KKT violation, and twice that."""
        min_gradient = np.where(self.c < self.upper, self.gradient, np.inf).min(axis=1)
        max_gradient = np.where(self.c > self.lower, self.gradient, -np.inf).max(axis=1)
        return -(min_gradient + max_gradient) / 2, max_gradient - min_gradient

    def compute_objectives(self) -> Array:
        return np.vecdot(self.c, self.gradient + self.q) / 2

    def bound_gaps(self, gram: Gram, multipliers: Array, tol: float) -> Array:
        """Return a bound on each problem's distance from its optimal value, relative to that value."""
        rows, diagonal, q, lower, upper, c, gradient = self
        cost = gradient + multipliers[:, None]
        point = BoxPoint(c, gradient, cost, q, lower, upper, diagonal, gram.diagonal()[rows])
        return bound_relative_gap(point, self.compute_objectives(), tol)


def solve_batch(gram: Gram, batch: Batch, tol: float, gap_tol: float, limits: Limits) -> tuple[Array, Array]:
    """Update `batch` in place until each violation is within `tol`, and each relative gap within `gap_tol`.

    Return the mask of the problems that converged, and the iteration count of each. Gradients are float64.
    """
    solver = _BatchSolver(gram, batch.q.shape, tol, limits)
    active, is_solved = np.arange(len(batch.q)), np.zeros(len(batch.q), bool)
    while len(active):
        solver.work[active] += _ITERATION_COST
        part = batch.select_entries(active)
        part = part._replace(c=solver.solve_approximately(active, part), gradient=part.q.copy())
        all_columns = np.broadcast_to(np.arange(part.c.shape[1]), part.c.shape)
        _add_products(gram, part, part.c, all_columns, single_precision=False)
        batch.c[active], batch.gradient[active] = part.c, part.gradient
        multipliers, violations = part.compute_multipliers()
        gaps = part.bound_gaps(gram, multipliers, gap_tol)
        is_close, has_gap = violations <= solver.tol[active], gaps > gap_tol
        is_solved[active] = is_close & ~has_gap
        tighter = tighten_tolerance(violations, gaps, gap_tol)
        solver.tol[active] = np.where(is_close & has_gap, tighter, solver.tol[active])
        active = active[solver.should_continue(active, violations)]
    return is_solved, solver.iterations


class _BatchSolver:
    """`tol`, `iterations` and `work` have an entry for each problem: its tolerance and its effort so far."""

    def __init__(self, gram: Gram, shape: tuple[int, ...], tol: float, limits: Limits) -> None:
        count, block_size = shape[0], min(shape[1], WORKING_SET_SIZE)
        self.gram, self.limits, self.rng = gram, limits, np.random.default_rng(0)
        self.tol, self.iterations, self.work = np.full(count, tol), np.zeros(count, int), np.zeros(count)
        self.blocks = np.empty((count, block_size, block_size), np.float32 if gram.float32_error else float)

    def should_continue(self, problems: Array, violations: Array) -> Array:
        has_budget = self.work[problems] < _WORK_BUDGET
        has_budget &= self.iterations[problems] != self.limits.max_iterations
        return has_budget & (violations > np.maximum(self.tol[problems], 0)) & (violations < np.inf)

    def solve_approximately(self, problems: Array, batch: Batch) -> Array:
        """Return a point at which the variables that survive shrinking look optimal in single precision."""
        final, active = np.empty_like(batch.c), np.arange(len(batch.c))
        while True:
            multipliers, violations = batch.compute_multipliers()
            continues = self.should_continue(problems[active], violations)
            if not continues.all():
                final[active[~continues]] = batch.c[~continues]
                if not continues.any():
                    return final
                active, batch = active[continues], batch.select_entries(continues)
                continue
            np.add(batch.gradient, multipliers[:, None], out=batch.gradient)
            key = self._rank_variables(batch, (batch.gradient / violations[:, None]).astype(np.float32))
            near_counts = np.count_nonzero(np.abs(key) > 2 - _SHRINK_DISTANCE, axis=1)
            kept_count = max(int(np.sort(near_counts)[len(near_counts) * 9 // 10]), WORKING_SET_SIZE)
            if kept_count < _SHRINK_FRACTION * batch.c.shape[1]:
                index = _index_rows(np.argpartition(np.abs(key), -kept_count, axis=1)[:, -kept_count:])
                batch.c[index] = self.solve_approximately(problems[active], batch.select_entries(index))
                final[active] = batch.c
                return final
            self._run_iteration(problems[active], batch, _select_working_sets(key), violations)

    def _rank_variables(self, batch: Batch, cost: Array) -> Array:
        """Return a key for each variable: positive if it should fall, and negative if it should rise.

        The magnitude is 2 plus the violation, and 1 more for a free variable. A fixed variable has 0.
        """
        can_rise, can_fall = batch.c < batch.upper, batch.c > batch.lower
        free = can_rise & can_fall
        sign = (can_fall & ~(free & (cost < 0))) * np.float32(2) - 1
        # Breaks ties: in the first iteration, all costs of one sign are equal.
        noise = self.rng.random(cost.shape[1], np.float32) / 1000
        magnitude = np.maximum(sign * cost + (2 + noise) + free, 0.1) * (can_rise | can_fall)
        key, problems = sign * magnitude, np.arange(len(cost))
        key[problems, np.where(can_fall, cost, -np.inf).argmax(axis=1)] = 9
        key[problems, np.where(can_rise, cost, np.inf).argmin(axis=1)] = -9
        return key

    def _run_iteration(self, problems: Array, batch: Batch, columns: Array, violations: Array) -> None:
        index, diagonal = _index_rows(columns), np.arange(columns.shape[1])
        part, hessians = batch.select_entries(index), self.blocks[: len(problems)]
        for k, rows in enumerate(part.rows):
            hessians[k] = self.gram.compute_block(rows, rows, single_precision=True)
        hessians[:, diagonal, diagonal] += part.diagonal
        remaining = _REMAINING_FRACTION * violations * (part.c.shape != batch.c.shape)
        tolerances = np.maximum(remaining, _TARGET_FRACTION * self.tol[problems])
        new, work = run_smo(hessians, part.gradient, part.c, part.lower, part.upper, tolerances)
        batch.c[index] = new
        _add_products(self.gram, batch, new - part.c, columns, single_precision=True)
        self.work[problems] += work + _ITERATION_COST
        self.iterations[problems] += 1
        if self.limits.progress:
            self.limits.progress(f"round {self.iterations.max()}: violation {violations.max():.1e}")


def _index_rows(columns: Array) -> tuple[Array, Array]:
    """Return the index that takes `columns[k]` from each row k."""
    return np.arange(len(columns))[:, None], columns


def _select_working_sets(key: Array) -> Array:
    """Return the columns of each working set: half from each end of the order of `key`."""
    width, half = key.shape[1], WORKING_SET_SIZE // 2
    if width <= WORKING_SET_SIZE:
        return np.broadcast_to(np.arange(width), key.shape)
    order = np.argsort(key, axis=1)
    return np.hstack([order[:, :half], order[:, -half:]])


def _add_products(gram: Gram, batch: Batch, changes: Array, columns: Array, single_precision: bool) -> None:
    """Add to each gradient its Hessian times its row of `changes`, whose entries belong to `columns`."""
    for k in np.flatnonzero(changes.any(axis=1)):
        moved = changes[k].nonzero()[0]
        change, moved_columns, rows = changes[k, moved], columns[k, moved], batch.rows[k]
        block = gram.compute_block(rows, rows[moved_columns], single_precision)
        batch.gradient[k] += block @ change.astype(block.dtype)
        batch.gradient[k, moved_columns] += batch.diagonal[k, moved_columns] * change
