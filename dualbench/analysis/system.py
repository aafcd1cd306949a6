"""A lowered program in a single representation for floats and for Fractions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import inf

import numpy as np
from scipy.sparse import csc_matrix

from dualbench.expressions.syntax_tree import ZERO, Apply, Conditional, Expr
from dualbench.lowering.instance import Instance
from dualbench.lowering.instance_source import InstanceSource
from dualbench.lowering.matrices import Layout
from dualbench.rendering.numbers import Scalar
from dualbench.solvers import strategy
from dualbench.solvers.exact.records import RationalQP, SparseMatrix
from dualbench.solvers.exact.solve import solve_exact
from dualbench.solvers.kkt import compute_violations
from dualbench.solvers.operators import Operators, build_operators, compute_column_indices
from dualbench.solvers.precision import DATA_EPSILON
from dualbench.solvers.records import QP, Array, SolverResult
from dualbench.solvers.residuals import compute_scale_floors
from dualbench.solvers.settings import Settings

# A row's terms count up to this multiple of its coefficients, so that an offset cannot hide a violation.
_MAX_ROW_SCALE = 1e7
# The reciprocal of a smaller tolerance could overflow.
_MIN_DIVISOR = 1e-200
_EXTREMA = ("max", "min")


def make_zeros(shape: int | tuple[int, int], like: Array) -> Array:
    return np.full(shape, Fraction(0)) if like.dtype == object else np.zeros(shape)


def mask_blocks(layout: Layout, names: Iterable[str]) -> Array:
    """Return the mask of the entries of `layout` that belong to one of `names`."""
    mask = np.zeros(layout.size, bool)
    for block in filter(None, map(layout.blocks.get, names)):
        mask[block.start : block.stop] = True
    return mask


@dataclass(frozen=True, eq=False)
class CooMatrix:
    """A sparse matrix in coordinate format. Unlike SciPy's, it can hold Fractions."""

    rows: Array
    columns: Array
    values: Array
    shape: tuple[int, int]

    @staticmethod
    def from_sparse(M: csc_matrix) -> CooMatrix:
        return CooMatrix(M.indices, compute_column_indices(M), M.data, M.shape).select_entries(M.data != 0)

    @staticmethod
    def from_mapping(M: SparseMatrix, shape: tuple[int, int]) -> CooMatrix:
        rows, columns = np.array(list(M), int).reshape(-1, 2).T
        values = np.array(list(M.values()), object)
        return CooMatrix(rows, columns, values, shape).select_entries(values != 0)

    @staticmethod
    def from_dense(M: Array) -> CooMatrix:
        rows, columns = np.nonzero(M)
        return CooMatrix(rows, columns, M[rows, columns], M.shape)

    @staticmethod
    def from_diagonal(values: Array) -> CooMatrix:
        (indices,) = np.nonzero(values)
        return CooMatrix(indices, indices, values[indices], (len(values), len(values)))

    @property
    def T(self) -> CooMatrix:
        return CooMatrix(self.columns, self.rows, self.values, self.shape[::-1])

    @property
    def row_counts(self) -> Array:
        return np.bincount(self.rows, minlength=self.shape[0])

    def __abs__(self) -> CooMatrix:
        return replace(self, values=np.abs(self.values))

    def __matmul__(self, vector: Array) -> Array:
        products = self.values * vector[self.columns]
        if products.dtype != object:
            return np.bincount(self.rows, products, self.shape[0]).astype(float, copy=False)
        sums = make_zeros(self.shape[0], products)
        np.add.at(sums, self.rows, products)
        return sums

    def select_entries(self, mask: Array) -> CooMatrix:
        if mask.all():
            return self
        return CooMatrix(self.rows[mask], self.columns[mask], self.values[mask], self.shape)

    def select_rows(self, mask: Array) -> CooMatrix:
        selected = self.select_entries(mask[self.rows])
        shape = int(mask.sum()), self.shape[1]
        return CooMatrix((mask.cumsum() - 1)[selected.rows], selected.columns, selected.values, shape)

    def select_columns(self, mask: Array) -> CooMatrix:
        return self.T.select_rows(mask).T

    def select_principal(self, mask: Array) -> CooMatrix:
        return self.select_rows(mask).select_columns(mask)

    def append_rows(self, other: CooMatrix) -> CooMatrix:
        return CooMatrix(
            np.concatenate([self.rows, other.rows + self.shape[0]]),
            np.concatenate([self.columns, other.columns]),
            np.concatenate([self.values, other.values]),
            (self.shape[0] + other.shape[0], self.shape[1]),
        )

    def to_dense(self) -> Array:
        M = make_zeros(self.shape, self.values)
        M[self.rows, self.columns] = self.values
        return M

    def to_sparse(self) -> csc_matrix:
        return csc_matrix((self.values.astype(float), (self.rows, self.columns)), self.shape)

    def to_mapping(self) -> SparseMatrix:
        positions = zip(self.rows.tolist(), self.columns.tolist(), strict=True)
        return dict(zip(positions, map(Fraction, self.values), strict=True))


