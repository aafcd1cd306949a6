"""`dualbench derive`."""

import argparse
from dataclasses import replace

from dualbench.cli.inputs import add_problem_arguments, read_inputs
from dualbench.cli.output import print_text, print_warnings
from dualbench.derivation.derive import Derivation, derive
from dualbench.language.writer import write
from dualbench.model.problem import validate_problem

_FORMATS = {
    "text": Derivation.text,
    "latex": Derivation.latex,
    "markdown": Derivation.markdown,
    "qp": lambda derivation: write(derivation.dual),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument(
        "--format", choices=_FORMATS, default="text", help="qp is the dual alone, as a problem file"
    )


def run_command(args: argparse.Namespace) -> bool:
    problem, data, notes = read_inputs(args)
    if data:
        problem = validate_problem(replace(problem, data={**problem.data, **data}))
    print_warnings(*notes)
    print_text(_FORMATS[args.format](derive(problem)))
    return True
