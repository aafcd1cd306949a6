"""Seeded numeric QPs with a known status, and helpers to build and check them."""

from fractions import Fraction

import numpy as np
from scipy.sparse import csc_matrix

from dualbench.solvers.exact.records import RationalQP
from dualbench.solvers.exact.solve import solve_exact
from dualbench.solvers.records import QP, Reformulation

INF = np.inf


def make_qp(P, q, A=(), l=(), u=(), **extra):
    q, l, u = (np.array(vector, dtype=float) for vector in (q, l, u))
    P = np.array(P, dtype=float).reshape(len(q), len(q))
    A = np.array(A, dtype=float).reshape(len(l), len(q))
    return QP(csc_matrix(P), q, csc_matrix(A), l, u, **extra)


def generate_planted_qp(rng, status, max_size=12):
    """Return a QP with `status`, and its optimal value. Many are degenerate, linear or rank-deficient."""
    n, m = rng.integers(1, max_size), rng.integers(0, 2 * max_size)
    density = rng.choice([0.3, 0.6, 1.0])

    def sample_integers(*shape):
        return rng.integers(-5, 6, shape) * (rng.random(shape) < density) * 1.0

    factor, A, x = sample_integers(rng.integers(0, n + 2), n), sample_integers(m, n), sample_integers(n)
    A = np.vstack([A, A[: rng.integers(0, 3)], np.eye(n)[rng.random(n) < rng.random()]])
    # 0: equality, 1: at u, 2: at l, 3: slack.
    role = rng.choice(4, len(A), p=[0.1, 0.3, 0.3, 0.3])
    y = rng.integers(0, 4, len(A)) * np.choose(role, [rng.choice([-1, 1], len(A)), 1, -1, 0])
    ray = sample_integers(n)
    ray[0] = 1
    if status == "unbounded":
        factor[:, 0] -= factor @ ray
        A[:, 0] -= (A @ ray) * (rng.random(len(A)) < 0.5)
    slack = rng.choice([1, 3, INF], (2, len(A)))
    l, u = A @ x - np.where(role % 2 == 1, slack[0], 0), A @ x + np.where(role >= 2, slack[1], 0)
    P = factor.T @ factor
    q = -P @ x - A.T @ y
    if status == "unbounded":
        l[A @ ray < 0], u[A @ ray > 0] = -INF, INF
        q[0] -= q @ ray + rng.choice([1, 0.001])
    if status == "infeasible":
        weights = rng.integers(0, 3, len(A)) * np.isfinite(u)
        limit = weights @ np.where(weights > 0, u, 0) + rng.choice([1, 0.001])
        A, l, u = np.vstack([A, weights @ A]), np.r_[l, limit], np.r_[u, INF]
        q = q if rng.random() < 0.5 else sample_integers(n)
    return make_qp(P, q, A, l, u), x @ P @ x / 2 + q @ x


def rescale_qp(qp, rng):
    """Return `qp` with a row, a variable and the objective scaled by 1e-6, 1 or 1e6, and the last factor."""
    m, n = qp.A.shape
    rows, columns = np.ones(m), np.ones(n)
    rows[rng.permutation(m)[:1]], columns[rng.integers(n)], cost = rng.choice([1e-6, 1, 1e6], 3)
    P, A = cost * qp.P.toarray() * np.outer(columns, columns), qp.A.toarray() * np.outer(rows, columns)
    return make_qp(P, cost * columns * qp.q, A, rows * qp.l, rows * qp.u), cost


def build_dorn_dual(qp):
    """Minimize ½vᵀPv + uᵀy⁺ − lᵀy⁻ subject to Pv + q + Aᵀ(y⁺ − y⁻) = 0 and y⁺, y⁻ ≥ 0."""
    m, n = qp.A.shape
    P, upper, lower = qp.P.toarray(), np.isfinite(qp.u), np.isfinite(qp.l)
    to_y = np.hstack([np.eye(m)[:, upper], -np.eye(m)[:, lower]])
    k = to_y.shape[1]
    dual = make_qp(
        np.pad(P, (0, k)),
        np.r_[np.zeros(n), qp.u[upper], -qp.l[lower]],
        np.vstack([np.hstack([P, qp.A.T @ to_y]), np.eye(n + k)[n:]]),
        np.r_[-qp.q, np.zeros(k)],
        np.r_[-qp.q, np.full(k, INF)],
    )
    return Reformulation(dual, lambda x, y: (-y[:n], to_y @ x[n:]))


def generate_small_qp(rng, max_size=6):
    """Return a small QP of any status, with integer data, repeated and empty rows and a singular Hessian."""
    n, m = rng.integers(1, max_size), rng.integers(0, max_size + 2)
    factor = rng.integers(-2, 3, (rng.integers(0, n + 1), n))
    A = rng.integers(-2, 3, (m, n)) * (rng.random((m, n)) < 0.7)
    A = np.vstack([A, A[: rng.integers(0, 3)] * rng.choice([1, -1, 2])])
    l = rng.integers(-3, 2, len(A)).astype(float)
    u = l + rng.choice([0, 2, 5, INF], len(A))
    l[rng.random(len(A)) < 0.3] = -INF
    return make_qp(factor.T @ factor, rng.integers(-3, 4, n), A, l, u)


def solve_qp_exactly(qp):
    def to_entries(M):
        return {position: Fraction(value) for position, value in M.todok().items()}

    def to_fractions(values):
        return [Fraction(value) if np.isfinite(value) else None for value in values]

    return solve_exact(
        RationalQP(
            to_entries(qp.P), to_fractions(qp.q), to_entries(qp.A), to_fractions(qp.l), to_fractions(qp.u)
        )
    )


def assert_proved(qp, outcome, tol=1e-8):
    """Assert the textbook conditions for the status of `outcome`, without the solver's certificate."""
    P, A, x, y, d = qp.P, qp.A, outcome.x, outcome.y, outcome.ray
    if outcome.status == "infeasible":
        assert (abs(A.T @ y) <= tol * (abs(A.T) @ abs(y))).all()
        assert np.where(y > 0, qp.u, qp.l)[y != 0] @ y[y != 0] < 0
        return
    margin = tol * (abs(A) @ abs(x)) + 1e-15
    assert (qp.l - margin <= A @ x).all() and (A @ x <= qp.u + margin).all()
    if outcome.status == "unbounded":
        margin = tol * (abs(A) @ abs(d))
        assert qp.q @ d < 0 and (abs(P @ d) <= tol * (abs(P) @ abs(d))).all()
        assert (A @ d <= margin)[qp.u < INF].all() and (A @ d >= -margin)[qp.l > -INF].all()
        return
    assert outcome.status == "optimal"
    assert (abs(P @ x + qp.q + A.T @ y) <= tol * (abs(P) @ abs(x) + abs(A.T) @ abs(y)) + 1e-15).all()
    # Inactive multipliers are exactly zero.
    assert not (y > 0)[A @ x < qp.u - margin].any() and not (y < 0)[A @ x > qp.l + margin].any()
