"""Tables in Excel's .xlsx format. A sheet follows the same rules as a CSV file."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterable
from typing import Any

from dualbench.errors import DualbenchError
from dualbench.files import MAX_BYTES, get_unpacked_size
from dualbench.formats.tables.delimited import parse_records
from dualbench.formats.tables.headers import HeaderHints
from dualbench.formats.tables.table import Table

ZIP_SIGNATURE = b"PK\x03\x04"


def parse_workbook(content: bytes, source: str, hints: HeaderHints) -> Table:
    """Parse the only sheet that has cells. Line numbers are the sheet's row numbers."""
    sheets = {name: sheet for name, sheet in _read_sheets(content).items() if sheet.size}
    if len(sheets) > 1:
        cause = f"the workbook has {len(sheets)} sheets with cells: {', '.join(sheets)[:200]}"
        raise DualbenchError(cause, "Save the sheet with the table as a separate file.")
    rows = [row for sheet in sheets.values() for row in sheet.loc[:, (sheet != "").any()].to_numpy()]
    return parse_records(list(map(_format_record, rows)), source, hints, separator=",")


def validate_unpacked_size(stream: io.BytesIO) -> None:
    if get_unpacked_size(zipfile.ZipFile(stream)) > MAX_BYTES:
        raise ValueError(f"its unpacked size exceeds the limit of {MAX_BYTES:,} bytes")
    stream.seek(0)


def _read_sheets(content: bytes) -> dict[str, Any]:
    import pandas as pd  # Slow to import, and only this format needs it.

    stream = io.BytesIO(content)
    try:
        validate_unpacked_size(stream)
        # openpyxl warns of styles and extensions that it does not read.
        with warnings.catch_warnings(action="ignore"):
            return pd.read_excel(stream, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except Exception as error:  # The libraries raise a dozen kinds of error on damaged files.
        cause = f"cannot read the file as an .xlsx workbook: {str(error)[:100]}"
        raise DualbenchError(cause, "Save it again as .xlsx, or as CSV.") from None


def _format_record(row: Iterable[Any]) -> str:
    stream = io.StringIO()
    csv.writer(stream).writerow(map(_format_cell, row))
    record = stream.getvalue().removesuffix("\r\n")
    return "" if record == '""' else record


def _format_cell(value: Any) -> str:
    """Format `value`, adding a fourth decimal so that the point in 1.234 is not a thousands separator."""
    text = str(value)
    return text + "0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text
