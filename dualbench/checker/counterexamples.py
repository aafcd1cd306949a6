"""Points at which the candidate and reference duals differ. Nothing here relies on the symbolic proofs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, islice
from math import inf
from random import Random
from typing import NamedTuple

import numpy as np

from dualbench.checker.prover.references import VariableMapping
from dualbench.checker.rational_qps import (
    compute_minimum,
    fix_columns,
    list_offsets,
    project_point,
    scale_columns,
    shift_columns,
)
from dualbench.checker.samples import Sample
from dualbench.checker.verdict import Witness
from dualbench.errors import DualbenchError
from dualbench.expressions.kernels import Kernel
from dualbench.lowering.binding import check_program
from dualbench.lowering.evaluation import evaluate_polynomial
from dualbench.lowering.instance import Instance
from dualbench.lowering.matrices import Layout
from dualbench.model.program import Program
from dualbench.rendering.numbers import Scalar, format_number
from dualbench.solvers.exact.records import RationalQP
from dualbench.solvers.records import Array

Point = tuple[Fraction, ...]
# Near the origin for small numbers, and far from it to reach every constraint.
_TARGETS = ((1,), (1, 2, 3), (-1, 0, 1, 2), (-2, -1, 0), (-30, -9, 2, 9, 30), (9, 20, 30))
_MAX_NORMAL_COUNT, _MAX_ATTEMPT_COUNT, _TARGET_DIGIT_COUNT = 12, 8, 2


class Counterexample(NamedTuple):
    """Both duals' minima at `point`, or inf if it is infeasible. Stated values are `sign` times those."""

    sample: Sample
    point: Mapping[str, Array]
    candidate: Scalar
    reference: Scalar
    sign: int

    @property
    def is_significant(self) -> bool:
        """Whether the values differ by more than rounding."""
        first, second = self.candidate, self.reference
        if not (isinstance(first, Fraction) and isinstance(second, Fraction)):
            return first != second
        return abs(first - second) > self.sample.tolerance * (1 + abs(first) + abs(second)) * 100

    @property
    def witness(self) -> Witness:
        found, expected = (
            None if abs(value) == inf else self.sample.to_display_value(value * self.sign)
            for value in (self.candidate, self.reference)
        )
        witness = self.sample.merge_arrays(self.point).build_witness(self.point)
        return replace(witness, found=found, expected=expected)

    def format_values(self) -> list[str]:
        """Format the candidate's and the reference's value, or their status if they have none."""
        statuses: dict[Scalar, str] = {inf: "infeasible", -inf: "unbounded"}
        values, to_display_value = (self.candidate, self.reference), self.sample.to_display_value
        return [statuses.get(value) or format_number(to_display_value(value * self.sign)) for value in values]

    def count_digits(self) -> float:
        """Return the mean number of characters in the numbers of the point and the values."""
        numbers = [entry for array in self.point.values() for entry in array.flat]
        numbers += [value for value in (self.candidate, self.reference) if -inf < value < inf]
        return sum(len(str(abs(self.sample.to_display_value(n)))) for n in numbers) / max(len(numbers), 1)


class _PartialMinimum(NamedTuple):
    """`qp` as a function of `columns`, minimized over the other columns.

    Equalities fix the `defined` columns, so the objective need not be convex in those.
    """

    qp: RationalQP
    columns: Sequence[int]
    defined: Sequence[int] = ()

    def find_nearest(self, target: Iterable[Fraction | int]) -> Point | None:
        x = project_point(self.qp, dict(zip(self.columns, map(Fraction, target), strict=True)))
        return None if x is None else tuple(x[column] for column in self.columns)

    def list_outer_targets(self, rng: Random) -> Iterator[list[Fraction]]:
        """Yield points far outside the feasible set, along the normals of its constraints."""
        qp = self.qp
        rows = (tuple(qp.A.get((i, j), Fraction(0)) for j in self.columns) for i in range(qp.m))
        normals = list(dict.fromkeys(filter(any, rows)))
        max_bound = max((abs(bound) for bound in qp.u if bound is not None), default=0)
        for normal in rng.sample(normals, min(len(normals), _MAX_NORMAL_COUNT)):
            scale = max(Fraction(100), 10 * max_bound / sum((entry**2 for entry in normal), Fraction(0)))
            yield [entry * scale for entry in normal]

    def round_point(self, point: Point) -> Point:
        """Return a feasible point near `point`, with entries greedily rounded to integers."""
        qp = self.qp
        for k, column in enumerate(self.columns):
            integer, A = Fraction(round(point[k])), {**qp.A, (qp.m, column): Fraction(1)}
            fixed = replace(qp, A=A, l=[*qp.l, integer], u=[*qp.u, integer])
            near = point if point[k] == integer else self._replace(qp=fixed).find_nearest(point)
            qp, point = (qp, point) if near is None else (fixed, near)
        return point

    def evaluate_at(self, point: Point, tolerance: Fraction) -> Scalar:
        near = self.find_nearest(point) if tolerance else None
        if near is not None and all(abs(a - b) <= tolerance for a, b in zip(near, point, strict=True)):
            point = near
        qp = fix_columns(self.qp, dict(zip(self.columns, point, strict=True)))
        if self.defined:
            if (x := project_point(qp, {})) is None:
                return inf
            remaining = (j for j in range(self.qp.n) if j not in self.columns)
            qp = fix_columns(qp, {k: x[k] for k, j in enumerate(remaining) if j in self.defined})
        return compute_minimum(qp)


