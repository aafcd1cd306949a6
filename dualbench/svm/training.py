"""Trains a predictor: applies weights, fits a function for each pair of classes, and merges the supports."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualbench.errors import DualbenchError
from dualbench.expressions.kernels import Kernel
from dualbench.formats.tables.libsvm import find_serial_numbers
from dualbench.lowering.grams import compute_center, subtract_center
from dualbench.pipeline.solve import run_methods
from dualbench.pipeline.subsets import lower_pointwise_dual, solve_subsets
from dualbench.pipeline.training import (
    build_training_request,
    get_kernel_name,
    remove_rounding_asymmetry,
    select_points,
)
from dualbench.solvers.records import Array, Matrix
from dualbench.solvers.working_set.threads import use_threads
from dualbench.svm.decision_function import Fit, extract_fit
from dualbench.svm.kernels import fill_gamma
from dualbench.svm.predictor import Predictor, list_class_pairs
from dualbench.svm.task import FitOptions, Task, TaskKind

MAX_CLASS_COUNT = 1000


class TrainingResult(NamedTuple):
    """`fits` has the solve of each of the predictor's functions, and `support_rows` its training rows."""

    predictor: Predictor
    fits: Sequence[Fit]
    support_rows: Array


def train_predictor(
    options: FitOptions, X: Matrix, y: Array | None = None, weights: Array | None = None
) -> TrainingResult:
    """Fit `options.task` to `X` and `y`, omitting the points whose entry in `weights` is 0.

    For a classifier, `y` has class indices from 0, and no class is empty.
    """
    X = sparse.csr_array(X, dtype=float) if sparse.issparse(X) else np.asarray(X, float)
    width, gram_columns = X.shape[1], None
    if get_kernel_name(options.kernel) == "precomputed":
        gram_columns = _find_gram_columns(X, options.task)
        X = remove_rounding_asymmetry(X if width == X.shape[0] else X[:, gram_columns])
    options = _resolve_givens(replace(options, kernel=fill_gamma(options.kernel, X)))
    # Far from the origin, inner products would lose the digits that distinguish the points.
    is_centred = get_kernel_name(options.kernel) == "linear" and options.task.free_offset
    centre = compute_center(X) if is_centred else None
    training_set = _TrainingSet(options, X if centre is None else subtract_center(X, centre), weights)
    kept, labels = training_set.kept, y if options.task.kind == TaskKind.CLASSIFIER else None
    with use_threads(), np.errstate(all="ignore"):
        if labels is None:
            subsets, fits = [kept], [training_set.fit_rows(kept, None if y is None else y[kept])]
        else:
            subsets = _list_pair_rows(labels, kept)
            fits = training_set.fit_pairs(subsets, labels)
    if centre is not None:
        fits = [_undo_centring(fit, centre, options) for fit in fits]
    predictor = _assemble_predictor(training_set.options, X, labels, subsets, fits)
    support = predictor.support if gram_columns is None else gram_columns[predictor.support]
    return TrainingResult(replace(predictor, width=width, support=support), fits, predictor.support)


class _TrainingSet:
    """`kept` has the rows of positive weight. With unequal weights, `options` has the weighted problem."""

    def __init__(self, options: FitOptions, X: Matrix, weights: Array | None) -> None:
        self.X, self.total_name = X, ""
        self.kept = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
        self.per_point = {k: np.asarray(v) for k, v in options.givens.items() if k in options.task.per_point}
        for name, value in self.per_point.items():
            if value.shape[:1] != X.shape[:1]:
                cause = f"{name} has shape {list(value.shape)}, but there are {X.shape[0]} points"
                raise DualbenchError(cause, "Give it an entry for each point.")
        if weights is not None and not np.isin(weights, (0, 1)).all():
            task, self.weight_name, self.total_name = options.task.with_weights
            options, self.per_point[self.weight_name] = replace(options, task=task), weights
        self.options = options

    def _select_givens(self, rows: Array, targets: Array | None) -> dict[str, Any]:
        data = {**self.options.givens, **{name: value[rows] for name, value in self.per_point.items()}}
        if self.total_name:
            data[self.total_name] = data[self.weight_name].sum()
        if self.options.task.target:
            data[self.options.task.target] = targets
        return data

    def fit_rows(self, rows: Array, targets: Array | None) -> Fit:
        task, X = self.options.task, select_points(self.options.kernel, self.X, rows)
        data = {**self._select_givens(rows, targets), task.points: X}
        request = build_training_request(task.shared_problem, task.compiled, data, self.options)
        return extract_fit(self.options, X, run_methods(request))

    def fit_pairs(self, pairs: Sequence[Array], labels: Array) -> list[Fit]:
        """Fit a function to the rows of each pair of classes, with y = +1 for the later class."""
        # Pairs of one size also share their lowering plans, of which only a few are cached.
        order = sorted(range(len(pairs)), key=lambda k: -len(pairs[k]))
        can_batch = len(pairs) > 1 and not self.options.margin
        batched, fits = self._fit_batched([pairs[k] for k in order], labels) if can_batch else {}, {}
        for index, k in enumerate(order):
            y = labels[pairs[k]]
            fits[k] = batched.get(index) or self.fit_rows(pairs[k], np.where(y == y.max(), 1.0, -1.0))
        return [fits[k] for k in range(len(pairs))]

    def _fit_batched(self, pairs: Sequence[Array], labels: Array) -> dict[int, Fit]:
        """Return, by index, the fits of those `pairs` that can share one lowered dual."""
        # Each point is two examples: one with y = −1, and one with y = +1.
        task, count, rows = self.options.task, len(self.kept), np.tile(self.kept, 2)
        data = self._select_givens(rows, np.repeat([-1.0, 1.0], count))
        if (dual := lower_pointwise_dual(task.shared_problem, task.compiled, data, self.total_name)) is None:
            return {}
        subsets = [self.kept.searchsorted(pair) + count * (labels[pair] != labels[pair[0]]) for pair in pairs]
        is_linear = get_kernel_name(self.options.kernel) == "linear"
        return {
            k: Fit(*solution, solution.coefficients @ self.X[pairs[k]] if is_linear else None)
            for k, solution in solve_subsets(dual, self.X, rows, subsets, self.options).items()
        }


