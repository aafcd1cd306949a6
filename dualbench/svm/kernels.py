"""An estimator's kernel: its selection, its default gamma, and functions of objects."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from dualbench.errors import DualbenchError
from dualbench.expressions.kernels import Kernel
from dualbench.language.limits import MAX_POWER
from dualbench.language.parser import parse_kernel
from dualbench.pipeline.request import AnyKernel
from dualbench.pipeline.training import call_kernel
from dualbench.solvers.records import Array, Matrix
from dualbench.svm.task import Task


def choose_kernel(text: str | None, task: Task) -> Kernel:
    """Return the kernel in `text`, or else that of `task`, or else `rbf` if the problem allows a kernel.

    An unstated gamma is omitted, for `fill_gamma` to compute.
    """
    if text is None:
        return task.kernel or Kernel("rbf" if task.allows_kernel else "linear")
    kernel = parse_kernel(text)
    if re.search(r"gamma\s*=", text, re.IGNORECASE):
        return kernel
    return replace(kernel, parameters={k: v for k, v in kernel.parameters.items() if k != "gamma"})


def replace_kernel_parameters(kernel: Kernel, values: Mapping[str, Any]) -> Kernel:
    """Return `kernel` with those of `values` that are among its parameters."""
    known = {name: values[name] for name in kernel.type.defaults if name in values}
    return replace(kernel, parameters={**kernel.parameters, **known})


def serialize_kernel(kernel: Kernel) -> dict[str, str | float]:
    return {"name": kernel.name, **{name: float(value) for name, value in kernel.parameters.items()}}


def validate_kernel_parameter(name: str, value: Any) -> float:
    number = float(value) if isinstance(value, Real) else np.nan
    valid, expected = {
        "gamma": (0 < number < np.inf, "a positive number"),
        "degree": (number in range(1, MAX_POWER + 1), f"an integer from 1 to {MAX_POWER}"),
        "coef0": (np.isfinite(number), "a number"),
    }[name]
    if not valid:
        raise DualbenchError(f"the kernel's {name} is {value}", f"Make it {expected}.")
    return number


def needs_gamma(kernel: AnyKernel) -> bool:
    return isinstance(kernel, Kernel) and "gamma" in kernel.type.defaults.keys() - kernel.parameters


def fill_gamma(kernel: AnyKernel, X: Matrix, counts: Array | None = None) -> AnyKernel:
    if not isinstance(kernel, Kernel) or not needs_gamma(kernel):
        return kernel
    return replace_kernel_parameters(kernel, {"gamma": compute_scale_gamma(X, counts)})


def compute_scale_gamma(X: Matrix, counts: Array | None = None) -> float:
    """Return 1 / (column count · variance of `X`), or 1 for constant `X`. Row i occurs `counts[i]` times."""
    weights = np.ones(X.shape[0]) if counts is None else counts
    weights = weights / (weights.sum() * X.shape[1])
    with np.errstate(all="ignore"):
        if sparse.issparse(X):
            stored_counts = np.diff(X.indptr)
            mean = (entry_weights := weights.repeat(stored_counts)) @ X.data
            variance = entry_weights @ (X.data - mean) ** 2 + weights @ (X.shape[1] - stored_counts) * mean**2
        else:
            # Measured from one entry, so that equal entries have no variance even after rounding.
            deviations = X - X.flat[0]
            deviations -= (weights @ deviations).sum()
            variance = weights @ np.einsum("ij,ij->i", deviations, deviations)
        gamma = float(1 / (X.shape[1] * variance)) if variance else 1.0
    if not 0 < gamma < np.inf:
        raise DualbenchError("the variance of the points is past the range of floats", "Rescale the data.")
    return gamma


def is_object_kernel(kernel: Any, samples: Any) -> bool:
    """Return whether `kernel` is a function that must get `samples` unconverted.

    A list of equally long lists of numbers is converted only if the function does not accept lists.
    """
    if not callable(kernel) or sparse.issparse(samples):
        return False
    try:
        array = np.asarray(samples)
        is_matrix = array.ndim == 2 and array.dtype.kind not in "SU" and array.astype(float).ndim == 2
    except ValueError, TypeError:
        return True
    if not (is_matrix and isinstance(samples, list | tuple)):
        return not is_matrix
    try:
        return np.shape(kernel(samples[:2], samples[:2])) == (2, 2)
    except TypeError, AttributeError:
        return False


def compute_kernel_matrix(kernel: Callable[[Any, Any], Any], samples: Any, training_samples: Any) -> Any:
    """Evaluate a `kernel` on objects, such as strings, lists or graphs."""
    if isinstance(samples, str) or not hasattr(samples, "__len__"):
        raise DualbenchError(f"X is a {type(samples).__name__}", "Give a list with an item for each sample.")
    return call_kernel(kernel, samples, training_samples)
