"""The reduction of a `Problem` to its `Program`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dualbench.algebra.canonical import normalize
from dualbench.algebra.expansion import Expander, IndexBoundsCheck
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.errors import DualbenchError, locate_errors
from dualbench.expressions.cones import Cone
from dualbench.expressions.declarations import Constraint
from dualbench.expressions.indices import Guards, IndexExpression, get_subscripts
from dualbench.expressions.inequalities import project_guards, remove_redundant_guards
from dualbench.expressions.syntax_tree import (
    ZERO,
    Conditional,
    Expr,
    Reduce,
    make_sum,
    map_children,
    negate_expr,
    walk_tree,
)
from dualbench.model.convexity import generate_sign_conditions, is_provably_convex
from dualbench.model.epigraph import build_epigraph_form
from dualbench.model.problem import MAXIMIZE, Problem
from dualbench.model.program import (
    AuxiliaryVariable,
    CanonicalConstraint,
    Program,
    make_position_subscripts,
    normalize_array,
)
from dualbench.model.residuals import add_residual_variables


class NormalizedProblem(NamedTuple):
    """The problem with auxiliary variables for its atoms and residuals, and its normal form."""

    rewritten: Problem
    program: Program


_CACHE: WeakKeyDictionary[Problem, NormalizedProblem] = WeakKeyDictionary()


def get_program(problem: Problem) -> Program:
    return normalize_problem(problem).program


def normalize_problem(problem: Problem) -> NormalizedProblem:
    if problem not in _CACHE:
        _CACHE[problem] = _reduce_problem(problem, use_residuals=True)
    return _CACHE[problem]


def build_expanded_program(problem: Problem) -> Program:
    """Return the normal form of `problem` with every square expanded, without residual variables."""
    return _reduce_problem(problem, use_residuals=False).program


def _reduce_problem(problem: Problem, use_residuals: bool) -> NormalizedProblem:
    epigraph, atoms, signed, labels = build_epigraph_form(problem)
    rewritten, residuals = add_residual_variables(epigraph, atoms) if use_residuals else (epigraph, {})
    program = _expand_problem(rewritten, atoms | residuals) if residuals else None
    if program is None or not _is_convex_with_residuals(program, residuals):
        rewritten, program = epigraph, _expand_problem(epigraph, atoms)
    if atoms:
        program = replace(program, sign_conditions=tuple(generate_sign_conditions(program, signed, labels)))
    return NormalizedProblem(rewritten, program)


def _is_convex_with_residuals(program: Program, residuals: Mapping[str, AuxiliaryVariable]) -> bool:
    """A square may offset a concave term, which it no longer does once it is replaced by a residual."""
    symbols, defining = program.symbols, {c.name for r in residuals.values() for c in r.constraints}
    coupled = {s for c in program.constraints if c.name in defining for s in c.g.symbol_names if s in symbols}
    quadratic = program.objective.select_degree(2, symbols)
    return all(is_provably_convex(term, symbols) for term in quadratic if term.compute_degree(coupled))


def _expand_problem(problem: Problem, auxiliaries: Mapping[str, AuxiliaryVariable]) -> Program:
    symbols = problem.symbols.declare_arrays(problem.multiplier_shapes)
    expander, sign = Expander(symbols), -1 if problem.sense == MAXIMIZE else 1
    with locate_errors(problem.location):
        objective = expander.expand_expression(problem.objective) * sign
    constraints = tuple(canonicalize_constraint(problem, c, expander) for c in problem.simple_constraints)
    for _, definition, ranges, *_ in auxiliaries.values():
        if any(isinstance(node, Reduce) and node.operator != "sum" for node in walk_tree(definition)):
            expander.expand_expression(_strip_to_reductions(definition), ranges)
    checks = tuple(dict.fromkeys(expander.bounds_checks))
    if assumptions := infer_size_assumptions(checks, symbols):
        symbols = symbols.assume_guards(assumptions)
        objective = normalize(objective, symbols)
        constraints = tuple(replace(c, g=normalize_array(c.g, c.shape, symbols)) for c in constraints)
    program = Program(symbols, problem.variables, objective, constraints, sign, checks)
    return replace(program, auxiliaries=auxiliaries, location=problem.location, source=problem.objective)


def _strip_to_reductions(expr: Expr) -> Expr:
    """Return the reductions and conditions of `expr` around zeros, which have the same bounds checks."""
    return map_children(expr, _strip_to_reductions) if isinstance(expr, Reduce | Conditional) else ZERO


def canonicalize_constraint(
    problem: Problem, constraint: Constraint, expander: Expander, max_degree: int = 1
) -> CanonicalConstraint:
    relation, ranges = constraint.relation, problem.get_multiplier_ranges(constraint)
    smaller, larger = relation.sides[::-1] if relation.operator == ">=" else relation.sides
    shape, subscripts = tuple(r.extent for r in ranges), get_subscripts(ranges[len(relation.ranges) :])
    difference = make_sum([smaller, negate_expr(larger)])
    with locate_errors(constraint.location):
        g = expander.expand_expression(difference, ranges, subscripts, max_degree)
    positions = make_position_subscripts(shape)
    g = g.substitute({r.index: position + r.lower - 1 for r, position in zip(ranges, positions, strict=True)})
    g = normalize_array(g, shape, expander.symbols)
    cone = Cone.from_operator(relation.operator)
    return CanonicalConstraint(constraint.name, shape, g, cone, constraint, constraint.origin)


def infer_size_assumptions(bounds_checks: Iterable[IndexBoundsCheck], symbols: SymbolTable) -> Guards:
    """Return the conditions on sizes, such as n ≥ 2, that `bounds_checks` require unconditionally.

    Raise an error for a subscript that is out of range at every size.
    """
    assumptions: set[IndexExpression] = set()
    for context, required, cause, location in bounds_checks:
        coefficients = [item for guard in context | {required} for item in guard.coefficients]
        indices = sorted({name for name, _ in coefficients} - symbols.sizes)
        # Projection is exact on integers only if the coefficients are ±1.
        if any(abs(coefficient) != 1 for name, coefficient in coefficients if name in indices):
            continue
        reachable = project_guards(context, indices)
        violated = project_guards(context | {-required - 1}, indices)
        if not remove_redundant_guards(violated, reachable) and not symbols.has_size_upper_bound(reachable):
            remedy = "Shorten the range, or add a condition: (x[t+1] if t < T else 0)."
            raise DualbenchError(cause, remedy, location)
        if len(failing := remove_redundant_guards(violated, symbols.assumptions)) == 1:
            assumptions.update(-guard - 1 for guard in failing)
    return frozenset(assumptions)
