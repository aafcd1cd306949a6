"""Active constraints, derivatives and uniqueness, against finite differences and closed forms."""

import json
from fractions import Fraction as F
from math import inf
from pathlib import Path

import numpy as np
import pytest

import dualbench as db

CASES = Path(__file__).parents[1] / "cases"
STEP = F(1, 10**20)


def compute_finite_difference(problem, name, side):
    """Return the difference quotient of the exact optimal value in the given `name`, towards `side`."""
    values = [
        db.solve(problem, {name: problem.data[name] + h}, exact=True).objective for h in (0, side * STEP)
    ]
    return float((values[1] - values[0]) / (side * STEP))


@pytest.mark.parametrize("name", db.built_ins())
def test_derivatives_agree_with_finite_differences(name):
    problem = db.load(name)
    result = db.solve(problem)
    assert set(result.derivatives) == {given.name for given in problem.givens if not given.shape}
    for given, derivative in result.sensitivities.items():
        assert derivative.left == pytest.approx(compute_finite_difference(problem, given, -1), abs=1e-9)
        assert derivative.right == pytest.approx(compute_finite_difference(problem, given, 1), abs=1e-9)


def test_derivative_by_c_is_the_sum_of_the_slacks():
    result = db.solve(db.load("svc"), exact=True)
    assert result.derivatives == {"C": sum(result.variables["xi"])} and result.derivatives["C"] > 0


@pytest.mark.parametrize(
    "term",
    [
        "1 / (1 + p^2)", "sqrt(p + 1)", "exp(-p) * p", "log(2 + p)^2", "tanh(p / 3)", "2^p", "(1 + p)^5",
        "abs(1 - p)", "max(p, 1)^2", "sum(1 / (p + a[i]) for i in 1..n)", "max(p * a[i] for i in 1..n)",
        "exp(sqrt(1 + 1 / p))", "p^p",
    ],
)  # fmt: skip
@pytest.mark.parametrize("sense", ["minimize {}", "maximize -({})"])
def test_derivative_by_a_given_inside_a_function(term, sense):
    objective = sense.format(f"norm(x - a)^2 + {term} * sum(x)")
    problem = db.parse(f"given p, a[n]\nvariables x[n]\n{objective}\nsubject to\n  x[1] >= 3 + {term}")
    below, centre, above = (db.solve(problem, {"p": 1.5 + h, "a": [1, 2]}) for h in (-1e-5, 0, 1e-5))
    assert centre.derivatives["p"] == pytest.approx((above.objective - below.objective) / 2e-5, rel=1e-6)
    assert centre.sensitivities["p"].left == centre.sensitivities["p"].right


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "text, left, right",
    [
        ("minimize x^2\nsubject to\n  x >= p\n  x >= 1", 0, 2),
        ("minimize (p - 1) * x\nsubject to\n  -1 <= x <= 2", 2, -1),
        ("maximize (p - 1) * x\nsubject to\n  -1 <= x <= 2", -1, 2),
        ("minimize x^2 + abs(p - 1)", -1, 1),
        ("minimize x\nsubject to\n  p <= x <= 1", 1, inf),
    ],
)
def test_one_sided_derivatives(text, left, right, exact):
    result = db.solve(db.parse(f"given p\nvariables x\n{text}"), {"p": 1}, exact=exact)
    derivative = result.sensitivities["p"]
    assert (derivative.left, derivative.right) == pytest.approx((left, right), abs=1e-8)
    assert "one-sided" in str(result) and "p" in result.to_json()["one_sided"]


def test_undefined_derivative_is_none():
    result = db.solve(db.parse("given p\nvariables x\nminimize (x - 1)^2 + sqrt(p) * x"), {"p": 0})
    assert result.derivatives == {"p": None} and "undefined" in str(result)


@pytest.mark.parametrize("sense", ["minimize {}", "maximize -({})"])
def test_shadow_prices_agree_with_finite_differences(sense):
    objective = sense.format("x^2 + y^2 - 3 * z + abs(v) + (u - 5)^2")
    rows = (
        "fix: x == 3 + a\n  least: y >= 2 + b\n  cap: z <= 2 + c\n  far: -v <= -1 + d\n  box: e <= u <= 1 + f"
    )
    problem = db.parse(f"given a, b, c, d, e, f\nvariables x, y, z, v, u\n{objective}\nsubject to\n  {rows}")
    data = dict.fromkeys("abcdef", 0)
    result = db.solve(problem, data)
    for given, (name, price) in zip(data, result.shadow_prices.items(), strict=True):
        below, above = (db.solve(problem, {**data, given: h}).objective for h in (-1e-4, 1e-4))
        assert price == pytest.approx((above - below) / 2e-4, abs=1e-7), name
        assert price == pytest.approx(result.derivatives[given])


