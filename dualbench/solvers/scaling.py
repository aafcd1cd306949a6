"""Scale factors for the variables and rows that bring a QP's entries near 1."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualbench.solvers.operators import Operators, compute_column_indices, find_max, replace_values
from dualbench.solvers.records import QP, Array, Reformulation

_NORM_PASSES = 2
_LOG_PASSES = 20


@dataclass(frozen=True)
class Scaling:
    """x / `column` and y / `row` are the point of the equilibrated problem."""

    column: Array
    row: Array

    @cached_property
    def stacked(self) -> Array:
        """The factors of x followed by those of y."""
        return np.concatenate((self.column, self.row))

    def compute_norm(self, point: Array) -> float:
        """Return the ∞-norm of the stacked `point` in the equilibrated problem."""
        return find_max(np.abs(point / self.stacked))


def equilibrate_norms(ops: Operators) -> Scaling:
    """Return the scaling that gives each row of [P Aᵀ; A 0] a 1-norm near 1, ignoring singleton rows."""
    is_general = ops.row_entry_counts > 1
    column = np.ones(ops.n)
    for _ in range(_NORM_PASSES):
        norms = ops.abs_At @ (is_general * _invert_nonzero(ops.abs_A @ column))
        # The positive root c of |Pⱼⱼ| c² + norm c = 1.
        column = _invert_nonzero(0.5 * norms + np.sqrt(0.25 * norms * norms + np.abs(ops.hessian_diagonal)))
    return Scaling(column, _invert_nonzero(ops.abs_A @ column))


def _invert_nonzero(values: Array) -> Array:
    return 1 / (values + (values == 0))


def equilibrate_logarithms(qp: QP) -> Scaling:
    """Return the scaling of `rescale_qp(qp)`."""
    column, row, cost = _fit_exponents(qp)
    return Scaling(np.exp2(column + cost / 2), np.exp2(row - cost / 2))


def rescale_qp(qp: QP) -> Reformulation:
    """Return `qp` scaled so that the logarithms of its entries have the least sum of squares.

    Unlike norm equilibration, this undoes any scaling of rows, variables or the objective. The factors
    are powers of two, so nothing is rounded.
    """
    column, row, cost = (np.exp2(np.round(exponent)) for exponent in _fit_exponents(qp))
    P = replace_values(qp.P, qp.P.data * cost * column[qp.P.indices] * column[compute_column_indices(qp.P)])
    A = replace_values(qp.A, qp.A.data * row[qp.A.indices] * column[compute_column_indices(qp.A)])
    scaled = QP(P, cost * column * qp.q, A, row * qp.l, row * qp.u)
    return Reformulation(scaled, lambda x, y: (column * x, row / cost * y))


def _fit_exponents(qp: QP) -> tuple[Array, Array, Array]:
    """Return base-2 exponents for the columns, the rows and the objective."""
    m, n = qp.A.shape
    variables = np.arange(n)
    # The objective is row m and the bounds are column n. Pⱼⱼ is scaled by its column's factor twice.
    values = np.abs(np.r_[qp.A.data, qp.q, qp.P.diagonal(), qp.compute_min_bound_magnitudes()])
    rows = np.r_[qp.A.indices, np.full(2 * n, m), np.arange(m)]
    columns = np.r_[compute_column_indices(qp.A), variables, variables, np.full(m, n)]
    power = np.r_[np.ones(len(qp.A.data) + n), np.full(n, 2.0), np.ones(m)]
    is_used = (values > 0) & np.isfinite(values)
    logs, rows, columns, power = np.log2(values[is_used]), rows[is_used], columns[is_used], power[is_used]
    row_weight = np.maximum(np.bincount(rows, minlength=m + 1), 1)
    column_weight = np.maximum(np.bincount(columns, power**2, n + 1), 1)
    column = np.zeros(n + 1)
    for _ in range(_LOG_PASSES):
        row = -np.bincount(rows, logs + power * column[columns], m + 1) / row_weight
        column = -np.bincount(columns, power * (logs + row[rows]), n + 1) / column_weight
        column -= column[n]
    row = -np.bincount(rows, logs + power * column[columns], m + 1) / row_weight
    return column[:n], row[:m], row[m]
