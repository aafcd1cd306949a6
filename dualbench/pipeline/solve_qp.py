"""Solves a QP that is given as matrices."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csc_matrix, csr_array, issparse

from dualbench.errors import DualbenchError
from dualbench.expressions.declarations import SEMIDEFINITE
from dualbench.lowering.labels import align_by_label, is_labelled
from dualbench.lowering.properties import enforce_structure
from dualbench.lowering.rounded_matrices import describe_smallest_eigenvalue
from dualbench.solvers.convexity import is_positive_semidefinite
from dualbench.solvers.operators import compute_column_indices, compute_indptr, find_max
from dualbench.solvers.records import QP, Array, SolverResult, to_dense
from dualbench.solvers.settings import Settings
from dualbench.solvers.strategy import solve_convex_qp

# OSQP's users write a missing bound as 1e30, and MPS files as 1e20.
_INFINITE_BOUND = 1e20
_SYMMETRY_TOLERANCE = 1e-10
_AXIS_NAMES = {"P": "nn", "q": "n", "A": "mn", "l": "m", "u": "m"}


def solve_qp(
    P: Any,
    q: Any,
    A: Any = None,
    l: Any = None,
    u: Any = None,
    *,
    tol: float = Settings.tol,
    solver: str = Settings.solver,
    time_limit: float | None = None,
) -> SolverResult:
    """Minimise ½xᵀPx + qᵀx subject to l ≤ Ax ≤ u, and prove the status.

    P and A are dense or sparse. P is symmetric with both triangles, or None for a linear program.
    A bound that is None, infinite or at least 1e20 in size is absent; a number bounds every row.
    The multipliers satisfy Px + q + Aᵀy = 0, with y > 0 only at u and y < 0 only at l.
    """
    settings = Settings(tol, np.inf if time_limit is None else time_limit, solver)
    P, q, A, l, u = _align_arrays({"P": P, "q": q, "A": A, "l": l, "u": u})
    q = _to_vector("q", q)
    _require_finite("q", q)
    n = len(q)
    P = csc_matrix((n, n)) if P is None else _to_csc_matrix("P", P)
    if P.shape != (n, n):
        raise DualbenchError(f"P has shape {P.shape}, but q has {n} entries.", f"Make P {n} by {n}.")
    notes: list[str] = []
    qp = QP(_ensure_semidefinite(P, notes), q, *_convert_constraints(A, l, u, n))
    outcome = solve_convex_qp(qp, settings)
    return replace(outcome, notes=(*notes, *outcome.notes)) if notes else outcome


def _align_arrays(arrays: dict[str, Any]) -> Iterable[Any]:
    """Return the values of `arrays`, with the labels of pandas objects in one order."""
    if not any(map(is_labelled, arrays.values())):
        return arrays.values()
    ranks = {name: len(sizes) for name, sizes in _AXIS_NAMES.items()}
    return align_by_label(arrays, ranks, lambda name, axis: _AXIS_NAMES[name][axis]).values()


def _ensure_semidefinite(P: csc_matrix, notes: list[str]) -> csc_matrix:
    """Return P, or a nearby matrix if P is symmetric and semidefinite only up to its precision."""
    try:
        symmetric = _symmetrize_hessian(P)
        if is_positive_semidefinite(symmetric):
            return symmetric
        error = None
    except DualbenchError as asymmetry:
        error = asymmetry
    with suppress(DualbenchError):
        return _to_csc_matrix("P", enforce_structure("P", csr_array(P), SEMIDEFINITE, notes))
    if error:
        raise error
    cause = "P is not positive semidefinite, so the problem is not convex"
    remedy = "Check the signs in P. To maximise a concave objective, negate P and q."
    raise DualbenchError(f"{cause}{describe_smallest_eigenvalue(symmetric, 'P')}.", remedy)


def _convert_constraints(A: Any, l: Any, u: Any, n: int) -> tuple[csc_matrix, Array, Array]:
    if A is None and (l is not None or u is not None):
        raise DualbenchError("l and u bound Ax, but A is missing.", "To bound x, pass the identity as A.")
    A = csc_matrix((0, n)) if A is None else _to_csc_matrix("A", A)
    if A.shape == (1, 0) and n:
        A = csc_matrix((0, n))
    m = A.shape[0]
    if A.shape[1] != n:
        cause = f"A has {A.shape[1]} columns, but q has {n} entries."
        raise DualbenchError(cause, "Give A a column for each variable.")
    if m and l is None and u is None:
        raise DualbenchError("A has neither l nor u.", "Pass the bounds of l <= Ax <= u.")
    return A, _convert_bound("l", l, m, -np.inf), _convert_bound("u", u, m, np.inf)


def _convert_bound(name: str, value: Any, m: int, default: float) -> Array:
    if value is None:
        return np.full(m, default)
    values = _to_vector(name, value)
    if np.ndim(value) == 0:
        values = values.repeat(m)
    if len(values) != m:
        raise DualbenchError(f"{name} has {len(values)} entries, but A has {m} rows.", "Give one per row.")
    is_absent = values * np.sign(default) >= _INFINITE_BOUND
    _require_finite(name, values[~is_absent], f"Write a missing bound in {name} as {default}.")
    return np.where(is_absent, default, values)


def _to_float_array(name: str, value: Any) -> Array:
    try:
        array = np.asarray(to_dense(value))
        if array.dtype.kind in "biufO":
            return array.astype(float, copy=False)
    except TypeError, ValueError, OverflowError:
        pass
    raise DualbenchError(f"{name} is not an array of real numbers.", "Pass numbers, in rows of one length.")


def _to_vector(name: str, value: Any) -> Array:
    array = _to_float_array(name, value)
    if sum(length > 1 for length in array.shape) > 1:
        raise DualbenchError(f"{name} has shape {array.shape}.", f"Pass {name} as a vector.")
    return array.flatten()


def _to_csc_matrix(name: str, value: Any) -> csc_matrix:
    """Return `value` in the canonical CSC form of `QP`. Solvers only read it, so it may be shared."""
    if isinstance(value, csc_matrix) and value.dtype == float and _is_usable(value):
        M = value
    elif issparse(value) and value.ndim == 2:
        M = csc_matrix(value, copy=True)
        M.data = _to_float_array(name, M.data)
        M.sum_duplicates()
    else:
        dense = np.atleast_2d(_to_float_array(name, value))
        if dense.ndim != 2:
            raise DualbenchError(f"{name} has shape {dense.shape}.", f"Pass {name} as a matrix.")
        columns, rows = dense.T.nonzero()
        entries = dense[rows, columns], rows.astype(np.int32), compute_indptr(columns, dense.shape[1])
        M = csc_matrix(entries, shape=dense.shape)
    _require_finite(name, M.data)
    return M


def _is_usable(M: csc_matrix) -> bool:
    """Return whether `M` is writable, with sorted, unique entries. SciPy's flag goes stale on edits."""
    # PIQP's binding rejects a read-only array, though it writes to none.
    if not all(array.flags.writeable for array in (M.data, M.indices, M.indptr)):
        return False
    if not len(M.data) == len(M.indices) == M.indptr[-1]:
        return False
    position = compute_column_indices(M) * np.int64(M.shape[0]) + M.indices
    return bool((position[1:] > position[:-1]).all())


