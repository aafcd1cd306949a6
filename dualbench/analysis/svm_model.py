"""The function that an SVM-shaped problem fits: D(x) = ⟨w, Φ(x)⟩ + q·K(x, x) + offset."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import cached_property, lru_cache
from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np
import sympy
from numpy.typing import ArrayLike

from dualbench.algebra.polynomial import Polynomial, collect_array_names
from dualbench.analysis.solution import Solution
from dualbench.duality.decision.inference import find_decision
from dualbench.duality.decision.records import Decision
from dualbench.duality.records import GRAM
from dualbench.errors import DualbenchError
from dualbench.expressions.kernels import Kernel
from dualbench.lowering.conversion import to_array
from dualbench.lowering.infinite_bounds import get_mask_name
from dualbench.lowering.kernels import build_gram
from dualbench.lowering.labels import align_columns
from dualbench.lowering.matrices import PLAN_CACHE_SIZE
from dualbench.model.normalization import get_program
from dualbench.model.program import Program
from dualbench.rendering.numbers import Scalar
from dualbench.solvers.records import Array
from dualbench.solvers.working_set.records import Gram


class ModelKind(Enum):
    """Each value has the class of a point whose constraint is inactive, is active, and uses its slack."""

    CLASSIFIER = "outside the margin", "on the margin", "inside the margin", "misclassified"
    REGRESSOR = "inside the tube", "on the edge", "outside the tube"
    ONE_CLASS = "inlier", "on the boundary", "outlier"
    OTHER = ()


def find_svm_model(solution: Solution) -> SvmModel | None:
    kernel = solution.problem.kernel
    structure = _match_svm_structure(get_program(solution.problem), kernel.matrix_name if kernel else "")
    if structure is None:
        return None
    decision, kind = structure
    # A point whose row is absent has no margin or tube.
    if any(get_mask_name(name) in solution.data for name in decision.constraint_factors):
        return None
    if kernel and (
        not (decision.has_kernel_form and decision.weight_scales.keys() <= solution.coefficients.keys())
        or decision.matrix_name in collect_array_names(*decision.remainders.values())
        # A precomputed kernel has no K(x, x) for a new point.
        or (kernel.is_precomputed and decision.self_product)
    ):
        return None
    return SvmModel(solution, decision, kind)


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def _match_svm_structure(program: Program, matrix_name: str) -> tuple[Decision, ModelKind] | None:
    """Match a problem whose objective has w only in ‖w‖², and whose constraints are more than Xw ≤ b."""
    decision = find_decision(program, matrix_name)
    if decision is None:
        return None
    weights, multiples = decision.weight_scales.keys(), list(decision.constraint_factors.values())
    penalty = [term.find_factors(program.symbols) for term in program.objective if term.find_factors(weights)]
    if not penalty or not all(len(factors) == 2 and factors[0] == factors[1] for factors in penalty):
        return None
    rows = [row for row in program.constraints if weights & row.g.symbol_names.keys()]
    has_intercept = any(name in program.symbols for name in decision.offset.symbol_names)
    has_labels = any(f.subscripts for factor in multiples for term in factor for f in term.factors)
    slacks = {name for row in rows for name in row.g.symbol_names} & _find_slack_names(program, weights)
    if not (matrix_name or has_intercept or has_labels or slacks):
        return None
    # In max(0, |e| − ε) the variable for |e| is not a slack: the tube's width is in another row.
    other_rows = (row.g.symbol_names for row in program.constraints if row not in rows)
    row_variables = ({name for name in names if name in program.symbols} for names in other_rows)
    if len(rows) == len(multiples) and not any(len(names) > 1 and names & slacks for names in row_variables):
        first, *others = multiples
        if has_labels and not others:
            return decision, ModelKind.CLASSIFIER
        if not has_labels and not any(row.is_equality for row in rows):
            if others == [-first]:
                return decision, ModelKind.REGRESSOR
            if not others and has_intercept:
                return decision, ModelKind.ONE_CLASS
    return decision, ModelKind.OTHER


def _find_slack_names(program: Program, weights: Iterable[str]) -> set[str]:
    return {variable.name for variable in program.variables if variable.shape} - set(weights)


class SvmModel:
    """Each constraint is factor · D(xᵢ) + level − slackᵢ ≤ 0; for `svc`, −yᵢD(xᵢ) + 1 − ξᵢ ≤ 0.

    `weights`, `self_product` and `offset` are those of `DecisionParts`.
    """

    def __init__(self, solution: Solution, decision: Decision, kind: ModelKind) -> None:
        self.solution, self.decision, self.kind = solution, decision, kind
        self.kernel, self.points = solution.problem.kernel, solution.data[decision.matrix_name]
        vectors = solution.coefficients if self.kernel else solution.point
        parts = evaluate_decision_parts(decision, vectors, lambda scalar: solution.evaluate(scalar).item())
        self.weights, self.self_product, self.offset = parts
        self._point_shape = solution.instance.program.symbols.shapes[decision.matrix_name][:1]

    @cached_property
    def _products(self) -> Array:
        """⟨w, Φ(xᵢ)⟩ for each point."""
        data = self.solution.data
        if not self.kernel:
            return self.points @ self.weights
        return data[GRAM] @ self.weights if data.gram is None else data.gram.matvec(self.weights)

    @cached_property
    def fitted(self) -> Array:
        """D(xᵢ) for each point."""
        if not self.decision.self_product:
            return self._products + self.offset
        points = self.points
        squares = self.solution.data.get_gram_diagonal() if self.kernel else (points * points).sum(axis=1)
        return self._products + self.self_product * squares + self.offset

    @cached_property
    def _gram(self) -> Gram | None:
        kernel = self.kernel
        return (self.solution.data.gram or build_gram(kernel, self.points.astype(float))) if kernel else None

    def evaluate_decision(self, points: ArrayLike) -> Array:
        """Return D(x) in floats for each row of `points`, or a float for a single point."""
        name, width = self.decision.matrix_name, self.points.shape[1]
        points = align_columns(points, name, self.solution.data.column_labels)
        array = to_array("points", points, 2)
        is_single = array.ndim == 0 or (array.ndim == 1 and width > 1)
        if array.ndim < 2:
            array = array.reshape((1, -1) if is_single else (-1, 1))
        if array.ndim != 2 or array.shape[1] != width:
            cause = f"the points have shape {list(np.shape(points))}, but {name} has {width} columns"
            raise DualbenchError(cause, f"Give a row of {width} numbers for each point.")
        weights = self.weights.astype(float)
        values = (self._gram.apply(array, weights) if self._gram else array @ weights) + float(self.offset)
        if self.decision.self_product:
            values += float(self.self_product) * build_gram(self.kernel or Kernel("linear"), array).diagonal()
        return values.item() if is_single else values

    def _evaluate_remainder(self, name: str, has_slack: bool) -> Array:
        """Evaluate the terms of row `name` outside D that have a slack variable, or those that do not."""
        slacks = _find_slack_names(self.solution.instance.program, self.decision.weight_scales)
        remainder = self.decision.remainders[name]
        terms = remainder.filter_terms(lambda term: bool(term.find_factors(slacks)) == has_slack)
        return self.solution.evaluate(terms, self._point_shape)

    @cached_property
    def factors(self) -> Array:
        """The factor of D(xᵢ), with a row for each constraint family and a column for each point."""
        factors = self.decision.constraint_factors.values()
        return np.array([self.solution.evaluate(factor, self._point_shape) for factor in factors])

    @cached_property
    def levels(self) -> Array:
        names = self.decision.constraint_factors
        return np.array([self._evaluate_remainder(name, has_slack=False) for name in names])

    @cached_property
    def _bound_magnitudes(self) -> Array:
        return np.abs(self.levels[self.factors != 0] / self.factors[self.factors != 0])

    @cached_property
    def margin_level(self) -> Scalar:
        """|D(x)| on a classifier's margin: 1, or ρ where the problem chooses it. 1 for other kinds."""
        bounds = self._bound_magnitudes.tolist() if self.kind == ModelKind.CLASSIFIER else []
        if bounds and max(bounds) - min(bounds) <= self.solution.tol * max(bounds):
            return bounds[0]
        return self.solution.data.plan_key.to_number(1)

    @cached_property
    def margin(self) -> float | sympy.Expr:
        level = self.margin_level
        squared_norm = self.weights @ (self._products if self.kernel else self.weights)
        if self.solution.exact:
            return sympy.sqrt(sympy.Rational(level**2 / squared_norm)) if squared_norm else sympy.oo
        # A w that changes D(x) at no point is rounding error.
        is_nonzero = np.abs(self._products).max() > self.solution.tol * self.scale
        return level / sqrt(squared_norm) if squared_norm > 0 and is_nonzero else inf

    @cached_property
    def scale(self) -> float:
        """The largest magnitude of D(x) on the points, or of the bounds on it."""
        return float(self._bound_magnitudes.max(initial=np.abs(self.fitted).max()))

    def _stack_rows(self, vector: Array) -> Array:
        """Arrange `vector`, which is indexed like y, in the shape of `factors`."""
        arrays = self.solution.instance.plan.rows.split_vector(vector)
        return np.array([arrays[name] for name in self.decision.constraint_factors])

    @cached_property
    def support(self) -> Array:
        """A mask of the points that have a nonzero multiplier."""
        solution = self.solution
        is_nonzero = solution.system.find_nonzero_multipliers(solution.x, solution.y, solution.tol)
        return np.any(self._stack_rows(is_nonzero), axis=0)

    @cached_property
    def classes(self) -> Array | None:
        solution, names = self.solution, self.decision.constraint_factors
        if self.kind == ModelKind.OTHER or self._stack_rows(solution.system.equality).any():
            return None
        signed, tolerance = self.factors * self.fitted, 10 * solution.tol * self.scale * np.abs(self.factors)
        # In a binding row the slack variable equals the violation, and is free of cancellation.
        slacks = np.abs([self._evaluate_remainder(name, has_slack=True) for name in names])
        violation = np.where(self._stack_rows(solution.binding), slacks, signed + self.levels)
        is_violated = violation > tolerance
        is_misclassified = (self.kind == ModelKind.CLASSIFIER) & is_violated & (signed > tolerance)
        ranks = (violation >= -tolerance).astype(int) + is_violated + is_misclassified
        return np.array(self.kind.value)[ranks.max(axis=0)]


class DecisionParts[T](NamedTuple):
    """D(x) = ⟨w, x⟩ + `self_product` · K(x, x) + `offset`. `weights` is w, or c in w = Σᵢ cᵢ Φ(xᵢ)."""

    weights: Array
    self_product: T
    offset: T


def evaluate_decision_parts[T: Any](
    decision: Decision, vectors: Mapping[str, Array], evaluate_scalar: Callable[[Polynomial], T]
) -> DecisionParts[T]:
    """Evaluate `decision`. `vectors` has the value or the kernel coefficients of each weight variable."""
    scales = decision.weight_scales
    weights: Any = sum(evaluate_scalar(scale) * vectors[name] for name, scale in scales.items())
    return DecisionParts(weights, evaluate_scalar(decision.self_product), evaluate_scalar(decision.offset))
