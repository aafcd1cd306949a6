"""The reference dual in any subset of the primal's unknowns, and mappings of a dual's variables to those."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache, cached_property, reduce
from itertools import chain, combinations, islice
from typing import NamedTuple

from dualbench.algebra.canonical import normalize
from dualbench.algebra.polynomial import Polynomial
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.checker.prover.conditions import ConstraintSystem, list_variables
from dualbench.checker.prover.substitutions import IDENTITY, NEGATION, Substitution
from dualbench.duality.dualization import dualize
from dualbench.duality.records import Formula
from dualbench.expressions.cones import Cone
from dualbench.expressions.declarations import Variable
from dualbench.expressions.indices import Shape
from dualbench.expressions.origins import Origin, Role
from dualbench.model.normalization import get_program
from dualbench.model.problem import Problem
from dualbench.model.program import CanonicalConstraint, Program, make_indexed, substitute_array

_MAX_RESIDUAL_COUNT = 3


class UnknownKind(IntEnum):
    """In order of preference for a variable whose name matches no unknown."""

    MULTIPLIER = 0
    DIFFERENCE = 1
    QUADRATIC_VARIABLE = 2
    AUXILIARY_VARIABLE = 3
    LINEAR_VARIABLE = 4


class Unknown(NamedTuple):
    """What a variable of a dual can stand for. If `is_sign_free`, it can also stand for the negation."""

    name: str
    shape: Shape
    kind: UnknownKind
    is_sign_free: bool
    # The user chose its name, or that of the variable it is a copy of.
    is_user_named: bool = False
    # The multiplier of a sign constraint or a declared bound, or the difference of two such.
    is_bound: bool = False
    # The two multipliers of a difference.
    operands: tuple[str, ...] = ()

    @property
    def value(self) -> Polynomial:
        """Its general entry in the primal's variables and multipliers."""
        first, *others = (make_indexed(name, self.shape) for name in self.operands or [self.name])
        return first - Polynomial.sum(others)


class PrimalForm:
    """One normal form of the primal, with all the unknowns that a dual of it may have."""

    def __init__(self, problem: Problem, program: Program) -> None:
        self.problem, self.program, symbols = problem, program, program.symbols
        # A problem with only literals has a single instance.
        self.is_numeric = not (problem.givens or problem.sizes)
        data_shapes = {name: shape for name, shape in symbols.shapes.items() if name not in symbols}
        self.data_symbols = replace(symbols, shapes=data_shapes)
        self._get_dual = cache(self._build_dual)

    def can_unroll(self, symbols: SymbolTable) -> bool:
        """Whether `symbols` has a literal axis. Under a kernel, that need not be the feature dimension."""
        extents = (extent for shape in symbols.shapes.values() for extent in shape)
        return not self.problem.kernel and any(not extent.coefficients for extent in extents)

    @cached_property
    def unknowns(self) -> dict[str, Unknown]:
        program, unknowns = self.program, {}
        named = {c.name for c in self.problem.simple_constraints if not (c.is_unnamed or c.is_bound)}
        # Users number the multipliers of general constraints first, and often omit those of bounds.
        for row in sorted(program.constraints, key=lambda row: bool(row.source and row.source.is_bound)):
            flags = row.is_equality, row.name in named, _is_bound(row)
            unknowns[row.name] = Unknown(row.name, row.shape, UnknownKind.MULTIPLIER, *flags)
        for name, pair in _find_constraint_pairs(program).items():
            shape, is_bound = unknowns[pair[0]].shape, all(unknowns[operand].is_bound for operand in pair)
            unknowns[name] = Unknown(name, shape, UnknownKind.DIFFERENCE, True, False, is_bound, pair)
        quadratic = program.objective.select_degree(2, program.symbols).symbol_names
        for name, shape in ((variable.name, variable.shape) for variable in program.variables):
            if auxiliary := program.auxiliaries.get(name):
                unknowns[name] = Unknown(name, shape, UnknownKind.AUXILIARY_VARIABLE, not auxiliary.direction)
            else:
                kind = UnknownKind.QUADRATIC_VARIABLE if name in quadratic else UnknownKind.LINEAR_VARIABLE
                unknowns[name] = Unknown(name, shape, kind, is_sign_free=False, is_user_named=True)
        return unknowns

    @cached_property
    def aliases(self) -> dict[str, Formula]:
        """The other names in a derivation: copies, and differences of paired multipliers."""
        unknowns = {Origin(Role.COPY, v.name).name: self.unknowns[v.name] for v in self.program.variables}
        unknowns |= {name: unknown for name, unknown in self.unknowns.items() if unknown.operands}
        names = (name for name in unknowns if name.isidentifier() and name not in self.program.symbols.shapes)
        return {name: Formula(unknowns[name].shape, unknowns[name].value) for name in names}

    def match_by_name(self, variables: Sequence[Variable]) -> dict[str, Unknown]:
        """Return the unknown for each of `variables` that has a user-chosen name. x_copy stands for x."""
        declared = {variable.name for variable in variables}
        copies = {Origin(Role.COPY, v.name).name: self.unknowns[v.name] for v in self.problem.variables}
        copied = {unknown.name for name, unknown in copies.items() if name in declared}
        named = {
            n: unknown for n, unknown in self.unknowns.items() if unknown.is_user_named and n not in copied
        }
        available = copies | named
        return {
            variable.name: available[variable.name] for variable in variables if variable.name in available
        }

    def get_dual(self, visible: Collection[str] = ()) -> Program:
        """Return the unsimplified dual that keeps the `visible` unknowns, with primal names for the copies.

        Its minimum over the other variables is minus the dual function.
        """
        return self._get_dual(
            frozenset(n for n in visible if self.unknowns[n].kind != UnknownKind.MULTIPLIER)
        )

    def _build_dual(self, visible: frozenset[str]) -> Program:
        dual = dualize(self.program, visible, simplify=False)
        program, names = dual.program, {copy: name for name, copy in dual.copies.items()}
        shapes = {names.get(variable.name, variable.name): variable.shape for variable in program.variables}
        shapes.update((name, self.unknowns[name].shape) for name in sorted(visible))
        rows = [
            replace(row, name=f"({row.name})", g=row.g.rename_symbols(names)) for row in program.constraints
        ]
        for name, unknown in self.unknowns.items():
            if unknown.operands and name in visible:
                g = make_indexed(name, unknown.shape) - unknown.value
                rows.append(CanonicalConstraint(f"({name}=)", unknown.shape, g, Cone.ZERO))
        return replace(
            program,
            symbols=self.data_symbols.declare_arrays(shapes),
            variables=tuple(Variable(name, shape) for name, shape in shapes.items()),
            objective=program.objective.rename_symbols(names),
            constraints=tuple(rows),
        )


