"""A mutable dual under simplification. Every change also updates the primal-dual map."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from dualbench.algebra.equations import Pivot, find_pivot, solve_equation
from dualbench.algebra.polynomial import Polynomial
from dualbench.algebra.signs import Sign, infer_sign
from dualbench.duality.elimination import Elimination
from dualbench.duality.records import Formula
from dualbench.expressions.cones import Cone
from dualbench.expressions.indices import (
    Guards,
    IndexExpression,
    Shape,
    Subscripts,
    find_bounding_guards,
    make_equality_guards,
    make_range_guards,
)
from dualbench.expressions.inequalities import is_implied, remove_redundant_guards
from dualbench.expressions.naming import NameGenerator
from dualbench.expressions.origins import Origin, Role
from dualbench.model.program import (
    CanonicalConstraint,
    Program,
    compute_gradient,
    get_entry,
    make_indexed,
    make_position_ranges,
    make_position_subscripts,
    normalize_array,
    substitute_array,
)

# For a constraint whose multiplier is not a primal variable.
MULTIPLIER_STEMS = ("pi", "omega", "theta", "zeta")


class Box(NamedTuple):
    """A rectangular region of an array. Each subscript map gives one's position in terms of the other's."""

    shape: Shape
    to_array: Subscripts
    to_box: Subscripts


class DualBuilder:
    """Minimize `factored_objective`, with `squares` substituted, subject to `constraints`. See `Dual`."""

    def __init__(self, primal: Program, elimination: Elimination, name_generator: NameGenerator) -> None:
        self.primal, self.name_generator = primal, name_generator
        self.factored_objective, self.squares = -elimination.factored_objective, dict(elimination.squares)
        shapes, multipliers = primal.symbols.shapes, {c.name: c.shape for c in primal.constraints}
        self.variables = {copy: shapes[name] for name, copy in elimination.copies.items()} | multipliers
        self.origins = defaultdict(Origin, {c: Origin(Role.COPY, x) for x, c in elimination.copies.items()})
        # `symbols` shares this dictionary, so that declaring an array does not copy it.
        self._shapes = {**shapes, **self.variables}
        self.symbols = replace(primal.symbols, shapes=self._shapes)
        primal_names = [*multipliers, *(variable.name for variable in primal.variables)]
        self.primal_dual_map = {x: Formula(shapes[x], make_indexed(x, shapes[x])) for x in primal_names}
        self.primal_dual_map.update((solved.name, solved.formula) for solved in elimination.solved)
        self.constraints: dict[str, CanonicalConstraint] = {}
        for name in filter(elimination.equations.__contains__, primal_names):
            self.origins[name] = Origin(Role.STATIONARITY, name)
            self.add_constraint(name, shapes[name], -elimination.equations[name], Cone.ZERO)
        # The name of the sign constraint of each nonnegative multiplier.
        self.sign_constraints: dict[str, str] = {}
        for c in (c for c in primal.constraints if c.cone.dual is not Cone.FREE):
            name = self.sign_constraints[c.name] = self.create_name(Origin(Role.SIGN, c.name))
            self.add_constraint(name, c.shape, -make_indexed(c.name, c.shape), c.cone.dual)

    def create_name(self, origin: Origin) -> str:
        """Return an unused name for a constraint or variable with this `origin`."""
        name = self.name_generator.generate_name(origin.name)
        self.origins[name] = origin
        return name

    def add_variable(self, name: str, shape: Shape) -> None:
        self.variables[name] = self._shapes[name] = shape

    def add_constraint(self, name: str, shape: Shape, g: Polynomial, cone: Cone) -> None:
        g, self._shapes[name] = normalize_array(g, shape, self.symbols), shape
        self.constraints[name] = CanonicalConstraint(name, shape, g, cone, origin=self.origins[name])

    def expand_objective(self) -> Polynomial:
        objective = self.factored_objective
        for name, square in self.squares.items():
            objective = substitute_array(objective, name, *square)
        return objective

    def is_quadratic(self, name: str) -> bool:
        in_squares = any(name in square.polynomial.array_names for square in self.squares.values())
        return in_squares or name in self.factored_objective.select_degree(2, self.variables).symbol_names

    def find_constraints(self, name: str) -> list[CanonicalConstraint]:
        return [c for c in self.constraints.values() if name in c.g.array_names]

    def substitute_variable(self, name: str, value: Polynomial) -> None:
        """Replace the variable `name` with the array `value` everywhere, and remove it."""
        shape = self.variables.pop(name)
        objective = substitute_array(self.factored_objective, name, shape, value)
        self.factored_objective = normalize_array(objective, (), self.symbols)
        for c in self.find_constraints(name):
            self.add_constraint(c.name, c.shape, substitute_array(c.g, name, shape, value), c.cone)
        self._substitute_in_formulas(self.squares, name, value)
        self._substitute_in_formulas(self.primal_dual_map, name, value)

    def remove_constraint(self, name: str, multiplier: Polynomial) -> None:
        """Remove the constraint `name`, and substitute `multiplier` for its multiplier."""
        del self.constraints[name]
        self._substitute_in_formulas(self.primal_dual_map, name, multiplier)

    def scale_constraint(self, name: str, factor: Fraction | int, new_name: str = "") -> None:
        """Multiply a constraint by `factor`, which must be positive or, for an equality, nonzero."""
        constraint, new_name = self.constraints[name], new_name or name
        order = [new_name if key == name else key for key in self.constraints]
        self.remove_constraint(name, make_indexed(new_name, constraint.shape) * factor)
        self.add_constraint(new_name, constraint.shape, constraint.g * factor, constraint.cone)
        self.constraints = {key: self.constraints[key] for key in order}

    def find_pivot(self, constraint: CanonicalConstraint, name: str) -> Pivot | None:
        """Return the pivot of `name` if it has a strict sign and maps the entries of `constraint` 1 to 1."""
        pivot = find_pivot(constraint.g, name)
        if not pivot or any(term.guards or term.sum_depth for term in pivot.coefficient):
            return None
        axes = sorted(zip(pivot.subscripts, self.variables[name], strict=True))
        if axes != sorted(zip(make_position_subscripts(constraint.shape), constraint.shape, strict=True)):
            return None
        sign = infer_sign(pivot.coefficient, self.symbols.assume_positions(constraint.shape))
        return pivot if abs(sign) == Sign.POSITIVE else None

    def solve_constraint(self, constraint: CanonicalConstraint, name: str) -> Formula:
        """Solve the equality `constraint` for the variable `name`, which must have a pivot in it.

        The constraint is removed. Stationarity in that variable gives its multiplier.
        """
        pivot, shape = find_pivot(constraint.g, name), self.variables[name]
        assert pivot is not None
        symbols = self.symbols.assume_positions(constraint.shape)
        objective = self.expand_objective() if self.is_quadratic(name) else self.factored_objective
        terms = (other.build_lagrangian_term() for other in self.find_constraints(name))
        lagrangian = Polynomial.sum([objective, *terms])
        stationarity = get_entry(compute_gradient(lagrangian, name, self.symbols), pivot.subscripts)
        self.remove_constraint(constraint.name, solve_equation(stationarity, constraint.name, symbols))
        value = transpose_to_variable(solve_equation(constraint.g, name, symbols), pivot)
        self.substitute_variable(name, value := normalize_array(value, shape, self.symbols))
        return Formula(shape, value)

    def find_box(self, shape: Shape, region: Guards) -> Box | None:
        """Return `region` of an array of `shape`, or None if it is not rectangular."""
        ranges, assumptions = make_position_ranges(shape), self.symbols.assumptions
        guards = remove_redundant_guards(region | make_range_guards(ranges), assumptions)
        if any(len(set(guard.names) - self.symbols.sizes) != 1 for guard in guards):
            return None
        extents: list[IndexExpression] = []
        to_array, to_box = [], []
        for r in ranges:
            if not (bounds := find_bounding_guards(guards, r.index)):
                return None
            lower, upper = (guard.solve_for(r.index) for guard in bounds)
            if is_implied(assumptions, *make_equality_guards(lower, upper)):
                to_array.append(lower)
            else:
                to_array.append(ranges[len(extents)].subscript + lower - 1)
                to_box.append(r.subscript - lower + 1)
                extents.append(upper - lower + 1)
        return Box(tuple(extents), tuple(to_array), tuple(to_box))

    def split_constraint(self, constraint: CanonicalConstraint, regions: Sequence[Guards]) -> list[str]:
        """Replace `constraint` with its restrictions to the disjoint `regions`, outside which it is 0 = 0.

        Return the names of the new constraints, or [] without any change if a region is not a box.
        """
        boxes = [box for region in regions if (box := self.find_box(constraint.shape, region))]
        if len(boxes) < len(regions):
            return []
        names = self.name_generator.generate_series(MULTIPLIER_STEMS, len(boxes))
        multiplier = Polynomial()
        for name, box, region in zip(names, boxes, regions, strict=True):
            self.add_constraint(name, box.shape, get_entry(constraint.g, box.to_array), constraint.cone)
            multiplier += Polynomial.from_entry(name, box.to_box).restrict_to(region)
        self.remove_constraint(constraint.name, multiplier)
        return names

    def _substitute_in_formulas(self, formulas: dict[str, Formula], name: str, value: Polynomial) -> None:
        for key, (shape, polynomial) in formulas.items():
            if name in polynomial.array_names:
                polynomial = substitute_array(polynomial, name, self._shapes[name], value)
                formulas[key] = Formula(shape, normalize_array(polynomial, shape, self.symbols))


def transpose_to_variable(array: Polynomial, pivot: Pivot) -> Polynomial:
    """Permute the axes of `array`, which are those of a constraint, into those of the variable of `pivot`."""
    positions = make_position_subscripts(pivot.subscripts)
    return array.substitute(dict(zip(map(str, pivot.subscripts), positions, strict=True)))
