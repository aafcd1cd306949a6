"""Merging of the rows aᵀx ≤ u and −aᵀx ≤ −l into the one row that solvers and solver files take."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from dualbench.lowering.instance_source import InstanceSource
from dualbench.solvers.exact.records import RationalQP
from dualbench.solvers.records import QP, Array
from dualbench.solvers.transforms import ExactValues


class TwoSidedQP(NamedTuple):
    """`qp` has the original's rows `retained`. Its rows `merged` absorbed the original's rows `removed`."""

    qp: QP
    retained: Array
    merged: Array
    removed: Array

    def split_multipliers(self, y: Array) -> Array:
        """Return the original QP's multipliers, given the multipliers `y` of `qp`."""
        multipliers = np.zeros(len(self.retained) + len(self.removed))
        multipliers[self.retained] = y
        multipliers[self.retained[self.merged]] = np.maximum(y[self.merged], 0)
        multipliers[self.removed] = np.maximum(-y[self.merged], 0)
        return multipliers


@dataclass(frozen=True)
class TwoSidedSource(InstanceSource):
    """The exact data of `rows.qp`, which was merged from `instance.qp`."""

    rows: TwoSidedQP

    def lower_exactly(self) -> RationalQP | None:
        if (original := super().lower_exactly()) is None:
            return None
        indices = {row: index for index, row in enumerate(self.rows.retained.tolist())}
        A = {(indices[row], column): value for (row, column), value in original.A.items() if row in indices}
        l, u = self._merge_bounds(np.array(original.l, object), np.array(original.u, object))
        return replace(original, A=A, l=list(l), u=list(u))

    def evaluate_exactly(self, x: Array) -> ExactValues | None:
        if (original := super().evaluate_exactly(x)) is None:
            return None
        lower_error, upper_error = self._merge_bounds(original.lower_error, original.upper_error)
        return original._replace(lower_error=lower_error, upper_error=upper_error)

    def _merge_bounds(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        lower = lower[self.rows.retained]
        lower[self.rows.merged] = -upper[self.rows.removed]
        return lower, upper[self.rows.retained]


def merge_opposite_rows(qp: QP, groups: Array) -> TwoSidedQP:
    """Merge the two inequalities of each group, if they are opposite and their bounds do not cross.

    `groups` has a key for each row. An inequality of `qp` has only an upper bound.
    """
    A = csr_matrix(qp.A)
    A.eliminate_zeros()
    inequalities = np.flatnonzero(np.isinf(qp.l))
    order = inequalities[np.argsort(groups[inequalities], kind="stable")]
    same = groups[order[1:]] == groups[order[:-1]]
    is_first = same & ~np.r_[False, same][:-1]
    first, second = order[:-1][is_first], order[1:][is_first]
    is_mergeable = (np.diff((A[first] + A[second]).indptr) == 0) & (-qp.u[second] <= qp.u[first])
    first, second = first[is_mergeable], second[is_mergeable]
    l, retained = qp.l.copy(), np.delete(np.arange(len(qp.l)), second)
    l[first] = 0 - qp.u[second]
    scales = np.abs(qp.u) if qp.bound_scale is None else qp.bound_scale.copy()
    scales[first] = np.minimum(scales[first], scales[second])
    qp = replace(qp, A=A[retained].tocsc(), l=l[retained], u=qp.u[retained], bound_scale=scales[retained])
    return TwoSidedQP(qp, retained, np.searchsorted(retained, first), second)
