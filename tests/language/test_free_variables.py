"""`variables x, y >= 0` is ambiguous, and `free` disambiguates it."""

import re
from pathlib import Path

import pytest

import dualbench as db

# Printed by dualbench 0.1.0. Never replace it: every later release must open it.
RELEASED_DUAL = Path(__file__).parent / "released" / "pair_dual.qp"
PRIMAL = "variables x, y\nminimize x^2 + y^2\nsubject to\n nu: x + y == 1\n lambda: x >= 2"


def parse_variables(entries):
    return db.parse(f"given u[n], a[m]\nvariables {entries}\nminimize 0")


@pytest.mark.parametrize(
    ("entries", "shared", "separate"),
    [
        ("x, y >= 0", "x >= 0, y >= 0", "x free, y >= 0"),
        ("x, y ≤ 5, z", "x <= 5, y <= 5", "x free, y <= 5"),
        ("w free, x,\n  y >= 0", "x >= 0, y >= 0", "x free, y >= 0"),
        ("t, x[n], y[n] <= 2*u", "x[n] <= 2 * u, y[n] <= 2 * u", "x[n] free, y[n] <= 2 * u"),
        ("0 <= x, y <= 1", "0 <= x <= 1, 0 <= y <= 1", "two statements"),
    ],
)
def test_bound_that_may_be_shared_is_rejected(entries, shared, separate):
    with pytest.raises(db.DualbenchError, match=f"(?s)line [23].*{re.escape(shared)}.*{re.escape(separate)}"):
        parse_variables(entries)


@pytest.mark.parametrize(
    ("entries", "bounds"),
    [
        ("x free, y >= 0", ["y_lo"]),
        ("x[n] FREE, y[n] >= 0", ["y_lo"]),
        ("x >= 0, y, z >= 0", ["x_lo", "z_lo"]),
        ("x[n], y[m] >= 0", ["y_lo"]),
        ("w[m], b, xi[n] >= 0", ["xi_lo"]),
        ("x, 0 <= y <= 1", ["y_lo", "y_hi"]),
        ("x\nvariables y >= 0", ["y_lo"]),
        ("x, free", []),
        ("free free, y >= 0", ["y_lo"]),
        ("x, free[n] >= 0", ["free_lo"]),
        ("x >= free\ngiven free", ["x_lo"]),
    ],
)
def test_unambiguous_bound_belongs_to_one_name(entries, bounds):
    problem = parse_variables(entries)
    assert [constraint.name for constraint in problem.constraints] == bounds
    assert db.parse(db.write(problem)).constraints == problem.constraints


def test_free_variable_with_a_bound_is_rejected():
    with pytest.raises(db.DualbenchError, match="x is declared free"):
        parse_variables("x free >= 0")


def test_derived_dual_marks_free_variables():
    assert "variables nu free, lambda >= 0" in db.write(db.derive(db.parse(PRIMAL)).dual)


def test_dual_printed_without_free_opens():
    text = RELEASED_DUAL.read_text()
    assert "variables nu, lambda >= 0" in text
    assert db.solve(db.load(RELEASED_DUAL)).objective == pytest.approx(5)
    assert db.check(db.parse(PRIMAL), RELEASED_DUAL).verdict == "equivalent"
    with pytest.raises(db.DualbenchError, match="nu free"):
        db.parse(text.replace("maximize  ", "maximize "))
