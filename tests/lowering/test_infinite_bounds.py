"""An infinite entry of a bound or right side means that its row is absent."""

import json
from fractions import Fraction
from math import inf

import numpy as np
import pytest

import dualbench as db
from dualbench.cli.main import main
from dualbench.formats.solver_files.reader import read_model

BOX = db.parse("""
given     target[n], lower[n], upper[n], cap, weight > 0
variables lower <= x[n] <= upper
minimize  weight * norm(x - target)^2
subject to
  total: sum(x) <= 2 * cap + 1
""")
DATA = {"target": [4, -7, 9], "lower": [0, -inf, 0], "upper": [1, 2, inf], "cap": inf, "weight": 1}


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("route", ["auto", "dual", "primal"])
def test_row_is_absent_on_every_route(route, exact):
    result = db.solve(BOX, DATA, route=route, exact=exact)
    assert result.status == "optimal" and route in ("auto", result.route)
    assert result.variables["x"].tolist() == pytest.approx([1, -7, 9])
    assert result.multipliers["x_hi"].tolist() == pytest.approx([6, 0, 0])
    assert result.multipliers["x_hi"][2] == result.multipliers["x_lo"][1] == result.multipliers["total"] == 0
    assert result.active["x_hi"].tolist() == [True, False, False] and not result.active["total"]
    assert result.derivatives == pytest.approx({"cap": 0, "weight": 9})
    assert isinstance(result.objective, Fraction) == exact and "optimal" in str(result)


@pytest.mark.parametrize("route", ["dual", "primal"])
@pytest.mark.parametrize("seed", range(3))
def test_result_matches_problem_without_absent_rows(seed, route):
    rng = np.random.default_rng(seed)
    A, b, c = rng.normal(size=(8, 3)), rng.uniform(1, 2, 8), rng.normal(size=3)
    problem = db.parse(
        "given A[m, n], b[m], c[n]\nvariables x[n]\nminimize dot(c, x) + norm1(x) / 9\n"
        "subject to\n band: -b <= A @ x <= b"
    )
    is_present = db.solve(problem, {"A": A, "b": b, "c": c}).multipliers["band_hi"] < 1e-9
    expected = db.solve(problem, {"A": A[is_present], "b": b[is_present], "c": c})
    result = db.solve(problem, {"A": A, "b": np.where(is_present, b, inf), "c": c}, route=route)
    assert result.objective == pytest.approx(expected.objective)


def test_status_ignores_absent_rows():
    problem = db.parse("given lower[n], upper[n]\nvariables lower <= x[n] <= upper\nmaximize sum(x)")
    assert db.solve(problem, {"lower": [0, 0], "upper": [1, inf]}).status == "unbounded"
    conflict = db.solve(problem, {"lower": [-inf, 2], "upper": [inf, 1]}).conflict
    assert {(entry.name, entry.index) for entry in conflict} == {("x_lo", (2,)), ("x_hi", (2,))}


@pytest.mark.parametrize("x", [[1, -7, 9], [1.0, -7.0, 9.0]], ids=["exact", "floats"])
def test_verify_ignores_absent_rows(x):
    verification = db.verify(BOX, {"x": x}, DATA)
    assert verification.kkt and (verification.tol == 0) == isinstance(x[0], int)
    assert not db.verify(BOX, {"x": [1, -7, 8]}, DATA).kkt
    assert not db.verify(BOX, {"x": x, "x_hi": [6, 0, 1], "x_lo": [0, 0, 1]}, DATA).kkt


def test_export_has_no_absent_rows(tmp_path):
    assert db.write_mps(BOX, tmp_path / "primal.mps", DATA) == (0, 3)
    model = read_model(tmp_path / "primal.mps")
    assert (model.lower.tolist(), model.upper.tolist()) == (DATA["lower"], DATA["upper"])
    db.write_mps(BOX, tmp_path / "dual.mps", DATA, dual=True)
    assert db.solve(db.load(tmp_path / "dual.mps")).objective == pytest.approx(9)
    assert db.to_cvxpy(BOX, DATA).solve() == pytest.approx(9)


def test_report_omits_absent_rows():
    data = DATA | {"target": [4, -7], "lower": [0, -inf], "upper": [1, inf]}
    report = db.report(BOX, data)
    assert report.result.objective == pytest.approx(9) and "<img" in report.html


def test_derived_dual_with_infinite_data_is_checked():
    problem = db.parse("given u[2]\nvariables x[2] <= u\nminimize norm(x)^2\ndata\n u = [-1, inf]")
    assert db.check(problem, db.write(db.derive(problem).dual)).verdict == "equivalent"


def test_sweep_may_end_at_infinity():
    results = db.sweep(BOX, "cap", [0, 1, inf], DATA).results
    assert [result.objective for result in results] == pytest.approx([11, 9, 9])


def test_infinity_is_read_from_text_and_files(tmp_path, capsys):
    text = db.write(BOX) + "data\n target = [4, -7, 9]\n lower = [0, -inf, 0]\n weight = 1\n"
    (tmp_path / "box.qp").write_text(db.write(db.parse(text)))
    (tmp_path / "upper.csv").write_text("upper\n1\n2\nInf\n")
    options = ["--set", f"upper={tmp_path / 'upper.csv'}", "--set", "cap=inf", "--json"]
    assert main(["solve", str(tmp_path / "box.qp"), *options]) == 0
    assert json.loads(capsys.readouterr().out)["objective"] == pytest.approx(9)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("constraint", "u", "message"),
    [
        ("x <= u", [1, -inf], r"line 5.*wrong side of the constraint row\[2\]"),
        ("x[1] <= u[1] - u[2]", [inf, inf], "wrong side"),
        ("x <= u", [1, np.nan], r"u\[2\] is nan"),
        ("x == u", [1, inf], r"u\[2\] is inf"),
        ("u * x <= u", [1, inf], r"u\[2\] is inf"),
        ("x <= 1 / u", [1, inf], r"u\[2\] is inf"),
        ("x <= u\n x[1] == u[1]", [1, inf], r"u\[2\] is inf"),
    ],
)
def test_infinity_elsewhere_is_rejected(constraint, u, message, exact):
    problem = db.parse(f"given u[2]\nvariables x[2]\nminimize norm(x)^2\nsubject to\n row: {constraint}")
    with pytest.raises(db.DualbenchError, match=message):
        db.solve(problem, {"u": u}, exact=exact)
