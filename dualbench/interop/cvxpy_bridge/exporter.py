"""Conversion of a lowered problem to a CVXPY model."""

from collections.abc import Iterator
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import csc_matrix, csr_matrix

from dualbench.lowering.instance import Instance


def build_cvxpy_problem(instance: Instance) -> cp.Problem:
    """Variables keep their names and shapes, and a constraint's `label` is its multiplier's name.

    Each constraint is g ≤ 0 or g = 0, so its `dual_value` is that multiplier. Empty arrays are omitted.
    """
    qp, plan = instance.qp, instance.plan
    blocks = {name: block for name, block in plan.variables.blocks.items() if block.stop > block.start}
    spans = [slice(block.start, block.stop) for block in blocks.values()]
    variables = [cp.Variable(block.extents, name=name) for name, block in blocks.items()]
    flat = [x if x.ndim == 1 else cp.vec(x, order="C") for x in variables]

    def iter_products(A: csc_matrix) -> Iterator[Any]:
        return (part @ x for span, x in zip(spans, flat, strict=True) if (part := A[:, span]).nnz)

    objective = sum((qp.q[span] @ x for span, x in zip(spans, flat, strict=True)), cp.Constant(qp.r))
    if quadratic_blocks := [k for k, span in enumerate(spans) if qp.P[:, span].count_nonzero()]:
        indices = np.concatenate([np.arange(spans[k].start, spans[k].stop) for k in quadratic_blocks])
        stacked = cp.hstack([flat[k] for k in quadratic_blocks])
        objective += cp.quad_form(stacked, qp.P[indices][:, indices] / 2, assume_PSD=True)
    rows, constraints = csr_matrix(qp.A), []
    for row in instance.program.constraints:
        start, extents, stop = plan.rows.blocks[row.name]
        if start == stop:
            continue
        # A row without variables still needs one, or CVXPY gives it no dual value.
        terms = list(iter_products(csc_matrix(rows[start:stop]))) or [
            csc_matrix((stop - start, x.size)) @ x for x in flat[:1]
        ]
        g = cp.reshape(sum(terms, cp.Constant(-qp.u[start:stop])), extents, order="C")
        constraints.append((g == 0 if row.is_equality else g <= 0).set_label(row.name))
    directed_objective = cp.Minimize(objective) if instance.program.sign > 0 else cp.Maximize(-objective)
    return cp.Problem(directed_objective, constraints)
