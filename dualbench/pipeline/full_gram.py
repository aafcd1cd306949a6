"""Solve methods for kernel problems that are small, or on which the working-set solver has failed."""

from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array, eye_array

from dualbench.duality.records import GRAM
from dualbench.errors import DualbenchError
from dualbench.expressions.kernels import Kernel
from dualbench.lowering.instance import Instance, build_reformulation
from dualbench.lowering.kernels import compute_rational_gram, factorize_gram
from dualbench.lowering.rational_values import RationalValues
from dualbench.lowering.values import Values, to_flint_matrix
from dualbench.pipeline.convexity import require_convex
from dualbench.pipeline.general import solve_instance, solve_rational_instance
from dualbench.pipeline.request import Answer, Request
from dualbench.pipeline.result import Result
from dualbench.solvers.exact.fallback import round_result
from dualbench.solvers.operators import build_operators
from dualbench.solvers.precision import DATA_EPSILON
from dualbench.solvers.records import Array, Matrix, SolverResult, Status
from dualbench.solvers.settings import Settings
from dualbench.solvers.strategy import solve_convex_qp
from dualbench.solvers.working_set.gap import estimate_kernel_rounding, is_noise_negligible

# Limits on the point count, after the working-set solver has failed.
MAX_FALLBACK_POINT_COUNT, _MAX_LOW_RANK_POINT_COUNT = 3000, 6000
# Limits of rational arithmetic: points of a problem, points of a conflict, and seconds.
_MAX_RATIONAL_POINT_COUNT, _MAX_CONFLICT_POINT_COUNT, _RATIONAL_TIMEOUT = 60, 200, 20.0
_BIT_COUNTS = (128, 768)
_MIN_TOLERANCE = 1e-12
TOO_FEW_DIGITS = "In floating point, the kernel's values have too few digits to settle the answer."
_TOO_SINGULAR = "The Gram matrix is too nearly singular to find a point that meets the constraints."


def prove_unbounded_at_origin(request: Request) -> Answer | None:
    """If the working-set solver gave no point, test for unboundedness at w = 0, which needs no kernel."""
    if not (request.gram_kernel and request.best and request.best.result.outcome.x is None):
        return None
    form, values = request.compiled.kernel_form, request.values
    shapes = form.primal.symbols.shapes
    zeros = {name: np.zeros(values.plan_key.evaluate_shape(shapes[name])) for name in form.feature_axes}
    primal = Instance(request.compiled.fixed_program, values.merge_arrays(zeros))
    outcome = solve_convex_qp(primal.qp, request.settings)
    return request.build_answer(primal, outcome) if outcome.status == Status.UNBOUNDED else None


def prove_infeasible_with_unit_points(request: Request) -> Answer | None:
    """After a failed method, test the constraints with unit vectors as the images of the distinct points.

    Under a strictly definite kernel those images are linearly independent, however nearly singular the Gram
    matrix is. So the constraints conflict if and only if they do for unit vectors.
    """
    kernel = request.gram_kernel
    if not (kernel and kernel.type.is_strictly_definite and request.best and _can_replace_points(request)):
        return None
    first_rows, groups = _find_distinct_rows(request.values[kernel.matrix_name])
    primal = _replace_points(request, eye_array(len(first_rows), format="csr")[groups])
    outcome = solve_instance(request, primal)
    return request.build_answer(primal, outcome) if outcome.status == Status.INFEASIBLE else None


def solve_with_full_gram(request: Request) -> Answer | Request | None:
    """Solve by the QP solvers, or exactly, on the full Gram matrix or on a factor of it."""
    if not (kernel := request.gram_kernel):
        return None
    max_point_count = _MAX_LOW_RANK_POINT_COUNT if kernel.type.has_finite_rank else MAX_FALLBACK_POINT_COUNT
    if request.best and request.point_count > max_point_count:
        return None
    if (points := _factorize_gram(request)) is not None:
        # Points with the same inner products give the same problem, and a better conditioned one.
        primal = _replace_points(request, points)
        outcome = solve_instance(request, primal)
        if outcome.status == Status.INFEASIBLE and not _is_conflict_exact(kernel, request, primal, outcome):
            outcome = replace(outcome, status=Status.INACCURATE, y=None, fallbacks=(_TOO_SINGULAR,))
    else:
        form, settings = request.compiled.kernel_form, request.settings
        primal = Instance(form.primal, request.values)
        if not form.dual.is_convex:
            require_convex(primal)
        if request.is_exact:
            return request.build_answer(primal, solve_rational_instance(primal, form.dual, settings))
        lower_dual = partial(build_reformulation, primal, form.dual)
        outcome = solve_convex_qp(primal.qp, settings, lower_dual, "dual")
    answer, fallbacks = request.build_answer(primal, outcome), (*outcome.fallbacks, TOO_FEW_DIGITS)
    if outcome.status == Status.INACCURATE:
        # After an earlier failure, this proof has been tried already.
        if not request.best and (proof := prove_infeasible_with_unit_points(replace(request, best=answer))):
            return proof
    elif outcome.status == Status.OPTIMAL and _is_value_uncertain(request, answer.result):
        outcome = replace(outcome, status=Status.INACCURATE, proof=None, fallbacks=fallbacks)
        answer = request.build_answer(primal, outcome)
    else:
        return answer
    return request.record_failure(answer, *fallbacks)


