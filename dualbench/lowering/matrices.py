"""Lowering of a program and its data to the matrices of a QP. A plan is compiled once per `PlanKey`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dualbench.algebra.polynomial import Polynomial, Term, collect_array_names
from dualbench.errors import DualbenchError, SourceLocation, locate_errors
from dualbench.expressions.indices import IndexExpression, Shape, get_subscripts
from dualbench.lowering.assembly import ArraySum, MatrixSum, Targets, compute_flat_index
from dualbench.lowering.compiler import Compiler, ScatteredTerm
from dualbench.lowering.values import PlanKey, Values, check_entry_count
from dualbench.model.program import CanonicalConstraint, Program, make_position_ranges
from dualbench.solvers.exact.records import RationalQP
from dualbench.solvers.records import QP, Array

PLAN_CACHE_SIZE = 32


class Block(NamedTuple):
    start: int
    extents: tuple[int, ...]
    stop: int

    def compute_offset(self, subscripts: Sequence[IndexExpression]) -> IndexExpression:
        """Return the vector offset of the entry with the one-based `subscripts`."""
        return compute_flat_index([subscript - 1 for subscript in subscripts], self.extents, self.start)


class Layout:
    """Named row-major arrays, stored consecutively in one vector."""

    def __init__(self, shapes: Iterable[tuple[str, Shape]], plan_key: PlanKey) -> None:
        self.blocks: dict[str, Block] = {}
        self.size = 0
        for name, shape in shapes:
            extents = plan_key.evaluate_shape(shape)
            self.blocks[name] = Block(self.size, extents, self.size + prod(extents))
            self.size = self.blocks[name].stop
        check_entry_count(self.size)

    def split_vector(self, vector: Array) -> dict[str, Array]:
        return {name: vector[start:stop].reshape(shape) for name, (start, shape, stop) in self.blocks.items()}

    def join_arrays(self, arrays: Mapping[str, Any]) -> Array:
        return np.concatenate([np.zeros(0), *(np.ravel(arrays[name]) for name in self.blocks)])


_EMPTY_LAYOUT = Layout((), PlanKey(()))


class NamedArray(NamedTuple):
    """An array whose general entry is `polynomial`, in the free indices ?0, ?1, …"""

    name: str
    shape: Shape
    polynomial: Polynomial
    location: SourceLocation | None = None


class CoefficientPlan:
    """The coefficients of `arrays` as polynomials in the variables of `columns`.

    The arrays are affine and stacked as `rows`: matrix · x + vector. With `is_objective`, the one scalar is
    ½ xᵀ · matrix · x + vector · (x, 1).
    """

    def __init__(
        self,
        compiler: Compiler,
        arrays: Sequence[NamedArray],
        columns: Layout = _EMPTY_LAYOUT,
        is_objective: bool = False,
    ) -> None:
        self.rows = Layout(((array.name, array.shape) for array in arrays), compiler.plan_key)
        self._compiler, terms = compiler, []
        constant_offset = (IndexExpression.from_value(columns.size),)
        for name, shape, polynomial, location in arrays:
            ranges = make_position_ranges(shape)
            row = () if is_objective else (self.rows.blocks[name].compute_offset(get_subscripts(ranges)),)
            for term in polynomial:
                coefficient, offsets = _split_term(term, columns, 2 - len(row), location)
                terms.append(ScatteredTerm(coefficient, ranges, row + offsets or constant_offset, location))
        matrix_terms, self._vector_terms = ([t for t in terms if len(t.targets) == rank] for rank in (2, 1))
        height = columns.size if is_objective else self.rows.size
        self.matrix = MatrixSum(compiler.compile_terms(matrix_terms), (height, columns.size), is_objective)
        self.vector = ArraySum(compiler.compile_terms(self._vector_terms), (height + is_objective,))

    @cached_property
    def _magnitudes(self) -> ArraySum:
        return ArraySum(self._compiler.compile_terms(self._vector_terms, use_abs=True), self.vector.extents)

    @np.errstate(all="ignore")
    def compute_scales(self, values: Values) -> Array:
        """Return the sum of the magnitudes of the terms of each entry of `vector`."""
        return self._magnitudes(values, use_abs=True)


def _split_term(
    term: Term, columns: Layout, max_degree: int, location: SourceLocation | None
) -> tuple[Term, Targets]:
    """Return `term` without its variables, and their offsets. Raise unless it is a monomial in them."""
    variables = term.find_factors(columns.blocks)
    coefficient = term.divide_by(*variables) if variables else term
    if name := next((name for name in collect_array_names([coefficient]) if name in columns.blocks), None):
        cause = f"the variable {name} is in a divisor or in the argument of a function"
    elif len(variables) > max_degree:
        names = ", ".join(dict.fromkeys(factor.symbol for factor in variables))
        cause = f"a term has degree {len(variables)} in {names}, above the maximum of {max_degree}"
    else:
        return coefficient, tuple(columns.blocks[f.symbol].compute_offset(f.subscripts) for f in variables)
    raise DualbenchError(cause, "A QP has a quadratic objective and affine constraints.", location)


class QPPlan:
    """The compiled map from data to the QP of a program.

    Each constraint g ≤ 0 or g = 0 becomes rows of A, whose entries of y are its multipliers. With
    `pair_bounds`, two constraints that bound one expression from both sides share rows. A variable that is in
    the program's symbol table but not among its variables is read from the values.
    """

    def __init__(self, program: Program, plan_key: PlanKey, pair_bounds: bool) -> None:
        compiler = Compiler(program.symbols, plan_key)
        self.variables = Layout(((v.name, v.shape) for v in program.variables), plan_key)
        self._bound_pairs = _find_bound_pairs(program) if pair_bounds else {}
        upper, lower = [], []
        for row in program.constraints:
            array = NamedArray(row.name, row.shape, row.g, get_location(row) or program.location)
            if row.name in self._bound_pairs:
                lower.append(array._replace(polynomial=row.g - row.g.select_degree(1, self.variables.blocks)))
            else:
                upper.append(array)
        self._upper = CoefficientPlan(compiler, upper, self.variables)
        self._lower = CoefficientPlan(compiler, lower, self.variables)
        objective = NamedArray("", (), program.objective, program.location)
        self.objective = CoefficientPlan(compiler, [objective], self.variables, is_objective=True)
        self.rows = self._upper.rows
        self._is_equality = np.zeros(self.rows.size, bool)
        for block in (self.rows.blocks[row.name] for row in program.constraints if row.is_equality):
            self._is_equality[block.start : block.stop] = True

    def assemble_qp(self, values: Values, include_scales: bool = True) -> tuple[QP, bool]:
        """Return the QP in floating point, and whether its matrices have lost digits to cancellation.

        `include_scales` adds the magnitudes of the terms of q and the bounds, which a certificate needs.
        """
        P, is_P_cancelled = self.objective.matrix.assemble_matrix(values)
        A, is_A_cancelled = self._upper.matrix.assemble_matrix(values)
        q, l, u = self._assemble_vectors(values, -np.inf)
        if not include_scales:
            return QP(P, q[:-1], A, l, u, float(q[-1])), False
        q_scale, bound_scale = self.objective.compute_scales(values), self._upper.compute_scales(values)
        qp = QP(P, q[:-1], A, l, u, float(q[-1]), bound_scale, q_scale[:-1], float(q_scale[-1]))
        return qp, is_P_cancelled or is_A_cancelled

    def compute_hessian_scales(self, values: Values) -> Array:
        """Return the sum of the magnitudes of the terms of each diagonal entry of P."""
        return self.objective.matrix(values, use_abs=True).diagonal()

    def assemble_rational_qp(self, values: Values) -> RationalQP:
        P, A = (plan.matrix.assemble_exactly(values) for plan in (self.objective, self._upper))
        q, l, u = self._assemble_vectors(values, None)
        return RationalQP(P, list(q[:-1]), A, list(l), list(u), q[-1])

    def _assemble_vectors(self, values: Values, missing_bound: Any) -> tuple[Array, Array, Array]:
        q, u = self.objective.vector.assemble_array(values), 0 - self._upper.vector.assemble_array(values)
        l = np.where(self._is_equality, u, missing_bound)
        if self._bound_pairs:
            lower = self._lower.vector.assemble_array(values)
            for name, (start, _, stop) in self._lower.rows.blocks.items():
                block = self.rows.blocks[self._bound_pairs[name]]
                l[block.start : block.stop] = lower[start:stop]
        return q, l, u

    def split_multipliers(self, y: Array) -> dict[str, Array]:
        """Return the multiplier of each constraint of the program, by name."""
        arrays = self.rows.split_vector(y)
        for lower, upper in self._bound_pairs.items():
            signed = arrays[upper]
            arrays[lower], arrays[upper] = np.where(signed < 0, -signed, 0), np.where(signed > 0, signed, 0)
        return arrays


def get_location(constraint: CanonicalConstraint) -> SourceLocation | None:
    return constraint.source.location if constraint.source else None


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def compile_plan(program: Program, plan_key: PlanKey, pair_bounds: bool = False) -> QPPlan:
    with locate_errors(program.location):
        return QPPlan(program, plan_key, pair_bounds)


def _find_bound_pairs(program: Program) -> dict[str, str]:
    """Map the name of each inequality whose linear part negates that of an earlier one to that one's name."""
    names = {variable.name for variable in program.variables}
    unpaired: dict[tuple[Shape, frozenset[Term]], str] = {}
    pairs = {}
    for row in program.constraints:
        linear = row.g.select_degree(1, names)
        if row.is_equality or not linear:
            continue
        if earlier := unpaired.pop((row.shape, frozenset(-linear)), None):
            pairs[row.name] = earlier
        else:
            unpaired[row.shape, frozenset(linear)] = row.name
    return pairs
