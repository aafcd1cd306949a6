"""The exact solver as a fallback for a floating-point solve."""

import time
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np
from scipy.sparse import csc_matrix

from dualbench.solvers.exact.convexity import is_positive_semidefinite
from dualbench.solvers.exact.records import RationalQP, SparseMatrix
from dualbench.solvers.exact.search import solve_convex
from dualbench.solvers.infeasibility import find_relaxation
from dualbench.solvers.operators import Operators, Uncertainty, compute_column_indices
from dualbench.solvers.precision import DATA_EPSILON, to_rationals
from dualbench.solvers.records import QP, Array, Proof, SolverResult, Status
from dualbench.solvers.residuals import KKTState

_MAX_RELAXATIONS = 4
# Multiples of its diagonal, in turn, that are added to a matrix that rounding has left indefinite.
_DIAGONAL_SHIFTS = tuple(Fraction(DATA_EPSILON) * 32**power for power in range(5))


def to_rational_qp(qp: QP) -> RationalQP:
    def convert_matrix(matrix: csc_matrix) -> SparseMatrix:
        indices = zip(matrix.indices.tolist(), compute_column_indices(matrix).tolist(), strict=True)
        return dict(zip(indices, to_rationals(matrix.data), strict=True))

    bounds = to_rationals(floats := np.stack((qp.l, qp.u)))
    bounds[np.isinf(floats)] = None
    l, u = bounds.tolist()
    *q, r = to_rationals(np.append(qp.q, qp.r))
    return RationalQP(convert_matrix(qp.P), q, convert_matrix(qp.A), l, u, r)


def solve_rationally(
    ops: Operators,
    problem: RationalQP | None,
    uncertainty: Uncertainty | None,
    start: SolverResult | None,
    timeout: float,
) -> SolverResult | None:
    """Solve `problem`, or else `ops.qp`, and round the result to floats. Return None after `timeout` seconds.

    Infeasibility or unboundedness that `uncertainty` explains is relaxed, with the proof ROUNDED.
    """
    deadline, proof = time.monotonic() + timeout, Proof.RATIONAL
    problem = problem or to_rational_qp(ops.qp)
    if not is_positive_semidefinite(problem.P):
        # With a perturbed P, an exact result would be no more reliable than a floating-point proof.
        if (start and start.proof) or (shifted := _shift_diagonal(problem)) is None:
            return None
        problem, proof = shifted, Proof.ROUNDED
    for _ in range(_MAX_RELAXATIONS):
        try:
            result = round_result(ops, solve_convex(problem, start, deadline))
        except TimeoutError, OverflowError:
            return None
        has_no_optimum = result.status != Status.OPTIMAL
        relaxation = uncertainty and has_no_optimum and find_relaxation(ops.qp, uncertainty, result)
        if not relaxation:
            return replace(result, proof=proof)
        cost_change, widening = relaxation
        l, u = _add_changes(problem.l, -widening), _add_changes(problem.u, widening)
        problem, proof = replace(problem, q=_add_changes(problem.q, cost_change), l=l, u=u), Proof.ROUNDED
    return None


def _shift_diagonal(problem: RationalQP) -> RationalQP | None:
    for shift in _DIAGONAL_SHIFTS:
        P = {(i, j): value * (1 + shift) if i == j else value for (i, j), value in problem.P.items()}
        if is_positive_semidefinite(P):
            return replace(problem, P=P)
    return None


def _add_changes(values: Sequence[Fraction | None], changes: Array) -> list[Any]:
    pairs = zip(values, changes.tolist(), strict=True)
    return [value if value is None else value + Fraction(change) for value, change in pairs]


def round_result(ops: Operators, result: SolverResult) -> SolverResult:
    """Return `result` in floats. Raises OverflowError if a number is too large for a float."""
    x, y, ray = result.x, result.y, result.ray
    if result.objective is None:
        # A Farkas vector or a ray is normalized first, so that it cannot overflow.
        y, ray = (v if v is None else (v / abs(v).max()).astype(float) for v in (y, ray))
        return replace(result, x=x if x is None else x.astype(float), y=y, ray=ray)
    (x, y), value = (v.astype(float) for v in result.get_point()), float(result.objective)
    residuals = KKTState(ops, x, y).residuals
    return replace(result, x=x, y=y, objective=value, dual_objective=value, residuals=residuals)
