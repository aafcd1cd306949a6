"""`check` on correct duals in other styles, on mutants of them, and on exercises from other fields."""

import json
from collections import Counter
from pathlib import Path

import mutants
import pytest
from exercise_files import load_exercises
from random_problems import generate_problem

import dualbench as db
from dualbench.checker.candidate import CandidateDual
from dualbench.cli.main import main

SVC = db.load("svc")
SVC_DUAL = """variables 0 <= alpha[n] <= C
maximize  sum(alpha) - 1/2 * sum(alpha[i] * alpha[j] * y[i] * y[j] * dot(X[i], X[j]) for i in 1..n, j in 1..n)
subject to
  dot(alpha, y) == 0
"""


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(arguments), *capsys.readouterr())


@pytest.mark.parametrize("name", db.built_ins())
def test_each_built_in_has_a_dual_in_another_style(name):
    paths = [path for path in mutants.DUALS if path.name.partition(".")[0] == name]
    assert {db.check(db.load(name), path).verdict for path in paths} == {"equivalent"}


@pytest.mark.parametrize("source", [*db.built_ins(), *range(6)])
def test_the_prover_accepts_the_printed_dual(source, monkeypatch):
    # Without this shortcut, the dual is proved against the Lagrangian and not compared with itself.
    monkeypatch.setattr(CandidateDual, CandidateDual.matches_derived_dual.__name__, lambda self: False)
    problem = db.load(source) if isinstance(source, str) else db.parse(generate_problem(source))
    assert db.check(problem, db.write(db.derive(problem).dual)).verdict == "equivalent"


@pytest.mark.parametrize(
    "primal, text, verdict", [pytest.param(*exercise, id=name) for name, *exercise in load_exercises()]
)
def test_exercise(primal, text, verdict):
    result = db.check(primal, text)
    assert result.verdict == verdict, result
    assert result.witness or verdict != "different"


def test_mutants_are_different_unless_the_reference_solver_finds_them_equal():
    verdicts = (
        mutants.check_mutant(path, text)
        for path in mutants.DUALS
        for _, text in mutants.sample_mutants(path, 3)
    )
    counts = Counter(result.verdict for result in verdicts if result is not None)
    assert counts["different"] >= 75 and counts["undecided"] < 0.02 * counts.total()


@pytest.mark.parametrize(
    "old, new, expected",
    [
        ("1/2 * ", "", "multiplied by `1/2`"),
        ("- 1/2", "+ 1/2", "has the wrong sign"),
        ("sum(alpha)", "sum(alpha) + C", "`C` does not belong"),
        ("sum(alpha) ", "", "lacks `sum(alpha[i] for i in 1..n)`"),
        ("maximize", "minimize", "write `maximize`"),
        ("y[j]", "y[i]", "where it should have"),
        (" <= C", "", "`alpha[i] <= C for i in 1..n` is missing"),
        ("<= C", "<= 2 * C", "`alpha <= 2 * C` (line 1) should be"),
        ("== 0", "<= 0", "`dot(alpha, y) <= 0` (line 4) should be"),
        ("== 0", "== 0\n  norm1(alpha) <= 1", "`norm1(alpha) <= 1` (line 5)"),
        (SVC_DUAL, "variables alpha[n + 1]\nmaximize sum(alpha)", "should be [n]"),
    ],
)
def test_mistake_is_diagnosed(old, new, expected):
    result = db.check(SVC, SVC_DUAL.replace(old, new))
    assert result.verdict == "different" and expected in " ".join(result.reason.split())


@pytest.mark.parametrize(
    "name, old, new, expected",
    [
        ("svr.difference", "dot(y, gamma)", "1 + dot(y, gamma)", "`1`, which does not belong"),
        ("mpc.costates", "nu[N] ==", "nu[N] <=", "(line 9) should be"),
        ("nnls", "lambda == 0", "lambda <= 0", "(line 6) should be"),
    ],
)
def test_mistake_is_diagnosed_among_atoms_and_split_constraints(name, old, new, expected):
    path = mutants.DUALS[0].with_name(f"{name}.qp")
    result = db.check(mutants.load_primal(path), path.read_text().replace(old, new))
    assert result.verdict == "different" and expected in result.reason


@pytest.mark.parametrize(
    "old, new, expected",
    [
        ("  dot(alpha, y) == 0", "  sum(alpha) >= 0", "It comes from stationarity in b."),
        (
            "0 <= alpha[n]",
            "alpha[n]",
            "the primal's alpha, the multiplier of an inequality, is never negative.",
        ),
    ],
)
def test_missing_constraint_is_traced_to_its_origin(old, new, expected):
    assert expected in db.check(SVC, SVC_DUAL.replace(old, new)).reason


def test_a_claim_is_refuted_by_a_kkt_point():
    witness = db.check(SVC, claim="w == sum(alpha[i] * X[i] for i in 1..n)").witness
    assert db.verify(SVC, witness.point, witness.data) and witness.found != witness.expected


def test_inverse_requires_a_definite_given_in_the_primal():
    result = db.check(db.load("qp"), mutants.DUALS[0].with_name("qp_definite.qp"))
    assert result.verdict == "undecided" and "positive definite" in result.reason


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ({}, "either a dual or a claim"),
        ({"dual": SVC_DUAL, "claim": "b == 0"}, "either a dual or a claim"),
        ({"dual": 3}, "cannot be checked"),
        ({"dual": "no_such.qp"}, "no such file"),
        ({"dual": SVC_DUAL.replace("X[j]", "x")}, "'x'"),
        ({"dual": "given K[n, n]\nvariables alpha[n]\nmaximize -dot(alpha, K @ alpha)"}, "not a given"),
        ({"dual": "variables C\nmaximize -C^2"}, "'C'"),
        ({"dual": "given y[n, n]\nvariables alpha[n]\nmaximize -sum(y @ alpha)"}, r"but \[n\] in the primal"),
        ({"dual": "variables a[p], c[q]\nmaximize -sum(a) - sum(c)"}, "matches no size of the primal"),
        ({"claim": "alhpa >= 0"}, "alpha"),
        ({"claim": "α[i] >= 0"}, "unknown name 'α'"),
        ({"claim": "w == alpha"}, "shape"),
        ({"claim": "sum(alpha)"}, "<=|relation"),
    ],
)
def test_invalid_input_is_rejected(arguments, expected):
    with pytest.raises(db.DualbenchError, match=expected):
        db.check(SVC, **arguments)


def test_command_exit_codes_and_json(run_command):
    Path("correct.qp").write_text(SVC_DUAL)
    Path("wrong.qp").write_text(SVC_DUAL.replace("1/2", "1/4"))
    assert run_command("check", "svc", "correct.qp")[0] == 0
    assert run_command("check", "svc", "--claim", "alpha <= C")[0] == 0
    code, out, _ = run_command("check", "svc", "wrong.qp", "--json")
    document = json.loads(out)
    assert code == 1 and document["verdict"] == "different" and "alpha" in document["witness"]["point"]
    assert run_command("check", "svc", "correct.qp", "--kernel", "rbf(gamma=1)")[0] == 1
    code, out, err = run_command("check", "svc")
    assert code == 2 and not out and err.startswith("error:")
