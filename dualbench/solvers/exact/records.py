"""A quadratic program with rational data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

SparseMatrix = Mapping[tuple[int, int], Fraction]


@dataclass(frozen=True)
class RationalQP:
    """Minimize ½xᵀPx + qᵀx + r subject to l ≤ Ax ≤ u, with the signs of `solvers.records.QP`.

    P and A map 0-based (row, column) to an entry, and P holds both triangles. A missing bound is None.
    """

    P: SparseMatrix
    q: Sequence[Fraction]
    A: SparseMatrix
    l: Sequence[Fraction | None]
    u: Sequence[Fraction | None]
    r: Fraction = Fraction(0)

    @property
    def n(self) -> int:
        return len(self.q)

    @property
    def m(self) -> int:
        return len(self.l)

    def drop_objective(self) -> RationalQP:
        return RationalQP({}, [Fraction(0)] * self.n, self.A, self.l, self.u)

    def build_recession_cone(self) -> RationalQP:
        """Return the constraints on the directions that no row blocks."""
        l, u = ([None if bound is None else Fraction(0) for bound in bounds] for bounds in (self.l, self.u))
        return RationalQP({}, [Fraction(0)] * self.n, self.A, l, u)
