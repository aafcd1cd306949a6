import signal
import time
import tracemalloc
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import load_svmlight_file
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC, SVR, NuSVR

from dualbench.lowering.grams import make_callable_gram, make_gram
from dualbench.solvers.working_set import hessians, selection
from dualbench.solvers.working_set.hessians import build_dense_hessian
from dualbench.solvers.working_set.momentum import compute_momentum_step
from dualbench.solvers.working_set.newton import Subproblem, compute_exact_step
from dualbench.solvers.working_set.records import BoxQP, BoxStatus, Limits
from dualbench.solvers.working_set.solve import solve_box
from dualbench.solvers.working_set.threads import use_threads


def make_blobs(n, d=4, gap=1.0, seed=0):
    random = np.random.default_rng(seed)
    y = np.where(np.arange(n) < 0.4 * n, 1.0, -1.0)
    return random.normal(size=(n, d)) + gap * y[:, None] / np.sqrt(d), y


def make_rbf_gram(X, gamma=0.5):
    return make_gram("rbf", {"gamma": gamma}, X), np.exp(-gamma * cdist(X, X, "sqeuclidean"))


def make_classification_dual(gram, y, C):
    zeros = np.zeros(len(y))
    return BoxQP(gram, np.arange(len(y)), y, zeros, zeros - 1, zeros, zeros + C, y[None], np.zeros(1))


def make_regression_dual(gram, y, C, epsilon):
    rows, signs = np.tile(np.arange(len(y)), 2), np.repeat([1.0, -1.0], len(y))
    zeros = np.zeros(len(rows))
    return BoxQP(
        gram, rows, signs, zeros, epsilon - signs * y[rows], zeros, zeros + C, signs[None], np.zeros(1)
    )


def compute_hessian(problem, K):
    weights = np.outer(problem.weights, problem.weights)
    return K[np.ix_(problem.rows, problem.rows)] * weights + np.diag(problem.diagonal)


def make_limits(**options):
    return Limits(time.monotonic() + 60, **options)


def solve_and_check(problem, K, tol, start=None, threads=None, **options):
    """Solve, and check the KKT conditions with a matrix that the solver has not seen."""
    with use_threads(threads):
        solution = solve_box(problem, tol, start, make_limits(**options))
    assert solution.status == BoxStatus.CONVERGED
    x = solution.x
    assert np.all((problem.lower <= x) & (x <= problem.upper))
    assert np.all(np.abs(problem.E @ x - problem.e) <= 1e-11 * (np.abs(problem.E) @ np.abs(x)))
    values = K @ problem.compute_coefficients(x)
    rounding = 1e-14 * np.abs(K).max() * np.abs(x).sum()
    np.testing.assert_allclose(solution.kernel_values, values, rtol=0, atol=rounding)
    cost = problem.compute_gradient(x, values) + solution.equality_multipliers @ problem.E
    assert np.all(cost[x < problem.upper] >= -tol / 2 - rounding)
    assert np.all(cost[x > problem.lower] <= tol / 2 + rounding)
    return solution


def compute_decisions(solution):
    return solution.kernel_values + solution.equality_multipliers[0]


@pytest.mark.parametrize("C", [1e-3, 1, 100])
@pytest.mark.parametrize(
    ("name", "parameters"),
    [("rbf", {"gamma": 0.5}), ("linear", {}), ("poly", {"degree": 3, "gamma": 0.2, "coef0": 1})],
)
def test_classification_matches_libsvm(name, parameters, C):
    X, y = make_blobs(400)
    K = pairwise_kernels(X, metric=name, **parameters)
    solution = solve_and_check(make_classification_dual(make_gram(name, parameters, X), y, C), K, 1e-10)
    expected = SVC(C=C, kernel=name, tol=1e-7, **parameters).fit(X, y).decision_function(X)
    # LIBSVM keeps its kernel in float32.
    np.testing.assert_allclose(compute_decisions(solution), expected, atol=1e-3 * np.sqrt(C))


