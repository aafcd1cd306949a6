"""Sums of products without cancellation error, from error-free transformations of float64.

A product is split into its rounded value and its exact error (Dekker, 1971). The leading bits of a sum's
terms are then added on one binary grid, which is exact (Rump, Ogita and Oishi, 2008). The result is off by
about 1e-30 of the sum of magnitudes, on every platform.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_matrix

from dualbench.solvers.operators import compute_column_indices
from dualbench.solvers.records import Array

_SPLITTER = 2.0**27 + 1
# Entries are processed in chunks that stay in the cache.
_CHUNK_SIZE = 2**15


class DoubleDouble(NamedTuple):
    """The unevaluated sum `high` + `low`."""

    high: Array
    low: Array

    def add_constant(self, constant: Array | float) -> Array:
        """Return high + low + `constant`, with an error relative to the result."""
        return (self.high + constant) + self.low


def _split_mantissa(values: Array) -> tuple[Array, Array]:
    scaled = _SPLITTER * values
    high = scaled - (scaled - values)
    return high, values - high


def multiply_exactly(left: Array, right: Array) -> DoubleDouble:
    """Return the entrywise product, whose two parts add up to the exact one."""
    product = left * right
    (left_high, left_low), (right_high, right_low) = _split_mantissa(left), _split_mantissa(right)
    error = (left_high * right_high - product) + left_high * right_low + left_low * right_high
    return DoubleDouble(product, error + left_low * right_low)


def _sum_products(left: Array, right: Array, groups: Array, magnitudes: Array) -> DoubleDouble:
    """Add up `left` · `right` by group. `magnitudes` bounds each group's sum of absolute values."""
    count = len(magnitudes)
    grid = np.ldexp(4.0, np.frexp(magnitudes)[1])
    total = DoubleDouble(np.zeros(count), np.zeros(count))
    chunk_size = max(_CHUNK_SIZE, count)
    for start in range(0, len(left), chunk_size):
        chunk = slice(start, start + chunk_size)
        product, error = multiply_exactly(left[chunk], right[chunk])
        shift = grid[groups[chunk]]
        leading = (product + shift) - shift
        total.high[:] += np.bincount(groups[chunk], leading, count)
        total.low[:] += np.bincount(groups[chunk], (product - leading) + error, count)
    return total


def multiply_matrix(
    matrix: csc_matrix, vector: Array, magnitudes: Array, transposed: bool = False
) -> DoubleDouble:
    """Return `matrix` @ `vector`, or its transpose's product. `magnitudes` is at least |matrix| |vector|.

    The high parts of products with the same `magnitudes` add up without rounding.
    """
    rows, columns = matrix.indices, compute_column_indices(matrix)
    groups, indices = (columns, rows) if transposed else (rows, columns)
    return _sum_products(matrix.data, vector[indices], groups, magnitudes)


def compute_dot_product(left: Array, right: Array) -> float:
    """Return `left` · `right`."""
    magnitude = np.array([np.abs(left) @ np.abs(right)])
    return float(_sum_products(left, right, np.zeros(len(left), np.intp), magnitude).add_constant(0.0)[0])