@dataclass(frozen=True, eq=False)
class System:
    """Minimise ½xᵀPx + qᵀx + r subject to g = Ax − u ≤ 0, with g = 0 in the rows marked `equality`.

    `bound_scale` and `q_scale` are those of `QP`. `instance` is set if the system is its QP in floats.
    """

    P: CooMatrix
    q: Array
    A: CooMatrix
    u: Array
    equality: Array
    r: Scalar = 0
    bound_scale: Array | None = None
    q_scale: Array | None = None
    instance: Instance | None = None

    @staticmethod
    def from_instance(instance: Instance) -> System:
        if not instance.values.is_exact:
            qp = instance.qp
            P, A = CooMatrix.from_sparse(qp.P), CooMatrix.from_sparse(qp.A)
            return System(P, qp.q, A, qp.u, qp.l == qp.u, qp.r, qp.bound_scale, qp.q_scale, instance)
        exact = instance.rational_qp
        n, m = exact.n, exact.m
        P, A = CooMatrix.from_mapping(exact.P, (n, n)), CooMatrix.from_mapping(exact.A, (m, n))
        equality = np.array([lower is not None for lower in exact.l], bool)
        return System(P, np.array(exact.q, object), A, np.array(exact.u, object), equality, exact.r)

    @staticmethod
    def from_linear_program(q: Array, A: CooMatrix, u: Array, equality: Array) -> System:
        return System(CooMatrix.from_diagonal(q * 0), q, A, u, equality)

    @property
    def exact(self) -> bool:
        return self.q.dtype == object

    @cached_property
    def _abs_A(self) -> CooMatrix:
        return abs(self.A)

    def evaluate_objective(self, x: Array) -> Scalar:
        return np.sum(x * (self.P @ x / 2 + self.q)) + self.r

    def evaluate_constraints(self, x: Array) -> Array:
        return self.A @ x - self.u

    def compute_gradient(self, x: Array, y: Array) -> Array:
        """Return ∂L/∂x at (`x`, `y`)."""
        return self.P @ x + self.q + self.A.T @ y

    def compute_row_scales(self, x: Array) -> Array:
        """Return the sum of the magnitudes of the terms of each constraint."""
        return self._abs_A @ np.abs(x) + (np.abs(self.u) if self.bound_scale is None else self.bound_scale)

    def compute_column_scales(self, x: Array, y: Array) -> Array:
        """Return the sum of the magnitudes of the terms of each entry of ∂L/∂x."""
        constants = np.abs(self.q) if self.q_scale is None else self.q_scale
        return abs(self.P) @ np.abs(x) + self._abs_A.T @ np.abs(y) + constants

    @cached_property
    def operators(self) -> Operators:
        return build_operators(self.qp)

    @cached_property
    def _scale_floors(self) -> Array:
        """The reference scale of each equation without a constant, else 0. Variables precede rows."""
        return compute_scale_floors(self.operators, np.abs(np.concatenate((self.q, self.u))))

    def compute_row_tolerances(self, x: Array, tol: float) -> Array | int:
        """Return the largest |g| that counts as 0."""
        if self.exact:
            return 0
        n, terms = len(x), self.compute_row_scales(x)
        norms = self.operators.norms[n:]
        scales = np.minimum(terms + self._scale_floors[n:], np.where(norms > 0, _MAX_ROW_SCALE * norms, inf))
        return tol * scales + 2 * DATA_EPSILON * terms

    def compute_column_tolerances(self, x: Array, y: Array, tol: float) -> Array | int:
        """Return the largest |∂L/∂x| that counts as 0."""
        if self.exact:
            return 0
        floors = self._scale_floors[: len(x)]
        return (tol + 2 * DATA_EPSILON) * self.compute_column_scales(x, y) + tol * floors

    def find_active_rows(self, x: Array, tol: float) -> Array:
        """Return a mask of the rows with zero slack at `x`."""
        return (self.evaluate_constraints(x) >= -self.compute_row_tolerances(x, tol)) | self.equality

    def find_nonzero_multipliers(self, x: Array, y: Array, tol: float) -> Array:
        """Return a mask of the nonzero `y`: in floats, those that exceed the tolerance of some ∂L/∂x."""
        if self.exact:
            return y != 0
        tolerances = np.maximum(self.compute_column_tolerances(x, y, tol), _MIN_DIVISOR)
        return np.abs(y) * (self._abs_A @ (1 / tolerances)) > 1

    def find_failures(self, x: Array, y: Array, tol: float) -> dict[str, Array]:
        """Return a mask of the failures of each KKT condition: over x for stationarity, else over y."""
        # The multiplier of a row without variables has no scale in ∂L/∂x.
        is_nonzero = self.find_nonzero_multipliers(x, y, tol) | ((self.A.row_counts == 0) & (np.abs(y) > tol))
        lower = np.where(self.equality, self.u, -inf)
        violations = compute_violations(self.A @ x, lower, self.u, y, self.compute_gradient(x, y))
        tolerances = self.compute_row_tolerances(x, tol), self.compute_column_tolerances(x, y, tol)
        return violations.find_failures(*tolerances, is_nonzero & ~self.equality)

    def build_lagrangian(self, y: Array) -> System:
        """Return the unconstrained problem of minimising L(·, `y`)."""
        A, constant = self.A.select_rows(np.zeros(len(y), bool)), self.r - np.sum(y * self.u)
        return System(self.P, self.q + self.A.T @ y, A, self.u[:0], self.equality[:0], constant)

    def fix_variables(self, x: Array, free: Array) -> System:
        """Fix the variables outside the mask `free` at `x`, and drop the rows without a free variable."""
        fixed = np.where(free, make_zeros(len(x), x), x)
        A, q = self.A.select_columns(free), (self.q + self.P @ fixed)[free]
        rows, u = A.row_counts > 0, -self.evaluate_constraints(fixed)
        system = System(self.P.select_principal(free), q, A.select_rows(rows), u[rows], self.equality[rows])
        if self.exact:
            return system
        q_scale = self.compute_column_scales(fixed, self.u * 0)[free]
        return replace(system, bound_scale=self.compute_row_scales(fixed)[rows], q_scale=q_scale)

    def solve(self, time_limit: float = inf) -> SolverResult:
        if self.exact:
            u = list(map(Fraction, self.u))
            l = [bound if is_equality else None for bound, is_equality in zip(u, self.equality, strict=True)]
            q = list(map(Fraction, self.q))
            exact = RationalQP(self.P.to_mapping(), q, self.A.to_mapping(), l, u, Fraction(self.r))
            return solve_exact(exact, time_limit=time_limit)
        source = InstanceSource(self.instance) if self.instance else None
        return strategy.solve_convex_qp(self.qp, Settings(time_limit=time_limit), source=source)

    @cached_property
    def optimum(self) -> SolverResult:
        return self.solve()

    @cached_property
    def qp(self) -> QP:
        """The system as a `QP`. Defined in floats only."""
        if self.instance:
            return self.instance.qp
        lower = np.where(self.equality, self.u, -inf)
        parts = self.P.to_sparse(), self.q, self.A.to_sparse(), lower, self.u, float(self.r)
        return QP(*parts, self.bound_scale, self.q_scale)


