"""Certificates of primal and dual infeasibility: a Farkas vector, or an unbounded descent direction (ray).

Each starts as a basic solution of the simplex method, which has a small support, or as a diverging
iterate. It is refined on its support until every equation holds in extended precision, or within the
uncertainty of inexact coefficients.
"""

from collections.abc import Generator, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_matrix, diags, hstack, identity, vstack

from dualbench.solvers.active_set import minimize_residual
from dualbench.solvers.backends import Iterate, Stage, VariableBounds, highs, piqp
from dualbench.solvers.certificate import EXTENDED_PRECISION
from dualbench.solvers.double_double import compute_dot_product, multiply_matrix
from dualbench.solvers.factorization import Factorizer
from dualbench.solvers.operators import Operators, Uncertainty, bound_matrix_error, build_operators, find_max
from dualbench.solvers.precision import DATA_EPSILON
from dualbench.solvers.records import QP, Array, Proof, SolverResult, Status
from dualbench.solvers.scaling import Scaling, rescale_qp

_SIMPLEX_TOLERANCES = (1e-7, 1e-10)
# An entry that one correction shrinks to this fraction of itself was noise.
_COLLAPSE_RATIO = 1e-4
# A row whose rate of change along a ray is within this fraction of its terms is constrained to rate 0.
_BLOCKING_TOLERANCE = 1e-7
# A budgeted search gets this many simplex iterations times matrix entries, and this many iterations at least.
_SIMPLEX_WORK_BUDGET, _MIN_SIMPLEX_ITERATIONS = 5e6, 300
_WEIGHT_THRESHOLDS = (1e-6, 0.0)
_LEAST_SQUARES_STAGE = Stage(1e-12, 40, newton_steps=0)
_REGULARIZATION = 1e-10
_MAX_RELATIVE_STEP = 1e-9
_MAX_ITERATIONS = 8


def find_infeasible_row(ops: Operators) -> Array | None:
    """Return the unit vector of a row with l > u, or with no entries and 0 out of range, or None."""
    qp = ops.qp
    is_infeasible = (qp.l > qp.u) | ((ops.row_entry_counts == 0) & ((qp.l > 0) | (qp.u < 0)))
    if not is_infeasible.any():
        return None
    y, row = np.zeros(len(is_infeasible)), is_infeasible.argmax()
    y[row] = -1.0 if qp.l[row] > 0 else 1.0
    return y


def measure_divergence(ops: Operators, x: Array, y: Array) -> float:
    """Return the violations, weighted by `y`, over the objective's terms. It diverges if infeasible."""
    bound = ops.qp.select_bounds(y)
    weighted_violation = float(y @ np.where(np.isfinite(bound), ops.A @ x - bound, 0.0))
    return weighted_violation / (float(abs(x @ (ops.P @ x)) + np.abs(ops.qp.q) @ np.abs(x)) or np.inf)


def find_relaxation(qp: QP, uncertainty: Uncertainty, result: SolverResult) -> tuple[Array, Array] | None:
    """Return a change of q and a widening of each row, within `uncertainty`, that refute `result`, or None.

    An inexact coefficient in the proof makes all of its constants uncertain: 0.1 x = 1 agrees with x = 10.
    """
    zero_x, zero_y = np.zeros(len(qp.q)), np.zeros(len(qp.l))
    if result.ray is None:
        assert result.y is not None
        vector, errors, constants = result.y, uncertainty.bounds, qp.select_bounds(result.y)
        product_errors = uncertainty.bound_product_error(zero_x, vector)
    else:
        vector, errors, constants = result.ray, uncertainty.q, qp.q
        product_errors = uncertainty.bound_product_error(vector, zero_y)
    errors = np.maximum(errors, product_errors.any() * DATA_EPSILON * np.abs(constants))
    allowance = float(errors @ np.abs(vector))
    if allowance == 0 or -compute_dot_product(constants, vector) > allowance:
        return None
    return (zero_x, errors) if result.ray is None else (np.sign(vector) * errors, zero_y)


def prove_infeasible_within_budget(ops: Operators, deadline: float) -> SolverResult | None:
    """Return a certificate of infeasibility if a limited number of simplex iterations finds one."""
    iteration_count = max(int(_SIMPLEX_WORK_BUDGET / (ops.qp.A.nnz + 1)), _MIN_SIMPLEX_ITERATIONS)
    for iterate in highs.find_vertices(ops, _SIMPLEX_TOLERANCES[0], deadline, iteration_count):
        if iterate.reported_infeasible and (result := prove_infeasible(ops, iterate.y)):
            return result
    return None


