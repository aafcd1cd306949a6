"""An instance lowered again in rational arithmetic, for solves in which rounding matters."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualbench.algebra.polynomial import Call, Polynomial
from dualbench.errors import DualbenchError
from dualbench.expressions.atoms import may_be_irrational
from dualbench.lowering.evaluation import evaluate_polynomial
from dualbench.lowering.instance import Instance
from dualbench.lowering.rational_values import RationalValues, iter_inexact_names, to_binary_fractions
from dualbench.lowering.values import Values
from dualbench.model.program import compute_gradient
from dualbench.solvers.data_source import DataSource
from dualbench.solvers.exact.records import RationalQP
from dualbench.solvers.records import Array
from dualbench.solvers.transforms import ExactValues


@dataclass(frozen=True)
class InstanceSource(DataSource):
    """The data that `instance.qp` was rounded from."""

    instance: Instance
    is_lowered = True

    @cached_property
    def _rationals(self) -> RationalValues:
        return RationalValues(self.instance.values)

    def is_exact(self) -> bool:
        """Only a problem's text has literals: the numbers of a solver file or another library are floats."""
        program, values = self.instance.program, self.instance.values
        if not (program.location and program.location.line) or values.gram is not None:
            return False
        originals = (entry for array in values.originals.values() for entry in array.flat)
        if any(iter_inexact_names(values)) or any(isinstance(x, float) and x % 1 for x in originals):
            return False
        return not _has_irrational_function([program.objective, *(row.g for row in program.constraints)])

    def lower_exactly(self) -> RationalQP | None:
        try:
            return Instance(self.instance.program, self._rationals).rational_qp
        except DualbenchError:
            return None

    def evaluate_exactly(self, x: Array) -> ExactValues | None:
        program, plan, u = self.instance.program, self.instance.plan, self.instance.qp.u
        point = self._rationals.merge_arrays(plan.variables.split_vector(to_binary_fractions(x)))
        constants = {}
        try:
            objective = evaluate_polynomial(program.objective, (), program, point).item()
            gradient = self._evaluate_gradient(program.objective, point)
            for row in program.constraints:
                constant = row.g.select_degree(0, plan.variables.blocks)
                constants[row.name] = evaluate_polynomial(constant, row.shape, program, point)
        except DualbenchError:
            return None
        bounds, error = -plan.rows.join_arrays(constants), np.zeros(len(u))
        differs = np.isfinite(u) & (bounds != u)
        error[differs] = bounds[differs] - to_binary_fractions(u[differs])
        return ExactValues(float(objective), gradient.astype(float), error, error)

    def compute_cost_errors(self) -> Array:
        """Return the exact q minus its float value, or zeros if that cannot be computed."""
        linear = self.instance.program.objective.select_degree(1, self.instance.plan.variables.blocks)
        q = self.instance.qp.q
        try:
            return (self._evaluate_gradient(linear, self._rationals) - to_binary_fractions(q)).astype(float)
        except DualbenchError:
            return np.zeros(len(q))

    def _evaluate_gradient(self, polynomial: Polynomial, point: Values) -> Array:
        program, gradients = self.instance.program, {}
        for variable in program.variables:
            gradient = compute_gradient(polynomial, variable.name, program.symbols)
            gradients[variable.name] = evaluate_polynomial(gradient, variable.shape, program, point)
        return self.instance.plan.variables.join_arrays(gradients)


def _has_irrational_function(polynomials: Iterable[Polynomial]) -> bool:
    calls = (name for polynomial in polynomials for name in polynomial.symbol_names if isinstance(name, Call))
    return any(may_be_irrational(call.function) or _has_irrational_function(call.arguments) for call in calls)
