"""The KKT conditions of a rational QP as a linear complementarity problem in integers, and its solver.

With z = (x, y) and w = Mz = (−Px − Aᵀy, Ax), the conditions say that w lies in the box
[q, q] × [l, u], with z positive only where w is at its upper bound and negative only at its lower
bound. Variables and rows are thereby treated alike.
"""

import time
from collections.abc import Mapping, Sequence
from fractions import Fraction
from random import Random
from typing import NamedTuple, cast

import numpy as np
from flint import fmpq, fmpq_mat, fmpz, fmpz_mat

from dualbench.solvers.exact.integers import clear_denominators, find_independent_columns, to_flint
from dualbench.solvers.exact.records import RationalQP

LOWER, UPPER = -1, 1

# The indices at which w is at a bound, each with the side of that bound. Elsewhere z is zero.
Basis = Mapping[int, int]


class BasicSolution(NamedTuple):
    """Vectors z and w = Mz, as integers over one positive denominator."""

    z: list[fmpz]
    w: list[fmpz]
    denominator: fmpz


class ComplementaritySystem:
    """M and the box of `problem`, each row scaled to integers. The QP's (x, y) is `origin` + z / `unit`."""

    def __init__(self, problem: RationalQP, origin: Sequence[Fraction]) -> None:
        n, size = problem.n, problem.n + problem.m
        rows: list[dict[int, Fraction]] = [{} for _ in range(size)]
        for (i, j), value in problem.P.items():
            rows[i][j] = value
        for (i, j), value in problem.A.items():
            rows[n + i][j] = rows[j][n + i] = value
        self.entries, scales = np.zeros((size, size), dtype=object), [1] * size
        for index, row in enumerate(rows):
            self.entries[index, list(row)], scales[index] = clear_denominators(row.values())
        self.entries[:n] *= -1
        self.matrix, self.origin = to_flint(self.entries), origin

        bounds = [*problem.q, *problem.l, *problem.q, *problem.u]
        numerators, self.unit = clear_denominators([*origin, *(bound or Fraction(0) for bound in bounds)])
        at_origin = (self.matrix * fmpz_mat(size, 1, numerators[:size])).entries()
        shifted = [
            None if bound is None else numerators[size + k] * scales[k % size] - int(at_origin[k % size])
            for k, bound in enumerate(bounds)
        ]
        self.bounds = {LOWER: shifted[:size], UPPER: shifted[size:]}

    def is_equation(self, index: int) -> bool:
        return self.bounds[LOWER][index] == self.bounds[UPPER][index] is not None

    def select_basis(self, candidates: Basis) -> Basis:
        """Return a basis of `candidates` whose block of M is nonsingular, preferring the earlier ones."""
        order = list(candidates)
        return {order[k]: candidates[order[k]] for k in find_independent_columns(self._extract_block(order))}

    def solve_basis(self, basis: Basis, *targets: Sequence[int]) -> list[BasicSolution]:
        """For each target, return the z that is zero outside `basis` and gives w those values on it."""
        size, count = len(self.entries), len(targets)
        z, denominator = fmpz_mat(size, count), fmpz(1)
        if basis:
            solution = self._extract_block(list(basis)).solve(fmpz_mat(targets).transpose())
            values, denominator = cast(fmpq_mat, solution).numer_denom()
            for row, index in enumerate(basis):
                for column in range(count):
                    z[index, column] = values[row, column]
        zs, ws = z.entries(), (self.matrix * z).entries()
        return [BasicSolution(zs[k::count], ws[k::count], denominator) for k in range(count)]

    def get_bounds(self, basis: Basis) -> list[int]:
        return [cast(int, self.bounds[side][index]) for index, side in basis.items()]

    def recover_point(self, solution: BasicSolution) -> list[Fraction]:
        """Return the QP's stacked (x, y) for `solution`."""
        denominator = int(solution.denominator) * self.unit
        steps = (Fraction(int(numerator), denominator) for numerator in solution.z)
        return [start + step if start else step for start, step in zip(self.origin, steps, strict=True)]

    def _extract_block(self, indices: list[int]) -> fmpz_mat:
        return to_flint(self.entries.take(indices, axis=0).take(indices, axis=1))


class Ray(NamedTuple):
    """A direction (dx, dy) in which dy is a Farkas vector, or dx an unbounded descent direction."""

    z: list[fmpz]


