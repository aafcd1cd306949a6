"""The PIQP backend, an interior-point method."""

from collections.abc import Generator, Iterable

import numpy as np
import piqp

from dualbench.solvers.backends import Iterate, Stage, VariableBounds, make_trivial_iterate, select_rows
from dualbench.solvers.operators import Operators
from dualbench.solvers.sparsity import estimate_dense_work, has_dense_work

_INFEASIBLE = (piqp.PIQP_PRIMAL_INFEASIBLE, piqp.PIQP_DUAL_INFEASIBLE)
# PIQP prints a warning for a row whose bounds both exceed this magnitude.
_INFINITY = 1e30
_RELATIVE_TOLERANCE_RATIO = 0.1
# Dense arithmetic does this many multiplications in the time of a sparse one.
_DENSE_SPEEDUP = 10
# Below this many multiplications for each iteration, building sparse matrices is the greater cost.
_ALWAYS_DENSE_WORK = 1e5


def generate_iterates(ops: Operators, stages: Iterable[Stage], deadline: float) -> Generator[Iterate]:
    """Yield PIQP's point after each of the `stages`, from a cold start. PIQP ignores `deadline`."""
    qp = ops.qp
    if trivial := make_trivial_iterate(qp):
        yield trivial
        return
    is_equality = ops.is_equality & (ops.row_entry_counts > 0)
    is_general = ~ops.is_equality & (ops.row_entry_counts > 1) & ((qp.l > -_INFINITY) | (qp.u < _INFINITY))
    # PIQP is faster with bounds on variables than with rows, but takes only one of each per variable.
    bounds, work = VariableBounds(ops, ~ops.is_equality), _count_dense_multiplications(ops)
    if work <= _ALWAYS_DENSE_WORK or has_dense_work(qp, work / _DENSE_SPEEDUP):
        solver = piqp.DenseSolver()
        P, A = (M if isinstance(M, np.ndarray) else M.toarray() for M in (ops.P, ops.A))
        P, E, G = (np.asfortranarray(M) for M in (P, A[is_equality], A[is_general]))
    else:
        solver = piqp.SparseSolver()
        P, E, G = qp.P, select_rows(qp.A, is_equality), select_rows(qp.A, is_general)
    inequalities = G, qp.l[is_general], qp.u[is_general]
    solver.setup(P, qp.q, E, qp.l[is_equality], *inequalities, bounds.lower, bounds.upper)
    settings = solver.settings
    for stage in stages:
        settings.eps_abs = settings.eps_duality_gap_abs = stage.tolerance
        settings.eps_rel = settings.eps_duality_gap_rel = stage.tolerance * _RELATIVE_TOLERANCE_RATIO
        settings.max_iter = stage.max_iterations
        status = solver.solve()
        result, y = solver.result, np.zeros(len(qp.l))
        y[is_equality], y[is_general] = result.y, result.z_u - result.z_l
        bounds.add_multipliers(y, -result.z_bl, result.z_bu)
        yield Iterate(result.x.copy(), y, reported_infeasible=status in _INFEASIBLE)


def estimate_work(ops: Operators) -> float:
    """Estimate the cost of the dense blocks in one PIQP iteration, in sparse multiplications."""
    return min(estimate_dense_work(ops.qp), _count_dense_multiplications(ops) / _DENSE_SPEEDUP)


def _count_dense_multiplications(ops: Operators) -> float:
    """Count the multiplications that form P + AᵀDA and factorize it."""
    return ops.n**2 * (ops.n / 6 + int(np.count_nonzero(ops.row_entry_counts > 1)) / 2)
