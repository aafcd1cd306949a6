"""The index points at which a term is evaluated, and array reads at those points.

Each independent index gets an axis. Indices that guards or sparse data couple are enumerated point by
point along the first axis, so that the work is proportional to the number of points that exist.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from dualbench.expressions.indices import Guards, IndexExpression, Range, Subscripts, make_index
from dualbench.expressions.inequalities import project_guards
from dualbench.lowering.values import Values, check_entry_count
from dualbench.solvers.records import Array, Matrix

Reader = Callable[[Values], Matrix]


class Operand(NamedTuple):
    """A factor: the reader of its array, the array's extents, and zero-based subscripts."""

    read: Reader
    extents: tuple[int, ...] = ()
    subscripts: Subscripts = ()
    is_sparse: bool = False
    # A Gram matrix, which may be known only through its products.
    is_gram: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for subscript in self.subscripts for name in subscript.names))


class IndexBox(dict[str, tuple[int, int]]):
    """The inclusive lower and upper bound of each index."""

    @staticmethod
    def from_guards(guards: Guards) -> IndexBox:
        """Return a bounding box of the points that satisfy `guards`."""
        names, box = sorted({name for guard in guards for name in guard.names}), IndexBox()
        for name in names:
            projected = project_guards(guards, [other for other in names if other != name])
            lower = max(-guard.constant for guard in projected if guard.get_coefficient(name) > 0)
            box[name] = lower, min(guard.constant for guard in projected if guard.get_coefficient(name) < 0)
        return box

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(max(upper - lower + 1, 0) for lower, upper in self.values())

    @property
    def size(self) -> int:
        return prod(self.extents)

    @property
    def ranges(self) -> list[Range]:
        return [Range(name, *map(IndexExpression.from_value, bounds)) for name, bounds in self.items()]

    @property
    def zero_based_indices(self) -> Subscripts:
        return tuple(make_index(name) - lower for name, (lower, _) in self.items())

    def select_indices(self, names: Iterable[str]) -> IndexBox:
        return IndexBox({name: self[name] for name in names})

    def compute_bounds(self, expression: IndexExpression) -> tuple[int, int]:
        """Return the minimum and the maximum of `expression`."""
        lower = upper = expression.constant
        for name, coefficient in expression.coefficients:
            term_min, term_max = sorted(coefficient * bound for bound in self[name])
            lower, upper = lower + term_min, upper + term_max
        return lower, upper

    def find_slices(self, operand: Operand) -> tuple[slice, ...] | None:
        """Return the block of `operand` that the box covers, or None unless each axis has its own index."""
        names = [(subscript - subscript.constant).name for subscript in operand.subscripts if subscript.names]
        if len(self.keys() & names) < len(names):
            return None
        bounds = [self.compute_bounds(subscript) for subscript in operand.subscripts]
        if any(lower < 0 or upper >= n for (lower, upper), n in zip(bounds, operand.extents, strict=True)):
            return None
        return tuple(slice(lower, upper + 1) for lower, upper in bounds)

    def make_operand(self, read: Reader, is_sparse: bool = False) -> Operand:
        """Return the operand whose array has an axis for each index."""
        return Operand(read, self.extents, self.zero_based_indices, is_sparse)


def _clip_index(indices: Array, extent: int) -> Array:
    """Move `indices` into range. A guard that is applied later removes the points that were outside."""
    return np.clip(indices, 0, extent - 1)


@dataclass(frozen=True)
class Grid:
    """Axis 0 holds `point_count` points, with `coordinates`. Each index of `box` has a further axis."""

    box: IndexBox
    coordinates: Mapping[str, Array] = field(default_factory=dict)
    point_count: int = 1

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.point_count, *self.box.extents

    @cached_property
    def size(self) -> int:
        return prod(self.shape)

    def align_to_axis(self, axis: int, array: Array) -> Array:
        return array.reshape([-1 if k == axis else 1 for k in range(len(self.shape))])

    def evaluate_index(self, expression: IndexExpression) -> Array:
        """Return the values of `expression`, in a shape that broadcasts over the grid."""
        axes = list(self.box)
        coordinates = {
            name: self.align_to_axis(0, self.coordinates[name])
            if name in self.coordinates
            else self.align_to_axis(axes.index(name) + 1, np.arange(self.box[name][0], self.box[name][1] + 1))
            for name in expression.names
        }
        return np.asarray(expression.evaluate(coordinates))

    def evaluate_flat(self, expression: IndexExpression) -> Array:
        return np.broadcast_to(self.evaluate_index(expression), self.shape).ravel()

    def find_contiguous_slice(self, offset: IndexExpression) -> slice | None:
        """Return the slice that `offset` traverses as the grid is read in row-major order, or None."""
        strides = [prod(self.shape[axis + 2 :]) for axis in range(len(self.box))]
        if self.coordinates or self.point_count != 1 or strides != [*map(offset.get_coefficient, self.box)]:
            return None
        lower, upper = self.box.compute_bounds(offset)
        return slice(lower, upper + 1)

    def make_reader(self, operand: Operand) -> Reader:
        """Return a function that reads the dense `operand` at every point, in a shape that broadcasts."""
        read, subscripts = operand.read, operand.subscripts
        if not subscripts:
            return read
        slices = self.box.find_slices(operand)
        if slices is None:
            key = tuple(map(_clip_index, map(self.evaluate_index, subscripts), operand.extents, strict=True))
            return lambda values: read(values)[key]
        axes = [list(self.box).index(s.names[0]) + 1 if s.names else 0 for s in subscripts]
        order = tuple(np.argsort(axes).tolist())
        shape = [extent if axis and axis in axes else 1 for axis, extent in enumerate(self.shape)]
        return lambda values: read(values)[slices].transpose(order).reshape(shape)


