"""The five standard estimators, compared with scikit-learn's."""

import pickle
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_svmlight_file, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import dualbench as db

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


def make_sample(name="SVC", classes=2, count=150):
    X, y = make_classification(
        count, 6, n_informative=5, n_redundant=0, n_classes=classes, n_clusters_per_class=1, random_state=0
    )
    return (X, np.sin(X[:, 0]) + X[:, 1] / 2) if name.endswith("R") else (X + 2 * ("One" in name), y)


def compute_values(estimator, X):
    return getattr(estimator, "decision_function", estimator.predict)(X)


def fit_both(name, X, y, weights=None, **options):
    return [getattr(module, name)(tol=1e-7, **options).fit(X, y, weights) for module in (db, svm)]


def assert_same_values(actual, reference, X, atol=2e-4):
    assert compute_values(actual, X) == pytest.approx(compute_values(reference, X), abs=atol)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("weighted", [False, True])
def test_values_and_attributes_are_scikit_learns(name, kernel, weighted):
    X, y = make_sample(name)
    weights = np.random.default_rng(0).uniform(0.3, 2, len(X)) if weighted else None
    actual, reference = fit_both(name, X, y, weights, kernel=kernel, degree=2, coef0=1.0)
    assert actual.certificate_.status == "optimal" and actual.certificate_.residuals.maximum <= 1e-7
    scale = max(np.abs(reference.intercept_).max(), 1)
    assert_same_values(actual, reference, X, 2e-4 * scale)
    for attribute in ["support_", "n_support_", "support_vectors_", *["coef_"] * (kernel == "linear")]:
        assert getattr(actual, attribute) == pytest.approx(getattr(reference, attribute), abs=1e-3)
    assert actual.dual_coef_ == pytest.approx(reference.dual_coef_, abs=2e-3)
    assert actual.intercept_ == pytest.approx(reference.intercept_, abs=2e-4 * scale)
    assert hasattr(actual, "coef_") == (kernel == "linear")


@pytest.mark.parametrize(
    ("name", "classes", "count", "options"),
    [
        ("SVC", 3, 150, {"kernel": "linear"}),
        ("NuSVC", 3, 150, {}),
        ("SVC", 6, 900, {"C": 5}),
        ("SVC", 6, 300, {"kernel": "linear", "C": 0.1}),
        ("SVC", 5, 300, {"class_weight": {"b": 3, "e": 0.5}}),
        ("SVC", 5, 300, {"class_weight": "balanced", "kernel": "poly", "coef0": 1.0, "gamma": "auto"}),
    ],
)
def test_one_against_one_is_scikit_learns(name, classes, count, options):
    X, y = make_sample(classes=classes, count=count)
    actual, reference = fit_both(
        name, X, np.array(list("fedcba"))[y], decision_function_shape="ovo", **options
    )
    assert [certificate.status for certificate in actual.certificates_] == ["optimal"] * (
        classes * (classes - 1) // 2
    )
    assert_same_values(actual, reference, X)
    assert (actual.predict(X) == reference.predict(X)).all()
    assert actual.support_.tolist() == reference.support_.tolist()
    assert actual.dual_coef_ == pytest.approx(reference.dual_coef_, abs=2e-3)
    assert actual.intercept_ == pytest.approx(reference.intercept_, abs=2e-4)
    for estimator in (actual, reference):
        estimator.set_params(decision_function_shape="ovr", break_ties=True)
    assert_same_values(actual, reference, X)
    assert (actual.predict(X) == reference.predict(X)).all()


def test_only_a_resample_changes_the_scale_of_gamma():
    X, y = make_sample()
    counts = np.arange(len(X)) % 3
    assert_same_values(*fit_both("SVC", X, y, counts + 1), X)
    repeated = svm.SVC(tol=1e-7).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_same_values(db.SVC(tol=1e-7).fit(X, y, counts), repeated, X)


