"""Decreases a subproblem's objective by a few damped steps, and adapts their damping."""

import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dualbench.solvers.records import Array
from dualbench.solvers.working_set import newton
from dualbench.solvers.working_set.momentum import compute_momentum_step
from dualbench.solvers.working_set.newton import Step, Subproblem, compute_violations

# Relative to Q's diagonal. Below these, rounding errors dominate a factorisation.
MIN_DAMPING, MIN_FLOAT32_DAMPING = 1e-13, 1e-5
_MAX_PROJECTED_FAILURES, _MAX_FAILURES = 3, 14
# Momentum needs more products as the damping falls. It is faster from threshold / ∛damping variables.
_MOMENTUM_THRESHOLD, _MAX_PRODUCT_COUNT = 460, 300
# A well-conditioned block needs fewer, so a large one gets a trial for about the cost of one factorisation.
_MIN_TRIAL_SIZE, _VARIABLES_PER_PRODUCT = 1500, 40
_GROWTH, _MAX_STEPS = 10.0, 2
# Thresholds on k for a step that covers 1/k of the distance to the minimum along it.
_SHORT_STEP_RATIO, _LONG_STEP_RATIO = 4.0, 2.0
_ADJUSTMENT = 1.4
# When no more than this fraction of the variables meet or leave a bound, damping only slows Newton's method.
_STABLE_FRACTION, _MIN_DAMPING_FACTOR = 0.02, 0.03


def _estimate_damping(violations: Array, scale: Array, width: Array, size: float) -> float:
    """Return the damping at which a typical violator just crosses its box, or outgrows `size`."""
    worst = (violations > 0.05 * violations.max()).nonzero()[0]
    if not len(worst):
        return 1.0
    free_steps = violations[worst] / scale[worst]
    max_steps = np.minimum(width[worst], _GROWTH * max(size, free_steps.max()))
    return float((free_steps / max_steps).sum()) / len(worst)


def _is_stiff(size: int, damping: float) -> bool:
    return size**3 * damping >= _MOMENTUM_THRESHOLD**3


@dataclass
class Descent:
    """Takes the steps. `damping_factor` multiplies the estimated damping, and adapts between iterations."""

    deadline: float
    damping_factor: float = 1.0
    _is_ill_conditioned: bool = False

    def compute_damping(self, violations: Array, scale: Array, width: Array, size: float) -> float:
        return self.damping_factor * _estimate_damping(violations, scale, width, size)

    def descend(self, qp: Subproblem, size: float, tol: float, min_damping: float, exact: bool) -> Array:
        """Return a feasible sum of up to _MAX_STEPS steps, stopping at a violation of `tol`/2."""
        total, width, shifted = np.zeros(len(qp.cost)), qp.high - qp.low, qp
        for count in range(_MAX_STEPS):
            violations = compute_violations(shifted.cost, shifted.high > 0, shifted.low < 0)
            if count and (2 * violations.max() <= tol or time.monotonic() > self.deadline):
                break
            damping = _estimate_damping(violations, qp.scale, width, max(size, np.abs(total).max()))
            step = None if exact or count else self._try_momentum(qp, max(damping, min_damping), tol)
            if step and _is_stiff(len(total), max(damping, min_damping)):
                return step.d
            step = step or self._take_newton_step(shifted, self.damping_factor * damping, min_damping, exact)
            if step is None:
                break
            total = apply_step(total, step.d, qp.low, qp.high)
            cost, residual = shifted.compute_cost(step), shifted.residual - qp.E @ step.d
            shifted = Subproblem(qp.hessian, qp.scale, cost, qp.low - total, qp.high - total, qp.E, residual)
        return total

    def _try_momentum(self, qp: Subproblem, damping: float, tol: float) -> Step | None:
        """Return a momentum step, which needs no large factorisation, if that is cheaper and it succeeds."""
        size = len(qp.cost)
        is_stiff = _is_stiff(size, damping)
        if not is_stiff and (size < _MIN_TRIAL_SIZE or self._is_ill_conditioned):
            return None
        step, budget = None, _MAX_PRODUCT_COUNT if is_stiff else size // _VARIABLES_PER_PRODUCT
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            step = compute_momentum_step(qp, damping * qp.scale, tol, budget, self.deadline)
        if step and not is_stiff:
            self._is_ill_conditioned = qp.compute_max_violation(step) > tol
        return step if step and step.d @ (qp.cost + step.product / 2) < 0 else None

    def _take_newton_step(
        self, qp: Subproblem, damping: float, min_damping: float, exact: bool
    ) -> Step | None:
        damping = max(damping, min_damping)
        for failures in range(_MAX_FAILURES):
            exact = exact or failures >= _MAX_PROJECTED_FAILURES
            step = self._try_newton(qp, damping * qp.scale, exact)
            if step is not None:
                # The objective falls by decrease − curvature/2.
                decrease, curvature = -float(qp.cost @ step.d), float(step.d @ step.product)
                if decrease > max(0.55 * curvature, 0.0):
                    if damping > min_damping:
                        self._adapt_damping(qp, step.d, decrease, curvature)
                    return step
                if exact:
                    # The objective cannot fall, but the step may correct the equalities' residual.
                    return step if 2 * decrease >= curvature or qp.residual.any() else None
            if time.monotonic() > self.deadline:
                break
            damping *= 4
            self.damping_factor = min(self.damping_factor * 2, 4.0)
        return None

    def _adapt_damping(self, qp: Subproblem, d: Array, decrease: float, curvature: float) -> None:
        is_free, was_free = (qp.low < d) & (d < qp.high), (qp.low < 0) & (qp.high > 0)
        if np.count_nonzero(is_free != was_free) < _STABLE_FRACTION * np.count_nonzero(is_free):
            self.damping_factor = min(self.damping_factor, max(self.damping_factor / 4, _MIN_DAMPING_FACTOR))
        elif decrease > _SHORT_STEP_RATIO * curvature:
            self.damping_factor /= _ADJUSTMENT
        elif decrease < _LONG_STEP_RATIO * curvature:
            self.damping_factor *= _ADJUSTMENT

    def _try_newton(self, qp: Subproblem, damping: Array, exact: bool) -> Step | None:
        """Return a Newton step, or None if `damping` is too small for the factorisation."""
        with suppress(np.linalg.LinAlgError), np.errstate(over="ignore", invalid="ignore"):
            if exact:
                step = newton.compute_exact_step(qp, damping, self.deadline)
            else:
                step = newton.compute_projected_step(qp, damping)
            return step if step and np.isfinite(step.d @ step.product) else None
        return None


def apply_step(x: Array, step: Array, lower: Array, upper: Array) -> Array:
    """Return `x` + `step`, exactly on a bound where the step reaches it."""
    inside = np.minimum(np.maximum(x + step, lower), upper)
    return np.where(step <= lower - x, lower, np.where(step >= upper - x, upper, inside))
