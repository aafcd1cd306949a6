"""The table of one KKT condition: each entry as a formula, and with the values of the point substituted."""

from collections.abc import Sequence
from typing import NamedTuple

from dualbench.rendering.numbers import Scalar, format_list, format_short_number, format_sum
from dualbench.rendering.sections import Section
from dualbench.solvers.kkt import COMPLEMENTARITY, DUAL, PRIMAL, STATIONARITY

_TITLES = {
    PRIMAL: "Primal feasibility",
    DUAL: "Dual feasibility",
    STATIONARITY: "Stationarity",
    COMPLEMENTARITY: "Complementarity",
}
_HOLDS = {"<=": "≤", ">=": "≥", "==": "="}
_FAILS = {"<=": ">", ">=": "<", "==": "≠"}
# A sum below this fraction of its terms is rounding error, and is displayed as 0.
_ZERO_TOLERANCE = 1e-13


class Summand(NamedTuple):
    """`coefficient` · `symbol`, where `symbol` equals `value`. Without a symbol it is a constant."""

    coefficient: Scalar
    symbol: str = ""
    value: Scalar = 1

    @property
    def magnitude(self) -> Scalar:
        return _compute_magnitude(self.coefficient)

    def format_symbolic(self) -> str:
        """Format the term without its sign."""
        if not self.symbol:
            return _format_signed(self.magnitude)
        separator = "·" * (self.symbol[:2].isascii() and self.symbol[1:2].isalpha())
        factor = "" if self.magnitude == 1 else _format_operand(self.magnitude) + separator
        return factor + self.symbol

    def format_substituted(self, digits: int, is_only_term: bool) -> str:
        """Format the term without its sign, with `value` in place of `symbol`."""
        if not self.symbol:
            return _format_signed(self.magnitude, digits)
        if self.magnitude != 1:
            return f"{_format_operand(self.magnitude, digits)}·{_format_operand(self.value, digits)}"
        needs_parentheses = self.value < 0 and not (is_only_term and self.coefficient > 0)
        return (_format_operand if needs_parentheses else _format_signed)(self.value, digits)


class Relation(NamedTuple):
    """`factor` · Σ `terms`, compared with `right` by `operator`."""

    terms: Sequence[Summand]
    operator: str
    right: Scalar = 0
    factor: Summand | None = None

    def format_symbolic(self) -> str:
        text = format_sum((term.coefficient, term.format_symbolic()) for term in self.terms)
        if self.factor:
            is_atomic = len(text.split()) == 1 and text[0] != "−"
            text = f"{self.factor.symbol} {text if is_atomic else f'({text})'}"
        return f"{text} {_HOLDS[self.operator]} {_format_signed(self.right)}"

    def format_substituted(self, holds: bool) -> str:
        products = [term.coefficient * term.value for term in self.terms]
        total, scale = sum(products), sum(map(_compute_magnitude, products))
        if holds and isinstance(total, float) and abs(total) <= _ZERO_TOLERANCE * scale:
            total = 0
        # A failure must not be displayed as 1 > 1.
        distance, scale = _compute_magnitude(total - self.right), scale + _compute_magnitude(self.right)
        digits = 15 if not holds and distance < 1e-5 * scale else 6
        if self.factor:
            left = f"{_format_signed(self.factor.value, digits)} · {_format_operand(total, digits)}"
            total = self.factor.value * total
        else:
            terms = [term for term in self.terms if term.coefficient]
            left = format_sum((t.coefficient, t.format_substituted(digits, len(terms) == 1)) for t in terms)
        result, right = _format_signed(total, digits), _format_signed(self.right, digits)
        if holds and self.operator == "==":
            return f"{left} {'=' if result == right else '≈'} {right}"
        left = left if left == result else f"{left} = {result}"
        return f"{left} {(_HOLDS if holds else _FAILS)[self.operator]} {right}"


class ConditionTable(NamedTuple):
    """The displayed entries of `condition` by label, and the total counts of which they are a sample."""

    condition: str
    failing: dict[str, Relation]
    holding: dict[str, Relation]
    failing_count: int
    holding_count: int

    def describe_failures(self) -> str:
        labels = format_list(self.failing, self.failing_count, 3)
        return f"{_TITLES[self.condition].lower()} fails at {labels}"

    def build_section(self) -> Section:
        rows, omitted, prefix = [], [], "∂L/∂" * (self.condition == STATIONARITY)
        groups = (False, self.failing, self.failing_count), (True, self.holding, self.holding_count)
        for holds, relations, total in groups:
            mark, verb = ("✓", "hold") if holds else ("✗", "fail")
            for label, relation in relations.items():
                formulas = relation.format_symbolic(), relation.format_substituted(holds)
                rows.append((mark, prefix + label, *formulas))
            if count := total - len(relations):
                omitted.append((mark, "...", f"{count:,} more {verb}{'s' * (count == 1)}", ""))
        return Section(_TITLES[self.condition], rows=rows + omitted)


def _compute_magnitude(value: Scalar) -> Scalar:
    """Return |`value`|. Type checkers infer `object` for `abs` of a union."""
    return -value if value < 0 else value


def _format_signed(value: Scalar, digits: int = 6) -> str:
    text = format_short_number(value, digits)
    return text.replace("-", "−", text.startswith("-"))


def _format_operand(value: Scalar, digits: int = 6) -> str:
    text = _format_signed(value, digits)
    return f"({text})" if value < 0 or "/" in text or "e" in text else text
