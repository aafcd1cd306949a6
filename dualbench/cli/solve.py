"""`dualbench solve`."""

import argparse
from collections.abc import Sequence
from typing import Any

from dualbench.cli.inputs import add_problem_arguments, read_inputs
from dualbench.cli.output import open_progress_line, print_notes, print_result
from dualbench.errors import DualbenchError, SourceLocation
from dualbench.formats.solver_files.matrix_problem import MatrixProblem
from dualbench.language.parser import parse_value
from dualbench.model.problem import Problem
from dualbench.pipeline.result import build_file_name_sections
from dualbench.pipeline.solve import solve
from dualbench.pipeline.sweep import DEFAULT_STEPS, make_grid, sweep
from dualbench.rendering.plots import get_image_format
from dualbench.rendering.sections import Section, render_text
from dualbench.rendering.serialization import to_json_value
from dualbench.solvers.records import Status
from dualbench.solvers.settings import ROUTES, SOLVERS, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument("--exact", action="store_true", help="prove the answer in rational arithmetic")
    parser.add_argument("--route", choices=ROUTES, default="auto", help="auto tries the derived dual first")
    parser.add_argument("--solver", choices=SOLVERS, default="auto", help="auto tries OSQP first")
    parser.add_argument(
        "--tol", type=float, default=Settings.tol, metavar="T", help="relative, of the value (1e-8)"
    )
    parser.add_argument("--time-limit", type=float, metavar="S", help="in seconds")
    parser.add_argument("--cross-check", action="store_true", help="also solve the primal through CVXPY")
    parser.add_argument(
        "--sweep", metavar="NAME=FROM:TO[:STEPS]", help="solve along a scalar given, or at NAME=[1, 2, 5]"
    )
    parser.add_argument("--plot", metavar="FILE", help="draw the solution, as .png, .svg or .pdf")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run_command(args: argparse.Namespace) -> bool:
    problem, data, notes = read_inputs(args)
    options = {name: getattr(args, name) for name in ("exact", "route", "solver", "tol", "time_limit")}
    if args.plot:
        get_image_format(args.plot)
    print_notes(notes, args.json)
    if args.sweep:
        return _run_sweep(args, problem, data, **options)
    with open_progress_line() as progress:
        result = solve(problem, data, progress=progress, **options)
    extras: dict[str, Any] = {"notes": [*notes, *result.notes]} if notes else {}
    sections: list[Section] = []
    if isinstance(problem, MatrixProblem) and args.json:
        extras.update(to_json_value(problem.named_values(result.variables, result.shadow_prices)))
        extras["labels"] = dict(problem.labels)
    elif isinstance(problem, MatrixProblem) and problem.givens:
        sections += build_file_name_sections(result, problem)
    if args.cross_check:
        from dualbench.pipeline.cross_check import cross_check  # Loads CVXPY.

        check = cross_check(result, data, args.time_limit)
        extras["cross_check"] = check.to_json()
        sections.append(check.build_section(result))
    print_result(args.json, f"{result}\n\n{render_text(sections)}", lambda: {**result.to_json(), **extras})
    if args.plot:
        result.plot().save(args.plot)
    return result.status == Status.OPTIMAL


def _run_sweep(args: argparse.Namespace, problem: Problem, data: dict[str, Any], **options: Any) -> bool:
    if args.cross_check:
        raise DualbenchError("--cross-check takes one solve, not a sweep", "Leave one of the two out.")
    path = sweep(problem, *_parse_sweep(args.sweep, problem), data, **options)
    print_result(args.json, path, path.to_json)
    if args.plot:
        path.plot().save(args.plot)
    return all(result.status == Status.OPTIMAL for result in path.results)


def _parse_sweep(text: str, problem: Problem) -> tuple[str, Sequence[Any]]:
    name, _, steps = (part.strip() for part in text.partition("="))
    parts: list[Any] = [parse_value(part, "--sweep") for part in steps.split(":") if steps]
    if [type(part) for part in parts] == [tuple]:
        return name, parts[0]
    if len(parts) not in (2, 3) or tuple in map(type, parts):
        remedy = "Write --sweep C=0.01:100, with a number of steps C=0.01:100:41, or C=[1, 2, 5]."
        raise DualbenchError(f"'{text}' is not NAME=FROM:TO", remedy, SourceLocation("--sweep"))
    count = int(parts[2]) if parts[2:] else DEFAULT_STEPS
    return name, make_grid(parts[0], parts[1], count, integer=name in problem.sizes)
