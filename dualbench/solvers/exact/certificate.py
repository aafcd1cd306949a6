"""Exact certificates: each status is checked on the problem's data, independently of the solver.

The conditions are homogeneous, so they are checked on numerators, which avoids a gcd in every operation.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from math import inf, sumprod

import numpy as np
from flint import fmpz

from dualbench.solvers.exact.integers import clear_denominators
from dualbench.solvers.exact.records import RationalQP, SparseMatrix
from dualbench.solvers.kkt import KKTViolations, compute_violations
from dualbench.solvers.records import Array

Vector = Sequence[Fraction] | Array


def certify_optimal_value(problem: RationalQP, x: Vector, y: Vector) -> Fraction | None:
    """Return the objective if (`x`, `y`) satisfies the KKT conditions of `problem`, and else None."""
    violations, support = _compute_violations(problem, x, y)
    if np.concatenate(list(violations.find_failures().values())).any():
        return None
    # The conditions imply xᵀPx = −qᵀx − support.
    return (_compute_dot_product(problem.q, x) - support) / 2 + problem.r


def is_farkas_vector(problem: RationalQP, y: Vector) -> bool:
    """Return True if Aᵀy = 0 and uᵀy⁺ − lᵀy⁻ < 0: the rows, weighted by `y`, sum to 0 ≤ a negative value."""
    violations, support = _compute_violations(problem.drop_objective(), [Fraction(0)] * problem.n, y)
    return support < 0 and not (violations.gradient.any() or violations.y[violations.is_missing].any())


def is_unbounded_ray(problem: RationalQP, x: Vector, ray: Vector) -> bool:
    """Return True if `x` is feasible, and d = `ray` has Pd = 0, qᵀd < 0 and no blocking row."""
    is_descent = _compute_dot_product(problem.q, ray) < 0
    is_linear = not _multiply_matrix(problem.P, ray, problem.n)[0].any()
    cone = problem.build_recession_cone()
    return is_descent and is_linear and _is_feasible(cone, ray) and _is_feasible(problem.drop_objective(), x)


def _is_feasible(problem: RationalQP, x: Vector) -> bool:
    return not (_compute_violations(problem, x, [Fraction(0)] * problem.m)[0].excess > 0).any()


def _compute_violations(problem: RationalQP, x: Vector, y: Vector) -> tuple[KKTViolations, Fraction]:
    """Return positive multiples of the violations, and the support uᵀy⁺ − lᵀy⁻ over the finite bounds."""
    Px, P_unit = _multiply_matrix(problem.P, x, problem.n)
    Aty, At_unit = _multiply_matrix(problem.A, y, problem.n, transposed=True)
    Ax, A_unit = _multiply_matrix(problem.A, x, problem.m)
    bounds = [*problem.l, *problem.u]
    numerators, unit = clear_denominators([*problem.q, *(bound or 0 for bound in bounds)])
    constants = np.array(numerators, object)
    gradient = (Px * At_unit + Aty * P_unit) * unit + constants[: problem.n] * (P_unit * At_unit)
    is_missing = np.array([bound is None for bound in bounds], bool).reshape(2, -1)
    l, u = np.where(is_missing, [[-inf], [inf]], constants[problem.n :].reshape(2, -1) * A_unit)
    violations = compute_violations(Ax * unit, l, u, np.array(clear_denominators(y)[0], object), gradient)
    return violations, _compute_dot_product(violations.bound // A_unit, y) / unit


def _compute_dot_product(left: Iterable[Fraction], right: Vector) -> Fraction:
    (left_numerators, left_denominator), (numerators, denominator) = map(clear_denominators, (left, right))
    return Fraction(int(sumprod(left_numerators, numerators)), left_denominator * denominator)


def _multiply_matrix(M: SparseMatrix, x: Vector, size: int, transposed: bool = False) -> tuple[Array, int]:
    """Return the numerators of the product, and their positive common denominator."""
    entries, matrix_denominator = clear_denominators(M.values())
    numerators, vector_denominator = clear_denominators(x)
    factors, totals = list(map(fmpz, numerators)), [fmpz(0)] * size
    for (row, column), entry in zip(M, entries, strict=True):
        if transposed:
            row, column = column, row
        totals[row] += factors[column] * entry
    return np.array(list(map(int, totals)), object), matrix_denominator * vector_denominator
