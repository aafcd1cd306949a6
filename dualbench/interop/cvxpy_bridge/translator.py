"""The traversal of a CVXPY expression tree, which applies a translation rule to each atom."""

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp

from dualbench.errors import DualbenchError
from dualbench.expressions.atoms import get_atom
from dualbench.expressions.syntax_tree import ZERO, Expr, make_product, make_sum
from dualbench.interop.cvxpy_bridge import arrays, nodes
from dualbench.interop.cvxpy_bridge.arrays import Extents, Formula, IndexAllocator, Key, Reduction
from dualbench.interop.cvxpy_bridge.coefficients import StructureAnalyzer, extract_affine_map
from dualbench.interop.cvxpy_bridge.declarations import COST_NAMES, MAP_NAMES, Declarations
from dualbench.interop.cvxpy_bridge.nodes import get_kind, get_shape, get_user_name
from dualbench.lowering.assembly import compute_flat_index

SUM = Reduction.from_atom("sum")
_MAX_PRODUCT_DEPTH = 3

type Rule = Callable[[Translator, Any], Formula | None]


class Translator:
    """Call it on a node. `rules` are keyed by `get_kind`; if one returns None, a coefficient matrix is used.

    `auxiliary_values` has, for each auxiliary variable, a CVXPY expression for its optimal value.
    `defining_constraints` has the equalities that define such variables, with their multipliers' names.
    """

    def __init__(self, declarations: Declarations, rules: dict[str, Rule]) -> None:
        self.declarations, self.rules = declarations, rules
        self.loops, self.analyze = IndexAllocator(declarations.namer.used_names), StructureAnalyzer()
        self.auxiliary_values: dict[str, Any] = {}
        self.defining_constraints: list[tuple[str, Formula, Formula]] = []
        self._product_depths: dict[int, int] = {}
        self._cache: dict[int, tuple[Any, Formula]] = {}

    def __call__(self, node: Any, stems: Sequence[str] = (), is_signed: bool = False) -> Formula:
        """`stems` and `is_signed` apply to a constant, as in `Declarations.declare_constant`."""
        if not node.size or (node.args and not any(arg.size for arg in node.args)):
            return arrays.fill_array(ZERO, get_shape(node))
        if not self.analyze(node).inputs:
            return self._translate_constant(node, stems, is_signed)
        if id(node) not in self._cache:
            self._cache[id(node)] = node, self._limit_product_depth(node, self._translate_node(node))
        return self._cache[id(node)][1]

    def _translate_node(self, node: Any) -> Formula:
        if isinstance(node, cp.Variable | cp.Parameter):
            return arrays.from_name(self.declarations.names[node.id], get_shape(node))
        formula = self.as_matrices(node) if self.analyze(node).is_long else None
        formula = formula or self._apply_rule(node) or self.as_matrices(node)
        if formula is None:
            raise nodes.make_unsupported_error(node)
        return formula

    def _limit_product_depth(self, node: Any, formula: Formula) -> Formula:
        """Replace a deep product with parameters, as in a recurrence, by an auxiliary variable."""
        inputs = self.analyze(node).inputs
        is_input = id(node) in inputs
        parts = node.args if is_input else inputs.values()
        depth = max((self._product_depths.get(id(part), 0) for part in parts), default=0)
        depth += is_input and get_kind(node) == "MulExpression"
        if depth >= _MAX_PRODUCT_DEPTH and node.variables() and node.is_affine():
            state = self.add_variable("sz", node)
            self.defining_constraints.append((self.declarations.namer.generate_name("pi"), state, formula))
            return state
        if depth > (max_depth := 2 * _MAX_PRODUCT_DEPTH):
            cause = f"{nodes.format_node(node)} multiplies more than {max_depth} matrices of parameters"
            raise DualbenchError(cause, "Compute the product first, and pass it as one Parameter.")
        self._product_depths[id(node)] = depth
        return formula

    def add_variable(self, stems: Sequence[str], optimal_value: Any) -> Formula:
        name = self.declarations.namer.generate_name(*stems)
        self.auxiliary_values[name] = optimal_value
        return arrays.from_name(name, get_shape(optimal_value))

    def _apply_rule(self, node: Any) -> Formula | None:
        """An atom without a rule is translated as the function of the same name in ATOMS, if there is one."""
        if rule := self.rules.get(kind := get_kind(node)):
            return rule(self, node)
        if (atom := get_atom(kind)).is_reduction and atom.is_piecewise_linear:
            return self.reduce_operand(node, Reduction.from_atom(kind), node.args[0])
        if atom.numpy_name and len(node.args) == 1 and (atom.is_piecewise_linear or not node.variables()):
            return self(node.args[0]).apply_function(kind)
        return None

    def _translate_constant(self, node: Any, stems: Sequence[str], is_signed: bool) -> Formula:
        """Evaluate `node`, unless it is a negation, a broadcast or an operation on named constants."""
        if isinstance(node, cp.Constant):
            return self.declarations.declare_constant(node.value, stems, is_signed, get_user_name(node))
        if get_kind(node) == "NegExpression":
            return -self(node.args[0], stems, is_signed)
        if get_kind(node) == "broadcast_to":
            return self(node.args[0], stems, is_signed).broadcast_to(get_shape(node))
        if any(map(get_user_name, node.constants())) and (formula := self._apply_rule(node)):
            return formula
        return self.declarations.declare_constant(nodes.evaluate_constant(node), stems, is_signed)

    def as_matrices(self, node: Any) -> Formula | None:
        inputs, shape = self.analyze(node).inputs, get_shape(node)
        if id(node) in inputs:
            return None
        # If CVXPY has no gradient for a descendant, this node alone becomes a matrix.
        arguments = {id(arg): arg for arg in node.args if self.analyze(arg).inputs}
        if not (affine_map := extract_affine_map(node, inputs) or extract_affine_map(node, arguments)):
            return None
        terms = [self._apply_matrix(M, part, shape) for part, M in affine_map.terms if M.count_nonzero()]
        offset = self.declarations.declare_constant(affine_map.offset.reshape(shape, order="F"))
        return arrays.combine_entries(make_sum, [*terms, offset])

    def _apply_matrix(self, matrix: Any, part: Any, shape: Extents) -> Formula:
        inner, is_signed, declare = get_shape(part), not part.is_affine(), self.declarations.declare_constant
        if shape and inner:
            weights = _unflatten_matrix(declare(matrix, MAP_NAMES, is_signed), shape, inner)
        else:
            entries = matrix.toarray().reshape(shape + inner, order="F")
            weights = declare(entries, COST_NAMES if len(inner) == 1 else (), is_signed)
        if not inner:
            return arrays.combine_entries(make_product, [weights, self(part)])
        return arrays.contract_axes(weights, self(part), len(inner), self.loops)

    def reduce_operand(self, node: Any, reduction: Reduction, operand: Any) -> Formula:
        while node.axis is None and get_kind(operand) == "reshape":
            operand = operand.args[0]
        return self.reduce_axes(node, reduction, self(operand))

    def reduce_axes(self, node: Any, reduction: Reduction, array: Formula) -> Formula:
        """Reduce `array` along `node.axis`."""
        axes = nodes.list_axes(node, len(array.shape))
        return reshape_like(arrays.reduce_axes(array, reduction, axes, self.loops), node)


def reshape_like(array: Formula, node: Any) -> Formula:
    """Return `array` with the shape of `node`, which differs at most by axes of length 1."""
    result = array.try_reshape(get_shape(node))
    assert result
    return result


def _unflatten_matrix(matrix: Formula, rows: Extents, columns: Extents) -> Formula:
    """Return `matrix` as an array with the axes `rows` and then `columns`."""

    def flatten_key(key: Key, shape: Extents) -> Any:
        if len(shape) == 1:
            return key[0]
        return compute_flat_index([index - 1 for index in key[::-1] if index], shape[::-1], 1)

    def get_entry(key: Key) -> Expr:
        return matrix[flatten_key(key[:split], rows), flatten_key(key[split:], columns)]

    split, shape = len(rows), rows + columns
    indexed = [*range(split)] * (split > 1) + [*range(split, len(shape))] * (len(columns) > 1)
    indexed += [0] * (0 in matrix.indexed) + [split] * (1 in matrix.indexed)
    return Formula(shape, get_entry, frozenset(indexed))
