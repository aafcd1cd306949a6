"""Conversion of numbers and arrays to strict JSON."""

from collections.abc import Mapping
from fractions import Fraction
from math import isfinite
from typing import Any

import numpy as np


def to_json_value(value: Any) -> Any:
    """Convert arrays to nested lists, Fractions to strings, and non-finite numbers to None."""
    if isinstance(value, np.ndarray | np.generic):
        is_finite = value.dtype != object and bool(np.isfinite(np.asarray(value)).all())
        return value.tolist() if is_finite else to_json_value(value.tolist())
    if isinstance(value, Mapping):
        return {name: to_json_value(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(entry) for entry in value]
    if isinstance(value, float) and not isfinite(value):
        return None
    return str(value) if isinstance(value, Fraction) else value
