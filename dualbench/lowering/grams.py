"""Fast Gram matrices for kernels of the forms f(γ uᵀv + c) and exp(−γ‖u − v‖²), and for callables."""

from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np
from scipy import sparse

from dualbench.expressions.atoms import get_atom
from dualbench.expressions.kernels import KERNELS
from dualbench.expressions.syntax_tree import Apply, Expr, Name, make_number
from dualbench.lowering.gram_matrices import (
    KernelGram,
    LinearGram,
    Pairwise,
    StoredGram,
    TiledKernel,
    compute_inner_products,
)
from dualbench.solvers.records import Array, Matrix, to_dense
from dualbench.solvers.working_set.records import Gram

_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
# Past these values of γ‖u‖², the Gaussian's inner product loses too many digits in float32, and in float64.
_MAX_FLOAT32_SPREAD, _MAX_FLOAT64_SPREAD = 2e3, 1e4
# Smaller Gaussian values are negligible beside the diagonal's 1, and subnormal ones are slow.
_MIN_EXPONENT = -45.0
_U, _V = Name("u"), Name("v")
_DOT_PRODUCT = Apply("dot", (_U, _V))
_SQUARED_DISTANCE = Apply("^", (Apply("norm", (Apply("+", (_U, Apply("neg", (_V,)))),)), make_number(2)))


def make_gram(name: str, parameters: Mapping[str, float], X: Matrix) -> Gram | None:
    """Return the Gram matrix of the kernel `name` on the rows of `X`, or None if it has no fast form."""
    kernel, X = KERNELS[name], _choose_storage(X)
    if kernel.build_formula is None:
        return StoredGram(X)
    values = {**kernel.defaults, **parameters}
    match _build_symbolic_formula(kernel.build_formula, *kernel.defaults):
        case formula if formula == _DOT_PRODUCT:
            return LinearGram(X)
        case Apply("exp", (Apply("neg", (Apply("*", (Name(gamma), term)),)),)) if term == _SQUARED_DISTANCE:
            return KernelGram(_make_gaussian(X, values[gamma]), X)
        case Apply(function, (Apply("+", (Apply("*", (Name(gamma), term)), Name(shift))), *others)):
            arguments = [values[other.name] for other in others if isinstance(other, Name)]
            if term == _DOT_PRODUCT and len(arguments) == len(others) and get_atom(function).numpy_name:
                return _make_dot_product_gram(X, function, values[gamma], values[shift], *arguments)
    return None


@cache
def _build_symbolic_formula(build_formula: Callable[..., Expr], *parameter_names: str) -> Expr:
    return build_formula(**{name: Name(name) for name in parameter_names})


def make_callable_gram(pairwise: Pairwise, X: Matrix) -> Gram:
    """Return the Gram matrix of `pairwise(U, V)`, which receives a few hundred dense rows at a time."""

    def compute_tile(left: Matrix, right: Matrix) -> Array:
        return pairwise(to_dense(left), to_dense(right))

    return KernelGram(TiledKernel(compute_tile, _choose_storage, _choose_storage), _choose_storage(X))


def _choose_storage(X: Matrix) -> Matrix:
    """Return `X` in float64: dense, unless it is sparse and a dense copy would be large or slower."""
    if not sparse.issparse(X):
        return np.asarray(X, dtype=float)
    X = sparse.csr_array(X, dtype=float)
    entries = X.shape[0] * X.shape[1]
    return X.toarray() if entries <= min(2**23, 40 * X.nnz) else X


def _match_storage(points: Matrix, X: Matrix) -> Matrix:
    if sparse.issparse(X):
        return sparse.csr_array(points, dtype=float)
    return np.asarray(to_dense(points), float)


def _append_columns(points: Matrix, *columns: Array | float) -> Matrix:
    extra = np.empty((points.shape[0], len(columns)))
    for index, column in enumerate(columns):
        extra[:, index] = column
    if sparse.issparse(points):
        return sparse.hstack([points, sparse.csr_array(extra)], format="csr")
    return np.hstack([points, extra])


def compute_center(X: Matrix) -> Array:
    """Return the mean row of `X`. If `X` is sparse, columns at most half full get 0, to preserve sparsity."""
    mean = np.asarray(X.sum(axis=0)) / max(X.shape[0], 1)
    if sparse.issparse(X):
        mean[2 * np.bincount(X.indices, minlength=X.shape[1]) <= X.shape[0]] = 0.0
    return mean


