"""A compiled problem: its program, duals and decision function, none of which depend on data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any

from dualbench.algebra.polynomial import get_inverted_name
from dualbench.duality.decision.inference import infer_decision
from dualbench.duality.decision.records import Decision
from dualbench.duality.dualization import dualize
from dualbench.duality.kernel_trick import build_kernel_form
from dualbench.duality.records import Dual, KernelForm, SolvedVariable
from dualbench.errors import DualbenchError
from dualbench.expressions.kernels import Kernel
from dualbench.lowering.binding import bind_program
from dualbench.lowering.matrices import PLAN_CACHE_SIZE
from dualbench.lowering.values import PlanKey, Values
from dualbench.model.normalization import get_program
from dualbench.model.problem import Problem
from dualbench.model.program import Program

# Up to this many entries, the cost of a dense matrix is negligible.
_MAX_CHEAP_ENTRY_COUNT = 2_000


@dataclass(frozen=True, eq=False)
class CompiledProblem:
    """A program and the forms derived from it, each on first use. `compile_program` caches instances.

    `points` names the given on whose rows a kernel acts, and `target` the targets of a training problem.
    Either may be "". No form depends on which kernel is used.
    """

    program: Program
    points: str
    target: str

    @property
    def dual(self) -> Dual:
        """The dual in which every variable that stationarity determines is eliminated."""
        return _derive_dual(self.program, frozenset())

    @cached_property
    def kernel_dual(self) -> Dual:
        """Eliminating a penalised intercept b = Σ αᵢyᵢ would fill in a second n × n matrix, so b is kept."""
        dense = filter(_causes_fill_in, self.dual.solved)
        kept = frozenset(v.name for v in dense if self.points not in v.formula.polynomial.symbol_names)
        return _derive_dual(self.program, kept)

    @cached_property
    def kernel_form(self) -> KernelForm:
        return build_kernel_form(self.program, self.points, self.kernel_dual)

    @cached_property
    def kernel_error(self) -> DualbenchError | None:
        """The error that `kernel_form` raises if the kernel trick does not apply."""
        try:
            _ = self.kernel_form
        except DualbenchError as error:
            return error
        return None

    @cached_property
    def stationarity_form(self) -> KernelForm:
        """The kernel form without simplification, which gives w in the primal's own multipliers."""
        return build_kernel_form(self.program, self.points, dualize(self.program, simplify=False))

    @cached_property
    def fixed_program(self) -> Program:
        """The primal in its other variables, with the coefficients of the feature-space variables as data.

        If those come from the multipliers, stationarity in feature space holds by definition. The KKT
        conditions of this small program are then all the remaining ones, and its gap is the full problem's.
        """
        primal, features = self.kernel_form.primal, self.kernel_form.feature_axes
        return replace(primal, variables=tuple(v for v in primal.variables if v.name not in features))

    @cached_property
    def decision(self) -> Decision:
        return infer_decision(self.program, self.points, self.target)

    def choose_dual(self, plan_key: PlanKey) -> Dual:
        """Return the cheaper dual at these sizes: w is kept if eliminating it fills in a large XXᵀ."""
        return _choose_dual(self, plan_key)

    def bind_data(
        self, problem: Problem, data: Mapping[str, Any] | None, exact: bool = False
    ) -> tuple[CompiledProblem, Values]:
        """Return this problem with the rows of any infinite bounds in `data` masked, and the values."""
        program, values = bind_program(problem, self.program, data, exact)
        return compile_program(program, self.points, self.target), values


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def compile_program(program: Program, points: str, target: str, /) -> CompiledProblem:
    return CompiledProblem(program, points, target)


def compile_problem(problem: Problem, kernel: Kernel | None = None) -> CompiledProblem:
    """Compile `problem`, for use with `kernel` in place of its own if that is given."""
    if kernel is not None:
        problem = _attach_linear_kernel(problem, kernel.matrix_name)
    return compile_program(get_program(problem), problem.kernel.matrix_name if problem.kernel else "", "")


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def _attach_linear_kernel(problem: Problem, matrix_name: str) -> Problem:
    """All kernels on one matrix share the program of the returned problem."""
    return problem.replace_kernel(Kernel("linear", matrix_name=matrix_name))


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def _derive_dual(program: Program, kept_names: frozenset[str]) -> Dual:
    return dualize(program, kept_names, for_solver=True)


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def _choose_dual(compiled: CompiledProblem, plan_key: PlanKey) -> Dual:
    full = compiled.dual
    dense_names = frozenset(solved.name for solved in full.solved if _causes_fill_in(solved))
    entry_count = _estimate_entry_count(full.program, plan_key) if dense_names else 0
    if entry_count <= _MAX_CHEAP_ENTRY_COUNT:
        return full
    partial = _derive_dual(compiled.program, dense_names)
    is_cheaper = plan_key.sparse_names or _estimate_entry_count(partial.program, plan_key) < entry_count
    return partial if is_cheaper else full


def _causes_fill_in(solved: SolvedVariable) -> bool:
    formula = solved.formula.polynomial
    return any(term.sum_depth for term in formula) or any(map(get_inverted_name, formula.symbol_names))


def _estimate_entry_count(program: Program, plan_key: PlanKey) -> int:
    """Estimate the number of nonzeros in P, A and any inverses of `program`, for dense data."""
    names, shapes = {variable.name for variable in program.variables}, program.symbols.shapes
    parts = [((), program.objective), *((row.shape, row.g) for row in program.constraints)]
    inverses = {get_inverted_name(name) for _, polynomial in parts for name in polynomial.symbol_names}
    total = sum(prod(plan_key.evaluate_shape(shapes[name])) for name in inverses if name)
    for shape, polynomial in parts:
        for term in polynomial:
            lengths = {f"?{axis}": extent for axis, extent in enumerate(plan_key.evaluate_shape(shape))}
            for symbol, subscripts, _ in term.find_factors(names):
                for index, extent in zip(subscripts, plan_key.evaluate_shape(shapes[symbol]), strict=True):
                    lengths.update((name, extent) for name in index.names if name in term.indices)
            # A sum whose bounds depend on other indices is enumerated entry by entry.
            groups = [set(guard.names) - program.symbols.sizes for guard in term.guards]
            enumerated = {name for group in groups if len(group) > 1 for name in group} - set(lengths)
            total += prod(lengths.values()) * max(lengths.values(), default=1) ** len(enumerated)
    return total
