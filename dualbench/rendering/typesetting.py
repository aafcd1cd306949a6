"""Derivation steps as HTML, with formulas as SVG so that the page needs no script and no font."""

import re
from html import escape
from xml.etree import ElementTree

import ziamath

from dualbench.printing.formulas import format_formula
from dualbench.printing.notation import Line, Notation, Phrase
from dualbench.printing.steps import Step, format_latex_lines

# In characters. The fragments of a formula are inline, so they wrap on a narrow screen.
_FRAGMENT_WIDTH = 30
_FONT_SIZE = 17
# Typesetting a fragment takes milliseconds, so formulas beyond this limit stay Unicode text.
_MAX_FRAGMENTS = 600


class Typesetter:
    """The output of `render_glyphs` must occur once on the page, since every formula refers to it."""

    def __init__(self) -> None:
        self._glyphs: dict[str, str] = {}
        self._fragments: dict[str, str] = {}

    def render_step(self, step: Step) -> str:
        parts = [f"<h3>{escape(step.title)}</h3>"]
        if step.explanation:
            parts.append(f"<p>{self._render_phrase(step.explanation, step.notation)}</p>")
        css_class = "lines labelled" if any(line.label for line in step.lines) else "lines"
        rows = "\n".join(self._render_line(line, step.notation) for line in step.lines)
        return "\n".join([*parts, f'<div class="{css_class}">{rows}</div>'])

    def render_glyphs(self) -> str:
        return f'<svg class="glyphs" aria-hidden="true">{"".join(self._glyphs.values())}</svg>'

    def _render_line(self, line: Line, notation: Notation) -> str:
        label, body, reason = (self._render_phrase(p, notation) for p in (line.label, line.body, line.reason))
        note = f' <span class="reason">({reason})</span>' if reason else ""
        return f'<div class="label">{label}</div><div class="body">{body}{note}</div>'

    def _render_phrase(self, phrase: Phrase, notation: Notation) -> str:
        parts = []
        for part in phrase:
            text = escape(part if isinstance(part, str) else format_formula(part, notation))
            if not isinstance(part, str) and len(self._fragments) < _MAX_FRAGMENTS:
                fragments = format_latex_lines(Line((part,)), notation, _FRAGMENT_WIDTH)
                svg = " ".join(self._fragments.get(latex) or self._render_svg(latex) for latex in fragments)
                text = f'<span class="math" role="img" aria-label="{text}">{svg}</span>'
            parts.append(text)
        return "".join(parts)

    def _render_svg(self, latex: str) -> str:
        source = rf"\quad {latex}" if latex.startswith(r"\text{for") else latex
        # ziamath would stretch the bars of a norm to the height of the whole line.
        svg = ziamath.Latex(re.sub(r"\\[lr]Vert", r"\\text{‖}", source), size=_FONT_SIZE).svgxml()
        for symbol in svg.findall("symbol"):
            self._glyphs.setdefault(symbol.attrib["id"], ElementTree.tostring(symbol, encoding="unicode"))
            svg.remove(symbol)
        _, top, _, height = map(float, svg.attrib["viewBox"].split())
        # The baseline is at y = 0.
        svg.attrib = {name: svg.attrib[name] for name in ("width", "height", "viewBox")}
        svg.set("style", f"vertical-align:{-(top + height):.1f}px")
        self._fragments[latex] = ElementTree.tostring(svg, encoding="unicode")
        return self._fragments[latex]
