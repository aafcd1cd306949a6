"""Encodes table columns as points: standardises numeric columns, and one-hot encodes text columns."""

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dualbench.errors import DualbenchError
from dualbench.solvers.records import Array, Matrix, to_dense

# Sparse points with more entries than this stay sparse, and so are scaled without being centred.
_MAX_DENSE_ENTRY_COUNT = 2**24


@dataclass(frozen=True, eq=False)
class Features:
    """The numeric columns as a matrix, and each text column under its index among all features."""

    numbers: Matrix
    texts: Mapping[int, Array]

    def __len__(self) -> int:
        return self.numbers.shape[0]

    def select_rows(self, indices: Array) -> Features:
        return Features(self.numbers[indices], {k: cells[indices] for k, cells in self.texts.items()})


@dataclass(frozen=True, eq=False)
class Encoding:
    """A point is (numbers − centre) / scale, then an indicator for each category of each text column."""

    centre: Array
    scale: Array
    categories: Mapping[int, tuple[str, ...]]

    @property
    def width(self) -> int:
        return len(self.scale) + sum(map(len, self.categories.values()))

    def encode_features(self, features: Features) -> Matrix:
        """Return `features` as points. All indicators are 0 for a category that training did not see."""
        numbers, count = features.numbers, len(features)
        with np.errstate(all="ignore"):
            if sparse.issparse(numbers) and not self.centre.any():
                numbers = sparse.csr_array(numbers, copy=True)
                numbers.data /= self.scale[numbers.indices]
            else:
                numbers = (to_dense(numbers) - self.centre) / self.scale
        if not self.categories:
            return numbers
        parts = [numbers]
        for column, categories in self.categories.items():
            codes = encode_categories(features.texts[column], categories)
            rows = np.flatnonzero(codes >= 0)
            shape = count, len(categories)
            parts.append(sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape))
        if count * self.width <= _MAX_DENSE_ENTRY_COUNT:
            return np.hstack([to_dense(part) for part in parts])
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")


def _normalize_case(category: str) -> str:
    return unicodedata.normalize("NFKC", category).casefold()


def find_case_variants(categories: Sequence[str]) -> list[str]:
    """Return the `categories` that differ from another only in letter case or Unicode form."""
    counts = Counter(map(_normalize_case, categories))
    return sorted((text for text in categories if counts[_normalize_case(text)] > 1), key=_normalize_case)


def encode_categories(cells: Array, categories: Sequence[str]) -> Array:
    """Return each cell's index in `categories`, or −1. Case is ignored unless it distinguishes categories."""
    exact, ambiguous = {text: k for k, text in enumerate(categories)}, set(find_case_variants(categories))
    caseless = {_normalize_case(category): k for category, k in exact.items() if category not in ambiguous}
    codes = {cell: exact.get(cell, caseless.get(_normalize_case(cell), -1)) for cell in set(cells)}
    return np.array([codes[cell] for cell in cells], int)


def fit_encoding(features: Features, standardise: bool) -> Encoding:
    categories = {column: tuple(sorted(set(cells))) for column, cells in features.texts.items()}
    numbers, (count, width) = features.numbers, features.numbers.shape
    if not standardise:
        return Encoding(np.zeros(width), np.ones(width), categories)
    with np.errstate(all="ignore"):
        if sparse.issparse(numbers) and count * width > _MAX_DENSE_ENTRY_COUNT:
            centre, mean = np.zeros(width), np.bincount(numbers.indices, numbers.data, width) / count
            squares = np.bincount(numbers.indices, (numbers.data - mean[numbers.indices]) ** 2, width)
            zero_counts = count - np.bincount(numbers.indices, minlength=width)
            deviation = np.sqrt((squares + zero_counts * mean**2) / count)
        else:
            numbers = to_dense(numbers)
            centre = mean = numbers.mean(axis=0)
            deviation = numbers.std(axis=0)
    if not np.isfinite(deviation).all():
        raise DualbenchError("a column's numbers are too large to standardise", "Give them in a larger unit.")
    # A constant column's deviation is only the rounding error of its mean.
    is_constant = deviation <= count * np.finfo(float).eps * np.abs(mean)
    return Encoding(centre, np.where(is_constant, 1.0, deviation), categories)
