"""A canonical numbering of a term's summed indices, so that equal terms have equal keys."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice, permutations, product
from math import factorial, prod
from typing import Any

from dualbench.algebra.polynomial import Factor, Term, make_renumbering, merge_factors
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.expressions.indices import make_index

# A term with more symmetries than this may keep a numbering that is not canonical, which is still correct.
_MAX_CANDIDATE_COUNT = 24

Ranks = Mapping[str, int]


def number_indices(term: Term, symbols: SymbolTable) -> Term:
    """Return the term with the numbering of its summed indices, among the candidates, that sorts first."""

    if term.sum_depth < 2:
        return sort_symmetric_subscripts(term, symbols)

    def get_role(index: str) -> Any:
        return sorted(
            (factor.symbol, factor.power, 0 if symbols.get_structure(factor.symbol) else axis)
            for factor in term.factors
            for axis, subscript in enumerate(factor.subscripts)
            if subscript.get_coefficient(index)
        )

    groups = [list(group) for _, group in groupby(sorted(term.indices, key=get_role), key=get_role)]
    orders: Iterator[Sequence[str]]
    if prod(factorial(len(group)) for group in groups) <= _MAX_CANDIDATE_COUNT:
        orders = (sum(choice, ()) for choice in product(*map(permutations, groups)))
    else:
        ranks = {index: rank for rank, group in enumerate(groups) for index in group}
        orders = islice(_generate_orders(term, ranks, symbols), _MAX_CANDIDATE_COUNT)
    terms = (term if tuple(o) == term.indices else term.substitute(make_renumbering(o)) for o in orders)
    return min((sort_symmetric_subscripts(t, symbols) for t in terms), key=lambda candidate: candidate.key)


def _generate_orders(term: Term, ranks: Ranks, symbols: SymbolTable) -> Iterator[Sequence[str]]:
    """Yield orders of the indices by individualization and refinement, as in graph canonization."""
    ranks = _refine_ranks(term, ranks, symbols)
    order = sorted(ranks, key=ranks.__getitem__)
    groups = (list(group) for _, group in groupby(order, key=ranks.__getitem__))
    first, *others = next((group for group in groups if len(group) > 1), [""])
    if not others:
        yield order
        return
    # An index that can be exchanged with `first` leads to the same terms.
    unchanged = sort_symmetric_subscripts(term, symbols)
    for chosen in (first, *others):
        exchange = {first: make_index(chosen), chosen: make_index(first)}
        if chosen == first or sort_symmetric_subscripts(term.substitute(exchange), symbols) != unchanged:
            split = {index: 2 * rank + (index != chosen) for index, rank in ranks.items()}
            yield from _generate_orders(term, split, symbols)


def _refine_ranks(term: Term, ranks: Ranks, symbols: SymbolTable) -> Ranks:
    """Split indices of equal rank by the ranks of those that they share a factor or a guard with."""
    parts = [*term.factors, *(Factor("", (guard,)) for guard in term.guards)]
    uses = {index: [part for part in parts if part.has_index(index)] for index in ranks}

    def compute_signature(part: Factor, index: str) -> Any:
        subscripts = [
            (sorted((ranks.get(n, -1), n == index, "" if n in ranks else n, c) for n, c in terms), constant)
            for terms, constant in part.subscripts
        ]
        if symbols.get_structure(part.symbol):
            subscripts[-2:] = sorted(subscripts[-2:])
        return part.symbol, part.power, subscripts

    while (rank_count := len(set(ranks.values()))) < len(ranks):
        keys = {i: (rank, sorted(compute_signature(f, i) for f in uses[i])) for i, rank in ranks.items()}
        groups = groupby(sorted(ranks, key=keys.__getitem__), key=keys.__getitem__)
        ranks = {index: rank for rank, (_, group) in enumerate(groups) for index in group}
        if len(set(ranks.values())) == rank_count:
            break
    return ranks


def sort_symmetric_subscripts(term: Term, symbols: SymbolTable) -> Term:
    """Return `term` with the last two subscripts of each symmetric matrix sorted."""
    factors = (
        Factor(symbol, (*s[:-2], *sorted(s[-2:])) if s and symbols.get_structure(symbol) else s, power)
        for symbol, s, power in term.factors
    )
    return term._replace(factors=merge_factors(factors))
