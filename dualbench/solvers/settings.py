"""The options of a solve."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from numbers import Real

from dualbench.errors import DualbenchError
from dualbench.solvers.attempts import list_general_backends
from dualbench.solvers.records import Array

ROUTES = ("auto", "dual", "primal")
SOLVERS = ("auto", *sorted(list_general_backends()))


@dataclass(frozen=True)
class WarmStart:
    """The solution (x, y) of a nearby problem, and its multipliers by name."""

    x: Array
    y: Array
    multipliers: Mapping[str, Array]


@dataclass(frozen=True)
class Settings:
    tol: float = 1e-8
    time_limit: float = inf
    solver: str = "auto"
    start: WarmStart | None = None

    def __post_init__(self) -> None:
        if self.solver not in ("auto", *list_general_backends()):
            raise DualbenchError(f"There is no solver {self.solver!r}.", f"Use one of {', '.join(SOLVERS)}.")
        if not (isinstance(self.tol, Real) and 0 < self.tol < 1):
            remedy = "Use a number between 0 and 1, such as 1e-8."
            raise DualbenchError(f"The tolerance is {self.tol!r}.", remedy)
        if not (isinstance(self.time_limit, Real) and self.time_limit >= 0):
            remedy = "Use a positive number of seconds."
            raise DualbenchError(f"The time limit is {self.time_limit!r}.", remedy)
