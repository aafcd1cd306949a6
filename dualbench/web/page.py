"""A self-contained HTML page with a derivation and, optionally, a solution and its plots."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape

from dualbench.printing.steps import Step
from dualbench.rendering.plots.figures import HeadlessFigure
from dualbench.rendering.sections import Section, render_html
from dualbench.rendering.typesetting import Typesetter

_STYLE = """
body { font: 17px/1.5 Georgia, "Times New Roman", serif; color: #111; background: #fff;
  max-width: 56rem; margin: 0 auto; padding: 1rem; overflow-wrap: anywhere }
h1 { line-height: 1.2; margin-bottom: .2em }
h2 { border-bottom: 1px solid #bbb; margin-top: 2em }
h2, h3 { break-after: avoid }
h3 { margin-bottom: .3em }
nav a { margin-right: 1em; color: #0072B2 }
.glyphs { position: absolute; width: 0; height: 0 }
.math svg { max-width: 100%; height: auto; overflow: visible }
.lines { display: grid; gap: .45em 1em; align-items: baseline; grid-template-columns: minmax(0, 1fr) }
.labelled { grid-template-columns: max-content minmax(0, 1fr) }
.lines:not(.labelled) .label { display: none }
.body, tr, img { break-inside: avoid }
.label, .reason { color: #555 }
.reason { font-size: .88em; margin-left: 1em; display: inline-block }
table { border-collapse: collapse; display: block; overflow-x: auto; font-size: .9em }
td, th { padding: .15em .9em .15em 0; vertical-align: top; border-bottom: 1px solid #eee;
  overflow-wrap: normal }
img { display: block; max-width: 100%; margin: 1em auto }
@media (max-width: 600px) {
  .labelled { grid-template-columns: minmax(0, 1fr) }
  .label:empty { display: none }
  .labelled .body { padding-left: .8em }
}
@media print { nav { display: none } body { max-width: none; padding: 0 } table { display: table } }
"""
# Nothing on the page may load or run anything.
_CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def render_page(
    title: str,
    subtitle: str,
    steps: Sequence[Step],
    chapters: Mapping[str, Sequence[Section]],
    figures: Sequence[HeadlessFigure],
) -> str:
    typesetter = Typesetter()
    parts = {"Derivation": "\n".join(map(typesetter.render_step, steps))}
    parts.update((name, render_html(sections)) for name, sections in chapters.items())
    if figures:
        parts["Pictures"] = "\n".join(map(_render_image, figures))
    links = "".join(f'<a href="#part{k}">{escape(name)}</a> ' for k, name in enumerate(parts))
    body = "\n".join(
        f'<h2 id="part{k}">{escape(name)}</h2>\n{html}' for k, (name, html) in enumerate(parts.items())
    )
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">
<title>{escape(title)}</title>
<style>{_STYLE}</style>
</head>
<body>
{typesetter.render_glyphs()}
<h1>{escape(title)}</h1>
<p>{escape(subtitle)}</p>
{f"<nav>{links}</nav>" if len(parts) > 1 else ""}
{body}
</body>
</html>
"""


def _render_image(figure: HeadlessFigure) -> str:
    source = b64encode(figure.to_bytes("svg")).decode()
    return f'<img alt="{escape(figure.axes[0].get_title())}" src="data:image/svg+xml;base64,{source}">'
