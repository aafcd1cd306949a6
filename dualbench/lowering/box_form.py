"""Detection of a kernel dual with only bounds and a few general rows, without forming the Gram matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dualbench.algebra.canonical import normalize
from dualbench.algebra.polynomial import Polynomial, Term
from dualbench.duality.records import GRAM, KernelForm
from dualbench.expressions.indices import make_axis_ranges
from dualbench.lowering.assembly import MatrixSum
from dualbench.lowering.compiler import Compiler
from dualbench.lowering.evaluation import evaluate_polynomial
from dualbench.lowering.instance import Instance
from dualbench.lowering.instance_source import InstanceSource
from dualbench.lowering.matrices import PLAN_CACHE_SIZE, CoefficientPlan, NamedArray, compile_plan
from dualbench.lowering.values import PlanKey, Values
from dualbench.model.program import Program
from dualbench.solvers.operators import compute_column_indices
from dualbench.solvers.records import QP, Array
from dualbench.solvers.working_set.records import BoxQP, BoxSolution

_MAX_GENERAL_ROW_COUNT = 8
# Costs are shifted if at most this fraction remains, and recomputed exactly if they shrink by this factor.
_MAX_REMAINDER_FRACTION, _MAX_COST_CANCELLATION = 1e-2, 1e5


class _SplitObjective(NamedTuple):
    """The dual minimizes `remainder` + weight · cᵀKc, where c is the array `coefficients`."""

    coefficients: NamedArray
    weight: Polynomial
    remainder: Program


class _BoundRows(NamedTuple):
    """Rows of the dual that bound one variable each: lower ≤ variable ≤ upper."""

    row: Array
    variable: Array
    coefficient: Array
    lower: Array
    upper: Array

    def intersect_bounds(self, size: int) -> tuple[Array, Array]:
        lower, upper = np.full(size, -np.inf), np.full(size, np.inf)
        np.maximum.at(lower, self.variable, self.lower)
        np.minimum.at(upper, self.variable, self.upper)
        return lower, upper


def _make_bound_rows(row: Array, variable: Array, coefficient: Array, l: Array, u: Array) -> _BoundRows:
    """Return the bounds from `l` ≤ `coefficient` · `variable` ≤ `u`."""
    bounds = l / coefficient, u / coefficient
    return _BoundRows(row, variable, coefficient, *(np.where(coefficient > 0, bounds, bounds[::-1]) + 0.0))


def _find_implied_bounds(qp: QP, rows: Array, lower: Array, upper: Array) -> _BoundRows:
    """Return the bounds that each two-entry row implies for one variable, for any value of the other."""
    A = qp.A.tocsr()[rows]
    row, other = rows.repeat(2), np.arange(A.nnz) ^ 1
    other_min, other_max = np.sort([A.data * lower[A.indices], A.data * upper[A.indices]], axis=0)[:, other]
    return _make_bound_rows(row, A.indices, A.data, qp.l[row] - other_max, qp.u[row] - other_min)


@dataclass(frozen=True)
class BoxForm:
    """The variables of `problem` are those of `dual`, and then a slack for each general inequality."""

    problem: BoxQP
    dual: Instance
    bound_rows: _BoundRows
    # For each row of E, the index of its row in the dual.
    general_rows: Array
    # The costs of `problem` are the dual's minus `cost_shift` @ E.
    cost_shift: Array

    def build_warm_start(self, multipliers: Mapping[str, Array]) -> Array | None:
        """Return the primal's `multipliers` as a point of `problem`, or None if their shapes differ."""
        layout = self.dual.plan.variables
        if any(np.shape(multipliers.get(name, ())) != block.extents for name, block in layout.blocks.items()):
            return None
        return np.pad(layout.join_arrays(multipliers), (0, len(self.problem.q) - layout.size))

    def bind_solution(self, solution: BoxSolution) -> Values:
        """Return the data together with the dual's variables and multipliers at `solution`."""
        problem, bounds, x = self.problem, self.bound_rows, solution.x
        y = np.zeros(len(self.dual.qp.l))
        y[self.general_rows] = solution.equality_multipliers - self.cost_shift
        gradient = problem.compute_gradient(x, solution.kernel_values)
        reduced_costs = gradient + solution.equality_multipliers @ problem.E
        row_x, row_y = x[bounds.variable], -reduced_costs[bounds.variable]
        active = np.flatnonzero(np.where(row_y > 0, row_x >= bounds.upper, row_x <= bounds.lower))
        # One active row of each variable takes its entire multiplier.
        selected = np.full(len(x), -1)
        selected[bounds.variable[active]] = active
        selected = selected[selected >= 0]
        y[bounds.row] = 0.0
        y[bounds.row[selected]] = row_y[selected] / bounds.coefficient[selected]
        return self.dual.bind_point(x[: len(self.dual.qp.q)], y)


