"""Standard models as numeric QPs of any size, and their textbook dual."""

import numpy as np
from scipy import sparse
from scipy.sparse import block_array, csc_matrix, diags, identity

from dualbench.solvers.records import QP, Reformulation

INF = np.inf


def _build_qp(P, q, blocks, l, u):
    blocks = [[None if block is None else csc_matrix(block) for block in row] for row in blocks]
    P, A = csc_matrix(diags(P) if np.ndim(P) == 1 else P), csc_matrix(block_array(blocks))
    P.eliminate_zeros()
    A.sum_duplicates()
    return QP(P, np.asarray(q, dtype=float), A, np.asarray(l, dtype=float), np.asarray(u, dtype=float))


def _fill_runs(*pairs):
    return np.concatenate([np.broadcast_to(value, count) for value, count in pairs]).astype(float)


def _build_differences(n):
    return diags([-1.0, 1.0], [0, 1], shape=(n - 1, n))


def build_svc(X, y, C=1.0):
    """Variables w, b, ξ."""
    (n, d), eye = X.shape, identity(len(X))
    rows = [[y[:, None] * np.c_[X, np.ones(n)], eye], [None, eye]]
    P, q = _fill_runs((1, d), (0, n + 1)), _fill_runs((0, d + 1), (C, n))
    return _build_qp(P, q, rows, _fill_runs((1, n), (0, n)), [INF] * 2 * n)


def build_svr(X, y, C=1.0, epsilon=0.1):
    """Variables w, b, ξ⁺, ξ⁻."""
    (n, d), eye, fit = X.shape, identity(len(X)), np.c_[X, np.ones(len(X))]
    rows = [[fit, eye, None], [-fit, None, eye], [None, eye, None], [None, None, eye]]
    l = np.r_[y - epsilon, -y - epsilon, np.zeros(2 * n)]
    return _build_qp(
        _fill_runs((1, d), (0, 2 * n + 1)), _fill_runs((0, d + 1), (C, 2 * n)), rows, l, [INF] * 4 * n
    )


def build_lasso(X, y, weight=1.0):
    """Variables x, the residual, and t ≥ |x|."""
    (n, d), eye = X.shape, identity(X.shape[1])
    rows = [[X, -identity(n), None], [eye, None, eye], [-eye, None, eye]]
    l, u = _fill_runs((y, n), (0, 2 * d)), _fill_runs((y, n), (INF, 2 * d))
    return _build_qp(_fill_runs((0, d), (1, n), (0, d)), _fill_runs((0, d + n), (weight, d)), rows, l, u)


def build_nnls(X, y):
    n, d = X.shape
    rows = [[X, -identity(n)], [identity(d), None]]
    return _build_qp(
        _fill_runs((0, d), (1, n)),
        np.zeros(d + n),
        rows,
        _fill_runs((y, n), (0, d)),
        _fill_runs((y, n), (INF, d)),
    )


def build_total_variation(signal, weight=1.0):
    n, D, eye = len(signal), _build_differences(len(signal)), identity(len(signal) - 1)
    q = _fill_runs((-signal, n), (weight, n - 1))
    return _build_qp(
        _fill_runs((1, n), (0, n - 1)), q, [[D, eye], [-D, eye]], [0] * (2 * n - 2), [INF] * (2 * n - 2)
    )


def build_isotonic(signal):
    n = len(signal)
    return _build_qp(np.ones(n), -signal, [[_build_differences(n)]], [0] * (n - 1), [INF] * (n - 1))


def build_simplex_qp(P, q):
    """A projection or a portfolio."""
    n = len(q)
    return _build_qp(
        P, q, [[np.ones((1, n))], [identity(n)]], _fill_runs((1, 1), (0, n)), _fill_runs((1, 1), (INF, n))
    )


def build_transport(cost, supply, demand):
    m, n = cost.shape
    sums = sparse.kron(identity(m), np.ones((1, n))), sparse.kron(np.ones((1, m)), identity(n))
    l, u = _fill_runs((-INF, m), (demand, n), (0, m * n)), _fill_runs((supply, m), (INF, n + m * n))
    return _build_qp(np.zeros(m * n), cost.ravel(), [[sums[0]], [sums[1]], [identity(m * n)]], l, u)


def build_control(A, B, start, steps, limit=1.0):
    """Return the QP that drives x[t+1] = A x[t] + B u[t] to 0 with |u| ≤ `limit`."""
    p, k = B.shape
    states, inputs = (steps + 1) * p, steps * k
    shift = sparse.eye(steps + 1, k=-1)
    dynamics = [identity(states) - sparse.kron(shift, A), -sparse.kron(shift.tocsc()[:, :steps], B)]
    l, u = (_fill_runs((start, p), (0, states - p), (bound, inputs)) for bound in (-limit, limit))
    rows = [dynamics, [None, identity(inputs)]]
    return _build_qp(_fill_runs((2, states), (0.2, inputs)), np.zeros(states + inputs), rows, l, u)


def build_textbook_dual(qp, thin=False):
    """Return the dual of `qp`, whose P is diagonal. The multiplier of a linear variable's x ≥ 0 is dropped.

    With `thin`, the quadratic variables are kept instead of the Gram matrix that their elimination gives.
    """
    (m, n), by_row, diagonal = qp.A.shape, qp.A.tocsr(), qp.P.diagonal()
    is_quadratic, first = diagonal > 0, by_row.indptr[:-1]
    variable = by_row.indices[first]
    slack = (np.diff(by_row.indptr) == 1) & (by_row.data[first] == 1) & ~is_quadratic[variable]
    slack &= (qp.l == 0) & (qp.u == INF)
    upper, lower = np.isfinite(qp.u), np.isfinite(qp.l) & (qp.l < qp.u) & ~slack
    unit = identity(m, format="csc")
    to_y = sparse.hstack([unit[:, upper], -unit[:, lower]]).tocsr()
    is_signed = np.r_[(qp.l < qp.u)[upper], np.ones(lower.sum(), dtype=bool)]
    gradient_map, cost, k = (qp.A.T @ to_y).tocsr(), np.r_[qp.u[upper], -qp.l[lower]], to_y.shape[1]
    high, signs = -qp.q, identity(k, format="csr")[is_signed]
    high[variable[slack]] = INF
    is_constrained = np.ones(n, dtype=bool) if thin else ~is_quadratic
    l, u = (
        _fill_runs((-qp.q[is_constrained], is_constrained.sum()), (0, is_signed.sum())),
        np.r_[high[is_constrained], [INF] * is_signed.sum()],
    )
    if thin:
        rows = [[gradient_map, diags(diagonal, format="csc")[:, is_quadratic]], [signs, None]]
        dual = _build_qp(
            np.r_[np.zeros(k), diagonal[is_quadratic]], np.r_[cost, np.zeros(is_quadratic.sum())], rows, l, u
        )
    else:
        factor = diags(1 / diagonal[is_quadratic]) @ gradient_map[is_quadratic]
        gram = (gradient_map[is_quadratic].T @ factor).tocsc().sorted_indices()
        dual = _build_qp(
            gram, cost + factor.T @ qp.q[is_quadratic], [[gradient_map[is_constrained]], [signs]], l, u
        )

    def recover_primal(z, multipliers):
        y, gradient = to_y @ z[:k], qp.q + gradient_map @ z[:k]
        x = -gradient / np.where(is_quadratic, diagonal, 1)
        x[is_constrained] = -multipliers[: is_constrained.sum()]
        y[slack] = -gradient[variable[slack]]
        return x, y

    return Reformulation(dual, recover_primal)
