"""`derive`: the dual of a problem, with the steps that lead to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dualbench.derivation.dual_problem import build_dual_problem, make_regrouper
from dualbench.derivation.steps.context import DerivationContext
from dualbench.derivation.steps.explanation import build_steps
from dualbench.derivation.steps.kkt import KKTConditions, build_kkt_conditions
from dualbench.duality.decision.inference import find_decision
from dualbench.duality.dualization import dualize
from dualbench.duality.kernel_trick import build_kernel_form
from dualbench.duality.records import Dual, KernelForm
from dualbench.errors import DualbenchError, locate_errors
from dualbench.expressions.syntax_tree import Expr, Relation
from dualbench.interop.sympy_bridge.to_sympy import to_sympy
from dualbench.model.normalization import normalize_problem
from dualbench.model.problem import Problem, require_problem
from dualbench.model.program import Program
from dualbench.printing.steps import Step, format_latex_document


@dataclass(frozen=True, eq=False, repr=False)
class Derivation:
    """The dual as an ordinary Problem, and the steps that derive it. Printing it shows every step."""

    primal: Problem
    dual: Problem
    context: DerivationContext

    @cached_property
    def conditions(self) -> KKTConditions:
        return build_kkt_conditions(self.context)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        with locate_errors(self.primal.location):
            return build_steps(self.context, self.conditions)

    @property
    def lagrangian(self) -> Any:
        """The Lagrangian in sympy. Here and below, an array is represented by its general entry."""
        return self._to_sympy(self.conditions.lagrangian)

    @property
    def kkt(self) -> dict[str, list[Any]]:
        """The relations of "stationarity", "primal", "dual" and "complementarity"."""
        names = "stationarity", "primal", "dual", "complementarity"
        return {name: list(map(self._to_sympy, getattr(self.conditions, name))) for name in names}

    @property
    def dual_objective(self) -> Any:
        return self._to_sympy(self.dual.objective)

    @property
    def dual_constraints(self) -> dict[str, Any]:
        return {constraint.name: self._to_sympy(constraint.relation) for constraint in self.dual.constraints}

    def _to_sympy(self, formula: Expr | Relation) -> Any:
        notation = self.context.notation
        return to_sympy(formula, notation.shapes, self.primal.originals, notation.kernel_on)

    def text(self) -> str:
        return "\n\n".join(map(Step.format_text, self.steps))

    def markdown(self) -> str:
        return "\n\n".join(map(Step.format_markdown, self.steps))

    def latex(self) -> str:
        """Return a complete LaTeX document."""
        return format_latex_document(self.steps, self.primal.description or self.dual.description)

    __repr__ = text
    _repr_markdown_ = markdown


def derive(problem: Problem) -> Derivation:
    """Derive the dual, with sizes left symbolic. No data are needed or used."""
    require_problem(problem)
    primal = normalize_problem(problem)
    dual = dualize(primal.program)
    kernel = _find_kernel_form(problem, primal.program, dual)
    regrouper = make_regrouper(primal, dual)
    with locate_errors(problem.location):
        dual_problem = build_dual_problem(problem, dual, regrouper)
    context = DerivationContext(problem, *primal, dual, dual_problem, regrouper, kernel)
    return Derivation(problem, dual_problem, context)


def _find_kernel_form(problem: Problem, program: Program, dual: Dual) -> KernelForm | None:
    """Return the kernel form for the problem's kernel or, if it has none, for one that it could take."""
    if problem.kernel:
        return build_kernel_form(program, problem.kernel.matrix_name, dual)
    decision = None if problem.notation.uses_matrices else find_decision(program)
    try:
        return build_kernel_form(program, decision.matrix_name, dual) if decision else None
    except DualbenchError:
        return None
