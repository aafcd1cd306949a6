"""Shape inference for expressions, with errors for mismatched shapes."""

from collections.abc import Iterable, Mapping

from dualbench.errors import DualbenchError, SourceLocation
from dualbench.expressions.atoms import get_atom
from dualbench.expressions.indices import Shape, format_shape
from dualbench.expressions.syntax_tree import Apply, Conditional, Expr, Name, Reduce, Subscript, get_children


class ShapeInference:
    """A callable that returns the shape of an expression. Undeclared names are treated as indices."""

    def __init__(self, declared: Mapping[str, Shape]) -> None:
        self.declared = declared
        # The node is kept so that its id cannot be reused.
        self._cache: dict[int, tuple[Expr, Shape]] = {}

    def __call__(self, expr: Expr) -> Shape:
        if id(expr) not in self._cache:
            self._cache[id(expr)] = expr, self._infer_shape(expr)
        return self._cache[id(expr)][1]

    def broadcast_shapes(self, exprs: Iterable[Expr], location: SourceLocation | None) -> Shape:
        """Return the shape of an elementwise operation on `exprs`, in which only scalars broadcast."""
        arrays = [expr for expr in exprs if self(expr)]
        for other in arrays[1:]:
            if self(other) != self(arrays[0]):
                remedy = "An elementwise operation needs operands of the same shape."
                raise self._make_mismatch_error(arrays[0], other, remedy, location)
        return self(arrays[0]) if arrays else ()

    def _infer_shape(self, expr: Expr) -> Shape:
        match expr:
            case Name(name):
                return self.declared.get(name, ())
            case Subscript(base, indices):
                shape = self(base)
                if len(indices) > len(shape):
                    cause = f"too many subscripts: {self._describe_shape(base)}"
                    raise DualbenchError(cause, "Give at most one for each declared axis.", expr.location)
                return tuple(n for k, n in enumerate(shape) if k >= len(indices) or indices[k] is None)
            case Reduce(_, body):
                return self(body)
            case Apply("@" | "dot", (left, right)):
                return self._infer_product_shape(left, right, expr.location)
            case Apply("T", (operand,)):
                return self(operand)[::-1]
            case Apply(function, (operand,)) if get_atom(function).is_reduction:
                self(operand)
                return ()
            case Apply() | Conditional():
                return self.broadcast_shapes(get_children(expr), expr.location)
        return ()

    def _infer_product_shape(self, left: Expr, right: Expr, location: SourceLocation | None) -> Shape:
        left_shape, right_shape = self(left), self(right)
        if not (0 < len(left_shape) <= 2 and 0 < len(right_shape) <= 2):
            remedy = "@ and dot take vectors and matrices. Use * for single numbers."
            raise self._make_mismatch_error(left, right, remedy, location)
        if left_shape[-1] != right_shape[0]:
            remedy = "The last axis of the first must be the first axis of the second. Is a .T missing?"
            raise self._make_mismatch_error(left, right, remedy, location)
        return left_shape[:-1] + right_shape[1:]

    def _describe_shape(self, expr: Expr) -> str:
        leaf = expr
        while get_children(leaf):
            leaf = next((child for child in get_children(leaf) if self(child)), get_children(leaf)[0])
        label = "a number"
        if isinstance(leaf, Name):
            label = leaf.name if leaf is expr else f"the term with {leaf.name}"
        return f"{label} is {format_shape(self(expr))}"

    def _make_mismatch_error(
        self, left: Expr, right: Expr, remedy: str, location: SourceLocation | None
    ) -> DualbenchError:
        cause = f"shapes disagree: {self._describe_shape(left)}, but {self._describe_shape(right)}"
        return DualbenchError(cause, remedy, location or left.location)
