"""Solves one training problem on many subsets of its examples, such as the pairs of a multiclass fit.

Solved one by one, they would spend their time in lowering and in NumPy's overhead per call. So a pointwise
dual is lowered once, and the subsets are solved in batches. The working-set solver finishes the slow ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dualbench.expressions.kernels import Kernel
from dualbench.lowering.box_form import build_box_form
from dualbench.model.problem import Problem
from dualbench.pipeline import training
from dualbench.pipeline.compiled import CompiledProblem
from dualbench.pipeline.pointwise import compute_offset_ratio
from dualbench.pipeline.training import Certificate, TrainingOptions
from dualbench.solvers.batched.solve import WORKING_SET_SIZE, Batch, solve_batch
from dualbench.solvers.kkt import compute_box_violations
from dualbench.solvers.records import Array, Matrix, Residuals, Status
from dualbench.solvers.working_set.gap import tighten_tolerance
from dualbench.solvers.working_set.records import BoxQP, BoxStatus, Gram
from dualbench.solvers.working_set.slacks import snap_to_bounds
from dualbench.solvers.working_set.solve import solve_box
from dualbench.solvers.working_set.threads import run_tasks, use_threads

# Fewer subsets share too little, and on larger ones the working-set solver's overhead is negligible.
_MIN_BATCH_COUNT, _MAX_BATCHED_SIZE = 10, 4000
# Bytes that a batch takes for each variable, and for each entry of a working set's block.
_VARIABLE_BYTES, _BLOCK_BYTES = 160, 8
_BATCH_BYTES = 96 * 2**20
# A batch takes smaller subsets until their padding would cost more than a new batch.
_MAX_PADDING = 20_000
_MAX_TRIES = 4
_TINY = np.finfo(float).tiny


class PointwiseDual(NamedTuple):
    """A dual in the form of a `Batch`. `columns` has its diagonal, q, lower and upper for every example.

    D(x) has the coefficients `coefficient_scale` · c, and the offset `offset_scale` · the multiplier of
    Σc = 0. `sign` is −1 if the primal is a maximisation.
    """

    columns: Array
    coefficient_scale: float
    offset_scale: float
    sign: int


class SubsetSolution(NamedTuple):
    coefficients: Array
    offset: float
    certificate: Certificate


def lower_pointwise_dual(
    problem: Problem, compiled: CompiledProblem, data: Mapping[str, Any], total_name: str
) -> PointwiseDual | None:
    """Lower the dual on `data`, which lack the points. Return None unless each subset's dual is a slice."""
    if training.find_kernel_error(compiled) or (ratio := compute_offset_ratio(compiled, total_name)) is None:
        return None
    # The points occur in the kernel term only, so any values will do.
    count, form = len(data[compiled.target]), compiled.kernel_form
    data, options = {**data, compiled.points: np.zeros((count, 1))}, TrainingOptions(Kernel("linear"))
    request = training.build_training_request(problem, compiled, data, options)
    if (box := build_box_form(form, request.values)) is None or box.problem.E.shape != (1, count):
        return None
    qp, weights = box.problem, box.problem.weights
    multiples, bounds = qp.E[0] / weights, (qp.lower * weights, qp.upper * weights)
    lower, upper = np.minimum(*bounds), np.maximum(*bounds)
    is_zero_sum = np.isfinite(multiples[0]) and (multiples == multiples[0]).all()
    if not (
        is_zero_sum and np.array_equal(qp.rows, np.arange(count)) and ((lower <= 0) & (upper >= 0)).all()
    ):
        return None
    ones = box.dual.values.merge_arrays({form.dual.program.variables[0].name: np.ones(count)})
    scale = request.evaluate_features(form.dual, ones)[compiled.decision.weights][0] / weights[0]
    columns = np.array([qp.diagonal / weights**2, qp.q / weights, lower, upper])
    return PointwiseDual(columns, scale, ratio / multiples[0], compiled.program.sign)


