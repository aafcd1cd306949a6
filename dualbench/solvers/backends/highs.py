"""The HiGHS backend, a simplex method, which gives vertices and Farkas vectors."""

import time
from collections.abc import Generator, Iterable
from typing import Any

import numpy as np

from dualbench.solvers.backends import Iterate, Stage, VariableBounds, make_origin, select_rows
from dualbench.solvers.operators import Operators, find_max
from dualbench.solvers.records import Array

# The minimum that HiGHS allows: it drops smaller entries.
_MIN_MATRIX_ENTRY = 1e-12
# Entries of a basic solution below these fractions of its largest are tried as zeros, in turn.
_NOISE_LEVELS = (1e-12, 0.0)
# A sum below this fraction of its terms is taken to be 0.
_CANCELLATION_TOLERANCE = 1e-11
_COLUMN_WISE, _MINIMIZE = 1, 1


class _Simplex:
    """The linear part of a QP in HiGHS, with the singleton rows as bounds on variables."""

    def __init__(self, ops: Operators, cost: Array) -> None:
        # Only linear and infeasible programs come here, so other problems need not load this.
        import highspy

        qp, self.ops, self.statuses = ops.qp, ops, highspy.HighsModelStatus
        self.is_general = ops.row_entry_counts > 1
        self.bounds = VariableBounds(ops, ~self.is_general)
        A = select_rows(qp.A, self.is_general)
        self.highs: Any = highspy.Highs()
        self.set_options(output_flag=False, small_matrix_value=_MIN_MATRIX_ENTRY, large_matrix_value=np.inf)
        self.set_options(infinite_bound=np.inf, infinite_cost=np.inf)
        self.is_loaded = highspy.HighsStatus.kError != self.highs.passModel(
            *(A.shape[1], A.shape[0], A.nnz, _COLUMN_WISE, _MINIMIZE, 0.0),
            *(cost, self.bounds.lower, self.bounds.upper, qp.l[self.is_general], qp.u[self.is_general]),
            *(A.indptr, A.indices, A.data, np.zeros(A.shape[1], np.int32)),
        )

    def set_options(self, **options: object) -> None:
        for name, value in options.items():
            self.highs.setOptionValue(name, value)

    def run_until(self, tolerance: float, deadline: float) -> Any:
        """Return the model status. A second run starts from the basis of the first."""
        timeout = self.highs.getRunTime() + max(deadline - time.monotonic(), 0.0)
        self.set_options(
            primal_feasibility_tolerance=tolerance, dual_feasibility_tolerance=tolerance, time_limit=timeout
        )
        self.highs.run()
        return self.highs.getModelStatus()

    def stack_multipliers(self, row_values: Array, column_values: Array) -> Array:
        """Return y from the multipliers of the general rows and of the variables' bounds."""
        y = np.zeros(len(self.is_general))
        y[self.is_general] = row_values
        self.bounds.add_multipliers(y, np.minimum(column_values, 0), np.maximum(column_values, 0))
        return y

    def read_vertex(self) -> Iterate:
        solution, basis = self.highs.getSolution(), self.highs.getBasis()
        x = np.array(solution.col_value)
        y = self.stack_multipliers(-np.array(solution.row_dual), -np.array(solution.col_dual))
        if not basis.valid:
            return Iterate(x, y)
        # The statuses 0 and 2 mean nonbasic at the lower and at the upper bound.
        to_side = np.array([-1.0, 0.0, 1.0, 0.0, 0.0])
        rows, columns = (to_side[list(map(int, codes))] for codes in (basis.row_status, basis.col_status))
        sides = np.sign(self.stack_multipliers(rows, columns))
        return Iterate(x, y, sides=sides * np.isfinite(self.ops.qp.select_bounds(sides)))


def generate_iterates(ops: Operators, stages: Iterable[Stage], deadline: float) -> Generator[Iterate]:
    """Yield the optimal vertex of a linear program at each stage's tolerance."""
    simplex = _Simplex(ops, ops.qp.q)
    for stage in stages if simplex.is_loaded else ():
        is_optimal = simplex.run_until(stage.tolerance, deadline) == simplex.statuses.kOptimal
        yield simplex.read_vertex() if is_optimal else make_origin(ops.qp, reported_infeasible=True)


def find_vertices(
    ops: Operators, tolerance: float, deadline: float, max_iterations: int = 2**31 - 1
) -> Generator[Iterate]:
    """Yield candidates for a feasible vertex x or, if `reported_infeasible`, a basic Farkas vector y."""
    m, n = ops.qp.A.shape
    simplex = _Simplex(ops, np.zeros(n))
    if (crossed := (simplex.bounds.lower > simplex.bounds.upper).nonzero()[0]).size:
        y, unit = np.zeros(m), 1.0 * (np.arange(n) == crossed[0])
        simplex.bounds.add_multipliers(y, -unit, unit)
        yield Iterate(np.zeros(n), y, reported_infeasible=True)
        return
    # After presolve, HiGHS would have to solve again to give the vector.
    simplex.set_options(presolve="off", simplex_iteration_limit=max_iterations)
    status = simplex.run_until(tolerance, deadline) if simplex.is_loaded else None
    if status == simplex.statuses.kOptimal:
        for x in _drop_noise(np.array(simplex.highs.getSolution().col_value)):
            yield Iterate(x, np.zeros(m))
    elif status is not None and simplex.highs.getDualRayExist()[1]:
        for weights in _drop_noise(-simplex.highs.getDualRay()[2]):
            remainder = compute_remainder(ops, simplex.stack_multipliers(weights, np.zeros(n)))
            y = simplex.stack_multipliers(weights, -remainder)
            yield Iterate(np.zeros(n), y, reported_infeasible=True)


def compute_remainder(ops: Operators, y: Array) -> Array:
    """Return Aᵀ`y`, with 0 where its terms cancel."""
    remainder = ops.At @ y
    return remainder * (np.abs(remainder) > _CANCELLATION_TOLERANCE * (ops.abs_At @ np.abs(y)))


def _drop_noise(vector: Array) -> Generator[Array]:
    magnitudes, previous_count = np.abs(vector), -1
    for level in _NOISE_LEVELS:
        is_kept = magnitudes > level * find_max(magnitudes)
        if (count := int(np.count_nonzero(is_kept))) > previous_count:
            yield vector * is_kept
        previous_count = count
