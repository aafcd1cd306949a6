"""The KKT conditions of a problem with the constraints l ≤ Ax ≤ u, entry by entry.

Arrays hold floats, or Fractions with ±inf for missing bounds. Variables and rows run along the last axis,
and earlier axes hold separate problems. Callers supply the products, so the matrices can have any format.
"""

from typing import NamedTuple

import numpy as np

from dualbench.solvers.records import Array

PRIMAL, DUAL, STATIONARITY, COMPLEMENTARITY = "primal", "dual", "stationarity", "complementarity"


class KKTViolations(NamedTuple):
    """The absolute violations at a point with the multipliers `y`.

    `gradient` is ∂L/∂x. `excess` is max(l − Ax, Ax − u), which is negative in a row with slack. `bound` is
    u where y > 0, l where y < 0, and else the nearer one, and `distance` is |Ax − `bound`|. Both are 0
    where that bound `is_missing`.
    """

    y: Array
    gradient: Array
    excess: Array
    bound: Array
    distance: Array
    is_missing: Array

    def find_failures(
        self,
        row_tolerances: Array | float = 0,
        column_tolerances: Array | float = 0,
        is_nonzero: Array | None = None,
    ) -> dict[str, Array]:
        """Return the mask of the entries that fail each condition. The defaults test exactly.

        Only the multipliers in `is_nonzero`, by default y ≠ 0, can fail DUAL and COMPLEMENTARITY.
        """
        is_nonzero = self.y != 0 if is_nonzero is None else is_nonzero
        has_slack = np.where(self.is_missing, np.abs(self.excess), self.distance) > row_tolerances
        return {
            PRIMAL: self.excess > row_tolerances,
            DUAL: is_nonzero & self.is_missing,
            STATIONARITY: np.abs(self.gradient) > column_tolerances,
            COMPLEMENTARITY: is_nonzero & has_slack,
        }


def compute_violations(Ax: Array, l: Array, u: Array, y: Array, gradient: Array) -> KKTViolations:
    """`gradient` is the objective's gradient plus Aᵀ`y`."""
    # Negation would give an active row the excess −0.0.
    below, above = _subtract_bound(l, Ax), 0 - _subtract_bound(u, Ax)
    is_upper = np.where(y == 0, above > below, y > 0)
    bound, distance = np.where(is_upper, u, l), np.abs(np.where(is_upper, above, below))
    is_missing = np.abs(bound) == np.inf
    bound[is_missing] = distance[is_missing] = 0
    return KKTViolations(y, gradient, np.maximum(below, above), bound, distance, is_missing)


def compute_box_violations(x: Array, lower: Array, upper: Array, cost: Array) -> KKTViolations:
    """Take A = I and the reduced `cost`. An active bound's multiplier cancels a cost of the right sign."""
    y = np.where(np.where(cost < 0, x >= upper, x <= lower), -cost, 0)
    return compute_violations(x, lower, upper, y, cost + y)


def _subtract_bound(bound: Array, Ax: Array) -> Array:
    if Ax.dtype != object:
        return bound - Ax
    # Subtracting a Fraction from inf would convert it to a float, which can overflow.
    return np.subtract(bound, Ax, out=bound.astype(object), where=np.abs(bound) != np.inf)
