"""An exact test of positive semidefiniteness for rational matrices."""

import numpy as np

from dualbench.solvers.exact.integers import clear_denominators, find_independent_columns, to_flint
from dualbench.solvers.exact.records import SparseMatrix
from dualbench.solvers.records import Array

_MAX_CHARPOLY_ORDER = 16
_MAX_CONGRUENCE_ITERATIONS = 6


def is_positive_semidefinite(P: SparseMatrix) -> bool:
    """Return True if the matrix `P`, given with both triangles, is symmetric and semidefinite."""
    entries = {position: value for position, value in P.items() if value}
    integers = dict(zip(entries, clear_denominators(entries.values())[0], strict=True))
    if any(integers.get((j, i)) != value or (i == j and value < 0) for (i, j), value in integers.items()):
        return False
    coupled = {i: index for index, i in enumerate(sorted({i for i, j in integers if i != j}))}
    if not coupled:
        return True
    dense = np.zeros((len(coupled), len(coupled)), dtype=object)
    for (i, j), value in integers.items():
        if i in coupled:
            dense[coupled[i], coupled[j]] = value
    matrix = to_flint(dense)
    if len(dense) > _MAX_CHARPOLY_ORDER:
        # A symmetric matrix is semidefinite just when its block on a column basis is definite.
        basis = find_independent_columns(matrix)
        is_definite = _is_definite_by_congruence(dense[np.ix_(basis, basis)]) if basis else None
        if is_definite is False or (is_definite and len(basis) in (len(dense), matrix.rank())):
            return is_definite
    # All roots of det(tI + P) are real, so none is positive just when no coefficient is negative.
    return all(coefficient >= 0 for coefficient in (-matrix).charpoly().coeffs())


def _is_definite_by_congruence(matrix: Array) -> bool | None:
    """Return whether the nonsingular symmetric integer `matrix` S is positive definite, or None if undecided.

    Floating point only proposes W, rounded eigenvectors that make WᵀSW nearly diagonal. The proof is
    the exact product: a dominant diagonal, or a diagonal entry that is not positive.
    """
    for _ in range(_MAX_CONGRUENCE_ITERATIONS):
        diagonal = matrix.diagonal()
        if min(diagonal) <= 0:
            return False if min(diagonal) < 0 else None
        exponents = [entry.bit_length() // 2 for entry in diagonal]
        scales = np.array([1 << (max(exponents) - exponent) for exponent in exponents], dtype=object)
        matrix = matrix * scales * scales[:, None]
        magnitudes = abs(matrix)
        if all(2 * matrix.diagonal() > magnitudes.sum(axis=1)):
            return True
        vectors = np.linalg.eigh((matrix / magnitudes.max()).astype(float)).eigenvectors
        W = to_flint(np.rint(vectors * 2.0**52).astype(np.int64))
        product = W.transpose() * to_flint(matrix) * W
        matrix = np.array([int(entry) for entry in product.entries()], dtype=object).reshape(matrix.shape)
    return None