def test_active_set_includes_constraints_with_a_zero_multiplier():
    rows = "weak: x >= 0\n  strong: y >= 1\n  loose: y <= 5\n  near: abs(x) + y <= 3\n  z == 1"
    result = db.solve(db.parse(f"variables x, y, z\nminimize x^2 + y^2\nsubject to\n  {rows}"))
    assert result.active == {"weak": True, "strong": True, "loose": False, "near": False}


def test_active_entries_are_shown_by_their_loop_values():
    text = (
        "variables x[3]\nminimize norm(x - a)^2\ngiven a[3]\nsubject to\n  nu: x[t] >= x[t-1] for t in 2..3"
    )
    result = db.solve(db.parse(text), {"a": [0, 2, 1]})
    assert result.active["nu"].tolist() == [False, True] and "Active constraints\n  nu[3]\n" in str(result)


def test_non_unique_intercept_has_an_interval():
    problem = db.load(CASES / "svm_intercept_not_unique.qp")
    assert db.solve(problem, exact=True).uniqueness.intervals == {"b": (F(-6, 5), F(2, 5))}
    result = db.solve(problem)
    uniqueness = result.uniqueness
    assert (uniqueness.point, uniqueness.multipliers, uniqueness.varying) == (False, True, ("b", "xi"))
    assert "b can be anything from -1.2 to 0.4" in str(result)
    # The slacks vary, but their sum does not.
    assert result.sensitivities["C"].left == result.sensitivities["C"].right == pytest.approx(1.6)


@pytest.mark.parametrize("exact", [False, True])
def test_redundant_constraints_have_non_unique_multipliers(exact):
    uniqueness = db.solve(db.load(CASES / "redundant_constraints.qp"), exact=exact).uniqueness
    assert (uniqueness.point, uniqueness.multipliers) == (True, False)
    assert uniqueness.intervals == {"once": pytest.approx((0, 2)), "twice": pytest.approx((0, 1))}


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "text, intervals",
    [
        (
            "minimize z\nsubject to\n  x >= 0\n  y >= 0\n  x + 2 * y <= 2\n  z >= 0",
            {"x": (0, 2), "y": (0, 1)},
        ),
        ("minimize z^2\nsubject to\n  x >= 0\n  y >= 0\n  x + y <= 0", {}),
        ("minimize z^2\nsubject to\n  x >= y\n  x <= y\n  y >= 1", {"x": (1, inf), "y": (1, inf)}),
        ("minimize (x + y - 1)^2 + z^2", {"x": (-inf, inf), "y": (-inf, inf)}),
        ("minimize x^2 + y^2 + abs(z - 1) + abs(z - 3)", {"z": (1, 3)}),
        ("minimize x^2 + y^2 + z^2\nsubject to\n  abs(x) <= 4", {}),
        ("minimize 1e-6 * x + 1e6 * y + z^2\nsubject to\n  1e6 * x >= 1\n  1e-6 * y >= 1", {}),
    ],
)
def test_intervals_of_the_optimal_face(text, intervals, exact):
    result = db.solve(db.parse(f"variables x, y, z\n{text}"), exact=exact)
    actual = {name: bounds for name, bounds in result.uniqueness.intervals.items() if name in "xyz"}
    assert result.uniqueness.point == (not intervals)
    assert actual == {name: pytest.approx(bounds, abs=1e-8) for name, bounds in intervals.items()}
    json.dumps(result.to_json(), allow_nan=False)


def test_a_repeated_column_is_found_in_a_larger_problem():
    rng = np.random.default_rng(0)
    A = rng.normal(size=(90, 60))
    data = {"A": A, "b": 3 * A[:, 0] + rng.normal(size=90), "lambda": 5}
    assert db.solve(db.load("lasso"), data).uniqueness.point is True
    A[:, 1] = A[:, 0]
    assert db.solve(db.load("lasso"), data).uniqueness.point is False


def test_check_over_budget_is_skipped_and_reported():
    X = np.random.default_rng(0).normal(size=(1500, 2))
    result = db.solve(db.load("svc"), {"X": X, "y": np.sign(X[:, 0] * X[:, 1])}, kernel="rbf(gamma=1)")
    assert result.uniqueness.multipliers is None and "was not checked" in str(result)
    assert result.derivatives["C"] == pytest.approx(result.variables["xi"].sum())


def test_analysis_is_empty_without_an_optimum():
    result = db.solve(db.load(CASES / "hard_margin_inseparable.qp"))
    assert (result.active, result.derivatives, result.uniqueness, result.margin) == ({}, {}, None, None)
    with pytest.raises(db.DualbenchError, match="infeasible"):
        result.decision_values([[0, 0]])


def test_an_infinite_one_sided_derivative_is_not_reported_as_a_number():
    problem = db.parse("given p\nvariables x\nminimize x\nsubject to\n  x >= sqrt(abs(p))")
    assert db.solve(problem, {"p": 0}).derivatives == {"p": None}
    assert db.solve(problem, {"p": -4}).derivatives == pytest.approx({"p": -1 / 4})
