"""The built-in problems, and problem files."""

import os
from functools import cache
from pathlib import Path

from dualbench.errors import DualbenchError, SourceLocation, suggest_name
from dualbench.files import read_text
from dualbench.language.limits import MAX_CHARACTERS
from dualbench.language.parser import parse
from dualbench.model.problem import Problem


def load(name_or_path: str | os.PathLike[str]) -> Problem:
    """Load the built-in problem or the `.qp` file that `name_or_path` names."""
    name = os.fspath(name_or_path)
    if isinstance(name_or_path, str) and name in _list_built_in_paths():
        return _load_built_in(name)
    if "\n" in name or "\0" in name:
        raise DualbenchError("this is neither a path nor a built-in's name", "Read problem text with parse.")
    if os.path.exists(name):
        return parse(read_text(name, MAX_CHARACTERS), name)
    candidates = [f"{name}.qp"] if os.path.isfile(f"{name}.qp") else _list_built_in_paths()
    remedy = (
        suggest_name(name.removesuffix(".qp"), candidates) + "'dualbench list' shows the built-in problems."
    )
    raise DualbenchError("there is no such file or built-in problem", remedy, SourceLocation(name))


def built_ins() -> dict[str, str]:
    """Return the description of each built-in problem, by name."""
    return {name: _load_built_in(name).description for name in _list_built_in_paths()}


@cache
def _list_built_in_paths() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    # A wheel has the directory inside the package; a checkout has it alongside.
    directory = package / "problems" if (package / "problems").is_dir() else package.parent / "problems"
    return {path.stem: path for path in sorted(directory.glob("*.qp"))}


@cache
def _load_built_in(name: str) -> Problem:
    return parse(read_text(_list_built_in_paths()[name]), f"{name}.qp")
