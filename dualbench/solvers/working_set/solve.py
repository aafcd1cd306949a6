"""The outer loop: select a working set, descend on it, and update the gradient."""

import time
from dataclasses import dataclass

import numpy as np

from dualbench.solvers.records import Array
from dualbench.solvers.working_set import hessians
from dualbench.solvers.working_set.descent import MIN_DAMPING, MIN_FLOAT32_DAMPING, Descent, apply_step
from dualbench.solvers.working_set.equalities import (
    ROUNDING,
    Equalities,
    compute_multipliers,
    correct_residual,
    find_feasible_point,
    fit_multipliers,
    group_equalities,
)
from dualbench.solvers.working_set.kernel_values import KernelValues
from dualbench.solvers.working_set.newton import Subproblem, compute_violations
from dualbench.solvers.working_set.presolve import centre_factor, merge_duplicates
from dualbench.solvers.working_set.rays import find_ray
from dualbench.solvers.working_set.records import BoxQP, BoxSolution, BoxStatus, Limits
from dualbench.solvers.working_set.selection import ActiveProblem, Selector, Shrinker
from dualbench.solvers.working_set.threads import use_threads

_MAX_FACTOR_WIDTH = 3000
# An indefinite block needs its eigenvectors, which cost as much as thirty factorisations.
_INDEFINITE_CAPACITY = 300
_EQUALITY_TOLERANCE = 1e-12
_USABLE_MEMORY = 0.8
# Bytes for each entry of a float32 block and of a float64 one, with a factorisation.
_BYTES_PER_ENTRY = {True: 8, False: 16}
# Fractions of the violation: how near to violating a selected variable is, and what an iteration may leave.
_SELECTION_MARGIN, _REMAINING_FRACTION = 0.3, 0.1
# float64 is used once the violation is this multiple of float32's error, or that error this fraction of q.
_NOISE_FACTOR = 3.0
_MAX_NOISE_FRACTION = 0.05
_NO_LIMITS = Limits()


def solve_box(
    problem: BoxQP, tol: float, start: Array | None = None, limits: Limits = _NO_LIMITS
) -> BoxSolution:
    """Find a KKT point whose violation, in float64, is at most `tol`. `start` need not be feasible."""
    equalities = group_equalities(problem.E, problem.e)
    origin = np.zeros(len(problem.q))
    x = find_feasible_point(problem, equalities, origin if start is None else start)
    if x is None:
        y = np.zeros(len(problem.e))
        return BoxSolution(BoxStatus.INFEASIBLE, origin, y, np.zeros(problem.gram.size), np.inf)
    with use_threads():
        centred, undo_centring = centre_factor(problem)
        merged, x, undo_merging = merge_duplicates(centred, x)
        if merged is not centred:
            equalities = group_equalities(merged.E, merged.e)
        return undo_centring(undo_merging(_Solver(merged, equalities, x, limits).run_iterations(tol)))


@dataclass
class _StallDetector:
    """Counts the iterations since the violation last fell, except those that decreased the objective."""

    violation: float = np.inf
    objective: float = np.inf
    idle_count: int = 0
    precision_count: int = 0

    def record_iteration(self, violation: float, objective: float, is_at_precision: bool) -> None:
        if violation < 0.7 * self.violation:
            self.violation, self.idle_count, self.precision_count = violation, 0, 0
        else:
            self.idle_count += not objective < self.objective
            self.precision_count += is_at_precision
        self.objective = min(self.objective, objective)

    @property
    def is_stalled(self) -> bool:
        return self.precision_count > 8 or self.idle_count > 500


