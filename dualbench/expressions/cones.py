"""The cones of constraints and multipliers."""

from enum import Enum


class Cone(Enum):
    """A constraint with function g requires −g to lie in its cone, and its multiplier in the dual cone."""

    ZERO = "zero"
    NONNEGATIVE = "nonnegative"
    FREE = "free"

    @property
    def dual(self) -> Cone:
        return {Cone.ZERO: Cone.FREE, Cone.FREE: Cone.ZERO}.get(self, self)

    @staticmethod
    def from_operator(operator: str) -> Cone:
        """Return the cone of a relation with `operator`: "==", "<=" or ">="."""
        return Cone.ZERO if operator == "==" else Cone.NONNEGATIVE
