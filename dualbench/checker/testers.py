"""Tests of single constraints and of the objective, which confirm each diagnostic."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import permutations
from random import Random

from dualbench.algebra.canonical import compute_content, normalize
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.checker.prover.conditions import Condition, list_variables, remove_equivalent
from dualbench.checker.prover.equivalence import Comparison
from dualbench.checker.prover.references import UnknownKind
from dualbench.checker.prover.simplification import Simplifier
from dualbench.checker.rational_qps import draw_point, list_offsets, minimize_linear, shift_columns
from dualbench.checker.samples import Sample
from dualbench.errors import DualbenchError
from dualbench.expressions.cones import Cone
from dualbench.expressions.declarations import Variable
from dualbench.expressions.inequalities import find_loop_nest
from dualbench.lowering.instance import Instance
from dualbench.model.program import CanonicalConstraint, Program, make_position_ranges
from dualbench.solvers.exact.records import RationalQP

_POINT_COUNT, _TARGET_RADIUS = 2, 9


class FormulaTester:
    """Compares formulas, for an empty feasible set or a single point, on which unequal formulas agree.

    Each constraint has to follow from a single one. Where no variable is substituted, equalities may also
    be combined, but never by way of a contradiction.
    """

    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self.mapping = comparison, comparison.mapping

    def is_independent(self, goal: Condition, premises: Sequence[Condition]) -> bool:
        subsets = [[premise] for premise in premises]
        if goal.is_equality and not self.mapping.substitutions:
            subsets.append([premise for premise in premises if premise.is_equality])
        is_new = bool(remove_equivalent([goal], premises))
        return is_new and not any(self._can_prove(goal, subset) for subset in subsets)

    def has_objective_gap(self) -> bool:
        simplify = Simplifier(self.comparison.symbols, self.comparison.can_unroll)
        return bool(simplify(self.comparison.closest_gap))

    def has_same_constraints(self) -> bool:
        sides = self.comparison.candidate.conditions, self.comparison.reference.conditions
        directions = list(permutations(sides))
        inequalities = [tuple(condition for condition in side if not condition.is_equality) for side in sides]
        if self.mapping.substitutions and inequalities[0]:
            # The equalities imply any bound, so only the inequalities test the substitution.
            directions += permutations(inequalities)
        return not any(
            self.is_independent(goal, premises) for goals, premises in directions for goal in goals
        )

    def has_ambiguous_objective(self) -> bool:
        """Whether the gap may come from which equality was used to eliminate a variable."""
        dual, gap = self.mapping.reference_dual, self.comparison.closest_gap
        equalities = [row.g.symbol_names for row in dual.constraints if row.is_equality]
        hidden = set(list_variables(dual.objective, dual.symbols)).difference(self.mapping.names.values())
        has_choice = any(sum(name in names for names in equalities) > 1 for name in hidden)
        has_choice |= any(unknown.kind > UnknownKind.DIFFERENCE for unknown in self.mapping.unknowns.values())
        goal = Condition(gap, Cone.ZERO)
        return has_choice and bool(gap) and self._can_prove(goal, self.comparison.reference.equalities)

    def _can_prove(self, goal: Condition, premises: Sequence[Condition]) -> bool:
        return self.comparison.make_prover(premises, self.comparison.can_unroll).can_prove_consistently(goal)


class NumericTester:
    """Lowers the conditions of both duals and the difference of their objectives as one QP per sample."""

    def __init__(self, comparison: Comparison, samples: Iterable[Sample]) -> None:
        self.comparison, symbols = comparison, comparison.symbols
        conditions = dict.fromkeys([*comparison.candidate.conditions, *comparison.reference.conditions])
        self._rows = {
            condition: replace(row, name=f"(row {index})")
            for index, condition in enumerate(conditions)
            if (row := to_constraint(condition, symbols))
        }
        variables = tuple(Variable(name, shape) for name, shape in symbols.shapes.items() if name in symbols)
        program = Program(symbols, variables, comparison.gap, tuple(self._rows.values()))
        self._instances = [(Instance(program, sample.values), sample.tolerance) for sample in samples]

    def is_independent(self, goal: Condition, premises: Sequence[Condition]) -> bool:
        """Whether a point satisfies `premises` and violates `goal`."""
        if goal not in self._rows or self.comparison.can_prove([goal], premises):
            return False
        for instance, qp, tolerance in self._list_problems(premises):
            for index in list_offsets(instance.plan.rows, [self._rows[goal].name]):
                bound = instance.rational_qp.u[index] or 0
                for sign in (1, -1) if goal.is_equality else (1,):
                    costs = {j: -sign * entry for (i, j), entry in qp.A.items() if i == index}
                    with suppress(DualbenchError):
                        if -minimize_linear(qp, costs) > sign * bound + tolerance:
                            return True
        return False

    def has_objective_gap(self) -> bool:
        rng, conditions = Random(0), self.comparison.reference.conditions
        for _, qp, tolerance in self._list_problems(conditions) if self.comparison.gap else ():
            for point in (draw_point(qp, rng, _TARGET_RADIUS) for _ in range(_POINT_COUNT if qp.n else 0)):
                if point is not None and abs(shift_columns(qp, dict(enumerate(point))).r) > 1000 * tolerance:
                    return True
        return False

    def _list_problems(
        self, premises: Sequence[Condition]
    ) -> Iterator[tuple[Instance, RationalQP, Fraction]]:
        """Yield each sample's QP with only `premises` enforced, or nothing if a premise cannot be lowered."""
        for instance, tolerance in self._instances if self._rows.keys() >= set(premises) else ():
            with suppress(DualbenchError):
                qp = instance.rational_qp
                rows = set(
                    list_offsets(instance.plan.rows, [self._rows[premise].name for premise in premises])
                )
                l, u = (
                    [bound if i in rows else None for i, bound in enumerate(side)] for side in (qp.l, qp.u)
                )
                yield instance, replace(qp, l=l, u=u), tolerance


Tester = FormulaTester | NumericTester


def has_same_formulas(comparison: Comparison) -> bool:
    testers = map(FormulaTester, comparison.list_pairings())
    return any(not tester.has_objective_gap() and tester.has_same_constraints() for tester in testers)


def has_same_objective(comparison: Comparison) -> bool:
    return any(not FormulaTester(pairing).has_objective_gap() for pairing in comparison.list_pairings())


def to_constraint(condition: Condition, symbols: SymbolTable) -> CanonicalConstraint | None:
    """Return `condition` over a box of positions, or None if its ranges depend on each other."""
    nest = find_loop_nest(tuple(condition.indices), condition.domain, symbols.assumptions)
    if nest is None or not all(symbols.sizes.issuperset(r.extent.names) for r in nest[0]):
        return None
    ranges, guards = nest
    axes = make_position_ranges(shape := tuple(r.extent for r in ranges))
    offsets = {r.index: axis.subscript + r.lower - 1 for r, axis in zip(ranges, axes, strict=True)}
    g = normalize(condition.g.restrict_to(guards).substitute(offsets), symbols.assume_ranges(axes))
    linear_part = g.select_degree(1, symbols)
    if len({abs(term.coefficient) for term in linear_part}) == 1:
        g *= 1 / compute_content(linear_part)
    return CanonicalConstraint(condition.name, shape, g, condition.cone)
