"""sympy's derivatives and solutions in the normal form agree with finite differences and closed forms."""

import pickle
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import sympy

import dualbench as db
from dualbench.algebra import calculus, equations
from dualbench.algebra.canonical import normalize
from dualbench.algebra.equations import find_pivot, solve_equation
from dualbench.algebra.expansion import Expander
from dualbench.algebra.polynomial import INDEX, Call, Polynomial
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.expressions.atoms import get_atom
from dualbench.model.program import compute_gradient, make_indexed, substitute_array

SIZE = 3
HEADER = "given a[n] > 0, A[n, n], c > 0, q, x[n], y[n], Z[n, n], s\nvariables unused\nminimize "
VARIABLES = ("x", "y", "Z", "s")


def expand_source(source):
    """Return the normal form of `source` and its symbol table, in which VARIABLES are not givens.

    The language accepts exp(x) only for a given x, so the names become variables after the expansion.
    """
    problem = db.parse(HEADER + source)
    table = problem.symbols
    givens = {name: given for name, given in table.givens.items() if name not in VARIABLES}
    symbols = SymbolTable(table.shapes, givens, table.sizes, table.assumptions)
    return Expander(table).expand_expression(problem.objective), symbols


def make_values():
    random = np.random.default_rng(0)
    ranks = {"a": 1, "A": 2, "c": 0, "q": 0, "x": 1, "y": 1, "Z": 2, "s": 0}
    values = {name: np.array(random.uniform(0.5, 1.5, (SIZE,) * rank)) for name, rank in ranks.items()}
    return values | {"n": np.array(SIZE)}


def evaluate_polynomial(polynomial, values, indices):
    """Evaluate by brute force: every summed index runs past both ends of the arrays, within its guards."""
    total = 0.0
    for term in polynomial:
        for point in product(range(-1, SIZE + 3), repeat=term.sum_depth):
            scope = {"n": SIZE, **indices, **dict(zip(term.indices, point, strict=True))}
            if all(guard.evaluate(scope) >= 0 for guard in term.guards):
                total += term.coefficient * np.prod([evaluate_factor(f, values, scope) for f in term.factors])
    return total


def evaluate_factor(factor, values, scope):
    symbol, subscripts = factor.symbol, [subscript.evaluate(scope) for subscript in factor.subscripts]
    if isinstance(symbol, Call):
        bindings = dict(zip(factor.bindings, subscripts, strict=True))
        arguments = [evaluate_polynomial(argument, values, bindings) for argument in symbol.arguments]
        value = getattr(np, get_atom(symbol.function).numpy_name or "positive")(*arguments)
    else:
        value = subscripts[0] if symbol == INDEX else values[symbol][tuple(k - 1 for k in subscripts)]
    return float(value) ** factor.power


def evaluate_array(polynomial, values, rank):
    positions = product(range(1, SIZE + 1), repeat=rank)
    entries = [
        evaluate_polynomial(polynomial, values, {f"?{k}": p[k] for k in range(rank)}) for p in positions
    ]
    return np.reshape(entries, (SIZE,) * rank)


@pytest.mark.parametrize(
    ("source", "name", "function"),
    [
        ("x @ A @ x", "x", lambda x, A, **_: x @ A @ x),
        ("sum(a[i] * x[i]^3 * x[i-1] for i in 2..n)", "x", lambda a, x, **_: a[1:] @ (x[1:] ** 3 * x[:-1])),
        ("sum(Z[i, j] * Z[j, i] * Z[i, i] for i in 1..n, j in 1..n)", "Z",
         lambda Z, **_: Z.diagonal() @ (Z * Z.T).sum(1)),
        ("sum(a / x)", "x", lambda a, x, **_: (a / x).sum()),
        ("sum(y * exp(x))", "x", lambda x, y, **_: y @ np.exp(x)),
        ("sum(x * log(x))", "x", lambda x, **_: x @ np.log(x)),
        ("c * log(sum(exp(A @ x)))", "x", lambda c, A, x, **_: c * np.log(np.exp(A @ x).sum())),
        ("sum(log(1 + exp(-y * (Z @ x))))", "Z", lambda x, y, Z, **_: np.log1p(np.exp(-y * (Z @ x))).sum()),
        ("norm(A @ x - y)", "x", lambda A, x, y, **_: np.linalg.norm(A @ x - y)),
        ("sum(tanh(x[i+1] - x[i])^2 for i in 1..n-1)", "x", lambda x, **_: (np.tanh(np.diff(x)) ** 2).sum()),
        ("sum(x[i] / sum(x[j] for j in 1..i) for i in 1..n)", "x", lambda x, **_: (x / x.cumsum()).sum()),
        ("sum((2 * x)^q) + sum(c^x) + s^x[1]", "x",
         lambda x, q, c, s, **_: ((2 * x) ** q + c**x).sum() + s ** x[0]),
        ("exp(1 + log(s)) * abs(q) + s^s + 2^s", "s", lambda s, q, **_: np.e * s * q + s**s + 2**s),
        ("sum((c + a)^5 * x) / sqrt(c)", "c", lambda c, a, x, **_: (c + a) ** 5 @ x / c**0.5),
        (" * ".join(f"(c + {k} * q)" for k in range(1, 8)), "c",
         lambda c, q, **_: np.prod(c + np.arange(1, 8) * q)),
    ],
)  # fmt: skip
def test_gradient_matches_finite_differences(source, name, function):
    (polynomial, symbols), values, step = expand_source(source), make_values(), 1e-6
    expected = np.zeros(values[name].shape)
    for position in np.ndindex(expected.shape):
        direction = np.zeros(expected.shape)
        direction[position] = step
        forward, backward = (function(**values | {name: values[name] + k * direction}) for k in (1, -1))
        expected[position] = (forward - backward) / (2 * step)
    actual = evaluate_array(compute_gradient(polynomial, name, symbols), values, expected.ndim)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_derivative_of_a_power_is_defined_at_zero():
    polynomial, symbols = expand_source("(2 * s)^c")
    values = {"s": np.array(0.0), "c": np.array(3.0)}
    assert evaluate_array(compute_gradient(polynomial, "s", symbols), values, 0) == 0


