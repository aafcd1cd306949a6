"""The normal form: a sum of terms, each a product of indexed factors summed over guarded indices.

    coefficient · Σ over %0, %1, … where every guard ≥ 0 of Π symbol[subscripts]^power

Ranges, conditions and Kronecker deltas are all guards. Summed indices are numbered within their
term, so substitution cannot capture one. `canonical.normalize` combines equal terms.

A symbol is the name of an array, INDEX, an `Inverse` or a `Call`.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import inf
from typing import Any, NamedTuple, TypeGuard

from dualbench.errors import DualbenchError
from dualbench.expressions.indices import (
    Guards,
    IndexExpression,
    Range,
    Subscripts,
    make_index,
    make_range_guards,
)

MAX_TERM_COUNT = 50_000
MAX_SUM_DEPTH = 16
_MAX_DIGIT_COUNT = 2_000

# The symbol of a factor whose value is its one subscript: an index used as a number.
INDEX = "#"


class Factor(NamedTuple):
    symbol: str
    subscripts: Subscripts = ()
    power: int = 1

    @property
    def bindings(self) -> dict[str, IndexExpression]:
        """The values of the indices $0, $1, … in the arguments, if the symbol is a `Call`."""
        return {make_parameter_index(k): subscript for k, subscript in enumerate(self.subscripts)}

    def substitute(self, values: Mapping[str, IndexExpression]) -> Factor:
        return Factor(self.symbol, tuple(s.substitute(values) for s in self.subscripts), self.power)

    def has_index(self, index: str) -> bool:
        return any(s.get_coefficient(index) for s in self.subscripts)


def make_summed_index(number: int) -> str:
    return f"%{number}"


def make_parameter_index(number: int) -> str:
    return f"${number}"


def has_summed_index(factor: Factor) -> bool:
    return any(name.startswith("%") for subscript in factor.subscripts for name in subscript.names)


def make_renumbering(indices: Iterable[str], start: int = 0) -> dict[str, IndexExpression]:
    """Return the substitution that makes `indices` the summed indices from number `start` on."""
    return {index: make_index(make_summed_index(k)) for k, index in enumerate(indices, start)}


def merge_factors(factors: Iterable[Factor]) -> tuple[Factor, ...]:
    powers: dict[tuple[str, Subscripts], int] = {}
    for symbol, subscripts, power in factors:
        powers[symbol, subscripts] = powers.get((symbol, subscripts), 0) + power
    return tuple(sorted(Factor(*entry, power) for entry, power in powers.items() if power))


class Term(NamedTuple):
    coefficient: Fraction
    factors: tuple[Factor, ...] = ()
    sum_depth: int = 0
    guards: Guards = frozenset()

    @property
    def key(self) -> tuple[Any, ...]:
        """A sort key made of every field except the coefficient."""
        return self.factors, self.sum_depth, tuple(sorted(self.guards))

    @property
    def indices(self) -> tuple[str, ...]:
        """The names of the summed indices."""
        return tuple(map(make_summed_index, range(self.sum_depth)))

    @property
    def names(self) -> set[str]:
        """The indices and sizes in the subscripts and guards."""
        index_exprs = [*self.guards, *(s for factor in self.factors for s in factor.subscripts)]
        return {name for index_expr in index_exprs for name, _ in index_expr.coefficients}

    @property
    def free_guards(self) -> Guards:
        """The guards that contain no summed index."""
        return frozenset(guard for guard in self.guards if set(self.indices).isdisjoint(guard.names))

    def find_factors(self, names: Container[str]) -> list[Factor]:
        """Return the factors whose symbol is in `names`. A factor with power k is listed k times."""
        return [Factor(*f[:2]) for f in self.factors if f.symbol in names for _ in range(f.power)]

    def find_dependent_factors(self, name: str) -> list[Factor]:
        """Return the entries of the array `name`, and the function factors whose arguments contain it."""
        return [f for f in self.factors if f.symbol == name or has_argument(f.symbol, name)]

    def compute_degree(self, names: Container[str]) -> float:
        """Return the degree in the arrays `names`, which is infinite if one is in a function's argument."""
        degree = 0
        for symbol, _, power in self.factors:
            if symbol in names:
                degree += max(power, 0)
            elif isinstance(symbol, Call) and any(name in names for name in symbol.names):
                return inf
        return degree

    def iter_entries(self) -> Iterator[Factor]:
        """Yield the factors, with each function factor replaced by the entries in its arguments."""
        for factor in self.factors:
            if not isinstance(factor.symbol, Call):
                yield factor
                continue
            for term in (term for argument in factor.symbol.arguments for term in argument):
                # The summed indices of an argument are distinct from those of this term.
                values = factor.bindings | {i: make_index(f"{i}'{hash(term)}") for i in term.indices}
                yield from (entry.substitute(values) for entry in term.iter_entries())

    def divide_by(self, *factors: Factor) -> Term:
        reciprocals = (Factor(symbol, subscripts, -power) for symbol, subscripts, power in factors)
        return self._replace(factors=merge_factors([*self.factors, *reciprocals]))

    def substitute(self, values: Mapping[str, IndexExpression]) -> Term:
        factors = merge_factors(factor.substitute(values) for factor in self.factors)
        guards = frozenset(guard.substitute(values) for guard in self.guards)
        return Term(self.coefficient, factors, self.sum_depth, guards)

    def map_symbols(self, transform: Callable[[str], str]) -> Term:
        factors = merge_factors(factor._replace(symbol=transform(factor.symbol)) for factor in self.factors)
        return self._replace(factors=factors)

    def map_arguments(self, transform: Callable[[Polynomial], Polynomial]) -> Term:
        return self.map_symbols(lambda s: s.map_arguments(transform) if isinstance(s, Call) else s)

    def multiply_by(self, other: Term, values: Mapping[str, IndexExpression] | None = None) -> Term:
        """Return the product with `other` at `values`, which may contain summed indices of this term."""
        if values or (other.sum_depth and self.sum_depth):
            other = other.substitute({**(values or {}), **make_renumbering(other.indices, self.sum_depth)})
        coefficient = self.coefficient * other.coefficient
        bit_count = max(coefficient.numerator.bit_length(), coefficient.denominator.bit_length())
        if bit_count > _MAX_DIGIT_COUNT * 10 / 3:
            cause = f"a coefficient has more than {_MAX_DIGIT_COUNT} digits"
            raise DualbenchError(cause, "Use smaller numbers or powers.")
        factors = merge_factors(self.factors + other.factors)
        return Term(coefficient, factors, self.sum_depth + other.sum_depth, self.guards | other.guards)


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[Term, ...] = ()

    @staticmethod
    def from_terms(terms: Iterable[Term]) -> Polynomial:
        """Return the sum of `terms`, with identical monomials combined."""
        sums: dict[tuple[Any, ...], Fraction] = {}
        for term in terms:
            monomial = term[1:]
            sums[monomial] = sums[monomial] + term.coefficient if monomial in sums else term.coefficient
        return Polynomial(tuple(Term(total, *monomial) for monomial, total in sums.items() if total))

    @staticmethod
    def sum(polynomials: Iterable[Polynomial]) -> Polynomial:
        return Polynomial.from_terms(term for polynomial in polynomials for term in polynomial)

    @staticmethod
    def from_number(value: Fraction | int) -> Polynomial:
        return Polynomial.from_terms([Term(Fraction(value))])

    @staticmethod
    def from_entry(symbol: str, subscripts: Iterable[IndexExpression] = (), power: int = 1) -> Polynomial:
        return Polynomial((Term(Fraction(1), (Factor(symbol, tuple(subscripts), power),)),))

    def __iter__(self) -> Iterator[Term]:
        return iter(self.terms)

    def __len__(self) -> int:
        return len(self.terms)

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial.from_terms(self.terms + other.terms)

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial | Fraction | int) -> Polynomial:
        if not isinstance(other, Polynomial):
            scaled = (Term(term.coefficient * other, *term[1:]) for term in self if other)
            return self if other == 1 else Polynomial(tuple(scaled))
        if len(self) * len(other) > MAX_TERM_COUNT:
            remedy = "Write it with arrays and sums, or replace a subexpression with a variable."
            raise DualbenchError(f"a product expands to more than {MAX_TERM_COUNT:,} terms", remedy)
        return Polynomial.from_terms(left.multiply_by(right) for left in self for right in other)

    @property
    def number(self) -> Fraction | None:
        """The value if the polynomial is a numeric constant, and otherwise None."""
        if any(term.factors or term.sum_depth or term.guards for term in self):
            return None
        return sum((term.coefficient for term in self), Fraction(0))

    @property
    def symbol_names(self) -> dict[str, None]:
        """The symbols of the factors, and the arrays in the arguments of each function of a variable."""
        names = {factor.symbol: None for term in self.terms for factor in term.factors}
        for call in [symbol for symbol in names if isinstance(symbol, Call) and symbol.has_variables]:
            names |= call.names
        return names

    @cached_property
    def array_names(self) -> frozenset[str]:
        """The result of `collect_array_names`, cached for repeated membership tests."""
        return frozenset(collect_array_names(self))

    def filter_terms(self, predicate: Callable[[Term], object]) -> Polynomial:
        return Polynomial(tuple(filter(predicate, self)))

    def map_terms(self, transform: Callable[[Term], Term]) -> Polynomial:
        return Polynomial.from_terms(map(transform, self))

    def select_degree(self, degree: int, names: Container[str]) -> Polynomial:
        return Polynomial(tuple(term for term in self.terms if term.compute_degree(names) == degree))

    def restrict_to(self, guards: Guards) -> Polynomial:
        """Return the polynomial that equals this one where `guards` hold, and zero elsewhere."""
        return self.map_terms(lambda term: term._replace(guards=term.guards | guards)) if guards else self

    def substitute(self, values: Mapping[str, IndexExpression]) -> Polynomial:
        """Substitute `values` for free indices."""
        return Polynomial.from_terms(term.substitute(values) for term in self)

    def sum_over(self, ranges: Sequence[Range]) -> Polynomial:
        return self.sum_indices([r.index for r in ranges], make_range_guards(ranges))

    def sum_indices(self, indices: Sequence[str], guards: Guards) -> Polynomial:
        """Return the sum over the values of the free `indices` at which `guards` hold."""
        terms = (t.substitute(make_renumbering(indices, t.sum_depth)) for t in self.restrict_to(guards))
        return Polynomial.from_terms(term._replace(sum_depth=term.sum_depth + len(indices)) for term in terms)

    def substitute_symbol(self, symbol: str, indices: Sequence[str], replacement: Polynomial) -> Polynomial:
        """Replace every entry of `symbol`, in arguments too, with `replacement`, a formula in `indices`."""

        def substitute_argument(argument: Polynomial) -> Polynomial:
            return argument.substitute_symbol(symbol, indices, replacement)

        terms = []
        for term in self:
            entries = term.find_factors((symbol,))
            if any(has_argument(factor.symbol, symbol) for factor in term.factors):
                term = term.map_arguments(substitute_argument)
            products = [term.divide_by(*entries) if entries else term]
            for entry in entries:
                values = dict(zip(indices, entry.subscripts, strict=True))
                products = [product.multiply_by(part, values) for product in products for part in replacement]
            terms += products
        return Polynomial.from_terms(terms)

    def rename_symbols(self, names: Mapping[str, str]) -> Polynomial:
        def rename_symbol(symbol: str) -> str:
            if symbol not in names and isinstance(symbol, Call) and any(n in names for n in symbol.names):
                return symbol.map_arguments(lambda argument: argument.rename_symbols(names))
            return names.get(symbol, symbol)

        return self.map_terms(lambda term: term.map_symbols(rename_symbol))


