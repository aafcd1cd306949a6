"""Exact operations on the small rational QPs in which counterexamples are sought."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from math import inf
from random import Random

from dualbench.errors import DualbenchError
from dualbench.lowering.matrices import Layout
from dualbench.rendering.numbers import Scalar
from dualbench.solvers.exact.records import RationalQP, SparseMatrix
from dualbench.solvers.exact.solve import solve_exact
from dualbench.solvers.records import Array, Status

# Seconds for one exact solve.
SOLVE_TIMEOUT = 5.0
SparseVector = Mapping[int, Fraction]


def compute_minimum(qp: RationalQP) -> Scalar:
    """Return the minimum of `qp`: inf if infeasible and −inf if unbounded. Raise if it is not convex."""
    if not qp.n:
        is_feasible = all((low or 0) <= 0 <= (high or 0) for low, high in zip(qp.l, qp.u, strict=True))
        return Fraction(qp.r) if is_feasible else inf
    result = solve_exact(qp, time_limit=SOLVE_TIMEOUT)
    if result.status == Status.INACCURATE:
        raise DualbenchError(f"the exact solver exceeded its timeout of {SOLVE_TIMEOUT} s")
    value = result.objective if result.status == Status.OPTIMAL else None
    return Fraction(value) if value is not None else inf if result.status == Status.INFEASIBLE else -inf


def minimize_linear(qp: RationalQP, costs: SparseVector) -> Scalar:
    """Return the minimum of Σ costs[j] · x[j] over the feasible set of `qp`, as `compute_minimum` does."""
    q = [costs.get(column, Fraction(0)) for column in range(qp.n)]
    return compute_minimum(replace(qp, P={}, q=q, r=Fraction(0)))


def project_point(qp: RationalQP, target: SparseVector) -> Array | None:
    """Return the feasible point of `qp` that is nearest to `target` in the columns that `target` has."""
    P = {(column, column): Fraction(1) for column in target}
    q = [-target.get(column, Fraction(0)) for column in range(qp.n)]
    return solve_exact(replace(qp, P=P, q=q), time_limit=SOLVE_TIMEOUT).x


def draw_point(qp: RationalQP, rng: Random, radius: int = 4, scale: int = 1) -> Array | None:
    """Project `scale` times a random integer point within `radius` onto the feasible set of `qp`."""
    return project_point(qp, {j: Fraction(scale * rng.randint(-radius, radius)) for j in range(qp.n)})


def shift_columns(qp: RationalQP, shifts: SparseVector) -> RationalQP:
    """Replace x[j] with x[j] + `shifts[j]`."""
    product, offsets = multiply_matrix(qp.P, shifts, qp.n), multiply_matrix(qp.A, shifts, qp.m)
    l, u = (
        [None if bound is None else bound - offset for bound, offset in zip(bounds, offsets, strict=True)]
        for bounds in (qp.l, qp.u)
    )
    r = qp.r + sum((qp.q[j] + product[j] / 2) * shift for j, shift in shifts.items())
    return replace(qp, q=[cost + product[j] for j, cost in enumerate(qp.q)], l=l, u=u, r=r)


def scale_columns(qp: RationalQP, scales: SparseVector) -> RationalQP:
    """Replace x[j] with `scales[j]` · x[j]."""
    P = {(i, j): entry * scales.get(i, 1) * scales.get(j, 1) for (i, j), entry in qp.P.items()}
    A = {(i, j): entry * scales.get(j, 1) for (i, j), entry in qp.A.items()}
    return replace(qp, P=P, q=[cost * scales.get(j, 1) for j, cost in enumerate(qp.q)], A=A)


def fix_columns(qp: RationalQP, values: SparseVector) -> RationalQP:
    """Return `qp` in the remaining columns, with x[j] = `values[j]`."""
    qp = shift_columns(qp, values)
    free = {column: k for k, column in enumerate(j for j in range(qp.n) if j not in values)}
    P = {(free[i], free[j]): entry for (i, j), entry in qp.P.items() if i in free and j in free}
    A = {(i, free[j]): entry for (i, j), entry in qp.A.items() if j in free}
    return replace(qp, P=P, q=[qp.q[column] for column in free], A=A)


def multiply_matrix(matrix: SparseMatrix, vector: SparseVector, row_count: int) -> list[Fraction]:
    product = [Fraction(0)] * row_count
    for (i, j), entry in matrix.items():
        if value := vector.get(j):
            product[i] += entry * value
    return product


def list_offsets(layout: Layout, names: Sequence[str]) -> list[int]:
    """Return the offsets in `layout` of all entries of the arrays `names`."""
    blocks = (layout.blocks[name] for name in names if name in layout.blocks)
    return [offset for block in blocks for offset in range(block.start, block.stop)]
