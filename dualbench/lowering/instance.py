"""A program lowered on its data, and its lowered dual as a reformulation of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from dualbench.duality.records import GRAM, Dual
from dualbench.lowering.assembly import ArraySum
from dualbench.lowering.compiler import Compiler
from dualbench.lowering.matrices import PLAN_CACHE_SIZE, CoefficientPlan, NamedArray, QPPlan, compile_plan
from dualbench.lowering.rational_values import has_cancelled_constants, recompute_qp
from dualbench.lowering.values import PlanKey, Values
from dualbench.model.program import Program
from dualbench.solvers.exact.records import RationalQP
from dualbench.solvers.records import QP, Array, Reformulation


@dataclass(frozen=True, eq=False)
class Instance:
    """A program with values. `plan.variables` and `plan.rows` give the offsets of each name in x and y."""

    program: Program
    values: Values
    # A dual only supplies iterates and is never certified, so its two-sided bounds share rows.
    is_dual: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the plan, which holds closures. The receiving process compiles it again."""
        return Instance, (self.program, self.values, self.is_dual)

    @cached_property
    def plan(self) -> QPPlan:
        return compile_plan(self.program, self.values.plan_key, self.is_dual)

    @cached_property
    def qp(self) -> QP:
        qp, is_cancelled = self.plan.assemble_qp(self.values, include_scales=not self.is_dual)
        # Kernel values cannot be recomputed as rationals from the data.
        can_recompute = not self.is_dual and GRAM not in self.program.symbols.shapes
        if can_recompute and (is_cancelled or has_cancelled_constants(qp)):
            return recompute_qp(self.program, self.values, qp)
        return qp

    @cached_property
    def rational_qp(self) -> RationalQP:
        """The QP in rational arithmetic. `values` must be exact."""
        return self.plan.assemble_rational_qp(self.values)

    def bind_point(self, x: Array, y: Array) -> Values:
        """Return `values` together with the variables and multipliers at (`x`, `y`)."""
        return self.values.merge_arrays(self.plan.variables.split_vector(x) | self.plan.split_multipliers(y))

    @np.errstate(all="ignore")
    def recover_primal(self, dual: Dual, point: Values) -> tuple[Array, Array]:
        """Return x and y of this instance from `point`, a solution of `dual`."""
        x = _compile_recovery(dual, tuple(self.plan.variables.blocks), point.plan_key)(point)
        return x, _compile_recovery(dual, tuple(self.plan.rows.blocks), point.plan_key)(point)


@lru_cache(maxsize=2 * PLAN_CACHE_SIZE)
def _compile_recovery(dual: Dual, names: tuple[str, ...], plan_key: PlanKey) -> ArraySum:
    arrays = [NamedArray(name, *dual.primal_dual_map[name]) for name in names]
    return CoefficientPlan(Compiler(dual.program.symbols, plan_key), arrays).vector


def build_reformulation(primal: Instance, dual: Dual) -> Reformulation:
    lowered = Instance(dual.program, primal.values, is_dual=True)
    return Reformulation(lowered.qp, lambda x, y: primal.recover_primal(dual, lowered.bind_point(x, y)))


def to_result_arrays(arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Return copies of `arrays` without −0.0, with Python scalars for zero-dimensional arrays."""
    return {name: array + 0 if array.ndim else array.item() + 0 for name, array in arrays.items()}
