"""scikit-learn's five support vector machines, each a built-in primal under its parameter names.

`shrinking` and `random_state` are accepted so that existing code runs; the result depends on neither.
"""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from dualbench.svm.estimator import BaseSVM
from dualbench.svm.training import TrainingResult


# scikit-learn reads the parameters from the signature of `__init__`, which `dataclass` generates.
@dataclass(kw_only=True, repr=False, eq=False)
class _StandardSVM(BaseSVM):
    kernel: Any = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    shrinking: bool = True
    tol: float = 1e-3
    cache_size: float = 1024
    verbose: bool = False
    max_iter: int = -1


@dataclass(kw_only=True, repr=False, eq=False)
class _StandardClassifier(_StandardSVM):
    probability: bool = False
    class_weight: Any = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None


@dataclass(kw_only=True, repr=False, eq=False)
class SVC(_StandardClassifier):
    """The soft-margin classifier, one against one for more than two classes."""

    problem = "svc"
    C: float = 1.0


@dataclass(kw_only=True, repr=False, eq=False)
class NuSVC(_StandardClassifier):
    """The classifier in which nu bounds the fraction of margin errors. Its margin is scaled to ±1."""

    problem = "nu_svc"
    _margin_variable = "rho"
    nu: float = 0.5


@dataclass(kw_only=True, repr=False, eq=False)
class SVR(_StandardSVM):
    """Regression with a tube of half-width epsilon."""

    problem = "svr"
    C: float = 1.0
    epsilon: float = 0.1


@dataclass(kw_only=True, repr=False, eq=False)
class NuSVR(_StandardSVM):
    """Regression in which nu determines the width of the tube."""

    problem = "nu_svr"
    nu: float = 0.5
    C: float = 1.0

    def _get_givens(self, total_weight: float) -> dict[str, Any]:
        """Scale C by `total_weight`: scikit-learn's C is on the sum of slacks, `nu_svr`'s on the mean."""
        return {"nu": self.nu, "C": self.C * total_weight if isinstance(self.C, Real) else self.C}


@dataclass(kw_only=True, repr=False, eq=False)
class OneClassSVM(_StandardSVM):
    """Outlier detection in which nu bounds the fraction of outliers."""

    problem = "one_class"
    nu: float = 0.5

    def _rescale_result(self, trained: TrainingResult, total_weight: float) -> TrainingResult:
        """Scale the coefficients to sum to nu·n, as in scikit-learn. Those of `one_class` sum to 1."""
        return trained._replace(predictor=trained.predictor.scale_by(self.nu * total_weight))
