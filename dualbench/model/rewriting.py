"""Replacement of subexpressions by auxiliary variables, at any depth of sums and conditions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dualbench.expressions.declarations import Constraint, Variable
from dualbench.expressions.indices import IndexExpression, Range
from dualbench.expressions.inequalities import is_implied
from dualbench.expressions.naming import NameGenerator
from dualbench.expressions.shapes import ShapeInference
from dualbench.expressions.syntax_tree import (
    ZERO,
    Comparison,
    Conditional,
    Expr,
    Reduce,
    Relation,
    collect_names,
    make_subscript,
    make_sum,
    map_children,
    negate_expr,
)
from dualbench.model.problem import Problem
from dualbench.model.program import AuxiliaryVariable


class IndexContext(NamedTuple):
    """The ranges that enclose an expression, and the enclosing conditions with their truth values."""

    ranges: tuple[Range, ...] = ()
    conditions: tuple[tuple[tuple[Comparison, ...], bool], ...] = ()

    def add_ranges(self, ranges: Iterable[Range]) -> IndexContext:
        return IndexContext((*self.ranges, *ranges), self.conditions)

    def add_condition(self, comparisons: tuple[Comparison, ...], holds: bool) -> IndexContext:
        return IndexContext(self.ranges, (*self.conditions, (comparisons, holds)))

    def apply_conditions(self, expr: Expr) -> Expr:
        """Return the expression that equals `expr` where the conditions are met, and 0 elsewhere."""
        for conditions, holds in reversed(self.conditions):
            expr = Conditional(expr, conditions, ZERO) if holds else Conditional(ZERO, conditions, expr)
        return expr

    def make_constraint(self, name: str, left: Expr, operator: str, right: Expr, source: Expr) -> Constraint:
        if self.conditions:
            left, right = self.apply_conditions(make_sum([left, negate_expr(right)])), ZERO
        return Constraint(name, Relation((left, right), operator, self.ranges), source.location)


class Rewriter:
    """A pass over a problem that adds auxiliary variables. Subclasses override `rewrite_expression`."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.name_generator = NameGenerator(problem.names)
        self.shapes = dict(problem.symbols.shapes)
        self.infer_shape = ShapeInference(self.shapes)
        self.variables = {variable.name: variable for variable in problem.variables}
        self.auxiliaries: dict[str, AuxiliaryVariable] = {}

    def rewrite_expression(self, expr: Expr, context: IndexContext) -> Expr:
        match expr:
            case Reduce(_, body, ranges):
                return replace(expr, body=self.rewrite_expression(body, context.add_ranges(ranges)))
            case Conditional(value, conditions, otherwise):
                value = self.rewrite_expression(value, context.add_condition(conditions, True))
                otherwise = self.rewrite_expression(otherwise, context.add_condition(conditions, False))
                return replace(expr, value=value, otherwise=otherwise)
        return map_children(expr, lambda child: self.rewrite_expression(child, context))

    def has_variables(self, expr: Expr) -> bool:
        return not self.variables.keys().isdisjoint(collect_names(expr))

    def find_domain(self, context: IndexContext, expr: Expr) -> IndexContext:
        """Return the ranges that `expr` depends on, widened to a box, with conditions for the excess."""
        used = set(collect_names(context.apply_conditions(expr)))
        for k, r in reversed(list(enumerate(context.ranges))):
            # A subscript inside a range that may be empty need not be valid outside it.
            assumptions = self.problem.symbols.assume_ranges(context.ranges[:k]).assumptions
            if r.index in used or not is_implied(assumptions, r.extent - 1):
                used.update([r.index], r.lower.names, r.upper.names)
        box: list[Range] = []
        comparisons: list[Comparison] = []
        for r in (r for r in context.ranges if r.index in used):
            box.append(Range(r.index, _widen_bound(r.lower, box, -1), _widen_bound(r.upper, box, 1)))
            comparisons += [Comparison(r.subscript, ">=", r.lower)] * (box[-1].lower != r.lower)
            comparisons += [Comparison(r.subscript, "<=", r.upper)] * (box[-1].upper != r.upper)
        excess = ((tuple(comparisons), True),) if comparisons else ()
        return IndexContext(tuple(box), excess + context.conditions)

    def declare_variable(self, stems: Sequence[str], domain: IndexContext, value: Expr) -> tuple[str, Expr]:
        """Declare a variable for `value` at each point of `domain`. Return its name and its entry."""
        name = self.name_generator.generate_name(*stems)
        self.shapes[name] = tuple(r.extent for r in domain.ranges) + self.infer_shape(value)
        self.variables[name] = Variable(name, self.shapes[name], value.location)
        return name, make_subscript(name, (r.position for r in domain.ranges))

    def build_problem(self, objective: Expr, constraints: Iterable[Constraint]) -> Problem:
        defining = (c for auxiliary in self.auxiliaries.values() for c in auxiliary.constraints)
        variables, constraints = tuple(self.variables.values()), (*constraints, *defining)
        problem = replace(self.problem, variables=variables, objective=objective, constraints=constraints)
        return replace(problem, data={})


def _widen_bound(bound: IndexExpression, ranges: Sequence[Range], direction: int) -> IndexExpression:
    """Return the maximum of `bound` over `ranges` for `direction` 1, and the minimum for −1."""
    values = {r.index: r.upper if bound.get_coefficient(r.index) * direction > 0 else r.lower for r in ranges}
    return bound.substitute(values)
