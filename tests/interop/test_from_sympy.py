from fractions import Fraction

import pytest
import sympy
from sympy import Abs, And, Eq, Idx, IndexedBase, Matrix, MatrixSymbol, Max, Piecewise, Sum, Symbol, symbols

from dualbench.algebra.expansion import Expander
from dualbench.errors import DualbenchError
from dualbench.expressions.indices import get_subscripts, make_axis_ranges
from dualbench.expressions.syntax_tree import make_sum, negate_expr
from dualbench.interop.sympy_bridge.from_sympy import from_sympy
from dualbench.language.catalogue import load
from dualbench.language.parser import parse

n, m, d, i, j, k = symbols("n m d i j k", integer=True)
a, b = symbols("a b")
C = Symbol("C", positive=True)


def canonicalize_problem(problem):
    """Declarations and normal forms, which do not depend on how the terms were arranged."""
    expand = Expander(problem.symbols).expand_expression
    rows = {}
    for half in problem.simple_constraints:
        gap = make_sum([half.relation.sides[0], negate_expr(half.relation.sides[1])])
        axis_ranges = make_axis_ranges(problem.infer_shape(gap), "!")
        ranges = half.relation.ranges + axis_ranges
        positions = dict(
            zip((r.index for r in ranges), get_subscripts(make_axis_ranges(ranges, "?")), strict=True)
        )
        poly = expand(gap, ranges, get_subscripts(axis_ranges)).substitute(positions)
        rows[half.name] = half.relation.operator, [r[1:] for r in ranges], set(poly)
    return set(problem.givens), problem.variables, problem.sense, set(expand(problem.objective)), rows


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("ranges_from", ["tuple", "Idx", "shape"])
def test_soft_margin_classifier(first, ranges_from):
    shapes = {"X": (n, d), "y": (n,), "w": (d,), "xi": (n,)}
    X, y, w, xi = (
        IndexedBase(name, shape=s if ranges_from == "shape" else None) for name, s in shapes.items()
    )
    point = Idx("i", (first, n - 1 + first)) if ranges_from == "Idx" else i
    points, features = (point, first, n - 1 + first), (k, first, d - 1 + first)
    rows = {
        "alpha": y[point] * (Sum(w[k] * X[point, k], features) + b) >= 1 - xi[point],
        "beta": xi[point] >= 0,
    }
    if ranges_from == "tuple":
        rows = {name: (relation, points) for name, relation in rows.items()}
    objective = Sum(w[k] ** 2, features) / 2 + C * Sum(xi[point], points)
    problem = from_sympy(objective, [w, b, xi], rows, givens="y in {-1, 1}", kernel="rbf(gamma=0.5)")
    assert canonicalize_problem(problem) == canonicalize_problem(load("svc"))
    assert (problem.kernel.matrix_name, problem.kernel.parameters) == ("X", {"gamma": Fraction(1, 2)})


def test_matrix_notation():
    Q, A = MatrixSymbol("Q", n, n), MatrixSymbol("A", m, n)
    x, c, rhs = MatrixSymbol("x", n, 1), MatrixSymbol("c", n, 1), MatrixSymbol("b", m, 1)
    for objective in (x.T * Q * x / 2 + c.T * x, (x.T * Q * x)[0, 0] / 2 + (c.T * x)[0, 0]):
        for row in ((A * x, ">=", rhs), (A * x)[i, 0] >= rhs[i, 0]):
            problem = from_sympy(objective, x, {"lambda": row}, givens=[sympy.Q.positive_definite(Q)])
            assert canonicalize_problem(problem) == canonicalize_problem(load("qp_definite"))


def test_identity_ones_and_explicit_matrices():
    x, Q = MatrixSymbol("x", 2, 1), MatrixSymbol("Q", 2, 2)
    rows = {"nu": (sympy.OneMatrix(1, 2) * x, "==", 1), "mu": Eq(Matrix([[1, 2], [3, 0.1]]) * x, x)}
    problem = from_sympy(x.T * (Q + C * sympy.Identity(2)) * x, x, rows, data={Q: sympy.eye(2), C: 3})
    text = "given Q[2, 2], C > 0, A[2, 2]\nvariables x[2]\nminimize x @ Q @ x + C * norm(x)^2\n"
    assert canonicalize_problem(problem) == canonicalize_problem(
        parse(text + "subject to\n nu: sum(x) == 1\n mu: A @ x == x")
    )
    assert problem.data == {"Q": ((1, 0), (0, 1)), "C": 3, "A": ((1, 2), (3, Fraction(1, 10)))}


def test_scalars_chains_and_assumptions():
    x, p = Symbol("x", nonnegative=True), Symbol("p")
    rows = [x >= 0, And(a >= 1, a <= 3), Eq(x + a, p)]
    problem = from_sympy(-(x**2) / C - 0.1 * a, [x, a], rows, sense="maximize", givens=[p > 0, p <= 1])
    text = "given C > 0, 0 < p <= 1\nvariables x >= 0, a\nmaximize -x^2 / C - a / 10\n"
    assert canonicalize_problem(problem) == canonicalize_problem(
        parse(text + "subject to\n 1 <= a <= 3\n x + a == p")
    )


def test_shifts_nested_ranges_and_conditions():
    x = IndexedBase("x", shape=(n,))
    objective = Sum(x[j] ** 2, (j, 1, i), (i, 1, n)) + Sum(
        Piecewise((x[i - 1], i >= 2), (0, True)), (i, 1, m)
    )
    problem = from_sympy(objective, x, {"up": x[i] <= x[i + 1], "end": x[n] <= 1}, first_index=1)
    text = """given m
        variables x[n]
        minimize sum(x[j]^2 for i in 1..n, j in 1..i) + sum(x[i-1] for i in 1..m if i >= 2)
        subject to
          up: x[i] <= x[i+1] for i in 1..n-1
          end: x[n] <= 1"""
    assert canonicalize_problem(problem) == canonicalize_problem(parse(text))
    assert canonicalize_problem(
        from_sympy(objective, x, {"up": x[i] <= x[i + 1], "end": x[n] <= 1})
    ) == canonicalize_problem(problem)


def test_atoms():
    assert from_sympy(Abs(a), a).objective == parse("variables a\nminimize abs(a)").objective
    assert from_sympy(Max(0, a) ** 2, a).objective == parse("variables a\nminimize max(0, a)^2").objective


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("__import__('os')", a), "not str"),
        ((a, "a"), "cannot be a variable"),
        ((a, a, [a == 1]), "Eq"),
        ((a, a, [a > 1]), "cannot use '>'"),
        ((a, a, [a + 1]), "expected a relation"),
        ((a, a, {"cap": C >= 0}), "already evaluated"),
        ((a, a, [(a >= 0, (i, 1))]), "not a range"),
        ((n**2, n), "continuous"),
        ((sympy.sin(a), a), "sin"),
        ((a * sympy.oo, a), "finite"),
        ((Symbol("x_{1}") + a, a), "cannot be a name"),
        ((IndexedBase("a")[1] + a, a), "two different"),
        ((IndexedBase("x")[i**2], a), "sizes and integers"),
        ((a, [a, IndexedBase("x")], [IndexedBase("x")[i] >= 0]), "shape of x"),
        ((IndexedBase("x", shape=(n,))[i], IndexedBase("x", shape=(n,))), "'i'"),
        ((MatrixSymbol("x", n, 1), MatrixSymbol("x", n, 1)), "single number"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(DualbenchError, match=message):
        from_sympy(*arguments)
