"""Formatting of numbers and arrays: six significant digits, exact fractions, summaries of long arrays."""

from collections.abc import Iterable, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from itertools import islice
from math import inf
from typing import Any

import numpy as np

Scalar = float | Fraction

MAX_ENTRIES = 12
_LEADING_ENTRIES = 5
_MAX_FRACTION_SIZE, _MAX_FLOAT = 10**24, 1e308


def format_number(value: Any, digits: int = 6) -> str:
    return str(value) if isinstance(value, Fraction | int) else f"{value + 0.0:.{digits}g}"


def format_extended_real(value: Scalar) -> str:
    return "∞" if value == inf else "-∞" if value == -inf else format_number(value)


def format_value(value: Any) -> str:
    """Format a number, or an array as nested lists."""
    array = np.asarray(value)
    if not array.ndim:
        return format_number(array.item())
    if array.size <= MAX_ENTRIES * array.ndim:
        return f"[{', '.join(map(format_value, array))}]"
    leading = ", ".join(map(format_number, array.flat[:_LEADING_ENTRIES].tolist()))
    opening, closing = "[" * array.ndim, "]" * array.ndim
    shape = " × ".join(f"{extent:,}" for extent in array.shape)
    span = f"from {format_number(array.min())} to {format_number(array.max())}"
    summary = f"{shape} entries, {np.count_nonzero(array):,} not zero, {span}"
    return f"{opening}{leading}, ...{closing}  ({summary})"


def format_short_number(value: Scalar, digits: int = 6) -> str:
    """Format `value`, as a decimal if it is a long fraction."""
    if isinstance(value, Fraction) and _is_long_fraction(value):
        return f"≈{Context(digits).divide(Decimal(value.numerator), Decimal(value.denominator)):g}"
    return format_number(value, digits)


def format_short_value(value: Any) -> str:
    """Format a number or an array, in floats if it contains a long fraction."""
    array = np.asarray(value)
    if array.dtype == object and any(map(_is_long_fraction, array.flat)):
        return "≈" + format_value(np.clip(array, -_MAX_FLOAT, _MAX_FLOAT) * 1.0)
    return format_value(value)


def _is_long_fraction(value: Scalar) -> bool:
    return isinstance(value, Fraction) and abs(value.numerator) * value.denominator > _MAX_FRACTION_SIZE


def format_entry(name: str, index: Sequence[int]) -> str:
    """Format `name` and `index` in the syntax of the language, as in alpha[2]."""
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


def format_list(items: Iterable[str], count: int, limit: int = MAX_ENTRIES) -> str:
    """Join the first `limit` of the `count` `items`, and state `count` if any are omitted."""
    return ", ".join(islice(items, limit)) + (f", ... {count:,} in all" if count > limit else "")


def format_sum(terms: Iterable[tuple[Scalar, str]]) -> str:
    """Join the nonzero `terms`. Each is a coefficient, which gives the sign, and its unsigned text."""
    text = "".join(f" {'−' if coefficient < 0 else '+'} {term}" for coefficient, term in terms if coefficient)
    return text.removeprefix(" + ").replace(" − ", "−", text.startswith(" − ")) or "0"
