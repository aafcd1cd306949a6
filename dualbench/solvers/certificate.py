"""The proof that a point is optimal: a bound on the error of the solution, not only of the equations.

A well-conditioned, strictly complementary solution is proved in float64 by a condition estimate. Any other is
refined with residuals that are free of cancellation, until the KKT conditions hold far beyond float64.
docs/certificates.md states the guarantee.
"""

import time
from dataclasses import replace

import numpy as np

from dualbench.solvers.active_set import ActiveSystem
from dualbench.solvers.double_double import DoubleDouble, compute_dot_product, multiply_matrix
from dualbench.solvers.operators import ROUNDING, Operators, find_max
from dualbench.solvers.precision import DATA_EPSILON
from dualbench.solvers.records import Array, Proof, SolverResult, Status
from dualbench.solvers.residuals import KKTState, compute_reference_scales

# Relative to its terms, the residual at which an equation counts as holding exactly.
EXTENDED_PRECISION = 1e-21
# Relative to the largest entry of a point, the noise after a float64 solve, and after refinement.
_FLOAT_NOISE_LEVELS, _EXTENDED_NOISE_LEVEL = (1e-13, 1e-17), 1e-25
_MAX_DECIMAL_ENTRY_COUNT = 200
_ACCURATE_SUM_ERROR = 1e-29
# A matrix is nonsingular if its solve reduces a random right-hand side to this residual.
_PROBE_RESIDUAL = 1e-3
_PROBE_ITERATIONS = 3
_PROBE = np.random.default_rng(0).standard_normal(2**12 - 3)
# Slacks and multipliers must exceed the estimated error by this factor.
_SAFETY_FACTOR = 100.0
# Relative to the reference scales, the allowed total of the residuals beyond the data's uncertainty.
_MAX_UNEXPLAINED_ERROR = 1e-10
_MAX_CONSTANT_CHANGE = 1e-7
_MAX_MATRIX_ERROR = 1e-9
# After a step above this fraction of the point, the residuals are computed again.
_MAX_RELATIVE_STEP = 1e-9
_MAX_ITERATIONS = 14
# Regularizations for a system that does not converge; 0 selects a pivoted factorization.
_REGULARIZATIONS = (1e-7, 1e-11, 0.0)


def prove_optimal(system: ActiveSystem, point: Array, tol: float, deadline: float) -> SolverResult | None:
    """Return the proved optimum at or near `point`, which solves `system` in float64, or None."""
    if not np.isfinite(point).all():
        return None
    scaling = system.scaling
    for noise_level in _FLOAT_NOISE_LEVELS:
        rounded, state = _round_point(system, point, noise_level)
        # A larger error shows that the zeroed entries were not noise, as in a state that decays.
        if find_max(state.errors * scaling.stacked) <= DATA_EPSILON * scaling.compute_norm(point):
            break
    if not _is_well_conditioned(system, state, rounded, tol):
        return _refine_optimum(system, point, tol, deadline)
    refined = _refine_optimum(system, point, tol, deadline) if _has_decimal_constants(system) else None
    return replace(refined or state.make_result(), status=Status.OPTIMAL, proof=Proof.REGULAR)


def is_point_determined(ops: Operators, x: Array, y: Array) -> bool:
    """Return False if (`x`, `y`) is so large that the rounding errors of P and A outweigh the constants.

    Rounding makes a singular matrix nonsingular, and so gives an unbounded or infeasible QP such a solution.
    """
    norms = np.where(ops.norms > 0, ops.norms, np.inf)
    limits = [_MAX_MATRIX_ERROR * find_max(part) or np.inf for part in ops.split_point(ops.constants / norms)]
    if DATA_EPSILON * max(find_max(np.abs(x)), find_max(np.abs(y))) <= min(limits):
        return True
    column_errors, row_errors = ops.split_point(ops.uncertainty.bound_product_error(x, y) / norms)
    return find_max(column_errors) <= limits[0] and find_max(row_errors) <= limits[1]


