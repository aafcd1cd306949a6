"""Solve methods for any QP without a Gram matrix: by the QP solvers, or in rational arithmetic."""

import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from dualbench.duality.records import Dual
from dualbench.errors import DualbenchError
from dualbench.expressions.kernels import Kernel
from dualbench.formats.solver_files.from_instance import build_two_sided_qp
from dualbench.formats.solver_files.matrix_problem import MatrixProblem
from dualbench.formats.solver_files.two_sided import TwoSidedSource
from dualbench.lowering.box_form import BoxForm, build_box_form
from dualbench.lowering.instance import Instance, build_reformulation
from dualbench.lowering.instance_source import InstanceSource
from dualbench.lowering.kernels import attach_gram
from dualbench.model.convexity import is_provably_convex
from dualbench.pipeline.box import WORKING_SET_SOLVER, get_box_start
from dualbench.pipeline.compiled import compile_program
from dualbench.pipeline.convexity import require_convex
from dualbench.pipeline.request import Answer, Request
from dualbench.solvers.attempts import Attempt
from dualbench.solvers.backends import Iterate, Stage
from dualbench.solvers.exact.certificate import certify_optimal_value
from dualbench.solvers.exact.records import RationalQP
from dualbench.solvers.exact.solve import solve_exact
from dualbench.solvers.exact.warm_start import to_float_qp
from dualbench.solvers.records import SolverResult, Status
from dualbench.solvers.settings import Settings
from dualbench.solvers.strategy import solve_convex_qp
from dualbench.solvers.working_set.records import BoxStatus
from dualbench.solvers.working_set.solve import solve_box

# A model built in a Python loop has a variable or a constraint for each step, and so has its dual.
_MAX_DECLARATIONS = 100
_DUAL_SKIPPED = f"The dual was skipped: over {_MAX_DECLARATIONS} variables and constraints are written out."
# On a dense matrix with this many rows, the working-set solver is faster than the QP solvers.
_MIN_TALL_ROW_COUNT = 1000
# Its iterate need only identify the active set: refinement on the primal supplies the accuracy.
_STAGES = (Stage(1e-5, 0, newton_steps=0), Stage(1e-8, 0, newton_steps=0))


def solve_as_matrices(request: Request) -> Answer | None:
    """Solve a matrix file or a long program without its dual, with one row for each pair of bounds."""
    problem, program = request.problem, request.compiled.program
    is_file = isinstance(problem, MatrixProblem)
    is_long = len(program.variables) + len(program.constraints) > _MAX_DECLARATIONS
    if problem.kernel or request.route == "dual" or not (is_file or is_long):
        return None
    primal, symbols = Instance(program, request.values), program.symbols
    if not all(is_provably_convex(term, symbols) for term in program.objective.select_degree(2, symbols)):
        require_convex(primal)
    if request.is_exact:
        outcome = solve_rational_instance(primal, None, request.settings)
    else:
        rows = build_two_sided_qp(problem, primal)
        outcome = solve_convex_qp(rows.qp, request.settings, source=TwoSidedSource(primal, rows))
        outcome = outcome if outcome.y is None else replace(outcome, y=rows.split_multipliers(outcome.y))
    if request.route == "auto" and not is_file:
        outcome = replace(outcome, fallbacks=(_DUAL_SKIPPED, *outcome.fallbacks))
    return request.build_answer(primal, outcome)


def solve_exactly(request: Request) -> Answer | None:
    if request.gram_kernel or not request.is_exact:
        return None
    primal = Instance(request.compiled.program, request.values)
    dual = _choose_dual(request, primal)
    solved_dual = dual if isinstance(dual, Dual) and request.route == "dual" else None
    return request.build_answer(primal, solve_rational_instance(primal, solved_dual, request.settings))


def solve_with_qp_solvers(request: Request) -> Answer | None:
    """Solve by OSQP, PIQP or HiGHS, after an attempt by the working-set solver if the data are tall."""
    if request.gram_kernel:
        return None
    primal = Instance(request.compiled.program, request.values)
    is_automatic = request.route != "primal" and request.settings.solver == "auto" and not request.best
    attempts = _list_working_set_attempts(request, primal) if is_automatic else []
    return request.build_answer(primal, solve_instance(request, primal, attempts))


