"""Polynomials as expressions. An index is implicit where the primal omits it and matrix products suffice."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from dualbench.algebra.canonical import compute_content, find_sum_ranges, is_full_axis_sum, normalize
from dualbench.algebra.functions import infer_call_shape
from dualbench.algebra.polynomial import INDEX, Call, Factor, Inverse, Polynomial, Term
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.derivation.regrouping.contraction import (
    ExplicitIndexRequired,
    Operand,
    contract_operands,
    make_power,
    require_explicit,
)
from dualbench.derivation.regrouping.guards import build_comparisons, find_implicit_zeros
from dualbench.derivation.regrouping.index_style import IndexStyle
from dualbench.duality.records import Formula
from dualbench.expressions.atoms import GROUP, NO_EXPAND
from dualbench.expressions.indices import ONE, IndexExpression, Range, Shape, make_index, make_range_guards
from dualbench.expressions.syntax_tree import (
    ZERO,
    Conditional,
    Expr,
    Name,
    Reduce,
    apply_operator,
    from_index_expression,
    is_negated,
    make_number,
    make_product,
    make_subscript,
    make_sum,
    make_summation,
    negate_expr,
)
from dualbench.model.program import get_entry, make_indexed, make_position_names, make_position_ranges

SortKey = Callable[[Term], tuple[object, ...]]


@dataclass(frozen=True)
class Regrouper:
    """Converts polynomials to expressions. `groups` are arrays that are printed inline, in parentheses.

    `letters` are the explicit indices in scope, and `implicit_indices` those of the current array's axes.
    `implicit_zeros` collects the out-of-range entries that are taken as zero, each with its array's name.
    """

    symbols: SymbolTable
    style: IndexStyle
    groups: dict[str, Formula] = field(default_factory=dict)
    implicit_zeros: dict[Expr, str] = field(default_factory=dict)
    letters: frozenset[str] = frozenset()
    implicit_indices: tuple[str, ...] = ()
    # Inside a sum the variables come first: Σ αᵢ yᵢ, but yᵢ b.
    in_sum: bool = False

    def build_arrays(
        self,
        sides: Sequence[Polynomial],
        shape: Shape,
        order: SortKey | None = None,
        min_range_count: int = 0,
    ) -> tuple[tuple[Expr, ...], tuple[Range, ...]]:
        """Convert `sides`, arrays of one `shape`, and return them with their shared explicit ranges.

        At least the first `min_range_count` axes are explicit.
        """
        free = make_position_ranges(shape)
        used = {name for side in sides for term in side for name in term.names}
        explicit = {r.index for r in free} - used
        explicit.update(r.index for r in free[: max(min_range_count, len(free) - 2)])
        while True:
            try:
                return self._try_arrays(sides, free, explicit, order)
            except ExplicitIndexRequired as error:
                explicit.add(error.index)

    def _try_arrays(
        self, sides: Sequence[Polynomial], free: Sequence[Range], explicit: set[str], order: SortKey | None
    ) -> tuple[tuple[Expr, ...], tuple[Range, ...]]:
        terms = [term for side in sides for term in side]
        ranges: list[Range] = []
        values = {}
        for r in (r for r in free if r.index in explicit):
            used = [previous.index for previous in ranges]
            letter, shift = self._choose_letter(r.index, r.upper, terms, used, prefer_zero=True)
            ranges.append(Range(letter, r.lower + shift, r.upper + shift))
            values[r.index] = make_index(letter) - shift
        inner = self._enter_ranges(ranges, [r for r in free if r.index not in explicit])
        return tuple(inner.build_expression(side.substitute(values), order) for side in sides), tuple(ranges)

    def build_expression(self, polynomial: Polynomial, order: SortKey | None = None) -> Expr:
        polynomial = self.factor_terms(normalize(polynomial, self.symbols))
        terms = [self._build_term(term) for term in sorted(polynomial, key=order or self.order_by_sign)]
        # Start with a positive term, if there is one.
        first = next((k for k, term in enumerate(terms) if not is_negated(term)), 0)
        return make_sum([*terms[first : first + 1], *terms[:first], *terms[first + 1 :]])

    def is_variable(self, symbol: str) -> bool:
        return symbol in self.symbols or symbol in self.groups

    def get_term_order(self, term: Term) -> tuple[object, ...]:
        """Return a sort key for `term` that follows the order of declaration."""
        names = [factor.symbol for factor in term.factors]
        subscripts = [factor.subscripts for factor in term.factors]
        return self._order_variables(names), sorted(map(self._get_order, names)), subscripts

    def _order_variables(self, names: Iterable[str]) -> list[int]:
        return sorted(map(self._get_order, filter(self.is_variable, names)))

    def _get_order(self, symbol: str) -> int:
        if symbol in self.groups:
            return min(self._order_variables(self.groups[symbol].polynomial.symbol_names), default=0)
        return self.style.get_order(symbol)

    def order_by_sign(self, term: Term) -> tuple[object, ...]:
        return term.coefficient < 0, self.get_term_order(term)

    def factor_terms(self, polynomial: Polynomial) -> Polynomial:
        """Factor Σ αᵢ⁻ yᵢ − Σ αᵢ⁺ yᵢ as Σ (αᵢ⁻ − αᵢ⁺) yᵢ, with a new group for the parentheses."""
        similar: dict[object, list[tuple[Term, Factor]]] = {}
        terms = []
        for term in polynomial:
            entries = term.find_factors(self.symbols)
            rest = term.divide_by(*entries)
            if len(entries) == 1 and (rest.sum_depth or rest.factors) and not term.find_factors(self.groups):
                (entry,) = entries
                layout = self.symbols.shapes[entry.symbol], self.style.origins.get(entry.symbol)
                similar.setdefault((rest.key, entry.subscripts, layout), []).append((term, entry))
            else:
                terms.append(term)
        for members in similar.values():
            term, entry = members[0]
            if len(members) > 1:
                shape = self.symbols.shapes[entry.symbol]
                total = Polynomial.sum(make_indexed(e.symbol, shape) * t.coefficient for t, e in members)
                (group,) = get_entry(self.add_group(Formula(shape, total)), entry.subscripts)
                term = term.divide_by(entry)._replace(coefficient=Fraction(1)).multiply_by(group)
            terms.append(term)
        return Polynomial(tuple(terms))

    def add_group(self, formula: Formula) -> Polynomial:
        """Register a group for `formula`, and return the same array as a number times that group."""
        shape, polynomial = formula
        scale = compute_content(polynomial) * (1 if any(term.coefficient > 0 for term in polynomial) else -1)
        name = f"«{len(self.groups)}»"
        self.groups[name] = Formula(shape, polynomial * (1 / scale))
        return make_indexed(name, shape) * scale

    def _enter_ranges(self, explicit: Sequence[Range], implicit: Sequence[Range] = ()) -> Regrouper:
        letters = self.letters.union(r.index for r in explicit)
        symbols = self.symbols.assume_ranges([*explicit, *implicit])
        implicit_indices = (*self.implicit_indices, *(r.index for r in implicit))
        return replace(self, symbols=symbols, letters=letters, implicit_indices=implicit_indices)

    def _sort_factors(self, factors: Iterable[Factor]) -> list[Factor]:
        is_variable, get_order = self.is_variable, self._get_order
        return sorted(factors, key=lambda f: (not is_variable(f.symbol), get_order(f.symbol), f.subscripts))

    def _list_factors(self, terms: Iterable[Term]) -> list[Factor]:
        """List the factors of `terms`, with each group replaced by the factors of its own terms."""
        factors = []
        for factor in (factor for term in terms for factor in self._sort_factors(term.factors)):
            if group := self.groups.get(factor.symbol):
                values = dict(zip(make_position_names(group.shape), factor.subscripts, strict=True))
                factors += [member.substitute(values) for member in self._list_factors(group.polynomial)]
            else:
                factors.append(factor)
        return factors

    def _choose_letter(
        self,
        index: str,
        extent: IndexExpression | None,
        terms: list[Term],
        used: list[str],
        prefer_zero: bool,
    ) -> tuple[str, IndexExpression]:
        """Return a letter for `index`, and the shift that removes a multiplier subscript's offset.

        With `prefer_zero`, the shift is 0 if any subscript in `terms` has no offset.
        """
        hints, shifts, zero = [], [], IndexExpression()
        for symbol, subscripts, _ in self._list_factors(terms):
            for axis, at in enumerate(subscripts):
                if at.get_coefficient(index) == 1 and symbol != INDEX:
                    hints.append(self.style.get_letter(symbol, axis))
                    shifts.append(at + self.style.get_origin(symbol, axis) - 1 - make_index(index))
        shifts = [shift for shift in shifts if self.symbols.sizes.issuperset(shift.names)]
        shift = zero if not shifts or (prefer_zero and zero in shifts) else shifts[0]
        hint = next(filter(None, hints), self.style.letters_by_extent.get(extent or ONE, ""))
        return self.style.choose_letter(hint, self.letters.union(used)), shift

    def _build_term(self, term: Term) -> Expr:
        # Rename the summed indices, so that no nested term can capture them.
        renamed = {index: f"~{len(self.symbols.assumptions)}{index}" for index in term.indices}
        term = term.substitute({index: make_index(name) for index, name in renamed.items()})
        names = [name for f in self._sort_factors(term.factors) for at in f.subscripts for name in at.names]
        summed = [name for name in dict.fromkeys([*names, *renamed.values()]) if name in renamed.values()]
        implicit = {index: extent for index in summed if (extent := self._find_spanned_extent(term, index))}
        while True:
            try:
                return self._try_term(term, [index for index in summed if index not in implicit], implicit)
            except ExplicitIndexRequired as error:
                if error.index not in implicit:
                    raise
                del implicit[error.index]

    def _find_spanned_extent(self, term: Term, index: str) -> IndexExpression | None:
        for factor in term.factors:
            for at, extent in zip(factor.subscripts, self._get_shape(factor.symbol), strict=False):
                if at.name == index:
                    return extent if is_full_axis_sum(term, index, extent, self.symbols) else None
        return None

    def _get_shape(self, symbol: str) -> Shape:
        if isinstance(symbol, Call) and symbol.function == NO_EXPAND:
            return infer_call_shape(symbol, self.symbols)
        return self.groups[symbol].shape if symbol in self.groups else self.symbols.get_shape(symbol) or ()

    def _try_term(self, term: Term, explicit: Sequence[str], implicit: Mapping[str, IndexExpression]) -> Expr:
        guards = frozenset(guard for guard in term.guards if implicit.keys().isdisjoint(guard.names))
        require_explicit(name for guard in guards for name in guard.names if name in self.implicit_indices)
        letters: list[str] = []
        values = {}
        for index in explicit:
            extent = self._find_spanned_extent(term, index)
            prefer_zero = bool(term.find_factors(self.groups)) and extent is not None
            letter, shift = self._choose_letter(index, extent, [term], letters, prefer_zero)
            letters.append(letter)
            values[index] = make_index(letter) - shift
        term = term._replace(guards=guards, sum_depth=0).substitute(values)
        assumptions = self.symbols.assumptions
        ranges, conditions = find_sum_ranges(term, assumptions, letters) if letters else ((), term.guards)
        outer = self._enter_ranges(ranges, [Range(index, ONE, extent) for index, extent in implicit.items()])
        inner = replace(outer, symbols=outer.symbols.assume_guards(conditions))

        # Scalar constants go before the sum, except for a call that `conditions` may keep in its domain.
        factors = self._sort_factors(term.factors)
        constants = [f for f in factors if not f.subscripts and not self.is_variable(f.symbol)]
        constants = [f for f in constants if not (conditions and isinstance(f.symbol, Call))]
        factors = [f for f in factors if f not in constants]
        if not (ranges or self.in_sum):
            factors.sort(key=lambda f: self.is_variable(f.symbol))
        operands, divisors = inner._build_fraction(factors)
        require_explicit(index for divisor in divisors for index in divisor.axes)
        sign = (-1) ** sum(is_negated(operand.expr) for operand in operands)
        operands = [o._replace(expr=negate_expr(o.expr)) if is_negated(o.expr) else o for o in operands]
        scalars, arrays = [o for o in operands if not o.axes], [o for o in operands if o.axes]
        arrays = contract_operands(arrays, list(implicit), self.implicit_indices, self.style.uses_matrices)
        powers = Counter(o.expr for o in scalars + sorted(arrays, key=lambda operand: len(operand.axes)))
        body = make_product(make_power(base, exponent) for base, exponent in powers.items())
        if divisors:
            body = apply_operator("/", body, make_product(divisor.expr for divisor in divisors))
        if conditions:
            body = outer._build_conditional(body, term._replace(guards=conditions))
        return self._scale_expression(term.coefficient * sign, constants, make_summation(body, ranges))

    def _build_conditional(self, body: Expr, term: Term) -> Expr:
        entries = [f for f in term.factors if self.is_variable(f.symbol)]
        zeros = []
        if len(entries) == 1 and entries[0].symbol in self.symbols:
            zeros = find_implicit_zeros(entries[0], term.guards, self.symbols)
        self.implicit_zeros.update((zero, entries[0].symbol) for zero in zeros)
        return Conditional(body, build_comparisons(term.guards, self.symbols), ZERO, is_implicit=bool(zeros))

    def _scale_expression(self, coefficient: Fraction, constants: Sequence[Factor], body: Expr) -> Expr:
        multipliers, divisors = ([o.expr for o in operands] for operands in self._build_fraction(constants))
        if not divisors:
            return make_product([make_number(coefficient), *multipliers, body])
        numerator = make_product([make_number(abs(coefficient.numerator)), *multipliers])
        denominator = make_product([make_number(coefficient.denominator), *divisors])
        sign = make_number(1 if coefficient > 0 else -1)
        return make_product([sign, apply_operator("/", numerator, denominator), body])

    def _build_fraction(self, factors: Sequence[Factor]) -> tuple[list[Operand], list[Operand]]:
        """Return the operands of the numerator of `factors`, and those of the denominator."""
        numerator = [operand for f in factors if f.power > 0 for operand in self._build_operands(f)]
        return numerator, [operand for f in factors if f.power < 0 for operand in self._build_operands(f)]

    def _build_operands(self, factor: Factor) -> list[Operand]:
        symbol, subscripts, power = factor.symbol, factor.subscripts, abs(factor.power)
        axes = tuple(name for at in subscripts for name in at.names if name in self.implicit_indices)
        if not axes:
            return [Operand(make_power(self._build_entry(factor, axes), power), ())]
        shape, assumptions = self._get_shape(symbol), self.symbols.assumptions
        is_contractible = shape and len(set(axes)) == len(axes) <= 2 and power <= 2
        for axis, at in enumerate(subscripts):
            for index in (name for name in at.names if name in axes):
                is_bare = is_contractible and at.name and not self.style.get_letter(symbol, axis)
                if not is_bare or make_range_guards([Range(index, ONE, shape[axis])]) - assumptions:
                    raise ExplicitIndexRequired(index)
        expr = self._build_entry(factor, axes)
        is_symmetric = self.symbols.get_structure(symbol) and all(at.name in axes for at in subscripts[-2:])
        return [Operand(expr, axes, self.is_variable(symbol), bool(is_symmetric))] * power

    def _build_entry(self, factor: Factor, axes: tuple[str, ...]) -> Expr:
        symbol, subscripts, _ = factor
        inner = replace(self, implicit_indices=axes)
        if symbol == INDEX:
            return from_index_expression(subscripts[0])
        if isinstance(symbol, Call):
            return inner._build_call(symbol, factor.bindings)
        if symbol in self.groups:
            polynomial = get_entry(self.groups[symbol].polynomial, subscripts)
            require_explicit(index for index in axes if not any(index in term.names for term in polynomial))
            return inner.build_expression(polynomial)
        indices = [None if at.name in axes else at for at in subscripts]
        if self.symbols.get_structure(symbol) and indices[-2] is None:
            indices[-2:] = indices[-1], None
        if isinstance(symbol, Inverse):
            require_explicit(str(at) for at in subscripts[:-2] if at.name in axes)
            matrix = make_subscript(symbol.matrix_name, indices[:-2])
            return make_subscript(apply_operator("inv", matrix), indices[-2:])
        return make_subscript(Name(symbol), indices)

    def _build_call(self, call: Call, values: dict[str, IndexExpression]) -> Expr:
        letters: list[str] = []
        for r in call.ranges:
            letters.append(self.style.choose_letter("", self.letters.union(letters)))
            values[r.index] = make_index(letters[-1])
        ranges = tuple(r.substitute(values) for r in call.ranges)
        inner = self._enter_ranges(ranges)
        arguments = [inner.build_expression(argument.substitute(values)) for argument in call.arguments]
        if ranges:
            return Reduce(call.function, arguments[0], ranges)
        is_identity = call.function in (GROUP, NO_EXPAND)
        return arguments[0] if is_identity else apply_operator(call.function, *arguments)
