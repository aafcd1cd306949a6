"""Validation of a command's output paths, before it does any work."""

import argparse
import os

from dualbench.errors import DualbenchError, SourceLocation

_OUTPUT_OPTIONS = ("output", "plot")


def check_output_paths(args: argparse.Namespace) -> None:
    """Raise if an output cannot be created, or is the same file as an input or as another output."""
    options = vars(args)
    inputs = [options.get(name) for name in ("problem", "table")] + list(options.get("data") or ())
    inputs += [setting.partition("=")[2].strip() for setting in options.get("settings") or ()]
    outputs = list(filter(None, map(options.get, _OUTPUT_OPTIONS)))
    for index, path in enumerate(outputs):
        if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
            remedy = "Name a file in a directory that exists."
            raise DualbenchError("cannot write the file", remedy, SourceLocation(path))
        if any(source and os.path.isfile(source) and _is_same_file(source, path) for source in inputs):
            cause = "the output would overwrite an input"
            raise DualbenchError(cause, "Choose another name.", SourceLocation(path))
        if any(_is_same_file(other, path) for other in outputs[:index]):
            cause = "-o and --plot name the same file, so one would overwrite the other"
            raise DualbenchError(cause, "Choose two different names.", SourceLocation(path))


def _is_same_file(first: str, second: str) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.normcase(os.path.realpath(first)) == os.path.normcase(os.path.realpath(second))
