"""Binding of a data file's contents to a problem's givens."""

from typing import Any

import numpy as np

from dualbench.errors import DualbenchError, SourceLocation, suggest_name
from dualbench.files import get_suffix
from dualbench.formats.arrays import ARRAY_SUFFIXES, read_arrays
from dualbench.formats.tables import Table, read_table, split_table
from dualbench.formats.tables.libsvm import find_serial_numbers
from dualbench.model.problem import Problem
from dualbench.rendering.numbers import format_list

_MAX_LISTED_LABELS = 6


def read_data(
    path: str, problem: Problem, target: str | None = None, header: bool | None = None
) -> tuple[dict[str, Any], list[str]]:
    """Return the values by given name, and notes on how a table's columns were bound."""
    if get_suffix(path) not in ARRAY_SUFFIXES:
        table = read_table(path, header)
        data, notes = _bind_table(table, problem, target)
        name = problem.kernel.matrix_name if problem.kernel and problem.kernel.is_precomputed else ""
        if name in data and (serials := find_serial_numbers(data[name])) is not None:
            data[name] = data[name][:, serials]
        return data, notes + table.describe_empty_rows()
    entries, valid_names = read_arrays(path), [*problem.symbols.givens, *problem.sizes]
    for name in (name for name in entries if name not in valid_names):
        listed = ", ".join(dict.fromkeys(valid_names)) or "no data"
        remedy = f"{suggest_name(name, valid_names)}The problem takes {listed}."
        raise DualbenchError(f"'{name}' is not a given of this problem", remedy, SourceLocation(path))
    return entries, []


def _bind_table(table: Table, problem: Problem, target: str | None) -> tuple[dict[str, Any], list[str]]:
    matrix, vector = _find_table_givens(problem, table)
    if matrix and not vector:
        # Without a y, the last column is a feature too, unless it is evidently a label.
        has_target = target is not None or table.sparse is not None or table.is_text(len(table.names) - 1)
        features = split_table(table, target)[0] if has_target else table.get_numbers(range(len(table.names)))
        omitted = f", all but '{table.names[table.find_column(target or -1)]}'" if has_target else ""
        note = f"{matrix} has {features.shape[1]} of the table's {len(table.names)} columns{omitted}."
        return {matrix: features}, [note]
    column = table.find_column(-1 if target is None else target)
    data = {matrix: split_table(table, target)[0]} if matrix else {}
    note = f"{vector} is the column '{table.names[column]}'{f', and {matrix} the others' if matrix else ''}."
    notes = [] if (matrix, vector) == ("X", "y") else [note]
    if problem.symbols.givens[vector].is_sign:
        data[vector], mapping = _encode_signs(table, column, vector)
        return data, notes + mapping
    values = table.get_numbers([column]) if table.is_text(column) else table.get_labels(column)
    return {**data, vector: values}, notes


def _find_table_givens(problem: Problem, table: Table) -> tuple[str, str]:
    """Return X and y or, failing those names, the only matrix and the only vector with an entry per row."""
    shapes = {given.name: given.shape for given in problem.givens}
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    matrices = ["X"] if "X" in matrices else matrices
    rows = [shapes[name][:1] for name in matrices]
    vectors = [name for name, shape in shapes.items() if len(shape) == 1 and (not rows or shape in rows)]
    vectors = ["y"] if "y" in vectors else [] if matrices == ["X"] else vectors
    if len(matrices) > 1 or len(vectors) > 1 or not matrices + vectors:
        remedy = "Give each array with --set NAME=FILE, or all of them in a .json, .npz or .mat file."
        raise table.make_error("a table binds X and y, and this problem has no such givens", remedy)
    return "".join(matrices), "".join(vectors)


def _encode_signs(table: Table, column: int, name: str) -> tuple[Any, list[str]]:
    labels = table.get_labels(column)
    distinct = np.unique(labels).tolist()
    if set(distinct) <= {-1, 1}:
        return labels, []
    texts = [f"{label:g}" if isinstance(label, float) else f"'{label}'" for label in distinct]
    if len(texts) != 2:
        cause = f"{name} takes two labels, but the column '{table.names[column]}' has {len(texts)}"
        remedy = "Choose the column with --target. For several classes, use 'dualbench fit'."
        raise table.make_error(f"{cause}: {format_list(texts, len(texts), _MAX_LISTED_LABELS)}", remedy)
    note = f"Labels: {texts[0]} is {name} = -1, and {texts[1]} is {name} = +1."
    return np.where(labels == distinct[0], -1.0, 1.0), [note]
