import json
import re
import subprocess
import sys
import textwrap
from fractions import Fraction
from pathlib import Path

import pytest

from dualbench.errors import DualbenchError
from dualbench.expressions.declarations import DEFINITE, SEMIDEFINITE, GivenBound
from dualbench.expressions.indices import IndexExpression
from dualbench.expressions.syntax_tree import Apply, Name, Number, walk_tree
from dualbench.language.catalogue import built_ins, load
from dualbench.language.parser import parse, parse_kernel, parse_relation, parse_value

CASES = sorted((Path(__file__).parents[1] / "cases").glob("*.qp"))
CANONICAL_TEXT = """\
# A small problem
given c[n], C > 0
variables x[n], y
minimize 2 * y^2 + C * c.T @ x - y
subject to
  cap: x[i] <= 1 for i in 1..n
  y >= -3
data
  c = [1, -2]
  C = 1/2
"""


def get_content(problem):
    return (
        problem.givens,
        problem.variables,
        problem.sense,
        problem.objective,
        problem.constraints,
        problem.data,
    )


def parse_expression(text):
    return parse_relation(f"{text} == 0").sides[0]


def evaluate_expression(expr):
    if isinstance(expr, Number):
        return expr.value
    first, *rest = map(evaluate_expression, expr.operands)
    for other in rest:
        first = {"+": first.__add__, "*": first.__mul__, "/": first.__truediv__, "^": first.__pow__}[
            expr.operator
        ](other)
    return -first if expr.operator == "neg" else first


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 - 2 - 3", -4),
        ("-2^2", -4),
        ("2^-1", Fraction(1, 2)),
        ("2**3**2", 512),
        ("12 / 2 / 3 * 5", 10),
        ("2 * -3 - -4 + +1", -1),
        ("0.1 + 1e-1 + .1 + 1.", Fraction(13, 10)),
        ("2(3 + 1)²", 32),
        ("½ * 2⁻¹", Fraction(1, 4)),
    ],
)
def test_arithmetic(text, expected):
    assert evaluate_expression(parse_expression(text)) == expected


def test_sums_and_products_are_flat_and_every_node_has_a_location():
    a, b, c = map(Name, "abc")
    assert parse_expression("a - b + a * b * c") == Apply("+", (a, Apply("neg", (b,)), Apply("*", (a, b, c))))
    names = [node for node in walk_tree(parse(CANONICAL_TEXT).objective) if isinstance(node, Name)]
    assert [node.location.text[node.location.column - 1] for node in names] == list("yCcxy")
    assert {node.location.line for node in walk_tree(parse(CANONICAL_TEXT).objective)} == {4}
    assert len(parse_expression(" + ".join(["x"] * 5000)).operands) == 5000


@pytest.mark.parametrize(
    ("text", "canonical_text"),
    [
        ("sum(x[i, j] for i in 1..n for j in 1..i)", "sum(x[i, j] for i in 1..n, j in 1..i)"),
        ("sum(x[i] for i in 1..n if 2 <= i < n)", "sum((x[i] if 2 <= i and i < n else 0) for i in 1..n)"),
        ("(a if t = 1 else b)", "(a if t == 1 else b)"),
        ("x[n - (i - 1) + 2 * i - i]", "x[n + 1]"),
        ("SUM(x[t] FOR t IN 1..T)", "sum(x[t] for t in 1 .. T)"),
        ("s.T @ s", "sᵀ @ s"),
    ],
)
def test_alternative_syntax(text, canonical_text):
    assert parse_expression(text) == parse_expression(canonical_text)


@pytest.mark.parametrize(
    "changes",
    [
        {"<=": "≤", ">=": "≥", "-": "−", "*": "·", "^2": "²", ".T": "ᵀ", " in ": " ∈ "},
        {"*": "×", "^": "**"},
        {"2 * y": "2y"},
        {"subject to": "s.t.", "minimize": "min"},
        {"subject to": "st", "minimize": "minimise"},
        {"subject to": "Subject To:", "data": "Data:", "minimize": "Minimize:", "given": "Given:"},
        {"given": "GIVEN", "variables": "VARIABLES", "minimize": "MIN", "subject to": "S.T.", "for": "FOR"},
        {"subject to\n ": "subject to"},
        {"given ": "given\n  ", ", C": "\n  C", "minimize ": "minimize\n  "},
        {"\n  ": "\n"},
        {"  ": "\t", "\n": "\r\n", "# A": "\ufeff# A"},
        {" ": "\N{NO-BREAK SPACE}"},
        {"\n": "  # why\n\n"},
        {"\n": "\n      "},
        {" + C": "\n  + C", " for": "\n    for", "[1, ": "[\n1,  # first\n"},
        {" + C": " +\nC", ", y": ",\ny", "<= 1": "<=\n1"},
        {"1..n": "1..n,"},
    ],
)
def test_pasted_text_parses_like_canonical_text(changes):
    text = CANONICAL_TEXT
    for old, new in changes.items():
        text = text.replace(old, new)
    assert get_content(parse(text)) == get_content(parse(CANONICAL_TEXT))


