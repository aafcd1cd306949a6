"""A recursive-descent parser of expressions, ranges, conditions and relations."""

from collections.abc import Iterable
from dataclasses import replace

from dualbench.algebra.polynomial import MAX_SUM_DEPTH
from dualbench.errors import DualbenchError, suggest_name
from dualbench.expressions.atoms import ATOMS
from dualbench.expressions.indices import IndexExpression, Range, make_index
from dualbench.expressions.shapes import ShapeInference
from dualbench.expressions.syntax_tree import (
    ZERO,
    Apply,
    Comparison,
    Conditional,
    Expr,
    Name,
    Number,
    Reduce,
    Relation,
    Subscript,
    get_children,
    get_literal,
)
from dualbench.language.cursor import Cursor
from dualbench.language.lexer import KEYWORDS, NAME, NUMBER, RELATIONS, Source, Token
from dualbench.language.limits import MAX_AXES, MAX_NESTING, MAX_POWER, MAX_SIZE
from dualbench.language.values import read_literal

_RANGE_REMEDY = "Write a range as: for i in 1..n."
# Common CVXPY and NumPy functions, and how the language writes them.
_FUNCTION_EQUIVALENTS = {
    "sum_squares": "norm(v)^2",
    "norm2": "norm(v)",
    "square": "e^2",
    "quad_form": "dot(x, Q @ x)",
    "pos": "max(0, e)",
    "maximum": "max(a, b)",
    "minimum": "min(a, b)",
    "transpose": "A.T",
    "range": "1..n",
    "ln": "log(e)",
}
_WORDS_AFTER_EXPRESSIONS = KEYWORDS | {"on", "symmetric", "positive"}


