"""`check` on duals in other coordinates, on several mistakes, and on claims that hold by coincidence."""

import json
import random
from collections import Counter

import claim_mutants
import mutants
import pytest
from coordinates import CHANGES, change_coordinates

import dualbench as db
from dualbench.cli.main import main

SVC = db.load("svc")
PLAN_TEXT = "variables x, y\nminimize x^2 + 2*y^2\nsubject to\n  lambda: x + y >= 1\n  mu: x <= 2\n"
PLAN = db.parse(PLAN_TEXT)
UNBOUNDED = db.parse("variables x, y\nminimize 2*x + y\nsubject to\n  a: x + y <= 4\n  b: -x - 2*y <= -2")
SVC_DUAL = (
    "variables 0 <= a[n] <= C\nmaximize sum(a) - 1/2 * norm(X.T @ (a * y))^2\nsubject to\n  dot(a, y) == 0"
)
SCALED_DUAL = SVC_DUAL.replace("<= C", "<= 1").replace("sum(a) - 1/2", "C * sum(a) - C^2/2")
SIGNED_DUAL = (
    "variables a[n]\nmaximize dot(a, y) - norm(X.T @ a)^2 / 2\nsubject to\n  sum(a) == 0\n  0 <= y * a <= C"
)
# The duals with at most three variables are quick to search.
SMALL_DUALS = [path for path in mutants.DUALS if len(db.load(path).variables) <= 3]


@pytest.mark.parametrize("name", ["lambda", "α", "a", "beta", "xi", "w"])
def test_renamed_multiplier_is_equivalent(name):
    result = db.check(SVC, SVC_DUAL.replace("a[", f"{name}[").replace("(a", f"({name}"))
    assert result.verdict == "equivalent" and result.mapping == {name: "alpha"} and not result.errors


@pytest.mark.parametrize(
    "text, formula", [(SCALED_DUAL, "1 / C * alpha"), (SIGNED_DUAL, "y[i] * alpha[i] for i in 1..n")]
)
def test_mapping_gives_the_substitution(text, formula):
    result = db.check(SVC, text)
    assert result.verdict == "equivalent" and result.mapping == {"a": formula} and formula in result.reason


@pytest.mark.parametrize(
    "index, path", list(enumerate(SMALL_DUALS)), ids=lambda value: getattr(value, "stem", "")
)
def test_correct_dual_in_other_coordinates_is_equivalent(index, path):
    primal, change = mutants.load_primal(path), CHANGES[index % len(CHANGES)]
    result = db.check(primal, change_coordinates(primal, db.load(path), change, random.Random(index)))
    assert result.verdict == "equivalent" and result.mapping, result


def test_change_of_coordinates_hides_no_mistake():
    counts = Counter()
    for index, path in enumerate(SMALL_DUALS[::2]):
        for _, text in mutants.sample_mutants(path, 1):
            result = mutants.check_mutant(path, text, CHANGES[index % len(CHANGES)])
            counts[result is not None and result.verdict] += 1
    assert counts["different"] >= 10 and not counts["undecided"]


@pytest.mark.parametrize("seed", range(3))
def test_mutated_claim_is_equivalent_only_if_it_holds_for_every_active_set(seed):
    for problem, claim, is_kkt_line, is_valid in claim_mutants.list_claims(seed, 8):
        verdict = db.check(problem, claim=claim).verdict
        assert verdict == "equivalent" if is_kkt_line else is_valid or verdict == "different", claim


def test_every_mistake_is_listed_in_the_candidates_names():
    result = db.check(SVC, "variables a[n] >= 0\nmaximize 2 * sum(a) - norm(X.T @ (a * y))^2 / 4 + C")
    expected = [
        "`dot(y, a) == 0` is missing",
        "`a <= C` is missing",
        "`2 * sum(a)`",
        "multiplied by `2`",
        "`C` does not belong",
    ]
    assert [sum(phrase in error for error in result.errors) for phrase in expected] == [1] * 5, result
    assert len(result.errors) == 5 and not any("alpha" in error for error in result.errors)


def test_each_wrong_row_of_a_linear_program_is_paired_with_its_correction():
    primal_rows = "\nsubject to\n  2*x + 3*y <= 9\n  4*x + y >= 1\n  3*x + 7*y <= 8"
    dual_rows = "\nsubject to\n  2*u + 4*v + 3*w <= 5\n  3*u + v + w >= 4"
    problem = db.parse("variables x >= 0, y >= 0\nmaximize 5*x + 4*y" + primal_rows)
    text = "variables u >= 0, v <= 0, w >= 0\nminimize 9*u + v + 7*w" + dual_rows
    errors = db.check(problem, text).errors
    expected = [
        "(line 4) should be `2 * u + 4 * v + 3 * w >= 5`",
        "(line 5) should be `3 * u + v + 7 * w >= 4`",
        "`7 * w`",
    ]
    assert len(errors) == 3 and all(any(phrase in error for error in errors) for phrase in expected), errors


