"""Matrices that are symmetric or semidefinite only up to the precision that their digits show."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import ArpackError, eigsh

from dualbench.lowering.values import to_dense
from dualbench.solvers.convexity import is_positive_semidefinite
from dualbench.solvers.records import Array, Matrix

_SINGLE_EPSILON, _DOUBLE_EPSILON = float(np.finfo(np.float32).eps), float(np.finfo(float).eps)
# The error of an inner product M[i, j] that was computed in float32, relative to sqrt(M[i, i] · M[j, j]).
_SINGLE_ERROR = 16 * _SINGLE_EPSILON
# A float32 value that was printed and read back has this many significant digits.
_SINGLE_DIGIT_COUNTS = range(7, 10)
_MAX_DIGIT_COUNT = 12
# With fewer significant digits, 2 beside 0.05 is taken as exact, not as rounded to one digit.
_MIN_DIGIT_COUNT = 3
_SAMPLE_SIZE = 1000
# Up to this order a matrix gets a full eigendecomposition.
_MAX_DECOMPOSED_ORDER = 2000
# A matrix that reaches the semidefinite cone only with every entry at the end of its range is rejected.
_STRICT_FRACTION = 1 - 1e-6
_SHIFT_FRACTIONS = (1 / 256, 1 / 16, _STRICT_FRACTION)
# Rounding to one or two digits leaves equal entries equal, so a difference there is a typing error.
_MAX_RELATIVE_ASYMMETRY = 0.02


class Precision(NamedTuple):
    """`decimal_unit` is the last decimal place of all entries, and `digit_count` their significant digits."""

    is_single: bool
    decimal_unit: float
    digit_count: int

    def bound_errors(self, entries: Array, scales: Array) -> Array:
        """Return the largest error of each entry M[i, j]. `scales` holds sqrt(|M[i, i] · M[j, j]|)."""
        errors = self.decimal_unit / 2 + self.is_single * _SINGLE_ERROR * np.maximum(scales, abs(entries))
        if self.digit_count < _MIN_DIGIT_COUNT:
            return np.where((entries % 1 == 0) & (entries != 0), 0, errors)
        return np.maximum(errors, _get_leading_units(entries) * 10.0 ** (1 - self.digit_count) / 2)

    def __str__(self) -> str:
        if self.is_single and self.digit_count not in range(1, _SINGLE_DIGIT_COUNTS.start):
            return "float32"
        return "the decimals given"


def infer_matrix_precision(matrix: Matrix) -> Precision | None:
    """Return None for Fractions and integers, which are exact, and for all the digits of a float64."""
    if matrix.dtype == object:
        return None
    entries = matrix.data if sparse.issparse(matrix) else matrix.ravel()
    # A sample is enough to detect most large float64 matrices.
    sample = entries[:_SAMPLE_SIZE]
    if len(entries) > _SAMPLE_SIZE and (sample % 1).any() and infer_matrix_precision(sample) is None:
        return None
    entries = entries[entries != 0]
    if not (entries % 1).any():
        return None
    with np.errstate(over="ignore"):
        is_single = bool((entries.astype(np.float32) == entries).all())
    leading_units = _get_leading_units(entries)
    digit_counts = _count_digits(entries / leading_units, _DOUBLE_EPSILON)
    if is_single and digit_counts.max() >= _SINGLE_DIGIT_COUNTS.start:
        # Rounded decimals may have been converted to float32.
        digit_counts = _count_digits(entries / leading_units, _SINGLE_EPSILON)
    elif (digit_count := digit_counts.max()) > _MAX_DIGIT_COUNT:
        return None
    else:
        is_single = digit_count in _SINGLE_DIGIT_COUNTS
    unit = (leading_units * 10.0 ** (1 - digit_counts)).min()
    return Precision(is_single, float(unit), int(digit_counts.max()))


def _get_leading_units(entries: Array) -> Array:
    """Return the power of ten of each entry's first digit, and 0 for 0."""
    with np.errstate(divide="ignore"):
        return 10.0 ** np.floor(np.log10(abs(entries)))


def _count_digits(mantissas: Array, epsilon: float) -> Array:
    """Return the fewest significant digits that give each mantissa to within a few `epsilon`."""
    counts = np.full(len(mantissas), _MAX_DIGIT_COUNT + 1, np.int8)
    pending = np.arange(len(mantissas))
    for count in range(1, _MAX_DIGIT_COUNT + 1):
        shifted = mantissas[pending] * 10.0 ** (count - 1)
        is_integer = abs(shifted - shifted.round()) <= 4 * epsilon * abs(shifted)
        counts[pending[is_integer]], pending = count, pending[~is_integer]
    return counts


