"""Statuses, values and analysis under offsets, nearly parallel rows, mixed scales and rounded data."""

from fractions import Fraction

import ill_conditioned
import no_optimum
import numpy as np
import pytest

import dualbench as db

TIMESTAMP = 1_700_000_000_000
UNSTABLE = db.parse("""given gain, initial_state
variables x[T + 1], -1 <= u[T] <= 1
minimize norm(x)^2 + norm(u)^2
subject to
  x[1] == initial_state
  x[t+1] == gain * x[t] + u[t] for t in 1..T""")
VARIANCE = db.parse("""given S[n, n] positive semidefinite
variables x[n]
minimize x.T @ S @ x
subject to
  sum(x) == 1""")
NEARLY_PARALLEL = {
    "Q": np.zeros((3, 3)),
    "c": [3, 4, -4],
    "A": [[3, -3, -1], [1, 0, -1], [2, 2, -1], [-3, 2.99999999, 1]],
    "b": [3, 5, 7, -3],
}


def solve_text(*lines, **data):
    """The lines are the variables, the objective and then the constraints."""
    variables, objective, *constraints = lines
    text = f"given {', '.join(data)}\n" * bool(data) + f"variables {variables}\n{objective}\n"
    return db.solve(db.parse(text + "subject to\n  " * bool(constraints) + "\n  ".join(constraints)), data)


def assert_result(result, expected):
    if isinstance(expected, str):
        assert result.status == expected
    else:
        assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=1e-8, abs=0))


def generate_grid_data(row_count):
    """Multiples of 1/64, so that adding an offset rounds nothing."""
    rng = np.random.default_rng(0)
    X = np.round(64 * rng.normal(size=(row_count, 2))) / 64
    return X, np.round(64 * (X[:, 0] + 0.3 * rng.normal(size=row_count))) / 64


@pytest.mark.parametrize("family", ill_conditioned.FAMILIES)
def test_random_problems_agree_with_exact_arithmetic(family):
    for seed, max_variables in [*((seed, 5) for seed in range(40)), (0, 40), (1, 40)]:
        assert ill_conditioned.compare_with_exact(family, seed, max_variables) == ["right"] * 2, seed


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("svc", {"X": [[169999998], [169999999.5]], "y": [-1, 1], "C": 1}, 8 / 9),
        ("svc", {"X": TIMESTAMP + 1000 * np.arange(10)[:, None], "y": np.repeat([-1, 1], 5), "C": 1}, 2e-6),
        ("svc_hard", {"X": TIMESTAMP + np.array([[0], [1], [3], [4]]), "y": [-1, -1, 1, 1]}, 0.5),
        ("isotonic", {"y": 17_000_000 + np.array([1, 3, 2.25, 4, 3.5, 3, 6])}, 0.390625),
        ("qp", NEARLY_PARALLEL, 48),
    ],
)
def test_ill_conditioned_data_give_the_exact_value(name, data, expected):
    assert_result(db.solve(db.load(name), data), expected)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (("x", "minimize (x - 1700000000)^2", "x <= 1699999997"), 9),
        (("x", "minimize (x - 1700000000.1)^2", "x <= 1699999997"), 9.61),
        (("x", "minimize (x - 1700000000000000003)^2", "x <= 1700000000000000000"), 9),
        (("a, b", "minimize a + 2*b", "a + b == 1000000001", "0 <= a <= 6e8", "0 <= b <= 4e8"), "infeasible"),
        (("s, t", "minimize t", f"s >= {TIMESTAMP}", "t >= s + 10", f"t <= {TIMESTAMP + 5}"), "infeasible"),
        (("x, y", "minimize (x - y - 10000000000)^2 - y"), "unbounded"),
        (("x", "minimize x", "x >= 0.3", "x <= 0.29999999999999999"), "infeasible"),
        (("x", "minimize x", "x >= 0.1 + 0.2", "x <= 0.3"), 0.3),
    ],
)
def test_literals_are_exact(lines, expected):
    result = solve_text(*lines)
    assert_result(result, expected)
    assert not result.notes


