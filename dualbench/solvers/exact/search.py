"""Solve a convex rational QP from a starting point, and certify its status."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from math import gcd
from random import Random

import numpy as np
from flint import fmpz

from dualbench.solvers.exact.certificate import certify_optimal_value, is_farkas_vector, is_unbounded_ray
from dualbench.solvers.exact.complementarity import ComplementaritySystem, Ray, solve_by_pivoting
from dualbench.solvers.exact.records import RationalQP
from dualbench.solvers.exact.warm_start import StartingPoint, build_cold_start, build_warm_start
from dualbench.solvers.records import Array, Proof, Residuals, SolverResult, Status

SOLVER = "exact"
_ZERO = Fraction(0)
_make_result = partial(SolverResult, solver=SOLVER, proof=Proof.RATIONAL)


def solve_convex(problem: RationalQP, start: SolverResult | None, deadline: float) -> SolverResult:
    """Return the result in Fractions. P must be semidefinite. Raises TimeoutError after `deadline`."""
    for row, (lower, upper) in enumerate(zip(problem.l, problem.u, strict=True)):
        if lower is not None and upper is not None and lower > upper:
            y = np.array([Fraction(i == row) for i in range(problem.m)], object)
            return _make_result(Status.INFEASIBLE, y=y)
    with suppress(OverflowError):
        if start and (result := _solve_from_result(problem, start, deadline)):
            return result
    return _solve_from_point(problem, build_cold_start(problem), deadline)


def _solve_from_result(problem: RationalQP, start: SolverResult, deadline: float) -> SolverResult | None:
    """Solve from the floating-point result `start`. Return None if its status cannot be confirmed."""
    if start.status == Status.INFEASIBLE and start.y is not None:
        return _confirm_infeasible(problem, start.y, deadline)
    if start.status == Status.UNBOUNDED and start.ray is not None:
        ray = _find_exact_ray(problem, start.ray, deadline)
        return None if ray is None else _certify_ray(problem, ray, start.x, deadline)
    return _solve_from_point(problem, build_warm_start(problem, start.x, start.y), deadline)


def _solve_from_point(problem: RationalQP, start_point: StartingPoint, deadline: float) -> SolverResult:
    n = problem.n
    if any(start_point.values):
        # Entries that the basis leaves undetermined keep their starting values, which usually suffices.
        system = ComplementaritySystem(problem, start_point.values)
        basis = system.select_basis(start_point.basis)
        (basic_solution,) = system.solve_basis(basis, system.get_bounds(basis))
        if result := _certify_optimum(problem, system.recover_point(basic_solution)):
            return result
    system = ComplementaritySystem(problem, [*start_point.values[:n], *[_ZERO] * problem.m])
    solution = solve_by_pivoting(system, system.select_basis(start_point.basis), deadline, Random(0))
    if isinstance(solution, Ray):
        ray, y = _divide_by_gcd(solution.z[:n]), _divide_by_gcd(solution.z[n:])
        if is_farkas_vector(problem, y):
            return _make_result(Status.INFEASIBLE, y=y)
        result = _certify_ray(problem, ray, np.array(start_point.values[:n], float), deadline)
    else:
        result = _certify_optimum(problem, system.recover_point(solution))
    if result is None:
        raise AssertionError("pivoting ended with a point or ray that fails its certificate")
    return result


def _confirm_infeasible(problem: RationalQP, y: Array, deadline: float) -> SolverResult | None:
    """Seek a Farkas vector within the support of `y`."""
    l = [bound if weight else None for bound, weight in zip(problem.l, y, strict=True)]
    u = [bound if weight else None for bound, weight in zip(problem.u, y, strict=True)]
    subproblem = replace(problem.drop_objective(), l=l, u=u)
    result = _solve_from_point(subproblem, build_warm_start(subproblem, None, y), deadline)
    return result if result.status == Status.INFEASIBLE else None


def _find_exact_ray(problem: RationalQP, ray: Array, deadline: float) -> Array | None:
    """Seek a d near `ray` that no row blocks, with Pd = 0 and qᵀd = −1."""
    n, m, cone = problem.n, problem.m, problem.build_recession_cone()
    rows = {**problem.A, **{(m + i, j): value for (i, j), value in problem.P.items()}}
    rows.update({(m + n, j): value for j, value in enumerate(problem.q)})
    targets = [*[_ZERO] * n, Fraction(-1)]
    directions = replace(cone, A=rows, l=[*cone.l, *targets], u=[*cone.u, *targets])
    descent = abs(np.array(problem.q, float) @ ray) or 1.0
    return _solve_from_point(directions, build_warm_start(directions, ray / descent, None), deadline).x


def _certify_optimum(problem: RationalQP, point: list[Fraction]) -> SolverResult | None:
    x, y = np.array(point[: problem.n], object), np.array(point[problem.n :], object)
    if (value := certify_optimal_value(problem, x, y)) is None:
        return None
    return _make_result(Status.OPTIMAL, x, y, None, value, value, Residuals(*[0.0] * 5))  # type: ignore[arg-type]


def _certify_ray(problem: RationalQP, ray: Array, x: Array | None, deadline: float) -> SolverResult | None:
    """Return the status that `ray` proves: unbounded with a feasible point near `x`, or else infeasible."""
    constraints = problem.drop_objective()
    start = build_cold_start(problem) if x is None or not x.any() else build_warm_start(constraints, x, None)
    result = _solve_from_point(constraints, start, deadline)
    if result.x is None:
        return result
    is_valid = is_unbounded_ray(problem, result.x, ray)
    return _make_result(Status.UNBOUNDED, result.x, ray=ray) if is_valid else None


def _divide_by_gcd(direction: Sequence[fmpz]) -> Array:
    divisor = gcd(*map(int, direction)) or 1
    return np.array([Fraction(int(entry) // divisor) for entry in direction], object)
