"""Solve a convex QP in rational arithmetic, and prove the status."""

import time
from contextlib import suppress
from math import inf

from dualbench.errors import DualbenchError
from dualbench.solvers.exact.convexity import is_positive_semidefinite
from dualbench.solvers.exact.records import RationalQP
from dualbench.solvers.exact.search import SOLVER, solve_convex
from dualbench.solvers.exact.warm_start import to_float_qp
from dualbench.solvers.records import SolverResult, Status
from dualbench.solvers.settings import Settings
from dualbench.solvers.strategy import solve_convex_qp

MAX_EXACT_SIZE = 4000
# Up to this many variables and rows, pivoting from scratch is fast and gives the simplest fractions.
_MAX_COLD_START_SIZE = 30
_WARM_START_TIMEOUT = 20.0


def solve_exact(
    problem: RationalQP, start: SolverResult | None = None, time_limit: float = inf
) -> SolverResult:
    """Return the certified status, with x, y and ray as arrays of Fractions, or `inaccurate` on timeout.

    `start` is a floating-point result for `problem`. It affects the time taken, and which solution is
    returned if there are several; a large problem without one computes its own.
    A row with l > u is infeasible by itself, and y then only marks that row.
    """
    deadline, size = time.monotonic() + time_limit, problem.n + problem.m
    if size > MAX_EXACT_SIZE:
        cause = f"exact solving takes up to {MAX_EXACT_SIZE:,} variables and constraints, not {size:,}"
        raise DualbenchError(cause, "Solve it in floating point.")
    if not is_positive_semidefinite(problem.P):
        raise DualbenchError(
            "the objective is not convex: in exact arithmetic its matrix is not positive semidefinite",
            "If rounded data are the cause, give them as fractions or solve in floating point.",
        )
    if size > _MAX_COLD_START_SIZE and start is None:
        with suppress(OverflowError):
            timeout = min(max(deadline - time.monotonic(), 1e-3), _WARM_START_TIMEOUT)
            start = solve_convex_qp(to_float_qp(problem), Settings(time_limit=timeout))
    try:
        return solve_convex(problem, start if size > _MAX_COLD_START_SIZE else None, deadline)
    except TimeoutError:
        return SolverResult(Status.INACCURATE, solver=SOLVER, fallbacks=("Exact solving ran out of time.",))
