"""Exact points that satisfy the KKT conditions of a small instance, or those of another active set."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import chain, combinations, islice
from random import Random
from typing import Any

import numpy as np

from dualbench.checker.prover.references import PrimalForm
from dualbench.checker.rational_qps import (
    SOLVE_TIMEOUT,
    draw_point,
    list_offsets,
    minimize_linear,
    multiply_matrix,
)
from dualbench.checker.samples import Sample
from dualbench.errors import DualbenchError
from dualbench.lowering.evaluation import evaluate_polynomial
from dualbench.lowering.instance import Instance
from dualbench.model.problem import Problem
from dualbench.pipeline.solve import solve
from dualbench.solvers.exact.records import RationalQP
from dualbench.solvers.exact.solve import solve_exact
from dualbench.solvers.records import Array, Status

_MAX_ACTIVE_SET_COUNT, _MAX_CHANGE_COUNT, _RELAXED_POINT_COUNT = 300, 4, 24
_ZERO = Fraction(0)


class KKTSystem:
    """A point is one vector: the n variables, and then the m multipliers. Every inequality is Ax ≤ u.

    `solution` is one KKT point, by column, or None.
    """

    def __init__(self, form: PrimalForm, sample: Sample) -> None:
        self.form, self.sample, instance = form, sample, Instance(form.program, sample.values)
        self.plan, self.qp = instance.plan, instance.rational_qp
        result = solve_exact(self.qp, time_limit=SOLVE_TIMEOUT)
        self.solution: dict[int, Fraction] | None = None
        if result.status == Status.OPTIMAL and result.x is not None and result.y is not None:
            self.solution = dict(enumerate([*result.x, *result.y]))
        self._inequalities = [index for index, lower in enumerate(self.qp.l) if lower is None]

    def list_solutions(self, rng: Random) -> Iterator[Sample]:
        """Yield one KKT point and then, if there are others, a random one."""
        if self.solution is not None:
            yield self._bind_point(np.array(list(self.solution.values()), object))
            other = None if self.sample.tolerance else draw_point(self._solution_set, rng)
            if other is not None and dict(enumerate(other)) != self.solution:
                yield self._bind_point(other)

    def is_unique(self, names: Sequence[str]) -> bool:
        """Whether the unknowns or aliases `names` have the same value at every KKT point."""
        aliases, point = self.form.aliases, self.solution or {}
        names = [
            n
            for name in names
            for n in (aliases[name].polynomial.symbol_names if name in aliases else [name])
        ]
        columns = list_offsets(self.plan.variables, names)
        columns += [self.qp.n + index for index in list_offsets(self.plan.rows, names)]
        directions = ((column, Fraction(sign)) for column in columns for sign in (1, -1))
        return all(
            minimize_linear(self._solution_set, {j: sign}) == sign * point[j] for j, sign in directions
        )

    def list_other_active_sets(self, rng: Random, is_degenerate: bool) -> Iterator[Sample]:
        """Yield solutions of the KKT equations for other active sets, nearest first, of any sign.

        If `is_degenerate`, a row whose multiplier and slack are both 0 is also tried with neither.
        """
        with_multiplier, inactive = self._nonzero_rows
        active = set(self._inequalities) - inactive
        changes = (
            rows for count in range(_MAX_CHANGE_COUNT + 1) for rows in combinations(self._inequalities, count)
        )
        cases = (
            (active ^ set(rows), inactive ^ set(rows)) for rows in islice(changes, _MAX_ACTIVE_SET_COUNT)
        )
        relaxed = (
            (active - {index}, inactive) for index in sorted(active - with_multiplier) if is_degenerate
        )
        for tight_rows, zero_rows in chain(cases, relaxed):
            system = self._build_system(tight_rows, zero_rows, with_signs=False)
            if (point := draw_point(system, rng)) is not None:
                yield self._bind_point(point)

    def list_relaxed_points(self, rng: Random) -> Iterator[Sample]:
        """Yield points that satisfy all KKT conditions but complementarity."""
        system = self._build_system((), (), with_signs=True)
        for attempt in range(_RELAXED_POINT_COUNT):
            if (point := draw_point(system, rng, scale=3 ** (attempt // 4))) is None:
                return
            yield self._bind_point(point)

    def _bind_point(self, point: Array) -> Sample:
        """Return the sample with values for all unknowns and their aliases."""
        x, y = np.split(np.array(point, object), [self.qp.n])
        arrays = self.plan.variables.split_vector(x) | self.plan.split_multipliers(y)
        values = self.sample.values.merge_arrays(arrays)
        for name, (shape, polynomial) in self.form.aliases.items():
            arrays[name] = evaluate_polynomial(polynomial, shape, self.form.program, values)
        return self.sample.merge_arrays(arrays)

    @cached_property
    def _nonzero_rows(self) -> tuple[set[int], set[int]]:
        """The inequalities with a nonzero multiplier at the solution, and those with a nonzero slack."""
        qp, point = self.qp, self.solution or {}
        products = multiply_matrix(qp.A, point, qp.m)
        with_slack = {index for index in self._inequalities if products[index] != (qp.u[index] or 0)}
        return {index for index in self._inequalities if point[qp.n + index]}, with_slack

    @cached_property
    def _solution_set(self) -> RationalQP:
        """Any solution is complementary to any other, so one solution's nonzeros define the set."""
        system = self._build_system(*self._nonzero_rows, with_signs=True)
        # Every solution has the same Px.
        levels = multiply_matrix(self.qp.P, self.solution or {}, self.qp.n)
        A = {**system.A, **{(system.m + i, j): entry for (i, j), entry in self.qp.P.items()}}
        return replace(system, A=A, l=[*system.l, *levels], u=[*system.u, *levels])

    def _build_system(
        self, tight_rows: Collection[int], zero_rows: Collection[int], with_signs: bool
    ) -> RationalQP:
        """Stationarity and the equalities, with slack 0 in `tight_rows` and multiplier 0 in `zero_rows`."""
        qp, n, m = self.qp, self.qp.n, self.qp.m
        A: dict[tuple[int, int], Fraction] = {**qp.P, **{(j, n + i): entry for (i, j), entry in qp.A.items()}}
        A |= {(n + i, j): entry for (i, j), entry in qp.A.items()}
        A |= {(n + m + i, n + i): Fraction(1) for i in range(m)}
        l: list[Fraction | None] = [*(-entry for entry in qp.q), *qp.l, *[None] * m]
        u: list[Fraction | None] = [*l[:n], *qp.u, *[None] * m]
        for i in self._inequalities:
            l[n + i] = qp.u[i] if i in tight_rows else None
            u[n + i] = qp.u[i] if i in tight_rows or with_signs else None
            l[n + m + i] = _ZERO if i in zero_rows or with_signs else None
            u[n + m + i] = _ZERO if i in zero_rows else None
        return RationalQP({}, [_ZERO] * (n + m), A, l, u)


def solve_point(
    problem: Problem, data: Mapping[str, Any], names: Collection[str]
) -> tuple[list[Sample], bool]:
    """Return the exact solution that `solve` finds, and whether it is unique in the unknowns `names`.

    This serves data that `KKTSystem` cannot take. Return no point without an exact value for all `names`.
    """
    try:
        result, sample = solve(problem, data, exact=True), Sample.from_data(problem, data)
    except DualbenchError:
        return [], False
    if result.status != Status.OPTIMAL or not result.exact or (uniqueness := result.uniqueness) is None:
        return [], False
    arrays = {
        name: np.array(value, object) for name, value in {**result.variables, **result.multipliers}.items()
    }
    if not arrays.keys() >= set(names):
        return [], False
    is_decided = None not in (uniqueness.point, uniqueness.multipliers)
    return [sample.merge_arrays(arrays)], is_decided and set(names).isdisjoint(uniqueness.varying)
