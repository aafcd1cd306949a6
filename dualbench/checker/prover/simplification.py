"""A stricter normal form, in which a sum equals the same sum split into subranges.

Each term is extended to all entries of its arrays, and the added entries are subtracted as separate
terms: Σ_{2..n} xᵢ becomes Σ xᵢ − x₁. A size too small for the general case gets separate terms too,
under a guard such as n = 1. Every rule preserves the value.
"""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import combinations, islice, product
from typing import NamedTuple

from dualbench.algebra.canonical import fix_summed_index, normalize, to_polynomial
from dualbench.algebra.polynomial import Polynomial, Term
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.checker.prover.conditions import IndexValues, list_subscript_limits, substitute_guards
from dualbench.expressions.indices import Guards, IndexExpression, make_equality_guards, make_index
from dualbench.expressions.inequalities import is_empty, is_implied, remove_redundant_guards, tighten_guards

# A region at most this many entries deep is unrolled.
_MAX_SLICE_COUNT = 4
_MAX_UNROLL_LENGTH = 12
_MAX_DIAGONAL_COUNT = 3
_MAX_STEP_COUNT = 20_000


class _Case(NamedTuple):
    """The case in which the sizes and free indices in `values` have those values. `symbols` assumes that."""

    symbols: SymbolTable
    values: IndexValues

    def fix_name(self, name: str, value: IndexExpression) -> _Case:
        values = {key: old.substitute({name: value}) for key, old in self.values.items()}
        guards = make_equality_guards(make_index(name), value)
        return _Case(self.symbols.assume_guards(guards), values | {name: value})

    def substitute_values(self, term: Term) -> Polynomial:
        if not self.values:
            return Polynomial((term,))
        polynomial = Polynomial((term.substitute(self.values),))
        for symbol, _, power in term.factors:
            if (value := self.values.get(symbol)) is not None and (power > 0 or not value.coefficients):
                factor = to_polynomial(value, self.symbols) if power > 0 else Fraction(1, value.constant or 1)
                polynomial *= Polynomial.from_entry(symbol, (), -power)
                for _ in range(abs(power)):
                    polynomial *= factor
        return polynomial

    def restrict_terms(self, terms: Polynomial) -> Polynomial:
        """Return `terms` in this case, and 0 in any other."""
        guards = (make_equality_guards(make_index(n), v) for n, v in self.values.items())
        return terms.restrict_to(frozenset().union(*guards))

    def finalize_term(self, term: Term) -> Polynomial:
        return self.restrict_terms(normalize(Polynomial((term,)), self.symbols))

    def find_domain(self, term: Term) -> Guards:
        """Return the guards under which all subscripts are in range. An unbounded index keeps its guards."""
        guards, domain, unbounded = self.symbols.assumptions | term.guards, [], set(term.indices)
        for factor in term.factors:
            for lower, upper in list_subscript_limits(factor, self.symbols):
                if is_implied(guards, lower, upper := upper.substitute(self.values)):
                    domain += [lower, upper]
                    summed = set(lower.names).intersection(term.indices)
                    unbounded -= summed if len(summed) == 1 else set()
        return tighten_guards([*domain, *(g for g in term.guards if not unbounded.isdisjoint(g.names))])


