"""Solutions of SVM-shaped problems, against the textbook's formulas and scikit-learn."""

import numpy as np
import pytest
import sympy
from sklearn import svm

import dualbench as db

x1, x2 = sympy.symbols("x1 x2")
RNG = np.random.default_rng(1)
X, TEST_POINTS = RNG.normal(size=(40, 2)), RNG.normal(size=(7, 2))
LABELS = np.sign(X[:, 0] + X[:, 1] ** 2 - 0.7 + 0.5 * RNG.normal(size=40))
TARGETS = X[:, 0] - X[:, 1] + 0.3 * RNG.normal(size=40)
KERNELS = {
    None: {"kernel": "linear"},
    "linear": {"kernel": "linear"},
    "poly(degree=3, gamma=0.5)": {"kernel": "poly", "degree": 3, "gamma": 0.5, "coef0": 1},
    "(dot(u, v) + 2)^2": {"kernel": "poly", "degree": 2, "gamma": 1, "coef0": 2},
    "rbf(gamma=0.7)": {"kernel": "rbf", "gamma": 0.7},
    "exp(-norm1(u - v))": {"kernel": lambda U, V: np.exp(-np.abs(U[:, None] - V).sum(axis=2))},
}


@pytest.mark.parametrize("exact", [False, True])
def test_xor_decision_function_and_margin(exact):
    result = db.solve(db.load("xor"), exact=exact)
    assert result.decision_function == x1 * x2
    assert result.margin == (sympy.sqrt(2) if exact else pytest.approx(2**0.5))
    assert result.decision_values([[2, 3], [1, -1]]) == pytest.approx([6, -1])
    assert result.decision_values([2, 3]) == pytest.approx(6)
    assert "D(x) = x₁x₂\n" in str(result) and "1.41421" in str(result)
    assert db.solve(db.load("xor"), {"y": [-1, 1, -1, 1]}, exact=exact).decision_function == -x1 * x2


def test_xor_feature_map_and_weights():
    root, features = sympy.sqrt(2), db.feature_map("poly(degree=2)", 2)
    assert features == [1, root * x1, root * x2, root * x1 * x2, x1**2, x2**2]
    result = db.solve(db.load("xor"), exact=True)
    points = [{x1: a, x2: b} for a, b in result.data["X"]]
    w = [
        sum(c * f.subs(point) for c, point in zip(result.coefficients["w"], points, strict=True))
        for f in features
    ]
    assert w == [0, 0, 0, 1 / root, 0, 0]


@pytest.mark.parametrize(
    "kernel, count, value",
    [
        ("poly(degree=3)", 10, 12**3),
        ("poly(degree=4, gamma=1/2, coef0=3)", 15, 8.5**4),
        ("poly(coef0=0)", 3, 121),
        ("linear", 2, 11),
    ],
)
def test_features_multiply_to_the_kernel(kernel, count, value):
    features = db.feature_map(kernel, 2)
    assert len(features) == count
    assert float(sum(f.subs({x1: 1, x2: 2}) * f.subs({x1: 3, x2: 4}) for f in features)) == value


@pytest.mark.parametrize(
    "kernel, dimension",
    [("rbf", 2), ("poly(coef0=-1)", 2), ("poly", 0), ("poly", 1.5), ("poly(degree=90)", 900), (2, 2)],
)
def test_feature_map_rejects_invalid_arguments(kernel, dimension):
    with pytest.raises(db.DualbenchError):
        db.feature_map(kernel, dimension)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", ["svc", "svr"])
def test_decision_values_agree_with_scikit_learn(name, kernel):
    y = LABELS if name == "svc" else TARGETS
    result = db.solve(db.load(name), {"X": X, "y": y}, kernel=kernel)
    reference = (svm.SVC if name == "svc" else svm.SVR)(tol=1e-10, **KERNELS[kernel]).fit(X, y)
    expected = reference.decision_function(TEST_POINTS) if name == "svc" else reference.predict(TEST_POINTS)
    # LIBSVM keeps its kernel values in float32, which limits its accuracy to about 2e-5.
    assert result.decision_values(TEST_POINTS) == pytest.approx(expected, abs=2e-5)
    assert set(np.flatnonzero(result.support)) == set(reference.support_)
    formula = sympy.lambdify((x1, x2), result.decision_function)
    assert formula(*TEST_POINTS.T) == pytest.approx(result.decision_values(TEST_POINTS), abs=1e-10)


def test_a_precomputed_kernel_takes_rows_of_kernel_values():
    result = db.solve(db.load("svc"), {"X": X @ X.T, "y": LABELS}, kernel="precomputed")
    linear = db.solve(db.load("svc"), {"X": X, "y": LABELS})
    assert result.decision_values(TEST_POINTS @ X.T) == pytest.approx(linear.decision_values(TEST_POINTS))
    assert result.margin == pytest.approx(linear.margin)


