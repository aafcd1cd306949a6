"""The verdict on a hand-written dual."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, islice

from dualbench.checker.candidate import QUICK_SAMPLE_COUNT, SAMPLE_COUNT, CandidateDual
from dualbench.checker.counterexamples import Counterexample
from dualbench.checker.diagnostics import DiagnosticBuilder, attach_mapping
from dualbench.checker.messages import join_words
from dualbench.checker.objective_diagnostics import SAME_SOLUTION
from dualbench.checker.prover.equivalence import Comparison
from dualbench.checker.prover.references import UnknownKind
from dualbench.checker.renaming import find_assumed_definite
from dualbench.checker.testers import FormulaTester, NumericTester, has_same_objective
from dualbench.checker.verdict import Answer, Verdict, Witness
from dualbench.expressions.declarations import DEFINITE
from dualbench.expressions.indices import format_shape
from dualbench.model.problem import Problem

_MAX_MAPPING_COUNT, _SHORT_MAPPING_COUNT, _EXPLAINED_MAPPING_COUNT, _BATCH_COUNT = 96, 12, 4, 4
_MAX_COUNTEREXAMPLE_COUNT, _MAX_CERTAIN_ERROR_COUNT, _OPTIMUM_SAMPLE_COUNT = 24, 2, 3
# No further sets of unknowns are aligned after one that fits this well.
_CLOSE_DISTANCE = 0.3
# A variable with a multiplier's name and another shape is an error, unless a mapping is closer than this.
_MAX_RENAMED_DISTANCE = 0.6
_EMPTY_SET = "The dual has no feasible point on any instance tried, so the formulas themselves were compared."
_SINGLE_POINT = "The dual has a single feasible point"


def check_dual(problem: Problem, dual: Problem) -> Verdict:
    if names := find_assumed_definite(dual, problem):
        givens = (replace(g, structure=DEFINITE) if g.name in names else g for g in problem.givens)
        problem = replace(problem, givens=tuple(givens))
    verdict = _DualChecker(CandidateDual(problem, dual)).find_verdict()
    if not (verdict and names):
        return verdict
    sentences = (
        f"Your dual is right if {join_words(names)} is positive definite, which the primal does not promise.",
        "Declare it in the primal, or keep the variable in the dual and do without inv.",
    )
    return Verdict(Answer.UNDECIDED, sentences)


class _DualChecker:
    def __init__(self, candidate: CandidateDual) -> None:
        self.candidate = candidate
        self._get_explanation = cache(self._explain_counterexample)
        self._shape_error = self._reject_shapes()

    def find_verdict(self) -> Verdict:
        """Try the mapping by name, then those with substitutions, and then every pairing of other names."""
        candidate = self.candidate
        if (undefined := candidate.sizes.reject_undefined("your dual")) is not None:
            return undefined if self._shape_error is None else self._shape_error
        if candidate.matches_derived_dual():
            return self._accept_dual(None)
        groups = candidate.mappings.list_enumerated()
        first = next(groups, [])
        if first and candidate.is_correct(first[0]):
            return self._accept_dual(first[0])
        # With a wrong optimal value, a mapping is sought only for the diagnostics.
        is_wrong = bool(candidate.find_wrong_optimum(_OPTIMUM_SAMPLE_COUNT))
        if is_wrong and first and self._has_single_error(first[0]):
            return self._get_explanation(first[0])
        tried = list(first)
        for group in candidate.mappings.list_aligned(_BATCH_COUNT // 2 if is_wrong else _BATCH_COUNT):
            tried += group
            if not is_wrong and (proved := next(filter(candidate.is_correct, group), None)):
                return self._accept_dual(proved)
            if group and group[0].distance < _CLOSE_DISTANCE:
                break
        is_close = is_wrong or any(comparison.distance < _CLOSE_DISTANCE for comparison in tried)
        others = islice(chain.from_iterable(groups), _SHORT_MAPPING_COUNT if is_close else _MAX_MAPPING_COUNT)
        ranked = sorted({c.mapping.key: c for c in (*others, *tried)}.values(), key=lambda c: c.score)
        if not is_wrong and (proved := next(filter(candidate.is_correct, ranked), None)):
            return self._accept_dual(proved)
        if self._shape_error is not None and (not ranked or ranked[0].distance > _MAX_RENAMED_DISTANCE):
            return self._shape_error
        return self._reject_dual(ranked, first[:1], is_wrong) if ranked else self._report_unmatched()

    def _accept_dual(self, comparison: Comparison | None) -> Verdict:
        """`comparison` is None for the dual that `derive` prints."""
        scope = self.candidate.sizes.describe_scope(self.candidate.base.divisors)
        sentences = [
            f"Your dual is right: it is proved to be the dual function on the dual's feasible set{scope}."
        ]
        if self.candidate.is_infeasible:
            sentences.append(_EMPTY_SET)
        elif comparison and self.candidate.is_single_point(comparison):
            if not has_same_objective(comparison):
                remark = (
                    "Your objective has the right value there, but it is not the dual function's formula."
                )
                sentences.append(f"{_SINGLE_POINT} on all data tried. {remark}")
            elif comparison.mapping.substitutions:
                sentences.append(
                    f"{_SINGLE_POINT}, where a substitution can absorb a wrong slope. Check the mapping."
                )
            elif not FormulaTester(comparison).has_same_constraints():
                sentences.append(f"{_SINGLE_POINT}. Your constraints give it, but are not the derived ones.")
        verdict = Verdict(Answer.EQUIVALENT, tuple(sentences))
        return attach_mapping(verdict, comparison.mapping) if comparison else verdict

    def _is_refuted(self, comparison: Comparison) -> bool:
        return isinstance(self.candidate.get_outcome(comparison), Counterexample)

    def _has_single_error(self, comparison: Comparison) -> bool:
        """Whether `comparison` is close and has one error, so that no mapping has fewer."""
        if not self._is_refuted(comparison) or self.candidate.is_infeasible or self._shape_error is not None:
            return False
        is_close = comparison.distance < _MAX_RENAMED_DISTANCE
        return is_close and len(self._get_explanation(comparison).errors) == 1

    def _reject_dual(
        self, ranked: Sequence[Comparison], by_name: Sequence[Comparison], is_wrong: bool
    ) -> Verdict:
        """`ranked` has the mappings tried, the closest first. `by_name` is explained in any case."""
        candidate = self.candidate
        if candidate.is_infeasible:
            ranked = list(filter(candidate.maps_all_multipliers, ranked)) or ranked
        unscaled = [comparison for comparison in ranked if not comparison.mapping.is_rescaled]
        options = dict.fromkeys([*ranked[:_EXPLAINED_MAPPING_COUNT], *unscaled[:1], *by_name])
        if candidate.is_infeasible:
            return _select_verdict((c for c in options if c in ranked), self._reject_formulas)[0]
        if coincidences := [c for c in ranked if candidate.outcomes.get(c.mapping.key) is True]:
            simplest = min(coincidences, key=lambda c: (c.mapping.guess_count, len(c.mapping.substitutions)))
            return self._reject_formulas(simplest)
        if not self._is_refuted(ranked[0]):
            if optima := candidate.find_wrong_optimum():
                return self._reject_by_optima(optima, candidate.kernel_mismatch)
            return self._report_undecided()
        if not (is_wrong or all(map(candidate.get_outcome, ranked)) or candidate.find_wrong_optimum()):
            return self._report_undecided()
        verdict, best = _select_verdict(filter(self._is_refuted, options), self._get_explanation)
        is_certain = best.mapping.is_by_name or candidate.kernel_mismatch or candidate.find_wrong_optimum()
        return verdict if is_certain else self._review_renamed_dual(verdict, best)

    def _reject_formulas(self, comparison: Comparison) -> Verdict:
        """Return the verdict when the feasible set is too small to contain a counterexample."""
        candidate, tester = self.candidate, FormulaTester(comparison)
        builder = DiagnosticBuilder(candidate, comparison, uses_equalities=False)
        if candidate.is_infeasible:
            diagnostics, evidence = builder.list_diagnostics(tester), _EMPTY_SET
        else:
            diagnostics = builder.objective.list_diagnostics()
            evidence = f"{_SINGLE_POINT}, so the formulas themselves were compared."
        if isinstance(outcome := candidate.get_outcome(comparison), Counterexample):
            description = builder.describe_point(outcome)
            return builder.build_verdict(diagnostics, outcome.witness, evidence, description)
        verdict = builder.build_verdict(diagnostics, Witness({}), evidence)
        count = len(diagnostics) + bool(candidate.kernel_mismatch)
        # With givens, other data than those tried may leave a larger feasible set.
        is_certain = candidate.form.is_numeric or candidate.is_proved_infeasible
        if count and is_certain and (count > 1 or not tester.has_ambiguous_objective()):
            return verdict
        caveat = "No point shows a difference, but your formulas are not the derived ones."
        return _downgrade_verdict(verdict, caveat)

    def _review_renamed_dual(self, verdict: Verdict, comparison: Comparison) -> Verdict:
        """Downgrade `verdict` if a mapping that was not found may explain why the optimal values agree."""
        if len(verdict.errors) > _MAX_CERTAIN_ERROR_COUNT:
            caveat = (
                "No mapping to the multipliers fits your variables, and no optimal value was found wrong."
            )
            return _downgrade_verdict(verdict, f"{caveat} The closest mapping is wrong:")
        solved_count = sum(map(bool, map(self.candidate.compare_optima, self.candidate.samples.drawn)))
        if 3 * solved_count < SAMPLE_COUNT or has_same_objective(comparison):
            return verdict
        names = join_words(
            variable for variable, name in comparison.mapping.names.items() if variable != name
        )
        caveat = (
            f"No data were found on which your dual has a wrong optimal value, so {names or 'a variable'} "
            "may stand for something other than a multiplier. If not, it is wrong:"
        )
        return _downgrade_verdict(verdict, caveat)

    def _reject_shapes(self) -> Verdict | None:
        variables = self.candidate.dual.variables
        matches = self.candidate.form.match_by_name(variables)
        for name, shape in ((variable.name, variable.shape) for variable in variables):
            if (unknown := matches.get(name)) and unknown.shape != shape:
                witness = Witness(self.candidate.sizes.find_distinguishing_sizes(unknown.shape, shape))
                error = f"Your {name} is {format_shape(shape)}, and should be {format_shape(unknown.shape)}."
                notes = ["A multiplier has one entry for each row of its constraint, counted from 1."]
                return Verdict.from_error(witness, error, *notes * (unknown.kind == UnknownKind.MULTIPLIER))
        return None

    def _explain_counterexample(self, comparison: Comparison) -> Verdict:
        candidate, mapping = self.candidate, comparison.mapping
        first = candidate.get_outcome(comparison)
        assert isinstance(first, Counterexample)
        samples = list(dict.fromkeys([first.sample, *candidate.samples.take_first(QUICK_SAMPLE_COUNT)]))
        builder, tester = DiagnosticBuilder(candidate, comparison), NumericTester(comparison, samples)
        if candidate.kernel_mismatch:
            # The kernel accounts for the differences in value.
            diagnostics = builder.list_diagnostics(tester, with_objective=bool(candidate.dual.kernel))
        else:
            count = _MAX_COUNTEREXAMPLE_COUNT if comparison.unmapped else 0
            others = islice(candidate.search.list_counterexamples(mapping, samples[:2]), count)
            diagnostics = builder.list_diagnostics(tester, [first, *others])
        best = candidate.search.find_simplest(mapping, first, candidate.samples.take_first(2))
        notes = (
            f"Your file promises more of {given.name} than the primal, whose word alone counts."
            for given in candidate.original.givens
            if given.name in best.sample.data and not best.sample.has_properties(given)
        )
        return builder.build_verdict(diagnostics, best.witness, builder.describe_point(best), *notes)

    def _reject_by_optima(self, optima: Counterexample, *sentences: str) -> Verdict:
        actual, expected = optima.format_values()
        result = f"is {actual}" if optima.witness.found is None else f"has the optimal value {actual}"
        evidence = f"On the data below your dual {result}; its optimum should be {expected}."
        return Verdict.from_error(optima.witness, *filter(None, [*sentences, evidence]))

    def _report_unmatched(self) -> Verdict:
        candidate, mapped = self.candidate, next(self.candidate.mappings.list_mappings()).names
        names = join_words(
            variable.name for variable in candidate.dual.variables if variable.name not in mapped
        )
        rows = candidate.form.program.constraints
        multipliers = join_words(row.name + format_shape(row.shape) * bool(row.shape) for row in rows)
        sentences = (
            f"Your {names} matches no multiplier or variable, and no equality defines it.",
            f"The multipliers are {multipliers}." if rows else "The primal has no multipliers.",
        )
        optima = candidate.find_wrong_optimum()
        return self._reject_by_optima(optima, *sentences) if optima else Verdict(Answer.UNDECIDED, sentences)

    def _report_undecided(self) -> Verdict:
        if mismatch := self.candidate.kernel_mismatch:
            return Verdict(Answer.UNDECIDED, (mismatch, "No numbers were found on which that matters."))
        count = len(self.candidate.samples.drawn)
        tried = f" on {count} small instances" * (count > 1)
        summary = f"No difference from the dual showed{tried}, but no proof was found."
        return Verdict(Answer.UNDECIDED, (summary, "Try writing it closer to what `derive` prints."))


def _select_verdict(
    comparisons: Iterable[Comparison], explain: Callable[[Comparison], Verdict]
) -> tuple[Verdict, Comparison]:
    """Return the verdict with the fewest errors. Rescaling counts as one more, so that it hides none."""
    results: list[tuple[float, Verdict, Comparison]] = []
    for comparison in comparisons:
        verdict = explain(comparison)
        rescaling_cost = 0.9 if SAME_SOLUTION in verdict.sentences else 1.1
        cost = len(verdict.errors) + rescaling_cost * comparison.mapping.is_rescaled
        results.append((cost, verdict, comparison))
        if cost <= 1:
            break
    return min(results, key=lambda result: result[0])[1:]


def _downgrade_verdict(verdict: Verdict, caveat: str) -> Verdict:
    return replace(verdict, verdict=Answer.UNDECIDED, sentences=(caveat, *verdict.sentences), errors=())