@pytest.mark.parametrize("start", [1_700_000_000, 1_700_000_000.1, TIMESTAMP])
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (("x", "maximize x", "(t - s)^2 * x <= 1"), 1 / 9),
        (("x", "maximize x", "x <= (t - s)^2", "x <= 100"), 9),
        (("x", "maximize x", "x <= (t - s)^2", "x >= 10"), "infeasible"),
        (("x", "minimize (x * (t - s) - 1)^2 + x^2"), 0.1),
    ],
)
def test_coefficients_that_cancel_keep_their_digits(lines, expected, start):
    assert_result(solve_text(*lines, s=start, t=start + 3), expected)


def test_a_cancellation_error_is_no_conflict_and_is_reported():
    result = solve_text("x", "minimize x", "x >= a", "x <= b", a=0.1 + 0.2, b=0.3)
    assert_result(result, 0.3)
    assert "last digits" in result.notes[0] and result.notes[0] in str(result)
    assert list(result.notes) == result.to_json()["notes"]
    assert_result(solve_text("x", "minimize x", "x >= a", "x <= b", a=0.3 + 1e-13, b=0.3), "infeasible")
    assert_result(
        solve_text("x", "minimize x^2", "(a + b - c) * x >= 1", a=0.1, b=0.2, c=0.1 + 0.2), "infeasible"
    )


def test_a_cancellation_error_in_an_empty_row_is_no_conflict():
    result = db.solve_qp(np.eye(2), [-1, -1], [[0, 0], [1, 0], [1, 1]], -np.inf, [0.3 - 0.1 - 0.2, 2, 1])
    assert result.status == "optimal" and result.x.tolist() == [0.5, 0.5] and result.y[0] == 0


def test_rows_without_variables():
    result = solve_text("x", "minimize x^2", "0 * x >= 1")
    assert (result.status, result.solver) == ("infeasible", "presolve")
    assert solve_text("x", "minimize (x - 1)^2", "a: 0 * x <= 1", "b: 0 * x >= 0").multipliers == {
        "a": 0,
        "b": 0,
    }


@pytest.mark.parametrize("offset", [1.7e9, 1.7e12])
@pytest.mark.parametrize("name", ["svc", "svr", "isotonic"])
def test_an_offset_leaves_the_value_of_a_large_problem_unchanged(name, offset):
    X, targets = generate_grid_data(10_000)

    def solve_with_offset(offset):
        data = {"y": np.where(targets > 0, 1, -1) if name == "svc" else targets + offset}
        return db.solve(db.load(name), data if name == "isotonic" else data | {"X": X + [offset, 0]})

    assert_result(solve_with_offset(offset), solve_with_offset(0).objective)


@pytest.mark.parametrize(("slack", "expected"), [(-1, "infeasible"), (0, 2000 * TIMESTAMP)])
def test_a_long_chain_hides_no_conflict_behind_an_offset(slack, expected):
    lines = "t[2000]", "minimize sum(t)", "t[1] >= a", "t[i+1] >= t[i] for i in 1..1999", "t[2000] <= b"
    assert_result(solve_text(*lines, a=TIMESTAMP, b=TIMESTAMP + slack), expected)


@pytest.mark.parametrize(("gain", "initial_state", "horizon"), [(3, 4, 200), (1.05, 40, 600)])
def test_growing_states_have_an_optimum(gain, initial_state, horizon):
    states = [Fraction(initial_state)]
    for _ in range(horizon):
        states.append(Fraction(str(gain)) * states[-1] - 1)
    result = db.solve(UNSTABLE, {"gain": gain, "initial_state": initial_state, "T": horizon})
    assert_result(result, float(sum(state**2 for state in states) + horizon))


