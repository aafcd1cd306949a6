"""The KKT residuals of a point, each relative to its own terms. docs/certificates.md gives the formulas.

Small residuals are necessary for an optimum, and no proof of one: `certificate.py` bounds its error.
"""

from functools import cached_property

import numpy as np

from dualbench.solvers.kkt import compute_violations
from dualbench.solvers.operators import ROUNDING, Operators, find_max
from dualbench.solvers.records import Array, Proof, Residuals, SolverResult, Status

_TINY = 1e-300
# A magnitude below this fraction of the median does not set a unit.
_OUTLIER_RATIO = 1e-3


def compute_reference_scales(ops: Operators) -> Array:
    """Return the stacked scales of the KKT equations at a point whose entries are all one unit.

    The unit of x is the least magnitude that a constant gives a variable, or 1 if that is less; likewise y's.
    """
    n, row_norms = ops.n, ops.norms[ops.n :]
    costs, bounds = ops.split_point(ops.constants - ops.cancellation_errors)
    column_norms = ops.abs_At @ np.ones(len(row_norms))
    x_unit = min(_find_min_ratio(bounds, row_norms), _find_min_ratio(costs, ops.hessian_diagonal))
    y_unit = _find_min_ratio(costs + x_unit * ops.hessian_diagonal, column_norms)
    column_scales = x_unit * (ops.norms[:n] - column_norms) + y_unit * column_norms
    return np.concatenate((column_scales, x_unit * row_norms))


def compute_scale_floors(ops: Operators, constants: Array) -> Array:
    """Return the reference scale of each equation whose entry in the stacked `constants` is 0, and else 0."""
    return (constants <= ops.cancellation_errors) * compute_reference_scales(ops)


def _find_min_ratio(numerators: Array, denominators: Array) -> float:
    is_defined = (numerators > 0) & (denominators > 0)
    ratios = np.sort(numerators[is_defined] / denominators[is_defined])
    return min(max(ratios[0], _OUTLIER_RATIO * ratios[(len(ratios) - 1) // 2]), 1.0) if len(ratios) else 1.0


class KKTState:
    """The KKT conditions at (`x`, `y`) in float64.

    `constants` and `terms` are stacked sums of magnitudes: of an equation's constants, and of all its terms.
    """

    def __init__(self, ops: Operators, x: Array, y: Array) -> None:
        self.ops, self.x, self.y, self.Px, qp, abs_x = ops, x, y, ops.P @ x, ops.qp, np.abs(x)
        self.violations = compute_violations(ops.A @ x, qp.l, qp.u, y, self.Px + qp.q + ops.At @ y)
        bound_scales = np.maximum(np.abs(self.violations.bound), ops.bound_scale)
        self.constants = np.concatenate((ops.q_scale, bound_scales))
        products = np.concatenate((ops.abs_P @ abs_x + ops.abs_At @ np.abs(y), ops.abs_A @ abs_x))
        self.terms = self.constants + products

    @cached_property
    def errors(self) -> Array:
        """The stacked absolute residuals. A row with a multiplier counts its distance from the bound."""
        rows = np.maximum(self.violations.excess, np.where(self.y == 0, 0.0, self.violations.distance))
        return np.concatenate((np.abs(self.violations.gradient), rows))

    @cached_property
    def objective(self) -> float:
        return float(self.x @ (self.Px / 2 + self.ops.qp.q)) + self.ops.qp.r

    @cached_property
    def residuals(self) -> Residuals:
        abs_y, violations, scales = np.abs(self.y), self.violations, self.terms
        if (self.errors > ROUNDING * scales).any():
            # All terms of an equation without a constant may vanish.
            scales = scales + compute_scale_floors(self.ops, self.constants)
        column_scales, row_scales = self.ops.split_point(scales + _TINY)
        # A multiplier is complementary if its row is active, or if it is negligible in stationarity.
        weight = np.minimum(abs_y * (self.ops.abs_A @ (1 / column_scales)), 1.0)
        gap_scale = float(np.abs(self.x) @ column_scales + abs_y @ row_scales) + _TINY
        slackness = find_max(np.minimum(weight, violations.distance / row_scales))
        return Residuals(
            find_max(violations.excess / row_scales),
            find_max(weight * violations.is_missing),
            find_max(np.abs(violations.gradient) / column_scales),
            max(slackness, float(abs_y @ violations.distance) / gap_scale),
            abs(float(self.x @ (self.Px + self.ops.qp.q) + violations.bound @ self.y)) / gap_scale,
        )

    def make_result(self) -> SolverResult:
        x, y = self.x, self.y
        dual_value = self.ops.qp.r - float(x @ self.Px) / 2 - float(self.violations.bound @ y)
        return SolverResult(Status.INACCURATE, x, y, None, self.objective, dual_value, self.residuals)

    def make_optimum(self, proof: Proof, value: float) -> SolverResult:
        return SolverResult(Status.OPTIMAL, self.x, self.y, None, value, value, self.residuals, proof=proof)


def measure_point(ops: Operators, x: Array, y: Array) -> SolverResult:
    """Return an `inaccurate` result with the objective values and residuals at (`x`, `y`)."""
    if not np.isfinite(x @ x + y @ y):
        return SolverResult(Status.INACCURATE, x, y, residuals=Residuals(*[np.inf] * 5))
    return KKTState(ops, x + 0.0, y + 0.0).make_result()