def _has_decimal_constants(system: ActiveSystem) -> bool:
    """Return True for a small problem with short decimals, whose solution should be exact in every digit."""
    if system.ops.qp.entry_count > _MAX_DECIMAL_ENTRY_COUNT:
        return False
    scaled = np.concatenate((system.ops.qp.q, system.target, system.ops.qp.A.data)) * 1e4
    return bool((np.abs(scaled - np.rint(scaled)) < 1e-6).all())


def _round_point(system: ActiveSystem, point: Array, noise_level: float) -> tuple[Array, KKTState]:
    """Zero the entries below `noise_level` and the multipliers of wrong sign, and snap x to active bounds."""
    ops, scaling, bounds = system.ops, system.scaling, system.ops.singleton_rows
    is_significant = np.abs(point) > noise_level * scaling.compute_norm(point) * scaling.stacked
    x, y = ops.split_point(rounded := np.where(is_significant, point, 0.0))
    is_active = system.sides[bounds.row] != 0
    x[bounds.variable[is_active]] = system.target[bounds.row[is_active]] / bounds.coefficient[is_active] + 0.0
    y[(y * system.sides <= 0) & ~ops.is_equality] = 0.0
    return rounded, KKTState(ops, x, y)


def _estimate_inverse_norm(system: ActiveSystem) -> float:
    """Return the ∞-norm of the solution for a random right-hand side, or inf if there is no solution."""
    factors, size = system.scaling.stacked, len(system.node_mask)
    rhs = (_PROBE[:size] if size <= len(_PROBE) else np.resize(_PROBE, size)) / factors
    residual, solution = rhs * system.node_mask, np.zeros(size)
    for _ in range(_PROBE_ITERATIONS):
        step = system.solve(residual)
        solution, residual = solution + step, residual - system.multiply_vector(step)
        if find_max(np.abs(residual * factors)) <= _PROBE_RESIDUAL:
            return max(system.scaling.compute_norm(solution), 1.0)
    return np.inf


def _is_well_conditioned(system: ActiveSystem, state: KKTState, point: Array, tol: float) -> bool:
    """Return True if no error of DATA_EPSILON can change the active set, or the solution by `tol`."""
    ops, scaling, n = system.ops, system.scaling, len(state.x)
    errors = state.errors + DATA_EPSILON * state.terms
    objective_error = float(errors @ np.abs(point)) + DATA_EPSILON * ops.qp.r_scale
    if not objective_error <= tol * abs(state.objective):
        return False
    is_active, slacks = system.node_mask[n:], -state.violations.excess - errors[n:]
    margins = np.where(is_active, np.abs(state.y) / scaling.row, slacks * scaling.row)
    margin = float(np.minimum.reduce(margins[~(ops.is_equality & is_active)], initial=np.inf))
    x_norm, y_norm = find_max(np.abs(state.x / scaling.column)), find_max(np.abs(state.y / scaling.row))
    max_error = min(margin / _SAFETY_FACTOR, tol * (x_norm or np.inf), tol * (y_norm or np.inf))
    error = find_max(errors * scaling.stacked * system.node_mask)
    is_stable = error < max_error and error * _estimate_inverse_norm(system) < max_error
    return is_stable and state.residuals.maximum <= tol


class Expansion:
    """A QP's functions at the point of `state`, each with an error relative to its own value."""

    def __init__(self, state: KKTState) -> None:
        qp, x, (column_terms, row_terms) = state.ops.qp, state.x, state.ops.split_point(state.terms)
        Px = multiply_matrix(qp.P, x, column_terms, transposed=True)
        Aty = multiply_matrix(qp.A, state.y, column_terms, transposed=True)
        factors = np.concatenate((Px.high / 2, Px.low / 2, qp.q, [qp.r]))
        self.objective = compute_dot_product(factors, np.concatenate((x, x, x, [1.0])))
        self.objective_gradient = Px.add_constant(qp.q)
        self.lagrangian_gradient = DoubleDouble(Px.high + Aty.high, Px.low + Aty.low).add_constant(qp.q)
        self.Ax = multiply_matrix(qp.A, x, row_terms)


