"""`report`: the derivation and the solution of a problem as one offline HTML page."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dualbench.derivation.derive import derive
from dualbench.files import write_atomically
from dualbench.model.problem import Problem
from dualbench.pipeline.result import Result
from dualbench.pipeline.solve import solve
from dualbench.solvers.records import Status
from dualbench.verifier.verify import verify
from dualbench.web.page import render_page


@dataclass(frozen=True, repr=False)
class Report:
    """`result` is None if the problem had no data."""

    html: str
    result: Result | None

    def save(self, path: str | Path) -> None:
        write_atomically(path, self.html)


def report(problem: Problem, data: Mapping[str, Any] | None = None, **options: Any) -> Report:
    """Render the derivation and, given `data`, the solution, its KKT table and plots.

    `options` are passed to `solve`.
    """
    steps, title = derive(problem).steps, problem.name or "Problem"
    if not (data or _has_data(problem)):
        return Report(render_page(title, problem.description, steps, {}, []), None)
    result = solve(problem, data, **options)
    chapters = {"Solution": list(result.build_sections())}
    if result.status == Status.OPTIMAL:
        verification = verify(problem, result, data, tol=options.get("tol"))
        chapters["KKT conditions at the solution"] = verification.build_condition_sections()
    return Report(render_page(title, problem.description, steps, chapters, list(result.iter_plots())), result)


def _has_data(problem: Problem) -> bool:
    inferred_sizes = {size for given in problem.givens for extent in given.shape for size in extent.names}
    return {*problem.symbols.givens, *problem.sizes} <= {*problem.data, *inferred_sizes}
