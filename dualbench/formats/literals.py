"""Identifiers, literals and quadratic terms of the problem language, for importers of other formats."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from fractions import Fraction

from dualbench.expressions.atoms import ATOMS
from dualbench.expressions.indices import IndexExpression, Shape
from dualbench.expressions.naming import NameGenerator
from dualbench.expressions.syntax_tree import Expr, Number, apply_operator, make_number, negate_expr
from dualbench.language.lexer import KEYWORDS


def make_identifier(name: str, prefix: str) -> str:
    """Convert `name` to an identifier: `x[1,2]` to `x_1_2`, `max` to `max_`, and `7` to `prefix` + `7`."""
    identifier = "_".join(filter(None, re.split(r"\W+", unicodedata.normalize("NFKC", name))))
    if not identifier or identifier[0].isdigit():
        identifier = prefix + identifier
    return f"{identifier}_" if identifier in KEYWORDS or identifier in ATOMS else identifier


def make_unique_identifiers(
    names: Sequence[str], prefix: str, namer: NameGenerator, suffixes: Sequence[str] = ("",)
) -> list[str]:
    """Return a distinct identifier for each of `names`. Names that are valid identifiers have priority."""
    identifiers = [make_identifier(name, prefix) for name in names]
    for k in sorted(range(len(names)), key=lambda k: identifiers[k] != names[k]):
        candidate = identifiers[k] if namer.is_unused(identifiers[k], suffixes) else f"{identifiers[k]}_"
        identifiers[k] = namer.generate_name(candidate, suffixes=suffixes)
    return identifiers


def to_literal(value: float) -> Expr:
    """Return the shortest decimal literal that rounds to `value`."""
    source_text = repr(abs(float(value))).removesuffix(".0")
    magnitude = Number(Fraction(source_text), source_text)
    return negate_expr(magnitude) if value < 0 else magnitude


def to_shape(extents: Iterable[int]) -> Shape:
    return tuple(IndexExpression.from_value(int(extent)) for extent in extents)


def make_square(base: Expr) -> Expr:
    return apply_operator("^", base, make_number(2))


def make_quadratic_form(x: Expr, Q: Expr) -> Expr:
    return apply_operator("@", apply_operator("@", apply_operator("T", x), Q), x)