def compute_auxiliary_values(
    instance: Instance, system: System, x: Array, known: Array | None = None
) -> Array:
    """Return `x` with each auxiliary variable set to its defining expression, except where `known`.

    Values are read from the defining constraints, so the expression may be in feature space.
    """
    x, plan = x.copy(), instance.plan
    for name, auxiliary in instance.program.auxiliaries.items():
        columns = mask_blocks(plan.variables, [name]) & (True if known is None else ~known)
        rows = mask_blocks(plan.rows, (constraint.name for constraint in auxiliary.constraints))
        x[columns] = make_zeros(1, x)[0]
        submatrix = system.A.select_entries(rows[system.A.rows] & columns[system.A.columns])
        bounds = -system.evaluate_constraints(x)[submatrix.rows] / submatrix.values
        if not _is_clamped_at_zero(auxiliary.definition):
            x[submatrix.columns] = bounds
        (np.minimum if auxiliary.direction < 0 else np.maximum).at(x, submatrix.columns, bounds)
    return x


def _is_clamped_at_zero(definition: Expr) -> bool:
    """Return True for max(0, e) or min(0, e), which under a square has no constraint for the operand 0."""
    while isinstance(definition, Conditional):
        definition = definition.value
    return isinstance(definition, Apply) and definition.operator in _EXTREMA and ZERO in definition.operands
