"""The verdict on a wrong dual: a diagnostic for each independent mistake, and a counterexample."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from math import inf

from dualbench.checker.candidate import CandidateDual
from dualbench.checker.counterexamples import Counterexample
from dualbench.checker.messages import Diagnostic, find_violation, join_words, quote_source, to_relation
from dualbench.checker.objective_diagnostics import ObjectiveDiagnostics
from dualbench.checker.prover.conditions import Condition, list_variables, remove_equivalent
from dualbench.checker.prover.equivalence import Comparison
from dualbench.checker.prover.references import VariableMapping
from dualbench.checker.prover.similarity import has_same_variables, is_similar, rank_by_similarity
from dualbench.checker.testers import Tester, to_constraint
from dualbench.checker.verdict import Answer, Verdict, Witness
from dualbench.derivation.regrouping.index_style import IndexStyle, infer_index_style
from dualbench.derivation.regrouping.regrouper import Regrouper
from dualbench.errors import DualbenchError
from dualbench.expressions.declarations import Constraint
from dualbench.expressions.origins import STATED, Origin, Role
from dualbench.expressions.syntax_tree import Relation
from dualbench.model.program import make_indexed
from dualbench.printing.source import format_source


class DiagnosticBuilder:
    """With `uses_equalities`, a gap between the objectives that the dual's equalities cancel is ignored."""

    def __init__(
        self, candidate: CandidateDual, comparison: Comparison, uses_equalities: bool = True
    ) -> None:
        self.candidate, self.comparison, self.symbols = candidate, comparison, comparison.symbols
        dual, program, self.sources = candidate.dual, candidate.program, candidate.dual.simple_constraints
        stated_rows = program.constraints[: len(self.sources)]
        style = infer_index_style(dual, replace(program, constraints=stated_rows))
        style = replace(style, reserved=style.reserved.union(self.symbols.shapes))
        self.writer, paired = Regrouper(self.symbols, style), comparison.match_atoms()
        self.objective = ObjectiveDiagnostics(dual, program, paired, self.writer, uses_equalities)

    def list_diagnostics(
        self, tester: Tester, counterexamples: Sequence[Counterexample] = (), with_objective: bool = True
    ) -> list[Diagnostic]:
        """`counterexamples` reveal the mistakes that involve variables which only one of the duals has."""
        diagnostics: list[Diagnostic] = []
        # If a formula cannot be printed, only the counterexample is reported.
        with suppress(DualbenchError):
            diagnostics += self._diagnose_constraints(tester) or self._diagnose_feasibility(counterexamples)
        is_comparable = not list_variables(self.comparison.gap, self.comparison.unmapped)
        is_shown = any(inf not in (result.candidate, result.reference) for result in counterexamples)
        # Through such a variable, a wrong constraint also changes the objective's value.
        is_shown &= not diagnostics or not is_comparable
        with suppress(DualbenchError):
            if with_objective and (is_shown or (is_comparable and tester.has_objective_gap())):
                diagnostics += self.objective.list_diagnostics(has_same_constraints=not diagnostics)
        return diagnostics

    def build_verdict(self, diagnostics: Sequence[Diagnostic], witness: Witness, *evidence: str) -> Verdict:
        """`evidence` has the sentences that follow the kernel mismatch, if any, and `diagnostics`."""
        if self.candidate.kernel_mismatch:
            diagnostics = [Diagnostic(self.candidate.kernel_mismatch), *diagnostics]
        sentences = [*chain.from_iterable((message, *notes) for message, notes in diagnostics), *evidence]
        errors = tuple(dict.fromkeys(message for message, _ in diagnostics)) or evidence[:1]
        verdict = Verdict(Answer.DIFFERENT, tuple(dict.fromkeys(sentences)), witness, errors=errors)
        return attach_mapping(verdict, self.comparison.mapping)

    def describe_point(self, counterexample: Counterexample) -> str:
        if counterexample.reference == inf:
            for condition in self.comparison.reference.conditions:
                with suppress(DualbenchError):
                    if violation := self._describe_violation(self._to_relation(condition), counterexample):
                        return f"The point below meets all your constraints, but not {violation}."
            return "The point below meets your constraints, but is not feasible in the dual."
        if counterexample.candidate == inf:
            violations = (
                self._describe_violation(source.relation, counterexample) for source in self.sources
            )
            violation = next(filter(None, violations), "your constraints")
            return f"The point below is feasible in the dual, but breaks {violation}."
        actual, expected = counterexample.format_values()
        return f"At the feasible point below your objective is {actual}, and should be {expected}."

    def _describe_violation(self, relation: Relation, counterexample: Counterexample) -> str:
        """Describe `relation` and its sides where it fails at the point, or return "" if it holds."""
        sample = counterexample.sample.merge_arrays(counterexample.point)
        program = replace(self.candidate.program, symbols=self.symbols)
        # The relation may have a variable that the point gives no value.
        with suppress(KeyError, DualbenchError):
            if violation := find_violation(relation, program, sample):
                return f"{quote_source(relation)}: {violation.phrase}"
        return ""

    def _diagnose_constraints(self, tester: Tester) -> list[Diagnostic]:
        """Return one diagnostic for each wrong constraint, and one for each missing constraint."""
        candidate, reference = self.comparison.candidate.conditions, self.comparison.reference.conditions
        unmatched = self._list_unmatched(candidate, reference)
        wrong = [condition for condition in unmatched if tester.is_independent(condition, reference)]
        valid = [condition for condition in candidate if condition not in wrong]
        # The missing conditions follow neither from the valid ones nor from each other.
        missing = self._list_unmatched(reference, valid)
        for condition in list(missing):
            others = [other for other in missing if other is not condition]
            missing = missing if tester.is_independent(condition, [*valid, *others]) else others
        corrections = {self._cite_condition(condition): list[Condition]() for condition in wrong}
        # A constraint that holds in the dual may still be a weak form of a missing one.
        for group, is_wrong in ((wrong, True), ([c for c in unmatched if c not in wrong], False)):
            for expected in list(missing):
                options = rank_by_similarity(expected, group, self.symbols)
                options.sort(key=lambda option: is_wrong or option.is_equality)
                matches = (c for c in options if self._is_counterpart(c, expected, missing, is_wrong))
                if actual := next(matches, None):
                    corrections.setdefault(self._cite_condition(actual), []).append(expected)
                    missing.remove(expected)
                    group.remove(actual)
        # The counterpart of a wrong constraint may be redundant, and so not among the missing ones.
        redundant = self._list_unmatched(reference, [*candidate, *missing, *chain(*corrections.values())])
        for condition in wrong:
            if not (counterparts := corrections[self._cite_condition(condition)]):
                counterparts += filter(None, [self._find_closest(condition, redundant)])
        diagnostics = [self._describe_wrong(citation, expected) for citation, expected in corrections.items()]
        for condition in missing:
            message = f"The constraint {self._quote_conditions([condition])} is missing."
            diagnostics.append(Diagnostic(message, tuple(self._describe_origin(condition))))
        return diagnostics

    def _diagnose_feasibility(self, counterexamples: Sequence[Counterexample]) -> list[Diagnostic]:
        """Return diagnostics for a difference in feasibility that no single condition accounts for."""
        if excluded := next((result for result in counterexamples if result.candidate == inf), None):
            violated = (
                source for source in self.sources if self._describe_violation(source.relation, excluded)
            )
            messages = [
                f"Your constraint {_cite_constraint(source)} asks for too much." for source in violated
            ]
            return list(map(Diagnostic, messages or ["Your constraints ask for too much."]))
        if not any(result.reference == inf for result in counterexamples):
            return []
        hidden = sorted(self.comparison.hidden)
        conditions = [c for c in self.comparison.reference.conditions if list_variables(c.g, hidden)]
        note = f"The dual asks for {self._quote_conditions(conditions)}, for some {join_words(hidden)}."
        return [Diagnostic("A constraint is missing, or too weak.", (note,) if conditions else ())]

    def _list_unmatched(
        self, conditions: Iterable[Condition], others: Iterable[Condition]
    ) -> list[Condition]:
        """Return the `conditions` that have only mapped variables, and no equivalent in `others`."""
        unmapped = self.comparison.unmapped
        return [c for c in remove_equivalent(conditions, others) if not list_variables(c.g, unmapped)]

    def _find_closest(self, condition: Condition, others: Iterable[Condition]) -> Condition | None:
        ranked = rank_by_similarity(condition, others, self.symbols)
        return next((other for other in ranked if is_similar(condition, other, self.symbols)), None)

    def _is_counterpart(
        self, actual: Condition, expected: Condition, missing: list[Condition], is_wrong: bool
    ) -> bool:
        """Whether `actual` is a wrong form of `expected`, and of no closer condition in `missing`."""
        has_no_new_symbol = actual.g.symbol_names.keys() <= expected.g.symbol_names.keys()
        is_relaxed = expected.is_equality and not actual.is_equality and has_no_new_symbol
        if (closest := self._find_closest(actual, missing)) is None:
            return is_relaxed and len(actual.g) > 1
        is_related = is_wrong or is_relaxed or has_same_variables(actual, expected, self.symbols)
        return closest is expected and is_related

    def _to_relation(self, condition: Condition) -> Relation:
        if (row := to_constraint(condition, self.symbols)) is None:
            raise DualbenchError(f"the ranges of constraint {condition.name} depend on each other")
        return to_relation(row, self.writer)

    def _quote_conditions(self, conditions: Iterable[Condition]) -> str:
        return join_words(quote_source(self._to_relation(condition)) for condition in conditions)

    def _cite_condition(self, condition: Condition) -> str:
        """Cite the source of `condition`; for an atom's definition, the constraint with the atom."""
        program, names = self.candidate.program, {condition.name}
        for auxiliary in list(program.auxiliaries.values())[::-1]:
            if any(constraint.name in names for constraint in auxiliary.constraints):
                names |= {row.name for row in program.constraints if auxiliary.name in row.g.symbol_names}
        source = next((source for source in self.sources if source.name in names), None)
        return _cite_constraint(source) if source else self._quote_conditions([condition])

    def _describe_wrong(self, citation: str, expected: Sequence[Condition]) -> Diagnostic:
        if not expected:
            return Diagnostic(f"Your constraint {citation} does not belong: the dual has nothing like it.")
        notes = tuple(self._describe_origin(expected[0])) if len(expected) == 1 else ()
        return Diagnostic(f"Your constraint {citation} should be {self._quote_conditions(expected)}.", notes)

    def _describe_origin(self, condition: Condition) -> Iterator[str]:
        mapping, primal = self.comparison.mapping, self.candidate.problem
        rows = mapping.reference_dual.constraints
        role, name = next((row.origin for row in rows if row.name == condition.name), STATED)
        if role is Role.STATIONARITY and any(variable.name == name for variable in primal.variables):
            yield f"It comes from stationarity in {name}."
        elif role is Role.SIGN and name in primal.multiplier_shapes:
            ending = "." if name in mapping.names.values() else f", with stationarity solved for {name}."
            subject = f"the primal's {name}, the multiplier of an inequality,"
            yield f"It says that {subject} is never negative{ending}"


