"""`check`: decide whether a hand-derived dual, or one line of a derivation, is correct."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from dualbench.checker.claims import check_claim
from dualbench.checker.duals import check_dual
from dualbench.checker.verdict import Verdict
from dualbench.errors import DualbenchError
from dualbench.files import is_solver_file, read_text
from dualbench.language.limits import MAX_CHARACTERS
from dualbench.language.parser import parse, parse_relation
from dualbench.model.problem import Problem, require_problem
from dualbench.pipeline.loading import load

_RELATION = re.compile(r"[=<>≤≥]")
_OBJECTIVE = re.compile(r"^\s*(m(in|ax)imi[sz]e\b|variables\b)", re.MULTILINE | re.IGNORECASE)


@np.errstate(all="ignore")
def check(
    problem: Problem,
    dual: Problem | str | os.PathLike[str] | None = None,
    *,
    claim: str | None = None,
    data: Mapping[str, Any] | None = None,
    at_optimum: bool = False,
    source: str = "<claim>",
) -> Verdict:
    """Prove `dual` or `claim` correct for all sizes and data, or find a counterexample.

    `dual` is a Problem, a path or `.qp` text; a single relation passed as `dual` is taken as the claim.
    A claim is correct if it follows from the KKT conditions for every active set. It is also tested on
    `data`, which override those of `problem`. With `at_optimum` it only has to hold at the solution, for
    those data if there are any. `source` is the claim's file name in error messages.
    """
    require_problem(problem)
    if (dual is None) == (claim is None):
        raise DualbenchError("check needs either a dual or a claim", "Pass `dual` or `claim`, not both.")
    if isinstance(dual, str) and not os.path.exists(dual):
        if _OBJECTIVE.search(dual):
            dual = parse(dual, givens=problem.givens)
        elif _RELATION.search(dual):
            dual, claim = None, dual
    if isinstance(dual, str | os.PathLike):
        dual = load_dual(dual, problem)
    if isinstance(dual, Problem) and at_optimum:
        remedy = "Omit it: a dual is compared with the dual function at every feasible point."
        raise DualbenchError("at_optimum (--at-optimum) applies only to a claim", remedy)
    if isinstance(dual, Problem):
        return check_dual(problem, dual)
    if not isinstance(claim, str):
        kind = type(claim if dual is None else dual).__name__
        remedy = "Pass `dual` as a Problem, a path or text, and `claim` as text."
        raise DualbenchError(f"a value of type {kind} cannot be checked", remedy)
    return check_claim(problem, parse_relation(claim, source), data or {}, at_optimum)


def load_dual(path: str | os.PathLike[str], problem: Problem) -> Problem:
    """Load the dual at `path`. A `.qp` file without a `given` statement inherits the givens of `problem`."""
    name = os.fspath(path)
    if is_solver_file(name) or not os.path.isfile(name):
        return load(path)
    return parse(read_text(name, MAX_CHARACTERS), name, problem.givens)
