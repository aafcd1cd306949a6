"""A problem statement in mathematical notation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from dualbench.expressions.declarations import Constraint, Given, GivenBound, Variable
from dualbench.expressions.indices import Range, Shape
from dualbench.expressions.kernels import Kernel
from dualbench.expressions.syntax_tree import (
    Expr,
    Name,
    Number,
    Relation,
    apply_operator,
    collect_names,
    from_index_expression,
    make_subscript,
    map_children,
    negate_expr,
)
from dualbench.printing.formulas import format_phrase
from dualbench.printing.notation import ARRAYS, KERNEL, MEMBER, POINT, SET, Line, Notation, Phrase
from dualbench.printing.source import format_rational

_DECLARATIONS_WIDTH = 72
_KERNEL_ARGUMENTS: dict[Expr, Expr] = {Name(name): Name(POINT + name) for name in "uv"}


def build_statement(
    givens: Sequence[Given],
    variables: Sequence[Variable],
    sense: str,
    objective: Expr,
    constraints: Sequence[Constraint],
    kernel: Kernel | None,
    notation: Notation,
    *,
    labels: bool = True,
) -> tuple[Line, ...]:
    """Return the lines that state a problem. With `labels`, each constraint shows its multiplier."""
    sizes = {name for shape in notation.shapes.values() for extent in shape for name in extent.names}
    given_phrases = [_describe_given(given, given.name in sizes) for given in givens]
    variable_phrases = [_describe_variable(variable, kernel, notation) for variable in variables]
    rows = [
        Line((relation,), reason=_describe_multipliers(members) if labels else ())
        for relation, members in _merge_bounds(constraints, {variable.name for variable in variables})
    ]
    return (
        *label_first_line("given", _wrap_declarations(given_phrases, notation)),
        *([Line(_describe_kernel(kernel), ("kernel",))] if kernel else []),
        *label_first_line("variables", _wrap_declarations(variable_phrases, notation)),
        Line((objective,), (sense,)),
        *label_first_line("subject to", rows),
    )


def label_first_line(label: str, lines: Iterable[Line]) -> Iterator[Line]:
    return (line if k else replace(line, label=(label,)) for k, line in enumerate(lines))


def _wrap_declarations(phrases: Sequence[Phrase], notation: Notation) -> Iterator[Line]:
    row: Phrase = ()
    for phrase in phrases:
        if row and len(format_phrase((*row, *phrase), notation)) > _DECLARATIONS_WIDTH:
            yield Line((*row, ","))
            row = ()
        row = (*row, ", ", *phrase) if row else phrase
    if row:
        yield Line(row)


def _build_membership(name: str, shape: Shape, choices: Iterable[Fraction] = ()) -> Expr:
    entries = apply_operator(SET, *map(_build_literal, choices))
    domain = apply_operator(ARRAYS, entries, *map(from_index_expression, shape)) if shape else entries
    return apply_operator(MEMBER, Name(name), domain)


def _describe_variable(variable: Variable, kernel: Kernel | None, notation: Notation) -> Phrase:
    data_shape = notation.shapes.get(kernel.matrix_name, ()) if kernel and kernel.name != "linear" else ()
    if data_shape and variable.shape == data_shape[1:] != data_shape[:1] and data_shape[1].names:
        return (Name(variable.name), " in feature space")
    return (_build_membership(variable.name, variable.shape),)


def _describe_given(given: Given, is_size: bool) -> Phrase:
    membership = _build_membership(given.name, given.shape, given.choices)
    bounds = _build_bounds(Name(given.name), given.lower, given.upper)
    if not given.shape and not given.choices:
        return (bounds or (Name(given.name) if is_size else membership),)
    structure = (f" {given.structure}",) if given.structure else ()
    return (membership, *structure, *((" with ", bounds) if bounds else ()))


def _build_bounds(name: Expr, lower: GivenBound | None, upper: GivenBound | None) -> Expr | None:
    if not upper:
        return lower and apply_operator(">" if lower.is_strict else ">=", name, _build_literal(lower.value))
    left = lower and apply_operator("<" if lower.is_strict else "<=", _build_literal(lower.value), name)
    return apply_operator("<" if upper.is_strict else "<=", left or name, _build_literal(upper.value))


def _build_literal(value: Fraction) -> Expr:
    """Build a literal for `value`, whose source text is lost: 0.1 is a likelier input than 1/10."""
    magnitude = Number(abs(value), format_rational(abs(value)))
    return negate_expr(magnitude) if value < 0 else magnitude


def _describe_kernel(kernel: Kernel) -> Phrase:
    value = apply_operator(KERNEL, *_KERNEL_ARGUMENTS.values())
    if kernel.is_precomputed:
        return ("precomputed: ", Name(POINT + kernel.matrix_name), " holds the values of ", value)
    return (Relation((value, _rename_arguments(kernel.build_formula(_build_literal))), "=="),)


def _rename_arguments(expr: Expr) -> Expr:
    return _KERNEL_ARGUMENTS.get(expr) or map_children(expr, _rename_arguments)


def _merge_bounds(
    constraints: Sequence[Constraint], variable_names: set[str]
) -> list[tuple[Relation, tuple[Constraint, ...]]]:
    """Pair each relation with its constraints, merging two bounds on one expression into a chain."""
    rows: list[tuple[Relation, tuple[Constraint, ...]]] = []
    unpaired: dict[tuple[Expr, tuple[Range, ...], bool], tuple[int, Expr]] = {}
    for constraint in constraints:
        relation = constraint.relation
        if bound := _match_bound(relation, variable_names):
            middle, limit, is_lower = bound
            if partner := unpaired.pop((middle, relation.ranges, not is_lower), None):
                row, other_limit = partner
                sides, members = (other_limit, middle, limit), (*rows[row][1], constraint)
                order = -1 if is_lower else 1
                rows[row] = Relation(sides[::order], "<=", relation.ranges), members[::order]
                continue
            unpaired.setdefault((middle, relation.ranges, is_lower), (len(rows), limit))
        rows.append((relation, constraint.split_chain()))
    return rows


def _match_bound(relation: Relation, variable_names: set[str]) -> tuple[Expr, Expr, bool] | None:
    """Return (bounded expression, constant limit, is_lower), or None if `relation` is not a bound."""
    if len(relation.sides) != 2 or relation.operator == "==":
        return None
    lesser, greater = relation.sides if relation.operator == "<=" else relation.sides[::-1]
    is_lower = variable_names.isdisjoint(collect_names(lesser))
    if is_lower == variable_names.isdisjoint(collect_names(greater)):
        return None
    return (greater, lesser, True) if is_lower else (lesser, greater, False)


def _describe_multipliers(constraints: Sequence[Constraint]) -> Phrase:
    names = [make_subscript(c.name, (r.position for r in c.relation.ranges)) for c in constraints if c.name]
    if len(names) == 2:
        return ("multipliers ", names[0], ", ", names[1])
    return ("multiplier ", names[0]) if names else ()
