"""Sign analysis of polynomials, from the declared properties of givens."""

from collections.abc import Container
from enum import IntEnum

from dualbench.algebra.canonical import to_polynomial
from dualbench.algebra.polynomial import INDEX, Call, Factor, Polynomial, Term
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.expressions.atoms import get_atom
from dualbench.expressions.declarations import DEFINITE, SEMIDEFINITE, Given, GivenBound
from dualbench.expressions.indices import make_index
from dualbench.expressions.inequalities import is_implied, project_guards

_MAX_SHIFTED_TERM_COUNT = 40


class Sign(IntEnum):
    """Ordered so that `> 0` means nonnegative and `< 0` means nonpositive."""

    NEGATIVE = -2
    NONPOSITIVE = -1
    UNKNOWN = 0
    NONNEGATIVE = 1
    POSITIVE = 2


class _Distance(str):
    """The symbol of the distance of an entry from one of its bounds."""

    sign: Sign


def _make_distance(entry: Factor, is_strict: bool = False) -> Polynomial:
    distance = _Distance(f"({entry.symbol} distance, {is_strict})")
    distance.sign = Sign.POSITIVE if is_strict else Sign.NONNEGATIVE
    return Polynomial.from_entry(distance, entry.subscripts)


def infer_sign(polynomial: Polynomial, symbols: SymbolTable, nonnegative: Container[str] = ()) -> Sign:
    """Return the provable sign of `polynomial` if the variables in `nonnegative` are ≥ 0. Zero is ≥ 0."""
    best = _infer_sum_sign(polynomial, symbols, nonnegative)
    for side in (1, -1) if 1 < len(polynomial) <= _MAX_SHIFTED_TERM_COUNT else ():
        if abs(best) < Sign.POSITIVE:
            # With f < 1 written as 1 − d for a positive d, the sign of 1 − f is that of its terms.
            shifted = _shift_to_bounds(polynomial, symbols, side)
            best = max(best, _infer_sum_sign(shifted, symbols, nonnegative), key=abs)
    return best


def _infer_sum_sign(polynomial: Polynomial, symbols: SymbolTable, nonnegative: Container[str]) -> Sign:
    signs = {_infer_term_sign(term, symbols, nonnegative) for term in polynomial} or {Sign.NONNEGATIVE}
    return max(signs) if min(signs) > 0 else min(signs) if max(signs) < 0 else Sign.UNKNOWN


def _infer_term_sign(term: Term, symbols: SymbolTable, nonnegative: Container[str]) -> Sign:
    strength, direction = 2, 1 if term.coefficient > 0 else -1
    if term.guards:
        # Projection is exact on integers only if the coefficients are ±1.
        is_exact = all(abs(c) == 1 for guard in term.guards for _, c in guard.coefficients)
        is_nonempty = is_exact and is_implied(symbols.assumptions, *project_guards(term.guards, term.indices))
        strength = 2 if is_nonempty else 1
        # The summed indices become free ones, under names that an inner sum does not use.
        term = term.substitute({i: make_index(f"{i}'{len(symbols.assumptions)}") for i in term.indices})
        symbols = symbols.assume_guards(term.guards)
    for factor in term.factors:
        factor_sign = _infer_factor_sign(factor, symbols, nonnegative)
        if factor.power % 2 and not factor_sign:
            return Sign.UNKNOWN
        direction *= -1 if factor.power % 2 and factor_sign < 0 else 1
        # Data that make a divisor zero are rejected, so a weak sign is a strict one there.
        strength = min(strength, 2 if factor.power < 0 else max(abs(factor_sign), 1))
    return Sign(direction * strength)


def _infer_factor_sign(factor: Factor, symbols: SymbolTable, nonnegative: Container[str]) -> Sign:
    symbol, subscripts, _ = factor
    structure = symbols.get_structure(symbol)
    if isinstance(symbol, Call):
        signs = [infer_sign(argument.substitute(factor.bindings), symbols) for argument in symbol.arguments]
        return Sign(get_atom(symbol.function).infer_sign(*signs))
    if symbol == INDEX:
        return Sign(sum(is_implied(symbols.assumptions, subscripts[0] - minimum) for minimum in (0, 1)))
    if symbol in symbols.sizes:
        return Sign.POSITIVE
    if structure in (DEFINITE, SEMIDEFINITE) and subscripts[-1] == subscripts[-2]:
        return Sign.POSITIVE if structure == DEFINITE else Sign.NONNEGATIVE
    if symbol not in symbols.givens:
        return symbol.sign if isinstance(symbol, _Distance) else Sign(symbol in nonnegative)
    for side in (1, -1):
        bound = _get_bound(symbols.givens[symbol], side)
        if bound and bound.value * side >= 0:
            return Sign(side * (2 if bound.is_strict or bound.value else 1))
    return Sign.UNKNOWN


def _get_bound(given: Given, side: int) -> GivenBound | None:
    """Return the lower bound of `given` for `side` 1, and the upper bound for −1."""
    if given.choices:
        return GivenBound(min(given.choices) if side > 0 else max(given.choices), False)
    return given.lower if side > 0 else given.upper


def _shift_to_bounds(polynomial: Polynomial, symbols: SymbolTable, side: int) -> Polynomial:
    """Write each factor of `polynomial` as its bound ± a distance, preferring the bound on `side`."""
    products = []
    for term in polynomial:
        product = Polynomial((term,))
        for factor in (factor for factor in term.factors if 0 < factor.power <= 2):
            entry = factor._replace(power=1)
            if len(product) <= _MAX_SHIFTED_TERM_COUNT and (value := _shift_entry(entry, symbols, side)):
                for _ in range(factor.power):
                    product = Polynomial.from_terms(part.divide_by(entry) for part in product) * value
        products.append(product)
    return Polynomial.sum(products)


def _shift_entry(entry: Factor, symbols: SymbolTable, side: int) -> Polynomial | None:
    if entry.symbol in symbols.sizes:
        return Polynomial.from_number(1) + _make_distance(entry)
    for assumption in sorted(symbols.assumptions) if entry.symbol == INDEX else ():
        index_bound = entry.subscripts[0] - assumption * side
        if symbols.sizes.issuperset(index_bound.names):
            start = _shift_to_bounds(to_polynomial(index_bound, symbols), symbols, side)
            return start + _make_distance(entry) * side
    for direction in (side, -side) if entry.symbol in symbols.givens else ():
        if bound := _get_bound(symbols.givens[entry.symbol], direction):
            return Polynomial.from_number(bound.value) + _make_distance(entry, bound.is_strict) * direction
    return None