def subtract_center(points: Matrix, center: Array) -> Matrix:
    if not sparse.issparse(points):
        return points - center
    return points - sparse.csr_array(np.ones((points.shape[0], 1))) @ sparse.csr_array(center[None])


def _make_gaussian(X: Matrix, gamma: float) -> TiledKernel:
    """−γ‖u − v‖² is one inner product of [2γu, −γ‖u‖², 1] with [v, 1, −γ‖v‖²]."""
    center = compute_center(X)

    def center_points(points: Matrix) -> tuple[Matrix, Array]:
        points = subtract_center(_match_storage(points, X), center)
        if sparse.issparse(X):
            return points, -gamma * (points * points).sum(axis=1)
        return points, -gamma * np.einsum("ij,ij->i", points, points)

    def embed_left(points: Matrix) -> Matrix:
        points, squares = centered_X if points is X else center_points(points)
        return _append_columns(2 * gamma * points, squares, 1.0)

    def embed_right(points: Matrix) -> Matrix:
        points, squares = centered_X if points is X else center_points(points)
        return _append_columns(points, 1.0, squares)

    def compute_tile(left: Matrix, right: Matrix) -> Array:
        tile = compute_inner_products(left, right)
        if needs_clipping:
            np.maximum(tile, _MIN_EXPONENT, out=tile)
        return np.exp(tile, out=tile)

    def estimate_error(left: Matrix) -> float:
        squares = to_dense(left[:, [-2]])
        error = _FLOAT32_EPSILON * (1 + float(np.sqrt(np.mean(squares**2))))
        return error if squares.min() > -_MAX_FLOAT32_SPREAD else np.inf

    centered_X = _, squares = center_points(X)
    needs_clipping = 8 * squares.sum() < _MIN_EXPONENT * len(squares)
    if not squares.min(initial=0.0) > -_MAX_FLOAT64_SPREAD:
        return _make_gaussian_from_distances(X, gamma)
    return TiledKernel(
        compute_tile, embed_left, embed_right, gamma >= 0, estimate_error, has_unit_diagonal=True
    )


def _make_gaussian_from_distances(X: Matrix, gamma: float) -> TiledKernel:
    """Slower, but accurate for points so far from their center that inner products would cancel."""
    # This import is slow and rarely needed.
    from scipy.spatial.distance import cdist

    def compute_tile(left: Matrix, right: Matrix) -> Array:
        if sparse.issparse(left):
            used = np.union1d(left.indices, right.indices)
            left, right = left[:, used].toarray(), right[:, used].toarray()
        return np.exp(np.maximum(-gamma * cdist(left, right, "sqeuclidean"), _MIN_EXPONENT))

    points = partial(_match_storage, X=X)
    return TiledKernel(compute_tile, points, points, gamma >= 0, has_unit_diagonal=True)


def _make_dot_product_gram(X: Matrix, function: str, gamma: float, shift: float, *others: float) -> Gram:
    """Return the Gram matrix of the atom `function`(γ uᵀv + `shift`, *`others`)."""
    ufunc = getattr(np, get_atom(function).numpy_name)
    is_polynomial = function == "^" and others[0] >= 0 and others[0] % 1 == 0

    def compute_tile(left: Matrix, right: Matrix) -> Array:
        tile = compute_inner_products(left, right)
        return _compute_power(tile, int(others[0])) if is_polynomial else ufunc(tile, *others, out=tile)

    kernel = TiledKernel(
        compute_tile,
        lambda points: _append_columns(gamma * _match_storage(points, X), shift),
        lambda points: _append_columns(_match_storage(points, X), 1.0),
        semidefinite=is_polynomial and gamma >= 0 and shift >= 0,
    )
    return KernelGram(kernel, X)


def _compute_power(tile: Array, degree: int) -> Array:
    """Use repeated squaring, which is many times faster than `pow`."""
    if degree < 2:
        return tile if degree == 1 else tile**degree
    power = np.square(_compute_power(tile, degree // 2))
    return np.multiply(power, tile, out=power) if degree % 2 else power
