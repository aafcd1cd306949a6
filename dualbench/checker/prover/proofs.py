"""Proofs that a condition follows from premises, for all sizes and all data with the declared properties.

A proof writes the goal as a sum of multiples of the premises, and of nonpositive terms. The multiples
are found by matching terms, and their weights by exact linear algebra.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

from dualbench.algebra.canonical import normalize
from dualbench.algebra.polynomial import Polynomial, Term
from dualbench.algebra.signs import Sign
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.checker.prover.combinations import Span, Vector, is_in_cone
from dualbench.checker.prover.conditions import (
    ONE_POLYNOMIAL,
    SKOLEM_PREFIX,
    Condition,
    list_indices,
    list_variables,
    make_box,
    prefix_indices,
)
from dualbench.checker.prover.consequences import Consequence, PremiseMatcher, ProofContext, list_monomials
from dualbench.errors import DualbenchError
from dualbench.expressions.cones import Cone
from dualbench.expressions.indices import Guards, IndexExpression
from dualbench.expressions.inequalities import is_empty, is_implied
from dualbench.model.program import make_indexed, make_position_ranges

_MAX_ITERATION_COUNT, _QUICK_ITERATION_COUNT, _MAX_MULTIPLE_COUNT, _MAX_SPLIT_COUNT = 4, 2, 300, 5
# How many more sums than the goal a multiple may have.
_EXTRA_DEPTH = 3
# A prover stops after rewriting this many terms, which takes a second or two.
_MAX_STEP_COUNT = 6_000
_CONTRADICTION_OFFSET = Polynomial.from_number(10**40)
CONTRADICTION = Condition(ONE_POLYNOMIAL)


def list_contradictions(goal: Condition) -> list[Condition]:
    """Return goals that only contradictory premises prove along with `goal`.

    The second has the terms of `goal`, so the search for its proof collects the same multiples.
    """
    return [CONTRADICTION, goal._replace(g=goal.g + _CONTRADICTION_OFFSET)]


@dataclass(frozen=True, eq=False)
class Prover:
    """`divisors` are nonzero givens. `zeros` are polynomials assumed to be 0 at the goal's Skolem indices.

    With `unroll`, short axes of literal length are unrolled.
    """

    symbols: SymbolTable
    premises: Sequence[Condition]
    divisors: frozenset[str] = frozenset()
    unroll: bool = False
    zeros: tuple[Polynomial, ...] = ()
    contexts: dict[tuple[Guards, frozenset[str]], ProofContext] = field(default_factory=dict)

    def can_prove(
        self, goal: Condition, full_search: bool = True, split_count: int = _MAX_SPLIT_COUNT
    ) -> bool:
        """Try a direct proof and then, with `full_search`, a case split on a guard such as t ≥ 2."""
        if goal.domain:
            prover, goal = self.skolemize_goal(goal)
            return prover.can_prove(goal, full_search)
        if is_empty(self.symbols.assumptions):
            return True
        try:
            search = _ProofSearch(self, goal)
            if search.find_proof(_MAX_ITERATION_COUNT if full_search else _QUICK_ITERATION_COUNT):
                return True
        except DualbenchError:
            # The terms grew past a limit.
            return False
        if not (full_search and split_count) or (guard := search.find_split_guard()) is None:
            return False
        cases = (self.assume_guards(frozenset([side])) for side in (guard, -guard - 1))
        return all(case.can_prove(goal, True, split_count - 1) for case in cases)

    def can_prove_consistently(self, goal: Condition) -> bool:
        """Whether `goal` is proved other than by a contradiction among the premises."""
        results = (replace(self, contexts={}).can_prove(other) for other in list_contradictions(goal))
        return self.can_prove(goal) and not any(results)

    def skolemize_goal(self, goal: Condition) -> tuple[Prover, Condition]:
        """Return a prover that assumes the domain of `goal`, and `goal` at Skolem indices."""
        goal = goal.substitute(prefix_indices(goal.indices, SKOLEM_PREFIX))
        return self.assume_guards(goal.domain), Condition(goal.g, goal.cone)

    def assume_guards(self, guards: Guards) -> Prover:
        return replace(self, symbols=self.symbols.assume_guards(guards)) if guards else self

    @property
    def is_over_budget(self) -> bool:
        return sum(context.simplify.step_count for context in self.contexts.values()) > _MAX_STEP_COUNT

    @cached_property
    def context(self) -> ProofContext:
        nonnegative = frozenset(self._list_nonnegative())
        if (key := (self.symbols.assumptions, nonnegative)) not in self.contexts:
            self.contexts[key] = ProofContext(self.symbols, self.divisors, nonnegative, self.unroll)
        return self.contexts[key]

    def _list_nonnegative(self) -> Iterator[str]:
        """Yield the variables that a premise makes nonnegative in every entry."""
        for g, _, domain, _ in (p for p in self.premises if len(p.g) == 1 and not p.is_equality):
            for name in list_variables(g, self.symbols):
                shape, scale = self.symbols.shapes[name], g.terms[0].coefficient
                covers_all = is_implied(self.symbols.assumptions | make_box(shape), *domain)
                if scale < 0 and g == make_indexed(name, shape) * scale and covers_all:
                    yield name

    @cached_property
    def axioms(self) -> list[Condition]:
        """The bounds of sizes and givens, and that no entry of a nonnegative array exceeds its sum."""
        axioms = [Condition(ONE_POLYNOMIAL - Polynomial.from_entry(n)) for n in sorted(self.symbols.sizes)]
        for name, given in self.symbols.givens.items():
            for bound, side in ((given.lower, -1), (given.upper, 1)):
                if bound and bound.value:
                    g = make_indexed(name, given.shape) - Polynomial.from_number(bound.value)
                    axioms.append(Condition.from_array(given.shape, g * side))
        for name in sorted(self.context.nonnegative):
            shape = self.symbols.shapes[name]
            entry, axes = make_indexed(name, shape), make_position_ranges(shape)
            axioms += [Condition.from_array(shape, entry - entry.sum_over([axis])) for axis in axes]
        return axioms


class _ProofSearch:
    """Collects multiples iteratively: first for the goal's terms, then for the terms of those multiples."""

    def __init__(self, prover: Prover, goal: Condition) -> None:
        self.prover, self.context, self.is_equality = prover, prover.context, goal.is_equality
        self.goal = self.context.simplify(self.context.clear_denominators(normalize(goal.g, prover.symbols)))
        self.degree, self.depth = self.context.measure_size(self.goal)
        self.span, self.cone = Span(), list[Vector]()
        self.columns: dict[Term, int] = {}
        self.used: set[Consequence] = set()
        self.target = self._to_vector(self.goal)

    def find_proof(self, iteration_count: int) -> bool:
        prover, context = self.prover, self.context
        for zero in prover.zeros:
            self._add_generator(context.simplify(zero), Cone.ZERO)
        if self._is_proved():
            return True
        premises = [*prover.premises, *(Condition(zero, Cone.ZERO) for zero in prover.zeros)]
        if not self.degree:
            # A goal in the data alone follows from sums over each domain, in which the variables cancel.
            for g, cone, domain, _ in premises:
                self._add_generator(context.simplify(g.sum_indices(list_indices(domain), domain)), cone)
            if self._is_proved():
                return True
        matchers = list(map(context.get_matcher, premises))
        stages = [matchers, [*matchers, *map(context.get_matcher, prover.axioms)]]
        if self.is_equality:
            # Inequalities can determine a linear expression, but a quadratic one only with complementarity.
            uses_inequalities = self.degree <= 1 or any(matcher.degree > 1 for matcher in matchers)
            stages = [[m for m in matchers if m.premise.is_equality], *stages[:uses_inequalities]]
        start = list(self.columns)
        return any(self._collect_multiples(stage, start, iteration_count) for stage in stages)

    def _collect_multiples(
        self, matchers: Sequence[PremiseMatcher], terms: Iterable[Term], count: int
    ) -> bool:
        """Run up to `count` iterations from `terms`, and return whether the goal was proved."""
        budget, visited = len(self.used) + _MAX_MULTIPLE_COUNT, set[Term]()
        for _ in range(count):
            pending = [term for term in dict.fromkeys(terms) if term not in visited]
            previous_size, terms = len(self.columns) + len(self.used), []
            visited.update(pending)
            for term in pending:
                if len(self.used) < budget and not self.prover.is_over_budget:
                    terms += self._add_consequences(term, matchers)
            if (len(self.columns) + len(self.used) > previous_size or not self.used) and self._is_proved():
                return True
        return False

    def _add_consequences(self, term: Term, matchers: Sequence[PremiseMatcher]) -> Iterator[Term]:
        """Add the identities and consequences that contain `term`, and yield their monomials."""
        for identity in self.context.list_identities(term):
            self._add_generator(identity, Cone.ZERO)
            yield from list_monomials(identity)
        for matcher in matchers:
            max_degree, max_depth = max(self.degree, matcher.degree), self.depth + _EXTRA_DEPTH
            for consequence in matcher.get_consequences(term):
                if consequence.degree <= max_degree and consequence.depth <= max_depth and consequence.g:
                    yield from consequence.monomials
                    if consequence not in self.used:
                        self.used.add(consequence)
                        self._add_generator(consequence.g, matcher.premise.cone)

    def _add_generator(self, g: Polynomial, cone: Cone) -> None:
        (self.span.add_vector if cone is Cone.ZERO else self.cone.append)(self._to_vector(g))

    def _to_vector(self, polynomial: Polynomial) -> Vector:
        units = zip(list_monomials(polynomial), polynomial, strict=True)
        return {self.columns.setdefault(unit, len(self.columns)): term.coefficient for unit, term in units}

    def _is_proved(self) -> bool:
        if not (remainder := self.span.reduce_vector(self.target)):
            return True
        # A positive constant follows only from a contradiction, as may a goal under assumptions.
        may_contradict = bool(self.prover.zeros) or bool(self.goal.number)
        if self.is_equality and not self.cone and not may_contradict:
            return False
        signs = {column: self.context.get_sign(term) for term, column in self.columns.items()}
        slacks = [{column: Fraction(-sign)} for column, sign in signs.items() if sign]
        cone = [self.span.reduce_vector(vector) for vector in (*self.cone, *slacks)]
        negated = {column: -value for column, value in remainder.items()}
        if is_in_cone(remainder, cone) and (not self.is_equality or is_in_cone(negated, cone)):
            return True
        # The premises are contradictory if they prove that a positive term is nonpositive.
        positive = (column for column, sign in signs.items() if sign == Sign.POSITIVE and may_contradict)
        return any(is_in_cone(self.span.reduce_vector({column: Fraction(1)}), cone) for column in positive)

    def find_split_guard(self) -> IndexExpression | None:
        """Return an undecided guard on Skolem indices or sizes that the goal or a multiple depends on."""
        assumptions, sizes = self.prover.symbols.assumptions, self.prover.symbols.sizes
        terms = [*self.goal, *(consequence.cofactor for consequence in self.used)]
        options = {guard for term in terms for guard in term.free_guards}
        if self.prover.unroll:
            bounds = (g for g in assumptions if len(g.names) == 1 and g.names[0] in self.context.skolems)
            options.update(-bound for bound in bounds if is_implied(assumptions, -bound + _MAX_SPLIT_COUNT))
        guards = (g for g in options if not (is_implied(assumptions, g) or is_implied(assumptions, -g - 1)))
        return min(guards, key=lambda guard: (sizes.issuperset(guard.names), guard), default=None)
