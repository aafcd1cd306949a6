from fractions import Fraction

import numpy as np
import pytest

from dualbench.solvers.kkt import compute_box_violations, compute_violations

INF = np.inf


def list_failures(violations, *tolerances):
    return [name for name, mask in violations.find_failures(*tolerances).items() if mask.any()]


@pytest.mark.parametrize(
    "unit", [1.0, Fraction(1, 10**400), Fraction(10**400)], ids=["float", "tiny", "huge"]
)
@pytest.mark.parametrize(
    ("Ax", "l", "u", "y", "gradient", "expected"),
    [
        (1, -INF, 1, 2, 0, []),
        (0, 0, 1, -2, 0, []),
        (1, 1, 1, -2, 0, []),
        (5, -INF, INF, 0, 0, []),
        (2, -INF, 1, 0, 0, ["primal"]),
        (0, 1, 1, 0, 0, ["primal"]),
        (1, -INF, 1, -2, 0, ["dual"]),
        (1, -INF, 1, 2, -1, ["stationarity"]),
        (0, 0, 1, 2, 0, ["complementarity"]),
        (0, -INF, 1, -2, 0, ["dual", "complementarity"]),
    ],
)
def test_floats_and_fractions_fail_the_same_conditions(Ax, l, u, y, gradient, expected, unit):
    dtype = float if isinstance(unit, float) else object
    arrays = (np.array([v if abs(v) == INF else v * unit], dtype) for v in (Ax, l, u, y, gradient))
    assert list_failures(compute_violations(*arrays)) == expected


def test_tolerances_and_negligible_multipliers_excuse_violations():
    violations = compute_violations(*np.array([[1.5], [-INF], [1], [-1e-9], [0.1]]))
    assert list_failures(violations, 0.5, 0.1) == ["dual"]
    assert list_failures(violations, 0.5, 0.1, np.array([False])) == []


def test_an_active_bound_cancels_only_a_cost_of_the_right_sign():
    x, cost = np.array([[0, 0.5, 1]] * 2), np.array([[2.0] * 3, [-2.0] * 3])
    violations = compute_box_violations(x, np.zeros(3), np.ones(3), cost)
    assert violations.y.tolist() == [[-2, 0, 0], [0, 0, 2]]
    assert violations.gradient.tolist() == [[0, 2, 2], [-2, -2, 0]]
    assert list_failures(violations) == ["stationarity"]


def test_an_active_row_has_no_negative_zero():
    violations = compute_violations(*np.array([[1, 1], [-INF, 1], [1, INF], [0, 0], [0, 0]]))
    assert not np.signbit(violations.excess).any()
