"""One damped step for a convex quadratic over a box and a few equalities.

Adding ½Σ damping·d² makes the objective strictly convex however singular Q is, and keeps the step short.
`compute_projected_step` finds a good step with one or two Cholesky factorisations, but may fail.
`compute_exact_step` finds the best one, with ten or more.
"""

import time
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from dualbench.solvers.records import Array
from dualbench.solvers.working_set.equalities import ROUNDING
from dualbench.solvers.working_set.hessians import Hessian

_MAX_NEWTON_STEPS = 100
# Fixing this fraction of the variables costs as much as a new factorisation.
_MAX_FIXED_FRACTION = 0.15
_CHEAP_FIXED_COUNT = 24
_TINY = np.finfo(float).tiny


class Step(NamedTuple):
    """A feasible d, Qd, and the multipliers of the equalities."""

    d: Array
    product: Array
    y: Array


class Subproblem(NamedTuple):
    """Minimise ½dᵀQd + costᵀd subject to low ≤ d ≤ high and Ed = residual.

    `scale` is positive and about the size of Q's diagonal.
    """

    hessian: Hessian
    scale: Array
    cost: Array
    low: Array
    high: Array
    E: Array
    residual: Array

    def compute_cost(self, step: Step) -> Array:
        """Return the reduced cost after `step`."""
        return self.cost + step.product + step.y @ self.E

    def compute_max_violation(self, step: Step) -> float:
        return compute_violations(self.compute_cost(step), step.d < self.high, step.d > self.low).max()

    def compute_ridge(self, damping: Array) -> Array:
        """Return a regularisation that keeps the multipliers' equations solvable with few free variables."""
        return 1e-12 * ((self.E * self.E) / (self.scale + damping)).max(axis=1) + _TINY

    def build_step(self, d: Array, y: Array) -> Step | None:
        """Return `d` as a step, or None if it violates the equalities."""
        tolerances = 1e-9 * (np.abs(self.E) @ np.abs(d)) + np.abs(self.residual)
        is_infeasible = (np.abs(self.residual - self.E @ d) > tolerances).any()
        return None if is_infeasible else Step(d, self.hessian.matvec(d), y)


def compute_violations(cost: Array, can_rise: Array, can_fall: Array) -> Array:
    """Return each variable's KKT violation: the decrease in the objective per unit of a feasible move."""
    return np.maximum(-cost * can_rise, cost * can_fall)


def _solve_constrained(solved: Array, reduced: Array, ridge: Array, targets: Array) -> tuple[Array, Array]:
    """Solve Ad + Gᵀy = −g and Gd = `targets`, given `solved` = A⁻¹[g, Gᵀ] and `reduced` = G·`solved`."""
    if not len(targets):
        return -solved[:, 0], targets
    system = reduced[:, 1:].copy()
    system.flat[: len(ridge) * (len(system) + 1) : len(system) + 1] += ridge
    *_, y, singular = lapack.dgesv(system, -targets - reduced[:, 0])
    if singular:
        raise np.linalg.LinAlgError("singular")
    return -solved[:, 0] - solved[:, 1:] @ y, y


def compute_projected_step(qp: Subproblem, damping: Array) -> Step | None:
    """Take Newton's step, fix the variables that leave the box at their bounds, and repeat until none does.

    Return None if the rest cannot meet the equalities. The objective may rise if `damping` is too small.
    """
    ridge, d = qp.compute_ridge(damping), np.zeros(len(damping))
    # The variables that their reduced costs do not hold on a bound.
    free = (((qp.low < 0) | (qp.cost <= 0)) & ((qp.high > 0) | (qp.cost >= 0))).nonzero()[0]
    gradient, y = qp.cost, np.zeros(len(ridge))
    while len(free):
        d[free], is_fixed, y, is_done = _fix_variables(qp, d, free, gradient[free], damping[free], ridge)
        if is_done:
            break
        free = free[~is_fixed]
        d[free] = 0.0
        gradient = qp.cost + qp.hessian.matvec(d)
    return qp.build_step(d, y)