def prove_by_least_squares(ops: Operators, deadline: float) -> SolverResult | None:
    """Return a Farkas vector, if any, from the multipliers of min ½‖s‖² subject to l ≤ Ax − s ≤ u.

    That problem always has a solution, so an interior-point method finds them accurately at any size.
    """
    qp, n = ops.qp, ops.n
    rows = (ops.row_entry_counts > 1).nonzero()[0]
    size, slacks = n + len(rows), np.arange(len(rows))
    S = csc_matrix((-ops.norms[n + rows], (rows, slacks)), shape=(len(qp.l), len(rows)))
    P = csc_matrix((np.ones(len(rows)), (n + slacks, n + slacks)), shape=(size, size))
    relaxed = QP(P, np.zeros(size), csc_matrix(hstack([qp.A, S], format="csc")), qp.l, qp.u)
    for iterate in piqp.generate_iterates(build_operators(relaxed), [_LEAST_SQUARES_STAGE], deadline):
        if proof := prove_from_interior_point(ops, iterate.y, _WEIGHT_THRESHOLDS):
            return replace(proof, solver="piqp")
    return None


def prove_from_interior_point(ops: Operators, y: Array, thresholds: Iterable[float]) -> SolverResult | None:
    """Seek a Farkas vector near `y`, dropping the rows with a relative weight below each of the `thresholds`.

    The equation of a variable with two bounds needs no cancellation: a bound absorbs the remainder.
    """
    bounds = VariableBounds(ops, np.ones(len(y), bool))
    is_boxed = np.isfinite(bounds.lower) & np.isfinite(bounds.upper)
    weights = np.abs(y) * ops.norms[len(is_boxed) :]
    is_kept = np.isfinite(ops.qp.select_bounds(y))
    is_kept[ops.singleton_rows.row[is_boxed[ops.singleton_rows.variable]]] = False
    equations = csc_matrix(ops.qp.A[:, ~is_boxed].T)
    for threshold in thresholds:
        start = y * (is_kept & (weights > threshold * find_max(weights)))
        if refined := _refine_null_vector(equations, start, ~ops.is_equality):
            candidate = refined.vector + refined.step
            remainder = highs.compute_remainder(ops, candidate) * is_boxed
            bounds.add_multipliers(candidate, np.minimum(-remainder, 0), np.maximum(-remainder, 0))
            if proof := prove_infeasible(ops, candidate):
                return proof
    return None


def prove_by_simplex(ops: Operators, deadline: float) -> SolverResult | None:
    """Return a certificate of infeasibility, or else a ray that has no feasible point yet."""
    qp, is_feasible = ops.qp, False
    for iterate in _generate_vertices(QP.from_constraints(qp.A, qp.l, qp.u), deadline):
        is_feasible |= not iterate.reported_infeasible
        if iterate.reported_infeasible and (result := prove_infeasible(ops, iterate.y)):
            return result
    if not is_feasible:
        farkas_problem, to_y = _build_farkas_problem(qp)
        for iterate in _generate_vertices(farkas_problem, deadline):
            if not iterate.reported_infeasible and (result := prove_infeasible(ops, to_y @ iterate.x)):
                return result
    # No ray moves a variable whose only entry in P is on the diagonal.
    is_movable = (np.diff(qp.P.indptr) != 1) | (ops.hessian_diagonal == 0)
    if qp.q[is_movable].any():
        for iterate in _generate_vertices(_build_ray_problem(qp, is_movable), deadline):
            ray = np.zeros(len(qp.q))
            ray[is_movable] = iterate.x
            if not iterate.reported_infeasible and (result := prove_ray(ops, ray)):
                return result
    return None


def _generate_vertices(qp: QP, deadline: float) -> Generator[Iterate]:
    """HiGHS's tolerances are absolute, so the rescaled constraints get a second try."""
    yield from highs.find_vertices(build_operators(qp), _SIMPLEX_TOLERANCES[0], deadline)
    scaled = rescale_qp(qp)
    for iterate in highs.find_vertices(build_operators(scaled.qp), _SIMPLEX_TOLERANCES[1], deadline):
        yield Iterate(*scaled.recover(iterate.x, iterate.y), iterate.reported_infeasible)


def _build_farkas_problem(qp: QP) -> tuple[QP, csc_matrix]:
    """Return the constraints on the weights w ≥ 0 of the finite bounds, and the matrix from w to y."""
    has_upper, has_lower, unit = np.isfinite(qp.u), np.isfinite(qp.l), identity(len(qp.l), format="csc")
    to_y = hstack([unit[:, has_upper], -unit[:, has_lower]], format="csc")
    count, support = to_y.shape[1], csc_matrix(np.r_[qp.u[has_upper], -qp.l[has_lower]])
    A = vstack([qp.A.T @ to_y, support, identity(count)], format="csc")
    l, u = (np.r_[np.zeros(len(qp.q)), -1.0, np.full(count, bound)] for bound in (0.0, np.inf))
    return QP.from_constraints(A, l, u), to_y


def _build_ray_problem(qp: QP, is_movable: Array) -> QP:
    """Return the constraints Pd = 0, qᵀd = −1 and that no row blocks d, on the variables in `is_movable`."""
    A = vstack([qp.A, qp.P, csc_matrix(qp.q)], format="csc")[:, is_movable]
    l, u = (np.r_[np.where(np.isinf(bound), bound, 0.0), np.zeros(len(qp.q)), -1.0] for bound in (qp.l, qp.u))
    return QP.from_constraints(A, l, u)


