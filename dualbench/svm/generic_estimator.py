"""The estimator of a user-defined primal, whose givens are its parameters."""

from typing import Any, Self

from dualbench.svm.estimator import BaseSVM
from dualbench.svm.task import ProblemSource

# A given that shares its name with an option, such as gamma, is set with this prefix.
_GIVEN_PREFIX = "given_"


class SVM(BaseSVM):
    """The estimator that a primal defines: SVM("my_variant.qp", C=10).

    `problem` is a built-in's name, a file or a Problem. It makes a classifier if y is in {-1, 1}, a
    regressor for any other y, and an outlier detector without y. Its other givens are parameters; one that
    is named like an option is set as `given_gamma`. `kernel=None` means the problem's own, or else the
    Gaussian where the problem allows a kernel. The other options are those of scikit-learn's SVC.
    """

    def __init__(
        self,
        problem: ProblemSource = "svc",
        *,
        kernel: Any = None,
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        cache_size: float = 1024,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        **givens: Any,
    ) -> None:
        self.__dict__.update(
            {name: value for name, value in locals().items() if name not in ("self", "givens")}
        )
        self._givens = givens

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_givens", ()):
            return self._givens[name]
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_givens", ()):
            name, value = "_givens", {**self._givens, name: value}
        super().__setattr__(name, value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._givens}

    def set_params(self, **params: Any) -> Self:
        """Set the options in `params`. Any other name is stored as a given, which `fit` validates."""
        options = super().get_params(deep=False)
        self._givens = {**self._givens, **{k: v for k, v in params.items() if k not in options}}
        return super().set_params(**{k: v for k, v in params.items() if k in options})

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **givens: Any) -> Self:
        """Fit to `X` and `y`. Pass per-point `givens` here, so that cross-validation splits them with `X`."""
        return self._fit_with_givens(X, y, sample_weight, givens)

    def _get_givens(self, total_weight: float) -> dict[str, Any]:
        return {name.removeprefix(_GIVEN_PREFIX): value for name, value in self._givens.items()}
