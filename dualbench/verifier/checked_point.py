"""A complete primal-dual point, and the entries of the KKT conditions that it fails."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dualbench.analysis.labels import VectorLabels
from dualbench.analysis.system import System, mask_blocks
from dualbench.lowering.instance import Instance
from dualbench.lowering.matrices import Layout
from dualbench.model.normalization import normalize_problem
from dualbench.solvers.kkt import STATIONARITY
from dualbench.solvers.precision import DATA_EPSILON
from dualbench.solvers.records import Array, Status
from dualbench.verifier.context import VerificationContext

# In a well-scaled problem, the error of the solution is within this factor of the residuals.
_AMPLIFICATION = 100


@dataclass(frozen=True, eq=False)
class CheckedPoint:
    """`known_y` marks the given multipliers. `failing` has the result of `System.find_failures`.

    The missing multipliers of an infeasible point are not computed, and its stationarity is not checked.
    """

    context: VerificationContext
    instance: Instance
    system: System
    x: Array
    y: Array
    known_y: Array
    failing: Mapping[str, Array] = field(default_factory=dict)

    @property
    def is_kkt(self) -> bool:
        return not any(mask.any() for mask in self.failing.values())

    @property
    def has_multipliers(self) -> bool:
        return STATIONARITY in self.failing

    @property
    def is_auxiliary(self) -> Array:
        return mask_blocks(self.instance.plan.variables, self.instance.program.auxiliaries)

    @cached_property
    def variable_labels(self) -> VectorLabels:
        return self._build_labels(self.instance.plan.variables)

    @cached_property
    def row_labels(self) -> VectorLabels:
        return self._build_labels(self.instance.plan.rows)

    def _build_labels(self, layout: Layout) -> VectorLabels:
        notation = normalize_problem(self.context.problem).rewritten.notation
        return VectorLabels(layout, notation, self.instance.values.sizes)

    def check_at(self, x: Array, y: Array) -> CheckedPoint:
        """Check (`x`, `y`). In floats, residuals within `tol` must also put it near a certified optimum."""
        system, tol = self.system, self.context.tol
        point = replace(self, x=x, y=y, failing=system.find_failures(x, y, tol))
        if point.is_kkt and not system.exact and not _matches_optimum(system, x, y, tol):
            # Large terms that cancel have hidden the error, so the smaller residuals are what fails.
            while point.is_kkt and tol > DATA_EPSILON:
                tol /= 10
                point = replace(point, failing=system.find_failures(x, y, tol))
        return point


def _matches_optimum(system: System, x: Array, y: Array, tol: float) -> bool:
    """Compare the objective and Aᵀy, which all solutions share, in a form that no offset changes."""
    if system.instance is None or (optimum := system.optimum).status == Status.INACCURATE:
        return True
    if optimum.status != Status.OPTIMAL:
        return False
    assert optimum.x is not None and optimum.y is not None and optimum.objective is not None
    step, gradient, allowance = x - optimum.x, -(system.A.T @ optimum.y), _AMPLIFICATION * tol
    value_error = abs(step @ (gradient + system.P @ step / 2))
    gradient_scales = abs(system.A).T @ (np.abs(y) + np.abs(optimum.y)) + system.operators.norms[: len(x)]
    is_gradient_close = (np.abs(system.A.T @ y + gradient) <= allowance * gradient_scales).all()
    return bool(is_gradient_close and value_error <= allowance * (abs(optimum.objective) + 1))
