"""The return type of `solve`: a certified status, and values under the problem's names."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass
from fractions import Fraction
from functools import cached_property
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy
from numpy.typing import ArrayLike

from dualbench.analysis.decision_formula import build_decision_formula, describe_model
from dualbench.analysis.labels import ActiveSet, VectorLabels, build_active_section
from dualbench.analysis.sensitivity import Derivative, compute_derivatives
from dualbench.analysis.solution import Solution
from dualbench.analysis.svm_model import SvmModel, find_svm_model
from dualbench.analysis.uniqueness import OptimalSet, Uniqueness
from dualbench.errors import DualbenchError
from dualbench.formats.solver_files.matrix_problem import MatrixProblem
from dualbench.lowering.instance import Instance, to_result_arrays
from dualbench.lowering.values import Values
from dualbench.model.problem import Problem
from dualbench.rendering.numbers import Scalar, format_entry, format_number, format_value
from dualbench.rendering.sections import Displayable, Section
from dualbench.rendering.serialization import to_json_value
from dualbench.solvers.records import Array, Residuals, SolverResult, Status
from dualbench.solvers.working_set.records import Gram

if TYPE_CHECKING:
    from dualbench.rendering.plots.figures import HeadlessFigure

# A float or a Fraction, or an array of them.
Value = Any

_MAX_ROWS = 40
_STATUS_DESCRIPTIONS = {
    Status.OPTIMAL: "the KKT conditions hold on the primal",
    Status.INFEASIBLE: "no point meets the constraints",
    Status.UNBOUNDED: "the objective improves without end",
    Status.INACCURATE: "nothing was proved; this is the best point found",
    Status.STATIONARY: "the KKT conditions hold, but the problem may not be convex",
}


@dataclass(frozen=True)
class Conflict:
    """One constraint of an infeasible subset, and its weight in the Farkas certificate.

    `index` has the values of its loop variables, then 1-based indices.
    """

    name: str
    index: tuple[int, ...]
    weight: Scalar

    @property
    def label(self) -> str:
        return format_entry(self.name, self.index)


@dataclass(frozen=True, eq=False, repr=False)
class Result(Displayable):
    """If `inaccurate`, it has the best point found; if `unbounded`, a feasible point and a `direction`.

    `auxiliary` has the auxiliary variables and their multipliers. A variable in feature space is
    w = Σᵢ cᵢ Φ(xᵢ): `coefficients` has c under its name, and `gram` evaluates the kernel.
    `outcome` is the solver's result for `instance`, the matrices on which the status was certified.
    """

    status: Status
    objective: Value | None
    dual_objective: Value | None
    variables: Mapping[str, Value]
    multipliers: Mapping[str, Value]
    shadow_prices: Mapping[str, Value]
    residuals: Residuals | None
    route: str
    solver: str
    fallbacks: tuple[str, ...]
    notes: tuple[str, ...]
    conflict: tuple[Conflict, ...]
    direction: Mapping[str, Value]
    auxiliary: Mapping[str, Value]
    coefficients: Mapping[str, Value]
    problem: Problem
    data: Values
    instance: Instance
    outcome: SolverResult

    @property
    def exact(self) -> bool:
        return self.data.is_exact

    @property
    def gram(self) -> Gram | None:
        return self.data.gram

    @cached_property
    def _solution(self) -> Solution | None:
        if self.outcome.x is None or self.outcome.y is None or self.status == Status.UNBOUNDED:
            return None
        if self.objective is None or not (self.exact or isfinite(self.objective)):
            return None
        return Solution(self.problem, self.data, self.instance, self.outcome, self.coefficients)

    @cached_property
    def _optimum(self) -> OptimalSet | None:
        return OptimalSet(self._solution) if self._solution and self.status == Status.OPTIMAL else None

    @cached_property
    def row_labels(self) -> VectorLabels:
        return VectorLabels(self.instance.plan.rows, self.problem.notation, self.data.sizes)

    @property
    def active(self) -> ActiveSet:
        """For each inequality, True where it holds with equality, in the shape of its multiplier."""
        return self._solution.active if self._solution else {}

    @cached_property
    def uniqueness(self) -> Uniqueness | None:
        """Whether other points or multipliers are optimal too. None unless the status is optimal."""
        return self._optimum.check_uniqueness() if self._optimum else None

    @cached_property
    def sensitivities(self) -> Mapping[str, Derivative]:
        """`derivatives`, each with its left and right derivative."""
        return compute_derivatives(self._optimum) if self._optimum else {}

    @property
    def derivatives(self) -> Mapping[str, Scalar | None]:
        """The derivative of the optimal value with respect to each scalar given."""
        return {name: derivative.value for name, derivative in self.sensitivities.items()}

    @cached_property
    def _model(self) -> SvmModel | None:
        """None unless the problem is SVM-shaped, and so are the four properties below."""
        return find_svm_model(self._solution) if self._solution else None

    @property
    def margin(self) -> float | sympy.Expr | None:
        """1/‖w‖, or ρ/‖w‖ for a classifier with its margin at |D(x)| = ρ. If exact, a sympy number."""
        return self._model.margin if self._model else None

    @property
    def point_classes(self) -> Array | None:
        """Where each point lies, such as "on the margin" or "inside the tube"."""
        return self._model.classes if self._model else None

    @property
    def support(self) -> Array | None:
        """True for each point that is a support vector."""
        return self._model.support if self._model else None

    @cached_property
    def decision_function(self) -> sympy.Expr | None:
        """D(x) as a sympy formula in x1, x2, …"""
        return build_decision_formula(self._model) if self._model else None

    def decision_values(self, points: ArrayLike) -> Value:
        """Evaluate D(x) in floats for each row of `points`: kernel values, if the kernel is precomputed."""
        if self._model is None:
            reason = "is not SVM-shaped" if self._solution else f"is {self.status}"
            remedy = "Solve a problem with norm(w)^2 in the objective and dot(w, X[i]) in its constraints."
            raise DualbenchError(f"the problem {reason}, so it has no decision function", remedy)
        return self._model.evaluate_decision(points)

    def plot(self) -> "HeadlessFigure":  # noqa: UP037
        """Return the matplotlib figure that suits the problem. Its `save(path)` writes it to a file."""
        return next(self.iter_plots())

    def iter_plots(self) -> "Iterator[HeadlessFigure]":  # noqa: UP037
        from dualbench.analysis.plots.selection import iter_plots  # Loads matplotlib.

        weights = {conflict.label: conflict.weight for conflict in self.conflict}
        values = weights if self.status == Status.INFEASIBLE else self.direction or self.variables
        return iter_plots(self.problem, self.instance, self.outcome, self._model, values)

    def build_sections(self) -> Iterator[Section]:
        yield Section("", rows=list(self._describe_status()))
        if self.status == Status.INFEASIBLE:
            rows = _format_named_values({conflict.label: conflict.weight for conflict in self.conflict})
            explanation = "Added up with these weights, they ask for the impossible."
            yield Section("Conflicting constraints", [explanation], rows, ("constraint", "weight"))
        elif self.status == Status.UNBOUNDED:
            yield Section("A feasible point", rows=_format_named_values(self.variables))
            explanation = "Any step along it stays feasible and improves the objective."
            yield Section("Direction", [explanation], _format_named_values(self.direction))
        else:
            features = (name for name in self.coefficients if name not in self.variables)
            rows = [(name, "in feature space, given by stationarity") for name in features]
            yield Section("Variables", rows=rows + _format_named_values(self.variables))
            yield Section("Multipliers", rows=_format_named_values(self.multipliers))
            explanation = "How the optimal value changes for each unit added to a constraint's right side."
            if self.shadow_prices:
                yield Section("Shadow prices", [explanation], _format_named_values(self.shadow_prices))
        if self.uniqueness:
            yield build_active_section(self.active, self.row_labels)
            rows = [(name, value.format_value(self.exact)) for name, value in self.sensitivities.items()]
            yield Section("Derivatives of the optimal value", rows=rows)
            yield self.uniqueness.build_section(self.variables, self.multipliers)
            yield Section("Decision function", rows=list(describe_model(self._model)) if self._model else [])

    def _describe_status(self) -> Iterator[tuple[str, str]]:
        arithmetic = ", in exact arithmetic" if self.exact and self.status != Status.INACCURATE else ""
        yield "status", f"{self.status}: {_STATUS_DESCRIPTIONS[self.status]}{arithmetic}"
        if self.objective is not None:
            yield "objective", format_number(self.objective, 10)
            yield "dual objective", format_number(self.dual_objective, 10)
        if self.residuals:
            residuals = asdict(self.residuals).items()
            yield "residuals", ", ".join(f"{name} {format_number(value, 2)}" for name, value in residuals)
        yield "solved by", f"route {self.route}, solver {self.solver}"
        yield from (("fallback", sentence) for sentence in self.fallbacks)
        yield from (("note", sentence) for sentence in self.notes)

    def to_json(self) -> dict[str, Any]:
        """Return values that `json.dumps` writes as strict JSON. Fields that the status lacks are None."""
        has_y = self.outcome.y is not None and self.status not in (Status.INFEASIBLE, Status.UNBOUNDED)
        residuals = self.residuals and asdict(self.residuals)
        if residuals and self.exact:
            residuals = {name: Fraction(value) for name, value in residuals.items()}
        document = {
            "status": str(self.status),
            "objective": self.objective,
            "dual_objective": self.dual_objective,
            "variables": None if self.outcome.x is None else self.variables,
            "multipliers": self.multipliers if has_y else None,
            "shadow_prices": self.shadow_prices if has_y else None,
            "residuals": residuals,
            "route": self.route,
            "solver": self.solver,
            "fallbacks": self.fallbacks,
        }
        if self.notes:
            document["notes"] = self.notes
        if self.status == Status.INFEASIBLE:
            document["conflict"] = [asdict(conflict) for conflict in self.conflict]
        if self.status == Status.UNBOUNDED:
            document["direction"] = self.direction
        if self.coefficients and self.auxiliary:
            # With a kernel these may define w, so `verify` needs them.
            document["auxiliary"] = self.auxiliary
        if self.uniqueness:
            document |= {"active": self.active, "derivatives": self.derivatives}
            document["one_sided"] = {
                name: None if derivative.left is None else (derivative.left, derivative.right)
                for name, derivative in self.sensitivities.items()
                if derivative.left is None or derivative.left != derivative.right
            }
            document["uniqueness"] = asdict(self.uniqueness)
        if self.uniqueness and self._model:
            margin = str(self.margin) if self.exact else self.margin
            classes = None if self.point_classes is None else self.point_classes.tolist()
            document |= {"margin": margin, "support": self.support, "point_classes": classes}
        return to_json_value(document)


def _format_named_values(values: Mapping[str, Value]) -> list[tuple[str, str]]:
    return _truncate_rows([(name, format_value(value)) for name, value in values.items()])


def _truncate_rows(rows: list[tuple[str, str]]) -> list[tuple[str, str]]:
    if len(rows) <= _MAX_ROWS + 1:
        return rows
    return [*rows[:_MAX_ROWS], ("...", f"and {len(rows) - _MAX_ROWS:,} more; --json has them all")]


def build_result(
    problem: Problem,
    data: Values,
    instance: Instance,
    outcome: SolverResult,
    coefficients: Mapping[str, Value] | None = None,
    features: Collection[str] = (),
) -> Result:
    """Map `outcome` to the names of `problem`, omitting the variables in `features`."""
    plan, sign = instance.plan, instance.program.sign
    x = {} if outcome.x is None else to_result_arrays(plan.variables.split_vector(outcome.x))
    ray = {} if outcome.ray is None else to_result_arrays(plan.variables.split_vector(outcome.ray))
    y = {} if outcome.y is None else to_result_arrays(plan.split_multipliers(outcome.y))
    conflict: tuple[Conflict, ...] = ()
    if outcome.status == Status.INFEASIBLE:
        conflict, y = _list_conflicts(problem, y, VectorLabels(plan.rows, problem.notation, data.sizes)), {}
    variable_names = [variable.name for variable in problem.variables if variable.name not in features]
    operators = {row.name: row.relation.operator for row in problem.simple_constraints if y}
    declared = {*variable_names, *features, *problem.multiplier_shapes}
    return Result(
        outcome.status,
        None if outcome.objective is None else sign * outcome.objective + 0,
        None if outcome.dual_objective is None else sign * outcome.dual_objective + 0,
        variables={name: x[name] for name in variable_names if x},
        multipliers={name: y[name] for name in operators},
        shadow_prices={name: (sign if op == ">=" else -sign) * y[name] + 0 for name, op in operators.items()},
        residuals=outcome.residuals,
        route=outcome.route,
        solver=outcome.solver,
        fallbacks=outcome.fallbacks,
        notes=(*data.notes, *outcome.notes),
        conflict=conflict,
        direction={name: ray[name] for name in variable_names if ray},
        auxiliary={name: value for name, value in (x | y).items() if name not in declared},
        coefficients=coefficients or {},
        problem=problem,
        data=data,
        instance=instance,
        outcome=outcome,
    )


def _list_conflicts(
    problem: Problem, weights: Mapping[str, Value], labels: VectorLabels
) -> tuple[Conflict, ...]:
    """List inequalities first, and large `weights` first within each group.

    The defining constraints of an auxiliary variable are always satisfiable, so they are omitted.
    """
    entries = []
    for row in problem.simple_constraints:
        array, start = np.ravel(weights[row.name]), labels.layout.blocks[row.name].start
        for k in np.flatnonzero(array != 0).tolist():
            weight = array.item(k)
            # Weights that differ only by rounding keep the order of the problem.
            magnitude = float(f"{abs(weight):.9g}") if isinstance(weight, float) else abs(weight)
            entries.append((row.relation.operator == "==", -magnitude, start + k, weight))
    return tuple(Conflict(*labels.get_label(offset), weight) for *_, offset, weight in sorted(entries))


def build_file_name_sections(result: Result, problem: MatrixProblem) -> Iterator[Section]:
    """Yield the tables of `result` under the row and column names of its solver file."""
    rows = [(entry.label, problem.labels[entry.name][entry.index[0] - 1]) for entry in result.conflict]
    yield Section("Their rows and columns in the file", rows=_truncate_rows(rows))
    named = problem.named_values(result.direction or result.variables, result.shadow_prices)
    columns = "Direction" if result.direction else "Columns"
    for title, values in ((columns, named["columns"]), ("Shadow prices of rows", named["row_prices"])):
        rows = _format_named_values({label: value for label, value in values.items() if value})
        yield Section(f"{title}, by the file's names (zeros left out)", rows=rows)
