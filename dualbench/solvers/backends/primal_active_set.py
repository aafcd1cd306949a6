"""A primal active-set method on pivoted factorizations, for solutions that span many orders of magnitude.

The states of an unstable system with saturated inputs grow past 1e10. Regularized methods then report
infeasibility, while an LU factorization keeps each entry accurate relative to itself.
"""

import time
from collections.abc import Generator, Iterable

import numpy as np

from dualbench.solvers.active_set import ActiveSystem
from dualbench.solvers.backends import Iterate, Stage
from dualbench.solvers.factorization import Factorizer
from dualbench.solvers.operators import Operators
from dualbench.solvers.records import Array
from dualbench.solvers.scaling import equilibrate_norms

_CORRECTION_COUNT = 3
# Relative to a row's terms, the violation that rounding may leave.
_FEASIBILITY_TOLERANCE = 1e-13
_SINGULARITY_FACTOR = 1e6
# Iterations times matrix entries.
_MAX_WORK = 3e7


def generate_iterates(ops: Operators, stages: Iterable[Stage], deadline: float) -> Generator[Iterate]:
    """Yield the optimum with its active set, unless an intermediate active set is singular.

    Violated rows are added until the point is feasible. From there each step decreases the objective.
    """
    qp, n, scaling = ops.qp, ops.n, equilibrate_norms(ops)
    factorizer, sides = Factorizer(ops, scaling), 1.0 * (ops.is_equality & (ops.row_entry_counts > 0))
    x: Array | None = None
    (stage,) = stages
    for _ in range(min(stage.max_iterations, int(_MAX_WORK / max(qp.entry_count, 1)))):
        system, point = ActiveSystem(factorizer, scaling, sides, 0.0), np.zeros(n + len(sides))
        for _ in range(_CORRECTION_COUNT):
            point += system.solve(system.compute_residual(point))
        Ax, margin = ops.A @ point[:n], _FEASIBILITY_TOLERANCE * (ops.abs_A @ np.abs(point[:n]))
        # A singular system gives a point that is off its active bounds.
        is_inconsistent = (np.abs(Ax - system.target) > _SINGULARITY_FACTOR * margin) & (system.target != 0)
        if not np.isfinite(point).all() or is_inconsistent.any() or time.monotonic() > deadline:
            return
        violated = system.find_entering_rows(Ax, margin)
        if x is None and violated.any():
            sides = sides + violated
        elif x is not None and violated.any():
            start, rows = ops.A @ x, violated.nonzero()[0]
            lengths = (qp.select_bounds(violated) - start)[rows] / (Ax - start)[rows]
            x = x + max(lengths.min(), 0.0) * (point[:n] - x)
            sides[rows[lengths.argmin()]] = violated[rows[lengths.argmin()]]
        else:
            x, signed = point[:n], point[n:] * sides * ~ops.is_equality
            if not (signed < 0).any():
                yield Iterate(x, point[n:], sides=sides)
                return
            sides[signed.argmin()] = 0.0
