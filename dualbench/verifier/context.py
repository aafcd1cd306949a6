"""The problem with its data, in the arithmetic that the point is checked in."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, prod
from typing import Any

from dualbench.analysis.system import System
from dualbench.duality.records import KernelForm
from dualbench.errors import DualbenchError
from dualbench.lowering.binding import check_program
from dualbench.lowering.evaluation import evaluate_polynomial
from dualbench.lowering.instance import Instance
from dualbench.lowering.kernels import attach_gram
from dualbench.lowering.values import Values
from dualbench.model.normalization import get_program
from dualbench.model.problem import Problem
from dualbench.pipeline.compiled import CompiledProblem, compile_problem
from dualbench.pipeline.convexity import check_kernel_semidefinite, require_convex
from dualbench.solvers.records import Array

# The limits of exact arithmetic: on the scalar variables and multipliers, and on the data entries.
_MAX_EXACT_VARIABLES, _MAX_EXACT_DATA = 1_000, 40_000
# The bit length of an exact solution grows as the variable count times the bit length of the data.
_MAX_EXACT_BITS = 10_000


@dataclass(frozen=True, eq=False)
class VerificationContext:
    """`values` are the bound `data`. `tol` is 0 if they are Fractions."""

    problem: Problem
    data: Mapping[str, Any] | None
    compiled: CompiledProblem
    values: Values
    tol: float

    @property
    def form(self) -> KernelForm | None:
        return self.compiled.stationarity_form if self.problem.kernel else None

    @cached_property
    def _primal(self) -> tuple[Instance, System]:
        instance = Instance(self.compiled.program, self.values)
        return instance, System.from_instance(instance)

    def lower_problem(self, given: Mapping[str, Array]) -> tuple[Instance, System]:
        """Lower the problem. With a kernel, stationarity at the `given` multipliers first fixes w."""
        if self.form is None:
            return self._primal
        dual, coefficients = self.form.dual, {}
        originals = {copy: name for name, copy in dual.copies.items()}
        copies = {copy: given[name] for copy, name in originals.items() if name in given}
        point = self.values.merge_arrays({**given, **copies})
        for name in self.form.feature_axes:
            shape, formula = dual.primal_dual_map[name]
            if name in given:
                cause = f"with a kernel {name} is in feature space, so it cannot be given"
                raise DualbenchError(cause, "Give the multipliers, which define it by stationarity.")
            required = (originals.get(s, s) for s in formula.symbol_names if s in dual.program.symbols)
            if missing := [multiplier for multiplier in required if multiplier not in given]:
                cause = f"with a kernel, stationarity defines {name} and needs {' and '.join(missing)}"
                raise DualbenchError(cause, f"Add {missing[0]} to the point.")
            coefficients[name] = evaluate_polynomial(formula, shape, dual.program, point)
        instance = Instance(self.compiled.fixed_program, self.values.merge_arrays(coefficients))
        return instance, replace(System.from_instance(instance), instance=None)

    def prepare_check(self, prefer_exact: bool) -> VerificationContext:
        """Validate this float context, converted to Fractions if `prefer_exact` and the limits allow."""
        symbols, kernel = get_program(self.problem).symbols, self.problem.kernel
        sizes = {name: prod(self.values.plan_key.evaluate_shape(s)) for name, s in symbols.shapes.items()}
        variable_count = sum(size for name, size in sizes.items() if name in symbols)
        gram_size = self.values[kernel.matrix_name].shape[0] ** 2 if kernel else 0
        data_count = sum(sizes.values()) - variable_count + gram_size
        if prefer_exact and variable_count <= _MAX_EXACT_VARIABLES and data_count <= _MAX_EXACT_DATA:
            # Any error other than an irrational number is raised again in floats.
            with suppress(DualbenchError):
                exact = bind_context(self.problem, self.data, tol=0)
                entries = (e for array in exact.values.values() for e in array.flat if abs(e) != inf)
                bits = max(((e.numerator * e.denominator).bit_length() for e in entries), default=0)
                if variable_count * bits <= _MAX_EXACT_BITS:
                    return exact._validate_convexity()
        return self._validate_convexity()

    def _validate_convexity(self) -> VerificationContext:
        """Raise unless the problem is convex, and return this context with any Gram matrix attached."""
        check_program(self.compiled.program, self.values)
        if not self.problem.kernel:
            require_convex(self._primal[0])
            return self
        values, form = attach_gram(self.problem.kernel, self.values), self.compiled.stationarity_form
        if not check_kernel_semidefinite(self.problem, values):
            cause = "the Gram matrix is too large to prove that it is semidefinite, and the problem convex"
            raise DualbenchError(cause, "Use a kernel that is always semidefinite, such as rbf.")
        if not form.dual.is_convex:
            require_convex(Instance(form.primal, values))
        return replace(self, values=values)


def bind_context(problem: Problem, data: Mapping[str, Any] | None, tol: float) -> VerificationContext:
    compiled, values = compile_problem(problem).bind_data(problem, data, exact=not tol)
    return VerificationContext(problem, data, compiled, values, tol)