@pytest.mark.parametrize(("asset_count", "rank"), [(5, 3), (30, 10), (200, 50)])
def test_a_rounded_singular_covariance_has_zero_variance(asset_count, rank):
    returns = np.random.default_rng(0).normal(size=(rank, asset_count))
    assert_result(db.solve(VARIANCE, {"S": returns.T @ returns / rank}), 0)


@pytest.mark.parametrize("family", no_optimum.FAMILIES)
def test_control_and_network_problems_are_proved_infeasible(family):
    problem, generate_data, size = no_optimum.FAMILIES[family]
    data = generate_data(np.random.default_rng(0), size)
    result = db.solve(
        problem, data | ({"x0": np.full(12, 3.9)} if "x0" in data else {"load": 1.5 * data["load"]})
    )
    assert result.status == "infeasible"
    is_equality = {row.name: row.relation.operator == "==" for row in problem.simple_constraints}
    keys = [(is_equality[entry.name], -float(f"{abs(entry.weight):.9g}")) for entry in result.conflict]
    assert keys == sorted(keys) and not keys[0][0]


def test_the_analysis_does_not_depend_on_an_offset():
    def analyze_solution(offset):
        data = {"X": offset + np.array([[1.0], [3.0]]), "y": [-1, 1], "C": 0.1}
        result = db.solve(db.load("svc"), data)
        uniqueness = result.uniqueness
        numbers = [result.derivatives["C"], *result.shadow_prices["alpha"], np.ptp(uniqueness.intervals["b"])]
        return (uniqueness.point, uniqueness.multipliers, uniqueness.varying), numbers

    (verdicts, numbers), (expected_verdicts, expected_numbers) = analyze_solution(1.7e9), analyze_solution(0)
    assert verdicts == expected_verdicts and numbers == pytest.approx(expected_numbers, rel=1e-6)


def test_a_slack_beside_an_offset_is_not_active():
    result = solve_text("x", "minimize (x - a)^2", "near: x <= a - 3", "far: x <= a - 2", a=float(TIMESTAMP))
    assert result.active == {"near": True, "far": False} and result.shadow_prices == {"near": -6, "far": 0}
    assert result.uniqueness.multipliers and result.derivatives["a"] == 0


def test_nearly_parallel_rows_have_one_vertex():
    result = solve_text("x, y", "minimize x + y", "x + y >= 1", "x + 1.000000000001 * y <= 1", "y >= 0")
    assert result.variables == {"x": 1, "y": 0} and result.uniqueness.point


@pytest.mark.parametrize(
    ("text", "point", "tol"),
    [
        (
            "variables x, y\nminimize x + y\nsubject to\n x >= 0\n y >= 1000000000",
            {"x": -5.0, "y": 1e9},
            None,
        ),
        ("variables x, y\nminimize x^2 + (y - 1000)^2", {"x": 0.9, "y": 1000.0}, 1e-3),
        ("variables x\nminimize x\nsubject to\n x >= 1700000000000", {"x": TIMESTAMP - 5.0}, None),
        ("variables x\nminimize (x - 1700000000)^2", {"x": 1700000000.5}, None),
        (
            "variables x\nminimize (x - 1700000000)^2\nsubject to\n c: x <= 1699999997",
            {"x": 1699999997.0, "c": 7.0},
            None,
        ),
    ],
)
def test_verify_checks_the_given_point(text, point, tol):
    problem = db.parse(text)
    verification = db.verify(problem, point, tol=tol)
    assert verification.failures and not verification.kkt and verification.variables["x"] == point["x"]
    assert db.verify(problem, db.solve(problem), tol=tol)


def test_verify_rejects_a_false_optimum_with_tiny_residuals():
    data = {"X": TIMESTAMP + 1000 * np.arange(10)[:, None], "y": np.repeat([-1, 1], 5), "C": 1}
    point = {"w": [0.0], "b": 0.0, "xi": np.ones(10), "alpha": np.ones(10), "beta": np.zeros(10)}
    assert [failure.name for failure in db.verify(db.load("svc"), point, data).failures] == ["w"]
