"""Constraints over any region of indices, and a minimization problem made of them."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from dualbench.algebra.canonical import compute_content, normalize
from dualbench.algebra.polynomial import Factor, Polynomial, Term
from dualbench.algebra.signs import Sign, infer_sign
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.expressions.cones import Cone
from dualbench.expressions.indices import (
    POSITION_PREFIX,
    Guards,
    IndexExpression,
    Shape,
    make_index,
    make_range_guards,
)
from dualbench.expressions.inequalities import is_empty, is_implied, tighten_guards
from dualbench.model.program import CanonicalConstraint, Program, make_position_ranges, substitute_array

# The prefix of a goal's free indices, which are constants during its proof.
SKOLEM_PREFIX = "!"
IndexValues = Mapping[str, IndexExpression]
ONE_POLYNOMIAL = Polynomial.from_number(1)


class Condition(NamedTuple):
    """g ≤ 0 or g = 0, by `cone`, for all free indices in `domain`. `name` is that of its constraint."""

    g: Polynomial
    cone: Cone = Cone.NONNEGATIVE
    domain: Guards = frozenset()
    name: str = ""

    @staticmethod
    def from_array(shape: Shape, g: Polynomial, cone: Cone = Cone.NONNEGATIVE) -> Condition:
        return Condition(g, cone, make_box(shape))

    @staticmethod
    def from_constraint(row: CanonicalConstraint) -> Condition:
        return Condition(row.g, row.cone, make_box(row.shape), row.name)

    @property
    def is_equality(self) -> bool:
        return self.cone is Cone.ZERO

    @property
    def indices(self) -> list[str]:
        return list_indices(self.domain)

    @property
    def key(self) -> object:
        """Equal for conditions that are numeric multiples of each other."""
        g = self.g * (1 / compute_content(self.g))
        return self.domain, frozenset(map(frozenset, (g, -g) if self.is_equality else (g,)))

    def substitute(self, values: IndexValues) -> Condition:
        domain = tighten_guards(guard.substitute(values) for guard in self.domain)
        return self._replace(domain=domain, g=self.g.substitute(values))

    def normalize(self, symbols: SymbolTable) -> Condition:
        """Return the condition in normal form, without the indices that have only one value."""
        assumptions = symbols.assumptions | self.domain
        for guard in sorted(self.domain):
            names = [name for name in list_indices([guard]) if abs(guard.get_coefficient(name)) == 1]
            if names and is_implied(assumptions, -guard):
                return self.substitute({names[-1]: guard.solve_for(names[-1])}).normalize(symbols)
        positions = {name: make_index(f"{POSITION_PREFIX}{k}") for k, name in enumerate(self.indices)}
        renamed = self.substitute(positions)
        return renamed._replace(g=normalize(renamed.g, symbols.assume_guards(renamed.domain)))

    def split_by_guards(self, name: str, symbols: SymbolTable) -> Iterator[Condition]:
        """Split the domain into regions, in each of which the same terms with `name` are present."""
        guards = [guard for term in self.g if term.find_factors([name]) for guard in term.free_guards]
        if not guards:
            yield self
            return
        for side in (min(guards), -min(guards) - 1):
            if not is_empty(symbols.assumptions | self.domain | {side}):
                piece = self._replace(domain=self.domain | {side}).normalize(symbols)
                yield from piece.split_by_guards(name, symbols)


@dataclass(frozen=True)
class ConstraintSystem:
    """Minimize `objective` subject to `conditions`. `divisors` are givens that are assumed nonzero."""

    symbols: SymbolTable
    objective: Polynomial = Polynomial()
    conditions: tuple[Condition, ...] = ()
    divisors: frozenset[str] = frozenset()

    def load_program(self, program: Program) -> ConstraintSystem:
        """Return `program` as a system with these givens, sizes and divisors."""
        system = self.declare_arrays({variable.name: variable.shape for variable in program.variables})
        return system.rebuild(program.objective, map(Condition.from_constraint, program.constraints))

    @property
    def used_symbols(self) -> set[str]:
        return set(self.objective.symbol_names).union(*(c.g.symbol_names for c in self.conditions))

    @property
    def equalities(self) -> list[Condition]:
        return [condition for condition in self.conditions if condition.is_equality]

    def rebuild(self, objective: Polynomial, conditions: Iterable[Condition]) -> ConstraintSystem:
        """Return the system with `objective` and `conditions`, normalized and without 0 = 0 or 0 ≤ 0."""
        normalized = (condition.normalize(self.symbols) for condition in conditions)
        nontrivial = tuple(condition for condition in normalized if condition.g)
        return ConstraintSystem(self.symbols, normalize(objective, self.symbols), nontrivial, self.divisors)

    def map_polynomials(self, function: Callable[[Polynomial], Polynomial]) -> ConstraintSystem:
        """Apply `function` to the objective and to each condition. The result is not normalized."""
        conditions = tuple(condition._replace(g=function(condition.g)) for condition in self.conditions)
        return ConstraintSystem(self.symbols, function(self.objective), conditions, self.divisors)

    def declare_arrays(self, shapes: Mapping[str, Shape]) -> ConstraintSystem:
        return replace(self, symbols=self.symbols.declare_arrays(shapes))

    def substitute_array(self, name: str, value: Polynomial) -> ConstraintSystem:
        """Replace the variable `name` with `value`, an array written at its positions."""
        system = self.map_polynomials(lambda g: substitute_array(g, name, self.symbols.shapes[name], value))
        return self.rebuild(system.objective, system.conditions)

    def rename_variables(self, names: Mapping[str, str]) -> ConstraintSystem:
        if all(old == new for old, new in names.items()):
            return self
        shapes = {names.get(name, name): shape for name, shape in self.symbols.shapes.items()}
        system = self.map_polynomials(lambda g: g.rename_symbols(names))
        system = replace(system, symbols=replace(self.symbols, shapes=shapes))
        return system.rebuild(system.objective, system.conditions)


def remove_equivalent(conditions: Iterable[Condition], others: Iterable[Condition]) -> list[Condition]:
    """Return the `conditions` that are not a numeric multiple of one of `others`."""
    keys = {other.key for other in others}
    return [condition for condition in conditions if condition.key not in keys]


def is_nonzero(polynomial: Polynomial, symbols: SymbolTable, divisors: frozenset[str] = frozenset()) -> bool:
    """Whether `polynomial`, in data only, is provably nonzero. `divisors` are assumed nonzero."""

    def is_nonzero_factor(factor: Factor) -> bool:
        given = symbols.givens.get(factor.symbol)
        excludes_zero = given and given.choices and 0 not in given.choices
        if factor.power < 0 or factor.symbol in divisors or excludes_zero:
            return True
        return abs(infer_sign(Polynomial.from_entry(*factor), symbols)) == Sign.POSITIVE

    if len(polynomial) == 1 and not (polynomial.terms[0].sum_depth or polynomial.terms[0].guards):
        return all(map(is_nonzero_factor, polynomial.terms[0].factors))
    return abs(infer_sign(polynomial, symbols)) == Sign.POSITIVE


def find_divisors(program: Program, symbols: SymbolTable) -> frozenset[str]:
    """Return the givens by all of whose entries `program` divides. They are nonzero where it is defined."""
    divisors, conditions = set(), map(Condition.from_constraint, program.constraints)
    for g, _, domain, _ in (Condition(program.objective), *conditions):
        for guards, (name, subscripts, power) in ((t.guards | domain, f) for t in g for f in t.factors):
            if power > 0 or name not in symbols.givens:
                continue
            axes = make_position_ranges(symbols.shapes[name])
            indices = {s.name: axis.subscript for s, axis in zip(subscripts, axes, strict=True) if s.name}
            region = substitute_guards((e for e in guards if indices.keys() & e.names), indices)
            is_general = len(indices.keys() - symbols.sizes) == len(axes)
            is_covered = is_general and is_implied(symbols.assumptions | make_range_guards(axes), *region)
            if is_covered and not is_nonzero(Polynomial.from_entry(name, subscripts), symbols):
                divisors.add(name)
    return frozenset(divisors)


def list_variables(polynomial: Polynomial, variables: Container[str]) -> list[str]:
    """Return the symbols of `polynomial` that are in `variables`, in order of occurrence."""
    return [name for name in polynomial.symbol_names if name in variables]


def get_signature(term: Term, variables: Container[str]) -> tuple[str, ...]:
    """Return the `variables` that `term` multiplies, a square listed twice."""
    return tuple(factor.symbol for factor in term.find_factors(variables))


def list_subscript_limits(factor: Factor, symbols: SymbolTable) -> list[tuple[IndexExpression, ...]]:
    """Return the two guards for each subscript of `factor` under which it is in range."""
    axes = zip(factor.subscripts, symbols.get_shape(factor.symbol) or (), strict=False)
    return [(subscript - 1, extent - subscript) for subscript, extent in axes]


def make_box(shape: Shape) -> Guards:
    """Return the guards under which the free indices are a position in `shape`."""
    return make_range_guards(make_position_ranges(shape))


def list_indices(expressions: Iterable[IndexExpression], prefix: str = POSITION_PREFIX) -> list[str]:
    """Return the sorted names in `expressions` that start with `prefix`."""
    return sorted({name for item in expressions for name in item.names if name.startswith(prefix)})


def prefix_indices(names: Iterable[str], prefix: str) -> dict[str, IndexExpression]:
    return {name: make_index(prefix + name) for name in names}


def substitute_guards(guards: Iterable[IndexExpression], values: IndexValues) -> Guards:
    return frozenset(guard.substitute(values) for guard in guards)
