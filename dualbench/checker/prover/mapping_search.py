"""The search for a mapping from a dual's variables to the primal's unknowns.

Enumeration respects the variables' names, and changes only signs. Alignment ignores the names: it selects a
set of unknowns, and then searches for the pairing and the substitutions.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import batched, chain, combinations, islice, zip_longest
from math import inf
from typing import NamedTuple

from dualbench.algebra.polynomial import Polynomial
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.checker.prover.alignment import Alignment
from dualbench.checker.prover.conditions import ConstraintSystem, get_signature
from dualbench.checker.prover.equivalence import Comparison
from dualbench.checker.prover.projection import eliminate_variables
from dualbench.checker.prover.references import (
    PrimalForm,
    Unknown,
    UnknownKind,
    VariableMapping,
    list_subsets,
)
from dualbench.checker.prover.similarity import count_structural_mismatches
from dualbench.checker.prover.substitutions import NEGATION
from dualbench.errors import DualbenchError
from dualbench.expressions.declarations import Variable
from dualbench.expressions.indices import Shape
from dualbench.expressions.naming import NameGenerator
from dualbench.expressions.origins import Role
from dualbench.model.program import Program

_MAX_SIGN_COUNT, _MAX_MATCHING_COUNT, _MAX_SUBSET_COUNT, _MAX_SELECTION_COUNT = 32, 2000, 24, 150
# Selections are taken in batches, and only the most promising of each batch are aligned.
_BATCH_SIZE, _ALIGNED_PER_BATCH = 12, 2
# A selection's cost is the sum of these over its unknowns, so that the usual forms of a dual come first.
_KIND_COSTS = {
    UnknownKind.MULTIPLIER: 0.0,
    UnknownKind.DIFFERENCE: 0.3,
    UnknownKind.QUADRATIC_VARIABLE: 0.5,
    UnknownKind.AUXILIARY_VARIABLE: 0.7,
    UnknownKind.LINEAR_VARIABLE: 1.0,
}
_BOUND_COST, _AUXILIARY_COST, _SPLIT_PAIR_COST, _SAME_NAME_DISCOUNT = 0.4, 0.8, 0.8, 0.2


class _Selection(NamedTuple):
    cost: float
    names: dict[str, str]


class MappingSearch:
    """`program` is the candidate dual, and `base` is a system with only the givens, sizes and divisors."""

    def __init__(self, program: Program, forms: Sequence[PrimalForm], base: ConstraintSystem) -> None:
        self.program, self.forms, self.base = program, forms, base
        self.variables = [
            variable for variable in program.variables if variable.name not in program.auxiliaries
        ]
        self._get_candidate = cache(self._project_candidate)
        self._get_reference = cache(self._project_reference)

    def list_mappings(self) -> Iterator[VariableMapping]:
        """Yield every pairing that respects the names, without substitutions, the likeliest first."""
        for guess_count in range(len(self.variables) + 1):
            options = zip_longest(
                *(_enumerate_mappings(self.variables, form, guess_count) for form in self.forms)
            )
            yield from filter(None, chain.from_iterable(options))

    def list_enumerated(self) -> Iterator[list[Comparison]]:
        """For each of `list_mappings`, yield its choices of sign, the closest first."""
        for mapping in islice(self.list_mappings(), _MAX_MATCHING_COUNT):
            sign_free = [variable for variable, unknown in mapping.unknowns.items() if unknown.is_sign_free]
            choices = (dict.fromkeys(subset, NEGATION) for subset in list_subsets(sign_free, _MAX_SIGN_COUNT))
            if group := self._compare_all(map(mapping.add_substitutions, choices)):
                yield group

    def list_aligned(self, batch_count: int) -> Iterator[list[Comparison]]:
        """For each promising set of unknowns, yield the pairings and substitutions that fit best."""
        selections = ((s, systems) for s in self._list_selections() if (systems := self._get_systems(s)))
        best_count = inf
        for batch in islice(batched(selections, _BATCH_SIZE, strict=False), batch_count):
            counts = [count_structural_mismatches(*systems) for _, systems in batch]
            is_promising = min(counts) < best_count or not min(counts)
            indices = [index for index, count in enumerate(counts) if is_promising and count == min(counts)]
            # The likeliest selection is aligned even if redundant constraints give it another structure.
            indices = list(dict.fromkeys(indices[:_ALIGNED_PER_BATCH] + [0] * (best_count == inf)))
            best_count = min(best_count, *counts)
            for selection, systems in (batch[index] for index in indices):
                # A substitution may grow past a limit of the normal form.
                with suppress(DualbenchError):
                    yield self._compare_all(_align_selection(selection, *systems))

    def _list_selections(self) -> Iterator[VariableMapping]:
        """Yield a mapping for each plausible set of unknowns, the likeliest first, paired arbitrarily."""
        variables, definable, results = self.variables, _find_definable(self.program), []
        for index, form in enumerate(self.forms):
            selections = [_Selection(index / 4, {})]
            for shape in dict.fromkeys(variable.shape for variable in variables):
                names = [variable.name for variable in variables if variable.shape == shape]
                options = list(_list_for_shape(names, shape, definable, form))
                products = (
                    _Selection(a.cost + b.cost, a.names | b.names) for a in selections for b in options
                )
                selections = sorted(products, key=lambda selection: selection.cost)[:_MAX_SELECTION_COUNT]
            results += [(selection, form) for selection in selections]
        for (_, pairs), form in sorted(results, key=lambda result: result[0].cost)[:_MAX_SELECTION_COUNT]:
            ordered = {
                variable.name: pairs[variable.name] for variable in variables if variable.name in pairs
            }
            yield VariableMapping(form, ordered, guess_count=len(variables) - len(pairs))

    def _compare_all(self, mappings: Iterable[VariableMapping]) -> list[Comparison]:
        comparisons = []
        for mapping in mappings:
            if systems := self._get_systems(mapping):
                candidate, reference = systems
                namer = NameGenerator(candidate.symbols.shapes)
                unmapped = (name for name in reference.symbols.shapes if name not in mapping.names.values())
                renaming = {name: namer.generate_name(name) for name in unmapped if name in reference.symbols}
                reference = mapping.translate_system(reference, renaming)
                atoms = frozenset(candidate.used_symbols.intersection(self.program.auxiliaries))
                hidden = frozenset(reference.used_symbols.intersection(renaming.values()))
                comparisons.append(Comparison(mapping, candidate, reference, atoms, hidden))
        return sorted(comparisons, key=lambda comparison: comparison.score)

    def _get_systems(self, mapping: VariableMapping) -> tuple[ConstraintSystem, ConstraintSystem] | None:
        """Return both duals in their own names, with the unmapped variables eliminated where possible.

        Return None if a variable is neither mapped nor defined by an equality.
        """
        unmapped = tuple(variable.name for variable in self.variables if variable.name not in mapping.names)
        if (candidate := self._get_candidate(unmapped)).used_symbols.intersection(unmapped):
            return None
        return candidate, self._get_reference(mapping.form, frozenset(mapping.names.values()))

    def _project_candidate(self, unmapped: Sequence[str]) -> ConstraintSystem:
        system = eliminate_variables(self.base.load_program(self.program), unmapped, equalities_only=True)
        return eliminate_variables(system, list(self.program.auxiliaries)[::-1])

    def _project_reference(self, form: PrimalForm, visible: frozenset[str]) -> ConstraintSystem:
        program = form.get_dual(visible)
        hidden = [variable.name for variable in reversed(program.variables) if variable.name not in visible]
        return eliminate_variables(self.base.load_program(program), hidden)


def _enumerate_mappings(
    variables: Sequence[Variable], form: PrimalForm, guess_count: int
) -> Iterator[VariableMapping]:
    """Yield the mappings with `guess_count` guesses, the likeliest first, all with the documented signs."""
    shapes = {variable.name: variable.shape for variable in variables}
    fixed = {name: u.name for name, u in form.match_by_name(variables).items() if u.shape == shapes[name]}
    unknowns = sorted(form.unknowns.values(), key=lambda unknown: unknown.kind)
    by_stem = {name: form.unknowns.get(Role.COPY.strip_suffix(name)) for name in shapes}
    same_named = {
        name: unknown for name, unknown in by_stem.items() if unknown and unknown.shape == shapes[name]
    }

    def extend_names(names: dict[str, str], rest: Sequence[str], budget: int) -> Iterator[VariableMapping]:
        free = [unknown for unknown in unknowns if unknown.name not in names.values()]
        usable = [u for u in free if u.kind <= UnknownKind.DIFFERENCE or u in map(same_named.get, rest)]
        needed = Counter(shapes[name] for name in rest) - Counter(unknown.shape for unknown in usable)
        if not needed.total() <= budget <= len(rest):
            return
        if not rest:
            yield VariableMapping(form, names, guess_count=guess_count)
            return
        name, preferred = rest[0], same_named.get(rest[0])
        options = [u for u in free if u.shape == shapes[name] and u.kind < UnknownKind.LINEAR_VARIABLE]
        for unknown in sorted(options, key=lambda unknown: unknown is not preferred):
            is_guess = unknown.kind > UnknownKind.DIFFERENCE and unknown is not preferred
            yield from extend_names({**names, name: unknown.name}, rest[1:], budget - is_guess)
        if preferred not in free:
            yield from extend_names(names, rest[1:], budget - 1)

    unmatched = sorted(
        (name for name in shapes if name not in fixed), key=lambda name: name not in same_named
    )
    return extend_names(fixed, unmatched, guess_count)


def _list_for_shape(
    names: Sequence[str], shape: Shape, definable: Collection[str], form: PrimalForm
) -> Iterator[_Selection]:
    """Yield selections for the variables `names`. Those in `definable` may be left unmapped."""
    costs = {
        u: _KIND_COSTS[u.kind] + _BOUND_COST * u.is_bound - _SAME_NAME_DISCOUNT * (u.name in names)
        for u in form.unknowns.values()
        if u.shape == shape
    }
    pairs = [{form.unknowns[name] for name in unknown.operands} for unknown in costs if unknown.operands]
    # The multipliers of two opposite rows usually appear together, unless one belongs to a bound.
    pairs = [pair for pair in pairs if not any(unknown.is_bound for unknown in pair)]
    pool = sorted(costs, key=costs.__getitem__)
    for auxiliary in list_subsets([name for name in names if name in definable], _MAX_SUBSET_COUNT):
        mapped = [name for name in names if name not in auxiliary]
        for unknowns in dict.fromkeys(_choose_unknowns(pool, len(mapped))):
            ordered = [unknown for unknown in pool if unknown in unknowns]
            cost = sum(map(costs.__getitem__, ordered)) + _AUXILIARY_COST * len(auxiliary)
            cost += _SPLIT_PAIR_COST * sum(len(pair & unknowns) == 1 for pair in pairs)
            yield _Selection(
                cost, {name: unknown.name for name, unknown in zip(mapped, ordered, strict=True)}
            )


def _choose_unknowns(pool: Sequence[Unknown], count: int) -> Iterator[frozenset[Unknown]]:
    """Yield subsets of `count` unknowns from `pool`. A difference replaces both its multipliers."""
    for differences in list_subsets([unknown for unknown in pool if unknown.operands], _MAX_SUBSET_COUNT):
        replaced = [name for unknown in differences for name in unknown.operands]
        if len(differences) <= count and len(set(replaced)) == len(replaced):
            rest = [unknown for unknown in pool if not unknown.operands and unknown.name not in replaced]
            for order in (rest, sorted(rest, key=lambda unknown: unknown.is_bound)):
                for others in islice(combinations(order, count - len(differences)), _MAX_SUBSET_COUNT):
                    yield frozenset([*differences, *others])


def _find_definable(program: Program) -> set[str]:
    """Return the variables that an equality may define. A recurrence has no closed form, and defines none."""
    result, recurrent = set[str](), set[str]()
    for row in (row for row in program.constraints if row.is_equality):
        entries = {factor for term in row.g for factor in term.find_factors(program.symbols)}
        counts = Counter(entry.symbol for entry in entries)
        result.update(counts)
        recurrent.update(name for name, count in counts.items() if count > 1 and row.shape)
    return result - recurrent


def _align_selection(
    selection: VariableMapping, candidate: ConstraintSystem, reference: ConstraintSystem
) -> Iterator[VariableMapping]:
    """Align with the form of the objective that `candidate` resembles, and in the same sense."""
    expected = _count_products(candidate.objective, candidate.symbols)
    objectives = [reference.objective, *selection.list_lagrangian_objectives()]
    objective = min(objectives, key=lambda form: abs(_count_products(form, reference.symbols) - expected))
    reference, systems = replace(reference, objective=objective), [candidate]
    if _sum_square_coefficients(candidate) * _sum_square_coefficients(reference) < 0:
        systems.append(replace(candidate, objective=-candidate.objective))
    for system in systems:
        mappings = Alignment(system, reference, selection, can_rescale=True).find_mappings()
        yield from mappings
        if all(mapping.is_rescaled for mapping in mappings):
            # A scale can absorb a wrong coefficient, so the diagnostics also need a mapping without one.
            yield from Alignment(system, reference, selection, can_rescale=False).find_mappings()[:1]


def _count_products(objective: Polynomial, symbols: SymbolTable) -> int:
    """Return the number of pairs of variables that `objective` multiplies."""
    return len({get_signature(term, symbols) for term in objective.select_degree(2, symbols)})


def _sum_square_coefficients(system: ConstraintSystem) -> Fraction | int:
    """Return the sum of the coefficients of the objective's terms that are quadratic in one variable."""
    terms = system.objective.select_degree(2, system.symbols)
    return sum(term.coefficient for term in terms if len(set(get_signature(term, system.symbols))) == 1)
