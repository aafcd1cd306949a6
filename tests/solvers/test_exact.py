from dataclasses import replace
from fractions import Fraction as F
from random import Random

import numpy as np
import pytest
import sympy
from scipy.optimize import linprog

from dualbench.errors import DualbenchError
from dualbench.solvers.exact.certificate import certify_optimal_value, is_farkas_vector, is_unbounded_ray
from dualbench.solvers.exact.complementarity import ComplementaritySystem, Ray, solve_by_pivoting
from dualbench.solvers.exact.convexity import is_positive_semidefinite
from dualbench.solvers.exact.records import RationalQP
from dualbench.solvers.exact.solve import MAX_EXACT_SIZE, solve_exact
from dualbench.solvers.records import SolverResult, Status


def to_fraction(value):
    return None if value is None else F(str(value))


def to_sparse(matrix):
    return {position: to_fraction(v) for position, v in np.ndenumerate(np.array(matrix, dtype=object)) if v}


def make_problem(P, q, A, l, u, r=0):
    return RationalQP(
        to_sparse(P),
        [*map(to_fraction, q)],
        to_sparse(A),
        [*map(to_fraction, l)],
        [*map(to_fraction, u)],
        F(r),
    )


def to_dense(matrix, rows, columns):
    array = np.full((rows, columns), F(0), dtype=object)
    for position, value in matrix.items():
        array[position] = value
    return array


def assert_proved(problem, result):
    """Check the textbook conditions in Fractions, independently of the solver's certificate."""
    P, A = to_dense(problem.P, problem.n, problem.n), to_dense(problem.A, problem.m, problem.n)
    q, bounds = np.array(problem.q, dtype=object), list(zip(problem.l, problem.u, strict=True))
    if result.status == "infeasible":
        assert not any(A.T @ result.y)
        assert sum(y * (u if y > 0 else l) for y, (l, u) in zip(result.y, bounds, strict=True) if y) < 0
        return
    x = result.x
    assert all(type(value) is F for value in x)
    for value, (l, u) in zip(A @ x, bounds, strict=True):
        assert (l is None or l <= value) and (u is None or value <= u)
    if result.status == "unbounded":
        assert not any(P @ result.ray) and q @ result.ray < 0
        for rate, (l, u) in zip(A @ result.ray, bounds, strict=True):
            assert (l is None or rate >= 0) and (u is None or rate <= 0)
        return
    assert result.status == "optimal"
    assert not any(P @ x + q + A.T @ result.y)
    for value, y, (l, u) in zip(A @ x, result.y, bounds, strict=True):
        assert y == 0 or value == (u if y > 0 else l)
    assert result.objective == result.dual_objective == F(x @ P @ x) / 2 + q @ x + problem.r


