"""`tune`: cross-validation over a grid, on joblib."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import batched, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed

from dualbench.errors import DualbenchError
from dualbench.pipeline.training import get_kernel_name
from dualbench.rendering.numbers import format_number
from dualbench.rendering.sections import Displayable, Section
from dualbench.solvers.records import Array, Status
from dualbench.solvers.working_set.records import Limits
from dualbench.svm.encoding import fit_encoding
from dualbench.svm.fitting import TrainingData, load_training_data
from dualbench.svm.kernels import compute_scale_gamma, needs_gamma
from dualbench.svm.model import Model, compute_score
from dualbench.svm.task import ProblemSource, TaskKind

MAX_FIT_COUNT = 100_000
_DEFAULT_C_VALUES, _DEFAULT_NU_VALUES = (0.1, 1, 10, 100), (0.1, 0.2, 0.35, 0.5)
_GAMMA_FACTORS = (1 / 16, 1 / 4, 1, 4)

Grid = Mapping[str, Sequence[float]]


class Trial(NamedTuple):
    """One point of the grid. If a fold could not be fitted, `failure` says why and the scores are NaN."""

    values: Mapping[str, float]
    scores: Array
    certified: bool
    failure: str

    @property
    def mean(self) -> float:
        return float(self.scores.mean())

    @property
    def spread(self) -> float:
        """The standard deviation between the folds."""
        return float(self.scores.std(ddof=1))


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Displayable):
    """`trials` run through `grid` with its last name changing fastest."""

    data: TrainingData
    grid: Grid
    trials: tuple[Trial, ...]

    @property
    def metric(self) -> str:
        return "accuracy" if self.data.classes else "r2"

    @property
    def best(self) -> Trial:
        """The first trial with the highest mean score."""
        return max((trial for trial in self.trials if not trial.failure), key=lambda t: round(t.mean, 12))

    @cached_property
    def model(self) -> Model:
        """The best values, fitted to all the rows."""
        return self.data.replace_parameters(self.best.values).fit_model()

    def build_sections(self) -> list[Section]:
        best, rows = self.best, []
        for trial in self.trials:
            scores = ["", ""] if trial.failure else [f"{trial.mean:.4f}", f"± {trial.spread:.4f}"]
            remarks = ["best"] * (trial is best) + ["not certified"] * (not trial.certified)
            remark = trial.failure or ", ".join(remarks)
            rows.append([*map(format_number, trial.values.values()), *scores, remark])
        assignments = ", ".join(f"{name} = {format_number(value)}" for name, value in best.values.items())
        sentences = [f"Best: {assignments}, with {self.metric} {best.mean:.4f} ± {best.spread:.4f}."]
        if self.data.scale_target:
            sentences.append("The target was standardised: give --scale-target to fit with these values.")
        ranges = {name: (min(values), max(values)) for name, values in self.grid.items() if len(values) > 2}
        if edges := " and ".join(name for name in ranges if best.values[name] in ranges[name]):
            sentences.append(f"That is at the edge of the grid for {edges}: --grid can widen it.")
        title = f"Cross-validation in {len(best.scores)} folds"
        return [Section(title, (), rows, [*self.grid, self.metric, "spread", ""]), Section("", sentences)]

    def to_json(self) -> dict[str, Any]:
        def serialize_trial(trial: Trial) -> dict[str, Any]:
            scores = {"mean": trial.mean, "spread": trial.spread, "scores": trial.scores.tolist()}
            outcome = {"failure": trial.failure} if trial.failure else scores
            return {"parameters": dict(trial.values), **outcome, "certified": trial.certified}

        return {
            "metric": self.metric,
            "scale_target": self.data.scale_target,
            "folds": len(self.best.scores),
            "best": serialize_trial(self.best),
            "trials": list(map(serialize_trial, self.trials)),
        }

    def plot(self) -> Any:
        """Draw a heat map over the first two grid axes, with the best score over any other axes."""
        from dualbench.rendering.plots.charts import draw_heat_map  # Loads matplotlib.

        axes = [(name, list(map(format_number, values))) for name, values in self.grid.items()] + [("", [""])]
        means = np.reshape([trial.mean for trial in self.trials], (len(axes[0][1]), len(axes[1][1]), -1))
        return draw_heat_map(f"Cross-validated {self.metric}", np.fmax.reduce(means, axis=2), *axes[:2])


def tune(
    table: str | os.PathLike[str],
    problem: ProblemSource | None = None,
    *,
    grid: Grid | None = None,
    folds: int = 5,
    seed: int = 0,
    jobs: int | None = None,
    **options: Any,
) -> Tuning:
    """Score each point of the grid on a table file. The other options are those of `fit`.

    `jobs` is joblib's n_jobs, so by default an enclosing `joblib.parallel_config` decides where fits run.
    """
    data = load_training_data(table, problem, tuned_names=grid or {}, **options)
    return cross_validate(data, grid or {}, folds, seed, jobs)


def cross_validate(data: TrainingData, grid: Grid, folds: int, seed: int, jobs: int | None) -> Tuning:
    progress = data.options.limits.progress
    quiet = replace(data, options=replace(data.options, limits=Limits()))
    if data.targets is None:
        raise DualbenchError("a problem without y has no score to tune by", "Choose nu, and use 'fit'.")
    if get_kernel_name(data.options.kernel) == "precomputed":
        remedy = "Give the points and a kernel formula, or use GridSearchCV with an estimator."
        raise DualbenchError("tune cannot split a precomputed kernel matrix", remedy)
    grid, row_folds = _complete_grid(data, grid), _assign_folds(data, folds, seed)
    if (fit_count := folds * prod(map(len, grid.values()))) > MAX_FIT_COUNT:
        cause = f"{fit_count:,} fits are past the limit of {MAX_FIT_COUNT:,}"
        raise DualbenchError(cause, "Use a coarser grid.")
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    candidates = [quiet.replace_parameters(values) for values in points]
    calls = (delayed(_score_fold)(c, row_folds == k) for c, k in product(candidates, range(folds)))
    outcomes = []
    for outcome in Parallel(jobs, return_as="generator")(calls):
        outcomes.append(outcome)
        if progress:
            progress(f"fit {len(outcomes)} of {fit_count}")
    trials = []
    for values, fold_outcomes in zip(points, batched(outcomes, folds, strict=True), strict=True):
        scores, certified, errors = zip(*fold_outcomes, strict=True)
        failure = next((error.cause for error in errors if error), "")
        trials.append(Trial(values, np.array(scores), all(certified), failure))
    if all(trial.failure for trial in trials):
        raise next(error for _, _, error in outcomes if error)
    return Tuning(data, grid, tuple(trials))


def _score_fold(data: TrainingData, held_out: Array) -> tuple[float, bool, DualbenchError | None]:
    assert data.targets is not None
    try:
        model = data.fit_model(np.flatnonzero(~held_out))
        predicted = model.predict_features(data.features.select_rows(np.flatnonzero(held_out)))
    except DualbenchError as error:
        return np.nan, False, error
    score = compute_score(model.predictor.kind, data.targets[held_out], predicted)
    return score.value, model.certificate.status != Status.INACCURATE, None


def _assign_folds(data: TrainingData, folds: int, seed: int) -> Array:
    """Return each row's fold, stratified by class. The only row of a class gets −1 and is never held out."""
    assert data.targets is not None
    if seed < 0:
        raise DualbenchError(f"the seed is {seed}", "Use a nonnegative integer.")
    order = np.random.default_rng(seed).permutation(len(data.targets))
    if data.classes:
        order = order[np.bincount(data.targets)[data.targets[order]] > 1]
        order = order[np.argsort(data.targets[order], kind="stable")]
    # R² needs two rows.
    max_folds = len(order) // (1 if data.classes else 2)
    if not 2 <= folds <= max_folds:
        remedy = f"Use from 2 to {max_folds} folds." if max_folds > 1 else "Cross-validation needs more rows."
        raise DualbenchError(f"{len(data.targets):,} rows cannot be split into {folds} folds", remedy)
    row_folds = np.full(len(data.targets), -1)
    row_folds[order] = np.arange(len(order)) % folds
    return row_folds