def make_grid(
    box: IndexBox, guards: Guards, matrices: Sequence[tuple[Subscripts, Matrix]] = ()
) -> tuple[Grid, Array]:
    """Return the points of `box` that satisfy `guards` and address a stored entry of each of `matrices`.

    The second result is the product of those entries.
    """
    points = _PointList(box, guards)
    for subscripts, matrix in matrices:
        points.join_matrix(subscripts, matrix)
    for name in box:
        if name not in points.coordinates and any(guard.get_coefficient(name) for guard in guards):
            points.enumerate_index(name)
    for guard in guards:
        points.select_points(np.flatnonzero(points.evaluate_index(guard) >= 0))
    free_box = box.select_indices(name for name in box if name not in points.coordinates)
    grid = Grid(free_box, points.coordinates, len(points.weights))
    check_entry_count(grid.size)
    return grid, grid.align_to_axis(0, points.weights)


class _PointList:
    """A list of index points that is joined with one index or one sparse matrix at a time."""

    def __init__(self, box: IndexBox, guards: Guards) -> None:
        self.box, self.guards = box, guards
        self.coordinates: dict[str, Array] = {}
        self.weights: Array = np.ones(1)

    def evaluate_index(self, expression: IndexExpression) -> Array:
        return np.broadcast_to(expression.evaluate(self.coordinates), self.weights.shape)

    def list_unbound(self, expression: IndexExpression) -> list[str]:
        return [name for name in expression.names if name not in self.coordinates]

    def select_points(self, indices: Array) -> None:
        self.coordinates = {name: values[indices] for name, values in self.coordinates.items()}
        self.weights = self.weights[indices]

    def repeat_points(self, starts: Array, counts: Array) -> Array:
        """Repeat point k `counts[k]` times, and return starts[k], starts[k] + 1, … along its copies."""
        total = int(counts.sum())
        check_entry_count(total)
        self.select_points(np.arange(len(counts)).repeat(counts))
        return np.arange(total) + (starts - counts.cumsum() + counts).repeat(counts)

    def enumerate_index(self, name: str) -> None:
        lower, upper = (np.full(len(self.weights), bound) for bound in self.box[name])
        for guard in self.guards:
            if self.list_unbound(guard) == [name]:
                coefficient = guard.get_coefficient(name)
                limit = self.evaluate_index(guard.substitute({name: IndexExpression()})) // abs(coefficient)
                if coefficient > 0:
                    lower = np.maximum(lower, -limit)
                else:
                    upper = np.minimum(upper, limit)
        self.coordinates[name] = self.repeat_points(lower, np.maximum(upper - lower + 1, 0))

    def join_matrix(self, subscripts: Subscripts, matrix: Matrix) -> None:
        for subscript in subscripts:
            for name in self.list_unbound(subscript)[1:]:
                self.enumerate_index(name)
        row, column = subscripts
        if self.list_unbound(row) and not self.list_unbound(column):
            row, column, matrix = column, row, matrix.T
        matrix = matrix.tocsr()
        if not self.list_unbound(column):
            key = tuple(map(_clip_index, map(self.evaluate_index, (row, column)), matrix.shape, strict=True))
            self.weights = self.weights * (np.asarray(matrix[key]).ravel() if len(self.weights) else 0)
            self.select_points(np.flatnonzero(self.weights))
            return
        pointers = matrix.indptr.astype(np.intp)
        if self.list_unbound(row):
            count = len(self.weights)
            stored = self.repeat_points(np.zeros(count, np.intp), np.full(count, pointers[-1]))
            is_valid = self.bind_index(row, np.arange(matrix.shape[0]).repeat(np.diff(pointers))[stored])
        else:
            rows = _clip_index(self.evaluate_index(row), matrix.shape[0])
            stored = self.repeat_points(pointers[rows], np.diff(pointers)[rows])
            is_valid = np.ones(len(stored), bool)
        is_valid &= self.bind_index(column, matrix.indices[stored].astype(np.intp))
        self.weights = self.weights * matrix.data[stored]
        if not is_valid.all():
            self.select_points(np.flatnonzero(is_valid))

    def bind_index(self, subscript: IndexExpression, positions: Array) -> Array:
        """Solve `subscript` = `positions` for its unbound index, and return the mask of solvable points."""
        if not self.list_unbound(subscript):
            return self.evaluate_index(subscript) == positions
        (name,) = self.list_unbound(subscript)
        stride, (lower, upper) = subscript.get_coefficient(name), self.box[name]
        multiple = positions - self.evaluate_index(subscript.substitute({name: IndexExpression()}))
        self.coordinates[name] = values = multiple if stride == 1 else multiple // stride
        is_inside = (lower <= values) & (values <= upper)
        return is_inside if stride == 1 else is_inside & (values * stride == multiple)
