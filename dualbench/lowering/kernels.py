"""A problem's kernel on its data: the Gram matrix, and feature vectors with those inner products."""

from functools import lru_cache, partial

import numpy as np
from scipy.linalg.lapack import dpstrf

from dualbench.algebra.symbol_table import SymbolTable
from dualbench.duality.records import GRAM
from dualbench.errors import DualbenchError, locate_errors
from dualbench.expressions.indices import make_axis_ranges, make_index
from dualbench.expressions.kernels import Kernel
from dualbench.expressions.syntax_tree import Expr, Name, Subscript, map_children
from dualbench.lowering.assembly import ArraySum
from dualbench.lowering.evaluation import FORMULA_CACHE_SIZE, compile_expression
from dualbench.lowering.grams import make_callable_gram, make_gram
from dualbench.lowering.properties import symmetrize_matrix
from dualbench.lowering.rational_values import RationalValues
from dualbench.lowering.values import PlanKey, Values
from dualbench.solvers.records import Array, Matrix
from dualbench.solvers.working_set.records import Gram

_SIZE_NAMES = ("#u", "#v", "#d")
_U_COUNT, _V_COUNT, _WIDTH = _SIZES = tuple(map(make_index, _SIZE_NAMES))
_POINT_SHAPES = {"u": (_U_COUNT, _WIDTH), "v": (_V_COUNT, _WIDTH)}
_SYMBOLS = SymbolTable(_POINT_SHAPES, {}, frozenset(_SIZE_NAMES), frozenset(size - 1 for size in _SIZES))
# A formula such as norm1(u - v) has an entry for each pair of points and each column.
_MAX_CHUNK_SIZE = 2**20
_MAX_EXACT_POINT_COUNT = 500


def attach_gram(kernel: Kernel, values: Values) -> Values:
    """Return `values` with the Gram matrix of `kernel` on the rows of its given."""
    name, X = kernel.matrix_name, values[kernel.matrix_name]
    with locate_errors(kernel.location):
        if kernel.is_precomputed and X.shape[0] != X.shape[1]:
            cause = f"a precomputed kernel makes {name} the Gram matrix, but its shape is {list(X.shape)}"
            raise DualbenchError(cause, "Give it a row and a column for each point.")
        X = symmetrize_matrix(name, X) if kernel.is_precomputed else X
        if not values.is_exact:
            return Values(values, values.plan_key, build_gram(kernel, X))
        if len(X) > _MAX_EXACT_POINT_COUNT:
            cause = f"{len(X):,} points are past the limit of {_MAX_EXACT_POINT_COUNT}"
            raise DualbenchError(f"{cause} for an exact kernel matrix", "Use floating point.")
        K = symmetrize_matrix("the kernel matrix", compute_rational_gram(kernel, X))
    return values.merge_arrays({GRAM: K})


def build_gram(kernel: Kernel, X: Matrix) -> Gram:
    parameters = {name: float(value) for name, value in kernel.parameter_values.items()}
    gram = make_gram(kernel.name, parameters, X) if kernel.formula is None else None
    return gram or make_callable_gram(partial(evaluate_kernel, kernel.build_formula()), X)


def compute_rational_gram(kernel: Kernel, X: Array, bit_count: int | None = None) -> Array:
    """Return the Gram matrix of the Fractions `X`. `bit_count` is as in `evaluate_kernel`."""
    return X if kernel.is_precomputed else evaluate_kernel(kernel.build_formula(), X, X, bit_count)


def evaluate_kernel(formula: Expr, U: Array, V: Array, bit_count: int | None = None) -> Array:
    """Return `formula` for each row u of `U` and each row v of `V`, which hold floats or Fractions.

    With Fractions, an irrational value is rounded to `bit_count` bits, or is an error if that is None.
    """
    tile, step = np.empty((len(U), len(V)), U.dtype), max(_MAX_CHUNK_SIZE // max(V.size, 1), 1)
    for start in range(0, len(U), step):
        rows = U[start : start + step]
        sizes = tuple(zip(_SIZE_NAMES, (len(rows), *V.shape), strict=True))
        plan_key = PlanKey(sizes, is_exact=U.dtype == object)
        values = Values({"u": rows, "v": V, **plan_key.make_size_arrays()}, plan_key)
        values = RationalValues(values, bit_count) if bit_count else values
        tile[start : start + step] = _compile_formula(formula, plan_key).assemble_array(values)
    return tile


@lru_cache(maxsize=FORMULA_CACHE_SIZE)
def _compile_formula(formula: Expr, plan_key: PlanKey) -> ArraySum:
    ranges = make_axis_ranges((_U_COUNT, _V_COUNT), "#")

    def index_rows(expression: Expr) -> Expr:
        if isinstance(expression, Name) and expression.name in _POINT_SHAPES:
            return Subscript(expression, (ranges["uv".index(expression.name)].subscript,))
        return map_children(expression, index_rows)

    return compile_expression(index_rows(formula), ranges, _SYMBOLS, plan_key)


def factorize_gram(K: Array) -> Array | None:
    """Return L with LLᵀ = `K` up to rounding and with the fewest columns, or None if there is no such L."""
    lengths = np.sqrt(np.abs(K.diagonal()))
    lengths[lengths == 0] = 1.0
    normalized = K / lengths / lengths[:, None]
    factor, pivots, rank, _ = dpstrf(normalized, lower=True)
    L = np.zeros((len(K), max(rank, 1)))
    L[pivots - 1, :rank] = np.tril(factor[:, :rank])
    L[np.abs(L) < np.finfo(float).eps] = 0.0
    remaining = pivots[rank:] - 1
    error = np.abs(normalized[np.ix_(remaining, remaining)] - L[remaining] @ L[remaining].T).max(initial=0)
    return L * lengths[:, None] if error <= 16 * len(K) * np.finfo(float).eps else None
