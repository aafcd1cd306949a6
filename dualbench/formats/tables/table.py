"""A parsed table. An invalid cell raises an error only when its column is requested."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix

from dualbench.errors import DualbenchError, SourceLocation, suggest_name
from dualbench.formats.tables.cells import describe_invalid_cell, is_missing, is_number_like, is_word
from dualbench.rendering.numbers import format_list
from dualbench.solvers.records import Array

_MAX_LISTED_NAMES = 12


@dataclass(frozen=True, eq=False)
class Table:
    """Rows and named columns; methods take 0-based column indices.

    Without a header the names are x1, x2, .... `lines` holds each row's line number in the file, and
    `get_cells(column)` returns a column's source text. `values` is NaN wherever a cell is not a number.
    A LIBSVM file's features are `sparse`, named after their indices (x1, x2, ...); its last column is
    `label`, and `values` holds that column alone. `empty_lines` has the line numbers of skipped rows
    whose cells are all empty. `nominal_columns` are declared categorical, even if they hold numbers.
    """

    source: str
    names: tuple[str, ...]
    has_header: bool
    lines: Array
    values: Array
    get_cells: Callable[[int], list[str]]
    sparse: csr_matrix | None = None
    empty_lines: tuple[int, ...] = ()
    nominal_columns: frozenset[int] = frozenset()

    def make_error(self, cause: str, remedy: str, line: int = 0) -> DualbenchError:
        return DualbenchError(cause, remedy, SourceLocation(self.source, line))

    def reject_empty_rows(self) -> None:
        """Raise if a row is empty. Call this where a row's index has a meaning, so none may be skipped."""
        if self.empty_lines:
            raise self.make_error(
                "every cell of this row is empty", "Fill or remove it.", self.empty_lines[0]
            )

    def describe_empty_rows(self) -> list[str]:
        """Return a note on the skipped rows, if there are any."""
        lines = self.empty_lines
        return [f"Skipped rows of empty cells: {len(lines):,}, the first on line {n}." for n in lines[:1]]

    def find_column(self, column: str | int) -> int:
        """Return the index of `column`, which is a name or a number: 1 is the first and -1 the last."""
        text, count = str(column).strip(), len(self.names)
        if isinstance(column, str):
            matches = self._indices.get(text.casefold(), [])
            matches = [index for index in matches if self.names[index] == text] or matches
            if len(matches) == 1:
                return matches[0]
            if matches:
                cause = f"columns {matches[0] + 1} and {matches[1] + 1} are both named '{text}'"
                raise self.make_error(cause, "Rename one, or give its number.")
        if text.removeprefix("-").isdecimal() and len(text) < 10 and 1 <= abs(int(text)) <= count:
            return int(text) - 1 if int(text) > 0 else count + int(text)
        listed = format_list(self.names, len(self.names), _MAX_LISTED_NAMES)
        remedy = f"{suggest_name(text, self.names[:1000])}The columns, numbered 1 to {count}, are {listed}."
        raise self.make_error(f"the table has no column '{text}'", remedy)

    def is_text(self, column: int) -> bool:
        """Return whether text cells outnumber numeric ones in `column`. Otherwise text in it is invalid."""
        if column < self._sparse_width or not np.isnan(self.values[:, column - self._sparse_width]).any():
            return False
        counts = Counter(self.get_cells(column)).items()
        return sum(count * (is_word(cell) - is_number_like(cell)) for cell, count in counts) > 0

    def get_numbers(self, columns: Sequence[int], allows_infinity: bool = False) -> Array | csr_matrix:
        """Return `columns` as a matrix of floats. The features of a LIBSVM file stay sparse."""
        columns, width = list(columns), self._sparse_width
        if self.sparse is not None and all(column < width for column in columns):
            return self.sparse if columns == list(range(width)) else self.sparse[:, columns]
        if any(column < width for column in columns):
            cause = "the target of a LIBSVM file is the label that starts each line"
            raise self.make_error(cause, "Do not name another target.")
        matrix = self.values.take([column - width for column in columns], axis=1)
        is_invalid = np.isnan(matrix) if allows_infinity else ~np.isfinite(matrix)
        if is_invalid.any():
            first = int(is_invalid.any(axis=0).argmax())
            raise self._make_cell_error(columns[first], np.flatnonzero(is_invalid[:, first]))
        return matrix

    def get_texts(self, column: int) -> Array:
        """Return `column` as an array of strings. Empty cells and NaN are errors; `?` and `NA` stay."""
        cells = np.array(self.get_cells(column), dtype=object)
        if (empty := np.flatnonzero((cells == "") | (cells == "NaN") | (cells == "nan"))).size:
            raise self._make_cell_error(column, empty)
        return cells

    def get_labels(self, column: int) -> Array:
        """Return `column` as a target: floats if it is numeric, else strings. A missing value is an error."""
        if not self.is_text(column):
            numbers = self.get_numbers([column])
            return (numbers if isinstance(numbers, np.ndarray) else numbers.toarray())[:, 0]
        cells = self.get_texts(column)
        # `-` is a class label, not a missing value, if `+` is one too.
        distinct = set(cells)
        if missing := set(filter(is_missing, distinct - {"-"} if "+" in distinct else distinct)):
            raise self._make_cell_error(column, np.flatnonzero([cell in missing for cell in cells]))
        return cells

    @property
    def _sparse_width(self) -> int:
        return 0 if self.sparse is None else self.sparse.shape[1]

    @cached_property
    def _indices(self) -> dict[str, list[int]]:
        """The column indices of each case-folded name."""
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices.setdefault(name.casefold(), []).append(index)
        return indices

    def _make_cell_error(self, column: int, rows: Array) -> DualbenchError:
        description, remedy = describe_invalid_cell(self.get_cells(column)[rows[0]])
        title = f"column {column + 1}" + (f" ('{self.names[column]}')" if self.has_header else "")
        if self.is_text(column) and is_word(self.get_cells(column)[rows[0]]):
            remedy = "This column is text. Remove it or encode it as numbers, as `dualbench fit` does."
        elif len(rows) > 1:
            others = format_list(map(str, self.lines[rows[1:]]), len(rows) - 1, 5)
            remedy += f" The column has {len(rows)} invalid cells (also on line {others})."
        return self.make_error(f"the cell in {title} {description}", remedy, int(self.lines[rows[0]]))
