"""The entries of `given` and `variables` statements."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise
from math import prod
from typing import NamedTuple

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.expressions.declarations import (
    DEFINITE,
    SEMIDEFINITE,
    SYMMETRIC,
    Constraint,
    Given,
    GivenBound,
    Variable,
)
from dualbench.expressions.indices import IndexExpression, Shape
from dualbench.expressions.syntax_tree import Expr, Name, Subscript, make_subscript
from dualbench.language.expression_parser import ExpressionParser
from dualbench.language.lexer import END, NAME
from dualbench.language.limits import MAX_SIZE
from dualbench.language.values import read_number
from dualbench.printing.source import format_source

_GIVEN_REMEDY = (
    "Separate givens by commas. A property is a numeric bound (C > 0), in {-1, 1}, symmetric, "
    "positive semidefinite or positive definite."
)
_VARIABLE_REMEDY = (
    "Separate variables by commas, as in: variables w[d], b free, 0 <= x[n] <= C. All are continuous."
)
_INEQUALITIES = ("<", "<=", ">", ">=")
_STRUCTURES = ("", SYMMETRIC, SEMIDEFINITE, DEFINITE)


class VariableEntry(NamedTuple):
    """One entry of a `variables` statement. `leading` and `trailing` are the text of its bounds."""

    variable: Variable
    bounds: tuple[Constraint, ...]
    leading: str = ""
    trailing: str = ""
    is_free: bool = False


def read_givens(parser: ExpressionParser) -> Iterator[Given]:
    while not parser.is_done:
        yield _read_given(parser)
        parser.accept_token(",")


def _read_given(parser: ExpressionParser) -> Given:
    leading = None
    if parser.token.kind != NAME:
        value = read_number(parser, "a given's bound", _GIVEN_REMEDY)
        if not (operator := parser.accept_token(*_INEQUALITIES)):
            raise parser.make_expected_error("a name", _GIVEN_REMEDY)
        leading = operator.text.startswith("<"), GivenBound(value, "=" not in operator.text)
    name, shape, location = _read_declarator(parser, _GIVEN_REMEDY)
    given = Given(name, shape, location=location)
    if leading:
        given = _add_bound(given, *leading)
    while not parser.is_done and not parser.is_at(","):
        given = _read_property(given, parser)
    lower, upper = given.lower, given.upper
    if lower and upper:
        is_strict = lower.is_strict or upper.is_strict
        if lower.value > upper.value or (lower.value == upper.value and is_strict):
            raise DualbenchError(f"no value of {name} is within its bounds", "Check their order.", location)
    return given


def _read_declarator(parser: ExpressionParser, remedy: str) -> tuple[str, Shape, SourceLocation]:
    location, name = parser.location, parser.expect_name(remedy)
    extents = parser.read_subscripts() if parser.accept_token("[") else ()
    return name, _validate_shape(extents, location), location


def _read_property(given: Given, parser: ExpressionParser) -> Given:
    if operator := parser.accept_token(*_INEQUALITIES):
        value = read_number(parser, f"the bound of {given.name}", _GIVEN_REMEDY)
        return _add_bound(given, operator.text.startswith(">"), GivenBound(value, "=" not in operator.text))
    if parser.accept_token("in"):
        parser.expect_token("{", "Write a set as in {-1, 1}, and an interval as 0 <= p <= 1.")
        choices: list[Fraction] = []
        while not choices or parser.accept_token(","):
            choices.append(read_number(parser, f"the set of {given.name}", _GIVEN_REMEDY))
        parser.expect_token("}", _GIVEN_REMEDY)
        return replace(given, choices=tuple(dict.fromkeys(choices)))
    if parser.accept_token("symmetric"):
        structure = SYMMETRIC
    elif parser.accept_token("positive"):
        if semi := parser.accept_token("semi"):
            parser.accept_token("-")
        if not (token := parser.accept_token("definite", "semidefinite")):
            remedy = f"For positive entries write {given.name} > 0."
            raise parser.make_expected_error("'definite' or 'semidefinite'", remedy)
        structure = SEMIDEFINITE if semi or token.word == "semidefinite" else DEFINITE
    elif parser.is_at("=", "=="):
        raise parser.make_error(f"{given.name} cannot be assigned here", "Put its value under 'data'.")
    else:
        raise parser.make_expected_error("',' or a property", _GIVEN_REMEDY)
    return replace(given, structure=max(given.structure, structure, key=_STRUCTURES.index))


def _add_bound(given: Given, is_lower: bool, limit: GivenBound) -> Given:
    if given.lower if is_lower else given.upper:
        cause = f"{given.name} has two {'lower' if is_lower else 'upper'} bounds"
        raise DualbenchError(cause, "Write an interval as 0 < nu <= 1.", given.location)
    return replace(given, lower=limit) if is_lower else replace(given, upper=limit)


def read_variables(parser: ExpressionParser, known_shapes: Mapping[str, Shape]) -> Iterator[VariableEntry]:
    while not parser.is_done:
        yield _read_variable(parser, known_shapes)
        if not parser.accept_token(","):
            parser.expect_end(_VARIABLE_REMEDY)


def _read_variable(parser: ExpressionParser, known_shapes: Mapping[str, Shape]) -> VariableEntry:
    """Read a variable and its bounds. `known_shapes` (givens and sizes) decides what `l <= x` declares."""
    if _is_declared_free(parser):
        name, shape, start = _read_declarator(parser, _VARIABLE_REMEDY)
        parser.expect_token("free", _VARIABLE_REMEDY)
        if parser.is_at(*_INEQUALITIES):
            raise parser.make_error(f"{name} is declared free, so it cannot have a bound", "Remove either.")
        return VariableEntry(Variable(name, shape, start), (), is_free=True)
    if parser.token.kind == NAME and parser.next_token.kind == NAME:
        parser.expect_name(_VARIABLE_REMEDY)
        raise parser.make_expected_error("',' or a bound", _VARIABLE_REMEDY)
    sides, operators = parser.read_chain()
    operator = parser.resolve_operator(operators) if operators else "<="
    if operator == "==":
        raise parser.make_error("a bound cannot be an equality", "Put it under 'subject to'.", operators[0])
    names = [_get_base_name(side) for side in sides]
    # The variable is the middle of three sides. Of two, it is the first unless only the second is a new name.
    is_new = [bool(name) and name not in known_shapes for name in names]
    index = int(len(sides) == 3 or (len(sides) == 2 and (not names[0] or is_new == [False, True])))
    declared, name, location = sides[index], names[index], sides[index].location
    if not name:
        raise DualbenchError("expected the name of a variable", _VARIABLE_REMEDY, location)
    shape = _validate_shape(declared.indices, location) if isinstance(declared, Subscript) else ()
    leading, trailing = sides[:index], sides[index + 1 :]
    for limit in leading + trailing:
        # In x[n] <= u[n], the first [n] is a shape but the second selects one entry.
        base = _get_base_name(limit)
        if isinstance(limit, Subscript) and limit.indices == shape == known_shapes.get(base):
            cause = f"with this subscript, the bound of {name} is only the last entry of {base}"
            remedy = f"Write {base} without a subscript for an entrywise bound, or use a constraint."
            raise DualbenchError(cause, remedy, limit.location)
    limits = zip((">=", "<="), (leading, trailing) if operator == "<=" else (trailing, leading), strict=True)
    return VariableEntry(
        Variable(name, shape, location),
        tuple(Constraint.from_bound(name, sign, side[0], location) for sign, side in limits if side),
        "".join(f"{format_source(limit)} {operator} " for limit in leading),
        "".join(f" {operator} {format_source(limit)}" for limit in trailing),
    )


def _is_declared_free(parser: ExpressionParser) -> bool:
    """Return True if the next tokens are a name, an optional shape and `free`, which is not reserved."""
    offset = 1
    if parser.next_token.text == "[":
        while parser.peek_token(offset).text != "]" and parser.peek_token(offset).kind != END:
            offset += 1
        offset += 1
    return parser.token.kind == NAME and parser.peek_token(offset).word == "free"


def _get_base_name(expr: Expr) -> str:
    base = expr.base if isinstance(expr, Subscript) else expr
    return base.name if isinstance(base, Name) else ""


def _validate_shape(extents: tuple[IndexExpression | None, ...], location: SourceLocation | None) -> Shape:
    shape = tuple(extent for extent in extents if extent is not None)
    if len(shape) < len(extents):
        raise DualbenchError("':' is not a size", "Name each axis, as in X[n, d].", location)
    if prod(max(extent.constant, 1) for extent in shape) > MAX_SIZE:
        raise DualbenchError(f"this array exceeds the limit of {MAX_SIZE:,} entries", "Reduce it.", location)
    return shape


def reject_shared_bounds(lines: Sequence[Sequence[VariableEntry]]) -> None:
    """Raise if the bounds of one `variables` statement may be meant for a list of names.

    That is so for a single trailing bound after a name of the same shape, and for `0 <= x, y <= 1`.
    """
    bounded = [entry for line in lines for entry in line if entry.leading or entry.trailing]
    for line in lines:
        for index, (previous, entry) in enumerate(pairwise(line), 1):
            if entry.leading or not entry.trailing or previous.variable.shape != entry.variable.shape:
                continue
            if len(bounded) == 1 and not previous.is_free:
                raise _make_shared_bound_error(previous, entry)
            first = bounded[0]
            if len(bounded) == 2 and first in line[:index] and _is_interval(first, entry):
                raise _make_shared_bound_error(first, entry)


def _is_interval(first: VariableEntry, last: VariableEntry) -> bool:
    """Return True if `first` has only a leading bound, and `last` has the opposite end."""
    is_opposite = first.bounds[0].relation.operator != last.bounds[0].relation.operator
    return not first.trailing and first.variable.shape == last.variable.shape and is_opposite


def _make_shared_bound_error(first: VariableEntry, last: VariableEntry) -> DualbenchError:
    a, b = first.variable, last.variable
    left, right = (format_source(make_subscript(v.name, v.shape)) for v in (a, b))
    shared = ", ".join(f"{first.leading}{declarator}{last.trailing}" for declarator in (left, right))
    separate = f"'{left} free, {right}{last.trailing}'"
    if first.leading:
        separate = f"'{first.leading}{left}' and '{right}{last.trailing}' in two statements"
    bound = last.trailing.strip()
    cause = f"the bound '{bound}' may be meant for {a.name} and {b.name}, or for {b.name} alone"
    return DualbenchError(cause, f"Write '{shared}' for both, or else {separate}.", b.location)
