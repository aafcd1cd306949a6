"""Numeric quadratic programs and their results."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix, issparse

Array = NDArray[Any]
# A dense array or a SciPy sparse matrix.
Matrix = Any


def to_dense(matrix: Matrix) -> Array:
    return matrix.toarray() if issparse(matrix) else matrix


class Status(StrEnum):
    OPTIMAL = "optimal"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    INACCURATE = "inaccurate"
    # A verified KKT point of a problem that may not be convex.
    STATIONARY = "stationary"


class Proof(StrEnum):
    """The kind of certificate that proves a status."""

    # A condition estimate: the solution is unique, and no rounding error can change its active set.
    REGULAR = "regular"
    # Conditions that hold in extended precision.
    EXTENDED = "extended"
    # Conditions that hold after a perturbation within the uncertainty of the data.
    ROUNDED = "rounded"
    RATIONAL = "rational"
    # The duality gap of a problem with a kernel.
    GAP = "gap"


@dataclass(frozen=True)
class QP:
    """Minimize ½xᵀPx + qᵀx + r subject to l ≤ Ax ≤ u.

    P holds both triangles. Missing bounds are ±inf. Multipliers y satisfy Px + q + Aᵀy = 0, with
    y > 0 only at u and y < 0 only at l. Matrices have sorted indices and no duplicates, but may
    store zeros. Where a bound, q or r is a sum of constants, its `_scale` field holds the sum of
    their magnitudes, which normalizes the residuals.
    """

    P: csc_matrix
    q: Array
    A: csc_matrix
    l: Array
    u: Array
    r: float = 0.0
    bound_scale: Array | None = None
    q_scale: Array | None = None
    r_scale: float = 0.0

    @staticmethod
    def from_constraints(A: Any, l: Array, u: Array, bound_scale: Array | None = None) -> QP:
        """Return the feasibility problem. `A` is any sparse matrix, and may be put in canonical form."""
        A, n = csc_matrix(A), A.shape[1]
        A.sum_duplicates()
        return QP(csc_matrix((n, n)), np.zeros(n), A, l, u, 0.0, bound_scale)

    @property
    def entry_count(self) -> int:
        return len(self.P.data) + len(self.A.data)

    def select_bounds(self, y: Array) -> Array:
        """Return u where `y` > 0, l where `y` < 0, and else 0."""
        return np.where(y == 0, 0.0, np.where(y > 0, self.u, self.l))

    def compute_min_bound_magnitudes(self) -> Array:
        """Return the magnitude of each row's smaller nonzero finite bound, or 0 if it has none."""
        magnitudes = np.minimum(*(np.where(bound == 0, np.inf, np.abs(bound)) for bound in (self.l, self.u)))
        return np.where(magnitudes == np.inf, 0.0, magnitudes)


@dataclass(frozen=True)
class Residuals:
    """The maximum violation of each KKT condition, relative to the sum of the magnitudes of its terms."""

    primal: float
    dual: float
    stationarity: float
    complementarity: float
    gap: float

    @property
    def maximum(self) -> float:
        return float(np.max([self.primal, self.dual, self.stationarity, self.complementarity, self.gap]))


@dataclass(frozen=True)
class Reformulation:
    """An equivalent `qp`, and the affine map `recover` from its solution (x, y) to the primal's."""

    qp: QP
    recover: Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class SolverResult:
    """A status and its certificate.

    optimal: (x, y) and their residuals. inaccurate: the best such point. infeasible: y is a Farkas
    vector with small support. unbounded: x is feasible and `ray` is an unbounded descent direction.
    `fallbacks` has a sentence for each attempt that failed before this one. `notes` has one for
    each allowance that was made for the precision of the data.
    """

    status: Status
    x: Array | None = None
    y: Array | None = None
    ray: Array | None = None
    objective: float | None = None
    dual_objective: float | None = None
    residuals: Residuals | None = None
    route: str = "primal"
    solver: str = ""
    fallbacks: tuple[str, ...] = ()
    proof: Proof | None = None
    notes: tuple[str, ...] = ()

    def get_point(self) -> tuple[Array, Array]:
        assert self.x is not None and self.y is not None
        return self.x, self.y

    def copy_attribution(self, other: SolverResult) -> SolverResult:
        """Return this result with the route and solver of `other`."""
        return replace(self, route=other.route, solver=other.solver)
