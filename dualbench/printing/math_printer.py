"""Expressions in mathematical notation, as Unicode text or LaTeX."""

from collections.abc import Iterable, Iterator, Sequence

from dualbench.expressions.atoms import get_atom
from dualbench.expressions.syntax_tree import (
    ZERO,
    Apply,
    Conditional,
    Expr,
    Name,
    Number,
    Reduce,
    Relation,
    Subscript,
    apply_operator,
    collect_names,
    get_children,
    make_number,
    map_children,
    negate_expr,
)
from dualbench.printing.fragments import (
    ATOM,
    ENTRYWISE,
    NEGATIVE,
    POWER,
    PRODUCT,
    QUOTIENT,
    SUM,
    Edge,
    Fragment,
    Precedence,
)
from dualbench.printing.name_printer import NamePrinter
from dualbench.printing.notation import ARRAYS, DECISION, KERNEL, LAGRANGIAN, MEMBER, PARTIAL, POINT, SET

_RELATION_SIGNS = {"<=": "≤", ">=": "≥", "==": "=", "!=": "≠", "<": "<", ">": ">", MEMBER: "∈"}
_FUNCTION_LETTERS = {LAGRANGIAN: "L", DECISION: "D", KERNEL: "K"}
_UNSPACED_EDGES = {
    *((Edge.NUMBER, right) for right in (Edge.LETTER, Edge.INDEXED, Edge.BRACKET, Edge.BAR)),
    (Edge.LETTER, Edge.LETTER),
    (Edge.LETTER, Edge.BAR),
    (Edge.BRACKET, Edge.BRACKET),
}


