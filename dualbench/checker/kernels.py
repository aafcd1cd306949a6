"""Comparison of a candidate dual's kernel with the primal's."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from dualbench.algebra.expansion import Expander
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.expressions import syntax_tree as tree
from dualbench.expressions.declarations import Given
from dualbench.expressions.indices import make_index
from dualbench.expressions.kernels import Kernel
from dualbench.expressions.syntax_tree import ZERO, Expr, Name, Subscript, collect_names
from dualbench.language.writer import format_kernel
from dualbench.model.problem import Problem

_DIMENSION = make_index("d")
_VECTORS = {name: Given(name, (_DIMENSION,)) for name in "uv"}
_SHAPES = {"d": (), "u": (_DIMENSION,), "v": (_DIMENSION,)}
_SYMBOLS = SymbolTable(_SHAPES, _VECTORS, frozenset("d"), frozenset([_DIMENSION - 1]))


def describe_kernel_mismatch(problem: Problem, dual: Problem) -> str:
    """Return a sentence that says how the kernels of `problem` and `dual` differ, or "" if they do not."""
    expected, actual = problem.kernel, dual.kernel
    used = collect_names(*problem.iter_expressions(), *dual.iter_expressions())
    is_used = any(kernel and kernel.matrix_name in used for kernel in (expected, actual))
    if _canonicalize_kernel(expected) == _canonicalize_kernel(actual) or not is_used:
        return ""
    if expected is None:
        return "Your dual has a kernel, but the primal has none. Remove its `kernel` line."
    if actual is not None:
        return f"Your `{format_kernel(actual)}` should be the primal's `{format_kernel(expected)}`."
    X = expected.matrix_name
    return (
        f"Your dual has no kernel, so it uses the plain rows of {X}, where K(x_i, x_j) belongs. "
        f"Write that as dot({X}[i], {X}[j]), and add `{format_kernel(expected)}`."
    )


def infer_kernel(dual: Problem, kernel: Kernel | None) -> Problem:
    """Return `dual` with `kernel`, if it has none and uses the points only inside that kernel's formula."""
    if dual.kernel or not kernel or not isinstance(expected := _canonicalize_kernel(kernel), tuple):
        return dual

    def replace_formula(expr: Expr, build: Callable[[Expr, Expr], Expr]) -> Expr:
        nodes = (
            node for node in tree.walk_tree(expr) if isinstance(node, Subscript) and len(node.indices) == 1
        )
        rows: dict[Expr, Expr] = {node: ZERO for node in nodes if node.base == Name(kernel.matrix_name)}
        if len(rows) == 2 and not collect_names(_replace_nodes(expr, rows)):
            formula = _replace_nodes(expr, dict(zip(rows, map(Name, _VECTORS), strict=True)))
            is_scalar = not Expander(_SYMBOLS).infer_shape(formula)
            if is_scalar and _canonicalize_kernel(replace(kernel, name="", formula=formula)) == expected:
                return build(*rows)
        return tree.map_children(expr, lambda child: replace_formula(child, build))

    remainder = replace(dual, objective=replace_formula(dual.objective, lambda *_: ZERO))
    if kernel.matrix_name in collect_names(*remainder.iter_expressions()):
        return dual
    objective = replace_formula(dual.objective, partial(tree.apply_operator, "dot"))
    return replace(dual, objective=objective, kernel=kernel)


def _replace_nodes(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    return values[expr] if expr in values else tree.map_children(expr, partial(_replace_nodes, values=values))


def _canonicalize_kernel(kernel: Kernel | None) -> object:
    """Return None for no kernel or a linear one, the matrix name if precomputed, and else a tuple."""
    if kernel is None or kernel.is_precomputed:
        return kernel and kernel.matrix_name
    formulas = (option.build_formula() for option in (kernel, Kernel("linear")))
    terms, linear = (frozenset(Expander(_SYMBOLS).expand_expression(formula)) for formula in formulas)
    return None if terms == linear else (kernel.matrix_name, terms)
