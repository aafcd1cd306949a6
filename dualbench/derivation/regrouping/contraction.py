"""Contraction of arrays with shared indices into matrix products, where possible."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dualbench.expressions.syntax_tree import Expr, apply_operator, make_number


class ExplicitIndexRequired(Exception):
    """Raised when `index` cannot be expressed by matrix products."""

    def __init__(self, index: str) -> None:
        self.index = index


def require_explicit(indices: Iterable[str]) -> None:
    """Raise ExplicitIndexRequired for the first of `indices`, if there is one."""
    for index in indices:
        raise ExplicitIndexRequired(index)


class Operand(NamedTuple):
    """An expression whose `axes` correspond to these indices. `depth` counts the matrices applied to it."""

    expr: Expr
    axes: tuple[str, ...]
    has_variable: bool = False
    is_symmetric: bool = False
    depth: int = 0


def contract_operands(
    operands: Sequence[Operand], summed: Sequence[str], free: Sequence[str], uses_matrices: bool
) -> list[Operand]:
    """Return scalars and at most one array with axes `free`. With `uses_matrices`, data come first: cᵀx."""
    operands = list(operands)
    for index in (*summed, *free):
        use_count = sum(operand.axes.count(index) for operand in operands)
        if use_count > (2 if index in summed else 1) or (index in summed and not use_count):
            raise ExplicitIndexRequired(index)
    pending = list(summed)
    while pending:
        index = min(pending, key=lambda index: _get_priority(index, [o for o in operands if index in o.axes]))
        first, *rest = sharing = [k for k, operand in enumerate(operands) if index in operand.axes]
        operands[first] = _contract_index(index, [operands[k] for k in sharing], uses_matrices)
        for k in rest:
            del operands[k]
        pending.remove(index)
    for k, operand in enumerate(operands):
        if len(operand.axes) == 2 and operand.axes == tuple(free[::-1]):
            operands[k] = operand._replace(expr=apply_operator("T", operand.expr), axes=tuple(free))
        elif operand.axes not in ((), tuple(free)):
            raise ExplicitIndexRequired(free[0])
    return operands


def _get_priority(index: str, sharing: Sequence[Operand]) -> tuple[int, ...]:
    """Order contractions from both ends inwards, so that xᵀAᵀAx becomes ‖Ax‖²."""
    vectors = [operand for operand in sharing if len(operand.axes) == 1]
    is_transposed = any(len(operand.axes) == 2 and operand.axes[0] == index for operand in sharing)
    depth = max((vector.depth for vector in vectors), default=0)
    is_symmetric = any(operand.is_symmetric for operand in sharing)
    return not vectors, is_symmetric, depth, not any(vector.has_variable for vector in vectors), is_transposed


def _contract_index(index: str, sharing: Sequence[Operand], uses_matrices: bool) -> Operand:
    vector, *others = sorted(sharing, key=lambda operand: len(operand.axes))
    if len(vector.axes) != 1:
        raise ExplicitIndexRequired(index)
    if not others:
        return Operand(apply_operator("sum", vector.expr), (), vector.has_variable)
    (other,) = others
    has_variable = vector.has_variable or other.has_variable
    if len(other.axes) == 2:
        is_aligned = other.is_symmetric or other.axes[1] == index
        matrix = other.expr if is_aligned else apply_operator("T", other.expr)
        axes = tuple(axis for axis in other.axes if axis != index)
        return Operand(apply_operator("@", matrix, vector.expr), axes, has_variable, depth=vector.depth + 1)
    if vector.expr == other.expr:
        return Operand(make_power(apply_operator("norm", vector.expr), 2), (), has_variable)
    first, second = sorted(sharing, key=lambda o: (o.depth, o.has_variable == uses_matrices))
    return Operand(apply_operator("dot", first.expr, second.expr), (), has_variable)


def make_power(base: Expr, exponent: int) -> Expr:
    return base if exponent == 1 else apply_operator("^", base, make_number(exponent))
