"""The Hessian Q of a subproblem: a dense block, or a thin factor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from dualbench.solvers.records import Array, Matrix, to_dense
from dualbench.solvers.working_set.records import BoxQP
from dualbench.solvers.working_set.threads import get_thread_count, run_tasks

_STRIP, _BAND = 64, 256
# Up to this many right-hand sides are solved one by one.
_MAX_SEPARATE_SOLVES = 3
# From this size a product is shared among the threads, in tiles this wide.
_MIN_PARALLEL_SIZE, _TILE = 4000, 1024

# Maps right-hand sides, one in each column, to solutions in float64.
Inverse = Callable[[Array], Array]


type Hessian = DenseHessian | ThinHessian


def factorize_cholesky(matrix: Array, shift: Array | float) -> Inverse:
    """Factor matrix + diag(shift), reading and overwriting the upper triangle of `matrix`."""
    matrix.flat[:: len(matrix) + 1] += shift
    single = matrix.dtype == np.float32
    factor, solve = (lapack.spotrf, lapack.spotrs) if single else (lapack.dpotrf, lapack.dpotrs)
    lower, failed = factor(matrix.T, lower=True, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError("not positive definite")

    def apply_inverse(right: Array) -> Array:
        if right.shape[1] > _MAX_SEPARATE_SOLVES or len(right) < 200:
            return solve(lower, right, lower=True)[0].astype(float, copy=False)
        # LAPACK repacks the full factor, which is not worthwhile for a few columns.
        trsv = blas.strsv if single else blas.dtrsv
        return np.array([trsv(lower, trsv(lower, b, lower=1), lower=1, trans=1) for b in right.T], float).T

    return apply_inverse


def _multiply_in_parallel(matrix: Array, v: Array) -> Array:
    """Return the symmetric `matrix` times `v`, using each upper tile twice while it is cached."""
    totals = np.zeros((get_thread_count(), len(v)))

    def accumulate_bands(worker: int) -> None:
        for top in range(worker * _BAND, len(v), len(totals) * _BAND):
            band = slice(top, top + _BAND)
            totals[worker, band] += matrix[band, band] @ v[band]
            for left in range(top + _BAND, len(v), _TILE):
                span = slice(left, left + _TILE)
                totals[worker, band] += matrix[band, span] @ v[span]
                totals[worker, span] += v[band] @ matrix[band, span]

    run_tasks(accumulate_bands, range(len(totals)))
    return totals.sum(axis=0)


@dataclass(frozen=True)
class DenseHessian:
    """`matrix` is valid from each band's diagonal tile on. Each factorisation overwrites `workspace`."""

    matrix: Array
    workspace: Array | None = None

    def matvec(self, v: Array) -> Array:
        if len(v) >= _MIN_PARALLEL_SIZE and get_thread_count() > 1:
            return _multiply_in_parallel(self.matrix, v.astype(self.matrix.dtype))
        multiply = blas.ssymv if self.matrix.dtype == np.float32 else blas.dsymv
        return multiply(1.0, self.matrix.T, v, lower=True)

    def factorize(self, free: Array, damping: Array) -> Inverse:
        """Factor Q[free, free] + diag(`damping`). Raise LinAlgError if that is not positive definite."""
        if len(free) <= 3 * _STRIP:
            return factorize_cholesky(self.matrix.take(free, 0).take(free, 1), damping)
        part: Array = np.ndarray((len(free), len(free)), self.matrix.dtype, self.workspace)
        for top in range(0, len(free), _STRIP):
            strip = slice(top, top + _STRIP)
            if len(free) == len(self.matrix):
                part[strip, top:] = self.matrix[strip, top:]
            else:
                part[strip, top:] = self.matrix.take(free[strip], 0).take(free[top:], 1, mode="clip")
        return factorize_cholesky(part, damping)

    def get_rows(self, indices: Array) -> Array:
        """Return Q[indices]."""
        above = indices[:, None] <= np.arange(len(self.matrix))
        return np.where(above, self.matrix[indices], self.matrix.take(indices, 1).T)


@dataclass(frozen=True)
class ThinHessian:
    """Q = factor·factorᵀ + diag(extra)."""

    factor: Matrix
    extra: Array

    def matvec(self, v: Array) -> Array:
        return self.factor @ (v @ self.factor) + self.extra * v

    def factorize(self, free: Array, damping: Array) -> Inverse:
        part, shift = self.factor[free], self.extra[free] + damping
        if len(free) <= part.shape[1]:
            return factorize_cholesky(to_dense(part @ part.T), shift)
        # The Woodbury identity leaves one equation per column of the factor.
        root = 1 / np.sqrt(shift)[:, None]
        part = part * root
        inner = factorize_cholesky(to_dense(part.T @ part), 1.0)
        return lambda right: root * (right * root - part @ inner(part.T @ (right * root)))


def build_thin_hessian(problem: BoxQP, variables: Array) -> ThinHessian:
    factor: Matrix = problem.gram.factor
    part = factor[problem.rows[variables]] * problem.weights[variables, None]
    return ThinHessian(sparse.csr_array(part) if sparse.issparse(part) else part, problem.diagonal[variables])


def build_dense_hessian(
    problem: BoxQP, variables: Array, single_precision: bool, buffer: Array
) -> DenseHessian:
    """Return the Hessian in `variables`. `buffer` has bytes for two such matrices."""
    size, rows = len(variables), problem.rows[variables]
    matrix: Array = np.ndarray((size, size), np.float32 if single_precision else float, buffer)
    weights = problem.weights[variables].astype(matrix.dtype)

    def fill_band(top: int) -> None:
        strip = slice(top, top + _BAND)
        block = problem.gram.compute_block(rows[strip], rows[top:], single_precision)
        block *= weights[top:]
        np.multiply(block, weights[strip, None], out=matrix[strip, top:])

    run_tasks(fill_band, range(0, size, _BAND))
    matrix.flat[:: size + 1] += problem.diagonal[variables]
    return DenseHessian(matrix, buffer[matrix.nbytes :])


def is_definite(hessian: DenseHessian, damping: Array) -> bool:
    try:
        hessian.factorize(np.arange(len(damping)), damping)
    except np.linalg.LinAlgError:
        return False
    return True


def convexify_hessian(hessian: DenseHessian, E: Array) -> DenseHessian:
    """Return a convex Hessian that majorises `hessian` on the null space of `E`."""
    # Curvature across the equalities is irrelevant, so it must not count as negative.
    inverse = np.linalg.pinv(E)
    matrix = hessian.get_rows(np.arange(E.shape[1]))
    matrix = matrix - inverse @ (E @ matrix)
    values, vectors = np.linalg.eigh(matrix - (matrix @ inverse) @ E)
    root = vectors * np.sqrt(np.maximum(values, 0.0))
    return DenseHessian(root @ root.T)
