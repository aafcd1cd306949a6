"""Solution of a stationarity equation H x = b for x, where H is provably positive definite."""

from typing import NamedTuple

from dualbench.algebra.canonical import is_full_axis_sum, normalize
from dualbench.algebra.equations import solve_equation
from dualbench.algebra.functions import compute_reciprocal
from dualbench.algebra.polynomial import (
    Inverse,
    Polynomial,
    Term,
    get_array_name,
    get_inverted_name,
    make_summed_index,
)
from dualbench.algebra.signs import Sign, infer_sign
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.duality.records import RIGHT_HAND_SIDE, Formula
from dualbench.expressions.declarations import DEFINITE
from dualbench.expressions.indices import (
    ONE,
    Guards,
    Range,
    Subscripts,
    make_delta_guards,
    make_index,
    replace_axis,
)
from dualbench.expressions.inequalities import is_empty, is_implied
from dualbench.expressions.syntax_tree import Name
from dualbench.model.program import make_indexed, make_position_subscripts, normalize_array, substitute_array
from dualbench.printing.notation import Phrase

_MAX_REGION_COUNT = 6


class HessianInverse(NamedTuple):
    """`solution` is H⁻¹b for the array b named RIGHT_HAND_SIDE. It is 0 on `zero_regions`, where H is 0."""

    solution: Formula
    zero_regions: tuple[Guards, ...]
    reason: Phrase
    symbols: SymbolTable

    def apply(self, right_hand_side: Polynomial) -> Polynomial:
        shape, solution = self.solution
        solution = substitute_array(solution, RIGHT_HAND_SIDE, shape, right_hand_side)
        return normalize_array(solution, shape, self.symbols)


def solve_stationarity(gradient: Polynomial, name: str, symbols: SymbolTable) -> Polynomial | None:
    """Return the array `name` at which `gradient` = H · name + b is zero, if H is provably definite."""
    inverse = invert_hessian(gradient.select_degree(1, [name]), name, symbols)
    return inverse.apply(-gradient.select_degree(0, [name])) if inverse and not inverse.zero_regions else None


def invert_hessian(product: Polynomial, name: str, symbols: SymbolTable) -> HessianInverse | None:
    """Invert a nonzero H, given the array `product` = H x. H may vary by region, as with a terminal cost."""
    shape = symbols.shapes[name]
    array_symbols = symbols.assume_positions(shape)
    # In each region the same terms of `product` are present.
    regions: list[Guards] = [frozenset()]
    for guard in sorted({guard for term in product for guard in term.free_guards}):
        sides = (region | {side} for region in regions for side in (guard, -guard - 1))
        regions = [region for region in sides if not is_empty(array_symbols.assumptions | region)]
        if len(regions) > _MAX_REGION_COUNT:
            return None
    solution, zero_regions, reasons = Polynomial(), [], []
    for region in regions:
        context = array_symbols.assume_guards(region)
        if not (block := normalize(product, context)):
            zero_regions.append(region)
        elif part := _solve_diagonal(block, name, context) or _solve_definite(block, name, context, region):
            solution += part[0].restrict_to(region)
            reasons.append(part[1])
        else:
            return None
    phrase = tuple(word for reason in dict.fromkeys(reasons) for word in (" and ", *reason))[1:]
    return HessianInverse(Formula(shape, solution), tuple(zero_regions), phrase, symbols) if product else None


def _is_same_position(first: Subscripts, second: Subscripts, symbols: SymbolTable) -> bool:
    return first == second or is_implied(symbols.assumptions, *make_delta_guards(first, second))


def _solve_diagonal(product: Polynomial, name: str, symbols: SymbolTable) -> tuple[Polynomial, Phrase] | None:
    """Solve the scalar equation h · x = b of each entry, where h > 0."""
    shape = symbols.shapes[name]
    entries = (entry.subscripts for term in product for entry in term.find_factors([name]))
    if not all(_is_same_position(entry, make_position_subscripts(shape), symbols) for entry in entries):
        return None
    diagonal = product.map_terms(lambda term: term.divide_by(*term.find_factors([name])))
    if infer_sign(diagonal, symbols) != Sign.POSITIVE:
        return None
    equation = diagonal * make_indexed(name, shape) - make_indexed(RIGHT_HAND_SIDE, shape)
    reason = "the Hessian is diagonal and positive" if shape else "the curvature is positive"
    return solve_equation(equation, name, symbols), (reason,)


def _solve_definite(
    product: Polynomial, name: str, symbols: SymbolTable, region: Guards
) -> tuple[Polynomial, Phrase] | None:
    """Solve c · Σₖ Q[·, k] x[k] = b along one axis, where c > 0 and Q is positive definite."""
    first, k, shape = product.terms[0], make_summed_index(0), symbols.shapes[name]
    (entry,) = first.find_factors([name])
    matrices = [f for f in first.factors if f.has_index(k) and symbols.get_structure(f.symbol) == DEFINITE]
    if len(matrices) != 1 or matrices[0].power != 1 or make_index(k) not in entry.subscripts:
        return None
    (matrix,), axis, position = (
        matrices,
        entry.subscripts.index(make_index(k)),
        make_position_subscripts(shape),
    )
    if not all(
        term.sum_depth == 1
        and {matrix, entry} <= set(term.factors)
        and is_full_axis_sum(term, k, shape[axis], symbols)
        and not term.free_guards
        for term in product
    ):
        return None
    scale = product.map_terms(lambda term: Term(term.coefficient, term.divide_by(matrix, entry).factors))
    invariants = {name for index_expr in (*region, *matrix.subscripts[:-2]) for name in index_expr.names}
    if (
        not _is_same_position(entry.subscripts, replace_axis(position, axis, make_index(k)), symbols)
        or set(matrix.subscripts[-2:]) != {position[axis], make_index(k)}
        or symbols.shapes[get_array_name(matrix.symbol)][-1] != shape[axis]
        or invariants.union(*(term.names for term in scale)) & {k, position[axis].name}
        or infer_sign(scale, symbols) != Sign.POSITIVE
    ):
        return None
    inner, symbol = Range("!", ONE, shape[axis]), get_inverted_name(matrix.symbol) or Inverse(matrix.symbol)
    inverse = Polynomial.from_entry(symbol, (*matrix.subscripts[:-2], position[axis], inner.subscript))
    b = Polynomial.from_entry(RIGHT_HAND_SIDE, replace_axis(position, axis, inner.subscript))
    solution = (compute_reciprocal(scale, symbols) * inverse * b).sum_over([inner])
    return solution, (Name(get_array_name(matrix.symbol)), " is positive definite")
