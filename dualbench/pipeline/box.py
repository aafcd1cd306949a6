"""The solve method for large kernel problems: the working-set solver on the dual, certified on the primal."""

import time
from dataclasses import replace

import numpy as np

from dualbench.lowering.box_form import BoxForm, build_box_form
from dualbench.lowering.instance import Instance
from dualbench.pipeline.request import Answer, Request
from dualbench.solvers.operators import build_operators, find_max
from dualbench.solvers.precision import DATA_EPSILON
from dualbench.solvers.records import Array, Proof, SolverResult, Status
from dualbench.solvers.residuals import measure_point
from dualbench.solvers.working_set.gap import BoxPoint, bound_relative_gap, tighten_tolerance
from dualbench.solvers.working_set.records import BoxSolution, BoxStatus
from dualbench.solvers.working_set.slacks import solve_tight_first

WORKING_SET_SOLVER = "working-set"
# Up to this many points, the QP solvers get the full Gram matrix first.
MAX_SMALL_POINT_COUNT = 400
# The solver's first stopping tolerance, as a fraction of the certificate's.
_FIRST_TOLERANCE_FRACTION = 0.1
_MAX_TRIES = 5
_MAX_STALLED_VIOLATION = 1e-3


def solve_with_working_set(request: Request) -> Answer | Request | None:
    if not request.gram_kernel or request.is_exact or request.settings.solver != "auto" or request.best:
        return None
    is_large = request.point_count > MAX_SMALL_POINT_COUNT
    if not (box := is_large and build_box_form(request.compiled.kernel_form, request.values)):
        return None
    start, unit = get_box_start(request, box)
    answer = solve_box_form(request, box, _FIRST_TOLERANCE_FRACTION * request.settings.tol * unit, start)
    if answer.result.status != Status.INACCURATE:
        return answer
    if time.monotonic() > request.limits.deadline:
        return Answer(replace(answer.result, fallbacks=("The working-set solver reached the time limit.",)))
    return request.record_failure(answer, "The working-set solver gave no point that could be certified.")


def get_box_start(request: Request, box: BoxForm) -> tuple[Array | None, float]:
    """Return the request's warm start as a point of `box`, and the scale of the dual's gradient."""
    start = request.settings.start
    return box.build_warm_start(start.multipliers) if start else None, find_max(np.abs(box.problem.q)) or 1.0


def solve_box_form(request: Request, box: BoxForm, tolerance: float, start: Array | None = None) -> Answer:
    """Solve `box` to a KKT violation of `tolerance`, and tighten that until the certificate holds."""
    iterations, tol, is_training = 0, request.settings.tol, request.training_kernel is not None
    first_slack = len(box.dual.qp.q)
    for _ in range(_MAX_TRIES):
        limits = request.limits.subtract_iterations(iterations)
        solution = solve_tight_first(box.problem, first_slack, tolerance, start, limits, snap=is_training)
        iterations += solution.iterations
        result = _certify_solution(request, box, solution).result
        if result.status != Status.INACCURATE or solution.status != BoxStatus.CONVERGED:
            break
        assert result.residuals
        if is_training and violates_relaxed_rows(request, result.outcome):
            break
        # The residuals are relative, so where their terms are small the violation must be smaller too.
        start, tolerance = solution.x, tighten_tolerance(solution.violation, result.residuals.maximum, tol)
    return Answer(result, replace(solution, iterations=iterations))


def violates_relaxed_rows(request: Request, outcome: SolverResult) -> bool:
    """Return whether `outcome` violates a row of the dual that the box replaced by its implied bounds."""
    residuals = outcome.residuals
    return request.is_gram_semidefinite and residuals is not None and residuals.dual > request.settings.tol


def _certify_solution(request: Request, box: BoxForm, solution: BoxSolution) -> Answer:
    """Recover the primal point of `solution`, and derive the status from its KKT residuals."""
    compiled, tol, is_convex = request.compiled, request.settings.tol, request.is_gram_semidefinite
    if solution.status in (BoxStatus.INFEASIBLE, BoxStatus.UNBOUNDED) or not np.isfinite(solution.violation):
        note = f"The working-set solver ended with the dual {solution.status}, which is no proof."
        outcome = SolverResult(Status.INACCURATE, route="dual", solver=WORKING_SET_SOLVER, fallbacks=(note,))
        return request.build_answer(Instance(compiled.fixed_program, request.values), outcome)
    problem, dual, point = box.problem, compiled.kernel_form.dual, box.bind_solution(solution)
    coefficients = request.evaluate_features(dual, point)
    primal = Instance(compiled.fixed_program, request.values.merge_arrays(coefficients))
    x, y = primal.recover_primal(dual, point)
    # The rows' constants contain Kc, which is only rounding error where w = 0.
    norms, c = np.sqrt(np.abs(problem.gram.diagonal())), problem.compute_coefficients(solution.x)
    rounding = DATA_EPSILON * float(np.abs(c) @ norms) * find_max(norms)
    ops = build_operators(primal.qp)
    outcome = measure_point(replace(ops, bound_scale=ops.bound_scale + is_convex * rounding / tol), x, y)
    if is_convex and outcome.objective is not None:
        outcome = _bound_value(outcome, box, solution, tol)
    assert outcome.residuals
    # Any error is small relative to huge kernel values that cancel, but not relative to the constants.
    is_far = 0 < max(tol, _MAX_STALLED_VIOLATION) * find_max(np.abs(problem.q)) < solution.violation
    if outcome.residuals.maximum <= tol and not (is_far and solution.status == BoxStatus.STALLED):
        outcome = replace(outcome, status=Status.OPTIMAL if is_convex else Status.STATIONARY, proof=Proof.GAP)
    outcome = replace(outcome, route="dual", solver=WORKING_SET_SOLVER)
    return request.build_answer(primal, outcome, coefficients)


def _bound_value(outcome: SolverResult, box: BoxForm, solution: BoxSolution, tol: float) -> SolverResult:
    """Return `outcome` with the dual's own value, and with a `gap` that bounds the error of both values."""
    assert outcome.residuals and outcome.objective is not None
    qp, x, multipliers = box.problem, solution.x, solution.equality_multipliers
    gradient = qp.compute_gradient(x, solution.kernel_values)
    constant = box.dual.qp.r + float(box.cost_shift @ qp.e)
    lagrangian = x @ (gradient + qp.q) / 2 + multipliers @ (qp.E @ x - qp.e)
    value = -(float(lagrangian) + constant) + 0.0
    cost = gradient + multipliers @ qp.E
    point = BoxPoint(x, gradient, cost, qp.q, qp.lower, qp.upper, qp.diagonal, qp.kernel_diagonal)
    gap = float(bound_relative_gap(point, np.asarray(value), tol))
    # The optimum lies between the dual's value and that plus the gap, and so must the reported value.
    objective = min(max(outcome.objective, value), value + gap * abs(value))
    residuals = replace(outcome.residuals, gap=gap)
    return replace(outcome, objective=objective, dual_objective=value, residuals=residuals)