class Call(str):
    """The symbol of a function factor: function(arguments), over `ranges` for "max" and "min".

    The factor's subscripts bind the indices $0, $1, … in the arguments. The string value serializes the
    definition, so it compares and sorts like any other symbol. `get_atom(function)` describes the function,
    and `names` has the arrays in the arguments, at any depth.
    """

    function: str
    arguments: tuple[Polynomial, ...]
    ranges: tuple[Range, ...]
    has_variables: bool
    names: dict[str, None]

    def __new__(
        cls, function: str, arguments: tuple[Polynomial, ...], ranges: tuple[Range, ...], has_variables: bool
    ) -> Call:
        serialized = [sorted((term.key, term.coefficient) for term in argument) for argument in arguments]
        call = super().__new__(cls, f"~{function}{serialized}{ranges}")
        call.function, call.arguments, call.ranges = function, arguments, ranges
        call.has_variables, call.names = has_variables, collect_array_names(*arguments)
        return call

    def map_arguments(self, transform: Callable[[Polynomial], Polynomial]) -> Call:
        return Call(self.function, tuple(map(transform, self.arguments)), self.ranges, self.has_variables)

    def __repr__(self) -> str:
        # Without quotes, whose escapes would double at each level of nesting.
        return str.__str__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (self.function, self.arguments, self.ranges, self.has_variables)


