"""The generic estimator on primals that no library has a solver for."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from sklearn.base import clone, is_classifier, is_outlier_detector, is_regressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

import dualbench as db

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = np.where(X[:, 0] - X[:, 1] + RNG.normal(size=60) > 0.3, 1.0, -1.0)
HEAD = "given X[n, d], y[n] in {-1, 1}, C > 0\nvariables w[d], b, xi[n]\nminimize "
ROWS = "\nsubject to\n  y[i] * (dot(w, X[i]) + b) >= 1 - xi[i] for i in 1..n\n  xi >= 0\n"
MARGINS = "y[i] * (dot(w, X[i]) + b)"
ATOMS = "given X[n, d], y[n] in {-1, 1}, C > 0\nvariables w[d], b\nminimize "


def compute_hinge(w, b):
    return cp.pos(1 - cp.multiply(Y, X @ w + b))


# Each has its text, and the same objective for CVXPY.
VARIANTS = {
    "mean loss": (
        HEAD + "norm(w)^2 + C / n * sum(xi)" + ROWS,
        lambda w, b: cp.sum_squares(w) + cp.mean(compute_hinge(w, b)),
    ),
    "both losses": (
        HEAD + "norm(w)^2 + C * norm(xi)^2 + norm1(xi)" + ROWS,
        lambda w, b: cp.sum_squares(w) + cp.sum_squares(compute_hinge(w, b)) + cp.sum(compute_hinge(w, b)),
    ),
    "penalised intercept": (
        HEAD + "norm(w)^2 + b^2 + C * dot(xi, xi)" + ROWS,
        lambda w, b: cp.sum_squares(w) + b**2 + cp.sum_squares(compute_hinge(w, b)),
    ),
    "atoms": (
        ATOMS + f"norm(w)^2 + C * sum(max(0, 1 - {MARGINS}) for i in 1..n)",
        lambda w, b: cp.sum_squares(w) + cp.sum(compute_hinge(w, b)),
    ),
    "sparse weights": (
        HEAD + "norm1(w) + C * norm(xi)^2" + ROWS,
        lambda w, b: cp.norm1(w) + cp.sum_squares(compute_hinge(w, b)),
    ),
    "squared total": (
        HEAD + "norm(w)^2 + C * sum(xi)^2 / 50" + ROWS,
        lambda w, b: cp.sum_squares(w) + cp.sum(compute_hinge(w, b)) ** 2 / 50,
    ),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_agrees_with_cvxpy(name):
    text, objective = VARIANTS[name]
    w, b = cp.Variable(3), cp.Variable()
    value = cp.Problem(cp.Minimize(objective(w, b))).solve(cp.CLARABEL)
    model = db.SVM(db.parse(text), kernel="linear", tol=1e-8).fit(X, Y)
    assert model.certificate_.objective == pytest.approx(value, rel=1e-6)
    assert model.decision_function(X) == pytest.approx(X @ w.value + b.value, abs=1e-3)
    assert model.variables_["b"] == pytest.approx(b.value, abs=1e-3)


@pytest.mark.parametrize(
    "name", [*VARIANTS, "nu_svc", "nu_svr", "ls_svm", "one_class", "svc_no_bias", "lasso"]
)
def test_a_weight_counts_as_copies_of_a_point(name):
    estimator = db.SVM(db.parse(VARIANTS[name][0]) if name in VARIANTS else name, tol=1e-8)
    counts = np.arange(60) % 4
    weighted, repeated = (
        clone(estimator).fit(X, Y, counts),
        estimator.fit(X.repeat(counts, 0), Y.repeat(counts)),
    )
    assert weighted.certificate_.objective == pytest.approx(repeated.certificate_.objective, rel=1e-6)
    assert weighted.predictor_.compute_values(X) == pytest.approx(
        repeated.predictor_.compute_values(X), abs=1e-5
    )


@pytest.mark.parametrize("name", [*VARIANTS, "svc", "svc_l2", "ls_svm", "svc_hard", "nu_svc"])
def test_each_pair_of_many_classes_is_the_fit_of_that_pair_alone(name):
    problem = db.parse(VARIANTS[name][0]) if name in VARIANTS else name
    classes, weights = np.arange(60) % 5, 1 + np.arange(60) % 7 / 9
    estimator = db.SVM(problem, gamma=0.7, tol=1e-8, decision_function_shape="ovo")
    multiclass = clone(estimator).fit(X, classes, weights)
    for column, pair in ((0, (0, 1)), (6, (1, 4))):
        rows = np.isin(classes, pair)
        binary = estimator.fit(X[rows], classes[rows], weights[rows])
        assert -multiclass.decision_function(X)[:, column] == pytest.approx(
            binary.decision_function(X), abs=1e-5
        )
        for value in ("objective", "dual_objective"):
            assert getattr(multiclass.certificates_[column], value) == pytest.approx(
                binary.certificate_.objective
            )


def test_the_problem_decides_the_kind_of_estimator():
    assert is_classifier(db.SVM("ls_svm")) and is_regressor(db.SVM("svr"))
    assert is_outlier_detector(db.SVM("one_class")) and not hasattr(db.SVM("svr"), "decision_function")
    ridge = db.SVM("ridge", kernel="linear", tol=1e-8, **{"lambda": 3}).fit(X, Y)
    assert ridge.predict(X) == pytest.approx(Ridge(3, fit_intercept=False).fit(X, Y).predict(X))


def test_the_givens_of_a_file_can_be_tuned(tmp_path):
    path = tmp_path / "costs.qp"
    text = (
        HEAD.replace("C > 0", "gamma > 0, fraction > 0, cost[n] > 0")
        + "norm(w)^2 / 2 + gamma * fraction * dot(cost, xi)"
    )
    path.write_text(text + ROWS)
    cost = np.linspace(0.5, 2, 60)
    search = GridSearchCV(db.SVM(path, given_gamma=2, gamma=0.3, tol=1e-8), {"fraction": [1e-4, 1]}, cv=3)
    best = pickle.loads(pickle.dumps(search.fit(X, Y, cost=cost).best_estimator_))
    assert best.fraction == 1
    same = db.SVC(C=2, gamma=0.3, tol=1e-8).fit(X, Y, cost)
    assert best.decision_function(X) == pytest.approx(same.decision_function(X), abs=1e-6)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (db.SVM("svr", epsilom=1), "Did you mean 'epsilon'"),
        (db.SVM("homework"), "no points X"),
        (db.SVM(db.parse(VARIANTS["sparse weights"][0]), kernel="rbf"), "'linear' needs no trick"),
        (db.SVM("svc_hard", kernel="linear"), "infeasible on these data"),
    ],
    ids=["misspelt", "no X", "no kernel trick", "inseparable"],
)
def test_a_problem_that_cannot_be_fitted_is_explained(estimator, message):
    with pytest.raises(db.DualbenchError, match=message):
        estimator.fit(X, Y)
