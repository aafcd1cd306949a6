"""Parsing of problems, relations, kernels and data. The text is never executed."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import PurePath

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.expressions.declarations import Constraint, Given
from dualbench.expressions.indices import Shape
from dualbench.expressions.kernels import Kernel
from dualbench.expressions.shapes import ShapeInference
from dualbench.expressions.syntax_tree import Expr, Relation
from dualbench.language.cursor import Cursor
from dualbench.language.declarations import VariableEntry, read_givens, read_variables, reject_shared_bounds
from dualbench.language.expression_parser import ExpressionParser, reject_ambiguous_dots
from dualbench.language.kernels import read_kernel
from dualbench.language.lexer import RELATIONS, Source
from dualbench.language.statements import (
    CONSTRAINTS,
    DATA,
    GIVEN,
    KERNEL,
    OBJECTIVES,
    VARIABLES,
    Statement,
    split_statements,
)
from dualbench.language.values import Value, has_infinity, read_value
from dualbench.model.problem import Problem, validate_problem

# How `derive --format qp` starts a dual: the description, and a padded objective keyword.
# In version 0.1.0 that text had no `free`.
_WRITTEN_DUAL = re.compile(r"# The dual (?:of .+|problem)\n(?:.+\n)+\nm(?:in|ax)imize  \S")
_VALUE_REMEDY = "A value is one number, fraction or list in square brackets."


def parse(text: str, source: str = "<text>", givens: tuple[Given, ...] = ()) -> Problem:
    """Parse `.qp` text. `source` names it in errors. `givens` are used if it declares none."""
    content = Source(text, source)
    return _ProblemParser(content, is_generated=bool(_WRITTEN_DUAL.match(content.text))).read_problem(givens)


def parse_generated(text: str) -> Problem:
    """Parse text that any version of `write` returned, in which a bound always belongs to one name."""
    return _ProblemParser(Source(text, "<text>"), is_generated=True).read_problem(())


def parse_relation(text: str, source: str = "<text>") -> Relation:
    """Parse one relation with its `for` clauses. Names and shapes are not validated."""
    parser = ExpressionParser(Source(text, source))
    relation = parser.read_relation()
    parser.expect_end("Write one relation, as in: x[i] >= 0 for i in 1..n.")
    return relation


def parse_kernel(text: str, source: str = "--kernel") -> Kernel:
    """Parse the body of a `kernel` statement, in which `on X` is optional."""
    parser = ExpressionParser(Source(text, source))
    parser.accept_token(KERNEL)
    return read_kernel(parser)


def parse_value(text: str, source: str = "<text>") -> Value:
    """Parse a value of the data section: a Fraction or nested tuples of them. `source` names it in errors."""
    content = Source(text, source)
    content.in_data = True
    cursor = Cursor(content)
    value = read_value(cursor, "the value")
    cursor.expect_end(_VALUE_REMEDY)
    return value


def parse_givens(text: str, source: str = "<text>") -> list[Given]:
    """Parse the body of a `given` statement."""
    return list(read_givens(ExpressionParser(Source(text, source))))


def _require_bound(problem: Problem, name: str) -> None:
    """Raise unless the given `name` may be infinite."""
    # These load sympy, which parsing does not need otherwise.
    from dualbench.model.normalization import get_program
    from dualbench.model.roles import INFINITY_REMEDY, find_bound_givens

    if name not in find_bound_givens(get_program(problem)):
        cause = f"{name} holds inf, which is not a finite number"
        raise DualbenchError(cause, INFINITY_REMEDY, problem.data_locations[name])


class _ProblemParser:
    def __init__(self, source: Source, is_generated: bool) -> None:
        self.source, self.is_generated = source, is_generated
        self.statements = split_statements(source)
        self.dot_products: list[Expr] = []
        self._make_parser = partial(ExpressionParser, source, dot_products=self.dot_products)

    def read_problem(self, inherited: tuple[Given, ...]) -> Problem:
        givens = tuple(chain.from_iterable(map(read_givens, self._iter_lines(GIVEN)))) or inherited
        sizes = (name for given in givens for extent in given.shape for name in extent.names)
        known_shapes = {**dict.fromkeys(sizes, ()), **{given.name: given.shape for given in givens}}
        entries = list(self._read_variables(known_shapes))
        variables = tuple(entry.variable for entry in entries)
        sense, objective, location = self._read_objective()
        constraints = (*(bound for entry in entries for bound in entry.bounds), *self._read_constraints())
        shapes = ShapeInference(known_shapes | {variable.name: variable.shape for variable in variables})
        reject_ambiguous_dots(self.dot_products, shapes)
        statement = self._find_unique((KERNEL,), "kernel")
        kernel = statement and read_kernel(ExpressionParser(self.source, statement.lines[0]))
        data, data_locations = self._read_data()
        description = re.match(r"\s*#+(.*)", self.source.text)
        problem = Problem(
            givens,
            variables,
            sense,
            objective,
            constraints,
            data=data,
            name="" if self.source.name.startswith("<") else PurePath(self.source.name).stem,
            description=description[1].strip() if description else "",
            location=location,
            data_locations=data_locations,
        )
        problem = validate_problem(problem.replace_kernel(kernel) if kernel else problem)
        # A derived dual carries the data of its primal, whose bounds occur in its objective.
        for name, value in data.items():
            if not self.is_generated and has_infinity(value):
                _require_bound(problem, name)
        return problem

    def _iter_lines(self, keyword: str) -> Iterator[ExpressionParser]:
        return (self._make_parser(line) for s in self.statements if s.keyword == keyword for line in s.lines)

    def _iter_entries(self, keyword: str, remedy: str) -> Iterator[ExpressionParser]:
        """Yield a parser at the start of each entry. Entries end with a line, after an optional comma."""
        for parser in self._iter_lines(keyword):
            while not parser.is_done:
                yield parser
                if not parser.accept_trailing_comma():
                    parser.expect_end(remedy)

    def _find_unique(self, keywords: tuple[str, ...], noun: str) -> Statement | None:
        """Return the statement with one of `keywords`, if any. It must be unique and have one line."""
        matching = [statement for statement in self.statements if statement.keyword in keywords]
        if not matching:
            return None
        statement, error = matching[0], self.source.make_error
        if matching[1:]:
            raise error(f"this is a second {noun}", "A problem has only one.", matching[1].heading)
        if not statement.lines:
            raise error(f"the {noun} is missing", f"Write it after '{statement.keyword}'.", statement.heading)
        if statement.lines[1:]:
            remedy = "Put constraints under 'subject to', and start a continuation line with an operator."
            raise error(f"this line is not part of the {noun}", remedy, statement.lines[1][0])
        return statement

    def _read_variables(self, known_shapes: dict[str, Shape]) -> Iterator[VariableEntry]:
        for statement in self.statements:
            if statement.keyword == VARIABLES:
                parsers = map(self._make_parser, statement.lines)
                lines = [list(read_variables(parser, known_shapes)) for parser in parsers]
                if not self.is_generated:
                    reject_shared_bounds(lines)
                yield from chain.from_iterable(lines)

    def _read_objective(self) -> tuple[str, Expr, SourceLocation]:
        if not (statement := self._find_unique(OBJECTIVES, "objective")):
            location = SourceLocation(self.source.name, 1)
            if self.statements:
                location = self.source.locate_token(self.statements[-1].heading)
            remedy = "Add a minimize or maximize statement; 'minimize 0' asks for any feasible point."
            raise DualbenchError("the problem has no objective", remedy, location)
        parser = self._make_parser(statement.lines[0])
        location, objective = parser.location, parser.read_expression()
        parser.accept_trailing_comma()
        remedy = "Write a sum as sum(x[i] for i in 1..n)."
        if parser.is_at(*RELATIONS, "subject", "s.t."):
            remedy = "Start a new line with 'subject to' for constraints."
        parser.expect_end(f"The objective is one expression. {remedy}")
        return statement.keyword, objective, location

    def _read_constraints(self) -> Iterator[Constraint]:
        remedy = "Give each constraint its own line, with any ranges last: for i in 1..n."
        for parser in self._iter_entries(CONSTRAINTS, remedy):
            location, name = parser.location, ""
            if parser.next_token.text == ":":
                name = parser.expect_name("A constraint is named like this: alpha: x >= 0.")
                parser.consume_token()
            yield Constraint(name, parser.read_relation(), location)

    def _read_data(self) -> tuple[dict[str, Value], dict[str, SourceLocation]]:
        data: dict[str, Value] = {}
        locations: dict[str, SourceLocation] = {}
        for parser in self._iter_entries(DATA, f"{_VALUE_REMEDY} Give each its own line."):
            location, name = parser.location, parser.expect_name("Assign a value as in: C = 10.")
            if name in data:
                cause = f"{name} already has a value, on line {locations[name].line}"
                raise DualbenchError(cause, "Remove one of them.", location)
            parser.expect_token("=", f"Assign the entire array, as in: {name} = [1, 2].")
            data[name], locations[name] = read_value(parser, name), location
        return data, locations
