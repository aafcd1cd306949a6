"""Solving a problem for a sequence of values of one given."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from dualbench.errors import DualbenchError, suggest_name
from dualbench.model.problem import Problem, require_problem
from dualbench.pipeline.result import Result
from dualbench.pipeline.solve import solve
from dualbench.rendering.numbers import Scalar, format_number, format_value
from dualbench.rendering.sections import Displayable, Section
from dualbench.rendering.serialization import to_json_value
from dualbench.solvers.records import Array, Status

if TYPE_CHECKING:
    from dualbench.rendering.plots.figures import HeadlessFigure

MAX_STEPS = 10_000
DEFAULT_STEPS = 21
_MAX_COLUMNS, _MAX_CELL_ENTRIES, _MAX_NAMES = 6, 4, 5
_MAX_ACTIVE_ROWS = 60


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Displayable):
    """A result for each value of the given `name`."""

    name: str
    values: tuple[Scalar, ...]
    results: tuple[Result, ...]

    def build_sections(self) -> list[Section]:
        sizes = {name: np.size(value) for result in self.results for name, value in result.variables.items()}
        columns = [name for name, size in sizes.items() if size <= _MAX_CELL_ENTRIES][:_MAX_COLUMNS]
        rows = []
        for value, result in zip(self.values, self.results, strict=True):
            cells = [format_number(value if result.exact else float(value)), str(result.status)]
            if result.status == Status.OPTIMAL:
                variables = (format_value(result.variables[name]) for name in columns)
                cells += [format_number(result.objective), *variables, _format_active_set(result)]
            rows.append(cells)
        return [Section("", rows=rows, header=(self.name, "status", "objective", *columns, "active"))]

    def to_json(self) -> dict[str, Any]:
        values = self.values if self.results[0].exact else [float(value) for value in self.values]
        results = [result.to_json() for result in self.results]
        return {"sweep": self.name, "values": to_json_value(values), "results": results}

    def plot(self) -> "HeadlessFigure":  # noqa: UP037
        """Return a matplotlib figure of the optimal value, the variables and the active set."""
        from dualbench.rendering.plots.charts import draw_path  # Loads matplotlib.

        solved = [result if result.status == Status.OPTIMAL else None for result in self.results]
        objectives = np.array([float(result.objective or 0) if result else np.nan for result in solved])
        active = _stack_steps([result.active if result else None for result in solved])
        if sum(rows.shape[1] for rows in active.values()) > _MAX_ACTIVE_ROWS:
            fractions = {name: rows.mean(axis=1) for name, rows in active.items()}
        else:
            labels, fractions = next(filter(None, solved), self.results[0]).row_labels, {}
            for name, rows in active.items():
                fractions.update(zip(labels.iter_labels(name, np.ones(rows.shape[1])), rows.T, strict=True))
        paths = _stack_steps([result.variables if result else None for result in solved])
        return draw_path(self.name, np.array(self.values, float), objectives, paths, fractions)


def sweep(
    problem: Problem,
    name: str,
    values: Iterable[Scalar],
    data: Mapping[str, Any] | None = None,
    **options: Any,
) -> Sweep:
    """Solve `problem` for each of `values` of the scalar given `name`, with warm starts.

    `options` are passed to `solve`.
    """
    require_problem(problem)
    symbols = problem.symbols
    scalars = [symbol for symbol, shape in symbols.shapes.items() if not shape and symbol not in symbols]
    if name not in scalars:
        remedy = suggest_name(name, scalars) + f"This problem has {', '.join(scalars) or 'none'}."
        raise DualbenchError(f"'{name}' is not a scalar given, so it cannot be swept", remedy)
    steps = tuple(values)
    _check_step_count(len(steps))
    results: list[Result] = []
    for value in steps:
        start = results[-1] if results else None
        results.append(solve(problem, {**(data or {}), name: value}, start=start, **options))
    return Sweep(name, steps, tuple(results))


def make_grid(
    first: Fraction, last: Fraction, count: int = DEFAULT_STEPS, integer: bool = False
) -> list[Fraction]:
    """Return `count` evenly spaced values, on a log scale if the positive bounds differ by a factor of 50."""
    _check_step_count(count)
    if min(first, last) > 0 and max(first, last) >= 50 * min(first, last):
        inner = [Fraction(f"{value:.4g}") for value in np.geomspace(float(first), float(last), count)[1:-1]]
    else:
        inner = [first + (last - first) * Fraction(k, count - 1) for k in range(1, count - 1)]
    return list(dict.fromkeys(Fraction(round(v)) if integer else v for v in [first, *inner, last][:count]))


def _check_step_count(count: int) -> None:
    if not 1 <= count <= MAX_STEPS:
        raise DualbenchError(f"the sweep has {count:,} steps", f"Use 1 to {MAX_STEPS:,}.")


def _format_active_set(result: Result) -> str:
    counts = {name: int(np.sum(mask)) for name, mask in result.active.items() if np.any(mask)}
    if sum(counts.values()) <= _MAX_NAMES:
        families = (result.row_labels.iter_labels(name, result.active[name]) for name in counts)
        return ", ".join(map(", ".join, families)) or "none"
    if len(counts) > _MAX_NAMES:
        return f"{sum(counts.values()):,} constraints"
    return ", ".join(f"{count:,} of {name}" for name, count in counts.items())


def _stack_steps(steps: Sequence[Mapping[str, Any] | None]) -> dict[str, Array]:
    """Stack each array with a row per step, NaN without a solution. Omit arrays whose size changes."""
    present = [step for step in steps if step is not None]
    stacked = {}
    for name in present[0] if present else ():
        size, *others = {np.size(step[name]) for step in present}
        if size and not others:
            rows = (np.full(size, np.nan) if step is None else np.ravel(step[name]) for step in steps)
            stacked[name] = np.array(list(rows), float)
    return stacked
