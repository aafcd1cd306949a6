"""A predictor with its table columns and encoding: what `fit` returns and a model file stores."""

import os
import warnings
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dualbench.derivation.derive import Derivation
from dualbench.errors import DualbenchError, SourceLocation
from dualbench.formats.tables import Table, read_table
from dualbench.formats.tables.headers import HeaderHints
from dualbench.lowering.conversion import to_array
from dualbench.pipeline.training import Certificate
from dualbench.solvers.records import Array
from dualbench.svm.columns import Columns, MatchedColumns, find_labelled_rows, format_names, match_columns
from dualbench.svm.encoding import Encoding, Features, encode_categories
from dualbench.svm.predictor import Predictor
from dualbench.svm.task import TaskKind

Label = str | int | float | bool


class Score(NamedTuple):
    """The accuracy, or R² and the root mean squared `error`, over the `row_count` rows that have a target."""

    name: str
    value: float
    row_count: int
    error: float | None = None


class Prediction(NamedTuple):
    """`values` are those of `Model.predict`, and `texts` the same in the training table's format."""

    values: Array
    texts: list[str]
    score: Score | None
    notes: list[str]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """`class_texts` has the source text of each of a classifier's `classes`.

    A regressor's prediction is target_centre + target_scale · D(x).
    """

    predictor: Predictor
    columns: Columns
    encoding: Encoding
    classes: tuple[Label, ...] = ()
    class_texts: tuple[str, ...] = ()
    target_centre: float = 0.0
    target_scale: float = 1.0

    def __repr__(self) -> str:
        counts = f"{len(self.columns.names)} features, {len(self.predictor.support)} support vectors"
        return f"<Model: {self.predictor.kind}, {counts}, {self.certificate.status}>"

    @property
    def certificate(self) -> Certificate:
        return self.predictor.certificate

    @property
    def derivation(self) -> Derivation:
        return self.predictor.derivation

    def predict(self, rows: Any, *, header: bool | None = None) -> Array:
        """`rows` is a table's path, a DataFrame, or a matrix in the units of the training data.

        `header` says whether the table's first row names its columns; None infers it.
        """
        values = self.predict_features(self._read_features(rows, header))
        return np.array(self.classes)[values] if self.classes else values

    def decision_function(self, rows: Any, *, header: bool | None = None) -> Array:
        """Return a value for each row or, with over two classes, for each class, as scikit-learn does."""
        points = self.encoding.encode_features(self._read_features(rows, header))
        return self.predictor.compute_decision_scores(points)

    def predict_features(self, features: Features) -> Array:
        """Predict on `features`. A classifier returns class indices."""
        values = self.predictor.predict(self.encoding.encode_features(features))
        if self.predictor.kind == TaskKind.REGRESSOR:
            return self.target_centre + self.target_scale * values
        return values

    def _read_table(self, path: str | os.PathLike[str], header: bool | None) -> tuple[Table, MatchedColumns]:
        """Read and match the table at `path`. An empty row is an error, since every row gets a prediction."""
        names = frozenset(map(str.casefold, self.columns.names if self.columns.has_header else ()))
        categories = frozenset(map(str.casefold, chain(self.class_texts, *self.encoding.categories.values())))
        table = read_table(os.fspath(path), HeaderHints(header, names, categories))
        table.reject_empty_rows()
        return table, match_columns(table, self.columns, self.encoding.categories)

    def predict_table(self, path: str | os.PathLike[str], header: bool | None = None) -> Prediction:
        table, (features, target, notes) = self._read_table(path, header)
        values, notes = self.predict_features(features), notes + self._describe_unseen_categories(features)
        score = None if target is None else self._score_table(table, target, values, notes)
        texts = [self.class_texts[value] if self.classes else str(value) for value in values.tolist()]
        return Prediction(np.array(self.classes)[values] if self.classes else values, texts, score, notes)

    def _score_table(self, table: Table, column: int, predicted: Array, notes: list[str]) -> Score | None:
        rows = find_labelled_rows(table, column)
        if missing_count := len(predicted) - len(rows):
            notes.append(f"{missing_count:,} of the {len(predicted):,} rows have no target to score.")
        if not len(rows):
            return None
        cells = np.array(table.get_cells(column), object)[rows]
        if self.classes and isinstance(self.classes[0], str | bool):
            expected = encode_categories(cells, self.class_texts)
        else:
            expected = table.values[rows, 0 if table.sparse is not None else column]
            if not (finite := np.isfinite(expected)).all():
                line = table.lines[rows[finite.argmin()]]
                notes.append(f"The target on line {line} is not a number, so there is no score.")
                return None
            if not self.classes:
                return compute_score(TaskKind.REGRESSOR, expected, predicted[rows])
            codes = {label: k for k, label in enumerate(self.classes)}
            expected = np.array([codes.get(label, -1) for label in expected.tolist()])
        if unknown := sorted(set(cells[expected < 0])):
            notes.append(f"The model has no class {format_names(unknown)}, so those rows count as wrong.")
        return compute_score(TaskKind.CLASSIFIER, expected, predicted[rows])

    def _describe_unseen_categories(self, features: Features) -> list[str]:
        notes = []
        for column, categories in self.encoding.categories.items():
            name, cells = self.columns.names[column], features.texts[column]
            if unseen := sorted(set(cells[encode_categories(cells, categories) < 0])):
                note = f"The column '{name}' has {format_names(unseen)}, which training did not"
                notes.append(f"{note}: such a cell counts as none of the known words.")
        return notes

    def _read_features(self, rows: Any, header: bool | None) -> Features:
        if isinstance(rows, str | os.PathLike):
            _, (features, _, notes) = self._read_table(rows, header)
        else:
            features, notes = self._convert_features(rows), []
        for note in notes + self._describe_unseen_categories(features):
            warnings.warn(note, stacklevel=3)
        return features

    def _convert_features(self, rows: Any) -> Features:
        names, categories = self.columns.names, self.encoding.categories
        if self.columns.has_header and hasattr(rows, "columns"):
            if missing := [name for name in names if name not in rows.columns]:
                cause = f"the data lack the column {format_names(missing)}"
                raise DualbenchError(cause, "Name the columns as in training.")
            rows = rows[list(names)]
        if not sparse.issparse(rows):
            rows = np.asarray(rows, object if categories else None)
        if rows.ndim != 2 or rows.shape[1] != len(names) or not rows.shape[0]:
            cause = f"the data have shape {list(rows.shape)}, and the model takes {len(names)} columns"
            raise DualbenchError(cause, "Give a row for each point.")
        if not categories:
            return Features(to_array("X", rows, 2), {})
        texts = {column: rows[:, column] for column in categories}
        for column, cells in texts.items():
            for row, cell in enumerate(cells, 1):
                if not (isinstance(cell, str) and cell):
                    cause = f"the text column '{names[column]}' holds {cell!r} in row {row}"
                    raise DualbenchError(cause, "Give it a word.", SourceLocation("the data"))
        return Features(to_array("X", np.delete(rows, list(categories), axis=1), 2), texts)


def compute_score(kind: TaskKind, expected: Array, predicted: Array) -> Score:
    """Return the accuracy or R². If `expected` is constant, R² is 1 for a perfect fit and otherwise 0."""
    if kind == TaskKind.CLASSIFIER:
        return Score("accuracy", float(np.mean(expected == predicted)), len(expected))
    error, variance = float(np.mean((expected - predicted) ** 2)), float(expected.var())
    return Score("r2", 1 - error / variance if variance else float(not error), len(expected), error**0.5)
