"""Syntactic similarity of conditions and systems. It ranks alternatives, and proves nothing."""

from collections import Counter
from collections.abc import Iterable, Set
from fractions import Fraction

from dualbench.algebra.canonical import normalize
from dualbench.algebra.polynomial import Polynomial, Term
from dualbench.algebra.signs import Sign, infer_sign
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.checker.prover.conditions import (
    Condition,
    ConstraintSystem,
    get_signature,
    is_nonzero,
    list_variables,
)

# Added to the distance if the objectives match only after one is negated or rescaled.
_OBJECTIVE_FACTOR_PENALTY = 0.1


def measure_distance(candidate: ConstraintSystem, reference: ConstraintSystem) -> float:
    """Return a value from 0, if all terms and conditions are the same, to about 2."""
    symbols, systems = reference.symbols.declare_arrays(candidate.symbols.shapes), (candidate, reference)
    nonconstant = (system.objective - system.objective.select_degree(0, symbols) for system in systems)
    is_proportional = len({frozenset(_divide_by_pivot(objective, symbols)) for objective in nonconstant}) == 1
    objective_distance = min(
        _measure_term_distance(candidate.objective, reference.objective),
        _measure_term_distance(-candidate.objective, reference.objective) + _OBJECTIVE_FACTOR_PENALTY,
        2 * _OBJECTIVE_FACTOR_PENALTY + (not is_proportional),
    )
    keys = ({_normalize_scale(c, symbols).key for c in system.conditions} for system in systems)
    kinds = ({(frozenset(list_variables(c.g, symbols)), c.cone) for c in s.conditions} for s in systems)
    return objective_distance + (_measure_jaccard_distance(*keys) + _measure_jaccard_distance(*kinds)) / 2


def list_features(system: ConstraintSystem) -> frozenset[object]:
    """Return a set with several members for each term and condition, from exact to coarse.

    The size of the symmetric difference of two such sets counts mismatches, with partial credit.
    """
    symbols, features = system.symbols, set[object]()
    for term in system.objective:
        if signature := get_signature(term, symbols):
            features.update([term, (term[1:], term.coefficient > 0), signature])
    for condition in (c for c in system.conditions if list_variables(c.g, symbols)):
        condition = _normalize_scale(condition, symbols)
        features.update([condition.key, (condition.cone, frozenset(condition.g.symbol_names))])
        if len(condition.g) > 1:
            features.update((condition.cone, term) for term in condition.g if term.find_factors(symbols))
    return frozenset(features)


def count_structural_mismatches(candidate: ConstraintSystem, reference: ConstraintSystem) -> int:
    """Compare the counts of constraints and quadratic variables, which no substitution changes."""
    first, second = Counter[object](), Counter[object]()
    for system, counts in ((candidate, first), (reference, second)):
        quadratic = list_variables(system.objective.select_degree(2, system.symbols), system.symbols)
        counts.update(("quadratic", system.symbols.shapes[name]) for name in quadratic)
        for condition in system.conditions:
            kind = condition.cone, len(condition.indices)
            counts.update([kind, (*kind, len(list_variables(condition.g, system.symbols)))])
    return (first - second).total() + (second - first).total()


def rank_by_similarity(
    condition: Condition, others: Iterable[Condition], symbols: SymbolTable
) -> list[Condition]:
    """Return the `others` that share a variable with `condition`, the most similar first."""

    def measure_similarity(other: Condition) -> tuple[int, ...]:
        coefficients = {term.key: term.coefficient for term in other.g}
        ratios = Counter(t.coefficient / coefficients[t.key] for t in condition.g if t.key in coefficients)
        unshared = condition.g.symbol_names.keys() ^ other.g.symbol_names.keys()
        # First the number of terms that agree after rescaling, and then the number that agree without it.
        term_counts = max(ratios.values(), default=0), ratios[Fraction(1)]
        return *term_counts, -len(unshared), has_same_variables(other, condition, symbols)

    variables = set(list_variables(condition.g, symbols))
    related = (other for other in others if list_variables(other.g, variables))
    return sorted(related, key=measure_similarity, reverse=True)


def has_same_variables(first: Condition, second: Condition, symbols: SymbolTable) -> bool:
    """Whether both have the same variables, with the same signs unless one is an equality."""
    has_equality = first.is_equality or second.is_equality
    one, other = (
        {(name, has_equality or term.coefficient > 0) for term in g for name in get_signature(term, symbols)}
        for g in (first.g, second.g)
    )
    return one == other


def is_similar(first: Condition, second: Condition, symbols: SymbolTable) -> bool:
    """Whether both have the same cone and rank, or a variable term in common up to its coefficient."""
    one, other = ({term.key for term in g if term.find_factors(symbols)} for g in (first.g, second.g))
    # An array of equalities may be written in pieces of lower rank.
    is_piece = first.is_equality and first.g.symbol_names.keys() <= second.g.symbol_names.keys()
    is_same_kind = first.cone is second.cone and (is_piece or len(first.indices) == len(second.indices))
    return is_same_kind or not one.isdisjoint(other)


def _measure_jaccard_distance(first: Set[object], second: Set[object]) -> float:
    return len(first ^ second) / max(len(first | second), 1)


def _measure_term_distance(first: Polynomial, second: Polynomial) -> float:
    """A term that differs only in the magnitude of its coefficient counts for half."""
    signs = ({(term[1:], term.coefficient > 0) for term in polynomial} for polynomial in (first, second))
    return (_measure_jaccard_distance(set(first), set(second)) + _measure_jaccard_distance(*signs)) / 2


def _normalize_scale(condition: Condition, symbols: SymbolTable) -> Condition:
    """Return the same form for n · x ≤ 1 and x ≤ 1/n."""
    g = _divide_by_pivot(condition.g, symbols.assume_guards(condition.domain), condition.is_equality)
    return condition._replace(g=g)


def _divide_by_pivot(polynomial: Polynomial, symbols: SymbolTable, is_sign_free: bool = False) -> Polynomial:
    """Divide by the positive data factors of one term, whose choice is invariant under such a division.

    With `is_sign_free`, nonzero factors of either sign are divided out.
    """
    if not polynomial:
        return polynomial
    pivot = min(polynomial, key=lambda term: (term.find_factors(symbols), term.sum_depth, term.key))
    factors = []
    for factor in pivot.factors:
        if factor.symbol not in symbols and not any(map(factor.has_index, pivot.indices)):
            entry = Polynomial.from_entry(*factor)
            if is_nonzero(entry, symbols) if is_sign_free else infer_sign(entry, symbols) == Sign.POSITIVE:
                factors.append(factor)
    coefficient = pivot.coefficient if is_sign_free else abs(pivot.coefficient)
    quotient = polynomial * Polynomial((Term(Fraction(1) / coefficient).divide_by(*factors),))
    return normalize(quotient, symbols) if factors else quotient