@dataclass(frozen=True, eq=False)
class VariableMapping:
    """`names` maps a variable of the dual to the primal's unknown, and `substitutions` relates their values.

    A variable that is not in `names` is auxiliary, and an equality has to define it. `guess_count` counts
    those, and the variables that stand for a primal variable of another name.
    """

    form: PrimalForm
    names: Mapping[str, str]
    substitutions: Mapping[str, Substitution] = field(default_factory=dict)
    guess_count: int = 0

    @property
    def key(self) -> object:
        """Equal for mappings that relate the variables in the same way."""
        return self.form, frozenset(self.names.items()), frozenset(self.substitutions.items())

    @property
    def unknowns(self) -> dict[str, Unknown]:
        return {variable: self.form.unknowns[name] for variable, name in self.names.items()}

    @property
    def reference_dual(self) -> Program:
        return self.form.get_dual(self.names.values())

    @property
    def is_by_name(self) -> bool:
        """Whether every variable has the name that the derivation gives it."""
        stems = map(Role.COPY.strip_suffix, self.names)
        return not self.guess_count and list(stems) == list(self.names.values())

    @property
    def is_rescaled(self) -> bool:
        """Whether a variable is scaled or shifted, beyond a change of sign."""
        return any(substitution != NEGATION for substitution in self.substitutions.values())

    @property
    def complexity(self) -> float:
        """A tie-breaker between mappings: 1 for each scale and each shift, and less for a sign or a name."""
        total = 0.0
        for variable, unknown in self.unknowns.items():
            scale, shift = self.get_substitution(variable)
            total += bool(shift) + (scale.number not in (1, -1))
            total += (scale.number == -1) * (0.1 if unknown.is_sign_free else 0.5)
            total += (Role.COPY.strip_suffix(variable) != unknown.name) * (0.4 if unknown.is_bound else 0.2)
        return total

    def get_substitution(self, name: str) -> Substitution:
        return self.substitutions.get(name, IDENTITY)

    def add_substitutions(self, substitutions: Mapping[str, Substitution]) -> VariableMapping:
        merged = {**self.substitutions, **substitutions}
        return replace(self, substitutions={name: s for name, s in merged.items() if s != IDENTITY})

    def list_lagrangian_objectives(self) -> list[Polynomial]:
        """Return minus the Lagrangian, the objective of Wolfe's form, if all its unknowns are mapped."""
        objective = -self.form.program.build_lagrangian()
        is_mapped = set(self.names.values()).issuperset(list_variables(objective, self.form.program.symbols))
        return [objective] if is_mapped else []

    def translate_system(
        self, reference: ConstraintSystem, other_names: Mapping[str, str]
    ) -> ConstraintSystem:
        """Rewrite `reference` in the dual's variables. `other_names` renames the unmapped unknowns."""
        system = reference.rename_variables({**{name: v for v, name in self.names.items()}, **other_names})
        for name, substitution in self.substitutions.items():
            system = substitution.apply_to(system, name)
        return system