def test_regression_with_one_and_two_equalities_matches_libsvm():
    X, _ = make_blobs(500)
    y, (gram, K) = np.sin(X[:, 0]) + X[:, 1] * X[:, 2], make_rbf_gram(X)
    expected = SVR(C=3, gamma=0.5, tol=1e-7).fit(X, y).predict(X)
    np.testing.assert_allclose(
        compute_decisions(solve_and_check(make_regression_dual(gram, y, 3, 0.1), K, 1e-9)),
        expected,
        atol=1e-4,
    )
    problem = make_regression_dual(gram, y, 3, 0.0)
    problem = replace(problem, E=np.vstack([problem.E, np.ones(1000)]), e=np.array([0, 3 * 0.4 * 500]))
    expected = NuSVR(C=3, nu=0.4, gamma=0.5, tol=1e-7).fit(X, y).predict(X)
    np.testing.assert_allclose(compute_decisions(solve_and_check(problem, K, 1e-9)), expected, atol=1e-4)


def make_random_problem(seed):
    """Feasible and bounded, with every kind of bound and of equality."""
    random = np.random.default_rng(seed)
    n, count = random.integers(2, 150), random.integers(0, 4)
    X = random.normal(size=(n, 3)).round(random.choice([0, 5]))
    gram, K = make_rbf_gram(X) if seed % 3 else (make_gram("linear", {}, X), X @ X.T)
    size = random.integers(1, 2 * n + 1)
    lower = random.choice([0.0, -1.0, 0.5], size)
    upper = lower + random.choice([0.0, 1.0, 30.0], size)
    inside = lower + random.random(size) * (upper - lower)
    diagonal = random.choice([0.0, 0.1], size) * random.integers(2)
    upper[(diagonal > 0) & (random.random(size) < 0.5)] = np.inf
    lower[(diagonal > 0) & (random.random(size) < 0.5)] = -np.inf
    E = random.normal(size=(count, size)).round(random.choice([0, 5]))
    if count == 3 and seed % 2:
        E[2] = E[0] - E[1]
    rows, weights = random.integers(n, size=size), random.choice([-1.0, 1.0, 2.5, 0.0], size)
    return BoxQP(gram, rows, weights, diagonal, random.normal(size=size), lower, upper, E, E @ inside), K


