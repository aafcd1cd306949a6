"""The per-point constraints that contain the decision function, with intermediate variables substituted."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from dualbench.algebra.canonical import normalize
from dualbench.algebra.equations import find_pivot, solve_equation
from dualbench.algebra.expansion import Expander
from dualbench.algebra.polynomial import Factor, Polynomial, Term
from dualbench.errors import DualbenchError, SourceLocation
from dualbench.expressions.indices import POSITION_PREFIX, make_index
from dualbench.model.program import CanonicalConstraint, Program, compute_gradient, make_position_ranges

# The index of the point in a constraint that has one entry for each point.
POINT = f"{POSITION_PREFIX}0"
POINT_SUBSCRIPTS = (make_index(POINT),)


def find_point_factors(term: Term, names: Container[str]) -> list[Factor]:
    """Return the factors with a symbol in `names` whose subscripts depend on the point."""
    return [factor for factor in term.factors if factor.symbol in names and factor.has_index(POINT)]


class PointConstraint(NamedTuple):
    """`g` ≤ 0 or `g` = 0 at each point. `sides` are the constraint's two sides as terms of `g`."""

    g: Polynomial
    sides: tuple[Polynomial, ...]
    is_equality: bool
    location: SourceLocation | None


class PointModel:
    """A program's view of the rows of `matrix_name`. `target` is "" for a problem without a target."""

    def __init__(self, program: Program, matrix_name: str, target: str) -> None:
        self.program, self.matrix_name, self.target = program, matrix_name, target
        self.matrix_shape, self.label = program.symbols.shapes[matrix_name], Factor(target, POINT_SUBSCRIPTS)
        self.symbols = program.symbols.assume_positions(self.matrix_shape[:1])
        self.constraints = [c for c in program.constraints if c.shape == self.matrix_shape[:1]]

    def has_features(self, term: Term) -> bool:
        return bool(find_point_factors(term, [self.matrix_name]))

    def has_variable(self, term: Term) -> bool:
        return term.compute_degree(self.symbols) > 0

    def is_model_term(self, term: Term) -> bool:
        return self.has_features(term) and self.has_variable(term)

    def is_slack(self, term: Term) -> bool:
        """Return True if `term` has a variable that belongs to the point."""
        return bool(find_point_factors(term, self.symbols))

    def has_target(self, polynomial: Polynomial) -> bool:
        return any(find_point_factors(term, [self.target]) for term in polynomial)

    def is_model_constraint(self, g: Polynomial) -> bool:
        """Return True if `g` multiplies a variable by the features of this point, and of no other."""
        factors = (factor for term in g for factor in find_point_factors(term, [self.matrix_name]))
        return all(f.subscripts[:1] == POINT_SUBSCRIPTS for f in factors) and any(map(self.is_model_term, g))

    def get_feature_side(self, constraint: PointConstraint) -> Polynomial:
        """Return the terms of `constraint.g` that were written on a side with the features."""
        return Polynomial.sum(side for side in constraint.sides if any(map(self.has_features, side)))

    def make_error(self, cause: str, location: SourceLocation | None = None) -> DualbenchError:
        remedy = (
            f"Write one function, such as dot(w, {self.matrix_name}[i]) + b, in the same way in each "
            "constraint or loss for i in 1..n, as 'svc', 'svr' and 'one_class' do."
        )
        return DualbenchError(f"{cause}, so it cannot predict", remedy, location or self.program.location)

    def collect_constraints(self) -> list[PointConstraint]:
        """Return the constraints on each point, after substituting f[i] wherever an equality defines it.

        An equality without the target only defines f, so the uses of f, including the loss, replace it.
        """
        pending, finished = list(map(self._split_sides, self.constraints)), []
        while definition := next(self._find_definitions(pending), None):
            constraint, name = definition
            pending.remove(constraint)
            if self.has_target(constraint.g):
                finished.append(constraint)
            elif self.target:
                gradient = compute_gradient(self.program.objective, name, self.program.symbols)
                if name in gradient.symbol_names:
                    pending.append(PointConstraint(gradient, (gradient,), True, constraint.location))
            value = solve_equation(constraint.g, name, self.symbols)
            for k, other in enumerate(pending):
                if name in other.g.symbol_names:
                    parts = (part.substitute_symbol(name, [POINT], value) for part in (other.g, *other.sides))
                    g, *sides = (normalize(part, self.symbols) for part in parts)
                    pending[k] = other._replace(g=g, sides=tuple(sides))
        return finished + pending

    def _find_definitions(self, constraints: list[PointConstraint]) -> Iterator[tuple[PointConstraint, str]]:
        """Yield each model equality with each variable f that it contains only as a number times f[i]."""
        for constraint in (c for c in constraints if c.is_equality and self.is_model_constraint(c.g)):
            for name in filter(self.symbols.__contains__, constraint.g.symbol_names):
                pivot = find_pivot(constraint.g, name)
                if pivot and pivot.subscripts == POINT_SUBSCRIPTS and pivot.coefficient.number:
                    yield constraint, name

    def _split_sides(self, constraint: CanonicalConstraint) -> PointConstraint:
        g, source = constraint.g, constraint.source
        if source is None:
            return PointConstraint(g, (g,), constraint.is_equality, None)
        smaller, loops = source.relation.sides[constraint.orientation < 0], source.relation.ranges
        (r,) = loops or make_position_ranges(constraint.shape)
        side = Expander(self.program.symbols).expand_expression(smaller, [r], POINT_SUBSCRIPTS)
        side = normalize(side.substitute({r.index: POINT_SUBSCRIPTS[0] + r.lower - 1}), self.symbols)
        return PointConstraint(g, (side, g - side), constraint.is_equality, source.location)