class Inverse(str):
    """The symbol of the entries of inv(`matrix_name`)."""

    matrix_name: str

    def __new__(cls, matrix_name: str) -> Inverse:
        inverse = super().__new__(cls, f"{matrix_name}⁻¹")
        inverse.matrix_name = matrix_name
        return inverse

    def __reduce__(self) -> tuple[Any, ...]:
        return Inverse, (self.matrix_name,)


def has_argument(symbol: str, name: str) -> TypeGuard[Call]:
    """Return True if `symbol` is a function with the array `name` in its arguments."""
    return isinstance(symbol, Call) and name in symbol.names


def get_inverted_name(symbol: str) -> str | None:
    return symbol.matrix_name if isinstance(symbol, Inverse) else None


def get_array_name(symbol: str) -> str:
    """Return `symbol` or, for an `Inverse`, the name of its matrix."""
    return symbol.matrix_name if isinstance(symbol, Inverse) else symbol


def collect_array_names(*polynomials: Iterable[Term]) -> dict[str, None]:
    """Return the arrays that `polynomials` depend on, including through functions and inverses."""
    symbols = (factor.symbol for terms in polynomials for term in terms for factor in term.factors)
    return {name: None for s in symbols for name in (s.names if isinstance(s, Call) else [get_array_name(s)])}
