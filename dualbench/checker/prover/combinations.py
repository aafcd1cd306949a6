"""Exact tests of whether a sparse vector is a linear or conic combination of others."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fractions import Fraction

Vector = dict[int, Fraction]
_MAX_PIVOT_COUNT = 2000


def _add_scaled(target: Vector, other: Vector, scale: Fraction) -> None:
    for key, value in other.items():
        if total := target.get(key, 0) + value * scale:
            target[key] = total
        else:
            del target[key]


class Span:
    """The linear combinations of the vectors added so far."""

    def __init__(self) -> None:
        self._basis: dict[int, Vector] = {}

    def reduce_vector(self, vector: Vector) -> Vector:
        """Return the remainder of `vector`, which is empty exactly when `vector` is in the span."""
        remainder = dict(vector)
        for key, member in self._basis.items():
            if key in remainder:
                _add_scaled(remainder, member, -remainder[key])
        return remainder

    def add_vector(self, vector: Vector) -> None:
        if remainder := self.reduce_vector(vector):
            key, pivot = next(iter(remainder.items()))
            self._basis[key] = {index: value / pivot for index, value in remainder.items()}


def is_in_cone(target: Vector, generators: Iterable[Vector]) -> bool:
    """Whether `target` is a nonnegative combination of `generators`, by phase one of the simplex method."""
    columns = _prune_columns(target, [generator for generator in generators if generator])
    target_column = len(columns)
    by_key: dict[int, Vector] = {}
    for column, vector in enumerate([*columns, target]):
        for key, value in vector.items():
            by_key.setdefault(key, {})[column] = -value if target.get(key, 0) < 0 else value
    rows = list(by_key.values())
    # Each row starts with a variable of its own in the basis, and `cost` is the sum of such rows.
    basis, cost = [-1 - k for k in range(len(rows))], dict[int, Fraction]()
    for row in rows:
        _add_scaled(cost, row, Fraction(1))
    for _ in range(_MAX_PIVOT_COUNT):
        entering = min((column for column, value in cost.items() if value > 0), default=target_column)
        if target_column not in cost or entering == target_column:
            break
        pivot_rows = (k for k, row in enumerate(rows) if row.get(entering, 0) > 0)
        leaving = min(pivot_rows, key=lambda k: (rows[k].get(target_column, 0) / rows[k][entering], basis[k]))
        pivot = {column: value / rows[leaving][entering] for column, value in rows[leaving].items()}
        for row in (*rows, cost):
            if entering in row:
                _add_scaled(row, pivot, -row[entering])
        rows[leaving], basis[leaving] = pivot, entering
    return target_column not in cost


def _prune_columns(target: Vector, columns: Sequence[Vector]) -> Sequence[Vector]:
    """Drop the `columns` that have an entry which neither another column nor `target` can cancel."""
    signs = Counter((key, value > 0) for column in columns for key, value in column.items())
    signs.update((key, value < 0) for key, value in target.items())
    usable = [column for column in columns if all(signs[key, value < 0] for key, value in column.items())]
    return columns if len(usable) == len(columns) else _prune_columns(target, usable)