def test_name_and_description():
    problem = parse("\n" + textwrap.indent(CANONICAL_TEXT, "    "), "notes/week.1.qp")
    assert (problem.name, problem.description) == ("week.1", "A small problem")


def test_a_sign_continues_only_a_line_that_is_indented_less():
    prefix = "variables x, y\nminimize x\n"
    assert len(parse(prefix + "subject to\n  x + y <= 1\n  -x <= 0").constraints) == 2
    assert len(parse(prefix + "s.t. x + y <= 1\n     -x <= 0").constraints) == 2
    assert len(parse(prefix + "subject to\n  -y <= 1\n    - x").constraints) == 1
    with pytest.raises(DualbenchError, match="both hold a relation"):
        parse(prefix + "subject to\n  x + y <= 1\n    -x <= 0")


@pytest.mark.parametrize(
    "name", ["lambda", "E", "N", "α", "st", "Data", "Max", "on", "to", "variable", "rbf"]
)
def test_names_that_resemble_keywords(name):
    problem = parse(
        f"given {name}\nvariables x\nmin x\ns.t.\n  {name} - x <= 1\n{name} <= x\ndata\n  {name} = 1"
    )
    assert (len(problem.constraints), problem.data) == (2, {name: 1})
    assert parse(f"variables x\nmin x\nsubject to\n  {name}: x >= 1").constraints[0].name == name


def test_min_and_max_as_keywords_and_as_functions():
    problem = parse("variables x, y\nmax(min(x, y))\nsubject to\nmax(x, y) <= 1")
    assert (problem.sense, problem.objective.operator, len(problem.constraints)) == ("maximize", "min", 1)
    assert parse("variables x\nminimize\n  max(x, 0)").objective.operator == "max"


def test_properties():
    text = "given 0 < nu <= 1, y[n] in {+1, -1}, P[n, n] positive semi-definite, Q[T, n, n] positive definite"
    nu, y, P, Q = parse(text + "\nminimize 0").givens
    assert (nu.lower, nu.upper) == (GivenBound(0, True), GivenBound(1, False))
    assert (y.is_sign, P.structure, Q.structure) == (True, SEMIDEFINITE, DEFINITE)


@pytest.mark.parametrize(
    ("declaration", "bounds"),
    [
        ("l <= x[n] <= 2 * u", {"x_lo": "x >= l", "x_hi": "x <= 2 * u"}),
        ("u >= x[n] >= -1", {"x_lo": "x >= -1", "x_hi": "x <= u"}),
        ("l <= x[n]", {"x_lo": "x >= l"}),
        ("x[n] <= u", {"x_hi": "x <= u"}),
        ("1 / n >= x[n]", {"x_hi": "x <= 1 / n"}),
    ],
)
def test_bounds(declaration, bounds):
    problem = parse(f"variables {declaration}\ngiven l[n], u\nminimize 0")
    assert problem.variables[0].shape == (IndexExpression.from_value("n"),)
    expected = [(name, parse_relation(text), True) for name, text in bounds.items()]
    assert [(c.name, c.relation, c.is_bound) for c in problem.constraints] == expected


def test_kernels():
    assert parse_kernel("poly(degree=3)").parameters == {"degree": 3, "gamma": 1, "coef0": 1}
    assert parse_kernel("sigmoid(coef0=-1/2) on Z").matrix_name == "Z"
    assert parse_kernel("exp(-norm1(u - v))").formula == parse_expression("exp(-norm1(u - v))")
    assert parse("given Z[n, d]\nminimize 0\nkernel rbf").kernel.matrix_name == "Z"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("rbg", "Did you mean 'rbf'"),
        ("rbf(gama=1)", "Did you mean 'gamma'"),
        ("rbf(gamma=0)", "positive"),
        ("rbf(gamma=scale)", "a number for gamma"),
        ("poly(degree=1.5)", "an integer"),
        ("u - v", "single number"),
        ("dot(u, w)", "only u, v"),
        ("", "a kernel"),
    ],
)
def test_bad_kernels(text, expected_message):
    with pytest.raises(DualbenchError, match=expected_message):
        parse_kernel(text)


