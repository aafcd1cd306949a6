"""Reads the decision function from a solved training problem, and checks it against the constraints."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dualbench.algebra.polynomial import collect_array_names
from dualbench.analysis.solution import Solution
from dualbench.analysis.svm_model import evaluate_decision_parts
from dualbench.duality.decision.records import Decision
from dualbench.errors import DualbenchError
from dualbench.pipeline.request import Answer
from dualbench.pipeline.training import Certificate, build_training_gram, get_kernel_name
from dualbench.solvers.records import Array, Matrix, Status
from dualbench.solvers.working_set.records import BoxStatus
from dualbench.svm.task import FitOptions, TaskKind

_ROUNDING = 1e-12
# The relative difference between a prediction and a constraint's own value that rounding can explain.
_MAX_MISMATCH = 1e-6


@dataclass(frozen=True)
class Fit:
    """D(x) = Σᵢ coefficients[i]·K(xᵢ, x) + offset. With the linear kernel, also ⟨normal, x⟩ + offset.

    Either form also has the term self_product · K(x, x).
    """

    coefficients: Array
    offset: float
    certificate: Certificate
    normal: Array | None = None
    self_product: float = 0.0
    variables: Mapping[str, Any] = field(default_factory=dict)
    multipliers: Mapping[str, Any] = field(default_factory=dict)


def extract_fit(options: FitOptions, X: Matrix, answer: Answer) -> Fit:
    """Return the function that `answer` fits to the points `X`. Raise if there is no solution."""
    result, certificate = answer.result, _get_certificate(options, answer)
    divisor = {**result.auxiliary, **result.variables}[options.margin] if options.margin else 1.0
    if not divisor > 0:
        remedy = f"The classes overlap too much. Choose a larger {', '.join(options.givens)}."
        raise DualbenchError(f"the margin {options.margin} is 0, so no classes are separated", remedy)
    solution = Solution(result.problem, result.data, result.instance, result.outcome, result.coefficients)
    fit = _evaluate_function(options, X, solution, certificate)
    values, scale = _predict_training_points(options, X, solution, fit)
    if result.status != Status.INACCURATE:
        _check_constraints(options.task.decision, solution, values, scale)
    if options.task.kind == TaskKind.OUTLIER_DETECTOR:
        fit = _include_boundary(fit, values, scale, options.tol)
    c, offset, self_product = fit.coefficients / divisor, fit.offset / divisor, fit.self_product / divisor
    normal = None if fit.normal is None else fit.normal / divisor
    return Fit(c, offset, certificate, normal, self_product, result.variables, result.multipliers)


def _get_certificate(options: FitOptions, answer: Answer) -> Certificate:
    result, box, source, names = answer.result, answer.box_solution, options.task.source, options.givens
    if result.status == Status.INFEASIBLE or (box and box.status == BoxStatus.UNBOUNDED):
        verb = "is" if result.status == Status.INFEASIBLE else "appears to be"
        remedy = "No function meets its constraints. Allow slacks, as 'svc' does, or try another kernel."
        raise DualbenchError(f"{source} {verb} infeasible on these data", remedy)
    if result.status == Status.UNBOUNDED or (box and box.status == BoxStatus.INFEASIBLE):
        remedy = f"Choose another value for {', '.join(names)}." if names else "Bound its objective."
        raise DualbenchError(f"{source} is unbounded on these data: its dual is infeasible", remedy)
    if (residuals := result.residuals) is None or not np.isfinite(residuals.maximum):
        raise DualbenchError(f"no finite solution of {source} was found", "Rescale the data or parameters.")
    assert result.objective is not None and result.dual_objective is not None
    violation, rounds = (box.violation, max(box.iterations, 1)) if box else (residuals.maximum, 1)
    return Certificate(result.status, result.objective, result.dual_objective, violation, residuals, rounds)


def _evaluate_function(options: FitOptions, X: Matrix, solution: Solution, certificate: Certificate) -> Fit:
    decision = options.task.decision
    if solution.coefficients:
        coefficients, self_product, offset = evaluate_decision_parts(
            decision, solution.coefficients, lambda polynomial: solution.evaluate(polynomial).item()
        )
        normal = coefficients @ X if get_kernel_name(options.kernel) == "linear" else None
        return Fit(coefficients, offset, certificate, normal, self_product)
    normal = solution.evaluate(decision.normal, options.task.problem.symbols.shapes[options.task.points][1:])
    self_product, offset = (solution.evaluate(p).item() for p in (decision.self_product, decision.offset))
    return Fit(np.zeros(X.shape[0]), offset, certificate, normal, self_product)


def _predict_training_points(
    options: FitOptions, X: Matrix, solution: Solution, fit: Fit
) -> tuple[Array, float]:
    """Return D(x) for each row of `X`, and a bound on the magnitude of the terms of any of them."""
    gram = solution.data.gram or build_training_gram(options.kernel, X)
    squares = gram.diagonal()
    norms = np.sqrt(np.abs(squares))
    normal_norm = 0.0 if fit.normal is None else np.linalg.norm(fit.normal)
    weight_norm = np.abs(fit.coefficients) @ norms + normal_norm
    products = gram.matvec(fit.coefficients) if fit.normal is None else X @ fit.normal
    scale = (weight_norm + abs(fit.self_product) * norms.max()) * norms.max() + abs(fit.offset)
    return products + fit.self_product * squares + fit.offset, max(scale, np.abs(products).max())


def _check_constraints(decision: Decision, solution: Solution, values: Array, scale: float) -> None:
    """Raise unless each constraint on the points has its solved value when `values` are substituted for D."""
    for row in solution.instance.program.constraints:
        if row.name not in decision.constraint_factors:
            continue
        parts = row.g, decision.constraint_factors[row.name], decision.remainders[row.name]
        # With a kernel, terms in the points outside D exist only as part of the full row.
        if solution.coefficients and decision.matrix_name in collect_array_names(parts[-1]):
            continue
        solved, factor, remainder = (solution.evaluate(part, row.shape) for part in parts)
        error = np.abs(factor * values + remainder - solved)
        if (error > _MAX_MISMATCH * (np.abs(factor) * scale + np.abs(remainder) + np.abs(solved))).any():
            cause = f"the fitted function differs from the constraint '{row.name}' by {error.max():.3g}"
            remedy = "Write the function as dot(w, X[i]) + b, and standardise the features."
            raise DualbenchError(cause, remedy, row.source.location if row.source else None)


def _include_boundary(fit: Fit, values: Array, scale: float, tol: float) -> Fit:
    """Raise the offset so that a point on the boundary is an inlier, whatever the sign of its error."""
    offset, violation, rounding = fit.offset, fit.certificate.violation, _ROUNDING * scale
    noise = 2 * min(violation, tol * scale) + rounding
    if max(np.abs(values).max(), abs(offset)) > noise:
        return replace(fit, offset=offset + min(violation, tol * abs(offset)) / 2 + rounding)
    # D is 0 within the solver's error, as where the points surround the origin: all are on the boundary.
    if fit.normal is not None and not fit.self_product:
        return replace(fit, normal=np.zeros_like(fit.normal), offset=0.0)
    return replace(fit, offset=offset + noise)
