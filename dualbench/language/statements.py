"""Grouping of tokens into statements and logical lines."""

from collections.abc import Iterator
from typing import NamedTuple

from dualbench.errors import suggest_name
from dualbench.language.lexer import END, KEYWORDS, NAME, NEWLINE, RELATIONS, SYMBOL, Source, Token
from dualbench.language.limits import MAX_TOKENS
from dualbench.model.problem import MAXIMIZE, MINIMIZE

GIVEN, VARIABLES, CONSTRAINTS, KERNEL, DATA = "given", "variables", "subject to", "kernel", "data"
OBJECTIVES = (MINIMIZE, MAXIMIZE)
STATEMENTS = (GIVEN, VARIABLES, *OBJECTIVES, CONSTRAINTS, KERNEL, DATA)

_HEADINGS = {
    **{keyword: keyword for keyword in STATEMENTS},
    **dict.fromkeys(("subject", "s.t.", "st", "such that"), CONSTRAINTS),
    **dict.fromkeys(("min", "minimise"), MINIMIZE),
    **dict.fromkeys(("max", "maximise"), MAXIMIZE),
    "givens": GIVEN,
    "variable": VARIABLES,
}
_SIGNS = ("+", "-")
_CONTINUATION_TOKENS = frozenset((*_SIGNS, *RELATIONS, *"*·/^@,:", "..", "for", "in", "if", "else", "and"))
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}


class Statement(NamedTuple):
    """`keyword` is one of STATEMENTS. Each of `lines` is a logical line, continuations included."""

    keyword: str
    heading: Token
    lines: list[list[Token]]


def split_statements(source: Source) -> list[Statement]:
    splitter = _StatementSplitter(source)
    for line in _iter_physical_lines(source):
        splitter.add_line(line)
    splitter.require_closed_brackets()
    return splitter.statements


def _iter_physical_lines(source: Source) -> Iterator[list[Token]]:
    line: list[Token] = []
    token_count = 0
    for token in source.iter_tokens():
        if token.kind not in (NEWLINE, END):
            line.append(token)
            token_count += not source.in_data
            if token_count > MAX_TOKENS:
                cause = f"the problem exceeds the limit of {MAX_TOKENS:,} tokens"
                raise source.make_error(cause, "Use arrays and sums, and put the numbers in data.", token)
        elif line:
            yield line
            line = []


def _has_relation(tokens: list[Token]) -> bool:
    depth = 0
    for token in tokens:
        depth += (token.text in _CLOSING_BRACKETS) - (token.text in _CLOSING_BRACKETS.values())
        if not depth and (token.word in ("for", "if") or token.text in RELATIONS):
            return token.text in RELATIONS
    return False


