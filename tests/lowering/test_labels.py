"""pandas objects are aligned by label, and labels that differ are an error."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import dualbench as db

TEXT = """
given     gain[n], cap[n], S[n, n], A[m, n], b[m], risk
variables 0 <= w[n] <= cap
maximize  dot(gain, w) - risk * w.T @ S @ w
subject to
  limit: A @ w <= b
"""
PROBLEM = db.parse(TEXT)
ASSETS, LIMITS = ["oil", "gas", "tin"], ["cash", "space", "staff"]
DATA = {
    "gain": pd.Series([9, 5, 7], ASSETS),
    "cap": pd.Series([0.5, 3, 4], ASSETS),
    "S": pd.DataFrame([[4, 1, 0], [1, 2, 0], [0, 0, 1]], ASSETS, ASSETS),
    "A": pd.DataFrame([[1, 2, 3], [0, 1, 0], [1, 0, 0]], LIMITS, ASSETS),
    "b": pd.Series([5, 9, 7], LIMITS),
    "risk": 1,
}
SHUFFLED = DATA | {
    "cap": DATA["cap"].iloc[[2, 0, 1]].to_frame(),
    "S": DATA["S"].iloc[[1, 0, 2], [2, 1, 0]],
    "A": DATA["A"].iloc[:, [1, 2, 0]],
    "b": DATA["b"].iloc[::-1],
}
EXPECTED = db.solve(PROBLEM, {name: np.asarray(value) for name, value in DATA.items()})


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    "problem", [PROBLEM, db.parse(TEXT.replace("[n", "[3").replace("n]", "3]").replace("[m", "[3"))]
)
def test_first_given_with_labels_fixes_the_order(problem, exact):
    result = db.solve(problem, dict(reversed(SHUFFLED.items())), exact=exact)
    assert result.variables["w"].astype(float) == pytest.approx(EXPECTED.variables["w"])
    assert result.multipliers["limit"].astype(float) == pytest.approx(EXPECTED.multipliers["limit"])
    with pytest.raises(db.DualbenchError, match="'oil'.* only in the index of gain; 'OIL'.* index of cap"):
        db.solve(problem, DATA | {"cap": DATA["cap"].rename(str.upper)}, exact=exact)


def test_verify_and_sweep_align_labels():
    w = pd.Series(EXPECTED.variables["w"], ASSETS).iloc[::-1]
    assert db.verify(PROBLEM, {"w": w}, SHUFFLED).kkt
    assert not db.verify(PROBLEM, {"w": w.to_numpy()}, SHUFFLED).kkt
    assert db.sweep(PROBLEM, "risk", [1], SHUFFLED).results[0].objective == pytest.approx(EXPECTED.objective)


def test_default_index_is_aligned_only_with_its_permutation():
    problem = db.parse("given gain[n], cap[n]\nvariables 0 <= w[n] <= cap\nmaximize dot(gain, w)")
    gain, cap = pd.Series([10, 2]), pd.Series([1, 0])
    assert db.solve(problem, {"gain": gain, "cap": cap.sort_values()}).objective == pytest.approx(10)
    assert db.solve(problem, {"gain": gain, "cap": cap.set_axis([7, 3])}).objective == pytest.approx(10)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["oil", "gas"], "'tin' only in the index of gain"), ([*ASSETS, "gas"], "index of cap repeats 'gas'")],
)
def test_error_names_unmatched_labels(labels, message):
    with pytest.raises(db.DualbenchError, match=message):
        db.solve(PROBLEM, DATA | {"cap": pd.Series(1, labels)})


def test_solve_qp_aligns_labels():
    expected = db.solve_qp(
        *(np.asarray(value) for value in (DATA["S"], -DATA["gain"], DATA["A"], -9, DATA["b"]))
    )
    outcome = db.solve_qp(DATA["S"].iloc[:, ::-1], -DATA["gain"].iloc[::-1], SHUFFLED["A"], -9, SHUFFLED["b"])
    assert outcome.x == pytest.approx(expected.x) and outcome.y == pytest.approx(expected.y)
    with pytest.raises(db.DualbenchError, match="'CASH'"):
        db.solve_qp(DATA["S"], DATA["gain"], DATA["A"], u=DATA["b"].rename(str.upper))


def test_solve_does_not_import_pandas():
    code = "import sys, dualbench as db; db.solve(db.load('qp')); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_decision_values_align_their_columns():
    X = pd.DataFrame({"height": [-1, 1], "width": [0, 0]})
    result = db.solve(db.load("svc"), {"X": X, "y": [-1, 1]})
    assert result.decision_values(pd.DataFrame({"width": [5], "height": [2]})) == pytest.approx([2])
    with pytest.raises(db.DualbenchError, match="'depth' only in the columns of points"):
        result.decision_values(pd.DataFrame({"depth": [5], "height": [2]}))


def test_list_of_series_is_aligned_row_by_row():
    rows = [DATA["A"].iloc[0].iloc[::-1], DATA["A"].iloc[1], DATA["A"].iloc[2].iloc[[1, 0, 2]]]
    assert db.solve(PROBLEM, DATA | {"A": rows}).objective == pytest.approx(EXPECTED.objective)


@pytest.mark.parametrize(
    "index",
    [pd.MultiIndex.from_product([["a"], [1, 2, 3]]), pd.date_range("2020", periods=3), [1, np.nan, 2]],
    ids=["levels", "dates", "missing"],
)
def test_labels_of_any_type_are_aligned(index):
    problem = db.parse("given a[n], b[n]\nvariables x[n] <= b\nmaximize dot(a, x)")
    series = pd.Series([1, 2, 3], index)
    assert db.solve(problem, {"a": series, "b": series.iloc[::-1]}).objective == pytest.approx(14)
    with pytest.raises(db.DualbenchError, match="'x', 'y', 'z' only in the index of b"):
        db.solve(problem, {"a": series, "b": series.set_axis(list("xyz"))})