def test_labels_from_float32_values_match_those_from_float64():
    X, y = make_sample(classes=4, count=1200)
    model = db.SVC(C=100, tol=1e-8).fit(X, y)
    points = np.random.default_rng(0).normal(size=(6000, 6))
    assert (model.predict(points) == svm.SVC(C=100, tol=1e-8).fit(X, y).predict(points)).all()


@pytest.mark.parametrize("estimator", [*(getattr(db, name)() for name in NAMES), db.SVM("svc_l2")], ids=repr)
def test_scikit_learns_checks_pass(estimator):
    infeasible = "These weights leave one class less than nu/2 of the total, so there is no solution."
    checks = [
        "class_weight_classifiers",
        *(f"sample_weight_equivalence_on_{k}_data" for k in ("dense", "sparse")),
    ]
    expected = {f"check_{name}": infeasible for name in checks if isinstance(estimator, db.NuSVC)}
    with warnings.catch_warnings(action="ignore"):
        check_estimator(estimator, expected_failed_checks=expected)


@pytest.mark.parametrize("classes", [2, 5])
def test_precomputed_callable_and_formula_kernels(classes):
    X, y = make_sample(classes=classes)
    assert_same_values(*fit_both("SVC", rbf_kernel(X), y, kernel="precomputed"), rbf_kernel(X[:20] + 0.1, X))
    actual, reference = fit_both("SVC", X, y, kernel=laplacian_kernel)
    assert actual.certificate_.status == "optimal"
    assert_same_values(actual, reference, X + 0.1)
    assert_same_values(db.SVC(kernel="exp(-norm1(u - v) / 6)", tol=1e-7).fit(X, y), reference, X + 0.1)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("classes", [2, 3])
def test_sparse_input_stays_sparse(kernel, classes):
    X = sparse.random(120, 3000, 0.01, "csr", random_state=0)
    actual, reference = fit_both("SVC", X, np.arange(120) % classes, kernel=kernel)
    assert sparse.issparse(actual.support_vectors_) and sparse.issparse(actual.dual_coef_)
    assert_same_values(actual, reference, X)
    assert compute_values(actual, X.toarray()) == pytest.approx(compute_values(actual, X))


def test_an_indefinite_kernel_gives_a_kkt_point_that_is_not_called_optimal():
    X, y = make_sample()
    model = db.SVC(kernel="sigmoid", gamma=0.5, tol=1e-6).fit(X, y)
    assert model.certificate_.status == "stationary"
    alpha = model.multipliers_["alpha"]
    margins = (2 * y - 1) * (
        np.tanh(0.5 * X @ model.support_vectors_.T) @ model.dual_coef_[0] + model.intercept_
    )
    assert (margins[alpha < 1] > 1 - 1e-5).all() and (margins[alpha > 0] < 1 + 1e-5).all()
    assert model.dual_coef_.sum() == pytest.approx(0, abs=1e-10)


def test_a_point_of_weight_zero_is_omitted_and_support_indexes_all_rows():
    X, y = make_sample()
    weights = np.arange(len(X)) % 3 > 0
    model = db.SVC(tol=1e-7).fit(X, y, weights)
    assert_same_values(model, svm.SVC(tol=1e-7).fit(X[weights], y[weights]), X)
    assert (X[model.support_] == model.support_vectors_).all()


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_duplicates_far_from_the_origin(kernel, container):
    X, y = make_sample()
    X, y = np.tile(X, (3, 1)), np.tile(y, 3)
    model = db.SVC(kernel=kernel, gamma=0.1, tol=1e-6).fit(container(X + 1e7), y)
    near = svm.SVC(kernel=kernel, gamma=0.1, tol=1e-7).fit(X, y)
    assert model.decision_function(X + 1e7) == pytest.approx(near.decision_function(X), abs=1e-3)


