"""A custom estimator predicts with the complete function that its problem fits, or rejects the problem."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import polynomial_kernel

import dualbench as db
from dualbench.svm import decision_function

X = np.random.default_rng(0).normal(size=(30, 2))
LINE, NEW = 3 * X[:, 0] + 5, np.array([[1.0, 0], [-2, 3]])
LABELS = np.where(X[:, 0] > 0.3, 1.0, -1.0)
WX = "dot(w, X[i])"
BALL = """given X[n, d], C > 0
variables a[d], rho, xi[n] >= 0
minimize norm(a)^2 - rho + C * sum(xi)
subject to
  alpha: 2 * dot(a, X[i]) - dot(X[i], X[i]) >= rho - xi[i] for i in 1..n"""
CIRCLE = [[1.0, 0], [-1, 0], [0, 1], [0, -1]]


def make_problem(loss, constraints=(), variables="w[d], b", givens="y[n], "):
    """Each vector of length d gets a squared norm, and `loss` and `constraints` range over i."""
    norms = " + ".join(f"norm({name[0]})^2" for name in variables.split(", ") if name[1:] == "[d]")
    rows = "".join(f"\n  {constraint} for i in 1..n" for constraint in constraints)
    return db.parse(
        f"given X[n, d], {givens}C > 0, s > 0\nvariables {variables}\n"
        f"minimize {norms} + C * sum({loss} for i in 1..n)"
        + f"\nsubject to{rows}" * bool(rows)
        + "\ndata\n s = 0.25"
    )


def make_tube(function, width, variables="w[d], b"):
    rows = [f"{function} - y[i] <= {width} + xi[i]", f"y[i] - ({function}) <= {width} + xi[i]", "xi[i] >= 0"]
    return make_problem("xi[i]", rows, f"{variables}, xi[n]")


REGRESSIONS = {
    "scaled": make_problem(f"(y[i] - (2 * {WX} + b))^2"),
    "two vectors": make_problem("(y[i] - (dot(w + v, X[i]) + b))^2", variables="w[d], v[d], b"),
    "negated": make_problem(f"(y[i] + {WX} + b)^2"),
    "givens": make_problem(f"(y[i] - (s * {WX} + b / s + s + 2))^2"),
    "scaled residual": make_problem(f"((y[i] - {WX} - b) / s)^2"),
    "one feature": make_problem(f"(y[i] - {WX} - c * X[i, 1] - b)^2", variables="w[d], b, c"),
    "centred": make_problem("(y[i] - dot(w, X[i] - sum(X[j] for j in 1..n) / n) - b)^2"),
    "defined": make_problem("(f[i] - y[i])^2", [f"f[i] == 2 * {WX} + b"], "w[d], b, f[n]"),
    "defined in part": make_problem("abs(f[i] + b - y[i])", [f"f[i] == {WX}"], "w[d], b, f[n]"),
    "quantile": make_problem(f"max((s - 1) * (y[i] - 2 * {WX} - b), s * (y[i] - 2 * {WX} - b))"),
    "tube with a constant": make_tube(f"{WX} + b + 3", "0.001"),
    "tube of atoms": make_problem(f"max(0, abs(y[i] - {WX} - 2 * b - 1) - 0.001)"),
    "tube with a fitted width": make_tube(f"{WX} + b", "dot(v, X[i])", "w[d], v[d], b"),
}


@pytest.mark.parametrize("name", REGRESSIONS)
def test_regression_uses_every_term(name):
    model = db.SVM(REGRESSIONS[name], C=1e4, kernel="linear").fit(X, LINE)
    assert model.predict(NEW) == pytest.approx([8, -1], abs=0.01)


@pytest.mark.parametrize("name", ["scaled", "two vectors", "givens"])
def test_regression_with_a_kernel_uses_every_term(name):
    model = db.SVM(REGRESSIONS[name], C=1e4, kernel="poly", degree=2, coef0=1).fit(X, LINE + X[:, 1] ** 2)
    assert model.predict(NEW) == pytest.approx([8, 8], abs=0.05)


@pytest.mark.parametrize("name", ["scaled", "two vectors", "givens"])
@pytest.mark.parametrize("kernel", ["", "linear"])
def test_result_uses_every_term(name, kernel):
    problem = REGRESSIONS[name]
    result = db.solve(problem, {"X": X, "y": LINE, "C": 1e4}, kernel=kernel or None)
    assert result.decision_values(NEW) == pytest.approx([8, -1], abs=0.01)
    assert float(result.decision_function.subs({"x1": 1, "x2": 0})) == pytest.approx(8, abs=0.01)


@pytest.mark.parametrize(
    "constraint",
    [
        f"y[i] * (2 * {WX} + b) >= 1",
        f"y[i] * ({WX} + b) <= -1",
        f"y[i] * ({WX} + s * b + 4) >= 1",
        "y[i] * (dot(w - v, X[i]) - b) >= 1",
    ],
)
def test_hard_margin_is_at_plus_and_minus_one(constraint):
    problem = make_problem("0", [constraint], "w[d], v[d], b")
    values = db.SVM(problem, kernel="linear").fit(X + 2, LABELS).decision_function(X + 2)
    assert (values[LABELS < 0].max(), values[LABELS > 0].min()) == pytest.approx((-1, 1), abs=1e-5)


def test_threshold_that_depends_on_the_label_is_not_part_of_the_function():
    problem = make_problem("0", [f"y[i] * ({WX} + b) >= 2 + y[i]"])
    values = db.SVM(problem, kernel="linear").fit(X, LABELS).decision_function(X)
    assert (values[LABELS < 0].max(), values[LABELS > 0].min()) == pytest.approx((-1, 3), abs=1e-5)


def test_each_pair_of_classes_uses_every_term():
    problem = make_problem(f"max(0, 1 - y[i] * (2 * {WX} + b + 1))", givens="y[n] in {-1, 1}, ")
    classes, options = np.arange(30) % 5, {"tol": 1e-8, "decision_function_shape": "ovo"}
    expected = db.SVC(C=2, **options).fit(X, classes).decision_function(NEW)
    assert db.SVM(problem, **options).fit(X, classes).decision_function(NEW) == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize("constraint", [f"{WX} >= 1", f"{WX} <= -1", f"2 * {WX} - s >= 0"])
def test_outliers_are_the_points_that_break_the_constraint(constraint):
    model = db.SVM(make_problem("0", [constraint], "w[d]", givens=""), kernel="linear").fit([[2.0], [3]])
    assert model.predict([[1], [2], [5]]).tolist() == [-1, 1, 1]


def test_enclosing_ball_keeps_the_self_inner_product(tmp_path):
    model = db.SVM(db.parse(BALL), kernel="linear").fit(CIRCLE)
    points = [[0.5, 0.5], [5, 0], [100, 100]]
    db.save_model(model, tmp_path / "m")
    assert (
        model.predict(points).tolist()
        == db.load_model(tmp_path / "m").predict(points).tolist()
        == [1, -1, -1]
    )
    result = db.solve(db.parse(BALL), {"X": CIRCLE, "C": 1})
    assert result.decision_values(points) == pytest.approx([0.5, -24, -19999], abs=1e-4)
    assert str(result.decision_function) == "-x1**2 - x2**2 + 1"


def test_enclosing_ball_in_feature_space():
    model = db.SVM(db.parse(BALL), kernel="poly", degree=2, gamma=1, coef0=1, tol=1e-8).fit(X)
    alpha, gram = model.multipliers_["alpha"], polynomial_kernel(np.vstack([X, NEW]), degree=2, gamma=1)
    squared_distances = gram.diagonal() - 2 * gram[:, :30] @ alpha
    expected = squared_distances[:30].max() - squared_distances[30:]
    assert model.decision_function(NEW) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(db.DualbenchError, match=r"needs K\(x, x\)"):
        db.SVM(db.parse(BALL), kernel="precomputed").fit(gram)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (make_problem(f"(y[i] - {WX} - b * z[i])^2", givens="y[n], z[n], "), "depends on z"),
        (make_problem(f"(y[i] - {WX} - b * i)^2"), "depends on the point's index"),
        (make_problem(f"(y[i] - {WX} - dot(v, X[i]^2))^2", variables="w[d], v[d]"), "not linear"),
        (make_problem(f"(y[i] - {WX} - b * abs(X[i, 1]))^2"), "not linear"),
        (make_problem(f"(log(y[i]) - {WX})^2"), "compare"),
        (make_problem(f"(1 - {WX} / y[i])^2"), "compare"),
        (make_problem(f"(y[i] - {WX})^2 + (y[i] - dot(v, X[i]))^2", variables="w[d], v[d]"), "different"),
        (make_problem("0", [f"y[i] * {WX} >= 1", "y[i] * dot(v, X[i]) >= 1"], "w[d], v[d]"), "different"),
        (make_problem("0", [f"1 <= {WX} <= b"], givens=""), "exactly one inequality"),
    ],
)
def test_function_that_cannot_be_evaluated_is_rejected(problem, message):
    with pytest.raises(db.DualbenchError, match=message):
        db.SVM(problem, kernel="linear").fit(X, LINE)


def test_predictor_that_contradicts_the_solved_constraints_is_rejected(monkeypatch):
    evaluate_parts = decision_function.evaluate_decision_parts
    monkeypatch.setattr(
        decision_function, "evaluate_decision_parts", lambda *args: evaluate_parts(*args)._replace(offset=0)
    )
    with pytest.raises(db.DualbenchError, match="differs from the constraint 'alpha_plus'"):
        db.SVR().fit(X, LINE)
