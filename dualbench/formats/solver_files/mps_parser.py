"""A strict parser of MPS and QPS files: any construct that solvers interpret differently is an error."""

import re
from collections.abc import Callable, Iterator
from math import inf, isfinite, isnan, nan

from dualbench.errors import DualbenchError
from dualbench.formats.solver_files import model
from dualbench.formats.solver_files.model import OBJECTIVE_ROW, MatrixModel, accumulate_entry, add_decimals

_FIXED_LINE = re.compile(r" (..) (.{8})  (.{8})  (.{12})   (.{8})  (.{12})\s*")
_QUADRATIC = ("QUADOBJ", "QSECTION", "QMATRIX")
_UNSUPPORTED = ("SOS", "SETS", "CSECTION", "INDICATORS", "GENCONS", "PWLOBJ", "LAZYCONS", "USERCUTS")
_DISCRETE = {"BV": "a binary", "SC": "a semi-continuous", **dict.fromkeys(("LI", "UI", "SI"), "an integer")}
_UNSUPPORTED_REMEDY = "Only continuous LPs and QPs are."
_MAXIMIZATION_COMMENT = re.compile(
    r"\W*(?:meta\s+)?(?:(?:obj(?:ective)?|orig(?:inal)?)[\s._]*)?sense\s*[:=]\W*max", re.IGNORECASE
)
_GLPK_HEADER_KEYS = {"Problem", "Class", "Rows", "Columns", "Non-zeros", "Format"}


def parse_mps(lines: list[str], source: str) -> MatrixModel:
    """Parse `lines` in free format, or else in fixed format, where names may contain spaces."""
    errors = []
    for split_fields in (str.split, _split_fixed_fields):
        parser = _MpsParser(lines, source)
        try:
            parser.parse_lines(split_fields)
        except DualbenchError as error:
            errors.append(error)
        else:
            return parser.build_model()
    # The format that fails on the later line is the file's.
    raise max(errors, key=lambda error: (error.place and error.place.line) or inf)


def _split_fixed_fields(line: str) -> list[str]:
    match = _FIXED_LINE.fullmatch(line.ljust(61))
    return [field.strip() for field in match.groups() if not field.isspace()] if match else line.split()


