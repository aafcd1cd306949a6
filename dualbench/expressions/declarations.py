"""The declarations of a problem: givens, variables, constraints and the kernel."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import NamedTuple

from dualbench.errors import SourceLocation
from dualbench.expressions.indices import Shape
from dualbench.expressions.origins import STATED, Origin, Role
from dualbench.expressions.syntax_tree import Expr, Name, Relation

SYMMETRIC, SEMIDEFINITE, DEFINITE = "symmetric", "positive semidefinite", "positive definite"


class GivenBound(NamedTuple):
    value: Fraction
    is_strict: bool


@dataclass(frozen=True)
class Given:
    """The name, shape and declared properties of a parameter. `structure` applies to its last two axes."""

    name: str
    shape: Shape = ()
    lower: GivenBound | None = None
    upper: GivenBound | None = None
    choices: tuple[Fraction, ...] = ()
    structure: str = ""
    location: SourceLocation | None = field(default=None, compare=False, repr=False)

    @property
    def is_sign(self) -> bool:
        return set(self.choices) == {-1, 1}


@dataclass(frozen=True)
class Variable:
    name: str
    shape: Shape = ()
    location: SourceLocation | None = field(default=None, compare=False, repr=False)
    origin: Origin = field(default=STATED, compare=False, repr=False)


@dataclass(frozen=True)
class Constraint:
    """A relation and the name of its multiplier, which is "" until one is generated."""

    name: str
    relation: Relation
    location: SourceLocation | None = field(default=None, compare=False, repr=False)
    # Written in the variable's declaration.
    is_bound: bool = False
    # `name` was generated.
    is_unnamed: bool = field(default=False, compare=False, repr=False)
    origin: Origin = field(default=STATED, compare=False, repr=False)

    @staticmethod
    def from_bound(
        variable_name: str, operator: str, limit: Expr, location: SourceLocation | None = None
    ) -> Constraint:
        """Return the declared bound `variable_name operator limit`, where `operator` is ">=" or "<="."""
        origin = Origin(Role.LOWER if operator == ">=" else Role.UPPER, variable_name)
        relation = Relation((Name(variable_name, location=location), limit), operator)
        return Constraint(origin.name, relation, location, is_bound=True, origin=origin)

    def split_chain(self) -> tuple[Constraint, ...]:
        """Return this constraint or, for a chain, `name_lo` and `name_hi` with their bounds on the right."""
        sides, ranges = self.relation.sides, self.relation.ranges
        if len(sides) == 2:
            return (self,)
        low, middle, high = sides if self.relation.operator == "<=" else sides[::-1]
        lower, upper = Origin(Role.LOWER, self.name), Origin(Role.UPPER, self.name)
        return (
            replace(self, name=lower.name, relation=Relation((middle, low), ">=", ranges), origin=lower),
            replace(self, name=upper.name, relation=Relation((middle, high), "<=", ranges), origin=upper),
        )
