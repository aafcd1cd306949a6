"""The values that plots and sweeps display."""

import json
from fractions import Fraction

import numpy as np
import pytest

import dualbench as db
from dualbench.analysis.plots.plane import sample_plane
from dualbench.cli.main import main
from dualbench.pipeline.sweep import make_grid


def get_legend_labels(figure):
    return [text.get_text() for legend in figure.legends for text in legend.get_texts()]


def test_weighted_normals_sum_to_the_negative_gradient():
    result = db.solve(
        db.parse("variables x, y\nminimize (x - 3)^2 + (y - 3)^2\ns.t.\n  a: x <= 1\n  b: x + y <= 3")
    )
    plane = sample_plane(result.problem, result.instance, result.outcome)
    assert plane.descent[1] == pytest.approx([4, 2])
    assert plane.normals["a"] == pytest.approx([2, 0])
    assert plane.normals["b"] == pytest.approx([2, 2])
    x, y = np.meshgrid(plane.xs, plane.ys)
    assert plane.objective == pytest.approx((x - 3) ** 2 + (y - 3) ** 2)
    assert plane.inequalities["b"][..., 0] == pytest.approx(x + y - 3)


def test_normals_are_labelled_by_loop_value_and_enclosing_constraint():
    rows = "nu: x[t] >= x[t-1] + 1 for t in 2..2\n  cap: abs(x[2]) <= 1/4"
    result = db.solve(db.parse(f"variables x[2]\nminimize norm(x)^2\nsubject to\n  {rows}"))
    plane = sample_plane(result.problem, result.instance, result.outcome)
    assert plane.names == ("x[1]", "x[2]")
    assert plane.normals == {"nu[2]": pytest.approx([1.5, -1.5]), "cap": pytest.approx([0, 1])}


def test_the_margins_of_xor_are_hyperbolas():
    (axes,) = db.solve(db.load("xor")).plot().axes
    (margins,) = (curves for curves in axes.collections if list(getattr(curves, "levels", ())) == [-1, 1])
    for level, path in zip(margins.levels, margins.get_paths(), strict=True):
        assert path.vertices.prod(axis=1) == pytest.approx(level, abs=1e-3)
    assert axes.get_xlim() == axes.get_ylim() == (-2, 2)


@pytest.mark.parametrize(
    ("name", "label"),
    [("homework", "feasible"), ("svc", "slack > 0"), ("svr", "tube, ε = 0.1"), ("transport", "eta")],
)
@pytest.mark.parametrize("exact", [False, True])
def test_plot_type_matches_the_problem(name, label, exact):
    assert label in get_legend_labels(db.solve(db.load(name), exact=exact).plot())


@pytest.mark.parametrize(
    "text",
    [
        "variables x, y\nminimize x\nsubject to\n  x >= 1\n  x + y <= 0\n  y >= 0",
        "variables x[3]\nminimize sum(x)",
        "variables x[3] >= 1\nminimize 0\nsubject to\n  sum(x) <= 0",
        "variables x, y\nminimize 0",
        "variables x[3]\nminimize norm(x - 1)^2",
    ],
)
def test_every_status_has_a_plot(text):
    assert db.solve(db.parse(text)).plot().to_bytes("png").startswith(b"\x89PNG")


def test_sweep_matches_separate_solves_and_uses_warm_starts():
    values = make_grid(Fraction(1, 100), Fraction(100), 9)
    assert [float(value) for value in values[::2]] == [0.01, 0.1, 1, 10, 100]
    path = db.sweep(db.load("svc"), "C", values)
    for value, result in zip(values, path.results, strict=True):
        assert result.objective == pytest.approx(db.solve(db.load("svc"), {"C": value}).objective, rel=1e-9)
    assert "warm-start" in {result.solver for result in path.results}


def test_a_warm_start_changes_no_large_kernel_solution():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    data = {"X": X, "y": np.sign(X[:, 0] * X[:, 1] + rng.normal(size=500) / 3)}
    _, warm = db.sweep(db.load("svc"), "C", [2, 1], data, kernel="rbf").results
    assert warm.objective == pytest.approx(db.solve(db.load("svc"), data, kernel="rbf").objective, rel=1e-8)


def test_cli_sweep_writes_json_and_a_plot(tmp_path, capsys):
    image_path = tmp_path / "path.svg"
    assert main(["solve", "mpc", "--sweep", "T=2:5", "--json", "--plot", str(image_path)]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["values"] == [2, 3, 4, 5]
    assert [len(step["variables"]["u"]) for step in document["results"]] == [2, 3, 4, 5]
    assert "<svg" in image_path.read_text()


@pytest.mark.parametrize(
    "options", [["--sweep", "w=1:2"], ["--sweep", "C=1"], ["--sweep", "C=1:2:0"], ["--plot", "a.doc"]]
)
def test_bad_sweeps_and_formats_exit_2(options):
    assert main(["solve", "svc", *options]) == 2
