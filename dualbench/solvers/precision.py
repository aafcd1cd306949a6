"""Which floats count as exact, and the rationals that floats stand for."""

from fractions import Fraction
from itertools import compress, takewhile
from math import isfinite

import numpy as np

from dualbench.solvers.records import Array

# The relative error of a float that is not exact: four units in its last place, or up to eight.
DATA_EPSILON = 2.0**-49
# A rounded result fills its mantissa, so a float with this few bits is taken to be exact.
_EXACT_BIT_COUNT = 40
_MAX_EXACT_INTEGER = 2.0**53
_DECIMAL_DIGIT_COUNT = 15


def find_inexact(values: Array) -> Array:
    """Return the mask of the finite `values` that are neither integers nor short binary fractions."""
    mantissa = np.frexp(values)[0] * 2.0**_EXACT_BIT_COUNT
    is_integer = (values == np.rint(values)) & (np.abs(values) < _MAX_EXACT_INTEGER)
    return (mantissa != np.rint(mantissa)) & ~is_integer


def to_rationals(values: Array) -> Array:
    """Convert the finite `values` to Fractions: as decimals if all are short, and else as binary fractions.

    A decimal is short if it has up to 15 digits, and takes fewer bits than the float.
    """
    floats, is_inexact = values.ravel().tolist(), find_inexact(values).ravel().tolist()
    decimals = list(takewhile(bool, map(_find_short_decimal, compress(floats, is_inexact))))
    replacements = iter(decimals if len(decimals) == sum(is_inexact) else compress(floats, is_inexact))
    rationals = np.empty(len(floats), object)
    rationals[:] = [
        Fraction(next(replacements) if is_replaced else value) if isfinite(value) else value
        for value, is_replaced in zip(floats, is_inexact, strict=True)
    ]
    return rationals.reshape(values.shape)


def _find_short_decimal(value: float) -> str:
    decimal = f"{value:.{_DECIMAL_DIGIT_COUNT}g}"
    digit_count = len(decimal.partition("e")[0].replace(".", "").strip("-0"))
    is_shorter = 10**digit_count < abs(value.as_integer_ratio()[0])
    return decimal if is_shorter and float(decimal) == value else ""
