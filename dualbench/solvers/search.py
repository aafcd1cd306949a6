"""Run floating-point attempts in order until one proves a status on the primal."""

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from functools import cached_property

import numpy as np

from dualbench.solvers import attempts, infeasibility
from dualbench.solvers.active_set import ActiveSystem
from dualbench.solvers.attempts import BACKENDS, PIVOTED, SIMPLEX, Attempt, needs_worker
from dualbench.solvers.backends import Iterate, Stage
from dualbench.solvers.certificate import is_point_determined, prove_optimal
from dualbench.solvers.operators import Operators, build_operators
from dualbench.solvers.records import Proof, Reformulation, SolverResult
from dualbench.solvers.refinement import Refiner
from dualbench.solvers.residuals import measure_point
from dualbench.solvers.scaling import equilibrate_logarithms, equilibrate_norms, rescale_qp
from dualbench.solvers.settings import Settings
from dualbench.solvers.transforms import center_columns
from dualbench.solvers.worker import WorkerError, iterate_in_worker

# Smaller problems with nearly parallel columns are left to rational arithmetic.
_MIN_CENTERED_SIZE = 60
_MAX_SIMPLEX_FIRST_ENTRIES = 5_000
_WEIGHT_THRESHOLDS = (1e-4, 0.0)
# Divergences that trigger a search for a Farkas vector: before refinement, and after it.
_HIGH_DIVERGENCE, _LOW_DIVERGENCE = 0.25, 0.02

type DualBuilder = Callable[[], Reformulation]


