"""The roles of givens in a problem: bounds, matrices of quadratic forms, and paired axes."""

from collections.abc import Iterator
from functools import lru_cache

from dualbench.algebra.polynomial import collect_array_names, get_array_name
from dualbench.expressions.declarations import SYMMETRIC
from dualbench.model.program import Program, make_position_names

INFINITY_REMEDY = "Only a given that is used solely as a bound or right side may be infinite."
_CACHE_SIZE = 128

# An array's name and the number of one of its axes, from 0.
type Axis = tuple[str, int]


@lru_cache(maxsize=_CACHE_SIZE)
def find_bound_givens(program: Program) -> frozenset[str]:
    """Return the givens that occur only linearly, and only in the constant terms of stated inequalities."""
    defining = {c.name for auxiliary in program.auxiliaries.values() for c in auxiliary.constraints}
    bounds, other_terms = set[str](), list(program.objective)
    for constraint in program.constraints:
        for term in constraint.g:
            if not (
                constraint.name in defining or constraint.is_equality or term.compute_degree(program.symbols)
            ):
                linear = [f for f in term.factors if f.power == 1 and f.symbol in program.symbols.givens]
                bounds.update(factor.symbol for factor in linear)
                term = term.divide_by(*linear)
            other_terms.append(term)
    return frozenset(bounds.difference(collect_array_names(other_terms), program.symbols.sizes))


@lru_cache(maxsize=_CACHE_SIZE)
def find_quadratic_form_givens(program: Program) -> frozenset[str]:
    """Return the givens like Q in xᵀQx that are not declared definite or semidefinite."""
    names = set()
    for term in program.objective.select_degree(2, program.symbols):
        first, second = (entry.subscripts for entry in term.find_factors(program.symbols))
        for symbol, subscripts, _ in term.find_factors(program.symbols.givens):
            pair, extents = subscripts[-2:], program.symbols.shapes[symbol][-2:]
            is_square = len(set(pair)) == 2 and extents[0] == extents[1]
            is_undeclared = program.symbols.get_structure(symbol) in ("", SYMMETRIC)
            if is_square and is_undeclared and any(i in first and j in second for i, j in (pair, pair[::-1])):
                names.add(symbol)
    return frozenset(names)


def find_paired_axes(program: Program) -> Iterator[list[Axis]]:
    """Yield lists of axes that one index runs along, such as those of x and u in x[i] <= u[i]."""
    parts = [("", (), program.objective), *((c.name, c.shape, c.g) for c in program.constraints)]
    for constraint_name, shape, polynomial in parts:
        for term in polynomial:
            axes = {index: [(constraint_name, axis)] for axis, index in enumerate(make_position_names(shape))}
            for symbol, subscripts, _ in term.iter_entries():
                for axis, subscript in enumerate(subscripts):
                    if subscript.name and program.symbols.get_shape(symbol):
                        axes.setdefault(subscript.name, []).append((get_array_name(symbol), axis))
            yield from axes.values()
