"""Whether a claim that holds at every KKT point does so whichever constraints are active."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from dualbench.algebra.polynomial import Polynomial
from dualbench.checker.messages import quote_source
from dualbench.checker.prover.claims import ClaimProver
from dualbench.checker.prover.conditions import Condition
from dualbench.checker.samples import Sample
from dualbench.expressions.cones import Cone
from dualbench.expressions.indices import IndexExpression
from dualbench.lowering.evaluation import evaluate_polynomial
from dualbench.model.program import CanonicalConstraint, Program, get_entry, make_indexed
from dualbench.rendering.numbers import format_entry


class ZeroQuantity(NamedTuple):
    """The multiplier or slack of an inequality: the entry at the 1-based `subscripts`, or all entries."""

    row: CanonicalConstraint
    is_multiplier: bool
    subscripts: tuple[int, ...] = ()

    @property
    def polynomial(self) -> Polynomial:
        return make_indexed(self.row.name, self.row.shape) if self.is_multiplier else self.row.g

    @property
    def condition(self) -> Condition:
        if not self.subscripts:
            return Condition.from_array(self.row.shape, self.polynomial, Cone.ZERO)
        subscripts = [IndexExpression.from_value(index) for index in self.subscripts]
        return Condition(get_entry(self.polynomial, subscripts), Cone.ZERO)

    def is_zero_at(self, program: Program, point: Sample) -> bool:
        array = evaluate_polynomial(self.polynomial, self.row.shape, program, point.values)
        return bool(np.all(abs(array[tuple(index - 1 for index in self.subscripts)]) <= point.tolerance))

    def format_name(self) -> str:
        name, source = format_entry(self.row.name, self.subscripts), self.row.source
        constraint = quote_source(source.relation) if source and not self.subscripts else name
        return name if self.is_multiplier else f"the slack of {constraint}"


def find_zeros(program: Program, points: Iterable[Sample]) -> list[ZeroQuantity]:
    """Return the multipliers and slacks that are 0 at all `points`, by entry if the shape is literal."""
    zeros = []
    for row in (row for row in program.constraints if not row.is_equality):
        is_literal = not any(extent.coefficients for extent in row.shape)
        indices = product(*(range(1, extent.constant + 1) for extent in row.shape if is_literal))
        for index in indices:
            zeros += [ZeroQuantity(row, True, index), ZeroQuantity(row, False, index)]
    for point in points:
        if not (zeros := [zero for zero in zeros if zero.is_zero_at(program, point)]):
            break
    return zeros


def can_prove_from_equations(prover: ClaimProver, full_search: bool = False) -> bool:
    """Whether stationarity, the equalities and complementarity suffice, without any sign.

    An inequality counts only if it holds with equality, since other active sets give wrong signs.
    """
    goals = [goal._replace(cone=Cone.ZERO) for goal in prover.goals]
    return prover.can_prove_consistently(goals, prover.kkt.select_premises((), ()), full_search)


def can_prove_from_formulas(prover: ClaimProver) -> bool:
    """Whether each part of the claim follows from a consistent subset of the conditions."""
    select = prover.kkt.select_premises
    subsets = [*prover.kkt.list_minimal_subsets(), select((), (), ())]
    subsets += [select((), ())] * (not prover.is_assignment) + [select((), None, ()), select(None, (), ())]
    return all(
        any(prover.can_prove_consistently([goal], subset) for subset in subsets) for goal in prover.goals
    )


def can_prove_without(prover: ClaimProver, zeros: Sequence[ZeroQuantity]) -> bool:
    """Whether the claim follows from a subset of the conditions that does not also prove one of `zeros`."""
    kkt, fixed = prover.kkt, list(dict.fromkeys(zero.row for zero in zeros))
    others = [row for row in kkt.inequalities if row not in fixed]
    # Without complementarity, nothing depends on the active set.
    if prover.can_prove(prover.goals, kkt.select_premises(complementary=others)):
        return True
    subsets = list(kkt.list_local_subsets(fixed, prover.variables)) if prover.atoms else []
    # The other rows vary with the data, so what holds for all their states is no coincidence.
    subsets += [kkt.select_premises(feasible=others), kkt.select_premises(nonnegative=others)] * bool(others)
    equations, goals = kkt.select_premises((), ()), None
    for subset in subsets if prover.goals[0].is_equality else ():
        if prover.can_prove(prover.goals, subset):
            # A zero that the equations alone prove holds for every active set.
            goals = goals or [
                z.condition for z in zeros if not prover.can_prove([z.condition], equations, False)
            ]
            if not prover.can_prove(goals, subset, combine=any):
                return True
    return False