class _Solver:
    """The state that is carried between iterations. x is always feasible."""

    def __init__(self, problem: BoxQP, equalities: Equalities, x: Array, limits: Limits) -> None:
        self.full = self.active = ActiveProblem(np.arange(len(x)), problem, equalities)
        self.x, self.limits, gram = x, limits, problem.gram
        hessian_diagonal = np.abs(problem.kernel_diagonal + problem.diagonal)
        self.scale = np.maximum(hessian_diagonal, 1e-3 * hessian_diagonal.sum() / max(len(x), 1) or 1.0)
        memory, min_capacity = int(_USABLE_MEMORY * limits.memory), 16 * (1 + len(problem.e))
        float32_capacity = max(int(np.sqrt(memory / _BYTES_PER_ENTRY[True])), min_capacity)
        self.float64_capacity = max(int(np.sqrt(memory / _BYTES_PER_ENTRY[False])), min_capacity)
        max_width = min(gram.size // 2, _MAX_FACTOR_WIDTH, self.float64_capacity)
        self.is_thin = gram.factor is not None and 0 < gram.factor.shape[1] <= max_width
        memory = min(memory, 32 * max(len(x), gram.size) ** 2)
        self.kernel = KernelValues(gram, problem.compute_coefficients(x), memory)
        self.descent = Descent(limits.deadline)
        self.selector = Selector(
            equalities, float32_capacity if gram.float32_error else self.float64_capacity
        )
        self.max_cost = float(np.abs(problem.q).max(initial=0.0))

    def run_iterations(self, tol: float) -> BoxSolution:
        full, kernel, limits, shrinker = self.full.problem, self.kernel, self.limits, Shrinker()
        is_open = bool(np.isinf(full.upper - full.lower).any())
        y, moved, iterations = np.zeros(len(full.e)), True, 0
        full_detector, shrunk_detector = _StallDetector(), _StallDetector()
        while True:
            variables, problem, equalities = self.active
            x = self.x[variables]
            gradient = problem.compute_gradient(x, kernel.values)
            can_rise, can_fall = x < problem.upper, x > problem.lower
            y, violation = compute_multipliers(equalities, gradient, can_rise, can_fall, y)
            is_shrunk = self.active is not self.full
            status, ray, detector = None, None, shrunk_detector if is_shrunk else full_detector
            is_at_limit = iterations == limits.max_iterations or time.monotonic() > limits.deadline
            if violation <= tol and not equalities.compute_residual(x, _EQUALITY_TOLERANCE).any():
                status = BoxStatus.CONVERGED
            elif is_open and (ray := find_ray(problem, x, gradient, self.scale[variables])) is not None:
                status = BoxStatus.UNBOUNDED
            elif is_at_limit or detector.is_stalled or not np.isfinite(violation):
                status = BoxStatus.STALLED
            if (is_shrunk or kernel.noise) and (status or violation < _NOISE_FACTOR * kernel.noise):
                self._restore_variables()
                continue
            if status:
                return BoxSolution(status, x, y / equalities.scale, kernel.values, violation, iterations, ray)
            # The objective needs the gradient of all variables.
            objective = np.inf if is_shrunk else x @ (gradient + problem.q) / 2
            is_at_precision = not moved or violation < 100 * self._estimate_rounding()
            detector.record_iteration(violation, objective, is_at_precision)
            fitted = fit_multipliers(equalities, gradient, (can_rise & can_fall).nonzero()[0], y)
            cost = gradient + fitted @ equalities.E
            kept = shrinker.find_active(cost, can_rise, can_fall) if full.gram.factor is None else None
            if kept is not None:
                self.active, shrunk_detector = self.active.restrict_to(kept, x), _StallDetector()
                self.selector.set_equalities(self.active.equalities)
                kernel.track_rows(np.unique(self.active.problem.rows))
                x, cost, can_rise, can_fall = x[kept], cost[kept], can_rise[kept], can_fall[kept]
            moved = self._run_iteration(x, cost, can_rise, can_fall, violation, tol)
            iterations += 1
            if limits.progress:
                limits.progress(f"round {iterations}: violation {violation:.1e}")

    def _restore_variables(self) -> None:
        """Undo shrinking, and recompute the gradient in float64."""
        if self.active is not self.full:
            self.active = self.full
            self.selector.set_equalities(self.full.equalities)
        self.kernel.recompute(self.full.problem.compute_coefficients(self.x))

    def _estimate_rounding(self) -> float:
        """Return the expected error of the float64 gradient."""
        terms = np.sqrt(self.scale.max() * (self.scale @ self.x**2))
        return float(ROUNDING * (terms + self.max_cost))

    def _run_iteration(
        self, x: Array, cost: Array, can_rise: Array, can_fall: Array, violation: float, tol: float
    ) -> bool:
        """Run one iteration on the active variables, and return whether `x` moved."""
        variables, problem, equalities = self.active
        if self.is_thin:
            selected = np.flatnonzero(can_rise | can_fall)
        else:
            selected = self.selector.select_variables(cost, can_rise, can_fall, _SELECTION_MARGIN * violation)
        if not len(selected):
            return False
        lower, upper = problem.lower[selected], problem.upper[selected]
        scale, E = self.scale[variables[selected]], equalities.E.take(selected, 1)
        old, cost, size = x[selected], cost[selected], np.abs(self.x).max()
        violations = compute_violations(cost, can_rise[selected], can_fall[selected])
        damping = self.descent.compute_damping(violations, scale, upper - lower, size)
        c = self.full.problem.compute_coefficients(self.x)
        self.selector.damping = damping
        # The terms of a huge x cancel, and their float32 errors would exceed q itself.
        needs_float64 = 0 < _MAX_NOISE_FRACTION * self.max_cost < problem.gram.float32_error * np.sqrt(c @ c)
        allows_float32 = damping > MIN_FLOAT32_DAMPING and not needs_float64
        exceeds_memory = len(selected) > self.float64_capacity
        single_precision = bool(problem.gram.float32_error) and (allows_float32 or exceeds_memory)
        hessian = self._build_hessian(selected, single_precision, max(damping, MIN_DAMPING) * scale, E)
        residual = equalities.compute_residual(x)
        subproblem = Subproblem(hessian, scale, cost, lower - old, upper - old, E, residual)
        min_damping = MIN_FLOAT32_DAMPING if single_precision else MIN_DAMPING
        step_tol = max(_REMAINING_FRACTION * violation, tol / 2)
        step = self.descent.descend(subproblem, size, step_tol, min_damping, self.is_thin)
        x[selected] = new = apply_step(old, step, lower, upper)
        correct_residual(problem, equalities, x)
        change = problem.compute_coefficients(x - self.x[variables])
        self.x[variables] = x
        # Along so flat a step, float32's errors exceed the curvature, and would mislead later iterations.
        is_flat = -(cost @ step) < problem.gram.float32_error * len(selected) ** 0.5 * (change @ change)
        if needs_float64 or is_flat or problem.gram.factor is not None:
            self._restore_variables()
        else:
            staying = can_rise[selected] & can_fall[selected] & (lower < new) & (new < upper)
            self.kernel.apply_change(change, problem.rows[selected[staying]])
        return bool((new != old).any())

    def _build_hessian(
        self, selected: Array, single_precision: bool, damping: Array, E: Array
    ) -> hessians.Hessian:
        if self.is_thin:
            return hessians.build_thin_hessian(self.active.problem, selected)
        buffer = self.kernel.reserve_buffer(_BYTES_PER_ENTRY[single_precision] * len(selected) ** 2)
        hessian = hessians.build_dense_hessian(self.active.problem, selected, single_precision, buffer)
        if self.full.problem.gram.semidefinite or hessians.is_definite(hessian, damping / 2):
            return hessian
        self.selector.capacity = min(self.selector.capacity, max(_INDEFINITE_CAPACITY, 16 * (1 + len(E))))
        return hessians.convexify_hessian(hessian, E)
