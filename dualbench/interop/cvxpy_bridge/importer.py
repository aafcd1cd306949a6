"""Conversion of a CVXPY model to a Problem. The model is not modified."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import cvxpy as cp
import numpy as np

from dualbench.errors import DualbenchError
from dualbench.expressions.declarations import Constraint, Variable
from dualbench.expressions.origins import Origin, Role
from dualbench.expressions.syntax_tree import Name, Relation
from dualbench.formats.literals import to_shape
from dualbench.interop.cvxpy_bridge import nodes
from dualbench.interop.cvxpy_bridge.arrays import Formula, broadcast_arrays
from dualbench.interop.cvxpy_bridge.atoms import RULES, is_quadratic_atom
from dualbench.interop.cvxpy_bridge.declarations import Declarations
from dualbench.interop.cvxpy_bridge.nodes import format_node, get_kind
from dualbench.interop.cvxpy_bridge.translator import Translator
from dualbench.lowering.values import to_dense
from dualbench.model.problem import MAXIMIZE, MINIMIZE, Problem, validate_problem

_OPERATORS = {"Inequality": "<=", "NonPos": "<=", "NonNeg": ">=", "Equality": "==", "Zero": "=="}
# The operator of each bound, and the attributes that set it to 0.
_BOUNDS = {Role.LOWER: (">=", "nonneg", "pos"), Role.UPPER: ("<=", "nonpos", "neg")}

# Two CVXPY expressions, with an operator between them.
type Sides = tuple[Any, str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class CvxpyProblem(Problem):
    """`names_by_id` has the name of each CVXPY variable, parameter and constraint, by its id.

    `sources` has, for each variable, the CVXPY expression whose value it takes.
    """

    names_by_id: Mapping[int, str] = field(default_factory=dict)
    sources: Mapping[str, Any] = field(default_factory=dict)

    def name_of(self, part: Any) -> str:
        """Return the name of the CVXPY variable or parameter `part`, or of the constraint's multiplier."""
        is_named = isinstance(part, cp.Variable | cp.Parameter | cp.Constraint)
        if not is_named or part.id not in self.names_by_id:
            remedy = "Pass a variable, parameter or constraint object that the model was built from."
            raise DualbenchError(f"{format_node(part)} is not a part of the CVXPY model", remedy)
        return self.names_by_id[part.id]

    def point(self) -> dict[str, Any]:
        """Return the current values of the CVXPY variables by name, as `verify` takes them."""
        values = {name: source.value for name, source in self.sources.items()}
        if missing := ", ".join(name for name, value in values.items() if value is None):
            raise DualbenchError(f"no value for {missing}", "Solve the CVXPY model, or set .value.")
        return {name: to_dense(value).astype(float) for name, value in values.items()}


def from_cvxpy(model: cp.Problem) -> CvxpyProblem:
    """Return the QP or LP that `model` states. Parameters and array constants become givens with data."""
    if not isinstance(model, cp.Problem):
        cause = f"from_cvxpy needs a cvxpy.Problem, not a {type(model).__name__}"
        raise DualbenchError(cause, "Pass cvxpy.Problem(objective, constraints).")
    try:
        return _translate_model(model)
    except RecursionError:
        remedy = "Give each step of a long recurrence a variable, defined by an equality constraint."
        raise DualbenchError("the model's expressions are nested too deeply", remedy) from None


def _translate_model(model: cp.Problem) -> CvxpyProblem:
    nodes.reject_transforms(model)
    declarations = Declarations(model)
    _require_qp(model)
    translate, names, namer = Translator(declarations, RULES), declarations.names, declarations.namer
    objective = translate(model.objective.args[0])
    explicit = {constraint.id: _split_constraint(constraint) for constraint in model.constraints}
    named_sides = [(names.get(key, ""), sides) for key, sides in explicit.items()]
    bound_names: set[str] = set()
    for variable in declarations.variables:
        for role, sides in _iter_bounds(variable):
            # The name of the first lower and of the first upper bound is reserved.
            name = Origin(role, names[variable.id]).name
            named_sides.append((namer.generate_name(name) if name in bound_names else name, sides))
            bound_names.add(name)
        for label, sides in _iter_structure_constraints(variable):
            named_sides.append((namer.generate_name(f"{names[variable.id]}_{label}"), sides))
    # Every constant has its name before an index letter is chosen.
    formulas = [(name, sides[1], _translate_sides(translate, *sides)) for name, sides in named_sides]
    formulas += [(name, "==", [left, right]) for name, left, right in translate.defining_constraints]
    constraints = tuple(_build_constraint(translate, *formula, bound_names) for formula in formulas)
    sources = {names[leaf.id]: leaf for leaf in declarations.variables} | translate.auxiliary_values
    variables = tuple(Variable(name, to_shape(source.shape)) for name, source in sources.items())
    sense = MAXIMIZE if isinstance(model.objective, cp.Maximize) else MINIMIZE
    parts = tuple(declarations.givens.values()), variables, sense, objective.first, constraints
    problem = validate_problem(CvxpyProblem(*parts, name="model", description="A CVXPY model"))
    names |= {key: constraint.name for key, constraint in zip(explicit, problem.constraints, strict=False)}
    return replace(problem, data=declarations.data, names_by_id=names, sources=sources)


