"""LIBSVM's sparse text format: a label, then index:value pairs, on each line."""

import re
from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy.sparse import csr_matrix

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.formats.tables.cells import parse_numbers
from dualbench.formats.tables.table import Table
from dualbench.solvers.records import Array

MAX_INDEX = 5_000_000
_LINE = re.compile(r"\s*[^\s,;:]+\s+(?:qid:\d+\s+)?\d+:(?:[^\s;:]+\s+\d+:|[^\s,;:]+\s*(?:$|#))")
_SAMPLE_LINES = 5000
_PAIR = np.dtype([("index", np.int64), ("value", float)])


def is_libsvm(lines: Sequence[str]) -> bool:
    """Return whether the first line with more than a label or a comment has the form `label index:value`."""
    rows = (line for line in lines[:_SAMPLE_LINES] if len(line.partition("#")[0].split(None, 1)) > 1)
    return bool(_LINE.match(next(rows, "")))


def parse_libsvm(lines: Sequence[str], source: str) -> Table:
    """Indices start at 1, or at 0 if that occurs. They may come in any order, each once on a line."""
    line_numbers, labels, features = [], [], []
    for number, line in enumerate(lines, 1):
        if parts := line.partition("#")[0].split(None, 1):
            line_numbers.append(number)
            labels.append(parts[0])
            features.append(parts[1] if len(parts) > 1 else "")

    def make_error(row: int, cause: str, remedy: str) -> DualbenchError:
        line = line_numbers[row]
        return DualbenchError(cause, remedy, SourceLocation(source, line, text=lines[line - 1]))

    for row, label in enumerate(labels):
        if ":" in label or "," in label:
            raise make_error(row, f"the line starts with '{label[:40]}'", "Start each line with one label.")
    # LIBSVM's test files for a precomputed kernel have no serial numbers.
    if all(text.startswith("0:?") for text in features):
        features = [text.replace("?", "0", 1) for text in features]
    pairs = _read_pairs(features)
    if pairs is None:
        row = next(row for row, text in enumerate(features) if _read_pairs([text]) is None)
        pair = next(pair for pair in features[row].split() if _read_pairs([pair]) is None)
        remedy = f"Write index:value, with an index up to {MAX_INDEX:,} and a finite value, such as 3:0.5."
        raise make_error(row, f"'{pair[:40]}' is not a valid feature", remedy)

    min_index, max_index = int(pairs["index"].min(initial=1)), int(pairs["index"].max(initial=0))
    starts = np.cumsum([0, *(text.count(":") for text in features)])
    entries = (pairs["value"].copy(), pairs["index"] - min_index, starts)
    matrix = csr_matrix(entries, shape=(len(labels), max_index + 1 - min_index))
    matrix.sum_duplicates()
    if matrix.nnz < len(pairs):
        row = next(row for row, text in enumerate(features) if matrix[row].nnz < text.count(":"))
        raise make_error(row, "the line gives one index twice", "Keep one value for each index.")

    def get_cells(column: int) -> list[str]:
        return labels if column == matrix.shape[1] else list(map(str, matrix[:, column].toarray()[:, 0]))

    names = (*(f"x{index}" for index in range(min_index, max_index + 1)), "label")
    values = parse_numbers(labels, ".")[:, None]
    return Table(source, names, False, np.array(line_numbers), values, get_cells, matrix)


def find_serial_numbers(matrix: Array | csr_matrix) -> Array | None:
    """Return the first column, if `matrix` has LIBSVM's layout for a precomputed kernel.

    There, a row starts with its sample's serial number s, from 1, and column s has that sample's values.
    """
    row_count, column_count = matrix.shape
    if column_count <= row_count:
        return None
    serials = csr_matrix(matrix[:, [0]]).toarray()[:, 0]
    is_valid = np.isin(serials, np.arange(1, column_count)).all() and len(set(serials)) == row_count
    return serials.astype(int) if is_valid else None


def _read_pairs(features: Sequence[str]) -> Array | None:
    if not any(features):
        return np.empty(0, _PAIR)
    try:
        pairs = np.loadtxt(chain.from_iterable(map(str.split, features)), _PAIR, None, ":", ndmin=1)
    except ValueError:
        return None
    valid = (pairs["index"] >= 0) & (pairs["index"] <= MAX_INDEX) & np.isfinite(pairs["value"])
    return pairs if valid.all() else None
