"""Contraction of the indices that only givens use, one at a time, by matrix products where possible."""

from collections.abc import Sequence
from functools import reduce
from operator import mul
from string import ascii_letters

import numpy as np

from dualbench.duality.records import GRAM
from dualbench.expressions.indices import Guards
from dualbench.lowering.assembly import ArraySum, MatrixSum, Product, compute_flat_index
from dualbench.lowering.grids import Grid, IndexBox, Operand, Reader
from dualbench.lowering.values import Values, check_entry_count
from dualbench.solvers.records import Matrix

# Below this many multiplications, optimizing their order costs more than it saves.
_MIN_OPTIMIZED_EINSUM_SIZE = 20_000


def contract_indices(
    indices: Sequence[str], operands: Sequence[Operand], box: IndexBox, guards: Guards
) -> tuple[list[Operand], Guards]:
    """Return operands and guards that are free of `indices`. `guards` are those that restrict `box`."""
    remaining, operands = list(indices), list(operands)

    def find_neighbors(index: str) -> IndexBox:
        groups = [operand.names for operand in operands] + [guard.names for guard in guards]
        names = {name for group in groups if index in group for name in group}
        return box.select_indices(name for name in box if name in names and name != index)

    while remaining:
        index = min(remaining, key=lambda name: find_neighbors(name).size)
        remaining.remove(index)
        index_guards = frozenset(guard for guard in guards if guard.get_coefficient(index))
        factors = [operand for operand in operands if index in operand.names]
        summed = _contract_index(
            index, factors, box.select_indices([*find_neighbors(index), index]), index_guards
        )
        operands = [operand for operand in operands if index not in operand.names] + [summed]
        guards -= index_guards
    return operands, guards


def _contract_index(index: str, factors: list[Operand], box: IndexBox, guards: Guards) -> Operand:
    outer_box = box.select_indices(name for name in box if name != index)
    is_sparse = any(operand.is_sparse for operand in factors)
    if not guards:
        if not factors:
            return _make_constant(box.size)
        if operand := _match_matrix_product(index, factors, box):
            return operand
        if not is_sparse:
            return outer_box.make_operand(_make_einsum_reader(factors, outer_box, box))
    extents, subscripts = outer_box.extents, outer_box.zero_based_indices
    if len(outer_box) == 2 and is_sparse:
        matrix = MatrixSum([Product(1, factors, box, guards, subscripts)], extents)
        return outer_box.make_operand(matrix, is_sparse=True)
    target = compute_flat_index(subscripts, extents)
    product = Product(1, factors or [_make_constant(1)], box, guards, (target,))
    return outer_box.make_operand(ArraySum([product], extents))


def _make_constant(value: int) -> Operand:
    return Operand(lambda values: values.plan_key.to_number(value))


def _make_block_reader(operand: Operand, box: IndexBox) -> Reader:
    """Return a reader of `operand` with an axis for each index of `box`. `operand` must use them all."""
    if not operand.is_sparse:
        check_entry_count(box.size)
        read = Grid(box).make_reader(operand)
        return lambda values: read(values)[0]
    slices, is_transposed = box.find_slices(operand), operand.names != tuple(box)
    is_full = slices == tuple(slice(0, extent) for extent in operand.extents)

    def read_sparse(values: Values) -> Matrix:
        matrix = operand.read(values)
        matrix = matrix if is_full else matrix[slices]
        return matrix.T if is_transposed else matrix

    return read_sparse


def _match_matrix_product(index: str, factors: list[Operand], box: IndexBox) -> Operand | None:
    """Match Σₖ v[k], Σₖ L[i, k] v[k] or Σₖ L[i, k] v[k] R[j, k], where v is a product of vectors."""
    matrices = [operand for operand in factors if len(operand.names) > 1]
    outer = [name for operand in matrices for name in operand.names if name != index]
    if not len(matrices) == len(outer) == len(set(outer)) <= 2:
        return None
    sparse_factors = [operand for operand in factors if operand.is_sparse]
    if any(len(operand.names) < 2 or not box.find_slices(operand) for operand in sparse_factors):
        return None
    outer_box, inner_box = box.select_indices(outer), box.select_indices([index])
    vectors = [_make_block_reader(operand, inner_box) for operand in factors if len(operand.names) == 1]
    length = inner_box.size

    def read_weights(values: Values) -> Matrix:
        if not vectors:
            return values.plan_key.make_zeros(length) + 1
        return reduce(mul, [read(values) for read in vectors])

    if not matrices:
        return Operand(lambda values: read_weights(values).sum())
    boxes = [box.select_indices([name, index]) for name in outer]
    if len(matrices) == 1:
        if matrices[0].is_gram and (slices := boxes[0].find_slices(matrices[0])):
            rows, columns = slices if matrices[0].names == tuple(boxes[0]) else slices[::-1]
            return outer_box.make_operand(lambda values: _multiply_gram(values, rows, columns, read_weights))
        matrix = _make_block_reader(matrices[0], boxes[0])
        return outer_box.make_operand(lambda values: matrix(values) @ read_weights(values))
    left, right = map(_make_block_reader, matrices, boxes, strict=True)
    is_sparse = all(operand.is_sparse for operand in matrices)
    if not is_sparse:
        check_entry_count(outer_box.size)

    def read_product(values: Values) -> Matrix:
        first, second = left(values), right(values)
        if vectors:
            weights = read_weights(values)
            first = first.multiply(weights) if matrices[0].is_sparse else first * weights
        if is_sparse:
            counts = [np.bincount(matrix.tocsr().indices, minlength=length) for matrix in (first, second)]
            check_entry_count(min(float(counts[0] @ counts[1]), outer_box.size))
        return first @ second.T

    return outer_box.make_operand(read_product, is_sparse)


def _multiply_gram(values: Values, rows: slice, columns: slice, read_weights: Reader) -> Matrix:
    """Return K[rows, columns] times the weights, without forming K."""
    if GRAM in values or values.gram is None:
        return values[GRAM][rows, columns] @ read_weights(values)
    vector = np.zeros(values.gram.size)
    vector[columns] = read_weights(values)
    return values.gram.matvec(vector)[rows]


def _make_einsum_reader(factors: list[Operand], outer_box: IndexBox, box: IndexBox) -> Reader:
    check_entry_count(outer_box.size)
    letters = dict(zip(box, ascii_letters, strict=False))
    blocks = [_make_block_reader(operand, box.select_indices(operand.names)) for operand in factors]
    inputs = ",".join("".join(letters[name] for name in operand.names) for operand in factors)
    formula = f"{inputs}->{''.join(letters[name] for name in outer_box)}"
    should_optimize = len(factors) > 1 and box.size > _MIN_OPTIMIZED_EINSUM_SIZE
    return lambda values: np.einsum(formula, *(read(values) for read in blocks), optimize=should_optimize)
