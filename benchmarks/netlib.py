"""The Netlib linear programs: `solve` compared with HiGHS, both after the file has been read.

    python benchmarks/netlib.py DATA [--problems pilot greenbea]

Errors are against `optimal.csv`, which has eleven digits.
"""

from pathlib import Path

import highspy
from harness import Table, make_parser, read_optimal_values, time_call

import dualbench as db


def run_highs(highs):
    highs.clearSolver()
    highs.run()


def main():
    parser = make_parser(__doc__)
    parser.add_argument("data", type=Path, help="the directory with netlib/")
    parser.add_argument("--problems", nargs="+", default=["*"], help="names or patterns")
    options = parser.parse_args()
    table = Table("Problem", "Status", "Error:.0e", "ms:.0f", "HiGHS, ms:.0f", "Ratio:.1f")
    for name, published in read_optimal_values(options.data / "netlib", options.problems).items():
        path, highs = options.data / f"netlib/{name}.mps", highspy.Highs()
        highs.setOptionValue("output_flag", False)
        highs.readModel(str(path))
        seconds, _, result = time_call(db.solve, db.load(path), max_calls=3)
        peer_seconds = time_call(run_highs, highs, max_calls=3).seconds
        error = abs(result.objective / float(published) - 1) if result.objective else None
        table.print_row(name, result.status, error, 1e3 * seconds, 1e3 * peer_seconds, seconds / peer_seconds)


if __name__ == "__main__":
    main()
