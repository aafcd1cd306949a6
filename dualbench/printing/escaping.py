"""Escaping of arbitrary text for LaTeX and Markdown."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby

from dualbench.printing.symbols import GREEK, SUBSCRIPTS, SUPERSCRIPTS

# Characters that are set as mathematics. Inside \text, TeX and MathJax disagree on how to escape them.
MATH_CHARACTERS = {
    **{letter: f"\\{name}" for name, letter in GREEK.items()},
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),
    **{"ε": r"\varepsilon", "ϵ": r"\epsilon", "φ": r"\varphi", "ϕ": r"\phi", "µ": r"\mu", "ς": r"\varsigma"},
    **{"\\": r"\backslash", "^": r"\wedge", "~": r"\sim", "<": "<", ">": ">", "|": "|", "−": "-"},
    **{"≤": r"\le", "≥": r"\ge", "≠": r"\ne", "≈": r"\approx", "∈": r"\in", "∞": r"\infty", "±": r"\pm"},
    **{"×": r"\times", "·": r"\cdot", "∘": r"\circ", "∂": r"\partial", "∇": r"\nabla", "√": r"\surd"},
    **{"→": r"\to", "⇒": r"\Rightarrow", "⟹": r"\Rightarrow", "⇔": r"\Leftrightarrow", "…": r"\ldots"},
    **{"‖": r"\|", "⟨": r"\langle", "⟩": r"\rangle", "ℝ": r"\mathbb{R}", "𝟏": r"\mathbf{1}", "ℓ": r"\ell"},
    **{"½": r"\frac{1}{2}", "ᵀ": r"{}^{\top}"},
}
for _mark, _forms in (("_", SUBSCRIPTS), ("^", SUPERSCRIPTS)):
    for _base, _form in _forms.items():
        if not _form.isascii():
            MATH_CHARACTERS.setdefault(_form, f"{{}}{_mark}{{{MATH_CHARACTERS.get(_base, _base)}}}")

_TEX_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327", "`'^~=u.\"rvc", strict=True)
)
_TEX_LETTERS = dict(zip("ßøØæÆœłŁ", ("ss", "o", "O", "ae", "AE", "oe", "l", "L"), strict=True))
_TEX_PUNCTUATION = {"–": "--", "—": "---", "‘": "`", "’": "'", "“": "``", "”": "''", "¿": "?`", "¡": "!`"}


def replace_unprintable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def _split_math_runs(text: str) -> Iterator[tuple[bool, str]]:
    for is_math, run in groupby(replace_unprintable(text), MATH_CHARACTERS.__contains__):
        yield is_math, (" " if is_math else "").join(MATH_CHARACTERS.get(c, c) for c in run)


def escape_math(text: str) -> str:
    return "".join(f"{{{run}}}" if is_math else f"\\text{{{run}}}" for is_math, run in _split_math_runs(text))


def escape_latex(text: str) -> str:
    return "".join(f"\\({run}\\)" if is_math else run for is_math, run in _split_math_runs(text))


def escape_markdown(text: str) -> str:
    # A backslash does not stop every renderer from taking $ for mathematics, or < for a tag.
    entities = {"$": "<span>\\$</span>", "<": "&lt;", ">": "&gt;", "&": "&amp;"}
    escaped = re.sub(r"[\\`*_\[\]#|~]", r"\\\g<0>", replace_unprintable(text))
    return escaped.translate(str.maketrans(entities))


def encode_for_pdflatex(document: str) -> str:
    """Convert `document` to ASCII. A character that TeX's default fonts lack is shown as its code point."""

    def encode_character(match: re.Match[str]) -> str:
        character = match[0]
        letter, *accents = list(unicodedata.normalize("NFD", character))
        if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _TEX_ACCENTS:
            return f"\\{_TEX_ACCENTS[accents[0]]}{{{letter}}}"
        if character in _TEX_LETTERS:
            return f"{{\\{_TEX_LETTERS[character]}}}"
        return _TEX_PUNCTUATION.get(character, f"\\mbox{{\\scriptsize[U+{ord(character):04X}]}}")

    return re.sub(r"[^\x00-\x7f]", encode_character, document)
