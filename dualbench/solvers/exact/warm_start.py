"""Starting points for the exact solver, from a floating-point result. They affect speed, not correctness."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_matrix

from dualbench.solvers.exact.complementarity import LOWER, UPPER, Basis
from dualbench.solvers.exact.records import RationalQP, SparseMatrix
from dualbench.solvers.records import QP, Array

_ACTIVE_TOLERANCE = 1e-9
_DIGIT_COUNT = 12


class StartingPoint(NamedTuple):
    """Candidates for the `basis`, most likely first, and `values` of (x, y) for undetermined entries."""

    basis: Basis
    values: list[Fraction]


def to_float_qp(problem: RationalQP) -> QP:
    """Return `problem` rounded to floats. Raises OverflowError if a number is too large for one."""

    def convert_matrix(entries: SparseMatrix, rows: int) -> csc_matrix:
        positions = np.array(list(entries), dtype=int).reshape(-1, 2).T
        return csc_matrix(([float(v) for v in entries.values()], tuple(positions)), shape=(rows, problem.n))

    l = np.array([-np.inf if bound is None else bound for bound in problem.l], dtype=float)
    u = np.array([np.inf if bound is None else bound for bound in problem.u], dtype=float)
    P, A = convert_matrix(problem.P, problem.n), convert_matrix(problem.A, problem.m)
    return QP(P, np.array(problem.q, float), A, l, u)


def build_cold_start(problem: RationalQP) -> StartingPoint:
    """Return the start with stationarity and the equality rows, which hold at every solution."""
    equations = [i for i, lower in enumerate(problem.l) if lower is not None and lower == problem.u[i]]
    basis = dict.fromkeys([*range(problem.n), *(problem.n + i for i in equations)], UPPER)
    return StartingPoint(basis, [Fraction(0)] * (problem.n + problem.m))


@np.errstate(all="ignore")
def build_warm_start(problem: RationalQP, x: Array | None, y: Array | None) -> StartingPoint:
    """Return the start with the rows active at (`x`, `y`): the support of `y`, if `x` is None."""
    qp, n = to_float_qp(problem), problem.n
    point, weights = _zero_nonfinite(x, n), _zero_nonfinite(y, problem.m)
    if x is None:
        is_upper, slack = weights > 0, np.where(weights == 0, np.inf, 0.0)
    else:
        values = qp.A @ point
        below, above = values - qp.l, qp.u - values
        is_upper = (qp.l == qp.u) | (above < below)
        scales = abs(qp.A) @ (abs(point) + 1e-3 * abs(point).max(initial=0))
        slack = np.minimum(below, above) / np.maximum(scales, 1e-300)
    importance = np.where(is_upper, weights, -weights) * (abs(qp.A) @ np.ones(n))
    importance /= max(abs(importance).max(initial=0), abs(qp.q).max(initial=0), 1e-300)
    max_slack = np.clip(importance, _ACTIVE_TOLERANCE, 1e-4)
    is_active = np.isfinite(np.where(is_upper, qp.u, qp.l)) & (slack <= max_slack)
    basis = dict(build_cold_start(problem).basis)
    for i in np.argsort(-importance, kind="stable").tolist():
        if is_active[i]:
            basis.setdefault(n + i, UPPER if is_upper[i] else LOWER)
    is_kept = (qp.l == qp.u) | (is_active & (importance > _ACTIVE_TOLERANCE))
    decimals = (f"{value:.{_DIGIT_COUNT}g}" for value in (*point, *(weights * is_kept)))
    return StartingPoint(basis, list(map(Fraction, decimals)))


def _zero_nonfinite(vector: Array | None, size: int) -> Array:
    return np.zeros(size) if vector is None else np.nan_to_num(np.asarray(vector, float), posinf=0, neginf=0)
