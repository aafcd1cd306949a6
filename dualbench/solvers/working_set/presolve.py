"""Presolve: each reduction returns an equivalent problem, and a function that restores the solution."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, runtime_checkable

import numpy as np

from dualbench.solvers.records import Array, Matrix
from dualbench.solvers.working_set.equalities import ROUNDING
from dualbench.solvers.working_set.records import BoxQP, BoxSolution, Gram

# Centring copies the factor, so its rows must be this many standard deviations from the origin.
_MIN_OFFSET_RATIO = 3.0

type Postsolve = Callable[[BoxSolution], BoxSolution]


@runtime_checkable
class Shiftable(Protocol):
    def shift_origin(self, origin: Array) -> Gram:
        """The Gram matrix whose factor's rows are measured from `origin`."""


def centre_factor(problem: BoxQP) -> tuple[BoxQP, Postsolve]:
    """Move the mean μ of a thin factor's rows to the origin, if the equalities fix Σc.

    With F = F̃ + 1μᵀ, Fᵀc is F̃ᵀc + μ·Σc. So μ leaves only a linear term, and K loses the huge constant
    part whose rounding errors would exceed the rest.
    """
    factor, has_equalities = problem.gram.factor, problem.E.size > 0
    is_dense = isinstance(factor, np.ndarray) and factor.size > 0
    if factor is None or not (is_dense and has_equalities and isinstance(problem.gram, Shiftable)):
        return problem, lambda solution: solution
    mean = factor.mean(axis=0)
    combination = np.linalg.lstsq(problem.E.T, problem.weights)[0]
    error = np.abs(combination @ problem.E - problem.weights).max()
    is_sum_fixed = error <= 100 * ROUNDING * np.abs(problem.weights).max()
    if not is_sum_fixed or mean @ mean <= _MIN_OFFSET_RATIO**2 * factor.var(axis=0).sum():
        return problem, lambda solution: solution
    gram = problem.gram.shift_origin(mean)
    shifted: Matrix = gram.factor
    total = combination @ problem.e
    linear = total * (shifted @ mean)

    def restore_solution(solution: BoxSolution) -> BoxSolution:
        constant = mean @ (problem.compute_coefficients(solution.x) @ shifted + total * mean)
        multipliers = solution.equality_multipliers - constant * combination
        kernel_values = solution.kernel_values + linear + constant
        return replace(solution, kernel_values=kernel_values, equality_multipliers=multipliers)

    q = problem.q + problem.weights * linear[problem.rows]
    return replace(problem, gram=gram, q=q), restore_solution


def merge_duplicates(problem: BoxQP, x: Array) -> tuple[BoxQP, Array, Postsolve]:
    """Replace the identical variables of repeated rows of data by their sums, and map `x` to those."""
    representatives = problem.gram.representatives
    if representatives is None or not len(x):
        return problem, x, lambda solution: solution
    problem = replace(problem, rows=representatives[problem.rows])
    lower, upper = problem.lower, problem.upper
    keys = np.vstack([problem.E, problem.weights, problem.q, lower, upper, problem.diagonal, problem.rows])
    order = np.lexsort(keys)
    is_first = ((problem.diagonal != 0) | np.isinf(lower))[order]
    is_first[1:] |= (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0)
    is_first[0] = True
    group, rank = np.empty((2, len(x)), dtype=int)
    group[order] = is_first.cumsum() - 1
    rank[order] = np.arange(len(x)) - is_first.nonzero()[0][group[order]]
    merged, counts = problem.select_variables(order[is_first]), np.bincount(group)
    merged = replace(merged, lower=counts * merged.lower, upper=counts * merged.upper)

    def restore_solution(solution: BoxSolution) -> BoxSolution:
        """Fill the duplicates one after another, so that at most one is strictly between its bounds."""
        total, count = solution.x[group], counts[group]
        with np.errstate(invalid="ignore"):
            others = np.where(rank, rank * upper, 0.0) + np.where(count > 1, (count - 1 - rank) * lower, 0.0)
        x = np.where(total >= merged.upper[group], upper, np.clip(total - others, lower, upper))
        x = np.where(total <= merged.lower[group], lower, x)
        ray = None if solution.ray is None else np.where(rank, 0.0, solution.ray[group])
        return replace(solution, x=x, ray=ray)

    # A sum of bounds can round to either side of their multiple.
    start = np.clip(np.bincount(group, x), merged.lower, merged.upper)
    for bounds, summed in ((lower, merged.lower), (upper, merged.upper)):
        start = np.where(np.bincount(group, x != bounds), start, summed)
    return merged, start, restore_solution
