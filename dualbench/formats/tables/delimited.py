"""Tables whose cells are separated by commas, semicolons, tabs, bars or blanks."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.formats.tables.cells import infer_decimal_marks, is_number_like, is_word, parse_numbers
from dualbench.formats.tables.headers import HeaderHints
from dualbench.formats.tables.layout import BLANKS, Layout, detect_layout, make_width_error, split_records
from dualbench.formats.tables.table import Table
from dualbench.solvers.records import Array

_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 50_000
_TEXT_SAMPLE_ROWS = 10
_MAX_SINGLE_COLUMN_READS = 4
_FILLER = " \t,;|"
_QUOTED = re.compile(r'(?:^|(?<=[,;|\s]))"(?:[^"]|"")*("|$)')
_SUMMARY = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)

# One record per line. None stands for a line that belongs to the previous record.
type Records = Sequence[str | None]


def parse_delimited(lines: list[str], source: str, hints: HeaderHints) -> Table:
    return parse_records(_join_quoted_lines(lines, source), source, hints)


def parse_records(records: Records, source: str, hints: HeaderHints, separator: str | None = None) -> Table:
    is_filled = [bool(record and record.strip(_FILLER).strip()) for record in records]
    filled = [record or "" for record in compress(records, is_filled)]
    if not filled:
        raise DualbenchError("the table is empty", "Give it a row for each point.")
    line_numbers = np.flatnonzero(is_filled) + 1
    sample = filled[: min(_SAMPLE_ROWS, 8 + _SAMPLE_CHARACTERS // len(filled[len(filled) // 2]))]
    locations = [SourceLocation(source, int(line_numbers[k]), text=text) for k, text in enumerate(sample)]
    try:
        layout = detect_layout(locations, hints, separator)
        table = _parse_rows(filled[layout.start :], line_numbers[layout.start :], layout, source)
    except csv.Error:
        cause = f"a cell exceeds the limit of {csv.field_size_limit():,} characters, or a quote is not closed"
        raise DualbenchError(cause, "Check that the file is a table.") from None
    start = line_numbers[layout.start - 1] + 1 if layout.header else table.lines[0] if layout.start else 1
    return replace(table, empty_lines=tuple(_iter_empty_rows(records, int(start), table, layout)))


def _iter_empty_rows(records: Records, start: int, table: Table, layout: Layout) -> Iterator[int]:
    """Yield the lines, from `start` to the last row, that hold a row of empty cells.

    A blank line is such a row only between the values of a single column. There, `""` is one anywhere.
    """
    is_single, last_row = len(table.names) == 1, table.lines[-1]
    for line in np.setdiff1d(np.arange(start, (len(records) if is_single else last_row) + 1), table.lines):
        if (record := records[line - 1]) is None or record.strip(_FILLER + '"').strip():
            continue
        if is_single:
            is_row = (start if layout.header else table.lines[0]) <= line < last_row
        else:
            is_row = layout.separator != BLANKS and layout.separator in record
        if is_row or '"' in record:
            yield int(line)


def _parse_rows(records: list[str], line_numbers: Array, layout: Layout, source: str) -> Table:
    values = _parse_unformatted_numbers(records, layout)
    get_cells: Callable[[int], list[str]]
    if values is None:
        rows, line_numbers = _split_rows(records, line_numbers, layout, source)
        columns = [list(map(str.strip, cells)) for cells in zip(*rows, strict=True)]
        values, get_cells = _parse_localized_numbers(columns, layout.separator), columns.__getitem__
    else:
        get_cells = _make_cell_reader(records, layout)
    header = layout.header or [""] * layout.width
    retained = [k for k, name in enumerate(header) if name or not np.isnan(values[0, k]) or any(get_cells(k))]
    if layout.header and not header[0] and retained[:1] == [0] and _is_row_index(get_cells(0)):
        retained = retained[1:]
    labels = get_cells(0) if np.isnan(values[-1, 0]) else [""]
    if _SUMMARY.fullmatch(labels[-1]) and labels.count(labels[-1]) == 1:
        location = SourceLocation(source, int(line_numbers[-1]))
        raise DualbenchError("the last row appears to hold totals, not data", "Remove that row.", location)
    names = tuple(header[k] or f"x{number}" for number, k in enumerate(retained, 1))
    values = values if len(retained) == layout.width else values[:, retained]
    return Table(source, names, bool(layout.header), line_numbers, values, lambda k: get_cells(retained[k]))


def _make_cell_reader(records: list[str], layout: Layout) -> Callable[[int], list[str]]:
    """Return a function from a column index to its cells. It parses `records` a bounded number of times."""

    @cache
    def read_all_cells() -> Array:
        return _load_records(records, layout, dtype=object)

    @cache
    def read_column(column: int) -> list[str]:
        if read_column.cache_info().currsize < _MAX_SINGLE_COLUMN_READS:
            return list(map(str.strip, _load_records(records, layout, dtype=object, usecols=[column])[:, 0]))
        return list(map(str.strip, read_all_cells()[:, column]))

    return read_column


def _join_quoted_lines(lines: list[str], source: str) -> list[str | None]:
    """Return one record per line. A multiline quoted cell absorbs the following lines, which become None."""
    records: list[str | None] = list(lines)
    for start in [k for k, line in enumerate(lines) if '"' in line and line.count('"') % 2]:
        if "" in _QUOTED.findall(records[start] or ""):
            end = next((k for k in range(start + 1, len(lines)) if lines[k].count('"') % 2), None)
            if end is None:
                location = SourceLocation(source, start + 1, text=lines[start])
                raise DualbenchError("a quote is opened and never closed", "Close or remove it.", location)
            records[start : end + 1] = ["\n".join(lines[start : end + 1])] + [None] * (end - start)
    return records


def _load_records(records: Sequence[str], layout: Layout, **options: object) -> Array:
    separator = None if layout.separator == BLANKS else layout.separator
    return np.loadtxt(records, delimiter=separator, comments=None, quotechar='"', ndmin=2, **options)  # type: ignore[call-overload]


def _parse_unformatted_numbers(records: list[str], layout: Layout) -> Array | None:
    """Return the values if each column has only C-locale numbers or starts with text: the fast path."""
    if not records or layout.separator == ";":
        return None
    sample = list(split_records(records[:_TEXT_SAMPLE_ROWS], layout.separator))
    text_columns = [k for k, cell in enumerate(sample[0]) if is_word(cell)]
    if any(len(row) != layout.width or any(is_number_like(row[k]) for k in text_columns) for row in sample):
        return None
    # In a text column, loadtxt would accept comments, and quotes that follow a space.
    if text_columns and any(' "' in record or record[0] == "#" for record in records):
        return None
    try:
        values = _load_records(records, layout, converters=dict.fromkeys(text_columns, lambda _: np.nan))
    except ValueError:
        return None
    return values if values.shape == (len(records), layout.width) else None


def _split_rows(
    records: list[str], line_numbers: Array, layout: Layout, source: str
) -> tuple[list[list[str]], Array]:
    """Return the rows and their line numbers, without comments and rows of empty cells."""
    rows, width = {}, layout.width
    for index, row in enumerate(split_records(records, layout.separator)):
        if not any(row) or (len(row) != width and row[0].startswith("#")):
            continue
        if (is_ragged := len(row) < width or any(row[width:])) or row == layout.header:
            location = SourceLocation(source, int(line_numbers[index]), text=records[index])
            if is_ragged:
                raise make_width_error(len(row), width, location)
            raise DualbenchError("the header appears again among the data", "Remove this line.", location)
        rows[index] = row[:width]
    if not rows:
        raise DualbenchError("the table has a header and no rows", "Give it a row for each point.")
    return list(rows.values()), line_numbers[list(rows)]


def _parse_localized_numbers(columns: list[list[str]], separator: str) -> Array:
    """Return the values. A column's decimal mark is inferred from its own cells, or else from all cells."""
    column_marks = list(map(infer_decimal_marks, columns))
    file_marks: set[str] = set().union(*column_marks)
    values = []
    for cells, marks in zip(columns, column_marks, strict=True):
        marks = marks or file_marks
        if len(marks) != 1 and separator != ";" and not any("," in cell for cell in cells):
            marks = {"."}
        values.append(parse_numbers(cells, min(marks) if len(marks) == 1 else None))
    return np.column_stack(values)


def _is_row_index(cells: list[str]) -> bool:
    """Return whether an unnamed first column holds row names, as pandas and R write them."""
    return len(set(cells)) == len(cells) and all(cell.isdecimal() or is_word(cell) for cell in cells)
