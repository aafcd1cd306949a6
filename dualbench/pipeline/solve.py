"""The ordered solve methods, and the entry points that run them."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Any

import numpy as np

from dualbench.errors import DualbenchError
from dualbench.expressions.kernels import Kernel
from dualbench.language.parser import parse_kernel
from dualbench.model.problem import Problem, require_problem
from dualbench.pipeline import box, full_gram, general, training
from dualbench.pipeline.request import Answer, Request, build_request
from dualbench.pipeline.result import Result
from dualbench.solvers.records import Status
from dualbench.solvers.settings import ROUTES, Settings, WarmStart
from dualbench.solvers.working_set.threads import use_threads

# A method returns None if it does not apply, an Answer that ends the solve, or, if it has failed,
# the Request for the methods after it.
type Method = Callable[[Request], Answer | Request | None]

METHODS: tuple[Method, ...] = (
    training.solve_for_training,
    box.solve_with_working_set,
    full_gram.prove_unbounded_at_origin,
    full_gram.prove_infeasible_with_unit_points,
    full_gram.solve_with_full_gram,
    full_gram.solve_with_rational_gram,
    general.solve_as_matrices,
    general.solve_exactly,
    general.solve_with_qp_solvers,
)


def run_methods(request: Request) -> Answer:
    """Return the answer of the first of METHODS that gives one, or else the best inaccurate answer."""
    for method in METHODS:
        match method(request):
            case Answer() as answer:
                return request.choose_answer(answer)
            case Request() as next_request:
                request = next_request
    assert request.best, "no solve method applies"
    return request.best


def solve(
    problem: Problem,
    data: Mapping[str, Any] | None = None,
    *,
    exact: bool = False,
    route: str = "auto",
    solver: str = Settings.solver,
    tol: float = Settings.tol,
    time_limit: float | None = inf,
    kernel: Kernel | str | None = None,
    start: Result | None = None,
    progress: Callable[[str], None] | None = None,
) -> Result:
    """Solve `problem` and prove its status. `data` override the problem's own.

    `route` is "dual" or "primal", and `solver` "osqp" or "piqp"; one that is named is never replaced.
    With `exact`, every number is a Fraction. The derivation and the lowering plan are cached, so solving
    the same problem on new data is cheap, and cheaper still with the result on nearby data as `start`.
    The working-set solver calls `progress` with a line of text after each iteration.
    """
    data, warm_start = {} if data is None else data, None
    if not isinstance(start, Result | None):
        raise DualbenchError(f"start is a {type(start).__name__}", "Pass the Result of an earlier solve.")
    if start is not None and start.status == Status.OPTIMAL and not start.exact:
        warm_start = WarmStart(*start.outcome.get_point(), {**start.auxiliary, **start.multipliers})
    settings = Settings(tol, inf if time_limit is None else time_limit, solver, warm_start)
    require_problem(problem)
    if route not in ROUTES:
        raise DualbenchError(f"There is no route {route!r}.", f"Use one of {', '.join(ROUTES)}.")
    if not isinstance(kernel, Kernel | str | None):
        raise DualbenchError(f"the kernel is a {type(kernel).__name__}", 'Give text, as in "rbf(gamma=0.5)".')
    kernel = parse_kernel(kernel) if isinstance(kernel, str) else kernel
    # NumPy and SciPy each have a pool of BLAS threads, and the pools contend on matrices of these sizes.
    with use_threads(), np.errstate(all="ignore"):
        return run_methods(build_request(problem, data, settings, kernel, route, exact, progress)).result
