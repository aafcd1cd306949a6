"""The exception raised for invalid input, and the source location that it refers to."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

_MAX_EXCERPT_WIDTH = 100


@dataclass(frozen=True)
class SourceLocation:
    """A position in a file. `line` and `column` are 1-based; 0 means unknown. `text` is that line."""

    source: str
    line: int = 0
    column: int = 0
    text: str = ""

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}" if self.line else self.source

    def format_excerpt(self) -> str:
        """Return the line, truncated to the terminal width, with a caret under `column`."""
        start = max(0, self.column - _MAX_EXCERPT_WIDTH + 20)
        excerpt = "".join(c if c.isprintable() else " " for c in self.text[start:][:_MAX_EXCERPT_WIDTH])
        caret = f"\n    {' ' * (self.column - 1 - start)}^" if self.column else ""
        return f"    {excerpt.rstrip()}{caret}"


class DualbenchError(ValueError):
    """Invalid input: the message (`cause`), a hint (`remedy`) and the source location (`place`)."""

    def __init__(self, cause: str, remedy: str = "", place: SourceLocation | None = None) -> None:
        super().__init__(cause, remedy, place)
        self.cause, self.remedy, self.place = cause, remedy, place

    def attach_location(self, location: SourceLocation | None) -> DualbenchError:
        """Return this error with `location` as its `place`, unless it already has one."""
        return self if self.place else DualbenchError(self.cause, self.remedy, location)

    def __str__(self) -> str:
        lines = [f"{self.place}: {self.cause}" if self.place else self.cause]
        if self.place and self.place.text:
            lines.append(self.place.format_excerpt())
        if self.remedy:
            lines.append(self.remedy)
        return "\n".join(lines)


@contextmanager
def locate_errors(location: SourceLocation | None) -> Iterator[None]:
    """Attach `location` to each DualbenchError that the block raises without one."""
    try:
        yield
    except DualbenchError as error:
        raise error.attach_location(location) from None


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence that suggests the candidate closest to `name`, or "" if none is close."""
    by_lowercase = {candidate.lower(): candidate for candidate in candidates}
    matches = get_close_matches(name.lower(), by_lowercase, n=1)
    return f"Did you mean '{by_lowercase[matches[0]]}'? " if matches else ""
