"""Equivalent QPs that float64 can solve: with the origin at a given point, or with centered columns."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_matrix

from dualbench.solvers.certificate import Expansion
from dualbench.solvers.double_double import multiply_exactly, multiply_matrix
from dualbench.solvers.operators import Operators, replace_values
from dualbench.solvers.records import QP, Array
from dualbench.solvers.residuals import KKTState

# A column is centered if it is a multiple of an intercept's to within this fraction.
_PARALLEL_SPREAD = 1e-2
_MIN_INTERCEPT_ROWS = 8
_MAX_INTERCEPTS = 64


class ExactValues(NamedTuple):
    """From the unrounded data: the objective and its gradient at a point, and each bound minus its float."""

    objective: float
    gradient: Array
    lower_error: Array
    upper_error: Array


def shift_origin(ops: Operators, origin: Array, exact: ExactValues | None) -> QP:
    """Return the QP in x − `origin`. Its constants have no cancellation error."""
    qp, zeros = ops.qp, np.zeros(len(ops.qp.l))
    expansion = Expansion(KKTState(ops, origin, zeros))
    exact = exact or ExactValues(expansion.objective, expansion.objective_gradient, zeros, zeros)
    l = exact.lower_error - expansion.Ax.add_constant(-qp.l)
    u = exact.upper_error - expansion.Ax.add_constant(-qp.u)
    return QP(qp.P, exact.gradient, qp.A, l, u, exact.objective)


@dataclass(frozen=True)
class Centering:
    """`qp` is the original in x' = x + `offsets` x. Only the intercepts' rows of `offsets` have entries."""

    qp: QP
    offsets: csc_matrix

    def center_point(self, x: Array, sign: float = 1.0) -> Array:
        """Return x' from x or, with `sign` −1, x from x'."""
        return multiply_matrix(self.offsets, sign * x, abs(self.offsets) @ np.abs(x)).add_constant(x)


def center_columns(ops: Operators) -> Centering | None:
    """Subtract from each column the multiple of an intercept's column that nearly equals it, if any does.

    An intercept is a variable with Pⱼⱼ = 0 and no bound. In wᵀx + b with a feature near 1.7e9, the
    columns of b and of that feature's weight agree in nine digits.
    """
    qp, A = ops.qp, ops.qp.A
    counts = np.diff(A.indptr)
    is_intercept = (ops.hessian_diagonal == 0) & (counts >= _MIN_INTERCEPT_ROWS)
    is_intercept[ops.singleton_rows.variable] = False
    candidates = is_intercept.nonzero()[0][:_MAX_INTERCEPTS]
    if not len(candidates) or np.count_nonzero(counts >= _MIN_INTERCEPT_ROWS) < 2:
        return None
    values, q = A.data, qp.q.copy()
    # The intercept and the multiple of each centered column.
    offsets: dict[int, tuple[int, float]] = {}
    # Columns of equal magnitudes, such as ±1, are subtracted without rounding, so they go first.
    for intercept in sorted(candidates, key=lambda j: np.ptp(np.abs(_get_column(A, j)[1]))):
        rows, pivots = _get_column(A, intercept)
        if intercept in offsets or not pivots.all():
            continue
        for column, entries, ratio in _find_parallel_columns(replace_values(A, values), rows, pivots):
            if column != intercept and column not in offsets:
                product = multiply_exactly(np.full(len(rows), ratio), pivots)
                values = values.copy() if values is A.data else values
                values[entries] = (values[entries] - product.high) - product.low
                q[column] -= ratio * q[intercept]
                offsets[column] = intercept, ratio
    if not offsets:
        return None
    intercepts, ratios = zip(*offsets.values(), strict=True)
    centered = csc_matrix((values, A.indices.copy(), A.indptr.copy()), shape=A.shape)
    centered.eliminate_zeros()
    matrix = csc_matrix((ratios, (intercepts, list(offsets))), shape=qp.P.shape)
    return Centering(replace(qp, q=q, A=centered), matrix)


def _get_column(A: csc_matrix, index: int) -> tuple[Array, Array]:
    entries = slice(A.indptr[index], A.indptr[index + 1])
    return A.indices[entries], A.data[entries]


def _find_parallel_columns(A: csc_matrix, rows: Array, pivots: Array) -> list[tuple[int, Array, float]]:
    """Return each column that is nearly, not exactly, a multiple of `pivots` on `rows`.

    Each comes with the indices of its stored entries in those rows, and that multiple.
    """
    # The first and last rows rule out nearly all columns.
    first, last = (np.flatnonzero(A.indices == row) for row in (rows[0], rows[-1]))
    columns = [A.indptr.searchsorted(entries, "right") - 1 for entries in (first, last)]
    shared, in_first, in_last = np.intersect1d(*columns, return_indices=True)
    first_ratio, last_ratio = A.data[first[in_first]] / pivots[0], A.data[last[in_last]] / pivots[-1]
    matches = []
    for column in shared[np.abs(first_ratio - last_ratio) < _PARALLEL_SPREAD * np.abs(first_ratio)].tolist():
        column_rows, column_values = _get_column(A, column)
        indices = np.minimum(column_rows.searchsorted(rows), len(column_rows) - 1)
        ratios = column_values[indices] / pivots
        if (column_rows[indices] == rows).all() and 0 < np.ptp(ratios) < _PARALLEL_SPREAD * abs(ratios[0]):
            matches.append((column, A.indptr[column] + indices, float(np.sort(ratios)[len(rows) // 2])))
    return matches
