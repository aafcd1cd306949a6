"""Entry-wise affine changes of variable between a candidate dual and the reference dual.

The search is a heuristic. Every result is invertible on all admissible data, and is proved elsewhere.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice, product
from typing import NamedTuple

from dualbench.algebra.canonical import normalize
from dualbench.algebra.functions import compute_reciprocal
from dualbench.algebra.polynomial import Polynomial, Term, merge_factors
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.checker.prover.conditions import (
    ONE_POLYNOMIAL,
    Condition,
    ConstraintSystem,
    get_signature,
    is_nonzero,
    list_subscript_limits,
    list_variables,
)
from dualbench.checker.prover.projection import VariableView
from dualbench.checker.prover.simplification import Simplifier
from dualbench.duality.inversion import solve_stationarity
from dualbench.expressions.atoms import evaluate_atom_exactly
from dualbench.expressions.indices import Shape
from dualbench.expressions.inequalities import is_implied
from dualbench.model.program import compute_gradient, make_indexed, make_position_subscripts, substitute_array

_MAX_SCALE_COUNT, _MAX_SHIFT_COUNT, _MAX_PAIR_COUNT, _MAX_BOUND_COUNT = 4, 6, 5, 3


class Substitution(NamedTuple):
    """reference variable = scale · candidate variable + shift. Both are arrays of data, at positions."""

    scale: Polynomial = ONE_POLYNOMIAL
    shift: Polynomial = Polynomial()

    def apply_to(self, system: ConstraintSystem, name: str) -> ConstraintSystem:
        """Rewrite `system`, in which `name` is the reference variable, in the candidate variable."""
        if self == IDENTITY:
            return system
        if not self.shift and (factor := self.scale.number):
            # A numeric factor preserves the normal form.
            return system.map_polynomials(lambda polynomial: _scale_variable(polynomial, name, factor))
        entry = make_indexed(name, system.symbols.shapes[name])
        return system.substitute_array(name, self.scale * entry + self.shift)

    def apply_inverse(self, reference_value: Polynomial, shape: Shape, symbols: SymbolTable) -> Polynomial:
        """Return the candidate variable as a function of `reference_value`."""
        symbols = symbols.assume_positions(shape)
        return normalize((reference_value - self.shift) * compute_reciprocal(self.scale, symbols), symbols)


IDENTITY, NEGATION = Substitution(), Substitution(-ONE_POLYNOMIAL)


class SubstitutionFinder:
    """Proposes substitutions between a variable of the `candidate` and one of the `reference`."""

    def __init__(self, candidate: VariableView, reference: VariableView) -> None:
        self.views = candidate, reference
        self.name, self.shape, self.divisors = reference.name, reference.shape, candidate.system.divisors
        self.symbols = reference.entry_symbols.declare_arrays(candidate.system.symbols.shapes)

    def list_scalings(self) -> list[Substitution]:
        """Return the most common ratios of corresponding coefficients, and the givens with entries ±1."""
        signs = [
            array for array in self._list_givens() if self._normalize_array(array * array) == ONE_POLYNOMIAL
        ]
        scales = [*self._list_coefficient_ratios(), *signs, *(-sign for sign in signs)]
        return [Substitution(scale) for scale in scales]

    def list_shifts(self, scales: Iterable[Polynomial]) -> Iterator[Substitution]:
        """For each of `scales`, yield shifts that align a bound or the minimizer, or match constant terms."""
        bounds = list(product(*map(self._list_constant_bounds, self.views)))
        minimizers = list(product(*map(self._list_minimizers, self.views)))
        ratios = (
            second * compute_reciprocal(first, self.symbols) for first, second in bounds if first and second
        )
        bound_scales = filter(self._is_invertible, map(self._normalize_array, islice(ratios, 1)))
        for scale in dict.fromkeys([*scales, *bound_scales]):
            shifts = [Polynomial(), *self._solve_shifts(scale)]
            shifts += [reference - scale * candidate for candidate, reference in minimizers + bounds]
            valid = filter(self._is_defined, dict.fromkeys(map(self._normalize_array, shifts)))
            yield from (Substitution(scale, shift) for shift in islice(valid, _MAX_SHIFT_COUNT))

    def list_atom_values(self) -> list[Polynomial]:
        """List values a · reference variable + b for the candidate's, under which a bound of each coincides.

        Here b may depend on other variables: max(0, e) is the minimum of e + λ over λ ≥ 0.
        """
        symbols, values = self.symbols, []
        anchors = product(*map(self._list_bound_gradients, reversed(self.views)))
        for (bound, gradient), (atom_bound, atom_gradient) in anchors:
            scales = guess_ratios(gradient, atom_gradient, symbols) + guess_ratios(atom_bound, bound, symbols)
            for scale in dict.fromkeys([*scales, *map(Polynomial.from_number, (1, -1, 2))]):
                if is_nonzero(scale, symbols, self.divisors):
                    values.append(normalize(atom_bound + scale * (self.views[1].entry - bound), symbols))
        return list(dict.fromkeys(values))

    def _list_bound_gradients(self, view: VariableView) -> Iterator[tuple[Polynomial, Polynomial]]:
        """Yield each bound of the variable of `view`, or else 0, and the objective's gradient there."""
        bounds = [value for value, _ in view.list_array_bounds() if self.name not in value.symbol_names]
        for bound in bounds or [Polynomial()]:
            shifted = substitute_array(view.system.objective, view.name, self.shape, view.entry + bound)
            gradient = compute_gradient(
                normalize(shifted, view.system.symbols), view.name, view.system.symbols
            )
            yield bound, Simplifier(self.symbols)(gradient.select_degree(0, [view.name]))

    def _solve_shifts(self, scale: Polynomial) -> Iterator[Polynomial]:
        """Yield multiples of 1 or of a given that match the constant part of the gradient or a constraint."""
        candidate, reference = self.views
        pairs = [(candidate.gradient, reference.gradient * scale, self.symbols)]
        for first, second in product(candidate.system.conditions, reference.system.conditions):
            if (first.domain, first.cone) == (second.domain, second.cone) and len(first.g) > 1:
                symbols = reference.system.symbols.assume_guards(first.domain)
                pairs += [(first.g, second.g * sign, symbols) for sign in (1, -1)[: 1 + first.is_equality]]
        for expected, actual, symbols in pairs[:_MAX_PAIR_COUNT]:
            gap = normalize((expected - actual).select_degree(0, symbols), symbols)
            linear_part = actual.select_degree(1, [self.name])
            for basis in (ONE_POLYNOMIAL, *self._list_givens()):
                response = substitute_array(linear_part, self.name, self.shape, basis)
                response = normalize(response, symbols).select_degree(0, symbols)
                for ratio in guess_ratios(gap, response, symbols):
                    is_scalar = not any(term.names - symbols.sizes for term in ratio)
                    if is_scalar and not normalize(gap - response * ratio, symbols):
                        yield basis * ratio

    def _normalize_array(self, array: Polynomial) -> Polynomial:
        return Polynomial(tuple(sorted(normalize(array, self.symbols), key=lambda term: term.key)))

    def _list_coefficient_ratios(self) -> Iterator[Polynomial]:
        candidate, reference = (self._collect_coefficients(view.system) for view in self.views)
        votes: Counter[Term] = Counter()
        for key in (key for key in candidate if key in reference):
            for ratio in (_divide_terms(*pair) for pair in product(candidate[key], reference[key])):
                votes.update(_list_square_roots(ratio) if key[0] == 2 else [ratio])
        scales = (self._normalize_array(Polynomial((ratio,))) for ratio, _ in votes.most_common())
        valid = (scale for scale in scales if scale.number not in (1, -1) and self._is_invertible(scale))
        return islice(valid, _MAX_SCALE_COUNT)

    def _collect_coefficients(self, system: ConstraintSystem) -> dict[tuple[object, ...], dict[Term, None]]:
        """Return the variable's monomial coefficients, keyed by its degree and the role of the term.

        A constraint may have been rescaled, so its coefficients are also taken relative to its other terms.
        """
        result: dict[tuple[object, ...], dict[Term, None]] = defaultdict(dict)
        for cone, polynomial in [(None, system.objective), *((c.cone, c.g) for c in system.conditions)]:
            for term in polynomial:
                if not (degree := len(term.find_factors([self.name]))):
                    continue
                key = degree, cone, term.sum_depth, get_signature(term, self.symbols)
                result[key][self._extract_coefficient(term, term)] = None
                for other in polynomial.select_degree(0, [self.name]) if cone else ():
                    unsummed = tuple(f for f in other.factors if not any(map(f.has_index, other.indices)))
                    ratio = _divide_terms(term, Term(other.coefficient, unsummed))
                    relative_key = *key, other.sum_depth, get_signature(other, self.symbols)
                    result[relative_key][self._extract_coefficient(ratio, term)] = None
        return result

    def _extract_coefficient(self, monomial: Term, term: Term) -> Term:
        """Return the data factors of `monomial` that depend only on the variable's subscripts in `term`.

        In x[i] · x[j] a factor c[i] stands for c[i] · c[j], and is squared.
        """
        entries, indices, factors = term.find_factors([self.name]), {}, []
        positions = make_position_subscripts(self.shape)
        for subscript, position in zip(entries[0].subscripts, positions, strict=True):
            if (index := (subscript - subscript.constant).name) and index not in self.symbols.sizes:
                indices[index] = position - subscript.constant
        for factor in (factor for factor in monomial.factors if factor.symbol not in self.symbols):
            names = {name for subscript in factor.subscripts for name in subscript.names} - self.symbols.sizes
            if names <= indices.keys():
                power = factor.power * (len(set(entries)) if names else 1)
                factors.append(factor.substitute(indices)._replace(power=power))
        return Term(monomial.coefficient, merge_factors(factors))

    def _list_constant_bounds(self, view: VariableView) -> list[Polynomial]:
        """Return the variable's bounds when all other variables are 0, those without variables first."""
        bounds = [value for value, _ in view.list_array_bounds()]
        bounds.sort(key=lambda value: bool(list_variables(value, self.symbols)))
        constants = dict.fromkeys(value.select_degree(0, self.symbols) for value in bounds)
        return list(constants)[:_MAX_BOUND_COUNT] or [Polynomial()]

    def _list_minimizers(self, view: VariableView) -> list[Polynomial]:
        """Return the objective's minimizer when all other variables are 0, if it has a formula."""
        gradient = view.gradient.select_degree(1, [self.name]) + view.gradient.select_degree(0, self.symbols)
        minimizer = solve_stationarity(gradient, self.name, view.system.symbols)
        return [] if minimizer is None else [minimizer]

    def _list_givens(self) -> Iterator[Polynomial]:
        """Yield the givens of the variable's shape that either system uses."""
        used = self.views[0].system.used_symbols | self.views[1].system.used_symbols
        for name, given in self.symbols.givens.items():
            if given.shape == self.shape and name in used and name not in self.symbols.sizes:
                yield make_indexed(name, self.shape)

    def _is_invertible(self, scale: Polynomial) -> bool:
        return bool(scale) and self._is_defined(scale) and is_nonzero(scale, self.symbols, self.divisors)

    def _is_defined(self, array: Polynomial) -> bool:
        """Whether `array` has only data, provably nonzero divisors and subscripts that are in range."""
        symbols = self.symbols
        for term in array:
            for factor in term.factors:
                limits = (guard for pair in list_subscript_limits(factor, symbols) for guard in pair)
                if factor.symbol in symbols or not is_implied(symbols.assumptions | term.guards, *limits):
                    return False
                entry = Polynomial.from_entry(factor.symbol, factor.subscripts)
                if factor.power < 0 and not is_nonzero(entry, symbols, self.divisors):
                    return False
        return True


