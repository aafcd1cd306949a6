"""Guards as comparisons, or as boundary conventions such as ν₀ = 0."""

from dualbench.algebra.polynomial import Factor
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.expressions.indices import Guards, IndexExpression, make_index
from dualbench.expressions.inequalities import is_implied, remove_redundant_guards
from dualbench.expressions.syntax_tree import Comparison, Expr, make_subscript

_MAX_OVERRUN = 3


def build_comparisons(guards: Guards, symbols: SymbolTable) -> tuple[Comparison, ...]:
    """Solve each of `guards` for one name: preferably an index, with coefficient ±1."""
    comparisons = []
    for guard in sorted(guards, key=lambda guard: (guard.names, -guard.coefficients[0][1])):
        name, weight = max(
            guard.coefficients, key=lambda c: (abs(c[1]) == 1, c[0] not in symbols.sizes, c[0])
        )
        left = make_index(name) * abs(weight)
        operator, right = (">=", left - guard) if weight > 0 else ("<=", left + guard)
        is_equality = is_implied(symbols.assumptions | guards, -guard)
        comparisons.append(Comparison(left, "==" if is_equality else operator, right))
    return tuple(dict.fromkeys(comparisons))


def find_implicit_zeros(entry: Factor, guards: Guards, symbols: SymbolTable) -> list[Expr]:
    """List the out-of-range entries that `entry` reaches if `guards` only exclude those; otherwise []."""
    shape, margins = symbols.shapes[entry.symbol], {}
    for axis, (extent, at) in enumerate(zip(shape, entry.subscripts, strict=True)):
        margins[axis, -1], margins[axis, 1] = at - 1, extent - at
    if remove_redundant_guards(guards, symbols.assumptions.union(margins.values())):
        return []
    zeros = []
    for (axis, side), margin in margins.items():
        overruns = (k for k in range(_MAX_OVERRUN + 1) if is_implied(symbols.assumptions, margin + k))
        if (overrun := next(overruns, None)) is None:
            return []
        for step in range(1, overrun + 1):
            position = shape[axis] + step if side > 0 else IndexExpression.from_value(1 - step)
            zeros.append(make_subscript(entry.symbol, [*[None] * axis, position]))
    return zeros
