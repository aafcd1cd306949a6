"""Kernel problems against scikit-learn and against explicit feature maps."""

from fractions import Fraction

import cvxpy as cp
import mpmath
import numpy as np
import pytest
from sklearn import svm
from sklearn.datasets import load_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel

from dualbench.duality.records import GRAM
from dualbench.errors import DualbenchError
from dualbench.language.catalogue import load
from dualbench.language.parser import parse
from dualbench.pipeline.solve import solve
from dualbench.svm.standard_estimators import SVC, SVR

RBF = "rbf(gamma=0.5)"
SMALL_AND_LARGE = [(40, "osqp"), (450, "working-set")]


def make_sample(n, d=2):
    random = np.random.default_rng(n)
    X = random.normal(size=(n, d))
    return X, np.sign(X[:, 0] * X[:, -1] + 0.3 * random.normal(size=n))


def compute_decisions(result, points):
    return result.gram.apply(points, result.coefficients["w"]) + result.variables["b"]


def test_xor():
    result = solve(load("xor"))
    assert (result.status, result.route, result.solver) == ("optimal", "dual", "osqp")
    assert "w" not in result.variables
    np.testing.assert_allclose(compute_decisions(result, np.array([[2.0, 3.0]])), [6])
    exact = solve(load("xor"), exact=True)
    assert list(exact.multipliers["alpha"]) == [Fraction(1, 8)] * 4
    assert exact.to_json()["variables"]["b"] == "0"


def test_heart_scale(public_data):
    X, y = load_svmlight_file(public_data / "svm" / "heart_scale.libsvm")
    result = solve(load("svc"), {"X": X, "y": y, "C": 1}, kernel="rbf(gamma=0.1)")
    assert (result.status, result.route, result.solver) == ("optimal", "dual", "osqp")
    peer = svm.SVC(gamma=0.1, tol=1e-10).fit(X.toarray(), y)
    np.testing.assert_allclose(compute_decisions(result, X), peer.decision_function(X.toarray()), atol=1e-5)


@pytest.mark.parametrize(("n", "solver"), SMALL_AND_LARGE)
def test_decision_values_agree_with_scikit_learn(n, solver):
    (X, y), new = make_sample(n), make_sample(9)[0]
    for name, data, peer in [
        ("svc", {"y": y, "C": 3}, svm.SVC(C=3, gamma=0.5, tol=1e-10).fit(X, y).decision_function),
        ("svr", {"y": X[:, 0] ** 2}, svm.SVR(gamma=0.5, tol=1e-10).fit(X, X[:, 0] ** 2).predict),
        ("nu_svr", {"y": X[:, 0] ** 2, "C": n}, svm.NuSVR(gamma=0.5, tol=1e-10).fit(X, X[:, 0] ** 2).predict),
    ]:
        result = solve(load(name), {"X": X, **data}, kernel=RBF)
        assert (result.status, result.route, result.solver) == ("optimal", "dual", solver)
        assert result.residuals.maximum <= 1e-8 and (GRAM in result.data) == (solver == "osqp")
        np.testing.assert_allclose(compute_decisions(result, new), peer(new), atol=1e-4)


RIDGE = """given X[n, d], y[n], mu > 0
variables w[d]
minimize norm(X @ w - y)^2 + mu * norm(w)^2 + sum(dot(w, X[i]) for i in 1..2)
data
  mu = 3"""
TWO_OUTPUTS = """given X[n, d], y[n]
variables W[2, d], s[n]
minimize sum(W^2) + sum(abs(s))
subject to
  dot(W[1] - W[2], X[i]) + s[i] == y[i] for i in 1..n
  dot(W[1], X[1]) >= 1"""


@pytest.mark.parametrize("n", [40, 450])
@pytest.mark.parametrize(
    "name", ["svc_l2", "svc_no_bias", "ls_svm", "nu_svc", "one_class", RIDGE, TWO_OUTPUTS]
)
def test_a_polynomial_kernel_equals_its_feature_map(name, n):
    problem, (X, y) = parse(name) if "\n" in name else load(name), make_sample(n)
    extended = np.column_stack([X, np.ones(n)])
    features = np.einsum("ij,ik->ijk", extended, extended).reshape(n, -1)
    labels = {} if name == "one_class" else {"y": y}
    explicit = solve(problem, {"X": features, **labels})
    for kernel, points in (("poly", X), ("(dot(u, v) + 1)^2", X), ("precomputed", features @ features.T)):
        result = solve(problem, {"X": points, **labels}, kernel=kernel)
        assert result.status == "optimal" and result.objective == pytest.approx(explicit.objective, rel=1e-7)
        ((key, c),) = result.coefficients.items()
        np.testing.assert_allclose(c @ features, explicit.variables[key], atol=1e-5)


