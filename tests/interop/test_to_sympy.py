from itertools import product

import numpy as np
import pytest
import sympy
from sympy import Idx, Indexed, IndexedBase, MatrixSymbol, Sum, Symbol, symbols

from dualbench.interop.sympy_bridge.from_sympy import from_sympy
from dualbench.interop.sympy_bridge.to_sympy import to_sympy
from dualbench.language.catalogue import load
from dualbench.language.parser import parse, parse_relation

SHAPES = parse("given A[n, n], X[n, d], x[n], y[n], w[d], c\nminimize 0").symbols.shapes

# Each formula with its 0-based equivalent in NumPy.
FORMULAS = {
    "sum(x[i] * y[i] for i in 1..n) / 3 - c": lambda x, y, c, **_: x @ y / 3 - c,
    "x.T @ A @ y + norm(X @ w - y)^2": lambda A, X, x, y, w, **_: x @ A @ y + np.sum((X @ w - y) ** 2),
    "A @ A.T @ x": lambda A, x, **_: A @ A.T @ x,
    "(A @ X).T": lambda A, X, **_: (A @ X).T,
    "X[:, 1] * x + 1": lambda X, x, **_: X[:, 0] * x + 1,
    "sum(X[i] * x[i] for i in 1..n)": lambda X, x, **_: x @ X,
    "sum(x[i] for i in 3..n-1)": lambda x, **_: x[2:-1].sum(),
    "sum(x[j] for i in 1..n, j in i+2..n)": lambda x, n, **_: sum(x[i + 2 :].sum() for i in range(n)),
    "sum(i * x[i] * sum(y[i] for i in 1..n) for i in 1..n)": lambda x, y, n, **_: (
        np.arange(1, n + 1) @ x * y.sum()
    ),
    "sum((x[i-1] if i >= 2 else c) * y[i] for i in 1..n)": lambda x, y, c, **_: np.append(c, x[:-1]) @ y,
    "sum(A[i, j] for i in 1..n, j in 1..n if i != j)": lambda A, **_: A.sum() - A.trace(),
    "norm1(x) + norminf(X) - min(y) + norm(A)": lambda A, X, x, y, **_: (
        abs(x).sum() + abs(X).max() - y.min() + np.linalg.norm(A)
    ),
    "sum(max(x[j] for j in 1..i) for i in 1..n)": lambda x, **_: np.maximum.accumulate(x).sum(),
    "max(0, x, y)^2 + exp(c) * tanh(x) / sqrt(n)": lambda x, y, c, n, **_: (
        np.maximum(0, np.maximum(x, y)) ** 2 + np.exp(c) * np.tanh(x) / np.sqrt(n)
    ),
}


def evaluate_formula(formula, values):
    scalars = {Symbol(name): value for name, value in values.items() if not np.ndim(value)}
    expanded = formula.subs(scalars).doit()
    entries = {e: values[e.base.name][tuple(int(i) - 1 for i in e.indices)] for e in expanded.atoms(Indexed)}
    return float(expanded.xreplace(entries))


@pytest.mark.parametrize("n", [1, 4])
@pytest.mark.parametrize("text", FORMULAS)
def test_value_agrees_with_numpy(text, n):
    random = np.random.default_rng(n)
    shapes = {"A": (n, n), "X": (n, 2), "x": n, "y": n, "w": 2}
    values = {"n": n, "d": 2, "c": 2, **{name: random.integers(-5, 6, s) for name, s in shapes.items()}}
    expected = np.asarray(FORMULAS[text](**values), dtype=float)
    formula = to_sympy(parse_relation(f"{text} == 0").sides[0], SHAPES)
    indices = sorted(formula.free_symbols & set(symbols("i j k l")), key=str)
    assert len(indices) == expected.ndim
    for key in product(*map(range, expected.shape)):
        entry = formula.subs({index: k + 1 for index, k in zip(indices, key, strict=True)})
        assert evaluate_formula(entry, values) == pytest.approx(expected[key])


def test_relation_is_that_of_its_general_entry():
    formula = to_sympy(parse_relation("0 <= X[i] <= c for i in 2..n"), SHAPES)
    (i, j, c), X = symbols("i j c"), IndexedBase("X")
    assert formula == sympy.And(sympy.Le(0, X[i, j]), X[i, j] <= c)


def test_textbook_objective():
    problem = load("svc")
    w, xi, (i, j, n, d, C) = IndexedBase("w"), IndexedBase("xi"), symbols("i j n d C")
    expected = Sum(w[j] ** 2, (j, 1, d)) / 2 + C * Sum(xi[i], (i, 1, n))
    assert to_sympy(problem.objective, problem.symbols.shapes) == expected


@pytest.mark.parametrize("text", ["dot(X[i], X[j])", "(X @ X.T)[i, j]"])
def test_inner_products_of_rows_become_the_kernel(text):
    formula = to_sympy(parse_relation(f"{text} == 0").sides[0], SHAPES, kernel_on="X")
    assert formula == IndexedBase("K")[symbols("i j")]


def test_original_sympy_objects_are_reused():
    n, C = Symbol("n", integer=True), Symbol("C", positive=True)
    x, v, i = IndexedBase("x", shape=(n,)), MatrixSymbol("v", n, 1), Idx("i", n)
    objective = C * Sum(i * v[i, 0] * x[i] ** 2, (i, 0, n - 1))
    problem = from_sympy(objective, x)
    converted = to_sympy(problem.objective, problem.symbols.shapes, problem.originals)
    assert converted.subs(n, 3).doit() == (C * (v[1, 0] * x[1] ** 2 + 2 * v[2, 0] * x[2] ** 2)).subs(n, 3)


def test_largest_prints():
    formula = to_sympy(parse_relation("max(x) == 0").sides[0], SHAPES)
    assert sympy.latex(formula) == r"\max_{1 \le i \le n}\left({x}_{i}\right)"
    assert Symbol("i") not in formula.free_symbols