def solve_with_rational_gram(request: Request) -> Answer | None:
    """Solve a small problem whose Gram matrix loses too many digits in float64, and round the solution."""
    kernel, best, tol = request.gram_kernel, request.best, request.settings.tol
    # An estimator keeps the working-set solver's function, since it cannot evaluate this one in floats.
    if not (kernel and best) or best.box_solution:
        return None
    if request.point_count > _MAX_RATIONAL_POINT_COUNT or tol < DATA_EPSILON:
        return None
    form = request.compiled.kernel_form
    settings = Settings(time_limit=min(request.settings.time_limit, _RATIONAL_TIMEOUT))
    for bit_count in _BIT_COUNTS:
        rationals = RationalValues(request.values, bit_count)
        try:
            gram, error = _build_rational_gram(kernel, rationals[kernel.matrix_name], bit_count)
            exact_primal = Instance(form.primal, rationals.merge_arrays({GRAM: gram}))
            outcome = solve_rational_instance(exact_primal, form.dual, settings)
            if outcome.status == Status.INACCURATE:
                return None
            if outcome.x is not None and error * (outcome.x @ outcome.x) > tol * abs(outcome.objective or 0):
                continue
            primal = Instance(form.primal, request.values)
            outcome = round_result(build_operators(primal.qp), outcome)
        except DualbenchError, OverflowError:
            return None
        return request.build_answer(primal, replace(outcome, route="dual"))
    return None


def _build_rational_gram(kernel: Kernel, X: Array, bit_count: int) -> tuple[Array, Fraction]:
    """Return the Gram matrix, and the error of its entries. A rounded one is kept semidefinite."""
    gram = compute_rational_gram(kernel, X, bit_count)
    if not kernel.type.is_strictly_definite:
        return gram, Fraction(0)
    error = Fraction(4 * len(X), 2**bit_count)
    # Equal points keep equal images.
    return np.where((X[:, None] == X[None]).all(axis=2), gram + error, gram), error


def _is_value_uncertain(request: Request, result: Result) -> bool:
    """Return whether the rounding of the kernel's values can change an optimal value by `tol` of itself."""
    assert result.outcome.y is not None and result.objective is not None
    diagonal, value, tol = result.data.get_gram_diagonal(), abs(result.objective), request.settings.tol
    axes = request.compiled.kernel_form.feature_axes
    coefficients = (np.moveaxis(c, axes[name], -1) for name, c in result.coefficients.items())
    rounding = len(diagonal) ** 0.5 * sum(estimate_kernel_rounding(c, diagonal).sum() for c in coefficients)
    linear_terms = np.abs(result.outcome.y) @ np.abs(result.instance.qp.u)
    is_zero = value <= rounding and is_noise_negligible(rounding, linear_terms, tol)
    return rounding > max(tol, _MIN_TOLERANCE) * value and not is_zero


def _is_conflict_exact(kernel: Kernel, request: Request, primal: Instance, outcome: SolverResult) -> bool:
    """Return False if the Farkas vector of `primal` may rest on a rank that the factorisation lost."""
    if not kernel.type.has_finite_rank:
        # A strictly definite kernel has a separate proof.
        return not kernel.type.is_strictly_definite
    assert outcome.y is not None
    is_used, weights = np.zeros(request.point_count, bool), primal.plan.rows.split_vector(outcome.y)
    for row in primal.program.constraints:
        if kernel.matrix_name in row.g.symbol_names and (mask := weights[row.name] != 0).any():
            is_used |= mask if mask.shape == is_used.shape else True
    if is_used.sum() > _MAX_CONFLICT_POINT_COUNT:
        return False
    X, points = RationalValues(request.values)[kernel.matrix_name], primal.values[kernel.matrix_name][is_used]
    exact_rank = to_flint_matrix(compute_rational_gram(kernel, X[is_used], _BIT_COUNTS[0])).rank()
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    return bool(exact_rank <= np.linalg.matrix_rank(points / np.where(norms, norms, 1.0)))


def _factorize_gram(request: Request) -> Array | None:
    """Return points whose inner products are the kernel's values, or None if there are no usable ones."""
    if request.is_exact or not _can_replace_points(request):
        return None
    # Equal points must get identical images, or a conflict between them is lost.
    first_rows, groups = _find_distinct_rows(request.values[request.compiled.points])
    points = factorize_gram(request.values[GRAM][np.ix_(first_rows, first_rows)])
    return None if points is None else points[groups]


def _find_distinct_rows(X: Matrix) -> tuple[Array, Array]:
    """Return the index of the first row of each group of equal rows of `X`, and the group of each row."""
    rows, group_by_key = csr_array(X, copy=True), dict[bytes, int]()
    rows.eliminate_zeros()
    keys = (rows.indices[a:b].tobytes() + rows.data[a:b].tobytes() for a, b in pairwise(rows.indptr))
    groups = np.array([group_by_key.setdefault(key, len(group_by_key)) for key in keys])
    return np.unique(groups, return_index=True)[1], groups


def _can_replace_points(request: Request) -> bool:
    """Return whether the column count of the points is a size that only the feature space uses."""
    compiled, primal = request.compiled, request.compiled.kernel_form.primal
    if (width := compiled.program.symbols.shapes[compiled.points][1].name) is None:
        return False
    shapes = [shape for name, shape in primal.symbols.shapes.items() if name != compiled.points]
    terms = [*primal.objective, *(term for row in primal.constraints for term in row.g)]
    return not any(width in part.names for parts in (*shapes, terms) for part in parts)


def _replace_points(request: Request, points: Matrix) -> Instance:
    """Lower the request's program on `points`. In formulas, the column count keeps its value."""
    program, name, values = request.compiled.program, request.compiled.points, request.values
    width, key = program.symbols.shapes[name][1].name, values.plan_key
    sizes = tuple((size, points.shape[1] if size == width else value) for size, value in key.sizes)
    sparse_names = key.sparse_names - {name} if isinstance(points, np.ndarray) else key.sparse_names | {name}
    key = key._replace(sizes=sizes, sparse_names=sparse_names)
    return Instance(program, Values({**values, name: points}, key, values.gram))
