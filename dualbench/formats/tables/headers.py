"""Header detection. A first row that may be either a header or data is an error."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.formats.tables.cells import (
    has_number,
    infer_decimal_marks,
    is_number_like,
    is_word,
    parse_numbers,
)
from dualbench.solvers.records import Array

_HEADER_REMEDY = "Give --header if it names the columns, or --no-header if it is data (in Python, header=)."
_YEAR = re.compile(r"(19|20)\d\d")
# Thresholds on the probability that a data row has only new values in some text columns. Below the
# first, a row of such values is a header. Below the others, a row that looks like data is ambiguous.
_HEADER_PROBABILITY, _BESIDE_NUMBERS_PROBABILITY, _BESIDE_REPEATS_PROBABILITY = 0.1, 1 / 3, 0.01
# A value is an outlier, or an extreme one, if it is this many times a column's range outside that range.
_OUTLIER_DISTANCE, _EXTREME_DISTANCE = 3, 100
_MIN_ROWS_FOR_PATTERN, _MIN_ROWS_FOR_OUTLIERS = 4, 8


@dataclass(frozen=True)
class HeaderHints:
    """What the caller knows of the first row. `has_header` decides if it is not None.

    `names` and `categories` are a fitted model's feature names and text values, case-folded.
    """

    has_header: bool | None = None
    names: frozenset[str] = frozenset()
    categories: frozenset[str] = frozenset()

    def has_category(self, row: Sequence[str]) -> bool:
        return any(cell.casefold() in self.categories for cell in row if is_word(cell))


def is_header(first: list[str], body: list[list[str]], hints: HeaderHints, location: SourceLocation) -> bool:
    """Return whether `first` names the columns of `body`, or raise if it may be either."""
    if hints.has_header is not None:
        return hints.has_header
    folded = {cell.casefold() for cell in first}
    if hints.names and hints.names <= folded:
        return True
    if not body:
        return not (has_number(first) or hints.has_category(first))
    pairs = list(zip(first, zip(*body, strict=True), strict=True))
    numeric = [(cell, column) for cell, column in pairs if _is_numeric_column(column)]
    texts = [(cell, column) for cell, column in pairs if cell and not _is_numeric_column(column)]
    numbers = [(cell, column) for cell, column in numeric if is_number_like(cell)]
    if words := [cell for cell, _ in numeric if is_word(cell)]:
        _reject_mixed_row([cell for cell, _ in numbers], words, location)
        return True
    if hints.has_category(first):
        return False
    if any(map(is_word, folded & hints.names)):
        return True
    new_probabilities = [_estimate_new_probability(column) for cell, column in texts if cell not in column]
    probability, has_repeat = prod(new_probabilities), len(new_probabilities) < len(texts)
    if numbers:
        is_labelled = not has_repeat and probability <= _BESIDE_NUMBERS_PROBABILITY
        if _can_be_numeric_names(numbers, is_labelled, has_new_text=bool(texts) and not has_repeat):
            cause = "this row may be data, or a header that numbers the columns"
            raise DualbenchError(cause, _HEADER_REMEDY, location)
        return False
    if has_repeat and probability > _BESIDE_REPEATS_PROBABILITY:
        return False
    if not has_repeat and probability <= _HEADER_PROBABILITY and len(body) >= _MIN_ROWS_FOR_PATTERN:
        return True
    raise DualbenchError("this row of text may be data or a header", _HEADER_REMEDY, location)


def _is_numeric_column(column: Sequence[str]) -> bool:
    return sum(map(is_number_like, column)) > sum(map(is_word, column))


def _reject_mixed_row(numbers: Sequence[str], words: Sequence[str], location: SourceLocation) -> None:
    """Raise unless the `numbers` among the names are few, are years, or count the columns."""
    is_counting = len(numbers) > 1 and list(numbers) == [str(k) for k in range(len(numbers))]
    if not (is_counting or all(map(_YEAR.fullmatch, numbers)) or 2 * len(numbers) <= len(words)):
        cause = f"this row mixes numbers with '{words[0][:40]}': it may be a header, or data with an error"
        raise DualbenchError(cause, "Correct the cell, or give --header (in Python, header=True).", location)


def _estimate_new_probability(column: Sequence[str]) -> float:
    """Return the Good–Turing estimate of the probability that one more cell has a new value."""
    singleton_count = sum(count == 1 for count in Counter(column).values())
    return (singleton_count + 1) / (len(column) + 1)


def _can_be_numeric_names(
    pairs: Sequence[tuple[str, Sequence[str]]], is_labelled: bool, has_new_text: bool
) -> bool:
    """Return whether the first cells of these numeric columns may be names, such as years or wavelengths.

    `has_new_text` means that the row's text cells do not recur, and `is_labelled` that this is improbable.
    """
    cells, row_count = [cell for cell, _ in pairs], len(pairs[0][1])
    if len(set(cells)) < len(cells):
        return False
    if is_labelled:
        return True
    all_cells = [cell for first, column in pairs for cell in (first, *column)]
    mark = max(infer_decimal_marks(all_cells), default=".")
    values = parse_numbers(all_cells, mark).reshape(len(pairs), -1)
    first, body = values[:, 0], values[:, 1:]
    with np.errstate(all="ignore"):
        lower, upper = np.fmin.reduce(body, axis=1), np.fmax.reduce(body, axis=1)
        distance = np.maximum(lower - first, first - upper)
        is_outlier = distance > _OUTLIER_DISTANCE * (upper - lower)
        is_extreme = (distance > _EXTREME_DISTANCE * (upper - lower)) & (upper > lower)
        is_only_integer = (first % 1 == 0) & (body % 1 != 0).all(axis=1)
        is_sequence = _is_evenly_spaced(first) and 2 * sum(map(_is_evenly_spaced, body.T)) < row_count
    is_unusual = (distance > 0) | is_only_integer
    if len(cells) > 1 and [cell for cell in all_cells if _YEAR.fullmatch(cell)] == cells:
        return True
    if is_extreme.sum() > len(cells) / 2 and row_count >= _MIN_ROWS_FOR_PATTERN:
        return True
    min_unusual_count = 1 if cells[:2] in (["0", "1"], ["1", "2"]) else len(cells) / 2
    if is_sequence and row_count >= _MIN_ROWS_FOR_PATTERN and is_unusual.sum() >= min_unusual_count:
        return True
    return bool(is_outlier.all()) and row_count >= (2 if has_new_text else _MIN_ROWS_FOR_OUTLIERS)


def _is_evenly_spaced(values: Array) -> bool:
    steps = np.diff(values)
    return len(steps) > 1 and steps[0] != 0 and bool(np.allclose(steps, steps[0], atol=0))
