"""The feature map of a polynomial kernel."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations_with_replacement
from math import comb, factorial, prod
from numbers import Integral
from typing import NamedTuple

import sympy

from dualbench.errors import DualbenchError
from dualbench.expressions.kernels import Kernel
from dualbench.language.parser import parse_kernel

MAX_FEATURES = 20_000

# The sorted 0-based indices of the coordinates that are multiplied: x₁²x₃ is (0, 0, 2).
type Monomial = tuple[int, ...]


class PolynomialKernel(NamedTuple):
    """K(u, v) = (gamma · ⟨u, v⟩ + coef0) ^ degree. The defaults give the linear kernel."""

    degree: Fraction = Fraction(1)
    gamma: Fraction = Fraction(1)
    coef0: Fraction = Fraction(0)

    @staticmethod
    def from_kernel(kernel: Kernel) -> PolynomialKernel | None:
        return PolynomialKernel(**kernel.parameter_values) if kernel.name in ("linear", "poly") else None

    @property
    def _degrees(self) -> range:
        return range(0 if self.coef0 else int(self.degree), int(self.degree) + 1)

    def count_features(self, dimension: int) -> int:
        return sum(comb(dimension + degree - 1, degree) for degree in self._degrees)

    def iter_weighted_monomials(self, dimension: int) -> Iterator[tuple[Monomial, Fraction]]:
        """Expand K(u, v) = Σ weight · monomial(u) · monomial(v), by the multinomial theorem."""
        p = int(self.degree)
        for degree in self._degrees:
            common = self.gamma**degree * self.coef0 ** (p - degree) * factorial(p) / factorial(p - degree)
            monomials = combinations_with_replacement(range(dimension), degree)
            divisors = {monomial: prod(map(factorial, Counter(monomial).values())) for monomial in monomials}
            for monomial in sorted(divisors, key=divisors.__getitem__):
                yield monomial, common / divisors[monomial]


def feature_map(kernel: Kernel | str, dimension: int) -> list[sympy.Expr]:
    """Return Φ with K(u, v) = ⟨Φ(u), Φ(v)⟩ for `kernel`, as sympy expressions in x1, x2, …

    Features are ordered by degree, and within a degree mixed products precede powers.
    """
    if not isinstance(kernel, Kernel | str):
        raise DualbenchError(f"kernel is of type {type(kernel).__name__}", 'Write it as "poly(degree=2)".')
    kernel = parse_kernel(kernel, "the kernel") if isinstance(kernel, str) else kernel
    if not isinstance(dimension, Integral) or not 1 <= dimension <= MAX_FEATURES:
        remedy = f"Give the number of coordinates of a point, from 1 to {MAX_FEATURES:,}."
        raise DualbenchError(f"dimension is {dimension!r}", remedy)
    if (polynomial := PolynomialKernel.from_kernel(kernel)) is None:
        is_infinite = kernel.type.is_strictly_definite
        reason = "has infinitely many features" if is_infinite else "is neither linear nor poly"
        remedy = "Use linear or poly(degree=2, gamma=1, coef0=1)."
        raise DualbenchError(f"the {kernel.name} kernel {reason}", remedy)
    if polynomial.coef0 < 0:
        raise DualbenchError("with coef0 < 0 the kernel has no real feature map", "Use coef0 >= 0.")
    if (count := polynomial.count_features(dimension)) > MAX_FEATURES:
        cause = f"the kernel has {sympy.Float(count, 3)} features, above the limit of {MAX_FEATURES:,}"
        raise DualbenchError(cause, "Use a smaller degree or dimension.")
    terms = polynomial.iter_weighted_monomials(dimension)
    return [sympy.sqrt(sympy.Rational(weight)) * build_monomial(monomial) for monomial, weight in terms]


def build_monomial(monomial: Monomial) -> sympy.Expr:
    return sympy.Mul(*(sympy.Symbol(f"x{k + 1}") for k in monomial))
