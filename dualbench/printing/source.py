"""Expressions as `.qp` source text, which parses back to the same value."""

from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction

from dualbench.expressions.indices import IndexExpression, Range
from dualbench.expressions.syntax_tree import (
    Apply,
    Conditional,
    Expr,
    Name,
    Number,
    Reduce,
    Relation,
    Subscript,
    get_children,
    is_negated,
)
from dualbench.printing.fragments import ATOM, NEGATIVE, POWER, PRODUCT, SUM, Fragment, Precedence

# Numbers between 2⁻⁹⁹⁰ and 2⁹⁹⁰ are well inside the range of floats.
_MAX_FLOAT_EXPONENT = 990


def format_source(formula: Expr | Relation) -> str:
    if isinstance(formula, Expr):
        return _print_expression(formula).text
    sides = f" {formula.operator} ".join(map(format_source, formula.sides))
    return f"{sides}   {_format_ranges(formula.ranges)}" if formula.ranges else sides


def _print_expression(expr: Expr) -> Fragment:
    match expr:
        case Number(value, source_text):
            text = source_text or str(value)
            return Fragment(text, NEGATIVE if value < 0 else PRODUCT if "/" in text else ATOM)
        case Name(name):
            return Fragment(name)
        case Subscript(base, indices):
            return Fragment(f"{_format_operand(base, ATOM)}[{format_subscripts(indices)}]")
        case Reduce(operator, body, ranges):
            return Fragment(f"{operator}({format_source(body)} {_format_ranges(ranges)})")
        case Conditional(value, conditions, otherwise):
            tests = " and ".join(f"{left} {operator} {right}" for left, operator, right in conditions)
            return Fragment(f"({format_source(value)} if {tests} else {format_source(otherwise)})")
        case Apply("+", (first, *rest)):
            text = _format_operand(first, NEGATIVE)
            for term in rest:
                sign, operand = ("-", get_children(term)[0]) if is_negated(term) else ("+", term)
                text += f" {sign} {_format_operand(operand, PRODUCT)}"
            return Fragment(text, SUM)
        case Apply("neg", (operand,)):
            return Fragment("-" + _format_operand(operand, PRODUCT), NEGATIVE)
        case Apply("/", (Number() as left, Number() as right)):
            return Fragment(f"{_format_operand(left, PRODUCT)}/{_format_operand(right, POWER)}", PRODUCT)
        case Apply("*" | "/" | "@" as operator, (first, *rest)):
            factors = [_format_operand(first, PRODUCT), *(_format_operand(factor, POWER) for factor in rest)]
            if operator == "*" and isinstance(first, Apply) and first.operator == "*":
                factors[0] = f"({factors[0]})"
            return Fragment(f" {operator} ".join(factors), PRODUCT)
        case Apply("^", (base, exponent)):
            return Fragment(f"{_format_operand(base, ATOM)}^{_format_operand(exponent, ATOM)}", POWER)
        case Apply("T", (Number() as operand,)):
            return Fragment(f"({format_source(operand)}).T")
        case Apply("T", (operand,)):
            return Fragment(f"{_format_operand(operand, ATOM)}.T")
    assert isinstance(expr, Apply)
    return Fragment(f"{expr.operator}({', '.join(map(format_source, expr.operands))})")


def _format_operand(expr: Expr, precedence: Precedence) -> str:
    return _print_expression(expr).parenthesize_below(precedence).text


def format_subscripts(indices: Iterable[IndexExpression | None]) -> str:
    return ", ".join(":" if index is None else str(index) for index in indices)


def _format_ranges(ranges: Iterable[Range]) -> str:
    return "for " + ", ".join(f"{r.index} in {r.lower}..{r.upper}" for r in ranges)


def format_rational(value: Fraction) -> str:
    """Format `value` exactly: 0.1 and 1e-09 as decimals, 1/3 as a fraction."""
    numerator, denominator = value.as_integer_ratio()
    if denominator > 1 and abs(numerator.bit_length() - denominator.bit_length()) < _MAX_FLOAT_EXPONENT:
        decimal = repr(numerator / denominator)
        if Decimal(decimal).as_integer_ratio() == (numerator, denominator):
            return decimal
    return str(value)
