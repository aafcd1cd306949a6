"""The problem that the working-set solver takes, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Protocol

import numpy as np

from dualbench.solvers.records import Array, Matrix


class Gram(Protocol):
    """A symmetric matrix K of kernel values between `size` points, never stored in full."""

    @property
    def size(self) -> int: ...

    @property
    def semidefinite(self) -> bool:
        """Whether K is positive semidefinite whatever the points are."""

    @property
    def factor(self) -> Matrix | None:
        """A matrix F with K = F Fᵀ, if one is available."""

    @property
    def float32_error(self) -> float:
        """The typical error in an entry of `matvec_float32`, per unit of ‖v‖. 0 if it uses float64."""

    @property
    def representatives(self) -> Array | None:
        """For each point, the index of one point that represents its duplicates. None if there are few."""

    def diagonal(self) -> Array: ...

    def compute_block(self, rows: Array, cols: Array, single_precision: bool = False) -> Array:
        """Return K[rows][:, cols] as a new array: float32 if `single_precision` and faster, else float64."""

    def matvec(self, v: Array) -> Array:
        """K v in float64. Zeros of v cost nothing, and nor do entries unchanged since the last call."""

    def matvec_float32(self, v: Array, rows: Array) -> Array:
        """Return K[rows] v, in float32 where that is faster. Does not change the cache of `matvec`."""

    def store_rows(self, rows: Array, cols: Array, store: Array, slots: Array) -> None:
        """Write K[rows][:, cols] to store[slots]. `store` is float32 if `float32_error` is not 0."""

    def apply(self, points: Matrix, coefficients: Matrix, error: float = 0.0) -> Array:
        """K(points, X) @ coefficients. float32 may be used where its rounding stays below `error`."""


@dataclass(frozen=True)
class BoxQP:
    """Minimise ½cᵀKc + ½Σ diagonal·x² + qᵀx subject to lower ≤ x ≤ upper and Ex = e.

    c[i] is the sum of weights[k]·x[k] over the k with rows[k] == i. Bounds may be infinite or equal.
    E is dense, with few rows or none. `diagonal` is nonnegative.
    """

    gram: Gram
    rows: Array
    weights: Array
    diagonal: Array
    q: Array
    lower: Array
    upper: Array
    E: Array
    e: Array

    @property
    def kernel_diagonal(self) -> Array:
        """The diagonal of the Hessian of ½cᵀKc with respect to x."""
        return self.gram.diagonal()[self.rows] * self.weights**2

    def select_variables(self, kept: Array) -> BoxQP:
        """Return the problem in the variables `kept` only."""
        names = ("rows", "weights", "diagonal", "q", "lower", "upper", "E")
        return replace(self, **{name: getattr(self, name).take(kept, -1) for name in names})

    def compute_coefficients(self, x: Array) -> Array:
        """Return c at the point `x`."""
        return np.bincount(self.rows, self.weights * x, self.gram.size)

    def compute_gradient(self, x: Array, kernel_values: Array) -> Array:
        """Return the objective's gradient at `x`, where Kc is `kernel_values`."""
        return self.weights * kernel_values[self.rows] + self.diagonal * x + self.q


@dataclass(frozen=True)
class Limits:
    """`deadline` is a value of `time.monotonic`. `memory` is in bytes, beyond the data and a few vectors.

    `progress` is called with a line of text after each iteration.
    """

    deadline: float = np.inf
    memory: int = 2**30
    max_iterations: int | None = None
    progress: Callable[[str], None] | None = None

    def subtract_iterations(self, count: int) -> Limits:
        remaining = None if self.max_iterations is None else self.max_iterations - count
        return replace(self, max_iterations=remaining)


class BoxStatus(StrEnum):
    CONVERGED = "converged"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    # A limit was reached, or rounding errors prevent further progress.
    STALLED = "stalled"


@dataclass(frozen=True)
class BoxSolution:
    """The last iterate, with Kc in float64.

    gradient + Eᵀ·equality_multipliers is the reduced cost: ≥ 0 at a lower bound, ≤ 0 at an upper one and 0
    between. `violation` is twice the largest violation of that, which for one equality with coefficients ±1
    is LIBSVM's maximal violating pair. If the status is unbounded, x + t·ray is a ray of descent.
    """

    status: BoxStatus
    x: Array
    equality_multipliers: Array
    kernel_values: Array
    violation: float
    iterations: int = 0
    ray: Array | None = None
