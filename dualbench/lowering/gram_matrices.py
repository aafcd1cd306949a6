"""Gram matrices as a kernel that is evaluated in cache-sized tiles, as a factor, or stored."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualbench.solvers.records import Array, Matrix, to_dense
from dualbench.solvers.working_set.threads import run_tasks, use_threads

# Maps rows of the left and of the right operand to the kernel value of each pair.
Pairwise = Callable[[Matrix, Matrix], Array]

_TILE_SIZE = 2**16
_TILE_WIDTH = 256
_MAX_DENSE_WIDTH = 2048
# The ratio of the largest of many rounding errors to the typical one.
_MAX_ERROR_RATIO = 5.0
_MIN_DEDUPLICATED_SIZE = 2500


def _split_range(count: int, max_length: int) -> list[slice]:
    """Split range(`count`) into nearly equal slices, none longer than `max_length`."""
    slice_count = -(-count // max_length)
    return [slice(count * k // slice_count, count * (k + 1) // slice_count) for k in range(slice_count)]


def _select_nonzero(weights: Matrix) -> tuple[Array | slice, Array]:
    """Return the indices and values of the nonzero columns: with many models, each point is in few."""
    weights = to_dense(weights)
    if weights.ndim == 1:
        return slice(None), weights
    used = np.flatnonzero(weights.any(axis=0))
    return (used, weights[:, used]) if 2 * len(used) < weights.shape[1] else (slice(None), weights)


class TiledBlock(NamedTuple):
    """The kernel values between the rows of `left` and those of `right`."""

    pairwise: Pairwise
    left: Matrix
    right: Matrix

    def _split_rows(self) -> list[slice]:
        width = max(min(self.right.shape[0], _TILE_WIDTH), 16)
        return _split_range(self.left.shape[0], _TILE_SIZE // width)

    def _split_columns(self) -> list[tuple[slice, Matrix]]:
        return [(span, self.right[span]) for span in _split_range(self.right.shape[0], _TILE_WIDTH)]

    def to_array(self) -> Array:
        """Return the block, in the dtype of `left`."""
        block = np.empty((self.left.shape[0], self.right.shape[0]), self.left.dtype)
        columns = self._split_columns()

        def fill_rows(rows: slice) -> None:
            left = self.left[rows]
            for span, right in columns:
                block[rows, span] = self.pairwise(left, right)

        run_tasks(fill_rows, self._split_rows())
        return block

    def store_rows(self, store: Array, slots: Array) -> None:
        """Write the rows of the block to `store[slots]`."""
        groups = [(slots[span], self.left[span]) for span in _split_range(len(slots), 64)]

        def fill_columns(columns: slice) -> None:
            right = self.right[columns]
            for rows, left in groups:
                store[rows, columns] = self.pairwise(left, right)

        run_tasks(fill_columns, _split_range(self.right.shape[0], _TILE_SIZE // min(len(slots), 64)))

    def __matmul__(self, coefficients: Matrix) -> Array:
        """Tiles are accumulated in float64, whatever their dtype."""
        product = np.zeros((self.left.shape[0], *coefficients.shape[1:]))
        columns = [(right, *_select_nonzero(coefficients[span])) for span, right in self._split_columns()]

        def accumulate_rows(rows: slice) -> None:
            left, total = self.left[rows], product[rows]
            for right, used, weights in columns:
                total[..., used] += self.pairwise(left, right) @ weights

        run_tasks(accumulate_rows, self._split_rows())
        return product

    def multiply_float32(self, coefficients: Matrix) -> Array:
        """Return the float32 block times `coefficients`, which are scaled into the range of float32."""
        scale = abs(coefficients).max() if coefficients.shape[0] else 1.0
        return scale * (self @ (coefficients / scale).astype(np.float32))

    def multiply_symmetric(self, v: Array) -> Array:
        """Return the symmetric block times `v`, computed from the tiles on and above its diagonal."""
        columns = self._split_columns()
        with use_threads() as worker_count:
            # Each thread has fixed rows and its own accumulator, so that the result is reproducible.
            totals = np.zeros((worker_count, len(v)))

            def accumulate_chunk(worker: int) -> None:
                for i in range(worker, len(columns), worker_count):
                    rows = columns[i][0]
                    left = self.left[rows]
                    for span, right in columns[i:]:
                        tile = self.pairwise(left, right)
                        totals[worker, rows] += tile @ v[span]
                        if span is not rows:
                            totals[worker, span] += v[rows] @ tile

            run_tasks(accumulate_chunk, range(min(worker_count, len(columns))))
        return totals.sum(axis=0)


def compute_inner_products(left: Matrix, right: Matrix) -> Array:
    """Return `left` @ `right`ᵀ as a new dense array."""
    if not sparse.issparse(left):
        return left @ right.T
    # The denser and narrower a tile is, the more it gains from dense operands.
    density = right.nnz / max(right.shape[0] * right.shape[1], 1)
    if right.shape[1] > _MAX_DENSE_WIDTH or density < 0.01:
        return (left @ right.T).toarray()
    return left @ right.T.toarray(order="C") if density < 0.05 else left.toarray() @ right.toarray().T


class TiledKernel(NamedTuple):
    """K(u, v) = pairwise(left(u), right(v)).

    `estimate_error` maps left(points) to the typical float32 error of a kernel value, or to inf if unusable.
    """

    pairwise: Pairwise
    left: Callable[[Matrix], Matrix]
    right: Callable[[Matrix], Matrix]
    semidefinite: bool = False
    estimate_error: Callable[[Matrix], float] = lambda points: np.inf
    has_unit_diagonal: bool = False


def _take_rows(points: Matrix, rows: Array) -> Matrix:
    """Return `points[rows]`. For a dense array, `take` is several times faster."""
    return points.take(rows, 0) if isinstance(points, np.ndarray) else points[rows]


class KernelGram:
    factor = None

    def __init__(self, kernel: TiledKernel, X: Matrix) -> None:
        self.size: int = X.shape[0]
        self.semidefinite = kernel.semidefinite
        self._kernel, self._X = kernel, X
        self._right = kernel.right(X)
        # The last float64 product: v, Kv, and the total 1-norm of the increments that gave v.
        self._cached_product = (np.zeros(self.size), np.zeros(self.size), 0.0)

    @cached_property
    def _left(self) -> Matrix:
        return self._kernel.left(self._X)

    @cached_property
    def _float32_operands(self) -> tuple[Matrix, Matrix]:
        return self._left.astype(np.float32), self._right.astype(np.float32)

    @cached_property
    def float32_error(self) -> float:
        error = self._kernel.estimate_error(self._left)
        return error if error < 1e-5 else 0.0

    @cached_property
    def representatives(self) -> Array | None:
        if self.size < _MIN_DEDUPLICATED_SIZE:
            return None
        # One generic combination of the columns finds the candidates much faster than sorting the rows.
        X, indices = self._X, np.arange(self.size)
        _, first, group = np.unique(X @ np.cos(np.arange(X.shape[1])), return_index=True, return_inverse=True)
        if len(first) > 0.95 * self.size:
            return None
        return np.where((X[first[group]] != X).sum(axis=1), indices, first[group])

    def diagonal(self) -> Array:
        return self._diagonal

    @cached_property
    def _diagonal(self) -> Array:
        if self._kernel.has_unit_diagonal:
            return np.ones(self.size)
        spans = [slice(start, start + 32) for start in range(0, self.size, 32)]
        tiles = (self._kernel.pairwise(self._left[span], self._right[span]) for span in spans)
        return np.concatenate([np.zeros(0), *(tile.diagonal().copy() for tile in tiles)])

    def _select_block(self, rows: Array, cols: Array, single_precision: bool = False) -> TiledBlock:
        use_float32 = single_precision and self.float32_error
        left, right = self._float32_operands if use_float32 else (self._left, self._right)
        return TiledBlock(self._kernel.pairwise, _take_rows(left, rows), _take_rows(right, cols))

    def compute_block(self, rows: Array, cols: Array, single_precision: bool = False) -> Array:
        return self._select_block(rows, cols, single_precision).to_array()

    def store_rows(self, rows: Array, cols: Array, store: Array, slots: Array) -> None:
        self._select_block(rows, cols, single_precision=True).store_rows(store, slots)

    def matvec(self, v: Array) -> Array:
        if self.representatives is None:
            return self._update_product(v).copy()
        return self._update_product(np.bincount(self.representatives, v, self.size))[self.representatives]

    def _update_product(self, v: Array) -> Array:
        previous, product, total_norm = self._cached_product
        if np.array_equal(previous, v):
            return product
        # A caller may ask for K(−v) after K v.
        if previous @ v < 0:
            previous, product = -previous, -product
        change = v - previous
        total_norm += np.abs(change).sum()
        # An update of the product with a much larger vector would inherit its rounding errors.
        if np.count_nonzero(change) < np.count_nonzero(v) and total_norm <= 4 * np.abs(v).sum():
            product = product + self._multiply_float64(change)
        else:
            product, total_norm = self._multiply_float64(v), np.abs(v).sum()
        self._cached_product = (np.array(v, dtype=float), product, total_norm)
        return product

    def _multiply_float64(self, v: Array) -> Array:
        """Return K `v` in the rows that represent their duplicates."""
        product, support = np.zeros(self.size), (v != 0).nonzero()[0]
        if not len(support):
            return product
        indices = np.arange(self.size)
        row_mask = indices == (indices if self.representatives is None else self.representatives)
        if len(support) >= max(512, self.size // 16):
            product[support] = self._select_block(support, support).multiply_symmetric(v[support])
            row_mask[support] = False
        if len(rows := row_mask.nonzero()[0]):
            product[rows] = self._select_block(rows, support) @ v[support]
        return product

    def matvec_float32(self, v: Array, rows: Array) -> Array:
        support = (v != 0).nonzero()[0]
        block = self._select_block(rows, support, single_precision=True)
        return block.multiply_float32(v[support]) if self.float32_error else block @ v[support]

    def apply(self, points: Matrix, coefficients: Matrix, error: float = 0.0) -> Array:
        coefficients = sparse.csr_array(coefficients) if sparse.issparse(coefficients) else coefficients
        support = np.flatnonzero(abs(coefficients).sum(axis=1) if coefficients.ndim > 1 else coefficients)
        left, right, weights = self._kernel.left(points), self._right[support], coefficients[support]
        if error and left.shape[0] * len(support) > 2**20:
            rounding = max(self._kernel.estimate_error(left), self.float32_error or np.inf)
            if _MAX_ERROR_RATIO * rounding * np.sqrt((weights * weights).sum(axis=0).max()) <= error:
                block = TiledBlock(self._kernel.pairwise, left.astype(np.float32), right.astype(np.float32))
                return block.multiply_float32(weights)
        return TiledBlock(self._kernel.pairwise, left, right) @ weights


class LinearGram:
    """K = XXᵀ."""

    semidefinite = True
    float32_error = 0.0
    representatives = None

    def __init__(self, X: Matrix) -> None:
        self.size: int = X.shape[0]
        self.factor = X

    def shift_origin(self, origin: Array) -> LinearGram:
        return LinearGram(self.factor - origin)

    def diagonal(self) -> Array:
        return (self.factor * self.factor).sum(axis=1)

    def compute_block(self, rows: Array, cols: Array, single_precision: bool = False) -> Array:
        return TiledBlock(compute_inner_products, self.factor[rows], self.factor[cols]).to_array()

    def matvec(self, v: Array) -> Array:
        return self.apply(self.factor, v)

    def matvec_float32(self, v: Array, rows: Array) -> Array:
        return self.matvec(v)[rows]

    def store_rows(self, rows: Array, cols: Array, store: Array, slots: Array) -> None:
        TiledBlock(compute_inner_products, self.factor[rows], self.factor[cols]).store_rows(store, slots)

    def apply(self, points: Matrix, coefficients: Matrix, error: float = 0.0) -> Array:
        return to_dense(points @ (self.factor.T @ coefficients))


class StoredGram:
    """A precomputed K. New points are rows of kernel values against the training points."""

    semidefinite = False
    factor = None
    float32_error = 0.0
    representatives = None

    def __init__(self, K: Matrix) -> None:
        self.size: int = K.shape[0]
        self._K = K

    def diagonal(self) -> Array:
        return self._K.diagonal().copy()

    def compute_block(self, rows: Array, cols: Array, single_precision: bool = False) -> Array:
        return to_dense(self._K[np.ix_(rows, cols)])

    def matvec(self, v: Array) -> Array:
        return self._K @ v

    def matvec_float32(self, v: Array, rows: Array) -> Array:
        support = np.flatnonzero(v)
        return (v[support] @ self._K[support] if len(support) < self.size // 8 else self.matvec(v))[rows]

    def store_rows(self, rows: Array, cols: Array, store: Array, slots: Array) -> None:
        for row, slot in zip(rows, slots, strict=True):
            store[slot] = to_dense(self._K[row])[cols]

    def apply(self, points: Matrix, coefficients: Matrix, error: float = 0.0) -> Array:
        return to_dense(points @ coefficients)
