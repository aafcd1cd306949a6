"""A trained predictor: decision functions that share their support vectors, and one-vs-one voting."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from dualbench.derivation.derive import Derivation, derive
from dualbench.errors import DualbenchError
from dualbench.model.problem import Problem
from dualbench.pipeline.request import AnyKernel
from dualbench.pipeline.training import Certificate, build_training_gram, get_kernel_name
from dualbench.solvers.records import Array, Matrix, Status, to_dense
from dualbench.solvers.working_set.records import Gram
from dualbench.svm.task import TaskKind

_MAX_CHUNK_VALUE_COUNT = 2**22
# Labels come from values with this much rounding at most; those closer to 0 are computed again.
_LABEL_ERROR = 0.03
_STATUSES_WEAKEST_FIRST = (Status.INACCURATE, Status.STATIONARY, Status.OPTIMAL)


def list_class_pairs(count: int) -> tuple[Array, Array]:
    """Return the earlier and the later class of each pair: (0, 1), (0, 2), …, (1, 2), …"""
    return np.triu_indices(count, 1)


@dataclass(frozen=True, eq=False)
class Predictor:
    """D(x) = K(x, points) @ coefficients + offsets, with a column for each function.

    A classifier has one function for each of `list_class_pairs`, positive for the later class; any other
    predictor has one. `points` are the training rows with indices `support`. For a precomputed kernel they
    are empty, and `support` indexes the columns of the input.
    With the linear kernel D(x) = x @ normals + offsets. `problem` has the kernel and the scalar givens.
    Unless `self_products` is None, D(x) also has the term self_products · K(x, x).
    """

    problem: Problem
    kind: TaskKind
    kernel: AnyKernel
    width: int
    class_count: int
    support: Array
    points: Matrix
    coefficients: sparse.csr_array
    offsets: Array
    normals: Matrix | None
    certificates: tuple[Certificate, ...]
    tol: float
    self_products: Array | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def certificate(self) -> Certificate:
        """The weakest of `certificates`."""
        get_rank = _STATUSES_WEAKEST_FIRST.index
        return min(self.certificates, key=lambda c: (get_rank(c.status), -c.residuals.maximum))

    @cached_property
    def derivation(self) -> Derivation:
        return derive(self.problem)

    def scale_by(self, factor: float) -> Predictor:
        """Return a copy with every decision value multiplied by the positive `factor`."""
        names = "coefficients", "offsets", "normals", "self_products"
        return replace(self, **{n: factor * array for n in names if (array := getattr(self, n)) is not None})

    @cached_property
    def _gram(self) -> Gram:
        return build_training_gram(self.kernel, self.points)

    @cached_property
    def _weights(self) -> Matrix:
        return self.coefficients.toarray()[:, 0] if len(self.offsets) == 1 else self.coefficients

    def compute_values(self, X: Matrix, error: float | None = None) -> Array:
        """Return D(x) for each row of `X`, with rounding below `error`, by default a tenth of `tol`."""
        with np.errstate(all="ignore"):
            if self.normals is not None:
                products = to_dense(X @ self.normals)
            elif not len(self.support):
                products = np.zeros((X.shape[0], len(self.offsets)))
            elif get_kernel_name(self.kernel) == "precomputed":
                products = to_dense(X[:, self.support] @ self._weights)
            else:
                products = self._gram.apply(X, self._weights, self.tol / 10 if error is None else error)
            values = products.reshape(X.shape[0], len(self.offsets)) + self.offsets
            if self.self_products is not None:
                values += np.outer(build_training_gram(self.kernel, X).diagonal(), self.self_products)
        if not np.isfinite(values).all():
            row = np.isfinite(values).all(axis=1).argmin() + 1
            raise DualbenchError(f"the decision value of row {row} overflows", "Check that row's numbers.")
        return values

    def predict(self, X: Matrix) -> Array:
        """Return each row's class index, its fitted value, or 1 for an inlier and −1 for an outlier."""
        if self.kind == TaskKind.REGRESSOR:
            return self.compute_values(X)[:, 0]
        if self.kind == TaskKind.OUTLIER_DETECTOR:
            return np.where(self.compute_values(X)[:, 0] >= 0, 1, -1)
        return np.concatenate([self._predict_classes(chunk) for chunk in self._iter_chunks(X)])

    def compute_class_scores(self, X: Matrix) -> Array:
        """Return each class's votes, plus less than a third of a vote for its summed decision values."""
        scores = []
        for values in map(self.compute_values, self._iter_chunks(X)):
            confidence = values @ self._pair_incidence
            scores.append(self._count_votes(values > 0) + confidence / (3 * (np.abs(confidence) + 1)))
        return np.concatenate(scores)

    def compute_decision_scores(self, X: Matrix) -> Array:
        """Return scikit-learn's decision function: with over two classes, a column for each class."""
        return self.compute_class_scores(X) if self.class_count > 2 else self.compute_values(X)[:, 0]

    def _iter_chunks(self, X: Matrix) -> Iterator[Matrix]:
        step = max(_MAX_CHUNK_VALUE_COUNT // len(self.offsets), 1)
        return (X[start : start + step] for start in range(0, X.shape[0], step))

    def _predict_classes(self, X: Matrix) -> Array:
        values = self.compute_values(X, _LABEL_ERROR)
        winners = self._count_votes(values >= 0).argmax(axis=1)
        if len(rows := np.flatnonzero(self._is_ambiguous(values, winners))):
            winners[rows] = self._count_votes(self.compute_values(X[rows], 0.0) >= 0).argmax(axis=1)
        return winners

    def _is_ambiguous(self, values: Array, winners: Array) -> Array:
        """Return the rows whose winner rounding may change. A clear winner of all its pairs is never one."""
        pairs = abs(self._pair_incidence).T.tocsr().indices.reshape(self.class_count, -1)[winners]
        signs = np.where(np.arange(self.class_count - 1) < winners[:, None], 1, -1)
        wins_all_pairs = (signs * np.take_along_axis(values, pairs, axis=1)).min(axis=1) > _LABEL_ERROR
        is_ambiguous = ~wins_all_pairs
        is_ambiguous[is_ambiguous] = np.abs(values[is_ambiguous]).min(axis=1) <= _LABEL_ERROR
        return is_ambiguous

    @cached_property
    def _pair_incidence(self) -> sparse.csr_array:
        """A row for each pair: 1 at its later class and −1 at its earlier one."""
        earlier, later = list_class_pairs(self.class_count)
        classes = sparse.eye_array(self.class_count, dtype=np.float32, format="csr")
        return classes[later] - classes[earlier]

    def _count_votes(self, later_wins: Array) -> Array:
        return later_wins.astype(np.float32) @ self._pair_incidence + np.arange(self.class_count)[::-1]
