"""The printer's input: display conventions for names, and lines of prose and formulas."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from dualbench.expressions.indices import IndexExpression, Shape
from dualbench.expressions.syntax_tree import Expr, Relation
from dualbench.printing.symbols import Symbol, parse_symbol

# Operators of Apply that exist only for printing: L(operands), ∂L/∂operand, D(operand), K(operands).
LAGRANGIAN, PARTIAL, DECISION, KERNEL = "lagrangian", "partial", "decision", "kernel"
# For declarations: a ∈ b, {operands} or ℝ if there are none, and a set to the power of a shape.
MEMBER, SET, ARRAYS = "in", "set", "arrays"
# The name of the free point x in D(x). Followed by a letter, it names another free vector.
POINT = "·"


@dataclass(frozen=True)
class Notation:
    """Display conventions for the names of one problem and its dual.

    `origins` has the first index of each axis of a multiplier: one for `t in 2..T` is stored as
    nu[t - 1] and shown as νₜ. `aliases` maps names to display names: x_lo to mu. With `uses_matrices`,
    dot(a, b) is aᵀb and not ⟨a, b⟩. Rows of the given `kernel_on` are images in feature space.
    """

    shapes: Mapping[str, Shape] = field(default_factory=dict)
    origins: Mapping[str, tuple[IndexExpression, ...]] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    uses_matrices: bool = False
    kernel_on: str = ""

    @cached_property
    def symbol_counts(self) -> Counter[Symbol]:
        """The number of names that map to each symbol."""
        return Counter(parse_symbol(self.aliases.get(name, name)) for name in self.shapes)


# Prose and formulas, joined without added spaces.
Phrase = tuple[str | Expr | Relation, ...]


@dataclass(frozen=True)
class Line:
    """`label` goes in the left column ("minimize", "α:"), and `reason` follows `body`."""

    body: Phrase
    label: Phrase = ()
    reason: Phrase = ()
