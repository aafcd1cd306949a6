"""Compiled terms, compared with Python loops over their indices."""

import tracemalloc
from dataclasses import replace
from fractions import Fraction
from itertools import product
from math import prod
from random import Random

import numpy as np
import pytest
from scipy import sparse

from dualbench.algebra.polynomial import INDEX, Call, Factor, Polynomial, Term, merge_factors
from dualbench.algebra.symbol_table import SymbolTable
from dualbench.errors import DualbenchError
from dualbench.expressions.indices import ONE, IndexExpression, Range, make_equality_guards, make_range_guards
from dualbench.language.catalogue import load
from dualbench.language.parser import parse, parse_kernel, parse_relation
from dualbench.lowering.binding import bind_data
from dualbench.lowering.compiler import Compiler
from dualbench.lowering.evaluation import evaluate_expression
from dualbench.lowering.instance import Instance
from dualbench.lowering.kernels import evaluate_kernel, factorize_gram
from dualbench.lowering.matrices import QPPlan
from dualbench.lowering.values import PlanKey, Values
from dualbench.model.normalization import get_program

N = IndexExpression.from_value("n")
SHAPES = {"c": (), "a": (N,), "A": (N, N), "B": (N, N), "T": (N, N, N), "n": ()}
SYMBOLS = SymbolTable(SHAPES, {}, frozenset("n"), frozenset())


def generate_term(rng, free, summed):
    """Guards keep every make_subscript in range, so they restrict the index box in many ways."""
    indices = [IndexExpression.from_value(name) for name in (*free, *(f"%{k}" for k in range(summed)))]

    def make_subscript():
        if not indices:
            return ONE
        i, j = rng.choice(indices), rng.choice(indices)
        return rng.choice([i] * 8 + [i + 1, i - 1, N - i + 1, i + j, i - j, i * 2, ONE, N])

    factors = []
    for symbol in rng.choices(["c", "a", "A", "A", "B", "B", "T", INDEX], k=rng.randint(0, 4)):
        rank = 1 if symbol == INDEX else len(SHAPES[symbol])
        factors.append(Factor(symbol, tuple(make_subscript() for _ in range(rank)), rng.choice([1, 1, 1, 2])))
    bounded = [s for factor in factors for s in factor.subscripts] + indices[len(free) :]
    guards = {guard for s in bounded for guard in (s - 1, N - s)}
    for _ in range(rng.choice([0, 0, 1, 2])):
        guards |= rng.choice(
            [{make_subscript() - make_subscript()}, make_equality_guards(make_subscript(), make_subscript())]
        )
    return Term(Fraction(rng.randint(1, 5), 2), merge_factors(factors), summed, frozenset(guards))


def evaluate_with_loops(term, ranges, arrays, n):
    result = np.full([n] * len(ranges), Fraction(0))
    names = [r.index for r in ranges] + list(term.indices)
    for point in product(range(1, n + 1), repeat=len(names)):
        scope = dict(zip(names, point, strict=True), n=n)
        if all(guard.evaluate(scope) >= 0 for guard in term.guards | make_range_guards(ranges)):
            entries = []
            for symbol, subscripts, power in term.factors:
                index = tuple(s.evaluate(scope) - 1 for s in subscripts)
                entries.append((index[0] + 1 if symbol == INDEX else int(arrays[symbol][index])) ** power)
            result[tuple(k - 1 for k in point[: len(ranges)])] += term.coefficient * prod(entries)
    return result


