"""The multiples of a premise that contain a given term, memoized.

The search is a heuristic, but every result is valid: the premise, at indices inside its domain, times a
cofactor, and summed.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

from dualbench.algebra.canonical import normalize
from dualbench.algebra.polynomial import (
    Call,
    Factor,
    Polynomial,
    Term,
    make_renumbering,
)
from dualbench.algebra.signs import Sign, infer_sign
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.checker.prover.conditions import (
    SKOLEM_PREFIX,
    Condition,
    IndexValues,
    is_nonzero,
    list_indices,
    prefix_indices,
    substitute_guards,
)
from dualbench.checker.prover.simplification import Simplifier
from dualbench.expressions.atoms import GROUP
from dualbench.expressions.indices import (
    ONE,
    POSITION_PREFIX,
    Guards,
    IndexExpression,
    Subscripts,
    make_equality_guards,
    make_index,
)
from dualbench.expressions.inequalities import is_empty, project_guards, tighten_guards
from dualbench.model.convexity import is_provably_convex

# The prefix of a pattern's summed indices, which matching binds as it does the free ones.
_SUMMED_PREFIX = f"{POSITION_PREFIX}%"


class ProofContext:
    """`divisors` are givens that are nonzero, and `nonnegative` are variables that are nonnegative."""

    def __init__(
        self, symbols: SymbolTable, divisors: frozenset[str], nonnegative: frozenset[str], unroll: bool
    ) -> None:
        self.symbols, self.nonnegative = symbols, nonnegative
        self.simplify = Simplifier(symbols, unroll)
        self.skolems = list_indices(symbols.assumptions, SKOLEM_PREFIX)
        self.can_divide = cache(lambda factor: is_nonzero(Polynomial.from_entry(*factor), symbols, divisors))
        self.get_sign, self.get_summand_sign = cache(self._infer_term_sign), cache(self._infer_summand_sign)
        self.get_matcher = cache(lambda premise: PremiseMatcher(premise, self))

    def measure_size(self, polynomial: Polynomial) -> tuple[int, int]:
        """Return the degree of `polynomial` in the variables, and its summation depth."""
        degree = max((len(term.find_factors(self.symbols)) for term in polynomial), default=0)
        return degree, max((term.sum_depth for term in polynomial), default=0)

    def _infer_term_sign(self, term: Term) -> Sign:
        if sign := self._infer_product_sign(term, self.symbols):
            return sign
        is_convex = len(term.find_factors(self.symbols)) == 2 and is_provably_convex(term, self.symbols)
        return Sign.NONNEGATIVE if is_convex else Sign.UNKNOWN

    def _infer_summand_sign(self, term: Term) -> Sign:
        """Return the sign of the summand of `term`, over all values of its summed indices."""
        summand = term.substitute(prefix_indices(term.indices, "("))
        symbols = self.symbols.assume_guards(summand.guards)
        return self._infer_product_sign(Term(term.coefficient, summand.factors), symbols)

    def _infer_product_sign(self, term: Term, symbols: SymbolTable) -> Sign:
        if any(
            f.power % 2 and f.symbol in symbols and f.symbol not in self.nonnegative for f in term.factors
        ):
            return Sign.UNKNOWN
        return infer_sign(Polynomial((term,)), symbols, self.nonnegative)

    def clear_denominators(self, g: Polynomial) -> Polynomial:
        """Multiply `g` by each positive sum that it divides by, unless that sum depends on a summed index."""
        for term in g:
            for factor, parts in _list_denominators(term):
                divisor = parts.substitute(factor.bindings)
                varies = any(map(factor.has_index, term.indices)) or (factor.subscripts and term.guards)
                is_nested = any(any(_list_denominators(part)) for part in divisor)
                if not (varies or is_nested) and infer_sign(divisor, self.symbols) == Sign.POSITIVE:
                    divided = Polynomial(tuple(t for t in g if any(f[:2] == factor[:2] for f in t.factors)))
                    cleared = Polynomial.from_terms(other.divide_by(factor) for other in divided)
                    return self.clear_denominators(normalize(cleared + (g - divided) * divisor, self.symbols))
        return g

    def list_identities(self, term: Term) -> Iterator[Polynomial]:
        """Yield s · (1/s) − 1 = 0, times the rest of `term`, for each sum s that `term` divides by."""
        for factor, parts in _list_denominators(term):
            monomials = [part.substitute(factor.bindings).factors for part in parts if not part.sum_depth]
            present = [monomial for monomial in monomials if set(monomial) <= set(term.factors)]
            for base in dict.fromkeys([term, *(term.divide_by(*monomial) for monomial in present)]):
                expanded = Polynomial.from_terms(base.multiply_by(part, factor.bindings) for part in parts)
                yield self.simplify(expanded - Polynomial((base.divide_by(factor),)))


class _Match(NamedTuple):
    """The unmatched `rest` of the term, `values` for the pattern's indices, and their `guards`."""

    rest: Term
    values: IndexValues
    guards: Guards = frozenset()
    divisors: tuple[Factor, ...] = ()