class MathPrinter(NamePrinter):
    def format_formula(self, formula: Expr | Relation) -> str:
        if isinstance(formula, Expr):
            return self.format_expr(_remove_implicit_conditions(formula))
        sides, operator = [_remove_implicit_conditions(side) for side in formula.sides], formula.operator
        if len(sides) == 3 and operator in ("<=", ">="):
            lower, middle, upper = sides if operator == "<=" else sides[::-1]
            if lower == negate_expr(upper) != ZERO and [*map(self.count_axes, (middle, upper))] == [1, 0]:
                sides, operator = [apply_operator("norminf", middle), upper], "<="
        text = self.join_sides(operator, map(self.format_expr, sides))
        return text + self.dialect.wide_gap + self.format_ranges(formula.ranges) if formula.ranges else text

    def join_sides(self, operator: str, sides: Iterable[str]) -> str:
        return f" {self.dialect.translate(_RELATION_SIGNS[operator])} ".join(sides)

    def format_expr(self, expr: Expr) -> str:
        return self.print_expr(expr).text

    def parenthesize_below(
        self, fragment: Fragment, precedence: Precedence, closed: bool = False
    ) -> Fragment:
        return fragment.parenthesize_below(precedence, self.dialect.enclose_text, closed)

    def print_operand(self, expr: Expr, precedence: Precedence) -> Fragment:
        return self.parenthesize_below(self.print_expr(expr), precedence)

    def print_expr(self, expr: Expr) -> Fragment:
        match expr:
            case _ if self.is_image(expr) or expr == Name(self.notation.kernel_on):
                return self.print_call(self.dialect.translate("Φ"), [self.format_point(expr)])
            case Number(value) if value < 0:
                return self.print_expr(make_number(value))
            case Number(value, source_text):
                text = source_text or str(value)
                return self.dialect.print_rational(value) if "/" in text else self.dialect.print_literal(text)
            case Name(name):
                return self.print_name(name)
            case Subscript(Name(name), indices) if name != self.notation.kernel_on:
                return self.print_entry(name, indices)
            case Subscript(Name() as base, (row, column)) if row and column:
                return self.print_expr(Subscript(Subscript(base, (row,)), (column,)))
            case Subscript(base, indices):
                inner = self.print_operand(base, ATOM)
                if isinstance(base, Subscript) and not self.is_image(base):
                    inner = self.enclose_text(inner.text)
                text = self.dialect.add_subscript(inner.text, list(map(self.format_index, indices)))
                return inner._replace(text=text, right_edge=Edge.INDEXED)
            case Reduce():
                return self.print_reduction(expr)
            case Conditional():
                return self.print_conditional(expr)
        assert isinstance(expr, Apply)
        return self.print_operation(expr.operator, *expr.operands)

    def print_operation(self, operator: str, *operands: Expr) -> Fragment:
        """Print an operator or atom. An atom without a notation of its own is printed as a call."""
        dialect = self.dialect
        match operator, operands:
            case "+", _:
                return self.print_sum(list(map(self.print_expr, operands)))
            case "neg", (operand,):
                return self.print_negation(self.print_expr(operand))
            case "*", _:
                return self.print_product(list(_iter_factors(operands)))
            case "/", (numerator, denominator):
                return self.print_quotient(numerator, denominator)
            case "^", (base, exponent):
                return self.print_power(base, exponent)
            case "T", (operand,):
                is_vector = self.count_axes(operand) == 1
                return self.print_expr(operand) if is_vector else self.print_transpose(operand)
            case "@" | "dot", (left, right):
                return self.print_matmul(left, right, operator == "dot")
            case _, (operand,) if (subscript := get_atom(operator).norm_subscript) is not None:
                norm = self.enclose_text(self.format_expr(operand), "‖‖")
                if subscript := subscript or ("F" if self.count_axes(operand) > 1 else ""):
                    return norm._replace(
                        text=dialect.add_subscript(norm.text, [dialect.translate(subscript)])
                    )
                return norm
            case "abs", (operand,):
                return self.enclose_text(self.format_expr(operand), "||")
            case "sqrt", (operand,):
                return dialect.print_root(self.print_expr(operand))
            case "inv", (operand,):
                return self.print_superscript(operand, self.minus + "1")
            case "sum", (operand,) if self.count_axes(operand) in (1, 2):
                return self.print_entry_sum(operand)
            case _, (operand,) if operator == PARTIAL:
                names = "L", self.format_expr(operand)
                return dialect.print_fraction(*(Fragment(dialect.partial + name) for name in names))
            case _, (base, *extents) if operator == ARRAYS:
                precedence = PRODUCT if len(extents) > 1 else SUM
                size = dialect.times.join(self.print_operand(extent, precedence).text for extent in extents)
                return Fragment(dialect.add_superscript(self.format_expr(base), size))
            case _, () if operator in (SET, LAGRANGIAN):
                return Fragment(dialect.translate("ℝ" if operator == SET else "L"))
        if operator in _RELATION_SIGNS:
            return Fragment(self.join_sides(operator, map(self.format_point, operands)), SUM)
        if operator == SET:
            return self.enclose_text(", ".join(map(self.format_expr, operands)), "{}")
        if operator in _FUNCTION_LETTERS:
            return self.print_call(_FUNCTION_LETTERS[operator], map(self.format_point, operands))
        return self.print_call(dialect.format_function(operator), map(self.format_expr, operands))

    def print_call(self, function: str, arguments: Iterable[str]) -> Fragment:
        text = function + self.dialect.enclose_text(", ".join(arguments))
        return Fragment(text, ATOM, Edge.OPERATOR, Edge.INDEXED)

    def enclose_text(self, text: str, brackets: str = "()") -> Fragment:
        edge = Edge.BRACKET if brackets == "()" else Edge.BAR
        return Fragment(self.dialect.enclose_text(text, brackets), ATOM, edge, edge)

    def is_image(self, expr: Expr) -> bool:
        """Return True if `expr` is a data point that denotes its image in feature space."""
        match expr:
            case Subscript(Name(self.notation.kernel_on), (row,) | (row, None)):
                return row is not None
        return bool(self.notation.kernel_on) and expr == Name(POINT)

    def format_point(self, expr: Expr) -> str:
        """Format `expr` without Φ, as in a declaration or as an argument of Φ, K or D."""
        match expr:
            case Subscript(Name(name), indices):
                return self.print_entry(name, indices).text
            case Name(name):
                return self.print_name(name).text
        return self.format_expr(expr)

    def print_negation(self, fragment: Fragment) -> Fragment:
        fragment = self.parenthesize_below(fragment, ENTRYWISE)
        return fragment._replace(text=self.minus + fragment.text, precedence=NEGATIVE)

    def print_product(self, factors: Sequence[Expr], suffix: Fragment | None = None) -> Fragment:
        """Juxtapose `factors`, with ∘ between arrays. `suffix` is a last factor that is already printed."""
        first, *rest = factors
        if isinstance(first, Apply) and first.operator == "neg":
            return self.print_negation(self.print_product([*_iter_factors(first.operands), *rest], suffix))
        fragments = [*map(self.print_expr, factors), *([suffix] if suffix else [])]
        arrays = [k for k, factor in enumerate(factors) if self.count_axes(factor)]
        # In (aᵀb) c and A ∘ (Bx), the matrix product needs parentheses to be read as one factor.
        matmuls = [k for k, f in enumerate(factors) if _is_matmul(f) and fragments[k].precedence < POWER]
        if len({*arrays, *matmuls}) + bool(suffix) > 1:
            fragments = [self.enclose_text(f.text) if k in matmuls else f for k, f in enumerate(fragments)]
        result = fragments[0]
        for k, fragment in enumerate(fragments[1:], 1):
            if k in arrays[1:]:
                left = self.parenthesize_below(result, ENTRYWISE, closed=True)
                right = self.parenthesize_below(fragment, PRODUCT)
                result = left.append_operand(f" {self.dialect.translate('∘')} ", right, ENTRYWISE)
            else:
                result = self.join_factors(result, fragment, is_last=k == len(fragments) - 1)
        return result

    def join_factors(self, left: Fragment, right: Fragment, is_last: bool) -> Fragment:
        # The parentheses of 1/(2λ) already delimit it.
        if left.precedence is QUOTIENT and left.right_edge is Edge.BRACKET:
            left = left._replace(precedence=PRODUCT, right_edge=Edge.INDEXED)
        left = self.parenthesize_below(
            left, ENTRYWISE if left.precedence is ENTRYWISE else PRODUCT, closed=True
        )
        is_trailing = is_last and right.left_edge is not Edge.NUMBER
        right = self.parenthesize_below(right, QUOTIENT if is_trailing else PRODUCT)
        separator = self.choose_separator(left.right_edge, right.left_edge)
        return left.append_operand(separator, right, min(left.precedence, right.precedence, PRODUCT))

    def join_matrices(self, left: Fragment, right: Fragment) -> Fragment:
        is_simple = left.right_edge is not Edge.OPEN and self.dialect.translate("∘") not in left.text
        # (−A)x is −Ax, unless the negation covers an open sum, an entrywise product or a quotient.
        is_negative = left.precedence is NEGATIVE and is_simple and "/" not in left.text
        left = left if is_negative else self.parenthesize_below(left, PRODUCT, closed=True)
        right = self.parenthesize_below(right, PRODUCT)
        separator = self.choose_separator(left.right_edge, right.left_edge, is_matmul=True)
        return left.append_operand(separator, right, NEGATIVE if is_negative else PRODUCT)

    def choose_separator(self, left: Edge, right: Edge, is_matmul: bool = False) -> str:
        if right is Edge.NUMBER or (Edge.WORD in (left, right) and left is not Edge.NUMBER):
            return f" {self.dialect.translate('·')} "
        if (left, right) in _UNSPACED_EDGES or (is_matmul and right is not Edge.OPERATOR):
            return self.dialect.no_gap
        return self.dialect.word_gap if right is Edge.WORD else " "

    def print_quotient(self, numerator: Expr, denominator: Expr) -> Fragment:
        match numerator, denominator:
            case Apply("neg", (operand,)), _:
                return self.print_negation(self.print_quotient(operand, denominator))
            case Number(a), Number(b) if b > 1 and (a / b).as_integer_ratio() == (a, b):
                return self.dialect.print_rational(a / b)
        return self.dialect.print_fraction(self.print_expr(numerator), self.print_expr(denominator))

    def print_power(self, base: Expr, exponent: Expr) -> Fragment:
        match base:
            case Apply("norm", (point,)) if self.is_image(point) and exponent == make_number(2):
                return self.print_operation(KERNEL, point, point)
        # A² would be read as a matrix product.
        prefix = self.dialect.translate("∘") + " " if self.count_axes(base) > 1 else ""
        return self.print_superscript(base, prefix + self.format_expr(exponent))

    def print_superscript(self, base: Expr, exponent: str) -> Fragment:
        fragment = self.print_operand(base, ATOM)
        return fragment._replace(text=self.dialect.add_superscript(fragment.text, exponent), precedence=POWER)

    def print_transpose(self, expr: Expr) -> Fragment:
        match expr:
            case Apply("T", (operand,)) if self.count_axes(operand) == 2:
                return self.print_expr(operand)
        text, _, left_edge, _ = self.print_operand(expr, ATOM)
        # The superscript separates a word from the next factor.
        return Fragment(text + self.dialect.transpose, POWER, left_edge, Edge.INDEXED)

    def print_matmul(self, left: Expr, right: Expr, is_dot: bool) -> Fragment:
        if self.is_image(left) and self.is_image(right):
            return self.print_operation(KERNEL, left, right)
        # An operand of dot whose shape is not known is a vector.
        left_ndim, right_ndim = (self.count_axes(operand) or is_dot for operand in (left, right))
        if left_ndim != 1:
            return self.join_matrices(self.print_expr(left), self.print_expr(right))
        if right_ndim == 2:
            return self.join_matrices(self.print_transpose(right), self.print_expr(left))
        if not self.notation.uses_matrices and (is_dot or not _is_matmul(left)):
            return self.enclose_text(f"{self.format_expr(left)}, {self.format_expr(right)}", "⟨⟩")
        match left:
            case Subscript(Name(name), indices) if self.is_matrix_row(left) and not self.is_image(left):
                if name not in collect_names(right) and name not in self.notation.origins:
                    return self.join_matrices(self.print_name(name, indices[:1]), self.print_expr(right))
        return self.join_matrices(self.print_row_vector(left), self.print_expr(right))

    def print_row_vector(self, vector: Expr) -> Fragment:
        """Print the transpose of `vector`: vectors are columns, so a left operand needs one."""
        match vector:
            case Apply("T", (operand,)):
                return self.print_row_vector(operand)
            case Apply("neg", (operand,)):
                return self.print_negation(self.print_row_vector(operand))
            case Apply("@" | "dot", (left, right)) if self.count_axes(left) == 1:
                return self.join_matrices(self.print_row_vector(left), self.print_expr(right))
            case Apply("*", (*scalars, last)) if scalars and not any(map(self.count_axes, scalars)):
                return self.print_product(scalars, self.print_row_vector(last))
        return self.print_transpose(vector)

    def print_entry_sum(self, array: Expr) -> Fragment:
        """Print the sum of the entries of a vector or matrix as 𝟏ᵀx or 𝟏ᵀA𝟏, or as a squared norm."""
        match array:
            case Apply("^", (base, exponent)) if exponent == make_number(2):
                return self.print_power(apply_operator("norm", base), exponent)
        ones = self.dialect.translate("𝟏")
        entries = self.print_operand(array, SUM if _is_matmul(array) else POWER)
        summed = self.join_matrices(Fragment(ones + self.dialect.transpose), entries)
        return self.join_matrices(summed, Fragment(ones)) if self.count_axes(array) == 2 else summed

    def print_reduction(self, expr: Reduce) -> Fragment:
        text = ""
        for r in expr.ranges:
            is_implicit = self.dialect.abbreviates_ranges and self.is_range_implicit(r, expr.body)
            bounds = None if is_implicit else self.format_bounds(r)
            text += (
                self.dialect.format_big_operator(expr.operator, self.format_index(r.subscript), bounds) + " "
            )
        return Fragment(
            text + self.print_operand(expr.body, ENTRYWISE).text, PRODUCT, Edge.OPERATOR, Edge.OPEN
        )

    def print_conditional(self, expr: Conditional) -> Fragment:
        format_text = self.dialect.format_text
        conditions = (self.join_sides(op, map(self.format_index, (a, b))) for a, op, b in expr.conditions)
        text = self.format_expr(expr.value) + format_text(" if ") + format_text(" and ").join(conditions)
        if expr.otherwise != ZERO:
            text += format_text(" else ") + self.format_expr(expr.otherwise)
        return self.enclose_text(text)


def _remove_implicit_conditions(expr: Expr) -> Expr:
    if isinstance(expr, Conditional) and expr.is_implicit:
        return _remove_implicit_conditions(expr.value)
    return map_children(expr, _remove_implicit_conditions)


def _iter_factors(operands: Iterable[Expr]) -> Iterator[Expr]:
    for operand in operands:
        is_product = isinstance(operand, Apply) and operand.operator == "*"
        yield from _iter_factors(get_children(operand)) if is_product else [operand]


def _is_matmul(expr: Expr) -> bool:
    return isinstance(expr, Apply) and expr.operator in ("@", "dot", "sum")
