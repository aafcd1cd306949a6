"""The dual in normal form, its primal-dual map, and the record of each elimination."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from dualbench.algebra.polynomial import Polynomial
from dualbench.expressions.indices import Shape
from dualbench.model.program import Program
from dualbench.printing.notation import Phrase


class Formula(NamedTuple):
    """An array of `shape`, written in the free indices ?0, ?1, …"""

    shape: Shape
    polynomial: Polynomial


class SolvedVariable(NamedTuple):
    """A variable with a closed form from stationarity, and the `reason` that its Hessian H is invertible.

    `factored`, if set, is the formula as H⁻¹ applied to the symbol RIGHT_HAND_SIDE, and that symbol's value.
    """

    name: str
    formula: Formula
    reason: Phrase
    factored: tuple[Polynomial, Polynomial] | None = None


class EliminatedMultiplier(NamedTuple):
    """A multiplier that a constraint of the dual was solved for.

    For an absolute value, `pair` names its two multipliers. Then either `name` is their difference and
    has `formula`, or `name` is "" and `formula` is their sum.
    """

    name: str
    formula: Formula
    pair: tuple[str, ...] = ()
    # The name of pair[0] − pair[1].
    difference: str = ""


@dataclass(frozen=True, eq=False)
class Dual:
    """`program` minimizes the negated dual function of the primal's normal form.

    `primal_dual_map` has a formula for each variable and multiplier of the primal. It is affine in the
    variables and multipliers of `program`, and valid at any of its KKT points. `solved` variables have
    closed forms from stationarity, `copies` maps those that remain to their copies, and the others are
    linear. `is_convex` means that the primal is convex for all data that meet its sign conditions.
    """

    program: Program
    primal_dual_map: Mapping[str, Formula]
    is_convex: bool = False
    solved: tuple[SolvedVariable, ...] = ()
    copies: Mapping[str, str] = field(default_factory=dict)
    eliminated_multipliers: tuple[EliminatedMultiplier, ...] = ()
    # The objective, with each square that an elimination produced as a symbol that `squares` defines.
    factored_objective: Polynomial = Polynomial()
    squares: Mapping[str, Formula] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class KernelForm:
    """A problem in which the given `matrix_name` occurs only in inner products of its rows.

    In `dual`, those are entries of the symmetric symbol GRAM. `feature_axes` maps each variable with an
    axis in feature space to that axis. Under such a variable's name, `dual.primal_dual_map` has the
    coefficients c of w = Σᵢ cᵢ Φ(xᵢ), with i in place of the feature axis. In `primal` every such variable
    is replaced by that sum, so its name denotes c there too.
    """

    matrix_name: str
    feature_axes: Mapping[str, int]
    primal: Program
    dual: Dual


GRAM, RIGHT_HAND_SIDE = "⟨⟩", "(right-hand side)"


def make_square_name(variable: str) -> str:
    """Return the key in `Dual.squares` of the square that results from eliminating `variable`."""
    return f"({variable})"
