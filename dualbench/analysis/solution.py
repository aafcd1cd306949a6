"""A primal-dual solution with its matrices: the input of every analysis."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import isclose

import numpy as np

from dualbench.algebra.polynomial import Polynomial
from dualbench.analysis.labels import ActiveSet, split_active_set
from dualbench.analysis.system import System, compute_auxiliary_values
from dualbench.errors import DualbenchError
from dualbench.expressions.indices import Shape
from dualbench.lowering.evaluation import evaluate_polynomial
from dualbench.lowering.instance import Instance
from dualbench.lowering.rational_values import RationalValues
from dualbench.lowering.values import Values
from dualbench.model.problem import Problem
from dualbench.solvers.exact.convexity import is_positive_semidefinite
from dualbench.solvers.exact.search import solve_convex
from dualbench.solvers.records import Array, Proof, SolverResult

# Bounds on the relative threshold for a zero slack or multiplier, which is ten times the largest residual.
_MIN_TOLERANCE, _MAX_TOLERANCE = 1e-9, 1e-2
# The slack that rounding of the data may leave in a degenerate row: relative to its terms, and absolute.
_RELATIVE_SLACK, _MAX_SLACK = 1e-12, 1e-7
_MAX_RATIONAL_SIZE, _RATIONAL_TIMEOUT = 100, 2.0


@dataclass(frozen=True, eq=False)
class Solution:
    """The fields are those of the `Result`."""

    problem: Problem
    data: Values
    instance: Instance
    outcome: SolverResult
    coefficients: Mapping[str, Array]

    @property
    def exact(self) -> bool:
        return self.data.is_exact

    @cached_property
    def tol(self) -> float:
        error = self.outcome.residuals.maximum if self.outcome.residuals else 0.0
        return 0 if self.exact else min(max(_MIN_TOLERANCE, 10 * error), _MAX_TOLERANCE)

    @property
    def _zero_tolerance(self) -> float:
        """The relative threshold for zero. It is 0 for a solution that is proved to full precision."""
        return self.tol if self.outcome.proof in (None, Proof.GAP) else 0

    @cached_property
    def system(self) -> System:
        return System.from_instance(self.instance)

    @property
    def x(self) -> Array:
        return self.outcome.get_point()[0]

    @property
    def y(self) -> Array:
        return self.outcome.get_point()[1]

    @cached_property
    def point(self) -> Values:
        return self.instance.bind_point(self.x, self.y)

    def evaluate(self, polynomial: Polynomial, shape: Shape = ()) -> Array:
        """Evaluate `polynomial`, in the symbols of `instance.program`, at the solution."""
        return evaluate_polynomial(polynomial, shape, self.instance.program, self.point)

    @cached_property
    def binding(self) -> Array:
        """A mask of the equalities and the rows with a positive multiplier: active at every optimal point."""
        is_nonzero = self.system.find_nonzero_multipliers(self.x, self.y, self._zero_tolerance)
        return is_nonzero | self.system.equality

    def _find_active_rows(self, x: Array) -> Array:
        active = self.system.find_active_rows(x, self._zero_tolerance) | self.binding
        if self.exact:
            return active
        max_slack = np.minimum(_RELATIVE_SLACK * self.system.compute_row_scales(x), _MAX_SLACK)
        return active | (self.system.evaluate_constraints(x) >= -max_slack)

    @cached_property
    def active_rows(self) -> Array:
        return self._find_active_rows(self.x)

    @cached_property
    def active(self) -> ActiveSet:
        program, rows = self.instance.program, self.instance.plan.rows
        active = split_active_set(self.problem, rows, self.active_rows)
        inequalities = (row.g for row in program.constraints if row.name in active)
        if any(g.symbol_names.keys() & program.auxiliaries.keys() for g in inequalities):
            # If |x| ≤ 1 is inactive, the epigraph variable of |x| may still be 1.
            x = compute_auxiliary_values(self.instance, self.system, self.x)
            return split_active_set(self.problem, rows, self._find_active_rows(x))
        return active


def convert_to_rational(solution: Solution) -> Solution | None:
    """Re-solve a small degenerate or ill-conditioned problem in Fractions, to decide ranks and zeros."""
    outcome, size = solution.outcome, len(solution.x) + len(solution.y)
    is_degenerate = not solution.exact and outcome.proof in (Proof.EXTENDED, Proof.RATIONAL)
    if not is_degenerate or size > _MAX_RATIONAL_SIZE or solution.problem.kernel:
        return None
    instance = Instance(solution.instance.program, RationalValues(solution.data))
    with suppress(DualbenchError, TimeoutError):
        qp = instance.rational_qp
        if is_positive_semidefinite(qp.P):
            exact = solve_convex(qp, outcome, time.monotonic() + _RATIONAL_TIMEOUT)
            value = exact.objective
            if value is not None and isclose(value, outcome.objective or 0, rel_tol=_MIN_TOLERANCE):
                return Solution(solution.problem, instance.values, instance, exact, {})
    return None