@pytest.mark.parametrize("seed", range(40))
def test_random_problems_match_cvxpy(seed):
    problem, K = make_random_problem(seed)
    actual = solve_and_check(problem, K, 1e-9).x
    Q, x = compute_hessian(problem, K), cp.Variable(len(actual), bounds=[problem.lower, problem.upper])
    objective = cp.Minimize(cp.quad_form(x, cp.psd_wrap(Q)) / 2 + problem.q @ x)
    expected = cp.Problem(objective, [problem.E @ x == problem.e] if len(problem.e) else []).solve(
        cp.CLARABEL
    )
    assert actual @ Q @ actual / 2 + problem.q @ actual == pytest.approx(expected, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("memory", [2**30, 2**21])
def test_free_variables_solve_a_linear_system(memory):
    X, y = make_blobs(500)
    (gram, K), everywhere = make_rbf_gram(X), np.full(500, np.inf)
    problem = replace(make_classification_dual(gram, y, np.inf), lower=-everywhere, diagonal=np.ones(500))
    system = np.block([[compute_hessian(problem, K), y[:, None]], [y, 0]])
    expected = np.linalg.solve(system, np.append(np.ones(500), 0))[:-1]
    np.testing.assert_allclose(solve_and_check(problem, K, 1e-9, memory=memory).x, expected, atol=1e-7)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_hard_margin_in_any_units(unit):
    X, y = make_blobs(300, gap=4)
    solution = solve_and_check(
        make_classification_dual(make_gram("linear", {}, unit * X), y, np.inf), unit**2 * X @ X.T, 1e-10
    )
    assert (y * compute_decisions(solution)).min() == pytest.approx(1)


@pytest.mark.parametrize("name", ["linear", "rbf", "sigmoid"])
def test_hard_margin_on_overlapping_classes_is_unbounded(name):
    X, y = make_blobs(200)
    X[-1], parameters = X[0], {} if name == "linear" else {"gamma": 0.5}
    problem = make_classification_dual(make_gram(name, parameters, X), y, np.inf)
    solution = solve_box(problem, 1e-8, limits=make_limits())
    assert solution.status == BoxStatus.UNBOUNDED
    ray = solution.ray / solution.ray.sum()
    Q = compute_hessian(
        problem, pairwise_kernels(X, metric=name, **parameters, **({"coef0": 0} if name == "sigmoid" else {}))
    )
    assert ray.min() >= 0 and abs(y @ ray) < 1e-9 and ray @ Q @ ray < 1e-12


@pytest.mark.parametrize(
    "change",
    [
        {"e": np.array([21.0])},
        {"lower": np.full(50, 2.0)},
        {"E": np.ones((2, 50)), "e": np.array([1.0, 1.001])},
        {"E": np.vander(np.linspace(0, 1, 50), 3).T, "e": np.array([2.0, 1.0, 5.0])},
    ],
)
def test_infeasible(change):
    X, y = make_blobs(50)
    assert (
        solve_box(replace(make_classification_dual(make_rbf_gram(X)[0], y, 1), **change), 1e-8).status
        == BoxStatus.INFEASIBLE
    )


def test_one_class_only_leaves_the_origin():
    gram, K = make_rbf_gram(make_blobs(80)[0])
    assert not solve_and_check(make_classification_dual(gram, np.ones(80), 1), K, 1e-10).x.any()


@pytest.mark.parametrize(("gamma", "coef0", "C"), [(0.5, 0, 1), (0.05, -1, 100), (2, 1, 10)])
def test_an_indefinite_kernel_ends_at_a_kkt_point(gamma, coef0, C):
    X, y = make_blobs(600)
    gram = make_gram("sigmoid", {"gamma": gamma, "coef0": coef0}, X)
    solve_and_check(make_classification_dual(gram, y, C), np.tanh(gamma * X @ X.T + coef0), 1e-9)


def test_duplicate_rows_with_both_labels():
    X, y = make_blobs(900, d=2)
    gram, K = make_rbf_gram(X.round())
    solve_and_check(make_classification_dual(gram, y, 100), K, 1e-9)


@pytest.mark.parametrize("name", ["rbf", "linear"])
def test_a_shift_of_the_data_changes_no_decision(name):
    X, y = make_blobs(500)
    parameters = {"gamma": 0.5} if name == "rbf" else {}
    near, far = (
        solve_box(make_classification_dual(make_gram(name, parameters, X + s), y, 1), 1e-9) for s in (0, 1e7)
    )
    assert far.status == BoxStatus.CONVERGED
    np.testing.assert_allclose(compute_decisions(far), compute_decisions(near), atol=1e-6)


def test_centring_keeps_a_nonzero_sum_of_coefficients():
    X = make_blobs(200)[0] + 20
    problem = replace(
        make_classification_dual(make_gram("linear", {}, X), np.ones(200), 1), e=np.array([30.5])
    )
    solve_and_check(problem, X @ X.T, 1e-8)


def test_thousands_of_free_variables():
    X, y = make_blobs(1800, d=12)
    gram, K = make_rbf_gram(X, 0.3)
    solution = solve_and_check(make_classification_dual(gram, y, 100), K, 1e-9)
    assert np.count_nonzero((solution.x > 0) & (solution.x < 100)) > 1300


@pytest.mark.parametrize("width", [40, 5000])
def test_sparse_linear_problems(width):
    random = np.random.default_rng(0)
    X = sparse.random_array((1000, width), density=0.02, rng=random, format="csr")
    y = np.where(X @ random.normal(size=width) + 0.1 * random.normal(size=1000) > 0, 1.0, -1.0)
    solve_and_check(make_classification_dual(make_gram("linear", {}, X), y, 10), (X @ X.T).toarray(), 1e-9)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("kind", ["rbf", "precomputed"])
def test_cached_rows_give_the_same_answer_each_time(kind, threads):
    X, y = make_blobs(2600)
    gram, K = make_rbf_gram(X)
    first, second = (
        solve_and_check(make_classification_dual(g, y, 3), K, 1e-9, threads=threads, memory=2**23)
        for g in ((gram, make_rbf_gram(X)[0]) if kind == "rbf" else [make_gram(kind, {}, K)] * 2)
    )
    assert np.array_equal(first.x, second.x)


def test_memory_stays_within_the_budget():
    X, y = make_blobs(6000)
    problem = make_classification_dual(make_gram("rbf", {"gamma": 1.0}, X), y, 1)
    tracemalloc.start()
    try:
        with use_threads(2):
            assert solve_box(problem, 1e-3, limits=Limits(memory=2**25)).status == BoxStatus.CONVERGED
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_start_progress_and_time_limit():
    X, y = make_blobs(300)
    (gram, K), lines = make_rbf_gram(X), []
    problem = make_classification_dual(gram, y, 1)
    solution = solve_and_check(problem, K, 1e-9, start=np.full(300, 5.0), progress=lines.append)
    assert len(lines) == solution.iterations > 0
    assert solve_box(problem, 1e-8, start=solution.x).iterations == 0
    assert solve_box(problem, 1e-8, limits=Limits(deadline=-np.inf)).status == BoxStatus.STALLED


@pytest.mark.parametrize("max_iterations", [0, 1, 2])
def test_the_iteration_limit_returns_the_last_iterate(max_iterations):
    X, y = make_blobs(300)
    problem = make_classification_dual(make_rbf_gram(X)[0], y, 10)
    solution = solve_box(problem, 1e-9, limits=Limits(max_iterations=max_iterations))
    assert (solution.status, solution.iterations) == (BoxStatus.STALLED, max_iterations)
    assert solution.x.any() == (max_iterations > 0)


def test_a_tolerance_below_rounding_stalls_at_a_good_point():
    X, y = make_blobs(300)
    solution = solve_box(make_classification_dual(make_rbf_gram(X)[0], y, 10), 1e-20)
    assert solution.status == BoxStatus.STALLED
    assert solution.violation < 1e-11


def test_ctrl_c_stops_every_thread():
    (X, y), calls = make_blobs(5000), []

    def compute_tile(U, V):
        calls.append(None)
        if len(calls) == 300:
            signal.raise_signal(signal.SIGINT)
        return np.exp(-cdist(U, V))

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), use_threads(2):
            solve_box(make_classification_dual(make_callable_gram(compute_tile, X), y, 1), 1e-8)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(calls) < 400


