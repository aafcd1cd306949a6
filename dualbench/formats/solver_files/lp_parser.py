"""A strict parser of the LP format of CPLEX, Gurobi and HiGHS."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from typing import NamedTuple

from dualbench.errors import DualbenchError
from dualbench.formats.solver_files import model
from dualbench.formats.solver_files.model import OBJECTIVE_ROW, accumulate_entry, add_decimals

_OBJECTIVE_SECTIONS = ("minimize", "maximize")
_DISCRETE = {"integer": "an integer", "binary": "a binary", "semi": "a semi-continuous"}
_KEYWORD = re.compile(
    r"""\s*(?:(?P<minimize>min(?:imi[sz]e|imum)?)|(?P<maximize>max(?:imi[sz]e|imum)?)
    |(?P<constraints>subject\s+to|such\s+that|s\.t\.|st\.?)|(?P<bounds>bounds?)
    |(?P<unsupported>sos[12]?|general\s+constraints|lazy\s+constraints|user\s+cuts|pwlobj)
    |(?P<integer>gen(?:erals?)?|int(?:egers?)?)|(?P<binary>bin(?:ary|aries)?)
    |(?P<semi>semi-continuous|semis?)|(?P<end>end))(?::?\s*$|\s+(?![\s:<>=]|free\b))""",
    re.IGNORECASE | re.VERBOSE,
)
_TOKEN = re.compile(
    r"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
    |(?P<name>[^\s\d.,;/:<>=+\-*^\[\]](?:[^\s:<>=+\-*^\[\]]|\[[^\s\[\]*^]*\])*)
    |(?P<relation><=?|>=?|=[<>=]?)|(?P<sign>[-+])|(?P<symbol>\S)""",
    re.VERBOSE,
)


class _Token(NamedTuple):
    """The `text` of a token whose `kind` is "heading" is the name of its group in `_KEYWORD`."""

    kind: str
    text: str
    line: int

    @property
    def is_value(self) -> bool:
        return self.kind == "number" or self.text.lower() in ("inf", "infinity")


@dataclass
class _Expression:
    constant: float = 0.0
    linear: dict[int, float] = field(default_factory=dict)
    products: list[tuple[int, int, float]] = field(default_factory=list)


def parse_lp(lines: list[str], source: str) -> model.MatrixModel:
    parser = _LpParser(lines, source)
    parser.parse_sections()
    return parser.build_model()


def _is_heading(keyword: re.Match[str], section: str, previous: _Token) -> bool:
    """Return False where `keyword` is a name: the label `min:`, or the variable in `int + y >= 2`."""
    if len(keyword[0].split()) > 1:
        return True
    if previous.kind == "sign":
        return False
    if keyword[0].rstrip().endswith(":"):
        # A label stands first in the objective, or in the constraints section.
        return previous.kind != "heading" if section in _OBJECTIVE_SECTIONS else section != "constraints"
    has_sign = keyword.string.startswith(("+", "-"), keyword.end())
    return not has_sign or (section in _OBJECTIVE_SECTIONS and keyword.lastgroup == "constraints")


