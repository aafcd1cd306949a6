"""Selects the columns of a table that a model reads, in training and in prediction."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dualbench.errors import suggest_name
from dualbench.formats.tables.cells import is_missing
from dualbench.formats.tables.table import Table
from dualbench.rendering.numbers import format_list
from dualbench.solvers.records import Array
from dualbench.svm.encoding import Features

_MAX_LISTED_COUNT = 5


@dataclass(frozen=True)
class Columns:
    """The feature `names`. Without `has_header` they are x1, x2, …, which are indices for a LIBSVM file.

    `target_position` is the target's index among all columns. `target` is "" if there is none.
    """

    names: tuple[str, ...]
    has_header: bool
    is_libsvm: bool
    target: str
    target_position: int


class MatchedColumns(NamedTuple):
    """`target` is the target's column index, if the table has one. `notes` name the ignored features."""

    features: Features
    target: int | None
    notes: list[str]


def format_names(names: Sequence[object]) -> str:
    return format_list((repr(str(name)[:60]) for name in names), len(names), _MAX_LISTED_COUNT)


def select_training_columns(table: Table, target: int | None) -> tuple[Columns, Features]:
    """Return the columns and features of `table`, in which every column except `target` is a feature."""
    positions = [k for k in range(len(table.names)) if k != target]
    if not positions:
        remedy = "Give it features and a target, separated by commas, semicolons, tabs or blanks."
        raise table.make_error("the table has only one column", remedy)
    names = tuple(table.names[k] for k in positions)
    if len(set(table.names)) < len(table.names):
        duplicate = Counter(table.names).most_common(1)[0][0]
        raise table.make_error(f"two columns are named '{duplicate}'", "Rename one of them.")
    text_indices = {k for k, p in enumerate(positions) if p in table.nominal_columns or table.is_text(p)}
    name, position = ("", len(names)) if target is None else (table.names[target], target)
    columns = Columns(names, table.has_header, table.sparse is not None, name, position)
    return columns, _read_features(table, positions, text_indices)


def match_columns(table: Table, columns: Columns, text_indices: Container[int]) -> MatchedColumns:
    """Match `table` to `columns`: by name if both have names, and otherwise by position."""
    if table.sparse is not None:
        return _match_libsvm(table, columns, text_indices)
    by_name = table.has_header and (columns.has_header or set(columns.names) <= set(table.names))
    positions, target = _match_by_name(table, columns) if by_name else _match_by_position(table, columns)
    return MatchedColumns(_read_features(table, positions, text_indices), target, [])


def find_labelled_rows(table: Table, column: int) -> Array:
    """Return the indices of the rows that have a value in `column`. A lone minus sign may be a class."""
    cells = table.get_cells(column)
    unknown = {cell for cell in set(cells) if is_missing(cell) and cell != "-"}
    return np.flatnonzero([cell not in unknown for cell in cells])


def _read_features(table: Table, positions: Sequence[int], text_indices: Container[int]) -> Features:
    numbers = table.get_numbers([position for k, position in enumerate(positions) if k not in text_indices])
    texts = {k: table.get_texts(position) for k, position in enumerate(positions) if k in text_indices}
    return Features(sparse.csr_array(numbers) if sparse.issparse(numbers) else numbers, texts)


def _match_by_name(table: Table, columns: Columns) -> tuple[list[int], int | None]:
    """Return the feature and target indices. Case is ignored unless it distinguishes two model columns."""
    model_names = {*columns.names, columns.target}
    present, folded = set(table.names), {name.casefold() for name in table.names if name not in model_names}

    def has_column(name: str) -> bool:
        return name in present or name.casefold() in folded

    if missing := [name for name in columns.names if not has_column(name)]:
        cause = f"the table lacks the model's column{'s' * (len(missing) > 1)} {format_names(missing)}"
        remedy = suggest_name(missing[0], [name for name in table.names if name not in model_names][:1000])
        raise table.make_error(cause, f"{remedy}Name the columns as in training.")
    target = table.find_column(columns.target) if columns.target and has_column(columns.target) else None
    return [table.find_column(name) for name in columns.names], target


def _match_by_position(table: Table, columns: Columns) -> tuple[list[int], int | None]:
    count, expected_count = len(table.names), len(columns.names)
    if count == expected_count:
        return list(range(count)), None
    if count == expected_count + 1 and columns.target:
        return [k for k in range(count) if k != columns.target_position], columns.target_position
    cause = f"the table has {count} column{'s' * (count != 1)}, and the model takes {expected_count}"
    remedy = f"Give the columns {format_names(columns.names)} in that order"
    raise table.make_error(cause, remedy + ", with or without the target." * bool(columns.target))


def _match_libsvm(table: Table, columns: Columns, text_indices: Container[int]) -> MatchedColumns:
    """Match a LIBSVM table. An index that a file never uses is 0 throughout, so the widths may differ."""
    assert table.sparse is not None
    width = len(columns.names)
    if any(k in text_indices for k in range(width)):
        cause = "the model has text columns, and a LIBSVM file has none"
        raise table.make_error(cause, "Give a table like the one that it was fitted on.")
    first = int(columns.names[0] != "x0") if columns.is_libsvm else int(table.names[0] != "x0")
    shift = int(table.names[0] != "x0") - first
    entries = table.sparse.tocoo()
    is_known = (entries.col + shift >= 0) & (entries.col + shift < width)
    indices = (entries.row[is_known], entries.col[is_known] + shift)
    numbers = sparse.csr_array((entries.data[is_known], indices), (entries.shape[0], width))
    unknown = [table.names[k][1:] for k in np.unique(entries.col[~is_known])]
    note = f"The model has no feature {format_names(unknown)}, so those values are left out."
    target = len(table.names) - 1 if columns.target else None
    return MatchedColumns(Features(numbers, {}), target, [note] * bool(unknown))
