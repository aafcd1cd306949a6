"""The printed Lagrangian is the one that is differentiated."""

import pytest
import sympy

import dualbench as db


@pytest.mark.parametrize("objective", ["minimize x^2 + c * x * y + y^2", "maximize x - (x - c)^2 - y^2"])
def test_stationarity_is_the_gradient_of_the_printed_lagrangian(objective):
    constraints = "a: x + 2 * y >= c\n  b: 1 >= x - y\n  e: 3 * x == y\n  r: -1 <= c * y <= 4"
    derivation = db.derive(
        db.parse(f"given c\nvariables x >= 0, y\n{objective}\nsubject to\n  {constraints}")
    )
    for variable, condition in zip(sympy.symbols("x y"), derivation.kkt["stationarity"], strict=True):
        assert sympy.expand(derivation.lagrangian.diff(variable) - condition.lhs) == 0
