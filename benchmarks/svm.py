"""dualbench's SVC and SVR, compared with LIBSVM and, if it is installed, scikit-learn-intelex.

    python benchmarks/svm.py DATA [--sets magic letter] [--C 1 100] [--tol 1e-3]

DATA holds svm/magic.csv.gz and the other public sets. Every solver gets the same dense array, with a
Gaussian kernel and gamma="scale". Tables are standardised; LIBSVM files are taken as they are.
"""

import importlib
from dataclasses import dataclass
from importlib.util import find_spec
from math import inf
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from harness import Table, Timing, make_parser, time_call
from sklearn.datasets import load_svmlight_file

LARGE_SETS = ["magic", "a9a", "ijcnn1", "letter", "california_housing"]
SMALL_SETS = ["heart_scale", "fourclass_scale", "concrete", "a1a", "svmguide1", "abalone"]
REGRESSION_SETS = {"california_housing", "concrete", "abalone"}
# The module that has each solver's SVC and SVR, and its extra parameters.
SOLVERS = {
    "libsvm": ("sklearn.svm", {"cache_size": 2000}),
    "dualbench": ("dualbench", {}),
    "intelex": ("sklearnex.svm", {"cache_size": 2000}),
}
PREDICTED_ROW_COUNT = 10_000
# Each call is repeated for this many seconds, and its minimum time is reported.
MIN_SECONDS = 0.5


@dataclass(frozen=True)
class Run:
    fit: Timing
    predict: Timing
    decisions: np.ndarray


def load_data_set(directory, name):
    paths = [directory / "svm" / (name + suffix) for suffix in (".csv", ".csv.gz", ".libsvm", ".libsvm.gz")]
    path = next((path for path in paths if path.exists()), None)
    if path is None:
        raise SystemExit(f"{directory / 'svm'} has no set named {name}")
    if ".libsvm" in path.suffixes:
        X, y = load_svmlight_file(path)
        return X.toarray(), y
    table = pd.read_csv(path)
    X, y = np.ascontiguousarray(table.iloc[:, :-1], dtype=float), table.iloc[:, -1].to_numpy()
    return (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std() if name in REGRESSION_SETS else y


def measure_solver(solver, is_regression, X, y, **parameters):
    name, extra = SOLVERS[solver]
    module = importlib.import_module(name)
    if is_regression:
        model = module.SVR(**parameters, **extra)
    else:
        model = module.SVC(**parameters, **extra, decision_function_shape="ovo")
    # A warm-up fit keeps the imports and the derivation out of the timing.
    sample = np.random.default_rng(0).permutation(len(X))[:300]
    model.fit(X[sample], y[sample])
    fit = time_call(model.fit, X, y, max_calls=inf, max_seconds=MIN_SECONDS)
    points = X[:: -(-len(X) // PREDICTED_ROW_COUNT)]
    predict = time_call(model.predict, points, max_calls=inf, max_seconds=MIN_SECONDS)
    return Run(fit, predict, predict.result if is_regression else model.decision_function(points))


def parse_arguments():
    parser = make_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["large"], help="names, or the groups large and small")
    parser.add_argument("--C", nargs="+", type=float, default=[1.0, 100.0])
    parser.add_argument("--tol", type=float, default=1e-3)
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, help="by default, all that are installed")
    arguments = parser.parse_args()
    groups = {"large": LARGE_SETS, "small": SMALL_SETS}
    arguments.sets = [name for given in arguments.sets for name in groups.get(given, [given])]
    installed = [name for name, (module, _) in SOLVERS.items() if find_spec(module.split(".")[0])]
    arguments.solvers = [name for name in SOLVERS if name in (arguments.solvers or installed)]
    return arguments


def main():
    arguments = parse_arguments()
    speedups = {}
    columns = "set", "C:g", "solver", "fit s:.3f", "CPU s:.3f", "predict s:.3f"
    table = Table(*columns, "fit speed-up:.1f", "predict speed-up:.1f", "difference:.0e")
    for name in arguments.sets:
        X, y = load_data_set(arguments.data, name)
        for C in arguments.C:
            libsvm = None
            for solver in arguments.solvers:
                run = measure_solver(solver, name in REGRESSION_SETS, X, y, C=C, tol=arguments.tol)
                comparison = ()
                if solver == "libsvm":
                    libsvm = run
                elif libsvm:
                    ratios = (
                        libsvm.fit.seconds / run.fit.seconds,
                        libsvm.predict.seconds / run.predict.seconds,
                    )
                    speedups.setdefault(solver, []).append(ratios)
                    comparison = *ratios, np.abs(run.decisions - libsvm.decisions).max()
                times = run.fit.seconds, run.fit.cpu_seconds, run.predict.seconds
                table.print_row(name, C, solver, *times, *comparison)
    for solver, pairs in speedups.items():
        for task, ratios in zip(("fit", "predict"), zip(*pairs, strict=True), strict=True):
            mean, minimum = geometric_mean(ratios), min(ratios)
            print(f"\n{solver} {task} speed-up: {mean:.1f} in geometric mean, {minimum:.1f} at least")


if __name__ == "__main__":
    main()
