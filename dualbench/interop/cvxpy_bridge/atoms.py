"""Translation rules for CVXPY's nonlinear atoms, and the table of all rules."""

from fractions import Fraction
from functools import partial
from itertools import product
from typing import Any

import cvxpy as cp
import numpy as np

from dualbench.errors import DualbenchError
from dualbench.expressions import syntax_tree as tree
from dualbench.expressions.syntax_tree import ZERO, Expr, apply_operator, make_number, make_product
from dualbench.formats.literals import make_quadratic_form, make_square
from dualbench.interop.cvxpy_bridge import arrays, nodes
from dualbench.interop.cvxpy_bridge.affine_atoms import AFFINE_RULES, translate_cumulative
from dualbench.interop.cvxpy_bridge.arrays import Formula, Reduction
from dualbench.interop.cvxpy_bridge.nodes import evaluate_constant, get_kind, get_shape
from dualbench.interop.cvxpy_bridge.order_statistics import translate_dotsort, translate_sum_largest
from dualbench.interop.cvxpy_bridge.translator import SUM, Rule, Translator, reshape_like
from dualbench.lowering.properties import symmetrize_matrix
from dualbench.lowering.values import to_dense

# The language has no product over a range, so the factors are written out.
_MAX_FACTOR_COUNT = 100
_SQUARES = Reduction(lambda array: make_square(apply_operator("norm", array)), make_square, "sum")


def _get_exponent(node: Any) -> Any:
    """Return the exponent of a power or a p-norm if it is a constant, else None."""
    p = node.get_data()[0]
    return p if not isinstance(p, cp.Expression) else None if p.parameters() else float(np.asarray(p.value))


def _has_exponent_2(node: Any, kind: str) -> bool:
    return get_kind(node) == kind and _get_exponent(node) == 2


def is_quadratic_atom(node: Any) -> bool:
    if get_kind(node) in ("quad_over_lin", "MatrixFrac", "HuberPerspectiveAtom"):
        return not node.args[1].variables()
    return _has_exponent_2(node, "Power") or get_kind(node) in ("QuadForm", "HuberAtom")


def _is_hinge(node: Any) -> bool:
    """Return whether `node` is pos(e) or neg(e)."""
    inner, kind = (node.args[0], "minimum") if get_kind(node) == "NegExpression" else (node, "maximum")
    return get_kind(inner) == kind and any(not arg.variables() and arg.is_zero() for arg in inner.args)


def _translate_square_base(translate: Translator, node: Any) -> Formula:
    """Return a formula with the same square as `node` that may be squared: a convex one becomes a hinge."""
    array = translate(node)
    if node.is_affine() or get_kind(node) in ("abs", "norm1", "norminf") or _is_hinge(node):
        return array
    return (array if node.is_nonneg() else -array).apply_function("max", ZERO)


def _translate_sum_of_squares(translate: Translator, node: Any, operand: Any) -> Formula:
    if operand.is_affine():
        return translate.reduce_operand(node, _SQUARES, operand)
    return translate.reduce_axes(node, _SQUARES, _translate_square_base(translate, operand))


def _translate_power(translate: Translator, node: Any) -> Formula | None:
    (base,), p = node.args, _get_exponent(node)
    if p == 2 and _has_exponent_2(base, "Pnorm"):
        return _translate_sum_of_squares(translate, base, base.args[0])
    if p == 2:
        return _translate_square_base(translate, base).map_entries(make_square)
    if p in (0, 1):
        return translate(base) if p else arrays.fill_array(make_number(1), get_shape(node))
    if node.variables():
        return None
    exponent = translate(cp.Expression.cast_to_const(node.get_data()[0] if p is None else float(p))).first
    if p == Fraction(1, 2):
        return translate(base).apply_function("sqrt")
    return translate(base).map_entries(lambda entry: apply_operator("^", entry, exponent))