def test_values():
    assert parse_value("-1e-1") == Fraction(-1, 10)
    assert parse_value("[[1, 1/3], [−2, 1 / 2.5,],]") == ((1, Fraction(1, 3)), (-2, Fraction(2, 5)))
    assert parse_value("[]") == ()
    assert parse_value("[-.5, -0.25, +1.50]") == (-0.5, -0.25, 1.5)
    assert parse_value(str([[k, k / 8] for k in range(5000)]))[-1] == (4999, Fraction(4999, 8))


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("x[1] < 1", "strict"),
        ("0 <= y >= 1", "chain"),
        ("y", "<=, >= or =="),
        ("y >= 0, y <= 1", "own line"),
        ("y >= 0 y <= 1", "operator is missing"),
        ("c^T x >= 0", "A.T @ x"),
        ("x, y >= 0", "two constraints"),
        ("1/2y >= 0", "2*x"),
        ("c · x >= 0", "dot(a, b)"),
        ("(y >= 0", "never closed"),
        ("y) >= 0", "closes nothing"),
        ("x[1.5] >= 0", "integers"),
        ("x[1:2] >= 0", "part of an axis"),
        ("x[i] >= 0 for i in range(n)", "1..n"),
        ("x.sum() >= 0", "sum(x)"),
        ("|y| <= 1", "abs(e)"),
        ("nrom(x)^2 <= 1", "Did you mean 'norm'"),
        ("norm(x, 1) <= 1", "norm1"),
        ("max(x[i] for i in 1..n if i > 1) <= 1", "cannot filter"),
        ("(y if n > 1 or n < 0 else 0) <= 1", "'or'"),
        ("data: y <= 1", "keyword"),
        ("y <= 1e999999999", "exponent"),
        ("y <= 1e309", "1.8e308"),
        ("y <= 2^1000", "exponent"),
        ("y <= " + "1" * 5000, "longer"),
        ("y <= " + "(" * 5000 + "1" + ")" * 5000, "nested"),
        ("y <= " + "-" * 5000 + "1", "nested"),
        ("y <= 1" + "/2" * 5000, "nested"),
        ("y <= 1" + "^1" * 5000, "nested"),
        ("y <= " + "1 if n > 1 else " * 5000 + "1", "nested"),
        ("y <= sum(1 for i in 1..1000000000000)", "limit"),
        ("variables z[100000, 100000]", "entries"),
        ("variables z[n] <= c[n]", "last entry"),
        ("variables z > 0", "strict"),
        ("variables z integer", "continuous"),
        ("variables sum", "function"),
        ("given p = 1", "under 'data'"),
        ("given 1 < p < 0", "no value"),
        ("varaibles z", "Did you mean 'variables'"),
        ("maximize y", "second objective"),
        ("data c = [[1, 2], [3]]", "c is ragged"),
        ("data c = [1, -inf]", "c holds inf"),
        ("data c = [1, 1/0]", "division by zero"),
        ("data c = [1 2]", "','"),
        ("data c = [1 .5]", "','"),
        ("data c = [1, 1e9999]", "exponent"),
        ("data c = " + "[" * 5000 + "]" * 5000, "axes"),
        ("data y = 1", "not a given"),
    ],
    ids=lambda text: text[:24],
)
def test_errors_point_at_the_line(line, expected_message):
    indent = "" if line.startswith(("var", "given", "maximize", "data ")) else "  "
    with pytest.raises(DualbenchError, match=re.escape(expected_message)) as error_info:
        parse(f"given c[n]\nvariables x[n], y\nminimize y\nsubject to\n  y >= 0\n{indent}{line}\n", "p.qp")
    assert (error_info.value.place.source, error_info.value.place.line) == ("p.qp", 6)
    assert error_info.value.remedy


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_a_case_is_read_unless_it_is_bad_input(path):
    expected = json.loads(path.read_text().splitlines()[1].partition("expect:")[2])
    try:
        assert load(path).name == path.stem
    except DualbenchError as error:
        assert expected["exit"] == 2
        assert all(name in error.cause for name in expected["mentions"])


def test_built_ins_have_a_description_and_data():
    assert len(built_ins()) == 24
    for name, description in built_ins().items():
        assert description
        assert {given.name for given in load(name).givens} <= set(load(name).data)
    with pytest.raises(DualbenchError, match="Did you mean 'lasso'"):
        load("laso")


def test_reading_imports_no_heavy_library():
    code = "import sys, dualbench.language.catalogue as c; c.built_ins(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "sympy", "scipy"} & set(modules.split())
