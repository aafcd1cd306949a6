"""Elimination of redundant multipliers: slacks, and the pair that bounds an absolute value."""

from collections.abc import Iterator
from fractions import Fraction

from dualbench.algebra.signs import infer_sign
from dualbench.duality.builder import DualBuilder, transpose_to_variable
from dualbench.duality.records import EliminatedMultiplier
from dualbench.expressions.cones import Cone
from dualbench.expressions.inequalities import complement_guards, is_empty
from dualbench.expressions.origins import Origin, Role
from dualbench.model.program import CanonicalConstraint, make_indexed

# Temporary names, which cannot clash with an identifier.
_SUM, _SWAPPED = "(sum)", "(swapped)"


def merge_multiplier_pairs(builder: DualBuilder, for_solver: bool) -> Iterator[EliminatedMultiplier]:
    """For −t ≤ e ≤ t, stationarity in t fixes μ⁺ + μ⁻ = s. Replace them with μ = μ⁺ − μ⁻ and −s ≤ μ ≤ s."""
    for t, auxiliary in builder.primal.auxiliaries.items():
        pair, stationarity = tuple(c.name for c in auxiliary.constraints), builder.constraints.get(t)
        is_pair = [constraint.origin.role for constraint in auxiliary.constraints] == [Role.PLUS, Role.MINUS]
        if not (is_pair and stationarity and builder.find_pivot(stationarity, pair[0])):
            continue
        # If s is a third multiplier, `remove_complements` does better.
        if for_solver and _count_complementary_variables(builder, stationarity) > 2:
            continue
        name, shape = auxiliary.constraints[0].origin.parent, builder.variables[pair[0]]
        lower, upper = (builder.create_name(Origin(role, name)) for role in (Role.LOWER, Role.UPPER))
        builder.add_variable(name, shape)
        builder.add_variable(_SUM, shape)
        for multiplier, sign, bound_name in zip(pair, (1, -1), (lower, upper), strict=True):
            doubled = make_indexed(_SUM, shape) + make_indexed(name, shape) * sign
            builder.substitute_variable(multiplier, doubled * Fraction(1, 2))
            builder.scale_constraint(builder.sign_constraints.pop(multiplier), 2, bound_name)
        yield EliminatedMultiplier("", builder.solve_constraint(builder.constraints[t], _SUM), pair, name)
        equalities = [constraint for constraint in builder.find_constraints(name) if constraint.is_equality]
        if len(equalities) == 1 and _can_eliminate(builder, equalities[0], name):
            formula = builder.solve_constraint(equalities[0], name)
            yield EliminatedMultiplier(name, formula, pair, name)
            if all(term.coefficient < 0 for term in formula.polynomial):
                # Swap the names of the bounds, so that they bound Aᵀν and not −Aᵀν.
                for old, new in ((lower, _SWAPPED), (upper, lower), (_SWAPPED, upper)):
                    builder.scale_constraint(old, 1, new)


def _can_eliminate(builder: DualBuilder, constraint: CanonicalConstraint, name: str) -> bool:
    # A constraint without other variables is a formula for the multiplier, and is clearer as one.
    has_others = any(symbol != name and symbol in builder.variables for symbol in constraint.g.symbol_names)
    return has_others and not builder.is_quadratic(name) and builder.find_pivot(constraint, name) is not None


def remove_slacks(builder: DualBuilder) -> Iterator[EliminatedMultiplier]:
    """Replace C = α + β, β ≥ 0 with α ≤ C. Multipliers of bounds go first, then the last declared."""
    in_objective = builder.factored_objective.symbol_names

    def get_sort_key(constraint: CanonicalConstraint) -> tuple[bool, bool]:
        entries = {entry for term in constraint.g for entry in term.find_factors(builder.primal.symbols)}
        is_bound = len(entries) == 1 and not any(term.sum_depth for term in constraint.g)
        return not is_bound, constraint.name in in_objective

    candidates = [c for c in reversed(builder.primal.constraints) if c.name in builder.sign_constraints]
    for name in (candidate.name for candidate in sorted(candidates, key=get_sort_key)):
        constraints = [c for c in builder.find_constraints(name) if c.name != builder.sign_constraints[name]]
        if len(constraints) == 1 and constraints[0].is_equality and not builder.is_quadratic(name):
            constraint = _isolate_bounded_region(builder, constraints[0], name)
            if _can_eliminate(builder, constraint, name):
                yield _eliminate_slack(builder, constraint, name)


def remove_complements(builder: DualBuilder) -> Iterator[EliminatedMultiplier]:
    """Given μ + η = C, as from max(a, b), eliminate η wherever it occurs and leave 0 ≤ μ ≤ C."""
    for name in reversed(list(builder.sign_constraints)):
        for constraint in (c for c in builder.find_constraints(name) if c.is_equality and c.shape):
            count = _count_complementary_variables(builder, constraint)
            if count == 2 or (count > 2 and not builder.is_quadratic(name)):
                yield _eliminate_slack(builder, constraint, name)
                break


def _count_complementary_variables(builder: DualBuilder, constraint: CanonicalConstraint) -> int:
    """Return the number of variables in `constraint` if all are nonnegative and have a pivot, or else 0."""
    names = constraint.g.symbol_names.keys() & builder.variables.keys()
    are_nonnegative = names <= builder.sign_constraints.keys()
    return len(names) if are_nonnegative and all(builder.find_pivot(constraint, x) for x in names) else 0


def _eliminate_slack(builder: DualBuilder, equality: CanonicalConstraint, name: str) -> EliminatedMultiplier:
    pivot = builder.find_pivot(equality, name)
    assert pivot is not None
    sign = 1 if infer_sign(pivot.coefficient, builder.symbols.assume_positions(equality.shape)) > 0 else -1
    formula = builder.solve_constraint(equality, name)
    # The sign constraint takes the name and axes of `equality`, and is multiplied by |pivot|.
    multiplier = make_indexed(equality.name, equality.shape) * pivot.coefficient * sign
    builder.remove_constraint(builder.sign_constraints.pop(name), transpose_to_variable(multiplier, pivot))
    g = equality.g.select_degree(0, [name]) * sign
    builder.add_constraint(equality.name, equality.shape, g, Cone.NONNEGATIVE)
    return EliminatedMultiplier(name, formula)


def _isolate_bounded_region(
    builder: DualBuilder, equality: CanonicalConstraint, name: str
) -> CanonicalConstraint:
    """For a bound on x[2..T], split that region off the stationarity constraint of x."""
    term, *others = equality.g.select_degree(1, [name])
    if others or term.sum_depth or not term.guards or not builder.variables[name]:
        return equality
    box = builder.find_box(equality.shape, term.guards)
    if box is None or box.shape != builder.variables[name]:
        return equality
    assumptions = builder.symbols.assume_positions(equality.shape).assumptions
    complement = [region for region in complement_guards(term.guards) if not is_empty(assumptions | region)]
    names = builder.split_constraint(equality, [term.guards, *complement])
    return builder.constraints[names[0]] if names else equality
