"""NumPy's operations on arrays of expressions, in matrix notation wherever the language has it.

The language has no slices, stacks or broadcasting along an axis. An array that needs them is written
one row or one entry at a time instead, and the enclosing sum or constraint supplies the loop.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, count
from math import prod
from typing import NamedTuple

import numpy as np

from dualbench.expressions import syntax_tree as tree
from dualbench.expressions.atoms import get_atom
from dualbench.expressions.indices import ONE, IndexExpression, Range
from dualbench.expressions.syntax_tree import ZERO, Expr, apply_operator, make_product, make_summation

# A 1-based subscript for each axis. None selects the entire axis.
Key = tuple[IndexExpression | None, ...]
Extents = tuple[int, ...]
to_index = IndexExpression.from_value


@dataclass(frozen=True, slots=True)
class Formula:
    """`formula[key]` has exactly the axes for which `key` holds None. The `indexed` axes need a subscript.

    `is_uniform` means that all entries are the same expression.
    """

    shape: Extents
    get_entry: Callable[[Key], Expr]
    indexed: frozenset[int] = frozenset()
    is_uniform: bool = False

    @staticmethod
    def from_entries(shape: Extents, get_entry: Callable[[Key], Expr], is_uniform: bool = False) -> Formula:
        """Return an array that needs a subscript on every axis."""
        return Formula(shape, get_entry, frozenset(range(len(shape))), is_uniform)

    @property
    def first(self) -> Expr:
        return self.get_entry((ONE,) * len(self.shape))

    def __getitem__(self, key: Key) -> Expr:
        return self.get_entry(key)

    def __neg__(self) -> Formula:
        return self.map_entries(tree.negate_expr)

    def __add__(self, other: Formula) -> Formula:
        return combine_entries(tree.make_sum, [self, other])

    def __sub__(self, other: Formula) -> Formula:
        return self + -other

    def map_entries(self, function: Callable[[Expr], Expr]) -> Formula:
        return replace(self, get_entry=lambda key: function(self.get_entry(key)))

    def apply_function(self, name: str, *leading_arguments: Expr) -> Formula:
        return self.map_entries(partial(apply_operator, name, *leading_arguments))

    def scale_by(self, factor: Expr) -> Formula:
        return self.map_entries(lambda entry: make_product([factor, entry]))

    def rearrange_axes(self, shape: Extents, targets: Sequence[int | None]) -> Formula:
        """Move axis k to axis `targets[k]` of `shape`, or index it at 1 if that is None. Others broadcast."""
        if shape == self.shape and list(targets) == list(range(len(shape))):
            return self
        unindexed = [axis for k, axis in enumerate(targets) if axis is not None and k not in self.indexed]
        is_transposed = unindexed != sorted(unindexed)

        def get_entry(key: Key) -> Expr:
            inner = self.get_entry(tuple(ONE if axis is None else key[axis] for axis in targets))
            return apply_operator("T", inner) if is_transposed and key.count(None) == 2 else inner

        indexed = set(range(len(shape))).difference(() if is_transposed and len(unindexed) > 2 else unindexed)
        is_uniform = self.is_uniform or prod(self.shape) == 1 < prod(shape) or not self.shape
        return Formula(shape, get_entry, frozenset(indexed), is_uniform)

    def broadcast_to(self, shape: Extents) -> Formula:
        axes = enumerate(self.shape, len(shape) - len(self.shape))
        return self.rearrange_axes(shape, [axis if shape[axis] == extent else None for axis, extent in axes])

    def try_reshape(self, shape: Extents) -> Formula | None:
        """Return this array with `shape`, or None unless the shapes differ only in axes of length 1."""
        if shape == self.shape:
            return self
        if [n for n in shape if n != 1] != [n for n in self.shape if n != 1]:
            return None
        long_axes = (axis for axis, extent in enumerate(shape) if extent != 1)
        return self.rearrange_axes(shape, [None if extent == 1 else next(long_axes) for extent in self.shape])


class IndexAllocator:
    """Allocates index names that are not in `used_names`."""

    def __init__(self, used_names: Collection[str]) -> None:
        self.used_names = used_names

    def allocate_ranges(self, extents: Iterable[int], outer_key: Key = ()) -> tuple[Range, ...]:
        used = {name for index in outer_key if index for name in index.names}
        letters = chain("ijkl", (f"i{k}" for k in count(2)))
        free = (letter for letter in letters if letter not in used and letter not in self.used_names)
        return tuple(Range(next(free), ONE, to_index(extent)) for extent in extents)

    def allocate_sum(self, extents: Sequence[int], outer_key: Key) -> tuple[Key, tuple[Range, ...]]:
        """Return a subscript for each of `extents`, and the ranges of those that are longer than 1."""
        ranges = self.allocate_ranges((extent for extent in extents if extent != 1), outer_key)
        indices = (r.subscript for r in ranges)
        return tuple(ONE if extent == 1 else next(indices) for extent in extents), ranges


def from_name(name: str, shape: Extents) -> Formula:
    return Formula(shape, partial(tree.make_subscript, name))


def fill_array(entry: Expr, shape: Extents = ()) -> Formula:
    return Formula.from_entries(shape, lambda key: entry, is_uniform=True)


def replace_item[Item](items: tuple[Item, ...], axis: int, item: Item) -> tuple[Item, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def broadcast_arrays(arrays: list[Formula]) -> tuple[Extents, Callable[[Key], list[Expr]], frozenset[int]]:
    """Return the shape, a getter of all entries at a key, and the indexed axes. Uniform ones stay scalar."""
    shape = np.broadcast_shapes(*{array.shape for array in arrays})
    arrays = [array.broadcast_to(shape) for array in arrays]
    shaped = [array for array in arrays if not array.is_uniform] or arrays
    indexed = frozenset[int]().union(*(array.indexed for array in shaped))
    return shape, lambda key: [a.first if a.is_uniform else a.get_entry(key) for a in arrays], indexed


def combine_entries(combine: Callable[[list[Expr]], Expr], arrays: list[Formula]) -> Formula:
    shape, get_entries, indexed = broadcast_arrays(arrays)
    if all(array.is_uniform or not array.shape for array in arrays):
        return Formula.from_entries(shape, lambda key: combine(get_entries(key)), is_uniform=True)
    return Formula(shape, lambda key: combine(get_entries(key)), indexed)


def slice_array(array: Formula, selections: Sequence[int | range]) -> Formula:
    """Index each axis of `array` by a 0-based index or by a range with the step ±1."""
    spans = {axis: span for axis, span in enumerate(selections) if isinstance(span, range)}
    needs_index = [axis in array.indexed or span != range(array.shape[axis]) for axis, span in spans.items()]

    def get_entry(key: Key) -> Expr:
        inner = [to_index(k + 1) if isinstance(k, int) else None for k in selections]
        for index, (axis, span) in zip(key, spans.items(), strict=True):
            inner[axis] = index and (index - 1) * span.step + (span.start + 1)
        return array.get_entry(tuple(inner))

    indexed = frozenset(np.flatnonzero(needs_index).tolist())
    return Formula(tuple(map(len, spans.values())), get_entry, indexed, array.is_uniform)


def contract_axes(left: Formula, right: Formula, axis_count: int, loops: IndexAllocator) -> Formula:
    """Sum the products over the last `axis_count` axes of `left` and the first of `right`. `@` has one."""
    split = len(left.shape) - axis_count
    inner, shape = left.shape[split:], left.shape[:split] + right.shape[axis_count:]
    indexed = {k for k in left.indexed if k < split}
    indexed |= {k - axis_count + split for k in right.indexed if k >= axis_count}
    is_matrix_product = axis_count == 1 and max(len(left.shape), len(right.shape)) <= 2
    as_matrices = is_matrix_product and split not in left.indexed and 0 not in right.indexed
    if not as_matrices and split and not indexed >= set(range(split, len(shape))):
        # Only one of the factors may be an array.
        indexed.update(range(split))

    def get_entry(key: Key) -> Expr:
        indices, ranges = ((None,), ()) if as_matrices else loops.allocate_sum(inner, key)
        factors = left.get_entry(key[:split] + indices), right.get_entry(indices + key[split:])
        return apply_operator("@", *factors) if as_matrices else make_summation(make_product(factors), ranges)

    return Formula(shape, get_entry, frozenset(indexed))


def multiply_batches(left: Formula, right: Formula, loops: IndexAllocator) -> Formula:
    """Return the matrix product over the last two axes. CVXPY has broadcast the others."""

    def get_entry(key: Key) -> Expr:
        (inner,), ranges = loops.allocate_sum(left.shape[-1:], key)
        factors = left[*key[:-1], inner], right[*key[:-2], inner, key[-1]]
        return make_summation(make_product(factors), ranges)

    return Formula.from_entries((*left.shape[:-1], right.shape[-1]), get_entry)


class Reduction(NamedTuple):
    """The functions that reduce an array and a scalar, and the operator that reduces over a range."""

    of_array: Callable[[Expr], Expr]
    of_entry: Callable[[Expr], Expr]
    operator: str

    @staticmethod
    def from_atom(name: str) -> Reduction:
        """The atom `name` takes ranges, or is defined by one that does: norm1(v) is sum(abs(v))."""
        of_array = partial(apply_operator, name)
        define = get_atom(name).definition or of_array
        outer = define(ZERO)
        assert isinstance(outer, tree.Apply)
        return Reduction(of_array, lambda entry: tree.get_children(define(entry))[0], outer.operator)


def reduce_axes(array: Formula, reduction: Reduction, axes: list[int], loops: IndexAllocator) -> Formula:
    shape = tuple(extent for axis, extent in enumerate(array.shape) if axis not in axes)
    looped = [axis for axis in sorted(axes) if axis in array.indexed or array.shape[axis] == 1]

    def get_entry(key: Key) -> Expr:
        indices, ranges = loops.allocate_sum([array.shape[axis] for axis in looped], key)
        remaining, by_axis = iter(key), dict(zip(looped, indices, strict=True))
        inner = tuple(by_axis.get(k) if k in axes else next(remaining) for k in range(len(array.shape)))
        body = (reduction.of_array if None in inner else reduction.of_entry)(array[inner])
        return tree.Reduce(reduction.operator, body, ranges) if ranges else body

    return Formula.from_entries(shape, get_entry)


def accumulate_axis(array: Formula, operator: str, axis: int, loops: IndexAllocator) -> Formula:
    """Return the cumulative "sum" or "max" of `array` along `axis`."""

    def get_entry(key: Key) -> Expr:
        (loop,), upper = loops.allocate_ranges([1], key), key[axis]
        assert upper
        body = array[replace_item(key, axis, loop.subscript)]
        return tree.Reduce(operator, body, (loop._replace(upper=upper),))

    return Formula(array.shape, get_entry, array.indexed | {axis})


def concatenate_arrays(arrays: Sequence[Formula], axis: int, shape: Extents) -> Formula:
    stops = list(accumulate(array.shape[axis] for array in arrays))

    def get_entry(key: Key) -> Expr:
        index, parts = key[axis], []
        assert index
        for array, stop in zip(arrays, stops, strict=True):
            start, is_single = stop - array.shape[axis], array.shape[axis] == 1
            if index.names or start < index.constant <= stop:
                limits = [(">=", start + 1)] * (start > 0) + [("<=", stop)] * (stop < stops[-1])
                limits = [("==", stop)] if is_single else limits
                conditions = [tree.Comparison(index, operator, to_index(limit)) for operator, limit in limits]
                value = array[replace_item(key, axis, ONE if is_single else index - start)]
                parts.append(_make_conditional(value, conditions * bool(index.names)))
        return tree.make_sum(parts)

    return arrays[0] if len(arrays) == 1 else Formula.from_entries(shape, get_entry)


def extract_diagonal(matrix: Formula, offset: int, shape: Extents) -> Formula:
    def get_entry(key: Key) -> Expr:
        assert key[0]
        return matrix[key[0] + max(-offset, 0), key[0] + max(offset, 0)]

    return Formula.from_entries(shape, get_entry)


def build_diagonal_matrix(vector: Formula, offset: int, shape: Extents) -> Formula:
    def get_entry(key: Key) -> Expr:
        row, column = key
        assert row and column
        gap, index = column - row - offset, row if offset >= 0 else column
        if (not gap.names and gap.constant) or (not index.names and index.constant > vector.shape[0]):
            return ZERO
        conditions = [tree.Comparison(column, "==", row + offset)] if gap.names else []
        return _make_conditional(vector[index,], conditions)

    return Formula.from_entries(shape, get_entry)


def _make_conditional(value: Expr, conditions: list[tree.Comparison]) -> Expr:
    return tree.Conditional(value, tuple(conditions), ZERO) if conditions and value != ZERO else value