def _require_finite(name: str, values: Array, remedy: str = "Replace it with a finite number.") -> None:
    finite = np.isfinite(values)
    if not finite.all():
        raise DualbenchError(f"{name} holds {values[~finite][0]}.", remedy)


def _symmetrize_hessian(P: csc_matrix) -> csc_matrix:
    """Remove rounding-level asymmetry from `P`. Raise on any larger asymmetry, which is ambiguous."""
    columns = compute_column_indices(P)
    order = P.indices.argsort(kind="stable")
    if ((columns[order] == P.indices) & (P.indices[order] == columns) & (P.data[order] == P.data)).all():
        return P
    difference = (P - P.T).tocsc()
    root = np.sqrt(np.abs(P.diagonal()))
    tolerance = _SYMMETRY_TOLERANCE * root[difference.indices] * root[compute_column_indices(difference)]
    if find_max(np.abs(difference.data) - tolerance) == 0:
        return _to_csc_matrix("P", (P + P.T) / 2)
    triangle_signs = np.sign(P.indices - columns)[P.data != 0]
    if triangle_signs.min() >= 0 or triangle_signs.max() <= 0:
        raise DualbenchError(
            "P is triangular, not symmetric: it may stand for a symmetric matrix, or for x'Px as written.",
            "For the first, as in OSQP, pass P + P.T - diag(P.diagonal()). "
            "For the second, pass (P + P.T) / 2.",
        )
    raise DualbenchError("P is not symmetric.", "Pass (P + P.T) / 2, which gives the same x'Px.")
