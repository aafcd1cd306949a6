"""The symbol table: array shapes, properties of givens, and assumptions on indices and sizes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from dualbench.algebra.polynomial import get_array_name
from dualbench.expressions.declarations import Given
from dualbench.expressions.indices import (
    POSITION_PREFIX,
    Guards,
    Range,
    Shape,
    make_axis_ranges,
    make_range_guards,
)


@dataclass(frozen=True)
class SymbolTable:
    shapes: Mapping[str, Shape]
    givens: Mapping[str, Given]
    sizes: frozenset[str]
    assumptions: Guards

    def assume_guards(self, guards: Guards) -> SymbolTable:
        return SymbolTable(self.shapes, self.givens, self.sizes, self.assumptions | guards)

    def assume_ranges(self, ranges: Iterable[Range]) -> SymbolTable:
        return self.assume_guards(make_range_guards(ranges))

    def assume_positions(self, shape: Shape) -> SymbolTable:
        """Assume that the free indices ?0, ?1, … are within `shape`."""
        return self.assume_ranges(make_axis_ranges(shape, POSITION_PREFIX)) if shape else self

    def declare_arrays(self, shapes: Mapping[str, Shape]) -> SymbolTable:
        return replace(self, shapes={**self.shapes, **shapes})

    def __contains__(self, symbol: object) -> bool:
        """Return True if `symbol` is a variable or a multiplier."""
        return symbol in self.shapes and symbol not in self.givens and symbol not in self.sizes

    def has_size_upper_bound(self, guards: Guards) -> bool:
        """Return True if one of `guards`, such as n ≤ 1, holds only for small sizes."""
        return any(all(name in self.sizes and c < 0 for name, c in guard.coefficients) for guard in guards)

    def get_shape(self, symbol: str) -> Shape | None:
        return self.shapes.get(get_array_name(symbol))

    def get_structure(self, symbol: str) -> str:
        """Return SYMMETRIC, SEMIDEFINITE, DEFINITE or ""."""
        given = self.givens.get(get_array_name(symbol))
        return given.structure if given else ""
