"""`dualbench verify`."""

import argparse
import re
from fractions import Fraction
from typing import Any

from dualbench.cli.inputs import add_problem_arguments, read_assignments, read_inputs
from dualbench.cli.output import print_notes, print_result
from dualbench.errors import DualbenchError, SourceLocation, locate_errors
from dualbench.files import get_suffix
from dualbench.formats.arrays import read_arrays, read_json
from dualbench.verifier.candidate import flatten_point
from dualbench.verifier.verify import verify

# As in x=1, y=2.
_SEPARATOR = re.compile(r"[,;]\s*(?=\w+\s*=)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument(
        "--at", metavar="NAME=VALUE", nargs="+", action="extend", default=[],
        help="variables and multipliers, such as x=1/2 'alpha=[0, 1]'; missing ones are inferred",
    )  # fmt: skip
    parser.add_argument("--point", metavar="FILE", help="values by name, or the output of solve --json")
    parser.add_argument(
        "--tol",
        type=float,
        metavar="T",
        help="for each residual (default: typed numbers exactly, floats 1e-8)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run_command(args: argparse.Namespace) -> bool:
    if not (args.at or args.point):
        raise DualbenchError("there is no point to verify", "Give one with --at NAME=VALUE or --point FILE.")
    problem, data, notes = read_inputs(args)
    point = {**(_read_point(args.point) if args.point else {}), **_parse_point(args.at)}
    verification = verify(problem, point, data, tol=args.tol)
    print_notes(notes, args.json)
    print_result(args.json, verification, verification.to_json)
    return verification.kkt


def _read_point(path: str) -> dict[str, Any]:
    with locate_errors(SourceLocation(path)):
        return flatten_point(read_arrays(path) if get_suffix(path) in (".npz", ".mat") else read_json(path))


def _parse_point(assignments: list[str]) -> dict[str, Any]:
    """Parse `assignments`. Numbers stay text, which preserves how many digits were typed."""
    point: dict[str, Any] = {}
    for assignment in (part for argument in assignments for part in _SEPARATOR.split(argument)):
        ((name, value),) = read_assignments([assignment], "--at").items()
        if name in point:
            raise DualbenchError(f"{name} is given twice", "Keep one of them.", SourceLocation("--at"))
        text = assignment.partition("=")[2].strip()
        point[name] = text if isinstance(value, Fraction | tuple) else value
    return point
