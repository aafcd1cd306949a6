"""Expansion of one entry of a syntax tree into the normal form."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import mul
from typing import NamedTuple

from dualbench.algebra.canonical import normalize, to_polynomial
from dualbench.algebra.functions import MAX_EXPANDED_EXPONENT, compute_power, compute_reciprocal, make_call
from dualbench.algebra.polynomial import MAX_TERM_COUNT, Inverse, Polynomial
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.errors import DualbenchError, SourceLocation, locate_errors
from dualbench.expressions.atoms import NO_EXPAND, get_atom
from dualbench.expressions.declarations import DEFINITE
from dualbench.expressions.indices import (
    Guards,
    IndexExpression,
    Range,
    Shape,
    Subscripts,
    get_subscripts,
    make_axis_ranges,
    make_index,
)
from dualbench.expressions.inequalities import is_empty, is_implied
from dualbench.expressions.shapes import ShapeInference
from dualbench.expressions.syntax_tree import (
    ZERO,
    Apply,
    Conditional,
    Expr,
    Name,
    Number,
    Reduce,
    Subscript,
    apply_operator,
    collect_names,
    get_children,
    get_literal,
)

_MAX_STEP_COUNT = 500_000
_PRODUCTS = ("*", "@", "dot")
# Above this cost, the sums in a product are not expanded. The dual has about cost² terms.
_MAX_EXPANSION_COST = 36
_DEGREE_RULES = ("a constraint must be linear", "the objective must be quadratic")


class IndexBoundsCheck(NamedTuple):
    """`guard` ≥ 0 must hold wherever `context` does. Otherwise `cause` is raised as an error."""

    context: Guards
    guard: IndexExpression
    cause: str
    location: SourceLocation | None


class Expander:
    """Expands expressions without convex atoms, and collects the bounds checks of their subscripts."""

    def __init__(self, symbols: SymbolTable) -> None:
        self.symbols = symbols
        self.infer_shape = ShapeInference(symbols.shapes)
        self.bounds_checks: list[IndexBoundsCheck] = []
        self._max_degree = 2
        self._step_count = 0
        self._keeps_sums = False

    def expand_expression(
        self, expr: Expr, ranges: Sequence[Range] = (), subscripts: Subscripts = (), max_degree: int = 2
    ) -> Polynomial:
        """Return the normal form of `expr`[`subscripts`] for indices in `ranges`.

        Raise an error if its degree in the variables exceeds `max_degree`.
        """
        self._max_degree = max_degree
        symbols = self.symbols.assume_ranges(ranges)
        with locate_errors(expr.location):
            return normalize(self._expand_entry(expr, subscripts, symbols), symbols)

    def _expand_entry(self, expr: Expr, subscripts: Subscripts, symbols: SymbolTable) -> Polynomial:
        self._step_count += 1
        if self._step_count > _MAX_STEP_COUNT:
            raise DualbenchError("the problem text is too large to expand", "Write it with arrays and sums.")
        subscripts, kept_sums = subscripts if self.infer_shape(expr) else (), self._keeps_sums
        try:
            match expr:
                case Number(value):
                    return Polynomial.from_number(value)
                case Name(name) if name in symbols.shapes:
                    return Polynomial.from_entry(name, subscripts)
                case Name(index):
                    return to_polynomial(make_index(index), symbols)
                case Subscript():
                    return self._expand_subscript(expr, subscripts, symbols)
                case Conditional():
                    return Polynomial.sum(
                        self._expand_entry(branch, subscripts, symbols.assume_guards(g)).restrict_to(g)
                        for g, branch in expr.list_branches()
                        if branch != ZERO and not is_empty(symbols.assumptions | g)
                    )
                case Reduce(_, body, ranges):
                    summand = self._expand_entry(body, subscripts, symbols.assume_ranges(ranges))
                    return self._expand_reduction(expr, summand, ranges, symbols)
            assert isinstance(expr, Apply)
            # Throughout a product with too many terms, each sum of givens stays a single factor.
            self._keeps_sums = kept_sums or self._is_too_long_to_expand(expr)
            return self._expand_operator(expr, subscripts, symbols)
        except DualbenchError as error:
            raise error.attach_location(expr.location) from None
        finally:
            self._keeps_sums = kept_sums

    def _is_too_long_to_expand(self, expr: Apply) -> bool:
        """Return True for a product or power that multiplies sums of givens into too many terms."""
        if expr.operator == "^":
            # A dual consists of squares, so a power may cost as much as a dual does.
            return self._estimate_cost(expr) > _MAX_EXPANSION_COST**2
        costs = list(map(self._estimate_cost, expr.operands)) if expr.operator in _PRODUCTS else [1]
        return prod(costs) > max(_MAX_EXPANSION_COST, *costs)

    def _estimate_cost(self, expr: Expr) -> int:
        """Return the number of terms that each occurrence of a variable in `expr` is multiplied into."""
        # The cap keeps nested powers from building huge integers.
        costs = [min(self._estimate_cost(child), MAX_TERM_COUNT) for child in get_children(expr)]
        match expr:
            case Apply(operator) if operator in _PRODUCTS:
                return prod(costs)
            case Apply("+") if not self._format_variables(expr):
                # A sum of matrices counts squared, since their product also has an index for each factor.
                return sum(costs) * (len(costs) if len(self.infer_shape(expr)) > 1 else 1)
            case Apply("^", (_, exponent)) if get_literal(exponent) in range(MAX_EXPANDED_EXPONENT + 1):
                return costs[0] ** int(get_literal(exponent) or 0)
        return max(costs, default=1)

    def _expand_factor(self, expr: Expr, subscripts: Subscripts, symbols: SymbolTable) -> Polynomial:
        polynomial = self._expand_entry(expr, subscripts, symbols)
        is_kept = self._keeps_sums and len(polynomial) > 1 and not self._format_variables(expr)
        return make_call(NO_EXPAND, [polynomial], symbols) if is_kept else polynomial

    def _expand_subscript(self, expr: Subscript, subscripts: Subscripts, symbols: SymbolTable) -> Polynomial:
        shape, free_subscripts = self.infer_shape(expr.base), iter(subscripts)
        label = next(iter(collect_names(expr.base)), "the array")
        for index, extent in zip(expr.indices, shape, strict=False):
            if index is not None:
                cause = f"the subscript {index} of {label} leaves its range 1..{extent}"
                self._add_bounds_check(symbols, index - 1, cause, expr.location)
                self._add_bounds_check(symbols, extent - index, cause, expr.location)
        padded = expr.indices + (None,) * (len(shape) - len(expr.indices))
        return self._expand_entry(expr.base, tuple(s or next(free_subscripts) for s in padded), symbols)

    def _add_bounds_check(
        self, symbols: SymbolTable, guard: IndexExpression, cause: str, location: SourceLocation | None
    ) -> None:
        if not is_implied(symbols.assumptions, guard):
            self.bounds_checks.append(IndexBoundsCheck(symbols.assumptions, guard, cause, location))

    def _expand_reduction(
        self, expr: Apply | Reduce, body: Polynomial, ranges: Sequence[Range], symbols: SymbolTable
    ) -> Polynomial:
        if expr.operator == "sum":
            return body.sum_over(ranges)
        cause = f"{expr.operator} is taken over an empty range"
        for k, r in enumerate(ranges):
            self._add_bounds_check(symbols.assume_ranges(ranges[:k]), r.extent - 1, cause, expr.location)
        return make_call(expr.operator, [body], symbols, ranges)

    @staticmethod
    def _make_fresh_ranges(shape: Shape, symbols: SymbolTable) -> tuple[Range, ...]:
        # The assumptions grow with the nesting depth, so their count distinguishes nested indices.
        return make_axis_ranges(shape, f"@{len(symbols.assumptions)}.")

    def _expand_operator(self, expr: Apply, subscripts: Subscripts, symbols: SymbolTable) -> Polynomial:
        def expand_operand(operand: Expr) -> Polynomial:
            return self._expand_entry(operand, subscripts, symbols)

        match expr:
            case Apply("+", terms):
                return Polynomial.sum(map(expand_operand, terms))
            case Apply("neg", (operand,)):
                return -expand_operand(operand)
            case Apply("*", factors):
                values = [self._expand_factor(factor, subscripts, symbols) for factor in factors]
                return self._multiply_factors(values, expr)
            case Apply("/", (numerator, divisor)):
                self._reject_variables(divisor, "cannot divide by")
                return expand_operand(numerator) * compute_reciprocal(expand_operand(divisor), symbols)
            case Apply("^", (Apply("norm" | "abs" as atom, (inner,)), power)) if get_literal(power) == 2:
                square = Apply("^", (inner, power), location=expr.location)
                return expand_operand(apply_operator("sum", square) if atom == "norm" else square)
            case Apply("^", (base, exponent)):
                return self._expand_power(base, exponent, subscripts, symbols)
            case Apply("T", (operand,)):
                return self._expand_entry(operand, subscripts[::-1], symbols)
            case Apply("@" | "dot", (left, right)):
                ranges = self._make_fresh_ranges(self.infer_shape(left)[-1:], symbols)
                split, body_symbols = len(self.infer_shape(left)) - 1, symbols.assume_ranges(ranges)
                first = self._expand_factor(left, subscripts[:split] + get_subscripts(ranges), body_symbols)
                second = self._expand_factor(right, get_subscripts(ranges) + subscripts[split:], body_symbols)
                return self._multiply_factors([first, second], expr).sum_over(ranges)
            case Apply("inv", (operand,)):
                return self._expand_inverse(operand, expand_operand(operand))
            case Apply("norm", (vector,)) if self._format_variables(vector):
                cause = f"a norm without its square is not quadratic in {self._format_variables(vector)}"
                raise DualbenchError(cause, "Write norm(...)^2, or use norm1 or norminf.")
            case Apply(operator, (operand,)) if define := get_atom(operator).definition:
                return expand_operand(define(operand))
            case Apply(operator, (operand,)) if get_atom(operator).is_reduction:
                ranges = self._make_fresh_ranges(self.infer_shape(operand), symbols)
                body = self._expand_entry(operand, get_subscripts(ranges), symbols.assume_ranges(ranges))
                return self._expand_reduction(expr, body, ranges, symbols) if ranges else body
        self._reject_variables(expr, f"cannot apply {expr.operator} to")
        return make_call(expr.operator, list(map(expand_operand, expr.operands)), symbols)

    def _format_variables(self, *exprs: Expr) -> str:
        return " and ".join(name for name in collect_names(*exprs) if name in self.symbols)

    def _reject_variables(self, expr: Expr, action: str) -> None:
        if variables := self._format_variables(expr):
            remedy = "Use only givens and sizes there: a QP is quadratic in its variables."
            raise DualbenchError(f"{action} an expression in {variables}", remedy)

    def _multiply_factors(self, factors: Sequence[Polynomial], expr: Expr) -> Polynomial:
        degree = sum(max((t.compute_degree(self.symbols) for t in factor), default=0) for factor in factors)
        if degree > self._max_degree:
            rule = _DEGREE_RULES[self._max_degree > 1]
            cause = f"{rule}, but this term has degree {degree} in {self._format_variables(expr)}"
            raise DualbenchError(cause, "Only quadratic objectives with linear constraints make a QP.")
        return reduce(mul, factors)

    def _expand_power(
        self, base: Expr, power: Expr, subscripts: Subscripts, symbols: SymbolTable
    ) -> Polynomial:
        value = self._expand_factor(base, subscripts, symbols)
        exponent = self._expand_entry(power, subscripts, symbols)
        self._reject_variables(power, "cannot raise to")
        if not self._format_variables(base):
            return compute_power(value, exponent, symbols)
        if exponent.number not in range(100):
            cause = f"this power of {self._format_variables(base)} is not quadratic"
            raise DualbenchError(cause, "An expression in variables can only be raised to 1 or 2.")
        return self._multiply_factors([Polynomial.from_number(1)] + [value] * int(exponent.number or 0), base)

    def _expand_inverse(self, operand: Expr, entry: Polynomial) -> Polynomial:
        matrix = operand.base if isinstance(operand, Subscript) and None not in operand.indices else operand
        name = matrix.name if isinstance(matrix, Name) else ""
        if self.symbols.get_structure(name) != DEFINITE or len(self.infer_shape(operand)) != 2:
            remedy = "Declare it as in: given Q[n, n] positive definite."
            raise DualbenchError("inv needs a given that is declared positive definite", remedy)
        return entry.rename_symbols({name: Inverse(name)})
