"""Rational linear algebra on integers over a common denominator, which avoids a gcd at every step."""

from collections.abc import Iterable
from fractions import Fraction
from math import lcm

from flint import fmpz_mat, nmod_mat

from dualbench.solvers.records import Array

_PRIME = 2**61 - 1


def clear_denominators(values: Iterable[Fraction | int]) -> tuple[list[int], int]:
    """Return the numerators of `values` over their least common denominator, and that denominator."""
    ratios = [(int(value.numerator), int(value.denominator)) for value in values]
    denominators = {denominator for _, denominator in ratios}
    common = lcm(*denominators)
    factors = {denominator: common // denominator for denominator in denominators}
    return [numerator * factors[denominator] for numerator, denominator in ratios], common


def to_flint(matrix: Array) -> fmpz_mat:
    return fmpz_mat(matrix.shape[0], matrix.shape[1], matrix.ravel().tolist())


def find_independent_columns(matrix: fmpz_mat) -> list[int]:
    """Return the columns of `matrix` that are independent of earlier ones, modulo a large prime.

    They are always independent over the rationals; a prime that divides a minor can only omit some.
    """
    echelon, rank = nmod_mat(matrix, _PRIME).rref()
    columns: list[int] = []
    for column in range(matrix.ncols()):
        if len(columns) < rank and int(echelon[len(columns), column]):
            columns.append(column)
    return columns