class _Correction:
    """A float64 `point` and the Newton `step` from it. The other attributes hold at their unrounded sum.

    `residual` is that of the active system. `entering` has the side of each inactive row that is violated,
    and `leaving` marks the multipliers of wrong sign. `errors` has all of these as stacked residuals.
    """

    def __init__(self, system: ActiveSystem, point: Array) -> None:
        ops, scaling, n = system.ops, system.scaling, system.ops.n
        state = KKTState(ops, point[:n], point[n:])
        expansion, self.point, self.terms = Expansion(state), point, state.terms
        rhs = -np.concatenate((expansion.lagrangian_gradient, expansion.Ax.add_constant(-system.target)))
        floors = _EXTENDED_NOISE_LEVEL * scaling.compute_norm(point) / scaling.stacked
        self.tolerances = EXTENDED_PRECISION * state.terms + (state.constants == 0) * floors
        self.step, self.residual = system.solve_accurately(rhs * system.node_mask, self.tolerances)
        dx, y = self.step[:n], point[n:] + self.step[n:]
        Ax, Ax_change = expansion.Ax, ops.A @ dx
        above, below = Ax.add_constant(-ops.qp.u) + Ax_change, -(Ax.add_constant(-ops.qp.l) + Ax_change)
        violation = np.maximum(np.maximum(above, below), 0.0)
        is_entering = (violation > self.tolerances[n:]) & ~system.node_mask[n:]
        self.entering = np.where(above > below, 1.0, -1.0) * is_entering
        sign_errors = np.abs(y) * ((y * system.sides < 0) & ~ops.is_equality)
        column_errors = np.abs(self.residual[:n]) + ops.abs_At @ sign_errors
        self.leaving = (sign_errors > 0) & (ops.abs_A @ (column_errors > self.tolerances[:n]) > 0)
        self.errors = np.concatenate((column_errors, np.maximum(np.abs(self.residual[n:]), violation)))
        self.objective = expansion.objective + float(dx @ (expansion.objective_gradient + ops.P @ dx / 2))


def _refine_optimum(system: ActiveSystem, point: Array, tol: float, deadline: float) -> SolverResult | None:
    """Run Newton's method on the active set, and swap the rows that then violate their conditions."""
    factorizer, previous_error = system.factorizer, np.inf
    fallbacks = list(_REGULARIZATIONS) if system.regularization else []
    for _ in range(_MAX_ITERATIONS):
        correction, scaling = _Correction(system, point * system.node_mask), system.scaling
        point = correction.point + correction.step
        if not np.isfinite(point).all():
            return None
        step_norm = scaling.compute_norm(correction.step)
        is_step_small = step_norm <= _MAX_RELATIVE_STEP * scaling.compute_norm(point)
        if is_step_small and (result := _certify_correction(system, correction, tol)):
            return result
        error = find_max(np.abs(correction.residual * scaling.stacked))
        if time.monotonic() > deadline:
            return None
        if correction.entering.any() or correction.leaving.any():
            sides = np.where(correction.leaving, 0.0, system.sides + correction.entering)
            system, error = ActiveSystem(factorizer, scaling, sides, system.regularization), np.inf
        elif is_step_small or error > previous_error / 2:
            if not fallbacks:
                return None
            # The factorizer's scaling equilibrates the matrix, whereas the system's balances the point.
            system = ActiveSystem(factorizer, factorizer.scaling, system.sides, fallbacks.pop(0))
            error = np.inf
        previous_error = error
    return None


