"""Every file in cases/ gives the result on its `# expect:` line."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from dualbench.errors import DualbenchError
from dualbench.language.catalogue import load
from dualbench.pipeline.solve import solve

CASES = sorted((Path(__file__).parent / "cases").glob("*.qp"))
WAYS = [
    {},
    {"route": "dual"},
    {"route": "primal"},
    {"solver": "piqp"},
    {"exact": True},
    {"exact": True, "route": "dual"},
]


def to_floats(value):
    return np.vectorize(lambda entry: float(Fraction(entry)))(value)


@pytest.mark.parametrize("options", WAYS, ids=lambda options: "-".join(map(str, options.values())))
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path, options):
    expected = json.loads(path.read_text().split("# expect:")[1].splitlines()[0])
    if expected["exit"] == 2:
        with pytest.raises(DualbenchError) as caught:
            solve(load(path), **options)
        assert caught.value.place.line > 0
        assert all(word in caught.value.cause for word in expected["mentions"])
        return
    actual = json.loads(json.dumps(solve(load(path), **options).to_json(), allow_nan=False))
    assert actual["status"] == expected["status"]
    if path.stem == "variable_free_row" and not options.get("exact"):
        assert actual["solver"] == "presolve"
    else:
        assert all(actual[key] == options[key] for key in ("route", "solver") if key in options)
    if "objective" in expected:
        for key in ("objective", "dual_objective"):
            assert to_floats(actual[key]) == pytest.approx(expected["objective"], rel=1e-7, abs=1e-9)
    for part in ("variables", "multipliers", "shadow_prices"):
        for name, value in expected.get(part, {}).items():
            np.testing.assert_allclose(to_floats(actual[part][name]), value, rtol=1e-6, atol=1e-8)