def test_the_hard_margin_is_the_distance_to_the_nearest_point():
    y = np.sign(X[:, 0] + X[:, 1])
    result = db.solve(db.load("svc_hard"), {"X": X, "y": y})
    w, b, alpha = result.variables["w"], result.variables["b"], result.multipliers["alpha"]
    assert w == pytest.approx(alpha * y @ X) and (y - X @ w)[alpha > 0] == pytest.approx(b)
    assert result.margin == pytest.approx(np.abs(result.decision_values(X)).min() / np.linalg.norm(w))
    assert db.solve(db.load("svc"), {"X": X, "y": y, "C": 1e6}).variables["w"] == pytest.approx(w)


@pytest.mark.parametrize("kernel", [None, "rbf(gamma=0.7)"])
def test_classifier_point_classes(kernel):
    result = db.solve(db.load("svc"), {"X": X, "y": LABELS}, kernel=kernel)
    K = np.exp(-0.7 * ((X[:, None] - X) ** 2).sum(axis=2)) if kernel else X @ X.T
    alpha, xi, b = result.multipliers["alpha"], result.variables["xi"], result.variables["b"]
    products, classes = K @ (alpha * LABELS), result.point_classes
    D, free = products + b, (alpha > 1e-9) & (alpha < 1 - 1e-9)
    assert result.decision_values(X) == pytest.approx(D) and (LABELS - products)[free] == pytest.approx(b)
    assert result.margin == pytest.approx((alpha * LABELS @ products) ** -0.5)
    assert set(classes[free]) == {"on the margin"} and set(classes[alpha == 0]) == {"outside the margin"}
    for name, sign in ("inside the margin", -1), ("misclassified", 1):
        members = classes == name
        assert members.any() and alpha[members] == pytest.approx(1)
        assert xi[members] == pytest.approx(1 + sign * np.abs(D[members]))


def test_regressor_point_classes():
    result = db.solve(db.load("svr"), {"X": X, "y": TARGETS})
    w, b, classes = result.variables["w"], result.variables["b"], result.point_classes
    plus, minus = result.multipliers["alpha_plus"], result.multipliers["alpha_minus"]
    assert w == pytest.approx((minus - plus) @ X) and not (plus * minus).any()
    for alpha, epsilon in (plus, 0.1), (minus, -0.1):
        free = (alpha > 1e-9) & (alpha < 1 - 1e-9)
        assert (TARGETS + epsilon - X @ w)[free] == pytest.approx(b) and set(classes[free]) <= {"on the edge"}
    assert set(classes) == {"inside the tube", "on the edge", "outside the tube"}
    assert not (plus + minus)[classes == "inside the tube"].any()
    assert (plus + minus)[classes == "outside the tube"] == pytest.approx(1)


def test_a_point_on_the_margin_need_not_be_a_support_vector():
    result = db.solve(db.load("svc_hard"), {"X": [[1, 0], [1, 1], [-1, 0]], "y": [1, 1, -1]})
    assert set(result.point_classes) == {"on the margin"} and result.support.tolist() == [True, False, True]


@pytest.mark.parametrize(
    "text",
    [
        "variables v[p], c, s[m] >= 0\nminimize norm(v)^2 + 2 * sum(s)\n"
        "subject to\n  2 - 2 * s <= 2 * t * (P @ v - c)",
        "variables v[p], c\n"
        "minimize dot(v, v) / 2 + sum(max(0, 1 - t[k] * (dot(P[k], v) + c)) for k in 1..m)",
    ],
)
def test_svm_structure_is_matched_independently_of_names(text):
    result = db.solve(db.parse(f"given P[m, p], t[m] in {{-1, 1}}\n{text}"), {"P": X, "t": LABELS})
    reference = db.solve(db.load("svc"), {"X": X, "y": LABELS})
    assert result.decision_values(TEST_POINTS) == pytest.approx(reference.decision_values(TEST_POINTS))
    assert (
        result.margin == pytest.approx(reference.margin)
        and (result.point_classes == reference.point_classes).all()
    )


def test_margin_uses_a_variable_level():
    result = db.solve(db.load("nu_svc"), {"X": X, "y": LABELS, "nu": 0.7})
    assert result.margin == pytest.approx(result.variables["rho"] / np.linalg.norm(result.variables["w"]))


def test_a_tube_inside_an_atom_gives_a_function_but_no_classes():
    loss = "sum(max(0, abs(y[i] - dot(w, X[i]) - b) - 0.1) for i in 1..n)"
    problem = db.parse(f"given X[n, d], y[n]\nvariables w[d], b\nminimize 1/2 * norm(w)^2 + {loss}")
    result, reference = (db.solve(p, {"X": X, "y": TARGETS}) for p in (problem, db.load("svr")))
    assert result.point_classes is None
    assert result.decision_values(TEST_POINTS) == pytest.approx(reference.decision_values(TEST_POINTS))


@pytest.mark.parametrize("name", ["qp", "lasso", "homework", "nnls", "lp"])
def test_other_problems_have_no_decision_function(name):
    result = db.solve(db.load(name))
    assert result.margin is result.decision_function is result.point_classes is None


def test_decision_values_rejects_a_wrong_column_count():
    with pytest.raises(db.DualbenchError, match="2 columns"):
        db.solve(db.load("svc")).decision_values([[1, 2, 3]])
