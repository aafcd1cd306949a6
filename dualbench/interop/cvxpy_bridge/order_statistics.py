"""`sum_largest` and `dotsort`, as minima of piecewise linear functions over auxiliary variables."""

from math import ceil
from typing import Any

import cvxpy as cp
import numpy as np

from dualbench.expressions.syntax_tree import ZERO, make_product
from dualbench.interop.cvxpy_bridge.arrays import Formula, Reduction, combine_entries, reduce_axes
from dualbench.interop.cvxpy_bridge.nodes import evaluate_constant
from dualbench.interop.cvxpy_bridge.translator import SUM, Translator, reshape_like
from dualbench.lowering.values import to_dense
from dualbench.solvers.records import Array


def translate_sum_largest(translate: Translator, node: Any) -> Formula | None:
    """The sum of the k largest entries is the minimum over t of kt + Σ max(0, e − t)."""
    (operand,), axis = node.args, getattr(node, "axis", None)
    k = min(node.get_data()[0], operand.size // node.size)
    if not operand.variables():
        return None
    options = {} if axis is None else {"axis": axis, "keepdims": True}
    previous_sum = cp.sum_largest(operand, ceil(k) - 1, **options) if k > 1 else 0
    t = translate.add_variable(("tau", "t"), cp.sum_largest(operand, ceil(k), **options) - previous_sum)
    excess = translate.reduce_axes(node, SUM, (translate(operand) - t).apply_function("max", ZERO))
    return reshape_like(t, node).scale_by(translate(cp.Constant(k)).first) + excess


def translate_dotsort(translate: Translator, node: Any) -> Formula | None:
    """With both in descending order, Σ wₖxₖ = Σ (wₖ − wₖ₊₁) (x₁ + … + xₖ)."""
    operand, weights = node.args
    if not operand.variables():
        return None
    if weights.parameters():
        return _translate_assignment_dual(translate, cp.vec(operand, order="F"), cp.vec(weights, order="F"))
    w = np.ravel(to_dense(evaluate_constant(weights)))
    w = -np.sort(-np.r_[w, np.zeros(operand.size - w.size)])
    terms = [float(w[k] - w[k + 1]) * cp.sum_largest(operand, int(k) + 1) for k in np.flatnonzero(np.diff(w))]
    if w[-1] or not terms:
        terms.insert(0, float(w[-1]) * cp.sum(operand))
    return translate(sum(terms[1:], terms[0]))


def _translate_assignment_dual(translate: Translator, x: Any, w: Any) -> Formula:
    """For weights of unknown order, dotsort(x, w) is the minimum over q of Σⱼ qⱼ + Σᵢ maxⱼ (xᵢwⱼ − qⱼ).

    That is the dual of assigning weights to entries. If `w` is shorter than `x`, each maximum includes 0.
    """
    optimal_q = cp.CallbackParam(lambda: _compute_optimal_offsets(x.value, w.value), w.shape)
    q, loops = translate.add_variable("qv", optimal_q), translate.loops
    factors = [translate(x).rearrange_axes((int(x.size), int(w.size)), [0]), translate(w)]
    maxima = reduce_axes(combine_entries(make_product, factors) - q, Reduction.from_atom("max"), [1], loops)
    if w.size < x.size:
        maxima = maxima.apply_function("max", ZERO)
    return reduce_axes(q, SUM, [0], loops) + reduce_axes(maxima, SUM, [0], loops)


def _compute_optimal_offsets(x: Array | None, w: Array | None) -> Array | None:
    """Return the q that attains that minimum: in ascending order, qₖ − qₖ₋₁ = xₖ (wₖ − wₖ₋₁)."""
    if x is None or w is None:
        return None
    padded = np.r_[w, np.zeros(len(x) - len(w))]
    order, offsets = np.argsort(padded), np.empty(len(x))
    offsets[order] = np.cumsum(np.sort(x) * np.diff(padded[order], prepend=0))
    # The weights of the padding have the offset 0.
    return offsets[: len(w)] - offsets[-1]