@pytest.mark.parametrize("seed", range(12))
def test_random_terms_match_loop_evaluation(seed):
    rng, numpy_rng = Random(seed), np.random.default_rng(seed)
    for _ in range(50):
        n, ranges = rng.randint(1, 4), [Range(f"?{k}", ONE, N) for k in range(rng.randint(0, 2))]
        term = generate_term(rng, [r.index for r in ranges], rng.randint(0, 3))
        arrays = {name: numpy_rng.integers(-2, 3, [n] * len(shape)) for name, shape in SHAPES.items()}
        expected = evaluate_with_loops(term, ranges, arrays, n)
        for sparse_names, exact in (("", False), ("A", False), ("AB", False), ("", True)):
            plan_key = PlanKey((("n", n),), frozenset(sparse_names), exact)
            data = {name: np.asarray(array + plan_key.to_number(0)) for name, array in arrays.items()}
            data.update((name, sparse.csr_array(data[name])) for name in sparse_names)
            actual = Compiler(SYMBOLS, plan_key).compile_array(Polynomial((term,)), ranges)(
                Values(data, plan_key)
            )
            assert np.array_equal(actual, expected), (term, sparse_names, exact)


A = np.array([[1.0, -2, 0], [0, 3, 4], [-5, 0, 6]])
X = np.array([1.0, -2, 0.5])


def evaluate_text(text, exact=False, **data):
    problem = parse("given A[n, n], c\nvariables x[n]\nminimize 0")
    values = bind_data(problem, {"A": A, "c": 2} | data, exact)
    x = np.array([Fraction(entry) for entry in X]) if exact else X
    relation = parse_relation(text if "==" in text else f"{text} == 0")
    return evaluate_expression(
        relation.sides[0], relation.ranges, get_program(problem), values.merge_arrays({"x": x})
    )


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("norm1(A @ x - c)", np.abs(A @ X - 2).sum()),
        ("norminf(A.T @ x)", np.abs(A.T @ X).max()),
        ("max(0, 1 - A @ x)^2", np.maximum(0, 1 - A @ X) ** 2),
        ("max(x[j] for j in 1..i) == 0 for i in 1..n", np.maximum.accumulate(X)),
        ("min(A[i, j] * x[j] for j in i..n) == 0 for i in 2..n", [-6, 3]),
        ("sum(1 / (i - j) for j in 1..i-1) == 0 for i in 1..n", [0, 1, 1.5]),
        ("abs(A) / (c + n)", np.abs(A) / 5),
        ("c^i * x[i] == 0 for i in 1..n", [2, -8, 4]),
        ("norm(A[2])", 5),
    ],
)
def test_expressions_with_atoms(text, expected, exact):
    actual = evaluate_text(text, exact)
    np.testing.assert_allclose(actual.astype(float), expected)
    assert all(isinstance(entry, Fraction if exact else float) for entry in actual.flat)


def test_square_is_evaluated_without_cancellation():
    assert evaluate_text("(A[1, 1] + x[1] - c)^2", A=A + 1e9, c=1e9 + 1) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x / (c - 2)", "division by zero, in an expression of c"),
        ("tanh(1 / A)", "division by zero, in an expression of A"),
        ("max(sqrt(A))", "sqrt is taken of a negative"),
        ("log(c - 2)", "log is taken of"),
    ],
)
@pytest.mark.parametrize("exact", [False, True])
def test_domain_error_names_function_and_given(text, cause, exact):
    with pytest.raises(DualbenchError, match=cause):
        evaluate_text(text, exact)


def test_irrational_value_raises_in_exact_mode():
    with pytest.raises(DualbenchError, match=r"sqrt\(2\) is irrational"):
        evaluate_text("sqrt(c) * x", exact=True)


def test_kernel_formulas():
    U, V = np.random.default_rng(0).normal(size=(2, 7, 3)) + 1e4
    differences = U[:, None] - V
    for text, expected in [
        ("exp(-norm1(u - v))", np.exp(-np.abs(differences).sum(axis=2))),
        ("exp(-norm(u - v))", np.exp(-np.linalg.norm(differences, axis=2))),
        ("(1 + dot(u, v))^3", (1 + U @ V.T) ** 3),
        ("sum(min(u, v))", np.minimum(U[:, None], V).sum(axis=2)),
    ]:
        np.testing.assert_allclose(evaluate_kernel(parse_kernel(text).formula, U, V), expected, rtol=1e-13)


