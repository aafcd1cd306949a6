"""Conversion of a caller's numeric input to an array of floats or of Fractions."""

from decimal import Decimal
from fractions import Fraction
from numbers import Rational, Real
from typing import Any

import numpy as np
from scipy import sparse

from dualbench.errors import DualbenchError
from dualbench.lowering.values import to_dense
from dualbench.model.roles import INFINITY_REMEDY
from dualbench.solvers.records import Array, Matrix

# A larger array is borrowed read-only instead of copied.
_MAX_COPIED_SIZE = 10**7
_MAX_EXACT_SIZE = 10**6
# A smaller sparse matrix is faster to process as a dense one.
_MAX_ALWAYS_DENSE_SIZE = 2_500


def to_array(name: str, value: Any, rank: int, exact: bool = False, allows_infinity: bool = False) -> Matrix:
    """Return `value` as an array that the caller cannot modify, without axes of length 1 beyond `rank`.

    A sparse matrix stays sparse unless it is small or `exact` is set. Entries are finite, except that
    with `allows_infinity` they may be the floats ±inf.
    """
    if sparse.issparse(value):
        is_large = rank == value.ndim == 2 and value.shape[0] * value.shape[1] > _MAX_ALWAYS_DENSE_SIZE
        if is_large and not exact and not (allows_infinity and np.isinf(value.tocoo().data).any()):
            return _to_sparse_matrix(name, value)
        value = to_dense(value)
    array = _to_real_array(name, value)
    while array.ndim > rank and 1 in array.shape:
        array = array.squeeze(array.ndim - 1 - array.shape[::-1].index(1))
    if exact:
        return _to_fractions(name, array, allows_infinity)
    try:
        floats = array.astype(float, order="C", copy=array.size <= _MAX_COPIED_SIZE).view()
    except OverflowError:
        raise DualbenchError(f"{name} holds a number too large for floating point", "Rescale it.") from None
    floats.flags.writeable = False
    is_valid = ~np.isnan(floats) if allows_infinity else np.isfinite(floats)
    if not is_valid.all():
        index = np.unravel_index(is_valid.argmin(), floats.shape)
        raise _make_nonfinite_error(name, index, floats[index])
    return floats


def find_original(value: Any, floats: Matrix) -> Array | None:
    """Return `value` in the shape of `floats`, if it holds Fractions or integers that floats may not."""
    if not isinstance(floats, np.ndarray) or sparse.issparse(value):
        return None
    array = np.asarray(value)
    is_long = array.dtype.kind in "iu" and np.abs(floats).max(initial=0) >= 2**53
    return array.astype(object).reshape(floats.shape) if is_long or array.dtype == object else None


def format_entry(name: str, index: Any) -> str:
    """Return the entry of `name` at the zero-based `index` in the language's syntax, such as x[1, 2]."""
    return f"{name}[{', '.join(str(k + 1) for k in index)}]" if len(index) else name


def _to_real_array(name: str, value: Any) -> Array:
    if np.ma.is_masked(value):
        raise DualbenchError(f"{name} has masked entries", "Fill them in, or leave those rows out.")
    try:
        array = np.asarray(value)
    except ValueError, TypeError:
        raise DualbenchError(f"the rows of {name} differ in length", "Give a rectangular array.") from None
    if array.dtype.kind in "biuf":
        return array
    types = set(map(type, array.flat)) if array.dtype == object else {array.dtype.type}
    invalid_types = {cls for cls in types if not issubclass(cls, Real | Decimal | np.bool_)}
    if array.size and (invalid_types or array.dtype != object):
        invalid = (index for index, entry in np.ndenumerate(array) if type(entry) in invalid_types)
        index = next(invalid, (0,) * array.ndim)
        cause = f"{format_entry(name, index)} is {str(array[index])[:40]!r}, which is not a real number"
        raise DualbenchError(cause, "Give numbers, in a list, an array or a table.")
    return array


def _to_sparse_matrix(name: str, value: Any) -> Matrix:
    _to_real_array(name, np.zeros(1, value.dtype))
    matrix = sparse.csr_array(value, dtype=float, copy=True)
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        stored = matrix.tocoo()
        k = np.isfinite(stored.data).argmin()
        raise _make_nonfinite_error(name, (stored.row[k], stored.col[k]), stored.data[k])
    return matrix


def _make_nonfinite_error(name: str, index: Any, value: Any) -> DualbenchError:
    remedy = "Give a finite number." + f" {INFINITY_REMEDY}" * bool(np.isinf(float(value)))
    return DualbenchError(f"{format_entry(name, index)} is {value}", remedy)


def _to_fractions(name: str, array: Array, allows_infinity: bool) -> Array:
    """Return `array` as Fractions. Each float is read as its shortest decimal."""
    if array.size > _MAX_EXACT_SIZE:
        cause = f"{name} has {array.size:,} entries; exact arithmetic takes up to {_MAX_EXACT_SIZE:,}"
        raise DualbenchError(cause, "Solve it in floating point.")
    result = np.empty(array.shape, object)
    for index, entry in np.ndenumerate(array):
        if isinstance(entry, Rational):
            result[index] = Fraction(int(entry.numerator), int(entry.denominator))
        elif np.isfinite(float(entry)):
            result[index] = Fraction(int(entry) if isinstance(entry, np.bool_) else str(entry))
        elif allows_infinity and np.isinf(float(entry)):
            result[index] = float(entry)
        else:
            raise _make_nonfinite_error(name, index, entry)
    return result