def _fix_variables(
    qp: Subproblem, start: Array, free: Array, gradient: Array, damping: Array, ridge: Array
) -> tuple[Array, Array, Array, bool]:
    """Fix variables by adding equalities to one factorisation, until a new one would be cheaper.

    Return the step in `free`, the mask of fixed variables, the multipliers, and whether the step is final.
    """
    inverse = qp.hessian.factorize(free, damping)
    low, high, E = qp.low[free], qp.high[free], qp.E.take(free, 1)
    solved = inverse(np.concatenate([gradient[None], E]).T)
    fixed, targets = free[:0], qp.residual - qp.E @ start
    max_fixed_count = min(max(len(free) * _MAX_FIXED_FRACTION, _CHEAP_FIXED_COUNT), 2**22 / len(free))
    while True:
        d, y = _solve_constrained(solved, np.concatenate([E @ solved, solved[fixed]]), ridge, targets)
        d[fixed] = targets[len(ridge) :]
        inside = np.minimum(np.maximum(d, low), high)
        leaving = (inside != d).nonzero()[0]
        fixed = np.concatenate([fixed, leaving])
        if not len(leaving) or len(fixed) > max_fixed_count:
            is_fixed = np.zeros(len(free), dtype=bool)
            is_fixed[fixed] = True
            return inside, is_fixed, y[: len(ridge)], not len(leaving)
        units = np.zeros((len(leaving), len(free)))
        units[np.arange(len(leaving)), leaving] = 1.0
        solved = np.concatenate([solved, inverse(units.T)], axis=1)
        targets = np.concatenate([targets, inside[leaving]])


def compute_exact_step(qp: Subproblem, damping: Array, deadline: float) -> Step | None:
    """Return the damped minimiser by Newton's method on its dual, or None if that does not converge.

    The dual variables are a trial step w and multipliers y. Without its bounds each variable would move by
    `unclipped` = −(cost + Qw + Eᵀy) / damping; at the solution, w is that clipped to the box. The dual is
    piecewise quadratic, so an exact line search ends on the right piece.
    """
    hessian, E, low, high = qp.hessian, qp.E, qp.low, qp.high
    ridge = qp.compute_ridge(damping)
    w, y, cost = np.zeros(len(low)), np.zeros(len(ridge)), qp.cost
    unclipped = -cost / damping
    below, above = unclipped < low, unclipped > high
    for _ in range(_MAX_NEWTON_STEPS):
        free = (~(below | above)).nonzero()[0]
        target = np.where(below, low, np.where(above, high, w))
        move = target - w
        residual = qp.residual - E @ target
        residual[np.abs(residual) <= ROUNDING * (np.abs(E) @ np.abs(target))] = 0.0
        dy = -residual / ridge
        if len(free):
            right = np.vstack([(cost + hessian.matvec(move) + damping * w)[free], E[:, free]])
            solved = hessian.factorize(free, damping[free])(right.T)
            move[free], dy = _solve_constrained(solved, right[1:] @ solved, ridge, residual)
        product = hessian.matvec(move)
        change = product + dy @ E
        new_unclipped = -(cost + change) / damping
        new_unclipped[free] = (w + move)[free]
        if ((new_unclipped < low) == below).all() and ((new_unclipped > high) == above).all():
            d = np.clip(new_unclipped, low, high)
            return Step(d, hessian.matvec(d), y + dy)
        if time.monotonic() > deadline:
            break
        rate = new_unclipped - unclipped
        curvature = move @ product + (damping * rate * rate)[free].sum()
        length = _search_line(qp, damping, unclipped, rate, curvature, ridge @ dy**2)
        w, y, cost = w + length * move, y + length * dy, cost + length * change
        unclipped = unclipped + length * rate
        below, above = unclipped < low, unclipped > high
    return None


def _search_line(
    qp: Subproblem, damping: Array, unclipped: Array, rate: Array, curvature: float, ridge_term: float
) -> float:
    """Return the step length in (0, 1] that minimises the dual along a Newton direction.

    The derivative starts at −(`curvature` + `ridge_term`) and grows at the rate `curvature`. That rate gains
    damping·rate² when an entry of `unclipped` enters the box, and loses it again when the entry leaves.
    """
    low, high, end = qp.low, qp.high, unclipped + rate
    at_low = ((unclipped < low) != (end < low)).nonzero()[0]
    at_high = ((unclipped > high) != (end > high)).nonzero()[0]
    crossing = np.concatenate([at_low, at_high])
    rate = rate[crossing]
    times = (np.concatenate([low[at_low], high[at_high]]) - unclipped[crossing]) / rate
    jumps = damping[crossing] * rate * np.abs(rate)
    jumps[len(at_low) :] *= -1
    order = times.argsort()
    knots = np.concatenate([[0.0], times[order], [1.0]])
    curvatures = np.concatenate([[curvature], jumps[order]]).cumsum()
    growth = np.concatenate([[0.0], (np.maximum(curvatures, 0.0) * (knots[1:] - knots[:-1])).cumsum()])
    return float(np.interp(curvature + ridge_term, growth, knots))
