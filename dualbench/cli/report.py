"""`dualbench report`."""

import argparse

from dualbench.cli.inputs import add_problem_arguments, read_inputs
from dualbench.cli.output import print_text
from dualbench.solvers.records import Status
from dualbench.web.report import report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument("-o", "--output", metavar="FILE.html", required=True, help="the page to write")
    parser.add_argument("--exact", action="store_true", help="solve in rational arithmetic")


def run_command(args: argparse.Namespace) -> bool:
    problem, data, notes = read_inputs(args)
    page = report(problem, data, exact=args.exact)
    page.save(args.output)
    outcome = page.result.status if page.result else "the derivation alone, since some data are missing"
    print_text("\n".join([*notes, f"Wrote {args.output}: {outcome}."]))
    return page.result is None or page.result.status == Status.OPTIMAL