def _bound_errors(matrix: Matrix, rows: Array, columns: Array, precision: Precision) -> Array:
    roots = np.sqrt(abs(matrix.diagonal()))
    return precision.bound_errors(matrix[rows, columns], roots[rows] * roots[columns])


def is_symmetric_within(matrix: Matrix, precision: Precision) -> bool:
    rows, columns = (matrix != matrix.T).nonzero()
    if not len(rows):
        return True
    errors = _bound_errors(matrix, rows, columns, precision) + _bound_errors(matrix, columns, rows, precision)
    allowed = np.minimum(errors / _STRICT_FRACTION, _MAX_RELATIVE_ASYMMETRY * abs(matrix).max())
    return bool((abs(matrix[rows, columns] - matrix[columns, rows]) <= allowed).all())


def find_nearby_semidefinite(matrix: Matrix, precision: Precision) -> Matrix | None:
    """Return a positive semidefinite matrix near the symmetric `matrix`, or None if there is none."""
    if matrix.shape[0] > _MAX_DECOMPOSED_ORDER:
        return _shift_diagonal(matrix, precision)
    nearby = _clip_eigenvalues(to_dense(matrix), precision)
    return sparse.csr_array(nearby) if sparse.issparse(matrix) and nearby is not None else nearby


def is_nearly_semidefinite(matrix: Matrix) -> bool:
    """Return True if the symmetric `matrix` has a low precision, within which it is semidefinite."""
    precision = infer_matrix_precision(matrix)
    return precision is not None and find_nearby_semidefinite(matrix, precision) is not None


def _clip_eigenvalues(matrix: Array, precision: Precision) -> Array | None:
    """Set the negative eigenvalues to 0, in units in which the diagonal entries have equal errors.

    With errors E, a semidefinite W for which ⟨W, matrix⟩ + ⟨|W|, E⟩ < 0 proves that no matrix within E is
    semidefinite. The W tried are each negative eigenvector's projector, their sum, and the unit vectors'.
    """
    indices = np.arange(len(matrix))
    errors = _STRICT_FRACTION * _bound_errors(matrix, indices[:, None], indices, precision)
    scales = np.sqrt(np.maximum(errors.diagonal(), precision.decimal_unit / 2)) * matrix.any(axis=0)
    divisors = np.outer(*[np.where(scales > 0, scales, 1)] * 2)
    if (matrix.diagonal() < -errors.diagonal()).any():
        return None
    errors, (eigenvalues, vectors) = errors / divisors, np.linalg.eigh(matrix / divisors)
    is_negative = eigenvalues < 0
    deficits, directions = -eigenvalues[is_negative], vectors[:, is_negative]
    correction = (directions * deficits) @ directions.T
    max_deficits = ((errors @ abs(directions)) * abs(directions)).sum(axis=0)
    if (deficits > max_deficits).any() or deficits @ deficits > np.vdot(abs(correction), errors):
        return None
    factor = scales[:, None] * vectors[:, ~is_negative] * np.sqrt(eigenvalues[~is_negative])
    return factor @ factor.T


def _shift_diagonal(matrix: Matrix, precision: Precision) -> Matrix | None:
    """By Gershgorin's theorem, the sum of a row's errors is a shift that outweighs them."""
    rows, columns = matrix.nonzero()
    sums = np.bincount(rows, _bound_errors(matrix, rows, columns, precision), matrix.shape[0])
    candidates = (matrix + sparse.diags_array(fraction * sums) for fraction in _SHIFT_FRACTIONS)
    return next((shifted for shifted in candidates if is_positive_semidefinite(shifted)), None)


def describe_smallest_eigenvalue(matrix: Matrix, subject: str = "it", sign: int = 1) -> str:
    """Return a clause for an error message, or "" if the eigenvalue of a large matrix is not found.

    With `sign` −1, `matrix` is the negative of `subject`, whose largest eigenvalue is described.
    """
    with suppress(ArpackError, np.linalg.LinAlgError, OverflowError):
        if matrix.shape[0] <= _MAX_DECOMPOSED_ORDER:
            eigenvalues = np.linalg.eigvalsh(to_dense(matrix).astype(float))
        else:
            eigenvalues, _ = eigsh(matrix, 1, which="SA", tol=1e-3, maxiter=100, rng=0)
        return f": {subject} has the eigenvalue {sign * eigenvalues[0]:.3g}"
    return ""


def describe_replacement(name: str, original: Matrix, replacement: Matrix, structure: str) -> str:
    """Return the note for a result that was computed with `replacement` instead of `original`."""
    precision, difference = infer_matrix_precision(original), abs(replacement - original).max()
    return (
        f"{name} is {structure} only up to the precision of {precision}, so a nearby matrix "
        f"was used instead. No entry differs by more than {difference:.2g}."
    )
