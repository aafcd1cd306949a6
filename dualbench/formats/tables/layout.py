"""Detection of a delimited file's separator, title rows and header from its first rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.formats.tables.cells import has_number, is_number_like, is_word
from dualbench.formats.tables.headers import HeaderHints, is_header

BLANKS = " "
# In order of preference.
_DELIMITERS = "\t;|,"
_DELIMITER = re.compile(f"[{_DELIMITERS}]")
_SEPARATOR = re.compile(f"[{_DELIMITERS} ]")
_QUOTED_CELL = re.compile(rf'(?:^|(?<=[{_DELIMITERS} ]))"(?:[^"]|"")*"(?=$|[{_DELIMITERS} ])')
_COMMA_SEPARATES = re.compile(r"^,|,$|[.,]\d*,|,\d*\.")
_BARE_COMMA = re.compile(r",(?! )")
_SEPARATOR_DIRECTIVE = re.compile(f'"?sep=([{_DELIMITERS}])"?')
_MAX_BODY_RECORDS = 20
_ONE_COMMA = re.compile(r"\s*-?\d+,\d+\s*")


@dataclass(frozen=True)
class Layout:
    """The data begin at record `start`, and each has `width` cells."""

    separator: str
    width: int
    start: int
    header: list[str] | None


def detect_layout(locations: Sequence[SourceLocation], hints: HeaderHints, separator: str | None) -> Layout:
    """Infer the layout from the `text` of the first nonempty records. Detect `separator` if it is None."""
    records = [location.text for location in locations]
    # A first line that is a model's only column name is a header, whatever the cells below it contain.
    is_single_column = hints.names == {records[0].strip().casefold()} and not any("," in r for r in records)
    separator = separator or ("," if is_single_column else _detect_separator(records, locations[-1]))
    rows = [_split_record(record, separator) for record in records]
    width = _find_modal_width(rows)
    # numpy.savetxt writes its header as a comment.
    if separator == BLANKS:
        rows = [row[1:] if row[0] == "#" and len(row) == width + 1 else row for row in rows]
    start = next((k for k, row in enumerate(rows) if not _is_title(row, width, rows[k + 1 :], hints)), 0)
    first, body = rows[start], [row for row in rows[start + 1 :] if len(row) == width]
    if len(first) != width:
        # A trailing separator is often missing from the header alone, or present only there.
        extra_cells = [*first[width:], *(cell for row in body for cell in row[len(first) :])]
        if any(extra_cells) or has_number(first):
            raise make_width_error(len(first), width, locations[start])
        first = (first + [""] * width)[:width]
    # Under a title of one cell, the title may instead be the header of a single column.
    title = locations[start - 1] if start and len(rows[start - 1]) == 1 else None
    is_name = title and title.line == locations[start].line - 1 and title.text.strip().isidentifier()
    if is_name and separator in ";|" and not any(map(has_number, rows[start:])):
        cause = f"this may be {width} columns under a title, or one column whose cells contain '{separator}'"
        raise DualbenchError(cause, "Remove the title, or quote the cells.", locations[start])
    if is_header(first, body, hints, locations[start]):
        return Layout(separator, width, start + 1, [first[0].lstrip("# ") or first[0], *first[1:]])
    if title and all(map(_ONE_COMMA.fullmatch, records[start:])):
        cause = "this may be two columns under a title, or one column with decimal commas"
        raise DualbenchError(cause, "Name both columns, or write decimal points.", locations[start])
    return Layout(separator, width, start, None)


def make_width_error(cell_count: int, width: int, location: SourceLocation) -> DualbenchError:
    cause = f"this row has {cell_count} cell{'s' * (cell_count != 1)} where the table has {width}"
    remedy = "Give every row the same cells, quote a cell that holds the separator, and remove notes."
    return DualbenchError(cause, remedy, location)


def _is_title(row: list[str], width: int, below: Sequence[list[str]], hints: HeaderHints) -> bool:
    """Return whether `row`, near the top, is a title or a note rather than the header or data."""
    filled = [cell for cell in row if cell]
    if not filled or (row[0].startswith("#") and len(row) != width):
        return True
    if len(row) == width and (hints.has_header is False or hints.has_category(row)):
        return False
    below = [later for later in below if len(later) == width]
    if not below or not is_word(filled[0]):
        return False
    if len(row) == 1 < width or (len(filled) == 1 and width > 2 and row[0] and is_number_like(below[0][0])):
        return True
    # Otherwise a title must precede a row of names that matches the table's columns better.
    is_above_numbers = has_number(below[-1])
    for later in takewhile(lambda later: 2 * sum(map(is_number_like, later)) < width, below):
        names = [cell for cell in later if cell]
        if names and all(map(is_word, names)):
            is_sparser = len(filled) < len(names) and (is_above_numbers or len(filled) == 1)
            if len(row) != width or is_sparser or (is_above_numbers and not all(map(is_word, filled))):
                return True
    return False


def split_records(records: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == BLANKS:
        records = (record.replace("\t", " ").strip() for record in records)
    return csv.reader(records, delimiter=separator, skipinitialspace=True)


def _split_record(record: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(split_records([record.replace("\n", " ")], separator))]


def _find_modal_width(rows: Sequence[list[str]]) -> int:
    """Return the most frequent length among rows with a number, or else among all; the larger in a tie."""
    counts = Counter(map(len, [row for row in rows if has_number(row)] or rows))
    return max(counts, key=lambda width: (counts[width], width))


def _detect_separator(records: Sequence[str], location: SourceLocation) -> str:
    """Return the best separator among those that split most of the later records; a comma if none does."""
    if directive := _SEPARATOR_DIRECTIVE.fullmatch(records[0]):
        return directive[1]
    records = [_QUOTED_CELL.sub(_mask_quoted_cell, record) for record in records]
    body = records[len(records) // 2 :][-_MAX_BODY_RECORDS:]
    # In `1,5 2,5` the commas are decimal; in `1, 5` and `1,5,2` they separate.
    if all(map(_is_spaced_numbers, body)):
        return BLANKS
    candidates = [
        separator
        for separator in _DELIMITERS + BLANKS
        if 2 * sum(separator in text and len(_split_record(text, separator)) > 1 for text in body) > len(body)
    ]
    # Blanks are common inside cells, so they compete only with delimiters that are not padded by them.
    if BLANKS in candidates and any(re.search(r"[\t,]|[;|] | [;|]", record) for record in body):
        candidates = candidates[:-1] or candidates
    best = _choose_separator(candidates, records, body, location)
    # Columns aligned by hand mix tabs with spaces, or repeat the tab.
    return BLANKS if best == "\t" and _is_aligned(body) else best


def _mask_quoted_cell(match: re.Match[str]) -> str:
    return "0" if is_number_like(match[0][1:-1]) else "text"


def _choose_separator(
    candidates: Sequence[str], records: Sequence[str], body: Sequence[str], location: SourceLocation
) -> str:
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    scores = {separator: _score_separator(separator, candidates, records, body) for separator in candidates}
    best, second = sorted(candidates, key=scores.__getitem__, reverse=True)[:2]
    if scores[best] == scores[second] and best != "\t":
        cause = f"both {best!r} and {second!r} split every row, so the separator is ambiguous"
        raise DualbenchError(cause, "Quote the cells that contain one of them, or add a header.", location)
    return best


def _score_separator(
    separator: str, candidates: Sequence[str], records: Sequence[str], body: Sequence[str]
) -> tuple[int, ...]:
    """Return the evidence for `separator`, strongest first. A larger tuple is better."""
    rows = [_split_record(record, separator) for record in body]
    width = _find_modal_width(rows)
    header = _find_last_textual_record(records)
    matches_header = header is not None and len(_split_record(header, separator)) == width
    # In a title such as `Size, weight, kind` above rows such as `1,5;2,5;a`, the commas are punctuation.
    if header and separator == "," and not _BARE_COMMA.search(header) and all(map(_BARE_COMMA.search, body)):
        matches_header = False
    # A number that is joined to other content, as in `20,tea` or `5;0`, points to another separator.
    other_separator = _SEPARATOR if BLANKS in candidates else _DELIMITER
    texts = (cell for row in rows for cell in row if not is_number_like(cell))
    joined_count = sum(has_number(other_separator.split(cell)) for cell in texts)
    regular_count = sum(len(_split_record(record, separator)) == width for record in records)
    is_punctuation = separator == BLANKS or (separator == "," and not any(map(_BARE_COMMA.search, body)))
    return matches_header, -joined_count, regular_count, not is_punctuation, separator == "\t", width


def _find_last_textual_record(records: Sequence[str]) -> str | None:
    """Return the last record without a number, if it is in the first half: the likely header."""
    for index in reversed(range(len(records))):
        if not has_number(_SEPARATOR.split(records[index])):
            return records[index] if 2 * index < len(records) else None
    return None


def _is_spaced_numbers(record: str) -> bool:
    words = [] if "\t" in record else record.split()
    return len(words) > 1 and all(map(is_number_like, words)) and not any(map(_COMMA_SEPARATES.search, words))


def _is_aligned(records: Sequence[str]) -> bool:
    tabs, words = {record.count("\t") for record in records}, {len(record.split()) for record in records}
    return len(tabs) > 1 and len(words) == 1
