"""Tables in Weka's ARFF format, dense or sparse."""

import re
from collections.abc import Sequence

import arff
import numpy as np

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.formats.tables.cells import parse_numbers
from dualbench.formats.tables.table import Table

_RELATION = re.compile(r"@relation\s", re.IGNORECASE)
_DECLARATION = re.compile(r"""(@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)(integer|date)\b.*""", re.IGNORECASE)
# Weka reads `integer` as `numeric`, whereas the library truncates. The library has no dates.
_EQUIVALENT_TYPES = {"integer": "numeric", "date": "string"}


def is_arff(lines: Sequence[str]) -> bool:
    return bool(_RELATION.match(next(filter(_is_statement, lines), "").lstrip()))


def parse_arff(lines: Sequence[str], source: str) -> Table:
    try:
        document = arff.ArffDecoder().decode(map(_normalize_declaration, lines))
    except (arff.ArffException, ValueError) as error:
        line = getattr(error, "line", 0)
        location = SourceLocation(source, line, text=lines[line - 1]) if line > 0 else None
        cause = f"the file is not valid ARFF ({type(error).__name__})"
        remedy = "Declare each attribute before @data, and give each row one value of each declared type."
        raise DualbenchError(cause, remedy, location) from None
    if not (rows := document["data"]):
        raise DualbenchError("the table has no rows", "Give it a row for each point.")
    line_numbers = np.flatnonzero(list(map(_is_statement, lines)))[-len(rows) :] + 1
    columns = [list(map(_format_value, column)) for column in zip(*rows, strict=True)]
    values = np.column_stack([parse_numbers(cells, ".") for cells in columns])
    names, types = zip(*document["attributes"], strict=True)
    nominal = frozenset(index for index, declared in enumerate(types) if declared not in ("NUMERIC", "REAL"))
    return Table(source, names, True, line_numbers, values, columns.__getitem__, nominal_columns=nominal)


def _is_statement(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "%")


def _normalize_declaration(line: str) -> str:
    if not line.lstrip().startswith("@"):
        return line
    line = line.strip().replace("\t", " ")
    match = _DECLARATION.fullmatch(line)
    return match[1] + _EQUIVALENT_TYPES[match[2].lower()] if match else line


def _format_value(value: str | float | None) -> str:
    if value is None:
        return "?"
    return value if isinstance(value, str) else repr(value).removesuffix(".0")
