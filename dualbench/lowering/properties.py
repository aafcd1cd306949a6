"""Validation of a given's value against its declared properties, and repair of rounded matrices."""

from collections.abc import Callable
from contextlib import suppress
from functools import Placeholder, partial
from operator import ge, gt, le, lt
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotrf

from dualbench.errors import DualbenchError
from dualbench.expressions.declarations import DEFINITE, SEMIDEFINITE, SYMMETRIC, Given
from dualbench.lowering.conversion import format_entry
from dualbench.lowering.matrices import compile_plan
from dualbench.lowering.rounded_matrices import (
    describe_replacement,
    describe_smallest_eigenvalue,
    find_nearby_semidefinite,
    infer_matrix_precision,
    is_symmetric_within,
)
from dualbench.lowering.values import PlanKey, Values, to_flint_matrix
from dualbench.model.program import Program
from dualbench.model.roles import find_quadratic_form_givens
from dualbench.solvers.convexity import is_positive_definite, is_positive_semidefinite
from dualbench.solvers.exact import convexity as exact_convexity
from dualbench.solvers.records import Matrix

_SYMMETRY_TOLERANCE = 1e-10
_COMPARISONS: dict[str, Callable[..., Any]] = {">": gt, ">=": ge, "<": lt, "<=": le}
_REMEDY = "Correct the data, or change the declaration."
_EXACT_REMEDY = f"{_REMEDY} Exact arithmetic makes no allowance for rounded entries."


def validate_given(given: Given, array: Matrix, plan_key: PlanKey, notes: list[str] | None = None) -> Matrix:
    """Return `array`, or the result of `enforce_structure`, which appends to `notes`."""
    for sign, bound in ((">", given.lower), ("<", given.upper)):
        if bound:
            relation, limit = sign if bound.is_strict else f"{sign}=", plan_key.to_number(bound.value)
            predicate = partial(_COMPARISONS[relation], Placeholder, limit)
            _require_entries(given.name, array, predicate, f"{relation} {bound.value}")
    if given.choices:
        choices = [plan_key.to_number(choice) for choice in given.choices]
        declared = f"in {{{', '.join(map(str, given.choices))}}}"
        _require_entries(given.name, array, lambda x: np.any([x == c for c in choices], axis=0), declared)
    if not given.structure:
        return array
    return enforce_structure(given.name, array, given.structure, [] if notes is None else notes)


def enforce_structure(name: str, array: Matrix, structure: str, notes: list[str]) -> Matrix:
    """Return `array` with the `structure` in its last two axes, or raise.

    Floats that have it only up to their precision are replaced by a nearby array, with a sentence in `notes`.
    """
    try:
        result, repaired_structure = symmetrize_matrix(name, array), ""
    except DualbenchError:
        precision = infer_matrix_precision(array)
        if not (precision and all(is_symmetric_within(M, precision) for M in _split_stack(array).values())):
            raise
        result, repaired_structure = _mirror_upper_triangle(array), SYMMETRIC
    repairs = {}
    for index, matrix in _split_stack(result).items():
        if structure == SYMMETRIC or is_positive(matrix, strictly=structure == DEFINITE):
            continue
        precision = infer_matrix_precision(array) if structure == SEMIDEFINITE else None
        if precision is None or (nearby := find_nearby_semidefinite(matrix, precision)) is None:
            cause = f"{format_entry(name, index)} is not {structure}{describe_smallest_eigenvalue(matrix)}"
            raise DualbenchError(cause, _EXACT_REMEDY if array.dtype == object else _REMEDY)
        repairs[index], repaired_structure = nearby, SEMIDEFINITE
    if repaired_structure:
        result = _replace_matrices(result, repairs)
        notes.append(describe_replacement(name, array, result, repaired_structure))
    return result


def repair_gram_matrix(name: str, values: Values) -> None:
    """Replace the precomputed Gram matrix `name` if it is semidefinite only up to its precision."""
    if values[name].shape[0] == values[name].shape[1] and infer_matrix_precision(values[name]):
        # `attach_gram` and the convexity check reject a matrix that cannot be repaired.
        for structure in (SEMIDEFINITE, SYMMETRIC):
            with suppress(DualbenchError):
                values.replace_array(name, enforce_structure(name, values[name], structure, values.notes))
                return


