"""The numeric values of symbols, as floats or as Fractions, and the functions applied to them.

An undefined result, such as 1/0, becomes NaN and records a deferred error. That error is raised only if
the NaN reaches a coefficient, since a guard may exclude that entry.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import partial, reduce
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
from flint import fmpq, fmpq_mat
from scipy import sparse

from dualbench.algebra.polynomial import Inverse
from dualbench.duality.records import GRAM
from dualbench.errors import DualbenchError
from dualbench.expressions.atoms import GROUP, NO_EXPAND, evaluate_atom_exactly, get_atom
from dualbench.expressions.indices import Shape
from dualbench.solvers.records import Array, Matrix
from dualbench.solvers.working_set.records import Gram

MAX_ENTRY_COUNT = 10**8


class PlanKey(NamedTuple):
    """The inputs that a lowering plan depends on: the sizes, the sparse givens, and the arithmetic."""

    sizes: tuple[tuple[str, int], ...]
    sparse_names: frozenset[str] = frozenset()
    is_exact: bool = False

    def evaluate_shape(self, shape: Shape) -> tuple[int, ...]:
        sizes = dict(self.sizes)
        return tuple(max(extent.evaluate(sizes), 0) for extent in shape)

    def to_number(self, value: Fraction | int) -> Any:
        if self.is_exact:
            return Fraction(value)
        try:
            return float(value)
        except OverflowError:
            return inf

    def make_size_arrays(self) -> dict[str, Array]:
        return {name: np.asarray(self.to_number(size)) for name, size in self.sizes}

    def make_zeros(self, count: int) -> Array:
        return np.full(count, Fraction(0)) if self.is_exact else np.zeros(count)


class Values(dict[str, Matrix]):
    """Arrays by name; a scalar has no axes. Inverses and the Gram matrix are computed on first access."""

    def __init__(self, arrays: Mapping[str, Matrix], plan_key: PlanKey, gram: Gram | None = None) -> None:
        super().__init__(arrays)
        self.plan_key = plan_key
        self.gram = gram
        self.deferred_errors: list[tuple[str, str]] = []
        # One sentence for each matrix that was replaced when the data were bound.
        self.notes: list[str] = arrays.notes if isinstance(arrays, Values) else []
        # The column labels of the givens that were DataFrames.
        self.column_labels: Mapping[str, Any] = arrays.column_labels if isinstance(arrays, Values) else {}
        # The Fractions and long integers that some arrays of floats were rounded from.
        self.originals: Mapping[str, Array] = arrays.originals if isinstance(arrays, Values) else {}

    @property
    def sizes(self) -> dict[str, int]:
        return dict(self.plan_key.sizes)

    @property
    def is_exact(self) -> bool:
        return self.plan_key.is_exact

    def merge_arrays(self, arrays: Mapping[str, Any]) -> Values:
        """Return a copy that also holds `arrays`, such as the values of the variables."""
        values = Values({**self, **arrays}, self.plan_key, self.gram)
        values.notes, values.column_labels = self.notes, self.column_labels
        return values

    def replace_array(self, name: str, array: Matrix) -> None:
        """Set the value of `name`. If it changes, its entry in `originals` no longer applies."""
        if array is not self[name]:
            self[name] = array
            self.originals = {other: value for other, value in self.originals.items() if other != name}

    def __missing__(self, symbol: str) -> Matrix:
        if symbol == GRAM and self.gram is not None:
            check_entry_count(self.gram.size**2, "the kernel matrix")
            indices = np.arange(self.gram.size)
            self[symbol] = self.gram.compute_block(indices, indices)
        elif isinstance(symbol, Inverse):
            self[symbol] = _invert_matrices(to_dense(self[symbol.matrix_name]))
        else:
            raise KeyError(symbol)
        return self[symbol]

    def get_gram_diagonal(self) -> Array:
        return (self[GRAM] if self.gram is None else self.gram).diagonal()

    def compute_power(self, array: Matrix, exponent: int, label: str) -> Matrix:
        """Return `array` to the power `exponent`, elementwise. `label` names its givens in errors."""
        if exponent > 0:
            return array.power(exponent) if sparse.issparse(array) else array**exponent
        array = to_dense(array)
        if not array.all():
            self._defer_domain_error("division by zero", label)
            array = np.where(array == 0, nan, array)
        return array**exponent

    def apply_function(self, function: str, arguments: Sequence[Array], label: str) -> Array:
        """Return the atom `function` of `arguments`, elementwise. `label` names their givens in errors."""
        if function in (GROUP, NO_EXPAND):
            return arguments[0]
        if self.is_exact:
            ufunc = np.frompyfunc(partial(self._apply_exactly, function, label), len(arguments), 1)
            return np.asarray(ufunc(*arguments), dtype=object)
        atom = get_atom(function)
        ufunc = getattr(np, atom.numpy_name)
        result = ufunc(*arguments) if atom.argument_count else reduce(ufunc, arguments)
        if atom.undefined_message and not (is_defined := np.isfinite(result)).all():
            self._defer_domain_error(atom.undefined_message, label)
            return np.where(is_defined, result, nan)
        return result

    def _defer_domain_error(self, message: str, label: str) -> None:
        self.deferred_errors.append((f"{message}, in an expression of {label}", "Check those data."))

    def _apply_exactly(self, function: str, label: str, *numbers: Any) -> Any:
        if any(isinstance(number, float) for number in numbers):
            return nan
        try:
            value = evaluate_atom_exactly(function, numbers)
        except DualbenchError:
            self._defer_domain_error(get_atom(function).undefined_message, label)
            return nan
        return self.approximate_function(function, numbers) if value is None else value

    def approximate_function(self, function: str, numbers: Sequence[Fraction]) -> Any:
        """Return the substitute for an irrational value in exact arithmetic: NaN, with a deferred error."""
        if not self.deferred_errors:
            call = f"{function}({numbers[0]})" if len(numbers) == 1 else f"({numbers[0]})^({numbers[1]})"
            cause = f"{call} is irrational, so there is no exact answer"
            self.deferred_errors.append((cause, "Solve without --exact."))
        return nan


def is_finite(array: Any) -> bool:
    array = np.asarray(array)
    if array.dtype == object:
        return not any(isinstance(entry, float) for entry in array.flat)
    return bool(np.isfinite(array).all())


def check_entry_count(entry_count: float, subject: str = "the problem") -> None:
    if entry_count > MAX_ENTRY_COUNT:
        cause = f"{subject} needs {entry_count:,.0f} entries, past the limit of {MAX_ENTRY_COUNT:,}"
        raise DualbenchError(f"at these sizes {cause}", "Use smaller sizes, or sparse matrices.")


def to_dense(array: Matrix) -> Array:
    if not sparse.issparse(array):
        return np.asarray(array)
    check_entry_count(array.shape[0] * array.shape[-1], "a dense copy of a sparse matrix")
    return array.toarray()


def to_flint_matrix(matrix: Array) -> fmpq_mat:
    return fmpq_mat([[fmpq(entry.numerator, entry.denominator) for entry in row] for row in matrix])


def _invert_matrices(matrices: Array) -> Array:
    """Return the inverse of each positive definite matrix along the last two axes of `matrices`."""
    if matrices.dtype != object:
        inverse = np.linalg.inv(matrices)
        return (inverse + inverse.swapaxes(-1, -2)) / 2
    inverse = np.empty_like(matrices)
    for index in np.ndindex(matrices.shape[:-2]):
        entries = to_flint_matrix(matrices[index]).inv().entries()
        inverse[index].flat[:] = [Fraction(int(entry.p), int(entry.q)) for entry in entries]
    return inverse