def test_gram_factor_reproduces_matrix():
    points = np.random.default_rng(0).normal(size=(20, 3)) * np.logspace(-4, 4, 20)[:, None]
    K = points @ points.T
    L = factorize_gram(K)
    assert L.shape == (20, 3)
    np.testing.assert_allclose(L @ L.T, K, rtol=1e-9)
    assert factorize_gram(np.array([[1.0, 2], [2, 1]])) is None


def measure_lowering_memory(problem, data):
    program = get_program(problem)
    tracemalloc.start()
    try:
        return Instance(program, bind_data(problem, data)).qp, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_is_linear_in_point_count():
    qp, peak = measure_lowering_memory(load("total_variation"), {"y": np.arange(100_000.0)})
    assert qp.P.nnz == 100_000 and peak < 1000 * 100_000


def test_sparse_and_banded_terms_are_never_dense():
    n = 50_000
    M = sparse.diags_array([1.0, -2.0], offsets=[0, 7], shape=(n, n)).tocsr()
    problem = parse(
        "given M[n, n]\nvariables x[n]\nminimize x.T @ (M.T @ M) @ x + sum(abs(M) @ x)\n"
        "subject to\n  sum(x[j] for j in i..i+2) <= M[i, i] for i in 1..n-2"
    )
    qp, peak = measure_lowering_memory(problem, {"M": M})
    assert abs(qp.P - 2 * M.T @ M).max() == 0 and np.array_equal(qp.q, abs(M).sum(axis=0))
    assert qp.A.nnz == 3 * (n - 2) and (qp.u == 1).all() and peak < 1000 * n


def test_sqrt_clips_rounding_error_of_expanded_square():
    problem = parse("given a, b\nvariables x\nminimize x^2 + sqrt((a - b)^2) * x")
    a, b = 1e4 + 0.7, np.nextafter(1e4 + 0.7, np.inf)
    for scale in np.linspace(1, 2, 20):
        values = bind_data(problem, {"a": scale * a, "b": scale * b})
        assert 0 <= Instance(get_program(problem), values).qp.q[0] < 1e-3


X_ENTRY, Y_ENTRY = Polynomial.from_entry("x"), Polynomial.from_entry("y")
EXP_X = Polynomial.from_entry(Call("exp", (X_ENTRY,), (), True))
NONPOLYNOMIAL_CASES = [
    (EXP_X, "the variable x is in a divisor or in the argument of a function"),
    (Y_ENTRY * Polynomial.from_entry(Call("abs", (EXP_X,), (), True)), "the variable x is in"),
    (Polynomial.from_entry("y", power=-1), "the variable y is in"),
]


@pytest.mark.parametrize(
    ("term", "message"),
    [(X_ENTRY * X_ENTRY, "degree 2 in x,"), (X_ENTRY * Y_ENTRY, "degree 2 in x, y"), *NONPOLYNOMIAL_CASES],
)
@pytest.mark.parametrize("pair_bounds", [False, True])
@pytest.mark.parametrize("row_index", [0, 1])
def test_nonlinear_constraint_is_rejected(term, message, pair_bounds, row_index):
    program = get_program(parse("variables x, y\nminimize x^2\nsubject to\n  x <= 4\n  x >= 1"))
    constraints = list(program.constraints)
    constraints[row_index] = replace(constraints[row_index], g=constraints[row_index].g + term)
    with pytest.raises(DualbenchError, match=message) as caught:
        QPPlan(replace(program, constraints=tuple(constraints)), PlanKey(()), pair_bounds)
    assert caught.value.place.line == 4 + row_index


@pytest.mark.parametrize(
    ("term", "message"), [(X_ENTRY * X_ENTRY * Y_ENTRY, "degree 3 in x, y"), *NONPOLYNOMIAL_CASES]
)
def test_nonquadratic_objective_is_rejected(term, message):
    program = get_program(parse("variables x, y\nminimize x^2"))
    with pytest.raises(DualbenchError, match=message):
        QPPlan(replace(program, objective=program.objective + term), PlanKey(()), False)
