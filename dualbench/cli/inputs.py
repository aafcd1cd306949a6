"""PROBLEM and the data options, which most commands share."""

import argparse
import os
import re
from collections.abc import Iterable
from typing import Any

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.language.parser import parse_kernel, parse_value
from dualbench.model.problem import Problem
from dualbench.pipeline.loading import load

_FILE_NAME = re.compile(r".*\.[A-Za-z]{2,}\d?")


def add_problem_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "problem", metavar="PROBLEM", help="a .qp, .mps, .qps or .lp file, or a built-in's name"
    )
    group = parser.add_argument_group("data, which override the problem's own")
    group.add_argument(
        "--data", metavar="FILE", action="append", default=[],
        help=".json, .npz or .mat with an entry per given; or a table for X and y",
    )  # fmt: skip
    group.add_argument("--target", metavar="COLUMN", help="the table's column for y (default: the last)")
    add_header_argument(group)
    group.add_argument(
        "--set", metavar="NAME=VALUE", action="append", default=[], dest="settings",
        help="a number, a fraction, a nested list, or a file that holds one array",
    )  # fmt: skip
    group.add_argument("--kernel", help="such as 'rbf(gamma=0.5)', 'poly(degree=3)' or a formula in u and v")


def add_header_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--header", action=argparse.BooleanOptionalAction,
        help="whether a table's first row names its columns (default: inferred)",
    )  # fmt: skip


def read_inputs(args: argparse.Namespace) -> tuple[Problem, dict[str, Any], list[str]]:
    """Return the problem, the data that override its default values, and notes on how tables were read."""
    problem = load(args.problem)
    if args.kernel:
        problem = problem.replace_kernel(parse_kernel(args.kernel))
    if args.target and not args.data:
        raise DualbenchError("--target names a column, but there is no table", "Give one with --data FILE.")
    data, notes = {}, []
    for path in args.data:
        from dualbench.formats.data_files import read_data  # Loads NumPy and SciPy.

        entries, note = read_data(path, problem, args.target, args.header)
        data.update(entries)
        notes += note
    return problem, data | read_assignments(args.settings, "--set", args.header), notes


def read_assignments(assignments: Iterable[str], option: str, header: bool | None = None) -> dict[str, Any]:
    """Parse each NAME=VALUE or NAME=FILE in `assignments`. `option` names them in errors."""
    values = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals and text):
            remedy = f"Write, for example, {option} C=10."
            raise DualbenchError(f"'{assignment}' is not NAME=VALUE", remedy, SourceLocation(option))
        values[name] = _read_value(text, f"{option} {name}", header)
    return values


def _read_value(text: str, source: str, header: bool | None) -> Any:
    try:
        return parse_value(text, source)
    except DualbenchError:
        if not (os.path.exists(text) or _FILE_NAME.fullmatch(text)):
            raise
    from dualbench.formats.arrays import read_single_array  # Loads NumPy and SciPy.

    return read_single_array(text, header)
