"""Diagnostics for the independent mistakes in a candidate dual's objective."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

from dualbench.algebra.expansion import Expander
from dualbench.algebra.polynomial import Polynomial
from dualbench.algebra.signs import Sign, infer_sign
from dualbench.checker.messages import Diagnostic, join_words, quote_source
from dualbench.checker.prover.conditions import ONE_POLYNOMIAL, Condition, get_signature
from dualbench.checker.prover.equivalence import Comparison
from dualbench.checker.prover.substitutions import guess_ratios
from dualbench.derivation.derive import derive
from dualbench.derivation.regrouping.regrouper import Regrouper
from dualbench.expressions.cones import Cone
from dualbench.expressions.syntax_tree import Expr, get_summands, negate_expr
from dualbench.model.problem import MAXIMIZE, MINIMIZE, Problem
from dualbench.model.program import Program

SAME_SOLUTION = "Your problem has the same solution as the dual, but another optimal value."
_MAX_QUOTED_TERM_COUNT = 4


class _Difference(NamedTuple):
    """The candidate objective exceeds the reference by `gap`, and has `actual` in place of `expected`.

    `unmatched` are its terms that the reference lacks.
    """

    gap: Polynomial
    actual: Polynomial
    expected: Polynomial
    unmatched: Polynomial = Polynomial()


@dataclass(frozen=True)
class ObjectiveDiagnostics:
    """`dual` is the candidate in the primal's givens, and `program` is its normal form."""

    dual: Problem
    program: Program
    comparison: Comparison
    writer: Regrouper
    uses_equalities: bool

    def list_diagnostics(self, has_same_constraints: bool = False) -> list[Diagnostic]:
        """Attribute the difference between the objectives to the sense and to the source terms."""
        diagnostics = self._diagnose_sense()
        factor = self._overall_factor if diagnostics and has_same_constraints else None
        if factor is not None and infer_sign(factor, self.comparison.symbols) == Sign.POSITIVE:
            diagnostics[-1] = Diagnostic(diagnostics[-1].message, (*diagnostics[-1].notes, SAME_SOLUTION))
        return diagnostics

    def _diagnose_sense(self) -> list[Diagnostic]:
        sense, system = MINIMIZE if self.program.sign < 0 else MAXIMIZE, self.comparison.candidate
        negated = replace(
            self,
            dual=replace(self.dual, sense=sense),
            program=replace(self.program, sign=-self.program.sign),
            comparison=replace(self.comparison, candidate=replace(system, objective=-system.objective)),
        )
        remedy = f"write `{sense}`, or negate it."
        if self._is_zero(negated.comparison.closest_gap):
            return [Diagnostic(f"The objective is right, but its sense is not: {remedy}")]
        diagnostics, (candidate, reference) = self._diagnose_terms(), self._objectives
        signs = {term.key: term.coefficient > 0 for term in reference}
        agreements = [signs[term.key] == (term.coefficient > 0) for term in candidate if term.key in signs]
        has_opposite_signs = agreements.count(False) > max(1, 2 * agreements.count(True))
        if has_opposite_signs and len(others := negated._diagnose_terms()) < len(diagnostics):
            return [Diagnostic(f"The objective's sense is wrong: {remedy}"), *others]
        return diagnostics

    @cached_property
    def _objectives(self) -> list[Polynomial]:
        """The candidate and reference objectives, simplified."""
        systems = self.comparison.candidate, self.comparison.reference
        return [self.comparison.simplify(system.objective) for system in systems]

    @cached_property
    def _summands(self) -> list[tuple[Expr, Polynomial]]:
        """The objective's summands, each with its normal form as minimized. Empty if there are atoms."""
        symbols, sign = self.program.symbols, self.program.sign
        summands = () if self.program.auxiliaries else get_summands(self.dual.objective)
        return [(term, Expander(symbols).expand_expression(term) * sign) for term in summands]

    @cached_property
    def _overall_factor(self) -> Polynomial | None:
        """The data c for which the candidate objective is c times the reference, constants aside."""
        symbols, simplify = self.comparison.symbols, self.comparison.simplify
        candidate, reference = (
            objective - objective.select_degree(0, symbols) for objective in self._objectives
        )
        options = [ONE_POLYNOMIAL, *guess_ratios(candidate, reference, symbols)]
        return next((ratio for ratio in options if not simplify(candidate - reference * ratio)), None)

    def _quote_terms(self, polynomial: Polynomial, sign: int | None = None) -> str:
        """Quote `polynomial` times `sign`, by default in the objective's sense."""
        return quote_source(self.writer.build_expression(polynomial * (sign or self.program.sign)))

    def _is_zero(self, polynomial: Polynomial) -> bool:
        """Whether `polynomial` is 0 as a formula or, with `uses_equalities`, by the dual's equalities."""
        equalities = self.comparison.reference.equalities if self.uses_equalities else []
        return self.comparison.can_prove([Condition(polynomial, Cone.ZERO)], equalities)

    def _diagnose_terms(self) -> list[Diagnostic]:
        comparison = self.comparison
        if not comparison.closest_gap:
            return []
        if diagnostic := self._find_wrong_factor(comparison.closest_gap):
            return [diagnostic]
        candidate, reference, factor = comparison.candidate, comparison.reference, self._overall_factor
        if factor and not comparison.simplify(candidate.objective - reference.objective * factor):
            return [Diagnostic(f"Your objective is {self._quote_terms(factor, 1)} times the dual function.")]
        difference = self._compute_difference()
        if comparison.unmapped:
            return [self._describe_objective(difference)]
        return list(self._split_gap(difference)) or [self._describe_terms(difference)]

    def _compute_difference(self) -> _Difference:
        actual, expected = self.comparison.candidate.objective, self.comparison.closest_objective
        gap, unmatched = self.comparison.closest_gap, actual.filter_terms(lambda t: t not in expected.terms)
        if len(actual - expected) > len(gap) + 1:
            # The sums are split differently, so only the simplified remainder can be quoted.
            actual, expected, unmatched = *map(self.comparison.simplify, (actual, expected)), Polynomial()
            if not _collect_keys(gap) <= _collect_keys(actual) & _collect_keys(expected):
                return _Difference(gap, Polynomial(), -gap)
        keys = _collect_keys(actual - expected)
        actual, expected = (side.filter_terms(lambda term: term.key in keys) for side in (actual, expected))
        return _Difference(gap, actual, expected, unmatched)

    def _find_wrong_factor(self, gap: Polynomial) -> Diagnostic | None:
        """Return the diagnostic for one summand, if multiplying it by data removes all of `gap`."""
        simplify = self.comparison.simplify
        gap = simplify(gap)
        for summand, term in ((summand, simplify(polynomial)) for summand, polynomial in self._summands):
            for ratio in guess_ratios(gap, term, self.comparison.symbols):
                # The factor may not be a number. Then the gap T − cT has two parts.
                for factor in (ONE_POLYNOMIAL - ratio, -ratio):
                    if not simplify(gap - term + term * factor):
                        correction = "has the wrong sign" if factor else "does not belong"
                        if factor.number not in (0, -1):
                            correction = f"should be multiplied by {self._quote_terms(factor, 1)}"
                        return Diagnostic(
                            f"In your objective, the term {quote_source(summand)} {correction}."
                        )
        return None

    def _split_gap(self, difference: _Difference) -> Iterator[Diagnostic]:
        """Group the gap's terms by their variables, and assign each group to a summand that has those."""
        symbols, groups = self.comparison.symbols, []
        pending = {get_signature(term, symbols) for term in difference.gap}
        covers = [{get_signature(term, symbols) for term in polynomial} for _, polynomial in self._summands]
        for signatures in covers:
            # A wrong sign in one factor of a square can cancel a product of its variables.
            names = sorted({name for signature in signatures if len(signature) == 2 for name in signature})
            signatures.update(combinations_with_replacement(names, 2))
        while covered := max((signatures & pending for signatures in covers), key=len, default=None):
            groups.append(covered)
            pending -= covered
        # Terms that no summand has are missing. A constant is missing independently of the other terms.
        for group in filter(None, [*groups, pending - {()}, pending & {()}]):
            parts = (tuple(term for term in p if get_signature(term, symbols) in group) for p in difference)
            if not self._is_zero((part := _Difference(*map(Polynomial, parts))).gap):
                yield self._find_wrong_factor(part.gap) or self._describe_terms(part)

    def _describe_terms(self, difference: _Difference) -> Diagnostic:
        _, actual, expected, unmatched = difference
        if not 0 < max(len(actual), len(expected)) <= _MAX_QUOTED_TERM_COUNT:
            return self._describe_objective(difference)
        if not actual:
            return Diagnostic(f"Your objective lacks {self._quote_terms(expected)}.")
        ending = (
            f" where it should have {self._quote_terms(expected)}" if expected else ", which does not belong"
        )
        return Diagnostic(
            f"Your objective has {self._quote_terms(actual)}{ending}.", self._cite_summands(unmatched)
        )

    def _describe_objective(self, difference: _Difference) -> Diagnostic:
        """Quote the objective as `derive` writes it, with squares unexpanded, if the variables match."""
        mapping, hidden = self.comparison.mapping, sorted(self.comparison.hidden)
        dual = derive(mapping.form.problem).dual
        if not mapping.substitutions and mapping.names == {v.name: v.name for v in dual.variables}:
            objective = dual.objective if dual.sense == self.dual.sense else negate_expr(dual.objective)
            expected = quote_source(objective)
        else:
            expected = self._quote_terms(self.comparison.reference.objective)
            expected += f", at the best {join_words(hidden)}" if hidden else ""
        (opening,) = self._cite_summands(difference.unmatched) or ["Your objective is not the dual function."]
        return Diagnostic(f"{opening} The objective should be {expected}.")

    def _cite_summands(self, unmatched: Polynomial) -> tuple[str, ...]:
        """Cite the one or two summands that `unmatched` came from, unless each is a single term."""
        sources = [
            (summand, p) for summand, p in self._summands if _collect_keys(p) & _collect_keys(unmatched)
        ]
        if len(sources) >= min(len(self._summands), 3) or all(len(p) == 1 for _, p in sources):
            return ()
        return (f"Look again at {join_words(quote_source(summand) for summand, _ in sources)}.",)


def _collect_keys(polynomial: Polynomial) -> set[object]:
    return {term.key for term in polynomial}
