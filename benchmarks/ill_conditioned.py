"""Small ill-conditioned QPs: `solve` and `solve_qp` at their defaults, compared with exact arithmetic.

    python benchmarks/ill_conditioned.py [--count 10000] [--first-seed 0] [--max-variables 5]

Every number is exact in float64, so each problem has one right status and value. A value is wrong if it is
off by more than 1e-8 of itself.
"""

from collections import Counter
from fractions import Fraction

import numpy as np
from harness import Table, make_parser, time_call

import dualbench as db

TOLERANCE = 1e-8
VERDICTS = ("right", "inaccurate", "wrong")
PROBLEM = db.parse("""
given     Q[n, n] positive semidefinite, c[n], r, A[m, n], b[m], E[k, n], e[k]
variables x[n]
minimize  1/2 * x.T @ Q @ x + c.T @ x + r
subject to
  lambda: A @ x >= b
  nu:     E @ x == e
""")


def add_offset(data, rng):
    """Move the problem by up to 1e12, and for half of them restore the objective's constant."""
    shift = rng.integers(-9, 10, len(data["c"])) * 10.0 ** rng.integers(4, 13)
    if rng.random() < 0.5:
        exact_shift, Q, c = (to_fractions(array) for array in (shift, data["Q"], data["c"]))
        data["r"] = exact_shift @ Q @ exact_shift / 2 - c @ exact_shift
    data["b"] += data["A"] @ shift
    data["e"] += data["E"] @ shift
    data["c"] -= data["Q"] @ shift


def add_parallel_row(data, rng):
    sign = rng.choice([-1, -1, 1])
    row = sign * data["A"][0]
    row[rng.integers(len(row))] += rng.choice([-1, 1]) * 2.0 ** -rng.integers(12, 36)
    data["A"] = np.vstack([data["A"], row])
    data["b"] = np.r_[data["b"], rng.integers(-1, 2) + sign * data["b"][0]]


def add_large_cost(data, rng):
    data["c"] += 10.0 ** rng.integers(5, 13) * (data["A"].T @ rng.integers(0, 2, len(data["b"])))


def scale_units(data, rng):
    """Scale the rows, the variables and the objective by powers of two, up to 1e±9."""
    rows, columns, cost = (2.0 ** rng.integers(-30, 31, shape) for shape in (*data["A"].shape, ()))
    data["Q"] *= cost * np.outer(columns, columns)
    data["c"] *= cost * columns
    data["r"] *= Fraction(float(cost))
    data["A"] *= np.outer(rows, columns)
    data["b"] *= rows
    data["E"] *= columns


def add_small_eigenvalue(data, rng):
    direction = rng.integers(-2, 3, len(data["c"]))
    data["Q"] += 2.0 ** -rng.integers(15, 33) * np.outer(direction, direction)


def add_dependent_rows(data, rng):
    weights = rng.integers(0, 3, (rng.integers(1, 4), len(data["b"])))
    data["A"], data["b"] = np.vstack([data["A"], weights @ data["A"]]), np.r_[data["b"], weights @ data["b"]]


FAMILIES = {
    "offset": [add_offset],
    "parallel rows": [add_parallel_row],
    "large cost": [add_large_cost],
    "mixed units": [scale_units],
    "faint curvature": [add_small_eigenvalue],
    "degenerate": [add_dependent_rows],
    "degenerate offset": [add_dependent_rows, add_offset],
    "parallel rows in mixed units": [add_parallel_row, scale_units],
}


def to_fractions(array):
    return np.vectorize(Fraction, otypes=[object])(array)


def generate_data(family, seed, max_variables=5):
    """Return data for PROBLEM. Most Hessians are singular, and most rows pass through one point."""
    rng = np.random.default_rng(seed)
    n = rng.integers(max_variables // 2, max_variables + 1)
    m, k = rng.integers(1, 2 * max_variables - 2), rng.integers(1, max_variables // 3 + 2)
    factor, A, E = (1.0 * rng.integers(-3, 4, (count, n)) for count in (rng.integers(0, n + 1), m, k))
    point = rng.integers(-3, 4, n)
    E *= rng.random() < 0.5
    slack = rng.integers(-1, 3, m) * rng.integers(0, 2, m)
    c = rng.integers(-4, 5, n) if rng.random() < 0.6 else A.T @ (slack == 0) - factor.T @ factor @ point
    data = {"Q": factor.T @ factor, "c": 1.0 * c, "r": Fraction(0), "A": A, "E": E}
    data |= {"b": A @ point - slack, "e": E @ point}
    for transform in FAMILIES[family]:
        transform(data, rng)
    return data


def compare_with_exact(family, seed, max_variables=5):
    """Return "right", "inaccurate" or "wrong", for `solve` and then for `solve_qp`."""
    data = generate_data(family, seed, max_variables)
    expected = db.solve(PROBLEM, {name: to_fractions(value) for name, value in data.items()}, exact=True)
    upper = np.r_[np.full(len(data["b"]), np.inf), data["e"]]
    matrices = data["Q"], data["c"], np.vstack([data["A"], data["E"]]), np.r_[data["b"], data["e"]], upper
    verdicts = []
    for result, constant in ((db.solve(PROBLEM, data), 0), (db.solve_qp(*matrices), data["r"])):
        is_right = result.status == expected.status
        if is_right and expected.status == "optimal":
            value = expected.objective - constant
            is_right = abs(Fraction(result.objective) - value) <= Fraction(TOLERANCE) * abs(value)
        verdicts.append("right" if is_right else "inaccurate" if result.status == "inaccurate" else "wrong")
    return verdicts


def count_verdicts(family, seeds, max_variables):
    """Count the worse of the two verdicts of each seed, and print the seeds with a failure."""
    counts = Counter()
    for seed in seeds:
        verdicts = compare_with_exact(family, seed, max_variables)
        counts[max(verdicts, key=VERDICTS.index)] += 1
        if verdicts != ["right", "right"]:
            print(f"{family}, seed {seed}: {verdicts}")
    return counts


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="total number of problems")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--max-variables", type=int, default=5)
    options = parser.parse_args()
    table = Table("Family", "Right", "Inaccurate", "Wrong", "Seconds:.0f")
    for index, family in enumerate(FAMILIES):
        seeds = range(options.first_seed + index, options.first_seed + options.count, len(FAMILIES))
        seconds, _, counts = time_call(count_verdicts, family, seeds, options.max_variables)
        table.print_row(family, *(counts[verdict] for verdict in VERDICTS), seconds)


if __name__ == "__main__":
    main()