class Simplifier:
    """A memoizing callable on polynomials. With `unroll`, short axes of literal length are unrolled."""

    def __init__(self, symbols: SymbolTable, unroll: bool = False) -> None:
        self.symbols, self.unroll = symbols, unroll
        self._cache: dict[Term, Polynomial] = {}
        self.step_count = 0

    def __call__(self, polynomial: Polynomial) -> Polynomial:
        parts = []
        for term in polynomial:
            unit = term._replace(coefficient=Fraction(1))
            if unit not in self._cache:
                self._cache[unit] = Polynomial.from_terms(self._simplify_term(unit, _Case(self.symbols, {})))
            parts.append(self._cache[unit] * term.coefficient)
        return Polynomial.sum(parts)

    def _simplify_term(self, term: Term, case: _Case) -> Iterator[Term]:
        for part in normalize(case.substitute_values(term), case.symbols):
            self.step_count += 1
            if self.step_count < _MAX_STEP_COUNT:
                yield from self._rewrite_term(part, case)
            else:
                yield from case.restrict_terms(Polynomial((part,)))

    def _rewrite_term(self, term: Term, case: _Case) -> Iterable[Term]:
        assumptions = case.symbols.assumptions
        guards = tighten_guards(guard.substitute(case.values) for guard in assumptions | term.guards)
        if fixed := _find_fixed_name(guards, term.indices, case.symbols.sizes):
            if fixed[0] in term.indices:
                return self._simplify_term(fix_summed_index(term, *fixed), case)
            return self._simplify_term(term, case.fix_name(*fixed))
        domain = case.find_domain(term)
        extra = remove_redundant_guards(term.guards - domain, assumptions | domain)
        term = term._replace(guards=domain | extra)
        if (parts := self._split_term(term, extra, assumptions | domain, case)) is not None:
            return (result for part in parts for result in self._simplify_term(part, case))
        if not 0 < len(extra) <= _MAX_DIAGONAL_COUNT or any(guard.constant != -1 for guard in extra):
            return case.finalize_term(term)
        return self._split_by_sign(term._replace(guards=domain), sorted(extra), case)

    def _split_by_sign(self, term: Term, diagonals: Sequence[IndexExpression], case: _Case) -> Iterator[Term]:
        """[e ≥ 1] = ½ (sgn e + 1 − [e = 0]), and sgn e = [e ≥ 1] − [e ≤ −1] cancels in a symmetric sum."""
        term = term._replace(coefficient=term.coefficient / 2 ** len(diagonals))
        for choice in product(*([({guard}, 1), ({-guard - 2}, -1)] for guard in diagonals)):
            yield from case.finalize_term(_restrict_term(term, *choice))
        # Π sgn e = Π (2 [e ≥ 1] − 1 + [e = 0]), of which the first product is the term itself.
        options = ([({guard}, 2), (set(), -1), (_make_level(guard, -1), 1)] for guard in diagonals)
        for parts in islice(product(*options), 1, None):
            yield from self._simplify_term(_restrict_term(term, *parts, (set(), -1)), case)

    def _split_term(self, term: Term, extra: Guards, base: Guards, case: _Case) -> list[Term] | None:
        """Return `term` as a sum of simpler terms, or None if no rule applies."""

        def slice_term(term: Term, guard: IndexExpression, levels: range, scale: int = 1) -> list[Term]:
            regions = (_make_level(guard, level) for level in levels)
            return [_restrict_term(term, (r, scale)) for r in regions if not is_empty(base | r)]

        for index in (index for index in term.indices if not any(f.has_index(index) for f in term.factors)):
            # An index that no factor uses has one bound on each side, once the tighter bound is known.
            for first, second in combinations(sorted(g for g in term.guards if g.get_coefficient(index)), 2):
                sides = first - second, second - first - 1
                if not (sides[0].get_coefficient(index) or any(is_implied(base | extra, s) for s in sides)):
                    return [_restrict_term(term, ({side}, 1)) for side in sides]
        # An equality that has no integer solution for its index, such as 2i = n, is its own only slice.
        for guard in sorted(guard for guard in extra if not is_implied(base | extra, -guard)):
            rest = term._replace(guards=term.guards - {guard})
            if is_implied(base, guard + _MAX_SLICE_COUNT):
                return [rest, *slice_term(rest, guard, range(-_MAX_SLICE_COUNT, 0), -1)]
            if is_implied(base, -guard + _MAX_SLICE_COUNT):
                return slice_term(rest, guard, range(_MAX_SLICE_COUNT + 1))
            if 0 < abs(shift := guard.constant + 1) <= _MAX_SLICE_COUNT:
                between, scale = (range(shift), 1) if shift > 0 else (range(shift, 0), -1)
                return [_restrict_term(rest, ({guard - shift}, 1)), *slice_term(rest, guard, between, scale)]
        if self.unroll or not self.symbols.sizes.isdisjoint(case.values):
            names = term.names - self.symbols.sizes
            for guard in sorted(tighten_guards(substitute_guards(base, case.values))):
                if names.issuperset(guard.names) and is_implied(base, -guard + _MAX_UNROLL_LENGTH):
                    return slice_term(term, guard, range(_MAX_UNROLL_LENGTH + 1))
        return None


def _make_level(guard: IndexExpression, level: int) -> Guards:
    return make_equality_guards(guard, IndexExpression.from_value(level))


def _restrict_term(term: Term, *restrictions: tuple[Iterable[IndexExpression], int]) -> Term:
    """Multiply `term` by scale · [guards], for each pair of guards and scale in `restrictions`."""
    for guards, scale in restrictions:
        term = term._replace(coefficient=term.coefficient * scale, guards=term.guards.union(guards))
    return term


@lru_cache(maxsize=2**14)
def _find_fixed_name(
    guards: Guards, summed: tuple[str, ...], sizes: frozenset[str]
) -> tuple[str, IndexExpression] | None:
    """Return a name that `guards` fix and its value, preferring a summed index, and a size last."""
    for guard in sorted(guard for guard in guards if guard.coefficients):
        if is_implied(guards, -guard):
            name = max(guard.names, key=lambda name: (name in summed, name not in sizes, name))
            if abs(guard.get_coefficient(name)) == 1:
                return name, guard.solve_for(name)
    return None
