"""Selection of the plots that apply to a result."""

from collections.abc import Iterator, Mapping

import numpy as np

from dualbench.analysis.plots.contours import draw_plane
from dualbench.analysis.plots.decision import draw_svm_model
from dualbench.analysis.plots.plane import sample_plane
from dualbench.analysis.svm_model import SvmModel
from dualbench.lowering.instance import Instance
from dualbench.lowering.values import Values
from dualbench.model.problem import Problem
from dualbench.rendering.numbers import Scalar
from dualbench.rendering.plots.charts import draw_slackness, draw_values
from dualbench.rendering.plots.figures import HeadlessFigure
from dualbench.solvers.records import Array, SolverResult, Status

_CERTIFICATE_TITLES = {
    Status.INFEASIBLE: "Infeasible: the weights of the conflicting constraints",
    Status.UNBOUNDED: "Unbounded: a direction that improves for ever",
}
type NamedValues = Mapping[str, Array | Scalar]


def iter_plots(
    problem: Problem, instance: Instance, outcome: SolverResult, model: SvmModel | None, values: NamedValues
) -> Iterator[HeadlessFigure]:
    """Yield at least one figure, the most specific first. `values` are the certificate, or the variables."""
    if (plan_key := instance.values.plan_key).is_exact:
        floats = Values(_to_float_arrays(instance.values), plan_key._replace(is_exact=False))
        instance = Instance(instance.program, floats)
    figure = draw_svm_model(model) if model else None
    if figure is None and (plane := sample_plane(problem, instance, outcome)):
        figure = draw_plane(plane)
    if figure:
        yield figure
    if outcome.status in _CERTIFICATE_TITLES:
        yield draw_values(_CERTIFICATE_TITLES[outcome.status], _to_float_arrays(values))
    elif outcome.y is not None and (families := _compute_slacks(instance, outcome)):
        yield draw_slackness(families)
    elif not figure:
        yield draw_values(f"The variables ({outcome.status})", _to_float_arrays(values))


def _to_float_arrays(values: NamedValues) -> dict[str, Array]:
    return {name: np.asarray(value, float) for name, value in values.items()}


def _compute_slacks(instance: Instance, outcome: SolverResult) -> dict[str, tuple[Array, Array]]:
    qp, rows = instance.qp, instance.plan.rows
    slacks = rows.split_vector(qp.u - qp.A @ np.asarray(outcome.x, float))
    multipliers = rows.split_vector(np.asarray(outcome.y, float))
    names = (row.name for row in instance.program.constraints if not row.is_equality)
    return {name: (slacks[name].ravel(), multipliers[name].ravel()) for name in names if slacks[name].size}