class ExpressionParser(Cursor):
    """`dot_products` collects the products that were written with ·."""

    def __init__(
        self, source: Source, tokens: Iterable[Token] = (), dot_products: list[Expr] | None = None
    ) -> None:
        super().__init__(source, tokens)
        self.dot_products = [] if dot_products is None else dot_products
        self._depth = 0
        self._heights: dict[int, int] = {}

    def read_relation(self) -> Relation:
        sides, operators = self.read_chain()
        if not operators:
            remedy = "A constraint is one relation on its own line. Indent a line deeper to continue another."
            if self.is_at(","):
                remedy = "Write x, y >= 0 as two constraints, each on its own line."
            raise self.make_expected_error("<=, >= or ==", remedy)
        operator = self.resolve_operator(operators)
        if self.next_token.word == "for":
            self.accept_token(",")
        ranges, conditions = self._read_ranges(MAX_AXES)
        sides = [self._apply_filter(side, conditions, operators[0]) for side in sides]
        return Relation(tuple(sides), operator, ranges)

    def read_chain(self) -> tuple[list[Expr], list[Token]]:
        """Read expressions and the comparison operators between them."""
        sides, operators = [self.read_expression()], []
        while operator := self.accept_token(*RELATIONS):
            operators.append(operator)
            sides.append(self.read_expression())
        return sides, operators

    def resolve_operator(self, operators: list[Token]) -> str:
        """Return the operator of a constraint whose comparison tokens are `operators`."""
        for token in operators:
            if token.text in ("<", ">"):
                cause = f"a constraint cannot be a strict inequality ('{token.text}')"
                remedy = f"Write {token.text}= instead: with a strict inequality an optimum need not exist."
                raise self.make_error(cause, remedy, token)
            if token.text == "!=":
                raise self.make_error("a constraint with '!=' is not convex", "Use <=, >= or ==.", token)
        texts = [token.text for token in operators]
        if len(texts) > 1 and texts not in (["<=", "<="], [">=", ">="]):
            cause = "a chain must be lo <= e <= hi or hi >= e >= lo"
            raise self.make_error(cause, "Write each relation on its own line.", operators[-1])
        return "==" if texts[0] == "=" else texts[0]

    def read_expression(self) -> Expr:
        value = self._read_sum()
        if not (keyword := self.accept_token("if")):
            return value
        conditions = self._read_conditions()
        self.expect_token("else", "Write (a if t >= 2 else 0), joining conditions with 'and'.")
        self._increment_depth()
        otherwise = self.read_expression()
        self._depth -= 1
        return self._add_node(Conditional(value, conditions, otherwise), keyword)

    def _read_index(self) -> IndexExpression:
        start = self.token
        index = _to_index_expression(self._read_sum())
        if max(abs(weight) for _, weight in (*index.coefficients, ("", index.constant))) > MAX_SIZE:
            raise self.make_error(f"this integer exceeds the limit of {MAX_SIZE:,}", "Reduce it.", start)
        return index

    def _add_node(self, node: Expr, token: Token) -> Expr:
        """Return `node` with the location of `token`, and record its height."""
        node = replace(node, location=self.source.locate_token(token))
        height = 1 + max((self._heights.get(id(child), 0) for child in get_children(node)), default=0)
        self._check_nesting(height, token)
        self._heights[id(node)] = height
        return node

    def _increment_depth(self) -> None:
        self._depth += 1
        self._check_nesting(self._depth, self.token)

    def _check_nesting(self, depth: int, token: Token) -> None:
        if depth > MAX_NESTING:
            cause = f"this nested expression exceeds the limit of {MAX_NESTING} levels"
            raise self.make_error(cause, "Remove brackets, or shorten the chain of /, @ or ^.", token)

    def _apply_sign(self, expr: Expr, sign: Token | None) -> Expr:
        return self._add_node(Apply("neg", (expr,)), sign) if sign and sign.text == "-" else expr

    def _apply_filter(self, expr: Expr, conditions: tuple[Comparison, ...], token: Token) -> Expr:
        return self._add_node(Conditional(expr, conditions, ZERO), token) if conditions else expr

    def _join_operands(self, operator: str, operands: list[Expr], token: Token) -> Expr:
        return self._add_node(Apply(operator, tuple(operands)), token) if operands[1:] else operands[0]

    def _read_sum(self) -> Expr:
        start, terms = self.token, list[Expr]()
        while (sign := self.accept_token("+", "-")) or not terms:
            terms.append(self._apply_sign(self._read_product(), sign))
        return self._join_operands("+", terms, start)

    def _read_product(self) -> Expr:
        start, factors, has_dot = self.token, [self._read_factor()], False
        while True:
            while (operator := self.accept_token("*", "·")) or self._is_implicit_product(factors[-1]):
                has_dot |= bool(operator and operator.text == "·")
                factors.append(self._read_factor())
            product = self._join_operands("*", factors, start)
            if has_dot and factors[1:]:
                self.dot_products.append(product)
            if not (operator := self.accept_token("/", "@")):
                return product
            factors = [self._join_operands(operator.text, [product, self._read_factor()], operator)]

    def _is_implicit_product(self, last: Expr) -> bool:
        """Return True at the x of 2x. Any other operand directly after an operand is an error."""
        previous, token = self.previous, self.token
        if not _is_operand_start(token):
            return False
        if (
            previous.kind == NUMBER != token.kind
            and previous.stop == token.start
            and get_literal(last) is not None
        ):
            return True
        if token.word == "or":
            raise self.make_error(
                "conditions cannot be joined by 'or'", "Add a conditional term for each case."
            )
        cause = f"an operator is missing between '{previous.text[:30]}' and '{token.text[:30]}'"
        raise self.make_error(cause, "Write a product with *, as in 2*x or 1/2 * x, or @ for matrices.")

    def _read_factor(self) -> Expr:
        self._increment_depth()
        sign = self.accept_token("+", "-")
        factor = self._apply_sign(self._read_factor(), sign) if sign else self._read_power()
        self._depth -= 1
        return factor

    def _read_power(self) -> Expr:
        start, base = self.token, self._read_primary()
        while suffix := self.accept_token("[", ".T"):
            node = Subscript(base, self.read_subscripts()) if suffix.text == "[" else Apply("T", (base,))
            base = self._add_node(node, start)
        if not self.accept_token("^"):
            return base
        token, exponent = self.token, self._read_factor()
        if exponent == Name("T") and (self.is_at("@") or _is_operand_start(self.token)):
            raise self.make_error("^T is a power, not a transpose", "Write A.T @ x, or dot(c, x).", token)
        if (value := get_literal(exponent)) and abs(value) > MAX_POWER:
            raise self.make_error(f"this exponent exceeds the limit of {MAX_POWER}", "Reduce it.", token)
        return self._join_operands("^", [base, exponent], start)

    def read_subscripts(self) -> tuple[IndexExpression | None, ...]:
        """Read the subscripts after an opening [, with None for a colon."""
        indices: list[IndexExpression | None] = []
        while not indices or self.accept_token(","):
            if len(indices) == MAX_AXES:
                raise self.make_error(
                    f"this array exceeds the limit of {MAX_AXES} axes", "Merge some of them."
                )
            indices.append(None if self.accept_token(":") else self._read_index())
        self.expect_token("]", "Write x[i], X[i, k] or X[:, k]. For part of an axis, use 'for i in 2..n'.")
        return tuple(indices)

    def _read_primary(self) -> Expr:
        token = self.token
        if token.kind == NUMBER:
            return self._add_node(
                Number(read_literal(self), token.text if token.text.isascii() else ""), token
            )
        if self.accept_token("("):
            inner = self.read_expression()
            self.expect_token(")", f"Parentheses enclose one expression. {ATOMS['sum'].usage}")
            return inner
        if self.is_at("["):
            raise self.make_error("a formula cannot contain a list", "Declare a given, and set it in 'data'.")
        if token.kind != NAME:
            remedy = "Complete the expression, or remove the operator."
            raise self.make_expected_error("a number, a name or '('", remedy)
        if self.next_token.text == "(" and token.text not in KEYWORDS:
            return self._add_node(self._read_call(self.consume_token()), token)
        if token.text in ATOMS:
            cause = f"'{token.text}' is a function, so it cannot be a name"
            raise self.make_error(cause, f"Write {token.text}(...), or choose another name.")
        return self._add_node(Name(self.expect_name("")), token)

    def _read_call(self, token: Token) -> Expr:
        function = token.word
        if not (atom := ATOMS.get(function)):
            remedy = suggest_name(function, ATOMS) + "A product needs *, and a subscript needs [ ]."
            if function in _FUNCTION_EQUIVALENTS:
                remedy = f"Write {_FUNCTION_EQUIVALENTS[function]}."
            raise self.make_error(f"unknown function '{token.text[:30]}'", remedy, token)
        self.consume_token()
        remedy = atom.usage or f"Write {function}(e)."
        operands = [self.read_expression()]
        reduction = self._read_reduction(token, operands[0]) if self.is_at("for") else None
        while not reduction and self.accept_token(","):
            operands.append(self.read_expression())
        if not reduction and (count := atom.argument_count) not in (None, len(operands)):
            cause = f"{function} takes {count} argument{'s' * (count != 1)}, not {len(operands)}"
            raise self.make_error(cause, remedy, token)
        self.expect_token(")", remedy)
        return reduction or Apply(function, tuple(operands))

    def _read_reduction(self, function: Token, body: Expr) -> Reduce:
        if not ATOMS[function.word].takes_ranges:
            names = ", ".join(name for name, atom in ATOMS.items() if atom.takes_ranges)
            raise self.make_error(
                f"{function.word} cannot be taken over a range", f"Only {names} take 'for'."
            )
        ranges, conditions = self._read_ranges(MAX_SUM_DEPTH)
        # A filter replaces entries with 0, which is the identity of a sum only.
        if conditions and function.word != "sum":
            cause = f"{function.word} cannot filter entries with 'if'"
            raise self.make_error(cause, "Put the condition into the bounds of the range.", function)
        return Reduce(function.word, self._apply_filter(body, conditions, function), ranges)

    def _read_ranges(self, max_count: int) -> tuple[tuple[Range, ...], tuple[Comparison, ...]]:
        """Read up to `max_count` `for` clauses, and the conditions of their `if` filters."""
        ranges: list[Range] = []
        conditions: tuple[Comparison, ...] = ()
        while self.accept_token("for") or ranges and self._accept_comma_before_range():
            if len(ranges) == max_count:
                raise self.make_error(f"there are more than {max_count} ranges here", "Merge some of them.")
            index = self.expect_name(_RANGE_REMEDY)
            if not self.accept_token("in", "="):
                raise self.make_expected_error("'in'", "Give each index a range: for i in 1..n, j in 1..m.")
            lower = self._read_index()
            self.expect_token("..", _RANGE_REMEDY)
            ranges.append(Range(index, lower, self._read_index()))
            while self.accept_token("if"):
                conditions += self._read_conditions()
        return tuple(ranges), conditions

    def _accept_comma_before_range(self) -> bool:
        is_range = self.next_token.word == "for" or self.peek_token(2).word in ("in", "=")
        if not (is_range and self.accept_token(",")):
            return False
        self.accept_token("for")
        return True

    def _read_conditions(self) -> tuple[Comparison, ...]:
        comparisons: list[Comparison] = []
        while not comparisons or self.accept_token("and"):
            left = self._read_index()
            if not self.is_at(*RELATIONS):
                raise self.make_expected_error("a comparison", "Compare indices and sizes, as in t >= 2.")
            while operator := self.accept_token(*RELATIONS):
                right = self._read_index()
                comparisons.append(Comparison(left, "==" if operator.text == "=" else operator.text, right))
                left = right
        return tuple(comparisons)


