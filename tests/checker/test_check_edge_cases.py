"""`check` on unmatched variables, kernels, single feasible points, and claims on given data."""

import numpy as np
import pytest

import dualbench as db

SCALAR = "variables x, y\nminimize x^2 + 2*y^2\nsubject to\n  lambda: x + y >= 1\n  mu: x <= 2"
LINEAR = "variables x\nminimize x\nsubject to\n  a: x >= 2"
INTERVAL = "given r\nvariables x\nminimize x^2\nsubject to\n  a: x >= r\n  b: x <= 1"
PROJECTION = "given c[n]\nvariables x[n]\nminimize norm(x - c)^2 / 2\nsubject to\n  a: x >= 0"
SVC = """given X[n, d], y[n] in {-1, 1}, C > 0
variables w[d], b, xi[n] >= 0
minimize norm(w)^2 / 2 + C * sum(xi)
subject to
  alpha: y[i] * (dot(w, X[i]) + b) >= 1 - xi[i] for i in 1..n
"""
SVC_DUAL = """variables 0 <= alpha[n] <= C
maximize sum(alpha) - sum(alpha[i] * alpha[j] * y[i] * y[j] * dot(X[i], X[j]) for i in 1..n, j in 1..n) / 2
subject to
  dot(alpha, y) == 0
"""


@pytest.mark.parametrize(
    "dual, verdict, expected",
    [
        ("variables z[3]\nmaximize -norm(z)^2", "different", "optimal value 0; its optimum should be 2/3"),
        ("variables z[3]\nmaximize sum(z)", "different", "is unbounded"),
        ("variables 1 <= z[3] <= 0\nmaximize sum(z)", "different", "is infeasible"),
        ("variables z[3]\nmaximize 2/3 - norm(z)^2", "undecided", "z matches no multiplier"),
        ("variables lambda[2], mu\nmaximize -norm(lambda)^2 - mu", "different", "should be a single number"),
    ],
)
def test_unmatched_variable_is_reported(dual, verdict, expected):
    result = db.check(db.parse(SCALAR), dual)
    assert result.verdict == verdict and expected in result.reason


@pytest.mark.parametrize(
    "primal_kernel, dual_kernel, verdict, expected",
    [
        ("", "kernel rbf on X", "different", "the primal has none"),
        ("kernel rbf on X", "", "different", "Your dual has no kernel"),
        ("kernel rbf(gamma=1) on X", "kernel rbf(gamma=2) on X", "different", "should be the primal's"),
        ("kernel precomputed on X", "kernel precomputed on X", "equivalent", "proved"),
    ],
)
def test_kernels_are_compared(primal_kernel, dual_kernel, verdict, expected):
    result = db.check(db.parse(SVC + primal_kernel), SVC_DUAL + dual_kernel)
    assert result.verdict == verdict and expected in result.reason


@pytest.mark.parametrize(
    "dual, expected",
    [
        ("variables y <= 0\nmaximize -2*y\nsubject to\n  y == -1", "Check the mapping"),
        ("variables 1 <= a <= 1\nmaximize 2*a", "not the derived ones"),
        ("variables a >= 0\nmaximize 2\nsubject to\n  a == 1", "not the dual function's formula"),
    ],
)
def test_single_feasible_point_gets_a_remark(dual, expected):
    result = db.check(db.parse(LINEAR), dual)
    assert result.verdict == "equivalent" and expected in result.reason


@pytest.mark.parametrize(
    "primal, claim, data, verdict",
    [
        (INTERVAL, "x == 1", {"r": 1}, "equivalent"),
        # The problem is infeasible.
        (INTERVAL, "x == 1", {"r": 2}, "different"),
        # These data are too large for a sample, and go to the exact solver.
        (PROJECTION, "x == c", {"c": np.arange(1, 161)}, "equivalent"),
        (PROJECTION, "x == 2 * c", {"c": np.arange(1, 161)}, "different"),
    ],
)
def test_claim_is_checked_on_the_data(primal, claim, data, verdict):
    assert db.check(db.parse(primal), claim=claim, data=data, at_optimum=True).verdict == verdict


def test_claim_on_a_nonunique_multiplier_is_not_accepted():
    assert not db.check(db.parse(INTERVAL), claim="a == 2", data={"r": 1}, at_optimum=True)


def test_coincidence_names_the_entry_of_a_literal_array():
    problem = db.parse("variables x[2]\nminimize norm(x)^2\nsubject to\n  a: x >= -1")
    assert "because a[2] happens to be 0" in db.check(problem, claim="2 * x[1] == a[1] + a[2]").reason


@pytest.mark.parametrize("bound, restated", [("exp(p + q)", "exp(p) * exp(q)"), ("abs(p - q)", "abs(q - p)")])
def test_a_true_claim_that_needs_an_identity_of_givens_is_not_refuted(bound, restated):
    problem = db.parse(f"given p, q\nvariables x\nminimize x^2 / 2\nsubject to\n  mu: x >= {bound}")
    assert db.check(problem, claim=f"mu * (x - {restated}) == 0").verdict != "different"
    assert db.check(problem, claim=f"mu * (x + {restated}) == 0").verdict == "different"
