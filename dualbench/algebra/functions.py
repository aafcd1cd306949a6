"""Function factors in the normal form: reciprocals, roots, powers, maxima and minima."""

from collections.abc import Sequence
from itertools import count, permutations, takewhile

from dualbench.algebra.canonical import compute_content, normalize
from dualbench.algebra.polynomial import Call, Polynomial, Term, collect_array_names, make_parameter_index
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.errors import DualbenchError
from dualbench.expressions.atoms import GROUP, evaluate_atom_exactly
from dualbench.expressions.indices import IndexExpression, Range, Shape, Subscripts, make_index

MAX_EXPONENT = 100
# Higher powers of a sum stay one factor, since their expansion is longer.
MAX_EXPANDED_EXPONENT = 3
_MAX_PERMUTED_COUNT = 4


def make_call(
    function: str, arguments: Sequence[Polynomial], symbols: SymbolTable, ranges: Sequence[Range] = ()
) -> Polynomial:
    """Return function(arguments) as a single factor, or as a number if its value is rational."""
    arguments = [normalize(argument, symbols.assume_ranges(ranges)) for argument in arguments]
    numbers = [number for argument in arguments if (number := argument.number) is not None]
    is_numeric = len(numbers) == len(arguments) and not ranges
    if is_numeric and (value := evaluate_atom_exactly(function, numbers)) is not None:
        return Polynomial.from_number(value)

    terms = [term for argument in arguments for term in argument]
    names = {name for term in terms for name in term.names - set(term.indices)}
    names.update(name for r in ranges for name in r.lower.names + r.upper.names)
    free_indices = sorted(names - symbols.sizes - {r.index for r in ranges})
    shifts = {index: _find_min_shift(index, terms) for index in free_indices}
    has_variables = any(name in symbols for name in collect_array_names(terms))

    def bind_parameters(order: Sequence[str]) -> tuple[Call, Subscripts]:
        values = {index: make_index(make_parameter_index(k)) - shifts[index] for k, index in enumerate(order)}
        values |= {r.index: make_index(f"&{k}") for k, r in enumerate(ranges)}
        substituted = tuple(argument.substitute(values) for argument in arguments)
        call = Call(function, substituted, tuple(r.substitute(values) for r in ranges), has_variables)
        return call, tuple(make_index(index) + shifts[index] for index in order)

    orders = permutations(free_indices) if len(free_indices) <= _MAX_PERMUTED_COUNT else [tuple(free_indices)]
    return Polynomial.from_entry(*min(map(bind_parameters, orders)))


def infer_call_shape(call: Call, symbols: SymbolTable) -> Shape:
    """Return the extent of an array axis that each subscript of `call` indexes, or () if one has none."""
    terms = [term for argument in call.arguments for term in argument]
    extents: dict[str | None, IndexExpression] = {}
    for symbol, subscripts, _ in (factor for term in terms for factor in term.factors):
        shape = infer_call_shape(symbol, symbols) if isinstance(symbol, Call) else symbols.get_shape(symbol)
        extents.update(zip((subscript.name for subscript in subscripts), shape or (), strict=False))
    names = {name for term in terms for name in term.names}
    parameters = list(takewhile(names.__contains__, map(make_parameter_index, count())))
    return tuple(extents[name] for name in parameters) if extents.keys() >= set(parameters) else ()


def _find_min_shift(index: str, terms: Sequence[Term]) -> int:
    subscripts = (s for term in terms for factor in term.factors for s in factor.subscripts)
    return min((s.constant for s in subscripts if s.coefficients == ((index, 1),)), default=0)


def compute_reciprocal(polynomial: Polynomial, symbols: SymbolTable) -> Polynomial:
    if not (polynomial := normalize(polynomial, symbols)):
        raise DualbenchError("division by zero", "Check the divisor.")
    first, *others = polynomial
    if others or first.sum_depth or first.guards:
        common = [f for f in first.factors if not f.subscripts and all(f in term.factors for term in others)]
        content, cofactor = compute_content(polynomial), polynomial.map_terms(lambda t: t.divide_by(*common))
        (group,) = make_call(GROUP, [cofactor * (1 / content)], symbols)
        first = group.multiply_by(Term(content, tuple(common)))
    return Polynomial((Term(1 / first.coefficient).divide_by(*first.factors),))


def compute_power(base: Polynomial, exponent: Polynomial, symbols: SymbolTable) -> Polynomial:
    value = normalize(exponent, symbols).number
    if value is not None and abs(value) > MAX_EXPONENT:
        raise DualbenchError(f"an exponent exceeds the limit of {MAX_EXPONENT}", "Use a smaller exponent.")
    if value is not None and value.denominator == 2:
        return compute_power(make_call("sqrt", [base], symbols), exponent * 2, symbols)
    if value is None or value.denominator > 1:
        return make_call("^", [base, exponent], symbols)
    if value < 0:
        base = compute_reciprocal(base, symbols)
    if abs(value) > MAX_EXPANDED_EXPONENT and (len(base) > 1 or any(term.sum_depth for term in base)):
        return make_call("^", [base, Polynomial.from_number(abs(value))], symbols)
    result = Polynomial.from_number(1)
    for _ in range(abs(int(value))):
        result *= base
    if any(abs(factor.power) > MAX_EXPONENT for term in result for factor in term.factors):
        raise DualbenchError(f"exponents multiply to more than {MAX_EXPONENT}", "Use smaller exponents.")
    return result
