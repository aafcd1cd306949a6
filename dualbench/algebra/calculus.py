"""Derivatives in the normal form.

sympy differentiates each summand by an entry with fresh indices. Its Kronecker deltas become guards,
which `normalize` then resolves against the sums.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import sympy

from dualbench.algebra.canonical import normalize
from dualbench.algebra.polynomial import (
    Call,
    Factor,
    Polynomial,
    Term,
    has_argument,
    has_summed_index,
    merge_factors,
)
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.algebra.sympy_conversion import SympyConverter
from dualbench.expressions.indices import IndexExpression, make_delta_guards, make_index


class _Monomial(NamedTuple):
    """A term of the derivative of a product, in terms of the positions of the product's factors."""

    # The factor whose subscripts the Kronecker deltas equate with the fresh indices.
    delta_position: int
    coefficient: int
    powers: tuple[int, ...]


# sympy takes milliseconds for a product, and a large problem has thousands. Products that differ only in
# names and subscripts share a derivative. The key is the rank, the dependent factor count and the powers.
_PRODUCT_DERIVATIVES: dict[tuple[int, ...], list[_Monomial]] = {}


def differentiate(
    polynomial: Polynomial, name: str, subscripts: Sequence[IndexExpression], symbols: SymbolTable
) -> Polynomial:
    """Return ∂polynomial/∂name[subscripts], where `name` is a variable, a multiplier or a scalar given.

    No index of `subscripts` may be free in `polynomial`. Raise an error if `name` is under abs, max or min.
    """
    terms: list[Term] = []
    call_derivatives: dict[Term, Polynomial] = {}
    for term in polynomial:
        if not (dependent := term.find_dependent_factors(name)):
            continue
        if all(factor.symbol == name for factor in dependent):
            terms += _differentiate_product(term, dependent, subscripts, symbols)
            continue
        # Summands that differ only in a constant multiple share a derivative.
        constants = tuple(f for f in term.factors if f not in dependent and not has_summed_index(f))
        summand = term.divide_by(*constants)._replace(coefficient=Fraction(1))
        if summand not in call_derivatives:
            converter = SympyConverter(name, symbols)
            entry = converter.convert_entry(Factor(name, tuple(subscripts)))
            derivative = converter.convert_term(summand).diff(entry)
            # p·uᵖ/u is undefined at u = 0, unlike p·uᵖ⁻¹.
            derivative = sympy.powsimp(sympy.expand_mul(derivative), deep=True, combine="exp")
            call_derivatives[summand] = converter.restore_polynomial(derivative)
        terms += map(Term(term.coefficient, constants).multiply_by, call_derivatives[summand])
    return normalize(Polynomial.from_terms(terms), symbols)


def _differentiate_product(
    term: Term, entries: list[Factor], subscripts: Sequence[IndexExpression], symbols: SymbolTable
) -> Iterator[Term]:
    """Yield the derivative of `term`, which depends on an array only through its factors `entries`."""
    factors = entries + [factor for factor in term.factors if factor not in entries]
    structure = (len(subscripts), len(entries), *(factor.power for factor in factors))
    if structure not in _PRODUCT_DERIVATIVES:
        _PRODUCT_DERIVATIVES[structure] = sorted(_generate_monomials(factors, symbols), reverse=True)
    for position, coefficient, powers in _PRODUCT_DERIVATIVES[structure]:
        product = merge_factors(Factor(*f[:2], power) for f, power in zip(factors, powers, strict=True))
        guards = term.guards | make_delta_guards(factors[position].subscripts, subscripts)
        yield Term(term.coefficient * coefficient, product, term.sum_depth, guards)


def _generate_monomials(factors: list[Factor], symbols: SymbolTable) -> Iterator[_Monomial]:
    """Differentiate the product of `factors` by a fresh entry of the array of `factors[0]`."""
    name, subscripts, _ = factors[0]
    converter = SympyConverter(name, symbols)
    fresh = converter.convert_entry(Factor(name, tuple(make_index(f"∂{k}") for k in range(len(subscripts)))))
    entries = list(map(converter.convert_entry, factors))
    deltas = [set(map(frozenset, zip(entry.args[1:], fresh.args[1:], strict=False))) for entry in entries]
    for monomial in sympy.Add.make_args(
        converter.convert_term(Term(Fraction(1), tuple(factors))).diff(fresh)
    ):
        coefficient, product = monomial.as_coeff_Mul()
        powers = tuple(int(product.as_powers_dict().get(entry, 0)) for entry in entries)
        position = deltas.index({frozenset(delta.args) for delta in product.atoms(sympy.KroneckerDelta)})
        yield _Monomial(position, int(coefficient), powers)


def find_dependent_calls(term: Term, name: str) -> Iterator[Call]:
    """Yield the functions in `term`, at any depth, whose arguments contain the array `name`."""
    for call in (symbol for symbol, _, _ in term.factors if has_argument(symbol, name)):
        yield call
        for inner in (inner for argument in call.arguments for inner in argument):
            yield from find_dependent_calls(inner, name)
