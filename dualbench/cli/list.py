"""`dualbench list`."""

import argparse

from dualbench.cli.output import print_result
from dualbench.language.catalogue import built_ins


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run_command(args: argparse.Namespace) -> bool:
    problems = built_ins()
    width = max(map(len, problems))
    table = "\n".join(f"{name:<{width}}  {description}" for name, description in problems.items())
    print_result(args.json, table, lambda: problems)
    return True
