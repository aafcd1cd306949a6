"""A kernel: a named one with its parameters, or a formula in u and v."""

from fractions import Fraction

from dualbench.errors import DualbenchError, suggest_name
from dualbench.expressions.atoms import ATOMS
from dualbench.expressions.indices import format_shape, make_index
from dualbench.expressions.kernels import KERNELS, Kernel
from dualbench.expressions.scoping import Scope
from dualbench.expressions.shapes import ShapeInference
from dualbench.expressions.syntax_tree import Apply, Expr, walk_tree
from dualbench.language.cursor import Cursor
from dualbench.language.expression_parser import ExpressionParser, reject_ambiguous_dots
from dualbench.language.lexer import NAME
from dualbench.language.limits import MAX_POWER
from dualbench.language.values import read_number

_VECTORS = dict.fromkeys("uv", (make_index("d"),))


def read_kernel(parser: ExpressionParser) -> Kernel:
    """Read a kernel up to the end of the line. Its `matrix_name` is "" if the text omits `on`."""
    location, word = parser.location, parser.token.word
    name = next((name for name in KERNELS if word in (name, *KERNELS[name].aliases)), "formula")
    remedy = f"Use {', '.join(KERNELS)}, or a formula in u and v such as exp(-norm1(u - v))."
    if name in KERNELS:
        parser.consume_token()
        parameters, formula = _read_parameters(parser, name), None
    elif parser.is_done:
        raise parser.make_expected_error("a kernel", remedy)
    elif parser.token.kind == NAME and word not in ATOMS and word not in _VECTORS:
        hint = suggest_name(word, [*KERNELS, *ATOMS])
        raise parser.make_error(f"unknown kernel '{parser.token.text[:30]}'", hint + remedy)
    else:
        parameters, formula = {}, _read_formula(parser)
    matrix_name = parser.expect_name("Name a given matrix, as in: on X.") if parser.accept_token("on") else ""
    parser.expect_end("Write a kernel as: rbf(gamma=0.5) on X.")
    return Kernel(name, parameters, formula, matrix_name, location)


def _read_parameters(cursor: Cursor, kernel: str) -> dict[str, Fraction]:
    defaults = {name: Fraction(value) for name, value in KERNELS[kernel].defaults.items()}
    signature = ", ".join(f"{name}={value}" for name, value in defaults.items())
    remedy = f"Write {kernel}({signature}), with numbers." if signature else f"{kernel} has no parameters."
    values: dict[str, Fraction] = {}
    for token in cursor.iter_items(")", remedy) if cursor.accept_token("(") else ():
        name = cursor.expect_name(remedy).lower()
        if name not in defaults:
            hint = suggest_name(name, defaults)
            raise cursor.make_error(f"{kernel} has no parameter '{name}'", hint + remedy, token)
        if name in values:
            raise cursor.make_error(f"{name} is set twice", "Remove one of them.", token)
        cursor.expect_token("=", remedy)
        value = values[name] = read_number(cursor, name, remedy)
        if name == "gamma" and value <= 0:
            raise cursor.make_error("gamma must be positive", remedy, token)
        if name == "degree" and value not in range(1, MAX_POWER + 1):
            raise cursor.make_error(f"degree must be an integer from 1 to {MAX_POWER}", remedy, token)
    return defaults | values


def _read_formula(parser: ExpressionParser) -> Expr:
    location, formula = parser.location, parser.read_expression()
    try:
        formula = Scope(dict.fromkeys(_VECTORS, "vector")).resolve_expression(formula, location)
    except DualbenchError as error:
        raise DualbenchError(error.cause, "A kernel may use only u, v and numbers.", error.place) from None
    shapes = ShapeInference(_VECTORS)
    reject_ambiguous_dots(parser.dot_products, shapes)
    if shape := shapes(formula):
        cause = f"a kernel must be a single number, but this formula's shape is {format_shape(shape)}"
        raise DualbenchError(cause, "Use dot(u, v), norm(u - v) or sum(...).", location)
    for node in walk_tree(formula):
        if isinstance(node, Apply) and node.operator == "inv":
            raise DualbenchError(
                "a kernel cannot contain inv", "Write 1 / e for a reciprocal.", node.location
            )
    return formula
