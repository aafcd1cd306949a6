"""`dualbench predict`."""

import argparse
import json

from dualbench.cli.inputs import add_header_argument
from dualbench.cli.output import print_result, print_warnings
from dualbench.svm.storage import load_model
from dualbench.svm.summary import describe_score, summarize_score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file that fit or tune wrote")
    parser.add_argument(
        "table", metavar="TABLE", help="a CSV, .xlsx, ARFF or LIBSVM file; the target is optional"
    )
    add_header_argument(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run_command(args: argparse.Namespace) -> bool:
    values, labels, score, notes = load_model(args.model).predict_table(args.table, args.header)
    # A label that contains a line break is quoted, so that each row takes one line.
    text = "\n".join(json.dumps(label) if "\n" in label else label for label in labels)
    document = {"predictions": values.tolist(), "score": score and summarize_score(score), "notes": notes}
    print_result(args.json, text, lambda: document)
    print_warnings(*notes, *([describe_score(score)] if score else []))
    return True