@pytest.mark.parametrize(("name", "parameters"), [("rbf", {"gamma": 0.25}), ("linear", {})])
def test_unscaled_svmguide1(public_data, name, parameters):
    X, y = load_svmlight_file(public_data / "svm" / "svmguide1.libsvm")
    dense = X.toarray()
    K = make_rbf_gram(dense, 0.25)[1] if name == "rbf" else dense @ dense.T
    solve_and_check(make_classification_dual(make_gram(name, parameters, X), 2 * y - 1, 1), K, 1e-6)


@pytest.mark.parametrize("kind", ["boxed", "weighted", "open", "squared", "regression"])
def test_repeated_rows_are_merged_and_restored(kind):
    X, y = make_blobs(2600, d=3)
    X = (2 * X).round() / 2
    gram, K = make_rbf_gram(X)
    assert len(np.unique(gram.representatives)) == len(np.unique(X, axis=0))
    problem = {
        "boxed": replace(make_classification_dual(gram, y, 0.7), lower=np.full(2600, -0.1)),
        "weighted": make_classification_dual(gram, y, 1.0 + np.arange(2600) % 3),
        "open": make_classification_dual(gram, np.sign(X[:, 0] + 0.25), np.inf),
        "squared": replace(make_classification_dual(gram, y, np.inf), diagonal=np.ones(2600)),
        "regression": make_regression_dual(gram, X[:, 0].round(), 1, 0.1),
    }[kind]
    solution = solve_and_check(problem, K, 1e-8)
    assert solve_box(problem, 1e-7, start=solution.x).iterations == 0


