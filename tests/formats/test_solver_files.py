"""Solver files as problems, and problems as solver files."""

import csv
import json
from math import inf

import highspy
import numpy as np
import pytest
from scipy import sparse

import dualbench as db
from dualbench.cli.main import main
from dualbench.formats.solver_files import matrix_problem
from dualbench.formats.solver_files.model import MatrixModel
from dualbench.formats.solver_files.mps_writer import format_mps
from dualbench.formats.solver_files.reader import read_model
from dualbench.pipeline import general
from dualbench.solvers.records import QP

LP = """Maximize
 gain: 3 x[1] + 2 max + 5 + [ -2 x[1]^2 ] / 2
Subject To
 band: 1 <= x[1] + max <= 4
 cap.a: max - x[1] >= -7
Bounds
 x[1] <= 0.25
 max free
End
"""


@pytest.fixture(params=["scalar form", "matrix form"])
def form(request, monkeypatch):
    if request.param == "matrix form":
        monkeypatch.setattr(matrix_problem, "MAX_COLUMN_COUNT", 0)
    return request.param


def solve_with_highs(path):
    highs = highspy.Highs()
    highs.silent()
    assert highs.readModel(str(path)) == highspy.HighsStatus.kOk
    highs.run()
    assert highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    return highs


def make_random_model(seed, n=7, m=5):
    """Every kind of row and bound, around a feasible point."""
    random = np.random.default_rng(seed)
    A, root, point = random.normal(size=(m, n)), random.normal(size=(n, n)), random.normal(size=n)

    def draw_bounds(middle):
        gaps = random.choice([0.3, 1, inf], (2, len(middle)))
        gaps *= (random.random(len(middle)) > 0.15).clip(1e-300)
        return middle - gaps[0], middle + gaps[1]

    (l, u), (lower, upper), sign = draw_bounds(A @ point), draw_bounds(point), (-1) ** seed
    P, q = sparse.csc_matrix(root @ root.T + np.eye(n)), 9 * random.normal(size=n)
    u = np.where(np.isinf(l) & np.isinf(u), 50, u)
    names = tuple(f"C-{j}" for j in range(n)), tuple(f"{i}R" for i in range(m))
    qp = QP(P, sign * q, sparse.csc_matrix(A), l, u, sign * 2.5)
    return MatrixModel("random", sign < 0, qp, lower, upper, *names)


def test_a_small_file_keeps_its_names(save_file):
    problem = db.load(save_file("plan.lp.gz", LP))
    result = db.solve(problem, exact=True)
    assert result.to_json()["variables"] == {"x_1": "1/4", "max_": "15/4"}
    assert result.to_json()["multipliers"] == {
        **{"band_lo": "0", "band_hi": "2", "cap_a": "0"},
        **{"x_1_lo": "0", "x_1_hi": "1/2"},
    }
    assert db.solve(db.parse(db.write(db.derive(problem).dual))).objective == pytest.approx(13.1875)


@pytest.mark.parametrize("seed", range(6))
def test_named_values_and_shadow_prices_match_highs(seed, form, save_file, capsys):
    model = make_random_model(seed)
    path = save_file("model.mps", format_mps(model))
    highs = solve_with_highs(path)
    assert main(["solve", str(path), "--json"]) == 0
    answer, expected = json.loads(capsys.readouterr().out), highs.getSolution()
    assert answer["route"] == "primal" and answer["objective"] == pytest.approx(highs.getObjectiveValue())
    for key, names, values in (
        ("columns", model.column_names, expected.col_value),
        ("row_prices", model.row_names, expected.row_dual),
        ("bound_prices", model.column_names, expected.col_dual),
    ):
        assert [answer[key].get(name, 0) for name in names] == pytest.approx(values, abs=1e-4)
    assert db.solve(db.load(path), route="dual").objective == pytest.approx(answer["objective"])


def test_two_sided_bounds_reach_the_solver_as_one_row(form, save_file, monkeypatch):
    solve, solved_qps = general.solve_convex_qp, []
    monkeypatch.setattr(
        general,
        "solve_convex_qp",
        lambda qp, *rest, **options: solved_qps.append(qp) or solve(qp, *rest, **options),
    )
    db.solve(db.load(save_file("plan.lp", LP)))
    assert len(solved_qps[0].l) == 3 and np.isfinite(solved_qps[0].l).sum() == 2


def test_bounds_that_cross_are_a_conflict(form, save_file):
    problem = db.load(save_file("plan.lp", LP.replace("x[1] <= 0.25", "1 <= x[1] <= 0.25")))
    conflict = db.solve(problem).conflict
    assert [problem.labels[entry.name][0] for entry in conflict] == ["x[1]", "x[1]"]


