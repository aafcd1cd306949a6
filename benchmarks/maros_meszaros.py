"""The Maros–Meszaros problems: `solve_qp` compared with PIQP, Clarabel and OSQP.

    python benchmarks/maros_meszaros.py DATA [--problems 'QSC*' HS21] [--solvers dualbench piqp]

dualbench runs at its defaults, and so do the peers whose names do not end in `-1e-9`. Each run has
its own process, so that a solver without a time limit can be stopped. Errors are against the published
values, which have eight digits. Those of HUES-MOD and HUESTIS are 6e-6 too high, in relative terms:
dualbench, PIQP and Clarabel agree on lower ones.
"""

import multiprocessing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import clarabel
import numpy as np
import osqp
import piqp
from harness import Table, make_parser, matches_any, read_optimal_values, time_call
from scipy import io, sparse

from dualbench import DualbenchError, solve_qp
from dualbench.solvers.records import QP

TIGHT_TOLERANCE = 1e-9
INFINITE_BOUND = 1e19
# The published values have eight digits, and came from a solver that stopped near this error.
VALUE_TOLERANCE = 1e-6
GRACE_SECONDS = 5
REPEAT_SECONDS, MAX_REPEAT_COUNT = 0.2, 5


@dataclass(frozen=True)
class Run:
    status: str
    seconds: float
    value: float = np.nan


def load_qp(path):
    data = io.loadmat(path, spmatrix=False)
    P, A = (sparse.csc_matrix(data[key], dtype=float) for key in "PA")
    q, l, u, r = (data[key].astype(float).ravel() for key in "qlur")
    l[l <= -INFINITE_BOUND], u[u >= INFINITE_BOUND] = -np.inf, np.inf
    return QP(P, q, A, l, u, r[0])


def prepare_dualbench(qp, time_limit):
    def run_solver():
        try:
            result = solve_qp(qp.P, qp.q, qp.A, qp.l, qp.u, time_limit=time_limit)
        except DualbenchError:
            return "rejected", None, None
        return str(result.status), result.x, result.y

    return run_solver


def prepare_piqp(qp, time_limit, is_tight=False):
    """The last n rows are bounds on the variables, and PIQP gets them as such."""
    m = len(qp.l) - len(qp.q)
    rows, l, u = qp.A.tocsr()[:m], qp.l[:m], qp.u[:m]
    is_equality = l == u
    equalities = rows[is_equality].tocsc(), l[is_equality]
    inequalities = rows[~is_equality].tocsc(), l[~is_equality], u[~is_equality]

    def run_solver():
        solver = piqp.SparseSolver()
        if is_tight:
            solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = TIGHT_TOLERANCE
            solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 0
        solver.setup(qp.P, qp.q, *equalities, *inequalities, qp.l[m:], qp.u[m:])
        is_solved, result, y = solver.solve() == piqp.PIQP_SOLVED, solver.result, np.zeros(m)
        y[is_equality], y[~is_equality] = result.y, result.z_u - result.z_l
        return "optimal" if is_solved else "failed", result.x.copy(), np.r_[y, result.z_bu - result.z_bl]

    return run_solver


def prepare_clarabel(qp, time_limit, is_tight=False):
    is_equality, identity = qp.l == qp.u, sparse.identity(len(qp.l), format="csr")
    upper, lower = ~is_equality & np.isfinite(qp.u), ~is_equality & np.isfinite(qp.l)
    selection = sparse.vstack([identity[is_equality], identity[upper], -identity[lower]])
    cones = [clarabel.ZeroConeT(is_equality.sum()), clarabel.NonnegativeConeT(upper.sum() + lower.sum())]
    data = sparse.triu(qp.P, format="csc"), qp.q, (selection @ qp.A).tocsc()
    b = np.r_[qp.u[is_equality], qp.u[upper], -qp.l[lower]]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.time_limit = False, time_limit
    if is_tight:
        settings.tol_feas, settings.tol_gap_abs, settings.tol_gap_rel = TIGHT_TOLERANCE, TIGHT_TOLERANCE, 0

    def run_solver():
        result = clarabel.DefaultSolver(*data, b, cones, settings).solve()
        is_solved = result.status == clarabel.SolverStatus.Solved
        return "optimal" if is_solved else "failed", np.array(result.x), selection.T @ np.array(result.z)

    return run_solver


