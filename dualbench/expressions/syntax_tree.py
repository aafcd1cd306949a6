"""Immutable syntax trees of expressions and relations."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.expressions.indices import Guards, IndexExpression, Range, make_equality_guards
from dualbench.expressions.inequalities import complement_guards, is_empty

MAX_CASE_COUNT = 200


@dataclass(frozen=True)
class Expr:
    location: SourceLocation | None = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Number(Expr):
    value: Fraction
    # The literal as typed, so that 0.1 does not print as 1/10.
    source_text: str = field(default="", compare=False)


@dataclass(frozen=True)
class Name(Expr):
    """A given, size, variable, multiplier or index."""

    name: str


@dataclass(frozen=True)
class Subscript(Expr):
    """`base`[`indices`]. None, and any axis after the last subscript, selects the entire axis."""

    base: Expr
    indices: tuple[IndexExpression | None, ...]


@dataclass(frozen=True)
class Apply(Expr):
    """A key of ATOMS, or "+" or "*" (any number of operands), "neg", "T", "/", "^" or "@"."""

    operator: str
    operands: tuple[Expr, ...]


@dataclass(frozen=True)
class Reduce(Expr):
    """The "sum", "max" or "min" of `body` over nested `ranges`."""

    operator: str
    body: Expr
    ranges: tuple[Range, ...]


class Comparison(NamedTuple):
    left: IndexExpression
    operator: str
    right: IndexExpression

    def list_cases(self) -> list[Guards]:
        """Return disjoint guard sets whose union is the region in which the comparison holds."""
        if self.operator == "==":
            return [make_equality_guards(self.left, self.right)]
        gap = self.right - self.left
        guards = {"<=": [gap], "<": [gap - 1], ">=": [-gap], ">": [-gap - 1], "!=": [gap - 1, -gap - 1]}
        return [frozenset([guard]) for guard in guards[self.operator]]


@dataclass(frozen=True)
class Conditional(Expr):
    """`value` if all `conditions` hold, else `otherwise`.

    With `is_implicit`, the conditions only keep a multiplier's subscript in range and are not printed.
    """

    value: Expr
    conditions: tuple[Comparison, ...]
    otherwise: Expr
    is_implicit: bool = field(default=False, compare=False)

    def list_branches(self) -> list[tuple[Guards, Expr]]:
        """Return disjoint guard sets, each with the expression that applies in it."""
        regions: list[Guards] = [frozenset()]
        else_branches: list[tuple[Guards, Expr]] = []
        for condition in self.conditions:
            cases, equality = condition.list_cases(), make_equality_guards(condition.left, condition.right)
            negations = [equality] if condition.operator == "!=" else complement_guards(cases[0])
            else_branches += [(region | case, self.otherwise) for region in regions for case in negations]
            regions = [region | case for region in regions for case in cases if not is_empty(region | case)]
            if len(regions) + len(else_branches) > MAX_CASE_COUNT:
                cause = f"these conditions split into more than {MAX_CASE_COUNT} cases"
                raise DualbenchError(cause, "Use fewer of them, or a given of zeros and ones.", self.location)
        return [(region, self.value) for region in regions] + else_branches


@dataclass(frozen=True)
class Relation:
    """Two or more `sides` joined by "<=", ">=" or "==", for every index in `ranges`."""

    sides: tuple[Expr, ...]
    operator: str
    ranges: tuple[Range, ...] = ()


def make_number(value: Fraction | int) -> Expr:
    return Number(Fraction(value)) if value >= 0 else Apply("neg", (Number(Fraction(-value)),))


ZERO, _ONE = make_number(0), make_number(1)


def apply_operator(operator: str, *operands: Expr) -> Expr:
    return Apply(operator, operands)


def get_literal(expr: Expr) -> Fraction | None:
    """Return the value of `expr` if it is a number, possibly negated, and otherwise None."""
    match expr:
        case Number(value):
            return value
        case Apply("neg", (operand,)) if (inner := get_literal(operand)) is not None:
            return -inner
    return None


def negate_expr(expr: Expr) -> Expr:
    match expr:
        case Apply("neg", (operand,)):
            return operand
        case Apply("+", terms):
            return make_sum(map(negate_expr, terms))
    return expr if expr == ZERO else Apply("neg", (expr,))


def get_summands(expr: Expr) -> tuple[Expr, ...]:
    return expr.operands if isinstance(expr, Apply) and expr.operator == "+" else (expr,)


def is_negated(expr: Expr) -> bool:
    return isinstance(expr, Apply) and expr.operator == "neg"


def make_sum(terms: Iterable[Expr]) -> Expr:
    operands = tuple(summand for term in terms for summand in get_summands(term) if summand != ZERO)
    return Apply("+", operands) if len(operands) > 1 else operands[0] if operands else ZERO


def make_product(factors: Iterable[Expr]) -> Expr:
    operands: list[Expr] = []
    is_negative = False
    for factor in factors:
        if is_negated(factor):
            factor, is_negative = negate_expr(factor), not is_negative
        if isinstance(factor, Apply) and factor.operator == "*":
            operands += factor.operands
        elif factor != _ONE:
            operands.append(factor)
    product = Apply("*", tuple(operands)) if len(operands) > 1 else operands[0] if operands else _ONE
    return Apply("neg", (product,)) if is_negative else product


def make_subscript(base: Expr | str, indices: Iterable[IndexExpression | None]) -> Expr:
    subscripts = list(indices)
    while subscripts and subscripts[-1] is None:
        subscripts.pop()
    expr = Name(base) if isinstance(base, str) else base
    return Subscript(expr, tuple(subscripts)) if subscripts else expr


def make_summation(body: Expr, ranges: Iterable[Range]) -> Expr:
    return Reduce("sum", body, sum_ranges) if (sum_ranges := tuple(ranges)) else body


def from_index_expression(index_expr: IndexExpression) -> Expr:
    terms = [make_product([make_number(c), Name(name)]) for name, c in index_expr.coefficients]
    return make_sum(sorted([*terms, make_number(index_expr.constant)], key=is_negated))


def get_children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Apply(_, operands):
            return operands
        case Subscript(child) | Reduce(_, child):
            return (child,)
        case Conditional(value, _, otherwise):
            return (value, otherwise)
    return ()


def map_children(expr: Expr, transform: Callable[[Expr], Expr]) -> Expr:
    match expr:
        case Apply(_, operands):
            return replace(expr, operands=tuple(map(transform, operands)))
        case Subscript(base):
            return replace(expr, base=transform(base))
        case Reduce(_, body):
            return replace(expr, body=transform(body))
        case Conditional(value, _, otherwise):
            return replace(expr, value=transform(value), otherwise=transform(otherwise))
    return expr


def walk_tree(expr: Expr) -> Iterator[Expr]:
    stack = [expr]
    while stack:
        yield (node := stack.pop())
        stack += reversed(get_children(node))


def list_index_expressions(node: Expr) -> list[IndexExpression]:
    """Return the subscripts, range bounds and comparison operands of `node`, excluding its children."""
    match node:
        case Subscript(_, indices):
            return [index for index in indices if index is not None]
        case Reduce(_, _, ranges):
            return [index_expr for r in ranges for index_expr in (r.subscript, r.lower, r.upper)]
        case Conditional(_, conditions):
            return [side for condition in conditions for side in (condition.left, condition.right)]
    return []


def collect_names(*exprs: Expr) -> dict[str, None]:
    """Return every name in `exprs`, including indices, in order of first occurrence."""
    names: dict[str, None] = {}
    for node in (node for expr in exprs for node in walk_tree(expr)):
        if isinstance(node, Name):
            names[node.name] = None
        names.update((name, None) for index_expr in list_index_expressions(node) for name in index_expr.names)
    return names


def substitute_indices(expr: Expr, values: Mapping[str, IndexExpression]) -> Expr:
    """Substitute `values` for the indices of `expr`. An index bound by a sum can only be renamed."""
    expr = map_children(expr, lambda child: substitute_indices(child, values))
    match expr:
        case Name(name) if name in values:
            return from_index_expression(values[name])
        case Subscript(_, indices):
            return replace(expr, indices=tuple(i and i.substitute(values) for i in indices))
        case Reduce(_, _, ranges):
            return replace(expr, ranges=tuple(r.substitute(values) for r in ranges))
        case Conditional(_, conditions):
            result = (Comparison(a.substitute(values), op, b.substitute(values)) for a, op, b in conditions)
            return replace(expr, conditions=tuple(result))
    return expr
