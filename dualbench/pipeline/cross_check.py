"""An independent check: solves the primal with CVXPY, without the derivation or this package's solvers."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from dualbench.interop.cvxpy_bridge.exporter import build_cvxpy_problem
from dualbench.model.problem import Problem
from dualbench.pipeline.export import lower_problem
from dualbench.pipeline.result import Result, Value
from dualbench.rendering.numbers import format_number, format_value
from dualbench.rendering.sections import Section
from dualbench.rendering.serialization import to_json_value
from dualbench.solvers.records import Status

# CVXPY's solvers stop near 1e-8 by measures of their own, which are looser than ours.
AGREEMENT_TOLERANCE = 1e-6


def to_cvxpy(problem: Problem, data: Mapping[str, Any] | None = None) -> cp.Problem:
    """Return `problem` on `data` for CVXPY. Variables are in `var_dict`, and constraints have a `label`."""
    return build_cvxpy_problem(lower_problem(problem, data)[1])


@dataclass(frozen=True)
class CrossCheck:
    """CVXPY's solution. `differences` has the largest absolute difference from the `Result` in each part."""

    status: str
    solver: str
    objective: float | None
    variables: Mapping[str, Value]
    multipliers: Mapping[str, Value]
    differences: Mapping[str, float]
    # The same status and objective. Points and multipliers may differ, where they are not unique.
    agrees: bool

    def to_json(self) -> dict[str, Any]:
        return to_json_value(vars(self))

    def build_section(self, result: Result) -> Section:
        differences = {name: format_number(value, 2) for name, value in self.differences.items()}
        rows = [("status", str(result.status), self.status, "")]
        if differences:
            values = format_number(result.objective, 10), format_number(self.objective, 10)
            rows.append(("objective", *values, differences["objective"]))
            for part in ("variables", "multipliers"):
                actual, reference = getattr(result, part), getattr(self, part)
                for name in [name for name in reference if name in actual and not reference[name].shape][:10]:
                    rows.append((name, format_value(actual[name]), format_value(reference[name]), ""))
                rows.append((f"all {part}", "", "", differences[part]))
        verdict = (
            "CVXPY agrees. Variables and multipliers may differ where they are not unique."
            if self.agrees
            else "CVXPY does not agree. Its answer comes without a proof."
        )
        header = "", "dualbench", f"CVXPY ({self.solver})", "difference"
        return Section("Cross-check", [verdict], rows, header)


def cross_check(
    result: Result, data: Mapping[str, Any] | None = None, time_limit: float | None = None
) -> CrossCheck:
    """Solve `result.problem` with Clarabel, through CVXPY. `data` must be those that `solve` was given."""
    model = to_cvxpy(result.problem, data)
    try:
        with warnings.catch_warnings(action="ignore"):
            model.solve(cp.CLARABEL, **({} if time_limit is None else {"time_limit": time_limit}))
        status = str(model.status)
    except cp.SolverError:
        status = cp.SOLVER_ERROR
    agrees = status.removesuffix("_inaccurate") == result.status
    if status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        return CrossCheck(status, "clarabel", None, {}, {}, {}, agrees)
    problem, objective = result.problem, float(np.asarray(model.value))
    variable_names = {variable.name for variable in problem.variables} - set(result.coefficients)
    variables = {name: variable.value for name, variable in model.var_dict.items() if name in variable_names}
    multipliers = {
        constraint.label: np.reshape(constraint.dual_value, constraint.shape)
        for constraint in model.constraints
        if constraint.label in problem.multiplier_shapes and constraint.dual_value is not None
    }
    differences = {}
    if result.status in (Status.OPTIMAL, Status.INACCURATE) and result.objective is not None:
        differences = {
            "objective": abs(objective - float(result.objective)),
            "variables": _compute_max_difference(result.variables, variables),
            "multipliers": _compute_max_difference(result.multipliers, multipliers),
        }
        agrees &= differences["objective"] <= AGREEMENT_TOLERANCE * max(1, abs(objective))
    return CrossCheck(status, "clarabel", objective, variables, multipliers, differences, agrees)


def _compute_max_difference(actual: Mapping[str, Value], expected: Mapping[str, Value]) -> float:
    differences = (np.asarray(actual[name], float) - expected[name] for name in expected if name in actual)
    return float(max((np.abs(difference).max() for difference in differences), default=0))
