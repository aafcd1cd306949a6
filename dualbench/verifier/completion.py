"""Completion of a partial KKT point.

The primal-dual solutions are the product of the optimal points and the optimal multipliers. So no solution
is lost by choosing the missing variables first, to minimise the objective, and then the multipliers.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import inf

import numpy as np

from dualbench.analysis.system import CooMatrix, System, compute_auxiliary_values, make_zeros, mask_blocks
from dualbench.lowering.matrices import Layout
from dualbench.solvers.convexity import is_positive_definite
from dualbench.solvers.kkt import PRIMAL, STATIONARITY
from dualbench.solvers.records import Array, Status
from dualbench.verifier.checked_point import CheckedPoint
from dualbench.verifier.context import VerificationContext

# The time limit in seconds of a solve that only serves to explain a failure.
DIAGNOSIS_TIMEOUT = 20.0


def complete_point(context: VerificationContext, given: Mapping[str, Array]) -> CheckedPoint:
    """Compute the variables and multipliers that are not in `given`, and check the result."""
    instance, system = context.lower_problem(given)
    x, known_x = _pack_vector(instance.plan.variables, given, system.q)
    y, known_y = _pack_vector(instance.plan.rows, given, system.q)
    if not (known_x | mask_blocks(instance.plan.variables, instance.program.auxiliaries)).all():
        x = _recover_variables(system, x, known_x, y, known_y)
    x = compute_auxiliary_values(instance, system, x, known_x)
    point = CheckedPoint(context, instance, system, x, y, known_y)
    if known_y.all():
        point = point.check_at(x, y)
    elif system.find_failures(x, y, context.tol)[PRIMAL].any():
        failing = point.check_at(x, y).failing
        point = replace(point, failing={name: mask for name, mask in failing.items() if name != STATIONARITY})
        if known_x.all() and not point.is_auxiliary.any():
            return point
    else:
        point = point.check_at(x, fit_multipliers(point, ~known_y)[0])
    if point.is_kkt or system.exact or (known_x.all() and known_y.all()):
        return point
    # The subproblems above are degenerate, so rounding can make them fail. The optimum is certified.
    optimum = system.optimum
    if optimum.status != Status.OPTIMAL or optimum.x is None or optimum.y is None:
        return point
    # If solutions are not unique, the optimum's x may not fit the given entries, so try both.
    y = np.where(known_y, y, optimum.y)
    candidates = (point.check_at(candidate, y) for candidate in (np.where(known_x, x, optimum.x), x))
    return next((candidate for candidate in candidates if candidate.is_kkt), point)


def _pack_vector(layout: Layout, given: Mapping[str, Array], like: Array) -> tuple[Array, Array]:
    """Return the vector of `layout`, with 0 for names not in `given`, and the mask of the given entries."""
    vector = make_zeros(layout.size, like)
    for name, (start, _, stop) in layout.blocks.items():
        if name in given:
            vector[start:stop] = given[name].ravel()
    return vector, mask_blocks(layout, given)


def _recover_variables(system: System, x: Array, known: Array, y: Array, known_y: Array) -> Array:
    """Solve stationarity for the variables that it determines, as w = Σαᵢyᵢxᵢ, then optimise the others."""
    x, determined = x.copy(), _find_determined_variables(system, known, known_y)
    if determined.any():
        outcome = system.build_lagrangian(y).fix_variables(x, determined).solve()
        if outcome.status == Status.OPTIMAL:
            x[determined], known = outcome.x, known | determined
    if not known.all():
        subproblem = system.fix_variables(x, ~known)
        outcome = subproblem.solve()
        x[~known] = _minimize_violation(subproblem) if outcome.x is None else outcome.x
    return x


def _find_determined_variables(system: System, known: Array, known_y: Array) -> Array:
    """Return a mask of the missing variables that ∂L/∂x = 0 determines uniquely from known entries."""
    P, A = system.P, system.A
    determined = ~known & (P.row_counts > 0)
    determined[A.columns[~known_y[A.rows]]] = False
    while (coupled := determined[P.rows] & ~(determined | known)[P.columns]).any():
        determined[P.rows[coupled]] = False
    block = P.select_principal(determined)
    if determined.any() and not is_positive_definite(block.to_sparse()):
        determined[np.flatnonzero(determined)[block.rows[block.rows != block.columns]]] = False
    return determined


def _minimize_violation(system: System) -> Array:
    """Minimise ½‖s‖² subject to g ≤ s."""
    n, m = len(system.q), len(system.u)
    ones = make_zeros(m, system.q) + 1
    A = system.A.T.append_rows(CooMatrix.from_diagonal(-ones)).T
    P = CooMatrix.from_diagonal(np.concatenate([make_zeros(n, system.q), ones]))
    outcome = System(P, make_zeros(n + m, system.q), A, system.u, system.equality).solve(DIAGNOSIS_TIMEOUT)
    return make_zeros(n, system.q) if outcome.x is None else outcome.x[:n]


def fit_multipliers(point: CheckedPoint, missing: Array) -> tuple[Array, Array]:
    """Return y with the `missing` entries chosen to minimise ‖∂L/∂x‖, and the direction d = −∂L/∂x.

    They are the multipliers of: minimise ½‖d‖² + ⟨∂L/∂x, d⟩ over the tangent cone. If possible, auxiliary
    variables are excluded from ‖d‖, so that the residual falls on the declared variables.
    """
    system, x, zeros = point.system, point.x, make_zeros(len(point.y), point.y)
    y, rows = np.where(missing, zeros, point.y), missing & system.find_active_rows(x, point.context.tol)
    gradient, normals = system.compute_gradient(x, y), system.A.select_rows(rows)
    cone = System.from_linear_program(gradient, normals, zeros[rows], system.equality[rows])
    if not system.exact:
        cone = replace(cone, q_scale=system.compute_column_scales(x, y))
    # In floats, `complete_point` falls back on the optimum after a timeout.
    ones, timeout = make_zeros(len(x), x) + 1, inf if system.exact else DIAGNOSIS_TIMEOUT
    for weights in (ones * ~point.is_auxiliary, ones) if point.is_auxiliary.any() else (ones,):
        outcome = replace(cone, P=CooMatrix.from_diagonal(weights)).solve(timeout)
        if outcome.status != Status.UNBOUNDED and outcome.x is not None and outcome.y is not None:
            y[rows] = outcome.y
            return y, outcome.x
    return y, 0 * ones
