"""`fit`: trains a model on a table file."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dualbench.errors import DualbenchError
from dualbench.expressions.kernels import Kernel
from dualbench.formats.tables import Table, read_table
from dualbench.pipeline.training import get_kernel_name
from dualbench.solvers.records import Array
from dualbench.solvers.settings import Settings
from dualbench.solvers.working_set.records import Limits
from dualbench.svm.columns import Columns, format_names, select_training_columns
from dualbench.svm.encoding import Features, fit_encoding
from dualbench.svm.kernels import choose_kernel, replace_kernel_parameters, validate_kernel_parameter
from dualbench.svm.model import Label, Model
from dualbench.svm.task import FitOptions, ProblemSource, Task, TaskKind, load_task
from dualbench.svm.training import train_predictor

# A numeric target with more values than this is not treated as classes unless a classifier is named.
_MAX_INTEGER_CLASS_COUNT, _MAX_FRACTIONAL_CLASS_COUNT = 100, 10
# Nor is any target with more values than half its rows, unless they are this few.
_ALWAYS_ACCEPTED_CLASS_COUNT = 4
# The defaults of these built-ins assume a target with standard deviation 1.
_SCALED_REGRESSIONS, _TARGET_UNIT_PARAMETERS = ("svr", "nu_svr"), frozenset({"C", "epsilon"})


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A table's rows with the options for fitting them. A classifier's `targets` are class indices.

    `notes` describe the rows that were skipped.
    """

    options: FitOptions
    columns: Columns
    features: Features
    targets: Array | None
    classes: tuple[Label, ...]
    class_texts: tuple[str, ...]
    scale: bool
    scale_target: bool
    notes: list[str]

    def replace_parameters(self, values: Mapping[str, Any]) -> TrainingData:
        """Return a copy with `values` as givens, or as kernel parameters if the problem has no such given."""
        kernel, task, givens = self.options.kernel, self.options.task, dict(self.options.givens)
        assert isinstance(kernel, Kernel)
        for name, value in values.items():
            if name in kernel.type.defaults and name not in task.parameters:
                kernel = replace_kernel_parameters(kernel, {name: validate_kernel_parameter(name, value)})
            else:
                givens[name] = value
        task.resolve_givens(givens)
        return replace(self, options=replace(self.options, kernel=kernel, givens=givens))

    def fit_model(self, rows: Array | None = None) -> Model:
        """Fit the encoding and the predictor to `rows`, by default all. `rows` must contain every class."""
        options, features, targets = self.options, self.features, self.targets
        if rows is not None:
            features, targets = features.select_rows(rows), None if targets is None else targets[rows]
            split = {k: np.asarray(v)[rows] for k, v in options.givens.items() if k in options.task.per_point}
            options = replace(options, givens={**options.givens, **split})
        centre, deviation = 0.0, 1.0
        if self.scale_target and targets is not None:
            centre, deviation = float(targets.mean()), float(targets.std()) or 1.0
            targets = (targets - centre) / deviation
        encoding = fit_encoding(features, self.scale)
        predictor = train_predictor(options, encoding.encode_features(features), targets).predictor
        return Model(predictor, self.columns, encoding, self.classes, self.class_texts, centre, deviation)


def fit(table: str | os.PathLike[str], problem: ProblemSource | None = None, **options: Any) -> Model:
    """Fit a model to the file `table`. `options` are those of `load_training_data`."""
    return load_training_data(table, problem, **options).fit_model()


def load_training_data(
    path: str | os.PathLike[str],
    problem: ProblemSource | None = None,
    *,
    target: str | int | None = None,
    header: bool | None = None,
    kernel: str | None = None,
    givens: Mapping[str, Any] | None = None,
    scale: bool = True,
    scale_target: bool | None = None,
    tuned_names: Iterable[str] = (),
    tol: float = FitOptions.tol,
    progress: Callable[[str], None] | None = None,
) -> TrainingData:
    """Read the table at `path`. Defaults: `svc` on the last column, `rbf`, standardised features.

    `scale_target=None` standardises the target of `svr` and `nu_svr` unless C or epsilon is in `givens`
    or in `tuned_names`, the axes of the caller's grid.
    """
    task = load_task("svc" if problem is None else problem)
    options = FitOptions(choose_kernel(kernel, task), Settings(tol).tol, Limits(progress=progress), task=task)
    if scale_target is None:
        scale_target = _should_scale_target(task, [*(givens or {}), *tuned_names])
    if scale_target and task.kind != TaskKind.REGRESSOR:
        raise DualbenchError("only a regression has a target to scale", "Add --problem svr, or leave it out.")
    table = read_table(os.fspath(path), header)
    # An outlier detector has no target column, except `target` or a LIBSVM label.
    has_target = task.kind != TaskKind.OUTLIER_DETECTOR or target is not None or table.sparse is not None
    column = table.find_column(-1 if target is None else target) if has_target else None
    columns, features = select_training_columns(table, column)
    targets, classes, texts = None, tuple[Label, ...](), tuple[str, ...]()
    if column is not None and task.kind == TaskKind.CLASSIFIER:
        targets, classes, texts = _read_classes(table, column, is_default_problem=problem is None)
    elif column is not None and task.kind == TaskKind.REGRESSOR:
        if table.is_text(column):
            cause = f"the target '{table.names[column]}' is text, and a regression needs numbers"
            raise table.make_error(cause, "Choose another --target, or fit a classifier.")
        targets = table.get_labels(column)
    scale, notes = scale and get_kernel_name(options.kernel) != "precomputed", table.describe_empty_rows()
    data = TrainingData(options, columns, features, targets, classes, texts, scale, scale_target, notes)
    return data.replace_parameters(givens or {})


def _should_scale_target(task: Task, set_names: Iterable[str]) -> bool:
    """Return True for a built-in regression whose parameters in the target's unit all have their defaults."""
    if task.kind != TaskKind.REGRESSOR or not _TARGET_UNIT_PARAMETERS.isdisjoint(set_names):
        return False
    tasks = task, *map(load_task, _SCALED_REGRESSIONS)
    definition, *built_ins = [(t.statement, t.problem.data, t.kernel) for t in tasks]
    return definition in built_ins


def _read_classes(
    table: Table, column: int, is_default_problem: bool
) -> tuple[Array, tuple[Label, ...], tuple[str, ...]]:
    labels, name, cells = table.get_labels(column), table.names[column], table.get_cells(column)
    classes, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    class_texts, count = tuple(cells[row] for row in first), len(classes)
    if count == 1:
        remedy = "Choose another column with --target, or find outliers with --problem one_class."
        cause = f"the target '{name}' has only one class, {format_names(class_texts)}"
        raise table.make_error(cause, remedy)
    is_numeric = labels.dtype != object
    is_integer = is_numeric and not (classes % 1).any() and np.abs(classes).max() < 2**53
    max_count = max(len(labels) / 2, _ALWAYS_ACCEPTED_CLASS_COUNT)
    if is_numeric:
        max_count = min(max_count, _MAX_INTEGER_CLASS_COUNT if is_integer else _MAX_FRACTIONAL_CLASS_COUNT)
    if is_default_problem and count > max_count:
        cause = f"the target '{name}' has {count:,} values in {len(labels):,} rows, too many for classes"
        remedy = "For a regression add --problem svr, " if is_numeric else "Choose another --target, "
        raise table.make_error(cause, f"{remedy}or force classes with --problem svc.")
    return codes, tuple((classes.astype(int) if is_integer else classes).tolist()), class_texts