def attach_mapping(verdict: Verdict, mapping: VariableMapping) -> Verdict:
    """Add a formula in the primal's unknowns for each variable that differs from the one of its name."""
    symbols, formulas = mapping.form.program.symbols, {}
    # Without index letters the writer uses array notation wherever it can.
    order = {name: index for index, name in enumerate(symbols.shapes)}
    writer = Regrouper(symbols, IndexStyle({}, {}, {}, order, frozenset(symbols.shapes), uses_matrices=True))
    for variable, unknown in mapping.unknowns.items():
        name, shape = unknown.name, unknown.shape
        value = mapping.get_substitution(variable).apply_inverse(unknown.value, shape, symbols)
        if value != make_indexed(name, shape) or variable not in (name, Origin(Role.COPY, name).name):
            (formula,), ranges = writer.build_arrays([value], shape)
            loops = ", ".join(f"{r.index} in {r.lower}..{r.upper}" for r in ranges)
            formulas[variable] = format_source(formula) + f" for {loops}" * bool(ranges)
    pairs = join_words(f"{variable} as `{formula}`" for variable, formula in formulas.items())
    notes = (f"In the primal's names, this reads your {pairs}.",) if formulas else ()
    return replace(verdict, sentences=verdict.sentences + notes, mapping=formulas)


def _cite_constraint(constraint: Constraint) -> str:
    line = constraint.location and constraint.location.line
    return quote_source(constraint.relation) + f" (line {line})" * bool(line)