def prepare_osqp(qp, time_limit, is_tight=False):
    settings = {"eps_abs": TIGHT_TOLERANCE, "eps_rel": 0, "max_iter": 10**9} if is_tight else {}

    def run_solver():
        solver = osqp.OSQP(algebra="builtin")
        solver.setup(qp.P, qp.q, qp.A, qp.l, qp.u, verbose=False, time_limit=time_limit, **settings)
        result = solver.solve(raise_error=False)
        return "optimal" if result.info.status == "solved" else "failed", result.x, result.y

    return run_solver


PEERS = {"piqp": prepare_piqp, "clarabel": prepare_clarabel, "osqp": prepare_osqp}
SOLVERS = {
    "dualbench": prepare_dualbench,
    **PEERS,
    **{f"{name}-1e-9": partial(prepare, is_tight=True) for name, prepare in PEERS.items()},
}
DEFAULT_SOLVERS = ["dualbench", "piqp", "piqp-1e-9"]


def measure_solver(solver, qp, time_limit):
    run = SOLVERS[solver](qp, time_limit)
    seconds, _, (status, x, y) = time_call(run, max_calls=MAX_REPEAT_COUNT, max_seconds=REPEAT_SECONDS)
    if x is None or y is None:
        return Run(status, seconds)
    return Run(status if seconds <= time_limit else "timeout", seconds, x @ (qp.P @ x / 2 + qp.q) + qp.r)


def measure_in_subprocess(solver, qp, time_limit):
    with multiprocessing.Pool(1) as pool:
        try:
            return pool.apply_async(measure_solver, (solver, qp, time_limit)).get(time_limit + GRACE_SECONDS)
        except multiprocessing.TimeoutError:
            return Run("timeout", time_limit)


def compute_error(run, published):
    """Every problem has an optimum, so any other proved status counts as an infinite error."""
    if run.status in ("infeasible", "unbounded"):
        return np.inf
    return abs(run.value - published) / max(1, abs(published)) if run.status == "optimal" else np.nan


def print_summary(runs, published):
    print(f"\n{len(published)} problems\n")
    table = Table("Solver", "Optimal", "Median error:.0e", "Geometric mean, ms:.2f", "Error above 1e-6")
    for solver, by_name in runs.items():
        errors = {name: compute_error(run, published[name]) for name, run in by_name.items()}
        optimal_count = sum(run.status == "optimal" for run in by_name.values())
        mean_ms = 1e3 * geometric_mean(run.seconds for run in by_name.values())
        failures = ", ".join(name for name, error in errors.items() if error > VALUE_TOLERANCE) or "none"
        table.print_row(solver, optimal_count, np.nanmedian(list(errors.values())), mean_ms, failures)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("data", type=Path, help="the directory maros_meszaros/, or its parent")
    parser.add_argument("--problems", nargs="+", default=["*"], help="names or patterns")
    parser.add_argument("--skip", nargs="+", default=[], help="names or patterns to leave out")
    parser.add_argument("--solvers", nargs="+", default=DEFAULT_SOLVERS, choices=SOLVERS)
    parser.add_argument("--time-limit", type=float, default=20.0, help="seconds for each run")
    options = parser.parse_args()
    directory = options.data / "maros_meszaros"
    directory = directory if directory.is_dir() else options.data
    values = read_optimal_values(directory, options.problems)
    published = {name: float(value) for name, value in values.items() if not matches_any(name, options.skip)}
    if not published:
        parser.error("no problem matches --problems and --skip")
    runs = {solver: {} for solver in options.solvers}
    table = Table("Problem", "Solver", "Status", "Error:.0e", "ms:.1f")
    for name, value in published.items():
        qp = load_qp(directory / f"{name}.mat")
        for solver, by_name in runs.items():
            run = by_name[name] = measure_in_subprocess(solver, qp, options.time_limit)
            table.print_row(name, solver, run.status, compute_error(run, value), 1e3 * run.seconds)
    print_summary(runs, published)


if __name__ == "__main__":
    main()
