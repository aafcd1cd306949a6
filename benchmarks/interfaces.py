"""Every command and public function on a small input, at a usual size and at ten times that.

    python benchmarks/interfaces.py [--only 'solve*' db.verify]

Each run is a new process, so commands include Python's start, and the memory is that process's peak.
A function is timed on its first call, after its imports. The first row is the baseline for commands.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
from harness import Table, make_parser, matches_any, time_call

import dualbench as db

SMALL_SIZE = 10
ESTIMATOR_NAMES = ("SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM")


def generate_points(n, d=10):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, d))
    y = np.where(X[:, 0] + X[:, 1] ** 2 / 2 + rng.normal(size=n) / 3 > 0.5, 1.0, -1.0)
    y[:4] = 1, -1, 1, -1
    return {"X": X, "y": y}


def generate_signal(n):
    rng = np.random.default_rng(n)
    return {"y": np.cumsum(rng.normal(size=n) * (rng.random(n) < 0.02)) + rng.normal(size=n) / 3}


def generate_transport(n):
    rng, side = np.random.default_rng(n), int(np.sqrt(n))
    return {"c": rng.uniform(1, 9, (side, side)), "supply": np.full(side, 3.0), "demand": np.full(side, 2.0)}


def generate_integer_qp(n):
    rng = np.random.default_rng(n)
    band = np.eye(n, k=1) + np.eye(n, k=-1)
    A = rng.integers(-3, 4, (n // 2, n)) * (rng.random((n // 2, n)) < 5 / n)
    return {"Q": 3 * np.eye(n) - band, "c": rng.integers(-9, 9, n), "A": A, "b": -rng.integers(0, 3, n // 2)}


def format_scalar_problem(n):
    """Return the text of a problem with `n` scalar variables."""
    rng = np.random.default_rng(n)
    sums = (" + ".join(f"{rng.integers(1, 9)} * x{k}" for k in rng.integers(0, n, 4)) for _ in range(n // 2))
    return (
        f"variables {', '.join(f'x{k} >= 0' for k in range(n))}\n"
        f"minimize {' + '.join(f'(x{k} - {k % 7})^2' for k in range(n))}\n"
        f"subject to\n{''.join(f'  c{k}: {row} <= 10{os.linesep}' for k, row in enumerate(sums))}"
    )


def write_text(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def write_arrays(generate_data, n):
    np.savez("data.npz", **generate_data(n))
    return "data.npz"


def write_table(n, d=10):
    data = generate_points(n, d)
    np.savetxt("table.csv", np.column_stack([data["X"], data["y"]]), "%.6g", ",")
    return "table.csv"


def write_mps(n):
    db.write_mps(db.load("transport"), "model.mps", generate_transport(n))
    return "model.mps"


def write_point(n):
    result = db.solve(db.load("total_variation"), generate_signal(n))
    return write_text("point.json", json.dumps(result.to_json()))


def write_problem(n):
    return write_text("p.qp", format_scalar_problem(n))


def write_dual(n):
    return write_text("dual.qp", db.write(db.derive(db.parse(format_scalar_problem(n))).dual))


def fit_model(n):
    measure_process(["-m", "dualbench", "fit", write_table(min(n, 2000)), "-o", "model"])
    return "model"


write_signal = partial(write_arrays, generate_signal)
write_transport = partial(write_arrays, generate_transport)
# For each command: the unit of n, the usual n, and the further arguments. A callable maps n to a file name.
COMMANDS = {
    "list": ("", 0, []),
    "derive mpc": ("", 0, []),
    "derive": ("scalars", 30, [write_problem]),
    "derive --format qp": ("columns", 10_000, [write_mps]),
    "solve": ("columns", 10_000, [write_mps]),
    "solve svc": ("rows", 5_000, ["--data", write_table]),
    "solve svc --kernel rbf(gamma=0.1)": ("rows", 2_000, ["--data", write_table]),
    "solve total_variation --json": ("points", 100_000, ["--data", write_signal]),
    "solve qp --exact": ("variables", 20, ["--data", partial(write_arrays, generate_integer_qp)]),
    "solve svc --cross-check": ("rows", 1_000, ["--data", write_table]),
    "solve svc --sweep C=0.01:100 --plot s.png": ("rows", 500, ["--data", write_table]),
    "verify total_variation": ("points", 10_000, ["--data", write_signal, "--point", write_point]),
    "check": ("scalars", 10, [write_problem, write_dual]),
    "report svc --kernel rbf -o r.html": ("rows", 1_000, ["--data", partial(write_table, d=2)]),
    "export transport -o t.mps": ("variables", 100_000, ["--data", write_transport]),
    "fit -o model": ("rows", 5_000, [write_table]),
    "predict": ("rows", 50_000, [fit_model, write_table]),
    "tune": ("rows", 200, [lambda n: write_table(max(n, 40))]),
}


def build_cvxpy_lasso(n):
    import cvxpy as cp

    data, x = generate_points(n), cp.Variable(10)
    return cp.Problem(cp.Minimize(cp.sum_squares(data["X"] @ x - data["y"]) + cp.norm1(x)))


def build_sympy_chain(n):
    import sympy

    xs = sympy.symbols(f"x:{n}")
    return sum((x - k) ** 2 for k, x in enumerate(xs)), xs, [a <= b for a, b in zip(xs, xs[1:], strict=False)]


def build_matrices(n):
    from scipy import sparse

    differences = sparse.eye(n - 1, n, k=1) - sparse.eye(n - 1, n)
    return sparse.eye(n), -generate_signal(n)["y"], differences, -0.1, 0.1


def format_data_problem(n):
    y = generate_signal(n)["y"].round(4).tolist()
    return f"given y[n]\nvariables x[n]\nminimize norm(x - y)^2\ndata\n  y = {y}"


def build_verify_arguments(n):
    problem, data = db.load("svc"), generate_points(n)
    return problem, db.solve(problem, data).variables, data


def build_sweep_arguments(n):
    return db.load("total_variation"), "lambda", range(1, 11), generate_signal(n)


def build_fit_arguments(name, n):
    data = generate_points(n)
    return data["X"], data["X"][:, 1] ** 2 + data["y"] if name.endswith("R") else data["y"]


# For each function of dualbench, or estimator's `fit`: the unit of n, the usual n, and the arguments for n.
FUNCTIONS = {
    "parse": ("numbers", 100_000, lambda n: [format_data_problem(n)]),
    "write": ("numbers", 100_000, lambda n: [db.parse(format_data_problem(n))]),
    "load": ("columns", 100_000, lambda n: [write_mps(n)]),
    "derive": ("scalars", 30, lambda n: [db.parse(format_scalar_problem(n))]),
    "solve": ("points", 100_000, lambda n: [db.load("isotonic"), generate_signal(n)]),
    "solve_qp": ("variables", 100_000, build_matrices),
    "sweep": ("points", 2_000, build_sweep_arguments),
    "verify": ("rows", 1_000, build_verify_arguments),
    "check": ("scalars", 10, lambda n: [db.parse(format_scalar_problem(n)), db.load(write_dual(n))]),
    "report": ("points", 10_000, lambda n: [db.load("isotonic"), generate_signal(n)]),
    "from_cvxpy": ("rows", 10_000, lambda n: [build_cvxpy_lasso(n)]),
    "to_cvxpy": ("rows", 10_000, lambda n: [db.load("svc"), generate_points(n)]),
    "from_sympy": ("scalars", 30, build_sympy_chain),
    "write_mps": ("variables", 100_000, lambda n: [db.load("transport"), "t.mps", generate_transport(n)]),
    "feature_map": ("features", 1_000, lambda n: ["poly(degree=2)", int(np.sqrt(2 * n))]),
    **{name: ("rows", 2_000, partial(build_fit_arguments, name)) for name in ESTIMATOR_NAMES},
}


def measure_process(arguments):
    """Run Python with `arguments`, and return the seconds, the peak megabytes and the end of its output."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=output, stderr=subprocess.STDOUT)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        output.seek(max(output.tell() - 500, 0))
        tail = output.read().decode(errors="replace")
    if status:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{tail}")
    return seconds, usage.ru_maxrss / 1024, tail


