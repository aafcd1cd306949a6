"""A problem as a learning task: the givens for the points and the targets, and the decision function."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any

from dualbench.algebra.polynomial import collect_array_names
from dualbench.duality.decision.records import Decision
from dualbench.errors import DualbenchError, suggest_name
from dualbench.expressions.kernels import Kernel
from dualbench.lowering.matrices import PLAN_CACHE_SIZE
from dualbench.model.normalization import get_program
from dualbench.model.problem import Problem
from dualbench.pipeline.compiled import CompiledProblem, compile_program
from dualbench.pipeline.loading import load
from dualbench.pipeline.training import TrainingOptions, find_kernel_error
from dualbench.svm.transforms import add_weights, remove_slacks

ProblemSource = Problem | str | os.PathLike[str]


class TaskKind(StrEnum):
    CLASSIFIER = "classifier"
    REGRESSOR = "regressor"
    OUTLIER_DETECTOR = "outlier_detector"


@dataclass(frozen=True, eq=False)
class Task:
    """`problem` has no kernel, and no data for the givens `points` and `target`. `target` may be ""."""

    problem: Problem
    kernel: Kernel | None
    points: str
    target: str

    def __reduce__(self) -> tuple[Any, ...]:
        return Task, (self.problem, self.kernel, self.points, self.target)

    @property
    def source(self) -> str:
        return self.problem.location.source if self.problem.location else self.problem.name or "the problem"

    @property
    def statement(self) -> Hashable:
        """The parts of the problem that its program depends on, which compare by value."""
        problem = self.problem
        return problem.givens, problem.variables, problem.sense, problem.objective, problem.constraints

    @cached_property
    def shared_problem(self) -> Problem:
        """The problem without data: one object for equal statements, as from a file that is read again."""
        return _share_problem(_ProblemKey((self.source, self.statement), replace(self.problem, data={})))

    @cached_property
    def compiled(self) -> CompiledProblem:
        return compile_program(get_program(self.shared_problem), self.points, self.target)

    @property
    def decision(self) -> Decision:
        return self.compiled.decision

    @cached_property
    def kind(self) -> TaskKind:
        if not self.target:
            return TaskKind.OUTLIER_DETECTOR
        signs = self.problem.symbols.givens[self.target].is_sign
        return TaskKind.CLASSIFIER if self.decision.has_label_factor or signs else TaskKind.REGRESSOR

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The givens that are left to choose."""
        return tuple(g.name for g in self.problem.givens if g.name not in (self.points, self.target))

    @cached_property
    def per_point(self) -> frozenset[str]:
        """The parameters with an entry for each point."""
        shapes = self.problem.symbols.shapes
        return frozenset(name for name in self.parameters if shapes[name][:1] == shapes[self.points][:1])

    @property
    def allows_kernel(self) -> bool:
        return not find_kernel_error(self.compiled)

    @cached_property
    def free_offset(self) -> str:
        """The name of an unpenalised intercept, which absorbs any translation of the points, or ""."""
        decision, program = self.decision, self.compiled.program
        remainders = [decision.remainders.get(row.name, row.g) for row in program.constraints]
        mentioned = collect_array_names(program.objective, *remainders).keys()
        if self.points in mentioned or not decision.weights:
            return ""
        return min(decision.offsets.keys() - mentioned, default="")

    @cached_property
    def with_weights(self) -> tuple[Task, str, str]:
        """The weighted task, and the names of its givens for the weights and for their sum."""
        problem, weight_name, total_name = add_weights(self.problem, self.points)
        return replace(self, problem=problem), weight_name, total_name

    def take_infinite_limit(self, penalty_name: str) -> Task:
        return replace(self, problem=remove_slacks(self.problem, penalty_name))

    def resolve_givens(self, givens: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters' values: from `givens`, else from the problem's data, else C = 1."""
        for name in givens:
            if name not in self.parameters and name not in self.problem.sizes:
                hint = f"It has {', '.join(self.parameters)}." if self.parameters else "It has none."
                remedy = suggest_name(name, self.parameters) + hint
                raise DualbenchError(f"'{name}' is not a parameter of {self.source}", remedy)
        defaults = {"C": 1} if "C" in self.parameters and "C" not in self.per_point else {}
        return {**defaults, **self.problem.data, **givens}


def load_task(source: ProblemSource) -> Task:
    """Return the task of a built-in problem's name, a problem file or a Problem."""
    if not isinstance(source, Problem | str | os.PathLike):
        remedy = "Give a built-in's name such as 'svc', the path of a .qp file, or a Problem."
        raise DualbenchError(f"the problem is a {type(source).__name__}", remedy)
    return _build_task(source if isinstance(source, Problem) else load(source))


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def _build_task(problem: Problem) -> Task:
    points, target = _find_data_givens(problem)
    shapes = problem.symbols.shapes
    sizes = {name for extent in shapes[points] for name in extent.names}
    # Drop the file's sample points, and every default whose shape depends on them.
    data = {
        name: value
        for name, value in problem.data.items()
        if not sizes & {name, *(size for extent in shapes[name] for size in extent.names)}
    }
    return Task(replace(problem, kernel=None, data=data), problem.kernel, points, target)


@dataclass(frozen=True)
class _ProblemKey:
    statement: Hashable
    problem: Problem = field(compare=False)


@lru_cache(maxsize=PLAN_CACHE_SIZE)
def _share_problem(key: _ProblemKey) -> Problem:
    return key.problem


def _find_data_givens(problem: Problem) -> tuple[str, str]:
    """Return the names X and y, or else those of the only matrix and the only vector of its height."""
    shapes = {given.name: given.shape for given in problem.givens}
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    matrices = [problem.kernel.matrix_name] if problem.kernel else ["X"] if "X" in matrices else matrices
    vectors = [name for name, shape in shapes.items() if matrices and shape == shapes[matrices[0]][:1]]
    vectors = ["y"] if "y" in vectors else [] if matrices == ["X"] else vectors
    if len(matrices) != 1 or len(vectors) > 1:
        cause = "the problem has no points X and targets y to learn from"
        raise DualbenchError(cause, "Declare them as in: given X[n, d], y[n].", problem.location)
    return matrices[0], "".join(vectors)


@dataclass(frozen=True, kw_only=True)
class FitOptions(TrainingOptions):
    """Each decision function is divided by the variable named `margin`, if any."""

    task: Task
    givens: Mapping[str, Any] = field(default_factory=dict)
    margin: str = ""
