"""The built-in problems: `solve` on new data, compared with a CVXPY model that is built and solved.

    python benchmarks/catalogue.py [--sizes small large] [--problems 'svc*' lasso] [--defaults-only]

Each time is the median over fresh data, after one solve that is not timed. CVXPY runs at its defaults,
and then with each of its solvers; the fastest that comes within 1e-4 of the certified value is shown.
"""

import warnings
from statistics import geometric_mean, median

import cvxpy as cp
import numpy as np
from catalogue_models import CATALOGUE, build_cvxpy_problem
from harness import Table, make_parser, matches_any, time_call

import dualbench as db

SOLVERS = [name for name in ("OSQP", "CLARABEL", "PIQP", "HIGHS") if name in cp.installed_solvers()]
# HiGHS's method for quadratic objectives takes minutes on the large problems.
LINEAR_PROBLEMS = ("lp", "transport")
REPEAT_COUNTS = {"small": 15, "large": 3}
# A peer that has taken this long is not run again on that problem.
PEER_TIMEOUT_SECONDS = 1.0
VALUE_TOLERANCE = 1e-4


def solve_with_cvxpy(name, solver, data):
    try:
        return build_cvxpy_problem(name, data)[0].solve(solver=solver)
    except cp.SolverError:
        return np.nan


def compare_solvers(name, size, solvers):
    """Return dualbench's timings, and each peer's median time and largest error. Runs alternate."""
    entry, problem, rng = CATALOGUE[name], db.load(name), np.random.default_rng(0)
    shape, solvers = getattr(entry, size), (None, *solvers)
    db.solve(problem, entry.generate_data(rng, *shape))
    for solver in solvers:
        solve_with_cvxpy(name, solver, entry.generate_data(rng, *entry.small))
    timings, times, errors = [], {solver: [] for solver in solvers}, dict.fromkeys(solvers, 0.0)
    for _ in range(REPEAT_COUNTS[size]):
        data = entry.generate_data(rng, *shape)
        timings.append(time_call(db.solve, problem, data))
        if (result := timings[-1].result).status != "optimal":
            raise SystemExit(f"{name} ({size}) is {result.status}")
        for solver in solvers:
            if sum(times[solver]) < PEER_TIMEOUT_SECONDS:
                seconds, _, value = time_call(solve_with_cvxpy, name, solver, data)
                times[solver].append(seconds)
                error = abs(value - result.objective) / abs(result.objective)
                errors[solver] = max(errors[solver], np.nan_to_num(error, nan=np.inf))
    return timings, {solver: median(times[solver]) for solver in solvers}, errors


def print_comparison(size, names, use_all_solvers):
    """Return each problem's speed-ups over CVXPY at its defaults and with its fastest solver."""
    columns = size, "non-zeros:,", "ms:.2f", "residual:.0e", "by"
    table = Table(*columns, "CVXPY ms:.2f", "its error:.0e", "ratio:.2f", "fastest", "ms:.2f", "ratio:.2f")
    ratios = []
    for name in names:
        allows_highs = size == "small" or name in LINEAR_PROBLEMS
        solvers = [solver for solver in SOLVERS if use_all_solvers and (solver != "HIGHS" or allows_highs)]
        timings, times, errors = compare_solvers(name, size, solvers)
        seconds, results = median(t.seconds for t in timings), [t.result for t in timings]
        qp, residual = results[0].instance.qp, max(result.residuals.maximum for result in results)
        methods = ", ".join(sorted({f"{result.solver} {result.route}" for result in results}))
        fastest = min(times, key=lambda solver: (errors[solver] > VALUE_TOLERANCE, times[solver]))
        ratios.append((times[None] / seconds, times[fastest] / seconds))
        default_cells = 1e3 * times[None], errors[None], ratios[-1][0]
        peer_cells = *default_cells, fastest or "default", 1e3 * times[fastest], ratios[-1][1]
        table.print_row(name, qp.P.nnz + qp.A.nnz, 1e3 * seconds, residual, methods, *peer_cells)
    print()
    return ratios


def print_summary(label, ratios):
    peers = "at its defaults", "with its fastest solver"
    for peer, column in zip(peers, zip(*ratios, strict=True), strict=False):
        print(
            f"{label}: {geometric_mean(column):.2f} times as fast as CVXPY {peer} in geometric mean; "
            f"minimum {min(column):.2f}; slower on {sum(ratio < 1 for ratio in column)} of {len(column)}"
        )


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--sizes", nargs="+", choices=list(REPEAT_COUNTS), default=list(REPEAT_COUNTS))
    parser.add_argument("--problems", nargs="+", default=["*"], help="names or patterns")
    parser.add_argument("--defaults-only", action="store_true", help="do not look for CVXPY's fastest solver")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", message="Solution may be inaccurate")
    selected, ratios = [name for name in CATALOGUE if matches_any(name, arguments.problems)], {}
    for size in arguments.sizes:
        names = [name for name in selected if getattr(CATALOGUE[name], size) is not None]
        ratios[size] = print_comparison(size, names, not arguments.defaults_only)
    for label, group in {**ratios, "all": sum(ratios.values(), [])}.items():
        print_summary(label, group)


if __name__ == "__main__":
    main()
