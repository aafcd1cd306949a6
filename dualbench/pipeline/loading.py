"""Loads a problem by built-in name or by path."""

import os

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.files import is_solver_file
from dualbench.language import catalogue
from dualbench.model.problem import Problem


def load(name_or_path: str | os.PathLike[str]) -> Problem:
    """Return the built-in problem of this name, or the problem in a `.qp`, `.mps`, `.qps` or `.lp` file."""
    if not isinstance(name_or_path, str | os.PathLike):
        cause = f"expected a name or a path, not a {type(name_or_path).__name__}"
        raise DualbenchError(cause, 'Write load("svc") or load(path).')
    path = os.fspath(name_or_path)
    if not (is_solver_file(path) and os.path.exists(path)):
        return catalogue.load(name_or_path)
    # These load NumPy and SciPy.
    from dualbench.formats.solver_files.matrix_problem import build_problem
    from dualbench.formats.solver_files.reader import read_model

    return build_problem(read_model(path), SourceLocation(path))