@dataclass(frozen=True)
class CounterexampleSearch:
    """`program` is the candidate dual, and `kernel` is its kernel."""

    program: Program
    kernel: Kernel | None

    def list_counterexamples(
        self,
        mapping: VariableMapping,
        samples: Iterable[Sample],
        full_search: bool = False,
        should_round: bool = False,
    ) -> Iterator[Counterexample]:
        shapes = [(v.name, v.shape) for v in self.program.variables if v.name in mapping.names]
        for sample in samples:
            # A sample is skipped if it makes a divisor zero, for example.
            with suppress(DualbenchError):
                functions, visited = self._build_functions(mapping, sample), set[Point]()
                for function, target in _list_targets(*functions, full_search):
                    if (point := function.find_nearest(target)) is None or point in visited:
                        continue
                    visited.add(point)
                    point = function.round_point(point) if should_round else point
                    candidate, reference = (side.evaluate_at(point, sample.tolerance) for side in functions)
                    arrays = Layout(shapes, sample.values.plan_key).split_vector(np.array(point, object))
                    result = Counterexample(sample, arrays, candidate, reference, self.program.sign)
                    if result.is_significant:
                        yield result

    def is_single_point(self, mapping: VariableMapping, samples: Iterable[Sample]) -> bool:
        """Whether some of `samples` are dual feasible, and each of those has one feasible point."""
        has_point = False
        for sample in samples:
            with suppress(DualbenchError):
                reference = self._build_functions(mapping, sample)[1]
                count = len(reference.columns)
                if (point := reference.find_nearest([0] * count)) is not None:
                    # Steps that span all directions project back onto a single point.
                    targets = np.array(point, object) + [[-1] * count, *np.eye(count, dtype=int).tolist()]
                    if any(reference.find_nearest(target) != point for target in targets):
                        return False
                    has_point = True
        return has_point

    def find_simplest(
        self, mapping: VariableMapping, best: Counterexample, samples: Iterable[Sample]
    ) -> Counterexample:
        """Return `best`, or a counterexample with fewer digits if one is found in a few attempts."""
        others = self.list_counterexamples(mapping, [best.sample, *samples], should_round=True)
        for other in islice(chain([best], others), _MAX_ATTEMPT_COUNT):
            best = min(best, other, key=Counterexample.count_digits)
            if best.count_digits() <= _TARGET_DIGIT_COUNT:
                break
        return best

    def compare_optima(self, primal: Program, sample: Sample) -> Counterexample | None:
        """Return both optimal values, if `primal` has one and the candidate can be solved."""
        try:
            reference = -compute_minimum(Instance(primal, sample.values).rational_qp)
            candidate = compute_minimum(self._lower_candidate(sample).rational_qp)
        except DualbenchError:
            return None
        # Rounding can make dependent equalities conflict.
        is_reliable = -inf < reference < inf and (-inf < candidate < inf or not sample.tolerance)
        return Counterexample(sample, {}, candidate, reference, self.program.sign) if is_reliable else None

    def _lower_candidate(self, sample: Sample) -> Instance:
        values = sample.apply_kernel(self.kernel).values
        check_program(self.program, values)
        return Instance(self.program, values)

    def _build_functions(
        self, mapping: VariableMapping, sample: Sample
    ) -> tuple[_PartialMinimum, _PartialMinimum]:
        """Return the candidate and the reference dual as functions of the mapped variables."""
        candidate, reference = self._lower_candidate(sample), Instance(mapping.reference_dual, sample.values)
        stated = [v.name for v in self.program.variables if v.name not in self.program.auxiliaries]
        mapped = [name for name in stated if name in mapping.names]
        scales, shifts = dict[int, Fraction](), dict[int, Fraction]()
        for name, substitution in mapping.substitutions.items():
            unknown = mapping.unknowns[name]
            columns = list_offsets(reference.plan.variables, [unknown.name])
            for entries, polynomial in zip((scales, shifts), substitution, strict=True):
                array = evaluate_polynomial(polynomial, unknown.shape, reference.program, sample.values)
                entries.update(zip(columns, map(Fraction, array.flat), strict=True))
        qp = reference.rational_qp
        qp = scale_columns(shift_columns(qp, shifts), scales) if scales else qp
        columns = list_offsets(reference.plan.variables, [mapping.names[name] for name in mapped])
        layout = candidate.plan.variables
        defined = list_offsets(layout, [name for name in stated if name not in mapped])
        candidate_function = _PartialMinimum(candidate.rational_qp, list_offsets(layout, mapped), defined)
        return candidate_function, _PartialMinimum(qp, columns)


def _list_targets(
    candidate: _PartialMinimum, reference: _PartialMinimum, full_search: bool
) -> Iterator[tuple[_PartialMinimum, Sequence[Fraction | int]]]:
    """Yield points, each with the function onto whose feasible set it is to be projected."""
    rng = Random(len(candidate.qp.A))
    for pool in _TARGETS:
        target = [rng.choice(pool) for _ in candidate.columns]
        yield from ((reference, target), (candidate, target))
    for function, other in ((candidate, reference), (reference, candidate)) if full_search else ():
        yield from ((function, outer) for outer in other.list_outer_targets(rng))
