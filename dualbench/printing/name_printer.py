"""Names, subscripts and ranges in mathematical notation."""

from collections import ChainMap
from collections.abc import Sequence
from itertools import repeat

from dualbench.errors import DualbenchError
from dualbench.expressions.indices import ONE, IndexExpression, Range, make_index
from dualbench.expressions.shapes import ShapeInference
from dualbench.expressions.syntax_tree import Expr, Name, Subscript, walk_tree
from dualbench.printing.dialects import UnicodeDialect
from dualbench.printing.fragments import ATOM, POWER, SUM, Edge, Fragment
from dualbench.printing.notation import POINT, Notation
from dualbench.printing.symbols import Symbol, parse_symbol

_FREE_VECTORS = dict.fromkeys((POINT, POINT + "u", POINT + "v"), (make_index(POINT),))


class NamePrinter:
    def __init__(self, notation: Notation, dialect: UnicodeDialect) -> None:
        self.notation = notation
        self.dialect = dialect
        self.minus = dialect.translate("−")
        self._infer_shape = ShapeInference(ChainMap(_FREE_VECTORS, notation.shapes))  # type: ignore[arg-type]

    def count_axes(self, expr: Expr) -> int:
        """Return the axis count of `expr`, or 0 if its shapes mismatch, as with the free point."""
        try:
            return len(self._infer_shape(expr))
        except DualbenchError:
            return 0

    def _get_symbol(self, name: str) -> Symbol:
        """Return the symbol of `name`. Names that would share one, such as x1 and x_1, are shown verbatim."""
        if name.startswith(POINT):
            unused_letters = (letter for letter in "xzuvpq" if letter not in self.notation.shapes)
            return Symbol(name.removeprefix(POINT) or next(unused_letters, POINT))
        if name in self.notation.aliases:
            return parse_symbol(self.notation.aliases[name])
        symbol = parse_symbol(name)
        is_ambiguous = self.notation.symbol_counts[symbol] > 1 and name not in self.notation.aliases.values()
        return Symbol(name) if is_ambiguous else symbol

    def print_name(self, name: str, indices: Sequence[IndexExpression | None] = ()) -> Fragment:
        return self._print_symbol(self._get_symbol(name), indices)

    def _print_symbol(self, symbol: Symbol, indices: Sequence[IndexExpression | None]) -> Fragment:
        text = self.dialect.format_symbol(symbol, [self.format_index(index) for index in indices])
        precedence = POWER if symbol.superscripts else ATOM
        if symbol.is_word or symbol.tags:
            return Fragment(text, precedence, Edge.WORD, Edge.WORD)
        edge = Edge.INDEXED if any(index is None or index.names for index in indices) else Edge.LETTER
        return Fragment(text, precedence, edge, edge)

    def print_entry(self, name: str, indices: Sequence[IndexExpression | None]) -> Fragment:
        """Print `name`[`indices`], shifted by its origins. A row of X is xᵢ unless that is ambiguous."""
        origins = [*self.notation.origins.get(name, ()), *[ONE] * len(indices)]
        shifted = [index and index + origin - 1 for index, origin in zip(indices, origins, strict=False)]
        symbol = self._get_symbol(name)
        if self.is_matrix_row(Subscript(Name(name), tuple(indices))):
            lowercase = Symbol(symbol.stem.lower())
            index_names = ("i", "j", "k", *(shifted[0] or ONE).names)
            if lowercase not in self.notation.symbol_counts and lowercase.stem not in index_names:
                symbol = lowercase
        return self._print_symbol(symbol, shifted)

    def is_matrix_row(self, expr: Expr) -> bool:
        """Return True if `expr` is one row of a matrix whose name is a capital letter."""
        match expr:
            case Subscript(Name(name), (IndexExpression(),) | (IndexExpression(), None)):
                alias = self.notation.aliases.get(name, name)
                is_matrix = len(self.notation.shapes.get(name, ())) == 2 or name == self.notation.kernel_on
                return is_matrix and len(alias) == 1 and alias.isupper()
        return False

    def format_index(self, index: IndexExpression | None) -> str:
        if index is None:
            return ":"
        terms = [
            (weight, (str(abs(weight)) if abs(weight) > 1 else "") + self.print_name(name).text)
            for name, weight in index.coefficients
        ]
        if index.constant or not terms:
            terms.append((index.constant, str(abs(index.constant))))
        terms.sort(key=lambda term: term[0] < 0)
        return self.print_sum([Fragment(self.minus * (weight < 0) + text) for weight, text in terms]).text

    def print_sum(self, terms: Sequence[Fragment]) -> Fragment:
        result = terms[0]
        for term in terms[1:]:
            sign = self.minus if term.text.startswith(self.minus) else "+"
            operand = term._replace(text=term.text.removeprefix(self.minus))
            result = result.append_operand(f" {sign} ", operand, SUM)
        return result

    def format_ranges(self, ranges: Sequence[Range]) -> str:
        spans = {r: self.dialect.format_range(*self.format_bounds(r)) for r in ranges}
        clauses = (f"{self.format_index(r.subscript)} = {spans[r]}" for r in ranges)
        return self.dialect.format_text("for ") + self.dialect.comma.join(clauses)

    def format_bounds(self, r: Range) -> tuple[str, str]:
        return self.format_index(r.lower), self.format_index(r.upper)

    def is_range_implicit(self, r: Range, body: Expr) -> bool:
        """Return True if the range `r` is evident from the axes that its index subscripts in `body`."""
        if r.lower != ONE or (r.upper.names and not r.upper.name):
            return False
        shapes, matches = self.notation.shapes, []
        for node in walk_tree(body):
            if isinstance(node, Subscript) and isinstance(node.base, Name):
                shape = shapes.get(node.base.name, ())
                origins = self.notation.origins.get(node.base.name) or repeat(ONE)
                axes = zip(node.indices, origins, shape, strict=False)
                matches += [a == (r.subscript, ONE, r.upper) for a in axes if a[0] and r.index in a[0].names]
        if matches:
            return all(matches)
        return bool(r.upper.name) and not shapes and r.upper.name not in ("i", "j", "k", "t")
