"""Small seeded instances of a problem, with data that have the declared properties."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice
from math import prod
from random import Random
from typing import Any

import numpy as np

from dualbench.checker.verdict import Witness
from dualbench.errors import DualbenchError
from dualbench.expressions.declarations import DEFINITE, SEMIDEFINITE, Given
from dualbench.expressions.indices import Shape
from dualbench.expressions.kernels import Kernel
from dualbench.lowering.binding import bind_data, check_program
from dualbench.lowering.instance import Instance
from dualbench.lowering.kernels import build_gram
from dualbench.lowering.properties import validate_given
from dualbench.lowering.rational_values import approximate_atom
from dualbench.lowering.values import PlanKey, Values
from dualbench.model.problem import Problem
from dualbench.model.program import Program
from dualbench.pipeline.convexity import require_convex
from dualbench.solvers.records import Array

MAX_ENTRY_COUNT = 150
# Where irrational numbers were rounded, only a difference above this counts.
_ROUNDING_TOLERANCE = Fraction(1, 10**9)
_Pool = Sequence[Fraction | int]
# Small integers first; then positive ones, on which most problems are feasible; then ties and zeros.
_POOLS = ((1, 2, 3, -1, -2), (1, 2, 3), (0, 1, -1, 2), (1, 2, 5, -3, Fraction(1, 2), Fraction(1, 4), 0))


class RoundedValues(Values):
    """Exact values in which an irrational result is rounded to a fraction, and recorded in `roundings`."""

    def __init__(self, arrays: Mapping[str, Any], plan_key: PlanKey, roundings: list[str]) -> None:
        super().__init__(arrays, plan_key)
        self.roundings = roundings

    def merge_arrays(self, arrays: Mapping[str, Any]) -> RoundedValues:
        return RoundedValues({**self, **arrays}, self.plan_key, self.roundings)

    def approximate_function(self, function: str, numbers: Sequence[Fraction]) -> Fraction | float:
        """In float64, the difference of two large equal values would pass for a counterexample."""
        self.roundings.append(function)
        estimate = Values({}, PlanKey(())).apply_function(function, list(np.array(numbers, float)), "")
        return approximate_atom(function, numbers) if np.isfinite(estimate) else np.nan


@dataclass(frozen=True, eq=False)
class Sample:
    """`data` are as a user gives them. Under a kernel, `values` have feature vectors instead."""

    data: Mapping[str, Array]
    values: RoundedValues

    @staticmethod
    def from_data(problem: Problem, data: Mapping[str, Any]) -> Sample:
        values = bind_data(problem, data, exact=True)
        arrays = {name: np.asarray(array) for name, array in values.items() if name not in problem.sizes}
        return Sample(arrays, RoundedValues(values, values.plan_key, []))

    @property
    def tolerance(self) -> Fraction:
        return _ROUNDING_TOLERANCE if self.values.roundings else Fraction(0)

    def merge_arrays(self, arrays: Mapping[str, Array]) -> Sample:
        return Sample(self.data, self.values.merge_arrays(arrays))

    def build_witness(self, names: Iterable[str] = ()) -> Witness:
        """Return the sizes and data, with the values of the unknowns `names` as the point."""
        point = {name: self.to_display_value(self.values[name][()]) for name in names}
        return Witness(self.values.sizes, {name: array[()] for name, array in self.data.items()}, point)

    def to_display_value(self, value: Any) -> Any:
        """Return `value`, as floats if the sample involved rounding."""
        return (np.asarray(value, float).round(9) + 0.0)[()] if self.tolerance else value

    def has_properties(self, given: Given) -> bool:
        """Whether the value of `given` has the properties that `given` declares."""
        try:
            validate_given(given, self.data[given.name], self.values.plan_key)
        except DualbenchError:
            return False
        return True

    def apply_kernel(self, kernel: Kernel | None) -> Sample:
        """Return the sample with feature vectors for `kernel`. Raise if none exist."""
        if kernel is None or kernel.name == "linear":
            return self.merge_arrays(self.data)
        X = np.asarray(self.data[kernel.matrix_name], float)
        points, point_indices = np.unique(X, axis=0, return_inverse=True)
        if kernel.is_precomputed:
            K, point_indices = X, np.arange(len(X))
        else:
            K = build_gram(kernel, points).compute_block(np.arange(len(points)), np.arange(len(points)))
        is_factorable = len(K) <= X.shape[1] and np.array_equal(K.round(9), K.T.round(9))
        if not is_factorable or np.linalg.eigvalsh(K).min() < 1e-4 * np.abs(K).max():
            raise DualbenchError("the kernel matrix is not positive definite")
        features = np.zeros(X.shape)
        features[:, : len(K)] = np.linalg.cholesky(K)[point_indices.ravel()]
        self.values.roundings.append("kernel")
        return self.merge_arrays({**self.data, kernel.matrix_name: np.frompyfunc(Fraction, 1, 1)(features)})


class SampleCache:
    """Draws samples on demand, and returns the same ones to every caller."""

    def __init__(self, source: Iterator[Sample]) -> None:
        self._source = source
        self.drawn: list[Sample] = []

    def take_first(self, count: int) -> Iterator[Sample]:
        for index in range(count):
            self.drawn += islice(self._source, int(index == len(self.drawn)))
            yield from self.drawn[index : index + 1]


def generate_samples(
    problem: Problem, program: Program, sizes: Sequence[Mapping[str, int]], count: int
) -> Iterator[Sample]:
    """Yield up to `count` instances on which the primal is well defined and convex."""
    problem, kernel, rng = replace(problem, data={}), problem.kernel, Random(0)
    shapes = [shape for name, shape in program.symbols.shapes.items() if name in program.symbols]
    sizes = [option for option in sizes if _count_entries(shapes, option) <= MAX_ENTRY_COUNT]
    givens = [given for given in problem.givens if given.name not in problem.sizes]
    # Each of the simplest sizes gets a second attempt before the others get their first.
    order = [*sizes[:1], *sizes[:3], *sizes[1:]] if givens else sizes
    for attempt in range(count if givens and sizes else len(sizes)):
        chosen, pool = order[attempt % len(order)], _POOLS[(attempt + attempt // len(order)) % len(_POOLS)]
        if _count_entries([given.shape for given in givens], chosen) > MAX_ENTRY_COUNT**2:
            continue
        data = {given.name: _draw_given_value(given, chosen, pool, rng) for given in givens}
        if kernel:
            data[kernel.matrix_name] = _make_kernel_points(data[kernel.matrix_name], kernel)
        if sample := build_sample(problem, program, {**chosen, **data}):
            yield sample


def build_sample(problem: Problem, program: Program, data: Mapping[str, Any]) -> Sample | None:
    """Return None unless `data` are valid for `problem`."""
    try:
        sample = Sample.from_data(problem, data).apply_kernel(problem.kernel)
        check_program(program, sample.values)
        require_convex(Instance(program, sample.values))
    except DualbenchError:
        return None
    return sample


def _count_entries(shapes: Iterable[Shape], sizes: Mapping[str, int]) -> int:
    return sum(prod(max(extent.evaluate(sizes), 0) for extent in shape) for shape in shapes)


def _make_kernel_points(X: Array, kernel: Kernel) -> Array:
    """Return at most as many distinct rows as `X` has columns, so that their feature vectors fit in `X`."""
    if kernel.is_precomputed:
        return X @ X.T + np.eye(len(X), dtype=int)
    return X if kernel.name == "linear" else X[np.arange(len(X)) % X.shape[1]]


def _draw_given_value(given: Given, sizes: Mapping[str, int], pool: _Pool, rng: Random) -> Array:
    extents = PlanKey(tuple(sizes.items())).evaluate_shape(given.shape)
    allowed = _list_allowed_values(given, pool)
    entries = [rng.choice(allowed) for _ in range(prod(extents))]
    if given.choices and len(entries) >= len(allowed) and rng.random() < 0.8:
        entries[: len(allowed)] = allowed[::-1]
    array = np.array(entries, object).reshape(extents)
    if len(extents) < 2 or extents[-1] != extents[-2]:
        return array
    transposed, identity = array.swapaxes(-1, -2), np.eye(extents[-1], dtype=int)
    # A dominant diagonal keeps the entries small, and a single column gives a singular matrix.
    symmetric = np.triu(array) + np.tril(transposed, -1)
    dominant = identity * (1 + (abs(symmetric) * (1 - identity)).sum(-1, keepdims=True) - symmetric)
    if given.structure == SEMIDEFINITE and rng.random() < 0.5:
        return array[..., :1] @ transposed[..., :1, :]
    if given.structure in (DEFINITE, SEMIDEFINITE) or (given.structure and rng.random() < 0.7):
        return symmetric + dominant
    if given.structure:
        return symmetric
    # Without a declared structure, it may still have to be convex as a quadratic form.
    return array + identity * abs(array).sum() if rng.random() < 0.3 and not given.upper else array


def _list_allowed_values(given: Given, pool: _Pool) -> list[Fraction]:
    if given.choices:
        return list(given.choices)
    low, high = given.lower, given.upper
    if low and high:
        inside = [low.value + (high.value - low.value) * Fraction(k, 4) for k in (1, 2, 2, 3)]
        return inside + [bound.value for bound in (low, high) if not bound.is_strict]
    if bound := low or high:
        steps = [abs(Fraction(step)) for step in pool if step or not bound.is_strict]
        return [bound.value + (step if low else -step) for step in steps]
    return list(map(Fraction, pool))
