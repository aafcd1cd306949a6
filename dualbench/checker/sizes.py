"""The sizes at which a candidate dual or claim is defined, compared with those of the primal."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import product

from dualbench.algebra.expansion import IndexBoundsCheck
from dualbench.checker.messages import join_words
from dualbench.checker.prover.conditions import substitute_guards
from dualbench.checker.verdict import Verdict, Witness
from dualbench.derivation.regrouping.guards import build_comparisons
from dualbench.expressions.indices import IndexExpression, Shape
from dualbench.expressions.inequalities import is_empty, is_implied, remove_redundant_guards
from dualbench.model.problem import Problem
from dualbench.model.program import Program

_SIZE_PATTERNS = ((2,), (3, 2), (2, 3), (1,), (3,), (1, 2), (2, 1), (4, 2), (2, 4), (5, 1), (4,))
_PROBE_SIZES = (1, 2, 3, 10**6)
_MAX_SIZE, _MAX_VARIED_SIZE_COUNT = 12, 4
Sizes = dict[str, int]


class SizeDomain:
    """Writing x[2] or splitting off a boundary term requires n ≥ 2. That is allowed, and reported."""

    def __init__(self, problem: Problem, primal: Program, candidate: Program) -> None:
        self.problem, self.primal, self.candidate = problem, primal, candidate
        required = remove_redundant_guards(candidate.symbols.assumptions, primal.symbols.assumptions)
        lower_bounds = {g for g in required if len(g.coefficients) == 1 and g.coefficients[0][1] > 0}
        self.assumptions = primal.symbols.assumptions | required
        self._allowed = primal.symbols.assumptions | lower_bounds

    def describe_scope(self, divisors: Iterable[str]) -> str:
        """Describe the conditions on sizes and `divisors` that only the candidate requires."""
        symbols = self.primal.symbols
        extra = frozenset(guard for guard in self.assumptions if not is_implied(symbols.assumptions, guard))
        limits = [" ".join(map(str, words)) for words in build_comparisons(extra, symbols)]
        limits += [f"{name} != 0" for name in sorted(divisors)]
        scope = ", for all sizes and data" if self.problem.givens or self.problem.sizes else ""
        return f"{scope} with {join_words(limits)}, which it needs to be defined" if limits else scope

    @cached_property
    def small_sizes(self) -> list[Sizes]:
        """The sizes to try, the simplest first. Some exceed each constant in a range or subscript."""
        expressions = [extent for row in self.candidate.constraints for extent in row.shape]
        for program in (self.candidate, self.primal):
            for polynomial in (program.objective, *(row.g for row in program.constraints)):
                expressions += [guard for term in polynomial for guard in term.guards]
                expressions += [s for term in polynomial for f in term.factors for s in f.subscripts]
        larger = sorted({(abs(e.constant) + 2, 1) for e in expressions if 2 < abs(e.constant) < _MAX_SIZE})
        patterns = [*_SIZE_PATTERNS, *larger, *(pair[::-1] for pair in larger)]
        patterns += product((1, 3), repeat=3) if len(self.problem.sizes) > 2 else []
        results: list[Sizes] = []
        for pattern in patterns:
            sizes = self._repeat_pattern(pattern)
            for guard in self._allowed:
                if name := (guard - guard.constant).name:
                    sizes[name] = max(sizes[name], -guard.constant)
            results += [sizes] * (sizes not in results and self._is_allowed(sizes))
        return results

    def reject_undefined(self, subject: str) -> Verdict | None:
        """Return the verdict on `subject` if a subscript is out of range at sizes that the primal allows."""
        probes = product(_PROBE_SIZES, repeat=min(len(self.problem.sizes), _MAX_VARIED_SIZE_COUNT))
        options = [*self.small_sizes, *filter(self._is_allowed, map(self._repeat_pattern, probes))]
        for check in self.candidate.bounds_checks:
            for sizes in () if is_implied(self._allowed | check.context, check.guard) else options:
                is_primal_defined = not any(_is_violated(other, sizes) for other in self.primal.bounds_checks)
                if is_primal_defined and _is_violated(check, sizes):
                    error = f"At the sizes below the primal is defined, but in {subject} {check.cause}."
                    return Verdict.from_error(Witness(sizes), error)
        return None

    def find_distinguishing_sizes(self, first: Shape, second: Shape) -> Sizes:
        for sizes in self.small_sizes:
            if [extent.evaluate(sizes) for extent in first] != [extent.evaluate(sizes) for extent in second]:
                return sizes
        return {}

    def _repeat_pattern(self, pattern: Sequence[int]) -> Sizes:
        return {name: pattern[index % len(pattern)] for index, name in enumerate(self.problem.sizes)}

    def _is_allowed(self, sizes: Sizes) -> bool:
        return all(guard.evaluate(sizes) >= 0 for guard in self._allowed)


def _is_violated(check: IndexBoundsCheck, sizes: Sizes) -> bool:
    values = {name: IndexExpression.from_value(size) for name, size in sizes.items()}
    return not is_empty(substitute_guards((*check.context, -check.guard - 1), values))
