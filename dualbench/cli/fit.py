"""`dualbench fit`, and the options that `tune` shares."""

import argparse
from collections.abc import Callable, Iterable

from dualbench.cli.inputs import add_header_argument, read_assignments
from dualbench.cli.output import open_progress_line, print_result, print_warnings
from dualbench.solvers.records import Status
from dualbench.svm.fitting import TrainingData, load_training_data
from dualbench.svm.model import Model
from dualbench.svm.storage import save_model
from dualbench.svm.summary import describe_fit, list_category_warnings, summarize_fit
from dualbench.svm.task import FitOptions


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="a CSV, .xlsx, ARFF or LIBSVM file")
    add_header_argument(parser)
    parser.add_argument("--problem", help="a built-in such as svr, or a .qp file with X and y (default: svc)")
    parser.add_argument("--target", metavar="COLUMN", help="the column to predict (default: the last)")
    parser.add_argument(
        "--set", metavar="NAME=VALUE", action="append", default=[], dest="settings",
        help="a given such as C=10, or a parameter of the kernel such as gamma=0.5",
    )  # fmt: skip
    parser.add_argument("--kernel", help="such as linear, 'poly(degree=3)' or a formula (default: rbf)")
    parser.add_argument("--no-scale", action="store_true", help="leave the features as they are")
    parser.add_argument(
        "--scale-target", action=argparse.BooleanOptionalAction,
        help="standardise a regression's target (default: for svr and nu_svr, unless C or epsilon is set)",
    )  # fmt: skip
    parser.add_argument(
        "--tol", type=float, default=FitOptions.tol, metavar="T", help="for each residual (1e-3)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_arguments(parser)
    parser.add_argument("-o", "--output", metavar="MODEL", required=True, help="the model file to write")


def run_command(args: argparse.Namespace) -> bool:
    with open_progress_line() as progress:
        training_data = read_training_data(args, progress)
        model = training_data.fit_model()
    save_model(model, args.output)
    fit = training_data, model, args.output
    print_result(args.json, describe_fit(*fit), lambda: summarize_fit(*fit))
    print_warnings(*training_data.notes, *list_category_warnings(model))
    return report_status(model)


def read_training_data(
    args: argparse.Namespace, progress: Callable[[str], None] | None, tuned_names: Iterable[str] = ()
) -> TrainingData:
    # gamma=scale is the default, and would not parse as a number.
    settings = [setting for setting in args.settings if setting.replace(" ", "").lower() != "gamma=scale"]
    return load_training_data(
        args.table,
        args.problem,
        target=args.target,
        header=args.header,
        kernel=args.kernel,
        givens=read_assignments(settings, "--set"),
        scale=not args.no_scale,
        scale_target=args.scale_target,
        tuned_names=tuned_names,
        tol=args.tol,
        progress=progress,
    )


def report_status(model: Model) -> bool:
    """Return True if `model` is certified, and otherwise print a warning."""
    if is_inaccurate := model.certificate.status == Status.INACCURATE:
        cause = "The solver stopped short of --tol, so the model is not certified."
        print_warnings(f"{cause} Try a smaller C or another kernel.")
    return not is_inaccurate
