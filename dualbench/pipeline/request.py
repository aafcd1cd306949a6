"""The input and the output of a solve method."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from dualbench.duality.records import Dual
from dualbench.errors import DualbenchError
from dualbench.expressions.kernels import Kernel
from dualbench.lowering.binding import check_program
from dualbench.lowering.evaluation import evaluate_polynomial
from dualbench.lowering.instance import Instance, to_result_arrays
from dualbench.lowering.kernels import attach_gram
from dualbench.lowering.values import Values, is_finite
from dualbench.model.problem import Problem
from dualbench.pipeline.compiled import CompiledProblem, compile_problem
from dualbench.pipeline.convexity import check_kernel_semidefinite
from dualbench.pipeline.result import Result, build_result
from dualbench.solvers.exact.solve import MAX_EXACT_SIZE
from dualbench.solvers.records import Array, Matrix, SolverResult, Status
from dualbench.solvers.settings import Settings
from dualbench.solvers.working_set.records import BoxSolution, Limits

# A function maps two matrices to the kernel values between their rows.
type AnyKernel = Kernel | Callable[[Matrix, Matrix], Matrix]


@dataclass(frozen=True)
class Answer:
    """A method's certified result. `box_solution` is the last iterate, if the working-set solver gave it."""

    result: Result
    box_solution: BoxSolution | None = None


@dataclass(frozen=True)
class Request:
    """A compiled `problem` with its `data`, which are bound as `values`, and the options of one solve.

    `is_gram_semidefinite` is False unless that is known. An estimator's request has its `training_kernel`.
    After a method has failed, `best` is the best answer so far, and `fallbacks` are the sentences about it.
    """

    problem: Problem
    compiled: CompiledProblem
    data: Mapping[str, Any]
    values: Values
    settings: Settings
    limits: Limits
    route: str = "auto"
    is_gram_semidefinite: bool = False
    training_kernel: AnyKernel | None = None
    best: Answer | None = None
    fallbacks: tuple[str, ...] = ()

    @property
    def is_exact(self) -> bool:
        return self.values.plan_key.is_exact

    @property
    def point_count(self) -> int:
        return self.values[self.compiled.points].shape[0]

    @property
    def gram_kernel(self) -> Kernel | None:
        """The kernel, unless the program can be solved as it stands: a linear one in floating point."""
        kernel = self.problem.kernel
        return kernel if kernel and (kernel.name != "linear" or self.is_exact) else None

    def evaluate_features(self, dual: Dual, point: Values) -> dict[str, Array]:
        """Return the coefficients c of each w = Σᵢ cᵢ Φ(xᵢ) at `point`, by the primal-dual map of `dual`."""
        coefficients = {}
        for name in self.compiled.kernel_form.feature_axes:
            shape, polynomial = dual.primal_dual_map[name]
            coefficients[name] = evaluate_polynomial(polynomial, shape, dual.program, point)
        return coefficients

    def build_answer(
        self, primal: Instance, outcome: SolverResult, coefficients: Mapping[str, Array] | None = None
    ) -> Answer:
        """Name the parts of `outcome`. With a kernel, `coefficients` default to those of stationarity."""
        features = self.compiled.kernel_form.feature_axes if self.compiled.points else {}
        x, y = outcome.x, outcome.y
        if features and coefficients is None and x is not None and y is not None and is_finite(y):
            dual, point = self.compiled.stationarity_form.dual, primal.bind_point(x, y)
            point = point.merge_arrays({copy: point[name] for name, copy in dual.copies.items()})
            coefficients = to_result_arrays(self.evaluate_features(dual, point))
        if self.fallbacks:
            outcome = replace(outcome, fallbacks=self.fallbacks + outcome.fallbacks)
        return Answer(build_result(self.problem, self.values, primal, outcome, coefficients, features))

    def choose_answer(self, answer: Answer) -> Answer:
        """Return `answer`, unless it is inaccurate and no better than `best`."""
        best, residuals = self.best, answer.result.residuals
        if answer.result.status != Status.INACCURATE or not (best and best.result.residuals):
            return answer
        # An estimator evaluates its function in floats, for which smaller residuals are no guarantee.
        is_better = residuals and residuals.maximum < best.result.residuals.maximum
        return answer if is_better and not self.training_kernel else best

    def record_failure(self, answer: Answer, *fallbacks: str) -> Request:
        """Return the request for the methods after the one whose `answer` is inaccurate."""
        settings = replace(self.settings, time_limit=max(self.limits.deadline - time.monotonic(), 0))
        best = self.choose_answer(answer)
        return replace(self, settings=settings, best=best, fallbacks=self.fallbacks + fallbacks)


def build_request(
    problem: Problem,
    data: Mapping[str, Any],
    settings: Settings,
    kernel: Kernel | None = None,
    route: str = "auto",
    exact: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Request:
    """Compile `problem`, with `kernel` in place of its own if that is given, and validate `data`."""
    stated = problem.replace_kernel(kernel) if kernel else problem
    compiled, values = compile_problem(problem, kernel).bind_data(stated, data, exact)
    if exact and not stated.kernel:
        # Tested before lowering, which is slow in rational arithmetic.
        plan = Instance(compiled.program, values).plan
        if (size := plan.variables.size + plan.rows.size) > MAX_EXACT_SIZE:
            cause = f"{size:,} variables and constraints are past the limit of {MAX_EXACT_SIZE:,}"
            raise DualbenchError(f"{cause} for exact solving", "Solve it in floating point.")
    check_program(compiled.program, values)
    is_semidefinite = False
    if kernel := stated.kernel:
        if route == "primal":
            cause = "with a kernel the primal's variables are in feature space, so there is no primal route"
            raise DualbenchError(cause, "Use the route auto or dual.", kernel.location)
        # Only the automatic solver may fall back on the primal, with a factor of the Gram matrix as points.
        route = route if settings.solver == "auto" else "dual"
        _ = compiled.kernel_form  # Raises if the kernel trick does not apply.
        values = attach_gram(kernel, values)
        is_semidefinite = check_kernel_semidefinite(stated, values)
    limits = Limits(time.monotonic() + settings.time_limit, progress=progress)
    return Request(stated, compiled, data, values, settings, limits, route, is_semidefinite)
