"""Products of operands over a grid, and their assembly into a dense array or a sparse matrix."""

from collections.abc import Sequence
from fractions import Fraction
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import coo_matrix, csc_matrix

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.expressions.indices import Guards, IndexExpression, Subscripts
from dualbench.lowering.grids import Grid, IndexBox, Operand, make_grid
from dualbench.lowering.values import Values, check_entry_count, is_finite
from dualbench.solvers.operators import ROUNDING, compute_column_indices, compute_indptr, replace_values
from dualbench.solvers.precision import find_inexact
from dualbench.solvers.records import Array

# A larger pattern is recomputed on each call instead of being cached between solves.
_MAX_CACHED_PATTERN_SIZE = 10**7
# A sum has lost too many digits if the magnitudes of its terms exceed it by this factor.
MAX_CANCELLATION_RATIO = 1e4

# The zero-based offset in a vector, or row and column in a matrix, at which a point's value is added.
Targets = Subscripts


class Product:
    """coefficient · Π operands at the guarded points of `box`. `grid` is None if sparse data select them."""

    def __init__(
        self,
        coefficient: Any,
        operands: Sequence[Operand],
        box: IndexBox,
        guards: Guards,
        targets: Targets,
        location: SourceLocation | None = None,
    ) -> None:
        self.coefficient, self.targets, self.location = coefficient, targets, location
        # The last target then changes slowest, as columns do in a sparse matrix.
        order = sorted(box, key=lambda name: [-abs(target.get_coefficient(name)) for target in targets[::-1]])
        self._box, self._guards = box.select_indices(order), guards
        self._sparse = [operand for operand in operands if operand.is_sparse]
        self._dense = [operand for operand in operands if not operand.is_sparse]
        self._dense.sort(key=lambda operand: len(operand.names))
        self.grid = None if self._sparse else make_grid(self._box, guards)[0]
        self._readers = [self.grid.make_reader(operand) for operand in self._dense] if self.grid else []

    def __call__(self, values: Values) -> tuple[Grid, Any]:
        """Return the grid, and the product in a shape that broadcasts over it."""
        grid, readers, product = self.grid, self._readers, self.coefficient
        if grid is None:
            matrices = [(operand.subscripts, operand.read(values)) for operand in self._sparse]
            grid, stored = make_grid(self._box, self._guards, matrices)
            readers, product = [grid.make_reader(operand) for operand in self._dense], product * stored
        for read in readers:
            product = product * read(values)
        return grid, product


def _require_finite(result: Any, products: Sequence[Product], values: Values) -> None:
    """Raise the deferred error that made an entry of `result` undefined, at the location of its term."""
    if is_finite(result):
        return
    overflow = "a coefficient is too large for floating point", "Use smaller units for the data."
    for product in products:
        values.deferred_errors.clear()
        if not is_finite(product(values)[1]):
            raise DualbenchError(*(values.deferred_errors or [overflow])[0], product.location)
    raise DualbenchError(*overflow)


class ArraySum:
    """The sum of products whose one target is a row-major offset in an array with `extents`."""

    def __init__(self, products: Sequence[Product], extents: tuple[int, ...]) -> None:
        self.products, self.extents, self._size = products, extents, prod(extents)
        check_entry_count(self._size)
        self._slices = [p.grid.find_contiguous_slice(p.targets[0]) if p.grid else None for p in products]

    def __call__(self, values: Values, use_abs: bool = False) -> Array:
        """Return the sum, with NaN where it is undefined. `use_abs` sums the magnitudes of the products."""
        total = values.plan_key.make_zeros(self._size)
        for product, target_slice in zip(self.products, self._slices, strict=True):
            grid, entries = product(values)
            entries = abs(entries) if use_abs else entries
            if target_slice:
                block = total[target_slice].reshape(grid.shape)
                block += entries
            else:
                offsets = grid.evaluate_flat(product.targets[0])
                np.add.at(total, offsets, np.broadcast_to(entries, grid.shape).ravel())
        return total.reshape(self.extents)

    @np.errstate(all="ignore")
    def assemble_array(self, values: Values) -> Array:
        """Return the sum. Raise if an entry is not finite."""
        array = self(values)
        _require_finite(array, self.products, values)
        return array


