"""Validation of an estimator's options and weights."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from dualbench.errors import DualbenchError
from dualbench.language.limits import MAX_POWER
from dualbench.solvers.records import Array


def _is_real(value: Any) -> bool:
    return isinstance(value, Real) and bool(np.isfinite(float(value)))


_OPTIONS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "kernel": (lambda v: v is None or callable(v) or isinstance(v, str), "text or a function"),
    "gamma": (
        lambda v: v in ("scale", "auto") if isinstance(v, str) else _is_real(v) and v > 0,
        "'scale', 'auto' or a positive number",
    ),
    "degree": (
        lambda v: isinstance(v, Integral) and 1 <= int(v) <= MAX_POWER,
        f"an integer from 1 to {MAX_POWER}",
    ),
    "coef0": (_is_real, "a number"),
    "tol": (lambda v: _is_real(v) and 0 < v < 1, "between 0 and 1"),
    "cache_size": (lambda v: _is_real(v) and v > 0, "a positive number of megabytes"),
    "max_iter": (lambda v: isinstance(v, Integral) and int(v) >= -1, "an integer, or -1 for no limit"),
    "decision_function_shape": (lambda v: v in ("ovr", "ovo"), "'ovr' or 'ovo'"),
    "class_weight": (lambda v: v is None or isinstance(v, dict) or v == "balanced", "a dict or 'balanced'"),
    "probability": (
        lambda v: v in (False, "deprecated"),
        "False. For probabilities, wrap the estimator in CalibratedClassifierCV",
    ),
}


def validate_options(estimator: Any) -> None:
    for name, (is_valid, expected) in _OPTIONS.items():
        if hasattr(estimator, name) and not is_valid(value := getattr(estimator, name)):
            raise DualbenchError(f"{name} is {value!r}", f"It must be {expected}.")


def validate_weights(weights: Any, count: int) -> Array:
    if weights is None or isinstance(weights, Real):
        weights = np.full(count, 1.0 if weights is None else weights)
    weights = check_array(weights, dtype=float, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (count,):
        cause = f"sample_weight has shape {weights.shape}, but there are {count} points"
        raise DualbenchError(cause, "Give one weight for each point.")
    if (weights < 0).any():
        raise DualbenchError(f"a weight is {weights.min():g}", "Weights cannot be negative.")
    if not weights.any():
        raise DualbenchError("every weight is zero", "Give some points a positive weight.")
    return weights