def repair_quadratic_forms(program: Program, values: Values) -> None:
    """Replace each Q of a term xᵀQx that is semidefinite, of either sign, only up to its precision.

    Nothing changes if the objective is convex as it is.
    """
    replacements = {}
    for name in sorted(find_quadratic_form_givens(program)):
        array, repairs = values[name], {}
        # One Cholesky factorization decides the usual case in a few microseconds.
        if isinstance(array, np.ndarray) and array.ndim == 2 and not dpotrf(array + array.T)[1]:
            continue
        for index, matrix in _split_stack(array).items():
            sign = -1 if matrix.diagonal().sum() < 0 else 1
            symmetric_part = (matrix + matrix.T) * (sign / 2)
            precision = None if is_positive(symmetric_part) else infer_matrix_precision(array)
            if precision and (nearby := find_nearby_semidefinite(symmetric_part, precision)) is not None:
                repairs[index] = sign * nearby + (matrix - matrix.T) / 2
        if repairs:
            replacements[name] = _replace_matrices(array, repairs)
    if replacements and not is_positive(compile_plan(program, values.plan_key).objective.matrix(values)):
        for name, replacement in replacements.items():
            values.notes.append(describe_replacement(name, values[name], replacement, "semidefinite"))
            values.replace_array(name, replacement)


def _split_stack(array: Matrix) -> dict[tuple[int, ...], Matrix]:
    """Return the matrices along the last two axes of `array`, by their index along the others."""
    return {index: array[index] if index else array for index in np.ndindex(array.shape[:-2])}


def _replace_matrices(array: Matrix, replacements: dict[tuple[int, ...], Matrix]) -> Matrix:
    matrices = _split_stack(array) | replacements
    return matrices[()] if array.ndim == 2 else np.reshape(list(matrices.values()), array.shape)


def _mirror_upper_triangle(array: Matrix) -> Matrix:
    """Unlike the mean of both triangles, this has the digits of `array`, which show its precision."""
    if sparse.issparse(array):
        return sparse.csr_array(sparse.triu(array) + sparse.triu(array, 1).T)
    return np.triu(array) + np.triu(array, 1).swapaxes(-1, -2)


def _require_entries(name: str, array: Matrix, predicate: Callable[[Any], Any], declared: str) -> None:
    if isinstance(array, np.ndarray):
        is_valid = np.asarray(predicate(array))
        if is_valid.all():
            return
        index: Any = np.unravel_index(is_valid.argmin(), is_valid.shape)
    elif not (is_valid := predicate(array.data)).all():
        index = tuple(axis[is_valid.argmin()] for axis in array.tocoo().coords)
    elif not predicate(0.0) and (has_zeros := np.diff(array.indptr) < array.shape[1]).any():
        index = has_zeros.argmax(), (array[[has_zeros.argmax()]].toarray() == 0).argmax()
    else:
        return
    text = f"{array[index]:.15g}" if isinstance(array[index], float) else array[index]
    raise DualbenchError(f"{format_entry(name, index)} is {text}, but {name} is declared {declared}", _REMEDY)


def symmetrize_matrix(name: str, array: Matrix) -> Matrix:
    """Return the mean of `array` and its transpose. Raise if they differ by more than rounding."""
    transposed = array.T if sparse.issparse(array) else array.swapaxes(-1, -2)
    index = (array != transposed).nonzero()
    if not len(index[0]):
        return array
    excess = abs(array[index] - transposed[index])
    if array.dtype != object:
        root = np.sqrt(abs(array.diagonal() if sparse.issparse(array) else array.diagonal(0, -2, -1)))
        scale = abs(array[index]) + root[index[:-1]] * root[*index[:-2], index[-1]]
        excess -= _SYMMETRY_TOLERANCE * scale
    if excess.max() > 0:
        first = tuple(axis[excess.argmax()] for axis in index)
        second = (*first[:-2], first[-1], first[-2])
        entries = [f"{format_entry(name, entry)} is {array[entry]}" for entry in (first, second)]
        raise DualbenchError(f"{name} is not symmetric: {' and '.join(entries)}", _REMEDY)
    return (array + transposed) / 2


def is_positive(matrix: Matrix, strictly: bool = False) -> bool:
    """Return True if the symmetric `matrix` is positive semidefinite, or definite with `strictly`."""
    if matrix.dtype != object:
        return is_positive_definite(matrix) if strictly else is_positive_semidefinite(matrix)
    entries = {(i, j): entry for (i, j), entry in np.ndenumerate(matrix) if entry}
    semidefinite = exact_convexity.is_positive_semidefinite(entries)
    return semidefinite and not (strictly and to_flint_matrix(matrix).det() == 0)
