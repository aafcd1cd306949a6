"""Canonicalization of terms, so that equal terms combine or cancel.

Every rule preserves the value at all sizes that the assumptions allow, so an empty `normalize(a - b)`
proves a = b. The converse can fail: a sum and the same sum split in two remain distinct.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from math import gcd, lcm

from dualbench.algebra.index_numbering import number_indices
from dualbench.algebra.polynomial import (
    INDEX,
    MAX_SUM_DEPTH,
    Call,
    Factor,
    Inverse,
    Polynomial,
    Term,
    get_array_name,
    make_renumbering,
    merge_factors,
)
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.errors import DualbenchError
from dualbench.expressions.atoms import GROUP
from dualbench.expressions.indices import (
    ONE,
    Guards,
    IndexExpression,
    Range,
    find_bounding_guards,
    make_equality_guards,
    make_index,
    make_range_guards,
)
from dualbench.expressions.inequalities import (
    find_loop_nest,
    is_empty,
    is_implied,
    remove_redundant_guards,
    tighten_guards,
)

# A term with more summed indices than this is deep. Its normalization takes time quadratic in their number.
_MAX_SHALLOW_DEPTH = 4
_MAX_DEEP_TERM_COST = 25_000


def normalize(polynomial: Polynomial, symbols: SymbolTable) -> Polynomial:
    depths = [term.sum_depth for term in polynomial if term.sum_depth > _MAX_SHALLOW_DEPTH]
    if depths and sum(depth**2 for depth in depths) > _MAX_DEEP_TERM_COST:
        raise DualbenchError(
            f"a formula expands to {len(polynomial):,} terms with up to {max(depths)} summed indices each, "
            "which is too large to simplify",
            "Use fewer nested ranges or conditions, or declare the coefficients as a given.",
        )
    return Polynomial.from_terms(result for term in polynomial for result in _normalize_term(term, symbols))


def to_polynomial(index_expr: IndexExpression, symbols: SymbolTable) -> Polynomial:
    terms = [
        Term(Fraction(c), (Factor(name) if name in symbols.sizes else Factor(INDEX, (make_index(name),)),))
        for name, c in index_expr.coefficients
    ]
    return Polynomial.from_terms([*terms, Term(Fraction(index_expr.constant))])


def find_sum_ranges(
    term: Term, assumptions: Guards, order: Sequence[str] = ()
) -> tuple[tuple[Range, ...], Guards]:
    """Return the sums of `term` as nested ranges, and the guards that those ranges do not imply."""
    nest = find_loop_nest(tuple(order) or term.indices, term.guards, assumptions)
    if nest is None:
        cause = "cannot write a sum as nested ranges: an index has no bound with coefficient 1 or -1"
        raise DualbenchError(cause, "Use each index once, with coefficient 1 or -1, in a subscript or range.")
    return nest


def _normalize_term(term: Term, symbols: SymbolTable) -> Iterator[Term]:
    if term.sum_depth > MAX_SUM_DEPTH:
        remedy = "Replace a subexpression with a variable."
        raise DualbenchError(f"a term is summed over more than {MAX_SUM_DEPTH} indices at once", remedy)
    if term.guards:
        term = _resolve_equalities(term._replace(guards=tighten_guards(term.guards)))
        if is_empty(symbols.assumptions | term.guards):
            return
        term = _drop_redundant_guards(term, symbols)
    term = _shift_indices(term, symbols)
    rewritten = _apply_rewrite_rule(term, symbols)
    if rewritten is None:
        yield number_indices(term, symbols)
    else:
        yield from normalize(rewritten, symbols)


def fix_summed_index(term: Term, index: str, value: IndexExpression) -> Term:
    """Return `term` with the summed `index` fixed at `value`."""
    renumbering = make_renumbering(name for name in term.indices if name != index)
    term = term.substitute({**renumbering, index: value.substitute(renumbering)})
    return term._replace(sum_depth=len(renumbering), guards=tighten_guards(term.guards))


def contract_index(term: Term, index: str, replacement: Term) -> Term:
    """Replace the sum over `index` of the factors of `term` that contain it with `replacement`."""
    factors = merge_factors([*(f for f in term.factors if not f.has_index(index)), *replacement.factors])
    guards = replacement.guards.union(guard for guard in term.guards if not guard.get_coefficient(index))
    return fix_summed_index(term._replace(factors=factors, guards=guards), index, IndexExpression())


def _resolve_equalities(term: Term) -> Term:
    """Σₖ δ(k, e) f(k) = f(e)."""
    for guard in sorted(term.guards):
        if -guard in term.guards:
            for index in reversed(term.indices):
                if abs(guard.get_coefficient(index)) == 1:
                    return _resolve_equalities(fix_summed_index(term, index, guard.solve_for(index)))
    return term


def _drop_redundant_guards(term: Term, symbols: SymbolTable) -> Term:
    guards, indices = remove_redundant_guards(term.guards, symbols.assumptions), term.indices
    is_coupled = any(sum(abs(c) for name, c in g.coefficients if name in indices) > 1 for g in term.guards)
    # A redundant guard may still be the only bound of its index with coefficient ±1.
    if is_coupled and find_loop_nest(indices, guards, symbols.assumptions) is None:
        return term
    return term._replace(guards=guards)


def _shift_indices(term: Term, symbols: SymbolTable) -> Term:
    """Shift each summed index so that its first subscript is the bare index: Σ x[t+1] becomes Σ x[t]."""
    for index in term.indices:
        uses = [
            (symbol == INDEX, symbol, 0 if symbols.get_structure(symbol) else axis, subscript)
            for symbol, subscripts, _ in term.factors
            for axis, subscript in enumerate(subscripts)
            if abs(subscript.get_coefficient(index)) == 1 and set(subscript.names) - {index} <= symbols.sizes
        ]
        # Uses as a number have no order, so it suffices that one of them is bare.
        is_canonical = all(use[0] for use in uses) and any(use[-1].name for use in uses)
        if uses and not is_canonical and not (first := min(uses)[-1]).name:
            shifted = first.solve_for(index) + make_index(index) * first.get_coefficient(index)
            term = term.substitute({index: shifted})
    return term


def _apply_rewrite_rule(term: Term, symbols: SymbolTable) -> Polynomial | None:
    """Return `term` after one simplification rule, or None if no rule applies."""
    for factor in term.factors:
        if isinstance(factor.symbol, Inverse) and (cancelled := _cancel_inverse(term, factor, symbols)):
            return cancelled
        if rule := _find_factor_rule(factor, symbols):
            power, value = rule
            cofactor = term.divide_by(factor._replace(power=power))
            return value.map_terms(partial(cofactor.multiply_by, values=factor.bindings))
    return _sum_unused_index(term, symbols)


def _find_factor_rule(factor: Factor, symbols: SymbolTable) -> tuple[int, Polynomial] | None:
    """Return a power of the base of `factor` that can be simplified, and its value."""
    symbol, subscripts, power = factor
    if symbol == INDEX:
        if power > 0 and subscripts[0].name in (None, *symbols.sizes):
            return 1, to_polynomial(subscripts[0], symbols)
        if not subscripts[0].coefficients and subscripts[0].constant:
            return power, Polynomial.from_number(Fraction(subscripts[0].constant) ** power)
    elif isinstance(symbol, Call):
        argument = symbol.arguments[0]
        if symbol.function == GROUP and power > 0:
            return 1, argument
        if symbol.function == "sqrt" and power >= 2:
            return 2, argument
        # 1/√2 becomes √2/2, but 1/√a stays.
        if symbol.function == "sqrt" and power < 0 and (power <= -2 or argument.number):
            match argument.terms:
                case [Term(coefficient, factors, 0, guards)] if not guards:
                    return -2, Polynomial((Term(1 / coefficient).divide_by(*factors),))
    elif power not in (0, 1) and (given := symbols.givens.get(symbol)):
        if given.is_sign:
            return power - power % 2, Polynomial.from_number(1)
        if power > 1 and set(given.choices) == {0, 1}:
            return power - 1, Polynomial.from_number(1)
    return None


def is_full_axis_sum(term: Term, index: str, extent: IndexExpression, symbols: SymbolTable) -> bool:
    """Return True if the summed `index` ranges over exactly 1..extent, independently of other indices."""
    expected = make_range_guards([Range(index, ONE, extent)])
    actual = frozenset(guard for guard in term.guards if guard.get_coefficient(index))
    context = symbols.assumptions | (term.guards - actual)
    return is_implied(context | actual, *expected) and is_implied(context | expected, *actual)


def _cancel_inverse(term: Term, inverse: Factor, symbols: SymbolTable) -> Polynomial | None:
    """Σₖ Q[a, k] Q⁻¹[k, b] = δ(a, b)."""
    name = get_array_name(inverse.symbol)
    for index in filter(inverse.has_index, term.indices):
        factors = [factor for factor in term.factors if factor.has_index(index)]
        outer = [s for factor in factors for s in factor.subscripts[-2:] if s.name != index]
        if (
            sorted((factor.symbol, factor.power) for factor in factors) == [(name, 1), (inverse.symbol, 1)]
            and factors[0].subscripts[:-2] == factors[1].subscripts[:-2]
            and len(outer) == 2
            and not any(s.get_coefficient(index) for s in (*outer, *inverse.subscripts[:-2]))
            and is_full_axis_sum(term, index, symbols.shapes[name][-1], symbols)
        ):
            delta = Term(Fraction(1), guards=make_equality_guards(*outer))
            return Polynomial((contract_index(term, index, delta),))
    return None


def _sum_unused_index(term: Term, symbols: SymbolTable) -> Polynomial | None:
    """Replace Σₖ 1 over lower..upper with upper − lower + 1, where that is nonnegative."""
    for index in term.indices:
        if any(f.has_index(index) for f in term.factors) or not (
            bounds := find_bounding_guards(term.guards, index)
        ):
            continue
        count = bounds[0] + bounds[1] + 1
        if term.sum_depth > _MAX_SHALLOW_DEPTH and len(to_polynomial(count, symbols)) > 1:
            # Each such count would multiply the number of terms.
            continue
        # A count of zero would cancel x[0] in value only: the entry must not be addressed at all.
        context = symbols.assumptions | term.guards.difference(bounds)
        is_safe = is_implied(context, count, *_generate_bounds_guards(term, symbols))
        guards = frozenset([] if is_safe else [count - 1])
        replacement = Term(Fraction(1), (Factor(INDEX, (count,)),), 0, guards)
        return Polynomial((contract_index(term, index, replacement),))
    return None


def _generate_bounds_guards(term: Term, symbols: SymbolTable) -> Iterator[IndexExpression]:
    """Yield the guards that keep each subscript of a variable within its shape."""
    for symbol, subscripts, _ in term.find_factors(symbols):
        for subscript, extent in zip(subscripts, symbols.shapes[symbol], strict=True):
            yield from (subscript - 1, extent - subscript)


def compute_content(polynomial: Polynomial) -> Fraction:
    """Return the positive divisor that makes the coefficients of `polynomial` coprime integers."""
    numerator = gcd(*(term.coefficient.numerator for term in polynomial))
    return Fraction(numerator or 1, lcm(*(term.coefficient.denominator for term in polynomial)))
