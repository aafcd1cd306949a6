"""Solves a box problem whose last variables are the slacks of inequalities, and snaps solutions to bounds."""

from dataclasses import replace

import numpy as np

from dualbench.solvers.records import Array
from dualbench.solvers.working_set.equalities import compute_multipliers, group_equalities
from dualbench.solvers.working_set.records import BoxQP, BoxSolution, BoxStatus, Limits
from dualbench.solvers.working_set.solve import solve_box

_SNAP_TOLERANCE = 1e-12


def solve_tight_first(
    problem: BoxQP, first_slack: int, tol: float, start: Array | None, limits: Limits, snap: bool
) -> BoxSolution:
    """Solve with the variables from index `first_slack` on a bound, and release them only if necessary.

    An inequality is usually active, and without its slack the iterations are far cheaper. With `snap`,
    entries within rounding of a bound are set to it.
    """
    tight, slack_columns = problem, problem.E[:, first_slack:]
    at_lower = np.isfinite(problem.lower[first_slack:])
    slacks = np.where(at_lower, problem.lower[first_slack:], problem.upper[first_slack:])
    if len(slacks):
        tight = problem.select_variables(np.arange(first_slack))
        tight = replace(tight, e=problem.e - slack_columns @ slacks)
    first = solve_box(tight, tol, None if start is None else start[:first_slack], limits)
    first = _snap_solution(tight, first) if snap else first
    if not len(slacks):
        return first
    if first.status in (BoxStatus.INFEASIBLE, BoxStatus.UNBOUNDED):
        return solve_box(problem, tol, start, limits)
    x, costs = np.concatenate([first.x, slacks]), first.equality_multipliers @ slack_columns
    if (np.where(at_lower, costs, -costs) >= 0).all():
        return replace(first, x=x)
    second = solve_box(problem, tol, x, limits.subtract_iterations(first.iterations))
    return replace(second, iterations=first.iterations + second.iterations)


def snap_to_bounds(x: Array, lower: Array, upper: Array) -> Array:
    """Return `x` with each entry that is within rounding of a bound set to that bound."""
    tolerance = _SNAP_TOLERANCE * np.abs(x).max(axis=-1, keepdims=True)
    nearest = np.where(x - lower <= upper - x, lower, upper)
    return np.where(np.abs(x - nearest) <= tolerance, nearest, x)


def _snap_solution(problem: BoxQP, solution: BoxSolution) -> BoxSolution:
    """If no variable stays free, a multiplier has an interval. Take its midpoint, as LIBSVM does."""
    x = snap_to_bounds(solution.x, problem.lower, problem.upper)
    if solution.status != BoxStatus.CONVERGED or np.array_equal(x, solution.x):
        return solution
    equalities = group_equalities(problem.E, problem.e)
    gradient = problem.compute_gradient(x, solution.kernel_values)
    guess = solution.equality_multipliers * equalities.scale
    y, violation = compute_multipliers(equalities, gradient, x < problem.upper, x > problem.lower, guess)
    return replace(solution, x=x, equality_multipliers=y / equalities.scale, violation=violation)
