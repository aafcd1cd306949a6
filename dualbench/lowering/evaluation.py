"""Numeric evaluation of an expression or a polynomial in which every symbol has a value."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from dualbench.algebra.expansion import Expander
from dualbench.algebra.polynomial import Polynomial
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.expressions.atoms import NO_EXPAND
from dualbench.expressions.declarations import Given
from dualbench.expressions.indices import Range, Shape, get_subscripts
from dualbench.expressions.syntax_tree import Apply, Expr, map_children
from dualbench.lowering.assembly import ArraySum
from dualbench.lowering.compiler import Compiler
from dualbench.lowering.values import PlanKey, Values
from dualbench.model.program import Program, make_position_ranges
from dualbench.solvers.records import Array

FORMULA_CACHE_SIZE = 256


def evaluate_expression(expression: Expr, ranges: Sequence[Range], program: Program, values: Values) -> Array:
    """Return an array with an axis for each of `ranges` and then the axes of `expression`.

    Atoms may contain variables. Supply variables and multipliers with `values.merge_arrays`.
    """
    return _compile_for_program(expression, tuple(ranges), program, values.plan_key).assemble_array(values)


def evaluate_polynomial(polynomial: Polynomial, shape: Shape, program: Program, values: Values) -> Array:
    """Evaluate `polynomial`, which has a free index for each axis of `shape`, such as a constraint's g."""
    return _compile_polynomial(polynomial, shape, program, values.plan_key).assemble_array(values)


def compile_expression(expr: Expr, ranges: Sequence[Range], symbols: SymbolTable, key: PlanKey) -> ArraySum:
    """Return the plan for `evaluate_expression`. Variables are expanded as if they were givens."""
    variables = {name: Given(name, shape) for name, shape in symbols.shapes.items() if name in symbols}
    expander = Expander(replace(symbols, givens={**symbols.givens, **variables}))
    axes = make_position_ranges(expander.infer_shape(expr))
    ranges = (*ranges, *axes)
    polynomial = expander.expand_expression(_mark_unexpanded_powers(expr), ranges, get_subscripts(axes))
    return Compiler(symbols, key).compile_array(polynomial, ranges, expr.location)


def _mark_unexpanded_powers(expr: Expr) -> Expr:
    """Mark the bases of powers as not to be expanded: (a − b)² would cancel where a is close to b."""
    expr = map_children(expr, _mark_unexpanded_powers)
    match expr:
        case Apply("^", (Apply("norm"), _)):
            return expr
        case Apply("^", (Apply("abs", (Apply() as operand,)), exponent)):
            return replace(expr, operands=(Apply("abs", (Apply(NO_EXPAND, (operand,)),)), exponent))
        case Apply("^" | "norm", (Apply() as base, *rest)):
            return replace(expr, operands=(Apply(NO_EXPAND, (base,)), *rest))
    return expr


@lru_cache(maxsize=FORMULA_CACHE_SIZE)
def _compile_for_program(expr: Expr, ranges: tuple[Range, ...], program: Program, key: PlanKey) -> ArraySum:
    return compile_expression(expr, ranges, program.symbols, key)


@lru_cache(maxsize=FORMULA_CACHE_SIZE)
def _compile_polynomial(polynomial: Polynomial, shape: Shape, program: Program, key: PlanKey) -> ArraySum:
    ranges = make_position_ranges(shape)
    return Compiler(program.symbols, key).compile_array(polynomial, ranges, program.location)
