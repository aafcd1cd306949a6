"""Named arrays from JSON, NPZ and MAT files. Nothing is ever unpickled."""

import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dualbench.errors import DualbenchError, SourceLocation, locate_errors
from dualbench.files import get_suffix, read_bytes, read_text
from dualbench.formats.tables import read_table
from dualbench.formats.tables.cells import INFINITY, normalize_cell
from dualbench.formats.tables.workbook import validate_unpacked_size

ARRAY_SUFFIXES = (".json", ".npz", ".mat")
MAX_DIMENSIONS = 16
_NUMBER = re.compile(
    r"[-+]?(\d{1,4000}/0*[1-9]\d{0,3999}|(\d{1,4000}(\.\d{0,4000})?|\.\d{1,4000})([eE][-+]?\d{1,3})?)"
)


def read_arrays(path: str | Path) -> dict[str, object]:
    """Return each entry of the file as a float array (0-d for a scalar) or a sparse matrix.

    An array with numbers that a float would round, written as strings ("1/8") or as huge integers, is
    an object array of Fractions. NaN and infinities are returned unchanged, for the caller to validate.
    """
    entries = _read_entries(path)
    if None in entries:
        remedy = 'Name each array, as in {"X": [[1, 2]], "C": 1}, or give this one with --set NAME=FILE.'
        raise DualbenchError("the file holds one array without a name", remedy, SourceLocation(str(path)))
    return {str(name): value for name, value in entries.items()}


def read_single_array(path: str | Path, header: bool | None = None) -> object:
    """Return the only array in a .npy, .json, .npz or .mat file, or a numeric table as a matrix."""
    if get_suffix(path) not in (*ARRAY_SUFFIXES, ".npy"):
        table = read_table(path, header)
        table.reject_empty_rows()
        return table.get_numbers(range(len(table.names) - (table.sparse is not None)), allows_infinity=True)
    entries = _read_entries(path)
    if len(entries) != 1:
        cause = f"the file holds {len(entries)} arrays ({', '.join(map(str, entries))[:200]}), not one"
        raise DualbenchError(cause, "Save one array alone, or use --data.", SourceLocation(str(path)))
    return next(iter(entries.values()))


def read_json(path: str | Path) -> Any:
    """Return the JSON value in the file at `path`. A duplicate key in an object is an error."""
    text, source = read_text(path), str(path)

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise DualbenchError(f"'{key}' is given twice", "Keep one of them.", SourceLocation(source))
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=build_object)
    except json.JSONDecodeError as error:
        location = SourceLocation(source, error.lineno, error.colno, text.split("\n")[error.lineno - 1])
        remedy = "JSON requires double quotes and decimal points, and has no comments or trailing commas."
        raise DualbenchError(f"the file is not valid JSON: {error.msg}", remedy, location) from None
    except DualbenchError:
        raise
    except RecursionError, ValueError:
        cause = "the file nests too deeply or holds a number with thousands of digits"
        raise DualbenchError(cause, "Write nested lists of numbers.", SourceLocation(source)) from None


def _parse_json_array(value: Any, name: str) -> np.ndarray:
    """Convert a JSON number or nested list to an array, in the form that `read_arrays` describes."""
    shape: list[int] = []
    level = [value]

    def format_entry(index: int) -> str:
        indices = np.unravel_index(index, shape)
        return f"{name}[{', '.join(str(index + 1) for index in indices)}]" if shape else name

    while level and isinstance(level[0], list):
        length = len(level[0])
        for index, item in enumerate(level):
            if not isinstance(item, list) or len(item) != length:
                description = f"has length {len(item)}" if isinstance(item, list) else "is not a list"
                cause = f"{format_entry(index)} {description}, but {format_entry(0)} has length {length}"
                raise DualbenchError(cause, "Give all rows the same length.")
        shape.append(length)
        if len(shape) > MAX_DIMENSIONS:
            raise DualbenchError(f"{name} exceeds the limit of {MAX_DIMENSIONS} dimensions", "Flatten it.")
        level = [item for row in level for item in row]

    if all(type(item) is float or (type(item) is int and abs(item) <= 2**53) for item in level):
        return np.array(level, dtype=float).reshape(shape)
    numbers = [_parse_exact_number(item) for item in level]
    if None in numbers:
        index = numbers.index(None)
        cause = f"{format_entry(index)} is {json.dumps(level[index])[:40]}, which is not a number"
        raise DualbenchError(cause, 'Write a number, or a fraction in quotes such as "1/8".')
    return np.array(numbers, dtype=object).reshape(shape)


