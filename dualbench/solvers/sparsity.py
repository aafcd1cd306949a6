"""The graph of a QP's KKT matrix: factorization cost estimates, and detection of a dense block."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from dualbench.solvers.operators import compute_column_indices, compute_indptr
from dualbench.solvers.records import QP, Array

# A dense core is profitable from this many multiplications in total, and this many for each entry.
_MIN_CORE_WORK = 3e5
_MIN_CORE_WORK_PER_ENTRY = 12
_MIN_CORE_DEGREE = 12
# Outside the core: the maximum of edges per node, and of linked nodes in one group.
_MAX_REST_DEGREE = 4
_MAX_GROUP_SIZE = 8
# The dense blocks may hold this many numbers for each entry of the matrix.
_MAX_PADDING_RATIO = 12


class Edges(NamedTuple):
    """The entries above the diagonal of a symmetric matrix, sorted by column `high`, then row `low`."""

    low: Array
    high: Array
    values: Array
    size: int


class DenseCore(NamedTuple):
    """A vertex separator: without the nodes in `is_member`, the graph splits into small components.

    `rest` is the renumbered graph of the other nodes, and `linked` lists those adjacent to the core.
    Each of these has its component in `group`, and a `color` that is unique within the component.
    """

    is_member: Array
    rest: Edges
    linked: Array
    group: Array
    color: Array


def has_dense_work(qp: QP, min_work: float) -> bool:
    """Return `estimate_dense_work(qp)` ≥ `min_work`, skipping it if a single square block would cost less."""
    return qp.entry_count**1.5 >= min_work and estimate_dense_work(qp) >= min_work


def estimate_dense_work(qp: QP) -> float:
    """Estimate the multiplications that dense blocks add to a factorization: a²b for an a × b block, b ≥ a.

    The fill-in of a sparse pattern is not counted.
    """
    P, A = qp.P, qp.A
    P_counts, A_counts = P.indptr[1:] - P.indptr[:-1], A.indptr[1:] - A.indptr[:-1]
    row_counts = np.bincount(A.indices, minlength=A.shape[0])
    coupled = np.minimum((P_counts + A_counts).repeat(A_counts), row_counts[A.indices]).sum()
    return float(coupled + P_counts @ (P_counts / 6 + A_counts))


def estimate_band_work(qp: QP) -> float:
    """Overestimate a factorization's multiplications, fill-in included, from a banded ordering."""
    # Small problems never come here, and need not load this.
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    edges = build_kkt_edges(qp)
    # Nodes of very high degree go last, as a dense block.
    is_hub = np.bincount(np.r_[edges.low, edges.high], minlength=edges.size) > len(edges.low) ** 0.5 / 2
    rest, work = extract_subgraph(edges, ~is_hub), float(np.count_nonzero(is_hub)) ** 3 / 3
    if not len(rest.low):
        return work
    position = np.empty(rest.size, dtype=np.intp)
    position[reverse_cuthill_mckee(_build_adjacency(rest))] = np.arange(rest.size)
    low, high = position[rest.low], position[rest.high]
    width = np.zeros(rest.size, dtype=np.intp)
    np.maximum.at(width, np.maximum(low, high), np.abs(high - low))
    return work + float(np.square(width, dtype=float).sum())


def _build_adjacency(edges: Edges) -> csr_matrix:
    parts = np.ones(len(edges.low)), edges.low, compute_indptr(edges.high, edges.size)
    return csr_matrix(parts, shape=(edges.size, edges.size))


def build_kkt_edges(qp: QP) -> Edges:
    P, by_row = qp.P, qp.A.tocsr()
    m, n = by_row.shape
    columns = compute_column_indices(P)
    is_upper = P.indices < columns
    low = np.concatenate((P.indices[is_upper], by_row.indices), dtype=np.intp)
    high = np.concatenate((columns[is_upper], np.arange(n, n + m).repeat(np.diff(by_row.indptr))))
    return Edges(low, high, np.concatenate((P.data[is_upper], by_row.data)), n + m)


def extract_subgraph(edges: Edges, node_mask: Array) -> Edges:
    """Return the renumbered subgraph induced by `node_mask`."""
    kept, new_indices = (node_mask[edges.low] & node_mask[edges.high]).nonzero()[0], node_mask.cumsum() - 1
    size = int(np.count_nonzero(node_mask))
    return Edges(new_indices[edges.low[kept]], new_indices[edges.high[kept]], edges.values[kept], size)


def find_dense_core(qp: QP, edges: Edges) -> DenseCore | None:
    """Return the dense columns or the dense rows, whichever are fewer and form a profitable core, or None."""
    if not has_dense_work(qp, max(_MIN_CORE_WORK, _MIN_CORE_WORK_PER_ENTRY * qp.entry_count)):
        return None
    m, n = qp.A.shape
    is_dense_in_P = np.diff(qp.P.indptr) >= _MIN_CORE_DEGREE
    columns = np.r_[is_dense_in_P | (np.diff(qp.A.indptr) >= _MIN_CORE_DEGREE), np.zeros(m, dtype=bool)]
    rows = np.r_[is_dense_in_P, np.bincount(qp.A.indices, minlength=m) >= _MIN_CORE_DEGREE]
    candidates = sorted((columns, rows), key=np.count_nonzero)
    return _build_core(edges, candidates[0]) or _build_core(edges, candidates[1])


def _build_core(edges: Edges, is_member: Array) -> DenseCore | None:
    order = int(np.count_nonzero(is_member))
    size = edges.size - order
    low_inside, high_inside = is_member[edges.low], is_member[edges.high]
    if np.count_nonzero(~(low_inside | high_inside)) > _MAX_REST_DEGREE * size:
        return None
    is_adjacent = np.zeros(edges.size, dtype=bool)
    is_adjacent[edges.low[high_inside]] = is_adjacent[edges.high[low_inside]] = True
    linked = is_adjacent[~is_member].nonzero()[0]
    if not len(linked) or order * (order + len(linked)) > _MAX_PADDING_RATIO * len(edges.values):
        return None
    # Small problems never come here, and need not load this.
    from scipy.sparse.csgraph import connected_components

    rest = extract_subgraph(edges, ~is_member)
    group = connected_components(_build_adjacency(rest), directed=False)[1][linked]
    by_group = group.argsort(kind="stable")
    color = np.empty(len(linked), dtype=np.intp)
    color[by_group] = np.arange(len(linked)) - group[by_group].searchsorted(group[by_group])
    return DenseCore(is_member, rest, linked, group, color) if color.max() < _MAX_GROUP_SIZE else None
