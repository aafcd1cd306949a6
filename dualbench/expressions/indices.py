"""Integer affine expressions in indices and sizes: subscripts, range bounds and extents."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple


class IndexExpression(NamedTuple):
    """constant + Σ coefficient · name, with sorted names and nonzero coefficients."""

    coefficients: tuple[tuple[str, int], ...] = ()
    constant: int = 0

    @staticmethod
    def from_value(value: IndexExpression | str | int) -> IndexExpression:
        if isinstance(value, IndexExpression):
            return value
        return make_index(value) if isinstance(value, str) else IndexExpression((), value)

    def __add__(self, other: IndexExpression | int) -> IndexExpression:  # type: ignore[override]
        if isinstance(other, int):
            return IndexExpression(self.coefficients, self.constant + other)
        total = dict(self.coefficients)
        for name, coefficient in other.coefficients:
            total[name] = total.get(name, 0) + coefficient
        nonzero = tuple(sorted(item for item in total.items() if item[1]))
        return IndexExpression(nonzero, self.constant + other.constant)

    def __mul__(self, scale: int) -> IndexExpression:  # type: ignore[override]
        scaled = tuple((name, coefficient * scale) for name, coefficient in self.coefficients if scale)
        return IndexExpression(scaled, self.constant * scale)

    def __neg__(self) -> IndexExpression:
        return self * -1

    def __sub__(self, other: IndexExpression | int) -> IndexExpression:
        return self + -other

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.coefficients)

    @property
    def name(self) -> str | None:
        """The name, if the expression is a single name with coefficient 1."""
        is_bare = len(self.coefficients) == 1 and self.coefficients[0][1] == 1 and not self.constant
        return self.coefficients[0][0] if is_bare else None

    def get_coefficient(self, name: str) -> int:
        for candidate, coefficient in self.coefficients:
            if candidate == name:
                return coefficient
        return 0

    def solve_for(self, name: str) -> IndexExpression:
        """Return the value of `name`, whose coefficient must be ±1, at which the expression is zero."""
        return make_index(name) - self * self.get_coefficient(name)

    def substitute(self, values: Mapping[str, IndexExpression]) -> IndexExpression:
        if not any(name in values for name, _ in self.coefficients):
            return self
        if self.name:
            return values[self.name]
        total = IndexExpression((), self.constant)
        for name, coefficient in self.coefficients:
            total += values[name] * coefficient if name in values else IndexExpression(((name, coefficient),))
        return total

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Return the value for the integers, or integer arrays, in `values`."""
        total = self.constant
        for name, coefficient in self.coefficients:
            total = total + (values[name] if coefficient == 1 else coefficient * values[name])
        return total

    def __str__(self) -> str:
        parts = [(c, name if abs(c) == 1 else f"{abs(c)}*{name}") for name, c in self.coefficients]
        if self.constant or not parts:
            parts.append((self.constant, str(abs(self.constant))))
        parts.sort(key=lambda part: part[0] < 0)
        return "".join(("-" if c < 0 else "+") + text for c, text in parts).removeprefix("+")


def make_index(name: str) -> IndexExpression:
    return IndexExpression(((name, 1),))


ONE = IndexExpression((), 1)
Shape = tuple[IndexExpression, ...]
Subscripts = tuple[IndexExpression, ...]
# The free indices in which an array is written are ?0, ?1, …
POSITION_PREFIX = "?"
# Each member g stands for g ≥ 0.
Guards = frozenset[IndexExpression]


class Range(NamedTuple):
    """index = lower..upper, inclusive. The range is empty if upper < lower."""

    index: str  # type: ignore[assignment]
    lower: IndexExpression
    upper: IndexExpression

    @property
    def subscript(self) -> IndexExpression:
        return make_index(self.index)

    @property
    def extent(self) -> IndexExpression:
        """The number of values. A negative extent means an empty range."""
        return self.upper - self.lower + 1

    @property
    def position(self) -> IndexExpression:
        """The 1-based position of the index in the range."""
        return self.subscript - self.lower + 1

    def substitute(self, values: Mapping[str, IndexExpression]) -> Range:
        (index,) = self.subscript.substitute(values).names
        return Range(index, self.lower.substitute(values), self.upper.substitute(values))


def make_range_guards(ranges: Iterable[Range]) -> Guards:
    return frozenset(guard for r in ranges for guard in (r.subscript - r.lower, r.upper - r.subscript))


def make_equality_guards(left: IndexExpression, right: IndexExpression) -> Guards:
    return frozenset((left - right, right - left))


def make_delta_guards(first: Iterable[IndexExpression], second: Iterable[IndexExpression]) -> Guards:
    """Return the guards of a Kronecker delta between two positions."""
    return frozenset().union(*map(make_equality_guards, first, second, strict=True))


@lru_cache(maxsize=2**10)
def make_axis_ranges(shape: Shape, prefix: str) -> tuple[Range, ...]:
    """Return a range for each axis of `shape`. A non-identifier `prefix` avoids clashes with user indices."""
    return tuple(Range(f"{prefix}{axis}", ONE, extent) for axis, extent in enumerate(shape))


def find_bounding_guards(guards: Guards, index: str) -> list[IndexExpression]:
    """Return the guards on `index` if they are a lower and an upper bound with coefficient ±1, in order."""
    bounds = {guard: coefficient for guard in guards if (coefficient := guard.get_coefficient(index))}
    return sorted(bounds, key=bounds.__getitem__, reverse=True) if sorted(bounds.values()) == [-1, 1] else []


def replace_axis(shape: Shape, axis: int, value: IndexExpression) -> Shape:
    return (*shape[:axis], value, *shape[axis + 1 :])


def get_subscripts(ranges: Iterable[Range]) -> Subscripts:
    return tuple(r.subscript for r in ranges)


def format_shape(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]" if shape else "a single number"
