"""Classification and parsing of table cells: numbers in any locale's format, missing values and text."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from dualbench.solvers.records import Array

_MISSING = {"", "?", "-", "--", ".", "na", "n/a", "nan", "-nan", "null", "#n/a", "<na>"}
_MAX_NUMBER_LENGTH = 400
INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_GROUP = r"[ '\u00a0\u202f\u2019]"
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:(?:[{other}]|{_GROUP})\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+]?\d+)?"
    )
    for mark, other in _OTHER_MARK.items()
}
_SEPARATORS = {mark: re.compile(f"[{other}]|{_GROUP}") for mark, other in _OTHER_MARK.items()}
_DECORATED = re.compile(r"[-+(\s$€£¥<>~]*[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?[-)\s%$€£¥]*")


def normalize_cell(cell: str) -> str:
    return cell.strip().replace("\u2212", "-")


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_number_like(cell: str) -> bool:
    """Return whether `cell` resembles a number, parsable or not: `1.5`, `1,234`, `$12`, `7%`, `inf`."""
    cell = normalize_cell(cell)
    return len(cell) <= _MAX_NUMBER_LENGTH and bool(_DECORATED.fullmatch(cell) or INFINITY.fullmatch(cell))


def has_number(cells: Iterable[str]) -> bool:
    return any(map(is_number_like, cells))


def is_word(cell: str) -> bool:
    return not is_number_like(cell) and not is_missing(cell)


def _list_decimal_marks(cell: str) -> list[str]:
    """Return the decimal marks with which `cell` is a number."""
    return [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]


def infer_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the decimal marks that some cell determines: `1,5` determines the comma, `1,500` neither."""
    candidates = (_list_decimal_marks(normalize_cell(c)) for c in set(cells) if "." in c or "," in c)
    return {marks[0] for marks in candidates if len(marks) == 1}


def parse_numbers(cells: Sequence[str], mark: str | None) -> Array:
    """Return `cells` as floats, with NaN for a non-number. If `mark` is None, `1,500` is a non-number."""
    decimal_mark = mark or "."

    def parse_number(cell: str) -> float:
        if not _NUMBER[decimal_mark].fullmatch(cell) or (not mark and ("." in cell or "," in cell)):
            return np.nan
        return float(_SEPARATORS[decimal_mark].sub("", cell).replace(",", "."))

    values = {cell: parse_number(normalize_cell(cell)) for cell in set(cells)}
    return np.array([values[cell] for cell in cells], dtype=float)


def describe_invalid_cell(cell: str) -> tuple[str, str]:
    """Return the cause and the remedy for a `cell` that does not parse as a finite number."""
    quoted, cell = repr(cell.strip()[:40]), normalize_cell(cell)
    marks = _list_decimal_marks(cell)
    if is_missing(cell):
        return f"has no value ({quoted})" if cell else "is empty", "Fill it in, or remove its row or column."
    if INFINITY.fullmatch(cell) or (marks and np.isinf(parse_numbers([cell], marks[0])[0])):
        return f"holds {quoted}, which is not finite", "Write a finite number, or remove the row."
    if marks:
        remedy = "Write numbers with a decimal point and no thousands separator, in a comma-separated file."
        return f"holds {quoted}, and no cell determines the decimal mark", remedy
    return f"holds {quoted}, which is not a number", "Write a number without units or symbols."
