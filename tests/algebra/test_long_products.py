"""Short text with a long expansion is derived or rejected at once."""

import numpy as np
import pytest
from scipy import sparse

import dualbench as db
from dualbench.algebra.index_numbering import number_indices
from dualbench.expressions.indices import make_index
from dualbench.model.normalization import get_program

HEADER = "given A[n, n], B[n, n], c[n]\nvariables x[n]\n"
PRODUCT = " @ ".join(["(A + B)"] * 5)


def format_nested_ranges(count, last):
    """Return `count` ranges, each but the first ending at `last`, in which {} is the previous index."""
    return ", ".join(["i1 in 1..n", *(f"i{k + 1} in 1..{last.format(f'i{k}')}" for k in range(1, count))])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_sums_in_a_long_product_are_not_expanded(convert):
    random = np.random.default_rng(0)
    A, B, c = np.eye(60) + np.eye(60, k=1) / 9, np.diag(random.uniform(0, 0.2, 60)), random.normal(size=60)
    problem = db.parse(f"{HEADER}minimize norm(x)^2\nsubject to\n {PRODUCT} @ x == c")
    derivation = db.derive(problem)
    assert "‖" + "(A + B)ᵀ" * 5 + "ν‖²" in derivation.text()
    x = np.linalg.solve(np.linalg.matrix_power(A + B, 5), c)
    for variant in (problem, db.parse(db.write(derivation.dual))):
        assert db.solve(variant, {"A": convert(A), "B": convert(B), "c": c}).objective == pytest.approx(x @ x)


def test_written_dual_of_a_long_product_is_equivalent():
    problem = db.parse(f"{HEADER}minimize norm(x)^2\nsubject to\n {PRODUCT} @ x == c")
    assert db.check(problem, db.write(db.derive(problem).dual)).verdict == "equivalent"


@pytest.mark.parametrize(
    ("term", "gradient"),
    [
        ("*".join(f"(c[1] + {k}*c[2])" for k in range(1, 9)) + " * sum(x)", [362880, 362880]),
        ("(" * 5 + "c[1]" + " - c[2])^2" * 5 + " * x[2]", [0, 0]),
        ("c.T @ " + "(B + A @ " * 4 + "A" + ")" * 4 + " @ x", [1, 32 + 15]),
        (f"sum(x[i7] for {format_nested_ranges(7, '{}')})", [7, 1]),
        (f"sum(x[i16] for {format_nested_ranges(16, 'n')})", [2**15, 2**15]),
    ],
)
def test_long_coefficient_has_the_expected_value(term, gradient):
    problem = db.parse(f"{HEADER}minimize norm(x)^2 + 2 * {term}")
    data = {"A": np.diag([1, 2]), "B": np.diag([0, 1]), "c": [1, 1]}
    for variant in (problem, db.derive(problem).dual):
        assert db.solve(variant, data, exact=True).objective == -np.dot(gradient, gradient)


@pytest.mark.parametrize(
    "term",
    [
        f"sum(x[i16] for {format_nested_ranges(16, '{}')})",
        f"sum(x[i16] * {' * '.join(f'c[i{k}]' for k in range(1, 16))} for {format_nested_ranges(16, 'n')})",
        "c.T @ " + "A @ " * 14 + "x",
        f"sum(x[i6] * {' * '.join(f'c[i{k}]' for k in range(1, 6))} for {format_nested_ranges(6, 'n')} "
        f"if {' and '.join(f'i{k} != i{k + 1}' for k in range(1, 6))})",
    ],
)
def test_dual_above_a_limit_is_rejected(term):
    with pytest.raises(db.DualbenchError, match="line 3.*summed"):
        db.derive(db.parse(f"{HEADER}minimize norm(x)^2 + {term}"))


@pytest.mark.parametrize(
    "factors",
    [
        "A[a, b] * A[b, d] * A[d, e] * A[e, f] * A[f, g] * A[g, h] * x[h]",
        "A[a, b] * A[b, d] * A[d, a] * A[e, f] * A[f, g] * A[g, h] * A[h, e] * x[1]",
        "c[a] * c[b] * c[d] * c[e] * c[f] * c[g] * x[h]",
    ],
)
def test_numbering_of_many_indices_is_canonical(factors):
    ranges = ", ".join(f"{index} in 1..n" for index in "abdefgh")
    program = get_program(db.parse(f"{HEADER}minimize sum({factors} for {ranges})"))
    (term,), random = program.objective, np.random.default_rng(0)
    for _ in range(10):
        renamed = dict(
            zip(
                term.indices,
                map(make_index, random.permutation(term.indices).tolist()),
                strict=True,
            )
        )
        assert number_indices(term.substitute(renamed), program.symbols) == term