@pytest.mark.parametrize("source", ["abs(s)", "exp(max(s, 1))", "max(s * a[i] for i in 1..n)"])
def test_piecewise_function_has_no_derivative(source):
    polynomial, symbols = expand_source(source)
    with pytest.raises(db.DualbenchError, match="not differentiable in s"):
        compute_gradient(polynomial, "s", symbols)


def test_function_factor_exposes_its_arguments():
    polynomial, symbols = expand_source("sum(a * exp(sqrt(x)))")
    values = make_values()
    assert not any(polynomial.select_degree(degree, ["x"]) for degree in range(3))
    assert polynomial.rename_symbols({"x": "y"}) == expand_source("sum(a * exp(sqrt(y)))")[0]
    shape = symbols.shapes["x"]
    substituted = substitute_array(polynomial, "x", shape, make_indexed("y", shape) * 4)
    assert evaluate_array(substituted, values, 0) == pytest.approx(
        values["a"] @ np.exp(2 * values["y"] ** 0.5)
    )
    assert "x" in compute_gradient(expand_source("sum(log(1 + x))")[0], "x", symbols).symbol_names


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("(c + 1) * s - sum(a)", lambda c, a, **_: a.sum() / (c + 1)),
        ("c * s", lambda **_: 0),
        ("c * exp(s) - sum(a)", lambda c, a, **_: np.log(a.sum() / c)),
        ("log(s) + 1 - q", lambda q, **_: np.exp(q - 1)),
        ("s^(1/3) - c", lambda c, **_: c**3),
        ("q - c / s", lambda q, c, **_: c / q),
        ("1 / (1 + exp(-s)) - c / 2", lambda c, **_: np.log(c / (2 - c))),
    ],
)
def test_scalar_equation_has_its_closed_form_solution(source, expected):
    (g, symbols), values = expand_source(source), make_values()
    solution = normalize(solve_equation(g, "s", symbols), symbols)
    assert evaluate_array(solution, values, 0) == pytest.approx(expected(**values))


@pytest.mark.parametrize(
    ("source", "name"), [("s^2 - c", "s"), ("s + tanh(s) - c", "s"), ("x[1] + x[2]", "x"), ("sum(x)", "x")]
)
def test_equation_without_a_unique_closed_form_is_rejected(source, name):
    g, symbols = expand_source(source)
    assert find_pivot(g, name) is None
    with pytest.raises(ValueError, match=name):
        solve_equation(g, name, symbols)


def test_pivot_is_the_coefficient_of_the_single_entry():
    pivot = find_pivot(expand_source("c * x[2] + x[2] / 2 - s")[0], "x")
    assert list(map(str, pivot.subscripts)) == ["2"]
    assert pivot.coefficient == Polynomial.from_entry("c") + Polynomial.from_number(Fraction(1, 2))


@pytest.fixture
def empty_caches(monkeypatch):
    monkeypatch.setattr(calculus, "_PRODUCT_DERIVATIVES", {})
    equations._find_solutions.cache_clear()
    yield
    sympy.core.cache.clear_cache()
    equations._find_solutions.cache_clear()


def test_sympy_differentiates_the_summands_of_the_lagrangian(empty_caches, monkeypatch):
    names, differentiate = [], sympy.Expr.diff

    def record_summand(summand, variable):
        names.append({str(entry.base) for entry in summand.atoms(sympy.Indexed)})
        return differentiate(summand, variable)

    monkeypatch.setattr(sympy.Expr, "diff", record_summand)
    db.derive(db.parse(db.write(db.load("svc"))))
    assert {"alpha", "y", "X", "w"} in names


@pytest.mark.parametrize("operation", ["diff", "solve"])
def test_dual_depends_on_the_result_of_sympy(operation, empty_caches, monkeypatch):
    source = "given c > 0\nvariables x\nminimize c * x^2\nsubject to\n  mu: x >= 1"
    mu, c = sympy.symbols("mu c")
    if operation == "diff":
        differentiate = sympy.Pow._eval_derivative
        monkeypatch.setattr(sympy.Pow, "_eval_derivative", lambda power, x: 2 * differentiate(power, x))
    else:
        solve = sympy.solve
        monkeypatch.setattr(sympy, "solve", lambda *args, **options: [solve(*args, **options)[0] / 2])
    assert db.derive(db.parse(source)).dual_objective == mu - mu**2 / (8 * c)


def test_typed_symbols_survive_pickling():
    problem = db.parse("given Q[n, n] positive definite, c\nvariables x[n]\nminimize exp(c) * x @ inv(Q) @ x")
    restored = pickle.loads(pickle.dumps(Expander(problem.symbols).expand_expression(problem.objective)))
    assert restored.array_names == {"Q", "c", "x"}
