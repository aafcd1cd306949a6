"""The reason that a candidate is not a KKT point, and a correction."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from dualbench.analysis.system import compute_auxiliary_values
from dualbench.errors import DualbenchError
from dualbench.pipeline.solve import solve
from dualbench.rendering.numbers import Scalar, format_short_number
from dualbench.solvers.kkt import DUAL, PRIMAL, STATIONARITY
from dualbench.solvers.records import Array, Status
from dualbench.verifier.candidate import InputValue
from dualbench.verifier.checked_point import CheckedPoint
from dualbench.verifier.completion import DIAGNOSIS_TIMEOUT, complete_point, fit_multipliers
from dualbench.verifier.context import VerificationContext

# A larger point was not typed by hand, so it is not checked for rounding.
_MAX_ROUNDED_ENTRIES = 2_000
_MAX_NAMES = 4
_ROUNDING_NOTE = (
    "The answer is right up to the digits typed, but rounded numbers do not meet the conditions "
    "exactly. Give fractions or more digits, or allow for the rounding with a tolerance."
)


@dataclass(frozen=True)
class Diagnosis:
    """`correction` has values that make the candidate a KKT point, and `direction` improves it."""

    notes: tuple[str, ...] = ()
    correction: Mapping[str, Array] = field(default_factory=dict)
    direction: Mapping[str, Array] = field(default_factory=dict)


def diagnose_failure(
    point: CheckedPoint, inputs: Mapping[str, InputValue], given: Mapping[str, Array]
) -> Diagnosis:
    for diagnosis in _iter_corrections(point.context, inputs, given):
        if diagnosis.correction and complete_point(point.context, {**given, **diagnosis.correction}).is_kkt:
            return diagnosis
    if point.failing[PRIMAL].any():
        suffix = " The missing ones were not sought." * (not point.has_multipliers)
        return Diagnosis((f"The point is not feasible, so no multipliers can make it a KKT point.{suffix}",))
    return Diagnosis() if point.context.form else _diagnose_feasible_point(point)


def _iter_corrections(
    context: VerificationContext, inputs: Mapping[str, InputValue], given: Mapping[str, Array]
) -> Iterator[Diagnosis]:
    """Yield `given` in each other sign convention, then with the digits that rounding may have removed."""
    conventions = [
        Diagnosis((note,), {name: np.asarray(-given[name]) for name in names})
        for note, names in _iter_sign_conventions(context, given)
    ]
    yield from conventions
    optimum = _solve_for_reference(context, inputs)
    for convention in [Diagnosis(), *conventions] if optimum else ():
        changes = dict(convention.correction)
        for name, reference in optimum.items():
            sign = -1 if name in convention.correction else 1
            value = sign * given[name]
            if (is_rounded := inputs[name].match_rounded(sign * reference) & (value != reference)).any():
                changes[name] = np.where(is_rounded, reference, value)
        yield Diagnosis((*convention.notes, _ROUNDING_NOTE), changes)


def _iter_sign_conventions(
    context: VerificationContext, given: Mapping[str, Array]
) -> Iterator[tuple[str, list[str]]]:
    """Yield a note for each other sign convention, and the names in `given` whose sign it changes."""
    program = context.compiled.program
    rows = [row for row in program.constraints if row.name in given and (given[row.name] != 0).any()]
    equalities = [row.name for row in rows if row.is_equality]
    inequalities = [row.name for row in rows if not row.is_equality]
    sign = "+" if program.sign > 0 else "−"
    explanation = (
        f"follow the opposite sign convention: negated, they make this a KKT point. Here L = f {sign} "
        "Σ multiplier · g, where g is lhs − rhs for <= and ==, and rhs − lhs for >=."
    )
    if inequalities:
        yield f"The multipliers {explanation}", equalities + inequalities
    if equalities:
        yield f"The multipliers of the equalities {explanation}", equalities
    if equalities and inequalities:
        yield f"The multipliers of the inequalities {explanation}", inequalities


def _solve_for_reference(context: VerificationContext, inputs: Mapping[str, InputValue]) -> dict[str, Array]:
    """Return the solution by name, or {} if `inputs` has no decimals to compare with it."""
    if sum(value.numbers.size for value in inputs.values()) > _MAX_ROUNDED_ENTRIES:
        return {}
    if not any(value.match_rounded(value.numbers.astype(float)).any() for value in inputs.values()):
        return {}
    try:
        result = solve(context.problem, context.data, exact=not context.tol, time_limit=DIAGNOSIS_TIMEOUT)
    except DualbenchError:
        return {}
    values = {**result.variables, **result.multipliers, **result.auxiliary}
    return {name: np.asarray(values[name]) for name in inputs} if result.status == Status.OPTIMAL else {}


def _diagnose_feasible_point(point: CheckedPoint) -> Diagnosis:
    problem, plan, sign = point.context.problem, point.instance.plan, point.instance.program.sign
    y, direction = fit_multipliers(point, np.ones(len(point.y), bool))
    if point.check_at(point.x, y).is_kkt:
        multipliers = plan.split_multipliers(y)
        correction = {row.name: multipliers[row.name] for row in problem.simple_constraints}
        return Diagnosis(("The point is optimal, but not with the multipliers that were given.",), correction)
    if (step := _search_line(point, direction)) is None:
        return Diagnosis(("Neither multipliers for this point nor a better point could be found.",))
    points = point.x, compute_auxiliary_values(point.instance, point.system, point.x + step * direction)
    before, after = (format_short_number(sign * point.system.evaluate_objective(x), 10) for x in points)
    notes = (
        f"No multipliers exist for this point: {_explain_missing_multipliers(point)}.",
        f"The direction below is feasible, and a step of {format_short_number(step)} along it takes the "
        f"objective from {before} to {after}.",
    )
    directions = plan.variables.split_vector(direction)
    return Diagnosis(notes, {}, {variable.name: directions[variable.name] for variable in problem.variables})


def _search_line(point: CheckedPoint, direction: Array) -> Scalar | None:
    """Return the best feasible step along `direction`, or None if that is not a descent direction."""
    system, x = point.system, point.x
    descent = -np.sum((system.P @ x + system.q) * direction)
    if not descent > 0:
        return None
    rates, curvature = system.A @ direction, np.sum(direction * (system.P @ direction))
    blocking = (rates > 0) & ~system.find_active_rows(x, point.context.tol)
    max_steps = (-system.evaluate_constraints(x)[blocking] / rates[blocking]).tolist()
    return min([*max_steps, descent / curvature] if curvature > 0 else max_steps, default=1)


def _explain_missing_multipliers(point: CheckedPoint) -> str:
    active = point.system.find_active_rows(point.x, point.context.tol)
    if not active.any():
        return "no constraint is active, so all would be 0, but the objective's gradient is not 0"
    unsigned = replace(point, system=replace(point.system, equality=active, instance=None))
    y, _ = fit_multipliers(unsigned, np.ones_like(active))
    failing = point.check_at(point.x, y).failing
    if failing[STATIONARITY].any() or not failing[DUAL].any():
        return "the objective's gradient is not a combination of those of the active constraints"
    negative, labels = np.flatnonzero(failing[DUAL]).tolist(), point.row_labels
    entries = (f"{labels.format_label(k)} = {format_short_number(y.item(k))}" for k in negative[:_MAX_NAMES])
    text = ", ".join(entries) + " and others" * (len(negative) > _MAX_NAMES)
    return f"stationarity holds only with a negative multiplier on an inequality, as with {text}"
