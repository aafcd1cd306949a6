"""The candidate and reference duals in the same variables, and the proof that they are equivalent."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from dualbench.algebra.polynomial import Polynomial
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.checker.prover.conditions import Condition, ConstraintSystem, list_variables, remove_equivalent
from dualbench.checker.prover.projection import VariableView
from dualbench.checker.prover.proofs import Prover
from dualbench.checker.prover.references import VariableMapping
from dualbench.checker.prover.similarity import measure_distance
from dualbench.checker.prover.simplification import Simplifier
from dualbench.checker.prover.substitutions import SubstitutionFinder, rewrite_as_distance
from dualbench.expressions.cones import Cone
from dualbench.model.program import make_indexed

_MAX_PAIRING_COUNT, _MAX_SUBSTITUTION_COUNT = 16, 3


@dataclass(frozen=True, eq=False)
class Comparison:
    """Both systems use the candidate's names.

    The unmapped variables that could not be eliminated are the candidate's `atoms` and the reference's
    `hidden` unknowns.
    """

    mapping: VariableMapping
    candidate: ConstraintSystem
    reference: ConstraintSystem
    atoms: frozenset[str]
    hidden: frozenset[str]

    @cached_property
    def symbols(self) -> SymbolTable:
        return self.reference.symbols.declare_arrays(self.candidate.symbols.shapes)

    @property
    def unmapped(self) -> frozenset[str]:
        return self.atoms | self.hidden

    @property
    def can_unroll(self) -> bool:
        return self.mapping.form.can_unroll(self.symbols)

    @cached_property
    def gap(self) -> Polynomial:
        return self.candidate.objective - self.reference.objective

    @cached_property
    def distance(self) -> float:
        """The syntactic distance: 0 if both systems have the same terms and conditions."""
        forms = (replace(self.reference, objective=objective) for objective in self._reference_objectives)
        return min(measure_distance(self.candidate, form) for form in forms)

    @property
    def score(self) -> float:
        """Lower is likelier. A substitution has to remove a mismatch to be preferred."""
        complexity, guess_count = self.mapping.complexity, self.mapping.guess_count
        return self.distance + 0.2 * min(complexity, 1) + 0.02 * complexity + 0.05 * guess_count

    @cached_property
    def simplify(self) -> Simplifier:
        return Simplifier(self.symbols)

    @cached_property
    def closest_objective(self) -> Polynomial:
        """The reference objective, as derived or as the Lagrangian, that leaves the fewest terms."""
        gaps = {form: self.candidate.objective - form for form in self._reference_objectives}
        return min(gaps, key=lambda form: (len(self.simplify(gaps[form])), len(gaps[form])))

    @cached_property
    def closest_gap(self) -> Polynomial:
        return self.simplify(self.candidate.objective - self.closest_objective)

    @cached_property
    def _reference_objectives(self) -> list[Polynomial]:
        mapping = self.mapping
        shapes = {unknown.name: unknown.shape for unknown in mapping.unknowns.values()}
        symbols = mapping.form.data_symbols.declare_arrays(shapes)
        forms = (ConstraintSystem(symbols, objective) for objective in mapping.list_lagrangian_objectives())
        return [self.reference.objective, *(mapping.translate_system(form, {}).objective for form in forms)]

    def is_proved(self, full_search: bool) -> bool:
        # The prover has the most information on the signs of the multipliers themselves.
        forms = [self, self._undo_substitutions()] if full_search and self.mapping.substitutions else [self]
        pairings = (pairing for form in forms for pairing in form.list_pairings())
        options = (False, True) if full_search and self.can_unroll else (False,)
        return any(
            pairing._prove_equivalent(unroll, full_search) for pairing in pairings for unroll in options
        )

    def make_prover(self, premises: Sequence[Condition], unroll: bool = False) -> Prover:
        return Prover(self.symbols, premises, self.candidate.divisors, unroll)

    def can_prove(
        self,
        goals: Iterable[Condition],
        premises: Sequence[Condition],
        unroll: bool = False,
        full_search: bool = False,
    ) -> bool:
        prover = self.make_prover(premises, unroll)
        return all(prover.can_prove(goal, full_search) for goal in remove_equivalent(goals, premises))

    def list_pairings(self) -> Iterator[Comparison]:
        """Yield the ways to identify `atoms` with `hidden` unknowns; only `self` if there are none."""
        return islice(self._pair_atoms(sorted(self.atoms), sorted(self.hidden)), _MAX_PAIRING_COUNT)

    def match_atoms(self) -> Comparison:
        """Return a pairing without unmapped variables if they match, and the difference is in other terms."""
        for pairing in self.list_pairings():
            unmatched = remove_equivalent(pairing.candidate.conditions, pairing.reference.conditions)
            if not unmatched and not list_variables(pairing.gap, self.hidden):
                return replace(pairing, atoms=frozenset(), hidden=frozenset())
        return self

    def _pair_atoms(self, atoms: Sequence[str], hidden: Sequence[str]) -> Iterator[Comparison]:
        if not atoms and not hidden:
            yield self
        shapes, partners = self.symbols.shapes, hidden if len(atoms) == len(hidden) else ()
        for name in (name for name in partners if shapes[name] == shapes[atoms[0]]):
            atom = VariableView(self.candidate.declare_arrays({name: shapes[name]}), atoms[0])
            references = self.reference, rewrite_as_distance(VariableView(self.reference, name))
            options = [
                replace(self, candidate=atom.system.substitute_array(atom.name, value), reference=reference)
                for reference in filter(None, references)
                for value in SubstitutionFinder(atom, VariableView(reference, name)).list_atom_values()
            ]
            for paired in sorted(options, key=lambda option: option.distance)[:_MAX_SUBSTITUTION_COUNT]:
                yield from paired._pair_atoms(atoms[1:], [other for other in hidden if other != name])

    def _undo_substitutions(self) -> Comparison:
        """Return both systems in the reference's coordinates, under the candidate's names."""
        systems = [self.candidate, self.reference]
        for name, substitution in self.mapping.substitutions.items():
            shape = self.symbols.shapes[name]
            value = substitution.apply_inverse(make_indexed(name, shape), shape, self.symbols)
            systems = [system.substitute_array(name, value) for system in systems]
        return replace(self, candidate=systems[0], reference=systems[1])

    def _prove_equivalent(self, unroll: bool, full_search: bool) -> bool:
        candidate, reference = self.candidate.conditions, self.reference.conditions
        for goals, premises in ((candidate, reference), (reference, candidate)):
            if not self.can_prove(goals, premises, unroll, full_search):
                return False
        prover = self.make_prover([*reference, *remove_equivalent(candidate, reference)], unroll)
        return prover.can_prove(Condition(self.gap, Cone.ZERO), full_search)
