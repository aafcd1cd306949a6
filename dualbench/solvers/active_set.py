"""The KKT system of a QP for a fixed active set, and iterative solvers for it.

An active set is an array of sides: +1 for a row active at u, −1 at l, and 0 for an inactive row.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dualbench.solvers.factorization import Factorizer, Solve
from dualbench.solvers.operators import find_max
from dualbench.solvers.records import Array
from dualbench.solvers.scaling import Scaling

# A direction whose image is this much shorter than itself lies in the null space.
_NULL_RATIO = 1e-15
# The Krylov method stops after this many iterations in a row that leave over 90% of the residual.
_MAX_STALLED_ITERATIONS = 2
_MAX_KRYLOV_ITERATIONS = 20


class ActiveSystem:
    """[P Aᵀ; A 0] (x, y) = (−q, `target`) on `node_mask`, with a factorization of a nearby matrix.

    `regularization` is relative to `scaling`; if it is 0, the factorization pivots. `solve` is valid until
    the next factorization by `factorizer`.
    """

    def __init__(self, factorizer: Factorizer, scaling: Scaling, sides: Array, regularization: float) -> None:
        self.ops, self.factorizer, self.scaling = factorizer.ops, factorizer, scaling
        self.sides, self.regularization, self.target = sides, regularization, self.ops.qp.select_bounds(sides)
        self.node_mask, diagonal = factorizer.build_diagonal(sides != 0, regularization / scaling.stacked**2)
        factorize = factorizer.factorize_reduced if regularization else factorizer.factorize_with_pivoting
        self.solve = factorize(self.node_mask, diagonal)

    def multiply_vector(self, vector: Array) -> Array:
        ops, (x, y) = self.ops, self.ops.split_point(vector)
        return np.concatenate((ops.P @ x + ops.At @ y, ops.A @ x)) * self.node_mask

    def find_entering_rows(self, Ax: Array, margin: Array) -> Array:
        """Return the side of each inactive row that `Ax` violates by more than `margin`, and else 0."""
        return ((Ax - margin > self.ops.qp.u) - 1.0 * (Ax + margin < self.ops.qp.l)) * (self.sides == 0)

    def compute_residual(self, point: Array) -> Array:
        return np.concatenate((-self.ops.qp.q, self.target)) - self.multiply_vector(point)

    def solve_accurately(self, rhs: Array, tolerances: Array) -> tuple[Array, Array]:
        """Return a small-norm solution for `rhs` and its residual, within `tolerances` if possible."""
        if not self.regularization:
            step = self.solve(rhs)
            step += self.solve(rhs - self.multiply_vector(step))
            return step, rhs - self.multiply_vector(step)
        minimize = partial(minimize_residual, self.multiply_vector, self.solve)
        step, residual = minimize(rhs, tolerances / 2, self.scaling.stacked)
        if (np.abs(residual) > tolerances).any():
            # The inconsistent part of `rhs` has moved the step along the null space.
            step, _ = minimize(rhs - residual, tolerances / 2, self.scaling.stacked)
            residual = rhs - self.multiply_vector(step)
        return step, residual


def minimize_residual(
    multiply: Callable[[Array], Array],
    solve: Solve,
    rhs: Array,
    tolerances: Array | float,
    weights: Array | float = 1.0,
) -> tuple[Array, Array]:
    """Solve `multiply`(step) = `rhs` by generalized conjugate residuals, preconditioned by `solve`.

    Return the step and the residual, which is within `tolerances` unless the system is inconsistent or too
    ill-conditioned. Residuals are measured times `weights`, and steps divided by them.
    """
    step: Any = None
    residual, stalled_count = rhs * weights, 0
    limits = tolerances * weights
    basis: list[tuple[Array, Array]] = []
    while step is None or (len(basis) < _MAX_KRYLOV_ITERATIONS and (np.abs(residual) > limits).any()):
        direction = solve(residual / weights)
        step = np.zeros(len(direction)) if step is None else step
        image = multiply(direction) * weights
        for earlier_direction, earlier_image in basis:
            overlap = image @ earlier_image
            direction, image = direction - overlap * earlier_direction, image - overlap * earlier_image
        norm = float(np.sqrt(image @ image))
        if not _NULL_RATIO * find_max(np.abs(direction / weights)) < norm < np.inf:
            break
        basis.append((direction := direction / norm, image := image / norm))
        length, squared_norm = residual @ image, residual @ residual
        step, residual = step + length * direction, residual - length * image
        stalled_count = stalled_count + 1 if residual @ residual > 0.81 * squared_norm else 0
        if stalled_count >= _MAX_STALLED_ITERATIONS:
            break
    return step, rhs - multiply(step)