def test_mistake_is_diagnosed_under_a_substitution():
    result = db.check(SVC, SCALED_DUAL.replace("dot(a, y)", "sum(a)"))
    assert result.mapping == {"a": "1 / C * alpha"} and len(result.errors) == 1
    assert "`sum(a) == 0` (line 4) should be" in result.errors[0]


@pytest.mark.parametrize(
    "text",
    [
        SVC_DUAL.replace("sum(a) - 1/2", "2 * sum(a) - 1"),
        SCALED_DUAL.replace("C * sum(a) - C^2", "sum(a) - C"),
    ],
)
def test_same_solution_with_another_value_is_different(text):
    result = db.check(SVC, text)
    assert result.verdict == "different" and "same solution" in result.reason and len(result.errors) == 1


def test_coincidence_is_given_as_the_reason():
    result = db.check(PLAN, claim="x == (lambda + mu) / 2")
    assert "because mu happens to be 0" in result.errors[0] and "`2 * x + mu == lambda`" in result.reason
    x, multiplier, mu = (result.witness.point[name] for name in ("x", "lambda", "mu"))
    assert 2 * x == multiplier - mu and mu != 0


def test_empty_set_is_reported():
    dual = db.write(db.derive(UNBOUNDED).dual)
    for result in (db.check(UNBOUNDED, dual), db.check(UNBOUNDED, claim="b == a + 2")):
        assert result.verdict == "equivalent" and "formulas themselves" in result.reason


def test_single_feasible_point_is_reported():
    problem = db.parse("given c > 0\nvariables x\nminimize c * x\nsubject to\n  a: x >= 1")
    result = db.check(problem, "variables a\nmaximize 2 * a - c\nsubject to\n  a == c")
    assert result.verdict == "equivalent" and "single feasible point" in result.reason


@pytest.mark.parametrize("condition", ["2*i == n", "3*i == n + 1", "2*i <= n"])
def test_condition_without_integer_solution_gives_a_verdict(condition):
    claim = f"sum(x[i] for i in 1..n if {condition}) == 0"
    assert db.check(db.load("isotonic"), claim=claim).verdict == "different"


def test_claim_at_the_optimum_uses_the_data():
    problem = db.parse("given r\n" + PLAN_TEXT.replace(">= 1", ">= r") + "data\n  r = 1")
    assert db.check(problem, claim="x == 2 * y").verdict == "different"
    assert db.check(problem, claim="x == 2 * y", at_optimum=True).verdict == "equivalent"
    assert db.check(problem, claim="x == 2 * y", data={"r": 6}, at_optimum=True).verdict == "different"


@pytest.mark.parametrize("claim, expected", [("alpha[i] == 1/8", "equivalent"), ("b == 1", "different")])
def test_claim_at_the_optimum_of_a_kernel_problem(claim, expected):
    assert db.check(db.load("xor"), claim=claim, at_optimum=True).verdict == expected


def test_claim_at_the_optimum_must_hold_at_every_solution():
    problem = db.parse(
        "given r\nvariables x >= 0, y >= 0\nminimize x + y\nsubject to\n  x + y >= r\ndata\n  r = 1"
    )
    assert not any(
        db.check(problem, claim=claim, at_optimum=True) for claim in ("x == 0", "x == 1", "x == y")
    )


def test_command_reports_mapping_and_errors(tmp_path, capsys):
    (tmp_path / "plan.qp").write_text(PLAN_TEXT)
    (tmp_path / "answer.qp").write_text(SVC_DUAL.replace(" <= C", "").replace("1/2", "1/4"))
    assert main(["check", "svc", str(tmp_path / "answer.qp"), "--json"]) == 1
    document = json.loads(capsys.readouterr().out)
    assert document["mapping"] == {"a": "alpha"} and len(document["errors"]) == 2
    arguments = ["check", str(tmp_path / "plan.qp"), "--claim", "x + y == 1"]
    assert (main(arguments), main([*arguments, "--at-optimum"])) == (1, 0)
    assert main(["check", "svc", str(tmp_path / "answer.qp"), "--at-optimum"]) == 2


@pytest.mark.parametrize("objective", ["4 - 2*a", "3*a - 1", "a + 1"])
def test_a_shift_hides_no_wrong_gradient_at_a_single_point(objective):
    primal = db.parse("variables x\nminimize x\nsubject to\n  a: x >= 2")
    assert not db.check(primal, db.parse(f"variables a >= 0\nmaximize {objective}\nsubject to\n  a == 1"))
    assert db.check(primal, db.parse("variables y <= 0\nmaximize -2*y\nsubject to\n  y == -1"))
