import model_qps as models
import numpy as np
import pytest
from scipy import sparse

from dualbench.solvers.factorization import Factorizer
from dualbench.solvers.operators import build_operators
from dualbench.solvers.scaling import Scaling
from dualbench.solvers.sparsity import build_kkt_edges, estimate_band_work, find_dense_core

X = np.random.default_rng(0).normal(size=(260, 100))

# Each QP has the order of its dense core, if it has one.
QPS = {
    "tiny": (models.build_svc(X[:6, :2], np.sign(X[:6, 3])), None),
    "chain": (models.build_total_variation(X[:, 0]), None),
    "dense columns": (models.build_lasso(X, X[:, 0]), 100),
    "dense rows": (models.build_lasso(X.T, X[0]), 100),
    "dense Hessian": (models.build_simplex_qp(X @ X.T, X[:, 0]), 260),
}


@pytest.mark.parametrize("name", QPS)
def test_every_factorization_solves_the_masked_system(name):
    (qp, order), rng = QPS[name], np.random.default_rng(1)
    core, (m, n) = find_dense_core(qp, build_kkt_edges(qp)), qp.A.shape
    assert (core and core.is_member.sum()) == order
    factorize = Factorizer(
        build_operators(qp), Scaling(*np.split(rng.uniform(0.5, 2, n + m), [n]))
    ).factorize_regularized
    for active_fraction in (0.6, 0, 1):
        node_mask, rhs = np.r_[[True] * n, rng.random(m) < active_fraction], rng.normal(size=n + m)
        K = sparse.block_array([[qp.P, qp.A.T], [qp.A, None]]).toarray() + np.diag([0.1] * n + [-0.1] * m)
        expected = np.zeros(n + m)
        expected[node_mask] = np.linalg.solve(K[np.ix_(node_mask, node_mask)], rhs[node_mask])
        assert factorize(node_mask, K.diagonal())(rhs) == pytest.approx(expected, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("active_count", [50, 60])
def test_variables_at_active_bounds_are_eliminated(active_count):
    qp = models.build_simplex_qp(X[:60] @ X[:60].T, X[:60, 0])
    node_mask = np.r_[[True] * 60, active_count < 60, np.arange(60) < active_count]
    K = sparse.block_array([[qp.P, qp.A.T], [qp.A, None]]).toarray()
    K[60, 60], rhs = -0.1, X[:121, 1]
    factorizer = Factorizer(build_operators(qp), Scaling(np.ones(60), np.ones(61)))
    step = factorizer.factorize_reduced(node_mask, K.diagonal())(rhs)
    assert (K @ step)[node_mask] == pytest.approx(rhs[node_mask]) and not step[~node_mask].any()


def test_band_work_distinguishes_a_chain_from_a_random_graph():
    chain = models.build_isotonic(np.zeros(3000))
    rng = np.random.default_rng(0)
    edges = sparse.random(3000, 3000, 0.002, random_state=rng)
    random_graph = models.build_simplex_qp(edges + edges.T, np.zeros(3000))
    assert estimate_band_work(chain) < 1e5 and estimate_band_work(random_graph) > 1e9
