"""Tokenization, with typeset symbols normalized to ASCII."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.language.limits import MAX_CHARACTERS

NAME, NUMBER, SYMBOL, NEWLINE, END = "name", "number", "symbol", "newline", "end"
# In data only: a flat list of ASCII numbers. It is one token so that large arrays parse quickly.
ROW = "row"

OPERATOR_WORDS = frozenset(("for", "in", "if", "else", "and"))
KEYWORDS = OPERATOR_WORDS | {"given", "variables", "minimize", "maximize", "subject", "kernel", "data"}
RELATIONS = ("<=", ">=", "==", "=", "<", ">", "!=")

_SYMBOL_ALIASES = {
    **dict.fromkeys("−–‐‑－", "-"),
    **dict.fromkeys(("≤", "⩽", "≦", "=<"), "<="),
    **dict.fromkeys(("≥", "⩾", "≧", "=>"), ">="),
    **dict.fromkeys("⋅∙•", "·"),
    **dict.fromkeys("×∗", "*"),
    **dict.fromkeys("÷⁄∕", "/"),
    **dict.fromkeys(("…", "..."), ".."),
    **dict.fromkeys(("ᵀ", "⊤", "^⊤"), ".T"),
    "**": "^",
    "≠": "!=",
}
_ALIASES = {**_SYMBOL_ALIASES, "∈": "in", "∀": "for"}
_SYMBOLS = [*_SYMBOL_ALIASES, *RELATIONS, "..", *"+-*·/^@,:()[]{}"]
_SUPERSCRIPT_DIGITS, _FRACTIONS = "⁰¹²³⁴⁵⁶⁷⁸⁹", "¼-¾⅐-⅞"
_SPACE = r"(?:[^\S\n]|[\ufeff\u200b])*+(?:#[^\n]*+)?"
_PATTERNS = {
    NEWLINE: r"\n",
    NUMBER: rf"(?:[0-9]++(?:\.(?!\.)[0-9]*+)?|\.[0-9]++)(?:[eE][-+−]?[0-9]++)?|[{_FRACTIONS}]",
    "such_that": r"(?:s\. ?t\.|S\. ?[tT]\.)(?!T\b)|s\.t\b",
    NAME: rf"(?!\d)(?:[^\W{_SUPERSCRIPT_DIGITS}{_FRACTIONS}ᵀ]|[\u0300-\u036f])++|[∈∀]",
    SYMBOL: "|".join(map(re.escape, sorted(_SYMBOLS, key=len, reverse=True))) + r"|\.T\b",
    "superscript": f"⁻?[{_SUPERSCRIPT_DIGITS}]++",
    END: r"\Z",
    "invalid": ".",
}
_ANY_TOKEN = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items())
_TOKEN = re.compile(f"{_SPACE}(?:{_ANY_TOKEN})")
_DATA_TOKEN = re.compile(rf"{_SPACE}(?:(?P<{ROW}>\[[-+0-9.,/eE \t\n]*+\])|{_ANY_TOKEN})")

_DEFAULT_HINT = "Remove it, or retype the line in ASCII."
# The remedy for each group of invalid characters.
_HINTS = {
    '"“”': "A problem consists of names, numbers and operators; it has no strings and runs no Python.",
    "'’′": "Write a transpose as A.T. A problem has no strings and runs no Python.",
    "|‖∥": "Write abs(e) for |e|, and norm(v) for ‖v‖.",
    "⟨⟩〈〉": "Write an inner product as dot(a, b).",
    "∑": "Write a sum as sum(x[i] for i in 1..n).",
    "√": "Write sqrt(...).",
    "∞": "Numbers must be finite. Omit an infinite bound.",
    ";": "Put each constraint or value on its own line, and write a matrix as [[1, 2], [3, 4]].",
    "\\$": "Write plain text, not LaTeX. To continue a line, end it with an operator.",
    "%": "Start a comment with #. There is no remainder operator.",
    "&": "Join conditions with 'and'.",
    ".": "A dot belongs in a number, in a range such as 1..n or in A.T. Write sum(x), not x.sum().",
}


class Token(NamedTuple):
    """`text` is the normalized form of the characters from `start` to `stop`."""

    kind: str
    text: str
    start: int
    stop: int

    @property
    def word(self) -> str:
        """The text for comparison with keywords, which are case-insensitive."""
        return self.text.lower() if self.kind == NAME else self.text


class Source:
    """Source text, and the `name` under which errors report it."""

    def __init__(self, text: str, name: str) -> None:
        location = SourceLocation(name)
        if not isinstance(text, str):
            raise DualbenchError(f"expected text, not {type(text).__name__}", "Pass a string.", location)
        if len(text) > MAX_CHARACTERS:
            cause = f"the text exceeds the limit of {MAX_CHARACTERS:,} characters"
            raise DualbenchError(cause, "Move large data to a separate file, and use --data.", location)
        self.text = re.sub("\r\n?|[\x85\u2028\u2029]", "\n", text.removeprefix("\ufeff"))
        self.name = name
        # The consumer of `iter_tokens` sets this inside a data section, to enable ROW tokens.
        self.in_data = False

    @cached_property
    def _lines(self) -> tuple[list[str], list[int]]:
        lines = self.text.split("\n")
        return lines, [0, *accumulate(len(line) + 1 for line in lines)]

    def locate_token(self, token: Token) -> SourceLocation:
        lines, starts = self._lines
        line = bisect_right(starts, token.start)
        return SourceLocation(self.name, line, token.start - starts[line - 1] + 1, lines[line - 1])

    def measure_indent(self, token: Token) -> int:
        """Return the width of the text before `token` on its line."""
        return len(self.text[self.text.rfind("\n", 0, token.start) + 1 : token.start].expandtabs())

    def make_error(self, cause: str, remedy: str, token: Token) -> DualbenchError:
        return DualbenchError(cause, remedy, self.locate_token(token))

    def iter_tokens(self, row: Token | None = None) -> Iterator[Token]:
        """Yield the tokens of the text, or those inside the ROW token `row`, and then END."""
        position, stop = (row.start, row.stop) if row else (0, len(self.text))
        kind = ""
        while kind != END:
            match = (_DATA_TOKEN if self.in_data and not row else _TOKEN).match(self.text, position, stop)
            assert match and match.lastgroup
            kind = match.lastgroup
            text, (start, position) = match[kind], match.span(kind)
            if kind in (SYMBOL, NAME):
                yield Token(kind, _ALIASES.get(text, text), start, position)
            elif kind == "such_that":
                yield Token(NAME, "s.t.", start, position)
            elif kind == "superscript":
                yield Token(SYMBOL, "^", start, position)
                if text.startswith("⁻"):
                    yield Token(SYMBOL, "-", start, position)
                yield Token(NUMBER, unicodedata.normalize("NFKC", text.lstrip("⁻")), start, position)
            elif kind == "invalid":
                remedy = next((hint for group, hint in _HINTS.items() if text in group), _DEFAULT_HINT)
                token = Token(kind, text, start, position)
                raise self.make_error(f"unexpected character {text!r}", remedy, token)
            else:
                yield Token(kind, text.replace("−", "-"), start, position)