class _Multiple(NamedTuple):
    """The sums of `cofactor` extend over the premise, whose free indices take `index_values`."""

    cofactor: Term
    index_values: tuple[tuple[str, IndexExpression], ...]


class PremiseMatcher:
    """One premise, with the patterns that are matched against terms."""

    def __init__(self, premise: Condition, context: ProofContext) -> None:
        self.premise, self.context, self.symbols = premise, context, context.symbols
        simplify = Simplifier(self.symbols.assume_guards(premise.domain), context.simplify.unroll)
        simplified = simplify(premise.g)
        self.degree, self.depth = context.measure_size(simplified)
        self._patterns: list[tuple[Term, set[str]]] = []
        for term in simplified:
            if required := term.find_factors(self.symbols) if self.degree else term.factors:
                pattern = term.substitute(prefix_indices(term.indices, POSITION_PREFIX))
                self._patterns.append((pattern, {factor.symbol for factor in required}))
        self._get_consequence = cache(lambda multiple: Consequence(self, multiple))
        self.get_consequences = cache(self._find_consequences)

    def _find_consequences(self, term: Term) -> list[Consequence]:
        present = {factor.symbol for factor in term.factors}
        patterns = (pattern for pattern, required in self._patterns if required <= present)
        multiples = (multiple for pattern in patterns for multiple in self._find_multiples(term, pattern))
        return [self._get_consequence(multiple) for multiple in multiples if multiple]

    def _find_multiples(self, term: Term, pattern: Term) -> Iterator[_Multiple | None]:
        """An index of the premise that a match leaves unbound takes each Skolem index, or else 1."""
        pending = sorted(pattern.factors, key=lambda factor: factor.symbol not in self.symbols)
        defaults = [*map(make_index, self.context.skolems)] or [ONE]
        for match in self._match_factors(pending, _Match(term._replace(coefficient=Fraction(1)), {})):
            values = match.values
            for guard in sorted(guard for guard in pattern.guards if -guard in pattern.guards):
                values = _unify_index(guard, values) or values
            unset = [name for name in self.premise.indices if name not in values]
            for choice in product(defaults, repeat=len(unset)):
                yield self._build_multiple(match, {**values, **dict(zip(unset, choice, strict=True))})

    def _match_factors(self, pending: Sequence[Factor], match: _Match) -> Iterator[_Match]:
        if not pending:
            yield match
            return
        pattern, options = pending[0], list[_Match]()
        for factor in match.rest.factors:
            if factor.symbol == pattern.symbol and factor.power / pattern.power >= 1:
                reduced = match._replace(rest=match.rest.divide_by(factor._replace(power=pattern.power)))
                orders = [factor.subscripts]
                if self.symbols.get_structure(factor.symbol):
                    orders.append((*factor.subscripts[:-2], *factor.subscripts[:-3:-1]))
                options += filter(None, (self._match_subscripts(pattern, order, reduced) for order in orders))
        is_exact = any(option.guards == match.guards for option in options)
        is_summed = bool(list_indices(pattern.subscripts, _SUMMED_PREFIX))
        if not (is_exact or is_summed or pattern.symbol in self.symbols) and self.context.can_divide(pattern):
            options.append(match._replace(divisors=(*match.divisors, pattern)))
        for option in options:
            yield from self._match_factors(pending[1:], option)

    def _match_subscripts(self, pattern: Factor, subscripts: Subscripts, match: _Match) -> _Match | None:
        values, guards = match.values, match.guards
        for expected, actual in zip(pattern.subscripts, subscripts, strict=True):
            bound = expected.substitute(values)
            if list_indices([bound]):
                if not (values := _unify_index(expected - actual, values)):
                    return None
            elif bound != actual:
                # x[1] is the case i = 1 of x[i].
                if not self.symbols.sizes.issuperset(expected.names):
                    return None
                guards |= make_equality_guards(bound, actual)
        return match._replace(values=values, guards=guards)

    def _build_multiple(self, match: _Match, values: IndexValues) -> _Multiple | None:
        summed_values = (value for name, value in values.items() if name.startswith(_SUMMED_PREFIX))
        images = [set(value.names).intersection(match.rest.indices) for value in summed_values]
        used = set[str]().union(*images)
        values = {name: values[name] for name in self.premise.indices}
        term = match.rest.divide_by(*(factor.substitute(values) for factor in match.divisors))
        remaining = make_renumbering(index for index in term.indices if index not in used)
        needed = [*values.values(), *match.guards, *(s for factor in term.factors for s in factor.subscripts)]
        if len(used) != len(images) or not all(images) or any(used.intersection(e.names) for e in needed):
            return None
        projected = project_guards(term.guards, sorted(used))
        inherited = (guard for guard in projected if guard in term.guards or remaining.keys() & guard.names)
        guards = tighten_guards([*inherited, *match.guards, *substitute_guards(self.premise.domain, values)])
        if is_empty(self.symbols.assumptions | guards):
            return None
        cofactor = term._replace(guards=guards).substitute(remaining)._replace(sum_depth=len(remaining))
        return _Multiple(
            cofactor, tuple((name, value.substitute(remaining)) for name, value in values.items())
        )