def generate_problem(seed, n, m):
    """Small integers, so that ties, repeated rows and singular Hessians are common."""
    rng = np.random.default_rng(seed)
    G = rng.integers(-1, 2, (rng.choice([0, n // 2, n]), n))
    A = rng.integers(-2, 3, (m, n)) * (rng.random((m, n)) < rng.choice([0.3, 1]))
    center = A @ rng.integers(-1, 2, n) + rng.integers(-1, 2, m) * (seed % 3 == 0)
    missing = rng.choice([0.2, 0.5, 0.9])
    l = [None if rng.random() < missing else c - rng.integers(2) for c in center]
    u = [None if rng.random() < missing else c + rng.integers(2) for c in center]
    return make_problem(G.T @ G, rng.integers(-2, 3, n), A, l, u, 3)


def test_xor_multipliers_are_one_eighth():
    X, y = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]), np.array([1, -1, 1, -1])
    P = np.outer(y, y) * (X @ X.T + 1) ** 2
    result = solve_exact(make_problem(P, [-1] * 4, [*np.eye(4, dtype=int), y], [0] * 5, [None] * 4 + [0]))
    assert list(result.x) == [F(1, 8)] * 4
    assert (result.objective, result.residuals.maximum) == (F(-1, 4), 0)


def test_beales_cycling_example():
    A = [["1/4", -60, "-1/25", 9], ["1/2", -90, "-1/50", 3], [0, 0, 1, 0], *np.eye(4, dtype=int)]
    problem = make_problem([], ["-3/4", 150, "-1/50", 6], A, [None] * 3 + [0] * 4, [0, 0, 1] + [None] * 4)
    assert solve_exact(problem).objective == F(-1, 20)


@pytest.mark.parametrize(
    ("problem", "status"),
    [
        (make_problem([], [], [], [], [], 5), "optimal"),
        (make_problem([], [], [], [-1], [1]), "optimal"),
        (make_problem([], [], [], [1], [2]), "infeasible"),
        (make_problem([[2]], [1], [], [], []), "optimal"),
        (make_problem([[1, 0], [0, 0]], [0, "1e-400"], [], [], []), "unbounded"),
        (make_problem([], [1], [[1], [1]], ["1e-400", None], [None, 0]), "infeasible"),
        (make_problem([], [-1, -1], [[1, -1], [1, -1]], [1, None], [None, 0]), "infeasible"),
        (make_problem([], [1] * 20, np.eye(20, dtype=int), ["1e400"] * 20, [None] * 20), "optimal"),
    ],
)
def test_edge_cases(problem, status):
    result = solve_exact(problem)
    assert result.status == status
    assert_proved(problem, result)


def test_crossed_bounds_mark_their_row():
    result = solve_exact(make_problem([], [1], [[1], [1]], [0, 2], [5, 1]))
    assert (result.status, list(result.y)) == ("infeasible", [0, 1])


@pytest.mark.parametrize(("count", "n", "m"), [(600, 5, 9), (30, 20, 40)])
def test_degenerate_problems_are_proved(count, n, m):
    statuses = set()
    for seed in range(count):
        problem = generate_problem(seed, n - seed % 5, m - seed % 7)
        result = solve_exact(problem)
        assert_proved(problem, result)
        statuses.add(result.status)
        if result.status == "infeasible":
            rows = to_dense(problem.A, problem.m, problem.n)[result.y != 0].astype(float)
            assert np.linalg.matrix_rank(rows) == len(rows) - 1
    assert statuses == {"optimal", "infeasible", "unbounded"}


@pytest.mark.parametrize("status", list(Status))
def test_a_wrong_start_changes_no_answer(status):
    for seed in range(6):
        rng, problem = np.random.default_rng(seed), generate_problem(seed, 10, 24)
        start = SolverResult(status, rng.normal(size=10), rng.normal(size=24), rng.normal(size=10))
        start.x[0] = np.nan
        result = solve_exact(problem, start)
        assert_proved(problem, result)
        assert result.objective == solve_exact(problem).objective


def test_pivoting_survives_a_perturbation_full_of_ties():
    class TiedRandom(Random):
        def randrange(self, low, high):
            return super().randrange(1, 3)

    for seed in range(100):
        problem = generate_problem(seed, 4, 9)
        system = ComplementaritySystem(problem, [F(0)] * 13)
        solution = solve_by_pivoting(system, {}, np.inf, TiedRandom(seed))
        point = None if isinstance(solution, Ray) else system.recover_point(solution)
        assert (point and certify_optimal_value(problem, point[:4], point[4:])) == solve_exact(
            problem
        ).objective


def test_dense_decimal_lp_agrees_with_highs():
    rng = np.random.default_rng(0)
    A, b = rng.normal(size=(120, 50)), rng.random(120)
    q = -A.T @ rng.random(120)
    result = solve_exact(make_problem([], q, A, [None] * 120, b))
    reference = linprog(q, A, b, bounds=(None, None))
    assert float(result.objective) == pytest.approx(reference.fun, rel=1e-9)
    assert result.y.astype(float) == pytest.approx(-reference.ineqlin.marginals, abs=1e-7)


def test_limits_and_non_convexity():
    problem = generate_problem(1, 4, 6)
    assert solve_exact(problem, time_limit=0).status == "inaccurate"
    with pytest.raises(DualbenchError, match="not convex"):
        solve_exact(replace(problem, P={(0, 0): F(-1, 10**30)}))
    with pytest.raises(DualbenchError, match="up to"):
        solve_exact(replace(problem, q=[F(0)] * MAX_EXACT_SIZE))


def test_the_certificate_rejects_false_proofs():
    problem = make_problem([[1]], [0], [[1]], [None], [1])
    assert certify_optimal_value(problem, [F(0)], [F(0)]) == 0
    for x, y in [(1, -1), (-1, 1), (2, -2), (F(1, 10**30), 0)]:
        assert certify_optimal_value(problem, [F(x)], [F(y)]) is None
    assert not any(is_farkas_vector(problem, [F(y)]) for y in (-1, 0, 1))
    assert not is_unbounded_ray(replace(problem, q=[F(1)]), [F(0)], [F(-1)])
    lp = make_problem([], [1], [[1]], [None], [1])
    assert is_unbounded_ray(lp, [F(0)], [F(-1)])
    assert not is_unbounded_ray(lp, [F(2)], [F(-1)])
    assert not is_unbounded_ray(replace(lp, q=[F(-1)]), [F(0)], [F(1)])


def test_semidefiniteness_agrees_with_sympy():
    rng = np.random.default_rng(0)
    for _ in range(60):
        G = rng.integers(-1, 2, (2, 3))
        P = G.T @ G - np.diag(rng.random(3) < 0.2)
        assert is_positive_semidefinite(to_sparse(P)) == sympy.Matrix(P).is_positive_semidefinite
    assert not is_positive_semidefinite(to_sparse([[2, 1], [0, 2]]))


@pytest.mark.parametrize("shift", [0, F(1, 10**40), F(-1, 10**40), F(1, 10**200), F(-1, 10**200)])
def test_semidefiniteness_beyond_floating_point(shift):
    G = np.random.default_rng(0).integers(-9, 10, (12, 24))
    P = (G.T @ G).astype(object) + np.eye(24, dtype=object) * shift
    assert is_positive_semidefinite(to_sparse(P)) == (shift >= 0)