def _translate_sum(translate: Translator, node: Any) -> Formula:
    (operand,) = node.args
    if _has_exponent_2(operand, "Power") and not _has_exponent_2(operand.args[0], "Pnorm"):
        return _translate_sum_of_squares(translate, node, operand.args[0])
    if get_kind(operand) == "HuberAtom" and operand.variables():
        squared, linear, weight = _split_huber(translate, operand)
        reduction = Reduction.from_atom("norm1") if operand.args[0].is_affine() else SUM
        magnitudes = translate.reduce_axes(node, reduction, linear)
        return translate.reduce_axes(node, _SQUARES, squared) + magnitudes.scale_by(weight)
    # In vdot, one array of coefficients is more readable than a matrix that flattens.
    is_vdot = not node.shape and get_kind(operand) == "multiply" and any(map(_is_flattened, operand.args))
    return (is_vdot and translate.as_matrices(node)) or translate.reduce_operand(node, SUM, operand)


def _is_flattened(node: Any) -> bool:
    return _is_flattened(node.args[0]) if get_kind(node) == "conj" else get_kind(node) == "reshape"


def _translate_norm(translate: Translator, node: Any) -> Formula | None:
    if node.args[0].size == node.size and node.is_atom_convex():
        return translate(node.args[0]).apply_function("abs").try_reshape(get_shape(node))
    if node.variables() or _get_exponent(node) != 2:
        return None
    return translate.reduce_operand(node, _SQUARES, node.args[0]).apply_function("sqrt")


def _translate_quad_over_lin(translate: Translator, node: Any) -> Formula | None:
    if node.args[1].variables():
        return None
    squares = _translate_sum_of_squares(translate, node, node.args[0])
    if (divisor := translate(node.args[1], is_signed=True).first) == make_number(1):
        return squares
    return squares.map_entries(lambda entry: apply_operator("/", entry, divisor))


def _translate_quadratic_form(translate: Translator, node: Any) -> Formula | None:
    operand, matrix = node.args
    if (x := translate(operand).try_reshape((int(operand.size),))) is None:
        return None
    while get_kind(matrix) == "Wrap":
        (matrix,) = matrix.args
    if matrix.parameters() or matrix.variables() or matrix.ndim != 2:
        sign, Q = 1, translate(matrix).broadcast_to(x.shape * 2)
    else:
        name = "" if matrix.args else nodes.get_user_name(matrix)
        sign, Q = translate.declarations.declare_hessian(evaluate_constant(matrix), name)
    if x.indexed or Q.indexed:
        (i, j), ranges = translate.loops.allocate_sum(Q.shape, ())
        form = tree.make_summation(make_product([x[i,], Q[i, j], x[j,]]), ranges)
    else:
        form = make_quadratic_form(x[None,], Q[None, None])
    return arrays.fill_array(form if sign > 0 else tree.negate_expr(form), get_shape(node))


def _translate_matrix_fraction(translate: Translator, node: Any) -> Formula | None:
    """With a constant P = LLᵀ, trace(XᵀP⁻¹X) is ‖L⁻¹X‖²."""
    operand, matrix = node.args
    if matrix.variables() or matrix.parameters():
        return None
    values = to_dense(evaluate_constant(matrix))
    try:
        factor = np.linalg.cholesky(symmetrize_matrix("the matrix of matrix_frac", values))
    except np.linalg.LinAlgError:
        cause = f"the matrix in {nodes.format_node(node)} is not positive definite"
        raise DualbenchError(cause, "Pass a positive definite matrix to matrix_frac.") from None
    return translate(cp.sum_squares(np.linalg.inv(factor) @ operand))


def _build_extremum(name: str, operands: list[Formula]) -> Formula:
    def combine_operands(parts: list[Expr]) -> Expr:
        return apply_operator(name, *sorted(parts, key=lambda part: part != ZERO))

    return arrays.combine_entries(combine_operands, operands)


def _translate_negation(translate: Translator, node: Any) -> Formula:
    """CVXPY represents neg(e) as −min(e, 0), which is translated as max(0, −e)."""
    if _is_hinge(node):
        return _build_extremum("max", [-translate(arg) for arg in node.args[0].args])
    return -translate(node.args[0])


