"""Coefficient matrices of affine CVXPY expressions that have no short form in the problem language."""

import warnings
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from dualbench.interop.cvxpy_bridge.nodes import evaluate_constant, get_kind, is_linear_operator
from dualbench.solvers.records import Array, to_dense

_PRODUCTS = ("MulExpression", "multiply", "DivExpression", "kron", "conv", "convolve")
_SUMMING = ("MulExpression", "Sum", "cumsum", "Trace")
_ADDING = ("AddExpression", "Hstack", "Vstack", "Concatenate")
# Above these limits, symbolic expansion is slow and less readable than one coefficient matrix.
_MAX_SUM_DEPTH = 3
_MAX_EXTRA_TERMS = 8


class AffineMap(NamedTuple):
    """node = offset + Σ matrix @ input, with the node and each input flattened column by column."""

    terms: list[tuple[Any, sparse.csr_array]]
    offset: Array


class LinearStructure(NamedTuple):
    """The nodes in which an expression is linear with constant coefficients, and its expanded size."""

    inputs: dict[int, Any]
    term_count: int = 1
    sum_depth: int = 0

    @property
    def is_long(self) -> bool:
        return self.sum_depth > _MAX_SUM_DEPTH or self.term_count > 2 * len(self.inputs) + _MAX_EXTRA_TERMS


class StructureAnalyzer:
    """Call it on a node. A constant has no inputs; a leaf or a nonlinear atom is its own input."""

    def __init__(self) -> None:
        # The node is kept so that its id cannot be reused.
        self._cache: dict[int, tuple[Any, LinearStructure]] = {}

    def __call__(self, node: Any) -> LinearStructure:
        if id(node) not in self._cache:
            self._cache[id(node)] = node, self._analyze_node(node)
        return self._cache[id(node)][1]

    def _analyze_node(self, node: Any) -> LinearStructure:
        if not (node.variables() or node.parameters()):
            return LinearStructure({})
        kind, parts = get_kind(node), [self(arg) for arg in node.args]
        if not is_linear_operator(node) or (kind == "DivExpression" and parts[1].inputs):
            return LinearStructure({id(node): node})
        if kind in _PRODUCTS and all(part.inputs for part in parts):
            return LinearStructure({id(node): node})
        term_counts = [part.term_count for part in parts]
        return LinearStructure(
            {key: leaf for part in parts for key, leaf in part.inputs.items()},
            sum(term_counts) if kind in _ADDING else max(term_counts),
            max(part.sum_depth for part in parts) + (kind in _SUMMING),
        )


def extract_affine_map(node: Any, inputs: dict[int, Any]) -> AffineMap | None:
    """Return `node` as a map of `inputs`, or None if CVXPY cannot supply it. `node` is not modified."""
    placeholders = {key: cp.Variable(part.shape) for key, part in inputs.items()}
    copies: dict[int, Any] = dict(placeholders)

    def copy_node(part: Any) -> Any:
        if id(part) not in copies:
            is_constant = not (part.variables() or part.parameters())
            copies[id(part)] = (
                cp.Constant(evaluate_constant(part))
                if is_constant
                else part.copy(list(map(copy_node, part.args)))
            )
        return copies[id(part)]

    def evaluate_at(point: list[Array]) -> Array:
        for variable, entries in zip(placeholders.values(), point, strict=True):
            variable.value = entries.reshape(variable.shape, order="F")
        value = copy.value
        return np.ravel(to_dense(value), order="F").reshape(node.size)

    random = np.random.default_rng(0)
    probe = [random.uniform(1, 2, variable.size) for variable in placeholders.values()]
    try:
        with warnings.catch_warnings(action="ignore"):
            copy = copy_node(node)
            offset, gradients = evaluate_at([0 * entries for entries in probe]), copy.grad
            matrices = [
                _to_jacobian(gradients[variable], variable.size, node.size)
                for variable in placeholders.values()
            ]
            expected = evaluate_at(probe)
    except NotImplementedError, ValueError, TypeError, LookupError:
        return None
    # CVXPY's solvers never use `grad`, so it is checked against a value.
    pairs = list(zip(matrices, probe, strict=True))
    error = np.abs(expected - offset - sum(matrix @ entries for matrix, entries in pairs))
    scale = np.abs(offset) + sum(abs(matrix) @ entries for matrix, entries in pairs)
    if not error.max() <= 1e-9 * scale.max():
        return None
    return AffineMap(list(zip(inputs.values(), matrices, strict=True)), offset)


def _to_jacobian(gradient: Any, column_count: int, row_count: int) -> sparse.csr_array:
    entries = gradient if sparse.issparse(gradient) else np.asarray(gradient, float)
    return sparse.csr_array(entries.reshape((column_count, row_count)).T)
