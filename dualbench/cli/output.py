"""Standard output and error: JSON, progress, and terminals that lack Unicode."""

import codecs
import io
import json
import os
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import TextIO

from dualbench.errors import DualbenchError

_ASCII_FORMS = {
    "−": "-", "≤": "<=", "≥": ">=", "≠": "!=", "≈": "~", "⟨": "<", "⟩": ">", "‖": "||", "∂": "d", "∈": "in",
    "Σ": "Sum", "∞": "inf", "√": "sqrt", "·": "*", "×": "x", "∘": "*", "⁄": "/", "→": "->", "̃": "~",
    "✓": "ok", "✗": "no", "λ": "lambda",
}  # fmt: skip
_SCRIPT_PREFIXES = {"<sub>": "_", "<super>": "^"}


def prepare_streams() -> None:
    codecs.register_error("dualbench", _transliterate_error)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="dualbench")


def _transliterate_error(error: UnicodeError) -> tuple[str, int]:
    """Replace the characters that `error` could not encode: αᵢ⁺ ≤ C becomes alpha_i^+ <= C."""
    assert isinstance(error, UnicodeEncodeError)
    characters = error.object[error.start : error.end]
    runs = groupby(characters, lambda c: unicodedata.decomposition(c).partition(" ")[0])
    text = "".join(_SCRIPT_PREFIXES.get(kind, "") + "".join(map(_to_ascii, run)) for kind, run in runs)
    return text, error.end


def _to_ascii(character: str) -> str:
    if character.isascii() or character in _ASCII_FORMS:
        return _ASCII_FORMS.get(character, character)
    if (decomposed := unicodedata.normalize("NFKD", character)) != character:
        text = "".join(map(_to_ascii, decomposed))
        return f"({text})" if "/" in text else text
    name = unicodedata.name(character, "")
    if name.startswith("GREEK"):
        return name.split()[-1].title() if character.isupper() else name.split()[-1].lower()
    return "" if unicodedata.combining(character) else "?"


def print_text(text: object) -> None:
    write_stdout(str(text).rstrip("\n") + "\n")


def print_result(as_json: bool, result: object, to_json: Callable[[], object]) -> None:
    print_text(json.dumps(to_json(), allow_nan=False) if as_json else result)


def print_notes(notes: Iterable[str], as_json: bool) -> None:
    """Print `notes` before a result. With `as_json` they go to stderr, so that stdout is one JSON object."""
    for note in notes:
        (print_warnings if as_json else print_text)(note)


def write_stdout(text: str) -> None:
    """Write and flush `text`. After a closed pipe the command continues, so its exit code is unchanged."""
    error = _write_stream(sys.stdout, text)
    if error and not isinstance(error, BrokenPipeError):
        remedy = "Redirect it to a writable file on a disk with free space."
        raise DualbenchError(f"cannot write to standard output: {error.strerror}", remedy)


def print_warnings(*lines: str) -> None:
    _write_stream(sys.stderr, "".join(f"{line}\n" for line in lines))


def _write_stream(stream: TextIO | None, text: str) -> OSError | None:
    """Return the error, if any. A failed stream discards later output, including Python's flush at exit."""
    if stream is None:
        return None
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        with suppress(OSError), open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), stream.fileno())
        return error
    return None


@contextmanager
def open_progress_line() -> Iterator[Callable[[str], None] | None]:
    """Yield a function that overwrites one line of stderr, or None if stderr is not a terminal."""

    def show_progress(text: str) -> None:
        _write_stream(sys.stderr, f"\r\033[K{text}")

    if sys.stderr is None or not sys.stderr.isatty():
        yield None
        return
    try:
        yield show_progress
    finally:
        show_progress("")
