"""Read a data table in any supported format, and split it into features and a target."""

from pathlib import Path

from scipy.sparse import csr_matrix

from dualbench.errors import SourceLocation, locate_errors
from dualbench.files import read_bytes
from dualbench.formats.decoding import decode_lines
from dualbench.formats.tables.arff_table import is_arff, parse_arff
from dualbench.formats.tables.delimited import parse_delimited
from dualbench.formats.tables.headers import HeaderHints
from dualbench.formats.tables.libsvm import is_libsvm, parse_libsvm
from dualbench.formats.tables.table import Table
from dualbench.formats.tables.workbook import ZIP_SIGNATURE, parse_workbook
from dualbench.solvers.records import Array

MAX_BYTES = 2**30


def read_table(path: str | Path, header: bool | HeaderHints | None = None) -> Table:
    """Read a delimited, LIBSVM, ARFF or .xlsx file, gzipped or not. The content decides the format.

    `header` says whether the first row names the columns; None infers it. LIBSVM and ARFF files ignore it.
    """
    hints = header if isinstance(header, HeaderHints) else HeaderHints(header)
    content, source = read_bytes(path, MAX_BYTES), str(path)
    with locate_errors(location := SourceLocation(source)):
        if content.startswith(ZIP_SIGNATURE):
            table = parse_workbook(content, source, hints)
        elif is_arff(lines := decode_lines(content, location, "Save it as .xlsx, or as CSV in UTF-8.")):
            table = parse_arff(lines, source)
        else:
            table = parse_libsvm(lines, source) if is_libsvm(lines) else parse_delimited(lines, source, hints)
    if len(table.names) == 1:
        table.reject_empty_rows()
    return table


def split_table(table: Table, target: str | int | None = None) -> tuple[Array | csr_matrix, Array]:
    """Return (X, y): y is the `target` column (see `Table.find_column`; default: last), X the others."""
    column = table.find_column(-1 if target is None else target)
    if len(table.names) == 1:
        remedy = "Give it features and a target, separated by commas, semicolons, tabs or blanks."
        raise table.make_error("the table has only one column", remedy)
    return table.get_numbers([k for k in range(len(table.names)) if k != column]), table.get_labels(column)