def _require_qp(model: cp.Problem) -> None:
    _require_convex("the objective", model.objective, allows_quadratic=True)
    for index, constraint in enumerate(model.constraints):
        label = getattr(constraint, "label", None)
        subject = f"the constraint '{label}'" if label else f"constraints[{index}]"
        if get_kind(constraint) not in _OPERATORS:
            cause = f"{subject} is of the kind {get_kind(constraint)}, and a QP has no cones or finite sets"
            raise DualbenchError(cause, "Use ==, <= and >= between linear or piecewise linear terms.")
        _require_convex(subject, constraint, allows_quadratic=False)


def _require_convex(subject: str, part: Any, allows_quadratic: bool) -> None:
    """Raise unless `part` is DCP. `allows_quadratic` permits quadratic atoms under affine atoms only."""
    if not part.is_dcp():
        offending_node = part
        while non_dcp_args := [arg for arg in offending_node.args if not arg.is_dcp()]:
            offending_node = non_dcp_args[0]
        cause = f"{subject} violates CVXPY's rules of convexity (DCP), at {format_node(offending_node)}"
        raise DualbenchError(cause, "Rewrite it so that is_dcp() holds, or state it in a .qp file.")
    pending, visited = [(arg, allows_quadratic) for arg in part.args], set()
    while pending:
        node, is_allowed = pending.pop()
        if (id(node), is_allowed) in visited or not node.variables():
            continue
        visited.add((id(node), is_allowed))
        if is_quadratic_atom(node) and not is_allowed:
            in_atom = "has a quadratic term inside another atom"
            description = in_atom if allows_quadratic else "is a quadratic constraint"
            remedy = "A QP has linear constraints, and squares only as terms of its objective."
            raise DualbenchError(f"{subject} {description}: {format_node(node)}", remedy)
        pending += [(arg, is_allowed and nodes.is_linear_operator(node)) for arg in node.args]


def _split_constraint(constraint: Any) -> Sides:
    """CVXPY stores Ax >= b as b <= Ax. Swapping the sides back keeps the multiplier."""
    left, right = [*constraint.args, cp.Constant(0)][:2]
    if get_kind(constraint) == "Inequality" and not left.variables():
        return right, ">=", left
    return left, _OPERATORS[get_kind(constraint)], right


def _iter_bounds(variable: Any) -> Iterator[tuple[Role, Sides]]:
    for (role, (operator, *signs)), bound in zip(_BOUNDS.items(), variable.bounds or [None] * 2, strict=True):
        if any(map(variable.attributes.get, signs)):
            yield role, (variable, operator, cp.Constant(0))
        if isinstance(bound, cp.Expression):
            yield role, (variable, operator, bound)
        elif bound is not None and np.isfinite(bound := to_dense(bound)).any():
            # A sparse bound applies only to the entries that the variable has.
            yield role, (variable, operator, cp.Constant(np.broadcast_to(bound, variable.shape)))


def _iter_structure_constraints(variable: Any) -> Iterator[tuple[str, Sides]]:
    is_diagonal, sparsity = variable.attributes["diag"], variable.attributes["sparsity"]
    if variable.attributes["symmetric"]:
        yield "symmetry", (variable, "==", cp.swapaxes(variable, -1, -2))
    if is_diagonal or sparsity is not False:
        zero_mask = np.ones(variable.shape)
        zero_mask[(..., *np.diag_indices(variable.shape[-1])) if is_diagonal else tuple(sparsity)] = 0
        yield "pattern", (cp.multiply(zero_mask, variable), "==", cp.Constant(0))


def _translate_sides(translate: Translator, left: Any, operator: str, right: Any) -> list[Formula]:
    """Translate a constraint. An entry with an infinite bound becomes 0 ≤ 1, which preserves the shape."""
    if operator != "==" and not (right.variables() or right.parameters()) and not right.is_complex():
        sign, bounds = 1.0 if operator == "<=" else -1.0, nodes.evaluate_constant(right)
        if isinstance(bounds, np.ndarray | float) and np.any(is_absent := bounds == sign * np.inf):
            left, right = cp.multiply(1.0 - is_absent, left), cp.Constant(np.where(is_absent, sign, bounds))
    return [translate(left), translate(right)]


def _build_constraint(
    translate: Translator, name: str, operator: str, sides: list[Formula], bound_names: set[str]
) -> Constraint:
    shape, get_entries, indexed = broadcast_arrays(sides)
    # A multiplier has the axes of the loops first.
    ranges = translate.loops.allocate_ranges(shape[: max(indexed, default=-1) + 1])
    left, right = get_entries((*(r.subscript for r in ranges), *[None] * (len(shape) - len(ranges))))
    if name in bound_names and isinstance(left, Name) and not ranges:
        return Constraint.from_bound(left.name, operator, right)
    return Constraint(name, Relation((left, right), operator, ranges))