def list_subsets[T](items: Sequence[T], max_count: int) -> Iterator[tuple[T, ...]]:
    """Yield up to `max_count` subsets of `items`: the empty one, the full one, and the others by size."""
    sizes = dict.fromkeys([0, len(items), *range(len(items))])
    return islice(chain.from_iterable(combinations(items, size) for size in sizes), max_count)


def list_primal_forms(problem: Problem) -> list[PrimalForm]:
    """Return the form that `derive` uses, and then those without some or all of its residual variables."""
    program = get_program(problem)
    names = [name for name, auxiliary in program.auxiliaries.items() if not auxiliary.direction]
    subsets = list_subsets(names, 2 ** len(names) if len(names) <= _MAX_RESIDUAL_COUNT else 2)
    return [PrimalForm(problem, reduce(_inline_residual, subset, program)) for subset in subsets]


def _inline_residual(program: Program, name: str) -> Program:
    """Substitute e for the residual variable `name`, whose defining constraint is e − r = 0."""
    (row,) = (row for row in program.constraints if row.name == program.auxiliaries[name].constraints[0].name)
    shapes = {key: shape for key, shape in program.symbols.shapes.items() if key not in (name, row.name)}
    objective = substitute_array(program.objective, name, row.shape, row.g.select_degree(0, [name]))
    return replace(
        program,
        symbols=replace(program.symbols, shapes=shapes),
        variables=tuple(variable for variable in program.variables if variable.name != name),
        objective=normalize(objective, program.symbols),
        constraints=tuple(other for other in program.constraints if other is not row),
        auxiliaries={key: auxiliary for key, auxiliary in program.auxiliaries.items() if key != name},
    )


def _is_bound(row: CanonicalConstraint) -> bool:
    is_sign_constraint = len(row.g) == 1 and not row.is_equality and not row.g.terms[0].sum_depth
    return is_sign_constraint or bool(row.source and row.source.is_bound)


def _find_constraint_pairs(program: Program) -> dict[str, tuple[str, str]]:
    """Return the pairs of inequalities that share a stem or are opposite, by the name of their difference.

    Opposite inequalities have opposite linear parts apart from slack variables, which have no other
    constraints than the pair and their bounds.
    """
    rows, pairs = {row.name: row for row in program.constraints if not row.is_equality}, {}
    for name, row in rows.items():
        # Names decide, since a user may type both `mu_plus` and `mu_minus`.
        for plus, minus in ((Role.PLUS, Role.MINUS), (Role.UPPER, Role.LOWER)):
            stem = plus.strip_suffix(name)
            if stem != name and (other := rows.get(Origin(minus, stem).name)) and other.shape == row.shape:
                pairs[f"{name} - {other.name}" if stem in program.symbols.shapes else stem] = name, other.name
    paired = [set(pair) for pair in pairs.values()]
    variables = {row.name: set(list_variables(row.g, program.symbols)) for row in program.constraints}
    for first, second in combinations(rows, 2):
        if rows[first].shape != rows[second].shape or variables[first].isdisjoint(variables[second]):
            continue
        slacks = set(list_variables(rows[first].g + rows[second].g, program.symbols))
        others = (names for name, names in variables.items() if name not in (first, second))
        is_opposite = variables[first] - slacks and all(len(n) == 1 or slacks.isdisjoint(n) for n in others)
        if is_opposite and {first, second} not in paired:
            pairs[f"{first} - {second}"] = first, second
    return pairs
