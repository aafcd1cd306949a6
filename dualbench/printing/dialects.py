"""The Unicode and LaTeX forms of each mathematical construct. `MathPrinter` chooses the constructs."""

import re
import unicodedata
from collections.abc import Sequence
from fractions import Fraction

from dualbench.printing.escaping import MATH_CHARACTERS, escape_math
from dualbench.printing.fragments import ATOM, POWER, PRODUCT, QUOTIENT, Edge, Fragment
from dualbench.printing.symbols import SUBSCRIPTS, SUPERSCRIPTS, Symbol, to_script

_VULGAR_FRACTIONS = {Fraction(unicodedata.numeric(c)).limit_denominator(8): c for c in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
_COMBINING_ACCENTS = {"tilde": "\u0303", "hat": "\u0302", "bar": "\u0304"}
_NORM_SUBSCRIPTS = {"∞": "∞", "F": "_F"}
# The functions for which LaTeX has a command.
_LATEX_FUNCTIONS = re.compile("max|min|exp|log|det|(?:sin|cos|tan)h?|arc(?:sin|cos|tan)")


class UnicodeDialect:
    """The printer passes signs as Unicode characters, which `translate` maps to the dialect."""

    no_gap, word_gap, wide_gap = "", " ", "    "
    comma, times, partial, transpose = ", ", "×", "∂", "ᵀ"
    abbreviates_ranges = True

    def translate(self, characters: str) -> str:
        return characters

    def format_text(self, text: str) -> str:
        return text

    def format_function(self, name: str) -> str:
        return name

    def enclose_text(self, text: str, brackets: str = "()") -> str:
        return f"{brackets[0]}{text}{brackets[1]}"

    def format_symbol(self, symbol: Symbol, indices: Sequence[str] = ()) -> str:
        stem = unicodedata.normalize("NFC", symbol.stem + _COMBINING_ACCENTS.get(symbol.accent, ""))
        stem = "_".join([stem, *symbol.tags])
        superscript = "".join(to_script(mark, SUPERSCRIPTS) or mark for mark in symbol.superscripts)
        subscript = to_script(_join_indices([*symbol.subscripts, *indices], symbol), SUBSCRIPTS)
        if subscript is not None:
            return stem + subscript + superscript
        return f"{self.format_symbol(symbol)}[{', '.join(indices)}]"

    def add_subscript(self, base: str, indices: Sequence[str]) -> str:
        if len(indices) == 1 and indices[0] in _NORM_SUBSCRIPTS:
            return base + _NORM_SUBSCRIPTS[indices[0]]
        return base + (to_script(_join_indices(indices), SUBSCRIPTS) or f"[{', '.join(indices)}]")

    def add_superscript(self, base: str, exponent: str) -> str:
        fallback = exponent if len(exponent) == 1 or re.fullmatch(r"[\d.]+", exponent) else f"({exponent})"
        return base + (to_script(exponent, SUPERSCRIPTS | {"∘": "°"}) or f"^{fallback}")

    def print_literal(self, literal: str) -> Fragment:
        if "e" in literal.lower():
            return Fragment(literal, PRODUCT, Edge.NUMBER, Edge.WORD)
        return Fragment(literal, ATOM, Edge.NUMBER, Edge.NUMBER)

    def print_rational(self, value: Fraction) -> Fragment:
        if value in _VULGAR_FRACTIONS:
            return Fragment(_VULGAR_FRACTIONS[value], POWER, Edge.NUMBER, Edge.NUMBER)
        return Fragment(str(value), QUOTIENT, Edge.NUMBER, Edge.NUMBER)

    def print_fraction(self, numerator: Fragment, denominator: Fragment) -> Fragment:
        numerator = numerator.parenthesize_below(PRODUCT, closed=True)
        return numerator.append_operand("/", denominator.parenthesize_below(POWER), QUOTIENT)

    def print_root(self, operand: Fragment) -> Fragment:
        return Fragment("√" + operand.parenthesize_below(ATOM).text, POWER, Edge.BAR, Edge.INDEXED)

    def format_range(self, lower: str, upper: str) -> str:
        return f"{lower}..{upper}".replace(" ", "")

    def format_big_operator(self, operator: str, index: str, bounds: tuple[str, str] | None) -> str:
        sign = "Σ" if operator == "sum" else operator
        if bounds:
            return f"{sign}_{{{index}={self.format_range(*bounds)}}}"
        return sign + (to_script(index, SUBSCRIPTS) or f"_{index}")


class LatexDialect(UnicodeDialect):
    """The subset that pdflatex, MathJax and ziamath all support. Fixed-size brackets allow line breaks."""

    no_gap, word_gap, wide_gap = " ", r"\,", r" \qquad "
    comma, times, partial, transpose = r",\; ", r" \times ", r"\partial ", r"^{\top}"
    abbreviates_ranges = False
    _BRACKETS = {
        "⟨⟩": (r"\langle ", r"\rangle "),
        "‖‖": (r"\lVert ", r"\rVert "),
        "||": (r"\lvert ", r"\rvert "),
        "{}": (r"\{", r"\}"),
    }

    def translate(self, characters: str) -> str:
        return "".join(MATH_CHARACTERS.get(c, c) for c in characters)

    def format_text(self, text: str) -> str:
        return escape_math(text)

    def format_function(self, name: str) -> str:
        return f"\\{name}" if _LATEX_FUNCTIONS.fullmatch(name) else self._format_upright(name)

    def enclose_text(self, text: str, brackets: str = "()") -> str:
        left, right = self._BRACKETS.get(brackets, (brackets[0], brackets[1]))
        size = "Big" if r"\sum" in text or r"\frac" in text else "big" if "(" in text else ""
        # ziamath cannot enlarge a bracket that is written as a command.
        if size and brackets == "()":
            left, right = f"\\{size}l{left}", f"\\{size}r{right}"
        return f"{left}{text}{right.rstrip()}"

    def format_symbol(self, symbol: Symbol, indices: Sequence[str] = ()) -> str:
        is_letter = len(symbol.stem) == 1 and symbol.stem.isalpha()
        text = self.translate(symbol.stem)
        if not (is_letter and text.isascii() and "{" not in text):
            text = self._format_upright(symbol.stem)
        if symbol.accent:
            text = f"\\{symbol.accent}{{{text}}}"
        if subscripts := [*symbol.subscripts, *map(self._format_upright, symbol.tags), *indices]:
            text += f"_{{{_join_indices(subscripts, symbol)}}}"
        marks = [self._format_upright(s) if len(s) > 1 else self.translate(s) for s in symbol.superscripts]
        return self.add_superscript(text, ",".join(marks)) if marks else text

    def _format_upright(self, word: str) -> str:
        if word.isascii() and word.replace("_", "").isalnum():
            return "\\mathrm{" + word.replace("_", r"\_") + "}"
        return f"{{{escape_math(word)}}}"

    def add_subscript(self, base: str, indices: Sequence[str]) -> str:
        base = f"{{{base}}}" if base.endswith("}") else base
        return f"{base}_{{{_join_indices(indices)}}}"

    def add_superscript(self, base: str, exponent: str) -> str:
        return f"{base}^{{{exponent}}}"

    def print_literal(self, literal: str) -> Fragment:
        digits, _, exponent = literal.lower().replace("_", "").partition("e")
        if not exponent:
            return super().print_literal(digits)
        mantissa = "" if digits == "1" else digits + self.times
        return Fragment(f"{mantissa}10^{{{int(exponent)}}}", PRODUCT, Edge.NUMBER, Edge.NUMBER)

    def print_rational(self, value: Fraction) -> Fragment:
        return self.print_fraction(*(self.print_literal(str(part)) for part in value.as_integer_ratio()))

    def print_fraction(self, numerator: Fragment, denominator: Fragment) -> Fragment:
        first = Edge.NUMBER if numerator.left_edge is Edge.NUMBER else Edge.BRACKET
        return Fragment(rf"\frac{{{numerator.text}}}{{{denominator.text}}}", POWER, first, Edge.NUMBER)

    def print_root(self, operand: Fragment) -> Fragment:
        return Fragment(rf"\sqrt{{{operand.text}}}", POWER, Edge.BAR, Edge.INDEXED)

    def format_range(self, lower: str, upper: str) -> str:
        return rf"{lower},\ldots,{upper}"

    def format_big_operator(self, operator: str, index: str, bounds: tuple[str, str] | None) -> str:
        assert bounds
        if operator == "sum":
            return rf"\sum_{{{index}={bounds[0]}}}^{{{bounds[1]}}}"
        return rf"\{operator}_{{{bounds[0]} \le {index} \le {bounds[1]}}}"


def _join_indices(indices: Sequence[str], symbol: Symbol | None = None) -> str:
    """Join `indices`, with commas only where needed: Xᵢⱼ, but xₜ₊₁,ₖ and λ₁,ᵢ."""
    is_numbered = bool(symbol and symbol.subscripts)
    return ("," if is_numbered or any(len(index) > 1 for index in indices) else "").join(indices)
