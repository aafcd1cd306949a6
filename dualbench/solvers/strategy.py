"""Solve a convex QP: in float64, with the origin shifted to the best point, or in rational arithmetic."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dualbench.errors import DualbenchError
from dualbench.solvers.attempts import Attempt, make_warm_start, plan_attempts
from dualbench.solvers.certificate import is_point_determined
from dualbench.solvers.data_source import DataSource
from dualbench.solvers.exact.fallback import solve_rationally
from dualbench.solvers.infeasibility import find_infeasible_row, find_relaxation, prove_infeasible, prove_ray
from dualbench.solvers.operators import ROUNDING, Operators, Uncertainty, build_operators, find_max
from dualbench.solvers.precision import DATA_EPSILON
from dualbench.solvers.records import QP, Proof, SolverResult, Status
from dualbench.solvers.residuals import measure_point
from dualbench.solvers.search import DualBuilder, Search, get_max_residual
from dualbench.solvers.settings import ROUTES, Settings
from dualbench.solvers.transforms import shift_origin

# The counts of variables plus rows up to which rational arithmetic confirms a degenerate result on exact
# data, follows the primary attempts, and follows all attempts.
_MAX_CONFIRMED_SIZE, _MAX_SMALL_SIZE, _MAX_RATIONAL_SIZE = 100, 200, 1_000
_RATIONAL_TIMEOUT = 60.0
_MAX_SHIFTS, _MAX_RELAXATIONS = 3, 3
# After a step above this fraction of the point, there is no offset that another shift would remove.
_MAX_USEFUL_STEP = 1e-3
_ROUNDED_NOTE = "The conditions hold to the last digits of the floating-point data, not literally."


def solve_convex_qp(
    qp: QP,
    settings: Settings,
    dual: DualBuilder | None = None,
    route: str = "auto",
    source: DataSource | None = None,
    first_attempts: Sequence[Attempt] = (),
) -> SolverResult:
    """Solve a convex QP and prove the status. `dual` builds its dual, and is called at most once.

    `source` has the data that `qp` was rounded from. `first_attempts` come before the planned ones.
    """
    if route not in ROUTES:
        raise DualbenchError(f"There is no route {route!r}.", f"Use one of {', '.join(ROUTES)}.")
    if route == "dual" and dual is None:
        raise DualbenchError(
            "The route is 'dual', but the problem has no dual.", "Use the route auto or primal."
        )
    routes = ("primal",) if dual is None else ("primal", "dual") if route == "auto" else (route,)
    with np.errstate(all="ignore"):
        driver = _Driver(build_operators(qp), settings, routes, source or DataSource(), dual, first_attempts)
        result = driver.solve()
        notes = (_ROUNDED_NOTE,) if result.proof == Proof.ROUNDED and not driver.uncertainty.is_zero else ()
        return replace(result, fallbacks=tuple(driver.fallbacks), notes=notes)


@dataclass
class _Driver:
    ops: Operators
    settings: Settings
    routes: tuple[str, ...] = ("primal",)
    source: DataSource = field(default_factory=DataSource)
    build_dual: DualBuilder | None = None
    first_attempts: Sequence[Attempt] = ()
    relaxation_count: int = 0
    fallbacks: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.size, self.deadline = sum(self.ops.qp.A.shape), time.monotonic() + self.settings.time_limit

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """That of the original data, even after `_resolve_infeasible_rows` has replaced `ops`."""
        return self.ops.uncertainty

    @cached_property
    def has_exact_data(self) -> bool:
        return self.source.is_exact() or self.uncertainty.is_zero

    def solve(self) -> SolverResult:
        if find_infeasible_row(self.ops) is not None:
            return self._resolve_infeasible_rows()
        search = Search(self.ops, self.settings, self.deadline, self.build_dual)
        primary, secondary = plan_attempts(search.ops, self.routes, self.settings.solver)
        start, first = self.settings.start, self.first_attempts
        allows_start = not first and "primal" in self.routes and self.settings.solver == "auto"
        if allows_start and start and (len(start.y), len(start.x)) == self.ops.qp.A.shape:
            first = [make_warm_start(start.x, start.y)]
        if result := search.run_attempts([*first, *primary], self.fallbacks):
            return self._confirm_result(result)
        best = search.find_best_point()
        if self.size <= _MAX_SMALL_SIZE and (result := self._solve_rationally(best)):
            return result
        if best and "primal" in self.routes and (result := self._solve_shifted(best)):
            return result
        if not search.is_timed_out() and (result := search.run_attempts(secondary, self.fallbacks)):
            return self._confirm_result(result)
        best = search.find_best_point() or self._measure_origin(primary[0].route, primary[0].solver)
        return (self._solve_rationally(best) if self.size > _MAX_SMALL_SIZE else None) or best

    def _measure_origin(self, route: str, solver: str) -> SolverResult:
        m, n = self.ops.qp.A.shape
        return replace(measure_point(self.ops, np.zeros(n), np.zeros(m)), route=route, solver=solver)

    def _resolve_infeasible_rows(self) -> SolverResult:
        """Report a row that is infeasible by itself, unless rounding explains every such row."""
        qp, is_empty, errors = self.ops.qp, self.ops.row_entry_counts == 0, self.uncertainty.bounds
        is_crossed = (qp.l > qp.u) & (qp.l - qp.u <= 2 * errors)
        l = np.where(is_empty & (qp.l <= errors), np.minimum(qp.l, 0), np.where(is_crossed, qp.u, qp.l))
        u = np.where(is_empty & (qp.u >= -errors), np.maximum(qp.u, 0), qp.u)
        repaired = build_operators(replace(qp, l=l, u=u))
        if (y := find_infeasible_row(repaired)) is not None:
            route = self.routes[0]
            return SolverResult(Status.INFEASIBLE, y=y, route=route, solver="presolve", proof=Proof.EXTENDED)
        if self.source.is_exact() and (result := self._solve_rationally(None)):
            return result
        self.ops = repaired
        result = self.solve()
        return replace(result, proof=result.proof and Proof.ROUNDED)

    def _confirm_result(self, result: SolverResult) -> SolverResult:
        """Return `result` if rounding the data to floats cannot have changed it, and else solve again."""
        if result.proof == Proof.REGULAR:
            return result
        if result.status == Status.OPTIMAL:
            is_sensitive = self._is_above_tolerance(result, sum(self._sum_terms(result)))
        else:
            is_sensitive = find_relaxation(self.ops.qp, self.uncertainty, result) is not None
        if result.proof == Proof.ROUNDED and not self.has_exact_data:
            # Read literally, dependent rows would become independent, and a singular matrix indefinite.
            max_size = _MAX_SMALL_SIZE if is_sensitive and result.status != Status.OPTIMAL else 0
        elif is_sensitive or result.proof == Proof.ROUNDED:
            max_size = _MAX_SMALL_SIZE
        else:
            max_size = _MAX_CONFIRMED_SIZE if self.size <= _MAX_CONFIRMED_SIZE and self.has_exact_data else 0
        if self.size <= max_size and (confirmed := self._solve_rationally(result)):
            return confirmed
        if result.status != Status.OPTIMAL:
            return self._complete_no_optimum(result)
        if not self._has_canceling_constants(result):
            return result
        return self._solve_shifted(result) or self._evaluate_lagrangian(result)

    def _evaluate_lagrangian(self, result: SolverResult) -> SolverResult:
        """Return `result` with the unrounded data's Lagrangian as its value, whose error is second order."""
        x, y = result.get_point()
        shifted = shift_origin(self.ops, x, self.source.evaluate_exactly(x))
        value = shifted.r - float(y[y != 0] @ shifted.select_bounds(y)[y != 0])
        value *= abs(value) > float(np.abs(x) @ (self.uncertainty.P @ np.abs(x)))
        return replace(result, objective=value, dual_objective=value, proof=Proof.ROUNDED)

    def _is_determined(self, result: SolverResult) -> bool:
        """Return False for an optimum that may exist only because the matrices were rounded."""
        is_exempt = result.status != Status.OPTIMAL or self.has_exact_data
        return is_exempt or is_point_determined(self.ops, *result.get_point())

    def _has_canceling_constants(self, result: SolverResult) -> bool:
        """Return True if the rounding of the constants during lowering can move the value by `tol`."""
        P_terms, _, terms = self._sum_terms(result)
        is_negligible = terms < self.settings.tol * P_terms
        return self.source.is_lowered and not is_negligible and self._is_above_tolerance(result, terms)

    def _sum_terms(self, result: SolverResult) -> tuple[float, float, float]:
        """Return the summed magnitudes of the Lagrangian's terms with P, with A, and with the constants."""
        ops, (x, y) = self.ops, map(np.abs, result.get_point())
        constant_terms = ops.qp.r_scale + float(ops.q_scale @ x + ops.bound_scale @ y)
        return float(x @ (ops.abs_P @ x)), float(y @ (ops.abs_A @ x)), constant_terms

    def _is_above_tolerance(self, result: SolverResult, terms: float) -> bool:
        """Return True if rounding errors in a sum of magnitude `terms` can move the value by `tol`."""
        tolerance = max(self.settings.tol, 1e3 * DATA_EPSILON)
        return DATA_EPSILON * terms > tolerance * abs(result.objective or 0.0)

    def _complete_no_optimum(self, result: SolverResult) -> SolverResult:
        """Solve again if the data's uncertainty explains `result`, and add a feasible point to a ray."""
        qp, settings = self.ops.qp, replace(self.settings, start=None, time_limit=self._get_remaining_time())
        if relaxation := find_relaxation(qp, self.uncertainty, result):
            if self.relaxation_count >= _MAX_RELAXATIONS:
                return self._measure_origin("primal", result.solver)
            cost_change, widening = relaxation
            relaxed = replace(qp, q=qp.q + cost_change, l=qp.l - widening, u=qp.u + widening)
            driver = _Driver(build_operators(relaxed), settings, relaxation_count=self.relaxation_count + 1)
            nested = driver.solve()
            if nested.status == Status.OPTIMAL and self._has_canceling_constants(nested):
                nested = self._evaluate_lagrangian(nested)
            return replace(nested, proof=nested.proof and Proof.ROUNDED, route=result.route)
        if result.status == Status.INFEASIBLE:
            return result
        nested = solve_convex_qp(QP.from_constraints(qp.A, qp.l, qp.u, qp.bound_scale), settings)
        if nested.status == Status.OPTIMAL:
            return replace(result, x=nested.x)
        return replace(nested, route=result.route, objective=None, dual_objective=None)

    def _solve_shifted(self, start: SolverResult) -> SolverResult | None:
        """Solve for the step from `start`, whose problem has none of the large constants that cancel."""
        (origin, y), attributed, proved = start.get_point(), start, None
        for _ in range(_MAX_SHIFTS):
            if time.monotonic() > self.deadline or not np.isfinite(origin @ origin):
                break
            shifted = build_operators(shift_origin(self.ops, origin, self.source.evaluate_exactly(origin)))
            search = Search(shifted, self.settings, self.deadline)
            primary, _ = plan_attempts(search.ops, ("primal",), self.settings.solver)
            result = search.run_attempts([make_warm_start(0 * origin, y), *primary], [])
            if result and result.solver != "warm-start" and start.route == "primal":
                attributed = result
            if result and result.status != Status.OPTIMAL:
                is_explained = start.proof and find_relaxation(self.ops.qp, self.uncertainty, result)
                if is_explained or not self._is_valid_unshifted(shifted, result):
                    break
                return self._complete_no_optimum(result.copy_attribution(attributed))
            best = result or search.find_best_point()
            if best is None or get_max_residual(best) == np.inf:
                break
            step, y = best.get_point()
            origin = origin + step
            step_norm, origin_norm = find_max(np.abs(step)), find_max(np.abs(origin))
            if result:
                proved = replace(result, x=origin).copy_attribution(attributed)
                terms = float(np.abs(shifted.qp.q) @ np.abs(step)) + abs(shifted.qp.r)
                if step_norm <= ROUNDING * origin_norm or not self._is_above_tolerance(result, terms):
                    break
            elif step_norm > _MAX_USEFUL_STEP * origin_norm:
                break
        return proved

    def _is_valid_unshifted(self, shifted: Operators, result: SolverResult) -> bool:
        """Return False for a Farkas vector or ray that may be an artifact of rounding errors in the shift."""
        if result.ray is not None:
            return prove_ray(self.ops, result.ray) is not None
        if find_relaxation(shifted.qp, shifted.uncertainty, result):
            return False
        assert result.y is not None
        return result.proof == Proof.EXTENDED or prove_infeasible(self.ops, result.y) is not None

    def _solve_rationally(self, start: SolverResult | None) -> SolverResult | None:
        """Return the exact result in floats, attributed to the solver of `start` if the statuses agree."""
        if self.size > _MAX_RATIONAL_SIZE or self.settings.tol < DATA_EPSILON:
            return None
        timeout = min(self._get_remaining_time(), _RATIONAL_TIMEOUT)
        uncertainty = None if self.has_exact_data else self.uncertainty
        result = solve_rationally(self.ops, self.source.lower_exactly(), uncertainty, start, timeout)
        if result is None or start is None:
            return result
        if not self._is_determined(result):
            if start.proof and self._is_determined(start):
                return None
            if proof := Search(self.ops, self.settings, self.deadline).disprove_optimum(result):
                return self._complete_no_optimum(proof.copy_attribution(start))
        is_confirmed = start.proof is not None and start.status == result.status
        if is_confirmed or self.settings.solver != "auto":
            self.fallbacks += ["Its point was the start of rational arithmetic."] * (not is_confirmed)
            return result.copy_attribution(start)
        return replace(result, route=self.routes[0])

    def _get_remaining_time(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)
