"""Translation rules for CVXPY's affine atoms."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np

from dualbench.expressions.syntax_tree import ZERO, apply_operator, make_product, make_sum
from dualbench.interop.cvxpy_bridge import arrays
from dualbench.interop.cvxpy_bridge.arrays import Formula, combine_entries
from dualbench.interop.cvxpy_bridge.declarations import COST_NAMES, WEIGHT_NAMES
from dualbench.interop.cvxpy_bridge.nodes import get_shape
from dualbench.interop.cvxpy_bridge.translator import SUM, Rule, Translator, reshape_like


def _translate_factors(translate: Translator, node: Any, vector_stems: Sequence[str] = ()) -> list[Formula]:
    is_signed = not node.is_affine()
    return [translate(arg, vector_stems if arg.ndim == 1 else (), is_signed) for arg in node.args]


def _translate_division(translate: Translator, node: Any) -> Formula:
    return combine_entries(lambda parts: apply_operator("/", *parts), _translate_factors(translate, node))


def _translate_matrix_product(translate: Translator, node: Any) -> Formula:
    left, right = _translate_factors(translate, node, COST_NAMES)
    if max(len(left.shape), len(right.shape)) > 2:
        return reshape_like(arrays.multiply_batches(left, right, translate.loops), node)
    return reshape_like(arrays.contract_axes(left, right, 1, translate.loops), node)


def _translate_transpose(translate: Translator, node: Any) -> Formula:
    order = range(node.ndim)[::-1] if node.axes is None else [axis % node.ndim for axis in node.axes]
    return translate(node.args[0]).rearrange_axes(get_shape(node), np.argsort(order).tolist())


def _translate_index(translate: Translator, node: Any) -> Formula | None:
    key, shape = node.get_data()[-1], get_shape(node.args[0])
    parts = [part for part in (key if isinstance(key, tuple) else (key,)) if part is not None]
    if not all(isinstance(part, slice | int | np.integer) and not isinstance(part, bool) for part in parts):
        return None
    parts += [slice(None)] * (len(shape) - len(parts))
    selections = [range(extent)[part] for extent, part in zip(shape, parts, strict=True)]
    spans = [selection for selection in selections if isinstance(selection, range)]
    if any(abs(span.step) > 1 or not span for span in spans) or prod(map(len, spans)) != node.size:
        return None
    return arrays.slice_array(translate(node.args[0]), selections).try_reshape(get_shape(node))


def _translate_stack(translate: Translator, node: Any, axis: int | None) -> Formula | None:
    if axis is None:
        return None
    shape, axis = get_shape(node), axis % node.ndim
    lengths = [int(arg.size) * shape[axis] // prod(shape) for arg in node.args]
    pairs = zip(node.args, lengths, strict=True)
    parts = [translate(arg).try_reshape(arrays.replace_item(shape, axis, length)) for arg, length in pairs]
    nonempty = [part for part in parts if part and part.shape[axis]]
    return arrays.concatenate_arrays(nonempty, axis, shape) if all(parts) else None


def translate_cumulative(operator: str, translate: Translator, node: Any) -> Formula | None:
    if not node.args[0].ndim:
        return _translate_reshape(translate, node)
    array = translate(cp.vec(node.args[0], order="C") if node.axis is None else node.args[0])
    return arrays.accumulate_axis(array, operator, (node.axis or 0) % len(array.shape), translate.loops)


def _translate_trace(translate: Translator, node: Any) -> Formula | None:
    if node.shape:
        return None
    diagonal = arrays.extract_diagonal(translate(node.args[0]), 0, get_shape(node.args[0])[:1])
    return arrays.reduce_axes(diagonal, SUM, [0], translate.loops)


def _translate_reshape(translate: Translator, node: Any) -> Formula | None:
    lengths = [[extent for extent in part.shape if extent != 1] for part in (node, node.args[0])]
    return reshape_like(translate(node.args[0]), node) if lengths[0] == lengths[1] else None


AFFINE_RULES: dict[str, Rule] = {
    "AddExpression": lambda t, node: combine_entries(make_sum, list(map(t, node.args))),
    "multiply": lambda t, node: combine_entries(make_product, _translate_factors(t, node, WEIGHT_NAMES)),
    "DivExpression": _translate_division,
    "MulExpression": _translate_matrix_product,
    "transpose": _translate_transpose,
    "index": _translate_index,
    "special_index": _translate_index,
    "cumsum": partial(translate_cumulative, "sum"),
    "Trace": _translate_trace,
    "Hstack": lambda t, node: _translate_stack(t, node, min(node.ndim - 1, 1)),
    "Vstack": lambda t, node: _translate_stack(t, node, 0),
    "Concatenate": lambda t, node: _translate_stack(t, node, node.axis),
    "diag_mat": lambda t, node: arrays.extract_diagonal(t(node.args[0]), node.k, get_shape(node)),
    "diag_vec": lambda t, node: arrays.build_diagonal_matrix(t(node.args[0]), node.k, get_shape(node)),
    "broadcast_to": lambda t, node: t(node.args[0]).broadcast_to(get_shape(node)),
    "imag": lambda t, node: arrays.fill_array(ZERO, get_shape(node)) if node.args[0].is_real() else None,
    **dict.fromkeys(("reshape", "Wrap", "conj", "real"), _translate_reshape),
}
