"""`verify`: check a point against the KKT conditions, and locate any violation."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from dualbench.analysis.labels import split_active_set
from dualbench.analysis.system import compute_auxiliary_values
from dualbench.lowering.binding import align_point
from dualbench.lowering.conversion import to_array
from dualbench.lowering.instance import to_result_arrays
from dualbench.lowering.values import to_dense
from dualbench.model.problem import Problem, require_problem
from dualbench.pipeline.result import Result
from dualbench.rendering.numbers import Scalar
from dualbench.solvers.kkt import DUAL, PRIMAL, STATIONARITY
from dualbench.solvers.records import Array, Status
from dualbench.solvers.settings import Settings
from dualbench.verifier.candidate import flatten_point, parse_candidate
from dualbench.verifier.checked_point import CheckedPoint
from dualbench.verifier.completion import DIAGNOSIS_TIMEOUT, complete_point
from dualbench.verifier.context import bind_context
from dualbench.verifier.diagnosis import Diagnosis, diagnose_failure
from dualbench.verifier.substitution import SubstitutedConditions
from dualbench.verifier.verification import Failure, Verification


def verify(
    problem: Problem,
    point: Mapping[str, Any] | Result,
    data: Mapping[str, Any] | None = None,
    *,
    tol: float | None = None,
) -> Verification:
    """Check the variables and multipliers in `point` against the KKT conditions, computing missing ones.

    Integers, Fractions and text such as "1/8" or "0.125" are checked exactly if the problem is rational.
    With floats, or if `tol` is given, each residual is compared with `tol` (1e-8) times the scale of its
    terms, and the point with a certified optimum. `point` may also be a `Result`, or the JSON of one.
    """
    require_problem(problem)
    tolerance = Settings().tol if tol is None else Settings(tol).tol
    data, point = align_point(problem, data, flatten_point(point))
    context = bind_context(problem, data, tolerance)
    inputs = parse_candidate(point, problem, context.values.plan_key)
    is_rational = tol is None and not any(value.has_floats for value in inputs.values())
    context = context.prepare_check(prefer_exact=is_rational)
    given = {
        name: to_dense(to_array(name, value.numbers, value.numbers.ndim, context.values.is_exact))
        for name, value in inputs.items()
    }
    with np.errstate(all="ignore"):
        checked = complete_point(context, given)
        diagnosis = Diagnosis() if checked.is_kkt else diagnose_failure(checked, inputs, given)
        return _build_verification(checked, given, diagnosis, is_rational)


def _iter_method_notes(point: CheckedPoint, given: Mapping[str, Array], is_rational: bool) -> Iterator[str]:
    """Yield notes on how `point` was completed and checked."""
    context = point.context
    yield from context.values.notes
    features = context.form.feature_axes if context.form else ()
    if features:
        yield f"In feature space stationarity defines {' and '.join(features)}, so there it holds."
    is_partial = any(v.name not in given and v.name not in features for v in context.problem.variables)
    if is_partial and not point.is_kkt:
        yield "Missing variables were taken from stationarity where it fixes them, else at their best."
    if is_rational and not context.values.is_exact:
        yield "The problem has irrational numbers or is too large for exact arithmetic, so floats were used."


def _build_verification(
    point: CheckedPoint, given: Mapping[str, Array], diagnosis: Diagnosis, is_rational: bool
) -> Verification:
    context, system, plan = point.context, point.system, point.instance.plan
    problem, sign = context.problem, point.instance.program.sign
    to_number = Fraction if system.exact else float
    y = plan.split_multipliers(point.y)
    y = y if point.has_multipliers else {name: y[name] for name in y if name in given}
    values = to_result_arrays(plan.variables.split_vector(point.x) | y)
    variables = {v.name: values.pop(v.name) for v in problem.variables if v.name in values}
    multipliers = {name: values.pop(name) for name in problem.multiplier_shapes if name in values}
    tightened_x = compute_auxiliary_values(point.instance, system, point.x)
    is_active = system.find_active_rows(tightened_x, context.tol) & ~point.failing[PRIMAL]
    objective, bound = to_number(system.evaluate_objective(point.x)), _evaluate_dual_function(point)
    conditions = SubstitutedConditions(point)
    return Verification(
        point.is_kkt,
        tuple(_iter_failures(conditions)),
        variables,
        multipliers,
        auxiliary=values,
        found=tuple(name for name in (*variables, *multipliers) if name not in given),
        active=split_active_set(problem, plan.rows, is_active),
        objective=sign * objective + 0,
        dual_objective=None if bound is None else sign * to_number(bound) + 0,
        gap=None if bound is None else objective - to_number(bound),
        tol=context.tol,
        notes=(*diagnosis.notes, *_iter_method_notes(point, given, is_rational)),
        correction=to_result_arrays(diagnosis.correction),
        direction=to_result_arrays(diagnosis.direction),
        conditions=conditions,
    )


def _iter_failures(conditions: SubstitutedConditions) -> Iterator[Failure]:
    for condition, failing in conditions.point.failing.items():
        if failing.any():
            labels, values = conditions.get_labels(condition), conditions.evaluate_condition(condition)
            for k in np.flatnonzero(failing).tolist():
                yield Failure(condition, *labels.get_label(k), values.item(k))


def _evaluate_dual_function(point: CheckedPoint) -> Scalar | None:
    """Return the minimum of L(·, y), which bounds the optimum, or None if y is not dual feasible."""
    system, x, y, failing = point.system, point.x, point.y, point.failing
    if not point.has_multipliers or failing[DUAL].any():
        return None
    if not failing[STATIONARITY].any():
        return system.evaluate_objective(x) + np.sum(y * system.evaluate_constraints(x))
    is_quadratic = system.P.row_counts > 0
    if point.context.form or (failing[STATIONARITY] & ~is_quadratic).any():
        return None
    lagrangian, minimizer = system.build_lagrangian(y), x.copy()
    outcome = lagrangian.fix_variables(x, is_quadratic).solve(DIAGNOSIS_TIMEOUT)
    if outcome.status != Status.OPTIMAL:
        return None
    minimizer[is_quadratic] = outcome.x
    return lagrangian.evaluate_objective(minimizer)