def _parse_exact_number(item: Any) -> Fraction | float | None:
    if type(item) is int:
        return Fraction(item)
    if type(item) is float:
        return Fraction(repr(item)) if math.isfinite(item) else item
    if not isinstance(item, str):
        return None
    text = re.sub(r" ?/ ?", "/", normalize_cell(item))
    if INFINITY.fullmatch(text):
        return float(text)
    return Fraction(text) if _NUMBER.fullmatch(text) else None


def _read_entries(path: str | Path) -> dict[str | None, object]:
    """Return the file's arrays by name. The key of a single unnamed array is None."""
    with locate_errors(SourceLocation(str(path))):
        if (suffix := get_suffix(path)) == ".json":
            content = read_json(path)
            entries = content if isinstance(content, dict) else {None: content}
            return {name: _parse_json_array(value, name or "the array") for name, value in entries.items()}
        if suffix not in _BINARY_READERS:
            raise DualbenchError("the file extension is not supported", "Use a .json, .npz or .mat file.")
        (read_stream, remedy), stream = _BINARY_READERS[suffix], io.BytesIO(read_bytes(path))
        try:
            entries = read_stream(stream)
        except Exception as error:  # The libraries raise a dozen kinds of error on damaged files.
            reason = str(error).partition(". ")[0]
            raise DualbenchError(f"cannot read the file as {suffix}: {reason}", remedy) from None
        return {name: _to_real_array(value, name or "the array") for name, value in entries.items()}


def _read_numpy(stream: io.BytesIO) -> dict[str | None, Any]:
    if stream.getvalue().startswith(np.lib.format.MAGIC_PREFIX):
        return {None: np.load(stream, allow_pickle=False)}
    validate_unpacked_size(stream)
    entries = dict(np.load(stream, allow_pickle=False))
    if {"format", "shape", "data"} <= entries.keys() and entries["format"].dtype.kind in "SU":
        stream.seek(0)
        return {None: sparse.load_npz(stream)}
    return entries


def _read_mat(stream: io.BytesIO) -> dict[str | None, Any]:
    from scipy.io import loadmat  # Slow to import, and only this format needs it.

    entries = loadmat(stream, spmatrix=False)
    return {name: value for name, value in entries.items() if not name.startswith("__")}


_BINARY_READERS: dict[str, tuple[Callable[[io.BytesIO], dict[str | None, Any]], str]] = {
    ".npy": (_read_numpy, "Save a numeric array with numpy.save; pickled objects are never loaded."),
    ".npz": (_read_numpy, "Save numeric arrays with numpy.savez; pickled objects are never loaded."),
    ".mat": (_read_mat, "Save numeric arrays from MATLAB or Octave with save -v7."),
}


def _to_real_array(value: Any, name: str) -> object:
    if getattr(value, "dtype", np.dtype(object)).kind not in "biuf":
        remedy = "Keep only real numbers in the file: no text, complex numbers, cells or structures."
        raise DualbenchError(f"{name} is not an array of real numbers", remedy)
    if not sparse.issparse(value):
        if value.dtype.kind in "iu" and np.abs(value.astype(float)).max(initial=0) >= 2**53:
            return _parse_json_array(value.tolist(), name)
    elif hasattr(value, "check_format"):
        try:
            value.check_format(full_check=True)
        except ValueError as error:
            raise DualbenchError(f"the sparse matrix {name} is corrupt: {error}", "Save it again.") from None
    return value.astype(float, copy=False)
