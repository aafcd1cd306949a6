"""The kernel trick, for a matrix that is used only through inner products of its rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial

from dualbench.algebra.canonical import contract_index, is_full_axis_sum, normalize
from dualbench.algebra.expansion import Expander
from dualbench.algebra.polynomial import Factor, Polynomial, Term
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.duality.dualization import dualize
from dualbench.duality.records import GRAM, Dual, Formula, KernelForm
from dualbench.errors import DualbenchError, SourceLocation
from dualbench.expressions.declarations import SYMMETRIC, Given
from dualbench.expressions.indices import (
    ONE,
    IndexExpression,
    Range,
    Shape,
    make_equality_guards,
    replace_axis,
)
from dualbench.expressions.syntax_tree import Apply, Expr, Relation, get_children
from dualbench.model.program import CanonicalConstraint, Program, make_position_subscripts, substitute_array
from dualbench.printing.source import format_source


class _NotInnerProductError(Exception):
    """A term uses feature space other than through an inner product."""


def build_kernel_form(program: Program, matrix_name: str, dual: Dual | None = None) -> KernelForm:
    """Rewrite `program` in terms of the Gram matrix of `matrix_name`. An error names the offending term."""
    rewriter = _KernelRewriter(program, matrix_name)
    primal = rewriter.rewrite_primal()
    return KernelForm(matrix_name, rewriter.axes, primal, rewriter.rewrite_dual(dual or dualize(program)))


def _find_feature_axes(program: Program, matrix_name: str) -> dict[str, int]:
    """Return the axes of variables that share an index, transitively, with the columns of `matrix_name`."""
    axes, names = {matrix_name: 1}, [variable.name for variable in program.variables]
    terms = [term for part in (program.objective, *(c.g for c in program.constraints)) for term in part]
    while new_axes := {x: axis for term in terms for x, axis in _find_paired_axes(term, axes) if x in names}:
        axes.update(new_axes)
    return {name: axes[name] for name in names if name in axes}


def _find_paired_axes(term: Term, axes: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    indices = {f.subscripts[axes[f.symbol]] for f in term.factors if f.symbol in axes}
    for symbol, subscripts, _ in (factor for factor in term.factors if factor.symbol not in axes):
        yield from ((symbol, axis) for axis, s in enumerate(subscripts) if s in indices and s.name)


class _KernelRewriter:
    def __init__(self, program: Program, matrix_name: str) -> None:
        self.program, self.matrix_name, shapes = program, matrix_name, program.symbols.shapes
        self.axes = _find_feature_axes(program, matrix_name)
        self.rows = Range("!", ONE, shapes[matrix_name][0])
        self.shapes = {x: replace_axis(shapes[x], axis, self.rows.upper) for x, axis in self.axes.items()}
        self.symbols = self._declare_gram(program.symbols.declare_arrays(self.shapes))

    def _declare_gram(self, symbols: SymbolTable) -> SymbolTable:
        gram = Given(GRAM, (self.rows.upper, self.rows.upper), structure=SYMMETRIC)
        return replace(symbols.declare_arrays({GRAM: gram.shape}), givens={**symbols.givens, GRAM: gram})

    def rewrite_primal(self) -> Program:
        program, constraints = self.program, []
        for constraint in program.constraints:
            if (g := self._apply_representer(constraint.g, constraint.shape)) is None:
                raise self._make_constraint_error(constraint)
            constraints.append(replace(constraint, g=g))
        if (objective := self._apply_representer(program.objective)) is None:
            raise self._make_term_error(self._find_offending_term(program.source), program.location)
        variables = tuple(replace(v, shape=self.shapes.get(v.name, v.shape)) for v in program.variables)
        program = replace(program, symbols=self.symbols, variables=variables)
        return replace(program, objective=objective, constraints=tuple(constraints))

    def _apply_representer(self, array: Polynomial, shape: Shape = ()) -> Polynomial | None:
        """Substitute w = Σᵢ cᵢ xᵢ, where c has the name of w. Return None if a feature vector remains."""
        for name, axis in self.axes.items():
            position, row = make_position_subscripts(self.shapes[name]), self.rows.subscript
            weight = Polynomial.from_entry(name, replace_axis(position, axis, row))
            summand = weight * Polynomial.from_entry(self.matrix_name, (row, position[axis]))
            array = substitute_array(array, name, self.shapes[name], summand.sum_over([self.rows]))
        try:
            return self._contract_array(array, shape, self.symbols)
        except _NotInnerProductError:
            return None

    def rewrite_dual(self, dual: Dual) -> Dual:
        for name in self.axes:
            if name in dual.copies or name not in (solved.name for solved in dual.solved):
                raise self._make_representer_error(name)
        program, symbols, formulas = dual.program, self._declare_gram(dual.program.symbols), {}
        contract = partial(self._contract_array, symbols=symbols)
        try:
            objective = contract(program.objective, ())
            constraints = tuple(replace(c, g=contract(c.g, c.shape)) for c in program.constraints)
            for name, (shape, array) in dual.primal_dual_map.items():
                if name in self.axes:
                    feature, shape = make_position_subscripts(shape)[self.axes[name]], self.shapes[name]
                    array = Polynomial.from_terms(self._extract_coefficient(term, feature) for term in array)
                formulas[name] = Formula(shape, contract(array, shape))
        except _NotInnerProductError:
            raise self._make_representer_error(" and ".join(self.axes)) from None
        program = replace(program, symbols=symbols, objective=objective, constraints=constraints)
        return replace(dual, program=program, primal_dual_map=formulas)

    def _extract_coefficient(self, term: Term, feature: IndexExpression) -> Term:
        """Return the contribution of `term`, from the formula for w, to the coefficient of each row."""
        factors = [factor for factor in term.factors if factor.has_index(str(feature))]
        if [(f.symbol, f.subscripts[-1], f.power) for f in factors] != [(self.matrix_name, feature, 1)]:
            raise _NotInnerProductError
        delta = make_equality_guards(factors[0].subscripts[0], feature)
        return term.divide_by(*factors)._replace(guards=term.guards | delta)

    def _contract_array(self, array: Polynomial, shape: Shape, symbols: SymbolTable) -> Polynomial:
        symbols = symbols.assume_positions(shape)
        return normalize(self._contract_polynomial(array, symbols), symbols)

    def _contract_polynomial(self, polynomial: Polynomial, symbols: SymbolTable) -> Polynomial:
        """Replace Σₖ X[a, k] X[b, k] with GRAM[a, b], including in the arguments of functions."""
        terms = []
        for term in polynomial:
            while entries := [f for f in term.factors if f.symbol == self.matrix_name]:
                k = entries[0].subscripts[1].name or ""
                factors = [factor for factor in term.factors if factor.has_index(k)]
                rows = tuple(f.subscripts[0] for f in factors if f in entries for _ in range(f.power))
                if not (
                    k in term.indices
                    and len(rows) == 2 == sum(abs(f.power) for f in factors)
                    and all(f.subscripts[1].name == k and k not in f.subscripts[0].names for f in factors)
                    and is_full_axis_sum(term, k, symbols.shapes[self.matrix_name][1], symbols)
                ):
                    raise _NotInnerProductError
                term = contract_index(term, k, Term(Fraction(1), (Factor(GRAM, rows),)))
            terms.append(term.map_arguments(partial(self._contract_polynomial, symbols=symbols)))
        return Polynomial.from_terms(terms)

    def _find_offending_term(self, expr: Expr) -> Expr:
        """Return the innermost summand or factor of the scalar `expr` in which a feature vector remains."""
        expand = Expander(self.program.symbols).expand_expression
        is_arithmetic = isinstance(expr, Apply) and expr.operator in ("+", "neg", "*", "/")
        for operand in get_children(expr) if is_arithmetic else ():
            if self._apply_representer(expand(operand)) is None:
                return self._find_offending_term(operand)
        return expr

    def _make_constraint_error(self, constraint: CanonicalConstraint) -> DualbenchError:
        """Return an error that shows `constraint` as it was stated, or the atom that it defines."""
        source = constraint.source
        assert source is not None
        for auxiliary in self.program.auxiliaries.values():
            if source in auxiliary.constraints:
                return self._make_term_error(auxiliary.definition, source.location)
        return self._make_term_error(source.relation, source.location, f" (constraint '{constraint.name}')")

    def _make_term_error(
        self, term: Expr | Relation, location: SourceLocation | None, label: str = ""
    ) -> DualbenchError:
        reason = f"{format_source(term)}{label} is not made of inner products of rows of {self.matrix_name}"
        return self._make_error(reason, location)

    def _make_representer_error(self, name: str) -> DualbenchError:
        reason = f"stationarity does not make {name} a combination of rows of {self.matrix_name}"
        missing = f"a term such as norm({name})^2 with a positive weight"
        return self._make_error(f"{reason}, because the objective lacks {missing}", self.program.location)

    def _make_error(self, reason: str, location: SourceLocation | None) -> DualbenchError:
        remedy = f"Use only terms like dot(w, {self.matrix_name}[i]) and norm(w)^2, or remove the kernel."
        return DualbenchError(f"the kernel trick does not apply: {reason}", remedy, location)
