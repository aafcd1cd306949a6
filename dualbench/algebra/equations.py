"""Scalar equations in one entry of an array, solved by sympy. Every elimination of a variable uses them."""

from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import sympy

from dualbench.algebra.polynomial import Factor, Polynomial, Term, has_summed_index
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.algebra.sympy_conversion import GuardedSum, SympyConverter
from dualbench.expressions.indices import Subscripts

# Equations that differ only in names and coefficients are one sympy expression, which is solved once.
_UNKNOWN = sympy.Symbol("(unknown)")


class Pivot(NamedTuple):
    subscripts: Subscripts
    coefficient: Polynomial


def find_pivot(g: Polynomial, name: str) -> Pivot | None:
    """Return c and the subscripts if `g` is c · name[subscripts] plus terms without `name`.

    The subscripts contain no summed index. c is not normalized, and may be zero for some data.
    """
    coefficients = _collect_coefficients(g, name)
    match [monomial for monomial in coefficients if monomial]:
        case [[Factor(symbol, subscripts, 1) as entry]] if symbol == name and not has_summed_index(entry):
            return Pivot(subscripts, coefficients[entry,])
    return None


def solve_equation(g: Polynomial, name: str, symbols: SymbolTable) -> Polynomial:
    """Return the value, not normalized, of the one entry of `name` in `g` at which `g` is zero.

    The caller proves that the divisors of the result are nonzero, and that it is in the domain of `g`.
    Raise ValueError if `g` has several entries of `name`, or no unique solution in closed form.
    """
    coefficients = _collect_coefficients(g, name)
    dependent = Term(Fraction(1), tuple(factor for monomial in coefficients for factor in monomial))
    entries = {entry._replace(power=1) for entry in dependent.iter_entries() if entry.symbol == name}
    if len(entries) != 1 or any(map(has_summed_index, (*entries, *dependent.factors))):
        raise ValueError(f"the equation is not in a single entry of {name}")
    converter, summands = SympyConverter(name, symbols), []
    converter.expressions[entries.pop()] = _UNKNOWN
    for k, monomial in enumerate(sorted(coefficients)):
        converter.values[coefficient := sympy.Symbol(f"(coefficient {k})")] = coefficients[monomial]
        summands.append(coefficient * converter.convert_term(Term(Fraction(1), monomial)))
    solutions = _find_solutions(sympy.Add(*summands))
    if len(solutions) != 1:
        raise ValueError(f"the equation has {len(solutions)} solutions for {name} in closed form")
    return converter.restore_polynomial(solutions[0])


def _collect_coefficients(g: Polynomial, name: str) -> dict[tuple[Factor, ...], Polynomial]:
    """Return the coefficient in `g`, with its sums and guards, of each product that depends on `name`."""
    terms: dict[tuple[Factor, ...], list[Term]] = {}
    for term in g:
        dependent = tuple(term.find_dependent_factors(name))
        terms.setdefault(dependent, []).append(term.divide_by(*dependent) if dependent else term)
    return {monomial: Polynomial(tuple(cofactors)) for monomial, cofactors in terms.items()}


@lru_cache(maxsize=128)
def _find_solutions(equation: sympy.Expr) -> list[sympy.Expr]:
    # sympy inverts a function only if it can see the argument, so remove the sums over a single point.
    equation = equation.replace(lambda e: isinstance(e, GuardedSum) and not e.args[1], lambda e: e.args[0])
    try:
        return sympy.solve(equation, _UNKNOWN, simplify=False, check=False)
    except NotImplementedError:
        return []
