"""The face of optimal points or multipliers, as the polyhedron of steps from a known solution."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import inf

import numpy as np

from dualbench.analysis.system import CooMatrix, System, make_zeros
from dualbench.errors import DualbenchError
from dualbench.lowering.values import to_flint_matrix
from dualbench.rendering.numbers import Scalar
from dualbench.solvers.convexity import is_positive_definite
from dualbench.solvers.records import Array, Status

# The budgets that keep the analysis cheaper than the solve. Entries of a dense matrix:
_MAX_DENSE_ENTRIES, _MAX_EXACT_ENTRIES = 150_000, 40_000
# Multiplications in a product:
_MAX_SPARSE_FLOPS, _MAX_DENSE_FLOPS = 2e6, 2e9
# Entries of a basis, and of a linear program, which also has a time limit:
_MAX_BASIS_ENTRIES, _MAX_LP_ENTRIES, _LP_TIMEOUT = 4_000_000, 20_000, 1.0
_MAX_PRESOLVE_PASSES = 20
_RANK_TOLERANCE = 1e-10
# Between these fractions of the largest, a singular value may or may not be rounding.
_MIN_AMBIGUOUS, _MAX_AMBIGUOUS = 2e-14, 1e-7
# A sum between these fractions of its terms may or may not be rounding.
_MAX_NOISE, _ZERO_TOLERANCE = 1e-11, 1e-8


class BudgetExceeded(Exception):
    """The analysis needs more time than its budget allows, or more precision than float64 has."""


@dataclass(frozen=True, eq=False)
class Face:
    """The steps d with Ed = 0 and Gd ≤ slack, where slack ≥ 0."""

    E: CooMatrix
    G: CooMatrix
    slack: Array

    @cached_property
    def span(self) -> Array:
        """A basis of the span of the steps, as columns. It has no columns if the only step is 0."""
        basis = _compute_null_space(self.E)
        normals = _multiply_matrices(self.G.select_rows(self.slack == 0), basis)
        normals = normals[(normals != 0).any(axis=1)]
        if not len(normals):
            return basis
        normals = normals / np.abs(normals).max(axis=1, keepdims=True)
        equalities = CooMatrix.from_dense(normals[_find_implicit_equalities(normals)])
        return _multiply_matrices(CooMatrix.from_dense(basis), _compute_null_space(equalities))

    @cached_property
    def _inequalities(self) -> tuple[Array, Array]:
        """The rows of G and `slack` that bound a step, in the coordinates of `span`."""
        normals = _multiply_matrices(self.G, self.span)
        used = (normals != 0).any(axis=1)
        return normals[used], self.slack[used]

    def compute_range(self, gradient: Array) -> tuple[Scalar, Scalar]:
        """Return the minimum and the maximum of `gradient` · d over the steps d."""
        (cost,) = _multiply_matrices(CooMatrix.from_dense(gradient[None]), self.span)
        return (-self._maximize_cost(-cost), self._maximize_cost(cost)) if (cost != 0).any() else (0, 0)

    def _maximize_cost(self, cost: Array) -> Scalar:
        normals, slack = self._inequalities
        if len(cost) == 1:
            rates = normals[:, 0] / cost[0]
            return min((slack[rates > 0] / rates[rates > 0]).tolist(), default=inf)
        x = _solve_lp(-cost, normals, slack)
        return inf if x is None else cost @ x


def _solve_lp(cost: Array, A: Array, u: Array) -> Array | None:
    """Minimise `cost` · x subject to Ax ≤ u, which must be feasible. Return None if it is unbounded."""
    if np.count_nonzero(A) > _MAX_LP_ENTRIES:
        raise BudgetExceeded
    program = System.from_linear_program(cost, CooMatrix.from_dense(A), u, np.zeros(len(u), bool))
    try:
        outcome = program.solve(_LP_TIMEOUT)
    except DualbenchError:
        raise BudgetExceeded from None
    if outcome.status not in (Status.OPTIMAL, Status.UNBOUNDED):
        raise BudgetExceeded
    return outcome.x if outcome.status == Status.OPTIMAL else None


def _find_implicit_equalities(normals: Array) -> Array:
    """Return a mask of the rows of `normals` that are 0 everywhere on the cone Nz ≤ 0.

    In a cone, all rows that can be negative can be −1 at once. So maximise Σs subject to Nz + s ≤ 0, s ≤ 1.
    """
    count, width = normals.shape
    if width == 1:
        return np.full(count, (normals > 0).any() and (normals < 0).any())
    _check_entry_count(3 * count * (width + count), normals)
    zeros = make_zeros(count, normals)
    ones, identity, zero_block = zeros + 1, np.diag(zeros + 1), normals * 0
    A = np.block([[normals, identity], [zero_block, identity], [zero_block, -identity]])
    x = _solve_lp(np.concatenate([zero_block[0], -ones]), A, np.concatenate([zeros, ones, zeros]))
    assert x is not None
    return x[width:] < 0.5


def _check_entry_count(entry_count: int, like: Array) -> None:
    if entry_count > (_MAX_EXACT_ENTRIES if like.dtype == object else _MAX_DENSE_ENTRIES):
        raise BudgetExceeded


def _multiply_matrices(M: CooMatrix, dense: Array) -> Array:
    """Return `M` @ `dense`, with 0 wherever the terms cancel up to rounding."""
    if M.shape[0] * dense.shape[1] > _MAX_BASIS_ENTRIES:
        raise BudgetExceeded
    if dense.dtype == object:
        _check_entry_count(len(M.values) * dense.shape[1] // 10, dense)
        return np.array([M @ column for column in dense.T], object).reshape(dense.shape[1], M.shape[0]).T
    sparse = M.to_sparse()
    product = sparse @ dense
    magnitudes, terms = np.abs(product), abs(sparse) @ np.abs(dense)
    is_zero = magnitudes <= _ZERO_TOLERANCE * terms
    if (magnitudes[is_zero] > _MAX_NOISE * terms[is_zero]).any():
        raise BudgetExceeded
    return np.where(is_zero, 0.0, product)


def _compute_null_space(E: CooMatrix) -> Array:
    """Return a basis of the null space of `E`. Singleton rows fix most entries without a factorisation."""
    width, free = E.shape[1], np.ones(E.shape[1], bool)
    for _ in range(_MAX_PRESOLVE_PASSES):
        is_singleton = E.row_counts[E.rows] == 1
        if not is_singleton.any():
            break
        free[E.columns[is_singleton]] = False
        E = E.select_entries(free[E.columns])
    E = E.select_rows(E.row_counts > 0).select_columns(free)
    exact = E.values.dtype == object
    reduced_basis = _compute_exact_null_space(E) if exact else _compute_float_null_space(E)
    if width * reduced_basis.shape[1] > _MAX_BASIS_ENTRIES:
        raise BudgetExceeded
    basis = make_zeros((width, reduced_basis.shape[1]), E.values)
    basis[free] = reduced_basis
    return basis


def _compute_exact_null_space(E: CooMatrix) -> Array:
    width = E.shape[1]
    _check_entry_count(max(E.shape) * width // 10, E.values)
    basis = np.diag(make_zeros(width, E.values) + 1) * Fraction(1)
    if not len(E.values):
        return basis
    reduced, rank = to_flint_matrix(E.to_dense()).rref()
    rows = np.array([Fraction(int(e.p), int(e.q)) for e in reduced.entries()], object).reshape(E.shape)[:rank]
    pivots = (rows != 0).argmax(axis=1)
    basis[pivots] -= rows
    return np.delete(basis, pivots, axis=1)


def _compute_float_null_space(E: CooMatrix) -> Array:
    height, width = E.shape
    values, column_scales = E.values, np.ones(width)
    # The rank must not depend on the scaling of the rows or of the columns.
    for _ in range(4):
        values = values / _compute_group_maxima(E.rows, values, height)[E.rows]
        maxima = _compute_group_maxima(E.columns, values, width)
        values, column_scales = values / maxima[E.columns], column_scales / maxima
    scaled = CooMatrix(E.rows, E.columns, values, E.shape)
    if height >= width > 50 and _has_full_rank(scaled):
        return np.zeros((width, 0))
    _check_entry_count(max(height, width) * width, values)
    if not len(values):
        return np.eye(width)
    _, singular_values, directions = np.linalg.svd(scaled.to_dense(), full_matrices=height < width)
    ratios = singular_values / singular_values[0]
    if ((ratios > _MIN_AMBIGUOUS) & (ratios < _MAX_AMBIGUOUS)).any():
        raise BudgetExceeded
    basis = directions[np.count_nonzero(ratios > _RANK_TOLERANCE) :].T
    return np.where(np.abs(basis) > _ZERO_TOLERANCE, basis, 0.0) * column_scales[:, None]


def _has_full_rank(E: CooMatrix) -> bool:
    """Return True if a Cholesky factorisation of EᵀE is within budget and proves full column rank."""
    height, width = E.shape
    if np.sum(E.row_counts.astype(float) ** 2) <= _MAX_SPARSE_FLOPS:
        M = E.to_sparse()
    elif height * width**2 <= _MAX_DENSE_FLOPS:
        M = E.to_dense()
    else:
        return False
    return is_positive_definite(M.T @ M)


def _compute_group_maxima(groups: Array, values: Array, count: int) -> Array:
    maxima = np.zeros(count)
    np.maximum.at(maxima, groups, np.abs(values))
    return np.where(maxima > 0, maxima, 1.0)
