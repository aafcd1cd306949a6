"""The dual as an ordinary Problem, in the index style of its primal."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from dualbench.algebra.canonical import normalize
from dualbench.algebra.polynomial import Polynomial, Term
from dualbench.derivation.regrouping.index_style import infer_index_style
from dualbench.derivation.regrouping.regrouper import Regrouper
from dualbench.duality.records import Dual
from dualbench.expressions.declarations import Constraint, Given
from dualbench.expressions.naming import CHAIN_SUFFIXES
from dualbench.expressions.origins import Origin, Role
from dualbench.expressions.syntax_tree import Expr, Relation, negate_expr
from dualbench.model.normalization import NormalizedProblem
from dualbench.model.problem import MAXIMIZE, MINIMIZE, Problem
from dualbench.model.program import CanonicalConstraint, make_indexed, substitute_array


def make_regrouper(primal: NormalizedProblem, dual: Dual) -> Regrouper:
    """Return a Regrouper for the names of both `primal` and `dual`."""
    differences = {entry.difference: entry.pair[0] for entry in dual.eliminated_multipliers if entry.pair}
    aliases = {copy: name for name, copy in dual.copies.items()}
    aliases |= {name + suffix: plus for name, plus in differences.items() for suffix in CHAIN_SUFFIXES}
    style = infer_index_style(*primal).add_aliases(aliases)
    style = replace(style, reserved=style.reserved.union(dual.program.symbols.shapes))
    shapes = {name: primal.program.symbols.shapes[plus] for name, plus in differences.items()}
    return Regrouper(primal.program.symbols.declare_arrays({**shapes, **dual.program.symbols.shapes}), style)


def build_dual_problem(primal: Problem, dual: Dual, regrouper: Regrouper) -> Problem:
    problem = Problem(
        primal.givens,
        dual.program.variables,
        MINIMIZE if dual.program.sign > 0 else MAXIMIZE,
        _build_objective(dual, regrouper, expand=primal.kernel is not None),
        tuple(_build_constraints(dual, regrouper)),
        primal.kernel,
        primal.data,
        name=f"{primal.name}_dual" if primal.name else "dual",
        description=f"The dual of {primal.name}" if primal.name else "The dual problem",
        data_locations=primal.data_locations,
    )
    # A size that only the shape of an eliminated variable declared must still be settable.
    undeclared_sizes = [Given(size) for size in primal.sizes if size not in problem.symbols.shapes]
    return replace(problem, givens=(*primal.givens, *undeclared_sizes)) if undeclared_sizes else problem


def _build_objective(dual: Dual, regrouper: Regrouper, expand: bool) -> Expr:
    objective = dual.factored_objective * dual.program.sign
    for name, square in dual.squares.items():
        if any(term.guards for term in square.polynomial):
            # Drop the terms that use the square only where it is zero.
            values = {term: substitute_array(Polynomial((term,)), name, *square) for term in objective}
            objective = Polynomial(tuple(t for t in objective if normalize(values[t], regrouper.symbols)))
        base = regrouper.factor_terms(square.polynomial)
        if len(base) > 1 and not expand:
            base = regrouper.add_group(square)
        objective = substitute_array(objective, name, square.shape, base)

    def get_sort_key(term: Term) -> tuple[object, ...]:
        degree = sum(factor.power for factor in term.factors if regrouper.is_variable(factor.symbol))
        is_pair = len(term.find_factors(regrouper.symbols)) == 2 == len(term.factors)
        return degree or 3, degree == 2 and is_pair and not term.sum_depth, regrouper.order_by_sign(term)

    return regrouper.build_expression(objective, get_sort_key)


def _build_constraints(dual: Dual, regrouper: Regrouper) -> Iterator[Constraint]:
    """Yield the constraints of `dual`, with each pair −s ≤ μ ≤ s as one chain and sign constraints last."""
    by_origin = {constraint.origin: constraint.g for constraint in dual.program.constraints}
    for constraint in sorted(dual.program.constraints, key=_is_sign_constraint):
        role, parent = constraint.origin
        lower, upper = (by_origin.get(Origin(side, parent)) for side in (Role.LOWER, Role.UPPER))
        if role not in (Role.LOWER, Role.UPPER) or lower is None or upper is None:
            relation, is_bound = build_relation(constraint, regrouper), _is_sign_constraint(constraint)
            yield Constraint(constraint.name, relation, is_bound=is_bound, origin=constraint.origin)
        elif role is Role.LOWER:
            parts = [(upper - lower) * Fraction(1, 2), (upper + lower) * Fraction(-1, 2)]
            (middle, limit), ranges = regrouper.build_arrays(parts, constraint.shape)
            yield Constraint(parent, Relation((negate_expr(limit), middle, limit), "<=", ranges))


def _is_sign_constraint(constraint: CanonicalConstraint) -> bool:
    """Return True if `constraint` is v ≥ 0 and has the name that a declared bound on v would have."""
    variable = next(iter(constraint.g.symbol_names), "")
    has_bound_name = constraint.name == Origin(Role.LOWER, variable).name
    return has_bound_name and constraint.g == -make_indexed(variable, constraint.shape)


def build_relation(constraint: CanonicalConstraint, regrouper: Regrouper) -> Relation:
    """Write `constraint` with its variables on the left. The relation has the same multiplier."""
    g, shape = constraint.g, constraint.shape
    left, right = g.select_degree(1, regrouper.symbols), -g.select_degree(0, regrouper.symbols)
    if not left:
        left, right = -right, Polynomial()
    operator = "==" if constraint.is_equality else "<="
    if operator == "<=" and all(term.coefficient < 0 for term in left):
        left, right, operator = -left, -right, ">="
    elif operator == "<=" and not right:
        right = -left.filter_terms(lambda term: term.coefficient < 0)
        left = left.filter_terms(lambda term: term.coefficient > 0)
    sides, ranges = regrouper.build_arrays([left, right], shape)
    if 0 < len(ranges) < len(shape) and tuple(r.extent for r in ranges) != shape[: len(ranges)]:
        # The axes of the ranges must be the first axes of the multiplier.
        sides, ranges = regrouper.build_arrays([left, right], shape, min_range_count=len(shape))
    return Relation(sides, operator, ranges)