def _complete_grid(data: TrainingData, grid: Grid) -> Grid:
    """Add default values for C, or else nu, and for gamma, unless they are set or already in `grid`."""
    options, defaults = data.options, dict[str, Sequence[float]]()
    scalars = set(options.task.parameters) - options.task.per_point
    if "C" in scalars:
        # A regression's C has the unit of its target.
        unscaled = options.task.kind == TaskKind.REGRESSOR and not data.scale_target
        deviation = data.targets.std() if unscaled and data.targets is not None else 1.0
        unit = 10.0 ** round(np.log10(deviation or 1.0))
        defaults["C"] = [_round_for_display(cost * unit) for cost in _DEFAULT_C_VALUES]
    elif "nu" in scalars:
        defaults["nu"] = _DEFAULT_NU_VALUES
    if needs_gamma(options.kernel) and "gamma" not in scalars:
        gamma = compute_scale_gamma(fit_encoding(data.features, data.scale).encode_features(data.features))
        defaults["gamma"] = [_round_for_display(gamma * factor) for factor in _GAMMA_FACTORS]
    grid = {**{name: values for name, values in defaults.items() if name not in options.givens}, **grid}
    if not grid or not all(map(len, grid.values())):
        raise DualbenchError("there is nothing to tune", "Give values, as in --grid C=0.1,1,10.")
    return {name: [float(value) for value in values] for name, values in grid.items()}


def _round_for_display(value: float) -> float:
    """Round `value` to the digits that the table shows, so that typing them gives the same model."""
    return float(f"{value:.3g}")
