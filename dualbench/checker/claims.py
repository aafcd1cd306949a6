"""The verdict on one line of a derivation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from random import Random
from typing import Any

from dualbench.checker import active_sets
from dualbench.checker.claim_problem import build_claim_problem, build_claim_program
from dualbench.checker.kkt_points import KKTSystem, solve_point
from dualbench.checker.messages import find_violation, join_words, quote_source, to_relation
from dualbench.checker.prover.claims import ClaimProver, KKTConditions
from dualbench.checker.prover.conditions import Condition
from dualbench.checker.prover.proofs import CONTRADICTION
from dualbench.checker.prover.references import PrimalForm
from dualbench.checker.samples import MAX_ENTRY_COUNT, Sample, SampleCache, build_sample, generate_samples
from dualbench.checker.sizes import SizeDomain
from dualbench.checker.verdict import Answer, Verdict, Witness
from dualbench.derivation.regrouping.index_style import infer_index_style
from dualbench.derivation.regrouping.regrouper import Regrouper
from dualbench.errors import DualbenchError
from dualbench.expressions.syntax_tree import Relation, collect_names
from dualbench.lowering.binding import bind_data
from dualbench.model.normalization import get_program, normalize_problem
from dualbench.model.problem import Problem

_QUICK_SAMPLE_COUNT, _MAX_SAMPLE_COUNT, _QUICK_POINT_COUNT = 24, 240, 72
_NO_KKT_POINT = "There is no KKT point on any instance tried, so the formulas themselves were compared."
_AT_OPTIMUM_HINT = "To check a statement about the solution, use --at-optimum."


def check_claim(problem: Problem, claim: Relation, data: Mapping[str, Any], at_optimum: bool) -> Verdict:
    """Check `claim` as a line of a derivation, for all data.

    With `at_optimum`, check it at the solution instead: that of the problem's data, if it has any.
    """
    checker = _ClaimChecker(problem, claim, data)
    if (verdict := checker.sizes.reject_undefined("the claim")) is not None:
        return verdict
    has_data = bool(data or problem.data)
    return checker.check_on_data() if at_optimum and has_data else checker.check_all_data(at_optimum)


class _ClaimChecker:
    def __init__(self, problem: Problem, claim: Relation, data: Mapping[str, Any]) -> None:
        self.problem, self.data, self.primal = problem, data, get_program(problem)
        self.form = PrimalForm(problem, self.primal)
        # Dualization rejects a primal that is provably not convex.
        self.form.get_dual()
        self.kkt = KKTConditions(self.primal)
        self.claim = build_claim_problem(claim, self.form)
        self.names = collect_names(*self.claim.iter_expressions())
        self.unknowns = [name for name in self.names if name in self.claim.symbols]
        self.program = build_claim_program(self.claim)
        self.sizes = SizeDomain(problem, self.primal, self.program)
        self.points = SampleCache(self._list_kkt_points())
        self.systems, self.confirmed = list[KKTSystem](), list[Sample]()

    @cached_property
    def prover(self) -> ClaimProver | None:
        """None if the claim is not a polynomial in the unknowns: it can be refuted, but not proved."""
        with suppress(DualbenchError):
            return ClaimProver(self.claim, self.form, self.kkt, self.sizes.assumptions)
        return None

    def check_all_data(self, at_optimum: bool) -> Verdict:
        if not any(self.points.take_first(1)) and (self.systems or self._can_prove(CONTRADICTION)):
            return self._check_formula()
        is_about_solution = at_optimum or bool(self.prover and self.prover.is_assignment)
        for full_search, count in ((False, _QUICK_POINT_COUNT), (True, 2 * _MAX_SAMPLE_COUNT)):
            if is_proved := self._can_prove(None, full_search):
                break
            untried = islice(self.points.take_first(count), len(self.confirmed), None)
            if (verdict := self._refute_claim(untried)) is not None:
                return verdict
        if is_about_solution and not is_proved and self.form.is_numeric:
            is_proved = self._is_confirmed_exactly() and self.systems[0].is_unique(self.unknowns)
        if not is_about_solution and (verdict := self._check_active_sets(is_proved)) is not None:
            return verdict
        return self._accept_claim() if is_proved else self._report_undecided()

    def check_on_data(self) -> Verdict:
        bind_data(self.problem, self.data)
        kernel, points, is_unique = self.problem.kernel, list[Sample](), False
        if sample := self._data_sample:
            if (system := KKTSystem(self.form, sample)).solution is None:
                error = "On these data the problem has no KKT point, and so no optimum."
                return Verdict.from_error(sample.build_witness(), error)
            points, is_unique = list(system.list_solutions(Random(0))), system.is_unique(self.unknowns)
        # Under a kernel the given's rows stand for points in feature space, which `solve` does not have.
        elif not (kernel and kernel.matrix_name in self.names):
            points, is_unique = solve_point(self.problem, self.data, self.unknowns)
        if (verdict := self._refute_claim(points)) is not None:
            return verdict
        if is_unique and self._is_confirmed_exactly():
            return Verdict(Answer.EQUIVALENT, ("The claim holds exactly at the solution for these data.",))
        reason = (
            "The data have no unique exact solution to test on, and the claim was not proved for all data."
        )
        return self.check_all_data(at_optimum=True) or Verdict(Answer.UNDECIDED, (reason,))

    def _can_prove(self, goal: Condition | None, full_search: bool = True) -> bool:
        """Whether `goal`, or the claim if that is None, is proved from all KKT conditions."""
        if not (prover := self.prover):
            return False
        return prover.can_prove([goal] if goal else prover.goals, self.kkt.select_premises(), full_search)

    def _check_formula(self) -> Verdict:
        """Return the verdict when no sample has a KKT point."""
        if self.prover and active_sets.can_prove_from_formulas(self.prover):
            return self._accept_claim(_NO_KKT_POINT)
        is_decided = self.form.is_numeric and any(not system.sample.tolerance for system in self.systems)
        if not self.prover or not (is_decided or self._can_prove(CONTRADICTION)):
            return self._report_undecided()
        relation = quote_source(self.claim.constraints[0].relation)
        error = f"{relation} does not follow from the formulas of the KKT conditions."
        return Verdict.from_error(Witness({}), error, _NO_KKT_POINT, *self._list_hints(is_required=True))

    def _check_active_sets(self, is_proved: bool) -> Verdict | None:
        """Return a verdict if the claim may rest on a multiplier or slack that is 0 at every KKT point."""
        prover = self.prover
        if is_proved and prover and active_sets.can_prove_from_equations(prover):
            return None
        zeros = active_sets.find_zeros(self.primal, self.points.take_first(_QUICK_POINT_COUNT))
        # With givens, the samples may have missed the data on which it is nonzero.
        zeros = [zero for zero in zeros if self.form.is_numeric or self._can_prove(zero.condition)]
        if not zeros or (is_proved and prover and active_sets.can_prove_without(prover, zeros)):
            return None
        # An equation is tested on other active sets, and an inequality on points that satisfy every sign.
        rng, is_equation = Random(0), self.claim.constraints[0].relation.operator == "=="
        # One sample can be degenerate by chance, which says nothing about the claim.
        is_degenerate = len({(zero.row.name, zero.subscripts) for zero in zeros}) < len(zeros)
        for system in islice((system for system in self.systems if system.solution), 3):
            list_equation_points = partial(system.list_other_active_sets, is_degenerate=is_degenerate)
            for point in list_equation_points(rng) if is_equation else system.list_relaxed_points(rng):
                changed = [zero for zero in zeros if not zero.is_zero_at(self.primal, point)]
                if changed and (verdict := self._refute_claim([point], changed)) is not None:
                    return verdict
        if prover and active_sets.can_prove_from_equations(prover, full_search=True):
            return self._accept_claim()
        caveat = "The claim holds at the optimum, but no proof was found for every set of active constraints."
        return Verdict(Answer.UNDECIDED, (caveat, _AT_OPTIMUM_HINT)) if is_proved else None

    def _is_confirmed_exactly(self) -> bool:
        return bool(self.confirmed) and not any(point.tolerance for point in self.confirmed)

    @cached_property
    def _data_sample(self) -> Sample | None:
        """The problem's data, if they are small and the claim is defined at their sizes."""
        values = {**self.problem.data, **self.data}.values()
        is_large = any(
            len(str(v)) >= MAX_ENTRY_COUNT**2 or getattr(v, "size", 0) >= MAX_ENTRY_COUNT for v in values
        )
        if is_large or self.form.is_numeric:
            return None
        sample, guards = build_sample(self.problem, self.primal, self.data), self.sizes.assumptions
        return sample if sample and all(g.evaluate(sample.values.sizes) >= 0 for g in guards) else None

    def _list_samples(self) -> Iterator[Sample]:
        drawn = generate_samples(self.problem, self.primal, self.sizes.small_sizes, _MAX_SAMPLE_COUNT)
        yield from islice(drawn, _QUICK_SAMPLE_COUNT)
        yield from chain(filter(None, [self._data_sample]), drawn)

    def _list_kkt_points(self) -> Iterator[Sample]:
        rng = Random(0)
        for sample in self._list_samples():
            with suppress(DualbenchError):
                system = KKTSystem(self.form, sample)
                points = list(system.list_solutions(rng))
                self.systems.append(system)
                yield from points

    def _refute_claim(
        self, points: Iterable[Sample], zeros: Sequence[active_sets.ZeroQuantity] = ()
    ) -> Verdict | None:
        """`zeros` are 0 at every KKT point, but not at `points`. Without any, `points` are KKT points."""
        relations = [constraint.relation for constraint in self.claim.simple_constraints]
        for point in points:
            try:
                failures = [
                    (r, result) for r in relations if (result := find_violation(r, self.program, point))
                ]
            except DualbenchError:
                # The claim divides by zero at this point, for example.
                continue
            if failures:
                break
            self.confirmed += [] if zeros else [point]
        else:
            return None
        left, right, index, phrase = failures[0][1]
        cause, evidence = "does not follow from the KKT conditions", f"meets them all, but {phrase}"
        if zeros:
            mentioned = [zero for zero in zeros if zero.is_multiplier and zero.row.name in self.unknowns]
            names = [zero.format_name() for zero in mentioned or zeros]
            verb = "happen" if len(names) > 1 else "happens"
            cause = f"holds only because {join_words(names)} {verb} to be 0 at this optimum"
            evidence = f"meets stationarity without that, and {phrase}"
        errors = tuple(f"{quote_source(relation)} {cause}." for relation, _ in failures)
        hints = *self._list_hints(is_required=bool(zeros)), *[_AT_OPTIMUM_HINT] * bool(zeros)
        shown = [*(v.name for v in self.problem.variables), *self.problem.multiplier_shapes, *self.unknowns]
        witness = point.build_witness(name for name in shown if name in point.values)
        witness = replace(witness, found=left, expected=right, index=index)
        sentences = *errors, f"The point below {evidence}.", *hints
        return Verdict(Answer.DIFFERENT, sentences, witness, errors=errors)

    def _list_hints(self, is_required: bool) -> Iterator[str]:
        """Yield the KKT condition that has the most names in common with the claim.

        It has to share more than half of the names, or with `is_required` at least one.
        """
        symbols, rows = self.primal.symbols, [*self.kkt.stationarity, *self.kkt.inequalities]
        names = {name for name in self.names if name in symbols.shapes} - symbols.sizes
        row_names = ({*row.g.symbol_names, *([] if row.is_equality else [row.name])} for row in rows)
        overlaps = [len(names & other) / max(len(names | other), 1) for other in row_names]
        if max(overlaps) > (0 if is_required else 1 / 2):
            with suppress(DualbenchError):
                row = rows[overlaps.index(max(overlaps))]
                writer = Regrouper(symbols, infer_index_style(*normalize_problem(self.problem)))
                relation = quote_source(row.source.relation if row.source else to_relation(row, writer))
                if row.is_equality:
                    yield f"Stationarity in {row.name} says {relation}."
                else:
                    yield f"Complementarity says that {row.name} is 0 wherever {relation} is not tight."

    def _accept_claim(self, *remarks: str) -> Verdict:
        scope = self.sizes.describe_scope(self.prover.divisors if self.prover else ())
        return Verdict(Answer.EQUIVALENT, (f"The claim is proved from the KKT conditions{scope}.", *remarks))

    def _report_undecided(self) -> Verdict:
        tried = f"It holds at the {len(self.confirmed)} KKT points that were tried"
        opening = tried if self.confirmed else "No KKT point was found to try it on"
        return Verdict(Answer.UNDECIDED, (f"{opening}, but no proof was found.",))
