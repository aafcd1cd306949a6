"""The scikit-learn estimator of any problem with X and y."""

import sys
import warnings
from collections.abc import Mapping
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from dualbench.derivation.derive import Derivation
from dualbench.errors import DualbenchError
from dualbench.expressions.kernels import KERNELS, Kernel
from dualbench.lowering.labels import align_rows
from dualbench.pipeline.request import AnyKernel
from dualbench.solvers.records import Array, Matrix, Status
from dualbench.solvers.working_set.records import Limits
from dualbench.svm import kernels
from dualbench.svm.predictor import Predictor, list_class_pairs
from dualbench.svm.task import FitOptions, ProblemSource, Task, TaskKind, load_task
from dualbench.svm.training import TrainingResult, train_predictor
from dualbench.svm.validation import validate_options, validate_weights

_MIN_CACHE_MEGABYTES = 16
# Sparse input up to this size is fitted as a dense array, so that both forms give the same digits.
_MAX_DENSIFIED_ENTRIES = 2**18


def _restrict_to(*kinds: TaskKind) -> Any:
    return available_if(lambda estimator: estimator._get_kind() in kinds)


class BaseSVM(BaseEstimator):
    """Fitting, predicting and scikit-learn's attributes. A subclass names its problem and its givens."""

    problem: ProblemSource
    class_weight: Any = None
    decision_function_shape = "ovr"
    break_ties = False
    # The variable by which decision values are divided, if any.
    _margin_variable = ""
    # The samples of `fit`, if the kernel is a function of objects. The predictor's is then precomputed.
    _training_samples: Any = None
    _has_sparse_input = False

    def _get_givens(self, total_weight: float) -> dict[str, Any]:
        return {name: getattr(self, name) for name in load_task(self.problem).parameters}

    def _get_kind(self) -> TaskKind:
        return self.predictor_.kind if hasattr(self, "predictor_") else load_task(self.problem).kind

    def __sklearn_tags__(self) -> Tags:
        tags, kind = super().__sklearn_tags__(), self._get_kind()
        tags.estimator_type = str(kind)
        tags.target_tags.required = kind != TaskKind.OUTLIER_DETECTOR
        tags.classifier_tags = ClassifierTags() if kind == TaskKind.CLASSIFIER else None
        tags.regressor_tags = RegressorTags() if kind == TaskKind.REGRESSOR else None
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to `X` and `y`. A `sample_weight` of k counts as k copies of that point."""
        return self._fit_with_givens(X, y, sample_weight, {})

    def _fit_with_givens(self, X: Any, y: Any, sample_weight: Any, data: Mapping[str, Any]) -> Self:
        self.__dict__.pop("predictor_", None)
        task = load_task(self.problem)
        validate_options(self)
        y, sample_weight = align_rows(X, "y", y), align_rows(X, "sample_weight", sample_weight)
        data = {k: align_rows(X, k, v) if k in task.per_point else v for k, v in data.items()}
        # A saved model finds its target by name.
        self.target_name_in_ = y.name if isinstance(getattr(y, "name", None), str) else "y"
        self._training_samples = copy(X) if kernels.is_object_kernel(self.kernel, X) else None
        X = self._apply_object_kernel(X)
        if task.kind == TaskKind.OUTLIER_DETECTOR:
            X, y = validate_data(self, X, accept_sparse="csr", dtype=float), None
        else:
            is_numeric = task.kind == TaskKind.REGRESSOR
            X, y = validate_data(self, X, y, accept_sparse="csr", dtype=float, y_numeric=is_numeric)
        self._has_sparse_input = sparse.issparse(X)
        if sparse.issparse(X) and X.shape[0] * X.shape[1] <= _MAX_DENSIFIED_ENTRIES:
            X = X.toarray()
        elif sparse.issparse(X) and not X.has_canonical_format:
            X = X.tocoo().tocsr()
        weights = validate_weights(sample_weight, X.shape[0])
        # A bootstrap passes its sample as counts, and the rows that it left out must not set gamma.
        is_resample = not weights.all() and not (weights % 1).any()
        kernel = kernels.fill_gamma(self._resolve_kernel(task, X), X, weights if is_resample else None)
        if task.kind == TaskKind.CLASSIFIER:
            y, weights = self._encode_classes(y, weights)
        limits = Limits(
            memory=int(max(self.cache_size, _MIN_CACHE_MEGABYTES) * 2**20),
            max_iterations=None if self.max_iter == -1 else self.max_iter,
            progress=partial(print, file=sys.stderr) if self.verbose else None,
        )
        givens = {**self._get_givens(weights.sum()), **data}
        options = FitOptions(kernel, self.tol, limits, task=task, givens=givens, margin=self._margin_variable)
        trained = self._rescale_result(train_predictor(options, X, y, weights), weights.sum())
        self._set_fitted_attributes(trained, X, y)
        if self.fit_status_:
            cause = f"The solver stopped before reaching tol={self.tol:g}, so the fit is not certified."
            remedy = "Standardise the features, or raise tol or max_iter."
            warnings.warn(f"{cause} {remedy}", ConvergenceWarning, stacklevel=3)
        return self

    def _rescale_result(self, trained: TrainingResult, total_weight: float) -> TrainingResult:
        return trained

    def _encode_classes(self, y: Array, weights: Array) -> tuple[Array, Array]:
        """Return the class indices of `y`, and `weights` times class weights. Drop weightless classes."""
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        factors = np.ones(len(classes))
        if self.class_weight is not None:
            factors = compute_class_weight(self.class_weight, classes=classes, y=y)
        weights = validate_weights(weights * factors[codes], len(y))
        present = np.bincount(codes, weights) > 0
        self.classes_, self.class_weight_ = classes[present], factors[present]
        return np.maximum(present.cumsum() - 1, 0)[codes], weights

    def _resolve_kernel(self, task: Task, X: Matrix) -> AnyKernel:
        if callable(self.kernel):
            return self.kernel if self._training_samples is None else Kernel("precomputed")
        if self.kernel in KERNELS:
            values = {"degree": self.degree, "coef0": self.coef0}
            kernel = kernels.replace_kernel_parameters(Kernel(self.kernel), values)
        else:
            kernel = kernels.choose_kernel(self.kernel, task)
        if self.gamma == "scale" or (self.kernel is not None and not kernels.needs_gamma(kernel)):
            return kernel
        gamma = 1 / X.shape[1] if self.gamma == "auto" else self.gamma
        return kernels.replace_kernel_parameters(kernel, {"gamma": gamma})

    def _set_fitted_attributes(self, trained: TrainingResult, X: Matrix, y: Array | None) -> None:
        predictor = trained.predictor
        self.predictor_: Predictor = predictor
        self.certificate_, self.certificates_ = predictor.certificate, predictor.certificates
        self.fit_status_ = int(self.certificate_.status == Status.INACCURATE)
        self.shape_fit_ = X.shape
        self.gamma_ = getattr(predictor.kernel, "parameters", {}).get("gamma")
        self.support_ = trained.support_rows.astype(np.int32)
        self.intercept_ = self._sign * predictor.offsets
        self.n_iter_: Any = np.array([certificate.rounds for certificate in predictor.certificates], np.int32)
        if predictor.kind == TaskKind.CLASSIFIER and y is not None:
            self.n_support_ = np.bincount(y[self.support_], minlength=predictor.class_count).astype(np.int32)
        else:
            self.n_support_, self.n_iter_ = np.array([len(predictor.support)], np.int32), int(self.n_iter_[0])
        if predictor.kind == TaskKind.OUTLIER_DETECTOR:
            self.offset_ = -self.intercept_
        single_fit = trained.fits[0] if len(trained.fits) == 1 else None
        self.variables_ = single_fit and single_fit.variables
        self.multipliers_ = single_fit and single_fit.multipliers

    @property
    def _sign(self) -> int:
        """With more than two classes, scikit-learn's values are positive for the earlier class."""
        return -1 if self.predictor_.class_count > 2 else 1

    def _to_input_format(self, matrix: Matrix) -> Matrix:
        return sparse.csr_matrix(matrix) if self._has_sparse_input else matrix

    @property
    def derivation_(self) -> Derivation:
        check_is_fitted(self)
        return self.predictor_.derivation

    @property
    def support_vectors_(self) -> Matrix:
        check_is_fitted(self)
        return self._to_input_format(self.predictor_.points)

    @property
    def dual_coef_(self) -> Matrix:
        """For the pair i < j, the coefficients of class i are in row j − 1, and those of j in row i."""
        check_is_fitted(self)
        predictor = self.predictor_
        if predictor.class_count <= 2:
            return self._to_input_format(predictor.coefficients.toarray().T)
        entries, (earlier, later) = predictor.coefficients.tocoo(), list_class_pairs(predictor.class_count)
        entry_classes = np.repeat(np.arange(predictor.class_count), self.n_support_)[entries.row]
        rows = np.where(entry_classes == earlier[entries.col], later[entries.col] - 1, earlier[entries.col])
        packed = np.zeros((predictor.class_count - 1, len(predictor.support)))
        packed[rows, entries.row] = -entries.data
        return self._to_input_format(packed)

    @property
    def coef_(self) -> Matrix:
        check_is_fitted(self)
        if self.predictor_.normals is None:
            raise AttributeError("coef_ is only available with a linear kernel")
        normals = self._to_input_format(self._sign * self.predictor_.normals.T)
        # This is a copy, so an assignment to it would be lost.
        (normals.data if sparse.issparse(normals) else normals).flags.writeable = False
        return normals

    def _apply_object_kernel(self, X: Any) -> Any:
        samples = self._training_samples
        return X if samples is None else kernels.compute_kernel_matrix(self.kernel, X, samples)

    def _validate_points(self, X: Any) -> Matrix:
        check_is_fitted(self)
        X = self._apply_object_kernel(X)
        return validate_data(self, X, accept_sparse="csr", dtype=float, reset=False)

    def predict(self, X: Any) -> Array:
        if self.break_ties and self.decision_function_shape == "ovo":
            cause = "break_ties must be False when decision_function_shape is 'ovo'"
            raise DualbenchError(cause, "Change one of the two.")
        points = self._validate_points(X)
        if self.predictor_.kind != TaskKind.CLASSIFIER:
            return self.predictor_.predict(points)
        if self.break_ties and len(self.classes_) > 2:
            return self.classes_[self.predictor_.compute_class_scores(points).argmax(axis=1)]
        return self.classes_[self.predictor_.predict(points)]

    @_restrict_to(TaskKind.CLASSIFIER, TaskKind.OUTLIER_DETECTOR)
    def decision_function(self, X: Any) -> Array:
        """Positive for classes_[1] or an inlier. With more classes, a column for each class or each pair."""
        points = self._validate_points(X)
        if self.predictor_.class_count > 2 and self.decision_function_shape != "ovr":
            return -self.predictor_.compute_values(points)
        return self.predictor_.compute_decision_scores(points)

    @_restrict_to(TaskKind.CLASSIFIER, TaskKind.REGRESSOR)
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy, or R²."""
        metric = accuracy_score if self._get_kind() == TaskKind.CLASSIFIER else r2_score
        y, sample_weight = align_rows(X, "y", y), align_rows(X, "sample_weight", sample_weight)
        return metric(y, self.predict(X), sample_weight=sample_weight)

    @_restrict_to(TaskKind.OUTLIER_DETECTOR)
    def score_samples(self, X: Any) -> Array:
        return self.decision_function(X) + self.offset_

    @_restrict_to(TaskKind.OUTLIER_DETECTOR)
    def fit_predict(self, X: Any, y: Any = None, **options: Any) -> Array:
        return self.fit(X, **options).predict(X)
