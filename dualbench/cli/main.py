"""The `dualbench` command. Each subcommand is a module with `add_arguments` and `run_command`.

`run_command` returns its answer: True for exit code 0, and False for exit code 1.
"""

import argparse
import gc
import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

import dualbench
from dualbench.cli.output import prepare_streams, print_warnings, write_stdout
from dualbench.cli.output_paths import check_output_paths
from dualbench.errors import DualbenchError

_EXIT_BAD_INPUT, _EXIT_INTERRUPTED = 2, 130
_GC_THRESHOLD = 200_000


# The summary of each command, and the arguments of its example.
COMMANDS = {
    "list": ("List the built-in problems.", ""),
    "derive": ("Derive the dual, step by step. Needs no data.", "svc --format latex"),
    "solve": ("Solve a problem and prove its status.", "svc --set C=10 --json"),
    "verify": ("Check a point against the KKT conditions.", "homework --at x1=2 x2=1"),
    "report": ("Write everything on one offline page.", "xor -o xor.html"),
    "export": ("Write a problem or its dual as MPS.", "svc --dual -o svc_dual.mps"),
    "check": ("Check a hand-derived dual, or one line of one.", "svc my_dual.qp"),
    "fit": ("Fit a support vector machine to a table.", "iris.csv -o iris.model --set C=10"),
    "predict": ("Apply a saved model to a table.", "iris.model new.csv"),
    "tune": ("Choose C and gamma by cross-validation.", "iris.csv -o best.model"),
}


def launch() -> int:
    """Run `main` as a whole process, in which garbage collection of imported libraries is wasted time."""
    gc.set_threshold(_GC_THRESHOLD)
    try:
        return main()
    finally:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`. Return 0 for yes, 1 for no and 2 for bad input."""
    prepare_streams()
    argv = list(sys.argv[1:] if arguments is None else arguments)
    try:
        args = _parse_arguments(argv)
        check_output_paths(args)
        return 0 if args.run_command(args) else 1
    except DualbenchError as error:
        print_warnings(f"error: {error}")
    except ChildProcessError as error:
        print_warnings(f"error: {error}", "It may have run out of memory. Use smaller sizes or sparse data.")
    except MemoryError:
        print_warnings("error: out of memory", "Use smaller sizes or sparse data.")
    except KeyboardInterrupt:
        print_warnings("interrupted")
        return _EXIT_INTERRUPTED
    return _EXIT_BAD_INPUT


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """argparse ignores write errors, so the text of --help and --version is captured and written here."""
    captured = io.StringIO()
    try:
        with redirect_stdout(captured):
            return _build_parser(argv[:1]).parse_args(argv or ["--help"])
    finally:
        write_stdout(captured.getvalue())


def _build_parser(selected: Sequence[str]) -> argparse.ArgumentParser:
    """Build the argument parser. Only the `selected` command's module is imported, to keep startup fast."""
    examples = {name: f"  dualbench {name} {argv}".rstrip() for name, (_, argv) in COMMANDS.items()}
    parser = argparse.ArgumentParser(
        prog="dualbench",
        description="Write a convex QP as a textbook would; get its dual derived, solved and certified.",
        epilog="\n".join(["examples:", *examples.values(), "", "exit codes: 0 yes, 1 no, 2 bad input"]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    if "--version" in selected:
        parser.add_argument("--version", action="version", version=dualbench.__version__)
    add_command = parser.add_subparsers(metavar="COMMAND", required=True).add_parser
    for name, (summary, _) in COMMANDS.items():
        subparser = add_command(name, help=summary, description=summary, epilog=f"example:\n{examples[name]}")
        subparser.formatter_class = parser.formatter_class
        if name in selected:
            command = import_module(f"dualbench.cli.{name}")
            command.add_arguments(subparser)
            subparser.set_defaults(run_command=command.run_command)
    return parser