def prove_infeasible(ops: Operators, y: Array) -> SolverResult | None:
    """Return the result with a vector near `y` that has Aᵀy = 0 and uᵀy⁺ − lᵀy⁻ < 0, or None."""
    y = y * np.isfinite(ops.qp.select_bounds(y))
    refined = _refine_null_vector(csc_matrix(ops.qp.A.T), y, ~ops.is_equality)
    if refined is None or not refined.has_negative_product(ops.qp.select_bounds(y)):
        return None
    return SolverResult(Status.INFEASIBLE, y=refined.normalize_vector(), proof=refined.proof)


def prove_ray(ops: Operators, direction: Array) -> SolverResult | None:
    """Return the result with a d near `direction` that has Pd = 0, qᵀd < 0 and no blocking row, or None."""
    qp = ops.qp

    def find_blocking_rows(ray: Array) -> Array:
        rates, margin = ops.A @ ray, _BLOCKING_TOLERANCE * (ops.abs_A @ np.abs(ray))
        return ((rates >= -margin) & np.isfinite(qp.u)) | ((rates <= margin) & np.isfinite(qp.l))

    is_active = find_blocking_rows(direction)
    refined = _refine_null_vector(vstack([qp.P, qp.A[is_active]], format="csc"), direction, False)
    if refined is None or not refined.has_negative_product(qp.q):
        return None
    is_blocking = find_blocking_rows(refined.vector) & (ops.abs_A @ np.abs(refined.vector) > 0)
    if (is_blocking & ~is_active).any():
        return None
    return SolverResult(Status.UNBOUNDED, ray=refined.normalize_vector(), proof=refined.proof)


class _NullVector(NamedTuple):
    """The unrounded sum of `vector` and a small `step`."""

    vector: Array
    step: Array
    proof: Proof

    def normalize_vector(self) -> Array:
        return (self.vector + self.step) / find_max(np.abs(self.vector + self.step)) + 0.0

    def has_negative_product(self, constants: Array) -> bool:
        value = compute_dot_product(constants, self.vector) + float(constants @ self.step)
        return value < -1e3 * EXTENDED_PRECISION * float(np.abs(constants) @ np.abs(self.vector))


def _refine_null_vector(matrix: csc_matrix, vector: Array, keeps_sign: Array | bool) -> _NullVector | None:
    """Return a null vector of `matrix` near `vector` and within its support, or None.

    Each entry is corrected relative to itself, and each equation is scaled by its own terms: an entry of
    1e-30 beside one of 1 decides whether a point of magnitude 1e30 is feasible.
    """
    magnitudes, errors = abs(matrix), bound_matrix_error(matrix)
    for _ in range(_MAX_ITERATIONS):
        weights = np.abs(vector)
        if not (weights.any() and np.isfinite(weights).all()):
            return None
        terms = magnitudes @ weights
        rows, columns = terms.nonzero()[0], weights.nonzero()[0]
        rhs = -multiply_matrix(matrix, vector, terms).add_constant(0.0)[rows] / terms[rows]
        block = csc_matrix(diags(1 / terms[rows]) @ matrix[:, columns][rows] @ diags(weights[columns]))
        relative_step, residual = _solve_least_norm(block, rhs)
        step = np.zeros(len(vector))
        step[columns] = relative_step * weights[columns]
        if find_max(np.abs(relative_step)) <= _MAX_RELATIVE_STEP:
            if find_max(np.abs(residual)) <= EXTENDED_PRECISION:
                return _NullVector(vector, step, Proof.EXTENDED)
            # The least-squares residual spreads over all equations, so their total is what counts.
            allowed = (errors @ weights)[rows] / terms[rows]
            is_explained = residual @ residual <= np.abs(residual) @ allowed
            return _NullVector(vector, step, Proof.ROUNDED) if is_explained else None
        moved = vector + step
        remaining = np.where(keeps_sign, moved * np.sign(vector), np.abs(moved))
        vector = moved * (remaining > _COLLAPSE_RATIO * weights)
    return None


def _solve_least_norm(matrix: csc_matrix, rhs: Array) -> tuple[Array, Array]:
    """Return a small-norm t with `matrix` t ≈ `rhs`, and the residual, ignoring nearly null directions."""
    m, n = matrix.shape
    if find_max(np.abs(rhs)) <= EXTENDED_PRECISION:
        return np.zeros(n), rhs
    ops = build_operators(QP.from_constraints(matrix, np.zeros(m), np.zeros(m)))
    factorizer = Factorizer(ops, Scaling(np.ones(n), np.ones(m)))
    node_mask, diagonal = factorizer.build_diagonal(np.ones(m, bool), np.full(n + m, _REGULARIZATION**0.5))
    solve, zeros = factorizer.factorize_regularized(node_mask, diagonal), np.zeros(n)
    return minimize_residual(ops.A.dot, lambda b: solve(np.r_[zeros, b])[:n], rhs, EXTENDED_PRECISION / 2)
