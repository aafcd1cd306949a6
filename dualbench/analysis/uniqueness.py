"""The set of primal-dual solutions, and whether it is a single point."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dualbench.analysis.faces import BudgetExceeded, Face
from dualbench.analysis.solution import Solution, convert_to_rational
from dualbench.analysis.system import CooMatrix, make_zeros
from dualbench.duality.records import GRAM
from dualbench.lowering.matrices import Layout
from dualbench.rendering.numbers import Scalar, format_extended_real, format_list
from dualbench.rendering.sections import Section
from dualbench.solvers.convexity import is_positive_definite
from dualbench.solvers.records import Array, Proof
from dualbench.solvers.transforms import center_columns
from dualbench.solvers.working_set.threads import use_threads

# An interval may take two linear programs, so a vector longer than _MAX_SMALL_SIZE gets fewer.
_MAX_INTERVALS, _MAX_INTERVALS_IF_LARGE, _MAX_SMALL_SIZE = 8, 2, 40
_MAX_CHOLESKY_ENTRIES = 4_000_000
_SKIP_REASON = "on this problem that would be slow"


@dataclass(frozen=True)
class Uniqueness:
    """`point` and `multipliers` are True if unique, and None if the check exceeded its budget.

    `varying` names the variables and multipliers that differ between solutions. `intervals` has the
    minimum and the maximum of the scalars among them, which may be infinite.
    """

    point: bool | None
    multipliers: bool | None
    varying: tuple[str, ...]
    intervals: Mapping[str, tuple[Scalar, Scalar]]

    def build_section(self, variables: Collection[str], multipliers: Collection[str]) -> Section:
        if self.point and self.multipliers:
            subject = "The point and the multipliers are" if multipliers else "The point is"
            return Section("Uniqueness", [f"{subject} unique."])
        lines = []
        sides = (self.point, "point is", variables), (self.multipliers, "multipliers are", multipliers)
        for is_unique, subject, declared in sides:
            names = [name for name in self.varying if name in declared]
            if is_unique is None:
                lines += [f"Whether the {subject} unique was not checked: {_SKIP_REASON}."]
            elif names:
                lines += [f"The {subject} not unique: {format_list(names, len(names))} can vary."]
            elif declared:
                lines += [f"The {subject} unique."]
            for name in filter(self.intervals.__contains__, names):
                lower, upper = map(format_extended_real, self.intervals[name])
                lines += [f"{name} can be anything from {lower} to {upper}."]
        if self.multipliers is False:
            lines += ["Their shadow prices then hold on one side at most."]
        return Section("Uniqueness", lines)


class OptimalVector(NamedTuple):
    """An optimal x or y. `face` has the steps to the other optimal ones, or is None if it is unknown."""

    values: Array
    layout: Layout
    face: Face | None

    def find_varying_names(self, names: Iterable[str]) -> list[str]:
        if self.face is None:
            return []
        masks = self.layout.split_vector((self.face.span != 0).any(axis=1))
        return [name for name in names if masks[name].any()]

    def compute_interval(self, index: int, tol: float) -> tuple[Scalar, Scalar]:
        assert self.face
        unit, value = make_zeros(len(self.values), self.values), self.values.item(index)
        unit[index] += 1
        lower, upper = (value + step for step in self.face.compute_range(unit))
        if tol:
            lower, upper = (bound if abs(bound) > tol * abs(value) else 0.0 for bound in (lower, upper))
        return lower, upper


class OptimalSet:
    """All primal-dual solutions: the Cartesian product of the faces of `primal` and `dual`."""

    def __init__(self, solution: Solution) -> None:
        self._is_exact = solution.exact
        self.solution = solution = convert_to_rational(solution) or solution
        primal_face, dual_face = _compute_faces(solution)
        self.primal = OptimalVector(solution.x, solution.instance.plan.variables, primal_face)
        self.dual = OptimalVector(solution.y, solution.instance.plan.rows, dual_face)

    def convert_number(self, value: Scalar) -> Scalar:
        """Return `value` in the arithmetic of the solve, which `solution` may have replaced by Fractions."""
        return value if self._is_exact else float(value)

    def check_uniqueness(self) -> Uniqueness:
        """Check the declared names only: auxiliary variables may vary, and w in feature space never does."""
        solution, is_unique, varying, intervals = self.solution, [], [], {}
        variables = [v.name for v in solution.problem.variables if v.name not in solution.coefficients]
        multipliers = [constraint.name for constraint in solution.problem.simple_constraints]
        for vector, declared in (self.primal, variables), (self.dual, multipliers):
            names, blocks = vector.find_varying_names(declared), vector.layout.blocks
            is_unique.append(not names if vector.face or not declared else None)
            varying += names
            limit = _MAX_INTERVALS if vector.layout.size <= _MAX_SMALL_SIZE else _MAX_INTERVALS_IF_LARGE
            for name in [name for name in names if blocks[name].stop - blocks[name].start == 1][:limit]:
                with suppress(BudgetExceeded):
                    lower, upper = vector.compute_interval(blocks[name].start, solution.tol)
                    intervals[name] = self.convert_number(lower), self.convert_number(upper)
        return Uniqueness(is_unique[0], is_unique[1], tuple(varying), intervals)


def _compute_faces(solution: Solution) -> tuple[Face | None, Face | None]:
    instance, proof = solution.instance, solution.outcome.proof
    if GRAM in instance.program.symbols.shapes and proof == Proof.RATIONAL and not solution.exact:
        # The Gram matrix in floats had too few digits to solve with, and so to decide a rank.
        return None, None
    if proof == Proof.REGULAR:
        return _make_single_point(len(solution.x)), _make_single_point(len(solution.y))
    # With its coefficients fixed, a kernel problem lacks the stationarity equations of w.
    has_fixed_weights = solution.coefficients.keys() - instance.plan.variables.blocks.keys()
    # At these sizes BLAS threads cost more than they save.
    with use_threads(1):
        primal_face = _try_compute_span(_build_primal_face(solution))
        return primal_face, None if has_fixed_weights else _try_compute_span(_build_dual_face(solution))


def _make_single_point(dimension: int) -> Face:
    identity = CooMatrix.from_diagonal(np.ones(dimension))
    return Face(identity, identity.select_rows(np.zeros(dimension, bool)), np.zeros(0))


def _try_compute_span(face: Face) -> Face | None:
    with suppress(BudgetExceeded):
        face.span  # noqa: B018
        return face
    return None


def _build_primal_face(solution: Solution) -> Face:
    """Optimal points share Px, keep the binding rows active, and satisfy the other rows."""
    system, binding = solution.system, solution.binding
    P, A, is_quadratic = system.P, system.A, system.P.row_counts > 0
    is_coupled = not system.exact and is_quadratic.sum() < len(P.values) <= _MAX_CHOLESKY_ENTRIES
    if is_coupled and is_positive_definite(P.select_principal(is_quadratic).to_sparse()):
        P = CooMatrix.from_diagonal(is_quadratic * 1.0)
    slack = -system.evaluate_constraints(solution.x) * ~solution.active_rows
    return Face(P.append_rows(A.select_rows(binding)), A.select_rows(~binding), slack[~binding])


def _build_dual_face(solution: Solution) -> Face:
    """Optimal multipliers share Aᵀy, are 0 on inactive rows, and are nonnegative on inequalities."""
    system, active = solution.system, solution.active_rows
    ones, signed = make_zeros(len(active), system.q) + 1, active & ~system.equality
    # Centring combines the stationarity equations, and keeps an offset from hiding their rank.
    centring = None if system.exact else center_columns(system.operators)
    A = CooMatrix.from_sparse(centring.qp.A) if centring else system.A
    E = A.select_entries(active[A.rows]).T.append_rows(CooMatrix.from_diagonal(ones).select_rows(~active))
    slack = np.abs(solution.y) * solution.binding
    return Face(E, CooMatrix.from_diagonal(-ones).select_rows(signed), slack[signed])
