"""A printed subexpression, with the precedence and edges that decide parentheses and spacing."""

from collections.abc import Callable
from enum import Enum, IntEnum, auto
from typing import NamedTuple


class Precedence(IntEnum):
    """Binding strength, weakest first. NEGATIVE is a minus sign before an operand of higher precedence."""

    SUM = auto()
    NEGATIVE = auto()
    ENTRYWISE = auto()
    QUOTIENT = auto()
    PRODUCT = auto()
    POWER = auto()
    ATOM = auto()


SUM, NEGATIVE, ENTRYWISE, QUOTIENT, PRODUCT, POWER, ATOM = Precedence


class Edge(Enum):
    """The kind of a fragment's first or last token, which selects the separator between two factors."""

    NUMBER = auto()
    LETTER = auto()
    INDEXED = auto()
    WORD = auto()
    BRACKET = auto()
    BAR = auto()
    OPERATOR = auto()
    # The body of a Σ, which would extend over a following factor.
    OPEN = auto()


class Fragment(NamedTuple):
    text: str
    precedence: Precedence = ATOM
    left_edge: Edge = Edge.LETTER
    right_edge: Edge = Edge.LETTER

    def parenthesize_below(
        self, precedence: Precedence, enclose: Callable[[str], str] = "({})".format, closed: bool = False
    ) -> Fragment:
        """Apply `enclose` if this binds less than `precedence` or, with `closed`, ends in an open sum."""
        if self.precedence >= precedence and not (closed and self.right_edge is Edge.OPEN):
            return self
        return Fragment(enclose(self.text), ATOM, Edge.BRACKET, Edge.BRACKET)

    def append_operand(self, separator: str, right: Fragment, precedence: Precedence) -> Fragment:
        return Fragment(self.text + separator + right.text, precedence, self.left_edge, right.right_edge)
