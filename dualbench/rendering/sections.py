"""Headings, sentences and tables, rendered as terminal text or as HTML. Cells are never parsed as markup."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import zip_longest

from dualbench.printing.steps import TEXT_WIDTH


@dataclass(frozen=True)
class Section:
    title: str
    sentences: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    header: Sequence[str] = ()

    def to_text(self) -> str:
        rows = [self.header, *self.rows] if self.header else self.rows
        widths = [max(map(len, column)) for column in zip_longest(*(row[:-1] for row in rows), fillvalue="")]
        lines = [line for sentence in self.sentences for line in textwrap.wrap(sentence, TEXT_WIDTH - 2)]
        for *cells, last_cell in rows:
            lines.append("  ".join([*map(str.ljust, cells, widths, strict=False), last_cell]).rstrip())
        return "\n  ".join([self.title, *lines]) if self.title else "\n".join(lines)

    def to_html(self) -> str:
        parts = [f"<h3>{escape(self.title)}</h3>"] if self.title else []
        parts += [f"<p>{escape(sentence)}</p>" for sentence in self.sentences]
        if self.rows:
            header = _render_row(self.header, "th") if self.header else ""
            parts.append(f"<table>{header}{''.join(_render_row(row, 'td') for row in self.rows)}</table>")
        return "\n".join(parts)


class Displayable(ABC):
    """A value that displays as its sections, in a terminal and in Jupyter. A dataclass needs repr=False."""

    @abstractmethod
    def build_sections(self) -> Iterable[Section]: ...

    def __repr__(self) -> str:
        return render_text(self.build_sections())

    def _repr_html_(self) -> str:
        return render_html(self.build_sections())


def render_text(sections: Iterable[Section]) -> str:
    return "\n\n".join(section.to_text() for section in sections if section.sentences or section.rows)


def render_html(sections: Iterable[Section]) -> str:
    return "\n".join(section.to_html() for section in sections if section.sentences or section.rows)


def _render_row(row: Sequence[str], tag: str) -> str:
    cells = "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in row)
    return f"<tr>{cells}</tr>"
