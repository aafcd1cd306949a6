"""Training problems: an estimator's request, its solve method, and the certificate that it stores."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dualbench.duality.records import GRAM
from dualbench.errors import DualbenchError
from dualbench.expressions.declarations import SYMMETRIC
from dualbench.expressions.kernels import Kernel
from dualbench.lowering.binding import bind_data, check_program
from dualbench.lowering.box_form import build_box_form
from dualbench.lowering.grams import make_callable_gram
from dualbench.lowering.kernels import build_gram
from dualbench.lowering.properties import enforce_structure, is_positive, symmetrize_matrix
from dualbench.lowering.rounded_matrices import infer_matrix_precision, is_nearly_semidefinite
from dualbench.lowering.values import Values
from dualbench.model.problem import Problem
from dualbench.pipeline.box import MAX_SMALL_POINT_COUNT, solve_box_form, violates_relaxed_rows
from dualbench.pipeline.compiled import CompiledProblem
from dualbench.pipeline.full_gram import MAX_FALLBACK_POINT_COUNT
from dualbench.pipeline.request import Answer, AnyKernel, Request, build_request
from dualbench.solvers.records import Array, Matrix, Residuals, Status, to_dense
from dualbench.solvers.settings import Settings
from dualbench.solvers.working_set.records import BoxQP, BoxStatus, Gram, Limits

# Up to this many points, full accuracy costs only an iteration or two more.
_MAX_TINY_POINT_COUNT, _TINY_TOLERANCE = 50, 1e-10
# Up to this many points, a kernel that is not semidefinite by construction is tested.
_MAX_TESTED_POINT_COUNT = 1000
# A linear kernel that exceeds this timeout is so ill-conditioned that PIQP is faster.
_MIN_TIMEOUT, _SECONDS_PER_PRODUCT = 1.0, 3e-7
_MAX_FACTOR_SIZE, _MAX_FACTOR_RANK = 2 * 10**6, 500


@dataclass(frozen=True)
class TrainingOptions:
    """`tol` bounds the dual's KKT violation, as in LIBSVM, and the relative residuals."""

    kernel: AnyKernel
    tol: float = 1e-3
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True)
class Certificate:
    """The optimality certificate of one training solve, from float64 kernel values.

    `violation` is the dual's largest KKT violation, which LIBSVM bounds by `tol`. `residuals` are the
    relative KKT residuals of the "primal" or the "dual", as `side` says. `rounds` counts the iterations.
    """

    status: Status
    objective: float
    dual_objective: float
    violation: float
    residuals: Residuals
    rounds: int
    side: str = "primal"


def build_training_request(
    problem: Problem, compiled: CompiledProblem, data: Mapping[str, Any], options: TrainingOptions
) -> Request:
    """Return the request for `problem`, which has no kernel of its own, with the kernel of `options`."""
    if error := find_kernel_error(compiled):
        if get_kernel_name(options.kernel) == "linear":
            return build_request(problem, data, Settings())
        raise DualbenchError(error.cause, f"{error.remedy} The kernel 'linear' needs no trick.", error.place)
    values = bind_data(problem, data)
    check_program(compiled.program, values)
    values = Values(values, values.plan_key, build_checked_gram(options.kernel, values[compiled.points]))
    settings, kernel = Settings(options.tol), options.kernel
    return Request(problem, compiled, data, values, settings, options.limits, training_kernel=kernel)


def find_kernel_error(compiled: CompiledProblem) -> DualbenchError | None:
    """Return an error that names what prevents the kernel trick in the dual or in the fitted function."""
    if compiled.kernel_error or compiled.decision.has_kernel_form:
        return compiled.kernel_error
    cause = f"the kernel trick does not apply: the fitted function uses {compiled.points} outside dot(w, x)"
    return DualbenchError(cause, "Remove that term.", compiled.program.location)


def solve_for_training(request: Request) -> Answer | Request | None:
    """Solve an estimator's request by the working-set solver, at any size, to LIBSVM's stopping rule."""
    if (kernel := request.training_kernel) is None:
        return None
    if (box := build_box_form(request.compiled.kernel_form, request.values)) is None:
        return _build_fallback_request(request)
    gram, count = box.problem.gram, request.point_count
    limits = add_timeout(request.limits, gram)
    request = replace(request, limits=limits, is_gram_semidefinite=is_gram_semidefinite(kernel, gram))
    tolerance = _get_gradient_scale(box.problem) * get_stopping_tolerance(request.settings.tol, count)
    answer = solve_box_form(request, box, tolerance)
    assert answer.box_solution
    outcome, status = answer.result.outcome, answer.box_solution.status
    if outcome.status != Status.INACCURATE:
        return answer
    if outcome.x is None:
        # An unbounded dual is no proof of infeasibility, but the other methods may find one.
        can_prove = status == BoxStatus.UNBOUNDED and count <= MAX_FALLBACK_POINT_COUNT
        return _build_fallback_request(request, answer) if can_prove else answer
    if status == BoxStatus.CONVERGED and violates_relaxed_rows(request, outcome):
        return _build_fallback_request(request)
    if request.is_gram_semidefinite and count <= MAX_SMALL_POINT_COUNT and limits.max_iterations is None:
        return _build_fallback_request(request, answer)
    return _build_fallback_request(request, answer, "piqp") if limits.deadline < np.inf else answer


