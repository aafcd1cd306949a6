"""`dualbench check`."""

import argparse

from dualbench.checker.check import check, load_dual
from dualbench.cli.inputs import add_problem_arguments, read_inputs
from dualbench.cli.output import print_result, print_warnings
from dualbench.errors import DualbenchError
from dualbench.lowering.binding import bind_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument("dual", metavar="DUAL.qp", nargs="?", help="your dual, as a problem file")
    parser.add_argument("--claim", metavar="RELATION", help="one line of a derivation, in place of a dual")
    parser.add_argument(
        "--at-optimum", action="store_true", help="the claim only has to hold at the solution"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run_command(args: argparse.Namespace) -> bool:
    if (args.dual is None) == (args.claim is None):
        remedy = "Give a file, as in check svc my_dual.qp, or else --claim 'dot(alpha, y) == 0'."
        raise DualbenchError("check needs either a dual or a claim", remedy)
    problem, data, notes = read_inputs(args)
    if data:
        # The verdict does not depend on the data, but invalid data are still an error.
        bind_data(problem, data)
    print_warnings(*notes)
    dual = None if args.dual is None else load_dual(args.dual, problem)
    verdict = check(problem, dual, claim=args.claim, data=data, at_optimum=args.at_optimum, source="--claim")
    print_result(args.json, verdict, verdict.to_json)
    return bool(verdict)
