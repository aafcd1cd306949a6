"""A problem as the text of a `.qp` file."""

import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from math import prod
from typing import Any

from dualbench.expressions.declarations import Constraint, Given, Variable
from dualbench.expressions.indices import Shape
from dualbench.expressions.kernels import Kernel
from dualbench.expressions.origins import Origin, Role
from dualbench.model.problem import Problem, require_problem
from dualbench.printing.escaping import replace_unprintable
from dualbench.printing.line_breaking import Chunk, fill_lines
from dualbench.printing.source import format_rational, format_source, format_subscripts

_WIDTH = 100
_INDENT = 10
_MAX_ENTRY_COUNT = 5 * 10**6
# A line that ends with an operator or a comma continues.
_BREAK_PATTERN = re.compile(r"(?<= [-+*] )|(?<=, )|(?<=[<>=]= )")
# A longer value is wrapped at any comma, which is much faster than `_wrap_line`.
_MAX_ALIGNED_LENGTH = 10_000
_FULL_LINE = re.compile(r"(.{70}[^,]*,) ")


def write(problem: Problem) -> str:
    """Return text that `parse` reads back as `problem`, with its data."""
    require_problem(problem)
    bounds = {constraint.name: constraint for constraint in problem.constraints if constraint.is_bound}
    variables = [_format_variable(variable, bounds) for variable in problem.variables]
    constraints = [f"  {c.name}: {format_source(c.relation)}" for c in problem.constraints if not c.is_bound]
    paragraphs = [
        [
            *[f"# {replace_unprintable(problem.description)}"] * bool(problem.description),
            *_wrap_declarations("given", map(_format_given, problem.givens)),
            *_wrap_declarations("variables", variables),
        ],
        [_wrap_line(f"{problem.sense:<{_INDENT}}{format_source(problem.objective)}")],
        ["subject to", *map(_wrap_line, constraints)] * bool(constraints),
        [format_kernel(problem.kernel)] if problem.kernel else [],
        ["data", *(_format_assignment(name, value) for name, value in problem.data.items())]
        * bool(problem.data),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def _wrap_declarations(keyword: str, entries: Iterable[str]) -> Iterator[str]:
    lines = fill_lines([Chunk(f"{entry}, ", len(entry) + 2, 0) for entry in entries], _WIDTH - _INDENT, 0)
    return (f"{keyword:<{_INDENT}}{line.removesuffix(',')}" for line in lines)


def _format_declarator(name: str, shape: Shape) -> str:
    return f"{name}[{format_subscripts(shape)}]" if shape else name


def _format_given(given: Given) -> str:
    text, lower, upper = _format_declarator(given.name, given.shape), given.lower, given.upper
    if lower:
        sign, value = "" if lower.is_strict else "=", format_rational(lower.value)
        text = f"{value} <{sign} {text}" if upper else f"{text} >{sign} {value}"
    if upper:
        text += f" <{'' if upper.is_strict else '='} {format_rational(upper.value)}"
    if given.choices:
        text += f" in {{{', '.join(map(format_rational, given.choices))}}}"
    return f"{text} {given.structure}".rstrip()


def _format_variable(variable: Variable, bounds: dict[str, Constraint]) -> str:
    """Format a declaration. If the problem has any `bounds`, a variable without one is marked `free`."""
    text = _format_declarator(variable.name, variable.shape)
    lower, upper = (bounds.get(Origin(role, variable.name).name) for role in (Role.LOWER, Role.UPPER))
    low, high = (format_source(bound.relation.sides[1]) if bound else "" for bound in (lower, upper))
    if low and high:
        return f"{low} <= {text} <= {high}"
    if low or high:
        return f"{text} >= {low}" if low else f"{text} <= {high}"
    return f"{text} free" if bounds else text


def format_kernel(kernel: Kernel) -> str:
    parameters = ", ".join(f"{name}={_format_value(value)}" for name, value in kernel.parameters.items())
    named = f"{kernel.name}({parameters})" if parameters else kernel.name
    return f"kernel {format_source(kernel.formula) if kernel.formula else named} on {kernel.matrix_name}"


def _format_assignment(name: str, value: Any) -> str:
    if prod(getattr(value, "shape", ())) > _MAX_ENTRY_COUNT:
        return f"  # {name} is too large to write here: give it with --set {name}=FILE."
    line = f"  {name} = {_format_value(value.toarray() if hasattr(value, 'toarray') else value)}"
    return (
        _wrap_line(line) if len(line) < _MAX_ALIGNED_LENGTH else _FULL_LINE.sub(f"\\1\n{' ' * _INDENT}", line)
    )


def _format_value(value: Any) -> str:
    if type(value) is float:
        return repr(value).removesuffix(".0")
    if hasattr(value, "tolist"):
        return _format_value(value.tolist())
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_format_value, value))}]"
    return format_rational(value if isinstance(value, Fraction) else Fraction(value))


def _wrap_line(line: str) -> str:
    """Wrap `line` where the fewest brackets are open, preferring a sum to a product."""
    if len(line) <= _WIDTH:
        return line
    chunks, depth, previous = [], 0, ""
    for text in _BREAK_PATTERN.split(line):
        chunks.append(Chunk(text, len(text), depth + previous.endswith("* ") / 2))
        depth += sum(map(text.count, "([")) - sum(map(text.count, ")]"))
        previous = text
    margin = line[: len(line) - len(line.lstrip())]
    return margin + f"\n{' ' * _INDENT}".join(fill_lines(chunks, _WIDTH, _INDENT))