def test_a_precomputed_matrix_that_is_declared_square():
    X, y = make_sample(30)
    text = "given K[n, n], y[n]\nvariables w[n], r[n]\nminimize norm(w)^2 + norm(r)^2\n"
    K = rbf_kernel(X)
    result = solve(parse(text + "subject to\n  K @ w - y == r"), {"K": K, "y": y}, kernel="precomputed")
    np.testing.assert_allclose(result.coefficients["w"], np.linalg.solve(K + np.eye(30), y), atol=1e-7)


@pytest.mark.parametrize("n", [30, 450])
@pytest.mark.parametrize("kernel", ["rbf(gamma=50)", "poly", "linear"])
def test_one_point_with_both_labels_is_infeasible(kernel, n):
    X, y = make_sample(n)
    X[5], y[5] = X[2], -y[2]
    result = solve(load("svc_hard"), {"X": X, "y": y}, kernel=kernel)
    assert result.status == "infeasible"
    if kernel.startswith("rbf"):
        assert [conflict.index for conflict in result.conflict] == [(3,), (6,)]


def test_distinct_points_are_never_called_inseparable_by_a_gaussian_kernel():
    X, y = np.linspace(0, 1, 70)[:, None], np.resize([1, -1], 70)
    assert solve(load("svc_hard"), {"X": X, "y": y}, kernel="rbf").status == "inaccurate"


def test_a_nearly_singular_gaussian_kernel_is_solved_in_extended_precision():
    X, y = np.arange(12.0)[:, None] / 16, np.resize([1, -1], 12)
    with mpmath.workdps(80):
        # Every point is a support vector, so [K 1; 1ᵀ 0] (c, b) = (y, 0), and the value is yᵀc / 2.
        rows = [[mpmath.exp(-(mpmath.mpf(u - v) ** 2)) for v in X[:, 0]] + [1] for u in X[:, 0]]
        solution = mpmath.lu_solve(mpmath.matrix([*rows, [1] * 12 + [0]]), mpmath.matrix([*y.tolist(), 0]))
        expected = float(sum(solution[index] * int(y[index]) for index in range(12)) / 2)
    result = solve(load("svc_hard"), {"X": X, "y": y}, kernel="rbf(gamma=1)")
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=1e-8))


@pytest.mark.parametrize("name", ["svc", "svc_hard"])
def test_a_polynomial_kernel_on_timestamps_agrees_with_exact_arithmetic(name):
    data = {"X": 1_700_000_000 + np.arange(10)[:, None], "y": np.repeat([-1, 1], 5)}
    expected = solve(load(name), data, kernel="poly", exact=True).objective
    result = solve(load(name), data, kernel="poly")
    assert (result.status, result.objective) == ("optimal", pytest.approx(float(expected), rel=1e-8, abs=0))


@pytest.mark.parametrize("n", [40, 450])
def test_offsets_leave_the_value_of_a_kernel_regression_unchanged(n):
    X = np.round(64 * make_sample(n)[0]) / 64
    y = X[:, 0] * X[:, 1]
    expected = solve(load("svr"), {"X": X, "y": y}, kernel=RBF).objective
    result = solve(load("svr"), {"X": X + 1.7e9, "y": y + 1.7e10}, kernel=RBF)
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=1e-8))
    assert SVR(gamma=0.5).fit(X + 1.7e9, y + 1.7e10).certificate_.objective == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize("C", [1, 1e4])
def test_an_estimator_s_objective_is_right_to_its_tolerance(C):
    X, y = make_sample(450)
    expected = solve(load("svc"), {"X": X, "y": y, "C": C}, kernel=RBF).objective
    certificate = SVC(C=C, gamma=0.5, tol=1e-2).fit(X, y).certificate_
    assert certificate.status == "optimal" and certificate.residuals.gap <= 1e-2
    assert 0 <= expected - certificate.dual_objective <= (certificate.residuals.gap + 1e-8) * expected


