"""Conversion of expressions and relations to sympy objects that evaluate to the same numbers.

Arrays become 1-based IndexedBase entries, so an array-valued expression becomes its general entry.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import sympy
from sympy.concrete.expr_with_limits import ExprWithLimits

from dualbench.expressions import indices
from dualbench.expressions import syntax_tree as tree
from dualbench.expressions.atoms import get_atom
from dualbench.expressions.indices import Guards, IndexExpression, Range, Shape, Subscripts
from dualbench.expressions.inequalities import is_implied
from dualbench.expressions.naming import NameGenerator
from dualbench.expressions.shapes import ShapeInference
from dualbench.expressions.syntax_tree import Apply, Expr, Relation, apply_operator


class SourceSymbol(NamedTuple):
    """The sympy object that a user passed for a name, and the subscript of its first entry."""

    symbol: Any
    first_index: int = 1


class Largest(ExprWithLimits):
    """The maximum over a range, written like a Sum. `doit` evaluates it once the limits are numbers."""

    extremum = sympy.Max
    is_commutative = True

    def doit(self, **hints: Any) -> Any:
        ((index, lower, upper),) = self.limits
        if not (lower.is_Integer and upper.is_Integer):
            return self
        return self.extremum(*(self.function.subs(index, k).doit(**hints) for k in range(lower, upper + 1)))

    def __new__(cls, function: Any, limit: Sequence[Any]) -> Any:
        return sympy.Expr.__new__(cls, sympy.sympify(function, strict=True), sympy.Tuple(*limit))

    def _latex(self, printer: Any) -> str:
        index, lower, upper = map(printer._print, self.limits[0])
        operator, body = self.extremum.__name__.lower(), printer._print(self.function)
        return rf"\{operator}_{{{lower} \le {index} \le {upper}}}\left({body}\right)"


class Smallest(Largest):
    extremum = sympy.Min


class OuterSum(sympy.Sum):
    """A Sum whose index is in the limits of an inner one, which Sum.doit would leave unevaluated."""

    def doit(self, **hints: Any) -> Any:
        *inner, (index, lower, upper) = self.limits
        if not (lower.is_Integer and upper.is_Integer):
            return self
        body = OuterSum(self.function, *inner) if inner else self.function
        return sympy.Add(*(body.subs(index, k).doit(**hints) for k in range(lower, upper + 1)))


def to_sympy(
    formula: Expr | Relation,
    shapes: Mapping[str, Shape],
    originals: Mapping[str, SourceSymbol] | None = None,
    kernel_on: str = "",
) -> Any:
    """Convert `formula`. `shapes` has every given, size, variable and multiplier; other names are indices.

    Names in `originals` become those objects, and the others a Symbol or IndexedBase without assumptions.
    inv(Q) is the IndexedBase "inv(Q)", and inner products of the rows of `kernel_on` are K[i, j].
    """
    sides, ranges = (formula.sides, formula.ranges) if isinstance(formula, Relation) else ((formula,), ())
    used_names = {*shapes, *tree.collect_names(*sides), *(r.index for r in ranges)}
    sizes = {name for shape in shapes.values() for extent in shape for name in extent.names}
    assumptions = frozenset(indices.make_index(size) - 1 for size in sizes)
    scope = _Scope(ShapeInference(shapes), originals or {}, kernel_on, used_names, {}, assumptions)
    scope, _ = scope.bind_indices(ranges)
    scope, _, subscripts = scope.bind_axes(scope.infer_shape.broadcast_shapes(sides, None))
    values = [scope.convert_entry(side, subscripts) for side in sides]
    if not isinstance(formula, Relation):
        return values[0]
    relations = [sympy.Rel(left, right, formula.operator, evaluate=False) for left, right in pairwise(values)]
    return sympy.And(*relations) if relations[1:] else relations[0]


@dataclass(frozen=True)
class _Scope:
    """`renamed` has the output name of each index in scope, and `assumptions` the guards on those names."""

    infer_shape: ShapeInference
    originals: Mapping[str, SourceSymbol]
    kernel_on: str
    used_names: set[str]
    renamed: dict[str, IndexExpression]
    assumptions: Guards

    def bind_indices(self, ranges: Sequence[Range]) -> tuple[_Scope, list[Range]]:
        """Bind the indices of `ranges`, renaming any that sympy would confuse with an outer index."""
        renamed, assumptions, bound_ranges = dict(self.renamed), self.assumptions, []
        for r in ranges:
            index, outer_names = r.index, {name for guard in assumptions for name in guard.names}
            if not index.isidentifier() or index in outer_names:
                index = NameGenerator(self.used_names | outer_names).generate_name(*"ijklpqrs")
            bound_ranges.append(Range(index, r.lower.substitute(renamed), r.upper.substitute(renamed)))
            renamed[r.index] = bound_ranges[-1].subscript
            assumptions |= indices.make_range_guards(bound_ranges[-1:])
        return replace(self, renamed=renamed, assumptions=assumptions), bound_ranges

    def bind_axes(self, shape: Shape) -> tuple[_Scope, list[Range], Subscripts]:
        scope, ranges = self.bind_indices(indices.make_axis_ranges(shape, "!"))
        return scope, ranges, indices.get_subscripts(ranges)

    def convert_entry(self, expr: Expr, subscripts: Subscripts) -> Any:
        subscripts = subscripts if self.infer_shape(expr) else ()

        def convert_operand(operand: Expr) -> Any:
            return self.convert_entry(operand, subscripts)

        match expr:
            case tree.Number(value):
                return sympy.Rational(value.numerator, value.denominator)
            case tree.Name(name) if subscripts:
                return self._build_element(name, subscripts)
            case tree.Name(name):
                return self._convert_index(indices.make_index(name).substitute(self.renamed))
            case tree.Subscript(base, key):
                remaining = iter(subscripts)
                explicit = [next(remaining) if i is None else i.substitute(self.renamed) for i in key]
                return self.convert_entry(base, (*explicit, *remaining))
            case tree.Reduce(operator, body, loops):
                scope, ranges = self.bind_indices(loops)
                return self._build_reduction(operator, scope.convert_entry(body, subscripts), ranges)
            case tree.Conditional(then, conditions, otherwise):
                condition = sympy.And(*map(self._convert_comparison, conditions))
                return sympy.Piecewise((convert_operand(then), condition), (convert_operand(otherwise), True))
            case Apply("neg", (operand,)):
                return -convert_operand(operand)
            case Apply("/", (numerator, divisor)):
                return convert_operand(numerator) / convert_operand(divisor)
            case Apply("T", (operand,)):
                return self.convert_entry(operand, subscripts[::-1])
            case Apply("^", (Apply("norm", (vector,)), exponent)) if tree.get_literal(exponent) == 2:
                if len(self.infer_shape(vector)) == 1:
                    return convert_operand(apply_operator("dot", vector, vector))
                return convert_operand(apply_operator("sum", apply_operator("^", vector, exponent)))
            case Apply(operator, (operand,)) if define := get_atom(operator).definition:
                return convert_operand(define(operand))
            case Apply(operator, (operand,)) if get_atom(operator).is_reduction:
                scope, ranges, inner = self.bind_axes(self.infer_shape(operand))
                return self._build_reduction(operator, scope.convert_entry(operand, inner), ranges)
            case Apply("@" | "dot", (left, right)):
                return self._convert_product(left, right, subscripts)
            case Apply("inv", (operand,)):
                if not isinstance(element := convert_operand(operand), sympy.Indexed):
                    return sympy.Inverse(element.parent)[element.i, element.j]
                return sympy.IndexedBase(sympy.Symbol(f"inv({element.base})"))[element.indices]
        assert isinstance(expr, Apply)
        name = {"+": "Add", "*": "Mul"}.get(expr.operator) or get_atom(expr.operator).sympy_name
        return getattr(sympy, name)(*map(convert_operand, expr.operands))

    def _convert_product(self, left: Expr, right: Expr, subscripts: Subscripts) -> Any:
        scope, ranges, inner = self.bind_axes(self.infer_shape(left)[-1:])
        split = len(self.infer_shape(left)) - 1
        left_entry = scope.convert_entry(left, subscripts[:split] + inner)
        right_entry = scope.convert_entry(right, inner + subscripts[split:])
        if self.kernel_on:
            feature, factors = self._build_element(self.kernel_on, inner * 2), (left_entry, right_entry)
            # Both factors are entries of the kernel's matrix, in the column that is summed over.
            if all(f.func == feature.func and f.args[::2] == feature.args[::2] for f in factors):
                first_index = self.originals.get(self.kernel_on, SourceSymbol(None)).first_index
                gram = sympy.IndexedBase(NameGenerator(self.used_names).generate_name("K"))
                return gram[[factor.args[1] + 1 - first_index for factor in factors]]
        return self._build_reduction("sum", left_entry * right_entry, ranges)

    def _build_reduction(self, operator: str, body: Any, ranges: Sequence[Range]) -> Any:
        for k, r in reversed(list(enumerate(ranges))):
            index, lower, upper = map(self._convert_index, (r.subscript, r.lower, r.upper))
            if operator != "sum":
                body = (Largest if operator == "max" else Smallest)(body, (index, lower, upper))
                continue
            # sympy counts a reversed range negatively; here it is empty.
            if not is_implied(self.assumptions | indices.make_range_guards(ranges[:k]), r.extent):
                upper = sympy.Max(upper, lower - 1)
            is_outer = any(limit.has(index) for inner in body.atoms(ExprWithLimits) for limit in inner.limits)
            body = (OuterSum if is_outer else sympy.Sum)(body, (index, lower, upper))
        return body

    def _build_element(self, name: str, subscripts: Subscripts) -> Any:
        symbol, first_index = self.originals.get(name) or SourceSymbol(sympy.IndexedBase(name))
        key = (self._convert_index(index + first_index - 1) for index in subscripts)
        if isinstance(symbol, sympy.MatrixSymbol):
            return symbol[tuple(0 if extent == 1 else next(key) for extent in symbol.shape)]
        return symbol[tuple(key)]

    def _convert_comparison(self, comparison: tree.Comparison) -> Any:
        left, right = (self._convert_index(side.substitute(self.renamed)) for side in comparison[::2])
        return sympy.Rel(left, right, comparison.operator)

    def _convert_index(self, index: IndexExpression) -> Any:
        return sympy.Add(index.constant, *(c * self._get_scalar(name) for name, c in index.coefficients))

    def _get_scalar(self, name: str) -> Any:
        symbol = self.originals[name].symbol if name in self.originals else sympy.Symbol(name)
        return symbol[0, 0] if isinstance(symbol, sympy.MatrixSymbol) else symbol