class Search:
    """The state shared by the attempts on one QP. An `unbounded` result has no feasible point yet."""

    def __init__(
        self, ops: Operators, settings: Settings, deadline: float, build_dual: DualBuilder | None = None
    ) -> None:
        self._centering = center_columns(ops) if sum(ops.qp.A.shape) >= _MIN_CENTERED_SIZE else None
        self.ops = build_operators(self._centering.qp) if self._centering else ops
        self.settings, self.deadline, self._build_dual = settings, deadline, build_dual
        self._refiners: dict[bool, Refiner] = {}
        self._iterates: list[tuple[Iterate, Attempt]] = []

    def run_attempts(self, plan: Iterable[Attempt], fallbacks: list[str]) -> SolverResult | None:
        """Return the first certified result. Each failed attempt appends a sentence to `fallbacks`."""
        for attempt in plan:
            if attempt.is_optional and attempts.is_dual_too_costly(lambda: self._dual.qp, self.ops):
                fallbacks.append(f"{attempt} was skipped: one factorisation would exceed its budget.")
                continue
            try:
                result = self._run_attempt(attempt)
            except WorkerError as error:
                raise WorkerError(f"{attempt} did not finish: {error}") from None
            if result:
                return self._restore_result(result, attempt)
            if self.is_timed_out():
                fallbacks.append(f"{attempt} reached the time limit.")
                break
            if attempt.solver != "warm-start":
                budget = " in its budget" * attempt.is_budgeted
                fallbacks.append(f"{attempt} gave no point that could be certified{budget}.")
        return None

    def disprove_optimum(self, optimum: SolverResult) -> SolverResult | None:
        """Return a Farkas vector or ray that is robust to rounding of the data, despite a huge `optimum`."""
        proof = self._find_robust_disproof(optimum)
        return proof and self._restore_result(proof, SIMPLEX)

    def _find_robust_disproof(self, optimum: SolverResult) -> SolverResult | None:
        proof = self._simplex_certificate
        if not (proof or self._centering):
            proof = infeasibility.prove_ray(self.ops, optimum.get_point()[0])
        is_robust = proof and not infeasibility.find_relaxation(self.ops.qp, self.ops.uncertainty, proof)
        return proof if is_robust else None

    def is_timed_out(self) -> bool:
        return time.monotonic() > self.deadline

    def find_best_point(self) -> SolverResult | None:
        """Return the iterate with the smallest residuals, as an `inaccurate` result."""
        results = [
            self._restore_result(measure_point(self.ops, iterate.x, iterate.y), attempt)
            for iterate, attempt in reversed(self._iterates)
        ]
        return min(results, key=get_max_residual, default=None)

    def _restore_result(self, result: SolverResult, attempt: Attempt) -> SolverResult:
        if centering := self._centering:
            x, ray = (v if v is None else centering.center_point(v, -1.0) for v in (result.x, result.ray))
            result = replace(result, x=x, ray=ray)
        if result.solver and self.settings.solver == "auto":
            return replace(result, route="primal" if attempt.is_optional else attempt.route)
        return replace(result, route=attempt.route, solver=attempt.solver)

    def _run_attempt(self, attempt: Attempt) -> SolverResult | None:
        with closing(self._generate_iterates(attempt)) as iterates:
            for stage, iterate in zip(attempt.stages, iterates, strict=False):
                is_finite = bool(np.isfinite(iterate.x).all() and np.isfinite(iterate.y).all())
                divergence = 0.0
                if iterate.reported_infeasible:
                    if proof := self._prove_no_optimum(iterate if is_finite else None, attempt):
                        return proof
                elif is_finite:
                    divergence = infeasibility.measure_divergence(self.ops, iterate.x, iterate.y)
                if is_finite:
                    if divergence > _HIGH_DIVERGENCE and self._budgeted_certificate:
                        return self._budgeted_certificate
                    if result := self._refine_iterate(iterate, attempt, stage):
                        return result
                    self._iterates.append((iterate, attempt))
                    if divergence > _LOW_DIVERGENCE and self._budgeted_certificate:
                        return self._budgeted_certificate
                    if divergence > _HIGH_DIVERGENCE and attempt.is_budgeted:
                        return None
                if self.is_timed_out():
                    return None
        if attempt.is_budgeted or self.is_timed_out():
            return None
        return self._prove_no_optimum(self._iterates[-1][0] if self._iterates else None, attempt)

    def _refine_iterate(self, iterate: Iterate, attempt: Attempt, stage: Stage) -> SolverResult | None:
        refiner, x, y = self._get_refiner(attempt.rescale), iterate.x, iterate.y
        if attempt is PIVOTED and iterate.sides is not None:
            system = ActiveSystem(refiner.factorizer, refiner.factorizer.scaling, iterate.sides, 0.0)
            result = prove_optimal(system, np.concatenate((x, y)), refiner.tol, self.deadline)
        else:
            result = refiner.refine_point(x, y, stage.newton_steps, iterate.sides)
        if not result or result.proof == Proof.REGULAR or is_point_determined(self.ops, *result.get_point()):
            return result
        # At such a point, the allowance for rounding could exceed an equation's constant.
        return self._find_robust_disproof(result) or (None if result.proof == Proof.ROUNDED else result)

    def _prove_no_optimum(self, iterate: Iterate | None, attempt: Attempt) -> SolverResult | None:
        """Return a Farkas vector or ray. Simplex gives a small support, but is slow on a large problem."""
        is_small = self.ops.qp.entry_count <= _MAX_SIMPLEX_FIRST_ENTRIES
        proof = self._budgeted_certificate or (self._simplex_certificate if is_small else None)
        # A backend's iterates diverge along a Farkas vector or a ray.
        if not proof and iterate and iterate.y.any():
            proof = infeasibility.prove_from_interior_point(self.ops, iterate.y, _WEIGHT_THRESHOLDS)
        if proof or attempt.is_budgeted:
            return proof
        proof = self._least_squares_certificate or self._simplex_certificate
        return proof or (infeasibility.prove_ray(self.ops, iterate.x) if iterate else None)

    def _get_refiner(self, rescale: bool) -> Refiner:
        if rescale not in self._refiners:
            scaling = equilibrate_logarithms(self.ops.qp) if rescale else equilibrate_norms(self.ops)
            self._refiners[rescale] = Refiner(self.ops, scaling, self.settings.tol, self.deadline)
        return self._refiners[rescale]

    def _generate_iterates(self, attempt: Attempt) -> Generator[Iterate]:
        """Yield the iterates of `attempt`, mapped to points of `self.ops`."""
        is_original = attempt.route == "dual" or attempt.generate_iterates is not None
        chain = [self._dual] if attempt.route == "dual" and not attempt.generate_iterates else []
        if attempt.rescale:
            chain.append(rescale_qp(chain[-1].qp if chain else self.ops.qp))
        if attempt.generate_iterates:
            iterates = attempt.generate_iterates()
        else:
            ops = build_operators(chain[-1].qp) if chain else self.ops
            backend, arguments = BACKENDS[attempt.solver], (ops, attempt.stages, self.deadline)
            is_long = needs_worker(ops.qp)
            iterates = iterate_in_worker(backend.generate_iterates, arguments, self.deadline, is_long)
        with closing(iterates):
            for x, y, reported_infeasible, sides in iterates:
                for step in reversed(chain):
                    x, y = step.recover(x, y)
                if is_original and self._centering:
                    x = self._centering.center_point(x)
                yield Iterate(x, y, reported_infeasible, None if attempt.route == "dual" else sides)

    def _run_proof(self, prove: Callable[..., SolverResult | None], is_long: bool) -> SolverResult | None:
        arguments = prove, [self.ops], [self.deadline]
        with closing(iterate_in_worker(map, arguments, self.deadline, is_long)) as proofs:
            return next(proofs, None)

    @cached_property
    def _dual(self) -> Reformulation:
        assert self._build_dual is not None
        return self._build_dual()

    @cached_property
    def _simplex_certificate(self) -> SolverResult | None:
        is_long = self.ops.qp.entry_count > attempts.MAX_IN_PROCESS_ENTRIES
        proof = self._run_proof(infeasibility.prove_by_simplex, is_long)
        return proof and replace(proof, solver=SIMPLEX.solver)

    @cached_property
    def _least_squares_certificate(self) -> SolverResult | None:
        return self._run_proof(infeasibility.prove_by_least_squares, needs_worker(self.ops.qp))

    @cached_property
    def _budgeted_certificate(self) -> SolverResult | None:
        proof = infeasibility.prove_infeasible_within_budget(self.ops, self.deadline)
        return proof and replace(proof, solver=SIMPLEX.solver)


def get_max_residual(result: SolverResult) -> float:
    maximum = np.inf if result.residuals is None else result.residuals.maximum
    return np.inf if np.isnan(maximum) else maximum
