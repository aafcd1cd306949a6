"""Partial minimization over the variables that a dual omits. Every step preserves the minimum."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from math import prod
from typing import NamedTuple

from dualbench.algebra.canonical import normalize
from dualbench.algebra.equations import find_pivot, solve_equation
from dualbench.algebra.polynomial import Polynomial
from dualbench.algebra.signs import Sign, infer_sign
from dualbench.checker.prover.conditions import (
    Condition,
    ConstraintSystem,
    is_nonzero,
    list_indices,
    list_variables,
    make_box,
    prefix_indices,
    substitute_guards,
)
from dualbench.duality.inversion import solve_stationarity
from dualbench.expressions.indices import Guards, Subscripts, make_delta_guards, make_index
from dualbench.expressions.inequalities import (
    complement_guards,
    is_empty,
    is_implied,
    remove_redundant_guards,
)
from dualbench.model.program import compute_gradient, make_indexed, make_position_subscripts

_MAX_PAIR_COUNT = 64
# Elimination steps for one variable, besides one for each entry along its literal axes.
_MAX_STEP_COUNT = 4


class Bound(NamedTuple):
    """`source` says that the entry at `subscripts` is ≥ `value` (`side` 1), ≤ `value` (−1) or equal (0)."""

    source: Condition
    subscripts: Subscripts
    value: Polynomial
    side: int


def eliminate_variables(
    system: ConstraintSystem, names: Collection[str], equalities_only: bool = False
) -> ConstraintSystem:
    """Minimize `system` over the variables `names`, as far as that has a closed form.

    With `equalities_only`, eliminate only the variables that an equality defines.
    """
    shapes, rules = system.symbols.shapes, _RULES[:1] if equalities_only else _RULES
    # Arrays go before the scalars that they share: x = u − s loses its equality only by losing s.
    names = sorted(names, key=lambda name: -len(shapes[name]))
    # A recurrence such as x[i] = x[i-1] + c[i] can be unrolled one entry at a time without end.
    budgets = {name: _MAX_STEP_COUNT + prod(max(e.constant, 1) for e in shapes[name]) for name in names}
    while True:
        used = system.used_symbols
        views = [VariableView(system, name) for name in names if name in used and budgets[name]]
        for rule, view in product(rules, views):
            if reduced := rule(view):
                system = reduced
                budgets[view.name] -= 1
                break
        else:
            return system


class VariableView:
    """What `system` says of its variable `name`. An elimination rule returns None if it does not apply."""

    def __init__(self, system: ConstraintSystem, name: str) -> None:
        self.system, self.name, self.shape = system, name, system.symbols.shapes[name]
        self.entry = make_indexed(name, self.shape)
        self.entry_symbols = system.symbols.assume_positions(self.shape)

    @cached_property
    def pieces(self) -> list[Condition]:
        """The conditions, split so that the same terms with the variable are present throughout each."""
        conditions, symbols = self.system.conditions, self.system.symbols
        return [piece for condition in conditions for piece in condition.split_by_guards(self.name, symbols)]

    @cached_property
    def containing(self) -> list[Condition]:
        return [piece for piece in self.pieces if self.name in piece.g.symbol_names]

    @property
    def others(self) -> list[Condition]:
        return [piece for piece in self.pieces if self.name not in piece.g.symbol_names]

    @cached_property
    def gradient(self) -> Polynomial:
        return compute_gradient(self.system.objective, self.name, self.system.symbols)

    def list_array_bounds(self) -> Iterator[tuple[Polynomial, int]]:
        """Yield each bound that has exactly one value for each entry of the variable, and its side."""
        for bound in filter(None, map(self._solve_condition, self.containing)):
            if (value := self._to_full_array(bound)) is not None:
                yield value, bound.side

    def eliminate_by_equality(self) -> ConstraintSystem | None:
        """Substitute the value that an equality gives. The equality stays, and usually becomes 0 = 0."""
        for condition in (piece for piece in self.containing if piece.is_equality):
            bound = self._solve_condition(condition)
            formula = self._to_array(bound) if bound else self._solve_linear_system(condition)
            if formula is None or is_empty(self.entry_symbols.assumptions | formula[1]):
                continue
            value, region = formula
            unchanged = Polynomial.sum(map(self.entry.restrict_to, complement_guards(region)))
            conditions = (*self.containing, *self.others) if region else self.system.conditions
            system = replace(self.system, conditions=conditions)
            reduced = system.substitute_array(self.name, value.restrict_to(region) + unchanged)
            before, after = (
                sum(self.name in c.g.symbol_names for c in s.equalities) for s in (system, reduced)
            )
            if after < before:
                return reduced
        return None

    def eliminate_by_stationarity(self) -> ConstraintSystem | None:
        """Substitute the minimizer, if the variable is unconstrained and its Hessian is positive definite."""
        if any(self.name in condition.g.symbol_names for condition in self.system.conditions):
            return None
        minimizer = solve_stationarity(self.gradient, self.name, self.system.symbols)
        return None if minimizer is None else self.system.substitute_array(self.name, minimizer)

    def eliminate_by_bounds(self) -> ConstraintSystem | None:
        """Apply Fourier–Motzkin elimination. With a linear cost, the bounds that limit descent stay."""
        system = self.system
        bounds = [bound for bound in map(self._solve_condition, self.containing) if bound and bound.side]
        if len(bounds) < len(self.containing) or list_variables(self.gradient, system.symbols):
            return None
        direction = infer_sign(self.gradient, self.entry_symbols)
        lower, upper = ([bound for bound in bounds if bound.side == side] for side in (1, -1))
        if not direction or len(lower) * len(upper) > _MAX_PAIR_COUNT:
            return None
        binding = [bound for bound in bounds if self.gradient and bound.side * direction > 0]
        pairs = (_combine_bounds(low, high) for low, high in product(lower, upper))
        combined = (pair for pair in pairs if not is_empty(system.symbols.assumptions | pair.domain))
        reduced = system.rebuild(system.objective, [*self.others, *(b.source for b in binding), *combined])
        if len(binding) == 1 and (value := self._to_full_array(binding[0])) is not None:
            return reduced.substitute_array(self.name, value)
        return reduced if len(binding) < len(bounds) else None

    def relax_equality(self) -> ConstraintSystem | None:
        """Relax Σ h = c to Σ h ≤ c, if h has no cost and otherwise only lower bounds: it acts as a slack."""
        system, equalities = self.system, [piece for piece in self.containing if piece.is_equality]
        if len(equalities) != 1 or equalities[0].domain or self.name in system.objective.symbol_names:
            return None
        (g, _, _, name), inequalities = equalities[0], [p for p in self.containing if not p.is_equality]
        direction = infer_sign(compute_gradient(g, self.name, system.symbols), self.entry_symbols)
        has_only_lower_bounds = all(b and b.side > 0 for b in map(self._solve_condition, inequalities))
        is_nonempty = is_implied(system.symbols.assumptions, *(extent - 1 for extent in self.shape))
        if not (abs(direction) == Sign.POSITIVE and has_only_lower_bounds and is_nonempty):
            return None
        relaxed = Condition(g if direction > 0 else -g, name=name)
        return system.rebuild(system.objective, [*self.others, *inequalities, relaxed])

    def _solve_condition(self, condition: Condition) -> Bound | None:
        """Return None unless `condition` has one entry of the variable, with an invertible coefficient."""
        if (pivot := find_pivot(condition.g, self.name)) is None:
            return None
        symbols = self.system.symbols.assume_guards(condition.domain)
        coefficient = normalize(pivot.coefficient, symbols)
        sign = Sign.UNKNOWN if condition.is_equality else infer_sign(coefficient, symbols)
        if not is_nonzero(coefficient, symbols, self.system.divisors) or not (condition.is_equality or sign):
            return None
        value = normalize(solve_equation(condition.g, self.name, symbols), symbols)
        return Bound(condition, pivot.subscripts, value, (sign < 0) - (sign > 0))

    def _solve_linear_system(self, condition: Condition) -> tuple[Polynomial, Guards] | None:
        """Solve Qx = b for the variable, if Q is positive definite."""
        for g in (condition.g, -condition.g) if condition.domain == make_box(self.shape) else ():
            if (value := solve_stationarity(g, self.name, self.system.symbols)) is not None:
                return value, frozenset()
        return None

    def _to_array(self, bound: Bound) -> tuple[Polynomial, Guards] | None:
        """Return the value of `bound` at the variable's positions, and the region that it covers.

        An index that the variable's subscripts do not fix takes its first value.
        """
        renaming = prefix_indices(bound.source.indices, "'")
        region, value = substitute_guards(bound.source.domain, renaming), bound.value.substitute(renaming)
        axes = zip(bound.subscripts, make_position_subscripts(self.shape), strict=True)
        gaps = [subscript.substitute(renaming) - position for subscript, position in axes]
        for index in map(str, renaming.values()):
            options = [gap for gap in gaps if abs(gap.get_coefficient(index)) == 1]
            options += sorted(guard for guard in region if guard.get_coefficient(index) == 1)
            if not options:
                return None
            solution = {index: options[0].solve_for(index)}
            region, value = substitute_guards(region, solution), value.substitute(solution)
            gaps = [gap.substitute(solution) for gap in gaps]
        region = region.union(gaps, (-gap for gap in gaps))
        return value, remove_redundant_guards(region, self.entry_symbols.assumptions)

    def _to_full_array(self, bound: Bound) -> Polynomial | None:
        """Return `bound` as an array, if it has exactly one value for each entry of the variable."""
        used = sorted(filter(None, (list_indices([subscript]) for subscript in bound.subscripts)))
        formula = self._to_array(bound) if used == [[index] for index in bound.source.indices] else None
        return formula[0] if formula and not formula[1] else None


_RULES = (
    VariableView.eliminate_by_equality,
    VariableView.eliminate_by_stationarity,
    VariableView.eliminate_by_bounds,
    VariableView.relax_equality,
)


def _combine_bounds(low: Bound, high: Bound) -> Condition:
    """Return `low` ≤ `high`, wherever they bound the same entry."""
    renaming = {index: make_index(f"{index}'") for index in high.source.indices}
    upper = high.source._replace(g=high.value).substitute(renaming)
    same_entry = make_delta_guards(low.subscripts, (index.substitute(renaming) for index in high.subscripts))
    domain = low.source.domain | upper.domain | same_entry
    return Condition(low.value - upper.g, domain=domain, name=(low if low.value else high).source.name)
