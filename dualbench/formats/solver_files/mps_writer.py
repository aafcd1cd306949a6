"""A writer of free-format MPS, which uses only constructs that all solvers interpret alike."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from math import inf, isfinite

import numpy as np
from scipy.sparse import csc_matrix, tril, vstack

from dualbench.errors import DualbenchError
from dualbench.formats.solver_files.model import INFINITY_THRESHOLD, MatrixModel, add_decimals
from dualbench.solvers.records import Array

_UNSAFE = re.compile(r"\s|^[$*']|^$")


def format_mps(model: MatrixModel) -> str:
    """Return the MPS text of `model`. Blanks in names become underscores; duplicate names are numbered."""
    qp, (P, q, r), columns = model.qp, model.compute_file_objective(), _sanitize_names(model.column_names)
    *rows, objective = _sanitize_names([*model.row_names, "objective"])
    _validate_bounds(rows, qp.l, qp.u, qp.l > qp.u)
    _validate_bounds(columns, model.lower, model.upper)
    forms = dict(zip(rows, map(_classify_row, qp.l.tolist(), qp.u.tolist(), strict=True), strict=True))
    # Parsers distinguish a set's name from a row's or column's by lookup, so it must be unique.
    set_name, used_names = "SET", {*rows, *columns, objective}
    while set_name in used_names:
        set_name += "_"
    # A column exists only if it has an entry, so an empty one keeps its cost of zero.
    has_cost = (q != 0) | (np.diff(qp.A.indptr) == 0)
    costs = csc_matrix((q[has_cost], np.zeros(has_cost.sum()), np.r_[0, has_cost.cumsum()]), (1, len(q)))
    bounded = np.flatnonzero((model.lower != 0) | (model.upper != inf)).tolist()
    lower, upper = model.lower.tolist(), model.upper.tolist()
    bound_lines = (_format_bounds(set_name, columns[j], lower[j], upper[j]) for j in bounded)
    rhs_values = {objective: -float(r)} | {row: rhs for row, (_, rhs, _) in forms.items()}
    sections: dict[str, Iterable[str]] = {
        "OBJSENSE": ["MAX"] * model.maximize,
        "ROWS": [f"N {objective}", *(f"{kind} {row}" for row, (kind, _, _) in forms.items())],
        "COLUMNS": _format_entries(vstack([costs, qp.A], format="csc"), [objective, *rows], columns),
        "RHS": (f"{set_name} {row} {rhs!r}" for row, rhs in rhs_values.items() if rhs),
        "RANGES": (f"{set_name} {row} {width!r}" for row, (_, _, width) in forms.items() if width),
        "BOUNDS": chain.from_iterable(bound_lines),
        "QUADOBJ": _format_entries(tril(P, format="csc"), columns, columns),
    }
    lines = [" ".join(["NAME", *model.name.split()])]
    for heading, entries in sections.items():
        section = "\n    ".join(chain([heading], entries))
        if section != heading or heading in ("COLUMNS", "RHS"):
            lines.append(section)
    return "\n".join([*lines, "ENDATA", ""])


def _sanitize_names(names: Iterable[str]) -> list[str]:
    sanitized: dict[str, None] = {}
    for name in names:
        name = _UNSAFE.sub("_", name)
        while name in sanitized:
            name += f"_{len(sanitized) + 1}"
        sanitized[name] = None
    return list(sanitized)


def _validate_bounds(names: list[str], lower: Array, upper: Array, is_invalid: Array | bool = False) -> None:
    magnitudes = np.abs([lower, upper])
    is_huge = (magnitudes >= INFINITY_THRESHOLD) & (magnitudes < inf)
    for k in np.flatnonzero(is_huge.any(axis=0) | is_invalid):
        cause = f"MPS cannot express the bounds {lower[k]:g} and {upper[k]:g} of '{names[k]}'"
        raise DualbenchError(cause, f"Keep bounds in order and below {INFINITY_THRESHOLD:g}.")


def _format_entries(matrix: csc_matrix, rows: list[str], columns: list[str]) -> Iterator[str]:
    """Return a line for each stored entry, in column order. Each distinct number is formatted once."""
    values, value_indices = np.unique(matrix.data.astype(float), return_inverse=True)
    parts = (
        np.repeat(np.array(columns, object), np.diff(matrix.indptr)),
        np.array(rows, object)[matrix.indices],
        np.array(list(map(repr, values.tolist())), object)[value_indices],
    )
    return map(" ".join, zip(*parts, strict=True))


def _classify_row(lower: float, upper: float) -> tuple[str, float, float]:
    """Return (type, RHS, range). The RHS is the bound nearer zero, which rounding would affect more."""
    if lower == upper:
        return "E", lower, 0.0
    if not isfinite(lower) and not isfinite(upper):
        return "N", 0.0, 0.0
    width = add_decimals(upper, -lower) if isfinite(upper - lower) else 0.0
    return ("G", lower, width) if abs(lower) <= abs(upper) else ("L", upper, width)


def _format_bounds(set_name: str, column: str, lower: float, upper: float) -> Iterator[str]:
    if lower == upper:
        yield f"FX {set_name} {column} {lower!r}"
        return
    if lower == -inf:
        yield f"{'FR' if upper == inf else 'MI'} {set_name} {column}"
    elif lower or upper < 0:
        yield f"LO {set_name} {column} {lower!r}"
    if upper < inf:
        yield f"UP {set_name} {column} {upper!r}"
