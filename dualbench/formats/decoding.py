"""Decoding of data and solver files, in the encodings that spreadsheets and solvers write."""

from math import inf

from charset_normalizer import from_bytes

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.files import normalize_newlines

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode_lines(content: bytes, location: SourceLocation, remedy: str) -> list[str]:
    # The text is mostly digits and punctuation, so the threshold for text unlike prose is disabled.
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False)
    # Nearly all bytes are valid Windows-1252, so the library's ranking can put it above valid UTF-8.
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in (text := str(match)):
        raise DualbenchError("the file is not text in UTF-8, UTF-16 or Windows-1252", remedy, location)
    return normalize_newlines(text).split("\n")
