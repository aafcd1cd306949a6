"""The record of a decision function."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from dualbench.algebra.polynomial import Polynomial, collect_array_names


@dataclass(frozen=True)
class Decision:
    """D(x) = ⟨`normal`, x⟩ + `self_product` · ⟨x, x⟩ + `offset`, fitted to the rows of `matrix_name`.

    `normal` is an array and the other two are scalars, all in the problem's variables and givens. If
    `normal` is Σ scale · v over vector variables v, `weight_scales` has those scalars; otherwise it is
    empty. Entry i of the constraint `name` is `constraint_factors`[name][i] · D(xᵢ) + `remainders`[name][i].
    `has_label_factor` means that the target multiplies D, as in a margin.
    """

    matrix_name: str
    normal: Polynomial
    self_product: Polynomial
    offset: Polynomial
    weight_scales: Mapping[str, Polynomial]
    constraint_factors: Mapping[str, Polynomial]
    remainders: Mapping[str, Polynomial]
    has_label_factor: bool
    variable_names: frozenset[str]

    @cached_property
    def offsets(self) -> dict[str, Fraction]:
        """The terms of `offset` that are a number times a scalar variable."""
        scalars = {Polynomial.from_entry(name).terms[0].key: name for name in self.variable_names}
        return {scalars[term.key]: term.coefficient for term in self.offset if term.key in scalars}

    @cached_property
    def weights(self) -> str:
        """The name w if D(x) is exactly ⟨w, x⟩ + Σ `offsets`[name] · name, and otherwise ""."""
        is_affine = not self.self_product and len(self.offsets) == len(self.offset)
        has_unit_scale = [scale.number for scale in self.weight_scales.values()] == [1]
        return next(iter(self.weight_scales)) if is_affine and has_unit_scale else ""

    @cached_property
    def has_kernel_form(self) -> bool:
        """Whether D can be evaluated from the coefficients of its vector variables and kernel values."""
        scalars = (self.offset, self.self_product, *self.weight_scales.values())
        return bool(self.weight_scales) and self.matrix_name not in collect_array_names(*scalars)
