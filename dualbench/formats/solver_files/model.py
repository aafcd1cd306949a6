"""The contents of a solver file, and the base class of the parsers that build them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice
from math import inf

import numpy as np
from scipy.sparse import csc_matrix

from dualbench.errors import DualbenchError, SourceLocation, suggest_name
from dualbench.solvers.records import QP, Array

# Solver files write a missing bound as a huge number.
INFINITY_THRESHOLD = 1e20
OBJECTIVE_ROW = -1
# GLPK records the objective's constant in a comment, which solvers skip: `\* constant term = 7.5 *\`.
_CONSTANT_COMMENT = re.compile(
    r"\W*(?:constant\s+term|obj(?:ective)?\.?\s*(?:offset|constant))\s*[:=]\s*"
    r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)[\s*\\]*",
    re.IGNORECASE,
)

Entries = dict[tuple[int, int], float]


@dataclass(frozen=True)
class MatrixModel:
    """`qp` with the bounds `lower` ≤ x ≤ `upper`. If `maximize`, the file states the negated objective."""

    name: str
    maximize: bool
    qp: QP
    lower: Array
    upper: Array
    column_names: tuple[str, ...]
    row_names: tuple[str, ...]

    def compute_file_objective(self) -> tuple[csc_matrix, Array, float]:
        """Return P, q and r with the signs that they have in the file."""
        qp = self.qp
        return (-qp.P, 0 - qp.q, 0 - qp.r) if self.maximize else (qp.P, qp.q, qp.r)


class ModelParser:
    """A model under construction. `A` has the costs in OBJECTIVE_ROW, and `line` is the current line."""

    def __init__(self, lines: list[str], source: str) -> None:
        self.lines, self.source, self.line = lines, source, 0
        self.name, self.maximize, self.r = "", False, 0.0
        self.columns: dict[str, int] = {}
        self.rows: dict[str, int] = {}
        self.P: Entries = {}
        self.A: Entries = {}
        self.row_bounds: list[tuple[float, float]] = []
        self.lower: dict[int, float] = {}
        self.upper: dict[int, float] = {}
        # The text after the comment marker, by line number.
        self.comments: dict[int, str] = {}

    def make_error(self, cause: str, remedy: str, line: int = 0) -> DualbenchError:
        line = line or self.line
        text = self.lines[line - 1] if line else ""
        return DualbenchError(cause, remedy, SourceLocation(self.source, line, text=text))

    def make_discrete_error(self, name: str, kind: str) -> DualbenchError:
        remedy = "Remove the declaration to solve the continuous relaxation."
        return self.make_error(f"'{name}' is {kind} variable, which is not supported", remedy)

    def make_quadratic_error(self, name: str) -> DualbenchError:
        cause = f"'{name}' is a quadratic constraint, which is not supported"
        return self.make_error(cause, "Only the objective may be quadratic.")

    def make_name_error(self, name: str, names: Iterable[str], kind: str, line: int = 0) -> DualbenchError:
        remedy = f"{suggest_name(name, islice(names, 5000))}Correct the name, or declare it first."
        return self.make_error(f"unknown {kind} '{name}'", remedy, line)

    def add_row(self, name: str) -> int:
        return self.rows.setdefault(name, len(self.rows))

    def add_column(self, name: str) -> int:
        """Return the index of the column `name`, adding it if it is new."""
        return self.columns.setdefault(name, len(self.columns))

    def build_model(self) -> MatrixModel:
        n, m, self.line = len(self.columns), len(self.rows), 0
        self._apply_constant_comments()
        if not n:
            raise self.make_error("the file has no variables", "Check that it is complete.")
        l, u = self._convert_bounds(self.rows, self.row_bounds)
        bounds = [(self.lower.get(j, 0.0), self.upper.get(j, inf)) for j in range(n)]
        lower, upper = self._convert_bounds(self.columns, bounds)
        P, A, sign = _build_matrix(self.P, n, n), _build_matrix(self.A, m + 1, n), -1 if self.maximize else 1
        if not all(np.isfinite(part).all() for part in (P.data, A.data, self.r)):
            raise self.make_error("a sum of coefficients overflows floating point", "Rescale them.")
        qp = QP(sign * P, sign * A[[OBJECTIVE_ROW]].toarray()[0] + 0, A[:m], l, u, sign * self.r + 0)
        return MatrixModel(self.name, self.maximize, qp, lower, upper, tuple(self.columns), tuple(self.rows))

    def _apply_constant_comments(self) -> None:
        for line, comment in self.comments.items():
            if (match := _CONSTANT_COMMENT.fullmatch(comment)) and float(match[1]) not in (0, self.r):
                if self.r:
                    cause = f"this comment gives the objective the constant {match[1]}, but it has {self.r:g}"
                    remedy = "Put the total constant in the objective, and remove the comment."
                    raise self.make_error(cause, remedy, line)
                self.r = float(match[1])

    def _convert_bounds(self, names: Iterable[str], bounds: list[tuple[float, float]]) -> Array:
        """Return the lower and the upper `bounds` as two rows, with huge values replaced by infinity."""
        for name, (lower, upper) in zip(names, bounds, strict=True):
            if not (lower < INFINITY_THRESHOLD and upper > -INFINITY_THRESHOLD):
                cause = f"a bound of magnitude {INFINITY_THRESHOLD:g} or more forces '{name}' to be infinite"
                raise self.make_error(cause, "Correct its bound, or rescale the problem.")
        values = np.reshape(bounds, (-1, 2)).T.copy()
        return np.where(abs(values) >= INFINITY_THRESHOLD, np.copysign(inf, values), values)


def add_decimals(a: float, b: float) -> float:
    """Return a + b in decimal arithmetic: 0.1 + 0.2 is 0.3, which matters to exact solving."""
    return float(Decimal(str(a)) + Decimal(str(b))) if a and b and np.isfinite(a + b) else a + b


def accumulate_entry[Key](entries: dict[Key, float], key: Key, value: float) -> None:
    entries[key] = add_decimals(entries[key], value) if key in entries else value


def _build_matrix(entries: Entries, row_count: int, column_count: int) -> csc_matrix:
    rows, columns = np.fromiter(chain.from_iterable(entries), int).reshape(-1, 2).T
    values = np.fromiter(entries.values(), float)
    matrix = csc_matrix((values, (rows % row_count, columns)), shape=(row_count, column_count))
    matrix.eliminate_zeros()
    return matrix
