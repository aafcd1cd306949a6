"""A candidate dual in the primal's names, and the tests of one mapping of its variables."""

from contextlib import suppress
from functools import cache, cached_property, partial
from math import inf

from dualbench.checker.counterexamples import Counterexample, CounterexampleSearch
from dualbench.checker.kernels import describe_kernel_mismatch, infer_kernel
from dualbench.checker.prover.conditions import ConstraintSystem, find_divisors, list_variables
from dualbench.checker.prover.equivalence import Comparison
from dualbench.checker.prover.mapping_search import MappingSearch
from dualbench.checker.prover.proofs import CONTRADICTION, Prover
from dualbench.checker.prover.references import UnknownKind, list_primal_forms
from dualbench.checker.rational_qps import minimize_linear
from dualbench.checker.renaming import adopt_primal_names
from dualbench.checker.samples import SampleCache, generate_samples
from dualbench.checker.sizes import SizeDomain
from dualbench.checker.testers import has_same_formulas, has_same_objective
from dualbench.derivation.derive import derive
from dualbench.errors import DualbenchError
from dualbench.lowering.instance import Instance
from dualbench.model.normalization import build_expanded_program
from dualbench.model.problem import Problem

SAMPLE_COUNT, QUICK_SAMPLE_COUNT = 24, 8


class CandidateDual:
    """`dual` is `original` in the primal's givens and sizes, and `program` is its normal form."""

    def __init__(self, problem: Problem, dual: Problem) -> None:
        self.problem, self.original = problem, dual
        forms = list_primal_forms(problem)
        self.form, primal = forms[0], forms[0].program
        self.dual = infer_kernel(adopt_primal_names(dual, problem), problem.kernel)
        self.program = build_expanded_program(self.dual)
        self.sizes = SizeDomain(problem, primal, self.program)
        symbols = self.form.data_symbols.assume_guards(self.sizes.assumptions)
        self.base = ConstraintSystem(symbols, divisors=find_divisors(self.program, symbols))
        self.mappings = MappingSearch(self.program, forms, self.base)
        self.search = CounterexampleSearch(self.program, self.dual.kernel)
        self.samples = SampleCache(
            generate_samples(problem, primal, self.sizes.small_sizes, 3 * SAMPLE_COUNT)
        )
        self.kernel_mismatch = describe_kernel_mismatch(problem, self.dual)
        self.compare_optima = cache(partial(self.search.compare_optima, primal))
        self.is_infeasible = self._is_infeasible_on_samples()
        self.outcomes: dict[object, Counterexample | bool] = {}

    def _is_infeasible_on_samples(self) -> bool:
        """Whether no sample is dual feasible. Without an exact sample, infeasibility has to be proved."""
        dual, is_tested = self.form.get_dual(), False
        for sample in self.samples.take_first(SAMPLE_COUNT):
            with suppress(DualbenchError):
                if minimize_linear(Instance(dual, sample.values).rational_qp, {}) < inf:
                    return False
                # Rounding can make dependent equalities conflict.
                is_tested |= not sample.tolerance
        return is_tested or self.is_proved_infeasible

    @cached_property
    def is_proved_infeasible(self) -> bool:
        """Whether the reference dual has no feasible point for any data."""
        system = ConstraintSystem(self.form.data_symbols).load_program(self.form.get_dual())
        return Prover(system.symbols, system.conditions).can_prove(CONTRADICTION)

    def matches_derived_dual(self) -> bool:
        """Whether the candidate equals, term for term, the dual that `derive` prints."""
        try:
            derived = build_expanded_program(derive(self.problem).dual)
        except DualbenchError:
            return False
        actual, expected = map(self.base.load_program, (self.program, derived))
        return (
            not self.kernel_mismatch
            and actual.symbols.shapes == expected.symbols.shapes
            and not actual.objective - expected.objective
            and {c.key for c in actual.conditions} == {c.key for c in expected.conditions}
        )

    def is_correct(self, comparison: Comparison) -> bool:
        """Whether `comparison` is proved, and not only because the feasible set is empty or one point."""
        is_complete = self.maps_all_multipliers(comparison)
        if self.is_infeasible:
            return not self.kernel_mismatch and is_complete and has_same_formulas(comparison)
        if self.get_outcome(comparison) is not True:
            return False
        if (not is_complete or comparison.mapping.substitutions) and self.is_single_point(comparison):
            # A shift relates any two points, and any scale maps 0 to 0.
            return is_complete and has_same_formulas(comparison)
        is_constant = not list_variables(comparison.candidate.objective, comparison.symbols)
        if is_constant or not self.form.is_numeric:
            return True
        return not self.is_single_point(comparison) or has_same_objective(comparison)

    def maps_all_multipliers(self, comparison: Comparison) -> bool:
        """Return False if an eliminated variable could be a multiplier: elimination mixes the formulas."""
        mapping = comparison.mapping
        shapes = {variable.shape for variable in self.dual.variables if variable.name not in mapping.names}
        mapped = {name for unknown in mapping.unknowns.values() for name in (unknown.name, *unknown.operands)}
        unmapped = (unknown for name, unknown in mapping.form.unknowns.items() if name not in mapped)
        return not any(
            u.kind == UnknownKind.MULTIPLIER and not u.is_bound and u.shape in shapes for u in unmapped
        )

    def is_single_point(self, comparison: Comparison) -> bool:
        return self.search.is_single_point(comparison.mapping, self.samples.take_first(QUICK_SAMPLE_COUNT))

    def get_outcome(self, comparison: Comparison) -> Counterexample | bool:
        """Return True if proved, a counterexample if refuted, and False if undecided."""
        if (key := comparison.mapping.key) not in self.outcomes:
            self.outcomes[key] = self._prove_or_refute(comparison)
        return self.outcomes[key]

    def _prove_or_refute(self, comparison: Comparison) -> Counterexample | bool:
        """Alternate refutation and proof, with a larger budget each time."""
        search = partial(self.search.list_counterexamples, comparison.mapping)
        for count, full_search in ((int(comparison.distance > 0), False), (QUICK_SAMPLE_COUNT, True)):
            if counterexample := next(search(self.samples.take_first(count)), None):
                return counterexample
            if not self.kernel_mismatch and comparison.is_proved(full_search):
                return True
        return next(search(self.samples.take_first(SAMPLE_COUNT), full_search=True), False)

    def find_wrong_optimum(self, sample_count: int = SAMPLE_COUNT) -> Counterexample | None:
        """Return the first sample on which the optimal values differ, which refutes every mapping."""
        results = map(self.compare_optima, self.samples.take_first(sample_count))
        return next((result for result in results if result and result.is_significant), None)
