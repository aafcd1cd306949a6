"""Conversion of a lowered problem to a solver file's model, with a name for each row and column."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import product, repeat
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_matrix, csr_matrix, diags

from dualbench.errors import DualbenchError
from dualbench.formats.solver_files.matrix_problem import MatrixProblem, map_bound_names
from dualbench.formats.solver_files.model import MatrixModel
from dualbench.formats.solver_files.two_sided import TwoSidedQP, merge_opposite_rows
from dualbench.lowering.infinite_bounds import get_mask_name
from dualbench.lowering.instance import Instance
from dualbench.model.problem import Problem
from dualbench.solvers.records import QP


def build_model(problem: Problem, instance: Instance) -> MatrixModel:
    """Name entries by 1-based index, as in `x[2,1]`. The two inequalities of a chain become a ranged row."""
    blocks, sign = instance.plan.variables.blocks, instance.program.sign
    columns = [label for name in blocks for label in _make_labels(problem, name, name, blocks[name].extents)]
    if not columns:
        raise DualbenchError("the problem has no variables, and MPS needs a column", "Use solve instead.")
    names: list[str] = []
    is_negated, is_bound, is_absent = np.zeros((3, instance.plan.rows.size), bool)
    for block in _iter_row_blocks(problem, instance):
        names += _make_labels(problem, block.name, block.stem, block.extents)
        is_negated[block.rows], is_bound[block.rows] = block.is_negated, block.is_bound
        is_absent[block.rows] = np.ravel(instance.values.get(get_mask_name(block.name), 1)) == 0
    qp, retained, _, _ = build_two_sided_qp(problem, instance)
    A = csr_matrix(diags(np.where(is_negated[retained], -1.0, 1.0)) @ qp.A)
    l, u = np.where(is_negated[retained], [-qp.u, -qp.l], [qp.l, qp.u]) + 0
    bound_rows = np.flatnonzero(is_bound[retained] & (np.diff(A.indptr) == 1))
    bound_rows = bound_rows[A.data[A.indptr[bound_rows]] == 1]
    lower, upper = np.full(len(columns), -np.inf), np.full(len(columns), np.inf)
    np.maximum.at(lower, A.indices[A.indptr[bound_rows]], l[bound_rows])
    np.minimum.at(upper, A.indices[A.indptr[bound_rows]], u[bound_rows])
    rows = np.setdiff1d(np.flatnonzero(~is_absent[retained]), bound_rows)
    qp = QP(qp.P, qp.q + 0, csc_matrix(A[rows]), l[rows], u[rows], qp.r + 0)
    row_names = tuple(names[k] for k in retained[rows])
    return MatrixModel(problem.name or "problem", sign < 0, qp, lower, upper, tuple(columns), row_names)


def build_two_sided_qp(problem: Problem, instance: Instance) -> TwoSidedQP:
    """Return the QP with one row for both inequalities of each chain, ranged row and pair of bounds."""
    groups = np.zeros(instance.plan.rows.size, int)
    first_rows: dict[Hashable, int] = {}
    for block in _iter_row_blocks(problem, instance):
        rows = np.arange(block.rows.start, block.rows.stop)
        if labels := _get_file_labels(problem, block.name, block.extents):
            keys = zip(labels, repeat(block.is_bound))
            groups[rows] = list(map(first_rows.setdefault, keys, rows.tolist(), strict=True))
        else:
            start = first_rows.setdefault((block.stem, block.is_bound, block.extents), block.rows.start)
            groups[rows] = rows - block.rows.start + start
    return merge_opposite_rows(instance.qp, groups)


class _RowBlock(NamedTuple):
    """The rows of one multiplier. `is_negated` rows were written with ≥; `is_bound` rows bound a variable."""

    name: str
    stem: str
    extents: tuple[int, ...]
    rows: slice
    is_negated: bool
    is_bound: bool


def _iter_row_blocks(problem: Problem, instance: Instance) -> Iterator[_RowBlock]:
    bounds = map_bound_names(problem)
    stems = {part.name: chain.name for chain in problem.constraints for part in chain.split_chain()} | bounds
    for row in instance.program.constraints:
        name, (start, extents, stop) = row.name, instance.plan.rows.blocks[row.name]
        is_negated = row.source is not None and row.source.relation.operator == ">="
        yield _RowBlock(name, stems.get(name, name), extents, slice(start, stop), is_negated, name in bounds)


def _get_file_labels(problem: Problem, name: str, extents: tuple[int, ...]) -> Sequence[str]:
    labels = problem.labels.get(name, ()) if isinstance(problem, MatrixProblem) else ()
    return labels if len(labels) == prod(extents) else ()


def _make_labels(problem: Problem, name: str, stem: str, extents: tuple[int, ...]) -> Sequence[str]:
    indices = product(*(map(str, range(1, extent + 1)) for extent in extents))
    labels = (f"{stem}[{','.join(index)}]" if index else stem for index in indices)
    return _get_file_labels(problem, name, extents) or list(labels)