class _Relaxation:
    """At t, the bounds of w are `system.bounds` + t·`drift`. The z of the `equations` may have any sign."""

    def __init__(self, system: ComplementaritySystem, basis: Basis, random: Random) -> None:
        """Shift each z of `basis` toward its feasible sign, and widen the intervals of the other w."""
        self.system, size = system, len(system.entries)
        amounts = [random.randrange(2**20, 2**21) for _ in range(size)]
        self.equations = frozenset(filter(system.is_equation, basis))
        z_shift = [0 if k in self.equations else basis.get(k, 0) * amounts[k] for k in range(size)]
        shift = (system.matrix * fmpz_mat(size, 1, z_shift)).entries()
        row_norms = abs(system.entries).max(axis=1, initial=1)
        widths = [0 if k in basis else amounts[k] * row_norms[k] for k in range(size)]
        self.drift = {side: [int(shift[k]) + side * widths[k] for k in range(size)] for side in system.bounds}

    def solve_basis(self, basis: Basis) -> tuple[BasicSolution, dict[tuple[int, int], tuple[fmpz, fmpz]]]:
        """Return the solution at t = 0, and (a, b) of each condition a + t·b ≥ 0 by its (index, side).

        The conditions are the signs of the basic z, and the bounds of w.
        """
        targets = self.system.get_bounds(basis), [self.drift[side][index] for index, side in basis.items()]
        (point, rate), margins = self.system.solve_basis(basis, *targets), {}
        for side, drift in self.drift.items():
            for k, bound in enumerate(self.system.bounds[side]):
                if bound is None or k in self.equations:
                    continue
                if basis.get(k) == side:
                    margins[k, side] = side * point.z[k], side * rate.z[k]
                else:
                    slack = bound * point.denominator - point.w[k]
                    margins[k, side] = side * slack, side * (drift[k] * rate.denominator - rate.w[k])
        return point, margins


def solve_by_pivoting(
    system: ComplementaritySystem, basis: Basis, deadline: float, random: Random
) -> BasicSolution | Ray:
    """Run Lemke's method, as parametric principal pivoting from the nonsingular `basis`.

    The system is relaxed by t times a random vector, so that `basis` solves it for large t, and the solution
    is followed down to t = 0. Since M is monotone, the path either gets there or ends in a ray that proves
    there is no solution. A nearly optimal basis needs few pivots. The random vector breaks the ties of
    degenerate problems, and is drawn again if a basis repeats. Raises TimeoutError after `deadline`.
    """
    relaxation = _Relaxation(system, basis, random)
    seen: set[frozenset[tuple[int, int]]] = set()
    while time.monotonic() < deadline:
        if (key := frozenset(basis.items())) in seen:
            relaxation, seen = _Relaxation(system, basis, random), set()
        seen.add(key)
        point, margins = relaxation.solve_basis(basis)
        crossings = [(fmpq(-a, b), k, side) for (k, side), (a, b) in margins.items() if a < 0]
        if not crossings:
            return point
        t, index, side = max(crossings)
        z, w, _ = _compute_direction(system, basis, index, side)
        toggled = _toggle_index(basis, index, side)
        if not (z[index] if index in basis else w[index]):
            # That basis is singular. Move at this t until a second index blocks, and pivot on both.
            blocks = [
                ((a + t * b) / -rate, k, other_side)
                for (k, other_side), (a, b) in margins.items()
                if (rate := other_side * (z[k] if basis.get(k) == other_side else -w[k])) < 0
            ]
            if not blocks:
                return Ray(z)
            toggled = _toggle_index(toggled, *min(blocks)[1:])
        basis = toggled
    raise TimeoutError


def _compute_direction(system: ComplementaritySystem, basis: Basis, index: int, side: int) -> BasicSolution:
    """Return the rates of z and w when w[`index`] leaves its bound, or when z[`index`] enters the basis."""
    if index in basis:
        return system.solve_basis(basis, [-side * (k == index) for k in basis])[0]
    column = system.entries[:, index] * side
    z, w, denominator = system.solve_basis(basis, [-column[k] for k in basis])[0]
    z[index] = side * denominator
    w = [value + entry * denominator for value, entry in zip(w, column, strict=True)]
    return BasicSolution(z, w, denominator)


def _toggle_index(basis: Basis, index: int, side: int) -> Basis:
    if index in basis:
        return {k: bound_side for k, bound_side in basis.items() if k != index}
    return {**basis, index: side}
