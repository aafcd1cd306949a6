"""Binding data: accepted containers, size inference, and rejected values."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from dualbench.errors import DualbenchError
from dualbench.language.catalogue import load
from dualbench.language.parser import parse
from dualbench.lowering.binding import bind_data
from dualbench.pipeline.solve import solve


def make_problem(givens, rest=""):
    return parse(f"given {givens}\nvariables x\nminimize x^2\n{rest}")


@pytest.mark.parametrize(
    "value",
    [
        [1, 2, 3],
        (Fraction(1), 2.0, np.int8(3)),
        range(1, 4),
        np.array([[1], [2], [3]], np.uint8),
        np.array([[1, 2, 3]], np.float32),
        pd.Series([1, 2, 3], index=[7, 5, 6]),
        pd.DataFrame({"a": [1, 2, 3]}, dtype="Int64"),
        sparse.csc_matrix([[1], [2], [3]]),
    ],
)
@pytest.mark.parametrize("exact", [False, True])
def test_vector_is_accepted_in_any_container(value, exact):
    values = bind_data(make_problem("a[n], c"), {"a": value, "c": np.array([[4]])}, exact)
    assert values["a"].tolist() == [1, 2, 3] and values["c"] == 4 and values.sizes == {"n": 3}


def test_exact_mode_reads_floats_as_shortest_decimals():
    values = bind_data(make_problem("a[n], b[n]"), {"a": [0.1, 1e-7], "b": np.float32([0.1, 3])}, exact=True)
    assert values["a"].tolist() == [Fraction(1, 10), Fraction(1, 10**7)] and values["b"][0] == Fraction(1, 10)


def test_input_arrays_are_copied():
    a, M = np.ones(3), sparse.csr_matrix(sparse.eye(100))
    values = bind_data(make_problem("a[n], M[m, m]"), {"a": a, "M": M})
    a[0] = M.data[0] = 5
    assert values["a"][0] == values["M"][0, 0] == 1 and sparse.issparse(values["M"])


def test_sizes_are_inferred_from_affine_extents():
    values = bind_data(
        make_problem("a[n + m], b[2 * n + 1], c[n - 5]"), {"a": [0] * 5, "b": [0] * 7, "c": []}
    )
    assert values.sizes == {"n": 3, "m": 2}


def test_input_array_overrides_default_size():
    problem = make_problem("a[T + 1]", "data\n  T = 20")
    assert bind_data(problem, {"a": [1, 2, 3]}).sizes == {"T": 2}
    with pytest.raises(DualbenchError, match="T is 5"):
        bind_data(problem, {"a": [1, 2, 3], "T": 5})


def test_shape_error_locates_stale_default():
    with pytest.raises(DualbenchError, match="file's default") as caught:
        bind_data(load("svc"), {"X": np.ones((3, 2))})
    assert "y =" in caught.value.place.text


LARGE = sparse.eye_array(100, format="csr")


@pytest.mark.parametrize(
    ("givens", "data", "message"),
    [
        ("cost", {"cots": 1}, "Did you mean 'cost'"),
        ("c", {"c": 1, "x": 1}, "is a variable"),
        ("c, d", {}, "no value for c, d"),
        ("c", {"c": "1"}, "not a real number"),
        ("c", {"c": None}, "not a real number"),
        ("c", {"c": 1j}, "not a real number"),
        ("c", {"c": 10**400}, "too large"),
        ("c", {"c": [1, 2]}, "declared a single number"),
        ("c", [1], "mapping"),
        ("a[n]", {"a": [1, None]}, r"a\[2\] is 'None'"),
        ("a[n]", {"a": [1, np.inf]}, r"a\[2\] is inf"),
        ("a[n]", {"a": np.ma.masked_equal([1, 2], 2)}, "masked"),
        ("a[n]", {"a": []}, "n is 0"),
        ("a[n]", {"a": [1], "n": 1.5}, "an integer"),
        ("a[2 * n]", {"a": [1, 2, 3]}, "n is 1.5"),
        ("a[n + m]", {"a": [1, 2, 3]}, "no value for"),
        ("a[3]", {"a": [1, 2]}, r"declared \[3\] and has shape \[2\]"),
        ("A[m, n]", {"A": [[1, 2], [3]]}, "differ in length"),
        ("A[m, n]", {"A": [1, 2]}, "Give a matrix"),
        ("A[m, n]", {"A": LARGE * np.nan}, r"A\[1, 1\] is nan"),
        ("A[m, n] > 0", {"A": LARGE}, r"A\[1, 2\] is 0"),
        ("A[m, n] <= 0", {"A": LARGE}, r"A\[1, 1\] is 1"),
        ("0 < nu <= 1", {"nu": 1.5}, "declared <= 1"),
        ("y[n] in {-1, 1}", {"y": [1, 0]}, r"y\[2\] is 0"),
        ("Q[n, n] symmetric", {"Q": [[1, 2], [0, 1]]}, r"Q\[1, 2\] is 2"),
        ("Q[n, n] symmetric", {"Q": LARGE + sparse.eye_array(100, k=1)}, "not symmetric"),
        ("Q[n, n] positive semidefinite", {"Q": [[1, 2], [2, 1]]}, "not positive semidefinite"),
        ("Q[n, n] positive definite", {"Q": [[1, 1], [1, 1]]}, "not positive definite"),
        ("Q[T, n, n] positive definite", {"Q": [[[1]], [[0]]]}, r"Q\[2\] is not"),
    ],
)
@pytest.mark.parametrize("exact", [False, True])
def test_invalid_data_is_rejected(givens, data, message, exact):
    if exact and message == "too large":
        assert bind_data(make_problem(givens), data, exact)["c"] == 10**400
        return
    with pytest.raises(DualbenchError, match=message):
        bind_data(make_problem(givens), data, exact)


def test_asymmetry_from_rounding_is_accepted():
    Q = bind_data(make_problem("Q[n, n] positive definite"), {"Q": [[2, 0.1 + 0.2], [0.3, 2]]})["Q"]
    assert Q[0, 1] == Q[1, 0]


@pytest.mark.parametrize(
    ("text", "data", "message", "line"),
    [
        ("given a[n]\nvariables x[n]\nminimize norm(x - a)^2 + x[3]", {"a": [1, 2]}, "n = 2", 3),
        ("given c\nvariables x\nminimize x^2 + c * abs(x)", {"c": -1}, "abs", 3),
        ("given c\nvariables x\nminimize c * x^2", {"c": -1}, "not convex in x for this c", 3),
        ("given c\nvariables x\nmaximize c * x^2", {"c": 1}, "not concave", 3),
        ("given c\nvariables x\nminimize x^2\nsubject to\n  x / c >= 1", {"c": 0}, "division by zero", 5),
        ("given c\nvariables x\nminimize x^2\nsubject to\n  c^2 * x >= 1", {"c": 1e200}, "too large", 5),
        ("variables x[n, n]\nminimize sum(x^2)", {"n": 10**6}, "past the limit", 2),
        ("variables x[n]\nminimize sum(x[i] * x[j] for i in 1..n, j in 1..i)", {"n": 10**5}, "the limit", 2),
    ],
)
def test_incompatible_data_raises_with_location(text, data, message, line):
    with pytest.raises(DualbenchError, match=message) as caught:
        solve(parse(text), data)
    assert caught.value.place.line == line
