"""Where a generated constraint or variable comes from, and the documented name that it gets."""

from enum import Enum, auto
from typing import NamedTuple


class Role(Enum):
    # Written by the user.
    STATED = auto()
    # The two sides of a chain, of a variable's declared bounds, or of −s ≤ μ ≤ s in a dual.
    LOWER = auto()
    UPPER = auto()
    # e ≤ t and e ≥ −t in the epigraph of |e|. The parent is the difference of their multipliers.
    PLUS = auto()
    MINUS = auto()
    # In a dual: a primal variable that stays, stationarity in a variable, and a multiplier's sign.
    COPY = auto()
    STATIONARITY = auto()
    SIGN = auto()

    @property
    def suffix(self) -> str:
        return _SUFFIXES.get(self, "")

    def strip_suffix(self, name: str) -> str:
        """Return `name` without this role's suffix. A name that a user typed has no origin."""
        return name.removesuffix(self.suffix)


_SUFFIXES = {
    Role.LOWER: "_lo",
    Role.UPPER: "_hi",
    Role.PLUS: "_plus",
    Role.MINUS: "_minus",
    Role.COPY: "_copy",
    Role.SIGN: "_lo",
}


class Origin(NamedTuple):
    """The `role` of a constraint or variable towards the one named `parent`."""

    role: Role = Role.STATED
    parent: str = ""

    @property
    def name(self) -> str:
        """The name that it gets unless that is taken."""
        return self.parent + self.role.suffix


STATED = Origin()
