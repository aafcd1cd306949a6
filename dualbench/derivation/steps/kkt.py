"""The Lagrangian and the four KKT conditions, from `Program.lagrangian`, with constraints as stated."""

from dataclasses import dataclass

from dualbench.derivation.steps.context import DerivationContext
from dualbench.duality.records import Formula
from dualbench.expressions.indices import Range
from dualbench.expressions.syntax_tree import (
    ZERO,
    Expr,
    Relation,
    apply_operator,
    make_product,
    make_subscript,
    make_sum,
    make_summation,
    negate_expr,
)
from dualbench.model.program import LagrangianTerm, make_indexed
from dualbench.printing.notation import PARTIAL


@dataclass(frozen=True)
class KKTConditions:
    """`derivatives` maps each variable to its stationarity conditions, in the form ∂L/∂x = ... = 0."""

    lagrangian: Expr
    derivatives: dict[str, tuple[Relation, ...]]
    primal: tuple[Relation, ...]
    dual: tuple[Relation, ...]
    complementarity: tuple[Relation, ...]

    @property
    def stationarity(self) -> tuple[Relation, ...]:
        relations = (relation for group in self.derivatives.values() for relation in group)
        return tuple(Relation(relation.sides[1:], "==", relation.ranges) for relation in relations)


def build_kkt_conditions(context: DerivationContext) -> KKTConditions:
    lagrangian, derivatives, signs, products = context.program.lagrangian, {}, [], []
    for name, gradient in lagrangian.gradients.items():
        formula = Formula(lagrangian.symbols.shapes[name], gradient)
        derivatives[name] = tuple(
            Relation((apply_operator(PARTIAL, r.sides[0]), r.sides[1], ZERO), "==", r.ranges)
            for r in context.build_equations(name, formula, context.order_variables_first)
        )
    for term in lagrangian.terms:
        if not term.constraint.is_equality:
            name, shape = term.constraint.name, term.constraint.shape
            (multiplier,), ranges = context.regrouper.build_arrays([make_indexed(name, shape)], shape)
            signs.append(Relation((multiplier, ZERO), ">=", ranges))
            factors, ranges = _build_factors(context, term, entrywise=True)
            products.append(Relation((make_product(factors), ZERO), "==", ranges))
    total = make_sum([context.rewritten.objective, *(_build_term(context, t) for t in lagrangian.terms)])
    primal = tuple(constraint.relation for constraint in context.rewritten.constraints)
    return KKTConditions(total, derivatives, primal, tuple(signs), tuple(products))


def _build_factors(
    context: DerivationContext, term: LagrangianTerm, entrywise: bool
) -> tuple[tuple[Expr, ...], tuple[Range, ...]]:
    """Return the multiplier of `term` and its constraint's left side minus right side, with their ranges."""
    name, shape, source = term.constraint.name, term.constraint.shape, term.constraint.source
    assert source is not None
    (left, right), ranges = source.relation.sides, source.relation.ranges
    if len(ranges) == len(shape) or not (entrywise or source.is_bound):
        multiplier = make_subscript(name, (r.position for r in ranges))
        return (multiplier, make_sum([left, negate_expr(right)])), ranges
    factors, min_range_count = [make_indexed(name, shape), term.difference], len(shape) if entrywise else 0
    return context.regrouper.build_arrays(factors, shape, context.order_variables_first, min_range_count)


def _build_term(context: DerivationContext, term: LagrangianTerm) -> Expr:
    factors, ranges = _build_factors(context, term, entrywise=False)
    implicit_ndim = len(term.constraint.shape) - len(ranges)
    product = apply_operator("dot", *factors) if implicit_ndim == 1 else make_product(factors)
    total = make_summation(apply_operator("sum", product) if implicit_ndim > 1 else product, ranges)
    return total if term.sign > 0 else negate_expr(total)
