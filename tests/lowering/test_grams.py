import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from dualbench.expressions import kernels
from dualbench.expressions.syntax_tree import Apply
from dualbench.lowering.grams import make_callable_gram, make_gram
from dualbench.lowering.kernels import evaluate_kernel
from dualbench.solvers.working_set.threads import use_threads

KERNELS = {
    "linear": ({}, lambda U, V: U @ V.T),
    "rbf": ({"gamma": 0.3}, lambda U, V: np.exp(-0.3 * cdist(U, V, "sqeuclidean"))),
    "poly": ({"degree": 5, "gamma": 0.2, "coef0": 1.5}, lambda U, V: (0.2 * U @ V.T + 1.5) ** 5),
    "sigmoid": ({"gamma": 0.2, "coef0": -1}, lambda U, V: np.tanh(0.2 * U @ V.T - 1)),
}


def assert_close(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def assert_gram_matches(gram, K):
    rng = np.random.default_rng(1)
    v = rng.normal(size=len(K)) * (rng.random(len(K)) < 0.9)
    rows, cols = rng.integers(len(K), size=300), rng.integers(len(K), size=270)
    assert_close(gram.diagonal(), K.diagonal())
    assert_close(gram.compute_block(rows, cols), K[np.ix_(rows, cols)])
    assert_close(gram.compute_block(rows, cols, single_precision=True), K[np.ix_(rows, cols)], 1e-5)
    assert_close(gram.matvec(v), K @ v)
    assert_close(gram.matvec_float32(v, rows), K[rows] @ v, 1e-5)
    store, slots = (
        np.zeros((80, len(cols)), np.float32 if gram.float32_error else float),
        rng.permutation(80),
    )
    gram.store_rows(rows[:80], cols, store, slots)
    assert_close(store[slots], K[np.ix_(rows[:80], cols)], 1e-5)
    assert not gram.matvec(0 * v).any()


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("density", [1, 0.01, 0.002])
@pytest.mark.parametrize("thread_count", [1, 2])
def test_named_kernels_match_their_formulas(name, density, thread_count):
    is_sparse = density < 1
    rng = np.random.default_rng(0)
    points = rng.normal(size=(750, 6))
    if is_sparse:
        points = sparse.random_array((750, 400), density=density, rng=rng).toarray()
    X, new_points = points[:700], points[700:]
    parameters, formula = KERNELS[name]
    gram = make_gram(name, parameters, sparse.csr_matrix(X) if is_sparse else X)
    coefficients = rng.normal(size=(700, 3)) * (rng.random((700, 3)) < 0.3)
    with use_threads(thread_count):
        assert_gram_matches(gram, formula(X, X))
        for queries in (new_points, sparse.csr_matrix(new_points)):
            assert_close(gram.apply(queries, coefficients), formula(new_points, X) @ coefficients)
            assert_close(gram.apply(queries, coefficients[:, 0]), formula(new_points, X) @ coefficients[:, 0])
            assert_close(
                gram.apply(queries, sparse.csc_array(coefficients)), formula(new_points, X) @ coefficients
            )
            assert not gram.apply(queries, np.zeros(700)).any()


def test_apply_with_many_sparse_coefficient_columns():
    X = np.random.default_rng(0).normal(size=(900, 3))
    parameters, formula = KERNELS["rbf"]
    coefficients = np.repeat(np.eye(30), 30, axis=0) * X[:, :1]
    assert_close(
        make_gram("rbf", parameters, X).apply(X[:40], coefficients), formula(X[:40], X) @ coefficients
    )


def test_precomputed_and_formula_kernels():
    X = np.random.default_rng(0).normal(size=(600, 3))
    K = np.exp(-cdist(X, X, "cityblock"))
    assert_gram_matches(make_gram("precomputed", {}, K), K)
    assert_gram_matches(make_callable_gram(lambda U, V: np.exp(-cdist(U, V, "cityblock")), X), K)


@pytest.mark.parametrize("offset", [1e9, np.repeat([[0.0], [1e9]], 200, axis=0)], ids=["all", "half"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_gaussian_is_accurate_far_from_origin(offset, is_sparse):
    X = np.hstack([np.random.default_rng(0).normal(size=(400, 2)) + offset, np.zeros((400, 200))])
    parameters, formula = KERNELS["rbf"]
    assert_gram_matches(make_gram("rbf", parameters, sparse.csr_array(X) if is_sparse else X), formula(X, X))


def test_wide_sparse_matrix_is_not_densified():
    X = sparse.eye_array(3000, 4_000_000, format="csr")
    expected = 1 + 2999 * np.exp(-1)
    assert_close(make_gram("rbf", {"gamma": 0.5}, X).matvec(np.ones(3000)), np.full(3000, expected))


def test_matvec_recomputes_only_changed_entries():
    X, entries = np.random.default_rng(0).normal(size=(300, 3)), []

    def compute_tile(U, V):
        entries.append(len(U) * len(V))
        return U @ V.T

    gram, v = make_callable_gram(compute_tile, X), np.ones(300)
    gram.matvec(v)
    entries.clear()
    assert_close(gram.matvec(-v), -X @ X.T @ v)
    v[:2] = 3
    assert_close(gram.matvec(v), X @ X.T @ v)
    gram.matvec(v)
    assert sum(entries) == 2 * 300


@pytest.mark.parametrize("error", [1e-3, 1e-9])
def test_apply_respects_error_bound(error):
    rng = np.random.default_rng(0)
    X, new_points, coefficients = (
        rng.normal(size=(1200, 5)),
        rng.normal(size=(1200, 5)),
        rng.normal(size=1200),
    )
    parameters, formula = KERNELS["rbf"]
    actual = make_gram("rbf", parameters, X).apply(new_points, coefficients, error)
    assert np.abs(actual - formula(new_points, X) @ coefficients).max() <= error


@pytest.mark.parametrize("name", [name for name, kernel in kernels.KERNELS.items() if kernel.build_formula])
def test_fast_gram_matches_table_formula(name):
    X = np.random.default_rng(0).normal(size=(100, 3))
    assert_gram_matches(make_gram(name, {}, X), evaluate_kernel(kernels.Kernel(name).build_formula(), X, X))


def test_new_dot_product_kernel_gets_fast_gram(monkeypatch):
    def build_formula(gamma, coef0):
        return Apply("exp", kernels.KERNELS["sigmoid"].build_formula(gamma, coef0).operands)

    monkeypatch.setitem(
        kernels.KERNELS, "exponential", kernels.KernelType({"gamma": 1, "coef0": 0}, build_formula)
    )
    X = np.random.default_rng(0).normal(size=(100, 3))
    assert_gram_matches(make_gram("exponential", {"gamma": 0.5}, X), np.exp(0.5 * X @ X.T))