def _is_explained_by_rounding(system: ActiveSystem, correction: _Correction) -> bool:
    """Return True if a perturbation within the data's uncertainty removes the errors of `correction`."""
    ops, factors, point, errors = system.ops, system.scaling.stacked, correction.point, correction.errors
    constant_errors = np.concatenate((ops.uncertainty.q, ops.uncertainty.bounds))
    data_errors = ops.uncertainty.bound_product_error(*ops.split_point(point)) + constant_errors
    unexplained = np.maximum(errors - correction.tolerances - data_errors, 0.0)
    if (unexplained > ROUNDING * (correction.terms + system.scaling.compute_norm(point) / factors)).any():
        return False
    # The residual of dependent equations spreads over all of them, so their weighted total is what counts.
    residual = np.abs(correction.residual)
    if (residual * factors**2) @ (residual - data_errors) <= 0:
        unexplained = np.maximum(unexplained - 2 * residual, 0.0)
    indices = unexplained.nonzero()[0]
    total = (unexplained[indices] / compute_reference_scales(ops)[indices]).sum() if len(indices) else 0.0
    return bool(total <= _MAX_UNEXPLAINED_ERROR)


def _is_constant_lost(ops: Operators, errors: Array) -> bool:
    """Return True if one of `errors` is significant beside its equation's constant, as far along a ray."""
    constants = ops.constants - ops.cancellation_errors
    return bool(((errors > _MAX_CONSTANT_CHANGE * constants) & (constants > 0)).any())


def _certify_correction(system: ActiveSystem, correction: _Correction, tol: float) -> SolverResult | None:
    """Return the optimum if the KKT conditions hold exactly or within the data's uncertainty."""
    ops, point = system.ops, correction.point + correction.step
    proof = Proof.ROUNDED if (correction.errors > correction.tolerances).any() else Proof.EXTENDED
    if proof == Proof.ROUNDED and not _is_explained_by_rounding(system, correction):
        return None
    # An equation without a constant has a floor on its tolerance, which must not hide an error in the value.
    cleaned, state = _round_point(system, point, _EXTENDED_NOISE_LEVEL)
    errors = np.minimum(correction.errors, state.errors)
    precision = ROUNDING if proof == Proof.ROUNDED else EXTENDED_PRECISION
    if (errors - precision * correction.terms) @ np.abs(cleaned) > tol * abs(correction.objective):
        return None
    magnitudes = np.abs(correction.point) + np.abs(correction.step)
    noise = float((4 * correction.errors + _ACCURATE_SUM_ERROR * correction.terms) @ magnitudes)
    noise += ROUNDING * float(correction.terms @ np.abs(correction.step))
    if proof == Proof.ROUNDED and noise > tol * abs(correction.objective) and _is_constant_lost(ops, errors):
        return None
    objective = correction.objective if abs(correction.objective) > noise else 0.0
    for level in (DATA_EPSILON if proof == Proof.ROUNDED else _EXTENDED_NOISE_LEVEL, 0.0):
        rounded, state = _round_point(system, point, level)
        value = _choose_value(state, objective, tol)
        # The floats that are returned must account for the value by themselves, however small it is.
        value_error = float(np.maximum(state.errors - ROUNDING * state.terms, 0.0) @ np.abs(rounded))
        if state.residuals.maximum <= tol and value_error <= tol * abs(value):
            return state.make_optimum(proof, value)
    return None


def _choose_value(state: KKTState, refined_value: float, tol: float) -> float:
    """Prefer the objective at the final floats if no terms cancel in it, and noise has moved `refined_value`.

    A variable on a bound is exact there, where the step leaves noise that a large cost would multiply.
    """
    ops, abs_x = state.ops, np.abs(state.x)
    error = ROUNDING * (float(abs_x @ (ops.abs_P @ abs_x + ops.q_scale)) + abs(ops.qp.r))
    is_better = error <= tol * abs(state.objective) and abs(state.objective - refined_value) > error
    return state.objective if is_better else refined_value
