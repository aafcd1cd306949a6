"""A QP's matrices in the formats that make repeated products fast, and the error bounds of its data.

A stacked vector has an entry for each variable, followed by one for each row.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csc_matrix

from dualbench.solvers.precision import DATA_EPSILON, find_inexact
from dualbench.solvers.records import QP, Array, Matrix

# The error, relative to its terms, that rounding alone may leave in a sum.
ROUNDING = 1e-14
_MAX_DENSE_ENTRY_COUNT = 12_000
# A constant may be the rounding error of a subtraction of terms up to this magnitude.
_MAX_CANCELED_TERM = 100.0


class SingletonRows(NamedTuple):
    """The rows of A with exactly one nonzero entry, sorted by variable."""

    row: Array
    variable: Array
    coefficient: Array

    def select_rows(self, indices: Array) -> SingletonRows:
        return SingletonRows(self.row[indices], self.variable[indices], self.coefficient[indices])


class Uncertainty(NamedTuple):
    """The error bound of each entry of a QP's data. It is 0 for exact entries."""

    P: csc_matrix
    q: Array
    A: csc_matrix
    bounds: Array

    @property
    def is_zero(self) -> bool:
        return not (self.P.data.any() or self.q.any() or self.A.data.any() or self.bounds.any())

    def bound_product_error(self, x: Array, y: Array) -> Array:
        """Return the stacked error bounds of Px + Aᵀy and of Ax."""
        return np.concatenate((self.P @ np.abs(x) + self.A.T @ np.abs(y), self.A @ np.abs(x)))


@dataclass(frozen=True)
class Operators:
    """P, A and Aᵀ and their absolute values: dense when small, as SciPy's overhead then dominates."""

    qp: QP
    n: int
    P: Matrix
    A: Matrix
    At: Matrix
    abs_P: Matrix
    abs_A: Matrix
    abs_At: Matrix
    q_scale: Array
    bound_scale: Array

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only `qp`: rebuilding the matrices is faster than transferring them."""
        return build_operators, (self.qp,)

    def split_point(self, point: Array) -> tuple[Array, Array]:
        return point[: self.n], point[self.n :]

    @cached_property
    def is_equality(self) -> Array:
        return self.qp.l == self.qp.u

    @cached_property
    def row_entry_counts(self) -> Array:
        A = self.qp.A
        return np.bincount(A.indices[A.data != 0], minlength=A.shape[0])

    @cached_property
    def singleton_rows(self) -> SingletonRows:
        A = self.qp.A
        is_singleton = (self.row_entry_counts[A.indices] == 1) & (A.data != 0)
        indices = A.indices[is_singleton], compute_column_indices(A)[is_singleton]
        return SingletonRows(indices[0].astype(np.intp), indices[1].astype(np.intp), A.data[is_singleton])

    @cached_property
    def hessian_diagonal(self) -> Array:
        return self.P.diagonal()

    @cached_property
    def norms(self) -> Array:
        """The 1-norm of each row of [P Aᵀ; A 0]."""
        columns, rows = np.ones(self.n), np.ones(len(self.qp.l))
        return np.concatenate((self.abs_P @ columns + self.abs_At @ rows, self.abs_A @ columns))

    @cached_property
    def constants(self) -> Array:
        """The stacked magnitudes of q and of each row's smaller bound."""
        return np.concatenate((np.abs(self.qp.q), self.qp.compute_min_bound_magnitudes()))

    @cached_property
    def cancellation_errors(self) -> Array:
        """Each of the `constants` that is like 0.1 + 0.2 − 0.3, and else 0.

        Such a constant is below ROUNDING of the others of its kind, each divided by its equation's
        coefficients. In a row without variables, it is below ROUNDING of any constant.
        """
        n, constants = self.n, self.constants
        if not ((constants > 0) & (constants < ROUNDING * _MAX_CANCELED_TERM**2)).any():
            return np.zeros(len(constants))
        ratios = constants / np.where(self.norms > 0, self.norms, np.inf)
        references = np.repeat([find_max(ratios[:n]), find_max(ratios[n:])], [n, len(ratios) - n])
        limits = np.minimum(references, _MAX_CANCELED_TERM) * np.minimum(self.norms, _MAX_CANCELED_TERM)
        max_constant = max(find_max(constants), find_max(self.hessian_diagonal))
        limits[n:][self.norms[n:] == 0] = min(max_constant, _MAX_CANCELED_TERM)
        return np.where(constants < ROUNDING * limits, constants, 0.0)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        qp = self.qp
        q, l, u = (np.where(find_inexact(values), np.abs(values), 0.0) for values in (qp.q, qp.l, qp.u))
        inexact = np.concatenate((q, np.maximum(l, u)))
        # A sum is as uncertain as its terms.
        scales = np.concatenate((self.q_scale, self.bound_scale))
        errors = DATA_EPSILON * np.maximum(inexact, scales * ((inexact > 0) | find_inexact(scales)))
        q_errors, bound_errors = self.split_point(np.maximum(errors, 2 * self.cancellation_errors))
        return Uncertainty(bound_matrix_error(qp.P), q_errors, bound_matrix_error(qp.A), bound_errors)


def build_operators(qp: QP) -> Operators:
    P, abs_P = _convert_with_absolute(qp.P)
    A, abs_A = _convert_with_absolute(qp.A)
    q_scale = np.abs(qp.q) if qp.q_scale is None else np.maximum(np.abs(qp.q), qp.q_scale)
    bound_scale = np.zeros(len(qp.l)) if qp.bound_scale is None else qp.bound_scale
    return Operators(qp, len(qp.q), P, A, A.T, abs_P, abs_A, abs_A.T, q_scale, bound_scale)


def _convert_with_absolute(M: csc_matrix) -> tuple[Matrix, Matrix]:
    if M.shape[0] * M.shape[1] <= max(_MAX_DENSE_ENTRY_COUNT, 2 * len(M.data)):
        array = M.toarray()
        return array, np.abs(array)
    return M, replace_values(M, np.abs(M.data))


def replace_values(M: csc_matrix, values: Array) -> csc_matrix:
    """Return the matrix with the sparsity pattern of `M` and the entries `values`."""
    result = copy(M)
    result.data = values
    return result


def bound_matrix_error(M: csc_matrix) -> csc_matrix:
    """Return the error bound of each entry of `M`."""
    return replace_values(M, DATA_EPSILON * np.abs(M.data) * find_inexact(M.data))


def compute_column_indices(M: csc_matrix) -> Array:
    """Return the column index of each stored entry of `M`."""
    return np.arange(M.shape[1], dtype=M.indices.dtype).repeat(M.indptr[1:] - M.indptr[:-1])


def compute_indptr(sorted_columns: Array, column_count: int) -> Array:
    """Return the CSC `indptr` of entries with the column indices `sorted_columns`."""
    columns = np.arange(column_count + 1, dtype=sorted_columns.dtype)
    return sorted_columns.searchsorted(columns).astype(np.int32)


def find_max(values: Array) -> float:
    """Return the maximum of `values` and 0. NaN propagates."""
    return float(np.maximum.reduce(values, initial=0.0))
