"""Convexity analysis that needs no data."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import permutations, product
from math import prod

from dualbench.algebra.calculus import differentiate
from dualbench.algebra.index_numbering import sort_symmetric_subscripts
from dualbench.algebra.polynomial import Polynomial, Term
from dualbench.algebra.signs import infer_sign
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.errors import DualbenchError
from dualbench.expressions.cones import Cone
from dualbench.expressions.declarations import DEFINITE, SEMIDEFINITE
from dualbench.expressions.indices import IndexExpression, get_subscripts, make_axis_ranges, make_index
from dualbench.model.program import CanonicalConstraint, Program, SignCondition, make_position_subscripts

_MAX_PERMUTED_INDEX_COUNT = 6


def is_provably_convex(term: Term, symbols: SymbolTable) -> bool:
    """Return True if the quadratic `term` is a sum of squares, or of forms uᵀQu with Q semidefinite.

    That holds if an involution of the summed indices maps one half of the term to the other.
    """
    first, second = term.find_factors(symbols)
    if first.symbol != second.symbol or term.sum_depth > _MAX_PERMUTED_INDEX_COUNT:
        return False
    for image in permutations(term.indices):
        swap = dict(zip(term.indices, image, strict=True))
        values = {index: make_index(other) for index, other in swap.items()}
        if any(swap[swap[index]] != index for index in swap) or first.substitute(values) != second:
            continue
        swapped, original = (sort_symmetric_subscripts(t, symbols) for t in (term.substitute(values), term))
        halves = product(*(pair for pair in swap.items() if pair[0] < pair[1])) if swapped == original else ()
        if any(_is_symmetric_split(term, left, [swap[i] for i in left], symbols) for left in halves):
            return True
    return False


def _is_symmetric_split(term: Term, left: Iterable[str], right: Iterable[str], symbols: SymbolTable) -> bool:
    """Return True if only semidefinite matrices join the indices `left` and `right`, with a weight ≥ 0."""

    def count_sides(*index_exprs: IndexExpression) -> int:
        return sum(any(e.get_coefficient(i) for e in index_exprs for i in side) for side in (left, right))

    for symbol, subscripts, power in (f for f in term.factors if count_sides(*f.subscripts) == 2):
        if symbols.get_structure(symbol) not in (SEMIDEFINITE, DEFINITE) or power != 1:
            return False
        if count_sides(*subscripts[:-2]) or list(map(count_sides, subscripts[-2:])) != [1, 1]:
            return False
    weight = term._replace(factors=tuple(f for f in term.factors if not count_sides(*f.subscripts)))
    return 2 not in map(count_sides, term.guards) and infer_sign(Polynomial((weight,)), symbols) > 0


def generate_sign_conditions(
    program: Program, signed: frozenset[str], labels: Mapping[str, str]
) -> Iterator[SignCondition]:
    """Reject an atom in which the problem is decreasing, and yield a condition where the data decide."""
    atoms = {name: auxiliary for name, auxiliary in program.auxiliaries.items() if auxiliary.direction}
    owners = {constraint.name: name for name, atom in atoms.items() for constraint in atom.constraints}
    nonnegative = {name for name in signed if atoms[name].direction > 0}
    for c in (c for c in program.constraints if c.name in owners and not any(term.guards for term in c.g)):
        # An atom also has a sign if one of its bounds has that sign.
        bound = c.g.select_degree(0, [owners[c.name]])
        if infer_sign(bound, program.symbols.assume_positions(c.shape), nonnegative) > 0:
            signed |= {owners[c.name]}

    def negate_concave_atoms(term: Term) -> Term:
        sign = prod(atoms[entry.symbol].direction for entry in term.find_factors(atoms))
        return term._replace(coefficient=term.coefficient * sign)

    locations = {variable.name: variable.location for variable in program.variables}
    for c in (CanonicalConstraint("", (), program.objective, Cone.NONNEGATIVE), *program.constraints):
        owner, location = owners.get(c.name), c.source.location if c.source else program.location
        target = f"the {labels[owner]} around it" if owner else f"'{c.name}'" if c.name else "the objective"
        # After this negation every atom is bounded below by its value.
        g = c.g.map_terms(negate_concave_atoms)
        for name in (name for name in g.symbol_names if name in atoms and name != owner):
            cause, location = f"{labels[name]} makes {target} non-convex", locations[name] or location
            if c.is_equality:
                remedy = f"An equality cannot contain {labels[name]} of a variable."
                raise DualbenchError(cause, remedy, location)
            condition = SignCondition(c.shape, g, cause, location)
            yield from _reduce_monotonicity(condition, name, signed, program.symbols)


def _reduce_monotonicity(
    condition: SignCondition, name: str, signed: frozenset[str], symbols: SymbolTable
) -> Iterator[SignCondition]:
    """Yield what the data must satisfy for the polynomial of `condition` to be nondecreasing in `name`."""
    shape, polynomial, cause, location = condition
    ranges = make_axis_ranges(symbols.shapes[name], "!")
    context = symbols.assume_ranges(ranges).assume_positions(shape)
    derivative = differentiate(polynomial, name, get_subscripts(ranges), context)
    constant, linear = derivative.select_degree(0, symbols), derivative.select_degree(1, symbols)
    if linear and not signed.issuperset([name, *filter(symbols.__contains__, linear.symbol_names)]):
        remedy = "Only a nonnegative atom can be squared, as in max(0, e)^2 or abs(e)^2."
        raise DualbenchError(cause, remedy, location)
    constant_sign, linear_sign = infer_sign(constant, context), infer_sign(linear, context, signed)
    if min(constant_sign, linear_sign) < 0:
        remedy = "Minimise abs, max and norms or bound them above; maximise min or bound it below."
        raise DualbenchError(cause, remedy, location)
    if not constant_sign:
        yield condition._replace(polynomial=polynomial.select_degree(1, symbols).select_degree(1, [name]))
    if not linear_sign:
        positions = make_position_subscripts(symbols.shapes[name])
        renaming = dict(zip((r.index for r in ranges), positions, strict=True))
        yield SignCondition(symbols.shapes[name], linear.substitute(renaming), cause, location)