def _build_fallback_request(request: Request, best: Answer | None = None, solver: str = "auto") -> Request:
    """Return the request that `solve` would make, at its default tolerance and with all its checks."""
    kernel, data, points = request.training_kernel, request.data, request.compiled.points
    if not isinstance(kernel, Kernel):
        kernel, data = Kernel("precomputed"), {**data, points: request.values[GRAM]}
    kernel = replace(kernel, matrix_name=points)
    fallback = build_request(request.problem, data, Settings(solver=solver), kernel)
    return replace(fallback, best=best, training_kernel=kernel if best else None)


def add_timeout(limits: Limits, gram: Gram) -> Limits:
    """Return `limits` with a deadline, if `gram` has a factor that is small enough for PIQP to take over."""
    if (factor := gram.factor) is None or limits.max_iterations is not None:
        return limits
    if factor.size > _MAX_FACTOR_SIZE or (rank := min(factor.shape)) > _MAX_FACTOR_RANK:
        return limits
    timeout = _MIN_TIMEOUT + _SECONDS_PER_PRODUCT * factor.size * rank
    return replace(limits, deadline=time.monotonic() + timeout)


def get_stopping_tolerance(tol: float, point_count: int) -> float:
    return min(tol, _TINY_TOLERANCE) if point_count <= _MAX_TINY_POINT_COUNT else tol


def _get_gradient_scale(problem: BoxQP) -> float:
    """Return 1, unless the dual has no linear term: then its gradient scales with its bounds."""
    if problem.q.any():
        return 1.0
    bounds = np.abs(problem.weights * problem.upper)
    bounds = bounds[np.isfinite(bounds) & (bounds > 0)]
    return float(bounds.mean()) if len(bounds) else 1.0


def get_kernel_name(kernel: AnyKernel) -> str:
    return kernel.name if isinstance(kernel, Kernel) else "function"


def select_points(kernel: AnyKernel, X: Matrix, rows: Array) -> Matrix:
    return X[np.ix_(rows, rows)] if get_kernel_name(kernel) == "precomputed" else X[rows]


def build_training_gram(kernel: AnyKernel, X: Matrix) -> Gram:
    if isinstance(kernel, Kernel):
        return build_gram(kernel, X)

    def compute_tile(left: Array, right: Array) -> Array:
        return np.asarray(to_dense(call_kernel(kernel, left, right)), float)

    return make_callable_gram(compute_tile, X)


def call_kernel(function: Any, left: Any, right: Any) -> Matrix:
    """Return `function`(`left`, `right`), after checking its shape."""
    matrix = function(left, right)
    if (shape := np.shape(matrix)) != (len(left), len(right)):
        cause = f"for {len(left)} and {len(right)} points the kernel returned shape {shape}"
        raise DualbenchError(cause, "Return a row for each point of its first argument.")
    return matrix


def build_checked_gram(kernel: AnyKernel, X: Matrix) -> Gram:
    is_precomputed = get_kernel_name(kernel) == "precomputed"
    gram = build_training_gram(kernel, symmetrize_matrix("X", X) if is_precomputed else X)
    if not np.isfinite(gram.diagonal()).all():
        raise DualbenchError("the kernel's values are not finite", "Scale the data down.")
    return gram


def is_gram_semidefinite(kernel: AnyKernel, gram: Gram) -> bool:
    """Return whether `gram` is known to be positive semidefinite, up to its own precision."""
    is_indefinite = isinstance(kernel, Kernel) and kernel.type.is_indefinite
    if gram.semidefinite or is_indefinite or gram.size > _MAX_TESTED_POINT_COUNT:
        return gram.semidefinite
    rows = np.arange(gram.size)
    matrix = symmetrize_matrix("the kernel matrix", remove_rounding_asymmetry(gram.compute_block(rows, rows)))
    return is_positive(matrix) or is_nearly_semidefinite(matrix)


def remove_rounding_asymmetry(matrix: Matrix) -> Matrix:
    """Symmetrize `matrix` if its triangles differ only by rounding, and otherwise return it unchanged."""
    with suppress(DualbenchError):
        return enforce_structure("X", matrix, SYMMETRIC, []) if infer_matrix_precision(matrix) else matrix
    return matrix