def test_repeated_rows_give_a_ray_in_the_original_variables():
    X, y = make_blobs(2600, d=2)
    gram, K = make_rbf_gram(X.round())
    solution = solve_box(make_classification_dual(gram, y, np.inf), 1e-8, limits=make_limits())
    assert solution.status == BoxStatus.UNBOUNDED
    ray = solution.ray / solution.ray.sum()
    assert ray.min() >= 0 and abs(y @ ray) < 1e-9 and (y * ray) @ K @ (y * ray) < 1e-12


@pytest.mark.parametrize("margin_factor", [3.0, 0.0])
def test_variables_removed_by_shrinking_are_checked_at_the_end(monkeypatch, margin_factor):
    monkeypatch.setattr(selection, "_MARGIN_FACTOR", margin_factor)
    X, y = make_blobs(3000, gap=1.5)
    (gram, K), watched = make_rbf_gram(X), []
    product = gram.matvec_float32
    gram.matvec_float32 = lambda v, rows: watched.append(len(rows)) or product(v, rows)
    problem = replace(make_classification_dual(gram, y, 1), E=np.array([y, y * y]), e=np.array([0.0, 700.5]))
    solve_and_check(problem, K, 1e-9)
    assert min(watched) < 2000


def test_momentum_approximates_the_exact_step():
    X, y = make_blobs(300)
    problem, ones = make_classification_dual(make_rbf_gram(X)[0], y, 1), np.ones(300)
    block = build_dense_hessian(problem, np.arange(300), False, np.empty(16 * 300**2, np.uint8))
    sub = Subproblem(block, ones, -ones, 0 * ones, ones, y[None], np.zeros(1))
    actual, optimal = (
        compute_momentum_step(sub, ones / 100, 1e-6, 300, np.inf),
        compute_exact_step(sub, 1e-6 * ones, np.inf),
    )
    assert actual.d.min() >= 0 and actual.d.max() <= 1 and abs(y @ actual.d) < 1e-10
    assert actual.d @ (actual.product / 2 - 1) == pytest.approx(
        optimal.d @ (optimal.product / 2 - 1), rel=0.01
    )


def test_an_optimum_flatter_than_float32_is_reached():
    # With ν below the fraction of errors, the classes' hulls overlap and w vanishes.
    X, y = make_blobs(1500, gap=0.3)
    gram, K = make_rbf_gram(X, 0.02)
    problem = replace(
        make_classification_dual(gram, y, 1),
        q=np.zeros(1500),
        E=np.array([y, y * y]),
        e=np.array([0.0, 150.0]),
    )
    assert solve_and_check(problem, K, 1e-9).iterations < 200


@pytest.mark.parametrize("threads", [1, 3])
def test_a_block_product_reads_only_the_upper_triangle(monkeypatch, threads):
    monkeypatch.setattr(hessians, "_MIN_PARALLEL_SIZE", 0)
    X, y = make_blobs(1400)
    gram, K = make_rbf_gram(X)
    problem, room = make_classification_dual(gram, y, 1), np.full(2 * K.size, np.nan).view(np.uint8)
    with use_threads(threads):
        product = build_dense_hessian(problem, np.arange(1400), False, room).matvec(X[:, 0])
    np.testing.assert_allclose(product, compute_hessian(problem, K) @ X[:, 0], atol=1e-10)
