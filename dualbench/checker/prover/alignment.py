"""Beam search for the pairing and substitutions under which two duals have the most terms in common."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from dualbench.algebra.polynomial import Term
from dualbench.checker.prover.conditions import ConstraintSystem, list_variables
from dualbench.checker.prover.projection import VariableView
from dualbench.checker.prover.references import VariableMapping
from dualbench.checker.prover.similarity import list_features
from dualbench.checker.prover.substitutions import IDENTITY, NEGATION, Substitution, SubstitutionFinder

_BEAM_WIDTH, _MAX_PARTNER_COUNT, _SHIFTED_SCALE_COUNT = 4, 4, 2
# A state or a partner whose cost exceeds the lowest by more than this many features is dropped.
_COST_MARGIN = 5
# The weight of `VariableMapping.complexity` against one mismatched feature.
_COMPLEXITY_WEIGHT = 0.4


class _State(NamedTuple):
    """`mapping` covers some of the variables, and `reference` is written in those."""

    mapping: VariableMapping
    reference: ConstraintSystem
    mismatch_count: int = 0

    @property
    def cost(self) -> float:
        return self.mismatch_count + _COMPLEXITY_WEIGHT * self.mapping.complexity


class Alignment:
    """Pairs the keys of `selection.names` with its values. Without `can_rescale`, only signs may change.

    `reference` is in the primal's names. Variables are paired one at a time, and each step compares the
    two systems with all unpaired variables set to 0.
    """

    def __init__(
        self,
        candidate: ConstraintSystem,
        reference: ConstraintSystem,
        selection: VariableMapping,
        can_rescale: bool,
    ) -> None:
        self.selection, self.can_rescale = selection, can_rescale
        self._sign_constrained = [_find_sign_constrained(system) for system in (candidate, reference)]
        self._get_candidate = cache(lambda names: _restrict_system(candidate, names))
        self._get_features = cache(lambda names: list_features(self._get_candidate(names)))
        symbols = reference.symbols
        self._placeholders = {name: f"<{name}>" for name in symbols.shapes if name in symbols}
        self._start = _State(replace(selection, names={}), reference.rename_variables(self._placeholders))

    def find_mappings(self) -> list[VariableMapping]:
        """Return the best mappings, the best first."""
        names, beam = self.selection.names, [self._start]
        partners = {name: self._rank_partners(name) for name in names}
        # The variables with the fewest plausible partners go first.
        for name in sorted(names, key=lambda name: len(_select_partners(partners[name], ()))):
            successors = [
                successor
                for state in beam
                for partner in _select_partners(partners[name], state.mapping.names.values())
                for successor in self._list_successors(state, name, partner)
            ]
            best = sorted(successors, key=lambda state: state.cost)[:_BEAM_WIDTH]
            beam = [
                state._replace(reference=self._substitute_variable(state.reference, state.mapping, name))
                for state in best
                if state.cost <= best[0].cost + _COST_MARGIN
            ]
        return [
            replace(mapping, names={name: mapping.names[name] for name in names}) for mapping, _, _ in beam
        ]

    def _rank_partners(self, name: str) -> list[tuple[float, str]]:
        """Return the cost of each partner of the same shape when `name` is the only variable."""
        unknowns = self.selection.unknowns
        partners = [unknown.name for unknown in unknowns.values() if unknown.shape == unknowns[name].shape]
        if len(partners) == 1:
            return [(0, partners[0])]
        costs = (min(state.cost for state in self._list_successors(self._start, name, p)) for p in partners)
        return sorted(zip(costs, partners, strict=True), key=lambda pair: pair[0])

    def _substitute_variable(
        self, system: ConstraintSystem, mapping: VariableMapping, name: str
    ) -> ConstraintSystem:
        renamed = system.rename_variables({self._placeholders[mapping.names[name]]: name})
        return mapping.get_substitution(name).apply_to(renamed, name)

    def _list_successors(self, state: _State, name: str, partner: str) -> Iterator[_State]:
        """Yield a state for each substitution. Its `reference` is still that of `state`."""
        mapping = replace(state.mapping, names={**state.mapping.names, name: partner})
        paired = frozenset(mapping.names)
        restricted = _restrict_system(state.reference, [*state.mapping.names, self._placeholders[partner]])
        reference = self._substitute_variable(restricted, mapping, name)
        counts: dict[Substitution, int] = {}

        def list_stages() -> Iterator[list[Substitution]]:
            yield [IDENTITY, NEGATION]
            if not self.can_rescale:
                return
            candidate = self._get_candidate(paired)
            finder = SubstitutionFinder(VariableView(candidate, name), VariableView(reference, name))
            yield finder.list_scalings()
            if name not in self._sign_constrained[0] or partner not in self._sign_constrained[1]:
                best = sorted(counts, key=counts.__getitem__)[:_SHIFTED_SCALE_COUNT]
                yield list(finder.list_shifts(option.scale for option in (*best, IDENTITY, NEGATION)))

        for options in list_stages():
            for option in (option for option in options if option not in counts):
                features = list_features(option.apply_to(reference, name))
                counts[option] = len(features ^ self._get_features(paired))
                yield _State(mapping.add_substitutions({name: option}), state.reference, counts[option])
            if min(counts.values()) <= state.mismatch_count:
                return


def _restrict_system(system: ConstraintSystem, names: Collection[str]) -> ConstraintSystem:
    """Set every variable that is not in `names` to 0, and drop the conditions that lose all variables."""

    def is_retained(term: Term) -> bool:
        return all(factor.symbol in names for factor in term.find_factors(system.symbols))

    system = system.map_polynomials(lambda polynomial: polynomial.filter_terms(is_retained))
    return replace(system, conditions=tuple(c for c in system.conditions if list_variables(c.g, names)))


def _find_sign_constrained(system: ConstraintSystem) -> set[str]:
    """Return the variables whose only bound is 0. A shift cannot relate two of them."""
    term_counts = defaultdict[str, set[int]](set)
    for g in (condition.g for condition in system.conditions):
        if len(variables := list_variables(g, system.symbols)) == 1 and not any(t.sum_depth for t in g):
            term_counts[variables[0]].add(len(g))
    return {name for name, counts in term_counts.items() if counts == {1}}


def _select_partners(ranked: Sequence[tuple[float, str]], taken: Collection[str]) -> list[str]:
    free = [(cost, partner) for cost, partner in ranked if partner not in taken]
    return [partner for cost, partner in free[:_MAX_PARTNER_COUNT] if cost <= free[0][0] + _COST_MARGIN]