def solve_instance(request: Request, primal: Instance, attempts: Sequence[Attempt] = ()) -> SolverResult:
    """Solve `primal`, the request's program on any values, through its dual where that can be formed."""
    dual, settings, route = _choose_dual(request, primal), request.settings, request.route
    qp, source = primal.qp, InstanceSource(primal)
    if isinstance(dual, Dual):
        try:
            lower_dual = partial(build_reformulation, primal, dual)
            return solve_convex_qp(qp, settings, lower_dual, route, source, attempts)
        except DualbenchError as error:
            if route == "dual":
                raise
            dual = error
    outcome = solve_convex_qp(qp, settings, source=source)
    skipped = (f"The dual could not be formed: {dual.cause}.",) if route == "auto" else ()
    return replace(outcome, fallbacks=skipped + outcome.fallbacks)


def _choose_dual(request: Request, primal: Instance) -> Dual | DualbenchError:
    """Return the dual to solve, or the reason why there is none. Raise if `primal` is not convex."""
    try:
        dual = request.compiled.choose_dual(primal.values.plan_key)
    except DualbenchError as error:
        require_convex(primal, error)
        if request.route == "dual":
            raise
        return error
    if not dual.is_convex:
        require_convex(primal)
    return dual


def _list_working_set_attempts(request: Request, primal: Instance) -> list[Attempt]:
    """Return an attempt if a tall dense matrix enters the dual as a linear kernel does, and else none."""
    values = primal.values
    for name in primal.program.symbols.givens:
        matrix = values[name]
        if not isinstance(matrix, np.ndarray) or matrix.ndim != 2 or len(matrix) < _MIN_TALL_ROW_COUNT:
            continue
        compiled = compile_program(primal.program, name, "")
        if compiled.kernel_error or not compiled.dual.is_convex:
            continue
        kernel = Kernel("linear", matrix_name=name)
        if box := build_box_form(compiled.kernel_form, attach_gram(kernel, values)):
            iterates = partial(_generate_iterates, request, primal, compiled.kernel_dual, box)
            attempt = Attempt("dual", WORKING_SET_SOLVER, _STAGES, is_budgeted=True)
            return [replace(attempt, generate_iterates=iterates)]
    return []


def _generate_iterates(request: Request, primal: Instance, dual: Dual, box: BoxForm) -> Generator[Iterate]:
    start, unit = get_box_start(request, box)
    for stage in _STAGES:
        solution = solve_box(box.problem, stage.tolerance * unit, start, request.limits)
        if solution.status in (BoxStatus.CONVERGED, BoxStatus.STALLED):
            yield Iterate(*primal.recover_primal(dual, box.bind_solution(solution)))
        if solution.status != BoxStatus.CONVERGED:
            return
        start = solution.x


def solve_rational_instance(primal: Instance, dual: Dual | None, settings: Settings) -> SolverResult:
    """Solve `dual` exactly, or `primal` if `dual` is None. Either way, the status is proved on `primal`."""
    deadline = time.monotonic() + settings.time_limit

    def solve_rational_qp(qp: RationalQP) -> SolverResult:
        start = None
        # A named solver supplies the starting point.
        if settings.solver != "auto":
            with suppress(OverflowError):
                start = solve_convex_qp(to_float_qp(qp), settings)
        outcome = solve_exact(qp, start, max(deadline - time.monotonic(), 0))
        return replace(outcome, solver=start.solver) if start else outcome

    if dual is None:
        return solve_rational_qp(primal.rational_qp)
    # Rows are not paired, so that crossing bounds still have a Farkas vector.
    lowered = Instance(dual.program, primal.values)
    outcome = solve_rational_qp(lowered.rational_qp)
    if outcome.status != Status.OPTIMAL:
        # Only the primal can tell infeasibility from unboundedness.
        return replace(solve_rational_qp(primal.rational_qp), route="dual")
    x, y = primal.recover_primal(dual, lowered.bind_point(*outcome.get_point()))
    value = certify_optimal_value(primal.rational_qp, list(x), list(y))
    if value is None:
        raise AssertionError("the point recovered from an exact solution of the dual is not primal optimal")
    return replace(outcome, x=x, y=y, objective=value, dual_objective=value, route="dual")  # type: ignore[arg-type]