def rewrite_as_distance(view: VariableView) -> ConstraintSystem | None:
    """Use that (z − c)² over lo ≤ z ≤ hi has the same minimum as t² over t ≥ c − hi and t ≥ lo − c."""
    system, name, shape, t = view.system, view.name, view.shape, view.entry
    bounds = {side: value for value, side in view.list_array_bounds()}
    entries = (term.find_factors([name])[0] for term in view.gradient.select_degree(1, [name]))
    is_separable = all(entry.subscripts == make_position_subscripts(shape) for entry in entries)
    is_box = len(view.containing) == 2 and set(bounds) == {1, -1}
    center = solve_stationarity(view.gradient, name, system.symbols) if is_box and is_separable else None
    if center is None:
        return None
    gaps = bounds[1] - bounds[-1], center - bounds[-1] - t, bounds[1] - center - t
    conditions = [*view.others, *(Condition.from_array(shape, g) for g in gaps)]
    return system.rebuild(substitute_array(system.objective, name, shape, center + t), conditions)


def guess_ratios(numerator: Polynomial, denominator: Polynomial, symbols: SymbolTable) -> list[Polynomial]:
    """Return distinct guesses for the data c with `numerator` = c · `denominator`."""
    if not denominator:
        return []
    ratios, divisor = [], max(denominator, key=lambda term: len(term.find_factors(symbols)))
    for dividend in numerator:
        ratio, summed = _divide_terms(dividend, divisor), dividend.indices + divisor.indices
        if not any(f.symbol in symbols or any(map(f.has_index, summed)) for f in ratio.factors):
            ratios.append(normalize(Polynomial((ratio,)), symbols))
    return list(dict.fromkeys(ratios))


def _scale_variable(polynomial: Polynomial, name: str, factor: Fraction) -> Polynomial:
    degrees = ((term, len(term.find_factors([name]))) for term in polynomial)
    return Polynomial(
        tuple(t._replace(coefficient=t.coefficient * factor**n) if n else t for t, n in degrees)
    )


def _divide_terms(dividend: Term, divisor: Term) -> Term:
    """Return the quotient of the summands, without sums or guards."""
    return Term(dividend.coefficient / divisor.coefficient, dividend.factors).divide_by(*divisor.factors)


def _list_square_roots(monomial: Term) -> list[Term]:
    """Return both roots of `monomial`, if they are rational monomials."""
    root = evaluate_atom_exactly("sqrt", [monomial.coefficient]) if monomial.coefficient > 0 else None
    if root is None or any(factor.power % 2 for factor in monomial.factors):
        return []
    factors = tuple(factor._replace(power=factor.power // 2) for factor in monomial.factors)
    return [Term(Fraction(sign) * root, factors) for sign in (1, -1)]
