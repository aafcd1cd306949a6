"""Compilation of normal-form terms to products of arrays, at fixed sizes."""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from dualbench.algebra.polynomial import INDEX, Call, Factor, Polynomial, Term, get_array_name
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.duality.records import GRAM
from dualbench.errors import SourceLocation
from dualbench.expressions.atoms import Atom, get_atom
from dualbench.expressions.indices import Guards, IndexExpression, Range, make_range_guards
from dualbench.expressions.inequalities import is_empty, tighten_guards
from dualbench.lowering.assembly import ArraySum, MatrixSum, Product, Targets, compute_flat_index
from dualbench.lowering.contraction import contract_indices
from dualbench.lowering.grids import Grid, IndexBox, Operand, Reader
from dualbench.lowering.values import PlanKey, Values, check_entry_count
from dualbench.solvers.operators import ROUNDING, replace_values
from dualbench.solvers.records import Array, Matrix


class ScatteredTerm(NamedTuple):
    """A term whose value at each index of `ranges` is added at `targets`."""

    term: Term
    ranges: Sequence[Range]
    targets: Targets
    location: SourceLocation | None = None


class Compiler:
    """Compiles terms in which every symbol has a value. The caller removes the variables first."""

    def __init__(self, symbols: SymbolTable, plan_key: PlanKey) -> None:
        self.symbols, self.plan_key = symbols, plan_key
        self._sizes = {name: IndexExpression.from_value(size) for name, size in plan_key.sizes}

    def compile_array(
        self, polynomial: Polynomial, ranges: Sequence[Range], location: SourceLocation | None = None
    ) -> ArraySum:
        """Return the plan that evaluates `polynomial`, with an axis for each of `ranges`."""
        extents = self.plan_key.evaluate_shape(tuple(r.extent for r in ranges))
        targets = (compute_flat_index([r.position - 1 for r in ranges], extents),)
        terms = (ScatteredTerm(term, ranges, targets, location) for term in polynomial)
        return ArraySum(self.compile_terms(terms), extents)

    def compile_terms(self, terms: Iterable[ScatteredTerm], use_abs: bool = False) -> list[Product]:
        """Return a product for each term with a nonempty range. `use_abs` takes each factor's magnitude."""
        return [product for term in terms if (product := self._compile_term(term, use_abs))]

    def _compile_term(self, scattered: ScatteredTerm, use_abs: bool) -> Product | None:
        term, ranges, targets, location = scattered
        factors, guards = list(term.factors), term.guards | make_range_guards(ranges)
        substitution: dict[str, IndexExpression] | None = self._sizes
        while substitution is not None:
            factors = [factor.substitute(substitution) for factor in factors]
            guards = tighten_guards(guard.substitute(substitution) for guard in guards)
            targets = tuple(target.substitute(substitution) for target in targets)
            substitution = _solve_guard_equality(guards)
        if is_empty(guards):
            return None
        box = IndexBox.from_guards(guards)
        check_entry_count(max(box.extents, default=0))
        if not box.size:
            return None
        coefficient = self.plan_key.to_number(abs(term.coefficient) if use_abs else term.coefficient)
        # Σ|K||c| would cost a pass over the Gram matrix, and |Kc| is the stricter scale.
        use_abs = use_abs and all(factor.symbol != GRAM for factor in factors)
        operands = [self._compile_factor(factor, box, use_abs) for factor in factors]
        if any(0 in operand.extents for operand in operands):
            return None
        outer_box = box.select_indices(name for name in box if any(name in t.names for t in targets))
        inner_indices = [name for name in box if name not in outer_box]
        guards = frozenset(guard for guard in guards if box.compute_bounds(guard)[0] < 0)
        operands, guards = contract_indices(inner_indices, operands, box, guards)
        return Product(coefficient, operands, outer_box, guards, targets, location)

    def _compile_factor(self, factor: Factor, box: IndexBox, use_abs: bool) -> Operand:
        symbol, subscripts, power = factor
        if symbol == INDEX:
            lower, upper = box.compute_bounds(subscripts[0])
            check_entry_count(upper - lower)
            indices = self.plan_key.make_zeros(upper - lower + 1) + np.arange(lower, upper + 1)
            operand = Operand(lambda values: indices, indices.shape, (subscripts[0] - lower,))
        elif isinstance(symbol, Call):
            operand = self._compile_call(symbol, factor, box)
        elif symbol == GRAM and subscripts[0] == subscripts[1]:
            extents = self.plan_key.evaluate_shape(self.symbols.shapes[GRAM][:1])
            operand = Operand(Values.get_gram_diagonal, extents, (subscripts[0] - 1,))
        else:
            extents = self.plan_key.evaluate_shape(self.symbols.get_shape(symbol) or ())
            zero_based = tuple(subscript - 1 for subscript in subscripts)
            is_sparse = symbol in self.plan_key.sparse_names and power > 0
            is_gram = symbol == GRAM and power == 1
            operand = Operand(itemgetter(symbol), extents, zero_based, is_sparse, is_gram)
        if power != 1:
            read, label = operand.read, _format_given_names(symbol)
            operand = operand._replace(read=lambda values: values.compute_power(read(values), power, label))
        if use_abs:
            read_signed = operand.read
            operand = operand._replace(read=lambda values: abs(read_signed(values)))
        return operand

    def _compile_call(self, call: Call, factor: Factor, box: IndexBox) -> Operand:
        """Return `call` as an operand that is tabulated over the indices in the subscripts of `factor`."""
        box = box.select_indices(name for subscript in factor.subscripts for name in subscript.names)
        # The arguments number their summed indices from 0 too, so the enclosing term's are renamed.
        renamed_box = IndexBox({f"^{k}": bounds for k, bounds in enumerate(box.values())})
        ranges = renamed_box.ranges
        renaming = {name: r.subscript for name, r in zip(box, ranges, strict=True)}
        substitution = factor.substitute(renaming).bindings
        arguments = [argument.substitute(substitution) for argument in call.arguments]
        atom, label = get_atom(call.function), _format_given_names(call)
        if call.ranges:
            loops = [r.substitute({**substitution, **self._sizes}) for r in call.ranges]
            return box.make_operand(self._compile_extremum(atom, arguments[0], renamed_box, loops))
        is_sparse = all(term.find_factors(self.plan_key.sparse_names) for term in arguments[0])
        if len(box) == 2 and is_sparse and atom.preserves_zero:
            terms = (ScatteredTerm(term, ranges, renamed_box.zero_based_indices) for term in arguments[0])
            read_matrix = MatrixSum(self.compile_terms(terms), box.extents)

            def read_sparse(values: Values) -> Matrix:
                matrix = read_matrix(values)
                return replace_values(matrix, values.apply_function(call.function, [matrix.data], label))

            return box.make_operand(read_sparse, is_sparse=factor.power > 0)
        plans = [self.compile_array(argument, ranges) for argument in arguments]
        needs_clipping = len(arguments[0]) > 1 and not self.plan_key.is_exact and _has_domain_from_zero(atom)

        def read_dense(values: Values) -> Array:
            arrays = [plan(values) for plan in plans]
            if needs_clipping:
                # Rounding can make an expanded square slightly negative.
                arrays[0][(arrays[0] < 0) & (arrays[0] >= -ROUNDING * plans[0](values, use_abs=True))] = 0.0
            return values.apply_function(call.function, arrays, label)

        return box.make_operand(read_dense)

    def _compile_extremum(self, atom: Atom, body: Polynomial, box: IndexBox, loops: list[Range]) -> Reader:
        """Return a reader of the maximum or minimum of `body` over `loops`, at each point of `box`."""
        full_box = IndexBox(box)
        for r in loops:
            lower = full_box.compute_bounds(r.lower)[0]
            full_box[r.index] = lower, max(lower, full_box.compute_bounds(r.upper)[1])
        plan, grid = self.compile_array(body, full_box.ranges), Grid(full_box)
        is_inside = reduce(np.logical_and, [grid.evaluate_index(g) >= 0 for g in make_range_guards(loops)])
        axes = tuple(range(len(box) + 1, len(full_box) + 1))
        ufunc, identity = getattr(np, atom.numpy_name), -atom.curvature * np.inf

        def read_extremum(values: Values) -> Array:
            entries = plan(values)[None]
            # The reduction propagates NaN among floats, but not among Fractions.
            is_undefined = ((entries != entries) & is_inside).any(axes)
            extremum = ufunc.reduce(np.where(is_inside, entries, identity), axes)
            return np.where(is_undefined, np.nan, extremum)[0]

        return read_extremum


def _has_domain_from_zero(atom: Atom) -> bool:
    return atom.argument_count == 1 and atom.is_in_domain(0) and not atom.is_in_domain(-ROUNDING)


def _solve_guard_equality(guards: Guards) -> dict[str, IndexExpression] | None:
    """Return a substitution for an index that `guards` determine, so that a diagonal is traversed once."""
    for guard in sorted(guards):
        if -guard in guards:
            for name, coefficient in guard.coefficients:
                if abs(coefficient) == 1:
                    return {name: guard.solve_for(name)}
    return None


def _format_given_names(symbol: str) -> str:
    """Return the names of the givens in `symbol`, for an error message."""
    names = symbol.names if isinstance(symbol, Call) else [get_array_name(symbol)]
    return " and ".join("an index" if name == INDEX else name for name in names) or "numbers"