def _find_gram_columns(X: Matrix, task: Task) -> Array:
    """Return the column of the precomputed kernel matrix `X` that belongs to each row."""
    if task.decision.self_product:
        cause = "the fitted function needs K(x, x) at a new point x, which a precomputed kernel does not give"
        raise DualbenchError(cause, "Name the kernel, or give it as a formula.", task.problem.location)
    columns = np.arange(X.shape[0]) if X.shape[0] == X.shape[1] else find_serial_numbers(X)
    if columns is None:
        cause = f"a precomputed kernel matrix must be square, but its shape is {X.shape}"
        remedy = "Give it a row and a column for each point, optionally after LIBSVM's serial numbers."
        raise DualbenchError(cause, remedy)
    return columns


def _resolve_givens(options: FitOptions) -> FitOptions:
    """Fill in the defaults, and take the problem's limit for each parameter that is infinite."""
    task, givens = options.task, options.task.resolve_givens(options.givens)
    for name in [name for name, value in givens.items() if isinstance(value, Real) and value == np.inf]:
        if name in task.compiled.program.objective.symbol_names:
            task = task.take_infinite_limit(name)
            del givens[name]
    return replace(options, task=task, givens=givens)


def _undo_centring(fit: Fit, centre: Array, options: FitOptions) -> Fit:
    assert fit.normal is not None
    shift, name, variables = centre @ fit.normal, options.task.free_offset, dict(fit.variables)
    if name in variables:
        variables[name] -= shift * variables.get(options.margin, 1.0) / options.task.decision.offsets[name]
    return replace(fit, offset=fit.offset - shift, variables=variables)


def _list_pair_rows(labels: Array, kept: Array) -> list[Array]:
    """Return the `kept` rows of each pair of classes, with those of the earlier class first."""
    class_count = int(labels.max()) + 1
    if class_count < 2:
        raise DualbenchError("there is only one class", "A classifier needs points of two classes or more.")
    if class_count > MAX_CLASS_COUNT:
        cause = f"{class_count:,} classes are past the limit of {MAX_CLASS_COUNT:,}"
        raise DualbenchError(cause, "If the target is a quantity, fit a regression, such as 'svr'.")
    if class_count == 2:
        # A single function keeps the order of the rows, which is that of `multipliers_`.
        return [kept]
    members = [kept[labels[kept] == k] for k in range(class_count)]
    return [np.concatenate([members[i], members[j]]) for i, j in np.transpose(list_class_pairs(class_count))]


def _assemble_predictor(
    options: FitOptions, X: Matrix, labels: Array | None, subsets: Sequence[Array], fits: Sequence[Fit]
) -> Predictor:
    task, kernel = options.task, options.kernel
    nonzeros = [np.flatnonzero(fit.coefficients) for fit in fits]
    rows = np.concatenate([subset[indices] for subset, indices in zip(subsets, nonzeros, strict=True)])
    values = np.concatenate([fit.coefficients[indices] for fit, indices in zip(fits, nonzeros, strict=True)])
    columns = np.repeat(np.arange(len(fits)), list(map(len, nonzeros)))
    support, normals = np.unique(rows), [fit.normal for fit in fits if fit.normal is not None]
    if labels is not None:
        support = support[np.argsort(labels[support], kind="stable")]
    stated = replace(kernel if isinstance(kernel, Kernel) else Kernel("precomputed"), matrix_name=task.points)
    scalars = {name: float(value) for name, value in options.givens.items() if np.ndim(value) == 0}
    return Predictor(
        problem=replace(task.problem, kernel=stated if task.allows_kernel else None, data=scalars),
        kind=task.kind,
        kernel=kernel,
        width=X.shape[1],
        class_count=0 if labels is None else int(labels.max()) + 1,
        support=support,
        points=np.empty((0, 0)) if get_kernel_name(kernel) == "precomputed" else X[support],
        coefficients=sparse.csr_array((values, (rows, columns)), (X.shape[0], len(fits)))[support],
        offsets=np.array([fit.offset for fit in fits], float),
        normals=np.column_stack(normals) if normals else None,
        certificates=tuple(fit.certificate for fit in fits),
        tol=options.tol,
        self_products=np.array([fit.self_product for fit in fits]) if task.decision.self_product else None,
    )
