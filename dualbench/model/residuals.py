"""Residual variables for squared affine expressions: ‖Ax − b‖² becomes ‖r‖², with Ax − b = r.

The Hessian is then diagonal, which gives lasso and similar problems their closed-form duals.
"""

from dataclasses import replace

from dualbench.algebra.expansion import Expander
from dualbench.algebra.polynomial import has_summed_index
from dualbench.expressions.declarations import Constraint
from dualbench.expressions.indices import get_subscripts, make_axis_ranges
from dualbench.expressions.naming import EQUALITY_STEMS
from dualbench.expressions.origins import Role
from dualbench.expressions.syntax_tree import (
    Apply,
    Expr,
    Relation,
    collect_names,
    get_children,
    get_literal,
    map_children,
)
from dualbench.model.problem import Problem
from dualbench.model.program import AuxiliaryVariable
from dualbench.model.rewriting import IndexContext, Rewriter

type Auxiliaries = dict[str, AuxiliaryVariable]


def add_residual_variables(problem: Problem, atoms: Auxiliaries) -> tuple[Problem, Auxiliaries]:
    """Squares that contain one of `atoms` are unchanged, since an equality cannot contain an atom."""
    rewriter = _ResidualRewriter(problem, atoms)
    objective = rewriter.rewrite_expression(problem.objective, IndexContext())
    return rewriter.build_problem(objective, problem.constraints), rewriter.auxiliaries


class _ResidualRewriter(Rewriter):
    def __init__(self, problem: Problem, atoms: Auxiliaries) -> None:
        super().__init__(problem)
        self.atoms = atoms
        self.name_generator.used_names |= {Role.PLUS.strip_suffix(c.name) for c in problem.simple_constraints}

    def rewrite_expression(self, expr: Expr, context: IndexContext) -> Expr:
        match expr:
            case Apply("^", (Apply("norm") as norm, exponent)) if get_literal(exponent) == 2:
                base = map_children(norm, lambda vector: self._add_residual(vector, context))
                return replace(expr, operands=(base, exponent))
            case Apply("^", (base, exponent)) if get_literal(exponent) == 2:
                return replace(expr, operands=(self._add_residual(base, context), exponent))
            case Apply("dot" | "@" | "*", operands) if repeated := self._find_repeated_factor(operands):
                residual = self._add_residual(repeated, context)
                return map_children(expr, lambda operand: self._replace_factor(operand, repeated, residual))
        return super().rewrite_expression(expr, context)

    def _find_repeated_factor(self, operands: tuple[Expr, ...]) -> Expr | None:
        """Return e if `operands` depend on variables only through two occurrences of e, as in eᵀe or eᵀQe."""
        chains = [self._list_inner_factors(operand) for operand in filter(self.has_variables, operands)]
        return next(filter(chains[1].__contains__, chains[0]), None) if len(chains) == 2 else None

    def _list_inner_factors(self, operand: Expr) -> list[Expr]:
        """Return `operand`, then what remains after stripping each transpose or constant factor."""
        is_product = isinstance(operand, Apply) and operand.operator in ("T", "@", "*")
        inner = list(filter(self.has_variables, get_children(operand))) if is_product else []
        return [operand, *self._list_inner_factors(inner[0])] if len(inner) == 1 else [operand]

    def _replace_factor(self, operand: Expr, old: Expr, new: Expr) -> Expr:
        if operand == old or old not in self._list_inner_factors(operand):
            return new if operand == old else operand
        return map_children(operand, lambda child: self._replace_factor(child, old, new))

    def _add_residual(self, expr: Expr, context: IndexContext) -> Expr:
        if not self._needs_residual(expr, context):
            return expr
        domain = self.find_domain(context, expr)
        name, variable = self.declare_variable("rezsv", domain, expr)
        definition = domain.apply_conditions(expr)
        relation = Relation((definition, variable), "==", domain.ranges)
        constraint = Constraint(self.name_generator.generate_name(*EQUALITY_STEMS), relation, expr.location)
        self.auxiliaries[name] = AuxiliaryVariable(name, definition, domain.ranges, 0, (constraint,))
        return variable

    def _needs_residual(self, expr: Expr, context: IndexContext) -> bool:
        """Return True if `expr` is affine, indexed, and more than a single shifted or scaled variable."""
        names, shape = collect_names(expr), self.infer_shape(expr)
        if not self.has_variables(expr) or not self.atoms.keys().isdisjoint(names):
            return False
        symbols, kernel, axes = self.problem.symbols, self.problem.kernel, make_axis_ranges(shape, "!")
        if kernel and kernel.matrix_name not in names and shape == symbols.shapes[kernel.matrix_name][1:]:
            # Its multiplier would be a vector in feature space.
            return False
        polynomial = Expander(symbols).expand_expression(expr, context.ranges + axes, get_subscripts(axes))
        if polynomial.select_degree(2, symbols):
            return False
        entries = {entry for term in polynomial for entry in term.find_factors(symbols)}
        is_indexed = shape or any(subscript.names for entry in entries for subscript in entry.subscripts)
        has_many_entries = len(entries) > 1 and (is_indexed or self.find_domain(context, expr).ranges)
        return bool(has_many_entries) or any(map(has_summed_index, entries))