class _LpParser(model.ModelParser):
    def __init__(self, lines: list[str], source: str) -> None:
        super().__init__(lines, source)
        tokens: list[_Token] = []
        section = ""
        for number, line in enumerate(lines, 1):
            line, backslash, comment = line.partition("\\")
            if backslash:
                self.comments[number] = comment
            if (keyword := _KEYWORD.match(line)) and (
                not section or _is_heading(keyword, section, tokens[-1])
            ):
                section, line = str(keyword.lastgroup), line[keyword.end() :]
                tokens.append(_Token("heading", section, number))
            tokens += [_Token(str(match.lastgroup), match[0], number) for match in _TOKEN.finditer(line)]
        self.labels = {token.text for token, colon in pairwise(tokens) if colon.text == ":"}
        # The padding lets `peek_token` look past the last token.
        self.tokens, self.index, self.in_objective = [*tokens, *[_Token("heading", "", 0)] * 3], 0, True

    def parse_sections(self) -> None:
        if self.peek_token().kind != "heading" or self.peek_token().text not in _OBJECTIVE_SECTIONS:
            raise self.make_syntax_error("Minimize or Maximize")
        self.maximize = self.take_token().text == "maximize"
        self.parse_objective()
        while (section := self.take_token("heading", "a sign or a new section").text) != "end":
            if not section:
                raise self.make_error("the file does not finish with End", "Check that it is complete.")
            if section in _OBJECTIVE_SECTIONS or (
                section == "unsupported" and self.peek_token().kind != "heading"
            ):
                remedy = "Keep one objective, linear constraints and bounds."
                raise self.make_error("this section is not supported", remedy)
            while self.peek_token().kind != "heading":
                if section in _DISCRETE:
                    raise self.make_discrete_error(self.take_token().text, _DISCRETE[section])
                (self.parse_bound if section == "bounds" else self.parse_constraint)()
        if self.peek_token().line:
            raise self.make_syntax_error("nothing after End")

    def peek_token(self, offset: int = 0) -> _Token:
        return self.tokens[self.index + offset]

    def take_token(self, kind: str = "", expected: str = "") -> _Token:
        token = self.tokens[self.index]
        if kind and token.kind != kind:
            raise self.make_syntax_error(expected or f"a {kind}")
        self.index, self.line = self.index + 1, token.line
        return token

    def accept_symbol(self, symbol: str) -> bool:
        is_match = self.peek_token().text == symbol
        self.index += is_match
        return is_match

    def make_syntax_error(self, expected: str) -> DualbenchError:
        token = self.peek_token()
        actual = "the end of the section" if token.kind == "heading" else f"'{token.text[:40]}'"
        remedy = "The file must be in CPLEX's LP format, with constraints such as  c1: 2 x + y <= 4"
        return self.make_error(f"expected {expected}, but found {actual}", remedy, token.line)

    def parse_label(self) -> str:
        if self.peek_token().kind not in ("name", "number") or self.peek_token(1).text != ":":
            return ""
        name = self.take_token().text
        self.take_token()
        return name

    def parse_objective(self) -> None:
        self.parse_label()
        terms = _Expression() if self.peek_token().kind == "heading" else self.parse_expression()
        self.A.update(((OBJECTIVE_ROW, column), value) for column, value in terms.linear.items())
        self.r, self.in_objective = terms.constant, False
        for i, j, value in terms.products:
            accumulate_entry(self.P, (i, j), value)
            accumulate_entry(self.P, (j, i), value)

    def parse_constraint(self) -> None:
        label = self.parse_label()
        name, bounds = self.choose_row_name(label), self.parse_leading_bound()
        if bounds and _KEYWORD.match(label):
            cause = f"'{label}:' is the label of a constraint, but this line has the form of a bound"
            raise self.make_error(cause, "Remove the colon to start a section, or choose another label.")
        is_empty = not bounds and self.peek_token().kind == "relation"
        terms = _Expression() if is_empty else self.parse_expression(is_single_line=bool(bounds))
        if any(coefficient for _, _, coefficient in terms.products):
            raise self.make_quadratic_error(name)
        if terms.constant:
            cause = f"'{name}' has the constant {terms.constant:g} beside its variables, which solvers "
            cause += "drop, reject or read as a variable's name"
            raise self.make_error(cause, "Move the constant to the right side.")
        bounds = self.parse_trailing_bound(bounds)
        if self.peek_token().line == self.line:
            raise self.make_syntax_error("the line to end after the right side's number")
        row = self.add_row(name)
        self.row_bounds.append((bounds.get(">", -inf), bounds.get("<", inf)))
        self.A.update(((row, column), value) for column, value in terms.linear.items())

    def choose_row_name(self, label: str) -> str:
        """Return `label`, or a new name if it is empty or an earlier row has it."""
        if label and label not in self.rows:
            return label
        name = f"{label}{'_' if label else 'c'}{len(self.rows) + 1}"
        while name in self.labels or name in self.rows:
            name += "_"
        return name

    def parse_bound(self) -> None:
        """Parse one bound. It replaces an earlier one, and may introduce its variable."""
        bounds = self.parse_leading_bound()
        column = self.add_column(self.take_token("name").text)
        if not bounds and self.peek_token().text.lower() == "free":
            self.take_token()
            self.lower[column], self.upper[column] = -inf, inf
        else:
            for relation, value in self.parse_trailing_bound(bounds).items():
                (self.lower if relation == ">" else self.upper)[column] = value

    def parse_leading_bound(self) -> dict[str, float]:
        """Parse a bound before the variables, as in `1 <= x`. Its key is the variables' relation to it."""
        offset = int(self.peek_token().kind == "sign")
        if not (self.peek_token(offset).is_value and self.peek_token(offset + 1).kind == "relation"):
            return {}
        value = self.parse_value()
        return {{"<": ">", ">": "<", "=": "="}[self.parse_relation()]: value}

    def parse_trailing_bound(self, bounds: dict[str, float]) -> dict[str, float]:
        """Return the leading `bounds` and the trailing one, keyed by ">" if lower and "<" if upper."""
        if not bounds or self.peek_token().kind == "relation":
            relation = self.parse_relation()
            if bounds and {relation, *bounds} != {"<", ">"}:
                raise self.make_error("the two relations do not form a range", "Write lower <= ... <= upper.")
            bounds = {**bounds, relation: self.parse_value()}
        return dict.fromkeys("<>", bounds["="]) if "=" in bounds else bounds

    def parse_relation(self) -> str:
        return self.take_token("relation", "a sign, <=, >= or =").text.strip("=") or "="

    def parse_value(self) -> float:
        sign = self.parse_sign()
        if not self.peek_token().is_value:
            raise self.make_syntax_error("a number (variables belong on the left side)")
        return sign * float(self.take_token().text)

    def parse_sign(self) -> float:
        sign = 1.0
        while self.peek_token().kind == "sign":
            sign *= -1 if self.take_token().text == "-" else 1
        return sign

    def parse_variable(self) -> int:
        if self.peek_token().text.lower() in ("nan", "inf", "infinity") or self.peek_token(1).text == ":":
            raise self.make_syntax_error("a finite number or a variable")
        return self.add_column(self.take_token("name", "a number or a variable").text)

    def parse_expression(self, is_single_line: bool = False) -> _Expression:
        terms = _Expression()
        while True:
            coefficient = self.parse_sign()
            if self.accept_symbol("["):
                terms.products += self.parse_products(coefficient)
            elif self.peek_token().kind != "number":
                accumulate_entry(terms.linear, self.parse_variable(), coefficient)
            else:
                coefficient *= float(self.take_token().text)
                has_name = self.peek_token().kind == "name" and self.peek_token(1).text != ":"
                if has_name or self.accept_symbol("*"):
                    accumulate_entry(terms.linear, self.parse_variable(), coefficient)
                else:
                    terms.constant = add_decimals(terms.constant, coefficient)
            if (token := self.peek_token()).kind != "sign":
                return terms
            if is_single_line and token.line != self.line:
                cause = "this line may continue the constraint above it, or start a new one"
                remedy = "Put a constraint that starts with its bound on one line."
                raise self.make_error(cause, remedy, token.line)

    def parse_products(self, sign: float) -> list[tuple[int, int, float]]:
        """Return (i, j, c) for each term c·xᵢ·xⱼ of a bracket, which in the objective is followed by / 2."""
        products: list[tuple[int, int, float]] = []
        while not self.accept_symbol("]"):
            if products and self.peek_token().kind != "sign":
                raise self.make_syntax_error("a sign or ]")
            coefficient = sign * self.parse_sign()
            if self.peek_token().kind == "number":
                coefficient *= float(self.take_token().text)
                self.accept_symbol("*")
            first = self.parse_variable()
            if self.accept_symbol("*"):
                products.append((first, self.parse_variable(), coefficient / 2))
            elif self.accept_symbol("^") and self.accept_symbol("2"):
                products.append((first, first, coefficient / 2))
            else:
                raise self.make_syntax_error("a square, x ^ 2, or a product, x * y")
        if self.accept_symbol("/"):
            if self.peek_token().kind != "number" or float(self.peek_token().text) != 2:
                raise self.make_syntax_error("2")
            self.take_token()
        elif products and self.in_objective:
            cause = (
                "the bracket has no / 2 after it; CPLEX then halves its terms, but Gurobi and HiGHS do not"
            )
            remedy = "Write [ ... ] / 2, and double the coefficients if they are not meant to be halved."
            raise self.make_error(cause, remedy)
        return products
