"""Backends: sources of approximate points, whose statuses are never trusted. `attempts.BACKENDS` lists them.

This module holds what they share.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_matrix

from dualbench.solvers.operators import Operators, SingletonRows
from dualbench.solvers.records import QP, Array


class Iterate(NamedTuple):
    """A backend's point, whether it reported primal or dual infeasibility, and its active set if known."""

    x: Array
    y: Array
    reported_infeasible: bool = False
    sides: Array | None = None


class Stage(NamedTuple):
    """One run of a backend, until it reaches `tolerance` or has made `max_iterations`.

    Its point is then refined, in up to `newton_steps` steps if its active set is not nearly correct.
    With `must_converge`, OSQP stops without a point if it has not reached `tolerance`.
    """

    tolerance: float
    max_iterations: int
    newton_steps: int
    must_converge: bool = False


def make_origin(qp: QP, reported_infeasible: bool) -> Iterate:
    return Iterate(np.zeros(len(qp.q)), np.zeros(len(qp.l)), reported_infeasible)


def make_trivial_iterate(qp: QP) -> Iterate | None:
    """Return the origin if `qp` has no variables or has l > u, which OSQP and PIQP reject."""
    return make_origin(qp, len(qp.q) > 0) if not len(qp.q) or (qp.l > qp.u).any() else None


class VariableBounds:
    """The tightest bounds that the singleton rows in `row_mask` put on each variable."""

    def __init__(self, ops: Operators, row_mask: Array) -> None:
        rows = ops.singleton_rows.select_rows(row_mask[ops.singleton_rows.row])
        limits = ops.qp.l[rows.row] / rows.coefficient, ops.qp.u[rows.row] / rows.coefficient
        self.lower, self._lower_rows = _find_tightest_limits(np.minimum(*limits), rows, ops.n)
        minus_upper, self._upper_rows = _find_tightest_limits(-np.maximum(*limits), rows, ops.n)
        self.upper = -minus_upper

    def add_multipliers(self, y: Array, at_lower: Array, at_upper: Array) -> None:
        """Add to `y` the multipliers of the variables' bounds: `at_lower` ≤ 0 and `at_upper` ≥ 0."""
        for rows, multipliers in ((self._lower_rows, at_lower), (self._upper_rows, at_upper)):
            y[rows.row] += multipliers[rows.variable] / rows.coefficient


def _find_tightest_limits(limits: Array, rows: SingletonRows, n: int) -> tuple[Array, SingletonRows]:
    """Return each variable's maximum of `limits`, and one of the `rows` that attains it."""
    variable, maxima, indices = rows.variable, np.full(n, -np.inf), np.full(n, -1)
    np.maximum.at(maxima, variable, limits)
    attained = ((limits == maxima[variable]) & (limits > -np.inf)).nonzero()[0]
    indices[variable[attained]] = attained
    return maxima, rows.select_rows(indices[indices >= 0])


def select_rows(A: csc_matrix, row_mask: Array) -> csc_matrix:
    """Return A[`row_mask`], without the overhead of SciPy's indexing."""
    entries = row_mask[A.indices].nonzero()[0]
    rows = (row_mask.cumsum(dtype=np.int32) - 1)[A.indices[entries]]
    indptr = entries.searchsorted(A.indptr).astype(np.int32)
    return csc_matrix((A.data[entries], rows, indptr), shape=(np.count_nonzero(row_mask), A.shape[1]))
