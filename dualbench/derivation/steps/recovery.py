"""Primal recovery: each primal variable in terms of a solution of the dual."""

from collections.abc import Iterator
from dataclasses import replace

from dualbench.algebra.canonical import normalize
from dualbench.algebra.functions import compute_reciprocal
from dualbench.algebra.polynomial import Polynomial
from dualbench.algebra.signs import Sign, infer_sign
from dualbench.derivation.dual_problem import build_relation
from dualbench.derivation.steps.context import DerivationContext, join_formulas
from dualbench.duality.decision.inference import find_affine_decision
from dualbench.expressions.syntax_tree import (
    ZERO,
    Name,
    Relation,
    apply_operator,
    make_number,
    make_product,
    make_subscript,
    make_sum,
    make_summation,
)
from dualbench.model.program import (
    CanonicalConstraint,
    make_indexed,
    make_position_subscripts,
    substitute_array,
)
from dualbench.printing.notation import DECISION, POINT, Line, Phrase


def iter_recovery_lines(context: DerivationContext) -> Iterator[Line]:
    dual, program = context.dual, context.program
    constraints = {constraint.name: constraint for constraint in dual.program.constraints}
    variables = [variable.name for variable in program.variables]
    removed = [c.name for c in program.constraints if c.name not in dual.program.symbols]

    def describe_multiplier(name: str) -> Phrase:
        relation = build_relation(constraints[name], context.regrouper)
        return make_subscript(name, (r.position for r in relation.ranges)), " is the multiplier of ", relation

    unexplained = [name for name in constraints if name not in variables]
    for name in (*variables, *removed):
        is_solved = name in context.solutions
        formula = context.factor_solution(name, final=True) if is_solved else dual.primal_dual_map[name]
        if name in constraints:
            yield Line(describe_multiplier(name))
        else:
            yield from (Line((relation,)) for relation in context.build_equations(name, formula))
        for k, multiplier in enumerate([m for m in unexplained if m in formula.polynomial.symbol_names]):
            yield Line(("and " if k else "where ", *describe_multiplier(multiplier)))
            unexplained.remove(multiplier)
        is_linear = name in context.rewritten.symbols and not is_solved and name not in dual.copies
        if is_linear and not program.symbols.shapes[name]:
            for constraint in program.constraints:
                if constraint.shape and name in constraint.g.symbol_names:
                    yield from _solve_active_constraint(context, name, constraint)
    yield from _describe_decision(context)


def _solve_active_constraint(
    context: DerivationContext, name: str, constraint: CanonicalConstraint
) -> Iterator[Line]:
    """Yield a formula for the scalar `name`, if `constraint` determines it where it is active."""
    program, shape = context.program, constraint.shape
    symbols = program.symbols.assume_positions(shape)
    terms, rest = constraint.g.select_degree(1, [name]), constraint.g.select_degree(0, [name])
    coefficient = Polynomial.from_terms(term.divide_by(*term.find_factors([name])) for term in terms)
    if infer_sign(normalize(coefficient * coefficient, symbols), symbols) != Sign.POSITIVE:
        return
    inequalities = [c for c in program.constraints if not c.is_equality and c.shape == shape]
    active = [] if constraint.is_equality else [constraint.name]
    # Every other variable must be a slack, which is 0 where its own bound is active.
    for slack in [s for s in rest.symbol_names if s in symbols and s not in context.solutions]:
        bounds = [bound.name for bound in inequalities if bound.g == -make_indexed(slack, shape)]
        entries = {entry.subscripts for term in rest for entry in term.find_factors([slack])}
        if not bounds or entries != {make_position_subscripts(shape)}:
            return
        rest, active = substitute_array(rest, slack, shape, Polynomial()), [*active, bounds[0]]
    value = -rest * compute_reciprocal(coefficient, symbols)
    multipliers = [make_indexed(multiplier, shape) for multiplier in active]
    # With β = C − α, α > 0 and β > 0 are written 0 < α < C.
    limit = len(active) == 2 and context.dual.primal_dual_map[active[1]].polynomial + multipliers[0]
    is_interval = limit and not limit.select_degree(1, context.regrouper.symbols)
    sides = [value, multipliers[0], limit] if limit and is_interval else [value, *multipliers]
    (formula, *others), ranges = context.regrouper.build_arrays(sides, shape, min_range_count=len(shape))
    conditions = [apply_operator(">", multiplier, ZERO) for multiplier in others]
    if is_interval:
        conditions = [apply_operator("<", apply_operator("<", ZERO, others[0]), others[1])]
    reason: Phrase = ("wherever ", *join_formulas(conditions)) if active else ()
    yield Line((Relation((Name(name), formula), "==", () if active else ranges),), reason=reason)


def _describe_decision(context: DerivationContext) -> Iterator[Line]:
    decision = context.kernel and find_affine_decision(context.program, context.kernel.matrix_name)
    if not (context.kernel and decision and decision.weights in context.kernel.feature_axes):
        return
    shape, coefficients = context.kernel.dual.primal_dual_map[decision.weights]
    if not coefficients.symbol_names.keys() <= context.regrouper.symbols.shapes.keys():
        return
    regrouper = replace(context.regrouper, in_sum=True)
    (coefficient,), (sum_range,) = regrouper.build_arrays([coefficients], shape, min_range_count=1)
    inner = apply_operator("dot", make_subscript(decision.matrix_name, [sum_range.position]), Name(POINT))
    offsets = (make_product([make_number(ratio), Name(name)]) for name, ratio in decision.offsets.items())
    formula = make_sum([make_summation(make_product([coefficient, inner]), [sum_range]), *offsets])
    equation = Relation((apply_operator(DECISION, Name(POINT)), formula), "==")
    yield Line((equation,), reason=("the decision function",))
