"""A cursor over the tokens of one logical line."""

from collections.abc import Iterable, Iterator

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.expressions.atoms import ATOMS
from dualbench.language.lexer import END, KEYWORDS, NAME, NEWLINE, Source, Token


class Cursor:
    def __init__(self, source: Source, tokens: Iterable[Token] = ()) -> None:
        """`tokens` defaults to all tokens of `source`."""
        self.source = source
        self._tokens = [token for token in tokens or source.iter_tokens() if token.kind not in (NEWLINE, END)]
        stop = self._tokens[-1].stop if self._tokens else 0
        self._tokens.append(Token(END, "", stop, stop))
        self._position = 0
        self.token = self.previous = self._tokens[0]

    @property
    def location(self) -> SourceLocation:
        return self.source.locate_token(self.token)

    @property
    def is_done(self) -> bool:
        return self.token.kind == END

    @property
    def next_token(self) -> Token:
        return self.peek_token(1)

    def peek_token(self, offset: int) -> Token:
        return self._tokens[min(self._position + offset, len(self._tokens) - 1)]

    def consume_token(self) -> Token:
        self.previous, self.token = self.token, self.peek_token(1)
        self._position += 1
        return self.previous

    def is_at(self, *words: str) -> bool:
        return self.token.word in words

    def accept_token(self, *words: str) -> Token | None:
        return self.consume_token() if self.token.word in words else None

    def accept_trailing_comma(self) -> bool:
        """Consume a comma that ends a physical line, as in a pasted list; return True if there was one."""
        following = self.next_token
        is_last = following.kind == END or "\n" in self.source.text[self.token.stop : following.start]
        return is_last and bool(self.accept_token(","))

    def iter_items(self, closing: str, remedy: str, context: str = "") -> Iterator[Token]:
        """Yield the first token of each comma-separated item, for the caller to read it, up to `closing`."""
        while not self.accept_token(closing):
            yield self.token
            if not self.is_at(closing) and not self.accept_token(","):
                raise self.make_expected_error(f"',' or '{closing}'{context}", remedy)

    def expect_token(self, word: str, remedy: str) -> Token:
        if not self.is_at(word):
            raise self.make_expected_error(f"'{word}'", remedy)
        return self.consume_token()

    def expect_name(self, remedy: str) -> str:
        if self.token.kind != NAME:
            raise self.make_expected_error("a name", remedy)
        name = self.token.text
        if name in KEYWORDS or name in ATOMS or name == "s.t.":
            kind = "function" if name in ATOMS else "keyword"
            raise self.make_error(f"'{name}' is a {kind}, so it cannot be a name", "Choose another name.")
        return self.consume_token().text

    def expect_end(self, remedy: str) -> None:
        if not self.is_done:
            raise self.make_error(f"unexpected {self._describe_token()}", remedy)

    def make_error(self, cause: str, remedy: str, token: Token | None = None) -> DualbenchError:
        return self.source.make_error(cause, remedy, token or self.token)

    def make_expected_error(self, expected: str, remedy: str) -> DualbenchError:
        return self.make_error(f"expected {expected}, but found {self._describe_token()}", remedy)

    def _describe_token(self) -> str:
        source_text = self.source.text[self.token.start : self.token.stop]
        return "the end of the line" if self.is_done else repr(source_text[:30])
