"""`dualbench export`."""

import argparse

from dualbench.cli.inputs import add_problem_arguments, read_inputs
from dualbench.cli.output import print_text
from dualbench.pipeline.export import write_mps


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument("--dual", action="store_true", help="write the derived dual")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="a .mps, .qps or .mps.gz file")


def run_command(args: argparse.Namespace) -> bool:
    problem, data, notes = read_inputs(args)
    row_count, column_count = write_mps(problem, args.output, data, dual=args.dual)
    counts = {"column": column_count, "row": row_count}
    size = ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
    print_text("\n".join([*notes, f"Wrote {args.output}: {size}."]))
    return True
