"""Names as mathematical symbols, and tables of Greek, subscript and superscript characters."""

import re
import unicodedata
from functools import lru_cache
from itertools import chain
from typing import NamedTuple


def _build_greek_table() -> dict[str, str]:
    letters = {}
    for letter in "αβγδεζηθικλμνξοπρστυφχψω":
        name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
        letters[name] = letter
        # The other capitals look Latin, so that Alpha could not be told from A.
        if letter in "γδθλξπσυφψω":
            letters[name.title()] = letter.upper()
    return letters


def _build_script_table(tag: str) -> dict[str, str]:
    blocks = (0x2070, 0x209D), (0xB2, 0xBA), (0x2B0, 0x2E4), (0x1D2C, 0x1DC0), (0x2C7C, 0x2C7D)
    forms: dict[str, str] = {}
    for character in map(chr, chain.from_iterable(range(*block) for block in blocks)):
        if unicodedata.decomposition(character).startswith(tag):
            forms.setdefault(unicodedata.normalize("NFKC", character), character)
    return forms


GREEK = _build_greek_table()
SUBSCRIPTS = _build_script_table("<sub>") | {",": ","}
SUPERSCRIPTS = _build_script_table("<super>") | {"×": "ˣ"}
_SUPERSCRIPT_SUFFIXES = {
    "plus": "+",
    "minus": "−",
    "star": "*",
    **{word: word for word in ("lo", "hi", "min", "max")},
}
_ACCENT_SUFFIXES = {"copy": "tilde", "tilde": "tilde", "hat": "hat", "bar": "bar"}


class Symbol(NamedTuple):
    """xi2_plus is the stem ξ with subscript 2 and superscript +. `tags` are the unrecognized suffixes."""

    stem: str
    accent: str = ""
    subscripts: tuple[str, ...] = ()
    superscripts: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()

    @property
    def is_word(self) -> bool:
        return len(self.stem) > 1


@lru_cache(maxsize=4096)
def parse_symbol(name: str) -> Symbol:
    base, *suffixes = name.split("_")
    match = re.fullmatch(r"(\D+)([0-9]*)", base)
    if not match or not all(suffixes):
        return Symbol(name)
    stem, digits = match.groups()
    symbol = Symbol(GREEK.get(stem, stem), subscripts=(digits,) if digits else ())
    for suffix in suffixes:
        if suffix.isascii() and suffix.isdigit():
            symbol = symbol._replace(subscripts=(*symbol.subscripts, suffix))
        elif suffix in _SUPERSCRIPT_SUFFIXES:
            symbol = symbol._replace(superscripts=(*symbol.superscripts, _SUPERSCRIPT_SUFFIXES[suffix]))
        elif suffix in _ACCENT_SUFFIXES and not symbol.accent and not symbol.is_word:
            symbol = symbol._replace(accent=_ACCENT_SUFFIXES[suffix])
        elif symbol.is_word and symbol == Symbol(symbol.stem):
            symbol = Symbol(f"{symbol.stem}_{suffix}")
        else:
            symbol = symbol._replace(tags=(*symbol.tags, suffix))
    return symbol


def to_script(text: str, forms: dict[str, str]) -> str | None:
    """Translate `text` with `forms` (SUBSCRIPTS or SUPERSCRIPTS); None if Unicode lacks a character."""
    compact = text.replace(" ", "")
    return "".join(forms[c] for c in compact) if all(c in forms for c in compact) else None