class MatrixSum:
    """The sum of products with a row and a column as targets. `add_transpose` also adds its transpose."""

    def __init__(self, products: Sequence[Product], shape: tuple[int, ...], add_transpose: bool = False):
        self.products, self.shape, self.add_transpose = products, shape, add_transpose
        sizes = [product.grid.size for product in products if product.grid]
        check_entry_count(sum(sizes))
        self._has_fixed_pattern = len(sizes) == len(products) and sum(sizes) <= _MAX_CACHED_PATTERN_SIZE
        self._pattern: tuple[Array, csc_matrix] | None = None

    def __call__(self, values: Values, use_abs: bool = False) -> csc_matrix:
        """Return the sum in floats, with no stored zeros. `use_abs` sums the magnitudes of the products."""
        return self._sum_products(values, use_abs)[0]

    @np.errstate(all="ignore")
    def assemble_matrix(self, values: Values) -> tuple[csc_matrix, bool]:
        """Return the sum, and whether a row or a column lost digits to cancellation. Raise on NaN."""
        matrix, is_cancelled = self._sum_products(values, use_abs=False)
        _require_finite(matrix.data, self.products, values)
        return matrix, is_cancelled

    @np.errstate(all="ignore")
    def assemble_exactly(self, values: Values) -> dict[tuple[int, int], Fraction]:
        """Return the nonzero entries of the sum in rational arithmetic. Raise if one is undefined."""
        grids, entries = self._evaluate_products(values)
        rows, columns = self._compute_coordinates(grids)
        total: dict[tuple[int, int], Fraction] = {}
        for row, column, entry in zip(rows.tolist(), columns.tolist(), entries, strict=True):
            if entry:
                total[row, column] = total[row, column] + entry if (row, column) in total else entry
        _require_finite(np.array(list(total.values()), object), self.products, values)
        return {index: entry for index, entry in total.items() if entry}

    def _sum_products(self, values: Values, use_abs: bool) -> tuple[csc_matrix, bool]:
        grids, entries = self._evaluate_products(values)
        matrix = self._sum_entries(grids, np.abs(entries) if use_abs else entries)
        magnitudes, is_cancelled = np.abs(matrix.data), False
        has_sums = len(entries) > len(magnitudes) > 0
        if has_sums and MAX_CANCELLATION_RATIO * magnitudes.min() < np.abs(entries).max():
            scales = self._sum_entries(grids, np.abs(entries)).data
            if (scales > MAX_CANCELLATION_RATIO * magnitudes).any():
                scales = scales * find_rounded_sums(scales)
                is_cancelled = _has_cancelled_row_or_column(matrix, magnitudes, scales)
                # The rounding error of terms that cancel would be read as a small entry of P or A.
                matrix.data[magnitudes < ROUNDING * scales] = 0
        if not matrix.data.all():
            matrix.eliminate_zeros()
        return matrix, is_cancelled

    def _sum_entries(self, grids: Sequence[Grid], entries: Array) -> csc_matrix:
        if not self._has_fixed_pattern:
            return coo_matrix((entries, self._compute_coordinates(grids)), shape=self.shape).tocsc()
        slots, pattern = self._pattern = self._pattern or self._find_pattern(grids)
        # SciPy's constructor validates its input, which dominates for a small matrix.
        matrix = replace_values(pattern, np.bincount(slots, entries, pattern.nnz).astype(float, copy=False))
        matrix.indices, matrix.indptr = pattern.indices.copy(), pattern.indptr.copy()
        return matrix

    def _evaluate_products(self, values: Values) -> tuple[list[Grid], Array]:
        parts = [product(values) for product in self.products]
        size = sum(grid.size for grid, _ in parts)
        check_entry_count(size)
        entries, start = np.empty(size * (1 + self.add_transpose), object if values.is_exact else float), 0
        for grid, part in parts:
            entries[start : start + grid.size].reshape(grid.shape)[...] = part
            start += grid.size
        if self.add_transpose:
            entries[size:] = entries[:size]
        return [grid for grid, _ in parts], entries

    def _compute_coordinates(self, grids: Sequence[Grid]) -> tuple[Array, Array]:
        rows, columns = [], []
        for product, grid in zip(self.products, grids, strict=True):
            rows.append(grid.evaluate_flat(product.targets[0]).astype(np.int32))
            columns.append(grid.evaluate_flat(product.targets[1]).astype(np.int32))
        if self.add_transpose:
            rows, columns = rows + columns, columns + rows
        empty = np.zeros(0, np.int32)
        return np.concatenate([empty, *rows]), np.concatenate([empty, *columns])

    def _find_pattern(self, grids: Sequence[Grid]) -> tuple[Array, csc_matrix]:
        """Return the index of each product's entry among the stored ones, and the sparsity pattern."""
        rows, columns = self._compute_coordinates(grids)
        # The stable sort merges the long sorted runs that the products come in.
        order = np.argsort(columns.astype(np.int64) * self.shape[0] + rows, kind="stable")
        rows, columns = rows[order], columns[order]
        is_first = np.ones(len(order), bool)
        is_first[1:] = (rows[1:] != rows[:-1]) | (columns[1:] != columns[:-1])
        slots = np.empty(len(order), np.intp)
        slots[order] = is_first.cumsum() - 1
        indptr = compute_indptr(columns[is_first], self.shape[1])
        return slots, csc_matrix((is_first[is_first], rows[is_first], indptr), shape=self.shape)


def find_rounded_sums(scales: Array) -> Array:
    """Return the mask of the sums that may have been rounded, from the total magnitudes of their terms."""
    return find_inexact(scales) | (scales >= 2.0**53)


def _has_cancelled_row_or_column(matrix: csc_matrix, magnitudes: Array, scales: Array) -> bool:
    """A row that cancels to exactly 0, as x[i] − x[j] does at i = j, does not count."""
    row_limits = MAX_CANCELLATION_RATIO * np.bincount(matrix.indices, magnitudes)
    if ((np.bincount(matrix.indices, scales) > row_limits) & (row_limits > 0)).any():
        return True
    columns = compute_column_indices(matrix)
    column_limits = MAX_CANCELLATION_RATIO * np.bincount(columns, magnitudes)
    return bool((np.bincount(columns, scales) > column_limits).any())


def compute_flat_index(
    subscripts: Sequence[IndexExpression], extents: Sequence[int], start: int = 0
) -> IndexExpression:
    """Return the offset of the zero-based `subscripts` in a row-major array that begins at `start`."""
    flat_index = IndexExpression()
    for subscript, extent in zip(subscripts, extents, strict=True):
        flat_index = flat_index * extent + subscript
    return flat_index + start