@pytest.mark.parametrize("n", [20, 450])
def test_an_unbounded_kernel_problem(n):
    assert solve(load("nu_svc"), {"X": make_sample(n)[0], "y": np.ones(n)}, kernel=RBF).status == "unbounded"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "sigmoid"}, "not positive semidefinite"),
        ({"kernel": "dot(u, v) + sum(u)"}, "not symmetric"),
        ({"kernel": "1 / norm1(u - v)"}, "division by zero"),
        ({"kernel": "precomputed"}, "Gram matrix"),
        ({"kernel": "rbf", "route": "primal"}, "primal route"),
        ({"kernel": "rbf", "exact": True}, "irrational"),
    ],
)
def test_invalid_kernels_are_rejected(options, message):
    with pytest.raises(DualbenchError, match=message):
        solve(load("svc"), **options)


def test_a_loose_tolerance_reports_the_true_residuals():
    X, y = make_sample(500)
    model = SVC(gamma=0.5, tol=0.05).fit(X, y)
    margins = y * (rbf_kernel(X, model.support_vectors_, 0.5) @ model.dual_coef_[0] + model.intercept_)
    violation = (1 - model.variables_["xi"] - margins).max()
    assert model.certificate_.status == "optimal" and 1e-8 < violation <= 0.05
    assert violation / 10 <= model.certificate_.residuals.primal <= violation


# The loss of each point, in the language and in CVXPY, from its fitted value f.
LOSSES = {
    "quantile": (
        "max(0.3 * (y[i] - f), -0.7 * (y[i] - f))",
        lambda y, f: cp.maximum(0.3 * (y - f), 0.7 * (f - y)),
    ),
    "pinball": (
        "max(1 - y[i] * f, (y[i] * f - 1)/2)",
        lambda y, f: cp.maximum(1 - cp.multiply(y, f), (cp.multiply(y, f) - 1) / 2),
    ),
    "tube": ("max(0, abs(y[i] - f) - 0.2)", lambda y, f: cp.pos(cp.abs(y - f) - 0.2)),
    "tube_sides": ("max(0, y[i] - f - 0.2, f - y[i] - 0.2)", lambda y, f: cp.pos(cp.abs(y - f) - 0.2)),
}


@pytest.mark.parametrize("penalty", [0, 1])
@pytest.mark.parametrize("loss", LOSSES)
def test_other_losses_and_a_penalised_intercept_reach_the_working_set_solver(loss, penalty):
    text, in_cvxpy = LOSSES[loss]
    text = text.replace("f", "(dot(w, X[i]) + b)")
    objective = f"1/2 * norm(w)^2 + {penalty} * b^2 + sum({text} for i in 1..n)"
    problem, (X, y) = parse(f"given X[n, d], y[n]\nvariables w[d], b\nminimize {objective}"), make_sample(450)
    result = solve(problem, {"X": X, "y": y}, kernel="poly(degree=2, coef0=0)")
    features = np.einsum("ij,ik->ijk", X, X).reshape(len(X), -1)
    w, b = cp.Variable(4), cp.Variable()
    cost = cp.sum_squares(w) / 2 + penalty * b**2 + cp.sum(in_cvxpy(y, features @ w + b))
    assert (result.status, result.solver) == ("optimal", "working-set")
    assert result.objective == pytest.approx(cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL), rel=1e-7)


@pytest.mark.parametrize("C", [1, 1024])
@pytest.mark.parametrize("scale", [100, 1000, 10_000, 1_000_000])
def test_a_tiny_value_beside_a_large_penalty_is_right(scale, C):
    data = {"X": scale * np.array([[3], [0], [-2], [-1]]), "y": [1, -1, -1, -1], "C": C}
    expected = solve(load("svc"), data, kernel="poly(degree=2)", exact=True).objective
    result = solve(load("svc"), data, kernel="poly(degree=2)")
    assert (result.status, result.objective) == ("optimal", pytest.approx(float(expected), rel=1e-8, abs=0))
