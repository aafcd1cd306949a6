"""The table of named kernels: their parameters, aliases and formulas."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from dualbench.errors import SourceLocation
from dualbench.expressions.frozen_dict import FrozenDict
from dualbench.expressions.syntax_tree import (
    Expr,
    Name,
    apply_operator,
    make_number,
    make_product,
    make_sum,
    negate_expr,
)

_U, _V = Name("u"), Name("v")


class KernelType(NamedTuple):
    defaults: Mapping[str, int]
    # K(u, v), from an expression for each parameter. A precomputed kernel has none.
    build_formula: Callable[..., Expr] | None
    aliases: tuple[str, ...] = ()
    # Distinct points have linearly independent images.
    is_strictly_definite: bool = False
    has_finite_rank: bool = False
    is_indefinite: bool = False


def _build_affine(gamma: Expr, coef0: Expr) -> Expr:
    return make_sum([make_product([gamma, apply_operator("dot", _U, _V)]), coef0])


def _build_gaussian(gamma: Expr) -> Expr:
    square = apply_operator("^", apply_operator("norm", make_sum([_U, negate_expr(_V)])), make_number(2))
    return apply_operator("exp", negate_expr(make_product([gamma, square])))


KERNELS: dict[str, KernelType] = {
    "linear": KernelType({}, lambda: apply_operator("dot", _U, _V)),
    "poly": KernelType(
        {"degree": 2, "gamma": 1, "coef0": 1},
        lambda degree, gamma, coef0: apply_operator("^", _build_affine(gamma, coef0), degree),
        aliases=("polynomial",),
        has_finite_rank=True,
    ),
    "rbf": KernelType(
        {"gamma": 1}, _build_gaussian, aliases=("gaussian", "radial"), is_strictly_definite=True
    ),
    "sigmoid": KernelType(
        {"gamma": 1, "coef0": 0},
        lambda gamma, coef0: apply_operator("tanh", _build_affine(gamma, coef0)),
        is_indefinite=True,
    ),
    "precomputed": KernelType({}, None),
}


@dataclass(frozen=True)
class Kernel:
    """A kernel on the rows of the given `matrix_name`, which then denote their images in feature space.

    `name` is a key of KERNELS, or "formula" for an expression in the vectors u and v.
    """

    name: str
    parameters: Mapping[str, Fraction | float] = field(default_factory=dict)
    formula: Expr | None = None
    matrix_name: str = ""
    location: SourceLocation | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", FrozenDict(self.parameters))

    @property
    def type(self) -> KernelType:
        """The entry of KERNELS, or one with every default for a formula."""
        return KERNELS.get(self.name) or KernelType({}, None)

    @property
    def is_precomputed(self) -> bool:
        return self.name == "precomputed"

    @property
    def parameter_values(self) -> dict[str, Fraction]:
        """Every parameter, defaults included. A float is read as its shortest decimal."""
        values = {**self.type.defaults, **self.parameters}
        return {name: Fraction(str(value)) for name, value in values.items()}

    def build_formula(self, make_number: Callable[[Fraction], Expr] = make_number) -> Expr:
        """Return K(u, v), with each parameter written by `make_number`. The kernel is not precomputed."""
        if self.formula is not None:
            return self.formula
        build = self.type.build_formula
        assert build is not None
        return build(**{name: make_number(value) for name, value in self.parameter_values.items()})