def test_a_fit_stopped_by_rounding_or_max_iter_warns():
    X, y = make_sample()
    for estimator, points in ((db.SVC(kernel="poly"), X + 1e7), (db.SVC(C=10, max_iter=1), X)):
        with pytest.warns(ConvergenceWarning):
            estimator.fit(points, y)
        assert estimator.fit_status_ == 1 and estimator.certificate_.status == "inaccurate"


@pytest.mark.parametrize(
    ("estimator", "labels", "message"),
    [
        (db.SVC(), np.zeros(150), "only one class"),
        (db.SVC(C=-1), None, "C is declared > 0"),
        (db.SVC(gamma="wide"), None, "gamma is 'wide'"),
        (db.SVC(kernel="poly", degree=0), None, "degree is 0"),
        (db.SVC(kernel="rfb"), None, "unknown kernel"),
        (db.SVC(kernel="precomputed"), None, "must be square"),
        (db.SVC(probability=True), None, "CalibratedClassifierCV"),
        (db.NuSVC(nu=0.9), np.arange(150) < 10, "infeasible"),
    ],
)
def test_bad_input_is_explained(estimator, labels, message):
    X, y = make_sample()
    with pytest.raises(db.DualbenchError, match=message):
        estimator.fit(X, y if labels is None else labels)


def test_a_grid_search_over_a_pipeline_on_a_data_frame():
    X, y = make_sample(classes=3)
    frame, grid = pd.DataFrame(X, columns=list("abcdef")), {"svc__C": [0.1, 10], "svc__gamma": [0.03, 1]}
    actual, reference = (
        GridSearchCV(make_pipeline(StandardScaler(), module.SVC(tol=1e-6)), grid, cv=3).fit(frame, y)
        for module in (db, svm)
    )
    assert actual.cv_results_["mean_test_score"] == pytest.approx(reference.cv_results_["mean_test_score"])
    assert "Σ" in str(actual.best_estimator_[-1].derivation_)
    assert (pickle.loads(pickle.dumps(actual)).predict(frame) == reference.predict(frame)).all()


def test_unscaled_svmguide1(public_data):
    X, y = load_svmlight_file(public_data / "svm" / "svmguide1.libsvm")
    assert_same_values(*fit_both("SVC", X.toarray(), y), X.toarray())


def test_pandas_targets_and_weights_are_aligned_with_the_points():
    X, y = make_sample()
    frame, targets = pd.DataFrame(X).rename(index=str), pd.Series(y).rename(index=str)
    weights = pd.Series(1.0 + np.arange(len(y)) % 3, frame.index)
    expected = db.SVC().fit(X, y, weights.to_numpy())
    model = db.SVC().fit(frame, targets.sample(frac=1, random_state=0), weights[::-1])
    assert model.decision_function(frame) == pytest.approx(expected.decision_function(X))
    assert model.score(frame, targets[::-1]) == expected.score(X, y)
    with pytest.raises(db.DualbenchError, match="labels"):
        db.SVC().fit(frame, targets.add_prefix("row "))


def test_multiclass_residuals_bound_the_true_errors():
    X, y = make_sample(classes=8, count=240)
    model = db.SVC(C=10, gamma=0.2, tol=0.05).fit(X, y)
    assert {certificate.side for certificate in model.certificates_} == {"dual"}
    relative_errors = []
    for pair, certificate in zip(combinations(range(8), 2), model.certificates_, strict=True):
        rows = np.isin(y, pair)
        reference = svm.SVC(C=10, gamma=0.2, tol=1e-10).fit(X[rows], y[rows])
        coefficients, gram = reference.dual_coef_[0], rbf_kernel(reference.support_vectors_, gamma=0.2)
        optimum = np.abs(coefficients).sum() - coefficients @ gram @ coefficients / 2
        relative_errors.append(abs(certificate.dual_objective - optimum) / optimum)
        assert relative_errors[-1] <= certificate.residuals.gap + 1e-7
        assert (certificate.residuals.stationarity > 0) == (certificate.violation > 0)
    assert max(relative_errors) > 1e-5
