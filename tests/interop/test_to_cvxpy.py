import json
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import dualbench as db
from dualbench.cli.main import main
from dualbench.pipeline.cross_check import cross_check

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SIGNS = """given a[2, 3]
variables X[2, 3] <= 1, t
maximize 7 - norm(X - a)^2 - t^2
subject to
  rows:  sum(X[i]) == t + i     for i in 1..2
  floor: X[i, j] >= j - 2.5     for j in 1..3, i in 1..2
  idle:  1 <= 2
  none:  t <= 0                 for i in 2..1
"""


@pytest.mark.parametrize("name", db.built_ins())
def test_exported_primal_and_dual_have_the_optimal_value(name):
    problem = db.load(name)
    value = db.solve(problem).objective
    for side in (problem, db.derive(problem).dual):
        assert db.to_cvxpy(side).solve(cp.CLARABEL) == pytest.approx(value, rel=1e-6, abs=1e-6)


def test_names_shapes_and_signs():
    problem, data = db.parse(SIGNS), {"a": [[4.3, -3, 0.1], [-3.1, 0.2, 0.7]]}
    result, model = db.solve(problem, data), db.to_cvxpy(problem, data)
    assert model.solve(cp.CLARABEL) == pytest.approx(result.objective)
    for name, value in result.variables.items():
        assert model.var_dict[name].value == pytest.approx(value, abs=1e-5)
    duals = {row.label: row.dual_value for row in model.constraints}
    assert set(duals) == set(result.multipliers) - {"none"}
    for name, value in duals.items():
        assert np.shape(value) == np.shape(result.multipliers[name])
        assert value == pytest.approx(result.multipliers[name], abs=1e-5)


def test_the_dual_of_a_kernel_problem():
    model = db.to_cvxpy(db.derive(db.load("xor")).dual)
    model.solve(cp.CLARABEL)
    assert model.var_dict["alpha"].value == pytest.approx([1 / 8] * 4, abs=1e-6)


@pytest.mark.parametrize("options", [[], ["--exact"]])
def test_cross_check_shows_both_answers(options, capsys):
    assert main(["solve", "homework", "--cross-check", "--json", *options]) == 0
    check = json.loads(capsys.readouterr().out)["cross_check"]
    assert check["agrees"] and max(check["differences"].values()) < 1e-6
    assert check["variables"] == pytest.approx({"x1": 2, "x2": 1})
    assert main(["solve", "homework", "--cross-check", *options]) == 0
    assert "CVXPY agrees" in capsys.readouterr().out


def test_cross_check_detects_a_wrong_value_or_status():
    result = db.solve(db.load("lasso"))
    assert cross_check(result).agrees
    assert not cross_check(replace(result, objective=result.objective + 1e-3)).agrees
    assert not cross_check(replace(result, status=db.Status.INFEASIBLE)).agrees


@pytest.mark.parametrize("rest", ["", "subject to\n  x >= 1\n  x <= 0"])
def test_cross_check_without_an_optimum(rest):
    check = cross_check(db.solve(db.parse(f"variables x\nminimize x\n{rest}")))
    assert check.agrees and check.status == ("infeasible" if rest else "unbounded")