def test_a_large_file_is_derived_in_a_few_lines_and_printed_by_name(save_file, capsys):
    path = save_file("large.qps", format_mps(make_random_model(0, n=60, m=40)))
    text = db.derive(db.load(path)).text()
    assert "½xᵀQx + cᵀx" in text and len(text.splitlines()) < 80
    assert main(["solve", str(path)]) == 0 and "C-3 " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "message"), [("-2 x", "2 x", "not concave"), ("Max", "Min", "not convex")]
)
def test_nonconvex_file_is_rejected(old, new, message, form, save_file, capsys):
    assert main(["derive", str(save_file("plan.lp", LP.replace(old, new)))]) == 2
    assert f"plan.lp: the objective is {message}" in capsys.readouterr().err


def iter_expected_results(directory):
    def read_rows(name):
        return list(csv.DictReader((directory / name).read_text().splitlines()))

    yield from ((f"netlib/{row['name']}.mps", row["optimal"]) for row in read_rows("netlib/optimal.csv"))
    yield from ((f"formats/{row['file']}", row["expected"]) for row in read_rows("formats/expected.csv"))
    for row in read_rows("maros_meszaros/optimal.csv"):
        if (directory / (name := f"maros_meszaros/{row['name']}.QPS")).exists():
            yield name, row["optimal"]


def test_public_files_give_their_expected_results(public_data, capsys):
    rejections = {"unsupported_quadratic_constraint": "quadratic constraint"}
    for name, expected in iter_expected_results(public_data):
        code = main(["solve", str(public_data / name), "--json"])
        out, err = capsys.readouterr()
        if expected in rejections:
            assert code == 2 and rejections[expected] in err, name
        elif expected in ("infeasible", "unbounded"):
            assert (code, json.loads(out)["status"]) == (1, expected), name
        else:
            assert code == 0, name
            assert json.loads(out)["objective"] == pytest.approx(float(expected), rel=1e-6, abs=1e-6), name


@pytest.mark.parametrize("dual", [False, True])
@pytest.mark.parametrize("name", ["homework", "lp", "qp", "lasso", "markowitz", "mpc", "svr", "transport"])
def test_an_export_has_the_same_value_here_and_in_highs(name, dual, tmp_path):
    path = tmp_path / "out.mps"
    assert main(["export", name, "-o", str(path), *["--dual"] * dual]) == 0
    value = db.solve(db.load(name)).objective
    assert db.solve(db.load(path)).objective == pytest.approx(value)
    assert solve_with_highs(path).getObjectiveValue() == pytest.approx(value, rel=1e-5)


def test_an_export_has_readable_names_ranges_and_bounds(tmp_path):
    text = "given a[n]\nvariables 0 <= x[n, 2] <= 3\nmaximize sum(x)\nsubject to\n"
    problem = db.parse(text + "  band: 1 <= sum(x[i]) <= a[i] for i in 1..n\n  floor: x[1, 2] >= 0.5")
    assert db.write_mps(problem, tmp_path / "out.mps.gz", {"a": [2, 4]}) == (3, 4)
    model = read_model(tmp_path / "out.mps.gz")
    assert model.column_names == ("x[1,1]", "x[1,2]", "x[2,1]", "x[2,2]")
    assert model.row_names == ("band[1]", "band[2]", "floor") and model.maximize
    assert (model.qp.l.tolist(), model.qp.u.tolist()) == ([1, 1, 0.5], [2, 4, inf])
    assert (model.lower.tolist(), model.upper.tolist()) == ([0] * 4, [3] * 4)


def test_solver_file_round_trips_through_export(form, save_file, tmp_path):
    model = make_random_model(3)
    db.write_mps(db.load(save_file("in.mps", format_mps(model))), tmp_path / "out.mps")
    copy = read_model(tmp_path / "out.mps")
    order = [copy.row_names.index(name) for name in model.row_names]
    assert copy.column_names == model.column_names and len(copy.row_names) == len(order)
    assert (copy.qp.A[order] != model.qp.A).nnz == 0 and copy.qp.l[order] == pytest.approx(model.qp.l)
    assert copy.qp.u[order] == pytest.approx(model.qp.u)
    assert copy.qp.P.toarray() == pytest.approx(model.qp.P.toarray())
    assert (copy.lower == model.lower).all() and (copy.upper == model.upper).all()


def test_a_kernel_problem_is_exported_as_its_dual(tmp_path):
    with pytest.raises(db.DualbenchError, match="feature space"):
        db.write_mps(db.load("xor"), tmp_path / "xor.mps")
    db.write_mps(db.load("xor"), tmp_path / "xor.mps", dual=True)
    assert list(solve_with_highs(tmp_path / "xor.mps").getSolution().col_value) == pytest.approx(
        [1 / 8] * 4, abs=1e-6
    )


@pytest.mark.parametrize("arguments", [["-o", "old.qp"], ["-o", "old.mps", "--set", "Q=[[1,0],[0,-1]]"]])
def test_a_failed_export_leaves_the_old_file(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / arguments[1]).write_text("old")
    assert main(["export", "qp", *arguments]) == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