def run_case(name, n):
    if name.startswith("db."):
        _, megabytes, output = measure_process([__file__, "--call", name[3:], str(n)])
        return float(output.split()[-1]), megabytes
    # The inputs are made in another process, since a child's peak counts its parent's memory.
    arguments = json.loads(measure_process([__file__, "--prepare", name, str(n)])[2])
    return measure_process(["-m", "dualbench", *name.split(), *arguments])[:2]


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], help="names or patterns")
    parser.add_argument("--call", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--prepare", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.prepare:
        name, n = options.prepare
        print(json.dumps([item(int(n)) if callable(item) else item for item in COMMANDS[name][2]]))
    elif options.call:
        name, n = options.call
        function = getattr(db, name)().fit if name in ESTIMATOR_NAMES else getattr(db, name)
        print(time_call(function, *FUNCTIONS[name][2](int(n))).seconds)
    else:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            print_timings(options.only)


def print_timings(patterns):
    time_columns = "Small, s:.2f", "Usual, s:.2f", "10×, s:.2f", "Growth:.1f"
    table = Table("Interface", "Usual size", *time_columns, "Peak MB, usual:.0f", "10×:.0f")
    baseline = min(measure_process(["-c", "import sympy"])[0] for _ in range(5))
    table.print_row('`python -c "import sympy"`', None, baseline)
    cases = COMMANDS | {f"db.{name}": case for name, case in FUNCTIONS.items()}
    for name, (unit, n, _) in cases.items():
        if not matches_any(name, patterns):
            continue
        if n:
            times, peaks = zip(*(run_case(name, size) for size in (SMALL_SIZE, n, 10 * n)), strict=True)
            table.print_row(f"`{name}`", f"{n:,} {unit}", *times, times[2] / times[1], *peaks[1:])
        else:
            seconds, megabytes = min(run_case(name, 0) for _ in range(5))
            table.print_row(f"`{name}`", None, seconds, None, None, None, megabytes)


if __name__ == "__main__":
    main()