def solve_subsets(
    dual: PointwiseDual, X: Matrix, rows: Array, subsets: Sequence[Array], options: TrainingOptions
) -> dict[int, SubsetSolution]:
    """Solve `dual` on each subset of its examples, of which example j has the point `X`[`rows`[j]].

    `subsets` are in order of descending size. Return the certified solutions, by index in `subsets`.
    """
    gram = training.build_checked_gram(options.kernel, X)
    solver = _SubsetSolver(dual, X, rows, options, gram, training.is_gram_semidefinite(options.kernel, gram))
    groups = list(_iter_groups(np.array(list(map(len, subsets)))))
    batched = [g for g in groups if len(g) >= _MIN_BATCH_COUNT and len(subsets[g[0]]) <= _MAX_BATCHED_SIZE]
    solutions: dict[int, SubsetSolution] = {}

    def solve_group(group: range) -> None:
        solved = solver.solve_group(subsets[group.start : group.stop], group in batched)
        solutions.update({group[k]: solution for k, solution in solved})

    with use_threads() as core_count:
        thread_count = max(min(core_count, len(batched), options.limits.memory // (2 * _BATCH_BYTES)), 1)
    with use_threads(thread_count):
        run_tasks(solve_group, batched)
    for group in groups:
        if group not in batched:
            solve_group(group)
    return solutions


def _iter_groups(sizes: Array) -> Iterator[range]:
    """Yield runs of the descending `sizes`. They do not depend on the core count, so nor does the result."""
    start, padding = 0, 0
    for k, size in enumerate(sizes):
        padding += sizes[start] - size
        block = min(sizes[start], WORKING_SET_SIZE) ** 2
        byte_count = (k + 1 - start) * (_VARIABLE_BYTES * sizes[start] + _BLOCK_BYTES * block)
        if k > start and (padding > _MAX_PADDING or byte_count > _BATCH_BYTES):
            yield range(start, k)
            start, padding = k, 0
    yield range(start, len(sizes))


@dataclass(frozen=True)
class _SubsetSolver:
    dual: PointwiseDual
    X: Matrix
    rows: Array
    options: TrainingOptions
    gram: Gram
    is_convex: bool

    @property
    def gap_tol(self) -> float:
        """Without convexity there is no duality gap to bound."""
        return self.options.tol if self.is_convex else np.inf

    def solve_group(self, subsets: Sequence[Array], is_batched: bool) -> Iterator[tuple[int, SubsetSolution]]:
        sizes = np.array(list(map(len, subsets)))
        is_used = np.arange(sizes[0]) < sizes[:, None]
        examples = np.zeros(is_used.shape, int)
        examples[is_used] = np.concatenate(subsets)
        diagonal, q, lower, upper = np.where(is_used, self.dual.columns[:, examples], 0.0)
        batch = Batch(self.rows[examples], diagonal, q, lower, upper, np.zeros_like(q), q.copy())
        tol = training.get_stopping_tolerance(self.options.tol, len(subsets[0]))
        is_solved, iterations = np.zeros(len(sizes), bool), np.zeros(len(sizes), int)
        if is_batched:
            is_solved, iterations = solve_batch(self.gram, batch, tol, self.gap_tol, self.options.limits)
        for k in np.flatnonzero(~is_solved).tolist():
            problem = batch.select_entries(np.s_[k : k + 1, : sizes[k]])
            is_solved[k], iterations[k] = self._complete_problem(problem, tol, int(iterations[k]))
        batch = batch._replace(c=snap_to_bounds(batch.c, lower, upper))
        for k, multiplier, certificate in self._certify_batch(batch, is_solved, iterations):
            coefficients = self.dual.coefficient_scale * batch.c[k, : sizes[k]]
            yield k, SubsetSolution(coefficients, self.dual.offset_scale * multiplier, certificate)

    def _complete_problem(self, batch: Batch, tol: float, iterations: int) -> tuple[bool, int]:
        """Update a `batch` of one problem in place. Return whether it converged, and the total iterations."""
        (rows,), (diagonal,), (q,), (lower,), (upper,), (c,), (gradient,) = batch
        kernel, ones = self.options.kernel, np.ones(len(rows))
        gram = training.build_training_gram(kernel, training.select_points(kernel, self.X, rows))
        problem = BoxQP(gram, np.arange(len(rows)), ones, diagonal, q, lower, upper, ones[None], np.zeros(1))
        limits = training.add_timeout(self.options.limits, gram)
        for _ in range(_MAX_TRIES):
            solution = solve_box(problem, tol, c, limits.subtract_iterations(iterations))
            c[:], gradient[:] = solution.x, problem.compute_gradient(solution.x, solution.kernel_values)
            iterations += solution.iterations
            (gap,) = batch.bound_gaps(self.gram, batch.compute_multipliers()[0], self.options.tol)
            if gap <= self.gap_tol or solution.status != BoxStatus.CONVERGED:
                break
            tol = tighten_tolerance(solution.violation, gap, self.gap_tol)
        return solution.status == BoxStatus.CONVERGED, iterations

    def _certify_batch(
        self, batch: Batch, is_solved: Array, iterations: Array
    ) -> Iterator[tuple[int, float, Certificate]]:
        """Yield the index, multiplier and certificate of each problem whose residuals are within `tol`."""
        c, q, gradient, tol = batch.c, batch.q, batch.gradient, self.options.tol
        multipliers, violations = batch.compute_multipliers()
        kkt = compute_box_violations(c, batch.lower, batch.upper, gradient + multipliers[:, None])
        scales = np.abs(q) + np.abs(gradient - q) + np.abs(multipliers)[:, None]
        stationarity = (np.abs(kkt.gradient) / np.maximum(scales, _TINY)).max(axis=1)
        infeasibility = np.abs(c.sum(axis=1)) / np.maximum(np.abs(c).sum(axis=1), _TINY)
        gaps = batch.bound_gaps(self.gram, multipliers, tol) * self.is_convex
        dual_values = -batch.compute_objectives()
        values = dual_values + np.clip(np.vecdot(c, kkt.gradient), 0, gaps * np.abs(dual_values))
        status = Status.OPTIMAL if self.is_convex else Status.STATIONARY
        for k in np.flatnonzero(is_solved & np.isfinite(multipliers)).tolist():
            residuals = Residuals(float(infeasibility[k]), 0.0, float(stationarity[k]), 0.0, float(gaps[k]))
            objectives = float(self.dual.sign * values[k]), float(self.dual.sign * dual_values[k])
            violation, rounds = float(max(violations[k], 0)), max(int(iterations[k]), 1)
            certificate = Certificate(status, *objectives, violation, residuals, rounds, "dual")
            if residuals.maximum <= tol:
                yield k, multipliers[k], certificate
