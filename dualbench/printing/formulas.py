"""Formatting of expressions, relations and phrases as Unicode text or LaTeX mathematics."""

from collections.abc import Callable, Iterator
from typing import Literal

from dualbench.expressions.syntax_tree import Expr, Relation
from dualbench.printing.dialects import LatexDialect, UnicodeDialect
from dualbench.printing.math_printer import MathPrinter
from dualbench.printing.notation import Notation, Phrase

Dialect = Literal["text", "latex"]
_DIALECTS = {"text": UnicodeDialect(), "latex": LatexDialect()}


def format_formula(formula: Expr | Relation, notation: Notation, dialect: Dialect = "text") -> str:
    return MathPrinter(notation, _DIALECTS[dialect]).format_formula(formula)


def format_phrase(phrase: Phrase, notation: Notation, dialect: Dialect = "text") -> str:
    """Format `phrase` in `dialect`. In LaTeX the result is in math mode, prose included."""
    printer = MathPrinter(notation, _DIALECTS[dialect])
    parts = format_parts(phrase, printer.dialect.format_text, printer.format_formula)
    return (" " if dialect == "latex" else "").join(parts)


def format_parts(
    phrase: Phrase, format_text: Callable[[str], str], format_math: Callable[[Expr | Relation], str]
) -> Iterator[str]:
    return (format_text(part) if isinstance(part, str) else format_math(part) for part in phrase)