class Consequence:
    """A multiple of a premise. Its `degree` and summation `depth` are known before `g` is computed."""

    def __init__(self, matcher: PremiseMatcher, multiple: _Multiple) -> None:
        self.matcher, (self.cofactor, self._index_values) = matcher, multiple
        self.degree = matcher.degree + len(self.cofactor.find_factors(matcher.symbols))
        self.depth = matcher.depth + self.cofactor.sum_depth

    @cached_property
    def g(self) -> Polynomial:
        """Zero or nonpositive, as the premise is. Empty if the sign of the cofactor is needed but unknown."""
        premise, context, values = self.matcher.premise, self.matcher.context, dict(self._index_values)
        if not (sign := 1 if premise.is_equality else context.get_summand_sign(self.cofactor)):
            return Polynomial()
        g = Polynomial.from_terms(self.cofactor.multiply_by(term, values) for term in premise.g)
        return context.simplify(g if sign > 0 else -g)

    @cached_property
    def monomials(self) -> list[Term]:
        return list_monomials(self.g)


def list_monomials(polynomial: Polynomial) -> list[Term]:
    return [term._replace(coefficient=Fraction(1)) for term in polynomial]


def _unify_index(gap: IndexExpression, values: IndexValues) -> IndexValues:
    """Extend `values` so that `gap` is 0. Return no values unless that determines exactly one free index."""
    gap = gap.substitute(values)
    names = list_indices([gap])
    is_solvable = len(names) == 1 and abs(gap.get_coefficient(names[0])) == 1
    return {**values, names[0]: gap.solve_for(names[0])} if is_solvable else {}


def _list_denominators(term: Term) -> Iterator[tuple[Factor, Polynomial]]:
    """Yield 1/s and s, for each sum s that `term` divides by."""
    for factor in term.factors:
        if isinstance(factor.symbol, Call) and factor.symbol.function == GROUP and factor.power < 0:
            yield factor._replace(power=-1), factor.symbol.arguments[0]
