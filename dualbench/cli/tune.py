"""`dualbench tune`."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from joblib import parallel_config

from dualbench.cli.fit import add_training_arguments, read_training_data, report_status
from dualbench.cli.output import open_progress_line, print_result, print_warnings
from dualbench.errors import DualbenchError, SourceLocation
from dualbench.language.parser import parse_value
from dualbench.pipeline.sweep import make_grid
from dualbench.rendering.plots import get_image_format
from dualbench.rendering.serialization import to_json_value
from dualbench.svm.storage import save_model
from dualbench.svm.summary import describe_fit, summarize_fit
from dualbench.svm.tuning import cross_validate

# On fewer rows, starting other processes takes longer than they save.
_MIN_PARALLEL_ROW_COUNT = 1000
_DEFAULT_STEP_COUNT = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_arguments(parser)
    parser.add_argument(
        "--grid", metavar="NAME=VALUES", action="append", default=[],
        help="values to try, as C=1,10,100 or C=0.01:100:5 (default: four each of C and gamma)",
    )  # fmt: skip
    parser.add_argument("--folds", type=int, default=5, metavar="K", help="(default: 5)")
    parser.add_argument("--seed", type=int, default=0, help="for the shuffle into folds")
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="processes (default: all cores for a large table)"
    )
    parser.add_argument("--dask", metavar="ADDRESS", help="run the fits on this Dask scheduler's cluster")
    parser.add_argument("-o", "--output", metavar="MODEL", help="write the best model, fitted to all rows")
    parser.add_argument("--plot", metavar="FILE", help="draw a heat map, as .png, .svg or .pdf")


def run_command(args: argparse.Namespace) -> bool:
    grid = dict(map(_parse_grid_axis, args.grid))
    if args.plot:
        get_image_format(args.plot)
    if args.jobs == 0:
        raise DualbenchError("--jobs is 0", "Give a number of processes, or -1 for one on each core.")
    with open_progress_line() as progress, _connect_cluster(args.dask):
        training_data = read_training_data(args, progress, tuned_names=grid)
        is_parallel = args.dask or len(training_data.features) >= _MIN_PARALLEL_ROW_COUNT
        job_count = args.jobs or (-1 if is_parallel else 1)
        tuning = cross_validate(training_data, grid, args.folds, args.seed, job_count)
        model = tuning.model if args.output else None
    document, text, best = tuning.to_json(), str(tuning), training_data.replace_parameters(tuning.best.values)
    if model:
        save_model(model, args.output)
        document["fit"] = summarize_fit(best, model, args.output)
        text += f"\n\n{describe_fit(best, model, args.output)}"
    if args.plot:
        tuning.plot().save(args.plot)
    print_result(args.json, text, lambda: to_json_value(document))
    print_warnings(*training_data.notes)
    return not model or report_status(model)


def _parse_grid_axis(text: str) -> tuple[str, Sequence[Any]]:
    name, _, values = (part.strip() for part in text.partition("="))
    separator = ":" if ":" in values else ","
    parts: list[Any] = [parse_value(part, "--grid") for part in values.strip("[]").split(separator) if values]
    if not (name and parts) or tuple in map(type, parts) or (separator == ":" and len(parts) > 3):
        remedy = "Write --grid C=1,10,100, or --grid C=0.01:100:5 for five values."
        raise DualbenchError(f"'{text}' is not NAME=VALUES", remedy, SourceLocation("--grid"))
    if separator == ",":
        return name, parts
    count = int(parts[2]) if parts[2:] else _DEFAULT_STEP_COUNT
    return name, make_grid(parts[0], parts[1], count, integer=name == "degree")


@contextmanager
def _connect_cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    if not find_spec("distributed"):
        raise DualbenchError("--dask needs Dask", "Install it: pip install 'dualbench[dask]'.")
    from distributed import Client

    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        cause = f"cannot reach the Dask scheduler: {error}"
        remedy = "Give its address, as in tcp://host:8786."
        raise DualbenchError(cause, remedy, SourceLocation("--dask")) from None
    with client, parallel_config(backend="dask"):
        yield