class _MpsParser(model.ModelParser):
    def __init__(self, lines: list[str], source: str) -> None:
        super().__init__(lines, source)
        self.section = self.objective = ""
        self.row_indices: dict[str, int] = {}
        self.row_types: list[str] = []
        self.row_values: dict[str, dict[int, float]] = {"RHS": {}, "RANGES": {}}
        self.set_names: dict[str, str] = {}
        # The entries of the current quadratic section.
        self.quadratic: model.Entries = {}
        self.quadratic_lines: dict[tuple[int, int], int] = {}
        self.upper_bound_lines: dict[int, int] = {}
        # The line of the first mention of each column that COLUMNS does not list.
        self.undeclared_columns: dict[str, int] = {}
        self.in_integers = self.has_sense = self.has_ended = False

    def parse_lines(self, split_fields: Callable[[str], list[str]]) -> None:
        handlers = {
            **dict.fromkeys(("OBJSENSE", "OBJSENS"), self._parse_sense),
            **dict.fromkeys(self.row_values, self._parse_row_values),
            **dict.fromkeys(_QUADRATIC, self._parse_quadratic),
            "OBJNAME": self._parse_objective_name,
            "ROWS": self._parse_row,
            "COLUMNS": self._parse_column,
            "BOUNDS": self._parse_bound,
        }
        sections = {*handlers, *_UNSUPPORTED, "NAME", "QCMATRIX", "ENDATA"}
        for number, text in enumerate(self.lines, 1):
            self.line, words = number, text.split()
            if not words or text[0] == "*" or words[0] in ("*", "$"):
                self.comments[number] = text.strip()[1:]
            elif words[0].upper() in sections and self._is_heading(text, words):
                self._start_section(words[0].upper(), words[1:])
            elif self.section in _UNSUPPORTED:
                raise self.make_error(f"a {self.section} section is not supported", _UNSUPPORTED_REMEDY)
            elif self.section in handlers and (len(words) > 1 or self.section.startswith("OBJ")):
                handlers[self.section](split_fields(text))
            elif self.section != "ENDATA":
                raise self.make_error(f"unknown MPS section '{words[0][:40]}'", "Correct or remove the line.")

    def build_model(self) -> MatrixModel:
        self.line, self.r = 0, 0.0 - self.row_values["RHS"].get(OBJECTIVE_ROW, 0.0)
        if self.section != "ENDATA":
            raise self.make_error("the file does not end with ENDATA", "Check that it is complete.")
        if not isfinite(self.r):
            raise self.make_error("the objective's constant is not finite", "Correct its entry in RHS.")
        self.row_bounds = [self._compute_row_bounds(row, kind) for row, kind in enumerate(self.row_types)]
        self._validate_columns()
        self._validate_comments()
        return super().build_model()

    def _validate_columns(self) -> None:
        """A column that COLUMNS omits needs a diagonal entry in P. Otherwise its name is mistyped."""
        for name, line in self.undeclared_columns.items():
            if (self.columns[name],) * 2 not in self.P:
                declared = (other for other in self.columns if other not in self.undeclared_columns)
                raise self.make_name_error(name, declared, "variable", line)
        for column, line in self.upper_bound_lines.items():
            if self.upper[column] < 0 and column not in self.lower:
                cause = f"'{list(self.columns)[column]}' has a negative upper bound and no lower bound, "
                cause += "which some solvers take as 0 and others as minus infinity"
                raise self.make_error(cause, "State the lower bound with MI or LO.", line)

    def _validate_comments(self) -> None:
        """Raise if a comment, which solvers skip, shows that the file's writer meant another objective."""
        for line, comment in self.comments.items():
            if not self.has_sense and _MAXIMIZATION_COMMENT.match(comment):
                raise self.make_error(
                    f"the comment '{comment.strip()[:40]}' marks a maximization, but there is no OBJSENSE "
                    "section; some writers (PuLP 4) then negate the costs, and others (PuLP 3) do not",
                    "Above ROWS, add 'OBJSENSE MAX' if the costs have their original signs, or "
                    "'OBJSENSE MIN' if they are negated. Or save the model as an LP file.",
                    line,
                )
        header = {comment.partition(":")[0].strip(): line for line, comment in self.comments.items()}
        if self.r and header.keys() >= _GLPK_HEADER_KEYS:
            cause = "this header is GLPK's, for which the objective's RHS entry means the constant "
            cause += f"{-self.r:g}; for other solvers it means {self.r:g}"
            remedy = "Remove the header, and negate that entry for GLPK's constant. Or save an LP file."
            raise self.make_error(cause, remedy, header["Problem"])

    def _is_heading(self, text: str, words: list[str]) -> bool:
        """Distinguish a section heading from a row or column that has a section's name."""
        if len(words) == 1 or not self.section:
            return True
        return not text[0].isspace() and (
            words[0].upper() == "NAME" or len(words) == 2 or words[1][0] in "*$"
        )

    def _start_section(self, section: str, arguments: list[str]) -> None:
        self._flush_quadratic_section()
        # Old versions of CPLEX append the quadratic part as a second file.
        if self.has_ended and section not in ("NAME", "ENDATA", "QCMATRIX", *_QUADRATIC):
            raise self.make_error(f"a {section} section follows ENDATA", "Move it up, or remove it.")
        self.section, self.has_ended = section, self.has_ended or section == "ENDATA"
        arguments = [] if arguments and arguments[0][0] in "*$" else arguments
        if section == "NAME":
            self.name = self.name or " ".join(arguments)
        elif section == "COLUMNS" and self.objective and self.objective not in self.row_indices:
            raise self.make_name_error(self.objective, self.row_indices, "objective row")
        elif section == "QCMATRIX" or (section == "QSECTION" and arguments not in ([], [self.objective])):
            raise self.make_quadratic_error(" ".join(arguments))
        elif arguments and section.startswith("OBJ"):
            (self._parse_objective_name if section == "OBJNAME" else self._parse_sense)(arguments)

    def _flush_quadratic_section(self) -> None:
        """QMATRIX lists all of P. The other sections list one triangle, and repeated entries add up."""
        entries, self.quadratic, is_full = self.quadratic, {}, self.section == "QMATRIX"
        off_diagonal = [(i, j) for (i, j), value in entries.items() if i != j and value]
        asymmetric = [(i, j) for i, j in off_diagonal if entries.get((j, i)) != entries[i, j]]
        if is_full and asymmetric:
            cause = "QMATRIX is not symmetric: this entry differs from its transposed entry"
            remedy = "List both triangles, or call the section QUADOBJ and list one."
            raise self.make_error(cause, remedy, self.quadratic_lines[asymmetric[0]])
        if off_diagonal and not is_full and not asymmetric:
            cause = f"{self.section} lists both triangles, which solvers either add up or count once"
            remedy = "List one triangle, or call the section QMATRIX."
            raise self.make_error(cause, remedy, self.quadratic_lines[off_diagonal[0][::-1]])
        for (i, j), value in entries.items():
            accumulate_entry(self.P, (i, j), value)
            if i != j and not is_full:
                accumulate_entry(self.P, (j, i), value)

    def _parse_sense(self, fields: list[str]) -> None:
        if not re.fullmatch(r"(MIN|MAX)(IMI[SZ]E)?", sense := self._require_fields(fields, 1)[0].upper()):
            raise self.make_error(f"unknown objective sense '{fields[0]}'", "Write MIN or MAX.")
        if self.has_sense and self.maximize != sense.startswith("MAX"):
            raise self.make_error("OBJSENSE states both MIN and MAX", "Keep one of them.")
        self.maximize, self.has_sense = sense.startswith("MAX"), True

    def _parse_objective_name(self, fields: list[str]) -> None:
        if self.row_indices:
            raise self.make_error("OBJNAME comes after the rows", "Move it above ROWS.")
        self.objective = " ".join(fields)

    def _parse_row(self, fields: list[str]) -> None:
        kind, name = self._require_fields(fields, 2)
        if (kind := kind.upper()) not in ("N", "E", "L", "G"):
            raise self.make_error(f"unknown row type '{kind}'", "Write N, E, L or G.")
        if name in self.row_indices:
            raise self.make_error(f"two rows are named '{name}'", "Rename one.")
        if kind == "N" and self.objective in ("", name):
            self.objective, self.row_indices[name] = name, OBJECTIVE_ROW
        else:
            self.row_indices[name] = self.add_row(name)
            self.row_types.append(kind)

    def _parse_column(self, fields: list[str]) -> None:
        if len(fields) == 3 and fields[1].upper() == "'MARKER'":
            if fields[2].upper() not in ("'INTORG'", "'INTEND'"):
                raise self.make_error(f"the marker {fields[2]} is not supported", _UNSUPPORTED_REMEDY)
            self.in_integers = fields[2].upper() == "'INTORG'"
            return
        if self.in_integers:
            raise self.make_discrete_error(fields[0], "an integer")
        if (column := self.add_column(fields[0])) != len(self.columns) - 1:
            cause = f"the entries of '{fields[0]}' are not consecutive, which solvers read as two variables"
            raise self.make_error(cause, "Move this line to the column's other lines, or rename the column.")
        fields = fields if len(fields) == 3 else self._require_fields(fields, 3, 5)
        for name, row, value in self._parse_pairs(fields, 1):
            if (row, column) in self.A:
                raise self.make_error(
                    f"'{fields[0]}' has two entries in row '{name}'", "Keep one, or their sum."
                )
            self.A[row, column] = value

    def _parse_row_values(self, fields: list[str]) -> None:
        fields, values = self._require_fields(fields, 2, 3, 4, 5), self.row_values[self.section]
        if len(fields) % 2:
            self._require_single_set(fields.pop(0))
        for name, row, value in self._parse_pairs(fields, 0, allows_infinity=True):
            if values.setdefault(row, value) != value:
                raise self.make_error(f"row '{name}' has two entries in {self.section}", "Keep one of them.")
            if self.section == "RANGES" and (row == OBJECTIVE_ROW or self.row_types[row] == "N"):
                raise self.make_error(f"'{name}' is an N row, which takes no range", "Remove the range.")

    def _parse_bound(self, fields: list[str]) -> None:
        kind, *rest = self._require_fields(fields, 2, 3, 4)
        if (kind := kind.upper()) in _DISCRETE:
            name = next((name for name in rest[1::-1] if name in self.columns), rest[0])
            raise self.make_discrete_error(name, _DISCRETE[kind])
        if kind not in ("LO", "UP", "FX", "FR", "MI", "PL"):
            raise self.make_error(f"unknown bound type '{kind}'", "Write LO, UP, FX, FR, MI or PL.")
        value = nan
        if kind in ("LO", "UP", "FX") or len(rest) == 3:
            if len(rest) == 1 or (len(rest) == 2 and rest[1] in self.columns and rest[0] not in self.columns):
                raise self.make_error("the bound lacks a value or a known variable", "Write: UP BND x 4.")
            value = self._parse_number(rest.pop(), allows_infinity=True)
        if len(rest) == 2:
            self._require_single_set(rest[0])
        lower = {"LO": value, "FX": value, "FR": -inf, "MI": -inf}.get(kind)
        upper = {"UP": value, "FX": value, "FR": inf, "PL": inf}.get(kind)
        column = self._find_column(rest[-1])
        for bounds, bound, side in ((self.lower, lower, "lower"), (self.upper, upper, "upper")):
            # Gurobi and HiGHS keep the first value, even an infinite one; CPLEX rejects the file.
            if bound is not None and bounds.setdefault(column, bound) != bound:
                raise self.make_error(f"'{rest[-1]}' has two different {side} bounds", "Keep one of them.")
        if upper is not None:
            self.upper_bound_lines[column] = self.line

    def _parse_quadratic(self, fields: list[str]) -> None:
        name, *rest = self._require_fields(fields, 3, 5)
        for other, value in zip(rest[::2], rest[1::2], strict=True):
            key = self._find_column(name), self._find_column(other)
            accumulate_entry(self.quadratic, key, self._parse_number(value))
            self.quadratic_lines[key] = self.line

    def _find_column(self, name: str) -> int:
        if name not in self.columns:
            self.undeclared_columns[name] = self.line
        return self.add_column(name)

    def _compute_row_bounds(self, row: int, kind: str) -> tuple[float, float]:
        rhs, width = self.row_values["RHS"].get(row, 0.0), self.row_values["RANGES"].get(row)
        if width is None:
            return -inf if kind in "LN" else rhs, inf if kind in "GN" else rhs
        if kind == "L" or (kind == "E" and width < 0):
            return add_decimals(rhs, -abs(width)), rhs
        return rhs, add_decimals(rhs, abs(width))

    def _require_fields(self, fields: list[str], *counts: int) -> list[str]:
        """Return the `fields` before any comment. Raise unless their number is in `counts`."""
        for k in range(counts[0], len(fields)):
            if fields[k][0] in "$*" and fields[k] not in self.row_indices and fields[k] not in self.columns:
                fields = fields[:k]
                break
        if len(fields) not in counts:
            cause = f"a line of {self.section} has {' or '.join(map(str, counts))} fields, not {len(fields)}"
            raise self.make_error(cause, "Look for a missing value, or a space inside a name.")
        return fields

    def _parse_pairs(
        self, fields: list[str], start: int, allows_infinity: bool = False
    ) -> Iterator[tuple[str, int, float]]:
        for k in range(start, len(fields), 2):
            if (name := fields[k]) not in self.row_indices:
                raise self.make_name_error(name, self.row_indices, "row")
            yield name, self.row_indices[name], self._parse_number(fields[k + 1], allows_infinity)

    def _parse_number(self, text: str, allows_infinity: bool = False) -> float:
        try:
            value = float(text.replace("D", "E").replace("d", "e").replace("_", "?"))
        except ValueError:
            value = nan
        if isnan(value) or not (allows_infinity or isfinite(value)):
            raise self.make_error(f"'{text[:40]}' is not a finite number", "Write one, with a decimal point.")
        return value

    def _require_single_set(self, name: str) -> None:
        if (first := self.set_names.setdefault(self.section, name)) != name:
            cause = f"{self.section} holds two sets, '{first}' and '{name}'"
            raise self.make_error(cause, "Keep one set, or give all its lines the same name.")
