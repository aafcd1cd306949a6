"""The dual of a program, and its primal-dual map."""

from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction

from dualbench.algebra.canonical import normalize
from dualbench.algebra.polynomial import Polynomial
from dualbench.duality.builder import MULTIPLIER_STEMS, DualBuilder
from dualbench.duality.elimination import eliminate_variables, list_literal_positions, make_position_guards
from dualbench.duality.records import Dual, EliminatedMultiplier
from dualbench.duality.slacks import merge_multiplier_pairs, remove_complements, remove_slacks
from dualbench.errors import locate_errors
from dualbench.expressions.declarations import Variable
from dualbench.expressions.naming import NameGenerator
from dualbench.expressions.origins import Role
from dualbench.model.program import CanonicalConstraint, Program, make_indexed


def dualize(
    program: Program, keep: Collection[str] = frozenset(), simplify: bool = True, for_solver: bool = False
) -> Dual:
    """Return the dual of `program`.

    Variables in `keep` remain as copies even if they have a closed form. Without `simplify`, no multiplier
    is eliminated. `for_solver` prefers bounds to short formulas: α + β = C becomes 0 ≤ α ≤ C wherever β
    occurs. Stationarity in x becomes the constraint `x: −∂L/∂x = 0`, whose multiplier is x.
    """
    pairs = (Role.PLUS.strip_suffix(constraint.name) for constraint in program.constraints)
    name_generator = NameGenerator([*program.symbols.shapes, *pairs])
    with locate_errors(program.location):
        elimination = eliminate_variables(program, keep, name_generator)
        builder = DualBuilder(program, elimination, name_generator)
        eliminated = _simplify_dual(builder, elimination.copies.values(), for_solver) if simplify else []
        return Dual(
            _build_program(builder),
            builder.primal_dual_map,
            elimination.is_convex,
            elimination.solved,
            elimination.copies,
            tuple(eliminated),
            builder.factored_objective,
            builder.squares,
        )


def _simplify_dual(
    builder: DualBuilder, copies: Collection[str], for_solver: bool
) -> list[EliminatedMultiplier]:
    eliminated = [*merge_multiplier_pairs(builder, for_solver), *remove_slacks(builder)]
    if sum(_split_piecewise_constraint(builder, c) for c in list(builder.constraints.values())):
        eliminated += remove_slacks(builder)
    if for_solver:
        eliminated += remove_complements(builder)
    for constraint in list(builder.constraints.values()):
        _orient_constraint(builder, constraint, copies)
    # Eliminating a slack can duplicate λ ≥ 0. The duplicate gets the multiplier 0.
    sign_names = set(builder.sign_constraints.values())
    sign_forms = {(c.shape, c.g) for c in builder.constraints.values() if c.name in sign_names}
    for c in list(builder.constraints.values()):
        if not c.is_equality and c.name not in sign_names and (c.shape, c.g) in sign_forms:
            builder.remove_constraint(c.name, Polynomial())
    return eliminated


def _split_piecewise_constraint(builder: DualBuilder, constraint: CanonicalConstraint) -> bool:
    """Drop the 0 = 0 entries of `constraint`, and unroll a small one whose entries differ in form."""
    if not constraint.g:
        builder.remove_constraint(constraint.name, Polynomial())
    conditions = [term.free_guards for term in constraint.g]
    if not (constraint.shape and any(conditions)):
        return False
    if positions := list_literal_positions(constraint.shape):
        for name in builder.split_constraint(constraint, list(map(make_position_guards, positions))):
            if not builder.constraints[name].g:
                builder.remove_constraint(name, Polynomial())
        return True
    shared = frozenset.intersection(*conditions)
    return bool(shared and builder.split_constraint(constraint, [shared]))


def _orient_constraint(
    builder: DualBuilder, constraint: CanonicalConstraint, copies: Collection[str]
) -> None:
    """Scale `constraint` to its conventional form: α ≤ C, or an equality with a positive leading term."""
    order = list(builder.variables)
    if not (terms := constraint.g.select_degree(1, builder.variables)):
        return
    leading = min(terms, key=lambda term: order.index(term.find_factors(builder.variables)[0].symbol))
    scale = 1 / abs(leading.coefficient) if len(terms) == 1 else Fraction(1)
    leads_with_copy = leading.find_factors(copies) and any(term.coefficient > 0 for term in terms)
    if constraint.is_equality and leading.coefficient < 0 and not leads_with_copy:
        scale = -scale
    if scale != 1:
        builder.scale_constraint(constraint.name, scale)


def _build_program(builder: DualBuilder) -> Program:
    # A constraint keeps the name of a primal variable only if its multiplier is that variable.
    for name, constraint in list(builder.constraints.items()):
        formula = builder.primal_dual_map.get(name)
        if formula and formula.polynomial != make_indexed(name, constraint.shape):
            builder.scale_constraint(name, 1, builder.name_generator.generate_name(*MULTIPLIER_STEMS))
    primal, constraints = builder.primal, tuple(builder.constraints.values())
    shapes = {name: shape for name, shape in primal.symbols.shapes.items() if name not in primal.symbols}
    shapes |= builder.variables | {constraint.name: constraint.shape for constraint in constraints}
    symbols, origins = replace(primal.symbols, shapes=shapes), builder.origins
    variables = tuple(Variable(name, shapes[name], origin=origins[name]) for name in builder.variables)
    objective = normalize(builder.expand_objective(), symbols)
    return Program(symbols, variables, objective, constraints, -primal.sign, location=primal.location)