class _StatementSplitter:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.statements: list[Statement] = []
        self.open_brackets: list[Token] = []
        # The indents of the last heading, and of the first physical line of the current logical line.
        self.heading_indent = self.line_indent = 0

    def add_line(self, line: list[Token]) -> None:
        indent = self.source.measure_indent(line[0])
        current = self.statements[-1].lines[-1] if self.statements and self.statements[-1].lines else []
        is_incomplete = bool(self.open_brackets or current and current[-1].text in _CONTINUATION_TOKENS)
        keyword, length = self._match_heading(line, indent)
        if keyword and (not is_incomplete or line[0].text in KEYWORDS or line[0].text == "s.t."):
            self.require_closed_brackets()
            self.statements.append(Statement(keyword, line[0], [line[length:]] if line[length:] else []))
            self.source.in_data = keyword == DATA
            self.heading_indent = self.line_indent = indent
        elif is_incomplete or current and self._is_continuation(current, line, indent):
            current += line
        else:
            self._reject_misspelled_heading(line, indent)
            self.statements[-1].lines.append(line)
            self.line_indent = indent
        self._match_brackets(line)

    def require_closed_brackets(self) -> None:
        if self.open_brackets:
            bracket = self.open_brackets[-1]
            remedy = f"Add the '{_CLOSING_BRACKETS[bracket.text]}' that ends it."
            raise self.source.make_error(f"this '{bracket.text}' is never closed", remedy, bracket)

    def _match_heading(self, line: list[Token], indent: int) -> tuple[str, int]:
        """Return the keyword of the statement that `line` starts, or "", and the heading's token count."""
        two_words = " ".join(token.word for token in line[:2])
        heading, length = (two_words, 2) if len(line) > 1 and two_words in _HEADINGS else (line[0].word, 1)
        keyword = _HEADINGS.get(heading, "")
        next_text = line[length].text if line[length:] else ""
        may_be_name = keyword and length == 1 and heading != "s.t."
        if may_be_name and self._is_identifier(line, keyword, next_text, indent):
            return "", 0
        return keyword, length + (next_text == ":")

    def _is_identifier(self, line: list[Token], keyword: str, next_text: str, indent: int) -> bool:
        """Return True if the first word of `line` is a function (min, max) or a name (st, Data)."""
        if not self.statements:
            return False
        last = self.statements[-1]
        if line[0].word in ("min", "max") and next_text == "(":
            return last.keyword == CONSTRAINTS or any(s.keyword in OBJECTIVES for s in self.statements)
        if line[0].word == "st":
            return last.keyword not in (*OBJECTIVES, KERNEL) or not last.lines
        if next_text == ":":
            return len(line) > 2 and indent > self.heading_indent and last.keyword == CONSTRAINTS
        if next_text in _SIGNS and keyword in (GIVEN, VARIABLES):
            is_constraint = last.keyword == CONSTRAINTS and line[0].text not in KEYWORDS
            return indent > self.heading_indent or is_constraint
        if next_text in _SIGNS:
            return keyword not in (*OBJECTIVES, KERNEL) or _has_relation(line)
        return next_text in _CONTINUATION_TOKENS or next_text in ("[", ".T")

    def _is_continuation(self, current: list[Token], line: list[Token], indent: int) -> bool:
        first, keyword = line[0], self.statements[-1].keyword
        is_range = first.word == "for" and len(line) > 1 and line[1].kind == NAME
        if first.text not in _CONTINUATION_TOKENS and not is_range:
            return False
        # Only a sign can also start a logical line, and an objective has only one.
        if first.text not in _SIGNS or keyword in OBJECTIVES:
            return True
        if indent <= self.line_indent:
            return False
        if not (_has_relation(line) and _has_relation(current)):
            return True
        if indent <= self.source.measure_indent(current[0]):
            return False
        remedy = "Align it with the line above for a separate constraint, or end that line with the sign."
        cause = "this line is indented to continue the one above, but both hold a relation"
        raise self.source.make_error(cause, remedy, first)

    def _reject_misspelled_heading(self, line: list[Token], indent: int) -> None:
        """Raise if `line` precedes every statement, or starts with what looks like an unknown keyword."""
        first, last = line[0], self.statements[-1] if self.statements else None
        is_bare_word = first.kind == NAME and (not line[1:] or line[1].kind != SYMBOL)
        if last and not (is_bare_word and indent <= self.heading_indent and last.lines):
            return
        hint = suggest_name(first.text, STATEMENTS)
        if hint or not last or last.keyword not in (GIVEN, VARIABLES):
            remedy = f"{hint}Start with one of: {', '.join(STATEMENTS)}."
            raise self.source.make_error(f"'{first.text[:30]}' does not start a statement", remedy, first)

    def _match_brackets(self, line: list[Token]) -> None:
        for token in line:
            if token.text in _CLOSING_BRACKETS:
                self.open_brackets.append(token)
            elif token.text in (")", "]", "}"):
                if not self.open_brackets:
                    cause = f"this '{token.text}' closes nothing"
                    raise self.source.make_error(cause, "Remove it, or add the bracket that opens it.", token)
                if _CLOSING_BRACKETS[self.open_brackets[-1].text] != token.text:
                    self.require_closed_brackets()
                self.open_brackets.pop()
