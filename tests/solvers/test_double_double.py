from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from dualbench.solvers.double_double import compute_dot_product, multiply_matrix
from dualbench.solvers.precision import find_inexact, to_rationals


def sum_exactly(left, right):
    return sum(Fraction(a) * Fraction(b) for a, b in zip(left.tolist(), right.tolist(), strict=True))


@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_survives_cancellation(transposed):
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(30, 30)) * 10.0 ** rng.integers(-6, 7, (30, 30))
    vector, rows = rng.normal(size=30) * 1e9, dense.T if transposed else dense
    rounded, terms = rows @ vector, abs(rows) @ abs(vector)
    residuals = multiply_matrix(sparse.csc_matrix(dense), vector, terms, transposed).add_constant(-rounded)
    for row, value, residual, magnitude in zip(rows, rounded, residuals, terms, strict=True):
        assert abs(sum_exactly(row, vector) - Fraction(value) - Fraction(residual)) <= 1e-29 * magnitude


def test_a_long_dot_product_survives_cancellation():
    rng = np.random.default_rng(1)
    left, right = rng.normal(size=(2, 40_000)) * 1e6
    left, right = np.r_[left, left, 3.0], np.r_[right, -right, 0.1]
    assert compute_dot_product(left, right) == pytest.approx(0.3, rel=1e-9)


def test_integers_and_short_binary_fractions_are_exact():
    assert not find_inexact(np.array([0, 1.7e12, 2.0**53 - 1, 0.25, 3 + 2.0**-27, np.inf])).any()
    assert find_inexact(np.array([0.1, 1 / 3, 1.7e9 + 0.1, 1.2345678901234567e18])).all()


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.1, Fraction(1, 10)), (3 + 2.0**-27, 3 + Fraction(1, 2**27)), (0.1 + 0.2, Fraction(0.1 + 0.2))],
)
def test_a_float_is_read_as_a_short_decimal_or_as_itself(value, expected):
    assert to_rationals(np.array([value, 2.0, np.inf])).tolist() == [expected, 2, np.inf]


def test_an_array_is_read_as_decimals_only_if_all_its_entries_are_short():
    assert to_rationals(np.array([0.1, 1 / 3])).tolist() == [Fraction(0.1), Fraction(1 / 3)]
