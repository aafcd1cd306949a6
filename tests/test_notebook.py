"""The tutorial notebook runs, and its cells show maths, tables and pictures."""

from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")


def test_the_tutorial_runs(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[1] / "docs" / "tutorial.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=120, resources={"metadata": {"path": str(tmp_path)}}).execute()
    shown = {cell.source: cell.outputs[-1]["data"] for cell in notebook.cells if cell.get("outputs")}
    assert r"\sum_{i=1}^{n} \alpha_{i}" in shown["db.derive(hard)"]["text/markdown"]
    assert (
        "infeasible"
        in next(data for code, data in shown.items() if "solve(hard, mixed)" in code)["text/html"]
    )
    assert shown["result.decision_function"]["text/plain"] == "x1*x2"
    assert all("image/png" in data for code, data in shown.items() if code.endswith(".plot()"))
    verdicts = [data["text/plain"].lower() for code, data in shown.items() if "db.check" in code]
    assert "different" in verdicts[0] and "equivalent" in verdicts[1]
