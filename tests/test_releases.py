"""The examples of each released manual still run, and the files that each release wrote still open.

The files in `releases/` are frozen. Saved models are tested in `svm/test_storage.py`.
"""

import json
from pathlib import Path

import pytest
from manual_examples import run_page

import dualbench as db

RELEASES = Path(__file__).parent / "releases"


def format_id(path):
    return f"{path.parents[1].name}-{path.stem}"


@pytest.mark.parametrize("page", sorted(RELEASES.glob("*/manual/*.md")), ids=format_id)
def test_released_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_page(page, capsys, compare_output=False)


@pytest.mark.parametrize("path", sorted(RELEASES.glob("*/written/*.qp")), ids=format_id)
def test_written_problem_keeps_its_optimal_value(path):
    expected = json.loads((path.parents[1] / "optimal_values.json").read_text(encoding="utf-8"))[path.name]
    assert db.solve(db.load(path)).objective == pytest.approx(expected, rel=1e-8)