def _split_huber(translate: Translator, node: Any) -> tuple[Formula, Formula, Expr]:
    """Return (a, b, 2M), where huber(e, M) is the minimum of a² + 2M|b| over an auxiliary variable v.

    For an affine e, a = e − v and b = v. Otherwise e has a known sign: a = v and b = max(0, |e| − v).
    """
    (operand,), M = node.args, node.get_data()[0]
    weight, e = translate(2 * M, is_signed=True).first, translate(operand)
    if operand.is_affine():
        v = translate.add_variable("vu", cp.pos(operand - M) - cp.neg(operand + M))
        return e - v, v, weight
    v = translate.add_variable("vu", cp.minimum(cp.abs(operand), M))
    return v, ((e if operand.is_nonneg() else -e) - v).apply_function("max", ZERO), weight


def _translate_huber(translate: Translator, node: Any) -> Formula:
    if not node.variables():
        clipped = cp.minimum(magnitude := cp.abs(node.args[0]), node.M)
        return translate(cp.multiply(clipped, 2 * magnitude - clipped))
    squared, linear, weight = _split_huber(translate, node)
    magnitudes = linear.apply_function("abs") if node.args[0].is_affine() else linear
    return squared.map_entries(make_square) + magnitudes.scale_by(weight)


def _translate_scaled_huber(translate: Translator, node: Any) -> Formula | None:
    operand, scale = node.args
    return None if scale.variables() else translate(cp.multiply(scale, cp.huber(operand / scale, node.M)))


def _translate_log1p(translate: Translator, node: Any) -> Formula | None:
    one = arrays.fill_array(make_number(1))
    return None if node.variables() else (one + translate(node.args[0])).apply_function("log")


def _multiply_leading_entries(array: Formula, counts: dict[int, int]) -> Formula:
    """Multiply the first `counts[axis]` entries along each axis in `counts`, leaving it with length 1."""
    shape = tuple(1 if axis in counts else extent for axis, extent in enumerate(array.shape))
    subscripts = {axis: [arrays.to_index(k + 1) for k in range(count)] for axis, count in counts.items()}

    def get_entry(key: arrays.Key) -> Expr:
        keys = product(*(subscripts.get(axis, [index]) for axis, index in enumerate(key)))
        return make_product(map(array.get_entry, keys))

    return Formula.from_entries(shape, get_entry)


def _translate_product(translate: Translator, node: Any) -> Formula | None:
    (operand,) = node.args
    if node.variables() or operand.size > _MAX_FACTOR_COUNT * node.size:
        return None
    counts = {axis: int(operand.shape[axis]) for axis in nodes.list_axes(node, operand.ndim)}
    return reshape_like(_multiply_leading_entries(translate(operand), counts), node)


def _translate_cumulative_product(translate: Translator, node: Any) -> Formula | None:
    shape = get_shape(node)
    if node.variables() or node.axis is None or not shape or shape[node.axis] > _MAX_FACTOR_COUNT:
        return None
    array, axis = translate(node.args[0]), node.axis % len(shape)
    products = [_multiply_leading_entries(array, {axis: count + 1}) for count in range(shape[axis])]
    return arrays.concatenate_arrays(products, axis, shape)


RULES: dict[str, Rule] = {
    **AFFINE_RULES,
    "NegExpression": _translate_negation,
    "Sum": _translate_sum,
    "maximum": lambda t, node: _build_extremum("max", list(map(t, node.args))),
    "minimum": lambda t, node: _build_extremum("min", list(map(t, node.args))),
    "cummax": partial(translate_cumulative, "max"),
    "Power": _translate_power,
    "Pnorm": _translate_norm,
    "quad_over_lin": _translate_quad_over_lin,
    "QuadForm": _translate_quadratic_form,
    "HuberAtom": _translate_huber,
    "HuberPerspectiveAtom": _translate_scaled_huber,
    "MatrixFrac": _translate_matrix_fraction,
    "sum_largest": translate_sum_largest,
    "dotsort": translate_dotsort,
    "log1p": _translate_log1p,
    "Prod": _translate_product,
    "cumprod": _translate_cumulative_product,
}
