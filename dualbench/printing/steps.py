"""Derivation steps as text, Markdown or LaTeX: a heading, an explanation, and lines in aligned columns."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from dualbench.printing.escaping import (
    encode_for_pdflatex,
    escape_latex,
    escape_markdown,
    replace_unprintable,
)
from dualbench.printing.formulas import format_formula, format_parts, format_phrase
from dualbench.printing.line_breaking import break_latex, estimate_latex_width
from dualbench.printing.notation import Line, Notation, Phrase

TEXT_WIDTH = 100
# In letters: the width of an A4 page or a notebook cell, less the column of labels.
_MATH_WIDTH = 72
_NONBREAKING_SPACE = "\0"
# Formulas are set in running text, so that TeX can still break one whose width was underestimated.
_PREAMBLE = r"""\documentclass[a4paper]{article}
\usepackage[margin=22mm]{geometry}
\usepackage{amsmath,amssymb}
\setlength{\parindent}{0pt}
\newenvironment{worked}[1]{\begin{list}{}{%
  \settowidth{\labelwidth}{#1}\setlength{\labelsep}{1em}%
  \setlength{\leftmargin}{\dimexpr\labelwidth+2em\relax}\setlength{\itemsep}{2pt}%
  \renewcommand{\makelabel}[1]{##1\hfil}}\raggedright\lineskiplimit=3pt\lineskip=4pt}{\end{list}}
\newcommand{\reason}[1]{\allowbreak\hspace*{2em}{\small(#1)}}
\begin{document}
\raggedright"""


@dataclass(frozen=True)
class Step:
    """A heading, an explanation of what is done and why, and the resulting lines."""

    title: str
    lines: tuple[Line, ...]
    notation: Notation
    explanation: Phrase = ()

    def format_text(self) -> str:
        """Formulas are never wrapped. A reason that does not fit goes on the next line."""
        output = [replace_unprintable(self.title)] if self.title else []
        output += self._wrap_phrase(self.explanation, indent=2)
        output += [""] if self.explanation and self.lines else []
        return "\n".join([*output, *self._iter_text_lines()])

    def _iter_text_lines(self) -> Iterator[str]:
        phrases = ((line.label, line.body, line.reason) for line in self.lines)
        cells = [[replace_unprintable(format_phrase(p, self.notation)) for p in row] for row in phrases]
        label_width = max(
            (_measure_width(label) + 2 for label, body, _ in cells if label and body), default=0
        )
        rows, indent = [], 0
        for line, (label, body, reason) in zip(self.lines, cells, strict=True):
            # Lines above the first label start at the margin.
            indent = label_width if line.label else indent
            rows.append((line, f"  {_pad_text(label, indent)}{body}", body, reason))
        column = max((_measure_width(t) for _, t, _, reason in rows if _can_append(t, reason)), default=0)
        for line, text, body, reason in rows:
            if _is_prose(line.body) and _measure_width(text) > TEXT_WIDTH:
                first, *rest = self._wrap_phrase(line.body, label_width + 2)
                yield from (text.removesuffix(body) + first.lstrip(), *rest)
            elif _can_append(text, reason):
                aligned = _pad_text(text, column)
                yield f"{aligned if _can_append(aligned, reason) else text}    ({reason})"
                continue
            else:
                yield text.rstrip()
            if reason:
                yield from self._wrap_phrase(("(", *line.reason, ")"), label_width + 6)

    def _wrap_phrase(self, phrase: Phrase, indent: int) -> list[str]:
        parts = format_parts(
            phrase,
            replace_unprintable,
            lambda f: format_formula(f, self.notation).replace(" ", _NONBREAKING_SPACE),
        )
        width = max(TEXT_WIDTH - indent, 20)
        lines = textwrap.wrap("".join(parts), width, break_long_words=False, break_on_hyphens=False)
        return [" " * indent + line.replace(_NONBREAKING_SPACE, " ") for line in lines]

    def _format_prose(
        self, phrase: Phrase, escape: Callable[[str], str] = escape_latex, math: str = r"\({}\)"
    ) -> str:
        """Format `phrase` as running text, with each formula as LaTeX in the template `math`."""
        parts = format_parts(phrase, escape, lambda f: math.format(format_formula(f, self.notation, "latex")))
        return "".join(parts)

    def format_markdown(self) -> str:
        paragraphs = [f"### {escape_markdown(self.title)}"] if self.title else []
        if self.explanation:
            paragraphs.append(self._format_prose(self.explanation, escape_markdown, "${}$"))
        rows = []
        for line in self.lines:
            first, *rest = format_latex_lines(line, self.notation) or [""]
            segments = [first, *(rf"\qquad {segment}" for segment in rest)]
            if line.reason:
                reason = _format_breakable_latex(("(", *line.reason, ")"), self.notation)
                if estimate_latex_width(rf"{segments[-1]} \qquad {reason}") <= _MATH_WIDTH:
                    segments[-1] += rf" \qquad {reason}"
                else:
                    segments += [rf"\qquad {segment}" for segment in break_latex(reason, _MATH_WIDTH)]
            label = format_phrase(line.label, self.notation, "latex")
            rows.append((rf"{label} \quad & " if label else "& ") + " \\\\\n& ".join(segments))
        if rows:
            paragraphs.append("$$\n\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}\n$$")
        return "\n\n".join(paragraphs)

    def format_latex(self) -> str:
        """The result uses the `worked` environment, which `format_latex_document` defines."""
        output = [rf"\section*{{{escape_latex(self.title)}}}"] if self.title else []
        output += [self._format_prose(self.explanation)] if self.explanation else []
        if not self.lines:
            return "\n".join(output)
        labels = [line.label for line in self.lines]
        widths = {
            label: estimate_latex_width(format_phrase(label, self.notation, "latex")) for label in labels
        }
        widest = max((label for label in labels if widths[label] <= 24), key=widths.__getitem__, default=())
        output.append(rf"\begin{{worked}}{{{self._format_prose(widest)}}}")
        math = r"\(\displaystyle {}\)"
        for line in self.lines:
            if _is_prose(line.body):
                body = self._format_prose(line.body, math=math)
            else:
                segments = format_latex_lines(line, self.notation, _MATH_WIDTH + 10 - widths.get(widest, 0))
                body = "\\\\\n  \\hspace*{2em}".join(map(math.format, segments))
            reason = rf"\reason{{{self._format_prose(line.reason)}}}" if line.reason else ""
            output.append(rf"\item[{{{self._format_prose(line.label)}}}] {body or '~'}{reason}")
        return "\n".join([*output, r"\end{worked}"])

    __str__ = format_text
    _repr_markdown_ = format_markdown


def format_latex_document(steps: Iterable[Step], title: str) -> str:
    """Return a document that pdflatex compiles with the packages of a minimal installation."""
    heading = [rf"{{\LARGE {escape_latex(title)}\par}}"] if title else []
    blocks = [_PREAMBLE, *heading, *map(Step.format_latex, steps), r"\end{document}"]
    return encode_for_pdflatex("\n\n".join(blocks))


def format_latex_lines(line: Line, notation: Notation, width: float = _MATH_WIDTH) -> list[str]:
    """Format `line.body` as lines of LaTeX mathematics, each at most about `width` letters wide."""
    return break_latex(_format_breakable_latex(line.body, notation), width)


def _format_breakable_latex(phrase: Phrase, notation: Notation) -> str:
    """Format `phrase` as LaTeX, with long prose split into words so that lines can break between them."""
    words: Phrase = ()
    for part in phrase:
        is_long = isinstance(part, str) and len(part) > 20
        words += tuple(re.findall(r"\s*\S+ ?|\s+", str(part))) if is_long else (part,)
    return format_phrase(words, notation, "latex")


def _can_append(text: str, reason: str) -> bool:
    return bool(reason) and _measure_width(f"{text}    ({reason})") <= TEXT_WIDTH


def _is_prose(phrase: Phrase) -> bool:
    return sum(len(part.split()) for part in phrase if isinstance(part, str)) > 3


def _measure_width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) == "W") for c in text)


def _pad_text(text: str, width: int) -> str:
    return text + " " * (width - _measure_width(text))
