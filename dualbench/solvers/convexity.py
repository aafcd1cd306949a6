"""Definiteness tests that are invariant under scaling of the variables."""

import numpy as np
import qdldl
from scipy.linalg.lapack import dpotrf
from scipy.sparse import csc_matrix, issparse

from dualbench.solvers.operators import compute_column_indices, compute_indptr
from dualbench.solvers.records import Array, Matrix

# Eigenvalues of the matrix scaled to a unit diagonal count as zero within this, per entry of a row.
_MARGIN = 1e-13
_SEMIDEFINITE_FLOOR = 1e-10
_MAX_DENSE_ORDER = 150
_MAX_SPARSE_DENSITY = 0.05


def is_positive_semidefinite(M: Matrix) -> bool:
    """Return True if the symmetric `M`, dense or sparse, has no negative eigenvalue beyond rounding error."""
    return _is_positive(M, is_strict=False)


def is_positive_definite(M: Matrix) -> bool:
    """Return True if every eigenvalue of the symmetric `M`, dense or sparse, exceeds its rounding error."""
    return _is_positive(M, is_strict=True)


def _is_positive(M: Matrix, is_strict: bool) -> bool:
    diagonal = np.asarray(M.diagonal(), dtype=float)
    is_positive = diagonal > 0
    count = int(np.count_nonzero(is_positive))
    if is_strict and count < len(diagonal):
        return False
    scale = 1 / np.sqrt(diagonal[is_positive])
    # A row whose diagonal entry is not positive must be empty, and is then omitted.
    if not issparse(M):
        block = M if is_positive.all() else M[np.ix_(is_positive, is_positive)]
        if np.count_nonzero(block) < np.count_nonzero(M):
            return False
        return _has_dense_cholesky(block * scale * scale[:, None], is_strict)
    M = M.tocsc()
    if not M.has_canonical_format:
        M = M.tocoo().tocsc()
    is_nonzero = M.data != 0
    rows, columns = M.indices[is_nonzero], compute_column_indices(M)[is_nonzero]
    if not (is_positive[rows] & is_positive[columns]).all():
        return False
    if len(rows) == count:
        return True
    new_indices = is_positive.cumsum(dtype=np.int32) - 1
    rows, columns = new_indices[rows], new_indices[columns]
    values = M.data[is_nonzero] * scale[rows] * scale[columns]
    if count > _MAX_DENSE_ORDER and len(values) < _MAX_SPARSE_DENSITY * count**2:
        return _has_sparse_cholesky(rows, columns, values, count, is_strict)
    normalized = np.zeros((count, count))
    normalized[columns, rows] = values
    return _has_dense_cholesky(normalized, is_strict)


def _compute_shifted_diagonal(max_row_length: int, is_strict: bool) -> float:
    margin = _MARGIN * max_row_length
    return 1 - margin if is_strict else 1 + max(margin, _SEMIDEFINITE_FLOOR)


def _has_dense_cholesky(normalized: Array, is_strict: bool) -> bool:
    if np.count_nonzero(normalized) == len(normalized):
        return True
    np.fill_diagonal(normalized, _compute_shifted_diagonal(len(normalized), is_strict))
    factor, failed = dpotrf(normalized.T, overwrite_a=True, clean=False)
    return not failed and bool(np.isfinite(factor.diagonal()).all())


def _has_sparse_cholesky(rows: Array, columns: Array, values: Array, order: int, is_strict: bool) -> bool:
    diagonal = _compute_shifted_diagonal(int(np.bincount(columns).max()), is_strict)
    # A dominant diagonal proves it without a factorization.
    if np.bincount(columns, np.abs(values)).max() - 1 < diagonal:
        return True
    is_upper = rows <= columns
    values = np.where(rows == columns, diagonal, values)[is_upper]
    upper = csc_matrix((values, rows[is_upper], compute_indptr(columns[is_upper], order)), (order, order))
    try:
        pivots = qdldl.Solver(upper, upper=True).factors()[1]
    except RuntimeError:
        return False
    return bool((pivots > 0).all())