def _is_operand_start(token: Token) -> bool:
    return (token.kind in (NAME, NUMBER) or token.text == "(") and token.word not in _WORDS_AFTER_EXPRESSIONS


def _to_index_expression(expr: Expr) -> IndexExpression:
    match expr:
        case Number(value) if value.denominator == 1:
            return IndexExpression.from_value(int(value))
        case Name(name):
            return make_index(name)
        case Apply("neg", (operand,)):
            return -_to_index_expression(operand)
        case Apply("+", terms):
            return sum(map(_to_index_expression, terms), IndexExpression())
        case Apply("*", (_, _) as factors):
            scale, other = sorted(map(_to_index_expression, factors), key=lambda part: len(part.coefficients))
            if not scale.coefficients:
                return other * scale.constant
    cause = "a shape, subscript, range or condition must be a sum of indices, sizes and integers"
    raise DualbenchError(cause, "Write it like n, t + 1 or n - 1.", expr.location)


def reject_ambiguous_dots(products: Iterable[Expr], infer_shape: ShapeInference) -> None:
    """Reject · between arrays in `products`: it could mean the inner product or the entrywise one."""
    for product in products:
        if sum(bool(infer_shape(factor)) for factor in get_children(product)) > 1:
            remedy = "Write dot(a, b) or A @ x for an inner or matrix product, and * for an entrywise one."
            raise DualbenchError("'·' between two arrays is ambiguous", remedy, product.location)
