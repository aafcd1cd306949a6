"""Construction of a Problem from sympy expressions."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import product
from typing import Any, NamedTuple

import sympy

from dualbench.errors import DualbenchError, SourceLocation, locate_errors
from dualbench.expressions.declarations import DEFINITE, SYMMETRIC, Constraint, Given, GivenBound, Variable
from dualbench.expressions.indices import Range
from dualbench.expressions.syntax_tree import ZERO, Relation
from dualbench.formats.literals import to_shape
from dualbench.interop.sympy_bridge.scanner import SYMBOL_TYPES, ArrayAccess, SymbolScanner, validate_name
from dualbench.interop.sympy_bridge.to_sympy import SourceSymbol
from dualbench.interop.sympy_bridge.translator import Translator, to_fraction, to_nested_tuples
from dualbench.language.parser import parse_givens, parse_kernel
from dualbench.model.problem import MAXIMIZE, MINIMIZE, Problem, validate_problem

_STRUCTURES = {sympy.Q.symmetric: SYMMETRIC, sympy.Q.positive_definite: DEFINITE}
_OBJECTIVE = SourceLocation("the objective")


class _ParsedConstraint(NamedTuple):
    name: str
    sides: tuple[Any, ...]
    operator: str
    limits: tuple[Any, ...]
    location: SourceLocation


def from_sympy(
    objective: Any,
    variables: Any,
    constraints: Any = (),
    *,
    sense: str = MINIMIZE,
    givens: Any = (),
    data: Mapping[Any, Any] | None = None,
    kernel: str | None = None,
    first_index: int | None = None,
) -> Problem:
    """Return the problem in `variables` (Symbols, IndexedBases or MatrixSymbols). Other symbols are givens.

    `constraints` is a list, or a dict by multiplier name. Each is a relation, And(lo <= e, e <= hi), or
    a tuple such as (A * x, ">=", b). In a tuple, ranges may follow: (x[i] >= 0, (i, 1, n)). A free index
    without one takes its Idx's range, or the widest that the shapes allow.

    `givens` adds properties: C > 0, Q.positive_definite(P), or text such as "y in {-1, 1}". Assumptions
    such as positive=True count too; on a variable they are a bound, which is never strict.

    Subscripts of an IndexedBase start at `first_index`: by default 0 if any of them reaches 0, else 1.
    """
    if sense not in (MINIMIZE, MAXIMIZE) or first_index not in (None, 0, 1):
        cause = f"invalid sense={sense!r} or first_index={first_index!r}"
        raise DualbenchError(cause, "sense must be 'minimize' or 'maximize', and first_index 0 or 1.")
    objective, variables = _to_expression(objective), list(map(_validate_variable, _to_list(variables)))
    parsed, givens = list(_parse_constraints(constraints)), _to_list(givens)
    declared = {g.name: g for text in givens if isinstance(text, str) for g in parse_givens(text, "givens")}
    properties = [_to_expression(statement) for statement in givens if not isinstance(statement, str)]

    symbols = _find_symbols(objective, *variables, *properties, *(side for c in parsed for side in c.sides))
    scanner = SymbolScanner([*declared, *(item.name for item in (*symbols, *parsed))])
    with locate_errors(_OBJECTIVE):
        objective_accesses = scanner.scan_expression(objective)
    scanned = [(constraint, *_scan_constraint(constraint, scanner)) for constraint in parsed]
    names = list(map(scanner.register_symbol, variables))
    property_names = list(map(scanner.register_symbol, _find_symbols(*properties)))
    for given in declared.values():
        if given.shape:
            scanner.declare_shape(given.name, given.shape)
    scanner.infer_shapes(first_index, [*declared, *property_names])

    translate = Translator(scanner)
    with locate_errors(_OBJECTIVE):
        if free := scanner.infer_free_ranges(objective_accesses):
            remedy = "Put the term in a Sum or, if that is one fixed subscript, list it in givens."
            raise DualbenchError(f"the index '{free[0].index}' has no range", remedy)
        objective = translate(objective)
    rows = [
        Constraint.from_bound(name, operator, ZERO)
        for name, symbol in zip(names, variables, strict=True)
        for is_assumed, operator in ((symbol.is_nonnegative, ">="), (symbol.is_nonpositive, "<="))
        if is_assumed
    ]
    for (name, sides, operator, _, location), ranges, accesses in scanned:
        with locate_errors(location):
            loops = translate.translate_ranges(ranges + scanner.infer_free_ranges(accesses))
            rows.append(Constraint(name, Relation(tuple(map(translate, sides)), operator, loops), location))
    parameters = _build_givens(scanner, declared, properties, {*names, *scanner.indices})
    values = {str(k): _convert_value(value, scanner.objects.get(str(k))) for k, value in (data or {}).items()}
    for matrix, name in translate.matrices.items():
        parameters.append(Given(name, to_shape(n for n in matrix.shape if n != 1)))
        values[name] = to_nested_tuples(matrix)
    originals = {
        name: SourceSymbol(symbol, scanner.get_first_index(name))
        for name, symbol in scanner.objects.items()
        if not isinstance(symbol, sympy.Idx)
    }
    declarations = tuple(parameters), tuple(Variable(name, scanner.shapes.get(name, ())) for name in names)
    problem = Problem(*declarations, sense, objective, tuple(rows), data=values, location=_OBJECTIVE)
    # A size that occurs in no shape must be declared.
    missing = map(Given, sorted(scanner.sizes - problem.symbols.shapes.keys()))
    problem = replace(problem, givens=(*parameters, *missing), originals=originals)
    return validate_problem(problem.replace_kernel(parse_kernel(kernel, "kernel")) if kernel else problem)


def _to_list(items: Any) -> list[Any]:
    is_iterable = isinstance(items, (Iterable, sympy.MatrixBase))
    return list(items) if is_iterable and not isinstance(items, (str, *SYMBOL_TYPES)) else [items]


def _to_expression(value: Any) -> Any:
    try:
        # Strict, so that a string is rejected and never executed.
        return sympy.sympify(value, strict=True)
    except sympy.SympifyError:
        cause = f"expected a sympy expression or a number, not {type(value).__name__}"
        raise DualbenchError(cause, "Read problem text with parse.") from None


def _find_symbols(*exprs: Any) -> list[Any]:
    """Return the named objects in `exprs`, without the Symbol that each array holds as its label."""
    symbols, pending = [], list(reversed(exprs))
    while pending:
        if isinstance(node := pending.pop(), SYMBOL_TYPES):
            symbols.append(node)
        else:
            pending += reversed(getattr(node, "args", ()))
    return symbols


def _validate_variable(symbol: Any) -> Any:
    if not isinstance(symbol, (sympy.Symbol, sympy.IndexedBase, sympy.MatrixSymbol)):
        raise DualbenchError(f"{symbol!r} cannot be a variable", "Use a Symbol, IndexedBase or MatrixSymbol.")
    if symbol.is_integer:
        raise DualbenchError(f"{symbol} is an integer, but variables are continuous", "Remove integer=True.")
    return symbol


def _parse_constraints(constraints: Any) -> Iterator[_ParsedConstraint]:
    items = constraints.items() if isinstance(constraints, Mapping) else product([""], _to_list(constraints))
    for number, (key, constraint) in enumerate(items, 1):
        location = SourceLocation(f"constraint {key or number}")
        parts = list(constraint) if isinstance(constraint, tuple) and constraint else [constraint]
        # x >= 0 is already True where x is assumed nonnegative, and that bound is kept.
        if parts[0] is sympy.true and not key:
            continue
        with locate_errors(location):
            if parts[2:] and isinstance(parts[1], str):
                left, operator, right, *rest = parts
                sides = tuple(map(_to_expression, (left, right)))
            else:
                (sides, operator), rest = _parse_relation(parts[0]), parts[1:]
            if operator not in ("<=", ">=", "=="):
                raise DualbenchError(f"a constraint cannot use '{operator}'", "Use <=, >= or ==.")
            limits = tuple(tuple(map(_to_expression, _to_list(limit))) for limit in rest)
            yield _ParsedConstraint(validate_name(str(key)) if key else "", sides, operator, limits, location)


def _parse_relation(relation: Any) -> tuple[tuple[Any, ...], str]:
    if isinstance(relation, bool):
        raise DualbenchError(f"the constraint is the bool {relation}", "Write Eq(a, b) instead of a == b.")
    if relation is sympy.true or relation is sympy.false:
        remedy = "Its symbols' assumptions decide it. Remove them, or write it as a tuple: (x, '>=', 0)."
        raise DualbenchError(f"sympy has already evaluated the constraint to {relation}", remedy)
    if isinstance(relation, sympy.Rel):
        return relation.args, relation.rel_op
    conjuncts: Any = relation.args if isinstance(relation, sympy.And) else ()
    if len(conjuncts) == 2 and all(isinstance(conjunct, (sympy.Le, sympy.Ge)) for conjunct in conjuncts):
        for lower, upper in (conjuncts, conjuncts[::-1]):
            if lower.gts == upper.lts:
                return (lower.lts, lower.gts, upper.gts), "<="
    remedy = "Write a <= b, a >= b, Eq(a, b) or (A * x, '<=', b), with any ranges as (a <= b, (i, 1, n))."
    raise DualbenchError(f"expected a relation, not {type(relation).__name__}", remedy)


def _scan_constraint(
    constraint: _ParsedConstraint, scanner: SymbolScanner
) -> tuple[tuple[Range, ...], list[ArrayAccess]]:
    """Return the ranges that `constraint` states, directly or through an Idx, and its array accesses."""
    with locate_errors(constraint.location):
        ranges = tuple(map(scanner.convert_range, constraint.limits))
        free = {symbol for side in constraint.sides for symbol in side.free_symbols}
        for index in dict.fromkeys(_find_symbols(*constraint.sides)):
            is_bounded = isinstance(index, sympy.Idx) and index.upper is not None and index in free
            if is_bounded and all(r.index != index.name for r in ranges):
                ranges += (scanner.convert_range((index, index.lower, index.upper)),)
        return ranges, [entry for side in constraint.sides for entry in scanner.scan_expression(side, ranges)]


def _build_givens(
    scanner: SymbolScanner, declared: Mapping[str, Given], properties: list[Any], non_givens: set[str]
) -> list[Given]:
    givens = {}
    for name in dict.fromkeys([*scanner.objects, *declared]):
        if name in declared or name not in non_givens and name not in scanner.sizes:
            given = replace(declared.get(name, Given(name)), shape=scanner.shapes.get(name, ()))
            givens[name] = _apply_assumptions(given, scanner.objects.get(name))
    for statement in properties:
        if not isinstance(statement, SYMBOL_TYPES) and statement is not sympy.true:
            name, fields = _parse_property(statement)
            if name in non_givens:
                raise DualbenchError(f"{name} is not a given", "State a variable's bounds as constraints.")
            givens[name] = replace(givens.get(name, Given(name)), **fields)
    return list(givens.values())


def _apply_assumptions(given: Given, symbol: Any) -> Given:
    if symbol is not None and symbol.is_nonnegative and not given.lower:
        given = replace(given, lower=GivenBound(Fraction(0), bool(symbol.is_positive)))
    if symbol is not None and symbol.is_nonpositive and not given.upper:
        given = replace(given, upper=GivenBound(Fraction(0), bool(symbol.is_negative)))
    return given


def _parse_property(statement: Any) -> tuple[str, dict[str, Any]]:
    """Return the name of the given that `statement` constrains, and the fields of `Given` that it sets."""
    if isinstance(statement, sympy.AppliedPredicate) and statement.function in _STRUCTURES:
        if isinstance(subject := statement.arguments[0], SYMBOL_TYPES):
            return subject.name, {"structure": _STRUCTURES[statement.function]}
    elif isinstance(statement, (sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge)):
        greater, lesser = statement.gts, statement.lts
        for subject, bound, field in ((greater, lesser, "lower"), (lesser, greater, "upper")):
            if isinstance(subject, sympy.Symbol) and bound.is_Number:
                return subject.name, {field: GivenBound(to_fraction(bound), "=" not in statement.rel_op)}
    remedy = "Use a bound (C > 0), Q.symmetric(P), Q.positive_definite(P), or text such as 'y in {-1, 1}'."
    raise DualbenchError(f"{statement} is not a property of a given", remedy)


def _convert_value(value: Any, symbol: Any) -> Any:
    if isinstance(value, sympy.MatrixBase):
        return to_nested_tuples(value)
    if isinstance(value, sympy.Basic):
        return to_fraction(value)
    if isinstance(symbol, sympy.MatrixSymbol) and 1 in symbol.shape and getattr(value, "ndim", 0) == 2:
        return value.squeeze(tuple(k for k in (0, 1) if symbol.shape[k] == value.shape[k] == 1))
    return value