def build_box_form(form: KernelForm, values: Values) -> BoxForm | None:
    """Return the dual of `form` for the working-set solver, or None if it has another structure."""
    split = _split_objective(form)
    if split is None or values.gram is None:
        return None
    dual = Instance(split.remainder, values, is_dual=True)
    qp, c = dual.qp, _compile_coefficients(split, values.plan_key)(values)
    (m, n), weight = qp.A.shape, float(evaluate_polynomial(split.weight, (), form.primal, values))
    counts, columns = np.bincount(qp.A.indices, minlength=m), compute_column_indices(qp.A)
    # Many rows like α + β ≤ C are relaxed to the bounds that they imply. The certificate checks the result.
    is_relaxed = (counts == 2) & (qp.l < qp.u)
    is_relaxed[qp.A.indices[qp.A.data == 0]] = False
    is_relaxed &= np.count_nonzero(is_relaxed) > _MAX_GENERAL_ROW_COUNT
    is_general, is_empty = (counts > 1) & ~is_relaxed, counts == 0
    general = np.flatnonzero(is_general)
    if (
        len(general) > _MAX_GENERAL_ROW_COUNT
        or (qp.P.indices != compute_column_indices(qp.P)).any()
        or (qp.P.data < 0).any()
        or (np.diff(c.indptr) > 1).any()
        or (qp.l[is_empty] > 0).any()
        or (qp.u[is_empty] < 0).any()
        or weight <= 0
    ):
        return None

    is_equality = qp.l[general] == qp.u[general]
    inequalities = general[~is_equality]
    size, slacks = n + len(inequalities), n + np.arange(len(inequalities))
    in_bound_row, in_general_row = counts[qp.A.indices] == 1, is_general[qp.A.indices]
    E = np.zeros((len(general), size))
    E[general.searchsorted(qp.A.indices[in_general_row]), columns[in_general_row]] = qp.A.data[in_general_row]
    E[np.flatnonzero(~is_equality), slacks] = -1.0

    row = np.concatenate([qp.A.indices[in_bound_row], inequalities])
    coefficient = np.concatenate([qp.A.data[in_bound_row], np.ones(len(inequalities))])
    variable = np.concatenate([columns[in_bound_row], slacks])
    bound_rows = _make_bound_rows(row, variable, coefficient, qp.l[row], qp.u[row])
    if is_relaxed.any():
        implied = _find_implied_bounds(qp, np.flatnonzero(is_relaxed), *bound_rows.intersect_bounds(size))
        bound_rows = _BoundRows(*map(np.concatenate, zip(implied, bound_rows, strict=True)))
    lower, upper = bound_rows.intersect_bounds(size)
    if (lower > upper).any():
        return None

    rows, (weights, diagonal, q) = np.zeros(size, np.intp), np.zeros((3, size))
    used = compute_column_indices(c)
    rows[used], weights[used] = c.indices, c.data * np.sqrt(2 * weight)
    diagonal[qp.P.indices], q[:n] = qp.P.data, qp.q
    e = np.where(is_equality, qp.u[general], 0.0)
    cost_shift = _find_cost_shift(q, E * is_equality[:, None])
    if cost_shift.any():
        is_cancelled = np.abs(q).max() > _MAX_COST_CANCELLATION * np.abs(q - cost_shift @ E).max()
        q -= cost_shift @ E
        q[:n] += InstanceSource(dual).compute_cost_errors() if is_cancelled else 0.0
    problem = BoxQP(values.gram, rows, weights, diagonal, q, lower, upper, E, e)
    return BoxForm(problem, dual, bound_rows, general, cost_shift)


def _find_cost_shift(q: Array, E: Array) -> Array:
    """Return the combination of `E`'s rows that is nearly all of `q`, as with an offset in the targets."""
    norms = (E * E).sum(axis=1)
    shift = E @ q / np.where(norms > 0, norms, np.inf)
    remainder = np.abs(q - shift @ E).max(initial=0.0)
    return shift if 0 < remainder < _MAX_REMAINDER_FRACTION * np.abs(q).max(initial=0.0) else 0 * shift


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def _split_objective(form: KernelForm) -> _SplitObjective | None:
    """If weight · ‖w‖² is the primal's only quadratic term in w, it is the dual's only one in K."""
    primal, dual = form.primal, form.dual.program
    if [len(primal.symbols.shapes[name]) for name in form.feature_axes] != [1]:
        return None
    (feature,) = form.feature_axes
    quadratic = [t for t in primal.objective.select_degree(2, primal.symbols) if t.find_factors([feature])]
    scalars = (Term(t.coefficient, tuple(f for f in t.factors if not f.subscripts)) for t in quadratic)
    weight = Polynomial.from_terms(scalars)
    i, j = make_axis_ranges(primal.symbols.shapes[GRAM], "!")
    c_i, c_j = (Polynomial.from_entry(feature, [r.subscript]) for r in (i, j))
    squared_norm = (c_i * c_j * Polynomial.from_entry(GRAM, [i.subscript, j.subscript])).sum_over([i, j])
    variables = {variable.name for variable in dual.variables}
    c = NamedArray(feature, *form.dual.primal_dual_map[feature])

    def count_gram_variables(term: Term) -> int:
        return len(term.find_factors(variables)) if term.find_factors([GRAM]) else 0

    if (
        normalize(Polynomial.from_terms(quadratic) - weight * squared_norm, primal.symbols)
        or any(symbol in dual.symbols and symbol not in variables for symbol in c.polynomial.symbol_names)
        or any(count_gram_variables(term) for row in dual.constraints for term in row.g)
    ):
        return None
    remainder = dual.objective.filter_terms(lambda term: count_gram_variables(term) < 2)
    return _SplitObjective(c, weight, replace(dual, objective=remainder))


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def _compile_coefficients(split: _SplitObjective, plan_key: PlanKey) -> MatrixSum:
    """Return the plan for the matrix that maps the dual's variables to c."""
    columns = compile_plan(split.remainder, plan_key, True).variables
    return CoefficientPlan(Compiler(split.remainder.symbols, plan_key), [split.coefficients], columns).matrix
