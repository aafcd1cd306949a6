"""Factorizations of the regularized KKT matrix [P + diag(σ), Aᵀ; A, −diag(δ)] over the active rows.

The nodes of its graph are the variables, then the rows. A row outside `node_mask` is decoupled from
the others, and its step is 0.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import qdldl
from scipy.linalg.lapack import dgetrf, dgetrs
from scipy.sparse import csc_matrix, csr_matrix, diags

from dualbench.solvers.operators import Operators
from dualbench.solvers.records import Array
from dualbench.solvers.scaling import Scaling
from dualbench.solvers.sparsity import DenseCore, Edges, build_kkt_edges, extract_subgraph, find_dense_core

# Maps a stacked right-hand side to the solution.
Solve = Callable[[Array], Array]
# Maps a node mask and the matrix's diagonal to the solver of that system.
Factorize = Callable[[Array, Array], Solve]

_MAX_DENSE_VARIABLES, _MAX_DENSE_NODES = 40, 300
# SuperLU prints errors for a matrix that is singular by its pattern.
_MIN_PIVOT = 1e-250
_PIVOT_BIAS = 2.0**-200
# Reordering pays if at most this fraction of the entries remains and, with a dense core, at most this many.
_MAX_PRUNED_FRACTION = 0.5
_MAX_PRUNED_ENTRIES = 20_000
# A node's edges to the core are stored sparsely if it is adjacent to less than this fraction of the core.
_MAX_SPARSE_DENSITY = 0.05


class Factorizer:
    """Selects and caches the fastest factorization method for one QP."""

    def __init__(self, ops: Operators, scaling: Scaling) -> None:
        self.ops, self.scaling, self.scale = ops, scaling, scaling.stacked
        self.is_narrow = isinstance(ops.A, np.ndarray) and ops.n <= _MAX_DENSE_VARIABLES

    def build_diagonal(self, is_active: Array, regularization: Array) -> tuple[Array, Array]:
        """Return the node mask and the diagonal of the KKT matrix. `regularization` is σ and δ, stacked."""
        n, node_mask, diagonal = self.ops.n, np.ones(len(regularization), dtype=bool), -regularization
        node_mask[n:], diagonal[:n] = is_active, self.ops.hessian_diagonal + regularization[:n]
        return node_mask, diagonal

    def _should_use_dense(self, node_mask: Array) -> bool:
        return self.is_narrow and int(np.count_nonzero(node_mask)) <= _MAX_DENSE_NODES

    @cached_property
    def edges(self) -> Edges:
        return build_kkt_edges(self.ops.qp)

    @cached_property
    def core(self) -> DenseCore | None:
        return find_dense_core(self.ops.qp, self.edges)

    @cached_property
    def _factorize_structured(self) -> Factorize:
        edges, core = self.edges, self.core
        return _prepare_schur_complement(edges, core, self.scale) if core else _prepare_sparse_ldl(edges)

    def factorize_regularized(self, node_mask: Array, diagonal: Array) -> Solve:
        if self._should_use_dense(node_mask):
            return _factorize_dense(self.ops, self.scale, node_mask, diagonal)
        return self._factorize_structured(node_mask, diagonal)

    def factorize_with_pivoting(self, node_mask: Array, diagonal: Array) -> Solve:
        """Factorize without regularization, by sparse LU. A singular matrix gives steps of NaN."""
        # Only ill-conditioned problems come here, so the others need not load this.
        from scipy.sparse.linalg import splu

        nodes, edges = node_mask.nonzero()[0], extract_subgraph(self.edges, node_mask)
        # With P made tiny, pivots come from A first, so that no AP⁻¹Aᵀ squares its condition number.
        scale = self.scale[nodes] * np.where(nodes < self.ops.n, _PIVOT_BIAS, 1 / _PIVOT_BIAS)
        values = edges.values * scale[edges.low] * scale[edges.high]
        upper = csc_matrix((values, (edges.low, edges.high)), shape=(edges.size, edges.size))
        try:
            factor = splu(csc_matrix(upper + upper.T + diags(diagonal[nodes] * scale**2 + _MIN_PIVOT)))
        except RuntimeError:
            return lambda rhs: rhs * np.nan
        return _extend_solver(lambda rhs: scale * factor.solve(scale * rhs), nodes)

    def factorize_reduced(self, node_mask: Array, diagonal: Array) -> Solve:
        """Factorize with δ = 0 for active singleton rows where it pays, which eliminates their variables."""
        if self._should_use_dense(node_mask):
            return self.factorize_regularized(node_mask, diagonal)
        bounds, edges, n = self.ops.singleton_rows, self.edges, self.ops.n
        active = node_mask[n + bounds.row].nonzero()[0]
        active = active[np.diff(bounds.variable[active], prepend=-1) > 0]
        row, variable, coefficient = bounds.select_rows(active)
        is_free = node_mask.copy()
        is_free[variable] = is_free[n + row] = False
        entry_count = np.count_nonzero(is_free[edges.low] & is_free[edges.high])
        is_core_faster = entry_count > _MAX_PRUNED_ENTRIES
        if entry_count > _MAX_PRUNED_FRACTION * len(edges.low) or (is_core_faster and self.core):
            return self.factorize_regularized(node_mask, diagonal)
        nodes = is_free.nonzero()[0]
        factorize = _prepare_sparse_ldl(extract_subgraph(edges, is_free))
        solve_free = _extend_solver(factorize(is_free[nodes], diagonal[nodes]), nodes)
        P, A, At = self.ops.P, self.ops.A, self.ops.At

        def solve(rhs: Array) -> Array:
            step = np.zeros(len(rhs))
            step[variable] = rhs[n + row] / coefficient
            if step.any():
                rhs = rhs - np.concatenate((P @ step[:n], A @ step[:n]))
            free_step = solve_free(rhs)
            free_step[n + row] = (rhs[:n] - P @ free_step[:n] - At @ free_step[n:])[variable] / coefficient
            return step + free_step

        return solve


def _factorize_lu(matrix: Array, scale: Array) -> Solve:
    """Return a solver for the symmetric `matrix`, which is overwritten."""
    if not len(matrix):
        return lambda rhs: rhs
    matrix *= scale
    matrix *= scale[:, None]
    factor, pivots, _ = dgetrf(matrix.T, overwrite_a=True)
    return lambda rhs: scale * dgetrs(factor, pivots, scale * rhs)[0]


def _factorize_dense(ops: Operators, scale: Array, node_mask: Array, diagonal: Array) -> Solve:
    n, nodes = ops.n, node_mask.nonzero()[0]
    K = np.zeros((len(nodes), len(nodes)))
    K[:n, :n] = ops.P
    K[n:, :n] = ops.A[node_mask[n:]]
    K[:n, n:] = K[n:, :n].T
    K.ravel()[:: len(nodes) + 1] = diagonal[nodes]
    return _extend_solver(_factorize_lu(K, scale[nodes]), nodes)


def _extend_solver(solve_masked: Solve, nodes: Array) -> Solve:
    """Return the solver that applies `solve_masked` on `nodes`, and gives 0 elsewhere."""

    def solve(rhs: Array) -> Array:
        step = np.zeros(len(rhs))
        step[nodes] = solve_masked(rhs[nodes])
        return step

    return solve


def _prepare_sparse_ldl(edges: Edges) -> Factorize:
    """Return an LDLᵀ factorizer that orders once: inactive rows stay in the pattern as zeros."""
    if not edges.size:
        return lambda node_mask, diagonal: lambda rhs: rhs
    size, counts = edges.size, np.bincount(edges.high, minlength=edges.size) + 1
    indptr = np.zeros(size + 1, dtype=np.int32)
    counts.cumsum(out=indptr[1:])
    on_diagonal, off_diagonal = indptr[1:] - 1, np.arange(len(edges.high)) + edges.high
    indices, values = np.empty(indptr[-1], dtype=np.int32), np.zeros(indptr[-1])
    indices[on_diagonal], indices[off_diagonal] = np.arange(size), edges.low
    values[off_diagonal] = edges.values
    K = csc_matrix((values, indices, indptr), shape=(size, size))
    solver = None

    def factorize(node_mask: Array, diagonal: Array) -> Solve:
        nonlocal solver
        K.data = values * node_mask.repeat(counts)
        K.data[on_diagonal] = diagonal
        if solver is None:
            try:
                solver = qdldl.Solver(K, upper=True)
            except RuntimeError:
                return lambda rhs: rhs * np.nan
        else:
            solver.update(K, upper=True)
        return lambda rhs: solver.solve(np.where(node_mask, rhs, 0.0))

    return factorize


def _prepare_schur_complement(edges: Edges, core: DenseCore, scale: Array) -> Factorize:
    """Factorize K = [S B; Bᵀ C], with C the `core`, by sparse LDLᵀ of S and dense LU of C − BᵀS⁻¹B.

    BLAS forms that Schur complement tens of times faster than a sparse factorization would.
    """
    inner, outer = core.is_member.nonzero()[0], (~core.is_member).nonzero()[0]
    C, B = _extract_dense_blocks(edges, core)
    linked, color_count = core.linked, core.color.max(initial=-1) + 1
    is_dense = np.count_nonzero(B, axis=1) > _MAX_SPARSE_DENSITY * len(inner)
    sparse_Bt = csr_matrix(B.T * ~is_dense) if not is_dense.all() else csr_matrix(B.T.shape)
    factorize_rest = _prepare_sparse_ldl(core.rest)
    # S⁻¹ couples linked nodes only within a group, so one solve for each color gives all of its entries.
    same_group = csr_matrix((np.ones(len(linked)), core.group, np.arange(len(linked) + 1)))
    W = (same_group @ same_group.T).tocoo()

    def factorize(node_mask: Array, diagonal: Array) -> Solve:
        solve_rest, core_mask = factorize_rest(node_mask[outer], diagonal[outer]), node_mask[inner]
        probes = np.zeros((color_count, len(outer)))
        probes[core.color, linked] = 1.0
        responses = np.array([solve_rest(probe)[linked] for probe in probes])
        inverse = csr_matrix((responses[core.color[W.col], W.row], (W.row, W.col)), shape=W.shape)
        masked_B = B if core_mask.all() else B.compress(core_mask, axis=1)
        inverse_B, dense_rows = inverse @ masked_B, is_dense & node_mask[outer[linked]]
        complement = C[core_mask].compress(core_mask, axis=1) - sparse_Bt[core_mask] @ inverse_B
        complement -= masked_B[dense_rows].T @ inverse_B[dense_rows]
        nodes = inner[core_mask]
        complement.ravel()[:: len(nodes) + 1] += diagonal[nodes]
        solve_core = _factorize_lu(complement, scale[nodes])

        def solve(rhs: Array) -> Array:
            step, rest = np.zeros(len(rhs)), rhs[outer]
            step[nodes] = core_step = solve_core(rhs[nodes] - solve_rest(rest)[linked] @ masked_B)
            rest[linked] -= masked_B @ core_step
            step[outer] = solve_rest(rest)
            return step

        return solve

    return factorize


def _extract_dense_blocks(edges: Edges, core: DenseCore) -> tuple[Array, Array]:
    """Return C without its diagonal, and the rows of B that belong to `core.linked`."""
    order, count = np.count_nonzero(core.is_member), len(core.linked)
    # One table holds C, then B, then a row and a column that collect all other entries.
    row = np.full(edges.size, order + count)
    row[core.is_member] = np.arange(order)
    row[(~core.is_member).nonzero()[0][core.linked]] = order + np.arange(count)
    column = np.minimum(row, order)
    table = np.zeros((order + count + 1, order + 1))
    table[row[edges.low], column[edges.high]] = edges.values
    table[row[edges.high], column[edges.low]] = edges.values
    return table[:order, :order].copy(), table[order:-1, :order].copy()
