"""Epigraph reformulation of convex atoms: |e| becomes t, with −t ≤ e ≤ t.

This preserves the optimum only if the problem is nondecreasing in t, which `convexity` checks.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dualbench.expressions.atoms import get_atom
from dualbench.expressions.naming import PAIR_SUFFIXES
from dualbench.expressions.origins import Origin, Role
from dualbench.expressions.syntax_tree import (
    ZERO,
    Apply,
    Expr,
    Name,
    Reduce,
    Subscript,
    apply_operator,
    get_children,
    get_literal,
    negate_expr,
)
from dualbench.model.problem import Problem
from dualbench.model.program import AuxiliaryVariable
from dualbench.model.rewriting import IndexContext, Rewriter

_MULTIPLIER_STEMS = ("mu", "eta", "rho", "kappa", "theta", "omega")


class EpigraphForm(NamedTuple):
    """`signed` names the auxiliary variables that are nonnegative or, for a `min`, nonpositive."""

    problem: Problem
    auxiliaries: dict[str, AuxiliaryVariable]
    signed: frozenset[str]
    labels: dict[str, str]


def build_epigraph_form(problem: Problem, keep_all_pieces: bool = False) -> EpigraphForm:
    """Replace the atoms of `problem` with variables. `keep_all_pieces` also emits redundant constraints."""
    rewriter = _EpigraphRewriter(problem, keep_all_pieces)
    objective = rewriter.rewrite_expression(problem.objective, IndexContext())
    constraints = []
    for constraint in problem.constraints:
        context = IndexContext(constraint.relation.ranges)
        sides = tuple(rewriter.rewrite_expression(side, context) for side in constraint.relation.sides)
        constraints.append(replace(constraint, relation=replace(constraint.relation, sides=sides)))
    rewritten = rewriter.build_problem(objective, constraints)
    return EpigraphForm(rewritten, rewriter.auxiliaries, frozenset(rewriter.signed), rewriter.labels)


class _EpigraphRewriter(Rewriter):
    def __init__(self, problem: Problem, keep_all_pieces: bool) -> None:
        super().__init__(problem)
        self.keep_all_pieces = keep_all_pieces
        self.signed: set[str] = set()
        self.labels: dict[str, str] = {}
        self._cache: dict[tuple[Expr, IndexContext, bool], Expr] = {}

    def rewrite_expression(self, expr: Expr, context: IndexContext, is_squared: bool = False) -> Expr:
        match expr:
            case Apply("^", (Apply("abs", (inner,)), exponent)) if get_literal(exponent) == 2:
                return self.rewrite_expression(replace(expr, operands=(inner, exponent)), context)
            case Apply("^", (base, exponent)) if get_literal(exponent) == 2:
                base = self.rewrite_expression(base, context, is_squared=True)
                return replace(expr, operands=(base, exponent))
            case Apply("norm", (vector,)):
                return replace(expr, operands=(self.rewrite_expression(vector, context, is_squared),))
            case Apply("norm1", (vector,)) if self.has_variables(vector):
                entries = self._replace_atom(replace(expr, operator="abs"), context, False, "norm1")
                return apply_operator("sum", entries) if self.infer_shape(vector) else entries
            case Apply(name) | Reduce(name) if get_atom(name).is_piecewise_linear:
                if self.has_variables(expr):
                    return self._replace_atom(expr, context, is_squared, name)
        return super().rewrite_expression(expr, context)

    def _replace_atom(
        self, atom: Apply | Reduce, context: IndexContext, is_squared: bool, label: str
    ) -> Expr:
        domain = constraint_domain = self.find_domain(context, atom)
        if (key := (atom, domain, is_squared)) in self._cache:
            return self._cache[key]
        direction = int(get_atom(atom.operator).curvature)
        pieces = list(get_children(atom))
        if isinstance(atom, Reduce):
            context = context.add_ranges(atom.ranges)
            constraint_domain = self.find_domain(context, atom)
        elif atom.operator in ("abs", "norminf"):
            pieces = [apply_operator("abs", *pieces)]
        is_hinge = ZERO in pieces and len(pieces) > 1
        if is_hinge and is_squared and not self.keep_all_pieces:
            # The square has its minimum at 0, so that piece needs no constraint.
            pieces.remove(ZERO)
        bounds = [self._rewrite_piece(piece, context, direction) for piece in pieces]
        name, variable = self.declare_variable(("xi", "s", "t") if is_hinge else "tsuvz", domain, atom)
        constraints, make_constraint = [], partial(constraint_domain.make_constraint, source=atom)
        for bound, is_two_sided in bounds:
            if is_two_sided:
                stem = self.name_generator.generate_name(*_MULTIPLIER_STEMS, suffixes=PAIR_SUFFIXES)
                plus, minus = Origin(Role.PLUS, stem), Origin(Role.MINUS, stem)
                for origin, operator, limit in ((plus, "<=", variable), (minus, ">=", negate_expr(variable))):
                    constraint = make_constraint(origin.name, bound, operator, limit)
                    constraints.append(replace(constraint, origin=origin))
            else:
                hinge_stems = ["beta" if bound == ZERO else "alpha"] if is_hinge else []
                stem = self.name_generator.generate_name(*hinge_stems, *_MULTIPLIER_STEMS)
                constraints.append(make_constraint(stem, variable, ">=" if direction > 0 else "<=", bound))
            if is_hinge or is_two_sided or self._infer_atom_sign(bound) == direction:
                self.signed.add(name)
        definition, self.labels[name], self._cache[key] = domain.apply_conditions(atom), label, variable
        auxiliary = AuxiliaryVariable(name, definition, domain.ranges, direction, tuple(constraints))
        self.auxiliaries[name] = auxiliary
        return variable

    def _rewrite_piece(self, piece: Expr, context: IndexContext, direction: int) -> tuple[Expr, bool]:
        """Return the bound that `piece` puts on the new variable, and whether its negation is a bound too."""
        match piece:
            case Apply("abs", (operand,)) if direction > 0 and self.has_variables(operand):
                sign = self._infer_atom_sign(inner := self.rewrite_expression(operand, context))
                return (negate_expr(inner) if sign < 0 else inner), not sign
        return self.rewrite_expression(piece, context), False

    def _infer_atom_sign(self, expr: Expr) -> int:
        """Return 1 for a nonnegative sum of atoms, −1 for a nonpositive one, and otherwise 0."""
        match expr:
            case Name(name) if name in self.signed:
                return self.auxiliaries[name].direction
            case Subscript(inner) | Reduce("sum", inner) | Apply("sum", (inner,)):
                return self._infer_atom_sign(inner)
            case Apply("neg", (inner,)):
                return -self._infer_atom_sign(inner)
            case Apply("+", terms) if len(signs := set(map(self._infer_atom_sign, terms))) == 1:
                return signs.pop()
        return 0
