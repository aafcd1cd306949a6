"""A matrix that is symmetric or semidefinite up to the precision of its entries is accepted."""

import numpy as np
import pytest
from scipy import sparse

import dualbench as db

SAMPLES = np.random.default_rng(0).normal(size=(12, 30))
# Both have rank 11, so rounding makes them indefinite.
CORRELATION = np.corrcoef(SAMPLES.T)
COVARIANCE = np.cov(SAMPLES.T * np.geomspace(0.1, 10, 30)[:, None])


def format_entries(matrix, spec):
    return np.array([[float(format(entry, spec)) for entry in row] for row in matrix])


def normalize_in_float32(matrix):
    single = matrix.astype(np.float32)
    return single / np.sqrt(single.diagonal())[:, None] / np.sqrt(single.diagonal())


ROUNDED = {
    "float32": (COVARIANCE, COVARIANCE.astype(np.float32), 1e-4),
    "float32 as a list": (COVARIANCE, COVARIANCE.astype(np.float32).tolist(), 1e-4),
    "float32 printed": (COVARIANCE, COVARIANCE.astype(np.float32).astype(str).astype(float), 1e-4),
    "float32 asymmetric": (CORRELATION, normalize_in_float32(COVARIANCE), 1e-4),
    "decimals": (CORRELATION, CORRELATION.round(2), 1e-2),
    "decimals in float32": (CORRELATION, CORRELATION.round(4).astype(np.float32), 1e-4),
    "significant digits": (COVARIANCE, format_entries(COVARIANCE, ".3e"), 1e-2),
}


def parse_portfolio(declaration, objective="minimize x.T @ S @ x - x[1]"):
    return db.parse(
        f"given S[n, n] {declaration}\nvariables x[n] >= 0\n{objective}\nsubject to\n sum(x) == 1"
    )


@pytest.mark.parametrize("declaration", ["positive semidefinite", "symmetric", ""])
@pytest.mark.parametrize("kind", ROUNDED)
def test_rounded_matrix_is_accepted_with_a_note(kind, declaration):
    (true, rounded, tolerance), problem = ROUNDED[kind], parse_portfolio(declaration)
    result, expected = db.solve(problem, {"S": rounded}), db.solve(problem, {"S": true})
    assert result.status == "optimal" and result.objective == pytest.approx(expected.objective, abs=tolerance)
    assert "precision of" in result.notes[0] and result.notes[0] in " ".join(str(result).split())
    assert not any("nearby matrix" in note for note in expected.notes)
    verification = db.verify(problem, result, {"S": rounded})
    assert verification.kkt and result.notes[0] in verification.notes


@pytest.mark.parametrize("kind", ROUNDED)
def test_solve_qp_accepts_a_rounded_matrix(kind):
    (true, rounded, tolerance), constraints = ROUNDED[kind], (-np.eye(30)[0], np.eye(30), 0, 0.1)
    outcome = db.solve_qp(rounded, *constraints)
    assert outcome.objective == pytest.approx(db.solve_qp(true, *constraints).objective, abs=tolerance)
    assert "P is positive semidefinite only up to" in outcome.notes[0]


def test_precomputed_kernel_may_be_rounded():
    data = {"y": np.sign(SAMPLES[0]), "C": 1}
    expected = db.solve(db.load("svc"), {"X": CORRELATION, **data}, kernel="precomputed")
    result = db.solve(db.load("svc"), {"X": normalize_in_float32(COVARIANCE), **data}, kernel="precomputed")
    assert result.objective == pytest.approx(expected.objective, rel=1e-4) and "float32" in result.notes[0]


def test_stack_and_negative_matrix_are_repaired():
    stack = db.parse(
        "given S[2, n, n] positive semidefinite\nvariables x[n]\nminimize x.T @ S[2] @ x + norm(x - 1)^2"
    )
    expected = db.solve(stack, {"S": [np.eye(30), CORRELATION]}).objective
    assert db.solve(stack, {"S": [np.eye(30), CORRELATION.round(4)]}).objective == pytest.approx(
        expected, rel=1e-3
    )
    concave = parse_portfolio("", "maximize x.T @ S @ x + x[1]")
    expected = db.solve(concave, {"S": -CORRELATION}).objective
    assert db.solve(concave, {"S": -CORRELATION.round(4)}).objective == pytest.approx(expected, rel=1e-3)


def test_large_sparse_laplacian_in_float32():
    differences = sparse.eye_array(2499, 2500) - sparse.eye_array(2499, 2500, k=1)
    laplacian = differences.T @ sparse.diags_array(np.linspace(1, 2, 2499)) @ differences
    rounded = (laplacian - 2e-7 * sparse.eye_array(2500)).astype(np.float32)
    outcome = db.solve_qp(rounded, -np.ones(2500), sparse.eye_array(2500), 0, 1)
    assert outcome.objective == pytest.approx(-2500, rel=1e-5) and "float32" in outcome.notes[0]


def test_matrix_is_unchanged_where_the_objective_is_convex():
    problem, S = parse_portfolio("", "minimize x.T @ S @ x + norm(x)^2"), CORRELATION.round(2)
    result = db.solve(problem, {"S": S})
    x = result.variables["x"]
    assert result.objective == pytest.approx(x @ S @ x + x @ x, rel=1e-12) and not result.notes


@pytest.mark.parametrize(
    ("matrix", "eigenvalue"),
    [
        ([[1, 2], [2, 1]], "-1"),
        ([[1, 1.1], [1.1, 1]], "-0.1"),
        ([[1, 2], [2, 3.9]], "-0.0203"),
        ([[1, 0], [0, -1e-9]], "-1e-09"),
        ((CORRELATION - 1e-3 * np.eye(30)).astype(np.float32), "-0.001"),
        (CORRELATION - 1e-7 * np.eye(30), "-1e-07"),
        ((CORRELATION - 0.1 * np.eye(30)).round(3), "-0.10"),
    ],
)
def test_rejection_gives_the_eigenvalue(matrix, eigenvalue):
    for declaration in ("positive semidefinite", ""):
        with pytest.raises(db.DualbenchError, match=f"has the eigenvalue {eigenvalue}"):
            db.solve(parse_portfolio(declaration), {"S": matrix})
    with pytest.raises(db.DualbenchError, match=f"P has the eigenvalue {eigenvalue}"):
        db.solve_qp(matrix, np.ones(len(matrix)))


@pytest.mark.parametrize("matrix", [[[1, 0.5], [0.4, 1]], [[1, 0.512], [0.521, 1]]])
def test_mistyped_entry_is_not_rounding(matrix):
    with pytest.raises(db.DualbenchError, match="not symmetric"):
        db.solve(parse_portfolio("symmetric"), {"S": matrix})


def test_exact_mode_rejects_rounded_matrix():
    with pytest.raises(db.DualbenchError, match="(?s)eigenvalue.*Exact arithmetic"):
        db.solve(parse_portfolio("positive semidefinite"), {"S": CORRELATION.round(2)}, exact=True)
